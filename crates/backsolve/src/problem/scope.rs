//! The names of a problem, and what each stands for.

use super::Source;
use super::columns::{Labels, Sheet};
use super::lookup::Lookup;
use super::sought::Sought;
use super::spec::{Clock, Definition, File, Name, Prior, Spec};
use crate::error::{Error, Errors};
use formula::{Axis, Call, Graph, Id, Symbol, syntax};
use pde::State;
use std::collections::HashMap;
use std::sync::Arc;

/// The most unknown numbers, and the most states. Dense algebra in them grows with the cube.
const MOST_UNKNOWNS: usize = 1000;

#[derive(Clone, Debug)]
pub enum Meaning {
    Value(Id),
    /// The formula with this number under [define].
    Defined(usize),
    /// The unknown function with this number.
    Sought(usize),
    /// A table. The graph takes its arguments in `order`, which puts inputs first.
    Function {
        function: usize,
        of: Vec<Name>,
        order: Vec<usize>,
    },
}

/// A coordinate, an input or a state: something that a column can give.
#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub symbol: Symbol,
    pub id: Id,
}

/// One entry of the vector of unknown numbers.
#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: String,
    pub guess: f64,
    pub range: [f64; 2],
    pub prior: Option<Prior>,
    /// The declaration; none for the gain and offset of a sensor.
    pub declared: Option<Name>,
    /// The unknown function that it helps to shape.
    pub function: Option<usize>,
}

/// A table under [define] that gives no value outside a span of its last argument.
#[derive(Clone, Debug)]
pub struct Coverage {
    pub name: Name,
    pub function: usize,
    pub span: [f64; 2],
}

#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub graph: Graph,
    pub meanings: HashMap<String, Meaning>,
    /// Coordinates, then inputs, then states.
    pub variables: Vec<Variable>,
    pub parameters: Vec<Parameter>,
    pub sought: Vec<Sought>,
    /// The leaf of each output under [model].
    pub outputs: Vec<Id>,
    /// The leaf that stands for each part of the boundary over which something is integrated.
    pub borders: Vec<(Id, pde::Place)>,
    pub labels: Labels,
    pub clock: Option<Clock>,
    pub coverage: Vec<Coverage>,
    /// For each region of the mesh, its name in formulas and the number of its function.
    pub regions: Vec<(String, usize)>,
    /// Formulas under [define] that have been lowered, by number and arguments.
    pub lowered: HashMap<(usize, Vec<Id>), Result<Id, Error>>,
}

impl Scope {
    /// Declares every name. If `marching`, the one coordinate is stepped through as time would be.
    /// `labels` are those of an earlier run; without them, they are gathered from the data.
    pub fn declare(source: &mut Source, spec: &Spec, marching: bool, labels: Option<Labels>) -> Result<Scope, Error> {
        check_names(source, spec)?;
        let mut scope = Scope { clock: spec.domain.iter().find_map(|coordinate| coordinate.clock), ..Scope::default() };
        let mut errors = Errors::default();
        for coordinate in &spec.domain {
            let next = Axis::Space(scope.spaces().len() as u8);
            let axis = if coordinate.name.name == "t" || marching { Axis::Time } else { next };
            scope.variable(&coordinate.name, Symbol::Coordinate(axis));
        }
        for (index, input) in spec.inputs.iter().enumerate() {
            scope.variable(input, Symbol::Input(index));
        }
        scope.declare_states(source, spec, &mut errors);
        scope.labels = match labels {
            Some(labels) => labels,
            None => Labels::gather(source, spec, &scope)?,
        };
        if let Some(model) = &spec.model {
            errors.keep(scope.declare_outputs(source, model));
        }
        for unknown in &spec.unknowns {
            errors.keep(scope.unknown(source, unknown));
        }
        for (index, (name, definition)) in spec.definitions.iter().enumerate() {
            let meaning = match definition {
                Definition::Formula { .. } => Some(Meaning::Defined(index)),
                Definition::Table { .. } => errors.keep(scope.table(source, name, definition)),
            };
            scope.meanings.extend(meaning.map(|meaning| (name.name.clone(), meaning)));
        }
        scope.declare_regions(spec);
        if scope.parameters.len().max(spec.states.len()) > MOST_UNKNOWNS {
            errors.add(Error::input(
                format!("the problem has more than {MOST_UNKNOWNS} unknown numbers or states"),
                "split it into smaller problems",
            ));
        }
        errors.check().map(|()| scope)
    }

    /// A state is a field unless it is declared without the coordinates of space.
    fn declare_states(&mut self, source: &Source, spec: &Spec, errors: &mut Errors) {
        let spaces: Vec<String> = self.spaces().iter().map(|space| space.name.clone()).collect();
        let mut counts = [0, 0];
        for (state, arguments) in &spec.states {
            if let Some(stray) =
                arguments.iter().flatten().find(|name| spec.domain.iter().all(|known| known.name.name != **name))
            {
                errors.add(state.origin.error(
                    source,
                    format!("`{stray}` is not a coordinate"),
                    "declare it under [domain]",
                ));
            }
            let along = |space: &String| arguments.as_ref().is_none_or(|own| own.contains(space));
            let is_field = spaces.iter().any(along);
            if is_field && !spaces.iter().all(along) {
                let message = format!("`{}` varies along some coordinates of space but not all", state.name);
                errors.add(state.origin.error(source, message, "name all of them, or none"));
            }
            let count = &mut counts[usize::from(is_field)];
            self.variable(state, if is_field { Symbol::Field(*count) } else { Symbol::Lumped(*count) });
            *count += 1;
        }
    }

    fn variable(&mut self, name: &Name, symbol: Symbol) {
        let id = self.graph.symbol(symbol);
        self.meanings.insert(name.name.clone(), Meaning::Value(id));
        self.variables.push(Variable { name: name.name.clone(), symbol, id });
    }

    pub fn coordinate(&self, axis: Axis) -> Option<&Variable> {
        self.variables.iter().find(|variable| variable.symbol == Symbol::Coordinate(axis))
    }

    /// The coordinates of space, in the order of their axes.
    pub fn spaces(&self) -> Vec<&Variable> {
        (0..=u8::MAX).map_while(|axis| self.coordinate(Axis::Space(axis))).collect()
    }

    /// The axis of the coordinate with this name.
    pub fn axis(&self, name: &str) -> Option<Axis> {
        if let Symbol::Coordinate(axis) = self.named(name)?.symbol { Some(axis) } else { None }
    }

    pub fn named(&self, name: &str) -> Option<&Variable> {
        self.variables.iter().find(|variable| variable.name == name)
    }

    pub fn state(&self, name: &str) -> Option<State> {
        State::of(&self.graph, self.named(name)?.id)
    }

    /// The coordinates and the inputs.
    pub fn settings(&self) -> impl Iterator<Item = &Variable> {
        self.variables.iter().filter(|variable| matches!(variable.symbol, Symbol::Coordinate(_) | Symbol::Input(_)))
    }

    pub fn parameter(&mut self, parameter: Parameter) -> Id {
        self.parameters.push(parameter);
        self.graph.symbol(Symbol::Parameter(self.parameters.len() - 1))
    }

    fn unknown(&mut self, source: &Source, unknown: &super::spec::Unknown) -> Result<(), Error> {
        let number = |name: String| Parameter {
            name,
            guess: unknown.guess,
            range: unknown.range,
            prior: unknown.prior,
            declared: Some(unknown.name.clone()),
            function: None,
        };
        let name = &unknown.name.name;
        let labelled = |of: &Name| Some((self.named(&of.name)?.id, self.labels.of(&of.name)?.to_vec()));
        let id = match &unknown.of[..] {
            [] if unknown.fixed => self.graph.constant(unknown.guess),
            [] => self.parameter(number(name.clone())),
            [of] if !unknown.fixed
                && let Some((input, labels)) = labelled(of) =>
            {
                let mut chosen = self.graph.constant(f64::NAN);
                for (code, label) in labels.iter().enumerate().take(MOST_UNKNOWNS + 1) {
                    if !self.labels.is_read(&of.name, label) {
                        continue;
                    }
                    let (value, code) =
                        (self.parameter(number(format!("{name}[{label}]"))), self.graph.constant(code as f64));
                    let test = self.graph.binary(formula::Binary::Equal, input, code);
                    chosen = self.graph.select(test, value, chosen);
                }
                chosen
            }
            of => {
                if let Some(stray) = of.iter().find(|of| labelled(of).is_some()).or(of.get(3)) {
                    return Err(stray.origin.error(
                        source,
                        "a function takes up to three arguments, all numbers",
                        "an unknown of an input that holds labels takes that one alone",
                    ));
                }
                if unknown.prior.is_some() || unknown.fixed {
                    return Err(unknown.name.origin.error(
                        source,
                        "`prior` and `fixed` are for unknown numbers",
                        "give a function's known values under [[data]], or the whole of it under [define]",
                    ));
                }
                let index = self.declare_function(unknown, source.representations.get(self.sought.len()));
                self.meanings.insert(name.clone(), Meaning::Sought(index));
                return Ok(());
            }
        };
        self.meanings.insert(name.clone(), Meaning::Value(id));
        Ok(())
    }

    fn table(&mut self, source: &mut Source, name: &Name, definition: &Definition) -> Result<Meaning, Error> {
        let Definition::Table { file, of, interpolation, outside } = definition else {
            return Ok(Meaning::Value(Id::ZERO));
        };
        let symbol = |name: &Name| self.named(&name.name).map(|variable| variable.symbol);
        let mut order: Vec<usize> = (0..of.len()).collect();
        order.sort_by_key(|&k| (!matches!(symbol(&of[k]), Some(Symbol::Input(_))), of[k].name == "t"));
        // Newton's iterates stray a little past the values that a state really takes.
        let slack = if matches!(symbol(&of[order[of.len() - 1]]), Some(Symbol::Coordinate(_) | Symbol::Input(_))) {
            1e-9
        } else {
            1e-3
        };
        let names: Vec<&str> = order.iter().map(|&k| &of[k].name[..]).chain([&name.name[..]]).collect();
        let rows = self.rows(source, file, &names)?;
        let lookup = Lookup::new(rows, *interpolation, *outside, slack);
        let span = lookup.covered;
        let function = self.graph.register(Arc::new(lookup));
        self.coverage.extend(outside.is_none().then(|| Coverage { name: name.clone(), function, span }));
        Ok(Meaning::Function { function, of: of.clone(), order })
    }

    /// The rows of a table that have a value, which is its last name.
    fn rows(&self, source: &mut Source, file: &File, names: &[&str]) -> Result<Vec<Vec<f64>>, Error> {
        let sheet = Sheet::open(source, file, names.iter().map(|name| name.to_string()).collect())?;
        let place = |error: Error| file.origin.locate(source, error);
        let columns = names
            .iter()
            .map(|name| sheet.values(self, name, sheet.require(name)?))
            .collect::<Result<Vec<_>, _>>()
            .map_err(place)?;
        let mut rows = Vec::new();
        for row in (0..sheet.table.rows()).filter(|&row| !columns[names.len() - 1][row].is_nan()) {
            if let Some(empty) = columns.iter().position(|column| column[row].is_nan()) {
                return Err(place(sheet.row_error(
                    row,
                    format!("there is a value but no `{}`", names[empty]),
                    "fill the cell, or remove the row",
                )));
            }
            rows.push(columns.iter().map(|column| column[row]).collect());
        }
        if rows.is_empty() {
            Err(file.origin.error(source, format!("{} has no values", file.file), "fill its last column"))
        } else {
            Ok(rows)
        }
    }

    /// The parameters that are unknowns in their own right, and not part of a function.
    pub fn numbers(&self) -> impl Iterator<Item = &Parameter> {
        self.parameters.iter().filter(|own| own.function.is_none())
    }
}

/// Refuses names that are malformed, repeated, or that would make a derivative ambiguous.
fn check_names(source: &Source, spec: &Spec) -> Result<(), Error> {
    let coordinates: Vec<&Name> = spec.domain.iter().map(|coordinate| &coordinate.name).collect();
    let declared = (coordinates.iter().map(|name| (*name, "a coordinate")))
        .chain(spec.inputs.iter().map(|name| (name, "an input")))
        .chain(spec.states.iter().map(|state| (&state.0, "a state")))
        .chain(spec.outputs().map(|name| (name, "an output")))
        .chain(spec.definitions.iter().map(|definition| (&definition.0, "a definition")))
        .chain(spec.unknowns.iter().map(|unknown| (&unknown.name, "an unknown")));
    let mut errors = Errors::default();
    let mut seen = HashMap::new();
    for (Name { name, origin }, kind) in declared {
        if syntax::RESERVED.contains(&&name[..]) || name == "if" {
            errors.add(origin.error(source, format!("`{name}` is a reserved word"), "choose another name"));
        } else if !syntax::is_name(name) {
            errors.add(origin.error(
                source,
                format!("`{name}` cannot be a name"),
                "use letters, digits and `_`, and begin with a letter",
            ));
        } else if let Some(earlier) = seen.insert(name, kind) {
            errors.add(origin.error(
                source,
                format!("`{name}` is declared twice: as {earlier} and as {kind}"),
                "keep one, or rename the other",
            ));
        }
    }
    let spaces: Vec<&Name> = coordinates.iter().copied().filter(|coordinate| coordinate.name != "t").collect();
    for Name { name, origin } in &spaces {
        let others: Vec<&str> = coordinates.iter().map(|other| &other.name[..]).filter(|other| other != name).collect();
        if name.eq_ignore_ascii_case("time") {
            errors.add(origin.error(
                source,
                "time is called `t`",
                "rename it, and name the table's heading with columns = { t = \"time\" }",
            ));
        } else if ["n", "iv", "ot", "elta"].contains(&&name[..]) || super::lower::spell(name, &others).is_some() {
            errors.add(origin.error(
                source,
                format!("a coordinate called `{name}` makes `d{name}` ambiguous"),
                "choose another name",
            ));
        }
    }
    if let Some(fourth) = spaces.get(3) {
        errors.add(fourth.origin.error(
            source,
            "a domain has at most three coordinates of space, beside time `t`",
            "settings of an experiment belong under `inputs`",
        ));
    }
    errors.check()
}

/// The value of a registered function, as opposed to one of its derivatives.
pub fn value_of(graph: &mut Graph, function: usize, arguments: Vec<Id>) -> Id {
    graph.call(Call { function, orders: vec![0; arguments.len()], arguments })
}

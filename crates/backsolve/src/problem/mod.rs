//! From the text of a problem to checked formulas, equations and readings.

mod checks;
mod columns;
mod data;
mod density;
mod describe;
mod entry;
mod explain;
mod fronts;
mod lattice;
mod law;
mod link;
mod lookup;
mod lower;
mod meshed;
mod model;
mod operators;
mod points;
mod read;
mod rows;
mod scope;
mod series;
mod sought;
mod source;
mod spec;
mod statements;
mod training;
mod typeset;
mod vectors;

pub(crate) use columns::{Labels, Sheet};
pub(crate) use lattice::{Kind, Known, Term};
pub(crate) use law::Law;
pub(crate) use link::{Curve, Link, linked};
pub(crate) use model::Model;
pub(crate) use points::{BATCH, Points};
pub(crate) use scope::{Parameter, Scope, value_of};
pub use series::Role;
pub(crate) use series::{Series, Sigma, spread, targets};
pub(crate) use sought::{Representation, Sought, even_points, even_shares, midpoints, widened};
pub use source::Source;
pub(crate) use spec::{DISTANCES, Form, Prior, Spec, Uncertainty, Unknown as Declared};
pub(crate) use training::Method;

use crate::error::{Error, Errors, listed};
use formula::syntax::{self, Expr, Statement};
use formula::{Axis, Id, Node, Symbol, Uses};
use lower::{Context, Lowering};
use scope::Meaning;
use spec::Definition;

/// The JSON Schema of a problem file, for editors.
pub const SCHEMA: &str = include_str!("schema.json");

/// Something that can be observed or predicted: a state, a formula, or an unknown that varies.
#[derive(Clone, Debug)]
pub(crate) struct Quantity {
    pub name: String,
    pub formula: Id,
}

/// A problem that has been read and checked, with its tables.
#[derive(Clone, Debug)]
pub struct Problem {
    pub(crate) source: Source,
    pub(crate) spec: Spec,
    pub(crate) scope: Scope,
    statements: Vec<Statement>,
    pub(crate) equations: pde::Equations,
    pub(crate) quantities: Vec<Quantity>,
    /// The range of each coordinate; an end that is not a known number is infinite.
    pub(crate) ranges: Vec<(Axis, [f64; 2])>,
    /// The inputs that the equations read. Each distinct setting of them is one experiment.
    pub(crate) model_inputs: Vec<Symbol>,
    /// The trained network that gives the states, in a solution of the pinn route.
    pub(crate) network: Option<std::sync::Arc<crate::pinn::Surrogate>>,
    /// What gives the outputs under [model], where it may be run.
    pub(crate) engine: Option<std::sync::Arc<dyn crate::model::Engine>>,
    pub(crate) series: Vec<Series>,
    /// For each table under [[data]], the headings that it leaves unused.
    unused: Vec<(String, Vec<String>)>,
    pub(crate) warnings: Vec<String>,
    /// How the equations were changed to make them solvable.
    remarks: Vec<String>,
}

impl Problem {
    /// Reads and checks a problem and the tables that it names.
    pub fn new(source: Source) -> Result<Problem, Error> {
        Problem::with_labels(source, None)
    }

    fn with_labels(source: Source, labels: Option<Labels>) -> Result<Problem, Error> {
        let mut problem = Problem::without_data(source, labels)?;
        let data = problem.spec.data.clone();
        let best_fidelity = data.iter().map(|data| data.fidelity).max().unwrap_or(0);
        let mut errors = Errors::default();
        for data in &data {
            if !errors.is_full() {
                errors.keep(problem.read_data(data, best_fidelity));
            }
        }
        errors.check()?;
        if let Some(labels) = problem.scope.labels.with_unread(&problem.scope, &problem.series) {
            return Problem::with_labels(problem.source, Some(labels));
        }
        problem.set_readings_aside();
        problem.take_earlier_guesses();
        match problem.scope.sought.len() == problem.source.representations.len() {
            true => Ok(problem),
            false => problem.represented(problem.provisional_representations()),
        }
    }

    /// The model alone, for simulation and prediction.
    pub(crate) fn without_data(mut source: Source, labels: Option<Labels>) -> Result<Problem, Error> {
        let spec = Spec::read(&mut source)?;
        let statements = statements::parse(&source, &spec)?;
        if statements::can_march(&spec, &statements) {
            let marched = Problem::lower(source.clone(), spec.clone(), statements.clone(), true, labels.clone());
            if let Some(problem) =
                marched.ok().filter(|problem| problem.compile(&mut problem.scope.graph.clone(), &mut []).is_ok())
            {
                return Ok(problem);
            }
        }
        Problem::lower(source, spec, statements, false, labels)
    }

    fn lower(
        mut source: Source,
        spec: Spec,
        statements: Vec<Statement>,
        marching: bool,
        labels: Option<Labels>,
    ) -> Result<Problem, Error> {
        let mut scope = Scope::declare(&mut source, &spec, marching, labels)?;
        let mut lowering = Lowering::new(&mut scope, &source, &spec);
        let mut errors = Errors::default();
        let quantities = quantities(&mut lowering, &mut errors);
        let equations = errors.keep(statements::equations(&mut lowering, &statements));
        errors.check()?;
        let mut ranges = Vec::new();
        for coordinate in &spec.domain {
            let [low, high] = lowering.ends(&coordinate.name.name)?.map(|end| lowering.scope.graph.value(end));
            if let Some(axis) = lowering.scope.axis(&coordinate.name.name) {
                ranges.push((axis, [low.unwrap_or(f64::NEG_INFINITY), high.unwrap_or(f64::INFINITY)]));
            }
        }
        let mut problem = Problem {
            engine: Problem::engine_for(&source, spec.model.as_ref())?,
            equations: equations.unwrap_or_default(),
            source,
            spec,
            scope,
            statements,
            quantities,
            network: None,
            ranges,
            model_inputs: Vec::new(),
            series: Vec::new(),
            unused: Vec::new(),
            warnings: Vec::new(),
            remarks: Vec::new(),
        };
        problem.check_overrides()?;
        problem.soften_fronts();
        let graph = &problem.scope.graph;
        let inputs = graph.within(&problem.equations.formulas()).into_iter().filter_map(|id| match *graph.node(id) {
            Node::Symbol(input @ Symbol::Input(_)) => Some(input),
            _ => None,
        });
        problem.model_inputs = inputs.collect();
        Ok(problem)
    }

    /// Compiles the equations, so that `observed` can be read from their solution.
    pub(crate) fn compile(&self, graph: &mut formula::Graph, observed: &mut [Id]) -> Result<pde::Model, Error> {
        self.read_fluxes_weakly(graph, observed);
        let mut equations = pde::Equations { borders: self.scope.borders.clone(), ..self.equations.clone() };
        for series in &self.series {
            let typical = series.values.iter().sum::<f64>() / series.values.len() as f64;
            equations.hints.extend(self.scope.state(&series.quantity).map(|state| (state, graph.constant(typical))));
        }
        pde::Model::new(graph, equations, observed).map_err(|faults| self.explain_faults(faults))
    }

    pub(crate) fn guesses(&self) -> Vec<f64> {
        let mut guesses: Vec<f64> = self.scope.parameters.iter().map(|parameter| parameter.guess).collect();
        guesses.resize(self.parameter_count(), 0.0);
        guesses
    }

    /// What the reader of the tables skipped or assumed, and the columns that nothing uses.
    pub(crate) fn notes(&self) -> Vec<String> {
        let mut notes = [self.source.notes(), self.remarks.clone()].concat();
        for (index, (file, headings)) in self.unused.iter().enumerate() {
            let is_first_mention = self.unused[..index].iter().all(|other| other.0 != *file);
            let idle: Vec<&String> =
                headings.iter().filter(|heading| is_first_mention && !self.uses_column(file, heading)).collect();
            notes.extend((!idle.is_empty()).then(|| format!("{file}: did not use {}", listed(idle))));
        }
        notes
    }

    /// Whether any entry under [[data]] or [define] that names a file reads this column of it.
    fn uses_column(&self, file: &str, heading: &String) -> bool {
        let defines = |(name, definition): &(spec::Name, Definition)| match definition {
            Definition::Table { file: own, .. } if own.file == file => {
                name.name == *heading || own.columns.iter().any(|column| column.1 == *heading)
            }
            _ => false,
        };
        self.unused.iter().any(|(own, unused)| own == file && !unused.contains(heading))
            || self.spec.definitions.iter().any(defines)
    }

    pub(crate) fn has_random_unknowns(&self) -> bool {
        self.spec.unknowns.iter().any(|unknown| unknown.random)
    }

    /// The range of a coordinate, if the problem has it. An end that is not a known number is infinite.
    pub(crate) fn range(&self, axis: Axis) -> Option<[f64; 2]> {
        self.ranges.iter().find(|range| range.0 == axis).map(|range| range.1)
    }

    /// The series that the unknowns are fitted to.
    pub(crate) fn fitted_series(&self) -> impl Iterator<Item = &Series> {
        self.series.iter().filter(|series| series.role == Role::Fit)
    }

    /// The quantities of which a reading could say anything about the unknowns.
    pub(crate) fn observables(&self) -> impl Iterator<Item = &Quantity> {
        self.quantities.iter().filter(|own| self.scope.graph.uses(own.formula).any(Uses::STATE | Uses::PARAMETER))
    }
}

/// Lowers every definition, used or not, and lists what has a value of its own.
fn quantities(lowering: &mut Lowering, errors: &mut Errors) -> Vec<Quantity> {
    let spec = lowering.spec;
    let context = Context { text: &spec.equations, locals: &[] };
    let mut quantities = Vec::new();
    for name in spec.quantity_names().map(|name| &name.name) {
        if errors.is_full() {
            break;
        }
        let expr = Expr { kind: syntax::Kind::Name(name.clone()), span: 0..0 };
        let lowered = match lowering.scope.meanings.get(name) {
            Some(&Meaning::Defined(index)) => match &spec.definitions[index].1 {
                Definition::Formula { parameters, body } if !parameters.is_empty() => {
                    let locals: Vec<(&str, Id)> = parameters
                        .iter()
                        .map(|own| (&own[..], lowering.scope.graph.fresh(Uses::SPACE | Uses::TIME)))
                        .collect();
                    errors.keep(lowering.formula(body, &locals));
                    lowering.name(name, &expr, context).ok()
                }
                _ => errors.keep(lowering.name(name, &expr, context)),
            },
            _ => lowering.name(name, &expr, context).ok(),
        };
        let graph = &lowering.scope.graph;
        let is_unknown_number = |id: Id| {
            spec.unknowns.iter().any(|unknown| unknown.name.name == *name) && matches!(graph.node(id), Node::Symbol(_))
        };
        if let Some(formula) = lowered
            .filter(|&id| graph.value(id).is_none() && !graph.uses(id).any(Uses::NORMAL) && !is_unknown_number(id))
        {
            quantities.push(Quantity { name: name.clone(), formula });
        }
    }
    quantities
}

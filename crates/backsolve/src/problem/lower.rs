//! Turns parsed formulas into nodes of the graph: resolves names, inlines definitions, and checks calls.

use super::Source;
use super::entry::{Formula, Text};
use super::scope::{Meaning, Scope, value_of};
use super::spec::{Definition, Spec};
use crate::error::{Error, suggestion};
use formula::syntax::{Expr, Kind};
use formula::{Axis, Binary, Id, Unary, Uses};
use std::f64::consts::PI;

/// Limits on a problem after its definitions are inlined, far above what people write.
const MOST_NODES: usize = 200_000;
const MOST_DEPTH: usize = 400;

/// Functions that `operators` spells out, with their least and greatest number of arguments.
const COMPOUND: [(&str, usize, usize); 13] = [
    ("if", 3, 3),
    ("min", 2, usize::MAX),
    ("max", 2, usize::MAX),
    ("mod", 2, 2),
    ("log10", 1, 1),
    ("grad", 1, 1),
    ("div", 1, 1),
    ("lap", 1, 1),
    ("dot", 2, 2),
    ("dn", 1, 1),
    ("integral", 1, 2),
    ("mean", 1, 1),
    ("delta", 1, 3),
];

/// The coordinates whose names, in a row, make up `word`.
pub fn spell<'a>(word: &str, coordinates: &[&'a str]) -> Option<Vec<&'a str>> {
    if word.is_empty() || word.len() > 64 {
        return word.is_empty().then(Vec::new);
    }
    coordinates
        .iter()
        .filter(|name| !name.is_empty())
        .find_map(|&name| Some([vec![name], spell(word.strip_prefix(name)?, coordinates)?].concat()))
}

pub struct Lowering<'a> {
    pub scope: &'a mut Scope,
    pub source: &'a Source,
    pub spec: &'a Spec,
    /// The definitions that are being inlined, outermost first.
    open: Vec<usize>,
    depth: usize,
}

/// The text in which a formula stands, and the names that only it knows.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub text: &'a Text,
    pub locals: &'a [(&'a str, Id)],
}

impl<'a> Lowering<'a> {
    pub fn new(scope: &'a mut Scope, source: &'a Source, spec: &'a Spec) -> Self {
        Lowering { scope, source, spec, open: Vec::new(), depth: 0 }
    }

    pub fn formula(&mut self, formula: &Formula, locals: &[(&str, Id)]) -> Result<Id, Error> {
        self.lower(&formula.expr, Context { text: &formula.text, locals })
    }

    pub fn error(&self, expr: &Expr, context: Context, message: impl Into<String>, remedy: impl Into<String>) -> Error {
        context.text.error(self.source, &expr.span, message, remedy)
    }

    pub fn lower(&mut self, expr: &Expr, context: Context) -> Result<Id, Error> {
        if self.depth == MOST_DEPTH || self.scope.graph.size() > MOST_NODES || self.scope.lowered.len() > MOST_NODES {
            let message = format!(
                "with its definitions written out, the problem passes {MOST_NODES} terms or {MOST_DEPTH} levels"
            );
            return Err(Error::input(message, "simplify the definitions, and put each before its use"));
        }
        self.depth += 1;
        let lowered = match &expr.kind {
            Kind::Number(value) => Ok(self.scope.graph.constant(*value)),
            Kind::Name(name) => self.name(name, expr, context),
            Kind::Negated(inner) => self.lower(inner, context).map(|id| self.scope.graph.negate(id)),
            Kind::Chain(first, rest) => self.chain(first, rest, context),
            Kind::Call(name, arguments) => self.call(name, arguments, expr, context),
            Kind::Binding(..) => Err(self.error(
                expr,
                context,
                "`=` cannot stand here",
                "compare with `==`; a value at a point is written c(x = 0)",
            )),
        };
        self.depth -= 1;
        lowered
    }

    fn chain(&mut self, first: &Expr, rest: &[(&str, Expr)], context: Context) -> Result<Id, Error> {
        let mut a = self.lower(first, context)?;
        for (operator, operand) in rest {
            let b = self.lower(operand, context)?;
            let graph = &mut self.scope.graph;
            a = match *operator {
                "+" => graph.add(a, b),
                "-" => graph.subtract(a, b),
                "*" => graph.multiply(a, b),
                "/" => graph.divide(a, b),
                "^" => graph.power(a, b),
                "<" => graph.binary(Binary::Less, a, b),
                ">" => graph.binary(Binary::Less, b, a),
                "<=" => graph.binary(Binary::LessOrEqual, a, b),
                ">=" => graph.binary(Binary::LessOrEqual, b, a),
                "and" => graph.select(a, b, Id::ZERO),
                "or" => graph.select(a, Id::ONE, b),
                "==" => graph.binary(Binary::Equal, a, b),
                _ => {
                    let equal = graph.binary(Binary::Equal, a, b);
                    graph.subtract(Id::ONE, equal)
                }
            };
        }
        Ok(a)
    }

    pub fn name(&mut self, name: &str, expr: &Expr, context: Context) -> Result<Id, Error> {
        if let Some(&(_, id)) = context.locals.iter().find(|local| local.0 == name) {
            return Ok(id);
        }
        let parameters: Vec<String> = match self.scope.meanings.get(name) {
            Some(&Meaning::Value(id)) => return Ok(id),
            Some(_) => self.parameters(name),
            None if name == "pi" || name == "π" => return Ok(self.scope.graph.constant(PI)),
            None => return Err(self.undefined(name, expr, context)),
        };
        // A function that is written by its name alone is taken at the names that it is of.
        let is_known =
            |own: &String| own != name && self.parameters(own).is_empty() && self.scope.meanings.contains_key(own);
        if !parameters.iter().all(is_known) {
            return Err(self.error(
                expr,
                context,
                format!("`{name}` needs arguments"),
                format!("write {name}({})", parameters.join(", ")),
            ));
        }
        let arguments = parameters
            .iter()
            .map(|own| self.name(own, expr, Context { locals: &[], ..context }))
            .collect::<Result<_, _>>()?;
        self.apply(name, arguments, expr, context)
    }

    /// The names of a function's arguments; none for anything else.
    fn parameters(&self, name: &str) -> Vec<String> {
        match self.scope.meanings.get(name) {
            Some(Meaning::Function { of, .. }) => of.iter().map(|own| own.name.clone()).collect(),
            Some(&Meaning::Sought(index)) => {
                self.scope.sought[index].declared.of.iter().map(|own| own.name.clone()).collect()
            }
            Some(&Meaning::Defined(index)) => match &self.spec.definitions[index].1 {
                Definition::Formula { parameters, .. } => parameters.clone(),
                Definition::Table { .. } => Vec::new(),
            },
            _ => Vec::new(),
        }
    }

    fn undefined(&self, name: &str, expr: &Expr, context: Context) -> Error {
        let mut known: Vec<&str> = self.scope.meanings.keys().map(String::as_str).collect();
        known.sort_unstable();
        let remedy = match name {
            "t" | "x" => format!("give its range under [domain], as in {name} = [0, 1]"),
            "e" => "write exp(1), or declare `e` under [define]".into(),
            _ if name.strip_prefix('d').is_some_and(|rest| known.contains(&rest)) => {
                "write a derivative as dt(u) or dx(u)".into()
            }
            _ => suggestion(name, known)
                .unwrap_or("declare it under [define] if it is known, or under [unknown] if it is to be found".into()),
        };
        self.error(expr, context, format!("`{name}` is not declared"), remedy)
    }

    fn apply(&mut self, name: &str, arguments: Vec<Id>, expr: &Expr, context: Context) -> Result<Id, Error> {
        let index = match &self.scope.meanings[name] {
            Meaning::Value(id) => return Ok(*id),
            Meaning::Defined(index) => *index,
            &Meaning::Sought(index) => return Ok(self.scope.call_function(index, arguments)),
            Meaning::Function { function, order, .. } => {
                return Ok(value_of(&mut self.scope.graph, *function, order.iter().map(|&k| arguments[k]).collect()));
            }
        };
        let key = (index, arguments);
        if let Some(known) = self.scope.lowered.get(&key) {
            return known.clone();
        }
        if let Some(first) = self.open.iter().position(|&open| open == index) {
            let cycle: Vec<&str> =
                self.open[first..].iter().map(|&open| &self.spec.definitions[open].0.name[..]).chain([name]).collect();
            let remedy = "break the circle; a quantity that an equation defines implicitly belongs under `states`";
            return Err(self.error(
                expr,
                context,
                format!("the definitions are circular: {}", cycle.join(" → ")),
                remedy,
            ));
        }
        let Definition::Formula { parameters, body } = &self.spec.definitions[index].1 else { return Ok(Id::ZERO) };
        let locals: Vec<(&str, Id)> = parameters.iter().map(String::as_str).zip(key.1.iter().copied()).collect();
        self.open.push(index);
        let lowered = self.formula(body, &locals);
        self.open.pop();
        self.scope.lowered.insert(key, lowered.clone());
        lowered
    }

    fn call(&mut self, name: &str, arguments: &[Expr], expr: &Expr, context: Context) -> Result<Id, Error> {
        if let ("integral" | "mean", [of, over]) = (name, arguments)
            && let Some(place) = self.border(over, context)?
        {
            let of = self.lower(of, context)?;
            return Ok(self.over_border(name, of, place));
        }
        if arguments.iter().any(|argument| matches!(argument.kind, Kind::Binding(..))) {
            return self.at_point(name, arguments, expr, context);
        }
        let coordinates: Vec<&str> = self.spec.domain.iter().map(|coordinate| &coordinate.name.name[..]).collect();
        let derivative =
            name.strip_prefix('d').and_then(|rest| spell(rest, &coordinates)).filter(|axes| !axes.is_empty());
        let spelling = if name == "ln" { "log".into() } else { name.replacen("arc", "a", 1) };
        let unary = Unary::NAMED.iter().find(|known| known.0 == spelling).map(|known| known.1);
        let own = self.parameters(name).len();
        let (least, most) = match COMPOUND.iter().find(|known| known.0 == name) {
            _ if own > 0 => (own, own),
            Some(&(_, least, most)) => (least, most),
            None if derivative.is_some() || unary.is_some() => (1, 1),
            None => return Err(self.not_a_function(name, expr, context)),
        };
        if !(least..=most).contains(&arguments.len()) {
            let count = if least == most { least.to_string() } else { format!("at least {least}") };
            return Err(self.error(
                expr,
                context,
                format!("`{name}` takes {count} argument(s), not {}", arguments.len()),
                "write decimals with a point, and part arguments with commas",
            ));
        }
        let values: Vec<Id> =
            arguments.iter().map(|argument| self.lower(argument, context)).collect::<Result<_, _>>()?;
        let graph = &mut self.scope.graph;
        match (unary, derivative) {
            _ if own > 0 => self.apply(name, values, expr, context),
            (Some(Unary::Sqrt), _) => {
                let half = graph.constant(0.5);
                Ok(graph.power(values[0], half))
            }
            // Written as tests, the sign of a state is a switch that the solver locates.
            (Some(Unary::Sign), _) if graph.uses(values[0]).any(Uses::STATE) => {
                let [above, below] =
                    [(Id::ZERO, values[0]), (values[0], Id::ZERO)].map(|(a, b)| graph.binary(Binary::Less, a, b));
                Ok(graph.subtract(above, below))
            }
            (Some(function), _) => Ok(graph.unary(function, values[0])),
            (_, Some(names)) => {
                let axes: Vec<Axis> = names.iter().filter_map(|name| self.scope.axis(name)).collect();
                axes.into_iter().rev().try_fold(values[0], |id, axis| self.derivative(axis, id, expr, context))
            }
            _ => self.compound(name, &values, expr, context),
        }
    }

    fn not_a_function(&self, name: &str, expr: &Expr, context: Context) -> Error {
        let functions = Unary::NAMED.iter().map(|known| known.0).chain(COMPOUND.iter().map(|known| known.0));
        let remedy = if self.scope.meanings.contains_key(name) {
            format!("write a product as {name}*(...), and a value at a point as {name}(x = 0)")
        } else if let Some(close) =
            suggestion(name, functions.filter(|known| !known.is_empty() && name.len() > 2 && !name.starts_with("dx")))
        {
            close
        } else if name.starts_with("dt") && self.scope.named("t").is_none() {
            "give time its range under [domain], as in t = [0, 1]".into()
        } else if name.starts_with('d') {
            "a derivative is `d` followed by coordinates that [domain] declares".into()
        } else {
            format!("define it under [define], as in \"{name}(u)\" = \"...\"")
        };
        self.error(expr, context, format!("`{name}` is not a function"), remedy)
    }

    /// A place or a time, which may depend on unknowns and inputs only.
    pub fn position(&mut self, expr: &Expr, context: Context) -> Result<Id, Error> {
        if matches!(&expr.kind, Kind::Chain(_, rest) if !["+", "-", "*", "/", "^"].contains(&rest[0].0)) {
            return Err(self.error(
                expr,
                context,
                "a position cannot hold a test",
                "put it in the value, as in `C = if(t < 1, 1, 0)  at x = 0`",
            ));
        }
        let id = self.lower(expr, context)?;
        if self.scope.graph.uses(id).any(Uses::STATE | Uses::SPACE | Uses::TIME | Uses::NORMAL) {
            return Err(self.error(
                expr,
                context,
                "a position cannot depend on coordinates or states",
                "use numbers, inputs and unknowns; map a moving boundary to a fixed one",
            ));
        }
        Ok(id)
    }

    /// The ends of a coordinate.
    pub fn ends(&mut self, coordinate: &str) -> Result<[Id; 2], Error> {
        let mut ends = [Id::ZERO; 2];
        for (end, formula) in ends
            .iter_mut()
            .zip(self.spec.domain.iter().filter(|known| known.name.name == coordinate).flat_map(|known| &known.ends))
        {
            *end = self.position(&formula.expr, Context { text: &formula.text, locals: &[] })?;
        }
        Ok(ends)
    }
}

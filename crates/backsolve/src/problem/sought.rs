//! Unknown functions: how each is represented for one fit, and the formula that this gives it.
//!
//! A function is link(Σ coefficient·basis + Σ height·step), and the link keeps it within its range.

use super::lattice::{Kind, Lattice, Registered, Term};
use super::link::{Link, linked};
use super::scope::{Parameter, Scope, value_of};
use super::spec::{Form, Name, Prior, Unknown};
use super::{Points, Problem};
use approx::shape::{Basis, Family, Shape, Span, lattice};
use formula::{Axis, Binary, Break, Function, Id, Node, Symbol, Uses};
use serde::{Deserialize, Serialize};
use std::iter::repeat_n;
use std::ops::Range;
use std::sync::Arc;

/// A logarithm's coefficients stay within this, which keeps its exponential finite.
const LARGEST_COEFFICIENT: f64 = 200.0;
/// The prior sd of the height of a step, in the coefficients' units.
const HEIGHT_SD: f64 = 2.0;
/// That of the level of a function on a lattice: a factor of 150 for a logarithm.
const LEVEL_SD: f64 = 5.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Representation {
    pub shape: Shape,
    /// Without a link, the one coefficient is the function's constant value…
    pub link: Option<Link>,
    /// …or the factor on its argument.
    pub is_proportional: bool,
    /// The first guess at the position of each step.
    pub edges: Vec<f64>,
    /// With a lattice, the shape's one coefficient is the level.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lattice: Option<Lattice>,
}

impl Representation {
    /// Whether the sizes in a saved one could have come from a fit. Memory is taken on their word.
    pub fn is_sound(&self) -> bool {
        // Splines have a few coefficients more than the cells that were asked for.
        let most = 2 * super::lattice::MOST_ON_LATTICE;
        let is_sound = |shape: &Shape| match &shape.span {
            Span::Tensor(bases) => {
                let size = bases.iter().fold(1, |size: usize, basis| size.saturating_mul(basis.size));
                let is_possible = |basis: &Basis| Basis::new(basis.family, basis.size) == *basis;
                bases.len() == shape.intervals.len() && size <= most && bases.iter().all(is_possible)
            }
            Span::Network(_) => true,
        };
        let fills = |shape: &Shape, values: &[f64]| is_sound(shape) && values.len() == shape.size();
        let term_is_sound = |term: &Term| {
            term.known
                .as_ref()
                .map_or(is_sound(&term.shape) && term.first < 100 * most, |known| fills(&term.shape, known))
                && term.detail.len() == term.shape.intervals.len()
                && term.detail.iter().all(|&cells| cells < most)
        };
        let lattice_is_sound = |lattice: &Lattice| {
            lattice.terms.iter().all(term_is_sound)
                && lattice.sds.iter().all(|sds| fills(&sds.shape, &sds.coefficients))
        };
        is_sound(&self.shape) && self.lattice.iter().all(lattice_is_sound)
    }
}

/// An unknown function of the problem.
#[derive(Clone, Debug)]
pub struct Sought {
    pub declared: Unknown,
    pub representation: Representation,
    pub function: usize,
    /// Its coefficients. The position and the height of each step follow them.
    pub coefficients: Range<usize>,
    /// For each term of its lattice.
    pub registered: Vec<Registered>,
}

#[derive(Debug)]
pub(super) struct Combination {
    shape: Shape,
    /// Its coefficients among the parameters, unless they are known.
    coefficients: Range<usize>,
    known: Option<Arc<Vec<f64>>>,
    breaks: Vec<Vec<Break>>,
}

impl Combination {
    pub fn new(shape: &Shape, coefficients: Range<usize>, known: Option<Arc<Vec<f64>>>) -> Combination {
        Combination { shape: shape.clone(), coefficients, known, breaks: vec![Vec::new(); shape.intervals.len()] }
    }
}

impl Function for Combination {
    fn evaluate(&self, orders: &[u8], arguments: &[&[f64]], parameters: &[f64], values: &mut [f64]) {
        let coefficients = self.known.as_deref().map_or(&parameters[self.coefficients.clone()], Vec::as_slice);
        self.shape.evaluate(orders, arguments, coefficients, values);
    }

    fn vanishes(&self, orders: &[u8]) -> bool {
        self.shape.size() == 1 && orders.iter().any(|&order| order > 0)
    }

    fn breaks(&self, argument: usize) -> &[Break] {
        &self.breaks[argument]
    }

    fn parameters(&self) -> Range<usize> {
        self.coefficients.clone()
    }

    fn gradients(&self, orders: &[u8], arguments: &[&[f64]], _: &[f64], rows: &mut [f64]) {
        self.shape.rows(orders, arguments, rows);
    }

    fn pull_back(&self, orders: &[u8], arguments: &[&[f64]], _: &[f64], weights: &[f64], gradient: &mut [f64]) {
        let sums = weights.len() / arguments[0].len().max(1);
        self.shape.pull_back(
            orders,
            arguments,
            weights,
            &mut gradient[self.coefficients.start * sums..self.coefficients.end * sums],
        );
    }
}

impl Representation {
    pub fn constant(arguments: usize) -> Representation {
        let span = Span::Tensor(vec![Basis::new(Family::Chebyshev, 1); arguments]);
        Representation {
            shape: Shape { intervals: vec![[0.0, 1.0]; arguments], span },
            link: None,
            is_proportional: false,
            edges: Vec::new(),
            lattice: None,
        }
    }

    /// The first representation of a function. A network starts as a spline.
    pub fn first(declared: &Unknown, intervals: Vec<[f64; 2]>, link: Link) -> Representation {
        let count = intervals.len();
        let family = match declared.form {
            Form::Linear | Form::Nodal => Family::Linear,
            Form::Rbf => Family::Rbf,
            Form::Chebyshev => Family::Chebyshev,
            Form::Spline | Form::Network => Family::Spline,
        };
        let usual = match (count, declared.form) {
            (1, Form::Nodal) => 101,
            (1, Form::Linear) => 25,
            (1, _) => 19,
            (2, _) => 8,
            _ => 5,
        };
        let stated = |axis: usize| declared.size_along(axis).filter(|_| declared.form != Form::Network);
        let span = Span::Tensor((0..count).map(|axis| Basis::new(family, stated(axis).unwrap_or(usual))).collect());
        Representation { shape: Shape { intervals, span }, link: Some(link), ..Representation::constant(1) }
    }
}

impl Unknown {
    /// The link that starts a function at its guess.
    pub fn first_link(&self) -> Link {
        Link::new(self.range, false, self.guess, if self.guess == 0.0 { 1.0 } else { self.guess.abs() })
    }
}

impl Sought {
    pub fn name(&self) -> &str {
        &self.declared.name.name
    }

    /// The graph's function that formulas call with its arguments.
    pub fn called(&self) -> usize {
        self.registered.first().map_or(self.function, |own| own.0)
    }

    /// All of its parameters.
    pub fn parameters(&self) -> Range<usize> {
        self.coefficients.start..self.coefficients.end + 2 * self.representation.edges.len()
    }

    /// The link; a constant counts as its own sum.
    pub fn link(&self) -> Link {
        self.representation.link.unwrap_or(Link::new([f64::NEG_INFINITY, f64::INFINITY], false, 0.0, 1.0))
    }
}

impl Scope {
    pub(crate) fn declare_function(&mut self, declared: &Unknown, representation: Option<&Representation>) -> usize {
        let representation = representation.cloned().unwrap_or_else(|| Representation::constant(declared.of.len()));
        let (shape, index) = (&representation.shape, self.sought.len());
        let coefficients = self.parameters.len()..self.parameters.len() + shape.size();
        let linked = declared.range.iter().any(|end| end.is_finite());
        let bound = if linked { LARGEST_COEFFICIENT } else { f64::INFINITY };
        let mut count = 0;
        let mut part = |guess: f64, range: [f64; 2], prior: Option<Prior>| {
            count += 1;
            Parameter {
                name: format!("{} #{count}", declared.name.name),
                guess,
                range,
                prior,
                declared: None,
                function: Some(index),
            }
        };
        for _ in coefficients.clone() {
            self.parameter(if representation.link.is_some() {
                part(
                    0.0,
                    [-bound, bound],
                    representation.lattice.as_ref().map(|_| Prior::Normal { mean: 0.0, sd: LEVEL_SD }),
                )
            } else {
                let guess = if representation.is_proportional && declared.guess == 0.0 {
                    1.0_f64.min(declared.range[1])
                } else {
                    declared.guess
                };
                part(guess, declared.range, None)
            });
        }
        for &position in &representation.edges {
            let [low, high] = shape.intervals[0];
            let margin = 1e-3 * (high - low);
            self.parameter(part(
                position,
                [low + margin, high - margin],
                Some(Prior::Normal { mean: position, sd: 0.4 * (high - low) }),
            ));
            self.parameter(part(0.0, [-bound, bound], Some(Prior::Normal { mean: 0.0, sd: HEIGHT_SD })));
        }
        // Vertices at the knots make the mesh and the steps see every coefficient.
        let breaks = |(axis, of): (usize, &Name)| {
            let (cells, [low, high]) = (shape.cells(axis), shape.intervals[axis]);
            let kinked = matches!(&shape.span, Span::Tensor(bases) if bases[axis].family == Family::Linear);
            let stride = if kinked || of.name == "t" { 1 } else { 2 };
            let knots = (0..=cells).step_by(stride).filter(|_| shape.size() > 1);
            knots.map(|k| Break { at: low + (high - low) * (k as f64 / cells as f64), jump: false }).collect()
        };
        let combination = Combination {
            breaks: declared.of.iter().enumerate().map(breaks).collect(),
            ..Combination::new(shape, coefficients.clone(), None)
        };
        let function = self.graph.register(Arc::new(combination));
        let registered = representation.lattice.as_ref().map_or(Vec::new(), |lattice| self.register_terms(lattice));
        self.sought.push(Sought { declared: declared.clone(), representation, function, coefficients, registered });
        index
    }

    /// An unknown function at these arguments.
    pub fn call_function(&mut self, index: usize, arguments: Vec<Id>) -> Id {
        if self.sought[index].representation.lattice.is_some() {
            let sum = self.lattice_sum(index, &arguments);
            return linked(self.sought[index].link(), &mut self.graph, sum);
        }
        let (Sought { representation, function, coefficients, .. }, graph) = (&self.sought[index], &mut self.graph);
        let along = arguments[0];
        let mut sum = value_of(graph, *function, arguments);
        let Some(link) = representation.link else {
            return if representation.is_proportional { graph.multiply(sum, along) } else { sum };
        };
        for edge in 0..representation.edges.len() {
            let [position, height] = [0, 1].map(|k| graph.symbol(Symbol::Parameter(coefficients.end + 2 * edge + k)));
            let (past, half) = (graph.binary(Binary::Less, position, along), graph.scale(0.5, height));
            let lower = graph.negate(half);
            let step = graph.select(past, half, lower);
            sum = graph.add(sum, step);
        }
        linked(link, graph, sum)
    }
}

impl Problem {
    /// The same problem with its functions represented otherwise.
    pub(crate) fn represented(&self, mut representations: Vec<Representation>) -> Result<Problem, crate::Error> {
        self.place_terms(&mut representations);
        Problem::new(self.source.clone().with_representations(representations))
    }

    /// The range of a function's argument, if every call gives it a coordinate with known ends.
    pub(crate) fn coordinate_range(&self, sought: &Sought, argument: usize) -> Option<(Axis, [f64; 2])> {
        let (graph, own) = (&self.scope.graph, self.scope.named(&sought.declared.of[argument].name)?);
        let range = self
            .ranges
            .iter()
            .find(|(axis, [low, high])| Symbol::Coordinate(*axis) == own.symbol && (high - low).is_finite())?;
        let strays = |&id: &Id| matches!(graph.node(id), Node::Call(call) if call.function == sought.called() && call.arguments[argument] != own.id && graph.value(call.arguments[argument]).is_none());
        (!graph.within(&self.equations.formulas()).iter().any(strays)).then_some(*range)
    }

    /// Representations from what is known before any solve: the domain, and the columns of the data.
    pub(super) fn provisional_representations(&self) -> Vec<Representation> {
        let interval = |sought: &Sought, argument: usize| {
            let name = &sought.declared.of[argument].name;
            let symbol = self.scope.named(name).map(|variable| variable.symbol);
            let columns = self.series.iter().filter_map(|series| {
                if series.quantity == *name { Some(&series.values[..]) } else { series.points.column(symbol?) }
            });
            self.interval(sought, argument, fusion::extent(columns.flatten()))
        };
        let first = |sought: &Sought| {
            let (declared, link) = (&sought.declared, sought.declared.first_link());
            let intervals: Vec<[f64; 2]> = (0..declared.of.len()).map(|argument| interval(sought, argument)).collect();
            if !declared.is_large() {
                return Representation::first(declared, intervals, link);
            }
            let term = Term::new(Kind::Own, intervals.clone(), vec![1; intervals.len()], Some(declared));
            Representation::on_lattice(intervals, link, vec![term])
        };
        self.scope.sought.iter().map(first).collect()
    }

    /// The formula and the points that give a function at a column of values for each argument.
    pub(crate) fn function_query(&mut self, index: usize, columns: &[Vec<f64>]) -> (Id, Points) {
        // A function needs no states, and a network would not know the new formula.
        self.network = None;
        let (mut points, mut arguments) = (Points::new(columns[0].len()), Vec::new());
        for (k, column) in columns.iter().enumerate() {
            let symbol = Symbol::Fresh(u32::MAX - k as u32, Uses::NOTHING);
            points.set(symbol, column.clone());
            arguments.push(self.scope.graph.symbol(symbol));
        }
        (self.scope.call_function(index, arguments), points)
    }

    /// Whether an unknown function varies along two or more coordinates of space.
    pub(crate) fn is_spatial_field(&self, sought: &Sought) -> bool {
        sought.declared.of.iter().filter(|of| matches!(self.scope.axis(&of.name), Some(Axis::Space(_)))).count() > 1
    }

    /// The interval of a function's argument: the range of its coordinate, or else one that holds what was `seen`.
    pub(crate) fn interval(&self, sought: &Sought, argument: usize, seen: [f64; 2]) -> [f64; 2] {
        self.coordinate_range(sought, argument).map_or_else(|| widened(seen), |range| range.1)
    }

    /// How each function is now represented.
    pub(crate) fn representations(&self) -> Vec<Representation> {
        self.scope.sought.iter().map(|sought| sought.representation.clone()).collect()
    }
}

/// An interval of some length that holds these values.
pub fn widened([low, high]: [f64; 2]) -> [f64; 2] {
    match high - low {
        length if length > 1e-9 * low.abs() && length.is_finite() => [low, high],
        _ if low.is_finite() && low != 0.0 => [low - 0.1 * low.abs(), low + 0.1 * low.abs()],
        _ => [0.0, 1.0],
    }
}

/// The ends of so many equal cells of the unit interval.
pub fn even_shares(cells: usize) -> Vec<f64> {
    (0..=cells).map(|k| k as f64 / cells as f64).collect()
}

/// The corners of a grid over the unit box, with so many cells along each argument.
pub fn even_points(arguments: usize, cells: usize) -> Vec<Vec<f64>> {
    lattice(repeat_n(even_shares(cells), arguments))
}

/// The middles of that grid's cells.
pub fn midpoints(arguments: usize, cells: usize) -> Vec<Vec<f64>> {
    lattice(repeat_n((0..cells).map(|k| (k as f64 + 0.5) / cells as f64).collect(), arguments))
}

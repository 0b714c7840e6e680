//! Unknown functions on a lattice, which may have millions of coefficients.
//!
//! Such a function is link(level + own(x) + Σ relation(map(x)) + Σ gaps(x)·filler(x)), with one relation for each
//! cheap map of it. Only the level is an entry of the scope's parameters. While a fit runs, the coefficients follow
//! those in the vector of parameters; in its result they are known, as a table's are.

use super::Problem;
use super::link::Link;
use super::scope::{Scope, value_of};
use super::sought::{Combination, Representation, Sought, midpoints};
use super::spec::{Form, Unknown};
use approx::shape::{Basis, Family, Shape, Span};
use formula::{Axis, Id, Symbol};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The most coefficients that a function may have as ordinary parameters, and on a lattice.
pub const MOST_DENSE: usize = 900;
pub const MOST_ON_LATTICE: usize = 4_200_000;

/// A spline that is known.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Known {
    pub shape: Shape,
    pub coefficients: Arc<Vec<f64>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// A function of the arguments.
    Own,
    /// A function of a cheap map's value.
    Through(Known),
    /// A function of the arguments, times one that is 1 where a map has no values.
    Within(Known),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Term {
    pub kind: Kind,
    pub shape: Shape,
    /// Its detail: how many cells its prior's modes resolve along each argument.
    pub detail: Vec<usize>,
    /// Where its coefficients start in the vector of parameters, unless they are known.
    pub first: usize,
    pub known: Option<Arc<Vec<f64>>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lattice {
    pub terms: Vec<Term>,
    /// After a fit, the sd of the sum under the link.
    pub sds: Option<Known>,
}

/// The graph's functions for one term: its own, and that of its map or its gaps.
pub type Registered = (usize, Option<usize>);

impl Known {
    pub fn at(&self, columns: &[Vec<f64>]) -> Vec<f64> {
        let (mut values, arguments): (_, Vec<&[f64]>) =
            (vec![0.0; columns[0].len()], columns.iter().map(Vec::as_slice).collect());
        self.shape.evaluate(&vec![0; columns.len()], &arguments, &self.coefficients, &mut values);
        values
    }
}

impl Term {
    /// A spline with about a cell for each of its `detail`, or else the form and size that are `stated`.
    pub fn new(kind: Kind, intervals: Vec<[f64; 2]>, mut detail: Vec<usize>, stated: Option<&Unknown>) -> Term {
        let family = if stated.is_some_and(|own| own.form != Form::Spline) { Family::Linear } else { Family::Spline };
        let basis = |(axis, detail): (usize, &mut usize)| {
            let size = stated.and_then(|own| own.size_along(axis));
            let basis = Basis::new(
                family,
                size.unwrap_or(if family == Family::Linear { 2 * *detail + 1 } else { *detail + 3 }),
            );
            *detail = basis.cells().min(*detail);
            basis
        };
        let span = Span::Tensor(detail.iter_mut().enumerate().map(basis).collect());
        Term { kind, shape: Shape { intervals, span }, detail, first: 0, known: None }
    }

    pub fn coefficients(&self) -> std::ops::Range<usize> {
        self.first..self.first + self.shape.size()
    }
}

impl Representation {
    /// A function that is a level and some terms.
    pub fn on_lattice(intervals: Vec<[f64; 2]>, link: Link, terms: Vec<Term>) -> Representation {
        let Representation { shape, .. } = Representation::constant(intervals.len());
        let lattice = Some(Lattice { terms, sds: None });
        Representation { shape: Shape { intervals, ..shape }, link: Some(link), lattice, ..Representation::constant(1) }
    }
}

impl Unknown {
    /// The stated count along an argument. The last one that is given holds for the rest.
    pub fn size_along(&self, argument: usize) -> Option<usize> {
        self.size.get(argument).or(self.size.last()).copied()
    }

    /// How many coefficients it states in all. The product may pass any integer.
    pub fn stated_coefficients(&self) -> f64 {
        (0..self.of.len()).map(|argument| self.size_along(argument).unwrap_or(1) as f64).product()
    }

    /// Whether it states more coefficients than can be ordinary parameters.
    pub fn is_large(&self) -> bool {
        self.form != Form::Network && self.stated_coefficients() > MOST_DENSE as f64
    }

    pub fn suits_lattice(&self) -> bool {
        matches!(self.form, Form::Spline | Form::Linear | Form::Nodal) && self.edges.unwrap_or(0) == 0
    }
}

impl Sought {
    /// Points that stand for the whole function, as a column for each argument.
    pub fn typical_points(&self) -> Vec<Vec<f64>> {
        let shape = &self.representation.shape;
        let count = [60, 16, 7][shape.intervals.len() - 1];
        shape.columns(&if self.terms().is_empty() { shape.nodes() } else { midpoints(shape.intervals.len(), count) })
    }

    pub fn terms(&self) -> &[Term] {
        self.representation.lattice.as_ref().map_or(&[], |lattice| &lattice.terms)
    }
}

impl Scope {
    pub(crate) fn register_known(&mut self, Known { shape, coefficients }: &Known) -> usize {
        self.graph.register(Arc::new(Combination::new(shape, 0..0, Some(coefficients.clone()))))
    }

    pub(super) fn register_terms(&mut self, lattice: &Lattice) -> Vec<Registered> {
        let register = |term: &Term| {
            let open = if term.known.is_some() { 0..0 } else { term.coefficients() };
            let own = self.graph.register(Arc::new(Combination::new(&term.shape, open, term.known.clone())));
            match &term.kind {
                Kind::Own => (own, None),
                Kind::Through(known) | Kind::Within(known) => (own, Some(self.register_known(known))),
            }
        };
        lattice.terms.iter().map(register).collect()
    }

    /// The sum under the link, at some arguments.
    pub(super) fn lattice_sum(&mut self, index: usize, arguments: &[Id]) -> Id {
        let (sought, graph) = (&self.sought[index], &mut self.graph);
        let mut sum = graph.symbol(Symbol::Parameter(sought.coefficients.start));
        for (term, &(own, known)) in sought.terms().iter().zip(&sought.registered) {
            let mut call = |function: usize, arguments: &[Id]| value_of(graph, function, arguments.to_vec());
            let known = known.map_or(Id::ONE, |function| call(function, arguments));
            let (value, factor) = match term.kind {
                Kind::Through(_) => (call(own, &[known]), Id::ONE),
                _ => (call(own, arguments), known),
            };
            let product = graph.multiply(factor, value);
            sum = graph.add(sum, product);
        }
        sum
    }
}

impl Problem {
    pub(crate) fn has_lattices(&self) -> bool {
        self.scope.sought.iter().any(|sought| sought.representation.lattice.is_some())
    }

    /// How many entries the vector of parameters has, with the coefficients of lattices that are not yet known.
    pub(crate) fn parameter_count(&self) -> usize {
        let open = self.scope.sought.iter().flat_map(Sought::terms).filter(|term| term.known.is_none());
        open.map(|term| term.coefficients().end).fold(self.scope.parameters.len(), usize::max)
    }

    /// Puts the open terms of new representations after the parameters that the problem will have with them.
    pub(super) fn place_terms(&self, representations: &mut [Representation]) {
        let numbers = self.scope.numbers().count();
        let mut first =
            numbers + representations.iter().map(|own| own.shape.size() + 2 * own.edges.len()).sum::<usize>();
        for term in representations.iter_mut().flat_map(|own| &mut own.lattice).flat_map(|lattice| &mut lattice.terms) {
            term.first = first;
            first += term.shape.size();
        }
    }

    /// A result's problem with its lattices unknown again, after so many numbers, and as small as their detail allows.
    pub(crate) fn reopened(mut self, numbers: usize) -> Problem {
        let mut first = numbers;
        for Sought { representation, registered, .. } in &mut self.scope.sought {
            for (term, (function, _)) in
                representation.lattice.iter_mut().flat_map(|own| &mut own.terms).zip(registered)
            {
                *term = Term {
                    first,
                    ..Term::new(term.kind.clone(), term.shape.intervals.clone(), term.detail.clone(), None)
                };
                self.scope.graph.replace(*function, Arc::new(Combination::new(&term.shape, term.coefficients(), None)));
                first = term.coefficients().end;
            }
        }
        self.source.is_draft = self.has_fine_mesh();
        self
    }

    /// The problem on a mesh of the program's own choice if `is_draft`, once it is represented anew.
    pub(crate) fn drafted(&self, is_draft: bool) -> Problem {
        let mut problem = self.clone();
        problem.source.is_draft = is_draft;
        problem
    }

    /// The nodes along each axis of space that the lattices' detail needs, or a quadrature would miss it.
    pub(crate) fn least_nodes(&self) -> [usize; 3] {
        let mut nodes = [0; 3];
        for sought in &self.scope.sought {
            for (argument, axis) in
                (0..sought.declared.of.len()).filter_map(|own| Some((own, self.space_axis(sought, own)?)))
            {
                let needed = |term: &Term| match &term.kind {
                    Kind::Through(map) => {
                        map.shape.cells(argument).min([usize::MAX, 48, 16][sought.declared.of.len() - 1])
                    }
                    _ => term.detail[argument] * 4 / 3,
                };
                nodes[axis] = sought.terms().iter().map(needed).fold(nodes[axis], usize::max);
            }
        }
        nodes
    }

    /// The axis of space that an argument of a function is, if it always is one.
    pub(crate) fn space_axis(&self, sought: &Sought, argument: usize) -> Option<usize> {
        match self.coordinate_range(sought, argument)?.0 {
            Axis::Space(axis) => Some(axis.into()),
            Axis::Time => None,
        }
    }

    /// Whether the user fixes a mesh that is far finer than a fit starts with.
    pub(crate) fn has_fine_mesh(&self) -> bool {
        self.fixed_nodes().is_some_and(|nodes| nodes > [2000, 2000, 100, 24][self.scope.spaces().len()])
    }

    /// The nodes along an axis of the mesh that the user fixes.
    pub(crate) fn fixed_nodes(&self) -> Option<usize> {
        let options = &self.spec.options;
        options.cells.filter(|_| self.equations.mesh.is_none()).map(|cells| cells * options.order.unwrap_or(4))
    }
}

//! How formulas and equations depend on the states: through their values, their slopes or their rates.

use crate::equations::State;
use crate::reduce::Balance;
use formula::{Axis, Graph, Id, Node, Uses};

/// How an equation depends on the fields.
pub struct Dependence {
    /// The fields whose slopes are in the flux; an equation with any is of second order.
    pub diffusing: Vec<usize>,
    /// The fields that are differentiated in space at all.
    pub moving: Vec<usize>,
    /// The fields under a derivative in time.
    pub stored: Vec<usize>,
    /// The fields in the source.
    pub sourced: Vec<usize>,
    pub line: usize,
}

impl Dependence {
    pub fn of(graph: &Graph, balance: &Balance) -> Dependence {
        Dependence::along(graph, balance, [true; 3])
    }

    /// As seen along some axes only.
    pub fn along(graph: &Graph, balance: &Balance, axes: [bool; 3]) -> Dependence {
        let stored = balance.terms().into_iter().flat_map(|term| storages(graph, term));
        let fluxes = || (0..3).filter(|&axis| axes[axis]).map(|axis| balance.flux[axis]);
        Dependence {
            diffusing: fluxes().flat_map(|flux| slopes(graph, flux, axes)).collect(),
            moving: fluxes().flat_map(|flux| fields(graph, flux)).chain(slopes(graph, balance.source, axes)).collect(),
            stored: stored.flat_map(|storage| fields(graph, storage)).collect(),
            line: balance.line,
            sourced: fields(graph, balance.source),
        }
    }

    /// Its order in space: 0, 1 or 2.
    pub fn order(&self) -> usize {
        usize::from(!self.moving.is_empty()) + usize::from(!self.diffusing.is_empty())
    }
}

/// The fields anywhere in a formula.
pub fn fields(graph: &Graph, formula: Id) -> Vec<usize> {
    let states = State::within(graph, formula).into_iter();
    states.filter_map(|state| if let State::Field(field) = state { Some(field) } else { None }).collect()
}

/// The operands of the rates in a formula.
pub fn storages(graph: &Graph, formula: Id) -> Vec<Id> {
    let nodes = graph.within(&[formula]).into_iter();
    nodes
        .filter_map(|id| if let Node::Derivative(Axis::Time, of) = *graph.node(id) { Some(of) } else { None })
        .collect()
}

/// The fields whose slopes a formula reads, along any of the chosen axes.
pub fn slopes(graph: &Graph, formula: Id, along: [bool; 3]) -> Vec<usize> {
    let is_chosen = |axis: &Axis| matches!(*axis, Axis::Space(k) if along[usize::from(k)]);
    let field = |id: Id| match graph.peel(id) {
        (of, axes) if axes.iter().any(is_chosen) => match State::of(graph, of) {
            Some(State::Field(field)) => Some(field),
            _ => None,
        },
        _ => None,
    };
    graph.pointwise(&[formula]).into_iter().filter_map(field).collect()
}

/// Whether anything that depends on a state is differentiated in space.
pub fn has_slope(graph: &Graph, formula: Id) -> bool {
    let is_slope =
        |id| matches!(graph.node(id), Node::Derivative(Axis::Space(_), _)) && graph.uses(id).any(Uses::STATE);
    graph.within(&[formula]).into_iter().any(is_slope)
}

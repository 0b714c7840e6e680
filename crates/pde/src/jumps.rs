//! Sudden changes of states, as implicit systems that give the new states from the old.

use crate::equations::{Equations, State, Trigger};
use crate::model::Model;
use crate::reduce::{Balance, Lumped, Reduced};
use crate::system::System;
use crate::weak::{Form, Setup};
use formula::{Axis, Graph, Id};
use std::ops::Range;

/// The jumps that one trigger sets off, as a system whose memories are the old states.
#[derive(Clone, Debug)]
pub struct Jumps {
    pub system: System,
    /// Their times among the named positions of time.
    times: Range<usize>,
    guard: Option<usize>,
}

impl Model {
    pub(crate) fn jumps_at(&self, sources: &[usize]) -> Vec<usize> {
        (0..self.jumps.len())
            .filter(|&jump| sources.iter().any(|source| self.jumps[jump].times.contains(source)))
            .collect()
    }

    pub(crate) fn jumps_on(&self, guard: usize) -> Vec<usize> {
        (0..self.jumps.len()).filter(|&jump| self.jumps[jump].guard == Some(guard)).collect()
    }
}

/// One system for each trigger, whose times are added to `times`. With a shift of 1, a state less its rate is its
/// old value.
pub fn compile(
    graph: &mut Graph,
    equations: &Equations,
    reduced: &Reduced,
    states: &[State],
    setup: Setup,
    times: &mut Vec<Id>,
) -> Vec<Jumps> {
    let faces = equations.mesh.as_ref().map_or(2 * equations.spaces.len(), |mesh| mesh.boundaries().len());
    let mut triggers: Vec<&Trigger> = Vec::new();
    for jump in &equations.jumps {
        triggers.extend((!triggers.contains(&&jump.trigger)).then_some(&jump.trigger));
    }
    let mut events = (0..reduced.guards.len()).filter(|&guard| reduced.guards[guard].latch.is_none());
    let compile = |trigger: &Trigger| {
        let old = |state: &State| {
            let id = state.id(graph);
            let rate = graph.derivative(Axis::Time, id);
            (id, graph.subtract(id, rate))
        };
        let olds: Vec<(Id, Id)> = states.iter().map(old).collect();
        let mut form = Form { faces: vec![Vec::new(); faces], ..Form::default() };
        for (&state, &(id, old)) in states.iter().zip(&olds) {
            let jump = equations.jumps.iter().find(|jump| jump.trigger == *trigger && jump.state == state);
            let new = jump.map_or(old, |jump| graph.substitute(jump.value, &olds));
            let (source, line) = (graph.subtract(id, new), jump.map_or(usize::MAX, |jump| jump.line));
            match state {
                State::Field(_) => form.fields.push(Balance::local(source, line)),
                State::Lumped(_) => form.lumped.push(Lumped::local(source, line)),
            }
        }
        let (first, mut guard) = (times.len(), None);
        match trigger {
            Trigger::Times(own) => times.extend(own),
            Trigger::Rising(_) => guard = events.next(),
        }
        Jumps { system: System::compile(graph, &form, setup), times: first..times.len(), guard }
    };
    triggers.into_iter().map(compile).collect()
}

//! The steady system whose solution is the state at the start of time.
//!
//! Each differential equation gives way to its initial condition, or keeps its place with the rate
//! that the condition states. Algebraic equations stay, so the start is consistent with them.

use crate::dependence::storages;
use crate::equations::{Condition, Equation, Fault, Place, State};
use crate::matching::Matching;
use crate::reduce::{Balance, Lumped, Reduced};
use crate::symbolic::rewritten;
use crate::weak::Form;
use formula::{Axis, Graph, Id, Node, Uses};

/// The form of the initial system, from that of the system in time.
pub fn form(graph: &mut Graph, reduced: &Reduced, main: &Form, conditions: &[Condition]) -> Result<Form, Vec<Fault>> {
    let conditions: Vec<Equation> = conditions.iter().filter(|c| c.place == Place::Start).map(|c| c.equation).collect();
    let assigned = assign(graph, reduced, &conditions)?;
    let mut form = main.clone();
    let mut rates = Vec::new();
    for (equation, condition) in assigned.into_iter().enumerate() {
        let Some(Equation { residual, line }) = condition else { continue };
        if let Some(&storage) = storages(graph, residual).first() {
            let rate = graph.derivative(Axis::Time, storage);
            let value =
                graph.root(residual, rate).filter(|&value| value == Id::ZERO || State::of(graph, storage).is_some());
            rates.push((rate, value.ok_or(vec![Fault::Unsupported { line, what: "this form of an initial rate" }])?));
        } else if equation < form.fields.len() {
            form.replace_field(graph, equation, Balance::local(residual, line));
        } else {
            form.lumped[equation - form.fields.len()] = Lumped::local(residual, line);
        }
    }
    form.change_terms(|term| {
        if storages(graph, term).is_empty() {
            return term;
        }
        let expanded = graph.expand(term);
        rewritten(graph, expanded, |graph, id| match graph.node(id) {
            Node::Derivative(Axis::Time, _) => rates.iter().find(|rate| rate.0 == id).map_or(Id::ZERO, |rate| rate.1),
            _ => id,
        })
    });
    Ok(form)
}

/// The initial condition of each equation, fields first.
fn assign(graph: &Graph, reduced: &Reduced, conditions: &[Equation]) -> Result<Vec<Option<Equation>>, Vec<Fault>> {
    let fields = reduced.fields.iter().enumerate().map(|(i, e)| (State::Field(i), e.terms().to_vec(), e.line));
    // A rate inside a point value, an integral or a guard is read there, not determined.
    let lumped = reduced.lumped.iter().enumerate().map(|(i, e)| {
        (State::Lumped(i), if reduced.derived.contains(&i) { Vec::new() } else { vec![e.local] }, e.line)
    });
    let equations: Vec<(State, Vec<State>, usize)> = fields
        .chain(lumped)
        .map(|(owner, terms, line)| {
            let stored = terms.into_iter().flat_map(|term| storages(graph, term)).flat_map(|s| State::within(graph, s));
            (owner, stored.filter(|state| state.is_field() == owner.is_field()).collect(), line)
        })
        .collect();
    let mut matching = Matching::new(equations.len());
    let mut faults = Vec::new();
    let mut order: Vec<(Equation, Vec<State>)> = conditions.iter().map(|&c| (c, subjects(graph, c.residual))).collect();
    // Conditions on stored states choose first, and among those the ones on a state's own equation.
    let stores = |state: &State, own: bool| equations.iter().any(|e| e.1.contains(state) && (!own || e.0 == *state));
    order.sort_by_key(|(_, states)| [false, true].map(|own| !states.iter().any(|state| stores(state, own))));
    for (index, (condition, states)) in order.iter().enumerate() {
        let algebraic = !states.iter().any(|state| stores(state, false));
        let repeated = order[..index].iter().any(|(_, earlier)| earlier == states) && states.len() == 1;
        let takes = |(owner, stored, _): &(State, Vec<State>, usize)| match algebraic {
            true => !stored.is_empty() && states.contains(owner),
            false => stored.iter().any(|state| states.contains(state)),
        };
        let mut takers: Vec<usize> = (0..equations.len()).filter(|&e| !repeated && takes(&equations[e])).collect();
        takers.sort_by_key(|&e| !states.contains(&equations[e].0));
        // A start for a state that an algebraic equation fixes serves as Newton's first guess.
        let guess = !repeated && equations.iter().any(|e| e.1.is_empty() && states.contains(&e.0));
        if !matching.offer(takers) && !guess {
            faults.push(Fault::Surplus { line: condition.line });
        }
    }
    for ((_, stored, line), taken) in equations.iter().zip(&matching.taken) {
        if taken.is_none() && !stored.is_empty() {
            let rate = stored.iter().any(|state| reduced.rates.contains(state));
            faults.push(Fault::Missing { line: *line, place: Place::Start, rate });
        }
    }
    if faults.is_empty() {
        Ok(matching.taken.iter().map(|offer| offer.map(|k| order[k].0)).collect())
    } else {
        Err(faults)
    }
}

/// The states that a condition can fix: a condition that varies in space fixes a field.
fn subjects(graph: &Graph, condition: Id) -> Vec<State> {
    let rated: Vec<State> = storages(graph, condition).into_iter().flat_map(|s| State::within(graph, s)).collect();
    let states = if rated.is_empty() { State::within(graph, condition) } else { rated };
    states.into_iter().filter(|state| state.is_field() == graph.uses(condition).any(Uses::SPACE)).collect()
}

//! Attaches conditions to the equations at each end of space, by what they say.
//!
//! A condition on values replaces an equation's row at the end node. Conditions with slopes are
//! eliminated from the fluxes there: F − (∂F/∂uₓ)(∂C/∂uₓ)⁻¹C is exact when both are linear in the
//! slopes or one is a multiple of the other, and converges with the mesh otherwise.

use crate::equations::{Condition, Equation, Fault, Place, Space, State};
use crate::matching::Matching;
use crate::reduce::{Balance, X, slopes, storages};
use formula::{Graph, Id, Node, Symbol};

/// What one equation's row holds at one end.
#[derive(Clone, Copy, Debug)]
pub struct Closure {
    /// The outward flux, added to the row, or the condition that replaces it.
    pub term: Id,
    pub replaces: bool,
    pub line: usize,
}

/// How an equation depends on the fields.
pub struct Shape {
    /// The fields whose slopes are in the flux; an equation with any is of second order.
    pub diffusing: Vec<usize>,
    /// The fields that are differentiated in space at all.
    pub moving: Vec<usize>,
    /// The fields under a derivative in time.
    pub stored: Vec<usize>,
    /// The fields in the source.
    sourced: Vec<usize>,
    line: usize,
}

impl Shape {
    pub fn of(graph: &Graph, balance: &Balance) -> Shape {
        let stored = [balance.flux, balance.source].into_iter().flat_map(|term| storages(graph, term));
        Shape {
            diffusing: slopes(graph, balance.flux),
            moving: [fields(graph, balance.flux), slopes(graph, balance.source)].concat(),
            stored: stored.flat_map(|storage| fields(graph, storage)).collect(),
            line: balance.line,
            sourced: fields(graph, balance.source),
        }
    }

    pub fn order(&self) -> usize {
        usize::from(!self.moving.is_empty()) + usize::from(!self.diffusing.is_empty())
    }
}

fn fields(graph: &Graph, formula: Id) -> Vec<usize> {
    let states = State::within(graph, formula).into_iter();
    states.filter_map(|state| if let State::Field(field) = state { Some(field) } else { None }).collect()
}

fn share(a: &[usize], b: &[usize]) -> bool {
    a.iter().any(|field| b.contains(field))
}

/// The closure of each equation at each end of a domain that does not wrap round.
pub fn close(
    graph: &mut Graph,
    space: Space,
    balances: &[Balance],
    conditions: &[Condition],
) -> Result<[Vec<Closure>; 2], Vec<Fault>> {
    let shapes: Vec<Shape> = balances.iter().map(|balance| Shape::of(graph, balance)).collect();
    let mut faults = Vec::new();
    let mut assigned: [Vec<Option<Equation>>; 2] = [vec![None; shapes.len()], vec![None; shapes.len()]];
    for end in 0..2 {
        let mut matching = Matching::new(shapes.len());
        let mut offered = Vec::new();
        for place in [Place::End(end), Place::Boundary] {
            if place == Place::Boundary && end == 0 && space.centre {
                continue;
            }
            for condition in conditions.iter().filter(|condition| condition.place == place) {
                offered.push(condition.equation);
                let takers = takers(graph, &shapes, &assigned[0], condition.equation.residual);
                if !matching.offer(takers) && place != Place::Boundary {
                    faults.push(Fault::Surplus { line: condition.equation.line });
                }
            }
        }
        assigned[end] = matching.taken.iter().map(|offer| offer.map(|offer| offered[offer])).collect();
    }
    for condition in conditions.iter().filter(|condition| condition.place == Place::Boundary) {
        let line = condition.equation.line;
        if !assigned.iter().flatten().flatten().any(|taken| taken.line == line) {
            faults.push(Fault::Surplus { line });
        }
    }
    faults.extend(gaps(&shapes, balances, &assigned, space.centre));
    if !faults.is_empty() {
        return Err(faults);
    }
    Ok([0, 1].map(|end| closures(graph, balances, &shapes, &assigned[end], end, space.centre)))
}

/// The equations that could take a condition, the likeliest first.
fn takers(graph: &Graph, shapes: &[Shape], at_lower_end: &[Option<Equation>], condition: Id) -> Vec<usize> {
    let (sloped, valued) = (slopes(graph, condition), fields(graph, condition));
    let first_order: Vec<usize> = (0..shapes.len()).filter(|&equation| shapes[equation].order() == 1).collect();
    let rank = |equation: usize| {
        let shape = &shapes[equation];
        if !sloped.is_empty() {
            return share(&shape.diffusing, &sloped).then_some(0);
        }
        // A line of fourth order was split in two, here or by the user, and either half can take a value of the other's.
        let defines =
            |a: &Shape, b: &Shape| a.stored.is_empty() && a.diffusing != b.diffusing && share(&a.sourced, &b.diffusing);
        let split = |other: &Shape| {
            (other.line == shape.line || defines(shape, other) || defines(other, shape))
                && share(&other.diffusing, &valued)
        };
        let involved = first_order.iter().any(|&other| share(&shapes[other].moving, &valued));
        match shape.order() {
            2 if share(&shape.diffusing, &valued) => Some(0),
            2 if shapes.iter().any(split) => Some(4),
            1 if share(&shape.stored, &valued) && involved => Some(1),
            1 if at_lower_end[equation].is_some() => None,
            1 if share(&shape.moving, &valued) => Some(2),
            1 if involved && shape.stored.is_empty() => Some(3),
            _ => None,
        }
    };
    let mut ranked: Vec<_> = (0..shapes.len()).filter_map(|e| Some((rank(e)?, !valued.contains(&e), e))).collect();
    ranked.sort_unstable();
    ranked.into_iter().map(|(.., equation)| equation).collect()
}

/// An equation of second order needs a condition at each end. Those of first order need one each,
/// which a system may share out unevenly.
fn gaps(shapes: &[Shape], balances: &[Balance], assigned: &[Vec<Option<Equation>>; 2], centre: bool) -> Vec<Fault> {
    let mut faults = Vec::new();
    let (mut bare, mut doubled) = (Vec::new(), Vec::new());
    for (equation, shape) in shapes.iter().enumerate() {
        let missing = |place| Fault::Missing { line: balances[equation].line, place, rate: false };
        match (shape.order(), assigned[0][equation], assigned[1][equation]) {
            (2, lower, upper) => {
                faults.extend((lower.is_none() && !centre).then(|| missing(Place::End(0))));
                faults.extend(upper.is_none().then(|| missing(Place::End(1))));
            }
            (1, None, None) if !centre => bare.push(missing(Place::Boundary)),
            (1, Some(_), Some(upper)) => doubled.push(Fault::Surplus { line: upper.line }),
            _ => {}
        }
    }
    let shared = bare.len().min(doubled.len());
    faults.extend(bare.drain(shared..).chain(doubled.drain(shared..)));
    faults.dedup();
    faults
}

fn closures(
    graph: &mut Graph,
    balances: &[Balance],
    shapes: &[Shape],
    assigned: &[Option<Equation>],
    end: usize,
    centre: bool,
) -> Vec<Closure> {
    let outward = if end == 0 { -1.0 } else { 1.0 };
    let normal = [(graph.symbol(Symbol::Normal(0)), graph.constant(outward))];
    let slope_ids: Vec<Id> = (0..balances.len())
        .map(|field| {
            let id = State::Field(field).id(graph);
            graph.derivative(X, id)
        })
        .collect();
    // Each row is a formula followed by its derivatives in the slopes.
    let row = |graph: &mut Graph, formula: Id| {
        let formula = graph.substitute(formula, &normal);
        std::iter::once(formula).chain(slope_ids.iter().map(|&slope| graph.partial(formula, slope))).collect::<Vec<_>>()
    };
    let mut rows: Vec<Vec<Id>> = balances.iter().map(|balance| row(graph, balance.flux)).collect();
    let mut sloped = Vec::new();
    for (equation, condition) in assigned.iter().enumerate() {
        if let Some(condition) = condition.filter(|condition| !slopes(graph, condition.residual).is_empty()) {
            sloped.push(equation);
            rows.push(row(graph, condition.residual));
        }
    }
    for &equation in sloped.iter().rev() {
        let condition = rows.pop().unwrap_or_default();
        let own = shapes[equation].diffusing.iter().copied();
        let candidates = own.clone().filter(|&field| field == equation).chain(own).chain(0..balances.len());
        let Some(pivot) = candidates.map(|field| field + 1).find(|&k| condition[k] != Id::ZERO) else { continue };
        for row in &mut rows {
            let factor = graph.ratio(row[pivot], condition[pivot]);
            for (entry, &subtracted) in row.iter_mut().zip(&condition) {
                let product = graph.multiply(factor, subtracted);
                *entry = graph.subtract(*entry, product);
            }
            row[pivot] = Id::ZERO;
        }
    }
    let closure = |equation: usize| match assigned[equation] {
        Some(condition) if !sloped.contains(&equation) => {
            Closure { term: graph.substitute(condition.residual, &normal), replaces: true, line: condition.line }
        }
        None if end == 0 && centre => Closure { term: Id::ZERO, replaces: false, line: balances[equation].line },
        condition => Closure {
            term: graph.scale(outward, rows[equation][0]),
            replaces: false,
            line: condition.map_or(balances[equation].line, |condition| condition.line),
        },
    };
    (0..balances.len()).map(closure).collect()
}

/// The value that a condition suggests for a state, if it involves no other and is linear in it.
pub fn suggested_value(graph: &mut Graph, condition: Id) -> Option<(State, Id)> {
    let operators = graph.pointwise(&[condition]).into_iter();
    let operators =
        operators.filter(|&id| matches!(graph.node(id), Node::Derivative(..) | Node::Symbol(Symbol::Normal(_))));
    let flat: Vec<(Id, Id)> = operators.map(|id| (id, Id::ZERO)).collect();
    let condition = graph.substitute(condition, &flat);
    let [state] = State::within(graph, condition)[..] else { return None };
    let id = state.id(graph);
    Some((state, graph.root(condition, id)?))
}

//! Terms that keep high-order elements stable where a solution is not smooth. Each is zero for a
//! smooth solution, or fades as the mesh is refined.

use crate::boundary::Shape;
use crate::equations::State;
use crate::reduce::{Balance, X, storages};
use formula::{Axis, Binary, Graph, Id, Unary};

/// The viscosity of a shock in units of the node spacing and the drop in speed across it. This
/// spreads a shock over about one element.
const VISCOSITY: f64 = 4.0;

/// The coefficients with which a field's own equation carries, spreads and stores it, if they are
/// functions of the state at a point.
pub fn coefficients(graph: &mut Graph, field: usize, balance: &Balance) -> Option<[Id; 3]> {
    let value = State::Field(field).id(graph);
    let (slope, rate) = (graph.derivative(X, value), graph.derivative(Axis::Time, value));
    let (flux, source) = (graph.expand(balance.flux), graph.expand(balance.source));
    let (carried, drifting, against) =
        (graph.partial(flux, value), graph.partial(source, slope), graph.partial(flux, slope));
    let coefficients = [graph.add(carried, drifting), graph.negate(against), graph.partial(source, rate)];
    let diffusing = Shape::of(graph, balance).diffusing;
    let own = diffusing.is_empty() || diffusing.contains(&field);
    (own && coefficients.iter().all(|&id| storages(graph, id).is_empty())).then_some(coefficients)
}

/// The diffusion to add to a field's equation in time. `spacing` is the mean distance between nodes.
pub fn added_diffusion(graph: &mut Graph, field: usize, [speed, diffusion, capacity]: [Id; 3], spacing: Id) -> Id {
    let value = State::Field(field).id(graph);
    if capacity == Id::ZERO {
        return Id::ZERO;
    }
    if diffusion != Id::ZERO {
        return reflection(graph, value, diffusion, capacity);
    }
    // Von Neumann and Richtmyer's viscosity acts where characteristics converge. The last factor
    // makes it of third order where they do so gently.
    let velocity = graph.divide(speed, capacity);
    let (steepening, slope) = (graph.partial(velocity, value), graph.derivative(X, value));
    if steepening == Id::ZERO || graph.reads(velocity, slope) {
        return Id::ZERO;
    }
    let gradient = graph.multiply(steepening, slope);
    let rise = graph.multiply(gradient, spacing);
    let fall = graph.negate(rise);
    let drop = graph.binary(Binary::Max, Id::ZERO, fall);
    let size = graph.unary(Unary::Abs, velocity);
    let magnitude = graph.unary(Unary::Magnitude, size);
    let gentle = graph.scale(0.05, magnitude);
    let total = graph.add(drop, gentle);
    let share = graph.divide(drop, total);
    let product = [spacing, drop, share].into_iter().fold(capacity, |product, factor| graph.multiply(product, factor));
    graph.scale(VISCOSITY, product)
}

/// Diffusion that vanishes with the state, as in a drying aquifer, turns negative at an undershoot
/// and would blow up. It is reflected there.
fn reflection(graph: &mut Graph, value: Id, diffusion: Id, capacity: Id) -> Id {
    if graph.substitute(diffusion, &[(value, Id::ZERO)]) != Id::ZERO {
        return Id::ZERO;
    }
    let oriented = graph.multiply(diffusion, capacity);
    let [backward, undershoot] = [oriented, value].map(|id| graph.binary(Binary::Less, id, Id::ZERO));
    let (both, reflected) = (graph.multiply(backward, undershoot), graph.scale(-2.0, diffusion));
    graph.select(both, reflected, Id::ZERO)
}

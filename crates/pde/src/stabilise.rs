//! Terms that keep high-order elements stable where a solution is not smooth. Each is zero for a
//! smooth solution, or fades as the mesh is refined.

use crate::dependence::{Dependence, storages};
use crate::equations::State;
use crate::reduce::Balance;
use crate::symbolic::{product, rewritten};
use formula::{Axis, Binary, Graph, Id, Node, Symbol, Unary, Uses};

const X: Axis = Axis::Space(0);

/// The viscosity of a shock in units of the node spacing and the drop in speed across it. This
/// spreads a shock over about one element.
const VISCOSITY: f64 = 4.0;

/// The coefficients with which a field's own equation carries and spreads it along an axis, and stores it,
/// if they are functions of the state at a point.
pub fn coefficients(graph: &mut Graph, field: usize, balance: &Balance, axis: usize) -> Option<[Id; 3]> {
    let value = State::Field(field).id(graph);
    let (slope, rate) = (graph.derivative(Axis::Space(axis as u8), value), graph.derivative(Axis::Time, value));
    let (flux, source) = (graph.expand(balance.flux[axis]), graph.expand(balance.source));
    let (carried, drifting, against) =
        (graph.partial(flux, value), graph.partial(source, slope), graph.partial(flux, slope));
    let coefficients = [graph.add(carried, drifting), graph.negate(against), graph.partial(source, rate)];
    let diffusing = Dependence::of(graph, balance).diffusing;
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
    let viscosity = product(graph, capacity, [spacing, drop, share]);
    graph.scale(VISCOSITY, viscosity)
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

/// How a field's own equation carries and spreads it along each of several axes.
pub struct Drifting {
    speeds: Vec<Id>,
    diffusions: Vec<Id>,
    /// 1 if the equation is written with its storage or its diffusion the usual way round, −1 if not, 0 if it has neither.
    orientation: Id,
}

impl Drifting {
    /// `None` unless the field drifts. What moves with the field's own slopes is nonlinear diffusion, not drift.
    pub fn of(graph: &mut Graph, field: usize, balance: &Balance, dimension: usize) -> Option<Drifting> {
        let each: Vec<[Id; 3]> =
            (0..dimension).map(|axis| coefficients(graph, field, balance, axis)).collect::<Option<_>>()?;
        let value = State::Field(field).id(graph);
        let level: Vec<(Id, Id)> =
            (0..dimension).map(|axis| (graph.derivative(Axis::Space(axis as u8), value), Id::ZERO)).collect();
        let speeds: Vec<Id> = each.iter().map(|own| graph.substitute(own[0], &level)).collect();
        let diffusion = each.iter().fold(Id::ZERO, |sum, own| graph.add(sum, own[1]));
        let orientation = graph.unary(Unary::Sign, if each[0][2] == Id::ZERO { diffusion } else { each[0][2] });
        let diffusions = each.iter().map(|own| graph.unary(Unary::Abs, own[1])).collect();
        speeds.iter().any(|&speed| speed != Id::ZERO).then_some(Drifting { speeds, diffusions, orientation })
    }

    /// The diffusion, in the reference cell, that acts on the highest mode along one of its axes: that of upwinding,
    /// less what the equation has already. `metric` is that axis' slope along each of space's.
    pub fn damping(&self, graph: &mut Graph, metric: &[Id], node_share: Id) -> Id {
        let (mut speed, mut diffusion) = (Id::ZERO, Id::ZERO);
        for (axis, &slope) in metric.iter().enumerate() {
            let (carried, square) = (graph.multiply(slope, self.speeds[axis]), graph.multiply(slope, slope));
            let spread = graph.multiply(square, self.diffusions[axis]);
            (speed, diffusion) = (graph.add(speed, carried), graph.add(diffusion, spread));
        }
        if speed == Id::ZERO {
            return Id::ZERO;
        }
        // Half the node spacing for linear elements, falling to what damps the mode at the speed of the flow.
        let factors = [graph.unary(Unary::Abs, speed), graph.add(Id::ONE, node_share), graph.scale(0.25, node_share)];
        let upwind = product(graph, Id::ONE, factors);
        let excess = graph.subtract(upwind, diffusion);
        let added = graph.binary(Binary::Max, Id::ZERO, excess);
        graph.multiply(self.orientation, added)
    }
}

/// The flow through a face, of a field that only drifts across it.
#[derive(Clone, Copy)]
pub struct Inflow {
    inward: Id,
    size: Id,
    orientation: Id,
}

impl Inflow {
    pub fn of(graph: &mut Graph, field: usize, balance: &Balance, normal: &[(Id, Id)]) -> Option<Inflow> {
        let Drifting { speeds, orientation, .. } = Drifting::of(graph, field, balance, normal.len())?;
        let (mut inward, mut size) = (Id::ZERO, Id::ZERO);
        for (&speed, &(_, normal)) in speeds.iter().zip(normal) {
            let (part, magnitude) = (graph.multiply(speed, normal), graph.unary(Unary::Abs, speed));
            (inward, size) = (graph.subtract(inward, part), graph.add(size, magnitude));
        }
        (orientation != Id::ZERO).then(|| Inflow { inward: graph.multiply(orientation, inward), size, orientation })
    }

    /// The flux that brings a condition in where the flow enters, and leaves it aside elsewhere.
    pub fn upwind(self, graph: &mut Graph, field: usize, condition: Id) -> Option<Id> {
        let value = State::Field(field).id(graph);
        let given = graph.root(condition, value)?;
        let factors = [graph.subtract(value, given), graph.binary(Binary::Max, Id::ZERO, self.inward)];
        Some(product(graph, self.orientation, factors))
    }

    /// What is positive where the flow enters by more than a computed flow may stray from a wall.
    pub fn excess(self, graph: &mut Graph) -> Id {
        let stray = graph.scale(0.2, self.size);
        graph.subtract(self.inward, stray)
    }
}

/// A term with its steps in space spread over the spacing of the nodes, wherever elements cannot end at them.
/// That gives an unknown which moves such a step a derivative. `spacing` turns a gradient into its rise over a spacing.
pub fn smooth_steps(
    graph: &mut Graph,
    term: Id,
    is_box: bool,
    spacing: &mut dyn FnMut(&mut Graph, [Id; 3]) -> Id,
) -> Id {
    let mut smoothed = Vec::new();
    rewritten(graph, term, |graph, id| match *graph.node(id) {
        Node::Binary(Binary::Less | Binary::LessOrEqual, a, b) if cuts_elements(graph, id, is_box) => {
            let excess = graph.subtract(b, a);
            let gradient = [0, 1, 2].map(|axis| graph.total(excess, Axis::Space(axis)));
            let rise = spacing(graph, gradient);
            let width = graph.unary(Unary::Magnitude, rise);
            let (share, least) = (graph.divide(excess, width), graph.constant(-1.0));
            let above = graph.binary(Binary::Max, least, share);
            let s = graph.binary(Binary::Min, Id::ONE, above);
            // 1/2 + s (3 − s²)/4.
            let (square, three, half) = (graph.multiply(s, s), graph.constant(3.0), graph.constant(0.5));
            let (rest, quarter) = (graph.subtract(three, square), graph.scale(0.25, s));
            let odd = graph.multiply(quarter, rest);
            smoothed.push(graph.add(half, odd));
            smoothed[smoothed.len() - 1]
        }
        Node::Select(test, a, b) if smoothed.iter().any(|&step| graph.reads(test, step)) => {
            // `Chain` keeps a NaN in the branch that is not taken out of the result.
            let share = graph.binary(Binary::Min, Id::ONE, test);
            let other = graph.subtract(Id::ONE, share);
            let (first, second) = (graph.binary(Binary::Chain, share, a), graph.binary(Binary::Chain, other, b));
            graph.add(first, second)
        }
        _ => id,
    })
}

/// On a box, a step along one axis is a mark. A mesh is taken to follow the steps that stand still.
fn cuts_elements(graph: &Graph, step: Id, is_box: bool) -> bool {
    let uses = graph.uses(step);
    let coordinates = graph.symbols(&[step]).iter().filter(|own| matches!(own.0, Symbol::Coordinate(_))).count();
    uses.any(Uses::SPACE)
        && !uses.any(Uses::STATE)
        && if is_box { coordinates > 1 } else { uses.any(Uses::PARAMETER | Uses::TIME) }
}

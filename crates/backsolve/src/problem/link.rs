//! A link as a formula, which keeps an unknown function within its range whatever its coefficients add up to.

use estimate::link::BEND;
pub use estimate::link::{Curve, Link};
use formula::{Graph, Id, Unary};

/// The link's value at a sum.
pub fn linked(link: Link, graph: &mut Graph, sum: Id) -> Id {
    let level = graph.constant(link.level);
    let z = graph.add(level, sum);
    let curve = match link.curve {
        Curve::Line => z,
        Curve::Exponential => graph.unary(Unary::Exp, z),
        Curve::Soft => {
            let (square, bend) = (graph.multiply(z, z), graph.constant(BEND * BEND));
            let total = graph.add(square, bend);
            let root = graph.unary(Unary::Sqrt, total);
            let doubled = graph.add(z, root);
            graph.scale(0.5, doubled)
        }
        Curve::Logistic => {
            let negated = graph.negate(z);
            let decay = graph.unary(Unary::Exp, negated);
            let denominator = graph.add(Id::ONE, decay);
            graph.divide(Id::ONE, denominator)
        }
    };
    let (origin, rise) = (graph.constant(link.origin), graph.scale(link.unit, curve));
    graph.add(origin, rise)
}

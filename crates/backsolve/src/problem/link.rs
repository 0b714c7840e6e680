//! The curves that keep an unknown function within its range, whatever its coefficients add up to.

use formula::{Graph, Id, Unary};
use serde::{Deserialize, Serialize};

/// The soft curve leaves its line within about this share of a unit from the bound.
const BEND: f64 = 0.02;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Curve {
    /// z, for no bound.
    Line,
    /// exp z, for one bound: it suits a function that spans decades.
    Exponential,
    /// A hyperbola between 0 and z, for one bound: it suits a function that reaches its bound.
    Soft,
    /// 1/(1 + exp −z), for two bounds.
    Logistic,
}

/// value = origin + unit·curve(level + sum).
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub curve: Curve,
    origin: f64,
    unit: f64,
    level: f64,
}

impl Link {
    /// The link for a range, at which a sum of zero gives `value`. Values matter in units of `size`.
    pub fn new([low, high]: [f64; 2], soft: bool, value: f64, size: f64) -> Link {
        let (origin, sign) = if low.is_finite() { (low, 1.0) } else { (high, -1.0) };
        let (curve, origin, unit) = match (low.is_finite(), high.is_finite()) {
            (true, true) => (Curve::Logistic, low, high - low),
            (false, false) => (Curve::Line, 0.0, size.max(value.abs())),
            _ if soft => (Curve::Soft, origin, sign * size.max((value - origin).abs())),
            _ => (Curve::Exponential, origin, sign * if value == origin { size } else { (value - origin).abs() }),
        };
        let link = Link { curve, origin, unit, level: 0.0 };
        Link { level: link.sum_for(value), ..link }
    }

    /// The sum that gives a value. One on or past a bound is moved a little inside.
    pub fn sum_for(&self, value: f64) -> f64 {
        let share = (value - self.origin) / self.unit;
        let inside = |share: f64| if share > 0.0 { share } else { 0.5 * BEND };
        -self.level
            + match self.curve {
                Curve::Line => share,
                Curve::Exponential => inside(share).ln(),
                Curve::Soft => inside(share) - 0.25 * BEND * BEND / inside(share),
                Curve::Logistic => (inside(share) / inside(1.0 - share)).ln(),
            }
    }

    /// The value at a sum, as a formula.
    pub fn apply(&self, graph: &mut Graph, sum: Id) -> Id {
        let level = graph.constant(self.level);
        let z = graph.add(level, sum);
        let curve = match self.curve {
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
        let (origin, rise) = (graph.constant(self.origin), graph.scale(self.unit, curve));
        graph.add(origin, rise)
    }

    /// The value at a sum.
    pub fn value(&self, sum: f64) -> f64 {
        let mut graph = Graph::default();
        let sum = graph.constant(sum);
        let value = self.apply(&mut graph, sum);
        graph.value(value).unwrap_or(f64::NAN)
    }

    /// The size of the value's derivative in the sum, where it has this value.
    pub fn slope(&self, value: f64) -> f64 {
        let share = (value - self.origin) / self.unit;
        self.unit.abs()
            * match self.curve {
                Curve::Line => 1.0,
                Curve::Exponential => share,
                Curve::Soft => share * share / (share * share + 0.25 * BEND * BEND),
                Curve::Logistic => share * (1.0 - share),
            }
    }
}

//! Smooth maps from the whole line onto a range, which keep an unknown within it whatever its free variable is.

use serde::{Deserialize, Serialize};

/// The soft curve leaves its line within about this share of a unit from the bound.
pub const BEND: f64 = 0.02;

/// The shape of a link.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Curve {
    /// z, for no bound.
    Line,
    /// exp z, for one bound: it suits what spans decades.
    Exponential,
    /// A hyperbola between 0 and z, for one bound: it suits a function that reaches its bound.
    Soft,
    /// 1/(1 + exp −z), for two bounds.
    Logistic,
}

/// value = origin + unit·curve(level + sum).
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    /// The curve.
    pub curve: Curve,
    /// The bound from which the values are counted, or 0.
    pub origin: f64,
    /// Negative below an upper bound.
    pub unit: f64,
    /// The curve's argument at a sum of zero.
    pub level: f64,
}

impl Link {
    /// The plain link of a range, whose sum is the value, the logarithm of its distance from the bound, or its logit.
    pub fn onto([low, high]: [f64; 2]) -> Link {
        let (curve, origin, unit) = match (low.is_finite(), high.is_finite()) {
            (false, false) => (Curve::Line, 0.0, 1.0),
            (true, false) => (Curve::Exponential, low, 1.0),
            (false, true) => (Curve::Exponential, high, -1.0),
            (true, true) => (Curve::Logistic, low, high - low),
        };
        Link { curve, origin, unit, level: 0.0 }
    }

    /// The link of a range at which a sum of zero gives `value`. Values matter in units of `size`.
    pub fn new(range: [f64; 2], soft: bool, value: f64, size: f64) -> Link {
        let plain = Link::onto(range);
        let distance = (value - plain.origin).abs();
        let (curve, factor) = match plain.curve {
            Curve::Logistic => (Curve::Logistic, 1.0),
            Curve::Line => (Curve::Line, size.max(distance)),
            _ if soft => (Curve::Soft, size.max(distance)),
            curve => (curve, if distance == 0.0 { size } else { distance }),
        };
        let link = Link { curve, unit: plain.unit * factor, ..plain };
        Link { level: link.sum_for(value), ..link }
    }

    /// Whether the range has a bound.
    pub fn is_bounded(self) -> bool {
        self.curve != Curve::Line
    }

    /// The value at a sum, its slope, and the derivative of the logarithm of the slope's size.
    pub fn at(self, sum: f64) -> [f64; 3] {
        let z = self.level + sum;
        let [share, slope, growth] = match self.curve {
            Curve::Line => [z, 1.0, 0.0],
            Curve::Exponential => [z.exp(), z.exp(), 1.0],
            Curve::Soft => {
                let root = z.hypot(BEND);
                [0.5 * (z + root), 0.5 * (z + root) / root, (root - z) / (root * root)]
            }
            Curve::Logistic => {
                let [share, rest] = [-z, z].map(|exponent| 1.0 / (1.0 + exponent.exp()));
                // Rounding could otherwise carry the value past the upper bound.
                [share.min(1.0 - 2.0 * f64::EPSILON), share * rest, rest - share]
            }
        };
        [self.origin + self.unit * share, self.unit * slope, growth]
    }

    /// The value at a sum.
    pub fn value(self, sum: f64) -> f64 {
        self.at(sum)[0]
    }

    /// The sum that gives a value. One on or past a bound is moved a little inside.
    pub fn sum_for(self, value: f64) -> f64 {
        self.invert(value, |share| if share > 0.0 { share } else { 0.5 * BEND })
    }

    /// The sum that gives a value, which is first moved to at least `margin` from the bounds.
    pub fn sum_inside(self, value: f64, margin: f64) -> f64 {
        let widest = if self.curve == Curve::Logistic { 0.25 } else { f64::INFINITY };
        self.invert(value, |share| share.max((margin / self.unit.abs()).clamp(f64::MIN_POSITIVE, widest)))
    }

    fn invert(self, value: f64, inside: impl Fn(f64) -> f64) -> f64 {
        let share = (value - self.origin) / self.unit;
        -self.level
            + match self.curve {
                Curve::Line => share,
                Curve::Exponential => inside(share).ln(),
                Curve::Soft => inside(share) - 0.25 * BEND * BEND / inside(share),
                Curve::Logistic => (inside(share) / inside(1.0 - share)).ln(),
            }
    }

    /// The size of the value's derivative in the sum, where it has this value.
    pub fn slope(self, value: f64) -> f64 {
        self.at(self.sum_inside(value, 0.0))[1].abs()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_curve_is_inverted_and_has_the_slopes_of_its_differences() {
        let ranges = [[f64::NEG_INFINITY, f64::INFINITY], [1.0, f64::INFINITY], [f64::NEG_INFINITY, 5.0], [1.0, 5.0]];
        for link in ranges.into_iter().flat_map(|range| [false, true].map(|soft| Link::new(range, soft, 2.0, 3.0))) {
            let ([value, slope, growth], [ahead, behind]) = (link.at(-0.3), [-0.29999, -0.30001].map(|z| link.at(z)));
            assert!((link.value(0.0) - 2.0).abs() < 1e-12 && (link.sum_for(value) + 0.3).abs() < 1e-9, "{link:?}");
            assert!(((ahead[0] - behind[0]) / 2e-5 - slope).abs() < 1e-6, "{link:?}");
            assert!(((ahead[1] / behind[1]).ln() / 2e-5 - growth).abs() < 1e-4, "{link:?}");
        }
    }
}

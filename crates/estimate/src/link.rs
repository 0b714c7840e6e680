//! A smooth map from the whole line onto a range: an exponential for one bound, and a logistic curve for two.

/// The map onto one range.
#[derive(Clone, Copy, Debug)]
pub struct Link(pub [f64; 2]);

impl Link {
    /// Whether the range has a bound. The free variable is then a logarithm, and of order 1.
    pub fn is_bounded(self) -> bool {
        self.0.iter().any(|end| end.is_finite())
    }

    /// The value at `free`, its slope, and the derivative of the logarithm of the slope's size.
    pub fn value(self, free: f64) -> [f64; 3] {
        let [low, high] = self.0;
        match (low.is_finite(), high.is_finite()) {
            (false, false) => [free, 1.0, 0.0],
            (true, false) => [low + free.exp(), free.exp(), 1.0],
            (false, true) => [high - free.exp(), -free.exp(), 1.0],
            (true, true) => {
                let [share, rest] = [-free, free].map(|exponent| 1.0 / (1.0 + exponent.exp()));
                [(low + (high - low) * share).min(high), (high - low) * share * rest, rest - share]
            }
        }
    }

    /// The free variable at a value, which is first moved to at least `margin` from the bounds.
    pub fn free(self, value: f64, margin: f64) -> f64 {
        let [low, high] = self.0;
        let margin = margin.min(0.25 * (high - low)).max(f64::MIN_POSITIVE);
        let [above, below] = [value - low, high - value].map(|gap| gap.max(margin).ln());
        match (low.is_finite(), high.is_finite()) {
            (false, false) => value,
            (true, false) => above,
            (false, true) => below,
            (true, true) => above - below,
        }
    }
}

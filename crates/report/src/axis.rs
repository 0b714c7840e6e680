//! The range of an axis and its ticks.

use crate::text::{scientific, significant};

/// Larger magnitudes count as infinite, so that differences and margins cannot overflow.
const LARGEST: f64 = 1e300;
/// Room around the data, as a share of their range.
const MARGIN: f64 = 0.04;
/// The most intervals between ticks.
const INTERVALS: f64 = 7.0;

/// A range, held as logarithms if the axis is logarithmic.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Axis {
    low: f64,
    high: f64,
    log: bool,
}

pub(crate) struct Ticks {
    /// Each tick's share of the way along the axis, and its label.
    pub marks: Vec<(f64, String)>,
    /// A number to add to every label, where they would otherwise be too long; else empty.
    pub offset: String,
}

pub(crate) fn can_show(value: f64, log: bool) -> bool {
    value.abs() <= LARGEST && (!log || value >= 1.0 / LARGEST)
}

impl Axis {
    pub fn covering(values: impl Iterator<Item = f64>, log: bool) -> Axis {
        Axis::spanning(values, log, MARGIN)
    }

    /// The range of the values, with this share of it added at each end.
    pub fn spanning(values: impl Iterator<Item = f64>, log: bool, room: f64) -> Axis {
        let shown = values.filter(|&value| can_show(value, log));
        let (low, high) = shown.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)));
        if low > high {
            return Axis { low: 0.0, high: 1.0, log };
        }
        // Below this, differences are rounding error.
        let constant = high - low <= (1e-13 * high.abs()).max(1.0 / LARGEST);
        let (low, high) = if log { (low.log10(), high.log10()) } else { (low, high) };
        let margin = match (constant, log) {
            (false, false) => room * (high - low),
            (false, true) => (room * (high - low)).max(1e-12),
            (true, false) if high.abs() > 1e10 / LARGEST => 0.1 * high.abs(),
            (true, _) => 1.0,
        };
        Axis { low: low - margin, high: high + margin, log }
    }

    /// How far along the axis a value lies, from 0 to 1. Values beyond an end lie on it; NaN stays NaN.
    pub fn share(&self, value: f64) -> f64 {
        let value = if self.log { value.clamp(0.0, f64::INFINITY).log10() } else { value };
        ((value - self.low) / (self.high - self.low)).clamp(0.0, 1.0)
    }

    /// The values at the ends.
    pub fn ends(&self) -> [f64; 2] {
        [self.low, self.high].map(|end| if self.log { 10f64.powf(end) } else { end })
    }

    pub fn ticks(&self) -> Ticks {
        // Within one decade, powers of ten and their doubles are too few.
        if self.log && self.high - self.low >= 1.0 { self.decade_ticks() } else { self.even_ticks() }
    }

    fn decade_ticks(&self) -> Ticks {
        let decades = self.high - self.low;
        let stride = if decades > INTERVALS { round_step(decades / INTERVALS) as i32 } else { 1 };
        let multiples: &[f64] = if decades < 2.4 { &[1.0, 2.0, 5.0] } else { &[1.0] };
        let plain = self.low > -4.0 && self.high < 6.0;
        let mut marks = Vec::new();
        for power in (self.low.floor() as i32..=self.high.ceil() as i32).filter(|power| power % stride == 0) {
            for &multiple in multiples {
                let share = (f64::from(power) + multiple.log10() - self.low) / decades;
                if (0.0..=1.0).contains(&share) {
                    let label = if plain {
                        significant(multiple * 10f64.powi(power), 1)
                    } else {
                        format!("{multiple}e{power}")
                    };
                    marks.push((share, label));
                }
            }
        }
        Ticks { marks, offset: String::new() }
    }

    fn even_ticks(&self) -> Ticks {
        let [low, high] = self.ends();
        let step = round_step((high - low) / INTERVALS);
        let first = (low / step).ceil();
        let values = (0..=INTERVALS as u8).map(|tick| (first + f64::from(tick)) * step);
        let values: Vec<f64> = values.filter(|&value| value <= high).collect();
        let last_place = exponent(step);
        let (base, offset) = if exponent(low.abs().max(high.abs())) - last_place >= 6 {
            let unit = 10f64.powi(last_place + 2);
            let base = (first * step / unit).trunc() * unit;
            let digits = (exponent(base) - last_place - 1).max(1) as usize;
            (base, format!("{}{}", if base < 0.0 { "" } else { "+" }, significant(base, digits)))
        } else {
            (0.0, String::new())
        };
        let in_steps = |value: f64| ((value - base) / step).round() * step + 0.0;
        let magnitude = exponent(values.iter().fold(step, |largest, &value| largest.max(in_steps(value).abs())));
        let label = |value: f64| {
            if (-3..=5).contains(&magnitude) {
                format!("{value:.*}", (-last_place).max(0) as usize)
            } else if value == 0.0 {
                "0".to_owned()
            } else {
                format!("{:.*}e{magnitude}", (magnitude - last_place).max(0) as usize, value / 10f64.powi(magnitude))
            }
        };
        Ticks { marks: values.iter().map(|&value| (self.share(value), label(in_steps(value)))).collect(), offset }
    }
}

/// The least of 1, 2 or 5 times a power of ten that reaches `least`.
fn round_step(least: f64) -> f64 {
    let unit = 10f64.powi(exponent(least));
    [1.0, 2.0, 5.0].iter().map(|multiple| multiple * unit).find(|&step| step >= least).unwrap_or(10.0 * unit)
}

/// Rounds first, so that 0.000999… counts as 0.001.
fn exponent(value: f64) -> i32 {
    scientific(value, 12).1
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(low: f64, high: f64, log: bool) -> String {
        let Ticks { marks, offset } = Axis::covering([low, high].into_iter(), log).ticks();
        marks.into_iter().map(|(_, label)| label + " ").collect::<String>() + &offset
    }

    #[test]
    fn ticks_are_round_at_any_magnitude() {
        for (low, high, log, expected) in [
            (0.0, 1.0, false, "0.0 0.2 0.4 0.6 0.8 1.0"),
            (-30.0, 30.0, false, "-30 -20 -10 0 10 20 30"),
            (0.0, 3e-12, false, "0 0.5e-12 1.0e-12 1.5e-12 2.0e-12 2.5e-12 3.0e-12"),
            (1e12, 5e12, false, "1e12 2e12 3e12 4e12 5e12"),
            (293.1, 293.2, false, "293.10 293.12 293.14 293.16 293.18 293.20"),
            (1e9 + 1.0, 1e9 + 5.0, false, "1 2 3 4 5 +1e9"),
            (5.0, 5.0, false, "4.6 4.8 5.0 5.2 5.4"),
            (0.0, 0.0, false, "-1.0 -0.5 0.0 0.5 1.0"),
            (0.01, 100.0, true, "0.01 0.1 1 10 100"),
            (1.0, 20.0, true, "1 2 5 10 20"),
            (1e-12, 1e12, true, "1e-10 1e-5 1e0 1e5 1e10"),
            (2.0, 6.0, true, "2 3 4 5 6"),
        ] {
            assert_eq!(labels(low, high, log).trim_end(), expected);
        }
    }

    #[test]
    fn any_range_has_a_few_distinct_labels() {
        for power in (-300..300).step_by(7) {
            for width in [0.0, 1e-15, 3e-13, 1e-9, 1e-4, 0.3, 7.0, 11.0, 1e3] {
                for log in [false, true] {
                    let low = 1.37 * 10f64.powi(power);
                    let marks = Axis::covering([low, low * (1.0 + width)].into_iter(), log).ticks().marks;
                    assert!((2..=9).contains(&marks.len()), "{low:e} {width} {log}: {marks:?}");
                    assert!(marks.windows(2).all(|pair| pair[0].0 < pair[1].0 && pair[0].1 != pair[1].1), "{marks:?}");
                }
            }
        }
    }
}

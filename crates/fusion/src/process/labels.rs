//! Labels of ±1 under a probit likelihood, by expectation propagation (Minka, 2001).
//!
//! Each label is replaced by a Gaussian stand-in, a value with a variance, so that the machinery of regression
//! serves unchanged. A label's cavity distribution is then its leave-one-out prediction.

use std::f64::consts::{SQRT_2, TAU};

use approx::process::Gaussian;

/// A label that the others make certain keeps this share of a weight, so that its variance stays finite.
const LEAST_INFORMATION: f64 = 1e-6;
/// All stand-ins move at once, which overshoots unless each goes only part of the way.
const DAMPING: f64 = 0.7;

/// The standard normal distribution function.
pub(crate) fn probability(z: f64) -> f64 {
    0.5 * libm::erfc(-z / SQRT_2)
}

/// A start for a process of about this `size`.
pub(super) fn first_stand_ins(labels: &[f64], size: f64) -> [Vec<f64>; 2] {
    [labels.iter().map(|label| 0.5 * size * label).collect(), vec![1.0 + 0.25 * size * size; labels.len()]]
}

/// For each label, the mean of the process without it, and the sd of the process plus the probit's unit noise.
pub(super) fn cavities([values, variances]: &[Vec<f64>; 2], gaussian: &Gaussian) -> Vec<[f64; 2]> {
    let cavity =
        |(i, [miss, total]): (usize, [f64; 2])| [values[i] - miss, (1.0 + (total - variances[i]).max(0.0)).sqrt()];
    gaussian.left_out().into_iter().enumerate().map(cavity).collect()
}

/// How far on its own side the others put a label, in sd; limited to where the normal's tail can be computed.
fn margin(label: f64, [mean, sd]: [f64; 2]) -> f64 {
    (label * mean / sd).clamp(-25.0, 25.0)
}

/// Moves each stand-in towards the one that matches the moments of its cavity times its label.
pub(super) fn update(labels: &[f64], stand_ins: &mut [Vec<f64>; 2], gaussian: &Gaussian) {
    for (i, [mean, sd]) in cavities(stand_ins, gaussian).into_iter().enumerate() {
        let z = margin(labels[i], [mean, sd]);
        let ratio = (-0.5 * z * z).exp() / (TAU.sqrt() * probability(z));
        let information = (ratio * (z + ratio)).clamp(LEAST_INFORMATION, 1.0);
        let (value, variance) = (mean + labels[i] * sd / (z + ratio), sd * sd * (1.0 / information - 1.0) + 1.0);
        let (new, old) = (DAMPING / variance, (1.0 - DAMPING) / stand_ins[1][i]);
        stand_ins[0][i] = (new * value + old * stand_ins[0][i]) / (new + old);
        stand_ins[1][i] = 1.0 / (new + old);
    }
}

/// What turns the logarithm of the density of the stand-ins into that of the probability of the labels.
pub(super) fn correction(labels: &[f64], stand_ins: &[Vec<f64>; 2], gaussian: &Gaussian) -> f64 {
    let each = |(i, [mean, sd]): (usize, [f64; 2])| {
        let (miss, variance) = (stand_ins[0][i] - mean, sd * sd - 1.0 + stand_ins[1][i]);
        probability(margin(labels[i], [mean, sd])).ln() + 0.5 * (miss * miss / variance + (TAU * variance).ln())
    };
    cavities(stand_ins, gaussian).into_iter().enumerate().map(each).sum()
}

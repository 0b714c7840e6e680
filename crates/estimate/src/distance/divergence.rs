//! The Kullback-Leibler and Jensen-Shannon divergences of two samples.
//!
//! Both samples are smoothed by the same Gaussian kernel, which keeps equal laws equal. The divergence is the mean of
//! f(q/p) over fixed probes drawn from the smoothed observed density p, with f written to be least, and 0, at 1.

use super::{costs, squared_distance};
use crate::empirical::normal;
use crate::objective::Differentiable;

/// Added to both densities, in units of one kernel's peak, so that a lone probe cannot rule the mean.
const FLOOR: f64 = 0.01;

pub struct Divergence {
    dimension: usize,
    bandwidth: f64,
    symmetric: bool,
    probes: Vec<f64>,
    /// The observed density at each probe.
    densities: Vec<f64>,
}

impl Divergence {
    pub fn new(observed: &[f64], dimension: usize, symmetric: bool, random: &mut impl rand::Rng) -> Divergence {
        let count = observed.len() / dimension;
        // Half of Scott's rule, since the smoothing of the two samples cancels.
        let bandwidth = 0.5 * (count as f64).powf(-1.0 / (dimension as f64 + 4.0)) * (dimension as f64).sqrt();
        let probes: Vec<f64> = observed.iter().map(|value| value + bandwidth * normal(random)).collect();
        let density = |probe: &[f64]| {
            FLOOR
                + observed
                    .chunks_exact(dimension)
                    .map(|own| kernel(squared_distance(probe, own), bandwidth))
                    .sum::<f64>()
        };
        let densities = probes.chunks_exact(dimension).map(density).collect();
        Divergence { dimension, bandwidth, symmetric, probes, densities }
    }
}

fn kernel(squared_distance: f64, bandwidth: f64) -> f64 {
    (-0.5 * squared_distance / (bandwidth * bandwidth)).exp()
}

impl Differentiable for Divergence {
    fn evaluate(&mut self, points: &[f64], gradient: &mut [f64]) -> Option<f64> {
        let (dimension, count, mut sum) = (self.dimension, self.densities.len() as f64, 0.0);
        gradient.fill(0.0);
        for (probe, observed) in self.probes.chunks_exact(dimension).zip(&self.densities) {
            let kernels: Vec<f64> =
                costs(probe, points, dimension).into_iter().map(|cost| kernel(cost, self.bandwidth)).collect();
            let ratio = (FLOOR + kernels.iter().sum::<f64>()) / observed;
            let [value, slope] = match self.symmetric {
                false => [ratio - 1.0 - ratio.ln(), 1.0 - 1.0 / ratio],
                true => {
                    let mixed = 0.5 * (1.0 + ratio);
                    [0.5 * (ratio * (ratio / mixed).ln() - mixed.ln()), 0.5 * (ratio / mixed).ln()]
                }
            };
            sum += value;
            let factor = slope / (observed * count * self.bandwidth.powi(2));
            for ((slopes, point), weight) in
                gradient.chunks_exact_mut(dimension).zip(points.chunks_exact(dimension)).zip(kernels)
            {
                (0..dimension).for_each(|axis| slopes[axis] += factor * weight * (probe[axis] - point[axis]));
            }
        }
        Some(sum / count)
    }
}

//! Distances between observed points and simulated ones, with exact gradients in the simulated points.
//!
//! Points lie one after another in a flat slice, and should have about unit variance along each axis: the
//! regularisation, the bandwidth and the discriminator are set for that. Both samples have equally many points.

mod discriminator;
mod divergence;
mod kernel;
mod sinkhorn;

use crate::empirical::order;
use rand::SeedableRng;
pub use sinkhorn::{Plan, Transport};

/// Sinkhorn's regularisation for each dimension, which blurs detail finer than a fifth of an sd.
const REGULARISATION: f64 = 0.08;

/// A way to compare two samples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Distance {
    /// Exact optimal transport at squared cost.
    Wasserstein,
    /// The debiased Sinkhorn divergence.
    Sinkhorn,
    /// The Kullback-Leibler divergence of kernel densities.
    KullbackLeibler,
    /// Their Jensen-Shannon divergence.
    JensenShannon,
    /// How far a network that is trained to tell the samples apart does better than chance.
    Discriminator,
}

/// A distance, with what it keeps from one batch to the next.
pub trait Measure {
    /// The distance between two samples, with its slopes in the simulated points written to `gradient`.
    fn compare(&mut self, simulated: &[f64], observed: &[f64], gradient: &mut [f64]) -> Option<f64>;

    /// The same for a single pair of samples, from which a measure that learns must learn all.
    fn compare_once(&mut self, simulated: &[f64], observed: &[f64], gradient: &mut [f64]) -> Option<f64> {
        self.compare(simulated, observed, gradient)
    }
}

impl Distance {
    /// This distance, for points of this dimension.
    pub fn measure(self, dimension: usize, random: &mut impl rand::Rng) -> Box<dyn Measure> {
        match self {
            Distance::Wasserstein => Box::new(Exact(dimension)),
            Distance::Sinkhorn => Box::new(sinkhorn::Sinkhorn::new(dimension, REGULARISATION * dimension as f64)),
            Distance::KullbackLeibler | Distance::JensenShannon => {
                let random = rand_chacha::ChaCha8Rng::from_rng(random);
                Box::new(divergence::Divergence::new(dimension, self == Distance::JensenShannon, random))
            }
            Distance::Discriminator => Box::new(discriminator::Discriminator::new(dimension, random)),
        }
    }
}

/// Exact transport, in this many dimensions.
struct Exact(usize);

impl Measure for Exact {
    fn compare(&mut self, simulated: &[f64], observed: &[f64], gradient: &mut [f64]) -> Option<f64> {
        transport(simulated, observed, self.0, gradient)
    }
}

fn squared_distance(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b) * (a - b)).sum()
}

/// The squared distance from each point of `rows` to each of `columns`, by rows.
fn costs(rows: &[f64], columns: &[f64], dimension: usize) -> Vec<f64> {
    let mut costs = Vec::with_capacity(rows.len() * columns.len() / dimension.pow(2));
    for a in rows.chunks_exact(dimension) {
        costs.extend(columns.chunks_exact(dimension).map(|b| squared_distance(a, b)));
    }
    costs
}

/// The mean squared distance under the best pairing: by rank on a line, and else by linear assignment.
fn transport(points: &[f64], observed: &[f64], dimension: usize, gradient: &mut [f64]) -> Option<f64> {
    let count = points.len() / dimension;
    let (rows, columns) = match dimension {
        1 => (order(points), order(observed)),
        _ => lsap::solve(count, count, &costs(points, observed, dimension), false).ok()?,
    };
    let mut sum = 0.0;
    for (row, column) in rows.into_iter().zip(columns) {
        for axis in 0..dimension {
            let gap = points[row * dimension + axis] - observed[column * dimension + axis];
            sum += gap * gap;
            gradient[row * dimension + axis] = 2.0 * gap / count as f64;
        }
    }
    Some(sum / count as f64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::empirical::normal;

    /// Forty points in the plane, and the same moved by (0.5, 0.5).
    fn samples() -> (Vec<f64>, Vec<f64>, impl rand::Rng) {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(3);
        let observed: Vec<f64> = (0..80).map(|_| normal(&mut random)).collect();
        (observed.iter().map(|value| value + 0.5).collect(), observed, random)
    }

    #[test]
    fn transport_of_a_shift_costs_its_square_however_small_the_regularisation() {
        let ((moved, observed, _), gradient) = (samples(), &mut [0.0; 80]);
        assert!((transport(&moved, &observed, 2, gradient).unwrap() - 0.5).abs() < 1e-12);
        for regularisation in [1.0, 0.1, 1e-4] {
            let value = sinkhorn::Sinkhorn::new(2, regularisation).compare(&moved, &observed, gradient).unwrap();
            assert!((value - 0.5).abs() < 5e-3, "{value} at {regularisation}");
        }
    }

    #[test]
    fn every_distance_vanishes_on_equal_samples_and_has_the_slope_of_its_differences() {
        use Distance::*;
        for kind in [Wasserstein, Sinkhorn, KullbackLeibler, JensenShannon] {
            let (moved, observed, mut random) = samples();
            let (mut distance, mut gradient) = (kind.measure(2, &mut random), [0.0; 80]);
            assert!(distance.compare(&observed, &observed, &mut gradient).unwrap().abs() < 1e-4, "{kind:?}");
            distance.compare(&moved, &observed, &mut gradient).unwrap();
            let [ahead, behind] = [0.05, -0.05].map(|step| {
                let stepped: Vec<f64> = moved.iter().zip(&gradient).map(|(x, slope)| x + step * slope).collect();
                distance.compare(&stepped, &observed, &mut [0.0; 80]).unwrap()
            });
            let ratio = (ahead - behind) / 0.1 / gradient.iter().map(|slope| slope * slope).sum::<f64>();
            assert!((ratio - 1.0).abs() < 0.03, "{kind:?}: {ratio}");
        }
    }
}

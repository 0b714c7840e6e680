//! The Sinkhorn divergence OT(x, y) − OT(x, x)/2 − OT(y, y)/2 of entropic transport at squared cost (Feydy et al., 2019).
//!
//! The iterations scale a kernel, which is rebuilt from the potentials in the log domain every few dozen
//! sweeps (Schmitzer, 2019). A first call lowers the regularisation in stages; later ones start from the last potentials.

use super::costs;
use crate::objective::Differentiable;

/// The mean relative error of the marginals at which the iterations stop.
const TOLERANCE: f64 = 1e-3;
const SWEEPS: usize = 50;
const MOST_REBUILDS: usize = 12;
/// Scalings stay between this and its inverse, far from overflow.
const LARGEST_SCALING: f64 = 1e50;

/// The divergence from a fixed sample.
pub struct Sinkhorn {
    observed: Vec<f64>,
    dimension: usize,
    regularisation: f64,
    /// OT(y, y).
    own_cost: f64,
    /// The latest potentials of the columns, in OT(x, y) and OT(x, x).
    potentials: [Vec<f64>; 2],
}

impl Sinkhorn {
    /// `regularisation` is in units of squared distance.
    pub fn new(observed: Vec<f64>, dimension: usize, regularisation: f64) -> Sinkhorn {
        let own_cost = transport(&costs(&observed, &observed, dimension), regularisation, &mut Vec::new()).0;
        Sinkhorn { observed, dimension, regularisation, own_cost, potentials: Default::default() }
    }
}

impl Differentiable for Sinkhorn {
    fn evaluate(&mut self, points: &[f64], gradient: &mut [f64]) -> Option<f64> {
        let (dimension, count) = (self.dimension, points.len() / self.dimension);
        let mut value = -0.5 * self.own_cost;
        gradient.fill(0.0);
        for (is_own, potentials) in [false, true].into_iter().zip(&mut self.potentials) {
            let others = if is_own { points } else { &self.observed };
            let (cost, plan) = transport(&costs(points, others, dimension), self.regularisation, potentials);
            value += if is_own { -0.5 * cost } else { cost };
            // Each point is drawn to the mean of where the plan sends it. In OT(x, x) it counts twice.
            let factor = if is_own { 2.0 } else { -2.0 } / count as f64;
            for (slopes, shares) in gradient.chunks_exact_mut(dimension).zip(plan.chunks_exact(count)) {
                for (axis, slope) in slopes.iter_mut().enumerate() {
                    *slope += factor
                        * shares.iter().zip(others[axis..].iter().step_by(dimension)).map(|(a, b)| a * b).sum::<f64>();
                }
            }
        }
        value.is_finite().then_some(value)
    }
}

/// The cost of entropic transport between equally many points, and its plan, each row of which sums to 1.
fn transport(costs: &[f64], regularisation: f64, potentials: &mut Vec<f64>) -> (f64, Vec<f64>) {
    let (count, mut kernel) = (costs.len().isqrt(), vec![0.0; costs.len()]);
    if potentials.is_empty() {
        potentials.resize(count, 0.0);
        let stages = std::iter::successors(Some(costs.iter().fold(0.0, |a: f64, &b| a.max(b))), |own| Some(0.25 * own));
        for stage in stages.take(100).take_while(|&stage| stage > regularisation) {
            build(costs, stage, potentials, &mut kernel);
            scale(&kernel, stage, potentials);
        }
    }
    for _ in 0..MOST_REBUILDS {
        build(costs, regularisation, potentials, &mut kernel);
        if scale(&kernel, regularisation, potentials) {
            break;
        }
    }
    let rows = build(costs, regularisation, potentials, &mut kernel);
    ((rows + potentials.iter().sum::<f64>()) / count as f64, kernel)
}

/// Fills the kernel, with rows that sum to 1, and returns the sum of the rows' potentials.
fn build(costs: &[f64], regularisation: f64, potentials: &[f64], kernel: &mut [f64]) -> f64 {
    let of_row = |(row, costs): (&mut [f64], &[f64])| {
        row.iter_mut()
            .zip(costs.iter().zip(potentials))
            .for_each(|(entry, (cost, own))| *entry = (own - cost) / regularisation);
        let top = row.iter().fold(f64::NEG_INFINITY, |a, &b| a.max(b));
        // Entries that could never matter would turn subnormal, and slow every product.
        row.iter_mut().for_each(|entry| *entry = if *entry - top < -200.0 { 0.0 } else { (*entry - top).exp() });
        let sum: f64 = row.iter().sum();
        row.iter_mut().for_each(|entry| *entry /= sum);
        -regularisation * (top + (sum / row.len() as f64).ln())
    };
    kernel.chunks_exact_mut(potentials.len()).zip(costs.chunks_exact(potentials.len())).map(of_row).sum()
}

/// Sweeps over the kernel, and moves the scalings of its columns into their potentials. True once it has converged.
fn scale(kernel: &[f64], regularisation: f64, potentials: &mut [f64]) -> bool {
    let count = potentials.len();
    let (mut scalings, mut sums, mut converged) = (vec![1.0; count], vec![0.0; count], false);
    for _ in 0..SWEEPS {
        sums.fill(0.0);
        for row in kernel.chunks_exact(count) {
            let factor = 1.0 / (faer::RowRef::from_slice(row) * faer::ColRef::from_slice(&scalings));
            sums.iter_mut().zip(row).for_each(|(sum, entry)| *sum += factor * entry);
        }
        converged = sums.iter().zip(&scalings).map(|(sum, own)| (sum * own - 1.0).abs()).sum::<f64>()
            < TOLERANCE * count as f64;
        for (scaling, sum) in scalings.iter_mut().zip(&sums) {
            *scaling = sum.recip().clamp(LARGEST_SCALING.recip(), LARGEST_SCALING);
        }
        if converged {
            break;
        }
    }
    potentials.iter_mut().zip(scalings).for_each(|(own, scaling)| *own += regularisation * scaling.ln());
    converged
}

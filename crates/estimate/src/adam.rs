//! Adam (Kingma and Ba, 2015) with a short warm-up and a linear decay of the rate.
//!
//! Unknowns that form a matrix, such as a layer's weights, can be stepped in the eigenvectors of the running means
//! of G Gᵀ and GᵀG, with G their gradient. That is SOAP (Vyas et al., 2024): it undoes the correlations among a
//! layer's inputs and among its outputs, which Adam's scaling of each entry cannot see.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::{evd, matmul::matmul};
use faer::{Accum, Mat, MatRef, Par};
use rayon::prelude::*;

use crate::objective::Differentiable;

/// Consecutive unknowns that form a row-major matrix.
#[derive(Clone, Copy, Debug)]
pub struct Matrix {
    /// The index of the first.
    pub start: usize,
    /// The number of rows.
    pub rows: usize,
    /// The number of columns.
    pub columns: usize,
}

/// How a run proceeds.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The number of steps, each with one evaluation.
    pub steps: usize,
    /// The largest rate.
    pub rate: f64,
    /// The matrices to step in their eigenvectors, ascending and apart. Empty gives plain Adam.
    pub matrices: Vec<Matrix>,
}

const MOMENTUM: f32 = 0.95;
const SQUARE_MEMORY: f32 = 0.99;
/// The share of the steps over which the rate rises.
const WARM_UP: f64 = 0.03;
/// The bases drift ever more slowly, so they are renewed after this share of the steps so far, within these limits.
const RENEWAL: (f64, [usize; 2]) = (0.1, [5, 100]);
/// The statistics behind the bases take every so many gradients, since neighbouring steps say much the same.
const STATISTICS_STRIDE: usize = 3;

/// The rate after this share of a run, as a share of the largest.
pub fn schedule(progress: f64) -> f64 {
    (progress / WARM_UP).min(1.0 - progress)
}

/// Minimises `objective` from `x`. Returns the mean value over the last steps, or `None` if the model failed.
pub fn minimise(objective: &mut dyn Differentiable, x: &mut [f64], settings: &Settings) -> Option<f64> {
    let (mut adam, mut gradient, mut recent) =
        (Adam::new(x.len(), &settings.matrices, MOMENTUM), vec![0.0; x.len()], 0.0);
    for step in 0..settings.steps {
        let value = objective.evaluate(x, &mut gradient).filter(|value| value.is_finite() && !halt::requested())?;
        recent += (value - recent) / (step + 1).min(20) as f64;
        adam.advance(x, &gradient, settings.rate * schedule((step as f64 + 0.5) / settings.steps as f64));
    }
    x.iter().all(|v| v.is_finite()).then_some(recent)
}

/// The state of a run, for a caller that takes the steps itself.
pub struct Adam {
    groups: Vec<Group>,
    step: usize,
    renewal: usize,
}

impl Adam {
    /// For `size` unknowns. `momentum` is the share of the mean gradient that each step keeps.
    pub fn new(size: usize, matrices: &[Matrix], momentum: f32) -> Adam {
        let (mut groups, mut end) = (Vec::new(), 0);
        for matrix in matrices {
            groups.push(Group::new(1, matrix.start - end, false, momentum));
            groups.push(Group::new(matrix.rows, matrix.columns, true, momentum));
            end = matrix.start + matrix.rows * matrix.columns;
        }
        groups.push(Group::new(1, size - end, false, momentum));
        groups.retain(|group| group.size() > 0);
        Adam { groups, step: 0, renewal: 0 }
    }

    /// Takes one step down the gradient.
    pub fn advance(&mut self, mut x: &mut [f64], mut gradient: &[f64], rate: f64) {
        let (step, renew) = (self.step, self.step == self.renewal);
        if renew {
            self.renewal += ((RENEWAL.0 * step as f64) as usize).clamp(RENEWAL.1[0], RENEWAL.1[1]);
        }
        let parts = self.groups.iter_mut().filter_map(|group| {
            let size = group.size();
            Some((group, x.split_off_mut(..size)?, gradient.split_off(..size)?))
        });
        let work: Vec<_> = parts.collect();
        work.into_par_iter().for_each(|(group, x, gradient)| group.advance(x, gradient, step, rate, renew));
        self.step += 1;
    }
}

/// The moments of some unknowns, in single precision, which is ample for choosing a direction. Matrices are held
/// transposed, which makes the unknowns column-major.
struct Group {
    mean: Mat<f32>,
    square: Mat<f32>,
    momentum: f32,
    /// With these, the moments are of the rotated gradient.
    sides: Option<[Side; 2]>,
}

struct Side {
    statistic: Mat<f32>,
    basis: Mat<f32>,
}

fn product(a: MatRef<f32>, b: MatRef<f32>) -> Mat<f32> {
    let mut product = Mat::zeros(a.nrows(), b.ncols());
    matmul(product.as_mut(), Accum::Replace, a, b, 1.0, Par::Seq);
    product
}

/// a m bᵀ.
fn sandwich(a: MatRef<f32>, m: &Mat<f32>, b: MatRef<f32>) -> Mat<f32> {
    product(product(a, m.as_ref()).as_ref(), b.transpose())
}

impl Side {
    fn observe(&mut self, gradient: MatRef<f32>) {
        let memory = SQUARE_MEMORY.powi(STATISTICS_STRIDE as i32);
        (0..gradient.nrows()).for_each(|j| self.statistic.col_as_slice_mut(j).iter_mut().for_each(|s| *s *= memory));
        matmul(self.statistic.as_mut(), Accum::Add, gradient, gradient.transpose(), 1.0, Par::Seq);
    }

    /// Moves to the current eigenvectors, and returns the map from the old coordinates to the new.
    fn renew(&mut self) -> Mat<f32> {
        let n = self.basis.nrows();
        let statistic = Mat::from_fn(n, n, |i, j| f64::from(self.statistic[(i, j)]));
        let (mut values, mut vectors) = (faer::diag::Diag::zeros(n), Mat::zeros(n, n));
        let scratch =
            evd::self_adjoint_evd_scratch::<f64>(n, evd::ComputeEigenvectors::Yes, Par::Seq, Default::default());
        let mut buffer = MemBuffer::new(scratch);
        let (stack, target) = (MemStack::new(&mut buffer), Some(vectors.as_mut()));
        if evd::self_adjoint_evd(statistic.as_ref(), values.as_mut(), target, Par::Seq, stack, Default::default())
            .is_err()
        {
            return Mat::identity(n, n);
        }
        let old = std::mem::replace(&mut self.basis, Mat::from_fn(n, n, |i, j| vectors[(i, j)] as f32));
        product(self.basis.transpose(), old.as_ref())
    }
}

impl Group {
    fn new(rows: usize, columns: usize, rotated: bool, momentum: f32) -> Self {
        let side = |n| Side { statistic: Mat::zeros(n, n), basis: Mat::identity(n, n) };
        let zeros = Mat::zeros(columns, rows);
        Self { mean: zeros.clone(), square: zeros, momentum, sides: rotated.then(|| [side(columns), side(rows)]) }
    }

    fn size(&self) -> usize {
        self.mean.nrows() * self.mean.ncols()
    }

    fn advance(&mut self, x: &mut [f64], gradient: &[f64], step: usize, rate: f64, renew: bool) {
        let (height, momentum) = (self.mean.nrows(), self.momentum);
        let mut direction = Mat::zeros(height, self.mean.ncols());
        for (j, column) in gradient.chunks(height).enumerate() {
            direction.col_as_slice_mut(j).iter_mut().zip(column).for_each(|(d, &g)| *d = g as f32);
        }
        if let Some([left, right]) = &mut self.sides {
            if step.is_multiple_of(STATISTICS_STRIDE) {
                left.observe(direction.as_ref());
                right.observe(direction.transpose());
            }
            if renew {
                let (a, b) = rayon::join(|| left.renew(), || right.renew());
                let squared = |m: &Mat<f32>| Mat::from_fn(m.nrows(), m.ncols(), |i, j| m[(i, j)] * m[(i, j)]);
                self.mean = sandwich(a.as_ref(), &self.mean, b.as_ref());
                self.square = sandwich(squared(&a).as_ref(), &self.square, squared(&b).as_ref());
            }
            direction = sandwich(left.basis.transpose(), &direction, right.basis.transpose());
        }
        for j in 0..direction.ncols() {
            let moments = self.mean.col_as_slice_mut(j).iter_mut().zip(self.square.col_as_slice_mut(j));
            for (g, (mean, square)) in direction.col_as_slice_mut(j).iter_mut().zip(moments) {
                *mean += (1.0 - momentum) * (*g - *mean);
                // The floor keeps an entry without gradient still, and out of the slow subnormal range.
                *square += (1.0 - SQUARE_MEMORY) * (*g * *g + 1e-20 - *square);
                *g = *mean / square.sqrt();
            }
        }
        if let Some([left, right]) = &self.sides {
            direction = sandwich(left.basis.as_ref(), &direction, right.basis.as_ref());
        }
        let filled = |memory: f32| 1.0 - f64::from(memory).powf(step as f64 + 1.0);
        let rate = rate * filled(SQUARE_MEMORY).sqrt() / filled(momentum);
        for (j, column) in x.chunks_mut(height).enumerate() {
            column.iter_mut().zip(direction.col_as_slice(j)).for_each(|(x, &d)| *x -= rate * f64::from(d));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// ‖A (X − 1)‖² for a 4 × 3 matrix X, with rows of A that are nearly alike, and one unknown on either side of X.
    fn distance_left(matrices: Vec<Matrix>) -> f64 {
        let a = |i: usize, k: usize| 1.0 + if i == k { 0.02 * (i + 1) as f64 } else { 0.0 };
        let mut objective = |x: &[f64], gradient: &mut [f64]| {
            gradient.fill(0.0);
            (gradient[0], gradient[13]) = (x[0] - 1.0, x[13] - 1.0);
            for (i, j) in (0..4).flat_map(|i| (0..3).map(move |j| (i, j))) {
                let residual: f64 = (0..4).map(|k| a(i, k) * (x[1 + 3 * k + j] - 1.0)).sum();
                (0..4).for_each(|k| gradient[1 + 3 * k + j] += residual * a(i, k));
            }
            Some(0.0)
        };
        let mut x: Vec<f64> = (0..14).map(|i| f64::from(i * i).sin()).collect();
        minimise(&mut objective, &mut x, &Settings { steps: 600, rate: 0.05, matrices }).unwrap();
        assert!((x[0] - 1.0).abs() < 1e-3 && (x[13] - 1.0).abs() < 1e-3, "{x:?}");
        x.iter().map(|v| (v - 1.0).abs()).fold(0.0, f64::max)
    }

    #[test]
    fn rotation_undoes_correlations_that_stall_plain_steps() {
        let (plain, rotated) =
            (distance_left(Vec::new()), distance_left(vec![Matrix { start: 1, rows: 4, columns: 3 }]));
        assert!(rotated < 0.01 && plain > 10.0 * rotated, "{plain} against {rotated}");
    }
}

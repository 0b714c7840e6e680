//! The covariance of least-squares estimates, and the directions that the data leave free.
//!
//! It assumes that the residuals are weighted to unit variance and that the model is close to linear
//! within the error bars. Where J lacks full rank the inverse is a pseudo-inverse: it is right for
//! every function of the unknowns that [`Covariance::determines`], and meaningless for the rest.

use crate::linear::{Linearised, RESOLVED, Triangle, dot};
use faer::Mat;
use serde::{Deserialize, Serialize};

/// A gradient with a smaller share than this in the free directions is taken to have none. Rounding
/// in J tilts those directions by about its condition number times epsilon.
const LEAK: f64 = 1e-5;

/// A covariance matrix, kept as a factor.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Covariance {
    /// The covariance is the sum of v·vᵀ over these.
    pub factors: Vec<Vec<f64>>,
    /// Orthonormal directions in which nothing changes, in unknowns divided by `units`.
    free: Vec<Vec<f64>>,
    units: Vec<f64>,
}

impl Covariance {
    /// (JᵀJ)⁻¹. `magnitudes` are plausible sizes of the unknowns, and one that
    /// could change by its size and move the residuals by less than `negligible` has no effect.
    pub fn new(triangle: &Triangle, magnitudes: &[f64], negligible: f64) -> Covariance {
        let (size, lengths) = (triangle.unknowns(), triangle.lengths());
        let has_effect =
            |j: usize| lengths[j] > 0.0 && (magnitudes[j] == 0.0 || lengths[j] * magnitudes[j] > negligible);
        let units: Vec<f64> = (0..size)
            .map(|j| if has_effect(j) { 1.0 / lengths[j] } else { magnitudes[j].max(f64::MIN_POSITIVE.sqrt()) })
            .collect();
        let scaled = Mat::from_fn(size, size, |i, j| if has_effect(j) { triangle.0[(i, j)] * units[j] } else { 0.0 });
        let mut covariance = Covariance { factors: Vec::new(), free: Vec::new(), units };
        let Some(svd) = (size > 0).then(|| scaled.svd().ok()).flatten() else {
            covariance.free = (0..size).map(|k| unit_vector(size, k)).collect();
            return covariance;
        };
        for k in 0..size {
            let (strength, direction) = (svd.S()[k], svd.V().col(k));
            if strength > 10.0 * RESOLVED {
                covariance.factors.push((0..size).map(|j| direction[j] * covariance.units[j] / strength).collect());
            } else {
                covariance.free.push(direction.iter().copied().collect());
            }
        }
        covariance
    }

    /// The sum of v·vᵀ over these factors, each of which has an entry for each of `size` unknowns.
    pub fn from_factors(size: usize, factors: Vec<Vec<f64>>) -> Covariance {
        Covariance { factors, free: Vec::new(), units: vec![1.0; size] }
    }

    /// How many combinations of the unknowns the data fix.
    pub fn rank(&self) -> usize {
        self.units.len() - self.free.len()
    }

    /// Whether the data fix a quantity with this gradient.
    pub fn determines(&self, gradient: &[f64]) -> bool {
        let scaled: Vec<f64> = gradient.iter().zip(&self.units).map(|(slope, unit)| slope * unit).collect();
        self.free.iter().all(|free| dot(free, &scaled).powi(2) <= LEAK * LEAK * dot(&scaled, &scaled))
    }

    /// The standard deviation of a quantity with this gradient, if the data fix it.
    pub fn sd(&self, gradient: &[f64]) -> Option<f64> {
        (self.free.is_empty() || self.determines(gradient))
            .then(|| self.factors.iter().map(|factor| dot(factor, gradient).powi(2)).sum::<f64>().sqrt())
    }

    /// The standard deviation of each unknown.
    pub fn sds(&self) -> Vec<Option<f64>> {
        let fixed = |j: usize| self.free.iter().all(|free| free[j].abs() <= LEAK);
        (0..self.units.len()).map(|j| fixed(j).then(|| self.entry(j, j).sqrt())).collect()
    }

    /// Changes that span the free directions, orthonormal once each unknown is divided by its entry of `sizes`.
    pub fn free_changes(&self, sizes: &[f64]) -> Vec<Vec<f64>> {
        let entry = |j: usize, k: usize| if self.free[k][j].abs() > LEAK { self.free[k][j] } else { 0.0 };
        let relative = Mat::from_fn(sizes.len(), self.free.len(), |j, k| entry(j, k) * self.units[j] / sizes[j]);
        let basis = if self.free.is_empty() { relative } else { relative.qr().compute_thin_Q() };
        basis.col_iter().map(|column| column.iter().zip(sizes).map(|(entry, size)| entry * size).collect()).collect()
    }

    /// One entry.
    pub fn entry(&self, i: usize, j: usize) -> f64 {
        self.factors.iter().map(|factor| factor[i] * factor[j]).sum()
    }

    /// A row for each residual: its derivative along each factor. The rows' squares are the leverages.
    pub fn influence(&self, linearised: &Linearised) -> Mat<f64> {
        let factors = Mat::from_fn(self.units.len(), self.factors.len(), |j, k| self.factors[k][j]);
        let mut influence = Mat::zeros(linearised.residuals.len(), self.factors.len());
        faer::linalg::matmul::matmul(
            &mut influence,
            faer::Accum::Replace,
            linearised.matrix(),
            &factors,
            1.0,
            faer::Par::Seq,
        );
        influence
    }

    /// The covariance when the errors, seen along the factors, have the covariance `spread` in
    /// place of the identity. No direction is allowed to shrink.
    pub fn widened(&self, spread: &Mat<f64>) -> Covariance {
        let Some(eigen) = (spread.nrows() > 0).then(|| spread.self_adjoint_eigen(faer::Side::Lower).ok()).flatten()
        else {
            return self.clone();
        };
        let combined = |k: usize| {
            let scale = eigen.S()[k].max(1.0).sqrt();
            (0..self.units.len())
                .map(|j| {
                    scale
                        * self.factors.iter().enumerate().map(|(l, factor)| factor[j] * eigen.U()[(l, k)]).sum::<f64>()
                })
                .collect()
        };
        Covariance { factors: (0..self.factors.len()).map(combined).collect(), ..self.clone() }
    }

    /// The combinations that the data fix among the unknowns that they leave free, as weights on the
    /// changes of those unknowns, each divided by its entry of `sizes`. They are in echelon form, so
    /// that each involves few unknowns.
    pub fn fixed_combinations(&self, sizes: &[f64]) -> Vec<Vec<f64>> {
        let size = self.units.len();
        let loose: Vec<usize> = (0..size).filter(|&j| self.free.iter().any(|free| free[j].abs() > LEAK)).collect();
        let project = |&i: &usize| {
            let mut row = vec![0.0; size];
            loose.iter().for_each(|&j| {
                row[j] = f64::from(i == j) - self.free.iter().map(|free| free[i] * free[j]).sum::<f64>()
            });
            row
        };
        let mut rows: Vec<Vec<f64>> = loose.iter().map(project).collect();
        let mut pivots = Vec::new();
        for &j in &loose {
            let done = pivots.len();
            let best = (done..rows.len()).max_by(|&a, &b| rows[a][j].abs().total_cmp(&rows[b][j].abs()));
            let Some(best) = best.filter(|&best| rows[best][j].abs() > 1e-4) else { continue };
            rows.swap(done, best);
            let pivot: Vec<f64> = rows[done].iter().map(|entry| entry / rows[done][j]).collect();
            for row in &mut rows {
                let factor = row[j];
                row.iter_mut().zip(&pivot).for_each(|(entry, pivot)| *entry -= factor * pivot);
            }
            rows[done] = pivot;
            pivots.push(j);
        }
        let rescaled = |(row, pivot): (Vec<f64>, usize)| {
            let weight = |j: usize| if row[j].abs() > 1e-4 { row[j] * sizes[j] / self.units[j] } else { 0.0 };
            (0..size).map(|j| weight(j) / weight(pivot)).collect()
        };
        rows.into_iter().zip(pivots).map(rescaled).collect()
    }
}

/// The vector that is 1 at one entry and 0 elsewhere.
pub fn unit_vector(size: usize, at: usize) -> Vec<f64> {
    (0..size).map(|j| f64::from(j == at)).collect()
}

//! Observations y ~ N(0, K): their density, its sensitivity to K, and what each says about the others.

use std::f64::consts::TAU;

use crate::dense::{Cholesky, Mat, dot};

/// A factorised covariance with its observations.
#[derive(Clone, Debug)]
pub struct Gaussian {
    /// The factor of K.
    pub factor: Cholesky,
    /// K⁻¹y: the posterior mean anywhere is the covariance with the observations times this.
    pub weights: Vec<f64>,
    /// ln N(y; 0, K).
    pub log_density: f64,
}

impl Gaussian {
    /// Reads the lower triangle of K. `None` if it is not positive definite.
    pub fn new(covariance: Mat<f64>, y: &[f64]) -> Option<Self> {
        let factor = Cholesky::new(covariance)?;
        let weights = factor.solve(y);
        let log_density = -0.5 * (dot(y, &weights) + factor.log_determinant() + y.len() as f64 * TAU.ln());
        log_density.is_finite().then_some(Self { factor, weights, log_density })
    }

    /// The lower triangle of the derivative of −ln N with respect to K, which is (K⁻¹ − K⁻¹y yᵀK⁻¹)/2.
    pub fn sensitivity(&self) -> Mat<f64> {
        let mut matrix = self.factor.inverse();
        for (j, &right) in self.weights.iter().enumerate() {
            let column = matrix.col_as_slice_mut(j)[j..].iter_mut();
            column.zip(&self.weights[j..]).for_each(|(entry, left)| *entry = 0.5 * (*entry - left * right));
        }
        matrix
    }

    /// For each observation, by how much it exceeds its prediction from the others, and the variance of that miss.
    pub fn left_out(&self) -> Vec<[f64; 2]> {
        let precisions = self.factor.inverse_diagonal();
        self.weights.iter().zip(precisions).map(|(weight, precision)| [weight / precision, 1.0 / precision]).collect()
    }
}

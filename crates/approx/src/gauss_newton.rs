//! Damped least squares with a dense Jacobian J: minimises ‖r + J δ‖² + damping · ‖δ + pull‖².
//!
//! The Gram matrix is JᵀJ, or J Jᵀ where there are fewer rows than unknowns. It is formed once, and serves every
//! damping.

use crate::dense::{Cholesky, Mat, MatRef, add_gram, add_product, apply, dot};

/// A Jacobian with its Gram matrix.
#[derive(Clone, Debug)]
pub struct Linearised {
    jacobian: Mat<f64>,
    gram: Mat<f64>,
}

/// The factorisation of a [`Linearised`] system at one damping.
#[derive(Clone, Debug)]
pub struct Damped {
    factor: Cholesky,
    damping: f64,
}

impl Linearised {
    /// Takes a Jacobian with a row for each residual.
    pub fn new(jacobian: Mat<f64>) -> Self {
        let tall = if jacobian.nrows() < jacobian.ncols() { jacobian.transpose() } else { jacobian.as_ref() };
        let size = tall.ncols();
        let mut gram = Mat::zeros(size, size);
        add_gram(gram.as_mut(), 1.0, tall.transpose());
        Self { jacobian, gram }
    }

    /// J.
    pub fn jacobian(&self) -> MatRef<'_, f64> {
        self.jacobian.as_ref()
    }

    fn in_data_space(&self) -> bool {
        self.jacobian.nrows() < self.jacobian.ncols()
    }

    /// `None` if the damping is too small to hide the rounding of the Gram matrix.
    pub fn damp(&self, damping: f64) -> Option<Damped> {
        let mut matrix = self.gram.clone();
        (0..matrix.nrows()).for_each(|i| matrix[(i, i)] += damping);
        Some(Damped { factor: Cholesky::new(matrix)?, damping })
    }

    /// The minimising δ.
    pub fn step(&self, damped: &Damped, residuals: &[f64], pull: &[f64]) -> Vec<f64> {
        let j = self.jacobian();
        if self.in_data_space() {
            let left: Vec<f64> = apply(j, pull).iter().zip(residuals).map(|(moved, r)| moved - r).collect();
            apply(j.transpose(), &damped.factor.solve(&left)).iter().zip(pull).map(|(s, p)| s - p).collect()
        } else {
            let gradient = apply(j.transpose(), residuals);
            let descent: Vec<f64> = gradient.iter().zip(pull).map(|(g, p)| -g - damped.damping * p).collect();
            damped.factor.solve(&descent)
        }
    }

    /// ln det(1 + JᵀJ/damping): how far the data narrow a standard normal prior, at noise of that variance.
    pub fn information(&self, damped: &Damped) -> f64 {
        damped.factor.log_determinant() - self.gram.nrows() as f64 * damped.damping.ln()
    }

    /// damping · qᵀ (JᵀJ + damping)⁻¹ q for each row q of `queries`. Where the unknowns have a standard normal prior
    /// and the damping is the variance of the noise, this is the posterior variance of q·δ.
    pub fn variances(&self, damped: &Damped, queries: MatRef<f64>) -> Vec<f64> {
        let squares = |m: &Mat<f64>, i: usize| dot(m.col_as_slice(i), m.col_as_slice(i));
        let mut columns = queries.transpose().to_owned();
        if !self.in_data_space() {
            damped.factor.whiten(columns.as_mut());
            return (0..queries.nrows()).map(|i| damped.damping * squares(&columns, i)).collect();
        }
        let mut explained = Mat::zeros(self.jacobian.nrows(), queries.nrows());
        add_product(explained.as_mut(), 1.0, self.jacobian(), columns.as_ref());
        damped.factor.whiten(explained.as_mut());
        (0..queries.nrows())
            .map(|i| (squares(&columns, i) - squares(&explained, i)).clamp(0.0, f64::INFINITY))
            .collect()
    }

    /// The residual that each row would have if it were left out of a linear fit that leaves these `residuals`.
    pub fn left_out(&self, damped: &Damped, residuals: &[f64]) -> Vec<f64> {
        let kept: Vec<f64> = if self.in_data_space() {
            damped.factor.inverse_diagonal().iter().map(|entry| damped.damping * entry).collect()
        } else {
            self.variances(damped, self.jacobian()).iter().map(|v| 1.0 - v / damped.damping).collect()
        };
        residuals.iter().zip(kept).map(|(r, kept)| r / kept.max(1e-14)).collect()
    }
}

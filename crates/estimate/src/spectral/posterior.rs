//! The linear problem ‖r + N δ + J (w′ − w)‖² + Σ w′²/S in the step δ of the numbers and the new weights w′ of the modes.

use super::Block;
use crate::covariance::Covariance;
use crate::linear::{Linearised, dot};
use faer::linalg::matmul::{matmul, triangular};
use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_upper_triangular_in_place};
use faer::{Accum, Col, ColRef, Mat, MatMut, MatRef, Par, Side};
use rayon::prelude::*;
use triangular::BlockStructure::{Rectangular, TriangularLower};

/// Modes are weighed and multiplied this many at a time, which keeps them in cache.
const BATCH: usize = 512;

/// Weighted residuals, with a column of derivatives for each: in the numbers, then in the modes.
#[derive(Clone, Debug)]
pub struct Response {
    /// The residuals.
    pub residuals: Vec<f64>,
    /// The derivatives.
    pub slopes: Mat<f64>,
    /// How many numbers there are.
    pub numbers: usize,
}

/// The factors of I + J S Jᵀ.
#[derive(Clone, Debug)]
pub struct Posterior {
    lower: Mat<f64>,
    variances: Vec<f64>,
    /// L⁻¹ N.
    numbers: Mat<f64>,
}

/// Where the linear problem has its minimum.
#[derive(Clone, Debug)]
pub struct Step {
    /// The change of the numbers.
    pub numbers: Vec<f64>,
    /// The new weights.
    pub weights: Vec<f64>,
    /// The sum of squares there, with the prior's.
    pub sum: f64,
}

/// The lower triangle of Σ variance · row rowᵀ, over the rows of `modes`.
pub(super) fn gram(modes: MatRef<f64>, variances: &[f64]) -> Mat<f64> {
    /// Each thread's share is a whole number of batches, the same for any number of threads.
    const SHARE: usize = 16 * BATCH;
    let size = modes.ncols();
    let of_share = |(share, variances): (usize, &[f64])| {
        let (mut sum, mut scaled) = (Mat::zeros(size, size), Mat::zeros(BATCH.min(variances.len()), size));
        for (batch, variances) in variances.chunks(BATCH).enumerate() {
            let rows = modes.subrows(share * SHARE + batch * BATCH, variances.len());
            for column in 0..size {
                let own = rows.col(column).try_as_col_major().map_or(&[][..], |own| own.as_slice());
                let targets = scaled.col_as_slice_mut(column).iter_mut().zip(own).zip(variances);
                targets.for_each(|((target, slope), variance)| *target = slope * variance);
            }
            let scaled = scaled.subrows(0, variances.len());
            triangular::matmul(
                &mut sum,
                TriangularLower,
                Accum::Add,
                rows.transpose(),
                Rectangular,
                scaled,
                Rectangular,
                1.0,
                Par::Seq,
            );
        }
        sum
    };
    // Products with variances near underflow would be slow, and add nothing.
    let least = 1e-40 * variances.iter().copied().fold(0.0, f64::max);
    let kept: Vec<f64> = variances.iter().map(|&own| if own > least { own } else { 0.0 }).collect();
    let shares: Vec<Mat<f64>> = kept.par_chunks(SHARE).enumerate().map(of_share).collect();
    shares.into_iter().reduce(|sum, share| sum + share).unwrap_or_else(|| Mat::zeros(size, size))
}

impl Response {
    pub(super) fn modes(&self) -> MatRef<'_, f64> {
        self.slopes.subrows(self.numbers, self.slopes.nrows() - self.numbers)
    }

    /// r − J w: the residuals if all weights were zero.
    pub(super) fn at_zero(&self, weights: &[f64]) -> Col<f64> {
        ColRef::from_slice(&self.residuals) - self.modes().transpose() * ColRef::from_slice(weights)
    }

    /// Multiplies the first so many residuals by a factor.
    pub fn scale(&mut self, rows: usize, factor: f64) {
        for row in (0..rows).filter(|_| factor != 1.0) {
            self.slopes
                .col_as_slice_mut(row)
                .iter_mut()
                .chain([&mut self.residuals[row]])
                .for_each(|own| *own *= factor);
        }
    }
}

impl Posterior {
    /// `None` if the response is not finite.
    pub fn new(response: &Response, variances: Vec<f64>) -> Option<Posterior> {
        let mut matrix = gram(response.modes(), &variances);
        matrix.diagonal_mut().column_vector_mut().iter_mut().for_each(|entry| *entry = *entry * (1.0 + 1e-13) + 1.0);
        let lower = matrix.llt(Side::Lower).ok()?.L().to_owned();
        let mut numbers = response.slopes.subrows(0, response.numbers).transpose().to_owned();
        solve_lower_triangular_in_place(lower.as_ref(), numbers.as_mut(), Par::Seq);
        Some(Posterior { lower, variances, numbers })
    }

    /// Replaces each column by L⁻¹ times it.
    pub(super) fn whiten(&self, columns: MatMut<f64>) {
        solve_lower_triangular_in_place(self.lower.as_ref(), columns, Par::Seq);
    }

    /// Replaces each column by L⁻ᵀ times it.
    fn unwhiten(&self, columns: MatMut<f64>) {
        solve_upper_triangular_in_place(self.lower.transpose(), columns, Par::Seq);
    }

    pub(super) fn whitened_numbers(&self) -> MatRef<'_, f64> {
        self.numbers.as_ref()
    }

    /// Σ w²/S.
    pub fn penalty(&self, weights: &[f64]) -> f64 {
        weights
            .iter()
            .zip(&self.variances)
            .filter(|own| *own.0 != 0.0)
            .map(|(w, variance)| w * w / variance.max(1e-200))
            .sum()
    }

    /// The problem in the numbers alone, with the weights at their best for each.
    pub fn in_numbers(&self, response: &Response, weights: &[f64]) -> Linearised {
        let mut residuals = response.at_zero(weights);
        self.whiten(residuals.as_mat_mut());
        let jacobian = self.numbers.row_iter().flat_map(|row| row.iter().copied()).collect();
        Linearised { residuals: residuals.iter().copied().collect(), jacobian }
    }

    /// The minimum, with the numbers `x` kept within their bounds and their step damped.
    pub fn step(&self, response: &Response, weights: &[f64], x: &[f64], bounds: &[[f64; 2]], damping: &[f64]) -> Step {
        let mut reduced = self.in_numbers(response, weights);
        let numbers = reduced.triangle().bounded_step(x, bounds, damping);
        reduced.advance(&numbers);
        let change = self.weights_for(response, ColRef::from_slice(&reduced.residuals).as_mat());
        Step { numbers, weights: change.col_as_slice(0).to_vec(), sum: reduced.sum_of_squares() }
    }

    /// −S Jᵀ L⁻ᵀ times some columns: the weights that answer whitened residuals.
    fn weights_for(&self, response: &Response, columns: MatRef<f64>) -> Mat<f64> {
        let mut columns = columns.to_owned();
        self.unwhiten(columns.as_mut());
        let mut weights = Mat::zeros(self.variances.len(), columns.ncols());
        matmul(&mut weights, Accum::Replace, response.modes(), &columns, -1.0, Par::Seq);
        for column in 0..weights.ncols() {
            weights.col_as_slice_mut(column).iter_mut().zip(&self.variances).for_each(|(w, variance)| *w *= variance);
        }
        weights
    }

    /// How the residuals, and the weights over their prior sd, move with each number when the weights follow it.
    pub fn following(&self, response: &Response) -> [Mat<f64>; 2] {
        let (mut residuals, weights) = (self.numbers.clone(), self.weights_for(response, self.numbers.as_ref()));
        self.unwhiten(residuals.as_mut());
        [
            residuals,
            Mat::from_fn(weights.nrows(), weights.ncols(), |k, j| {
                weights[(k, j)] / self.variances[k].sqrt().max(1e-150)
            }),
        ]
    }

    /// L⁻¹ times some columns; their squares are the share of each that the modes leave unexplained.
    pub fn unexplained(&self, columns: MatRef<f64>) -> Vec<f64> {
        let mut whitened = columns.to_owned();
        self.whiten(whitened.as_mut());
        whitened.col_iter().map(|column| column.squared_norm_l2()).collect()
    }

    /// How many of a block's modes the data fix: in all, and among the highest third along each axis.
    pub fn resolved(&self, response: &Response, block: &Block) -> (f64, Vec<f64>) {
        let share = |first: usize| {
            let count = BATCH.min(block.range.end - first);
            let squares = self.unexplained(response.modes().subrows(first, count).transpose());
            squares
                .into_iter()
                .zip(&self.variances[first..])
                .map(|(square, variance)| square * variance)
                .collect::<Vec<_>>()
        };
        let shares: Vec<f64> = block.range.clone().into_par_iter().step_by(BATCH).flat_map_iter(share).collect();
        let highest = |axis: usize| {
            block.places(axis).zip(&shares).filter(|own| 3 * own.0 >= 2 * block.counts[axis]).map(|own| own.1).sum()
        };
        (shares.iter().sum(), (0..block.counts.len()).map(highest).collect())
    }

    /// The prior variance of each mode.
    pub fn variances(&self) -> &[f64] {
        &self.variances
    }

    /// Some of the columns whose outer products the data take from the modes' prior covariance. There is one for each residual.
    pub fn reductions(&self, response: &Response, columns: std::ops::Range<usize>) -> Mat<f64> {
        let units = Mat::from_fn(self.lower.nrows(), columns.len(), |row, k| f64::from(row == columns.start + k));
        self.weights_for(response, units.as_ref())
    }

    /// For each factor of the numbers' covariance, the weights that move with it.
    pub fn additions(&self, response: &Response, covariance: &Covariance) -> Mat<f64> {
        let factors = Mat::from_fn(response.numbers, covariance.factors.len(), |j, k| covariance.factors[k][j]);
        self.weights_for(response, (&self.numbers * factors).as_ref())
    }

    /// The variance of quantities with these columns of derivatives; infinite for one that the data do not fix.
    pub fn variances_of(&self, response: &Response, covariance: &Covariance, slopes: MatRef<f64>) -> Vec<f64> {
        let by_mode = slopes.subrows(response.numbers, self.variances.len());
        let weighted = Mat::from_fn(by_mode.nrows(), by_mode.ncols(), |k, own| by_mode[(k, own)] * self.variances[k]);
        let mut seen = response.modes().transpose() * &weighted;
        self.whiten(seen.as_mut());
        let by_number = slopes.subrows(0, response.numbers) - self.numbers.transpose() * &seen;
        let variance = |own: usize| {
            let prior: f64 = weighted.col(own).transpose() * by_mode.col(own);
            let left = prior - dot(seen.col_as_slice(own), seen.col_as_slice(own));
            left.max(0.0) + covariance.sd(by_number.col_as_slice(own)).map_or(f64::INFINITY, |sd| sd * sd)
        };
        (0..slopes.ncols()).map(variance).collect()
    }
}

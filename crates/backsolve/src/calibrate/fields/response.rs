//! The derivatives of a forward map in the modes: by one adjoint for each row, or by forward sensitivities where
//! there are fewer modes or no adjoint.
//!
//! Many readings are first brought down to the combinations that the prior can move, found by pushing random draws
//! of it through the model (Halko, Martinsson and Tropp, 2011).

use super::layout::Layout;
use crate::calibrate::objective::KEPT_NUMBERS;
use crate::forward::{Forward, Recording};
use approx::dense::add_product;
use estimate::linear::orthonormal_rest;
use faer::{Mat, MatRef};
use pde::{Derivatives, Failure, Linear, Resolution, Wide};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use std::sync::{Mutex, PoisonError};

/// Up to so many readings each get their own adjoint.
pub const MOST_PLAIN: usize = 600;
/// The most combinations of readings. The choice of the priors takes their cube.
pub const MOST_COMBINATIONS: usize = 1216;
/// So many directions go through the model together, unless they would hold more than 256 MB.
const DIRECTIONS: usize = 64;

/// A forward map at one point.
pub struct Linearisation<'a> {
    pub values: Vec<f64>,
    forward: &'a Forward,
    layout: &'a Layout,
    resolutions: &'a [Resolution],
    parameters: &'a [f64],
    recording: Option<Recording<'a>>,
}

impl<'a> Linearisation<'a> {
    pub fn new(
        forward: &'a Forward,
        layout: &'a Layout,
        resolutions: &'a [Resolution],
        parameters: &'a [f64],
    ) -> Result<Self, Failure> {
        let recording = forward.record(resolutions, parameters, 8 * KEPT_NUMBERS).transpose()?;
        let values = match &recording {
            Some(recording) => recording.values.clone(),
            None => forward.evaluate(&mut resolutions.to_vec(), false, parameters, false)?.values,
        };
        Ok(Linearisation { values, forward, layout, resolutions, parameters, recording })
    }

    /// A column for each value: its change, times its factor, along each of the `columns`, which hold numbers and then weights.
    fn push(&self, factors: &[f64], columns: MatRef<f64>) -> Result<Mat<f64>, Failure> {
        let mut changes = Mat::zeros(columns.ncols(), factors.len());
        let together = ((32 << 20) / self.layout.size).clamp(4, DIRECTIONS);
        for first in (0..columns.ncols()).step_by(together) {
            let direction = |column: usize| {
                let own: Vec<f64> = columns.col(column).iter().copied().collect();
                self.layout.parameters(&own[..self.layout.numbers], &own[self.layout.numbers..])
            };
            let directions: Vec<Vec<f64>> = (first..columns.ncols().min(first + together)).map(direction).collect();
            let along = Derivatives::Along(&directions);
            let jacobian =
                self.forward.differentiate(&mut self.resolutions.to_vec(), false, self.parameters, along)?.jacobian;
            for (row, own) in jacobian.chunks_exact(directions.len()).enumerate() {
                changes.col_as_slice_mut(row)[first..]
                    .iter_mut()
                    .zip(own)
                    .for_each(|(change, slope)| *change = factors[row] * slope);
            }
        }
        Ok(changes)
    }

    /// A column of derivatives for each value times its factor, or for each of some `combinations` of those; then
    /// `spare` columns of zeros.
    pub fn slopes(
        &self,
        factors: &[f64],
        combinations: Option<MatRef<f64>>,
        spare: usize,
    ) -> Result<Mat<f64>, Failure> {
        let (size, count) =
            (self.layout.numbers + self.layout.modes, combinations.map_or(factors.len(), |own| own.ncols()));
        let mut slopes = Mat::zeros(size, count + spare);
        let Some(recording) = self.recording.as_ref().filter(|_| count < 2 * size) else {
            for first in (0..size).step_by(DIRECTIONS) {
                let units = Mat::from_fn(size, DIRECTIONS.min(size - first), |row, k| f64::from(row == first + k));
                let (changes, mut own) =
                    (self.push(factors, units.as_ref())?, slopes.submatrix_mut(first, 0, units.ncols(), count));
                match combinations {
                    Some(combinations) => add_product(own, 1.0, changes.as_ref(), combinations),
                    None => own.copy_from(changes),
                }
            }
            return Ok(slopes);
        };
        let columns = if combinations.is_some() { (0..count).collect() } else { self.forward.rows_by_run() };
        let groups: Vec<&[usize]> = columns.chunks(Wide::WIDTH).collect();
        let weights = |columns: &&[usize]| {
            let mut weights = vec![Wide::default(); factors.len()];
            for (lane, &column) in columns.iter().enumerate() {
                match combinations {
                    Some(own) => {
                        (0..factors.len()).for_each(|row| weights[row].0[lane] = factors[row] * own[(row, column)])
                    }
                    None => weights[column].0[lane] = factors[column],
                }
            }
            weights
        };
        let slopes = Mutex::new(slopes);
        recording.pull_back(&groups.iter().map(weights).collect::<Vec<_>>(), &|group, share: &[Wide]| {
            let own = self.layout.slopes(bytemuck::cast_slice(share));
            let mut slopes = slopes.lock().unwrap_or_else(PoisonError::into_inner);
            for (lane, &column) in groups[group].iter().enumerate() {
                slopes
                    .col_as_slice_mut(column)
                    .iter_mut()
                    .zip(own.col_as_slice(lane))
                    .for_each(|(sum, own)| *sum += own);
            }
        })?;
        Ok(slopes.into_inner().unwrap_or_else(PoisonError::into_inner))
    }

    /// Orthonormal combinations of the weighted values, which hold all that the numbers and a prior with these
    /// variances can move by more than the noise.
    pub fn combinations(&self, factors: &[f64], variances: &[f64], seed: u64) -> Result<Mat<f64>, Failure> {
        let (numbers, size) = (self.layout.numbers, self.layout.numbers + self.layout.modes);
        let (mut random, mut basis) = (ChaCha8Rng::seed_from_u64(seed), Mat::zeros(factors.len(), 0));
        let mut columns = Mat::identity(size, numbers);
        while basis.ncols() + DIRECTIONS <= MOST_COMBINATIONS {
            let changes = self.push(factors, columns.as_ref())?.transpose().to_owned();
            let missed =
                (changes.squared_norm_l2() - (basis.transpose() * &changes).squared_norm_l2()) / DIRECTIONS as f64;
            let (rest, is_first) = (orthonormal_rest(basis.as_ref(), changes.as_ref(), 1e-7), basis.ncols() == 0);
            basis = faer::concat![[basis, rest]];
            // That is the trace of what was left out, in units of the noise.
            if !is_first && (rest.ncols() < DIRECTIONS || missed < 2.0 + 0.05 * basis.ncols() as f64) {
                break;
            }
            let mut draw = |row: usize| {
                row.checked_sub(numbers)
                    .map_or(0.0, |mode| variances[mode].sqrt() * if random.random() { 1.0 } else { -1.0 })
            };
            columns = Mat::from_fn(size, DIRECTIONS, |row, _| draw(row));
        }
        Ok(basis)
    }
}

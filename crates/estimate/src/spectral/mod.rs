//! Gaussian priors on fields of any size, and their posterior in the space of the data.
//!
//! A field is a sum of cosines on a box somewhat larger than its own, with independent weights whose variances are
//! the spectrum of a Matérn kernel (Solin and Särkkä, 2020). A change of kernel then only reweighs the modes. With J
//! the response of the readings to the modes and S their variances, everything follows from I + J S Jᵀ, which has
//! the size of the data. Arrays over modes or over points have their last axis varying fastest.

mod evidence;
mod posterior;

pub use posterior::{Posterior, Response, Step};

use crate::smoothness::{Choice, Kernel};
use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatMut, MatRef, Par};
use statrs::function::{beta::beta_reg, gamma};
use std::f64::consts::PI;
use std::ops::Range;

/// The cosines' box reaches this share beyond the field's on each side, since they all level off at its walls.
const MARGIN: f64 = 0.25;
const LENGTH: f64 = 1.0 + 2.0 * MARGIN;

/// One field's modes among those of all fields. With no axes, it is a single weight.
#[derive(Clone, Debug)]
pub struct Block {
    /// Which modes they are.
    pub range: Range<usize>,
    /// How many there are along each axis.
    pub counts: Vec<usize>,
    /// The length of each axis that is one of space, since those are likely to share their correlation length.
    pub extents: Vec<Option<f64>>,
}

/// The angular frequency of a mode, on the unit interval.
pub fn frequency(mode: usize) -> f64 {
    PI * mode as f64 / LENGTH
}

/// The value of a mode at a position of the unit interval.
pub fn cosine(mode: usize, position: f64) -> f64 {
    (if mode == 0 { 1.0 } else { 2.0 } / LENGTH).sqrt() * (frequency(mode) * (position + MARGIN)).cos()
}

/// How many modes so many cells on the unit interval can hold.
pub fn modes_for(cells: usize) -> usize {
    (0.85 * LENGTH * cells as f64) as usize + 1
}

impl Block {
    /// The prior variance of each mode.
    pub fn variances(&self, Choice { kernel, amplitude }: &Choice) -> Vec<f64> {
        let (lengths, nu, half) = (kernel.lengths(), kernel.smoothness(), 0.5 * self.counts.len() as f64);
        let squares = self.counts.iter().zip(&lengths).fold(vec![0.0], |sums, (&count, length)| {
            sums.iter().flat_map(|sum| (0..count).map(move |mode| sum + (length * frequency(mode)).powi(2))).collect()
        });
        let peak = amplitude * amplitude * lengths.iter().product::<f64>() * (2.0 * PI).powf(half);
        let peak = peak * (gamma::ln_gamma(nu + half) - gamma::ln_gamma(nu)).exp() / nu.powf(half);
        let twice = (2.0 * (nu + half)) as i32;
        squares.into_iter().map(|square| peak / (1.0 + 0.5 * square / nu).sqrt().powi(twice)).collect()
    }

    /// The prior variance at a point that lies in modes beyond these. No reading bears on it.
    pub fn remainder(&self, Choice { kernel, amplitude }: &Choice) -> f64 {
        let reach = self.counts.iter().zip(kernel.lengths()).map(|(&count, length)| length * frequency(count));
        // A ball a little wider than the narrowest side holds about as much as the box of modes does.
        let (Some(square), nu) = (reach.reduce(f64::min).map(|reach| (1.1 * reach).powi(2)), kernel.smoothness())
        else {
            return 0.0;
        };
        let half = 0.5 * self.counts.len() as f64;
        amplitude.powi(2) * beta_reg(nu, half, 2.0 * nu / (2.0 * nu + square))
    }

    /// The place of each mode along an axis.
    fn places(&self, axis: usize) -> impl Iterator<Item = usize> {
        let (stride, count) = (self.counts[axis + 1..].iter().product::<usize>(), self.counts[axis]);
        (0..self.range.len()).map(move |mode| mode / stride % count)
    }

    /// The weights of another block's modes, carried to these.
    pub fn carry(&self, counts: &[usize], weights: &[f64]) -> Vec<f64> {
        let tables: Vec<Mat<f64>> =
            self.counts.iter().zip(counts).map(|(&new, &old)| Mat::identity(new, old)).collect();
        contract(tables.iter().map(Mat::as_ref), weights)
    }

    /// The logarithm of the prior on a kernel: lengths in space that differ by a factor of 4 are one sd apart.
    fn log_prior(&self, kernel: &Kernel) -> f64 {
        let lengths = kernel.lengths().into_iter().zip(&self.extents);
        let logarithms: Vec<f64> = lengths.filter_map(|(length, extent)| Some((length * (*extent)?).ln())).collect();
        let mean = crate::empirical::mean(&logarithms);
        -logarithms.iter().map(|own| ((own - mean) / 4f64.ln()).powi(2)).sum::<f64>()
    }
}

/// Applies one matrix along each axis of an array. If it holds several arrays side by side in a further last axis,
/// they come out one after another.
pub fn contract<'a>(tables: impl IntoIterator<Item = MatRef<'a, f64>>, array: &[f64]) -> Vec<f64> {
    // Each product moves the first axis to the end.
    let apply = |array: &[f64], table: MatRef<f64>| {
        let rest = array.len() / table.ncols();
        let mut product = vec![0.0; rest * table.nrows()];
        let target = MatMut::from_column_major_slice_mut(&mut product, table.nrows(), rest);
        matmul(target, Accum::Replace, table, MatRef::from_row_major_slice(array, table.ncols(), rest), 1.0, Par::Seq);
        product
    };
    let done = tables
        .into_iter()
        .fold(None, |done: Option<Vec<f64>>, table| Some(apply(done.as_deref().unwrap_or(array), table)));
    done.unwrap_or_else(|| array.to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_modes_add_up_to_their_kernel() {
        let block = Block { range: 0..120 * 90, counts: vec![120, 90], extents: vec![None; 2] };
        for smoothness in [0.5, 1.5, 2.5] {
            let choice = Choice { kernel: Kernel::nearest(smoothness, [0.1, 0.16].into_iter()), amplitude: 2.0 };
            let (variances, lengths) = (block.variances(&choice), choice.kernel.lengths());
            for shift in [[0.0, 0.0], [0.07, -0.1]] {
                let table = |axis: usize| {
                    Mat::from_fn(1, block.counts[axis], |_, mode| cosine(mode, 0.47) * cosine(mode, 0.47 + shift[axis]))
                };
                let sum = contract([table(0).as_ref(), table(1).as_ref()], &variances)[0];
                let distance = (shift[0] / lengths[0]).hypot(shift[1] / lengths[1]);
                let found = sum + if distance == 0.0 { block.remainder(&choice) } else { 0.0 };
                assert!(
                    (found - 4.0 * Kernel::correlation(smoothness, distance)).abs() < 0.03,
                    "{smoothness} {shift:?}: {found}"
                );
            }
        }
    }
}

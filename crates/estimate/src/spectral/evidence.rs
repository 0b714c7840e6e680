//! Chooses one field's prior by the evidence of the linear problem, with everything else integrated out.
//!
//! For each kernel, the data and their covariance are brought to tridiagonal form once. The evidence of every
//! amplitude then takes one pass along the diagonal.

use super::posterior::{Posterior, Response, gram};
use super::{Block, frequency};
use crate::linear::orthonormal_rest;
use crate::smoothness::{Choice, Kernel, Selection, Weighed, amplitudes, climb, summed};
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::tridiag::{tridiag_in_place, tridiag_in_place_scratch};
use faer::linalg::qr::no_pivoting::factor::recommended_block_size;
use faer::{Col, Mat, Par};

/// The sd of the logarithm of unstated errors. Few readings cannot rule out that they are exact, and this prior then decides.
const NOISE_SPREAD: f64 = 2.5;

/// The readings with all but one field integrated out.
pub struct Marginal<'a> {
    block: &'a Block,
    /// A column for each reading.
    modes: Mat<f64>,
    data: Col<f64>,
    /// How many readings there are, less those that the numbers take up.
    readings: f64,
}

impl Block {
    /// The problem for this block's prior. `variances` are those of all modes, of which it ignores its own. The response
    /// may hold fewer residuals than there are `readings`, if they are combinations with the same sum of squares.
    pub fn marginal(
        &self,
        response: &Response,
        weights: &[f64],
        variances: &[f64],
        readings: f64,
    ) -> Option<Marginal<'_>> {
        let mut others = variances.to_vec();
        others[self.range.clone()].fill(0.0);
        let (mut modes, mut data) =
            (response.modes().subrows(self.range.start, self.range.len()).to_owned(), response.at_zero(weights));
        let mut numbers = response.slopes.subrows(0, response.numbers).transpose().to_owned();
        if others.len() > self.range.len() {
            let rest = Posterior::new(response, others)?;
            rest.whiten(modes.transpose_mut());
            rest.whiten(data.as_mat_mut());
            numbers.copy_from(rest.whitened_numbers());
        }
        let taken = orthonormal_rest(Mat::zeros(data.nrows(), 0).as_ref(), numbers.as_ref(), 1e-9);
        let along = &modes * &taken;
        faer::linalg::matmul::matmul(&mut modes, faer::Accum::Add, along, taken.transpose(), -1.0, Par::Seq);
        let data = &data - &taken * (taken.transpose() * &data);
        Some(Marginal { block: self, modes, data, readings: (readings - taken.ncols() as f64).max(1.0) })
    }
}

impl Marginal<'_> {
    /// The best amplitude for a kernel and, if it may `climb`, the best kernel from there. The errors are known up to
    /// a factor, of which `noise` has the least, the likeliest and the greatest.
    pub fn select(&self, start: &Kernel, noise: [f64; 3], may_climb: bool) -> Selection {
        // A kernel must fall off well within the modes.
        let shortest: Vec<f64> = self.block.counts.iter().map(|&count| 2.5 / frequency(count)).collect();
        let neighbours = |kernel: &Kernel| match may_climb && !shortest.is_empty() {
            // The Gaussian kernel often wins the evidence, and then its band holds only 80% of a real field.
            true => kernel.neighbours(&shortest).into_iter().filter(|own| own.smoothness().is_finite()).collect(),
            false => Vec::new(),
        };
        climb(start, neighbours, |kernel| self.weigh(kernel, noise))
    }

    fn weigh(&self, kernel: &Kernel, [least, likeliest, most]: [f64; 3]) -> Weighed {
        let covariance =
            gram(self.modes.as_ref(), &self.block.variances(&Choice { kernel: kernel.clone(), amplitude: 1.0 }));
        // With the data as the first column, the reflections turn them into the first unit vector.
        let size = self.data.nrows() + 1;
        let mut bordered = Mat::zeros(size, size);
        bordered.col_mut(0).subrows_mut(1, size - 1).copy_from(&self.data);
        bordered.submatrix_mut(1, 1, size - 1, size - 1).copy_from(&covariance);
        let mut reflections = Mat::zeros(recommended_block_size::<f64>(size, size), size - 1);
        let mut buffer = MemBuffer::new(tridiag_in_place_scratch::<f64>(size, Par::Seq, Default::default()));
        tridiag_in_place(
            bordered.as_mut(),
            reflections.as_mut(),
            Par::Seq,
            MemStack::new(&mut buffer),
            Default::default(),
        );
        let diagonals: Vec<[f64; 2]> =
            (1..size).rev().map(|k| [bordered[(k, k)], bordered[(k, k - 1)].powi(2)]).collect();
        let middle = most.min(1.0).max(least);
        let weigh = |amplitude: f64| {
            // Elimination from the last row up ends in the first pivot, which divides the data.
            let (ratio, mut eliminated, mut volume, mut misfit) = ((amplitude / middle).powi(2), 0.0, 0.0, 0.0);
            for rows in diagonals.chunks(8) {
                let mut product = 1.0;
                for [diagonal, beside] in rows {
                    let pivot = (1.0 + ratio * diagonal - eliminated).max(1e-3);
                    (product, misfit) = (product * pivot, beside / pivot);
                    eliminated = ratio * ratio * misfit;
                }
                volume += product.ln();
            }
            let factor = (misfit / self.readings).sqrt().clamp(least, most.max(least));
            let evidence = -0.5 * (misfit / (factor * factor) + volume) - self.readings * factor.ln();
            (
                amplitude * factor / middle,
                evidence + self.block.log_prior(kernel) - 0.5 * ((factor / likeliest).ln() / NOISE_SPREAD).powi(2),
                factor,
            )
        };
        summed(kernel, amplitudes().map(weigh).collect())
    }
}

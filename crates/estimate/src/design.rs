//! Choosing measurements one at a time, for a linear model with a Gaussian posterior.
//!
//! The unknowns are standard normal, a measurement is g·θ plus an error of unit variance, and an aim is a set of
//! linear functions Tθ. Taking g changes the covariance to I − ggᵀ/(1 + |g|²), whose root I − a·ggᵀ makes the
//! unknowns standard again. The choice is the one that lowers Σ ln tr(T C Tᵀ) most.

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatRef, Par};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// A smaller fall in the logarithm of the variances is rounding.
const LEAST_GAIN: f64 = 1e-9;

/// The candidates and the aims, given the measurements taken so far.
pub struct Design {
    candidates: Mat<f64>,
    aims: Vec<Mat<f64>>,
    /// For each aim, the covariance of each candidate with each of its rows.
    covariances: Vec<Mat<f64>>,
    taken: Vec<bool>,
}

fn times_transpose(a: MatRef<f64>, b: MatRef<f64>) -> Mat<f64> {
    let mut product = Mat::zeros(a.nrows(), b.nrows());
    matmul(&mut product, Accum::Replace, a, b.transpose(), 1.0, Par::Seq);
    product
}

fn row_squares(matrix: &Mat<f64>) -> Vec<f64> {
    let mut squares = vec![0.0; matrix.nrows()];
    for column in matrix.col_iter() {
        squares.iter_mut().zip(column.iter()).for_each(|(sum, entry)| *sum += entry * entry);
    }
    squares
}

impl Design {
    /// `candidates` has a row g for each measurement, and each aim is a matrix T.
    pub fn new(candidates: Mat<f64>, aims: Vec<Mat<f64>>) -> Design {
        let covariances = aims.iter().map(|aim| times_transpose(candidates.as_ref(), aim.as_ref())).collect();
        Design { taken: vec![false; candidates.nrows()], candidates, aims, covariances }
    }

    /// The root of each aim's summed variances.
    pub fn sds(&self) -> Vec<f64> {
        self.aims.iter().map(|aim| aim.norm_l2()).collect()
    }

    /// Takes the best candidate, and returns it with the share that it takes off the geometric mean of the sds.
    /// Those that are `alike` one that was taken wait until no other is left.
    pub fn take_best(&mut self, alike: impl Fn(usize, usize) -> bool) -> Option<(usize, f64)> {
        let (variances, mut gains) = (row_squares(&self.candidates), vec![0.0; self.taken.len()]);
        for (covariance, sd) in self.covariances.iter().zip(self.sds()).filter(|pair| pair.1 > 0.0) {
            for ((gain, square), variance) in gains.iter_mut().zip(row_squares(covariance)).zip(&variances) {
                // No measurement explains more of an aim than of itself.
                *gain -= (1.0 - square / (sd * sd * (1.0 + variance))).max(1.0 / (1.0 + variance)).ln();
            }
        }
        let useful = (0..gains.len()).filter(|&index| gains[index] > LEAST_GAIN);
        let best = useful.max_by(|&a, &b| self.taken[b].cmp(&self.taken[a]).then(gains[a].total_cmp(&gains[b])))?;
        let (taken, variance) = (self.candidates.subrows(best, 1).to_owned(), variances[best]);
        let shrink = (1.0 - 1.0 / (1.0 + variance).sqrt()) / variance;
        let standardise = |matrix: &mut Mat<f64>| {
            let along = times_transpose(matrix.as_ref(), taken.as_ref());
            matmul(matrix, Accum::Add, &along, &taken, -shrink, Par::Seq);
            along
        };
        let with_candidates = standardise(&mut self.candidates);
        for (aim, covariance) in self.aims.iter_mut().zip(&mut self.covariances) {
            let with_aim = standardise(aim);
            matmul(covariance, Accum::Add, &with_candidates, with_aim.transpose(), -1.0 / (1.0 + variance), Par::Seq);
        }
        self.taken.iter_mut().enumerate().for_each(|(other, taken)| *taken |= alike(best, other));
        Some((best, -(-0.5 * gains[best] / self.aims.len() as f64).exp_m1()))
    }
}

/// Points of the unit cube, as a column for each dimension. Every leading run of them is evenly spread.
pub fn scattered(count: usize, dimensions: usize, seed: u64) -> Vec<Vec<f64>> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    // Richtmyer's sequence: the roots of the primes have no rational relation.
    let primes = (2_usize..).filter(|&n| (2..=n.isqrt()).all(|factor| n % factor != 0));
    let column = |prime: usize| {
        let (shift, step): (f64, f64) = (random.random(), (prime as f64).sqrt());
        (0..count).map(|row| (shift + row as f64 * step).fract()).collect()
    };
    primes.take(dimensions).map(column).collect()
}

/// A value within a range, with no more digits than a person would set: three of its distance from the lower end.
pub fn rounded(value: f64, [low, high]: [f64; 2]) -> f64 {
    if value <= low || value >= high {
        return value.clamp(low, high);
    }
    let place = (value - low).log10().floor() as i32 - 2;
    let digits = (value * 10f64.powi(-place)).round();
    format!("{digits}e{place}").parse().unwrap_or(value).clamp(low, high)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_measured_at_its_ends_and_the_sds_are_those_of_least_squares() {
        const PRIOR_SD: f64 = 100.0;
        let at = |row: usize| row as f64 / 10.0 - 1.0;
        let candidates = Mat::from_fn(21, 2, |row, k| PRIOR_SD * at(row).powi(k as i32));
        let aims = (0..2).map(|j| Mat::from_fn(1, 2, |_, k| PRIOR_SD * f64::from(j == k))).collect();
        let mut design = Design::new(candidates, aims);
        let chosen: Vec<f64> = (0..7).map(|_| at(design.take_best(|a, b| a == b).unwrap().0)).collect();
        assert!(chosen.contains(&-1.0) && chosen.contains(&1.0), "{chosen:?}");
        let moment = |power: i32| chosen.iter().map(|x| x.powi(power)).sum::<f64>();
        let [a, b, c] = [moment(0) + PRIOR_SD.powi(-2), moment(1), moment(2) + PRIOR_SD.powi(-2)];
        for (found, variance) in design.sds().into_iter().zip([c, a].map(|entry| entry / (a * c - b * b))) {
            assert!((found - variance.sqrt()).abs() < 1e-9, "{found} against {}", variance.sqrt());
        }
    }
}

//! Simulated and observed realisations of a cohort, as the scores in which they are compared.
//!
//! Each channel is mapped to roughly normal scores through five of its observed quantiles, and beyond those
//! logarithmically, so that neither a heavy tail nor an outlier rules the fit. The scores are then whitened.
//! The map is one to one, so laws that agree in the scores agree in the readings.

use super::response::Response;
use super::study::{Channel, Study};
use approx::dense::{Cholesky, Mat};
use estimate::empirical::{covariance, quantile, sorted};

/// The normal law's shares below −2, −1, 0, 1 and 2.
const SHARES: [f64; 5] = [0.023, 0.159, 0.5, 0.841, 0.977];
/// Whitening magnifies no direction more than one of this variance.
const THINNEST: f64 = 0.01;

pub struct Comparison<'a> {
    pub response: &'a Response<'a>,
    knots: Vec<[f64; 5]>,
    whitening: Mat<f64>,
    /// For each channel whose error is estimated, the sampler's output that holds its logarithm.
    errors: Vec<Option<usize>>,
    /// The scores of each realisation in turn.
    pub observed: Vec<f64>,
}

/// Scores, point after point, each with a row of slopes in the sampler's outputs.
pub struct Simulated {
    pub scores: Vec<f64>,
    pub slopes: Vec<f64>,
}

fn knots(channel: &Channel) -> [f64; 5] {
    let ordered = sorted(channel.values.clone());
    let mut knots = SHARES.map(|share| quantile(&ordered, share));
    // Rounded readings tie.
    let least = 0.02 * channel.spread;
    [3, 4].into_iter().for_each(|k| knots[k] = knots[k].max(knots[k - 1] + least));
    [1, 0].into_iter().for_each(|k| knots[k] = knots[k].min(knots[k + 1] - least));
    knots
}

/// The score of a value, and its slope.
fn score(knots: &[f64; 5], value: f64) -> [f64; 2] {
    let k = knots[1..4].partition_point(|&knot| knot < value);
    let slope = 1.0 / (knots[k + 1] - knots[k]);
    let linear = k as f64 - 2.0 + (value - knots[k]) * slope;
    let beyond = linear - linear.clamp(-2.0, 2.0);
    if beyond == 0.0 { [linear, slope] } else { [linear - beyond + beyond.asinh(), slope / beyond.hypot(1.0)] }
}

impl<'a> Comparison<'a> {
    pub fn new(response: &'a Response<'a>, study: &Study, unknowns: usize) -> Self {
        let (channels, count) = (&response.cohort.channels, response.cohort.channels.len());
        let knots: Vec<[f64; 5]> = channels.iter().map(knots).collect();
        let scores: Vec<Vec<f64>> = channels
            .iter()
            .zip(&knots)
            .map(|(own, knots)| own.values.iter().map(|&y| score(knots, y)[0]).collect())
            .collect();
        let spread =
            Mat::from_fn(count, count, |i, j| covariance(&scores[i], &scores[j]) + THINNEST * f64::from(i == j));
        let mut whitening = Mat::identity(count, count);
        if let Some(factor) = Cholesky::new(spread) {
            factor.whiten(whitening.as_mut());
        }
        let whitened = |k: usize| (0..count).map(|j| whitening[(k % count, j)] * scores[j][k / count]).sum();
        let observed = (0..count * response.cohort.size).map(whitened).collect();
        let error = |own: &Channel| study.error_output(own, unknowns);
        Comparison { response, knots, whitening, errors: channels.iter().map(error).collect(), observed }
    }

    pub fn channels(&self) -> usize {
        self.knots.len()
    }

    /// `outputs` are the sampler's, and `errors` has a column of standard normal noise for each channel.
    pub fn simulate(&self, outputs: &[f64], unknowns: usize, errors: &[Vec<f64>]) -> Option<Simulated> {
        let (cohort, count, points) = (self.response.cohort, self.channels(), errors[0].len());
        let width = outputs.len() / points;
        let mut all = Simulated { scores: vec![0.0; points * count], slopes: vec![0.0; points * count * width] };
        let (mut values, mut slopes) = (vec![0.0; count], vec![0.0; count * unknowns]);
        for (point, own) in outputs.chunks_exact(width).enumerate() {
            self.response.at(&own[..unknowns], &mut values, &mut slopes)?;
            for (k, channel) in cohort.channels.iter().enumerate() {
                // A large prime scatters the stated errors over the points, however the table is sorted.
                let sigma = self.errors[k].map_or(channel.sigmas[point * 1_000_003 % cohort.size], |j| own[j].exp());
                let error = sigma * errors[k][point];
                let [score, slope] = score(&self.knots[k], values[k] + error);
                for mixed in k..count {
                    let (weight, place) = (self.whitening[(mixed, k)], point * count + mixed);
                    let row = &mut all.slopes[place * width..][..width];
                    all.scores[place] += weight * score;
                    (0..unknowns).for_each(|j| row[j] += weight * slope * slopes[k * unknowns + j]);
                    self.errors[k].into_iter().for_each(|j| row[j] += weight * slope * error);
                }
            }
        }
        Some(all)
    }
}

impl Simulated {
    /// Adds to `sum` the derivative in the weights of `along`·(the scores of one point). `by_weight` holds the
    /// sampler's slopes.
    pub fn pull_back(&self, point: usize, along: &[f64], by_weight: &[f64], sum: &mut [f64]) {
        let width = self.slopes.len() / self.scores.len();
        let slopes = &self.slopes[point * along.len() * width..];
        for j in 0..width {
            let factor: f64 = along.iter().enumerate().map(|(k, weight)| weight * slopes[k * width + j]).sum();
            let row = &by_weight[(point * width + j) * sum.len()..];
            sum.iter_mut().zip(row).for_each(|(entry, slope)| *entry += factor * slope);
        }
    }
}

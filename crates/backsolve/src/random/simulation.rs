//! Simulated and observed realisations of a cohort, as the scores in which they are compared.
//!
//! Each channel is mapped to roughly normal scores through five of its observed quantiles, and beyond those
//! logarithmically, so that neither a heavy tail nor an outlier rules the fit. The scores are then whitened.
//! The map is one to one, so laws that agree in the scores agree in the readings. Simulated and observed readings
//! alike are first cut off at the detection limits.

use super::response::Response;
use super::study::Channel;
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
    limits: Vec<[f64; 2]>,
    /// The scores of each realisation in turn.
    pub observed: Vec<f64>,
}

/// Scores, point after point, each with a row of slopes in the sampler's outputs if those were asked for.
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
    if beyond == 0.0 {
        return [linear, slope];
    }
    let root = (beyond * beyond + 1.0).sqrt();
    [linear - beyond + (beyond.abs() + root).ln().copysign(beyond), slope / root]
}

impl<'a> Comparison<'a> {
    pub fn new(response: &'a Response<'a>) -> Self {
        let (channels, count) = (&response.cohort.channels, response.cohort.channels.len());
        let knots: Vec<[f64; 5]> = channels.iter().map(knots).collect();
        let limits: Vec<[f64; 2]> = channels.iter().map(Channel::limits).collect();
        let scored = |k: usize| {
            channels[k].values.iter().map(|y| score(&knots[k], y.clamp(limits[k][0], limits[k][1]))[0]).collect()
        };
        let scores: Vec<Vec<f64>> = (0..count).map(scored).collect();
        let spread =
            Mat::from_fn(count, count, |i, j| covariance(&scores[i], &scores[j]) + THINNEST * f64::from(i == j));
        let mut whitening = Mat::identity(count, count);
        if let Some(factor) = Cholesky::new(spread) {
            factor.whiten(whitening.as_mut());
        }
        let mut observed = vec![0.0; count * response.cohort.size];
        for (k, j) in (0..count).flat_map(|k| (0..=k).map(move |j| (k, j))) {
            observed
                .chunks_exact_mut(count)
                .zip(&scores[j])
                .for_each(|(own, score)| own[k] += whitening[(k, j)] * score);
        }
        Comparison { response, knots, whitening, limits, observed }
    }

    pub fn channels(&self) -> usize {
        self.knots.len()
    }

    /// `outputs` are the sampler's, and `errors` has a column of standard normal noise for each channel. The first
    /// point takes the stated errors of realisation `first`.
    pub fn simulate(&self, outputs: &[f64], errors: &[Vec<f64>], first: usize, derivatives: bool) -> Option<Simulated> {
        let (cohort, count, points) = (self.response.cohort, self.channels(), errors[0].len());
        let width = outputs.len() / points;
        let batch = self.response.at(outputs, width, derivatives);
        let (unknowns, each) = (batch.slopes.len() / (points * count), if derivatives { width } else { 0 });
        let mut all = Simulated { scores: vec![0.0; points * count], slopes: vec![0.0; points * count * each] };
        // A large prime scatters the stated errors over the points, however the table is sorted.
        let (mut member, stride) = (first, 1_000_003 % cohort.size);
        for (point, own) in outputs.chunks_exact(width).enumerate() {
            for (k, channel) in cohort.channels.iter().enumerate() {
                let (value, noise) =
                    (Some(batch.values[point * count + k]).filter(|own| !own.is_nan())?, errors[k][point]);
                let [sigma, by_value, by_output] = channel.error(member, value, own);
                let (reading, [low, high]) = (value + sigma * noise, self.limits[k]);
                let [score, slope] = score(&self.knots[k], reading.clamp(low, high));
                let slopes = &batch.slopes[(point * count + k) * unknowns..][..unknowns];
                for mixed in k..count {
                    let (weight, place) = (self.whitening[(mixed, k)], point * count + mixed);
                    all.scores[place] += weight * score;
                    if derivatives && low < reading && reading < high {
                        let (row, factor) = (&mut all.slopes[place * width..], weight * slope);
                        row.iter_mut()
                            .zip(slopes)
                            .for_each(|(sum, own)| *sum += factor * (1.0 + by_value * noise) * own);
                        channel.error_output().into_iter().for_each(|j| row[j] += factor * by_output * noise);
                    }
                }
            }
            member += stride;
            member -= if member >= cohort.size { cohort.size } else { 0 };
        }
        Some(all)
    }
}

impl Simulated {
    /// The slope of `along`·(the scores of one point) in each of the sampler's outputs.
    pub fn pull_back(&self, point: usize, along: &[f64], width: usize) -> impl Iterator<Item = f64> {
        let slopes = &self.slopes[point * along.len() * width..];
        (0..width).map(move |j| along.iter().enumerate().map(|(k, weight)| weight * slopes[k * width + j]).sum())
    }
}

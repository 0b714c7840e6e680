//! What the data determine, and how the simulated readings meet the observed ones.

use super::Trained;
use super::response::Response;
use super::sampler::Sampler;
use super::study::{LEAST_COHORT, Study};
use crate::problem::Problem;
use approx::dense::{Mat, eigen};
use estimate::empirical::{normal, order, quantile, sorted};
use rand::Rng;
use rayon::prelude::*;

/// A direction is free if the readings feel it by less than this share of the strongest, in variance.
const FREE: f64 = 1e-8;
/// The draws that are simulated for a large cohort where each must be solved, and for a small one.
const SOLVED_DRAWS: [usize; 2] = [250, 15];
/// A reading is out of reach if it lies this many errors beyond the model.
const REACH: f64 = 4.0;

/// Whether the readings fix each unknown at a point: whether it takes no part in a change that moves none of them.
fn fixed_at(responses: &[Response], study: &Study, units: &[f64], free: &[f64]) -> Option<Vec<bool>> {
    let (count, mut gram) = (free.len(), Mat::<f64>::zeros(free.len(), free.len()));
    let solved: Option<Vec<_>> = responses.par_iter().map(|response| response.solve(free, true)).collect();
    for (response, [_, slopes]) in responses.iter().zip(solved?) {
        for (channel, row) in response.cohort.channels.iter().zip(slopes.chunks_exact(count)) {
            gram += Mat::from_fn(count, count, |i, j| row[i] * units[i] * row[j] * units[j] / channel.spread.powi(2));
        }
    }
    study.priors(free).into_iter().for_each(|(j, _)| gram[(j, j)] += f64::from(units[j] > 0.0));
    let (values, vectors) = eigen(gram.as_ref())?;
    let fixed = |j: usize| (0..count).all(|k| values[k] > FREE * values[count - 1] || vectors[(j, k)].abs() < 1e-3);
    Some((0..count).map(fixed).collect())
}

/// Which unknowns the data determine. A joint law needs realisations whose own readings fix every random unknown.
pub fn determined(responses: &[Response], study: &Study, start: &Sampler, points: &[&[f64]]) -> Vec<bool> {
    let Sampler { units, random, .. } = start;
    let probes = || points.iter().skip(points.len() / 8).step_by(points.len() / 4);
    let fixed: Vec<Vec<bool>> = probes().filter_map(|point| fixed_at(responses, study, units, point)).collect();
    let of_random: Vec<f64> = (0..units.len()).map(|j| units[j] * f64::from(random.contains(&j))).collect();
    let shows = |j: usize| {
        let alone =
            |own: &[Response]| probes().any(|point| fixed_at(own, study, &of_random, point).is_some_and(|own| own[j]));
        responses.chunks(1).any(alone)
    };
    (0..points[0].len()).map(|j| fixed.iter().any(|own| own[j]) && (!random.contains(&j) || shows(j))).collect()
}

/// How the law meets one series.
#[derive(Clone)]
pub struct Compared {
    /// For each reading, the model at its realisation's own best values, or else the simulated quantile of its rank.
    pub model: Vec<f64>,
    /// Readings of a simulated study with the same design.
    pub simulated: Vec<f64>,
    /// How many readings lie beyond all that the model gives.
    pub beyond: usize,
}

/// The model far out in the random unknowns, in every direction.
fn extremes(response: &Response, start: &Sampler, middle: &[f64]) -> Vec<f64> {
    let corners =
        (0..1_usize << start.random.len()).flat_map(|own| [1.0, 2.0, 4.0, 8.0, 20.0, 200.0].map(|reach| (own, reach)));
    let solve = |(corner, reach): (usize, f64)| {
        let mut point = middle.to_vec();
        for (l, &j) in start.random.iter().enumerate() {
            point[j] += [reach, -reach][corner >> l & 1] * start.units[j];
        }
        response.solve(&point, false).map(|[values, _]| values)
    };
    corners.filter_map(solve).flatten().collect()
}

/// Compares every series. `outputs` are draws of the law in an even order, and the fitted responses come first.
pub fn compare(
    problem: &Problem,
    responses: &[&Response],
    (start, trained): (&Sampler, &Trained),
    outputs: &[f64],
    random: &mut impl Rng,
) -> Vec<Compared> {
    let blank = |rows: usize| Compared { model: vec![0.0; rows], simulated: vec![0.0; rows], beyond: 0 };
    let mut all: Vec<Compared> = problem.series.iter().map(|series| blank(series.values.len())).collect();
    let (middle, mut own_fits) = (trained.law.middle(), trained.own_fits.iter());
    let points: Vec<&[f64]> = outputs.chunks_exact(middle.len()).collect();
    for response in responses {
        let (channels, size) = (&response.cohort.channels, response.cohort.size);
        let own_fits: Vec<&Vec<f64>> = own_fits.by_ref().take(size).collect();
        let chosen: Vec<f64> = match (size >= LEAST_COHORT, response.is_interpolated()) {
            (true, true) => outputs.to_vec(),
            // An odd stride takes both halves of noise that comes in opposite pairs.
            (true, false) => {
                points.iter().step_by((points.len() / SOLVED_DRAWS[0]) | 1).flat_map(|own| *own).copied().collect()
            }
            (false, _) => {
                let count = if own_fits.is_empty() { size.max(SOLVED_DRAWS[1]) } else { size };
                (0..count).flat_map(|_| points[random.random_range(0..points.len())]).copied().collect()
            }
        };
        let values = response.at(&chosen, middle.len(), false).values;
        let has_reach = own_fits.is_empty() && size >= LEAST_COHORT && start.random.len() <= 5;
        let far = if has_reach { extremes(response, start, &middle) } else { Vec::new() };
        for (k, channel) in channels.iter().enumerate() {
            let column = |all: &[f64]| -> Vec<f64> {
                all.iter().skip(k).step_by(channels.len()).copied().filter(|own| !own.is_nan()).collect()
            };
            let (clean, [low, high]) = (column(&values), channel.limits());
            let read = |(draw, &y): (usize, &f64)| y + channel.error(draw % size, y, &middle)[0] * normal(random);
            let noisy: Vec<f64> = clean.iter().enumerate().map(read).map(|y| y.clamp(low, high)).collect();
            let (ordered, reached) = (sorted(noisy.clone()), sorted([clean, column(&far)].concat()));
            let (own, shown) =
                (&mut all[channel.series], |y: f64| if problem.series[channel.series].log { y.exp() } else { y });
            for (rank, member) in order(&channel.values).into_iter().enumerate().filter(|_| !noisy.is_empty()) {
                let (row, value) = (channel.rows[member], channel.values[member]);
                let matched = quantile(&ordered, (rank as f64 + 0.5) / size as f64);
                own.model[row] = shown(own_fits.get(member).map_or(matched, |own| own[k]));
                own.simulated[row] = shown(if size >= LEAST_COHORT { matched } else { noisy[member % noisy.len()] });
                let nearest = match own_fits.get(member) {
                    Some(own) => own[k],
                    None if has_reach => value.clamp(reached[0], reached[reached.len() - 1]),
                    None => value,
                };
                let allowed = REACH * channel.error(member, nearest, &middle)[0] + 1e-3 * channel.spread;
                own.beyond += usize::from((value - nearest).abs() > allowed && channel.sides[member] == 0);
            }
        }
    }
    all
}

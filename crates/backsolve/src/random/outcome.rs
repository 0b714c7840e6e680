//! From a trained sampler to a solution: the figures of each law, their error bars, and the verdicts.

use super::Trained;
use super::response::Response;
use super::sampler::{Sampler, even_noise};
use super::study::{LEAST_COHORT, Study};
use crate::calibrate::table_fit;
use crate::draws::columns;
use crate::error::listed;
use crate::problem::Problem;
use crate::solution::summary::{Estimate, Summary};
use crate::solution::{Fitted, Solution};
use approx::dense::{Mat, eigen};
use estimate::empirical::{self, normal, order, quantile, sorted};
use indexmap::IndexMap;
use rand::Rng;
use report::significant;
use serde::{Deserialize, Serialize};

const PERCENTS: [f64; 7] = [2.5, 5.0, 25.0, 50.0, 75.0, 95.0, 97.5];
const DRAWS: usize = 2000;
/// A direction is free if the readings feel it by less than this share of the strongest, in variance.
const FREE: f64 = 1e-8;
/// The model does not fit if more than this share of a quantity's readings lie beyond its reach.
const UNREACHED: f64 = 0.05;

/// A number with its bootstrap standard error.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Figure {
    /// The number; `None` if it is not finite.
    pub value: Option<f64>,
    /// Its standard error; `None` for a law given by a formula, or one that the data do not determine.
    pub sd: Option<f64>,
}

/// The law of a random unknown.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Distribution {
    /// Its mean.
    pub mean: Figure,
    /// Its standard deviation.
    pub sd: Figure,
    /// Its skewness.
    pub skewness: Figure,
    /// Its quantiles, by percentage.
    pub quantiles: IndexMap<String, Figure>,
}

impl Figure {
    pub(super) fn show(self) -> String {
        Estimate { value: self.value, sd: self.sd, ..Estimate::default() }.show()
    }
}

/// The mean, the sd, the skewness and the quantiles.
fn statistics(draws: Vec<f64>) -> Vec<f64> {
    let (mean, sd, ordered) = (empirical::mean(&draws), empirical::sd(&draws), sorted(draws));
    let skewness = ordered.iter().map(|value| ((value - mean) / sd).powi(3)).sum::<f64>() / ordered.len() as f64;
    [mean, sd, skewness].into_iter().chain(PERCENTS.map(|percent| quantile(&ordered, percent / 100.0))).collect()
}

/// The statistics of every unknown. Their errors follow each resample's shift to first order, since a whole step
/// along a direction that hardly matters would leave the linear range.
fn figures(problem: &Problem, trained: &Trained, noise: &[Vec<f64>]) -> Vec<Vec<Figure>> {
    const STEP: f64 = 1e-4;
    let of = |sampler: &Sampler, weights: &[f64]| -> Vec<Vec<f64>> {
        columns(&sampler.draws(problem, weights, noise)).into_iter().map(statistics).collect()
    };
    let moved = |shift: &Vec<f64>| {
        of(
            &trained.anchor,
            &trained.anchor.weights.iter().zip(shift).map(|(own, by)| own + STEP * by).collect::<Vec<_>>(),
        )
    };
    let (best, anchor) = (of(&trained.sampler, &trained.sampler.weights), of(&trained.anchor, &trained.anchor.weights));
    let resampled: Vec<_> = trained.shifts.iter().map(moved).collect();
    let figure = |j: usize, k: usize| {
        let sampling = empirical::sd(&resampled.iter().map(|own| own[j][k]).collect::<Vec<_>>()) / STEP;
        let sd = Some(sampling.hypot(best[j][k] - anchor[j][k])).filter(|sd| sd.is_finite() && !resampled.is_empty());
        Figure { value: Some(best[j][k]).filter(|value| value.is_finite()), sd }
    };
    (0..best.len()).map(|j| (0..best[j].len()).map(|k| figure(j, k)).collect()).collect()
}

/// Whether the readings fix each unknown at a point: whether it takes no part in a change that moves none of them.
fn fixed_at(responses: &[Response], units: &[f64], free: &[f64]) -> Option<Vec<bool>> {
    let (count, mut gram) = (free.len(), Mat::<f64>::zeros(free.len(), free.len()));
    for response in responses {
        let [_, slopes] = response.solve(free, true)?;
        for (channel, row) in response.cohort.channels.iter().zip(slopes.chunks_exact(count)) {
            gram += Mat::from_fn(count, count, |i, j| row[i] * units[i] * row[j] * units[j] / channel.spread.powi(2));
        }
    }
    let (values, vectors) = eigen(gram.as_ref())?;
    Some(
        (0..count)
            .map(|j| (0..count).all(|k| values[k] > FREE * values[count - 1] || vectors[(j, k)].abs() < 1e-3))
            .collect(),
    )
}

/// Which unknowns the data determine. A joint law needs realisations whose own readings fix every random unknown.
fn determined(responses: &[Response], trained: &Trained, points: &[&[f64]]) -> Vec<bool> {
    let (units, random) = (&trained.sampler.units, &trained.sampler.random);
    let probes = || points.iter().skip(points.len() / 8).step_by(points.len() / 4);
    let fixed: Vec<Vec<bool>> = probes().filter_map(|point| fixed_at(responses, units, point)).collect();
    let of_random: Vec<f64> = (0..units.len()).map(|j| units[j] * f64::from(random.contains(&j))).collect();
    let shows = |j: usize| {
        let alone = |own: &[Response]| probes().any(|point| fixed_at(own, &of_random, point).is_some_and(|own| own[j]));
        responses.chunks(1).any(alone)
    };
    (0..points[0].len()).map(|j| fixed.iter().any(|own| own[j]) && (!random.contains(&j) || shows(j))).collect()
}

/// For each series, the simulated quantile that matches each reading's rank, and how many readings lie beyond all that
/// the model gives, even far out in each random unknown.
fn compare(
    problem: &Problem,
    study: &Study,
    responses: &[Response],
    trained: &Trained,
    points: &[&[f64]],
    random: &mut impl Rng,
) -> Vec<(Vec<f64>, usize)> {
    let (sampler, unknowns) = (&trained.sampler, points[0].len());
    let mut all: Vec<_> = problem.series.iter().map(|series| (series.values.clone(), 0)).collect();
    for response in responses {
        let (channels, is_large) = (&response.cohort.channels, response.cohort.size >= LEAST_COHORT);
        let (mut values, mut slopes) = (vec![0.0; channels.len()], vec![0.0; channels.len() * unknowns]);
        let mut simulate = |point: &&[f64]| response.at(point, &mut values, &mut slopes).map(|()| values.clone());
        let stride = if is_large { 1 } else { 41 };
        let mut rows: Vec<Vec<f64>> =
            points.iter().skip(stride / 2).step_by(stride).filter_map(&mut simulate).collect();
        let simulated = columns(&rows);
        let directions = (0..sampler.random.len().pow(2).min(16) * 2).map(|k| (k % 2, k / 2));
        for ((side, k), reach) in directions.flat_map(|own| [1.0, 2.0, 4.0, 8.0, 20.0, 200.0].map(|reach| (own, reach)))
        {
            let mut point = points[points.len() / 2].to_vec();
            for (l, &j) in sampler.random.iter().enumerate() {
                point[j] += [reach, -reach][side ^ (k >> l & 1)] * sampler.units[j];
            }
            rows.extend(response.solve(&point, false).map(|[values, _]| values));
        }
        for ((channel, simulated), reached) in channels.iter().zip(simulated).zip(columns(&rows)) {
            let estimated =
                study.error_output(channel, unknowns).map(|j| (sampler.origins[j] + sampler.weights[j]).exp());
            let sigma = |k: usize| estimated.unwrap_or(channel.sigmas[k % channel.sigmas.len()]);
            let noisy =
                sorted(simulated.iter().enumerate().map(|(k, value)| value + sigma(k) * normal(random)).collect());
            let (reached, (model, beyond)) = (sorted(reached), &mut all[channel.series]);
            for (rank, k) in order(&channel.values).into_iter().enumerate() {
                let (matched, value) =
                    (quantile(&noisy, (rank as f64 + 0.5) / channel.rows.len() as f64), channel.values[k]);
                model[channel.rows[k]] = if problem.series[channel.series].log { matched.exp() } else { matched };
                let excess = (reached[0] - value).max(value - reached[reached.len() - 1]);
                *beyond += usize::from(excess > 4.0 * sigma(k) + 1e-3 * channel.spread);
            }
        }
    }
    all
}

pub(super) fn conclude(
    problem: &Problem,
    study: &Study,
    responses: &[Response],
    trained: Trained,
    typical: &Solution,
    random: &mut impl Rng,
) -> Solution {
    let (sampler, parameters) = (&trained.sampler, &problem.scope.parameters);
    let noise = even_noise(DRAWS, sampler.random.len(), random);
    let outputs = sampler.run(&sampler.weights, &noise, None);
    let points: Vec<&[f64]> = outputs.chunks_exact(sampler.origins.len()).map(|own| &own[..parameters.len()]).collect();
    let mut summary = Summary {
        notes: problem.notes(),
        warnings: problem.warnings.clone(),
        starts: typical.summary.starts,
        fits: trained.fits,
        ..Summary::converged("solver")
    };
    let is_ambiguous = |j: usize| {
        let best = typical.fitted.values[j];
        let mut equals = typical.summary.rivals.iter().filter(|rival| rival.rise < 1e-2);
        equals
            .any(|rival| rival.values.get(&parameters[j].name).is_none_or(|own| (own - best).abs() > 1e-2 * best.abs()))
    };
    let (determined, mut values) = (determined(responses, &trained, &points), Vec::new());
    for (j, mut figures) in figures(problem, &trained, &noise).into_iter().enumerate() {
        let determined = determined[j] && !is_ambiguous(j);
        figures.iter_mut().for_each(|figure| figure.sd = figure.sd.filter(|_| determined));
        let quantiles: IndexMap<String, Figure> =
            PERCENTS.iter().map(f64::to_string).zip(figures[3..].to_vec()).collect();
        let (Figure { value, sd }, name) = (quantiles["50"], &parameters[j].name);
        let law = Distribution { mean: figures[0], sd: figures[1], skewness: figures[2], quantiles };
        let distribution = sampler.random.contains(&j).then_some(law);
        summary.notes.extend(distribution.iter().map(|law| {
            let [low, high] = ["5", "95"].map(|percent| law.quantiles[percent].show());
            format!("`{name}` is random, and its value is its median. Nine in ten draws lie between {low} and {high}.")
        }));
        let [low, high] = parameters[j].range;
        let interval =
            value.zip(sd).map(|(value, sd)| [-1.96, 1.96].map(|by| Some((value + by * sd).clamp(low, high))));
        summary
            .unknowns
            .insert(name.clone(), Estimate { value, sd, interval, determined, distribution, ..Estimate::default() });
        values.push(value.unwrap_or(parameters[j].guess));
    }
    let loose: Vec<&String> = summary.unknowns.iter().filter(|own| !own.1.determined).map(|own| own.0).collect();
    if !loose.is_empty() {
        summary.warnings.push(format!(
            "The observations cannot determine {}: other laws reproduce them as well, and this is one of them. Read more quantities of each realisation, narrow the ranges, or fix an unknown.",
            listed(loose)
        ));
    }
    if !trained.fits {
        summary
            .warnings
            .push("No law that was found reproduces the observations: check the model, the ranges and `sigma`.".into());
    }
    let compared = compare(problem, study, responses, &trained, &points, random);
    for (index, (series, (model, beyond))) in problem.series.iter().zip(&compared).enumerate() {
        let mut fit = table_fit(series, model);
        if let Some(j) = study.noisy.iter().position(|&own| own == index).map(|k| parameters.len() + k) {
            fit.sigma = Some((sampler.origins[j] + sampler.weights[j]).exp());
        }
        summary.tables.push(fit);
        let share = *beyond as f64 / model.len() as f64;
        summary.fits &= share <= UNREACHED;
        summary.warnings.extend((*beyond > 0).then(|| {
            let percent = significant(100.0 * share, 2);
            format!("{percent}% of `{}` in {} lies where the model cannot reach.", series.quantity, series.file)
        }));
    }
    summary.notes.push(trained.account.clone());
    summary.statistics.readings = problem.series.iter().map(|series| series.values.len()).sum();
    let draws = sampler.draws(problem, &sampler.weights, &noise);
    let all = columns(&draws);
    for &i in &sampler.random {
        let row =
            sampler.random.iter().map(|&j| (parameters[j].name.clone(), empirical::correlation(&all[i], &all[j])));
        summary.correlations.insert(parameters[i].name.clone(), row.collect());
    }
    let series = compared.into_iter().map(|own| own.0).collect();
    let fitted = Fitted { values, covariance: None, series, network: None, draws, sampler: Some(trained.sampler) };
    Solution { problem: problem.clone(), summary, fitted }
}

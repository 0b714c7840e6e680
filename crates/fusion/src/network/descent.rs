//! Trains a level of many rows by minibatch Adam in single precision, and judges it on held-out rows.

use std::ops::Range;

use approx::Real;
use approx::dense::regress;
use approx::network::{Activation, Sink, Sweep, block_points};
use estimate::adam;
use rand::seq::SliceRandom;
use rayon::prelude::*;

use super::draft::{Draft, Plan, Scatter};
use super::least_squares::{Channel, Targets};
use super::{Job, Trained};
use crate::Error;
use crate::account::{Relation, Validation};
use crate::samples::{Samples, differences, mean, root_mean_square, stream};

/// The rows of each level in a step, and the shares into which the threads divide them.
const BATCH: (usize, usize) = (768, 4);
/// The rows that are shuffled together.
const RUN: usize = 16;
const RATE: f64 = 0.05;
/// The steps show each row this often, within these limits.
const EPOCHS: (usize, [usize; 2]) = (100, [800, 6000]);
/// An error above this share of the sd calls for other starts.
const POOR_ERROR: f64 = 0.25;
/// How often in a run the held-out rows are consulted.
const CHECKS: usize = 20;

/// The rows to train on, and those held out: a tenth, but no more than measure an error to a few percent.
pub(crate) fn split(samples: &Samples) -> [Samples; 2] {
    let kept = samples.rows() - (samples.rows() / 10).clamp(1, 2000);
    [0..kept, kept..samples.rows()].map(|rows| samples.select(&rows.collect::<Vec<_>>()))
}

/// The sum of the mean squared errors of some levels, as a function of their parameters.
pub(super) struct Loss<'a, T> {
    draft: &'a Draft,
    levels: Range<usize>,
    targets: Vec<Targets<'a>>,
    parameters: Vec<T>,
    gradient: Vec<T>,
    sweep: Sweep<T>,
}

impl<'a, T: Real> Loss<'a, T> {
    /// `data` holds those levels only.
    pub fn new(draft: &'a Draft, data: &'a [Samples], levels: Range<usize>) -> Self {
        let parameters: Vec<T> = draft.parameters.iter().map(|&value| T::of(value)).collect();
        let targets = data.iter().map(Targets::new).collect();
        Self { draft, levels, targets, gradient: parameters.clone(), parameters, sweep: Sweep::new(BATCH.1) }
    }

    /// The loss on these `rows` of each level, and its gradient.
    pub fn evaluate(&mut self, x: &[f64], rows: &[&[usize]], gradient: &mut [f64]) -> f64 {
        let Self { draft, levels, targets, parameters, .. } = self;
        let range = draft.range(levels);
        parameters[range.clone()].iter_mut().zip(x).for_each(|(parameter, &x)| *parameter = T::of(x));
        let mut blocks = Vec::new();
        for (place, rows) in rows.iter().enumerate() {
            let size = block_points::<T>(targets[place].jet.channels());
            blocks.extend(rows.chunks(size).map(|block| (place, block, 1.0 / rows.len() as f64)));
        }
        let loss = self.sweep.sum(&blocks, &mut self.gradient, |&(place, rows, share), trace, gradient| {
            let (Targets { points, jet, channels }, level, mut loss) = (&targets[place], levels.start + place, 0.0);
            jet.seed(&mut trace.input, points, rows);
            draft.composite.forward(level, parameters, jet, trace);
            trace.adjoint.reset_like(&trace.output);
            for Channel { channel, wanted, weights } in channels {
                let lanes = trace.adjoint.row_mut(*channel, 0).iter_mut().zip(trace.output.row(*channel, 0));
                for ((adjoint, found), &row) in lanes.zip(rows) {
                    let residual = (found.double() - wanted[row]) * weights[row];
                    loss += share * residual * residual;
                    *adjoint = T::of(2.0 * share * residual * weights[row]);
                }
            }
            draft.composite.backward(levels.start..level + 1, parameters, jet, trace, &mut Sink::Gradient(gradient));
            loss
        });
        gradient.iter_mut().zip(&self.gradient[range]).for_each(|(wide, narrow)| *wide = narrow.double());
        loss
    }
}

/// The usual number of steps for so many rows.
pub(super) fn steps(rows: usize) -> usize {
    (EPOCHS.0 * rows / BATCH.0).clamp(EPOCHS.1[0], EPOCHS.1[1])
}

/// Runs Adam on `levels` of `draft`, whose rows are `data`. After each evaluation `watch` gets the step, the
/// parameters of those levels, and their gradient, to which it may add. Returns the last parameters.
pub(super) fn run(
    draft: &Draft,
    data: &[Samples],
    levels: Range<usize>,
    (steps, seed): (usize, u64),
    mut watch: impl FnMut(usize, &[f64], &mut [f64]),
) -> Option<Vec<f64>> {
    let (range, mut rng) = (draft.range(&levels), stream(seed, 100 + levels.end));
    let mut matrices = Vec::new();
    for level in levels.clone() {
        for (branch, place) in
            draft.composite.stages[level].branches().into_iter().zip(draft.composite.layout(level).branches)
        {
            matrices.extend(branch.iter().flat_map(|network| network.layers()).map(|layer| adam::Matrix {
                start: place.start + layer.start - range.start,
                rows: layer.inputs + 1,
                columns: layer.outputs,
            }));
        }
    }
    let mut loss = Loss::<f32>::new(draft, data, levels);
    let mut orders: Vec<Vec<usize>> = data.iter().map(|samples| (0..samples.rows()).collect()).collect();
    let mut step = 0;
    let mut objective = |x: &[f64], gradient: &mut [f64]| {
        let batches: Vec<&[usize]> = orders
            .iter_mut()
            .map(|order| {
                let size = BATCH.0.min(order.len());
                let place = step % (order.len() / size);
                if place == 0 {
                    // The rows are in random order already, so runs of them can stay together in the cache.
                    order.rotate_left(size / RUN * RUN);
                    order.as_chunks_mut::<RUN>().0.shuffle(&mut rng);
                }
                &order[place * size..][..size]
            })
            .collect();
        let value = loss.evaluate(x, &batches, gradient);
        let held = gradient.iter_mut().zip(&draft.prior_sd[range.clone()]).filter(|(_, sd)| **sd == 0.0);
        held.for_each(|(slope, _)| *slope = 0.0);
        watch(step, x, gradient);
        step += 1;
        Some(value)
    };
    let mut x = draft.parameters[range.clone()].to_vec();
    adam::minimise(&mut objective, &mut x, &adam::Settings { steps, rate: RATE, matrices }).map(|_| x)
}

/// Adds the next level to the network `below`.
pub(super) fn train(job: &Job, below: &Draft) -> Result<Trained, Error> {
    let level = below.levels.len();
    let [training, held] = split(&job.data[level]);
    let mut plans = plans(job, level);
    let attempt = |(index, plan): (usize, &Plan)| {
        let mut draft =
            below.grown(plan, &job.settings.linear_layers, &mut stream(job.seed, 1000 * (level + 1) + index));
        fit_linear_branch(&mut draft, &training, plan.relation);
        let mut best = (f64::INFINITY, draft.clone());
        let (range, steps) = (draft.range(&(level..level + 1)), job.settings.steps.unwrap_or(steps(training.rows())));
        let mut consult = |x: &[f64]| {
            let mut trial = draft.clone();
            // Rotated steps leak into parameters that are meant to stay.
            let free = range.clone().zip(x).filter(|(index, _)| draft.prior_sd[*index] > 0.0);
            free.for_each(|(index, &value)| trial.parameters[index] = value);
            let error = root_mean_square(&differences(&trial.values(level, &held.points), &held.values));
            if error < best.0 {
                best = (error, trial);
            }
        };
        let watch = |step: usize, x: &[f64], _: &mut [f64]| {
            if step.is_multiple_of(steps.div_ceil(CHECKS)) {
                consult(x);
            }
        };
        if let Some(last) = run(&draft, std::slice::from_ref(&training), level..level + 1, (steps, job.seed), watch) {
            consult(&last);
        }
        best
    };
    let mut fits: Vec<(f64, Draft)> = plans.par_iter().enumerate().map(attempt).collect();
    if level == 0 && fits[0].0 > POOR_ERROR && job.settings.activation.is_none() {
        // Such a network learns slow changes first, and may never get to a fast oscillation.
        let waves = |factor: f64| Plan {
            activation: Activation::Sine,
            scales: [factor * plans[0].scales[0], 0.0],
            ..plans[0].clone()
        };
        plans.extend([2.0, 10.0].map(waves));
        fits.par_extend(plans.par_iter().enumerate().skip(1).map(attempt));
    }
    let winner = (0..fits.len()).filter(|&k| fits[k].0.is_finite()).min_by(|&a, &b| fits[a].0.total_cmp(&fits[b].0));
    let winner = winner.ok_or(Error::Failed)?;
    let candidate = |k: usize| fits[k].1.candidate(&plans[k], f64::from(k == winner), fits[k].0, None);
    let mut candidates: Vec<_> = (0..fits.len()).map(candidate).collect();
    candidates.sort_by(|a, b| a.error.total_cmp(&b.error));
    let mut draft = fits[winner].1.clone();
    let predicted = draft.values(level, &held.points);
    draft.levels[level] = scatter(&held, &predicted);
    keep_last_layers_free(&mut draft, level);
    Ok(Trained {
        members: vec![(1.0, draft)],
        candidates,
        validation: Validation { observed: held.values, predicted, held_out: true },
    })
}

fn plans(job: &Job, level: usize) -> Vec<Plan> {
    let (settings, inputs) = (job.settings, job.data[0].points.len());
    let usual = match level {
        0 => vec![(36 + 3 * inputs).min(256), 48],
        _ => vec![(24 + 2 * inputs).min(128), 32],
    };
    let hidden = Some(settings.layers(level).map_or(usual, <[usize]>::to_vec));
    let (activation, scale) =
        (settings.activation.unwrap_or(Activation::Silu), (1.2 + 4.0 / inputs as f64) / (inputs as f64).sqrt());
    let alone =
        Plan { relation: Relation::Alone, hidden, activation, scales: [scale, 0.0], size: 1.0, delays: Vec::new() };
    if level == 0 {
        return vec![alone];
    }
    let delays: Vec<Vec<f64>> =
        (1..=settings.delays.unwrap_or(0)).map(|k| vec![0.04 * k as f64 / inputs as f64; inputs]).collect();
    let relation = if delays.is_empty() { Relation::Nonlinear } else { Relation::Delayed };
    vec![Plan { relation, scales: [scale, 0.5], delays, ..alone.clone() }, alone]
}

/// Starts a linear branch without hidden layers at its regression, lest the nonlinear one take over its work.
fn fit_linear_branch(draft: &mut Draft, samples: &Samples, relation: Relation) {
    let (level, mut basis) = (draft.top(), samples.points.clone());
    if draft.composite.stages[level].linear.as_ref().is_none_or(|network| network.widths.len() > 2) {
        return;
    }
    let layout = draft.composite.layout(level);
    basis.extend((relation != Relation::Alone).then(|| draft.values(level - 1, &samples.points)));
    basis.push(vec![1.0; samples.rows()]);
    let (coefficients, alpha) = (regress(&basis, &samples.values).0, layout.shares(&draft.parameters)[0]);
    let weights = layout.branches[0].clone().take(basis.len() - 1).chain([layout.branches[0].end - 1]);
    weights.zip(coefficients).for_each(|(index, coefficient)| draft.parameters[index] = coefficient / alpha);
}

/// Leaves only the output layers of a level uncertain, which is all that Laplace's approximation can afford.
pub(super) fn keep_last_layers_free(draft: &mut Draft, level: usize) {
    let layout = draft.composite.layout(level);
    let branches = draft.composite.stages[level].branches().into_iter().zip(&layout.branches);
    let last: Vec<Range<usize>> = branches
        .filter_map(|(branch, place)| Some(place.start + branch?.layers().next_back()?.start..place.end))
        .collect();
    for index in layout.all() {
        let is_free = draft.prior_sd[index] > 0.0 && last.iter().any(|range| range.contains(&index));
        (draft.centre[index], draft.prior_sd[index]) = (draft.parameters[index], f64::from(is_free));
    }
}

/// Divides the held-out error into noise and misfit. Neighbouring rows share the misfit but not the noise. Where even
/// neighbours are far apart, as with many inputs, nothing tells the two apart, and it all counts as misfit.
pub(super) fn scatter(held: &Samples, predicted: &[f64]) -> Scatter {
    /// Neighbours are near if the function differs between them by less than this share of its sd.
    const NEAR: f64 = 0.2;
    let (misses, rows) = (differences(predicted, &held.values), held.rows());
    let nearest = |row: usize| {
        let mut distances = vec![0.0; rows];
        for column in &held.points {
            distances.iter_mut().zip(column).for_each(|(sum, x)| *sum += (x - column[row]).powi(2));
        }
        (0..rows).filter(|&other| other != row).min_by(|&a, &b| distances[a].total_cmp(&distances[b])).unwrap_or(row)
    };
    let neighbours: Vec<usize> = (0..rows).into_par_iter().map(nearest).collect();
    let over_rows =
        |f: &dyn Fn(usize, usize) -> f64| mean(&(0..rows).map(|row| f(row, neighbours[row])).collect::<Vec<_>>());
    let total = root_mean_square(&misses).powi(2).max(1e-14);
    let unexplained = (total - root_mean_square(&held.sd).powi(2)).max(0.0);
    // Twice the shared part, since neighbours share only some of the misfit; and the sampling error of that estimate.
    let shared = 2.0 * over_rows(&|a, b| misses[a] * misses[b]).max(0.0) + total / (rows as f64).sqrt();
    let are_near = over_rows(&|a, b| (predicted[a] - predicted[b]).powi(2)) < NEAR * NEAR;
    let is_mostly_noise = are_near && shared < 0.5 * total;
    Scatter { noise: total.sqrt(), misfit: if is_mostly_noise { shared.min(unexplained) } else { unexplained }.sqrt() }
}

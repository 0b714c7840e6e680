//! Trains on the paper's fixed loss: each level's mean squared error, plus a decay on the weights.
//!
//! The weights start by Xavier's rule. Each new level is trained alone, its linear branch first, and then with
//! all below it.

use std::ops::Range;

use approx::network::Activation;
use estimate::lbfgs;
use rand::Rng;
use rand_distr::StandardNormal;

use super::descent::{self, Loss};
use super::draft::{Draft, Plan};
use super::least_squares::Misfit;
use super::{Job, MOST_SMALL_OBSERVATIONS, Optimizer, Trained};
use crate::Error;
use crate::account::{Relation, Validation};
use crate::samples::{Samples, differences, root_mean_square, stream};

const USUAL_DECAY: f64 = 1e-6;
/// Stands for no decay, since a prior must have some width.
const LEAST_DECAY: f64 = 1e-10;
/// Biases, delays and the linear network bear this share of the decay, which only keeps the problem well posed.
const SPARED: f64 = 0.01;

/// Adds the next level to the network `below`.
pub(super) fn train(job: &Job, below: &Draft, optimizer: Optimizer) -> Result<Trained, Error> {
    let (level, settings, inputs) = (below.levels.len(), job.settings, below.composite.inputs);
    let delays = if level == 0 { 0 } else { settings.delays.unwrap_or(0) };
    let plan = Plan {
        relation: [Relation::Alone, Relation::Nonlinear, Relation::Delayed][level.min(1) + delays.min(1)],
        hidden: Some(settings.layers(level).map_or(vec![if level == 0 { 20 } else { 10 }; 2], <[usize]>::to_vec)),
        activation: settings.activation.unwrap_or(Activation::Tanh),
        scales: [1.0; 2],
        size: 1.0,
        delays: (1..=delays).map(|k| vec![0.08 * k as f64 / inputs as f64; inputs]).collect(),
    };
    let is_large = |samples: &Samples| samples.observations() > MOST_SMALL_OBSERVATIONS;
    let training =
        |samples: &Samples| if is_large(samples) { descent::split(samples)[0].clone() } else { samples.clone() };
    let data: Vec<Samples> = job.data[..=level].iter().map(training).collect();
    let mut rng = stream(job.seed, 1000 * (level + 1));
    let mut draft = below.grown(&plan, &settings.linear_layers, &mut rng);
    start_by_xavier(&mut draft, &mut rng);
    if level > 0 {
        draft.parameters = fit_linear_branch(draft.clone(), &data)?;
    }
    set_loss(&mut draft, &data, settings.decay.unwrap_or(USUAL_DECAY).max(LEAST_DECAY));
    for first in [level].into_iter().chain((level > 0).then_some(0)) {
        draft = minimise(draft, &data, first..level + 1, optimizer, job)?;
    }
    let validation = calibrate(&mut draft, job.data, data.iter().any(is_large))?;
    let candidates = vec![draft.candidate(&plan, 1.0, validation.error(), None)];
    Ok(Trained { members: vec![(1.0, draft)], candidates, validation })
}

fn start_by_xavier(draft: &mut Draft, rng: &mut impl Rng) {
    let (stage, layout) = (&draft.composite.stages[draft.top()], draft.composite.layout(draft.top()));
    for (branch, place) in stage.branches().into_iter().zip(layout.branches) {
        for layer in branch.iter().flat_map(|network| network.layers()) {
            let (weights, biases) =
                draft.parameters[place.clone()][layer.range()].split_at_mut(layer.inputs * layer.outputs);
            let sd = (2.0 / (layer.inputs + layer.outputs) as f64).sqrt();
            weights.fill_with(|| sd * rng.sample::<f64, _>(StandardNormal));
            biases.fill(0.0);
        }
    }
}

/// Silences the nonlinear branch and fits the linear one. Started together, the first often takes the second's work.
fn fit_linear_branch(mut draft: Draft, data: &[Samples]) -> Result<Vec<f64>, Error> {
    let (level, layout) = (draft.top(), draft.composite.layout(draft.top()));
    let output = draft.composite.stages[level].nonlinear.as_ref().and_then(|network| network.layers().next_back());
    draft.parameters[layout.branches[1].clone()][output.map_or(0, |layer| layer.start)..].fill(0.0);
    draft.centre.clone_from(&draft.parameters);
    draft.prior_sd.fill(0.0);
    draft.prior_sd[layout.branches[0].clone()].fill(1.0);
    draft.levels[level].noise = 0.01;
    let data: Vec<Samples> = data.iter().map(|samples| samples.head(MOST_SMALL_OBSERVATIONS)).collect();
    let mut misfit = Misfit::new(draft, &data, level..level + 1)?;
    misfit.descend(30, 1e-3, 1e-6).map(|_| misfit.draft.parameters).ok_or(Error::Failed)
}

/// States the loss as a prior and a noise for each level.
fn set_loss(draft: &mut Draft, data: &[Samples], decay: f64) {
    draft.centre.fill(0.0);
    draft.prior_sd.fill((SPARED * decay).sqrt().recip());
    for (level, samples) in data.iter().enumerate() {
        let layout = draft.composite.layout(level);
        draft.prior_sd[layout.logit].fill(decay.sqrt().recip());
        for layer in draft.composite.stages[level].nonlinear.iter().flat_map(|network| network.layers()) {
            draft.prior_sd[layout.branches[1].start + layer.start..][..layer.inputs * layer.outputs]
                .fill(decay.sqrt().recip());
        }
        draft.levels[level].noise = (samples.rows() as f64).sqrt();
    }
}

fn minimise(
    mut draft: Draft,
    data: &[Samples],
    levels: Range<usize>,
    optimizer: Optimizer,
    job: &Job,
) -> Result<Draft, Error> {
    let (range, steps) = (draft.range(&levels), job.settings.steps);
    let decay = |x: &[f64], gradient: &mut [f64]| -> f64 {
        let weights = x.iter().zip(&draft.prior_sd[range.clone()]).zip(gradient);
        let each = |((x, sd), slope): ((&f64, &f64), &mut f64)| {
            *slope += 2.0 * x / (sd * sd);
            (x / sd).powi(2)
        };
        weights.map(each).sum()
    };
    let found = match optimizer {
        Optimizer::LevenbergMarquardt => {
            let mut misfit = Misfit::new(draft, data, levels)?;
            return misfit.descend(steps.unwrap_or(300), 1e-3, 1e-6).map(|_| misfit.draft).ok_or(Error::Failed);
        }
        Optimizer::Adam => {
            let steps = steps.unwrap_or(descent::steps(data[0].rows()).max(3000));
            descent::run(&draft, &data[levels.clone()], levels, (steps, job.seed), |_, x, gradient| {
                _ = decay(x, gradient)
            })
        }
        Optimizer::Lbfgs => {
            let all: Vec<Vec<usize>> =
                data[levels.clone()].iter().map(|samples| (0..samples.rows()).collect()).collect();
            let rows: Vec<&[usize]> = all.iter().map(Vec::as_slice).collect();
            let mut loss = Loss::<f64>::new(&draft, &data[levels.clone()], levels);
            let mut objective =
                |x: &[f64], gradient: &mut [f64]| Some(loss.evaluate(x, &rows, gradient) + decay(x, gradient));
            let settings = lbfgs::Settings { evaluations: steps.unwrap_or(5000), ..Default::default() };
            let mut x = draft.parameters[range.clone()].to_vec();
            lbfgs::minimise(&mut objective, &mut x, &settings).value.is_finite().then_some(x)
        }
    };
    draft.parameters[range].copy_from_slice(&found.ok_or(Error::Failed)?);
    Ok(draft)
}

/// Gives prior and noise the size that the misfit implies, and cross-validates the top level.
fn calibrate(draft: &mut Draft, data: &[Samples], has_large: bool) -> Result<Validation, Error> {
    let top = draft.top();
    let misses = |level: usize, samples: &Samples| differences(&draft.values(level, &samples.points), &samples.values);
    let mut validation = Validation { observed: data[top].values.clone(), ..Default::default() };
    if !has_large && let Ok(mut misfit) = Misfit::new(draft.clone(), data, 0..top + 1) {
        let sum = misfit.descend(0, 1.0, 0.0).ok_or(Error::Failed)?;
        let left_out = misfit.left_out().ok_or(Error::Failed)?;
        validation.predicted = validation.observed.iter().zip(left_out).map(|(value, miss)| value + miss).collect();
        let scale = (sum / data[..=top].iter().map(Samples::observations).sum::<usize>() as f64).sqrt().max(1e-12);
        draft.prior_sd.iter_mut().for_each(|sd| *sd *= scale);
        draft.levels.iter_mut().for_each(|level| level.noise *= scale);
        return Ok(validation);
    }
    let noises: Vec<f64> = (0..=top).map(|level| root_mean_square(&misses(level, &data[level])).max(1e-5)).collect();
    for level in 0..=top {
        descent::keep_last_layers_free(draft, level);
        draft.levels[level].noise = noises[level];
        if data[level].observations() > MOST_SMALL_OBSERVATIONS {
            let [_, held] = descent::split(&data[level]);
            let predicted = draft.values(level, &held.points);
            draft.levels[level] = descent::scatter(&held, &predicted);
            if level == top {
                return Ok(Validation { observed: held.values, predicted, held_out: true });
            }
        }
    }
    let mut misfit = Misfit::new(draft.clone(), data, top..top + 1)?;
    let left_out = misfit.descend(0, 1.0, 0.0).and_then(|_| misfit.left_out()).ok_or(Error::Failed)?;
    validation.predicted = validation.observed.iter().zip(left_out).map(|(value, miss)| value + miss).collect();
    Ok(validation)
}

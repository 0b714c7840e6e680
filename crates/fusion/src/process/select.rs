//! Fits the candidate forms of one level and blends them by their evidence.

use std::sync::Arc;

use approx::process::{Gaussian, Shape};
use rayon::prelude::*;

use super::blend::{Blend, Member};
use super::catalogue::Scales;
use super::design::Design;
use super::labels;
use super::posterior::{Data, Posterior};
use super::sided::{extend_sides, with_jump};
use super::tune::{Fitted, best, extend, fit_forms};
use crate::account::{Candidate, Engine, Level, Validation, weights};
use crate::samples::{Map, Samples, extent, mean, spread, stream};
use crate::surrogate::Surrogate;

/// The most values and slopes that a process is conditioned on; the factor then takes 32 MB.
pub(crate) const MOST_OBSERVATIONS: usize = 2000;
/// Forms are compared on at most this many, and the best is tuned further on at most the second number.
const TUNING_OBSERVATIONS: [usize; 2] = [320, 800];
/// The draws of hyperparameters that stand for their posterior.
const DRAWS: usize = 16;
/// Lighter candidates are not worth their cost in every prediction.
const LEAST_WEIGHT: f64 = 0.02;
/// A cross-validated error below this share of the sd.
const NEARLY_EXACT: f64 = 5e-4;
/// The most that one miss, in variances, counts towards the widening of the whole band.
const GREATEST_SURPRISE: f64 = 25.0;
/// For labels that overlap, and for a clean boundary.
const LABEL_GAINS: [f64; 2] = [2.0, 5.0];

/// How much is spent on a level.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Effort {
    /// One form, to learn what a process could do.
    Scout,
    /// Every form, each at its best hyperparameters: for a level that others stand on.
    Support,
    /// Every form, averaged over its hyperparameters: for the level that is predicted.
    Final,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Task<'a> {
    /// The least and greatest of each input over all levels.
    pub ranges: &'a [[f64; 2]],
    /// The values are labels of ±1, and the surrogate is of their probit.
    pub labels: bool,
    pub effort: Effort,
    pub seed: u64,
}

/// Fits `samples`, whose rows are in random order, on top of `lower`. `None` if no form can be factorised.
pub(crate) fn fit_level(samples: &Samples, lower: Option<Arc<Surrogate>>, task: &Task) -> Option<(Surrogate, Level)> {
    let frame = Map::frame(task.ranges);
    let samples = samples.head(MOST_OBSERVATIONS);
    let prepare = |observations: usize, lower: Option<&Arc<Surrogate>>| {
        Data::new(Design::new(&samples.head(observations), &frame), task.labels, lower)
    };
    let mut data = prepare(TUNING_OBSERVATIONS[0], lower.as_ref());
    let scales = scales(&data, task, &frame);
    let mut fits = explore(&data, &scales, task);
    if lower.is_none() && task.effort != Effort::Scout && !task.labels && !data.design.has_slopes() {
        (data, fits) = with_jump(&scales, task, (data, fits));
    }
    let mut lower = data.lower.as_ref().map(|(lower, ..)| Arc::clone(lower));
    let log_evidences: Vec<f64> = fits.iter().map(|fit| fit.log_evidence).collect();
    let is_whole = samples.observations() <= TUNING_OBSERVATIONS[0];
    let shares = weights(&log_evidences, if is_whole { LEAST_WEIGHT } else { 1.0 });
    let candidates = describe(&fits, &shares, &data);
    let members = if is_whole {
        members(&fits, &shares, &data, task)
    } else {
        let mut member = best(&fits)?.member.clone();
        if let Some(Surrogate::Sides(_)) = lower.as_deref() {
            lower = Some(Arc::new(extend_sides(&member, &data, &samples, task)?));
        }
        let further = if task.effort == Effort::Scout { 0 } else { 16 };
        for (observations, evaluations) in
            [(TUNING_OBSERVATIONS[1] / (1 + usize::from(data.design.has_slopes())), further), (MOST_OBSERVATIONS, 0)]
        {
            data = prepare(observations, lower.as_ref());
            member = extend(&member, &data, evaluations)?;
        }
        vec![member]
    };
    let mut blend = Blend::new(lower, data.design.clone(), members)?;
    let (validation, surprises) = validate(&blend.members().collect::<Vec<_>>(), &data);
    let capped: Vec<f64> = surprises.iter().map(|surprise| surprise.min(GREATEST_SURPRISE)).collect();
    blend.widening = if data.labels { 1.0 } else { mean(&capped).max(1.0) };
    let level = Level {
        table: 0,
        engine: Engine::Gp,
        rows_used: samples.rows(),
        noise: blend.noise(),
        candidates,
        alpha: None,
        nonlinear_branch_share: None,
        validation,
        surprises: surprises.into_iter().enumerate().collect(),
    };
    Some((Surrogate::Blend(blend), level))
}

/// The plain scales, then those that take logarithms, where the data allow them.
fn scales(data: &Data, task: &Task, frame: &[Map]) -> Vec<Scales> {
    let values = &data.design.values;
    let below = data.lower.as_ref().map_or(values, |(_, site, _)| &site.mean);
    let target = if task.labels { Map::IDENTITY } else { Map::of_target(values, below) };
    let lower = Map::standardising(below);
    let noise_below = data.lower.as_ref().map_or(0.0, |(lower, ..)| lower.relative_noise());
    let plain = Scales {
        frame: frame.to_vec(),
        inputs: frame.to_vec(),
        lower,
        target,
        label_gain: 0.0,
        noise_below,
        observations: data.design.size(),
    };
    if task.labels {
        return LABEL_GAINS.map(|label_gain| Scales { label_gain, ..plain.clone() }).into();
    }
    let mut all = vec![plain.clone()];
    let warped = |(&range, &map)| Map::spanning_logarithms(range).unwrap_or(map);
    let inputs: Vec<Map> = task.ranges.iter().zip(frame).map(warped).collect();
    // An input that was sampled evenly is not meant to be read in logarithms, however near zero it starts.
    let skewed = |k: usize| mean(&inputs[k].apply_all(&data.design.points[k])).abs() < 0.45;
    let inputs: Vec<Map> = (0..frame.len()).map(|k| if skewed(k) { inputs[k] } else { frame[k] }).collect();
    if inputs != frame {
        all.push(Scales { inputs, ..plain });
    }
    let wide = Map::spanning_logarithms(extent(values.iter().chain(below))).is_some();
    if let (Some(target), Some(lower)) = (Map::standardising_logarithms(values), Map::standardising_logarithms(below))
        && wide
        && spread(values) > 0.0
        && !data.design.has_slopes()
    {
        all.extend(all.clone().into_iter().map(|scales| Scales { target, lower, ..scales }));
    }
    all.truncate(if task.effort == Effort::Scout { 1 } else { all.len() });
    all
}

/// Fits the smoothest form on each scale, and then the other forms on the scales that could matter.
fn explore(data: &Data, scales: &[Scales], task: &Task) -> Vec<Fitted> {
    let mut fits = fit_forms(scales.iter().map(|scales| (scales.alone(Shape::Gaussian), None)).collect(), data);
    let (Some(leader), false) = (best(&fits), task.effort == Effort::Scout) else { return fits };
    let leads = |scales: &&Scales| scales.alone(Shape::Gaussian) == *leader.member.form;
    let leading = scales.iter().find(leads).unwrap_or(&scales[0]);
    let shapes = match (&data.lower, task.labels) {
        (None, false) => &[Shape::Cauchy, Shape::Matern52, Shape::Matern32][..],
        _ => &[Shape::Matern52],
    };
    let mut forms: Vec<_> = shapes.iter().map(|&shape| (leading.alone(shape), Some(leader))).collect();
    forms.extend(leading.additive().filter(|_| !task.labels).map(|form| (form, None)));
    forms.extend(leading.polynomials().into_iter().filter(|_| task.labels).map(|form| (form, None)));
    if let Some((lower, ..)) = &data.lower {
        let suits_below = |scales: &Scales| match &**lower {
            Surrogate::Blend(blend) => blend.members().any(|(Member { form, .. }, _)| {
                let warps =
                    |inputs: &[Map], target: &Map| (inputs.iter().any(Map::is_logarithmic), target.is_logarithmic());
                warps(&form.inputs, &form.target) == warps(&scales.inputs, &scales.target)
            }),
            _ => false,
        };
        let linked =
            scales.iter().enumerate().filter(|(index, scales)| *index == 0 || !task.labels && suits_below(scales));
        forms.extend(linked.flat_map(|(_, scales)| scales.links(!data.side.is_empty())).map(|form| (form, None)));
    }
    // A shift costs a prediction of the level below at every step, and cannot add much to a fit that is nearly exact.
    let (shifted, forms): (Vec<_>, Vec<_>) = forms.into_iter().partition(|(form, _)| form.shifted().is_some());
    let mut more = fit_forms(forms, data);
    let error =
        best(&more).filter(|_| !shifted.is_empty() && !task.labels).and_then(|fit| cross_validate(&fit.member, data));
    if error.is_none_or(|validation| validation.error() > NEARLY_EXACT * spread(&data.design.values)) {
        more.extend(fit_forms(shifted, data));
    }
    fits.extend(more);
    fits
}

/// The members of the blend: each heavy fit at its mode, and at draws of its hyperparameters.
fn members(fits: &[Fitted], shares: &[f64], data: &Data, task: &Task) -> Vec<Member> {
    let of_fit = |(index, (fit, &share)): (usize, (&Fitted, &f64))| {
        let mut members = vec![fit.member.clone()];
        if let (Some(curvature), Effort::Final, false) = (&fit.curvature, task.effort, task.labels) {
            let (count, mut rng) = ((share * DRAWS as f64).round() as usize, stream(task.seed, 2 + index));
            members.extend(Posterior::resume(&fit.member, data).draws(curvature, count, &mut rng));
        }
        let weight = share / members.len() as f64;
        let say = move |place: usize| if place == 0 { share } else { 0.0 };
        members.into_iter().enumerate().map(move |(place, member)| Member { weight, say: say(place), ..member })
    };
    fits.par_iter().zip(shares).enumerate().filter(|(_, (_, share))| **share > 0.0).flat_map_iter(of_fit).collect()
}

fn cross_validate(member: &Member, data: &Data) -> Option<Validation> {
    Some(validate(&[(member, &Posterior::resume(member, data).at_mode()?)], data).0)
}

fn describe(fits: &[Fitted], shares: &[f64], data: &Data) -> Vec<Candidate> {
    let top = best(fits).map_or(0.0, |fit| fit.log_evidence);
    let describe = |(Fitted { member, log_evidence, .. }, &weight): (&Fitted, &f64)| {
        let validation = cross_validate(member, data)?;
        Some(Candidate {
            description: member.form.description.clone(),
            relation: member.form.relation,
            weight,
            error: if data.labels { validation.mislabelled() } else { validation.error() },
            log_evidence: Some(log_evidence - top),
            delays: member.form.delays(&member.parameters),
        })
    };
    let mut candidates: Vec<Candidate> = fits.par_iter().zip(shares).filter_map(describe).collect();
    candidates.sort_by(|a, b| b.log_evidence.partial_cmp(&a.log_evidence).unwrap_or(std::cmp::Ordering::Equal));
    candidates
}

/// Leaves out each value in turn. Without it a member's weight is divided by the density that it gave that value,
/// which takes the value out of the choice of form and hyperparameters too. Also returns each squared miss,
/// in variances.
fn validate(members: &[(&Member, &Gaussian)], data: &Data) -> (Validation, Vec<f64>) {
    let values = &data.design.values;
    // For each member and row: the prediction, its variance, and the logarithm of the value's density.
    let left_out = |&(member, gaussian): &(&Member, &Gaussian)| -> Vec<[f64; 3]> {
        if data.labels {
            let chance = |([mean, sd], label): ([f64; 2], &f64)| {
                let signed = 2.0 * labels::probability(mean / sd) - 1.0;
                [signed, 1.0, (1.0 + label * signed).max(1e-12).ln()]
            };
            return labels::cavities(&member.observed, gaussian).into_iter().zip(values).map(chance).collect();
        }
        let target = member.form.target;
        let unscaled = |([miss, variance], &value): ([f64; 2], &f64)| {
            let own = variance / target.slope(value).powi(2);
            [target.invert(target.apply(value) - miss), own, -0.5 * (miss * miss / variance + own.ln())]
        };
        gaussian.left_out().into_iter().zip(values).map(unscaled).collect()
    };
    let each: Vec<Vec<[f64; 3]>> = members.iter().map(left_out).collect();
    let blended = |row: usize| {
        let logarithms: Vec<f64> =
            members.iter().zip(&each).map(|((m, _), rows)| m.weight.ln() - rows[row][2]).collect();
        let parts = || weights(&logarithms, 0.0).into_iter().zip(each.iter().map(move |rows| rows[row]));
        let predicted: f64 = parts().map(|(weight, [mean, ..])| weight * mean).sum();
        let variance: f64 = parts().map(|(weight, [mean, own, _])| weight * (own + (mean - predicted).powi(2))).sum();
        (predicted, (values[row] - predicted).powi(2) / variance)
    };
    let (predicted, surprises): (Vec<f64>, Vec<f64>) = (0..values.len()).map(blended).unzip();
    (Validation { observed: values.clone(), predicted, held_out: false }, surprises)
}

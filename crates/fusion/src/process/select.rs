//! Fits the candidate forms of one level and blends them by their evidence.

use std::sync::Arc;

use approx::dense::regress;
use approx::process::{Gaussian, Shape};
use rand::Rng;
use rand_distr::StandardNormal;
use rayon::prelude::*;

use super::blend::{Blend, Member};
use super::catalogue::Scales;
use super::design::Design;
use super::form::Form;
use super::jump::{self, Sides};
use super::labels;
use super::posterior::{Curvature, Data, Posterior};
use crate::account::{Candidate, Engine, Level, Validation, weights};
use crate::samples::{Map, Samples, extent, map_points, mean, root_mean_square, spread, stream};
use crate::surrogate::Surrogate;

/// The most values and slopes that a process is conditioned on; the factor then takes 32 MB.
pub(crate) const MOST_OBSERVATIONS: usize = 2000;
/// Forms are compared on at most this many, and the best is tuned further on at most the second number.
const TUNING_OBSERVATIONS: [usize; 2] = [320, 800];
/// Up to this many, hyperparameters are uncertain enough to be integrated over, and cheap enough too.
const FEW_OBSERVATIONS: usize = 64;
/// The draws of hyperparameters that stand for their posterior.
const DRAWS: usize = 16;
/// Lighter candidates are not worth their cost in every prediction.
const LEAST_WEIGHT: f64 = 0.02;
/// For labels that overlap, and for a clean boundary.
const LABEL_GAINS: [f64; 2] = [2.0, 5.0];
const EVALUATIONS: usize = 80;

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

/// A form at its best hyperparameters.
#[derive(Clone)]
struct Fitted {
    member: Member,
    log_evidence: f64,
    curvature: Option<Curvature>,
}

fn best(fits: &[Fitted]) -> Option<&Fitted> {
    fits.iter().max_by(|a, b| a.log_evidence.total_cmp(&b.log_evidence))
}

/// Fits `samples`, whose rows are in random order, on top of `lower`. `None` if no form can be factorised.
pub(crate) fn fit_level(samples: &Samples, lower: Option<Arc<Surrogate>>, task: &Task) -> Option<(Surrogate, Level)> {
    let frame: Vec<Map> = task.ranges.iter().map(|&range| Map::spanning(range)).collect();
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
    let lower = data.lower.as_ref().map(|(lower, ..)| Arc::clone(lower));
    let log_evidences: Vec<f64> = fits.iter().map(|fit| fit.log_evidence).collect();
    let is_whole = samples.observations() <= TUNING_OBSERVATIONS[0];
    let shares = weights(&log_evidences, if is_whole { LEAST_WEIGHT } else { 1.0 });
    let candidates = describe(&fits, &shares, &data);
    let members = if is_whole {
        members(&fits, &shares, &data, task)
    } else {
        let mut member = best(&fits)?.member.clone();
        let further = if task.effort == Effort::Scout { 0 } else { 16 };
        for (observations, evaluations) in [(TUNING_OBSERVATIONS[1], further), (MOST_OBSERVATIONS, 0)] {
            data = prepare(observations, lower.as_ref());
            member = extend(&member, &data, evaluations)?;
        }
        vec![member]
    };
    let mut blend = Blend::new(lower, data.design.clone(), members)?;
    let (validation, widening) = validate(&blend.members().collect::<Vec<_>>(), &data);
    blend.widening = widening;
    let level = Level {
        table: 0,
        engine: Engine::Gp,
        rows_used: samples.rows(),
        noise: blend.noise(),
        candidates,
        alpha: None,
        nonlinear_branch_share: None,
        validation,
    };
    Some((Surrogate::Blend(blend), level))
}

/// The plain scales, then those that take logarithms, where the data allow them.
fn scales(data: &Data, task: &Task, frame: &[Map]) -> Vec<Scales> {
    let values = &data.design.values;
    let below = data.lower.as_ref().map_or(values, |(_, site, _)| &site.mean);
    let mut target = if task.labels { Map::IDENTITY } else { Map::standardising(values) };
    let lower = Map::standardising(below);
    if values.len() <= 3 && !task.labels {
        // So few values may be close by chance, and their spread says little about the function's.
        target.scale = target.scale.max(lower.scale.min(10.0 * target.scale));
    }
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
    let fit_all = |forms: Vec<(Form, Option<&Fitted>)>| -> Vec<Fitted> {
        forms.into_par_iter().filter_map(|(form, like)| fit_form(form, data, like)).collect()
    };
    let mut fits = fit_all(scales.iter().map(|scales| (scales.alone(Shape::Gaussian), None)).collect());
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
    let more = fit_all(forms);
    fits.extend(more);
    fits
}

/// Fits one form from several starts, or from those of a fit of the same layout.
fn fit_form(form: Form, data: &Data, like: Option<&Fitted>) -> Option<Fitted> {
    let (form, few) = (Arc::new(form), data.design.values.len() <= FEW_OBSERVATIONS);
    let mut starts = starts(&form, data);
    if let Some(like) = like {
        starts.truncate(usize::from(few));
        let mut start = like.member.parameters.clone();
        start[form.noise()] = start[form.noise()].max(-5.0);
        starts.push(start);
    }
    let climb = |start: &Vec<f64>, evaluations: usize| {
        let mut posterior = Posterior::new(&form, data, start);
        Some((posterior.climb(evaluations)?, posterior))
    };
    // With many rows each evaluation is dear, so only the start that leads after a few is followed.
    let race = !few && starts.len() > 1;
    let climbed = starts.iter().filter_map(|start| climb(start, if race { 8 } else { EVALUATIONS }));
    let (mut density, mut posterior) = climbed.max_by(|a, b| a.0.total_cmp(&b.0))?;
    if race {
        density = posterior.climb(EVALUATIONS)?;
    }
    let curvature = if few { posterior.curvature() } else { None };
    // Otherwise the rows pin each hyperparameter to about a fifth of its prior's width.
    let log_volume = curvature.as_ref().map_or(0.2f64.ln() * form.priors.len() as f64, |c| c.log_volume);
    Some(Fitted { member: posterior.member(), log_evidence: density + log_volume + form.log_prior(), curvature })
}

/// Long and short lengths; or, for a form with a shift, the most promising shifts. The noise starts high, since the
/// likelihood is flat where it is too small to matter.
fn starts(form: &Form, data: &Data) -> Vec<Vec<f64>> {
    let mut usual: Vec<f64> = form.priors.iter().map(|prior| prior.mean).collect();
    if !data.labels {
        usual[form.noise()..form.noise() + 2].fill(-3.0);
    }
    if form.shifted().is_some() {
        return shifts(form, data).into_iter().map(|shift| [&usual[..form.shift().start], &shift].concat()).collect();
    }
    let shortened = |by: f64| {
        let mut start = usual.clone();
        for (first, term) in form.kernel.placed() {
            start[first + 1..=first + term.radial.len()].iter_mut().for_each(|length| *length -= by);
        }
        start
    };
    let has_lengths = form.kernel.0.iter().any(|term| !term.radial.is_empty());
    let mut starts = vec![usual.clone()];
    starts.extend(has_lengths.then(|| shortened(1.2)));
    starts.extend((form.readings.is_empty() && form.inputs.len() <= 2).then(|| shortened(2.6)));
    starts
}

/// Scans shifts for those under which a low-order polynomial of the shifted reading fits best.
fn shifts(form: &Form, data: &Data) -> Vec<Vec<f64>> {
    const SCANNED: usize = 24;
    let Some((lower, ..)) = &data.lower else { return Vec::new() };
    let (rows, inputs, mut rng) = (data.design.values.len(), form.inputs.len(), stream(0, 0));
    let points: Vec<Vec<f64>> = data.design.points.iter().map(|column| column[..rows].to_vec()).collect();
    let curved = form.kernel.0.iter().any(|term| term.radial.contains(&inputs));
    let values = form.target.apply_all(&data.design.values);
    let mut scanned: Vec<(f64, Vec<f64>)> = (0..SCANNED)
        .map(|index| {
            // Sizes rise from a hundredth of the half range to a half, since the cheap table's own scale is unknown.
            let size = 0.01 * 50f64.powf((index / 2) as f64 / (SCANNED / 2 - 1) as f64);
            let mut shift = vec![0.0; form.shift().len()];
            shift[..inputs].fill_with(|| match inputs {
                1 => size * if index % 2 == 0 { 1.0 } else { -1.0 },
                _ => size * rng.sample::<f64, _>(StandardNormal) / (inputs as f64).sqrt(),
            });
            let reading = form.lower.apply_all(&lower.mean(&form.move_points(&shift, &points)));
            let mut basis = vec![vec![1.0; rows]];
            basis.extend(curved.then(|| reading.iter().map(|value| value * value).collect()));
            basis.push(reading);
            basis.extend(map_points(&form.inputs, &points).into_iter().take(rows / 3));
            (root_mean_square(&regress(&basis, &values).1), shift)
        })
        .collect();
    scanned.sort_by(|a, b| a.0.total_cmp(&b.0));
    let slight = (0..form.shift().len()).map(|k| if k < inputs { 0.02 } else { 0.0 }).collect();
    vec![scanned.swap_remove(0).1, slight]
}

/// Replaces the fits of a lowest level by those with a jump, if the evidence favours one.
fn with_jump(scales: &[Scales], task: &Task, plain: (Data, Vec<Fitted>)) -> (Data, Vec<Fitted>) {
    const ROUNDS: usize = 4;
    let design = &plain.0.design;
    let scales = Scales { lower: Map::spanning([0.0, 1.0]), ..scales[0].clone() };
    let on = |sides: Sides| Data::new(design.clone(), false, Some(&Arc::new(Surrogate::Sides(sides))));
    let attempt = || {
        let leader = best(&plain.1)?;
        let gaussian = Posterior::resume(&leader.member, &plain.0).at_mode()?;
        let mut sides =
            jump::propose(&map_points(&scales.frame, &design.points), &gaussian, &mut stream(task.seed, 1))?;
        let mut fit = None;
        for round in 0..ROUNDS {
            let data = on(Sides::new(None, &design.points, &sides));
            let fitted = fit.insert(fit_form(scales.jumping(Shape::Gaussian), &data, None)?);
            let gaussian = Posterior::resume(&fitted.member, &data).at_mode()?;
            match jump::correct(&sides, &fitted.member.gains[0], &gaussian) {
                Some(corrected) if round + 1 < ROUNDS => sides = corrected,
                _ => break,
            }
        }
        let smooth = fit.filter(|fit| fit.log_evidence > leader.log_evidence)?;
        let marks =
            Samples::new(design.points.clone(), sides.iter().map(|&side| if side { 1.0 } else { -1.0 }).collect());
        let (classifier, _) = fit_level(&marks, None, &Task { labels: true, effort: Effort::Support, ..*task })?;
        let Surrogate::Blend(blend) = &classifier else { return None };
        let (member, gaussian) = blend.members().next()?;
        // The sides were chosen to fit, so their own probability is part of the evidence.
        let price = gaussian.log_density + labels::correction(&marks.values, &member.observed, gaussian);
        let data = on(Sides::new(Some(classifier), &design.points, &sides));
        let mut fits: Vec<Fitted> =
            fit_form(scales.jumping(Shape::Matern52), &data, Some(&smooth)).into_iter().collect();
        fits.push(smooth);
        fits.iter_mut().for_each(|fit| fit.log_evidence += price);
        (best(&fits)?.log_evidence > leader.log_evidence + 3.0).then_some((data, fits))
    };
    attempt().unwrap_or(plain)
}

/// Carries a member over to more rows, and tunes it there for so many evaluations.
fn extend(member: &Member, data: &Data, evaluations: usize) -> Option<Member> {
    let Member { form, parameters, .. } = member;
    if evaluations == 0 && form.readings.is_empty() && !data.labels {
        return Some(Member { observed: data.design.scaled(&form.target), ..member.clone() });
    }
    // Rows that lie closer together may need more noise to keep the covariance positive definite.
    [-30.0, -12.0, -8.0, -4.0].into_iter().find_map(|least: f64| {
        let mut start = parameters.clone();
        start[form.noise()] = start[form.noise()].max(least);
        let mut posterior = Posterior::new(form, data, &start);
        posterior.climb(evaluations).map(|_| posterior.member())
    })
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

fn describe(fits: &[Fitted], shares: &[f64], data: &Data) -> Vec<Candidate> {
    let top = best(fits).map_or(0.0, |fit| fit.log_evidence);
    let describe = |(Fitted { member, log_evidence, .. }, &weight): (&Fitted, &f64)| {
        let (validation, _) = validate(&[(member, &Posterior::resume(member, data).at_mode()?)], data);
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
/// which takes the value out of the choice of form and hyperparameters too. Also returns the factor on variances
/// that the misses call for.
fn validate(members: &[(&Member, &Gaussian)], data: &Data) -> (Validation, f64) {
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
    let widening = if data.labels { 1.0 } else { mean(&surprises).max(1.0) };
    (Validation { observed: values.clone(), predicted, held_out: false }, widening)
}

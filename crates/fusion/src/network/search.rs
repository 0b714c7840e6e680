//! Trains a level of few rows: many small networks by Levenberg-Marquardt, blended by their evidence.
//!
//! Each network follows a path of falling noise from a smooth, underfitted start. At every stop Laplace's
//! approximation gives the evidence (MacKay, 1992), and the best stop is kept.

use std::f64::consts::{E, TAU};

use approx::network::Activation;
use rand::Rng;
use rayon::prelude::*;

use super::draft::{Draft, Plan, Scatter};
use super::least_squares::Misfit;
use super::{Job, Trained};
use crate::Error;
use crate::account::{Relation, Validation, weights};
use crate::samples::{Samples, root_mean_square, stream, unresolved};

/// The noise at the first stop of the path, and its fall between stops, for a prior of unit size.
const PATH: (f64, f64) = (0.3, 0.3);
/// Below this noise, the rounding of the Gram matrix rivals the prior.
const LEAST_NOISE: f64 = 5e-6;
const LEAST_LABEL_NOISE: f64 = 0.05;
/// The most stops of a path and steps at each stop: in full, and to rank plans where each step is dear.
const THOROUGH: [usize; 2] = [10, 20];
const HASTY: [usize; 2] = [4, 6];
/// Plans are compared on at most so many observations.
const SEARCH_OBSERVATIONS: usize = 200;
/// With more than these, a network depends little on its start, and each start costs more.
const FEW_OBSERVATIONS: usize = 64;
/// The networks that are kept.
const MEMBERS: usize = 5;
/// The rounds in which the neighbours of the best plan so far are tried.
const REFINEMENTS: usize = 6;

/// A network at the best stop of its path.
struct Stop {
    draft: Draft,
    log_evidence: f64,
    /// The factor by which the data ask to widen both prior and noise.
    scale: f64,
    misses: Vec<f64>,
}

/// One of the networks, each with the chance of its weight.
fn draw_member<'a>(members: &'a [(f64, Draft)], rng: &mut impl Rng) -> &'a Draft {
    let mut left = rng.random::<f64>();
    let chosen = members.iter().find(|(weight, _)| {
        left -= weight;
        left < 0.0
    });
    &chosen.unwrap_or(&members[0]).1
}

/// Adds the next level to the networks `below`.
pub(super) fn train(job: &Job, below: &[(f64, Draft)]) -> Result<Trained, Error> {
    let level = below[0].1.levels.len();
    let samples = &job.data[level];
    let mut searched = vec![Samples::default(); level];
    searched.push(samples.head(SEARCH_OBSERVATIONS));
    let is_few = samples.observations() <= FEW_OBSERVATIONS;
    let attempt = |(index, plan): (usize, &Plan)| {
        let mut rng = stream(job.seed, 1000 * (level + 1) + index);
        let draft = draw_member(below, &mut rng).grown(plan, &job.settings.linear_layers, &mut rng);
        Ok(follow_path(job, draft, &searched, PATH.0, if is_few { THOROUGH } else { HASTY })?.map(|stop| (index, stop)))
    };
    let (mut plans, mut stops, mut tried) = (plans(job, level), Vec::<(usize, Stop)>::new(), 0);
    for round in 0..=if is_few { REFINEMENTS } else { 1 } {
        if round > 0 {
            let leader = stops.iter().find(|(index, _)| plans[*index].hidden.is_some());
            plans.extend(leader.map(|(index, stop)| neighbours(&plans[*index], &stop.draft)).unwrap_or_default());
        }
        let found: Vec<_> = plans.par_iter().enumerate().skip(tried).map(attempt).collect::<Result<_, Error>>()?;
        stops.extend(found.into_iter().flatten());
        stops.sort_by(|a, b| b.1.log_evidence.total_cmp(&a.1.log_evidence));
        tried = plans.len();
    }
    if !is_few {
        let others = stops.split_off(MEMBERS.min(stops.len()));
        let resume = |(index, stop): (usize, Stop)| {
            let noise = stop.draft.levels[level].noise;
            Ok(follow_path(job, stop.draft, &searched, noise, THOROUGH)?.map(|stop| (index, stop)))
        };
        let resumed: Vec<_> = stops.into_par_iter().map(resume).collect::<Result<_, Error>>()?;
        stops = resumed.into_iter().flatten().chain(others).collect();
        stops.sort_by(|a, b| b.1.log_evidence.total_cmp(&a.1.log_evidence));
    }
    let best = stops.first().ok_or(Error::Failed)?.1.log_evidence;
    let mut shares = weights(&stops.iter().take(MEMBERS).map(|(_, stop)| stop.log_evidence).collect::<Vec<_>>(), 0.03);
    shares.resize(stops.len(), 0.0);
    let candidate = |((index, stop), &share): (&(usize, Stop), &f64)| {
        stop.draft.candidate(&plans[*index], share, root_mean_square(&stop.misses), Some(stop.log_evidence - best))
    };
    let candidates = stops.iter().zip(&shares).map(candidate).collect();
    let finish = |((_, mut stop), share): ((usize, Stop), f64)| {
        if samples.observations() > SEARCH_OBSERVATIONS {
            let noise = (stop.draft.levels[level].noise / PATH.1).min(PATH.0);
            stop = follow_path(job, stop.draft, &job.data[..=level], noise, THOROUGH)?.ok_or(Error::Failed)?;
        }
        Ok(((share, settle(&stop, job.data)), stop.misses))
    };
    let kept = stops.into_par_iter().zip(shares).filter(|(_, share)| *share > 0.0);
    let (members, misses): (Vec<(f64, Draft)>, Vec<Vec<f64>>) = kept.map(finish).collect::<Result<_, Error>>()?;
    let blended = |row: usize| members.iter().zip(&misses).map(|((share, _), misses)| share * misses[row]).sum::<f64>();
    let predicted = (0..samples.rows()).map(|row| samples.values[row] + blended(row)).collect();
    Ok(Trained {
        members,
        candidates,
        validation: Validation { observed: samples.values.clone(), predicted, held_out: false },
    })
}

/// Trains the top level of `draft` on the last of `data`, from this noise down.
fn follow_path(
    job: &Job,
    draft: Draft,
    data: &[Samples],
    mut noise: f64,
    [stops, steps]: [usize; 2],
) -> Result<Option<Stop>, Error> {
    /// The sd of the logarithm of the scale, which few rows cannot fix.
    const SCALE_SD: f64 = 1.5;
    /// The logarithm of the noise above which its prior falls, and the sd of that fall.
    const QUIET: (f64, f64) = (-7.0, 3.0);
    /// The path ends once the evidence has fallen this far, since it may dip before the network finds the pattern.
    const HOPELESS: f64 = 6.0;
    let (level, mut best) = (draft.top(), None::<Stop>);
    let count = data[level].observations() as f64;
    let (mut misfit, mut failures) = (Misfit::new(draft, data, level..level + 1)?, 0);
    let least = (noise * PATH.1.powf(stops as f64 - 0.5)).max(if job.labels { LEAST_LABEL_NOISE } else { LEAST_NOISE });
    while noise > least && failures < 3 {
        misfit.draft.levels[level].noise = noise;
        let sum = misfit.descend(steps, 0.1 * noise * noise, 0.02 / count);
        let (Some(sum), Some(information)) = (sum, misfit.information()) else { break };
        let scale = (sum / count).sqrt().max(1e-6);
        let priors = (scale.ln() / SCALE_SD).powi(2) + (((scale * noise).ln() - QUIET.0).max(0.0) / QUIET.1).powi(2);
        let log_evidence = -0.5 * (count * (TAU * E * (scale * noise).powi(2)).ln() + information + priors);
        match &best {
            Some(stop) if log_evidence < stop.log_evidence - HOPELESS => failures += 2,
            Some(stop) if log_evidence < stop.log_evidence => failures += 1,
            _ => {
                best =
                    misfit.left_out().map(|misses| Stop { draft: misfit.draft.clone(), log_evidence, scale, misses });
                failures = 0;
            }
        }
        noise *= PATH.1;
    }
    Ok(best)
}

/// Widens the top level's prior and noise by its scale, and lets all the levels of few rows adjust to each other.
fn settle(stop: &Stop, data: &[Samples]) -> Draft {
    const JOINT_STEPS: usize = 15;
    let (mut draft, top) = (stop.draft.clone(), stop.draft.top());
    let range = draft.range(&(top..top + 1));
    draft.prior_sd[range].iter_mut().for_each(|sd| *sd *= stop.scale);
    let noise = draft.levels[top].noise * stop.scale;
    let unresolved = unresolved(data[top].observations(), draft.composite.inputs).sqrt();
    draft.levels[top] = Scatter { noise, misfit: if data[top].sd.is_empty() { unresolved * noise } else { 0.0 } };
    let is_small = |level: &usize| data[*level].observations() <= super::MOST_SMALL_OBSERVATIONS;
    let first = (0..=top).rev().take_while(is_small).last().unwrap_or(top);
    let joint = Misfit::new(draft.clone(), data, first..top + 1).ok().filter(|_| first < top);
    joint.and_then(|mut joint| joint.descend(JOINT_STEPS, 1e-10, 1e-3).map(|_| joint.draft)).unwrap_or(draft)
}

/// Plans like this one, with the delays that it learned: itself, and with a scale or its size changed either way.
fn neighbours(plan: &Plan, learned: &Draft) -> Vec<Plan> {
    let same = Plan { delays: learned.delays(), ..plan.clone() };
    let mut plans = vec![same.clone()];
    for factor in [0.6, 1.0 / 0.6] {
        for which in (0..2).filter(|&which| plan.scales[which] > 0.0) {
            plans.push(same.clone());
            plans.last_mut().into_iter().for_each(|plan| plan.scales[which] *= factor);
        }
        plans.push(Plan { size: plan.size * factor * factor, ..same.clone() });
        // A smaller scale with a larger size bends as much, but more like a polynomial.
        plans.push(Plan {
            scales: plan.scales.map(|scale| scale * factor),
            size: plan.size / (factor * factor),
            ..same.clone()
        });
    }
    plans
}

/// The starts that are tried for a level.
fn plans(job: &Job, level: usize) -> Vec<Plan> {
    let (settings, inputs) = (job.settings, job.data[0].points.len());
    let activations =
        settings.activation.map_or(vec![Activation::Sine, Activation::Tanh], |activation| vec![activation]);
    let width = (28 + 4 * inputs + job.data[level].observations() / 25).min(64);
    let hidden = settings.layers(level).map_or(vec![width], <[usize]>::to_vec);
    let mut plans = Vec::new();
    let mut add = |relation: Relation, [x, y]: [f64; 2], size: f64, delays: &[Vec<f64>]| {
        let (hidden, scales) = (Some(hidden.clone()), [x / (inputs as f64).sqrt(), y]);
        let plan =
            |&activation| Plan { relation, hidden: hidden.clone(), activation, scales, size, delays: delays.to_vec() };
        plans.extend(activations.iter().map(plan));
    };
    let alone = if level == 0 { &[0.7, 1.2, 2.0, 3.0, 4.5, 7.0, 11.0, 18.0][..] } else { &[0.7, 2.0, 4.0, 8.0] };
    alone.iter().for_each(|&scale| add(Relation::Alone, [scale, 0.0], 1.0, &[]));
    let starts = if level == 0 { Vec::new() } else { delay_starts(job, inputs) };
    for delays in &starts {
        let or_delayed = |relation| if delays.is_empty() { relation } else { Relation::Delayed };
        add(or_delayed(Relation::Linear), [1.0, 0.0], 0.2, delays);
        add(or_delayed(Relation::Nonlinear), [0.3, 0.4], 3.0, delays);
        if delays.is_empty() || settings.delays.is_some() {
            add(or_delayed(Relation::Linear), [3.0, 0.0], 0.2, delays);
            for scales in [[0.15, 0.15], [0.15, 0.5], [0.5, 0.5], [0.0, 1.0], [0.3, 1.5], [1.0, 1.0], [0.0, 3.0]] {
                add(or_delayed(Relation::Nonlinear), scales, 3.0, delays);
            }
        }
    }
    let first = plans[0].clone();
    let relation = |delays: &[Vec<f64>]| if delays.is_empty() { Relation::Linear } else { Relation::Delayed };
    plans.extend(starts.into_iter().map(|delays| Plan {
        relation: relation(&delays),
        hidden: None,
        delays,
        ..first.clone()
    }));
    if level == 0 && settings.low_layers.is_none() && activations.contains(&Activation::Tanh) {
        // A second layer can sharpen a bend into a jump.
        let deep = |x: f64| Plan {
            hidden: Some(vec![8 + 2 * inputs.min(8); 2]),
            activation: Activation::Tanh,
            scales: [x, 0.0],
            ..first.clone()
        };
        plans.extend([1.5, 4.0, 10.0].map(|scale| deep(scale / (inputs as f64).sqrt())));
    }
    if level > 0
        && settings.nonlinear_layers.is_none()
        && settings.delays.is_none_or(|count| count == 0)
        && activations.contains(&Activation::Tanh)
    {
        // One neuron says that the relation saturates or changes at a threshold, at the price of few rows.
        let single = |y: f64| Plan {
            relation: Relation::Nonlinear,
            hidden: Some(vec![1]),
            activation: Activation::Tanh,
            scales: [0.0, y],
            size: 0.3,
            ..first.clone()
        };
        plans.extend([1.0, 2.0, 3.0, 3.0, 5.0, 5.0, 8.0, 8.0].map(single));
    }
    plans
}

/// The sets of delays to start from: short and long, either way. Several delays start as multiples of the first.
fn delay_starts(job: &Job, inputs: usize) -> Vec<Vec<Vec<f64>>> {
    let set = |first: f64| {
        (1..=job.settings.delays.unwrap_or(1)).map(|k| vec![first * k as f64 / inputs as f64; inputs]).collect()
    };
    let delayed = [0.04, -0.04, 0.12, -0.12].map(set);
    match job.settings.delays {
        Some(0) => vec![Vec::new()],
        Some(_) => delayed.to_vec(),
        None => [&[Vec::new()], &delayed[..]].concat(),
    }
}

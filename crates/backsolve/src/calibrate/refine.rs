//! From a rough minimum to the estimate: weights from the residuals, and a discretisation refined
//! until a finer one no longer moves the answer.

use super::objective::Objective;
use crate::problem::Sigma;
use estimate::covariance::Covariance;
use estimate::linear::Linearised;
use estimate::local::{Minimum, Precision, Residuals, Unknown, descend, sizes_of};
use estimate::noise::{self, Level, Scatter};

/// Discretisation may move an estimate by this share of its sd, or of its value, whichever is more.
const SHARE_OF_SD: f64 = 0.02;
const SHARE_OF_VALUE: f64 = 1e-4;
/// Tighter tolerances drown in the rounding of long runs.
const TIGHTEST: f64 = 1e-10;
/// Refinement stops once one level has cost this many operations, a few seconds; or a twentieth of
/// that at a front that never smooths, where the next level would cost much and gain little.
const MOST_LEVEL_WORK: f64 = 5e9;
/// In two or three dimensions refinement starts just below the search, since a level too many would take most of the time.
const FIRST_COSTLY_TOLERANCE: f64 = 1e-3;
const MOST_REWEIGHTINGS: usize = 30;
/// A step within this share of each unknown's size is taken on the word of the linear model.
const LINEAR_REACH: f64 = 0.003;

/// A minimum under its final weights.
pub struct Weighted {
    pub minimum: Minimum,
    /// The estimated error of each group whose error is not stated; none if no residual is left for that.
    pub levels: Vec<Option<Level>>,
}

pub struct Refined<'a> {
    /// The objective and its minimum on the last adapted discretisation.
    pub objective: Objective<'a>,
    pub coarse: Minimum,
    /// The estimate, from the enriched discretisation.
    pub fine: Weighted,
    pub values: Vec<f64>,
    /// How far the enrichment moved each unknown.
    pub shifts: Vec<f64>,
    /// The largest of those as a share of what is allowed.
    pub excess: f64,
    /// The sum of squares that discretisation and rounding alone could make.
    pub numerical_sum: f64,
}

pub fn precision(objective: &Objective) -> Precision {
    // The gain of a step of s standard deviations is s² over the number of readings.
    let (share_of_sd, step) = match (objective.forward.is_discretised(), objective.forward.has_fields()) {
        _ if let Some(noise) = objective.forward.noise() => (3e-3, noise.clamp(1e-8, 1e-4)),
        (false, _) => (1e-6, 1e-10),
        (_, false) => (1e-3, 1e-6),
        _ => (2e-2, 2e-3),
    };
    Precision {
        relative_gain: share_of_sd * share_of_sd / objective.readings.rows as f64,
        absolute_gain: 0.0,
        step,
        iterations: 500,
    }
}

pub fn covariance(objective: &Objective, unknowns: &[Unknown], minimum: &Minimum) -> Covariance {
    // A guess of zero says nothing of the size, and then any effect counts.
    let magnitude =
        |(x, unknown): (&f64, &Unknown)| if unknown.guess == 0.0 { 0.0 } else { x.abs().max(unknown.guess.abs()) };
    let magnitudes: Vec<f64> = minimum.x.iter().zip(unknowns).map(magnitude).collect();
    // Below these shares of the signal, a solver's or a formula's own error hides any effect.
    let share = if objective.forward.is_discretised() { 1e-7 } else { 1e-11 };
    Covariance::new(&minimum.linearised.triangle(), &magnitudes, share * objective.signal())
}

/// The number of readings in each group, less the share of the unknowns that they fix.
pub fn freedoms(objective: &Objective, influence: &faer::Mat<f64>) -> Vec<f64> {
    let freedom = |rows: &std::ops::Range<usize>| {
        (rows.len() as f64 - influence.subrows(rows.start, rows.len()).squared_norm_l2()).max(0.0)
    };
    objective.readings.groups.iter().map(|group| freedom(&group.rows)).collect()
}

/// The errors that the residuals at a minimum imply, for every reading and for every group.
pub fn implied_sigmas(
    objective: &Objective,
    unknowns: &[Unknown],
    minimum: &Minimum,
) -> (Vec<f64>, Vec<Option<Level>>) {
    let (groups, mut sigmas) = (&objective.readings.groups, objective.sigmas().to_vec());
    let unstated: Vec<usize> = (0..groups.len()).filter(|&k| !groups[k].series.sigma.is_stated()).collect();
    let mut levels = vec![None; groups.len()];
    if !unstated.is_empty() {
        let freedoms = freedoms(objective, &covariance(objective, unknowns, minimum).influence(&minimum.linearised));
        let scatter = |&k: &usize| {
            let (rows, censoring) = (groups[k].rows.clone(), &groups[k].series.censoring);
            // A censored reading says nothing of the scatter unless the model contradicts it.
            let is_silent = |&(square, side): &(f64, i8)| side != 0 && square < 1.4;
            let squares =
                minimum.linearised.residuals[rows.clone()].iter().zip(censoring).map(|(r, &side)| (r * r, side));
            let silent = squares.clone().filter(is_silent).count() as f64;
            let sum = squares.filter(|own| !is_silent(own)).map(|own| own.0).sum::<f64>() * sigmas[rows.start].powi(2);
            Scatter { sum, freedom: (freedoms[k] - silent).max(0.0), scale: groups[k].scale }
        };
        let found = noise::levels(&unstated.iter().map(scatter).collect::<Vec<_>>());
        // With exact readings the functions can absorb every residual, and the least errors stand.
        let least = |&k: &usize| {
            Some(Level { sigma: objective.least_sigmas.as_ref()?[groups[k].rows.start], freedom: f64::INFINITY })
        };
        let found = found.or_else(|| unstated.iter().map(least).collect());
        for (&k, level) in unstated.iter().zip(found.into_iter().flatten()) {
            let least = objective.least_sigmas.as_ref().map_or(0.0, |least| least[groups[k].rows.start]);
            let level = Level { sigma: level.sigma.max(least), ..level };
            sigmas[groups[k].rows.clone()].fill(level.sigma);
            levels[k] = Some(level);
        }
    }
    for group in groups.iter().filter(|group| matches!(group.series.sigma, Sigma::Formula { .. })) {
        let values = &objective.values_near(&minimum.x)[group.rows.clone()];
        let stated = objective.readings.problem.sigmas(&group.series.sigma, values).unwrap_or_default();
        sigmas[group.rows.clone()]
            .iter_mut()
            .zip(stated)
            .filter(|pair| pair.1 > 0.0 && pair.1.is_finite())
            .for_each(|(sigma, new)| *sigma = new);
    }
    (sigmas, levels)
}

/// Puts a minimum under new errors, without moving it.
fn reweigh(objective: &mut Objective, minimum: &mut Minimum, sigmas: Vec<f64>) {
    let Linearised { residuals, jacobian } = &mut minimum.linearised;
    let rows = residuals.iter_mut().zip(jacobian.chunks_exact_mut(minimum.x.len()));
    for ((residual, row), (old, new)) in rows.zip(objective.sigmas().iter().zip(&sigmas)) {
        row.iter_mut().chain([residual]).for_each(|entry| *entry *= old / new);
    }
    minimum.sum = minimum.linearised.sum_of_squares();
    objective.set_sigmas(sigmas);
}

/// Descends and re-estimates the errors in turn, until the readings keep their relative weights.
pub fn weigh(objective: &mut Objective, unknowns: &[Unknown], start: &[f64]) -> Option<Weighted> {
    let mut x = start.to_vec();
    for round in 1.. {
        objective.approach(unknowns, &mut x);
        let mut minimum = descend(objective, unknowns, &x, precision(objective), &|_, _, _| false)?;
        let (sigmas, levels) = implied_sigmas(objective, unknowns, &minimum);
        let anchored = minimum.linearised.residuals.len() > sigmas.len()
            || objective.readings.groups.iter().any(|group| group.series.is_censored());
        let ratios = sigmas.iter().zip(objective.sigmas()).map(|(new, old)| new / old).chain(anchored.then_some(1.0));
        let [least, most] =
            ratios.fold([f64::INFINITY, 0.0], |[least, most], ratio| [least.min(ratio), most.max(ratio)]);
        // Weights that are 2% off move an estimate by about 2% of its sd.
        let steady = most / least < if objective.forward.has_fields() { 1.02 } else { 1.002 };
        reweigh(objective, &mut minimum, sigmas);
        if steady || round == MOST_REWEIGHTINGS {
            return Some(Weighted { minimum, levels });
        }
        x = minimum.x;
    }
    None
}

/// Refines from a rough minimum and its sum of squares. It is an error if the model fails there on the first level.
pub fn refine<'a>(
    mut objective: Objective<'a>,
    unknowns: &[Unknown],
    (start, sum): (&[f64], f64),
    progress: crate::Progress,
) -> Result<Refined<'a>, Option<pde::Failure>> {
    let fixed_mesh = objective.readings.problem.spec.options.cells.is_some();
    // The model need be no more exact than a small share of the scatter about it.
    let scatter = sum.sqrt() / objective.signal();
    let is_costly = objective.forward.looseness() > 1.0;
    let mut tolerance = match objective.forward.has_fields() && !fixed_mesh {
        true if is_costly => FIRST_COSTLY_TOLERANCE,
        true => (5e-4 * scatter).clamp(5e-6, 1e-4),
        false => 1e-6,
    };
    let mut x = start.to_vec();
    let mut refined: Option<Refined> = None;
    loop {
        progress(&format!("refining to a tolerance of {tolerance:.0e}"));
        let work = objective.work();
        objective.aim_at(tolerance);
        let Some(mut level) =
            weigh(&mut objective, unknowns, &x).and_then(|coarse| enrich(objective.clone(), unknowns, coarse))
        else {
            return refined.ok_or(objective.failure);
        };
        let saturated = objective.resolutions.iter().any(pde::Resolution::is_saturated);
        // In several dimensions the next level costs ten times this one, so what it may cost goes with what it can gain.
        let affordable = MOST_LEVEL_WORK
            * if is_costly {
                (level.excess / 25.0).min(4.0)
            } else if saturated {
                0.05
            } else {
                1.0
            };
        if level.excess <= 1.0 || fixed_mesh || tolerance <= TIGHTEST || objective.work() - work > affordable {
            // Convergence at a front is so slow that what is left is a few times the last move.
            level.shifts.iter_mut().filter(|_| saturated && level.excess > 1.0).for_each(|shift| *shift *= 4.0);
            return Ok(level);
        }
        tolerance = (tolerance / (2.0 * level.excess).clamp(4.0, 50.0)).max(TIGHTEST);
        x.clone_from(if level.excess < 100.0 { &level.fine.minimum.x } else { &level.coarse.x });
        if refined.is_some_and(|earlier| level.excess > 0.5 * earlier.excess) {
            objective.resolutions.iter_mut().for_each(pde::Resolution::halve);
        }
        refined = Some(level);
    }
}

/// One Gauss-Newton step on the enriched discretisation gives the estimate, and measures the error.
fn enrich<'a>(mut objective: Objective<'a>, unknowns: &[Unknown], coarse: Weighted) -> Option<Refined<'a>> {
    let (count, x) = (unknowns.len(), &coarse.minimum.x);
    let rounding =
        |objective: &Objective| ((1e-9 + 5.0 * objective.forward.noise().unwrap_or(0.0)) * objective.signal()).powi(2);
    if !objective.forward.is_discretised() {
        let (values, numerical_sum) = (objective.values_near(x), rounding(&objective));
        return Some(Refined {
            objective,
            coarse: coarse.minimum.clone(),
            fine: coarse,
            values,
            shifts: vec![0.0; count],
            excess: 0.0,
            numerical_sum,
        });
    }
    // An error in the Jacobian moves an estimate by that share of its sd, times the condition number.
    let lengths = coarse.minimum.linearised.triangle().lengths();
    let sds = covariance(&objective, unknowns, &coarse.minimum).sds();
    let condition = sds.iter().zip(&lengths).map(|(sd, length)| sd.unwrap_or(0.0) * length).fold(1.0, f64::max);
    let mut enriched = objective.enriched(x, 30.0 * objective.resolutions[0].tolerance() * condition > SHARE_OF_SD)?;
    let mut linearised = enriched.evaluate(x, true)?.clone();
    let pairs = linearised.residuals.iter().zip(&coarse.minimum.linearised.residuals);
    let change: f64 = pairs.map(|(fine, coarse)| (fine - coarse).powi(2)).sum();
    let sizes = sizes_of(unknowns, x, &lengths, objective.signal());
    // In a direction that is all but free, the step would leave the range of the linear model for no gain.
    let restraint = 1e-3 * (coarse.minimum.sum + change) / objective.readings.rows as f64;
    let (moved, shifts) = restrained_step(&enriched, unknowns, (x, &linearised), (&sizes, &sds), restraint);
    linearised.advance(&shifts);
    let mut minimum = Minimum { x: moved, sum: linearised.sum_of_squares(), linearised, ..coarse.minimum };
    let (sigmas, levels) = implied_sigmas(&enriched, unknowns, &minimum);
    let (values, before) = (enriched.values_near(&minimum.x), objective.signal());
    let mut coarse = coarse.minimum;
    reweigh(&mut enriched, &mut minimum, sigmas.clone());
    reweigh(&mut objective, &mut coarse, sigmas);
    let mut groups = objective.readings.groups.iter().zip(&levels);
    let has_sd = groups.all(|(group, level)| level.is_some() || group.series.sigma.is_stated());
    let sds = covariance(&enriched, unknowns, &minimum).sds();
    let excess = |j: usize| {
        sds[j].map_or(0.0, |sd| {
            shifts[j].abs() / (SHARE_OF_VALUE * sizes[j]).max(if has_sd { SHARE_OF_SD * sd } else { 0.0 })
        })
    };
    let excess = (0..count).map(excess).fold(0.0, f64::max);
    let numerical_sum = change * (objective.signal() / before).powi(2) + rounding(&objective);
    Some(Refined { objective, coarse, fine: Weighted { minimum, levels }, values, shifts, excess, numerical_sum })
}

/// The least restrained Gauss-Newton step from `x` that can be trusted: where it leads, and the step itself.
fn restrained_step(
    enriched: &Objective,
    unknowns: &[Unknown],
    (x, linearised): (&[f64], &Linearised),
    (sizes, sds): (&[f64], &[Option<f64>]),
    restraint: f64,
) -> (Vec<f64>, Vec<f64>) {
    let (count, triangle) = (x.len(), linearised.triangle());
    let bounds: Vec<[f64; 2]> = unknowns.iter().map(|unknown| unknown.range).collect();
    let step = |restraint: f64| {
        let damping: Vec<f64> = sizes.iter().map(|size| restraint / (size * size)).collect();
        let shifts = triangle.bounded_step(x, &bounds, &damping);
        ((0..count).map(|j| (x[j] + shifts[j]).clamp(bounds[j][0], bounds[j][1])).collect::<Vec<f64>>(), shifts)
    };
    // Along a curved ridge even that is too little, and a ridge may end at a cliff, so such steps must prove themselves.
    let is_firm = |j: usize| sds[j].is_some_and(|sd| sd < sizes[j]);
    let holds = |(moved, shifts): &(Vec<f64>, Vec<f64>)| {
        let is_short =
            (0..count).all(|j| !unknowns[j].searched || (is_firm(j) && shifts[j].abs() < LINEAR_REACH * sizes[j]));
        let before = linearised.sum_of_squares();
        is_short
            || enriched
                .clone()
                .evaluate(moved, false)
                .is_some_and(|there| there.sum_of_squares() < before + 10.0 * restraint)
    };
    (0..8).map(|power| step(restraint * 100f64.powi(power))).find(holds).unwrap_or((x.to_vec(), vec![0.0; count]))
}

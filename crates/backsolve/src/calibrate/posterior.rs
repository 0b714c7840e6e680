//! Draws from the posterior of the unknown numbers, by NUTS.
//!
//! The chains move in z, where x = link(centre + R z), and R makes the Laplace approximation standard normal.
//! An unstated error is integrated out under Jeffreys' prior, which turns a group's sum of squares S into n ln S.

use super::errors::ErrorBars;
use super::objective::Objective;
use super::refine::Refined;
use crate::error::{Error, listed};
use crate::problem::Prior;
use crate::solution::Solution;
use crate::solution::summary::Mixing;
use approx::dense::{Cholesky, Mat, apply};
use estimate::link::Link;
use estimate::local::{Residuals, Unknown};
use estimate::{empirical, mcmc};
use rayon::prelude::*;

const CHAINS: usize = 4;
/// The draws of a chain, times the operations of one solve, stay below this where they can.
const BUDGET: f64 = 3e8;
/// The likelihood must fall as a Gaussian does at this many sd, on the way to an infinite bound.
const DECAY: f64 = 4.0;
/// R-hat above the first is warned of, and above the second is a failure.
const R_HATS: [f64; 2] = [1.01, 1.1];
const LEAST_EFFECTIVE: f64 = 400.0;

struct Posterior<'a> {
    refined: &'a Refined<'a>,
    links: Vec<Link>,
    centre: Vec<f64>,
    root: Mat<f64>,
    /// Divides the log-likelihood, where the residuals are correlated or larger than stated.
    temperature: f64,
}

impl<'a> Posterior<'a> {
    fn new(refined: &'a Refined<'a>, bars: &ErrorBars, unknowns: &[Unknown]) -> Option<Self> {
        let (minimum, count) = (&refined.coarse, unknowns.len());
        let links: Vec<Link> = unknowns.iter().map(|unknown| Link::onto(unknown.range)).collect();
        let (classical, quoted) = (bars.classical.sds(), bars.quoted.sds());
        let margin = |j: usize| classical[j].map_or(1e-2 * unknowns[j].guess.abs(), |sd| 0.1 * sd);
        let centre: Vec<f64> = (0..count).map(|j| links[j].sum_inside(minimum.x[j], margin(j))).collect();
        let slopes: Vec<f64> = (0..count).map(|j| links[j].at(centre[j])[1]).collect();
        let widening = (0..count).filter_map(|j| Some(quoted[j]? / classical[j]?));
        let temperature = widening.fold(1.0, f64::max).powi(2);
        let precision = Mat::from_fn(count, count, |i, j| {
            let gram: f64 = minimum.linearised.jacobian.chunks_exact(count).map(|row| row[i] * row[j]).sum();
            let data = gram * slopes[i] * slopes[j] / temperature;
            // A flat prior on a range has about unit curvature under its link.
            if i == j { data * (1.0 + 1e-12) + f64::from(links[j].is_bounded()) } else { data }
        });
        let mut inverse = Mat::identity(count, count);
        Cholesky::new(precision)?.whiten(inverse.as_mut());
        Some(Posterior { refined, links, centre, root: inverse.transpose().to_owned(), temperature })
    }

    fn linked(&self, z: &[f64]) -> Vec<[f64; 3]> {
        let shifts = apply(self.root.as_ref(), z);
        (0..z.len()).map(|j| self.links[j].at(self.centre[j] + shifts[j])).collect()
    }

    /// The log-posterior in x, up to a constant. Its gradient is added to `gradient`.
    fn in_values(&self, objective: &mut Objective, x: &[f64], gradient: &mut [f64]) -> Option<f64> {
        let (readings, mut total) = (objective.readings, 0.0);
        let linearised = objective.evaluate(x, true)?;
        let mut pull = |rows: std::ops::Range<usize>, weight: f64| {
            for row in rows {
                let (factor, slopes) = (weight * linearised.residuals[row], &linearised.jacobian[row * x.len()..]);
                gradient.iter_mut().zip(slopes).for_each(|(entry, slope)| *entry -= factor * slope);
            }
        };
        let squares = |rows: std::ops::Range<usize>| linearised.residuals[rows].iter().map(|r| r * r).sum::<f64>();
        for (group, level) in readings.groups.iter().zip(&self.refined.fine.levels) {
            let (sum, count) = (squares(group.rows.clone()), group.rows.len() as f64);
            let [deviance, weight] = match level.filter(|_| group.series.censoring.iter().all(|&side| side == 0)) {
                Some(level) => {
                    // A pooled level brings the freedom of the other groups with it.
                    let lent = (level.freedom - count).max(0.0) * self.temperature.recip();
                    let [sum, count] = [sum, count].map(|own| own / self.temperature + lent);
                    let count = count.max((x.len() as f64 + 3.0).min(group.rows.len() as f64));
                    [count * sum.ln(), count / sum / self.temperature]
                }
                None => [sum / self.temperature, 1.0 / self.temperature],
            };
            total -= 0.5 * deviance;
            pull(group.rows.clone(), weight);
        }
        let priors = readings.rows..linearised.residuals.len();
        total -= 0.5 * squares(priors.clone());
        pull(priors, 1.0);
        for (j, parameter) in readings.problem.scope.parameters.iter().enumerate() {
            if let Some(Prior::LogNormal { .. }) = parameter.prior {
                total -= x[j].ln();
                gradient[j] -= 1.0 / x[j];
            }
        }
        Some(total)
    }

    fn log_density(&self, objective: &mut Objective, z: &[f64], gradient: &mut [f64]) -> Option<f64> {
        let linked = self.linked(z);
        let (x, mut slopes) = (linked.iter().map(|own| own[0]).collect::<Vec<_>>(), vec![0.0; z.len()]);
        let value = x.iter().all(|x| x.is_finite()).then(|| self.in_values(objective, &x, &mut slopes))??;
        slopes.iter_mut().zip(&linked).for_each(|(entry, [_, slope, bend])| *entry = *entry * slope + bend);
        gradient.copy_from_slice(&apply(self.root.transpose(), &slopes));
        Some(value + linked.iter().map(|own| own[1].abs().ln()).sum::<f64>())
    }

    /// The most that a finer discretisation moves the log-posterior, over some draws.
    fn discretisation_error(&self, draws: &[Vec<f64>]) -> f64 {
        let shift = |x: &Vec<f64>| {
            let (mut coarse, mut unused) = (self.refined.objective.clone(), vec![0.0; x.len()]);
            let fine = self.in_values(&mut coarse.enriched(x, true)?, x, &mut unused)?;
            Some((fine - self.in_values(&mut coarse, x, &mut unused)?).abs())
        };
        draws.iter().step_by(draws.len() / 32).filter_map(shift).fold(0.0, f64::max)
    }
}

/// Refuses a flat prior that would leave the posterior without a finite mass.
fn check_proper(refined: &Refined, bars: &ErrorBars, unknowns: &[Unknown]) -> Result<(), Error> {
    let problem = refined.objective.readings.problem;
    if bars.reach.iter().zip(bars.classical.sds()).any(|(reach, sd)| reach.is_none() && sd.is_some()) {
        return Err(Error::input("the readings are too few to show their own error", "state `sigma` under [[data]]"));
    }
    for (j, parameter) in problem.scope.parameters.iter().enumerate().filter(|own| own.1.prior.is_none()) {
        let escapes = |side: usize| {
            let (mut objective, minimum) = (refined.objective.clone(), &refined.coarse);
            bars.classical.sds()[j].is_none()
                || estimate::profile::end(&mut objective, unknowns, minimum, &bars.classical, j, side, DECAY)
                    .is_infinite()
        };
        if let Some(side) = (0..2).find(|&side| parameter.range[side].is_infinite() && escapes(side)) {
            let message = format!(
                "the likelihood does not decay as `{}` goes to {}, so a flat prior gives no posterior",
                parameter.name, parameter.range[side]
            );
            let remedy = "give it a finite `range`, or a `prior`";
            return Err(match &parameter.declared {
                Some(name) => name.origin.error(&problem.source, message, remedy),
                None => Error::input(message, "use uncertainty = \"profile\""),
            });
        }
    }
    Ok(())
}

/// The posterior's draws, with what must be said of them.
pub struct Sampled {
    draws: Vec<Vec<f64>>,
    mixing: Vec<Mixing>,
    warnings: Vec<String>,
    note: String,
}

pub fn sample(refined: &Refined, bars: &ErrorBars, unknowns: &[Unknown]) -> Result<Sampled, Error> {
    check_proper(refined, bars, unknowns)?;
    let remedy = "narrow the ranges, give priors, or use uncertainty = \"profile\"";
    let stuck = || Error::convergence("the chains cannot start from the best fit", remedy);
    let posterior = Posterior::new(refined, bars, unknowns).ok_or_else(stuck)?;
    let (objective, problem) = (&refined.objective, refined.objective.readings.problem);
    let work = objective.latest().map_or(BUDGET, |latest| latest.0.work);
    let length = 2 * ((0.5 * BUDGET / work) as usize).clamp(250, 2000);
    let run = |index: usize| {
        let mut objective = objective.clone();
        let mut density = |z: &[f64], gradient: &mut [f64]| posterior.log_density(&mut objective, z, gradient);
        let seed = problem.spec.options.seed.wrapping_mul(CHAINS as u64).wrapping_add(index as u64);
        mcmc::chain(&mut density, unknowns.len(), length, seed)
    };
    let chains: Vec<mcmc::Chain> = (0..CHAINS).into_par_iter().map(run).collect::<Option<_>>().ok_or_else(stuck)?;
    let points = chains.iter().flat_map(|chain| &chain.draws);
    let draws: Vec<Vec<f64>> = points.map(|z| posterior.linked(z).iter().map(|own| own[0]).collect()).collect();
    let diagnose = |j: usize| {
        let [r_hat, effective_draws] = mcmc::mixing(&draws.iter().map(|x| x[j]).collect::<Vec<_>>(), CHAINS);
        Mixing { r_hat, effective_draws }
    };
    let mixing: Vec<Mixing> = (0..unknowns.len()).map(diagnose).collect();
    let r_hat = mixing.iter().map(|own| own.r_hat).max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(1.0);
    let effective = mixing.iter().map(|own| own.effective_draws).fold(f64::INFINITY, f64::min);
    if r_hat.is_nan() || r_hat > R_HATS[1] {
        return Err(Error::convergence(
            format!("the chains disagree: R-hat is {r_hat:.2}, above {}", R_HATS[1]),
            remedy,
        ));
    }
    let divergences: usize = chains.iter().map(|chain| chain.divergences).sum();
    let error = if objective.forward.is_discretised() { posterior.discretisation_error(&draws) } else { 0.0 };
    let warnings = [
        (r_hat > R_HATS[0] || effective < LEAST_EFFECTIVE)
            .then(|| format!("The chains mix poorly, so the intervals are rough: {remedy}.")),
        (divergences * 200 > draws.len())
            .then(|| format!("{divergences} trajectories diverged, so the draws may miss a part of the posterior.")),
        (posterior.temperature > 1.1).then(|| {
            let factor = posterior.temperature;
            format!("The errors are not as the likelihood assumes, so its logarithm was divided by {factor:.1}.")
        }),
        (error > 0.3).then(|| format!("A finer discretisation moves the log-posterior by {error:.1} at some draws.")),
    ];
    let note = format!(
        "The sd and the intervals are those of {} draws in {CHAINS} chains: R-hat is at most {r_hat:.3}, and the effective sample size at least {effective:.0}.",
        draws.len()
    );
    Ok(Sampled { draws, mixing, warnings: warnings.into_iter().flatten().collect(), note })
}

impl Sampled {
    /// Replaces the fit's estimates by the posterior's medians, sds and central intervals.
    pub fn enter(self, solution: &mut Solution) -> Result<(), Error> {
        let Solution { problem, summary, fitted } = solution;
        let columns = crate::draws::columns(&self.draws);
        for ((estimate, column), mixing) in summary.unknowns.values_mut().zip(&columns).zip(self.mixing) {
            estimate.describe_draws(column);
            (estimate.mixing, estimate.at_bound) = (Some(mixing), None);
        }
        for (name, column) in problem.derived_draws(summary.derived.keys(), &self.draws)? {
            summary.derived[&name].describe_draws(&column);
        }
        for (name, row) in &mut summary.correlations {
            for (other, entry) in row {
                if let [Some(i), Some(j)] = [name, other].map(|name| summary.unknowns.get_index_of(name)) {
                    *entry = empirical::correlation(&columns[i], &columns[j]);
                }
            }
        }
        let loose: Vec<&String> = summary.unknowns.iter().filter(|own| !own.1.determined).map(|own| own.0).collect();
        if !loose.is_empty() {
            summary.warnings.push(format!("The draws of {} reflect the ranges more than the data.", listed(loose)));
        }
        if !summary.rivals.is_empty() {
            summary
                .warnings
                .push("The chains started at the best fit, and may not have visited the other minima.".into());
        }
        summary.warnings.extend(self.warnings);
        summary.notes.push(self.note);
        fitted.draws = self.draws;
        Ok(())
    }
}

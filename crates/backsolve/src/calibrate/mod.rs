//! The solver route: search on a coarse discretisation, refine, and account for the uncertainty.

mod balance;
mod conclusion;
mod contribution;
mod errors;
mod estimates;
mod evidence;
mod fields;
mod functions;
mod misfit;
mod objective;
mod posterior;
pub(crate) mod readings;
mod refine;
mod residuals;
mod verdict;

pub(crate) use evidence::{Evidence, conclude_from};
pub(crate) use fields::Kept;
pub(crate) use functions::{Smoothness, first_functions};
pub use misfit::Misfit;
pub(crate) use objective::KEPT_NUMBERS;
pub(crate) use residuals::table_fit;

use crate::Progress;
use crate::error::{Error, ErrorKind, Errors};
use crate::forward::{Forward, Query};
use crate::problem::{Problem, Uncertainty};
use crate::solution::Solution;
use estimate::local::{Minimum, Precision, Residuals, Unknown, descend};
use estimate::search::{Found, Plan, search};
use estimate::smoothness::{Choice, Selection};
use objective::Objective;
use pde::Resolution;
use readings::Readings;
use refine::{Refined, refine};
use report::significant;

/// The search's tolerance with fields, and with ordinary differential equations alone.
const COARSEST_TOLERANCE: f64 = 3e-3;
const LUMPED_TOLERANCE: f64 = 3e-4;
/// So many other minima are polished and compared with the best.
const MOST_RIVALS: usize = 4;
/// A minimum whose sum of squares is within this of the best is reported: 99% in one unknown.
const RIVAL_RISE: f64 = 6.63;

fn search_tolerance(forward: &Forward) -> f64 {
    if forward.has_fields() { COARSEST_TOLERANCE } else { LUMPED_TOLERANCE }
}

/// The selection that holds one prior and no rival.
fn sole_prior(choice: Choice) -> Selection {
    Selection { choices: vec![(choice, 1.0)], noise: 1.0, typical_noise: 1.0 }
}

fn unsolvable_near_guess() -> Error {
    Error::convergence("the model cannot be solved near the guess", "change the guesses")
}

impl Problem {
    /// Fits unknown numbers, fields or functions, whichever the problem has.
    pub(crate) fn solve_by_solver(
        &self,
        readings: &Readings,
        forward: &Forward,
        progress: Progress,
    ) -> Result<Solution, Error> {
        let mut solution = if self.scope.sought.is_empty() {
            self.solve_for_numbers(readings, forward, progress)
        } else if self.wants_lattices() {
            self.solve_for_fields(progress)
        } else {
            self.solve_for_functions(progress)
        }?;
        solution.summary.notes.extend(contribution::of_unrelated(self));
        Ok(solution)
    }

    /// Fits on elements of high degree, and on linear ones if those fail.
    fn solve_for_numbers(&self, readings: &Readings, forward: &Forward, progress: Progress) -> Result<Solution, Error> {
        let linear = forward.with_linear_elements();
        let on_linear = |error: Error| {
            linear.as_ref().and_then(|linear| self.calibrate(readings, linear, false, progress).ok()).ok_or(error)
        };
        self.calibrate(readings, forward, linear.is_some() && self.equations.start.is_some(), progress)
            .or_else(on_linear)
    }

    /// One fit on one kind of element. With a `fallback` to go to, a failure at the guess ends it.
    fn calibrate(
        &self,
        readings: &Readings,
        forward: &Forward,
        fallback: bool,
        progress: Progress,
    ) -> Result<Solution, Error> {
        let unknowns = self.unknowns();
        let tolerance = search_tolerance(forward);
        let mut objective = Objective::new(readings, forward, tolerance);
        // Other starts may succeed where the solver fails at the guess, but a wrong formula is wrong everywhere.
        let at_guess = match self.try_guess(&mut objective) {
            Err(error) if error.kind == ErrorKind::Input || fallback => return Err(error),
            outcome => outcome.err(),
        };
        let plan = self.search_plan(&objective, tolerance);
        progress("searching from the guess");
        let outcome =
            search(&objective, &unknowns, plan, &|starts| progress(&format!("searching: {starts} starts so far")));
        let mut candidates = outcome.found.into_iter();
        let Some(best) = candidates.next() else {
            return Err(at_guess.unwrap_or_else(unsolvable_near_guess));
        };
        let close = |other: &Found<Objective>| {
            other.minimum.sum
                < best.minimum.sum * (1.1 + 30.0 / readings.rows as f64)
                    + 2.0 * RIVAL_RISE * plan.good_sum.min(1.0)
                    + plan.resolution
        };
        let others: Vec<Found<Objective>> = candidates.filter(close).take(MOST_RIVALS).collect();
        let (refined, rivals) = self.choose(best, others, &unknowns, progress)?;
        self.check_convergence(&refined, &unknowns)?;
        let bars = errors::error_bars(&refined, &unknowns, None);
        let estimates = estimates::estimates(&refined, &bars, &unknowns, self.spec.options.uncertainty, progress);
        let sampled = (self.spec.options.uncertainty == Uncertainty::Mcmc).then(|| {
            progress("sampling the posterior");
            posterior::sample(&refined, &bars, &unknowns)
        });
        let mut solution = conclusion::conclude(&refined, bars, estimates, &rivals, outcome.starts)?;
        if let Some(sampled) = sampled {
            sampled?.enter(&mut solution)?;
        }
        Ok(solution)
    }

    pub(crate) fn unknowns(&self) -> Vec<Unknown> {
        let is_constant = |function: usize| self.scope.sought[function].representation.link.is_none();
        self.scope
            .parameters
            .iter()
            .map(|own| Unknown { guess: own.guess, range: own.range, searched: own.function.is_none_or(is_constant) })
            .collect()
    }

    /// Adds an error unless there is something to find, and something to find it from.
    pub(crate) fn check_fittable(&self, readings: &Readings, errors: &mut Errors) {
        if self.scope.parameters.is_empty() {
            errors.add(Error::input(
                "nothing is unknown",
                "declare what to find under [unknown]; `backsolve simulate` runs a model that is fully known",
            ));
        }
        if readings.groups.iter().all(|group| !group.series.censoring.contains(&0)) {
            errors.add(Error::input(
                "there are no readings to fit, other than limits",
                "name a table of measurements under [[data]]",
            ));
        }
        self.idle_unknowns().into_iter().for_each(|error| errors.add(error));
    }

    /// The forward map to the fitted readings, once it is clear that there is something to fit.
    pub(crate) fn fitted_forward(&self, readings: &Readings) -> Result<Forward, Error> {
        let mut errors = Errors::default();
        self.check_fittable(readings, &mut errors);
        let fitted = readings.groups.iter().map(|group| group.series);
        let queries: Vec<Query> =
            fitted.map(|series| Query { formula: series.formula, points: &series.points }).collect();
        let forward = errors.keep(Forward::new(self, &queries));
        errors.check()?;
        forward.ok_or_else(|| Error::input("the model cannot be compiled", ""))
    }

    /// Checks all that can be checked short of a fit, which includes one solve at the guess.
    pub(crate) fn rehearse(&self) -> Result<usize, Error> {
        let readings = Readings::new(self);
        let forward = self.fitted_forward(&readings)?;
        let on = |forward: &Forward| self.try_guess(&mut Objective::new(&readings, forward, COARSEST_TOLERANCE));
        on(&forward)
            .or_else(|error| forward.with_linear_elements().and_then(|linear| on(&linear).ok()).ok_or(error))?;
        Ok(forward.experiments())
    }

    fn try_guess(&self, objective: &mut Objective) -> Result<(), Error> {
        if objective.evaluate(&self.guesses(), !self.has_lattices()).is_some() {
            return Ok(());
        }
        let Some((evaluation, x)) = objective.latest() else {
            return Err(
                self.explain_failure(objective.failure.as_ref().unwrap_or(&pde::Failure::Diverged), "at the guess")
            );
        };
        let remedy = "look for a division by zero, a logarithm or root of a negative number, or a table read outside its rows; change the guess; or lead a state to another root with options.first_guess";
        for group in &objective.readings.groups {
            for (row, line) in group.rows.clone().zip(&group.series.lines) {
                let slope =
                    evaluation.jacobian.iter().skip(row * x.len()).take(x.len()).position(|slope| !slope.is_finite());
                let what = match slope {
                    _ if !evaluation.values[row].powi(2).is_finite() => {
                        format!("`{}` is {:e}", group.series.quantity, evaluation.values[row])
                    }
                    Some(j) => {
                        format!("`{}` has no derivative in `{}`", group.series.quantity, self.scope.parameters[j].name)
                    }
                    None => continue,
                };
                return Err(self.at_definition(
                    group.series,
                    format!("{what} at the guess, for line {line} of {}", group.series.file),
                    remedy,
                ));
            }
        }
        Err(Error::input("the residuals are not finite at the guess", remedy))
    }

    fn search_plan(&self, objective: &Objective, tolerance: f64) -> Plan {
        let (readings, signal) = (objective.readings, objective.signal());
        let stated = readings.groups.iter().all(|group| group.series.sigma.is_stated());
        let is_costly = objective.forward.is_discretised() || objective.forward.noise().is_some();
        let (accuracy, gain, step) = if is_costly { (tolerance, 0.1, 1e-2) } else { (1e-9, 1e-4, 1e-6) };
        Plan {
            starts: self.spec.options.starts,
            seed: self.spec.options.seed,
            precision: Precision {
                relative_gain: gain / readings.rows.max(30) as f64,
                absolute_gain: (0.03 * accuracy * signal).powi(2),
                step,
                iterations: if is_costly { 60 } else { 1000 },
            },
            good_sum: (0.1 * signal).powi(2).max(if stated { 1.5 * readings.rows as f64 } else { 0.0 }),
            resolution: (accuracy * signal).powi(2),
        }
    }

    /// Refines the best minimum, and polishes the others under its weights. One that then proves
    /// better takes its place.
    fn choose<'a>(
        &self,
        best: Found<Objective<'a>>,
        others: Vec<Found<Objective<'a>>>,
        unknowns: &[Unknown],
        progress: Progress,
    ) -> Result<(Refined<'a>, Vec<Minimum>), Error> {
        let failed = |failure| self.failed_refining(failure);
        let mut refined =
            refine(best.model, unknowns, (&best.minimum.x, best.minimum.sum), progress).map_err(failed)?;
        let mut starts: Vec<Vec<f64>> = others.into_iter().map(|other| other.minimum.x).collect();
        for last in [false, true] {
            let sds = refine::covariance(&refined.objective, unknowns, &refined.coarse).sds();
            let differs = |x: &[f64]| {
                (0..x.len()).any(|j| {
                    sds[j].is_some_and(|sd| (x[j] - refined.coarse.x[j]).abs() > (2.5 * sd).max(0.01 * x[j].abs()))
                })
            };
            let polish = |start: &Vec<f64>| {
                let mut objective = refined.objective.clone();
                objective.readapt();
                let precision = Precision { iterations: 30, ..refine::precision(&objective) };
                descend(&mut objective, unknowns, start, precision, &|_, _, _| false)
                    .map(|minimum| (minimum, objective))
            };
            let mut rivals: Vec<(Minimum, Objective)> =
                starts.iter().filter(|x| differs(x)).filter_map(polish).filter(|rival| differs(&rival.0.x)).collect();
            rivals.sort_by(|a, b| a.0.sum.total_cmp(&b.0.sum));
            let to_beat = refined.coarse.sum * 0.999 - 0.1 - 30.0 * refined.numerical_sum;
            if last || rivals.first().is_none_or(|rival| rival.0.sum > to_beat) {
                return Ok((refined, rivals.into_iter().map(|rival| rival.0).collect()));
            }
            let (minimum, objective) = rivals.remove(0);
            starts = rivals.into_iter().map(|rival| rival.0.x).chain([refined.coarse.x]).collect();
            refined = refine(objective, unknowns, (&minimum.x, minimum.sum), progress).map_err(failed)?;
        }
        Ok((refined, Vec::new()))
    }

    fn failed_refining(&self, failure: Option<pde::Failure>) -> Error {
        if failure == Some(pde::Failure::Singular) {
            let message = "the fit drove the unknowns to values at which the equations no longer fix the states";
            let remedy = "the model may not describe the data: compare them with `backsolve simulate`, and give each coefficient a finite range";
            return Error::convergence(message, remedy);
        }
        let error = self.explain_failure(
            &failure.unwrap_or(pde::Failure::Diverged),
            "near the best fit, on a finer discretisation",
        );
        Error { kind: ErrorKind::Convergence, ..error }
    }

    fn check_convergence(&self, refined: &Refined, unknowns: &[Unknown]) -> Result<(), Error> {
        let (minimum, signal) = (&refined.coarse, refined.objective.signal());
        let reached = || {
            let numbers = self.scope.parameters.iter().zip(&minimum.x).filter(|pair| pair.0.function.is_none());
            let shown = numbers.take(12).map(|(own, &x)| format!("{} = {}", own.name, significant(x, 4)));
            shown.collect::<Vec<_>>().join(", ")
        };
        let variance = minimum.sum / (minimum.linearised.residuals.len() as f64 - unknowns.len() as f64).max(1.0);
        // At a kink no step lowers the sum, though the slope on one side promises a little.
        let is_kink = matches!(minimum.stop, estimate::levenberg_marquardt::Stop::Stalled { .. });
        let negligible = if is_kink { 3.0 } else { 0.1 } * variance.max(1e-3) + refined.numerical_sum;
        if !minimum.is_stationary(unknowns, signal, negligible) {
            let message = format!(
                "the fit did not converge: it was still falling after {} steps, at {}",
                minimum.iterations,
                reached()
            );
            return Err(Error::convergence(
                message,
                "give ranges that keep the model solvable, and better guesses; `backsolve simulate` shows the model at the guesses",
            ));
        }
        if refined.excess > 100.0 && self.spec.options.cells.is_none() {
            let message = format!(
                "the estimates still move with the mesh and the steps, by {:.0} times what is allowed, at {}",
                refined.excess,
                reached()
            );
            return Err(Error::convergence(
                message,
                "the solution may hold a shock or a singularity: add the diffusion or the smoothing that the real system has",
            ));
        }
        Ok(())
    }

    /// A mesh and steps that are adapted to the parameters `x`. `when` names those in the message of a failure.
    pub(crate) fn adapted(
        &self,
        forward: &Forward,
        tolerance: f64,
        x: &[f64],
        when: &str,
    ) -> Result<Vec<Resolution>, Error> {
        let mut resolutions = forward.resolutions(tolerance);
        forward.evaluate(&mut resolutions, true, x, false).map_err(|failure| self.explain_failure(&failure, when))?;
        Ok(resolutions)
    }
}

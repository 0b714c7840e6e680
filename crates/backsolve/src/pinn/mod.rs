//! The pinn route: the states are networks, trained on the readings and the equations together.

mod account;
mod page;
mod predict;
mod system;

pub use account::{Network, Relation};
pub(crate) use predict::Surrogate;

use crate::Progress;
use crate::calibrate::Smoothness;
use crate::calibrate::readings::{Readings, misfit};
use crate::error::{Error, ErrorKind, Errors};
use crate::problem::{Method, Problem, Role, Series, spread, targets};
use crate::solution::Solution;
use estimate::linear::Linearised;
use estimate::local::Unknown;
use formula::Uses;
use pde::Fault;
use pinn::{Failure, Settings, Task};
use report::significant;
use std::sync::{PoisonError, RwLock};

/// Training is repeated up to so many times on better representations of the unknown functions.
const MOST_RESHAPINGS: usize = 3;

/// The priors of the numbers as stated, and those of the functions as training has chosen them so far.
struct Priors<'a> {
    stated: &'a Readings<'a>,
    smoothness: RwLock<&'a mut Smoothness>,
}

impl pinn::Priors for Priors<'_> {
    fn rows(&self, numbers: &[f64]) -> Linearised {
        let smoothness = self.smoothness.read().unwrap_or_else(PoisonError::into_inner);
        Linearised::stacked([&self.stated.priors(numbers), &smoothness.rows(numbers)])
    }

    fn learn(&self, numbers: &[f64], evidence: &Linearised, readings: usize) {
        self.smoothness.write().unwrap_or_else(PoisonError::into_inner).choose(numbers, evidence, readings);
    }
}

/// Trains on one representation of the functions.
fn fit(smoothness: &mut Smoothness, progress: Progress) -> Result<Solution, Error> {
    smoothness.problem().clone().train(smoothness, progress)
}

impl Problem {
    /// Whether the user asks for a network, and there is a state for it to give.
    pub(crate) fn asks_for_network(&self) -> bool {
        self.spec.options.training.method == Method::Pinn && !self.spec.states.is_empty()
    }

    /// Why `auto` takes this route, if it does. Ask once the solver has refused, since this compiles the equations.
    pub(crate) fn reason_for_network(&self) -> Option<String> {
        if self.spec.options.training.method != Method::Auto || self.spec.states.is_empty() {
            return None;
        }
        let faults = pde::Model::new(&mut self.scope.graph.clone(), self.equations.clone(), &mut []).err()?;
        faults.iter().find_map(|fault| match fault {
            Fault::Unsupported { what, .. } => Some(format!("the solver cannot take {what}")),
            Fault::Missing { .. } if self.equations.conditions.is_empty() => {
                Some("the file gives no conditions".into())
            }
            _ => None,
        })
    }

    /// The series that a network is trained on, with the level of each, counted from the lowest.
    fn trained_series(&self) -> Vec<(&Series, usize)> {
        // A lower level is a network of the states alone, so that it cannot pull on the unknowns through a formula.
        let is_lower = |series: &Series| {
            let uses = self.scope.graph.uses(series.formula);
            series.role == Role::LowFidelity && uses.any(Uses::STATE) && !uses.any(Uses::PARAMETER)
        };
        let mut lower: Vec<i64> = self.series.iter().filter(|own| is_lower(own)).map(|own| own.fidelity).collect();
        lower.sort_unstable();
        lower.dedup();
        let level = |series: &Series| match series.role {
            Role::Fit => Some(lower.len()),
            _ => lower.binary_search(&series.fidelity).ok().filter(|_| is_lower(series)),
        };
        self.series.iter().filter_map(|series| Some((series, level(series)?))).collect()
    }

    /// Checks all that can be checked short of training.
    pub(crate) fn rehearse_network(&self, readings: &Readings) -> Result<pinn::System, Error> {
        let mut errors = Errors::default();
        self.check_fittable(readings, &mut errors);
        let system = errors.keep(self.network_system());
        errors.check()?;
        let system = system.unwrap_or_default();
        self.check_coverage(
            system.coordinates.iter().find(|own| own.axis == formula::Axis::Time).map_or(0.0, |time| time.range[1]),
        )?;
        match system.gap().filter(|_| !self.asks_for_network() && !self.equations.conditions.is_empty()) {
            Some(axis) => Err(Error::input(
                format!(
                    "the equations lack conditions along `{}`",
                    self.scope.coordinate(axis).map_or("", |own| &own.name)
                ),
                "add them; where conditions are unknown, set method = \"pinn\" under [options]",
            )),
            None => Ok(system),
        }
    }

    /// Finds the unknowns by training a network. `reason` says why, where the user did not ask for one.
    pub(crate) fn solve_by_network(&self, reason: Option<String>, progress: Progress) -> Result<Solution, Error> {
        let started = std::time::Instant::now();
        let mut smoothness = Smoothness::new(self)?;
        let mut solution = fit(&mut smoothness, progress)?;
        for _ in 0..MOST_RESHAPINGS {
            let Some(improved) = smoothness.improved()? else { break };
            smoothness = improved;
            solution = fit(&mut smoothness, progress)?;
        }
        if let Some(mut networks) = smoothness.with_networks()? {
            solution = fit(&mut networks, progress)?;
        }
        let because = reason.map(|reason| format!("The states are a physics-informed network, because {reason}."));
        solution.summary.notes.splice(0..0, because);
        solution.summary.seconds = started.elapsed().as_secs_f64();
        Ok(solution)
    }

    fn train(&self, smoothness: &mut Smoothness, progress: Progress) -> Result<Solution, Error> {
        let (readings, series, options) = (Readings::new(self), self.trained_series(), &self.spec.options);
        let starts = self.unknowns().into_iter().zip(smoothness.start());
        let unknowns = starts.map(|(unknown, &guess)| Unknown { guess, ..unknown }).collect();
        let priors = Priors { stated: &readings, smoothness: RwLock::new(smoothness) };
        let mut system = self.rehearse_network(&readings)?;
        let hints = self
            .equations
            .guesses
            .iter()
            .map(|&(state, hint)| (system::symbol(state), system.graph.expand(hint)))
            .collect();
        let task = Task {
            system,
            unknowns,
            readings: series.iter().map(|&(series, level)| self.network_readings(series, level, &readings)).collect(),
            priors: &priors,
            hints,
            settings: Settings { seed: options.seed, starts: options.starts, ..options.training.settings.clone() },
        };
        let tell = |round: &pinn::Round| {
            progress(&format!(
                "training: step {}, misfit {:.1e}, residual {:.1e}",
                round.steps, round.misfit, round.fresh
            ));
        };
        let outcome = pinn::train(&task, &tell).map_err(|failure| self.explain_training(failure, &series))?;
        let (complete, smoothness) = (task.system.gap().is_none(), priors.smoothness.write());
        account::conclude(self, outcome, complete, &mut smoothness.unwrap_or_else(PoisonError::into_inner), progress)
    }

    fn network_readings<'a>(&self, series: &'a Series, level: usize, fitted: &Readings) -> pinn::Readings<'a> {
        let group = fitted.groups.iter().find(|group| std::ptr::eq(group.series, series));
        pinn::Readings {
            formula: series.formula,
            points: system::points(&series.points),
            values: &series.values,
            misfit: Box::new(|row, value, sigma| misfit(series, row, value, sigma)),
            sigmas: self.sigmas(&series.sigma, &series.values),
            scale: group.map_or_else(|| spread(targets(series)), |group| group.scale),
            level,
        }
    }

    fn explain_training(&self, failure: Failure, series: &[(&Series, usize)]) -> Error {
        let remedy = "look for a division by zero, or a logarithm or root of a negative number; change the guess, or give a rough state with options.first_guess";
        let error = match failure {
            Failure::NotFinite(line) => self.at_line(line, "this line is NaN or infinite at some points of the domain", remedy),
            Failure::Readings(table) => {
                let series = series[table].0;
                self.at_definition(series, format!("`{}` has no value for some rows of {}", series.quantity, series.file), remedy)
            }
            Failure::Unsatisfied { line, last } => self.at_line(
                line,
                format!(
                    "the network does not satisfy this line: after {} steps, the residual at fresh points is {}% of the size of its terms, and the readings are missed by {}% of their spread",
                    last.steps,
                    significant(100.0 * last.fresh, 2),
                    significant(100.0 * last.misfit, 2)
                ),
                "check the line against the readings, and improve the guesses; a sharp front or many oscillations need a larger options.network, or all conditions and method = \"solver\"",
            ),
        };
        Error { kind: ErrorKind::Convergence, ..error }
    }
}

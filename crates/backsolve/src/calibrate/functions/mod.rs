//! Fits a problem with unknown functions.
//!
//! The functions are first taken as constants, which makes the usual search possible. From there the
//! fit is repeated on better representations: over the states that the solution really visits, with
//! more coefficients while the evidence asks for them, and with steps where it prefers those.

mod borrowed;
mod edges;
mod network;
mod outcome;
mod stage;

pub(crate) use borrowed::Smoothness;
pub(super) use outcome::Priors;

use super::objective::Objective;
use super::readings::Readings;
use super::{SEARCH_TOLERANCES, refine};
use crate::Progress;
use crate::error::Error;
use crate::forward::Forward;
use crate::problem::{Form, Problem, Representation, widened};
use crate::solution::Solution;
use approx::shape::{Basis, Span};
use estimate::local::Residuals;
use estimate::search::{Plan, search};
use stage::Stage;

/// A richer representation must raise the logarithm of the evidence by this much.
const WORTHWHILE: f64 = 3.0;
/// The program stops adding coefficients to a function at this many.
const MOST_COEFFICIENTS: [usize; 3] = [140, 330, 350];
const MOST_RESHAPINGS: usize = 8;

impl Problem {
    pub(super) fn solve_for_functions(&self, progress: Progress) -> Result<Solution, Error> {
        progress("fitting constants");
        let mut stage = self.fit_constants()?;
        for _ in 0..MOST_RESHAPINGS {
            progress("fitting the functions");
            stage.settle()?;
            match stage.over_visited_states()? {
                Some(moved) => stage = moved,
                None => break,
            }
        }
        progress("choosing the size of the functions");
        for index in 0..stage.problem.scope.sought.len() {
            stage = edges::add_edges(stage, index);
            while let Some(larger) = stage.enlarged(index).and_then(|larger| larger.if_better_than(&stage, WORTHWHILE))
            {
                stage = edges::add_edges(larger, index);
            }
        }
        if stage.problem.scope.sought.iter().any(|sought| sought.declared.form == Form::Network) {
            progress("training the networks");
            stage = network::as_networks(&stage)?;
            stage.settle()?;
        }
        stage.conclude(progress)
    }

    /// The stage that starts from the best constants.
    fn fit_constants(&self) -> Result<Stage, Error> {
        let constants = self.represented(
            self.scope.sought.iter().map(|sought| Representation::constant(sought.declared.of.len())).collect(),
        )?;
        let readings = Readings::new(&constants);
        let forward: Forward = constants.fitted_forward(&readings)?;
        let mut objective = Objective::new(&readings, &forward, SEARCH_TOLERANCES[usize::from(!forward.has_fields())]);
        constants.try_guess(&mut objective)?;
        let (unknowns, guesses) = (constants.unknowns(), constants.guesses());
        let lengths =
            objective.evaluate(&guesses, true).map(|linearised| linearised.triangle().lengths()).unwrap_or_default();
        // Constants are not meant to fit well, so the search has no reason to go on until they do.
        let plan = constants.search_plan(&objective, SEARCH_TOLERANCES[0]);
        let plan = Plan { starts: plan.starts.or(Some(2 * unknowns.len())), ..plan };
        let found = search(&objective, &unknowns, plan, &|_| {}).found.into_iter().next();
        let mut x = guesses.clone();
        if let Some(found) = &found {
            let sds = refine::covariance(&found.model, &unknowns, &found.minimum).sds();
            let scatter = (found.minimum.sum / readings.rows as f64).sqrt();
            // A constant that the data barely feel has wandered, and is a worse start than the guess.
            let felt = |j: usize| {
                unknowns[j].range.iter().all(|&end| end != found.minimum.x[j])
                    && sds[j].is_none_or(|sd| sd * scatter < 3.0 * found.minimum.x[j].abs().max(guesses[j].abs()))
            };
            if (0..x.len()).all(felt) {
                x.clone_from(&found.minimum.x);
            }
        }
        objective.evaluate(&x, true);
        let first = |sought: &crate::problem::Sought| {
            let visited = objective.visited(sought);
            let interval = |argument: usize| {
                constants.coordinate_range(sought, argument).map_or_else(|| widened(visited[argument]), |range| range.1)
            };
            let j = sought.coefficients.start;
            let size = Some(objective.signal() / lengths[j]).filter(|size| size.is_finite()).unwrap_or(1.0);
            Representation::first(&sought.declared, (0..visited.len()).map(interval).collect(), x[j], size)
        };
        let problem = self.represented(constants.scope.sought.iter().map(first).collect())?;
        Ok(Stage::new(problem, &constants, &x, objective.sigmas().to_vec()))
    }
}

impl Stage {
    /// The stage on the intervals that the solution now visits, if they differ from its own.
    fn over_visited_states(&self) -> Result<Option<Stage>, Error> {
        let mut representations = self.representations();
        let mut moved = false;
        for ((sought, representation), visited) in
            self.problem.scope.sought.iter().zip(&mut representations).zip(&self.visited)
        {
            for (argument, interval) in representation.shape.intervals.iter_mut().enumerate() {
                let [low, high] = widened(visited[argument]);
                let length = high - low;
                let gaps = [low - interval[0], interval[1] - high];
                if self.problem.coordinate_range(sought, argument).is_none()
                    && gaps.iter().any(|gap| !(-2e-3 * length..0.15 * length).contains(gap))
                {
                    (*interval, moved) = ([low - 0.02 * length, high + 0.02 * length], true);
                }
            }
        }
        moved.then(|| self.represented(representations)).transpose()
    }

    /// The stage with one function's cells halved, if the user left its size open and it may be too small.
    fn enlarged(&self, index: usize) -> Option<Stage> {
        let sought = &self.problem.scope.sought[index];
        let mut representations = self.representations();
        let Span::Tensor(bases) = &mut representations[index].shape.span else { return None };
        let growth = [2.0, 1.6, 1.5][bases.len() - 1];
        bases.iter_mut().for_each(|basis| {
            *basis = Basis::new(basis.family, basis.size + (basis.cells() as f64 * (growth - 1.0)) as usize)
        });
        let is_open = sought.declared.size.is_empty() || sought.declared.form == Form::Network;
        let affordable = representations[index].shape.size() <= MOST_COEFFICIENTS[sought.declared.of.len() - 1];
        let strained = self.resolved[index] > 0.4 * sought.coefficients.len() as f64 || self.leaves_pattern;
        (is_open && affordable && strained && !self.is_exact).then(|| self.represented(representations).ok()).flatten()
    }
}

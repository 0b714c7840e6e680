//! Fits a problem with unknown functions.
//!
//! The functions are first taken as constants or lines, which makes the usual search possible. From there the
//! fit is repeated on better representations: over the states that the solution really visits, with
//! more coefficients while the evidence asks for them, and with steps where it prefers those.

mod borrowed;
mod edges;
mod network;
mod outcome;
mod resume;
mod stage;
mod start;

pub(crate) use borrowed::{Smoothness, first_functions};
pub(super) use outcome::Priors;
pub(super) use start::Start;

use crate::Progress;
use crate::error::Error;
use crate::problem::{Curve, Form, Problem, widened};
use crate::solution::Solution;
use approx::shape::{Basis, Span};
use stage::Stage;

/// A richer representation must raise the logarithm of the evidence by this much.
const WORTHWHILE: f64 = 3.0;
/// The program stops adding coefficients to a function at this many.
const MOST_COEFFICIENTS: [usize; 3] = [140, 330, 350];
const MOST_RESHAPINGS: usize = 8;

impl Problem {
    pub(super) fn solve_for_functions(&self, progress: Progress) -> Result<Solution, Error> {
        let resumed = Stage::resumed(self).and_then(|stage| stage.and_then(|stage| stage.develop(progress)).ok());
        let mut stage = resumed.map_or_else(|| self.developed_from_constants(progress), Ok)?;
        if stage.problem.scope.sought.iter().any(|sought| sought.declared.form == Form::Network) {
            progress("training the networks");
            stage = network::as_networks(&stage)?;
            stage.settle()?;
        }
        stage.conclude(progress)
    }

    fn developed_from_constants(&self, progress: Progress) -> Result<Stage, Error> {
        progress("fitting constants");
        let start = Start::best(self)?;
        let mut outcome = start.stage(false).and_then(|stage| stage.develop(progress));
        // A logarithm that has to swing far may belong to a function that reaches its bound.
        let swings = |stage: &Stage| {
            stage.selections.iter().any(|selection| selection.choices[0].0.amplitude > 1.5) || stage.has_tall_edge()
        };
        let is_one_sided = self.scope.sought.iter().any(|sought| sought.link().curve == Curve::Exponential);
        if is_one_sided && outcome.as_ref().map_or(true, swings) {
            let soft = start.stage(true).and_then(|stage| stage.develop(progress)).ok();
            outcome = soft
                .filter(|soft| outcome.as_ref().map_or(true, |first| soft.evidence > first.evidence))
                .map_or(outcome, Ok);
        }
        outcome
    }
}

impl Stage {
    /// Fits, and improves the representations while that pays.
    fn develop(mut self, progress: Progress) -> Result<Stage, Error> {
        progress("fitting the functions");
        for reshapings in 0.. {
            self.settle()?;
            match self.over_visited_states()?.filter(|_| reshapings < MOST_RESHAPINGS) {
                Some(moved) => self = moved,
                None => break,
            }
        }
        progress("choosing the size of the functions");
        for index in 0..self.problem.scope.sought.len() {
            self = edges::add_edges(self, index);
            while let Some(larger) = self.enlarged(index) {
                // A basis that the data all but fill hides its own error, and so narrows the band.
                let is_full = self.resolved[index] > 0.7 * self.problem.scope.sought[index].coefficients.len() as f64;
                let Some(larger) = larger.if_better_than(&self, if is_full { -WORTHWHILE } else { WORTHWHILE }) else {
                    break;
                };
                self = edges::add_edges(larger, index);
            }
        }
        Ok(self)
    }

    fn has_tall_edge(&self) -> bool {
        let heights =
            |sought: &crate::problem::Sought| (sought.coefficients.end + 1..sought.parameters().end).step_by(2);
        self.problem.scope.sought.iter().flat_map(heights).any(|j| self.x[j].abs() > 2.5)
    }

    /// The stage on the intervals that the solution now visits, if they differ from its own.
    fn over_visited_states(&self) -> Result<Option<Stage>, Error> {
        let mut representations = self.problem.representations();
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
        let mut representations = self.problem.representations();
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

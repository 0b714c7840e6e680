//! From the last stage to the result: the band averaged over the priors, and a verdict on each function.

use super::stage::{Stage, without_priors};
use crate::Progress;
use crate::calibrate::objective::Objective;
use crate::calibrate::readings::Readings;
use crate::calibrate::refine::{Refined, refine};
use crate::calibrate::{COARSEST_TOLERANCE, conclusion, errors, estimates, verdict};
use crate::error::Error;
use crate::problem::{Sought, Uncertainty};
use crate::solution::Solution;
use crate::solution::summary::{Edge, Estimate, FunctionFit, Summary};
use estimate::covariance::Covariance;
use estimate::linear::Triangle;
use estimate::local::Unknown;
use estimate::smoothness::{Block, Choice, posterior, with_priors};
use faer::Mat;

/// An unknown rests on the prior alone if its sd grows by most of this when the prior does.
const WIDENING: f64 = 10.0;

/// The final problem, with its priors still open.
pub struct Priors<'a> {
    pub(super) stage: &'a Stage,
    pub(super) blocks: Vec<Block>,
    pub(super) data: Triangle,
    pub(super) x: &'a [f64],
}

impl Stage {
    pub fn conclude(&self, progress: Progress) -> Result<Solution, Error> {
        let problem = &self.problem;
        let (readings, unknowns, blocks) = (Readings::new(problem), problem.unknowns(), self.blocks());
        let forward = problem.fitted_forward(&readings)?;
        let mut objective = Objective::new(&readings, &forward, COARSEST_TOLERANCE);
        objective.set_sigmas(self.sigmas.clone());
        objective.set_smoothness(self.prior_rows(&blocks));
        objective.least_sigmas = self.is_exact.then(|| self.sigmas.clone().into());
        let refined = refine(objective, &unknowns, (&self.x, readings.rows as f64), progress)
            .map_err(|failure| problem.failed_refining(failure))?;
        problem.check_convergence(&refined, &unknowns)?;
        let minimum = &refined.fine.minimum;
        let priors = Priors {
            stage: self,
            data: without_priors(&minimum.linearised, &unknowns, &blocks),
            blocks,
            x: &minimum.x,
        };
        let bars = errors::error_bars(&refined, &unknowns, Some(&priors));
        // A profile would hold the priors fixed, and so be narrower than their average.
        let method = Some(problem.spec.options.uncertainty)
            .filter(|&method| method != Uncertainty::Auto)
            .unwrap_or(Uncertainty::Laplace);
        let estimates = estimates::estimates(&refined, &bars, &unknowns, method, progress);
        let quoted = bars.quoted.clone();
        let mut solution = conclusion::conclude(&refined, bars, estimates, &[], 1)?;
        priors.judge(&refined, &unknowns, &quoted, &mut solution.summary);
        Ok(solution)
    }
}

impl Priors<'_> {
    /// The linear posterior with one function's prior replaced, and all of them widened.
    fn problem(&self, replaced: Option<(usize, &Choice)>, widening: f64) -> Triangle {
        let choice = |index: usize| {
            replaced.filter(|own| own.0 == index).map_or(&self.stage.selections[index].choices[0].0, |own| own.1)
        };
        let rows: Vec<Mat<f64>> =
            self.blocks.iter().enumerate().map(|(index, block)| block.rows(choice(index), widening)).collect();
        with_priors(
            &self.data,
            self.x,
            &self.blocks.iter().zip(&rows).map(|(block, rows)| (block.range.clone(), rows)).collect::<Vec<_>>(),
        )
    }

    /// What averaging over the priors adds to the covariance, along the factors of the one under the best prior.
    pub fn added_spread(&self, whole: &Triangle, covariance: &Covariance) -> Mat<f64> {
        let (count, rank) = (self.x.len(), covariance.factors.len());
        let upper = whole.0.submatrix(0, 0, count, count);
        let along = (upper * Mat::from_fn(count, rank, |j, k| covariance.factors[k][j])).transpose() * upper;
        let mut added = Mat::zeros(rank, rank);
        for (index, selection) in self.stage.selections.iter().enumerate() {
            for (choice, weight) in selection.choices.iter().filter(|choice| choice.1 > 0.02) {
                let columns = &along * posterior(&self.problem(Some((index, choice)), 1.0));
                added += (&columns * columns.transpose() - Mat::<f64>::identity(rank, rank)) * *weight;
            }
        }
        added
    }

    /// The root mean square of a function's sd over what was visited, given columns that factor its covariance.
    fn typical_sd(&self, index: usize, factors: faer::MatRef<f64>) -> f64 {
        let (block, sought) = (&self.blocks[index], &self.stage.problem.scope.sought[index]);
        let columns = sought.representation.shape.columns(&block.nodes);
        let is_visited = |node: &usize| {
            columns
                .iter()
                .zip(&self.stage.visited[index])
                .all(|(column, [low, high])| (*low..=*high).contains(&column[*node]))
        };
        let spread = &block.values * factors;
        let nodes: Vec<usize> = (0..block.nodes.len()).filter(is_visited).collect();
        (nodes.iter().map(|&node| spread.row(node).squared_norm_l2()).sum::<f64>() / nodes.len() as f64).sqrt()
    }

    /// Replaces the entries of the coefficients by one for each function, and marks what trades off.
    pub fn judge(&self, refined: &Refined, unknowns: &[Unknown], quoted: &Covariance, summary: &mut Summary) {
        let (scope, count) = (&self.stage.problem.scope, self.x.len());
        let wide = self.problem(None, WIDENING);
        let [usual, widened] = [&self.problem(None, 1.0), &wide].map(posterior);
        let mut loose = Vec::new();
        for (j, parameter) in scope.parameters.iter().enumerate().filter(|pair| unknowns[pair.0].searched) {
            let [usual, widened] = [&usual, &widened].map(|factors| factors.row(j).subcols(1, count).norm_l2());
            if let Some(estimate) =
                summary.unknowns.get_mut(&parameter.name).filter(|_| widened > 0.8 * WIDENING * usual)
            {
                *estimate = Estimate { value: estimate.value, ..Estimate::default() };
                loose.push(parameter.name.clone());
            }
        }
        for (index, (sought, block)) in scope.sought.iter().zip(&self.blocks).enumerate() {
            let (first, size) = (block.range.start, block.range.len());
            let [usual, widened] =
                [&usual, &widened].map(|factors| self.typical_sd(index, factors.submatrix(first, 1, size, count)));
            let held =
                estimate::linear::triangle(count, size + 1, |i, k| if k < size { wide.0[(i, first + k)] } else { 0.0 });
            let alone = self.typical_sd(index, posterior(&Triangle(held)).subcols(1, size));
            let trades = widened > 0.6 * WIDENING * usual && widened > 3.0 * alone;
            let determined = !trades && self.stage.resolved[index] > 0.5;
            loose.extend((!determined).then(|| sought.name().into()));
            if let Some(Estimate { determined: verdict, function: Some(fit), .. }) =
                summary.unknowns.get_mut(sought.name())
            {
                *verdict = determined;
                self.describe(index, sought, refined, quoted, fit);
            }
        }
        summary.warnings.extend(verdict::trade_off(&loose));
    }

    /// The range of each of a function's arguments in the final solve, or else as the stage noted it.
    fn visited(&self, index: usize, refined: &Refined) -> Vec<[f64; 2]> {
        let last =
            refined.objective.latest().map(|_| refined.objective.visited(&self.stage.problem.scope.sought[index]));
        last.unwrap_or_else(|| self.stage.visited[index].clone())
    }

    fn describe(&self, index: usize, sought: &Sought, refined: &Refined, quoted: &Covariance, fit: &mut FunctionFit) {
        fit.note_prior(&self.stage.selections[index].choices[0].0);
        fit.resolved = Some(self.stage.resolved[index]);
        for (argument, visited) in fit.of.iter_mut().zip(self.visited(index, refined)) {
            // End nodes stand a hair inside the domain.
            let hair = 1e-9 * (argument.visited[1] - argument.visited[0]);
            for (end, seen) in argument.visited.iter_mut().zip(visited) {
                if (seen - *end).abs() > hair {
                    *end = seen;
                }
            }
        }
        let edge = |j: usize| Edge { position: self.x[j], sd: quoted.entry(j, j).sqrt() };
        fit.edges = (sought.coefficients.end..sought.parameters().end).step_by(2).map(edge).collect();
        fit.edges.sort_by(|a, b| a.position.total_cmp(&b.position));
    }
}

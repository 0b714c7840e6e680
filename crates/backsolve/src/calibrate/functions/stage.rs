//! One representation of the functions, and the fit on it: descents in turn with the choice of the
//! priors and the errors.

use crate::calibrate::objective::Objective;
use crate::calibrate::readings::Readings;
use crate::calibrate::{refine, search_tolerance, sole_prior};
use crate::error::Error;
use crate::problem::{Problem, Representation, Sought};
use estimate::linear::{Linearised, Triangle};
use estimate::local::{Minimum, Precision, Residuals, Unknown, descend};
use estimate::smoothness::{Block, Choice, Kernel, Selection, log_determinant, posterior, with_priors};
use faer::Mat;

/// The linear model promises more than a nonlinear one keeps, so unstated errors fall by at most this in a round.
const STEEPEST_FALL: f64 = 0.02;
/// Readings that are matched to this share of their spread are exact, as far as a solver can tell.
const EXACT: f64 = 1e-6;
const MOST_ROUNDS: usize = 25;

#[derive(Clone)]
pub struct Stage {
    pub problem: Problem,
    pub x: Vec<f64>,
    pub sigmas: Vec<f64>,
    pub selections: Vec<Selection>,
    /// The logarithm of the evidence, up to a constant that all stages share.
    pub evidence: f64,
    /// For each function, the range of each argument, and how many of its coefficients the data fix.
    pub visited: Vec<Vec<[f64; 2]>>,
    pub resolved: Vec<f64>,
    pub is_exact: bool,
    pub leaves_pattern: bool,
}

pub fn block(sought: &Sought) -> Block {
    let shape = &sought.representation.shape;
    let nodes = shape.nodes();
    let shortest = (0..shape.intervals.len()).map(|argument| 1.0 / shape.cells(argument) as f64).collect();
    Block { range: sought.coefficients.clone(), values: shape.matrix(&shape.columns(&nodes)), nodes, shortest }
}

/// What the coefficients of a function add up to at some points.
pub fn smooth_part(sought: &Sought, x: &[f64], columns: &[Vec<f64>]) -> Vec<f64> {
    approx::dense::apply(sought.representation.shape.matrix(columns).as_ref(), &x[sought.coefficients.clone()])
}

/// The coefficients with which a function has these sums at the nodes of its block.
pub fn through(block: &Block, sums: &[f64]) -> Vec<f64> {
    block.coefficients(approx::dense::column(sums)).col_as_slice(0).to_vec()
}

/// The problem without the functions' priors. A faint prior on the other unknowns gives it full rank.
pub fn without_priors(linearised: &Linearised, unknowns: &[Unknown], blocks: &[Block]) -> Triangle {
    let count = unknowns.len();
    let rows = linearised.residuals.len() - blocks.iter().map(|block| block.range.len()).sum::<usize>();
    let mut data = Linearised {
        residuals: linearised.residuals[..rows].to_vec(),
        jacobian: linearised.jacobian[..rows * count].to_vec(),
    };
    for j in (0..count).filter(|&j| unknowns[j].searched) {
        let length = data.matrix().col(j).norm_l2();
        data.jacobian.extend((0..count).map(|k| if k == j { (1e-8 * length).max(1e-100) } else { 0.0 }));
        data.residuals.push(0.0);
    }
    data.triangle()
}

/// The parameters of a problem with its functions at their levels, and its numbers as they are in the `x` of another.
pub fn carried_numbers(problem: &Problem, from: &Problem, x: &[f64]) -> Vec<f64> {
    let mut numbers = from.scope.parameters.iter().zip(x).filter(|pair| pair.0.function.is_none()).map(|pair| *pair.1);
    let parameters = problem.scope.parameters.iter();
    parameters.map(|own| own.function.map_or_else(|| numbers.next(), |_| None).unwrap_or(own.guess)).collect()
}

impl Stage {
    /// The stage of a problem whose functions are at their levels, and whose numbers are those of another.
    pub fn new(problem: Problem, from: &Problem, x: &[f64], sigmas: Vec<f64>) -> Stage {
        let x = carried_numbers(&problem, from, x);
        let first =
            |sought: &Sought| sole_prior(Choice { kernel: Kernel::first(sought.declared.of.len()), amplitude: 0.5 });
        let selections = problem.scope.sought.iter().map(first).collect();
        Stage {
            problem,
            x,
            sigmas,
            selections,
            evidence: f64::NEG_INFINITY,
            visited: Vec::new(),
            resolved: Vec::new(),
            is_exact: false,
            leaves_pattern: false,
        }
    }

    /// The same functions, carried to other representations.
    pub fn represented(&self, representations: Vec<Representation>) -> Result<Stage, Error> {
        let mut stage =
            Stage::new(self.problem.represented(representations)?, &self.problem, &self.x, self.sigmas.clone());
        (stage.selections, stage.visited) = (self.selections.clone(), self.visited.clone());
        for (old, new) in self.problem.scope.sought.iter().zip(&stage.problem.scope.sought) {
            let (block, shape) = (block(new), &new.representation.shape);
            let values = smooth_part(old, &self.x, &shape.columns(&block.nodes));
            let coefficients = through(&block, &values);
            let carried = coefficients.iter().chain(&self.x[old.coefficients.end..old.parameters().end]);
            stage.x[new.parameters()].iter_mut().zip(carried).for_each(|(new, old)| *new = *old);
        }
        Ok(stage)
    }

    /// This stage, settled, if its evidence beats another's by a margin.
    pub fn if_better_than(mut self, other: &Stage, margin: f64) -> Option<Stage> {
        (self.settle().is_ok() && self.evidence > other.evidence + margin).then_some(self)
    }

    pub fn blocks(&self) -> Vec<Block> {
        self.problem.scope.sought.iter().map(block).collect()
    }

    pub fn prior_rows(&self, blocks: &[Block]) -> Vec<(usize, Mat<f64>)> {
        blocks
            .iter()
            .zip(&self.selections)
            .map(|(block, selection)| (block.range.start, block.rows(&selection.choices[0].0, 1.0)))
            .collect()
    }

    /// Fits until the priors and the errors stop changing.
    pub fn settle(&mut self) -> Result<(), Error> {
        let problem = self.problem.clone();
        let (readings, unknowns, blocks) = (Readings::new(&problem), problem.unknowns(), self.blocks());
        let forward = problem.fitted_forward(&readings)?;
        let mut tolerance = search_tolerance(&forward);
        let mut objective = Objective::new(&readings, &forward, tolerance);
        objective.set_sigmas(self.sigmas.clone());
        let unstated = readings.groups.iter().all(|group| !group.series.sigma.is_stated());
        let precision = Precision { relative_gain: 0.0, absolute_gain: 1.0, step: 1e-6, iterations: 12 };
        let mut rows = self.prior_rows(&blocks);
        for round in 1..=MOST_ROUNDS {
            let noise = (readings.rows as f64).sqrt() / objective.signal();
            if tolerance > 0.03 * noise && tolerance > 1e-8 {
                tolerance = (0.003 * noise).max(1e-8);
                objective.aim_at(tolerance);
            }
            objective.set_smoothness(rows.clone());
            objective.approach(&unknowns, &mut self.x);
            let Some(minimum) = descend(&mut objective, &unknowns, &self.x, precision, &|_, _, _| false) else {
                return Err(problem.explain_failure(
                    objective.failure.as_ref().unwrap_or(&pde::Failure::Diverged),
                    "while fitting the functions",
                ));
            };
            self.x.clone_from(&minimum.x);
            let data = without_priors(&minimum.linearised, &unknowns, &blocks);
            let least = (EXACT / noise).min(1.0);
            let range = if unstated { [least.max(STEEPEST_FALL), 1e3] } else { [1.0; 2] };
            let before = rows.clone();
            let change = self.reselect(&data, &blocks, &mut rows, readings.rows as f64, range);
            let factor = self.selections[blocks.len() - 1].noise;
            let implied = if unstated && readings.groups.len() == 1 {
                self.sigmas.clone()
            } else {
                refine::implied_sigmas(&objective, &unknowns, &minimum).0
            };
            // The evidence sets the common level of unstated errors, and the residuals their ratios.
            let common = if unstated { factor / geometric_mean(&implied, &self.sigmas) } else { 1.0 };
            let sigmas: Vec<f64> = implied
                .iter()
                .zip(&self.sigmas)
                .map(|(new, old)| (new * common).max(old * least.max(STEEPEST_FALL)))
                .collect();
            let change =
                sigmas.iter().zip(&self.sigmas).map(|(new, old)| 2.0 * (new / old).ln().abs()).fold(change, f64::max);
            if change < 0.3 || round == MOST_ROUNDS {
                self.is_exact = unstated && factor < 3.0 * least;
                self.assess(&objective, &minimum, &data, &blocks, &before);
                break;
            }
            self.sigmas = sigmas;
            objective.set_sigmas(self.sigmas.clone());
        }
        Ok(())
    }

    /// Chooses each prior given the others, and returns how much any has changed.
    pub fn reselect(
        &mut self,
        data: &Triangle,
        blocks: &[Block],
        rows: &mut [(usize, Mat<f64>)],
        readings: f64,
        noise: [f64; 2],
    ) -> f64 {
        let numbers = self.problem.scope.numbers().count();
        let mut change = 0.0_f64;
        for (index, block) in blocks.iter().enumerate() {
            let others = blocks.iter().zip(&*rows).enumerate().filter(|pair| pair.0 != index);
            let rest = with_priors(
                data,
                &self.x,
                &others.map(|(_, (other, rows))| (other.range.clone(), &rows.1)).collect::<Vec<_>>(),
            );
            let old = self.selections[index].choices[0].0.clone();
            let selection =
                block.select(&rest, &self.x, (readings - numbers as f64 - 1.0).max(1.0), noise, &old.kernel);
            let new = &selection.choices[0].0;
            change = change.max(selection.change_from(&old));
            rows[index].1 = block.rows(new, 1.0);
            self.selections[index] = selection;
        }
        change
    }

    /// Notes what the choice of the next stage rests on.
    pub fn assess(
        &mut self,
        objective: &Objective,
        minimum: &Minimum,
        data: &Triangle,
        blocks: &[Block],
        rows: &[(usize, Mat<f64>)],
    ) {
        let priors: Vec<_> = blocks.iter().zip(rows).map(|(block, rows)| (block.range.clone(), &rows.1)).collect();
        let whole = with_priors(data, &self.x, &priors);
        let count = self.x.len();
        let stated = self.problem.scope.parameters.iter().filter_map(|parameter| match parameter.prior {
            Some(crate::problem::Prior::Normal { sd, .. }) => Some(-sd.ln()),
            _ => None,
        });
        let prior_volume = priors.iter().map(|prior| log_determinant(prior.1.as_ref())).chain(stated).sum::<f64>();
        let volume: f64 = (0..count).map(|k| whole.0[(k, k)].abs().ln()).sum();
        self.evidence =
            prior_volume - volume - 0.5 * minimum.sum - self.sigmas.iter().map(|sigma| sigma.ln()).sum::<f64>();
        let factors = posterior(&whole);
        let resolved = |(range, rows): &(std::ops::Range<usize>, &Mat<f64>)| {
            range.len() as f64 - (*rows * factors.submatrix(range.start, 1, range.len(), count)).squared_norm_l2()
        };
        self.resolved = priors.iter().map(resolved).collect();
        self.visited = self.problem.scope.sought.iter().map(|sought| objective.visited(sought)).collect();
        self.leaves_pattern = objective.readings.groups.iter().any(|group| {
            let residuals = &minimum.linearised.residuals[group.rows.clone()];
            let lines = group.series.points.lines_along(group.series.points.main_axis());
            let product: f64 =
                lines.iter().flat_map(|line| line.windows(2)).map(|pair| residuals[pair[0]] * residuals[pair[1]]).sum();
            let (count, sum) = (residuals.len() as f64, residuals.iter().map(|r| r * r).sum::<f64>());
            product > 2.0 * sum / count.sqrt() || sum > count + 4.0 * (2.0 * count).sqrt()
        });
    }
}

fn geometric_mean(new: &[f64], old: &[f64]) -> f64 {
    (new.iter().zip(old).map(|(new, old)| (new / old).ln()).sum::<f64>() / new.len() as f64).exp()
}

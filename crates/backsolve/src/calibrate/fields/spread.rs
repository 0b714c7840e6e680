//! The pointwise sd of a function on a lattice, averaged over the priors that the data allow.

use super::descent::{Descent, Point};
use super::layout::Piece;
use crate::error::Error;
use crate::problem::{Kind, Known, Sought};
use approx::shape::{Basis, Family, Shape, Span};
use estimate::covariance::Covariance;
use estimate::smoothness::Choice;
use estimate::spectral::{Posterior, contract, cosine};
use faer::Mat;
use rayon::prelude::*;

/// The most points at which an sd is found; between them it is linear.
const MOST_POINTS: f64 = 150_000.0;
/// Priors with less than this share of the evidence are left out, and so are all but so many.
const LEAST_WEIGHT: f64 = 0.03;
const MOST_PRIORS: usize = 5;

/// One function on an even grid, from the weights of the modes.
pub struct Grid<'a> {
    pub shape: Shape,
    level: usize,
    parts: Vec<Part<'a>>,
}

/// One piece of the function, on the grid.
struct Part<'a> {
    index: usize,
    piece: &'a Piece,
    /// Its modes along each axis, or at each point.
    tables: Vec<Mat<f64>>,
    /// What multiplies it at each point.
    factors: Option<Vec<f64>>,
}

impl<'a> Grid<'a> {
    pub fn new(descent: &'a Descent, function: usize) -> Grid<'a> {
        let sought: &Sought = &descent.readings.problem.scope.sought[function];
        let intervals = sought.representation.shape.intervals.clone();
        let most = MOST_POINTS.powf(1.0 / intervals.len() as f64) as usize;
        let count = |axis: usize| {
            let of = |term: &crate::problem::Term| match &term.kind {
                Kind::Through(map) => map.shape.cells(axis),
                _ => 2 * term.detail[axis],
            };
            sought.terms().iter().map(of).max().unwrap_or(1).min(most) + 1
        };
        let bases: Vec<Basis> = (0..intervals.len()).map(|axis| Basis::new(Family::Linear, count(axis))).collect();
        let shape = Shape { intervals, span: Span::Tensor(bases.clone()) };
        let columns = if sought.terms().len() > 1 { shape.columns(&shape.nodes()) } else { Vec::new() };
        let describe = |(index, piece): (usize, &'a Piece)| {
            let (term, counts) = (&sought.terms()[piece.owner.1], &piece.block.counts);
            let along = |(basis, &count): (&Basis, &usize)| {
                Mat::from_fn(basis.size, count, |k, mode| cosine(mode, k as f64 / basis.cells() as f64))
            };
            let (tables, factors) = match &term.kind {
                Kind::Own => (bases.iter().zip(counts).map(along).collect(), None),
                Kind::Within(gaps) => (bases.iter().zip(counts).map(along).collect(), Some(gaps.at(&columns))),
                Kind::Through(map) => {
                    let (values, [low, high]) = (map.at(&columns), term.shape.intervals[0]);
                    let at = |k: usize, mode| {
                        if counts.is_empty() { values[k] } else { cosine(mode, (values[k] - low) / (high - low)) }
                    };
                    (vec![Mat::from_fn(values.len(), piece.block.range.len(), at)], None)
                }
            };
            Part { index, piece, tables, factors }
        };
        let parts =
            descent.layout.pieces.iter().enumerate().filter(|own| own.1.owner.0 == function).map(describe).collect();
        Grid { shape, level: sought.coefficients.start, parts }
    }

    /// The sum of the terms that `keep` picks by their number.
    pub fn values(&self, weights: &[f64], keep: impl Fn(usize) -> bool) -> Vec<f64> {
        let mut sums = vec![0.0; self.shape.size()];
        for Part { piece, tables, factors, .. } in self.parts.iter().filter(|own| keep(own.piece.owner.1)) {
            let own = contract(tables.iter().map(Mat::as_ref), &weights[piece.block.range.clone()]);
            (0..sums.len()).for_each(|k| sums[k] += own[k] * factors.as_ref().map_or(1.0, |factors| factors[k]));
        }
        sums
    }

    /// The variance at each point under one set of priors.
    fn variances(&self, point: &Point, posterior: &Posterior, choices: &[&Choice], numbers: &Covariance) -> Vec<f64> {
        const TOGETHER: usize = 32;
        let mut variances = vec![0.0; self.shape.size()];
        for Part { index, piece, tables, factors } in &self.parts {
            let squares: Vec<Mat<f64>> = tables
                .iter()
                .map(|own| Mat::from_fn(own.nrows(), own.ncols(), |k, mode| own[(k, mode)].powi(2)))
                .collect();
            let prior = contract(squares.iter().map(Mat::as_ref), &posterior.variances()[piece.block.range.clone()]);
            let beyond = piece.block.remainder(choices[*index]);
            (0..prior.len()).for_each(|k| {
                variances[k] += (prior[k] + beyond) * factors.as_ref().map_or(1.0, |own| own[k] * own[k])
            });
        }
        let squares = |columns: Mat<f64>, level: &dyn Fn(usize) -> f64| {
            let mut sums = vec![0.0; self.shape.size()];
            for column in 0..columns.ncols() {
                let (values, level) = (self.values(columns.col_as_slice(column), |_| true), level(column));
                sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += (value + level).powi(2));
            }
            sums
        };
        let count = point.response.residuals.len();
        let reduction =
            |first: usize| squares(posterior.reductions(&point.response, first..count.min(first + TOGETHER)), &|_| 0.0);
        for reduced in (0..count).into_par_iter().step_by(TOGETHER).map(reduction).collect::<Vec<_>>() {
            variances.iter_mut().zip(reduced).for_each(|(variance, reduced)| *variance -= reduced);
        }
        let added =
            squares(posterior.additions(&point.response, numbers), &|factor| numbers.factors[factor][self.level]);
        variances.iter().zip(added).map(|(variance, added)| variance.max(0.0) + added).collect()
    }
}

impl Descent<'_> {
    /// The covariance of the numbers, with the modes integrated out.
    pub fn covariance(&self, point: &Point, posterior: &Posterior) -> Covariance {
        Covariance::new(
            &posterior.in_numbers(&point.response, &self.fit.weights).triangle(),
            &vec![0.0; self.layout.numbers],
            0.0,
        )
    }

    /// Each piece's likeliest kernel, with the root mean square of its amplitude.
    pub fn typical_choices(&self) -> Vec<&Choice> {
        self.fit.selections.iter().map(|own| &own.choices[own.choices.len().min(2) - 1].0).collect()
    }

    /// The sd of a function's sum, and the variance of each number, over the priors of the function's own term. Both
    /// include how far each of those priors would move the estimate.
    pub fn averaged_spread(&self, point: &Point, grid: &Grid) -> Result<(Known, Vec<f64>), Error> {
        let own = grid.parts[0].index;
        let likely =
            self.fit.selections[own].choices.iter().skip(1).filter(|choice| choice.1 > LEAST_WEIGHT).take(MOST_PRIORS);
        let mut priors: Vec<(&Choice, f64)> = likely.map(|choice| (&choice.0, choice.1)).collect();
        priors.extend(priors.is_empty().then(|| (self.typical_choices()[own], 1.0)));
        let total: f64 = priors.iter().map(|prior| prior.1).sum();
        let (mut at_points, mut of_numbers) = (vec![0.0; grid.shape.size()], vec![0.0; self.layout.numbers]);
        for (choice, weight) in priors {
            let mut choices = self.typical_choices();
            choices[own] = choice;
            let posterior = self.posterior(point, self.layout.variances(choices.iter().copied()))?;
            let (step, covariance) = (self.step(point, &posterior), self.covariance(point, &posterior));
            let change: Vec<f64> = step.weights.iter().zip(&self.fit.weights).map(|(new, old)| new - old).collect();
            let each = grid
                .variances(point, &posterior, &choices, &covariance)
                .into_iter()
                .zip(grid.values(&change, |_| true));
            for (sum, (variance, moved)) in at_points.iter_mut().zip(each) {
                *sum += weight / total * (variance + (moved + step.numbers[grid.level]).powi(2));
            }
            for (j, sum) in of_numbers.iter_mut().enumerate() {
                *sum += weight / total * (covariance.entry(j, j) + step.numbers[j].powi(2));
            }
        }
        let sds: Vec<f64> = at_points.into_iter().map(f64::sqrt).collect();
        Ok((Known { shape: grid.shape.clone(), coefficients: sds.into() }, of_numbers))
    }
}

//! What a fit says of each function: its prior or its covariance, its errors, and whether the data determine it.

use super::covariance::Stationary;
use super::fit::Fit;
use super::surrogate::product;
use crate::problem::Problem;
use crate::random::Trained;
use crate::random::figures::Figure;
use crate::random::sampler::Sampler;
use crate::random::study::Study;
use crate::solution::summary::FunctionFit;
use approx::dense::Mat;
use estimate::empirical::{quantile, sd, sorted};
use estimate::smoothness::{Block, Kernel};

/// The error of a logarithm, and that of any level, above which the data do not fix it.
const LOOSE: f64 = 0.7;
const LOOSE_LEVEL: f64 = 3.0;
/// The means alone may call for less detail than a likelihood can show, so its priors are this much wider.
const WIDENING: f64 = 2.0;
/// A random field's correlation length must span this many cells, or twice as many if it is rough.
const CELLS_IN_LENGTH: f64 = 2.0;

/// What was found of the functions, beside the law.
pub struct Functions {
    pub trained: Trained,
    pub fits: Vec<FunctionFit>,
    /// For each function, its correlation lengths if it is random.
    pub lengths: Vec<Vec<Figure>>,
    pub stationary: bool,
    /// For each unknown, whether the data fix its spread, and whether they fix its mean as well.
    spreads: Vec<bool>,
    pub determined: Vec<bool>,
    /// Their outer products sum to the covariance of the errors of the mean.
    pub factors: Vec<Vec<f64>>,
    /// For each function, its first coefficient and the rows that make its coefficients standard normal.
    pub smoothness: Vec<(usize, Mat<f64>)>,
    /// Whether a later fit of the numbers holds the functions still.
    pub held: bool,
}

impl Functions {
    /// Whether a function is a random field of open size, whose correlation length is known and spans too few cells.
    pub fn is_too_coarse(&self, problem: &Problem, index: usize) -> bool {
        let (sought, fit) = (&problem.scope.sought[index], &self.fits[index]);
        let least = if fit.smoothness == Some(0.5) { 2.0 * CELLS_IN_LENGTH } else { CELLS_IN_LENGTH };
        let is_coarse = fit.of.iter().enumerate().any(|(axis, own)| {
            own.length * (sought.representation.shape.cells(axis) as f64) < least * (own.visited[1] - own.visited[0])
        });
        is_coarse
            && sought.declared.random
            && sought.declared.size.is_empty()
            && self.determined[sought.coefficients.start]
    }

    /// Takes the errors from the replicates of a later fit, unless that held the functions still.
    pub fn take_errors(&mut self, later: &Trained, frame: (&Study, &Sampler, &[Block])) {
        if !self.held && !later.replicates.is_empty() {
            let (middle, by) = (later.anchor.middle(), later.step * (later.replicates.len() as f64).sqrt());
            let change = |own: Vec<f64>| (0..self.spreads.len()).map(|j| (own[j] - middle[j]) / by).collect();
            self.factors = later.replicates.iter().map(|own| change(own.middle())).collect();
            self.judge(frame);
        }
    }

    fn judge(&mut self, (study, start, blocks): (&Study, &Sampler, &[Block])) {
        let factors = Mat::from_fn(self.spreads.len(), self.factors.len(), |j, k| self.factors[k][j]);
        let loose =
            |j: usize| (LOOSE_LEVEL * start.units[j]).min(if study.links[j].is_bounded() { LOOSE } else { f64::MAX });
        self.determined = factors.row_iter().enumerate().map(|(j, row)| row.norm_l2() < loose(j)).collect();
        for Block { range, values, .. } in blocks {
            let errors = product(values.as_ref(), factors.subrows(range.start, range.len()));
            let typical = quantile(&sorted(errors.row_iter().map(|row| row.norm_l2()).collect()), 0.5);
            self.determined[range.clone()].fill(typical < LOOSE);
        }
        self.determined.iter_mut().zip(&self.spreads).for_each(|(own, spread)| *own &= spread);
    }
}

impl Fit<'_> {
    pub fn describe(&self, problem: &Problem, trained: Trained, resampled: &[Stationary]) -> Functions {
        let (best, mut spreads) = (&self.candidates[0], vec![true; self.mean.len()]);
        let error = |of: &dyn Fn(&Stationary) -> f64| sd(&resampled.iter().map(of).collect::<Vec<_>>());
        let widest = self.study.cohorts.iter().map(|cohort| cohort.channels.len()).max().unwrap_or(0);
        let mut fits: Vec<FunctionFit> =
            problem.scope.sought.iter().enumerate().map(|own| FunctionFit::new(own.0, own.1)).collect();
        fits.iter_mut().zip(&self.priors).for_each(|(fit, prior)| fit.note_prior(prior));
        let mut lengths = vec![Vec::new(); fits.len()];
        for part in &self.family.parts {
            let (first, places) = (self.start.random[part.levels.start], part.logarithms.clone());
            // A length is judged by the correlation across a quarter of the interval, which settles even as it grows.
            let across =
                |own: &Stationary, k: usize| Kernel::correlation(own.smoothness, 0.25 * (-own.logarithms[k]).exp());
            let is_loose = error(&|own| own.logarithms[places.start]) > 0.5 * LOOSE
                || places.clone().skip(1).any(|k| error(&|own| across(own, k)) > 0.15)
                || widest < self.family.parts.iter().map(|own| own.logarithms.len().min(2)).sum();
            spreads[first..][..part.levels.len()].iter_mut().for_each(|own| *own &= !is_loose);
            if let Some(index) = problem.scope.parameters[first].function {
                let fit = &mut fits[index];
                (fit.amplitude, fit.smoothness) =
                    (best.logarithms[places.start].exp(), Some(best.smoothness).filter(|own| own.is_finite()));
                for (argument, k) in fit.of.iter_mut().zip(places.skip(1)) {
                    argument.length = (argument.visited[1] - argument.visited[0]) * best.logarithms[k].exp();
                    let sd = Some(argument.length * error(&|own| own.logarithms[k])).filter(|sd| sd.is_finite());
                    lengths[index].push(Figure { value: Some(argument.length), sd });
                }
            }
        }
        let in_units =
            |own: faer::ColRef<f64>| own.iter().zip(&self.start.units).map(|(own, unit)| own * unit).collect();
        let factors = self.factors.col_iter().map(in_units).collect();
        let rows = |(block, prior): (&Block, _)| (block.range.start, block.rows(prior, WIDENING));
        let (smoothness, determined) = (self.blocks.iter().zip(&self.priors).map(rows).collect(), Vec::new());
        let stationary = self.stiffness.is_none();
        let mut own =
            Functions { trained, fits, lengths, stationary, spreads, determined, factors, smoothness, held: false };
        own.judge((self.study, self.start, self.blocks));
        own
    }
}

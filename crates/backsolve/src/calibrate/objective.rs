//! The solver route as the estimator sees it: residuals and their Jacobian, on a discretisation that
//! changes only between the optimiser's steps.

use super::readings::{Readings, misfit};
use crate::forward::{Evaluation, Forward};
use crate::problem::Sought;
use estimate::first_order::{self, Method};
use estimate::linear::Linearised;
use estimate::local::{Residuals, Unknown};
use faer::Mat;
use pde::{Failure, Resolution};
use std::sync::Arc;

/// An adjoint run keeps this many numbers, 64 MB, before it falls back on checkpoints.
pub const KEPT_NUMBERS: usize = 8 << 20;

/// The latest evaluation. Copies of the objective share it.
#[derive(Clone)]
struct Latest {
    x: Vec<f64>,
    evaluation: Arc<Evaluation>,
    linearised: Arc<Linearised>,
}

#[derive(Clone)]
pub struct Objective<'a> {
    pub readings: &'a Readings<'a>,
    pub forward: &'a Forward,
    pub resolutions: Vec<Resolution>,
    sigmas: Arc<Vec<f64>>,
    signal: f64,
    /// Estimated errors stop at these, where the readings are exact.
    pub least_sigmas: Option<Arc<Vec<f64>>>,
    /// The prior of each unknown function: its first coefficient, and rows that make them standard normal.
    smoothness: Arc<Vec<(usize, Mat<f64>)>>,
    /// While searching, every solve chooses its own steps, since the unknowns move far.
    searching: bool,
    adapted: bool,
    latest: Option<Latest>,
    work: f64,
    pub failure: Option<Failure>,
}

/// Adds the rows of the functions' priors, each given with the index of its first coefficient.
pub fn append_priors(linearised: &mut Linearised, priors: &[(usize, Mat<f64>)], x: &[f64], derivatives: bool) {
    for (first, row) in priors.iter().flat_map(|(first, rows)| rows.row_iter().map(move |row| (*first, row))) {
        linearised.residuals.push(row.iter().zip(&x[first..]).map(|(weight, x)| weight * x).sum());
        if derivatives {
            let start = linearised.jacobian.len();
            linearised.jacobian.resize(start + x.len(), 0.0);
            linearised.jacobian[start + first..]
                .iter_mut()
                .zip(row.iter())
                .for_each(|(entry, weight)| *entry = *weight);
        }
    }
}

/// Each reading's residual and that residual's slope in the model's value, given the `value` of each row.
pub fn misfits(readings: &Readings, value: impl Fn(usize) -> f64, sigmas: &[f64]) -> impl Iterator<Item = [f64; 2]> {
    let rows = readings.groups.iter().flat_map(|group| group.rows.clone().enumerate().map(|own| (group.series, own)));
    rows.map(move |(series, (k, row))| misfit(series, k, value(row), sigmas[row]))
}

impl<'a> Objective<'a> {
    /// An objective for the search, at a coarse tolerance.
    pub fn new(readings: &'a Readings<'a>, forward: &'a Forward, tolerance: f64) -> Self {
        let sigmas = readings.first_sigmas();
        Objective {
            resolutions: forward.resolutions(tolerance),
            signal: readings.signal(&sigmas),
            sigmas: sigmas.into(),
            least_sigmas: None,
            smoothness: Arc::default(),
            searching: true,
            adapted: false,
            latest: None,
            work: 0.0,
            failure: None,
            readings,
            forward,
        }
    }

    /// The same objective on resolutions that are already adapted.
    pub fn on(self, resolutions: Vec<Resolution>) -> Self {
        Objective { resolutions, searching: false, adapted: true, ..self }
    }

    pub fn sigmas(&self) -> &[f64] {
        &self.sigmas
    }

    pub fn set_sigmas(&mut self, sigmas: Vec<f64>) {
        self.signal = self.readings.signal(&sigmas);
        self.sigmas = sigmas.into();
        self.relinearise();
    }

    pub fn set_smoothness(&mut self, smoothness: Vec<(usize, Mat<f64>)>) {
        self.smoothness = smoothness.into();
        self.relinearise();
    }

    fn relinearise(&mut self) {
        self.latest = self
            .latest
            .take()
            .map(|latest| Latest { linearised: self.linearise(&latest.evaluation, &latest.x), ..latest });
    }

    fn linearise(&self, evaluation: &Evaluation, x: &[f64]) -> Arc<Linearised> {
        self.with_smoothness(self.readings.linearise(evaluation, &self.sigmas, x), x, !evaluation.jacobian.is_empty())
            .into()
    }

    fn with_smoothness(&self, mut linearised: Linearised, x: &[f64], derivatives: bool) -> Linearised {
        append_priors(&mut linearised, &self.smoothness, x, derivatives);
        linearised
    }

    /// The range of each of a function's arguments in the latest evaluation.
    pub fn visited(&self, sought: &Sought) -> Vec<[f64; 2]> {
        let visited = self.latest().map(|latest| latest.0.visited.clone()).unwrap_or_default();
        visited.of(sought.coefficients.start, sought.declared.of.len())
    }

    /// Adapts to a tolerance at the next evaluation, and from then on holds the steps too.
    pub fn aim_at(&mut self, tolerance: f64) {
        if self.forward.is_discretised() {
            self.resolutions.iter_mut().for_each(|resolution| resolution.aim_at(tolerance));
            (self.searching, self.adapted, self.latest) = (false, false, None);
        }
    }

    /// Adapts anew at the next evaluation, for a point far from the last.
    pub fn readapt(&mut self) {
        self.resolutions.iter_mut().for_each(|resolution| resolution.aim_at(resolution.tolerance()));
        self.adapted = false;
    }

    /// The same objective, evaluated at `x` on a discretisation that is finer everywhere. Without
    /// `derivatives` it keeps the latest Jacobian, which halves the cost.
    pub fn enriched(&self, x: &[f64], derivatives: bool) -> Option<Self> {
        let mut resolutions: Vec<Resolution> = self.resolutions.iter().map(Resolution::enriched).collect();
        let mut evaluation = self.forward.evaluate(&mut resolutions, false, x, derivatives).ok()?;
        if !derivatives {
            evaluation.jacobian.clone_from(&self.latest()?.0.jacobian);
        }
        let mut enriched = Objective { resolutions, ..self.clone() };
        enriched.keep(x, evaluation);
        Some(enriched)
    }

    /// The model's values at the latest evaluation, and the point of it.
    pub fn latest(&self) -> Option<(&Evaluation, &[f64])> {
        self.latest.as_ref().map(|latest| (&*latest.evaluation, &latest.x[..]))
    }

    /// The model's values at `x`, which must lie close to the latest evaluation.
    pub fn values_near(&self, x: &[f64]) -> Vec<f64> {
        let Some((evaluation, from)) = self.latest() else { return Vec::new() };
        let mut near = Linearised { residuals: evaluation.values.clone(), jacobian: evaluation.jacobian.clone() };
        near.advance(&x.iter().zip(from).map(|(to, from)| to - from).collect::<Vec<_>>());
        near.residuals
    }

    /// Descends with the first-order optimiser that the user chose, if any, and else leaves `x` alone.
    pub fn approach(&mut self, unknowns: &[Unknown], x: &mut [f64]) {
        let method = match self.readings.problem.spec.options.training.settings.optimiser {
            pinn::Optimiser::Lbfgs => Method::Lbfgs,
            pinn::Optimiser::Adam => Method::Adam,
            _ => return,
        };
        if let Some(start) = self.settle(x).map(Linearised::triangle) {
            first_order::descend(method, unknowns, &start, x, |x, gradient| self.sum_and_gradient(x, gradient));
        }
    }

    /// The sum of squares with its gradient: by the adjoint, or from the Jacobian where there is none.
    pub fn sum_and_gradient(&mut self, x: &[f64], gradient: &mut [f64]) -> Option<f64> {
        let mut sum = 0.0;
        let pulled = self.forward.gradient(&self.resolutions, x, KEPT_NUMBERS, |values| {
            misfits(self.readings, |row| values[row], &self.sigmas)
                .inspect(|[residual, _]| sum += residual * residual)
                .map(|[residual, slope]| 2.0 * residual * slope)
                .collect()
        });
        let rest = match pulled {
            Some(pulled) => {
                gradient.copy_from_slice(&pulled);
                self.with_smoothness(self.readings.priors(x), x, true)
            }
            None => {
                gradient.fill(0.0);
                self.evaluate(x, true)?.clone()
            }
        };
        for (residual, row) in rest.residuals.iter().zip(rest.jacobian.chunks_exact(x.len())) {
            gradient.iter_mut().zip(row).for_each(|(entry, slope)| *entry += 2.0 * residual * slope);
        }
        Some(sum + rest.sum_of_squares()).filter(|sum| sum.is_finite())
    }

    fn compute(&mut self, x: &[f64], derivatives: bool, adapt: bool) -> Option<()> {
        let outcome = self.forward.evaluate(&mut self.resolutions, adapt, x, derivatives);
        let evaluation = outcome.map_err(|failure| self.failure = Some(failure)).ok()?;
        if adapt && self.searching {
            self.resolutions.iter_mut().for_each(Resolution::release_steps);
        }
        self.keep(x, evaluation);
        Some(())
    }

    fn keep(&mut self, x: &[f64], evaluation: Evaluation) {
        self.adapted = true;
        self.work += evaluation.work;
        let linearised = self.linearise(&evaluation, x);
        self.latest = Some(Latest { x: x.to_vec(), evaluation: evaluation.into(), linearised });
    }
}

impl Residuals for Objective<'_> {
    fn evaluate(&mut self, x: &[f64], derivatives: bool) -> Option<&Linearised> {
        if !self
            .latest
            .as_ref()
            .is_some_and(|latest| latest.x == x && (!derivatives || !latest.linearised.jacobian.is_empty()))
        {
            self.compute(x, derivatives, !self.adapted)?;
        }
        let linearised = &*self.latest.as_ref()?.linearised;
        (linearised.sum_of_squares() + linearised.jacobian.iter().sum::<f64>()).is_finite().then_some(linearised)
    }

    fn settle(&mut self, x: &[f64]) -> Option<&Linearised> {
        let (problem, signal) = (self.readings.problem, self.signal);
        let linearised = self.evaluate(x, true)?;
        if let Some(checkpoint) = &problem.source.checkpoint {
            checkpoint.offer(problem, x, linearised.sum_of_squares().sqrt() / signal);
        }
        let evaluation = self.latest.as_ref()?.evaluation.clone();
        let mut outgrown = false;
        for (resolution, solved) in self.resolutions.iter_mut().zip(&evaluation.solved) {
            outgrown |= resolution.is_outgrown(solved);
            resolution.remember(solved);
        }
        if outgrown {
            // If this fails, the coarser solution still stands.
            self.compute(x, true, true);
        }
        self.evaluate(x, true)
    }

    fn work(&self) -> f64 {
        self.work
    }

    fn signal(&self) -> f64 {
        self.signal
    }
}

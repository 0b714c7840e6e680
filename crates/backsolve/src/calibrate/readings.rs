//! The fitted readings as one vector, and the weighted residuals that compare a model with them.
//!
//! Rows are those of the fitted series in order, then one for each prior. The sum of squares is
//! −2 ln of the posterior, up to a constant.

use crate::forward::Evaluation;
use crate::problem::{Prior, Problem, Role, Series, spread, targets};
use estimate::linear::Linearised;
use estimate::noise::{FIRST_NOISE, censored_residual, tolerant_residual};
use std::ops::Range;

/// One fitted series.
pub struct Group<'a> {
    pub series: &'a Series,
    pub rows: Range<usize>,
    /// The spread of the quantity over all tables, as it is compared: 1 for logarithms.
    pub scale: f64,
}

pub struct Readings<'a> {
    pub problem: &'a Problem,
    pub groups: Vec<Group<'a>>,
    pub rows: usize,
    priors: Vec<(usize, Prior)>,
}

/// A value as it is compared. Far below the reading, the logarithm continues as a line, so that a
/// model that has decayed to nothing still has a residual and a slope.
pub fn compared(series: &Series, value: f64, reading: f64) -> [f64; 2] {
    let floor = 1e-6 * reading;
    match series.log {
        false => [value, 1.0],
        true if value > floor => [value.ln(), 1.0 / value],
        true => [floor.ln() + (value / floor - 1.0).asinh(), 1.0 / (value - floor).hypot(floor)],
    }
}

/// The residual of one reading in units of its error, and the residual's slope in the model's value.
pub fn misfit(series: &Series, row: usize, value: f64, sigma: f64) -> [f64; 2] {
    let reading = series.values[row];
    let [value, slope] = compared(series, value, reading);
    let excess = (value - if series.log { reading.ln() } else { reading }) / sigma;
    let side = f64::from(series.censoring[row]);
    let [residual, outer] = if side == 0.0 { [excess, 1.0] } else { censored_residual(-side * excess) };
    let [residual, damping] = if series.tolerant { tolerant_residual(residual) } else { [residual, 1.0] };
    [residual, damping * outer * slope / sigma * if side == 0.0 { 1.0 } else { -side }]
}

impl Prior {
    /// The residual of a value, and its slope.
    pub fn residual(self, value: f64) -> [f64; 2] {
        match self {
            Prior::Normal { mean, sd } => [(value - mean) / sd, 1.0 / sd],
            Prior::LogNormal { median, factor } => [(value / median).ln() / factor.ln(), 1.0 / (value * factor.ln())],
        }
    }
}

impl<'a> Readings<'a> {
    pub fn new(problem: &'a Problem) -> Self {
        let fitted = problem.series.iter().filter(|series| series.role == Role::Fit);
        let (mut groups, mut rows) = (Vec::new(), 0);
        for series in fitted.clone() {
            let alike = fitted
                .clone()
                .filter(|other| other.formula == series.formula)
                .flat_map(|other| other.values.iter().copied());
            groups.push(Group {
                series,
                rows: rows..rows + series.values.len(),
                scale: if series.log { 1.0 } else { spread(alike) },
            });
            rows += series.values.len();
        }
        let priors = problem
            .scope
            .parameters
            .iter()
            .enumerate()
            .filter_map(|(index, parameter)| Some((index, parameter.prior?)));
        Readings { problem, groups, rows, priors: priors.collect() }
    }

    /// The error of every reading before anything is fitted.
    pub fn first_sigmas(&self) -> Vec<f64> {
        let sigmas = |group: &Group| {
            self.problem
                .sigmas(&group.series.sigma, &group.series.values)
                .unwrap_or(vec![FIRST_NOISE * group.scale; group.rows.len()])
        };
        self.groups.iter().flat_map(sigmas).collect()
    }

    /// The length of the weighted readings about each series' mean.
    pub fn signal(&self, sigmas: &[f64]) -> f64 {
        let of = |group: &Group| {
            // Wild readings say nothing of the signal, and the errors of a tolerant fit may be a share of it.
            let most = if group.series.tolerant { 30.0 * sigmas[group.rows.start] } else { f64::INFINITY };
            spread(targets(group.series)).min(most).powi(2)
                * sigmas[group.rows.clone()].iter().map(|sigma| sigma.powi(-2)).sum::<f64>()
        };
        self.groups.iter().map(of).sum::<f64>().sqrt()
    }

    pub fn linearise(&self, evaluation: &Evaluation, sigmas: &[f64], x: &[f64]) -> Linearised {
        let width = evaluation.jacobian.len() / self.rows;
        let mut residuals = Vec::with_capacity(self.rows + self.priors.len());
        let mut jacobian = Vec::with_capacity(residuals.capacity() * width);
        for Group { series, rows, .. } in &self.groups {
            for (k, row) in rows.clone().enumerate() {
                let [residual, factor] = misfit(series, k, evaluation.values[row], sigmas[row]);
                residuals.push(residual);
                jacobian.extend(evaluation.jacobian[row * width..][..width].iter().map(|entry| entry * factor));
            }
        }
        let priors = self.priors(x);
        residuals.extend(priors.residuals);
        jacobian.extend(priors.jacobian.into_iter().filter(|_| width > 0));
        Linearised { residuals, jacobian }
    }

    /// The rows of the priors.
    pub fn priors(&self, x: &[f64]) -> Linearised {
        let (width, Linearised { mut residuals, mut jacobian }) = (x.len(), Linearised::default());
        for &(index, prior) in &self.priors {
            let [residual, slope] = prior.residual(x[index]);
            residuals.push(residual);
            jacobian.extend((0..width).map(|j| if j == index { slope } else { 0.0 }));
        }
        Linearised { residuals, jacobian }
    }
}

//! Levenberg-Marquardt with corrected steps.
//!
//! A network's loss is a narrow, curved valley, which a straight step soon leaves. Forming JᵀJ costs as much as twenty
//! passes through the network, so each step δ is bent back into the valley with the factors at hand: it is corrected
//! until Jᵀr(z + δ) + μδ = 0, with J kept at z. The first correction is geodesic acceleration (Transtrum and Sethna,
//! 2012), and the later ones are mixed as Anderson (1965) does, since alone they often diverge.

use super::{Descent, LEAST_DAMPING};
use crate::loss::{Residuals, sum_of_squares};
use crate::term::At;
use approx::dense::{Cholesky, Mat, apply, dot};
use estimate::levenberg_marquardt::{self, LeastSquares, Scaling};
use estimate::local::Chart;

/// The longest step of a logarithm, and of a number as a share of its range.
const LONGEST_STEPS: [f64; 2] = [0.7, 0.2];
/// About so many corrections cost as much as a new linearisation.
const MOST_CORRECTIONS: usize = 8;
/// A step that gains this share of what the linear model promised needs no correction.
const ENOUGH: f64 = 0.8;
/// One that loses so many times the promise is beyond correcting.
const HOPELESS: f64 = 1e6;

impl Descent<'_> {
    /// Takes up to so many steps of Levenberg-Marquardt, and ends linearised at the best point.
    pub fn levenberg_marquardt(&mut self, iterations: usize) -> levenberg_marquardt::Summary {
        let (mut z, weights) = (self.variables(), self.freedom.weights.len());
        let free = std::iter::repeat_n(([f64::NEG_INFINITY, f64::INFINITY], f64::INFINITY), weights);
        let limits = self.charts.iter().zip(&self.task.unknowns).map(|(chart, unknown)| {
            let [a, b] = unknown.range.map(|bound| chart.to(bound));
            let longest = match chart {
                Chart::Logarithmic { .. } => LONGEST_STEPS[0],
                Chart::Linear { .. } => LONGEST_STEPS[1] * (a - b).abs(),
            };
            ([a.min(b), a.max(b)], longest)
        });
        let (bounds, longest_step) = free.chain(limits).unzip();
        let settings = levenberg_marquardt::Settings {
            bounds,
            longest_step,
            scaling: Scaling::Uniform,
            damping: self.damping,
            relative_gain: 1e-9,
            absolute_gain: 0.0,
            iterations,
        };
        let mut damped = Damped { descent: self, ridge: Vec::new(), factor: None, latest: None, corrections: 0 };
        let summary = levenberg_marquardt::minimise(&mut damped, &mut z, &settings);
        self.move_to(&z);
        summary
    }

    fn visit(&mut self, z: Vec<f64>) -> Visit {
        self.move_to(&z);
        let (priors, residuals) = (self.priors(), self.evaluate());
        Visit { sum: sum_of_squares(&residuals) + priors.sum_of_squares(), z, residuals, priors: priors.residuals }
    }

    /// Jᵀ at `z` times the residuals of another point.
    fn pull_back(&mut self, z: &[f64], other: &Visit) -> Vec<f64> {
        self.move_to(z);
        self.work += 6.0 * self.pass;
        let at = At { units: &self.units, lowest: self.freedom.lowest, ..self.point.at(self.ansatz) };
        let mut pulled = self.loss.pull(&at, &mut self.workspace, |_| 1.0, |batch, k, _| other.residuals[batch][k]).1;
        self.pull_priors(&self.priors(), &other.priors, &mut pulled[self.point.weights.len()..]);
        self.gather(&pulled)
    }
}

/// A point with its residuals.
#[derive(Clone)]
struct Visit {
    z: Vec<f64>,
    residuals: Residuals,
    priors: Vec<f64>,
    sum: f64,
}

/// A step, by how much it misses the damped normal equations, and the correction that the factors give for that.
struct Attempt {
    step: Vec<f64>,
    defect: Vec<f64>,
    correction: Vec<f64>,
}

/// The affine combination of the corrected steps whose defect is least, in the metric of the factors.
fn mix(attempts: &[Attempt]) -> Option<Vec<f64>> {
    let count = attempts.len();
    let inner =
        |i: usize, j: usize| dot(&attempts[i].correction, &attempts[j].defect) * (1.0 + 1e-8 * f64::from(i == j));
    let shares = Cholesky::new(Mat::from_fn(count, count, inner))?.solve(&vec![1.0; count]);
    let total: f64 = shares.iter().sum();
    let entry = |k: usize| {
        attempts.iter().zip(&shares).map(|(own, share)| share * (own.step[k] - own.correction[k])).sum::<f64>() / total
    };
    Some((0..attempts[0].step.len()).map(entry).collect())
}

struct Damped<'a, 'b> {
    descent: &'b mut Descent<'a>,
    /// What was added to the diagonal before it was factorised; infinite for a variable that is held.
    ridge: Vec<f64>,
    factor: Option<Cholesky>,
    /// The latest point tried, and the corrections that led to it.
    latest: Option<Visit>,
    corrections: usize,
}

impl Damped<'_, '_> {
    fn solve(&self, right: &[f64]) -> Option<Vec<f64>> {
        let free = right.iter().zip(&self.ridge).map(|(&own, ridge)| if ridge.is_finite() { own } else { 0.0 });
        Some(self.factor.as_ref()?.solve(&free.collect::<Vec<_>>()))
    }

    fn visit(&mut self, z: &[f64]) -> Visit {
        self.latest.take().filter(|own| own.z == z).unwrap_or_else(|| self.descent.visit(z.to_vec()))
    }

    fn attempt(&mut self, z: &[f64], step: Vec<f64>, end: &Visit) -> Option<Attempt> {
        let mut defect = self.descent.pull_back(z, end);
        for (k, ridge) in self.ridge.iter().enumerate().filter(|own| own.1.is_finite()) {
            defect[k] += ridge * step[k];
        }
        Some(Attempt { step, correction: self.solve(&defect)?, defect })
    }
}

impl LeastSquares for Damped<'_, '_> {
    fn trial(&mut self, z: &[f64]) -> Option<f64> {
        let visit = self.visit(z);
        Some(self.latest.insert(visit).sum).filter(|sum| sum.is_finite())
    }

    fn linearise(&mut self, z: &[f64], gradient: &mut [f64], curvature: &mut [f64]) -> Option<f64> {
        self.descent.residuals = self.visit(z).residuals;
        self.descent.move_to(z);
        let (sum, gram) = (self.descent.form_gram(), &self.descent.gram);
        for k in 0..z.len() {
            (gradient[k], curvature[k]) = (gram[(k, z.len())], gram[(k, k)]);
        }
        Some(sum)
    }

    fn damped_step(&mut self, damping: &[f64], step: &mut [f64]) -> bool {
        let (size, largest) = (step.len(), self.descent.largest_curvature());
        self.ridge = damping.iter().map(|own| own.max(LEAST_DAMPING * largest)).collect();
        let mut matrix = self.descent.gram.submatrix(0, 0, size, size).to_owned();
        for (k, &ridge) in self.ridge.iter().enumerate() {
            if ridge.is_finite() {
                matrix[(k, k)] += ridge;
            } else {
                matrix.col_mut(k).fill(0.0);
                matrix.row_mut(k).fill(0.0);
                matrix[(k, k)] = 1.0;
            }
        }
        self.descent.damping = (self.ridge.iter().copied().fold(f64::INFINITY, f64::min) / largest).min(1.0);
        self.descent.work += (size * size * size) as f64 / 3.0;
        self.factor = Cholesky::new(matrix);
        let Some(ascent) = self.solve(&self.descent.gram.col_as_slice(size)[..size]) else { return false };
        step.iter_mut().zip(ascent).for_each(|(step, ascent)| *step = -ascent);
        true
    }

    fn curvature_along(&mut self, step: &[f64]) -> f64 {
        dot(step, &apply(self.descent.gram.submatrix(0, 0, step.len(), step.len()), step))
    }

    /// The more corrections a step needed, the nearer it was to the longest that can succeed.
    fn fastest_fall(&self) -> f64 {
        0.2f64.powf(1.0 / (1.0 + 0.5 * self.corrections as f64))
    }

    fn accelerate(&mut self, z: &[f64], step: &mut [f64], promised: f64) -> bool {
        let before = self.descent.gram[(z.len(), z.len())];
        let end_of = |step: &[f64]| z.iter().zip(step).map(|(z, step)| z + step).collect();
        let mut best = self.descent.visit(end_of(step));
        let (mut current, mut end, mut attempts) = (step.to_vec(), best.clone(), Vec::new());
        while attempts.len() < MOST_CORRECTIONS
            && end.sum.is_finite()
            && (-HOPELESS * promised..=ENOUGH * promised).contains(&(before - best.sum))
        {
            let Some(attempt) = self.attempt(z, current, &end) else { break };
            attempts.push(attempt);
            let Some(mixed) = mix(&attempts) else { break };
            (end, current) = (self.descent.visit(end_of(&mixed)), mixed);
            if end.sum < best.sum {
                step.copy_from_slice(&current);
                best = end.clone();
            } else if attempts.len() > 1 {
                break;
            }
        }
        (self.latest, self.corrections) = (Some(best), attempts.len());
        true
    }
}

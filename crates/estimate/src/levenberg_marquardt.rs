//! Levenberg-Marquardt within a box: minimises the sum of squares S(x) = ‖r(x)‖².
//!
//! Each step solves (JᵀJ + μ D) δ = −Jᵀr. The objective owns that solve, so it may use a dense
//! factorisation, the data-space form or a device. μ follows Nielsen (1999), and the scaling D
//! follows Moré (1978).

use crate::linear::dot;

/// A sum of squares together with its damped Gauss-Newton solve.
pub trait LeastSquares {
    /// The sum of squares at `x`, or `None` where the model fails. A failure rejects the step.
    fn trial(&mut self, x: &[f64]) -> Option<f64>;

    /// Linearises about `x`, which is the start or the latest trial. Fills Jᵀr and the diagonal
    /// of JᵀJ, and returns the sum of squares.
    fn linearise(&mut self, x: &[f64], gradient: &mut [f64], curvature: &mut [f64]) -> Option<f64>;

    /// Solves (JᵀJ + diag(damping)) step = −Jᵀr. An infinite damping, which arises only with
    /// bounds, holds that entry of the step at zero. False if the matrix cannot be factorised.
    fn damped_step(&mut self, damping: &[f64], step: &mut [f64]) -> bool;

    /// ‖J step‖².
    fn curvature_along(&mut self, step: &[f64]) -> f64;

    /// May bend the step just solved for, towards the gain that the linear model `promised`. False rejects it.
    fn accelerate(&mut self, _x: &[f64], _step: &mut [f64], _promised: f64) -> bool {
        true
    }

    /// The least factor on μ after a good step.
    fn fastest_fall(&self) -> f64 {
        0.1
    }

    /// Asked at every linearisation; true ends the run with [`Stop::Requested`].
    fn finished(&mut self, _x: &[f64], _sum_of_squares: f64) -> bool {
        false
    }
}

/// The matrix D that the damping multiplies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scaling {
    /// Recent peaks of the diagonal of JᵀJ, which makes the steps independent of units.
    Curvature,
    /// A multiple of the identity, for unknowns of one kind: weights, or logarithms.
    Uniform,
}

/// How a run proceeds and when it ends.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Lower and upper bound of each unknown; empty when there are none.
    pub bounds: Vec<[f64; 2]>,
    /// The longest step of each unknown; empty when there is no limit.
    pub longest_step: Vec<f64>,
    /// What the damping multiplies.
    pub scaling: Scaling,
    /// The first μ, relative to the curvature.
    pub damping: f64,
    /// Converged once a full Gauss-Newton step would gain less than this share of the sum…
    pub relative_gain: f64,
    /// …plus this much.
    pub absolute_gain: f64,
    /// The most accepted steps.
    pub iterations: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            bounds: Vec::new(),
            longest_step: Vec::new(),
            scaling: Scaling::Curvature,
            damping: 1e-3,
            relative_gain: 1e-10,
            absolute_gain: 0.0,
            iterations: 200,
        }
    }
}

/// Why a run ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    /// A full step would gain less than the settings ask for.
    Converged,
    /// No step lowers the sum, though the linear model promises this gain: noise, a kink, or the
    /// edge of the region in which the model can be solved.
    Stalled {
        /// What a full Gauss-Newton step would gain if the model were linear.
        promised: f64,
    },
    /// The limit on iterations was reached.
    Iterations,
    /// The objective asked to stop.
    Requested,
    /// The model cannot be linearised at the current point.
    Failed,
}

/// The outcome of a run, with its work counts.
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    /// Why it ended.
    pub stop: Stop,
    /// The sum of squares at the final point; infinite if the model failed there.
    pub sum_of_squares: f64,
    /// Accepted steps.
    pub iterations: usize,
    /// Evaluations at trial points.
    pub trials: usize,
}

/// Leaves alone every direction that double precision can resolve, and bounds the rest.
const LEAST_DAMPING: f64 = 1e-22;
/// Rejections multiply μ by 2, 4, 8, …, so this many span every useful step length.
const MOST_REJECTIONS: usize = 12;
/// Peaks of curvature fade by this factor a step, so that one steep start does not freeze an unknown.
const PEAK_FADING: f64 = 0.5;

/// Minimises `objective` from `x`, and leaves the best point in `x`.
pub fn minimise(objective: &mut dyn LeastSquares, x: &mut [f64], settings: &Settings) -> Summary {
    let mut run = Run::new(objective, settings, x.len());
    let mut summary = Summary { stop: Stop::Failed, sum_of_squares: f64::INFINITY, iterations: 0, trials: 0 };
    summary.stop = loop {
        let Some(sum) = run.linearise(x) else {
            summary.sum_of_squares = f64::INFINITY;
            break Stop::Failed;
        };
        summary.sum_of_squares = sum;
        if run.objective.finished(x, sum) {
            break Stop::Requested;
        }
        if summary.iterations == settings.iterations {
            break Stop::Iterations;
        }
        if let Err(stop) = run.descend(x, sum, &mut summary.trials) {
            break stop;
        }
        summary.iterations += 1;
    };
    summary
}

struct Run<'a> {
    objective: &'a mut dyn LeastSquares,
    settings: &'a Settings,
    mu: f64,
    gradient: Vec<f64>,
    curvature: Vec<f64>,
    scale: Vec<f64>,
    damping: Vec<f64>,
    step: Vec<f64>,
    trial: Vec<f64>,
}

impl<'a> Run<'a> {
    fn new(objective: &'a mut dyn LeastSquares, settings: &'a Settings, size: usize) -> Self {
        let [gradient, curvature, scale, damping, step, trial] = std::array::from_fn(|_| vec![0.0; size]);
        Self { objective, settings, mu: settings.damping, gradient, curvature, scale, damping, step, trial }
    }

    fn linearise(&mut self, x: &[f64]) -> Option<f64> {
        if halt::requested() {
            return None;
        }
        let sum = self.objective.linearise(x, &mut self.gradient, &mut self.curvature)?;
        let largest = self.curvature.iter().fold(0.0, |a: f64, &b| a.max(b));
        for (scale, &curvature) in self.scale.iter_mut().zip(&self.curvature) {
            *scale = match self.settings.scaling {
                Scaling::Curvature => curvature.max(*scale * PEAK_FADING),
                Scaling::Uniform => largest,
            };
        }
        (sum.is_finite() && self.gradient.iter().chain(&self.curvature).all(|v| v.is_finite())).then_some(sum)
    }

    /// Moves `x` to a lower point, raising the damping until one is found.
    fn descend(&mut self, x: &mut [f64], sum: f64, trials: &mut usize) -> Result<(), Stop> {
        let enough = self.settings.relative_gain * sum + self.settings.absolute_gain;
        let mut growth = 2.0;
        for rejections in 0..MOST_REJECTIONS {
            if halt::requested() {
                return Err(Stop::Failed);
            }
            let mut promised = self.propose_within_reach(x);
            if promised.is_some_and(|gain| gain <= enough) {
                if rejections > 0 || self.full_gain(x) <= enough {
                    break;
                }
                // Only the damping hides the gain that is left.
                while self.mu > LEAST_DAMPING && promised.is_some_and(|gain| gain <= enough) {
                    self.mu *= 0.1;
                    promised = self.propose(x, self.mu);
                }
                promised = self.propose_within_reach(x);
            }
            if let Some(promised) = promised.filter(|&gain| gain > 0.0)
                && self.objective.accelerate(x, &mut self.step, promised)
            {
                for i in 0..x.len() {
                    self.trial[i] = self.clamp(i, x[i] + self.step[i]);
                }
                *trials += 1;
                if let Some(lower) = self.objective.trial(&self.trial).filter(|&new| new < sum) {
                    let agreement = (sum - lower) / promised;
                    let factor = (1.0 - (2.0 * agreement - 1.0).powi(3)).max(self.objective.fastest_fall());
                    self.mu = (self.mu * factor).max(LEAST_DAMPING);
                    x.copy_from_slice(&self.trial);
                    return Ok(());
                }
            }
            // From a negligible damping, doubling alone would repeat the same step many times.
            let length = self.scaled_length();
            let felt = promised.map_or(0.0, |gain| 0.1 * gain / length);
            self.mu = (self.mu * growth).max(if felt.is_finite() { felt } else { 0.0 });
            growth *= 2.0;
        }
        let promised = self.full_gain(x);
        Err(if promised <= enough { Stop::Converged } else { Stop::Stalled { promised } })
    }

    fn scaled_length(&self) -> f64 {
        self.step.iter().zip(&self.scale).map(|(step, scale)| scale * step * step).sum()
    }

    /// What an undamped step along the free unknowns would gain.
    fn full_gain(&mut self, x: &[f64]) -> f64 {
        if self.solve(x, LEAST_DAMPING) || self.solve(x, 1e-12) { self.gain() } else { f64::INFINITY }
    }

    fn propose_within_reach(&mut self, x: &[f64]) -> Option<f64> {
        loop {
            let promised = self.propose(x, self.mu)?;
            if self.step.iter().zip(&self.settings.longest_step).all(|(step, longest)| step.abs() <= *longest) {
                return Some(promised);
            }
            self.mu = (3.0 * self.mu)
                .max(Some(0.03 * promised / self.scaled_length()).filter(|felt| felt.is_finite()).unwrap_or(0.0));
        }
    }

    /// Leaves in `step` the damped step, cut to the box, and returns the gain that it promises.
    fn propose(&mut self, x: &[f64], mu: f64) -> Option<f64> {
        if !self.solve(x, mu) {
            return None;
        }
        if self.settings.bounds.is_empty() {
            return Some(self.gain());
        }
        let whole = self.step.clone();
        for i in 0..x.len() {
            self.step[i] = self.clamp(i, x[i] + whole[i]) - x[i];
        }
        let projected = self.gain();
        if projected > 0.0 {
            return Some(projected);
        }
        // Projection can leave a narrow valley; stopping at the first bound cannot.
        let cut = |i: usize| self.clamp(i, x[i] + whole[i]) != x[i] + whole[i];
        let share = (0..x.len()).filter(|&i| cut(i)).map(|i| self.step[i] / whole[i]).fold(1.0, f64::min);
        for i in 0..x.len() {
            self.step[i] = whole[i] * share * (1.0 + 1e-12);
        }
        Some(self.gain())
    }

    /// The damped step, with every unknown held that presses on its bound.
    fn solve(&mut self, x: &[f64], mu: f64) -> bool {
        let bounds = &self.settings.bounds;
        let presses = |i: usize, direction: f64| {
            bounds.get(i).is_some_and(|b| (x[i] <= b[0] && direction < 0.0) || (x[i] >= b[1] && direction > 0.0))
        };
        for i in 0..x.len() {
            let scale = if self.scale[i] > 0.0 { self.scale[i] } else { 1.0 };
            self.damping[i] = if presses(i, -self.gradient[i]) { f64::INFINITY } else { mu * scale };
        }
        while self.objective.damped_step(&self.damping, &mut self.step) && self.step.iter().all(|v| v.is_finite()) {
            match (0..x.len()).find(|&i| self.damping[i].is_finite() && presses(i, self.step[i])) {
                Some(i) => self.damping[i] = f64::INFINITY,
                None => return true,
            }
        }
        false
    }

    fn gain(&mut self) -> f64 {
        -2.0 * dot(&self.gradient, &self.step) - self.objective.curvature_along(&self.step)
    }

    fn clamp(&self, i: usize, value: f64) -> f64 {
        self.settings.bounds.get(i).map_or(value, |bounds| value.clamp(bounds[0], bounds[1]))
    }
}

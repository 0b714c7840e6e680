//! Limited-memory BFGS, from the `basin` crate, with a stopping rule that tolerates rounding noise in the objective.

use std::cell::RefCell;

use basin::{CostFunction, Executor, FirstOrderState, Gradient, Lbfgs};

use crate::objective::Differentiable;

/// How a run proceeds and when it ends.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The most evaluations of the objective.
    pub evaluations: usize,
    /// The run ends when this many evaluations together gain no more than…
    pub patience: usize,
    /// …this share of the value…
    pub relative_gain: f64,
    /// …plus this much.
    pub absolute_gain: f64,
    /// The length of the first step, which has no curvature to go by.
    pub first_step: f64,
    /// How many recent steps shape the curvature.
    pub memory: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { evaluations: 5000, patience: 30, relative_gain: 1e-10, absolute_gain: 0.0, first_step: 0.3, memory: 20 }
    }
}

/// Why a run ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    /// The value has stopped falling.
    Settled,
    /// The limit on evaluations was reached.
    Evaluations,
    /// The model fails at the start.
    Failed,
}

/// The outcome of a run.
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    /// Why it ended.
    pub stop: Stop,
    /// The lowest value seen; infinite if the model failed at the start.
    pub value: f64,
    /// Evaluations of the objective.
    pub evaluations: usize,
}

/// Minimises `objective` from `x`, and leaves the best point in `x`.
pub fn minimise(objective: &mut dyn Differentiable, x: &mut [f64], settings: &Settings) -> Summary {
    let summary = Summary { stop: Stop::Settled, value: f64::INFINITY, evaluations: 0 };
    let start = FirstOrderState::new(x.to_vec());
    let run = RefCell::new(Run { objective, settings, best: x, summary, milestone: (0, f64::INFINITY), scale: 0.0 });
    let solver =
        Lbfgs::<Vec<f64>>::new().with_m_capacity(settings.memory.max(1)).with_absolute_gradient_infinity_tolerance(0.0);
    let outcome = Executor::new(Shared(&run), solver, start).max_iter(u64::MAX).run();
    let stop = outcome.err().unwrap_or(Stop::Settled);
    Summary { stop, ..run.into_inner().summary }
}

struct Run<'a> {
    objective: &'a mut dyn Differentiable,
    settings: &'a Settings,
    best: &'a mut [f64],
    summary: Summary,
    /// The evaluation at which the value last fell by enough, and that value.
    milestone: (usize, f64),
    /// Divides the objective, because the solver's first step is the gradient itself.
    scale: f64,
}

impl Run<'_> {
    fn evaluate(&mut self, x: &[f64]) -> Result<(f64, Vec<f64>), Stop> {
        let Self { settings, summary, .. } = self;
        if halt::requested() {
            return Err(Stop::Failed);
        }
        if summary.evaluations >= settings.evaluations {
            return Err(Stop::Evaluations);
        }
        if summary.evaluations > self.milestone.0 + settings.patience {
            return Err(Stop::Settled);
        }
        summary.evaluations += 1;
        let mut gradient = vec![0.0; x.len()];
        let value = self.objective.evaluate(x, &mut gradient);
        let Some(value) = value.filter(|value| value.is_finite() && gradient.iter().all(|g| g.is_finite())) else {
            // The line search cannot interpolate an infinity, but backs away from a high plateau.
            let plateau = summary.value + self.scale;
            return if plateau.is_finite() {
                Ok((plateau / self.scale, vec![0.0; x.len()]))
            } else {
                Err(Stop::Failed)
            };
        };
        if value < summary.value {
            summary.value = value;
            self.best.copy_from_slice(x);
        }
        if self.milestone.1 - value > settings.relative_gain * value.abs() + settings.absolute_gain {
            self.milestone = (summary.evaluations, value);
        }
        if self.scale == 0.0 {
            self.scale = (gradient.iter().map(|g| g * g).sum::<f64>().sqrt() / settings.first_step).max(1e-300);
        }
        // Far above the best value only the logarithm counts, or a cliff would shrink the next trial to nothing.
        let excess = (value - summary.value) / self.scale;
        gradient.iter_mut().for_each(|g| *g /= self.scale * (1.0 + excess));
        Ok((summary.value / self.scale + excess.ln_1p(), gradient))
    }
}

struct Shared<'r, 'a>(&'r RefCell<Run<'a>>);

impl CostFunction for Shared<'_, '_> {
    type Param = Vec<f64>;
    type Output = f64;
    type Error = Stop;

    fn cost(&self, x: &Vec<f64>) -> Result<f64, Stop> {
        Ok(self.cost_and_gradient(x)?.0)
    }
}

impl Gradient for Shared<'_, '_> {
    type Gradient = Vec<f64>;

    fn gradient(&self, x: &Vec<f64>) -> Result<Vec<f64>, Stop> {
        Ok(self.cost_and_gradient(x)?.1)
    }

    fn cost_and_gradient(&self, x: &Vec<f64>) -> Result<(f64, Vec<f64>), Stop> {
        self.0.borrow_mut().evaluate(x)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_a_curved_valley() {
        let mut valley = |x: &[f64], gradient: &mut [f64]| {
            let off = x[1] - x[0] * x[0];
            gradient.copy_from_slice(&[2.0 * (x[0] - 1.0) - 400.0 * x[0] * off, 200.0 * off]);
            Some((x[0] - 1.0).powi(2) + 100.0 * off * off)
        };
        let mut x = [-1.2, 1.0];
        let summary = minimise(&mut valley, &mut x, &Settings::default());
        assert!(x.iter().all(|v| (v - 1.0).abs() < 1e-6), "{x:?}");
        assert!(summary.stop == Stop::Settled && summary.evaluations < 100, "{summary:?}");
    }

    #[test]
    fn backs_away_from_failures() {
        let mut barrier = |x: &[f64], gradient: &mut [f64]| {
            gradient[0] = 50.0 - 1.0 / x[0];
            (x[0] > 0.0).then(|| 50.0 * x[0] - x[0].ln())
        };
        let mut x = [0.5];
        minimise(&mut barrier, &mut x, &Settings::default());
        assert!((x[0] - 0.02).abs() < 1e-6, "{x:?}");
        assert_eq!(minimise(&mut barrier, &mut [-1.0], &Settings::default()).stop, Stop::Failed);
    }
}

//! A problem's sum of squares as a plain function, for other optimisers and for checks of its gradient.

use super::objective::Objective;
use super::readings::Readings;
use crate::error::Error;
use crate::forward::Forward;
use crate::problem::Problem;
use estimate::local::Residuals;
use pde::Resolution;

/// The weighted sum of squared residuals, on a mesh and steps that were adapted at the guess. An
/// unstated error counts as a twentieth of its readings' spread, and functions have no prior.
pub struct Misfit<'a> {
    readings: Readings<'a>,
    forward: Forward,
    resolutions: Vec<Resolution>,
}

impl Problem {
    /// The misfit, with the model solved to this relative tolerance at the guess.
    pub fn misfit(&self, tolerance: f64) -> Result<Misfit<'_>, Error> {
        let readings = Readings::new(self);
        let forward = self.fitted_forward(&readings)?;
        let resolutions = self.adapted(&forward, tolerance.clamp(1e-10, 1e-2), &self.guesses(), "at the guess")?;
        Ok(Misfit { readings, forward, resolutions })
    }
}

impl Misfit<'_> {
    /// The name and the guess of each argument: the unknown numbers, and the coefficients of functions.
    pub fn arguments(&self) -> Vec<(&str, f64)> {
        let scope = &self.readings.problem.scope;
        let on_lattices = scope
            .sought
            .iter()
            .flat_map(|own| own.terms().iter().flat_map(|term| term.coefficients().map(|_| (own.name(), 0.0))));
        scope.parameters.iter().map(|own| (&own.name[..], own.guess)).chain(on_lattices).collect()
    }

    fn objective(&self, x: &[f64]) -> Option<Objective<'_>> {
        let fits = x.len() == self.readings.problem.parameter_count();
        fits.then(|| Objective::new(&self.readings, &self.forward, 0.0).on(self.resolutions.clone()))
    }

    /// The value; `None` where the model fails, or `x` has the wrong length.
    pub fn value(&self, x: &[f64]) -> Option<f64> {
        Some(self.objective(x)?.evaluate(x, false)?.sum_of_squares())
    }

    /// The value with its exact gradient, by the adjoint where the model has one.
    pub fn value_and_gradient(&self, x: &[f64]) -> Option<(f64, Vec<f64>)> {
        let mut gradient = vec![0.0; x.len()];
        Some((self.objective(x)?.sum_and_gradient(x, &mut gradient)?, gradient))
    }
}

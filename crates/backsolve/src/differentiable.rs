//! A problem's forward model as a function with derivatives, for training in other frameworks.

use crate::calibrate::KEPT_NUMBERS;
use crate::error::Error;
use crate::forward::{Evaluation, Forward, Query};
use crate::problem::{Problem, widened};
use faer::linalg::solvers::{PartialPivLu, Solve};
use pde::Resolution;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

/// The move of a number, as a share of itself, or of a coefficient, after which the model adapts anew.
const FAR: f64 = 0.05;

/// The model's value at every fitted reading, as a function of the unknown numbers and of the unknown functions'
/// values at their nodes.
///
/// The mesh and the steps stay as they are, so the derivatives are exact, until an unknown has moved by
/// a twentieth from where they were chosen.
pub struct Differentiable {
    problem: Problem,
    forward: Forward,
    tolerance: f64,
    /// With the parameters that they were adapted to.
    resolutions: Mutex<(Vec<Resolution>, Vec<f64>)>,
    /// For each function, the factors of its basis at its nodes.
    bases: Vec<PartialPivLu<f64>>,
}

/// One unknown among the arguments of a [`Differentiable`].
#[derive(Clone, Debug)]
pub struct Argument {
    /// Its name.
    pub name: String,
    /// Its places among the arguments.
    pub places: Range<usize>,
    /// Its guess.
    pub guess: f64,
    /// For a function, the name of each of its own arguments, with a value at each node.
    pub nodes: Vec<(String, Vec<f64>)>,
}

impl Problem {
    /// The forward model, solved to this relative tolerance.
    pub fn differentiable(&self, tolerance: f64) -> Result<Differentiable, Error> {
        if let Some(large) = self.scope.sought.iter().find(|sought| sought.declared.is_large()) {
            let message = "a differentiable model takes functions of up to 900 coefficients";
            return Err(large.declared.name.origin.error(&self.source, message, "give it a smaller `size`"));
        }
        let first = Differentiable::new(self.clone(), tolerance)?;
        if self.scope.sought.is_empty() {
            return Ok(first);
        }
        // A law spans what the readings show and what the solution visits at the guess.
        let visited = first.evaluate(&self.guesses(), false)?.visited;
        let mut representations = Vec::new();
        for sought in &self.scope.sought {
            let (mut own, of) = (sought.representation.clone(), &sought.declared.of);
            for (argument, [low, high]) in visited.of(sought.coefficients.start, of.len()).into_iter().enumerate() {
                let is_read = self.series.iter().any(|series| series.quantity == of[argument].name);
                let interval = &mut own.shape.intervals[argument];
                if self.coordinate_range(sought, argument).is_none() {
                    *interval =
                        widened(if is_read { [low.min(interval[0]), high.max(interval[1])] } else { [low, high] });
                }
            }
            representations.push(own);
        }
        Differentiable::new(self.represented(representations)?, tolerance)
    }
}

impl Differentiable {
    fn new(problem: Problem, tolerance: f64) -> Result<Differentiable, Error> {
        let queries: Vec<Query> =
            problem.fitted_series().map(|series| Query { formula: series.formula, points: &series.points }).collect();
        if queries.is_empty() || problem.scope.parameters.is_empty() {
            return Err(Error::input(
                "a differentiable model needs unknowns, and readings to predict",
                "declare them under [unknown] and [[data]]",
            ));
        }
        if problem.has_lattices() {
            return Err(Error::input(
                "a differentiable model takes up to 900 values of each function",
                "lower its `size`",
            ));
        }
        let forward = Forward::new(&problem, &queries)?;
        let tolerance = tolerance.clamp(1e-10, 1e-2);
        let resolutions = problem.adapted(&forward, tolerance, &problem.guesses(), "at the guess")?;
        let shapes = problem.scope.sought.iter().map(|sought| &sought.representation.shape);
        let bases = shapes.map(|shape| shape.matrix(&shape.columns(&shape.nodes())).partial_piv_lu()).collect();
        Ok(Differentiable { resolutions: (resolutions, problem.guesses()).into(), problem, forward, tolerance, bases })
    }

    /// The unknowns, in the order of their places.
    pub fn arguments(&self) -> Vec<Argument> {
        let scope = &self.problem.scope;
        let argument = |(j, own): (usize, &crate::problem::Parameter)| {
            let Some(sought) = own.function.map(|index| &scope.sought[index]) else {
                return Some(Argument {
                    name: own.name.clone(),
                    places: j..j + 1,
                    guess: own.guess,
                    nodes: Vec::new(),
                });
            };
            let (shape, names) = (&sought.representation.shape, sought.declared.of.iter().map(|of| of.name.clone()));
            (j == sought.coefficients.start).then(|| Argument {
                name: sought.name().into(),
                places: sought.coefficients.clone(),
                guess: sought.link().value(0.0),
                nodes: names.zip(shape.columns(&shape.nodes())).collect(),
            })
        };
        scope.parameters.iter().enumerate().filter_map(argument).collect()
    }

    /// The readings in the order of the values, and the stated error of each: NaN where there is none.
    pub fn readings(&self) -> [Vec<f64>; 2] {
        let fitted = || self.problem.fitted_series();
        let sigmas = |series: &crate::problem::Series| {
            self.problem.sigmas(&series.sigma, &series.values).unwrap_or(vec![f64::NAN; series.values.len()])
        };
        [fitted().flat_map(|series| series.values.clone()).collect(), fitted().flat_map(sigmas).collect()]
    }

    /// The model's values.
    pub fn values(&self, arguments: &[f64]) -> Result<Vec<f64>, Error> {
        Ok(self.evaluate(&self.parameters(arguments)?, false)?.values)
    }

    /// The gradient of the values' sum with these weights, by the adjoint where the model has one.
    pub fn pull_back(&self, arguments: &[f64], weights: &[f64]) -> Result<Vec<f64>, Error> {
        let x = self.parameters(arguments)?;
        counted("weights", weights, self.problem.fitted_series().map(|own| own.values.len()).sum())?;
        let mut gradient = match self.forward.gradient(&self.resolutions(&x)?, &x, KEPT_NUMBERS, |_| weights.to_vec()) {
            Some(gradient) => gradient,
            None => {
                let jacobian = self.evaluate(&x, true)?.jacobian;
                (0..x.len())
                    .map(|j| {
                        jacobian[j..].iter().step_by(x.len()).zip(weights).map(|(slope, weight)| slope * weight).sum()
                    })
                    .collect()
            }
        };
        for (sought, basis) in self.problem.scope.sought.iter().zip(&self.bases) {
            basis.solve_transpose_in_place(
                faer::ColMut::from_slice_mut(&mut gradient[sought.coefficients.clone()]).as_mat_mut(),
            );
        }
        self.through_links(arguments, &mut gradient);
        Ok(gradient)
    }

    /// The derivative of the values along a direction.
    pub fn push_forward(&self, arguments: &[f64], direction: &[f64]) -> Result<Vec<f64>, Error> {
        let (x, mut direction) = (self.parameters(arguments)?, direction.to_vec());
        counted("entries of the direction", &direction, x.len())?;
        self.through_links(arguments, &mut direction);
        self.to_coefficients(&mut direction);
        Ok(self
            .evaluate(&x, true)?
            .jacobian
            .chunks_exact(x.len())
            .map(|row| estimate::linear::dot(row, &direction))
            .collect())
    }

    fn parameters(&self, arguments: &[f64]) -> Result<Vec<f64>, Error> {
        let (scope, mut x) = (&self.problem.scope, arguments.to_vec());
        counted("arguments", arguments, scope.parameters.len())?;
        for (own, x) in scope.parameters.iter().zip(&mut x) {
            let sought = own.function.map(|index| &scope.sought[index]);
            let (name, [low, high]) =
                sought.map_or((&own.name[..], own.range), |sought| (sought.name(), sought.declared.range));
            if !(x.is_finite() && (low..=high).contains(x)) || (sought.is_some() && [low, high].contains(x)) {
                let message = format!("`{name}` is {x}, which is not within its range from {low} to {high}");
                return Err(Error::input(message, "train its logarithm, or pass it through a sigmoid"));
            }
            *x = sought.map_or(*x, |sought| sought.link().sum_for(*x));
        }
        self.to_coefficients(&mut x);
        Ok(x)
    }

    fn to_coefficients(&self, at_nodes: &mut [f64]) {
        for (sought, basis) in self.problem.scope.sought.iter().zip(&self.bases) {
            basis.solve_in_place(faer::ColMut::from_slice_mut(&mut at_nodes[sought.coefficients.clone()]).as_mat_mut());
        }
    }

    /// Divides by the slope of each function's link.
    fn through_links(&self, arguments: &[f64], changes: &mut [f64]) {
        for sought in &self.problem.scope.sought {
            let (link, sign) = (sought.link(), (sought.link().value(1.0) - sought.link().value(0.0)).signum());
            sought.coefficients.clone().for_each(|j| changes[j] /= sign * link.slope(arguments[j]));
        }
    }

    /// A mesh and steps that suit these parameters.
    fn resolutions(&self, x: &[f64]) -> Result<Vec<Resolution>, Error> {
        let shared = || self.resolutions.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut resolutions, anchor) = shared().clone();
        let size = |j: usize| {
            if self.problem.scope.parameters[j].function.is_some() {
                1.0
            } else {
                anchor[j].abs().max(if anchor[j] == 0.0 { 1e-4 } else { 0.0 })
            }
        };
        if self.forward.is_discretised() && (0..x.len()).any(|j| (x[j] - anchor[j]).abs() > FAR * size(j)) {
            resolutions = self.problem.adapted(&self.forward, self.tolerance, x, "at these values")?;
            *shared() = (resolutions.clone(), x.to_vec());
        }
        Ok(resolutions)
    }

    fn evaluate(&self, x: &[f64], derivatives: bool) -> Result<Evaluation, Error> {
        let outcome = self.forward.evaluate(&mut self.resolutions(x)?, false, x, derivatives);
        outcome.map_err(|failure| self.problem.explain_failure(&failure, "at these values"))
    }
}

fn counted(what: &str, given: &[f64], wanted: usize) -> Result<(), Error> {
    if given.len() == wanted {
        Ok(())
    } else {
        Err(Error::input(format!("there are {} {what}, not {wanted}", given.len()), ""))
    }
}

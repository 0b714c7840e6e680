//! A scheme's loss as a plain function with its gradient, for other optimisers.

use super::binding::{Bound, Part};
use super::{Array, Check, Scheme, failed};
use crate::error::Error;
use crate::problem::{Form, widened};
use ::scheme::{Plan, Run};
use std::ops::Range;

/// The loss, with half the squares of the observations' residuals added. Unknowns have no priors here.
///
/// Its arguments are the unknown numbers, the coefficients of functions, and every weight of each network.
pub struct Objective {
    scheme: Scheme,
    pub(super) plan: Plan,
    pub(super) bound: Bound,
    pub(super) intervals: Vec<Vec<[f64; 2]>>,
}

impl Scheme {
    pub(super) fn total_loss(&self) -> Result<Array, Error> {
        if let Some(own) = self.unknowns.iter().find(|own| own.declared.random) {
            let remedy =
                "`observe` its samples and give no loss; or write a sampler as a function of noise, and use `distance`";
            return Err(Error::input(format!("`{}` is random, so the scheme has no single loss", own.name), remedy));
        }
        let squares = self.observations.iter().map(|own| own.residuals().pow(2.0).sum() * 0.5);
        let total = self.loss.iter().cloned().chain(squares).reduce(|sum, term| sum + term);
        total.ok_or_else(|| Error::input("the scheme has no loss", "give one with `minimise` or `observe`"))
    }

    /// The loss as a function. Unknown functions span what their arguments visit at the guess.
    pub fn objective(&self) -> Result<Objective, Error> {
        let (loss, mut bound) = (self.total_loss()?, Bound::constants(self));
        let plan = Plan::new(&self.tape, &[&loss], &mut bound)?;
        let intervals = visited(self, &bound, &mut plan.run(&bound.guesses, false).map_err(failed)?);
        match self.unknowns.iter().any(|own| own.is_function()) {
            true => self.objective_on(intervals),
            false => Ok(Objective { scheme: self.clone(), plan, bound, intervals }),
        }
    }

    pub(super) fn objective_on(&self, intervals: Vec<Vec<[f64; 2]>>) -> Result<Objective, Error> {
        if let Some(own) =
            self.unknowns.iter().find(|own| own.declared.of.len() > 3 && own.declared.form != Form::Network)
        {
            return Err(Error::input(
                format!("`{}` has more than three arguments", own.name),
                "give it form = \"network\"",
            ));
        }
        let seed = self.options.iter().rev().find_map(|set| set.strip_prefix("options.seed=")?.parse().ok());
        let mut bound = Bound::new(self, Some(&intervals), seed.unwrap_or(0));
        Ok(Objective {
            scheme: self.clone(),
            plan: Plan::new(&self.tape, &[&self.total_loss()?], &mut bound)?,
            bound,
            intervals,
        })
    }
}

/// For each unknown, an interval round what each of its arguments took in a run.
pub fn visited(scheme: &Scheme, bound: &Bound, run: &mut Run) -> Vec<Vec<[f64; 2]>> {
    let seen = run.visited();
    let intervals = |(own, (_, parameters)): (&super::Entry, &(Part, Range<usize>))| {
        let range = |argument: usize| seen.iter().find(|own| (own.0, own.1) == (parameters.start, argument));
        (0..own.declared.of.len()).map(|argument| widened(range(argument).map_or([f64::NAN; 2], |own| own.2))).collect()
    };
    scheme.unknowns.iter().zip(&bound.parts).map(intervals).collect()
}

impl Objective {
    /// The arguments at the guess.
    pub fn guess(&self) -> &[f64] {
        &self.bound.guesses
    }

    /// The least and the greatest value of each argument.
    pub fn bounds(&self) -> Vec<[f64; 2]> {
        let mut bounds = vec![[f64::NEG_INFINITY, f64::INFINITY]; self.bound.guesses.len()];
        let numbers = self.scheme.unknowns.iter().zip(&self.bound.parts).filter(|own| !own.0.is_function());
        numbers.for_each(|(own, part)| bounds[part.1.clone()].fill(own.declared.range));
        bounds
    }

    /// The name of each unknown, its arguments of the loss, and for a function the intervals that it spans.
    pub fn unknowns(&self) -> impl Iterator<Item = (&str, Range<usize>, &[[f64; 2]])> {
        let parts = self.bound.parts.iter().zip(&self.intervals);
        self.scheme
            .unknowns
            .iter()
            .zip(parts)
            .map(|(own, (part, intervals))| (&own.name[..], part.1.clone(), &intervals[..]))
    }

    fn run(&self, x: &[f64], derivatives: bool) -> Result<Run<'_>, Error> {
        let is_misused = x.len() != self.guess().len();
        self.plan.run(x, derivatives).map_err(|fault| if is_misused { fault.into() } else { failed(fault) })
    }

    /// The loss.
    pub fn value(&self, x: &[f64]) -> Result<f64, Error> {
        Ok(self.run(x, false)?.values()[0])
    }

    /// The loss and its exact gradient.
    pub fn value_and_gradient(&self, x: &[f64]) -> Result<(f64, Vec<f64>), Error> {
        let mut run = self.run(x, true)?;
        Ok((run.values()[0], run.pull_back(&[1.0]).map_err(failed)?))
    }

    /// Any array of the scheme at these arguments.
    pub fn evaluate(&self, x: &[f64], array: &Array) -> Result<Vec<f64>, Error> {
        let mut bound = Bound::new(&self.scheme, Some(&self.intervals), 0);
        Ok(Plan::new(&self.scheme.tape, &[array], &mut bound)?.run(x, false).map_err(failed)?.values())
    }

    /// Compares the gradient with differences.
    pub fn check(&self, x: &[f64]) -> Result<Check, Error> {
        Ok(::scheme::check_gradient(|x| self.value(x).ok(), x, &self.value_and_gradient(x)?.1))
    }
}

//! A scheme as the model of a problem.

use super::binding::Bound;
use super::observed::Observation;
use super::{Array, Entry, Fault, Scheme, Tape};
use crate::error::Error;
use crate::model::{Engine, Prepared, Ran, Wanted};
use crate::problem::Problem;
use ::scheme::Plan;
use pde::Failure;
use std::collections::HashMap;
use std::sync::Arc;

#[derive(Debug)]
pub struct Recorded {
    tape: Tape,
    unknowns: Vec<Entry>,
    /// Each output, and the entry that each set of coordinates names.
    outputs: Vec<(Array, HashMap<Vec<u64>, usize>)>,
}

/// A plan, and which of its rows are wanted unless that is all of them in order.
struct Compiled(Plan, Option<Vec<usize>>);

impl Recorded {
    pub fn new(scheme: &Scheme, observations: &[Observation]) -> Recorded {
        let output = |own: &Observation| {
            let all = Wanted {
                output: 0,
                rows: own.array.size(),
                keys: own.observed.at.iter().map(|own| own.1.clone()).collect(),
            };
            (own.array.clone(), (0..all.rows).map(|row| (all.key(row), row)).collect())
        };
        Recorded {
            tape: scheme.tape.clone(),
            unknowns: scheme.unknowns.clone(),
            outputs: observations.iter().map(output).collect(),
        }
    }

    fn entries(&self, wanted: &Wanted) -> Option<Vec<usize>> {
        (0..wanted.rows).map(|row| self.outputs.get(wanted.output)?.1.get(&wanted.key(row)).copied()).collect()
    }
}

impl Engine for Recorded {
    fn method(&self) -> &'static str {
        "scheme"
    }

    fn prepare(&self, problem: &Problem, wanted: Vec<Wanted>) -> Result<Arc<dyn Prepared>, Error> {
        let (mut arrays, mut firsts, mut rows) = (Vec::<&Array>::new(), HashMap::new(), Vec::new());
        for own in &wanted {
            let elsewhere = || {
                Error::input("a scheme has its outputs at their readings only", "ask `Scheme::predict` for any array")
            };
            let entries = self.entries(own).ok_or_else(elsewhere)?;
            let first = *firsts.entry(own.output).or_insert_with(|| {
                let first: usize = arrays.iter().map(|array| array.size()).sum();
                arrays.push(&self.outputs[own.output].0);
                first
            });
            rows.extend(entries.into_iter().map(|entry| first + entry));
        }
        let plan = Plan::new(&self.tape, &arrays, &mut Bound::of(problem, &self.unknowns)?)?;
        let is_all = rows.iter().copied().eq(0..plan.rows());
        Ok(Arc::new(Compiled(plan, (!is_all).then_some(rows))))
    }

    fn gives(&self, wanted: &Wanted) -> bool {
        self.entries(wanted).is_some()
    }
}

impl Prepared for Compiled {
    fn run(&self, parameters: &[f64], derivatives: bool) -> Result<Ran, Failure> {
        let reported = |Fault { message, remedy }| Failure::Reported { message, remedy, is_fatal: false };
        let picked = |all: Vec<f64>, width: usize| match &self.1 {
            Some(rows) => rows.iter().flat_map(|row| &all[row * width..][..width]).copied().collect(),
            None => all,
        };
        let mut run = self.0.run(parameters, derivatives).map_err(reported)?;
        let mut ran = Ran { values: picked(run.values(), 1), ..Ran::default() };
        run.visited().iter().for_each(|(function, argument, range)| ran.visited.note(*function, *argument, range));
        if derivatives {
            ran.gradients = picked(run.jacobian().map_err(reported)?, parameters.len());
        }
        Ok(Ran { work: run.work(), ..ran })
    }
}

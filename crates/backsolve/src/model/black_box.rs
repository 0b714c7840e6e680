//! A model that can only be run: its table of points, its record of runs, and what happens when one fails.

use super::differences::Differences;
use super::{Engine, Prepared, Ran, Wanted, rows};
use crate::error::Error;
use crate::problem::{Labels, Problem};
use indexmap::IndexSet;
use pde::Failure;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use table::Table;

/// What one run counts for in the search's budget, which then allows about a hundred.
const WORK: f64 = 1e7;
/// Unless the user says otherwise, a run has hung once it takes this many times the slowest that ended…
const PATIENCE: u32 = 30;
/// …but not before the first of these, and while none has ended, at the second.
const TIMEOUTS: [Duration; 2] = [Duration::from_secs(30), Duration::from_secs(3600)];
/// A model that has failed this often and never worked is not tried again.
const MOST_FRUITLESS: usize = 12;
const RETRIES: usize = 3;
/// Values are kept for reuse until they fill this many entries.
const KEPT_ENTRIES: usize = 8 << 20;

/// One run of a black box.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// The name and the value of each unknown, fixed ones included.
    pub unknowns: &'a [(&'a str, f64)],
    /// The coordinates and inputs at which the outputs are wanted.
    pub points: &'a Table,
    /// How long the run may take. Whoever runs it should stop it then, and fail.
    pub timeout: Duration,
}

/// Why a run gave no predictions.
#[derive(Clone, Debug)]
pub enum RunFailure {
    /// It failed at these values of the unknowns. The fit goes on with others.
    Here(String),
    /// It would fail at any values. The fit ends.
    Anywhere(String),
}

type Function = Arc<dyn Fn(&Request) -> Result<Table, RunFailure> + Send + Sync>;

#[derive(Default)]
struct History {
    ended: usize,
    failed: usize,
    first_failure: Option<String>,
    slowest: Duration,
    /// The noise of each output as a share of its size, once it has been measured.
    noise: HashMap<usize, f64>,
}

#[derive(Clone)]
pub struct BlackBox {
    function: Function,
    /// Whether the model is told the points, so that its rows may be taken to follow them.
    reads_points: bool,
    history: Arc<Mutex<History>>,
}

impl std::fmt::Debug for BlackBox {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("BlackBox")
    }
}

fn locked<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl BlackBox {
    pub fn new(function: Function, reads_points: bool) -> BlackBox {
        BlackBox { function, reads_points, history: Arc::default() }
    }
}

impl Engine for BlackBox {
    fn method(&self) -> &'static str {
        "black box"
    }

    fn prepare(&self, problem: &Problem, wanted: Vec<Wanted>) -> Result<Arc<dyn Prepared>, Error> {
        let (scope, model) = (&problem.scope, problem.spec.model.clone().unwrap_or_default());
        let varying = |own: &&crate::problem::Declared| !own.of.is_empty();
        if let Some(own) = problem.spec.unknowns.iter().find(varying) {
            let remedy = "give it a few numbers, such as values at knots, and build the function inside the model";
            return Err(own.name.origin.error(&problem.source, "a black box takes unknown numbers only", remedy));
        }
        if let Some((name, _)) = model.outputs.iter().find(|output| output.1.is_some()) {
            let message = "a black box's outputs depend on all coordinates and inputs";
            return Err(name.origin.error(&problem.source, message, "write the name alone"));
        }
        let mut points = IndexSet::new();
        let mut places = |own: &Wanted| (0..own.rows).map(|row| points.insert_full(own.key(row)).0).collect();
        let mut wanted: Vec<(usize, Vec<usize>)> = wanted.iter().map(|own| (own.output, places(own))).collect();
        // In rising order, a program can hand the times straight to its integrator.
        let mut sorted: Vec<(Vec<f64>, usize)> =
            points.into_iter().map(|key| key.into_iter().map(f64::from_bits).collect()).zip(0..).collect();
        sorted.sort_by(|a, b| a.0.partial_cmp(&b.0).unwrap_or(std::cmp::Ordering::Equal));
        let mut ranks = vec![0; sorted.len()];
        sorted.iter().enumerate().for_each(|(rank, point)| ranks[point.1] = rank);
        wanted.iter_mut().flat_map(|own| &mut own.1).for_each(|place| *place = ranks[*place]);
        let names: Vec<String> = scope.settings().map(|variable| variable.name.clone()).collect();
        let column = |(k, name): (usize, &String)| {
            (name.clone(), scope.labels.column(name, sorted.iter().map(|point| point.0[k]).collect()))
        };
        let (mut free, unknowns) = (0.., problem.spec.unknowns.iter());
        Ok(Arc::new(Runs {
            model: self.clone(),
            timeout: model.timeout,
            unknowns: unknowns
                .map(|own| (own.name.name.clone(), (!own.fixed).then(|| free.next()).flatten(), own.guess))
                .collect(),
            table: Table::from_columns("the points", names.iter().enumerate().map(column).collect())?,
            points: sorted.into_iter().map(|point| point.0).collect(),
            outputs: model.outputs.into_iter().map(|output| output.0.name).collect(),
            labels: scope.labels.clone(),
            differences: Differences::new(problem, wanted.iter().flat_map(|own| vec![own.0; own.1.len()]).collect()),
            wanted,
            known: Mutex::default(),
        }))
    }

    fn notes(&self) -> Vec<String> {
        let history = locked(&self.history);
        let noise = history.noise.values().copied().fold(0.0, f64::max);
        let digits = (noise > 1e-12).then(|| format!(", from values that are good to {noise:.0e} of their size"));
        let failures = history
            .first_failure
            .as_ref()
            .map(|first| format!(" {} failed and were left out; one {first}", history.failed));
        let runs = history.ended + history.failed;
        let note = format!(
            "The model was run {runs} times, and its derivatives are differences{}.{}",
            digits.unwrap_or_default(),
            failures.unwrap_or_default()
        );
        (runs > 0).then_some(note).into_iter().collect()
    }
}

pub type Outcome = Result<Arc<Vec<f64>>, Failure>;

/// A black box at fixed points.
struct Runs {
    model: BlackBox,
    timeout: Option<Duration>,
    /// The name of each unknown, with its place among the parameters or else its fixed value.
    unknowns: Vec<(String, Option<usize>, f64)>,
    table: Table,
    points: Vec<Vec<f64>>,
    outputs: Vec<String>,
    labels: Labels,
    /// Each wanted output, and the point of each of its rows.
    wanted: Vec<(usize, Vec<usize>)>,
    differences: Differences,
    known: Mutex<HashMap<Vec<u64>, Outcome>>,
}

impl Runs {
    fn values(&self, x: &[f64]) -> Outcome {
        let unknowns: Vec<(&str, f64)> =
            self.unknowns.iter().map(|own| (&own.0[..], own.1.map_or(own.2, |j| x[j]))).collect();
        let key: Vec<u64> = unknowns.iter().map(|own| own.1.to_bits()).collect();
        if let Some(known) = locked(&self.known).get(&key) {
            return known.clone();
        }
        let outcome = self.run_once(&unknowns).map(Arc::new).map_err(|failure| {
            let (is_fatal, remedy) = match failure {
                RunFailure::Here(_) => (false, "change the guesses, or give ranges within which the model works"),
                RunFailure::Anywhere(_) => (true, ""),
            };
            let (RunFailure::Here(why) | RunFailure::Anywhere(why)) = failure;
            Failure::Reported { message: format!("the model {why}"), remedy, is_fatal }
        });
        let mut known = locked(&self.known);
        if known.len() * self.points.len() * self.wanted.len() < KEPT_ENTRIES && !halt::requested() {
            known.insert(key, outcome.clone());
        }
        outcome
    }

    fn run_once(&self, unknowns: &[(&str, f64)]) -> Result<Vec<f64>, RunFailure> {
        let history = locked(&self.model.history);
        if halt::requested() || (history.ended == 0 && history.failed >= MOST_FRUITLESS) {
            return Err(RunFailure::Here(history.first_failure.clone().unwrap_or_default()));
        }
        let usual = if history.ended == 0 { TIMEOUTS[1] } else { TIMEOUTS[0].max(PATIENCE * history.slowest) };
        drop(history);
        let (request, started) =
            (Request { unknowns, points: &self.table, timeout: self.timeout.unwrap_or(usual) }, Instant::now());
        let outcome = (self.model.function)(&request).and_then(|table| self.read(&table));
        let mut history = locked(&self.model.history);
        match &outcome {
            Ok(_) => (history.ended, history.slowest) = (history.ended + 1, history.slowest.max(started.elapsed())),
            Err(RunFailure::Here(why) | RunFailure::Anywhere(why)) => {
                history.failed += 1;
                // The least in order, so that which is shown does not depend on the threads.
                history.first_failure = history.first_failure.take().into_iter().chain([why.clone()]).min();
            }
        }
        outcome
    }

    fn read(&self, table: &Table) -> Result<Vec<f64>, RunFailure> {
        let names = self.table.headings();
        let given = rows::Given::new(table, names, &self.outputs, &self.labels, &self.points, self.model.reads_points)?;
        let columns = self.wanted.iter().map(|(output, places)| given.values(&self.outputs[*output], places));
        Ok(columns.collect::<Result<Vec<_>, _>>()?.concat())
    }
}

impl Prepared for Runs {
    fn run(&self, parameters: &[f64], derivatives: bool) -> Result<Ran, Failure> {
        // Derivatives are wanted where the fit has arrived. A chance failure there would end it, so it is tried again.
        let again = |outcome: Outcome, times: usize| match outcome {
            Err(Failure::Reported { is_fatal: false, .. }) if derivatives => {
                self.values(&self.differences.nudged(parameters, times))
            }
            outcome => outcome,
        };
        let values = (1..=RETRIES).fold(self.values(parameters), again)?;
        let mut ran = Ran { values: values.to_vec(), work: WORK, ..Ran::default() };
        if derivatives {
            let run = |x: &[f64]| self.values(x);
            let mut noise = locked(&self.model.history).noise.clone();
            if self.wanted.iter().any(|own| !noise.contains_key(&own.0)) {
                noise.extend(self.differences.noise(&run, parameters));
                locked(&self.model.history).noise.clone_from(&noise);
            }
            ran.gradients = self.differences.jacobian(&run, parameters, &values, &noise)?;
            ran.work += WORK * 2.0 * parameters.len() as f64;
        }
        Ok(ran)
    }

    fn noise(&self) -> Option<f64> {
        Some(locked(&self.model.history).noise.values().copied().fold(0.0, f64::max))
    }
}

//! Your own discretisation as array code, with the unknowns, the estimator and the report of a problem file.
//!
//! ```
//! use backsolve::scheme::{Matrix, Observed, Scheme, Unknown};
//!
//! let mut scheme = Scheme::new("Conduction");
//! let k = scheme.number("k", Unknown::guess(10.0).positive())?;
//! let stencil = Matrix::diagonals(scheme.tape(), 99, &[(-1, &-1e4), (0, &2e4), (1, &-1e4)]);
//! let u = stencil.scale(&k).solve(2.0);
//! scheme.observe("u", &u.at(49), Observed::values([0.25]).sigma(0.01))?;
//! let k = scheme.solve()?.summary().unknown("k").cloned().unwrap();
//! assert!((k.value.unwrap() - 1.0).abs() < 1e-8 && (k.sd.unwrap() - 0.04).abs() < 1e-6);
//! # Ok::<(), backsolve::Error>(())
//! ```

mod binding;
mod curvature;
mod distance;
mod engine;
mod loss;
mod network;
mod objective;
mod observed;
mod unknown;

pub use ::scheme::{Array, Binary, Check, Fault, Matrix, Operand, Operation, Tape, Unary, check_operation};
pub use objective::Objective;
pub use observed::Observed;
pub use unknown::{Function, Unknown};

use crate::error::{Error, ErrorKind};
use crate::problem::{Declared, Problem, Source};
use crate::{Progress, Solution};
use ::scheme::Plan;
use binding::Bound;
use observed::Observation;
use std::sync::Arc;
use toml::Value;

/// An unknown of a scheme.
#[derive(Clone, Debug)]
struct Entry {
    name: String,
    /// Its keys as in a problem file, and what they say.
    keys: toml::Table,
    declared: Declared,
    /// How many numbers it has, if it is a vector.
    count: Option<usize>,
}

/// A computation from unknowns to what was measured. It is recorded once, and Rust then runs it.
#[derive(Clone, Debug)]
pub struct Scheme {
    title: String,
    tape: Tape,
    unknowns: Vec<Entry>,
    observations: Vec<Observation>,
    loss: Option<Array>,
    is_likelihood: bool,
    options: Vec<String>,
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Error {
        Error::input(fault.message, fault.remedy)
    }
}

/// A computation that was well written but did not work.
fn failed(fault: Fault) -> Error {
    Error { kind: ErrorKind::Convergence, ..fault.into() }
}

impl Scheme {
    /// An empty scheme. The title heads its report.
    pub fn new(title: &str) -> Scheme {
        Scheme {
            title: title.split_whitespace().collect::<Vec<_>>().join(" ").replace(char::is_control, ""),
            tape: Tape::default(),
            unknowns: Vec::new(),
            observations: Vec::new(),
            loss: None,
            is_likelihood: false,
            options: Vec::new(),
        }
    }

    /// The tape, which makes known arrays, matrices and custom operations.
    pub fn tape(&self) -> &Tape {
        &self.tape
    }

    /// Sets one of a problem file's `[options]`, as in `seed=3` or `uncertainty=mcmc`.
    pub fn set_option(&mut self, assignment: &str) {
        self.options.push(format!("options.{assignment}"));
    }

    /// Adds a number to the loss, whose minimum is sought. Alone, a sum of squares is fitted as residuals are, with
    /// error bars. Any other loss has none.
    pub fn minimise(&mut self, loss: &Array) -> Result<(), Error> {
        if loss.size() != 1 {
            let message = format!("a loss is one number, not an array of shape {:?}", loss.shape());
            return Err(Error::input(message, "add it up; or `observe` the residuals, which gives error bars too"));
        }
        self.is_likelihood = false;
        self.loss = Some(self.loss.iter().fold(loss.reshape(&[]), |sum, earlier| sum + earlier));
        Ok(())
    }

    /// Adds to the logarithm of the likelihood, whose maximum is sought. Its curvature gives the error bars.
    pub fn maximise_likelihood(&mut self, logarithm: &Array) -> Result<(), Error> {
        let is_likelihood = self.is_likelihood || self.loss.is_none();
        self.minimise(&-logarithm).map(|()| self.is_likelihood = is_likelihood)
    }

    /// Finds the unknowns.
    pub fn solve(&self) -> Result<Solution, Error> {
        self.solve_with(&|_| {})
    }

    /// Finds the unknowns, and tells `progress` of each stage.
    pub fn solve_with(&self, progress: Progress) -> Result<Solution, Error> {
        match &self.loss {
            None if self.observations.is_empty() => Err(Error::input(
                "the scheme has nothing to fit",
                "compare an array with readings by `observe`, or give a loss",
            )),
            None => self.problem(&self.observations)?.solve_with(progress),
            Some(loss) => match loss.squared_terms().filter(|_| self.observations.is_empty() && !self.is_likelihood) {
                Some(residuals) => self.problem(&[self.as_readings(&residuals)?])?.solve_with(progress),
                None => loss::minimise(self, progress),
            },
        }
    }

    /// Any array at the guesses.
    pub fn simulate(&self, array: &Array) -> Result<Vec<f64>, Error> {
        let mut bound = Bound::constants(self);
        Ok(Plan::new(&self.tape, &[array], &mut bound)?.run(&bound.guesses, false).map_err(failed)?.values())
    }

    /// Any array at a solution of this scheme, and the sd of each entry: NaN where the fit has no error bars, and
    /// infinite where the data do not fix it. With random unknowns these are the mean and the spread.
    pub fn predict(&self, solution: &Solution, array: &Array) -> Result<[Vec<f64>; 2], Error> {
        let (plan, fitted) =
            (Plan::new(&self.tape, &[array], &mut Bound::of(&solution.problem, &self.unknowns)?)?, &solution.fitted);
        if !fitted.draws.is_empty() {
            let runs: Vec<Vec<f64>> = fitted
                .draws
                .iter()
                .map(|x| Ok(plan.run(x, false)?.values()))
                .collect::<Result<_, _>>()
                .map_err(failed)?;
            let mean = |of: &dyn Fn(&Vec<f64>) -> f64| runs.iter().map(of).sum::<f64>() / runs.len() as f64;
            let means: Vec<f64> = (0..plan.rows()).map(|row| mean(&|run| run[row])).collect();
            let sds = (0..plan.rows()).map(|row| mean(&|run| (run[row] - means[row]).powi(2)).sqrt()).collect();
            return Ok([means, sds]);
        }
        let mut run = plan.run(&fitted.values, false).map_err(failed)?;
        let Some(covariance) = &fitted.covariance else { return Ok([run.values(), vec![f64::NAN; plan.rows()]]) };
        let jacobian = run.jacobian().map_err(failed)?;
        Ok([
            run.values(),
            jacobian.chunks_exact(fitted.values.len()).map(|row| covariance.sd(row).unwrap_or(f64::INFINITY)).collect(),
        ])
    }

    /// The problem that declares the unknowns and holds the readings, with this scheme as its model.
    fn problem(&self, observations: &[Observation]) -> Result<Problem, Error> {
        let arguments = self.unknowns.iter().flat_map(|own| &own.declared.of).map(|of| &of.name);
        let mut inputs: Vec<&String> = arguments.chain(observations.iter().flat_map(|own| &own.keys)).collect();
        inputs.sort();
        inputs.dedup();
        let (mut outputs, mut data, mut tables) = (Vec::new(), Vec::new(), Vec::new());
        for own in observations {
            // A law of u and the readings of u are both natural, and a problem has one name for each thing.
            let name = if inputs.contains(&&own.name) { format!("{}_observed", own.name) } else { own.name.clone() };
            let (entry, table) = own.data(&name)?;
            outputs.push(format!("{name}({})", own.keys.join(", ")));
            data.push(entry);
            tables.push((&own.name, table));
        }
        let mut unknowns = toml::Table::new();
        for own in &self.unknowns {
            for name in own.names() {
                if unknowns.insert(name.clone(), own.keys.clone().into()).is_some() {
                    let message = format!("`{name}` names both an unknown and an entry of a vector of them");
                    return Err(Error::input(message, "choose another name"));
                }
            }
        }
        let document: [(&str, Value); 4] = [
            ("inputs", inputs.into_iter().cloned().collect::<Vec<_>>().into()),
            ("model", toml::Table::from_iter([("outputs".to_string(), outputs.into())]).into()),
            ("unknown", unknowns.into()),
            ("data", data.into()),
        ];
        let text =
            format!("# {}\n{}", self.title, toml::Table::from_iter(document.map(|(key, value)| (key.into(), value))));
        let source = self.options.iter().fold(Source::text(&text).named("the scheme"), |source, set| source.set(set));
        let engine = engine::Recorded::new(self, observations);
        let source = tables.into_iter().fold(source, |source, (name, table)| source.with_table(name, table));
        Problem::new(source.with_engine(Arc::new(engine)))
    }
}

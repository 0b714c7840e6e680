//! Users' own schemes, black boxes, and forward models for other frameworks.

mod arrays;
mod black_box;
mod differentiable;
mod operation;

use crate::errors::Fallible;
use crate::outcome::Outcome;
use crate::run::Run;
use crate::source::{Overrides, assignments, toml_table};
use arrays::{Array, Tape, recorded};
use backsolve::scheme::{self, Observed, Unknown};
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use pyo3::types::PyDict;

type Given<'py> = PyReadonlyArray1<'py, f64>;
type Numbers<'py> = Bound<'py, PyArray1<f64>>;

fn copied(given: &Given) -> Vec<f64> {
    given.as_array().to_vec()
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(black_box::with_model, module)?)?;
    module.add_function(wrap_pyfunction!(black_box::halted, module)?)?;
    module.add_function(wrap_pyfunction!(black_box::outputs, module)?)?;
    module.add_class::<Array>()?;
    module.add_class::<arrays::Matrix>()?;
    module.add_class::<Tape>()?;
    module.add_class::<differentiable::Differentiable>()?;
    module.add_class::<operation::Operation>()?;
    module.add_class::<Function>()?;
    module.add_class::<Objective>()?;
    module.add_class::<Scheme>()
}

#[pyclass(module = "backsolve._native")]
pub struct Scheme(scheme::Scheme);

#[pymethods]
impl Scheme {
    #[new]
    fn new(title: &str) -> Scheme {
        Scheme(scheme::Scheme::new(title))
    }

    fn tape(&self) -> Tape {
        Tape(self.0.tape().clone())
    }

    fn numbers(&mut self, name: &str, count: Option<usize>, keys: &Bound<PyDict>) -> Fallible<Array> {
        let (tape, unknown) = (self.0.tape().clone(), Unknown(toml_table(keys)?));
        let declare = || match count {
            Some(count) => self.0.numbers(name, count, unknown),
            None => self.0.number(name, unknown),
        };
        Ok(Array(recorded(keys.py(), &tape, declare)??))
    }

    fn function(&mut self, name: &str, of: Vec<String>, keys: &Bound<PyDict>) -> Fallible<Function> {
        let of: Vec<&str> = of.iter().map(String::as_str).collect();
        Ok(Function(self.0.function(name, &of, Unknown(toml_table(keys)?))?, self.0.tape().clone()))
    }

    fn observe(
        &mut self,
        name: &str,
        array: &Array,
        readings: [Given; 2],
        log: bool,
        at: Vec<(String, Given)>,
    ) -> Fallible<()> {
        let [values, sigmas] = readings;
        let at = at.into_iter().map(|(name, values)| (name, copied(&values))).collect();
        Ok(self.0.observe(name, &array.0, Observed { values: copied(&values), sigmas: copied(&sigmas), log, at })?)
    }

    fn minimise(&mut self, loss: &Array) -> Fallible<()> {
        Ok(self.0.minimise(&loss.0)?)
    }

    fn maximise_likelihood(&mut self, logarithm: &Array) -> Fallible<()> {
        Ok(self.0.maximise_likelihood(&logarithm.0)?)
    }

    fn distance(&self, samples: &Array, observed: Given, kind: &str) -> Fallible<Array> {
        Ok(Array(recorded(observed.py(), self.0.tape(), || self.0.distance(&samples.0, &copied(&observed), kind))??))
    }

    fn solve(&self, py: Python, options: Overrides, run: Run) -> Fallible<Outcome> {
        let scheme = self.with(options)?;
        run.compute(py, |progress| scheme.solve_with(progress)).map(Outcome::from)
    }

    fn simulate<'py>(&self, py: Python<'py>, array: &Array, run: Run) -> Fallible<Numbers<'py>> {
        Ok(PyArray1::from_vec(py, run.compute(py, |_| self.0.simulate(&array.0))?))
    }

    fn predict<'py>(&self, py: Python<'py>, outcome: &Outcome, array: &Array, run: Run) -> Fallible<[Numbers<'py>; 2]> {
        Ok(run.compute(py, |_| self.0.predict(outcome.solution()?, &array.0))?.map(|own| PyArray1::from_vec(py, own)))
    }

    fn objective(&self, py: Python, options: Overrides) -> Fallible<Objective> {
        let scheme = self.with(options)?;
        Ok(Objective(py.detach(|| scheme.objective())?))
    }
}

impl Scheme {
    fn with(&self, options: Overrides) -> PyResult<scheme::Scheme> {
        let mut scheme = self.0.clone();
        assignments(options)?.iter().for_each(|option| scheme.set_option(option));
        Ok(scheme)
    }
}

#[pyclass(frozen, module = "backsolve._native")]
pub struct Function(scheme::Function, scheme::Tape);

#[pymethods]
impl Function {
    fn at(&self, py: Python, arguments: Vec<Array>) -> Fallible<Array> {
        recorded(py, &self.1, || Array(self.0.at(&arrays::inner(&arguments))))
    }

    fn derivative(&self, py: Python, argument: usize) -> Fallible<Function> {
        recorded(py, &self.1, || Function(self.0.derivative(argument), self.1.clone()))
    }
}

#[pyclass(frozen, module = "backsolve._native")]
pub struct Objective(scheme::Objective);

/// An unknown's name, its first and its end among the arguments, and its intervals.
type Laid = (String, usize, usize, Vec<[f64; 2]>);

#[pymethods]
impl Objective {
    fn guess<'py>(&self, py: Python<'py>) -> Numbers<'py> {
        PyArray1::from_slice(py, self.0.guess())
    }

    fn bounds<'py>(&self, py: Python<'py>) -> Numbers<'py> {
        PyArray1::from_vec(py, self.0.bounds().into_flattened())
    }

    fn unknowns(&self) -> Vec<Laid> {
        self.0
            .unknowns()
            .map(|(name, places, intervals)| (name.into(), places.start, places.end, intervals.into()))
            .collect()
    }

    fn value(&self, py: Python, x: Given) -> Fallible<f64> {
        let x = copied(&x);
        Ok(py.detach(|| self.0.value(&x))?)
    }

    fn value_and_gradient<'py>(&self, py: Python<'py>, x: Given) -> Fallible<(f64, Numbers<'py>)> {
        let x = copied(&x);
        let (value, gradient) = py.detach(|| self.0.value_and_gradient(&x))?;
        Ok((value, PyArray1::from_vec(py, gradient)))
    }

    fn evaluate<'py>(&self, py: Python<'py>, x: Given, array: &Array) -> Fallible<Numbers<'py>> {
        let x = copied(&x);
        Ok(PyArray1::from_vec(py, py.detach(|| self.0.evaluate(&x, &array.0))?))
    }

    fn check(&self, py: Python, x: Given) -> Fallible<(bool, f64, String)> {
        let x = copied(&x);
        Ok(operation::verdict(py.detach(|| self.0.check(&x))?))
    }
}

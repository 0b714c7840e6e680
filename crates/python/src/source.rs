//! A problem, from a file or from Python's values.

use crate::errors::Fallible;
use crate::outcome::Outcome;
use crate::run::Run;
use crate::tables::{self, Predicted, Table};
use backsolve::{Error, Problem};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use std::path::PathBuf;
use toml::Value;

#[pyclass(frozen, module = "backsolve._native")]
pub struct Source(pub backsolve::Source);

#[pymethods]
impl Source {
    /// Takes what pickling gave.
    #[new]
    fn new(json: &[u8]) -> Fallible<Source> {
        let damaged = |error| Error::input(format!("the pickled problem cannot be read: {error}"), "");
        Ok(Source(serde_json::from_slice(json).map_err(damaged)?))
    }

    fn __getnewargs__(&self) -> Fallible<(Vec<u8>,)> {
        Ok((self.json()?,))
    }

    fn __eq__(&self, other: &Source) -> bool {
        self.0.is_same_problem(&other.0)
    }

    #[staticmethod]
    fn file(path: PathBuf) -> Fallible<Source> {
        Ok(Source(backsolve::Source::file(&path)?))
    }

    #[staticmethod]
    fn text(text: &str) -> Source {
        Source(backsolve::Source::text(text))
    }

    /// The problem file that holds these keys.
    #[staticmethod]
    fn keys(keys: &Bound<PyDict>) -> PyResult<Source> {
        Ok(Source::text(&toml_table(keys)?.to_string()))
    }

    fn changed(&self, overrides: Overrides, tables: Vec<Bound<Table>>) -> Fallible<Source> {
        let source = assignments(overrides)?.iter().fold(self.0.clone(), |source, set| source.set(set));
        Ok(Source(tables::unwrapped(&tables).into_iter().try_fold(source, backsolve::Source::supplying)?))
    }

    /// How many entries stand under `[[data]]`.
    fn data_entries(&self) -> Fallible<usize> {
        Ok(self.0.document()?.get("data").map_or(0, |data| data.as_array().map_or(1, Vec::len)))
    }

    fn gathered(&self, py: Python, run: Run) -> Fallible<Source> {
        run.compute(py, |_| self.0.clone().gathered()).map(Source)
    }

    fn check(&self, py: Python, run: Run) -> Fallible<String> {
        run.compute(py, |_| Problem::new(self.0.clone())?.check())
    }

    fn solve(&self, py: Python, start: Option<Bound<Outcome>>, run: Run) -> Fallible<Outcome> {
        let start = start.as_ref().map(|start| start.get().solution()).transpose()?;
        let solution = run.compute(py, |progress| {
            let problem = Problem::new(self.0.clone())?;
            start.map(|start| problem.starting_from(start)).unwrap_or(Ok(problem))?.solve_with(progress)
        })?;
        Ok(solution.into())
    }

    fn simulate<'py>(&self, py: Python<'py>, points: Option<Bound<Table>>, run: Run) -> Fallible<Predicted<'py>> {
        let points = points.as_ref().map(Bound::get);
        let prediction = run.compute(py, |_| backsolve::simulate(self.0.clone(), points.map(|points| &points.0)))?;
        tables::predicted(py, prediction, points)
    }
}

impl Source {
    fn json(&self) -> Result<Vec<u8>, Error> {
        serde_json::to_vec(&self.0).map_err(|error| Error::input(format!("cannot write the problem: {error}"), ""))
    }
}

/// Dotted paths with their new values.
pub type Overrides<'py> = Vec<(String, Bound<'py, PyAny>)>;

/// The overrides as `--set` takes them.
pub fn assignments(overrides: Overrides) -> PyResult<Vec<String>> {
    overrides.iter().map(|(path, value)| Ok(format!("{path}={}", toml_value(value)?))).collect()
}

pub fn toml_table(keys: &Bound<PyDict>) -> PyResult<toml::Table> {
    keys.iter().map(|(key, value)| Ok((key.extract()?, toml_value(&value)?))).collect()
}

/// Python has already reduced the value to these few types.
fn toml_value(value: &Bound<PyAny>) -> PyResult<Value> {
    if let Ok(keys) = value.cast::<PyDict>() {
        return toml_table(keys).map(Value::Table);
    }
    if let Ok(items) = value.cast::<PyList>() {
        return items.iter().map(|item| toml_value(&item)).collect::<PyResult<_>>().map(Value::Array);
    }
    (value.extract().map(Value::Boolean))
        .or_else(|_| value.extract().map(Value::Integer))
        .or_else(|_| value.extract().map(Value::Float))
        .or_else(|_| value.extract().map(Value::String))
}

//! A Python function as a problem's model.

use crate::errors::Fallible;
use crate::source::Source;
use crate::tables::{self, Table};
use backsolve::{Request, RunFailure};
use pyo3::prelude::*;

/// What a run gives: its table, or whether it would fail anywhere and why it did.
#[derive(FromPyObject)]
enum Returned<'py> {
    Table(Bound<'py, Table>),
    Failure((bool, String)),
}

/// `run` gets the unknowns, the columns of the points, and the seconds that it may take.
#[pyfunction]
pub fn with_model(source: &Source, run: Py<PyAny>) -> Source {
    Source(source.0.clone().with_model(move |request: &Request| {
        let outcome = Python::attach(|py| {
            let arguments =
                (request.unknowns.to_vec(), tables::columns(py, request.points, None)?, request.timeout.as_secs_f64());
            PyResult::Ok(match run.bind(py).call1(arguments)?.extract()? {
                Returned::Table(table) => Ok(table.get().0.clone()),
                Returned::Failure((true, why)) => Err(RunFailure::Anywhere(why)),
                Returned::Failure((false, why)) => Err(RunFailure::Here(why)),
            })
        });
        outcome.unwrap_or_else(|error| Err(RunFailure::Anywhere(format!("cannot be used: {error}"))))
    }))
}

/// The names under the problem's `model.outputs`.
#[pyfunction]
pub fn outputs(source: &Source) -> Fallible<Vec<String>> {
    let listed = source.0.document()?.get("model").and_then(|model| model.get("outputs")).cloned();
    let names = listed.map(|own| own.as_array().cloned().unwrap_or(vec![own])).unwrap_or_default();
    Ok(names.iter().filter_map(|name| name.as_str().map(String::from)).collect())
}

/// Whether the run that this thread works for was told to stop.
#[pyfunction]
pub fn halted() -> bool {
    halt::requested()
}

//! Fits without equations.

use crate::errors::Fallible;
use crate::outcome::Outcome;
use crate::run::Run;
use crate::tables::{self, Table};
use backsolve::Error;
use backsolve::fit::{Fit, Options};
use pyo3::prelude::*;

/// `options` is JSON with the fields of [`Options`].
#[pyfunction]
pub fn fit(
    py: Python,
    tables: Vec<Bound<Table>>,
    test: Option<Bound<Table>>,
    options: &str,
    run: Run,
) -> Fallible<Outcome> {
    // Read as a value first, so that messages give no place in a text that the user never saw.
    let options: Options = serde_json::from_str(options)
        .and_then(serde_json::from_value)
        .map_err(|error| Error::input(format!("an option of the fit is wrong: {error}"), ""))?;
    let options = Options { test: test.map(|table| table.get().0.clone()), ..options };
    let tables = tables::unwrapped(&tables);
    run.compute(py, |progress| Fit::new(&tables, &options, progress)).map(Outcome::from)
}

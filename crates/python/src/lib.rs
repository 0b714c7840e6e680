//! The native half of the Python package, `backsolve._native`. It converts values and errors, and lets go of the GIL.
//!
//! Signatures and defaults live in `python/backsolve`, where `_native.pyi` describes this module.
#![cfg(feature = "extension")]

mod errors;
mod fit;
mod outcome;
mod run;
mod scheme;
mod source;
mod tables;

use errors::Fallible;
use pyo3::prelude::*;
use std::ffi::OsString;
use std::path::PathBuf;

/// Runs the `backsolve` command, and returns its exit status.
#[pyfunction]
fn command(py: Python, arguments: Vec<OsString>) -> u8 {
    py.detach(|| backsolve_cli::main(arguments))
}

/// The cores that this process may use, within the limits of its container or its job.
#[pyfunction]
fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

#[pyfunction]
fn write_example(name: &str, folder: PathBuf) -> Fallible<()> {
    Ok(backsolve::examples::Example::named(name)?.write(&folder)?)
}

#[pyfunction]
fn check_destination(folder: PathBuf) -> Fallible<()> {
    Ok(store::check_destination(&folder)?)
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(command, module)?)?;
    module.add_function(wrap_pyfunction!(cores, module)?)?;
    module.add_function(wrap_pyfunction!(write_example, module)?)?;
    module.add_function(wrap_pyfunction!(check_destination, module)?)?;
    module.add_function(wrap_pyfunction!(fit::fit, module)?)?;
    module.add_function(wrap_pyfunction!(outcome::compare, module)?)?;
    scheme::register(module)?;
    module.add_class::<outcome::Outcome>()?;
    module.add_class::<source::Source>()?;
    module.add_class::<tables::Table>()
}

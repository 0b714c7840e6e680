//! Columns from NumPy, and back.

use crate::errors::Fallible;
use backsolve::{Column, Error, Prediction};
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use std::fmt::Write;
use std::path::PathBuf;

#[derive(FromPyObject)]
enum Given<'py> {
    Numbers(PyReadonlyArray1<'py, f64>),
    Singles(PyReadonlyArray1<'py, f32>),
    Text(Vec<String>),
}

#[pyclass(frozen, module = "backsolve._native")]
pub struct Table(pub backsolve::Table);

#[pymethods]
impl Table {
    #[new]
    fn new(name: &str, columns: Vec<(String, Given)>) -> Fallible<Table> {
        let column = |(heading, given)| match given {
            Given::Numbers(array) => (heading, Column::Numbers(array.as_array().to_vec())),
            Given::Singles(array) => (heading, Column::Numbers(as_decimals(array.as_array().iter()))),
            Given::Text(cells) => (heading, Column::Text(cells)),
        };
        let table = backsolve::Table::from_columns(name, columns.into_iter().map(column).collect());
        Ok(Table(table.map_err(Error::from)?.numbered_from_zero()))
    }

    #[staticmethod]
    fn read(py: Python, path: PathBuf) -> Fallible<Table> {
        Ok(Table(py.detach(|| backsolve::Table::read(&path, None)).map_err(Error::from)?))
    }

    fn columns<'py>(&self, py: Python<'py>) -> PyResult<Columns<'py>> {
        columns(py, &self.0, None)
    }
}

/// Widening 0.1 would give 0.10000000149, which lies outside a domain that ends at 0.1.
fn as_decimals<'a>(singles: impl Iterator<Item = &'a f32>) -> Vec<f64> {
    let mut spelling = String::new();
    let widen = |single: &f32| {
        spelling.clear();
        write!(spelling, "{single:e}").ok().and_then(|()| spelling.parse().ok()).unwrap_or(f64::from(*single))
    };
    singles.map(widen).collect()
}

pub fn unwrapped(tables: &[Bound<Table>]) -> Vec<backsolve::Table> {
    tables.iter().map(|table| table.get().0.clone()).collect()
}

/// Each heading with an array of numbers or a list of texts.
pub type Columns<'py> = Vec<(String, Bound<'py, PyAny>)>;

/// The columns of a table, without those that are unchanged from `original`: Python has them with their own types.
pub fn columns<'py>(
    py: Python<'py>,
    table: &backsolve::Table,
    original: Option<&backsolve::Table>,
) -> PyResult<Columns<'py>> {
    let is_new = |(index, _): &(usize, &String)| original.is_none_or(|original| !table.keeps_column(original, *index));
    let convert = |(index, heading): (usize, &String)| {
        let values = match table.column(index) {
            Column::Numbers(values) => PyArray1::from_vec(py, values).into_any(),
            Column::Text(cells) => cells.into_pyobject(py)?,
        };
        Ok((heading.clone(), values))
    };
    table.headings().iter().enumerate().filter(is_new).map(convert).collect()
}

/// The new columns of a prediction, and its warnings.
pub type Predicted<'py> = (Columns<'py>, Vec<String>);

pub fn predicted<'py>(py: Python<'py>, prediction: Prediction, points: Option<&Table>) -> Fallible<Predicted<'py>> {
    Ok((columns(py, &prediction.table, points.map(|points| &points.0))?, prediction.warnings))
}

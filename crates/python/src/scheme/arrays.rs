//! The tape's operations, one to one. NumPy's conventions are laid over them in Python.

use super::operation::Operation;
use super::{Given, copied};
use crate::errors::Fallible;
use backsolve::Error;
use backsolve::scheme::{self, Binary, Operand, Unary};
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

const BINARY: [(&str, Binary); 10] = [
    ("add", Binary::Add),
    ("subtract", Binary::Subtract),
    ("multiply", Binary::Multiply),
    ("divide", Binary::Divide),
    ("power", Binary::Power),
    ("minimum", Binary::Min),
    ("maximum", Binary::Max),
    ("less", Binary::Less),
    ("less_equal", Binary::LessOrEqual),
    ("equal", Binary::Equal),
];

/// Records operations as written on the user's line, and raises their fault at once.
pub fn recorded<T>(py: Python, tape: &scheme::Tape, record: impl FnOnce() -> T) -> Fallible<T> {
    static SITE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    tape.set_site(&SITE.import(py, "backsolve.scheme._site", "site")?.call0()?.extract::<String>()?);
    let made = record();
    tape.take_fault().map_or(Ok(made), |fault| Err(Error::from(fault).into()))
}

pub fn inner(arrays: &[Array]) -> Vec<&scheme::Array> {
    arrays.iter().map(|array| &array.0).collect()
}

type Places<'py> = PyReadonlyArray1<'py, usize>;

fn listed(places: &Places) -> Vec<usize> {
    places.as_array().to_vec()
}

#[pyclass(frozen, module = "backsolve._native")]
pub struct Tape(pub scheme::Tape);

impl Tape {
    /// Records a root or a loop. An exception in its body comes first, and leaves the tape usable.
    fn with_body(
        &self,
        body: &Bound<PyAny>,
        record: impl FnOnce(&mut dyn FnMut(Vec<scheme::Array>) -> Vec<scheme::Array>) -> Vec<scheme::Array>,
    ) -> Fallible<Vec<Array>> {
        let mut raised = None;
        let mut write = |given: Vec<scheme::Array>| {
            let results = body
                .call1((given.into_iter().map(Array).collect::<Vec<_>>(),))
                .and_then(|own| own.extract::<Vec<Array>>());
            results.map_err(|error| raised = Some(error)).unwrap_or_default().into_iter().map(|own| own.0).collect()
        };
        let made = recorded(body.py(), &self.0, || record(&mut write));
        raised.map_or(Ok(()), Err)?;
        Ok(made?.into_iter().map(Array).collect())
    }
}

#[pymethods]
impl Tape {
    fn constant(&self, values: Given, shape: Vec<usize>) -> Fallible<Array> {
        recorded(values.py(), &self.0, || Array(self.0.vector(copied(&values)).reshape(&shape)))
    }

    fn join(&self, py: Python, parts: Vec<Array>) -> Fallible<Array> {
        recorded(py, &self.0, || Array(self.0.join(&inner(&parts))))
    }

    fn custom(&self, py: Python, operation: &Operation, inputs: Vec<Array>, shape: Vec<usize>) -> Fallible<Array> {
        recorded(py, &self.0, || Array(self.0.custom(operation.0.clone(), &inner(&inputs), &shape)))
    }

    fn diagonals(&self, py: Python, size: usize, diagonals: Vec<(isize, Array)>) -> Fallible<Matrix> {
        let diagonals: Vec<(isize, &dyn Operand)> =
            diagonals.iter().map(|own| (own.0, &own.1.0 as &dyn Operand)).collect();
        recorded(py, &self.0, || Matrix(scheme::Matrix::diagonals(&self.0, size, &diagonals), self.0.clone()))
    }

    fn triplets(&self, shape: [usize; 2], rows: Places, columns: Places, entries: &Array) -> Fallible<Matrix> {
        recorded(rows.py(), &self.0, || {
            Matrix(scheme::Matrix::triplets(shape, &listed(&rows), &listed(&columns), &entries.0), self.0.clone())
        })
    }

    fn roots(&self, guesses: Vec<Array>, residuals: &Bound<PyAny>) -> Fallible<Vec<Array>> {
        let guesses: Vec<scheme::Array> = guesses.into_iter().map(|own| own.0).collect();
        self.with_body(residuals, |write| self.0.roots(&guesses, |states| write(states.to_vec())))
    }

    /// `step` gets the states and then the count.
    fn march(&self, firsts: Vec<Array>, steps: usize, step: &Bound<PyAny>) -> Fallible<Vec<Array>> {
        let firsts: Vec<scheme::Array> = firsts.into_iter().map(|own| own.0).collect();
        self.with_body(step, |write| {
            self.0.march(&firsts, steps, |states, count| write(states.iter().chain([count]).cloned().collect()))
        })
    }
}

#[pyclass(frozen, from_py_object, module = "backsolve._native")]
#[derive(Clone)]
pub struct Array(pub scheme::Array);

impl Array {
    fn then(&self, py: Python, operation: impl FnOnce(&scheme::Array) -> scheme::Array) -> Fallible<Array> {
        recorded(py, self.0.tape(), || Array(operation(&self.0)))
    }
}

#[pymethods]
impl Array {
    fn shape(&self) -> Vec<usize> {
        self.0.shape().into()
    }

    /// None if the formula language has no function of this name.
    fn unary(&self, py: Python, name: &str) -> Fallible<Option<Array>> {
        let function =
            Unary::NAMED.iter().chain(&[("negative", Unary::Negate)]).find(|own| own.0 == name).map(|own| own.1);
        function.map(|function| self.then(py, |own| own.unary(function))).transpose()
    }

    fn binary(&self, py: Python, name: &str, other: &Array) -> Fallible<Option<Array>> {
        BINARY
            .iter()
            .find(|own| own.0 == name)
            .map(|function| self.then(py, |own| own.binary(function.1, &other.0)))
            .transpose()
    }

    fn select(&self, py: Python, chosen: &Array, otherwise: &Array) -> Fallible<Array> {
        self.then(py, |own| own.select(&chosen.0, &otherwise.0))
    }

    fn interpolate(&self, knots: Given, values: &Array) -> Fallible<Array> {
        self.then(knots.py(), |own| own.interpolate(&copied(&knots), &values.0))
    }

    fn reshape(&self, py: Python, shape: Vec<usize>) -> Fallible<Array> {
        self.then(py, |own| own.reshape(&shape))
    }

    fn gather(&self, places: Places, shape: Vec<usize>) -> Fallible<Array> {
        self.then(places.py(), |own| own.gather(&listed(&places)).reshape(&shape))
    }

    fn scatter(&self, places: Places, size: usize) -> Fallible<Array> {
        self.then(places.py(), |own| own.scatter(&listed(&places), size))
    }

    fn rows(&self, py: Python, numbers: &Array) -> Fallible<Array> {
        self.then(py, |own| own.rows(&numbers.0))
    }

    fn sum(&self, py: Python, axis: Option<usize>) -> Fallible<Array> {
        self.then(py, |own| axis.map_or_else(|| own.sum(), |axis| own.sum_along(axis)))
    }

    fn cumulative_sum(&self, py: Python) -> Fallible<Array> {
        self.then(py, scheme::Array::cumulative_sum)
    }

    fn max(&self, py: Python) -> Fallible<Array> {
        self.then(py, scheme::Array::max)
    }

    fn sort(&self, py: Python) -> Fallible<Array> {
        self.then(py, scheme::Array::sort)
    }
}

#[pyclass(frozen, module = "backsolve._native")]
pub struct Matrix(scheme::Matrix, scheme::Tape);

impl Matrix {
    fn then(&self, py: Python, operation: impl FnOnce(&scheme::Matrix) -> scheme::Matrix) -> Fallible<Matrix> {
        recorded(py, &self.1, || Matrix(operation(&self.0), self.1.clone()))
    }
}

#[pymethods]
impl Matrix {
    fn shape(&self) -> (usize, usize) {
        self.0.shape().into()
    }

    fn scale(&self, py: Python, factor: &Array) -> Fallible<Matrix> {
        self.then(py, |own| own.scale(&factor.0))
    }

    fn plus(&self, py: Python, other: &Matrix) -> Fallible<Matrix> {
        self.then(py, |own| own.plus(&other.0))
    }

    fn product(&self, py: Python, other: &Matrix) -> Fallible<Matrix> {
        self.then(py, |own| own.product(&other.0))
    }

    fn transpose(&self, py: Python) -> Fallible<Matrix> {
        self.then(py, scheme::Matrix::transpose)
    }

    fn times(&self, py: Python, vector: &Array) -> Fallible<Array> {
        recorded(py, &self.1, || Array(self.0.times(&vector.0)))
    }

    fn solve(&self, py: Python, right: &Array) -> Fallible<Array> {
        recorded(py, &self.1, || Array(self.0.solve(&right.0)))
    }
}

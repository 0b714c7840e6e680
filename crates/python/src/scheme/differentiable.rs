//! A problem's forward model, for the bridges to PyTorch and JAX.

use super::{Given, Numbers, copied};
use crate::errors::Fallible;
use crate::run::Run;
use crate::source::Source;
use backsolve::{Argument, Problem};
use numpy::PyArray1;
use pyo3::prelude::*;

#[pyclass(frozen, module = "backsolve._native")]
pub struct Differentiable(backsolve::Differentiable);

/// An unknown's name, its number of entries, its guess, and its nodes.
type Described = (String, usize, f64, Vec<(String, Vec<f64>)>);

#[pymethods]
impl Differentiable {
    #[new]
    fn new(py: Python, source: &Source, tolerance: f64) -> Fallible<Differentiable> {
        Run::default().compute(py, |_| Problem::new(source.0.clone())?.differentiable(tolerance)).map(Differentiable)
    }

    fn arguments(&self) -> Vec<Described> {
        self.0
            .arguments()
            .into_iter()
            .map(|Argument { name, places, guess, nodes }| (name, places.len(), guess, nodes))
            .collect()
    }

    fn readings<'py>(&self, py: Python<'py>) -> [Numbers<'py>; 2] {
        self.0.readings().map(|own| PyArray1::from_vec(py, own))
    }

    fn values<'py>(&self, py: Python<'py>, x: Given) -> Fallible<Numbers<'py>> {
        let x = copied(&x);
        Ok(PyArray1::from_vec(py, py.detach(|| self.0.values(&x))?))
    }

    fn pull_back<'py>(&self, py: Python<'py>, x: Given, weights: Given) -> Fallible<Numbers<'py>> {
        let (x, weights) = (copied(&x), copied(&weights));
        Ok(PyArray1::from_vec(py, py.detach(|| self.0.pull_back(&x, &weights))?))
    }

    fn push_forward<'py>(&self, py: Python<'py>, x: Given, direction: Given) -> Fallible<Numbers<'py>> {
        let (x, direction) = (copied(&x), copied(&direction));
        Ok(PyArray1::from_vec(py, py.detach(|| self.0.push_forward(&x, &direction))?))
    }
}

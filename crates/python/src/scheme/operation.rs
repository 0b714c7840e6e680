//! A user's operation, as Python functions of flat arrays.

use super::{Given, Numbers, copied};
use crate::errors::Fallible;
use backsolve::Error;
use backsolve::scheme::{self, Check};
use numpy::PyArray1;
use pyo3::prelude::*;
use std::sync::Arc;

pub struct Functions {
    name: String,
    /// Each takes a list of arrays, and gives one with the sizes that it should have.
    evaluate: Py<PyAny>,
    pull_back: Py<PyAny>,
    push_forward: Option<Py<PyAny>>,
    is_elementwise: bool,
}

fn call(function: &Py<PyAny>, given: &[&[f64]], results: &mut [&mut [f64]]) -> Result<(), String> {
    Python::attach(|py| {
        let given: Vec<Numbers> = given.iter().map(|own| PyArray1::from_slice(py, own)).collect();
        let returned: Vec<Given> = function.bind(py).call1((given,))?.extract()?;
        results
            .iter_mut()
            .zip(&returned)
            .for_each(|(result, own)| result.iter_mut().zip(own.as_array()).for_each(|(to, from)| *to = *from));
        Ok(())
    })
    .map_err(|error: PyErr| error.to_string())
}

impl scheme::Operation for Functions {
    fn name(&self) -> &str {
        &self.name
    }

    fn evaluate(&self, inputs: &[&[f64]], output: &mut [f64]) -> Result<(), String> {
        call(&self.evaluate, inputs, &mut [output])
    }

    fn pull_back(
        &self,
        inputs: &[&[f64]],
        output: &[f64],
        weights: &[f64],
        gradients: &mut [Vec<f64>],
    ) -> Result<(), String> {
        call(
            &self.pull_back,
            &[&[weights, output], inputs].concat(),
            &mut gradients.iter_mut().map(Vec::as_mut_slice).collect::<Vec<_>>(),
        )
    }

    fn push_forward(
        &self,
        inputs: &[&[f64]],
        output: &[f64],
        directions: &[&[f64]],
        change: &mut [f64],
    ) -> Option<Result<(), String>> {
        Some(call(self.push_forward.as_ref()?, &[directions, &[output], inputs].concat(), &mut [change]))
    }

    fn is_elementwise(&self) -> bool {
        self.is_elementwise
    }
}

#[pyclass(frozen, module = "backsolve._native")]
pub struct Operation(pub Arc<Functions>);

pub fn verdict(check: Check) -> (bool, f64, String) {
    (check.passes(), check.error, check.worst)
}

#[pymethods]
impl Operation {
    #[new]
    fn new(
        name: String,
        evaluate: Py<PyAny>,
        pull_back: Py<PyAny>,
        push_forward: Option<Py<PyAny>>,
        is_elementwise: bool,
    ) -> Operation {
        Operation(Arc::new(Functions { name, evaluate, pull_back, push_forward, is_elementwise }))
    }

    fn check(&self, inputs: Vec<Given>, size: usize) -> Fallible<(bool, f64, String)> {
        let inputs: Vec<Vec<f64>> = inputs.iter().map(copied).collect();
        let check = scheme::check_operation(&*self.0, &inputs.iter().map(Vec::as_slice).collect::<Vec<_>>(), size);
        Ok(verdict(check.map_err(|why| Error::input(format!("`{}` cannot be checked: {why}", self.0.name), ""))?))
    }
}

//! The forms of an unknown function of one or more arguments, behind one interface. Each is linear
//! in its coefficients, and has as many nodes as coefficients, whose values fix them.

mod basis;
mod features;
mod smooth;
mod tensor;

pub use basis::{Basis, Family, MOST_SIZE};
pub use features::Features;
pub use smooth::smooth;

use crate::dense::Mat;
use serde::{Deserialize, Serialize};
use tensor::Tensor;

/// The functions that a shape combines.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Span {
    /// Products of one basis for each argument; the last varies fastest.
    Tensor(Vec<Basis>),
    /// The neurons of a network.
    Network(Features),
}

/// A space of functions on a box, which level off outside it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    /// The interval of each argument.
    pub intervals: Vec<[f64; 2]>,
    /// The functions.
    pub span: Span,
}

impl Shape {
    /// The number of coefficients.
    pub fn size(&self) -> usize {
        match &self.span {
            Span::Tensor(bases) => bases.iter().map(|basis| basis.size).product(),
            Span::Network(features) => features.nodes.len(),
        }
    }

    /// How many cells of detail the shape can hold along an argument.
    pub fn cells(&self, argument: usize) -> usize {
        match &self.span {
            Span::Tensor(bases) => bases[argument].cells(),
            Span::Network(_) => (self.size() as f64).powf(1.0 / self.intervals.len() as f64).round() as usize,
        }
    }

    /// The nodes, in the unit box.
    pub fn nodes(&self) -> Vec<Vec<f64>> {
        match &self.span {
            Span::Tensor(bases) => lattice(bases.iter().map(|basis| basis.nodes())),
            Span::Network(features) => features.nodes.clone(),
        }
    }

    /// Points of the unit box as a column of values for each argument.
    pub fn columns(&self, points: &[Vec<f64>]) -> Vec<Vec<f64>> {
        let column = |(axis, [low, high]): (usize, &[f64; 2])| {
            points.iter().map(|point| low + point[axis] * (high - low)).collect()
        };
        self.intervals.iter().enumerate().map(column).collect()
    }

    /// The value of every function at each point, a row a point.
    pub fn matrix(&self, columns: &[Vec<f64>]) -> Mat<f64> {
        let (arguments, size): (Vec<&[f64]>, _) = (columns.iter().map(Vec::as_slice).collect(), self.size());
        let mut rows = vec![0.0; columns[0].len() * size];
        self.rows(&vec![0; columns.len()], &arguments, &mut rows);
        Mat::from_fn(columns[0].len(), size, |point, k| rows[point * size + k])
    }

    /// Writes a row for each point: the derivative of these orders of every function.
    pub fn rows(&self, orders: &[u8], arguments: &[&[f64]], rows: &mut [f64]) {
        let (size, scale) = (self.size(), self.scale(orders));
        match &self.span {
            Span::Tensor(bases) => {
                rows.fill(0.0);
                self.tensor(bases, orders, arguments).visit(|point, k, value| rows[point * size + k] = value);
            }
            Span::Network(features) => {
                let columns: Vec<Vec<f64>> = (0..orders.len())
                    .map(|axis| arguments[axis].iter().map(|&x| self.fraction(axis, x)).collect())
                    .collect();
                features.rows(orders, &columns, rows);
                rows.iter_mut().for_each(|entry| *entry *= scale);
            }
        }
    }

    /// Writes that derivative of the combination with these coefficients.
    pub fn evaluate(&self, orders: &[u8], arguments: &[&[f64]], coefficients: &[f64], values: &mut [f64]) {
        if let Span::Tensor(bases) = &self.span {
            return tensor::evaluate(&self.tensor(bases, orders, arguments), coefficients, values);
        }
        let mut rows = vec![0.0; values.len() * coefficients.len()];
        self.rows(orders, arguments, &mut rows);
        values
            .iter_mut()
            .zip(rows.chunks_exact(coefficients.len()))
            .for_each(|(value, row)| *value = crate::dense::dot(row, coefficients));
    }

    /// The transpose of [`Shape::evaluate`]: adds what weights on the values put on the coefficients. Several sets of
    /// weights may lie side by side, point by point, and their gradients then do too.
    pub fn pull_back(&self, orders: &[u8], arguments: &[&[f64]], weights: &[f64], gradient: &mut [f64]) {
        let (sums, size) = (weights.len() / arguments[0].len().max(1), self.size());
        if let Span::Tensor(bases) = &self.span {
            return tensor::pull_back(&self.tensor(bases, orders, arguments), sums, weights, gradient);
        }
        let mut rows = vec![0.0; arguments[0].len() * size];
        self.rows(orders, arguments, &mut rows);
        for (row, weights) in rows.chunks_exact(size).zip(weights.chunks_exact(sums.max(1))) {
            for (sums, value) in gradient.chunks_exact_mut(sums).zip(row) {
                sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += weight * value);
            }
        }
    }

    fn tensor<'a>(&'a self, bases: &'a [Basis], orders: &'a [u8], arguments: &'a [&'a [f64]]) -> Tensor<'a> {
        Tensor { bases, intervals: &self.intervals, orders, arguments, scale: self.scale(orders) }
    }

    #[inline]
    fn fraction(&self, axis: usize, x: f64) -> f64 {
        (x - self.intervals[axis][0]) / (self.intervals[axis][1] - self.intervals[axis][0])
    }

    fn scale(&self, orders: &[u8]) -> f64 {
        self.intervals.iter().zip(orders).map(|([low, high], &order)| (high - low).powi(-i32::from(order))).product()
    }
}

/// Every combination of one value from each list; the last varies fastest.
pub fn lattice(lists: impl Iterator<Item = Vec<f64>>) -> Vec<Vec<f64>> {
    lists.fold(vec![Vec::new()], |points, list| {
        points.iter().flat_map(|point| list.iter().map(move |&value| [&point[..], &[value]].concat())).collect()
    })
}

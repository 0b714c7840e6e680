//! A spline through noisy values at scattered points, as smooth as cross-validation asks.
//!
//! It minimises the squared misses plus a weight times the squared second differences of its coefficients along
//! each axis (Eilers and Marx, 1996), by conjugate gradients, so time and memory grow as the points do.

use super::{Basis, Family, Shape, Span};
use crate::dense::dot;

/// The most cells along an axis, by the number of axes.
const MOST_CELLS: [usize; 3] = [400, 160, 36];
/// Weights are tried from the heaviest down, each a tenth of the last, until the held-out misses rise.
const WEIGHTS: std::ops::RangeInclusive<i32> = -4..=3;
const MOST_ITERATIONS: usize = 120;
/// One point in so many is held out.
const FOLDS: usize = 5;

/// The spline on a box, and its coefficients.
pub fn smooth(intervals: Vec<[f64; 2]>, columns: &[&[f64]], values: &[f64]) -> (Shape, Vec<f64>) {
    let distinct = |column: &[f64]| {
        let mut sorted = column.to_vec();
        sorted.sort_by(f64::total_cmp);
        sorted.dedup();
        (sorted.len(), sorted[sorted.len() - 1] - sorted[0])
    };
    // About a cell for each point where they lie, whether on a grid or scattered.
    let (seen, count): (Vec<(usize, f64)>, _) =
        (columns.iter().map(|column| distinct(column)).collect(), values.len() as f64);
    let thinning =
        (count / seen.iter().map(|own| own.0 as f64).product::<f64>()).min(1.0).powf(1.0 / seen.len() as f64);
    let basis = |(&(distinct, reach), [low, high]): (&(usize, f64), &[f64; 2])| {
        let cells = (distinct as f64 * thinning - 1.0) * ((high - low) / reach).min(4.0);
        Basis::new(Family::Spline, (cells as usize).clamp(2, MOST_CELLS[seen.len() - 1]) + 3)
    };
    let bases: Vec<Basis> = seen.iter().zip(&intervals).map(basis).collect();
    let shape = Shape { intervals, span: Span::Tensor(bases.clone()) };
    let fit = Fit { shape: &shape, bases: &bases, columns, values };
    // Multiples of the golden ratio pick rows that fall on no pattern of a grid.
    let kept: Vec<f64> = (0..values.len())
        .map(|row| f64::from((row as f64 * 0.618033988749895).fract() * FOLDS as f64 >= 1.0))
        .collect();
    let (mut coefficients, mut best) = (vec![0.0; shape.size()], (f64::INFINITY, 0.0, Vec::new()));
    for weight in WEIGHTS.rev().map(|power| 10f64.powi(power) * (count / shape.size() as f64).max(1.0)) {
        fit.solve(&kept, weight, &mut coefficients);
        let misses = fit.at_points(&coefficients).into_iter().zip(values).zip(&kept);
        let miss: f64 = misses.map(|((fitted, value), kept)| (1.0 - kept) * (fitted - value).powi(2)).sum();
        if miss > 1.1 * best.0 {
            break;
        }
        if miss < best.0 {
            best = (miss, weight, coefficients.clone());
        }
    }
    let (_, weight, mut coefficients) = best;
    coefficients.resize(shape.size(), 0.0);
    fit.solve(&vec![1.0; values.len()], weight, &mut coefficients);
    (shape, coefficients)
}

struct Fit<'a> {
    shape: &'a Shape,
    bases: &'a [Basis],
    columns: &'a [&'a [f64]],
    values: &'a [f64],
}

impl Fit<'_> {
    fn at_points(&self, coefficients: &[f64]) -> Vec<f64> {
        let mut fitted = vec![0.0; self.values.len()];
        self.shape.evaluate(&[0; 3][..self.bases.len()], self.columns, coefficients, &mut fitted);
        fitted
    }

    fn onto_coefficients(&self, values: &[f64], kept: &[f64]) -> Vec<f64> {
        let (mut sums, weights) = (vec![0.0; self.shape.size()], values.iter().zip(kept).map(|(a, b)| a * b));
        self.shape.pull_back(&[0; 3][..self.bases.len()], self.columns, &weights.collect::<Vec<_>>(), &mut sums);
        sums
    }

    /// The normal equations' matrix times a vector. A faint pull towards zero settles what lies far from any point.
    fn product(&self, kept: &[f64], weight: f64, vector: &[f64]) -> Vec<f64> {
        let mut product = self.onto_coefficients(&self.at_points(vector), kept);
        product.iter_mut().zip(vector).for_each(|(sum, own)| *sum += 1e-3 * weight.min(1.0) * own);
        let mut stride = vector.len();
        for basis in self.bases {
            stride /= basis.size;
            for slab in (0..vector.len()).step_by(stride * basis.size) {
                for k in slab + stride..slab + stride * (basis.size - 1) {
                    let bend = weight * (vector[k - stride] - 2.0 * vector[k] + vector[k + stride]);
                    product[k - stride] += bend;
                    product[k] -= 2.0 * bend;
                    product[k + stride] += bend;
                }
            }
        }
        product
    }

    fn solve(&self, kept: &[f64], weight: f64, coefficients: &mut [f64]) {
        let mut left = self.onto_coefficients(self.values, kept);
        let enough = 1e-9 * dot(&left, &left);
        left.iter_mut().zip(self.product(kept, weight, coefficients)).for_each(|(left, made)| *left -= made);
        let (mut direction, mut square) = (left.clone(), dot(&left, &left));
        for _ in 0..MOST_ITERATIONS {
            if square <= enough {
                break;
            }
            let product = self.product(kept, weight, &direction);
            let length = square / dot(&direction, &product);
            coefficients.iter_mut().zip(&direction).for_each(|(own, step)| *own += length * step);
            left.iter_mut().zip(&product).for_each(|(own, step)| *own -= length * step);
            let before = std::mem::replace(&mut square, dot(&left, &left));
            direction.iter_mut().zip(&left).for_each(|(own, left)| *own = left + square / before * *own);
        }
    }
}

//! Descent by gradients alone, with L-BFGS or Adam, for users who ask for those.
//!
//! The unknowns are whitened by the triangle of the Jacobian at the start. A function's prior makes
//! the raw problem far too ill-conditioned for either method.

use crate::linear::{Triangle, triangle};
use crate::local::Unknown;
use crate::smoothness::posterior;
use crate::{adam, lbfgs};

const EVALUATIONS: usize = 300;

/// A method that needs no Jacobian.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// Limited-memory BFGS.
    Lbfgs,
    /// Adam.
    Adam,
}

/// Moves `x` downhill. `start` is the problem made linear at `x`, and `sum` gives the sum of squares
/// at a point and writes its gradient.
pub fn descend(
    method: Method,
    unknowns: &[Unknown],
    start: &Triangle,
    x: &mut [f64],
    mut sum: impl FnMut(&[f64], &mut [f64]) -> Option<f64>,
) {
    let (count, lengths) = (x.len(), start.lengths());
    // A slight ridge keeps directions that the data leave free from getting infinite steps.
    let ridge = |i: usize, j: usize| f64::from(i == j) * (1e-7 * lengths[j]).max(1e-30);
    let ridged = triangle(2 * count + 1, count + 1, |i, j| {
        if i <= count {
            start.0[(i, j)]
        } else if j < count {
            ridge(i - count - 1, j)
        } else {
            0.0
        }
    });
    let distance = ridged.col(count).subrows(0, count).norm_l2();
    let (factors, origin) = (posterior(&Triangle(ridged)), x.to_vec());
    let place = |z: &[f64]| -> Vec<f64> {
        (0..count).map(|j| origin[j] + (0..count).map(|k| factors[(j, k + 1)] * z[k]).sum::<f64>()).collect()
    };
    let (mut plain, mut lowest) = (vec![0.0; count], f64::INFINITY);
    let mut whitened = |z: &[f64], gradient: &mut [f64]| {
        let point = place(z);
        let is_inside =
            point.iter().zip(unknowns).all(|(x, unknown)| (unknown.range[0]..=unknown.range[1]).contains(x));
        let value = is_inside.then(|| sum(&point, &mut plain))??;
        (0..count).for_each(|k| gradient[k] = (0..count).map(|j| factors[(j, k + 1)] * plain[j]).sum());
        if value < lowest {
            lowest = value;
            x.copy_from_slice(&point);
        }
        Some(value)
    };
    let mut z = vec![0.0; count];
    match method {
        Method::Lbfgs => {
            let settings = lbfgs::Settings {
                evaluations: EVALUATIONS,
                patience: 10,
                absolute_gain: 1e-2,
                first_step: 0.3 * distance,
                ..Default::default()
            };
            lbfgs::minimise(&mut whitened, &mut z, &settings);
        }
        Method::Adam => {
            _ = adam::minimise(
                &mut whitened,
                &mut z,
                &adam::Settings { steps: EVALUATIONS, rate: 0.03 * distance, matrices: Vec::new() },
            )
        }
    }
}

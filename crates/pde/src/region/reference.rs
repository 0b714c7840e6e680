//! Lagrange elements of any degree on the reference cells: the unit simplex, and the unit square or cube.
//!
//! Squares and cubes have products of Gauss-Lobatto nodes. Simplices have the grid of Blyth and
//! Pozrikidis (2006), whose edges carry the same nodes, so the two kinds can meet.

use crate::element::{Element, HIGHEST_DEGREE};
use ::mesh::Shape;
use faer::Mat;
use faer::linalg::solvers::DenseSolveCore;

#[derive(Debug)]
pub struct Reference {
    pub shape: Shape,
    pub degree: usize,
    /// Each node's steps along the axes. On a simplex they are also the powers of a monomial.
    pub steps: Vec<[usize; 3]>,
    pub nodes: Vec<[f64; 3]>,
    /// On a simplex, the coefficients of each basis function in the monomials, a column each.
    coefficients: Mat<f64>,
}

/// Every combination of whole numbers up to `most` along some axes; the first varies fastest.
pub fn lattice(dimension: usize, most: [usize; 3]) -> impl Iterator<Item = [usize; 3]> + Clone {
    let [nx, ny, nz] = [0, 1, 2].map(|axis| if axis < dimension { most[axis] + 1 } else { 1 });
    (0..nx * ny * nz).map(move |k| [k % nx, k / nx % ny, k / (nx * ny)])
}

impl Reference {
    pub fn new(shape: Shape, degree: usize) -> Reference {
        let (dimension, is_simplex) = (shape.dimension(), shape.is_simplex());
        let steps: Vec<[usize; 3]> =
            lattice(dimension, [degree; 3]).filter(|at| !is_simplex || at.iter().sum::<usize>() <= degree).collect();
        let along = |step: usize| 0.5 * (1.0 + Element::of_degree(degree).nodes[step]);
        let node = |at: &[usize; 3]| {
            if !is_simplex {
                return std::array::from_fn(|axis| if axis < dimension { along(at[axis]) } else { 0.0 });
            }
            let all = [at[0], at[1], at[2], degree - at.iter().sum::<usize>()];
            let excess = all.iter().map(|&step| along(step)).sum::<f64>() - 1.0;
            let share = excess / all.iter().filter(|&&step| step > 0).count() as f64;
            at.map(|step| if step > 0 { along(step) - share } else { 0.0 })
        };
        let nodes: Vec<[f64; 3]> = steps.iter().map(node).collect();
        let size = if is_simplex { nodes.len() } else { 0 };
        let values = Mat::from_fn(size, size, |node, k| monomial(steps[k], nodes[node], [0; 3]));
        let coefficients = if is_simplex { values.partial_piv_lu().inverse() } else { values };
        Reference { shape, degree, steps, nodes, coefficients }
    }

    /// A derivative of every basis function at a point, of these orders along the axes.
    pub fn basis(&self, point: [f64; 3], orders: [usize; 3]) -> Vec<f64> {
        if self.shape.is_simplex() {
            let monomials: Vec<f64> = self.steps.iter().map(|&powers| monomial(powers, point, orders)).collect();
            let of = |node: usize| crate::lanes::dot(self.coefficients.col_as_slice(node), &monomials);
            return (0..self.nodes.len()).map(of).collect();
        }
        let mut factors = [[1.0; HIGHEST_DEGREE + 1]; 3];
        for axis in 0..self.shape.dimension() {
            let weights = &mut factors[axis][..=self.degree];
            Element::of_degree(self.degree).reading(2.0 * point[axis] - 1.0, orders[axis], weights);
            weights.iter_mut().for_each(|weight| *weight *= f64::from(1 << orders[axis]));
        }
        self.steps.iter().map(|at| factors[0][at[0]] * factors[1][at[1]] * factors[2][at[2]]).collect()
    }

    /// Whether a node lies on a side.
    pub fn is_on(&self, node: usize, side: usize) -> bool {
        let at = self.steps[node];
        match (self.shape.is_simplex(), side) {
            (true, 0) => at.iter().sum::<usize>() == self.degree,
            (true, _) => at[side - 1] == 0,
            (false, _) => at[side / 2] == side % 2 * self.degree,
        }
    }

    /// A node as whole weights on the cell's corners. They sum to degree³, and cells that share the node agree on them.
    pub fn corner_weights(&self, node: usize) -> impl Iterator<Item = usize> {
        let (at, degree) = (self.steps[node], self.degree);
        (0..self.shape.corners()).map(move |corner| match (self.shape.is_simplex(), corner) {
            (true, 0) => (degree - at.iter().sum::<usize>()) * degree * degree,
            (true, _) => at[corner - 1] * degree * degree,
            (false, _) => {
                (0..3).map(|axis| if corner >> axis & 1 == 1 { at[axis] } else { degree - at[axis] }).product()
            }
        })
    }
}

/// A derivative of a monomial. Centring it on the simplex keeps the basis well conditioned.
pub fn monomial(powers: [usize; 3], point: [f64; 3], orders: [usize; 3]) -> f64 {
    const SCALE: f64 = 2.0;
    let factor = |axis: usize| match powers[axis].checked_sub(orders[axis]) {
        None => 0.0,
        Some(left) => {
            let falling = (left + 1..=powers[axis]).product::<usize>() as f64;
            falling * SCALE.powi(orders[axis] as i32) * (SCALE * (point[axis] - 0.3)).powi(left as i32)
        }
    };
    factor(0) * factor(1) * factor(2)
}

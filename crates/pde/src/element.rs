//! The reference element on [−1, 1]: Lagrange polynomials through the Gauss-Lobatto nodes, which
//! are also the quadrature points. That lumps the storage, and keeps it in conservation form.

use std::sync::OnceLock;

pub const HIGHEST_DEGREE: usize = 24;

#[derive(Debug)]
pub struct Element {
    pub degree: usize,
    pub nodes: Vec<f64>,
    pub weights: Vec<f64>,
    /// Row i holds the slope of each basis function at node i.
    pub slopes: Vec<f64>,
    /// The transpose of `slopes`.
    pub slopes_by_basis: Vec<f64>,
    /// The weights that give the two highest Legendre coefficients from nodal values, highest first.
    pub modes: [Vec<f64>; 2],
    barycentric: Vec<f64>,
}

/// The Legendre polynomials of degrees n and n − 1.
pub fn legendre(n: usize, x: f64) -> [f64; 2] {
    (1..=n)
        .map(|k| k as f64)
        .fold([1.0, 0.0], |[last, before], k| [((2.0 * k - 1.0) * x * last - (k - 1.0) * before) / k, last])
}

/// The points and weights of Gauss's rule on [0, 1].
pub fn gauss(count: usize) -> Vec<(f64, f64)> {
    let n = count as f64;
    let slope = |x: f64, [last, before]: [f64; 2]| n * (x * last - before) / (x * x - 1.0);
    let polish = |x: f64, _| x - legendre(count, x)[0] / slope(x, legendre(count, x));
    let roots = (0..count).map(|i| (0..8).fold(-(std::f64::consts::PI * (i as f64 + 0.75) / (n + 0.5)).cos(), polish));
    roots.map(|x| (0.5 * (1.0 + x), 1.0 / ((1.0 - x * x) * slope(x, legendre(count, x)).powi(2)))).collect()
}

impl Element {
    pub fn of_degree(degree: usize) -> &'static Element {
        static ELEMENTS: [OnceLock<Element>; HIGHEST_DEGREE + 1] = [const { OnceLock::new() }; HIGHEST_DEGREE + 1];
        ELEMENTS[degree].get_or_init(|| Element::new(degree))
    }

    fn new(degree: usize) -> Element {
        let (p, count) = (degree as f64, degree + 1);
        // Newton's method from the Chebyshev points is at rounding after six steps.
        let polish = |x: f64, _| {
            let [last, before] = legendre(degree, x);
            x - (x * last - before) / ((p + 1.0) * last)
        };
        let nodes: Vec<f64> =
            (0..count).map(|i| (0..8).fold(-(std::f64::consts::PI * i as f64 / p).cos(), polish)).collect();
        let values: Vec<[f64; 2]> = nodes.iter().map(|&x| legendre(degree, x)).collect();
        let weights: Vec<f64> = values.iter().map(|value| 2.0 / (p * (p + 1.0) * value[0] * value[0])).collect();
        let mut slopes = vec![0.0; count * count];
        for i in 0..count {
            for j in (0..count).filter(|&j| j != i) {
                let slope = values[i][0] / (values[j][0] * (nodes[i] - nodes[j]));
                slopes[i * count + j] = slope;
                slopes[i * count + i] -= slope;
            }
        }
        let norms = [2.0 / p, 2.0 / (2.0 * p - 1.0)];
        Element {
            degree,
            slopes_by_basis: (0..count * count).map(|k| slopes[k % count * count + k / count]).collect(),
            modes: [0, 1].map(|mode| (0..count).map(|i| weights[i] * values[i][mode] / norms[mode]).collect()),
            barycentric: values.iter().map(|value| 1.0 / value[0]).collect(),
            nodes,
            weights,
            slopes,
        }
    }

    /// Writes the weights that give a derivative of this order at `position` from nodal values.
    pub fn reading(&self, position: f64, order: usize, weights: &mut [f64]) {
        let count = self.degree + 1;
        match self.nodes.iter().position(|&node| node == position) {
            Some(node) => (0..count).for_each(|i| weights[i] = f64::from(i == node)),
            None => {
                (0..count).for_each(|i| weights[i] = self.barycentric[i] / (position - self.nodes[i]));
                let total: f64 = weights.iter().sum();
                weights.iter_mut().for_each(|weight| *weight /= total);
            }
        }
        for _ in 0..order {
            let mut lower = [0.0; HIGHEST_DEGREE + 1];
            lower[..count].copy_from_slice(weights);
            for (weight, column) in weights.iter_mut().zip(self.slopes_by_basis.chunks_exact(count)) {
                *weight = crate::lanes::dot(column, &lower);
            }
        }
    }
}

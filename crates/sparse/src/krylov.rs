//! Preconditioned Krylov iterations on a scaled matrix (Saad, Iterative Methods for Sparse Linear Systems, 2003).

/// Iteration ends at this backward error, ‖b − Ax‖ / (‖b‖ + ‖x‖): a few roundings of a matrix scaled to 1.
const CONVERGED: f64 = 1e-15;
/// A backward error that no longer falls is accepted below this. Long rows round to more than `CONVERGED`.
const ACCEPTED: f64 = 1e-13;
/// The vectors that GMRES keeps between restarts.
pub(crate) const BASIS: usize = 40;
const RESTARTS: usize = 50;

pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let sums = a.iter().zip(b).fold([0.0; 8], |sums, (a, b)| std::array::from_fn(|l| sums[l] + a[l] * b[l]));
    sums.iter().sum::<f64>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f64>()
}

pub(crate) fn norm(a: &[f64]) -> f64 {
    dot(a, a).sqrt()
}

fn add(to: &mut [f64], factor: f64, from: &[f64]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to += factor * from);
}

/// A matrix and an approximation to its inverse.
pub(crate) struct System<'a> {
    pub multiply: &'a dyn Fn(&[f64]) -> Vec<f64>,
    pub precondition: &'a dyn Fn(&[f64]) -> Vec<f64>,
}

impl System<'_> {
    /// `None` if the iteration stalls.
    pub fn solve(&self, b: &[f64]) -> Option<Vec<f64>> {
        let (mut x, size) = ((self.precondition)(b), norm(b));
        let mut last = f64::INFINITY;
        for _ in 0..RESTARTS {
            let mut residual = b.to_vec();
            add(&mut residual, -1.0, &(self.multiply)(&x));
            let (left, scale) = (norm(&residual), size + norm(&x));
            if left <= CONVERGED * scale || (left <= ACCEPTED * scale && left > 0.5 * last) {
                return Some(x);
            }
            if !left.is_finite() || left > 0.95 * last {
                break;
            }
            last = left;
            self.gmres(residual, 0.5 * CONVERGED * scale, &mut x);
        }
        None
    }

    /// One cycle of flexible GMRES, which stays accurate when the preconditioner is itself badly rounded.
    fn gmres(&self, mut next: Vec<f64>, goal: f64, x: &mut [f64]) {
        let (mut basis, mut steps, mut triangle) = (Vec::new(), Vec::new(), Vec::new());
        let (mut rotations, mut length) = (Vec::<(f64, f64)>::new(), norm(&next));
        let mut side = vec![length];
        for j in 0..BASIS {
            next.iter_mut().for_each(|value| *value /= length);
            steps.push((self.precondition)(&next));
            basis.push(std::mem::replace(&mut next, (self.multiply)(&steps[j])));
            let mut column = Vec::new();
            for (i, vector) in basis.iter().enumerate() {
                column.push(dot(vector, &next));
                add(&mut next, -column[i], vector);
            }
            length = norm(&next);
            for (i, (cos, sin)) in rotations.iter().enumerate() {
                (column[i], column[i + 1]) =
                    (cos * column[i] + sin * column[i + 1], cos * column[i + 1] - sin * column[i]);
            }
            let radius = column[j].hypot(length);
            rotations.push((column[j] / radius, length / radius));
            column[j] = radius;
            triangle.push(column);
            side.push(-rotations[j].1 * side[j]);
            side[j] *= rotations[j].0;
            if side[j + 1].abs() <= goal || !radius.is_normal() {
                break;
            }
        }
        for (j, column) in triangle.iter().enumerate().rev() {
            let weight = side[j] / column[j];
            add(&mut side[..j], -weight, column);
            add(x, weight, &steps[j]);
        }
    }
}

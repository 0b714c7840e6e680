//! Preconditioned Krylov iterations on a scaled matrix (Saad, Iterative Methods for Sparse Linear Systems, 2003).

use std::array::from_fn;

/// Iteration ends at this backward error, ‖b − Ax‖ / (‖b‖ + ‖x‖): a few roundings of a matrix scaled to 1.
const CONVERGED: f64 = 1e-15;
/// A backward error that no longer falls is accepted below this. Long rows round to more than `CONVERGED`.
const ACCEPTED: f64 = 1e-13;
/// The vectors that GMRES keeps between restarts.
pub(crate) const BASIS: usize = 40;
const RESTARTS: usize = 50;
/// The steps of conjugate gradients between checks of the true residual.
const STEPS: usize = 1000;

/// `W` vectors side by side.
pub(crate) type Vectors<const W: usize> = Vec<[f64; W]>;

fn dots<const W: usize>(a: &[[f64; W]], b: &[[f64; W]]) -> [f64; W] {
    // Eight running sums hide the latency of addition.
    let ((a, a_rest), (b, b_rest)) = (a.as_flattened().as_chunks::<8>(), b.as_flattened().as_chunks::<8>());
    let mut sums = a.iter().zip(b).fold([0.0; 8], |sums, (a, b)| from_fn(|l| sums[l] + a[l] * b[l]));
    sums.iter_mut().zip(a_rest.iter().zip(b_rest)).for_each(|(sum, (a, b))| *sum += a * b);
    from_fn(|c| sums[c..].iter().step_by(W).sum())
}

pub(crate) fn norms<const W: usize>(a: &[[f64; W]]) -> [f64; W] {
    dots(a, a).map(f64::sqrt)
}

fn add<const W: usize>(to: &mut [[f64; W]], factors: [f64; W], from: &[[f64; W]]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to = from_fn(|c| to[c] + factors[c] * from[c]));
}

/// A matrix and an approximation to its inverse, for `W` right-hand sides, where `W` divides 8.
pub(crate) struct System<'a, const W: usize> {
    pub multiply: &'a dyn Fn(&[[f64; W]]) -> Vectors<W>,
    pub precondition: &'a dyn Fn(&[[f64; W]]) -> Vectors<W>,
}

/// Given the residuals of `x` and the norms that they should fall to, improves `x`.
pub(crate) type Iteration<const W: usize> = fn(&System<W>, Vectors<W>, [f64; W], &mut [[f64; W]]);

impl<const W: usize> System<'_, W> {
    /// Restarts the iteration until the true residuals are small. `None` if one stalls.
    pub fn solve(&self, b: &[[f64; W]], iterate: Iteration<W>) -> Option<Vectors<W>> {
        let (mut x, sizes) = ((self.precondition)(b), norms(b));
        let mut last = [f64::INFINITY; W];
        for _ in 0..RESTARTS {
            let mut residual = b.to_vec();
            add(&mut residual, [-1.0; W], &(self.multiply)(&x));
            let (left, lengths) = (norms(&residual), norms(&x));
            // On a singular matrix x grows until any residual looks like rounding, so b must be explained too.
            let goal = |c: usize, error: f64| (error * (sizes[c] + lengths[c])).min(0.1 * sizes[c]);
            let done: [bool; W] =
                from_fn(|c| left[c] <= goal(c, if left[c] > 0.5 * last[c] { ACCEPTED } else { CONVERGED }));
            if done == [true; W] {
                return Some(x);
            }
            if !(0..W).all(|c| done[c] || left[c] < 0.95 * last[c]) {
                break;
            }
            last = left;
            iterate(
                self,
                residual,
                from_fn(|c| if done[c] { f64::INFINITY } else { goal(c, 0.5 * CONVERGED) }),
                &mut x,
            );
        }
        None
    }
}

/// Conjugate gradients. A column stops early where the matrix or the preconditioner proves not to be definite.
pub(crate) fn conjugate_gradients<const W: usize>(
    system: &System<W>,
    mut r: Vectors<W>,
    goals: [f64; W],
    x: &mut [[f64; W]],
) {
    let (mut direction, mut last, mut active) = (vec![[0.0; W]; r.len()], [1.0; W], [true; W]);
    for _ in 0..STEPS {
        let left = norms(&r);
        active = from_fn(|c| active[c] && left[c] > goals[c]);
        if active == [false; W] {
            return;
        }
        let mut next = (system.precondition)(&r);
        let energy = dots(&r, &next);
        add(&mut next, from_fn(|c| if active[c] { energy[c] / last[c] } else { 0.0 }), &direction);
        (direction, last) = (next, energy);
        let image = (system.multiply)(&direction);
        let curvature = dots(&direction, &image);
        active = from_fn(|c| active[c] && energy[c] > 0.0 && curvature[c] > 0.0);
        let steps: [f64; W] = from_fn(|c| if active[c] { energy[c] / curvature[c] } else { 0.0 });
        add(x, steps, &direction);
        add(&mut r, steps.map(|step| -step), &image);
    }
}

/// One cycle of flexible GMRES, which stays accurate when the preconditioner is itself badly rounded.
pub(crate) fn gmres(system: &System<1>, mut next: Vectors<1>, [goal]: [f64; 1], x: &mut [[f64; 1]]) {
    let (mut basis, mut steps, mut triangle) = (Vec::new(), Vec::new(), Vec::new());
    let (mut rotations, [mut length]) = (Vec::<(f64, f64)>::new(), norms(&next));
    let mut side = vec![length];
    for j in 0..BASIS {
        next.iter_mut().for_each(|[value]| *value /= length);
        steps.push((system.precondition)(&next));
        basis.push(std::mem::replace(&mut next, (system.multiply)(&steps[j])));
        let mut column = Vec::new();
        for (i, vector) in basis.iter().enumerate() {
            column.extend(dots(vector, &next));
            add(&mut next, [-column[i]], vector);
        }
        [length] = norms(&next);
        for (i, (cos, sin)) in rotations.iter().enumerate() {
            (column[i], column[i + 1]) = (cos * column[i] + sin * column[i + 1], cos * column[i + 1] - sin * column[i]);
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
        (0..j).for_each(|i| side[i] -= weight * column[i]);
        add(x, [weight], &steps[j]);
    }
}

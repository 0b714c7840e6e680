//! Factors L·D·U of a matrix with three diagonals, at offsets 0 and ±`stride`, without pivoting.
//!
//! A stride above 1 interleaves that many independent systems, as a batch or one sweep of an alternating-direction
//! scheme does, and they are then eliminated together in SIMD lanes.

use band::lanes::Linear;
use multiversion::multiversion;

/// Elimination without pivots is stable while what it takes from each diagonal entry is at most this multiple of it.
const MOST_GROWTH: f64 = 8.0;

/// A matrix with three diagonals.
#[derive(Clone, Debug)]
pub struct Tridiagonal {
    size: usize,
    stride: usize,
    /// The lower diagonal by columns, the main one, and the upper by rows. Factorised, they are L, D⁻¹ and U.
    pub entries: Vec<f64>,
}

impl Tridiagonal {
    /// A matrix of zeros.
    pub fn new(size: usize, stride: usize) -> Tridiagonal {
        Tridiagonal { size, stride, entries: vec![0.0; 3 * size] }
    }

    /// Where an entry lies among [`Tridiagonal::entries`].
    pub fn place(size: usize, row: usize, column: usize) -> usize {
        row.min(column) + size * (usize::from(row <= column) + usize::from(row < column))
    }

    /// Factorises in place. False if the matrix needs pivoting, or is singular.
    pub fn factor(&mut self) -> bool {
        factor(&mut self.entries, self.size, self.stride)
    }

    /// Solves with the matrix or its transpose, in place.
    pub fn solve<T: Linear>(&self, transposed: bool, vector: &mut [T]) {
        let [lower, inverses, upper] = [0, 1, 2].map(|k| &self.entries[k * self.size..][..self.size]);
        let (down, up) = if transposed { (upper, lower) } else { (lower, upper) };
        substitute([down, inverses, up], self.stride, &mut vector[..self.size]);
    }
}

#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2"))]
fn factor(entries: &mut [f64], size: usize, stride: usize) -> bool {
    let (lower, rest) = entries.split_at_mut(size);
    let (pivots, upper) = rest.split_at_mut(size);
    let mut is_stable = true;
    let mut eliminate = |next: &mut f64, pivot: f64, product: f64| {
        let taken = product / pivot;
        is_stable &= taken.abs() <= MOST_GROWTH * next.abs();
        *next -= taken;
        *next
    };
    if stride == 1 {
        // The last pivot stays in a register, which shortens the chain that limits the speed.
        let (first, links) = (pivots[0], lower.iter().zip(&*upper));
        pivots[1..].iter_mut().zip(links).fold(first, |pivot, (next, (l, u))| eliminate(next, pivot, l * u));
    } else {
        for first in (0..size - stride).step_by(stride) {
            let (done, next) = pivots[first..].split_at_mut(stride);
            let links = lower[first..].iter().zip(&upper[first..]);
            next.iter_mut()
                .zip(&*done)
                .zip(links)
                .for_each(|((next, &pivot), (l, u))| _ = eliminate(next, pivot, l * u));
        }
    }
    for ((pivot, lower), upper) in pivots.iter_mut().zip(lower).zip(upper) {
        *pivot = 1.0 / *pivot;
        is_stable &= pivot.abs() < f64::INFINITY;
        (*lower, *upper) = (*lower * *pivot, *upper * *pivot);
    }
    is_stable
}

#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2"))]
fn substitute<T: Linear>(factors: [&[f64]; 3], stride: usize, vector: &mut [T]) {
    let [down, inverses, up] = factors;
    if stride == 1 {
        let (mut last, mut factor) = (T::default(), 0.0);
        for ((own, &down), &inverse) in vector.iter_mut().zip(down).zip(inverses) {
            (last, factor) = (*own - last * factor, down);
            *own = last * inverse;
        }
        vector.iter_mut().zip(up).rfold(T::default(), |last, (own, &up)| {
            *own = *own - last * up;
            *own
        });
        return;
    }
    let firsts = (0..vector.len() - stride).step_by(stride);
    for first in firsts.clone() {
        let (done, next) = vector[first..].split_at_mut(stride);
        next.iter_mut().zip(&*done).zip(&down[first..]).for_each(|((next, &done), &down)| *next = *next - done * down);
    }
    vector.iter_mut().zip(inverses).for_each(|(own, &inverse)| *own = *own * inverse);
    for first in firsts.rev() {
        let (next, done) = vector[first..].split_at_mut(stride);
        next.iter_mut().zip(&*done).zip(&up[first..]).for_each(|((next, &done), &up)| *next = *next - done * up);
    }
}

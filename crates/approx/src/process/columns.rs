//! A kernel between two sets of points, one column at a time. Unlike an [`super::Evaluation`] it keeps nothing for
//! derivatives, so all of its arrays stay in the cache.

use fearless_simd::{Level, dispatch, prelude::*};
use rayon::prelude::*;

use super::kernel::{SHARED_PAIRS, shape};
use super::{Kernel, Pairs, Term};
use crate::vector::{Vector, each_vector, load, splat, store};

impl Kernel {
    /// The covariance of each of the `pairs` of the points `a` and `b`, as a flat array.
    pub fn values(&self, parameters: &[f64], pairs: Pairs, a: &[Vec<f64>], b: &[Vec<f64>]) -> Vec<f64> {
        let (count, is_triangle) = match pairs {
            Pairs::Within(n) => (n, true),
            Pairs::Across(_, columns) => (columns, false),
            Pairs::Same(_) => return self.on(pairs, a, b).values(parameters),
        };
        let (mut columns, mut flat) = (Columns::new(self, parameters, a), Vec::with_capacity(pairs.length()));
        for j in 0..count {
            flat.extend_from_slice(columns.of(b, j, if is_triangle { j } else { 0 }));
        }
        flat.resize(pairs.length(), 0.0);
        flat
    }

    /// For each point of `b`, the sum of its covariances with the points of `a` times their `weights`.
    pub fn weighted_sums(&self, parameters: &[f64], a: &[Vec<f64>], weights: &[f64], b: &[Vec<f64>]) -> Vec<f64> {
        let (weights, mut sums) = (faer::ColRef::from_slice(weights).transpose(), vec![0.0; b[0].len()]);
        let run = SHARED_PAIRS.div_ceil(a[0].len().max(1));
        sums.par_chunks_mut(run).enumerate().for_each(|(index, sums)| {
            let mut columns = Columns::new(self, parameters, a);
            for (j, sum) in (index * run..).zip(sums) {
                *sum = weights * faer::ColRef::from_slice(columns.of(b, j, 0));
            }
        });
        sums
    }
}

struct Columns<'k> {
    level: Level,
    /// Each term with s², then 1/ℓ² for each radial feature.
    terms: Vec<(&'k Term, f64, Vec<f64>)>,
    rows: usize,
    /// The features of the rows, with room for a whole vector from any row on.
    features: Vec<Vec<f64>>,
    /// The column, the squared distances, and a polynomial.
    scratch: [Vec<f64>; 3],
}

impl<'k> Columns<'k> {
    fn new(kernel: &'k Kernel, parameters: &[f64], a: &[Vec<f64>]) -> Self {
        let scaled = |(first, term): (usize, &'k Term)| {
            let lengths = parameters[first + 1..][..term.radial.len()].iter();
            (term, (2.0 * parameters[first]).exp(), lengths.map(|length| (-2.0 * length).exp()).collect())
        };
        let rows = a[0].len();
        Self {
            level: Level::new(),
            terms: kernel.placed().map(scaled).collect(),
            rows,
            features: a.iter().map(|column| [column, &[0.0; Pairs::PADDING][..]].concat()).collect(),
            scratch: std::array::from_fn(|_| vec![0.0; rows + Pairs::PADDING]),
        }
    }

    /// The covariances of point `j` of `b` with the rows from `top` on.
    fn of(&mut self, b: &[Vec<f64>], j: usize, top: usize) -> &[f64] {
        dispatch!(self.level, simd => self.fill(simd, b, j, top));
        &self.scratch[0][..self.rows - top]
    }

    #[inline(always)]
    fn fill<S: Simd>(&mut self, simd: S, b: &[Vec<f64>], j: usize, top: usize) {
        type T = f64;
        let size = (self.rows - top).next_multiple_of(Vector::<T, S>::LEN);
        let [sum, square, product] = &mut self.scratch;
        let (sum, square, product) = (&mut sum[..size], &mut square[..size], &mut product[..size]);
        sum.fill(0.0);
        for (term, variance, scales) in &self.terms {
            let feature = |k: usize| (&self.features[k][top..][..size], b[k][j]);
            term.fill_polynomial(product, |k| {
                let (rows, at_j) = feature(k);
                rows.iter().map(move |row| row * at_j)
            });
            if term.radial.is_empty() {
                sum.iter_mut().zip(&*product).for_each(|(sum, product)| *sum += variance * product);
                continue;
            }
            for (place, (&k, &scale)) in term.radial.iter().zip(scales).enumerate() {
                let (rows, at_j) = feature(k);
                each_vector!(at < size, {
                    let gap = load(simd, rows, at) - at_j;
                    let so_far = if place == 0 { splat::<T, S>(simd, 0.0) } else { load(simd, square, at) };
                    store::<T, S>((gap * scale).mul_add(gap, so_far), square, at);
                });
            }
            each_vector!(at < size, {
                let value = shape(simd, term.shape, load(simd, square, at))[0] * *variance;
                store::<T, S>(value.mul_add(load(simd, product, at), load(simd, sum, at)), sum, at);
            });
        }
    }
}

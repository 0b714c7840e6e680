//! Covariance functions of features z, as sums of terms: s² · polynomial · shape(r), with r² = Σ (zₖ − z'ₖ)²/ℓₖ².
//!
//! The parameters of a term are ln s, then ln ℓ for each of its radial features. Points are given by columns.

use fearless_simd::{Level, dispatch, prelude::*};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Pairs;
use crate::vector::{Vector, each_vector, exp, load, splat, store};

/// So many pairs stay in the cache while a term passes over them.
const CACHED_PAIRS: usize = 1024;
/// So many are worth a thread of their own.
pub(super) const SHARED_PAIRS: usize = 16 * CACHED_PAIRS;

/// How correlation falls with distance, smoothest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shape {
    /// exp(−r²/2).
    Gaussian,
    /// 1/(1 + r²/2): analytic, but with a mixture of lengths.
    Cauchy,
    /// Matérn 5/2: twice differentiable.
    Matern52,
    /// Matérn 3/2: once differentiable.
    Matern32,
}

/// The monomials of a polynomial.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Degree {
    /// Each feature: Σ zₐ z'ₐ.
    Linear,
    /// The product of any two: (Σ zₐ z'ₐ)².
    Quadratic,
    /// The product of two different ones: (Σ zₐ z'ₐ)² − Σ (zₐ z'ₐ)².
    Interactions,
}

/// One term of a kernel. With neither kind of feature it is a constant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Term {
    /// The features in which the term is a homogeneous polynomial.
    pub polynomial: Vec<usize>,
    /// Which polynomial.
    pub degree: Degree,
    /// The features that make up the distance.
    pub radial: Vec<usize>,
    /// The function of that distance.
    pub shape: Shape,
}

/// A sum of terms.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kernel(pub Vec<Term>);

/// A kernel on fixed pairs of points, ready to be evaluated and differentiated at many parameters.
#[derive(Clone, Debug)]
pub struct Evaluation<'k> {
    kernel: &'k Kernel,
    pairs: Pairs,
    /// For each feature, its difference over the pairs; empty if no distance uses it.
    gaps: Vec<Vec<f64>>,
    terms: Vec<TermArrays>,
}

#[derive(Clone, Debug)]
struct TermArrays {
    /// The polynomial, or ones.
    product: Vec<f64>,
    /// s² · shape.
    radial: Vec<f64>,
    /// The derivative of `radial` with respect to r².
    slope: Vec<f64>,
}

impl Term {
    /// Fills `product` with the polynomial at some pairs. `of` gives a feature's product zₖ z'ₖ at each of them.
    #[inline(always)]
    pub(super) fn fill_polynomial<I: Iterator<Item = f64>>(&self, product: &mut [f64], of: impl Fn(usize) -> I) {
        product.fill(if self.polynomial.is_empty() { 1.0 } else { 0.0 });
        for &k in &self.polynomial {
            product.iter_mut().zip(of(k)).for_each(|(sum, v)| *sum += v);
        }
        if self.degree != Degree::Linear {
            product.iter_mut().for_each(|sum| *sum *= *sum);
        }
        for &k in self.polynomial.iter().filter(|_| self.degree == Degree::Interactions) {
            product.iter_mut().zip(of(k)).for_each(|(sum, v)| *sum -= v * v);
        }
    }
}

impl Kernel {
    /// The number of parameters.
    pub fn size(&self) -> usize {
        self.0.iter().map(|term| 1 + term.radial.len()).sum()
    }

    /// Each term with the index of its first parameter.
    pub fn placed(&self) -> impl Iterator<Item = (usize, &Term)> {
        self.0.iter().scan(0, |next, term| Some((std::mem::replace(next, *next + 1 + term.radial.len()), term)))
    }

    /// Prepares the `pairs` of the points `a` and `b`.
    pub fn on(&self, pairs: Pairs, a: &[Vec<f64>], b: &[Vec<f64>]) -> Evaluation<'_> {
        let gap = |k: usize| {
            let used = self.0.iter().any(|term| term.radial.contains(&k));
            if used { pairs.tabulate(&a[k], &b[k], |a, b| a - b) } else { Vec::new() }
        };
        let arrays = |term: &Term| {
            let mut product = vec![0.0; pairs.length()];
            term.fill_polynomial(&mut product, |k| pairs.tabulate(&a[k], &b[k], |a, b| a * b).into_iter());
            let length = if term.radial.is_empty() { 0 } else { pairs.length() };
            TermArrays { product, radial: vec![0.0; length], slope: vec![0.0; length] }
        };
        Evaluation {
            kernel: self,
            pairs,
            gaps: (0..a.len()).map(gap).collect(),
            terms: self.0.iter().map(arrays).collect(),
        }
    }
}

impl Evaluation<'_> {
    /// The covariance of each pair, as a flat array.
    pub fn values(&mut self, parameters: &[f64]) -> Vec<f64> {
        let mut sum = vec![0.0; self.pairs.length()];
        for ((first, term), arrays) in self.kernel.placed().zip(&mut self.terms) {
            let (variance, TermArrays { product, radial, slope }) = ((2.0 * parameters[first]).exp(), arrays);
            if term.radial.is_empty() {
                sum.iter_mut().zip(&*product).for_each(|(sum, product)| *sum += variance * product);
                continue;
            }
            let lengths = term.radial.iter().zip(&parameters[first + 1..]);
            let gaps: Vec<(&[f64], f64)> =
                lengths.map(|(&k, length)| (&self.gaps[k][..], (-2.0 * length).exp())).collect();
            let [sums, radials, slopes] = [&mut sum, radial, slope].map(|own| own.par_chunks_mut(CACHED_PAIRS));
            let runs = (sums, radials, slopes).into_par_iter().enumerate().with_min_len(SHARED_PAIRS / CACHED_PAIRS);
            runs.for_each(|(index, (sum, radial, slope))| {
                let (first, written) = (index * CACHED_PAIRS, [sum, radial, slope]);
                dispatch!(Level::new(), simd => add_term(simd, (term.shape, variance), &gaps, product, first, written));
            });
        }
        sum
    }

    /// The derivatives of Σ weight·covariance with respect to the parameters of the latest call of [`Self::values`].
    pub fn gradient(&self, parameters: &[f64], weights: &[f64], gradient: &mut [f64]) {
        for ((first, term), arrays) in self.kernel.placed().zip(&self.terms) {
            if term.radial.is_empty() {
                gradient[first] = 2.0 * (2.0 * parameters[first]).exp() * sum_of_products([weights, &arrays.product]);
                continue;
            }
            gradient[first] = 2.0 * sum_of_products([weights, &arrays.product, &arrays.radial]);
            let pull: Vec<f64> =
                weights.iter().zip(&arrays.product).zip(&arrays.slope).map(|((w, p), s)| w * p * s).collect();
            for (place, gap) in (first + 1..).zip(term.radial.iter().map(|&k| &self.gaps[k])) {
                gradient[place] = -2.0 * (-2.0 * parameters[place]).exp() * sum_of_products([&pull, gap, gap]);
            }
        }
    }

    /// The derivatives of the same sum with respect to one `feature` of each point, for pairs within a set.
    pub fn feature_gradient(
        &self,
        parameters: &[f64],
        weights: &[f64],
        feature: usize,
        points: &[Vec<f64>],
    ) -> Vec<f64> {
        let column = &points[feature];
        let mut gradient = vec![0.0; column.len()];
        let pairs = || (0..column.len()).flat_map(|j| (j..column.len()).map(move |i| (i, j))).enumerate();
        for ((first, term), arrays) in self.kernel.placed().zip(&self.terms) {
            if term.polynomial.contains(&feature) {
                let variance = (2.0 * parameters[first]).exp();
                for (pair, (i, j)) in pairs() {
                    let inner: f64 = term.polynomial.iter().map(|&k| points[k][i] * points[k][j]).sum();
                    let outer = match term.degree {
                        Degree::Linear => 1.0,
                        Degree::Quadratic => 2.0 * inner,
                        Degree::Interactions => 2.0 * (inner - column[i] * column[j]),
                    };
                    let pull = weights[pair] * outer * arrays.radial.get(pair).unwrap_or(&variance);
                    gradient[i] += pull * column[j];
                    gradient[j] += pull * column[i];
                }
            }
            if let Some(place) = term.radial.iter().position(|&k| k == feature) {
                let scale = 2.0 * (-2.0 * parameters[first + 1 + place]).exp();
                for (pair, (i, j)) in pairs() {
                    let pull =
                        scale * weights[pair] * arrays.product[pair] * arrays.slope[pair] * (column[i] - column[j]);
                    gradient[i] += pull;
                    gradient[j] -= pull;
                }
            }
        }
        gradient
    }
}

/// One term, on the pairs from `first` on. `gaps` has each radial feature's differences with its 1/ℓ².
#[inline(always)]
fn add_term<S: Simd>(
    simd: S,
    (kind, variance): (Shape, f64),
    gaps: &[(&[f64], f64)],
    product: &[f64],
    first: usize,
    [sum, radial, slope]: [&mut [f64]; 3],
) {
    type T = f64;
    let size = sum.len();
    let (product, radial, slope) = (&product[first..][..size], &mut radial[..size], &mut slope[..size]);
    radial.fill(0.0);
    for (gaps, scale) in gaps {
        radial.iter_mut().zip(&gaps[first..]).for_each(|(square, gap)| *square += scale * gap * gap);
    }
    each_vector!(at < size, {
        let [value, derivative] = shape(simd, kind, load(simd, radial, at));
        store::<f64, S>(value * variance, radial, at);
        store::<f64, S>(derivative * variance, slope, at);
        store::<f64, S>((value * variance).mul_add(load(simd, product, at), load(simd, sum, at)), sum, at);
    });
}

/// The shape and its derivative, as functions of r².
#[inline(always)]
pub(super) fn shape<S: Simd>(simd: S, shape: Shape, square: S::f64s) -> [S::f64s; 2] {
    match shape {
        Shape::Gaussian => {
            let value = exp::<f64, S>(simd, square * -0.5);
            [value, value * -0.5]
        }
        Shape::Cauchy => {
            let value = (square * 0.5 + 1.0).recip();
            [value, value * value * -0.5]
        }
        Shape::Matern52 => {
            let s = (square * 5.0).sqrt();
            let decay = exp::<f64, S>(simd, -s);
            [(s + 1.0 + square * (5.0 / 3.0)) * decay, (s + 1.0) * decay * (-5.0 / 6.0)]
        }
        Shape::Matern32 => {
            let s = (square * 3.0).sqrt();
            let decay = exp::<f64, S>(simd, -s);
            [(s + 1.0) * decay, decay * -1.5]
        }
    }
}

fn sum_of_products<const N: usize>(factors: [&[f64]; N]) -> f64 {
    #[inline(always)]
    fn run<S: Simd, const N: usize>(simd: S, factors: [&[f64]; N]) -> f64 {
        let mut sum = splat::<f64, S>(simd, 0.0);
        for at in (0..factors[0].len()).step_by(S::f64s::LEN) {
            let mut product = load(simd, factors[0], at);
            for factor in &factors[1..] {
                product *= load(simd, factor, at);
            }
            sum += product;
        }
        sum.reduce_sum()
    }
    dispatch!(Level::new(), simd => run(simd, factors))
}

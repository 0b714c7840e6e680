//! Products of one basis for each argument, at many points.

use super::basis::{Basis, Family, MOST_SIZE};
use multiversion::multiversion;

pub struct Tensor<'a> {
    pub bases: &'a [Basis],
    pub intervals: &'a [[f64; 2]],
    pub orders: &'a [u8],
    pub arguments: &'a [&'a [f64]],
    /// What the intervals' lengths make of a derivative.
    pub scale: f64,
}

impl Tensor<'_> {
    /// Calls `found` with the point, the number and the value of each product that is not zero.
    #[inline(always)]
    pub fn visit(&self, found: impl FnMut(usize, usize, f64)) {
        let family =
            self.bases.iter().all(|basis| basis.family == self.bases[0].family).then_some(self.bases[0].family);
        match (family, self.bases.len()) {
            (Some(Family::Linear), 1) => self.visit_local::<2, 1>(found),
            (Some(Family::Linear), 2) => self.visit_local::<2, 2>(found),
            (Some(Family::Linear), 3) => self.visit_local::<2, 3>(found),
            (Some(Family::Spline), 1) => self.visit_local::<4, 1>(found),
            (Some(Family::Spline), 2) => self.visit_local::<4, 2>(found),
            (Some(Family::Spline), 3) => self.visit_local::<4, 3>(found),
            (Some(Family::Chebyshev), _) if self.bases.iter().all(|basis| basis.size == 1) => {
                let (mut found, value) = (found, f64::from(self.orders.iter().all(|&order| order == 0)));
                (0..self.arguments[0].len()).for_each(|point| found(point, 0, value));
            }
            _ => self.visit_wide(found),
        }
    }

    /// For bases of which `SUPPORT` functions overlap, with every loop unrolled.
    #[inline(always)]
    fn visit_local<const SUPPORT: usize, const COUNT: usize>(&self, mut found: impl FnMut(usize, usize, f64)) {
        const RUN: usize = 32;
        let (mut cells, mut weights) = ([[0; RUN]; COUNT], [[[0.0; RUN]; SUPPORT]; COUNT]);
        for point in 0..self.arguments[0].len() {
            for axis in (0..COUNT).filter(|_| point % RUN == 0) {
                let (arguments, order) = (&self.arguments[axis][point..], self.orders[axis]);
                self.bases[axis].locate(arguments, self.intervals[axis], order, &mut cells[axis], &mut weights[axis]);
            }
            let first =
                (0..COUNT).fold(0, |first, axis| first * self.bases[axis].size + cells[axis][point % RUN] as usize);
            let factors: [[f64; SUPPORT]; COUNT] =
                std::array::from_fn(|axis| std::array::from_fn(|k| weights[axis][k][point % RUN]));
            for line in 0..SUPPORT.pow(COUNT as u32 - 1) {
                let (mut offset, mut weight) = (0, self.scale);
                for axis in 0..COUNT - 1 {
                    let step = line / SUPPORT.pow((COUNT - 2 - axis) as u32) % SUPPORT;
                    (offset, weight) = ((offset + step) * self.bases[axis + 1].size, weight * factors[axis][step]);
                }
                for step in 0..SUPPORT {
                    found(point, first + offset + step, weight * factors[COUNT - 1][step]);
                }
            }
        }
    }

    fn visit_wide(&self, mut found: impl FnMut(usize, usize, f64)) {
        let (mut values, mut products, mut earlier) = ([0.0; MOST_SIZE], Vec::new(), Vec::new());
        for point in 0..self.arguments[0].len() {
            products.clear();
            products.push((0, self.scale));
            for (axis, (basis, [low, high])) in self.bases.iter().zip(self.intervals).enumerate() {
                let range =
                    basis.evaluate((self.arguments[axis][point] - low) / (high - low), self.orders[axis], &mut values);
                std::mem::swap(&mut products, &mut earlier);
                products.clear();
                for &(index, weight) in &earlier {
                    products.extend(range.clone().map(|k| (index * basis.size + k, weight * values[k])));
                }
            }
            products.iter().for_each(|&(index, value)| found(point, index, value));
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub fn evaluate(tensor: &Tensor, coefficients: &[f64], values: &mut [f64]) {
    values.fill(0.0);
    tensor.visit(
        #[inline(always)]
        |point, k, value| values[point] += value * coefficients[k],
    );
}

#[multiversion(targets("x86_64+avx2"))]
pub fn pull_back(tensor: &Tensor, sums: usize, weights: &[f64], gradient: &mut [f64]) {
    /// The sums that adjoints usually come in.
    const USUAL: usize = 16;
    match sums {
        1 => tensor.visit(
            #[inline(always)]
            |point, k, value| gradient[k] += value * weights[point],
        ),
        USUAL => {
            let (weights, gradient) = (weights.as_chunks::<USUAL>().0, gradient.as_chunks_mut::<USUAL>().0);
            tensor.visit(
                #[inline(always)]
                |point, k, value| {
                    let (own, weights) = (gradient[k], weights[point]);
                    gradient[k] = std::array::from_fn(|sum| own[sum] + value * weights[sum]);
                },
            );
        }
        _ => tensor.visit_wide(|point, k, value| {
            (0..sums).for_each(|sum| gradient[k * sums + sum] += value * weights[point * sums + sum])
        }),
    }
}

//! Activations with their derivatives, applied to jets.

use fearless_simd::prelude::*;
use serde::{Deserialize, Serialize};

use super::jet::Product;
use super::{Block, Hidden, Jet};
use crate::vector::{Real, Vector, each_vector, load, sin_cos, splat, store, tanh};

/// What a hidden neuron applies to its weighted sum z.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Activation {
    /// tanh z.
    Tanh,
    /// sin z.
    Sine,
    /// z / (1 + e⁻ᶻ).
    Silu,
    /// z, which makes the network affine.
    Identity,
}

/// The value, and derivatives to one order beyond the highest of a jet.
const ORDERS: usize = Jet::MOST_ORDER + 2;

#[inline(always)]
fn tanh_derivatives<T: Real, S: Simd>(simd: S, z: Vector<T, S>) -> [Vector<T, S>; ORDERS] {
    let t = tanh::<T, S>(simd, z);
    let slope = (-t).mul_add(t, splat::<T, S>(simd, 1.0));
    let both = t * slope;
    [
        t,
        slope,
        both * T::of(-2.0),
        slope * (slope * T::of(-6.0) + T::of(4.0)),
        both * (slope * T::of(24.0) - T::of(8.0)),
        slope * (t * both * T::of(-120.0) + T::of(16.0)),
    ]
}

/// Orders that the caller does not store are never computed, since this is inlined.
#[inline(always)]
fn derivatives<T: Real, S: Simd>(simd: S, activation: Activation, z: Vector<T, S>) -> [Vector<T, S>; ORDERS] {
    match activation {
        Activation::Tanh => tanh_derivatives::<T, S>(simd, z),
        Activation::Sine => {
            let [sin, cos] = sin_cos::<T, S>(simd, z);
            [sin, cos, -sin, -cos, sin, cos]
        }
        Activation::Silu => {
            // The logistic function is (1 + tanh(z/2))/2.
            let mut logistic = tanh_derivatives::<T, S>(simd, z * T::of(0.5));
            logistic[0] += T::of(1.0);
            let mut all = logistic;
            for k in 0..ORDERS {
                logistic[k] *= T::of(0.5 / (1 << k) as f64);
                all[k] =
                    if k == 0 { z * logistic[0] } else { z.mul_add(logistic[k], logistic[k - 1] * T::of(k as f64)) };
            }
            all
        }
        Activation::Identity => {
            let zero = splat::<T, S>(simd, 0.0);
            [z, splat::<T, S>(simd, 1.0), zero, zero, zero, zero]
        }
    }
}

/// Gives each activation a loop of its own, so that its constants stay in registers.
#[inline(always)]
fn tabulate<T: Real, S: Simd, const SLOPES: usize>(simd: S, activation: Activation, state: &mut Hidden<T>) {
    match activation {
        Activation::Tanh => apply::<T, S, SLOPES>(simd, Activation::Tanh, state),
        Activation::Silu => apply::<T, S, SLOPES>(simd, Activation::Silu, state),
        other => apply::<T, S, SLOPES>(simd, other, state),
    }
}

#[inline(always)]
fn apply<T: Real, S: Simd, const SLOPES: usize>(simd: S, activation: Activation, state: &mut Hidden<T>) {
    let (before, after, slopes) = (state.before.channel(0), state.after.channel_mut(0), state.slopes.all_mut());
    let (size, mut rows) = (before.len(), slopes.chunks_exact_mut(before.len()));
    let (after, slopes): (_, [&mut [T]; SLOPES]) =
        (&mut after[..size], std::array::from_fn(|_| &mut rows.next().unwrap_or_default()[..size]));
    each_vector!(at < size, {
        let all = derivatives::<T, S>(simd, activation, load(simd, before, at));
        store::<T, S>(all[0], after, at);
        for k in 0..SLOPES {
            store::<T, S>(all[k + 1], slopes[k], at);
        }
    });
}

/// Fills `after` and `slopes` from `before`.
#[inline(always)]
pub(super) fn forward<T: Real, S: Simd>(simd: S, activation: Activation, jet: &Jet, state: &mut Hidden<T>) {
    let (width, points) = (state.before.width(), state.before.points());
    state.after.reshape(jet.channels(), width, points);
    state.slopes.reshape(if jet.order() <= 2 { jet.order() + 1 } else { ORDERS - 1 }, width, points);
    match jet.order() {
        0 => tabulate::<T, S, 1>(simd, activation, state),
        1 => tabulate::<T, S, 2>(simd, activation, state),
        2 => tabulate::<T, S, 3>(simd, activation, state),
        _ => tabulate::<T, S, { ORDERS - 1 }>(simd, activation, state),
    }
    sum_products(simd, &jet.forward, [&state.slopes, &state.before], None, &mut state.after);
}

/// Turns the adjoint of `after` into that of `before`.
#[inline(always)]
pub(super) fn backward<T: Real, S: Simd>(
    simd: S,
    jet: &Jet,
    state: &Hidden<T>,
    after: &Block<T>,
    before: &mut Block<T>,
) {
    before.reshape(jet.channels(), after.width(), after.points());
    sum_products(simd, &jet.backward, [&state.slopes, &state.before], Some(after), before);
}

/// The products come sorted by target, and the first of each target overwrites it.
#[inline(always)]
fn sum_products<T: Real, S: Simd>(
    simd: S,
    products: &[Product],
    [slopes, before]: [&Block<T>; 2],
    adjoint: Option<&Block<T>>,
    sums: &mut Block<T>,
) {
    for (index, product) in products.iter().enumerate() {
        let mut rows = [slopes.channel(product.order - 1); ORDERS];
        let mut count = 1;
        for row in product.factors.iter().map(|&c| before.channel(c)).chain(adjoint.map(|a| a.channel(product.adjoint)))
        {
            rows[count] = row;
            count += 1;
        }
        let add = index > 0 && products[index - 1].target == product.target;
        let sum = sums.channel_mut(product.target);
        match count {
            2 => multiply(simd, product.coefficient, &rows[..2], add, sum),
            3 => multiply(simd, product.coefficient, &rows[..3], add, sum),
            4 => multiply(simd, product.coefficient, &rows[..4], add, sum),
            _ => multiply(simd, product.coefficient, &rows[..count], add, sum),
        }
    }
}

#[inline(always)]
fn multiply<T: Real, S: Simd>(simd: S, coefficient: f64, rows: &[&[T]], add: bool, sum: &mut [T]) {
    each_vector!(at < sum.len(), {
        let mut product = splat::<T, S>(simd, coefficient);
        for row in rows {
            product *= load(simd, row, at);
        }
        store::<T, S>(if add { product + load(simd, sum, at) } else { product }, sum, at);
    });
}

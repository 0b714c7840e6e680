//! The matrix products of a layer, in register tiles of twelve accumulators, which fit AVX2's sixteen registers.

use fearless_simd::prelude::*;

use super::{Block, Layer};
use crate::vector::{Real, Vector, each_vector, load, splat, store};

/// Runs `$body` on `0..$count` in runs of the given lengths, longest first, with `$size` a constant.
macro_rules! in_runs {
    ($first:ident, $size:ident in $count:expr, [$($length:literal),*], $body:expr) => {{
        let mut $first = 0;
        // Eight are two runs of four: a run of two has too few sums to hide the latency of their updates.
        $(while ($count - $first) / $length > 0 && ($length, $count - $first) != (6, 8) {
            const $size: usize = $length;
            $body;
            $first += $length;
        })*
    }};
}

/// Adds weights·(two vectors of points) to the sums of `R` neurons.
#[inline(always)]
fn update<T: Real, S: Simd, const R: usize>(simd: S, sums: &mut [[Vector<T, S>; 2]; R], weights: [T; R], points: &[T]) {
    let points = [load(simd, points, 0), load(simd, points, Vector::<T, S>::LEN)];
    for r in 0..R {
        let weight = Vector::<T, S>::splat(simd, weights[r]);
        sums[r] = [points[0].mul_add(weight, sums[r][0]), points[1].mul_add(weight, sums[r][1])];
    }
}

#[inline(always)]
fn store_tile<T: Real, S: Simd>(sums: &[[Vector<T, S>; 2]], target: &mut [T], points: usize) {
    for (r, sum) in sums.iter().enumerate() {
        store::<T, S>(sum[0], target, r * points);
        store::<T, S>(sum[1], target, r * points + Vector::<T, S>::LEN);
    }
}

/// output = Wᵀ input, plus the bias in the channel of values.
#[inline(always)]
pub(super) fn affine<T: Real, S: Simd>(
    simd: S,
    layer: Layer,
    parameters: &[T],
    input: &Block<T>,
    output: &mut Block<T>,
) {
    let (points, tile) = (input.points(), 2 * Vector::<T, S>::LEN);
    let (weights, biases) = parameters.split_at(layer.inputs * layer.outputs);
    output.reshape(input.channels(), layer.outputs, points);
    for channel in 0..input.channels() {
        let (source, target) = (input.channel(channel), output.channel_mut(channel));
        for at in (0..points).step_by(tile) {
            in_runs!(first, R in layer.outputs, [6, 4, 2, 1], {
                let mut sums = [[splat::<T, S>(simd, 0.0); 2]; R];
                if channel == 0 {
                    for r in 0..R {
                        sums[r] = [Vector::<T, S>::splat(simd, biases[first + r]); 2];
                    }
                }
                for (row, values) in weights.chunks_exact(layer.outputs).zip(source.chunks_exact(points)) {
                    let row = &row[first..first + R];
                    update::<T, S, R>(simd, &mut sums, std::array::from_fn(|r| row[r]), &values[at..at + tile]);
                }
                store_tile::<T, S>(&sums, &mut target[first * points + at..], points);
            });
        }
    }
}

/// output = W delta.
#[inline(always)]
pub(super) fn transposed<T: Real, S: Simd>(
    simd: S,
    layer: Layer,
    weights: &[T],
    delta: &Block<T>,
    output: &mut Block<T>,
) {
    let (points, tile) = (delta.points(), 2 * Vector::<T, S>::LEN);
    output.reshape(delta.channels(), layer.inputs, points);
    for channel in 0..delta.channels() {
        let (source, target) = (delta.channel(channel), output.channel_mut(channel));
        for at in (0..points).step_by(tile) {
            in_runs!(first, R in layer.inputs, [6, 4, 2, 1], {
                let mut sums = [[splat::<T, S>(simd, 0.0); 2]; R];
                let rows: [&[T]; R] = std::array::from_fn(|r| &weights[(first + r) * layer.outputs..][..layer.outputs]);
                for (o, values) in (0..layer.outputs).zip(source.chunks_exact(points)) {
                    update::<T, S, R>(simd, &mut sums, std::array::from_fn(|r| rows[r][o]), &values[at..at + tile]);
                }
                store_tile::<T, S>(&sums, &mut target[first * points + at..], points);
            });
        }
    }
}

/// Adds input·deltaᵀ, summed over channels and points, to the layer's `gradient`.
#[inline(always)]
pub(super) fn add_gradient<T: Real, S: Simd>(simd: S, input: &Block<T>, delta: &Block<T>, gradient: &mut [T]) {
    let (inputs, outputs) = (input.width(), delta.width());
    in_runs!(i, I in inputs, [3, 2, 1], {
        in_runs!(o, O in outputs, [4, 1], {
            let sums = dot_tile::<T, S, I, O>(simd, input, i, delta, o);
            for r in 0..I {
                let row = &mut gradient[(i + r) * outputs + o..][..O];
                for (entry, sum) in row.iter_mut().zip(lane_sums::<T, S, O>(sums[r])) {
                    *entry += sum;
                }
            }
        });
    });
    for o in 0..outputs {
        let mut sum = splat::<T, S>(simd, 0.0);
        let row = delta.row(0, o);
        each_vector!(at < row.len(), { sum += load(simd, row, at) });
        gradient[inputs * outputs + o] += sum.reduce_sum();
    }
}

/// The sum of the lanes of each vector. Four are transposed together, which takes half the shuffles.
#[inline(always)]
fn lane_sums<T: Real, S: Simd, const N: usize>(vectors: [Vector<T, S>; N]) -> [T; N] {
    let mut sums = [T::default(); N];
    if let [a, b, c, d] = vectors[..]
        && Vector::<T, S>::LEN > 4
    {
        let (left, right) = (a.zip_low(c) + a.zip_high(c), b.zip_low(d) + b.zip_high(d));
        let all = left.zip_low(right) + left.zip_high(right);
        sums.copy_from_slice(&all.as_slice()[..N]);
        for four in all.as_slice()[N..].chunks_exact(N) {
            for k in 0..N {
                sums[k] += four[k];
            }
        }
        return sums;
    }
    for k in 0..N {
        sums[k] = vectors[k].reduce_sum();
    }
    sums
}

#[inline(always)]
fn dot_tile<T: Real, S: Simd, const I: usize, const O: usize>(
    simd: S,
    input: &Block<T>,
    i: usize,
    delta: &Block<T>,
    o: usize,
) -> [[Vector<T, S>; O]; I] {
    let points = input.points();
    // Without this, the compiler allows for an empty loop and spills the sums.
    assert!(points >= Vector::<T, S>::LEN);
    let mut sums = [[splat::<T, S>(simd, 0.0); O]; I];
    let (mut inputs, mut deltas) = (&input.all()[i * points..], &delta.all()[o * points..]);
    for _ in 0..delta.channels() {
        let (mut left, mut right) = (inputs, deltas);
        let left: [&[T]; I] = std::array::from_fn(|_| left.split_off(..points).expect("within the block"));
        let right: [&[T]; O] = std::array::from_fn(|_| right.split_off(..points).expect("within the block"));
        each_vector!(at < points, {
            let mut values = [splat::<T, S>(simd, 0.0); I];
            for r in 0..I {
                values[r] = load(simd, left[r], at);
            }
            for c in 0..O {
                let adjoint = load(simd, right[c], at);
                for r in 0..I {
                    sums[r][c] = values[r].mul_add(adjoint, sums[r][c]);
                }
            }
        });
        inputs = inputs.get(input.width() * points..).unwrap_or_default();
        deltas = deltas.get(delta.width() * points..).unwrap_or_default();
    }
    sums
}

/// Adds input·delta, summed over channels only, to the row of each of the layer's parameters that has a slot.
#[inline(always)]
pub(super) fn add_jacobian<T: Real, S: Simd>(
    simd: S,
    input: &Block<T>,
    delta: &Block<T>,
    slots: &[Option<u32>],
    jacobian: &mut Block<T>,
) {
    in_runs!(first, C in input.channels(), [5, 4, 3, 2, 1], {
        add_channels::<T, S, C>(simd, input, delta, first, slots, jacobian)
    });
    let (points, biases) = (input.points(), &slots[input.width() * delta.width()..]);
    for (slot, adjoints) in biases.iter().zip(delta.channel(0).chunks_exact(points)) {
        let Some(slot) = slot else { continue };
        jacobian.row_mut(0, *slot as usize).iter_mut().zip(adjoints).for_each(|(sum, &adjoint)| *sum += adjoint);
    }
}

/// The share of `C` channels, from `first` on, in the rows of the weights.
#[inline(always)]
fn add_channels<T: Real, S: Simd, const C: usize>(
    simd: S,
    input: &Block<T>,
    delta: &Block<T>,
    first: usize,
    slots: &[Option<u32>],
    jacobian: &mut Block<T>,
) {
    let (points, jacobian) = (input.points(), jacobian.all_mut());
    let all: [&[T]; C] = std::array::from_fn(|c| delta.channel(first + c));
    for (i, slots) in slots.chunks_exact(delta.width()).take(input.width()).enumerate() {
        let values: [&[T]; C] = std::array::from_fn(|c| &input.row(first + c, i)[..points]);
        for (o, slot) in slots.iter().enumerate() {
            let Some(slot) = slot else { continue };
            let adjoints: [&[T]; C] = std::array::from_fn(|c| &all[c][o * points..][..points]);
            let sums = &mut jacobian[*slot as usize * points..][..points];
            each_vector!(at < points, {
                let mut sum = load(simd, sums, at);
                for c in 0..C {
                    sum = load(simd, adjoints[c], at).mul_add(load(simd, values[c], at), sum);
                }
                store::<T, S>(sum, sums, at);
            });
        }
    }
}

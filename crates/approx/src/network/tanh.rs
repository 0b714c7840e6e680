//! The chain rule for tanh, on jets of first and unmixed second derivatives, which most equations need.
//!
//! With z′ and z″ along a direction, a = tanh z and s = 1 − a², we have a′ = s z′ and a″ = s z″ − 2 a a′ z′. Their
//! derivatives need only a, a′ and a″. So both passes work in place, and a layer keeps a third of the usual numbers.

use fearless_simd::prelude::*;

use super::Block;
use crate::vector::{Real, Vector, each_vector, load, splat, store, tanh};

/// The channel of a first derivative, and that of the second along the same axis if the jet has it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Direction {
    first: usize,
    second: Option<usize>,
}

impl Direction {
    /// The directions of a jet with these channels, if they make up all of it.
    pub fn all(channels: &[Vec<usize>]) -> Option<Vec<Direction>> {
        let of = |(first, axes): (usize, &Vec<usize>)| {
            let second = channels.iter().position(|other| *other == axes.repeat(2));
            (axes.len() == 1).then_some(Direction { first, second })
        };
        let all: Vec<Direction> = channels.iter().enumerate().filter_map(of).collect();
        let covered = 1 + all.len() + all.iter().filter(|own| own.second.is_some()).count();
        (covered == channels.len()).then_some(all)
    }
}

/// Some channels of a block, in ascending order, to write at once.
#[inline(always)]
fn channels_mut<T: Real, const N: usize>(block: &mut Block<T>, channels: [usize; N]) -> [&mut [T]; N] {
    let size = block.width() * block.points();
    let (mut rest, mut next) = (block.all_mut().chunks_exact_mut(size), 0);
    channels
        .map(|channel| &mut rest.nth(channel - std::mem::replace(&mut next, channel + 1)).unwrap_or_default()[..size])
}

#[inline(always)]
fn slope<T: Real, S: Simd>(simd: S, a: Vector<T, S>) -> Vector<T, S> {
    (-a).mul_add(a, splat::<T, S>(simd, 1.0))
}

/// Turns the weighted sums into activations.
#[inline(always)]
pub(super) fn forward<T: Real, S: Simd>(simd: S, directions: &[Direction], block: &mut Block<T>) {
    let (size, lanes) = (block.width() * block.points(), Vector::<T, S>::LEN);
    // Two at a time, since each is a long chain of dependent steps.
    for pair in block.channel_mut(0).chunks_exact_mut(2 * lanes) {
        let (first, second) = (tanh::<T, S>(simd, load(simd, pair, 0)), tanh::<T, S>(simd, load(simd, pair, lanes)));
        store::<T, S>(first, pair, 0);
        store::<T, S>(second, pair, lanes);
    }
    for &Direction { first, second } in directions {
        let Some(second) = second else {
            let [a0, v1] = channels_mut(block, [0, first]);
            let (a0, v1) = (&a0[..size], &mut v1[..size]);
            each_vector!(at < size, {
                store::<T, S>(slope::<T, S>(simd, load(simd, a0, at)) * load(simd, v1, at), v1, at)
            });
            continue;
        };
        let [a0, v1, v2] = channels_mut(block, [0, first, second]);
        let (a0, v1, v2) = (&a0[..size], &mut v1[..size], &mut v2[..size]);
        each_vector!(at < size, {
            let (a, z1) = (load(simd, a0, at), load(simd, v1, at));
            let s = slope::<T, S>(simd, a);
            let a1 = s * z1;
            store::<T, S>(a1, v1, at);
            store::<T, S>((-((a + a) * a1)).mul_add(z1, s * load(simd, v2, at)), v2, at);
        });
    }
}

/// Turns the `adjoint` of the activations into that of the weighted sums.
#[inline(always)]
pub(super) fn backward<T: Real, S: Simd>(simd: S, directions: &[Direction], after: &Block<T>, adjoint: &mut Block<T>) {
    let size = after.width() * after.points();
    let (a0, b0) = (&after.channel(0)[..size], &mut adjoint.channel_mut(0)[..size]);
    each_vector!(at < size, { store::<T, S>(slope::<T, S>(simd, load(simd, a0, at)) * load(simd, b0, at), b0, at) });
    for &Direction { first, second } in directions {
        let a1 = &after.channel(first)[..size];
        let Some(second) = second else {
            let [b0, b1] = channels_mut(adjoint, [0, first]);
            let (b0, b1) = (&mut b0[..size], &mut b1[..size]);
            each_vector!(at < size, {
                let (a, of_first) = (load(simd, a0, at), load(simd, b1, at));
                store::<T, S>((-((a + a) * load(simd, a1, at))).mul_add(of_first, load(simd, b0, at)), b0, at);
                store::<T, S>(slope::<T, S>(simd, a) * of_first, b1, at);
            });
            continue;
        };
        let (a2, [b0, b1, b2]) = (&after.channel(second)[..size], channels_mut(adjoint, [0, first, second]));
        let (b0, b1, b2) = (&mut b0[..size], &mut b1[..size], &mut b2[..size]);
        each_vector!(at < size, {
            let (a, a1, of_first, of_second) =
                (load(simd, a0, at), load(simd, a1, at), load(simd, b1, at), load(simd, b2, at));
            let (s, bend) = (slope::<T, S>(simd, a), a * a1);
            let pull = a.mul_add(load(simd, a2, at), a1 * a1).mul_add(of_second, bend * of_first);
            store::<T, S>(pull.mul_add(splat::<T, S>(simd, -2.0), load(simd, b0, at)), b0, at);
            store::<T, S>((bend * of_second).mul_add(splat::<T, S>(simd, -4.0), s * of_first), b1, at);
            store::<T, S>(s * of_second, b2, at);
        });
    }
}

//! The chain rule for jets of first and unmixed second derivatives, which most equations need: one pass over the
//! neurons for each direction, in place of one for each product.
//!
//! With z′ and z″ along a direction, a′ = σ′z′ and a″ = σ′z″ + σ″z′².

use fearless_simd::prelude::*;

use super::{Block, Hidden};
use crate::vector::{Real, Vector, load, store};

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
        (covered == channels.len() && !all.is_empty()).then_some(all)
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

/// Calls `$body` with the start of each vector of `$size` numbers, in a form whose bounds checks fold away.
macro_rules! each_vector {
    ($at:ident < $size:expr, $body:block) => {{
        let mut $at = 0;
        while $at < $size && Vector::<T, S>::LEN <= $size - $at {
            $body
            $at += Vector::<T, S>::LEN;
        }
    }};
}

/// Fills the derivatives in `after` from `before` and `slopes`.
#[inline(always)]
pub(super) fn forward<T: Real, S: Simd>(simd: S, directions: &[Direction], state: &mut Hidden<T>) {
    let Hidden { before, after, slopes } = state;
    let size = before.width() * before.points();
    let (s1, s2) = (&slopes.channel(0)[..size], &slopes.channel(1)[..size]);
    for &Direction { first, second } in directions {
        let z1 = &before.channel(first)[..size];
        let Some(second) = second else {
            let [a1] = channels_mut(after, [first]);
            each_vector!(at < size, { store::<T, S>(load(simd, s1, at) * load(simd, z1, at), a1, at) });
            continue;
        };
        let (z2, [a1, a2]) = (&before.channel(second)[..size], channels_mut(after, [first, second]));
        let (a1, a2) = (&mut a1[..size], &mut a2[..size]);
        each_vector!(at < size, {
            let (s1, z1) = (load(simd, s1, at), load(simd, z1, at));
            store::<T, S>(s1 * z1, a1, at);
            store::<T, S>((load(simd, s2, at) * z1).mul_add(z1, s1 * load(simd, z2, at)), a2, at);
        });
    }
}

/// Turns the adjoint of `after` into that of `before`.
#[inline(always)]
pub(super) fn backward<T: Real, S: Simd>(
    simd: S,
    directions: &[Direction],
    state: &Hidden<T>,
    after: &Block<T>,
    before: &mut Block<T>,
) {
    let size = after.width() * after.points();
    let (s1, s2, a0) = (&state.slopes.channel(0)[..size], &state.slopes.channel(1)[..size], &after.channel(0)[..size]);
    for (index, &Direction { first, second }) in directions.iter().enumerate() {
        let (z1, a1) = (&state.before.channel(first)[..size], &after.channel(first)[..size]);
        let Some(second) = second else {
            let [b0, b1] = channels_mut(before, [0, first]);
            let (b0, b1) = (&mut b0[..size], &mut b1[..size]);
            each_vector!(at < size, {
                let (s1, a1) = (load(simd, s1, at), load(simd, a1, at));
                let so_far = if index == 0 { s1 * load(simd, a0, at) } else { load(simd, b0, at) };
                store::<T, S>((load(simd, s2, at) * load(simd, z1, at)).mul_add(a1, so_far), b0, at);
                store::<T, S>(s1 * a1, b1, at);
            });
            continue;
        };
        let (s3, z2, a2) =
            (&state.slopes.channel(2)[..size], &state.before.channel(second)[..size], &after.channel(second)[..size]);
        let [b0, b1, b2] = channels_mut(before, [0, first, second]);
        let (b0, b1, b2) = (&mut b0[..size], &mut b1[..size], &mut b2[..size]);
        each_vector!(at < size, {
            let (s1, s2, z1) = (load(simd, s1, at), load(simd, s2, at), load(simd, z1, at));
            let (a1, a2, bend) = (load(simd, a1, at), load(simd, a2, at), s2 * z1);
            let so_far = if index == 0 { s1 * load(simd, a0, at) } else { load(simd, b0, at) };
            let of_second = (load(simd, s3, at) * z1).mul_add(z1, s2 * load(simd, z2, at));
            store::<T, S>(of_second.mul_add(a2, bend.mul_add(a1, so_far)), b0, at);
            store::<T, S>((bend + bend).mul_add(a2, s1 * a1), b1, at);
            store::<T, S>(s1 * a2, b2, at);
        });
    }
}

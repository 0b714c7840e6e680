//! Forward and back substitution through the fronts, for 1, 4, 8 or 16 right-hand sides at once.

use std::array::from_fn;
use std::sync::atomic::Ordering::Relaxed;

use fearless_simd::{Level, dispatch, prelude::*};

use crate::dense::{load, splat};
use crate::factor::Factors;
use crate::fronts::{Front, Fronts, NONE};
use crate::pool::{Buffer, Quad};

/// A solve with the factors or their transposes. It leaves fixed unknowns alone.
pub(crate) struct Substitution<'a> {
    pub fronts: &'a Fronts,
    pub factors: &'a Factors,
    pub transposed: bool,
    /// What each unknown is multiplied by before the solve, and after it.
    pub scales: Option<[&'a [f64]; 2]>,
}

impl Substitution<'_> {
    pub fn solve(&self, x: &mut [f64], width: usize, scratch: &mut Buffer) {
        let level = Level::new();
        for first in (0..width).step_by(16) {
            let (x, count) = (&mut x[first..], (width - first).min(16));
            match count {
                1 => dispatch!(level, simd => self.run::<_, 1>(simd, x, width, count, scratch)),
                2..=4 => dispatch!(level, simd => self.run::<_, 4>(simd, x, width, count, scratch)),
                5..=8 => dispatch!(level, simd => self.run::<_, 8>(simd, x, width, count, scratch)),
                _ => dispatch!(level, simd => self.run::<_, 16>(simd, x, width, count, scratch)),
            }
        }
    }

    /// Solves for the first `count` of the `width` columns of `x`.
    #[inline(always)]
    fn run<S: Simd, const W: usize>(&self, simd: S, x: &mut [f64], width: usize, count: usize, scratch: &mut Buffer) {
        let Substitution { fronts, factors, transposed, scales } = *self;
        let scratch = scratch.resized((fronts.order.len() / 4 + fronts.tallest) * W).as_flattened_mut();
        let (all, local) = scratch.as_chunks_mut::<W>().0.split_at_mut(fronts.order.len());
        for (row, &unknown) in all.iter_mut().zip(&fronts.order) {
            *row = [0.0; W];
            if unknown != NONE {
                let scale = scales.map_or(1.0, |scales| scales[0][unknown as usize]);
                copy_scaled::<W>(row, &x[unknown as usize * width..], count, scale);
            }
        }
        for front in &fronts.list {
            let (k, u) = front.shape();
            let (pivots, local) = (&mut all[front.pivots.start..][..4 * k], &mut local[..4 * (k + u)]);
            // A point source reaches only the fronts between it and the root.
            if pivots.as_flattened().iter().all(|&value| value == 0.0) {
                continue;
            }
            if !factors.symmetric && !transposed {
                self.swaps(front).for_each(|(a, b)| pivots.swap(a, b));
            }
            local[..4 * k].copy_from_slice(pivots);
            local[4 * k..].fill([0.0; W]);
            let panel = factors.panels_of(front)[usize::from(transposed)];
            for j in 0..k {
                forward(simd, strip(panel, k + u, j), &mut local[4 * j..]);
            }
            pivots.copy_from_slice(&local[..4 * k]);
            for (&place, row) in fronts.borders[front.border.clone()].iter().zip(&local[4 * k..]) {
                let sum = &mut all[place as usize];
                *sum = from_fn(|c| sum[c] + row[c]);
            }
        }
        for front in fronts.list.iter().rev() {
            let (k, u) = front.shape();
            let local = &mut local[..4 * (k + u)];
            if let Some(padding) = local.last_chunk_mut::<4>() {
                *padding = [[0.0; W]; 4];
            }
            for (&place, row) in fronts.borders[front.border.clone()].iter().zip(&mut local[4 * k..]) {
                *row = all[place as usize];
            }
            let pivots = &mut all[front.pivots.start..][..4 * k];
            local[..4 * k].copy_from_slice(pivots);
            let panel = factors.panels_of(front)[usize::from(!transposed)];
            for j in (0..k).rev() {
                backward(simd, strip(panel, k + u, j), &mut local[4 * j..]);
            }
            pivots.copy_from_slice(&local[..4 * k]);
            if !factors.symmetric && transposed {
                self.swaps(front).rev().for_each(|(a, b)| pivots.swap(a, b));
            }
            for (row, &unknown) in pivots.iter().zip(&fronts.order[front.pivots.clone()]) {
                let scale = scales.map_or(1.0, |scales| scales[1][unknown as usize]);
                copy_scaled::<W>(&mut x[unknown as usize * width..], row, count, scale);
            }
        }
    }

    #[inline(always)]
    fn swaps(&self, front: &Front) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        let rows = self.factors.swaps[front.pivots.clone()].iter().map(|row| row.load(Relaxed) as usize);
        rows.enumerate().filter(|(a, b)| a != b)
    }
}

#[inline(always)]
fn copy_scaled<const W: usize>(to: &mut [f64], from: &[f64], count: usize, scale: f64) {
    // The first branch has a constant length, and so no loop.
    if count == W {
        let row: [f64; W] = from_fn(|c| from[..W][c] * scale);
        to[..W].copy_from_slice(&row);
    } else {
        to[..count].iter_mut().zip(from).for_each(|(to, from)| *to = from * scale);
    }
}

/// The columns of strip `j` of a panel of `m` rows, from the diagonal down.
#[inline(always)]
fn strip(panel: &[Quad], m: usize, j: usize) -> [&[Quad]; 4] {
    let (from, n) = (&panel[4 * j * m + j..], m - j);
    [&from[..n], &from[m..][..n], &from[2 * m..][..n], &from[3 * m..][..n]]
}

/// Solves for the first four rows of `x`, and eliminates them from the rest.
#[inline(always)]
fn forward<S: Simd, const W: usize>(simd: S, l: [&[Quad]; 4], x: &mut [[f64; W]]) {
    let x = &mut x.as_chunks_mut::<4>().0[..l[0].len()];
    let mut head = x[0];
    for p in 0..4 {
        head[p] = from_fn(|c| head[p][c] * l[p][0][p]);
        for q in p + 1..4 {
            head[q] = from_fn(|c| head[q][c] - l[p][0][q] * head[p][c]);
        }
    }
    x[0] = head;
    if W == 1 {
        for i in 1..x.len() {
            let mut sum = load(simd, &from_fn(|r| x[i][r][0]));
            for p in 0..4 {
                sum = load(simd, &l[p][i]).mul_add(splat(simd, -head[p][0]), sum);
            }
            x[i].as_flattened_mut().copy_from_slice(sum.as_slice());
        }
        return;
    }
    // Eight right-hand sides at a time fill half of AVX2's registers.
    for first in (0..W / 4).step_by(2) {
        let (mut known, quads) = ([[splat(simd, 0.0); 2]; 4], (W / 4).min(2));
        for p in 0..4 {
            for v in 0..quads {
                known[p][v] = -load(simd, &head[p].as_chunks().0[first + v]);
            }
        }
        for i in 1..x.len() {
            for r in 0..4 {
                let factors = [l[0][i][r], l[1][i][r], l[2][i][r], l[3][i][r]];
                for v in 0..quads {
                    let quad = &mut x[i][r].as_chunks_mut().0[first + v];
                    let mut sum = load(simd, quad);
                    for p in 0..4 {
                        sum = known[p][v].mul_add(splat(simd, factors[p]), sum);
                    }
                    *quad = sum.to_array();
                }
            }
        }
    }
}

/// Solves for the first four rows of `x` with the strip's transpose, given the rest.
#[inline(always)]
fn backward<S: Simd, const W: usize>(simd: S, l: [&[Quad]; 4], x: &mut [[f64; W]]) {
    let x = &mut x.as_chunks_mut::<4>().0[..l[0].len()];
    let mut head = x[0];
    if W == 1 {
        let mut sums = [splat(simd, 0.0); 4];
        // Upwards, so that the rows solved last are needed last.
        for i in (1..x.len()).rev() {
            let known = load(simd, &from_fn(|r| x[i][r][0]));
            for p in 0..4 {
                sums[p] = load(simd, &l[p][i]).mul_add(known, sums[p]);
            }
        }
        for p in 0..4 {
            head[p][0] -= sums[p].reduce_sum();
        }
    }
    for first in (0..W / 4).step_by(2) {
        let (mut sums, quads) = ([[splat(simd, 0.0); 2]; 4], (W / 4).min(2));
        for i in 1..x.len() {
            for r in 0..4 {
                for v in 0..quads {
                    let known = load(simd, &x[i][r].as_chunks().0[first + v]);
                    for p in 0..4 {
                        sums[p][v] = known.mul_add(splat(simd, l[p][i][r]), sums[p][v]);
                    }
                }
            }
        }
        for p in 0..4 {
            for v in 0..quads {
                let quad = &mut head[p].as_chunks_mut().0[first + v];
                *quad = (load(simd, quad) - sums[p][v]).to_array();
            }
        }
    }
    for p in (0..4).rev() {
        for q in (p + 1..4).rev() {
            head[p] = from_fn(|c| head[p][c] - l[p][0][q] * head[q][c]);
        }
        head[p] = from_fn(|c| head[p][c] * l[p][0][p]);
    }
    x[0] = head;
}

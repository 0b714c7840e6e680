//! The numeric multifrontal factorisation.
//!
//! Updates live on two stacks that alternate with depth, so a front reads its children's from one while it writes
//! its own to the other, and nothing is moved or allocated.

use std::sync::atomic::AtomicU32;

use fearless_simd::Level;
use rayon::prelude::*;

use crate::dense::{Lu, Pivots, Product, cholesky};
use crate::fronts::{Front, Fronts};
use crate::pool::{Buffer, Quad};

#[derive(Debug, Default)]
pub(crate) struct Factors {
    pub symmetric: bool,
    /// Each front's panel of L, followed by its panel of Uᵀ unless the matrix is symmetric.
    pub panels: Buffer,
    /// For each place, the row of its front that LU swapped it with.
    pub swaps: Vec<AtomicU32>,
}

impl Factors {
    /// Factors `values`, whose transposes lie at `mirror`. `None` if a pivot fails.
    pub fn compute(&mut self, fronts: &Fronts, values: &[f64], mirror: &[u32], stacks: &mut Buffer) -> Option<Pivots> {
        let (root, copies) = (fronts.root(), if self.symmetric { 1 } else { 2 });
        if !self.symmetric {
            self.swaps.resize_with(fronts.order.len(), AtomicU32::default);
        }
        let job = Job { level: Level::new(), fronts, values, mirror, swaps: &self.swaps, copies };
        let (own, other) = stacks.resized(root.stacks[0] + root.stacks[1]).split_at_mut(root.stacks[0]);
        job.subtree(root, self.panels.resized(copies * root.panels.end), own, other)
    }

    /// A front's panels of L and of Uᵀ.
    #[inline(always)]
    pub fn panels_of(&self, front: &Front) -> [&[Quad]; 2] {
        let (panel, quads) = (front.panel(), self.panels.quads());
        if self.symmetric {
            [&quads[panel]; 2]
        } else {
            quads[2 * panel.start..2 * panel.end].split_at(panel.len()).into()
        }
    }
}

struct Job<'a> {
    level: Level,
    fronts: &'a Fronts,
    values: &'a [f64],
    mirror: &'a [u32],
    swaps: &'a [AtomicU32],
    /// Panels to a front: one for Cholesky, two for LU.
    copies: usize,
}

impl Job<'_> {
    /// Fills the subtree's panels, and leaves its update at the start of `own`.
    fn subtree(&self, front: &Front, panels: &mut [Quad], own: &mut [Quad], other: &mut [Quad]) -> Option<Pivots> {
        let (mut below, panel) = panels.split_at_mut(panels.len() - self.copies * front.panel().len());
        let (mut pivots, mut tasks) = (Pivots::NONE, Vec::new());
        let (mut updates, mut scratch) = (&mut *other, &mut *own);
        for child in front.children.iter().map(|&child| &self.fronts.list[child]) {
            let (panels, held) = (below.split_off_mut(..self.copies * child.panels.len())?, front.held_by(child));
            if !front.parallel {
                pivots = pivots.and(self.subtree(child, panels, updates, scratch)?);
            }
            let stacks = (updates.split_off_mut(..held[0])?, scratch.split_off_mut(..held[1])?);
            if front.parallel {
                tasks.push((child, panels, stacks));
            }
        }
        if front.parallel {
            let results =
                tasks.into_par_iter().map(|(child, panels, (own, other))| self.subtree(child, panels, own, other));
            pivots = results.try_reduce(|| Pivots::NONE, |a, b| Some(a.and(b)))?;
        }
        Some(pivots.and(self.eliminate(front, panel, &mut own[..front.update_quads()], other)?))
    }

    fn eliminate(&self, front: &Front, panel: &mut [Quad], update: &mut [Quad], children: &[Quad]) -> Option<Pivots> {
        let ((k, u), symmetric) = (front.shape(), self.copies == 1);
        let m = k + u;
        panel.fill([0.0; 4]);
        let (lower, upper) = panel.split_at_mut(4 * k * m);
        self.assemble_panel(front, lower.as_flattened_mut(), upper.as_flattened_mut(), children);
        let pivots = if symmetric {
            cholesky(self.level, lower, m, 0..k)?
        } else {
            Lu { level: self.level, lower, upper, swaps: &self.swaps[front.pivots.start..], k, m }.factor()?
        };
        let a = lower.get(k..).unwrap_or_default();
        let b = upper.get(k..).filter(|_| !symmetric).unwrap_or(a);
        Product { a, b, stride: m, shape: [u, u, k], lower: symmetric, replace: true }
            .subtract_from(self.level, update, u);

        let update = update.as_flattened_mut();
        for (rows, from) in self.updates(front, children) {
            let split = rows.partition_point(|&row| (row as usize) < 4 * k);
            for j in split..rows.len() {
                let (first, to) = (if symmetric { j } else { split }, 4 * u * (rows[j] as usize - 4 * k));
                let column = &from[j * rows.len().next_multiple_of(4) + first..];
                scatter(&mut update[to..to + 4 * u], &rows[first..], 4 * k, column);
            }
        }
        Some(pivots)
    }

    fn assemble_panel(&self, front: &Front, lower: &mut [f64], upper: &mut [f64], children: &[Quad]) {
        let ((k, u), symmetric) = (front.shape(), self.copies == 1);
        let height = 4 * (k + u);
        for &[at, entry] in &self.fronts.entries[front.entries.clone()] {
            if symmetric {
                lower[at as usize] = self.values[entry as usize];
            } else {
                upper[at as usize] = self.values[entry as usize];
                lower[at as usize] = self.values[self.mirror[entry as usize] as usize];
            }
        }
        (front.pivots.len()..4 * k).for_each(|padding| lower[padding * (height + 1)] = 1.0);
        for (rows, from) in self.updates(front, children) {
            let (split, stride) = (rows.partition_point(|&row| (row as usize) < 4 * k), rows.len().next_multiple_of(4));
            for j in 0..split {
                let (first, to) = (if symmetric { j } else { 0 }, height * rows[j] as usize);
                scatter(&mut lower[to..to + height], &rows[first..], 0, &from[j * stride + first..]);
            }
            for j in (split..rows.len()).take_while(|_| !symmetric) {
                for (&pivot, value) in rows[..split].iter().zip(&from[j * stride..]) {
                    upper[height * pivot as usize + rows[j] as usize] += value;
                }
            }
        }
    }

    /// Each child's rows in the front, and its update.
    fn updates<'a>(&'a self, front: &'a Front, stack: &'a [Quad]) -> impl Iterator<Item = (&'a [u32], &'a [f64])> {
        front.children.iter().scan(0, move |start, &child| {
            let child = &self.fronts.list[child];
            let update = stack[*start..].as_flattened();
            *start += front.held_by(child)[0];
            Some((&self.fronts.in_parent[child.border.clone()], update))
        })
    }
}

#[inline(always)]
fn scatter(to: &mut [f64], rows: &[u32], first_row: usize, from: &[f64]) {
    for (&row, value) in rows.iter().zip(from) {
        to[row as usize - first_row] += value;
    }
}

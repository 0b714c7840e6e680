//! Partial factorisations of a front's panel, recursive in its columns so that products do nearly all the work.
//!
//! Matrices are stored by columns, and every size and index counts quads: a strip is four columns. LU keeps Uᵀ in a
//! second panel shaped like L's, so one substitution serves L, U and their transposes. Diagonals hold reciprocals.

use std::array::from_fn;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::{Accum, MatMut, MatRef, Par};
use fearless_simd::{Level, dispatch, f64x4, prelude::*};

use crate::pool::Quad;

/// Products of more quads cubed than this repay faer's packing.
const PACKED: usize = 12_000;
/// Products of more quads cubed than this are halved between threads.
const PARALLEL: usize = 2_000_000;
/// The diagonal stays the pivot unless it is below this share of the best candidate, as in UMFPACK.
const PIVOT_THRESHOLD: f64 = 0.1;
/// A pivot is raised to this share of its column's border: √ε balances that error against the growth it prevents.
const SMALLEST_PIVOT: f64 = 1.5e-8;

/// Growth above this costs more than four digits, which iteration must then restore.
pub(crate) const GROWTH: f64 = 1e4;

/// What the pivots say of a factorisation.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pivots {
    pub smallest: f64,
    /// A bound on the terms subtracted from a border, which pivoting cannot limit. Infinite if a pivot was raised.
    pub growth: f64,
}

impl Pivots {
    pub const NONE: Pivots = Pivots { smallest: f64::INFINITY, growth: 0.0 };

    pub fn and(self, other: Pivots) -> Pivots {
        Pivots { smallest: self.smallest.min(other.smallest), growth: self.growth.max(other.growth) }
    }
}

#[inline(always)]
pub(crate) fn load<S: Simd>(simd: S, quad: &Quad) -> f64x4<S> {
    f64x4::load_array_ref(simd, quad)
}

#[inline(always)]
pub(crate) fn splat<S: Simd>(simd: S, value: f64) -> f64x4<S> {
    f64x4::splat(simd, value)
}

/// The given rows of the first four columns.
#[inline(always)]
fn strip_mut(matrix: &mut [Quad], stride: usize, rows: Range<usize>) -> [&mut [Quad]; 4] {
    let (a, rest) = matrix.split_at_mut(stride);
    let (b, rest) = rest.split_at_mut(stride);
    let (c, d) = rest.split_at_mut(stride);
    [&mut a[rows.clone()], &mut b[rows.clone()], &mut c[rows.clone()], &mut d[rows]]
}

/// C −= A Bᵀ, where A and B have the same stride.
#[derive(Clone, Copy)]
pub(crate) struct Product<'a> {
    pub a: &'a [Quad],
    pub b: &'a [Quad],
    pub stride: usize,
    /// The rows and columns of C, and the columns of A and B.
    pub shape: [usize; 3],
    /// Whether only the lower triangle of C matters.
    pub lower: bool,
    /// Whether C counts as zero.
    pub replace: bool,
}

impl Product<'_> {
    pub fn subtract_from(&self, level: Level, c: &mut [Quad], stride: usize) {
        let [rows, columns, depth] = self.shape;
        if rows * columns * depth <= PACKED || columns.min(depth) <= 2 {
            return dispatch!(level, simd => self.in_tiles(simd, c, stride));
        }
        let view = |quads, rows| {
            let values = <[Quad]>::as_flattened(quads);
            MatRef::from_column_major_slice_with_stride(values, 4 * rows, 4 * depth, 4 * self.stride)
        };
        let c =
            MatMut::from_column_major_slice_with_stride_mut(c.as_flattened_mut(), 4 * rows, 4 * columns, 4 * stride);
        let accumulate = if self.replace { Accum::Replace } else { Accum::Add };
        packed(c, view(self.a, rows), view(self.b, columns), self.lower, accumulate);
    }

    #[inline(always)]
    fn in_tiles<S: Simd>(&self, simd: S, c: &mut [Quad], stride: usize) {
        let [rows, columns, _] = self.shape;
        for j in 0..columns {
            let (mut i, c) = (if self.lower { j } else { 0 }, &mut c[4 * j * stride..]);
            while i < rows {
                i += match rows - i {
                    1 => self.tile::<S, 1>(simd, c, stride, i, j),
                    2 | 4 => self.tile::<S, 2>(simd, c, stride, i, j),
                    _ => self.tile::<S, 3>(simd, c, stride, i, j),
                };
            }
        }
    }

    #[inline(always)]
    fn tile<S: Simd, const R: usize>(&self, simd: S, c: &mut [Quad], stride: usize, i: usize, j: usize) -> usize {
        let mut sums = [[splat(simd, 0.0); R]; 4];
        for p in 0..4 * self.shape[2] {
            let (a, b) = (&self.a[p * self.stride + i..p * self.stride + i + R], &self.b[p * self.stride + j]);
            for column in 0..4 {
                for r in 0..R {
                    sums[column][r] = load(simd, &a[r]).mul_add(splat(simd, b[column]), sums[column][r]);
                }
            }
        }
        for column in 0..4 {
            let c = &mut c[column * stride + i..][..R];
            for r in 0..R {
                c[r] = (if self.replace { -sums[column][r] } else { load(simd, &c[r]) - sums[column][r] }).to_array();
            }
        }
        R
    }
}

fn packed(c: MatMut<f64>, a: MatRef<f64>, b: MatRef<f64>, lower: bool, accumulate: Accum) {
    let (rows, columns) = c.shape();
    let large = rows * columns * a.ncols() > 64 * PARALLEL && rows.max(columns) >= 512;
    let half = |count: usize| (count / 2).next_multiple_of(24);
    if (lower && rows > columns) || (large && !lower && rows >= columns) {
        let at = if lower { columns } else { half(rows) };
        let (c, a) = (c.split_at_row_mut(at), a.split_at_row(at));
        crate::join(large, || packed(c.0, a.0, b, lower, accumulate), || packed(c.1, a.1, b, false, accumulate));
    } else if large {
        let (at, skipped) = (half(columns), if lower { half(columns) } else { 0 });
        let (c, b) = (c.split_at_col_mut(at), b.split_at_row(at));
        let right = || packed(c.1.get_mut(skipped.., ..), a.get(skipped.., ..), b.1, lower, accumulate);
        rayon::join(|| packed(c.0, a, b.0, lower, accumulate), right);
    } else {
        let full = BlockStructure::Rectangular;
        let part = if lower { BlockStructure::TriangularLower } else { full };
        triangular::matmul(c, part, accumulate, a, full, b.transpose(), full, -1.0, Par::Seq);
    }
}

/// Where a run of strips is divided. Short runs look left, one strip at a time, which makes their products deep.
fn middle(strips: &Range<usize>) -> usize {
    if strips.len() <= 8 { strips.end - 1 } else { strips.start + strips.len() / 2 }
}

/// Divides rows by Lᵀ, where `l` holds the columns of a diagonal block.
#[inline(always)]
fn divide<S: Simd>(simd: S, [a, b, c, d]: [&mut [Quad]; 4], l: &[Quad; 4]) {
    for (((a, b), c), d) in a.iter_mut().zip(b).zip(c).zip(d) {
        let mut x = [load(simd, a), load(simd, b), load(simd, c), load(simd, d)];
        for p in 0..4 {
            x[p] *= splat(simd, l[p][p]);
            for q in p + 1..4 {
                x[q] = x[p].mul_add(splat(simd, -l[p][q]), x[q]);
            }
        }
        (*a, *b, *c, *d) = (x[0].to_array(), x[1].to_array(), x[2].to_array(), x[3].to_array());
    }
}

/// Factors the given strips of a panel of `m` rows. `None` if it is not positive definite.
pub(crate) fn cholesky(level: Level, panel: &mut [Quad], m: usize, strips: Range<usize>) -> Option<Pivots> {
    match strips.len() {
        0 => Some(Pivots::NONE),
        1 => dispatch!(level, simd => cholesky_strip(simd, &mut panel[4 * m * strips.start..], m, strips.start)),
        _ => {
            let middle = middle(&strips);
            let left = cholesky(level, panel, m, strips.start..middle)?;
            let (done, rest) = panel.split_at_mut(4 * m * middle);
            let a = &done[4 * m * strips.start + middle..];
            let shape = [m - middle, strips.end - middle, middle - strips.start];
            let product = Product { a, b: a, stride: m, shape, lower: true, replace: false };
            product.subtract_from(level, &mut rest[middle..], m);
            Some(left.and(cholesky(level, panel, m, middle..strips.end)?))
        }
    }
}

#[inline(always)]
fn cholesky_strip<S: Simd>(simd: S, strip: &mut [Quad], m: usize, j: usize) -> Option<Pivots> {
    let mut l: [Quad; 4] = from_fn(|p| strip[p * m + j]);
    let mut smallest = f64::INFINITY;
    // The square roots come last, so that each pivot waits only for a division.
    for p in 0..4 {
        if !(l[p][p] > 0.0 && l[p][p] < f64::INFINITY) {
            return None;
        }
        smallest = smallest.min(l[p][p]);
        let inverse = 1.0 / l[p][p];
        for q in p + 1..4 {
            for r in q..4 {
                l[q][r] -= l[p][q] * l[p][r] * inverse;
            }
        }
        let root = inverse.sqrt();
        l[p] = from_fn(|r| if r == p { root } else { l[p][r] * root });
        strip[p * m + j] = l[p];
    }
    divide(simd, strip_mut(strip, m, j + 1..m), &l);
    Some(Pivots { smallest, growth: 0.0 })
}

/// A front under LU. At first `lower` holds its pivots' columns, and the border of `upper` the rest of their rows.
pub(crate) struct Lu<'a> {
    pub level: Level,
    pub lower: &'a mut [Quad],
    pub upper: &'a mut [Quad],
    /// The row that each pivot's was swapped with.
    pub swaps: &'a [AtomicU32],
    /// The strips of the panels, and their rows.
    pub k: usize,
    pub m: usize,
}

impl Lu<'_> {
    /// `None` if a column vanishes or overflows.
    pub fn factor(&mut self) -> Option<Pivots> {
        if self.k == 0 {
            return Some(Pivots::NONE);
        }
        let mut pivots = self.columns(0..self.k)?;
        self.finish_upper(self.k..self.m, 0..self.k);
        if pivots.growth > GROWTH && pivots.growth.is_finite() {
            pivots.growth = dispatch!(self.level, simd => self.largest_term(simd));
        }
        Some(pivots)
    }

    /// A large multiplier does no harm if its row of U is small, as the last row of a good conductor is.
    #[inline(always)]
    fn largest_term<S: Simd>(&self, simd: S) -> f64 {
        let columns = self.lower.chunks_exact(self.m).zip(self.upper.chunks_exact(self.m)).enumerate();
        columns.fold(0.0, |most, (c, (l, u))| {
            let row =
                u[c / 4][c % 4 + 1..].iter().fold(largest(simd, &u[c / 4 + 1..]), |row, value| row.max(value.abs()));
            most.max(row * largest(simd, &l[self.k..]))
        })
    }

    fn columns(&mut self, strips: Range<usize>) -> Option<Pivots> {
        if strips.len() == 1 {
            return dispatch!(self.level, simd => self.strip(simd, strips.start));
        }
        let (m, middle) = (self.m, strips.start + strips.len() / 2);
        let left = self.columns(strips.start..middle)?;
        for j in middle..strips.end {
            for i in strips.start..middle {
                let block: [Quad; 4] = from_fn(|p| self.lower[(4 * j + p) * m + i]);
                (0..4).for_each(|p| self.upper[(4 * i + p) * m + j] = from_fn(|q| block[q][p]));
            }
        }
        self.finish_upper(middle..strips.end, strips.start..middle);
        let ((done, rest), corner) = (self.lower.split_at_mut(4 * m * middle), 4 * m * strips.start + middle);
        let (a, b) = (&done[corner..], &self.upper[corner..]);
        let shape = [m - middle, strips.end - middle, middle - strips.start];
        let product = Product { a, b, stride: m, shape, lower: false, replace: false };
        product.subtract_from(self.level, &mut rest[middle..], m);
        Some(left.and(self.columns(middle..strips.end)?))
    }

    /// Divides a block of Uᵀ by the transpose of L's diagonal block for the same strips.
    fn finish_upper(&mut self, rows: Range<usize>, strips: Range<usize>) {
        let (m, start) = (self.m, 4 * self.m * strips.start);
        if strips.len() == 1 {
            let l = from_fn(|p| self.lower[start + p * m + strips.start]);
            return dispatch!(self.level, simd => divide(simd, strip_mut(&mut self.upper[start..], m, rows), &l));
        }
        let middle = middle(&strips);
        self.finish_upper(rows.clone(), strips.start..middle);
        let (done, rest) = self.upper.split_at_mut(4 * m * middle);
        let (a, b) = (&done[start + rows.start..], &self.lower[start + middle..]);
        let shape = [rows.len(), strips.end - middle, middle - strips.start];
        let product = Product { a, b, stride: m, shape, lower: false, replace: false };
        product.subtract_from(self.level, &mut rest[rows.start..], m);
        self.finish_upper(rows, middle..strips.end);
    }

    #[inline(always)]
    fn strip<S: Simd>(&mut self, simd: S, j: usize) -> Option<Pivots> {
        let (m, k, mut pivots) = (self.m, self.k, Pivots::NONE);
        for p in 0..4 {
            let c = 4 * j + p;
            let column = &self.lower[c * m..][..m];
            let (inside, border) = (largest(simd, &column[j + 1..k]), largest(simd, &column[k..]));
            let best = column[j][p..].iter().fold(inside, |best, value| best.max(value.abs()));
            let mut row = c;
            if column[j][p].abs() < PIVOT_THRESHOLD * best {
                row += column.as_flattened()[c..].iter().position(|value| value.abs() == best)?;
                self.swap(c, row);
            }
            self.swaps[c].store(row as u32, Relaxed);
            let found = self.lower[c * m + j][p];
            let pivot = found.abs().max(SMALLEST_PIVOT * border).copysign(found);
            let inverse = 1.0 / pivot;
            if !(inverse.is_finite() && found.is_finite() && inverse != 0.0) {
                return None;
            }
            let growth = if pivot == found { border * inverse.abs() } else { f64::INFINITY };
            pivots = pivots.and(Pivots { smallest: found.abs(), growth });

            let (column, later) = self.lower[c * m..(4 * j + 4) * m].split_at_mut(m);
            let head: Quad = from_fn(|r| if r > p { column[j][r] * inverse } else { 0.0 });
            column[j] = head;
            for quad in &mut column[j + 1..] {
                *quad = (load(simd, quad) * splat(simd, inverse)).to_array();
            }
            let mut u = [0.0; 4];
            u[p] = inverse;
            for q in p + 1..4 {
                let other = &mut later[(q - p - 1) * m..][..m];
                u[q] = other[j][p];
                for (to, from) in other[j..].iter_mut().zip(&column[j..]) {
                    *to = load(simd, from).mul_add(splat(simd, -u[q]), load(simd, to)).to_array();
                }
            }
            column[j][p] = 1.0;
            self.upper[c * m + j] = u;
        }
        Some(pivots)
    }

    fn swap(&mut self, first: usize, second: usize) {
        let (m, k) = (self.m, self.k);
        self.lower.as_flattened_mut().chunks_exact_mut(4 * m).for_each(|column| column.swap(first, second));
        let (before, after) = self.upper.split_at_mut(second * m);
        before[first * m..][k..m].swap_with_slice(&mut after[k..m]);
    }
}

#[inline(always)]
fn largest<S: Simd>(simd: S, quads: &[Quad]) -> f64 {
    let mut most = splat(simd, 0.0);
    for quad in quads {
        most = most.max(load(simd, quad).abs());
    }
    most.reduce_max()
}

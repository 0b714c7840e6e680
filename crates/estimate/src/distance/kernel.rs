//! The Gaussian kernel between two sets of points, in single precision, and its products.
//!
//! Entry (i, j) is exp(h_j − |x_i − y_j|² − top_i), with top_i making the largest of each row 1. Entries below e⁻²⁵ are
//! zero. Rows are padded with zeros to whole vectors, and so is every vector that multiplies them.

use approx::network::Block;
use approx::vector::{Vector, exp, load, splat, store};
use fearless_simd::{Level, dispatch, prelude::*};

/// Just above the least value of the vector exponential.
const LEAST: f32 = 1.2e-11;
/// Rows go through a sweep this many at a time, which shares the loads and hides the latency of the sums.
const ROWS: usize = 4;
/// Over-relaxation acts on no larger a correction than this share.
const RELAXED: f32 = 0.5;

/// Points as a padded column for each axis.
pub struct Cloud {
    pub count: usize,
    pub axes: Block<f32>,
}

impl Cloud {
    /// The points less `centre`, in units of `length`.
    pub fn new(points: &[f64], centre: &[f64], length: f64) -> Cloud {
        let (count, mut axes) = (points.len() / centre.len(), Block::default());
        axes.reset(1, centre.len(), count);
        for (axis, middle) in centre.iter().enumerate() {
            let values = points[axis..].iter().step_by(centre.len());
            axes.row_mut(0, axis).iter_mut().zip(values).for_each(|(own, x)| *own = ((x - middle) / length) as f32);
        }
        Cloud { count, axes }
    }

    /// A padded vector that holds `value` for each point.
    pub fn filled(&self, value: f32, padding: f32) -> Vec<f32> {
        (0..self.axes.points()).map(|j| if j < self.count { value } else { padding }).collect()
    }
}

pub struct Kernel {
    level: Level,
    entries: Block<f32>,
    pub tops: Vec<f32>,
}

impl Kernel {
    pub fn new(level: Level) -> Kernel {
        Kernel { level, entries: Block::default(), tops: Vec::new() }
    }

    /// Fills the kernel, with the squared distances times `sharpness`. The padding of `shifts`, the h_j, is −∞.
    pub fn build(&mut self, rows: &Cloud, columns: &Cloud, shifts: &[f32], sharpness: f32) {
        self.entries.reshape(1, rows.count, columns.count);
        self.tops.resize(rows.count, 0.0);
        dispatch!(self.level, simd => build(simd, self, [rows, columns], shifts, sharpness));
    }

    pub fn row(&self, row: usize) -> &[f32] {
        self.entries.row(0, row)
    }

    /// K v.
    pub fn apply(&self, vector: &[f32], product: &mut [f32]) {
        dispatch!(self.level, simd => apply(simd, &self.entries, vector, product));
    }

    /// Moves each row's scaling u to 1/(K v), and `overshoot` of the way further; then sets `sums` to Kᵀu. One pass
    /// over the kernel does both. Returns the sum of the squared errors that the rows had.
    pub fn sweep(&self, columns: &[f32], rows: &mut [f32], overshoot: f32, sums: &mut [f32]) -> f32 {
        sums.fill(0.0);
        dispatch!(self.level, simd => sweep(simd, &self.entries, columns, rows, overshoot, sums))
    }
}

/// The next value of a scaling whose product with `sum` should be 1, and the error of that product.
#[inline(always)]
pub fn relax(scaling: f32, sum: f32, overshoot: f32) -> [f32; 2] {
    let error = (scaling * sum - 1.0).clamp(-1.0, 1.0);
    [(1.0 - overshoot * error.clamp(-RELAXED, RELAXED)) / (sum + LEAST), error]
}

#[inline(always)]
fn build<S: Simd>(simd: S, kernel: &mut Kernel, [rows, columns]: [&Cloud; 2], shifts: &[f32], sharpness: f32) {
    let (lanes, padded) = (Vector::<f32, S>::LEN, columns.axes.points());
    let (axes, mut point) = (columns.axes.all(), vec![0.0; columns.axes.width()]);
    for (i, row) in kernel.entries.all_mut().chunks_exact_mut(padded).enumerate() {
        point.iter_mut().enumerate().for_each(|(axis, own)| *own = rows.axes.row(0, axis)[i]);
        let mut tops = [splat::<f32, S>(simd, f64::NEG_INFINITY); 2];
        for at in (0..padded).step_by(2 * lanes) {
            let mut squares = [splat::<f32, S>(simd, 0.0); 2];
            for (&own, column) in point.iter().zip(axes.chunks_exact(padded)) {
                let column = &column[at..at + 2 * lanes];
                for k in 0..2 {
                    let gap = load(simd, column, k * lanes) - own;
                    squares[k] = gap.mul_add(gap, squares[k]);
                }
            }
            for k in 0..2 {
                let exponent = load(simd, shifts, at + k * lanes) - squares[k] * sharpness;
                tops[k] = tops[k].max(exponent);
                store::<f32, S>(exponent, row, at + k * lanes);
            }
        }
        let top = tops[0].max(tops[1]).reduce_max();
        for part in row.chunks_exact_mut(lanes) {
            let entry = exp::<f32, S>(simd, load(simd, part, 0) - top) - LEAST;
            store::<f32, S>(entry.max(splat::<f32, S>(simd, 0.0)), part, 0);
        }
        kernel.tops[i] = top;
    }
}

/// The products of `R` consecutive rows with a vector.
#[inline(always)]
fn dots<S: Simd, const R: usize>(simd: S, rows: [&[f32]; R], vector: &[f32]) -> [f32; R] {
    let (lanes, mut sums, mut dots) = (Vector::<f32, S>::LEN, [[splat::<f32, S>(simd, 0.0); 2]; R], [0.0; R]);
    for (index, part) in vector.chunks_exact(2 * lanes).enumerate() {
        for r in 0..R {
            let entries = &rows[r][index * 2 * lanes..][..2 * lanes];
            for k in 0..2 {
                sums[r][k] = load(simd, entries, k * lanes).mul_add(load(simd, part, k * lanes), sums[r][k]);
            }
        }
    }
    for r in 0..R {
        dots[r] = (sums[r][0] + sums[r][1]).reduce_sum();
    }
    dots
}

/// The rows from `first` on. Past the last, it is repeated.
#[inline(always)]
fn rows_from(entries: &Block<f32>, first: usize) -> [&[f32]; ROWS] {
    let (all, padded, mut rows) = (entries.all(), entries.points(), [&[][..]; ROWS]);
    for r in 0..ROWS {
        rows[r] = &all[(first + r).min(entries.width() - 1) * padded..][..padded];
    }
    rows
}

#[inline(always)]
fn apply<S: Simd>(simd: S, entries: &Block<f32>, vector: &[f32], product: &mut [f32]) {
    for (index, part) in product[..entries.width()].chunks_mut(ROWS).enumerate() {
        part.iter_mut().zip(dots(simd, rows_from(entries, index * ROWS), vector)).for_each(|(own, dot)| *own = dot);
    }
}

#[inline(always)]
fn sweep<S: Simd>(simd: S, entries: &Block<f32>, columns: &[f32], rows: &mut [f32], by: f32, sums: &mut [f32]) -> f32 {
    let (lanes, mut squares) = (Vector::<f32, S>::LEN, 0.0);
    for (index, scalings) in rows[..entries.width()].chunks_mut(ROWS).enumerate() {
        let (own, mut factors) = (rows_from(entries, index * ROWS), [splat::<f32, S>(simd, 0.0); ROWS]);
        for ((scaling, dot), factor) in scalings.iter_mut().zip(dots(simd, own, columns)).zip(&mut factors) {
            let [next, error] = relax(*scaling, dot, by);
            (*scaling, *factor) = (next, Vector::<f32, S>::splat(simd, next));
            squares += error * error;
        }
        for (index, part) in sums.chunks_exact_mut(lanes).enumerate() {
            let mut sum = load(simd, part, 0);
            for r in 0..ROWS {
                sum = load(simd, own[r], index * lanes).mul_add(factors[r], sum);
            }
            store::<f32, S>(sum, part, 0);
        }
    }
    squares
}

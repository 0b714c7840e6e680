//! Sparse linear solvers for finite elements.
//!
//! An [`Analysis`] orders the unknowns by nested dissection and lays out the factors, once for a mesh. A [`Matrix`]
//! holds values, and factors them by the multifrontal method (Liu, SIAM Review 34, 1992): LLᵀ if they are symmetric
//! and definite up to the signs of their rows, and LU, with pivoting inside each front, otherwise. Where the factors
//! would not fit, it iterates to rounding instead: conjugate gradients or GMRES, on multigrid or incomplete factors.
//!
//! faer multiplies the large dense blocks. Its sparse factorisations are not used, because its LU takes no custom
//! order, and its Cholesky is slow on the small fronts that fill a plane mesh. In milliseconds of CPU on one thread
//! of an AMD EPYC (Zen 3), with faer 0.24 supernodal and given the same dissection for LLᵀ, and analyses reused:
//!
//! | faer / this crate | LLᵀ | 16 solves | LU |
//! | --- | --- | --- | --- |
//! | 64², 5-point | 1.3 / 0.42 | 0.94 / 0.36 | 16 / 0.91 |
//! | 512², 5-point | 294 / 85 | 142 / 73 | 2,180 / 173 |
//! | 32³, 7-point | 116 / 79 | 32 / 20 | 2,430 / 157 |
//! | 5³ cells of degree 4 | 17 / 14 | 6.7 / 4.1 | 833 / 30 |
//!
//! Work is divided by size alone, so results are the same to the bit on any number of threads.

mod analysis;
mod dense;
mod dissect;
mod factor;
mod fronts;
mod incomplete;
mod krylov;
mod matrix;
mod multigrid;
mod pool;
mod rows;
mod scale;
mod separator;
mod substitute;

pub use analysis::Analysis;
pub use matrix::Matrix;

/// Compressed rows, with columns sorted, structurally symmetric, and with the diagonal present.
#[derive(Clone, Debug, Default)]
pub struct Pattern {
    /// Row `i` holds the entries `starts[i]..starts[i + 1]`.
    pub starts: Vec<usize>,
    /// The column of each entry.
    pub columns: Vec<u32>,
}

impl Pattern {
    fn rows(&self) -> usize {
        self.starts.len().saturating_sub(1)
    }

    #[inline]
    fn span(&self, row: usize) -> std::ops::Range<usize> {
        self.starts[row]..self.starts[row + 1]
    }

    /// The index and the column of each entry of a row.
    #[inline]
    fn row(&self, row: usize) -> impl Iterator<Item = (usize, usize)> {
        self.span(row).zip(self.columns[self.span(row)].iter().map(|&column| column as usize))
    }

    /// The column and the value of each entry of a row.
    #[inline]
    fn terms(&self, row: usize, values: &[f64]) -> impl Iterator<Item = (usize, f64)> {
        self.columns[self.span(row)].iter().zip(&values[self.span(row)]).map(|(&j, &value)| (j as usize, value))
    }
}

/// The finite elements, as a guide to ordering. Two nodes are coupled only if they share a cell.
///
/// Unknowns past the last node's are lumped states, which belong to no cell and may have dense rows and columns.
#[derive(Clone, Copy, Debug)]
pub struct Cells<'a> {
    /// Cell `c` holds `nodes[starts[c]..starts[c + 1]]`.
    pub starts: &'a [usize],
    /// The nodes of all cells.
    pub nodes: &'a [u32],
    /// Node `n` holds the unknowns `n * fields..(n + 1) * fields`.
    pub fields: usize,
    /// Each cell's centre. In a box, whole-number cell indices give flat separators.
    pub centres: &'a [[f32; 3]],
    /// Each cell's extent, in the units of the centres.
    pub widths: &'a [[f32; 3]],
}

/// Runs both, on two threads if `parallel`.
fn join<A: Send, B: Send>(parallel: bool, a: impl FnOnce() -> A + Send, b: impl FnOnce() -> B + Send) -> (A, B) {
    if parallel { rayon::join(a, b) } else { (a(), b()) }
}

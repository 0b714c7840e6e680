//! Sparse linear solvers for finite elements.
//!
//! An [`Analysis`] orders the unknowns by nested dissection and lays out the factors, once for a mesh. A [`Matrix`]
//! holds values, and factors them by the multifrontal method (Liu, SIAM Review 34, 1992): LLᵀ if they are symmetric
//! and definite up to the signs of their rows, and LU otherwise.
//!
//! Work is divided by size alone, so results are the same to the bit on any number of threads.

mod analysis;
mod dense;
mod dissect;
mod factor;
mod fronts;
mod krylov;
mod matrix;
mod pool;
mod scale;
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

//! The dense algebra that the approximators need. faer's generic routines are instantiated here only, which keeps
//! builds short.
//!
//! Large matrices are shared among the threads in panels of a fixed width, so no result depends on their number.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt;
use faer::linalg::matmul::triangular::BlockStructure::{
    self, Rectangular as Whole, TriangularLower as Lower, TriangularUpper as Upper,
};
use faer::linalg::{evd, matmul, triangular_inverse, triangular_solve};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Par};
pub use faer::{Mat, MatMut, MatRef};

/// The columns that one thread takes: enough for a product to reach its speed.
const PANEL: usize = 96;
/// A product of fewer multiplications is not worth waking a thread for.
const LEAST_SHARED: usize = 4 << 20;

/// Calls `work` with the first column of each panel of `matrix`, and the panel. Each entry costs `depth` multiplications.
fn each_panel(matrix: MatMut<f64>, depth: usize, work: &(impl Fn(usize, MatMut<f64>) + Sync)) {
    fn halve(matrix: MatMut<f64>, first: usize, is_shared: bool, work: &(impl Fn(usize, MatMut<f64>) + Sync)) {
        if matrix.ncols() <= PANEL {
            return work(first, matrix);
        }
        let middle = matrix.ncols().div_ceil(PANEL) / 2 * PANEL;
        let (left, right) = matrix.split_at_col_mut(middle);
        let (left, right) = (|| halve(left, first, is_shared, work), || halve(right, first + middle, is_shared, work));
        let ((), ()) = if is_shared { rayon::join(left, right) } else { (left(), right()) };
    }
    let is_shared = matrix.nrows() * matrix.ncols() * depth > LEAST_SHARED;
    halve(matrix, 0, is_shared, work);
}

/// Views a slice as a matrix of one column.
pub fn column(values: &[f64]) -> MatRef<'_, f64> {
    MatRef::from_column_major_slice(values, values.len(), 1)
}

fn column_mut(values: &mut [f64]) -> MatMut<'_, f64> {
    let rows = values.len();
    MatMut::from_column_major_slice_mut(values, rows, 1)
}

/// Σ aᵢbᵢ.
#[inline]
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// `sum += factor · a b`.
pub fn add_product(sum: MatMut<f64>, factor: f64, a: MatRef<f64>, b: MatRef<f64>) {
    matmul::matmul(sum, Accum::Add, a, b, factor, Par::Seq);
}

/// The same for matrices of which only a triangle may count.
fn add_blocks(
    sum: (MatMut<f64>, BlockStructure),
    factor: f64,
    a: (MatRef<f64>, BlockStructure),
    b: (MatRef<f64>, BlockStructure),
) {
    matmul::triangular::matmul(sum.0, sum.1, Accum::Add, a.0, a.1, b.0, b.1, factor, Par::Seq);
}

/// Adds `factor · a aᵀ` to the lower triangle of `sum`.
pub fn add_gram(sum: MatMut<f64>, factor: f64, a: MatRef<f64>) {
    each_panel(sum, a.ncols() / 2, &|first, panel| {
        let (width, below) = (panel.ncols(), panel.nrows() - first);
        let (corner, rest) = panel.subrows_mut(first, below).split_at_row_mut(width);
        let (own, others) = a.subrows(first, below).split_at_row(width);
        add_blocks((corner, Lower), factor, (own, Whole), (own.transpose(), Whole));
        add_product(rest, factor, others, own.transpose());
    });
}

/// Replaces `b` by L⁻¹ b.
fn substitute(lower: MatRef<f64>, b: MatMut<f64>) {
    each_panel(b, lower.nrows() / 2, &|_, panel| {
        triangular_solve::solve_lower_triangular_in_place(lower, panel, Par::Seq)
    });
}

/// Overwrites a lower triangle with its Cholesky factor, by halves while those are worth sharing.
fn factorise(mut matrix: MatMut<f64>) -> Option<()> {
    let size = matrix.nrows();
    if size <= 4 * PANEL {
        let scratch = llt::factor::cholesky_in_place_scratch::<f64>(size, Par::Seq, Default::default());
        let mut buffer = MemBuffer::new(scratch);
        let stack = MemStack::new(&mut buffer);
        return llt::factor::cholesky_in_place(matrix, Default::default(), Par::Seq, stack, Default::default())
            .ok()
            .map(drop);
    }
    let half = (size / 2).next_multiple_of(PANEL);
    let (mut corner, _, mut below, mut rest) = matrix.rb_mut().split_at_mut(half, half);
    factorise(corner.rb_mut())?;
    substitute(corner.rb(), below.rb_mut().transpose_mut());
    add_gram(rest.rb_mut(), -1.0, below.rb());
    factorise(rest)
}

/// The symmetric matrix with this lower triangle.
pub fn mirrored(lower: &Mat<f64>) -> Mat<f64> {
    Mat::from_fn(lower.nrows(), lower.ncols(), |i, j| lower[(i.max(j), i.min(j))])
}

/// `a v`.
pub fn apply(a: MatRef<f64>, v: &[f64]) -> Vec<f64> {
    let mut product = vec![0.0; a.nrows()];
    add_product(column_mut(&mut product), 1.0, a, column(v));
    product
}

/// The factor L of a positive definite matrix A = L Lᵀ.
#[derive(Clone, Debug)]
pub struct Cholesky(Mat<f64>);

impl Cholesky {
    /// Reads the lower triangle. `None` if the matrix is not positive definite in double precision.
    pub fn new(mut matrix: Mat<f64>) -> Option<Self> {
        factorise(matrix.as_mut())?;
        Some(Self(matrix))
    }

    /// ln det A.
    pub fn log_determinant(&self) -> f64 {
        2.0 * (0..self.0.nrows()).map(|i| self.0[(i, i)].ln()).sum::<f64>()
    }

    /// Replaces `b` by L⁻¹ b.
    pub fn whiten(&self, b: MatMut<f64>) {
        substitute(self.0.as_ref(), b);
    }

    /// A⁻¹ b.
    pub fn solve(&self, b: &[f64]) -> Vec<f64> {
        let mut x = b.to_vec();
        self.whiten(column_mut(&mut x));
        triangular_solve::solve_upper_triangular_in_place(self.0.transpose(), column_mut(&mut x), Par::Seq);
        x
    }

    /// L⁻¹. Its columns from k on need only the rows and columns of L from k on.
    fn inverse_root(&self) -> Mat<f64> {
        let size = self.0.nrows();
        let mut root = Mat::zeros(size, size);
        each_panel(root.as_mut(), size / 6, &|first, panel| {
            let (width, below) = (panel.ncols(), size - first);
            let (mut corner, mut rest) = panel.subrows_mut(first, below).split_at_row_mut(width);
            let (own, _, beside, others) = self.0.submatrix(first, first, below, below).split_at(width, width);
            triangular_inverse::invert_lower_triangular(corner.rb_mut(), own, Par::Seq);
            add_product(rest.rb_mut(), -1.0, beside, corner.rb());
            substitute(others, rest);
        });
        root
    }

    /// The diagonal of A⁻¹.
    pub fn inverse_diagonal(&self) -> Vec<f64> {
        self.inverse_root().col_iter().map(|column| column.squared_norm_l2()).collect()
    }

    /// The lower triangle of A⁻¹.
    pub fn inverse(&self) -> Mat<f64> {
        let (size, root) = (self.0.nrows(), self.inverse_root());
        let mut inverse = Mat::zeros(size, size);
        each_panel(inverse.as_mut(), size / 6, &|first, panel| {
            let (width, below) = (panel.ncols(), size - first);
            let (mut corner, rest) = panel.subrows_mut(first, below).split_at_row_mut(width);
            let (own, _, beside, others) = root.submatrix(first, first, below, below).split_at(width, width);
            add_blocks((corner.rb_mut(), Lower), 1.0, (own.transpose(), Upper), (own, Lower));
            add_blocks((corner, Lower), 1.0, (beside.transpose(), Whole), (beside, Whole));
            add_blocks((rest, Whole), 1.0, (others.transpose(), Upper), (beside, Whole));
        });
        inverse
    }
}

/// Ascending eigenvalues, and eigenvectors in columns, of the symmetric matrix with this lower triangle.
pub fn eigen(matrix: MatRef<f64>) -> Option<(Vec<f64>, Mat<f64>)> {
    let n = matrix.nrows();
    let (mut values, mut vectors) = (faer::diag::Diag::zeros(n), Mat::zeros(n, n));
    let scratch = evd::self_adjoint_evd_scratch::<f64>(n, evd::ComputeEigenvectors::Yes, Par::Seq, Default::default());
    let mut buffer = MemBuffer::new(scratch);
    let stack = MemStack::new(&mut buffer);
    evd::self_adjoint_evd(matrix, values.as_mut(), Some(vectors.as_mut()), Par::Seq, stack, Default::default()).ok()?;
    Some((values.column_vector().iter().copied().collect(), vectors))
}

/// The coefficients of the `basis` columns that fit `y` best, and what they leave of it. A slight ridge makes
/// dependent columns harmless.
pub fn regress(basis: &[Vec<f64>], y: &[f64]) -> (Vec<f64>, Vec<f64>) {
    let entry = |i: usize, j: usize| dot(&basis[i], &basis[j]);
    let ridged = |i, j| if i == j { entry(i, i) * (1.0 + 1e-10) + 1e-200 } else { entry(i, j) };
    let moments: Vec<f64> = basis.iter().map(|column| dot(column, y)).collect();
    let factor = Cholesky::new(Mat::from_fn(basis.len(), basis.len(), ridged));
    let coefficients = factor.map_or_else(|| vec![0.0; basis.len()], |factor| factor.solve(&moments));
    let fitted = |i: usize| basis.iter().zip(&coefficients).map(|(column, c)| c * column[i]).sum::<f64>();
    let rest = (0..y.len()).map(|i| y[i] - fitted(i)).collect();
    (coefficients, rest)
}

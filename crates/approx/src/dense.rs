//! The dense algebra that the approximators need, on one thread. faer's generic routines are instantiated here only,
//! which keeps builds short.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt;
use faer::linalg::matmul::triangular::BlockStructure;
use faer::linalg::{evd, matmul, triangular_inverse, triangular_solve};
use faer::{Accum, Par};
pub use faer::{Mat, MatMut, MatRef};

/// Views a slice as a matrix of one column.
pub fn column(values: &[f64]) -> MatRef<'_, f64> {
    MatRef::from_column_major_slice(values, values.len(), 1)
}

fn column_mut(values: &mut [f64]) -> MatMut<'_, f64> {
    let rows = values.len();
    MatMut::from_column_major_slice_mut(values, rows, 1)
}

/// Σ aᵢbᵢ.
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// `sum += factor · a b`.
pub fn add_product(sum: MatMut<f64>, factor: f64, a: MatRef<f64>, b: MatRef<f64>) {
    matmul::matmul(sum, Accum::Add, a, b, factor, Par::Seq);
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
        let scratch = llt::factor::cholesky_in_place_scratch::<f64>(matrix.nrows(), Par::Seq, Default::default());
        let mut buffer = MemBuffer::new(scratch);
        let stack = MemStack::new(&mut buffer);
        llt::factor::cholesky_in_place(matrix.as_mut(), Default::default(), Par::Seq, stack, Default::default())
            .ok()?;
        Some(Self(matrix))
    }

    /// ln det A.
    pub fn log_determinant(&self) -> f64 {
        2.0 * (0..self.0.nrows()).map(|i| self.0[(i, i)].ln()).sum::<f64>()
    }

    /// Replaces `b` by L⁻¹ b.
    pub fn whiten(&self, b: MatMut<f64>) {
        triangular_solve::solve_lower_triangular_in_place(self.0.as_ref(), b, Par::Seq);
    }

    /// A⁻¹ b.
    pub fn solve(&self, b: &[f64]) -> Vec<f64> {
        let mut x = b.to_vec();
        self.whiten(column_mut(&mut x));
        triangular_solve::solve_upper_triangular_in_place(self.0.transpose(), column_mut(&mut x), Par::Seq);
        x
    }

    /// The lower triangle of A⁻¹.
    pub fn inverse(&self) -> Mat<f64> {
        use BlockStructure::{TriangularLower as Lower, TriangularUpper as Upper};
        let n = self.0.nrows();
        let (mut root, mut inverse) = (Mat::zeros(n, n), Mat::zeros(n, n));
        triangular_inverse::invert_lower_triangular(root.as_mut(), self.0.as_ref(), Par::Seq);
        let (sum, root) = (inverse.as_mut(), root.as_ref());
        matmul::triangular::matmul(sum, Lower, Accum::Replace, root.transpose(), Upper, root, Lower, 1.0, Par::Seq);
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

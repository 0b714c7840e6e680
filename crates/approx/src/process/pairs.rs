//! Pairs of points, laid out flat so that a covariance function runs over them in long vector loops.

use crate::dense::{Mat, MatMut, add_product, dot};

/// Which points of two sets are paired, and in what order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pairs {
    /// The lower triangle of one set of this size with itself, column after column.
    Within(usize),
    /// Every point of one set with every point of another, column after column.
    Across(usize, usize),
    /// Each point with itself.
    Same(usize),
}

impl Pairs {
    /// Flat arrays are padded to a whole number of the widest vectors.
    pub(super) const PADDING: usize = 8;

    /// The length of a flat array, padding included.
    pub fn length(self) -> usize {
        match self {
            Self::Within(n) => n * (n + 1) / 2,
            Self::Across(rows, columns) => rows * columns,
            Self::Same(n) => n,
        }
        .next_multiple_of(Self::PADDING)
    }

    /// `combine(a[i], b[j])` for each pair (i, j).
    pub fn tabulate(self, a: &[f64], b: &[f64], combine: impl Fn(f64, f64) -> f64) -> Vec<f64> {
        let mut flat = Vec::with_capacity(self.length());
        match self {
            Self::Within(n) => (0..n).for_each(|j| flat.extend(a[j..].iter().map(|&a| combine(a, b[j])))),
            Self::Across(..) => b.iter().for_each(|&b| flat.extend(a.iter().map(|&a| combine(a, b)))),
            Self::Same(_) => flat.extend(a.iter().zip(b).map(|(&a, &b)| combine(a, b))),
        }
        flat.resize(self.length(), 0.0);
        flat
    }

    /// The inner product of column i of `a` with column j of `b`, for each pair (i, j).
    pub fn inner(self, a: &Mat<f64>, b: &Mat<f64>) -> Vec<f64> {
        let (rows, columns) = (a.ncols(), b.ncols());
        let all = || {
            let mut flat = vec![0.0; rows * columns];
            add_product(MatMut::from_column_major_slice_mut(&mut flat, rows, columns), 1.0, a.transpose(), b.as_ref());
            flat
        };
        let mut flat: Vec<f64> = match self {
            Self::Same(n) => (0..n).map(|i| dot(a.col_as_slice(i), b.col_as_slice(i))).collect(),
            Self::Across(..) => all(),
            Self::Within(n) => all().chunks(n).enumerate().flat_map(|(j, column)| &column[j..]).copied().collect(),
        };
        flat.resize(self.length(), 0.0);
        flat
    }

    /// The places of the pairs of a point with itself.
    pub fn diagonal(self) -> impl Iterator<Item = usize> {
        let (count, is_triangle) = match self {
            Self::Within(n) => (n, true),
            Self::Across(..) => (0, false),
            Self::Same(n) => (n, false),
        };
        (0..count).map(move |j| if is_triangle { j * (2 * count + 1 - j) / 2 } else { j })
    }

    /// Multiplies the entries of those pairs by `factor`.
    pub fn scale_diagonal(self, flat: &mut [f64], factor: f64) {
        self.diagonal().for_each(|pair| flat[pair] *= factor);
    }

    /// A flat array as a matrix: a lower triangle, a rectangle or one column.
    pub fn matrix(self, mut flat: &[f64]) -> Mat<f64> {
        let (rows, columns) = match self {
            Self::Within(n) => (n, n),
            Self::Across(rows, columns) => (rows, columns),
            Self::Same(n) => (n, 1),
        };
        let mut matrix = Mat::zeros(rows, columns);
        for j in 0..columns {
            let first = if matches!(self, Self::Within(_)) { j } else { 0 };
            let column;
            (column, flat) = flat.split_at(rows - first);
            matrix.col_as_slice_mut(j)[first..].copy_from_slice(column);
        }
        matrix
    }

    /// The weight that each pair within a set has in Σᵢⱼ Wᵢⱼ Kᵢⱼ, given the lower triangle of a symmetric W.
    pub fn weights(symmetric: &Mat<f64>) -> Vec<f64> {
        let length = Self::Within(symmetric.nrows()).length();
        let mut flat = Vec::with_capacity(length);
        for j in 0..symmetric.ncols() {
            flat.push(symmetric[(j, j)]);
            flat.extend(symmetric.col_as_slice(j)[j + 1..].iter().map(|weight| 2.0 * weight));
        }
        flat.resize(length, 0.0);
        flat
    }
}

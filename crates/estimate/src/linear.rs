//! A least-squares problem made linear about a point, and compressed to a triangle.
//!
//! Everything goes through QR and SVD, never JᵀJ, so that directions down to 1e-9 of the strongest
//! are still resolved.

pub use approx::dense::dot;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::qr::no_pivoting::factor::{qr_in_place, qr_in_place_scratch, recommended_block_size};
use faer::{Mat, MatRef, Par};

/// With columns scaled to unit length, a direction weaker than this is rounding.
pub const RESOLVED: f64 = 1e-9;
/// Rows are folded into the triangle this many at a time, which keeps them in cache.
const BLOCK: usize = 512;

/// Residuals with their Jacobian.
#[derive(Clone, Debug, Default)]
pub struct Linearised {
    /// The residuals.
    pub residuals: Vec<f64>,
    /// A row for each residual, with its derivative in each unknown.
    pub jacobian: Vec<f64>,
}

impl Linearised {
    /// The rows of several, one after another.
    pub fn stacked<'a>(parts: impl IntoIterator<Item = &'a Linearised>) -> Linearised {
        let mut all = Linearised::default();
        for part in parts {
            all.residuals.extend(&part.residuals);
            all.jacobian.extend(&part.jacobian);
        }
        all
    }

    /// The number of unknowns.
    pub fn unknowns(&self) -> usize {
        self.jacobian.len() / self.residuals.len().max(1)
    }

    /// The Jacobian.
    pub fn matrix(&self) -> MatRef<'_, f64> {
        MatRef::from_row_major_slice(&self.jacobian, self.residuals.len(), self.unknowns())
    }

    /// The sum of squares.
    pub fn sum_of_squares(&self) -> f64 {
        dot(&self.residuals, &self.residuals)
    }

    /// Moves the residuals along a step, as if the model were linear.
    pub fn advance(&mut self, step: &[f64]) {
        for (residual, row) in self.residuals.iter_mut().zip(self.jacobian.chunks_exact(step.len().max(1))) {
            *residual += dot(row, step);
        }
    }

    /// The triangle of [J r].
    pub fn triangle(&self) -> Triangle {
        let size = self.unknowns();
        let entry = |row: usize, column: usize| {
            if column < size { self.jacobian[row * size + column] } else { self.residuals[row] }
        };
        Triangle(triangle(self.residuals.len(), size + 1, entry))
    }
}

/// The square factor R of the QR decomposition of a matrix that is given entry by entry.
pub fn triangle(rows: usize, columns: usize, entry: impl Fn(usize, usize) -> f64) -> Mat<f64> {
    let mut upper = Mat::zeros(0, columns);
    let block = BLOCK.max(4 * columns);
    for first in (0..rows).step_by(block) {
        let (kept, count) = (upper.nrows(), block.min(rows - first));
        let mut stacked =
            Mat::from_fn(
                kept + count,
                columns,
                |i, j| if i < kept { upper[(i, j)] } else { entry(first + i - kept, j) },
            );
        householder(&mut stacked);
        upper = Mat::from_fn(columns.min(kept + count), columns, |i, j| if i <= j { stacked[(i, j)] } else { 0.0 });
    }
    upper.resize_with(columns, columns, |_, _| 0.0);
    upper
}

fn householder(matrix: &mut Mat<f64>) {
    let (rows, columns) = matrix.shape();
    let block = recommended_block_size::<f64>(rows, columns);
    let mut buffer = MemBuffer::new(qr_in_place_scratch::<f64>(rows, columns, block, Par::Seq, Default::default()));
    let mut factors = Mat::zeros(block, rows.min(columns));
    qr_in_place(matrix.as_mut(), factors.as_mut(), Par::Seq, MemStack::new(&mut buffer), Default::default());
}

/// Orthonormal columns that, with the orthonormal `basis`, span `columns`. A column that adds less than a `share` of
/// its own length gives none.
pub fn orthonormal_rest(basis: MatRef<f64>, columns: MatRef<f64>, share: f64) -> Mat<f64> {
    let without = |mut columns: Mat<f64>, basis: MatRef<f64>| {
        // A second pass removes what rounding leaves of the first.
        (0..2).for_each(|_| columns -= basis * (basis.transpose() * &columns));
        columns
    };
    let (left, mut found, mut count) =
        (without(columns.to_owned(), basis), Mat::zeros(columns.nrows(), columns.ncols()), 0);
    for column in 0..columns.ncols() {
        let own = without(left.subcols(column, 1).to_owned(), found.subcols(0, count));
        if own.norm_l2() > share * columns.col(column).norm_l2() {
            found.subcols_mut(count, 1).copy_from(&own * (1.0 / own.norm_l2()));
            count += 1;
        }
    }
    found.subcols(0, count).to_owned()
}

/// The triangular factor of [J r], which stands in for both: ‖J δ + r‖ = ‖R (δ, 1)‖.
#[derive(Clone, Debug)]
pub struct Triangle(pub Mat<f64>);

impl Triangle {
    /// The number of unknowns.
    pub fn unknowns(&self) -> usize {
        self.0.ncols() - 1
    }

    /// The length of each column of J.
    pub fn lengths(&self) -> Vec<f64> {
        (0..self.unknowns()).map(|j| self.0.col(j).norm_l2()).collect()
    }

    /// Jᵀr.
    pub fn gradient(&self) -> impl Iterator<Item = f64> {
        let size = self.unknowns();
        (0..size).map(move |j| (0..=j).map(|i| self.0[(i, j)] * self.0[(i, size)]).sum())
    }

    /// ‖J step + share·r‖².
    pub fn sum_after(&self, step: &[f64], share: f64) -> f64 {
        let size = self.unknowns();
        (0..=size)
            .map(|i| (i..size).fold(share * self.0[(i, size)], |sum, j| sum + self.0[(i, j)] * step[j]).powi(2))
            .sum()
    }

    /// Multiplies each column of J by a factor, as a change of unknowns does.
    pub fn scale_columns(&mut self, factors: impl Iterator<Item = f64>) {
        for (j, factor) in factors.enumerate() {
            self.0.col_mut(j).iter_mut().for_each(|entry| *entry *= factor);
        }
    }

    /// Minimises ‖J δ + r‖² + Σ damping·δ². Infinite damping holds an unknown, and directions that
    /// rounding cannot resolve are left alone.
    pub fn damped_step(&self, damping: &[f64], step: &mut [f64]) {
        let size = self.unknowns();
        let lengths = self.lengths();
        let free: Vec<usize> = (0..size).filter(|&j| damping[j].is_finite() && lengths[j] > 0.0).collect();
        let count = free.len();
        let entry = |i: usize, k: usize| match (free.get(k), i.checked_sub(size)) {
            (Some(&j), None) => self.0[(i, j)] / lengths[j],
            (None, None) => self.0[(i, size)],
            (Some(&j), Some(own)) if own == k => (damping[j].sqrt() / lengths[j]).clamp(RESOLVED, 1e100),
            _ => 0.0,
        };
        let upper = triangle(size + count, count + 1, entry);
        let mut scaled = vec![0.0; count];
        step.fill(0.0);
        for k in (0..count).rev() {
            scaled[k] =
                -(k + 1..count).fold(upper[(k, count)], |sum, l| sum + upper[(k, l)] * scaled[l]) / upper[(k, k)];
            step[free[k]] = scaled[k] / lengths[free[k]];
        }
    }

    /// The damped step from `x` that stays within the bounds.
    pub fn bounded_step(&self, x: &[f64], bounds: &[[f64; 2]], damping: &[f64]) -> Vec<f64> {
        let (mut damping, mut step) = (damping.to_vec(), vec![0.0; x.len()]);
        for (j, gradient) in self.gradient().enumerate() {
            if (x[j] <= bounds[j][0] && gradient >= 0.0) || (x[j] >= bounds[j][1] && gradient <= 0.0) {
                damping[j] = f64::INFINITY;
            }
        }
        loop {
            self.damped_step(&damping, &mut step);
            let room = |j: usize| {
                if step[j] == 0.0 { 1.0 } else { ((bounds[j][usize::from(step[j] > 0.0)] - x[j]) / step[j]).min(1.0) }
            };
            match (0..x.len()).find(|&j| room(j) <= 0.0) {
                Some(pressed) => damping[pressed] = f64::INFINITY,
                None => {
                    let share = (0..x.len()).map(room).fold(1.0, f64::min);
                    return step.iter().map(|step| step * share).collect();
                }
            }
        }
    }
}

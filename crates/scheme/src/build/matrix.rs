//! Sparse matrices, as lists of entries. Entries at the same place add up.

use super::{Array, Operand};
use crate::sparse::{Lists, Sparsity};
use crate::tape::{Op, Tape};
use std::sync::{Arc, OnceLock};

/// A sparse matrix whose entries are an [`Array`].
#[derive(Clone, Debug)]
pub struct Matrix {
    shape: [usize; 2],
    places: Arc<Vec<[u32; 2]>>,
    entries: Array,
    /// A factor on all entries. Kept apart, it leaves a known matrix known, to be factorised once.
    scale: Option<Array>,
    factors: Arc<OnceLock<(Array, Arc<Sparsity>)>>,
}

impl Matrix {
    fn new(shape: [usize; 2], places: Vec<[u32; 2]>, entries: Array) -> Matrix {
        Matrix { shape, places: places.into(), entries, scale: None, factors: Arc::default() }
    }

    #[track_caller]
    fn refused(tape: &Tape, operation: &str, trouble: String, remedy: &'static str) -> Matrix {
        Matrix::new([1, 1], vec![[0, 0]], tape.refused(operation, trouble, remedy).reshape(&[1]))
    }

    /// A square matrix from its diagonals, each with its offset: 1 is the one above the main diagonal.
    /// A diagonal is a number, or has as many entries as fit.
    #[track_caller]
    pub fn diagonals(tape: &Tape, size: usize, diagonals: &[(isize, &dyn Operand)]) -> Matrix {
        if !tape.admits("diagonals", &[], size.saturating_mul(diagonals.len().max(1))) {
            return Matrix::refused(tape, "diagonals", String::new(), "");
        }
        let (mut places, mut parts) = (Vec::new(), Vec::new());
        for (offset, diagonal) in diagonals {
            let (diagonal, length) = (diagonal.on(tape), size.saturating_sub(offset.unsigned_abs()));
            if diagonal.size() != 1 && diagonal.shape != [length] {
                let trouble = format!("diagonal {offset} has shape {:?}, but {length} entries fit", diagonal.shape);
                return Matrix::refused(
                    tape,
                    "diagonals",
                    trouble,
                    "diagonal k of a matrix of size n has n - |k| entries",
                );
            }
            let [row, column] = [-offset, *offset].map(|first| first.max(0) as u32);
            places.extend((0..length as u32).map(|k| [row + k, column + k]));
            parts.push(diagonal.reshape(&[diagonal.size()]).broadcast(&[length]));
        }
        Matrix::new([size; 2], places, tape.join(&parts.iter().collect::<Vec<_>>()))
    }

    /// A matrix from the row, the column and the value of each entry.
    #[track_caller]
    pub fn triplets(shape: [usize; 2], rows: &[usize], columns: &[usize], entries: &Array) -> Matrix {
        let tape = &entries.tape;
        if rows.len() != columns.len() || ![1, rows.len()].contains(&entries.size()) {
            let trouble =
                format!("there are {} rows, {} columns and {} values", rows.len(), columns.len(), entries.size());
            return Matrix::refused(tape, "triplets", trouble, "give as many of each");
        }
        let outside = rows.iter().zip(columns).find(|place| *place.0 >= shape[0] || *place.1 >= shape[1]);
        if outside.is_some() || !tape.admits("triplets", &[], shape[0].max(shape[1])) {
            let trouble = format!("{:?} lies outside a matrix of shape {shape:?}", outside.unwrap_or((&0, &0)));
            return Matrix::refused(tape, "triplets", trouble, "rows and columns count from 0");
        }
        let places = rows.iter().zip(columns).map(|(&row, &column)| [row as u32, column as u32]).collect();
        Matrix::new(shape, places, entries.reshape(&[entries.size()]).broadcast(&[rows.len()]))
    }

    /// The numbers of rows and of columns.
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    fn indices(&self, axis: usize) -> Vec<usize> {
        self.places.iter().map(|place| place[axis] as usize).collect()
    }

    fn scaled_entries(&self) -> Array {
        self.scale.as_ref().map_or(self.entries.clone(), |scale| &self.entries * scale)
    }

    /// The matrix times a number.
    #[track_caller]
    pub fn scale(&self, factor: impl Operand) -> Matrix {
        let factor = factor.on(&self.entries.tape);
        if factor.size() != 1 {
            let trouble = format!("a matrix is multiplied by an array of shape {:?}", factor.shape);
            return Matrix::refused(&factor.tape, "scale", trouble, "scale rows or columns by a diagonal matrix");
        }
        let factor = factor.reshape(&[]);
        Matrix { scale: Some(self.scale.as_ref().map_or(factor.clone(), |scale| scale * &factor)), ..self.clone() }
    }

    /// The sum of two matrices.
    #[track_caller]
    pub fn plus(&self, other: &Matrix) -> Matrix {
        let tape = &self.entries.tape;
        if self.shape != other.shape {
            let trouble = format!("the matrices have shapes {:?} and {:?}", self.shape, other.shape);
            return Matrix::refused(tape, "add", trouble, "");
        }
        let entries = tape.join(&[&self.scaled_entries(), &other.scaled_entries()]);
        Matrix::new(self.shape, [&self.places[..], &other.places].concat(), entries)
    }

    /// The transpose.
    pub fn transpose(&self) -> Matrix {
        let places = self.places.iter().map(|&[row, column]| [column, row]).collect();
        Matrix {
            scale: self.scale.clone(),
            ..Matrix::new([self.shape[1], self.shape[0]], places, self.entries.clone())
        }
    }

    /// The product of two matrices.
    #[track_caller]
    pub fn product(&self, other: &Matrix) -> Matrix {
        let tape = &self.entries.tape;
        let by_row =
            Lists::grouped(other.shape[0], other.places.iter().zip(0..).map(|(place, entry)| [place[0], entry]));
        let count = || self.places.iter().map(|place| by_row.get(place[1] as usize).len()).sum();
        if self.shape[1] != other.shape[0] || !tape.admits("product", &[], count()) {
            let trouble = format!("the matrices have shapes {:?} and {:?}", self.shape, other.shape);
            return Matrix::refused(tape, "product", trouble, "the first needs a column for each row of the second");
        }
        let (mut places, mut left, mut right) = (Vec::new(), Vec::new(), Vec::new());
        for (entry, &[row, inner]) in self.places.iter().enumerate() {
            for &partner in by_row.get(inner as usize) {
                places.push([row, other.places[partner as usize][1]]);
                left.push(entry);
                right.push(partner as usize);
            }
        }
        let entries = self.entries.gather(&left) * other.entries.gather(&right);
        let product = Matrix::new([self.shape[0], other.shape[1]], places, entries);
        self.scale.iter().chain(&other.scale).fold(product, |product, scale| product.scale(scale))
    }

    /// The product with a vector.
    #[track_caller]
    pub fn times(&self, vector: impl Operand) -> Array {
        let vector = vector.on(&self.entries.tape);
        if vector.shape != [self.shape[1]] {
            let trouble = format!("a matrix of shape {:?} meets an array of shape {:?}", self.shape, vector.shape);
            return vector.tape.refused("product", trouble, "give a vector with an entry for each column");
        }
        let product = (&self.entries * vector.gather(&self.indices(1))).scatter(&self.indices(0), self.shape[0]);
        self.scale.iter().fold(product, |product, scale| product * scale)
    }

    /// The x for which the matrix times x is `right`. Several right sides are the rows of an array, and so are
    /// their solutions; a number stands for a vector that is full of it.
    #[track_caller]
    pub fn solve(&self, right: impl Operand) -> Array {
        let (tape, size) = (&self.entries.tape, self.shape[0]);
        let right = right.on(tape);
        let right = if right.shape.is_empty() { right.broadcast(&[size]) } else { right };
        if self.shape[1] != size || size == 0 || right.shape.last() != Some(&size) {
            let trouble = format!("the matrix has shape {:?}, and the right side {:?}", self.shape, right.shape);
            return tape.refused("solve", trouble, "give a square matrix, and a right side with an entry for each row");
        }
        let (factors, sparsity) = self.factorise();
        let solution = tape.push("solve", Op::Solve(sparsity), &[&factors, &self.entries, &right], &right.shape);
        self.scale.iter().fold(solution, |solution, scale| solution / scale)
    }

    #[track_caller]
    fn factorise(&self) -> (Array, Arc<Sparsity>) {
        if let Some(known) = self.factors.get() {
            return known.clone();
        }
        let sparsity = Arc::new(Sparsity::new(self.shape[0], self.places.clone()));
        let factors = self.entries.tape.push("solve", Op::Factor(sparsity.clone()), &[&self.entries], &[0]);
        self.factors.get_or_init(|| (factors, sparsity)).clone()
    }
}

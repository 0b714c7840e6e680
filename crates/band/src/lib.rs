//! LU factors of a banded matrix with a dense border.
//!
//! The band holds the fields, node by node, and the border holds the lumped states. Elimination
//! follows the staircase that the elements make, which is a third of the full band's work. Pivots
//! are compared after scaling rows and columns, so the choice does not depend on units.

pub mod lanes;

use crate::lanes::{Linear, dot};
use multiversion::multiversion;

/// The diagonal stays the pivot unless another candidate is this much larger.
const PIVOT_THRESHOLD: f64 = 30.0;
const CHUNK: usize = 4;

#[derive(Clone, Debug)]
struct Band {
    size: usize,
    /// Entry (i, j) is at `i·stride + j`, after a margin. A row has room for the fill that pivoting brings.
    entries: Vec<f64>,
    reach: usize,
    stride: usize,
    /// The columns in which each row starts with entries. The pattern is symmetric.
    pattern: Vec<[usize; 2]>,
    ends: Vec<usize>,
    pivots: Vec<usize>,
    inverse_diagonal: Vec<f64>,
    multipliers: Vec<f64>,
    row_scales: Vec<f64>,
    pivot_row: Vec<f64>,
}

impl Band {
    fn new(pattern: Vec<[usize; 2]>) -> Band {
        let size = pattern.len();
        let reach = pattern.iter().enumerate().map(|(row, span)| span[1] - row - 1).max().unwrap_or(0);
        let stride = (3 * reach).min(size);
        Band {
            size,
            entries: vec![0.0; size * (stride + 1) + CHUNK],
            reach,
            stride,
            pattern,
            ends: vec![0; size],
            pivots: vec![0; size],
            inverse_diagonal: vec![0.0; size],
            multipliers: vec![0.0; size * reach],
            row_scales: vec![0.0; size],
            pivot_row: vec![0.0; stride + CHUNK],
        }
    }

    #[inline(always)]
    fn at(&self, row: usize, column: usize) -> usize {
        CHUNK + row * self.stride + column
    }

    #[inline(always)]
    fn factor(&mut self, scales: &[f64]) -> bool {
        for row in 0..self.size {
            let [first, end] = self.pattern[row];
            let entries = &self.entries[self.at(row, first)..self.at(row, end)];
            let total: f64 = entries.iter().zip(&scales[first..end]).map(|(entry, scale)| entry.abs() * scale).sum();
            (self.row_scales[row], self.ends[row]) = (1.0 / total, end);
        }
        for k in 0..self.size {
            let last = self.pattern[k][1];
            let size = |row: usize| self.entries[self.at(row, k)].abs() * self.row_scales[row];
            // A diagonal that makes up much of its own row cannot be beaten by the threshold.
            let mut pivot = k;
            if size(k) * scales[k] * PIVOT_THRESHOLD < 1.0 {
                let mut best = size(k) * PIVOT_THRESHOLD;
                for row in k + 1..last {
                    if size(row) > best {
                        (pivot, best) = (row, size(row));
                    }
                }
            }
            self.pivots[k] = pivot;
            if pivot != k {
                for column in k..self.ends[k].max(self.ends[pivot]) {
                    let (a, b) = (self.at(k, column), self.at(pivot, column));
                    self.entries.swap(a, b);
                }
                self.ends.swap(k, pivot);
                self.row_scales.swap(k, pivot);
            }
            let (diagonal, end) = (self.at(k, k), self.ends[k]);
            let inverse = 1.0 / self.entries[diagonal];
            if !inverse.is_finite() || inverse == 0.0 {
                return false;
            }
            self.inverse_diagonal[k] = inverse;
            // Chunks are counted back from the row's end, so that each pivot rewrites the very
            // chunks that the last one stored. Shifted ones would stall the processor.
            let width = (end - k - 1).next_multiple_of(CHUNK);
            let upper = &mut self.pivot_row[..width];
            let from = &self.entries[diagonal + end - k - width..][..width];
            for (index, (copy, &entry)) in upper.iter_mut().zip(from).enumerate() {
                *copy = if index + end - k > width { entry } else { 0.0 };
            }
            for row in k + 1..last {
                let column = diagonal + (row - k) * self.stride;
                let multiplier = self.entries[column] * inverse;
                self.multipliers[k * self.reach + row - k - 1] = multiplier;
                if multiplier != 0.0 {
                    let targets = self.entries[column + end - k - width..][..width].as_chunks_mut::<CHUNK>().0;
                    for (target, upper) in targets.iter_mut().zip(upper.as_chunks::<CHUNK>().0) {
                        *target = std::array::from_fn(|lane| target[lane] - multiplier * upper[lane]);
                    }
                    self.ends[row] = self.ends[row].max(end);
                }
            }
        }
        true
    }

    #[inline(always)]
    fn lower(&self, k: usize) -> &[f64] {
        &self.multipliers[k * self.reach..][..self.pattern[k][1] - k - 1]
    }

    #[inline(always)]
    fn upper(&self, k: usize) -> &[f64] {
        &self.entries[self.at(k, k + 1)..self.at(k, self.ends[k])]
    }

    #[inline(always)]
    fn solve_transposed<T: Linear>(&self, vector: &mut [T]) {
        for k in 0..self.size {
            let value = vector[k] * self.inverse_diagonal[k];
            vector[k] = value;
            subtract_multiple(&mut vector[k + 1..], value, self.upper(k));
        }
        for k in (0..self.size).rev() {
            vector[k] = vector[k] - dot(self.lower(k), &vector[k + 1..]);
            vector.swap(k, self.pivots[k]);
        }
    }

    #[inline(always)]
    fn solve<T: Linear>(&self, vector: &mut [T]) {
        for k in 0..self.size {
            vector.swap(k, self.pivots[k]);
            let value = vector[k];
            subtract_multiple(&mut vector[k + 1..], value, self.lower(k));
        }
        for k in (0..self.size).rev() {
            // Farthest first: the nearest entry is the one that was computed last.
            let upper = self.upper(k);
            let known = upper.iter().zip(&vector[k + 1..k + 1 + upper.len()]).rev();
            vector[k] = known.fold(vector[k], |rest, (&entry, &value)| rest - value * entry) * self.inverse_diagonal[k];
        }
    }
}

#[inline(always)]
fn subtract_multiple<T: Linear>(targets: &mut [T], value: T, entries: &[f64]) {
    targets.iter_mut().zip(entries).for_each(|(target, &entry)| *target = *target - value * entry);
}

/// The matrix [A B; C D], with A banded.
#[derive(Clone, Debug)]
pub struct Bordered {
    band: Band,
    /// B by columns; A⁻¹B once factorised.
    columns: Vec<f64>,
    /// C by rows.
    rows: Vec<f64>,
    /// D; the Schur complement once factorised.
    corner: Band,
}

impl Bordered {
    /// A matrix for `fields` fields on `elements` elements of a degree, and `lumped` more unknowns.
    pub fn new(elements: usize, degree: usize, fields: usize, lumped: usize) -> Bordered {
        let last = elements * degree;
        let span = |node: usize| {
            let first = node.saturating_sub(1) / degree * degree;
            [first * fields, ((node / degree + 1) * degree).min(last) * fields + fields]
        };
        let band = Band::new((0..(last + 1) * fields).map(|row| span(row / fields)).collect());
        let border = vec![0.0; band.size * lumped];
        Bordered { band, columns: border.clone(), rows: border, corner: Band::new(vec![[0, lumped]; lumped]) }
    }

    /// A matrix with no border, whose entries lie within `reach` of the diagonal.
    pub fn banded(size: usize, reach: usize) -> Bordered {
        let band = Band::new((0..size).map(|row| [row.saturating_sub(reach), size.min(row + reach + 1)]).collect());
        Bordered { band, columns: Vec::new(), rows: Vec::new(), corner: Band::new(Vec::new()) }
    }

    /// Makes every entry zero.
    pub fn clear(&mut self) {
        for entries in [&mut self.band.entries, &mut self.columns, &mut self.rows, &mut self.corner.entries] {
            entries.fill(0.0);
        }
    }

    /// Empties one row of the band, with its part of the border.
    pub fn clear_row(&mut self, row: usize) {
        let [first, end] = self.band.pattern[row].map(|column| self.band.at(row, column));
        self.band.entries[first..end].fill(0.0);
        self.columns.iter_mut().skip(row).step_by(self.band.size).for_each(|entry| *entry = 0.0);
    }

    /// One entry, which must lie in the band or the border.
    #[inline(always)]
    pub fn entry(&mut self, row: usize, column: usize) -> &mut f64 {
        let size = self.band.size;
        match (row.checked_sub(size), column.checked_sub(size)) {
            (None, None) => &mut self.band_row(row, column)[0],
            (None, Some(column)) => &mut self.columns[column * size + row],
            (Some(row), None) => &mut self.rows[row * size + column],
            (Some(row), Some(column)) => {
                let at = self.corner.at(row, column);
                &mut self.corner.entries[at]
            }
        }
    }

    /// The entries of a row of the band, from one column on.
    #[inline(always)]
    pub fn band_row(&mut self, row: usize, column: usize) -> &mut [f64] {
        let at = self.band.at(row, column);
        &mut self.band.entries[at..]
    }

    /// What one unknown of the border takes from those of the band.
    pub fn border_row(&mut self, lumped: usize) -> &mut [f64] {
        &mut self.rows[lumped * self.band.size..][..self.band.size]
    }

    /// What it gives them.
    pub fn border_column(&mut self, lumped: usize) -> &mut [f64] {
        &mut self.columns[lumped * self.band.size..][..self.band.size]
    }

    /// Factorises in place, given the size of each unknown. False if the matrix is singular.
    pub fn factor(&mut self, scales: &[f64]) -> bool {
        factor(self, scales)
    }

    /// Solves with the transpose, in place.
    pub fn solve_transposed<T: Linear>(&self, vector: &mut [T]) {
        let size = self.band.size.max(1);
        let (fields, lumped) = vector.split_at_mut(self.band.size);
        lumped
            .iter_mut()
            .zip(self.columns.chunks_exact(size))
            .for_each(|(value, column)| *value = *value - dot(column, fields));
        self.corner.solve_transposed(lumped);
        lumped.iter().zip(self.rows.chunks_exact(size)).for_each(|(value, row)| subtract_multiple(fields, *value, row));
        self.band.solve_transposed(fields);
    }

    /// Solves in place.
    pub fn solve<T: Linear>(&self, vector: &mut [T]) {
        solve(self, vector);
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn factor(matrix: &mut Bordered, scales: &[f64]) -> bool {
    let size = matrix.band.size;
    if size > 0 {
        if !matrix.band.factor(scales) {
            return false;
        }
        for (j, column) in matrix.columns.chunks_exact_mut(size).enumerate() {
            if column.iter().any(|&entry| entry != 0.0) {
                matrix.band.solve(column);
                for (i, row) in matrix.rows.chunks_exact(size).enumerate() {
                    let at = matrix.corner.at(i, j);
                    matrix.corner.entries[at] -= dot(row, column);
                }
            }
        }
    }
    matrix.corner.factor(&scales[size..])
}

#[multiversion(targets("x86_64+avx2"))]
fn solve<T: Linear>(matrix: &Bordered, vector: &mut [T]) {
    let size = matrix.band.size;
    let (fields, lumped) = vector.split_at_mut(size);
    if size == 0 {
        return matrix.corner.solve(lumped);
    }
    matrix.band.solve(fields);
    for (value, row) in lumped.iter_mut().zip(matrix.rows.chunks_exact(size)) {
        *value = *value - dot(row, fields);
    }
    matrix.corner.solve(lumped);
    for (&value, column) in lumped.iter().zip(matrix.columns.chunks_exact(size)) {
        subtract_multiple(fields, value, column);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn solves_with_an_empty_diagonal_and_unknowns_of_any_size() {
        for (elements, degree, fields, lumped) in [(3, 4, 2, 2), (5, 1, 2, 0), (1, 3, 1, 1), (0, 1, 0, 5), (0, 1, 0, 2)]
        {
            let mut matrix = Bordered::new(elements, degree, fields, lumped);
            let (banded, size) = (matrix.band.size, matrix.band.size + lumped);
            let scales: Vec<f64> = (0..size).map(|j| 1e12f64.powi(j as i32 % 3 - 1)).collect();
            let truth: Vec<f64> = (0..size).map(|j| scales[j] * (1.0 + j as f64)).collect();
            let mut vector = vec![0.0; size];
            for i in 0..size {
                for j in (0..size).filter(|&j| j != i) {
                    if i >= banded || j >= banded || (matrix.band.pattern[i][0]..matrix.band.pattern[i][1]).contains(&j)
                    {
                        let entry =
                            ((i * i * 7 + j * j * 13 + i * j) as f64).sin() / scales[j] * scales[(i + 1) % size];
                        *matrix.entry(i, j) = entry;
                        vector[i] += entry * truth[j];
                    }
                }
            }
            assert!(matrix.factor(&scales));
            matrix.solve(&mut vector);
            for (found, right) in vector.iter().zip(&truth) {
                assert!((found / right - 1.0).abs() < 1e-9, "{found} for {right}");
            }
        }
    }
}

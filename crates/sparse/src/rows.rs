//! Rectangular matrices in compressed rows, and the products that multigrid needs.

use std::array::from_fn;

use crate::Pattern;

/// The columns of a row are in no particular order.
#[derive(Debug)]
pub(crate) struct Rows {
    pub pattern: Pattern,
    pub values: Vec<f64>,
    pub columns: usize,
}

/// A row under construction, which adds up entries of the same column.
pub(crate) struct Sum<'a> {
    rows: &'a mut Rows,
    start: usize,
    /// One more than the index of each column's latest entry.
    latest: &'a mut [usize],
}

impl Sum<'_> {
    #[inline]
    pub fn add(&mut self, column: usize, value: f64) {
        if self.latest[column] > self.start {
            self.rows.values[self.latest[column] - 1] += value;
        } else if value != 0.0 {
            self.rows.pattern.columns.push(column as u32);
            self.rows.values.push(value);
            self.latest[column] = self.rows.values.len();
        }
    }
}

impl Rows {
    pub fn build(count: usize, columns: usize, mut row: impl FnMut(usize, &mut Sum)) -> Rows {
        let mut rows = Rows { pattern: Pattern { starts: vec![0], columns: Vec::new() }, values: Vec::new(), columns };
        let mut latest = vec![0; columns];
        for i in 0..count {
            row(i, &mut Sum { start: rows.values.len(), rows: &mut rows, latest: &mut latest });
            rows.pattern.starts.push(rows.values.len());
        }
        rows
    }

    pub fn count(&self) -> usize {
        self.pattern.rows()
    }

    #[inline]
    pub fn row(&self, i: usize) -> impl Iterator<Item = (usize, f64)> {
        self.pattern.terms(i, &self.values)
    }

    pub fn transpose(&self) -> Rows {
        let mut starts = vec![0; self.columns + 2];
        self.pattern.columns.iter().for_each(|&j| starts[j as usize + 2] += 1);
        (1..starts.len()).for_each(|j| starts[j] += starts[j - 1]);
        let (mut columns, mut values) = (vec![0; self.values.len()], vec![0.0; self.values.len()]);
        for i in 0..self.count() {
            for (j, value) in self.row(i) {
                (columns[starts[j + 1]], values[starts[j + 1]]) = (i as u32, value);
                starts[j + 1] += 1;
            }
        }
        starts.pop();
        Rows { pattern: Pattern { starts, columns }, values, columns: self.count() }
    }

    pub fn times(&self, other: &Rows) -> Rows {
        Rows::build(self.count(), other.columns, |i, sum| {
            self.row(i).for_each(|(k, a)| other.row(k).for_each(|(j, b)| sum.add(j, a * b)));
        })
    }
}

/// Σ value × x[column], for `W` vectors side by side.
#[inline]
pub(crate) fn combine<const W: usize>(terms: impl Iterator<Item = (usize, f64)>, x: &[[f64; W]]) -> [f64; W] {
    terms.fold([0.0; W], |sum, (j, value)| from_fn(|c| sum[c] + value * x[j][c]))
}

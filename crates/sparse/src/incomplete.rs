//! LU without fill: the preconditioner for advection so strong that multigrid fails.

use std::array::from_fn;

use crate::Analysis;

/// Pivots are raised to this share of the rest of their row, which keeps the substitutions from blowing up.
const SMALLEST_PIVOT: f64 = 0.1;

/// L and U in the pattern's order, with reciprocal pivots on the diagonal.
#[derive(Debug)]
pub(crate) struct Incomplete(Vec<f64>);

impl Incomplete {
    pub fn new(Analysis { pattern, diagonal, .. }: &Analysis, values: &[f64]) -> Incomplete {
        let (mut lu, mut row) = (values.to_vec(), vec![0.0; diagonal.len()]);
        let upper = |i: usize| pattern.row(i).skip(diagonal[i] as usize + 1 - pattern.starts[i]);
        for i in 0..diagonal.len() {
            pattern.terms(i, values).for_each(|(j, value)| row[j] = value);
            for (_, k) in pattern.row(i).take_while(|&(_, k)| k < i) {
                row[k] *= lu[diagonal[k] as usize];
                let factor = row[k];
                upper(k).for_each(|(at, j)| row[j] -= factor * lu[at]);
            }
            let least = SMALLEST_PIVOT * upper(i).map(|(_, j)| row[j].abs()).sum::<f64>();
            row[i] = row[i].abs().max(least).copysign(row[i]).recip();
            pattern.row(i).for_each(|(at, j)| lu[at] = row[j]);
        }
        Incomplete(lu)
    }

    pub fn apply<const W: usize>(&self, analysis: &Analysis, x: &mut [[f64; W]], transposed: bool) {
        let (Analysis { pattern, diagonal, mirror, .. }, n) = (analysis, x.len());
        for (i, forward) in (0..n).map(|i| (i, true)).chain((0..n).rev().map(|i| (i, false))) {
            let middle = diagonal[i] as usize;
            let entries = if forward { pattern.starts[i]..middle } else { middle + 1..pattern.starts[i + 1] };
            let term =
                |at: usize| (pattern.columns[at] as usize, self.0[if transposed { mirror[at] as usize } else { at }]);
            let known = crate::rows::combine(entries.map(term), x);
            let inverse = if forward == transposed { self.0[middle] } else { 1.0 };
            x[i] = from_fn(|c| (x[i][c] - known[c]) * inverse);
        }
    }
}

//! Scaling, which frees pivots, tolerances and the test for singularity from the units of the unknowns.

use crate::Analysis;

/// Mirror entries count as equal within this share of their rows' diagonals, which covers the rounding of assembly.
const SYMMETRY: f64 = 1e-10;

/// R A C for diagonal R and C, with the rows and columns of fixed unknowns replaced by the identity's.
#[derive(Debug, Default)]
pub(crate) struct Scaled {
    pub values: Vec<f64>,
    pub rows: Vec<f64>,
    pub columns: Vec<f64>,
}

fn usable(size: f64) -> f64 {
    if size.is_normal() { size.abs() } else { 1.0 }
}

impl Scaled {
    /// Scales the diagonal to 1 from both sides. False unless that makes the matrix finite and symmetric.
    pub fn symmetric(&mut self, analysis: &Analysis, values: &[f64], sizes: &[f64]) -> bool {
        let Analysis { pattern, mirror, diagonal, fixed, .. } = analysis;
        self.columns.clear();
        self.columns.extend(diagonal.iter().map(|&entry| values[entry as usize].abs().sqrt().recip()));
        self.rows.clear();
        self.rows.extend(diagonal.iter().zip(&self.columns).map(|(&entry, c)| c.copysign(values[entry as usize])));
        if !self.apply(analysis, values) {
            return false;
        }
        (0..pattern.rows()).filter(|&i| !fixed[i]).all(|i| {
            (pattern.starts[i]..diagonal[i] as usize).all(|entry| {
                let (value, j) = (self.values[entry], pattern.columns[entry] as usize);
                let gap = (value - self.values[mirror[entry] as usize]).abs();
                gap <= SYMMETRY * value.abs() || {
                    // A tiny entry still matters if it multiplies a huge unknown.
                    let ratio = usable(sizes[i]) * self.columns[j] / (usable(sizes[j]) * self.columns[i]);
                    gap * ratio.max(ratio.recip()) <= SYMMETRY
                }
            })
        })
    }

    /// Scales each row's terms, at the unknowns' typical sizes, to sum to 1, and then each column's largest entry
    /// to 1. False if a row or column vanishes, or a value is not finite.
    pub fn general(&mut self, analysis: &Analysis, values: &[f64], sizes: &[f64]) -> bool {
        let Analysis { pattern, diagonal, fixed, .. } = analysis;
        let n = pattern.rows();
        // The scaled values' place holds the columns' largest entries until it is needed.
        self.values.resize(values.len(), 0.0);
        let largest = &mut self.values[..n];
        largest.fill(0.0);
        self.columns.clear();
        self.columns.extend((0..n).map(|j| if fixed[j] { 0.0 } else { usable(sizes[j]) }));
        self.rows.resize(n, 0.0);
        for i in (0..n).filter(|&i| !fixed[i]) {
            let (columns, values) = (&pattern.columns[pattern.span(i)], &values[pattern.span(i)]);
            let terms = columns.iter().zip(values).map(|(&j, value)| value.abs() * self.columns[j as usize]);
            self.rows[i] = terms.sum::<f64>().recip();
            for (&j, value) in columns.iter().zip(values) {
                let (size, most) = (value.abs() * self.rows[i], &mut largest[j as usize]);
                *most = if size > *most { size } else { *most };
            }
        }
        for j in 0..n {
            if fixed[j] {
                (self.rows[j], self.columns[j]) = (values[diagonal[j] as usize].recip(), 1.0);
            } else {
                self.columns[j] = largest[j].recip();
            }
        }
        self.apply(analysis, values)
    }

    fn apply(&mut self, analysis: &Analysis, values: &[f64]) -> bool {
        let pattern = &analysis.pattern;
        self.values.resize(values.len(), 0.0);
        let mut finite = true;
        for (i, &row) in self.rows.iter().enumerate() {
            let entries = pattern.columns[pattern.span(i)].iter().zip(&values[pattern.span(i)]);
            for (scaled, (&j, value)) in self.values[pattern.span(i)].iter_mut().zip(entries) {
                *scaled = row * value * self.columns[j as usize];
                finite &= scaled.is_finite();
            }
        }
        analysis.couplings.iter().for_each(|&[.., entry]| self.values[entry as usize] = 0.0);
        finite
    }
}

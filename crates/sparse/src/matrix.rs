//! A matrix's values, the choice of a method for them, and its solves.

use std::sync::Arc;

use crate::Analysis;
use crate::dense::Pivots;
use crate::factor::Factors;
use crate::krylov::{System, norm};
use crate::scale::Scaled;
use crate::substitute::Substitution;

/// Multipliers above this cost more than four digits, which iteration then restores.
const GROWTH: f64 = 1e4;
/// A scaled matrix counts as singular if its least singular value is below this: the rounding of a row's sum.
const SINGULAR: f64 = 2e-15;
/// Stacks of more quads than this (256 MB) are freed after use. Their page faults cost little beside the arithmetic.
const KEPT_STACKS: usize = 8 << 20;

/// A matrix's memory, which returns to the analysis when the matrix is dropped.
#[derive(Debug, Default)]
pub(crate) struct Storage {
    values: Vec<f64>,
    scaled: Scaled,
    /// Each of the analysis's couplings, divided by the diagonal of its fixed unknown.
    couplings: Vec<f64>,
    factors: Factors,
}

#[derive(Debug)]
enum Method {
    Failed,
    Diagonal,
    Direct,
    /// The factors precondition an iteration.
    Refined,
}

/// A square sparse matrix, and its factors.
#[derive(Debug)]
pub struct Matrix {
    analysis: Arc<Analysis>,
    storage: Storage,
    method: Method,
}

impl Drop for Matrix {
    fn drop(&mut self) {
        self.analysis.storage.give(std::mem::take(&mut self.storage));
    }
}

impl Matrix {
    /// A matrix of zeros. It takes over the memory of a dropped one, if there is any.
    pub fn new(analysis: Arc<Analysis>) -> Matrix {
        let mut storage = analysis.storage.take();
        storage.values.clear();
        storage.values.resize(analysis.mirror.len(), 0.0);
        Matrix { analysis, storage, method: Method::Failed }
    }

    /// The values, in the pattern's order. Factoring leaves them as they are, and solves do not read them.
    pub fn values_mut(&mut self) -> &mut [f64] {
        &mut self.storage.values
    }

    /// Prepares for solves, given each unknown's typical magnitude. False if the matrix is singular or not finite.
    pub fn factor(&mut self, sizes: &[f64]) -> bool {
        self.method = self.choose(sizes).unwrap_or(Method::Failed);
        !matches!(self.method, Method::Failed)
    }

    /// Replaces `x`, which holds `width` right-hand sides for each unknown in turn, by A⁻¹x. The result is NaN if
    /// the factorisation or an iteration failed.
    pub fn solve(&self, x: &mut [f64], width: usize) {
        self.couple(x, width, false);
        self.solve_uncoupled(x, width, false);
    }

    /// As [`Matrix::solve`], with the transpose.
    pub fn solve_transposed(&self, x: &mut [f64], width: usize) {
        self.solve_uncoupled(x, width, true);
        self.couple(x, width, true);
    }

    fn choose(&mut self, sizes: &[f64]) -> Option<Method> {
        let Analysis { pattern, diagonal, couplings, .. } = &*self.analysis;
        let Storage { values, scaled, couplings: ratios, .. } = &mut self.storage;
        ratios.clear();
        ratios.extend(couplings.iter().map(|&[_, j, at]| values[at as usize] / values[diagonal[j as usize] as usize]));
        let symmetric = scaled.symmetric(&self.analysis, values, sizes);
        if symmetric && (0..pattern.rows()).all(|i| pattern.row(i).all(|(at, j)| i == j || scaled.values[at] == 0.0)) {
            return Some(Method::Diagonal);
        }
        let pivots = symmetric.then(|| self.eliminate(true)).flatten().or_else(|| {
            let Storage { values, scaled, .. } = &mut self.storage;
            scaled.general(&self.analysis, values, sizes).then(|| self.eliminate(false))?
        })?;
        self.method = if pivots.growth > GROWTH { Method::Refined } else { Method::Direct };
        // Rounding leaves a singular matrix a last pivot of up to ε × unknowns × the contrast of its coefficients.
        let suspect = pivots.smallest < (1e-8 * sizes.len() as f64).max(1e-4) || pivots.growth > GROWTH;
        (!suspect || self.is_regular()).then(|| std::mem::replace(&mut self.method, Method::Failed))
    }

    fn eliminate(&mut self, symmetric: bool) -> Option<Pivots> {
        let (Analysis { fronts, mirror, stacks, .. }, storage) = (&*self.analysis, &mut self.storage);
        let mut scratch = stacks.take();
        storage.factors.symmetric = symmetric;
        let pivots = storage.factors.compute(fronts, &storage.scaled.values, mirror, &mut scratch);
        if scratch.quads().len() <= KEPT_STACKS {
            stacks.give(scratch);
        }
        pivots
    }

    /// Bounds the least singular value by a step of inverse iteration. Pivots alone cannot tell a singular matrix
    /// from a good conductor inside a poor one.
    fn is_regular(&self) -> bool {
        let start = (0..self.analysis.fixed.len()).map(|i| (i as f64 * 0.618_033_988_749_895).fract() + 0.1);
        let Some(left) = self.solve_scaled(&start.collect::<Vec<_>>(), true) else { return false };
        self.solve_scaled(&left, false).is_some_and(|right| norm(&left) > SINGULAR * norm(&right))
    }

    /// Moves the fixed unknowns' terms to the right-hand side, or does the transpose of that.
    fn couple(&self, x: &mut [f64], width: usize, transposed: bool) {
        for (&[free, fixed, _], ratio) in self.analysis.couplings.iter().zip(&self.storage.couplings) {
            let (to, from) = if transposed { (fixed, free) } else { (free, fixed) };
            if let Ok([to, from]) = x.get_disjoint_mut([to, from].map(|i| i as usize * width..(i as usize + 1) * width))
            {
                to.iter_mut().zip(from).for_each(|(to, from)| *to -= ratio * *from);
            }
        }
    }

    fn solve_uncoupled(&self, x: &mut [f64], width: usize, transposed: bool) {
        let (Scaled { rows, columns, .. }, fixed) = (&self.storage.scaled, &self.analysis.fixed);
        assert_eq!(x.len(), fixed.len() * width);
        let [before, after] = if transposed { [&columns[..], rows] } else { [&rows[..], columns] };
        match self.method {
            Method::Failed => x.fill(f64::NAN),
            Method::Diagonal | Method::Direct => {
                let direct = matches!(self.method, Method::Direct);
                for i in (0..fixed.len()).filter(|&i| fixed[i] || !direct) {
                    x[i * width..][..width].iter_mut().for_each(|value| *value *= before[i] * after[i]);
                }
                if direct {
                    self.substitute(x, width, transposed, Some([before, after]));
                }
            }
            Method::Refined => {
                for c in 0..width {
                    let side: Vec<f64> = (0..fixed.len()).map(|i| before[i] * x[i * width + c]).collect();
                    let solution = self.solve_scaled(&side, transposed);
                    (0..fixed.len())
                        .for_each(|i| x[i * width + c] = solution.as_ref().map_or(f64::NAN, |y| after[i] * y[i]));
                }
            }
        }
    }

    fn substitute(&self, x: &mut [f64], width: usize, transposed: bool, scales: Option<[&[f64]; 2]>) {
        let (fronts, factors, mut scratch) = (&self.analysis.fronts, &self.storage.factors, self.analysis.sides.take());
        Substitution { fronts, factors, transposed, scales }.solve(x, width, &mut scratch);
        self.analysis.sides.give(scratch);
    }

    fn solve_scaled(&self, side: &[f64], transposed: bool) -> Option<Vec<f64>> {
        let (Analysis { pattern, mirror, .. }, values) = (&*self.analysis, &self.storage.scaled.values);
        let precondition = |residual: &[f64]| {
            let mut x = residual.to_vec();
            self.substitute(&mut x, 1, transposed, None);
            x
        };
        let value = |entry: usize| values[if transposed { mirror[entry] as usize } else { entry }];
        let multiply = |x: &[f64]| (0..x.len()).map(|i| pattern.row(i).map(|(at, j)| value(at) * x[j]).sum()).collect();
        match self.method {
            Method::Refined => System { multiply: &multiply, precondition: &precondition }.solve(side),
            _ => Some(precondition(side)),
        }
    }
}

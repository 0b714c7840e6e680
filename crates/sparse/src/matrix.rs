//! A matrix's values, the choice of a method for them, and its solves.

use std::array::from_fn;
use std::sync::Arc;

use crate::Analysis;
use crate::dense::{GROWTH, Pivots};
use crate::factor::Factors;
use crate::incomplete::Incomplete;
use crate::krylov::{Iteration, System, Vectors, conjugate_gradients, gmres, norms};
use crate::multigrid::Multigrid;
use crate::rows::combine;
use crate::scale::Scaled;
use crate::substitute::Substitution;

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
    /// GMRES, preconditioned by the factors.
    Refined,
    ConjugateGradients(Box<Multigrid>),
    Gmres(Box<Multigrid>),
    /// GMRES, preconditioned by incomplete factors.
    Incomplete(Incomplete),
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

    /// Prepares for solves, given each unknown's typical magnitude. False if the matrix is singular or not finite,
    /// or if it is too large to factor and no iteration converges, as under strong advection with no upwinding.
    pub fn factor(&mut self, sizes: &[f64]) -> bool {
        // The old preconditioner is freed before a new one is built.
        self.method = Method::Failed;
        let found = self.find_method(sizes);
        if !found {
            self.method = Method::Failed;
        }
        found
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

    fn find_method(&mut self, sizes: &[f64]) -> bool {
        let Analysis { pattern, diagonal, couplings, .. } = &*self.analysis;
        let Storage { values, scaled, couplings: ratios, .. } = &mut self.storage;
        ratios.clear();
        ratios.extend(couplings.iter().map(|&[_, j, at]| values[at as usize] / values[diagonal[j as usize] as usize]));
        let symmetric = scaled.symmetric(&self.analysis, values, sizes);
        if symmetric && (0..pattern.rows()).all(|i| pattern.row(i).all(|(at, j)| i == j || scaled.values[at] == 0.0)) {
            self.method = Method::Diagonal;
            return true;
        }
        if let Some(regular) = symmetric.then(|| self.eliminate(true)).flatten() {
            return regular;
        }
        if symmetric && !self.analysis.fits(true) && self.iterate(Method::ConjugateGradients, true) {
            return true;
        }
        let Storage { values, scaled, .. } = &mut self.storage;
        if !scaled.general(&self.analysis, values, sizes) {
            return false;
        }
        if self.analysis.fits(false) {
            return self.eliminate(false) == Some(true);
        }
        self.storage.factors = Factors::default();
        self.iterate(Method::Gmres, false) || {
            self.method = Method::Incomplete(Incomplete::new(&self.analysis, &self.storage.scaled.values));
            self.is_regular()
        }
    }

    /// Whether the matrix is regular, or `None` if the factors do not fit or a pivot fails.
    fn eliminate(&mut self, symmetric: bool) -> Option<bool> {
        let (Analysis { fronts, mirror, stacks, fixed, .. }, storage) = (&*self.analysis, &mut self.storage);
        let mut scratch = self.analysis.fits(symmetric).then(|| stacks.take())?;
        storage.factors.symmetric = symmetric;
        let pivots = storage.factors.compute(fronts, &storage.scaled.values, mirror, &mut scratch);
        if scratch.quads().len() <= KEPT_STACKS {
            stacks.give(scratch);
        }
        let Pivots { smallest, growth } = pivots?;
        self.method = if growth > GROWTH { Method::Refined } else { Method::Direct };
        // Rounding leaves a singular matrix a last pivot of up to ε × unknowns × the contrast of its coefficients.
        let suspect = smallest < (1e-8 * fixed.len() as f64).max(1e-4) || growth > GROWTH;
        Some(!suspect || self.is_regular())
    }

    /// Adopts an iteration on multigrid, and says whether it converges on a trial.
    fn iterate(&mut self, method: fn(Box<Multigrid>) -> Method, symmetric: bool) -> bool {
        self.method = Method::Failed;
        Multigrid::new(&self.analysis, &self.storage.scaled, symmetric).is_some_and(|multigrid| {
            self.method = method(Box::new(multigrid));
            self.is_regular()
        })
    }

    /// Bounds the least singular value by inverse iteration. Pivots alone cannot tell a singular matrix from a good
    /// conductor inside a poor one.
    fn is_regular(&self) -> bool {
        let golden = |i: usize| [(i as f64 * 0.618_033_988_749_895).fract() + 0.1];
        let start: Vec<_> = (0..self.analysis.fixed.len()).map(golden).collect();
        let Some(left) = self.solve_scaled(&start, true) else { return false };
        // The start holds at least a millionth of any null vector, so most matrices need no second step.
        SINGULAR * norms(&left)[0] <= 1e-6 * norms(&start)[0]
            || self.solve_scaled(&left, false).is_some_and(|right| SINGULAR * norms(&right)[0] < norms(&left)[0])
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
        if matches!(self.method, Method::Failed) {
            return x.fill(f64::NAN);
        }
        let [before, after] = if transposed { [&columns[..], rows] } else { [&rows[..], columns] };
        for i in (0..fixed.len()).filter(|&i| fixed[i] || matches!(self.method, Method::Diagonal)) {
            x[i * width..][..width].iter_mut().for_each(|value| *value *= before[i] * after[i]);
        }
        match self.method {
            Method::Diagonal => {}
            Method::Direct => self.substitute(x, width, transposed, Some([before, after])),
            Method::ConjugateGradients(_) if width > 2 => by_columns::<4>(x, width, [before, after], fixed, |side| {
                self.converge(side, transposed, conjugate_gradients)
            }),
            _ => by_columns(x, width, [before, after], fixed, |side| self.solve_scaled(side, transposed)),
        }
    }

    fn substitute(&self, x: &mut [f64], width: usize, transposed: bool, scales: Option<[&[f64]; 2]>) {
        let (fronts, factors, mut scratch) = (&self.analysis.fronts, &self.storage.factors, self.analysis.sides.take());
        Substitution { fronts, factors, transposed, scales }.solve(x, width, &mut scratch);
        self.analysis.sides.give(scratch);
    }

    fn solve_scaled(&self, side: &[[f64; 1]], transposed: bool) -> Option<Vectors<1>> {
        match self.method {
            Method::Direct => Some(self.precondition(side, transposed)),
            Method::ConjugateGradients(_) => self.converge(side, transposed, conjugate_gradients),
            _ => self.converge(side, transposed, gmres),
        }
    }

    fn precondition<const W: usize>(&self, residual: &[[f64; W]], transposed: bool) -> Vectors<W> {
        if let Method::ConjugateGradients(multigrid) | Method::Gmres(multigrid) = &self.method {
            return multigrid.apply(residual, transposed);
        }
        let mut x = residual.to_vec();
        match &self.method {
            Method::Incomplete(factors) => factors.apply(&self.analysis, &mut x, transposed),
            _ => self.substitute(x.as_flattened_mut(), W, transposed, None),
        }
        x
    }

    fn converge<const W: usize>(
        &self,
        side: &[[f64; W]],
        transposed: bool,
        iterate: Iteration<W>,
    ) -> Option<Vectors<W>> {
        let (Analysis { pattern, mirror, .. }, values) = (&*self.analysis, &self.storage.scaled.values);
        let value = |entry: usize| values[if transposed { mirror[entry] as usize } else { entry }];
        let multiply =
            |x: &[[f64; W]]| (0..x.len()).map(|i| combine(pattern.row(i).map(|(at, j)| (j, value(at))), x)).collect();
        System { multiply: &multiply, precondition: &|residual| self.precondition(residual, transposed) }
            .solve(side, iterate)
    }
}

/// Solves for `W` columns of `x` at a time, scaled before and after. Fixed unknowns stay out, since their scale is
/// arbitrary and could swamp the norms.
fn by_columns<const W: usize>(
    x: &mut [f64],
    width: usize,
    [before, after]: [&[f64]; 2],
    fixed: &[bool],
    solve: impl Fn(&[[f64; W]]) -> Option<Vectors<W>>,
) {
    for first in (0..width).step_by(W) {
        let scaled = |i: usize| {
            from_fn(|c| if fixed[i] || first + c >= width { 0.0 } else { before[i] * x[i * width + first + c] })
        };
        let solution = solve(&(0..fixed.len()).map(scaled).collect::<Vec<_>>());
        for (i, row) in x.chunks_exact_mut(width).enumerate().filter(|(i, _)| !fixed[*i]) {
            for (c, value) in row[first..].iter_mut().take(W).enumerate() {
                *value = solution.as_ref().map_or(f64::NAN, |y| after[i] * y[i][c]);
            }
        }
    }
}

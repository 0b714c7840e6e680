//! The sum of the squared residuals of some terms, with its gradient and its Gauss-Newton matrix.
//!
//! The Jacobian is never stored: its rows are folded into JᵀJ a panel at a time. The batches are dealt to a fixed
//! number of shares and summed in order, so no result depends on the number of threads.

use crate::ansatz::Ansatz;
use crate::term::{At, Batch, Scratch, Term};
use approx::Real;
use approx::dense::dot;
use approx::network::{Block, Sink};
use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::{Accum, Mat, MatRef, Par};
use rayon::prelude::*;

const SHARES: usize = 4;
/// Rows of the Jacobian in one product: enough for it to reach its speed, few enough to stay in cache.
const PANEL: usize = 288;

/// Terms whose squares add up.
pub struct Loss<'a> {
    /// The terms.
    pub terms: Vec<Term<'a>>,
}

struct Share<T> {
    scratches: Vec<Scratch<T>>,
    gradient: Vec<T>,
    jacobian: Block<T>,
    panel: Mat<f64>,
    gram: Mat<f64>,
}

/// The memory in which one [`Loss`] is evaluated, in the precision of its networks.
pub struct Workspace<T> {
    shares: Vec<Share<T>>,
}

/// The residuals of every batch of every term in turn; within a batch, formula after formula.
pub(crate) type Residuals = Vec<Vec<f64>>;

pub(crate) fn sum_of_squares(residuals: &Residuals) -> f64 {
    residuals.iter().map(|batch| dot(batch, batch)).sum()
}

impl Loss<'_> {
    /// Memory for this loss.
    pub fn workspace<T: Real>(&self) -> Workspace<T> {
        let share = |_| Share {
            scratches: self.terms.iter().map(Term::scratch).collect(),
            gradient: Vec::new(),
            jacobian: Block::default(),
            panel: Mat::new(),
            gram: Mat::new(),
        };
        Workspace { shares: (0..SHARES).map(share).collect() }
    }

    /// The loss, and its gradient in the weights and then the numbers.
    pub fn value_and_gradient<T: Real>(
        &self,
        ansatz: &Ansatz,
        (weights, numbers): (&[T], &[f64]),
        workspace: &mut Workspace<T>,
    ) -> (f64, Vec<f64>) {
        let at = At { ansatz, weights, numbers, units: &vec![1.0; numbers.len()], lowest: 0 };
        self.pull(&at, workspace, |_| 1.0, |_, _, residual| 2.0 * residual)
    }

    pub(crate) fn rows(&self) -> usize {
        self.terms.iter().map(|term| term.rows * term.formulas()).sum()
    }

    /// Every batch, with the index of its term.
    pub(crate) fn batches(&self) -> Vec<(usize, &Batch)> {
        self.terms
            .iter()
            .enumerate()
            .flat_map(|(index, term)| term.batches.iter().map(move |own| (index, own)))
            .collect()
    }

    pub(crate) fn residuals(&self, at: &At<f64>, workspace: &mut Workspace<f64>) -> Residuals {
        let batches = self.batches();
        let work = |(first, share): (usize, &mut Share<f64>)| {
            let residuals = |&(term, batch): &(usize, &Batch)| {
                self.terms[term].forward(at, batch, &mut share.scratches[term], false);
                share.scratches[term].residuals.clone()
            };
            batches.iter().skip(first).step_by(SHARES).map(residuals).collect::<Vec<_>>().into_iter()
        };
        let mut dealt: Vec<_> = workspace.shares.par_iter_mut().enumerate().map(work).collect();
        (0..batches.len()).filter_map(|index| dealt[index % SHARES].next()).collect()
    }

    /// The residuals of each term, for each of its formulas in the order of the points.
    pub(crate) fn by_formula(&self, residuals: &Residuals) -> Vec<Vec<Vec<f64>>> {
        let mut sorted: Vec<_> = self.terms.iter().map(|term| vec![Vec::new(); term.formulas()]).collect();
        for ((term, batch), residuals) in self.batches().into_iter().zip(residuals) {
            sorted[term].iter_mut().zip(residuals.chunks(batch.rows.len())).for_each(|(all, own)| all.extend(own));
        }
        sorted
    }

    /// The sum of squares and Jᵀc over the batches, each times its `emphasis`. `coefficient` gives c from the index of
    /// a batch, a place in it and the residual there.
    pub(crate) fn pull<T: Real>(
        &self,
        at: &At<T>,
        workspace: &mut Workspace<T>,
        emphasis: impl Fn(usize) -> f64 + Sync,
        coefficient: impl Fn(usize, usize, f64) -> f64 + Sync,
    ) -> (f64, Vec<f64>) {
        let size = at.weights.len() + at.numbers.len();
        let batches: Vec<_> = self.batches().into_iter().enumerate().filter(|own| emphasis(own.0) > 0.0).collect();
        let work = |(first, share): (usize, &mut Share<T>)| {
            share.gradient.clear();
            share.gradient.resize(size, T::default());
            let mut sum = 0.0;
            for &(index, (term, batch)) in batches.iter().skip(first).step_by(SHARES) {
                let (scratch, term) = (&mut share.scratches[term], &self.terms[term]);
                term.forward(at, batch, scratch, true);
                for (k, (slope, &residual)) in scratch.slopes.iter_mut().zip(&scratch.residuals).enumerate() {
                    sum += emphasis(index) * residual * residual;
                    *slope *= emphasis(index) * coefficient(index, k, residual);
                }
                term.backward(at, batch, 0..term.formulas(), scratch, &mut Sink::Gradient(&mut share.gradient));
            }
            sum
        };
        let sums: Vec<f64> = workspace.shares.par_iter_mut().enumerate().map(work).collect();
        let total = |k: usize| workspace.shares.iter().map(|share| share.gradient[k].double()).sum();
        (sums.iter().sum(), (0..size).map(total).collect())
    }

    /// The lower triangle of [J r]ᵀ[J r], where J has the columns that `slots` names.
    pub(crate) fn gram(&self, at: &At<f64>, slots: &[Option<u32>], workspace: &mut Workspace<f64>) -> Mat<f64> {
        let (size, batches) = (slots.iter().flatten().count() + 1, self.batches());
        let shares = (self.rows() / (2 * PANEL)).clamp(1, SHARES);
        let work = |(first, share): (usize, &mut Share<f64>)| {
            let Share { scratches, jacobian, panel, gram, .. } = share;
            panel.resize_with(PANEL + 8, size, |_, _| 0.0);
            gram.resize_with(size, size, |_, _| 0.0);
            let (mut filled, mut accumulate) = (0, Accum::Replace);
            let mut fold = |panel: MatRef<f64>| {
                let (lower, whole) = (BlockStructure::TriangularLower, BlockStructure::Rectangular);
                matmul(gram.as_mut(), lower, accumulate, panel.transpose(), whole, panel, whole, 1.0, Par::Seq);
                accumulate = Accum::Add;
            };
            for &(term, batch) in batches.iter().skip(first).step_by(shares) {
                self.terms[term].jacobian(at, batch, slots, &mut scratches[term], jacobian, |rows| {
                    if filled + rows.nrows() > PANEL {
                        fold(panel.subrows(0, std::mem::take(&mut filled)));
                    }
                    panel.subrows_mut(filled, rows.nrows()).copy_from(rows);
                    filled += rows.nrows();
                });
            }
            fold(panel.subrows(0, filled));
        };
        workspace.shares[..shares].par_iter_mut().enumerate().for_each(work);
        let mut gram = std::mem::replace(&mut workspace.shares[0].gram, Mat::new());
        for share in &workspace.shares[1..shares] {
            for j in 0..size {
                let pairs = gram.col_as_slice_mut(j)[j..].iter_mut().zip(&share.gram.col_as_slice(j)[j..]);
                pairs.for_each(|(sum, part)| *sum += part);
            }
        }
        gram
    }
}

impl Term<'_> {
    /// Shows `visit` each formula's rows of [J r] for one batch.
    pub(crate) fn jacobian(
        &self,
        at: &At<f64>,
        batch: &Batch,
        slots: &[Option<u32>],
        scratch: &mut Scratch<f64>,
        block: &mut Block<f64>,
        mut visit: impl FnMut(MatRef<f64>),
    ) {
        let (size, count) = (slots.iter().flatten().count() + 1, batch.rows.len());
        self.forward(at, batch, scratch, true);
        for formula in 0..self.formulas() {
            block.reset(1, size, count);
            self.backward(at, batch, formula..formula + 1, scratch, &mut Sink::Jacobian { block, slots });
            block.row_mut(0, size - 1)[..count].copy_from_slice(&scratch.residuals[formula * count..][..count]);
            visit(MatRef::from_column_major_slice(block.all(), block.points(), size).subrows(0, count));
        }
    }
}

//! Between the weights of the priors' modes and the vector of parameters.

use crate::problem::{Kind, Problem, Term};
use approx::shape::{Basis, Family, Span};
use estimate::smoothness::Choice;
use estimate::spectral::{Block, contract, cosine, frequency, modes_for};
use faer::{Mat, MatRef};
use std::ops::Range;

/// Modes that share a prior: those of a term, or the one gain on a cheap map.
pub struct Piece {
    pub block: Block,
    /// The function, and its term.
    pub owner: (usize, usize),
    coefficients: Range<usize>,
    /// Along each axis, the coefficients of each mode.
    tables: Vec<Mat<f64>>,
}

pub struct Layout {
    pub pieces: Vec<Piece>,
    /// How many unknown numbers there are, the functions' levels among them; how many modes; and how many parameters.
    pub numbers: usize,
    pub modes: usize,
    pub size: usize,
}

/// Where in the unit interval a coefficient acts.
fn position(basis: &Basis, coefficient: usize) -> f64 {
    (coefficient as f64 - f64::from(basis.family == Family::Spline)) / basis.cells() as f64
}

/// The coefficients with which a basis passes through each mode at its knots.
fn table(basis: &Basis, modes: usize) -> Mat<f64> {
    let kept = |mode: usize| match basis.family {
        Family::Spline => (2.0 + (frequency(mode) / basis.cells() as f64).cos()) / 3.0,
        _ => 1.0,
    };
    Mat::from_fn(basis.size, modes, |coefficient, mode| cosine(mode, position(basis, coefficient)) / kept(mode))
}

impl Layout {
    pub fn new(problem: &Problem) -> Layout {
        let (numbers, size) = (problem.scope.parameters.len(), problem.parameter_count());
        let mut layout = Layout { pieces: Vec::new(), numbers, modes: 0, size };
        for (function, sought) in problem.scope.sought.iter().enumerate() {
            for (index, term) in sought.terms().iter().enumerate() {
                let Span::Tensor(bases) = &term.shape.span else { continue };
                let is_relation = matches!(term.kind, Kind::Through(_));
                if is_relation {
                    let [low, high] = term.shape.intervals[0];
                    let line = Mat::from_fn(bases[0].size, 1, |own, _| low + (high - low) * position(&bases[0], own));
                    layout.add((function, index), term, vec![line], Vec::new(), Vec::new());
                }
                let counts: Vec<usize> = term.detail.iter().map(|&cells| modes_for(cells)).collect();
                let tables = bases.iter().zip(&counts).map(|(basis, &modes)| table(basis, modes)).collect();
                let extent = |(axis, [low, high]): (usize, &[f64; 2])| {
                    problem.space_axis(sought, axis).filter(|_| !is_relation).map(|_| high - low)
                };
                layout.add(
                    (function, index),
                    term,
                    tables,
                    counts,
                    term.shape.intervals.iter().enumerate().map(extent).collect(),
                );
            }
        }
        layout
    }

    fn add(
        &mut self,
        owner: (usize, usize),
        term: &Term,
        tables: Vec<Mat<f64>>,
        counts: Vec<usize>,
        extents: Vec<Option<f64>>,
    ) {
        let range = self.modes..self.modes + counts.iter().product::<usize>();
        self.modes = range.end;
        self.pieces.push(Piece {
            block: Block { range, counts, extents },
            owner,
            coefficients: term.coefficients(),
            tables,
        });
    }

    /// The vector of parameters.
    pub fn parameters(&self, numbers: &[f64], weights: &[f64]) -> Vec<f64> {
        let mut parameters = vec![0.0; self.size];
        parameters[..self.numbers].copy_from_slice(numbers);
        for piece in self.pieces.iter().filter(|piece| pde::has_any(&weights[piece.block.range.clone()])) {
            let coefficients = contract(piece.tables.iter().map(Mat::as_ref), &weights[piece.block.range.clone()]);
            parameters[piece.coefficients.clone()].iter_mut().zip(coefficients).for_each(|(sum, own)| *sum += own);
        }
        parameters
    }

    /// The transpose, for gradients that lie side by side: a column for each, in the numbers and then the modes.
    pub fn slopes(&self, gradients: &[f64]) -> Mat<f64> {
        let count = gradients.len() / self.size;
        let mut slopes = Mat::zeros(self.numbers + self.modes, count);
        slopes.subrows_mut(0, self.numbers).copy_from(MatRef::from_row_major_slice(
            &gradients[..self.numbers * count],
            self.numbers,
            count,
        ));
        for Piece { block, coefficients, tables, .. } in &self.pieces {
            let own = contract(
                tables.iter().map(Mat::transpose),
                &gradients[coefficients.start * count..coefficients.end * count],
            );
            let own = MatRef::from_column_major_slice(&own, block.range.len(), count);
            slopes.subrows_mut(self.numbers + block.range.start, block.range.len()).copy_from(own);
        }
        slopes
    }

    /// The prior variance of every mode, given each piece's prior.
    pub fn variances<'a>(&self, choices: impl IntoIterator<Item = &'a Choice>) -> Vec<f64> {
        self.pieces.iter().zip(choices).flat_map(|(piece, choice)| piece.block.variances(choice)).collect()
    }
}

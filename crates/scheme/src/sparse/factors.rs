//! Factors of a square sparse matrix, by the quickest method that its pattern and its values allow: three
//! diagonals, a band once the unknowns are reordered, or the general factors.

use super::general::{self, General};
use super::order;
use super::tridiagonal::Tridiagonal;
use crate::moves::Moves;
use band::Bordered;
use band::lanes::{Lanes, WIDTH};
use faer::MatMut;
use std::sync::{Arc, OnceLock};

/// Up to this reach a band beats the general factors, even where it is mostly empty.
const WIDEST_BAND: usize = 24;
/// A solution whose terms cancel to less than this share is rounding: the matrix is singular.
const CANCELLED: f64 = 1e-14;

#[derive(Clone, Copy, Debug)]
pub enum Trouble {
    NotFinite,
    Singular,
}

#[derive(Debug)]
pub struct Sparsity {
    pub size: usize,
    /// The row and the column of each entry.
    pub places: Arc<Vec<[u32; 2]>>,
    /// For three diagonals, their offset and where each entry goes.
    three: Option<(usize, Moves)>,
    layout: OnceLock<Layout>,
}

#[derive(Debug)]
enum Layout {
    /// With the new place of each unknown, if they are reordered.
    Band(usize, Option<Vec<u32>>),
    General(Box<General>),
}

impl Sparsity {
    pub fn new(size: usize, places: Arc<Vec<[u32; 2]>>) -> Sparsity {
        let mut offsets = places.iter().map(|&[row, column]| row.abs_diff(column)).filter(|&offset| offset > 0);
        let first = offsets.next().unwrap_or(1);
        let place = |(entry, &[row, column]): (usize, &[u32; 2])| {
            [entry, Tridiagonal::place(size, row as usize, column as usize)]
        };
        let three = offsets
            .all(|offset| offset == first)
            .then(|| (first as usize, Moves::new(places.iter().enumerate().map(place))));
        Sparsity { size, places, three, layout: OnceLock::new() }
    }

    fn layout(&self) -> &Layout {
        self.layout.get_or_init(|| {
            let reach = |rank: &dyn Fn(u32) -> u32| {
                self.places.iter().map(|&[a, b]| rank(a).abs_diff(rank(b))).max().unwrap_or(0) as usize
            };
            let natural = reach(&|index| index);
            let ranks = (natural > 4).then(|| order::narrowing(self.size, &self.places));
            let reordered = ranks.as_ref().map_or(natural, |ranks| reach(&|index| ranks[index as usize]));
            let (reach, ranks) = if 3 * reordered < 2 * natural { (reordered, ranks) } else { (natural, None) };
            if reach <= WIDEST_BAND {
                Layout::Band(reach, ranks)
            } else {
                Layout::General(General::new(self.size, &self.places).into())
            }
        })
    }

    /// A rough count of the operations of one solve.
    pub fn work(&self) -> usize {
        let in_band = |layout: &Layout| if let Layout::Band(reach, _) = layout { 8 + 3 * reach } else { 100 };
        self.size * if self.three.is_some() { 6 } else { in_band(self.layout()) }
    }
}

/// The factors of one matrix at a time.
#[derive(Default)]
pub struct Factors {
    three: Option<Tridiagonal>,
    is_three: bool,
    /// With a size of 1 for each unknown.
    band: Option<(Bordered, Vec<f64>)>,
    general: general::Numeric,
    /// The entries that were factorised; none if that failed.
    entries: Vec<f64>,
    largest: f64,
    ordered: Vec<f64>,
    lanes: Vec<Lanes>,
    right: Vec<f64>,
}

/// The greatest magnitude; NaN if any value is not finite.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2"))]
pub fn largest(values: &[f64]) -> f64 {
    // The bits of magnitudes are ordered as they are, with NaN last, and integers vectorise.
    let largest = f64::from_bits(values.iter().fold(0, |most, value| value.abs().to_bits().max(most)));
    if largest.is_finite() { largest } else { f64::NAN }
}

impl Factors {
    pub fn factor(&mut self, sparsity: &Sparsity, entries: &[f64]) -> Result<(), Trouble> {
        if self.entries == entries && !entries.is_empty() {
            return Ok(());
        }
        self.entries.clear();
        self.largest = Some(largest(entries)).filter(|largest| !largest.is_nan()).ok_or(Trouble::NotFinite)?;
        self.is_three = sparsity.three.as_ref().is_some_and(|(stride, moves)| {
            let three = self.three.get_or_insert_with(|| Tridiagonal::new(sparsity.size, *stride));
            three.entries.fill(0.0);
            moves.add::<false>(entries, &mut three.entries);
            three.factor()
        });
        (self.is_three || self.factor_with_pivots(sparsity, entries))
            .then(|| self.entries.extend(entries))
            .ok_or(Trouble::Singular)
    }

    fn factor_with_pivots(&mut self, sparsity: &Sparsity, entries: &[f64]) -> bool {
        match sparsity.layout() {
            Layout::General(general) => general.factor(entries, &mut self.general).is_some(),
            Layout::Band(reach, ranks) => {
                let (band, sizes) = self
                    .band
                    .get_or_insert_with(|| (Bordered::banded(sparsity.size, *reach), vec![1.0; sparsity.size]));
                band.clear();
                for (place, entry) in sparsity.places.iter().zip(entries) {
                    let [row, column] = ranks.as_ref().map_or(*place, |ranks| place.map(|index| ranks[index as usize]));
                    band.band_row(row as usize, column as usize)[0] += entry;
                }
                band.factor(sizes)
            }
        }
    }

    /// Solves with the matrix or its transpose in place, and checks the solution.
    pub fn solve(&mut self, sparsity: &Sparsity, transposed: bool, vector: &mut [f64]) -> Result<(), Trouble> {
        let right = Some(largest(vector)).filter(|largest| !largest.is_nan()).ok_or(Trouble::NotFinite)?;
        self.right.clear();
        self.right.extend(&*vector);
        self.solve_one(sparsity, transposed, vector);
        let solution = largest(vector);
        let is_suspect = CANCELLED * solution * self.largest > 1e-2 * right;
        match solution.is_nan() || (is_suspect && self.has_cancelled(sparsity, transposed, vector)) {
            true => Err(Trouble::Singular),
            false => Ok(()),
        }
    }

    /// Whether every row's right side is lost in the rounding of its terms. Units play no part in that.
    fn has_cancelled(&self, sparsity: &Sparsity, transposed: bool, solution: &[f64]) -> bool {
        let mut terms = vec![0.0; sparsity.size];
        for (place, entry) in sparsity.places.iter().zip(&self.entries) {
            let [row, column] = [transposed, !transposed].map(|axis| place[usize::from(axis)] as usize);
            terms[row] += (entry * solution[column]).abs();
        }
        terms.iter().zip(&self.right).all(|(terms, right)| right.abs() <= CANCELLED * terms)
    }

    fn solve_one(&mut self, sparsity: &Sparsity, transposed: bool, vector: &mut [f64]) {
        if let Some(three) = self.three.as_ref().filter(|_| self.is_three) {
            return three.solve(transposed, vector);
        }
        let solve = |vector: &mut [f64]| {
            self.band
                .iter()
                .for_each(|(band, _)| if transposed { band.solve_transposed(vector) } else { band.solve(vector) })
        };
        match sparsity.layout() {
            Layout::General(general) => {
                general.solve(&self.general, transposed, MatMut::from_column_major_slice_mut(vector, sparsity.size, 1))
            }
            Layout::Band(_, None) => solve(vector),
            Layout::Band(_, Some(ranks)) => {
                self.ordered.resize(sparsity.size, 0.0);
                ranks.iter().zip(&*vector).for_each(|(&rank, &own)| self.ordered[rank as usize] = own);
                solve(&mut self.ordered);
                ranks.iter().zip(vector).for_each(|(&rank, own)| *own = self.ordered[rank as usize]);
            }
        }
    }

    /// Solves for `count` vectors that start `stride` apart, several at once in SIMD lanes.
    pub fn solve_many(&mut self, sparsity: &Sparsity, vectors: &mut [f64], count: usize, stride: usize) {
        let size = sparsity.size;
        let ranks = match (!self.is_three).then(|| sparsity.layout()) {
            _ if count == 1 => return self.solve_one(sparsity, false, &mut vectors[..size]),
            Some(Layout::General(general)) => {
                return general.solve(
                    &self.general,
                    false,
                    MatMut::from_column_major_slice_with_stride_mut(vectors, size, count, stride),
                );
            }
            Some(Layout::Band(_, ranks)) => ranks.as_deref(),
            None => None,
        };
        let rank = |index: usize| ranks.map_or(index, |ranks| ranks[index] as usize);
        self.lanes.resize(size, Lanes::default());
        for first in (0..count).step_by(WIDTH) {
            let (group, width) = (&mut vectors[first * stride..], WIDTH.min(count - first));
            for index in 0..size {
                self.lanes[rank(index)].0 = std::array::from_fn(|lane| group[lane.min(width - 1) * stride + index]);
            }
            match self.is_three {
                true => self.three.iter().for_each(|three| three.solve(false, &mut self.lanes)),
                false => self.band.iter().for_each(|(band, _)| band.solve(&mut self.lanes)),
            }
            for lane in 0..width {
                (0..size).for_each(|index| group[lane * stride + index] = self.lanes[rank(index)].0[lane]);
            }
        }
    }
}

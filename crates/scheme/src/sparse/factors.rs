//! Factors of a square sparse matrix: a band's where the entries can be brought near the diagonal, else Cholesky's
//! where the matrix allows, else a general LU. The analysis is made once for each pattern.

use super::{Lists, order};
use band::Bordered;
use band::lanes::{Lanes, WIDTH};
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::sparse::linalg::cholesky::{LltRef, SymbolicCholesky, factorize_symbolic_cholesky};
use faer::sparse::linalg::lu::{LuRef, NumericLu, SymbolicLu, factorize_symbolic_lu};
use faer::sparse::{SparseColMatRef, SymbolicSparseColMatRef};
use faer::{Conj, MatMut, Par, Side};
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
    layout: Layout,
}

#[derive(Debug)]
enum Layout {
    /// With the new place of each unknown, if they are reordered.
    Band(usize, Option<Vec<u32>>),
    General(Box<General>),
}

#[derive(Debug)]
struct General {
    starts: Vec<u32>,
    rows: Vec<u32>,
    /// Where each entry is stored, and where the mirror image of each stored one is.
    slots: Vec<u32>,
    mirrors: Option<Vec<u32>>,
    cholesky: OnceLock<Option<SymbolicCholesky<u32>>>,
    lu: OnceLock<Option<SymbolicLu<u32>>>,
}

impl Sparsity {
    pub fn new(size: usize, places: Arc<Vec<[u32; 2]>>) -> Sparsity {
        let reach = |rank: &dyn Fn(u32) -> u32| {
            places.iter().map(|&[a, b]| rank(a).abs_diff(rank(b))).max().unwrap_or(0) as usize
        };
        let natural = reach(&|index| index);
        let ranks = (natural > 4).then(|| order::narrowing(size, &places));
        let reordered = ranks.as_ref().map_or(natural, |ranks| reach(&|index| ranks[index as usize]));
        let (reach, ranks) = if 3 * reordered < 2 * natural { (reordered, ranks) } else { (natural, None) };
        let layout = match reach <= WIDEST_BAND {
            true => Layout::Band(reach, ranks),
            false => Layout::General(General::new(size, &places).into()),
        };
        Sparsity { size, places, layout }
    }

    /// A rough count of the operations of one solve.
    pub fn work(&self) -> usize {
        self.size * if let Layout::Band(reach, _) = self.layout { 8 + 3 * reach } else { 100 }
    }
}

impl General {
    fn new(size: usize, places: &[[u32; 2]]) -> General {
        let all = Lists::grouped(size, places.iter().map(|&[row, column]| [column, row]));
        let columns = Lists::sets(size, usize::MAX, |column, set| set.extend(all.get(column))).unwrap_or(all);
        General {
            slots: places.iter().filter_map(|&[row, column]| columns.find(column, row)).collect(),
            mirrors: columns.pairs().map(|[column, row]| columns.find(row, column)).collect(),
            starts: columns.starts.iter().map(|&start| start as u32).collect(),
            rows: columns.items,
            cholesky: OnceLock::new(),
            lu: OnceLock::new(),
        }
    }

    fn factor(&self, entries: &[f64], numeric: &mut Numeric) -> Option<()> {
        let (size, mut stored) = (self.starts.len() - 1, vec![0.0; self.rows.len()]);
        self.slots.iter().zip(entries).for_each(|(&slot, entry)| stored[slot as usize] += entry);
        let pattern = SymbolicSparseColMatRef::new_checked(size, size, &self.starts, None, &self.rows);
        let is_mirrored = |(own, &mirror): (&f64, &u32)| (own - stored[mirror as usize]).abs() <= 1e-15 * own.abs();
        if self.mirrors.as_ref().is_some_and(|mirrors| stored.iter().zip(mirrors).all(is_mirrored))
            && let Some(symbolic) = self.cholesky.get_or_init(|| {
                factorize_symbolic_cholesky(pattern, Side::Lower, Default::default(), Default::default()).ok()
            })
        {
            // A Laplacian is as often written with a negative diagonal.
            let sign = stored[0].signum();
            let signed: Vec<f64> = stored.iter().map(|entry| sign * entry).collect();
            let mut lower = if let Numeric::Cholesky(lower, _) = numeric { std::mem::take(lower) } else { Vec::new() };
            lower.resize(symbolic.len_val(), 0.0);
            let mut memory =
                MemBuffer::new(symbolic.factorize_numeric_llt_scratch::<f64>(Par::Seq, Default::default()));
            let (matrix, stack) = (SparseColMatRef::new(pattern, &signed), MemStack::new(&mut memory));
            if symbolic
                .factorize_numeric_llt(
                    &mut lower,
                    matrix,
                    Side::Lower,
                    Default::default(),
                    Par::Seq,
                    stack,
                    Default::default(),
                )
                .is_ok()
            {
                *numeric = Numeric::Cholesky(lower, sign);
                return Some(());
            }
        }
        let symbolic = self.lu.get_or_init(|| factorize_symbolic_lu(pattern, Default::default()).ok()).as_ref()?;
        let mut lu = if let Numeric::Lu(lu) = std::mem::take(numeric) { lu } else { NumericLu::new().into() };
        let mut memory = MemBuffer::new(symbolic.factorize_numeric_lu_scratch::<f64>(Par::Seq, Default::default()));
        let (matrix, stack) = (SparseColMatRef::new(pattern, &stored), MemStack::new(&mut memory));
        symbolic.factorize_numeric_lu(&mut lu, matrix, Par::Seq, stack, Default::default()).ok()?;
        *numeric = Numeric::Lu(lu);
        Some(())
    }
}

#[derive(Default)]
enum Numeric {
    #[default]
    None,
    /// With a size of 1 for each unknown.
    Band(Box<Bordered>, Vec<f64>),
    /// Of the matrix times a sign.
    Cholesky(Vec<f64>, f64),
    Lu(Box<NumericLu<u32, f64>>),
}

/// The factors of one matrix at a time.
#[derive(Default)]
pub struct Factors {
    numeric: Numeric,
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
        if let (Layout::Band(reach, _), Numeric::None) = (&sparsity.layout, &self.numeric) {
            self.numeric = Numeric::Band(Bordered::banded(sparsity.size, *reach).into(), vec![1.0; sparsity.size]);
        }
        let is_regular = match (&sparsity.layout, &mut self.numeric) {
            (Layout::Band(_, ranks), Numeric::Band(band, sizes)) => {
                band.clear();
                for (place, entry) in sparsity.places.iter().zip(entries) {
                    let [row, column] = ranks.as_ref().map_or(*place, |ranks| place.map(|index| ranks[index as usize]));
                    band.band_row(row as usize, column as usize)[0] += entry;
                }
                band.factor(sizes)
            }
            (Layout::General(general), numeric) => general.factor(entries, numeric).is_some(),
            _ => false,
        };
        is_regular.then(|| self.entries.extend(entries)).ok_or(Trouble::Singular)
    }

    /// Solves with the matrix or its transpose in place, and checks the solution.
    pub fn solve(&mut self, sparsity: &Sparsity, transposed: bool, vector: &mut [f64]) -> Result<(), Trouble> {
        let right = Some(largest(vector)).filter(|largest| !largest.is_nan()).ok_or(Trouble::NotFinite)?;
        self.right.clear();
        self.right.extend(&*vector);
        self.solve_many(sparsity, transposed, vector, 1, sparsity.size);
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

    /// Solves for `count` vectors that start `stride` apart.
    pub fn solve_many(
        &mut self,
        sparsity: &Sparsity,
        transposed: bool,
        vectors: &mut [f64],
        count: usize,
        stride: usize,
    ) {
        let size = sparsity.size;
        match (&sparsity.layout, &self.numeric) {
            (Layout::Band(_, ranks), Numeric::Band(band, _)) => {
                let rank = |index: usize| ranks.as_ref().map_or(index, |ranks| ranks[index] as usize);
                let solve =
                    |vector: &mut [f64]| if transposed { band.solve_transposed(vector) } else { band.solve(vector) };
                let mut first = 0;
                while count - first > 1 && !transposed {
                    let (group, width) = (&mut vectors[first * stride..], WIDTH.min(count - first));
                    self.lanes.resize(size, Lanes::default());
                    for index in 0..size {
                        self.lanes[rank(index)].0 =
                            std::array::from_fn(|lane| group[lane.min(width - 1) * stride + index]);
                    }
                    band.solve(&mut self.lanes);
                    for lane in 0..width {
                        (0..size).for_each(|index| group[lane * stride + index] = self.lanes[rank(index)].0[lane]);
                    }
                    first += width;
                }
                for own in first..count {
                    let vector = &mut vectors[own * stride..][..size];
                    if ranks.is_none() {
                        solve(vector);
                        continue;
                    }
                    self.ordered.resize(size, 0.0);
                    (0..size).for_each(|index| self.ordered[rank(index)] = vector[index]);
                    solve(&mut self.ordered);
                    (0..size).for_each(|index| vector[index] = self.ordered[rank(index)]);
                }
            }
            (Layout::General(general), numeric) => {
                let mut columns = MatMut::from_column_major_slice_with_stride_mut(vectors, size, count, stride);
                if let (Numeric::Cholesky(lower, sign), Some(Some(symbolic))) = (numeric, general.cholesky.get()) {
                    columns *= faer::Scale(*sign);
                    let mut memory = MemBuffer::new(symbolic.solve_in_place_scratch::<f64>(count, Par::Seq));
                    LltRef::new(symbolic, lower).solve_in_place_with_conj(
                        Conj::No,
                        columns,
                        Par::Seq,
                        MemStack::new(&mut memory),
                    );
                } else if let (Numeric::Lu(lu), Some(Some(symbolic))) = (numeric, general.lu.get()) {
                    let mut memory = MemBuffer::new(symbolic.solve_in_place_scratch::<f64>(count, Par::Seq));
                    let solve = if transposed {
                        LuRef::solve_transpose_in_place_with_conj
                    } else {
                        LuRef::solve_in_place_with_conj
                    };
                    solve(LuRef::new_unchecked(symbolic, lu), Conj::No, columns, Par::Seq, MemStack::new(&mut memory));
                }
            }
            _ => {}
        }
    }
}

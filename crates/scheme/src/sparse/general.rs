//! Factors of any sparse matrix: Cholesky's where its values allow, and else LU. Each is analysed once for a pattern.

use super::Lists;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::sparse::linalg::cholesky::{LltRef, SymbolicCholesky, factorize_symbolic_cholesky};
use faer::sparse::linalg::lu::{LuRef, NumericLu, SymbolicLu, factorize_symbolic_lu};
use faer::sparse::{SparseColMatRef, SymbolicSparseColMatRef};
use faer::{Conj, MatMut, Par, Side};
use std::sync::OnceLock;

#[derive(Debug)]
pub struct General {
    starts: Vec<u32>,
    rows: Vec<u32>,
    /// Where each entry is stored, and where the mirror image of each stored one is.
    slots: Vec<u32>,
    mirrors: Option<Vec<u32>>,
    cholesky: OnceLock<Option<SymbolicCholesky<u32>>>,
    lu: OnceLock<Option<SymbolicLu<u32>>>,
}

#[derive(Default)]
pub struct Numeric {
    /// If Cholesky's factor is the one that holds, the sign of the matrix that it belongs to.
    sign: Option<f64>,
    lower: Vec<f64>,
    lu: Option<NumericLu<u32, f64>>,
}

impl General {
    pub fn new(size: usize, places: &[[u32; 2]]) -> General {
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

    fn pattern(&self) -> SymbolicSparseColMatRef<'_, u32> {
        let size = self.starts.len() - 1;
        SymbolicSparseColMatRef::new_checked(size, size, &self.starts, None, &self.rows)
    }

    pub fn factor(&self, entries: &[f64], numeric: &mut Numeric) -> Option<()> {
        let mut stored = vec![0.0; self.rows.len()];
        self.slots.iter().zip(entries).for_each(|(&slot, entry)| stored[slot as usize] += entry);
        numeric.sign = self.cholesky(&stored, &mut numeric.lower);
        if numeric.sign.is_some() {
            return Some(());
        }
        let symbolic =
            self.lu.get_or_init(|| factorize_symbolic_lu(self.pattern(), Default::default()).ok()).as_ref()?;
        let mut memory = MemBuffer::new(symbolic.factorize_numeric_lu_scratch::<f64>(Par::Seq, Default::default()));
        let (matrix, lu) =
            (SparseColMatRef::new(self.pattern(), &stored), numeric.lu.get_or_insert_with(NumericLu::new));
        symbolic
            .factorize_numeric_lu(lu, matrix, Par::Seq, MemStack::new(&mut memory), Default::default())
            .ok()
            .map(drop)
    }

    /// A Laplacian is as often written with a negative diagonal, so this factorises the matrix times a sign.
    fn cholesky(&self, stored: &[f64], lower: &mut Vec<f64>) -> Option<f64> {
        let is_mirrored = |(own, &mirror): (&f64, &u32)| (own - stored[mirror as usize]).abs() <= 1e-15 * own.abs();
        stored.iter().zip(self.mirrors.as_ref()?).all(is_mirrored).then_some(())?;
        let analyse =
            || factorize_symbolic_cholesky(self.pattern(), Side::Lower, Default::default(), Default::default());
        let (symbolic, sign) = (self.cholesky.get_or_init(|| analyse().ok()).as_ref()?, stored.first()?.signum());
        let signed: Vec<f64> = stored.iter().map(|entry| sign * entry).collect();
        lower.resize(symbolic.len_val(), 0.0);
        let mut memory = MemBuffer::new(symbolic.factorize_numeric_llt_scratch::<f64>(Par::Seq, Default::default()));
        let (matrix, stack) = (SparseColMatRef::new(self.pattern(), &signed), MemStack::new(&mut memory));
        let factored = symbolic.factorize_numeric_llt(
            lower,
            matrix,
            Side::Lower,
            Default::default(),
            Par::Seq,
            stack,
            Default::default(),
        );
        factored.ok().map(|_| sign)
    }

    pub fn solve(&self, numeric: &Numeric, transposed: bool, mut columns: MatMut<f64>) {
        if let (Some(sign), Some(Some(symbolic))) = (numeric.sign, self.cholesky.get()) {
            columns *= faer::Scale(sign);
            let mut memory = MemBuffer::new(symbolic.solve_in_place_scratch::<f64>(columns.ncols(), Par::Seq));
            let factors = LltRef::new(symbolic, &numeric.lower);
            factors.solve_in_place_with_conj(Conj::No, columns, Par::Seq, MemStack::new(&mut memory));
        } else if let (Some(lu), Some(Some(symbolic))) = (&numeric.lu, self.lu.get()) {
            let mut memory = MemBuffer::new(symbolic.solve_in_place_scratch::<f64>(columns.ncols(), Par::Seq));
            let solve =
                if transposed { LuRef::solve_transpose_in_place_with_conj } else { LuRef::solve_in_place_with_conj };
            solve(LuRef::new_unchecked(symbolic, lu), Conj::No, columns, Par::Seq, MemStack::new(&mut memory));
        }
    }
}

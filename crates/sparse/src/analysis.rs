//! What every matrix with one pattern shares.

use crate::dissect::dissect;
use crate::fronts::Fronts;
use crate::krylov::BASIS;
use crate::matrix::Storage;
use crate::pool::{Buffer, Pool};
use crate::{Cells, Pattern};

/// Factors of more bytes than this give way to iteration.
const LIMIT: f64 = 5e9;
/// The operations of an iterative solve for each entry of the matrix: some 40 cycles of five products each.
const ITERATIVE_WORK: f64 = 400.0;

/// The order of elimination and the layout of the factors. It is made once, and shared by every factorisation.
#[derive(Debug)]
pub struct Analysis {
    pub(crate) pattern: Pattern,
    /// For each entry, the index of its transpose.
    pub(crate) mirror: Vec<u32>,
    /// For each row, the index of its diagonal.
    pub(crate) diagonal: Vec<u32>,
    pub(crate) fixed: Vec<bool>,
    /// The row, column and index of each entry that couples a free row to a fixed unknown.
    pub(crate) couplings: Vec<[u32; 3]>,
    pub(crate) nodes: usize,
    pub(crate) fields: usize,
    pub(crate) fronts: Fronts,
    limit: f64,
    pub(crate) storage: Pool<Storage>,
    pub(crate) stacks: Pool<Buffer>,
    pub(crate) sides: Pool<Buffer>,
}

impl Analysis {
    /// `fixed[i]` says that row `i` will only ever hold its diagonal, as for a Dirichlet value, though its column
    /// has entries. Such unknowns stay out of the factors.
    ///
    /// # Panics
    /// If the pattern is not as [`Pattern`] and [`Cells`] describe it, or has 2³² entries.
    pub fn new(pattern: Pattern, cells: &Cells, fixed: &[bool]) -> Analysis {
        Analysis::with_limit(pattern, cells, fixed, LIMIT)
    }

    /// As [`Analysis::new`], but a matrix whose factors need more than `limit` bytes is solved by iteration.
    pub fn with_limit(pattern: Pattern, cells: &Cells, fixed: &[bool], limit: f64) -> Analysis {
        let n = pattern.rows();
        assert!(fixed.len() == n && u32::try_from(pattern.columns.len()).is_ok());
        let (mut mirror, mut diagonal) = (vec![0; pattern.columns.len()], vec![0; n]);
        let (mut next, mut couplings) = (pattern.starts.clone(), Vec::new());
        for i in 0..n {
            for (entry, j) in pattern.row(i) {
                assert!(pattern.columns[next[j]] as usize == i, "the pattern must be sorted and symmetric");
                mirror[entry] = next[j] as u32;
                next[j] += 1;
                if i == j {
                    diagonal[i] = entry as u32;
                } else if fixed[j] && !fixed[i] {
                    couplings.push([i as u32, j as u32, entry as u32]);
                }
            }
        }
        let nodes = cells.nodes.iter().max().map_or(0, |&last| last as usize + 1);
        let tree = dissect(&pattern, cells, nodes, fixed);
        let fronts = Fronts::new(&pattern, &tree, cells.fields, nodes * cells.fields, fixed);
        let (storage, stacks, sides) = Default::default();
        let (fixed, fields) = (fixed.to_vec(), cells.fields.max(1));
        let mut analysis = Analysis {
            pattern,
            mirror,
            diagonal,
            fixed,
            couplings,
            nodes,
            fields,
            fronts,
            limit,
            storage,
            stacks,
            sides,
        };
        if !analysis.fits(true) {
            analysis.fronts.entries = Vec::new();
        }
        analysis
    }

    /// The pattern, in whose order a matrix holds its values.
    pub fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    /// The peak memory of one factorised matrix, whatever its values. Symmetric ones often take little over half.
    pub fn bytes(&self) -> f64 {
        let (entries, n) = (self.mirror.len() as f64, self.fixed.len() as f64);
        // Multigrid holds the matrix, its transpose and their coarse levels, and GMRES two bases.
        let iterative = 80.0 * entries + 16.0 * (BASIS + 10) as f64 * n;
        let method = |symmetric| if self.fits(symmetric) { self.factor_bytes(symmetric) } else { iterative };
        16.0 * (entries + n) + method(true).max(method(false))
    }

    /// The operations of one symmetric factorisation. Any other takes twice as many.
    pub fn factor_work(&self) -> f64 {
        if self.fits(true) { self.fronts.root().work } else { 2.0 * self.solve_work() }
    }

    /// The operations of a solve for one right-hand side.
    pub fn solve_work(&self) -> f64 {
        if self.fits(true) {
            16.0 * self.fronts.root().panels.end as f64
        } else {
            ITERATIVE_WORK * self.mirror.len() as f64
        }
    }

    pub(crate) fn fits(&self, symmetric: bool) -> bool {
        self.factor_bytes(symmetric) <= self.limit
    }

    fn factor_bytes(&self, symmetric: bool) -> f64 {
        let root = self.fronts.root();
        32.0 * (root.panels.end * if symmetric { 1 } else { 2 } + root.stacks[0] + root.stacks[1]) as f64
    }
}

//! What every matrix with one pattern shares.

use crate::dissect::dissect;
use crate::fronts::Fronts;
use crate::matrix::Storage;
use crate::pool::{Buffer, Pool};
use crate::{Cells, Pattern};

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
    pub(crate) fronts: Fronts,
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
        Analysis { pattern, mirror, diagonal, fixed: fixed.to_vec(), couplings, fronts, storage, stacks, sides }
    }

    /// The pattern, in whose order a matrix holds its values.
    pub fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    /// The peak memory of one factorised matrix, if it is not symmetric. A symmetric one takes about 60% of it.
    pub fn bytes(&self) -> f64 {
        let root = self.fronts.root();
        let quads = 2 * root.panels.end + root.stacks[0] + root.stacks[1];
        32.0 * quads as f64 + 16.0 * (self.mirror.len() + self.fixed.len()) as f64
    }

    /// The operations of one symmetric factorisation. Any other takes twice as many.
    pub fn factor_work(&self) -> f64 {
        self.fronts.root().work
    }

    /// The operations of a solve for one right-hand side.
    pub fn solve_work(&self) -> f64 {
        16.0 * self.fronts.root().panels.end as f64
    }
}

//! The symbolic factorisation: a dense front for each separator of the dissection.
//!
//! A front's rows are its pivots, then its border: the later unknowns that they are coupled to. Both are padded to
//! whole quads, the pivots with the identity and the border with zeros, so no kernel has a ragged edge. Its panel is
//! its pivots' columns, stored by columns. Its update is the Schur complement on its border, which its parent adds in.

use std::ops::Range;

use crate::Pattern;
use crate::dissect::Tree;

/// A subtree shares its children among threads if it has this share of all the work. Finer shares cost memory.
const PARALLEL_SHARE: f64 = 0.15;
/// Fewer operations than this do not repay waking a thread.
const PARALLEL_WORK: f64 = 2e7;

#[derive(Debug, Default)]
pub(crate) struct Front {
    /// The places of its pivots in the order of elimination, without padding.
    pub pivots: Range<usize>,
    /// Its part of `Fronts::borders` and `Fronts::in_parent`, without padding.
    pub border: Range<usize>,
    /// Its part of `Fronts::entries`.
    pub entries: Range<usize>,
    pub children: Vec<usize>,
    /// The quads of all panels in its subtree. Its own panel is the last of them.
    pub panels: Range<usize>,
    /// The quads that its subtree needs on the stack that takes its update, and on the one that takes its children's.
    pub stacks: [usize; 2],
    /// Cholesky's operations on its subtree.
    pub work: f64,
    pub parallel: bool,
}

impl Front {
    /// The quads of its pivots, and of its border.
    #[inline]
    pub fn shape(&self) -> (usize, usize) {
        (self.pivots.len().div_ceil(4), self.border.len().div_ceil(4))
    }

    #[inline]
    pub fn panel(&self) -> Range<usize> {
        let (k, u) = self.shape();
        self.panels.end - 4 * k * (k + u)..self.panels.end
    }

    #[inline]
    pub fn update_quads(&self) -> usize {
        4 * self.shape().1.pow(2)
    }

    /// The quads of its two stacks that a child keeps from its later siblings.
    #[inline]
    pub fn held_by(&self, child: &Front) -> [usize; 2] {
        if self.parallel { child.stacks } else { [child.update_quads(), 0] }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Fronts {
    /// Children before parents, so the root is last.
    pub list: Vec<Front>,
    /// The unknown at each place in the order of elimination, or `NONE` for padding.
    pub order: Vec<u32>,
    /// The place of each border row, ascending within a front.
    pub borders: Vec<u32>,
    /// The row of the parent's front that each border row is added to.
    pub in_parent: Vec<u32>,
    /// For each entry of a pivot's row: where its mirror image lies in the panel, and its index in the pattern.
    pub entries: Vec<[u32; 2]>,
    /// The quads of the longest column.
    pub tallest: usize,
}

pub(crate) const NONE: u32 = u32::MAX;

impl Fronts {
    /// The unknowns from `lumped` on join the root, where pivoting can reach them.
    pub fn new(pattern: &Pattern, tree: &Tree, fields: usize, lumped: usize, fixed: &[bool]) -> Fronts {
        let mut fronts = Fronts::default();
        fronts.number(tree, fields, lumped..pattern.rows(), fixed);
        let mut places = vec![NONE; pattern.rows()];
        for (place, &unknown) in fronts.order.iter().enumerate().filter(|(_, unknown)| **unknown != NONE) {
            places[unknown as usize] = place as u32;
        }
        let (mut seen, mut rows) = (vec![NONE; fronts.order.len()], vec![0; fronts.order.len()]);
        fronts.entries.reserve(pattern.columns.len() * 3 / 4);
        for index in 0..fronts.list.len() {
            fronts.find_border(index, pattern, &places, &mut seen);
            fronts.map_rows(index, pattern, &places, &mut rows);
        }
        fronts.lay_out_panels();
        fronts.lay_out_stacks();
        fronts
    }

    pub fn root(&self) -> &Front {
        &self.list[self.list.len() - 1]
    }

    fn number(&mut self, tree: &Tree, fields: usize, extra: Range<usize>, fixed: &[bool]) -> usize {
        let children = tree.children.iter().map(|child| self.number(child, fields, 0..0, fixed)).collect();
        let start = self.order.len();
        let unknowns = tree.nodes.iter().flat_map(|&node| node as usize * fields..(node as usize + 1) * fields);
        self.order.extend(unknowns.chain(extra).filter(|&unknown| !fixed[unknown]).map(|unknown| unknown as u32));
        self.list.push(Front { pivots: start..self.order.len(), children, ..Front::default() });
        self.order.resize(self.order.len().next_multiple_of(4), NONE);
        self.list.len() - 1
    }

    fn find_border(&mut self, index: usize, pattern: &Pattern, places: &[u32], seen: &mut [u32]) {
        let (front, start) = (&self.list[index], self.borders.len());
        let mut is_new = |place: u32| {
            (front.pivots.end as u32..NONE).contains(&place)
                && std::mem::replace(&mut seen[place as usize], index as u32) != index as u32
        };
        for row in front.children.iter().flat_map(|&child| self.list[child].border.clone()) {
            if is_new(self.borders[row]) {
                self.borders.push(self.borders[row]);
            }
        }
        for &unknown in &self.order[front.pivots.clone()] {
            self.borders.extend(pattern.row(unknown as usize).map(|(_, j)| places[j]).filter(|&place| is_new(place)));
        }
        self.borders[start..].sort_unstable();
        self.in_parent.resize(self.borders.len(), 0);
        self.list[index].border = start..self.borders.len();
    }

    fn map_rows(&mut self, index: usize, pattern: &Pattern, places: &[u32], rows: &mut [u32]) {
        let (front, start) = (&self.list[index], self.entries.len());
        let (k, u) = front.shape();
        front.pivots.clone().zip(0..).for_each(|(place, row)| rows[place] = row);
        (self.borders[front.border.clone()].iter().zip(4 * k as u32..)).for_each(|(&at, row)| rows[at as usize] = row);
        for row in front.children.iter().flat_map(|&child| self.list[child].border.clone()) {
            assert!(self.borders[row] as usize >= front.pivots.start, "coupled nodes must share a cell");
            self.in_parent[row] = rows[self.borders[row] as usize];
        }
        for (column, &unknown) in self.order[front.pivots.clone()].iter().enumerate() {
            for (entry, j) in pattern.row(unknown as usize) {
                if (front.pivots.start as u32..NONE).contains(&places[j]) {
                    self.entries
                        .push([(4 * (k + u) * column + rows[places[j] as usize] as usize) as u32, entry as u32]);
                }
            }
        }
        self.list[index].entries = start..self.entries.len();
    }

    /// Places the panels end to end, and counts the work.
    fn lay_out_panels(&mut self) {
        let mut end = 0;
        for index in 0..self.list.len() {
            let (before, [front, ..]) = self.list.split_at_mut(index) else { unreachable!() };
            let (k, u) = front.shape();
            let start = front.children.first().map_or(end, |&child| before[child].panels.start);
            end += 4 * k * (k + u);
            front.panels = start..end;
            let own = (((4 * (k + u)) as f64).powi(3) - ((4 * u) as f64).powi(3)) / 3.0;
            front.work = own + front.children.iter().map(|&child| before[child].work).sum::<f64>();
            self.tallest = self.tallest.max(k + u);
        }
    }

    /// Chooses the subtrees that threads share, and finds the room that their updates need.
    fn lay_out_stacks(&mut self) {
        let least = (PARALLEL_SHARE * self.root().work).max(PARALLEL_WORK);
        for index in 0..self.list.len() {
            let (before, [front, ..]) = self.list.split_at_mut(index) else { unreachable!() };
            front.parallel = front.work > least;
            let (mut needs, mut taken) = ([front.update_quads(), 0], [0, 0]);
            for child in front.children.iter().map(|&child| &before[child]) {
                needs = [needs[0].max(taken[0] + child.stacks[1]), needs[1].max(taken[1] + child.stacks[0])];
                let held = front.held_by(child);
                taken = [taken[0] + held[1], taken[1] + held[0]];
            }
            front.stacks = needs;
        }
    }
}

//! Geometric nested dissection.
//!
//! Along each of a few directions a node spans the centres of its cells. Coupled nodes share a cell, so their spans
//! overlap, and the nodes whose spans straddle a cut separate those below it from those above. This needs no graph,
//! and holds for any degree and for periodic boxes, whose seams straddle every cut.

use std::array::from_fn;
use std::sync::atomic::AtomicU32;

use crate::fronts::NONE;
use crate::separator::{Parts, thin};
use crate::{Cells, Pattern, join};

/// Directions that are tried side by side: the diagonals, then the axes. Diagonals come first to win ties.
const DIRECTIONS: [[f32; 3]; LANES] = [
    [1.0, 1.0, 1.0],
    [1.0, -1.0, 1.0],
    [1.0, 1.0, -1.0],
    [1.0, -1.0, -1.0],
    [1.0, 0.0, 0.0],
    [0.0, 1.0, 0.0],
    [0.0, 0.0, 1.0],
    [1.0, 1.0, 0.0],
];
const LANES: usize = 8;
type Lanes = [f32; LANES];

/// Up to this many unknowns are eliminated together: smaller fronts cost more to assemble than their zeros save.
/// Separators merge up to half of it.
const SMALL: usize = 16;
/// Separators of more unknowns than this repay thinning.
const THINNED: usize = 40;
/// Sets of more nodes than this are dissected on two threads.
const PARALLEL: usize = 20_000;

/// Nodes that are eliminated together, after their children, which they separate.
#[derive(Debug, Default)]
pub(crate) struct Tree {
    pub nodes: Vec<u32>,
    pub children: Vec<Tree>,
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Span {
    low: Lanes,
    high: Lanes,
}

impl Span {
    const EMPTY: Span = Span { low: [f32::INFINITY; LANES], high: [f32::NEG_INFINITY; LANES] };

    #[inline]
    fn cover(&mut self, low: &Lanes, high: &Lanes) {
        self.low = from_fn(|d| if low[d] < self.low[d] { low[d] } else { self.low[d] });
        self.high = from_fn(|d| if high[d] > self.high[d] { high[d] } else { self.high[d] });
    }
}

/// The tree of the nodes that hold a free unknown, out of `count` nodes.
pub(crate) fn dissect(pattern: &Pattern, cells: &Cells, count: usize, fixed: &[bool]) -> Tree {
    let spans = stencil_spans(pattern, cells, count).unwrap_or_else(|| cell_spans(cells, count));
    let free = |&node: &u32| fixed[node as usize * cells.fields..][..cells.fields].contains(&false);
    // The cuts of a box are flat already.
    let is_box = cells.centres.as_flattened().iter().all(|&centre| centre as i32 as f32 == centre);
    let labels = (!is_box).then(|| (0..count).map(|_| AtomicU32::new(NONE)).collect());
    Dissection { pattern, fields: cells.fields.max(1), spans, labels }.split((0..count as u32).filter(free).collect())
}

/// The nodes coupled to one of `count` nodes, with repeats.
fn neighbours(pattern: &Pattern, fields: usize, count: usize, node: usize) -> impl Iterator<Item = usize> {
    let columns = &pattern.columns[pattern.starts[node * fields]..pattern.starts[(node + 1) * fields]];
    columns.iter().map(move |&column| (column / fields as u32) as usize).filter(move |&other| other < count)
}

fn project(point: [f32; 3]) -> Lanes {
    DIRECTIONS.map(|direction| (0..3).map(|axis| direction[axis] * point[axis]).sum())
}

fn cell_spans(cells: &Cells, count: usize) -> Vec<Span> {
    // Diagonals are taken in units of the mean cell, so that they stay diagonal in a stretched mesh.
    let mean = |axis: usize| cells.widths.iter().map(|w| f64::from(w[axis])).sum::<f64>() / cells.widths.len() as f64;
    let unit: [f32; 3] = from_fn(|axis| if mean(axis) > 0.0 { mean(axis) as f32 } else { 1.0 });
    let mut spans = vec![Span::EMPTY; count];
    for (ends, centre) in cells.starts.windows(2).zip(cells.centres) {
        let at = project(from_fn(|axis| (centre[axis] - cells.centres[0][axis]) / unit[axis]));
        for &node in &cells.nodes[ends[0]..ends[1]] {
            spans[node as usize].cover(&at, &at);
        }
    }
    for span in spans.iter_mut().filter(|span| span.low[0] > span.high[0]) {
        *span = Span { low: [0.0; LANES], high: [0.0; LANES] };
    }
    spans
}

/// Spans for the 5- and 7-point stencils, which couple the corners of a cell only along its edges. With the edges
/// as cells a diagonal cut is one node thick, and it holds fewer nodes than a flat one.
fn stencil_spans(pattern: &Pattern, cells: &Cells, count: usize) -> Option<Vec<Span>> {
    let corners = *cells.starts.get(1)?;
    let neighbours = |node| neighbours(pattern, cells.fields, count, node);
    let most = (2 * corners.max(1).ilog2() as usize + 1) * cells.fields.pow(2);
    if !matches!(corners, 4 | 8) || (0..count).any(|node| neighbours(node).count() > most) {
        return None;
    }
    // A node lies between the centres of its cells, or half a cell outside them if it is on a face or a seam.
    let mut around = vec![[[f32::INFINITY, f32::NEG_INFINITY]; 3]; count];
    let mut first = [f32::INFINITY; 3];
    for (ends, centre) in cells.starts.windows(2).zip(cells.centres) {
        first = from_fn(|axis| first[axis].min(centre[axis]));
        for &node in &cells.nodes[ends[0]..ends[1]] {
            let range = &mut around[node as usize];
            *range = from_fn(|axis| [range[axis][0].min(centre[axis]), range[axis][1].max(centre[axis])]);
        }
    }
    let place = |[low, high]: [f32; 2], first| if high != low + 1.0 && low == first { low - 0.5 } else { low + 0.5 };
    let points: Vec<Lanes> = around.iter().map(|range| project(from_fn(|a| place(range[a], first[a])))).collect();
    let span = |node: usize| {
        let mut span = Span::EMPTY;
        for other in neighbours(node) {
            let middle = from_fn(|d| 0.5 * (points[node][d] + points[other][d]));
            span.cover(&middle, &middle);
        }
        span
    };
    Some((0..count).map(span).collect())
}

struct Dissection<'a> {
    pattern: &'a Pattern,
    fields: usize,
    spans: Vec<Span>,
    /// Scratch for thinning, if separators are thinned.
    labels: Option<Vec<AtomicU32>>,
}

impl Dissection<'_> {
    fn split(&self, nodes: Vec<u32>) -> Tree {
        let (count, small) = (nodes.len(), (SMALL / self.fields).max(1));
        let Some((direction, cut)) = (count > small).then(|| best_cut(&self.spans, &nodes)).flatten() else {
            return Tree { nodes, children: Vec::new() };
        };
        let mut parts: Parts = [Vec::with_capacity(count), Vec::with_capacity(small), Vec::with_capacity(count)];
        for node in nodes {
            let span = &self.spans[node as usize];
            parts[usize::from(span.high[direction] >= cut) + usize::from(span.low[direction] >= cut)].push(node);
        }
        if let Some(labels) = self.labels.as_ref().filter(|_| parts[1].len() * self.fields > THINNED) {
            parts = thin(parts, |node| neighbours(self.pattern, self.fields, labels.len(), node), labels);
        }
        let [below, nodes, above] = parts;
        let mut tree = Tree { nodes, children: Vec::new() };
        for child in <[Tree; 2]>::from(join(count > PARALLEL, || self.split(below), || self.split(above))) {
            if child.nodes.len() + tree.nodes.len() <= small / 2 {
                tree.nodes.extend(child.nodes);
                tree.children.extend(child.children);
            } else {
                tree.children.push(child);
            }
        }
        tree
    }
}

/// The direction and place of the cut with the smallest separator for the balance that it gives, if any cut has
/// nodes on both sides. Every direction searches for its median by false position, starting from the mean.
fn best_cut(spans: &[Span], nodes: &[u32]) -> Option<(usize, f32)> {
    let (mut bracket, mut sum) = (Span::EMPTY, [0.0f64; LANES]);
    for &node in nodes {
        let span = &spans[node as usize];
        bracket.cover(&span.high, &span.low);
        sum = from_fn(|d| sum[d] + f64::from(span.low[d] + span.high[d]));
    }
    let total = nodes.len() as f32;
    let mut cuts: Lanes = from_fn(|d| 0.5 * sum[d] as f32 / total);
    let mut excess = [[-total; LANES], [total; LANES]];
    let (mut best, mut least, mut balanced) = (None, f32::INFINITY, false);
    // Large sets repay a finer search. Only a strongly graded mesh needs more rounds, which then bisect.
    let rounds = if nodes.len() < 200 { 1 } else { 3 };
    for round in 0..24 {
        if round >= rounds && (balanced || best.is_none()) {
            break;
        }
        cuts = from_fn(|d| cuts[d].max(bracket.low[d].next_up()).min(bracket.high[d]));
        let (mut below, mut above) = ([0u32; LANES], [0u32; LANES]);
        for &node in nodes {
            let span = &spans[node as usize];
            below = from_fn(|d| below[d] + u32::from(span.high[d] < cuts[d]));
            above = from_fn(|d| above[d] + u32::from(span.low[d] >= cuts[d]));
        }
        for d in (0..LANES).filter(|&d| below[d] > 0 && above[d] > 0) {
            let (below, above) = (below[d] as f32, above[d] as f32);
            let cost = (total - below - above + 1.0) / (below * above);
            if cost < 0.98 * least {
                (best, least, balanced) = (Some((d, cuts[d])), cost, 4.0 * below.min(above) >= below.max(above));
            }
            *(if below < above { &mut bracket.low[d] } else { &mut bracket.high[d] }) = cuts[d];
            excess[usize::from(below >= above)][d] = below - above;
            let share = if round + 1 < rounds { excess[0][d] / (excess[0][d] - excess[1][d]) } else { 0.5 };
            cuts[d] = bracket.low[d] + share * (bracket.high[d] - bracket.low[d]);
        }
    }
    best
}

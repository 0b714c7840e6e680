//! Thins a separator to the smallest within one layer of it, by maximum flow (Ashcraft and Liu, SIMAX 19, 1998).
//!
//! A plane through an unstructured mesh leaves a jagged separator, and work grows with the cube of its size.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::fronts::NONE;

const BELOW: u32 = NONE - 1;
const ABOVE: u32 = NONE - 2;
/// Stands for the nodes below the band, where every path starts.
const SOURCE: u32 = NONE - 1;

/// The nodes below a cut, those in its separator, and those above it.
pub(crate) type Parts = [Vec<u32>; 3];

/// Returns a division that is no worse. `labels` is `NONE` for every node next to the parts but outside them.
pub(crate) fn thin<I: Iterator<Item = usize>>(
    parts: Parts,
    neighbours: impl Fn(usize) -> I,
    labels: &[AtomicU32],
) -> Parts {
    let set = |node: u32, label: u32| labels[node as usize].store(label, Relaxed);
    parts[0].iter().for_each(|&node| set(node, BELOW));
    parts[2].iter().for_each(|&node| set(node, ABOVE));
    parts[1].iter().zip(0..).for_each(|(&node, index)| set(node, index));
    let mut nodes = parts[1].clone();
    for other in parts[1].iter().flat_map(|&node| neighbours(node as usize)) {
        if matches!(labels[other].load(Relaxed), BELOW | ABOVE) {
            set(other as u32, nodes.len() as u32);
            nodes.push(other as u32);
        }
    }
    let (mut band, mut seen) = (Band { starts: vec![0], ..Band::default() }, vec![NONE; nodes.len()]);
    for (&node, index) in nodes.iter().zip(0..) {
        let mut ends = [false; 2];
        for label in neighbours(node as usize).map(|other| labels[other].load(Relaxed)) {
            match label {
                NONE => {}
                BELOW | ABOVE => ends[usize::from(label == ABOVE)] = true,
                _ if label != index && std::mem::replace(&mut seen[label as usize], index) != index => {
                    band.links.push(label)
                }
                _ => {}
            }
        }
        band.starts.push(band.links.len());
        band.ends.push(ends);
    }
    let (reached, mut thinned) = (band.saturate(), Parts::default());
    for &node in parts.iter().flatten() {
        let part = match labels[node as usize].load(Relaxed) {
            BELOW => 0,
            ABOVE => 2,
            index => reached[2 * index as usize..][..2].iter().filter(|&&from| from == NONE).count(),
        };
        thinned[part].push(node);
        set(node, NONE);
    }
    let cost = |[below, separator, above]: &Parts| (separator.len() + 1) as f64 / (below.len() * above.len()) as f64;
    if cost(&thinned) < cost(&parts) { thinned } else { parts }
}

/// The graph of a separator and its neighbours.
#[derive(Default)]
struct Band {
    starts: Vec<usize>,
    links: Vec<u32>,
    /// Whether each node has a neighbour below the band, and above it.
    ends: Vec<[bool; 2]>,
}

impl Band {
    /// Finds the most paths across the band that share no node. Node `v` has an entrance `2v` and an exit `2v + 1`.
    /// The result is `NONE` for those that one more path could not reach.
    fn saturate(&self) -> Vec<u32> {
        let count = self.ends.len();
        let (mut previous, mut queue) = (vec![NONE; count], Vec::new());
        loop {
            // A search grows from every start at once. Its trees are disjoint, so each can add a path.
            let (mut from, mut finished) = (vec![NONE; 2 * count], vec![false; count]);
            queue.clear();
            queue.extend(
                (0..count as u32).filter(|&node| self.ends[node as usize][0]).map(|node| (2 * node, node as usize)),
            );
            queue.iter().for_each(|&(entrance, _)| from[entrance as usize] = SOURCE);
            let mut next = 0;
            while let Some(&(state, root)) = queue.get(next) {
                next += 1;
                let node = state as usize / 2;
                if finished[root] {
                    continue;
                }
                if state % 2 == 1 && self.ends[node][1] {
                    finished[root] = true;
                    let path =
                        std::iter::successors(Some(state), |&at| Some(from[at as usize]).filter(|&at| at != SOURCE));
                    for entrance in path.filter(|at| at % 2 == 0) {
                        let exit = from[entrance as usize];
                        previous[entrance as usize / 2] = if exit == entrance + 1 { NONE } else { exit };
                    }
                    continue;
                }
                let mut visit = |to: u32| {
                    if from[to as usize] == NONE {
                        from[to as usize] = state;
                        queue.push((to, root));
                    }
                };
                if state % 2 == 1 {
                    self.links[self.starts[node]..self.starts[node + 1]].iter().for_each(|other| visit(2 * other));
                    visit(state - 1);
                } else if previous[node] != SOURCE {
                    visit(if previous[node] == NONE { state + 1 } else { previous[node] });
                }
            }
            if !finished.contains(&true) {
                return from;
            }
        }
    }
}

//! A balanced tree of boxes. Unlike uniform bins, it stays fast where a mesh is graded towards a well.

use crate::Point;
use crate::vector;

type Bounds = [[f64; 2]; 3];

/// The most items in a leaf.
const LEAF: usize = 6;

#[derive(Clone)]
pub struct Tree {
    /// The box of each node. The children of node n are 2n and 2n + 1, and split its items in half.
    nodes: Vec<Bounds>,
    /// The items in the order of the leaves, which keeps neighbours together.
    pub items: Vec<u32>,
}

impl Tree {
    pub fn new(count: usize, bounds: impl Fn(usize) -> Bounds) -> Tree {
        let mut items: Vec<(Point, u32)> =
            (0..count).map(|item| (bounds(item).map(|[low, high]| low + high), item as u32)).collect();
        let mut nodes = vec![[[0.0; 2]; 3]; 2 * count.div_ceil(LEAF).next_power_of_two()];
        split(&mut nodes, 1, &mut items, &bounds);
        Tree { nodes, items: items.into_iter().map(|item| item.1).collect() }
    }

    /// Offers the items that may lie within `margin` of a point, until `visit` gives an answer.
    pub fn find<T>(&self, point: Point, margin: f64, mut visit: impl FnMut(usize) -> Option<T>) -> Option<T> {
        self.descend(1, &self.items, point, margin, &mut visit)
    }

    fn descend<T>(
        &self,
        node: usize,
        items: &[u32],
        point: Point,
        margin: f64,
        visit: &mut impl FnMut(usize) -> Option<T>,
    ) -> Option<T> {
        if !holds(&self.nodes[node], point, margin) {
            return None;
        }
        if items.len() <= LEAF {
            return items.iter().find_map(|&item| visit(item as usize));
        }
        let (lower, upper) = items.split_at(items.len() / 2);
        self.descend(2 * node, lower, point, margin, visit)
            .or_else(|| self.descend(2 * node + 1, upper, point, margin, visit))
    }
}

pub fn holds(bounds: &Bounds, point: Point, margin: f64) -> bool {
    (0..3).all(|k| point[k] >= bounds[k][0] - margin && point[k] <= bounds[k][1] + margin)
}

fn split(nodes: &mut [Bounds], node: usize, items: &mut [(Point, u32)], bounds: &impl Fn(usize) -> Bounds) {
    let ends = |bounds: Bounds| [0, 1].map(|end| bounds.map(|range| range[end]));
    if items.len() <= LEAF {
        nodes[node] = vector::bounds(items.iter().flat_map(|item| ends(bounds(item.1 as usize))));
        return;
    }
    let widths = vector::bounds(items.iter().map(|item| item.0)).map(|[low, high]| high - low);
    let axis = (1..3).fold(0, |widest, axis| if widths[axis] > widths[widest] { axis } else { widest });
    let half = items.len() / 2;
    items.select_nth_unstable_by(half, |a, b| a.0[axis].total_cmp(&b.0[axis]));
    let (lower, upper) = items.split_at_mut(half);
    split(nodes, 2 * node, lower, bounds);
    split(nodes, 2 * node + 1, upper, bounds);
    nodes[node] = vector::bounds([2 * node, 2 * node + 1].into_iter().flat_map(|child| ends(nodes[child])));
}

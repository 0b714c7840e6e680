//! Points spread over cells or over sides of cells, for methods that have no elements.

use crate::tree::Tree;
use crate::{Mesh, Point, determinant};

/// A map from the unit cube onto part of a mesh. Evenly spread points stay so, though denser where cells are small.
#[derive(Clone, Debug)]
pub struct Scatter {
    /// Cells, or one side of each, with neighbours in space close in the list.
    items: Vec<(usize, Option<usize>)>,
    /// The sum of the items' weights, up to and including each.
    totals: Vec<f64>,
}

impl Scatter {
    /// Over all the cells.
    pub fn over_cells(mesh: &Mesh) -> Scatter {
        Scatter::new(mesh, (0..mesh.cells()).map(|cell| (cell, None)).collect())
    }

    /// Over these sides, each a cell and its side; none if there are none.
    pub fn over_sides(mesh: &Mesh, sides: impl IntoIterator<Item = (usize, usize)>) -> Option<Scatter> {
        let items: Vec<_> = sides.into_iter().map(|(cell, side)| (cell, Some(side))).collect();
        (!items.is_empty()).then(|| Scatter::new(mesh, items))
    }

    fn new(mesh: &Mesh, items: Vec<(usize, Option<usize>)>) -> Scatter {
        let centre = |cell: usize| mesh.map(cell, mesh.shape(cell).centre());
        let order = Tree::new(items.len(), |item| centre(items[item].0).0.map(|part| [part; 2])).items;
        let items: Vec<_> = order.into_iter().map(|item| items[item as usize]).collect();
        // Small cells show where the mesh's maker expects detail, so each weighs as the root of its measure.
        let mut total = 0.0;
        let add = |&(cell, side): &(usize, Option<usize>)| {
            let at_side = |side| mesh.map_side(cell, side, mesh.shape(cell).side_centre(side)).2;
            total += side.map_or_else(|| determinant(centre(cell).1), at_side).sqrt();
            total
        };
        Scatter { totals: items.iter().map(add).collect(), items }
    }

    /// The position for shares between 0 and 1, and on a side its outward normal. Cells use a share for each
    /// dimension, and sides one less.
    pub fn point(&self, mesh: &Mesh, mut shares: Point) -> (Point, Point) {
        let target = shares[0] * self.totals[self.totals.len() - 1];
        let item = self.totals.partition_point(|&total| total < target).min(self.items.len() - 1);
        let before = if item == 0 { 0.0 } else { self.totals[item - 1] };
        shares[0] = (target - before) / (self.totals[item] - before);
        let (cell, side) = self.items[item];
        let shape = mesh.shape(cell);
        let own = &mut shares[..shape.dimension() - usize::from(side.is_some())];
        if shape.is_simplex() {
            // The gaps between sorted uniform numbers are uniform on a simplex.
            own.sort_by(f64::total_cmp);
            (1..own.len()).rev().for_each(|k| own[k] -= own[k - 1]);
        }
        let Some(side) = side else { return (mesh.map(cell, shares).0, [0.0; 3]) };
        let (position, normal, _) = mesh.map_side(cell, side, shape.on_side(side, [shares[0], shares[1]]));
        (position, normal)
    }
}

//! Brings the geometry of new cells to one form: flat in two dimensions, straight where they can be, and with a
//! positive Jacobian.

use crate::shape::bits;
use crate::vector::{determinant, difference, length, rounding};
use crate::{Mesh, MeshError, Point};
use rustc_hash::FxHashMap;

/// A cell is flat where its Jacobian's determinant is below this share of the product of its columns' lengths.
const FLAT: f64 = 1e-10;

impl Mesh {
    /// Drops the constant third coordinate of a surface.
    pub(crate) fn flatten(&mut self) -> Result<(), MeshError> {
        let [width, depth, height] = self.bounds.map(|[low, high]| high - low);
        if self.dimension() == 3 {
            return Ok(());
        }
        if height > 1e-7 * width.max(depth) {
            let [low, high] = self.bounds[2];
            return Err(MeshError::new(
                format!("the mesh is a surface that does not lie flat in the x-y plane: z runs from {low} to {high}"),
                "draw a plane part in x and y; for a solid, mesh its volume (gmsh -3) and put it in a Physical Volume",
            ));
        }
        self.bounds[2] = [0.0; 2];
        self.vertices.iter_mut().chain(self.curves.values_mut().flatten()).for_each(|node| node[2] = 0.0);
        Ok(())
    }

    /// Forgets the extra nodes of second-order cells that are straight.
    pub(crate) fn straighten(&mut self) {
        let mut curves = std::mem::take(&mut self.curves);
        curves.retain(|&cell, nodes| {
            let (cell, shape) = (cell as usize, self.shapes[cell as usize]);
            let slack = 1e-9 * self.size(cell) + rounding(nodes[0]);
            let bulges = |(&node, &at)| length(difference(self.map(cell, shape.mean(node)).0, at)) > slack;
            shape.lattice().iter().zip(nodes.iter()).any(bulges)
        });
        self.curves = curves;
    }

    /// Makes every Jacobian positive, or names a cell for which that is impossible.
    pub(crate) fn orient(&mut self, origins: &[(u64, i32)]) -> Result<(), MeshError> {
        // For each surface or volume, the count and the first of its cells that have each sense.
        let mut senses: FxHashMap<i32, [(usize, usize); 2]> = FxHashMap::default();
        for cell in 0..self.cells() {
            let [low, high] = self.skew_range(cell);
            if low <= FLAT && high >= -FLAT {
                let (fault, remedy) = match (low.abs().max(high.abs()) <= FLAT, self.is_curved(cell)) {
                    (true, _) => ("is degenerate: it has no area or volume", "remove repeated points, and mesh again"),
                    (_, true) => (
                        "is inverted: its curved sides cross",
                        "mesh more finely there, or set Mesh.HighOrderOptimize = 2 in Gmsh",
                    ),
                    _ => (
                        "is inverted or degenerate at a corner",
                        "mesh again with smoothing, or with triangles or tetrahedra",
                    ),
                };
                return Err(MeshError::new(format!("{} {fault}", self.mention(cell, origins)), remedy));
            }
            if let Some(origin) = origins.get(cell) {
                let sense = &mut senses.entry(origin.1).or_insert([(0, usize::MAX); 2])[usize::from(high < 0.0)];
                *sense = (sense.0 + 1, sense.1.min(cell));
            }
            if high < 0.0 {
                self.mirror(cell);
            }
        }
        // Meshers give a surface one sense, or pay no heed to it. A few cells against the rest are damage.
        let few = |&[a, b]: &[(usize, usize); 2]| (10 * a.0.min(b.0) < a.0.max(b.0)).then_some(a.min(b).1);
        match senses.values().filter_map(few).min().filter(|&cell| cell != usize::MAX) {
            Some(cell) => Err(MeshError::new(
                format!(
                    "{} is inverted: its nodes run the other way from its neighbours'",
                    self.mention(cell, origins)
                ),
                "mesh the part again, or correct that element's nodes",
            )),
            None => Ok(()),
        }
    }

    /// The extremes over a cell of its Jacobian's determinant, with columns scaled to unit length.
    fn skew_range(&self, cell: usize) -> [f64; 2] {
        let shape = self.shapes[cell];
        let mut range = [f64::INFINITY, f64::NEG_INFINITY];
        let mut visit = |reference: Point| {
            let jacobian = self.map(cell, reference).1;
            let scale: f64 = (0..3).map(|axis| length(jacobian.map(|row| row[axis]))).product();
            let skew = determinant(jacobian) / scale.max(f64::MIN_POSITIVE);
            range = [range[0].min(skew), range[1].max(skew)];
        };
        if self.is_curved(cell) {
            let grid = (0..5usize.pow(shape.dimension() as u32)).map(|k| [1, 5, 25].map(|n| (k / n % 5) as f64 / 4.0));
            grid.filter(|&point| shape.excess(point) <= 0.0).for_each(visit);
        } else {
            (0..if shape.is_simplex() { 1 } else { shape.corners() }).for_each(|corner| visit(shape.corner(corner)));
        }
        range
    }

    /// Swaps a cell's first two axes, which in every shape swaps corners 1 and 2, and 5 and 6.
    fn mirror(&mut self, cell: usize) {
        const IMAGE: [usize; 8] = [0, 2, 1, 3, 4, 6, 5, 7];
        let shape = self.shapes[cell];
        for corner in (0..shape.corners()).filter(|&corner| IMAGE[corner] > corner) {
            self.corners.swap(cell * self.stride + corner, cell * self.stride + IMAGE[corner]);
        }
        if let Some(nodes) = self.curves.get_mut(&(cell as u32)) {
            for (node, &corners) in shape.lattice().iter().enumerate() {
                let image: u8 = bits(corners).map(|corner| 1 << IMAGE[corner]).sum();
                nodes.swap(node, shape.lattice()[..node].iter().position(|&own| own == image).unwrap_or(node));
            }
        }
    }
}

//! From a position to its cell and reference coordinates.

use crate::tree::{Tree, holds};
use crate::vector::{self, along, cross, difference, dot, length, rounding, solve};
use crate::{Facet, Mesh, Point, Shape};

/// A point this far outside a reference cell still counts as inside: the rest is rounding.
const ON_SIDE: f64 = 1e-8;

/// How far outside a flat wall a point may lie, as a share of the facet's size. It allows for typed coordinates.
const REACH: f64 = 0.01;

/// Facets whose normals differ by more than this, in radians, meet at a corner; by less, they follow a curve.
const CORNER: f64 = 1.1;

impl Mesh {
    /// The cell that holds a position, and the reference coordinates there.
    ///
    /// A polygon cuts across the curved wall that it stands for, so a position a little outside is taken to the
    /// nearest facet. It may lie a hundredth of that facet's size away, and a further quarter of the size for each
    /// radian that the wall turns from one facet to the next: twice the gap between a chord and its arc. A curved
    /// cell leaves no such gap, and allows the hundredth only.
    pub fn locate(&self, position: Point) -> Option<(usize, Point)> {
        self.enclosing(position).or_else(|| self.nearest(position))
    }

    /// As [`Mesh::locate`], but for positions inside the cells only.
    pub fn enclosing(&self, position: Point) -> Option<(usize, Point)> {
        self.search(position, |_| true)
    }

    pub(crate) fn search(&self, position: Point, admits: impl Fn(usize) -> bool) -> Option<(usize, Point)> {
        let within = |cell| Some((cell, admits(cell).then(|| self.reference(cell, position))??));
        self.tree().find(self.in_plane(position), rounding(position), within)
    }

    /// The reference coordinates of a position, if it lies in this cell.
    pub fn reference(&self, cell: usize, position: Point) -> Option<Point> {
        let (shape, position) = (self.shapes[cell], self.in_plane(position));
        let reference =
            holds(&self.cell_bounds(cell), position, rounding(position)).then(|| self.invert(cell, position))??;
        (shape.excess(reference) <= ON_SIDE).then(|| shape.clamp(reference))
    }

    fn in_plane(&self, [x, y, z]: Point) -> Point {
        [x, y, if self.dimension() == 2 { 0.0 } else { z }]
    }

    fn tree(&self) -> &Tree {
        self.tree.get_or_init(|| Tree::new(self.cells(), |cell| self.cell_bounds(cell)))
    }

    /// A box that holds a cell.
    fn cell_bounds(&self, cell: usize) -> [[f64; 2]; 3] {
        let mut bounds = vector::bounds(self.corners(cell).iter().map(|&vertex| self.vertices[vertex as usize]));
        let bulges = self.bulges.get_or_init(|| self.curves.keys().map(|&cell| (cell, self.bulge(cell))).collect());
        for (range, bulge) in bounds.iter_mut().zip(bulges.get(&(cell as u32)).into_iter().flatten()) {
            *range = [range[0] - bulge, range[1] + bulge];
        }
        bounds
    }

    /// How far along each axis a curved cell may stray from the straight one: at most twice as far as its nodes do.
    fn bulge(&self, cell: u32) -> Point {
        let (shape, corners) = (self.shapes[cell as usize], self.corners(cell as usize));
        let straight = |node: u8| shape.linear(|corner| self.vertices[corners[corner] as usize], shape.mean(node)).0;
        let strays = shape.lattice().iter().zip(&self.curves[&cell]).map(|(&node, &at)| difference(at, straight(node)));
        vector::bounds(strays).map(|[low, high]| 2.0 * high.max(-low))
    }

    /// Newton's method on a cell's map. It gives up on a position that is clearly outside.
    fn invert(&self, cell: usize, position: Point) -> Option<Point> {
        let shape = self.shapes[cell];
        let is_affine = shape.is_simplex() && !self.is_curved(cell);
        let mut reference = if is_affine { [0.0; 3] } else { shape.centre() };
        for round in 0..20 {
            let (at, jacobian) = self.map(cell, reference);
            let step = solve(jacobian, difference(position, at));
            reference = along(reference, 1.0, step);
            // The error after a step is about its square.
            if is_affine || length(step) < 1e-7 {
                return Some(reference);
            }
            if round > 0 && shape.excess(reference) > 0.02 + 3.0 * length(step) {
                return None;
            }
            reference = reference.map(|part| part.clamp(-0.25, 1.25));
        }
        None
    }

    fn nearest(&self, position: Point) -> Option<(usize, Point)> {
        let position = self.in_plane(position);
        let farthest = REACH + CORNER / 4.0;
        let mut best: Option<(f64, Facet, Point)> = None;
        self.facet_tree().find(position, 0.0, |facet| -> Option<()> {
            let facet = self.facets[facet];
            let (distance, reference) = self.project(facet, position);
            if distance <= farthest * self.facet_size(facet) && best.is_none_or(|best| distance < best.0) {
                best = Some((distance, facet, reference));
            }
            None
        });
        let (distance, facet, reference) = best?;
        let turn = if self.is_curved(facet.cell as usize) { 0.0 } else { self.turn(facet) };
        (distance <= (REACH + turn / 4.0) * self.facet_size(facet)).then_some((facet.cell as usize, reference))
    }

    /// The facets, each in a box that reaches as far as it can attract a point.
    fn facet_tree(&self) -> &Tree {
        self.facet_tree.get_or_init(|| {
            Tree::new(self.facets.len(), |facet| {
                let facet = self.facets[facet];
                let (centre, size) =
                    (self.side_centre(facet.cell as usize, facet.side.into()).0, self.facet_size(facet));
                centre.map(|part| [part - size, part + size])
            })
        })
    }

    fn facet_size(&self, facet: Facet) -> f64 {
        self.diameter(&self.side_vertices(facet.cell as usize, facet.side.into()).collect::<Vec<_>>())
    }

    /// The largest angle, short of a corner, between a facet and those that touch it.
    fn turn(&self, facet: Facet) -> f64 {
        let vertices = |facet: Facet| self.side_vertices(facet.cell as usize, facet.side.into());
        let normal = |facet: Facet| self.side_centre(facet.cell as usize, facet.side.into()).1;
        let mut turn = 0.0f64;
        for vertex in vertices(facet) {
            self.facet_tree().find(self.vertices[vertex as usize], 0.0, |other| -> Option<()> {
                let other = self.facets[other];
                let angle = dot(normal(facet), normal(other)).clamp(-1.0, 1.0).acos();
                if angle < CORNER && vertices(other).any(|own| own == vertex) {
                    turn = turn.max(angle);
                }
                None
            });
        }
        turn
    }

    /// The distance from a position to a facet, and the reference coordinates of its foot.
    fn project(&self, facet: Facet, position: Point) -> (f64, Point) {
        let (cell, side) = (facet.cell as usize, usize::from(facet.side));
        let shape = self.shapes[cell];
        let outline = if shape == Shape::Tetrahedron { Shape::Triangle } else { Shape::Quadrilateral };
        let origin = shape.on_side(side, [0.0; 2]);
        let axes = [[1.0, 0.0], [0.0, 1.0]].map(|unit| difference(shape.on_side(side, unit), origin));
        let mut within = outline.centre();
        for _ in 0..4 {
            let (at, jacobian) = self.map(cell, shape.on_side(side, [within[0], within[1]]));
            let [u, v] = axes.map(|axis| jacobian.map(|row| dot(row, axis)));
            let v = if shape.dimension() == 2 { [0.0, 0.0, 1.0] } else { v };
            let normal = cross(u, v);
            let step = solve([0, 1, 2].map(|k| [u[k], v[k], normal[k]]), difference(position, at));
            within = outline.clamp([within[0] + step[0], within[1] + step[1], 0.0]);
        }
        let reference = shape.on_side(side, [within[0], within[1]]);
        (length(difference(position, self.map(cell, reference).0)), reference)
    }
}

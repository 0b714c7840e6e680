//! Reference cells, and the maps from them.
//!
//! The reference cell is the unit simplex (corner 0 at the origin, corner a + 1 on axis a), or [0, 1]^d with its
//! corners in binary order (bit a of a corner's number is its coordinate along axis a). Side i of a simplex is
//! opposite corner i; the sides of the others are numbered 2 * axis + end.

use crate::Point;
use crate::vector::{along, difference};
use serde::{Deserialize, Serialize};

/// The shape of a cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Shape {
    /// Three corners.
    Triangle,
    /// Four corners in a plane.
    Quadrilateral,
    /// Four corners in space.
    Tetrahedron,
    /// Eight corners.
    Hexahedron,
}

impl Shape {
    /// Every shape.
    pub const ALL: [Shape; 4] = [Shape::Triangle, Shape::Quadrilateral, Shape::Tetrahedron, Shape::Hexahedron];

    /// 2 or 3.
    pub fn dimension(self) -> usize {
        [2, 2, 3, 3][self as usize]
    }

    /// Whether it is a triangle or a tetrahedron.
    pub fn is_simplex(self) -> bool {
        matches!(self, Shape::Triangle | Shape::Tetrahedron)
    }

    /// The number of corners.
    pub fn corners(self) -> usize {
        [3, 4, 4, 8][self as usize]
    }

    /// The number of sides.
    pub fn sides(self) -> usize {
        [3, 4, 4, 6][self as usize]
    }

    /// What several cells of this shape are called.
    pub fn plural(self) -> &'static str {
        ["triangles", "quadrilaterals", "tetrahedra", "hexahedra"][self as usize]
    }

    /// The reference coordinates of a corner.
    #[inline]
    pub fn corner(self, corner: usize) -> Point {
        let bits = if self.is_simplex() { 1 << corner >> 1 } else { corner };
        [(bits & 1) as f64, (bits >> 1 & 1) as f64, (bits >> 2 & 1) as f64]
    }

    /// The corners of a side, in rising order, which is the reference order of the side's own shape.
    pub(crate) fn side(self, side: usize) -> &'static [usize] {
        const SIDES: [&[&[usize]]; 4] = [
            &[&[1, 2], &[0, 2], &[0, 1]],
            &[&[0, 2], &[1, 3], &[0, 1], &[2, 3]],
            &[&[1, 2, 3], &[0, 2, 3], &[0, 1, 3], &[0, 1, 2]],
            &[&[0, 2, 4, 6], &[1, 3, 5, 7], &[0, 1, 4, 5], &[2, 3, 6, 7], &[0, 1, 2, 3], &[4, 5, 6, 7]],
        ];
        SIDES[self as usize][side]
    }

    /// The point of the reference cell that has the coordinates `within` on a side. A line ignores the second.
    pub fn on_side(self, side: usize, within: [f64; 2]) -> Point {
        let corners = self.side(side);
        let origin = self.corner(corners[0]);
        (1..self.dimension())
            .fold(origin, |point, k| along(point, within[k - 1], difference(self.corner(corners[k]), origin)))
    }

    /// The centre of the reference cell.
    pub fn centre(self) -> Point {
        self.mean(u8::MAX >> (8 - self.corners()))
    }

    /// The centre of a side of the reference cell.
    pub(crate) fn side_centre(self, side: usize) -> Point {
        self.on_side(side, [if self == Shape::Tetrahedron { 1.0 / 3.0 } else { 0.5 }; 2])
    }

    /// The outward normal of a side, as long as the side is large in the coordinates of `on_side`.
    pub fn outward(self, side: usize) -> Point {
        [0, 1, 2].map(|axis| match self.is_simplex() {
            true if side == 0 => f64::from(axis < self.dimension()),
            true => -f64::from(side == axis + 1),
            false => f64::from(side == 2 * axis + 1) - f64::from(side == 2 * axis),
        })
    }

    /// The nodes of a second-order cell. Each is the mean of some corners, which are the bits that it has set.
    /// For a quadrilateral or hexahedron they form a grid of three along each axis, the first running fastest.
    pub fn lattice(self) -> &'static [u8] {
        const SIMPLEX: [u8; 10] = [1, 2, 4, 3, 5, 6, 8, 9, 10, 12];
        const CUBE: [u8; 27] = [
            0x01, 0x03, 0x02, 0x05, 0x0f, 0x0a, 0x04, 0x0c, 0x08, 0x11, 0x33, 0x22, 0x55, 0xff, 0xaa, 0x44, 0xcc, 0x88,
            0x10, 0x30, 0x20, 0x50, 0xf0, 0xa0, 0x40, 0xc0, 0x80,
        ];
        [&SIMPLEX[..6], &CUBE[..9], &SIMPLEX, &CUBE][self as usize]
    }

    /// The reference coordinates of the mean of the corners whose bits are set.
    pub(crate) fn mean(self, corners: u8) -> Point {
        let share = 1.0 / f64::from(corners.count_ones());
        bits(corners).fold([0.0; 3], |sum, corner| along(sum, share, self.corner(corner)))
    }

    /// How far a point lies outside the reference cell; negative inside.
    pub(crate) fn excess(self, reference: Point) -> f64 {
        let own = &reference[..self.dimension()];
        let upper = if self.is_simplex() { own.iter().sum() } else { own.iter().copied().fold(f64::MIN, f64::max) };
        own.iter().fold(upper - 1.0, |excess, part| excess.max(-part))
    }

    /// A nearby point of the reference cell.
    pub(crate) fn clamp(self, reference: Point) -> Point {
        let inside = reference.map(|part| part.clamp(0.0, 1.0));
        let scale = if self.is_simplex() { inside.iter().sum::<f64>().max(1.0) } else { 1.0 };
        inside.map(|part| part / scale)
    }

    /// The value and gradient of the first-order function that is 1 at one corner and 0 at the others.
    #[inline]
    pub(crate) fn hat(self, corner: usize, at: Point) -> (f64, Point) {
        match (self.is_simplex(), corner) {
            (true, 0) => (1.0 - at[..self.dimension()].iter().sum::<f64>(), self.outward(0).map(|part| -part)),
            (true, _) => (at[corner - 1], self.corner(corner)),
            _ => self.product(|axis| if corner >> axis & 1 == 1 { (at[axis], 1.0) } else { (1.0 - at[axis], -1.0) }),
        }
    }

    /// The first-order map through the corners, and its Jacobian.
    pub(crate) fn linear(self, corner: impl Fn(usize) -> Point, at: Point) -> (Point, [Point; 3]) {
        let mut sum = Sum::new(self, corner(0));
        for k in 1..self.corners() {
            let (value, slope) = self.hat(k, at);
            sum.add(corner(k), value, slope);
        }
        sum.total()
    }

    /// The second-order map through the nodes of the lattice, and its Jacobian.
    pub(crate) fn quadratic(self, nodes: &[Point], at: Point) -> (Point, [Point; 3]) {
        let barycentric = |corner: u32| self.hat(corner as usize, at);
        let parabolas = at.map(|x| {
            [
                ((1.0 - x) * (1.0 - 2.0 * x), 4.0 * x - 3.0),
                (4.0 * x * (1.0 - x), 4.0 - 8.0 * x),
                (x * (2.0 * x - 1.0), 4.0 * x - 1.0),
            ]
        });
        let mut sum = Sum::new(self, nodes[0]);
        for (k, &corners) in self.lattice().iter().enumerate().skip(1) {
            let (value, slope) = if self.is_simplex() {
                let ((a, da), (b, db)) = (barycentric(corners.trailing_zeros()), barycentric(corners.ilog2()));
                match corners.count_ones() {
                    1 => (a * (2.0 * a - 1.0), da.map(|part| part * (4.0 * a - 1.0))),
                    _ => (4.0 * a * b, along(da.map(|part| 4.0 * b * part), 4.0 * a, db)),
                }
            } else {
                self.product(|axis| parabolas[axis][k / [1, 3, 9][axis] % 3])
            };
            sum.add(nodes[k], value, slope);
        }
        sum.total()
    }

    /// The value and gradient of a product with one factor, a value and a slope, for each axis.
    fn product(self, factor: impl Fn(usize) -> (f64, f64)) -> (f64, Point) {
        let (x, y, z) = (factor(0), factor(1), if self.dimension() == 3 { factor(2) } else { (1.0, 0.0) });
        (x.0 * y.0 * z.0, [x.1 * y.0 * z.0, x.0 * y.1 * z.0, x.0 * y.0 * z.1])
    }
}

/// The numbers of the bits that are set.
pub(crate) fn bits(set: u8) -> impl Iterator<Item = usize> {
    (0..8).filter(move |bit| set >> bit & 1 == 1)
}

/// A sum of nodes times shape functions. Offsets from the first node keep the digits of a mesh far from the origin.
struct Sum {
    origin: Point,
    offset: Point,
    jacobian: [Point; 3],
}

impl Sum {
    fn new(shape: Shape, origin: Point) -> Sum {
        Sum { origin, offset: [0.0; 3], jacobian: [[0.0; 3], [0.0; 3], [0.0, 0.0, f64::from(shape.dimension() == 2)]] }
    }

    #[inline]
    fn add(&mut self, node: Point, value: f64, slope: Point) {
        let offset = difference(node, self.origin);
        self.offset = along(self.offset, value, offset);
        for k in 0..3 {
            self.jacobian[k] = along(self.jacobian[k], offset[k], slope);
        }
    }

    fn total(self) -> (Point, [Point; 3]) {
        (along(self.origin, 1.0, self.offset), self.jacobian)
    }
}

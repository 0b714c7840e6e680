//! Gmsh's types of element, and the order of their nodes.

use crate::vector::along;
use crate::{Point, Shape};

/// A type of element that can be read.
#[derive(Clone, Copy, PartialEq)]
pub struct Kind {
    pub dimension: usize,
    /// None for points and lines.
    pub shape: Option<Shape>,
    /// Each node in Gmsh's order, named as in [`Shape::lattice`]. The corners come first.
    pub nodes: &'static [u8],
}

const LINE: [u8; 3] = [1, 2, 3];
const TRIANGLE: [u8; 6] = [1, 2, 4, 3, 6, 5];
const QUADRILATERAL: [u8; 9] = [1, 2, 8, 4, 3, 10, 12, 5, 15];
const TETRAHEDRON: [u8; 10] = [1, 2, 4, 8, 3, 6, 5, 9, 12, 10];
const HEXAHEDRON: [u8; 27] = [
    0x01, 0x02, 0x08, 0x04, 0x10, 0x20, 0x80, 0x40, 0x03, 0x05, 0x11, 0x0a, 0x22, 0x0c, 0x88, 0x44, 0x30, 0x50, 0xa0,
    0xc0, 0x0f, 0x33, 0x55, 0xaa, 0xcc, 0xf0, 0xff,
];

impl Kind {
    /// The type with this number; or what it is, and what to do about it.
    pub fn numbered(number: i32) -> Result<Kind, (String, &'static str)> {
        let cell = |shape: Shape, nodes| Ok(Kind { dimension: shape.dimension(), shape: Some(shape), nodes });
        let whole =
            "mesh with tetrahedra alone or hexahedra alone: leave Recombine out of Extrude, or recombine every surface";
        match number {
            15 => Ok(Kind { dimension: 0, shape: None, nodes: &LINE[..1] }),
            1 => Ok(Kind { dimension: 1, shape: None, nodes: &LINE[..2] }),
            8 => Ok(Kind { dimension: 1, shape: None, nodes: &LINE }),
            2 => cell(Shape::Triangle, &TRIANGLE[..3]),
            9 => cell(Shape::Triangle, &TRIANGLE),
            3 => cell(Shape::Quadrilateral, &QUADRILATERAL[..4]),
            16 => cell(Shape::Quadrilateral, &QUADRILATERAL[..8]),
            10 => cell(Shape::Quadrilateral, &QUADRILATERAL),
            4 => cell(Shape::Tetrahedron, &TETRAHEDRON[..4]),
            11 => cell(Shape::Tetrahedron, &TETRAHEDRON),
            5 => cell(Shape::Hexahedron, &HEXAHEDRON[..8]),
            17 => cell(Shape::Hexahedron, &HEXAHEDRON[..20]),
            12 => cell(Shape::Hexahedron, &HEXAHEDRON),
            6 | 13 | 18 => Err(("the mesh has prisms, which cannot be used".into(), whole)),
            7 | 14 | 19 => Err(("the mesh has pyramids, which cannot be used".into(), whole)),
            _ => Err((
                format!("elements of type {number} cannot be used"),
                "mesh with -order 1 or 2; the solver chooses its own order on those cells",
            )),
        }
    }

    pub fn corners(self) -> usize {
        self.shape.map_or(self.dimension + 1, Shape::corners)
    }

    /// Which of its nodes is this one of the lattice.
    pub fn place(self, node: u8) -> Option<usize> {
        self.nodes.iter().position(|&own| own == node)
    }

    /// The position of a node of the lattice. An incomplete element lacks the centres, which take the values of
    /// its serendipity map.
    pub fn position(self, node: u8, given: impl Fn(usize) -> Point) -> Point {
        if let Some(place) = self.place(node) {
            return given(place);
        }
        let weight = |own: u8| if own.count_ones() == 1 { -0.25 } else { 2.0 / f64::from(node.count_ones()) };
        let within = self.nodes.iter().enumerate().filter(|(_, own)| *own & !node == 0);
        within.fold([0.0; 3], |sum, (place, &own)| along(sum, weight(own), given(place)))
    }
}

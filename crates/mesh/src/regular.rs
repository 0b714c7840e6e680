//! Structured meshes of a rectangle or a box.

use crate::{Mesh, Parts, Shape};

impl Mesh {
    /// A grid with `counts` intervals along each axis; in two dimensions the third count and bounds are ignored.
    /// Each box is one cell, two triangles or six tetrahedra. Group 2 * axis + end is that side, and they are
    /// called `left`, `right`, `bottom`, `top`, `back` and `front`.
    ///
    /// # Panics
    /// If a count is zero or a range is empty.
    pub fn regular(shape: Shape, counts: [usize; 3], bounds: [[f64; 2]; 3]) -> Mesh {
        let is_solid = shape.dimension() == 3;
        let counts = [counts[0], counts[1], if is_solid { counts[2] } else { 0 }];
        let strides = [1, counts[0] + 1, (counts[0] + 1) * (counts[1] + 1)];
        let pieces: &[&[usize]] = match shape {
            Shape::Triangle => &[&[0, 1, 3], &[0, 3, 2]],
            Shape::Quadrilateral => &[&[0, 1, 2, 3]],
            Shape::Tetrahedron => {
                &[&[0, 1, 3, 7], &[0, 3, 2, 7], &[0, 2, 6, 7], &[0, 6, 4, 7], &[0, 4, 5, 7], &[0, 5, 1, 7]]
            }
            Shape::Hexahedron => &[&[0, 1, 2, 3, 4, 5, 6, 7]],
        };
        let names = &["left", "right", "bottom", "top", "back", "front"][..2 * shape.dimension()];
        let mut parts = Parts { groups: names.iter().map(|&name| (name.into(), vec![])).collect(), ..Parts::default() };
        for node in 0..strides[2] * (counts[2] + 1) {
            let index = [0, 1, 2].map(|axis| node / strides[axis] % (counts[axis] + 1));
            parts.nodes.push([0, 1, 2].map(|axis| {
                let share = index[axis] as f64 / counts[axis].max(1) as f64;
                (1.0 - share) * bounds[axis][0] + share * bounds[axis][1]
            }));
            if (0..shape.dimension()).any(|axis| index[axis] == counts[axis]) {
                continue;
            }
            let at = |corner: usize| (0..3).fold(node, |node, axis| node + (corner >> axis & 1) * strides[axis]) as u32;
            for piece in pieces {
                parts.shapes.push(shape);
                parts.corners.extend(piece.iter().map(|&corner| at(corner)));
                for (side, group) in parts.groups.iter_mut().enumerate() {
                    let (axis, end) = (side / 2, side % 2);
                    if index[axis] + end == end * counts[axis] {
                        let corners = piece.iter().filter(|&&corner| corner >> axis & 1 == end);
                        let corners: Vec<u32> = corners.map(|&corner| at(corner)).collect();
                        group.1.extend((corners.len() == shape.side(0).len()).then_some(corners));
                    }
                }
            }
        }
        Mesh::new(parts).expect("a grid with cells and a volume is a valid mesh")
    }
}

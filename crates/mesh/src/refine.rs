//! Uniform refinement.

use crate::boundary::key;
use crate::shape::bits;
use crate::vector::{determinant, difference, length};
use crate::{Facet, Mesh, Shape};
use rustc_hash::FxHashMap;

/// The children of a cell, whose corners are nodes of its lattice. A tetrahedron's inner octahedron is cut
/// along one of its three diagonals.
fn children(shape: Shape, diagonal: usize) -> Vec<Vec<u8>> {
    let corners = 0..shape.corners();
    if !shape.is_simplex() {
        let place = |corner: usize| (0..3).map(|axis| (corner >> axis & 1) * [1, 3, 9][axis]).sum::<usize>();
        let child = |child| corners.clone().map(|corner| shape.lattice()[place(child) + place(corner)]).collect();
        return corners.clone().map(child).collect();
    }
    let mut children: Vec<Vec<u8>> =
        corners.clone().map(|child| corners.clone().map(|corner| 1 << child | 1 << corner).collect()).collect();
    if shape == Shape::Triangle {
        children.push(vec![6, 5, 3]);
        return children;
    }
    let [axis, a, b] = [0, 1, 2].map(|k| DIAGONALS[(diagonal + k) % 3]);
    let ring = [a[0], b[0], a[1], b[1], a[0]];
    for pair in ring.windows(2) {
        let mut child = vec![axis[0], axis[1], pair[0], pair[1]];
        if determinant(shape.linear(|corner| shape.mean(child[corner]), [0.0; 3]).1) < 0.0 {
            child.swap(2, 3);
        }
        children.push(child);
    }
    children
}

/// The middles of opposite edges of a tetrahedron.
const DIAGONALS: [[u8; 2]; 3] = [[3, 12], [5, 10], [9, 6]];

impl Mesh {
    /// The mesh with every cell split in 2^d. The children of cell c are numbered from 2^d * c on. Vertices,
    /// boundaries, groups and regions keep their numbers, and the domain its exact shape.
    pub fn refined(&self) -> Mesh {
        let brood = 1 << self.dimension();
        let patterns = Shape::ALL.map(|shape| [0, 1, 2].map(|diagonal| children(shape, diagonal)));
        let mut fine = Mesh {
            vertices: self.vertices.clone(),
            shapes: self.shapes.iter().flat_map(|&shape| std::iter::repeat_n(shape, brood)).collect(),
            corners: Vec::with_capacity(brood * self.corners.len()),
            stride: self.stride,
            curves: FxHashMap::default(),
            bounds: self.bounds,
            facets: Vec::new(),
            boundaries: self.boundaries.clone(),
            groups: self.groups.clone(),
            inner: self.inner.clone(),
            regions: self.regions.clone(),
            zone: self.zone.iter().flat_map(|&zone| std::iter::repeat_n(zone, brood)).collect(),
            zones: self.zones.clone(),
            bulges: Default::default(),
            tree: Default::default(),
            facet_tree: Default::default(),
        };
        let mut shared = FxHashMap::default();
        let mut facets = &self.facets[..];
        let mut vertex_at = [0u32; 256];
        for cell in 0..self.cells() {
            let (shape, corners) = (self.shapes[cell], self.corners(cell));
            for &node in shape.lattice() {
                let mut add = || {
                    fine.vertices.push(self.map(cell, shape.mean(node)).0);
                    fine.vertices.len() as u32 - 1
                };
                vertex_at[usize::from(node)] = match node.count_ones() as usize {
                    1 => corners[node.ilog2() as usize],
                    count if count == brood => add(),
                    _ => *shared.entry(key(bits(node).map(|corner| corners[corner]))).or_insert_with(add),
                };
            }
            // The shortest diagonal keeps tetrahedra from growing flatter with each refinement.
            let span = |diagonal: &usize| {
                let [a, b] = DIAGONALS[*diagonal].map(|node| fine.vertices[vertex_at[usize::from(node)] as usize]);
                length(difference(a, b))
            };
            let choices = 0..if shape == Shape::Tetrahedron { 3 } else { 1 };
            let diagonal = choices.min_by(|a, b| span(a).total_cmp(&span(b))).unwrap_or(0);
            let (own, later) = facets.split_at(facets.iter().take_while(|facet| facet.cell as usize == cell).count());
            facets = later;
            for (child, nodes) in ((brood * cell) as u32..).zip(&patterns[shape as usize][diagonal]) {
                let vertices = nodes.iter().map(|&node| vertex_at[usize::from(node)]);
                fine.corners.extend(vertices.chain(std::iter::repeat(0)).take(self.stride));
                if self.is_curved(cell) {
                    let in_parent = |node| shape.linear(|corner| shape.mean(nodes[corner]), shape.mean(node)).0;
                    fine.curves
                        .insert(child, shape.lattice().iter().map(|&node| self.map(cell, in_parent(node)).0).collect());
                }
                for side in (0..shape.sides()).filter(|_| !own.is_empty()) {
                    let touched = shape.side(side).iter().fold(0, |touched, &corner| touched | nodes[corner]);
                    let parent =
                        own.iter().find(|facet| bits(touched).eq(shape.side(facet.side.into()).iter().copied()));
                    fine.facets.extend(parent.map(|parent| Facet { cell: child, side: side as u8, ..*parent }));
                }
            }
        }
        fine
    }
}

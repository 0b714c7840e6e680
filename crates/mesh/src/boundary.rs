//! The sides of cells: finding the outer boundary and the interfaces, checking that cells meet properly, and classing
//! the boundary.

use crate::build::classes;
use crate::vector::{along, difference, dot, length, rounding};
use crate::{Mesh, MeshError, Point};
use rustc_hash::FxHashMap;

/// A side of a cell that has no neighbour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Facet {
    /// The cell.
    pub cell: u32,
    /// Which of its sides.
    pub side: u8,
    /// Its class in [`Mesh::boundaries`].
    pub boundary: u32,
}

/// The facets that share their groups and, where they face along an axis, their normal.
#[derive(Clone, Debug, PartialEq)]
pub struct Boundary {
    /// Entries of [`Mesh::groups`] in rising order, possibly none.
    pub groups: Vec<usize>,
    /// The outward normal, if it points along an axis.
    pub normal: Option<Point>,
    /// 2 * axis + end, if the facets lie in that side of [`Mesh::bounds`].
    pub end: Option<usize>,
}

/// Up to four vertices in rising order, which identify a side.
pub(crate) fn key(vertices: impl Iterator<Item = u32>) -> [u32; 4] {
    let mut key = [u32::MAX; 4];
    key.iter_mut().zip(vertices).for_each(|(place, vertex)| *place = vertex);
    key.sort_unstable();
    key
}

const GLUE: &str = "join the parts before meshing, with BooleanFragments or Coherence in Gmsh; give a slit a width";

impl Mesh {
    pub(crate) fn side_vertices(&self, cell: usize, side: usize) -> impl Iterator<Item = u32> {
        let corners = self.corners(cell);
        self.shapes[cell].side(side).iter().map(|&corner| corners[corner])
    }

    /// The centre of a side, and the outward normal there.
    pub(crate) fn side_centre(&self, cell: usize, side: usize) -> (Point, Point) {
        let (position, normal, _) = self.map_side(cell, side, self.shapes[cell].side_centre(side));
        (position, normal)
    }

    /// Pairs the sides of cells, after sorting them by their lowest vertex in linear time.
    pub(crate) fn find_facets(&mut self, origins: &[(u64, i32)]) -> Result<(), MeshError> {
        let sides = || (0..self.cells()).flat_map(|cell| (0..self.shapes[cell].sides()).map(move |side| (cell, side)));
        let lowest = |(cell, side)| self.side_vertices(cell, side).min().unwrap_or(0) as usize;
        let mut starts = vec![0; self.vertices.len() + 1];
        sides().for_each(|side| starts[lowest(side)] += 1);
        (1..starts.len()).for_each(|vertex| starts[vertex] += starts[vertex - 1]);
        let mut sorted = vec![0u32; starts[self.vertices.len()]];
        for (cell, side) in sides() {
            let start = &mut starts[lowest((cell, side))];
            *start -= 1;
            sorted[*start] = (8 * cell + side) as u32;
        }
        let (mut facets, mut bucket) = (Vec::new(), Vec::new());
        for span in starts.windows(2) {
            let sides = sorted[span[0]..span[1]].iter().map(|&code| (code as usize / 8, code as usize % 8));
            bucket.clear();
            bucket.extend(sides.map(|(cell, side)| (key(self.side_vertices(cell, side)), cell, side)));
            bucket.sort_unstable();
            for sharing in bucket.chunk_by(|a, b| a.0 == b.0) {
                let normal = |&(_, cell, side): &(_, usize, usize)| self.side_centre(cell, side).1;
                match sharing {
                    &[(_, cell, side)] => facets.push(Facet { cell: cell as u32, side: side as u8, boundary: 0 }),
                    [a, b] if dot(normal(a), normal(b)) < 0.0 => {}
                    _ => return Err(badly_shared(sharing.len(), [0, 1].map(|k| self.mention(sharing[k].1, origins)))),
                }
            }
        }
        facets.sort_unstable();
        self.facets = facets;
        Ok(())
    }

    /// The sides between cells whose classes differ: the cell of the lower class, its side, and the other cell.
    pub fn interfaces(&self, class: impl Fn(usize) -> usize) -> Vec<(usize, usize, usize)> {
        let (mut open, mut found) = (FxHashMap::default(), Vec::new());
        for cell in 0..self.cells() {
            for side in 0..self.shape(cell).sides() {
                let key = key(self.side_vertices(cell, side));
                match open.remove(&key) {
                    None => drop(open.insert(key, (cell, side))),
                    Some((other, own)) if class(other) < class(cell) => found.push((other, own, cell)),
                    Some((other, _)) if class(other) > class(cell) => found.push((cell, side, other)),
                    Some(_) => {}
                }
            }
        }
        found
    }

    /// Just beyond a facet there must be no cell. One that is there would be solved as if a wall stood between.
    pub(crate) fn check_overlaps(&self, origins: &[(u64, i32)]) -> Result<(), MeshError> {
        for facet in &self.facets {
            let (cell, side) = (facet.cell as usize, usize::from(facet.side));
            let (centre, normal) = self.side_centre(cell, side);
            let step = 1e-6 * self.size(cell) + 100.0 * rounding(centre);
            let Some((other, _)) = self.search(along(centre, step, normal), |other| other != cell) else { continue };
            let at = |vertex: u32| self.vertices[vertex as usize];
            let is_matched = |own| self.corners(other).iter().any(|&near| length(difference(at(own), at(near))) < step);
            let [a, b] = [cell, other].map(|cell| self.mention(cell, origins));
            let message = match self.side_vertices(cell, side).all(is_matched) {
                true => format!("the mesh has duplicate nodes: {a} touches {b} but is not joined to it"),
                false => format!("the mesh is not conforming: {a} overlaps {b}, or meets it without sharing a side"),
            };
            return Err(MeshError::new(message, GLUE));
        }
        Ok(())
    }

    pub(crate) fn class_facets(&mut self, groups: Vec<(String, Vec<Vec<u32>>)>) {
        let keys = self.facets.iter().map(|facet| key(self.side_vertices(facet.cell as usize, facet.side.into())));
        let numbers: FxHashMap<[u32; 4], u32> = keys.zip(0..).collect();
        let number = |side: &Vec<u32>| numbers.get(&key(side.iter().copied())).copied();
        self.inner = groups.iter().map(|group| group.1.iter().any(|side| number(side).is_none())).collect();
        let (set_of, sets) = classes(self.facets.len(), groups.iter().map(|group| group.1.iter().filter_map(number)));
        let mut known = FxHashMap::default();
        for (facet, set) in set_of.into_iter().enumerate() {
            let facing = self.facing(self.facets[facet]);
            self.facets[facet].boundary = *known.entry((set, facing)).or_insert_with(|| {
                self.boundaries.push(Boundary {
                    groups: sets[set as usize].clone(),
                    normal: facing.map(|(end, _)| crate::Shape::Hexahedron.outward(end)),
                    end: facing.filter(|facing| facing.1).map(|facing| facing.0),
                });
                self.boundaries.len() as u32 - 1
            });
        }
        self.groups = groups.into_iter().map(|group| group.0).collect();
    }

    /// If a facet faces along an axis: 2 * axis + end, and whether it lies at that bound.
    fn facing(&self, facet: Facet) -> Option<(usize, bool)> {
        let (cell, side) = (facet.cell as usize, usize::from(facet.side));
        let (shape, (centre, normal)) = (self.shapes[cell], self.side_centre(cell, side));
        let axis = (0..3).find(|&axis| normal[axis].abs() > 1.0 - 1e-12)?;
        let slack = 1e-9 * self.size(cell) + rounding(centre);
        let corners: u8 = shape.side(side).iter().map(|corner| 1 << corner).sum();
        let mut nodes = shape.lattice().iter().filter(|&&node| node & !corners == 0);
        let end = usize::from(normal[axis] > 0.0);
        let [low, high] = self.bounds[axis];
        nodes
            .all(|&node| (self.map(cell, shape.mean(node)).0[axis] - centre[axis]).abs() <= slack)
            .then_some((2 * axis + end, (centre[axis] - [low, high][end]).abs() <= slack + 1e-9 * (high - low)))
    }
}

/// The error for a side that so many cells share, other than two that face each other.
fn badly_shared(count: usize, [a, b]: [String; 2]) -> MeshError {
    match count {
        2 => MeshError::new(
            format!("the mesh is inverted: {a} folds over {b}"),
            "mesh the part again; if its nodes were moved, move them less",
        ),
        _ => MeshError::new(
            format!("{count} elements share one side, among them {a} and {b}"),
            "remove surfaces or volumes that lie on top of others, and mesh again",
        ),
    }
}

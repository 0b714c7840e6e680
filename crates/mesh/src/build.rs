//! From plain arrays to a checked mesh, and back.

use crate::vector;
use crate::{Mesh, MeshError, Point, Shape};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// The most cells. A cell's number shares 32 bits with that of a side.
const MOST_CELLS: usize = 1 << 28;

/// A mesh as plain arrays, not yet checked.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Parts {
    /// Positions. Those that are no corner are dropped, and the rest keep their order.
    pub nodes: Vec<Point>,
    /// The shape of each cell.
    pub shapes: Vec<Shape>,
    /// The nodes at the corners of each cell in turn, in the order of [`Shape::corner`] or its mirror image.
    pub corners: Vec<u32>,
    /// Cells of second order, each with the positions of its [`Shape::lattice`].
    pub curves: Vec<(u32, Vec<Point>)>,
    /// Named boundaries: for each of their sides, the nodes at its corners in any order.
    pub groups: Vec<(String, Vec<Vec<u32>>)>,
    /// Named sets of cells.
    pub regions: Vec<(String, Vec<u32>)>,
    /// If not empty, each cell's number in its file, and the surface or volume that it was meshed with.
    #[serde(skip)]
    pub origins: Vec<(u64, i32)>,
}

impl TryFrom<Parts> for Mesh {
    type Error = MeshError;

    fn try_from(parts: Parts) -> Result<Mesh, MeshError> {
        Mesh::new(parts)
    }
}

impl Serialize for Mesh {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.parts().serialize(serializer)
    }
}

impl Parts {
    fn check(&self) -> Result<(), MeshError> {
        let cells = self.shapes.len();
        let fault = if !(1..=MOST_CELLS).contains(&cells) {
            "it has no cells, or too many"
        } else if self.shapes.iter().any(|shape| shape.dimension() != self.shapes[0].dimension()) {
            "its cells differ in dimension"
        } else if self.corners.len() != self.shapes.iter().map(|shape| shape.corners()).sum::<usize>() {
            "its corners do not match its shapes"
        } else if (self.corners.iter().chain(self.groups.iter().flat_map(|group| group.1.iter().flatten())))
            .any(|&node| node as usize >= self.nodes.len())
        {
            "it names a node that it lacks"
        } else if self.regions.iter().flat_map(|region| &region.1).any(|&cell| cell as usize >= cells)
            || ![0, cells].contains(&self.origins.len())
        {
            "it names a cell that it lacks"
        } else if (self.curves.iter())
            .any(|(cell, nodes)| self.shapes.get(*cell as usize).is_none_or(|own| own.lattice().len() != nodes.len()))
        {
            "a curved cell has the wrong number of nodes"
        } else if !(self.nodes.iter().chain(self.curves.iter().flat_map(|curve| &curve.1)))
            .all(|node| node.iter().all(|part| part.abs() < 1e50))
        {
            "a coordinate is not a finite number"
        } else {
            return Ok(());
        };
        Err(MeshError::new(format!("the mesh is malformed: {fault}"), "make it again"))
    }
}

impl Mesh {
    /// Checks plain arrays and makes a mesh of them. Cells that are mirror images of the reference cell are turned.
    pub fn new(parts: Parts) -> Result<Mesh, MeshError> {
        parts.check()?;
        let Parts { nodes, shapes, corners: packed, curves, mut groups, regions, origins } = parts;
        let mut vertex_of = vec![u32::MAX; nodes.len()];
        packed.iter().for_each(|&node| vertex_of[node as usize] = 0);
        let mut vertices = Vec::new();
        for (node, vertex) in nodes.into_iter().zip(&mut vertex_of).filter(|pair| *pair.1 == 0) {
            *vertex = vertices.len() as u32;
            vertices.push(node);
        }
        let stride = shapes.iter().map(|shape| shape.corners()).max().unwrap_or(0);
        let mut packed = packed.into_iter().map(|node| vertex_of[node as usize]);
        let mut corners = Vec::with_capacity(stride * shapes.len());
        for shape in &shapes {
            corners.extend(packed.by_ref().take(shape.corners()).chain(std::iter::repeat(0)).take(stride));
        }
        groups.iter_mut().flat_map(|group| &mut group.1).flatten().for_each(|node| *node = vertex_of[*node as usize]);
        let (zone, zones) = classes(shapes.len(), regions.iter().map(|region| region.1.iter().copied()));
        let mut mesh = Mesh {
            bounds: vector::bounds(vertices.iter().chain(curves.iter().flat_map(|curve| &curve.1)).copied()),
            vertices,
            shapes,
            corners,
            stride,
            curves: curves.into_iter().collect(),
            facets: Vec::new(),
            boundaries: Vec::new(),
            groups: Vec::new(),
            inner: Vec::new(),
            regions: regions.into_iter().map(|region| region.0).collect(),
            zone,
            zones,
            bulges: Default::default(),
            tree: Default::default(),
            facet_tree: Default::default(),
        };
        mesh.flatten()?;
        mesh.straighten();
        mesh.orient(&origins)?;
        mesh.find_facets(&origins)?;
        mesh.check_overlaps(&origins)?;
        mesh.class_facets(groups);
        Ok(mesh)
    }

    /// The plain arrays from which [`Mesh::new`] makes this mesh again.
    pub fn parts(&self) -> Parts {
        // A side with no corners keeps a group from counting as outer.
        let mut groups: Vec<(String, Vec<Vec<u32>>)> = self
            .groups
            .iter()
            .zip(&self.inner)
            .map(|(name, &inner)| (name.clone(), vec![vec![]; inner.into()]))
            .collect();
        for facet in &self.facets {
            for &group in &self.boundaries[facet.boundary as usize].groups {
                groups[group].1.push(self.side_vertices(facet.cell as usize, facet.side.into()).collect());
            }
        }
        let mut regions: Vec<(String, Vec<u32>)> = self.regions.iter().map(|name| (name.clone(), vec![])).collect();
        for cell in 0..self.cells() {
            self.regions_of(cell).iter().for_each(|&region| regions[region].1.push(cell as u32));
        }
        Parts {
            nodes: self.vertices.clone(),
            shapes: self.shapes.clone(),
            corners: (0..self.cells()).flat_map(|cell| self.corners(cell)).copied().collect(),
            curves: (0..self.cells() as u32).filter_map(|cell| Some((cell, self.curves.get(&cell)?.clone()))).collect(),
            groups,
            regions,
            origins: Vec::new(),
        }
    }

    /// The mesh with every point moved. With `curved`, all its cells become of second order, and follow the move closely.
    pub fn moved(&self, curved: bool, to: impl Fn(Point) -> Point) -> Result<Mesh, MeshError> {
        let mut parts = self.parts();
        parts.nodes.iter_mut().for_each(|node| *node = to(*node));
        let lattice = |cell: usize| {
            let shape = self.shapes[cell];
            (cell as u32, shape.lattice().iter().map(|&node| to(self.map(cell, shape.mean(node)).0)).collect())
        };
        parts.curves = (0..self.cells()).filter(|&cell| curved || self.is_curved(cell)).map(lattice).collect();
        Mesh::new(parts)
    }

    /// A cell, as messages name it.
    pub(crate) fn mention(&self, cell: usize, origins: &[(u64, i32)]) -> String {
        let centre = self.map(cell, self.shapes[cell].centre()).0;
        let decimals = (2.0 - self.size(cell).log10()).clamp(0.0, 12.0) as usize;
        let centre: Vec<String> = centre[..self.dimension()].iter().map(|part| format!("{part:.decimals$}")).collect();
        format!("element {} near ({})", origins.get(cell).map_or(cell as u64, |origin| origin.0), centre.join(", "))
    }
}

/// Classes `count` items by the sets that hold them: each item's class, and each class's sets.
pub(crate) fn classes(
    count: usize,
    sets: impl Iterator<Item = impl Iterator<Item = u32>>,
) -> (Vec<u32>, Vec<Vec<usize>>) {
    let (mut class_of, mut classes) = (vec![0u32; count], vec![Vec::new()]);
    for (set, members) in sets.enumerate() {
        let (first_new, mut successors) = (classes.len() as u32, FxHashMap::default());
        for member in members {
            let class = &mut class_of[member as usize];
            if *class < first_new {
                *class = *successors.entry(*class).or_insert_with(|| {
                    classes.push([&classes[*class as usize][..], &[set]].concat());
                    classes.len() as u32 - 1
                });
            }
        }
    }
    (class_of, classes)
}

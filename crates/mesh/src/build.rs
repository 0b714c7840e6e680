//! From plain arrays to a checked mesh, and back.

use crate::shape::bits;
use crate::vector::{self, determinant, difference, length, rounding};
use crate::{Mesh, MeshError, Point, Shape};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// The most cells. A cell's number shares 32 bits with that of a side.
const MOST_CELLS: usize = 1 << 28;

/// A cell is flat where its Jacobian's determinant is below this share of the product of its columns' lengths.
const FLAT: f64 = 1e-10;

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

    /// Drops the constant third coordinate of a surface.
    fn flatten(&mut self) -> Result<(), MeshError> {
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
    fn straighten(&mut self) {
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
    fn orient(&mut self, origins: &[(u64, i32)]) -> Result<(), MeshError> {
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

//! Conforming meshes in two and three dimensions, with named boundaries and regions.
//!
//! A [`Mesh`] is checked when it is made: its cells meet side to side, do not overlap, and have a positive
//! Jacobian. Positions have three coordinates, the last being 0 in two dimensions.

mod boundary;
mod build;
mod error;
mod gmsh;
mod locate;
mod orient;
mod refine;
mod regular;
mod scatter;
mod shape;
mod tree;
mod vector;

pub use boundary::{Boundary, Facet};
pub use build::Parts;
pub use error::MeshError;
pub use scatter::Scatter;
pub use shape::Shape;
pub use vector::determinant;

use rustc_hash::FxHashMap;
use std::sync::OnceLock;
use vector::{cross, difference, dot, length};

/// A position or a direction.
pub type Point = [f64; 3];

/// Cells that fill a domain.
#[derive(Clone, serde::Deserialize)]
#[serde(try_from = "Parts")]
pub struct Mesh {
    vertices: Vec<Point>,
    shapes: Vec<Shape>,
    /// The corners of each cell in turn, each cell taking `stride` places.
    corners: Vec<u32>,
    stride: usize,
    /// For each curved cell, the positions of its [`Shape::lattice`].
    curves: FxHashMap<u32, Vec<Point>>,
    bounds: [[f64; 2]; 3],
    facets: Vec<Facet>,
    boundaries: Vec<Boundary>,
    groups: Vec<String>,
    /// For each group, whether it also holds something that is no facet.
    inner: Vec<bool>,
    regions: Vec<String>,
    /// Each cell's entry in `zones`.
    zone: Vec<u32>,
    /// The distinct sets of regions that cells belong to.
    zones: Vec<Vec<usize>>,
    bulges: OnceLock<FxHashMap<u32, Point>>,
    tree: OnceLock<tree::Tree>,
    facet_tree: OnceLock<tree::Tree>,
}

impl std::fmt::Debug for Mesh {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "Mesh({} cells, groups {:?}, regions {:?})", self.cells(), self.groups, self.regions)
    }
}

impl Mesh {
    /// 2 or 3.
    pub fn dimension(&self) -> usize {
        self.shapes[0].dimension()
    }

    /// The number of cells.
    pub fn cells(&self) -> usize {
        self.shapes.len()
    }

    /// The positions of the cells' corners. Each is the corner of some cell.
    pub fn vertices(&self) -> &[Point] {
        &self.vertices
    }

    /// The shape of a cell.
    pub fn shape(&self, cell: usize) -> Shape {
        self.shapes[cell]
    }

    /// A cell's vertices, in the order of [`Shape::corner`].
    pub fn corners(&self, cell: usize) -> &[u32] {
        &self.corners[cell * self.stride..][..self.shapes[cell].corners()]
    }

    /// Whether a cell's map is of second order. One that is not is affine on a simplex, and multilinear otherwise.
    pub fn is_curved(&self, cell: usize) -> bool {
        self.curves.contains_key(&(cell as u32))
    }

    /// The lowest and highest value of each coordinate over the nodes. A curved side may bulge a little further.
    pub fn bounds(&self) -> [[f64; 2]; 3] {
        self.bounds
    }

    /// The position of a point of the reference cell, and `jacobian[k][a]` = dx_k/dξ_a, whose determinant is
    /// positive. In two dimensions `jacobian[2][2]` is 1.
    pub fn map(&self, cell: usize, reference: Point) -> (Point, [Point; 3]) {
        let shape = self.shapes[cell];
        match self.curves.get(&(cell as u32)) {
            Some(nodes) => shape.quadratic(nodes, reference),
            None => shape.linear(|corner| self.vertices[self.corners[cell * self.stride + corner] as usize], reference),
        }
    }

    /// At a point of the reference cell that lies on a side: its position, the outward unit normal, and the
    /// side's length or area for each unit of the coordinates of [`Shape::on_side`].
    pub fn map_side(&self, cell: usize, side: usize, reference: Point) -> (Point, Point, f64) {
        let (position, jacobian) = self.map(cell, reference);
        let outward = self.shapes[cell].outward(side);
        let [x, y, z] = jacobian;
        let normal = [dot(cross(y, z), outward), dot(cross(z, x), outward), dot(cross(x, y), outward)];
        let measure = length(normal);
        (position, normal.map(|part| part / measure), measure)
    }

    /// The linear or multilinear interpolant of values at the vertices, at a point of a cell.
    pub fn interpolate(&self, values: &[f64], cell: usize, reference: Point) -> f64 {
        let weigh =
            |(corner, &vertex): (usize, &u32)| self.shapes[cell].hat(corner, reference).0 * values[vertex as usize];
        self.corners(cell).iter().enumerate().map(weigh).sum()
    }

    /// The greatest distance between two corners of a cell.
    pub fn size(&self, cell: usize) -> f64 {
        self.diameter(self.corners(cell))
    }

    fn diameter(&self, vertices: &[u32]) -> f64 {
        let at = |k: usize| self.vertices[vertices[k] as usize];
        let gaps = (1..vertices.len()).flat_map(|a| (0..a).map(move |b| difference(at(a), at(b))));
        gaps.map(|gap| dot(gap, gap)).fold(0.0, f64::max).sqrt()
    }

    /// The sides of cells that make up the whole outer boundary, in the order of their cells.
    pub fn facets(&self) -> &[Facet] {
        &self.facets
    }

    /// The classes of facets.
    pub fn boundaries(&self) -> &[Boundary] {
        &self.boundaries
    }

    /// The names of boundaries, and of any other named lines or points.
    pub fn groups(&self) -> &[String] {
        &self.groups
    }

    /// Whether a group consists of facets, and of nothing else.
    pub fn is_outer(&self, group: usize) -> bool {
        !self.inner[group] && self.boundaries.iter().any(|boundary| boundary.groups.contains(&group))
    }

    /// The names of sets of cells, which may overlap.
    pub fn regions(&self) -> &[String] {
        &self.regions
    }

    /// The regions that a cell belongs to, in rising order.
    pub fn regions_of(&self, cell: usize) -> &[usize] {
        &self.zones[self.zone[cell] as usize]
    }

    /// Whether a cell belongs to a region.
    pub fn in_region(&self, cell: usize, region: usize) -> bool {
        self.regions_of(cell).contains(&region)
    }
}

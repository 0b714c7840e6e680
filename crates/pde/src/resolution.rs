//! The mesh and the steps on which a model is solved, and how they adapt.
//!
//! An optimiser needs a smooth objective, so a resolution changes only when asked to. Between
//! adaptations its elements and steps stay as they are, but for stretching with the marks.

use crate::element::HIGHEST_DEGREE;
use crate::grid::{Grid, Mark};
use crate::line::Damping;
use crate::mesh::Mesh;
use crate::model::Model;
use crate::run::Solved;
use crate::sizes::Extent;
use crate::survey::Flow;
use std::sync::Arc;

/// The two highest Legendre coefficients overstate the error at a point, and the local errors of the
/// steps understate their sum. At this ratio of the two, space and time share the error evenly.
const ROUGHNESS_ALLOWANCE: f64 = 60.0;
const ROUGHEST: f64 = 0.03;
const MOST_STEPS: usize = 1_000_000;
/// The degree up to which a mesh's elements are raised before they are split, in two dimensions and in three.
const HIGHEST_ON_MESH: [usize; 2] = [5, 4];
/// Beyond these, a check on a higher degree would take minutes, and many times the fit's own memory.
const MOST_ENRICHED_NODES: [f64; 2] = [1.5e6, 4e5];

/// A mesh and steps, with what earlier runs have learned.
#[derive(Clone, Debug)]
pub struct Resolution {
    tolerance: f64,
    pub(crate) degree: usize,
    /// Equal elements that the user asked for, which are never adapted.
    cells: Option<usize>,
    dimension: usize,
    is_transient: bool,
    fields: usize,
    /// The vertices of the user's mesh, if there is one, and the times that its cells are split.
    vertices: Option<usize>,
    pub(crate) splits: usize,
    /// The nodes that each axis of a box starts with, at least.
    least_nodes: [usize; 3],
    /// The grid of each axis of a line or a box, once a run has made them.
    pub(crate) space: Vec<Grid>,
    pub(crate) time: Option<Grid>,
    pub(crate) flows: Vec<Flow>,
    pub(crate) extents: Vec<Extent>,
    /// The latest steady or initial state, from which Newton's method starts.
    pub(crate) start: Option<(Arc<Mesh>, Vec<f64>)>,
    fixed_degree: bool,
    /// See [`Resolution::down_to`].
    depth: f64,
    /// That of the latest run, with the degree that it had.
    pub(crate) roughness: (Vec<Vec<f64>>, usize),
    /// How many elements the latest run had.
    elements: usize,
    /// A run gives up after this many steps, so that wild parameters cannot stall a search.
    pub(crate) most_steps: usize,
}

impl Resolution {
    /// The highest degree of an element.
    pub const HIGHEST_DEGREE: usize = HIGHEST_DEGREE - 2;

    /// A resolution of a model that aims at this relative error. `cells` and `degree` fix the mesh.
    pub fn new(model: &Model, tolerance: f64, cells: Option<usize>, degree: Option<usize>) -> Resolution {
        let mut resolution = Resolution {
            tolerance,
            degree: degree.unwrap_or(2),
            fixed_degree: degree.is_some() || cells.is_some(),
            dimension: model.dimension().max(1),
            fields: model.fields(),
            is_transient: model.marching.is_some(),
            vertices: model.domain.cells.as_ref().map(|mesh| mesh.vertices().len()),
            splits: 0,
            least_nodes: [0; 3],
            most_steps: MOST_STEPS,
            depth: 1.0,
            roughness: (Vec::new(), 0),
            elements: 0,
            cells,
            space: Vec::new(),
            time: None,
            flows: Vec::new(),
            extents: Vec::new(),
            start: None,
        };
        resolution.degree = degree.unwrap_or(resolution.usual_degree());
        resolution
    }

    /// Starts with at least so many nodes along each axis, or on a mesh with their product, as an unknown field needs.
    pub fn with_nodes(mut self, nodes: [usize; 3]) -> Resolution {
        let wanted = nodes.iter().map(|&count| count.max(1) as f64).product::<f64>();
        while self.vertices.is_some() && self.nodes_of_mesh() < wanted && self.refine_mesh() {}
        Resolution { least_nodes: nodes, ..self }
    }

    /// Follows lumped states in relative terms down to this share of their size, as logarithms need.
    pub fn down_to(self, depth: f64) -> Resolution {
        Resolution { depth, ..self }
    }

    /// Linear elements are far less exact than the tolerance, so steps that meet it would be wasted.
    pub(crate) fn step_tolerance(&self) -> f64 {
        if self.degree == 1 && self.cells.is_none() {
            (0.1 * self.tolerance.sqrt()).max(self.tolerance)
        } else {
            self.tolerance
        }
    }

    pub(crate) fn relative_floor(&self) -> f64 {
        (1e-2 * (self.tolerance / 1e-7).min(1.0).powi(4)).min(self.depth)
    }

    /// Halves every element, for an error that the elements' own indicators do not show.
    pub fn halve(&mut self) {
        self.refine_mesh();
        for (axis, grid) in self.space.clone().iter().enumerate() {
            if self.can_refine(grid, 2 * grid.cells()) {
                self.set_vertices(axis, grid, &self.flows.clone(), grid.halved().vertices);
            }
        }
    }

    /// About how many nodes the user's mesh has at this resolution.
    pub(crate) fn nodes_of_mesh(&self) -> f64 {
        self.vertices.unwrap_or(0) as f64 * ((self.degree << self.splits) as f64).powi(self.dimension as i32)
    }

    /// Raises the degree on the user's mesh, or else splits its cells. False if it may not grow.
    pub(crate) fn refine_mesh(&mut self) -> bool {
        let before = (self.degree, self.splits);
        if self.vertices.is_none() || self.is_fixed() {
            return false;
        }
        match !self.fixed_degree && self.degree < HIGHEST_ON_MESH[self.dimension - 2] {
            true => self.degree += 1,
            false => self.splits += 1,
        }
        let fits = self.nodes_of_mesh() <= self.most_nodes().powi(self.dimension as i32);
        if !fits {
            (self.degree, self.splits) = before;
        }
        fits
    }

    /// On a mesh the degree follows the roughness, not the tolerance.
    fn usual_degree(&self) -> usize {
        match self.dimension {
            _ if self.vertices.is_some() => self.degree,
            1 if self.tolerance > 4e-6 => 6,
            1 => 8,
            // An element of a system in a solid is a dense block, whose work grows with the ninth power of its degree.
            3 if self.fields > 1 => 4,
            _ if self.tolerance > 4e-5 => 4,
            _ => 6,
        }
    }

    /// Whether the user has fixed the elements.
    pub(crate) fn is_fixed(&self) -> bool {
        self.cells.is_some()
    }

    /// The relative error that it aims at.
    pub fn tolerance(&self) -> f64 {
        self.tolerance
    }

    /// The number of elements, their degree, and the number of steps.
    pub fn counts(&self) -> [usize; 3] {
        [
            if self.space.is_empty() { self.elements } else { self.space.iter().map(Grid::cells).product() },
            self.degree,
            self.time.as_ref().map_or(0, Grid::cells),
        ]
    }

    /// Aims at another error from the next adaptation on.
    pub fn aim_at(&mut self, tolerance: f64) {
        (self.tolerance, self.most_steps) = (tolerance, MOST_STEPS);
        self.time = None;
        if !self.fixed_degree {
            self.degree = self.usual_degree();
        }
    }

    /// The same mesh and steps, for a model that also follows other quantities.
    pub fn for_other_states(&self) -> Resolution {
        Resolution { extents: Vec::new(), start: None, ..self.clone() }
    }

    /// Lets every run choose its own steps again.
    pub fn release_steps(&mut self) {
        self.time = None;
    }

    /// A resolution that is finer everywhere, whatever the indicators say: half the steps, and a higher degree or, for
    /// linear elements on a line, half their length. The difference between the two measures this one's error.
    pub fn enriched(&self) -> Resolution {
        let time = self.time.as_ref().map(Grid::halved);
        let mut enriched =
            Resolution { time, most_steps: MOST_STEPS, tolerance: self.tolerance / 16.0, ..self.clone() };
        // Two degrees show an error of either parity, but would cost a solid or a mesh five to ten times as much.
        let raise = if self.dimension == 3 || self.vertices.is_some() || self.degree == 1 { 1 } else { 2 };
        match &self.space[..] {
            _ if !self.can_be_enriched() => {}
            [grid] if self.degree == 1 => enriched.set_vertices(0, grid, &self.flows, grid.halved().vertices),
            _ => enriched.degree = (self.degree + raise).min(HIGHEST_DEGREE),
        }
        enriched
    }

    /// Whether a higher degree is within reach. Otherwise [`Resolution::enriched`] halves the steps alone.
    pub fn can_be_enriched(&self) -> bool {
        let of_box = self.space.iter().map(|grid| (grid.cells() * self.degree) as f64).product::<f64>();
        let growth = (1.0 + 1.0 / self.degree as f64).powi(self.dimension as i32);
        self.dimension < 2 || growth * of_box.max(self.nodes_of_mesh()) < MOST_ENRICHED_NODES[self.dimension - 2]
    }

    /// Whether the mesh has all the elements that it may have, as it does at a front that never smooths.
    pub fn is_saturated(&self) -> bool {
        self.space.iter().any(|grid| grid.cells() >= self.most_elements(grid))
            || (self.vertices.is_some() && !self.clone().refine_mesh())
    }

    /// Whether a run shows this mesh to be far too coarse for the parameters that it had.
    pub fn is_outgrown(&self, solved: &Solved) -> bool {
        let is_outgrown = |(axis, roughness): (usize, &Vec<f64>)| {
            let grid = solved.mesh.grids().get(axis);
            roughness.iter().any(|&rough| rough > 5.0 * self.allowed_roughness())
                && grid.map_or_else(|| !self.is_saturated(), |grid| self.can_refine(grid, grid.cells()))
        };
        solved.roughness.iter().enumerate().any(is_outgrown) || self.has_shrunk(solved)
    }

    /// Keeps what makes the next run cheaper, and changes none of its results.
    pub fn remember(&mut self, solved: &Solved) {
        self.roughness = (solved.roughness.clone(), solved.mesh.degree());
        self.elements = solved.mesh.elements();
        self.start = Some((solved.mesh.clone(), solved.start.clone()));
        if self.time.is_none() {
            self.most_steps = 10 * solved.work.steps + 500;
            self.extents.clone_from(&solved.extents);
        }
    }

    pub(crate) fn allowed_roughness(&self) -> f64 {
        // The one mode of a linear element is its slope, and the error goes with the square of that.
        if self.degree == 1 { 0.1 * self.tolerance.sqrt() } else { self.allowed_above_linear() }
    }

    fn allowed_above_linear(&self) -> f64 {
        (ROUGHNESS_ALLOWANCE * self.tolerance).min(ROUGHEST)
    }

    /// The most nodes along one axis in two or three dimensions, where the work grows with their third or sixth power.
    fn most_nodes(&self) -> f64 {
        let allowed = self.allowed_above_linear();
        let most = if self.dimension == 2 {
            (25.0 * allowed.powf(-0.3)).min(400.0)
        } else {
            (11.0 * allowed.powf(-0.17)).min(48.0)
        };
        // A run in time solves hundreds of times on its mesh.
        let most = most * if self.is_transient { [0.55, 0.75][self.dimension - 2] } else { 1.0 };
        let most = most / (self.fields.max(1) as f64).powf(1.0 / (self.dimension + 1) as f64);
        most.max(1.5 * self.least_nodes.into_iter().max().unwrap_or(0) as f64)
    }

    /// A front that never smooths would take any number of elements, for little gain.
    pub(crate) fn most_elements(&self, grid: &Grid) -> usize {
        match self.dimension {
            1 => (12.0 * self.allowed_roughness().powf(-0.35)) as usize + grid.marks.len(),
            _ => (self.most_nodes() / self.degree as f64) as usize + grid.marks.len() - 2,
        }
    }

    fn can_refine(&self, grid: &Grid, elements: usize) -> bool {
        !self.is_fixed() && elements < self.most_elements(grid)
    }

    /// Whether elements may be joined. Those that an unknown field asked for may not.
    pub(crate) fn can_coarsen(&self) -> bool {
        !self.space.is_empty() && self.least_nodes == [0; 3]
    }

    /// Errors were judged against sizes that the states no longer have.
    pub(crate) fn has_shrunk(&self, solved: &Solved) -> bool {
        self.extents.iter().zip(&solved.extents).any(|(old, new)| old.size() > 10.0 * new.size() && new.size() > 0.0)
    }

    /// The grid of an axis at the present marks, and whether it is the one that this resolution holds.
    pub(crate) fn grid(&self, axis: usize, marks: Vec<Mark>, is_radial: bool) -> (Grid, bool) {
        match self.space.get(axis) {
            Some(grid) => {
                grid.follow(&marks).map_or_else(|| (Grid::new(marks, &grid.vertices), false), |own| (own, true))
            }
            None => {
                let wanted = self.first_vertices(axis, [marks[0].at, marks[marks.len() - 1].at], is_radial);
                (Grid::new(marks, &wanted), false)
            }
        }
    }

    /// Equal elements, or geometric ones where a radius spans decades.
    fn first_vertices(&self, axis: usize, [low, high]: [f64; 2], is_radial: bool) -> Vec<f64> {
        if !self.is_fixed() && is_radial && low > 0.0 && high > 30.0 * low {
            let count = (high / low).log(4.0).ceil().min(40.0);
            return (0..=count as usize).map(|k| low * (high / low).powf(k as f64 / count)).collect();
        }
        let usual = if self.degree == 1 { [32, 16, 8] } else { [3, 3, 2] }[self.dimension - 1];
        let count = self.cells.unwrap_or(usual.max(self.least_nodes[axis].div_ceil(self.degree)));
        (0..=count).map(|k| low + (high - low) * (k as f64 / count as f64)).collect()
    }

    /// Upwinding damps the highest mode at the speed of advection, less what diffusion does already.
    pub(crate) fn damping(&self, model: &Model) -> Vec<Damping> {
        let Some(grid) = self.space.first() else { return Vec::new() };
        let (fields, stiffness) = (model.fields(), (self.degree * (self.degree + 1)) as f64);
        let damping = |(cell, flow): (usize, &Flow)| {
            let (element, field) = (cell / fields, cell % fields);
            let excess =
                flow.speed - 2.0 * stiffness * flow.diffusion / (grid.vertices[element + 1] - grid.vertices[element]);
            let inward = model.inlets.iter().find(|inlet| inlet.field == field).map_or(0.0, |inlet| -inlet.outward);
            let orientation = if flow.orientation != 0.0 { flow.orientation } else { flow.velocity * inward };
            (excess > 0.0 && orientation != 0.0 && (self.degree > 1 || flow.diffusion == 0.0)).then(|| Damping {
                element,
                field,
                strength: excess.copysign(orientation),
            })
        };
        self.flows.iter().enumerate().filter_map(damping).collect()
    }

    /// Takes new vertices along an axis. On a line, each element inherits the flow of the old one at its middle.
    pub(crate) fn set_vertices(&mut self, axis: usize, old: &Grid, flows: &[Flow], vertices: Vec<f64>) {
        let fields = flows.len() / old.cells();
        let parents = vertices.windows(2).map(|cell| old.cell_at(0.5 * (cell[0] + cell[1])));
        self.flows = parents.flat_map(|parent| &flows[parent * fields..][..fields]).copied().collect();
        self.roughness.0.clear();
        self.space[axis] = Grid { marks: old.marks.clone(), vertices };
    }
}

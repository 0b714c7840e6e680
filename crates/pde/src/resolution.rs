//! The mesh and the steps on which a model is solved, and how they adapt.
//!
//! An optimiser needs a smooth objective, so a resolution changes only when asked to. Between
//! adaptations its elements and steps stay as they are, but for stretching with the marks.

use crate::element::HIGHEST_DEGREE;
use crate::equations::Failure;
use crate::grid::{Grid, Mark};
use crate::mesh::{Damping, Mesh};
use crate::model::{Model, Run, Solved};
use crate::sizes::Extent;
use crate::survey::Flow;

/// The two highest Legendre coefficients overstate the error at a point, and the local errors of the
/// steps understate their sum. At this ratio of the two, space and time share the error evenly.
const ROUGHNESS_ALLOWANCE: f64 = 60.0;
const ROUGHEST: f64 = 0.03;
const MOST_STEPS: usize = 1_000_000;
const MOST_PASSES: usize = 14;
/// A failed solve is retried on a mesh halved this many times.
const MOST_RETRIES: usize = 2;

/// A mesh and steps, with what earlier runs have learned.
#[derive(Clone, Debug)]
pub struct Resolution {
    pub(crate) tolerance: f64,
    pub(crate) degree: usize,
    /// Equal elements that the user asked for, which are never adapted.
    cells: Option<usize>,
    space: Option<Grid>,
    pub(crate) time: Option<Grid>,
    flows: Vec<Flow>,
    pub(crate) extents: Vec<Extent>,
    /// The latest steady or initial state, from which Newton's method starts.
    pub(crate) start: Option<(Mesh, Vec<f64>)>,
    fixed_degree: bool,
    depth: f64,
    /// That of each element in the latest run, with the degree that it had.
    roughness: (Vec<f64>, usize),
    /// A run gives up after this many steps, so that wild parameters cannot stall a search.
    pub(crate) most_steps: usize,
}

impl Resolution {
    /// The highest degree of an element.
    pub const HIGHEST_DEGREE: usize = HIGHEST_DEGREE - 2;

    /// A resolution that aims at this relative error. `cells` and `degree` fix the mesh.
    pub fn new(tolerance: f64, cells: Option<usize>, degree: Option<usize>) -> Resolution {
        Resolution {
            tolerance,
            degree: degree.unwrap_or(Self::degree_for(tolerance)),
            fixed_degree: degree.is_some() || cells.is_some(),
            most_steps: MOST_STEPS,
            depth: 1.0,
            roughness: (Vec::new(), 0),
            cells,
            space: None,
            time: None,
            flows: Vec::new(),
            extents: Vec::new(),
            start: None,
        }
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
        if let Some(grid) = self.space.clone().filter(|grid| self.can_refine(2 * grid.cells())) {
            self.set_vertices(&grid, &self.flows.clone(), grid.halved().vertices);
        }
    }

    /// Refines by the latest run's roughness, which spares the first pass of an adaptation.
    fn anticipate(&mut self) {
        let (roughness, degree) = std::mem::take(&mut self.roughness);
        if let Some(grid) = self.space.clone().filter(|grid| grid.cells() == roughness.len() && self.cells.is_none()) {
            let expected: Vec<f64> =
                roughness.iter().map(|rough| rough.min(1.0).powf(self.degree as f64 / degree as f64)).collect();
            self.set_vertices(&grid, &self.flows.clone(), self.adapted_vertices(&grid, &expected, false));
        }
    }

    fn degree_for(tolerance: f64) -> usize {
        if tolerance > 4e-6 { 6 } else { 8 }
    }

    /// The relative error that it aims at.
    pub fn tolerance(&self) -> f64 {
        self.tolerance
    }

    /// The number of elements, their degree, and the number of steps.
    pub fn counts(&self) -> [usize; 3] {
        [self.space.as_ref().map_or(0, Grid::cells), self.degree, self.time.as_ref().map_or(0, Grid::cells)]
    }

    /// Aims at another error from the next adaptation on.
    pub fn aim_at(&mut self, tolerance: f64) {
        (self.tolerance, self.most_steps) = (tolerance, MOST_STEPS);
        self.time = None;
        if !self.fixed_degree {
            self.degree = Self::degree_for(tolerance);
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

    /// A resolution that is finer everywhere, whatever the indicators say: half the steps, and two
    /// more degrees or, for linear elements, half their length. The difference between the two measures this one's error.
    pub fn enriched(&self) -> Resolution {
        let time = self.time.as_ref().map(Grid::halved);
        let mut enriched =
            Resolution { time, most_steps: MOST_STEPS, tolerance: self.tolerance / 16.0, ..self.clone() };
        match self.space.as_ref().filter(|_| self.degree == 1) {
            Some(grid) => enriched.set_vertices(grid, &self.flows, grid.halved().vertices),
            None => enriched.degree = (self.degree + 2).min(HIGHEST_DEGREE),
        }
        enriched
    }

    /// Whether the mesh has all the elements that it may have, as it does at a front that never smooths.
    pub fn is_saturated(&self) -> bool {
        self.space.as_ref().is_some_and(|grid| grid.cells() >= self.most_elements())
    }

    /// Whether a run shows this mesh to be far too coarse for the parameters that it had.
    pub fn is_outgrown(&self, solved: &Solved) -> bool {
        let too_rough = solved.roughness.iter().any(|&roughness| roughness > 5.0 * self.allowed_roughness());
        (too_rough && self.can_refine(solved.roughness.len())) || self.has_shrunk(solved)
    }

    /// Keeps what makes the next run cheaper, and changes none of its results.
    pub fn remember(&mut self, solved: &Solved) {
        self.roughness = (solved.roughness.clone(), solved.mesh.element.degree);
        self.start = Some((solved.mesh.clone(), solved.start.clone()));
        if self.time.is_none() {
            self.most_steps = 10 * solved.work.steps + 500;
            self.extents.clone_from(&solved.extents);
        }
    }

    fn allowed_roughness(&self) -> f64 {
        // The one mode of a linear element is its slope, and the error goes with the square of that.
        if self.degree == 1 {
            0.1 * self.tolerance.sqrt()
        } else {
            (ROUGHNESS_ALLOWANCE * self.tolerance).min(ROUGHEST)
        }
    }

    /// A front that never smooths would take any number of elements, for little gain.
    fn most_elements(&self) -> usize {
        (12.0 * self.allowed_roughness().powf(-0.35)) as usize + self.space.as_ref().map_or(0, |grid| grid.marks.len())
    }

    fn can_refine(&self, elements: usize) -> bool {
        self.cells.is_none() && elements < self.most_elements()
    }

    /// Errors were judged against sizes that the states no longer have.
    fn has_shrunk(&self, solved: &Solved) -> bool {
        self.extents.iter().zip(&solved.extents).any(|(old, new)| old.size() > 10.0 * new.size() && new.size() > 0.0)
    }

    /// The marks of space, if they cannot have moved since the mesh was made.
    pub(crate) fn fixed_marks(&self) -> Option<&[Mark]> {
        self.space.as_ref().map(|grid| &grid.marks[..])
    }

    /// The mesh at the present marks.
    pub(crate) fn mesh(&self, marks: Vec<Mark>, model: &Model, sites: &[f64]) -> Mesh {
        let followed = self.space.as_ref().and_then(|grid| grid.follow(&marks));
        let damping = followed.as_ref().map_or(Vec::new(), |_| self.damping(model));
        let grid = followed.unwrap_or_else(|| match &self.space {
            Some(grid) => Grid::new(marks, &grid.vertices),
            None => {
                let wanted = self.first_vertices([marks[0].at, marks[marks.len() - 1].at], model.is_radial);
                Grid::new(marks, &wanted)
            }
        });
        Mesh { damping, ..Mesh::new(Some(grid), self.degree, model.fields(), sites) }
    }

    /// Equal elements, or geometric ones where a radius spans decades.
    fn first_vertices(&self, [low, high]: [f64; 2], radial: bool) -> Vec<f64> {
        if self.cells.is_none() && radial && low > 0.0 && high > 30.0 * low {
            let count = (high / low).log(4.0).ceil().min(40.0);
            return (0..=count as usize).map(|k| low * (high / low).powf(k as f64 / count)).collect();
        }
        let count = self.cells.unwrap_or(if self.degree == 1 { 32 } else { 3 });
        (0..=count).map(|k| low + (high - low) * (k as f64 / count as f64)).collect()
    }

    /// Upwinding damps the highest mode at the speed of advection, less what diffusion does already.
    fn damping(&self, model: &Model) -> Vec<Damping> {
        let Some(grid) = &self.space else { return Vec::new() };
        let (fields, stiffness) = (model.fields(), (self.degree * (self.degree + 1)) as f64);
        let damping = |(cell, flow): (usize, &Flow)| {
            let (element, field) = (cell / fields, cell % fields);
            let excess =
                flow.speed - 2.0 * stiffness * flow.diffusion / (grid.vertices[element + 1] - grid.vertices[element]);
            let inward =
                model.inflows.iter().find(|inflow| inflow.field == field).map_or(0.0, |inflow| -inflow.outward);
            let orientation = if flow.orientation != 0.0 { flow.orientation } else { flow.velocity * inward };
            (excess > 0.0 && orientation != 0.0 && (self.degree > 1 || flow.diffusion == 0.0)).then(|| Damping {
                element,
                field,
                strength: excess.copysign(orientation),
            })
        };
        self.flows.iter().enumerate().filter_map(damping).collect()
    }

    /// Takes new vertices, each element inheriting the flow of the old one at its middle.
    fn set_vertices(&mut self, old: &Grid, flows: &[Flow], vertices: Vec<f64>) {
        let fields = flows.len() / old.cells();
        let parents = vertices.windows(2).map(|cell| old.cell_at(0.5 * (cell[0] + cell[1])));
        self.flows = parents.flat_map(|parent| &flows[parent * fields..][..fields]).copied().collect();
        self.roughness.0.clear();
        self.space = Some(Grid { marks: old.marks.clone(), vertices });
    }

    /// The vertices after splitting rough elements and, if `coarsen`, joining smooth ones.
    fn adapted_vertices(&self, grid: &Grid, roughness: &[f64], coarsen: bool) -> Vec<f64> {
        let (cells, order) = (grid.cells(), self.degree as f64);
        let mut sorted = roughness.to_vec();
        sorted.sort_by(|a, b| b.total_cmp(a));
        let room = self.most_elements().saturating_sub(cells);
        let allowed = self.allowed_roughness().max(sorted.get(room).copied().unwrap_or(0.0));
        let span = grid.vertices[cells] - grid.vertices[0];
        let mut vertices = vec![grid.vertices[0]];
        let mut joinable = false;
        for (cell, &rough) in roughness.iter().enumerate() {
            let [left, right] = [grid.vertices[cell], grid.vertices[cell + 1]];
            let at_mark =
                |vertex: f64| grid.marks[grid.stretch_at(vertex)].at == vertex || vertex == grid.vertices[cells];
            let joined = right - vertices[vertices.len().saturating_sub(2)];
            let smooth = |cell: usize| {
                let growth = joined / (grid.vertices[cell + 1] - grid.vertices[cell]);
                roughness[cell] * growth.powf(order) < 0.3 * allowed
            };
            let join = coarsen && joinable && !at_mark(left) && joined < 0.5 * span && smooth(cell - 1) && smooth(cell);
            joinable = !join && rough <= allowed;
            if join {
                vertices.pop();
            } else if rough > allowed && right - left > 1e-10 * span.max(left.abs()) {
                // An element far rougher than its neighbour has a layer at its other end.
                let neighbour = |cell: Option<usize>| cell.and_then(|cell| roughness.get(cell)).copied().unwrap_or(0.0);
                let alone = rough > 10.0 * allowed
                    && rough > 3.0 * neighbour(cell.checked_sub(1)).max(neighbour(Some(cell + 1)));
                let cuts: &[f64] = match (alone && at_mark(left), alone && at_mark(right)) {
                    (true, false) => &[0.15, 0.45],
                    (false, true) => &[0.55, 0.85],
                    _ if rough > 50.0 * allowed && room > 2 * cells => &[1.0 / 3.0, 2.0 / 3.0],
                    _ => &[0.5],
                };
                vertices.extend(cuts.iter().map(|cut| left + cut * (right - left)));
            }
            vertices.push(right);
        }
        vertices
    }
}

impl Model {
    /// Solves, refining the mesh until the solution is as smooth as the tolerance asks. The
    /// resolution then holds that mesh, and the steps of the last run.
    pub fn adapt(&self, resolution: &mut Resolution, run: &Run) -> Result<Solved, Failure> {
        let mut adapted = resolution.clone();
        adapted.time = None;
        adapted.anticipate();
        let (mut retries, mut work) = (0, crate::Work::default());
        for pass in 1.. {
            let mut solved = match self.solve(&adapted, run) {
                Err(Failure::Diverged | Failure::Stuck(_))
                    if retries < MOST_RETRIES && adapted.cells.is_none() && self.fields() > 0 =>
                {
                    retries += 1;
                    adapted.space = self.mesh(&adapted, run)?.grid.map(|grid| grid.halved());
                    adapted.flows.clear();
                    continue;
                }
                outcome => outcome?,
            };
            work += solved.work;
            let mut again = adapted.has_shrunk(&solved);
            adapted.remember(&solved);
            if let Some(grid) = &solved.mesh.grid {
                let undamped = adapted.flows.is_empty();
                let vertices = match adapted.cells {
                    None => adapted.adapted_vertices(grid, &solved.roughness, pass == 1 && resolution.space.is_some()),
                    Some(_) => grid.vertices.clone(),
                };
                let changed =
                    vertices.iter().any(|vertex| grid.vertices.binary_search_by(|old| old.total_cmp(vertex)).is_err())
                        || 3 * vertices.len() < 2 * grid.vertices.len();
                if pass < MOST_PASSES && (changed || (undamped && adapted.cells.is_some())) {
                    adapted.set_vertices(grid, &solved.flows, vertices);
                    again = true;
                } else if adapted.space.as_ref().is_none_or(|old| old.follow(&grid.marks).is_none()) {
                    adapted.flows.clear();
                    adapted.space = Some(grid.clone());
                }
            }
            if !again || pass >= MOST_PASSES {
                adapted.time = solved.steps.take();
                solved.work = work;
                *resolution = adapted;
                return Ok(solved);
            }
        }
        unreachable!("the passes are limited")
    }
}

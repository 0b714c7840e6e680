//! Refines a resolution until a solution on it is as smooth as its tolerance asks.
//!
//! A line and each axis of a box split their rough intervals. A mesh raises its degree, or splits every cell.

use crate::equations::Failure;
use crate::grid::Grid;
use crate::mesh::Mesh;
use crate::model::Model;
use crate::probe::Probes;
use crate::resolution::Resolution;
use crate::run::{Run, Solved, Work};

const MOST_PASSES: usize = 14;
/// So many of the probes stand for all, in finding how far an element is from the nearest.
const MOST_PLACES: usize = 100;
/// In two or three dimensions, the mesh stands once its passes have taken this many operations: a few seconds.
const MOST_WORK: f64 = 3e9;
/// A failed solve is retried on a mesh halved this many times.
const MOST_RETRIES: usize = 2;

impl Model {
    /// Solves, refining the mesh until the solution is as smooth as the tolerance asks. The
    /// resolution then holds that mesh, and the steps of the last run.
    pub fn adapt(&self, resolution: &mut Resolution, run: &Run) -> Result<Solved, Failure> {
        let mut adapted = resolution.clone();
        adapted.time = None;
        adapted.anticipate();
        // Each further dimension makes a halving dearer, and uses up one of the retries.
        let (mut retries, mut work) = (self.dimension().saturating_sub(1), Work::default());
        for pass in 1.. {
            let mut solved = match self.solve(&adapted, run) {
                Err(Failure::Diverged | Failure::Stuck(_))
                    if retries < MOST_RETRIES && !adapted.is_fixed() && self.fields() > 0 && !halt::requested() =>
                {
                    retries += 1;
                    adapted.space = self.mesh(&adapted, run)?.grids().iter().map(Grid::halved).collect();
                    adapted.refine_mesh();
                    adapted.flows.clear();
                    continue;
                }
                outcome => outcome?,
            };
            work += solved.work;
            let has_shrunk = adapted.has_shrunk(&solved);
            adapted.remember(&solved);
            let is_last = pass >= MOST_PASSES || (self.dimension() > 1 && work.operations > MOST_WORK);
            let has_changed = adapted.follow(&solved, pass == 1 && resolution.can_coarsen(), !is_last);
            if !(has_shrunk || has_changed) || is_last {
                adapted.time = solved.steps.take();
                solved.work = work;
                *resolution = adapted;
                return Ok(solved);
            }
        }
        unreachable!("the passes are limited")
    }

    /// The roughness of each interval of each axis, from that of each element.
    pub(crate) fn roughness(&self, mesh: &Mesh, mut by_element: Vec<f64>, probes: &Probes) -> Vec<Vec<f64>> {
        // Each derivative in space magnifies what the elements miss.
        let magnified = (mesh.degree() as f64).powi(probes.highest_space_order().min(2) as i32);
        by_element.iter_mut().for_each(|rough| *rough *= magnified);
        let Mesh::Region(region) = mesh else { return vec![by_element; mesh.grids().len()] };
        let mut places: Vec<[f64; 3]> = probes.positions().collect();
        places.dedup();
        let distance = |a: [f64; 3], b: [f64; 3]| a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>().sqrt();
        let clearance = |at: [f64; 3]| {
            let some = places.iter().step_by(places.len().div_ceil(MOST_PLACES).max(1));
            some.map(|&place| distance(place, at)).reduce(f64::min).unwrap_or(0.0)
        };
        let sources: Vec<[f64; 3]> = self.sources.iter().map(|&site| region.sites[site].position).collect();
        let fades = self.forgets && !probes.has_lumped();
        // No element resolves a corner or a point source, but diffusion keeps their error within a few elements of them.
        region.roughness(&by_element, |centre, widths| {
            let (clear, width) = (
                if fades || !sources.is_empty() { clearance(centre) } else { 0.0 },
                widths.into_iter().fold(0.0, f64::max),
            );
            let is_excused = width < 0.4 * clear && sources.iter().any(|&at| distance(centre, at) < 1.2 * width);
            widths.map(|width| {
                if is_excused {
                    0.0
                } else if fades {
                    (width / (0.5 * clear)).min(1.0).powi(2)
                } else {
                    1.0
                }
            })
        })
    }
}

impl Resolution {
    /// Takes up the grids of a run, refined by its roughness if they `may_change`. True if they have.
    fn follow(&mut self, solved: &Solved, coarsen: bool, may_change: bool) -> bool {
        let grids = solved.mesh.grids();
        if grids.is_empty() {
            return may_change
                && solved.roughness.concat().iter().any(|&rough| rough > self.allowed_roughness())
                && self.refine_mesh();
        }
        let needs_damping = self.is_fixed() && self.flows.is_empty() && !solved.flows.is_empty();
        let is_held = |(old, grid): (&Grid, &Grid)| old.follow(&grid.marks).is_some();
        if self.space.is_empty() || !self.space.iter().zip(grids).all(is_held) {
            (self.space, self.flows) = (grids.to_vec(), Vec::new());
        }
        let mut has_changed = false;
        for (axis, (grid, roughness)) in grids.iter().zip(&solved.roughness).enumerate().filter(|_| may_change) {
            let vertices =
                if self.is_fixed() { grid.vertices.clone() } else { self.adapted_vertices(grid, roughness, coarsen) };
            let is_new = |vertex: &f64| grid.vertices.binary_search_by(|old| old.total_cmp(vertex)).is_err();
            if needs_damping || vertices.iter().any(is_new) || 3 * vertices.len() < 2 * grid.vertices.len() {
                self.set_vertices(axis, grid, &solved.flows, vertices);
                has_changed = true;
            }
        }
        has_changed
    }

    /// Refines by the latest run's roughness, which spares the first pass of an adaptation.
    fn anticipate(&mut self) {
        let (roughness, degree) = std::mem::take(&mut self.roughness);
        for (axis, (grid, roughness)) in self.space.clone().iter().zip(&roughness).enumerate() {
            if grid.cells() == roughness.len() && !self.is_fixed() {
                let raise = |rough: &f64| rough.min(1.0).powf(self.degree as f64 / degree as f64);
                let expected: Vec<f64> = roughness.iter().map(raise).collect();
                self.set_vertices(axis, grid, &self.flows.clone(), self.adapted_vertices(grid, &expected, false));
            }
        }
    }

    /// The vertices after splitting rough elements and, if `coarsen`, joining smooth ones.
    fn adapted_vertices(&self, grid: &Grid, roughness: &[f64], coarsen: bool) -> Vec<f64> {
        let (cells, order) = (grid.cells(), self.degree as f64);
        let mut sorted = roughness.to_vec();
        sorted.sort_by(|a, b| b.total_cmp(a));
        let room = self.most_elements(grid).saturating_sub(cells);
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

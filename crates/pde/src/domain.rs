//! The space of a model, and the mesh that a resolution gives it for one run.

use crate::cache::Cache;
use crate::equations::{Equations, Failure};
use crate::grid::{Grid, Mark};
use crate::line::Line;
use crate::memory::memory;
use crate::mesh::Mesh;
use crate::model::Model;
use crate::reduce::coordinate;
use crate::region::{Cells, Region, Topology};
use crate::resolution::Resolution;
use crate::run::Run;
use crate::switches::Switches;
use crate::system::block;
use formula::{Axis, Graph, Id};
use std::sync::Arc;

/// In two and in three dimensions, an axis keeps at most so many marks at which nothing jumps, such as a table's knots.
const MOST_SOFT_MARKS: [usize; 2] = [16, 6];
/// Smaller runs do not ask how much memory there is.
const SURE_BYTES: f64 = 1e9;

#[derive(Clone, Debug)]
pub struct Domain {
    /// The marks of each axis. Its named positions are its two ends, then the other sites.
    axes: Vec<Switches>,
    periodic: [bool; 3],
    pub cells: Option<Arc<::mesh::Mesh>>,
    /// By the cells along each axis, or the times that a mesh is split, and the degree.
    topologies: Arc<Cache<([usize; 3], usize), Topology>>,
}

impl Domain {
    pub fn new(graph: &mut Graph, equations: &Equations, sites: &[Id], terms: &[Id]) -> Domain {
        let dimension = equations.spaces.len();
        let marks = |axis: usize| {
            let named: Vec<Id> = sites.iter().map(|&site| coordinate(graph, site, axis, dimension)).collect();
            Switches::find(graph, Axis::Space(axis as u8), &named, if equations.mesh.is_some() { &[] } else { terms })
        };
        Domain {
            axes: (0..dimension).map(marks).collect(),
            periodic: std::array::from_fn(|axis| equations.spaces.get(axis).is_some_and(|space| space.periodic)),
            cells: equations.mesh.clone(),
            topologies: Arc::default(),
        }
    }

    pub fn dimension(&self) -> usize {
        self.axes.len()
    }

    /// Whether the grid moves with the parameters. Only on a line does it follow the sites.
    pub fn moves(&self) -> bool {
        self.axes.iter().any(|axis| axis.move_with_parameters(if self.dimension() == 1 { usize::MAX } else { 2 }))
    }

    /// The marks of one axis of a line or a box, once its named positions and the probes prove to lie within it.
    fn marks(&self, axis: usize, named: &[Mark], resolution: &Resolution, run: &Run) -> Result<Vec<Mark>, Failure> {
        let slack = 1e-9 * (named[1].at - named[0].at);
        let is_inside = |at: f64| at >= named[0].at - slack && at <= named[1].at + slack;
        let mut positions = named.iter().map(|mark| mark.at).chain(run.probes.positions().map(|at| at[axis]));
        if !(slack > 0.0 && slack.is_finite() && positions.all(is_inside)) {
            return Err(Failure::Outside);
        }
        if let Some(held) = resolution.space.get(axis).filter(|_| !self.moves()) {
            return Ok(held.marks.clone());
        }
        let (switches, ends) = (&self.axes[axis], [named[0].clone(), named[1].clone()]);
        if self.dimension() == 1 {
            return Ok(switches.marks(ends, &named[2..], run));
        }
        let most = if resolution.is_fixed() { 0 } else { MOST_SOFT_MARKS[self.dimension() - 2] };
        Ok(thinned(switches.marks(ends, &[], run), most))
    }
}

impl Model {
    /// Makes the mesh of a run without solving on it, which shows whether the run is possible.
    pub fn prepare(&self, resolution: &Resolution, run: &Run) -> Result<(), Failure> {
        self.mesh(resolution, run).map(drop)
    }

    pub(crate) fn mesh(&self, resolution: &Resolution, run: &Run) -> Result<Arc<Mesh>, Failure> {
        let (mut grids, mut sites) = (Vec::new(), Vec::new());
        for (axis, switches) in self.domain.axes.iter().enumerate() {
            let named = switches.positions(run);
            sites.resize(named.len(), [0.0; 3]);
            sites.iter_mut().zip(&named).for_each(|(site, mark)| site[axis] = mark.at);
            if self.domain.cells.is_none() {
                let marks = self.domain.marks(axis, &named, resolution, run)?;
                grids.push(resolution.grid(axis, marks, self.is_radial && axis == 0));
            }
        }
        Ok(Arc::new(match self.dimension() {
            0 | 1 => Mesh::Line(self.line(resolution, grids.pop(), &sites)),
            _ => Mesh::Region(self.region(resolution, run, grids.into_iter().map(|own| own.0).collect(), &sites)?),
        }))
    }

    /// `grid` comes with whether it is the one that the resolution holds, and so has flows for.
    fn line(&self, resolution: &Resolution, grid: Option<(Grid, bool)>, sites: &[[f64; 3]]) -> Line {
        let damping = if matches!(grid, Some((_, true))) { resolution.damping(self) } else { Vec::new() };
        let degree = if grid.is_some() { resolution.degree } else { 1 };
        let sites: Vec<f64> = sites.iter().map(|site| site[0]).collect();
        Line { damping, ..Line::new(grid.map(|own| own.0), degree, self.fields(), &sites) }
    }

    fn region(
        &self,
        resolution: &Resolution,
        run: &Run,
        grids: Vec<Grid>,
        sites: &[[f64; 3]],
    ) -> Result<Region, Failure> {
        let (domain, dimension) = (&self.domain, self.dimension());
        let counts = std::array::from_fn(|axis| {
            grids.get(axis).map_or(if grids.is_empty() { resolution.splits } else { 1 }, Grid::cells)
        });
        let (elements, nodes) = match &domain.cells {
            Some(mesh) => ((mesh.cells() << (dimension * resolution.splits)) as f64, resolution.nodes_of_mesh()),
            None => {
                let elements = counts.iter().map(|&count| count as f64).product::<f64>();
                (elements, elements * (resolution.degree as f64).powi(dimension as i32))
            }
        };
        self.check_memory(elements * (resolution.degree as f64 + 1.0).powi(dimension as i32), nodes, run)?;
        let topology = domain.topologies.get((counts, resolution.degree), || {
            let split =
                |mesh: &Arc<::mesh::Mesh>| (0..resolution.splits).fold(mesh.clone(), |mesh, _| mesh.refined().into());
            let cells = domain
                .cells
                .as_ref()
                .map_or(Cells::Box { counts, periodic: domain.periodic }, |mesh| Cells::Mesh(split(mesh)));
            Topology::new(cells, dimension, resolution.degree)
        });
        Region::new(topology, grids, self.fields(), sites).ok_or(Failure::Outside)
    }

    /// Refuses a run whose registers, factors and derivatives could not all be held.
    fn check_memory(&self, points: f64, nodes: f64, run: &Run) -> Result<(), Failure> {
        let (system, fields) = (self.marching.as_ref().unwrap_or(&self.first), self.fields() as f64);
        // The fill of nested dissection. Past 6e8 entries an iteration takes over.
        let fill = if self.domain.dimension() == 2 { 3.0 * nodes * nodes.log2() } else { 8.0 * nodes.powf(4.0 / 3.0) };
        let stored = points * system.blocks[block::INTERIOR].memories.len() as f64;
        let by_direction = if self.marching.is_some() { 6.0 * nodes * fields + 13.0 * stored } else { nodes * fields };
        let numbers = points * (system.operations()[0] + 16) as f64
            + fields * fields * (60.0 * nodes + fill).min(6e8 + 100.0 * nodes)
            + (run.width() + 1) as f64 * (by_direction + points);
        let bytes = 8.0 * numbers;
        if bytes > SURE_BYTES && bytes > memory() { Err(Failure::TooLarge(bytes)) } else { Ok(()) }
    }
}

/// The marks at the ends and at jumps, with at most so many of the others.
fn thinned(mut marks: Vec<Mark>, most: usize) -> Vec<Mark> {
    let ends = [marks[0].at, marks[marks.len() - 1].at];
    let is_soft = |mark: &Mark| !mark.jump && !ends.contains(&mark.at);
    let (stride, mut seen) = (marks.iter().filter(|mark| is_soft(mark)).count().div_ceil(most.max(1)), 0);
    marks.retain(|mark| {
        seen += usize::from(is_soft(mark));
        !is_soft(mark) || (most > 0 && seen % stride == 0)
    });
    marks
}

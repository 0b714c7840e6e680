//! The space of a model, and the mesh that a resolution gives it for one run.

use crate::cache::Cache;
use crate::equations::{Equations, Failure};
use crate::grid::{Grid, Mark};
use crate::line::Line;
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
}

impl Model {
    /// Makes the mesh of a run without solving on it, which shows whether the run is possible.
    pub fn prepare(&self, resolution: &Resolution, run: &Run) -> Result<(), Failure> {
        self.mesh(resolution, run).map(drop)
    }

    pub(crate) fn mesh(&self, resolution: &Resolution, run: &Run) -> Result<Arc<Mesh>, Failure> {
        let (domain, dimension) = (&self.domain, self.domain.dimension());
        let (mut grids, mut sites) = (Vec::new(), Vec::new());
        for (axis, switches) in domain.axes.iter().enumerate() {
            let named = switches.positions(run);
            sites.resize(named.len(), [0.0; 3]);
            sites.iter_mut().zip(&named).for_each(|(site, mark)| site[axis] = mark.at);
            if domain.cells.is_some() {
                continue;
            }
            let slack = 1e-9 * (named[1].at - named[0].at);
            let is_inside = |at: f64| at >= named[0].at - slack && at <= named[1].at + slack;
            let mut positions = named.iter().map(|mark| mark.at).chain(run.probes.positions().map(|at| at[axis]));
            if !(slack > 0.0 && slack.is_finite() && positions.all(is_inside)) {
                return Err(Failure::Outside);
            }
            let marks =
                resolution.fixed_marks(axis).filter(|_| !domain.moves()).map(<[Mark]>::to_vec).unwrap_or_else(|| {
                    let marks = switches.marks(
                        [named[0].clone(), named[1].clone()],
                        if dimension == 1 { &named[2..] } else { &[] },
                        run,
                    );
                    if dimension == 1 {
                        marks
                    } else {
                        thinned(marks, if resolution.is_fixed() { 0 } else { MOST_SOFT_MARKS[dimension - 2] })
                    }
                });
            grids.push(resolution.grid(axis, marks, self.is_radial && axis == 0));
        }
        if dimension < 2 {
            let (grid, damping) = grids.pop().map_or((None, Vec::new()), |(grid, followed)| {
                (Some(grid), if followed { resolution.damping(self) } else { Vec::new() })
            });
            let (degree, sites) =
                (if dimension == 0 { 1 } else { resolution.degree }, sites.iter().map(|site| site[0]));
            return Ok(Mesh::Line(Line {
                damping,
                ..Line::new(grid, degree, self.fields(), &sites.collect::<Vec<_>>())
            })
            .into());
        }
        let grids: Vec<Grid> = grids.into_iter().map(|own| own.0).collect();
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
        Ok(Mesh::Region(Region::new(topology, grids, self.fields(), &sites).ok_or(Failure::Outside)?).into())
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

/// The bytes of memory that this process may use.
pub fn memory() -> f64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory) as f64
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

//! A result in two or three dimensions: its quantities at the vertices of a mesh, for VTK files and for maps.

mod maps;
mod vtk;

use super::Solution;
use crate::error::Error;
use crate::forward::Query;
use crate::predict::{Accuracy, Predicted};
use crate::problem::{Points, Problem, Quantity};
use formula::{Axis, Node, Symbol, Uses};
use mesh::{Mesh, Point, Shape};
use std::sync::Arc;

/// Coarser meshes are refined up to so many vertices, in two and three dimensions, so that pictures are smooth.
const FEW_VERTICES: [usize; 2] = [4_300, 16_000];
/// A grid over a box grows with its unknown fields, up to so many vertices.
const MOST_VERTICES: usize = 270_000;
/// A series in time has from 5 to 21 frames: as many as keep a quantity under this many values.
const MOST_VALUES: usize = 150_000;
const MOST_EXPERIMENTS: usize = 6;
/// A state's sd takes a sensitivity for each unknown, so it is left out beyond so many.
const MOST_SENSITIVITIES: usize = 32;

/// One quantity over the mesh, in one experiment.
struct Layer<'a> {
    quantity: &'a Quantity,
    /// The inputs' values, as in ` (rate = 2)`, if it depends on any.
    setting: String,
    /// Whether it has a value for each cell and not each vertex, as it may jump between regions.
    by_cell: bool,
    /// Whether it has values for each time in turn.
    changes: bool,
    values: Vec<f64>,
    /// Empty where they are not known.
    sds: Vec<f64>,
}

/// Everything that varies in space, evaluated once.
pub(crate) struct Spatial<'a> {
    problem: &'a Problem,
    mesh: Arc<Mesh>,
    /// The time of each frame; none in a steady problem.
    times: Vec<f64>,
    layers: Vec<Layer<'a>>,
}

impl Problem {
    fn known_range(&self, axis: Axis) -> Option<[f64; 2]> {
        self.range(axis).filter(|[low, high]| (high - low).is_finite())
    }

    /// The user's mesh, or a grid over the box; none unless there are two or three coordinates with known ends.
    fn canvas(&self) -> Option<Arc<Mesh>> {
        let dimension = Some(self.scope.spaces().len()).filter(|&count| count > 1)?;
        let few = FEW_VERTICES[dimension - 2];
        if let Some(mut mesh) = self.equations.mesh.clone() {
            while mesh.vertices().len() << dimension <= few {
                mesh = mesh.refined().into();
            }
            return Some(mesh);
        }
        let mut bounds = [[0.0, 1.0]; 3];
        for axis in 0..dimension {
            bounds[axis] = self.known_range(Axis::Space(axis as u8))?;
        }
        let wanted = self.scope.sought.iter().map(|sought| sought.coefficients.len()).fold(few, usize::max);
        let each = (wanted.min(MOST_VERTICES) as f64).powf(1.0 / dimension as f64) - 1.0;
        // Cells are kept near to cubes, but not at any price, since coordinates may differ in their units.
        let lengths = bounds.map(|[low, high]| (high - low).ln());
        let mean = lengths[..dimension].iter().sum::<f64>() / dimension as f64;
        let counts = lengths.map(|length| 2 * (0.5 * each * (length - mean).exp().clamp(0.5, 2.0)) as usize);
        Some(
            Mesh::regular(if dimension == 2 { Shape::Quadrilateral } else { Shape::Hexahedron }, counts, bounds).into(),
        )
    }

    /// The first few distinct values, among the readings, of these inputs.
    fn settings_of(&self, inputs: &[Symbol]) -> Vec<Vec<f64>> {
        let mut settings = if inputs.is_empty() { vec![Vec::new()] } else { Vec::new() };
        for points in self.series.iter().map(|series| &series.points).filter(|_| !inputs.is_empty()) {
            let setting = |row| inputs.iter().map(|&input| Some(points.column(input)?[row])).collect();
            for setting in (0..points.rows).filter_map(setting) {
                if settings.len() < MOST_EXPERIMENTS && !settings.contains(&setting) {
                    settings.push(setting);
                }
            }
        }
        settings
    }
}

impl Solution {
    /// None for a problem with fewer than two coordinates of space, or with random unknowns.
    pub(crate) fn spatial(&self) -> Option<Result<Spatial<'_>, Error>> {
        let problem = &self.problem;
        let mesh = problem.canvas().filter(|_| self.fitted.recovered.is_none())?;
        let intervals = (MOST_VALUES / mesh.vertices().len() / 4).clamp(1, 5) * 4;
        let at =
            |[start, end]: [f64; 2], k: usize| (start * (intervals - k) as f64 + end * k as f64) / intervals as f64;
        let times =
            problem.known_range(Axis::Time).into_iter().flat_map(|range| (0..=intervals).map(move |k| at(range, k)));
        let mut spatial = Spatial { problem, mesh, times: times.collect(), layers: Vec::new() };
        let planned = problem.quantities.iter().flat_map(|quantity| spatial.plan(quantity));
        // What needs no solve is evaluated apart, since its sd costs little.
        let (solved, direct) =
            planned.partition(|(layer, _)| problem.scope.graph.uses(layer.quantity.formula).any(Uses::STATE));
        let is_cheap =
            self.fitted.values.len() <= MOST_SENSITIVITIES && problem.network.is_none() && !problem.has_lattices();
        let layers = self.fill(solved, is_cheap).and_then(|solved| Ok((solved, self.fill(direct, true)?)));
        Some(layers.map(|(solved, direct)| {
            spatial.layers = solved.into_iter().chain(direct).collect();
            spatial
        }))
    }

    fn fill<'a>(&self, planned: Vec<(Layer<'a>, Points)>, with_sds: bool) -> Result<Vec<Layer<'a>>, Error> {
        if planned.is_empty() {
            return Ok(Vec::new());
        }
        let queries: Vec<Query> =
            planned.iter().map(|(layer, points)| Query { formula: layer.quantity.formula, points }).collect();
        let covariance = self.fitted.covariance.as_ref().filter(|_| with_sds);
        let (predicted, _) = self.problem.predict(&queries, &self.fitted.values, covariance, Accuracy::Plot)?;
        let filled = |((layer, _), Predicted { values, sds }): ((Layer<'a>, Points), Predicted)| Layer {
            values,
            sds: if sds.iter().any(|&sd| sd > 0.0) { sds } else { Vec::new() },
            ..layer
        };
        Ok(planned.into_iter().zip(predicted).map(filled).collect())
    }
}

impl<'a> Spatial<'a> {
    /// The empty layers of a quantity, each with the points that it is wanted at.
    fn plan(&self, quantity: &'a Quantity) -> Vec<(Layer<'a>, Points)> {
        let (problem, mesh, graph) = (self.problem, &self.mesh, &self.problem.scope.graph);
        let needed = problem.needs(quantity.formula);
        let changes = needed.iter().any(|own| own.symbol == Symbol::Coordinate(Axis::Time));
        if !graph.uses(quantity.formula).any(Uses::SPACE) || (changes && self.times.is_empty()) {
            return Vec::new();
        }
        let is_indicator =
            |id| matches!(graph.node(id), Node::Call(call) if problem.equations.regions.contains(&call.function));
        let by_cell = graph.within(&[quantity.formula]).into_iter().any(is_indicator);
        let places: Vec<Point> = match by_cell {
            true => (0..mesh.cells()).map(|cell| mesh.map(cell, mesh.shape(cell).centre()).0).collect(),
            false => mesh.vertices().into(),
        };
        let frames = if changes { self.times.len() } else { 1 };
        let mut points = Points::new(frames * places.len());
        for axis in 0..mesh.dimension() {
            points.set(
                Symbol::Coordinate(Axis::Space(axis as u8)),
                places.iter().map(|at| at[axis]).collect::<Vec<_>>().repeat(frames),
            );
        }
        if changes {
            points.set(
                Symbol::Coordinate(Axis::Time),
                self.times.iter().flat_map(|&time| vec![time; places.len()]).collect(),
            );
        }
        let inputs: Vec<_> = needed.into_iter().filter(|own| matches!(own.symbol, Symbol::Input(_))).collect();
        let layer = |values: Vec<f64>| {
            let (mut points, mut words) = (points.clone(), Vec::new());
            for (input, value) in inputs.iter().zip(values) {
                words.push(format!("{} = {}", input.name, problem.scope.labels.shown(&input.name, value, 6)));
                points.set(input.symbol, vec![value; points.rows]);
            }
            let setting = if words.is_empty() { String::new() } else { format!(" ({})", words.join(", ")) };
            (Layer { quantity, setting, by_cell, changes, values: Vec::new(), sds: Vec::new() }, points)
        };
        problem
            .settings_of(&inputs.iter().map(|input| input.symbol).collect::<Vec<_>>())
            .into_iter()
            .map(layer)
            .collect()
    }

    /// One frame of a layer's values or sds.
    fn frame<'v>(&self, layer: &Layer, all: &'v [f64], frame: usize) -> &'v [f64] {
        let count = if layer.by_cell { self.mesh.cells() } else { self.mesh.vertices().len() };
        &all[if layer.changes { frame * count } else { 0 }..][..count]
    }
}

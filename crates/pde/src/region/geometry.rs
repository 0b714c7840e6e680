//! Where a region's points lie, and how its cells are stretched there.

use super::Region;
use super::topology::{Cells, Topology, Zone};
use crate::grid::Drift;
use crate::system::Setting;

/// Points on a cell's sides stand this share inside it, so that each sees its own side of a jump.
const HAIR: f64 = 1e-11;

/// The geometry at one point of a mesh.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    pub position: [f64; 3],
    /// The slope of each reference coordinate along each axis of space.
    pub metric: [[f64; 3]; 3],
    /// The volume, or on a side the area, for each unit of the reference cell's.
    pub measure: f64,
    normal: [f64; 3],
}

impl Frame {
    pub fn new(mesh: &::mesh::Mesh, cell: usize, point: [f64; 3], side: Option<[f64; 3]>) -> Frame {
        let (position, jacobian) = mesh.map(cell, point);
        let cofactor = |k: usize, a: usize| {
            let entry = |i: usize, j: usize| jacobian[(k + i) % 3][(a + j) % 3];
            entry(1, 1) * entry(2, 2) - entry(1, 2) * entry(2, 1)
        };
        let volume: f64 = (0..3).map(|a| jacobian[0][a] * cofactor(0, a)).sum();
        let metric = [0, 1, 2].map(|a| [0, 1, 2].map(|k| cofactor(k, a) / volume));
        // Nanson's formula.
        let area = side.map(|side| [0, 1, 2].map(|k| (0..3).map(|a| cofactor(k, a) * side[a]).sum::<f64>()));
        let measure = area.map_or(volume, |area| area.iter().map(|part| part * part).sum::<f64>().sqrt());
        Frame { position, metric, measure, normal: area.unwrap_or_default().map(|part| part / measure) }
    }
}

impl Zone {
    fn frames(&self, mesh: &::mesh::Mesh) -> &[Frame] {
        let centre = self.rule.reference.shape.centre();
        let at = |point: &[f64; 3]| {
            let inside = std::array::from_fn(|axis| point[axis] + HAIR * (centre[axis] - point[axis]));
            self.cells.iter().map(move |&cell| Frame::new(mesh, cell as usize, inside, self.rule.normal))
        };
        self.frames.get_or_init(|| self.rule.points.iter().flat_map(at).collect())
    }
}

impl Region {
    /// Writes the coordinate along an axis, or with `stretch` the cell's length along it, at each point of a zone or at a site.
    pub fn place(&self, zone: usize, site: Option<usize>, axis: usize, stretch: bool, values: &mut [f64]) {
        if let Some(site) = site.map(|site| &self.sites[site]) {
            return values.fill(if stretch { 1.0 / site.metric[axis][axis] } else { site.position[axis] });
        }
        let zone = &self.topology.zones[zone];
        let counts = match &self.topology.cells {
            Cells::Box { counts, .. } => *counts,
            Cells::Mesh(mesh) => {
                return values
                    .iter_mut()
                    .zip(zone.frames(mesh))
                    .for_each(|(value, frame)| *value = frame.position[axis]);
            }
        };
        let vertices = &self.grids[axis].vertices;
        let span = |&cell: &u32| {
            let step = Topology::steps_of(counts, cell)[axis];
            let (left, right) = (vertices[step], vertices[step + 1]);
            let margin = 16.0 * f64::EPSILON * left.abs().max(right.abs()) + 1e-13 * (right - left);
            if stretch { [right - left, 0.0] } else { [left + margin, right - left - 2.0 * margin] }
        };
        let spans: Vec<[f64; 2]> = zone.cells.iter().map(span).collect();
        for (point, values) in zone.rule.points.iter().zip(values.chunks_exact_mut(spans.len().max(1))) {
            values.iter_mut().zip(&spans).for_each(|(value, [start, length])| *value = start + length * point[axis]);
        }
    }

    /// How what [`Region::place`] wrote at one point moves with a group of parameters.
    pub fn motion(&self, zone: usize, site: Option<usize>, point: usize, axis: usize, group: usize) -> Drift {
        let Cells::Box { counts, .. } = self.topology.cells else {
            return Drift::default();
        };
        let cells = &self.topology.zones[zone].cells;
        let cell = site.map_or_else(|| cells[point % cells.len()], |site| self.sites[site].cell as u32);
        self.grids[axis].drift(Topology::steps_of(counts, cell)[axis], group)
    }

    /// Writes a setting that the mesh gives.
    pub fn set(&self, zone: usize, setting: Setting, values: &mut [f64]) {
        let zone = &self.topology.zones[zone];
        let (cells, mesh) = (zone.cells.len().max(1), self.mesh());
        let frames = mesh.map_or(&[][..], |mesh| zone.frames(mesh));
        let mut each = |of: &dyn Fn(&Frame) -> f64| values.iter_mut().zip(frames).for_each(|(to, at)| *to = of(at));
        match setting {
            Setting::Metric { site: Some(site), reference, axis } => {
                values.fill(self.sites[site].metric[reference][axis])
            }
            Setting::Metric { reference, axis, .. } => each(&|frame| frame.metric[reference][axis]),
            Setting::Normal(axis) => each(&|frame| frame.normal[axis]),
            Setting::NodeShare => values.fill(1.0 / self.topology.degree as f64),
            Setting::Weight => {
                values
                    .chunks_exact_mut(cells)
                    .zip(&zone.rule.weights)
                    .for_each(|(values, &weight)| values.fill(weight));
                values.iter_mut().zip(frames).for_each(|(value, frame)| *value *= frame.measure);
            }
            Setting::Inside(region) => {
                let inside = |&cell: &u32| f64::from(mesh.is_some_and(|mesh| mesh.in_region(cell as usize, region)));
                values
                    .iter_mut()
                    .zip(zone.cells.iter().cycle().map(inside))
                    .for_each(|(value, inside)| *value = inside);
            }
            Setting::Input(_) | Setting::Latch(_) | Setting::Claim(_) => {}
        }
    }

    /// The position of every node.
    pub fn node_positions(&self) -> Vec<[f64; 3]> {
        let mut positions = vec![[0.0; 3]; self.topology.nodes];
        for (_, zone) in self.topology.interior() {
            for (node, &point) in zone.rule.reference.nodes.iter().enumerate() {
                for (&cell, &number) in zone.cells.iter().zip(zone.numbers(node)) {
                    positions[number as usize] = self.frame(cell as usize, point).position;
                }
            }
        }
        positions
    }

    /// The geometry at a point of a reference cell.
    pub fn frame(&self, cell: usize, point: [f64; 3]) -> Frame {
        let counts = match &self.topology.cells {
            Cells::Box { counts, .. } => *counts,
            Cells::Mesh(mesh) => return Frame::new(mesh, cell, point, None),
        };
        let mut frame = Frame { position: [0.0; 3], metric: [[0.0; 3]; 3], measure: 1.0, normal: [0.0; 3] };
        for (axis, (grid, step)) in self.grids.iter().zip(Topology::steps_of(counts, cell as u32)).enumerate() {
            let length = grid.vertices[step + 1] - grid.vertices[step];
            (frame.position[axis], frame.metric[axis][axis]) =
                (grid.vertices[step] + point[axis] * length, 1.0 / length);
            frame.measure *= length;
        }
        frame
    }

    /// The cell that holds a position, and the point of the reference cell.
    pub fn locate(&self, position: [f64; 3]) -> Option<(usize, [f64; 3])> {
        if let Some(mesh) = self.mesh() {
            return mesh.locate(position);
        }
        let (mut cell, mut point) = (0, [0.0; 3]);
        for (axis, grid) in self.grids.iter().enumerate().rev() {
            let step = grid.cell_at(position[axis]);
            point[axis] = (position[axis] - grid.vertices[step]) / (grid.vertices[step + 1] - grid.vertices[step]);
            cell = cell * grid.cells() + step;
        }
        Some((cell, point))
    }

    pub fn mesh(&self) -> Option<&::mesh::Mesh> {
        if let Cells::Mesh(mesh) = &self.topology.cells { Some(mesh) } else { None }
    }
}

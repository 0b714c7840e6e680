//! Continuous elements in two and three dimensions, on a box or on a mesh.
//!
//! Unknowns are ordered as on a line: node by node with the fields interleaved, then the lumped states.
//! A box is a product of grids, one for each axis, so its marks and its refinement are those of a line.

mod geometry;
mod reference;
mod rule;
mod topology;
mod wiring;

pub use topology::{Cells, Topology};
pub use wiring::Wiring;

use crate::grid::Grid;
use crate::lanes::Linear;
use crate::system::{Port, System};
use rule::{Locus, Rule};
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct Region {
    pub topology: Arc<Topology>,
    /// Of a box; a mesh has none.
    pub grids: Vec<Grid>,
    pub fields: usize,
    pub sites: Vec<Site>,
}

/// A single point that the equations name.
#[derive(Clone, Debug)]
pub struct Site {
    pub position: [f64; 3],
    cell: usize,
    metric: [[f64; 3]; 3],
    /// The value, then the slope along each axis of the reference cell.
    stencils: Vec<Stencil>,
}

/// Nodes, with the weights that give one number from a field.
#[derive(Clone, Debug, Default)]
pub struct Stencil(Vec<(u32, f64)>);

impl Stencil {
    /// `vector` starts at the field, whose entries lie `fields` apart.
    pub fn read<T: Linear>(&self, fields: usize, vector: &[T]) -> T {
        self.0.iter().fold(T::default(), |sum, &(node, weight)| sum + vector[node as usize * fields] * weight)
    }

    pub fn spread<T: Linear>(&self, fields: usize, value: T, vector: &mut [T]) {
        self.0.iter().for_each(|&(node, weight)| vector[node as usize * fields] += value * weight);
    }
}

impl Region {
    /// `None` if a site lies outside. The first two sites stand for the corners of the domain, and are never read.
    pub fn new(topology: Arc<Topology>, grids: Vec<Grid>, fields: usize, sites: &[[f64; 3]]) -> Option<Region> {
        let mut region = Region { topology, grids, fields, sites: Vec::new() };
        for (index, &position) in sites.iter().enumerate() {
            let (cell, point) = if index < 2 { (0, [0.0; 3]) } else { region.locate(position)? };
            let of = |order: usize| region.in_cell(cell, point, std::array::from_fn(|k| usize::from(k + 1 == order)));
            let stencils = (0..=region.topology.dimension).filter(|_| index >= 2).map(of).collect();
            region.sites.push(Site { position, cell, metric: region.frame(cell, point).metric, stencils });
        }
        Some(region)
    }

    pub fn wiring(&self, system: &System) -> Arc<Wiring> {
        self.topology.wirings.get(system.key, || Wiring::new(&self.topology, system))
    }

    /// A derivative along the axes of the reference cell.
    fn in_cell(&self, cell: usize, point: [f64; 3], orders: [usize; 3]) -> Stencil {
        let rule = Rule::of(self.topology.shape(cell), self.topology.degree, Locus::Inside);
        Stencil(self.topology.nodes_of(cell).iter().copied().zip(rule.reference.basis(point, orders)).collect())
    }

    /// The derivative of these orders along the axes of space; NaN outside. Beyond the first, it leaves out a cell's curvature.
    pub fn stencil(&self, position: [f64; 3], orders: [usize; 3]) -> Stencil {
        let Some((cell, point)) = self.locate(position) else { return Stencil(vec![(0, f64::NAN)]) };
        if orders == [0; 3] {
            return self.in_cell(cell, point, orders);
        }
        let mut terms = vec![([0; 3], 1.0)];
        for axis in (0..3).flat_map(|axis| std::iter::repeat_n(axis, orders[axis])) {
            let metric = self.frame(cell, point).metric;
            let raise = |(orders, factor): ([usize; 3], f64)| {
                let along = move |a: usize| {
                    (std::array::from_fn(|k| orders[k] + usize::from(k == a)), factor * metric[a][axis])
                };
                (0..self.topology.dimension).map(along).filter(|term| term.1 != 0.0)
            };
            terms = terms.into_iter().flat_map(raise).collect();
        }
        let scaled = |(orders, factor): ([usize; 3], f64)| {
            self.in_cell(cell, point, orders).0.into_iter().map(move |(node, weight)| (node, factor * weight))
        };
        Stencil(terms.into_iter().flat_map(scaled).collect())
    }

    fn at_site(&self, port: Port) -> Option<(&Stencil, usize)> {
        match port {
            Port::SiteValue { site, field } => Some((&self.sites[site].stencils[0], field)),
            Port::SiteSlope { site, field, axis } => Some((&self.sites[site].stencils[axis + 1], field)),
            _ => None,
        }
    }

    fn lumped_index(&self, port: Port) -> usize {
        self.topology.nodes * self.fields + if let Port::Lumped(lumped) = port { lumped } else { 0 }
    }

    /// Reads a port at every point of a zone.
    pub fn gather<T: Linear>(&self, zone: usize, port: Port, vector: &[T], values: &mut [T]) {
        let zone = &self.topology.zones[zone];
        match (zone.rule.table(port), self.at_site(port)) {
            (Some((table, field)), _) => topology::gather(zone, table, self.fields, &vector[field..], values),
            (_, Some((stencil, field))) => values[0] = stencil.read(self.fields, &vector[field..]),
            _ => values.fill(vector[self.lumped_index(port)]),
        }
    }

    /// Adds the transpose of [`Region::gather`].
    pub fn scatter<T: Linear>(&self, zone: usize, port: Port, values: &[T], vector: &mut [T]) {
        let zone = &self.topology.zones[zone];
        match (zone.rule.table(port), self.at_site(port)) {
            (Some((table, field)), _) => topology::scatter(zone, table, self.fields, values, &mut vector[field..]),
            (_, Some((stencil, field))) => stencil.spread(self.fields, values[0], &mut vector[field..]),
            _ => values.iter().for_each(|&value| vector[self.lumped_index(port)] += value),
        }
    }

    /// Adds the size of the highest mode along each axis, for each cell and field, times a factor.
    pub fn add_roughness(&self, vector: &[f64], factor: f64, sums: &mut [f64]) {
        let (dimension, degree) = (self.topology.dimension, self.topology.degree);
        let mut values = Vec::new();
        for (index, zone) in self.topology.interior() {
            let (cells, weights) = (zone.cells.len(), &zone.rule.weights);
            let scale = 1.0 / (weights.iter().sum::<f64>() * (8 * degree - 4) as f64);
            values.resize(zone.points(), 0.0);
            for (axis, field) in (0..dimension).flat_map(|axis| (0..self.fields).map(move |field| (axis, field))) {
                self.gather(index, Port::Mode(field, axis), vector, &mut values);
                for (k, &cell) in zone.cells.iter().enumerate() {
                    let squares = values[k..].iter().step_by(cells).zip(weights).map(|(value, w)| w * value * value);
                    sums[(cell as usize * dimension + axis) * self.fields + field] +=
                        factor * (scale * squares.sum::<f64>()).sqrt();
                }
            }
        }
    }

    /// From each cell's roughness along each axis, that of each interval of each axis: its root mean square across
    /// the box. A mesh has one number in all. A cell counts along each axis as `weigh` says from its centre and widths.
    pub fn roughness(&self, by_cell: &[f64], weigh: impl Fn([f64; 3], [f64; 3]) -> [f64; 3]) -> Vec<Vec<f64>> {
        let dimension = self.topology.dimension;
        let counts = self.grids.iter().map(Grid::cells).chain(self.grids.is_empty().then_some(1));
        let mut sums: Vec<Vec<[f64; 2]>> = counts.map(|count| vec![[0.0; 2]; count]).collect();
        for (_, zone) in self.topology.interior() {
            for &cell in &zone.cells {
                let frame = self.frame(cell as usize, zone.rule.reference.shape.centre());
                let width = |a: usize| frame.metric[a].iter().map(|slope| slope * slope).sum::<f64>().powf(-0.5);
                let weights =
                    weigh(frame.position, std::array::from_fn(|axis| if axis < dimension { width(axis) } else { 0.0 }));
                for (axis, rough) in by_cell[cell as usize * dimension..][..dimension].iter().enumerate() {
                    let [squares, volume] = match self.topology.cells {
                        Cells::Box { counts, .. } => &mut sums[axis][Topology::steps_of(counts, cell)[axis]],
                        Cells::Mesh(_) => &mut sums[0][0],
                    };
                    (*squares, *volume) =
                        (*squares + frame.measure * (weights[axis] * rough).powi(2), *volume + frame.measure);
                }
            }
        }
        sums.iter().map(|sums| sums.iter().map(|[squares, volume]| (squares / volume).sqrt()).collect()).collect()
    }
}

//! The elements of one run, in any dimension, as the operator and the probes see them.
//!
//! The points of a mesh fall into zones, in each of which one block of the system is evaluated.

use crate::element::HIGHEST_DEGREE;
use crate::grid::{Drift, Grid};
use crate::lanes::Linear;
use crate::line::Line;
use crate::operator::Part;
use crate::region::{self, Region, Wiring};
use crate::system::{Port, Setting, System, block};
use band::Bordered;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub enum Mesh {
    /// One dimension, or none.
    Line(Line),
    Region(Region),
}

/// The weights that give one number from the nodes of a field.
pub enum Stencil {
    Line(usize, [f64; HIGHEST_DEGREE + 1]),
    Region(region::Stencil),
}

/// A Jacobian, and then its factors.
#[expect(clippy::large_enum_variant, reason = "an operator has one, and ODEs reach it in their innermost loop")]
pub enum Matrix {
    Band(Bordered, Vec<usize>),
    Sparse(sparse::Matrix, Arc<Wiring>),
}

impl Mesh {
    pub fn fields(&self) -> usize {
        match self {
            Mesh::Line(line) => line.fields,
            Mesh::Region(region) => region.fields,
        }
    }

    /// How many unknowns the fields have.
    #[inline(always)]
    pub fn nodal(&self) -> usize {
        match self {
            Mesh::Line(line) => line.banded,
            Mesh::Region(region) => region.topology.nodes * region.fields,
        }
    }

    pub fn degree(&self) -> usize {
        match self {
            Mesh::Line(line) => line.element.degree,
            Mesh::Region(region) => region.topology.degree,
        }
    }

    pub fn elements(&self) -> usize {
        match self {
            Mesh::Line(line) => line.elements,
            Mesh::Region(region) => region.topology.starts.len() - 1,
        }
    }

    /// The grid of each axis of a line or a box.
    pub fn grids(&self) -> &[Grid] {
        match self {
            Mesh::Line(line) => line.grid.as_slice(),
            Mesh::Region(region) => &region.grids,
        }
    }

    /// Whether a factorisation costs as much as many evaluations.
    pub fn has_costly_factors(&self) -> bool {
        matches!(self, Mesh::Region(_))
    }

    /// The block and the number of points of each zone, and the first zone that comes after the replaced rows are emptied.
    pub fn zones(&self) -> (Vec<(usize, usize)>, usize) {
        match self {
            Mesh::Line(line) => (vec![(block::INTERIOR, line.points()), (block::POINTS, 1)], 1),
            Mesh::Region(region) => {
                let zones: Vec<_> = region.topology.zones.iter().map(|zone| (zone.block, zone.points())).collect();
                let last = zones.iter().position(|zone| zone.0 == block::POINTS).unwrap_or(0);
                (zones, last + 1)
            }
        }
    }

    /// Writes a coordinate, or with `stretch` the element's scale along it, at each point of a zone or at a site.
    pub fn place(&self, zone: usize, site: Option<usize>, axis: usize, stretch: bool, values: &mut [f64]) {
        match self {
            Mesh::Line(line) => line.place(site, stretch, values),
            Mesh::Region(region) => region.place(zone, site, axis, stretch, values),
        }
    }

    /// How one of those points moves along an axis with a group of parameters.
    pub fn motion(&self, zone: usize, site: Option<usize>, point: usize, axis: usize, group: usize) -> Drift {
        match self {
            Mesh::Line(line) => self.grids()[0].drift(line.node_of(site, point).0, group),
            Mesh::Region(region) => region.motion(zone, site, point, axis, group),
        }
    }

    /// Writes a setting that the mesh gives.
    pub fn set(&self, zone: usize, setting: Setting, values: &mut [f64]) {
        match (self, setting) {
            (Mesh::Region(region), _) => region.set(zone, setting, values),
            (Mesh::Line(Line { element, .. }), Setting::Weight) => {
                values.chunks_exact_mut(element.degree + 1).for_each(|own| own.copy_from_slice(&element.weights));
            }
            (Mesh::Line(line), _) => values.fill(2.0 / line.element.degree as f64),
        }
    }

    /// Reads a port at every point of a zone.
    #[inline(always)]
    pub fn gather<T: Linear>(&self, zone: usize, port: Port, vector: &[T], values: &mut [T]) {
        match self {
            Mesh::Line(line) => line.gather(port, vector, values),
            Mesh::Region(region) => region.gather(zone, port, vector, values),
        }
    }

    /// Adds the transpose of [`Mesh::gather`].
    #[inline(always)]
    pub fn scatter<T: Linear>(&self, zone: usize, port: Port, values: &[T], vector: &mut [T]) {
        match self {
            Mesh::Line(line) => line.scatter(port, values, vector),
            Mesh::Region(region) => region.scatter(zone, port, values, vector),
        }
    }

    /// The derivative of these orders at a position.
    #[inline]
    pub fn stencil(&self, position: [f64; 3], orders: [usize; 3]) -> Stencil {
        match self {
            Mesh::Region(region) => Stencil::Region(region.stencil(position, orders)),
            Mesh::Line(line) => {
                let mut weights = [0.0; HIGHEST_DEGREE + 1];
                Stencil::Line(line.locate(position[0], orders[0], &mut weights[..=line.element.degree]), weights)
            }
        }
    }

    #[inline(always)]
    pub fn read<T: Linear>(&self, stencil: &Stencil, field: usize, vector: &[T]) -> T {
        match (stencil, self) {
            (Stencil::Line(element, weights), Mesh::Line(line)) => {
                line.combine(&weights[..=line.element.degree], *element, field, vector)
            }
            (Stencil::Region(stencil), _) => stencil.read(self.fields(), &vector[field..]),
            _ => T::default(),
        }
    }

    /// Adds the transpose of [`Mesh::read`].
    pub fn spread<T: Linear>(&self, stencil: &Stencil, field: usize, value: T, vector: &mut [T]) {
        match (stencil, self) {
            (Stencil::Line(element, weights), Mesh::Line(line)) => (0..=line.element.degree)
                .for_each(|node| vector[line.index(*element, node, field)] += value * weights[node]),
            (Stencil::Region(stencil), _) => stencil.spread(self.fields(), value, &mut vector[field..]),
            _ => {}
        }
    }

    /// The position of every node.
    pub fn node_positions(&self) -> Vec<[f64; 3]> {
        match self {
            Mesh::Region(region) => region.node_positions(),
            Mesh::Line(line) => {
                let nodes =
                    line.nodes().filter(|&(element, node)| node < line.element.degree || element + 1 == line.elements);
                nodes.map(|(element, node)| [line.position(element, node), 0.0, 0.0]).collect()
            }
        }
    }

    /// The ends of a line or a box along an axis.
    pub fn span(&self, axis: usize) -> Option<[f64; 2]> {
        self.grids().get(axis).map(|grid| [grid.vertices[0], grid.vertices[grid.cells()]])
    }

    /// A vector of unknowns from another mesh, carried to this one.
    pub fn interpolate(&self, other: &Mesh, vector: &[f64]) -> Vec<f64> {
        let is_same = |(a, b): (&Grid, &Grid)| a.vertices == b.vertices;
        if self.nodal() == other.nodal() && self.grids().iter().zip(other.grids()).all(is_same) {
            return vector.to_vec();
        }
        let carry = |axis: usize, at: f64| match self.span(axis).zip(other.span(axis)) {
            Some((to, from)) => from[0] + (at - to[0]) / (to[1] - to[0]) * (from[1] - from[0]),
            None => at,
        };
        let mut carried = Vec::with_capacity(self.nodal());
        for position in self.node_positions() {
            let stencil = other.stencil(std::array::from_fn(|axis| carry(axis, position[axis])), [0; 3]);
            carried.extend((0..self.fields()).map(|field| other.read(&stencil, field, vector)));
        }
        carried.extend(&vector[other.nodal()..]);
        carried
    }

    pub fn matrix(&self, system: &System) -> Matrix {
        match self {
            Mesh::Line(line) => {
                let row = |&(end, field): &(usize, usize)| line.index(line.sites[end].0, line.sites[end].1, field);
                let band = Bordered::new(line.elements, line.element.degree, system.fields, system.lumped);
                Matrix::Band(band, system.replaced.iter().map(row).collect())
            }
            Mesh::Region(region) => {
                let wiring = region.wiring(system);
                Matrix::Sparse(sparse::Matrix::new(wiring.analysis.clone()), wiring)
            }
        }
    }
}

impl Matrix {
    /// The rows that conditions replace.
    #[inline(always)]
    pub fn replaced(&self) -> &[usize] {
        match self {
            Matrix::Band(_, rows) => rows,
            Matrix::Sparse(_, wiring) => &wiring.replaced,
        }
    }

    /// Assembles the parts that add to rows, then those that replace them, and factorises. False if it is singular.
    pub fn factor(&mut self, mesh: &Mesh, [adding, replacing]: [&[Part]; 2], sizes: &[f64]) -> bool {
        match (self, mesh) {
            (Matrix::Band(band, replaced), Mesh::Line(line)) => {
                band.clear();
                adding.iter().for_each(|part| line.assemble_part(part, band));
                line.assemble_damping(band);
                replaced.iter().for_each(|&row| band.clear_row(row));
                replacing.iter().for_each(|part| line.assemble_part(part, band));
                band.factor(sizes)
            }
            (Matrix::Sparse(matrix, wiring), Mesh::Region(region)) => {
                let entries = matrix.values_mut();
                entries.fill(0.0);
                wiring.assemble(region, adding, entries);
                wiring.clear_replaced(entries);
                wiring.assemble(region, replacing, entries);
                matrix.factor(sizes)
            }
            _ => false,
        }
    }

    #[inline(always)]
    pub fn solve<T: Linear>(&self, vector: &mut [T]) {
        match self {
            Matrix::Band(band, _) => band.solve(vector),
            Matrix::Sparse(matrix, _) => matrix.solve(bytemuck::cast_slice_mut(vector), T::WIDTH),
        }
    }

    pub fn solve_transposed<T: Linear>(&self, vector: &mut [T]) {
        match self {
            Matrix::Band(band, _) => band.solve_transposed(vector),
            Matrix::Sparse(matrix, _) => matrix.solve_transposed(bytemuck::cast_slice_mut(vector), T::WIDTH),
        }
    }
}

//! Continuous elements in one dimension, and the linear maps between the vector of unknowns and the points.
//!
//! Unknowns are ordered node by node with the fields interleaved, then the lumped states. Points are
//! ordered element by element, so a shared node is a point of both its elements, and a coefficient
//! may jump there.

use crate::element::{Element, HIGHEST_DEGREE};
use crate::grid::Grid;
use crate::lanes::{Linear, add_scaled};
use crate::operator::Part;
use crate::system::Port;
use band::Bordered;
use multiversion::multiversion;

/// Damping of one field's highest mode in one element, against the wiggles of dominant advection.
/// It is a local projection, so it fades at the element's own order.
#[derive(Clone, Copy, Debug)]
pub struct Damping {
    pub element: usize,
    pub field: usize,
    pub strength: f64,
}

#[derive(Clone, Debug)]
pub struct Line {
    pub element: &'static Element,
    pub grid: Option<Grid>,
    pub elements: usize,
    pub fields: usize,
    /// How many unknowns the fields have.
    pub banded: usize,
    /// The element and node of each site.
    pub sites: Vec<(usize, usize)>,
    pub damping: Vec<Damping>,
}

/// Runs `$body` with `$count` as a constant for the usual degrees, so that its loops unroll.
macro_rules! unrolled {
    ($line:expr, $count:ident => $body:expr) => {
        unrolled!($line, $count => $body; 2 7 9 11)
    };
    ($line:expr, $count:ident => $body:expr; $($usual:literal)*) => {
        match $line.element.degree + 1 {
            $($usual => { let $count: usize = $usual; $body })*
            $count => $body,
        }
    };
}

impl Line {
    pub fn new(grid: Option<Grid>, degree: usize, fields: usize, sites: &[f64]) -> Line {
        let elements = grid.as_ref().map_or(0, Grid::cells);
        let site = |grid: &Grid, at: f64| {
            let cell = grid.cell_at(at);
            (cell, if at - grid.vertices[cell] < grid.vertices[cell + 1] - at { 0 } else { degree })
        };
        let sites = grid.iter().flat_map(|grid| sites.iter().map(move |&at| site(grid, at))).collect();
        let banded = (elements * degree + 1) * fields;
        Line { element: Element::of_degree(degree), grid, elements, fields, banded, sites, damping: Vec::new() }
    }

    pub fn points(&self) -> usize {
        self.elements * (self.element.degree + 1)
    }

    #[inline(always)]
    pub fn index(&self, element: usize, node: usize, field: usize) -> usize {
        (element * self.element.degree + node) * self.fields + field
    }

    fn ends_of(&self, element: usize) -> [f64; 2] {
        self.grid.as_ref().map_or([0.0, 1.0], |grid| [grid.vertices[element], grid.vertices[element + 1]])
    }

    /// A node's coordinate. End nodes stand a hair inside their element, so that each sees its own
    /// side of a jump, and 1/r has a value at the centre.
    pub fn position(&self, element: usize, node: usize) -> f64 {
        let [left, right] = self.ends_of(element);
        let margin = |end: f64| 16.0 * f64::EPSILON * end.abs() + 1e-13 * (right - left);
        let position = left + 0.5 * (1.0 + self.element.nodes[node]) * (right - left);
        position.max(left + margin(left)).min(right - margin(right))
    }

    /// The weighted sum of one field's values in an element.
    #[inline(always)]
    pub fn combine<T: Linear>(&self, weights: &[f64], element: usize, field: usize, vector: &[T]) -> T {
        let first = self.index(element, 0, field);
        weights
            .iter()
            .enumerate()
            .fold(T::default(), |sum, (node, &weight)| sum + vector[first + node * self.fields] * weight)
    }

    /// The first unknown that a port reads at one point, and the weights of it and the next nodes.
    #[inline(always)]
    fn stencil(&self, port: Port, point: usize) -> (usize, &[f64]) {
        let count = self.element.degree + 1;
        let place = |site: usize| self.sites[site];
        let ((element, node), field, slope) = match port {
            Port::Lumped(lumped) => return (self.banded + lumped, &[1.0]),
            Port::Value(field) => ((point / count, point % count), field, false),
            Port::Slope(field, _) | Port::Mode(field, _) => ((point / count, point % count), field, true),
            Port::SiteValue { site, field } => (place(site), field, false),
            Port::SiteSlope { site, field, .. } => (place(site), field, true),
        };
        match slope {
            true => (self.index(element, 0, field), &self.element.slopes[node * count..][..count]),
            false => (self.index(element, node, field), &[1.0]),
        }
    }

    /// Reads a port at every point of `values`.
    #[inline(always)]
    pub fn gather<T: Linear>(&self, port: Port, vector: &[T], values: &mut [T]) {
        match port {
            Port::Lumped(lumped) => values.fill(vector[self.banded + lumped]),
            Port::Value(field) | Port::Slope(field, _) => {
                gather(self, field, port == Port::Slope(field, 0), vector, values)
            }
            _ => {
                let (first, weights) = self.stencil(port, 0);
                values[0] = self.combine(weights, 0, 0, &vector[first..]);
            }
        }
    }

    /// Adds the transpose of [`Line::gather`].
    #[inline(always)]
    pub fn scatter<T: Linear>(&self, port: Port, values: &[T], vector: &mut [T]) {
        match port {
            Port::Lumped(lumped) => values.iter().for_each(|&value| vector[self.banded + lumped] += value),
            Port::Value(field) | Port::Slope(field, _) => {
                scatter(self, field, port == Port::Slope(field, 0), values, vector)
            }
            _ => {
                let (first, weights) = self.stencil(port, 0);
                weights
                    .iter()
                    .enumerate()
                    .for_each(|(node, &weight)| vector[first + node * self.fields] += values[0] * weight);
            }
        }
    }

    /// Adds a part's share of the Jacobian.
    #[inline(always)]
    pub fn assemble_part(&self, Part { block, registers, .. }: &Part, matrix: &mut Bordered) {
        for partial in &block.rows.by_port {
            let (row, column) = (block.targets[partial.of].0, block.ports[partial.by].0);
            self.assemble(row, column, registers.get(partial.slot), matrix);
        }
    }

    /// Adds to the matrix: scatter through `row`, of `coefficients` times a gather through `column`.
    #[inline(always)]
    fn assemble(&self, row: Port, column: Port, coefficients: &[f64], matrix: &mut Bordered) {
        match (row, column) {
            (Port::Lumped(i), Port::Lumped(j)) => {
                *matrix.entry(self.banded + i, self.banded + j) += coefficients.iter().sum::<f64>();
            }
            (Port::Lumped(i), Port::Value(_) | Port::Slope(..)) => {
                self.scatter(column, coefficients, matrix.border_row(i))
            }
            (Port::Value(_) | Port::Slope(..), Port::Lumped(j)) => {
                self.scatter(row, coefficients, matrix.border_column(j))
            }
            (Port::Value(i) | Port::Slope(i, _), Port::Value(j) | Port::Slope(j, _)) => {
                assemble(self, [i, j], [row == Port::Slope(i, 0), column == Port::Slope(j, 0)], coefficients, matrix);
            }
            _ => {
                for (point, &coefficient) in coefficients.iter().enumerate() {
                    let ((i, left), (j, right)) = (self.stencil(row, point), self.stencil(column, point));
                    self.add_outer([i, j], coefficient, [left, right], matrix);
                }
            }
        }
    }

    fn add_outer(&self, [row, column]: [usize; 2], factor: f64, [left, right]: [&[f64]; 2], matrix: &mut Bordered) {
        for (i, a) in left.iter().enumerate() {
            for (j, b) in right.iter().enumerate() {
                *matrix.entry(row + i * self.fields, column + j * self.fields) += factor * a * b;
            }
        }
    }

    /// Adds the damping's share of the residual.
    pub fn damp(&self, vector: &[f64], residual: &mut [f64]) {
        let mode = &self.element.modes[0];
        for &Damping { element, field, strength } in &self.damping {
            let amount = strength * self.combine(mode, element, field, vector);
            mode.iter()
                .enumerate()
                .for_each(|(node, weight)| residual[self.index(element, node, field)] += amount * weight);
        }
    }

    pub fn assemble_damping(&self, matrix: &mut Bordered) {
        let mode = &self.element.modes[0][..];
        for &Damping { element, field, strength } in &self.damping {
            self.add_outer([self.index(element, 0, field); 2], strength, [mode, mode], matrix);
        }
    }

    /// Finds a position, and writes the weights of the element's nodes that give a derivative there.
    pub fn locate(&self, position: f64, order: usize, weights: &mut [f64]) -> usize {
        let element = self.grid.as_ref().map_or(0, |grid| grid.cell_at(position));
        let [left, right] = self.ends_of(element);
        self.element.reading(2.0 * (position - left) / (right - left) - 1.0, order, weights);
        let scale = (2.0 / (right - left)).powi(order as i32);
        weights.iter_mut().for_each(|weight| *weight *= scale);
        element
    }

    /// The element and node of a site, or else of a point.
    pub fn node_of(&self, site: Option<usize>, point: usize) -> (usize, usize) {
        let count = self.element.degree + 1;
        site.map_or((point / count, point % count), |site| self.sites[site])
    }

    /// Writes the coordinate, or with `stretch` half the element's length, at each point or at a site.
    pub fn place(&self, site: Option<usize>, stretch: bool, values: &mut [f64]) {
        for (point, value) in values.iter_mut().enumerate() {
            let (element, node) = self.node_of(site, point);
            let [left, right] = self.ends_of(element);
            *value = if stretch { 0.5 * (right - left) } else { self.position(element, node) };
        }
    }

    /// The element and node of every point.
    pub fn nodes(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        let degree = self.element.degree;
        (0..self.elements).flat_map(move |element| (0..=degree).map(move |node| (element, node)))
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn gather<T: Linear>(line: &Line, field: usize, slope: bool, vector: &[T], values: &mut [T]) {
    let fields = line.fields;
    unrolled!(line, count => {
        let by_basis = &line.element.slopes_by_basis[..count * count];
        for (element, values) in values.chunks_exact_mut(count).enumerate() {
            let nodal = &vector[element * (count - 1) * fields + field..][..(count - 1) * fields + 1];
            if !slope {
                (0..count).for_each(|node| values[node] = nodal[node * fields]);
                continue;
            }
            // Differences from one node keep a large offset out of the rounding.
            values.fill(T::default());
            for node in 1..count {
                let change = nodal[node * fields] - nodal[0];
                (0..count).for_each(|point| values[point] += change * by_basis[node * count + point]);
            }
        }
    })
}

#[multiversion(targets("x86_64+avx2"))]
fn scatter<T: Linear>(line: &Line, field: usize, slope: bool, values: &[T], vector: &mut [T]) {
    let fields = line.fields;
    unrolled!(line, count => {
        let by_basis = &line.element.slopes_by_basis[..count * count];
        for (element, values) in values.chunks_exact(count).enumerate() {
            let nodal = &mut vector[element * (count - 1) * fields + field..][..(count - 1) * fields + 1];
            for node in 0..count {
                nodal[node * fields] += match slope {
                    true => (0..count).fold(T::default(), |sum, point| sum + values[point] * by_basis[node * count + point]),
                    false => values[node],
                };
            }
        }
    })
}

#[multiversion(targets("x86_64+avx2"))]
fn assemble(line: &Line, [row, column]: [usize; 2], slopes: [bool; 2], coefficients: &[f64], matrix: &mut Bordered) {
    let fields = line.fields;
    unrolled!(line, count => {
        let (by_point, by_basis) = (&line.element.slopes[..count * count], &line.element.slopes_by_basis[..count * count]);
        for (element, c) in coefficients.chunks_exact(count).enumerate() {
            for i in 0..count {
                let entries = matrix.band_row(line.index(element, i, row), line.index(element, 0, column));
                let mut sums = [0.0; HIGHEST_DEGREE + 1];
                let sums = &mut sums[..count];
                match slopes {
                    [false, false] => {
                        entries[i * fields] += c[i];
                        continue;
                    }
                    [false, true] => add_scaled(sums, c[i], &by_point[i * count..][..count]),
                    [true, false] => (0..count).for_each(|j| sums[j] = by_basis[i * count + j] * c[j]),
                    [true, true] => (0..count).for_each(|q| add_scaled(sums, by_basis[i * count + q] * c[q], &by_point[q * count..][..count])),
                }
                match fields {
                    1 => add_scaled(&mut entries[..count], 1.0, sums),
                    _ => (0..count).for_each(|j| entries[j * fields] += sums[j]),
                }
            }
        }
    })
}

//! How the nodes of a box or a mesh are numbered, and how its cells are batched into zones.
//!
//! A zone's points are ordered point by point, with its cells innermost, so that every loop over
//! them is SIMD across cells whatever the element.

use super::reference::lattice;
use super::rule::{Locus, Rule, Table};
use super::wiring::Wiring;
use crate::cache::Cache;
use crate::lanes::{Linear, add_scaled};
use crate::system::block;
use ::mesh::Shape;
use formula::Id;
use multiversion::multiversion;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

/// A zone has about this many points, so that its registers stay in the second-level cache.
const ZONE_POINTS: usize = 512;

/// The cells that a topology numbers.
#[derive(Clone, Debug)]
pub enum Cells {
    /// So many along each axis, the first varying fastest.
    Box {
        counts: [usize; 3],
        periodic: [bool; 3],
    },
    Mesh(Arc<::mesh::Mesh>),
}

/// Cells of one shape, with the points of one rule in each.
#[derive(Debug)]
pub struct Zone {
    pub rule: Arc<Rule>,
    /// The block of the system that is evaluated here.
    pub block: usize,
    pub cells: Vec<u32>,
    /// The number of each node of the element, in each cell.
    pub nodes: Vec<u32>,
    /// On a mesh, the geometry at each point.
    pub frames: OnceLock<Vec<super::geometry::Frame>>,
}

#[derive(Debug)]
pub struct Topology {
    pub cells: Cells,
    pub dimension: usize,
    pub degree: usize,
    pub nodes: usize,
    /// Cell c has the nodes `cell_nodes[starts[c]..starts[c + 1]]`.
    pub starts: Vec<usize>,
    pub cell_nodes: Vec<u32>,
    /// The interior, the faces, the single points, and last the nodes whose rows conditions replace.
    pub zones: Vec<Zone>,
    pub wirings: Cache<Id, Wiring>,
}

impl Topology {
    pub fn new(cells: Cells, dimension: usize, degree: usize) -> Topology {
        let (zones, wirings) = (Vec::new(), Cache::default());
        let mut topology =
            Topology { cells, dimension, degree, nodes: 0, starts: vec![0], cell_nodes: Vec::new(), zones, wirings };
        let facets = match topology.cells.clone() {
            Cells::Box { counts, periodic } => topology.number_box(counts, periodic),
            Cells::Mesh(mesh) => topology.number_mesh(&mesh),
        };
        let mut kinds: BTreeMap<(Locus, usize, Shape), Vec<u32>> = BTreeMap::new();
        for cell in 0..topology.starts.len() - 1 {
            kinds.entry((Locus::Inside, block::INTERIOR, topology.shape(cell))).or_default().push(cell as u32);
        }
        for ::mesh::Facet { cell, side, boundary } in facets {
            let (face, shape) = (boundary as usize, topology.shape(cell as usize));
            kinds.entry((Locus::Side(side), block::fluxes(face), shape)).or_default().push(cell);
            kinds.entry((Locus::SideNodes(side), block::conditions(face), shape)).or_default().push(cell);
        }
        for ((locus, block, shape), cells) in kinds {
            let rule = Rule::of(shape, degree, locus);
            let batch = (ZONE_POINTS / rule.points.len()).next_multiple_of(4).max(4);
            let zones: Vec<Zone> = cells.chunks(batch).map(|cells| topology.zone(&rule, block, cells)).collect();
            topology.zones.extend(zones);
        }
        let points = topology.zone(&topology.zones[0].rule, block::POINTS, &[]);
        let first_replacing = topology.zones.partition_point(|zone| !block::holds_conditions(zone.block));
        topology.zones.insert(first_replacing, points);
        topology
    }

    pub fn shape(&self, cell: usize) -> Shape {
        match &self.cells {
            Cells::Mesh(mesh) => mesh.shape(cell),
            Cells::Box { .. } if self.dimension == 2 => Shape::Quadrilateral,
            Cells::Box { .. } => Shape::Hexahedron,
        }
    }

    /// The zones that fill the domain, each with its number.
    pub fn interior(&self) -> impl Iterator<Item = (usize, &Zone)> {
        self.zones.iter().enumerate().filter(|own| own.1.block == block::INTERIOR)
    }

    pub fn nodes_of(&self, cell: usize) -> &[u32] {
        &self.cell_nodes[self.starts[cell]..self.starts[cell + 1]]
    }

    /// A box's cell as its number along each axis.
    #[inline]
    pub fn steps_of(counts: [usize; 3], cell: u32) -> [usize; 3] {
        let [nx, ny, _] = counts.map(|count| count as u32);
        [cell % nx, cell / nx % ny, cell / (nx * ny)].map(|step| step as usize)
    }

    fn zone(&self, rule: &Arc<Rule>, block: usize, cells: &[u32]) -> Zone {
        let each = |node: usize| cells.iter().map(move |&cell| self.nodes_of(cell as usize)[node]);
        let nodes = (0..rule.reference.nodes.len()).flat_map(each).collect();
        Zone { rule: rule.clone(), block, cells: cells.to_vec(), nodes, frames: OnceLock::new() }
    }

    /// Numbers the nodes, and returns the sides of cells that lie on the boundary.
    fn number_box(&mut self, counts: [usize; 3], periodic: [bool; 3]) -> Vec<::mesh::Facet> {
        let (dimension, degree) = (self.dimension, self.degree);
        let along: [usize; 3] =
            std::array::from_fn(|k| if k < dimension { counts[k] * degree + usize::from(!periodic[k]) } else { 1 });
        self.nodes = along.iter().product();
        let steps: Vec<[usize; 3]> = lattice(dimension, [degree; 3]).collect();
        let mut facets = Vec::new();
        for (cell, at) in lattice(dimension, counts.map(|count| count - 1)).enumerate() {
            self.cell_nodes.extend(steps.iter().map(|step| {
                let [i, j, k] =
                    [0, 1, 2].map(|k| Some(at[k] * degree + step[k]).filter(|&i| i < along[k]).unwrap_or(0));
                (i + along[0] * (j + along[1] * k)) as u32
            }));
            self.starts.push(self.cell_nodes.len());
            let is_outer = |side: &usize| !periodic[side / 2] && at[side / 2] == side % 2 * (counts[side / 2] - 1);
            let facet = |side: usize| ::mesh::Facet { cell: cell as u32, side: side as u8, boundary: side as u32 };
            facets.extend((0..2 * dimension).filter(is_outer).map(facet));
        }
        facets
    }

    fn number_mesh(&mut self, mesh: &::mesh::Mesh) -> Vec<::mesh::Facet> {
        let mut known: FxHashMap<[(u32, u16); 4], u32> = FxHashMap::default();
        let mut rule = Rule::of(mesh.shape(0), self.degree, Locus::Inside);
        for cell in 0..mesh.cells() {
            if cell > 0 && mesh.shape(cell) != mesh.shape(cell - 1) {
                rule = Rule::of(mesh.shape(cell), self.degree, Locus::Inside);
            }
            for node in 0..rule.reference.nodes.len() {
                let weights = mesh.corners(cell).iter().zip(rule.reference.corner_weights(node));
                let mut weights = weights.filter(|pair| pair.1 > 0).map(|(&vertex, weight)| (vertex, weight as u16));
                let mut key = [(); 4].map(|()| weights.next().unwrap_or((u32::MAX, 0)));
                key.sort_unstable();
                let next = self.nodes as u32;
                // A node that rests on more than four corners lies inside a cube, and is shared with no other.
                let number = if weights.next().is_some() { next } else { *known.entry(key).or_insert(next) };
                self.nodes += usize::from(number == next);
                self.cell_nodes.push(number);
            }
            self.starts.push(self.cell_nodes.len());
        }
        mesh.facets().to_vec()
    }
}

impl Zone {
    pub fn points(&self) -> usize {
        if self.cells.is_empty() { 1 } else { self.cells.len() * self.rule.points.len() }
    }

    /// One node of the element, in each cell.
    #[inline(always)]
    pub fn numbers(&self, node: usize) -> &[u32] {
        &self.nodes[node * self.cells.len()..][..self.cells.len()]
    }

    /// Whether a table is dense enough that the cells' nodes are best copied out once.
    #[inline(always)]
    fn rereads(&self, table: &Table) -> bool {
        table.len() * table[0].len() > 2 * self.rule.reference.nodes.len()
    }
}

/// Reads a table at every point of a zone. `vector` starts at the field, whose entries lie `fields` apart.
#[multiversion(targets("x86_64+avx2"))]
pub fn gather<T: Linear>(zone: &Zone, table: &Table, fields: usize, vector: &[T], values: &mut [T]) {
    let cells = zone.cells.len();
    let read = |&node: &u32| vector[node as usize * fields];
    let local: Vec<T> = if zone.rereads(table) { zone.nodes.iter().map(read).collect() } else { Vec::new() };
    values.fill(T::default());
    for (row, values) in table.iter().zip(values.chunks_exact_mut(cells)) {
        for &(node, weight) in row {
            if local.is_empty() {
                values.iter_mut().zip(zone.numbers(node)).for_each(|(value, node)| *value += read(node) * weight);
            } else {
                add_scaled(values, weight, &local[node * cells..][..cells]);
            }
        }
    }
}

/// Adds the transpose of [`gather`].
#[multiversion(targets("x86_64+avx2"))]
pub fn scatter<T: Linear>(zone: &Zone, table: &Table, fields: usize, values: &[T], vector: &mut [T]) {
    let cells = zone.cells.len();
    let mut local = vec![T::default(); if zone.rereads(table) { zone.nodes.len() } else { 0 }];
    for (row, values) in table.iter().zip(values.chunks_exact(cells)) {
        for &(node, weight) in row {
            if local.is_empty() {
                let targets = zone.numbers(node).iter().zip(values);
                targets.for_each(|(&node, &value)| vector[node as usize * fields] += value * weight);
            } else {
                add_scaled(&mut local[node * cells..][..cells], weight, values);
            }
        }
    }
    zone.nodes.iter().zip(local).for_each(|(&node, value)| vector[node as usize * fields] += value);
}

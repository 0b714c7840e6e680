//! Where one system's Jacobian has entries on one topology, and its assembly.
//!
//! The pattern follows from the tables that the system's partial derivatives pair. So an element of
//! a box couples its nodes only along the grid's lines, unless an equation mixes two directions.

use super::Region;
use super::rule::Rule;
use super::topology::{Cells, Topology, Zone};
use crate::cache::entry;
use crate::lanes::add_scaled;
use crate::operator::Part;
use crate::system::{Block, Partial, Port, System, block};
use multiversion::multiversion;
use rayon::prelude::*;
use std::sync::Arc;

/// So many zones' element matrices are held at once, while threads share them.
const WAVE: usize = 64;

/// The pairs of an element's nodes that one block couples under one rule.
#[derive(Debug, Default)]
struct Couplings {
    pairs: Vec<[usize; 2]>,
    /// The place of each pair among them, row by row.
    places: Vec<u32>,
}

#[derive(Debug)]
struct Wired {
    couplings: Arc<Couplings>,
    /// For each pair and cell, the place of the second node among the neighbours of the first.
    ranks: Vec<u16>,
    /// For each field, 1 at the points that give a replaced row its condition.
    claims: Vec<Vec<f64>>,
}

#[derive(Debug)]
pub struct Wiring {
    pub analysis: Arc<sparse::Analysis>,
    pub replaced: Vec<usize>,
    zones: Vec<Wired>,
}

/// The row's and the column's port of a partial derivative.
fn ports(block: &Block, partial: &Partial) -> [Port; 2] {
    [block.targets[partial.of].0, block.ports[partial.by].0]
}

impl Couplings {
    fn new(rule: &Rule, block: &Block) -> Couplings {
        let size = rule.reference.nodes.len();
        let mut couplings = Couplings { pairs: Vec::new(), places: vec![u32::MAX; size * size] };
        for partial in &block.rows.by_port {
            let [Some((rows, _)), Some((columns, _))] = ports(block, partial).map(|port| rule.table(port)) else {
                continue;
            };
            for (row, column) in rows.iter().zip(columns) {
                for [i, j] in row.iter().flat_map(|i| column.iter().map(|j| [i.0, j.0])) {
                    if couplings.places[i * size + j] == u32::MAX {
                        couplings.places[i * size + j] = couplings.pairs.len() as u32;
                        couplings.pairs.push([i, j]);
                    }
                }
            }
        }
        couplings
    }
}

impl Wiring {
    pub fn new(topology: &Topology, system: &System) -> Wiring {
        let mut zones: Vec<Wired> = Vec::new();
        for (index, zone) in topology.zones.iter().enumerate() {
            let previous = topology.zones[..index].last();
            let couplings =
                match previous.filter(|last| last.block == zone.block && Arc::ptr_eq(&last.rule, &zone.rule)) {
                    Some(_) => zones[index - 1].couplings.clone(),
                    None => Couplings::new(&zone.rule, &system.blocks[zone.block]).into(),
                };
            zones.push(Wired { couplings, ranks: Vec::new(), claims: Vec::new() });
        }
        let (starts, neighbours) = neighbours(topology, &zones);
        zones.par_iter_mut().zip(&topology.zones).with_min_len(WAVE).for_each(|(wired, zone)| {
            let rank = |(&i, j): (&u32, &u32)| {
                neighbours[starts[i as usize]..starts[i as usize + 1]].partition_point(|other| other < j) as u16
            };
            let ranks = |&[i, j]: &[usize; 2]| zone.numbers(i).iter().zip(zone.numbers(j)).map(rank);
            wired.ranks = wired.couplings.pairs.iter().flat_map(ranks).collect();
        });
        let (replaced, fixed) = claim(topology, system, &mut zones);
        let (centres, widths): (Vec<[f32; 3]>, Vec<[f32; 3]>) =
            (0..topology.starts.len() - 1).map(|cell| extent(topology, cell)).unzip();
        let cells = sparse::Cells {
            starts: &topology.starts,
            nodes: &topology.cell_nodes,
            fields: system.fields,
            centres: &centres,
            widths: &widths,
        };
        let analysis = sparse::Analysis::new(pattern(&starts, &neighbours, system), &cells, &fixed).into();
        Wiring { analysis, replaced, zones }
    }

    pub fn claims(&self, zone: usize, field: usize) -> &[f64] {
        &self.zones[zone].claims[field]
    }

    /// Empties the rows that conditions replace.
    pub fn clear_replaced(&self, entries: &mut [f64]) {
        let starts = &self.analysis.pattern().starts;
        self.replaced.iter().for_each(|&row| entries[starts[row]..starts[row + 1]].fill(0.0));
    }

    /// Adds the parts' shares of the Jacobian.
    pub fn assemble(&self, region: &Region, parts: &[Part], entries: &mut [f64]) {
        let (zones, starts) = (&region.topology.zones, &self.analysis.pattern().starts);
        let local = |part: &Part| element_matrices(&zones[part.zone], &self.zones[part.zone].couplings, part);
        let is_shared = parts.len() > WAVE;
        for wave in parts.chunks(if is_shared { WAVE } else { 1 }) {
            let matrices: Vec<_> =
                if is_shared { wave.par_iter().map(local).collect() } else { wave.iter().map(local).collect() };
            for (part, matrices) in wave.iter().zip(matrices) {
                let (zone, wired) = (&zones[part.zone], &self.zones[part.zone]);
                let cells = zone.cells.len().max(1);
                for ([row, column], values) in matrices {
                    let by_pair = wired.ranks.chunks_exact(cells).zip(values.chunks_exact(cells));
                    for (&[i, _], (ranks, values)) in wired.couplings.pairs.iter().zip(by_pair) {
                        for ((&node, &rank), value) in zone.numbers(i).iter().zip(ranks).zip(values) {
                            let first = starts[node as usize * region.fields + row];
                            entries[first + usize::from(rank) * region.fields + column] += value;
                        }
                    }
                }
            }
        }
        self.assemble_border(region, parts, entries);
    }

    /// The rows and the columns of the lumped states, which are dense.
    fn assemble_border(&self, region: &Region, parts: &[Part], entries: &mut [f64]) {
        let (starts, nodal) = (&self.analysis.pattern().starts, region.topology.nodes * region.fields);
        let size = starts.len() - 1;
        let mut columns = vec![Vec::new(); size - nodal];
        for part in parts.iter().filter(|_| size > nodal) {
            for partial in &part.block.rows.by_port {
                let values = part.registers.get(partial.slot);
                match ports(part.block, partial) {
                    [Port::Lumped(row), column] => {
                        region.scatter(part.zone, column, values, &mut entries[starts[nodal + row]..][..size]);
                    }
                    [row, Port::Lumped(column)] => {
                        columns[column].resize(nodal, 0.0);
                        region.scatter(part.zone, row, values, &mut columns[column]);
                    }
                    _ => {}
                }
            }
        }
        for (column, values) in columns.iter().enumerate() {
            values.iter().zip(&starts[1..]).for_each(|(value, end)| entries[end + nodal + column - size] += value);
        }
    }
}

/// For each pair of fields that a part couples, the entry of each pair of nodes in each cell.
#[multiversion(targets("x86_64+avx2"))]
fn element_matrices(zone: &Zone, couplings: &Couplings, part: &Part) -> Vec<([usize; 2], Vec<f64>)> {
    let (cells, size) = (zone.cells.len(), zone.rule.reference.nodes.len());
    let mut matrices: Vec<([usize; 2], Vec<f64>)> = Vec::new();
    for partial in &part.block.rows.by_port {
        let [Some((rows, row)), Some((columns, column))] = ports(part.block, partial).map(|port| zone.rule.table(port))
        else {
            continue;
        };
        let coefficients = part.registers.get(partial.slot);
        if coefficients.iter().all(|&coefficient| coefficient == 0.0) {
            continue;
        }
        let matrix = entry(&mut matrices, [row, column], || vec![0.0; couplings.pairs.len() * cells]);
        for ((row, column), coefficients) in rows.iter().zip(columns).zip(coefficients.chunks_exact(cells)) {
            for &(i, left) in row {
                let places = &couplings.places[i * size..][..size];
                for &(j, right) in column {
                    add_scaled(&mut matrix[places[j] as usize * cells..][..cells], left * right, coefficients);
                }
            }
        }
    }
    matrices
}

/// The sorted neighbours of every node, itself included, as compressed rows.
fn neighbours(topology: &Topology, wired: &[Wired]) -> (Vec<usize>, Vec<u32>) {
    let each = |visit: &mut dyn FnMut(&[u32], &[u32])| {
        for (zone, Wired { couplings, .. }) in topology.zones.iter().zip(wired) {
            let size = zone.rule.reference.nodes.len();
            for &[i, j] in couplings.pairs.iter().filter(|[i, j]| i != j) {
                visit(zone.numbers(i), zone.numbers(j));
                if couplings.places[j * size + i] == u32::MAX {
                    visit(zone.numbers(j), zone.numbers(i));
                }
            }
        }
    };
    let mut ends = vec![1; topology.nodes];
    each(&mut |rows, _| rows.iter().for_each(|&row| ends[row as usize] += 1));
    let mut total = 0;
    ends.iter_mut().for_each(|end| (*end, total) = (total, total + *end));
    let mut listed = vec![0; total];
    each(&mut |rows, columns| {
        for (&row, &column) in rows.iter().zip(columns) {
            listed[ends[row as usize]] = column;
            ends[row as usize] += 1;
        }
    });
    let (mut starts, mut neighbours, mut first) = (vec![0], Vec::new(), 0);
    for (node, end) in ends.into_iter().enumerate() {
        listed[end] = node as u32;
        listed[first..=end].sort_unstable();
        neighbours.extend(listed[first..=end].chunk_by(|a, b| a == b).map(|same| same[0]));
        starts.push(neighbours.len());
        first = end + 1;
    }
    (starts, neighbours)
}

/// Every field of a node meets every field of its neighbours, and all the lumped states.
fn pattern(node_starts: &[usize], neighbours: &[u32], system: &System) -> sparse::Pattern {
    let fields = system.fields as u32;
    let nodal = (node_starts.len() as u32 - 1) * fields;
    let size = nodal + system.lumped as u32;
    let (mut starts, mut columns) = (vec![0], Vec::with_capacity(neighbours.len() * system.fields.pow(2)));
    for row in 0..size {
        match node_starts.get((row / fields) as usize..).filter(|_| row < nodal) {
            Some([first, end, ..]) => {
                neighbours[*first..*end].iter().for_each(|node| columns.extend(node * fields..(node + 1) * fields));
            }
            _ => columns.extend(0..nodal),
        }
        columns.extend(nodal..size);
        starts.push(columns.len());
    }
    sparse::Pattern { starts, columns }
}

/// Gives each replaced row to the first face that has a condition for it, since two could cancel. The cells of that
/// face share it by their areas, so a value that jumps between them keeps its integral.
/// Returns those rows, and for every unknown whether a condition fixes it outright.
fn claim(topology: &Topology, system: &System, wired: &mut [Wired]) -> (Vec<usize>, Vec<bool>) {
    let size = topology.nodes * system.fields + system.lumped;
    let (mut replaced, mut owners, mut fixed) = (Vec::new(), vec![None; size], vec![false; size]);
    for (zone, wired) in topology.zones.iter().zip(wired).filter(|pair| block::holds_conditions(pair.0.block)) {
        let block = &system.blocks[zone.block];
        wired.claims = vec![Vec::new(); system.fields];
        for (row, &(port, _)) in block.targets.iter().enumerate() {
            let Port::Value(field) = port else { continue };
            let stands_alone = block.rows.by_port.iter().all(|own| own.of != row || block.ports[own.by].0 == port);
            for &node in zone.rule.values.iter().flat_map(|read| zone.numbers(read[0].0)) {
                let unknown = node as usize * system.fields + field;
                let is_first = owners[unknown].is_none();
                wired.claims[field].push(f64::from(*owners[unknown].get_or_insert(zone.block) == zone.block));
                replaced.extend(is_first.then_some(unknown));
                fixed[unknown] |= is_first && stands_alone;
            }
        }
    }
    (replaced, fixed)
}

/// The centre of a cell and its width along each axis, which guide the order of elimination.
fn extent(topology: &Topology, cell: usize) -> ([f32; 3], [f32; 3]) {
    let mesh = match &topology.cells {
        Cells::Box { counts, .. } => return (Topology::steps_of(*counts, cell as u32).map(|k| k as f32), [1.0; 3]),
        Cells::Mesh(mesh) => mesh,
    };
    let (position, jacobian) = mesh.map(cell, mesh.shape(cell).centre());
    let bounds = mesh.bounds();
    let span = bounds.iter().map(|[low, high]| high - low).fold(0.0, f64::max);
    let width = |axis: usize| jacobian[axis].iter().map(|slope| slope.abs()).fold(0.0, f64::max);
    (
        std::array::from_fn(|axis| ((position[axis] - bounds[axis][0]) / span) as f32),
        std::array::from_fn(|axis| (width(axis) / span) as f32),
    )
}

//! One [`System`] on one mesh: its residual and its Jacobian. `response.rs` has its linear responses, and
//! `transpose.rs` their transposes.
//!
//! Memories and storages are flat: part after part, and within each point by point.

mod part;
mod response;
mod transpose;

pub use part::Part;
pub use transpose::Pulled;

use crate::grid::Drift;
use crate::mesh::{Matrix, Mesh};
use crate::run::Run;
use crate::system::{Port, System, block, stage};
use rayon::prelude::*;
use std::sync::Arc;

/// From this many points on, threads share the parts.
const SHARED_POINTS: usize = 20_000;

pub struct Operator<'a> {
    pub system: &'a System,
    pub mesh: Arc<Mesh>,
    pub parts: Vec<Part<'a>>,
    pub matrix: Matrix,
    /// How many of the parts, at the front, are of the interior, and how many add to rows. The rest replace rows.
    interior: usize,
    adding: usize,
    /// Whether there is enough work for threads to share.
    pub is_large: bool,
    run: Run<'a>,
    calls_are_current: bool,
}

impl<'a> Operator<'a> {
    pub fn new(system: &'a System, mesh: &Arc<Mesh>, run: &Run<'a>) -> Self {
        let ((zones, adding), matrix) = (mesh.zones(), mesh.matrix(system));
        let is_large = zones.iter().map(|zone| zone.1).sum::<usize>() > SHARED_POINTS && mesh.has_costly_factors();
        let part = |(zone, &(block, points)): (usize, &(usize, usize))| {
            let block = &system.blocks[block];
            (points > 0 && block.targets.len() + block.unmet.len() > 0)
                .then(|| Part::new(block, (mesh, &matrix), zone, points, run))
        };
        let mut parts: Vec<Part> = match is_large {
            true => zones.par_iter().enumerate().filter_map(part).collect(),
            false => zones.iter().enumerate().filter_map(part).collect(),
        };
        parts.iter_mut().fold(0, |offset, part| {
            part.offset = offset;
            part.next_offset()
        });
        Operator {
            interior: parts.partition_point(|part| zones[part.zone].0 == block::INTERIOR),
            adding: parts.partition_point(|part| part.zone < adding),
            mesh: mesh.clone(),
            run: *run,
            calls_are_current: false,
            system,
            parts,
            matrix,
            is_large,
        }
    }

    pub fn unknowns(&self) -> usize {
        self.mesh.nodal() + self.system.lumped
    }

    pub fn memories(&self) -> usize {
        self.parts.last().map_or(0, Part::next_offset)
    }

    /// The most points of any part.
    pub fn most_points(&self) -> usize {
        self.parts.iter().map(|part| part.registers.points()).max().unwrap_or(1)
    }

    pub fn interior(&self) -> &[Part<'a>] {
        &self.parts[..self.interior]
    }

    #[inline(always)]
    fn each_part(&mut self, act: impl Fn(&mut Part, &Mesh, &Run) + Sync) {
        let (mesh, run) = (&*self.mesh, &self.run);
        match self.is_large {
            true => self.parts.par_iter_mut().with_min_len(8).for_each(|part| act(part, mesh, run)),
            false => self.parts.iter_mut().for_each(|part| act(part, mesh, run)),
        }
    }

    #[inline(always)]
    pub fn run(&mut self, stage: usize) {
        self.each_part(|part, _, run| part.block.program.run(stage, &mut part.registers, run.parameters));
    }

    /// Sets the time and the shift. `drifts` says how the time moves with each group, if it does.
    pub fn set_time(&mut self, time: f64, shift: f64, latches: &[bool], drifts: &[Drift]) {
        self.parts.iter_mut().for_each(|part| part.set_time(time, shift, latches, drifts));
        self.run(stage::TIME);
    }

    pub fn set_memory(&mut self, memory: &[f64]) {
        for part in &mut self.parts {
            for (index, &slot) in part.block.memories.iter().enumerate() {
                let range = part.memory(index);
                copy(&memory[range], part.registers.get_mut(slot));
            }
        }
    }

    /// Evaluates the rows and storages at every point.
    pub fn evaluate(&mut self, unknowns: &[f64]) {
        self.each_part(|part, mesh, run| {
            for &(port, slot) in &part.block.ports {
                mesh.gather(part.zone, port, unknowns, part.registers.get_mut(slot));
            }
            part.block.program.run(stage::RESIDUAL, &mut part.registers, run.parameters);
        });
    }

    pub fn residual(&mut self, unknowns: &[f64], residual: &mut [f64]) {
        self.evaluate(unknowns);
        residual.fill(0.0);
        if let Mesh::Line(line) = &*self.mesh {
            line.damp(unknowns, residual);
        }
        for (index, part) in self.parts.iter().enumerate() {
            if index == self.adding {
                self.matrix.replaced().iter().for_each(|&row| residual[row] = 0.0);
            }
            for (&(port, _), &slot) in part.block.targets.iter().zip(&part.block.rows.values) {
                self.mesh.scatter(part.zone, port, part.registers.get(slot), residual);
            }
        }
    }

    /// The storages at the latest evaluation.
    pub fn storages(&self, storages: &mut [f64]) {
        for part in &self.parts {
            for (index, &slot) in part.block.storages.values.iter().enumerate() {
                copy(part.registers.get(slot), &mut storages[part.memory(index)]);
            }
        }
    }

    /// The line of a row that was not finite at the latest evaluation.
    pub fn broken_line(&self) -> Option<usize> {
        self.parts.iter().find_map(|part| {
            let mut rows = part.block.targets.iter().zip(&part.block.rows.values);
            rows.find(|row| part.registers.get(*row.1).iter().any(|value| !value.is_finite())).map(|row| row.0.1)
        })
    }

    /// Assembles and factorises the Jacobian at the latest evaluation.
    pub fn factor(&mut self, sizes: &[f64]) -> bool {
        self.run(stage::JACOBIAN);
        self.matrix.factor(&self.mesh, self.parts.split_at(self.adding).into(), sizes)
    }

    /// Writes how far rounding alone could move each unknown, by the latest factors.
    pub fn rounding(&self, scratch: &mut [f64], change: &mut [f64]) {
        change.fill(0.0);
        for Part { block, registers, zone, .. } in &self.parts {
            let scratch = &mut scratch[..registers.points()];
            for partial in &block.rows.by_port {
                let target = block.targets[partial.of].0;
                if matches!(target, Port::Slope(..) | Port::Mode(..)) {
                    continue;
                }
                let (slopes, values) = (registers.get(partial.slot), registers.get(block.ports[partial.by].1));
                for (size, (slope, value)) in scratch.iter_mut().zip(slopes.iter().zip(values.iter().cycle())) {
                    *size = f64::EPSILON * (slope * value).abs();
                }
                self.mesh.scatter(*zone, target, scratch, change);
            }
        }
        // Unequal weights keep the rows' shares from cancelling.
        change.iter_mut().enumerate().for_each(|(row, size)| *size *= 1.0 + 3.0 * (row % 3) as f64);
        self.matrix.solve(change);
    }
}

/// Slices of one number are the rule for ODEs, and a call to `memcpy` would dominate them.
#[inline(always)]
fn copy(from: &[f64], to: &mut [f64]) {
    match (from, to) {
        ([from], [to]) => *to = *from,
        (from, to) => to.copy_from_slice(from),
    }
}

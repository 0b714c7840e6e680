//! What a run learns about its own mesh: where the solution is rough, and where advection dominates.

use crate::cache::entry;
use crate::line::Line;
use crate::mesh::Mesh;
use crate::operator::{Operator, Part};
use crate::sizes::Extent;
use crate::system::{Channel, stage};
use crate::visited::Visited;

/// A line sums its two highest modes. A region has the highest alone, which counts as so many.
const ONE_MODE: f64 = 3.0;

/// How one field moves through one element, on average.
#[derive(Clone, Copy, Debug, Default)]
pub struct Flow {
    /// The mean magnitude of the advection coefficient.
    pub speed: f64,
    /// The mean diffusion coefficient.
    pub diffusion: f64,
    /// Positive if the equation is written with its storage or its diffusion the usual way round.
    pub orientation: f64,
    /// The mean advection coefficient, with its sign.
    pub velocity: f64,
}

#[derive(Clone, Debug)]
pub struct Survey {
    /// For each element, axis and field, the highest modes summed over time.
    accumulated: Vec<f64>,
    /// Their mean up to a reading, at the reading where that is largest.
    worst: Vec<f64>,
    pub flows: Vec<Flow>,
    pub visited: Visited,
    elapsed: f64,
    /// The least value and the greatest magnitude of each base of a fractional power.
    bases: Vec<(formula::Id, [f64; 2])>,
}

impl Survey {
    pub fn new(mesh: &Mesh) -> Survey {
        let (axes, flows) = if let Mesh::Region(region) = mesh { (region.topology.dimension, 0) } else { (1, 1) };
        let cells = mesh.elements() * axes * mesh.fields();
        Survey {
            accumulated: vec![0.0; cells],
            worst: vec![0.0; cells],
            flows: vec![Flow::default(); flows * cells],
            visited: Visited::default(),
            elapsed: 0.0,
            bases: Vec::new(),
        }
    }

    /// Takes in the operator's latest evaluation, which stands for this length of time.
    pub fn measure(&mut self, operator: &mut Operator, unknowns: &[f64], length: f64, has_reading: bool) {
        self.elapsed += length;
        self.note_arguments(operator);
        let is_line = matches!(*operator.mesh, Mesh::Line(_));
        if is_line || operator.system.blocks.iter().any(|block| !block.bases.is_empty()) {
            operator.run(stage::DIAGNOSIS);
        }
        match &*operator.mesh {
            Mesh::Region(region) => region.add_roughness(unknowns, ONE_MODE * length, &mut self.accumulated),
            Mesh::Line(line) => {
                operator.interior().iter().for_each(|part| self.measure_line(line, part, unknowns, length))
            }
        }
        if has_reading {
            self.note_worst();
        }
        for Part { block, registers, .. } in &operator.parts {
            for &(base, slot) in &block.bases {
                let range = entry(&mut self.bases, base, || [0.0; 2]);
                let widen = |[least, most]: [f64; 2], value: &f64| [least.min(*value), most.max(value.abs())];
                *range = registers.get(slot).iter().fold(*range, widen);
            }
        }
    }

    fn measure_line(&mut self, mesh: &Line, interior: &Part, unknowns: &[f64], length: f64) {
        for (cell, sum) in self.accumulated.iter_mut().enumerate() {
            let (element, field) = (cell / mesh.fields, cell % mesh.fields);
            let modes = mesh.element.modes.iter().take(mesh.element.degree);
            *sum += length * modes.map(|mode| mesh.combine(mode, element, field, unknowns).abs()).sum::<f64>();
        }
        let count = mesh.element.degree + 1;
        let share = length / self.elapsed;
        let average = |kept: &mut f64, now: f64| *kept += if now.is_finite() { share * (now - *kept) } else { 0.0 };
        for transport in &interior.block.transport {
            let [speed, diffusion, capacity] = transport.coefficients.map(|slot| interior.registers.get(slot));
            for element in 0..mesh.elements {
                let mean = |values: &[f64]| values[element * count..][..count].iter().sum::<f64>() / count as f64;
                let magnitude =
                    speed[element * count..][..count].iter().map(|speed| speed.abs()).sum::<f64>() / count as f64;
                let flow = &mut self.flows[element * mesh.fields + transport.field];
                average(&mut flow.speed, magnitude);
                average(&mut flow.diffusion, mean(diffusion).abs());
                average(&mut flow.velocity, mean(speed));
                average(&mut flow.orientation, if mean(capacity) != 0.0 { mean(capacity) } else { mean(diffusion) });
            }
        }
    }

    pub fn note_arguments(&mut self, operator: &Operator) {
        for part in &operator.parts {
            for (channel, _) in &part.block.channels {
                let Channel::Call { function, arguments, .. } = channel else { continue };
                arguments
                    .iter()
                    .enumerate()
                    .for_each(|(k, &slot)| self.visited.note(function.parameters().start, k, part.registers.get(slot)));
            }
        }
    }

    fn note_worst(&mut self) {
        for (worst, sum) in self.worst.iter_mut().zip(&self.accumulated) {
            *worst = worst.max(sum / self.elapsed);
        }
    }

    /// The relative roughness of each element along each axis, in the roughest of the fields that are not `ignored`.
    pub fn roughness(&self, fields: usize, extents: &[Extent], ignored: &[usize]) -> Vec<f64> {
        let relative = |cells: &[f64]| {
            (0..fields)
                .filter(|field| !ignored.contains(field))
                .map(|field| cells[field] / extents[field].size())
                .fold(0.0, f64::max)
        };
        self.worst.chunks_exact(fields.max(1)).map(relative).collect()
    }

    /// How far below zero the base of a fractional power went, as a share of its magnitude.
    pub fn undershoot(&self) -> f64 {
        self.bases.iter().map(|(_, [least, most])| -least / most).fold(0.0, f64::max)
    }
}

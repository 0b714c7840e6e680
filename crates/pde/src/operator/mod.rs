//! One [`System`] on one mesh: its residual, its Jacobian, and the linear response of its rows and
//! storages to changes of the memories, the unknowns and the parameters.
//!
//! Memories and storages are flat: part after part, and within each point by point.

mod transpose;

pub use transpose::Pulled;

use crate::grid::Drift;
use crate::lanes::{Lanes, Linear, WIDTH};
use crate::mesh::{Matrix, Mesh};
use crate::run::{Derivatives, Run};
use crate::system::{Block, Channel, Partial, Port, Setting, System, stage};
use formula::{MOST_ARGUMENTS, Registers, Slot};
use multiversion::multiversion;
use rayon::prelude::*;
use std::ops::Range;
use std::sync::Arc;

/// From this many points on, threads share the parts.
const SHARED_POINTS: usize = 20_000;

/// The derivative of one channel at each point, for each group of parameters that moves it.
#[derive(Clone, Default)]
struct Motion {
    groups: Range<usize>,
    values: Vec<Lanes>,
}

impl Motion {
    fn new(groups: Range<usize>, points: usize, value: impl Fn(usize, usize) -> Lanes) -> Motion {
        let values = groups.clone().flat_map(|group| (0..points).map(move |point| (group, point)));
        Motion { values: values.map(|(group, point)| value(group, point)).collect(), groups }
    }
}

/// A block with its values in one zone of the mesh.
pub struct Part<'a> {
    pub block: &'a Block,
    pub zone: usize,
    pub registers: Registers,
    motions: Vec<Motion>,
    /// Where its memories begin.
    offset: usize,
}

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

/// Picks what moves with the parameters: a group of derivatives, or nothing for plain numbers.
pub trait Direction<T>: Copy {
    fn of<'m>(self, groups: &Range<usize>, values: &'m [Lanes], points: usize) -> Option<&'m [T]>;
}

impl Direction<f64> for () {
    #[inline(always)]
    fn of<'m>(self, _: &Range<usize>, _: &'m [Lanes], _: usize) -> Option<&'m [f64]> {
        None
    }
}

impl Direction<Lanes> for usize {
    #[inline(always)]
    fn of<'m>(self, groups: &Range<usize>, values: &'m [Lanes], points: usize) -> Option<&'m [Lanes]> {
        groups.contains(&self).then(|| &values[(self - groups.start) * points..][..points])
    }
}

impl<'a> Part<'a> {
    fn new(block: &'a Block, (mesh, matrix): (&Mesh, &Matrix), zone: usize, points: usize, run: &Run) -> Self {
        let (mut registers, groups) = (block.program.registers(points), run.groups());
        for &(setting, slot) in &block.settings {
            let values = registers.get_mut(slot);
            match (setting, matrix) {
                (Setting::Input(index), _) => values.fill(run.inputs[index]),
                (Setting::Latch(_), _) => {}
                (Setting::Claim(field), Matrix::Sparse(_, wiring)) => {
                    values.copy_from_slice(wiring.claims(zone, field))
                }
                _ => mesh.set(zone, setting, values),
            }
        }
        let mut motions = Vec::new();
        for (channel, slot) in &block.channels {
            let values = slot.map_or(&mut [][..], |slot| registers.get_mut(slot));
            motions.push(match *channel {
                Channel::Parameter(index) => {
                    values.fill(run.parameters[index]);
                    Motion::new(run.groups_moving(index..index + 1), points, |group, _| run.seed(index, group))
                }
                Channel::Place { site, axis, stretch } => {
                    mesh.place(zone, site, axis, stretch, values);
                    let moves = mesh.grids().get(axis).is_some_and(|grid| groups > 0 && grid.moves());
                    Motion::new(0..if moves { groups } else { 0 }, points, |group, point| {
                        let drift = mesh.motion(zone, site, point, axis, group);
                        if stretch { drift.strain * values[point] } else { drift.at(values[point]) }
                    })
                }
                Channel::Call { ref function, .. } => {
                    Motion::new(run.groups_moving(function.parameters()), points, |_, _| Lanes::default())
                }
                Channel::Time | Channel::Shift => Motion::default(),
            });
        }
        block.program.run(stage::FIXED, &mut registers, run.parameters);
        Part { block, zone, registers, motions, offset: 0 }
    }

    /// Finds how the unknown functions move with the parameters; with `all`, those whose arguments never change too.
    fn differentiate_calls(&mut self, run: &Run, all: bool) {
        let (points, mut rows) = (self.registers.points(), Vec::new());
        for ((channel, _), motion) in self.block.channels.iter().zip(&mut self.motions) {
            let Channel::Call { function, orders, arguments, varies } = channel else { continue };
            if !all && !varies {
                continue;
            }
            let (own, values) = (function.parameters(), read(&self.registers, arguments));
            let (arguments, first) = (&values[..arguments.len()], motion.groups.start);
            let mut set = |index: usize, point: usize, value: f64| {
                motion.values[(index / WIDTH - first) * points + point].0[index % WIDTH] = value;
            };
            if let Derivatives::Along(directions) = run.derivatives {
                // An unknown function is linear in its coefficients.
                rows.resize(points, 0.0);
                for (index, direction) in directions.iter().enumerate() {
                    function.evaluate(orders, arguments, direction, &mut rows);
                    rows.iter().enumerate().for_each(|(point, &value)| set(index, point, value));
                }
                continue;
            }
            rows.resize(points * own.len(), 0.0);
            function.gradients(orders, arguments, run.parameters, &mut rows);
            for (point, row) in rows.chunks_exact(own.len()).enumerate() {
                own.clone().zip(row).for_each(|(index, &value)| set(index, point, value));
            }
        }
    }

    #[inline(always)]
    fn memory(&self, index: usize) -> Range<usize> {
        let points = self.registers.points();
        self.offset + index * points..self.offset + (index + 1) * points
    }

    /// `target += partial · change`.
    #[inline(always)]
    fn respond<T: Linear>(&self, partial: &Partial, change: &[T], target: &mut [T]) {
        for ((target, &change), &factor) in target.iter_mut().zip(change).zip(self.registers.get(partial.slot)) {
            *target += change * factor;
        }
    }

    #[inline(always)]
    fn motion<T>(&self, channel: usize, direction: impl Direction<T>) -> Option<&[T]> {
        direction.of(&self.motions[channel].groups, &self.motions[channel].values, self.registers.points())
    }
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
            part.memory(part.block.memories.len()).start
        });
        Operator {
            interior: parts.partition_point(|part| zones[part.zone].0 == 0),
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
        self.parts.last().map_or(0, |part| part.memory(part.block.memories.len()).start)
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
        for part in &mut self.parts {
            let points = part.registers.points();
            for ((channel, slot), motion) in part.block.channels.iter().zip(&mut part.motions) {
                let (Channel::Time | Channel::Shift, Some(slot)) = (channel, slot) else { continue };
                let is_time = matches!(channel, Channel::Time);
                part.registers.get_mut(*slot)[0] = if is_time { time } else { shift };
                motion.groups = 0..drifts.len();
                motion.values.clear();
                for drift in drifts {
                    motion.values.extend(std::iter::repeat_n(
                        if is_time { drift.at(time) } else { drift.strain * -shift },
                        points,
                    ));
                }
            }
            for &(setting, slot) in &part.block.settings {
                if let Setting::Latch(latch) = setting {
                    part.registers.get_mut(slot)[0] = f64::from(latches[latch]);
                }
            }
        }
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
            for partial in block
                .rows
                .by_port
                .iter()
                .filter(|partial| !matches!(block.targets[partial.of].0, Port::Slope(..) | Port::Mode(..)))
            {
                let terms =
                    registers.get(partial.slot).iter().zip(registers.get(block.ports[partial.by].1).iter().cycle());
                scratch
                    .iter_mut()
                    .zip(terms)
                    .for_each(|(size, (slope, value))| *size = f64::EPSILON * (slope * value).abs());
                self.mesh.scatter(*zone, block.targets[partial.of].0, scratch, change);
            }
        }
        // Unequal weights keep the rows' shares from cancelling.
        change.iter_mut().enumerate().for_each(|(row, size)| *size *= 1.0 + 3.0 * (row % 3) as f64);
        self.matrix.solve(change);
    }

    /// Evaluates the derivatives in the parameters, after the Jacobian.
    pub fn prepare_derivatives(&mut self) {
        let all = !std::mem::replace(&mut self.calls_are_current, true);
        self.each_part(|part, _, run| {
            part.block.program.run(stage::TANGENT, &mut part.registers, run.parameters);
            part.differentiate_calls(run, all);
        });
    }

    /// Writes the change of the unknowns that keeps the residual at zero under a change of the
    /// memories and of the parameters. `scratch` has room for the points.
    pub fn respond<T: Linear>(&self, memory: &[T], direction: impl Direction<T>, scratch: &mut [T], change: &mut [T]) {
        row_change(self, memory, direction, scratch, change);
        self.matrix.solve(change);
    }

    /// Adds the change of the storages under a change of the unknowns and of the parameters.
    pub fn add_storage_change<T: Linear>(
        &self,
        change: &[T],
        direction: impl Direction<T>,
        scratch: &mut [T],
        storages: &mut [T],
    ) {
        storage_change(self, change, direction, scratch, storages);
    }
}

/// The values of a call's arguments.
fn read<'r>(registers: &'r Registers, arguments: &[Slot]) -> [&'r [f64]; MOST_ARGUMENTS] {
    std::array::from_fn(|k| arguments.get(k).map_or(&[][..], |&slot| registers.get(slot)))
}

/// Slices of one number are the rule for ODEs, and a call to `memcpy` would dominate them.
#[inline(always)]
fn copy(from: &[f64], to: &mut [f64]) {
    match (from, to) {
        ([from], [to]) => *to = *from,
        (from, to) => to.copy_from_slice(from),
    }
}

/// Writes minus the change of the residual.
#[multiversion(targets("x86_64+avx2"))]
fn row_change<T: Linear, D: Direction<T>>(
    operator: &Operator,
    memory: &[T],
    direction: D,
    scratch: &mut [T],
    change: &mut [T],
) {
    change.fill(T::default());
    for (index, part) in operator.parts.iter().enumerate() {
        if index == operator.adding {
            operator.matrix.replaced().iter().for_each(|&row| change[row] = T::default());
        }
        let scratch = &mut scratch[..part.registers.points()];
        let (mut by_memory, mut by_channel) =
            (part.block.rows.by_memory.iter().peekable(), part.block.rows.by_channel.iter().peekable());
        for (row, &(port, _)) in part.block.targets.iter().enumerate() {
            let mut touched = false;
            loop {
                let (partial, cause) = match (by_memory.next_if(|partial| partial.of == row), &mut by_channel) {
                    (Some(partial), _) => (partial, Some(&memory[part.memory(partial.by)])),
                    (None, rest) => match rest.next_if(|partial| partial.of == row) {
                        Some(partial) => (partial, part.motion(partial.by, direction)),
                        None => break,
                    },
                };
                let Some(cause) = cause else { continue };
                for ((sum, &cause), &factor) in scratch.iter_mut().zip(cause).zip(part.registers.get(partial.slot)) {
                    *sum = if touched { *sum } else { T::default() } - cause * factor;
                }
                touched = true;
            }
            if touched {
                operator.mesh.scatter(part.zone, port, scratch, change);
            }
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn storage_change<T: Linear, D: Direction<T>>(
    operator: &Operator,
    change: &[T],
    direction: D,
    scratch: &mut [T],
    storages: &mut [T],
) {
    for part in &operator.parts {
        let scratch = &mut scratch[..part.registers.points()];
        for partial in &part.block.storages.by_port {
            let port: Port = part.block.ports[partial.by].0;
            operator.mesh.gather(part.zone, port, change, scratch);
            part.respond(partial, scratch, &mut storages[part.memory(partial.of)]);
        }
        for partial in &part.block.storages.by_channel {
            if let Some(cause) = part.motion(partial.by, direction) {
                part.respond(partial, cause, &mut storages[part.memory(partial.of)]);
            }
        }
    }
}

//! One [`System`] on one mesh: its residual, its Jacobian, and the linear response of its rows and
//! storages to changes of the memories, the unknowns and the parameters.
//!
//! Memories and storages are flat: those of the interior point by point, then those at single points.

mod transpose;

use crate::band::Bordered;
use crate::grid::Drift;
use crate::lanes::{Lanes, Linear, WIDTH};
use crate::mesh::Mesh;
use crate::system::{Block, Channel, Partial, Port, Setting, System, stage};
use formula::{MOST_ARGUMENTS, Registers, Slot};
use multiversion::multiversion;
use std::ops::Range;

/// The derivative of one channel at each point, for each group of parameters that moves it.
#[derive(Clone, Default)]
struct Motion {
    groups: Range<usize>,
    values: Vec<Lanes>,
    /// In an adjoint run, the weight on the channel at each point.
    weights: Vec<f64>,
}

impl Motion {
    fn new(groups: Range<usize>, points: usize, value: impl Fn(usize, usize) -> Lanes) -> Motion {
        let values = groups.clone().flat_map(|group| (0..points).map(move |point| (group, point)));
        Motion { values: values.map(|(group, point)| value(group, point)).collect(), groups, weights: Vec::new() }
    }
}

/// A block with its values.
pub struct Part<'a> {
    pub block: &'a Block,
    pub registers: Registers,
    motions: Vec<Motion>,
    /// Where its memories begin.
    offset: usize,
}

pub struct Operator<'a> {
    pub system: &'a System,
    pub mesh: &'a Mesh,
    pub parts: [Part<'a>; 2],
    pub matrix: Bordered,
    parameters: &'a [f64],
    replaced: Vec<usize>,
    basis: Vec<f64>,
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
    fn new(block: &'a Block, mesh: &Mesh, points: usize, offset: usize, values: [&[f64]; 2], groups: usize) -> Self {
        let [parameters, inputs] = values;
        let mut registers = block.program.registers(points);
        let count = mesh.element.degree + 1;
        for &(setting, slot) in &block.settings {
            let values = registers.get_mut(slot);
            match setting {
                Setting::Input(index) => values.fill(inputs[index]),
                Setting::Weight => {
                    values.chunks_exact_mut(count).for_each(|w| w.copy_from_slice(&mesh.element.weights))
                }
                Setting::NodeShare => values.fill(2.0 / mesh.element.degree as f64),
                Setting::Latch(_) => {}
            }
        }
        let moving = mesh.grid.as_ref().filter(|grid| grid.moves());
        let mut motions = Vec::new();
        for (channel, slot) in &block.channels {
            let values = slot.map_or(&mut [][..], |slot| registers.get_mut(slot));
            motions.push(match *channel {
                Channel::Parameter(index) => {
                    values.fill(parameters[index]);
                    let unit = Lanes(std::array::from_fn(|lane| f64::from(lane == index % WIDTH)));
                    Motion::new(index / WIDTH..groups.min(index / WIDTH + 1), points, |_, _| unit)
                }
                Channel::Position(site) | Channel::Stretch(site) => {
                    let place = |point: usize| site.map_or((point / count, point % count), |site| mesh.sites[site]);
                    let stretch = matches!(channel, Channel::Stretch(_));
                    for (point, value) in values.iter_mut().enumerate() {
                        let (element, node) = place(point);
                        let [left, right] = mesh.ends_of(element);
                        *value = if stretch { 0.5 * (right - left) } else { mesh.position(element, node) };
                    }
                    moving.map_or(Motion::default(), |grid| {
                        Motion::new(0..groups, points, |group, point| {
                            let drift = grid.drift(place(point).0, group);
                            if stretch { drift.strain * values[point] } else { drift.at(values[point]) }
                        })
                    })
                }
                Channel::Call { ref function, .. } => {
                    let own = function.parameters();
                    Motion::new(own.start / WIDTH..groups.min(own.end.div_ceil(WIDTH)), points, |_, _| Lanes::default())
                }
                Channel::Time | Channel::Shift => Motion::default(),
            });
        }
        block.program.run(stage::FIXED, &mut registers, parameters);
        Part { block, registers, motions, offset }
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
    /// `groups` is how many groups of derivatives will be asked for.
    pub fn new(system: &'a System, mesh: &'a Mesh, parameters: &'a [f64], inputs: &[f64], groups: usize) -> Self {
        let [interior, points] = &system.blocks;
        let offset = interior.memories.len() * mesh.points();
        let parts = [(interior, mesh.points(), 0), (points, 1, offset)];
        Operator {
            parts: parts
                .map(|(block, points, offset)| Part::new(block, mesh, points, offset, [parameters, inputs], groups)),
            matrix: Bordered::new(mesh.elements, mesh.element.degree, system.fields, system.lumped),
            replaced: system
                .replaced
                .iter()
                .map(|&(end, field)| mesh.index(mesh.sites[end].0, mesh.sites[end].1, field))
                .collect(),
            basis: Vec::new(),
            calls_are_current: false,
            system,
            mesh,
            parameters,
        }
    }

    pub fn unknowns(&self) -> usize {
        self.mesh.banded + self.system.lumped
    }

    pub fn memories(&self) -> usize {
        self.parts[1].offset + self.parts[1].block.memories.len()
    }

    /// The parts that have any points.
    #[inline(always)]
    fn active(&self) -> Range<usize> {
        usize::from(self.mesh.elements == 0)..2
    }

    #[inline(always)]
    pub fn run(&mut self, stage: usize) {
        for index in self.active() {
            let part = &mut self.parts[index];
            part.block.program.run(stage, &mut part.registers, self.parameters);
        }
    }

    /// Sets the time and the shift. `drifts` says how the time moves with each group, if it does.
    pub fn set_time(&mut self, time: f64, shift: f64, latches: &[bool], drifts: &[Drift]) {
        for index in self.active() {
            let part = &mut self.parts[index];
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
        for part in &mut self.parts {
            for &(port, slot) in &part.block.ports {
                self.mesh.gather(port, unknowns, part.registers.get_mut(slot));
            }
        }
        self.run(stage::RESIDUAL);
    }

    pub fn residual(&mut self, unknowns: &[f64], residual: &mut [f64]) {
        self.evaluate(unknowns);
        residual.fill(0.0);
        for (index, part) in self.parts.iter().enumerate() {
            for (&(port, _), &slot) in part.block.targets.iter().zip(&part.block.rows.values) {
                self.mesh.scatter(port, part.registers.get(slot), residual);
            }
            if index == 0 {
                self.mesh.damp(unknowns, residual);
                self.replaced.iter().for_each(|&row| residual[row] = 0.0);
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
        self.matrix.clear();
        for (index, Part { block, registers, .. }) in self.parts.iter().enumerate() {
            for partial in &block.rows.by_port {
                let (row, column) = (block.targets[partial.of].0, block.ports[partial.by].0);
                self.mesh.assemble(row, column, registers.get(partial.slot), &mut self.matrix);
            }
            if index == 0 {
                self.mesh.assemble_damping(&mut self.matrix);
                self.replaced.iter().for_each(|&row| self.matrix.clear_row(row));
            }
        }
        self.matrix.factor(sizes)
    }

    /// Writes how far rounding alone could move each unknown, by the latest factors.
    pub fn rounding(&self, scratch: &mut [f64], change: &mut [f64]) {
        change.fill(0.0);
        for Part { block, registers, .. } in &self.parts[self.active()] {
            let scratch = &mut scratch[..registers.points()];
            for partial in
                block.rows.by_port.iter().filter(|partial| !matches!(block.targets[partial.of].0, Port::Slope(_)))
            {
                let terms =
                    registers.get(partial.slot).iter().zip(registers.get(block.ports[partial.by].1).iter().cycle());
                scratch
                    .iter_mut()
                    .zip(terms)
                    .for_each(|(size, (slope, value))| *size = f64::EPSILON * (slope * value).abs());
                self.mesh.scatter(block.targets[partial.of].0, scratch, change);
            }
        }
        // Unequal weights keep the rows' shares from cancelling.
        change.iter_mut().enumerate().for_each(|(row, size)| *size *= 1.0 + 3.0 * (row % 3) as f64);
        self.matrix.solve(change);
    }

    /// Evaluates the derivatives in the parameters, after the Jacobian.
    pub fn prepare_derivatives(&mut self) {
        self.run(stage::TANGENT);
        for part in &mut self.parts {
            let points = part.registers.points();
            for ((channel, _), motion) in part.block.channels.iter().zip(&mut part.motions) {
                let Channel::Call { function, orders, arguments, varies } = channel else { continue };
                if self.calls_are_current && !varies {
                    continue;
                }
                let own = function.parameters();
                let values = read(&part.registers, arguments);
                self.basis.resize(points * own.len(), 0.0);
                function.gradients(orders, &values[..arguments.len()], self.parameters, &mut self.basis);
                for (point, row) in self.basis.chunks_exact(own.len()).enumerate() {
                    for (index, &value) in own.clone().zip(row) {
                        motion.values[(index / WIDTH - motion.groups.start) * points + point].0[index % WIDTH] = value;
                    }
                }
            }
        }
        self.calls_are_current = true;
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
    for index in operator.active() {
        let part = &operator.parts[index];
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
                operator.mesh.scatter(port, scratch, change);
            }
        }
        if index == 0 {
            operator.replaced.iter().for_each(|&row| change[row] = T::default());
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
    for part in &operator.parts[operator.active()] {
        let scratch = &mut scratch[..part.registers.points()];
        for partial in &part.block.storages.by_port {
            let port: Port = part.block.ports[partial.by].0;
            operator.mesh.gather(port, change, scratch);
            part.respond(partial, scratch, &mut storages[part.memory(partial.of)]);
        }
        for partial in &part.block.storages.by_channel {
            if let Some(cause) = part.motion(partial.by, direction) {
                part.respond(partial, cause, &mut storages[part.memory(partial.of)]);
            }
        }
    }
}

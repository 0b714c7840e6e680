//! One block of a system in one zone of a mesh: its registers, and how its inputs move with the parameters.

use crate::grid::Drift;
use crate::lanes::{Lanes, Linear, WIDTH};
use crate::mesh::{Matrix, Mesh};
use crate::run::{Derivatives, Run};
use crate::system::{Block, Channel, Partial, Setting, stage};
use formula::{MOST_ARGUMENTS, Registers, Slot};
use std::ops::Range;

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
    pub(super) offset: usize,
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
    pub(super) fn new(
        block: &'a Block,
        (mesh, matrix): (&Mesh, &Matrix),
        zone: usize,
        points: usize,
        run: &Run,
    ) -> Self {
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

    #[inline(always)]
    pub(super) fn set_time(&mut self, time: f64, shift: f64, latches: &[bool], drifts: &[Drift]) {
        let points = self.registers.points();
        for ((channel, slot), motion) in self.block.channels.iter().zip(&mut self.motions) {
            let (Channel::Time | Channel::Shift, Some(slot)) = (channel, slot) else { continue };
            let is_time = matches!(channel, Channel::Time);
            self.registers.get_mut(*slot)[0] = if is_time { time } else { shift };
            motion.groups = 0..drifts.len();
            motion.values.clear();
            for drift in drifts {
                motion
                    .values
                    .extend(std::iter::repeat_n(if is_time { drift.at(time) } else { drift.strain * -shift }, points));
            }
        }
        for &(setting, slot) in &self.block.settings {
            if let Setting::Latch(latch) = setting {
                self.registers.get_mut(slot)[0] = f64::from(latches[latch]);
            }
        }
    }

    /// Finds how the unknown functions move with the parameters; with `all`, those whose arguments never change too.
    pub(super) fn differentiate_calls(&mut self, run: &Run, all: bool) {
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

    /// Where one of its memories lies among those of all parts.
    #[inline(always)]
    pub(super) fn memory(&self, index: usize) -> Range<usize> {
        let points = self.registers.points();
        self.offset + index * points..self.offset + (index + 1) * points
    }

    /// Where the memories of the next part begin.
    pub(super) fn next_offset(&self) -> usize {
        self.memory(self.block.memories.len()).start
    }

    /// `target += partial · change`.
    #[inline(always)]
    pub(super) fn respond<T: Linear>(&self, partial: &Partial, change: &[T], target: &mut [T]) {
        for ((target, &change), &factor) in target.iter_mut().zip(change).zip(self.registers.get(partial.slot)) {
            *target += change * factor;
        }
    }

    #[inline(always)]
    pub(super) fn motion<T>(&self, channel: usize, direction: impl Direction<T>) -> Option<&[T]> {
        direction.of(&self.motions[channel].groups, &self.motions[channel].values, self.registers.points())
    }
}

/// The values of a call's arguments.
pub fn read<'r>(registers: &'r Registers, arguments: &[Slot]) -> [&'r [f64]; MOST_ARGUMENTS] {
    std::array::from_fn(|k| arguments.get(k).map_or(&[][..], |&slot| registers.get(slot)))
}

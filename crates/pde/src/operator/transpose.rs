//! The transposes of an operator's linear responses, for the adjoint. They only read the operator, so
//! threads can share it.

use super::Operator;
use super::part::{Part, read};
use crate::lanes::{Linear, dot};
use crate::system::{Channel, Partial, stage};
use multiversion::multiversion;

/// What one adjoint has put on the parameters so far.
pub struct Pulled<T> {
    pub gradient: Vec<T>,
    /// For each part and channel, the weights at its points on a function whose arguments never change. In time
    /// they gather from step to step, and reach the function's coefficients once.
    waiting: Option<Vec<Vec<Vec<T>>>>,
}

impl<T: Linear> Pulled<T> {
    pub fn new(parameters: usize, in_time: Option<&Operator>) -> Self {
        let empty = |part: &Part| vec![Vec::new(); part.block.channels.len()];
        Pulled {
            gradient: vec![T::default(); parameters],
            waiting: in_time.map(|operator| operator.parts.iter().map(empty).collect()),
        }
    }
}

impl Operator<'_> {
    /// Evaluates every partial derivative, without assembling.
    pub fn linearise(&mut self, unknowns: &[f64]) {
        self.evaluate(unknowns);
        self.run(stage::JACOBIAN);
        self.run(stage::TANGENT);
    }

    /// Adds what weights on the storages put on the unknowns and the parameters.
    pub fn pull_storages<T: Linear>(&self, by_storage: &[T], by_unknown: &mut [T], pulled: &mut Pulled<T>) {
        pull_storages(self, by_storage, by_unknown, pulled);
    }

    /// From weights on the solved unknowns, which it overwrites, adds those on the memories and the parameters.
    pub fn pull_solution<T: Linear>(&self, by_unknown: &mut [T], by_memory: &mut [T], pulled: &mut Pulled<T>) {
        self.matrix.solve_transposed(by_unknown);
        pull_rows(self, by_unknown, by_memory, pulled);
    }

    /// Adds what has gathered on the functions whose arguments never change.
    pub fn flush<T: Linear>(&self, pulled: &mut Pulled<T>) {
        for (part, waiting) in self.parts.iter().zip(pulled.waiting.take().into_iter().flatten()) {
            for (channel, weights) in waiting.iter().enumerate().filter(|own| !own.1.is_empty()) {
                self.pull_call(part, channel, weights, &mut pulled.gradient);
            }
        }
    }

    fn pull_call<T: Linear>(&self, part: &Part, channel: usize, weights: &[T], gradient: &mut [T]) {
        if let Channel::Call { function, orders, arguments, .. } = &part.block.channels[channel].0 {
            let arguments = &read(&part.registers, arguments)[..arguments.len()];
            let (weights, gradient) = (bytemuck::cast_slice(weights), bytemuck::cast_slice_mut(gradient));
            function.pull_back(orders, arguments, self.run.parameters, weights, gradient);
        }
    }

    /// Adds weights on an output to one of its channels. Those on a function gather in `calls`.
    #[inline(always)]
    fn pull_channel<T: Linear>(
        part: &Part,
        partial: &Partial,
        weights: &[T],
        calls: &mut [Vec<T>],
        gradient: &mut [T],
    ) {
        match part.block.channels[partial.by].0 {
            Channel::Parameter(index) => gradient[index] += dot(part.registers.get(partial.slot), weights),
            Channel::Call { .. } => {
                calls[partial.by].resize(weights.len(), T::default());
                part.respond(partial, weights, &mut calls[partial.by]);
            }
            _ => {}
        }
    }

    /// Passes on what `calls` has gathered in one part, but for what can wait.
    fn settle_calls<T: Linear>(&self, part: &Part, calls: &mut [Vec<T>], can_wait: bool, gradient: &mut [T]) {
        for (channel, weights) in calls.iter_mut().enumerate().filter(|own| !own.1.is_empty()) {
            if !can_wait || matches!(part.block.channels[channel].0, Channel::Call { varies: true, .. }) {
                self.pull_call(part, channel, weights, gradient);
                weights.clear();
            }
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn pull_storages<T: Linear>(operator: &Operator, by_storage: &[T], by_unknown: &mut [T], pulled: &mut Pulled<T>) {
    let (mut scratch, Pulled { gradient, waiting }) = (Vec::new(), pulled);
    for (part, calls) in operator.parts.iter().zip(waiting.iter_mut().flatten()) {
        for partial in &part.block.storages.by_port {
            let weights = by_storage[part.memory(partial.of)].iter().zip(part.registers.get(partial.slot));
            scratch.clear();
            scratch.extend(weights.map(|(&weight, &slope)| weight * slope));
            operator.mesh.scatter(part.zone, part.block.ports[partial.by].0, &scratch, by_unknown);
        }
        for partial in &part.block.storages.by_channel {
            Operator::pull_channel(part, partial, &by_storage[part.memory(partial.of)], calls, gradient);
        }
        operator.settle_calls(part, calls, true, gradient);
    }
}

/// Subtracts what the multipliers of the rows put on the memories and the parameters.
#[multiversion(targets("x86_64+avx2"))]
fn pull_rows<T: Linear>(operator: &Operator, multipliers: &mut [T], by_memory: &mut [T], pulled: &mut Pulled<T>) {
    multipliers.iter_mut().for_each(|multiplier| *multiplier = *multiplier * -1.0);
    let (mut scratch, mut passing, Pulled { gradient, waiting }) = (Vec::new(), Vec::new(), pulled);
    let can_wait = waiting.is_some();
    for (index, part) in operator.parts.iter().enumerate().rev() {
        let rows = &part.block.rows;
        passing.resize(part.block.channels.len(), Vec::new());
        let calls = waiting.as_mut().map_or(&mut passing, |waiting| &mut waiting[index]);
        scratch.resize(part.registers.points(), T::default());
        for (row, &(port, _)) in part.block.targets.iter().enumerate() {
            let memories = rows.by_memory.iter().filter(|partial| partial.of == row);
            let channels =
                rows.by_channel.iter().filter(|own| own.of == row && part.block.channels[own.by].0.is_unknown());
            if memories.clone().chain(channels.clone()).next().is_some() {
                operator.mesh.gather(part.zone, port, multipliers, &mut scratch);
            }
            for partial in memories {
                part.respond(partial, &scratch, &mut by_memory[part.memory(partial.by)]);
            }
            for partial in channels {
                Operator::pull_channel(part, partial, &scratch, calls, gradient);
            }
        }
        operator.settle_calls(part, calls, can_wait, gradient);
        if index == operator.adding {
            operator.matrix.replaced().iter().for_each(|&row| multipliers[row] = T::default());
        }
    }
}

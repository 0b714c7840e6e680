//! The transposes of an operator's linear responses, for the adjoint.

use super::{Operator, Part, read};
use crate::system::{Channel, Partial, stage};

impl Operator<'_> {
    /// Evaluates every partial derivative, without assembling.
    pub fn linearise(&mut self, unknowns: &[f64]) {
        self.evaluate(unknowns);
        self.run(stage::JACOBIAN);
        self.run(stage::TANGENT);
    }

    /// Adds what weights on the storages put on the unknowns and the parameters.
    pub fn pull_storages(&mut self, by_storage: &[f64], by_unknown: &mut [f64], gradient: &mut [f64]) {
        for part in &mut self.parts {
            let block = part.block;
            for partial in &block.storages.by_port {
                self.basis.clear();
                self.basis.extend(
                    by_storage[part.memory(partial.of)]
                        .iter()
                        .zip(part.registers.get(partial.slot))
                        .map(|(a, b)| a * b),
                );
                self.mesh.scatter(block.ports[partial.by].0, &self.basis, by_unknown);
            }
            for partial in &block.storages.by_channel {
                part.pull_channel(partial, &by_storage[part.memory(partial.of)], self.parameters, gradient);
            }
        }
    }

    /// Subtracts what the multipliers of the rows put on the memories and the parameters.
    pub fn pull_rows(&mut self, multipliers: &mut [f64], by_memory: &mut [f64], gradient: &mut [f64]) {
        multipliers.iter_mut().for_each(|multiplier| *multiplier = -*multiplier);
        for part in self.parts.iter_mut().rev() {
            let block = part.block;
            self.basis.resize(part.registers.points(), 0.0);
            for partial in &block.rows.by_memory {
                self.mesh.gather(block.targets[partial.of].0, multipliers, &mut self.basis);
                part.respond(partial, &self.basis, &mut by_memory[part.memory(partial.by)]);
            }
            for partial in block.rows.by_channel.iter().filter(|partial| block.channels[partial.by].0.is_unknown()) {
                self.mesh.gather(block.targets[partial.of].0, multipliers, &mut self.basis);
                part.pull_channel(partial, &self.basis, self.parameters, gradient);
            }
            self.replaced.iter().for_each(|&row| multipliers[row] = 0.0);
        }
    }

    /// Adds what has gathered on the functions whose arguments never change.
    pub fn flush(&mut self, gradient: &mut [f64]) {
        for part in &mut self.parts {
            (0..part.motions.len()).for_each(|channel| part.flush(channel, self.parameters, gradient));
        }
    }
}

impl Part<'_> {
    fn pull_channel(&mut self, partial: &Partial, weights: &[f64], parameters: &[f64], gradient: &mut [f64]) {
        let slopes = self.registers.get(partial.slot);
        match self.block.channels[partial.by].0 {
            Channel::Parameter(index) => gradient[index] += crate::lanes::dot(slopes, weights),
            Channel::Call { varies, .. } => {
                let sums = &mut self.motions[partial.by].weights;
                sums.resize(slopes.len(), 0.0);
                sums.iter_mut().zip(slopes).zip(weights).for_each(|((sum, slope), weight)| *sum += slope * weight);
                if varies {
                    self.flush(partial.by, parameters, gradient);
                }
            }
            _ => {}
        }
    }

    fn flush(&mut self, channel: usize, parameters: &[f64], gradient: &mut [f64]) {
        let weights = &mut self.motions[channel].weights;
        if let (Channel::Call { function, orders, arguments, .. }, false) =
            (&self.block.channels[channel].0, weights.is_empty())
        {
            function.pull_back(
                orders,
                &read(&self.registers, arguments)[..arguments.len()],
                parameters,
                weights,
                gradient,
            );
            weights.clear();
        }
    }
}

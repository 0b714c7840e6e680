//! The linear response of an operator's rows and storages to changes of the memories, the unknowns and the parameters.

use super::Operator;
use super::part::Direction;
use crate::lanes::Linear;
use crate::system::stage;
use multiversion::multiversion;

impl Operator<'_> {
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
            let port = part.block.ports[partial.by].0;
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

//! Fully connected networks, evaluated on blocks of points with one point in each SIMD lane.
//!
//! Values travel through the layers together with their derivatives along the inputs (a [`Jet`]). A backward pass
//! turns the adjoint of all those channels into a gradient, or into one row of a Jacobian for each point (a [`Sink`]).
//! A [`Composite`] chains networks over levels of fidelity.
//!
//! Parameters lie in one flat slice, layer after layer: the weights by input and then by output, followed by the
//! biases. Each layer is therefore a row-major matrix of `inputs + 1` rows.

mod activation;
mod block;
mod composite;
mod jet;
mod products;
mod sweep;
mod tanh;

use std::ops::Range;

use fearless_simd::{Level, dispatch};
use serde::{Deserialize, Serialize};

pub use activation::Activation;
pub use block::{Block, LANES};
pub use composite::{Composite, Stage, StageLayout, Trace};
pub use jet::Jet;
pub use sweep::{Sweep, block_points};

use crate::Real;

/// The shape of a network. Its parameters are kept apart, so that one optimiser can hold those of several.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Network {
    /// The number of inputs, the width of each hidden layer, and the number of outputs.
    pub widths: Vec<usize>,
    /// What every hidden neuron applies.
    pub activation: Activation,
}

/// Where one layer lies among its network's parameters.
#[derive(Clone, Copy, Debug)]
pub struct Layer {
    /// The index of its first weight.
    pub start: usize,
    /// The neurons that it reads.
    pub inputs: usize,
    /// The neurons that it writes.
    pub outputs: usize,
}

impl Layer {
    /// Its weights and biases.
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + (self.inputs + 1) * self.outputs
    }
}

/// Where a backward pass adds the derivatives with respect to the parameters.
pub enum Sink<'a, T> {
    /// Nowhere: only the adjoint of the inputs is wanted.
    None,
    /// Summed over the points, one entry for each parameter.
    Gradient(&'a mut [T]),
    /// Kept apart for each point.
    Jacobian {
        /// One channel, with a row for each column of the Jacobian.
        block: &'a mut Block<T>,
        /// The row of `block` that each parameter has; `None` leaves the parameter out.
        slots: &'a [Option<u32>],
    },
}

impl<T: Real> Sink<'_, T> {
    /// Adds, for one parameter, the derivative that each point contributes.
    pub fn add(&mut self, parameter: usize, derivatives: impl Iterator<Item = T>) {
        match self {
            Self::None => {}
            Self::Gradient(gradient) => gradient[parameter] += derivatives.sum::<T>(),
            Self::Jacobian { block, slots } => {
                if let Some(slot) = slots[parameter] {
                    block.row_mut(0, slot as usize).iter_mut().zip(derivatives).for_each(|(sum, d)| *sum += d);
                }
            }
        }
    }
}

/// What a forward pass leaves for the backward pass. Reusing one avoids all allocation.
#[derive(Clone, Debug)]
pub struct Tape<T> {
    level: Level,
    hidden: Vec<Hidden<T>>,
    output: Block<T>,
    adjoints: [Block<T>; 2],
}

#[derive(Clone, Debug, Default)]
struct Hidden<T> {
    before: Block<T>,
    after: Block<T>,
    /// Channel k holds the activation's derivative of order k + 1.
    slopes: Block<T>,
}

impl<T: Real> Default for Tape<T> {
    fn default() -> Self {
        Self::at(Level::new())
    }
}

impl<T: Real> Tape<T> {
    /// A tape whose passes use this instruction set; the default is the best that the processor has.
    pub fn at(level: Level) -> Self {
        Self { level, hidden: Vec::new(), output: Block::default(), adjoints: Default::default() }
    }

    /// The result of the latest forward pass.
    pub fn output(&self) -> &Block<T> {
        &self.output
    }
}

impl Network {
    /// A network with these hidden layers between its inputs and outputs.
    pub fn new(inputs: usize, hidden: &[usize], outputs: usize, activation: Activation) -> Self {
        Self { widths: [&[inputs], hidden, &[outputs]].concat(), activation }
    }

    /// The layer that reads the neurons at this depth; depth 0 holds the inputs.
    pub fn layer(&self, depth: usize) -> Layer {
        let start = self.widths[..=depth].windows(2).map(|pair| (pair[0] + 1) * pair[1]).sum();
        Layer { start, inputs: self.widths[depth], outputs: self.widths[depth + 1] }
    }

    /// The layers, first to last.
    pub fn layers(&self) -> impl DoubleEndedIterator<Item = Layer> + ExactSizeIterator + '_ {
        (0..self.widths.len() - 1).map(|depth| self.layer(depth))
    }

    /// The number of parameters.
    pub fn size(&self) -> usize {
        self.layers().next_back().map_or(0, |layer| layer.range().end)
    }

    fn directions<'j>(&self, jet: &'j Jet) -> Option<&'j [tanh::Direction]> {
        jet.directions.as_deref().filter(|_| self.activation == Activation::Tanh)
    }

    /// Carries `input`, which has a channel for each of the jet's, to [`Tape::output`].
    pub fn forward<T: Real>(&self, parameters: &[T], jet: &Jet, input: &Block<T>, tape: &mut Tape<T>) {
        let Tape { level, hidden, output, .. } = tape;
        hidden.resize_with(self.widths.len() - 2, Hidden::default);
        let (mut source, in_place) = (input, self.directions(jet));
        for (depth, state) in hidden.iter_mut().enumerate() {
            let layer = self.layer(depth);
            let sums = if in_place.is_some() { &mut state.after } else { &mut state.before };
            dispatch!(*level, simd => products::affine(simd, layer, &parameters[layer.range()], source, sums));
            if let Some(directions) = in_place {
                dispatch!(*level, simd => tanh::forward(simd, directions, sums));
            } else {
                dispatch!(*level, simd => activation::forward(simd, self.activation, jet, state));
            }
            source = &state.after;
        }
        let layer = self.layer(self.widths.len() - 2);
        dispatch!(*level, simd => products::affine(simd, layer, &parameters[layer.range()], source, output));
    }

    /// Pulls the `adjoint` of the output back through the latest forward pass, which may be done repeatedly.
    /// For a gradient, the jet and the adjoint may have only the leading channels of that pass.
    /// `offset` is the index in the sink of this network's first parameter. Returns the adjoint of the input, if
    /// `to_input` asks for it.
    #[expect(clippy::too_many_arguments, reason = "the forward pass's arguments, and where the results go")]
    pub fn backward<'t, T: Real>(
        &self,
        parameters: &[T],
        jet: &Jet,
        input: &Block<T>,
        tape: &'t mut Tape<T>,
        adjoint: &Block<T>,
        (sink, offset): (&mut Sink<T>, usize),
        to_input: bool,
    ) -> Option<&'t Block<T>> {
        let Tape { level, hidden, adjoints: [of_before, of_after], .. } = tape;
        for (depth, layer) in self.layers().enumerate().rev() {
            let delta = if depth == hidden.len() { adjoint } else { &*of_before };
            let source = if depth == 0 { input } else { &hidden[depth - 1].after };
            let place = offset + layer.start..offset + layer.range().end;
            match sink {
                Sink::None => {}
                Sink::Gradient(sum) => {
                    dispatch!(*level, simd => products::add_gradient(simd, source, delta, &mut sum[place]));
                }
                Sink::Jacobian { block, slots } => {
                    dispatch!(*level, simd => products::add_jacobian(simd, source, delta, &slots[place], block));
                }
            }
            if depth > 0 || to_input {
                dispatch!(*level, simd => products::transposed(simd, layer, &parameters[layer.range()], delta, of_after));
            }
            let Some(state) = depth.checked_sub(1).map(|below| &hidden[below]) else { break };
            if let Some(directions) = self.directions(jet) {
                dispatch!(*level, simd => tanh::backward(simd, directions, &state.after, of_after));
                std::mem::swap(of_before, of_after);
            } else {
                dispatch!(*level, simd => activation::backward(simd, jet, state, of_after, of_before));
            }
        }
        to_input.then_some(of_after)
    }
}

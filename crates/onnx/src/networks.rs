//! The forward passes of `approx::network`, as operators.

use crate::{Graph, Value};
use approx::network::{Activation, Composite, Network};

impl Graph {
    /// A network's outputs at the inputs `x`.
    pub fn network(&mut self, network: &Network, parameters: &[f64], mut x: Value) -> Value {
        for (depth, layer) in network.layers().enumerate() {
            if depth > 0 {
                x = self.activated(network.activation, x);
            }
            let (weights, biases) = parameters[layer.range()].split_at(layer.inputs * layer.outputs);
            let bias = self.constant(1, biases);
            x = match layer.inputs {
                0 => {
                    let column = self.columns(Value::INPUTS, &[0]);
                    let zeros = self.with_row("Mul", column, &[0.0]);
                    self.apply("Add", &[zeros, bias])
                }
                inputs => {
                    let weights = self.constant(inputs, weights);
                    self.apply("Gemm", &[x, weights, bias])
                }
            };
        }
        x
    }

    fn activated(&mut self, activation: Activation, z: Value) -> Value {
        match activation {
            Activation::Tanh => self.apply("Tanh", &[z]),
            Activation::Sine => self.apply("Sin", &[z]),
            Activation::Silu => {
                // Runtimes fuse z·Sigmoid(z) into an operator that they lack in double precision.
                let half = self.with_row("Mul", z, &[0.5]);
                let tanh = self.apply("Tanh", &[half]);
                let rising = self.with_row("Add", tanh, &[1.0]);
                self.apply("Mul", &[half, rising])
            }
            Activation::Identity => z,
        }
    }

    /// A composite's outputs on one level.
    pub fn composite(&mut self, composite: &Composite, level: usize, parameters: &[f64], x: Value) -> Value {
        let (stage, layout) = (&composite.stages[level], composite.layout(level));
        let mut features = vec![x];
        if level > 0 {
            features.push(self.composite(composite, level - 1, parameters, x));
            for delay in parameters[layout.delays.clone()].chunks(composite.inputs.max(1)) {
                let earlier = self.with_row("Sub", x, delay);
                features.push(self.composite(composite, level - 1, parameters, earlier));
            }
        }
        let (features, mut terms) = (self.beside(&features), Vec::new());
        for (side, share) in layout.shares(parameters).into_iter().enumerate() {
            if let Some(branch) = stage.branches()[side] {
                terms.push((share, self.network(branch, &parameters[layout.branches[side].clone()], features)));
            }
        }
        self.weighted_sum(&terms)
    }

    /// The sum of some values, each times its weight.
    pub fn weighted_sum(&mut self, terms: &[(f64, Value)]) -> Value {
        let weighted: Vec<Value> =
            terms.iter().map(|&(weight, value)| self.with_row("Mul", value, &[weight])).collect();
        self.apply("Sum", &weighted)
    }
}

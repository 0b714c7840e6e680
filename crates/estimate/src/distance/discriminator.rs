//! A discriminator: a network with one hidden layer of fixed, random tanh neurons, that tells simulated from observed.
//!
//! Its output layer is a convex problem, and is trained to the end at every call. The two players therefore cannot
//! circle, and the gradient in the simulated points is exact. The value is ln 2 less the least logistic loss.

use crate::empirical::normal;
use crate::lbfgs;
use crate::linear::dot;
use crate::objective::Differentiable;

const NEURONS: usize = 48;
/// The penalty on each squared output weight, which keeps the loss smooth when the samples can be told apart.
const DECAY: f64 = 2e-3;

pub struct Discriminator {
    dimension: usize,
    /// For each neuron, its weights and then its bias.
    hidden: Vec<f64>,
    output: Vec<f64>,
    observed: Vec<f64>,
}

impl Discriminator {
    pub fn new(observed: &[f64], dimension: usize, random: &mut impl rand::Rng) -> Discriminator {
        let size = |k: usize| if k % (dimension + 1) == dimension { 3.0 } else { 3.0 / (dimension as f64).sqrt() };
        let hidden = (0..NEURONS * (dimension + 1)).map(|k| size(k) * normal(random)).collect();
        let network = Discriminator { dimension, hidden, output: vec![0.0; NEURONS], observed: Vec::new() };
        Discriminator { observed: network.activations(observed), ..network }
    }

    fn activations(&self, points: &[f64]) -> Vec<f64> {
        let neurons = || self.hidden.chunks_exact(self.dimension + 1);
        let at = |point| neurons().map(move |neuron| (dot(neuron, point) + neuron[self.dimension]).tanh());
        points.chunks_exact(self.dimension).flat_map(at).collect()
    }
}

/// ln(1 + eˣ), and its slope.
fn softplus(x: f64) -> [f64; 2] {
    [x.max(0.0) + (-x.abs()).exp().ln_1p(), 1.0 / (1.0 + (-x).exp())]
}

impl Differentiable for Discriminator {
    fn evaluate(&mut self, points: &[f64], gradient: &mut [f64]) -> Option<f64> {
        let (simulated, share) = (self.activations(points), 0.5 * self.dimension as f64 / points.len() as f64);
        let mut loss = |output: &[f64], slopes: &mut [f64]| {
            let mut sum = DECAY * dot(output, output);
            slopes.iter_mut().zip(output).for_each(|(slope, weight)| *slope = 2.0 * DECAY * weight);
            for (sign, sample) in [(1.0, &simulated), (-1.0, &self.observed)] {
                for row in sample.chunks_exact(NEURONS) {
                    let [value, slope] = softplus(sign * dot(output, row));
                    sum += share * value;
                    slopes.iter_mut().zip(row).for_each(|(entry, own)| *entry += share * sign * slope * own);
                }
            }
            Some(sum)
        };
        let settings = lbfgs::Settings { evaluations: 300, patience: 10, first_step: 0.01, ..Default::default() };
        let least = lbfgs::minimise(&mut loss, &mut self.output, &settings).value;
        gradient.fill(0.0);
        for (slopes, row) in gradient.chunks_exact_mut(self.dimension).zip(simulated.chunks_exact(NEURONS)) {
            let factor = -share * softplus(dot(&self.output, row))[1];
            for ((neuron, weight), own) in self.hidden.chunks_exact(self.dimension + 1).zip(&self.output).zip(row) {
                slopes
                    .iter_mut()
                    .zip(neuron)
                    .for_each(|(slope, input)| *slope += factor * weight * (1.0 - own * own) * input);
            }
        }
        Some(std::f64::consts::LN_2 - least).filter(|value| value.is_finite())
    }
}

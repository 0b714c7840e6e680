//! A discriminator: a network that is trained, all its layers, to tell simulated points from observed ones.
//!
//! Each comparison first gives it a few steps of Adam on the logistic loss. The decay of its weights makes it forget
//! differences that have gone, so that the two players settle rather than circle. The value is ln 2 less that loss.

use super::Measure;
use crate::adam::Adam;
use crate::empirical::normal;
use approx::network::{Activation, Block, Jet, Network, Sink, Tape};

const WIDTHS: [usize; 2] = [24, 16];
const STEPS: usize = 3;
/// The comparisons in which a new network learns one pair of samples.
const COMPARISONS: usize = 50;
const RATE: f64 = 0.01;
/// The penalty on each squared weight of the output layer, and of the others.
const DECAY: [f64; 2] = [2e-3, 2e-6];

pub struct Discriminator {
    network: Network,
    weights: Vec<f64>,
    adam: Adam,
    tape: Tape<f32>,
}

impl Discriminator {
    pub fn new(dimension: usize, random: &mut impl rand::Rng) -> Discriminator {
        let network = Network::new(dimension, &WIDTHS, 1, Activation::Tanh);
        let mut weights = Vec::new();
        // The first layer starts steep enough to see a third of an sd, and the last at zero.
        for (layer, [gain, bias]) in network.layers().zip([[3.0, 3.0], [1.0, 0.3], [0.0, 0.0]]) {
            let size = gain / (layer.inputs as f64).sqrt();
            weights.extend((0..layer.inputs * layer.outputs).map(|_| size * normal(random)));
            weights.extend((0..layer.outputs).map(|_| bias * normal(random)));
        }
        Discriminator { adam: Adam::new(weights.len(), &[], 0.5), network, weights, tape: Tape::default() }
    }
}

impl Measure for Discriminator {
    fn compare_once(&mut self, simulated: &[f64], observed: &[f64], gradient: &mut [f64]) -> Option<f64> {
        (0..COMPARISONS).try_fold(0.0, |_, _| self.compare(simulated, observed, gradient))
    }

    fn compare(&mut self, simulated: &[f64], observed: &[f64], gradient: &mut [f64]) -> Option<f64> {
        let (dimension, jet) = (self.network.widths[0], Jet::values());
        let (count, last) = (simulated.len() / dimension, self.network.layer(WIDTHS.len()).start);
        let (mut input, mut adjoint, mut loss) = (Block::default(), Block::default(), 0.0);
        input.reset(1, dimension, 2 * count);
        adjoint.reset(1, 1, 2 * count);
        for (k, &value) in simulated.iter().chain(observed).enumerate() {
            input.row_mut(0, k % dimension)[k / dimension] = value as f32;
        }
        for step in 0..=STEPS {
            let weights: Vec<f32> = self.weights.iter().map(|&weight| weight as f32).collect();
            self.network.forward(&weights, &jet, &input, &mut self.tape);
            for (point, (slope, logit)) in
                adjoint.row_mut(0, 0).iter_mut().zip(&self.tape.output().row(0, 0)[..2 * count]).enumerate()
            {
                let sign = if point < count { 1.0 } else { -1.0 };
                let wrong = 1.0 / (1.0 + (-sign * logit).exp());
                *slope = sign * wrong / (2 * count) as f32;
                loss -= if step == STEPS { f64::from(1.0 - wrong).max(1e-9).ln() / (2 * count) as f64 } else { 0.0 };
            }
            if step == STEPS {
                let sink = (&mut Sink::None, 0);
                let slopes = self.network.backward(&weights, &jet, &input, &mut self.tape, &adjoint, sink, true)?;
                for (k, slope) in gradient.iter_mut().enumerate() {
                    *slope = -f64::from(slopes.row(0, k % dimension)[k / dimension]);
                }
            } else {
                let mut sums = vec![0.0; weights.len()];
                let sink = (&mut Sink::Gradient(&mut sums), 0);
                self.network.backward(&weights, &jet, &input, &mut self.tape, &adjoint, sink, false);
                let penalised = |k: usize| f64::from(sums[k]) + 2.0 * DECAY[usize::from(k < last)] * self.weights[k];
                let slopes: Vec<f64> = (0..sums.len()).map(penalised).collect();
                self.adam.advance(&mut self.weights, &slopes, RATE);
            }
        }
        Some(std::f64::consts::LN_2 - loss).filter(|value| value.is_finite())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::SeedableRng;

    #[test]
    fn it_learns_the_jensen_shannon_divergence_and_pulls_the_samples_together() {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        let (mut own, mut gradient, mut values) = (Discriminator::new(1, &mut random), [0.0; 256], Vec::new());
        let first = own.weights.clone();
        for _ in 0..200 {
            let [simulated, observed] = [1.0, 0.0].map(|shift| [0; 256].map(|_| shift + normal(&mut random)));
            values.push(own.compare(&simulated, &observed, &mut gradient).unwrap());
        }
        // Two unit normal laws that lie 1 apart have a divergence of 0.1114, whose slope in the shift is 0.199.
        assert!((crate::empirical::mean(&values[100..]) - 0.1114).abs() < 0.012, "{values:?}");
        assert!((gradient.iter().sum::<f64>() - 0.199).abs() < 0.06, "{gradient:?}");
        assert!(first.iter().zip(&own.weights).take(24).any(|(before, after)| (before - after).abs() > 0.1));
    }
}

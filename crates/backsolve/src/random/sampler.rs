//! The neural sampler: from standard normal noise z to the free variable of every unknown.
//!
//! Output j is origin + unit·(level + (L z + network(z)) for a random unknown), with L lower triangular. Without
//! the network the law is Gaussian in the free variables, and with it the tails still are. The outputs are the
//! unknowns, then the logarithm of each estimated error. The weights are the levels, L by rows, then the network's.

use crate::problem::Problem;
use approx::network::{Activation, Block, Jet, Network, Sink, Tape};
use estimate::empirical::{normal, normal_score, order};
use estimate::link::Link;
use rand::Rng;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sampler {
    pub origins: Vec<f64>,
    pub units: Vec<f64>,
    /// The outputs that are random.
    pub random: Vec<usize>,
    pub hidden: usize,
    pub weights: Vec<f64>,
}

/// Columns of `count` points that cover the standard normal law evenly: a Kronecker sequence, with each column's
/// ranks turned into normal scores.
pub fn even_noise(count: usize, columns: usize, random: &mut impl Rng) -> Vec<Vec<f64>> {
    let primes = (2_usize..).filter(|&n| (2..=n.isqrt()).all(|factor| n % factor != 0));
    let scores: Vec<f64> = (0..count).map(|k| normal_score((k as f64 + 0.5) / count as f64)).collect();
    let mut all = vec![scores.clone()];
    for prime in primes.take(columns - 1) {
        let (shift, mut column) = (random.random::<f64>(), vec![0.0; count]);
        let places: Vec<f64> = (0..count).map(|k| (shift + k as f64 * (prime as f64).sqrt()).fract()).collect();
        order(&places).into_iter().zip(&scores).for_each(|(k, &score)| column[k] = score);
        all.push(column);
    }
    all
}

impl Sampler {
    /// Independent Gaussians, of `spread` units each.
    pub fn gaussian(origins: Vec<f64>, units: Vec<f64>, random: Vec<usize>, spread: f64) -> Sampler {
        let mut sampler = Sampler { origins, units, random, hidden: 0, weights: Vec::new() };
        sampler.weights = vec![0.0; sampler.network_start()];
        for k in 0..sampler.random.len() {
            let diagonal = sampler.entry(k, k);
            sampler.weights[diagonal] = spread;
        }
        sampler
    }

    /// The same Gaussian law, with a network that is free to bend it.
    pub fn with_network(&self, hidden: usize, random: &mut impl Rng) -> Sampler {
        let mut grown = Sampler { hidden, ..self.clone() };
        let (network, inputs) = (grown.network(), self.random.len());
        grown.weights.extend((0..inputs * hidden).map(|_| 1.5 * normal(random) / (inputs as f64).sqrt()));
        grown.weights.extend((0..hidden).map(|k| 1.5 * normal_score((k as f64 + 0.5) / hidden as f64)));
        grown.weights.resize(self.network_start() + network.size(), 0.0);
        grown
    }

    fn network(&self) -> Network {
        Network::new(self.random.len(), &[self.hidden], self.random.len(), Activation::Tanh)
    }

    /// The place of an entry of L among the weights.
    pub fn entry(&self, row: usize, column: usize) -> usize {
        self.origins.len() + row * (row + 1) / 2 + column
    }

    pub fn network_start(&self) -> usize {
        self.entry(self.random.len(), 0)
    }

    /// The outputs, point after point, for columns of noise. `slopes` gets a row of derivatives in the weights
    /// for each of those numbers.
    pub fn run(&self, weights: &[f64], noise: &[Vec<f64>], mut slopes: Option<&mut Vec<f64>>) -> Vec<f64> {
        let (count, width, size, start) = (noise[0].len(), self.origins.len(), weights.len(), self.network_start());
        let mut outputs: Vec<f64> = weights[..width].repeat(count);
        let (network, jet, mut input, mut tape) = (self.network(), Jet::values(), Block::default(), Tape::default());
        if self.hidden > 0 {
            jet.seed(&mut input, &noise[..self.random.len()], &(0..count).collect::<Vec<_>>());
            network.forward(&weights[start..], &jet, &input, &mut tape);
        }
        for (k, &j) in self.random.iter().enumerate() {
            for point in 0..count {
                let bend = if self.hidden > 0 { tape.output().row(0, k)[point] } else { 0.0 };
                outputs[point * width + j] +=
                    bend + (0..=k).map(|l| weights[self.entry(k, l)] * noise[l][point]).sum::<f64>();
            }
        }
        outputs
            .iter_mut()
            .enumerate()
            .for_each(|(k, own)| *own = self.origins[k % width] + self.units[k % width] * *own);
        let Some(slopes) = slopes.take() else { return outputs };
        slopes.clear();
        slopes.resize(outputs.len() * size, 0.0);
        (0..outputs.len()).for_each(|k| slopes[k * size + k % width] = self.units[k % width]);
        let slots: Vec<Option<u32>> = (0..(size - start) as u32).map(Some).collect();
        let (mut adjoint, mut block) = (Block::default(), Block::default());
        for (k, &j) in self.random.iter().enumerate() {
            if self.hidden > 0 {
                adjoint.reset_like(tape.output());
                adjoint.row_mut(0, k).fill(self.units[j]);
                block.reset(1, slots.len(), count);
                let sink = &mut Sink::Jacobian { block: &mut block, slots: &slots };
                network.backward(&weights[start..], &jet, &input, &mut tape, &adjoint, (sink, 0), false);
            }
            for point in 0..count {
                let row = &mut slopes[(point * width + j) * size..][..size];
                (0..=k).for_each(|l| row[self.entry(k, l)] = self.units[j] * noise[l][point]);
                (start..size).for_each(|weight| row[weight] = block.row(0, weight - start)[point]);
            }
        }
        outputs
    }

    /// The unknowns themselves at each point of the noise.
    pub fn draws(&self, problem: &Problem, weights: &[f64], noise: &[Vec<f64>]) -> Vec<Vec<f64>> {
        let linked = |free: &[f64]| {
            problem.scope.parameters.iter().zip(free).map(|(own, &free)| Link(own.range).value(free)[0]).collect()
        };
        self.run(weights, noise, None).chunks_exact(self.origins.len()).map(linked).collect()
    }

    /// Independent draws of the unknowns.
    pub fn sample(&self, problem: &Problem, count: usize, random: &mut impl Rng) -> Vec<Vec<f64>> {
        const BATCH: usize = 4096;
        let batch = |first: usize| {
            let column = |_| (first..count.min(first + BATCH)).map(|_| normal(random)).collect();
            self.draws(problem, &self.weights, &(0..self.random.len()).map(column).collect::<Vec<_>>())
        };
        (0..count).step_by(BATCH).flat_map(batch).collect()
    }
}

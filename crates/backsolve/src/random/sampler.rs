//! The neural sampler: from standard normal noise z to the free variable of every unknown.
//!
//! Output j is origin + unit·(level + (L z + network(z)) for a random unknown), with L lower triangular. Without
//! the network the law is Gaussian in the free variables, and with it the tails still are. A unit of zero holds an
//! output still. The weights are the levels, L by rows, then the network's.

use approx::dense::dot;
use approx::network::{Activation, Block, Jet, Network, Sink, Tape};
use estimate::empirical::{normal, normal_score};
use rand::Rng;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sampler {
    pub origins: Vec<f64>,
    pub units: Vec<f64>,
    /// The outputs that are random.
    pub random: Vec<usize>,
    pub network: Option<Network>,
    pub weights: Vec<f64>,
}

/// What a run leaves for its derivatives. Reusing one spares the allocations.
pub struct Pass {
    jet: Jet,
    input: Block<f64>,
    tape: Tape<f64>,
    adjoint: Block<f64>,
}

impl Default for Pass {
    fn default() -> Pass {
        Pass { jet: Jet::values(), input: Block::default(), tape: Tape::default(), adjoint: Block::default() }
    }
}

impl Sampler {
    /// Independent Gaussians, of `spread` units each.
    pub fn gaussian(origins: Vec<f64>, units: Vec<f64>, random: Vec<usize>, spread: f64) -> Sampler {
        let mut sampler = Sampler { origins, units, random, network: None, weights: Vec::new() };
        sampler.weights = vec![0.0; sampler.network_start()];
        for k in 0..sampler.random.len() {
            let diagonal = sampler.entry(k, k);
            sampler.weights[diagonal] = spread;
        }
        sampler
    }

    /// The same Gaussian law, with a network of these hidden layers that is free to bend it.
    pub fn with_network(&self, hidden: &[usize], random: &mut impl Rng) -> Sampler {
        let network = Network::new(self.random.len(), hidden, self.random.len(), Activation::Tanh);
        let mut weights = self.weights.clone();
        for (layer, (gain, reach)) in
            network.layers().take(hidden.len()).zip((0..).map(|k| [(1.5, 1.5), (1.0, 0.0)][k.min(1)]))
        {
            let size = gain / (layer.inputs as f64).sqrt();
            weights.extend((0..layer.inputs * layer.outputs).map(|_| size * normal(random)));
            weights.extend((0..layer.outputs).map(|k| reach * normal_score((k as f64 + 0.5) / layer.outputs as f64)));
        }
        weights.resize(self.network_start() + network.size(), 0.0);
        Sampler { network: Some(network), weights, ..self.clone() }
    }

    /// The place of an entry of L among the weights.
    fn entry(&self, row: usize, column: usize) -> usize {
        self.origins.len() + row * (row + 1) / 2 + column
    }

    pub fn network_start(&self) -> usize {
        self.entry(self.random.len(), 0)
    }

    /// The outputs at their levels, which is where those that are not random stay.
    pub fn levels(&self, weights: &[f64]) -> Vec<f64> {
        self.origins.iter().zip(&self.units).zip(weights).map(|((origin, unit), level)| origin + unit * level).collect()
    }

    /// The outputs, point after point, for columns of noise.
    pub fn run(&self, weights: &[f64], noise: &[Vec<f64>], pass: &mut Pass) -> Vec<f64> {
        let (count, width) = (noise[0].len(), self.origins.len());
        let mut outputs = self.levels(weights).repeat(count);
        let mut add = |j: usize, factor: f64, column: &[f64]| {
            outputs.chunks_exact_mut(width).zip(column).for_each(|(own, by)| own[j] += self.units[j] * factor * by);
        };
        if let Some(network) = &self.network {
            pass.input.reset(1, self.random.len(), count);
            (0..self.random.len()).for_each(|k| pass.input.row_mut(0, k)[..count].copy_from_slice(&noise[k]));
            network.forward(&weights[self.network_start()..], &pass.jet, &pass.input, &mut pass.tape);
            self.random.iter().enumerate().for_each(|(k, &j)| add(j, 1.0, pass.tape.output().row(0, k)));
        }
        for (k, &j) in self.random.iter().enumerate() {
            (0..=k).for_each(|l| add(j, weights[self.entry(k, l)], &noise[l]));
        }
        outputs
    }

    /// For each output of the latest run, a row of its derivatives in the weights.
    pub fn slopes(&self, weights: &[f64], noise: &[Vec<f64>], pass: &mut Pass) -> Vec<f64> {
        let (count, width, size, start) = (noise[0].len(), self.origins.len(), weights.len(), self.network_start());
        let mut slopes = vec![0.0; count * width * size];
        for own in slopes.chunks_exact_mut(width * size) {
            self.units.iter().enumerate().for_each(|(j, &unit)| own[j * size + j] = unit);
        }
        let (slots, mut block): (Vec<_>, _) = ((0..(size - start) as u32).map(Some).collect(), Block::default());
        for (k, &j) in self.random.iter().enumerate() {
            block.reset(1, slots.len(), count);
            if let Some(network) = &self.network {
                pass.adjoint.reset_like(pass.tape.output());
                pass.adjoint.row_mut(0, k).fill(self.units[j]);
                let sink = (&mut Sink::Jacobian { block: &mut block, slots: &slots }, 0);
                network.backward(&weights[start..], &pass.jet, &pass.input, &mut pass.tape, &pass.adjoint, sink, false);
            }
            let columns: Vec<&[f64]> = (0..slots.len()).map(|weight| block.row(0, weight)).collect();
            for (point, own) in slopes.chunks_exact_mut(width * size).enumerate() {
                let row = &mut own[j * size..][..size];
                (0..=k).for_each(|l| row[self.entry(k, l)] = self.units[j] * noise[l][point]);
                row[start..].iter_mut().zip(&columns).for_each(|(entry, column)| *entry = column[point]);
            }
        }
        slopes
    }

    /// The gradient in the weights of a function that has the slopes `by_output` in the latest run's outputs.
    pub fn gradient(&self, weights: &[f64], noise: &[Vec<f64>], pass: &mut Pass, by_output: &[f64]) -> Vec<f64> {
        let (count, width, start) = (noise[0].len(), self.origins.len(), self.network_start());
        let scaled = |j: usize| by_output[j..].iter().step_by(width).map(move |slope| slope * self.units[j]);
        let mut gradient: Vec<f64> = (0..width).map(|j| scaled(j).sum()).collect();
        pass.adjoint.reset(1, self.random.len(), count);
        for (k, &j) in self.random.iter().enumerate() {
            pass.adjoint.row_mut(0, k).iter_mut().zip(scaled(j)).for_each(|(own, slope)| *own = slope);
            gradient.extend((0..=k).map(|l| dot(&noise[l], pass.adjoint.row(0, k))));
        }
        gradient.resize(weights.len(), 0.0);
        if let Some(network) = &self.network {
            let sink = (&mut Sink::Gradient(&mut gradient), start);
            network.backward(&weights[start..], &pass.jet, &pass.input, &mut pass.tape, &pass.adjoint, sink, false);
        }
        gradient
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::SeedableRng;

    #[test]
    fn slopes_and_gradient_are_those_of_differences() {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(0);
        let mut draws = |count: usize| (0..count).map(|_| normal(&mut random)).collect::<Vec<f64>>();
        let sampler = Sampler::gaussian(draws(3), draws(3), vec![0, 2], 0.5)
            .with_network(&[4, 3], &mut rand_chacha::ChaCha8Rng::seed_from_u64(1));
        let (size, noise, pass) = (sampler.weights.len(), [draws(5), draws(5)], &mut Pass::default());
        let (weights, direction, by_output) = (draws(size), draws(size), draws(15));
        let [ahead, behind, _] = [1e-6, -1e-6, 0.0].map(|step| {
            let moved: Vec<f64> = weights.iter().zip(&direction).map(|(own, by)| own + step * by).collect();
            dot(&by_output, &sampler.run(&moved, &noise, pass))
        });
        let moves: Vec<f64> =
            sampler.slopes(&weights, &noise, pass).chunks(size).map(|row| dot(row, &direction)).collect();
        let pulled = dot(&sampler.gradient(&weights, &noise, pass, &by_output), &direction);
        assert!([dot(&moves, &by_output), pulled].iter().all(|own| (own - (ahead - behind) / 2e-6).abs() < 1e-7));
    }
}

//! A recovered law: a map from standard normal noise to its outputs, which are the free variable of every unknown and
//! then the logarithm of each estimated error.

use super::sampler::Sampler;
use crate::problem::Problem;
use approx::dense::{Cholesky, Mat};
use estimate::empirical::{normal, normal_score, order};
use rand::Rng;
use serde::{Deserialize, Serialize};

/// Beyond this many columns, an even sequence of a few thousand points is less even than whitened draws.
const MOST_EVEN_COLUMNS: usize = 7;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Law {
    Network(Sampler),
    Mixture(Mixture),
}

/// A mixture of normal laws. The first column of its noise picks the component.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mixture {
    /// The outputs that are not random; the others' entries are not read.
    pub fixed: Vec<f64>,
    pub random: Vec<usize>,
    pub components: Vec<Component>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Component {
    pub share: f64,
    /// For each random output: its mean, and its weight on each further column of the noise.
    pub mean: Vec<f64>,
    pub factor: Vec<Vec<f64>>,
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

/// Normal draws in opposite pairs, a column a draw, whose covariance is exactly the identity.
pub fn white_noise(pairs: usize, rows: usize, random: &mut impl Rng) -> Mat<f64> {
    let mut half = Mat::from_fn(rows, pairs, |_, _| normal(random));
    if let Some(factor) = Cholesky::new(&half * half.transpose() / pairs as f64) {
        factor.whiten(half.as_mut());
    }
    Mat::from_fn(rows, 2 * pairs, |i, k| if k % 2 == 0 { half[(i, k / 2)] } else { -half[(i, k / 2)] })
}

impl Mixture {
    /// The mixture of laws of one component each, with these shares.
    pub fn of(parts: &[(f64, &Mixture)]) -> Mixture {
        let (total, first) = (parts.iter().map(|own| own.0).sum::<f64>(), parts[0].1);
        let fixed = (0..first.fixed.len()).map(|j| parts.iter().map(|own| own.0 / total * own.1.fixed[j]).sum());
        let components = parts.iter().map(|own| Component { share: own.0 / total, ..own.1.components[0].clone() });
        Mixture { fixed: fixed.collect(), random: first.random.clone(), components: components.collect() }
    }

    /// Changes of the random outputs whose outer products sum to their covariance.
    pub fn factors(&self) -> Vec<Vec<f64>> {
        let mean = |k: usize| self.components.iter().map(|own| own.share * own.mean[k]).sum::<f64>();
        let mut all = Vec::new();
        for (own, column) in self.components.iter().flat_map(|own| (0..=self.random.len()).map(move |l| (own, l))) {
            let entry = |k: usize| own.factor[k].get(column).copied().unwrap_or(0.0);
            let entry = |k: usize| if column < self.random.len() { entry(k) } else { own.mean[k] - mean(k) };
            all.push((0..self.random.len()).map(|k| own.share.sqrt() * entry(k)).collect());
        }
        all
    }

    fn outputs(&self, noise: &[Vec<f64>]) -> Vec<f64> {
        let (mut outputs, mut total) = (self.fixed.repeat(noise[0].len()), 0.0);
        let edge = |own: &Component| {
            total += own.share;
            if total < 1.0 { normal_score(total) } else { f64::INFINITY }
        };
        let edges: Vec<f64> = self.components[..self.components.len() - 1].iter().map(edge).collect();
        let size = self.random.len();
        for (index, Component { mean, factor, .. }) in self.components.iter().enumerate() {
            let is_own = |&point: &usize| edges.partition_point(|&edge| edge < noise[0][point]) == index;
            let points: Vec<usize> = (0..noise[0].len()).filter(is_own).collect();
            let moves = Mat::from_fn(size, size, |k, l| factor[k].get(l).copied().unwrap_or(0.0))
                * Mat::from_fn(size, points.len(), |l, k| noise[l + 1][points[k]]);
            for (point, moves) in points.iter().zip(moves.col_iter()) {
                let own = &mut outputs[point * self.fixed.len()..];
                self.random.iter().enumerate().for_each(|(k, &j)| own[j] = mean[k] + moves[k]);
            }
        }
        outputs
    }
}

impl Law {
    /// The outputs that are random.
    pub fn random(&self) -> &[usize] {
        match self {
            Law::Network(sampler) => &sampler.random,
            Law::Mixture(mixture) => &mixture.random,
        }
    }

    fn columns(&self) -> usize {
        self.random().len() + usize::from(matches!(self, Law::Mixture(_)))
    }

    /// Noise whose outputs stand well for the law.
    pub fn even_noise(&self, count: usize, random: &mut impl Rng) -> Vec<Vec<f64>> {
        if self.columns() <= MOST_EVEN_COLUMNS {
            return even_noise(count, self.columns(), random);
        }
        let noise = white_noise(count / 2, self.columns(), random);
        noise.row_iter().map(|row| row.iter().copied().collect()).collect()
    }

    /// The outputs, point after point.
    pub fn outputs(&self, noise: &[Vec<f64>]) -> Vec<f64> {
        match self {
            Law::Network(sampler) => sampler.run(&sampler.weights, noise, &mut Default::default()),
            Law::Mixture(mixture) => mixture.outputs(noise),
        }
    }

    /// Outputs in the middle of the law: where the noise is zero, or at a mixture's mean.
    pub fn middle(&self) -> Vec<f64> {
        let mut outputs = self.outputs(&vec![vec![0.0]; self.columns()]);
        if let Law::Mixture(Mixture { random, components, .. }) = self {
            let mean = |k: usize| components.iter().map(|own| own.share * own.mean[k]).sum();
            random.iter().enumerate().for_each(|(k, &j)| outputs[j] = mean(k));
        }
        outputs
    }

    /// The unknowns themselves at each point of the noise.
    pub fn draws(&self, problem: &Problem, noise: &[Vec<f64>]) -> Vec<Vec<f64>> {
        let (links, outputs) = (problem.links(), self.outputs(noise));
        let linked = |free: &[f64]| links.iter().zip(free).map(|(link, &free)| link.value(free)).collect();
        outputs.chunks_exact(outputs.len() / noise[0].len()).map(linked).collect()
    }

    /// Independent draws of the unknowns.
    pub fn sample(&self, problem: &Problem, count: usize, random: &mut impl Rng) -> Vec<Vec<f64>> {
        const BATCH: usize = 4096;
        let batch = |first: usize| {
            let column = |_| (first..count.min(first + BATCH)).map(|_| normal(random)).collect();
            self.draws(problem, &(0..self.columns()).map(column).collect::<Vec<_>>())
        };
        (0..count).step_by(BATCH).flat_map(batch).collect()
    }
}

//! The No-U-Turn sampler, from the `nuts-rs` crate, and the diagnostics of Vehtari et al. (2021): split R-hat
//! and effective sample size, both on normal scores of the ranks.

use crate::empirical::{covariance, mean, normal, normal_score, order};
use crate::objective::Differentiable;
use nuts_rs::rand::{SeedableRng as _, rngs::ChaCha8Rng};
use nuts_rs::{Chain as _, CpuLogpFunc, CpuMath, CpuMathError, DiagNutsSettings, HasDims, LogpError, Settings};
use rand::SeedableRng as _;
use std::collections::HashMap;

const WARM_UP: usize = 400;
/// Above the usual 0.8, since the posteriors of nonlinear models bend.
const ACCEPTANCE: f64 = 0.9;
const DEEPEST_TREE: u64 = 8;

/// The draws of one chain, after its warm-up.
#[derive(Clone, Debug, Default)]
pub struct Chain {
    /// One point for each draw.
    pub draws: Vec<Vec<f64>>,
    /// How many trajectories diverged.
    pub divergences: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("the density cannot be evaluated")]
struct Undefined;

impl LogpError for Undefined {
    fn is_recoverable(&self) -> bool {
        true
    }
}

struct Target<'a>(&'a mut dyn Differentiable, usize);

impl HasDims for Target<'_> {
    fn dim_sizes(&self) -> HashMap<String, u64> {
        HashMap::from([("unconstrained_parameter".into(), self.1 as u64)])
    }
}

impl CpuLogpFunc for Target<'_> {
    type LogpError = Undefined;
    type ExpandedVector = Vec<f64>;
    type FlowParameters = ();

    fn dim(&self) -> usize {
        self.1
    }

    fn logp(&mut self, position: &[f64], gradient: &mut [f64]) -> Result<f64, Undefined> {
        let value = self.0.evaluate(position, gradient);
        value.filter(|value| (value + gradient.iter().sum::<f64>()).is_finite()).ok_or(Undefined)
    }

    fn expand_vector<R: nuts_rs::rand::Rng + ?Sized>(
        &mut self,
        _: &mut R,
        x: &[f64],
    ) -> Result<Vec<f64>, CpuMathError> {
        Ok(x.to_vec())
    }
}

/// Runs one chain on a log-density that is roughly standard normal in `size` dimensions. `None` if it cannot start.
pub fn chain(log_density: &mut dyn Differentiable, size: usize, draws: usize, seed: u64) -> Option<Chain> {
    let mut settings = DiagNutsSettings {
        num_tune: WARM_UP as u64,
        num_draws: draws as u64,
        maxdepth: DEEPEST_TREE,
        ..Default::default()
    };
    settings.adapt_options.step_size_settings.target_accept = ACCEPTANCE;
    let math = CpuMath::new(Target(log_density, size));
    let mut sampler = settings.new_chain(0, math, &mut ChaCha8Rng::seed_from_u64(seed)).ok()?;
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(!seed);
    (0..20).find(|&attempt| {
        let start: Vec<f64> = (0..size).map(|_| normal(&mut random) * 0.7_f64.powi(attempt)).collect();
        sampler.set_position(&start).is_ok()
    })?;
    let mut chain = Chain::default();
    for index in 0..WARM_UP + draws {
        let (point, progress) = sampler.draw().ok().filter(|_| !halt::requested())?;
        if index >= WARM_UP {
            chain.draws.push(point.into());
            chain.divergences += usize::from(progress.diverging);
        }
    }
    Some(chain)
}

/// R-hat and the effective sample size of one quantity, whose `chains` of equal, even length lie end to end.
pub fn mixing(values: &[f64], chains: usize) -> [f64; 2] {
    let mut scores = vec![0.0; values.len()];
    for (rank, index) in order(values).into_iter().enumerate() {
        scores[index] = normal_score((rank as f64 + 0.625) / (values.len() as f64 + 0.25));
    }
    let length = values.len() / (2 * chains);
    let halves: Vec<&[f64]> = scores.chunks_exact(length).collect();
    let means: Vec<f64> = halves.iter().map(|half| mean(half)).collect();
    let lagged = |lag: usize| {
        let of = |(half, mean): (&&[f64], &f64)| {
            half.iter().zip(&half[lag..]).map(|(a, b)| (a - mean) * (b - mean)).sum::<f64>()
        };
        halves.iter().zip(&means).map(of).sum::<f64>() / (halves.len() * (length - 1)) as f64
    };
    let within = lagged(0);
    let pooled = within * (1.0 - 1.0 / length as f64) + covariance(&means, &means);
    let correlation = |lag: usize| 1.0 - (within - lagged(lag)) / pooled;
    // Geyer's rule: sums of neighbouring correlations are positive and fall, so the rest is noise.
    let pairs = (0..length / 2).map(|k| correlation(2 * k) + correlation(2 * k + 1)).take_while(|&pair| pair > 0.0);
    let (sum, _) = pairs.fold((0.0, f64::INFINITY), |(sum, last), pair| (sum + pair.min(last), pair.min(last)));
    [(pooled / within).sqrt(), values.len() as f64 / (2.0 * sum - 1.0).max(1.0)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn diagnostics_match_an_autoregression_and_notice_a_stray_chain() {
        let (mut random, mut last) = (rand_chacha::ChaCha8Rng::seed_from_u64(1), 0.0);
        let mut next = |_| {
            last = 0.6 * last + normal(&mut random);
            last
        };
        let mut values: Vec<f64> = (0..40_000).map(&mut next).collect();
        let [r_hat, effective] = mixing(&values, 4);
        // n (1 − ρ) / (1 + ρ)
        assert!(r_hat < 1.005 && (effective / 10_000.0 - 1.0).abs() < 0.1, "{r_hat} {effective}");
        values[..10_000].iter_mut().for_each(|value| *value += 2.0);
        assert!(mixing(&values, 4)[0] > 1.1);
    }
}

//! Small or ragged studies: a Gaussian law of the free variables, by maximum marginal likelihood.
//!
//! The likelihood of a realisation is ∫ p(readings | z) φ(z) dz over the sampler's noise. The integral is taken at
//! points placed about the realisation's own mode, and spread by the curvature there. Within a round those points
//! stay fixed in the free variables, so that L-BFGS has a smooth objective; the next round places them anew.

use super::Trained;
use super::response::Response;
use super::sampler::{Sampler, even_noise};
use super::study::Study;
use approx::dense::{Cholesky, Mat, apply, dot};
use estimate::empirical::normal;
use estimate::lbfgs;
use rand::Rng;

const POINTS: usize = 64;
/// The points spread this much wider than the Laplace approximation, to cover skewed tails.
const WIDENING: f64 = 1.25;
const MOST_ROUNDS: usize = 40;
/// A round that gains less log-likelihood than this ends the fit.
const SETTLED: f64 = 0.01;
const RESAMPLES: usize = 200;
/// Readings whose mean squared misfit is above this, in units of their errors, are not described by the model.
const MISFIT: f64 = 2.0;

struct Subject<'a> {
    response: &'a Response<'a>,
    member: usize,
    /// For each reading whose error is estimated, the sampler's output that holds its logarithm.
    errors: Vec<Option<usize>>,
    /// The levels of the random unknowns at the mode.
    mode: Vec<f64>,
    /// The same at each point, with the logarithm of the point's weight.
    points: Vec<(Vec<f64>, f64)>,
    /// The latest values and slopes of the model at each point, with the free variables that gave them.
    solved: Vec<[Vec<f64>; 3]>,
}

/// The shape of the sampler, and the weights that are tried.
#[derive(Clone, Copy)]
struct Law<'a> {
    sampler: &'a Sampler,
    weights: &'a [f64],
    unknowns: usize,
}

impl Law<'_> {
    fn factor(&self, row: usize, column: usize) -> f64 {
        if column <= row { self.weights[self.sampler.entry(row, column)] } else { 0.0 }
    }

    /// The noise that gives these levels.
    fn noise(&self, levels: &[f64]) -> Vec<f64> {
        let mut z = Vec::new();
        for (k, &j) in self.sampler.random.iter().enumerate() {
            z.push(
                (levels[k] - self.weights[j] - (0..k).map(|l| self.factor(k, l) * z[l]).sum::<f64>())
                    / self.factor(k, k),
            );
        }
        z
    }

    fn levels(&self, z: &[f64]) -> Vec<f64> {
        let of = |(k, &j): (usize, &usize)| self.weights[j] + (0..=k).map(|l| self.factor(k, l) * z[l]).sum::<f64>();
        self.sampler.random.iter().enumerate().map(of).collect()
    }

    fn output(&self, j: usize, level: f64) -> f64 {
        self.sampler.origins[j] + self.sampler.units[j] * level
    }

    fn free(&self, levels: &[f64]) -> Vec<f64> {
        let mut free: Vec<f64> = (0..self.unknowns).map(|j| self.output(j, self.weights[j])).collect();
        self.sampler.random.iter().zip(levels).for_each(|(&j, &level)| free[j] = self.output(j, level));
        free
    }

    fn log_determinant(&self) -> f64 {
        (0..self.sampler.random.len()).map(|k| self.factor(k, k).abs().ln()).sum()
    }
}

impl Subject<'_> {
    /// The misfit of a reading in units of its error, and that error.
    fn misfit(&self, law: Law, k: usize, value: f64) -> [f64; 2] {
        let channel = &self.response.cohort.channels[k];
        let sigma = self.errors[k].map_or(channel.sigmas[self.member], |j| law.output(j, law.weights[j]).exp());
        [(value - channel.values[self.member]) / sigma, sigma]
    }

    fn solve(&self, free: Vec<f64>) -> Option<[Vec<f64>; 3]> {
        let (mut values, mut slopes) = (vec![0.0; self.errors.len()], vec![0.0; self.errors.len() * free.len()]);
        self.response.at(&free, &mut values, &mut slopes)?;
        Some([values, slopes, free])
    }

    /// Twice the negative log-posterior of the noise, half its gradient, and the factor of its Gauss-Newton curvature.
    fn linearise(&self, law: Law, z: &[f64]) -> Option<(f64, Vec<f64>, Cholesky)> {
        let [values, slopes, _] = self.solve(law.free(&law.levels(z)))?;
        let (mut sum, mut gradient, mut gram) = (dot(z, z), z.to_vec(), Mat::identity(z.len(), z.len()));
        for (k, (&value, row)) in values.iter().zip(slopes.chunks_exact(law.unknowns)).enumerate() {
            let [misfit, sigma] = self.misfit(law, k, value);
            let random = || law.sampler.random.iter().enumerate();
            let along =
                |l: usize| random().map(|(k, &j)| row[j] * law.sampler.units[j] * law.factor(k, l)).sum::<f64>();
            let row: Vec<f64> = (0..z.len()).map(|l| along(l) / sigma).collect();
            sum += misfit * misfit;
            for i in 0..z.len() {
                gradient[i] += misfit * row[i];
                (0..z.len()).for_each(|j| gram[(i, j)] += row[i] * row[j]);
            }
        }
        Some((sum, gradient, Cholesky::new(gram)?))
    }

    /// Finds the mode and places the points about it. Returns the sum of squares there.
    fn place(&mut self, law: Law, noise: &[Vec<f64>]) -> Option<f64> {
        let starts = [law.noise(&self.mode), vec![0.0; self.mode.len()]];
        let tried = starts.into_iter().filter_map(|z| Some((self.linearise(law, &z)?, z)));
        let (mut best, mut z) = tried.min_by(|a, b| a.0.0.total_cmp(&b.0.0))?;
        for _ in 0..30 {
            let step = best.2.solve(&best.1);
            let lower = (0..8).find_map(|halvings| {
                let share = 0.5_f64.powi(halvings) / (0.5 * dot(&step, &step).sqrt()).max(1.0);
                let trial: Vec<f64> = z.iter().zip(&step).map(|(z, step)| z - share * step).collect();
                Some((self.linearise(law, &trial).filter(|own| own.0 < best.0 - 1e-4)?, trial))
            });
            let Some(lower) = lower else { break };
            (best, z) = lower;
        }
        let mut root = Mat::identity(z.len(), z.len());
        best.2.whiten(root.as_mut());
        let volume = law.log_determinant() - 0.5 * best.2.log_determinant();
        self.mode = law.levels(&z);
        (self.points, self.solved) = (Vec::new(), Vec::new());
        for point in 0..POINTS {
            let offset: Vec<f64> = noise.iter().map(|column| column[point]).collect();
            let moved: Vec<f64> =
                apply(root.transpose(), &offset).iter().zip(&z).map(|(by, z)| z + WIDENING * by).collect();
            let levels = law.levels(&moved);
            // Where the model fails, the readings have no likelihood.
            if let Some(solved) = self.solve(law.free(&levels)) {
                self.solved.push(solved);
                self.points.push((levels, volume + 0.5 * dot(&offset, &offset)));
            }
        }
        Some(best.0)
    }

    /// The log-likelihood, up to a constant, and its gradient in the weights.
    fn score(&mut self, law: Law) -> Option<(f64, Vec<f64>)> {
        let (sampler, mut terms) = (law.sampler, Vec::new());
        for point in 0..self.points.len() {
            let (levels, weight) = &self.points[point];
            let (free, z) = (law.free(levels), law.noise(levels));
            let (mut value, mut gradient) =
                (weight - 0.5 * dot(&z, &z) - law.log_determinant(), vec![0.0; law.weights.len()]);
            if free != self.solved[point][2] {
                self.solved[point] = self.solve(free)?;
            }
            let [values, slopes, _] = &self.solved[point];
            for (k, row) in slopes.chunks_exact(law.unknowns).enumerate() {
                let [misfit, sigma] = self.misfit(law, k, values[k]);
                value -= 0.5 * misfit * misfit + sigma.ln();
                (0..law.unknowns).for_each(|j| gradient[j] -= misfit / sigma * row[j] * sampler.units[j]);
                self.errors[k].into_iter().for_each(|j| gradient[j] += (misfit * misfit - 1.0) * sampler.units[j]);
            }
            // The points are fixed, so the level of a random unknown acts through the density alone: by L⁻ᵀz.
            for (k, &j) in sampler.random.iter().enumerate().rev() {
                let later: f64 = (k + 1..z.len()).map(|l| law.factor(l, k) * gradient[sampler.random[l]]).sum();
                gradient[j] = (z[k] - later) / law.factor(k, k);
                (0..=k).for_each(|l| {
                    gradient[sampler.entry(k, l)] = gradient[j] * z[l] - f64::from(l == k) / law.factor(k, k)
                });
            }
            terms.push((value, gradient));
        }
        let top = terms.iter().map(|term| term.0).fold(f64::NEG_INFINITY, f64::max);
        let total: f64 = terms.iter().map(|term| (term.0 - top).exp()).sum();
        let mut score = vec![0.0; law.weights.len()];
        for (value, gradient) in &terms {
            let share = (value - top).exp() / total;
            score.iter_mut().zip(gradient).for_each(|(sum, own)| *sum += share * own);
        }
        Some((top + total.ln(), score)).filter(|own| own.0.is_finite())
    }
}

pub fn train(responses: &[Response], study: &Study, mut sampler: Sampler, random: &mut impl Rng) -> Option<Trained> {
    let (unknowns, size) = (sampler.origins.len() - study.noisy.len(), sampler.weights.len());
    let mut subjects = Vec::new();
    for response in responses {
        let errors: Vec<_> = response.cohort.channels.iter().map(|own| study.error_output(own, unknowns)).collect();
        subjects.extend((0..response.cohort.size).map(|member| {
            let (errors, mode) = (errors.clone(), vec![0.0; sampler.random.len()]);
            Subject { response, member, errors, mode, points: Vec::new(), solved: Vec::new() }
        }));
    }
    // Each subject has points of its own, so that the errors of the integrals average out.
    let noises: Vec<_> = subjects.iter().map(|_| even_noise(POINTS, sampler.random.len(), random)).collect();
    let (mut weights, mut squares, mut settled) = (sampler.weights.clone(), 0.0, false);
    for _ in 0..MOST_ROUNDS {
        let (anchor, mut first) = (weights.clone(), None);
        let law = Law { sampler: &sampler, weights: &anchor, unknowns };
        squares = subjects.iter_mut().zip(&noises).map(|(own, noise)| own.place(law, noise)).sum::<Option<f64>>()?;
        let mut objective = |weights: &[f64], gradient: &mut [f64]| {
            // The pull towards the round's start keeps the law where the points can follow, and is nil at the end.
            let moves: Vec<f64> = weights.iter().zip(&anchor).map(|(own, from)| own - from).collect();
            let mut sum = 2.0 * dot(&moves, &moves);
            gradient.iter_mut().zip(&moves).for_each(|(entry, by)| *entry = 4.0 * by);
            for subject in &mut subjects {
                let (value, score) = subject.score(Law { weights, ..law })?;
                sum -= value;
                gradient.iter_mut().zip(score).for_each(|(entry, own)| *entry -= own);
            }
            first.get_or_insert(sum);
            Some(sum)
        };
        let settings = lbfgs::Settings {
            evaluations: 25,
            patience: 6,
            absolute_gain: 0.1 * SETTLED,
            first_step: 0.05,
            ..Default::default()
        };
        let last = lbfgs::minimise(&mut objective, &mut weights, &settings).value;
        settled = first? - last < SETTLED;
        if settled {
            break;
        }
    }
    // Each resample moves the weights by the inverse information times a randomly weighted sum of the scores.
    let law = Law { sampler: &sampler, weights: &weights, unknowns };
    let scores: Vec<Vec<f64>> = subjects.iter_mut().map(|own| Some(own.score(law)?.1)).collect::<Option<_>>()?;
    let scores = Mat::from_fn(size, scores.len(), |i, subject| scores[subject][i]);
    let information =
        Cholesky::new(&scores * scores.transpose() + Mat::from_fn(size, size, |i, j| 1e-2 * f64::from(i == j)))?;
    let mut shift =
        |_| information.solve(&apply(scores.as_ref(), &subjects.iter().map(|_| normal(random)).collect::<Vec<_>>()));
    let shifts = (0..RESAMPLES).map(&mut shift).collect();
    let misfit = squares / subjects.iter().map(|own| own.errors.len()).sum::<usize>() as f64;
    let account = format!(
        "The marginal likelihood {}, for a law that is normal (in the logarithm for one bound, and the logit for two). The mean squared misfit is {misfit:.2}, where 1 is expected.",
        if settled { "was maximised" } else { "was still rising, as it does when a spread or an error goes to zero" }
    );
    sampler.weights = weights;
    Some(Trained { anchor: sampler.clone(), sampler, shifts, fits: misfit < MISFIT, account })
}

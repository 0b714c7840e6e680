//! Trains the sampler by matching quantiles with Levenberg-Marquardt.
//!
//! Simulated and observed scores are projected on fixed directions, sorted, and averaged in bins of equal mass. The
//! sum of squares is the sliced Wasserstein distance, squared; for one reading a realisation it is the plain one.
//! The sampler's noise is fixed, so the objective is deterministic.

use super::Trained;
use super::sampler::{Sampler, even_noise};
use super::simulation::{Comparison, Simulated};
use super::study::Study;
use approx::dense::{Cholesky, Mat, apply, dot};
use estimate::distance::Distance;
use estimate::empirical::{bin_means, mean, normal, order, sorted};
use estimate::lbfgs;
use estimate::levenberg_marquardt::{LeastSquares, Scaling, Settings, Stop, minimise};
use rand::Rng;
use rand::seq::SliceRandom;

/// The networks that are tried in turn, while the distance is above what sampling explains.
const WIDTHS: [usize; 3] = [3, 8, 16];
/// One realisation in this many is held out.
const HELD_OUT: usize = 4;
/// The resamples that measure sampling error, and those that give error bars too.
const RESAMPLES: [usize; 2] = [12, 48];
/// The quantiles of a formula are matched as closely as a sample of this size would allow.
const EXACT_SIZE: f64 = 1e5;
/// A distance this many times what sampling explains, plus that of a shift by 7% of an sd, is a misfit.
const MISFIT: [f64; 2] = [5.0, 5e-3];

/// For each cohort, the realisations that are used.
type Rows = Vec<Vec<usize>>;

struct Matching<'a> {
    comparisons: &'a [Comparison<'a>],
    unknowns: usize,
    /// For each cohort, its directions and the weight of each of its residuals.
    slices: Vec<(Vec<Vec<f64>>, f64)>,
    bins: usize,
    /// Columns for the sampler, then for the errors of the readings.
    noise: Vec<Vec<f64>>,
    /// The penalty on each squared weight of the network.
    decay: f64,
}

impl<'a> Matching<'a> {
    fn new(comparisons: &'a [Comparison<'a>], study: &Study, start: &Sampler, random: &mut impl Rng) -> Self {
        let widest = comparisons.iter().map(Comparison::channels).max().unwrap_or(1);
        let has_noise = !study.noisy.is_empty() || study.channels().any(|channel| channel.sigmas[0] > 0.0);
        let points = if start.random.len() == 1 && !has_noise { 512 } else { 2048 };
        let bins = if widest == 1 { 128 } else { 32 };
        let slice = |own: &Comparison| {
            let direction = |k: usize| {
                let angle = std::f64::consts::PI * k as f64 / 12.0;
                let raw: Vec<f64> = match own.channels() {
                    1 => vec![1.0],
                    2 => vec![angle.cos(), angle.sin()],
                    count => (0..count).map(|j| if k < count { f64::from(j == k) } else { normal(random) }).collect(),
                };
                raw.iter().map(|entry| entry / dot(&raw, &raw).sqrt()).collect()
            };
            let count = (12 * (own.channels() - 1)).clamp(1, own.channels() + 36);
            let share = own.response.cohort.size as f64 / study.realisations() as f64;
            ((0..count).map(direction).collect(), (share / (count * bins) as f64).sqrt())
        };
        let slices = comparisons.iter().map(slice).collect();
        let size = if study.exact { EXACT_SIZE } else { study.realisations() as f64 };
        Matching {
            comparisons,
            unknowns: start.origins.len() - study.noisy.len(),
            slices,
            bins,
            noise: even_noise(points, start.random.len() + widest, random),
            // Noise hides fine detail, which the network would otherwise be free to invent.
            decay: if has_noise { 0.03 } else { 0.005 } / size,
        }
    }

    /// The weighted quantiles of some observed realisations.
    fn targets(&self, rows: &Rows) -> Vec<f64> {
        let mut targets = Vec::new();
        for ((own, (directions, weight)), rows) in self.comparisons.iter().zip(&self.slices).zip(rows) {
            for direction in directions {
                let projected = rows.iter().map(|&row| dot(direction, &own.observed[row * direction.len()..]));
                targets.extend(bin_means(&sorted(projected.collect()), self.bins).iter().map(|mean| weight * mean));
            }
        }
        targets
    }

    fn simulate(&self, sampler: &Sampler, outputs: &[f64], noise: &[Vec<f64>]) -> Option<Vec<Simulated>> {
        self.comparisons
            .iter()
            .map(|own| own.simulate(outputs, self.unknowns, &noise[sampler.random.len()..]))
            .collect()
    }

    /// The same quantiles of the simulation, with their Jacobian if it is asked for.
    fn quantiles(&self, sampler: &Sampler, weights: &[f64], derivatives: bool) -> Option<(Vec<f64>, Mat<f64>)> {
        let (mut by_weight, mut quantiles, mut rows) = (Vec::new(), Vec::new(), Vec::new());
        let outputs = sampler.run(weights, &self.noise, derivatives.then_some(&mut by_weight));
        for (simulated, (directions, weight)) in self.simulate(sampler, &outputs, &self.noise)?.iter().zip(&self.slices)
        {
            for direction in directions {
                let share = self.noise[0].len() / self.bins;
                let along: Vec<f64> = direction.iter().map(|entry| entry * weight / share as f64).collect();
                let projected: Vec<f64> =
                    simulated.scores.chunks_exact(along.len()).map(|own| dot(&along, own)).collect();
                for bin in order(&projected).chunks_exact(share) {
                    quantiles.push(bin.iter().map(|&point| projected[point]).sum());
                    if derivatives {
                        let first = rows.len();
                        rows.resize(first + weights.len(), 0.0);
                        bin.iter()
                            .for_each(|&point| simulated.pull_back(point, &along, &by_weight, &mut rows[first..]));
                    }
                }
            }
        }
        Some((quantiles, Mat::from_fn(rows.len() / weights.len(), weights.len(), |i, j| rows[i * weights.len() + j])))
    }

    fn distance(&self, sampler: &Sampler, targets: &[f64]) -> f64 {
        self.quantiles(sampler, &sampler.weights, false).map_or(f64::INFINITY, |own| gap(&own.0, targets))
    }

    /// Trains until a step gains little beside `floor`, the distance that sampling explains.
    fn fit(&self, mut sampler: Sampler, targets: &[f64], floor: f64) -> Option<Sampler> {
        let mut weights = sampler.weights.clone();
        let settings = Settings {
            longest_step: vec![1.0; weights.len()],
            scaling: Scaling::Uniform,
            iterations: 80,
            ..Settings::default()
        };
        let mut fit = Fit::new(self, &sampler, targets, floor);
        (minimise(&mut fit, &mut weights, &settings).stop != Stop::Failed).then_some(())?;
        sampler.weights = weights;
        Some(sampler)
    }

    /// Goes on from a fit by L-BFGS on a named distance, between equally many simulated and observed points.
    fn refit(&self, sampler: &mut Sampler, kind: Distance, rows: &Rows, random: &mut impl Rng) {
        let points = if self.comparisons.iter().all(|own| own.channels() == 1) { 256 } else { 512 };
        let noise = even_noise(points, self.noise.len(), random);
        let measure = |(own, rows): (&Comparison, &Vec<usize>)| {
            let observed = match own.channels() {
                1 => bin_means(&sorted(own.observed.clone()), points),
                count => rows
                    .iter()
                    .cycle()
                    .take(points)
                    .flat_map(|row| &own.observed[row * count..][..count])
                    .copied()
                    .collect(),
            };
            kind.from(observed, own.channels(), random)
        };
        let mut measures: Vec<_> = self.comparisons.iter().zip(rows).map(measure).collect();
        let (mut weights, mut by_weight) = (sampler.weights.clone(), Vec::new());
        let total = rows.iter().map(Vec::len).sum::<usize>() as f64;
        let mut objective = |weights: &[f64], gradient: &mut [f64]| {
            let outputs = sampler.run(weights, &noise, Some(&mut by_weight));
            let mut sum = 0.0;
            gradient.fill(0.0);
            for ((simulated, measure), rows) in
                self.simulate(sampler, &outputs, &noise)?.iter().zip(&mut measures).zip(rows)
            {
                let (share, mut slopes) = (rows.len() as f64 / total, vec![0.0; simulated.scores.len()]);
                sum += share * measure.evaluate(&simulated.scores, &mut slopes)?;
                slopes.iter_mut().for_each(|slope| *slope *= share);
                for (point, along) in slopes.chunks_exact(slopes.len() / points).enumerate() {
                    simulated.pull_back(point, along, &by_weight, gradient);
                }
            }
            Some(sum)
        };
        let settings = lbfgs::Settings {
            evaluations: 40,
            patience: 8,
            relative_gain: 0.02,
            first_step: 0.03,
            ..Default::default()
        };
        lbfgs::minimise(&mut objective, &mut weights, &settings);
        sampler.weights = weights;
    }
}

fn gap(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum()
}

/// One run of the optimiser.
struct Fit<'a> {
    matching: &'a Matching<'a>,
    sampler: &'a Sampler,
    targets: &'a [f64],
    floor: f64,
    jacobian: Mat<f64>,
    /// JᵀJ and Jᵀr, with the penalty.
    gram: Mat<f64>,
    gradient: Vec<f64>,
    history: Vec<f64>,
}

impl<'a> Fit<'a> {
    fn new(matching: &'a Matching<'a>, sampler: &'a Sampler, targets: &'a [f64], floor: f64) -> Self {
        Fit {
            matching,
            sampler,
            targets,
            floor,
            jacobian: Mat::new(),
            gram: Mat::new(),
            gradient: Vec::new(),
            history: Vec::new(),
        }
    }

    fn penalised(&self, quantiles: &[f64], weights: &[f64]) -> f64 {
        let network = &weights[self.sampler.network_start()..];
        gap(quantiles, self.targets) + self.matching.decay * dot(network, network)
    }

    fn factor(&self, damping: &[f64]) -> Option<Cholesky> {
        let mut matrix = self.gram.clone();
        damping.iter().enumerate().for_each(|(k, own)| matrix[(k, k)] += own);
        Cholesky::new(matrix)
    }
}

impl LeastSquares for Fit<'_> {
    fn trial(&mut self, weights: &[f64]) -> Option<f64> {
        Some(self.penalised(&self.matching.quantiles(self.sampler, weights, false)?.0, weights))
    }

    fn linearise(&mut self, weights: &[f64], gradient: &mut [f64], curvature: &mut [f64]) -> Option<f64> {
        let (quantiles, jacobian) = self.matching.quantiles(self.sampler, weights, true)?;
        let residuals: Vec<f64> = quantiles.iter().zip(self.targets).map(|(own, target)| own - target).collect();
        (self.gram, self.gradient) = (jacobian.transpose() * &jacobian, apply(jacobian.transpose(), &residuals));
        self.jacobian = jacobian;
        for k in self.sampler.network_start()..weights.len() {
            self.gram[(k, k)] += self.matching.decay;
            self.gradient[k] += self.matching.decay * weights[k];
        }
        gradient.copy_from_slice(&self.gradient);
        curvature.iter_mut().enumerate().for_each(|(k, own)| *own = self.gram[(k, k)]);
        Some(self.penalised(&quantiles, weights))
    }

    fn damped_step(&mut self, damping: &[f64], step: &mut [f64]) -> bool {
        let Some(factor) = self.factor(damping) else { return false };
        step.iter_mut().zip(factor.solve(&self.gradient)).for_each(|(step, own)| *step = -own);
        true
    }

    fn curvature_along(&mut self, step: &[f64]) -> f64 {
        dot(step, &apply(self.gram.as_ref(), step))
    }

    fn finished(&mut self, _: &[f64], sum: f64) -> bool {
        self.history.push(sum);
        self.history.iter().rev().nth(4).is_some_and(|earlier| earlier - sum < 0.02 * (sum + self.floor))
    }
}

/// Grows the network while held-out realisations gain from it, and then fits the chosen one to all of them.
pub fn train(
    comparisons: &[Comparison],
    study: &Study,
    start: Sampler,
    (distance, bootstrap): (Option<Distance>, bool),
    random: &mut (impl Rng + Clone),
) -> Option<Trained> {
    let matching = Matching::new(comparisons, study, &start, random);
    let mut all: Rows = study.cohorts.iter().map(|cohort| (0..cohort.size).collect()).collect();
    all.iter_mut().for_each(|rows| rows.shuffle(random));
    let targets = matching.targets(&all);
    let part = |held: bool| {
        let of = |rows: &Vec<usize>| {
            let (first, rest) = rows.split_at(rows.len() / HELD_OUT);
            if held { first } else { rest }.to_vec()
        };
        if study.exact { targets.clone() } else { matching.targets(&all.iter().map(of).collect()) }
    };
    let (seen, unseen) = (part(false), part(true));
    let resample = |_| {
        let mut again = |rows: &Vec<usize>| rows.iter().map(|_| random.random_range(0..rows.len())).collect();
        matching.targets(&all.iter().map(&mut again).collect())
    };
    let resampled: Vec<Vec<f64>> =
        (0..if study.exact { 0 } else { RESAMPLES[usize::from(bootstrap)] }).map(resample).collect();
    let gaps: Vec<f64> = resampled.iter().take(RESAMPLES[0]).map(|own| gap(own, &targets)).collect();
    let floor = if study.exact { 2.0 / EXACT_SIZE } else { mean(&gaps) };

    let gaussian = matching.fit(start, &seen, floor)?;
    let (mut held_out, mut best) = (matching.distance(&gaussian, &unseen), gaussian.clone());
    for width in WIDTHS {
        // A law that needs a network may hold modes, whose weights make up most of the sampling error.
        let enough = if best.hidden == 0 { HELD_OUT as f64 / (HELD_OUT - 1) as f64 } else { 0.15 };
        if matching.distance(&best, &seen) < enough * floor {
            break;
        }
        let Some(grown) = matching.fit(gaussian.with_network(width, random), &seen, floor) else { continue };
        let own = matching.distance(&grown, &unseen);
        if own < held_out {
            (held_out, best) = (own, grown);
        }
    }
    let mut sampler = matching.fit(best, &targets, floor)?;

    // Data that do not reject a Gaussian do not prove it, so the error bars come from a law that is free to bend.
    let anchor = match bootstrap && !study.exact && sampler.hidden == 0 {
        true => matching.fit(sampler.with_network(WIDTHS[0], &mut random.clone()), &targets, floor)?,
        false => sampler.clone(),
    };
    // The bootstrap refits each resample by one Gauss-Newton step.
    let (mut fit, size) = (Fit::new(&matching, &anchor, &targets, floor), anchor.weights.len());
    fit.linearise(&anchor.weights, &mut vec![0.0; size], &mut vec![0.0; size])?;
    let factor = fit.factor(&vec![0.01 * matching.decay + 1e-10; size])?;
    let shift = |own: &Vec<f64>| {
        let change: Vec<f64> = own.iter().zip(&targets).map(|(own, target)| own - target).collect();
        factor.solve(&apply(fit.jacobian.transpose(), &change))
    };
    let shifts = resampled.iter().map(shift).collect();
    distance.into_iter().for_each(|kind| matching.refit(&mut sampler, kind, &all, random));

    let chance = floor * if study.exact { 1.0 } else { HELD_OUT as f64 };
    let fits = held_out < MISFIT[0] * chance + MISFIT[1]
        && matching.distance(&sampler, &targets) < 2.0 * (MISFIT[0] * floor + MISFIT[1]).max(chance);
    let account = match study.exact {
        true => format!("Quantiles were matched to {:.3} of an sd.", held_out.sqrt()),
        false => format!(
            "Quantiles of held-out realisations were matched to {:.3} of an sd; sampling alone explains {:.3}.",
            held_out.sqrt(),
            chance.sqrt()
        ),
    };
    Some(Trained { sampler, anchor, shifts, fits, account })
}

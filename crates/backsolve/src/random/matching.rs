//! Trains the sampler by matching quantiles with Levenberg-Marquardt.
//!
//! Simulated and observed scores are projected on fixed directions, sorted, and averaged in bins of equal mass. The
//! sum of squares is the sliced Wasserstein distance, squared; for one reading a realisation it is the plain one.
//! The sampler's noise is fixed, so the objective is deterministic.

use super::Trained;
use super::descent::{Descent, Recipe};
use super::law::{Law, even_noise};
use super::sampler::{Pass, Sampler};
use super::simulation::Comparison;
use super::study::{Noise, Study};
use approx::dense::{Cholesky, Mat, MatRef, apply, dot};
use estimate::empirical::{bin_means, mean, normal, order};
use estimate::levenberg_marquardt::{LeastSquares, Scaling, Settings, Stop, minimise};
use rand::Rng;
use rand::seq::SliceRandom;
use rayon::prelude::*;
use std::cell::RefCell;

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

/// The bootstrap's replicates lie this share of the way along their shifts, since a whole step along a direction that
/// hardly matters would leave the linear range.
const STEP: f64 = 1e-4;
const MOST_CENTRES: usize = 8;

/// For each cohort, the realisations that are used.
pub type Rows = Vec<Vec<usize>>;

/// The observed scores of a cohort along one direction, in ascending order, each with its realisation.
struct Slice {
    cohort: usize,
    /// The direction, times the weight of each of its residuals.
    direction: Vec<f64>,
    observed: Vec<(f64, usize)>,
}

struct Matching<'a> {
    comparisons: &'a [Comparison<'a>],
    study: &'a Study,
    slices: Vec<Slice>,
    bins: usize,
    /// Columns for the sampler, then for the errors of the readings.
    noise: Vec<Vec<f64>>,
    /// The penalty on each squared weight of the network.
    decay: f64,
    /// The weight of a prior's residual: what a shift of one standard error adds to the distance.
    prior_weight: f64,
    pass: RefCell<Pass>,
}

impl<'a> Matching<'a> {
    fn new(comparisons: &'a [Comparison<'a>], study: &'a Study, start: &Sampler, random: &mut impl Rng) -> Self {
        let widest = comparisons.iter().map(Comparison::channels).max().unwrap_or(1);
        let has_noise = study.channels().any(|channel| !matches!(channel.noise, Noise::Absent));
        let points = if start.random.len() == 1 && !has_noise { 512 } else { 2048 };
        let (bins, mut slices) = (if widest == 1 { 128 } else { 32 }, Vec::new());
        for (cohort, own) in comparisons.iter().enumerate() {
            let count = (12 * (own.channels() - 1)).clamp(1, own.channels() + 36);
            let share = own.response.cohort.size as f64 / study.realisations() as f64;
            for k in 0..count {
                let angle = std::f64::consts::PI * k as f64 / 12.0;
                let raw: Vec<f64> = match own.channels() {
                    1 => vec![1.0],
                    2 => vec![angle.cos(), angle.sin()],
                    count => (0..count).map(|j| if k < count { f64::from(j == k) } else { normal(random) }).collect(),
                };
                let weight = (share / (count * bins) as f64 / dot(&raw, &raw)).sqrt();
                let direction: Vec<f64> = raw.iter().map(|entry| weight * entry).collect();
                let projected: Vec<f64> =
                    own.observed.chunks_exact(raw.len()).map(|own| dot(&direction, own)).collect();
                let observed = order(&projected).into_iter().map(|row| (projected[row], row)).collect();
                slices.push(Slice { cohort, direction, observed });
            }
        }
        let size = if study.exact { EXACT_SIZE } else { study.realisations() as f64 };
        Matching {
            comparisons,
            study,
            slices,
            bins,
            noise: even_noise(points, start.random.len() + widest, random),
            // Noise hides fine detail, which the network would otherwise be free to invent.
            decay: if has_noise { 0.03 } else { 0.005 } / size,
            prior_weight: (size * widest as f64).sqrt().recip(),
            pass: RefCell::default(),
        }
    }

    /// The weighted quantiles of some observed realisations, which may repeat; then a zero for each prior.
    fn targets(&self, rows: &Rows, sampler: &Sampler) -> Vec<f64> {
        let mut counts: Vec<Vec<u32>> = self.comparisons.iter().map(|own| vec![0; own.response.cohort.size]).collect();
        counts.iter_mut().zip(rows).for_each(|(counts, rows)| rows.iter().for_each(|&row| counts[row] += 1));
        let of = |slice: &Slice| {
            let weighted = slice.observed.iter().map(|&(score, row)| (score, f64::from(counts[slice.cohort][row])));
            bin_means(weighted, rows[slice.cohort].len() as f64, self.bins)
        };
        self.slices.iter().flat_map(of).chain(self.study.priors(&sampler.origins).iter().map(|_| 0.0)).collect()
    }

    /// The same quantiles of the simulation and the priors' residuals, with their Jacobian if it is asked for.
    fn quantiles(&self, sampler: &Sampler, weights: &[f64], derivatives: bool) -> Option<(Vec<f64>, Vec<f64>)> {
        let (pass, width, size) = (&mut *self.pass.borrow_mut(), sampler.origins.len(), weights.len());
        let outputs = sampler.run(weights, &self.noise, pass);
        let by_weight = if derivatives { sampler.slopes(weights, &self.noise, pass) } else { Vec::new() };
        let simulate = |own: &Comparison| own.simulate(&outputs, &self.noise[sampler.random.len()..], 0, derivatives);
        let simulated: Vec<_> = self.comparisons.iter().map(simulate).collect::<Option<_>>()?;
        let (bins, share) = (self.bins, self.noise[0].len() / self.bins);
        let of = |slice: &Slice| {
            let (simulated, along) = (&simulated[slice.cohort], slice.direction.iter().map(|own| own / share as f64));
            let along: Vec<f64> = along.collect();
            let projected: Vec<f64> = simulated.scores.chunks_exact(along.len()).map(|own| dot(&along, own)).collect();
            let (ranked, mut rows) = (order(&projected), vec![0.0; if derivatives { bins * size } else { 0 }]);
            for (bin, row) in ranked.chunks_exact(share).zip(rows.chunks_exact_mut(size)) {
                for &point in bin {
                    let slopes = by_weight[point * width * size..].chunks_exact(size);
                    for (j, (factor, slopes)) in simulated.pull_back(point, &along, width).zip(slopes).enumerate() {
                        match sampler.random.contains(&j) {
                            true => row.iter_mut().zip(slopes).for_each(|(entry, slope)| *entry += factor * slope),
                            false => row[j] += factor * slopes[j],
                        }
                    }
                }
            }
            (ranked.chunks_exact(share).map(|bin| bin.iter().map(|&point| projected[point]).sum()).collect(), rows)
        };
        let (quantiles, rows): (Vec<Vec<f64>>, Vec<Vec<f64>>) = self.slices.par_iter().map(of).unzip();
        let (mut quantiles, mut rows) = (quantiles.concat(), rows.concat());
        for (j, [residual, slope]) in self.study.priors(&outputs) {
            quantiles.push(self.prior_weight * residual);
            rows.extend((0..size).map(|k| f64::from(k == j) * self.prior_weight * slope * sampler.units[j]));
        }
        Some((quantiles, rows))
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

    /// The same, again and again while the model has to be linearised anew in the fixed unknowns.
    fn settle(&self, mut sampler: Sampler, targets: &[f64], floor: f64) -> Option<Sampler> {
        for _ in 0..MOST_CENTRES {
            sampler = self.fit(sampler, targets, floor)?;
            let levels = sampler.levels(&sampler.weights);
            if self.comparisons.iter().filter(|own| own.response.recentre(&levels)).count() == 0 {
                break;
            }
        }
        Some(sampler)
    }

    /// Starts from a Gaussian, and tries ever wider networks on the `seen` targets while sampling does not explain the
    /// distance. Returns the sampler that is nearest the `unseen` ones, after its distance from them.
    fn grow(
        &self,
        start: &Sampler,
        [seen, unseen]: [&[f64]; 2],
        floor: f64,
        random: &mut impl Rng,
    ) -> Option<(f64, Sampler)> {
        let gaussian = self.settle(start.clone(), seen, floor)?;
        let (mut held_out, mut best) = (self.distance(&gaussian, unseen), gaussian.clone());
        for width in WIDTHS {
            // A law that needs a network may hold modes, whose weights make up most of the sampling error.
            let enough = if best.network.is_none() { HELD_OUT as f64 / (HELD_OUT - 1) as f64 } else { 0.15 };
            if self.distance(&best, seen) < enough * floor {
                break;
            }
            let Some(grown) = self.fit(gaussian.with_network(&[width], random), seen, floor) else { continue };
            let own = self.distance(&grown, unseen);
            if own < held_out {
                (held_out, best) = (own, grown);
            }
        }
        Some((held_out, best))
    }

    /// Refits the `anchor` to each resample's targets by one Gauss-Newton step.
    fn replicates(
        &self,
        anchor: &Sampler,
        targets: &[f64],
        resampled: &[Vec<f64>],
        random: &mut impl Rng,
    ) -> Option<Vec<Law>> {
        let (mut fit, size) = (Fit::new(self, anchor, targets, 0.0), anchor.weights.len());
        fit.linearise(&anchor.weights, &mut vec![0.0; size], &mut vec![0.0; size])?;
        let factor = fit.factor(&vec![0.01 * self.decay + 1e-10; size])?;
        let replicate = |own: &Vec<f64>| {
            let change: Vec<f64> = own.iter().zip(targets).map(|(own, target)| own - target).collect();
            let mut pull = apply(fit.jacobian.transpose(), &change);
            // Each resample has its own centre for the decay, so that detail which the readings leave open counts as error.
            pull[anchor.network_start()..].iter_mut().for_each(|own| *own += self.decay * normal(random));
            let weights = anchor.weights.iter().zip(factor.solve(&pull)).map(|(own, by)| own + STEP * by).collect();
            Law::Network(Sampler { weights, ..anchor.clone() })
        };
        Some(resampled.iter().map(replicate).collect())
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
        let (quantiles, rows) = self.matching.quantiles(self.sampler, weights, true)?;
        let jacobian = MatRef::from_row_major_slice(&rows, quantiles.len(), weights.len()).to_owned();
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

/// Grows the network while held-out realisations gain from it, and then fits the chosen one to all of them. A
/// `recipe` goes on from there, or trains a network of its own.
pub fn train(
    comparisons: &[Comparison],
    study: &Study,
    start: &Sampler,
    (recipe, bootstrap): (Option<&Recipe>, bool),
    random: &mut (impl Rng + Clone),
) -> Option<Trained> {
    let matching = Matching::new(comparisons, study, start, random);
    let mut all: Rows = study.cohorts.iter().map(|cohort| (0..cohort.size).collect()).collect();
    all.iter_mut().for_each(|rows| rows.shuffle(random));
    let part = |held: bool| -> Rows {
        let of = |rows: &Vec<usize>| {
            let (first, rest) = rows.split_at(rows.len() / HELD_OUT);
            if held { first } else { rest }.to_vec()
        };
        if study.exact { all.clone() } else { all.iter().map(of).collect() }
    };
    let [targets, seen, unseen] = [&all, &part(false), &part(true)].map(|rows| matching.targets(rows, start));
    let quantiles = matching.slices.len() * matching.bins;
    let resample = |_| {
        let mut again =
            |rows: &Vec<usize>| rows.iter().map(|_| random.random_range(0..rows.len() as u32) as usize).collect();
        let mut own = matching.targets(&all.iter().map(&mut again).collect(), start);
        own[quantiles..].iter_mut().for_each(|prior| *prior = matching.prior_weight * normal(random));
        own
    };
    let resampled: Vec<Vec<f64>> =
        (0..if study.exact { 0 } else { RESAMPLES[usize::from(bootstrap)] }).map(resample).collect();
    let gaps: Vec<f64> = resampled.iter().take(RESAMPLES[0]).map(|own| gap(own, &targets)).collect();
    let floor = if study.exact { 2.0 / EXACT_SIZE } else { mean(&gaps) };
    let (mut held_out, best) = matching.grow(start, [&seen, &unseen], floor, random)?;
    let mut sampler = matching.settle(best, &targets, floor)?;

    // Data that do not reject a Gaussian do not prove it, so the error bars come from a law that is free to bend.
    let anchor = match bootstrap && !study.exact && sampler.network.is_none() {
        true => matching.fit(sampler.with_network(&WIDTHS[..1], &mut random.clone()), &targets, floor)?,
        false => sampler.clone(),
    };
    let refitted = if bootstrap { &resampled[..] } else { &[] };
    let replicates = matching.replicates(&anchor, &targets, refitted, &mut random.clone())?;
    let mut steps = String::new();
    if let Some(recipe) = recipe {
        let mut descent = Descent::new(comparisons, study, recipe, matching.prior_weight, random);
        if let Some(hidden) = &recipe.hidden {
            sampler = start.with_network(hidden, random);
            let judge = |own: &Sampler| matching.distance(own, &unseen);
            descent.train(&mut sampler, &part(false), judge, random)?;
            held_out = judge(&sampler);
        }
        descent.polish(&mut sampler, &all, random)?;
        steps = format!(" Adam took {} steps.", descent.steps);
    }

    let chance = floor * if study.exact { 1.0 } else { HELD_OUT as f64 };
    let fits = held_out < MISFIT[0] * chance + MISFIT[1]
        && matching.distance(&sampler, &targets) < 2.0 * (MISFIT[0] * floor + MISFIT[1]).max(chance);
    let account = match study.exact {
        true => format!("Quantiles were matched to {:.3} of an sd.{steps}", held_out.sqrt()),
        false => format!(
            "Quantiles of held-out realisations were matched to {:.3} of an sd; sampling alone explains {:.3}.{steps}",
            held_out.sqrt(),
            chance.sqrt()
        ),
    };
    let (law, anchor) = (Law::Network(sampler), Law::Network(anchor));
    Some(Trained { law, anchor, replicates, step: STEP, fits, account, own_fits: Vec::new() })
}

//! Trains the sampler by Adam, on a named distance between fresh batches of simulated and observed realisations.
//!
//! A distance between small batches is least for a law that is too narrow. One noiseless reading of one unknown has
//! both batches stratified, which removes that bias. Otherwise the distance from the previous simulated batch is taken
//! off (Salimans et al., 2018), so that the expected gradient vanishes exactly where the laws agree.

use super::matching::Rows;
use super::sampler::{Pass, Sampler};
use super::simulation::Comparison;
use super::study::{Noise, Study};
use crate::problem::Problem;
use estimate::adam::{Adam, schedule};
use estimate::distance::{Distance, Measure};
use estimate::empirical::{normal, normal_score};
use rand::Rng;

const HIDDEN: [usize; 3] = [20, 20, 20];
/// The batch of a network that Adam trains from the start, and that of one which it only polishes.
const BATCHES: [usize; 2] = [64, 128];
const MOST_BATCH: usize = 4096;
const MOMENTUM: f32 = 0.5;
const RATE: f64 = 0.01;
/// The steps of the first run. Each further one is twice as long, and is made if the last gained this share.
const FIRST_RUN: usize = 1000;
const GAIN: f64 = 0.2;
const MOST_RUNS: usize = 4;
/// The steps and the rate of the last run, which sees every realisation.
const POLISH: (usize, f64) = (800, 1e-3);

/// What the options ask of Adam.
pub struct Recipe {
    distance: Distance,
    batch: usize,
    /// The network to train from the start; without one, Adam goes on from the matched quantiles.
    pub hidden: Option<Vec<usize>>,
    steps: Option<usize>,
}

impl Recipe {
    pub fn of(problem: &Problem) -> Option<Recipe> {
        let (options, settings) = (&problem.spec.options, &problem.spec.options.training.settings);
        let afresh = settings.optimiser == pinn::Optimiser::Adam;
        Some(Recipe {
            distance: options.distance.or(afresh.then_some(Distance::Sinkhorn))?,
            batch: settings.points.unwrap_or(BATCHES[usize::from(!afresh)]).min(MOST_BATCH),
            hidden: afresh.then(|| settings.widths.clone().unwrap_or(HIDDEN.into())),
            steps: settings.iterations,
        })
    }
}

pub struct Descent<'a> {
    comparisons: &'a [Comparison<'a>],
    study: &'a Study,
    recipe: &'a Recipe,
    prior_weight: f64,
    /// For each cohort, its distance and its previous simulated batch.
    measures: Vec<(Box<dyn Measure>, Vec<f64>)>,
    pub steps: usize,
}

impl<'a> Descent<'a> {
    pub fn new(
        comparisons: &'a [Comparison<'a>],
        study: &'a Study,
        recipe: &'a Recipe,
        prior_weight: f64,
        random: &mut impl Rng,
    ) -> Self {
        let measures = comparisons.iter().map(|own| (recipe.distance.measure(own.channels(), random), Vec::new()));
        Descent { comparisons, study, recipe, prior_weight, measures: measures.collect(), steps: 0 }
    }

    /// Makes ever longer runs while `judge`, a distance from realisations that are held out, falls.
    pub fn train(
        &mut self,
        sampler: &mut Sampler,
        rows: &Rows,
        judge: impl Fn(&Sampler) -> f64,
        random: &mut impl Rng,
    ) -> Option<()> {
        if let Some(steps) = self.recipe.steps {
            return self.run(sampler, rows, (steps, RATE), random);
        }
        let mut least = f64::INFINITY;
        for run in 0..MOST_RUNS {
            let mut trial = sampler.clone();
            self.run(&mut trial, rows, (FIRST_RUN << run, RATE), random)?;
            let (own, before) = (judge(&trial), least);
            if own < least {
                (*sampler, least) = (trial, own);
            }
            if own > (1.0 - GAIN) * before {
                break;
            }
        }
        Some(())
    }

    pub fn polish(&mut self, sampler: &mut Sampler, rows: &Rows, random: &mut impl Rng) -> Option<()> {
        let steps = self.recipe.steps.filter(|_| self.recipe.hidden.is_none()).unwrap_or(POLISH.0);
        self.run(sampler, rows, (steps, POLISH.1), random)
    }

    /// `None` if the model fails on most batches.
    fn run(
        &mut self,
        sampler: &mut Sampler,
        rows: &Rows,
        (steps, rate): (usize, f64),
        random: &mut impl Rng,
    ) -> Option<()> {
        let (batch, width) = (self.recipe.batch, sampler.origins.len());
        let widest = self.comparisons.iter().map(Comparison::channels).max()?;
        let is_exact = self.study.channels().all(|channel| matches!(channel.noise, Noise::Absent));
        let stratified = sampler.random.len() == 1 && widest == 1 && is_exact;
        let mut rows = rows.clone();
        for (rows, own) in rows.iter_mut().zip(self.comparisons).filter(|_| stratified) {
            rows.sort_unstable_by(|&a, &b| own.observed[a].total_cmp(&own.observed[b]));
        }
        let (mut weights, mut pass, mut failures) = (sampler.weights.clone(), Pass::default(), 0);
        let mut adam = Adam::new(weights.len(), &[], MOMENTUM);
        let mut noise = vec![vec![0.0; batch]; sampler.random.len() + widest];
        for step in 0..steps {
            (!halt::requested()).then_some(())?;
            match stratified {
                true => (0..batch).for_each(|k| noise[0][k] = normal_score(stratum(k, batch, random))),
                false => noise.iter_mut().flatten().for_each(|own| *own = normal(random)),
            }
            let outputs = sampler.run(&weights, &noise, &mut pass);
            let Some(mut by_output) = self.slopes(&outputs, &noise[sampler.random.len()..], &rows, stratified, random)
            else {
                failures += 1;
                continue;
            };
            for (j, [residual, slope]) in self.study.priors(&outputs[..width]) {
                by_output[j] += 2.0 * self.prior_weight.powi(2) * residual * slope;
            }
            let gradient = sampler.gradient(&weights, &noise, &mut pass, &by_output);
            adam.advance(&mut weights, &gradient, rate * schedule((step as f64 + 0.5) / steps as f64));
        }
        (sampler.weights, self.steps) = (weights, self.steps + steps);
        (2 * failures <= steps).then_some(())
    }

    /// The slopes of the distance from a fresh batch in the sampler's outputs.
    fn slopes(
        &mut self,
        outputs: &[f64],
        errors: &[Vec<f64>],
        rows: &Rows,
        stratified: bool,
        random: &mut impl Rng,
    ) -> Option<Vec<f64>> {
        let (batch, total) = (self.recipe.batch, rows.iter().map(Vec::len).sum::<usize>() as f64);
        let (width, mut by_output) = (outputs.len() / batch, vec![0.0; outputs.len()]);
        for ((own, (measure, previous)), rows) in self.comparisons.iter().zip(&mut self.measures).zip(rows) {
            let simulated = own.simulate(outputs, errors, rows[random.random_range(0..rows.len())], true)?;
            let mut observed = Vec::with_capacity(simulated.scores.len());
            for k in 0..batch {
                let share = if stratified { stratum(k, batch, random) } else { random.random() };
                let row = rows[((share * rows.len() as f64) as usize).min(rows.len() - 1)];
                observed.extend_from_slice(&own.observed[row * own.channels()..][..own.channels()]);
            }
            let (mut slopes, mut bias) = (vec![0.0; observed.len()], vec![0.0; observed.len()]);
            measure.compare(&simulated.scores, &observed, &mut slopes)?;
            // A discriminator learns from all batches, and so has no such bias.
            if !stratified && self.recipe.distance != Distance::Discriminator {
                let before = std::mem::replace(previous, simulated.scores.clone());
                if !before.is_empty() {
                    measure.compare(&simulated.scores, &before, &mut bias)?;
                }
            }
            slopes.iter_mut().zip(bias).for_each(|(slope, bias)| *slope = (*slope - bias) * rows.len() as f64 / total);
            for (point, (along, sums)) in
                slopes.chunks_exact(own.channels()).zip(by_output.chunks_exact_mut(width)).enumerate()
            {
                sums.iter_mut().zip(simulated.pull_back(point, along, width)).for_each(|(sum, slope)| *sum += slope);
            }
        }
        Some(by_output)
    }
}

/// A share drawn from one of `count` equal strata.
fn stratum(index: usize, count: usize, random: &mut impl Rng) -> f64 {
    (index as f64 + f64::from(random.sample::<f32, _>(rand::distr::Open01))) / count as f64
}

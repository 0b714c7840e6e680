//! Random fields, and unknown functions beside random numbers: a normal law of all the coefficients, whose simulated
//! readings have the observed mean and covariance.
//!
//! Each round sends draws of the law through the model, and fits the mean and the covariance to a surrogate of that.
//! The first rounds take the tangent instead. The mean of each function has the usual smoothness prior. The covariance
//! is stationary unless held-out realisations gain from letting it bend.

mod covariance;
mod grid;
mod surrogate;

pub use grid::{FieldGrid, RandomField};

use super::Trained;
use super::figures::Figure;
use super::law::{Component, Law, Mixture, white_noise};
use super::response::Response;
use super::sampler::Sampler;
use super::study::{LEAST_COHORT, Study};
use crate::problem::Problem;
use crate::solution::summary::FunctionFit;
use approx::dense::{Mat, apply};
use covariance::{Family, Spread, Stationary, bent};
use estimate::empirical::{normal, quantile, sd, sorted};
use estimate::smoothness::{Block, Choice, Kernel, posterior, with_priors};
use rand::Rng;
use rand::seq::SliceRandom;
use rayon::prelude::*;
use surrogate::{Scatter, Surrogate, product};

/// The solver's tolerance, far below the sampling error of any covariance.
pub const TOLERANCE: f64 = 1e-4;
/// The operations that the draws of one round may take, and the most pairs of draws.
const ROUND_WORK: f64 = 3e8;
const MOST_PAIRS: usize = 512;
/// The most rounds on the tangent, on draws, and on draws once the covariance may bend.
const MOST_ROUNDS: [usize; 3] = [25, 8, 5];
/// A round that gains less log-likelihood than this, plus this much for each reading, ends the fit.
const SETTLED: [f64; 2] = [0.3, 3e-5];
/// A round goes this share of the way, since the surrogate does not know how the model's curvature answers.
const RELAXATION: f64 = 0.75;
const SMOOTHNESS: [f64; 4] = [2.5, 0.5, 1.5, f64::INFINITY];
/// The stiffnesses of the bend that are tried, and the one under which a stationary fit gets its error bars.
const STIFFNESS: [f64; 3] = [300.0, 30.0, 3.0];
const FOLDS: usize = 4;
/// The held-out log-likelihood that a looser bend must add.
const WORTHWHILE: f64 = 3.0;
const RESAMPLES: usize = 32;
/// The sd of the faint prior on the level of a number, and the posterior sd above which the data do not fix a level.
const FAINT: f64 = 30.0;
const LOOSE: f64 = 0.7;

/// What was found of the functions, beside the law.
pub struct Functions {
    pub trained: Trained,
    pub fits: Vec<FunctionFit>,
    /// For each function, its correlation lengths if it is random.
    pub lengths: Vec<Vec<Figure>>,
    pub stationary: bool,
    /// For each unknown, whether the data fix it.
    pub determined: Vec<bool>,
    /// Their outer products sum to the covariance of the errors of the mean.
    pub factors: Vec<Vec<f64>>,
}

struct Fit<'a> {
    study: &'a Study,
    start: &'a Sampler,
    blocks: &'a [Block],
    family: Family,
    /// The free variables' mean, the prior of each function's, and columns whose outer products sum to its covariance.
    mean: Vec<f64>,
    priors: Vec<Choice>,
    factors: Mat<f64>,
    /// One stationary fit for each smoothness, the best first.
    candidates: Vec<Stationary>,
    stiffness: Option<f64>,
    /// The spread that is drawn from, and the latest fit.
    drawn: Spread,
    fitted: Spread,
}

impl<'a> Fit<'a> {
    fn new(study: &'a Study, start: &'a Sampler, blocks: &'a [Block]) -> Self {
        let (mean, errors) = start.origins.split_at(study.links.len());
        let family = Family::new(&start.random, blocks, errors);
        let kinds = if family.parts.iter().any(|part| part.levels.len() > 1) { SMOOTHNESS.len() } else { 1 };
        let candidate = |&smoothness: &f64| Stationary { smoothness, logarithms: family.centres(), value: 0.0 };
        let candidates: Vec<Stationary> = SMOOTHNESS[..kinds].iter().map(candidate).collect();
        let prior = |block: &Block| Choice { kernel: Kernel::first(block.shortest.len()), amplitude: 0.5 };
        let (drawn, priors) = (family.spread(&candidates[0]), blocks.iter().map(prior).collect());
        let (mean, fitted, factors) = (mean.to_vec(), drawn.clone(), Mat::new());
        Fit { study, start, blocks, family, mean, priors, factors, candidates, stiffness: None, drawn, fitted }
    }

    /// Chooses the functions' priors, and moves the mean. Returns the log-likelihood that this gains.
    fn move_mean(&mut self, surrogate: &mut Surrogate, relaxation: f64) -> Option<f64> {
        let (mut rows, count) = (surrogate.linearised(&self.drawn.covariance, &self.drawn.errors)?, self.mean.len());
        let readings = rows.residuals.len() as f64;
        let numbers = (0..count).filter(|j| self.blocks.iter().all(|block| !block.range.contains(j)));
        let faint = numbers.map(|j| (j, [0.0, 1.0 / (FAINT * self.start.units[j])]));
        for (j, [residual, slope]) in faint.chain(self.study.priors(&self.mean)) {
            rows.residuals.push(residual);
            rows.jacobian.extend((0..count).map(|k| f64::from(k == j) * slope * self.start.units[j]));
        }
        let data = rows.triangle();
        let whole = |priors: &[Choice], but: usize| {
            let rows: Vec<Mat<f64>> = self.blocks.iter().zip(priors).map(|(block, own)| block.rows(own, 1.0)).collect();
            let kept = (0..rows.len()).filter(|&k| k != but).map(|k| (self.blocks[k].range.clone(), &rows[k]));
            with_priors(&data, &self.mean, &kept.collect::<Vec<_>>())
        };
        for (index, block) in self.blocks.iter().enumerate() {
            let rest = whole(&self.priors, index);
            let mut found = block.select(&rest, &self.mean, readings, [1.0; 2], &self.priors[index].kernel);
            self.priors[index] = found.choices.swap_remove(0).0;
        }
        let columns = posterior(&whole(&self.priors, usize::MAX));
        // No logarithm moves by more than 1 at a time.
        let is_line = |j: usize| self.blocks.iter().all(|own| !own.range.contains(&j)) && !self.study.links[j].is_bounded();
        let reach = |j: usize| columns[(j, 0)].abs() * if is_line(j) { 0.2 } else { self.start.units[j] };
        let share = relaxation / (0..count).map(reach).fold(1.0, f64::max);
        let step: Vec<f64> = columns.col_as_slice(0).iter().map(|own| share * own).collect();
        self.mean.iter_mut().zip(step.iter().zip(&self.start.units)).for_each(|(own, (by, unit))| *own += by * unit);
        surrogate.advance(&step);
        self.factors = columns.subcols(1, count).to_owned();
        let moves = apply(data.0.subcols(0, count), columns.col_as_slice(0));
        Some(0.5 * moves.iter().map(|own| own * own).sum::<f64>()).filter(|gain| gain.is_finite())
    }

    fn refit(&self, own: &mut Stationary, surrogate: &Surrogate, scatter: &Scatter, centres: &[f64], stiffness: Option<f64>) -> Option<Spread> {
        self.family.fit(own, surrogate, scatter, centres)?;
        let plain = self.family.spread(own);
        stiffness.map_or(Some(plain.clone()), |stiffness| bent(&plain, surrogate, scatter, stiffness))
    }

    /// Fits the covariance. Returns the log-likelihood that this gains.
    fn move_spread(&mut self, surrogate: &Surrogate, relaxation: f64) -> Option<f64> {
        let (scatter, centres) = (surrogate.scatter(|_| 1.0), self.family.centres());
        self.candidates.par_iter_mut().try_for_each(|own| self.family.fit(own, surrogate, &scatter, &centres))?;
        self.candidates.sort_by(|a, b| a.value.total_cmp(&b.value));
        self.fitted = self.refit(&mut self.candidates[0].clone(), surrogate, &scatter, &centres, self.stiffness)?;
        let value = |own: &Spread| Some(surrogate.misfit(&own.covariance, &own.errors, &scatter)?.value);
        let gain = value(&self.drawn)? - value(&self.fitted)?;
        self.drawn.covariance = &self.drawn.covariance * (1.0 - relaxation) + &self.fitted.covariance * relaxation;
        self.drawn.errors.clone_from(&self.fitted.errors);
        Some(gain.abs())
    }

    /// Makes rounds until one gains nothing. `noise` has a column for each draw.
    fn settle(&mut self, model: (&Response, &[Vec<usize>]), noise: &Mat<f64>, rounds: usize) -> Option<Surrogate<'a>> {
        let readings: usize = self.study.channels().map(|channel| channel.values.len()).sum();
        let (mut last, mut relaxation) = (f64::INFINITY, if noise.ncols() > 1 { RELAXATION } else { 1.0 });
        for round in 1.. {
            let departures = product(self.drawn.root()?.as_ref(), noise.as_ref());
            let mut surrogate = Surrogate::new(model, self.study, self.start, &self.mean, &departures)?;
            let gain = self.move_mean(&mut surrogate, relaxation.sqrt())? + self.move_spread(&surrogate, relaxation)?;
            if gain < SETTLED[0] + SETTLED[1] * readings as f64 || round == rounds {
                return Some(surrogate);
            }
            if gain > 0.7 * std::mem::replace(&mut last, gain) && round > 2 {
                relaxation = (0.7 * relaxation).max(0.3);
            }
        }
        None
    }

    /// The loosest bend from which held-out realisations gain.
    fn choose_bend(&self, surrogate: &Surrogate, random: &mut impl Rng) -> Option<Option<f64>> {
        let mut folds: Vec<usize> = (0..self.study.realisations()).map(|own| own % FOLDS).collect();
        folds.shuffle(random);
        let of_fold = |fold: usize| {
            let [seen, unseen] = [false, true].map(|held| surrogate.scatter(|own| f64::from((folds[own] == fold) == held)));
            let plain = self.refit(&mut self.candidates[0].clone(), surrogate, &seen, &self.family.centres(), None)?;
            let bends = STIFFNESS.map(|stiffness| bent(&plain, surrogate, &seen, stiffness));
            let value = |own: Option<Spread>| own.and_then(|own| surrogate.misfit(&own.covariance, &own.errors, &unseen));
            [Some(plain)].into_iter().chain(bends).map(|own| Some(value(own)?.value)).collect::<Option<Vec<f64>>>()
        };
        let values: Vec<Vec<f64>> = (0..FOLDS).into_par_iter().map(of_fold).collect::<Option<_>>()?;
        let total = |k: usize| values.iter().map(|own| own[k]).sum::<f64>();
        let best = (1..=STIFFNESS.len()).fold(0, |best, k| if total(k) < total(best) - WORTHWHILE { k } else { best });
        Some(best.checked_sub(1).map(|k| STIFFNESS[k]))
    }

    fn law(&self, spread: &Spread, shift: &[f64]) -> Option<Law> {
        let (Sampler { units, random, .. }, root) = (self.start, spread.root()?);
        let mean: Vec<f64> = self.mean.iter().zip(shift).zip(units).map(|((own, by), unit)| own + by * unit).collect();
        let factor = random.iter().zip(root.row_iter()).map(|(&j, row)| row.iter().map(|own| own * units[j]).collect());
        let component = Component { share: 1.0, mean: random.iter().map(|&j| mean[j]).collect(), factor: factor.collect() };
        Some(Law::Mixture(Mixture { fixed: [mean, spread.errors.clone()].concat(), random: random.clone(), components: vec![component] }))
    }

    /// Refits to resampled realisations. Each takes a smoothness in proportion to its likelihood and centres for the
    /// priors that are drawn from them, so that what the readings leave open shows in the error bars.
    fn resample(&self, surrogate: &Surrogate, stiffness: f64, random: &mut impl Rng) -> Vec<(Stationary, Law)> {
        let chances: Vec<f64> = self.candidates.iter().map(|own| (self.candidates[0].value - own.value).exp()).collect();
        let mut draw = |index: usize| {
            let mut left = chances.iter().sum::<f64>() * (index as f64 + 0.5) / RESAMPLES as f64;
            let chosen = chances.iter().position(|chance| (left -= chance, left < 0.0).1).unwrap_or(0);
            let weights: Vec<f64> = (0..self.study.realisations()).map(|_| -(1.0 - random.random::<f64>()).ln()).collect();
            let centres: Vec<f64> = self.family.priors.iter().map(|[centre, sd]| centre + sd * normal(random)).collect();
            let shift = apply(self.factors.as_ref(), &self.mean.iter().map(|_| normal(random)).collect::<Vec<_>>());
            (self.candidates[chosen].clone(), surrogate.scatter(|own| weights[own]), centres, shift)
        };
        let refit = |(mut own, scatter, centres, shift): (Stationary, Scatter, Vec<f64>, Vec<f64>)| {
            let spread = self.refit(&mut own, surrogate, &scatter, &centres, Some(stiffness))?;
            Some((own, self.law(&spread, &shift)?))
        };
        (0..RESAMPLES).map(&mut draw).collect::<Vec<_>>().into_par_iter().filter_map(refit).collect()
    }

    /// The largest gap between the observed and the simulated distribution function of a reading, over what chance allows.
    fn shape_error(&self, surrogate: &Surrogate, places: &[Vec<usize>], random: &mut impl Rng) -> f64 {
        let (outputs, mut worst) = ([&self.mean[..], &self.fitted.errors].concat(), 0.0_f64);
        for (cohort, places) in self.study.cohorts.iter().zip(places).filter(|own| own.0.size >= LEAST_COHORT) {
            for (channel, &place) in cohort.channels.iter().zip(places) {
                let read = |(k, &y): (usize, &f64)| y + channel.error(k % cohort.size, y, &outputs)[0] * normal(random);
                let simulated = sorted(surrogate.simulated.row(place).iter().enumerate().map(read).collect());
                let (observed, sizes) = (sorted(channel.values.clone()), [cohort.size as f64, simulated.len() as f64]);
                let gap = |(k, y): (usize, &f64)| observed.partition_point(|own| own < y) as f64 / sizes[0] - (k as f64 + 0.5) / sizes[1];
                // Kolmogorov's statistic exceeds 1.6 once in a hundred, and less often once the moments are matched.
                let allowed = 1.6 * (1.0 / sizes[0] + 1.0 / sizes[1]).sqrt() + 0.02;
                worst = simulated.iter().enumerate().map(gap).fold(worst, |worst, own| worst.max(own.abs() / allowed));
            }
        }
        worst
    }

    /// Whether the errors of the mean are small, for each unknown.
    fn fixes_mean(&self) -> Vec<bool> {
        let loose = |j: usize| if self.study.links[j].is_bounded() { (LOOSE / self.start.units[j]).min(3.0) } else { 3.0 };
        let mut fixed: Vec<bool> = self.factors.row_iter().enumerate().map(|(j, row)| row.norm_l2() < loose(j)).collect();
        for Block { range, values, .. } in self.blocks {
            let errors = product(values.as_ref(), self.factors.subrows(range.start, range.len()));
            fixed[range.clone()].fill(quantile(&sorted(errors.row_iter().map(|row| row.norm_l2()).collect()), 0.5) < LOOSE);
        }
        fixed
    }

    fn describe(&self, problem: &Problem, trained: Trained, resampled: &[Stationary]) -> Functions {
        let (best, mut determined) = (&self.candidates[0], self.fixes_mean());
        let error = |of: &dyn Fn(&Stationary) -> f64| sd(&resampled.iter().map(of).collect::<Vec<_>>());
        let widest = self.study.cohorts.iter().map(|cohort| cohort.channels.len()).max().unwrap_or(0);
        let mut fits: Vec<FunctionFit> = problem.scope.sought.iter().enumerate().map(|own| FunctionFit::new(own.0, own.1)).collect();
        for (fit, prior) in fits.iter_mut().zip(&self.priors) {
            (fit.amplitude, fit.smoothness) = (prior.amplitude, Some(prior.kernel.smoothness()).filter(|own| own.is_finite()));
            fit.of.iter_mut().zip(prior.kernel.lengths()).for_each(|(argument, share)| argument.length *= share);
        }
        let mut lengths = vec![Vec::new(); fits.len()];
        for part in &self.family.parts {
            let (first, places) = (self.start.random[part.levels.start], part.logarithms.clone());
            // A length is judged by the correlation across a quarter of the interval, which settles even as it grows.
            let across = |own: &Stationary, k: usize| Kernel::correlation(own.smoothness, 0.25 * (-own.logarithms[k]).exp());
            let is_loose = error(&|own| own.logarithms[places.start]) > 0.5 * LOOSE
                || places.clone().skip(1).any(|k| error(&|own| across(own, k)) > 0.15)
                || widest < self.family.parts.iter().map(|own| own.logarithms.len().min(2)).sum();
            determined[first..][..part.levels.len()].iter_mut().for_each(|own| *own &= !is_loose);
            if let Some(index) = problem.scope.parameters[first].function {
                let fit = &mut fits[index];
                (fit.amplitude, fit.smoothness) = (best.logarithms[places.start].exp(), Some(best.smoothness).filter(|own| own.is_finite()));
                for (argument, k) in fit.of.iter_mut().zip(places.skip(1)) {
                    argument.length = (argument.visited[1] - argument.visited[0]) * best.logarithms[k].exp();
                    let sd = Some(argument.length * error(&|own| own.logarithms[k])).filter(|sd| sd.is_finite());
                    lengths[index].push(Figure { value: Some(argument.length), sd });
                }
            }
        }
        let in_units = |own: faer::ColRef<f64>| own.iter().zip(&self.start.units).map(|(own, unit)| own * unit).collect();
        let factors = self.factors.col_iter().map(in_units).collect();
        Functions { trained, fits, lengths, stationary: self.stiffness.is_none(), determined, factors }
    }
}

pub fn train(
    problem: &Problem,
    study: &Study,
    start: &Sampler,
    (mut response, places): (Response, &[Vec<usize>]),
    (blocks, bootstrap): (&[Block], bool),
    random: &mut impl Rng,
) -> Option<Functions> {
    let (mut fit, size) = (Fit::new(study, start, blocks), start.random.len());
    fit.settle((&response, places), &Mat::zeros(size, 1), MOST_ROUNDS[0])?;
    // One draw shows what mesh the law needs, and what a solve costs.
    let (noise, mut free) = ((0..size).map(|_| normal(random)).collect::<Vec<_>>(), fit.mean.clone());
    start.random.iter().zip(apply(fit.drawn.root()?.as_ref(), &noise)).for_each(|(&j, by)| free[j] += start.units[j] * by);
    let work = response.settle(&free, TOLERANCE).or_else(|| response.settle(&fit.mean, TOLERANCE))?.work;
    let noise = white_noise(((0.5 * ROUND_WORK / work) as usize).min(MOST_PAIRS).max(size + 16), size, random);
    let mut surrogate = fit.settle((&response, places), &noise, MOST_ROUNDS[1])?;
    fit.stiffness = fit.choose_bend(&surrogate, random)?;
    if fit.stiffness.is_some() {
        surrogate = fit.settle((&response, places), &noise, MOST_ROUNDS[2])?;
    }
    let (still, stiffness) = (vec![0.0; fit.mean.len()], fit.stiffness.unwrap_or(STIFFNESS[0]).min(STIFFNESS[1]));
    let scatter = surrogate.scatter(|_| 1.0);
    let anchor = fit.refit(&mut fit.candidates[0].clone(), &surrogate, &scatter, &fit.family.centres(), Some(stiffness))?;
    let (resampled, replicates): (Vec<_>, Vec<_>) =
        if bootstrap { fit.resample(&surrogate, stiffness, random) } else { Vec::new() }.into_iter().unzip();
    let account = format!(
        "The mean and the covariance of the readings were matched with {} draws through the model. {}",
        noise.ncols(),
        match fit.stiffness {
            None => "Held-out realisations did not gain from a covariance other than a stationary one, which is therefore assumed where no reading tells.",
            Some(_) => "Held-out realisations gained from a covariance that is not stationary.",
        }
    );
    let (law, anchor) = (fit.law(&fit.fitted, &still)?, fit.law(&anchor, &still)?);
    let fits = fit.shape_error(&surrogate, places, random) < 1.0;
    let trained = Trained { law, anchor, replicates, step: 1.0, fits, account, own_fits: Vec::new() };
    Some(fit.describe(problem, trained, &resampled))
}

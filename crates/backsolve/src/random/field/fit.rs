//! One normal law of all the coefficients, whose simulated readings have the observed mean and covariance.
//!
//! Each round sends draws of the law through the model, and fits the mean and the covariance to a surrogate of that.
//! The mean of each function has the usual smoothness prior. The covariance is stationary unless held-out realisations
//! gain from letting it bend.

use super::covariance::{Family, Spread, Stationary, bent};
use super::surrogate::{Scatter, Surrogate, product};
use crate::random::law::{Component, Mixture};
use crate::random::response::Response;
use crate::random::sampler::Sampler;
use crate::random::study::Study;
use approx::dense::{Mat, apply};
use estimate::empirical::normal;
use estimate::smoothness::{Block, Choice, Kernel, posterior, with_priors};
use rand::Rng;
use rand::seq::SliceRandom;
use rayon::prelude::*;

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
/// The sd of the faint prior on the level of a number.
const FAINT: f64 = 30.0;

#[derive(Clone)]
pub struct Fit<'a> {
    pub study: &'a Study,
    pub start: &'a Sampler,
    pub blocks: &'a [Block],
    /// The share of each realisation that belongs to this law.
    pub shares: Vec<f64>,
    pub family: Family,
    /// The free variables' mean, the prior of each function's, and columns whose outer products sum to its covariance.
    pub mean: Vec<f64>,
    pub priors: Vec<Choice>,
    pub factors: Mat<f64>,
    /// One stationary fit for each smoothness, the best first.
    pub candidates: Vec<Stationary>,
    pub stiffness: Option<f64>,
    /// The spread that is drawn from, and the latest fit.
    pub drawn: Spread,
    pub fitted: Spread,
}

impl<'a> Fit<'a> {
    pub fn new(study: &'a Study, start: &'a Sampler, blocks: &'a [Block]) -> Self {
        let (mean, errors) = start.origins.split_at(study.links.len());
        let family = Family::new(&start.random, blocks, errors);
        let kinds = if family.parts.iter().any(|part| part.levels.len() > 1) { SMOOTHNESS.len() } else { 1 };
        let candidate = |&smoothness: &f64| Stationary { smoothness, logarithms: family.centres(), value: 0.0 };
        let candidates: Vec<Stationary> = SMOOTHNESS[..kinds].iter().map(candidate).collect();
        let prior = |block: &Block| Choice { kernel: Kernel::first(block.shortest.len()), amplitude: 0.5 };
        let (drawn, priors) = (family.spread(&candidates[0]), blocks.iter().map(prior).collect());
        let (mean, fitted, factors) = (mean.to_vec(), drawn.clone(), Mat::new());
        Fit {
            study,
            start,
            blocks,
            shares: vec![1.0; study.realisations()],
            family,
            mean,
            priors,
            factors,
            candidates,
            stiffness: None,
            drawn,
            fitted,
        }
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
        let is_line =
            |j: usize| self.blocks.iter().all(|own| !own.range.contains(&j)) && !self.study.links[j].is_bounded();
        let reach = |j: usize| columns[(j, 0)].abs() * if is_line(j) { 0.2 } else { self.start.units[j] };
        let share = relaxation / (0..count).map(reach).fold(1.0, f64::max);
        let step: Vec<f64> = columns.col_as_slice(0).iter().map(|own| share * own).collect();
        self.mean.iter_mut().zip(step.iter().zip(&self.start.units)).for_each(|(own, (by, unit))| *own += by * unit);
        surrogate.advance(&step);
        self.factors = columns.subcols(1, count).to_owned();
        let moves = apply(data.0.subcols(0, count), columns.col_as_slice(0));
        Some(0.5 * moves.iter().map(|own| own * own).sum::<f64>()).filter(|gain| gain.is_finite())
    }

    fn refit(
        &self,
        own: &mut Stationary,
        surrogate: &Surrogate,
        scatter: &Scatter,
        centres: &[f64],
        stiffness: Option<f64>,
    ) -> Option<Spread> {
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
    pub fn settle(
        &mut self,
        model: (&Response, &[Vec<usize>]),
        noise: &Mat<f64>,
        rounds: usize,
    ) -> Option<Surrogate<'a>> {
        let readings: usize = self.study.channels().map(|channel| channel.values.len()).sum();
        let (mut last, mut relaxation) = (f64::INFINITY, if noise.ncols() > 1 { RELAXATION } else { 1.0 });
        for round in 1.. {
            let departures = product(self.drawn.root()?.as_ref(), noise.as_ref());
            let mut surrogate = Surrogate::new(model, (self.study, &self.shares), self.start, &self.mean, &departures)?;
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
    pub fn choose_bend(&self, surrogate: &Surrogate, random: &mut impl Rng) -> Option<Option<f64>> {
        let mut folds: Vec<usize> = (0..self.study.realisations()).map(|own| own % FOLDS).collect();
        folds.shuffle(random);
        let of_fold = |fold: usize| {
            let [seen, unseen] =
                [false, true].map(|held| surrogate.scatter(|own| f64::from((folds[own] == fold) == held)));
            let plain = self.refit(&mut self.candidates[0].clone(), surrogate, &seen, &self.family.centres(), None)?;
            let bends = STIFFNESS.map(|stiffness| bent(&plain, surrogate, &seen, stiffness));
            let value =
                |own: Option<Spread>| own.and_then(|own| surrogate.misfit(&own.covariance, &own.errors, &unseen));
            [Some(plain)].into_iter().chain(bends).map(|own| Some(value(own)?.value)).collect::<Option<Vec<f64>>>()
        };
        let values: Vec<Vec<f64>> = (0..FOLDS).into_par_iter().map(of_fold).collect::<Option<_>>()?;
        let total = |k: usize| values.iter().map(|own| own[k]).sum::<f64>();
        let best = (1..=STIFFNESS.len()).fold(0, |best, k| if total(k) < total(best) - WORTHWHILE { k } else { best });
        Some(best.checked_sub(1).map(|k| STIFFNESS[k]))
    }

    pub fn law(&self, spread: &Spread, shift: &[f64]) -> Option<Mixture> {
        let (Sampler { units, random, .. }, root) = (self.start, spread.root()?);
        let mean: Vec<f64> = self
            .mean
            .iter()
            .zip(shift.iter().chain(std::iter::repeat(&0.0)))
            .zip(units)
            .map(|((own, by), unit)| own + by * unit)
            .collect();
        let factor = random.iter().zip(root.row_iter()).map(|(&j, row)| row.iter().map(|own| own * units[j]).collect());
        let component =
            Component { share: 1.0, mean: random.iter().map(|&j| mean[j]).collect(), factor: factor.collect() };
        Some(Mixture {
            fixed: [mean, spread.errors.clone()].concat(),
            random: random.clone(),
            components: vec![component],
        })
    }

    /// The stiffness of the bend that the error bars allow for, even where the fit is stationary.
    fn looser(&self) -> Option<f64> {
        Some(self.stiffness.unwrap_or(STIFFNESS[1]).min(STIFFNESS[1]))
    }

    /// The law about which the resamples vary.
    pub fn anchor(&self, surrogate: &Surrogate) -> Option<Mixture> {
        let (scatter, centres) = (surrogate.scatter(|_| 1.0), self.family.centres());
        self.law(&self.refit(&mut self.candidates[0].clone(), surrogate, &scatter, &centres, self.looser())?, &[])
    }

    /// Refits to resampled realisations. Each takes a smoothness in proportion to its likelihood and centres for the
    /// priors that are drawn from them, so that what the readings leave open shows in the error bars.
    pub fn resample(&self, surrogate: &Surrogate, random: &mut impl Rng) -> Vec<(Stationary, Mixture)> {
        let chances: Vec<f64> =
            self.candidates.iter().map(|own| (self.candidates[0].value - own.value).exp()).collect();
        let mut draw = |index: usize| {
            let mut left = chances.iter().sum::<f64>() * (index as f64 + 0.5) / RESAMPLES as f64;
            let is_reached = |chance: &f64| {
                left -= chance;
                left < 0.0
            };
            let chosen = chances.iter().position(is_reached).unwrap_or(0);
            let weights: Vec<f64> =
                (0..self.study.realisations()).map(|_| -(1.0 - random.random::<f64>()).ln()).collect();
            let centres: Vec<f64> =
                self.family.priors.iter().map(|[centre, sd]| centre + sd * normal(random)).collect();
            let shift = apply(self.factors.as_ref(), &self.mean.iter().map(|_| normal(random)).collect::<Vec<_>>());
            (self.candidates[chosen].clone(), surrogate.scatter(|own| weights[own]), centres, shift)
        };
        let refit = |(mut own, scatter, centres, shift): (Stationary, Scatter, Vec<f64>, Vec<f64>)| {
            let spread = self.refit(&mut own, surrogate, &scatter, &centres, self.looser())?;
            Some((own, self.law(&spread, &shift)?))
        };
        (0..RESAMPLES).map(&mut draw).collect::<Vec<_>>().into_par_iter().filter_map(refit).collect()
    }
}

//! Small or ragged studies: a mixture of normal laws of the free variables, by maximum marginal likelihood.
//!
//! Each round places every realisation's points, and then fits the weights by L-BFGS. The first rounds take the model
//! from its tangents. Components are then added while the likelihood of held-out realisations gains.

mod normals;
mod subject;

use super::Trained;
use super::law::{Component, Law, Mixture, even_noise};
use super::response::Response;
use super::sampler::Sampler;
use super::study::Study;
use approx::dense::{Cholesky, Mat, apply, dot};
use estimate::empirical::normal;
use estimate::lbfgs;
use estimate::noise::coverage_factor;
use normals::{Normal, decode, encode, size};
use rand::Rng;
use rand::seq::SliceRandom;
use rayon::prelude::*;
use subject::{Roles, Subject, groups};

/// The points of all realisations together, and the least and the most of one.
const POINTS: (usize, [usize; 2]) = (16_000, [24, 128]);
/// The most rounds on the tangents, and on the model itself.
const MOST_ROUNDS: [usize; 2] = [40, 6];
/// A round that gains less log-likelihood than this ends the fit: a move of a third of a standard error.
const SETTLED: f64 = 0.05;
/// The sd of the prior on the spread of a level.
const WIDEST: f64 = 2.0;
const FOLDS: usize = 5;
const MOST_COMPONENTS: usize = 5;
/// The best of the ways to split a component is chosen on at most this many realisations.
const MOST_SCREENED: usize = 150;
/// The second component and each further one must add this much held-out log-likelihood, and this many standard errors
/// of that gain.
const WORTHWHILE: ([f64; 2], f64) = ([1.0, 2.5], 0.5);
const RESAMPLES: usize = 100;
/// The replicates lie this share of the way along their shifts: far enough to move many draws between components.
const STEP: f64 = 0.25;
/// Readings whose mean squared misfit is above this, in units of their errors, are not described by the model.
const MISFIT: f64 = 2.0;

/// What keeps components from collapsing onto single realisations: each gets so many imagined ones, whose variance
/// is a share of the population's.
#[derive(Clone, Copy)]
struct Ballast {
    count: f64,
    variance: f64,
}

/// For a mixture that the data ask for, and for one that only lets the error bars allow for a bend.
const LIGHT: Ballast = Ballast { count: 1.5, variance: 0.05 };
const HEAVY: Ballast = Ballast { count: 4.0, variance: 0.5 };

struct Population<'a> {
    roles: Roles<'a>,
    study: &'a Study,
    /// For each unknown function, its first coefficient and the rows that make its coefficients standard normal.
    smoothness: &'a [(usize, Mat<f64>)],
    subjects: Vec<Subject<'a>>,
    folds: Vec<usize>,
}

/// One maximisation.
#[derive(Clone, Copy)]
struct Task<'a> {
    members: &'a [usize],
    /// Whether only the law is free.
    held: bool,
    ballast: Ballast,
    evaluations: usize,
}

impl<'a> Population<'a> {
    fn new(
        responses: &'a [Response<'a>],
        study: &'a Study,
        start: &'a Sampler,
        smoothness: &'a [(usize, Mat<f64>)],
        random: &mut impl Rng,
    ) -> Self {
        let fixed: Vec<usize> =
            (0..start.units.len()).filter(|&j| start.units[j] > 0.0 && !start.random.contains(&j)).collect();
        let mut all = Vec::new();
        for response in responses {
            all.extend(groups(response.cohort, FOLDS, random).into_iter().map(|own| (response, own)));
        }
        let (dimension, count) = (start.random.len(), points(all.len(), start.random.len()));
        // Each subject has points of its own, so that the errors of the integrals average out.
        let subject =
            |(response, (fold, alike))| (fold, Subject::new(response, alike, &even_noise(count, dimension, random)));
        let (folds, subjects) = all.into_iter().map(subject).unzip();
        let roles = Roles { start, unknowns: fixed.len() - study.noisy.len(), fixed };
        Population { roles, study, smoothness, subjects, folds }
    }

    fn law(&self, weights: &[f64]) -> Vec<Normal> {
        decode(&weights[self.roles.fixed.len()..], self.roles.start.random.len())
    }

    fn with_law(&self, weights: &[f64], law: &[Normal]) -> Vec<f64> {
        [&weights[..self.roles.fixed.len()], &encode(law)].concat()
    }

    fn count(&self, subject: usize) -> f64 {
        self.subjects[subject].alike.len() as f64
    }

    /// The log-likelihood of each subject and its gradient, with the number of realisations that it stands for.
    fn scores(&self, weights: &[f64], members: &[usize], held: bool) -> Option<Vec<(f64, Vec<f64>, f64)>> {
        let law = self.law(weights);
        let score = |&own: &usize| {
            let (value, gradient) = self.subjects[own].score(&self.roles, weights, &law, held)?;
            Some((value, gradient, self.count(own)))
        };
        members.par_iter().with_min_len(16).map(score).collect()
    }

    /// The residual of each prior, and its gradient in the weights.
    fn priors(&self, weights: &[f64]) -> Vec<(f64, Vec<f64>)> {
        let outputs = self.roles.outputs(weights, &[]);
        let row = |first: usize, slopes: &[f64]| {
            let entry = |&j: &usize| slopes.get(j.wrapping_sub(first)).unwrap_or(&0.0) * self.roles.start.units[j];
            self.roles.fixed.iter().map(entry).chain(std::iter::repeat(0.0)).take(weights.len()).collect()
        };
        let mut all: Vec<_> =
            self.study.priors(&outputs).into_iter().map(|(j, own)| (own[0], row(j, &own[1..]))).collect();
        for (first, rows) in self.smoothness {
            let rows = rows.row_iter().map(|own| own.iter().copied().collect::<Vec<f64>>());
            all.extend(rows.map(|slopes| (dot(&slopes, &outputs[*first..]), row(*first, &slopes))));
        }
        all
    }

    /// The logarithm of the prior of the law, whose gradient is added to `gradient`.
    fn law_prior(&self, law: &[Normal], pooled: &Normal, ballast: Ballast, gradient: &mut [f64]) -> f64 {
        let dimension = pooled.mean.len();
        let mut sum = 0.0;
        for (own, gradient) in law.iter().zip(gradient[self.roles.fixed.len()..].chunks_exact_mut(size(dimension))) {
            if law.len() == 1 {
                // The volume keeps a spread off zero, and undoes the likelihood's bias of one realisation (Chung et al.,
                // 2013). The squares keep it finite along a direction that no reading sees.
                let entries = own.factor.iter().enumerate().flat_map(|(k, row)| (0..=k).map(move |l| (row[l], l == k)));
                for (slope, (entry, is_diagonal)) in gradient[1 + dimension..].iter_mut().zip(entries) {
                    let pull = entry / (WIDEST * WIDEST);
                    *slope += if is_diagonal { 1.0 - pull * entry } else { -pull };
                    sum -= 0.5 * pull * entry;
                }
                return sum + own.log_volume();
            }
            sum += ballast.count * (own.share.ln() - own.log_volume());
            gradient[0] += ballast.count * (1.0 - law.len() as f64 * own.share);
            let (weight, reach) = (ballast.count / dimension as f64, (ballast.variance * dimension as f64).sqrt());
            for l in 0..dimension {
                let mut z: Vec<f64> = pooled.factor.iter().map(|row| reach * row.get(l).unwrap_or(&0.0)).collect();
                own.whiten(&mut z);
                own.add_gradient(weight, |k, l| weight * z[k] * z.get(l).unwrap_or(&0.0), gradient);
                sum -= 0.5 * weight * dot(&z, &z);
            }
        }
        sum
    }

    /// The scores and the priors' gradients as columns, and the factor of the information that they show.
    fn information(&self, weights: &[f64], task: Task) -> Option<(Mat<f64>, Cholesky)> {
        let mut rows = self.scores(weights, task.members, task.held)?;
        rows.extend(self.priors(weights).into_iter().map(|(residual, row)| (residual, row, 1.0)));
        let scores = Mat::from_fn(weights.len(), rows.len(), |i, k| rows[k].1[i] * rows[k].2.sqrt());
        let mut information = &scores * scores.transpose();
        for k in 0..weights.len() {
            information[(k, k)] += 1e-10 * information[(k, k)] + if k < self.roles.fixed.len() { 0.01 } else { 0.5 };
        }
        Some((scores, Cholesky::new(information)?))
    }

    /// Moves the weights uphill, in units of their standard errors. Returns the objective before and after.
    fn maximise(&self, weights: &mut [f64], task: Task) -> Option<[f64; 2]> {
        let (origin, pooled) = (weights.to_vec(), Normal::pooled(&self.law(weights)));
        let mut root = Mat::identity(origin.len(), origin.len());
        self.information(weights, task)?.1.whiten(root.as_mut());
        let moves = |steps: &[f64]| apply(root.transpose(), steps);
        let mut first = None;
        let mut objective = |steps: &[f64], slopes: &mut [f64]| {
            let moves = moves(steps);
            let weights: Vec<f64> = origin.iter().zip(&moves).map(|(from, by)| from + by).collect();
            // The pull towards the round's start keeps the fit where the points can follow, and is nil at the end.
            let stiffness = if task.held { 0.0 } else { 4.0 };
            let mut gradient: Vec<f64> = moves.iter().map(|by| -stiffness * by).collect();
            let mut sum = self.law_prior(&self.law(&weights), &pooled, task.ballast, &mut gradient)
                - 0.5 * stiffness * dot(&moves, &moves);
            let priors = if task.held { Vec::new() } else { self.priors(&weights) };
            let priors = priors.into_iter().map(|(residual, row)| (0.5 * residual, row, -residual));
            for (value, score, times) in self.scores(&weights, task.members, task.held)?.into_iter().chain(priors) {
                sum += times * value;
                gradient.iter_mut().zip(score).for_each(|(entry, own)| *entry += times * own);
            }
            slopes.iter_mut().zip(apply(root.as_ref(), &gradient)).for_each(|(slope, own)| *slope = -own);
            first.get_or_insert(sum);
            Some(-sum)
        };
        let settings = lbfgs::Settings {
            evaluations: task.evaluations,
            patience: 4,
            absolute_gain: 0.1 * SETTLED,
            first_step: 1.0,
            ..Default::default()
        };
        let mut steps = vec![0.0; origin.len()];
        let last = -lbfgs::minimise(&mut objective, &mut steps, &settings).value;
        weights.iter_mut().zip(moves(&steps)).for_each(|(own, by)| *own += by);
        Some([first?, last])
    }

    /// Places the points and maximises, until that gains nothing. False if it still gained in the last round.
    fn settle(&mut self, weights: &mut [f64], everyone: Task, exact: bool) -> Option<bool> {
        for _ in 0..MOST_ROUNDS[usize::from(exact)] {
            let (pooled, roles, at) = (Normal::pooled(&self.law(weights)), &self.roles, &*weights);
            let outputs = roles.outputs(at, &pooled.mean);
            self.subjects.iter().for_each(|own| _ = own.response.recentre(&outputs));
            self.subjects.par_iter_mut().try_for_each(|own| own.place(roles, at, &pooled, exact))?;
            let [before, after] = self.maximise(weights, everyone)?;
            if after - before < SETTLED {
                return Some(true);
            }
        }
        Some(false)
    }

    /// The best law that has one more component.
    fn grown(&self, weights: &[f64], task: Task) -> Option<Vec<f64>> {
        let (law, mut trials) = (self.law(weights), Vec::new());
        let screening =
            Task { members: &task.members[..task.members.len().min(MOST_SCREENED)], evaluations: 8, ..task };
        for (index, own) in law.iter().enumerate() {
            for pair in own.splits() {
                let mut trial = self.with_law(weights, &[&law[..index], &pair, &law[index + 1..]].concat());
                trials.extend(self.maximise(&mut trial, screening).map(|values| (values[1], trial)));
            }
        }
        let mut best = trials.into_iter().max_by(|a, b| a.0.total_cmp(&b.0))?.1;
        self.maximise(&mut best, task).map(|_| best)
    }

    /// The log-likelihood of each realisation under the law that is fitted to the other folds.
    fn held_out(&self, weights: &[f64], task: Task) -> Option<Vec<f64>> {
        let mut values = vec![0.0; self.subjects.len()];
        for fold in 0..FOLDS {
            let (unseen, seen): (Vec<usize>, Vec<usize>) =
                task.members.iter().partition(|&&own| self.folds[own] == fold);
            let mut own = weights.to_vec();
            self.maximise(&mut own, Task { members: &seen, ..task })?;
            unseen.iter().zip(self.scores(&own, &unseen, true)?).for_each(|(&subject, own)| values[subject] = own.0);
        }
        Some(values)
    }

    /// Adds components while held-out realisations gain. Returns their gain over one normal law.
    fn choose(&mut self, weights: &mut Vec<f64>, everyone: Task) -> Option<f64> {
        self.subjects.par_iter_mut().for_each(|own| own.hold(&self.roles, weights));
        let (task, count) = (Task { held: true, evaluations: 60, ..everyone }, self.study.realisations() as f64);
        let (mut best, mut total) = (self.held_out(weights, task)?, 0.0);
        for components in 1..MOST_COMPONENTS {
            let Some((grown, own)) =
                self.grown(weights, task).and_then(|grown| self.held_out(&grown, task).map(|own| (grown, own)))
            else {
                break;
            };
            let moment =
                |power: i32| (0..own.len()).map(|k| self.count(k) * (own[k] - best[k]).powi(power)).sum::<f64>();
            let (gain, least) = (moment(1), WORTHWHILE.0[usize::from(components > 1)]);
            if gain < least.max(WORTHWHILE.1 * (moment(2) - gain * gain / count).sqrt()) {
                break;
            }
            (*weights, best, total) = (grown, own, total + gain);
        }
        Some(total)
    }

    /// Each resample moves the weights by the inverse information times a randomly weighted sum of the scores.
    fn replicates(&self, anchor: &[f64], everyone: Task, count: usize, random: &mut impl Rng) -> Option<Vec<Law>> {
        let (scores, information) = self.information(anchor, everyone)?;
        // Few realisations leave the spread itself uncertain, which Student's factor allows for.
        let reach = STEP * coverage_factor(self.study.realisations() as f64 - 1.0) / 1.96;
        let replicate = |_| {
            let mix: Vec<f64> = (0..scores.ncols()).map(|_| reach * normal(random)).collect();
            let shift = information.solve(&apply(scores.as_ref(), &mix));
            self.mixture(&anchor.iter().zip(shift).map(|(own, by)| own + by).collect::<Vec<_>>())
        };
        Some((0..count).map(replicate).collect())
    }

    /// The model at each realisation's own best values, and the mean squared misfit of those.
    fn own_fits(&self) -> (Vec<Vec<f64>>, f64) {
        let (mut own_fits, mut first, mut squares) = (vec![Vec::new(); self.study.realisations()], 0, 0.0);
        for cohort in self.subjects.chunk_by(|a, b| std::ptr::eq(a.response, b.response)) {
            for (own, member) in cohort.iter().flat_map(|own| own.alike.iter().map(move |member| (own, member))) {
                (own_fits[first + member], squares) = (own.own_fit.clone(), squares + own.squares);
            }
            first += cohort[0].response.cohort.size;
        }
        let misfit = squares / own_fits.iter().map(Vec::len).sum::<usize>() as f64;
        (own_fits, misfit)
    }

    fn mixture(&self, weights: &[f64]) -> Law {
        let Sampler { origins, units, random, .. } = self.roles.start;
        let component = |own: &Normal| Component {
            share: own.share,
            mean: random.iter().zip(&own.mean).map(|(&j, level)| origins[j] + units[j] * level).collect(),
            factor: random
                .iter()
                .zip(&own.factor)
                .map(|(&j, row)| row.iter().map(|by| units[j] * by).collect())
                .collect(),
        };
        let components = self.law(weights).iter().map(component).collect();
        Law::Mixture(Mixture { fixed: self.roles.outputs(weights, &[]), random: random.clone(), components })
    }
}

/// How many points the integral of each of so many subjects takes.
pub fn points(subjects: usize, dimension: usize) -> usize {
    (POINTS.0 / subjects).min(32 * (dimension + 1)).clamp(POINTS.1[0], POINTS.1[1])
}

pub fn train(
    responses: &[Response],
    study: &Study,
    (start, smoothness): (&Sampler, &[(usize, Mat<f64>)]),
    bootstrap: bool,
    random: &mut impl Rng,
) -> Option<Trained> {
    let mut population = Population::new(responses, study, start, smoothness, random);
    let (dimension, fixed) = (start.random.len(), population.roles.fixed.len());
    let mut members: Vec<usize> = (0..population.subjects.len()).collect();
    members.shuffle(random);
    let everyone = Task { members: &members, held: false, ballast: LIGHT, evaluations: 30 };
    let factor = (0..dimension).map(|k| (0..=k).map(|l| 0.5 * f64::from(l == k)).collect()).collect();
    let mut weights = [vec![0.0; fixed], encode(&[Normal { share: 1.0, mean: vec![0.0; dimension], factor }])].concat();
    population.settle(&mut weights, everyone, false)?;
    let mut settled = population.settle(&mut weights, everyone, true)?;
    let gain = population.choose(&mut weights, everyone)?;
    let (components, mut anchor) = (population.law(&weights).len(), weights.clone());
    if components > 1 {
        settled = population.settle(&mut weights, everyone, true)?;
        anchor.clone_from(&weights);
    } else if bootstrap && study.realisations() >= 5 * size(dimension) + 5 {
        // Data that do not reject one normal law do not prove it, so the error bars come from a law that may bend.
        anchor = population.grown(&weights, Task { held: true, ballast: HEAVY, ..everyone }).unwrap_or(anchor);
    }
    let replicates = population.replicates(&anchor, everyone, if bootstrap { RESAMPLES } else { 0 }, random)?;
    let (own_fits, misfit) = population.own_fits();
    let shape = match components {
        1 => "one normal law; a mixture did not describe held-out realisations better".into(),
        _ => format!("a mixture of {components} normal laws, which beats one by {gain:.1} in held-out log-likelihood"),
    };
    let account = format!(
        "The marginal likelihood {} for {shape}. With each realisation's own best values, the mean squared misfit is {misfit:.2}, where at most 1 is expected.",
        if settled { "was maximised" } else { "was still rising a little" }
    );
    Some(Trained {
        law: population.mixture(&weights),
        anchor: population.mixture(&anchor),
        replicates,
        step: STEP,
        fits: misfit < MISFIT,
        account,
        own_fits,
    })
}

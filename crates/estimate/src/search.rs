//! A search from several starts, within a budget of work.
//!
//! Each round scatters points over the ranges, solves the model once at each, and descends from the
//! best few that lie apart. A descent stops as soon as it enters the bowl of a known minimum. Further
//! rounds, each wider and better funded, run only while the best fit is poor or still improving.

use crate::empirical::sorted;
use crate::levenberg_marquardt::Stop;
use crate::linear::Triangle;
use crate::local::{Chart, Minimum, Precision, Residuals, Unknown, descend};
use rand::{Rng, SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use std::sync::atomic::{AtomicUsize, Ordering};

/// The first round's work, as a multiple of the first descent's…
const FIRST_BUDGET: f64 = 5.0;
/// …but within these counts of operations, which take about 5 ms and half a second.
const BUDGET_RANGE: [f64; 2] = [1e7, 1e9];
/// How many decades each round looks to either side of a guess.
const DECADES: [f64; 4] = [1.5, 3.0, 6.0, 12.0];

/// How to search.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// The number of descents, if the user has fixed it.
    pub starts: Option<usize>,
    /// The seed of the scattered points.
    pub seed: u64,
    /// When each descent may stop.
    pub precision: Precision,
    /// A sum of squares that leaves little to gain.
    pub good_sum: f64,
    /// Sums that differ by less than this cannot be told apart at the model's present accuracy.
    pub resolution: f64,
}

/// A minimum, with the model as it adapted itself on the way there.
pub struct Found<M> {
    /// The minimum.
    pub minimum: Minimum,
    /// The model.
    pub model: M,
    triangle: Triangle,
}

/// The distinct minima, the best first. Of those that fit equally, the one nearest the guess leads.
pub struct Outcome<M> {
    /// The minima.
    pub found: Vec<Found<M>>,
    /// How many descents were made.
    pub starts: usize,
}

impl<M> Found<M> {
    fn new(minimum: Minimum, model: M) -> Self {
        Found { triangle: minimum.linearised.triangle(), minimum, model }
    }

    /// Whether a point lies in this minimum's bowl: it is near, and the parabola explains its sum.
    fn holds(&self, unknowns: &[Unknown], x: &[f64], sum: f64, slack: f64) -> bool {
        let mut step = Vec::new();
        for ((unknown, &x), &own) in unknowns.iter().zip(x).zip(&self.minimum.x) {
            let chart = Chart::of(unknown, own);
            let change = chart.to(x) - chart.to(own);
            if matches!(chart, Chart::Logarithmic { .. }) && change.abs() > 1.0 {
                return false;
            }
            step.push(change * chart.slope(own));
        }
        let (rise, expected) = (sum - self.minimum.sum, self.triangle.sum_after(&step, 0.0));
        (rise - expected).abs() <= 0.2 * expected + slack + 1e-3 * self.minimum.sum
    }
}

/// Searches for the lowest minimum. `progress` hears the number of descents made.
pub fn search<M: Residuals>(
    model: &M,
    unknowns: &[Unknown],
    plan: Plan,
    progress: &(dyn Fn(usize) + Sync),
) -> Outcome<M> {
    let guess: Vec<f64> = unknowns.iter().map(|unknown| unknown.guess).collect();
    let mut first = model.clone();
    let mut lone =
        first.evaluate(&guess, true).map_or(Vec::new(), |linearised| lone_steps(unknowns, &linearised.triangle()));
    let minimum = descend(&mut first, unknowns, &guess, plan.precision, &|_, _, _| false);
    let descent_work = (first.work() - model.work()).max(1.0);
    let mut solve_work = descent_work / minimum.as_ref().map_or(1.0, |minimum| 2.0 + 2.0 * minimum.iterations as f64);
    let mut outcome =
        Outcome { found: minimum.map(|minimum| Found::new(minimum, first)).into_iter().collect(), starts: 1 };
    let searched = unknowns.iter().filter(|unknown| unknown.searched).count();
    let mut budget = (FIRST_BUDGET * descent_work).clamp(BUDGET_RANGE[0], BUDGET_RANGE[1]);
    let mut random = ChaCha8Rng::seed_from_u64(plan.seed);
    for (round, decades) in DECADES.into_iter().enumerate() {
        let best = outcome.best_sum();
        let affordable = ((1.5 * budget / descent_work) as usize).clamp(2, 12 << round);
        let descents = plan.starts.map_or(affordable, |starts| starts.saturating_sub(outcome.starts));
        if descents == 0 || searched == 0 {
            break;
        }
        progress(outcome.starts);
        let count = ((0.3 * budget / solve_work) as usize).min((60 * searched) << round).max(2 * descents);
        let base = outcome.found.first().map_or(model, |found| &found.model).clone();
        let mut points =
            scatter(unknowns, outcome.found.first().map(|found| &found.minimum.x[..]), count, decades, &mut random);
        points.append(&mut lone);
        let screen = |x: Vec<f64>| {
            let mut model = base.clone();
            let sum = model.evaluate(&x, false).map(|linearised| linearised.sum_of_squares());
            (sum.filter(|sum| sum.is_finite()).map(|sum| (sum, x)), model.work() - base.work())
        };
        let (screened, spent): (Vec<_>, Vec<f64>) = points.into_par_iter().map(screen).unzip();
        solve_work = (spent.iter().sum::<f64>() / count as f64).max(1.0);
        let starts = choose_starts(unknowns, screened.into_iter().flatten().collect(), descents);
        outcome.starts += starts.len();
        let allowance = base.work() + (4.0 * budget / descents as f64).max(descent_work);
        let confirmations = AtomicUsize::new(0);
        let abandon = |x: &[f64], sum: f64, work: f64| {
            let bowl = outcome.found.iter().position(|found| sum > best && found.holds(unknowns, x, sum, 0.0));
            confirmations.fetch_add(usize::from(bowl == Some(0)), Ordering::Relaxed);
            bowl.is_some() || (sum > best && work > allowance)
        };
        let from = |(index, start): (usize, &Vec<f64>)| {
            let mut model = base.clone();
            let mut start = start.clone();
            // Unknowns with no range are often positive by nature, so half the starts keep their signs at first.
            if index % 2 == 0
                && let Some(signed) = keeping_signs(unknowns, &start)
            {
                start = descend(&mut model, &signed, &start, plan.precision, &abandon)?.x;
            }
            let minimum = descend(&mut model, unknowns, &start, plan.precision, &abandon)?;
            (minimum.stop != Stop::Requested).then(|| Found::new(minimum, model))
        };
        let reached: Vec<Found<M>> = starts.par_iter().enumerate().filter_map(from).collect();
        let confirmed = 4 * confirmations.into_inner() >= starts.len().max(5);
        reached.into_iter().for_each(|found| outcome.add(unknowns, found, plan.resolution));
        let now = outcome.best_sum();
        let improved = now < 0.9 * best - plan.resolution;
        // A minimum that many starts fall into is trusted sooner, even if it leaves much unexplained.
        let tolerated = plan.good_sum * if confirmed { 20.0 * 5f64.powi(round as i32) } else { 1.0 };
        let exhausted = budget >= BUDGET_RANGE[1] && round > 0;
        if plan.starts.is_some() || now <= plan.resolution || (!improved && (now <= tolerated || exhausted)) {
            break;
        }
        budget = (3.0 * budget).min(BUDGET_RANGE[1]);
    }
    outcome
}

impl<M> Outcome<M> {
    fn best_sum(&self) -> f64 {
        self.found.first().map_or(f64::INFINITY, |found| found.minimum.sum)
    }

    fn add(&mut self, unknowns: &[Unknown], new: Found<M>, resolution: f64) {
        let Minimum { x, sum, .. } = &new.minimum;
        let beats = |known: &Found<M>| {
            let unfinished = known.minimum.stop != Stop::Converged && new.minimum.stop == Stop::Converged;
            let tied = (sum - known.minimum.sum).abs() <= 1e-6 * sum + resolution;
            let nearer = remoteness(unknowns, x) < 0.7 * remoteness(unknowns, &known.minimum.x);
            (tied && nearer) || *sum < known.minimum.sum * if unfinished { 1.0 } else { 0.995 } - resolution
        };
        if !self.found.iter().any(|known| !beats(known) && known.holds(unknowns, x, *sum, resolution)) {
            self.found.insert(self.found.iter().position(beats).unwrap_or(self.found.len()), new);
        }
    }
}

/// The guess with one unknown moved by its own Gauss-Newton step, where that is a long one. This
/// corrects a gain that is wrong by any factor.
fn lone_steps(unknowns: &[Unknown], triangle: &Triangle) -> Vec<Vec<f64>> {
    let steps = triangle.gradient().zip(triangle.lengths()).map(|(gradient, length)| -gradient / (length * length));
    let moved = |(j, step): (usize, f64)| {
        let mut point: Vec<f64> = unknowns.iter().map(|unknown| unknown.guess).collect();
        point[j] = (point[j] + step).clamp(unknowns[j].range[0], unknowns[j].range[1]);
        (unknowns[j].searched && step.is_finite() && step.abs() > 10.0 * unknowns[j].guess.abs()).then_some(point)
    };
    steps.enumerate().filter_map(moved).collect()
}

/// The unknowns with each open range cut to the side on which `x` lies, if there is any such range.
fn keeping_signs(unknowns: &[Unknown], x: &[f64]) -> Option<Vec<Unknown>> {
    let is_open = |unknown: &Unknown| {
        unknown.searched && unknown.guess != 0.0 && unknown.range.iter().all(|end| end.is_infinite())
    };
    let signed = |(unknown, &x): (&Unknown, &f64)| match is_open(unknown) {
        true => Unknown { range: if x > 0.0 { [0.0, f64::INFINITY] } else { [f64::NEG_INFINITY, 0.0] }, ..*unknown },
        false => *unknown,
    };
    unknowns.iter().any(is_open).then(|| unknowns.iter().zip(x).map(signed).collect())
}

/// How far a point is from the guess.
fn remoteness(unknowns: &[Unknown], x: &[f64]) -> f64 {
    let own = |(unknown, x): (&Unknown, &f64)| match x / unknown.guess {
        ratio if ratio > 0.0 && ratio.is_finite() => ratio.ln().abs(),
        ratio if ratio < 0.0 && ratio.is_finite() => 3.0 + (-ratio).ln().abs(),
        _ => x.abs().ln_1p(),
    };
    unknowns.iter().zip(x).filter(|pair| pair.0.searched).map(own).sum()
}

/// A Latin hypercube over the ranges, or over some decades round the guess where they are open.
fn scatter(
    unknowns: &[Unknown],
    best: Option<&[f64]>,
    count: usize,
    decades: f64,
    random: &mut ChaCha8Rng,
) -> Vec<Vec<f64>> {
    let mut points = vec![Vec::with_capacity(unknowns.len()); count];
    for (j, unknown) in unknowns.iter().enumerate() {
        let mut strata: Vec<usize> = (0..count).collect();
        strata.shuffle(random);
        let centre = if unknown.guess != 0.0 { unknown.guess } else { best.map_or(1.0, |best| best[j]) };
        let centre = if centre != 0.0 { centre } else { 1.0 };
        let [low, high] = unknown.range;
        for (point, stratum) in points.iter_mut().zip(strata) {
            let fraction = (stratum as f64 + random.random::<f64>()) / count as f64;
            // Half the points stay nearer: with many unknowns, few would have all of them plausible.
            let reach = std::f64::consts::LN_10 * decades * if random.random() { 1.0 } else { 0.4 };
            let value = match Chart::of(unknown, centre) {
                _ if !unknown.searched => best.map_or(unknown.guess, |best| best[j]),
                Chart::Linear { unit: Some(width) } => low + fraction * width,
                chart @ Chart::Logarithmic { .. } => {
                    let [a, b] = [low, high].map(|bound| chart.to(bound));
                    let (least, most) = (a.min(b), a.max(b));
                    let [from, to] = if a.is_finite() && b.is_finite() {
                        [least, most]
                    } else {
                        [-reach, reach].map(|offset| (chart.to(centre) + offset).clamp(least, most))
                    };
                    chart.from(from + fraction * (to - from))
                }
                Chart::Linear { unit: None } => {
                    let flips = random.random::<f64>() < if unknown.guess == 0.0 { 0.5 } else { 0.15 };
                    centre * (reach * (2.0 * fraction - 1.0)).exp() * if flips { -1.0 } else { 1.0 }
                }
            };
            point.push(value.clamp(low, high));
        }
    }
    points
}

/// The lowest points, passing over those that crowd a lower one.
fn choose_starts(unknowns: &[Unknown], mut screened: Vec<(f64, Vec<f64>)>, count: usize) -> Vec<Vec<f64>> {
    screened.sort_by(|a, b| a.0.total_cmp(&b.0));
    let searched: Vec<usize> = (0..unknowns.len()).filter(|&j| unknowns[j].searched).collect();
    let column = |&j: &usize| sorted(screened.iter().map(|point| point.1[j]).collect());
    let columns: Vec<Vec<f64>> = searched.iter().map(column).collect();
    let rank = |x: &[f64], k: usize| {
        columns[k].partition_point(|&value| value < x[searched[k]]) as f64 / screened.len() as f64
    };
    let apart = 0.4 / (count as f64).powf(1.0 / searched.len() as f64);
    let mut chosen: Vec<&(f64, Vec<f64>)> = Vec::new();
    for point in &screened {
        // Points with the very same sum lie on one plateau.
        let crowds = |other: &&(f64, Vec<f64>)| {
            other.0 == point.0 || (0..searched.len()).all(|k| (rank(&point.1, k) - rank(&other.1, k)).abs() < apart)
        };
        if chosen.len() < count && !chosen.iter().any(crowds) {
            chosen.push(point);
        }
    }
    chosen.into_iter().map(|point| point.1.clone()).collect()
}

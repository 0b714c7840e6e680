//! Random fields, and unknown functions beside random numbers: a normal law of all the coefficients, or a mixture of
//! such laws where one does not give the readings their observed shape.
//!
//! A mixture is fitted by expectation-maximisation. Each law takes the realisations in proportion to the Gaussian
//! density that it gives their readings, and is then fitted to its share as a single law is to all.

mod account;
mod covariance;
mod fit;
mod grid;
mod surrogate;

pub use account::Functions;
pub use grid::{FieldGrid, RandomField};

use super::Trained;
use super::law::{Law, Mixture, white_noise};
use super::response::Response;
use super::sampler::Sampler;
use super::study::{LEAST_COHORT, Study};
use crate::draws::FIELD_TOLERANCE;
use crate::problem::Problem;
use approx::dense::{Mat, apply};
use estimate::empirical::{normal, order, sorted};
use estimate::smoothness::Block;
use fit::Fit;
use rand::Rng;
use surrogate::Surrogate;

/// The operations that the draws of one round may take, and the most pairs of draws.
const ROUND_WORK: f64 = 3e8;
const MOST_PAIRS: usize = 512;
/// The most rounds on the tangent, on draws, and on draws once the covariance may bend.
const MOST_ROUNDS: [usize; 3] = [25, 8, 5];
const MOST_LAWS: usize = 3;
/// The most passes of expectation-maximisation, and the mean change of the shares that ends them.
const MOST_PASSES: usize = 8;
const SETTLED_SHARES: f64 = 0.005;
/// A law more must leave less than this share of the error of shape.
const WORTHWHILE: f64 = 0.8;

/// The model, and the draws that go through it.
struct Simulator<'a> {
    response: Response<'a>,
    /// Where each cohort's channels lie in the response's.
    places: &'a [Vec<usize>],
    noise: Mat<f64>,
}

/// A fitted law, with the surrogate of its last round.
type Fitted<'a> = (Fit<'a>, Surrogate<'a>);

/// The reading whose simulated law is furthest from the observed one.
struct Worst {
    /// The largest gap between the two distribution functions, over what chance allows.
    error: f64,
    /// The number of the first realisation of its cohort, and the observed readings.
    first: usize,
    values: Vec<f64>,
}

fn size(fit: &Fit) -> f64 {
    fit.shares.iter().sum()
}

impl<'s> Simulator<'s> {
    /// Settles a first fit on the tangent. One draw of it then shows what mesh the law needs, and what a solve costs.
    fn new(mut response: Response<'s>, places: &'s [Vec<usize>], fit: &mut Fit, random: &mut impl Rng) -> Option<Self> {
        let (start, levels) = (fit.start, fit.start.random.len());
        fit.settle((&response, places), &Mat::zeros(levels, 1), MOST_ROUNDS[0])?;
        let (noise, mut free) = ((0..levels).map(|_| normal(random)).collect::<Vec<_>>(), fit.mean.clone());
        for (&j, by) in start.random.iter().zip(apply(fit.drawn.root()?.as_ref(), &noise)) {
            free[j] += start.units[j] * by;
        }
        let work =
            response.settle(&free, FIELD_TOLERANCE).or_else(|| response.settle(&fit.mean, FIELD_TOLERANCE))?.work;
        let noise = white_noise(((0.5 * ROUND_WORK / work) as usize).min(MOST_PAIRS).max(levels + 16), levels, random);
        Some(Simulator { response, places, noise })
    }

    fn settle<'a>(&self, mut fit: Fit<'a>, rounds: usize) -> Option<Fitted<'a>> {
        let surrogate = fit.settle((&self.response, self.places), &self.noise, rounds)?;
        Some((fit, surrogate))
    }

    /// The same law, bent if held-out realisations gain from that.
    fn bend<'a>(&self, (mut fit, surrogate): Fitted<'a>, random: &mut impl Rng) -> Option<Fitted<'a>> {
        let before = std::mem::take(&mut fit.stiffness);
        fit.stiffness = fit.choose_bend(&surrogate, random)?;
        if fit.stiffness == before { Some((fit, surrogate)) } else { self.settle(fit, MOST_ROUNDS[2]) }
    }

    fn worst(&self, laws: &[Fitted], random: &mut impl Rng) -> Worst {
        let (study, mut first) = (laws[0].0.study, 0);
        let mut worst = Worst { error: 0.0, first, values: Vec::new() };
        for (cohort, places) in study.cohorts.iter().zip(self.places) {
            let sizes = [cohort.size as f64, self.noise.ncols() as f64];
            for (channel, &place) in cohort.channels.iter().zip(places).filter(|_| cohort.size >= LEAST_COHORT) {
                let observed = sorted(channel.values.clone());
                let below = |all: &[f64], y: &f64| all.partition_point(|own| own < y) as f64 / all.len() as f64;
                let mut gaps: Vec<f64> = observed.iter().map(|y| below(&observed, y)).collect();
                for (fit, surrogate) in laws {
                    let (outputs, share) =
                        ([&fit.mean[..], &fit.fitted.errors].concat(), size(fit) / fit.shares.len() as f64);
                    let read =
                        |(k, &y): (usize, &f64)| y + channel.error(k % cohort.size, y, &outputs)[0] * normal(random);
                    let simulated = sorted(surrogate.simulated.row(place).iter().enumerate().map(read).collect());
                    gaps.iter_mut().zip(&observed).for_each(|(gap, y)| *gap -= share * below(&simulated, y));
                }
                // Kolmogorov's statistic exceeds 1.4 once in 25 times, and far less often once the moments are matched.
                let allowed = 1.4 * (1.0 / sizes[0] + 1.0 / sizes[1]).sqrt() + 0.02;
                let error = gaps.iter().fold(0.0, |most: f64, gap| most.max(gap.abs())) / allowed;
                // A reading that never varies has no shape.
                if error > worst.error && observed[0] < observed[observed.len() - 1] {
                    worst = Worst { error, first, values: channel.values.clone() };
                }
            }
            first += cohort.size;
        }
        worst
    }

    /// A mixture of one law more, which starts from equal parts of the realisations in the order of a reading.
    fn grown<'a>(&self, laws: &[Fitted<'a>], worst: &Worst, random: &mut impl Rng) -> Option<Vec<Fitted<'a>>> {
        let (count, total) = (laws.len() + 1, laws[0].0.shares.len());
        let mut fits = vec![Fit { shares: vec![1.0 / count as f64; total], ..laws[0].0.clone() }; count];
        for (rank, member) in order(&worst.values).into_iter().enumerate() {
            let chosen = rank * count / worst.values.len();
            fits.iter_mut().enumerate().for_each(|(k, fit)| fit.shares[worst.first + member] = f64::from(k == chosen));
        }
        for pass in 1.. {
            let laws: Vec<Fitted> = fits.into_iter().map(|fit| self.settle(fit, 2)).collect::<Option<_>>()?;
            let weigh = |(fit, surrogate): &Fitted| {
                let (densities, prior) =
                    (surrogate.densities(&fit.fitted.covariance, &fit.fitted.errors)?, size(fit).ln());
                Some(densities.iter().map(|own| own + prior).collect())
            };
            let weights: Vec<Vec<f64>> = laws.iter().map(weigh).collect::<Option<_>>()?;
            let mut change = 0.0;
            fits = laws.into_iter().map(|own| own.0).collect();
            for (fit, own) in fits.iter_mut().zip(&weights) {
                let share = |k: usize| weights.iter().map(|other| (other[k] - own[k]).exp()).sum::<f64>().recip();
                let before = std::mem::replace(&mut fit.shares, (0..total).map(share).collect());
                change += before.iter().zip(&fit.shares).map(|(a, b)| (a - b).abs()).sum::<f64>();
            }
            fits.iter().all(|fit| size(fit) >= LEAST_COHORT as f64).then_some(())?;
            if change < SETTLED_SHARES * total as f64 || pass == MOST_PASSES {
                break;
            }
        }
        fits.into_iter().map(|fit| self.bend(self.settle(fit, MOST_ROUNDS[2])?, random)).collect()
    }
}

pub fn train(
    problem: &Problem,
    study: &Study,
    start: &Sampler,
    (response, places): (Response, &[Vec<usize>]),
    (blocks, bootstrap): (&[Block], bool),
    random: &mut impl Rng,
) -> Option<Functions> {
    let mut fit = Fit::new(study, start, blocks);
    let simulator = Simulator::new(response, places, &mut fit, random)?;
    let mut laws = vec![simulator.bend(simulator.settle(fit, MOST_ROUNDS[1])?, random)?];
    let (mut worst, has_field) =
        (simulator.worst(&laws, random), problem.scope.sought.iter().any(|own| own.declared.random));
    while has_field && worst.error > 1.0 && laws.len() < MOST_LAWS {
        let grown = simulator.grown(&laws, &worst, random).map(|own| (simulator.worst(&own, random), own));
        let Some(better) = grown.filter(|own| own.0.error < WORTHWHILE * worst.error) else { break };
        (worst, laws) = better;
    }
    laws.sort_by(|a, b| size(&b.0).total_cmp(&size(&a.0)));
    let mixture = |parts: Vec<&Mixture>, error: &mut dyn FnMut() -> f64| {
        let shares = laws.iter().map(|own| size(&own.0) * (error() / size(&own.0).sqrt()).exp());
        Law::Mixture(Mixture::of(&shares.zip(parts).collect::<Vec<_>>()))
    };
    let best: Vec<Mixture> = laws.iter().map(|own| own.0.law(&own.0.fitted, &[])).collect::<Option<_>>()?;
    let anchors: Vec<Mixture> = laws.iter().map(|own| own.0.anchor(&own.1)).collect::<Option<_>>()?;
    let resampled: Vec<_> =
        laws.iter().map(|own| if bootstrap { own.0.resample(&own.1, random) } else { Vec::new() }).collect();
    let replicate = |k: usize| mixture(resampled.iter().map(|own| &own[k].1).collect(), &mut || normal(random));
    let replicates = (0..resampled.iter().map(Vec::len).min()?).map(replicate).collect();
    let stationary = laws.iter().all(|own| own.0.stiffness.is_none());
    let account = account(simulator.noise.ncols(), laws.len(), stationary);
    let [law, anchor] = [&best, &anchors].map(|parts| mixture(parts.iter().collect(), &mut || 0.0));
    let trained =
        Trained { law, anchor, replicates, step: 1.0, fits: worst.error < 1.0, account, own_fits: Vec::new() };
    let kernels: Vec<_> = resampled[0].iter().map(|own| own.0.clone()).collect();
    let mut functions = laws[0].0.describe(problem, trained, &kernels);
    functions.stationary = stationary && laws.len() == 1;
    Some(functions)
}

fn account(draws: usize, laws: usize, stationary: bool) -> String {
    let laws = match laws {
        1 => "for one normal law".into(),
        count => format!("for each of {count} normal laws, since one did not give the readings their shape"),
    };
    let finding = if stationary {
        "did not gain from a covariance other than a stationary one, which is therefore assumed where no reading tells."
    } else {
        "gained from a covariance that is not stationary."
    };
    format!(
        "The mean and the covariance of the readings were matched with {draws} draws through the model, {laws}. Held-out realisations {finding}"
    )
}

//! The readings sorted into realisations, and those into cohorts that were observed alike.

use crate::error::Error;
use crate::problem::{Prior, Problem, Role, Series, Sigma, Uncertainty, spread, targets};
use estimate::empirical::{quantile, sorted};
use estimate::link::Link;
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use std::collections::BTreeMap;

/// Fewer realisations than this, observed alike, do not show a law by themselves.
pub const LEAST_COHORT: usize = 20;
const LEAST_REALISATIONS: usize = 8;
/// No error is taken as less than this share of the spread, which is well above the solver's own.
const LEAST_ERROR: f64 = 3e-4;
/// An error that is a formula of the value is linear between this many values.
const KNOTS: usize = 24;

/// The measurement error of a channel.
#[derive(Clone)]
pub enum Noise {
    /// It is not stated, and cannot be told from the spread.
    Absent,
    /// One for each realisation.
    Stated(Vec<f64>),
    /// This output of the law is its logarithm.
    Estimated(usize),
    /// It depends on the true value: for each realisation in turn, its size at each knot.
    Growing { knots: Vec<f64>, sizes: Vec<f64> },
}

/// One thing that is read of every realisation in a cohort: a quantity at a point.
#[derive(Clone)]
pub struct Channel {
    pub series: usize,
    /// For each realisation: the row of the series, the reading as it is compared, and its censoring.
    pub rows: Vec<usize>,
    pub values: Vec<f64>,
    pub sides: Vec<i8>,
    pub noise: Noise,
    pub spread: f64,
}

pub struct Cohort {
    pub channels: Vec<Channel>,
    pub size: usize,
}

pub struct Study {
    pub cohorts: Vec<Cohort>,
    /// Those of the tables that are only compared with the result.
    pub unfitted: Vec<Cohort>,
    /// Whether the readings are the quantiles of a formula, and so have no sampling error.
    pub exact: bool,
    /// The series whose unstated error can be told from the spread, since there are more readings than unknowns.
    pub noisy: Vec<usize>,
    /// From the free variable of each unknown to its value.
    pub links: Vec<Link>,
    priors: Vec<(usize, Prior)>,
}

impl Channel {
    /// The error of a realisation's reading whose true value is `value`, and its slopes in that value and in the
    /// law's output for it.
    pub fn error(&self, member: usize, value: f64, outputs: &[f64]) -> [f64; 3] {
        match &self.noise {
            Noise::Absent => [0.0; 3],
            Noise::Stated(sigmas) => [sigmas[member], 0.0, 0.0],
            Noise::Estimated(output) => {
                let own = outputs[*output].exp();
                [own + self.least_error(), 0.0, own]
            }
            Noise::Growing { knots, sizes } => {
                let (k, sizes) = (knots[1..KNOTS - 1].partition_point(|&knot| knot < value), &sizes[member * KNOTS..]);
                let slope = (sizes[k + 1] - sizes[k]) / (knots[k + 1] - knots[k]);
                let (size, least) = (sizes[k] + slope * (value - knots[k]), 0.5 * sizes[k].min(sizes[k + 1]));
                if size > least { [size, slope, 0.0] } else { [least, 0.0, 0.0] }
            }
        }
    }

    pub fn least_error(&self) -> f64 {
        LEAST_ERROR * self.spread
    }

    /// The law's output that holds the logarithm of the error, if that is estimated.
    pub fn error_output(&self) -> Option<usize> {
        if let Noise::Estimated(output) = self.noise { Some(output) } else { None }
    }

    /// The range within which no reading is censored.
    pub fn limits(&self) -> [f64; 2] {
        let on = |side: i8| self.values.iter().zip(&self.sides).filter(move |own| *own.1 == side).map(|own| *own.0);
        let low = on(1).fold(f64::NEG_INFINITY, f64::max);
        [low, on(-1).fold(f64::INFINITY, f64::min).max(low)]
    }
}

fn place(series: &Series, row: usize) -> impl Iterator<Item = u64> {
    series.points.columns.iter().map(move |column| (column.1[row] + 0.0).to_bits())
}

/// The noise of a whole series, with a place for each of its rows.
fn noise_of(problem: &Problem, series: &Series, compared: &[f64]) -> Noise {
    match &series.sigma {
        Sigma::Unstated => Noise::Absent,
        Sigma::Stated(sigmas) => Noise::Stated(sigmas.clone()),
        formula => {
            // The knots follow the readings, and are kept apart where those tie.
            let (ordered, width) = (sorted(compared.to_vec()), spread(compared.iter().copied()));
            let knot = |share: f64| quantile(&ordered, share) + 1e-3 * width * share;
            let knots: Vec<f64> = (0..KNOTS).map(|k| knot(k as f64 / (KNOTS - 1) as f64)).collect();
            let at = |&knot: &f64| vec![if series.log { knot.exp() } else { knot }; compared.len()];
            let columns: Vec<Vec<f64>> = knots.iter().filter_map(|knot| problem.sigmas(formula, &at(knot))).collect();
            let sizes = (0..compared.len() * KNOTS).map(|k| columns[k % KNOTS][k / KNOTS].abs().max(1e-6 * width));
            Noise::Growing { knots, sizes: sizes.collect() }
        }
    }
}

/// The cohorts of the series that are fitted, or of the others.
fn cohorts(problem: &Problem, fitted: bool) -> Vec<Cohort> {
    let mut numbers = IndexMap::<&str, (), FxBuildHasher>::default();
    // For every reading: its realisation, its series, the number of its point in that series, and its row.
    let (mut readings, mut point) = (Vec::<[usize; 4]>::new(), Vec::new());
    for (index, series) in problem.series.iter().enumerate().filter(|own| (own.1.role == Role::Fit) == fitted) {
        let mut points = IndexMap::<Vec<u64>, (), FxBuildHasher>::default();
        for (row, name) in series.realisations.iter().enumerate() {
            point.clear();
            point.extend(place(series, row));
            let place = points.get_index_of(&point).unwrap_or_else(|| points.insert_full(point.clone(), ()).0);
            readings.push([numbers.insert_full(name, ()).0, index, place, row]);
        }
    }
    readings.sort_unstable();
    let (mut designs, mut design) = (IndexMap::<Vec<[usize; 2]>, Vec<usize>, FxBuildHasher>::default(), Vec::new());
    for own in readings.chunk_by(|a, b| a[0] == b[0]) {
        design.clear();
        design.extend(own.iter().map(|reading| [reading[1], reading[2]]));
        let index = designs.get_index_of(&design).unwrap_or_else(|| designs.insert_full(design.clone(), Vec::new()).0);
        designs[index].extend(own.iter().map(|reading| reading[3]));
    }
    let compared: Vec<Vec<f64>> = problem.series.iter().map(|series| targets(series).collect()).collect();
    let spreads: Vec<f64> = compared.iter().map(|values| spread(values.iter().copied())).collect();
    let noises: Vec<Noise> = problem.series.iter().zip(&compared).map(|own| noise_of(problem, own.0, own.1)).collect();
    let cohort = |(design, all): (Vec<[usize; 2]>, Vec<usize>)| {
        let channel = |(k, &[series, _]): (usize, &[usize; 2])| {
            let rows: Vec<usize> = all[k..].iter().step_by(design.len()).copied().collect();
            let pick = |all: &[f64], each: usize| -> Vec<f64> {
                rows.iter().flat_map(|&row| &all[row * each..][..each]).copied().collect()
            };
            let noise = match &noises[series] {
                Noise::Stated(sigmas) => Noise::Stated(pick(sigmas, 1)),
                Noise::Growing { knots, sizes } => Noise::Growing { knots: knots.clone(), sizes: pick(sizes, KNOTS) },
                other => other.clone(),
            };
            let values = pick(&compared[series], 1);
            let ordered = sorted(values.clone());
            let own = 0.5 * (quantile(&ordered, 0.84) - quantile(&ordered, 0.16));
            let spread = if rows.len() >= LEAST_COHORT && own > 0.0 { own } else { spreads[series] };
            let sides = rows.iter().map(|&row| problem.series[series].censoring[row]).collect();
            Channel { series, rows, values, sides, noise, spread }
        };
        Cohort { channels: design.iter().enumerate().map(channel).collect(), size: all.len() / design.len() }
    };
    designs.into_iter().map(cohort).collect()
}

impl Study {
    /// An unstated error is estimated where a realisation has more than `random` readings.
    pub fn new(problem: &Problem, random: usize) -> Result<Study, Error> {
        let (parameters, mut fitted) = (&problem.scope.parameters, cohorts(problem, true));
        let count: usize = fitted.iter().map(|cohort| cohort.size).sum();
        if count < LEAST_REALISATIONS {
            let message = format!("{count} realisations are too few to show a distribution");
            return Err(Error::input(message, format!("give {LEAST_REALISATIONS} or more, or remove `random`")));
        }
        let shows_noise = |&index: &usize| {
            let has = |cohort: &Cohort| cohort.channels.iter().any(|channel| channel.series == index);
            !problem.series[index].sigma.is_stated()
                && fitted.iter().any(|cohort| cohort.channels.len() > random && has(cohort))
        };
        let noisy: Vec<usize> = (0..problem.series.len()).filter(shows_noise).collect();
        let mut unfitted = cohorts(problem, false);
        for channel in fitted.iter_mut().chain(&mut unfitted).flat_map(|cohort| &mut cohort.channels) {
            // A table that is only compared borrows the error of a fitted one that reads the same.
            let own = &problem.series[channel.series];
            let lends = |&series: &usize| {
                let other = &problem.series[series];
                series == channel.series
                    || (own.role != Role::Fit && (other.formula, other.log) == (own.formula, own.log))
            };
            if let (Some(k), Noise::Absent) = (noisy.iter().position(lends), &channel.noise) {
                channel.noise = Noise::Estimated(parameters.len() + k);
            }
        }
        Ok(Study {
            exact: problem.spec.data.iter().all(|data| data.density.is_some() || data.validate),
            cohorts: fitted,
            unfitted,
            noisy,
            links: problem.links(),
            priors: parameters.iter().enumerate().filter_map(|(j, own)| Some((j, own.prior?))).collect(),
        })
    }

    pub fn realisations(&self) -> usize {
        self.cohorts.iter().map(|cohort| cohort.size).sum()
    }

    pub fn channels(&self) -> impl Iterator<Item = &Channel> {
        self.cohorts.iter().flat_map(|cohort| &cohort.channels)
    }

    /// Each unknown that has a prior, with its residual at these free variables, and the slope of that.
    pub fn priors(&self, free: &[f64]) -> Vec<(usize, [f64; 2])> {
        let of = |&(j, prior): &(usize, Prior)| {
            let [value, slope, _] = self.links[j].at(free[j]);
            let [residual, outer] = prior.residual(value);
            (j, [residual, outer * slope])
        };
        self.priors.iter().map(of).collect()
    }

    /// One cohort with a channel for every point that any reads, and where each cohort's channels lie in it.
    pub fn merged(&self, problem: &Problem) -> (Cohort, Vec<Vec<usize>>) {
        let key = |own: &Channel| (own.series, place(&problem.series[own.series], own.rows[0]).collect::<Vec<_>>());
        let distinct: BTreeMap<_, &Channel> = self.channels().map(|channel| (key(channel), channel)).collect();
        let keys: Vec<_> = distinct.keys().collect();
        let find = |channel: &Channel| keys.binary_search(&&key(channel)).unwrap_or_default();
        let places = self.cohorts.iter().map(|cohort| cohort.channels.iter().map(find).collect()).collect();
        (Cohort { channels: distinct.values().map(|&channel| channel.clone()).collect(), size: 1 }, places)
    }

    /// The ordinary problem of fitting one realisation to the median of every channel. Its functions are constants,
    /// and count as numbers.
    pub fn typical(&self, problem: &Problem) -> Problem {
        let mut typical = problem.clone();
        typical.spec.unknowns.iter_mut().for_each(|unknown| unknown.random = false);
        typical.scope.sought.clear();
        typical.scope.parameters.iter_mut().for_each(|parameter| parameter.function = None);
        let options = &mut typical.spec.options;
        (options.uncertainty, options.distance, options.training) = (Uncertainty::None, None, Default::default());
        for (index, series) in typical.series.iter_mut().enumerate() {
            let own = || self.channels().filter(|channel| channel.series == index);
            let rows: Vec<usize> = own().map(|channel| channel.rows[0]).collect();
            let median = |channel: &Channel| {
                quantile(&sorted(channel.rows.iter().map(|&row| series.values[row]).collect()), 0.5)
            };
            series.values = own().map(median).collect();
            series.sigma = Sigma::Stated(own().map(|channel| channel.spread).collect());
            series.lines = rows.iter().map(|&row| series.lines[row]).collect();
            (series.points, series.censoring) = (series.points.select(&rows), vec![0; rows.len()]);
            series.realisations.clear();
        }
        typical.series.retain(|series| series.role == Role::Fit);
        typical
    }
}

//! The readings sorted into realisations, and those into cohorts that were observed alike.

use crate::calibrate::readings::{spread, targets};
use crate::error::Error;
use crate::problem::{Problem, Role, Sigma, Uncertainty};
use estimate::empirical::{quantile, sorted};
use indexmap::IndexMap;

/// One thing that is read of every realisation in a cohort: a quantity at a point.
pub struct Channel {
    pub series: usize,
    /// For each realisation: the row of the series, the reading as it is compared, and its stated error or 0.
    pub rows: Vec<usize>,
    pub values: Vec<f64>,
    pub sigmas: Vec<f64>,
    pub spread: f64,
}

pub struct Cohort {
    pub channels: Vec<Channel>,
    pub size: usize,
}

pub struct Study {
    pub cohorts: Vec<Cohort>,
    /// Whether the readings are the quantiles of a formula, and so have no sampling error.
    pub exact: bool,
    /// The series whose unstated error can be told from the spread, since there are more readings than unknowns.
    pub noisy: Vec<usize>,
}

/// Fewer realisations than this, observed alike, do not show a law by themselves.
pub const LEAST_COHORT: usize = 20;
const LEAST_REALISATIONS: usize = 8;

impl Study {
    pub fn new(problem: &Problem, random: usize) -> Result<Study, Error> {
        // For each realisation, the series, the point and the row of every reading.
        let mut realisations = IndexMap::<&str, Vec<(usize, Vec<u64>, usize)>>::new();
        for (index, series) in problem.series.iter().enumerate() {
            let unsupported = [
                (series.role != Role::Fit, "tables for validation or of lower fidelity", "remove the table"),
                (series.censoring.iter().any(|&side| side != 0), "detection limits", "give values"),
                (matches!(series.sigma, Sigma::Formula { .. }), "a sigma that grows with the value", "use log = true"),
            ];
            if let Some((_, what, remedy)) = unsupported.into_iter().find(|own| own.0) {
                return Err(series.origin.error(
                    &problem.source,
                    format!("random unknowns cannot take {what}"),
                    remedy,
                ));
            }
            for (row, name) in series.realisations.iter().enumerate() {
                let point = series.points.columns.iter().map(|column| (column.1[row] + 0.0).to_bits());
                realisations.entry(name).or_default().push((index, point.collect(), row));
            }
        }
        if realisations.len() < LEAST_REALISATIONS {
            let message = format!("{} realisations are too few to show a distribution", realisations.len());
            return Err(Error::input(message, format!("give {LEAST_REALISATIONS} or more, or remove `random`")));
        }
        let mut designs = IndexMap::<Vec<(usize, Vec<u64>)>, Vec<Vec<usize>>>::new();
        for mut readings in realisations.into_values() {
            readings.sort();
            let (design, rows) = readings.into_iter().map(|(series, point, row)| ((series, point), row)).unzip();
            designs.entry(design).or_default().push(rows);
        }
        let compared: Vec<Vec<f64>> = problem.series.iter().map(|series| targets(series).collect()).collect();
        let spreads: Vec<f64> = compared.iter().map(|values| spread(values.iter().copied())).collect();
        let mut cohorts = Vec::new();
        for (design, members) in designs {
            let channel = |(k, &(series, _)): (usize, &(usize, Vec<u64>))| {
                let rows: Vec<usize> = members.iter().map(|member| member[k]).collect();
                let values: Vec<f64> = rows.iter().map(|&row| compared[series][row]).collect();
                let stated = |&row: &usize| match &problem.series[series].sigma {
                    Sigma::Stated(sigmas) => sigmas[row],
                    _ => 0.0,
                };
                let ordered = sorted(values.clone());
                let own = 0.5 * (quantile(&ordered, 0.84) - quantile(&ordered, 0.16));
                let spread = if rows.len() >= LEAST_COHORT && own > 0.0 { own } else { spreads[series] };
                Channel { series, sigmas: rows.iter().map(stated).collect(), rows, values, spread }
            };
            cohorts.push(Cohort { channels: design.iter().enumerate().map(channel).collect(), size: members.len() });
        }
        let shows_noise = |&index: &usize| {
            let has = |cohort: &Cohort| cohort.channels.iter().any(|channel| channel.series == index);
            matches!(problem.series[index].sigma, Sigma::Unstated)
                && cohorts.iter().any(|cohort| cohort.channels.len() > random && has(cohort))
        };
        let noisy = (0..problem.series.len()).filter(shows_noise).collect();
        Ok(Study { exact: problem.spec.data.iter().all(|data| data.density.is_some()), cohorts, noisy })
    }

    pub fn realisations(&self) -> usize {
        self.cohorts.iter().map(|cohort| cohort.size).sum()
    }

    pub fn channels(&self) -> impl Iterator<Item = &Channel> {
        self.cohorts.iter().flat_map(|cohort| &cohort.channels)
    }

    /// The sampler's output that holds the logarithm of a channel's error, if that is estimated.
    pub fn error_output(&self, channel: &Channel, unknowns: usize) -> Option<usize> {
        Some(unknowns + self.noisy.iter().position(|&series| series == channel.series)?)
    }

    /// The ordinary problem of fitting one realisation to the median of every channel.
    pub fn typical(&self, problem: &Problem) -> Problem {
        let mut typical = problem.clone();
        typical.spec.unknowns.iter_mut().for_each(|unknown| unknown.random = false);
        (typical.spec.options.uncertainty, typical.spec.options.distance) = (Uncertainty::None, None);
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
        }
        typical
    }
}

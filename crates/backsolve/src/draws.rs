//! What is done with draws of the unknowns: printing them, predicting over them, and plotting them.

use crate::error::{Error, listed};
use crate::forward::{Forward, Query};
use crate::predict::{Predicted, Prediction};
use crate::problem::{Points, Problem};
use crate::random::Recovered;
use crate::solution::Solution;
use crate::solution::summary::Estimate;
use estimate::empirical::{self, quantile, sorted};
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use report::{Page, Plot};
use table::{Column, Table};

/// The most numbers that one call of `sample` holds in memory.
const MOST_NUMBERS: usize = 20_000_000;
/// A prediction averages about this many draws, which fixes its mean to 2% of its sd.
const PREDICTED_DRAWS: usize = 2000;
const PLOTTED_DRAWS: usize = 600;
const MOST_PLOTTED_UNKNOWNS: usize = 6;
/// Each draw is solved to this tolerance, far below the spread between draws.
pub const TOLERANCE: f64 = 1e-5;
/// The draws of a function cost more, and their spread is known less well.
pub const FIELD_TOLERANCE: f64 = 1e-4;

/// The columns of rows of equal length.
pub fn columns(rows: &[Vec<f64>]) -> Vec<Vec<f64>> {
    (0..rows.first().map_or(0, Vec::len)).map(|j| rows.iter().map(|row| row[j]).collect()).collect()
}

/// Adds the density of a sample to a plot, as a histogram of its central 99%.
pub fn histogram(plot: Plot, series: usize, label: &str, values: &[f64]) -> Plot {
    let (ordered, bins) = (sorted(values.to_vec()), (values.len().isqrt() / 2).clamp(5, 50));
    let [low, high] = [0.005, 0.995].map(|share| quantile(&ordered, share));
    let edge = |k: usize| low + (high - low) * k as f64 / bins as f64;
    let below = |k: usize| ordered.partition_point(|&value| value < edge(k)) as f64 / ordered.len() as f64;
    let steps = (0..bins).flat_map(|k| [k, k + 1].map(|end| (edge(end), (below(k + 1) - below(k)) / (edge(1) - low))));
    let (x, y): (Vec<f64>, Vec<f64>) = steps.unzip();
    plot.line(series, label, &x, &y)
}

impl Estimate {
    pub(crate) fn describe_draws(&mut self, draws: &[f64]) {
        let ordered = sorted(draws.to_vec());
        self.value = Some(quantile(&ordered, 0.5));
        self.sd = Some(empirical::sd(draws));
        self.interval = Some([0.025, 0.975].map(|share| Some(quantile(&ordered, share))));
    }
}

impl Problem {
    /// The mean and the sd of the queries over draws of the unknowns, and a warning if some cannot be solved.
    pub(crate) fn predict_over(
        &self,
        queries: &[Query],
        draws: &[Vec<f64>],
    ) -> Result<(Vec<Predicted>, Option<String>), Error> {
        let forward = Forward::new(self, queries)?;
        // The draws of a function are alike in their detail, so one's mesh serves for all.
        let mut shared = forward.resolutions(FIELD_TOLERANCE);
        let is_shared = !self.scope.sought.is_empty() && forward.evaluate(&mut shared, true, &draws[0], false).is_ok();
        let solve = |x: &&Vec<f64>| {
            let on_shared = is_shared.then(|| forward.evaluate(&mut shared.clone(), false, x, false).ok()).flatten();
            on_shared.map_or_else(|| forward.evaluate(&mut forward.resolutions(TOLERANCE), true, x, false), Ok)
        };
        let chosen: Vec<&Vec<f64>> = draws.iter().step_by((draws.len() / PREDICTED_DRAWS).max(1)).collect();
        let rows = queries.iter().map(|query| query.points.rows).sum();
        // Welford's running mean and sum of squares, in the order of the draws.
        let (mut moments, mut count, mut failure) = (vec![[0.0; 2]; rows], 0, None);
        for batch in chosen.chunks(32) {
            for outcome in batch.par_iter().map(solve).collect::<Vec<_>>() {
                let Ok(evaluation) = outcome.map_err(|own| failure = Some(own)) else { continue };
                count += 1;
                for ([mean, squares], value) in moments.iter_mut().zip(evaluation.values) {
                    let step = value - *mean;
                    *mean += step / count as f64;
                    *squares += step * (value - *mean);
                }
            }
        }
        if let Some(failure) = failure.filter(|_| 2 * count < chosen.len()) {
            return Err(self.explain_failure(&failure, "at most draws of the unknowns"));
        }
        let mut moments = moments.into_iter().map(|[mean, squares]| (mean, (squares / (count - 1) as f64).sqrt()));
        let of = |query: &Query| {
            let (values, sds) = moments.by_ref().take(query.points.rows).unzip();
            Predicted { values, sds }
        };
        let lost = chosen.len() - count;
        let warning = format!("The model cannot be solved at {lost} of {} draws, which are left out.", chosen.len());
        Ok((queries.iter().map(of).collect(), (lost > 0).then_some(warning)))
    }

    /// The values at each draw of those named formulas that are plain numbers.
    pub(crate) fn derived_draws<'a>(
        &self,
        names: impl Iterator<Item = &'a String>,
        draws: &[Vec<f64>],
    ) -> Result<Vec<(String, Vec<f64>)>, Error> {
        let named: Vec<_> = names.filter_map(|name| self.quantities.iter().find(|own| own.name == *name)).collect();
        let point = Points::new(1);
        let queries: Vec<Query> = named.iter().map(|own| Query { formula: own.formula, points: &point }).collect();
        let forward = Forward::new(self, &queries)?;
        let solve = |x: &Vec<f64>| forward.evaluate(&mut forward.resolutions(TOLERANCE), true, x, false).ok();
        let rows: Vec<Vec<f64>> = draws.par_iter().filter_map(|x| Some(solve(x)?.values)).collect();
        Ok(named.iter().map(|own| own.name.clone()).zip(columns(&rows)).collect())
    }
}

impl Solution {
    /// Draws of the random unknowns, or else from the posterior of the unknown numbers: the chains' draws after
    /// `uncertainty = "mcmc"`, and otherwise the Gaussian approximation, cut to the ranges.
    pub fn sample(&self, count: usize, seed: u64) -> Result<Prediction, Error> {
        let parameters = &self.problem.scope.parameters;
        let most = MOST_NUMBERS / Recovered::width(&self.problem).max(1);
        if !(1..=most).contains(&count) {
            return Err(Error::input(format!("cannot make {count} draws"), format!("ask for 1 to {most}")));
        }
        let shown: Vec<usize> = (0..parameters.len()).filter(|&j| parameters[j].function.is_none()).collect();
        let (mut random, mut warnings) = (ChaCha8Rng::seed_from_u64(seed), Vec::new());
        let named = |rows: Vec<Vec<f64>>| {
            shown.iter().map(|&j| (parameters[j].name.clone(), rows.iter().map(|x| x[j]).collect())).collect()
        };
        let drawn: Vec<(String, Vec<f64>)> = match &self.fitted.draws {
            _ if let Some(recovered) = &self.fitted.recovered => recovered.sample(&self.problem, count, &mut random),
            kept if kept.is_empty() => named(self.gaussian_draws(&shown, count, &mut random, &mut warnings)?),
            kept => {
                let repeats = format!("The chains hold {} draws, so some are printed more than once.", kept.len());
                warnings.extend((count > kept.len()).then_some(repeats));
                let mut shuffled = kept.clone();
                shuffled.shuffle(&mut random);
                named(shuffled.into_iter().cycle().take(count).collect())
            }
        };
        warnings.extend((!self.summary.fits).then(|| "The model did not fit its data.".into()));
        let is_loose = self.summary.unknowns.values().any(|own| !own.determined);
        warnings.extend(
            is_loose.then(|| "The data do not determine every unknown, so other draws would fit as well.".into()),
        );
        let columns = drawn.into_iter().map(|(name, values)| (name, Column::Numbers(values)));
        Ok(Prediction { table: Table::from_columns("draws", columns.collect())?, warnings })
    }

    fn gaussian_draws(
        &self,
        shown: &[usize],
        count: usize,
        random: &mut ChaCha8Rng,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Vec<f64>>, Error> {
        let (parameters, remedy) = (&self.problem.scope.parameters, "solve with --set options.uncertainty=mcmc");
        if shown.is_empty() {
            return Err(Error::input("the result has no unknown numbers", "`predict` gives a function with its sd"));
        }
        let Some(covariance) = &self.fitted.covariance else {
            return Err(Error::input("the fit has no error bars to draw from", remedy));
        };
        let estimates = || shown.iter().filter_map(|&j| self.summary.unknowns.get_key_value(&parameters[j].name));
        let loose: Vec<&String> = estimates().filter(|own| !own.1.determined).map(|own| own.0).collect();
        if !loose.is_empty() {
            let message = format!("the data do not determine {}", listed(loose));
            return Err(Error::input(message, format!("give finite ranges or priors, and {remedy}")));
        }
        let departs = |own: &Estimate| {
            let [low, high] = own.interval?;
            let (value, reach) = (own.value?, 1.96 * own.sd?);
            Some([value - low?, high? - value].iter().any(|side| (side / reach - 1.0).abs() > 0.15))
        };
        if !self.summary.rivals.is_empty() || estimates().any(|own| departs(own.1) != Some(false)) {
            warnings.push(format!("The draws are Gaussian, but the posterior is not: {remedy}."));
        }
        let draw = |_| {
            let mut x = self.fitted.values.clone();
            for factor in &covariance.factors {
                let weight = empirical::normal(random);
                x.iter_mut().zip(factor).for_each(|(x, entry)| *x += weight * entry);
            }
            x
        };
        let inside =
            |x: &Vec<f64>| shown.iter().all(|&j| (parameters[j].range[0]..=parameters[j].range[1]).contains(&x[j]));
        let rows: Vec<Vec<f64>> = (0..100 * count + 1000).map(draw).filter(inside).take(count).collect();
        if rows.len() < count {
            return Err(Error::input("the Gaussian approximation lies almost wholly outside the ranges", remedy));
        }
        Ok(rows)
    }

    /// The pair plot: the density of each unknown that varies between the draws, and each against each.
    pub(crate) fn report_draws(&self, page: &mut Page, heading: &str) {
        let all = columns(&self.fitted.draws);
        let numbers = self.problem.scope.parameters.iter().zip(&all).filter(|own| own.0.function.is_none());
        let named = numbers.map(|(own, column)| (&own.name, column));
        let varying = named.filter(|(_, column)| column.iter().any(|&value| value != column[0]));
        let shown: Vec<(&String, &Vec<f64>)> = varying.take(MOST_PLOTTED_UNKNOWNS).collect();
        let thinned =
            |column: &[f64]| column.iter().copied().step_by(column.len() / PLOTTED_DRAWS + 1).collect::<Vec<_>>();
        let mut plots = Vec::new();
        for (index, (name, column)) in shown.iter().enumerate() {
            plots.push(histogram(Plot::new(name, name, "density"), 0, "", column));
            for (other, across) in &shown[..index] {
                let plot = Plot::new(&format!("{name} against {other}"), other, name);
                plots.push(plot.points(0, "", &thinned(across), &thinned(column)));
            }
        }
        if !plots.is_empty() {
            page.heading(heading);
            page.plots(plots);
        }
    }
}

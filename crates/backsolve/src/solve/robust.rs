//! A fit that wild readings cannot spoil.
//!
//! A first fit under a loss with logarithmic tails finds them. They are then set aside, and the rest are fitted by
//! least squares, so that errors and verdicts are the usual ones. A reading that this fit explains is taken back.

use crate::Progress;
use crate::calibrate::readings::compared;
use crate::error::Error;
use crate::forward::Query;
use crate::predict::Accuracy;
use crate::problem::{Problem, Role, Series, Sigma, Uncertainty, spread, targets};
use crate::solution::Solution;
use estimate::empirical::{quantile, sorted};
use estimate::noise::outlying_limit;
use std::collections::BTreeSet;

/// The first fit's error, where none is stated, as a share of the range of the central readings.
const FIRST_NOISE: f64 = 0.04;
/// A reading this many robust sd from the first fit is left out until a fit without it has judged it.
const SUSPECT: f64 = 3.5;
/// At most this share of a series is set aside.
const MOST_WILD: f64 = 0.3;
const MOST_PASSES: usize = 6;

/// Readings, by the number of their series and their row there.
type Rows = BTreeSet<(usize, usize)>;

impl Problem {
    pub(super) fn solve_robustly(&self, progress: Progress) -> Result<Solution, Error> {
        if self.has_random_unknowns() {
            return Err(Error::input("options.robust does not take random unknowns", "remove it"));
        }
        let started = std::time::Instant::now();
        let without = |wild: &Rows, earlier: Option<&Solution>, tolerant: bool| {
            let mut source = self.source.clone();
            (source.set_aside, source.tolerant) = (wild.iter().copied().collect(), tolerant);
            source.earlier = earlier.map(|own| own.clone().into()).or(source.earlier);
            source.representations.clear();
            Problem::new(source)?.solve_plainly(progress)
        };
        progress("looking for wild readings");
        let (mut wild, mut cleared) = (Rows::new(), Rows::new());
        let mut fit = without(&wild, None, true).or_else(|_| without(&wild, None, false))?;
        for pass in 0..MOST_PASSES {
            let judged = self.wild_readings(&fit, &wild, &mut cleared)?;
            if pass > 0 && judged == wild {
                break;
            }
            wild = judged;
            fit = without(&wild, Some(&fit), false)?;
        }
        fit.problem.source.earlier = None;
        let note = fit.problem.series.iter().filter(|series| series.role == Role::Outlying).map(|series| {
            let lines: Vec<String> = series.lines.iter().take(20).map(usize::to_string).collect();
            let more = if series.lines.len() > lines.len() { ", …" } else { "" };
            format!(
                "{} lies far from the fit on line {}{more}, which was set aside.",
                series.subject(),
                lines.join(", ")
            )
        });
        fit.summary.warnings.splice(0..0, note);
        fit.summary.seconds = started.elapsed().as_secs_f64();
        Ok(fit)
    }

    /// The readings to set aside after a fit without the `wild` ones. One that is taken back is `cleared` for good.
    fn wild_readings(&self, fit: &Solution, wild: &Rows, cleared: &mut Rows) -> Result<Rows, Error> {
        let fitted: Vec<(usize, &Series)> =
            self.series.iter().enumerate().filter(|own| own.1.role == Role::Fit).collect();
        let queries: Vec<Query> = fitted
            .iter()
            .map(|&(index, series)| Query { formula: fit.problem.series[index].formula, points: &series.points })
            .collect();
        let predicted =
            fit.problem.predict(&queries, &fit.fitted.values, fit.fitted.covariance.as_ref(), Accuracy::Full)?.0;
        let readings: usize = fitted.iter().map(|own| own.1.values.len()).sum();
        let free_share =
            (1.0 - fit.summary.statistics.effective_unknowns / fit.summary.statistics.readings as f64).max(0.05);
        let mut judged = Rows::new();
        for (&(index, series), model) in fitted.iter().zip(predicted) {
            let stated = self.sigmas(&series.sigma, &model.values);
            // Each miss, and the model's own sd, in units of the stated error.
            let miss = |(row, target): (usize, f64)| {
                let [value, slope] = compared(series, model.values[row], series.values[row]);
                let is_within_limit = (value - target) * f64::from(series.censoring[row]) < 0.0;
                let sigma = stated.as_ref().map_or(1.0, |sigmas| sigmas[row]);
                [
                    if is_within_limit { 0.0 } else { (value - target).abs() / sigma },
                    (model.sds[row] * slope / sigma).max(0.0),
                ]
            };
            let misses: Vec<[f64; 2]> = targets(series).enumerate().map(miss).collect();
            let is_kept = |row: &usize| series.censoring[*row] == 0 && !wild.contains(&(index, *row));
            let kept = sorted((0..misses.len()).filter(is_kept).map(|row| misses[row][0]).collect());
            if kept.is_empty() {
                continue;
            }
            // Below this the misses of exact readings are the solver's own.
            let least = if stated.is_some() { 1.0 } else { 1e-4 * central_range(series) };
            let freedom = kept.len() as f64 * free_share;
            let level = (kept.iter().map(|miss| miss * miss).sum::<f64>() / freedom).sqrt().max(least);
            let scatter = (quantile(&kept, 0.5) / 0.6745 / free_share.sqrt()).max(least);
            let limit = outlying_limit(if level == least { f64::INFINITY } else { freedom }, readings);
            let mut far = Vec::new();
            for (row, &[miss, sd]) in misses.iter().enumerate().filter(|own| !cleared.contains(&(index, own.0))) {
                let is_far = if wild.contains(&(index, row)) {
                    miss > limit * level.hypot(sd)
                } else {
                    miss > SUSPECT * scatter
                };
                far.extend(is_far.then_some(row));
            }
            far.sort_by(|&a, &b| misses[b][0].total_cmp(&misses[a][0]));
            judged.extend(far.into_iter().take((MOST_WILD * misses.len() as f64) as usize).map(|row| (index, row)));
        }
        cleared.extend(wild.difference(&judged));
        Ok(judged)
    }

    /// Moves the readings that the source sets aside into series of their own, and prepares the tolerant fit.
    pub(crate) fn set_readings_aside(&mut self) {
        for index in 0..self.series.len() {
            let is_wild = |row: &usize| self.source.set_aside.binary_search(&(index, *row)).is_ok();
            let (wild, kept): (Vec<usize>, Vec<usize>) = (0..self.series[index].values.len()).partition(is_wild);
            if !wild.is_empty() && !kept.is_empty() {
                self.series.push(Series { role: Role::Outlying, ..self.series[index].select(&wild) });
                self.series[index] = self.series[index].select(&kept);
            }
        }
        if self.source.tolerant {
            self.spec.options.uncertainty = Uncertainty::None;
            for series in &mut self.series {
                series.tolerant = true;
                if !series.sigma.is_stated() {
                    series.sigma = Sigma::Stated(vec![FIRST_NOISE * central_range(series); series.values.len()]);
                }
            }
        }
    }
}

/// The width of the central half of the readings, as they are compared, which up to half of them cannot stretch.
fn central_range(series: &Series) -> f64 {
    let median = quantile(&sorted(targets(series).collect()), 0.5);
    let range = 2.0 * quantile(&sorted(targets(series).map(|value| (value - median).abs()).collect()), 0.5);
    if range > 0.0 { range } else { spread(targets(series)) }
}

//! Puts the outcome of a fit into a solution: estimates, tables, derived numbers and statistics, with their verdicts.

use super::errors::ErrorBars;
use super::refine::Refined;
use super::residuals::{judge_fit, outliers, table_fit};
use super::verdict::{judge_balances, judge_discretisation, judge_rivals, judge_unknowns};
use crate::error::Error;
use crate::forward::{Forward, Query};
use crate::problem::{Points, Problem, Role, Uncertainty};
use crate::solution::summary::{Estimate, FunctionFit, Statistics, Summary};
use crate::solution::{Fitted, Solution};
use estimate::covariance::Covariance;
use estimate::local::Minimum;
use formula::{Symbol, Uses};
use indexmap::IndexMap;

pub fn conclude(
    refined: &Refined,
    bars: ErrorBars,
    estimates: Vec<Estimate>,
    rivals: &[Minimum],
    starts: usize,
) -> Result<Solution, Error> {
    let (objective, x) = (&refined.objective, &refined.fine.minimum.x);
    let problem = objective.readings.problem;
    let names = problem.scope.parameters.iter().map(|parameter| parameter.name.clone());
    let has_errors = problem.spec.options.uncertainty != Uncertainty::None && bars.are_known();
    let mut summary = Summary {
        unknowns: names.zip(estimates).collect(),
        notes: problem.notes(),
        warnings: problem.warnings.clone(),
        starts,
        ..Summary::converged("solver")
    };
    let series = enter_tables(refined, &bars, &mut summary)?;
    summary.derived = derived(problem, x, &bars, has_errors)?;
    summary.correlations = correlations(&summary, &bars);
    summary.statistics = statistics(refined, &bars.classical);
    judge_unknowns(problem, x, &bars, &mut summary);
    judge_rivals(refined, &bars, rivals, &mut summary);
    judge_discretisation(refined, &mut summary);
    summary.balances = problem.balances(x, &objective.resolutions);
    judge_balances(&mut summary);
    summary.notes.extend(super::contribution::of_sensors(refined, &problem.unknowns()));
    gather_functions(problem, &bars, &mut summary);
    let covariance = has_errors.then_some(bars.quoted);
    let fitted = Fitted { values: x.clone(), covariance, series, ..Fitted::default() };
    Ok(Solution { problem: problem.clone(), summary, fitted })
}

/// Enters and judges the fit to each series. Returns the model's values at their readings.
fn enter_tables(refined: &Refined, bars: &ErrorBars, summary: &mut Summary) -> Result<Vec<Vec<f64>>, Error> {
    let readings = refined.objective.readings;
    let mut groups = readings.groups.iter().zip(&bars.findings).zip(&refined.fine.levels);
    let mut unfitted = readings.problem.unfitted_values(&refined.fine.minimum.x)?.into_iter();
    let mut all = Vec::new();
    for series in &readings.problem.series {
        let group = if series.role == Role::Fit { groups.next() } else { None };
        let values = match group {
            Some(((group, _), _)) => refined.values[group.rows.clone()].to_vec(),
            None => unfitted.next().unwrap_or_default(),
        };
        let mut fit = table_fit(series, &values);
        if let Some(((group, finding), level)) = group {
            (fit.sigma, fit.correlation) = (level.map(|level| level.sigma).or(fit.sigma), finding.correlation);
            judge_fit(series, &fit, finding, summary);
            summary.warnings.extend(outliers(group, refined));
        }
        let undefined = values.iter().filter(|value| !value.is_finite()).count();
        if undefined > 0 {
            let (subject, count) = (series.subject(), values.len());
            summary.warnings.push(format!(
                "The fitted model has no finite value at {undefined} of the {count} readings of {subject}."
            ));
        }
        summary.tables.push(fit);
        all.push(values);
    }
    Ok(all)
}

/// Replaces the entries of the coefficients by one for each function. Until then, entry j is parameter j.
fn gather_functions(problem: &Problem, bars: &ErrorBars, summary: &mut Summary) {
    let mut parameters = problem.scope.parameters.iter();
    summary.unknowns.retain(|_, _| parameters.next().is_some_and(|parameter| parameter.function.is_none()));
    let sds = bars.classical.sds();
    for (index, sought) in problem.scope.sought.iter().enumerate() {
        let determined = sds[sought.parameters()].iter().all(Option::is_some);
        let function = Some(FunctionFit::new(index, sought));
        summary.unknowns.insert(sought.name().into(), Estimate { determined, function, ..Estimate::default() });
    }
}

/// The formulas of the unknowns alone, or of inputs that all the data share.
fn derived(
    problem: &Problem,
    x: &[f64],
    bars: &ErrorBars,
    has_errors: bool,
) -> Result<IndexMap<String, Estimate>, Error> {
    let mut point = Points::new(1);
    for input in (0..problem.spec.inputs.len()).map(Symbol::Input) {
        let mut values = problem.series.iter().filter_map(|series| series.points.column(input)).flatten();
        if let Some(first) = values.next().filter(|&first| values.all(|value| value == first)) {
            point.set(input, vec![*first]);
        }
    }
    let is_number =
        |formula| problem.scope.graph.uses(formula).any(Uses::PARAMETER) && problem.is_direct(formula, &point);
    let numbers: Vec<_> = problem.quantities.iter().filter(|quantity| is_number(quantity.formula)).collect();
    let queries: Vec<Query> =
        numbers.iter().map(|quantity| Query { formula: quantity.formula, points: &point }).collect();
    let forward = Forward::new(problem, &queries)?;
    let evaluation = forward.evaluate(&mut [], false, x, true).unwrap_or_default();
    let reach = bars.widest_reach();
    let estimate = |(row, (&value, gradient)): (usize, (&f64, &[f64]))| {
        // Each end is the formula itself at the point of the error ellipsoid that moves it most.
        let end = |sd: f64, side: f64| {
            let shift =
                |j: usize| (0..x.len()).map(|k| bars.quoted.entry(j, k) * gradient[k]).sum::<f64>() * side * reach / sd;
            let moved: Vec<f64> =
                (0..x.len()).map(|j| if gradient[j] == 0.0 { x[j] } else { x[j] + shift(j) }).collect();
            let is_allowed =
                moved.iter().zip(&problem.scope.parameters).all(|(x, own)| *x > own.range[0] && *x < own.range[1]);
            let exact = forward.evaluate(&mut [], false, &moved, false).ok().map(|evaluation| evaluation.values[row]);
            let linear = side * reach * sd;
            Some(
                exact
                    .filter(|exact| is_allowed && (0.01..100.0).contains(&((exact - value) / linear)))
                    .unwrap_or(value + linear),
            )
        };
        let sd = bars.quoted.sd(gradient).filter(|_| has_errors);
        Estimate {
            value: Some(value),
            sd,
            classical_sd: bars.classical.sd(gradient).filter(|_| has_errors),
            interval: sd.map(|sd| [end(sd, -1.0), end(sd, 1.0)]),
            determined: bars.classical.determines(gradient),
            ..Estimate::default()
        }
    };
    let estimates = evaluation.values.iter().zip(evaluation.jacobian.chunks_exact(x.len())).enumerate().map(estimate);
    Ok(numbers.iter().map(|quantity| quantity.name.clone()).zip(estimates).collect())
}

fn correlations(summary: &Summary, bars: &ErrorBars) -> IndexMap<String, IndexMap<String, f64>> {
    const MOST_UNKNOWNS: usize = 50;
    let with_sd = summary.unknowns.iter().enumerate().filter_map(|(j, (name, own))| own.sd.map(|_| (j, name)));
    let fixed: Vec<(usize, &String)> = with_sd.take(MOST_UNKNOWNS).collect();
    let entry = |i: usize, j: usize| {
        let correlation = bars.quoted.entry(i, j) / (bars.quoted.entry(i, i) * bars.quoted.entry(j, j)).sqrt();
        // An exact fit has no errors to correlate.
        if correlation.is_finite() { correlation } else { f64::from(i == j) }
    };
    fixed
        .iter()
        .map(|&(i, name)| (name.clone(), fixed.iter().map(|&(j, other)| (other.clone(), entry(i, j))).collect()))
        .collect()
}

fn statistics(refined: &Refined, covariance: &Covariance) -> Statistics {
    let (readings, sigmas) = (refined.objective.readings, refined.objective.sigmas());
    let (linearised, rank) = (&refined.fine.minimum.linearised, covariance.rank());
    let effective_unknowns = match linearised.residuals.len() > readings.rows {
        true => covariance.influence(linearised).subrows(0, readings.rows).squared_norm_l2(),
        false => rank as f64,
    };
    let (mut deviance, mut count) = (0.0, effective_unknowns);
    for group in &readings.groups {
        let (series, rows) = (group.series, group.rows.clone());
        let sum: f64 = refined.fine.minimum.linearised.residuals[rows.clone()].iter().map(|r| r * r).sum();
        let unstated = !series.sigma.is_stated();
        // An unstated error takes the value that maximises the likelihood.
        let variance = if unstated { (sum / rows.len() as f64).max(f64::MIN_POSITIVE) } else { 1.0 };
        let plain = rows.zip(&series.values).zip(&series.censoring).filter(|pair| *pair.1 == 0);
        let widths = plain.map(|((row, value), _)| sigmas[row] * if series.log { *value } else { 1.0 });
        deviance += sum / variance
            + widths.map(|width| (std::f64::consts::TAU * variance).ln() + 2.0 * width.ln()).sum::<f64>();
        count += f64::from(unstated);
    }
    Statistics {
        readings: readings.rows,
        rank,
        effective_unknowns,
        log_likelihood: -0.5 * deviance,
        aic: deviance + 2.0 * count,
        bic: deviance + (readings.rows as f64).ln() * count,
    }
}

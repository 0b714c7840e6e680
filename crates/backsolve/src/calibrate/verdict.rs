//! Puts the outcome of a fit into a summary, and says in words what a user must know about it.

use super::RIVAL_RISE;
use super::errors::ErrorBars;
use super::refine::Refined;
use super::residuals::{judge_fit, outliers, table_fit};
use crate::error::{Error, listed};
use crate::forward::{Forward, Query};
use crate::problem::{Points, Problem, Role, Uncertainty};
use crate::solution::summary::{Discretisation, Estimate, FunctionFit, Rival, Statistics, Summary};
use crate::solution::{Fitted, Solution};
use estimate::covariance::Covariance;
use estimate::local::Minimum;
use formula::{Symbol, Uses};
use indexmap::IndexMap;
use report::{significant, with_error};

/// A base of a fractional power may undershoot zero by this share through discretisation alone.
const UNDERSHOOT: f64 = 0.1;
/// A balance that misses by this share is worth a warning.
const IMBALANCE: f64 = 0.02;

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
    let has_errors = problem.spec.options.uncertainty != Uncertainty::None && bars.reach.iter().all(Option::is_some);
    let mut summary = Summary {
        unknowns: names.zip(estimates).collect(),
        notes: problem.notes(),
        warnings: problem.warnings.clone(),
        starts,
        ..Summary::converged("solver")
    };
    let mut fitted =
        Fitted { values: x.clone(), covariance: has_errors.then(|| bars.quoted.clone()), ..Fitted::default() };

    let mut groups = objective.readings.groups.iter().zip(&bars.findings).zip(&refined.fine.levels);
    let mut others = problem.unfitted_values(x)?.into_iter();
    for series in &problem.series {
        let group = if series.role == Role::Fit { groups.next() } else { None };
        let values = group.map_or_else(
            || others.next().unwrap_or_default(),
            |((group, _), _)| refined.values[group.rows.clone()].to_vec(),
        );
        let mut fit = table_fit(series, &values);
        if let Some(((group, finding), level)) = group {
            (fit.sigma, fit.correlation) = (level.map(|level| level.sigma).or(fit.sigma), finding.correlation);
            judge_fit(series, &fit, finding, &mut summary);
            summary.warnings.extend(outliers(group, refined));
        }
        summary.tables.push(fit);
        fitted.series.push(values);
    }
    summary.derived = derived(problem, x, &bars, has_errors)?;
    summary.correlations = correlations(&summary, &bars);
    summary.statistics = statistics(refined, &bars.classical);
    judge_unknowns(problem, x, &bars, &mut summary);
    judge_rivals(refined, &bars, rivals, &mut summary);
    judge_discretisation(refined, &mut summary);
    summary.balances = problem.balances(x, &objective.resolutions);
    for balance in summary.balances.iter().filter(|balance| balance.relative_error > IMBALANCE) {
        let (state, percent) = (&balance.state, significant(100.0 * balance.relative_error, 2));
        summary.warnings.push(format!("The balance of the equation of `{state}` is off by {percent}% of what it turns over, so fluxes at the ends and totals may be off by as much."));
    }
    summary.notes.extend(super::contribution::of_sensors(refined, &problem.unknowns()));
    let mut parameters = problem.scope.parameters.iter();
    summary.unknowns.retain(|_, _| parameters.next().is_some_and(|parameter| parameter.function.is_none()));
    let sds = bars.classical.sds();
    for (index, sought) in problem.scope.sought.iter().enumerate() {
        let determined = sds[sought.parameters()].iter().all(Option::is_some);
        summary.unknowns.insert(
            sought.name().into(),
            Estimate { determined, function: Some(FunctionFit::new(index, sought)), ..Estimate::default() },
        );
    }
    Ok(Solution { problem: problem.clone(), summary, fitted })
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
    let reach = bars.reach.iter().flatten().copied().fold(0.0, f64::max);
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
    let fixed: Vec<(usize, &String)> = summary
        .unknowns
        .iter()
        .enumerate()
        .filter(|(_, own)| own.1.sd.is_some())
        .map(|(j, own)| (j, own.0))
        .take(MOST_UNKNOWNS)
        .collect();
    let entry =
        |i: usize, j: usize| bars.quoted.entry(i, j) / (bars.quoted.entry(i, i) * bars.quoted.entry(j, j)).sqrt();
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

fn judge_unknowns(problem: &Problem, x: &[f64], bars: &ErrorBars, summary: &mut Summary) {
    let names: Vec<&str> = problem.scope.parameters.iter().map(|parameter| &parameter.name[..]).collect();
    let sds = bars.classical.sds();
    let loose: Vec<usize> =
        (0..names.len()).filter(|&j| sds[j].is_none() && problem.scope.parameters[j].function.is_none()).collect();
    if !loose.is_empty() {
        let sizes: Vec<f64> = x.iter().map(|&x| if x == 0.0 { 1.0 } else { x }).collect();
        let mut fixed: Vec<String> = bars
            .classical
            .fixed_combinations(&sizes)
            .iter()
            .filter(|_| problem.scope.sought.is_empty())
            .map(|weights| combination(&names, x, weights, bars))
            .collect();
        let involves_loose = |name: &String| {
            let formula =
                problem.quantities.iter().find(|quantity| quantity.name == *name).map(|quantity| quantity.formula);
            problem
                .scope
                .graph
                .symbols(formula.as_slice())
                .iter()
                .any(|leaf| matches!(leaf.0, Symbol::Parameter(j) if loose.contains(&j)))
        };
        let named = summary.derived.iter().filter(|(name, own)| own.determined && involves_loose(name));
        let named: Vec<String> = named.map(|(name, own)| format!("{name} = {}", own.show())).collect();
        fixed = if named.len() >= fixed.len() { named } else { [named, fixed].concat() };
        let subject = listed(loose.iter().map(|&j| names[j]));
        summary.warnings.push(match fixed.is_empty() {
            true => format!("The data say nothing of {subject}: near the fit, no reading depends on the value. Observe something that does."),
            false => format!("The data cannot separate {subject}, so the values given are one choice of many. They do fix {}.", fixed.join("; ")),
        });
    }
    for (j, (name, estimate)) in summary.unknowns.iter().enumerate() {
        match (estimate.interval, estimate.at_bound) {
            (Some(_), _) if !estimate.determined => summary.warnings.push(format!("The data do not pin `{name}` down: they allow {}.", estimate.show_interval())),
            (_, Some(side)) if sds[j].is_some() => summary.warnings.push(format!("`{name}` lies on its {} bound, so its error is one-sided. Widen its range if that bound is not physical.", side.word())),
            _ => {}
        }
    }
    if loose.len() < names.len() && (0..names.len()).any(|j| sds[j].is_some() && bars.reach[j].is_none()) {
        summary.notes.push(
            "The fit leaves no residuals from which to estimate the errors. State `sigma` to get error bars.".into(),
        );
    }
}

/// A combination that the data fix, as a sum if its weights are plainer that way, and else as a
/// product of powers. `weights` act on relative changes.
fn combination(names: &[&str], x: &[f64], weights: &[f64], bars: &ErrorBars) -> String {
    let terms: Vec<usize> = (0..x.len()).filter(|&j| weights[j] != 0.0).collect();
    let size = |j: usize| if x[j] == 0.0 { 1.0 } else { x[j] };
    let slopes: Vec<f64> = (0..x.len()).map(|j| weights[j] / size(j) * size(terms[0])).collect();
    let whole = |values: &[f64]| {
        terms.iter().all(|&j| {
            (2.0 * values[j] - (2.0 * values[j]).round()).abs() < 2e-3 && values[j].abs() > 0.4 && values[j].abs() < 9.0
        })
    };
    let as_sum = terms.iter().any(|&j| x[j] == 0.0)
        || (!whole(weights) && (whole(&slopes) || terms.iter().any(|&j| x[j] < 0.0)));
    let mut text = String::from(names[terms[0]]);
    for &j in &terms[1..] {
        let number = if as_sum { slopes[j] } else { weights[j] };
        let size = Some(significant(number.abs(), 3)).filter(|_| (number.abs() - 1.0).abs() > 1e-3);
        text += &match as_sum {
            true => format!(
                " {} {}{}",
                if number < 0.0 { '-' } else { '+' },
                size.map_or(String::new(), |size| size + "*"),
                names[j]
            ),
            false => format!(
                "{}{}{}",
                if number < 0.0 { '/' } else { '*' },
                names[j],
                size.map_or(String::new(), |size| format!("^{size}"))
            ),
        };
    }
    // Where the unknowns are equal in size, a sum and a product look alike.
    if !whole(if as_sum { &slopes } else { weights }) || (whole(&slopes) && whole(weights)) {
        return format!("{text}, near these values");
    }
    let value: f64 = if as_sum {
        terms.iter().map(|&j| slopes[j] * x[j]).sum()
    } else {
        terms.iter().map(|&j| x[j].powf((2.0 * weights[j]).round() / 2.0)).product()
    };
    let gradient: Vec<f64> = if as_sum { slopes } else { (0..x.len()).map(|j| value * weights[j] / size(j)).collect() };
    let sd = bars.quoted.sd(&gradient).filter(|_| bars.reach.iter().all(Option::is_some));
    format!("{text} = {}", sd.map_or_else(|| significant(value, 5), |sd| with_error(value, sd)))
}

fn judge_rivals(refined: &Refined, bars: &ErrorBars, rivals: &[Minimum], summary: &mut Summary) {
    let (classical, quoted) = (bars.classical.sds(), bars.quoted.sds());
    let widening = classical
        .iter()
        .zip(&quoted)
        .filter_map(|(classical, quoted)| Some((*quoted)? / (*classical)?))
        .fold(1.0, f64::max);
    let has_errors = bars.reach.iter().all(Option::is_some);
    let reach = bars.reach.iter().flatten().copied().fold(1.96, f64::max);
    let mut seen: Vec<&[f64]> = Vec::new();
    for rival in rivals {
        let excess = (rival.sum - refined.coarse.sum - 30.0 * refined.numerical_sum).max(0.0);
        let rise = if has_errors || excess == 0.0 { excess / (widening * widening) } else { f64::INFINITY };
        let apart = |j: usize, other: &[f64]| {
            quoted[j].is_some_and(|sd| {
                (rival.x[j] - other[j]).abs() > (0.01 * other[j].abs()).max(if has_errors { reach * sd } else { 0.0 })
            })
        };
        let outside = |j: &usize| {
            let (estimate, value) = (&summary.unknowns[*j], Some(rival.x[*j]));
            apart(*j, &refined.coarse.x)
                && estimate.interval.is_none_or(|[low, high]| value < low || (high.is_some() && value > high))
        };
        let differing: Vec<usize> = (0..rival.x.len()).filter(outside).collect();
        if rise > RIVAL_RISE * (reach / 1.96).powi(2)
            || differing.is_empty()
            || seen.iter().any(|other| !differing.iter().any(|&j| apart(j, other)))
        {
            continue;
        }
        seen.push(&rival.x);
        let values: IndexMap<String, f64> = summary.unknowns.keys().cloned().zip(rival.x.iter().copied()).collect();
        let shown: Vec<String> = differing
            .iter()
            .filter_map(|&j| values.get_index(j))
            .map(|(name, &value)| format!("{name} = {}", significant(value, 4)))
            .collect();
        let tied = rise < reach * reach;
        differing.iter().filter(|_| tied).for_each(|&j| summary.unknowns[j].determined = false);
        if seen.len() > 1 {
            summary.rivals.push(Rival { values, rise });
            continue;
        }
        summary.warnings.push(format!(
            "Another minimum fits {}: {}. The error bars describe this minimum only; a range can rule the other out.",
            if tied { "as well" } else { "almost as well" },
            shown.join(", ")
        ));
        summary.rivals.push(Rival { values, rise });
    }
}

/// The warning for unknowns that rest on their priors, if there are any.
pub fn trade_off(loose: &[String]) -> Option<String> {
    let what = if loose.len() > 1 { "can trade off against each other" } else { "is not fixed by the readings" };
    (!loose.is_empty()).then(|| format!("{} {what}, so what is given rests on the guess and on smoothness. Observe one directly, or hold one fixed.", listed(loose)))
}

/// `excess` is how far a finer discretisation moved the fit, as a share of what is allowed.
pub fn judge_resolutions(resolutions: &[pde::Resolution], excess: f64, summary: &mut Summary) {
    let counts =
        resolutions.iter().map(pde::Resolution::counts).max_by_key(|counts| counts[0].max(1) * counts[2].max(1));
    summary.discretisation = counts.map(|[elements, degree, steps]| Discretisation {
        elements,
        degree: if elements > 0 { degree } else { 0 },
        steps,
        share_of_allowed: excess,
    });
    if excess > 1.0 {
        summary.warnings.push(format!("A finer discretisation still moves the fit by {excess:.1} times what is allowed. The error bars are widened for that, but at a shock they can still be too narrow."));
    }
    if !resolutions.iter().all(pde::Resolution::can_be_enriched) {
        summary.notes.push("The mesh is too large to check against a finer one, so the error bars leave out its error. A run on half the cells shows how large that is.".into());
    }
}

fn judge_discretisation(refined: &Refined, summary: &mut Summary) {
    judge_resolutions(&refined.objective.resolutions, refined.excess, summary);
    if refined
        .objective
        .latest()
        .is_some_and(|(evaluation, _)| evaluation.solved.iter().any(|solved| solved.undershoot > UNDERSHOOT))
    {
        summary.warnings.push("A negative quantity is raised to a fractional power, which is taken as -(|x|^a). Check its sign, or write abs().".into());
    }
}

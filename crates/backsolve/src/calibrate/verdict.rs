//! Says in words what a user must know about a fit: what is not determined, other minima, and numerical doubts.

use super::RIVAL_RISE;
use super::errors::ErrorBars;
use super::refine::Refined;
use crate::error::listed;
use crate::problem::Problem;
use crate::solution::summary::{Discretisation, Estimate, Rival, Summary};
use estimate::local::Minimum;
use formula::Symbol;
use indexmap::IndexMap;
use report::{significant, with_error};

/// A base of a fractional power may undershoot zero by this share through discretisation alone.
const UNDERSHOOT: f64 = 0.1;
/// A balance that misses by this share is worth a warning.
const IMBALANCE: f64 = 0.02;

pub fn judge_unknowns(problem: &Problem, x: &[f64], bars: &ErrorBars, summary: &mut Summary) {
    let names: Vec<&str> = problem.scope.parameters.iter().map(|parameter| &parameter.name[..]).collect();
    let sds = bars.classical.sds();
    let loose: Vec<usize> =
        (0..names.len()).filter(|&j| sds[j].is_none() && problem.scope.parameters[j].function.is_none()).collect();
    if !loose.is_empty() {
        let subject = listed(loose.iter().map(|&j| names[j]));
        let fixed = still_fixed(problem, x, bars, &summary.derived, &loose).join("; ");
        summary.warnings.push(if fixed.is_empty() {
            format!(
                "The data say nothing of {subject}: near the fit, no reading depends on the value. \
                 Observe something that does."
            )
        } else {
            format!(
                "The data cannot separate {subject}, so the values given are one choice of many. They do fix {fixed}."
            )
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

/// What the data do fix of the `loose` unknowns: the user's own derived numbers, and combinations if those are too few.
fn still_fixed(
    problem: &Problem,
    x: &[f64],
    bars: &ErrorBars,
    derived: &IndexMap<String, Estimate>,
    loose: &[usize],
) -> Vec<String> {
    let involves_loose = |name: &String| {
        let formula = problem.quantities.iter().find(|own| own.name == *name).map(|own| own.formula);
        let leaves = problem.scope.graph.symbols(formula.as_slice());
        leaves.iter().any(|leaf| matches!(leaf.0, Symbol::Parameter(j) if loose.contains(&j)))
    };
    let named = derived.iter().filter(|(name, own)| own.determined && involves_loose(name));
    let mut fixed: Vec<String> = named.map(|(name, own)| format!("{name} = {}", own.show())).collect();
    let sizes: Vec<f64> = x.iter().map(|&x| if x == 0.0 { 1.0 } else { x }).collect();
    let combinations = bars.classical.fixed_combinations(&sizes);
    if problem.scope.sought.is_empty() && fixed.len() < combinations.len() {
        let names: Vec<&str> = problem.scope.parameters.iter().map(|own| &own.name[..]).collect();
        fixed.extend(combinations.iter().map(|weights| combination(&names, x, weights, bars)));
    }
    fixed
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
    let sd = bars.quoted.sd(&gradient).filter(|_| bars.are_known());
    format!("{text} = {}", sd.map_or_else(|| significant(value, 5), |sd| with_error(value, sd)))
}

pub fn judge_rivals(refined: &Refined, bars: &ErrorBars, rivals: &[Minimum], summary: &mut Summary) {
    let (classical, quoted) = (bars.classical.sds(), bars.quoted.sds());
    let widening = classical
        .iter()
        .zip(&quoted)
        .filter_map(|(classical, quoted)| Some((*quoted)? / (*classical)?))
        .fold(1.0, f64::max);
    let has_errors = bars.are_known();
    let reach = bars.widest_reach().max(1.96);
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
        // Only the best rival is worth a warning.
        if seen.len() == 1 {
            let (how, shown) = (if tied { "as well" } else { "almost as well" }, shown.join(", "));
            summary.warnings.push(format!(
                "Another minimum fits {how}: {shown}. \
                 The error bars describe this minimum only; a range can rule the other out."
            ));
        }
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

pub fn judge_discretisation(refined: &Refined, summary: &mut Summary) {
    judge_resolutions(&refined.objective.resolutions, refined.excess, summary);
    if refined
        .objective
        .latest()
        .is_some_and(|(evaluation, _)| evaluation.solved.iter().any(|solved| solved.undershoot > UNDERSHOOT))
    {
        summary.warnings.push("A negative quantity is raised to a fractional power, which is taken as -(|x|^a). Check its sign, or write abs().".into());
    }
}

pub fn judge_balances(summary: &mut Summary) {
    for balance in summary.balances.iter().filter(|balance| balance.relative_error > IMBALANCE) {
        let (state, percent) = (&balance.state, significant(100.0 * balance.relative_error, 2));
        summary.warnings.push(format!("The balance of the equation of `{state}` is off by {percent}% of what it turns over, so fluxes at the ends and totals may be off by as much."));
    }
}

//! What each table of lower fidelity contributed to the estimates, in words.

use super::refine::{Refined, covariance};
use crate::problem::{Problem, Role};
use estimate::local::Unknown;
use formula::Symbol;
use report::significant;

const MOST_NAMED: usize = 6;

/// For each table that is fitted through a gain and an offset: how much wider the error bars would be without it.
pub fn of_sensors(refined: &Refined, unknowns: &[Unknown]) -> Vec<String> {
    let (objective, minimum) = (&refined.objective, &refined.fine.minimum);
    let scope = &objective.readings.problem.scope;
    let is_calibration = |leaf: &(Symbol, _)| matches!(leaf.0, Symbol::Parameter(j) if scope.parameters[j].declared.is_none() && unknowns[j].searched);
    let sensors = objective
        .readings
        .groups
        .iter()
        .filter(|group| scope.graph.symbols(&[group.series.formula]).iter().any(is_calibration));
    let sentence = |group: &super::readings::Group| {
        let mut rest = minimum.clone();
        rest.linearised.jacobian[group.rows.start * unknowns.len()..group.rows.end * unknowns.len()].fill(0.0);
        let [with, without] = [minimum, &rest].map(|own| covariance(objective, unknowns, own).sds());
        let effect = |j: usize| {
            let name = &scope.parameters[j].name;
            Some(match (with[j]?, without[j]) {
                (with, Some(without)) => {
                    format!("the sd of `{name}` would be {} times as large", significant(without / with, 2))
                }
                (_, None) => format!("`{name}` would not be determined"),
            })
        };
        let declared = (0..unknowns.len()).filter(|&j| scope.parameters[j].declared.is_some() && unknowns[j].searched);
        let effects: Vec<String> = declared.filter_map(effect).take(MOST_NAMED).collect();
        let without = if effects.is_empty() { String::new() } else { format!(" Without it, {}.", effects.join("; ")) };
        format!("{} is fitted through a gain and an offset of its own.{without}", group.series.subject())
    };
    sensors.map(sentence).collect()
}

/// For each table of lower fidelity with no stated relation to the truth, which the solver route does not fit.
pub fn of_unrelated(problem: &Problem) -> impl Iterator<Item = String> {
    let is_map = |series| {
        problem.wants_lattices()
            && problem.scope.sought.iter().flat_map(|own| problem.maps_of(own)).any(|map| std::ptr::eq(map, series))
    };
    problem.series.iter().filter(move |&series| series.role == Role::LowFidelity && !is_map(series)).map(|series| {
        format!(
            "{} is only compared with the fit: the equations are complete, so a table with no stated relation to the truth says nothing of the unknowns. If it is right but for a gain and an offset, add relation = \"linear\".", series.subject()
        )
    })
}

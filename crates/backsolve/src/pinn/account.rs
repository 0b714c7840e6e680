//! From a trained network to a solution: the solver route's error bars and verdicts, on the evidence that the
//! readings give once the network has adapted; and what is to be said of the training and of each level.

use super::system::points;
use crate::Progress;
use crate::calibrate::readings::Readings;
use crate::calibrate::{Evidence, Smoothness, conclude_from};
use crate::error::Error;
use crate::problem::{Problem, Role, Sought};
use crate::solution::Solution;
use estimate::linear::Linearised;
use formula::Node;
use pinn::{Ansatz, Link, Outcome, Region, Round, Trained};
use report::significant;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// A residual above this share of the equations' terms is worth a warning.
const NOTABLE_RESIDUAL: f64 = 3e-3;

/// The network that gives the states.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Network {
    /// The hidden layers on each level of fidelity, lowest first; none where the level is linear in the one below.
    pub widths: Vec<Vec<usize>>,
    /// The root mean square of the equations and conditions at fresh points, as a share of the size of their terms.
    pub residual: f64,
    /// How the truth depends on each table of the level below.
    pub relations: Vec<Relation>,
    /// The course of training.
    pub training: Vec<Round>,
}

/// What was learned of the truth's dependence on one quantity of a lower table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Relation {
    /// The table.
    pub file: String,
    /// The quantity.
    pub quantity: String,
    /// The form of the link. A free one gives the table no say in the estimates.
    pub link: Link,
    /// The share of the truth's variance, at the table's points, that the link's nonlinear branch carries.
    pub nonlinear_share: f64,
}

/// The range of each argument of each unknown function, wherever the statements and the readings call it.
fn visited(problem: &Problem, trained: &Trained, ansatz: &mut Ansatz, numbers: &[f64]) -> Vec<Vec<[f64; 2]>> {
    let statements = ansatz.system.statements.iter().map(|own| (own.residual, own.region));
    let formulas: Vec<_> = statements.chain(problem.series.iter().map(|own| (own.formula, Region::Interior))).collect();
    let of = |sought: &Sought| {
        let mut ranges = vec![[f64::NAN; 2]; sought.declared.of.len()];
        for &(formula, region) in &formulas {
            for id in ansatz.system.graph.within(&[formula]) {
                let Node::Call(call) = ansatz.system.graph.node(id).clone() else { continue };
                for (range, &argument) in
                    ranges.iter_mut().zip(&call.arguments).filter(|_| call.function == sought.function)
                {
                    let [low, high] = trained.range(ansatz, argument, region, numbers);
                    *range = [range[0].min(low), range[1].max(high)];
                }
            }
        }
        let or_interval = |(range, interval): ([f64; 2], &[f64; 2])| if range[0].is_nan() { *interval } else { range };
        ranges.into_iter().zip(&sought.representation.shape.intervals).map(or_interval).collect()
    };
    problem.scope.sought.iter().map(of).collect()
}

/// `complete` says whether the problem has all its conditions.
pub(super) fn conclude(
    problem: &Problem,
    outcome: Outcome,
    complete: bool,
    smoothness: &mut Smoothness,
    progress: Progress,
) -> Result<Solution, Error> {
    let Outcome { trained, numbers, evidence, sigmas, levels, errors, link, rounds, .. } = &outcome;
    let trained = Arc::new(trained.clone());
    let fitted = problem.clone().with_network(trained.clone());
    let fitted = fitted.ok_or_else(|| Error::convergence("the trained network does not fit its problem", ""))?;
    let mut ansatz = fitted.network.as_ref().map(|own| own.ansatz.clone()).unwrap_or_default();
    let (top, series, readings) = (trained.top(), problem.trained_series(), Readings::new(&fitted));
    let residual = rounds.last().map_or(0.0, |last| last.fresh);
    let (best, lower): (Vec<usize>, Vec<usize>) = (0..series.len()).partition(|&k| series[k].1 == top);
    let priors = [readings.priors(numbers), smoothness.rows(numbers)];
    let visited = visited(problem, &trained, &mut ansatz, numbers);
    let of = |tables: &[usize]| tables.iter().filter_map(|&k| evidence[k].as_ref()).collect::<Vec<_>>();
    let parts = [of(&best), of(&lower), priors.iter().collect()].concat();
    let mut values =
        |k: usize| trained.values(&mut ansatz, series[k].0.formula, &points(&series[k].0.points), top, numbers);
    let evidence = Evidence {
        x: numbers.clone(),
        linearised: Linearised::stacked(parts),
        values: best.iter().flat_map(|&k| values(k)).collect(),
        sigmas: best.iter().flat_map(|&k| sigmas[k].clone()).collect(),
        levels: best.iter().map(|&k| levels[k]).collect(),
        shifts: errors.clone(),
        accuracy: 0.1 * residual,
        starts: outcome.attempts,
        visited,
    };
    let mut solution = conclude_from(&readings, evidence, Some(smoothness), progress)?;
    solution.fitted.network = Some(trained.clone());
    let relation = |&k: &usize| {
        let own = series[k].0;
        let nonlinear_share = trained.nonlinear_share(&mut ansatz, own.formula, &points(&own.points), numbers);
        Relation { file: own.file.clone(), quantity: own.quantity.clone(), link: *link, nonlinear_share }
    };
    let network = Network {
        widths: (0..=top).map(|level| trained.shape().widths_at(level)).collect(),
        residual,
        relations: lower.iter().map(relation).collect(),
        training: rounds.clone(),
    };
    let summary = &mut solution.summary;
    summary.method = "pinn".into();
    summary.notes.push(network.sentence());
    if !outcome.settled || network.residual > NOTABLE_RESIDUAL {
        summary.warnings.push(format!(
            "Training ended before the estimates had settled, with a residual of {}% of the equations' terms. The error bars include their last moves; more options.iterations or a larger options.network may sharpen them.",
            significant(100.0 * network.residual, 2)
        ));
    }
    for (k, relation) in lower.iter().zip(&network.relations) {
        let informs = outcome.evidence[*k].is_some();
        let table = summary.tables.iter_mut().find(|own| {
            own.role == Role::LowFidelity && (&own.file, &own.quantity) == (&relation.file, &relation.quantity)
        });
        if informs && let Some(table) = table {
            table.sigma = levels[*k].map(|level| level.sigma).or(table.sigma);
        }
        summary.notes.push(relation.sentence(complete, outcome.disagreement));
    }
    let is_unused = |own: &&crate::problem::Series| {
        own.role == Role::LowFidelity && series.iter().all(|used| !std::ptr::eq(used.0, *own))
    };
    summary.notes.extend(problem.series.iter().filter(is_unused).map(|own| {
        format!(
            "`{}` in {} has a lower fidelity and depends on the unknowns, so it was only compared with the fit.",
            own.quantity, own.file
        )
    }));
    summary.network = Some(network);
    Ok(solution)
}

impl Network {
    fn sentence(&self) -> String {
        let last = self.training.last().cloned().unwrap_or_default();
        format!(
            "A network of {} weights took {} steps on {} collocation points. At fresh points it meets the equations to {:.1e} of their terms.",
            last.weights, last.steps, last.points, self.residual
        )
    }
}

impl Relation {
    fn sentence(&self, complete: bool, disagreement: f64) -> String {
        let subject = format!("`{}` in {}", self.quantity, self.file);
        let form = if self.link == Link::Linear { "linear in it" } else { "a curve of it" };
        match self.link {
            Link::Free if complete => format!(
                "{subject} gave the network its start. The conditions are complete, so it does not pull on the estimates."
            ),
            Link::Free => format!(
                "{subject} gave the network its start and no more: the better readings confirm no simple relation to it."
            ),
            _ => format!(
                "{subject} stands in for missing conditions, so the estimates rest on it. The truth is taken as {form}, plus a trend along the coordinates; the better readings confirm that to {}% of their spread, and the error bars allow for as much.",
                significant(100.0 * disagreement, 2)
            ),
        }
    }
}

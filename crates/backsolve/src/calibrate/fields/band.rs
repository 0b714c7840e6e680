//! The sd of predictions from a result with fields on lattices.
//!
//! A formula of one field alone scales that field's saved sd. Any other needs the readings' response again, which
//! is too large to save, and one adjoint for each of its points. Both are found on lattices and a mesh no finer than
//! the modes need.

use super::descent::{Descent, Fit};
use super::layout::Layout;
use super::response::Linearisation;
use crate::calibrate::readings::Readings;
use crate::calibrate::sole_prior;
use crate::error::Error;
use crate::forward::{Forward, Query};
use crate::problem::Problem;
use crate::solution::Solution;
use estimate::covariance::Covariance;
use estimate::linear::{Triangle, triangle};
use estimate::smoothness::Choice;
use estimate::spectral::{Posterior, Response};
use faer::MatRef;
use formula::{Call, Id, Node, Symbol, Uses};
use pde::Resolution;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::sync::OnceLock;

/// Points go through the model so many at a time, or fewer if their slopes would hold more than 128 MB.
const MOST_TOGETHER: usize = 4096;
/// Threads take at most so many such shares at once, which bounds the memory.
const SHARES_AT_ONCE: usize = 4;
/// Advice on measurements weighs so many modes, with dense algebra.
const MOST_LEADING: usize = 500;

/// What a result keeps so that it can linearise its fit again.
#[derive(Debug, Serialize, Deserialize)]
pub struct Kept {
    /// How many overrides the fitted problem had; those of a forecast come after.
    overrides: usize,
    numbers: usize,
    weights: Vec<f64>,
    choices: Vec<Choice>,
    sigmas: Vec<f64>,
    tolerance: f64,
    #[serde(skip)]
    linear: OnceLock<(Response, Posterior, Covariance)>,
}

impl Kept {
    pub(super) fn new(descent: &Descent) -> Kept {
        Kept {
            overrides: descent.readings.problem.source.overrides.len(),
            numbers: descent.layout.numbers,
            weights: descent.fit.weights.clone(),
            choices: descent.typical_choices().into_iter().cloned().collect(),
            sigmas: descent.fit.sigmas.clone(),
            tolerance: descent.resolutions.first().map_or(1e-3, Resolution::tolerance),
            linear: OnceLock::new(),
        }
    }

    /// The fit with the numbers `x`, linearised.
    fn linear(&self, solved: &Problem, x: &[f64]) -> Result<&(Response, Posterior, Covariance), Error> {
        if let Some(known) = self.linear.get() {
            return Ok(known);
        }
        let mut source = solved.source.clone();
        source.overrides.truncate(self.overrides);
        let problem = Problem::new(source)?.reopened(x.len());
        let (readings, layout) = (Readings::new(&problem), Layout::new(&problem));
        let matches = |(piece, choice): (&super::layout::Piece, &Choice)| choice.kernel.is_of(piece.block.counts.len());
        if [self.sigmas.len(), self.choices.len(), self.weights.len(), x.len()]
            != [readings.rows, layout.pieces.len(), layout.modes, layout.numbers]
            || !layout.pieces.iter().zip(&self.choices).all(matches)
        {
            return Err(Error::input("the saved fields do not match their problem", "solve the problem again"));
        }
        let forward = problem.fitted_forward(&readings)?;
        let fit = Fit {
            held: None,
            numbers: x.to_vec(),
            weights: self.weights.clone(),
            selections: self.choices.iter().cloned().map(sole_prior).collect(),
            sigmas: self.sigmas.clone(),
            levels: Vec::new(),
            defects: vec![0.0; readings.rows],
        };
        let resolutions =
            problem.adapted(&forward, self.tolerance, &layout.parameters(x, &self.weights), "at these values")?;
        let descent = Descent::new(&readings, &forward, &layout, resolutions, fit);
        let point = descent.here(None)?;
        let posterior = descent.posterior(&point, descent.variances())?;
        let covariance = descent.covariance(&point, &posterior);
        Ok(self.linear.get_or_init(|| (point.response, posterior, covariance)))
    }
}

impl Problem {
    /// The sd of each query's values, one query after another, in a result whose numbers are `x`.
    pub(crate) fn lattice_sds(&self, kept: &Kept, queries: &[Query], x: &[f64]) -> Result<Vec<f64>, Error> {
        // A copy for advice has its leading modes after the numbers.
        let (mut problem, x) = (self.clone(), &x[..kept.numbers.min(x.len())]);
        let mut of = |query: &Query| match problem.scaled_sd(query.formula) {
            Some(formula) => {
                let scaled = Forward::new(&problem, &[Query { formula, points: query.points }])?.evaluate(
                    &mut [],
                    false,
                    x,
                    false,
                );
                Ok(scaled.map_or_else(|_| vec![f64::NAN; query.points.rows], |own| own.values))
            }
            None => self.solved_sds(kept, *query, x),
        };
        queries.iter().map(&mut of).collect::<Result<Vec<_>, Error>>().map(|each| each.concat())
    }

    /// The sd of a formula that depends on no unknown but one function at one place, as a formula.
    fn scaled_sd(&mut self, formula: Id) -> Option<Id> {
        let graph = &mut self.scope.graph;
        let leaves = graph.symbols(&[formula]).into_iter();
        let numbers: Vec<(Symbol, Id)> = leaves.filter(|leaf| matches!(leaf.0, Symbol::Parameter(_))).collect();
        let nodes = graph.within(&[formula]);
        if nodes.iter().any(|&id| graph.node(id).is_operator()) || graph.uses(formula).any(Uses::STATE) {
            return None;
        }
        let [(Symbol::Parameter(index), level)] = numbers[..] else { return numbers.is_empty().then_some(Id::ZERO) };
        let sought = &self.scope.sought[self.scope.parameters[index].function?];
        let calls = nodes.iter().filter_map(|&id| match graph.node(id) {
            Node::Call(call) if call.function == sought.called() => Some(call.clone()),
            _ => None,
        });
        let [call] = &calls.collect::<Vec<_>>()[..] else { return None };
        let (slope, sds) = (graph.partial(formula, level), sought.representation.lattice.as_ref()?.sds.clone()?);
        let function = self.scope.register_known(&sds);
        let graph = &mut self.scope.graph;
        let (sd, size) = (graph.call(Call { function, ..Call::clone(call) }), graph.unary(formula::Unary::Abs, slope));
        Some(graph.multiply(size, sd))
    }

    fn solved_sds(&self, kept: &Kept, query: Query, x: &[f64]) -> Result<Vec<f64>, Error> {
        let (response, posterior, covariance) = kept.linear(self, x)?;
        let variances =
            self.map_slopes(kept, query, x, |_, slopes| posterior.variances_of(response, covariance, slopes))?;
        Ok(variances.into_iter().flatten().map(f64::sqrt).collect())
    }

    /// Gives `take` a query's values, a share at a time, each with a column of derivatives in the numbers and the modes.
    fn map_slopes<R: Send>(
        &self,
        kept: &Kept,
        query: Query,
        x: &[f64],
        take: impl Fn(&[f64], MatRef<f64>) -> R + Sync,
    ) -> Result<Vec<R>, Error> {
        let problem = self.clone().reopened(x.len());
        // Without its data a problem lacks the gains of its sensors, which still have their places.
        let mut layout = Layout::new(&problem);
        layout.numbers = x.len();
        let (parameters, rows): (_, Vec<usize>) =
            (layout.parameters(x, &kept.weights), (0..query.points.rows).collect());
        let of_share = |rows: &[usize]| {
            let forward = Forward::new(&problem, &[Query { points: &query.points.select(rows), ..query }])?;
            let resolutions = problem.adapted(&forward, kept.tolerance, &parameters, "at these values")?;
            let failed = |failure| problem.explain_failure(&failure, "at these values");
            let at = Linearisation::new(&forward, &layout, &resolutions, &parameters).map_err(failed)?;
            Ok(take(&at.values, at.slopes(&vec![1.0; rows.len()], None, 0).map_err(failed)?.as_ref()))
        };
        let share = ((16 << 20) / layout.modes).clamp(16, MOST_TOGETHER);
        let at_once = |rows: &[usize]| rows.par_chunks(share).map(of_share).collect::<Vec<_>>();
        rows.chunks(SHARES_AT_ONCE * share).flat_map(at_once).collect()
    }

    /// The queries' values, and a row of derivatives for each in the numbers and the leading modes. `x` starts with the numbers.
    pub(crate) fn in_leading_modes(
        &self,
        kept: &Kept,
        queries: &[Query],
        x: &[f64],
    ) -> Result<(Vec<f64>, Vec<f64>), Error> {
        let x = &x[..kept.numbers];
        let (leading, mut values, mut jacobian) = (leading(kept.linear(self, x)?), Vec::new(), Vec::new());
        for query in queries {
            let take = |own: &[f64], slopes: MatRef<f64>| {
                let rows = slopes.col_iter().flat_map(|column| leading.iter().map(move |&row| column[row]));
                (own.to_vec(), rows.collect::<Vec<_>>())
            };
            for (own, rows) in self.map_slopes(kept, *query, x, take)? {
                values.extend(own);
                jacobian.extend(rows);
            }
        }
        Ok((values, jacobian))
    }
}

/// The rows of a response that belong to the numbers, and to the modes with the largest prior variance.
fn leading((response, posterior, _): &(Response, Posterior, Covariance)) -> Vec<usize> {
    let mut modes: Vec<usize> = (0..posterior.variances().len()).collect();
    modes.sort_by(|&a, &b| posterior.variances()[b].total_cmp(&posterior.variances()[a]));
    let least = 1e-12 * posterior.variances()[modes[0]];
    let kept = modes.into_iter().take(MOST_LEADING).take_while(|&mode| posterior.variances()[mode] > least);
    (0..response.numbers).chain(kept.map(|mode| response.numbers + mode)).collect()
}

impl Solution {
    /// The same result with its lattices' leading modes as further unknown numbers, if it has any lattices.
    pub(crate) fn with_leading_modes(&self) -> Result<Option<Solution>, Error> {
        let (Some(kept), Some(_)) = (&self.problem.source.fields, &self.fitted.covariance) else { return Ok(None) };
        let linear @ (response, posterior, _) = kept.linear(&self.problem, &self.fitted.values)?;
        let (leading, rows) = (leading(linear), response.residuals.len());
        let entry = |row: usize, j: usize| match (leading.get(j), row.checked_sub(rows)) {
            (Some(&own), None) => response.slopes[(own, row)],
            (Some(&own), Some(prior)) if prior == j && own >= response.numbers => {
                posterior.variances()[own - response.numbers].powf(-0.5)
            }
            _ => 0.0,
        };
        let triangle = Triangle(triangle(rows + leading.len(), leading.len() + 1, entry));
        let mut solution = self.clone();
        solution.fitted.values.resize(leading.len(), 0.0);
        solution.fitted.covariance = Some(Covariance::new(&triangle, &vec![0.0; leading.len()], 0.0));
        Ok(Some(solution))
    }
}

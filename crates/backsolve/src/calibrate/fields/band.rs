//! The sd of predictions from a result with fields on lattices.
//!
//! A formula of one field alone scales that field's saved sd. Any other needs the readings' response again, which
//! is too large to save, and one adjoint for each of its points. Both are found on lattices and a mesh no finer than
//! the modes need.

use super::descent::{Descent, Fit};
use super::layout::Layout;
use super::response::Linearisation;
use crate::calibrate::readings::Readings;
use crate::error::Error;
use crate::forward::{Forward, Query};
use crate::problem::{Problem, Source, Term};
use estimate::covariance::Covariance;
use estimate::smoothness::{Choice, Selection};
use estimate::spectral::{Posterior, Response};
use formula::{Call, Id, Node, Symbol, Uses};
use pde::Resolution;
use serde::{Deserialize, Serialize};
use std::sync::OnceLock;

/// Points go through the model so many at a time, or fewer if their slopes would hold more than 256 MB.
const MOST_TOGETHER: usize = 4096;

/// What a result keeps so that it can linearise its fit again.
#[derive(Debug, Serialize, Deserialize)]
pub struct Kept {
    /// How many overrides the fitted problem had; those of a forecast come after.
    overrides: usize,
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
        let mut source = solved.reopened(x.len());
        source.overrides.truncate(self.overrides);
        let problem = Problem::new(source)?;
        let (readings, layout) = (Readings::new(&problem), Layout::new(&problem));
        let matches = |(piece, choice): (&super::layout::Piece, &Choice)| choice.kernel.is_of(piece.block.counts.len());
        if [self.sigmas.len(), self.choices.len(), self.weights.len(), x.len()]
            != [readings.rows, layout.pieces.len(), layout.modes, layout.numbers]
            || !layout.pieces.iter().zip(&self.choices).all(matches)
        {
            return Err(Error::input("the saved fields do not match their problem", "solve the problem again"));
        }
        let (forward, parameters) = (problem.fitted_forward(&readings)?, &layout.parameters(x, &self.weights));
        let fit = Fit {
            numbers: x.to_vec(),
            weights: self.weights.clone(),
            selections: self
                .choices
                .iter()
                .map(|own| Selection { choices: vec![(own.clone(), 1.0)], noise: 1.0 })
                .collect(),
            sigmas: self.sigmas.clone(),
            levels: Vec::new(),
            defects: vec![0.0; readings.rows],
        };
        let (resolutions, visited) = (self.adapted(&problem, &forward, parameters)?, Default::default());
        let descent =
            Descent { readings: &readings, forward: &forward, layout: &layout, resolutions, fit, visited, work: 0.0 };
        let at = Linearisation::new(&forward, &layout, &descent.resolutions, parameters);
        let point =
            at.and_then(|at| descent.linearise(at, &descent.fit.numbers, None)).map_err(|own| descent.failed(own))?;
        let posterior = descent.posterior(&point, descent.variances())?;
        let covariance = descent.covariance(&point, &posterior);
        Ok(self.linear.get_or_init(|| (point.response, posterior, covariance)))
    }

    fn adapted(&self, problem: &Problem, forward: &Forward, parameters: &[f64]) -> Result<Vec<Resolution>, Error> {
        let mut resolutions = forward.resolutions(self.tolerance);
        forward
            .evaluate(&mut resolutions, true, parameters, false)
            .map_err(|own| problem.explain_failure(&own, "at these values"))?;
        Ok(resolutions)
    }
}

impl Problem {
    /// The sd of each query's values, one query after another, in a result whose numbers are `x`.
    pub(crate) fn lattice_sds(&self, kept: &Kept, queries: &[Query], x: &[f64]) -> Result<Vec<f64>, Error> {
        let mut problem = self.clone();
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

    /// The source of this result with its lattices unknown again, after so many numbers, and as small as their detail allows.
    fn reopened(&self, numbers: usize) -> Source {
        let (mut source, mut first) = (self.source.clone(), numbers);
        for term in
            source.representations.iter_mut().flat_map(|own| &mut own.lattice).flat_map(|lattice| &mut lattice.terms)
        {
            *term =
                Term { first, ..Term::new(term.kind.clone(), term.shape.intervals.clone(), term.detail.clone(), None) };
            first = term.coefficients().end;
        }
        (source.fields, source.is_draft) = (None, self.has_fine_mesh());
        source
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
        let problem = Problem::without_data(self.reopened(x.len()), Some(self.scope.labels.clone()))?;
        // Without its data a problem lacks the gains of its sensors, which still have their places.
        let mut layout = Layout::new(&problem);
        layout.numbers = x.len();
        let parameters = layout.parameters(x, &kept.weights);
        let (rows, mut sds): (Vec<usize>, _) = ((0..query.points.rows).collect(), Vec::new());
        for rows in rows.chunks(((32 << 20) / layout.modes).clamp(16, MOST_TOGETHER)) {
            let forward = Forward::new(&problem, &[Query { points: &query.points.select(rows), ..query }])?;
            let resolutions = kept.adapted(&problem, &forward, &parameters)?;
            let slopes = Linearisation::new(&forward, &layout, &resolutions, &parameters)
                .and_then(|at| at.slopes(&vec![1.0; rows.len()], None, 0));
            let slopes = slopes.map_err(|failure| problem.explain_failure(&failure, "at these values"))?;
            sds.extend(posterior.variances_of(response, covariance, slopes.as_ref()).into_iter().map(f64::sqrt));
        }
        Ok(sds)
    }
}

//! Prediction from a trained network, which knows the domain and the experiments that it was trained on and no more.

use super::system::points;
use crate::error::Error;
use crate::forward::Query;
use crate::predict::Predicted;
use crate::problem::Problem;
use estimate::covariance::Covariance;
use formula::{Symbol, Uses};
use pinn::{Ansatz, Trained};
use report::significant;
use std::sync::Arc;

/// A trained network on its problem's equations.
#[derive(Clone, Debug)]
pub(crate) struct Surrogate {
    pub trained: Arc<Trained>,
    pub ansatz: Ansatz,
}

impl Problem {
    /// This problem with its states given by a network, if the two belong together.
    pub(crate) fn with_network(mut self, trained: Arc<Trained>) -> Option<Problem> {
        let ansatz = trained.restore(self.network_system().ok()?, self.scope.parameters.len())?;
        self.network = Some(Arc::new(Surrogate { trained, ansatz }));
        Some(self)
    }
}

impl Surrogate {
    pub fn predict(
        &self,
        problem: &Problem,
        queries: &[Query],
        x: &[f64],
        covariance: Option<&Covariance>,
    ) -> Result<Vec<Predicted>, Error> {
        let mut ansatz = self.ansatz.clone();
        let predict = |query: &Query| {
            self.check_reach(problem, query)?;
            let at = points(query.points);
            let Some(covariance) = covariance else {
                let values = self.trained.values(&mut ansatz, query.formula, &at, self.trained.top(), x);
                return Ok(Predicted { sds: vec![f64::NAN; values.len()], values });
            };
            let found = self.trained.predict(&mut ansatz, query.formula, &at, x);
            let sd = |(gradient, variance): (&[f64], &f64)| {
                covariance.sd(gradient).map_or(f64::INFINITY, |sd| sd.hypot(variance.sqrt()))
            };
            Ok(Predicted {
                sds: found.jacobian.chunks_exact(x.len()).zip(&found.variances).map(sd).collect(),
                values: found.values,
            })
        };
        queries.iter().map(predict).collect()
    }

    /// The queries' values, and a row of derivatives in the unknowns for each.
    pub fn linearised(&self, problem: &Problem, queries: &[Query], x: &[f64]) -> Result<(Vec<f64>, Vec<f64>), Error> {
        let (mut ansatz, mut values, mut jacobian) = (self.ansatz.clone(), Vec::new(), Vec::new());
        for query in queries {
            self.check_reach(problem, query)?;
            let found = self.trained.predict(&mut ansatz, query.formula, &points(query.points), x);
            values.extend(found.values);
            jacobian.extend(found.jacobian);
        }
        Ok((values, jacobian))
    }

    fn check_reach(&self, problem: &Problem, Query { formula, points }: &Query) -> Result<(), Error> {
        if !problem.scope.graph.uses(*formula).any(Uses::STATE) || problem.is_direct(*formula, points) {
            return Ok(());
        }
        let remedy = "solve again with these points included, or with all conditions and method = \"solver\"";
        let system = &self.ansatz.system;
        // A sensor on a curved wall may pass a mesh's bounds, and has been checked against its cells.
        for own in system.coordinates.iter().filter(|own| system.domain.is_none() || own.axis == formula::Axis::Time) {
            let last = own.range[1] + 1e-9 * (own.range[1] - own.range[0]);
            if let Some(&past) =
                points.column(Symbol::Coordinate(own.axis)).into_iter().flatten().find(|&&at| at > last)
            {
                let name = problem.scope.coordinate(own.axis).map_or("", |known| &known.name);
                let [past, last] = [past, own.range[1]].map(|value| significant(value, 7));
                return Err(Error::input(
                    format!("a network cannot forecast {name} = {past}: its domain ends at {last}"),
                    remedy,
                ));
            }
        }
        let is_trained = |row: usize| {
            let agrees = |(input, values): &(Symbol, Vec<f64>), k: usize| {
                points.column(*input).is_none_or(|own| own[row] == values[k])
            };
            (0..system.settings.rows.max(1)).any(|k| system.settings.columns.iter().all(|column| agrees(column, k)))
        };
        match (0..points.rows).all(is_trained) {
            true => Ok(()),
            false => Err(Error::input(
                "a network predicts only at the settings of the inputs that it was trained on",
                remedy,
            )),
        }
    }
}

//! Fitted composite networks, with the uncertainty of their predictions.
//!
//! The variance has three parts: that of each network's weights, by Laplace's approximation; the disagreement among
//! the networks; and the misfit that held-out rows revealed.

use approx::dense::Mat;
use approx::gauss_newton::{Damped, Linearised};
use serde::{Deserialize, Serialize};

use super::MOST_SMALL_OBSERVATIONS;
use super::draft::{Draft, Scatter};
use super::least_squares::{Free, Misfit, Targets};
use crate::account::Validation;
use crate::samples::{Map, Points, Samples, map_points};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Ensemble {
    frame: Vec<Map>,
    targets: Vec<Map>,
    /// The scaled rows that fix the uncertainty of the weights.
    data: Vec<Samples>,
    members: Vec<(f64, Draft)>,
    /// A variance that holds everywhere, on the scale of the top level.
    misfit: f64,
    #[serde(skip)]
    posteriors: Vec<(Free, Linearised, Damped)>,
}

impl Ensemble {
    pub(super) fn new(
        frame: Vec<Map>,
        targets: Vec<Map>,
        data: &[Samples],
        members: Vec<(f64, Draft)>,
        validation: &Validation,
    ) -> Option<Self> {
        let levels = &members[0].1.levels;
        // Held-out rows of the top level have seen the misfit of the levels below it too.
        let counted = if validation.held_out { &levels[levels.len() - 1..] } else { levels };
        let misfit = counted.iter().map(|level| level.misfit.powi(2)).sum();
        let data = data.iter().map(|samples| samples.head(MOST_SMALL_OBSERVATIONS)).collect();
        let mut ensemble = Self { frame, targets, data, members, misfit, posteriors: Vec::new() };
        ensemble.restore()?;
        Some(ensemble)
    }

    pub fn restore(&mut self) -> Option<()> {
        let levels = 0..self.data.len();
        let posterior =
            |(_, draft): &(f64, Draft)| Misfit::new(draft.clone(), &self.data, levels.clone()).ok()?.into_posterior();
        self.posteriors = self.members.iter().map(posterior).collect::<Option<_>>()?;
        Some(())
    }

    /// The top level's noise as a share of the sd of its values.
    pub fn relative_noise(&self) -> f64 {
        let Scatter { noise, misfit } = self.members[0].1.levels[self.targets.len() - 1];
        (noise * noise - misfit * misfit).max(0.0).sqrt()
    }

    /// Each member's scaled values of a level, and their weighted mean.
    fn values(&self, level: usize, scaled: &Points) -> (Vec<Vec<f64>>, Vec<f64>) {
        let each: Vec<Vec<f64>> = self.members.iter().map(|(_, draft)| draft.values(level, scaled)).collect();
        let mean = |row: usize| self.members.iter().zip(&each).map(|((weight, _), values)| weight * values[row]).sum();
        let mean = (0..scaled[0].len()).map(mean).collect();
        (each, mean)
    }

    fn mean_of(&self, level: usize, points: &Points) -> Vec<f64> {
        let (_, mean) = self.values(level, &map_points(&self.frame, points));
        mean.into_iter().map(|value| self.targets[level].invert(value)).collect()
    }

    pub fn mean(&self, points: &Points) -> Vec<f64> {
        self.mean_of(self.targets.len() - 1, points)
    }

    pub fn mean_below(&self, points: &Points) -> Option<Vec<f64>> {
        Some(self.mean_of(self.targets.len().checked_sub(2)?, points))
    }

    /// [`Self::mean`] in an ONNX graph.
    pub fn export(&self, graph: &mut onnx::Graph, points: onnx::Value) -> onnx::Value {
        // The maps of a network are all straight lines.
        let offsets: Vec<f64> = self.frame.iter().map(|map| map.invert(0.0)).collect();
        let scales: Vec<f64> = self.frame.iter().map(|map| map.scale).collect();
        let centred = graph.with_row("Sub", points, &offsets);
        let (x, top) = (graph.with_row("Div", centred, &scales), self.targets.len() - 1);
        let term = |(weight, draft): &(f64, Draft)| {
            (weight * self.targets[top].scale, graph.composite(&draft.composite, top, &draft.parameters, x))
        };
        let terms: Vec<_> = self.members.iter().map(term).collect();
        let sum = graph.weighted_sum(&terms);
        graph.with_row("Add", sum, &[self.targets[top].invert(0.0)])
    }

    /// The mean and the variance of the top level.
    pub fn moments(&self, points: &Points) -> (Vec<f64>, Vec<f64>) {
        let (top, rows) = (self.targets.len() - 1, points[0].len());
        let asked = Samples::new(map_points(&self.frame, points), vec![0.0; rows]);
        let (each, mean) = self.values(top, &asked.points);
        let mut variance = vec![self.misfit; rows];
        for (((weight, draft), (free, system, damped)), values) in self.members.iter().zip(&self.posteriors).zip(each) {
            let mut queries = Mat::zeros(rows, free.indices.len());
            free.differentiate(draft, top, &Targets::new(&asked), 1.0, (&mut queries, 0));
            for (row, own) in system.variances(damped, queries.as_ref()).into_iter().enumerate() {
                variance[row] += weight * (own + (values[row] - mean[row]).powi(2));
            }
        }
        let target = self.targets[top];
        (mean.iter().map(|&m| target.invert(m)).collect(), variance.iter().map(|v| v * target.scale.powi(2)).collect())
    }
}

//! The distance from an array of samples to observed ones, as a node of the tape.

use super::{Array, Operation, Scheme};
use crate::error::Error;
use crate::problem::spread;
use estimate::distance::Distance;
use rand::SeedableRng;
use std::sync::Arc;

struct ToSamples {
    distance: Distance,
    /// The observed samples, and the factor that gave each of their axes unit spread.
    observed: Vec<f64>,
    factors: Vec<f64>,
}

impl ToSamples {
    fn measure(&self, points: &[f64], gradient: &mut [f64]) -> Result<f64, String> {
        let scaled: Vec<f64> =
            points.iter().zip(self.factors.iter().cycle()).map(|(point, factor)| point * factor).collect();
        let mut measure = self.distance.measure(self.factors.len(), &mut rand_chacha::ChaCha8Rng::seed_from_u64(0));
        let finite = scaled.iter().all(|point| point.is_finite());
        finite
            .then(|| measure.compare_once(&scaled, &self.observed, gradient))
            .flatten()
            .ok_or("a sample is NaN or infinite".into())
    }
}

impl Operation for ToSamples {
    fn name(&self) -> &str {
        "distance"
    }

    fn evaluate(&self, inputs: &[&[f64]], output: &mut [f64]) -> Result<(), String> {
        self.measure(inputs[0], &mut vec![0.0; inputs[0].len()]).map(|value| output[0] = value)
    }

    fn pull_back(
        &self,
        inputs: &[&[f64]],
        _: &[f64],
        weights: &[f64],
        gradients: &mut [Vec<f64>],
    ) -> Result<(), String> {
        self.measure(inputs[0], &mut gradients[0])?;
        gradients[0]
            .iter_mut()
            .zip(self.factors.iter().cycle())
            .for_each(|(slope, factor)| *slope *= weights[0] * factor);
        Ok(())
    }
}

impl Scheme {
    /// The distance between the rows of an array and as many observed rows, in units of their spread. `kind` is one
    /// of those of `options.distance`.
    #[track_caller]
    pub fn distance(&self, samples: &Array, observed: &[f64], kind: &str) -> Result<Array, Error> {
        let named = crate::problem::DISTANCES.iter().find(|own| own.0 == kind).and_then(|own| own.1);
        let kinds =
            || crate::error::listed(crate::problem::DISTANCES.iter().filter(|own| own.1.is_some()).map(|own| own.0));
        let distance = named
            .ok_or_else(|| Error::input(format!("`{kind}` is not a distance"), format!("choose among {}", kinds())))?;
        let rows = samples.shape().first().copied().unwrap_or(0);
        if rows < 2
            || observed.len() != samples.size()
            || observed.len() < rows
            || observed.iter().any(|value| !value.is_finite())
        {
            let message =
                format!("`distance`: {} observed numbers meet samples of shape {:?}", observed.len(), samples.shape());
            return Err(Error::input(message, "give two or more samples, and as many finite observed ones"));
        }
        let dimension = samples.size() / rows;
        let factors: Vec<f64> =
            (0..dimension).map(|axis| 1.0 / spread(observed[axis..].iter().step_by(dimension).copied())).collect();
        let observed = observed.iter().zip(factors.iter().cycle()).map(|(value, factor)| value * factor).collect();
        Ok(self.tape.custom(Arc::new(ToSamples { distance, observed, factors }), &[samples], &[]))
    }
}

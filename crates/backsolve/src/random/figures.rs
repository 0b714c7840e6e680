//! The figures of a law, with their error bars.

use super::Trained;
use super::law::Law;
use crate::solution::summary::Estimate;
use estimate::empirical::{self, quantile, sorted};
use indexmap::IndexMap;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

const PERCENTS: [f64; 7] = [2.5, 5.0, 25.0, 50.0, 75.0, 95.0, 97.5];

/// A number with its bootstrap standard error.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Figure {
    /// The number; `None` if it is not finite.
    pub value: Option<f64>,
    /// Its standard error; `None` for a law given by a formula, or one that the data do not determine.
    pub sd: Option<f64>,
}

/// The law of a random unknown.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Distribution {
    /// Its mean.
    pub mean: Figure,
    /// Its standard deviation.
    pub sd: Figure,
    /// Its skewness.
    pub skewness: Figure,
    /// Its quantiles, by percentage.
    pub quantiles: IndexMap<String, Figure>,
}

impl Figure {
    pub(super) fn show(self) -> String {
        Estimate { value: self.value, sd: self.sd, ..Estimate::default() }.show()
    }
}

/// The mean, the sd, the skewness and the quantiles.
fn statistics(draws: Vec<f64>) -> Vec<f64> {
    let (mean, sd, ordered) = (empirical::mean(&draws), empirical::sd(&draws), sorted(draws));
    let skewness = ordered.iter().map(|value| ((value - mean) / sd).powi(3)).sum::<f64>() / ordered.len() as f64;
    [mean, sd, skewness].into_iter().chain(PERCENTS.map(|percent| quantile(&ordered, percent / 100.0))).collect()
}

impl Distribution {
    /// The law of each of the columns that `draw` gives. A figure's error is its spread between the replicates, and
    /// how far the anchor moves it.
    pub(super) fn of(trained: &Trained, draw: impl Fn(&Law) -> Vec<Vec<f64>> + Sync) -> Vec<Distribution> {
        let of = |law: &Law| draw(law).into_iter().map(statistics).collect::<Vec<_>>();
        let resampled: Vec<_> = trained.replicates.par_iter().map(of).collect();
        let (best, anchor) = (of(&trained.law), (resampled.len() > 1).then(|| of(&trained.anchor)));
        let law = |j: usize| {
            let figure = |k: usize| {
                let sampling = empirical::sd(&resampled.iter().map(|own| own[j][k]).collect::<Vec<_>>()) / trained.step;
                let sd = anchor.as_ref().map(|anchor| sampling.hypot(best[j][k] - anchor[j][k]));
                Figure { value: Some(best[j][k]).filter(|own| own.is_finite()), sd: sd.filter(|own| own.is_finite()) }
            };
            let quantiles = PERCENTS.iter().map(f64::to_string).zip((3..).map(figure)).collect();
            Distribution { mean: figure(0), sd: figure(1), skewness: figure(2), quantiles }
        };
        (0..best.len()).map(law).collect()
    }

    pub(super) fn figures(&mut self) -> impl Iterator<Item = &mut Figure> {
        [&mut self.mean, &mut self.sd, &mut self.skewness].into_iter().chain(self.quantiles.values_mut())
    }
}

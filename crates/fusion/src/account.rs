//! What a fit found out about one level: the candidates, their weights and their cross-validated errors.

use serde::{Deserialize, Serialize};

use crate::samples::{differences, root_mean_square};

/// Which kind of model fitted a level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    /// Gaussian processes.
    Gp,
    /// Composite networks.
    Network,
}

/// How a candidate reads the level below.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Relation {
    /// Not at all.
    Alone,
    /// Through a gain and a correction that depends on the inputs.
    Linear,
    /// Through any smooth function.
    Nonlinear,
    /// At shifted inputs too.
    Delayed,
}

/// One model that was tried.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Candidate {
    /// What it assumes, in words.
    pub description: String,
    /// How it reads the level below.
    pub relation: Relation,
    /// Its share of the prediction.
    pub weight: f64,
    /// Its cross-validated error: a root mean square, or for labels the share that is wrong.
    pub error: f64,
    /// The logarithm of the probability of the data under it, less that of the best. `None` where held-out rows
    /// decided.
    pub log_evidence: Option<f64>,
    /// Its learned delays, each with an entry for every input, in that input's units.
    pub delays: Vec<Vec<f64>>,
}

/// Values beside predictions that were made without them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Validation {
    /// The values.
    pub observed: Vec<f64>,
    /// Their predictions.
    pub predicted: Vec<f64>,
    /// True if these rows were held out of training together; otherwise each was left out in turn.
    pub held_out: bool,
}

impl Validation {
    /// The root mean square of the misses.
    pub fn error(&self) -> f64 {
        root_mean_square(&differences(&self.predicted, &self.observed))
    }

    /// The share of predictions with the wrong sign.
    pub fn mislabelled(&self) -> f64 {
        let wrong = self.observed.iter().zip(&self.predicted).filter(|(o, p)| (**o > 0.0) != (**p > 0.0));
        wrong.count() as f64 / self.observed.len() as f64
    }
}

/// The fit of one level.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Level {
    /// Its place among the tables given, from 0.
    pub table: usize,
    /// Which kind of model fitted it.
    pub engine: Engine,
    /// The distinct rows that the model was fitted to.
    pub rows_used: usize,
    /// The estimated standard deviation of its noise, beyond any that was given.
    pub noise: f64,
    /// What was tried, heaviest first.
    pub candidates: Vec<Candidate>,
    /// The learned weight α of a composite network's linear branch.
    pub alpha: Option<f64>,
    /// The nonlinear branch's share of the variance of a composite network's two branches.
    pub nonlinear_branch_share: Option<f64>,
    /// The cross-validation of the blend.
    #[serde(skip)]
    pub validation: Validation,
    /// For a Gaussian process, rows of the table with their squared misses, in variances, when each is left out.
    #[serde(skip)]
    pub(crate) surprises: Vec<(usize, f64)>,
}

impl Level {
    /// The error of the best candidate that ignores the levels below.
    pub fn error_alone(&self) -> Option<f64> {
        let alone = self.candidates.iter().filter(|candidate| candidate.relation == Relation::Alone);
        let rank = |candidate: &Candidate| candidate.log_evidence.unwrap_or(-candidate.error);
        alone.max_by(|a, b| rank(a).total_cmp(&rank(b))).map(|candidate| candidate.error)
    }
}

/// Probabilities in proportion to these logarithms, with those below `least` dropped.
pub(crate) fn weights(logarithms: &[f64], least: f64) -> Vec<f64> {
    let normalised = |raw: Vec<f64>| raw.iter().map(|w| w / raw.iter().sum::<f64>()).collect::<Vec<_>>();
    let best = logarithms.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let all = normalised(logarithms.iter().map(|l| (l - best).exp()).collect());
    let least = all.iter().copied().fold(0.0, f64::max).min(least);
    normalised(all.into_iter().map(|w| if w < least { 0.0 } else { w }).collect())
}

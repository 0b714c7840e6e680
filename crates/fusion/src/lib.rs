//! Multi-fidelity regression and classification: arrays in, a model that can be saved out.
//!
//! ```
//! use backsolve_fusion::{Samples, Settings, regress};
//!
//! let table = |rows: usize, f: fn(f64) -> f64| {
//!     let x: Vec<f64> = (0..rows).map(|i| i as f64 / (rows - 1) as f64).collect();
//!     Samples::new(vec![x.clone()], x.into_iter().map(f).collect())
//! };
//! let levels = [table(25, |x| (9.0 * x).sin()), table(5, |x| 2.0 * (9.0 * x).sin() + x)];
//! let (model, _account) = regress(&levels, &Settings::default())?;
//! let prediction = model.predict(&vec![vec![0.4]]);
//! assert!((prediction.mean[0] - (2.0 * 3.6f64.sin() + 0.4)).abs() < 1e-3);
//! # Ok::<(), backsolve_fusion::Error>(())
//! ```

mod account;
mod classify;
mod network;
mod plan;
mod process;
mod regress;
mod samples;
mod surrogate;
mod wild;

pub use account::{Candidate, Engine, Level, Relation, Validation};
pub use approx::network::Activation;
pub use classify::{Classifier, MOST_CLASSES, classify};
pub use network::{NetworkSettings, Optimizer};
pub use plan::{Goal, Pick, plan};
pub use regress::{Account, MOST_INPUTS, MOST_LEVELS, Regressor, regress};
pub use samples::{Points, Samples, extent, spread};
pub use surrogate::Prediction;
pub use wild::{find_wild, notice_wild};

/// How to fit.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The one engine to use; `None` lets the data choose.
    pub engine: Option<Engine>,
    /// What is fixed about networks, where they are used.
    pub network: NetworkSettings,
    /// The seed of every random choice.
    pub seed: u64,
}

/// Why there is no fit.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// The data cannot be fitted.
    #[error("{reason}")]
    Data {
        /// The level at fault, if it is one level.
        level: Option<usize>,
        /// What is wrong, and what would help.
        reason: String,
    },
    /// A setting is out of range, or too costly for the data.
    #[error("{0}")]
    Setting(String),
    /// The arithmetic broke down for every candidate.
    #[error("no candidate model could be fitted; look for values of extreme size, or try the other method")]
    Failed,
}

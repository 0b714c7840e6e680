//! Finds the unknowns in equations from measurements, with honest uncertainty.
//!
//! ```
//! use backsolve::{Column, Problem, Source, Table};
//!
//! let text = r#"
//!     states = ["y"]
//!     equations = """
//!     dt(y) = -k*y
//!     y = 1  at t = 0
//!     """
//!     domain.t = [0, 2]
//!     unknown.k = { guess = 1, range = [0, inf] }
//!     data = [{ file = "decay", sigma = 0.01 }]
//! "#;
//! let columns = [("t", vec![1.0, 2.0]), ("y", vec![0.5, 0.25])];
//! let table = Table::from_columns("decay", columns.map(|(name, values)| (name.into(), Column::Numbers(values))).into())?;
//! let problem = Problem::new(Source::text(text).with_table("decay", table))?;
//! let solution = problem.solve()?;
//! let k = solution.summary().unknown("k").and_then(|k| k.value).unwrap();
//! assert!((k - 2f64.ln()).abs() < 1e-5);
//! # Ok::<(), backsolve::Error>(())
//! ```

mod calibrate;
mod differentiable;
mod draws;
mod error;
pub mod examples;
mod export;
pub mod fit;
mod forward;
mod model;
mod pinn;
mod predict;
mod problem;
mod random;
pub mod scheme;
mod solution;
mod solve;
pub mod suggest;
mod text;
#[cfg(test)]
mod verification;
mod workers;

pub use calibrate::Misfit;
pub use differentiable::{Argument, Differentiable};
pub use error::{Diagnostic, Error, ErrorKind, Place};
pub use export::{Export, Precision};
pub use model::{Request, RunFailure};
pub use predict::{Forecast, Prediction, simulate};
pub use problem::{Problem, SCHEMA, Source};
pub use solution::{Compared, Comparison, Solution, compare, summary};
pub use table::{Column, Table};
pub use workers::Workers;

/// Hears what a long run is doing. [`Workers`] can stop one.
pub type Progress<'a> = &'a (dyn Fn(&str) + Sync);

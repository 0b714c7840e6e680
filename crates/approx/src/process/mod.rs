//! Gaussian processes: covariance functions with their derivatives, and the Gaussian algebra on top of them.

mod columns;
mod gaussian;
mod kernel;
mod pairs;

pub use gaussian::Gaussian;
pub use kernel::{Degree, Evaluation, Kernel, Shape, Term};
pub use pairs::Pairs;

//! Optimisers and the account of uncertainty. Nothing here knows what a residual means.

pub mod adam;
pub mod lbfgs;
pub mod levenberg_marquardt;
pub mod objective;

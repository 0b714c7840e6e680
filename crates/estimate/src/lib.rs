//! Optimisers and the account of uncertainty. Nothing here knows what a residual means.

pub mod levenberg_marquardt;

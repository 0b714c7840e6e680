//! Optimisers and the account of uncertainty. Nothing here knows what a residual means.

pub mod adam;
pub mod covariance;
pub mod design;
pub mod distance;
pub mod empirical;
pub mod first_order;
pub mod lbfgs;
pub mod levenberg_marquardt;
pub mod linear;
pub mod link;
pub mod local;
pub mod mcmc;
pub mod noise;
pub mod objective;
pub mod profile;
pub mod search;
pub mod serial;
pub mod smoothness;
pub mod spectral;

//! Multi-fidelity Gaussian processes, fitted one level at a time.
//!
//! A level is y(x) = F(x, m(x), m(x − τ)) + Σ g·e, where m is the mean of the level below, e its error, and g the
//! slope of F along m. F has a Gaussian-process prior, and e has the posterior covariance of the level below. For a
//! linear F this is co-kriging, exact for designs that are not nested; otherwise it is first order in e. Several
//! forms of F are fitted, and blended by their evidence.

mod blend;
mod catalogue;
mod design;
mod form;
mod jump;
mod labels;
mod posterior;
mod select;
mod sided;
mod tune;

pub(crate) use blend::{Blend, BlendSite};
pub(crate) use jump::Sides;
pub(crate) use labels::probability;
pub(crate) use select::{Effort, MOST_OBSERVATIONS, Task, fit_level};

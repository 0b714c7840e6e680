//! Physics-informed networks: the states of a [`System`] as networks, fitted to its equations and to readings
//! together with the unknown numbers. With readings of lower fidelity each network is a composite one, which makes
//! this the MPINN of Meng and Karniadakis (2020). Nothing here knows files or terminals.
//!
//! [`train`] chooses scales, weights, points and sizes, and returns a [`Trained`] network that can predict.

mod ansatz;
mod breaks;
mod collocation;
mod corner;
mod course;
mod descent;
mod domain;
mod fidelity;
mod loss;
mod posterior;
mod round;
mod scales;
mod system;
mod task;
mod term;
mod train;
mod trained;
mod weighing;

pub use ansatz::{Ansatz, Shape};
pub use breaks::Jump;
pub use domain::Domain;
pub use fidelity::Link;
pub use loss::{Loss, Workspace};
pub use round::Round;
pub use system::{Coordinate, Form, Points, Region, Relation, Statement, System, Unsupported};
pub use task::{Misfit, Optimiser, Priors, Readings, Settings, Task};
pub use term::Term;
pub use train::{Failure, Outcome, train};
pub use trained::{Predicted, Trained};

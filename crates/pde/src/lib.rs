//! Solves differential equations in time and one dimension of space, with exact derivatives of the
//! discrete solution in the unknown parameters. Nothing here knows about data or optimisers.
//!
//! [`Model::new`] reduces [`Equations`] to pointwise fluxes, sources and storages, and compiles them.
//! [`Model::solve`] runs them on a [`Resolution`], and reads the solution at [`Probe`]s.

mod adjoint;
mod boundary;
mod element;
mod equations;
mod grid;
mod guess;
mod initial;
mod march;
mod matching;
mod mesh;
mod model;
mod newton;
mod operator;
mod probe;
mod reduce;
mod resolution;
mod sizes;
mod stabilise;
mod step;
mod survey;
mod switches;
mod system;
mod tableau;
mod visited;

use ::band::{self, lanes};

pub use adjoint::Tape;
pub use equations::{Condition, Equation, Equations, Failure, Fault, Jump, Place, Space, State, Trigger};
pub use model::{Model, Run, Solved, Work};
pub use probe::{Probe, Probes};
pub use resolution::Resolution;
pub use visited::Visited;

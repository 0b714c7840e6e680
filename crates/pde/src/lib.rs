//! Solves differential equations in time and up to three dimensions of space, with exact derivatives of the
//! discrete solution in the unknown parameters. Nothing here knows about data or optimisers.
//!
//! [`Model::new`] reduces [`Equations`] to pointwise fluxes, sources and storages, and compiles them.
//! [`Model::solve`] runs them on a [`Resolution`], and reads the solution at [`Probe`]s.

mod adapt;
mod adjoint;
mod boundary;
mod cache;
mod dependence;
mod domain;
mod draft;
mod element;
mod equations;
mod grid;
mod guess;
mod initial;
mod jumps;
mod line;
mod march;
mod matching;
mod memory;
mod mesh;
mod model;
mod newton;
mod operator;
mod posed;
mod probe;
mod reduce;
mod region;
mod resolution;
mod run;
mod sizes;
mod solve;
mod split;
mod stabilise;
mod step;
mod survey;
mod switches;
mod symbolic;
mod system;
mod tableau;
mod visited;
mod weak;

use band::lanes;

pub use adjoint::Tape;
pub use equations::{Condition, Equation, Equations, Failure, Fault, Jump, Place, Space, State, Trigger};
pub use lanes::{Linear, Wide, has_any};
pub use memory::memory;
pub use model::Model;
pub use probe::{Probe, Probes};
pub use reduce::site;
pub use resolution::Resolution;
pub use run::{Derivatives, Run, Solved, Work};
pub use visited::Visited;

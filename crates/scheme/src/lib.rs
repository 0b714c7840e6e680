//! Array code for numerical schemes, recorded once and then run with exact derivatives.
//!
//! Operations on an [`Array`] or a [`Matrix`] add nodes to a [`Tape`]. A [`Plan`] fuses the elementwise nodes into
//! formula programs, and computes once whatever depends on no unknown. A [`Run`] gives the values, the Jacobian, and
//! products with it. Solves and roots are differentiated by the implicit function theorem, never through their
//! iterations. Nothing here knows about meshes, data or optimisers.

mod build;
mod check;
mod moves;
mod operation;
mod run;
mod sparse;
mod tape;

pub use build::{Array, Matrix, Operand};
pub use check::{Check, check_gradient, check_operation};
pub use formula::{Binary, Unary};
pub use operation::Operation;
pub use run::{Binding, Plan, Run};
pub use tape::{Fault, Tape};

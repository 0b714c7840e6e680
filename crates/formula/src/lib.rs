//! Formulas: [`syntax`] parses them, a [`Graph`] holds and differentiates them, and a [`Program`]
//! evaluates them at many points at once. Nothing here knows about meshes or data.

mod derive;
mod elementary;
mod graph;
mod lexer;
mod program;
mod special;
pub mod syntax;
mod vector;

pub use elementary::{Binary, Unary};
pub use graph::{Axis, Break, Call, Function, Graph, Id, Node, Symbol, Uses};
pub use program::{Input, MOST_ARGUMENTS, Program, Registers, Slot};

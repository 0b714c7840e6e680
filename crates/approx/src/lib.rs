//! Function approximators: networks with their kernels, and Gaussian processes. Nothing here knows an equation.

pub mod dense;
pub mod gauss_newton;
pub mod network;
pub mod process;
pub mod shape;
pub mod vector;

pub use vector::Real;

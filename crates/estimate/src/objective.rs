//! What the first-order optimisers minimise.

/// A function with its gradient.
pub trait Differentiable {
    /// The value at `x`, with its derivatives written to `gradient`; `None` where the model fails.
    /// An objective for Adam may answer each call from a fresh minibatch.
    fn evaluate(&mut self, x: &[f64], gradient: &mut [f64]) -> Option<f64>;
}

impl<F: FnMut(&[f64], &mut [f64]) -> Option<f64>> Differentiable for F {
    fn evaluate(&mut self, x: &[f64], gradient: &mut [f64]) -> Option<f64> {
        self(x, gradient)
    }
}

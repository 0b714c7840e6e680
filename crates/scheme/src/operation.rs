//! Operations that users supply, with their own derivatives.

/// A function of arrays. [`check_operation`](crate::check_operation) compares its derivatives with differences.
///
/// An error ends the run, which an optimiser takes as a rejected step.
pub trait Operation: Send + Sync {
    /// What messages call it.
    fn name(&self) -> &str;

    /// Writes the result.
    fn evaluate(&self, inputs: &[&[f64]], output: &mut [f64]) -> Result<(), String>;

    /// Writes the gradient of `weights · output` in each input. The gradients arrive as zeros.
    fn pull_back(
        &self,
        inputs: &[&[f64]],
        output: &[f64],
        weights: &[f64],
        gradients: &mut [Vec<f64>],
    ) -> Result<(), String>;

    /// Writes how the output changes when the inputs change along `directions`. Without this, a Jacobian takes
    /// one [`Operation::pull_back`] for each entry of the output.
    fn push_forward(
        &self,
        _inputs: &[&[f64]],
        _output: &[f64],
        _directions: &[&[f64]],
        _change: &mut [f64],
    ) -> Option<Result<(), String>> {
        None
    }

    /// Whether each entry of the output depends only on the same entry of each input. One call then gives every
    /// derivative, and a root's Jacobian stays sparse.
    fn is_elementwise(&self) -> bool {
        false
    }
}

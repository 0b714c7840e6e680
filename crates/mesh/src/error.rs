//! The error of this crate.

/// A mesh that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}; {remedy}")]
pub struct MeshError {
    /// What is wrong, and where.
    pub message: String,
    /// What to do about it.
    pub remedy: String,
}

impl MeshError {
    pub(crate) fn new(message: impl Into<String>, remedy: impl Into<String>) -> MeshError {
        MeshError { message: message.into(), remedy: remedy.into() }
    }
}

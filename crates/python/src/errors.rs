//! The library's errors as Python's exceptions, with the command's messages.

use backsolve::{Error, ErrorKind};
use pyo3::prelude::*;

pyo3::import_exception!(backsolve._errors, InputError);
pyo3::import_exception!(backsolve._errors, ConvergenceError);

/// An exception. Inside a function that returns [`Fallible`], `?` takes the library's errors and Python's alike.
pub struct Raised(PyErr);

pub type Fallible<T> = Result<T, Raised>;

impl From<Error> for Raised {
    fn from(error: Error) -> Raised {
        let text = error.to_string();
        let message = text.strip_prefix("error: ").unwrap_or(&text).to_owned();
        Raised(match error.kind {
            ErrorKind::Input => InputError::new_err(message),
            ErrorKind::Convergence => ConvergenceError::new_err(message),
        })
    }
}

impl From<store::StoreError> for Raised {
    fn from(error: store::StoreError) -> Raised {
        Error::from(error).into()
    }
}

impl From<PyErr> for Raised {
    fn from(error: PyErr) -> Raised {
        Raised(error)
    }
}

impl From<Raised> for PyErr {
    fn from(raised: Raised) -> PyErr {
        raised.0
    }
}

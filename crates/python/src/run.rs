//! Computing without the GIL, while the calling thread attends to Ctrl-C and to callbacks.

use crate::errors::Fallible;
use backsolve::{Error, Progress, Workers};
use pyo3::prelude::*;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Threads between runs, with the process that started them and their number. Starting threads costs more than a
/// small solve. A forked child inherits the list without the threads, so it must neither use nor drop them.
static IDLE: Mutex<Vec<((u32, usize), Workers)>> = Mutex::new(Vec::new());

/// Holding the GIL keeps a fork from copying the lock while it is held.
fn idle(_: Python) -> MutexGuard<'static, Vec<((u32, usize), Workers)>> {
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How to run: the fields of Python's `_run.Run`.
#[derive(Default, FromPyObject)]
pub struct Run {
    /// 0 for one on each core.
    threads: usize,
    /// Called with each stage, and with `None` between stages. Its exception stops the run.
    watch: Option<Py<PyAny>>,
}

impl Run {
    pub fn compute<T: Send>(&self, py: Python, work: impl FnOnce(Progress) -> Result<T, Error> + Send) -> Fallible<T> {
        let key = (std::process::id(), self.threads);
        let reused = idle(py).extract_if(.., |entry| entry.0 == key).next();
        let mut workers = reused.map_or_else(|| Workers::new(self.threads), |entry| Ok(entry.1))?;
        let watch = |stage: Option<&str>| {
            Python::attach(|py| {
                py.check_signals()?;
                self.watch.as_ref().map_or(Ok(()), |watch| watch.call1(py, (stage,)).map(drop))
            })
        };
        let outcome = py.detach(|| workers.run(work, watch));
        idle(py).push((key, workers));
        Ok(outcome??)
    }
}

//! Runs that can be watched and stopped.

use crate::{Error, Progress};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

/// Short enough that Ctrl-C feels immediate.
const TICK: Duration = Duration::from_millis(50);
/// That of a main thread, so that the deepest formula fits here too.
const STACK_BYTES: usize = 8 << 20;

/// Threads that do one run at a time, while the calling thread watches it and may stop it.
///
/// ```
/// use backsolve::{Problem, Source, Workers};
///
/// let text = "unknown.k = 1\ndefine.y = '2*k'\ndata = [{ file = 'y', sigma = 1 }]";
/// let problem = Problem::new(Source::text(text).with_table("y", backsolve::Table::parse("y", b"y\n4\n")?))?;
/// let mut workers = Workers::new(0)?;
/// let stopped = workers.run(|progress| problem.solve_with(progress), |_stage| Err("enough"));
/// assert_eq!(stopped.err(), Some("enough"));
/// # Ok::<(), backsolve::Error>(())
/// ```
#[derive(Debug)]
pub struct Workers {
    pool: rayon::ThreadPool,
    halted: Arc<AtomicBool>,
}

impl Workers {
    /// Starts so many threads; 0 means one for each core.
    pub fn new(threads: usize) -> Result<Workers, Error> {
        let halted = Arc::new(AtomicBool::new(false));
        let flag = halted.clone();
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .stack_size(STACK_BYTES)
            .start_handler(move |_| halt::obey(flag.clone()))
            .build()
            .map_err(|error| Error::input(format!("cannot start the threads: {error}"), "ask for fewer"))?;
        Ok(Workers { pool, halted })
    }

    /// Does `work`, which may be any call of this library. `watch` hears each new stage, and `None` whenever 50 ms
    /// pass without one. If it fails, the work is stopped, and its error is returned in place of the outcome.
    pub fn run<T: Send, E>(
        &mut self,
        work: impl FnOnce(Progress) -> T + Send,
        mut watch: impl FnMut(Option<&str>) -> Result<(), E>,
    ) -> Result<T, E> {
        self.halted.store(false, Ordering::Relaxed);
        let (sender, stages) = mpsc::channel::<String>();
        let mut outcome = None;
        self.pool.in_place_scope(|scope| {
            scope.spawn(|_| outcome = Some(work(&move |stage| _ = sender.send(stage.into()))));
            loop {
                let stage = match stages.recv_timeout(TICK) {
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                    received => received.ok(),
                };
                watch(stage.as_deref()).inspect_err(|_| self.halted.store(true, Ordering::Relaxed))?;
            }
        })?;
        Ok(outcome.expect("the scope waits for its work"))
    }
}

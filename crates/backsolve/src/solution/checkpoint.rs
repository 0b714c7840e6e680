//! The best point of a fit so far, kept on disk so that a run that is stopped can go on from there.

use super::summary::{Estimate, Summary};
use super::{Fitted, Saved, Solution, unwritable};
use crate::Progress;
use crate::error::Error;
use crate::problem::{Problem, Source};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const KIND: &str = "checkpoint";
const FILE: &str = "model.json";

/// Hears of each point that the optimiser accepts, on any thread. It never affects the fit.
#[derive(Debug)]
pub(crate) struct Checkpoint {
    folder: PathBuf,
    interval: Duration,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    least_misfit: f64,
    unwritten: Option<(Source, Vec<f64>)>,
    written_at: Instant,
}

impl Checkpoint {
    /// `misfit` is relative to the readings' size, so that it compares between the stages of a fit.
    pub(crate) fn offer(&self, problem: &Problem, values: &[f64], misfit: f64) {
        let Ok(mut state) = self.state.lock() else { return };
        if misfit < state.least_misfit && !problem.has_lattices() && !problem.has_random_unknowns() {
            let mut source = problem.source.clone();
            source.checkpoint = None;
            (state.least_misfit, state.unwritten) = (misfit, Some((source, values.to_vec())));
        }
        if state.written_at.elapsed() >= self.interval
            && let Some((source, values)) = state.unwritten.take()
        {
            // A full disk must not end the run; saving its result reports that.
            _ = self.write(Saved { source, fitted: Fitted { values, ..Fitted::default() } });
            state.written_at = Instant::now();
        }
    }

    fn write(&self, saved: Saved) -> Result<(), Error> {
        let bytes = serde_json::to_vec(&saved).map_err(|error| unwritable(&error))?;
        Ok(store::save(&self.folder, KIND, &[(FILE.into(), bytes)])?)
    }
}

impl Problem {
    /// Finds the unknowns, and keeps the best point so far in the result folder, at most once an `interval`.
    /// [`Problem::resumed`] goes on from there, and saving a result in that folder removes it.
    pub fn solve_resumably(mut self, folder: &Path, interval: Duration, progress: Progress) -> Result<Solution, Error> {
        let state = State { least_misfit: f64::INFINITY, unwritten: None, written_at: Instant::now() };
        let checkpoint = Checkpoint { folder: folder.join(store::UNFINISHED), interval, state: state.into() };
        self.source.checkpoint = Some(Arc::new(checkpoint));
        let mut solution = self.solve_with(progress)?;
        solution.problem.source.checkpoint = None;
        Ok(solution)
    }

    /// The same problem, starting from the point that an unfinished run left in this result folder.
    pub fn resumed(&self, folder: &Path) -> Result<Problem, Error> {
        let kept = folder.join(store::UNFINISHED);
        if !kept.exists() {
            return Err(Error::input(
                format!("{} holds no unfinished run", folder.display()),
                "solve without --resume; short runs, networks and random unknowns leave nothing to resume",
            ));
        }
        let (problem, fitted) = Saved::read(&store::Saved::open(&kept)?, KIND)?;
        let numbers = problem.scope.parameters.iter().zip(&fitted.values).filter(|own| own.0.function.is_none());
        let unknowns =
            numbers.map(|(own, &value)| (own.name.clone(), Estimate { value: Some(value), ..Estimate::default() }));
        let summary = Summary { unknowns: unknowns.collect(), ..Summary::default() };
        self.starting_from(&Solution { problem, summary, fitted })
    }
}

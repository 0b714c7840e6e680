//! What goes to the terminal: results to standard output, and all else to standard error.

use backsolve::{Error, ErrorKind, Prediction, Progress};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

/// Where and how a command that makes a result reports it.
#[derive(Args)]
pub struct Destination {
    /// The result folder [default: the input's name, ending in .result]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Print result.json and nothing else
    #[arg(long)]
    json: bool,
}

impl Destination {
    /// The result folder, once it is clear that writing there destroys nothing.
    pub fn folder(&self, input: &Path) -> Result<PathBuf, Error> {
        let folder = self.output.clone().unwrap_or_else(|| input.with_extension("result"));
        store::check_destination(&folder)?;
        Ok(folder)
    }

    /// Runs a computation, with a spinner if it takes long. A failure to converge is JSON too.
    pub fn compute<T>(&self, work: impl FnOnce(Progress) -> Result<T, Error>) -> Result<T, Error> {
        let outcome = if io::stderr().is_terminal() { with_spinner(work) } else { work(&|_| {}) };
        if let Err(error @ Error { kind: ErrorKind::Convergence, .. }) = &outcome
            && self.json
        {
            let messages: Vec<&String> = error.diagnostics.iter().map(|diagnostic| &diagnostic.message).collect();
            print(&serde_json::json!({ "status": "not_converged", "warnings": messages }))?;
        }
        outcome
    }

    /// Prints a saved result, as JSON or for a person. The text for a person holds its warnings.
    pub fn report(&self, folder: &Path, json: &str, text: &dyn Display, warnings: &[String]) -> Result<(), Error> {
        if self.json || !io::stdout().is_terminal() {
            warn(warnings);
        }
        match self.json {
            true => print(&json),
            false => print(&format_args!(
                "{text}\nReport: {}",
                report::printable(&folder.join("report.html").to_string_lossy())
            )),
        }
    }
}

fn with_spinner<T>(work: impl FnOnce(Progress) -> T) -> T {
    let (sender, stages) = mpsc::channel::<String>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let style =
                ProgressStyle::with_template("{spinner} {elapsed} {msg}").unwrap_or(ProgressStyle::default_spinner());
            let (spinner, mut stage) = (ProgressBar::new_spinner().with_style(style), String::new());
            loop {
                match stages.recv_timeout(Duration::from_millis(100)) {
                    Ok(next) => stage = next,
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return spinner.finish_and_clear(),
                }
                if spinner.elapsed() > Duration::from_millis(400) {
                    spinner.set_message(stage.clone());
                    spinner.tick();
                }
            }
        });
        work(&move |stage| _ = sender.send(stage.into()))
    })
}

/// A reader that stops early, as `head` does, is no error.
fn written(outcome: io::Result<()>) -> Result<(), Error> {
    match outcome {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::input(format!("cannot write the output: {error}"), ""))
        }
        _ => Ok(()),
    }
}

pub fn print(text: &dyn Display) -> Result<(), Error> {
    written(writeln!(io::stdout(), "{text}"))
}

pub fn print_prediction(prediction: &Prediction) -> Result<(), Error> {
    warn(&prediction.warnings);
    let mut out = io::BufWriter::new(io::stdout().lock());
    written(prediction.table.write_csv(&mut out).and_then(|()| out.flush()))
}

pub fn tell(text: &dyn Display) {
    _ = writeln!(io::stderr(), "{text}");
}

fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| tell(&format_args!("warning: {}", report::printable(warning))));
}

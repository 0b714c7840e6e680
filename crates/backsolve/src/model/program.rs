//! Runs an external program, each time in a folder of its own, and never through a shell.

use super::{Request, RunFailure};
use crate::error::Error;
use crate::problem::{Model, Source};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};
use table::{Column, Table};

const UNKNOWNS: &str = "backsolve-unknowns.csv";
const POINTS: &str = "backsolve-points.csv";
const PREDICTIONS: &str = "backsolve-predictions.csv";
/// A message shows this much of the end of a failed run's standard error.
const SHOWN_BYTES: u64 = 400;

pub struct Program {
    /// The problem's folder.
    home: PathBuf,
    command: Vec<String>,
    files: Vec<String>,
    /// The name and the content of each file in which the unknowns are filled in.
    templates: Vec<(String, String)>,
    predictions: Option<String>,
}

impl Program {
    pub fn new(source: &Source, model: &Model) -> Result<Program, Error> {
        let home = std::path::absolute(source.folder.join(".")).unwrap_or_default();
        let unreadable = |name: &str, error: std::io::Error| {
            model.origin.error(source, format!("cannot read {name}: {error}"), "name it from the problem's folder")
        };
        model
            .files
            .iter()
            .try_for_each(|name| File::open(home.join(name)).map(drop).map_err(|error| unreadable(name, error)))?;
        // Each byte becomes one character and is written back so, which leaves any encoding as it was.
        let template = |name: &String| match fs::read(home.join(name)) {
            Ok(bytes) => Ok((name.clone(), bytes.into_iter().map(char::from).collect())),
            Err(error) => Err(unreadable(name, error)),
        };
        let templates = model.templates.iter().map(template).collect::<Result<_, _>>()?;
        let program = Program {
            home,
            command: model.command.clone(),
            files: model.files.clone(),
            templates,
            predictions: model.predictions.clone(),
        };
        let is_named = program.mentions("{predictions}").then(|| PREDICTIONS.into());
        Ok(Program { predictions: program.predictions.clone().or(is_named), ..program })
    }

    fn mentions(&self, placeholder: &str) -> bool {
        self.command.iter().chain(self.templates.iter().map(|own| &own.1)).any(|text| text.contains(placeholder))
    }

    pub fn reads_points(&self) -> bool {
        self.mentions("{points}")
    }

    pub fn run(&self, request: &Request) -> Result<Table, RunFailure> {
        let unprepared = |error| RunFailure::Anywhere(format!("has no folder to run in: {error}"));
        let folder = tempfile::Builder::new().prefix("backsolve-run-").tempdir().map_err(unprepared)?;
        let (mut command, [mut output, mut errors]) = self.prepare(folder.path(), request).map_err(unprepared)?;
        let child = command.spawn().map_err(|error| {
            let hint = "give the program and each argument as a text of its own, as in [\"python3\", \"model.py\"]";
            RunFailure::Anywhere(format!("cannot be started as `{}`: {error}; {hint}", self.command[0]))
        })?;
        let Some(status) = wait(child, request.timeout) else {
            return Err(RunFailure::Here(format!(
                "was stopped after {:.3?}; `timeout` under [model] sets that limit",
                request.timeout
            )));
        };
        let mut failed = |what: String| {
            let said = tail(&mut errors, SHOWN_BYTES).unwrap_or_default();
            let said = String::from_utf8_lossy(&said).split_whitespace().collect::<Vec<_>>().join(" ");
            RunFailure::Here(if said.is_empty() { what } else { format!("{what}, and said: {said}") })
        };
        if !status.success() {
            return Err(failed(format!("ended with {status}")));
        }
        let table = match &self.predictions {
            Some(name) => Table::read(&folder.path().join(name), None).map_err(|error| error.to_string()),
            None => tail(&mut output, 1 << 30)
                .map_err(|error| error.to_string())
                .and_then(|bytes| Table::parse("its standard output", &bytes).map_err(|error| error.to_string())),
        };
        table.map_err(|error| {
            failed(format!("gave no table ({})", error.replace(&*folder.path().to_string_lossy(), ".")))
        })
    }

    /// Fills the run's folder. Returns the command, and the files that take its standard output and error.
    fn prepare(&self, folder: &Path, request: &Request) -> std::io::Result<(Command, [File; 2])> {
        let paths = [
            ("unknowns", UNKNOWNS),
            ("points", POINTS),
            ("predictions", self.predictions.as_deref().unwrap_or(PREDICTIONS)),
        ];
        let numbers = request.unknowns.iter().map(|(name, value)| (*name, format!("{value:?}")));
        let pairs: Vec<(String, String)> = numbers
            .chain(paths.map(|(key, name)| (key, name.into())))
            .map(|(key, text)| (format!("{{{key}}}"), text))
            .collect();
        let filled = |text: &str| pairs.iter().fold(text.to_owned(), |text, (key, value)| text.replace(key, value));
        let row = request.unknowns.iter().map(|&(name, value)| (name.into(), Column::Numbers(vec![value])));
        Table::from_columns(UNKNOWNS, row.collect())
            .map_err(std::io::Error::other)?
            .write_csv(File::create(folder.join(UNKNOWNS))?)?;
        if self.reads_points() {
            request.points.write_csv(File::create(folder.join(POINTS))?)?;
        }
        let place = |name: &str| folder.join(Path::new(name).file_name().unwrap_or_default());
        for name in &self.files {
            fs::copy(self.home.join(name), place(name))?;
        }
        for (name, text) in &self.templates {
            fs::write(place(name), filled(text).chars().map(|byte| byte as u8).collect::<Vec<u8>>())?;
        }
        // An input that lies beside the problem is found there, unless the run has its own. What a run writes must
        // stay in its folder, even if an old copy lies beside the problem.
        let argument = |(index, text): (usize, &String)| {
            let is_own = index > 0 && (folder.join(text).exists() || self.predictions.as_ref() == Some(text));
            if !is_own && self.home.join(text).is_file() {
                self.home.join(text).into()
            } else {
                OsString::from(filled(text))
            }
        };
        let mut arguments = self.command.iter().enumerate().map(argument);
        let (mut command, streams) =
            (Command::new(arguments.next().unwrap_or_default()), [tempfile::tempfile()?, tempfile::tempfile()?]);
        command
            .args(arguments)
            .current_dir(folder)
            .stdin(Stdio::null())
            .stdout(streams[0].try_clone()?)
            .stderr(streams[1].try_clone()?);
        Ok((command, streams))
    }
}

fn tail(file: &mut File, most: u64) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(most)))?;
    file.read_to_end(&mut bytes).map(|_| bytes)
}

/// The program's status; none if it had to be stopped, with all that it started.
fn wait(mut child: Child, timeout: Duration) -> Option<ExitStatus> {
    let started = Instant::now();
    while started.elapsed() < timeout && !halt::requested() {
        if let Some(status) = child.try_wait().ok()? {
            return Some(status);
        }
        std::thread::sleep((started.elapsed() / 20).clamp(Duration::from_micros(100), Duration::from_millis(20)));
    }
    // The program stays in this process group, so that Ctrl-C reaches it; its descendants are found by parentage.
    let (mut system, mut doomed) = (System::new(), vec![Pid::from_u32(child.id())]);
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, ProcessRefreshKind::nothing().without_tasks());
    while let Some(parent) = doomed.pop() {
        system.process(parent).map(Process::kill);
        doomed.extend(system.processes().values().filter(|own| own.parent() == Some(parent)).map(Process::pid));
    }
    _ = child.kill();
    _ = child.wait();
    None
}

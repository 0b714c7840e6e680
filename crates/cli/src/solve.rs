//! The commands that work on a problem file, or on its result.

use crate::Common;
use crate::output::{Destination, print, print_prediction};
use backsolve::{Error, Forecast, Problem, Solution, Source, Table, examples, fit};
use clap::Args;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Args)]
pub struct Check {
    /// The problem file, or a folder that holds a problem.toml
    problem: PathBuf,
    /// Override an entry of the problem file, as in unknown.k.guess=2
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl Check {
    fn path(&self) -> PathBuf {
        if self.problem.is_dir() { self.problem.join("problem.toml") } else { self.problem.clone() }
    }

    fn source(&self) -> Result<Source, Error> {
        Ok(self.set.iter().fold(Source::file(&self.path())?, |source, set| source.set(set)))
    }

    pub fn run(&self) -> Result<(), Error> {
        print(&Problem::new(self.source()?)?.check()?.trim_end())
    }
}

#[derive(Args)]
pub struct Solve {
    #[command(flatten)]
    input: Check,
    /// Start the unknowns from an earlier result's estimates, matched by name
    #[arg(long, value_name = "RESULT")]
    from: Option<PathBuf>,
    /// Go on from the best point of a run into the same result folder that was stopped
    #[arg(long, conflicts_with = "from")]
    resume: bool,
    /// How often a long run keeps its best point for --resume
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    checkpoint: u64,
    #[command(flatten)]
    destination: Destination,
}

impl Solve {
    pub fn run(&self, common: &Common) -> Result<(), Error> {
        let source =
            common.seed.iter().fold(self.input.source()?, |source, seed| source.set(&format!("options.seed={seed}")));
        let mut problem = Problem::new(source)?;
        if let Some(earlier) = &self.from {
            problem = problem.starting_from(&Solution::load(earlier)?)?;
        }
        let folder = self.destination.folder(&self.input.path())?;
        if self.resume {
            problem = problem.resumed(&folder)?;
        }
        let interval = Duration::from_secs(self.checkpoint);
        let solution = self.destination.compute(|progress| problem.solve_resumably(&folder, interval, progress))?;
        solution.save(&folder)?;
        let summary = solution.summary();
        self.destination.report(&folder, &summary.to_json(), summary, &summary.warnings)
    }
}

#[derive(Args)]
pub struct Simulate {
    #[command(flatten)]
    input: Check,
    /// A table of the points to simulate at [default: an even grid]
    #[arg(long, value_name = "POINTS")]
    at: Option<PathBuf>,
}

impl Simulate {
    pub fn run(&self) -> Result<(), Error> {
        let points = self.at.as_ref().map(|path| Table::read(path, None)).transpose()?;
        print_prediction(&backsolve::simulate(self.input.source()?, points.as_ref())?)
    }
}

#[derive(Args)]
pub struct Predict {
    /// A result folder
    result: PathBuf,
    /// A table of the points to predict at
    points: PathBuf,
    /// Predict under other forcing or known numbers, as in define.Q=500
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Give the sd of a new reading, measurement error included, in place of the model's
    #[arg(long)]
    new_reading: bool,
}

impl Predict {
    pub fn run(&self) -> Result<(), Error> {
        let points = Table::read(&self.points, None)?;
        let forecast = Forecast { overrides: self.set.clone(), new_reading: self.new_reading, ..Forecast::default() };
        let saved = store::Saved::open(&self.result)?;
        print_prediction(&match saved.kind() {
            fit::KIND => fit::Surrogate::open(&saved)?.forecast(&points, &forecast)?,
            _ => Solution::open(&saved)?.forecast(&points, &forecast)?,
        })
    }
}

#[derive(Args)]
pub struct Example {
    /// The example to write out
    name: Option<String>,
    /// The folder to write it to [default: its name]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

impl Example {
    pub fn run(&self) -> Result<(), Error> {
        let Some(name) = &self.name else {
            return examples::ALL
                .iter()
                .try_for_each(|example| print(&format_args!("{:20}{}", example.name, example.title())));
        };
        let folder = self.output.clone().unwrap_or_else(|| name.into());
        examples::Example::named(name)?.write(&folder)?;
        print(&format_args!(
            "Wrote the example. Solve it with:\n  backsolve solve {}",
            folder.join("problem.toml").display()
        ))
    }
}

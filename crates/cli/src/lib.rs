//! The `backsolve` command: arguments, terminals and exit status. The work is the library's.

mod compare;
mod export;
mod fit;
mod output;
mod sample;
mod solve;
mod suggest;

use backsolve::{Error, ErrorKind};
use clap::{Args, Parser, Subcommand};
use std::ffi::OsString;

/// Finds the unknowns in your equations from your measurements, with honest uncertainty.
#[derive(Parser)]
#[command(
    name = "backsolve",
    version,
    after_help = "Exit status: 0 for a result, 1 when the computation did not converge, 2 for bad input."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
struct Common {
    /// The seed of everything random [default: 0]
    #[arg(long, global = true, value_parser = clap::value_parser!(u64).range(..=i64::MAX as u64))]
    seed: Option<u64>,
    /// How many threads to use [default: one for each core]
    #[arg(long, global = true, value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

#[derive(Subcommand)]
enum Command {
    /// Find the unknowns of a problem
    Solve(solve::Solve),
    /// Fit a surrogate to cheap and accurate tables, with no equations
    Fit(fit::Fit),
    /// Print a result's values and their sd at the points of a table, as CSV
    Predict(solve::Predict),
    /// Print draws of the random unknowns, or from the posterior, as CSV
    Sample(sample::Sample),
    /// Say where the next measurements would tell most
    Suggest(suggest::Suggest),
    /// Set several results side by side
    Compare(compare::Compare),
    /// Write a result's network as an ONNX file
    Export(export::Export),
    /// Run a model forward at its guesses, and print CSV
    Simulate(solve::Simulate),
    /// Read a problem and say what was understood, without solving it
    Check(solve::Check),
    /// List the built-in examples, or write one out
    Example(solve::Example),
}

fn run(Arguments { command, common }: Arguments) -> Result<(), Error> {
    // The main thread is one of the workers, so work that does not split never leaves it.
    let threads =
        rayon::ThreadPoolBuilder::new().num_threads(common.threads.map_or(0, usize::from)).use_current_thread();
    threads
        .build_global()
        .map_err(|error| Error::input(format!("cannot start the threads: {error}"), "ask for fewer with --threads"))?;
    match command {
        Command::Solve(solve) => solve.run(&common),
        Command::Fit(fit) => fit.run(&common),
        Command::Predict(predict) => predict.run(),
        Command::Sample(sample) => sample.run(&common),
        Command::Suggest(suggest) => suggest.run(&common),
        Command::Compare(compare) => compare.run(),
        Command::Export(export) => export.run(),
        Command::Simulate(simulate) => simulate.run(),
        Command::Check(check) => check.run(),
        Command::Example(example) => example.run(),
    }
}

/// Runs the command, once in a process, and returns its exit status. The first argument is the program's name.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    match run(Arguments::parse_from(arguments)) {
        Ok(()) => 0,
        Err(error) => {
            output::tell(&error);
            if error.kind == ErrorKind::Convergence { 1 } else { 2 }
        }
    }
}

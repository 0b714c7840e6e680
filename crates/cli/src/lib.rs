//! The `backsolve` command: arguments, terminals and exit status. The work is the library's.

mod compare;
mod export;
mod fit;
mod output;
mod sample;
mod solve;
mod suggest;

use backsolve::{Error, ErrorKind};
use clap::{Args, CommandFactory, Parser, Subcommand};
use std::ffi::OsString;
use std::panic::{self, AssertUnwindSafe};
use std::sync::OnceLock;

/// For the command and the Python package. Solvers free and take large blocks at every step, and the system's
/// allocator gives each back to the kernel.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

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
    /// Print the JSON Schema of a problem file, for editors
    Schema,
    /// Print the script that completes this command in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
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
        Command::Predict(predict) => on_results(|| predict.run()),
        Command::Sample(sample) => on_results(|| sample.run(&common)),
        Command::Suggest(suggest) => on_results(|| suggest.run(&common)),
        Command::Compare(compare) => on_results(|| compare.run()),
        Command::Export(export) => on_results(|| export.run()),
        Command::Simulate(simulate) => simulate.run(),
        Command::Check(check) => check.run(),
        Command::Example(example) => example.run(),
        Command::Schema => output::print(&backsolve::SCHEMA.trim_end()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "backsolve", &mut script);
            output::print(&String::from_utf8_lossy(&script))
        }
    }
}

/// Checksums catch a damaged result, but not one that was edited and given new checksums. Sizes deep in its model may
/// then contradict each other, which ends the command with a message.
fn on_results(work: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
    static CAUSE: OnceLock<String> = OnceLock::new();
    panic::set_hook(Box::new(|cause| _ = CAUSE.set(cause.to_string().replace('\n', " "))));
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        Err(Error::input(
            format!("the result cannot be used: backsolve {}", CAUSE.get().map_or("failed", String::as_str)),
            "if its model.json was edited, make the result again; if not, this is a fault of backsolve",
        ))
    })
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

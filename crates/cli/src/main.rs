//! The `backsolve` program. The Python package's command enters the same library.

fn main() -> std::process::ExitCode {
    backsolve_cli::main(std::env::args_os()).into()
}

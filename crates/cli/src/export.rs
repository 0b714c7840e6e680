//! The command that writes a result's network as an ONNX file.

use crate::output::print;
use backsolve::{Error, Precision, Solution, fit};
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Export {
    /// A result folder
    result: PathBuf,
    /// The file to write [default: the folder's name, ending in .onnx]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The one target or unknown function to export [default: all targets, or the states]
    #[arg(long, value_name = "NAME")]
    of: Option<String>,
    /// Use 32-bit numbers in place of 64-bit ones
    #[arg(long)]
    single: bool,
}

impl Export {
    pub fn run(&self) -> Result<(), Error> {
        let (saved, name) = (store::Saved::open(&self.result)?, self.of.as_deref());
        let precision = if self.single { Precision::Single } else { Precision::Double };
        let export = match saved.kind() {
            fit::KIND => fit::Surrogate::open(&saved)?.export(name, precision)?,
            _ => Solution::open(&saved)?.export(name, precision)?,
        };
        let path = self.output.clone().unwrap_or_else(|| self.result.with_extension("onnx"));
        export.save(&path)?;
        print(&format_args!("Wrote {}. {export}", report::printable(&path.to_string_lossy())))
    }
}

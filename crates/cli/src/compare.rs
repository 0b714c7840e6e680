//! The command that sets results side by side.

use crate::output::print;
use backsolve::{Error, Solution};
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Compare {
    /// Result folders of `solve`
    #[arg(required = true, num_args = 2.., value_name = "RESULT")]
    results: Vec<PathBuf>,
    /// Print JSON and nothing else
    #[arg(long)]
    json: bool,
}

impl Compare {
    pub fn run(&self) -> Result<(), Error> {
        let load = |folder: &PathBuf| Ok((folder.display().to_string(), Solution::load(folder)?));
        let loaded: Vec<(String, Solution)> = self.results.iter().map(load).collect::<Result<_, Error>>()?;
        let named: Vec<(&str, &Solution)> = loaded.iter().map(|(name, solution)| (&name[..], solution)).collect();
        let comparison = backsolve::compare(&named)?;
        if self.json { print(&comparison.to_json()) } else { print(&comparison) }
    }
}

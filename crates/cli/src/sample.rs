//! The command that prints draws from a result.

use crate::Common;
use crate::output::print_prediction;
use backsolve::{Error, Solution};
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Sample {
    /// A result folder of `solve`
    result: PathBuf,
    /// How many draws to print
    #[arg(short = 'n', long, value_name = "N", default_value_t = 1000)]
    draws: usize,
}

impl Sample {
    pub fn run(&self, common: &Common) -> Result<(), Error> {
        print_prediction(&Solution::load(&self.result)?.sample(self.draws, common.seed.unwrap_or(0))?)
    }
}

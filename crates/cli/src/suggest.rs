//! The command that says where to measure next.

use crate::Common;
use crate::output::{print, print_prediction};
use backsolve::suggest::Request;
use backsolve::{Error, Prediction, Solution, Table, fit};
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Suggest {
    /// A result folder
    result: PathBuf,
    /// How many measurements to suggest
    #[arg(short = 'n', long, value_name = "N", default_value_t = Request::default().count)]
    count: usize,
    /// A table of the points to choose among [default: the whole domain, and the inputs' range in the data]
    #[arg(long, value_name = "POINTS")]
    among: Option<PathBuf>,
    /// Another range for a coordinate or an input, as in t=10,20; or one value, as in r=30
    #[arg(long, value_name = "NAME=LOW,HIGH", value_parser = range)]
    range: Vec<(String, [f64; 2])>,
    /// What can be measured, with its error if you like, as in C,flux=0.02 [default: what the data observe]
    #[arg(long, value_delimiter = ',', value_name = "NAMES", value_parser = observed)]
    observe: Vec<(String, Option<f64>)>,
    /// The unknowns, derived numbers or targets that matter [default: all unknowns or targets]
    #[arg(long = "for", value_delimiter = ',', value_name = "NAMES")]
    aims: Vec<String>,
    /// For a result of `fit`: the cost of a row of each table, cheapest first, as in 1,20
    #[arg(long, value_delimiter = ',', value_name = "COSTS")]
    costs: Vec<f64>,
    /// Print JSON and nothing else
    #[arg(long, conflicts_with = "csv")]
    json: bool,
    /// Print the measurements alone, as CSV
    #[arg(long)]
    csv: bool,
}

fn number(text: &str) -> Result<f64, String> {
    text.trim().parse().map_err(|_| format!("`{}` is not a number", report::printable(text)))
}

fn range(text: &str) -> Result<(String, [f64; 2]), String> {
    let (name, ends) = text.rsplit_once('=').ok_or("write it as in t=10,20")?;
    let (low, high) = ends.split_once(',').unwrap_or((ends, ends));
    Ok((name.trim().into(), [number(low)?, number(high)?]))
}

fn observed(text: &str) -> Result<(String, Option<f64>), String> {
    let (name, sigma) = text.split_once('=').unzip();
    Ok((name.unwrap_or(text).trim().into(), sigma.map(number).transpose()?))
}

impl Suggest {
    pub fn run(self, common: &Common) -> Result<(), Error> {
        let Suggest { result, count, among, range: ranges, observe, aims, costs, json, csv } = self;
        let among = among.map(|path| Table::read(&path, None)).transpose()?;
        let request = Request { count, among, ranges, observe, aims, costs, seed: common.seed.unwrap_or(0) };
        let saved = store::Saved::open(&result)?;
        let suggestion = match saved.kind() {
            fit::KIND => fit::Surrogate::open(&saved)?.suggest(&request)?,
            _ => Solution::open(&saved)?.suggest(&request)?,
        };
        match (json, csv) {
            (true, _) => print(&suggestion.to_json()),
            (_, true) => print_prediction(&Prediction { table: suggestion.table, warnings: suggestion.warnings }),
            _ => print(&suggestion),
        }
    }
}

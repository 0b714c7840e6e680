//! `backsolve fit`.

use std::path::PathBuf;

use backsolve::fit::{self, Activation, Engine, NetworkSettings, Optimizer, Settings};
use backsolve::{Error, Table};
use clap::{Args, ValueEnum};

use crate::Common;
use crate::output::Destination;

#[derive(Args)]
pub struct Fit {
    /// The tables, cheapest first and most accurate last; one alone works too
    #[arg(required = true, value_name = "TABLE")]
    tables: Vec<PathBuf>,
    /// The columns to predict [default: the last column]
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    target: Vec<String>,
    /// The columns to predict from [default: all others that hold numbers or recurring labels]
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    inputs: Vec<String>,
    /// The targets hold labels
    #[arg(long)]
    classify: bool,
    /// Inputs that are labels though they look like numbers
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    categorical: Vec<String>,
    /// Inputs and targets to fit by their logarithms
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    log: Vec<String>,
    /// A table of accurate rows to test the fit on
    #[arg(long, value_name = "TABLE")]
    test: Option<PathBuf>,
    /// The column that names groups of rows, such as batches; each is left out in turn
    #[arg(long, value_name = "NAME")]
    groups: Option<String>,
    /// Set aside the rows that the others contradict
    #[arg(long)]
    robust: bool,
    /// The kind of model
    #[arg(long, value_enum, default_value = "auto")]
    method: Method,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    network: Network,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Method {
    /// Whichever predicts better
    Auto,
    /// Composite neural networks
    Network,
    /// Gaussian processes
    Gp,
}

#[derive(Args)]
#[command(next_help_heading = "With --method network (chosen from the data unless given)")]
struct Network {
    /// The hidden widths of the lowest level's network, such as 20,20
    #[arg(long, value_delimiter = ',', value_name = "WIDTHS")]
    low_layers: Option<Vec<usize>>,
    /// The hidden widths of each nonlinear correlation network
    #[arg(long, value_delimiter = ',', value_name = "WIDTHS")]
    nonlinear_layers: Option<Vec<usize>>,
    /// The hidden widths of each linear correlation network
    #[arg(long, value_delimiter = ',', value_name = "WIDTHS")]
    linear_layers: Vec<usize>,
    /// The activation of the hidden neurons
    #[arg(long, value_enum)]
    activation: Option<ActivationName>,
    /// How many learned delays of the level below each level reads
    #[arg(long, value_name = "N")]
    delays: Option<usize>,
    /// What finds the weights
    #[arg(long, value_enum)]
    optimizer: Option<OptimizerName>,
    /// The factor on the squared weights in the loss
    #[arg(long, value_name = "LAMBDA")]
    decay: Option<f64>,
    /// The steps of Adam; or, with --decay, the most of another optimiser
    #[arg(long, value_name = "N")]
    steps: Option<usize>,
}

#[derive(Clone, Copy, ValueEnum)]
enum ActivationName {
    Tanh,
    Sine,
    Silu,
}

#[derive(Clone, Copy, ValueEnum)]
enum OptimizerName {
    /// Levenberg-Marquardt
    Lm,
    /// L-BFGS
    Lbfgs,
    /// Minibatch Adam
    Adam,
}

impl Network {
    fn settings(self) -> NetworkSettings {
        let Self { low_layers, nonlinear_layers, linear_layers, activation, delays, optimizer, decay, steps } = self;
        let activation = activation.map(|name| match name {
            ActivationName::Tanh => Activation::Tanh,
            ActivationName::Sine => Activation::Sine,
            ActivationName::Silu => Activation::Silu,
        });
        let optimizer = optimizer.map(|name| match name {
            OptimizerName::Lm => Optimizer::LevenbergMarquardt,
            OptimizerName::Lbfgs => Optimizer::Lbfgs,
            OptimizerName::Adam => Optimizer::Adam,
        });
        NetworkSettings { low_layers, nonlinear_layers, linear_layers, activation, delays, optimizer, decay, steps }
    }
}

impl Fit {
    pub fn run(self, common: &Common) -> Result<(), Error> {
        let network = self.network.settings();
        let engine = match self.method {
            Method::Auto => None,
            Method::Network => Some(Engine::Network),
            Method::Gp => Some(Engine::Gp),
        };
        let settings = Settings { engine, network, seed: common.seed.unwrap_or(0) };
        let test = self.test.map(|path| Table::read(&path, None)).transpose()?;
        let Fit { target: targets, inputs, classify, categorical, log, groups, robust, .. } = self;
        let options = fit::Options { targets, inputs, classify, categorical, log, test, groups, robust, settings };
        let tables: Vec<Table> = self.tables.iter().map(|path| Table::read(path, None)).collect::<Result<_, _>>()?;
        let folder = self.destination.folder(&self.tables[self.tables.len() - 1])?;
        let fit = self.destination.compute(|progress| fit::Fit::new(&tables, &options, progress))?;
        fit.save(&folder)?;
        let summary = fit.summary();
        self.destination.report(&folder, &summary.to_json(), summary, &summary.warnings)
    }
}

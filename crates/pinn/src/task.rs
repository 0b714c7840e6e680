//! What training is given.

use crate::system::{Points, System};
use estimate::linear::Linearised;
use estimate::local::Unknown;
use formula::{Id, Symbol};

/// From a reading's row, the model's value for it and its error: the residual in units of that error, and its slope.
pub type Misfit<'a> = Box<dyn Fn(usize, f64, f64) -> [f64; 2] + Sync + 'a>;

/// The readings of one quantity.
pub struct Readings<'a> {
    /// The quantity.
    pub formula: Id,
    /// Where it was read.
    pub points: Points,
    /// What was read.
    pub values: &'a [f64],
    /// How the model is compared with that.
    pub misfit: Misfit<'a>,
    /// The error of each reading, if it is stated.
    pub sigmas: Option<Vec<f64>>,
    /// The spread of the quantity, as it is compared.
    pub scale: f64,
    /// The level of fidelity, counted from the lowest.
    pub level: usize,
}

/// What is known of the unknown numbers beforehand.
pub trait Priors: Sync {
    /// Its residuals, in standard deviations.
    fn rows(&self, numbers: &[f64]) -> Linearised;

    /// Hears the rows of so many `readings`, followed by its own, after each round. It may change in response.
    fn learn(&self, numbers: &[f64], evidence: &Linearised, readings: usize);
}

/// What lowers the loss.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Optimiser {
    /// Levenberg-Marquardt while its matrix is affordable; beyond that Adam, and then L-BFGS.
    #[default]
    Auto,
    /// Levenberg-Marquardt with geodesic acceleration.
    LevenbergMarquardt,
    /// Limited-memory BFGS.
    Lbfgs,
    /// Adam, in single precision on minibatches.
    Adam,
}

/// What can be set. Whatever is `None` is chosen during training.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The widths of the hidden layers.
    pub widths: Option<Vec<usize>>,
    /// The number of collocation points inside the domain.
    pub points: Option<usize>,
    /// The weight of the equations: at 1, a residual counts as much as a misfit of the same relative size.
    pub weight: Option<f64>,
    /// The most steps.
    pub iterations: Option<usize>,
    /// The most attempts from fresh weights.
    pub starts: Option<usize>,
    /// The optimiser.
    pub optimiser: Optimiser,
    /// The seed of the weights and points.
    pub seed: u64,
}

impl Settings {
    /// The most weights for which Levenberg-Marquardt can be asked for: its matrices then take about 1 GB.
    pub const MOST_FOR_MATRIX: usize = 4000;
}

/// An inverse problem.
pub struct Task<'a> {
    /// The equations, after [`System::localise`].
    pub system: System,
    /// The unknown numbers.
    pub unknowns: Vec<Unknown>,
    /// The readings. The equations hold at the highest level among them.
    pub readings: Vec<Readings<'a>>,
    /// What is known of them beforehand.
    pub priors: &'a dyn Priors,
    /// Rough values of states, as formulas of the coordinates.
    pub hints: Vec<(Symbol, Id)>,
    /// What the user has set.
    pub settings: Settings,
}

impl Task<'_> {
    /// The level of the truth.
    pub(crate) fn top(&self) -> usize {
        self.readings.iter().map(|readings| readings.level).max().unwrap_or(0)
    }

    pub(crate) fn guesses(&self) -> Vec<f64> {
        self.unknowns.iter().map(|unknown| unknown.guess).collect()
    }
}

//! Error bars and verdicts for a fit that another route has made, from its residuals and their derivatives.

use super::functions::Smoothness;
use super::objective::Objective;
use super::readings::Readings;
use super::refine::{Refined, Weighted};
use super::{conclusion, errors, estimates};
use crate::Progress;
use crate::error::Error;
use crate::forward::Forward;
use crate::problem::Uncertainty;
use crate::solution::Solution;
use estimate::levenberg_marquardt::Stop;
use estimate::linear::Linearised;
use estimate::local::{Minimum, Residuals};
use estimate::noise::Level;

pub struct Evidence {
    pub x: Vec<f64>,
    /// The rows of the readings, then of whatever else bears on the unknowns, and last of the functions' priors.
    pub linearised: Linearised,
    /// The model's value for each reading, and the error that the reading is weighed by.
    pub values: Vec<f64>,
    pub sigmas: Vec<f64>,
    /// The estimated error of each group.
    pub levels: Vec<Option<Level>>,
    /// The numerical error of each unknown.
    pub shifts: Vec<f64>,
    /// The share of the readings' spread by which the model's numerical error may move them.
    pub accuracy: f64,
    pub starts: usize,
    /// The range of each argument of each function.
    pub visited: Vec<Vec<[f64; 2]>>,
}

pub fn conclude_from(
    readings: &Readings,
    evidence: Evidence,
    smoothness: Option<&mut Smoothness>,
    progress: Progress,
) -> Result<Solution, Error> {
    let Evidence { x, linearised, values, sigmas, levels, shifts, accuracy, starts, visited } = evidence;
    let problem = readings.problem;
    let (forward, unknowns) = (Forward::new(problem, &[])?, problem.unknowns());
    let mut objective = Objective::new(readings, &forward, 0.0);
    objective.set_sigmas(sigmas);
    let minimum = Minimum { x, sum: linearised.sum_of_squares(), linearised, stop: Stop::Converged, iterations: 0 };
    let numerical_sum = (accuracy * objective.signal()).powi(2);
    let (coarse, fine) = (minimum.clone(), Weighted { minimum, levels });
    let refined = Refined { objective, coarse, fine, values, shifts, excess: 0.0, numerical_sum };
    let priors = smoothness.and_then(|smoothness| smoothness.assess(&refined, visited));
    let bars = errors::error_bars(&refined, &unknowns, priors.as_ref());
    let quoted = bars.quoted.clone();
    // A profile would need the model away from the fit.
    let wanted = problem.spec.options.uncertainty;
    let method = if wanted == Uncertainty::None { wanted } else { Uncertainty::Laplace };
    let estimates = estimates::estimates(&refined, &bars, &unknowns, method, progress);
    let mut solution = conclusion::conclude(&refined, bars, estimates, &[], starts)?;
    priors.inspect(|priors| priors.judge(&refined, &unknowns, &quoted, &mut solution.summary));
    if ![Uncertainty::Auto, method].contains(&wanted) {
        solution.summary.warnings.push("On this route the intervals are those of `uncertainty = \"laplace\"`.".into());
    }
    Ok(solution)
}

//! Unknowns that are distributions: a sampler is trained through the model until it reproduces the observed law.

mod likelihood;
mod matching;
mod outcome;
mod page;
mod response;
mod sampler;
mod simulation;
mod study;

pub use outcome::{Distribution, Figure};
pub(crate) use sampler::Sampler;

use crate::Progress;
use crate::error::Error;
use crate::problem::{Problem, Sigma, Uncertainty};
use crate::solution::Solution;
use estimate::link::Link;
use rand::SeedableRng;
use response::Response;
use simulation::Comparison;
use study::{LEAST_COHORT, Study};

/// Interpolating the model may err by this share of the readings' spread.
const INTERPOLATION_ERROR: f64 = 3e-3;
/// The grids that are tried in turn, as steps in units of each unknown; after them every draw is solved.
const GRID_STEPS: [f64; 2] = [0.4, 0.1];
/// Noisy studies of fewer realisations go to the marginal likelihood, which wastes none of their information.
const SMALL_STUDY: usize = 200;
/// The cost of matching grows with the square of the readings of one realisation.
const MOST_CHANNELS: usize = 24;

/// A sampler, with what its training showed.
struct Trained {
    sampler: Sampler,
    /// The sampler about which the bootstrap was made, and how each resample moves its weights.
    anchor: Sampler,
    shifts: Vec<Vec<f64>>,
    fits: bool,
    account: String,
}

impl Problem {
    pub(crate) fn has_random_unknowns(&self) -> bool {
        self.spec.unknowns.iter().any(|unknown| unknown.random)
    }

    fn random_parameters(&self) -> Vec<usize> {
        let is_random = |&j: &usize| {
            self.spec.unknowns.iter().any(|own| own.random && own.name.name == self.scope.parameters[j].name)
        };
        (0..self.scope.parameters.len()).filter(is_random).collect()
    }

    /// The study, and whether it goes to the marginal likelihood, once it is clear that it can be fitted.
    fn study(&self) -> Result<(Study, bool), Error> {
        let options = &self.spec.options;
        if !self.has_only_numbers_for_solver() {
            let message = "random unknowns cannot be joined with unknown functions, or take the pinn route";
            return Err(Error::input(message, "write each function as a formula of numbers, and give all conditions"));
        }
        if let Some(own) = self.spec.unknowns.iter().find(|unknown| unknown.prior.is_some()) {
            return Err(own.name.origin.error(
                &self.source,
                "a problem with random unknowns takes no prior",
                "remove it",
            ));
        }
        if !matches!(options.uncertainty, Uncertainty::Auto | Uncertainty::None) {
            return Err(Error::input(
                "random unknowns get their error bars from a bootstrap",
                "remove options.uncertainty",
            ));
        }
        let study = Study::new(self, self.random_parameters().len())?;
        let has_error = |k: usize| !matches!(self.series[k].sigma, Sigma::Unstated) || study.noisy.contains(&k);
        let has_likelihood = options.distance.is_none() && !study.exact && (0..self.series.len()).all(has_error);
        let ragged = study.cohorts.iter().any(|own| own.size < LEAST_COHORT || own.channels.len() > MOST_CHANNELS);
        if ragged && !has_likelihood {
            return Err(Error::input(
                format!(
                    "comparing laws needs {LEAST_COHORT} or more realisations observed alike, with at most {MOST_CHANNELS} readings each"
                ),
                "other studies are fitted by their likelihood: state `sigma`, and leave options.distance out. Rows of one realisation share a value in a `sample` column",
            ));
        }
        let by_likelihood = has_likelihood && (ragged || study.realisations() < SMALL_STUDY);
        Ok((study, by_likelihood))
    }

    /// What `check` says of the random unknowns.
    pub(crate) fn describe_study(&self) -> Result<String, Error> {
        let (study, by_likelihood) = self.study()?;
        let names = crate::error::listed(self.random_parameters().into_iter().map(|j| &self.scope.parameters[j].name));
        let route = if by_likelihood { "their marginal likelihood" } else { "comparing simulated with observed laws" };
        Ok(format!("The law of {names} will be found from {} realisations, by {route}.\n", study.realisations()))
    }

    pub(crate) fn solve_for_distributions(&self, progress: Progress) -> Result<Solution, Error> {
        let started = std::time::Instant::now();
        let (study, by_likelihood) = self.study()?;
        let typical = study.typical(self).solve_with(progress)?;
        let mut responses: Vec<Response> =
            study.cohorts.iter().map(|cohort| Response::new(self, cohort)).collect::<Result<_, _>>()?;
        let failed = || {
            let remedy = "give each random unknown a `range` within which the model can be solved, such as [0, inf]";
            Error::convergence("the model cannot be solved for every draw of the random unknowns", remedy)
        };
        let start = self.first_sampler(&study, &responses, &typical.fitted.values).ok_or_else(failed)?;
        let unknowns = self.scope.parameters.len();
        let bootstrap = self.spec.options.uncertainty == Uncertainty::Auto;
        progress("training the sampler");
        for step in GRID_STEPS.map(Some).into_iter().chain([None]) {
            // On a logarithm, a step of one unit would be too long however wide the law is.
            let unit = |j: usize| {
                start.units[j].min(if Link(self.scope.parameters[j].range).is_bounded() { 0.6 } else { f64::INFINITY })
            };
            let spacing: Vec<f64> = (0..unknowns).filter_map(|j| Some(step? * unit(j))).collect();
            responses.iter_mut().for_each(|response| response.interpolate(&spacing));
            let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(self.spec.options.seed);
            let trained = if by_likelihood {
                likelihood::train(&responses, &study, start.clone(), &mut random)
            } else {
                let comparisons: Vec<Comparison> =
                    responses.iter().map(|own| Comparison::new(own, &study, unknowns)).collect();
                matching::train(
                    &comparisons,
                    &study,
                    start.clone(),
                    (self.spec.options.distance, bootstrap),
                    &mut random,
                )
            };
            let mut trained = trained.ok_or_else(failed)?;
            trained.shifts.retain(|_| bootstrap);
            let noise = sampler::even_noise(32, start.random.len(), &mut random);
            let outputs = trained.sampler.run(&trained.sampler.weights, &noise, None);
            let points = outputs.chunks_exact(start.origins.len()).map(|own| &own[..unknowns]);
            let mut errors = points.flat_map(|point| responses.iter().take(16).filter_map(|own| own.error_at(point)));
            if step.is_none() || errors.all(|error| error < INTERPOLATION_ERROR) {
                let mut solution = outcome::conclude(self, &study, &responses, trained, &typical, &mut random);
                solution.summary.seconds = started.elapsed().as_secs_f64();
                return Ok(solution);
            }
        }
        Err(failed())
    }

    /// A Gaussian about the typical values, each unknown as wide as would alone explain the spread of a reading.
    fn first_sampler(&self, study: &Study, responses: &[Response], typical: &[f64]) -> Option<Sampler> {
        let parameters = &self.scope.parameters;
        let size = |j: usize| {
            [typical[j].abs(), parameters[j].guess.abs(), 1.0].into_iter().find(|&size| size > 0.0).unwrap_or(1.0)
        };
        let count = parameters.len();
        let mut origins: Vec<f64> =
            (0..count).map(|j| Link(parameters[j].range).free(typical[j], 1e-3 * size(j))).collect();
        let widest = |j: usize| {
            if Link(parameters[j].range).is_bounded() { 1.0 } else { 1e3 * size(j).max(parameters[j].guess.abs()) }
        };
        let mut units: Vec<f64> = (0..count).map(widest).collect();
        for response in responses {
            let [_, slopes] = response.solve(&origins, true)?;
            for (channel, row) in response.cohort.channels.iter().zip(slopes.chunks_exact(count)) {
                units.iter_mut().zip(row).for_each(|(unit, slope)| *unit = unit.min(channel.spread / slope.abs()));
            }
        }
        for &series in &study.noisy {
            let spreads = study.channels().filter(|channel| channel.series == series).map(|channel| channel.spread);
            origins.push((0.2 * spreads.fold(f64::INFINITY, f64::min)).ln());
            units.push(1.0);
        }
        Some(Sampler::gaussian(origins, units, self.random_parameters(), 0.5))
    }
}

//! Unknowns that are distributions: a law is trained through the model until it reproduces the observed one.

mod descent;
mod field;
mod figures;
mod law;
mod likelihood;
mod matching;
mod outcome;
mod page;
mod response;
mod route;
mod sampler;
mod simulation;
mod study;
mod verdict;

pub use field::RandomField;
pub use figures::{Distribution, Figure};

use crate::Progress;
use crate::calibrate::first_functions;
use crate::draws::{FIELD_TOLERANCE, columns};
use crate::error::Error;
use crate::problem::{Link, Problem, Representation, Uncertainty};
use crate::solution::Solution;
use approx::dense::Mat;
use approx::shape::{Basis, Span};
use descent::Recipe;
use field::FieldGrid;
use law::Law;
use outcome::Outcome;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use response::Response;
use route::Route;
use sampler::Sampler;
use serde::{Deserialize, Serialize};
use simulation::Comparison;
use study::{Channel, Noise, Study};

/// Interpolating the model may err by this share of the readings' spread, and in a likelihood of their error.
const INTERPOLATION_ERROR: [f64; 2] = [3e-3, 0.2];
/// The grids that are tried in turn, as steps in units of each unknown; after them every draw is solved.
const GRID_STEPS: [f64; 2] = [0.4, 0.1];
/// A random field's cells are halved at most so many times, by the number of its arguments.
const MOST_HALVINGS: [usize; 3] = [2, 1, 0];

/// A law, with what its training showed.
struct Trained {
    law: Law,
    /// The law about which the bootstrap was made, and its refits, each `step` of the way to one resample.
    anchor: Law,
    replicates: Vec<Law>,
    step: f64,
    fits: bool,
    account: String,
    /// Under the likelihood, the model at each realisation's own best values.
    own_fits: Vec<Vec<f64>>,
}

/// What a result keeps of its random unknowns.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Recovered {
    law: Law,
    /// For each series, the readings of a simulated study of the same design.
    simulated: Vec<Vec<f64>>,
    /// Whether the model's value for each reading is that of its realisation's own fit.
    own_fits: bool,
}

impl Recovered {
    /// How many numbers one draw takes.
    pub fn width(problem: &Problem) -> usize {
        problem.scope.parameters.len() + FieldGrid::all(problem).iter().map(|grid| grid.columns[0].len()).sum::<usize>()
    }

    /// Independent draws, as a named column for each random number, and for each random field at each point of its grid.
    pub fn sample(&self, problem: &Problem, count: usize, random: &mut ChaCha8Rng) -> Vec<(String, Vec<f64>)> {
        let (parameters, draws) = (&problem.scope.parameters, self.law.sample(problem, count, random));
        let numbers = parameters.iter().zip(columns(&draws)).enumerate();
        let numbers = numbers.filter(|(j, own)| own.0.function.is_none() && self.law.random().contains(j));
        let mut all: Vec<_> = numbers.map(|(_, (own, column))| (own.name.clone(), column)).collect();
        FieldGrid::all(problem).iter().for_each(|grid| all.extend(grid.headings().zip(grid.values(&draws))));
        all
    }
}

fn unsolvable() -> Error {
    let remedy = "give each random unknown a `range` within which the model can be solved, such as [0, inf]";
    Error::convergence("the model cannot be solved for every draw of the random unknowns", remedy)
}

impl Problem {
    /// From the free variable of each unknown to its value. A function's coefficients are free already.
    fn links(&self) -> Vec<Link> {
        let line = [f64::NEG_INFINITY, f64::INFINITY];
        self.scope.parameters.iter().map(|own| Link::onto(own.function.map_or(own.range, |_| line))).collect()
    }

    fn responses<'a>(&'a self, study: &'a Study) -> Result<Vec<Response<'a>>, Error> {
        study.cohorts.iter().map(|cohort| Response::new(self, cohort)).collect()
    }

    fn generator(&self) -> ChaCha8Rng {
        ChaCha8Rng::seed_from_u64(self.spec.options.seed)
    }

    pub(crate) fn solve_for_distributions(&self, progress: Progress) -> Result<Solution, Error> {
        let started = std::time::Instant::now();
        let (study, route) = self.study()?;
        let mut solution = if self.scope.sought.is_empty() {
            let (typical, mut responses) = (study.typical(self).solve_with(progress)?, self.responses(&study)?);
            let start = self.first_sampler(&study, &responses, &typical.fitted.values).ok_or_else(unsolvable)?;
            progress("training the sampler");
            let trained = &self.train_numbers(&study, route, &mut responses, (&start, &[]))?;
            let (responses, typical) = (&responses[..], Some(&typical));
            Outcome { problem: self, study: &study, responses, start: &start, trained, typical, functions: None }
                .conclude(&mut self.generator())?
        } else {
            self.solve_with_functions(&mut vec![0; self.scope.sought.len()], progress)?
        };
        solution.summary.seconds = started.elapsed().as_secs_f64();
        Ok(solution)
    }

    /// Trains a law of numbers, on ever finer grids until the interpolation is good enough.
    fn train_numbers(
        &self,
        study: &Study,
        route: Route,
        responses: &mut [Response],
        (start, smoothness): (&Sampler, &[(usize, Mat<f64>)]),
    ) -> Result<Trained, Error> {
        let bootstrap = self.spec.options.uncertainty == Uncertainty::Auto;
        for step in GRID_STEPS.map(Some).into_iter().chain([None]) {
            let random = &mut self.generator();
            let trained = if route == Route::Likelihood {
                // A realisation's points are placed about three times.
                let each = 3 * likelihood::points(study.realisations(), start.random.len());
                responses.iter_mut().for_each(|own| own.interpolate(start, step, each * own.cohort.size));
                likelihood::train(responses, study, (start, smoothness), bootstrap, random)
            } else {
                responses.iter_mut().for_each(|own| own.interpolate(start, step, usize::MAX));
                let comparisons: Vec<Comparison> = responses.iter().map(Comparison::new).collect();
                matching::train(&comparisons, study, start, (Recipe::of(self).as_ref(), bootstrap), random)
            };
            let trained = trained.ok_or_else(unsolvable)?;
            let outputs = trained.law.outputs(&trained.law.even_noise(32, random));
            let is_accurate = |point: &[f64]| {
                // An error matters less far out in a tail.
                let allowed = |own: &Channel, value: f64| {
                    let of_spread = INTERPOLATION_ERROR[0] * own.spread.max(0.3 * (value - own.values[0]).abs());
                    match route == Route::Likelihood && !matches!(own.noise, Noise::Absent) {
                        true => (INTERPOLATION_ERROR[1] * own.error(0, value, point)[0]).min(3.0 * of_spread),
                        false => of_spread,
                    }
                };
                responses.iter().take(8).all(|own| own.is_accurate_at(point, allowed))
            };
            if outputs.chunks_exact(start.origins.len()).all(is_accurate) {
                return Ok(trained);
            }
        }
        Err(unsolvable())
    }

    /// Finds the functions under a normal law. Random numbers then get a flexible law: the likelihood moves the
    /// functions too, and matching holds them still.
    /// The cells of each function are halved as often as `halvings` says, and more often if a field needs that.
    fn solve_with_functions(&self, halvings: &mut [usize], progress: Progress) -> Result<Solution, Error> {
        progress("fitting constants");
        let (problem, x, blocks) = first_functions(self, |index, own| self.reshape(index, own, halvings[index]))?;
        let ((study, route), random) = (problem.study()?, &mut self.generator());
        let (merged, places) = study.merged(&problem);
        let response = Response::new(&problem, &merged)?;
        let mut start = problem.first_sampler(&study, std::slice::from_ref(&response), &x).ok_or_else(unsolvable)?;
        progress("matching the mean and the covariance");
        let bootstrap = self.spec.options.uncertainty == Uncertainty::Auto;
        let functions = field::train(&problem, &study, &start, (response, &places), (&blocks, bootstrap), random);
        let mut functions = functions.ok_or_else(unsolvable)?;
        let may_halve = |index: usize| halvings[index] < MOST_HALVINGS[functions.fits[index].of.len() - 1];
        if let Some(index) =
            (0..halvings.len()).find(|&index| functions.is_too_coarse(&problem, index) && may_halve(index))
        {
            halvings[index] += 1;
            return self.solve_with_functions(halvings, progress);
        }
        let (mut responses, mut refined) = (problem.responses(&study)?, None);
        if route == Route::Field {
            let draw = functions.trained.law.outputs(&functions.trained.law.even_noise(2, random));
            responses.iter_mut().for_each(|own| _ = own.settle(&draw, FIELD_TOLERANCE));
        } else {
            progress("training the sampler");
            start.origins = functions.trained.law.middle();
            if route == Route::Matching {
                blocks.iter().for_each(|block| start.units[block.range.clone()].fill(0.0));
                functions.held = true;
            }
            let trained = problem.train_numbers(&study, route, &mut responses, (&start, &functions.smoothness))?;
            functions.take_errors(&trained, (&study, &start, &blocks));
            refined = Some(trained);
        }
        let (trained, functions) = (refined.as_ref().unwrap_or(&functions.trained), Some(&functions));
        Outcome {
            problem: &problem,
            study: &study,
            responses: &responses,
            start: &start,
            trained,
            typical: None,
            functions,
        }
        .conclude(random)
    }

    /// Halves a function's cells, and widens a law's intervals from those of the typical realisation to all of them.
    fn reshape(&self, index: usize, representation: &mut Representation, halvings: usize) {
        let (sought, shape) = (&self.scope.sought[index], &mut representation.shape);
        if let Span::Tensor(bases) = &mut shape.span {
            bases
                .iter_mut()
                .for_each(|own| *own = Basis::new(own.family, own.size + own.cells() * ((1 << halvings) - 1)));
        }
        for (argument, [low, high]) in shape.intervals.iter_mut().enumerate() {
            let name = &sought.declared.of[argument].name;
            if self.series.iter().any(|series| series.quantity == *name) {
                let [from, to] = sought.representation.shape.intervals[argument];
                (*low, *high) = (low.min(from), high.max(to));
            } else if self.scope.state(name).is_some() {
                (*low, *high) = (*low - 0.25 * (*high - *low), *high + 0.25 * (*high - *low));
            }
        }
    }

    /// A Gaussian about the typical values, each number as wide as would alone explain the spread of a reading.
    fn first_sampler(&self, study: &Study, responses: &[Response], typical: &[f64]) -> Option<Sampler> {
        let (parameters, links) = (&self.scope.parameters, &study.links);
        let size = |j: usize| {
            [typical[j].abs(), parameters[j].guess.abs(), 1.0].into_iter().find(|&size| size > 0.0).unwrap_or(1.0)
        };
        let count = parameters.len();
        let mut origins: Vec<f64> = (0..count).map(|j| links[j].sum_inside(typical[j], 1e-3 * size(j))).collect();
        let widest = |j: usize| if links[j].is_bounded() { 1.0 } else { 1e3 * size(j).max(parameters[j].guess.abs()) };
        let mut units: Vec<f64> = (0..count).map(widest).collect();
        for response in responses {
            let [_, slopes] = response.solve(&origins, true)?;
            for (channel, row) in response.cohort.channels.iter().zip(slopes.chunks_exact(count)) {
                units.iter_mut().zip(row).for_each(|(unit, slope)| *unit = unit.min(channel.spread / slope.abs()));
            }
        }
        self.scope.sought.iter().for_each(|sought| units[sought.coefficients.clone()].fill(1.0));
        for &series in &study.noisy {
            let spreads = study.channels().filter(|channel| channel.series == series).map(|channel| channel.spread);
            origins.push((0.2 * spreads.fold(f64::INFINITY, f64::min)).ln());
            units.push(1.0);
        }
        Some(Sampler::gaussian(origins, units, self.random_parameters(), 0.5))
    }
}

//! The functions' priors and representations, for a route that does its own fitting.

use super::network::as_networks;
use super::outcome::Priors;
use super::stage::{Stage, without_priors};
use super::start::Start;
use crate::calibrate::objective::append_priors;
use crate::calibrate::refine::Refined;
use crate::error::Error;
use crate::problem::{Form, Problem, Representation};
use estimate::linear::Linearised;
use estimate::smoothness::Block;
use faer::Mat;

const MARGIN: f64 = 0.06;
/// The factor by which the evidence may find unstated errors to differ from the weights.
const NOISE_RANGE: [f64; 2] = [0.02, 1e3];

/// The problem with its functions in their first representations, as `reshape` changes each; the unknowns at the
/// constants or lines that fit best; and the functions' blocks.
pub fn first_functions(
    problem: &Problem,
    reshape: impl Fn(usize, &mut Representation),
) -> Result<(Problem, Vec<f64>, Vec<Block>), Error> {
    let stage = Start::best(problem)?.stage(false)?;
    let mut representations = stage.problem.representations();
    representations.iter_mut().enumerate().for_each(|(index, own)| reshape(index, own));
    let stage = stage.represented(representations)?;
    let blocks = stage.blocks();
    Ok((stage.problem, stage.x, blocks))
}

/// A problem's functions, with the priors that are chosen for them so far.
#[derive(Clone)]
pub struct Smoothness {
    stage: Stage,
    blocks: Vec<Block>,
    rows: Vec<(usize, Mat<f64>)>,
}

impl Smoothness {
    /// A law starts on a somewhat wider interval than the readings span, since the states pass those as a rule.
    pub fn new(problem: &Problem) -> Result<Smoothness, Error> {
        if let Some(resumed) = Stage::resumed(problem) {
            return resumed.map(Smoothness::of);
        }
        let mut stage = Stage::new(problem.clone(), problem, &problem.guesses(), Vec::new());
        let wider = |&[low, high]: &[f64; 2]| [low - MARGIN * (high - low), high + MARGIN * (high - low)];
        let sought = problem.scope.sought.iter();
        stage.visited = sought.map(|own| own.representation.shape.intervals.iter().map(wider).collect()).collect();
        Ok(Smoothness::of(stage.over_visited_states()?.unwrap_or(stage)))
    }

    fn of(stage: Stage) -> Smoothness {
        let blocks = stage.blocks();
        Smoothness { rows: stage.prior_rows(&blocks), stage, blocks }
    }

    /// The problem, as its functions are now represented.
    pub fn problem(&self) -> &Problem {
        &self.stage.problem
    }

    /// Where a fit should start.
    pub fn start(&self) -> &[f64] {
        &self.stage.x
    }

    /// The rows that make the coefficients standard normal.
    pub fn rows(&self, x: &[f64]) -> Linearised {
        let mut linearised = Linearised::default();
        append_priors(&mut linearised, &self.rows, x, true);
        linearised
    }

    /// Chooses the priors anew, from so many `readings` that are linearised at `x` and end in [`Smoothness::rows`].
    pub fn choose(&mut self, x: &[f64], linearised: &Linearised, readings: usize) {
        if !self.blocks.is_empty() {
            let problem = &self.stage.problem;
            let data = without_priors(linearised, &problem.unknowns(), &self.blocks);
            let is_unstated = problem.series.iter().all(|series| !series.sigma.is_stated());
            self.stage.x = x.to_vec();
            let noise = if is_unstated { NOISE_RANGE } else { [1.0; 2] };
            self.stage.reselect(&data, &self.blocks, &mut self.rows, readings as f64, noise);
        }
    }

    /// Takes note of a finished fit, whose solution gave each function's arguments these ranges.
    pub(in crate::calibrate) fn assess<'a>(
        &'a mut self,
        refined: &'a Refined,
        visited: Vec<Vec<[f64; 2]>>,
    ) -> Option<Priors<'a>> {
        let minimum = Some(&refined.fine.minimum).filter(|_| !self.blocks.is_empty())?;
        let data = without_priors(&minimum.linearised, &self.stage.problem.unknowns(), &self.blocks);
        (self.stage.x, self.stage.sigmas) = (minimum.x.clone(), refined.objective.sigmas().to_vec());
        self.stage.assess(&refined.objective, minimum, &data, &self.blocks, &self.rows);
        self.stage.visited = visited;
        self.stage.is_exact = minimum.sum < 1e4 * refined.numerical_sum;
        Some(Priors { stage: &self.stage, blocks: self.blocks.clone(), data, x: &minimum.x })
    }

    /// The same functions on the intervals that the last fit visited, or else on finer cells if it strained them.
    pub fn improved(&self) -> Result<Option<Smoothness>, Error> {
        let finer = || {
            (0..self.blocks.len())
                .filter(|&index| self.blocks[index].shortest.len() == 1)
                .find_map(|index| self.stage.enlarged(index))
        };
        Ok(self.stage.over_visited_states()?.or_else(finer).map(Smoothness::of))
    }

    /// The same functions with networks for those that ask for one, if any does.
    pub fn with_networks(&self) -> Result<Option<Smoothness>, Error> {
        let asks = self.stage.problem.scope.sought.iter().any(|sought| sought.declared.form == Form::Network);
        asks.then(|| as_networks(&self.stage).map(Smoothness::of)).transpose()
    }
}

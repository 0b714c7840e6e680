//! Where the fit of functions starts: the best constants, or laws that are proportional to their
//! argument where a constant will not do, as for an enthalpy or a spring's force.

use super::stage::{Stage, block, carried_numbers, through};
use crate::calibrate::objective::Objective;
use crate::calibrate::readings::Readings;
use crate::calibrate::{COARSEST_TOLERANCE, refine, search_tolerance, unsolvable_near_guess};
use crate::error::{Error, ErrorKind};
use crate::problem::{Link, Problem, Representation, Sought};
use estimate::local::Residuals;
use estimate::search::{Plan, search};

/// Lines replace constants if they leave less than this share of the sum of squares.
const CLEARLY_BETTER: f64 = 0.3;

pub struct Start {
    /// The problem with one number for each function.
    problem: Problem,
    x: Vec<f64>,
    sum: f64,
    sigmas: Vec<f64>,
    /// For each function, its intervals, and the change of its number that would move the model by the signal.
    functions: Vec<(Vec<[f64; 2]>, f64)>,
}

impl Start {
    pub fn best(problem: &Problem) -> Result<Start, Error> {
        let is_law = |sought: &Sought| sought.declared.of.len() == 1 && problem.coordinate_range(sought, 0).is_none();
        if let Some(law) = problem
            .scope
            .sought
            .iter()
            .find(|sought| sought.declared.edges > Some(0) && (is_law(sought) || sought.declared.of.len() > 1))
        {
            return Err(law.declared.name.origin.error(
                &problem.source,
                "`edges` is for a function of one coordinate",
                "join two functions with `if`",
            ));
        }
        let fit = |lines: bool| {
            let simple = |sought: &Sought| Representation {
                is_proportional: lines && is_law(sought),
                ..Representation::constant(sought.declared.of.len())
            };
            Start::fit(problem.represented(problem.scope.sought.iter().map(simple).collect())?)
        };
        let constants = fit(false);
        let to_beat = constants.as_ref().map_or(f64::INFINITY, |start| CLEARLY_BETTER * start.sum);
        let lines = problem.scope.sought.iter().any(is_law).then(|| fit(true).ok()).flatten();
        lines.filter(|lines| lines.sum < to_beat).map_or(constants, Ok)
    }

    fn fit(problem: Problem) -> Result<Start, Error> {
        let readings = Readings::new(&problem);
        let forward = problem.fitted_forward(&readings)?;
        let mut objective = Objective::new(&readings, &forward, search_tolerance(&forward));
        let at_guess = match problem.try_guess(&mut objective) {
            Err(error) if error.kind == ErrorKind::Input => return Err(error),
            outcome => outcome,
        };
        let (unknowns, mut x) = (problem.unknowns(), problem.guesses());
        // Such simple functions are not meant to fit well, so the search has no reason to go on until they do.
        let plan = problem.search_plan(&objective, COARSEST_TOLERANCE);
        let plan = Plan { starts: plan.starts.or(at_guess.is_ok().then_some(2 * unknowns.len())), ..plan };
        if let Some(found) = search(&objective, &unknowns, plan, &|_| {}).found.into_iter().next() {
            let (sds, best) = (refine::covariance(&found.model, &unknowns, &found.minimum).sds(), &found.minimum.x);
            let scatter = (found.minimum.sum / readings.rows as f64).sqrt();
            // A constant that the data barely feel has wandered, and is a worse start than the guess.
            let felt = |j: usize| {
                !unknowns[j].range.contains(&best[j])
                    && sds[j].is_none_or(|sd| sd * scatter < 3.0 * best[j].abs().max(x[j].abs()))
            };
            if at_guess.is_err() || (0..x.len()).all(felt) {
                (x, objective) = (best.clone(), found.model);
            }
        }
        let Some((sum, lengths)) =
            objective.evaluate(&x, true).map(|own| (own.sum_of_squares(), own.triangle().lengths()))
        else {
            return Err(at_guess.err().unwrap_or_else(unsolvable_near_guess));
        };
        let describe = |sought: &Sought| {
            let interval = |(argument, visited)| problem.interval(sought, argument, visited);
            let size = Some(objective.signal() / lengths[sought.coefficients.start]).filter(|size| size.is_finite());
            (objective.visited(sought).into_iter().enumerate().map(interval).collect(), size.unwrap_or(1.0))
        };
        let (functions, sigmas) = (problem.scope.sought.iter().map(describe).collect(), objective.sigmas().to_vec());
        Ok(Start { problem, x, sum, sigmas, functions })
    }

    /// Each function's intervals, and its link at the level found. One with one bound takes the soft link if asked,
    /// and else the exponential.
    pub fn levels(&self, soft: bool) -> impl Iterator<Item = (Vec<[f64; 2]>, Link)> {
        self.problem.scope.sought.iter().zip(&self.functions).map(move |(sought, (intervals, size))| {
            let [low, high] = intervals[0];
            let factor = if sought.representation.is_proportional { 0.5 * low.abs().max(high.abs()) } else { 1.0 };
            (
                intervals.clone(),
                Link::new(sought.declared.range, soft, self.x[sought.coefficients.start] * factor, size * factor),
            )
        })
    }

    /// The parameters of the same problem with its functions at their levels.
    pub fn numbers_for(&self, problem: &Problem) -> Vec<f64> {
        carried_numbers(problem, &self.problem, &self.x)
    }

    /// The first stage.
    pub fn stage(&self, soft: bool) -> Result<Stage, Error> {
        let simple = &self.problem.scope.sought;
        let first =
            |(sought, (intervals, link)): (&Sought, _)| Representation::first(&sought.declared, intervals, link);
        let problem = self.problem.represented(simple.iter().zip(self.levels(soft)).map(first).collect())?;
        let mut stage = Stage::new(problem, &self.problem, &self.x, self.sigmas.clone());
        for (line, sought) in
            simple.iter().zip(&stage.problem.scope.sought).filter(|pair| pair.0.representation.is_proportional)
        {
            let block = block(sought);
            let nodes = sought.representation.shape.columns(&block.nodes).remove(0);
            let sums: Vec<f64> = nodes
                .iter()
                .map(|node| sought.link().sum_for(self.x[line.coefficients.start] * node).max(-5.0))
                .collect();
            stage.x[sought.coefficients.clone()].copy_from_slice(&through(&block, &sums));
        }
        Ok(stage)
    }
}

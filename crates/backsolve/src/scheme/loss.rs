//! Minimises a loss that is not a sum of squares, by L-BFGS. The loss is all there is, so functions have no prior.

use super::binding::{Bound, Part};
use super::objective::{Objective, visited};
use super::{Scheme, curvature, failed};
use crate::calibrate::readings::Readings;
use crate::error::Error;
use crate::problem::{Problem, Representation, Uncertainty, even_points};
use crate::{Progress, Solution};
use ::scheme::Plan;
use approx::shape::{Features, Shape, Span};
use estimate::lbfgs::{self, Stop};
use estimate::link::Link;
use formula::Function;

const MOST_EVALUATIONS: usize = 50_000;
const MOST_RESHAPINGS: usize = 5;

/// A loss with the priors of its numbers.
pub struct Loss<'a> {
    plan: &'a Plan,
    readings: Readings<'a>,
    /// For each of the problem's parameters that has a prior, the plan's parameter that stands for it.
    places: Vec<Option<usize>>,
}

impl<'a> Loss<'a> {
    fn new(plan: &'a Plan, problem: &'a Problem, scheme: &Scheme, bound: &Bound) -> Loss<'a> {
        let numbers = scheme.unknowns.iter().zip(&bound.parts).filter(|own| !own.0.is_function());
        let named: std::collections::HashMap<String, usize> =
            numbers.flat_map(|(own, part)| own.names().zip(part.1.clone())).collect();
        let places = problem.scope.parameters.iter().map(|own| own.prior.and(named.get(&own.name).copied())).collect();
        Loss { plan, readings: Readings::new(problem), places }
    }

    pub fn at(&self, x: &[f64]) -> Result<(f64, Vec<f64>), Error> {
        let mut run = self.plan.run(x, true).map_err(failed)?;
        let (value, mut gradient) = (run.values()[0], run.pull_back(&[1.0]).map_err(failed)?);
        let priors =
            self.readings.priors(&self.places.iter().map(|place| place.map_or(0.0, |j| x[j])).collect::<Vec<_>>());
        for (residual, row) in priors.residuals.iter().zip(priors.jacobian.chunks_exact(self.places.len())) {
            for (place, slope) in self.places.iter().zip(row) {
                if let Some(j) = *place {
                    gradient[j] += residual * slope;
                }
            }
        }
        match gradient.iter().all(|slope| slope.is_finite()) {
            true => Ok((value + 0.5 * priors.sum_of_squares(), gradient)),
            false => Err(Error::convergence(
                "the gradient of the loss is NaN or infinite",
                "look for a root or a logarithm of zero",
            )),
        }
    }
}

/// Maps a free variable of order 1 onto an unknown's range.
#[derive(Clone, Copy)]
pub struct Chart {
    range: [f64; 2],
    link: Link,
    unit: f64,
}

impl Chart {
    pub fn new(range: [f64; 2], typical: f64) -> Chart {
        Chart {
            range,
            link: Link::onto(range),
            unit: if Link::onto(range).is_bounded() || typical == 0.0 { 1.0 } else { typical.abs() },
        }
    }

    pub fn free(self, value: f64, margin: f64) -> f64 {
        self.link.sum_inside(value, margin) / self.unit
    }

    /// The value and its slope.
    pub fn value(self, free: f64) -> [f64; 2] {
        let [value, slope, _] = self.link.at(free * self.unit);
        [value, slope * self.unit]
    }
}

fn descend(loss: &Loss, charts: &[Chart], start: &[f64]) -> Result<(Vec<f64>, usize), Error> {
    let margin = |(chart, &x): (&Chart, &f64)| {
        chart.free(x, if chart.range.contains(&x) { 1e-2 * x.abs().max(1.0) } else { 0.0 })
    };
    let place = |free: &[f64]| charts.iter().zip(free).map(|(chart, &free)| chart.value(free)[0]).collect::<Vec<_>>();
    let mut free: Vec<f64> = charts.iter().zip(start).map(margin).collect();
    let (first, gradient) = loss.at(&place(&free))?;
    let slope = gradient
        .iter()
        .zip(charts)
        .zip(&free)
        .map(|((slope, chart), &free)| (slope * chart.value(free)[1]).abs())
        .fold(0.0, f64::max);
    let mut objective = |free: &[f64], gradient: &mut [f64]| {
        let (value, slopes) = loss.at(&place(free)).ok()?;
        (0..free.len()).for_each(|j| gradient[j] = slopes[j] * charts[j].value(free[j])[1]);
        Some(value)
    };
    // Networks creep on for ever, long after the gain has ceased to matter.
    let share = if charts.len() > 200 { 1e-9 } else { 1e-15 };
    let settings = lbfgs::Settings {
        evaluations: MOST_EVALUATIONS,
        patience: 100,
        relative_gain: 100.0 * share,
        absolute_gain: share * slope.min(first.abs()),
        first_step: 0.1,
        memory: 40,
    };
    let (mut evaluations, mut lowest) = (0, first);
    // A kink or a failed step can end a run early, so it is begun again until that gains nothing.
    loop {
        let summary = lbfgs::minimise(
            &mut objective,
            &mut free,
            &lbfgs::Settings { evaluations: MOST_EVALUATIONS.saturating_sub(evaluations), ..settings },
        );
        evaluations += summary.evaluations;
        let x = place(&free);
        if summary.stop != Stop::Settled
            || evaluations >= MOST_EVALUATIONS
            || x.iter().chain([&summary.value]).any(|own| own.abs() > 1e60)
        {
            let message = format!(
                "the loss was still falling after {evaluations} evaluations, from {first:.4e} to {:.4e}",
                summary.value
            );
            return Err(Error::convergence(
                message,
                "check its sign, and give ranges; a sum of squares converges far sooner by `observe`",
            ));
        }
        if std::mem::replace(&mut lowest, summary.value) - summary.value
            <= settings.absolute_gain + 1e-7 * summary.value.abs()
        {
            return Ok((x, evaluations));
        }
    }
}

pub fn minimise(scheme: &Scheme, progress: Progress) -> Result<Solution, Error> {
    let (started, problem) = (std::time::Instant::now(), scheme.problem(&[])?);
    if problem.scope.parameters.is_empty() {
        return Err(Error::input("nothing is unknown", "declare a number or a function"));
    }
    if ![Uncertainty::Auto, Uncertainty::Laplace, Uncertainty::None].contains(&problem.spec.options.uncertainty) {
        return Err(Error::input(
            "profiles and MCMC need residuals, not a loss",
            "use `observe`, or leave `uncertainty` out",
        ));
    }
    progress("minimising the loss");
    let (objective, x, evaluations) = descend_and_reshape(scheme, &problem)?;
    progress("measuring its curvature");
    let (problem, x) = as_problem(scheme, &problem, &objective, &x)?;
    let mut bound = Bound::of(&problem, &scheme.unknowns)?;
    let plan = Plan::new(&scheme.tape, &[&scheme.total_loss()?], &mut bound)?;
    let loss = Loss::new(&plan, &problem, scheme, &bound);
    let is_likelihood = scheme.is_likelihood && scheme.observations.iter().all(|own| !own.observed.sigmas.is_empty());
    let mut solution = curvature::conclude(&problem, &loss, x, is_likelihood, evaluations)?;
    solution.summary.seconds = started.elapsed().as_secs_f64();
    Ok(solution)
}

/// Descends, and again while the states move off the laws' intervals. Returns the last objective, its minimum, and the
/// evaluations in all.
fn descend_and_reshape(scheme: &Scheme, problem: &Problem) -> Result<(Objective, Vec<f64>, usize), Error> {
    let differs = |(new, old): (&[f64; 2], &[f64; 2])| {
        [new[0] - old[0], old[1] - new[1]].iter().any(|gap| !(-5e-3..0.15).contains(&(gap / (new[1] - new[0]))))
    };
    let (mut objective, mut evaluations, mut reshapings) = (scheme.objective()?, 0, 0);
    loop {
        let mut charts = vec![Chart::new([f64::NEG_INFINITY, f64::INFINITY], 1.0); objective.guess().len()];
        for (own, part) in scheme.unknowns.iter().zip(&objective.bound.parts).filter(|own| !own.0.is_function()) {
            charts[part.1.clone()].fill(Chart::new(own.declared.range, own.declared.guess));
        }
        let loss = Loss::new(&objective.plan, problem, scheme, &objective.bound);
        let (x, count) = descend(&loss, &charts, objective.guess())?;
        evaluations += count;
        let seen = visited(scheme, &objective.bound, &mut objective.plan.run(&x, false).map_err(failed)?);
        let has_moved = seen.iter().flatten().zip(objective.intervals.iter().flatten()).any(differs);
        if !has_moved || reshapings == MOST_RESHAPINGS {
            return Ok((objective, x, evaluations));
        }
        (objective, reshapings) = (scheme.objective_on(seen)?, reshapings + 1);
    }
}

/// The same minimum in a problem's own parameters. A network's last hidden layer becomes its basis.
fn as_problem(
    scheme: &Scheme,
    problem: &Problem,
    objective: &Objective,
    x: &[f64],
) -> Result<(Problem, Vec<f64>), Error> {
    let (mut representations, mut values) = (Vec::new(), Vec::new());
    for (own, (part, range)) in scheme.unknowns.iter().zip(&objective.bound.parts) {
        values.push(x[range.clone()].to_vec());
        match part {
            Part::Numbers => {}
            &Part::Sought(index) => representations.push(objective.bound.scope.sought[index].representation.clone()),
            Part::Network(network, ..) => {
                let count = [200, 40, 12][network.intervals.len() - 1];
                let points = even_points(network.intervals.len(), count);
                let shape = Shape {
                    intervals: network.intervals.clone(),
                    span: Span::Network(Features::new(&network.network, &x[range.clone()], &points)),
                };
                let (nodes, at_nodes) = (shape.columns(&shape.nodes()), values.last_mut().expect("it was just pushed"));
                at_nodes.resize(shape.size(), 0.0);
                network.evaluate(
                    &vec![0; nodes.len()],
                    &nodes.iter().map(Vec::as_slice).collect::<Vec<_>>(),
                    x,
                    at_nodes,
                );
                representations.push(Representation {
                    shape,
                    ..Representation::first(&own.declared, network.intervals.clone(), own.declared.first_link())
                });
            }
        }
    }
    let problem = problem.represented(representations)?;
    let mut x = problem.guesses();
    for ((_, range), values) in Bound::of(&problem, &scheme.unknowns)?.parts.into_iter().zip(values) {
        x[range].copy_from_slice(&values);
    }
    Ok((problem, x))
}

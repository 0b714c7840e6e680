//! The first stage of a fit whose functions start from those of an earlier result.

use super::stage::{Stage, block, through};
use crate::calibrate::readings::Readings;
use crate::error::Error;
use crate::problem::{Curve, Form, Link, Problem, Representation, Sought};
use crate::solution::Solution;
use estimate::smoothness::{Choice, Kernel};

/// The earlier function with the same name and arguments.
fn counterpart<'a>(earlier: &'a Solution, sought: &Sought) -> Option<(usize, &'a Sought)> {
    let arguments = |own: &Sought| own.declared.of.iter().map(|of| of.name.clone()).collect::<Vec<_>>();
    let mut functions = earlier.problem.scope.sought.iter().enumerate();
    functions.find(|(_, old)| old.name() == sought.name() && arguments(old) == arguments(sought))
}

/// The earlier representation if it still serves, and else a first one at the earlier level.
fn representation(problem: &Problem, earlier: &Solution, sought: &Sought) -> Representation {
    let (mut first, new) = (sought.representation.clone(), &sought.declared);
    let old = counterpart(earlier, sought).map(|pair| pair.1);
    if let Some(value) = earlier.typical_value(sought.name()) {
        let soft = old.is_some_and(|old| old.link().curve == Curve::Soft);
        let value = if (new.range[0]..=new.range[1]).contains(&value) { value } else { new.guess };
        let size = [value.abs(), new.guess.abs(), 1.0].into_iter().find(|&size| size > 0.0).unwrap_or(1.0);
        first.link = Some(Link::new(new.range, soft, value, size));
    }
    let Some(Sought { declared, representation, .. }) = old else { return first };
    for (argument, interval) in first.shape.intervals.iter_mut().enumerate() {
        if problem.coordinate_range(sought, argument).is_none() {
            *interval = representation.shape.intervals[argument];
        }
    }
    let is_alike = (declared.form, &declared.size, declared.range, declared.edges)
        == (new.form, &new.size, new.range, new.edges)
        && first.shape.intervals == representation.shape.intervals;
    // The pinn route takes no steps in a function, and a network starts as a spline.
    let takes_edges = representation.edges.is_empty() || !problem.asks_for_network();
    if is_alike && takes_edges && representation.lattice.is_none() && new.form != Form::Network {
        representation.clone()
    } else {
        first
    }
}

impl Stage {
    /// The stage at an earlier result's functions, if the problem starts from one that has any of them.
    pub fn resumed(problem: &Problem) -> Option<Result<Stage, Error>> {
        let earlier = problem.source.earlier.as_ref()?;
        let is_shared = problem.scope.sought.iter().any(|sought| earlier.typical_value(sought.name()).is_some());
        is_shared.then(|| Stage::at_functions_of(earlier, problem))
    }

    fn at_functions_of(earlier: &Solution, problem: &Problem) -> Result<Stage, Error> {
        let representations = problem.scope.sought.iter().map(|sought| representation(problem, earlier, sought));
        let represented = problem.represented(representations.collect())?;
        let mut stage = Stage::new(represented, problem, &problem.guesses(), earlier_sigmas(problem, earlier));
        for (sought, selection) in stage.problem.scope.sought.iter().zip(&mut stage.selections) {
            let Some((index, old)) = counterpart(earlier, sought) else { continue };
            let (shape, block) = (&sought.representation.shape, block(sought));
            if *shape == old.representation.shape
                && sought.link() == old.link()
                && sought.parameters().len() == old.parameters().len()
            {
                stage.x[sought.parameters()].copy_from_slice(&earlier.fitted.values[old.parameters()]);
                if let Some(fit) = earlier.summary.unknown(old.name()).and_then(|own| own.function.as_ref()) {
                    let lengths = fit.of.iter().zip(&shape.intervals).map(|(of, [low, high])| of.length / (high - low));
                    let kernel = Kernel::nearest(fit.smoothness.unwrap_or(f64::INFINITY), lengths);
                    selection.choices[0].0 = Choice { kernel, amplitude: fit.amplitude };
                }
                continue;
            }
            let values = earlier.function_values(index, &shape.columns(&block.nodes))?;
            let sums: Vec<f64> = values.into_iter().map(|value| sought.link().sum_for(value)).collect();
            stage.x[sought.coefficients.clone()].copy_from_slice(&through(&block, &sums));
        }
        Ok(stage)
    }
}

/// The first errors, with those that are unstated as the earlier fit found them for the same quantity.
fn earlier_sigmas(problem: &Problem, earlier: &Solution) -> Vec<f64> {
    let readings = Readings::new(problem);
    let mut sigmas = readings.first_sigmas();
    for group in readings.groups.iter().filter(|group| !group.series.sigma.is_stated()) {
        let alike =
            |fit: &&crate::summary::TableFit| (&fit.quantity, fit.log) == (&group.series.quantity, group.series.log);
        if let Some(sigma) = earlier.summary.tables.iter().filter(alike).find_map(|fit| fit.sigma) {
            sigmas[group.rows.clone()].fill(sigma);
        }
    }
    sigmas
}

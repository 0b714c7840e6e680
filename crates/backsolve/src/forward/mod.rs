//! The forward map: from the unknown numbers to the values of formulas at points, with their
//! Jacobian. Fitting, prediction and simulation all go through it.

mod reader;
mod recording;

pub use recording::Recording;

use crate::error::Error;
use crate::model::{Prepared, Wanted};
use crate::problem::{Points, Problem};
use formula::{Axis, Id, Symbol, Uses};
use pde::{Derivatives, Failure, Probe, Probes, Resolution, Run, Solved, State, Visited};
use rayon::prelude::*;
use reader::{Probed, Reader};
use std::collections::HashMap;

/// A formula, and the points at which it is wanted.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub formula: Id,
    pub points: &'a Points,
}

#[derive(Clone)]
struct Experiment {
    inputs: Vec<f64>,
    probes: Probes,
}

#[derive(Clone)]
pub struct Forward {
    model: Option<pde::Model>,
    /// A model that is run. It has no experiments beside it, and readers take its values for the first one's probes.
    run: Option<std::sync::Arc<dyn Prepared>>,
    experiments: Vec<Experiment>,
    readers: Vec<Reader>,
    fixed_mesh: [Option<usize>; 2],
    least_nodes: [usize; 3],
    /// The smallest reading that is compared by its logarithm, over the largest.
    depth: f64,
}

/// The queries' values, one query after another, and a row of the Jacobian for each.
#[derive(Clone, Debug, Default)]
pub struct Evaluation {
    pub values: Vec<f64>,
    pub jacobian: Vec<f64>,
    pub solved: Vec<Solved>,
    pub visited: Visited,
    pub work: f64,
}

impl Forward {
    pub fn new(problem: &Problem, queries: &[Query]) -> Result<Forward, Error> {
        let mut graph = problem.scope.graph.clone();
        let needs_solving = |query: &Query| {
            graph.uses(query.formula).any(Uses::STATE) && !problem.is_direct(query.formula, query.points)
        };
        let solved: Vec<usize> = (0..queries.len()).filter(|&index| needs_solving(&queries[index])).collect();
        let mut observed: Vec<Id> = solved.iter().map(|&index| queries[index].formula).collect();
        let model = (!observed.is_empty()).then(|| problem.compile(&mut graph, &mut observed)).transpose()?;
        let mut planner = Planner { problem, known: HashMap::new(), experiments: Vec::new(), wanted: Vec::new() };
        let mut readers = Vec::new();
        for (index, query) in queries.iter().enumerate() {
            let formula = solved.binary_search(&index).map_or_else(|_| graph.expand(query.formula), |k| observed[k]);
            readers.push(Reader::new(&mut graph, formula, query.points, &mut planner));
        }
        let times = planner.experiments.iter().flat_map(|experiment| &experiment.1).map(|probe| probe.time);
        if model.is_some() {
            problem.check_coverage(times.fold(f64::NEG_INFINITY, f64::max))?;
        }
        let experiments =
            planner.experiments.into_iter().map(|(inputs, probes)| Experiment { inputs, probes: Probes::new(probes) });
        let extreme = |values: &[f64], pick: fn(f64, f64) -> f64| values.iter().copied().fold(f64::NAN, pick);
        let logged = problem.series.iter().filter(|series| series.log);
        let depth = logged
            .map(|series| 0.1 * extreme(&series.values, f64::min) / extreme(&series.values, f64::max))
            .fold(1.0, f64::min);
        Ok(Forward {
            model,
            run: problem.prepare_model(planner.wanted)?,
            experiments: experiments.collect(),
            readers,
            depth,
            fixed_mesh: [problem.spec.options.cells, problem.spec.options.order]
                .map(|own| own.filter(|_| !problem.source.is_draft)),
            least_nodes: problem.least_nodes(),
        })
    }

    /// Whether anything is solved numerically.
    pub fn is_discretised(&self) -> bool {
        !self.experiments.is_empty()
    }

    /// The noise of a black box, as a share of its values.
    pub fn noise(&self) -> Option<f64> {
        self.run.as_ref()?.noise()
    }

    pub fn has_fields(&self) -> bool {
        self.model.as_ref().is_some_and(|model| model.fields() > 0)
    }

    /// How much looser a tolerance starts in two or three dimensions, where each digit costs many times more.
    pub fn looseness(&self) -> f64 {
        if self.model.as_ref().is_some_and(|model| model.dimension() > 1) { 10.0 } else { 1.0 }
    }

    /// The same map on linear elements, if the user has left the degree open. They need far more
    /// nodes, but never undershoot, so they can follow a front into dry soil where high degrees cannot.
    pub fn with_linear_elements(&self) -> Option<Forward> {
        let nonlinear =
            self.model.as_ref().is_some_and(|model| model.fields() > 0 && !model.is_linear() && model.dimension() < 3);
        (nonlinear && self.fixed_mesh[1].is_none())
            .then(|| Forward { fixed_mesh: [self.fixed_mesh[0], Some(1)], ..self.clone() })
    }

    pub fn experiments(&self) -> usize {
        self.experiments.len()
    }

    /// A fresh resolution for each experiment.
    pub fn resolutions(&self, tolerance: f64) -> Vec<Resolution> {
        let [cells, order] = self.fixed_mesh;
        let fresh = self.model.iter().map(|model| {
            Resolution::new(model, tolerance, cells, order).down_to(self.depth).with_nodes(self.least_nodes)
        });
        fresh.cycle().take(self.experiments.len()).collect()
    }

    /// Refuses a mesh that could not be held, before anything is solved.
    pub fn check_size(&self, problem: &Problem) -> Result<(), Error> {
        let (Some(model), Some(own)) = (&self.model, self.experiments.first()) else { return Ok(()) };
        let run = Run {
            parameters: &problem.guesses(),
            inputs: &own.inputs,
            probes: &own.probes,
            derivatives: Derivatives::None,
        };
        model
            .prepare(&self.resolutions(1e-3)[0], &run)
            .map_err(|failure| problem.explain_failure(&failure, "at the guess"))
    }

    /// Evaluates on the resolutions as they stand, or after adapting them.
    pub fn evaluate(
        &self,
        resolutions: &mut [Resolution],
        adapt: bool,
        parameters: &[f64],
        derivatives: bool,
    ) -> Result<Evaluation, Failure> {
        self.differentiate(
            resolutions,
            adapt,
            parameters,
            if derivatives { Derivatives::All } else { Derivatives::None },
        )
    }

    /// The same, with a column of the Jacobian for each of these derivatives.
    pub fn differentiate(
        &self,
        resolutions: &mut [Resolution],
        adapt: bool,
        parameters: &[f64],
        derivatives: Derivatives,
    ) -> Result<Evaluation, Failure> {
        if halt::requested() {
            return Err(Failure::Diverged);
        }
        let solve = |(experiment, resolution): (&Experiment, &mut Resolution)| {
            let run = Run { parameters, inputs: &experiment.inputs, probes: &experiment.probes, derivatives };
            let model = self.model.as_ref().ok_or(Failure::Singular)?;
            if adapt { model.adapt(resolution, &run) } else { model.solve(resolution, &run) }
        };
        // The errors are collected in order, so that the one reported does not depend on the threads.
        let outcomes: Vec<Result<Solved, Failure>> = match self.experiments.len() {
            ..2 => self.experiments.iter().zip(resolutions).map(solve).collect(),
            _ => self.experiments.par_iter().zip(resolutions).map(solve).collect(),
        };
        let solved = outcomes.into_iter().collect::<Result<Vec<_>, _>>()?;
        let (rows, width) = (self.readers.iter().map(|reader| reader.rows).sum(), derivatives.count(parameters.len()));
        let (mut values, mut jacobian) = (vec![0.0; rows], vec![0.0; rows * width]);
        // Setting up a run, and the optimiser's algebra, cost about this much.
        let mut work = solved.iter().map(|solved| solved.work.operations + 2e4).sum::<f64>()
            + (rows * (width + 2).pow(2)) as f64
            + 1e4;
        let (mut first, mut visited) = (0, Visited::default());
        solved.iter().for_each(|solved| visited.merge(&solved.visited));
        let mut probed: Vec<Probed> = solved.iter().map(|solved| [&solved.values[..], &solved.gradients]).collect();
        let ran = self.run.as_ref().map(|model| model.run(parameters, width > 0)).transpose()?;
        if let Some(ran) = &ran {
            probed.push([&ran.values, &ran.gradients]);
            visited.merge(&ran.visited);
            work += ran.work;
        }
        for reader in &self.readers {
            let own = reader.read(
                (parameters, derivatives),
                &probed,
                &mut values[first..][..reader.rows],
                &mut jacobian[first * width..][..reader.rows * width],
            );
            work += (reader.rows * reader.operations()) as f64;
            visited.merge(&own);
            first += reader.rows;
        }
        Ok(Evaluation { values, jacobian, solved, visited, work })
    }
}

/// Sorts the rows that need a solution into experiments.
struct Planner<'a> {
    problem: &'a Problem,
    known: HashMap<Vec<u64>, usize>,
    experiments: Vec<(Vec<f64>, Vec<Probe>)>,
    wanted: Vec<Wanted>,
}

impl Planner<'_> {
    /// The probes of a node that is an output of a model that is run.
    fn output(&mut self, graph: &formula::Graph, id: Id, points: &Points) -> Option<Vec<(u32, u32)>> {
        let first: usize = self.wanted.iter().map(|own| own.rows).sum();
        self.wanted.push(Wanted::of(self.problem, graph, id, points)?);
        Some((first..first + points.rows).map(|row| (0, row as u32)).collect())
    }

    fn probe(&mut self, state: State, axes: &[Axis], points: &Points) -> Vec<(u32, u32)> {
        let all = [Axis::Time, Axis::Space(0), Axis::Space(1), Axis::Space(2)];
        let [times, positions @ ..] = all.map(|axis| points.column(Symbol::Coordinate(axis)));
        let [time_order, space_orders @ ..] = all.map(|own| axes.iter().filter(|&&axis| axis == own).count());
        let inputs = (0..self.problem.spec.inputs.len()).map(Symbol::Input);
        let settings: Vec<Option<&[f64]>> =
            inputs.map(|input| points.column(input).filter(|_| self.problem.model_inputs.contains(&input))).collect();
        let mut key = Vec::new();
        let plan = |row: usize| {
            let at = |column: Option<&[f64]>| column.map_or(0.0, |column| column[row] + 0.0);
            key.clear();
            key.extend(settings.iter().map(|&column| at(column).to_bits()));
            let index = self.known.get(&key).copied().unwrap_or_else(|| {
                self.experiments.push((key.iter().map(|&bits| f64::from_bits(bits)).collect(), Vec::new()));
                *self.known.entry(key.clone()).or_insert(self.experiments.len() - 1)
            });
            let probes = &mut self.experiments[index].1;
            probes.push(Probe { state, time: at(times), position: positions.map(at), time_order, space_orders });
            (index as u32, probes.len() as u32 - 1)
        };
        (0..points.rows).map(plan).collect()
    }
}

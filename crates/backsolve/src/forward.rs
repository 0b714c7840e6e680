//! The forward map: from the unknown numbers to the values of formulas at points, with their
//! Jacobian. Fitting, prediction and simulation all go through it.

use crate::error::Error;
use crate::problem::{BATCH, Points, Problem};
use formula::{Axis, Function, Graph, Id, Input, Node, Program, Slot, Symbol, Uses};
use pde::{Failure, Probe, Probes, Resolution, Run, Solved, State, Visited};
use rayon::prelude::*;
use std::collections::HashMap;
use std::sync::Arc;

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

/// Where a leaf's values come from.
#[derive(Clone)]
enum Leaf {
    Column(Vec<f64>),
    Parameter(usize),
    /// The experiment and the probe of each row.
    Probed(Vec<(u32, u32)>),
}

/// A call of an unknown function, and the formula's derivative in its value.
#[derive(Clone)]
struct Called {
    function: Arc<dyn Function>,
    orders: Vec<u8>,
    arguments: Vec<Slot>,
    partial: Slot,
}

/// One query, compiled.
#[derive(Clone)]
struct Reader {
    program: Program,
    rows: usize,
    value: Slot,
    /// Each leaf with its slot, and that of the formula's derivative in it.
    leaves: Vec<(Leaf, Slot, Slot)>,
    calls: Vec<Called>,
}

#[derive(Clone)]
pub struct Forward {
    model: Option<pde::Model>,
    experiments: Vec<Experiment>,
    readers: Vec<Reader>,
    fixed_mesh: [Option<usize>; 2],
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
        let mut planner = Planner { problem, known: HashMap::new(), experiments: Vec::new() };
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
            experiments: experiments.collect(),
            readers,
            depth,
            fixed_mesh: [problem.spec.options.cells, problem.spec.options.order],
        })
    }

    /// Whether anything is solved numerically.
    pub fn is_discretised(&self) -> bool {
        !self.experiments.is_empty()
    }

    pub fn has_fields(&self) -> bool {
        self.model.as_ref().is_some_and(|model| model.fields() > 0)
    }

    /// The same map on linear elements, if the user has left the degree open. They need far more
    /// nodes, but never undershoot, so they can follow a front into dry soil where high degrees cannot.
    pub fn with_linear_elements(&self) -> Option<Forward> {
        let nonlinear = self.model.as_ref().is_some_and(|model| model.fields() > 0 && !model.is_linear());
        (nonlinear && self.fixed_mesh[1].is_none())
            .then(|| Forward { fixed_mesh: [self.fixed_mesh[0], Some(1)], ..self.clone() })
    }

    pub fn experiments(&self) -> usize {
        self.experiments.len()
    }

    /// A fresh resolution for each experiment.
    pub fn resolutions(&self, tolerance: f64) -> Vec<Resolution> {
        vec![
            Resolution::new(tolerance, self.fixed_mesh[0], self.fixed_mesh[1]).down_to(self.depth);
            self.experiments.len()
        ]
    }

    /// Evaluates on the resolutions as they stand, or after adapting them.
    pub fn evaluate(
        &self,
        resolutions: &mut [Resolution],
        adapt: bool,
        parameters: &[f64],
        derivatives: bool,
    ) -> Result<Evaluation, Failure> {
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
        let (rows, width) =
            (self.readers.iter().map(|reader| reader.rows).sum(), if derivatives { parameters.len() } else { 0 });
        let (mut values, mut jacobian) = (vec![0.0; rows], vec![0.0; rows * width]);
        // Setting up a run, and the optimiser's algebra, cost about this much.
        let mut work = solved.iter().map(|solved| solved.work.operations + 2e4).sum::<f64>()
            + (rows * (width + 2).pow(2)) as f64
            + 1e4;
        let (mut first, mut visited) = (0, Visited::default());
        solved.iter().for_each(|solved| visited.merge(&solved.visited));
        for reader in &self.readers {
            let own = reader.read(
                parameters,
                &solved,
                &mut values[first..][..reader.rows],
                &mut jacobian[first * width..][..reader.rows * width],
            );
            work += (reader.rows * reader.program.operations()) as f64;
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
}

impl Planner<'_> {
    fn probe(&mut self, state: State, axes: &[Axis], points: &Points) -> Vec<(u32, u32)> {
        let [times, positions] = [Axis::Time, Axis::Space(0)].map(|axis| points.column(Symbol::Coordinate(axis)));
        let time_order = axes.iter().filter(|&&axis| axis == Axis::Time).count();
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
            probes.push(Probe {
                state,
                time: at(times),
                position: at(positions),
                time_order,
                space_order: axes.len() - time_order,
            });
            (index as u32, probes.len() as u32 - 1)
        };
        (0..points.rows).map(plan).collect()
    }
}

impl Reader {
    fn new(graph: &mut Graph, formula: Id, points: &Points, planner: &mut Planner) -> Reader {
        let (mut leaves, mut calls) = (Vec::new(), Vec::new());
        for id in graph.pointwise(&[formula]) {
            let (base, axes) = graph.peel(id);
            let leaf = match (graph.node(id).clone(), State::of(graph, base)) {
                (Node::Symbol(Symbol::Parameter(index)), _) => Leaf::Parameter(index),
                (Node::Symbol(symbol), _) if let Some(column) = points.column(symbol) => Leaf::Column(column.to_vec()),
                (_, Some(state)) => Leaf::Probed(planner.probe(state, &axes, points)),
                (Node::Call(call), _) if !graph.function(call.function).parameters().is_empty() => {
                    calls.push((call, graph.partial(formula, id)));
                    continue;
                }
                _ => continue,
            };
            let partial = if matches!(leaf, Leaf::Column(_)) { Id::ZERO } else { graph.partial(formula, id) };
            leaves.push((leaf, id, partial));
        }
        let input = |id: Id, varies: bool| Input { id, varies, stage: usize::from(varies) };
        let mut inputs: Vec<Input> =
            leaves.iter().map(|leaf| input(leaf.1, !matches!(leaf.0, Leaf::Parameter(_)))).collect();
        // A formula of the unknowns alone still gives a value for each row.
        inputs.push(input(graph.fresh(Uses::NOTHING), true));
        let of_calls = calls.iter().flat_map(|(call, partial)| call.arguments.iter().chain([partial]));
        let partials: Vec<Id> = leaves.iter().map(|leaf| leaf.2).chain(of_calls.copied()).collect();
        let program = Program::compile(graph, &inputs, &[&[formula], &partials]);
        let called = |(call, partial): &(Arc<formula::Call>, Id)| Called {
            function: graph.function(call.function).clone(),
            orders: call.orders.clone(),
            arguments: call.arguments.iter().map(|&id| program.output(id)).collect(),
            partial: program.output(*partial),
        };
        Reader {
            rows: points.rows,
            value: program.output(formula),
            leaves: leaves
                .into_iter()
                .map(|(leaf, id, partial)| (leaf, program.input(id), program.output(partial)))
                .collect(),
            calls: calls.iter().map(called).collect(),
            program,
        }
    }

    /// Fills the values, and the Jacobian unless it is empty. Long tables are shared among the threads.
    fn read(&self, parameters: &[f64], solved: &[Solved], values: &mut [f64], jacobian: &mut [f64]) -> Visited {
        const SHARE: usize = 16 * BATCH;
        if self.rows <= SHARE {
            return self.read_from(0, parameters, solved, values, jacobian);
        }
        let mut blocks = jacobian.chunks_mut(SHARE * parameters.len().max(1));
        let shares: Vec<_> =
            values.chunks_mut(SHARE).map(|values| (values, blocks.next().unwrap_or_default())).collect();
        let visits = shares
            .into_par_iter()
            .enumerate()
            .map(|(k, (values, jacobian))| self.read_from(k * SHARE, parameters, solved, values, jacobian));
        visits.reduce(Visited::default, |mut all, own| {
            all.merge(&own);
            all
        })
    }

    fn read_from(
        &self,
        start: usize,
        parameters: &[f64],
        solved: &[Solved],
        values: &mut [f64],
        jacobian: &mut [f64],
    ) -> Visited {
        let (width, mut visited) = (parameters.len(), Visited::default());
        let mut registers = self.program.registers(values.len().min(BATCH));
        let mut basis = Vec::new();
        for (batch, values) in values.chunks_mut(BATCH).enumerate() {
            let rows = start + batch * BATCH..start + batch * BATCH + values.len();
            for (leaf, slot, _) in &self.leaves {
                let register = registers.get_mut(*slot);
                match leaf {
                    Leaf::Parameter(index) => register.fill(parameters[*index]),
                    Leaf::Column(column) => register[..values.len()].copy_from_slice(&column[rows.clone()]),
                    Leaf::Probed(probes) => {
                        register
                            .iter_mut()
                            .zip(&probes[rows.clone()])
                            .for_each(|(value, &(run, probe))| *value = solved[run as usize].values[probe as usize]);
                    }
                }
            }
            (usize::from(batch > 0)..2).for_each(|stage| self.program.run(stage, &mut registers, parameters));
            values.copy_from_slice(&registers.get(self.value)[..values.len()]);
            for Called { function, arguments, .. } in &self.calls {
                arguments.iter().enumerate().for_each(|(k, &slot)| {
                    visited.note(function.parameters().start, k, &registers.get(slot)[..values.len()])
                });
            }
            if jacobian.is_empty() {
                continue;
            }
            self.program.run(2, &mut registers, parameters);
            let jacobian = &mut jacobian[batch * BATCH * width..][..values.len() * width];
            let add = |row: &mut [f64], factor: f64, gradient: &[f64]| {
                row.iter_mut()
                    .zip(gradient)
                    .for_each(|(entry, slope)| *entry += formula::Binary::Chain.apply(factor, *slope))
            };
            for (leaf, _, partial) in &self.leaves {
                let by_row = jacobian.chunks_exact_mut(width).zip(registers.get(*partial));
                match leaf {
                    Leaf::Column(_) => {}
                    Leaf::Parameter(index) => by_row.for_each(|(row, partial)| row[*index] += partial),
                    Leaf::Probed(probes) => {
                        by_row.zip(&probes[rows.clone()]).for_each(|((row, &partial), &(run, probe))| {
                            add(row, partial, &solved[run as usize].gradients[probe as usize * width..]);
                        })
                    }
                }
            }
            for Called { function, orders, arguments, partial } in &self.calls {
                let own = function.parameters();
                let arguments: Vec<&[f64]> = arguments.iter().map(|&slot| registers.get(slot)).collect();
                basis.resize(registers.points() * own.len(), 0.0);
                function.gradients(orders, &arguments, parameters, &mut basis);
                for ((row, &partial), gradient) in
                    jacobian.chunks_exact_mut(width).zip(registers.get(*partial)).zip(basis.chunks_exact(own.len()))
                {
                    add(&mut row[own.clone()], partial, gradient);
                }
            }
        }
        visited
    }
}

//! Evaluates one formula at the rows of a table, from its columns, the unknowns and the solver's probes.

use super::Planner;
use crate::problem::{BATCH, Points};
use formula::{Function, Graph, Id, Input, Node, Program, Registers, Slot, Symbol, Uses};
use pde::{Derivatives, Linear, State, Visited};
use rayon::prelude::*;
use std::ops::Range;
use std::sync::Arc;

/// The values of one experiment's probes, and their gradients.
pub type Probed<'a> = [&'a [f64]; 2];

/// The parameters, and the derivatives that are wanted there.
type At<'a> = (&'a [f64], Derivatives<'a>);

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
pub struct Reader {
    program: Program,
    pub rows: usize,
    value: Slot,
    /// Each leaf with its slot, and that of the formula's derivative in it.
    leaves: Vec<(Leaf, Slot, Slot)>,
    calls: Vec<Called>,
}

impl Reader {
    pub fn new(graph: &mut Graph, formula: Id, points: &Points, planner: &mut Planner) -> Reader {
        let (mut leaves, mut calls) = (Vec::new(), Vec::new());
        for id in graph.pointwise(&[formula]) {
            let (base, axes) = graph.peel(id);
            let leaf = match (graph.node(id).clone(), State::of(graph, base)) {
                (Node::Symbol(Symbol::Parameter(index)), _) => Leaf::Parameter(index),
                (Node::Symbol(symbol), _) if let Some(column) = points.column(symbol) => Leaf::Column(column.to_vec()),
                (_, Some(state)) => Leaf::Probed(planner.probe(state, &axes, points)),
                (Node::Call(_), _) if let Some(probes) = planner.output(graph, id, points) => Leaf::Probed(probes),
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
    pub fn read(&self, at: At, probed: &[Probed], values: &mut [f64], jacobian: &mut [f64]) -> Visited {
        const SHARE: usize = 16 * BATCH;
        if self.rows <= SHARE {
            return self.read_from(0, at, probed, values, jacobian);
        }
        let mut blocks = jacobian.chunks_mut(SHARE * at.1.count(at.0.len()).max(1));
        let shares: Vec<_> =
            values.chunks_mut(SHARE).map(|values| (values, blocks.next().unwrap_or_default())).collect();
        let visits = shares
            .into_par_iter()
            .enumerate()
            .map(|(k, (values, jacobian))| self.read_from(k * SHARE, at, probed, values, jacobian));
        visits.reduce(Visited::default, |mut all, own| {
            all.merge(&own);
            all
        })
    }

    fn read_from(
        &self,
        start: usize,
        (parameters, derivatives): At,
        probed: &[Probed],
        values: &mut [f64],
        jacobian: &mut [f64],
    ) -> Visited {
        let (width, mut visited) = (derivatives.count(parameters.len()), Visited::default());
        let mut registers = self.program.registers(values.len().min(BATCH));
        let mut basis = Vec::new();
        for (batch, values) in values.chunks_mut(BATCH).enumerate() {
            let rows = start + batch * BATCH..start + batch * BATCH + values.len();
            self.run(&mut registers, rows.clone(), parameters, probed);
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
                    Leaf::Parameter(index) if let Derivatives::Along(directions) = derivatives => {
                        let seeds: Vec<f64> = directions.iter().map(|direction| direction[*index]).collect();
                        by_row.for_each(|(row, &partial)| add(row, partial, &seeds));
                    }
                    Leaf::Parameter(index) => by_row.for_each(|(row, partial)| row[*index] += partial),
                    Leaf::Probed(probes) => {
                        by_row.zip(&probes[rows.clone()]).for_each(|((row, &partial), &(run, probe))| {
                            add(row, partial, &probed[run as usize][1][probe as usize * width..]);
                        })
                    }
                }
            }
            for Called { function, orders, arguments, partial } in &self.calls {
                let own = function.parameters();
                let arguments: Vec<&[f64]> = arguments.iter().map(|&slot| registers.get(slot)).collect();
                if let Derivatives::Along(directions) = derivatives {
                    basis.resize(registers.points(), 0.0);
                    for (column, direction) in directions.iter().enumerate() {
                        function.evaluate(orders, &arguments, direction, &mut basis);
                        let rows = jacobian.chunks_exact_mut(width).zip(registers.get(*partial)).zip(&basis);
                        rows.for_each(|((row, &partial), &change)| add(&mut row[column..], partial, &[change]));
                    }
                    continue;
                }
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

    /// Evaluates one batch of rows.
    fn run(&self, registers: &mut Registers, rows: Range<usize>, parameters: &[f64], probed: &[Probed]) {
        for (leaf, slot, _) in &self.leaves {
            let register = registers.get_mut(*slot);
            match leaf {
                Leaf::Parameter(index) => register.fill(parameters[*index]),
                Leaf::Column(column) => register[..rows.len()].copy_from_slice(&column[rows.clone()]),
                Leaf::Probed(probes) => {
                    register
                        .iter_mut()
                        .zip(&probes[rows.clone()])
                        .for_each(|(value, &(run, probe))| *value = probed[run as usize][0][probe as usize]);
                }
            }
        }
        (0..2).for_each(|stage| self.program.run(stage, registers, parameters));
    }

    /// Adds what weights on the values put on the probes, and directly on the parameters. That gradient stays empty
    /// until anything is put on it.
    pub fn pull_back<T: Linear>(
        &self,
        parameters: &[f64],
        probed: &[Probed],
        weights: &[T],
        by_probe: &mut [Vec<T>],
        gradient: &mut Vec<T>,
    ) {
        let mut registers = self.program.registers(self.rows.min(BATCH));
        for (batch, weights) in weights.chunks(BATCH).enumerate().filter(|own| pde::has_any(own.1)) {
            if !self.calls.is_empty() || self.leaves.iter().any(|leaf| matches!(leaf.0, Leaf::Parameter(_))) {
                gradient.resize(parameters.len(), T::default());
            }
            self.run(&mut registers, batch * BATCH..batch * BATCH + weights.len(), parameters, probed);
            self.program.run(2, &mut registers, parameters);
            let weighted =
                |partial: Slot| registers.get(partial).iter().zip(weights).map(|(&partial, &weight)| weight * partial);
            for (leaf, _, partial) in &self.leaves {
                match leaf {
                    Leaf::Column(_) => {}
                    Leaf::Parameter(index) => weighted(*partial).for_each(|weight| gradient[*index] += weight),
                    Leaf::Probed(probes) => weighted(*partial)
                        .zip(&probes[batch * BATCH..])
                        .for_each(|(weight, &(run, probe))| by_probe[run as usize][probe as usize] += weight),
                }
            }
            for Called { function, orders, arguments, partial } in &self.calls {
                let arguments: Vec<&[f64]> =
                    arguments.iter().map(|&slot| &registers.get(slot)[..weights.len()]).collect();
                let weights: Vec<T> = weighted(*partial).collect();
                function.pull_back(
                    orders,
                    &arguments,
                    parameters,
                    bytemuck::cast_slice(&weights),
                    bytemuck::cast_slice_mut(gradient),
                );
            }
        }
    }

    /// The experiment and the probe that a row reads first, if it needs a solution.
    pub fn first_probe(&self, row: usize) -> Option<(u32, u32)> {
        self.leaves.iter().find_map(|leaf| if let Leaf::Probed(probes) = &leaf.0 { Some(probes[row]) } else { None })
    }

    pub fn operations(&self) -> usize {
        self.program.operations()
    }
}

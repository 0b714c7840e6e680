//! A fused elementwise formula. Its program also gives the partial derivatives, which the other passes multiply by.

use super::memory::{Directions, Memory, Place, Seed, add_products, apart};
use super::step::Step;
use crate::tape::{Causes, UNKNOWNS};
use formula::{Function, Graph, Id, Input, MOST_ARGUMENTS, Node, Program, Slot};
use std::ops::Range;
use std::sync::Arc;

/// Entries are evaluated at most this many at a time, which keeps the registers in cache.
const BATCH: usize = 256;

/// A partial derivative: the same everywhere, or the stored column with this number.
enum Partial {
    Number([f64; 1]),
    Column(usize),
}

/// The calls of one unknown function at the same arguments.
struct Calls {
    function: Arc<dyn Function>,
    arguments: Vec<usize>,
    /// The orders of each call, and the column of the formula's derivative in it.
    derivatives: Vec<(Vec<u8>, usize)>,
}

pub struct Map {
    program: Program,
    len: usize,
    batch: usize,
    /// For each input, where it is written, and the derivative in it unless that is zero.
    leaves: Vec<(Slot, Option<Partial>)>,
    value: Slot,
    /// What is stored for every entry. The arguments of calls come first, and are stored in every pass.
    columns: Vec<Slot>,
    arguments: usize,
    calls: Vec<Calls>,
}

impl Map {
    pub fn new(graph: &mut Graph, formula: Id, leaves: &[(Id, Place)], len: usize) -> Map {
        let is_call = |id: Id| if let Node::Call(call) = graph.node(id) { Some((id, call.clone())) } else { None };
        let called: Vec<_> = graph.pointwise(&[formula]).into_iter().filter_map(is_call).collect();
        let mut columns: Vec<Id> = Vec::new();
        let mut column = |id: Id| {
            columns.iter().position(|&own| own == id).unwrap_or_else(|| {
                columns.push(id);
                columns.len() - 1
            })
        };
        let all_arguments: Vec<Vec<usize>> =
            called.iter().map(|own| own.1.arguments.iter().map(|&id| column(id)).collect()).collect();
        let arguments = all_arguments.iter().flatten().max().map_or(0, |last| last + 1);
        let mut calls: Vec<Calls> = Vec::new();
        for ((id, call), arguments) in called.iter().zip(all_arguments) {
            let (function, derivative) =
                (graph.function(call.function).clone(), (call.orders.clone(), column(graph.partial(formula, *id))));
            match calls.iter_mut().find(|own| Arc::ptr_eq(&own.function, &function) && own.arguments == arguments) {
                Some(alike) => alike.derivatives.push(derivative),
                None => calls.push(Calls { function, arguments, derivatives: vec![derivative] }),
            }
        }
        let mut partial = |&(id, place): &(Id, Place)| {
            let partial = Some(place)
                .filter(|place| place.moves != 0)
                .map(|_| graph.partial(formula, id))
                .filter(|&own| own != Id::ZERO)?;
            Some(
                graph.value(partial).map_or_else(|| Partial::Column(column(partial)), |value| Partial::Number([value])),
            )
        };
        let partials: Vec<Option<Partial>> = leaves.iter().map(&mut partial).collect();
        let inputs: Vec<Input> =
            leaves.iter().map(|&(id, place)| Input { id, varies: place.len != 1, stage: 0 }).collect();
        let program =
            Program::compile(graph, &inputs, &[&[&[formula], &columns[..arguments]].concat(), &columns[arguments..]]);
        Map {
            len,
            batch: len.div_ceil(len.div_ceil(BATCH).max(1)).max(1),
            leaves: leaves.iter().map(|leaf| program.input(leaf.0)).zip(partials).collect(),
            value: program.output(formula),
            columns: columns.iter().map(|&id| program.output(id)).collect(),
            arguments,
            calls,
            program,
        }
    }

    /// A rough count of the operations for each entry.
    pub fn operations(&self) -> usize {
        self.program.operations() + 40 * self.calls.len()
    }

    fn batches(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.len).step_by(self.batch).map(|first| first..self.len.min(first + self.batch))
    }

    fn column<'a>(&self, stored: &'a [f64], column: usize) -> &'a [f64] {
        &stored[column * self.len..][..self.len]
    }

    /// The inputs that follow the causes, each with the derivative in it.
    fn terms<'a>(
        &'a self,
        step: &'a Step,
        stored: &'a [f64],
        causes: Causes,
    ) -> impl Iterator<Item = (Place, &'a [f64])> {
        let moving = step.inputs.iter().zip(&self.leaves).filter(move |own| own.0.follows(causes));
        moving.filter_map(|(&input, leaf)| match leaf.1.as_ref()? {
            Partial::Number(number) => Some((input, &number[..])),
            &Partial::Column(column) => Some((input, self.column(stored, column))),
        })
    }

    fn arguments_of<'a>(&self, calls: &Calls, stored: &'a [f64], rows: &Range<usize>) -> [&'a [f64]; MOST_ARGUMENTS] {
        std::array::from_fn(|k| {
            calls.arguments.get(k).map_or(&[][..], |&column| &self.column(stored, column)[rows.clone()])
        })
    }

    pub fn forward(&self, step: &Step, memory: &mut Memory, linearise: bool) {
        let ((others, out), state) = (apart(&mut memory.values, step.out), &mut memory.states[step.state]);
        let registers = state.registers.get_or_insert_with(|| self.program.registers(self.batch));
        let parameters = others.get(Place { start: 0, len: memory.parameters, moves: 0 });
        let kept = if linearise { self.columns.len() } else { self.arguments };
        state.numbers.resize(state.numbers.len().max(kept * self.len), 0.0);
        for rows in self.batches() {
            for (&input, leaf) in step.inputs.iter().zip(&self.leaves) {
                let values = if input.len == 1 { others.get(input) } else { &others.get(input)[rows.clone()] };
                registers.get_mut(leaf.0)[..values.len()].copy_from_slice(values);
            }
            (0..=usize::from(linearise)).for_each(|stage| self.program.run(stage, registers, parameters));
            out[rows.clone()].copy_from_slice(&registers.get(self.value)[..rows.len()]);
            for (stored, &slot) in state.numbers.chunks_exact_mut(self.len).zip(&self.columns[..kept]) {
                stored[rows.clone()].copy_from_slice(&registers.get(slot)[..rows.len()]);
            }
        }
    }

    pub fn tangent(&self, step: &Step, memory: &mut Memory, directions: Directions) {
        let (stored, parameters) = (&memory.states[step.state].numbers, &memory.values[..memory.parameters]);
        let tangents = &mut memory.tangents[..directions.count * memory.stride];
        for (others, out) in tangents.chunks_exact_mut(memory.stride).map(|own| apart(own, step.out)) {
            out.fill(0.0);
            self.terms(step, stored, directions.causes)
                .for_each(|(input, partial)| add_products(out, partial, others.get(input)));
        }
        for calls in self.calls.iter().filter(|_| directions.causes & UNKNOWNS != 0) {
            let own = calls.function.parameters();
            if matches!(directions.seed, Seed::Units(first) if first >= own.end || first + directions.count <= own.start)
            {
                continue;
            }
            for (rows, (orders, partial)) in
                self.batches().flat_map(|rows| calls.derivatives.iter().map(move |own| (rows.clone(), own)))
            {
                memory.scratch.resize(rows.len() * own.len(), 0.0);
                calls.function.gradients(
                    orders,
                    &self.arguments_of(calls, stored, &rows)[..orders.len()],
                    parameters,
                    &mut memory.scratch,
                );
                let (basis, partial) =
                    (memory.scratch.chunks_exact(own.len()), &self.column(stored, *partial)[rows.clone()]);
                for (k, (others, out)) in
                    tangents.chunks_exact_mut(memory.stride).map(|own| apart(own, step.out)).enumerate()
                {
                    let entries = out[rows.clone()].iter_mut().zip(partial).zip(basis.clone());
                    match directions.seed {
                        Seed::Units(first) if !own.contains(&(first + k)) => {}
                        Seed::Units(first) => {
                            entries.for_each(|((sum, partial), row)| *sum += partial * row[first + k - own.start])
                        }
                        Seed::Any => {
                            let direction = others.get(Place { start: own.start, len: own.len(), moves: 0 });
                            entries
                                .for_each(|((sum, partial), row)| *sum += partial * band::lanes::dot(row, direction));
                        }
                    }
                }
            }
        }
    }

    pub fn reverse(&self, step: &Step, memory: &mut Memory, causes: Causes) {
        let (stored, parameters) = (&memory.states[step.state].numbers, &memory.values[..memory.parameters]);
        let (mut others, out) = apart(&mut memory.adjoints, step.out);
        self.terms(step, stored, causes).for_each(|(input, partial)| add_products(others.get_mut(input), partial, out));
        let gradient = others.get_mut(Place { start: 0, len: memory.parameters, moves: 0 });
        for (calls, rows) in self.calls.iter().flat_map(|calls| self.batches().map(move |rows| (calls, rows))) {
            memory.scratch.clear();
            memory.scratch.resize(calls.derivatives.len() * rows.len(), 0.0);
            let mut weighted = Vec::new();
            for ((orders, partial), weights) in
                calls.derivatives.iter().zip(memory.scratch.chunks_exact_mut(rows.len()))
            {
                add_products(weights, &self.column(stored, *partial)[rows.clone()], &out[rows.clone()]);
                weighted.push((&orders[..], &*weights));
            }
            let arguments = &self.arguments_of(calls, stored, &rows)[..calls.arguments.len()];
            calls.function.pull_back_together(&weighted, arguments, parameters, gradient);
        }
    }

    pub fn note(&self, step: &Step, memory: &mut Memory) {
        for calls in &self.calls {
            for (argument, &column) in calls.arguments.iter().enumerate() {
                let (function, visited) = (calls.function.parameters().start, &mut memory.visited);
                let index =
                    visited.iter().position(|own| (own.0, own.1) == (function, argument)).unwrap_or_else(|| {
                        visited.push((function, argument, [f64::NAN; 2]));
                        visited.len() - 1
                    });
                let values = self.column(&memory.states[step.state].numbers, column).iter();
                visited[index].2 =
                    values.fold(visited[index].2, |[low, high], &value| [low.min(value), high.max(value)]);
            }
        }
    }
}

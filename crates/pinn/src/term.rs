//! Formulas of the states at a set of points, in batches that pass through the networks together.
//!
//! The networks carry derivatives with respect to coordinates that run over ±1, and a compiled formula turns those
//! into residuals. Its partial derivatives give the adjoint that goes back through the networks.

use crate::ansatz::Ansatz;
use crate::scales::evaluate;
use crate::system::Points;
use crate::task::Misfit;
use approx::Real;
use approx::network::{Block, Jet, Sink, Trace};
use formula::{Binary, Function, Id, Input, Node, Program, Registers, Slot, Symbol, Uses};
use std::ops::Range;
use std::sync::Arc;

/// The slot of each formula's derivative in something, unless that is zero.
type Partials = Vec<Option<Slot>>;

/// A state or one of its derivatives: offset + factor · one output channel of a network.
struct Leaf {
    slot: Slot,
    partials: Partials,
    output: usize,
    channel: usize,
    offset: f64,
    factor: f64,
    axes: Vec<usize>,
}

/// The part that one body plays.
struct Part {
    body: usize,
    jet: Jet,
    leaves: Vec<Leaf>,
}

/// A call of an unknown function.
struct Called {
    function: Arc<dyn Function>,
    orders: Vec<u8>,
    arguments: Vec<Slot>,
    partials: Partials,
}

pub(crate) struct Batch {
    pub rows: Range<usize>,
    /// The input of each part's network.
    inputs: Vec<Block<f64>>,
}

/// What a batch needs while it is evaluated.
pub(crate) struct Scratch<T> {
    traces: Vec<Trace<T>>,
    registers: Registers,
    /// For each formula in turn, the residuals of the latest batch and their slopes in the formula.
    pub residuals: Vec<f64>,
    pub slopes: Vec<f64>,
    basis: Vec<f64>,
}

/// Formulas at points.
pub struct Term<'a> {
    level: usize,
    parts: Vec<Part>,
    program: Program,
    values: Vec<Slot>,
    columns: Vec<(Slot, Vec<f64>)>,
    numbers: Vec<(usize, Slot, Partials)>,
    calls: Vec<Called>,
    pub(crate) batches: Vec<Batch>,
    pub(crate) rows: usize,
    /// What multiplies each formula at each point; for readings, one over their error.
    pub(crate) weights: Vec<Vec<f64>>,
    pub(crate) misfit: Option<&'a Misfit<'a>>,
}

impl<'a> Term<'a> {
    /// Pointwise formulas of the states at one level of fidelity, each with a weight of 1.
    pub fn new(ansatz: &mut Ansatz, formulas: &[Id], points: &Points, level: usize) -> Term<'a> {
        let in_outputs = |&formula: &Id| ansatz.system.in_outputs(formula, |state| points.column(state).is_some());
        let formulas: Vec<Id> = formulas.iter().map(in_outputs).collect();
        Term::of_outputs(ansatz, &formulas, points, level)
    }

    /// The same for formulas that are already in terms of the networks' outputs.
    pub(crate) fn of_outputs(ansatz: &mut Ansatz, formulas: &[Id], points: &Points, level: usize) -> Term<'a> {
        let system = &mut ansatz.system;
        let is_given = |&(_, state, ref axes): &(Id, usize, Vec<usize>)| {
            axes.is_empty() && points.column(system.states[state]).is_some()
        };
        let derivatives: Vec<_> = system.derivatives(formulas).into_iter().filter(|leaf| !is_given(leaf)).collect();
        let graph = &mut system.graph;
        let symbols = graph.symbols(formulas);
        let columns: Vec<(Id, &[f64])> =
            symbols.iter().filter_map(|own| Some((own.1, points.column(own.0)?))).collect();
        let number =
            |own: &(Symbol, Id)| if let Symbol::Parameter(index) = own.0 { Some((index, own.1)) } else { None };
        let numbers: Vec<(usize, Id)> = symbols.iter().filter_map(number).collect();
        let unknown = |id: Id| match graph.node(id) {
            Node::Call(call) if !graph.function(call.function).parameters().is_empty() => Some((id, call.clone())),
            _ => None,
        };
        let calls: Vec<_> = graph.pointwise(formulas).into_iter().filter_map(unknown).collect();
        let varied = derivatives.iter().map(|own| own.0).chain(numbers.iter().map(|own| own.1));
        let partials: Vec<(Id, Vec<Id>)> =
            varied.chain(calls.iter().map(|own| own.0)).map(|id| (id, graph.partials(formulas, id))).collect();
        let varying = derivatives.iter().map(|own| own.0).chain(columns.iter().map(|own| own.0));
        // The fresh leaf gives a formula of the unknowns alone a value for each row.
        let inputs: Vec<Input> = (varying.chain([graph.fresh(Uses::NOTHING)]).map(|id| (id, true)))
            .chain(numbers.iter().map(|own| (own.1, false)))
            .map(|(id, varies)| Input { id, varies, stage: 0 })
            .collect();
        let arguments = calls.iter().flat_map(|own| &own.1.arguments);
        let later: Vec<Id> = partials.iter().flat_map(|own| &own.1).chain(arguments).copied().collect();
        let program = Program::compile(graph, &inputs, &[formulas, &later]);
        let slots = |of: Id| -> Partials {
            let own = partials.iter().filter(|own| own.0 == of).flat_map(|own| &own.1);
            own.map(|&id| (id != Id::ZERO).then(|| program.output(id))).collect()
        };
        let called = |(id, call): &(Id, Arc<formula::Call>)| Called {
            function: graph.function(call.function).clone(),
            orders: call.orders.clone(),
            arguments: call.arguments.iter().map(|&id| program.output(id)).collect(),
            partials: slots(*id),
        };
        let calls = calls.iter().map(called).collect();
        let mut parts = Vec::new();
        for (body, shape) in ansatz.shape.bodies.iter().enumerate() {
            let own: Vec<_> = derivatives.iter().filter(|leaf| shape.states.contains(&leaf.1)).collect();
            let wanted: Vec<Vec<usize>> = own.iter().map(|leaf| leaf.2.clone()).collect();
            let Some(jet) = Jet::new(&wanted).filter(|_| !own.is_empty()) else { continue };
            let leaf = |(id, state, axes): &(Id, usize, Vec<usize>)| {
                let [offset, scale] = ansatz.shape.lower_scales.get(level).unwrap_or(&ansatz.shape.scales)[*state];
                Leaf {
                    slot: program.input(*id),
                    partials: slots(*id),
                    output: shape.states.partition_point(|own| own < state),
                    channel: jet.channel(axes).unwrap_or(0),
                    offset: if axes.is_empty() { offset } else { 0.0 },
                    factor: axes.iter().fold(scale, |factor, &k| factor * 2.0 / system.coordinates[k].length()),
                    axes: axes.clone(),
                }
            };
            parts.push(Part { body, leaves: own.into_iter().map(leaf).collect(), jet });
        }
        Term {
            level,
            batches: batches(ansatz, &parts, points, MOST_BATCH),
            parts,
            values: formulas.iter().map(|&id| program.output(id)).collect(),
            columns: columns.iter().map(|own| (program.input(own.0), own.1.to_vec())).collect(),
            numbers: numbers.iter().map(|&(index, id)| (index, program.input(id), slots(id))).collect(),
            calls,
            program,
            rows: points.rows,
            weights: vec![vec![1.0; points.rows]; formulas.len()],
            misfit: None,
        }
    }

    pub(crate) fn formulas(&self) -> usize {
        self.values.len()
    }

    /// The multiplications of a forward pass over all points.
    pub(crate) fn cost(&self, ansatz: &Ansatz) -> f64 {
        let networks = self.parts.iter().map(|part| part.jet.channels() * ansatz.shape.range(part.body).len());
        (self.rows * (networks.sum::<usize>() + 4 * self.program.operations())) as f64
    }

    pub(crate) fn scratch<T: Real>(&self) -> Scratch<T> {
        Scratch {
            traces: self.parts.iter().map(|_| Trace::default()).collect(),
            registers: self.program.registers(MOST_BATCH),
            residuals: Vec::new(),
            slopes: Vec::new(),
            basis: Vec::new(),
        }
    }

    /// Leaves a batch's residuals in `scratch`; with `derivatives`, also what [`Term::backward`] needs.
    pub(crate) fn forward<T: Real>(&self, at: &At<T>, batch: &Batch, scratch: &mut Scratch<T>, derivatives: bool) {
        let (Scratch { traces, registers, residuals, slopes, .. }, count) = (scratch, batch.rows.len());
        for ((part, input), trace) in self.parts.iter().zip(&batch.inputs).zip(traces) {
            trace.input.reset(input.channels(), input.width(), input.points());
            // Rows are padded further in single precision.
            let points = trace.input.points();
            for (to, from) in
                trace.input.all_mut().chunks_exact_mut(points).zip(input.all().chunks_exact(input.points()))
            {
                to.iter_mut().zip(from).for_each(|(to, &from)| *to = T::of(from));
            }
            let (composite, range) = (&at.ansatz.shape.bodies[part.body].composite, at.ansatz.shape.range(part.body));
            composite.forward(self.level, &at.weights[range], &part.jet, trace);
            for leaf in &part.leaves {
                let pairs = registers.get_mut(leaf.slot).iter_mut().zip(trace.output.row(leaf.channel, leaf.output));
                pairs.for_each(|(value, output)| *value = leaf.offset + leaf.factor * output.double());
            }
        }
        for (slot, column) in &self.columns {
            registers.get_mut(*slot)[..count].copy_from_slice(&column[batch.rows.clone()]);
        }
        self.numbers.iter().for_each(|own| registers.get_mut(own.1).fill(at.numbers[own.0]));
        (0..=usize::from(derivatives)).for_each(|stage| self.program.run(stage, registers, at.numbers));
        residuals.clear();
        slopes.clear();
        for (&slot, weights) in self.values.iter().zip(&self.weights) {
            let (values, weights) = (&registers.get(slot)[..count], &weights[batch.rows.clone()]);
            let Some(misfit) = self.misfit else {
                residuals.extend(values.iter().zip(weights).map(|(value, weight)| value * weight));
                slopes.extend(weights);
                continue;
            };
            for ((row, &value), weight) in batch.rows.clone().zip(values).zip(weights) {
                let [residual, slope] = misfit(row, value, 1.0 / weight);
                residuals.push(residual);
                slopes.push(slope);
            }
        }
    }

    /// Adds to `sink` the derivatives of some formulas, each times its entry of `scratch.slopes`.
    pub(crate) fn backward<T: Real>(
        &self,
        at: &At<T>,
        batch: &Batch,
        formulas: Range<usize>,
        scratch: &mut Scratch<T>,
        sink: &mut Sink<T>,
    ) {
        let (Scratch { traces, registers, slopes, basis, .. }, count) = (scratch, batch.rows.len());
        let combined = |partials: &Partials| {
            let mut sums = [0.0; MOST_BATCH];
            for (formula, slot) in formulas.clone().filter_map(|formula| Some((formula, partials[formula]?))) {
                let terms = registers.get(slot).iter().zip(&slopes[formula * count..][..count]);
                sums.iter_mut()
                    .zip(terms)
                    .for_each(|(sum, (&partial, &slope))| *sum += Binary::Chain.apply(partial, slope));
            }
            sums
        };
        for (part, trace) in self.parts.iter().zip(traces).filter(|_| at.lowest <= self.level) {
            trace.adjoint.reset_like(&trace.output);
            for leaf in &part.leaves {
                let pairs = trace.adjoint.row_mut(leaf.channel, leaf.output).iter_mut().zip(combined(&leaf.partials));
                pairs.for_each(|(adjoint, sum)| *adjoint = T::of(leaf.factor * sum));
            }
            let (composite, range) = (&at.ansatz.shape.bodies[part.body].composite, at.ansatz.shape.range(part.body));
            let mut own = match sink {
                Sink::None => Sink::None,
                Sink::Gradient(gradient) => Sink::Gradient(&mut gradient[range.clone()]),
                Sink::Jacobian { block, slots } => Sink::Jacobian { block, slots: &slots[range.clone()] },
            };
            composite.backward(at.lowest..self.level + 1, &at.weights[range], &part.jet, trace, &mut own);
        }
        let first = at.weights.len();
        for (index, _, partials) in &self.numbers {
            sink.add(first + index, combined(partials)[..count].iter().map(|sum| T::of(sum * at.units[*index])));
        }
        for Called { function, orders, arguments, partials } in &self.calls {
            let (own, sums) = (function.parameters(), combined(partials));
            let arguments: Vec<&[f64]> = arguments.iter().map(|&slot| &registers.get(slot)[..count]).collect();
            basis.clear();
            basis.resize(count * own.len(), 0.0);
            function.gradients(orders, &arguments, at.numbers, basis);
            for (k, index) in own.clone().enumerate() {
                let slopes = (0..count).map(|row| T::of(sums[row] * basis[row * own.len() + k] * at.units[index]));
                sink.add(first + index, slopes);
            }
        }
    }

    /// For each formula and point, how far the formula would move if the states moved by their scales over the
    /// distances in which the networks' inputs do; and the sum of the sizes of its terms in derivatives.
    pub(crate) fn sizes(&self, at: &At<f64>) -> Vec<Vec<[f64; 2]>> {
        let (mut sizes, mut scratch) = (vec![vec![[0.0; 2]; self.rows]; self.formulas()], self.scratch());
        for batch in &self.batches {
            self.forward(at, batch, &mut scratch, true);
            for (part, input) in self.parts.iter().zip(&batch.inputs) {
                let pace = |axis: usize, k: usize| {
                    let channel = part.jet.channel(&[axis]).unwrap_or(0);
                    (0..input.width()).map(|feature| input.row(channel, feature)[k].powi(2)).sum::<f64>().sqrt()
                };
                for (leaf, (k, row)) in
                    part.leaves.iter().flat_map(|leaf| batch.rows.clone().enumerate().map(move |own| (leaf, own)))
                {
                    let change = leaf.axes.iter().fold(leaf.factor, |change, &axis| change * pace(axis, k));
                    let value = if leaf.axes.is_empty() { 0.0 } else { scratch.registers.get(leaf.slot)[k].abs() };
                    for (sizes, slot) in sizes.iter_mut().zip(&leaf.partials) {
                        let partial = slot.map_or(0.0, |slot| scratch.registers.get(slot)[k].abs());
                        sizes[row] = [sizes[row][0] + partial * change, sizes[row][1] + partial * value];
                    }
                }
            }
        }
        sizes
    }
}

/// The points of a whole batch, which suits the network kernels in both precisions.
const MOST_BATCH: usize = 96;

/// The point at which terms are evaluated, and the derivatives that are wanted there.
pub(crate) struct At<'a, T> {
    pub ansatz: &'a Ansatz,
    pub weights: &'a [T],
    pub numbers: &'a [f64],
    /// The change of each number that its derivatives refer to.
    pub units: &'a [f64],
    /// The lowest level whose weights get derivatives.
    pub lowest: usize,
}

/// The features of the points, with their derivatives, as input for each part's network.
fn batches(ansatz: &mut Ansatz, parts: &[Part], points: &Points, size: usize) -> Vec<Batch> {
    let mut batches: Vec<Batch> = (0..points.rows)
        .step_by(size)
        .map(|first| Batch { rows: first..points.rows.min(first + size), inputs: Vec::new() })
        .collect();
    for Part { body, jet, .. } in parts {
        let (system, features) = (&mut ansatz.system, &ansatz.features[*body]);
        let mut formulas = Vec::new();
        for (channel, &feature) in
            (0..jet.channels()).flat_map(|channel| features.iter().map(move |own| (channel, own)))
        {
            formulas.push(jet.axes(channel).iter().fold(feature, |formula, &index| {
                let coordinate = system.coordinates[index];
                let slope = system.graph.total(formula, coordinate.axis);
                system.graph.scale(0.5 * coordinate.length(), slope)
            }));
        }
        let columns = evaluate(system, &formulas, points, &[], |_, _| f64::NAN);
        for Batch { rows, inputs } in &mut batches {
            let mut input = Block::default();
            input.reset(jet.channels(), features.len(), rows.len());
            for (k, column) in columns.iter().enumerate() {
                input.row_mut(k / features.len(), k % features.len())[..rows.len()]
                    .copy_from_slice(&column[rows.clone()]);
            }
            inputs.push(input);
        }
    }
    batches
}

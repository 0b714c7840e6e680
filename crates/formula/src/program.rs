//! Evaluates formulas at a batch of points.
//!
//! Every node has a register of its own: one number if it is the same at all points, and otherwise
//! one for each point. A program is cut into stages, so that what depends only on inputs that seldom
//! change is computed once, and what only some callers need can be left out.

use crate::{Binary, Function, Graph, Id, Node, Unary, vector};
use multiversion::multiversion;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Registers hold a whole number of these.
const LANES: usize = 4;
/// The most arguments of a call.
pub const MOST_ARGUMENTS: usize = 16;

/// A node whose value the caller supplies.
#[derive(Clone, Copy, Debug)]
pub struct Input {
    /// The node.
    pub id: Id,
    /// Whether it differs between points.
    pub varies: bool,
    /// The first stage that may read it.
    pub stage: usize,
}

/// Where a node's value is kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slot {
    index: u32,
    varies: bool,
}

#[derive(Clone, Debug)]
enum Operation {
    Unary(Unary, u32),
    Binary(Binary, u32, u32),
    Select(u32, u32, u32),
    Call(u32),
    /// Copies a uniform register to every point.
    Spread(u32),
}

#[derive(Clone, Debug)]
struct Called {
    function: Arc<dyn Function>,
    orders: Vec<u8>,
    arguments: Vec<u32>,
}

/// Uniform operations come first: they never read a varying register.
#[derive(Clone, Debug, Default)]
struct Stage {
    uniform: Vec<(Operation, u32)>,
    varying: Vec<(Operation, u32)>,
}

/// Compiled formulas.
#[derive(Clone, Debug)]
pub struct Program {
    stages: Vec<Stage>,
    calls: Vec<Called>,
    constants: Vec<f64>,
    varying: u32,
    slots: FxHashMap<Id, (Slot, usize)>,
    spread: FxHashMap<Id, Slot>,
}

/// The values of one batch.
#[derive(Clone, Debug)]
pub struct Registers {
    uniform: Vec<f64>,
    varying: Vec<f64>,
    points: usize,
    stride: usize,
}

impl Registers {
    /// How many points the batch has.
    pub fn points(&self) -> usize {
        self.points
    }

    /// The value at each point, or the one value of a uniform register.
    #[inline(always)]
    pub fn get(&self, slot: Slot) -> &[f64] {
        let index = slot.index as usize;
        if slot.varies { &self.varying[index * self.stride..][..self.points] } else { &self.uniform[index..=index] }
    }

    /// The same, to write an input.
    #[inline(always)]
    pub fn get_mut(&mut self, slot: Slot) -> &mut [f64] {
        let index = slot.index as usize;
        match slot.varies {
            true => &mut self.varying[index * self.stride..][..self.points],
            false => &mut self.uniform[index..=index],
        }
    }
}

impl Program {
    /// Compiles groups of outputs. With `last` the latest stage of any input, stage `last + g`
    /// completes group `g`, and needs all stages before it. A leaf that is no input is NaN.
    pub fn compile(graph: &Graph, inputs: &[Input], groups: &[&[Id]]) -> Program {
        let last = inputs.iter().map(|input| input.stage).max().unwrap_or(0);
        let mut program = Program {
            stages: vec![Stage::default(); last + groups.len().max(1)],
            calls: Vec::new(),
            constants: Vec::new(),
            varying: 0,
            slots: FxHashMap::default(),
            spread: FxHashMap::default(),
        };
        for input in inputs {
            let slot = program.allocate(input.varies, 0.0);
            program.slots.insert(input.id, (slot, input.stage));
        }
        let batched = program.varying > 0;
        for (group, outputs) in groups.iter().enumerate() {
            for id in graph.reachable(outputs, |id, node| !node.is_operator() && !program.slots.contains_key(&id)) {
                if !program.slots.contains_key(&id) {
                    program.emit(graph, id, last, group);
                }
            }
            if batched {
                outputs.iter().for_each(|&id| _ = program.spread(id));
            }
        }
        program
    }

    fn allocate(&mut self, varies: bool, value: f64) -> Slot {
        if varies {
            self.varying += 1;
            return Slot { index: self.varying - 1, varies };
        }
        self.constants.push(value);
        Slot { index: self.constants.len() as u32 - 1, varies }
    }

    fn spread(&mut self, id: Id) -> Slot {
        let (slot, stage) = self.slots[&id];
        if slot.varies || self.spread.contains_key(&id) {
            return self.output(id);
        }
        let copy = self.allocate(true, 0.0);
        self.stages[stage].varying.push((Operation::Spread(slot.index), copy.index));
        self.spread.insert(id, copy);
        copy
    }

    fn emit(&mut self, graph: &Graph, id: Id, last: usize, group: usize) {
        let node = graph.node(id);
        if node.is_operator() || matches!(node, Node::Constant(_) | Node::Symbol(_)) {
            let slot = self.allocate(false, graph.value(id).unwrap_or(f64::NAN));
            self.slots.insert(id, (slot, 0));
            return;
        }
        let varies = node.operands().any(|operand| self.slots[&operand].0.varies);
        let earliest = node.operands().map(|operand| self.slots[&operand].1).max().unwrap_or(0);
        let stage = if earliest < last { earliest } else { last + group };
        let mut read = |operand: Id| if varies { self.spread(operand).index } else { self.slots[&operand].0.index };
        let operation = match *node {
            Node::Unary(function, a) => Operation::Unary(function, read(a)),
            Node::Binary(function, a, b) => Operation::Binary(function, read(a), read(b)),
            Node::Select(test, a, b) => Operation::Select(read(test), read(a), read(b)),
            Node::Call(ref call) => {
                let arguments = call.arguments.iter().map(|&argument| read(argument)).collect();
                let function = graph.function(call.function).clone();
                self.calls.push(Called { function, orders: call.orders.clone(), arguments });
                Operation::Call(self.calls.len() as u32 - 1)
            }
            _ => unreachable!("leaves have no operation"),
        };
        let slot = self.allocate(varies, 0.0);
        let list = &mut self.stages[stage];
        if varies { &mut list.varying } else { &mut list.uniform }.push((operation, slot.index));
        self.slots.insert(id, (slot, stage));
    }

    /// Where an input is written.
    pub fn input(&self, id: Id) -> Slot {
        self.slots[&id].0
    }

    /// Where an output is read. It has a value for each point if any input varies.
    pub fn output(&self, id: Id) -> Slot {
        self.spread.get(&id).copied().unwrap_or(self.slots[&id].0)
    }

    /// The stage that computes a node.
    pub fn stage_of(&self, id: Id) -> usize {
        self.slots[&id].1
    }

    /// How many operations a full run takes at each point.
    pub fn operations(&self) -> usize {
        self.stages.iter().map(|stage| stage.uniform.len() + stage.varying.len()).sum()
    }

    /// Registers for a batch of this many points.
    pub fn registers(&self, points: usize) -> Registers {
        let stride = points.next_multiple_of(LANES);
        // Spare lanes start at 1, where every function has a value and takes its fast path.
        Registers {
            uniform: self.constants.clone(),
            varying: vec![1.0; self.varying as usize * stride],
            points,
            stride,
        }
    }

    /// Runs every stage.
    pub fn run_all(&self, registers: &mut Registers, parameters: &[f64]) {
        (0..self.stages.len()).for_each(|stage| self.run(stage, registers, parameters));
    }

    /// Runs one stage. Unknown functions read their shape from `parameters`.
    #[inline]
    pub fn run(&self, stage: usize, registers: &mut Registers, parameters: &[f64]) {
        let stage = &self.stages[stage];
        if !stage.uniform.is_empty() {
            run_uniform(&stage.uniform, &self.calls, &mut registers.uniform, parameters);
        }
        if !stage.varying.is_empty() {
            run_varying(&stage.varying, &self.calls, registers, parameters);
        }
    }
}

impl Called {
    #[inline(never)]
    fn evaluate(&self, earlier: &[f64], stride: usize, parameters: &[f64], values: &mut [f64]) {
        let mut arguments: [&[f64]; MOST_ARGUMENTS] = [&[]; MOST_ARGUMENTS];
        for (argument, &index) in arguments.iter_mut().zip(&self.arguments) {
            *argument = &earlier[index as usize * stride..][..values.len()];
        }
        self.function.evaluate(&self.orders, &arguments[..self.arguments.len()], parameters, values);
    }
}

fn run_uniform(operations: &[(Operation, u32)], calls: &[Called], values: &mut [f64], parameters: &[f64]) {
    for (operation, target) in operations {
        values[*target as usize] = match *operation {
            Operation::Binary(function, a, b) => function.apply(values[a as usize], values[b as usize]),
            Operation::Unary(function, a) => function.apply(values[a as usize]),
            Operation::Select(test, a, b) => values[if values[test as usize] != 0.0 { a } else { b } as usize],
            Operation::Call(call) => {
                let mut value = [0.0];
                calls[call as usize].evaluate(values, 1, parameters, &mut value);
                value[0]
            }
            Operation::Spread(a) => values[a as usize],
        };
    }
}

#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2"))]
fn run_varying(operations: &[(Operation, u32)], calls: &[Called], registers: &mut Registers, parameters: &[f64]) {
    let (stride, points) = (registers.stride, registers.points);
    for (operation, target) in operations {
        // Registers are numbered in order of first use, so every operand lies before the target.
        let (earlier, rest) = registers.varying.split_at_mut(*target as usize * stride);
        let out = &mut rest[..stride];
        let read = |index: u32| &earlier[index as usize * stride..][..stride];
        // Naming the function in each arm gives it a loop of its own.
        macro_rules! loops {
            ($function:ident, $kind:ident: $($name:ident)*; $each:ident $operands:tt; $($rest:tt)*) => {
                match $function {
                    $($kind::$name => $each(out, $operands, &$kind::$name),)*
                    $($rest)*
                    _ => $each(out, $operands, &$function),
                }
            };
        }
        match *operation {
            Operation::Binary(function, a, b) => {
                let (a, b) = (read(a), read(b));
                loops!(function, Binary: Add Subtract Multiply Chain Divide Min Max Less LessOrEqual Equal; each_pair [a, b];
                    Binary::Power if all(a, vector::ln_holds) => {
                        for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
                            *out = b * vector::ln(a);
                        }
                        match all(out, vector::exp_holds) {
                            true => out.iter_mut().for_each(|out| *out = vector::exp(*out)),
                            false => each_pair(out, [a, b], &function),
                        }
                    }
                );
            }
            Operation::Unary(function, a) => {
                let a = read(a);
                loops!(function, Unary: Negate Magnitude Abs Sign Sqrt; each a;
                    Unary::Exp => mostly(out, a, vector::exp, vector::exp_holds, f64::exp),
                    Unary::Log => mostly(out, a, vector::ln, vector::ln_holds, f64::ln),
                );
            }
            Operation::Select(test, a, b) => {
                for (((out, &test), &a), &b) in out.iter_mut().zip(read(test)).zip(read(a)).zip(read(b)) {
                    *out = if test != 0.0 { a } else { b };
                }
            }
            Operation::Call(call) => calls[call as usize].evaluate(earlier, stride, parameters, &mut out[..points]),
            Operation::Spread(a) => out.fill(registers.uniform[a as usize]),
        }
    }
}

#[inline(always)]
fn each(out: &mut [f64], a: &[f64], function: &Unary) {
    for (out, &a) in out.iter_mut().zip(a) {
        *out = function.apply(a);
    }
}

#[inline(always)]
fn each_pair(out: &mut [f64], [a, b]: [&[f64]; 2], function: &Binary) {
    for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
        *out = function.apply(a, b);
    }
}

#[inline(always)]
fn all(values: &[f64], holds: impl Fn(f64) -> bool) -> bool {
    values.iter().fold(true, |all, &value| all & holds(value))
}

/// Applies `fast` everywhere, then `exact` at the rare points where `fast` does not hold.
#[inline(always)]
fn mostly(out: &mut [f64], a: &[f64], fast: impl Fn(f64) -> f64, holds: impl Fn(f64) -> bool, exact: fn(f64) -> f64) {
    for (out, &a) in out.iter_mut().zip(a) {
        *out = fast(a);
    }
    if !all(a, &holds) {
        out.iter_mut().zip(a).filter(|(_, a)| !holds(**a)).for_each(|(out, &a)| *out = exact(a));
    }
}

//! Finds the places along one coordinate where the equations are not smooth: the switches of `if`,
//! the knots of tables, and named positions. Elements and steps end there, and move with them when
//! they depend on a parameter, which is what gives such a parameter its derivative.

use crate::grid::Mark;
use crate::lanes::WIDTH;
use crate::run::Run;
use formula::{Axis, Binary, Function, Graph, Id, Input, Node, Program, Registers, Slot, Symbol, Unary, Uses};
use std::sync::Arc;

/// A switch that is not linear in the coordinate is sought among this many samples.
const SAMPLES: f64 = 4096.0;
/// The most steps of one `floor` that become marks; finer ones are left to error control.
const MOST_STEPS: f64 = 1e6;
/// The feet of a Gaussian pulse, in standard deviations.
const PULSE_REACH: f64 = 5.5;

/// The values of a formula at which something happens.
#[derive(Clone, Debug)]
enum Levels {
    Zero { jump: bool },
    Whole,
    Knots(Arc<dyn Function>, usize),
}

#[derive(Clone, Debug)]
struct Switch {
    program: Program,
    inputs: Vec<(Symbol, Slot)>,
    value: Slot,
    slope: Slot,
    by_parameter: Vec<(usize, Slot)>,
    linear: bool,
    levels: Levels,
}

#[derive(Clone, Debug, Default)]
pub struct Switches {
    switches: Vec<Switch>,
    /// How many of the switches, at the front, are named positions.
    named: usize,
}

impl Switches {
    /// The switches in `terms` along `axis`, after one for each of `positions`.
    pub fn find(graph: &mut Graph, axis: Axis, positions: &[Id], terms: &[Id]) -> Switches {
        let coordinate = graph.symbol(Symbol::Coordinate(axis));
        let mut found: Vec<(Id, Levels)> = Vec::new();
        for &position in positions {
            found.push((graph.subtract(coordinate, position), Levels::Zero { jump: true }));
        }
        for id in graph.within(terms) {
            match graph.node(id).clone() {
                Node::Binary(kind @ (Binary::Less | Binary::LessOrEqual | Binary::Min | Binary::Max), a, b) => {
                    found.push((
                        graph.subtract(a, b),
                        Levels::Zero { jump: !matches!(kind, Binary::Min | Binary::Max) },
                    ));
                }
                Node::Unary(kind @ (Unary::Abs | Unary::Sign), a) => {
                    found.push((a, Levels::Zero { jump: kind == Unary::Sign }))
                }
                Node::Unary(Unary::Floor, a) => found.push((a, Levels::Whole)),
                // Marks at the centre and the feet of a pulse keep a narrow one from slipping between samples.
                Node::Unary(Unary::Exp, a) if !graph.uses(a).any(Uses::STATE) => {
                    let slope = graph.partial(a, coordinate);
                    if graph.root(slope, coordinate).is_some() {
                        let curvature = graph.partial(slope, coordinate);
                        let square = graph.scale(-PULSE_REACH * PULSE_REACH, curvature);
                        let reach = graph.unary(Unary::Sqrt, square);
                        let flanks = [slope, graph.add(slope, reach), graph.subtract(slope, reach)];
                        found.extend(flanks.map(|formula| (formula, Levels::Zero { jump: false })));
                    }
                }
                Node::Call(call) => {
                    let function = graph.function(call.function);
                    found.extend(
                        call.arguments.iter().enumerate().map(|(k, &a)| (a, Levels::Knots(function.clone(), k))),
                    );
                }
                _ => {}
            }
        }
        let mut switches = Vec::new();
        for (index, (formula, levels)) in found.into_iter().enumerate() {
            let is_coordinate = |id: &Id| matches!(graph.node(*id), Node::Symbol(Symbol::Coordinate(_)));
            let is_along = graph.within(&[formula]).into_iter().filter(is_coordinate).eq([coordinate]);
            if index < positions.len() || (is_along && !graph.uses(formula).any(Uses::STATE | Uses::NORMAL)) {
                switches.push(Switch::compile(graph, formula, coordinate, levels));
            }
        }
        Switches { switches, named: positions.len() }
    }

    /// Whether any mark depends on a parameter, given that only so many of the named positions are marks.
    pub fn move_with_parameters(&self, named: usize) -> bool {
        let (positions, others) = self.switches.split_at(self.named);
        positions.iter().take(named).chain(others).any(|switch| !switch.by_parameter.is_empty())
    }

    /// The named positions.
    pub fn positions(&self, run: &Run) -> Vec<Mark> {
        let position = |(source, switch): (usize, &Switch)| {
            let mut reader = Reader::new(switch, run);
            let at = -reader.value(0.0) + 0.0;
            Mark { sources: vec![source], ..reader.mark(at, (source, 0), true) }
        };
        self.switches[..self.named].iter().enumerate().map(position).collect()
    }

    /// Every mark from one end to the other, in order. `named` are the positions that join them.
    pub fn marks(&self, ends: [Mark; 2], named: &[Mark], run: &Run) -> Vec<Mark> {
        let mut marks = ends.to_vec();
        Mark::merge(&mut marks, named.to_vec());
        for (source, switch) in self.switches.iter().enumerate().skip(self.named) {
            let mut reader = Reader::new(switch, run);
            let span = [ends[0].at, ends[1].at];
            let roots = if switch.linear { reader.linear_roots(span) } else { reader.sampled_roots(&marks) };
            let found = roots.into_iter().map(|(at, ordinal, jump)| reader.mark(at, (source, ordinal), jump));
            Mark::merge(&mut marks, found.collect());
        }
        marks
    }
}

impl Switch {
    fn compile(graph: &mut Graph, formula: Id, coordinate: Id, levels: Levels) -> Switch {
        let formula = graph.expand(formula);
        let symbols = graph.symbols(&[formula]);
        let slope = graph.partial(formula, coordinate);
        let mut by_parameter = Vec::new();
        for &(symbol, id) in &symbols {
            if let Symbol::Parameter(index) = symbol {
                by_parameter.push((index, graph.partial(formula, id)));
            }
        }
        let inputs: Vec<Input> = symbols.iter().map(|&(_, id)| Input { id, varies: false, stage: 0 }).collect();
        let derivatives: Vec<Id> = by_parameter.iter().map(|pair| pair.1).chain([slope]).collect();
        let program = Program::compile(graph, &inputs, &[&[formula], &derivatives]);
        Switch {
            inputs: symbols.iter().map(|&(symbol, id)| (symbol, program.input(id))).collect(),
            value: program.output(formula),
            slope: program.output(slope),
            by_parameter: by_parameter.iter().map(|&(index, id)| (index, program.output(id))).collect(),
            linear: graph.root(formula, coordinate).is_some(),
            levels,
            program,
        }
    }

    /// The levels between two values, each with its number and whether it is a jump.
    fn levels_between(&self, a: f64, b: f64) -> Vec<(f64, i64, bool)> {
        let (low, high) = (a.min(b), a.max(b));
        match &self.levels {
            _ if a.is_nan() || b.is_nan() || low == high => Vec::new(),
            Levels::Zero { jump } => (low <= 0.0 && high >= 0.0).then_some((0.0, 0, *jump)).into_iter().collect(),
            Levels::Whole if high - low > MOST_STEPS => Vec::new(),
            Levels::Whole => (low.ceil() as i64..=high.floor() as i64).map(|n| (n as f64, n, true)).collect(),
            Levels::Knots(function, argument) => {
                let knots = function.breaks(*argument);
                let inside = knots.partition_point(|knot| knot.at < low)..knots.partition_point(|knot| knot.at <= high);
                inside.map(|k| (knots[k].at, k as i64, knots[k].jump)).collect()
            }
        }
    }
}

struct Reader<'a> {
    switch: &'a Switch,
    registers: Registers,
    run: &'a Run<'a>,
}

impl<'a> Reader<'a> {
    fn new(switch: &'a Switch, run: &'a Run<'a>) -> Self {
        let mut registers = switch.program.registers(1);
        for &(symbol, slot) in &switch.inputs {
            match symbol {
                Symbol::Parameter(index) => registers.get_mut(slot)[0] = run.parameters[index],
                Symbol::Input(index) => registers.get_mut(slot)[0] = run.inputs[index],
                _ => {}
            }
        }
        Reader { switch, registers, run }
    }

    fn value(&mut self, at: f64) -> f64 {
        for &(_, slot) in self.switch.inputs.iter().filter(|input| matches!(input.0, Symbol::Coordinate(_))) {
            self.registers.get_mut(slot)[0] = at;
        }
        self.switch.program.run(0, &mut self.registers, self.run.parameters);
        self.registers.get(self.switch.value)[0]
    }

    fn slope(&mut self, at: f64) -> f64 {
        self.value(at);
        self.switch.program.run(1, &mut self.registers, self.run.parameters);
        self.registers.get(self.switch.slope)[0]
    }

    fn mark(&mut self, at: f64, key: (usize, i64), jump: bool) -> Mark {
        let mut motion = Vec::new();
        if !self.switch.by_parameter.is_empty() {
            let slope = self.slope(at);
            motion.resize(self.run.width(), 0.0);
            for &(index, slot) in self.switch.by_parameter.iter().filter(|_| slope != 0.0) {
                let speed = -self.registers.get(slot)[0] / slope;
                for group in self.run.groups_moving(index..index + 1) {
                    let moved = motion[group * WIDTH..].iter_mut().zip(self.run.seed(index, group).0);
                    moved.for_each(|(motion, seed)| *motion += speed * seed);
                }
            }
        }
        Mark { at, key, jump, motion, sources: Vec::new() }
    }

    fn linear_roots(&mut self, span: [f64; 2]) -> Vec<(f64, i64, bool)> {
        let (offset, slope) = (self.value(0.0), self.slope(0.0));
        let levels = self.switch.levels_between(self.value(span[0]), self.value(span[1]));
        levels.into_iter().map(|(level, ordinal, jump)| ((level - offset) / slope, ordinal, jump)).collect()
    }

    /// Samples between the marks found so far, since the formula may jump at those, then bisects.
    fn sampled_roots(&mut self, marks: &[Mark]) -> Vec<(f64, i64, bool)> {
        let length = marks[marks.len() - 1].at - marks[0].at;
        let mut roots = Vec::new();
        for pair in marks.windows(2) {
            let [from, to] = pair[0].window(&pair[1]);
            let count = (SAMPLES * (to - from) / length).ceil().max(4.0);
            let mut last = (from, self.value(from));
            for sample in 1..=count as usize {
                let at = from + (to - from) * (sample as f64 / count);
                let next = (at, self.value(at));
                for (level, _, jump) in self.switch.levels_between(last.1, next.1) {
                    let mut bracket = [last.0, next.0];
                    for _ in 0..60 {
                        let middle = 0.5 * (bracket[0] + bracket[1]);
                        let crossed = (self.value(middle) - level) * (last.1 - level) <= 0.0;
                        bracket[usize::from(crossed)] = middle;
                    }
                    roots.push((bracket[1], roots.len() as i64, jump));
                }
                last = next;
            }
        }
        roots
    }
}

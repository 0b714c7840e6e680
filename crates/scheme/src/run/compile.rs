//! From a tape to a plan: what is needed, what is fused, where each array lies, and which body each step is in.

use super::map::Map;
use super::march::March;
use super::memory::Place;
use super::newton::Root;
use super::step::{Kind, Step};
use super::{Binding, Plan};
use crate::Array;
use crate::moves::Moves;
use crate::tape::{Fault, MOST_ENTRIES, Node, Op, Pointwise, Record, Tape, UNKNOWNS};
use formula::{Id, Symbol, Uses};
use rustc_hash::FxHashMap;

/// A formula is cut at this many operations, since each of its inputs gets a derivative of the whole.
const MOST_FUSED: usize = 100;
/// What a step costs before its first entry, in operations.
const OVERHEAD: usize = 60;

struct Compiler<'a> {
    record: &'a Record,
    binding: &'a mut dyn Binding,
    /// For each node that is needed, the node that stores it: itself, or the formula that it is fused into.
    owners: Vec<Option<usize>>,
    /// The nodes fused into each formula, and the histories of each loop, last first.
    members: FxHashMap<usize, Vec<usize>>,
    places: Vec<Place>,
    /// The steps of each body that is still to be closed, by its variable.
    bodies: FxHashMap<usize, Vec<Step>>,
    states: FxHashMap<usize, usize>,
}

impl Plan {
    /// Compiles the computation of `outputs`, and computes whatever depends on no unknown.
    pub fn new(tape: &Tape, outputs: &[&Array], binding: &mut dyn Binding) -> Result<Plan, Fault> {
        let record = tape.lock();
        record.fault.clone().map_or(Ok(()), Err)?;
        if outputs.iter().any(|output| !output.tape.is(tape) || record.nodes[output.node].body.is_some()) {
            let message = "an array comes from inside a root or a loop, or from another scheme".into();
            return Err(Fault { message, remedy: "return it from that function, as one more state" });
        }
        let (count, parameters) = (record.nodes.len(), binding.parameters());
        let mut compiler = Compiler {
            record: &record,
            binding,
            owners: vec![None; count],
            members: FxHashMap::default(),
            places: vec![Place::default(); count],
            bodies: FxHashMap::default(),
            states: FxHashMap::default(),
        };
        compiler.fuse(outputs);
        let extent = compiler.allot(parameters)?;
        let (mut constants, mut steps) = (Vec::new(), Vec::new());
        for (id, node) in record.nodes.iter().enumerate() {
            let Some(step) = compiler.step(id) else { continue };
            match node.body {
                Some(variable) => compiler.bodies.entry(variable).or_default().push(step),
                None if node.reads == 0 => constants.push(step),
                None => steps.push(step),
            }
        }
        let outputs = outputs.iter().map(|output| compiler.places[output.node]).collect();
        let plan = Plan {
            constants,
            steps,
            outputs,
            parameters,
            extent,
            states: compiler.states.len(),
            spare: Default::default(),
        };
        drop(record);
        Ok(Plan { spare: vec![plan.memory()?].into(), ..plan })
    }

    /// Whether an array depends on any unknown.
    pub fn varies(array: &Array) -> bool {
        array.tape.lock().nodes[array.node].reads & UNKNOWNS != 0
    }
}

impl Compiler<'_> {
    /// An elementwise node is fused into a formula that is its only user, has its length, and runs as often.
    fn fuse(&mut self, outputs: &[&Array]) {
        let nodes = &self.record.nodes;
        let is_pointwise = |node: &Node| matches!(node.op, Op::Pointwise(_));
        outputs.iter().for_each(|output| self.owners[output.node] = Some(output.node));
        for (id, node) in nodes.iter().enumerate().rev() {
            let Some(mut owner) = self.owners[id] else { continue };
            if self.members.get(&owner).is_some_and(|members| members.len() >= MOST_FUSED) {
                (owner, self.owners[id]) = (id, Some(id));
            }
            match node.op {
                Op::Pointwise(_) => self.members.entry(owner).or_default().push(id),
                Op::History(_) => self.members.entry(node.operands[0]).or_default().push(id),
                _ => {}
            }
            for &operand in &node.operands {
                let (own, formula) = (&nodes[operand], &nodes[owner]);
                let fits = is_pointwise(own) && is_pointwise(node) && own.len == formula.len;
                let as_often = own.body == formula.body && (own.reads == 0) == (formula.reads == 0);
                let is_only = self.owners[operand].is_none_or(|other| other == owner);
                self.owners[operand] = Some(if fits && as_often && is_only { owner } else { operand });
            }
        }
    }

    /// Gives every array its place, and returns the end of those that can change and of all.
    fn allot(&mut self, parameters: usize) -> Result<[usize; 2], Fault> {
        // One spare entry keeps the stride of the tangents above zero.
        let (nodes, mut end, mut extent) = (&self.record.nodes, parameters + 1, [0; 2]);
        for (constant, extent) in [false, true].into_iter().zip(&mut extent) {
            for (id, node) in nodes
                .iter()
                .enumerate()
                .filter(|own| self.owners[own.0] == Some(own.0) && (own.1.reads == 0) == constant)
            {
                let (mut start, mut len) = (end, node.len);
                match node.op {
                    Op::Numbers(unknown) => start = self.binding.first(unknown),
                    Op::Slice(first) => start = self.places[node.operands[0]].start + first,
                    Op::History(_) => start = self.places[id].start,
                    Op::Loop { .. } => {
                        for &history in &self.members[&id] {
                            (self.places[history].start, end) = (end, end.saturating_add(nodes[history].len));
                        }
                        len = end - start;
                    }
                    _ => end += len,
                }
                if end > MOST_ENTRIES {
                    let remedy = "use fewer entries of a loop's states, and write repeated steps as a loop";
                    return Err(node.site.fault(
                        "array",
                        format!("with it the scheme holds over {MOST_ENTRIES} numbers"),
                        remedy,
                    ));
                }
                self.places[id] = Place { start, len, moves: node.moves };
            }
            *extent = end;
        }
        Ok(extent)
    }

    fn step(&mut self, id: usize) -> Option<Step> {
        let node = Some(&self.record.nodes[id]).filter(|_| self.owners[id] == Some(id))?;
        let mut inputs: Vec<Place> = node.operands.iter().map(|&operand| self.places[operand]).collect();
        let moved = inputs.iter().map(|input| input.len).sum::<usize>() + node.len;
        let mut body = || self.bodies.remove(&node.operands[0]).unwrap_or_default();
        let (kind, work) = match &node.op {
            Op::Numbers(_) | Op::Variable | Op::Slice(_) | Op::History(_) => return None,
            Op::Constant(values) => (Kind::Constant(values.clone()), 0),
            Op::Route(moves) => (Kind::Route(moves.clone()), moved),
            Op::Pick(chooser) => (Kind::Pick(chooser.clone()), 10 * node.len),
            Op::Factor(sparsity) => (Kind::Factor(sparsity.clone()), 3 * sparsity.work()),
            Op::Solve(sparsity) => (
                Kind::Solve(sparsity.clone(), self.states[&node.operands[0]]),
                sparsity.work() * (node.len / sparsity.size),
            ),
            Op::Custom(operation) => (Kind::Custom(operation.clone()), 10_000 + 20 * moved),
            Op::Root { colouring, parts } => (
                Kind::Root(Root { colouring: colouring.clone(), parts: parts.clone(), body: body() }.into()),
                colouring.sparsity.work(),
            ),
            &Op::Loop { steps } => (Kind::March(March { steps, body: body(), records: self.records(id) }.into()), 0),
            Op::Pointwise(_) => {
                let (formula, leaves) = self.formula(id);
                let map = Map::new(self.binding.graph(), formula, &leaves, node.len);
                let work = map.operations() * node.len;
                inputs = leaves.into_iter().map(|leaf| leaf.1).collect();
                (Kind::Map(map.into()), work)
            }
        };
        let state = self.states.len();
        self.states.insert(id, state);
        Some(Step {
            kind,
            inputs,
            out: self.places[id],
            state,
            work: (OVERHEAD + work) as f64,
            site: node.site.clone(),
        })
    }

    /// The formula that ends in a node, and where each of its leaves lies.
    fn formula(&mut self, id: usize) -> (Id, Vec<(Id, Place)>) {
        let (mut known, mut leaves) = (FxHashMap::<usize, Id>::default(), Vec::new());
        for member in self.members.remove(&id).into_iter().flatten().rev() {
            let (node, graph) = (&self.record.nodes[member], self.binding.graph());
            let mut read = |&operand: &usize| {
                *known.entry(operand).or_insert_with(|| match self.record.number(operand) {
                    Some(value) => graph.constant(value),
                    None => leaves.push_mut((graph.fresh(Uses::NOTHING), self.places[operand])).0,
                })
            };
            let operands: Vec<Id> = node.operands.iter().map(&mut read).collect();
            let formula = match &node.op {
                &Op::Pointwise(Pointwise::Unary(function)) => graph.unary(function, operands[0]),
                &Op::Pointwise(Pointwise::Binary(function)) => graph.binary(function, operands[0], operands[1]),
                Op::Pointwise(Pointwise::Call(unknown, orders)) => self.call(*unknown, orders, &operands),
                _ => graph.select(operands[0], operands[1], operands[2]),
            };
            known.insert(member, formula);
        }
        let parameter = |(symbol, leaf)| match symbol {
            Symbol::Parameter(start) => Some((leaf, Place { start, len: 1, moves: UNKNOWNS })),
            _ => None,
        };
        leaves.extend(self.binding.graph().symbols(&[known[&id]]).into_iter().filter_map(parameter));
        (known[&id], leaves)
    }

    fn call(&mut self, unknown: usize, orders: &[u8], arguments: &[Id]) -> Id {
        let leaves: Vec<Id> = arguments.iter().map(|_| self.binding.graph().fresh(Uses::NOTHING)).collect();
        let (value, graph) = (self.binding.call(unknown, &leaves), self.binding.graph());
        let along = leaves.iter().zip(orders).flat_map(|(&leaf, &order)| std::iter::repeat_n(leaf, order.into()));
        let derivative = along.fold(value, |formula, leaf| graph.partial(formula, leaf));
        graph.substitute(derivative, &leaves.into_iter().zip(arguments.iter().copied()).collect::<Vec<_>>())
    }

    /// What a loop keeps of each state.
    fn records(&self, id: usize) -> Vec<(usize, Moves)> {
        let (nodes, mut kept) = (&self.record.nodes, Vec::new());
        let width = nodes[nodes[id].operands[0]].len;
        for &history in &self.members[&id] {
            let Op::History(own) = &nodes[history].op else { continue };
            let first = self.places[history].start - self.places[id].start;
            let entry =
                |k: usize| [own.place(k, width) / width, own.place(k, width) % width, first + k].map(|own| own as u32);
            kept.extend((0..nodes[history].len).map(entry));
        }
        kept.sort_by_key(|entry| entry[0]);
        let moves = |all: &[[u32; 3]]| Moves::new(all.iter().map(|&[_, from, to]| [from as usize, to as usize]));
        kept.chunk_by(|a, b| a[0] == b[0]).map(|all| (all[0][0] as usize, moves(all))).collect()
    }
}

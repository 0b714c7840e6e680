//! Compiles a weak form into two blocks: the interior, at every node of every element, and the
//! terms that stand at single points.
//!
//! A block reads the vector of unknowns through ports, and each output goes back to the residual
//! through the transpose of a port. A rate `dt(S)` is `(S − memory)·shift`, where the time stepper
//! supplies the memory and the shift, so one differentiation gives the whole stage Jacobian.

use crate::boundary::{Closure, Shape};
use crate::equations::State;
use crate::reduce::{Balance, Lumped, X};
use crate::stabilise;
use formula::{Axis, Call, Function, Graph, Id, Input, Node, Program, Slot, Symbol, Unary, Uses};
use std::sync::Arc;

/// The stages of a block's program.
pub mod stage {
    pub const FIXED: usize = 0;
    pub const TIME: usize = 1;
    pub const RESIDUAL: usize = 2;
    pub const JACOBIAN: usize = 3;
    pub const TANGENT: usize = 4;
    pub const DIAGNOSIS: usize = 5;
}

/// Reduced equations with what holds at the ends of space.
#[derive(Clone, Debug)]
pub struct Form {
    pub fields: Vec<Balance>,
    pub lumped: Vec<Lumped>,
    pub ends: [Vec<Closure>; 2],
    /// Where space wraps round, the first of the lumped states that carry each field's flux across the seam.
    pub seam: Option<usize>,
}

impl Form {
    /// Puts an equation that needs no boundary condition in the place of a field's own.
    pub fn replace_field(&mut self, graph: &mut Graph, field: usize, balance: Balance) {
        self.fields[field] = balance;
        for closure in self.ends.iter_mut().filter_map(|end| end.get_mut(field)) {
            *closure = Closure { term: Id::ZERO, replaces: false, line: balance.line };
        }
        if let Some(seam) = self.seam {
            self.lumped[seam + field] = Lumped::local(State::Lumped(seam + field).id(graph), balance.line);
        }
    }

    pub fn change_terms(&mut self, mut change: impl FnMut(Id) -> Id) {
        let fields = self.fields.iter_mut().flat_map(|e| [&mut e.flux, &mut e.source]);
        let lumped = self.lumped.iter_mut().flat_map(|e| [&mut e.local, &mut e.integrand]);
        let ends = self.ends.iter_mut().flatten().map(|closure| &mut closure.term);
        fields.chain(lumped).chain(ends).for_each(|term| *term = change(*term));
    }

    pub fn terms(&self) -> Vec<Id> {
        let mut terms = Vec::new();
        self.clone().change_terms(|term| {
            terms.push(term);
            term
        });
        terms
    }
}

/// A linear reading of the vector of unknowns. Slopes are along the reference element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Port {
    Value(usize),
    Slope(usize),
    Lumped(usize),
    SiteValue { site: usize, field: usize },
    SiteSlope { site: usize, field: usize },
}

/// An input that is no state, and moves with the parameters.
#[derive(Clone, Debug)]
pub enum Channel {
    Parameter(usize),
    Time,
    Shift,
    /// The coordinate of each node, or of one site.
    Position(Option<usize>),
    /// Half the length of the element there.
    Stretch(Option<usize>),
    /// The value of an unknown function.
    Call {
        function: Arc<dyn Function>,
        orders: Vec<u8>,
        arguments: Vec<Slot>,
        varies: bool,
    },
}

impl Channel {
    /// Whether it is a parameter or an unknown function, rather than geometry or time.
    pub fn is_unknown(&self) -> bool {
        matches!(self, Channel::Parameter(_) | Channel::Call { .. })
    }
}

/// An input that is no state and has no derivative.
#[derive(Clone, Copy, Debug)]
pub enum Setting {
    Input(usize),
    Latch(usize),
    Weight,
    /// The mean distance between the nodes of the reference element.
    NodeShare,
}

/// One partial derivative of an output.
#[derive(Clone, Copy, Debug)]
pub struct Partial {
    pub of: usize,
    pub by: usize,
    pub slot: Slot,
}

/// The outputs of one kind, with their partial derivatives, sorted by output.
#[derive(Clone, Debug, Default)]
pub struct Outputs {
    pub values: Vec<Slot>,
    pub by_port: Vec<Partial>,
    pub by_memory: Vec<Partial>,
    pub by_channel: Vec<Partial>,
}

/// The coefficients with which a field's own equation carries, spreads and stores it.
#[derive(Clone, Copy, Debug)]
pub struct Transport<T = Slot> {
    pub field: usize,
    pub line: usize,
    /// Whether no other field diffuses or is stored in the equation.
    pub alone: bool,
    /// Speed, diffusion and capacity.
    pub coefficients: [T; 3],
}

#[derive(Clone, Debug)]
pub struct Block {
    pub program: Program,
    pub ports: Vec<(Port, Slot)>,
    pub memories: Vec<Slot>,
    pub channels: Vec<(Channel, Option<Slot>)>,
    pub settings: Vec<(Setting, Slot)>,
    /// The port through which each row returns, and the line that it comes from.
    pub targets: Vec<(Port, usize)>,
    pub rows: Outputs,
    pub storages: Outputs,
    pub transport: Vec<Transport>,
    /// The bases of fractional powers, which ought not to be negative.
    pub bases: Vec<Slot>,
}

/// What the Jacobian changes with during a run. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Variation {
    Shift,
    Time,
    State,
}

#[derive(Clone, Debug)]
pub struct System {
    pub fields: usize,
    pub lumped: usize,
    pub blocks: [Block; 2],
    /// The end and field of each row that a condition replaces.
    pub replaced: Vec<(usize, usize)>,
    pub variation: Variation,
}

/// The leaves that stand for a block's inputs.
#[derive(Default)]
struct Leaves {
    ports: Vec<(Port, Id)>,
    storages: Vec<(Id, Id)>,
    channels: Vec<(Channel, Id)>,
    settings: Vec<(Setting, Id)>,
}

impl System {
    /// `sites` are the positions that point values name, after the two ends. Each latch is a
    /// comparison with the leaf that stands in for it.
    pub fn compile(graph: &mut Graph, form: &Form, sites: &[Id], latches: &[Option<(Id, Id)>]) -> System {
        let shift = graph.fresh(Uses::STATE);
        let mut leaves = [Leaves::default(), Leaves::default()];
        let mut rows: [Vec<(Port, Id, usize)>; 2] = Default::default();
        let [interior, points] = &mut leaves;
        let (weight, stretch) = (graph.fresh(Uses::SPACE), interior.geometry(graph, None).1);
        interior.settings.push((Setting::Weight, weight));
        let volume = graph.multiply(weight, stretch);
        let node_share = graph.fresh(Uses::NOTHING);
        interior.settings.push((Setting::NodeShare, node_share));
        let spacing = graph.multiply(node_share, stretch);
        let mut transport = Vec::new();
        for (field, balance) in form.fields.iter().enumerate() {
            let mut flux = balance.flux;
            if let Some(coefficients) = stabilise::coefficients(graph, field, balance) {
                let shape = Shape::of(graph, balance);
                let alone = shape.diffusing.iter().chain(&shape.stored).all(|&other| other == field);
                let bound = coefficients.map(|id| interior.bind(graph, id, None, shift, latches));
                transport.push(Transport { field, line: balance.line, alone, coefficients: bound });
                let (added, value) =
                    (stabilise::added_diffusion(graph, field, coefficients, spacing), State::Field(field).id(graph));
                let slope = graph.derivative(X, value);
                let against = graph.multiply(added, slope);
                flux = graph.subtract(flux, against);
            }
            let [flux, source] = [flux, balance.source].map(|term| interior.bind(graph, term, None, shift, latches));
            let inward = graph.negate(weight);
            rows[0].push((Port::Slope(field), graph.multiply(inward, flux), balance.line));
            rows[0].push((Port::Value(field), graph.multiply(volume, source), balance.line));
        }
        for (index, lumped) in form.lumped.iter().enumerate() {
            let integrand = interior.bind(graph, lumped.integrand, None, shift, latches);
            rows[0].push((Port::Lumped(index), graph.multiply(volume, integrand), lumped.line));
            let site = sites.iter().position(|&site| Some(site) == lumped.site).unwrap_or(0);
            rows[1].push((
                Port::Lumped(index),
                points.bind(graph, lumped.local, Some(site), shift, latches),
                lumped.line,
            ));
        }
        let mut replaced = Vec::new();
        for (site, closures) in form.ends.iter().enumerate() {
            for (field, closure) in closures.iter().enumerate() {
                let term = points.bind(graph, closure.term, Some(site), shift, latches);
                rows[1].push((Port::SiteValue { site, field }, term, closure.line));
                replaced.extend(closure.replaces.then_some((site, field)));
                if let Some(seam) = form.seam.filter(|_| closure.term != Id::ZERO) {
                    let value = State::Field(field).id(graph);
                    let value = points.bind(graph, value, Some(site), shift, latches);
                    rows[1].push((
                        Port::Lumped(seam + field),
                        graph.scale(2.0 * site as f64 - 1.0, value),
                        closure.line,
                    ));
                }
            }
        }
        let mut variation = Variation::Shift;
        let mut blocks = leaves.into_iter().zip(rows).zip([transport, Vec::new()]).enumerate().map(
            |(index, ((leaves, rows), transport))| {
                leaves.compile(graph, rows, &transport, shift, index == 0, &mut variation)
            },
        );
        let blocks = [(); 2].map(|()| blocks.next().expect("there are two blocks"));
        System { fields: form.fields.len(), lumped: form.lumped.len(), blocks, replaced, variation }
    }

    /// How many operations one evaluation takes at a node, and at the single points.
    pub fn operations(&self) -> [usize; 2] {
        [0, 1].map(|block| self.blocks[block].program.operations())
    }
}

impl Leaves {
    fn port(&mut self, graph: &mut Graph, port: Port) -> Id {
        if let Some(known) = self.ports.iter().find(|known| known.0 == port) {
            return known.1;
        }
        self.ports.push((port, graph.fresh(Uses::STATE)));
        self.ports[self.ports.len() - 1].1
    }

    /// The leaves of position and stretch, in the interior or at a site.
    fn geometry(&mut self, graph: &mut Graph, site: Option<usize>) -> (Id, Id) {
        let known = self.channels.iter().position(|known| matches!(known.0, Channel::Position(at) if at == site));
        let first = known.unwrap_or_else(|| {
            self.channels
                .extend([Channel::Position(site), Channel::Stretch(site)].map(|c| (c, graph.fresh(Uses::SPACE))));
            self.channels.len() - 2
        });
        (self.channels[first].1, self.channels[first + 1].1)
    }

    /// A term in this block's leaves.
    fn bind(
        &mut self,
        graph: &mut Graph,
        term: Id,
        site: Option<usize>,
        shift: Id,
        latches: &[Option<(Id, Id)>],
    ) -> Id {
        let mut pairs = Vec::new();
        for id in graph.pointwise(&[term]) {
            let (base, axes) = graph.peel(id);
            let leaf = if axes.contains(&Axis::Time) {
                let storage = if axes.contains(&X) { graph.total(base, X) } else { base };
                let storage = self.bind(graph, storage, site, shift, latches);
                let known = self.storages.iter().position(|known| known.0 == storage).unwrap_or_else(|| {
                    self.storages.push((storage, graph.fresh(Uses::STATE)));
                    self.storages.len() - 1
                });
                let change = graph.subtract(storage, self.storages[known].1);
                graph.multiply(change, shift)
            } else if let Some(latch) = latches.iter().position(|latch| latch.is_some_and(|(test, _)| test == id)) {
                let leaf = latches[latch].map_or(id, |(_, leaf)| leaf);
                if self.settings.iter().all(|known| known.1 != leaf) {
                    self.settings.push((Setting::Latch(latch), leaf));
                }
                leaf
            } else {
                match (State::of(graph, base), site) {
                    (Some(State::Lumped(lumped)), _) => self.port(graph, Port::Lumped(lumped)),
                    (Some(State::Field(field)), None) if axes.is_empty() => self.port(graph, Port::Value(field)),
                    (Some(State::Field(field)), Some(site)) if axes.is_empty() => {
                        self.port(graph, Port::SiteValue { site, field })
                    }
                    (Some(State::Field(field)), _) => {
                        let slope =
                            self.port(graph, site.map_or(Port::Slope(field), |site| Port::SiteSlope { site, field }));
                        let stretch = self.geometry(graph, site).1;
                        let inverse = graph.divide(Id::ONE, stretch);
                        graph.multiply(slope, inverse)
                    }
                    _ if *graph.node(id) == Node::Symbol(Symbol::Coordinate(X)) => self.geometry(graph, site).0,
                    _ => continue,
                }
            };
            pairs.push((id, leaf));
        }
        graph.substitute(term, &pairs)
    }

    fn compile(
        mut self,
        graph: &mut Graph,
        mut rows: Vec<(Port, Id, usize)>,
        transport: &[Transport<Id>],
        shift: Id,
        interior: bool,
        variation: &mut Variation,
    ) -> Block {
        rows.retain(|row| row.1 != Id::ZERO);
        let values: [Vec<Id>; 2] =
            [rows.iter().map(|row| row.1).collect(), self.storages.iter().map(|s| s.0).collect()];
        let used = graph.pointwise(&values.concat());
        let (mut calls, mut bases) = (Vec::<(Id, Arc<Call>)>::new(), Vec::new());
        self.channels.push((Channel::Shift, shift));
        for &id in &used {
            match *graph.node(id) {
                Node::Symbol(Symbol::Parameter(index)) => self.channels.push((Channel::Parameter(index), id)),
                Node::Symbol(Symbol::Coordinate(Axis::Time)) => self.channels.push((Channel::Time, id)),
                Node::Symbol(Symbol::Input(index)) => self.settings.push((Setting::Input(index), id)),
                Node::Call(ref call) if !graph.function(call.function).parameters().is_empty() => {
                    calls.push((id, call.clone()))
                }
                Node::Unary(Unary::Magnitude, base) => bases.push(base),
                _ => {}
            }
        }
        let input = |id: Id, varies: bool, stage: usize| Input { id, varies: varies && interior, stage };
        let ports = self.ports.iter().map(|&(port, id)| input(id, !matches!(port, Port::Lumped(_)), stage::RESIDUAL));
        let memories = self.storages.iter().map(|storage| input(storage.1, true, stage::RESIDUAL));
        let channels = self.channels.iter().map(|(channel, id)| match channel {
            Channel::Time | Channel::Shift => input(*id, false, stage::TIME),
            _ => input(*id, matches!(channel, Channel::Position(_) | Channel::Stretch(_)), stage::FIXED),
        });
        let settings = self.settings.iter().map(|&(setting, id)| match setting {
            Setting::Latch(_) => input(id, false, stage::TIME),
            _ => input(id, matches!(setting, Setting::Weight), stage::FIXED),
        });
        // The last entry fixes the numbering of the stages, even for a block that reads no state.
        let inputs: Vec<Input> = ports
            .chain(memories)
            .chain(channels)
            .chain(settings)
            .chain([input(graph.fresh(Uses::STATE), false, stage::RESIDUAL)])
            .collect();

        let leaves: [Vec<Id>; 3] = [
            self.ports.iter().map(|port| port.1).collect(),
            self.storages.iter().map(|storage| storage.1).collect(),
            self.channels.iter().map(|channel| channel.1).chain(calls.iter().map(|call| call.0)).collect(),
        ];
        let partials =
            values.each_ref().map(|values| leaves.each_ref().map(|leaves| nonzero_partials(graph, values, leaves)));
        let formulas = |kind: usize| partials.iter().flat_map(move |of| of[kind].iter().map(|partial| partial.2));
        let jacobian: Vec<Id> = formulas(0).chain(formulas(1)).collect();
        let tangent: Vec<Id> = formulas(2).chain(calls.iter().flat_map(|call| call.1.arguments.clone())).collect();
        let diagnosis: Vec<Id> =
            transport.iter().flat_map(|found| found.coefficients).chain(bases.iter().copied()).collect();
        let program = Program::compile(graph, &inputs, &[&values.concat(), &jacobian, &tangent, &diagnosis]);

        // A residual that steps with the state is not linear, though its Jacobian may be constant.
        let steps: Vec<Id> = used.iter().copied().filter(|&id| graph.node(id).is_step()).collect();
        for id in graph
            .pointwise(&[jacobian, steps].concat())
            .into_iter()
            .filter(|&id| id != shift && matches!(graph.node(id), Node::Symbol(_)))
        {
            let needed = [Variation::Shift, Variation::Time, Variation::State][program.stage_of(id)];
            *variation = if needed > *variation { needed } else { *variation };
        }
        let outputs = |kind: usize| {
            let [by_port, by_memory, by_channel] = partials[kind]
                .each_ref()
                .map(|list| list.iter().map(|&(of, by, id)| Partial { of, by, slot: program.output(id) }).collect());
            Outputs {
                values: values[kind].iter().map(|&id| program.output(id)).collect(),
                by_port,
                by_memory,
                by_channel,
            }
        };
        let called = calls.iter().map(|(_, call)| Channel::Call {
            function: graph.function(call.function).clone(),
            orders: call.orders.clone(),
            arguments: call.arguments.iter().map(|&id| program.output(id)).collect(),
            varies: call.arguments.iter().any(|&id| program.stage_of(id) > stage::FIXED),
        });
        let channels = self.channels.into_iter().map(|(channel, id)| (channel, Some(program.input(id))));
        Block {
            ports: self.ports.iter().map(|&(port, id)| (port, program.input(id))).collect(),
            memories: self.storages.iter().map(|storage| program.input(storage.1)).collect(),
            channels: channels.chain(called.map(|channel| (channel, None))).collect(),
            settings: self.settings.iter().map(|&(setting, id)| (setting, program.input(id))).collect(),
            targets: rows.iter().map(|row| (row.0, row.2)).collect(),
            rows: outputs(0),
            storages: outputs(1),
            transport: transport
                .iter()
                .map(|&Transport { field, line, alone, coefficients }| Transport {
                    field,
                    line,
                    alone,
                    coefficients: coefficients.map(|id| program.output(id)),
                })
                .collect(),
            bases: bases.iter().map(|&id| program.output(id)).collect(),
            program,
        }
    }
}

/// Output, leaf and formula of each derivative that is not zero, sorted by output.
fn nonzero_partials(graph: &mut Graph, outputs: &[Id], leaves: &[Id]) -> Vec<(usize, usize, Id)> {
    let mut found = Vec::new();
    for (by, &leaf) in leaves.iter().enumerate() {
        let partials = graph.partials(outputs, leaf).into_iter().enumerate();
        found.extend(partials.filter(|partial| partial.1 != Id::ZERO).map(|(of, id)| (of, by, id)));
    }
    found.sort_unstable();
    found
}

//! Compiles the rows of a weak form into blocks, with every partial derivative that a run needs.
//!
//! A block reads the vector of unknowns through ports, and each output goes back to the residual
//! through the transpose of a port. A rate `dt(S)` is `(S − memory)·shift`, where the time stepper
//! supplies the memory and the shift, so one differentiation gives the whole stage Jacobian.

use crate::cache::entry;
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

/// The numbers of a system's blocks. Faces have blocks in several dimensions only.
pub mod block {
    pub const INTERIOR: usize = 0;
    /// The terms at single points: lumped states, point sources, and the ends of a line.
    pub const POINTS: usize = 1;

    /// The fluxes through a face.
    pub fn fluxes(face: usize) -> usize {
        2 + 2 * face
    }

    /// The conditions that replace rows on a face.
    pub fn conditions(face: usize) -> usize {
        3 + 2 * face
    }

    pub fn holds_conditions(block: usize) -> bool {
        block > POINTS && block % 2 == 1
    }
}

/// A linear reading of the vector of unknowns. Slopes are along an axis of the reference element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Port {
    Value(usize),
    Slope(usize, usize),
    /// The part of a slope that no element of lower degree could hold.
    Mode(usize, usize),
    Lumped(usize),
    SiteValue {
        site: usize,
        field: usize,
    },
    SiteSlope {
        site: usize,
        field: usize,
        axis: usize,
    },
}

/// An input that is no state, and moves with the parameters.
#[derive(Clone, Debug)]
pub enum Channel {
    Parameter(usize),
    Time,
    Shift,
    /// A coordinate of each point, or of one site; with `stretch`, the element's scale along it there.
    Place {
        site: Option<usize>,
        axis: usize,
        stretch: bool,
    },
    /// The value of an unknown function.
    Call {
        function: Arc<dyn Function>,
        orders: Vec<u8>,
        arguments: Vec<Slot>,
        varies: bool,
    },
}

/// Which grids can move with the parameters. Derivatives in the others' coordinates are never needed.
#[derive(Clone, Copy, Debug)]
pub struct Moving {
    pub space: bool,
    pub time: bool,
}

impl Channel {
    fn can_move(&self, moving: Moving) -> bool {
        match self {
            Channel::Place { .. } => moving.space,
            Channel::Time | Channel::Shift => moving.time,
            _ => true,
        }
    }

    /// Whether it is a parameter or an unknown function, rather than geometry or time.
    pub fn is_unknown(&self) -> bool {
        matches!(self, Channel::Parameter(_) | Channel::Call { .. })
    }
}

/// An input that is no state and has no derivative.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setting {
    Input(usize),
    Latch(usize),
    Weight,
    /// The mean distance between the nodes of the reference element.
    NodeShare,
    /// On a mesh, the slope of a reference coordinate along an axis of space.
    Metric {
        site: Option<usize>,
        reference: usize,
        axis: usize,
    },
    Normal(usize),
    /// 1 in a region of a mesh.
    Inside(usize),
    /// 1 at the points that give a field's replaced rows their condition.
    Claim(usize),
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
    pub bases: Vec<(Id, Slot)>,
    /// What is positive where a flow enters with no condition, and the line of its equation.
    pub unmet: Vec<(Slot, usize)>,
}

/// What the Jacobian changes with during a run. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Variation {
    Shift,
    Time,
    State,
}

#[derive(Clone, Debug)]
pub struct System {
    /// Tells it from the other systems of its model.
    pub key: Id,
    pub fields: usize,
    pub lumped: usize,
    pub blocks: Vec<Block>,
    /// On a line, the end and field of each row that a condition replaces.
    pub replaced: Vec<(usize, usize)>,
    pub variation: Variation,
}

/// A block's rows, and the leaves that stand for its inputs.
#[derive(Default)]
pub struct Draft {
    /// Each with the port through which it returns, and its line.
    pub rows: Vec<(Port, Id, usize)>,
    pub transport: Vec<Transport<Id>>,
    pub unmet: Vec<(Id, usize)>,
    pub channels: Vec<(Channel, Id)>,
    ports: Vec<(Port, Id)>,
    storages: Vec<(Id, Id)>,
    settings: Vec<(Setting, Id)>,
}

impl System {
    /// How many operations one evaluation takes at a node, and at the single points.
    pub fn operations(&self) -> [usize; 2] {
        [block::INTERIOR, block::POINTS].map(|block| self.blocks[block].program.operations())
    }
}

impl Draft {
    pub fn port(&mut self, graph: &mut Graph, port: Port) -> Id {
        *entry(&mut self.ports, port, || graph.fresh(Uses::STATE))
    }

    pub fn memory(&mut self, graph: &mut Graph, storage: Id) -> Id {
        *entry(&mut self.storages, storage, || graph.fresh(Uses::STATE))
    }

    pub fn setting(&mut self, graph: &mut Graph, setting: Setting) -> Id {
        *entry(&mut self.settings, setting, || graph.fresh(Uses::NOTHING))
    }

    pub fn compile(
        mut self,
        graph: &mut Graph,
        shift: Id,
        is_batched: bool,
        moving: Moving,
        variation: &mut Variation,
    ) -> Block {
        let (mut rows, transport) = (std::mem::take(&mut self.rows), std::mem::take(&mut self.transport));
        rows.retain(|row| row.1 != Id::ZERO);
        let values: [Vec<Id>; 2] =
            [rows.iter().map(|row| row.1).collect(), self.storages.iter().map(|s| s.0).collect()];
        let used = graph.pointwise(&values.concat());
        // Leaves that only cancelled terms asked for would be filled at every point for nothing.
        let noted = transport.iter().flat_map(|own| own.coefficients).chain(self.unmet.iter().map(|own| own.0));
        let read = graph.pointwise(&noted.chain(values.concat()).collect::<Vec<_>>());
        self.channels.retain(|own| read.binary_search(&own.1).is_ok());
        self.settings.retain(|own| read.binary_search(&own.1).is_ok());
        self.ports.retain(|own| read.binary_search(&own.1).is_ok());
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
        let input = |id: Id, varies: bool, stage: usize| Input { id, varies: varies && is_batched, stage };
        let ports = self.ports.iter().map(|&(port, id)| input(id, !matches!(port, Port::Lumped(_)), stage::RESIDUAL));
        let memories = self.storages.iter().map(|storage| input(storage.1, true, stage::RESIDUAL));
        let channels = self.channels.iter().map(|(channel, id)| match channel {
            Channel::Time | Channel::Shift => input(*id, false, stage::TIME),
            _ => input(*id, matches!(channel, Channel::Place { .. }), stage::FIXED),
        });
        let settings = self.settings.iter().map(|&(setting, id)| match setting {
            Setting::Latch(_) => input(id, false, stage::TIME),
            _ => input(id, !matches!(setting, Setting::Input(_) | Setting::NodeShare), stage::FIXED),
        });
        // The last entry fixes the numbering of the stages, even for a block that reads no state.
        let inputs: Vec<Input> = ports
            .chain(memories)
            .chain(channels)
            .chain(settings)
            .chain([input(graph.fresh(Uses::STATE), false, stage::RESIDUAL)])
            .collect();

        let moved = self.channels.iter().map(|(channel, id)| channel.can_move(moving).then_some(*id));
        let leaves: [Vec<Option<Id>>; 3] = [
            self.ports.iter().map(|port| Some(port.1)).collect(),
            self.storages.iter().map(|storage| Some(storage.1)).collect(),
            moved.chain(calls.iter().map(|call| Some(call.0))).collect(),
        ];
        let partials =
            values.each_ref().map(|values| leaves.each_ref().map(|leaves| nonzero_partials(graph, values, leaves)));
        let formulas = |kind: usize| partials.iter().flat_map(move |of| of[kind].iter().map(|partial| partial.2));
        let jacobian: Vec<Id> = formulas(0).chain(formulas(1)).collect();
        let tangent: Vec<Id> = formulas(2).chain(calls.iter().flat_map(|call| call.1.arguments.clone())).collect();
        let diagnosis: Vec<Id> = transport
            .iter()
            .flat_map(|found| found.coefficients)
            .chain(bases.iter().copied())
            .chain(self.unmet.iter().map(|own| own.0))
            .collect();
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
            bases: bases.iter().map(|&id| (id, program.output(id))).collect(),
            unmet: self.unmet.iter().map(|&(id, line)| (program.output(id), line)).collect(),
            program,
        }
    }
}

/// Output, leaf and formula of each derivative that is not zero, sorted by output.
fn nonzero_partials(graph: &mut Graph, outputs: &[Id], leaves: &[Option<Id>]) -> Vec<(usize, usize, Id)> {
    let mut found = Vec::new();
    for (by, leaf) in leaves.iter().enumerate().filter_map(|(by, leaf)| Some((by, (*leaf)?))) {
        let partials = graph.partials(outputs, leaf).into_iter().enumerate();
        found.extend(partials.filter(|partial| partial.1 != Id::ZERO).map(|(of, id)| (of, by, id)));
    }
    found.sort_unstable();
    found
}

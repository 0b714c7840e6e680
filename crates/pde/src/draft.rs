//! Compiles the rows of one block, with their partial derivatives.

use crate::cache::entry;
use crate::system::{Block, Channel, Moving, Outputs, Partial, Port, Setting, Transport, Variation, stage};
use formula::{Axis, Call, Graph, Id, Input, Node, Program, Symbol, Unary, Uses};
use std::sync::Arc;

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

    /// `is_batched` says that the block runs at many points. `variation` is raised to what its Jacobian changes with.
    pub fn compile(
        mut self,
        graph: &mut Graph,
        shift: Id,
        is_batched: bool,
        moving: Moving,
        variation: &mut Variation,
    ) -> Block {
        self.rows.retain(|row| row.1 != Id::ZERO);
        let values: [Vec<Id>; 2] =
            [self.rows.iter().map(|row| row.1).collect(), self.storages.iter().map(|storage| storage.0).collect()];
        let used = graph.pointwise(&values.concat());
        self.drop_unread(graph, &values.concat());
        self.channels.push((Channel::Shift, shift));
        let (calls, bases) = self.take_in(graph, &used);
        let inputs = self.inputs(graph, is_batched);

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
        let coefficients = self.transport.iter().flat_map(|own| own.coefficients);
        let unmet = self.unmet.iter().map(|own| own.0);
        let diagnosis: Vec<Id> = coefficients.chain(bases.iter().copied()).chain(unmet).collect();
        let program = Program::compile(graph, &inputs, &[&values.concat(), &jacobian, &tangent, &diagnosis]);

        // A residual that steps with the state is not linear, though its Jacobian may be constant.
        let steps: Vec<Id> = used.iter().copied().filter(|&id| graph.node(id).is_step()).collect();
        for (_, id) in graph.symbols(&[jacobian, steps].concat()).into_iter().filter(|own| own.1 != shift) {
            *variation = [Variation::Shift, Variation::Time, Variation::State][program.stage_of(id)].max(*variation);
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
        let transport = |&Transport { field, line, alone, coefficients }: &Transport<Id>| Transport {
            field,
            line,
            alone,
            coefficients: coefficients.map(|id| program.output(id)),
        };
        Block {
            ports: self.ports.iter().map(|&(port, id)| (port, program.input(id))).collect(),
            memories: self.storages.iter().map(|storage| program.input(storage.1)).collect(),
            channels: channels.chain(called.map(|channel| (channel, None))).collect(),
            settings: self.settings.iter().map(|&(setting, id)| (setting, program.input(id))).collect(),
            targets: self.rows.iter().map(|row| (row.0, row.2)).collect(),
            rows: outputs(0),
            storages: outputs(1),
            transport: self.transport.iter().map(transport).collect(),
            bases: bases.iter().map(|&id| (id, program.output(id))).collect(),
            unmet: self.unmet.iter().map(|&(id, line)| (program.output(id), line)).collect(),
            program,
        }
    }

    /// Leaves that only cancelled terms asked for would be filled at every point for nothing.
    fn drop_unread(&mut self, graph: &Graph, values: &[Id]) {
        let noted = self.transport.iter().flat_map(|own| own.coefficients).chain(self.unmet.iter().map(|own| own.0));
        let read = graph.pointwise(&noted.chain(values.iter().copied()).collect::<Vec<_>>());
        self.channels.retain(|own| read.binary_search(&own.1).is_ok());
        self.settings.retain(|own| read.binary_search(&own.1).is_ok());
        self.ports.retain(|own| read.binary_search(&own.1).is_ok());
    }

    /// Makes channels and settings of the symbols among these nodes. Returns the calls of unknown functions among
    /// them, and the bases of fractional powers.
    fn take_in(&mut self, graph: &Graph, used: &[Id]) -> (Vec<(Id, Arc<Call>)>, Vec<Id>) {
        let (mut calls, mut bases) = (Vec::new(), Vec::new());
        for &id in used {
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
        (calls, bases)
    }

    /// Each leaf, with whether it varies from point to point and the stage at which it is known.
    fn inputs(&self, graph: &mut Graph, is_batched: bool) -> Vec<Input> {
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
        ports
            .chain(memories)
            .chain(channels)
            .chain(settings)
            .chain([input(graph.fresh(Uses::STATE), false, stage::RESIDUAL)])
            .collect()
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

//! Refuses problems that are ill-posed, or that these elements cannot solve stably.

use crate::dependence::{Dependence, fields};
use crate::equations::{Failure, Fault};
use crate::model::Model;
use crate::operator::{Operator, Part};
use crate::reduce::Balance;
use crate::system::{block, stage};
use crate::weak::Form;
use formula::Graph;

/// Refuses the systems that continuous elements of one degree cannot solve stably in several dimensions:
/// constraints, as of incompressible flow, and coupled equations of first order, as of sound or of a mixed form.
pub fn check_stability(graph: &Graph, balances: &[Balance]) -> Result<(), Fault> {
    let dependences: Vec<Dependence> = balances.iter().map(|balance| Dependence::of(graph, balance)).collect();
    for (field, dependence) in dependences.iter().enumerate().filter(|own| own.1.order() == 1) {
        let holds_own = balances[field].terms().into_iter().any(|term| fields(graph, term).contains(&field));
        let is_coupled = dependence.moving.iter().any(|&other| other != field && dependences[other].order() == 1);
        let what = match (holds_own, is_coupled) {
            (false, _) => {
                "a constraint that lacks its own state, as that of incompressible flow, in more than one dimension"
            }
            (_, true) => "coupled equations of first order in more than one dimension",
            _ => continue,
        };
        return Err(Fault::Unsupported { line: dependence.line, what });
    }
    Ok(())
}

/// A field that only drifts along a line, and the end at which its condition stands.
#[derive(Clone, Copy, Debug)]
pub struct Inlet {
    pub field: usize,
    pub outward: f64,
    line: usize,
}

pub fn inlets(graph: &Graph, form: &Form) -> Vec<Inlet> {
    let inlet = |field: usize| {
        let dependence = Dependence::of(graph, &form.fields[field]);
        let end = (0..2).find(|&end| form.faces[end].get(field).is_some_and(|closure| closure.replaces))?;
        let alone = dependence.order() == 1 && dependence.moving.iter().all(|&moving| moving == field);
        alone.then(|| Inlet { field, outward: 2.0 * end as f64 - 1.0, line: form.faces[end][field].line })
    };
    (0..form.fields.len()).filter_map(inlet).collect()
}

impl Model {
    /// Refuses a problem that is ill-posed at its latest evaluation: diffusion that runs backward everywhere, against
    /// time or against another axis, or a drifting state without its condition upstream.
    pub(crate) fn check_direction(&self, operator: &mut Operator) -> Result<(), Failure> {
        operator.run(stage::DIAGNOSIS);
        let transports = &operator.system.blocks[block::INTERIOR].transport;
        let always_oppose = |[a, b]: [formula::Slot; 2]| {
            let oppose =
                |Part { registers, .. }: &Part| registers.get(a).iter().zip(registers.get(b)).all(|(a, b)| a * b < 0.0);
            operator.interior().iter().all(oppose)
        };
        for transport in transports.iter().filter(|own| own.alone) {
            let [_, diffusion, capacity] = transport.coefficients;
            let across =
                transports.iter().filter(|other| other.field == transport.field).map(|other| other.coefficients[1]);
            if across.chain([capacity]).any(|other| always_oppose([diffusion, other])) {
                return Err(Failure::Backward(transport.line));
            }
        }
        for (transport, inlet) in transports.iter().flat_map(|own| self.inlets.iter().map(move |inlet| (own, inlet))) {
            let [speed, _, capacity] = transport.coefficients.map(|slot| operator.parts[0].registers.get(slot));
            let end = if inlet.outward < 0.0 { 0 } else { speed.len() - 1 };
            if inlet.field == transport.field && speed[end] * inlet.outward * capacity[end] > 0.0 {
                return Err(Failure::Outflow(inlet.line));
            }
        }
        let unmet = |Part { block, registers, .. }: &Part| {
            block.unmet.iter().find(|own| registers.get(own.0).iter().any(|&excess| excess > 0.0)).map(|own| own.1)
        };
        operator.parts.iter().find_map(unmet).map_or(Ok(()), |line| Err(Failure::Inflow(line)))
    }
}

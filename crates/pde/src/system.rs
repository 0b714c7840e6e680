//! A weak form as compiled blocks, with every partial derivative that a run needs.
//!
//! A block reads the vector of unknowns through ports, and each output goes back to the residual
//! through the transpose of a port. A rate `dt(S)` is `(S − memory)·shift`, where the time stepper
//! supplies the memory and the shift, so one differentiation gives the whole stage Jacobian.

use formula::{Function, Id, Program, Slot};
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
    pub fn can_move(&self, moving: Moving) -> bool {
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

impl System {
    /// How many operations one evaluation takes at a node, and at the single points.
    pub fn operations(&self) -> [usize; 2] {
        [block::INTERIOR, block::POINTS].map(|block| self.blocks[block].program.operations())
    }
}

//! What the solver is given, and the ways in which it can refuse or fail.

use formula::{Graph, Id, Node, Symbol};

/// A state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// One that varies in space.
    Field(usize),
    /// One that does not.
    Lumped(usize),
}

impl State {
    /// The state that a node is, if it is one.
    pub fn of(graph: &Graph, id: Id) -> Option<State> {
        match *graph.node(id) {
            Node::Symbol(Symbol::Field(field)) => Some(State::Field(field)),
            Node::Symbol(Symbol::Lumped(lumped)) => Some(State::Lumped(lumped)),
            _ => None,
        }
    }

    /// The states anywhere in a formula.
    pub fn within(graph: &Graph, id: Id) -> Vec<State> {
        graph.within(&[id]).into_iter().filter_map(|id| State::of(graph, id)).collect()
    }

    /// The state's node.
    pub fn id(self, graph: &mut Graph) -> Id {
        graph.symbol(match self {
            State::Field(field) => Symbol::Field(field),
            State::Lumped(lumped) => Symbol::Lumped(lumped),
        })
    }

    pub(crate) fn is_field(self) -> bool {
        matches!(self, State::Field(_))
    }
}

/// An equation, as a formula that must vanish.
#[derive(Clone, Copy, Debug)]
pub struct Equation {
    /// Left side minus right side.
    pub residual: Id,
    /// The caller's number for the line, which comes back in a [`Fault`].
    pub line: usize,
}

/// Where a condition holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    /// At the start of time.
    Start,
    /// At the lower (0) or upper (1) end of space. Further coordinates count on from 2.
    End(usize),
    /// On the facets of this entry of the mesh's groups.
    Group(usize),
    /// At each end that still needs it.
    Boundary,
}

/// An initial or boundary condition.
#[derive(Clone, Copy, Debug)]
pub struct Condition {
    /// What holds.
    pub equation: Equation,
    /// Where.
    pub place: Place,
}

/// What sets off a [`Jump`].
#[derive(Clone, Debug, PartialEq)]
pub enum Trigger {
    /// These times.
    Times(Vec<Id>),
    /// This formula rising through zero.
    Rising(Id),
}

/// A sudden change of a state.
#[derive(Clone, Debug)]
pub struct Jump {
    /// The state.
    pub state: State,
    /// Its new value, in terms of the old states.
    pub value: Id,
    /// When.
    pub trigger: Trigger,
    /// The caller's number for the line.
    pub line: usize,
}

/// The interval of one coordinate of space.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    /// Its ends, which may depend on parameters and inputs.
    pub ends: [Id; 2],
    /// Whether it wraps round.
    pub periodic: bool,
    /// Whether the lower end is the centre of a sphere or cylinder, and so needs no condition.
    pub centre: bool,
}

/// A system of differential and algebraic equations.
#[derive(Clone, Debug, Default)]
pub struct Equations {
    /// The equation of each field.
    pub fields: Vec<Equation>,
    /// The equation of each lumped state.
    pub lumped: Vec<Equation>,
    /// Initial and boundary conditions, in any order.
    pub conditions: Vec<Condition>,
    /// Jumps of states.
    pub jumps: Vec<Jump>,
    /// The coordinates of space.
    pub spaces: Vec<Space>,
    /// The cells that fill space, if the user gives them. A [`Place::End`] is then the boundaries with that `end`.
    pub mesh: Option<std::sync::Arc<::mesh::Mesh>>,
    /// For each region of the mesh, the number of the function of the coordinates that is 1 in it and 0 outside.
    pub regions: Vec<usize>,
    /// Leaves that, as a factor of an integrand, move its integral to a part of the boundary.
    pub borders: Vec<(Id, Place)>,
    /// The start of time, if there is any.
    pub start: Option<Id>,
    /// The user's own first guess at states, which goes before all others.
    pub guesses: Vec<(State, Id)>,
    /// Rough values of states, from which Newton's method starts when the conditions suggest none.
    pub hints: Vec<(State, Id)>,
}

impl Equations {
    /// The coordinate of space, if there is just one.
    pub fn line(&self) -> Option<Space> {
        if let [space] = self.spaces[..] { Some(space) } else { None }
    }

    /// Every formula that the solution depends on.
    pub fn formulas(&self) -> Vec<Id> {
        let equations =
            self.fields.iter().chain(&self.lumped).chain(self.conditions.iter().map(|condition| &condition.equation));
        let triggers = self.jumps.iter().flat_map(|jump| match &jump.trigger {
            Trigger::Times(times) => &times[..],
            Trigger::Rising(watched) => std::slice::from_ref(watched),
        });
        let domain = self.spaces.iter().flat_map(|space| space.ends).chain(self.start);
        equations
            .map(|equation| equation.residual)
            .chain(self.jumps.iter().map(|jump| jump.value))
            .chain(triggers.copied())
            .chain(domain)
            .collect()
    }
}

/// Why equations cannot be solved as they are written.
#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// An equation lacks a condition.
    Missing {
        /// The equation.
        line: usize,
        /// Where the condition belongs; `Boundary` when either end would do.
        place: Place,
        /// Whether it is the rate, not the value, that has no start.
        rate: bool,
    },
    /// No equation is left to take a condition.
    Surplus {
        /// The condition.
        line: usize,
    },
    /// The solver has no method for something on a line.
    Unsupported {
        /// The line.
        line: usize,
        /// What it is.
        what: &'static str,
    },
}

/// Why a run ended without a solution.
#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    /// A line is NaN or infinite.
    NotFinite {
        /// The line.
        line: usize,
        /// When.
        time: Option<f64>,
    },
    /// The equations do not fix the states.
    Singular,
    /// Newton's method found no solution.
    Diverged,
    /// The steps shrank to nothing at this time, or grew too many.
    Stuck(f64),
    /// A switch flips back and forth without time passing.
    Chatters(f64),
    /// The condition on this line stands where a state that only drifts leaves the domain.
    Outflow(usize),
    /// The equation on this line only drifts, and has no condition where its flow enters.
    Inflow(usize),
    /// The run would need this many bytes, more than the machine has.
    TooLarge(f64),
    /// The equation on this line has a negative diffusion coefficient.
    Backward(usize),
    /// The ends of space are out of order, or a point lies outside them.
    Outside,
    /// A model other than the solver says what went wrong.
    Reported {
        /// What it says.
        message: String,
        /// What to do.
        remedy: &'static str,
        /// Whether it would fail at any values of the unknowns.
        is_fatal: bool,
    },
}

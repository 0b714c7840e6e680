//! The record of a computation: nodes in the order in which they were made, so operands come first.
//!
//! A root or a loop has a body, whose variable is a node too. Which body a node belongs to follows from what it
//! reads and not from where it was written, so whatever does not change within a loop is computed outside it.

use crate::Operation;
use crate::moves::Moves;
use crate::sparse::{Colouring, Sparsity};
use formula::{Binary, Unary};
use std::fmt;
use std::panic::Location;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The most entries of one array, and of all that a run holds at once: 4 GB.
pub(crate) const MOST_ENTRIES: usize = 500_000_000;

/// A set of causes: bit 0 for the unknowns, and bit d for the variable of the body at depth d.
pub(crate) type Causes = u64;
pub(crate) const UNKNOWNS: Causes = 1;

/// What went wrong, in which operation.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    /// The operation, where it was written, and the trouble.
    pub message: String,
    /// What to do about it.
    pub remedy: &'static str,
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}{}", self.message, if self.remedy.is_empty() { "" } else { "; " }, self.remedy)
    }
}

impl std::error::Error for Fault {}

/// Where an operation was written.
#[derive(Clone, Debug)]
pub(crate) enum Site {
    Rust(&'static Location<'static>),
    Named(Arc<str>),
}

impl Site {
    pub fn fault(&self, operation: &str, trouble: impl fmt::Display, remedy: &'static str) -> Fault {
        let message = match self {
            Site::Rust(at) => format!("`{operation}` at {}:{}: {trouble}", at.file(), at.line()),
            Site::Named(at) => format!("`{operation}` at {at}: {trouble}"),
        };
        Fault { message, remedy }
    }
}

/// An operation on one entry of each operand. An operand of one entry serves all.
#[derive(Clone, Debug)]
pub(crate) enum Pointwise {
    Unary(Unary),
    Binary(Binary),
    Select,
    /// An unknown function, and the order of its derivative in each argument.
    Call(usize, Vec<u8>),
}

/// How entries of the first operand are chosen by the values of the second.
#[derive(Clone, Debug)]
pub(crate) enum Chooser {
    /// The rows of this width that the keys number.
    Rows(usize),
    /// The entry for the interval between these edges that holds each key.
    Interval(Arc<[f64]>),
    Sorted,
    Largest,
}

/// Which entries of a loop's states are kept.
#[derive(Clone, Debug)]
pub(crate) enum Kept {
    /// The first entry and the number of entries, at every step.
    Always(usize, usize),
    /// Entries of all the states, laid end to end.
    Listed(Vec<usize>),
}

impl Kept {
    /// Where one of its entries lies among all the states, which have this width.
    pub fn place(&self, entry: usize, width: usize) -> usize {
        match self {
            Kept::Always(first, count) => entry / count * width + first + entry % count,
            Kept::Listed(all) => all[entry],
        }
    }
}

pub(crate) enum Op {
    Constant(Arc<[f64]>),
    /// The unknown numbers with this number.
    Numbers(usize),
    /// The variable of a body, or a loop's count of steps.
    Variable,
    Pointwise(Pointwise),
    /// A stretch of the operand from this entry on, which shares its memory.
    Slice(usize),
    /// A sum of moves, one from each operand.
    Route(Vec<Arc<Moves>>),
    Pick(Chooser),
    /// The factors of a matrix, from its entries. It has no entries itself.
    Factor(Arc<Sparsity>),
    /// From the factors, the matrix's entries, and the right sides one after another.
    Solve(Arc<Sparsity>),
    /// From the variable, the guess and the residual. `parts` are the sizes of the arrays that they join.
    Root {
        colouring: Arc<Colouring>,
        parts: Vec<usize>,
    },
    /// From the variable, the count, the first state and the next. Its entries are in its histories.
    Loop {
        steps: usize,
    },
    History(Kept),
    Custom(Arc<dyn Operation>),
}

pub(crate) struct Node {
    pub op: Op,
    pub operands: Vec<usize>,
    pub len: usize,
    /// What its value depends on, and what it has derivatives in.
    pub reads: Causes,
    pub moves: Causes,
    /// The variable of the innermost body that it reads.
    pub body: Option<usize>,
    pub site: Site,
}

#[derive(Default)]
pub(crate) struct Record {
    pub nodes: Vec<Node>,
    /// The variables of the bodies that are being written, outermost first.
    pub open: Vec<usize>,
    pub fault: Option<Fault>,
    pub site: Option<Arc<str>>,
}

/// Records operations. Copies share the record.
///
/// An operation that cannot be done, as with shapes that do not match, gives a placeholder. The first such
/// [`Fault`] is kept, and no [`Plan`](crate::Plan) can be made from the tape.
#[derive(Clone, Default)]
pub struct Tape(Arc<Mutex<Record>>);

impl fmt::Debug for Tape {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("Tape")
    }
}

impl Tape {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Record> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn is(&self, other: &Tape) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Names the place of the operations that follow, for a language other than Rust.
    pub fn set_site(&self, site: &str) {
        self.lock().site = Some(site.into());
    }

    /// The first fault.
    pub fn fault(&self) -> Option<Fault> {
        self.lock().fault.clone()
    }

    /// Removes the first fault. The arrays made since must not be used.
    pub fn take_fault(&self) -> Option<Fault> {
        self.lock().fault.take()
    }

    /// Notes that an operation cannot be done, unless an earlier one could not.
    #[track_caller]
    pub fn refuse(&self, operation: &str, trouble: impl fmt::Display, remedy: &'static str) {
        let mut record = self.lock();
        let fault = record.site().fault(operation, trouble, remedy);
        record.fault.get_or_insert(fault);
    }
}

impl Record {
    #[track_caller]
    pub fn site(&self) -> Site {
        self.site.clone().map_or(Site::Rust(Location::caller()), Site::Named)
    }

    /// Whether a node belongs to a body that has been closed.
    pub fn has_escaped(&self, node: usize) -> bool {
        self.nodes[node].body.is_some_and(|body| !self.open.contains(&body))
    }

    /// Adds a node. A root or a loop is added once its body is closed.
    #[track_caller]
    pub fn push(&mut self, op: Op, operands: Vec<usize>, len: usize) -> usize {
        let smooth = match &op {
            Op::Pointwise(Pointwise::Unary(Unary::Floor | Unary::Sign))
            | Op::Pointwise(Pointwise::Binary(Binary::Less | Binary::LessOrEqual | Binary::Equal)) => &[],
            Op::Pointwise(Pointwise::Select) => &operands[1..],
            Op::Pick(_) => &operands[..1],
            Op::Root { .. } => &operands[2..],
            _ => &operands[..],
        };
        let own = if matches!(op, Op::Numbers(_) | Op::Pointwise(Pointwise::Call(..))) { UNKNOWNS } else { 0 };
        let still_open: Causes = (2 << self.open.len()) - 1;
        let reads = operands.iter().fold(own, |all, &operand| all | self.nodes[operand].reads) & still_open;
        let moves = smooth.iter().fold(own, |all, &operand| all | self.nodes[operand].moves) & still_open;
        let body = (reads >> 1).checked_ilog2().map(|depth| self.open[depth as usize]);
        let site = self.site();
        self.nodes.push(Node { op, operands, len, reads, moves, body, site });
        self.nodes.len() - 1
    }

    /// The value of a node that is one known number.
    pub fn number(&self, node: usize) -> Option<f64> {
        if let Op::Constant(values) = &self.nodes[node].op { (values.len() == 1).then(|| values[0]) } else { None }
    }
}

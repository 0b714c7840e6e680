//! What users write: arrays, matrices, roots and loops.

mod arithmetic;
mod arrange;
mod bodies;
mod matrix;

pub use arithmetic::Operand;
pub use matrix::Matrix;

use crate::Operation;
use crate::tape::{MOST_ENTRIES, Op, Tape};
use std::fmt::Display;
use std::sync::Arc;

/// An array on a [`Tape`], with its entries in row-major order. It has a shape but no values.
#[derive(Clone, Debug)]
pub struct Array {
    pub(crate) tape: Tape,
    pub(crate) node: usize,
    shape: Vec<usize>,
}

fn size_of(shape: &[usize]) -> usize {
    shape.iter().fold(1, |size, &length| size.saturating_mul(length))
}

impl Tape {
    /// A known number.
    #[track_caller]
    pub fn number(&self, value: f64) -> Array {
        self.push("constant", Op::Constant([value].into()), &[], &[])
    }

    /// A known vector.
    #[track_caller]
    pub fn vector(&self, values: impl Into<Vec<f64>>) -> Array {
        let values = values.into();
        let shape = [values.len()];
        self.push("constant", Op::Constant(values.into()), &[], &shape)
    }

    /// Unknown numbers, which a [`Binding`](crate::Binding) knows by `unknown`.
    #[track_caller]
    pub fn unknown(&self, unknown: usize, shape: &[usize]) -> Array {
        self.push("unknown", Op::Numbers(unknown), &[], shape)
    }

    /// A user's operation, whose result has this shape.
    #[track_caller]
    pub fn custom(&self, operation: Arc<dyn Operation>, inputs: &[&Array], shape: &[usize]) -> Array {
        let name = operation.name().to_string();
        let stray = inputs.iter().find(|input| operation.is_elementwise() && input.shape != shape);
        if let Some(input) = stray {
            let trouble = format!("an input has shape {:?}, but the result {shape:?}", input.shape);
            return self.refused(&name, trouble, "an elementwise operation takes and gives arrays of one shape");
        }
        self.push(&name, Op::Custom(operation), inputs, shape)
    }

    /// The placeholder for an operation that cannot be done.
    #[track_caller]
    fn refused(&self, operation: &str, trouble: impl Display, remedy: &'static str) -> Array {
        self.refuse(operation, trouble, remedy);
        self.number(f64::NAN)
    }

    /// Whether an operation may read these arrays and make so many entries. If not, it is refused.
    #[track_caller]
    fn admits(&self, operation: &str, operands: &[&Array], entries: usize) -> bool {
        let (trouble, remedy) = if operands.iter().any(|operand| !operand.tape.is(self)) {
            ("an array belongs to another scheme".into(), "make every array from the same scheme")
        } else if operands.iter().any(|operand| self.lock().has_escaped(operand.node)) {
            let remedy = "return it from that function, as one more state";
            ("an array from inside a root or a loop is used outside it".into(), remedy)
        } else if entries > MOST_ENTRIES {
            (format!("the result would have {entries} entries, more than {MOST_ENTRIES}"), "check the shapes")
        } else {
            return true;
        };
        self.refuse(operation, trouble, remedy);
        false
    }

    #[track_caller]
    fn push(&self, operation: &str, op: Op, operands: &[&Array], shape: &[usize]) -> Array {
        if !self.admits(operation, operands, size_of(shape)) {
            return self.number(f64::NAN);
        }
        let node = self.lock().push(op, operands.iter().map(|operand| operand.node).collect(), size_of(shape));
        Array { tape: self.clone(), node, shape: shape.to_vec() }
    }
}

impl Array {
    /// The tape that records it.
    pub fn tape(&self) -> &Tape {
        &self.tape
    }

    /// The length along each axis; none for a number.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of entries.
    pub fn size(&self) -> usize {
        size_of(&self.shape)
    }

    /// The same entries in another shape.
    #[track_caller]
    pub fn reshape(&self, shape: &[usize]) -> Array {
        if size_of(shape) != self.size() {
            return self.tape.refused("reshape", format!("shape {:?} cannot become {shape:?}", self.shape), "");
        }
        Array { shape: shape.to_vec(), ..self.clone() }
    }

    /// If this number was written as a sum or a mean of squares, the vector that is squared.
    pub fn squared_terms(&self) -> Option<Array> {
        use crate::tape::Pointwise::Binary as Pair;
        use formula::Binary::{Divide, Multiply, Power};
        let (record, mut id) = (self.tape.lock(), self.node);
        let is_positive = |node: usize| record.number(node).is_some_and(|value| value > 0.0);
        while self.size() == 1 {
            let node = &record.nodes[id];
            id = match (&node.op, &node.operands[..]) {
                (Op::Pointwise(Pair(Multiply | Divide)), &[a, b]) if is_positive(b) => a,
                (Op::Pointwise(Pair(Multiply)), &[a, b]) if is_positive(a) => b,
                (Op::Route(moves), &[a])
                    if node.len == 1 && moves[0].pairs().map(|pair| pair[0]).eq(0..record.nodes[a].len) =>
                {
                    a
                }
                (Op::Pointwise(Pair(kind)), &[a, b])
                    if (*kind == Multiply && a == b) || (*kind == Power && record.number(b) == Some(2.0)) =>
                {
                    return Some(Array { tape: self.tape.clone(), node: a, shape: vec![node.len] });
                }
                _ => break,
            };
        }
        None
    }

    /// If this vector was written as a difference of a model and known readings, those two.
    pub fn model_and_readings(&self) -> Option<[Array; 2]> {
        let record = self.tape.lock();
        let node = &record.nodes[self.node];
        let Op::Pointwise(crate::tape::Pointwise::Binary(formula::Binary::Subtract)) = node.op else { return None };
        let known = node.operands.iter().position(|&own| record.nodes[own].reads == 0)?;
        let sides = [1 - known, known].map(|side| node.operands[side]).map(|node| Array {
            tape: self.tape.clone(),
            node,
            shape: vec![record.nodes[node].len],
        });
        drop(record);
        Some(sides.map(|side| side.broadcast(&[self.size()])))
    }
}

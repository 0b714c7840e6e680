//! Formulas as operators.

use crate::{Graph, Value};
use formula::{Binary, Id, Node, Unary};
use std::collections::HashMap;

impl Graph {
    /// A formula's column. `leaf` gives those of symbols, and of calls from their arguments. `None` if it has none for
    /// one of them, or ONNX has no operator for a function.
    pub fn formula(
        &mut self,
        formulas: &formula::Graph,
        root: Id,
        leaf: &mut impl FnMut(&mut Graph, &Node, &[Value]) -> Option<Value>,
    ) -> Option<Value> {
        let mut values = HashMap::new();
        for id in formulas.pointwise(&[root]) {
            let node = formulas.node(id);
            let operands: Vec<Value> = node.operands().map(|own| values.get(&own).copied()).collect::<Option<_>>()?;
            let value = match *node {
                Node::Constant(bits) => self.constant(1, &[f64::from_bits(bits)]),
                Node::Unary(function, _) => self.unary(function, operands[0])?,
                Node::Binary(function, ..) => self.binary(function, [operands[0], operands[1]])?,
                Node::Select(..) => {
                    let size = self.apply("Abs", &operands[..1]);
                    let holds = self.with_row("Greater", size, &[0.0]);
                    self.apply("Where", &[holds, operands[1], operands[2]])
                }
                _ => leaf(self, node, &operands)?,
            };
            values.insert(id, value);
        }
        values.get(&root).copied()
    }

    fn unary(&mut self, function: Unary, x: Value) -> Option<Value> {
        let operator = match function {
            Unary::Negate => "Neg",
            Unary::Abs => "Abs",
            Unary::Sqrt => "Sqrt",
            Unary::Exp => "Exp",
            Unary::Log => "Log",
            Unary::Sin => "Sin",
            Unary::Tanh => "Tanh",
            // Many runtimes have no cosine in double precision.
            Unary::Cos => {
                let ahead = self.with_row("Add", x, &[std::f64::consts::FRAC_PI_2]);
                return self.unary(Unary::Sin, ahead);
            }
            _ => return None,
        };
        Some(self.apply(operator, &[x]))
    }

    fn binary(&mut self, function: Binary, operands: [Value; 2]) -> Option<Value> {
        let operator = match function {
            Binary::Add => "Add",
            Binary::Subtract => "Sub",
            Binary::Multiply => "Mul",
            Binary::Divide => "Div",
            Binary::Power => "Pow",
            Binary::Min => "Min",
            Binary::Max => "Max",
            Binary::Less => return Some(self.compare("Less", operands)),
            Binary::LessOrEqual => return Some(self.compare("LessOrEqual", operands)),
            Binary::Equal => return Some(self.compare("Equal", operands)),
            Binary::Chain | Binary::Polygamma => return None,
        };
        Some(self.apply(operator, &operands))
    }
}

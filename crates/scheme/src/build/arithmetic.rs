//! Elementwise operations. Shapes are broadcast as in NumPy.

use super::Array;
use crate::tape::{Chooser, Op, Pointwise, Tape};
use formula::{Binary, Unary};

/// What can stand for an array: an array, a number, or a vector of numbers.
pub trait Operand {
    /// The array on this tape.
    fn on(&self, tape: &Tape) -> Array;
}

impl Operand for Array {
    fn on(&self, _: &Tape) -> Array {
        self.clone()
    }
}

impl Operand for f64 {
    fn on(&self, tape: &Tape) -> Array {
        tape.number(*self)
    }
}

impl Operand for [f64] {
    fn on(&self, tape: &Tape) -> Array {
        tape.vector(self)
    }
}

impl Operand for Vec<f64> {
    fn on(&self, tape: &Tape) -> Array {
        tape.vector(&self[..])
    }
}

impl<T: Operand + ?Sized> Operand for &T {
    fn on(&self, tape: &Tape) -> Array {
        (**self).on(tape)
    }
}

fn common_shape(operands: &[&Array]) -> Option<Vec<usize>> {
    let mut shape = vec![1; operands.iter().map(|operand| operand.shape.len()).max().unwrap_or(0)];
    for operand in operands {
        for (common, &own) in shape.iter_mut().rev().zip(operand.shape.iter().rev()).filter(|pair| *pair.1 != 1) {
            *common = (*common == 1 || *common == own).then_some(own)?;
        }
    }
    Some(shape)
}

impl Tape {
    #[track_caller]
    fn pointwise(&self, name: &str, op: Pointwise, operands: &[&Array]) -> Array {
        let Some(shape) = common_shape(operands) else {
            let shapes: Vec<String> = operands.iter().map(|operand| format!("{:?}", operand.shape)).collect();
            let remedy = "along each axis, counted from the last, the lengths must be equal or 1";
            return self.refused(name, format!("the shapes {} do not match", shapes.join(" and ")), remedy);
        };
        if !self.admits(name, operands, super::size_of(&shape)) {
            return self.number(f64::NAN);
        }
        let spread = |own: &&Array| if own.size() == 1 { (*own).clone() } else { own.broadcast(&shape) };
        let operands: Vec<Array> = operands.iter().map(spread).collect();
        self.push(name, Op::Pointwise(op), &operands.iter().collect::<Vec<_>>(), &shape)
    }

    /// An unknown function at each entry of its arguments, or its derivative of these orders.
    #[track_caller]
    pub fn call(&self, name: &str, unknown: usize, orders: &[u8], arguments: &[&Array]) -> Array {
        if orders.len() != arguments.len() {
            return self.refused(name, format!("it takes {} argument(s), not {}", orders.len(), arguments.len()), "");
        }
        if orders.iter().map(|&order| usize::from(order)).sum::<usize>() > 2 {
            return self.refused(name, "an unknown function has derivatives up to the second", "take differences");
        }
        self.pointwise(name, Pointwise::Call(unknown, orders.to_vec()), arguments)
    }
}

macro_rules! functions {
    ($($method:ident $variant:ident)*) => {$(
        #[doc = concat!("`", stringify!($method), "` of each entry.")]
        #[track_caller]
        pub fn $method(&self) -> Array {
            self.unary(Unary::$variant)
        }
    )*};
}

impl Array {
    /// Any function of the formula language, at each entry.
    #[track_caller]
    pub fn unary(&self, function: Unary) -> Array {
        self.tape.pointwise(&format!("{function:?}").to_lowercase(), Pointwise::Unary(function), &[self])
    }

    /// A function of two numbers, at each pair of entries. Comparisons give 1 or 0.
    #[track_caller]
    pub fn binary(&self, function: Binary, other: impl Operand) -> Array {
        let name = format!("{function:?}").to_lowercase();
        self.tape.pointwise(&name, Pointwise::Binary(function), &[self, &other.on(&self.tape)])
    }

    functions!(abs Abs sqrt Sqrt exp Exp ln Log sin Sin cos Cos tanh Tanh);

    /// Each entry to a power.
    #[track_caller]
    pub fn pow(&self, exponent: impl Operand) -> Array {
        self.binary(Binary::Power, exponent)
    }

    /// The greater of each pair.
    #[track_caller]
    pub fn maximum(&self, other: impl Operand) -> Array {
        self.binary(Binary::Max, other)
    }

    /// The lesser of each pair.
    #[track_caller]
    pub fn minimum(&self, other: impl Operand) -> Array {
        self.binary(Binary::Min, other)
    }

    /// 1 where this is below the other, and 0 elsewhere.
    #[track_caller]
    pub fn less(&self, other: impl Operand) -> Array {
        self.binary(Binary::Less, other)
    }

    /// `chosen` where this is not zero, and `otherwise` elsewhere. The branch not taken cannot spread NaN.
    #[track_caller]
    pub fn select(&self, chosen: impl Operand, otherwise: impl Operand) -> Array {
        self.tape.pointwise("where", Pointwise::Select, &[self, &chosen.on(&self.tape), &otherwise.on(&self.tape)])
    }

    /// At each entry, the broken line through `values` at the rising `knots`. It is level beyond them.
    #[track_caller]
    pub fn interpolate(&self, knots: &[f64], values: impl Operand) -> Array {
        let (tape, values) = (&self.tape, values.on(&self.tape));
        if knots.len() < 2 || values.shape != [knots.len()] || !knots.is_sorted_by(|a, b| a < b) {
            let trouble = format!("there are {} knots for values of shape {:?}", knots.len(), values.shape);
            return tape.refused("interpolate", trouble, "give two or more rising knots, and a value for each");
        }
        let (x, last) = (self.maximum(knots[0]).minimum(knots[knots.len() - 1]), knots.len() - 1);
        let pick = |of: &Array| {
            tape.push("interpolate", Op::Pick(Chooser::Interval(knots[1..last].into())), &[of, &x], &x.shape)
        };
        let knots = tape.vector(knots);
        pick(&values) + pick(&(values.diff(0) / knots.diff(0))) * (&x - pick(&knots))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $variant:ident;)*) => {$(
        operators!(@for $trait $method $variant Array);
        operators!(@for $trait $method $variant &Array);
    )*};
    (@for $trait:ident $method:ident $variant:ident $array:ty) => {
        impl<T: Operand> std::ops::$trait<T> for $array {
            type Output = Array;
            #[track_caller]
            fn $method(self, other: T) -> Array {
                self.binary(Binary::$variant, other)
            }
        }

        impl std::ops::$trait<$array> for f64 {
            type Output = Array;
            #[track_caller]
            fn $method(self, other: $array) -> Array {
                other.tape.number(self).binary(Binary::$variant, other)
            }
        }
    };
}

operators! {
    Add add Add;
    Sub sub Subtract;
    Mul mul Multiply;
    Div div Divide;
}

impl std::ops::Neg for &Array {
    type Output = Array;
    #[track_caller]
    fn neg(self) -> Array {
        self.unary(Unary::Negate)
    }
}

impl std::ops::Neg for Array {
    type Output = Array;
    #[track_caller]
    fn neg(self) -> Array {
        -&self
    }
}

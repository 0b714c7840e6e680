//! The elementary operations and their values. Their derivatives are in `derive.rs`.

use crate::special;

/// Where a fractional power of a state turns linear. It lies far below any state in real units,
/// and keeps second derivatives finite.
pub const LEAST_MAGNITUDE: f64 = 1e-40;

macro_rules! unary {
    ($($variant:ident $name:literal $value:expr;)*) => {
        /// A function of one number.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[allow(missing_docs)]
        pub enum Unary { $($variant,)* }

        impl Unary {
            /// Each function with the name that users write, empty for those that only arise inside.
            pub const NAMED: &[(&str, Unary)] = &[$(($name, Unary::$variant),)*];

            /// The function's value.
            #[inline(always)]
            pub fn apply(self, x: f64) -> f64 {
                match self { $(Unary::$variant => $value(x),)* }
            }
        }
    };
}

unary! {
    Negate "" |x: f64| -x;
    Magnitude "" |x: f64| if x.abs() < LEAST_MAGNITUDE { LEAST_MAGNITUDE } else { x.abs() };
    Abs "abs" f64::abs;
    Sign "sign" |x: f64| if x > 0.0 { 1.0 } else if x < 0.0 { -1.0 } else { x };
    Floor "floor" f64::floor;
    Sqrt "sqrt" f64::sqrt;
    Exp "exp" f64::exp;
    Log "log" f64::ln;
    Sin "sin" f64::sin;
    Cos "cos" f64::cos;
    Tan "tan" f64::tan;
    Asin "asin" f64::asin;
    Acos "acos" f64::acos;
    Atan "atan" f64::atan;
    Sinh "sinh" f64::sinh;
    Cosh "cosh" f64::cosh;
    Tanh "tanh" f64::tanh;
    Asinh "asinh" f64::asinh;
    Acosh "acosh" f64::acosh;
    Atanh "atanh" f64::atanh;
    Erf "erf" libm::erf;
    Erfc "erfc" libm::erfc;
    Gamma "gamma" libm::tgamma;
    Expint "expint" special::expint;
    BesselK0 "besselk0" |x| special::bessel_k(0.0, x);
    BesselK1 "besselk1" |x| special::bessel_k(1.0, x);
}

/// A function of two numbers. Comparisons give 1 or 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Binary {
    Add,
    Subtract,
    Multiply,
    /// The product of the chain rule, in which zero beats infinity: erfc(x/√(Dt)) has a derivative
    /// in D at t = 0.
    Chain,
    Divide,
    Power,
    Min,
    Max,
    Less,
    LessOrEqual,
    Equal,
    /// The polygamma function; the first operand is its order.
    Polygamma,
}

impl Binary {
    /// The function's value.
    #[inline(always)]
    pub fn apply(self, a: f64, b: f64) -> f64 {
        let truth = |holds: bool| if holds { 1.0 } else { 0.0 };
        match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Chain if (a == 0.0) | (b == 0.0) => 0.0,
            Self::Chain => a * b,
            Self::Divide => a / b,
            Self::Power => a.powf(b),
            // Unlike `f64::min`, these pass a NaN on.
            Self::Min => {
                if (a <= b) | a.is_nan() {
                    a
                } else {
                    b
                }
            }
            Self::Max => {
                if (a >= b) | a.is_nan() {
                    a
                } else {
                    b
                }
            }
            Self::Less => truth(a < b),
            Self::LessOrEqual => truth(a <= b),
            Self::Equal => truth(a == b),
            Self::Polygamma => special::polygamma(a as i32, b),
        }
    }
}

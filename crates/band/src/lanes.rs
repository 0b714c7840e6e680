//! Derivatives in four parameters travel together, so that every linear operation on them is SIMD.

use std::ops::{Add, AddAssign, Mul, Sub};

/// How many travel together.
pub const WIDTH: usize = 4;

/// What the linear operations act on: a number, or a group of derivatives.
pub trait Linear:
    Copy + Default + Add<Output = Self> + Sub<Output = Self> + AddAssign + Mul<f64, Output = Self>
{
}

impl Linear for f64 {}
impl Linear for Lanes {}

/// One group of derivatives.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(align(32))]
pub struct Lanes(pub [f64; WIDTH]);

impl Lanes {
    /// One group out of a whole gradient; past its end the derivatives are zero.
    pub fn of(gradient: &[f64], group: usize) -> Lanes {
        Lanes(std::array::from_fn(|lane| gradient.get(group * WIDTH + lane).copied().unwrap_or(0.0)))
    }
}

impl Add for Lanes {
    type Output = Lanes;
    #[inline(always)]
    fn add(self, other: Lanes) -> Lanes {
        Lanes(std::array::from_fn(|lane| self.0[lane] + other.0[lane]))
    }
}

impl Sub for Lanes {
    type Output = Lanes;
    #[inline(always)]
    fn sub(self, other: Lanes) -> Lanes {
        Lanes(std::array::from_fn(|lane| self.0[lane] - other.0[lane]))
    }
}

impl AddAssign for Lanes {
    #[inline(always)]
    fn add_assign(&mut self, other: Lanes) {
        *self = *self + other;
    }
}

impl Mul<f64> for Lanes {
    type Output = Lanes;
    #[inline(always)]
    fn mul(self, factor: f64) -> Lanes {
        Lanes(std::array::from_fn(|lane| self.0[lane] * factor))
    }
}

/// `target += factor · source`.
#[inline(always)]
pub fn add_scaled<T: Linear>(target: &mut [T], factor: f64, source: &[T]) {
    for (target, &source) in target.iter_mut().zip(source) {
        *target += source * factor;
    }
}

/// The sum of the values, each times its weight.
#[inline(always)]
pub fn dot<T: Linear>(weights: &[f64], values: &[T]) -> T {
    weights.iter().zip(values).fold(T::default(), |sum, (&weight, &value)| sum + value * weight)
}

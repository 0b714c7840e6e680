//! Derivatives travel in groups, so that every linear operation on them is SIMD.

use bytemuck::{Pod, Zeroable};
use std::ops::{Add, AddAssign, Mul, Sub};

/// How many derivatives a [`Lanes`] holds.
pub const WIDTH: usize = Lanes::WIDTH;

/// What the linear operations act on: a number, or a group of them side by side.
pub trait Linear:
    Pod + Default + PartialEq + Send + Sync + Add<Output = Self> + Sub<Output = Self> + AddAssign + Mul<f64, Output = Self>
{
    /// How many numbers it holds.
    const WIDTH: usize = size_of::<Self>() / size_of::<f64>();
}

impl Linear for f64 {}

macro_rules! group {
    ($(#[$doc:meta])* $name:ident, $width:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
        #[repr(C, align(32))]
        pub struct $name(pub [f64; $width]);

        impl Linear for $name {}

        impl Add for $name {
            type Output = $name;
            #[inline(always)]
            fn add(self, other: $name) -> $name {
                $name(std::array::from_fn(|lane| self.0[lane] + other.0[lane]))
            }
        }

        impl Sub for $name {
            type Output = $name;
            #[inline(always)]
            fn sub(self, other: $name) -> $name {
                $name(std::array::from_fn(|lane| self.0[lane] - other.0[lane]))
            }
        }

        impl AddAssign for $name {
            #[inline(always)]
            fn add_assign(&mut self, other: $name) {
                *self = *self + other;
            }
        }

        impl Mul<f64> for $name {
            type Output = $name;
            #[inline(always)]
            fn mul(self, factor: f64) -> $name {
                $name(std::array::from_fn(|lane| self.0[lane] * factor))
            }
        }
    };
}

group!(
    /// Derivatives in four parameters.
    Lanes,
    4
);
group!(
    /// The adjoints of sixteen readings, which share each pass over the factors.
    Wide,
    16
);

impl Lanes {
    /// One group out of a whole gradient; past its end the derivatives are zero.
    pub fn of(gradient: &[f64], group: usize) -> Lanes {
        Lanes(std::array::from_fn(|lane| gradient.get(group * WIDTH + lane).copied().unwrap_or(0.0)))
    }
}

/// `target += factor · source`.
#[inline(always)]
pub fn add_scaled<T: Linear>(target: &mut [T], factor: f64, source: &[T]) {
    for (target, &source) in target.iter_mut().zip(source) {
        *target += source * factor;
    }
}

/// The weighted sum of the values.
#[inline(always)]
pub fn dot<T: Linear>(weights: &[f64], values: &[T]) -> T {
    weights.iter().zip(values).fold(T::default(), |sum, (&weight, &value)| sum + value * weight)
}

/// Whether any entry is not zero.
pub fn has_any<T: Linear>(values: &[T]) -> bool {
    values.iter().any(|value| *value != T::default())
}

//! Elementary functions on SIMD vectors of either precision, accurate to a few units in the last place.

use std::f64::consts::LN_2;

use fearless_simd::{SimdFloatElement, prelude::*};

/// The native vector of `T` at the instruction level `S`.
pub type Vector<T, S> = <T as SimdFloatElement>::Native<S>;

/// A precision that the kernels run in: `f32` or `f64`.
pub trait Real: SimdFloatElement + Send + Sync + 'static {
    /// The bits that the fraction takes.
    const FRACTION_BITS: u32;
    /// The largest binary exponent, which is also the exponent's bias.
    const LARGEST_EXPONENT: f64;
    /// Taylor terms that reach the precision: of exp on ±ln(2)/2, and of sine and cosine on ±π/2.
    const TERMS: [usize; 2];
    /// tanh(r)/r on ±ln(2)/4 as a ratio of two polynomials in r², highest power first.
    const LAMBERT: [&[f64]; 2];
    /// Rounds a double to this precision.
    fn of(value: f64) -> Self;
    /// Widens to a double.
    fn double(self) -> f64;
}

impl Real for f32 {
    const FRACTION_BITS: u32 = 23;
    const LARGEST_EXPONENT: f64 = 127.0;
    const TERMS: [usize; 2] = [7, 7];
    const LAMBERT: [&[f64]; 2] = [&[1.0, 15.0], &[6.0, 15.0]];
    #[inline(always)]
    fn of(value: f64) -> Self {
        value as f32
    }
    #[inline(always)]
    fn double(self) -> f64 {
        self.into()
    }
}

impl Real for f64 {
    const FRACTION_BITS: u32 = 52;
    const LARGEST_EXPONENT: f64 = 1023.0;
    const TERMS: [usize; 2] = [13, 11];
    const LAMBERT: [&[f64]; 2] = [&[21.0, 1260.0, 10395.0], &[1.0, 210.0, 4725.0, 10395.0]];
    #[inline(always)]
    fn of(value: f64) -> Self {
        value
    }
    #[inline(always)]
    fn double(self) -> f64 {
        self
    }
}

const INVERSE_FACTORIALS: [f64; 22] = {
    let (mut table, mut k) = ([1.0; 22], 1);
    while k < 22 {
        table[k] = table[k - 1] / k as f64;
        k += 1;
    }
    table
};

/// A value in every lane.
#[inline(always)]
pub fn splat<T: Real, S: Simd>(simd: S, value: f64) -> Vector<T, S> {
    Vector::<T, S>::splat(simd, T::of(value))
}

/// The vector that starts at `values[at]`.
#[inline(always)]
pub fn load<T: Real, S: Simd>(simd: S, values: &[T], at: usize) -> Vector<T, S> {
    Vector::<T, S>::from_slice(simd, &values[at..at + Vector::<T, S>::LEN])
}

/// Writes a vector from `values[at]` on.
#[inline(always)]
pub fn store<T: Real, S: Simd>(vector: Vector<T, S>, values: &mut [T], at: usize) {
    vector.store_slice(&mut values[at..at + Vector::<T, S>::LEN]);
}

/// Runs `$body` with the start of each vector of `$size` numbers, in a form whose bounds checks fold away.
macro_rules! each_vector {
    ($at:ident < $size:expr, $body:block) => {{
        let mut $at = 0;
        while $at < $size && Vector::<T, S>::LEN <= $size - $at {
            $body
            $at += Vector::<T, S>::LEN;
        }
    }};
}
pub(crate) use each_vector;

/// Σ xᵏ / (first + stride·k)! over k < terms.
#[inline(always)]
fn series<T: Real, S: Simd>(simd: S, x: Vector<T, S>, first: usize, stride: usize, terms: usize) -> Vector<T, S> {
    // The even and the odd terms are summed apart, which halves the chain of dependent steps.
    let (square, mut sums) = (x * x, [splat::<T, S>(simd, 0.0); 2]);
    for k in (0..terms).rev() {
        let coefficient = splat::<T, S>(simd, INVERSE_FACTORIALS[first + stride * k]);
        sums[k % 2] = if k + 2 < terms { sums[k % 2].mul_add(square, coefficient) } else { coefficient };
    }
    sums[1].mul_add(x, sums[0])
}

/// (2ⁿ, n) for the whole number n nearest to x / `step`.
#[inline(always)]
fn nearest_power<T: Real, S: Simd>(simd: S, x: Vector<T, S>, step: f64) -> [Vector<T, S>; 2] {
    // Adding 1.5·2^FRACTION_BITS rounds to a whole number, which then sits in the lowest bits.
    let magic = splat::<T, S>(simd, 1.5 * (1u64 << T::FRACTION_BITS) as f64 + T::LARGEST_EXPONENT);
    let shifted = x.mul_add(splat::<T, S>(simd, 1.0 / step), magic);
    [Vector::<T, S>::from_bits(shifted.to_bits() << T::FRACTION_BITS), shifted - magic]
}

#[inline(always)]
fn within<T: Real, S: Simd>(simd: S, x: Vector<T, S>, limit: f64) -> Vector<T, S> {
    splat::<T, S>(simd, limit).min(splat::<T, S>(simd, -limit).max(x))
}

/// eˣ, with x held within a fifth of the largest binary exponent (±25.4 in single precision), so that products of
/// results do not turn subnormal.
#[inline(always)]
pub fn exp<T: Real, S: Simd>(simd: S, x: Vector<T, S>) -> Vector<T, S> {
    let x = within::<T, S>(simd, x, 0.2 * T::LARGEST_EXPONENT);
    let [scale, n] = nearest_power::<T, S>(simd, x, LN_2);
    // ln 2 in two parts, the first short enough to multiply exactly.
    let r = n.mul_add(splat::<T, S>(simd, -0.693359375), x);
    let r = n.mul_add(splat::<T, S>(simd, 2.1219444005469058e-4), r);
    scale.mul_add(r * series::<T, S>(simd, r, 1, 1, T::TERMS[0]), scale)
}

#[inline(always)]
fn polynomial<T: Real, S: Simd>(simd: S, x: Vector<T, S>, coefficients: &[f64]) -> Vector<T, S> {
    let mut sum = splat::<T, S>(simd, coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, splat::<T, S>(simd, coefficient));
    }
    sum
}

/// The addition theorem for x = n ln(2)/2 + r, with tanh(n ln(2)/2) = (2ⁿ − 1)/(2ⁿ + 1) and Lambert's fraction for r.
#[inline(always)]
pub(crate) fn tanh<T: Real, S: Simd>(simd: S, x: Vector<T, S>) -> Vector<T, S> {
    let x = within::<T, S>(simd, x, 0.1 * T::LARGEST_EXPONENT);
    let [scale, n] = nearest_power::<T, S>(simd, x, 0.5 * LN_2);
    let r = n.mul_add(splat::<T, S>(simd, -0.5 * LN_2), x);
    let (odd, even) =
        (r * polynomial::<T, S>(simd, r * r, T::LAMBERT[0]), polynomial::<T, S>(simd, r * r, T::LAMBERT[1]));
    let (below, above) = (scale - T::of(1.0), scale + T::of(1.0));
    below.mul_add(even, above * odd) / above.mul_add(even, below * odd)
}

#[inline(always)]
pub(crate) fn sin_cos<T: Real, S: Simd>(simd: S, x: Vector<T, S>) -> [Vector<T, S>; 2] {
    let turns = (x * T::of(std::f64::consts::FRAC_1_PI)).round_ties_even();
    let r = turns.mul_add(splat::<T, S>(simd, -3.140625), x);
    let r = turns.mul_add(splat::<T, S>(simd, -9.676535897932385e-4), r);
    let half = turns * T::of(0.5);
    let sign = (half - half.round_ties_even()).abs().mul_add(splat::<T, S>(simd, -4.0), splat::<T, S>(simd, 1.0));
    let square = -(r * r);
    [sign * r * series::<T, S>(simd, square, 1, 2, T::TERMS[1]), sign * series::<T, S>(simd, square, 0, 2, T::TERMS[1])]
}

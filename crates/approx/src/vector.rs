//! Elementary functions on SIMD vectors of either precision, accurate to a few units in the last place.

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
    /// Rounds a double to this precision.
    fn of(value: f64) -> Self;
    /// Widens to a double.
    fn double(self) -> f64;
}

impl Real for f32 {
    const FRACTION_BITS: u32 = 23;
    const LARGEST_EXPONENT: f64 = 127.0;
    const TERMS: [usize; 2] = [7, 7];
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

/// (2ⁿ, eʳ − 1) with x = n ln 2 + r. The argument is clamped where products of results would turn subnormal.
#[inline(always)]
fn reduced_exp<T: Real, S: Simd>(simd: S, x: Vector<T, S>) -> [Vector<T, S>; 2] {
    let limit = 0.2 * T::LARGEST_EXPONENT;
    let x = splat::<T, S>(simd, limit).min(splat::<T, S>(simd, -limit).max(x));
    // Adding 1.5·2^FRACTION_BITS rounds to a whole number, which then sits in the lowest bits.
    let magic = splat::<T, S>(simd, 1.5 * (1u64 << T::FRACTION_BITS) as f64 + T::LARGEST_EXPONENT);
    let shifted = x.mul_add(splat::<T, S>(simd, std::f64::consts::LOG2_E), magic);
    let n = shifted - magic;
    // ln 2 in two parts, the first short enough to multiply exactly.
    let r = n.mul_add(splat::<T, S>(simd, -0.693359375), x);
    let r = n.mul_add(splat::<T, S>(simd, 2.1219444005469058e-4), r);
    [Vector::<T, S>::from_bits(shifted.to_bits() << T::FRACTION_BITS), r * series::<T, S>(simd, r, 1, 1, T::TERMS[0])]
}

/// eˣ, with x held within a fifth of the largest binary exponent: ±25.4 in single precision.
#[inline(always)]
pub fn exp<T: Real, S: Simd>(simd: S, x: Vector<T, S>) -> Vector<T, S> {
    let [scale, rest] = reduced_exp::<T, S>(simd, x);
    scale.mul_add(rest, scale)
}

#[inline(always)]
pub(crate) fn tanh<T: Real, S: Simd>(simd: S, x: Vector<T, S>) -> Vector<T, S> {
    let [scale, rest] = reduced_exp::<T, S>(simd, x + x);
    let exp_minus_one = scale.mul_add(rest, scale - T::of(1.0));
    exp_minus_one / (exp_minus_one + T::of(2.0))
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

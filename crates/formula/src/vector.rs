//! exp and ln without branches or calls, so that loops over them compile to SIMD. They avoid fused
//! multiply-adds, and so give the same bits at every instruction level.

const LN2_HIGH: f64 = f64::from_bits(0x3FE6_2E42_FEE0_0000);
const LN2_LOW: f64 = f64::from_bits(0x3DEA_39EF_3579_3C76);
/// Adding this rounds to a whole number, and leaves that number in the low bits.
const ROUNDER: f64 = (3u64 << 51) as f64;

/// Whether [`exp`] holds at `x`: its result is a normal number.
#[inline(always)]
pub fn exp_holds(x: f64) -> bool {
    x.abs() < 708.0
}

#[inline(always)]
pub fn exp(x: f64) -> f64 {
    let shifted = x * std::f64::consts::LOG2_E + ROUNDER;
    let twos = shifted - ROUNDER;
    let r = x - twos * LN2_HIGH - twos * LN2_LOW;
    // Taylor's series to r¹³ reaches rounding for |r| ≤ ln 2 / 2; Estrin's scheme shortens the chain.
    let (r2, r4) = (r * r, (r * r) * (r * r));
    let low = (1.0 / 2.0 + r * (1.0 / 6.0)) + r2 * (1.0 / 24.0 + r * (1.0 / 120.0));
    let middle = (1.0 / 720.0 + r * (1.0 / 5040.0)) + r2 * (1.0 / 40320.0 + r * (1.0 / 362880.0));
    let high = (1.0 / 3628800.0 + r * (1.0 / 39916800.0)) + r2 * (1.0 / 479001600.0 + r * (1.0 / 6227020800.0));
    let series = 1.0 + (r + r2 * (low + r4 * (middle + r4 * high)));
    series * f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52)
}

/// Whether [`ln`] holds at `x`: it is a positive normal number.
#[inline(always)]
pub fn ln_holds(x: f64) -> bool {
    (x > f64::MIN_POSITIVE) & (x < f64::MAX)
}

#[inline(always)]
pub fn ln(x: f64) -> f64 {
    // x = m·2^twos with m between 1/√2 and √2, and ln m = 2 atanh s.
    let centre = std::f64::consts::FRAC_1_SQRT_2.to_bits();
    let bits = x.to_bits().wrapping_add(1f64.to_bits() - centre);
    let twos = f64::from_bits(ROUNDER.to_bits() + (bits >> 52)) - (ROUNDER + 1023.0);
    let m = f64::from_bits((bits & ((1 << 52) - 1)) + centre);
    let s = (m - 1.0) / (m + 1.0);
    let z = s * s;
    let (z2, z4) = (z * z, (z * z) * (z * z));
    let low = (2.0 / 3.0 + z * (2.0 / 5.0)) + z2 * (2.0 / 7.0 + z * (2.0 / 9.0));
    let middle = (2.0 / 11.0 + z * (2.0 / 13.0)) + z2 * (2.0 / 15.0 + z * (2.0 / 17.0));
    let series = z * (low + z4 * (middle + z4 * (2.0 / 19.0 + z * (2.0 / 21.0))));
    twos * LN2_HIGH + (2.0 * s + (s * series + twos * LN2_LOW))
}

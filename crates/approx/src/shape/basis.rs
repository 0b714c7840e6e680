//! Bases of one variable on [0, 1].
//!
//! Past an end, every function keeps its slope at first and then levels off. A polynomial that was
//! left to grow there would wreck any solve that strays outside the interval.

use serde::{Deserialize, Serialize};
use std::ops::Range;

/// The most functions in one basis, unless they are splines or hats.
pub const MOST_SIZE: usize = 400;
/// How far past an end the slope lasts.
const OVERHANG: f64 = 0.1;
/// The width of a Gaussian in spacings. Wider is more exact and worse conditioned.
const GAUSSIAN_WIDTH: f64 = 1.9;

/// A family of functions.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    /// Cubic B-splines on equal cells.
    Spline,
    /// Hat functions on equal cells.
    Linear,
    /// Equally spaced Gaussians.
    Rbf,
    /// Chebyshev polynomials.
    Chebyshev,
}

/// A family, and how many of its functions.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Basis {
    /// The family.
    pub family: Family,
    /// The number of functions.
    pub size: usize,
}

impl Basis {
    /// The basis of a family that is nearest to this size.
    pub fn new(family: Family, size: usize) -> Basis {
        let least = match family {
            Family::Spline | Family::Rbf => 5,
            Family::Linear => 2,
            Family::Chebyshev => 1,
        };
        let most = if matches!(family, Family::Spline | Family::Linear) { usize::MAX } else { MOST_SIZE };
        Basis { family, size: size.clamp(least, most) }
    }

    /// The number of cells between knots, or that would resolve as much.
    pub fn cells(self) -> usize {
        if matches!(self.family, Family::Spline | Family::Rbf) { self.size - 3 } else { self.size.max(2) - 1 }
    }

    /// As many points as functions, at which values fix the coefficients stably.
    pub fn nodes(self) -> Vec<f64> {
        let cells = self.cells() as f64;
        let node = |k: usize| match self.family {
            Family::Linear => k as f64 / cells,
            Family::Chebyshev => 0.5 - 0.5 * (std::f64::consts::PI * k as f64 / cells).cos(),
            _ => {
                (k as f64 - 1.0)
                    .max(0.5 * k as f64)
                    .min(0.5 * (k as f64 + cells - 2.0) + f64::from(k + 3 < self.size) * cells)
                    / cells
            }
        };
        (0..self.size).map(node).collect()
    }

    /// Writes the derivative of this order of each function that is not zero at `s`, and returns which those are.
    pub fn evaluate(self, s: f64, order: u8, values: &mut [f64]) -> Range<usize> {
        let (inside, factors) = extension(s, order);
        let Some([own, sloped]) = factors else { return self.inside(inside, order, values) };
        let mut slopes = [0.0; MOST_SIZE];
        self.inside(inside, 1, &mut slopes);
        let range = self.inside(inside, 0, values);
        range.clone().for_each(|k| values[k] = own * values[k] + sloped * slopes[k]);
        range
    }

    /// For splines or hats, of which `SUPPORT` overlap: the first that is not zero at `s`, and the derivative of each.
    #[inline(always)]
    pub(super) fn local<const SUPPORT: usize>(self, s: f64, order: u8) -> (usize, [f64; SUPPORT]) {
        let (inside, factors) = extension(s, order);
        let Some([own, sloped]) = factors else { return self.local_inside(inside, order) };
        let [(cell, values), (_, slopes)] = [0, 1].map(|order| self.local_inside::<SUPPORT>(inside, order));
        (cell, std::array::from_fn(|k| own * values[k] + sloped * slopes[k]))
    }

    /// [`Basis::local`] at the first `RUN` arguments. Values inside the interval are the rule, and go in SIMD.
    #[inline(always)]
    pub(super) fn locate<const SUPPORT: usize, const RUN: usize>(
        self,
        arguments: &[f64],
        [low, high]: [f64; 2],
        order: u8,
        cells: &mut [i32; RUN],
        weights: &mut [[f64; RUN]; SUPPORT],
    ) {
        let (arguments, inverse) = (&arguments[..arguments.len().min(RUN)], 1.0 / (high - low));
        let (last, mut is_inside) = ((self.size - SUPPORT) as f64, order == 0);
        for (point, argument) in arguments.iter().enumerate().filter(|_| order == 0) {
            let position = (argument - low) * inverse * (last + 1.0);
            is_inside &= (position >= 0.0) & (position <= last + 1.0);
            let cell = if position < last { position.floor() } else { last };
            // A whole number plus 2⁵² has that number in its lowest bits.
            cells[point] = (cell + (1u64 << 52) as f64).to_bits() as i32;
            let values = pieces::<SUPPORT>(position - cell, 0);
            (0..SUPPORT).for_each(|k| weights[k][point] = values[k]);
        }
        for (point, argument) in arguments.iter().enumerate().filter(|_| !is_inside) {
            let (cell, values) = self.local::<SUPPORT>((argument - low) * inverse, order);
            cells[point] = cell as i32;
            (0..SUPPORT).for_each(|k| weights[k][point] = values[k]);
        }
    }

    #[inline(always)]
    fn local_inside<const SUPPORT: usize>(self, s: f64, order: u8) -> (usize, [f64; SUPPORT]) {
        let cells = self.size + 1 - SUPPORT;
        let (cell, f) = cell_and_fraction(s, cells);
        let (values, scale) = (pieces::<SUPPORT>(f, order), (0..order).fold(1.0, |scale, _| scale * cells as f64));
        (cell, std::array::from_fn(|k| values[k] * scale))
    }

    fn inside(self, s: f64, order: u8, values: &mut [f64]) -> Range<usize> {
        let mut write = |cell: usize, local: &[f64]| {
            values[cell..][..local.len()].copy_from_slice(local);
            cell..cell + local.len()
        };
        match self.family {
            Family::Linear => {
                let (cell, local) = self.local_inside::<2>(s, order);
                write(cell, &local)
            }
            Family::Spline => {
                let (cell, local) = self.local_inside::<4>(s, order);
                write(cell, &local)
            }
            Family::Rbf => {
                let (cell, fraction) = cell_and_fraction(s, self.cells());
                gaussians(self.size, cell, fraction, order, (self.cells() as f64).powi(order.into()), values)
            }
            Family::Chebyshev => chebyshev(2.0 * s - 1.0, order, &mut values[..self.size]),
        }
    }
}

#[inline(always)]
fn cell_and_fraction(s: f64, cells: usize) -> (usize, f64) {
    // Conversions to and from 32 bits are single instructions.
    let position = s * f64::from(cells as i32);
    let cell = (position as i32).clamp(0, cells as i32 - 1);
    (cell as usize, position - f64::from(cell))
}

/// A derivative of the functions that overlap in one cell, at the fraction `f` of it.
#[inline(always)]
fn pieces<const SUPPORT: usize>(f: f64, order: u8) -> [f64; 4] {
    let g = 1.0 - f;
    match (SUPPORT, order) {
        (2, 0) => [g, f, 0.0, 0.0],
        (2, 1) => [-1.0, 1.0, 0.0, 0.0],
        (4, 0) => [
            g * g * g * (1.0 / 6.0),
            2.0 / 3.0 - f * f * (1.0 - 0.5 * f),
            2.0 / 3.0 - g * g * (1.0 - 0.5 * g),
            f * f * f * (1.0 / 6.0),
        ],
        (4, 1) => [-0.5 * g * g, f * (1.5 * f - 2.0), g * (2.0 - 1.5 * g), 0.5 * f * f],
        (4, 2) => [g, 3.0 * f - 2.0, 3.0 * g - 2.0, f],
        (4, 3) => [-1.0, 3.0, -3.0, 1.0],
        _ => [0.0; 4],
    }
}

/// The nearest point of [0, 1] and, outside, the weights of the value and the slope there that give
/// the extension's derivative of this order.
#[inline(always)]
pub(super) fn extension(s: f64, order: u8) -> (f64, Option<[f64; 2]>) {
    let inside = s.clamp(0.0, 1.0);
    let levelled = || {
        let t = ((s - inside) / OVERHANG).tanh();
        let slope = 1.0 - t * t;
        let derivatives =
            [t, slope, -2.0 * t * slope, slope * (6.0 * t * t - 2.0), 8.0 * t * slope * (2.0 - 3.0 * t * t)];
        [f64::from(order == 0), derivatives[usize::from(order).min(4)] * OVERHANG.powi(1 - i32::from(order))]
    };
    (inside, (inside != s).then(levelled))
}

fn gaussians(size: usize, cell: usize, fraction: f64, order: u8, scale: f64, values: &mut [f64]) -> Range<usize> {
    // Beyond six widths a Gaussian is below rounding.
    let range = cell.saturating_sub(10)..(cell + 14).min(size);
    for k in range.clone() {
        let z = (cell as f64 + fraction + 1.0 - k as f64) / GAUSSIAN_WIDTH;
        let hermite =
            (0..order).fold([1.0, 0.0], |[last, before], n| [2.0 * z * last - 2.0 * f64::from(n) * before, last])[0];
        values[k] = hermite * (-z * z).exp() * scale / (-GAUSSIAN_WIDTH).powi(order.into());
    }
    range
}

/// The three-term recurrence, differentiated `order` times.
fn chebyshev(x: f64, order: u8, values: &mut [f64]) -> Range<usize> {
    let order = usize::from(order).min(5);
    let (mut last, mut before) = ([1.0, 0.0, 0.0, 0.0, 0.0, 0.0], [x, 1.0, 0.0, 0.0, 0.0, 0.0]);
    for value in values.iter_mut() {
        *value = last[order] * f64::from(1 << order);
        for n in 0..=order {
            before[n] = 2.0 * x * last[n] - before[n] + if n > 0 { 2.0 * n as f64 * last[n - 1] } else { 0.0 };
        }
        std::mem::swap(&mut last, &mut before);
    }
    0..values.len()
}

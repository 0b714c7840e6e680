//! Derivatives of a model whose values are noisy, as they are when printed to six digits or solved to a tolerance.
//!
//! The noise is measured once, from the sixth differences along a line (Moré and Wild, 2011). Each column then gets
//! the step that balances noise against curvature. Whatever in the Jacobian lies within its own error is removed, or
//! unknowns that the data cannot tell apart would seem to be determined.

use super::black_box::Outcome;
use crate::problem::Problem;
use faer::Mat;
use pde::Failure;
use rayon::prelude::*;
use std::collections::HashMap;

type Run<'a> = &'a (dyn Fn(&[f64]) -> Outcome + Sync);

const ROUNDING: f64 = 1e-15;
/// The noise where it cannot be measured: that of four printed digits.
const ASSUMED_NOISE: f64 = 1e-4;
/// Where runs are made, in steps. The first two that lie in range and succeed give a parabola.
const OFFSETS: [f64; 8] = [1.0, -1.0, 2.0, -2.0, 0.6, -0.6, 1.4, -1.4];
/// An effect must be this many times its error to count. Rounding to so many digits varies threefold with the values.
const MARGIN: f64 = 5.0;

pub struct Differences {
    /// The guess and the range of each unknown that the model reads.
    unknowns: Vec<(f64, [f64; 2])>,
    /// The output that each row belongs to.
    outputs: Vec<usize>,
}

/// One column, and the length of its error with each row in units of its noise.
struct Column {
    slopes: Vec<f64>,
    error: f64,
}

fn length(values: impl Iterator<Item = f64>) -> f64 {
    values.map(|value| value * value).sum::<f64>().sqrt()
}

impl Differences {
    pub fn new(problem: &Problem, outputs: Vec<usize>) -> Differences {
        let declared = problem.scope.parameters.iter().filter(|own| own.declared.is_some());
        Differences { unknowns: declared.map(|own| (own.guess, own.range)).collect(), outputs }
    }

    /// A size for an unknown, and a larger one that a step should stay well within.
    fn sizes(&self, j: usize, x: f64) -> [f64; 2] {
        let (guess, [low, high]) = self.unknowns[j];
        let most = x.abs().max(if guess == 0.0 { 1.0 } else { guess.abs() }).min(high - low);
        [x.abs().clamp(if low >= 0.0 && x > 0.0 { 1e-6 } else { 1e-2 } * most, most), most]
    }

    /// The same point but for its last digits, and still within the ranges.
    pub fn nudged(&self, x: &[f64], times: usize) -> Vec<f64> {
        let moved = |(j, &x): (usize, &f64)| {
            let Some(&(_, [low, high])) = self.unknowns.get(j) else { return x };
            x + (1e-14 * times as f64 * self.sizes(j, x)[0]).copysign(if high - x >= x - low { 1.0 } else { -1.0 })
        };
        x.iter().enumerate().map(moved).collect()
    }

    /// The root mean square of each output's entries.
    fn sizes_of_outputs(&self, entries: impl Iterator<Item = f64>) -> HashMap<usize, f64> {
        let mut sums = HashMap::<usize, [f64; 2]>::new();
        for (&output, entry) in self.outputs.iter().zip(entries) {
            let sum = sums.entry(output).or_default();
            *sum = [sum[0] + entry * entry, sum[1] + 1.0];
        }
        sums.into_iter().map(|(output, [sum, count])| (output, (sum / count).sqrt())).collect()
    }

    /// The noise of each output, as a share of its size.
    pub fn noise(&self, run: Run, x: &[f64]) -> HashMap<usize, f64> {
        let along = |(attempt, spacing): (usize, f64)| self.noise_along(run, x, attempt, spacing);
        let mut measured: Option<HashMap<usize, f64>> = [1e-3, 4e-3, 2e-2].into_iter().enumerate().find_map(along);
        // An unknown that lies far from zero, such as a date, may sweep the whole signal past. That is no noise.
        let worst = |noise: &HashMap<usize, f64>| noise.values().copied().fold(0.0, f64::max);
        for spacing in [3e-5, 1e-6] {
            let Some(level) = measured.as_ref().map(worst).filter(|&level| level > 1e-3) else { break };
            measured = along((0, spacing)).filter(|closer| worst(closer) < 0.1 * level).or(measured);
        }
        measured.unwrap_or_else(|| self.outputs.iter().map(|&output| (output, ASSUMED_NOISE)).collect())
    }

    /// The same from seven runs on one line, `spacing` apart. None if too many fail, or, before the last `attempt`, if
    /// the values are printed too coarsely to move.
    fn noise_along(&self, run: Run, x: &[f64], attempt: usize, spacing: f64) -> Option<HashMap<usize, f64>> {
        let point = |k: usize| {
            let moved = |(j, &x): (usize, &f64)| {
                let Some(&(_, [low, high])) = self.unknowns.get(j) else { return x };
                let step = spacing * self.sizes(j, x)[0] * (0.5 + 0.5 * (0.618 * (j + attempt + 1) as f64).fract());
                x + k as f64 * if high - x >= x - low { step } else { -step }
            };
            run(&x.iter().enumerate().map(moved).collect::<Vec<_>>()).ok()
        };
        let point = |k: usize| point(k).map(|values| (k as f64, values));
        let first: Vec<_> = (0..7).into_par_iter().map(point).collect();
        let found = first.into_iter().chain((7..14).map(point)).flatten().take(7);
        let (places, runs): (Vec<f64>, Vec<_>) = found.unzip();
        (runs.len() == 7).then_some(())?;
        let weight =
            |own: &f64| 1.0 / places.iter().filter(|other| *other != own).map(|other| own - other).product::<f64>();
        let weights: Vec<f64> = places.iter().map(weight).collect();
        let rows = || 0..self.outputs.len();
        // Values that are printed coarsely do not move at all over short steps.
        let is_coarse =
            |row: &usize| runs[6][*row] != runs[0][*row] && runs.windows(2).any(|pair| pair[0][*row] == pair[1][*row]);
        let moving = rows().filter(|&row| runs[6][row] != runs[0][row]).count();
        (attempt == 2 || 2 * rows().filter(is_coarse).count() < moving).then_some(())?;
        let sixth = |row: usize| {
            weights.iter().zip(&runs).map(|(weight, run)| weight * run[row]).sum::<f64>()
                / length(weights.iter().copied())
        };
        let (noise, sizes) = (self.sizes_of_outputs(rows().map(sixth)), self.sizes_of_outputs(runs[0].iter().copied()));
        let share = |output: usize, noise: f64| (noise / sizes[&output].max(f64::MIN_POSITIVE)).clamp(ROUNDING, 0.1);
        Some(noise.into_iter().map(|(output, noise)| (output, share(output, noise))).collect())
    }

    /// The Jacobian at `x`, where the model has these values, row after row.
    pub fn jacobian(
        &self,
        run: Run,
        x: &[f64],
        values: &[f64],
        noise: &HashMap<usize, f64>,
    ) -> Result<Vec<f64>, Failure> {
        let sizes = self.sizes_of_outputs(values.iter().copied());
        let largest = sizes.values().copied().fold(1e-100, f64::max);
        let level = |output: &usize| noise[output] * if sizes[output] > 0.0 { sizes[output] } else { largest };
        let levels: Vec<f64> = self.outputs.iter().map(level).collect();
        let share = self.outputs.iter().map(|output| noise[output]).fold(ROUNDING, f64::max).cbrt().min(0.05);
        let columns = (0..self.unknowns.len()).into_par_iter().map(|j| self.column(run, x, j, values, &levels, share));
        let mut columns = columns.collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>, _>>()?;
        remove_unresolved(&mut columns, &levels);
        let entry = |k: usize| columns.get(k % x.len()).map_or(0.0, |column| column.slopes[k / x.len()]);
        Ok((0..values.len() * x.len()).map(entry).collect())
    }

    fn column(
        &self,
        run: Run,
        x: &[f64],
        j: usize,
        values: &[f64],
        levels: &[f64],
        share: f64,
    ) -> Result<Column, Failure> {
        let ([size, most], [low, high]) = (self.sizes(j, x[j]), self.unknowns[j].1);
        let (mut step, mut best, mut clearest) = (share * size, None::<Column>, 0.0);
        for _ in 0..4 {
            let places: Vec<f64> =
                OFFSETS.iter().map(|offset| x[j] + offset * step).filter(|own| (low..=high).contains(own)).collect();
            let at = |&place: &f64| run(&[&x[..j], &[place], &x[j + 1..]].concat()).map(|moved| (place - x[j], moved));
            let first: Vec<_> = places[..2.min(places.len())].par_iter().map(at).collect();
            let failure = first.iter().find_map(|own| own.clone().err());
            let mut found = first.into_iter().chain(places.iter().skip(2).map(at)).flatten();
            let (Some((a, ahead)), Some((b, behind))) = (found.next(), found.next()) else {
                return best.ok_or(failure.unwrap_or(Failure::Diverged));
            };
            let bends: Vec<f64> = (0..values.len())
                .map(|row| ((ahead[row] - values[row]) / a - (behind[row] - values[row]) / b) / (a - b))
                .collect();
            let slopes: Vec<f64> =
                (0..values.len()).map(|row| (ahead[row] - values[row]) / a - a * bends[row]).collect();
            let [slope, bend] =
                [&slopes, &bends].map(|own| length(own.iter().zip(levels).map(|(own, level)| own / level)));
            let noise = (values.len() as f64).sqrt() / step * if a * b < 0.0 { 0.7 } else { 2.5 };
            // The third derivative is taken to stand to the second as the second does to the first.
            let bent = ((bend * step).powi(2) - 3.0 * noise * noise).max(0.0);
            let truncation = (a * b / (step * step)).abs() * bent / slope.max(bent.sqrt()).max(f64::MIN_POSITIVE);
            let error = noise + truncation;
            // A step that leaps past the whole effect has a small error, but no slope.
            if best.is_none() || slope / error > clearest {
                (best, clearest) = (Some(Column { slopes, error }), slope / error);
            }
            let better = (step * (0.5 * noise / truncation).cbrt().clamp(0.01, 30.0)).min(0.1 * most);
            if error < (30.0 * share * share).clamp(1e-6, 1e-2) * slope || (0.5..2.0).contains(&(better / step)) {
                break;
            }
            step = better;
        }
        best.ok_or(Failure::Diverged)
    }
}

/// Makes the Jacobian exactly blind to each combination of the unknowns whose effect lies within its error.
fn remove_unresolved(columns: &mut [Column], levels: &[f64]) {
    let (rows, count) = (levels.len(), columns.len());
    let mut scaled = Mat::from_fn(rows.max(count), count, |row, j| {
        columns[j].slopes.get(row).map_or(0.0, |own| own / levels[row] / columns[j].error)
    });
    let lengths: Vec<f64> = scaled.col_iter().map(|column| column.norm_l2()).collect();
    let Some(svd) = (count > 0).then(|| scaled.thin_svd().ok()).flatten() else { return };
    let blind: Vec<usize> = (0..count).filter(|&k| svd.S()[k] < MARGIN).collect();
    // An unknown takes part only if its share of a blind combination stands out from what errors would put there.
    let least_seen =
        (0..count).map(|k| svd.S()[k]).filter(|&strength| strength >= MARGIN).fold(f64::INFINITY, f64::min);
    let takes_part = |j: &usize| {
        length(blind.iter().map(|&k| svd.V()[(*j, k)]))
            > (MARGIN / least_seen).min(0.1).min(30.0 * MARGIN / lengths[*j])
    };
    let involved: Vec<usize> = (0..count).filter(|j| lengths[*j] >= MARGIN).filter(takes_part).collect();
    let among = Mat::from_fn(scaled.nrows(), involved.len(), |row, k| scaled[(row, involved[k])]);
    if let Some(svd) = (!involved.is_empty()).then(|| among.thin_svd().ok()).flatten() {
        for k in (0..involved.len()).filter(|&k| svd.S()[k] < 2.0 * MARGIN) {
            for (place, &j) in involved.iter().enumerate() {
                (0..rows).for_each(|row| scaled[(row, j)] -= svd.U()[(row, k)] * svd.S()[k] * svd.V()[(place, k)]);
            }
        }
    }
    for (j, column) in columns.iter_mut().enumerate() {
        let factor = if lengths[j] < MARGIN { 0.0 } else { column.error };
        column.slopes.iter_mut().enumerate().for_each(|(row, slope)| *slope = scaled[(row, j)] * levels[row] * factor);
    }
}

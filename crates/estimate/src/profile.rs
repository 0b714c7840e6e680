//! Intervals from the profile likelihood: the values of one unknown at which the best fit of the
//! others is worse than the optimum by a given amount. Unlike value ± 2 sd, they follow a lopsided
//! likelihood, and show when the data set no limit.

use crate::covariance::Covariance;
use crate::local::{Chart, Minimum, Precision, Residuals, Unknown, descend};

/// The last secant step is taken on trust once the root of the rise is this close to its target.
const CLOSE: f64 = 0.06;
/// An unknown that can move by this factor with no worse fit is taken to have no limit.
const NO_LIMIT: f64 = 1e6;
const MOST_POINTS: usize = 24;

/// One point of the profile: how far out it lies, the root of the rise in the sum, and all unknowns.
struct Point {
    distance: f64,
    root: f64,
    x: Vec<f64>,
}

/// The end of one unknown's interval, on the lower (0) or upper (1) side, at which the sum of squares
/// has risen by `reach`². It is the end of the range if the sum never rises that far.
pub fn end(
    model: &mut impl Residuals,
    unknowns: &[Unknown],
    best: &Minimum,
    covariance: &Covariance,
    j: usize,
    side: usize,
    reach: f64,
) -> f64 {
    let (value, bound, sd) = (best.x[j], unknowns[j].range[side], covariance.entry(j, j).sqrt());
    if value == bound {
        return bound;
    }
    let charts: Vec<Chart> = unknowns.iter().zip(&best.x).map(|(unknown, &x)| Chart::of(unknown, x)).collect();
    // A logarithm is no help on the way up from a value that is zero within its error.
    let chart = match charts[j] {
        Chart::Logarithmic { sign, .. } if sd > charts[j].slope(value).abs() && (side == 1) == (sign > 0.0) => {
            Chart::Linear { unit: None }
        }
        chart => chart,
    };
    let direction = (2.0 * side as f64 - 1.0) * chart.slope(value).signum();
    let at = |distance: f64| {
        chart.from(chart.to(value) + direction * distance).clamp(unknowns[j].range[0], unknowns[j].range[1])
    };
    let first = reach * sd / chart.slope(value).abs();
    let (longest, unlimited) = match chart {
        Chart::Logarithmic { .. } => (2.0, NO_LIMIT.ln()),
        Chart::Linear { .. } => (f64::INFINITY, NO_LIMIT.sqrt() * first.max(chart.to(value).abs())),
    };
    let farthest = (chart.to(bound) - chart.to(value)).abs().min(unlimited);
    let mut held = unknowns.to_vec();
    let mut inside = Point { distance: 0.0, root: 0.0, x: best.x.clone() };
    // The change of each unknown's variable with the distance, to start each descent from.
    let mut trend: Vec<f64> = (0..held.len())
        .map(|k| direction * covariance.entry(k, j) / (sd * sd) * chart.slope(value) / charts[k].slope(best.x[k]))
        .collect();
    let mut outside: Option<Point> = None;
    let mut distance = first.min(longest).min(farthest);
    for _ in 0..MOST_POINTS {
        held[j].range = [at(distance); 2];
        let predicted = |k: usize| {
            let change = trend[k] * (distance - inside.distance);
            let change = if matches!(charts[k], Chart::Logarithmic { .. }) { change.clamp(-8.0, 8.0) } else { change };
            Some(charts[k].from(charts[k].to(inside.x[k]) + change)).filter(|x| x.is_finite()).unwrap_or(inside.x[k])
        };
        let start: Vec<f64> = (0..held.len()).map(predicted).collect();
        let point = match descend_held(model, &held, j, [&start, &inside.x], best.sum, reach) {
            Some(minimum) => Point { distance, root: (minimum.sum - best.sum).max(0.0).sqrt(), x: minimum.x },
            None => Point { distance, root: f64::INFINITY, x: Vec::new() },
        };
        let secant =
            |a: &Point, b: &Point| a.distance + (b.distance - a.distance) * (reach - a.root) / (b.root - a.root);
        let extended = secant(&inside, &point);
        if (point.root / reach - 1.0).abs() < CLOSE && (extended / distance - 1.0).abs() < 2.0 * CLOSE {
            return at(extended);
        }
        if point.root > reach {
            outside = Some(point);
        } else if distance >= farthest {
            return bound;
        } else {
            for k in 0..held.len() {
                trend[k] = (charts[k].to(point.x[k]) - charts[k].to(inside.x[k])) / (distance - inside.distance);
            }
            inside = point;
        }
        distance = match &outside {
            Some(outside) => {
                let width = outside.distance - inside.distance;
                if width < 0.01 * outside.distance {
                    break;
                }
                secant(&inside, outside).max(inside.distance + 0.15 * width).min(outside.distance - 0.05 * width)
            }
            None => {
                let onward = if extended > distance { extended } else { f64::INFINITY };
                onward.min(3.0 * distance).min(distance + longest).min(farthest)
            }
        };
    }
    outside.map_or(bound, |outside| at(outside.distance))
}

/// The best fit with unknown `j` held. It starts from where the trend leads, and from the last point inside the
/// interval if that fails. `least` is the sum at the optimum.
fn descend_held(
    model: &mut impl Residuals,
    held: &[Unknown],
    j: usize,
    [predicted, inside]: [&[f64]; 2],
    least: f64,
    reach: f64,
) -> Option<Minimum> {
    let precision = Precision { relative_gain: 0.0, absolute_gain: 0.04 * reach * reach, step: 1e-6, iterations: 15 };
    let mut from = |start: &[f64]| {
        let start: Vec<f64> =
            start.iter().zip(held).map(|(x, unknown)| x.clamp(unknown.range[0], unknown.range[1])).collect();
        descend(model, held, &start, precision, &|_, _, _| false)
    };
    // Along a direction that is all but free, the trend may lead far off, and over a ridge.
    let leaps = (0..held.len()).any(|k| k != j && (predicted[k] - inside[k]).abs() > inside[k].abs());
    match from(predicted) {
        Some(found) if !leaps || found.sum - least < 4.0 * reach * reach => Some(found),
        doubtful => doubtful.into_iter().chain(from(inside)).min_by(|a, b| a.sum.total_cmp(&b.sum)),
    }
}

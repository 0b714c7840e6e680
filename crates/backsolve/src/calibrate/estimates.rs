//! The estimate of each unknown number: its interval, and whether the data determine it.

use super::errors::ErrorBars;
use super::refine::Refined;
use crate::problem::Uncertainty;
use crate::solution::summary::{Bound, Estimate};
use estimate::local::{Chart, Minimum, Residuals, Unknown, sizes_of};
use rayon::prelude::*;

/// While every interval is within this share of its unknown's size, the likelihood is taken as Gaussian. In two or
/// three dimensions, where a profile takes many times the fit, the share is ten times that.
const NARROW: f64 = 0.02;

pub fn estimates(
    refined: &Refined,
    bars: &ErrorBars,
    unknowns: &[Unknown],
    method: Uncertainty,
    progress: crate::Progress,
) -> Vec<Estimate> {
    let Minimum { x, linearised, .. } = &refined.fine.minimum;
    let sizes = sizes_of(unknowns, x, &linearised.triangle().lengths(), refined.objective.signal());
    let (classical, quoted) = (bars.classical.sds(), bars.quoted.sds());
    let half_widths: Vec<Option<f64>> = (0..x.len()).map(|j| Some(quoted[j]? * bars.reach[j]?)).collect();
    let is_wide =
        |j: usize| half_widths[j].is_some_and(|half| half > NARROW * refined.objective.forward.looseness() * sizes[j]);
    let profiled = method == Uncertainty::Profile
        || (matches!(method, Uncertainty::Auto | Uncertainty::Mcmc) && (0..x.len()).any(is_wide));
    if profiled {
        progress("profiling the likelihood");
    }
    // A descent along a flat ridge may stall at a cliff, which would cut the others' profiles short.
    let has_ridge = classical.iter().zip(&sizes).any(|(sd, size)| sd.is_some_and(|sd| sd > 100.0 * size));
    let end = |(j, side): (usize, usize)| {
        let (half, [low, high], outward) = (half_widths[j]?, unknowns[j].range, 2.0 * side as f64 - 1.0);
        // The profile runs on the coarser discretisation, so the interval must be well above its error.
        if !profiled || !unknowns[j].searched || half < 10.0 * refined.shifts[j].abs() || half < 1e-6 * sizes[j] {
            return Some((x[j] + outward * half.hypot(refined.shifts[j] * bars.reach[j]?)).clamp(low, high));
        }
        let end = estimate::profile::end(
            &mut refined.objective.clone(),
            unknowns,
            &refined.coarse,
            &bars.classical,
            j,
            side,
            half / classical[j]?,
        );
        let is_cut = has_ridge && half < 0.3 * sizes[j] && outward * (end - refined.coarse.x[j]) < half;
        let end = if is_cut { refined.coarse.x[j] + outward * half } else { end };
        Some(if end == unknowns[j].range[side] { end } else { (end + x[j] - refined.coarse.x[j]).clamp(low, high) })
    };
    let ends: Vec<Option<f64>> = (0..2 * x.len()).into_par_iter().map(|k| end((k / 2, k % 2))).collect();
    let estimate = |j: usize| {
        let (range, interval) = (unknowns[j].range, ends[2 * j].zip(ends[2 * j + 1]).map(|(low, high)| [low, high]));
        let logarithmic = matches!(Chart::of(&unknowns[j], x[j]), Chart::Logarithmic { .. });
        let spans_decades =
            !profiled && logarithmic && half_widths[j] > Some(10.0 * x[j].abs().max(unknowns[j].guess.abs()));
        let unlimited =
            interval.is_some_and(|ends| ends == range || ends.iter().any(|end| end.is_infinite()) || spans_decades);
        let shown = method != Uncertainty::None && interval.is_some();
        // A flat ridge between two cliffs has no curvature, and yet its ends limit the spread.
        let width = interval.filter(|_| profiled).map_or(f64::INFINITY, |[low, high]| high - low);
        let limited = |sd: f64| if sd > 10.0 * width && width > 0.0 { 0.5 * width } else { sd };
        Estimate {
            value: Some(x[j]),
            sd: quoted[j].filter(|_| shown && !unlimited).map(|sd| limited(sd).hypot(refined.shifts[j])),
            classical_sd: classical[j].filter(|_| shown),
            interval: interval.filter(|_| shown).map(|ends| ends.map(|end| Some(end).filter(|end| end.is_finite()))),
            determined: classical[j].is_some() && !unlimited,
            at_bound: [Bound::Lower, Bound::Upper]
                .into_iter()
                .zip(range)
                .find(|&(_, bound)| (x[j] - bound).abs() <= 1e-6 * quoted[j].unwrap_or(0.0).min(sizes[j]))
                .map(|pair| pair.0),
            discretisation: refined.objective.forward.is_discretised().then(|| refined.shifts[j].abs()),
            ..Estimate::default()
        }
    };
    (0..x.len())
        .map(|j| if unknowns[j].searched { estimate(j) } else { Estimate { determined: true, ..Estimate::default() } })
        .collect()
}

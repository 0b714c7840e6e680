//! The nearest minimum of a model's sum of squares.
//!
//! A positive unknown moves by its logarithm first, which crosses decades in a few steps and
//! straightens the valleys of products. A second run in the plain values then reaches bounds that
//! the logarithm only approaches, and leaves a false zero.

use crate::levenberg_marquardt::{LeastSquares, Scaling, Settings, Stop, minimise};
use crate::linear::{Linearised, Triangle};

/// A model's weighted residuals.
pub trait Residuals: Clone + Send + Sync {
    /// The residuals at `x`, with the Jacobian if asked; `None` where the model fails.
    fn evaluate(&mut self, x: &[f64], derivatives: bool) -> Option<&Linearised>;

    /// The same at a point that the optimiser has moved to. The model may adapt itself to it.
    fn settle(&mut self, x: &[f64]) -> Option<&Linearised> {
        self.evaluate(x, true)
    }

    /// A rough count of the arithmetic done so far. Budgets rest on it, never on a clock.
    fn work(&self) -> f64;

    /// The length of the weighted data about their mean: the residual of a model that explains nothing.
    fn signal(&self) -> f64;
}

/// What is known of an unknown before the data.
#[derive(Clone, Copy, Debug)]
pub struct Unknown {
    /// The first guess.
    pub guess: f64,
    /// The least and the greatest value.
    pub range: [f64; 2],
    /// False for a coefficient of a function. It is of order 1, and a logarithm if its range is finite.
    pub searched: bool,
}

/// How an unknown maps to the optimiser's variable z.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Chart {
    /// x = unit·z.
    Linear {
        /// The width of the range, if it has one.
        unit: Option<f64>,
    },
    /// x = origin + sign·exp z.
    Logarithmic {
        /// The value that x never reaches.
        origin: f64,
        /// The side of the origin.
        sign: f64,
    },
}

/// The longest step of a logarithm, and of a bounded unknown as a share of its range.
const LONGEST_STEPS: [f64; 2] = [2.0, 0.4];

impl Chart {
    const PLAIN: Chart = Chart::Linear { unit: None };

    /// The chart that suits an unknown near the value `x`.
    pub fn of(unknown: &Unknown, x: f64) -> Chart {
        let [low, high] = unknown.range;
        if !unknown.searched {
            return Chart::Linear { unit: (high - low).is_finite().then_some(LONGEST_STEPS[0] / LONGEST_STEPS[1]) };
        }
        let one_sided = |near: f64, far: f64, x: f64| {
            let origin = near.min(0.0);
            (near.is_finite()
                && x > origin
                && (far == f64::INFINITY || (near >= 0.0 && far > 20.0 * near.max(0.5 * x.min(unknown.guess.abs())))))
            .then_some(origin)
        };
        match (one_sided(low, high, x), one_sided(-high, -low, -x)) {
            (Some(origin), _) => Chart::Logarithmic { origin, sign: 1.0 },
            (_, Some(origin)) => Chart::Logarithmic { origin: -origin, sign: -1.0 },
            _ => Chart::Linear { unit: Some(high - low).filter(|width| width.is_finite() && *width > 0.0) },
        }
    }

    /// z at x.
    pub fn to(self, x: f64) -> f64 {
        match self {
            Chart::Linear { unit } => x / unit.unwrap_or(1.0),
            Chart::Logarithmic { origin, sign } => (sign * (x - origin)).max(0.0).ln(),
        }
    }

    /// x at z.
    pub fn from(self, z: f64) -> f64 {
        match self {
            Chart::Linear { unit } => z * unit.unwrap_or(1.0),
            Chart::Logarithmic { origin, sign } => origin + sign * z.exp(),
        }
    }

    /// dx/dz at x.
    pub fn slope(self, x: f64) -> f64 {
        match self {
            Chart::Linear { unit } => unit.unwrap_or(1.0),
            Chart::Logarithmic { origin, .. } => x - origin,
        }
    }

    fn longest_step(self) -> f64 {
        match self {
            Chart::Linear { unit } => unit.map_or(f64::INFINITY, |_| LONGEST_STEPS[1]),
            Chart::Logarithmic { .. } => LONGEST_STEPS[0],
        }
    }
}

/// When a run may stop. The Gauss-Newton step that remains is then taken without a further solve.
#[derive(Clone, Copy, Debug)]
pub struct Precision {
    /// Stop once that step gains less than this share of the sum of squares…
    pub relative_gain: f64,
    /// …plus this much,
    pub absolute_gain: f64,
    /// or moves each unknown by less than this share of its [`sizes`].
    pub step: f64,
    /// The most steps.
    pub iterations: usize,
}

/// Where a run ended.
#[derive(Clone, Debug)]
pub struct Minimum {
    /// The unknowns.
    pub x: Vec<f64>,
    /// The sum of squares.
    pub sum: f64,
    /// The residuals there, and the Jacobian close by.
    pub linearised: Linearised,
    /// Why the run ended.
    pub stop: Stop,
    /// How many steps it took.
    pub iterations: usize,
}

impl Minimum {
    /// Whether this is a minimum for all practical purposes: no step up to about a tenth of the
    /// unknowns' sizes promises to lower the sum by `gain`.
    pub fn is_stationary(&self, unknowns: &[Unknown], signal: f64, gain: f64) -> bool {
        let triangle = self.linearised.triangle();
        let reach: Vec<f64> =
            sizes_of(unknowns, &self.x, &triangle.lengths(), signal).iter().map(|size| 0.1 * size).collect();
        let bounds: Vec<[f64; 2]> = unknowns.iter().map(|unknown| unknown.range).collect();
        self.stop == Stop::Converged || is_flat(&triangle, &self.x, &bounds, &reach, gain)
    }
}

/// Whether no step of about `reach` promises to lower the sum by `gain`.
fn is_flat(triangle: &Triangle, x: &[f64], bounds: &[[f64; 2]], reach: &[f64], gain: f64) -> bool {
    let damping: Vec<f64> = reach.iter().map(|reach| gain / (reach * reach)).collect();
    // A bound that cuts the step short is no sign of flatness, so only those that are reached count.
    let reached: Vec<[f64; 2]> = x
        .iter()
        .zip(bounds)
        .map(|(&x, &[low, high])| {
            [if x <= low { low } else { f64::NEG_INFINITY }, if x >= high { high } else { f64::INFINITY }]
        })
        .collect();
    let step = triangle.bounded_step(x, &reached, &damping);
    triangle.sum_after(&vec![0.0; x.len()], 1.0) - triangle.sum_after(&step, 1.0) <= gain
}

/// The size against which each unknown's changes are judged: its value, unless that is far from
/// the change that would move the model by the whole signal, as it is for a zero or a date.
pub fn sizes(x: &[f64], lengths: &[f64], signal: f64) -> Vec<f64> {
    let size = |(x, length): (&f64, &f64)| {
        let natural = signal / length;
        if natural.is_finite() && natural > 0.0 {
            x.abs().clamp(if x.abs() < 1e-6 * natural { 1e-2 * natural } else { 0.0 }, 30.0 * natural)
        } else {
            x.abs()
        }
    };
    x.iter().zip(lengths).map(size).collect()
}

/// The same where some unknowns are coefficients, whose columns hold their prior.
pub fn sizes_of(unknowns: &[Unknown], x: &[f64], lengths: &[f64], signal: f64) -> Vec<f64> {
    sizes(x, lengths, signal)
        .into_iter()
        .zip(unknowns)
        .map(|(size, unknown)| if unknown.searched { size } else { 1.0 })
        .collect()
}

/// Descends from `start`. The run ends early, as [`Stop::Requested`], if `abandon` says so of a
/// point and its sum of squares. `None` if the model fails at the start.
pub fn descend(
    model: &mut impl Residuals,
    unknowns: &[Unknown],
    start: &[f64],
    precision: Precision,
    abandon: &dyn Fn(&[f64], f64, f64) -> bool,
) -> Option<Minimum> {
    let charts: Vec<Chart> = unknowns.iter().zip(start).map(|(unknown, &x)| Chart::of(unknown, x)).collect();
    let bounds: Vec<[f64; 2]> = unknowns.iter().map(|unknown| unknown.range).collect();
    let limits =
        unknowns.iter().map(|unknown| 1e30 * if unknown.guess == 0.0 { 1e30 } else { unknown.guess.abs() }).collect();
    let mut run = Charted {
        model,
        unknowns,
        charts,
        bounds,
        limits,
        precision,
        abandon,
        anchor: (Vec::new(), Vec::new()),
        latest: None,
        last_step: None,
        flat: false,
    };
    let mut x = start.to_vec();
    let (mut stop, mut iterations) = run.minimise(&mut x, precision.iterations)?;
    if run.last_step.is_none()
        && stop != Stop::Requested
        && run.charts.iter().zip(unknowns).any(|(chart, unknown)| *chart != Chart::PLAIN && unknown.searched)
    {
        run.charts.iter_mut().zip(unknowns).filter(|pair| pair.1.searched).for_each(|(chart, _)| *chart = Chart::PLAIN);
        let (second, more) = run.minimise(&mut x, precision.iterations.min(30))?;
        // Creeping towards a value that cannot be reached is no failure.
        stop = if second == Stop::Iterations { stop } else { second };
        iterations += more;
    }
    let mut linearised = run.model.evaluate(&x, true)?.clone();
    if let Some(step) = &run.last_step {
        linearised.advance(step);
        (0..x.len()).for_each(|j| x[j] = (x[j] + step[j]).clamp(run.bounds[j][0], run.bounds[j][1]));
        stop = Stop::Converged;
    }
    Some(Minimum { x, sum: linearised.sum_of_squares(), linearised, stop, iterations })
}

/// A model as the optimiser sees it, through the charts.
struct Charted<'a, M> {
    model: &'a mut M,
    unknowns: &'a [Unknown],
    charts: Vec<Chart>,
    bounds: Vec<[f64; 2]>,
    /// An unknown that grows past this has run away.
    limits: Vec<f64>,
    precision: Precision,
    abandon: &'a dyn Fn(&[f64], f64, f64) -> bool,
    /// The start as z and as x, so that rounding in the charts does not move it.
    anchor: (Vec<f64>, Vec<f64>),
    /// The triangle at the current point, in x and in z.
    latest: Option<[Triangle; 2]>,
    last_step: Option<Vec<f64>>,
    flat: bool,
}

impl<M: Residuals> Charted<'_, M> {
    fn values(&self, z: &[f64]) -> Vec<f64> {
        let value = |j: usize| {
            let [low, high] = self.bounds[j];
            let known =
                [(self.anchor.0[j], self.anchor.1[j]), (self.charts[j].to(low), low), (self.charts[j].to(high), high)];
            known
                .iter()
                .find(|pair| pair.0 == z[j])
                .map_or_else(|| self.charts[j].from(z[j]).clamp(low, high), |pair| pair.1)
        };
        (0..z.len()).map(value).collect()
    }

    fn lands_below(&self, x: &[f64], step: &[f64], sum: f64) -> bool {
        let moved: Vec<f64> = x.iter().zip(step).map(|(x, step)| x + step).collect();
        self.model.clone().evaluate(&moved, false).is_some_and(|there| there.sum_of_squares() <= sum)
    }

    fn minimise(&mut self, x: &mut Vec<f64>, iterations: usize) -> Option<(Stop, usize)> {
        let mut z: Vec<f64> = self.charts.iter().zip(&*x).map(|(chart, &x)| chart.to(x)).collect();
        self.anchor = (z.clone(), x.clone());
        let charted = |(chart, bounds): (&Chart, &[f64; 2])| {
            let [a, b] = bounds.map(|bound| chart.to(bound));
            [a.min(b), a.max(b)]
        };
        let all_scaled = !self.charts.contains(&Chart::PLAIN);
        let settings = Settings {
            bounds: self.charts.iter().zip(&self.bounds).map(charted).collect(),
            longest_step: self.charts.iter().map(|chart| chart.longest_step()).collect(),
            scaling: if all_scaled { Scaling::Uniform } else { Scaling::Curvature },
            // A function's prior restrains it already, and would swamp any damping relative to it.
            damping: if self.unknowns.iter().any(|unknown| !unknown.searched) {
                1e-20
            } else if all_scaled {
                1e-7
            } else {
                1e-5
            },
            relative_gain: 0.1 * self.precision.relative_gain,
            absolute_gain: 0.1 * self.precision.absolute_gain,
            iterations,
        };
        let summary = minimise(self, &mut z, &settings);
        *x = self.values(&z);
        (summary.stop != Stop::Failed).then_some((
            if std::mem::take(&mut self.flat) { Stop::Converged } else { summary.stop },
            summary.iterations,
        ))
    }
}

impl<M: Residuals> LeastSquares for Charted<'_, M> {
    fn trial(&mut self, z: &[f64]) -> Option<f64> {
        // Most trials are accepted, and the derivatives cost less than a second solve.
        let x = self.values(z);
        if x.iter().zip(&self.limits).any(|(x, limit)| x.abs() > *limit) {
            return None;
        }
        self.model.evaluate(&x, true).map(Linearised::sum_of_squares)
    }

    fn linearise(&mut self, z: &[f64], gradient: &mut [f64], curvature: &mut [f64]) -> Option<f64> {
        let x = self.values(z);
        let linearised = self.model.settle(&x)?;
        let plain = linearised.triangle();
        let mut charted = plain.clone();
        charted.scale_columns(self.charts.iter().zip(&x).map(|(chart, &x)| chart.slope(x)));
        gradient.iter_mut().zip(charted.gradient()).for_each(|(entry, value)| *entry = value);
        curvature.iter_mut().zip(charted.lengths()).for_each(|(entry, length)| *entry = length * length);
        self.latest = Some([plain, charted]);
        Some(linearised.sum_of_squares())
    }

    fn damped_step(&mut self, damping: &[f64], step: &mut [f64]) -> bool {
        self.latest.as_ref().inspect(|[_, charted]| charted.damped_step(damping, step)).is_some()
    }

    fn curvature_along(&mut self, step: &[f64]) -> f64 {
        self.latest.as_ref().map_or(0.0, |[_, charted]| charted.sum_after(step, 0.0))
    }

    fn finished(&mut self, z: &[f64], sum: f64) -> bool {
        let Some([plain, _]) = &self.latest else { return false };
        let x = self.values(z);
        let step = plain.bounded_step(&x, &self.bounds, &vec![0.0; x.len()]);
        let sizes = sizes_of(self.unknowns, &x, &plain.lengths(), self.model.signal());
        let within = |share: f64| step.iter().zip(&sizes).all(|(step, size)| step.abs() <= share * size);
        let gain = sum - plain.sum_after(&step, 1.0);
        let meets_bound = (0..x.len()).any(|j| {
            step[j] != 0.0 && self.bounds[j].iter().any(|bound| (x[j] + step[j] - bound).abs() <= 1e-9 * step[j].abs())
        });
        // The last step is taken on trust, so it must be short enough for the linear model.
        let enough = self.precision.relative_gain * sum + self.precision.absolute_gain;
        let slight = gain <= enough && within(0.03);
        if !meets_bound && (slight || within(self.precision.step)) {
            // Along a direction that is all but free the step is noise, and may cross a cliff that no slope shows.
            let is_noise = step.iter().zip(&sizes).any(|(step, size)| gain < 1e-4 * sum * (step / size).powi(2));
            self.last_step =
                Some(if is_noise && !self.lands_below(&x, &step, sum + enough) { vec![0.0; x.len()] } else { step });
            return true;
        }
        // On a plateau, or in a valley that runs off to infinity, the full step never gets short.
        self.flat = z != self.anchor.0
            && !within(0.03)
            && is_flat(plain, &x, &self.bounds, &sizes, 0.3 * enough.max(1e-9 * sum));
        self.flat || (self.abandon)(&x, sum, self.model.work())
    }
}

//! The posterior of a form's hyperparameters: its mode, its integral, and draws from it.
//!
//! The search runs on the hyperparameters in units of their priors, where the prior is a standard normal.

use std::sync::Arc;

use approx::dense::{Mat, apply, dot, eigen, regress};
use approx::process::{Evaluation, Gaussian, Pairs};
use estimate::lbfgs;
use rand::Rng;
use rand_distr::StandardNormal;

use super::blend::Member;
use super::design::Design;
use super::form::{Form, JITTER, Reading, add_inherited};
use super::labels;
use crate::samples::Points;
use crate::surrogate::{Site, Surrogate};

/// Differences in the logarithm of a density below this change no decision.
const NEGLIGIBLE_GAIN: f64 = 0.02;

/// What all the forms of a level share.
pub(super) struct Data {
    pub design: Design,
    pub labels: bool,
    /// The level below, with its site at the design and its covariance there.
    pub lower: Option<(Arc<Surrogate>, Site, Vec<f64>)>,
    /// The side of a jump in a level below; empty without one.
    pub side: Vec<f64>,
}

impl Data {
    pub fn new(design: Design, labels: bool, lower: Option<&Arc<Surrogate>>) -> Self {
        let side = lower.and_then(|lower| lower.side(&design.points)).unwrap_or_default();
        let lower = lower.map(|lower| {
            let site = lower.site(&design.points);
            let covariance = lower.covariance(Pairs::Within(design.size()), &site, &site);
            (Arc::clone(lower), site, covariance)
        });
        Self { design, labels, lower, side }
    }

    fn pairs(&self) -> Pairs {
        Pairs::Within(self.design.size())
    }
}

pub(super) struct Posterior<'a> {
    form: &'a Arc<Form>,
    data: &'a Data,
    /// The best hyperparameters so far, in units of their priors.
    mode: Vec<f64>,
    observed: [Vec<f64>; 2],
    gains: Vec<Vec<f64>>,
    /// The covariance that the errors of the level below add. It is held still during a search.
    inherited: Vec<f64>,
    features: Points,
    /// The shift at which `features` were read.
    shift: Vec<f64>,
    /// The shift at which the slopes of the shifted reading were taken, and those slopes.
    reading_slopes: [Vec<f64>; 2],
    evaluation: Evaluation<'a>,
}

/// The normal approximation to a posterior.
#[derive(Clone)]
pub(super) struct Curvature {
    /// Columns along the principal axes, each one standard deviation long.
    axes: Mat<f64>,
    /// The logarithm of the share of the prior's volume that is left.
    pub log_volume: f64,
}

impl<'a> Posterior<'a> {
    /// Starts at these hyperparameters, with the gains of a linear regression.
    pub fn new(form: &'a Arc<Form>, data: &'a Data, parameters: &[f64]) -> Self {
        let Data { design, lower, .. } = data;
        let here = lower.iter().flat_map(|(_, site, _)| form.readings.iter().map(|_| &site.mean[..]));
        let features = form.features(&design.points, here, &data.side);
        let mut posterior = Self {
            form,
            data,
            mode: form.priors.iter().zip(parameters).map(|(prior, &value)| prior.unit(value)).collect(),
            observed: if data.labels {
                labels::first_stand_ins(&design.values, parameters[0].exp())
            } else {
                design.scaled(&form.target)
            },
            gains: Vec::new(),
            inherited: Vec::new(),
            evaluation: form.kernel.on(data.pairs(), &features, &features),
            features,
            reading_slopes: Default::default(),
            shift: vec![0.0; form.shift().len()],
        };
        posterior.follow_shift(parameters);
        let (readings, values) = (
            &posterior.features[form.inputs.len()..][..form.readings.len()],
            &posterior.observed[0][..design.values.len()],
        );
        let gain = |reading: &Vec<f64>| {
            let slope = regress(&[vec![1.0; values.len()], reading[..values.len()].to_vec()], values).0[1];
            let gain = slope.abs().clamp(0.3, 3.0) / readings.len() as f64;
            reading.iter().map(|&value| gain * form.lower.slope(form.lower.invert(value))).collect()
        };
        posterior.gains = readings.iter().map(gain).collect();
        posterior.inherit();
        posterior
    }

    /// Takes up a member that was fitted to the same data.
    pub fn resume(member: &'a Member, data: &'a Data) -> Self {
        let mut posterior = Self::new(&member.form, data, &member.parameters);
        (posterior.gains, posterior.observed) = (member.gains.clone(), member.observed.clone());
        posterior.inherit();
        posterior
    }

    fn parameters(&self, at: &[f64]) -> Vec<f64> {
        self.form.priors.iter().zip(at).map(|(prior, &unit)| prior.value(unit)).collect()
    }

    fn member_at(&self, at: &[f64]) -> Member {
        let (gains, observed) = (self.gains.clone(), self.observed.clone());
        Member { weight: 1.0, say: 1.0, form: Arc::clone(self.form), parameters: self.parameters(at), gains, observed }
    }

    /// The form at the best hyperparameters so far.
    pub fn member(&self) -> Member {
        self.member_at(&self.mode)
    }

    fn follow_shift(&mut self, parameters: &[f64]) {
        let (form, shift) = (&**self.form, &parameters[self.form.shift()]);
        let (Some(reading), Some((lower, ..))) = (form.shifted(), &self.data.lower) else { return };
        if shift != self.shift {
            let values = lower.mean(&form.move_points(shift, &self.data.design.points));
            self.features[form.inputs.len() + reading] = form.lower.apply_all(&values);
            self.evaluation = form.kernel.on(self.data.pairs(), &self.features, &self.features);
            self.shift = shift.to_vec();
        }
    }

    fn inherit(&mut self) {
        let (form, pairs) = (self.form, self.data.pairs());
        self.inherited = vec![0.0; pairs.length()];
        let Some((lower, here, covariance)) = &self.data.lower else { return };
        let moved = form.shifted().map(|_| lower.site(&form.move_points(&self.shift, &self.data.design.points)));
        let site = |reading: usize| moved.as_ref().filter(|_| form.readings[reading] != Reading::Here).unwrap_or(here);
        add_inherited(&mut self.inherited, pairs, [&self.gains; 2], |a, b| match [a, b].map(|r| form.readings[r]) {
            [Reading::Here, Reading::Here] => covariance.clone(),
            _ => lower.covariance(pairs, site(a), site(b)),
        });
    }

    fn gaussian(&mut self, parameters: &[f64]) -> Option<Gaussian> {
        if halt::requested() {
            return None;
        }
        self.follow_shift(parameters);
        let mut flat = self.evaluation.values(parameters);
        flat.iter_mut().zip(&self.inherited).for_each(|(sum, inherited)| *sum += inherited);
        self.form.gaussian(parameters, &self.data.design, &self.features, flat, &self.observed)
    }

    /// The observations under the best hyperparameters so far.
    pub fn at_mode(&mut self) -> Option<Gaussian> {
        self.gaussian(&self.parameters(&self.mode))
    }

    /// Minus the logarithm of the posterior density, and its gradient if asked for.
    fn cost(&mut self, at: &[f64], gradient: Option<&mut [f64]>) -> Option<f64> {
        let (form, design, parameters) = (self.form, &self.data.design, self.parameters(at));
        let gaussian = self.gaussian(&parameters)?;
        if let Some(gradient) = gradient {
            let (sensitivity, noise) = (gaussian.sensitivity(), form.noise());
            for (kind, rows) in
                [0..design.values.len(), design.values.len()..gaussian.weights.len()].into_iter().enumerate()
            {
                let trace: f64 = rows.map(|i| sensitivity[(i, i)]).sum();
                gradient[noise + kind] = 2.0 * (2.0 * parameters[noise + kind]).exp() * trace;
            }
            let mut weights = Pairs::weights(&design.scatter_both(sensitivity));
            self.data.pairs().scale_diagonal(&mut weights, 1.0 + JITTER);
            self.evaluation.gradient(&parameters, &weights, gradient);
            self.shift_gradient(&parameters, &weights, &mut gradient[form.shift()]);
            for ((slope, prior), unit) in gradient.iter_mut().zip(&form.priors).zip(at) {
                *slope = *slope * prior.slope(*unit) + unit;
            }
        }
        Some(0.5 * dot(at, at) - gaussian.log_density)
    }

    fn shift_gradient(&mut self, parameters: &[f64], weights: &[f64], gradient: &mut [f64]) {
        let (form, points) = (self.form, &self.data.design.points);
        let Some(reading) = form.shifted() else { return };
        let (inputs, feature) = (form.inputs.len(), form.inputs.len() + reading);
        let pull = self.evaluation.feature_gradient(parameters, weights, feature, &self.features);
        gradient.fill(0.0);
        for (k, slopes) in self.reading_slopes(feature).chunks(pull.len()).enumerate() {
            for (i, slope) in slopes.iter().enumerate() {
                gradient[k] += pull[i] * slope;
                if let Some(stretch) = gradient.get_mut(inputs + k) {
                    *stretch += pull[i] * slope * form.frame[k].apply(points[k][i]);
                }
            }
        }
    }

    /// The slope of the shifted reading at each point, for the shift of one input after another.
    fn reading_slopes(&mut self, feature: usize) -> &[f64] {
        /// A forward difference this long errs by a thousandth at most, and stays clear of rounding.
        const STEP: f64 = 1e-4;
        /// They cost a prediction for each input, and serve until the shift has moved this far.
        const REACH: f64 = 0.005;
        let (form, inputs, [at, slopes]) = (self.form, self.form.inputs.len(), &mut self.reading_slopes);
        let is_stale = at.is_empty() || at.iter().zip(&self.shift).any(|(a, b)| (a - b).abs() > REACH);
        if let (true, Some((lower, ..))) = (is_stale, &self.data.lower) {
            let moved = form.move_points(&self.shift, &self.data.design.points);
            let nudged = |k: usize| {
                let step = move |axis: usize| if axis == k { STEP * form.frame[k].scale } else { 0.0 };
                (0..inputs).flat_map(|axis| moved[k].iter().map(move |x| x - step(axis))).collect()
            };
            let values =
                lower.mean(&(0..inputs).map(nudged).collect()).into_iter().zip(self.features[feature].iter().cycle());
            *slopes = values.map(|(value, before)| (form.lower.apply(value) - before) / STEP).collect();
            at.clone_from(&self.shift);
        }
        slopes
    }

    /// Climbs towards the mode, in rounds between which the gains, and the stand-ins for labels, are renewed.
    /// Returns the logarithm of the posterior density there, in the units of the data.
    pub fn climb(&mut self, evaluations: usize) -> Option<f64> {
        let rounds = if self.data.labels { 4 } else { 1 + usize::from(!self.gains.is_empty()) };
        let settings = lbfgs::Settings {
            evaluations: if self.data.labels { evaluations.div_ceil(8) } else { evaluations },
            patience: 6,
            absolute_gain: NEGLIGIBLE_GAIN,
            ..Default::default()
        };
        self.propagate(6)?;
        for round in 0..rounds {
            if round > 0 {
                self.renew_gains()?;
            }
            let mut at = self.mode.clone();
            lbfgs::minimise(&mut |at: &[f64], gradient: &mut [f64]| self.cost(at, Some(gradient)), &mut at, &settings);
            self.mode = at;
            self.propagate(3)?;
        }
        let Data { design, labels, .. } = self.data;
        let gaussian = self.at_mode()?;
        let change = match labels {
            true => labels::correction(&design.values, &self.observed, &gaussian),
            false => design.log_jacobian(&self.form.target),
        };
        Some(gaussian.log_density - 0.5 * dot(&self.mode, &self.mode) + change)
    }

    fn propagate(&mut self, sweeps: usize) -> Option<()> {
        for _ in 0..if self.data.labels { sweeps } else { 0 } {
            let gaussian = self.at_mode()?;
            labels::update(&self.data.design.values, &mut self.observed, &gaussian);
        }
        Some(())
    }

    fn renew_gains(&mut self) -> Option<()> {
        let weights = self.data.design.scatter(&self.at_mode()?.weights);
        self.gains = self.form.gains(&self.parameters(&self.mode), &self.features, &weights, &self.features);
        self.inherit();
        Some(())
    }

    /// Laplace's approximation about the mode, from differences of the gradient.
    pub fn curvature(&mut self) -> Option<Curvature> {
        let (size, mode) = (self.mode.len(), self.mode.clone());
        let mut slopes = vec![vec![0.0; size]; size + 1];
        self.cost(&mode, Some(&mut slopes[size]))?;
        // A shift can be known a thousand times better than its prior says.
        let shift = self.form.shift();
        let step = |k: usize| if shift.contains(&k) { 1e-4 } else { 0.05 };
        for k in 0..size {
            let mut at = mode.clone();
            at[k] += step(k);
            self.cost(&at, Some(&mut slopes[k]))?;
        }
        // Each entry comes from the longer of its two steps, which rounding disturbs less.
        let hessian = Mat::from_fn(size, size, |i, j| (slopes[j][i] - slopes[size][i]) / step(j));
        let (values, vectors) = eigen(hessian.as_ref())?;
        // Data never make a hyperparameter less certain than its prior does.
        let widths: Vec<f64> = values.iter().map(|value| value.max(1.0).sqrt().recip()).collect();
        let axes = Mat::from_fn(size, size, |i, j| vectors[(i, j)] * widths[j]);
        Some(Curvature { axes, log_volume: widths.iter().map(|width| width.ln()).sum() })
    }

    /// Draws by Metropolis steps that leave the normal approximation invariant, so that only the departure from it
    /// causes rejections.
    pub fn draws(&mut self, curvature: &Curvature, count: usize, rng: &mut impl Rng) -> Vec<Member> {
        const THINNING: usize = 12;
        let (size, mode) = (self.mode.len(), self.mode.clone());
        let pinned = size.min(self.observed[0].len() / 2) as f64;
        let mut misfit = |at: &[f64]| self.cost(at, None).map_or(f64::INFINITY, |cost| cost - 0.5 * dot(at, at));
        // The far tail is cut off: one rare draw with a vast variance would set the width of the whole band. Each
        // hyperparameter that the rows can pin costs a half on average.
        let worst = misfit(&mode) + 1.0 + 0.5 * pinned + pinned.sqrt();
        let mut excess = |whitened: &[f64]| {
            let at: Vec<f64> = apply(curvature.axes.as_ref(), whitened).iter().zip(&mode).map(|(a, b)| a + b).collect();
            let kept = Some(misfit(&at)).filter(|&misfit| misfit <= worst).unwrap_or(f64::INFINITY);
            (kept + 0.5 * (dot(&at, &at) - dot(whitened, whitened)), at)
        };
        let (mut whitened, mut stride) = (vec![0.0; size], 0.5f64);
        let (mut current, mut kept) = (excess(&whitened), Vec::new());
        for step in 1..=count * THINNING {
            let fresh = |w: &f64| w * (1.0 - stride * stride).sqrt() + stride * rng.sample::<f64, _>(StandardNormal);
            let proposal: Vec<f64> = whitened.iter().map(fresh).collect();
            let trial = excess(&proposal);
            let accepted = rng.random::<f64>().ln() < current.0 - trial.0;
            if accepted {
                (whitened, current) = (proposal, trial);
            }
            stride = (stride * if accepted { 1.15 } else { 0.92 }).min(0.9);
            if step % THINNING == 0 {
                kept.push(current.1.clone());
            }
        }
        kept.iter().map(|at| self.member_at(at)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::catalogue::Scales;
    use super::super::{Effort, Task, fit_level};
    use super::*;
    use crate::samples::{Map, Samples, stream};

    #[test]
    fn gradient_of_every_form_matches_differences() {
        let mut rng = stream(1, 0);
        let mut table = |rows: usize, f: fn(f64, f64) -> f64| {
            let points: Points = (0..2).map(|_| (0..rows).map(|_| rng.random()).collect()).collect();
            Samples::new(points.clone(), (0..rows).map(|i| f(points[0][i], points[1][i])).collect())
        };
        let (low, mut high) =
            (table(12, |a, b| (3.0 * a).sin() + (5.0 * b).cos()), table(9, |a, b| (3.0 * a + b).sin()));
        high.slopes.push((1, (0..9).map(|i| (i % 3 == 0).then_some(0.3)).collect()));
        let task = Task { ranges: &[[0.0, 1.0]; 2], labels: false, effort: Effort::Scout, seed: 0 };
        let lower = Arc::new(fit_level(&low, None, &task).unwrap().0);
        let (frame, unit) = (vec![Map::spanning([0.0, 1.0]); 2], Map::IDENTITY);
        let data = Data::new(Design::new(&high, &frame), false, Some(&lower));
        let scales = Scales {
            inputs: frame.clone(),
            frame,
            lower: unit,
            target: unit,
            label_gain: 0.0,
            noise_below: 0.0,
            observations: 20,
        };
        use approx::process::Shape::*;
        let alone = [Cauchy, Matern52, Matern32].map(|shape| scales.alone(shape));
        for form in scales.links(false).into_iter().chain(alone).chain(scales.additive()).map(Arc::new) {
            let mut posterior = Posterior::new(&form, &data, &vec![0.1; form.priors.len()]);
            let mut at: Vec<f64> = form.priors.iter().map(|_| rng.random_range(-0.5..0.5)).collect();
            at[form.noise()..form.noise() + 2].fill(1.5);
            let mut gradient = vec![0.0; at.len()];
            posterior.cost(&at, Some(&mut gradient)).unwrap();
            for k in 0..at.len() {
                let [above, below] = [1e-3, -1e-3].map(|step| {
                    let mut moved = at.clone();
                    moved[k] += step;
                    posterior.cost(&moved, None).unwrap()
                });
                let (found, expected) = (gradient[k], (above - below) / 2e-3);
                assert!(
                    (found - expected).abs() < 2e-3 * (1.0 + found.abs()),
                    "{} {k}: {found} {expected}",
                    form.description
                );
            }
        }
    }
}

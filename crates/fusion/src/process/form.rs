//! One hypothesis about a level: its features, its kernel and the priors of its hyperparameters.
//!
//! The features are the inputs, then each copy of the level below, then perhaps the side of a jump. The
//! hyperparameters are the kernel's, the logarithms of the noise of values and of slopes, and then the shift of the
//! inputs, if a copy is shifted.

use std::ops::Range;

use approx::process::{Gaussian, Kernel, Pairs, Shape};
use serde::{Deserialize, Serialize};

use super::design::Design;
use crate::account::Relation;
use crate::samples::{Map, Points, differences, map_points};

/// The share by which a variance is raised to hide rounding. Below it, the likelihood's gradient is noise.
pub(super) const JITTER: f64 = 1e-13;

/// Where a feature reads the level below.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Reading {
    /// At x.
    Here,
    /// At x − τ.
    Shifted,
    /// At x − τ − s·x, with x measured from the middle of its range.
    Stretched,
}

/// The prior of mean + sd·(u + tail·u²), with u a standard normal and the tail on its positive side only.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Prior {
    pub mean: f64,
    pub sd: f64,
    pub tail: f64,
}

impl Prior {
    pub const fn normal(mean: f64, sd: f64) -> Self {
        Self { mean, sd, tail: 0.0 }
    }

    pub fn value(&self, unit: f64) -> f64 {
        self.mean + self.sd * (unit + self.tail * unit.max(0.0).powi(2))
    }

    pub fn slope(&self, unit: f64) -> f64 {
        self.sd * (1.0 + 2.0 * self.tail * unit.max(0.0))
    }

    /// The inverse of [`Self::value`].
    pub fn unit(&self, value: f64) -> f64 {
        let excess = (value - self.mean) / self.sd;
        2.0 * excess / (1.0 + (1.0 + 4.0 * self.tail * excess.max(0.0)).sqrt())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Form {
    pub description: String,
    pub relation: Relation,
    pub kernel: Kernel,
    pub priors: Vec<Prior>,
    /// Takes the range of each input to \[−1, 1\]; shifts are in these units.
    pub frame: Vec<Map>,
    pub inputs: Vec<Map>,
    pub readings: Vec<Reading>,
    pub lower: Map,
    pub target: Map,
    /// The prior mean is the first reading, not zero.
    pub anchored: bool,
    /// The last feature is the side of a jump that was found in a lower level.
    pub sided: bool,
    /// The share of the noise's variance that may as well be detail that the rows are too few to resolve.
    pub unresolved: f64,
}

impl Form {
    /// The index of the logarithm of the noise of values; that of slopes follows.
    pub fn noise(&self) -> usize {
        self.kernel.size()
    }

    /// The logarithm of the form's own prior odds. Simulations are mostly analytic, and few rows cannot show it, so
    /// a rougher shape has to earn its place.
    pub fn log_prior(&self) -> f64 {
        if self.kernel.0.iter().all(|term| term.shape == Shape::Gaussian) { 0.0 } else { -3.5 }
    }

    pub fn shift(&self) -> Range<usize> {
        self.noise() + 2..self.priors.len()
    }

    /// The place among the readings of the one that is shifted.
    pub fn shifted(&self) -> Option<usize> {
        self.readings.iter().position(|&reading| reading != Reading::Here)
    }

    /// The delays in the inputs' own units.
    pub fn delays(&self, parameters: &[f64]) -> Vec<Vec<f64>> {
        let delay = || self.frame.iter().zip(&parameters[self.shift()]).map(|(map, tau)| tau * map.scale).collect();
        self.shifted().map(|_| delay()).into_iter().collect()
    }

    /// Where the shifted reading is taken, given the `shift` alone.
    pub fn move_points(&self, shift: &[f64], points: &Points) -> Points {
        let moved = |(k, map): (usize, &Map)| {
            let stretch = shift.get(self.frame.len() + k).unwrap_or(&0.0);
            points[k].iter().map(|&x| x - map.scale * (shift[k] + stretch * map.apply(x))).collect()
        };
        self.frame.iter().enumerate().map(moved).collect()
    }

    pub fn features<'a>(&self, points: &Points, readings: impl Iterator<Item = &'a [f64]>, side: &[f64]) -> Points {
        let mut features = map_points(&self.inputs, points);
        features.extend(readings.map(|values| self.lower.apply_all(values)));
        features.extend(self.sided.then(|| side.iter().map(|side| 2.0 * side - 1.0).collect()));
        features
    }

    /// Adds the prior mean to a function of these features.
    pub fn add_prior_mean(&self, features: &Points, values: &mut [f64]) {
        if self.anchored {
            values.iter_mut().zip(&features[self.inputs.len()]).for_each(|(value, reading)| *value += reading);
        }
    }

    /// The observations under the covariance `flat` of their points, to which jitter and noise are added.
    pub fn gaussian(
        &self,
        parameters: &[f64],
        design: &Design,
        features: &Points,
        mut flat: Vec<f64>,
        [observed, known]: &[Vec<f64>; 2],
    ) -> Option<Gaussian> {
        let pairs = Pairs::Within(design.size());
        pairs.scale_diagonal(&mut flat, 1.0 + JITTER);
        let mut covariance = design.observe_both(pairs.matrix(&flat));
        let noise = [0, 1].map(|kind| (2.0 * parameters[self.noise() + kind]).exp());
        for (i, known) in known.iter().enumerate() {
            covariance[(i, i)] += known + noise[usize::from(i >= design.values.len())];
        }
        let mut prior_mean = vec![0.0; design.size()];
        self.add_prior_mean(features, &mut prior_mean);
        Gaussian::new(covariance, &differences(observed, &design.observe(&prior_mean)))
    }

    /// The posterior mean of F at the features `at`, from the `weights` of the points with the features `known`.
    pub fn mean(&self, parameters: &[f64], known: &Points, weights: &[f64], at: &Points) -> Vec<f64> {
        let mut mean = self.kernel.weighted_sums(parameters, known, weights, at);
        self.add_prior_mean(at, &mut mean);
        mean
    }

    /// The slope of that mean along each reading, per unit of the level below.
    pub fn gains(&self, parameters: &[f64], known: &Points, weights: &[f64], at: &Points) -> Vec<Vec<f64>> {
        /// Long enough to rise above the rounding of an ill-conditioned mean.
        const STEP: f64 = 0.01;
        let along = |feature: usize| {
            let [above, below] = [STEP, -STEP].map(|step| {
                let mut moved = at.clone();
                moved[feature].iter_mut().for_each(|value| *value += step);
                self.mean(parameters, known, weights, &moved)
            });
            let per_unit = |i: usize| self.lower.slope(self.lower.invert(at[feature][i]));
            (0..above.len()).map(|i| (above[i] - below[i]) / (2.0 * STEP) * per_unit(i)).collect()
        };
        (self.inputs.len()..).take(self.readings.len()).map(along).collect()
    }
}

/// Adds Σ g_a g_b C_ab over the readings a and b, where `lower(a, b)` gives C for the `pairs`.
pub(super) fn add_inherited<C: AsRef<[f64]>>(
    flat: &mut [f64],
    pairs: Pairs,
    gains: [&[Vec<f64>]; 2],
    mut lower: impl FnMut(usize, usize) -> C,
) {
    for (a, left) in gains[0].iter().enumerate() {
        for (b, right) in gains[1].iter().enumerate() {
            let (both, covariance) = (pairs.tabulate(left, right, |a, b| a * b), lower(a, b));
            flat.iter_mut().zip(both).zip(covariance.as_ref()).for_each(|((sum, g), c)| *sum += g * c);
        }
    }
}

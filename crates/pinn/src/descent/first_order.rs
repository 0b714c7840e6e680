//! Adam and L-BFGS, for networks whose Gauss-Newton matrix costs too much.

use super::Descent;
use crate::loss::{Workspace, sum_of_squares};
use crate::term::At;
use approx::Real;
use estimate::{adam, lbfgs};
use rand::Rng;

/// The batches in one step of Adam.
const MINIBATCH: usize = 6;

impl Descent<'_> {
    /// The sum of squares and its gradient in z. Each batch counts by its share, so that some can stand for all.
    fn value<T: Real>(
        &mut self,
        z: &[f64],
        gradient: &mut [f64],
        workspace: &mut Workspace<T>,
        shares: &[f64],
    ) -> Option<f64> {
        self.move_to(z);
        self.work += 6.0 * self.pass * shares.iter().filter(|&&share| share > 0.0).count() as f64 / shares.len() as f64;
        let weights: Vec<T> = self.point.weights.iter().map(|&weight| T::of(weight)).collect();
        let At { ansatz, numbers, units, lowest, .. } = self.at();
        let at = At { ansatz, weights: &weights, numbers, units, lowest };
        let (sum, mut all) = self.loss.pull(&at, workspace, |batch| shares[batch], |_, _, residual| 2.0 * residual);
        let priors = self.priors();
        let doubled: Vec<f64> = priors.residuals.iter().map(|residual| 2.0 * residual).collect();
        self.pull_priors(&priors, &doubled, &mut all[weights.len()..]);
        gradient.copy_from_slice(&self.gather(&all));
        Some(sum + priors.sum_of_squares()).filter(|sum| (sum + gradient.iter().sum::<f64>()).is_finite())
    }

    /// Runs L-BFGS for up to so many evaluations, and returns how many it took.
    pub fn lbfgs(&mut self, evaluations: usize) -> usize {
        let (mut z, mut workspace) = (self.variables(), self.loss.workspace::<f64>());
        let shares = vec![1.0; self.loss.batches().len()];
        let mut objective = |z: &[f64], gradient: &mut [f64]| self.value(z, gradient, &mut workspace, &shares);
        let settings =
            lbfgs::Settings { evaluations, first_step: 0.01, memory: 50, patience: 100, ..Default::default() };
        let summary = lbfgs::minimise(&mut objective, &mut z, &settings);
        self.move_to(&z);
        summary.evaluations
    }

    /// Takes so many steps of Adam, preconditioned layer by layer, and keeps them if they lower the loss.
    pub fn adam(&mut self, steps: usize, rate: f64, random: &mut impl Rng) {
        let (start, mut workspace) = (self.variables(), self.loss.workspace::<f32>());
        let before = sum_of_squares(&self.evaluate()) + self.priors().sum_of_squares();
        let mut matrices = Vec::new();
        for (_, network, start) in self.ansatz.shape.branches() {
            for layer in network.layers() {
                let slots = &self.slots[start..][layer.range()];
                let first = slots.first().copied().flatten().filter(|_| slots.iter().all(Option::is_some));
                let (rows, columns) = (layer.inputs + 1, layer.outputs);
                matrices.extend(first.map(|first| adam::Matrix { start: first as usize, rows, columns }));
            }
        }
        // Only the long terms are thinned, by taking every so many of their batches; a few readings always count.
        let batches = self.loss.batches();
        let stride = (batches.len() / MINIBATCH).max(1);
        let is_long: Vec<bool> = batches.iter().map(|own| self.loss.terms[own.0].batches.len() >= stride).collect();
        let mut objective = |z: &[f64], gradient: &mut [f64]| {
            let phase = random.random_range(0..stride);
            let share =
                |index: usize| if is_long[index] { stride as f64 * f64::from(index % stride == phase) } else { 1.0 };
            let sum = self.value(z, gradient, &mut workspace, &(0..is_long.len()).map(share).collect::<Vec<_>>())?;
            // Adam keeps its moments in single precision, so the loss is brought near 1.
            gradient.iter_mut().for_each(|entry| *entry /= before);
            Some(sum / before)
        };
        let mut z = start.clone();
        let finished = adam::minimise(&mut objective, &mut z, &adam::Settings { steps, rate, matrices }).is_some();
        self.move_to(&z);
        if !(finished && sum_of_squares(&self.evaluate()) + self.priors().sum_of_squares() < before) {
            self.move_to(&start);
        }
    }
}

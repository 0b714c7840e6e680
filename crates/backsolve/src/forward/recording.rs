//! The forward map, run once and kept, so that adjoints can give the gradients of any sums of its values.

use super::Forward;
use super::reader::Probed;
use pde::{Derivatives, Failure, Linear, Resolution, Run, Tape};
use rayon::prelude::*;
use std::sync::{Mutex, PoisonError};

pub struct Recording<'a> {
    pub values: Vec<f64>,
    forward: &'a Forward,
    parameters: &'a [f64],
    tapes: Vec<Tape<'a>>,
}

impl Forward {
    pub fn has_adjoint(&self) -> bool {
        self.run.is_none() && self.model.as_ref().is_none_or(pde::Model::has_adjoint)
    }

    /// The runs keep at most `budget` numbers besides their checkpoints. `None` where the solver has no adjoint.
    pub fn record<'a>(
        &'a self,
        resolutions: &[Resolution],
        parameters: &'a [f64],
        budget: usize,
    ) -> Option<Result<Recording<'a>, Failure>> {
        self.has_adjoint().then_some(())?;
        let record = |(own, resolution): (&'a super::Experiment, &Resolution)| {
            let run = Run { parameters, inputs: &own.inputs, probes: &own.probes, derivatives: Derivatives::None };
            self.model.as_ref()?.record(resolution, &run, budget / self.experiments.len())
        };
        let outcomes: Option<Vec<_>> = match self.experiments.len() {
            ..2 => self.experiments.iter().zip(resolutions).map(record).collect(),
            _ => self.experiments.par_iter().zip(resolutions).map(record).collect(),
        };
        let finish = |tapes: Vec<Tape<'a>>| {
            let mut recording = Recording { values: Vec::new(), forward: self, parameters, tapes };
            let mut values = Vec::new();
            for reader in &self.readers {
                let first = values.len();
                values.resize(first + reader.rows, 0.0);
                reader.read((parameters, Derivatives::None), &recording.probed(), &mut values[first..], &mut []);
            }
            recording.values = values;
            recording
        };
        Some(outcomes?.into_iter().collect::<Result<_, _>>().map(finish))
    }

    /// The gradient of a function of the values. `weigh` gets the values and returns that function's derivative in
    /// each. `None` where the solver has no adjoint, or fails.
    pub fn gradient(
        &self,
        resolutions: &[Resolution],
        parameters: &[f64],
        budget: usize,
        weigh: impl FnOnce(&[f64]) -> Vec<f64>,
    ) -> Option<Vec<f64>> {
        let recording = self.record(resolutions, parameters, budget)?.ok()?;
        let gradient = Mutex::new(vec![0.0; parameters.len()]);
        let add = |_, share: &[f64]| {
            let mut gradient = gradient.lock().unwrap_or_else(PoisonError::into_inner);
            gradient.iter_mut().zip(share).for_each(|(sum, share)| *sum += share);
        };
        recording.pull_back(&[weigh(&recording.values)], &add).ok()?;
        gradient.into_inner().ok()
    }

    /// The rows in an order that keeps those of one experiment and time together, so that they can share adjoints.
    pub fn rows_by_run(&self) -> Vec<usize> {
        let mut keys = Vec::new();
        for reader in &self.readers {
            let key = |(run, probe): (u32, u32)| (run, self.experiments[run as usize].probes.time(probe as usize));
            keys.extend((0..reader.rows).map(|row| reader.first_probe(row).map_or((u32::MAX, 0.0), key)));
        }
        let mut rows: Vec<usize> = (0..keys.len()).collect();
        rows.sort_by(|&a, &b| keys[a].0.cmp(&keys[b].0).then(keys[a].1.total_cmp(&keys[b].1)));
        rows
    }
}

impl Recording<'_> {
    fn probed(&self) -> Vec<Probed<'_>> {
        self.tapes.iter().map(|tape| [&tape.values[..], &[]]).collect()
    }

    /// Each group of `weights` has one for every value. `take` gets a group's number and a share of the gradient of
    /// Σ weight·value. The shares of one group come in a fixed order, and different groups on different threads.
    pub fn pull_back<T: Linear>(&self, weights: &[Vec<T>], take: &(dyn Fn(usize, &[T]) + Sync)) -> Result<(), Failure> {
        let probed = self.probed();
        let onto_probes = |(group, weights): (usize, &Vec<T>)| {
            let mut by_probe: Vec<Vec<T>> =
                self.tapes.iter().map(|tape| vec![T::default(); tape.values.len()]).collect();
            let (mut direct, mut first) = (Vec::new(), 0);
            for reader in &self.forward.readers {
                reader.pull_back(
                    self.parameters,
                    &probed,
                    &weights[first..][..reader.rows],
                    &mut by_probe,
                    &mut direct,
                );
                first += reader.rows;
            }
            if !direct.is_empty() {
                take(group, &direct);
            }
            by_probe
        };
        let by_probe: Vec<Vec<Vec<T>>> = match weights {
            [only] => vec![onto_probes((0, only))],
            _ => weights.par_iter().enumerate().map(onto_probes).collect(),
        };
        for (run, tape) in self.tapes.iter().enumerate() {
            let own = by_probe.iter().map(|by_probe| &by_probe[run][..]).enumerate();
            let (groups, weights): (Vec<usize>, Vec<&[T]>) = own.filter(|own| pde::has_any(own.1)).unzip();
            tape.pull_back(&weights, &|index, share| take(groups[index], share))?;
        }
        Ok(())
    }
}

//! One step in time, of the ESDIRK or of backward Euler, on d/dt storage(u, p).
//!
//! Stage i solves the equations with the rate (S − Z)/(γh), where Z = Sₙ + h Σⱼ aᵢⱼ Kⱼ. The
//! derivatives in the parameters go through the same recurrence, with the change of h where the step
//! belongs to a stretch between moving marks.

use crate::equations::Failure;
use crate::grid::Drift;
use crate::lanes::{Lanes, add_scaled};
use crate::newton::{Newton, Point};
use crate::sizes::Sizes;
use crate::tableau::{A, C, DENSE_ERROR, DIAGONAL, ERROR, LAST, PREDICTORS, STAGES};
use multiversion::multiversion;

pub struct Stepper<'a> {
    pub newton: Newton<'a>,
    /// The first is the state now; after an attempt, the last is the state at its end.
    pub stages: [Point; STAGES],
    pub sizes: Sizes,
    pub tolerance: f64,
    pub time: f64,
    /// Formulas are read within these times, which lie just inside the present stretch.
    pub window: [f64; 2],
    pub drifts: Vec<Drift>,
    pub latches: Vec<bool>,
    /// The rate of the unknowns at the end of the last step, for prediction.
    trend: Vec<f64>,
}

impl<'a> Stepper<'a> {
    pub fn new(newton: Newton<'a>, start: &Point, sizes: Sizes, tolerance: f64, time: f64) -> Self {
        Stepper {
            stages: std::array::from_fn(|_| newton.point(start)),
            trend: vec![0.0; start.unknowns.len()],
            window: [time; 2],
            drifts: Vec::new(),
            latches: Vec::new(),
            newton,
            sizes,
            tolerance,
            time,
        }
    }

    /// Sets the memory of a stage from the earlier ones, and the time at which it is solved.
    fn prepare(&mut self, row: &[f64], length: f64, time: f64, shift: f64) {
        remember(&mut self.newton, &self.stages, row, length, &self.drifts);
        self.newton.prepare(time.max(self.window[0]).min(self.window[1]), shift, &self.latches, &self.drifts);
    }

    fn complete(&mut self, stage: usize, shift: f64) {
        self.newton.differentiate(&mut self.stages[stage]);
        find_rates(&self.newton, &mut self.stages[stage], shift, &self.drifts);
    }

    /// Takes a step of backward Euler. Two very short ones start the ESDIRK: the first makes the
    /// algebraic states and the boundary values consistent, and the second gives the rates.
    pub fn euler(&mut self, length: f64) -> Result<(), Failure> {
        self.prepare(&[], length, self.time + length, 1.0 / length);
        let [now, .., end] = &mut self.stages;
        end.unknowns.copy_from_slice(&now.unknowns);
        self.newton.settle(end, &mut self.sizes, None)?;
        self.complete(LAST, 1.0 / length);
        self.trend.fill(0.0);
        self.stages.swap(0, LAST);
        self.time += length;
        Ok(())
    }

    /// Solves the stages of a step to `end`, without moving on.
    pub fn attempt(&mut self, end: f64) -> Result<(), Failure> {
        let length = end - self.time;
        let shift = 1.0 / (DIAGONAL * length);
        for stage in 1..STAGES {
            self.prepare(A[stage], length, self.time + C[stage] * length, shift);
            let (earlier, rest) = self.stages.split_at_mut(stage);
            let unknowns = &mut rest[0].unknowns;
            // Built on differences, so that a constant state stays exact.
            unknowns.copy_from_slice(&earlier[0].unknowns);
            for (point, &weight) in earlier.iter().zip(PREDICTORS[stage]).skip(1).filter(|pair| *pair.1 != 0.0) {
                for ((predicted, value), first) in unknowns.iter_mut().zip(&point.unknowns).zip(&earlier[0].unknowns) {
                    *predicted += weight * (value - first);
                }
            }
            if stage == 1 {
                add_scaled(unknowns, C[1] * length, &self.trend);
            }
            if let Err(failure) = self.newton.correct(&mut rest[0], &mut self.sizes, self.tolerance) {
                // At a root of a state, or a dry front, no step is short enough for the plain iteration.
                rest[0].unknowns.copy_from_slice(&earlier[stage - 1].unknowns);
                self.newton.settle(&mut rest[0], &mut self.sizes, Some(self.tolerance)).map_err(|_| failure)?;
            }
            self.complete(stage, shift);
        }
        Ok(())
    }

    /// The error of the latest attempt over the tolerance; `dense` adds that of reading within it.
    pub fn error(&mut self, end: f64, dense: bool) -> f64 {
        self.newton.memory.fill(0.0);
        for (point, weight) in self.stages.iter().zip(ERROR) {
            add_scaled(&mut self.newton.memory, weight * (end - self.time), &point.rates);
        }
        let errors = self.newton.filter_error();
        let mut error = self.sizes.error(errors, &self.stages[LAST].unknowns);
        if dense {
            errors.fill(0.0);
            self.stages.iter().zip(DENSE_ERROR).for_each(|(point, weight)| add_scaled(errors, weight, &point.unknowns));
            error = error.max(self.sizes.error(errors, &self.stages[LAST].unknowns));
        }
        if error > self.tolerance {
            self.newton.find_noise(&mut self.sizes);
        }
        error / self.tolerance
    }

    /// Moves on to the end of the latest attempt.
    pub fn accept(&mut self, end: f64) {
        let inverse = 1.0 / ((1.0 - C[LAST - 1]) * (end - self.time));
        let [.., before, last] = &self.stages;
        for ((trend, last), before) in self.trend.iter_mut().zip(&last.unknowns).zip(&before.unknowns) {
            *trend = (last - before) * inverse;
        }
        self.stages.swap(0, LAST);
        self.sizes.reach(&self.stages[0].unknowns);
        self.time = end;
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn remember(newton: &mut Newton, stages: &[Point], row: &[f64], length: f64, drifts: &[Drift]) {
    newton.memory.copy_from_slice(&stages[0].storages);
    newton.d_memory.copy_from_slice(&stages[0].d_storages);
    for (point, &weight) in stages.iter().zip(row).filter(|pair| *pair.1 != 0.0) {
        add_scaled(&mut newton.memory, weight * length, &point.rates);
        add_scaled(&mut newton.d_memory, weight * length, &point.d_rates);
    }
    for (drift, d_memory) in drifts.iter().zip(newton.d_memory.chunks_exact_mut(newton.memory.len().max(1))) {
        for ((change, memory), start) in d_memory.iter_mut().zip(&newton.memory).zip(&stages[0].storages) {
            *change += drift.strain * (memory - start);
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn find_rates(newton: &Newton, point: &mut Point, shift: f64, drifts: &[Drift]) {
    for ((rate, storage), memory) in point.rates.iter_mut().zip(&point.storages).zip(&newton.memory) {
        *rate = (storage - memory) * shift;
    }
    for ((rate, &storage), &memory) in point.d_rates.iter_mut().zip(&point.d_storages).zip(&newton.d_memory) {
        *rate = (storage - memory) * shift;
    }
    for (drift, d_rates) in drifts.iter().zip(point.d_rates.chunks_exact_mut(point.rates.len().max(1))) {
        d_rates
            .iter_mut()
            .zip(&point.rates)
            .for_each(|(change, &rate): (&mut Lanes, _)| *change += drift.strain * -rate);
    }
}

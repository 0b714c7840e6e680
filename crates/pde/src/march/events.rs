//! Locates the times at which guards change sign, and applies jumps.

use super::March;
use crate::equations::Failure;
use crate::grid::{Drift, Mark};
use crate::lanes::{Lanes, dot};
use crate::newton::Newton;
use crate::reduce::Guard;
use crate::tableau::{self, LAST};

/// This many events within a thousandth of the time so far mean that a switch slides.
const MOST_CROWDED_EVENTS: usize = 200;

impl March<'_, '_> {
    pub(super) fn guard_value(&self, state: usize, stage: usize) -> f64 {
        self.stepper.stages[stage].unknowns[self.stepper.newton.operator.mesh.nodal() + state]
    }

    /// The guard that first leaves its side during the latest attempt, and the fraction at which it does.
    pub(super) fn first_crossing(&self) -> Option<(usize, f64)> {
        const SAMPLES: usize = 8;
        let crossing = |(index, guard): (usize, &Guard)| {
            let side = if self.stepper.latches[index] { 1.0 } else { -1.0 };
            let values: [f64; tableau::STAGES] =
                std::array::from_fn(|stage| side * self.guard_value(guard.state, stage));
            let at = |fraction: f64| dot(&tableau::dense(fraction, 0), &values);
            // The slack lets a state rest on its threshold.
            let slack = 0.01 * self.stepper.tolerance * self.stepper.sizes.of_lumped(guard.state);
            let mut bracket =
                [0.0, (0..=SAMPLES).map(|k| k as f64 / SAMPLES as f64).find(|&fraction| at(fraction) < -slack)?];
            for _ in 0..50 {
                let middle = 0.5 * (bracket[0] + bracket[1]);
                bracket[usize::from(at(middle) < 0.0)] = middle;
            }
            Some((index, bracket[1]))
        };
        self.model.guards.iter().enumerate().filter_map(crossing).min_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// Shortens the latest attempt to end where a guard vanishes, and acts on it.
    pub(super) fn reach_event(
        &mut self,
        guard: usize,
        fraction: f64,
        planned: f64,
        to: &Mark,
    ) -> Result<Mark, Failure> {
        let (now, state) = (self.now(), self.model.guards[guard].state);
        let shortest = now + (1e-9 * (planned - now)).max(64.0 * f64::EPSILON * now.abs());
        let mut end = (self.stepper.time + fraction * (planned - self.stepper.time)).max(shortest);
        let instant = fraction < 1e-6;
        self.events.push(end);
        if self.events_pile_up() {
            return Err(Failure::Chatters(now));
        }
        let slopes = tableau::dense(1.0, 1);
        let rate_of = |march: &Self, unknown: usize, end: f64| {
            dot(&slopes, &march.stepper.stages.each_ref().map(|point| point.unknowns[unknown]))
                / (end - march.stepper.time)
        };
        let unknown = self.stepper.newton.operator.mesh.nodal() + state;
        self.attempt(end)?;
        if !instant {
            let correction = self.guard_value(state, LAST) / rate_of(self, unknown, end);
            if correction.abs() < 0.1 * (end - now) {
                end = (end - correction).min(to.at);
                self.attempt(end)?;
            }
        }
        let rates: Vec<f64> =
            (0..self.stepper.stages[0].unknowns.len()).map(|index| rate_of(self, index, end)).collect();
        self.accept(end, to);
        let motion = self.follow_event(unknown, &rates, instant);
        let risen = !self.stepper.latches[guard];
        self.stepper.latches[guard] = risen;
        if risen {
            self.model.jumps_on(guard).into_iter().try_for_each(|jump| self.jump(jump))?;
        }
        Ok(Mark { motion, jump: true, ..Mark::fixed(end) })
    }

    /// Whether events crowd, or come ever faster, as the bounces of a ball do.
    fn events_pile_up(&self) -> bool {
        let (count, elapsed) = (self.events.len(), self.now() - self.vertices[0]);
        let span = |back: usize, length: usize| self.events[count - 1 - back] - self.events[count - 1 - back - length];
        let crowded =
            count > MOST_CROWDED_EVENTS && span(0, MOST_CROWDED_EVENTS) < (1e-3 * elapsed).max(1e-9 * self.length);
        crowded
            || (count > 12 && (0..5).all(|k| span(2 * k, 2) < 0.95 * span(2 * k + 2, 2)) && span(0, 2) < 0.02 * elapsed)
    }

    /// Moves the derivatives along with the time of an event, and returns that time's own.
    fn follow_event(&mut self, guard: usize, rates: &[f64], instant: bool) -> Vec<f64> {
        let (time, point) = (self.stepper.time, &mut self.stepper.stages[0]);
        let mut motion = Vec::new();
        for group in 0..self.stepper.newton.groups {
            let d_unknowns = &mut point.d_unknowns[group * rates.len()..][..rates.len()];
            // An event that another set off moves with it.
            let delay = if instant || rates[guard] == 0.0 {
                Lanes::default()
            } else {
                d_unknowns[guard] * (-1.0 / rates[guard])
            };
            d_unknowns.iter_mut().zip(rates).for_each(|(change, &rate)| *change += delay * rate);
            let d_storages = &mut point.d_storages[group * point.rates.len()..];
            d_storages.iter_mut().zip(&point.rates).for_each(|(change, &rate)| *change += delay * rate);
            let moved = delay + self.stepper.drifts.get(group).map_or(Lanes::default(), |drift| drift.at(time));
            motion.extend_from_slice(&moved.0);
        }
        if self.stepper.newton.groups > 0 {
            let moved = |group| Drift::rigid(time, Lanes::of(&motion, group));
            self.stepper.drifts = (0..self.stepper.newton.groups).map(moved).collect();
        }
        motion
    }

    /// Applies one set of jumps, and finds the storages anew.
    pub(super) fn jump(&mut self, jump: usize) -> Result<(), Failure> {
        let stepper = &mut self.stepper;
        let time = stepper.time.min(stepper.window[1]);
        let drifts: Vec<Drift> = stepper.drifts.iter().map(|drift| Drift::rigid(time, drift.at(time))).collect();
        let mut newton = Newton::new(&self.model.jumps[jump].system, &stepper.newton.operator.mesh, self.run);
        let mut point = newton.point(&stepper.stages[0]);
        newton.prepare(time, 1.0, &stepper.latches, &drifts);
        newton.store(&mut point);
        (newton.memory, newton.d_memory) = (point.storages.clone(), point.d_storages.clone());
        newton.prepare(time, 1.0, &stepper.latches, &drifts);
        newton.settle(&mut point, &mut stepper.sizes, None)?;
        newton.differentiate(&mut point);
        stepper.stages[0] = stepper.newton.point(&point);
        stepper.newton.prepare(time, 1.0, &stepper.latches, &drifts);
        stepper.newton.store(&mut stepper.stages[0]);
        Ok(())
    }
}

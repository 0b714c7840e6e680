//! Steps through time from mark to mark, choosing the steps or repeating those of an earlier run.

mod events;

use crate::equations::Failure;
use crate::grid::{Drift, Grid, Mark};
use crate::model::Model;
use crate::newton::Point;
use crate::probe::{Recorder, Source};
use crate::run::Run;
use crate::step::Stepper;
use crate::survey::Survey;
use crate::tableau::LAST;

/// Each of the two Euler steps of a restart, as a share of the step that follows. Their error is
/// of the order of its square.
const RESTART_SHARE: f64 = 1e-5;
/// A step spans at most this share of the run, so that it cannot leap over a pulse.
const LONGEST_SHARE: f64 = 0.25;

/// The length of each Euler step before a first step between these times.
pub fn restart_length(time: f64, end: f64) -> f64 {
    (RESTART_SHARE * (end - time)).max(4.0 * f64::EPSILON * time.abs())
}

pub struct March<'a, 'r> {
    pub model: &'a Model,
    pub run: &'a Run<'a>,
    pub stepper: Stepper<'a>,
    pub recorder: &'r mut Recorder<'a>,
    pub survey: &'r mut Survey,
    /// The end of every step so far.
    vertices: Vec<f64>,
    /// The state before a restart, until a step after it is accepted.
    before_restart: Option<(Point, f64)>,
    length: f64,
    /// The first step after the latest restart.
    first_length: f64,
    attempts_left: usize,
    restarted: f64,
    failures: usize,
    /// The times of the latest events.
    events: Vec<f64>,
}

impl<'a, 'r> March<'a, 'r> {
    pub fn new(
        model: &'a Model,
        run: &'a Run<'a>,
        stepper: Stepper<'a>,
        recorder: &'r mut Recorder<'a>,
        survey: &'r mut Survey,
    ) -> Self {
        March {
            vertices: vec![stepper.time],
            before_restart: None,
            length: f64::INFINITY,
            first_length: f64::INFINITY,
            attempts_left: 0,
            restarted: stepper.time,
            failures: 0,
            events: Vec::new(),
            model,
            run,
            stepper,
            recorder,
            survey,
        }
    }

    /// Runs from the first mark to the last, and returns the ends of the steps.
    pub fn run(&mut self, marks: &[Mark], plan: Option<&Grid>, most_steps: usize) -> Result<Vec<f64>, Failure> {
        self.attempts_left = most_steps + 2 * marks.len() + plan.map_or(0, Grid::cells);
        let longest = LONGEST_SHARE * (marks[marks.len() - 1].at - marks[0].at);
        let guards = self.model.guards.iter().map(|guard| self.guard_value(guard.state, 0) > 0.0);
        self.stepper.latches = guards.collect();
        self.stepper.newton.prepare(marks[0].at, 1.0, &self.stepper.latches, &[]);
        self.stepper.newton.store(&mut self.stepper.stages[0]);
        self.survey.note_arguments(&self.stepper.newton.operator);
        self.model.check_direction(&mut self.stepper.newton.operator)?;
        for (index, pair) in marks.windows(2).enumerate() {
            let fired = self.model.jumps_at(&pair[0].sources);
            fired.into_iter().try_for_each(|jump| self.jump(jump))?;
            let (mut from, to) = (pair[0].clone(), &pair[1]);
            let mut restart = index == 0 || from.jump;
            while self.stepper.time < to.at {
                self.enter(&from, to, restart);
                if let Some(plan) = plan {
                    let first = plan.vertices.partition_point(|&vertex| vertex <= from.at);
                    for &end in plan.vertices[first..].iter().take_while(|&&vertex| vertex <= to.at) {
                        self.attempt(end)?;
                        self.accept(end, to);
                    }
                } else if let Some(event) = self.adapt(to, longest)? {
                    (from, restart) = (event, true);
                }
            }
        }
        Ok(std::mem::take(&mut self.vertices))
    }

    fn enter(&mut self, from: &Mark, to: &Mark, restart: bool) {
        let stepper = &mut self.stepper;
        stepper.window = from.window(to);
        stepper.drifts.clear();
        if !from.motion.is_empty() || !to.motion.is_empty() {
            stepper.drifts.extend((0..stepper.newton.groups).map(|group| Drift::between(from, to, group)));
        }
        if restart {
            self.before_restart = Some((stepper.stages[0].clone(), from.at));
            self.restarted = from.at;
            self.length = (2.0 * self.first_length).min(stepper.tolerance.sqrt() * self.time_to_next_reading());
        }
    }

    fn time_to_next_reading(&self) -> f64 {
        let times = &self.run.probes.times;
        let next =
            times.partition_point(|&time| time <= self.stepper.time + 1e-9 * (self.stepper.time - self.vertices[0]));
        times.get(next).map_or(f64::INFINITY, |time| time - self.stepper.time)
    }

    /// Attempts a step, after the restart that it needs.
    fn attempt(&mut self, end: f64) -> Result<(), Failure> {
        let left = self.attempts_left.checked_sub(1).filter(|_| !halt::requested());
        self.attempts_left = left.ok_or(Failure::Stuck(self.stepper.time))?;
        self.stepper.newton.work.steps += 1;
        if let Some((point, time)) = &self.before_restart {
            self.stepper.stages[0].copy(point);
            self.stepper.time = *time;
            let length = restart_length(*time, end);
            self.stepper.euler(length)?;
            self.stepper.euler(length)?;
        }
        self.stepper.attempt(end)
    }

    /// The time from which the next attempt starts.
    fn now(&self) -> f64 {
        self.before_restart.as_ref().map_or(self.stepper.time, |restart| restart.1)
    }

    fn accept(&mut self, end: f64, to: &Mark) {
        let length = end - self.now();
        let stepper = &mut self.stepper;
        let source = Source::Step(&stepper.stages, [stepper.time, end], &stepper.drifts);
        if self.vertices.len() == 1 {
            self.recorder.record_first_rates(&source);
        }
        let has_reading = self.recorder.record(if end == to.at { end + 64.0 * to.margin() } else { end }, &source);
        self.survey.measure(&mut stepper.newton.operator, &stepper.stages[LAST].unknowns, length, has_reading);
        stepper.accept(end);
        self.vertices.push(end);
        if self.before_restart.take().is_some() {
            self.first_length = length;
        }
    }

    /// Steps under error control up to a mark, or up to an event, which it returns as a mark.
    fn adapt(&mut self, to: &Mark, longest: f64) -> Result<Option<Mark>, Failure> {
        // A first step this short may leave a layer unresolved: the method damps it, and conserves.
        let negligible = 0.01 * self.stepper.tolerance * self.time_to_next_reading().min(longest);
        let mut growth: f64 = 5.0;
        while self.now() < to.at {
            let (now, first) = (self.now(), self.before_restart.is_some());
            let (end, dense) = self.choose_end(to.at, self.length.min(longest));
            let length = end - now;
            let error = match self.attempt(end) {
                Ok(()) => self.stepper.error(end, dense) / self.leniency(end),
                Err(failure @ Failure::Stuck(_)) => return Err(failure),
                Err(failure) if length < (1e-6 * negligible).max(1e3 * f64::EPSILON * now.abs()) => {
                    return Err(if failure == Failure::Diverged { Failure::Stuck(now) } else { failure });
                }
                Err(_) => {
                    // High-order elements undershoot at a dry front, and may then have no solution at all.
                    self.failures += 1;
                    if self.stepper.newton.operator.mesh.degree() > 1 && self.failures > 60 + self.vertices.len() / 20 {
                        return Err(Failure::Stuck(now));
                    }
                    (self.length, growth) = (0.25 * length, 1.0);
                    continue;
                }
            };
            let factor = 0.85 / error.sqrt().sqrt();
            if error > 1.0 && !(first && length <= negligible) {
                if length < 1e3 * f64::EPSILON * now.abs() {
                    return Err(Failure::Stuck(now));
                }
                (self.length, growth) = (length * if first { factor * factor } else { factor }.clamp(0.1, 0.8), 1.0);
                continue;
            }
            if let Some((guard, fraction)) = self.first_crossing() {
                return self.reach_event(guard, fraction, end, to).map(Some);
            }
            self.accept(end, to);
            // Steps of one length share their factors.
            let factor = if self.keeps_lengths() && (0.85..1.7).contains(&factor) { 1.0 } else { factor };
            // A step that was cut short to meet a mark says nothing against the longer one.
            self.length = (length * factor.clamp(0.5, growth)).max(if factor > 1.0 { self.length } else { 0.0 });
            growth = 5.0;
        }
        Ok(None)
    }

    fn keeps_lengths(&self) -> bool {
        self.model.is_linear() && self.stepper.newton.operator.mesh.has_costly_factors()
    }

    /// Diffusion forgets: an error made just after a restart, in the thin layer there, has faded by
    /// the next reading.
    fn leniency(&self, end: f64) -> f64 {
        let reading = self.stepper.time + self.time_to_next_reading();
        let ratio = (reading - self.restarted) / (end - self.restarted);
        if self.model.forgets && ratio.is_finite() { ratio.clamp(1.0, 300.0) } else { 1.0 }
    }

    /// The end of a step of about this length, on a reading or a mark if one is near, since the
    /// ends of steps are more accurate than their insides. Also whether a reading lies inside it.
    fn choose_end(&self, mark: f64, length: f64) -> (f64, bool) {
        let (now, times) = (self.now(), &self.run.probes.times);
        let after = |time: f64| times.partition_point(|&reading| reading <= time);
        let beyond = after(now + 1.1 * length);
        let end = if mark - now <= 1.1 * length {
            mark
        } else if self.keeps_lengths() {
            now + (mark - now) / ((mark - now) / length - 1e-9).ceil()
        } else if beyond > after(now + 0.4 * length) && mark - times[beyond - 1] > 0.01 * length {
            times[beyond - 1]
        } else {
            let target = times.get(beyond).map_or(mark, |&reading| reading.min(mark));
            now + (target - now) / ((target - now) / length).ceil().max(2.0)
        };
        (end, times.get(after(now + 1e-6 * length)).is_some_and(|&reading| reading < end - 1e-6 * length))
    }
}

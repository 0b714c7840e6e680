//! The discrete adjoint: the gradient of a weighted sum of probes, at a cost that does not grow with
//! the number of parameters.
//!
//! It transposes the recurrence of `step.rs`, stage by stage from the end. The forward run keeps its
//! stages until they pass a budget, then keeps one checkpoint in their place; the backward run
//! repeats each stretch from its checkpoint. Many sums share one backward run and its factors, a group to a thread.

use crate::equations::Failure;
use crate::grid::Grid;
use crate::lanes::{Linear, add_scaled};
use crate::march::restart_length;
use crate::model::Model;
use crate::newton::{Newton, Point};
use crate::operator::{Operator, Pulled};
use crate::probe::{Recorder, Source};
use crate::resolution::Resolution;
use crate::run::{Derivatives, Run, Work};
use crate::sizes::Sizes;
use crate::step::Stepper;
use crate::tableau::{A, C, DIAGONAL, LAST, STAGES};
use rayon::prelude::*;

/// The adjoints that go backward through time together hold at most this many numbers, 1 GB.
const MOST_HELD: usize = 1 << 27;
/// The Euler steps of a restart. A plan begins with them, so this is also the number of its first full step.
const RESTART_MOVES: usize = 2;

/// One step of the plan: of backward Euler, or of the ESDIRK.
#[derive(Clone, Copy, Debug)]
struct Move {
    times: [f64; 2],
    window: [f64; 2],
    is_euler: bool,
}

/// The unknowns and the memory of each solved stage, one after another.
type Stages = Vec<f64>;

/// A run that was recorded for its adjoint.
pub struct Tape<'a> {
    /// The value of each probe.
    pub values: Vec<f64>,
    /// What the run took.
    pub work: Work,
    model: &'a Model,
    run: Run<'a>,
    /// The steady or initial system at its solution, with its factors.
    first: Operator<'a>,
    sizes: Sizes,
    start: (f64, Point),
    moves: Vec<Move>,
    /// The first move of each stretch, with the state before it.
    checkpoints: Vec<(usize, Point, Sizes)>,
    last_stretch: Stages,
    tolerance: f64,
}

fn moves(plan: &Grid) -> Vec<Move> {
    let mut moves = Vec::new();
    for step in plan.vertices.windows(2) {
        let stretch = plan.stretch_at(step[0]);
        let (from, to) = (&plan.marks[stretch], &plan.marks[stretch + 1]);
        let (window, mut time) = (from.window(to), step[0]);
        let restarts = time == from.at && (stretch == 0 || from.jump);
        for _ in 0..if restarts { RESTART_MOVES } else { 0 } {
            let end = time + restart_length(step[0], step[1]);
            moves.push(Move { times: [time, end], window, is_euler: true });
            time = end;
        }
        moves.push(Move { times: [time, step[1]], window, is_euler: false });
    }
    moves
}

impl Move {
    /// The number, time and shift of each stage that is solved.
    fn stages(self) -> impl DoubleEndedIterator<Item = (usize, f64, f64)> {
        let length = self.times[1] - self.times[0];
        let shift = 1.0 / (length * if self.is_euler { 1.0 } else { DIAGONAL });
        let time = move |stage: usize| (self.times[0] + C[stage] * length).max(self.window[0]).min(self.window[1]);
        (if self.is_euler { LAST } else { 1 }..STAGES).map(move |stage| (stage, time(stage), shift))
    }

    /// Solves the move and keeps its stages. `read` sees them before the stepper moves on.
    fn take(self, stepper: &mut Stepper, kept: &mut Stages, read: impl FnOnce(&Source)) -> Result<(), Failure> {
        (stepper.time, stepper.window) = (self.times[0], self.window);
        if self.is_euler {
            stepper.euler(self.times[1] - self.times[0])?;
        } else {
            stepper.attempt(self.times[1])?;
            read(&Source::Step(&stepper.stages, self.times, &[]));
        }
        for (stage, _, shift) in self.stages() {
            let point = &stepper.stages[if self.is_euler { 0 } else { stage }];
            kept.extend(&point.unknowns);
            kept.extend(point.storages.iter().zip(&point.rates).map(|(storage, rate)| storage - rate / shift));
        }
        if !self.is_euler {
            stepper.accept(self.times[1]);
        }
        Ok(())
    }
}

impl Model {
    /// Solves on the mesh and the steps that a resolution holds, keeping at most `budget` numbers besides the
    /// checkpoints. `None` for a model without an adjoint, or a resolution with no steps.
    pub fn record<'a>(
        &'a self,
        resolution: &Resolution,
        run: &Run<'a>,
        budget: usize,
    ) -> Option<Result<Tape<'a>, Failure>> {
        (self.has_adjoint() && (self.marching.is_none() || resolution.time.is_some()))
            .then(|| self.record_plain(resolution, Run { derivatives: Derivatives::None, ..*run }, budget))
    }

    fn record_plain<'a>(&'a self, resolution: &Resolution, run: Run<'a>, budget: usize) -> Result<Tape<'a>, Failure> {
        let mesh = self.mesh(resolution, &run)?;
        let time = resolution.time.as_ref().map_or(f64::NAN, |plan| plan.vertices[0]);
        let (mut first, mut sizes) = (Newton::new(&self.first, &mesh, &run), self.sizes(&mesh, resolution));
        let start = self.first_state(&mut first, resolution, &run, time, &mut sizes)?;
        sizes.reach(&start.unknowns);
        first.linearise(&start.unknowns, &mut sizes, true)?;
        let mut recorder = Recorder::new(run.probes, &mesh, 0);
        recorder.record(if time.is_nan() { f64::INFINITY } else { time }, &Source::Instant(&start));
        let (moves, tolerance) = (resolution.time.as_ref().map_or(Vec::new(), moves), resolution.step_tolerance());
        let (mut work, mut checkpoints, mut kept) = (self.work_of(&first), Vec::new(), Stages::new());
        if let Some(system) = &self.marching {
            let mut stepper = Stepper::new(Newton::new(system, &mesh, &run), &start, sizes.clone(), tolerance, time);
            stepper.newton.prepare(time, 1.0, &[], &[]);
            stepper.newton.store(&mut stepper.stages[0]);
            for (index, step) in moves.iter().enumerate() {
                if index == 0 || kept.len() > budget {
                    checkpoints.push((index, stepper.stages[0].clone(), stepper.sizes.clone()));
                    kept.clear();
                }
                step.take(&mut stepper, &mut kept, |source| {
                    if index == RESTART_MOVES {
                        recorder.record_first_rates(source);
                    }
                    recorder.record(step.times[1], source);
                })?;
            }
            work += self.work_of(&stepper.newton);
        }
        let (values, first, start) = (recorder.values, first.operator, (time, start));
        Ok(Tape {
            values,
            work,
            model: self,
            run,
            first,
            sizes,
            start,
            moves,
            checkpoints,
            last_stretch: kept,
            tolerance,
        })
    }
}

/// The weights that one group of sums puts on the stages of the step at hand.
struct Adjoint<'w, T> {
    by_probe: &'w [T],
    /// Whether the backward run has reached any of its probes.
    is_under_way: bool,
    by_unknown: [Vec<T>; STAGES],
    by_rate: [Vec<T>; STAGES],
    /// On the storages at the step's end, and at its start.
    by_storage: Vec<T>,
    by_start: Vec<T>,
    by_memory: Vec<T>,
    pulled: Pulled<T>,
}

impl<'w, T: Linear> Adjoint<'w, T> {
    fn new(by_probe: &'w [T], operator: &Operator, parameters: usize) -> Self {
        let memories = || vec![T::default(); operator.memories()];
        Adjoint {
            by_probe,
            is_under_way: false,
            by_unknown: std::array::from_fn(|_| vec![T::default(); operator.unknowns()]),
            by_rate: std::array::from_fn(|_| memories()),
            by_storage: memories(),
            by_start: memories(),
            by_memory: memories(),
            pulled: Pulled::new(parameters, Some(operator)),
        }
    }

    fn pull_stage(&mut self, operator: &Operator, step: Move, stage: usize, shift: f64) {
        if stage != LAST {
            self.by_storage.fill(T::default());
        }
        add_scaled(&mut self.by_storage, shift, &self.by_rate[stage]);
        self.by_memory.iter_mut().zip(&self.by_rate[stage]).for_each(|(entry, &rate)| *entry = rate * -shift);
        operator.pull_storages(&self.by_storage, &mut self.by_unknown[stage], &mut self.pulled);
        operator.pull_solution(&mut self.by_unknown[stage], &mut self.by_memory, &mut self.pulled);
        add_scaled(&mut self.by_start, 1.0, &self.by_memory);
        for (by_rate, weight) in self.by_rate.iter_mut().zip(if step.is_euler { &[] } else { A[stage] }) {
            add_scaled(by_rate, weight * (step.times[1] - step.times[0]), &self.by_memory);
        }
        self.by_unknown[stage].fill(T::default());
        self.by_rate[stage].fill(T::default());
    }

    /// The start of a step is the end of the one before.
    fn step_back(&mut self) {
        self.by_unknown.swap(0, LAST);
        self.by_rate.swap(0, LAST);
        std::mem::swap(&mut self.by_storage, &mut self.by_start);
        self.by_start.fill(T::default());
    }
}

impl Tape<'_> {
    /// For each group of weights on the probes, gives `take` the group's number and the gradient of Σ weight·probe.
    pub fn pull_back<T: Linear>(&self, weights: &[&[T]], take: &(dyn Fn(usize, &[T]) + Sync)) -> Result<(), Failure> {
        let (mesh, parameters, time) = (&self.first.mesh, self.run.parameters.len(), self.start.0);
        let finish = |group: usize, mut by_unknown: Vec<T>, mut pulled: Pulled<T>| {
            let until = if time.is_nan() { f64::INFINITY } else { time };
            self.run.probes.spread_over_instant(mesh, weights[group], until, &mut by_unknown);
            self.first.pull_solution(&mut by_unknown, &mut [], &mut pulled);
            drop(by_unknown);
            take(group, &pulled.gradient);
        };
        let Some(system) = &self.model.marching else {
            let steady =
                |group| finish(group, vec![T::default(); self.first.unknowns()], Pulled::new(parameters, None));
            match weights.len() {
                1 => steady(0),
                groups => (0..groups).into_par_iter().filter(|_| !halt::requested()).for_each(steady),
            }
            return Ok(());
        };
        let mut newton = Newton::new(system, mesh, &self.run);
        let held = T::WIDTH * (STAGES * newton.operator.unknowns() + (STAGES + 4) * newton.memory.len() + parameters);
        let together = (MOST_HELD / held).max(rayon::current_num_threads());
        for (wave, own) in weights.chunks(together).enumerate() {
            let mut adjoints: Vec<_> = own.iter().map(|own| Adjoint::new(own, &newton.operator, parameters)).collect();
            self.march_back(&mut newton, &mut adjoints)?;
            newton.prepare(time, 1.0, &[], &[]);
            newton.operator.linearise(&self.start.1.unknowns);
            adjoints.into_par_iter().enumerate().for_each(|(index, adjoint)| {
                let Adjoint { by_unknown: [.., mut by_unknown], by_storage, mut pulled, .. } = adjoint;
                newton.operator.pull_storages(&by_storage, &mut by_unknown, &mut pulled);
                newton.operator.flush(&mut pulled);
                finish(wave * together + index, by_unknown, pulled);
            });
        }
        Ok(())
    }

    fn march_back<T: Linear>(&self, newton: &mut Newton, adjoints: &mut [Adjoint<T>]) -> Result<(), Failure> {
        let (mesh, time, size) = (&self.first.mesh, self.start.0, self.first.unknowns());
        let (mut end, mut sizes) = (self.moves.len(), self.sizes.clone());
        for (first, point, own_sizes) in self.checkpoints.iter().rev() {
            let mut repeated = Stages::new();
            if end < self.moves.len() {
                let again = Newton::new(newton.operator.system, mesh, &self.run);
                let mut stepper = Stepper::new(again, point, own_sizes.clone(), self.tolerance, time);
                stepper.stages[0].copy(point);
                self.moves[*first..end].iter().try_for_each(|step| step.take(&mut stepper, &mut repeated, |_| {}))?;
            }
            let kept = if end < self.moves.len() { &repeated } else { &self.last_stretch };
            let mut kept = kept.rchunks_exact(size + newton.memory.len());
            for (index, &step) in self.moves.iter().enumerate().take(end).skip(*first).rev() {
                // The Euler steps before this one read nothing, so their probes fell to it.
                let after =
                    self.moves[..index].iter().rfind(|earlier| !earlier.is_euler).map_or(time, |own| own.times[1]);
                for own in adjoints.iter_mut().filter(|_| !step.is_euler) {
                    let (probes, stages) = (self.run.probes, &mut own.by_unknown);
                    own.is_under_way |= probes.spread_over_step(
                        mesh,
                        own.by_probe,
                        (after, index == RESTART_MOVES),
                        step.times,
                        stages,
                    );
                }
                for ((stage, time, shift), record) in step.stages().rev().zip(&mut kept) {
                    if halt::requested() {
                        return Err(Failure::Stuck(time));
                    }
                    newton.memory.copy_from_slice(&record[size..]);
                    newton.prepare(time, shift, &[], &[]);
                    newton.linearise(&record[..size], &mut sizes, false)?;
                    let pull = |own: &mut Adjoint<T>| own.pull_stage(&newton.operator, step, stage, shift);
                    match adjoints {
                        [only] => pull(only),
                        _ => adjoints.par_iter_mut().filter(|own| own.is_under_way).for_each(pull),
                    }
                }
                adjoints.iter_mut().for_each(Adjoint::step_back);
            }
            end = *first;
        }
        Ok(())
    }
}

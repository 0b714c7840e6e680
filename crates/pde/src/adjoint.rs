//! The discrete adjoint: the gradient of a weighted sum of probes, at a cost that does not grow with
//! the number of parameters.
//!
//! It transposes the recurrence of `step.rs`, stage by stage from the end. The forward run keeps its
//! stages until they pass a budget, then keeps one checkpoint in their place; the backward run
//! repeats each stretch from its checkpoint.

use crate::equations::Failure;
use crate::grid::Grid;
use crate::lanes::add_scaled;
use crate::march::restart_length;
use crate::mesh::Mesh;
use crate::model::{Model, Run, Work};
use crate::newton::{Newton, Point};
use crate::operator::Operator;
use crate::probe::{Recorder, Source};
use crate::resolution::Resolution;
use crate::sizes::Sizes;
use crate::step::Stepper;
use crate::tableau::{A, C, DIAGONAL, LAST, STAGES};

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
#[derive(Clone, Debug)]
pub struct Tape {
    /// The value of each probe.
    pub values: Vec<f64>,
    /// What the run took.
    pub work: Work,
    mesh: Mesh,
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
        let (window, mut time) = ([from.at + from.margin(), to.at - to.margin()], step[0]);
        for _ in 0..if time == from.at && (stretch == 0 || from.jump) { 2 } else { 0 } {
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
    /// Solves on the mesh and the steps that a resolution holds, keeping at most `budget` numbers
    /// besides the checkpoints. `None` for a model with jumps, events or moving marks, or a resolution
    /// with no steps: those take forward sensitivities.
    pub fn record(&self, resolution: &Resolution, run: &Run, budget: usize) -> Option<Result<Tape, Failure>> {
        let is_plain = self.jumps.is_empty() && self.guards.is_empty() && !self.has_moving_marks();
        (is_plain && (self.marching.is_none() || resolution.time.is_some()))
            .then(|| self.record_plain(resolution, run, budget))
    }

    fn record_plain(&self, resolution: &Resolution, run: &Run, budget: usize) -> Result<Tape, Failure> {
        let mesh = self.mesh(resolution, run)?;
        let newton = |system| Newton::new(Operator::new(system, &mesh, run.parameters, run.inputs, 0), 0);
        let time = resolution.time.as_ref().map_or(f64::NAN, |plan| plan.vertices[0]);
        let (mut first, mut sizes) = (newton(&self.first), self.sizes(&mesh, resolution));
        let start = self.first_state(&mut first, resolution, run, time, &mut sizes)?;
        sizes.reach(&start.unknowns);
        let mut recorder = Recorder::new(run.probes, &mesh, 0);
        recorder.record(if time.is_nan() { f64::INFINITY } else { time }, &Source::Instant(&start));
        let (moves, tolerance) = (resolution.time.as_ref().map_or(Vec::new(), moves), resolution.step_tolerance());
        let (mut work, mut checkpoints, mut kept) = (first.work, Vec::new(), Stages::new());
        if let Some(system) = &self.marching {
            let mut stepper = Stepper::new(newton(system), &start, sizes, tolerance, time);
            stepper.newton.prepare(time, 1.0, &[], &[]);
            stepper.newton.store(&mut stepper.stages[0]);
            for (index, step) in moves.iter().enumerate() {
                if index == 0 || kept.len() > budget {
                    checkpoints.push((index, stepper.stages[0].clone(), stepper.sizes.clone()));
                    kept.clear();
                }
                step.take(&mut stepper, &mut kept, |source| {
                    if index == 2 {
                        recorder.record_first_rates(source);
                    }
                    recorder.record(step.times[1], source);
                })?;
            }
            work += stepper.newton.work;
        }
        let values = recorder.values;
        drop(first);
        Ok(Tape { values, work, mesh, start: (time, start), moves, checkpoints, last_stretch: kept, tolerance })
    }

    /// Adds to `gradient` that of Σ weight·probe, for the run that made the tape. Returns the work.
    pub fn pull_back(&self, tape: &Tape, run: &Run, weights: &[f64], gradient: &mut [f64]) -> Result<Work, Failure> {
        let (mesh, (time, start)) = (&tape.mesh, &tape.start);
        let operator = |system| Operator::new(system, mesh, run.parameters, run.inputs, 0);
        let size = start.unknowns.len();
        let mut by_unknown: [Vec<f64>; STAGES] = std::array::from_fn(|_| vec![0.0; size]);
        let mut work = Work::default();
        let mut sizes = self.sizes(mesh, &Resolution::new(tape.tolerance, None, None));
        sizes.weigh(&start.unknowns);
        if let Some(system) = &self.marching {
            let mut newton = Newton::new(operator(system), 0);
            let memories = newton.memory.len();
            let mut by_rate: [Vec<f64>; STAGES] = std::array::from_fn(|_| vec![0.0; memories]);
            let [mut by_storage, mut by_start, mut by_memory] = [(); 3].map(|()| vec![0.0; memories]);
            let mut end = tape.moves.len();
            for (first, point, own_sizes) in tape.checkpoints.iter().rev() {
                let mut repeated = Stages::new();
                if end < tape.moves.len() {
                    let mut stepper =
                        Stepper::new(Newton::new(operator(system), 0), point, own_sizes.clone(), tape.tolerance, *time);
                    stepper.stages[0].copy(point);
                    tape.moves[*first..end]
                        .iter()
                        .try_for_each(|step| step.take(&mut stepper, &mut repeated, |_| {}))?;
                    work += stepper.newton.work;
                }
                let mut kept =
                    if end < tape.moves.len() { &repeated } else { &tape.last_stretch }.rchunks_exact(size + memories);
                for (index, step) in tape.moves.iter().enumerate().take(end).skip(*first).rev() {
                    if !step.is_euler {
                        // The Euler steps before this one read nothing, so their probes fell to it.
                        let after = tape.moves[..index]
                            .iter()
                            .rfind(|earlier| !earlier.is_euler)
                            .map_or(*time, |earlier| earlier.times[1]);
                        run.probes.spread_over_step(mesh, weights, (after, index == 2), step.times, &mut by_unknown);
                    }
                    for ((stage, time, shift), record) in step.stages().rev().zip(&mut kept) {
                        newton.memory.copy_from_slice(&record[size..]);
                        newton.prepare(time, shift, &[], &[]);
                        by_storage.iter_mut().for_each(|entry| *entry *= f64::from(stage == LAST));
                        add_scaled(&mut by_storage, shift, &by_rate[stage]);
                        by_memory.iter_mut().zip(&by_rate[stage]).for_each(|(entry, rate)| *entry = -shift * rate);
                        newton.pull_back(
                            &record[..size],
                            &mut sizes,
                            &by_storage,
                            &mut by_unknown[stage],
                            &mut by_memory,
                            gradient,
                        )?;
                        add_scaled(&mut by_start, 1.0, &by_memory);
                        for (by_rate, weight) in by_rate.iter_mut().zip(if step.is_euler { &[] } else { A[stage] }) {
                            add_scaled(by_rate, weight * (step.times[1] - step.times[0]), &by_memory);
                        }
                        by_unknown[stage].fill(0.0);
                        by_rate[stage].fill(0.0);
                    }
                    by_unknown.swap(0, LAST);
                    by_rate.swap(0, LAST);
                    std::mem::swap(&mut by_storage, &mut by_start);
                    by_start.fill(0.0);
                }
                end = *first;
            }
            newton.prepare(*time, 1.0, &[], &[]);
            newton.operator.linearise(&start.unknowns);
            newton.operator.pull_storages(&by_storage, &mut by_unknown[LAST], gradient);
            newton.operator.flush(gradient);
            work += newton.work;
        }
        run.probes.spread_over_instant(
            mesh,
            weights,
            if time.is_nan() { f64::INFINITY } else { *time },
            &mut by_unknown[LAST],
        );
        let mut first = Newton::new(operator(&self.first), 0);
        first.prepare(*time, 0.0, &[], &[]);
        first.pull_back(&start.unknowns, &mut sizes, &[], &mut by_unknown[LAST], &mut [], gradient)?;
        first.operator.flush(gradient);
        work += first.work;
        Ok(work)
    }
}

//! One run of a model: its steady or initial state, then the march through time.

use crate::equations::Failure;
use crate::grid::{Grid, Mark};
use crate::guess::Guess;
use crate::march::March;
use crate::mesh::{Matrix, Mesh};
use crate::model::Model;
use crate::newton::{Newton, Point};
use crate::probe::{Recorder, Source};
use crate::resolution::Resolution;
use crate::run::{Run, Solved, Work};
use crate::sizes::Sizes;
use crate::step::Stepper;
use crate::survey::Survey;
use crate::system::Variation;
use std::sync::Arc;

impl Model {
    /// Solves on a resolution as it stands. Steps that it holds are repeated; if it holds none, or
    /// they no longer serve, they are chosen.
    pub fn solve(&self, resolution: &Resolution, run: &Run) -> Result<Solved, Failure> {
        let mesh = self.mesh(resolution, run)?;
        let named = self.time.positions(run);
        let Some((start, &end)) = named.first().zip(run.probes.times.last()) else {
            return self.solve_on(resolution, run, mesh, &[], None);
        };
        // Rates at the start need a step after it, however short.
        let end = if end > start.at { end } else { start.at + 1e-9 * start.at.abs().max(1e-3) };
        // Events fall at other times in every run, so no steps can be repeated.
        let steps = resolution.time.as_ref().filter(|_| self.guards.is_empty());
        let marks = match steps.filter(|_| !self.time_moves()) {
            Some(plan) => plan.marks.clone(),
            None => self.time.marks([start.clone(), Mark::fixed(end)], &named[1..], run),
        };
        let plan = steps.and_then(|plan| plan.follow(&marks));
        let repeated = plan.and_then(|plan| self.solve_on(resolution, run, mesh.clone(), &marks, Some(&plan)).ok());
        repeated.map_or_else(|| self.solve_on(resolution, run, mesh, &marks, None), Ok)
    }

    fn solve_on(
        &self,
        resolution: &Resolution,
        run: &Run,
        mesh: Arc<Mesh>,
        marks: &[Mark],
        plan: Option<&Grid>,
    ) -> Result<Solved, Failure> {
        let newton = |system| Newton::new(system, &mesh, run);
        let mut sizes = self.sizes(&mesh, resolution);
        let (mut recorder, mut survey) = (Recorder::new(run.probes, &mesh, run.width()), Survey::new(&mesh));
        let time = marks.first().map_or(f64::NAN, |mark| mark.at);

        let mut first = newton(&self.first);
        let start = self.first_state(&mut first, resolution, run, time, &mut sizes)?;
        sizes.reach(&start.unknowns);
        first.operator.evaluate(&start.unknowns);
        survey.note_arguments(&first.operator);
        let (mut work, mut steps) = (self.work_of(&first), None);
        recorder.record(marks.first().map_or(f64::INFINITY, |mark| mark.at), &Source::Instant(&start));
        if let Some(system) = self.marching.as_ref().filter(|_| !marks.is_empty()) {
            drop(first);
            let stepper = Stepper::new(newton(system), &start, sizes, resolution.step_tolerance(), time);
            let mut march = March::new(self, run, stepper, &mut recorder, &mut survey);
            steps = Some(Grid { vertices: march.run(marks, plan, resolution.most_steps)?, marks: marks.to_vec() });
            work += self.work_of(&march.stepper.newton);
            sizes = march.stepper.sizes;
        } else {
            if self.dimension() > 1 && self.marching.is_none() {
                self.check_direction(&mut first.operator)?;
            }
            survey.measure(&mut first.operator, &start.unknowns, 1.0, true);
        }
        let roughness = match resolution.is_fixed() && self.dimension() > 1 {
            true => vec![Vec::new(); mesh.grids().len()],
            false => self.roughness(&mesh, survey.roughness(mesh.fields(), &sizes.reached, &self.rates), run.probes),
        };
        let Recorder { values, gradients, .. } = recorder;
        let undershoot = survey.undershoot();
        Ok(Solved {
            values,
            gradients,
            undershoot,
            work,
            steps,
            start: start.unknowns,
            extents: sizes.reached,
            roughness,
            flows: survey.flows,
            visited: survey.visited,
            mesh,
        })
    }

    /// The counts of one system's solves, with the operations that they took.
    pub(crate) fn work_of(&self, newton: &Newton) -> Work {
        let (operator, [at_node, at_points]) = (&newton.operator, newton.operator.system.operations());
        let points: usize = operator.interior().iter().map(|part| part.registers.points()).sum();
        // Sparse factors run at the speed of matrix products, several times that of the other operations.
        let (factor, solve) = match &operator.matrix {
            Matrix::Sparse(_, wiring) => (0.1 * wiring.analysis.factor_work(), 0.4 * wiring.analysis.solve_work()),
            Matrix::Band(..) => {
                (0.0, (operator.unknowns() * ((operator.mesh.degree() + 1) * self.fields() + self.first.lumped)) as f64)
            }
        };
        let evaluation = (at_node * points / 2 + 4 * at_points + 200) as f64 + solve * (2 + newton.groups) as f64;
        let Work { evaluations, factorisations, .. } = newton.work;
        Work { operations: evaluations as f64 * evaluation + factorisations as f64 * factor, ..newton.work }
    }

    /// The steady or initial state: from the last one if there is one, and else from each guess in turn.
    pub(crate) fn first_state(
        &self,
        newton: &mut Newton,
        resolution: &Resolution,
        run: &Run,
        time: f64,
        sizes: &mut Sizes,
    ) -> Result<Point, Failure> {
        let (mesh, size) = (&newton.operator.mesh.clone(), newton.operator.unknowns());
        let nonlinear = self.first.variation == Variation::State;
        let warm = resolution.start.iter().filter(|_| nonlinear).map(|(old, unknowns)| mesh.interpolate(old, unknowns));
        let guess = |attempt| match !nonlinear && self.dimension() > 1 {
            true => vec![0.0; size],
            false => self.guess.unknowns(mesh, run, time, attempt),
        };
        let cold = Guess::attempts(nonlinear, mesh.fields() > 0).map(guess);
        newton.prepare(time, 0.0, &[], &[]);
        let mut failure = None;
        for (attempt, unknowns) in warm.chain(cold).enumerate() {
            newton.keeps_signs = mesh.fields() == 0 && attempt <= usize::from(resolution.start.is_some());
            let mut point = newton.point(&Point { unknowns, ..Point::default() });
            match newton.settle(&mut point, sizes, None) {
                Ok(()) => {
                    newton.differentiate(&mut point);
                    return Ok(point);
                }
                // A line that is NaN from every start is to blame; from one start, the start is.
                Err(found) => {
                    failure = failure.filter(|known| !matches!(known, Failure::NotFinite { .. })).or(Some(found))
                }
            }
        }
        Err(failure.unwrap_or(Failure::Diverged))
    }

    pub(crate) fn sizes(&self, mesh: &Mesh, resolution: &Resolution) -> Sizes {
        Sizes::new(
            mesh.fields(),
            mesh.nodal(),
            self.first.lumped,
            &self.derived,
            &resolution.extents,
            resolution.relative_floor(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Derivatives, Equation, Equations, Probes, State};
    use formula::{Graph, Id};

    #[test]
    fn a_steady_solve_ends_when_its_run_is_stopped() {
        let mut graph = Graph::default();
        let state = State::Lumped(0).id(&mut graph);
        let lumped = vec![Equation { residual: graph.subtract(state, Id::ONE), line: 0 }];
        let model = Model::new(&mut graph, Equations { lumped, ..Equations::default() }, &mut []).unwrap();
        let solves = move |stopped: bool| {
            halt::obey(Arc::new(stopped.into()));
            let run = Run { parameters: &[], inputs: &[], probes: &Probes::default(), derivatives: Derivatives::None };
            model.solve(&Resolution::new(&model, 1e-6, None, None), &run).is_ok()
        };
        // A thread obeys one flag for life.
        let on_a_thread = |stopped: bool| std::thread::scope(|scope| scope.spawn(|| solves(stopped)).join().unwrap());
        assert_eq!([false, true].map(on_a_thread), [true, false]);
    }
}

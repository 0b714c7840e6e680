//! A compiled model, and one run of it.

use crate::boundary::{self, Closure, Shape};
use crate::equations::{Equations, Failure, Fault, Place, State, Trigger};
use crate::grid::{Grid, Mark};
use crate::guess::Guess;
use crate::lanes::WIDTH;
use crate::march::March;
use crate::mesh::Mesh;
use crate::newton::{Newton, Point};
use crate::operator::{Operator, Part};
use crate::probe::{Probes, Recorder, Source};
use crate::reduce::{Balance, Guard, Lumped, Reduced, X, reduce};
use crate::resolution::Resolution;
use crate::sizes::{Extent, Sizes};
use crate::step::Stepper;
use crate::survey::{Flow, Survey};
use crate::switches::Switches;
use crate::system::{Form, System, Variation, stage};
use formula::{Axis, Graph, Id, Symbol};
use std::ops::Range;

/// The jumps that one trigger sets off, as a system whose memories are the old states.
#[derive(Clone, Debug)]
pub(crate) struct Jumps {
    pub system: System,
    /// Their times among the named positions of time.
    times: Range<usize>,
    guard: Option<usize>,
}

/// A field that only drifts, and the end at which its condition stands.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Inflow {
    pub field: usize,
    pub outward: f64,
    line: usize,
}

/// Equations, ready to solve.
#[derive(Clone, Debug)]
pub struct Model {
    /// The steady system, or that of the initial state.
    pub(crate) first: System,
    /// The system in time.
    pub(crate) marching: Option<System>,
    guess: Guess,
    space: Option<Switches>,
    time: Switches,
    derived: Vec<usize>,
    pub(crate) guards: Vec<Guard>,
    pub(crate) jumps: Vec<Jumps>,
    pub(crate) inflows: Vec<Inflow>,
    /// Whether the coordinate stands in the equations, as a radius does.
    pub(crate) is_radial: bool,
    /// Whether the fields diffuse, and none is carried unchanged or as a wave.
    pub(crate) forgets: bool,
}

/// What one run is asked for.
#[derive(Clone, Copy, Debug)]
pub struct Run<'a> {
    /// The values of the parameters.
    pub parameters: &'a [f64],
    /// The settings of the experiment.
    pub inputs: &'a [f64],
    /// What to read. Time runs as far as the last probe.
    pub probes: &'a Probes,
    /// Whether to find the derivatives in the parameters.
    pub derivatives: bool,
}

/// Counts of the work done.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    /// Attempted steps in time.
    pub steps: usize,
    /// Evaluations of the residual.
    pub evaluations: usize,
    /// Factorisations of the Jacobian.
    pub factorisations: usize,
    /// A rough count of arithmetic operations, for budgets that must not depend on a clock.
    pub operations: f64,
}

impl std::ops::AddAssign for Work {
    fn add_assign(&mut self, other: Work) {
        self.steps += other.steps;
        self.evaluations += other.evaluations;
        self.factorisations += other.factorisations;
        self.operations += other.operations;
    }
}

/// The outcome of a run.
#[derive(Clone, Debug)]
pub struct Solved {
    /// The value of each probe.
    pub values: Vec<f64>,
    /// A row for each probe: its derivatives in the parameters, if they were asked for.
    pub gradients: Vec<f64>,
    /// How far below zero the base of a fractional power went, as a share of its magnitude.
    pub undershoot: f64,
    /// Where the unknown functions were called.
    pub visited: crate::Visited,
    /// What it took.
    pub work: Work,
    pub(crate) mesh: Mesh,
    pub(crate) steps: Option<Grid>,
    pub(crate) start: Vec<f64>,
    pub(crate) extents: Vec<Extent>,
    pub(crate) roughness: Vec<f64>,
    pub(crate) flows: Vec<Flow>,
}

impl Model {
    /// Compiles equations. `observed` are rewritten so that their only operators are derivatives of
    /// single states, which probes can read.
    pub fn new(graph: &mut Graph, mut equations: Equations, observed: &mut [Id]) -> Result<Model, Vec<Fault>> {
        let reduced = reduce(graph, &mut equations, observed).map_err(|fault| vec![fault])?;
        let mut form = Form {
            fields: reduced.fields.clone(),
            lumped: reduced.lumped.clone(),
            ends: Default::default(),
            seam: None,
        };
        let mut derived = reduced.derived.clone();
        let mut faults = Vec::new();
        match equations.space {
            Some(space) if space.periodic => {
                let at_ends = equations.conditions.iter().filter(|condition| condition.place != Place::Start);
                faults.extend(at_ends.map(|condition| Fault::Surplus { line: condition.equation.line }));
                join_ends(graph, &mut form);
                derived.extend(reduced.lumped.len()..form.lumped.len());
            }
            Some(space) => match boundary::close(graph, space, &form.fields, &equations.conditions) {
                Ok(ends) => form.ends = ends,
                Err(found) => faults = found,
            },
            None => {}
        }
        let initial =
            equations.start.map(|_| crate::initial::form(graph, &reduced, &form, &equations.conditions)).transpose();
        let initial = initial.map_err(|found| [&faults[..], &found].concat())?;
        if !faults.is_empty() {
            return Err(faults);
        }

        let mut sites: Vec<Id> = equations.space.iter().flat_map(|space| space.ends).collect();
        for site in form.lumped.iter().filter_map(|lumped| lumped.site) {
            sites.extend((!sites.contains(&site)).then_some(site));
        }
        let states: Vec<State> =
            (0..form.fields.len()).map(State::Field).chain((0..form.lumped.len()).map(State::Lumped)).collect();
        let latches: Vec<_> = reduced.guards.iter().map(|guard| guard.latch).collect();
        let mut times: Vec<Id> = equations.start.into_iter().collect();
        let jumps = jumps(graph, &equations, &reduced, &states, &sites, &mut times);
        let terms = form.terms();
        let jump_values = equations.jumps.iter().map(|jump| jump.value);
        let all_terms: Vec<Id> =
            terms.iter().copied().chain(initial.iter().flat_map(Form::terms)).chain(jump_values).collect();
        let x = graph.symbol(Symbol::Coordinate(X));
        let shapes: Vec<Shape> = form.fields.iter().map(|balance| Shape::of(graph, balance)).collect();
        Ok(Model {
            first: System::compile(graph, initial.as_ref().unwrap_or(&form), &sites, &[]),
            marching: initial.is_some().then(|| System::compile(graph, &form, &sites, &latches)),
            guess: Guess::new(graph, &equations, &states),
            space: equations.space.map(|_| Switches::find(graph, X, &sites, &all_terms)),
            time: Switches::find(graph, Axis::Time, &times, &terms),
            inflows: inflows(graph, &form),
            is_radial: form.fields.iter().any(|balance| graph.reads(balance.flux, x) || graph.reads(balance.source, x)),
            forgets: reduced.rates.is_empty()
                && shapes.iter().any(|shape| shape.order() == 2)
                && shapes.iter().all(|shape| shape.order() != 1),
            guards: reduced.guards,
            derived,
            jumps,
        })
    }

    /// How many fields there are, with those that the solver added.
    pub fn fields(&self) -> usize {
        self.first.fields
    }

    /// Whether the equations are linear in the states.
    pub fn is_linear(&self) -> bool {
        self.marching.as_ref().unwrap_or(&self.first).variation != Variation::State
    }

    pub(crate) fn has_moving_marks(&self) -> bool {
        self.space.iter().chain([&self.time]).any(Switches::move_with_parameters)
    }

    pub(crate) fn sizes(&self, mesh: &Mesh, resolution: &Resolution) -> Sizes {
        Sizes::new(
            mesh.fields,
            mesh.banded,
            self.first.lumped,
            &self.derived,
            &resolution.extents,
            resolution.relative_floor(),
        )
    }

    pub(crate) fn jumps_at(&self, sources: &[usize]) -> Vec<usize> {
        (0..self.jumps.len())
            .filter(|&jump| sources.iter().any(|source| self.jumps[jump].times.contains(source)))
            .collect()
    }

    pub(crate) fn jumps_on(&self, guard: usize) -> Vec<usize> {
        (0..self.jumps.len()).filter(|&jump| self.jumps[jump].guard == Some(guard)).collect()
    }

    /// Refuses a problem that is ill-posed at its latest evaluation: diffusion that runs backward
    /// everywhere, or a drifting state with its condition downstream.
    pub(crate) fn check_direction(&self, operator: &mut Operator) -> Result<(), Failure> {
        operator.run(stage::DIAGNOSIS);
        let Part { block, registers, .. } = &operator.parts[0];
        for transport in &block.transport {
            let [speed, diffusion, capacity] = transport.coefficients.map(|slot| registers.get(slot));
            if transport.alone && diffusion.iter().zip(capacity).all(|(diffusion, capacity)| diffusion * capacity < 0.0)
            {
                return Err(Failure::Backward(transport.line));
            }
            for inflow in self.inflows.iter().filter(|inflow| inflow.field == transport.field) {
                let end = if inflow.outward < 0.0 { 0 } else { speed.len() - 1 };
                if speed[end] * inflow.outward * capacity[end] > 0.0 {
                    return Err(Failure::Outflow(inflow.line));
                }
            }
        }
        Ok(())
    }

    pub(crate) fn mesh(&self, resolution: &Resolution, run: &Run) -> Result<Mesh, Failure> {
        let Some(switches) = &self.space else { return Ok(Mesh::new(None, 1, 0, &[])) };
        let named = switches.positions(run.parameters, run.inputs);
        let sites: Vec<f64> = named.iter().map(|mark| mark.at).collect();
        let slack = 1e-9 * (sites[1] - sites[0]);
        let [first, last] = run.probes.span();
        let inside = sites.iter().all(|&site| site >= sites[0] - slack && site <= sites[1] + slack);
        if !(slack > 0.0 && slack.is_finite() && inside && first >= sites[0] - slack && last <= sites[1] + slack) {
            return Err(Failure::Outside);
        }
        let marks = match resolution.fixed_marks().filter(|_| !switches.move_with_parameters()) {
            Some(marks) => marks.to_vec(),
            None => switches.marks([named[0].clone(), named[1].clone()], &named[2..], run.parameters, run.inputs),
        };
        Ok(resolution.mesh(marks, self, &sites))
    }

    /// Solves on a resolution as it stands. Steps that it holds are repeated; if it holds none, or
    /// they no longer serve, they are chosen.
    pub fn solve(&self, resolution: &Resolution, run: &Run) -> Result<Solved, Failure> {
        let mesh = self.mesh(resolution, run)?;
        let named = self.time.positions(run.parameters, run.inputs);
        let Some((start, &end)) = named.first().zip(run.probes.times.last()) else {
            return self.solve_on(resolution, run, mesh, &[], None);
        };
        // Rates at the start need a step after it, however short.
        let end = if end > start.at { end } else { start.at + 1e-9 * start.at.abs().max(1e-3) };
        // Events fall at other times in every run, so no steps can be repeated.
        let steps = resolution.time.as_ref().filter(|_| self.guards.is_empty());
        let marks = match steps.filter(|_| !self.time.move_with_parameters()) {
            Some(plan) => plan.marks.clone(),
            None => self.time.marks([start.clone(), Mark::fixed(end)], &named[1..], run.parameters, run.inputs),
        };
        let plan = steps.and_then(|plan| plan.follow(&marks));
        let repeated = plan.and_then(|plan| self.solve_on(resolution, run, mesh.clone(), &marks, Some(&plan)).ok());
        repeated.map_or_else(|| self.solve_on(resolution, run, mesh, &marks, None), Ok)
    }

    fn solve_on(
        &self,
        resolution: &Resolution,
        run: &Run,
        mesh: Mesh,
        marks: &[Mark],
        plan: Option<&Grid>,
    ) -> Result<Solved, Failure> {
        let parameters = if run.derivatives { run.parameters.len() } else { 0 };
        let groups = parameters.div_ceil(WIDTH);
        let newton = |system| Newton::new(Operator::new(system, &mesh, run.parameters, run.inputs, groups), groups);
        let mut sizes = self.sizes(&mesh, resolution);
        let (mut recorder, mut survey) = (Recorder::new(run.probes, &mesh, parameters), Survey::new(&mesh));
        let time = marks.first().map_or(f64::NAN, |mark| mark.at);

        let mut first = newton(&self.first);
        let start = self.first_state(&mut first, resolution, run, time, &mut sizes)?;
        sizes.reach(&start.unknowns);
        first.operator.evaluate(&start.unknowns);
        survey.note_arguments(&first.operator);
        let (mut work, mut steps) = (first.work, None);
        recorder.record(marks.first().map_or(f64::INFINITY, |mark| mark.at), &Source::Instant(&start));
        if let Some(system) = self.marching.as_ref().filter(|_| !marks.is_empty()) {
            let stepper = Stepper::new(newton(system), &start, sizes, resolution.step_tolerance(), time);
            let mut march = March::new(self, run, stepper, &mut recorder, &mut survey);
            steps = Some(Grid { vertices: march.run(marks, plan, resolution.most_steps)?, marks: marks.to_vec() });
            work += march.stepper.newton.work;
            sizes = march.stepper.sizes;
        } else {
            survey.measure(&mut first.operator, &start.unknowns, 1.0, true);
        }
        let [at_node, at_points] = self.marching.as_ref().unwrap_or(&self.first).operations();
        let width = (mesh.element.degree + 1) * mesh.fields + self.first.lumped;
        let linear_algebra = (mesh.banded + self.first.lumped) * width * (2 + groups);
        work.operations =
            (work.evaluations * (at_node * mesh.points() / 2 + 4 * at_points + linear_algebra + 200)) as f64;
        // Each derivative in space magnifies what the elements miss.
        let magnified = (mesh.element.degree as f64).powi(run.probes.highest_space_order().min(2) as i32);
        let roughness = survey.roughness(mesh.fields, &sizes.reached).iter().map(|rough| rough * magnified).collect();
        let Recorder { values, gradients, .. } = recorder;
        let undershoot = survey.undershoot();
        drop(first);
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

    /// The steady or initial state: from the last one if there is one, and else from each guess in turn.
    pub(crate) fn first_state(
        &self,
        newton: &mut Newton,
        resolution: &Resolution,
        run: &Run,
        time: f64,
        sizes: &mut Sizes,
    ) -> Result<Point, Failure> {
        let mesh = newton.operator.mesh;
        let nonlinear = self.first.variation == Variation::State;
        let warm = resolution.start.iter().filter(|_| nonlinear).map(|(old, unknowns)| mesh.interpolate(old, unknowns));
        let cold =
            Guess::attempts(nonlinear, mesh.fields > 0).map(|attempt| self.guess.unknowns(mesh, run, time, attempt));
        newton.prepare(time, 0.0, &[], &[]);
        let mut failure = None;
        for (attempt, unknowns) in warm.chain(cold).enumerate() {
            newton.keeps_signs = mesh.fields == 0 && attempt <= usize::from(resolution.start.is_some());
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
}

/// Wraps space round: a lumped state carries each field's flux across the seam, and its equation
/// makes the values at the two ends equal.
fn join_ends(graph: &mut Graph, form: &mut Form) {
    form.seam = Some(form.lumped.len());
    for balance in &form.fields {
        let flux = State::Lumped(form.lumped.len()).id(graph);
        form.lumped.push(Lumped::local(Id::ZERO, balance.line));
        for (end, outward) in form.ends.iter_mut().zip([-1.0, 1.0]) {
            end.push(Closure { term: graph.scale(outward, flux), replaces: false, line: balance.line });
        }
    }
}

fn inflows(graph: &Graph, form: &Form) -> Vec<Inflow> {
    let inflow = |field: usize| {
        let shape = Shape::of(graph, &form.fields[field]);
        let end = (0..2).find(|&end| form.ends[end].get(field).is_some_and(|closure| closure.replaces))?;
        let alone = shape.order() == 1 && shape.moving.iter().all(|&moving| moving == field);
        alone.then(|| Inflow { field, outward: 2.0 * end as f64 - 1.0, line: form.ends[end][field].line })
    };
    (0..form.fields.len()).filter_map(inflow).collect()
}

/// One system for each trigger. With a shift of 1, a state less its rate is its old value.
fn jumps(
    graph: &mut Graph,
    equations: &Equations,
    reduced: &Reduced,
    states: &[State],
    sites: &[Id],
    times: &mut Vec<Id>,
) -> Vec<Jumps> {
    let mut triggers: Vec<&Trigger> = Vec::new();
    for jump in &equations.jumps {
        triggers.extend((!triggers.contains(&&jump.trigger)).then_some(&jump.trigger));
    }
    let mut events = (0..reduced.guards.len()).filter(|&guard| reduced.guards[guard].latch.is_none());
    let compile = |trigger: &Trigger| {
        let old = |state: &State| {
            let id = state.id(graph);
            let rate = graph.derivative(Axis::Time, id);
            (id, graph.subtract(id, rate))
        };
        let olds: Vec<(Id, Id)> = states.iter().map(old).collect();
        let mut form = Form { fields: Vec::new(), lumped: Vec::new(), ends: Default::default(), seam: None };
        for (&state, &(id, old)) in states.iter().zip(&olds) {
            let jump = equations.jumps.iter().find(|jump| jump.trigger == *trigger && jump.state == state);
            let new = jump.map_or(old, |jump| graph.substitute(jump.value, &olds));
            let (source, line) = (graph.subtract(id, new), jump.map_or(usize::MAX, |jump| jump.line));
            match state {
                State::Field(_) => form.fields.push(Balance { flux: Id::ZERO, source, line }),
                State::Lumped(_) => form.lumped.push(Lumped::local(source, line)),
            }
        }
        let (first, mut guard) = (times.len(), None);
        match trigger {
            Trigger::Times(own) => times.extend(own),
            Trigger::Rising(_) => guard = events.next(),
        }
        Jumps { system: System::compile(graph, &form, sites, &[]), times: first..times.len(), guard }
    };
    triggers.into_iter().map(compile).collect()
}

//! A compiled model, and one run of it.

use crate::boundary::{self, Closure, Shape};
use crate::domain::Domain;
use crate::equations::{Equations, Failure, Fault, State, Trigger};
use crate::grid::{Grid, Mark};
use crate::guess::Guess;
use crate::lanes::{Lanes, WIDTH};
use crate::march::March;
use crate::mesh::{Matrix, Mesh};
use crate::newton::{Newton, Point};
use crate::operator::{Operator, Part};
use crate::probe::{Probes, Recorder, Source};
use crate::reduce::{Balance, Guard, Lumped, Reduced, reduce, site};
use crate::resolution::Resolution;
use crate::sizes::{Extent, Sizes};
use crate::step::Stepper;
use crate::survey::{Flow, Survey};
use crate::switches::Switches;
use crate::system::{Moving, System, Variation, stage};
use crate::weak::{Form, Setup};
use formula::{Axis, Graph, Id, Symbol};
use std::ops::Range;
use std::sync::Arc;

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
    pub(crate) domain: Domain,
    /// The sites at which point sources stand.
    pub(crate) sources: Vec<usize>,
    time: Switches,
    derived: Vec<usize>,
    /// In several dimensions, the fields that stand for a rate. They are rougher than what is read, and costly to follow.
    rates: Vec<usize>,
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
    /// Which derivatives to find.
    pub derivatives: Derivatives<'a>,
}

/// The derivatives of a run.
#[derive(Clone, Copy, Debug)]
pub enum Derivatives<'a> {
    /// None.
    None,
    /// Those in each parameter.
    All,
    /// Those along some directions, each of which has an entry for every parameter.
    Along(&'a [Vec<f64>]),
}

impl Derivatives<'_> {
    /// How many there are, with so many parameters.
    pub fn count(self, parameters: usize) -> usize {
        match self {
            Derivatives::None => 0,
            Derivatives::All => parameters,
            Derivatives::Along(directions) => directions.len(),
        }
    }
}

impl Run<'_> {
    pub(crate) fn width(&self) -> usize {
        self.derivatives.count(self.parameters.len())
    }

    pub(crate) fn groups(&self) -> usize {
        self.width().div_ceil(WIDTH)
    }

    /// The groups of derivatives that move any of these parameters.
    pub(crate) fn groups_moving(&self, parameters: Range<usize>) -> Range<usize> {
        match self.derivatives {
            Derivatives::All => parameters.start / WIDTH..parameters.end.div_ceil(WIDTH),
            _ => 0..self.groups(),
        }
    }

    /// How one group of derivatives moves one parameter.
    pub(crate) fn seed(&self, parameter: usize, group: usize) -> Lanes {
        Lanes(std::array::from_fn(|lane| match self.derivatives {
            Derivatives::Along(directions) => directions.get(group * WIDTH + lane).map_or(0.0, |own| own[parameter]),
            _ => f64::from(group * WIDTH + lane == parameter),
        }))
    }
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
    /// A row for each probe: the derivatives that were asked for.
    pub gradients: Vec<f64>,
    /// How far below zero the base of a fractional power went, as a share of its magnitude.
    pub undershoot: f64,
    /// Where the unknown functions were called.
    pub visited: crate::Visited,
    /// What it took.
    pub work: Work,
    pub(crate) mesh: Arc<Mesh>,
    pub(crate) steps: Option<Grid>,
    pub(crate) start: Vec<f64>,
    pub(crate) extents: Vec<Extent>,
    /// For each axis of a line or a box, that of each interval. A mesh has one number.
    pub(crate) roughness: Vec<Vec<f64>>,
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
            sources: reduced.sources.clone(),
            ..Form::default()
        };
        let (mut derived, mut faults, dimension) = (reduced.derived.clone(), Vec::new(), equations.spaces.len());
        if dimension > 1 {
            boundary::check_stability(graph, &form.fields).map_err(|fault| vec![fault])?;
        }
        form.surfaces = boundary::surface_terms(graph, &equations, &mut form.lumped);
        match (dimension > 0).then(|| boundary::close(graph, &equations, &form.fields)) {
            Some(Err(found)) => faults = found,
            Some(Ok(_)) if dimension == 1 && equations.spaces[0].periodic => {
                join_ends(graph, &mut form);
                derived.extend(reduced.lumped.len()..form.lumped.len());
            }
            Some(Ok(faces)) => form.faces = faces,
            None => {}
        }
        let initial =
            equations.start.map(|_| crate::initial::form(graph, &reduced, &form, &equations.conditions)).transpose();
        let initial = initial.map_err(|found| [&faults[..], &found].concat())?;
        if !faults.is_empty() {
            return Err(faults);
        }

        let corner =
            |end: usize| site(graph, &equations.spaces.iter().map(|space| space.ends[end]).collect::<Vec<_>>());
        let mut sites: Vec<Id> = (0..2).filter(|_| dimension > 0).map(corner).collect();
        // Only on a line is an end itself a site that can be read.
        let first = if dimension > 1 { 2 } else { 0 };
        for site in form.lumped.iter().filter_map(|lumped| lumped.site).chain(form.sources.iter().map(|own| own.site)) {
            sites.extend((!sites[first..].contains(&site)).then_some(site));
        }
        let (is_aligned, regions) = (equations.mesh.is_none(), &equations.regions[..]);
        let moving = Moving { space: true, time: true };
        let setup = Setup { dimension: dimension.max(1), is_aligned, sites: &sites, regions, latches: &[], moving };
        let states: Vec<State> =
            (0..form.fields.len()).map(State::Field).chain((0..form.lumped.len()).map(State::Lumped)).collect();
        let latches: Vec<_> = reduced.guards.iter().map(|guard| guard.latch).collect();
        let mut times: Vec<Id> = equations.start.into_iter().collect();
        let jumps = jumps(graph, &equations, &reduced, &states, setup, &mut times);
        let terms = form.terms();
        let jump_values = equations.jumps.iter().map(|jump| jump.value);
        let all_terms: Vec<Id> =
            terms.iter().copied().chain(initial.iter().flat_map(Form::terms)).chain(jump_values).collect();
        let x = graph.symbol(Symbol::Coordinate(Axis::Space(0)));
        let shapes: Vec<Shape> = form.fields.iter().map(|balance| Shape::of(graph, balance)).collect();
        let domain = Domain::new(graph, &equations, &sites, &all_terms);
        let time = Switches::find(graph, Axis::Time, &times, &terms);
        let time_moves = !reduced.guards.is_empty() || time.move_with_parameters(usize::MAX);
        let setup = Setup { moving: Moving { space: domain.moves(), time: time_moves }, ..setup };
        Ok(Model {
            first: System::compile(graph, initial.as_ref().unwrap_or(&form), setup),
            marching: initial.is_some().then(|| System::compile(graph, &form, Setup { latches: &latches, ..setup })),
            guess: Guess::new(graph, &equations, &states),
            sources: form.sources.iter().filter_map(|own| sites.iter().rposition(|&site| site == own.site)).collect(),
            inflows: if dimension == 1 { inflows(graph, &form) } else { Vec::new() },
            is_radial: form
                .fields
                .iter()
                .any(|balance| graph.reads(balance.flux[0], x) || (dimension == 1 && graph.reads(balance.source, x))),
            forgets: reduced.rates.is_empty()
                && shapes.iter().any(|shape| shape.order() == 2)
                && shapes.iter().all(|shape| shape.order() != 1),
            rates: (0..form.fields.len())
                .filter(|&field| dimension > 1 && reduced.rates.contains(&State::Field(field)))
                .collect(),
            guards: reduced.guards,
            domain,
            time,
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

    /// How many coordinates of space there are.
    pub fn dimension(&self) -> usize {
        self.domain.dimension()
    }

    /// Whether [`Model::record`] serves. Models with jumps, events or moving marks take forward sensitivities only.
    pub fn has_adjoint(&self) -> bool {
        self.jumps.is_empty() && self.guards.is_empty() && !self.domain.moves() && !self.time_moves()
    }

    fn time_moves(&self) -> bool {
        self.time.move_with_parameters(usize::MAX)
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

    pub(crate) fn jumps_at(&self, sources: &[usize]) -> Vec<usize> {
        (0..self.jumps.len())
            .filter(|&jump| sources.iter().any(|source| self.jumps[jump].times.contains(source)))
            .collect()
    }

    pub(crate) fn jumps_on(&self, guard: usize) -> Vec<usize> {
        (0..self.jumps.len()).filter(|&jump| self.jumps[jump].guard == Some(guard)).collect()
    }

    /// Refuses a problem that is ill-posed at its latest evaluation: diffusion that runs backward everywhere, against
    /// time or against another axis, or a drifting state without its condition upstream.
    pub(crate) fn check_direction(&self, operator: &mut Operator) -> Result<(), Failure> {
        operator.run(stage::DIAGNOSIS);
        let transports = &operator.system.blocks[0].transport;
        let always_oppose = |[a, b]: [formula::Slot; 2]| {
            let oppose =
                |Part { registers, .. }: &Part| registers.get(a).iter().zip(registers.get(b)).all(|(a, b)| a * b < 0.0);
            operator.interior().iter().all(oppose)
        };
        for transport in transports.iter().filter(|own| own.alone) {
            let [_, diffusion, capacity] = transport.coefficients;
            let across =
                transports.iter().filter(|other| other.field == transport.field).map(|other| other.coefficients[1]);
            if across.chain([capacity]).any(|other| always_oppose([diffusion, other])) {
                return Err(Failure::Backward(transport.line));
            }
        }
        for (transport, inflow) in
            transports.iter().flat_map(|own| self.inflows.iter().map(move |inflow| (own, inflow)))
        {
            let [speed, _, capacity] = transport.coefficients.map(|slot| operator.parts[0].registers.get(slot));
            let end = if inflow.outward < 0.0 { 0 } else { speed.len() - 1 };
            if inflow.field == transport.field && speed[end] * inflow.outward * capacity[end] > 0.0 {
                return Err(Failure::Outflow(inflow.line));
            }
        }
        let unmet = |Part { block, registers, .. }: &Part| {
            block.unmet.iter().find(|own| registers.get(own.0).iter().any(|&excess| excess > 0.0)).map(|own| own.1)
        };
        operator.parts.iter().find_map(unmet).map_or(Ok(()), |line| Err(Failure::Inflow(line)))
    }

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
}

/// Wraps space round: a lumped state carries each field's flux across the seam, and its equation
/// makes the values at the two ends equal.
fn join_ends(graph: &mut Graph, form: &mut Form) {
    form.faces = vec![Vec::new(); 2];
    form.seam = Some(form.lumped.len());
    for balance in &form.fields {
        let flux = State::Lumped(form.lumped.len()).id(graph);
        form.lumped.push(Lumped::local(Id::ZERO, balance.line));
        for (end, outward) in form.faces.iter_mut().zip([-1.0, 1.0]) {
            end.push(Closure::flux(graph.scale(outward, flux), balance.line));
        }
    }
}

fn inflows(graph: &Graph, form: &Form) -> Vec<Inflow> {
    let inflow = |field: usize| {
        let shape = Shape::of(graph, &form.fields[field]);
        let end = (0..2).find(|&end| form.faces[end].get(field).is_some_and(|closure| closure.replaces))?;
        let alone = shape.order() == 1 && shape.moving.iter().all(|&moving| moving == field);
        alone.then(|| Inflow { field, outward: 2.0 * end as f64 - 1.0, line: form.faces[end][field].line })
    };
    (0..form.fields.len()).filter_map(inflow).collect()
}

/// One system for each trigger. With a shift of 1, a state less its rate is its old value.
fn jumps(
    graph: &mut Graph,
    equations: &Equations,
    reduced: &Reduced,
    states: &[State],
    setup: Setup,
    times: &mut Vec<Id>,
) -> Vec<Jumps> {
    let faces = equations.mesh.as_ref().map_or(2 * equations.spaces.len(), |mesh| mesh.boundaries().len());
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
        let mut form = Form { faces: vec![Vec::new(); faces], ..Form::default() };
        for (&state, &(id, old)) in states.iter().zip(&olds) {
            let jump = equations.jumps.iter().find(|jump| jump.trigger == *trigger && jump.state == state);
            let new = jump.map_or(old, |jump| graph.substitute(jump.value, &olds));
            let (source, line) = (graph.subtract(id, new), jump.map_or(usize::MAX, |jump| jump.line));
            match state {
                State::Field(_) => form.fields.push(Balance::local(source, line)),
                State::Lumped(_) => form.lumped.push(Lumped::local(source, line)),
            }
        }
        let (first, mut guard) = (times.len(), None);
        match trigger {
            Trigger::Times(own) => times.extend(own),
            Trigger::Rising(_) => guard = events.next(),
        }
        Jumps { system: System::compile(graph, &form, setup), times: first..times.len(), guard }
    };
    triggers.into_iter().map(compile).collect()
}

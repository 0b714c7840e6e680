//! Compiles equations into a model.

use crate::boundary::{self, Closure};
use crate::dependence::Dependence;
use crate::domain::Domain;
use crate::equations::{Equations, Fault, State};
use crate::guess::Guess;
use crate::jumps::{self, Jumps};
use crate::posed::{self, Inlet};
use crate::reduce::{Balance, Guard, Lumped, Reduced, reduce, site};
use crate::switches::Switches;
use crate::system::{Moving, System, Variation};
use crate::weak::{Form, Setup};
use formula::{Axis, Graph, Id, Symbol};

/// Equations, ready to solve.
#[derive(Clone, Debug)]
pub struct Model {
    /// The steady system, or that of the initial state.
    pub(crate) first: System,
    /// The system in time.
    pub(crate) marching: Option<System>,
    pub(crate) guess: Guess,
    pub(crate) domain: Domain,
    /// The sites at which point sources stand.
    pub(crate) sources: Vec<usize>,
    /// The marks of time. Its named positions are its start, then the times of jumps.
    pub(crate) time: Switches,
    /// The lumped states that only restate others, and so need no error control.
    pub(crate) derived: Vec<usize>,
    /// In several dimensions, the fields that stand for a rate. They are rougher than what is read, and costly to follow.
    pub(crate) rates: Vec<usize>,
    pub(crate) guards: Vec<Guard>,
    pub(crate) jumps: Vec<Jumps>,
    pub(crate) inlets: Vec<Inlet>,
    /// Whether the coordinate stands in the equations, as a radius does.
    pub(crate) is_radial: bool,
    /// Whether the fields diffuse, and none is carried unchanged or as a wave.
    pub(crate) forgets: bool,
}

impl Model {
    /// Compiles equations. `observed` are rewritten so that their only operators are derivatives of
    /// single states, which probes can read.
    pub fn new(graph: &mut Graph, mut equations: Equations, observed: &mut [Id]) -> Result<Model, Vec<Fault>> {
        let reduced = reduce(graph, &mut equations, observed).map_err(|fault| vec![fault])?;
        let (form, initial) = forms(graph, &equations, &reduced)?;
        let (dimension, sites) = (equations.spaces.len(), sites(graph, &equations, &form));
        let states: Vec<State> =
            (0..form.fields.len()).map(State::Field).chain((0..form.lumped.len()).map(State::Lumped)).collect();

        // Jumps give time some of its marks, so they are compiled before it is known which grids move.
        let setup = Setup {
            dimension: dimension.max(1),
            is_aligned: equations.mesh.is_none(),
            sites: &sites,
            regions: &equations.regions,
            latches: &[],
            moving: Moving { space: true, time: true },
        };
        let mut times: Vec<Id> = equations.start.into_iter().collect();
        let jumps = jumps::compile(graph, &equations, &reduced, &states, setup, &mut times);

        let terms = form.terms();
        let jump_values = equations.jumps.iter().map(|jump| jump.value);
        let all_terms: Vec<Id> =
            terms.iter().copied().chain(initial.iter().flat_map(Form::terms)).chain(jump_values).collect();
        let is_radial = is_radial(graph, &form.fields, dimension);
        let domain = Domain::new(graph, &equations, &sites, &all_terms);
        let time = Switches::find(graph, Axis::Time, &times, &terms);
        let time_moves = !reduced.guards.is_empty() || time.move_with_parameters(usize::MAX);
        let setup = Setup { moving: Moving { space: domain.moves(), time: time_moves }, ..setup };

        let latches: Vec<_> = reduced.guards.iter().map(|guard| guard.latch).collect();
        let orders: Vec<usize> = form.fields.iter().map(|balance| Dependence::of(graph, balance).order()).collect();
        let seam = reduced.lumped.len()..form.lumped.len();
        Ok(Model {
            first: System::compile(graph, initial.as_ref().unwrap_or(&form), setup),
            marching: initial.is_some().then(|| System::compile(graph, &form, Setup { latches: &latches, ..setup })),
            guess: Guess::new(graph, &equations, &states),
            sources: form.sources.iter().filter_map(|own| sites.iter().rposition(|&site| site == own.site)).collect(),
            inlets: if dimension == 1 { posed::inlets(graph, &form) } else { Vec::new() },
            forgets: reduced.rates.is_empty() && orders.contains(&2) && !orders.contains(&1),
            rates: (0..form.fields.len())
                .filter(|&field| dimension > 1 && reduced.rates.contains(&State::Field(field)))
                .collect(),
            derived: reduced.derived.into_iter().chain(seam).collect(),
            guards: reduced.guards,
            domain,
            time,
            jumps,
            is_radial,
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

    pub(crate) fn time_moves(&self) -> bool {
        self.time.move_with_parameters(usize::MAX)
    }
}

/// The equations with their boundary conditions and, if there is time, the form of the initial state.
fn forms(graph: &mut Graph, equations: &Equations, reduced: &Reduced) -> Result<(Form, Option<Form>), Vec<Fault>> {
    let mut form = Form {
        fields: reduced.fields.clone(),
        lumped: reduced.lumped.clone(),
        sources: reduced.sources.clone(),
        ..Form::default()
    };
    let (mut faults, dimension) = (Vec::new(), equations.spaces.len());
    if dimension > 1 {
        posed::check_stability(graph, &form.fields).map_err(|fault| vec![fault])?;
    }
    form.surfaces = boundary::surface_terms(graph, equations, &mut form.lumped);
    if dimension > 0 {
        match boundary::close(graph, equations, &form.fields) {
            Err(found) => faults = found,
            Ok(_) if equations.line().is_some_and(|line| line.periodic) => join_ends(graph, &mut form),
            Ok(faces) => form.faces = faces,
        }
    }
    let initial = equations.start.map(|_| crate::initial::form(graph, reduced, &form, &equations.conditions));
    let initial = initial.transpose().map_err(|found| [&faults[..], &found].concat())?;
    if faults.is_empty() { Ok((form, initial)) } else { Err(faults) }
}

/// The lowest and the highest corner of space, then every other position that the equations name.
fn sites(graph: &mut Graph, equations: &Equations, form: &Form) -> Vec<Id> {
    let dimension = equations.spaces.len();
    let corner = |end: usize| site(graph, &equations.spaces.iter().map(|space| space.ends[end]).collect::<Vec<_>>());
    let mut sites: Vec<Id> = (0..2).filter(|_| dimension > 0).map(corner).collect();
    // Only on a line is an end itself a site that can be read.
    let first = if dimension > 1 { 2 } else { 0 };
    for site in form.lumped.iter().filter_map(|lumped| lumped.site).chain(form.sources.iter().map(|own| own.site)) {
        if !sites[first..].contains(&site) {
            sites.push(site);
        }
    }
    sites
}

fn is_radial(graph: &mut Graph, balances: &[Balance], dimension: usize) -> bool {
    let x = graph.symbol(Symbol::Coordinate(Axis::Space(0)));
    balances.iter().any(|own| graph.reads(own.flux[0], x) || (dimension == 1 && graph.reads(own.source, x)))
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

//! Brings equations to the form `div(flux) + source = 0`, of first order in time, in which flux and
//! source are functions of the states, their slopes, and rates `dt(storage)` at one point.
//!
//! Whatever does not fit gets a state of its own: higher derivatives, values at a point, integrals,
//! and the quantities that switches watch.

use crate::dependence::has_slope;
use crate::equations::{Equation, Equations, Fault, Place, State, Trigger};
use crate::symbolic::{product, rewritten};
use formula::{Axis, Binary, Graph, Id, Node, Symbol, Uses};

/// The equation of a field.
#[derive(Clone, Copy, Debug)]
pub struct Balance {
    /// Along each axis.
    pub flux: [Id; 3],
    pub source: Id,
    pub line: usize,
}

impl Balance {
    /// An equation with no flux.
    pub fn local(source: Id, line: usize) -> Self {
        Self { flux: [Id::ZERO; 3], source, line }
    }

    pub fn terms(&self) -> [Id; 4] {
        [self.flux[0], self.flux[1], self.flux[2], self.source]
    }
}

/// A source at a point of a plane or a solid, in the equation of a field.
#[derive(Clone, Copy, Debug)]
pub struct PointSource {
    pub field: usize,
    pub site: Id,
    pub strength: Id,
}

/// One coordinate of a site. Where there are several, a site is the formula Σ normal·coordinate.
pub fn coordinate(graph: &mut Graph, site: Id, axis: usize, dimension: usize) -> Id {
    let normal = graph.symbol(Symbol::Normal(axis as u8));
    if dimension == 1 { site } else { graph.partial(site, normal) }
}

/// The site with these coordinates.
pub fn site(graph: &mut Graph, coordinates: &[Id]) -> Id {
    let add = |sum: Id, (axis, &coordinate): (usize, &Id)| {
        let normal = graph.symbol(Symbol::Normal(axis as u8));
        let term = graph.multiply(normal, coordinate);
        graph.add(sum, term)
    };
    if let &[only] = coordinates { only } else { coordinates.iter().enumerate().fold(Id::ZERO, add) }
}

/// The equation of a lumped state: `local + ∫ integrand dx = 0`, with the fields in `local` read at `site`.
#[derive(Clone, Copy, Debug)]
pub struct Lumped {
    pub local: Id,
    pub site: Option<Id>,
    pub integrand: Id,
    pub line: usize,
}

impl Lumped {
    pub fn local(local: Id, line: usize) -> Self {
        Self { local, site: None, integrand: Id::ZERO, line }
    }
}

/// A lumped state whose change of sign the stepper must locate.
#[derive(Clone, Copy, Debug)]
pub struct Guard {
    pub state: usize,
    /// The comparison that is held at its value between crossings, and the leaf that stands in for it.
    pub latch: Option<(Id, Id)>,
}

pub struct Reduced {
    pub fields: Vec<Balance>,
    pub lumped: Vec<Lumped>,
    pub sources: Vec<PointSource>,
    pub guards: Vec<Guard>,
    /// The lumped states that only restate others, and so need no error control.
    pub derived: Vec<usize>,
    /// The states that stand for a rate.
    pub rates: Vec<State>,
}

pub struct Reducer<'a> {
    pub graph: &'a mut Graph,
    pub equations: &'a mut Equations,
    pub sources: Vec<PointSource>,
    lumped: Vec<Lumped>,
    /// Operators that have a state of their own.
    named: Vec<(Id, Id)>,
    derived: Vec<usize>,
    rates: Vec<State>,
}

/// Reduces the equations. Their conditions and jumps, and `observed`, are rewritten in terms of the
/// new states.
pub fn reduce(graph: &mut Graph, equations: &mut Equations, observed: &mut [Id]) -> Result<Reduced, Fault> {
    let lumped = equations.lumped.iter().map(|e| Lumped::local(e.residual, e.line)).collect();
    let (sources, named, derived, rates) = Default::default();
    let mut reducer = Reducer { graph, equations, sources, lumped, named, derived, rates };
    reducer.release_point_masses()?;
    reducer.name_operators(observed);
    let guards = reducer.guards();
    let mut fields = Vec::new();
    while let Some(&equation) = reducer.equations.fields.get(fields.len()) {
        fields.push(reducer.balance(fields.len(), equation)?);
    }
    let is_slope = |named: &&(Id, Id)| matches!(reducer.graph.node(named.0), Node::Derivative(Axis::Space(_), _));
    if let Some(State::Field(field)) =
        reducer.named.iter().find(is_slope).and_then(|own| State::of(reducer.graph, own.1))
        && reducer.equations.spaces.len() > 1
    {
        let what = "a derivative above the second, or one that enters nonlinearly, in more than one dimension";
        return Err(Fault::Unsupported { line: fields[field].line, what });
    }
    for index in 0..reducer.lumped.len() {
        let Lumped { local, integrand, line, .. } = reducer.lumped[index];
        reducer.lumped[index].local = reducer.at_point(local, line)?;
        reducer.lumped[index].integrand = reducer.at_point(integrand, line)?;
    }
    for index in 0..reducer.equations.conditions.len() {
        let Equation { residual, line } = reducer.equations.conditions[index].equation;
        let residual = reducer.rename(residual);
        reducer.equations.conditions[index].equation.residual = reducer.at_point(residual, line)?;
    }
    for formula in observed {
        let expanded = reducer.graph.expand(*formula);
        *formula = reducer.rename(expanded);
    }
    let Reducer { lumped, sources, derived, rates, .. } = reducer;
    Ok(Reduced { fields, lumped, sources, guards, derived, rates })
}

impl Reducer<'_> {
    /// A point mass in an initial condition becomes a source that acts for an instant.
    fn release_point_masses(&mut self) -> Result<(), Fault> {
        let Some(start) = self.equations.start else { return Ok(()) };
        for condition in self.equations.conditions.iter_mut().filter(|condition| condition.place == Place::Start) {
            let (graph, Equation { residual, line }) = (&mut *self.graph, condition.equation);
            let is_mass =
                |id: &Id| matches!(*graph.node(*id), Node::Derivative(Axis::Space(_), of) if graph.node(of).is_step());
            let masses: Vec<(Id, Id)> =
                graph.pointwise(&[residual]).into_iter().filter(is_mass).map(|id| (id, Id::ZERO)).collect();
            if masses.is_empty() {
                continue;
            }
            let unsupported =
                Fault::Unsupported { line, what: "a point mass at the start of a state that is stored nonlinearly" };
            let [State::Field(field)] = State::within(graph, residual)[..] else { return Err(unsupported) };
            let (value, time) = (State::Field(field).id(graph), graph.symbol(Symbol::Coordinate(Axis::Time)));
            let (rate, expanded) =
                (graph.derivative(Axis::Time, value), graph.expand(self.equations.fields[field].residual));
            let capacity = graph.partial(expanded, rate);
            let whole = graph
                .root(residual, value)
                .filter(|_| capacity != Id::ZERO && !graph.uses(capacity).any(Uses::STATE))
                .ok_or(unsupported)?;
            let (smooth, elapsed) = (graph.substitute(whole, &masses), graph.subtract(time, start));
            let step = graph.binary(Binary::Less, Id::ZERO, elapsed);
            let factors = [graph.subtract(whole, smooth), graph.derivative(Axis::Time, step)];
            let source = product(graph, capacity, factors);
            self.equations.fields[field].residual = graph.subtract(self.equations.fields[field].residual, source);
            condition.equation.residual = graph.subtract(value, smooth);
        }
        Ok(())
    }

    /// Gives a state to each operator that a pointwise form cannot hold.
    fn name_operators(&mut self, observed: &mut [Id]) {
        let (fields, lumped) = (self.equations.fields.len(), self.lumped.len());
        let mut formulas: Vec<Equation> = self.equations.fields.iter().chain(&self.equations.lumped).copied().collect();
        // The second pass uses the new states where the first met their operators alone.
        for pass in 0..2 {
            for equation in &mut formulas {
                let renamed = if pass == 0 { equation.residual } else { self.rename(equation.residual) };
                equation.residual = self.name_within(renamed, equation.line, true);
            }
        }
        self.equations.fields[..fields].copy_from_slice(&formulas[..fields]);
        (0..lumped).for_each(|index| self.lumped[index].local = formulas[fields + index].residual);
        for index in 0..self.equations.conditions.len() {
            let Equation { residual, line } = self.equations.conditions[index].equation;
            self.equations.conditions[index].equation.residual = self.name_within(residual, line, false);
        }
        for index in 0..self.equations.jumps.len() {
            let mut jump = self.equations.jumps[index].clone();
            jump.value = self.name_within(jump.value, jump.line, false);
            if let Trigger::Rising(watched) = &mut jump.trigger {
                *watched = self.name_within(*watched, jump.line, false);
            }
            self.equations.jumps[index] = jump;
        }
        observed.iter_mut().for_each(|formula| *formula = self.name_within(*formula, usize::MAX, false));
    }

    fn name_within(&mut self, formula: Id, line: usize, lower_order: bool) -> Id {
        // Naming needs the whole reducer while the rewrite holds the graph, so the graph is lent back for each node.
        let mut graph = std::mem::take(self.graph);
        let named = rewritten(&mut graph, formula, |graph, id| {
            std::mem::swap(self.graph, graph);
            let new = match *self.graph.node(id) {
                Node::Derivative(axis, of) if lower_order => self.lower_order(axis, of, line),
                Node::At(..) | Node::Integral(_) | Node::Accumulated(_) => self.name(id, line),
                _ => id,
            };
            std::mem::swap(self.graph, graph);
            new
        });
        *self.graph = graph;
        named
    }

    /// The derivative of `of`, after naming the derivatives in it that would make the order too high.
    fn lower_order(&mut self, axis: Axis, of: Id, line: usize) -> Id {
        let too_high = |graph: &Graph, id: Id| match *graph.node(id) {
            Node::Derivative(Axis::Time, _) => axis == Axis::Time,
            Node::Derivative(_, inner) => axis != Axis::Time && has_slope(graph, inner),
            _ => false,
        };
        let inner = self.graph.pointwise(&[of]).into_iter();
        let inner: Vec<Id> =
            inner.filter(|&id| too_high(self.graph, id) && self.graph.uses(id).any(Uses::STATE)).collect();
        let pairs: Vec<(Id, Id)> = inner.into_iter().map(|id| (id, self.name(id, line))).collect();
        let of = self.graph.substitute(of, &pairs);
        self.graph.derivative(axis, of)
    }

    /// The state that equals an operator, made on first use.
    pub fn name(&mut self, operator: Id, line: usize) -> Id {
        if let Some(&(_, state)) = self.named.iter().find(|(known, _)| *known == operator) {
            return state;
        }
        let is_field = self.graph.uses(operator).any(Uses::SPACE);
        let state = if is_field { State::Field(self.equations.fields.len()) } else { State::Lumped(self.lumped.len()) };
        let id = state.id(self.graph);
        self.named.push((operator, id));
        let mut lumped = Lumped::local(self.graph.subtract(operator, id), line);
        match *self.graph.node(operator) {
            Node::At(of, position) => {
                (lumped.local, lumped.site) = (self.graph.subtract(of, id), Some(position));
                self.derived.push(self.lumped.len());
            }
            Node::Integral(of) => {
                (lumped.local, lumped.integrand) = (self.graph.negate(id), of);
                self.derived.push(self.lumped.len());
            }
            Node::Accumulated(of) => {
                let rate = self.graph.derivative(Axis::Time, id);
                lumped.local = self.graph.subtract(rate, of);
                let equation = Equation { residual: id, line };
                self.equations.conditions.push(crate::Condition { equation, place: Place::Start });
            }
            Node::Derivative(Axis::Time, _) => self.rates.push(state),
            _ => {}
        }
        match state {
            State::Field(_) => self.equations.fields.push(Equation { residual: lumped.local, line }),
            State::Lumped(_) => self.lumped.push(lumped),
        }
        id
    }

    /// `formula` with the operators that have states replaced by them.
    fn rename(&mut self, formula: Id) -> Id {
        rewritten(self.graph, formula, |_, id| self.named.iter().find(|own| own.0 == id).map_or(id, |own| own.1))
    }

    /// Adds a state for each event, and for each comparison of lumped states.
    fn guards(&mut self) -> Vec<Guard> {
        if self.equations.start.is_none() {
            return Vec::new();
        }
        let mut watched: Vec<(Id, Option<Id>, usize)> = Vec::new();
        for jump in &self.equations.jumps {
            if let Trigger::Rising(formula) = jump.trigger
                && watched.iter().all(|known| known.0 != formula)
            {
                watched.push((formula, None, jump.line));
            }
        }
        let at_ends = self.equations.conditions.iter().filter(|c| c.place != Place::Start).map(|c| &c.equation);
        let formulas = self.equations.fields.iter().chain(at_ends).map(|e| (e.residual, e.line));
        for (formula, line) in formulas.chain(self.lumped.iter().map(|e| (e.local, e.line))) {
            for test in self.graph.within(&[formula]) {
                if let Node::Binary(Binary::Less | Binary::LessOrEqual, a, b) = *self.graph.node(test)
                    && self.graph.uses(test).any(Uses::STATE)
                    && !self.graph.uses(test).any(Uses::SPACE)
                    && watched.iter().all(|known| known.1 != Some(test))
                {
                    watched.push((self.graph.subtract(b, a), Some(test), line));
                }
            }
        }
        let guard = |(formula, test, line): (Id, Option<Id>, usize)| {
            let state = self.lumped.len();
            let id = State::Lumped(state).id(self.graph);
            self.lumped.push(Lumped::local(self.graph.subtract(formula, id), line));
            self.derived.push(state);
            Guard { state, latch: test.map(|test| (test, self.graph.fresh(Uses::STATE | Uses::TIME))) }
        };
        watched.into_iter().map(guard).collect()
    }
}

//! Brings equations to the form `dx(flux) + source = 0`, of first order in time, in which flux and
//! source are functions of the states, their slopes, and rates `dt(storage)` at one point.
//!
//! Whatever does not fit gets a state of its own: higher derivatives, values at a point, integrals,
//! and the quantities that switches watch.

use crate::equations::{Equation, Equations, Fault, Place, State, Trigger};
use formula::{Axis, Binary, Graph, Id, Node, Symbol, Uses};

pub const X: Axis = Axis::Space(0);

/// The equation of a field.
#[derive(Clone, Copy, Debug)]
pub struct Balance {
    pub flux: Id,
    pub source: Id,
    pub line: usize,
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
    pub guards: Vec<Guard>,
    /// The lumped states that only restate others, and so need no error control.
    pub derived: Vec<usize>,
    /// The states that stand for a rate.
    pub rates: Vec<State>,
}

struct Reducer<'a> {
    graph: &'a mut Graph,
    equations: &'a mut Equations,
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
    let mut reducer = Reducer { graph, equations, lumped, named: Vec::new(), derived: Vec::new(), rates: Vec::new() };
    reducer.release_point_masses()?;
    reducer.name_operators(observed);
    let guards = reducer.guards();
    let mut fields = Vec::new();
    while let Some(&equation) = reducer.equations.fields.get(fields.len()) {
        fields.push(reducer.balance(equation)?);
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
    let Reducer { lumped, derived, rates, .. } = reducer;
    Ok(Reduced { fields, lumped, guards, derived, rates })
}

/// The operands of the rates in a formula.
pub fn storages(graph: &Graph, formula: Id) -> Vec<Id> {
    let nodes = graph.within(&[formula]).into_iter();
    nodes
        .filter_map(|id| if let Node::Derivative(Axis::Time, of) = *graph.node(id) { Some(of) } else { None })
        .collect()
}

/// The fields whose slopes a formula reads.
pub fn slopes(graph: &Graph, formula: Id) -> Vec<usize> {
    let field = |id: Id| match graph.peel(id) {
        (of, axes) if axes.contains(&X) => match State::of(graph, of) {
            Some(State::Field(field)) => Some(field),
            _ => None,
        },
        _ => None,
    };
    graph.pointwise(&[formula]).into_iter().filter_map(field).collect()
}

impl Reducer<'_> {
    /// A point mass in an initial condition becomes a source that acts for an instant.
    fn release_point_masses(&mut self) -> Result<(), Fault> {
        let Some(start) = self.equations.start else { return Ok(()) };
        for condition in self.equations.conditions.iter_mut().filter(|condition| condition.place == Place::Start) {
            let (graph, Equation { residual, line }) = (&mut *self.graph, condition.equation);
            let is_mass = |id: &Id| matches!(*graph.node(*id), Node::Derivative(X, of) if graph.node(of).is_step());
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
            let source = factors.into_iter().fold(capacity, |product, factor| graph.multiply(product, factor));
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
        let mut graph = std::mem::take(self.graph);
        let mut roots = [formula];
        graph.rewrite(&mut roots, |graph, id| {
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
        roots[0]
    }

    /// The derivative of `of`, after naming the derivatives in it that would make the order too high.
    fn lower_order(&mut self, axis: Axis, of: Id, line: usize) -> Id {
        let too_high = |graph: &Graph, id: Id| match *graph.node(id) {
            Node::Derivative(Axis::Time, _) => axis == Axis::Time,
            Node::Derivative(_, inner) => axis == X && has_slope(graph, inner),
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
    fn name(&mut self, operator: Id, line: usize) -> Id {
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
        let mut roots = [formula];
        let named = &self.named;
        self.graph.rewrite(&mut roots, |_, id| named.iter().find(|(known, _)| *known == id).map_or(id, |pair| pair.1));
        roots[0]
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

    /// Splits an equation into flux and source.
    fn balance(&mut self, Equation { residual, line }: Equation) -> Result<Balance, Fault> {
        let divergences = self.graph.pointwise(&[residual]).into_iter().filter_map(|id| match *self.graph.node(id) {
            Node::Derivative(X, of)
                if State::of(self.graph, self.graph.peel(of).0).is_none() || has_slope(self.graph, of) =>
            {
                Some((id, of))
            }
            _ => None,
        });
        let mut divergences: Vec<(Id, Id)> = divergences.collect();
        divergences.sort_by_key(|&(_, of)| (!has_slope(self.graph, of), !self.graph.uses(of).any(Uses::STATE)));
        let mut terms = Vec::new();
        for &(divergence, of) in &divergences {
            let factor = self.graph.partial(residual, divergence);
            if divergences.iter().all(|&(other, _)| !self.graph.reads(factor, other)) {
                terms.push((divergence, of, factor));
            } else if has_slope(self.graph, of) && self.graph.reads(factor, divergence) {
                let state = self.name(divergence, line);
                let residual = self.graph.substitute(residual, &[(divergence, state)]);
                return self.balance(Equation { residual, line });
            } else if !has_slope(self.graph, of) {
                let expanded = self.graph.total(of, X);
                let residual = self.graph.substitute(residual, &[(divergence, expanded)]);
                return self.balance(Equation { residual, line });
            } else {
                terms.push((divergence, of, factor));
            }
        }
        let divisor = terms.first().map(|term| term.2).filter(|&lead| self.must_divide(lead)).unwrap_or(Id::ONE);
        let removed: Vec<(Id, Id)> = terms.iter().map(|term| (term.0, Id::ZERO)).collect();
        let rest = self.graph.substitute(residual, &removed);
        let mut source = if divisor == Id::ONE { rest } else { self.graph.ratio(rest, divisor) };
        let mut flux = Id::ZERO;
        for (divergence, of, factor) in terms {
            let mut factor = if divisor == Id::ONE { factor } else { self.graph.ratio(factor, divisor) };
            if let Some(position) = self.point_source(of) {
                factor = self.value_at(factor, position, line);
            }
            if self.graph.uses(factor).any(Uses::SPACE) && !has_slope(self.graph, of) {
                let term = self.graph.multiply(factor, divergence);
                source = self.graph.add(source, term);
                continue;
            }
            let (carried, slope) = (self.graph.multiply(factor, of), self.graph.derivative(X, factor));
            let correction = self.graph.multiply(slope, of);
            (flux, source) = (self.graph.add(flux, carried), self.graph.subtract(source, correction));
        }
        Ok(Balance { flux: self.at_point(flux, line)?, source: self.at_point(source, line)?, line })
    }

    /// The product rule fails where the factor of `dx(flux)` jumps or holds a slope. Dividing fails
    /// where it vanishes, as smooth functions of a state often do.
    fn must_divide(&self, factor: Id) -> bool {
        let graph = &*self.graph;
        let has_field = State::within(graph, factor).iter().any(|state| state.is_field());
        graph.uses(factor).any(Uses::SPACE) && (!has_field || has_slope(graph, factor) || jumps_in_space(graph, factor))
    }

    /// Where `of` steps from 0 to 1, if it is such a step: its derivative is a point source.
    fn point_source(&mut self, of: Id) -> Option<Id> {
        let Node::Binary(Binary::Less, Id::ZERO, argument) = *self.graph.node(of) else { return None };
        let x = self.graph.symbol(Symbol::Coordinate(X));
        self.graph.root(argument, x)
    }

    fn value_at(&mut self, formula: Id, position: Id, line: usize) -> Id {
        if State::within(self.graph, formula).iter().any(|state| state.is_field()) {
            let operator = self.graph.build(&Node::At(formula, position), |id| id);
            return self.name(operator, line);
        }
        let x = self.graph.symbol(Symbol::Coordinate(X));
        self.graph.substitute(formula, &[(x, position)])
    }

    /// Pushes derivatives in space down to the states, where only the first may remain.
    fn at_point(&mut self, formula: Id, line: usize) -> Result<Id, Fault> {
        let mut roots = [formula];
        let mut crosses_jump = false;
        self.graph.rewrite(&mut roots, |graph, id| match *graph.node(id) {
            Node::Derivative(X, of) => {
                crosses_jump |= jumps_in_space(graph, of) && graph.uses(of).any(Uses::STATE);
                graph.total(of, X)
            }
            _ => id,
        });
        let second = |id| self.graph.peel(id).1.iter().filter(|&&axis| axis == X).count() > 1;
        if crosses_jump {
            Err(Fault::Unsupported { line, what: "a derivative across a jump in space, other than that of a flux" })
        } else if self.graph.within(&roots).into_iter().any(second) {
            Err(Fault::Unsupported { line, what: "a second derivative in this position" })
        } else {
            Ok(roots[0])
        }
    }
}

fn has_slope(graph: &Graph, formula: Id) -> bool {
    let is_slope = |id| matches!(graph.node(id), Node::Derivative(X, _)) && graph.uses(id).any(Uses::STATE);
    graph.within(&[formula]).into_iter().any(is_slope)
}

fn jumps_in_space(graph: &Graph, formula: Id) -> bool {
    graph.pointwise(&[formula]).into_iter().any(|id| {
        let jumps = match graph.node(id) {
            Node::Call(call) => graph.function(call.function).breaks(0).iter().any(|known| known.jump),
            node => node.is_step(),
        };
        jumps && graph.uses(id).any(Uses::SPACE) && !graph.uses(id).any(Uses::STATE)
    })
}

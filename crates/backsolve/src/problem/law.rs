//! Conservation laws along one coordinate of space, and the flux at an end that closes their budget.
//!
//! A law is an equation a·dt(S) + Σ b·dx(F) + sources = 0 along one coordinate of space, whose factors a and b hold no
//! state, and in which each b is the same everywhere once it is weighted by the area of a sphere or cylinder.
//!
//! An element's slope gives the flux at an end poorly where a front is near. The weak form gives it as well as the
//! states: with w linear, 1 at that end and 0 at the other, the outward flux is ∫ (w′·flux + w·(source − dt(stored))).

use super::Problem;
use formula::{Axis, Binary, Graph, Id, Node, Symbol, Uses};
use pde::{Place, State};

const X: Axis = Axis::Space(0);

/// The terms of a law, each per unit of the coordinate: dt(stored) + dx(flux) = source + dx(released).
pub struct Law {
    pub field: usize,
    pub state: String,
    pub stored: Id,
    pub flux: Id,
    pub source: Id,
    /// What steps at a point source.
    pub released: Id,
    /// Positive if the law is written with its usual signs.
    pub orientation: Id,
}

impl Law {
    fn of(graph: &mut Graph, name: &str, field: usize, residual: Id, area: Id) -> Option<Law> {
        let state = State::Field(field).id(graph);
        let derivatives = graph.pointwise(&[residual]).into_iter();
        let derivatives = derivatives.filter_map(|id| {
            if let Node::Derivative(axis, of) = *graph.node(id) { Some((id, axis, of)) } else { None }
        });
        let (mut terms, mut taken) = ([Id::ZERO; 3], Vec::new());
        for (id, axis, of) in derivatives.collect::<Vec<_>>() {
            let (factor, inverse) = (graph.partial(residual, id), graph.divide(Id::ONE, area));
            let (factor, holds_state) = (graph.ratio(factor, inverse), graph.uses(of).any(Uses::STATE));
            let varies = graph.uses(factor).any(Uses::STATE | axis.into());
            let has_slope =
                graph.pointwise(&[of]).into_iter().any(|id| matches!(graph.node(id), Node::Derivative(X, _)));
            let kind = match (axis == Axis::Time, holds_state, varies) {
                (true, true, false) => 0,
                (false, true, false) => 1,
                (false, false, false) => 2,
                (false, true, true) if !has_slope => continue,
                _ => return None,
            };
            let term = graph.multiply(factor, of);
            terms[kind] = graph.add(terms[kind], term);
            taken.push((id, Id::ZERO));
        }
        let [stored, flux, released] = terms;
        let rest = graph.substitute(residual, &taken);
        let (weighted, slope, spreading) = (graph.multiply(area, rest), graph.derivative(X, state), graph.expand(flux));
        let against = graph.partial(spreading, slope);
        let orientation = if stored == Id::ZERO { graph.negate(against) } else { graph.partial(stored, state) };
        let (source, released) = (graph.negate(weighted), graph.negate(released));
        (flux != Id::ZERO).then(|| Law { field, state: name.into(), stored, flux, source, released, orientation })
    }

    /// The derivative of a formula in the slope of this law's state.
    fn by_slope(&self, graph: &mut Graph, formula: Id) -> Id {
        let (state, expanded) = (State::Field(self.field).id(graph), graph.expand(formula));
        let slope = graph.derivative(X, state);
        graph.partial(expanded, slope)
    }
}

impl Problem {
    /// The equations that are conservation laws.
    pub(crate) fn laws(&self, graph: &mut Graph) -> Vec<Law> {
        let ([coordinate], Some(_)) = (&self.scope.spaces()[..], self.equations.line()) else { return Vec::new() };
        let symmetry = self.spec.symmetry();
        let power = graph.constant(symmetry.into());
        let radial = graph.power(coordinate.id, power);
        let area = graph.scale(super::operators::SOLID_ANGLES[symmetry as usize], radial);
        let law = |variable: &super::scope::Variable| {
            let Symbol::Field(field) = variable.symbol else { return None };
            let jumps = self.equations.jumps.iter().any(|jump| jump.state == State::Field(field));
            Law::of(graph, &variable.name, field, self.equations.fields[field].residual, area).filter(|_| !jumps)
        };
        self.scope.variables.iter().filter_map(law).collect()
    }

    /// A law's flux at an end, from the weak form.
    fn weak_flux(&self, graph: &mut Graph, law: &Law, ends: [Id; 2], end: usize) -> Id {
        let (x, other) = (graph.symbol(Symbol::Coordinate(X)), ends[1 - end]);
        let (distance, rate) = (graph.subtract(x, other), graph.derivative(Axis::Time, law.stored));
        let (gain, carried) = (graph.subtract(law.source, rate), graph.subtract(law.flux, law.released));
        let weighted = graph.multiply(distance, gain);
        let density = graph.add(carried, weighted);
        let (total, length) = (graph.build(&Node::Integral(density), |id| id), graph.subtract(ends[1], ends[0]));
        let (mean, released) = (graph.divide(total, length), graph.substitute(law.released, &[(x, ends[end])]));
        graph.add(mean, released)
    }

    /// A law's flux at an end: as a condition on its slope gives it, and else from the weak form.
    pub(crate) fn flux_at_end(&self, graph: &mut Graph, law: &Law, ends: [Id; 2], end: usize) -> Id {
        let state = State::Field(law.field);
        let conditions = [Place::End(end), Place::Boundary]
            .map(|place| self.equations.conditions.iter().filter(move |own| own.place == place));
        let mut residuals = conditions.into_iter().flatten().map(|own| own.equation.residual);
        let Some(condition) = residuals.find(|&residual| State::within(graph, residual).contains(&state)) else {
            return self.weak_flux(graph, law, ends, end);
        };
        let normal = [(graph.symbol(Symbol::Normal(0)), graph.constant(2.0 * end as f64 - 1.0))];
        let condition = graph.substitute(condition, &normal);
        let [of_flux, of_condition] = [law.flux, condition].map(|formula| law.by_slope(graph, formula));
        let is_alone =
            State::within(graph, law.flux).iter().all(|&own| own == state || matches!(own, State::Lumped(_)));
        if of_condition == Id::ZERO || !is_alone {
            return self.weak_flux(graph, law, ends, end);
        }
        let share = graph.ratio(of_flux, of_condition);
        let missed = graph.multiply(share, condition);
        let flux = graph.subtract(law.flux, missed);
        graph.build(&Node::At(flux, ends[end]), |id| id)
    }

    /// Makes formulas read the flux at an end from the weak form, where diffusion depends on the state and so has fronts.
    pub(super) fn read_fluxes_weakly(&self, graph: &mut Graph, formulas: &mut [Id]) {
        let Some(space) = self.equations.line().filter(|space| !space.periodic) else { return };
        if !graph.within(formulas).into_iter().any(|id| matches!(graph.node(id), Node::At(..))) {
            return;
        }
        let laws = self.laws(graph);
        graph.rewrite(formulas, |graph, id| {
            let Node::At(of, position) = *graph.node(id) else { return id };
            let Some(end) = (usize::from(space.centre)..2).find(|&end| space.ends[end] == position) else { return id };
            let weakly = |law: &Law| {
                let [own, of_flux] = [of, law.flux].map(|formula| law.by_slope(graph, formula));
                let share = graph.ratio(own, of_flux);
                if own == Id::ZERO || !graph.uses(of_flux).any(Uses::STATE) || graph.uses(share).any(Uses::STATE) {
                    return None;
                }
                let x = graph.symbol(Symbol::Coordinate(X));
                let (share, weak) =
                    (graph.substitute(share, &[(x, position)]), self.weak_flux(graph, law, space.ends, end));
                let strong = graph.build(&Node::At(law.flux, position), |id| id);
                let error = graph.subtract(weak, strong);
                let correction = graph.multiply(share, error);
                // The rates are not known at the start itself.
                let t = graph.symbol(Symbol::Coordinate(Axis::Time));
                let is_later = self.equations.start.map_or(Id::ONE, |start| graph.binary(Binary::Less, start, t));
                let correction = graph.select(is_later, correction, Id::ZERO);
                Some(graph.add(id, correction))
            };
            laws.iter().find_map(weakly).unwrap_or(id)
        });
    }
}

//! Splits the equation of a field into its flux, its source and its point sources.

use crate::dependence::{fields, has_slope};
use crate::equations::{Equation, Fault, State};
use crate::reduce::{Balance, PointSource, Reducer, site};
use crate::symbolic::rewritten;
use formula::{Axis, Binary, Graph, Id, Node, Symbol, Uses};

/// A derivative along an axis of space, with what it is taken of.
#[derive(Clone, Copy)]
struct Divergence {
    id: Id,
    axis: Axis,
    of: Id,
}

impl Reducer<'_> {
    pub fn balance(&mut self, field: usize, Equation { residual, line }: Equation) -> Result<Balance, Fault> {
        let (residual, points) = self.without_point_sources(residual, line)?;
        let (residual, terms) = self.with_linear_divergences(residual, line);
        let mut leads = terms.iter().take_while(|term| has_slope(self.graph, term.0.of)).chain(terms.first());
        let divisor = leads.find(|(own, factor)| self.must_divide(*factor, own.axis)).map_or(Id::ONE, |term| term.1);
        let divided = |graph: &mut Graph, id: Id| if divisor == Id::ONE { id } else { graph.ratio(id, divisor) };
        for (site, strength) in points {
            let strength = divided(self.graph, strength);
            let strength = self.value_at(strength, site, line);
            self.sources.push(PointSource { field, site, strength });
        }
        let removed: Vec<(Id, Id)> = terms.iter().map(|term| (term.0.id, Id::ZERO)).collect();
        let rest = self.graph.substitute(residual, &removed);
        let Balance { mut flux, mut source, .. } = Balance::local(divided(self.graph, rest), line);
        for (Divergence { id, axis, of }, factor) in terms {
            let mut factor = divided(self.graph, factor);
            if let Some(position) = self.step_position(axis, of) {
                factor = self.on_step(factor, axis, position, line)?;
            }
            if varies_along(self.graph, factor, axis) && !has_slope(self.graph, of) {
                let term = self.graph.multiply(factor, id);
                source = self.graph.add(source, term);
                continue;
            }
            let (carried, slope) = (self.graph.multiply(factor, of), self.graph.derivative(axis, factor));
            let correction = self.graph.multiply(slope, of);
            flux[number(axis)] = self.graph.add(flux[number(axis)], carried);
            source = self.graph.subtract(source, correction);
        }
        for flux in &mut flux {
            *flux = self.at_point(*flux, line)?;
        }
        Ok(Balance { flux, source: self.at_point(source, line)?, line })
    }

    /// The derivatives in a formula that are more than a state's slope, those of fluxes first.
    fn divergences(&self, formula: Id) -> Vec<Divergence> {
        let graph = &*self.graph;
        let divergence = |id: Id| match *graph.node(id) {
            Node::Derivative(axis @ Axis::Space(_), of)
                if State::of(graph, graph.peel(of).0).is_none() || has_slope(graph, of) =>
            {
                Some(Divergence { id, axis, of })
            }
            _ => None,
        };
        let mut found: Vec<Divergence> = graph.pointwise(&[formula]).into_iter().filter_map(divergence).collect();
        found.sort_by_key(|own| (!has_slope(graph, own.of), !graph.uses(own.of).any(Uses::STATE)));
        found
    }

    /// The equation in a form that is linear in its divergences, and each of those with its factor.
    fn with_linear_divergences(&mut self, residual: Id, line: usize) -> (Id, Vec<(Divergence, Id)>) {
        let (divergences, mut terms) = (self.divergences(residual), Vec::new());
        for &own in &divergences {
            let factor = self.graph.partial(residual, own.id);
            let replacement = match has_slope(self.graph, own.of) {
                true => self.graph.reads(factor, own.id).then(|| self.name(own.id, line)),
                false => divergences
                    .iter()
                    .any(|other| self.graph.reads(factor, other.id))
                    .then(|| self.graph.total(own.of, own.axis)),
            };
            if let Some(replacement) = replacement {
                let residual = self.graph.substitute(residual, &[(own.id, replacement)]);
                return self.with_linear_divergences(residual, line);
            }
            terms.push((own, factor));
        }
        (residual, terms)
    }

    /// In several dimensions a point source is a product of one impulse along each axis. Returns the
    /// rest of the equation, and the site and the strength of each.
    fn without_point_sources(&mut self, residual: Id, line: usize) -> Result<(Id, Vec<(Id, Id)>), Fault> {
        let (dimension, divergences) = (self.equations.spaces.len(), self.divergences(residual));
        let impulses: Vec<(Divergence, Id)> =
            divergences.into_iter().filter_map(|own| Some((own, self.step_position(own.axis, own.of)?))).collect();
        if dimension < 2 || impulses.is_empty() {
            return Ok((residual, Vec::new()));
        }
        let none: Vec<(Id, Id)> = impulses.iter().map(|own| (own.0.id, Id::ZERO)).collect();
        let (mut rest, mut points) = (self.graph.substitute(residual, &none), Vec::new());
        let mut pending: Vec<(Id, Vec<(Divergence, Id)>)> = vec![(residual, Vec::new())];
        while let Some((factor, product)) = pending.pop() {
            let strength = self.graph.substitute(factor, &none);
            match product[..] {
                _ if strength == Id::ZERO => {}
                [] => {}
                [(sheet, _)] => {
                    let term = self.graph.multiply(strength, sheet.id);
                    rest = self.graph.add(rest, term);
                }
                _ if product.len() == dimension => {
                    let positions: Vec<Id> = product.iter().map(|own| own.1).collect();
                    points.push((site(self.graph, &positions), strength));
                }
                _ => return Err(Fault::Unsupported { line, what: "a source along a line of a solid" }),
            }
            for own in impulses.iter().filter(|own| product.last().is_none_or(|last| last.0.axis < own.0.axis)) {
                let next = self.graph.partial(factor, own.0.id);
                pending.extend((next != Id::ZERO).then(|| (next, [&product[..], &[*own]].concat())));
            }
        }
        Ok((rest, points))
    }

    /// The product rule fails where the factor of `dx(flux)` jumps or holds a slope. Dividing fails
    /// where it vanishes, as smooth functions of a state often do.
    fn must_divide(&self, factor: Id, axis: Axis) -> bool {
        let graph = &*self.graph;
        varies_along(graph, factor, axis)
            && (!has_field(graph, factor) || has_slope(graph, factor) || self.jumps_along(factor, axis))
    }

    /// Where `of` steps from 0 to 1, if it is such a step: its derivative is an impulse.
    fn step_position(&mut self, axis: Axis, of: Id) -> Option<Id> {
        let Node::Binary(Binary::Less, Id::ZERO, argument) = *self.graph.node(of) else { return None };
        let coordinate = self.graph.symbol(Symbol::Coordinate(axis));
        self.graph.root(argument, coordinate)
    }

    /// The factor of an impulse, where the impulse stands.
    fn on_step(&mut self, factor: Id, axis: Axis, position: Id, line: usize) -> Result<Id, Fault> {
        if !has_field(self.graph, factor) {
            let coordinate = self.graph.symbol(Symbol::Coordinate(axis));
            return Ok(self.graph.substitute(factor, &[(coordinate, position)]));
        }
        let what = "a source on a line or a plane whose strength depends on a field";
        (self.equations.spaces.len() == 1)
            .then(|| self.value_at(factor, position, line))
            .ok_or(Fault::Unsupported { line, what })
    }

    /// A formula at a site. If it reads a field, that is a state of its own.
    fn value_at(&mut self, formula: Id, site: Id, line: usize) -> Id {
        if !has_field(self.graph, formula) {
            return formula;
        }
        let operator = self.graph.build(&Node::At(formula, site), |id| id);
        self.name(operator, line)
    }

    /// Pushes derivatives in space down to the states, where only the first may remain.
    pub fn at_point(&mut self, formula: Id, line: usize) -> Result<Id, Fault> {
        let mut crossed = Vec::new();
        let pushed = rewritten(self.graph, formula, |graph, id| match *graph.node(id) {
            Node::Derivative(axis @ Axis::Space(_), of) => {
                crossed.extend(graph.uses(of).any(Uses::STATE).then_some((of, axis)));
                graph.total(of, axis)
            }
            _ => id,
        });
        let second = |id| self.graph.peel(id).1.iter().filter(|&&axis| axis != Axis::Time).count() > 1;
        if crossed.into_iter().any(|(of, axis)| self.jumps_along(of, axis)) {
            Err(Fault::Unsupported { line, what: "a derivative across a jump in space, other than that of a flux" })
        } else if self.graph.within(&[pushed]).into_iter().any(second) {
            Err(Fault::Unsupported { line, what: "a second derivative in this position" })
        } else {
            Ok(pushed)
        }
    }

    fn jumps_along(&self, formula: Id, axis: Axis) -> bool {
        let graph = &*self.graph;
        graph.pointwise(&[formula]).into_iter().any(|id| {
            let jumps = match graph.node(id) {
                Node::Call(call) if self.equations.regions.contains(&call.function) => true,
                Node::Call(call) => graph.function(call.function).breaks(0).iter().any(|known| known.jump),
                node => node.is_step(),
            };
            jumps && varies_along(graph, id, axis) && !graph.uses(id).any(Uses::STATE)
        })
    }
}

fn number(axis: Axis) -> usize {
    if let Axis::Space(number) = axis { number.into() } else { 0 }
}

fn has_field(graph: &Graph, formula: Id) -> bool {
    !fields(graph, formula).is_empty()
}

fn varies_along(graph: &Graph, formula: Id, axis: Axis) -> bool {
    let is_coordinate = |id: Id| *graph.node(id) == Node::Symbol(Symbol::Coordinate(axis));
    has_field(graph, formula) || graph.within(&[formula]).into_iter().any(is_coordinate)
}

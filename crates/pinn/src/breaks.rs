//! Places and times at which the states are not smooth: layers, point sources, switches and jumps.
//!
//! No smooth network fits there, so past each break a state gets another network's output w:
//! u = v + H(s)·sᵖ·w, with s the distance from the break and p the order of u's derivative along that axis in the
//! equations. So u keeps p − 1 continuous derivatives, and a break that moves with an unknown moves the readings.
//! A flux that holds a jump becomes a state, which is then continuous.

use crate::system::{Region, Statement, System, Unsupported};
use formula::{Axis, Binary, Id, Node, Symbol, Uses};

/// Each break adds an output for every state.
const MOST_BREAKS: usize = 12;
/// Switches that a plain network could round off are given a break only while there are so few.
const FEW_BREAKS: usize = 6;

/// A sudden change of a state.
#[derive(Clone, Copy, Debug)]
pub struct Jump {
    /// The state.
    pub state: Symbol,
    /// When.
    pub time: Id,
    /// By how much, in terms of the old states.
    pub change: Id,
    /// The caller's number for the line.
    pub line: usize,
}

/// The index of a coordinate, and a position along it.
pub(crate) type Break = (usize, Id);

impl System {
    /// The coordinate and the position at which a comparison switches, if it does so on one plane.
    fn switch(&mut self, id: Id) -> Option<Break> {
        let Node::Binary(Binary::Less | Binary::LessOrEqual, a, b) = *self.graph.node(id) else { return None };
        let difference = self.graph.subtract(a, b);
        (0..self.coordinates.len())
            .filter(|&index| !self.coordinates[index].periodic)
            .collect::<Vec<_>>()
            .into_iter()
            .find_map(|index| {
                let coordinate = self.graph.symbol(Symbol::Coordinate(self.coordinates[index].axis));
                let position = self.graph.root(difference, coordinate)?;
                (!self.graph.uses(position).any(Uses::STATE | Uses::SPACE | Uses::TIME)).then_some((index, position))
            })
    }

    /// The nodes of a formula that step along a coordinate. Those that a state sets off are left alone: a law written
    /// in pieces is continuous as a rule.
    fn steps(&self, formula: Id, axis: Axis) -> Vec<Id> {
        let graph = &self.graph;
        let along = |id: Id| {
            graph.symbols(&[id]).iter().any(|leaf| leaf.0 == Symbol::Coordinate(axis))
                && !graph.uses(id).any(Uses::STATE)
        };
        let steps = |&id: &Id| match graph.node(id) {
            Node::Call(call) => call.arguments.iter().enumerate().any(|(k, &argument)| {
                along(argument) && graph.function(call.function).breaks(k).iter().any(|own| own.jump)
            }),
            node => node.is_step() && along(id),
        };
        graph.within(&[formula]).into_iter().filter(steps).collect()
    }

    /// Where a step stands, if that can be said.
    fn places(&mut self, step: Id, index: usize) -> Option<Vec<Break>> {
        let Node::Call(call) = self.graph.node(step).clone() else { return self.switch(step).map(|own| vec![own]) };
        let coordinate = self.graph.symbol(Symbol::Coordinate(self.coordinates[index].axis));
        let k = call.arguments.iter().position(|&argument| self.graph.reads(argument, coordinate))?;
        let knots: Vec<f64> =
            self.graph.function(call.function).breaks(k).iter().filter(|own| own.jump).map(|own| own.at).collect();
        let place = |knot: f64| {
            let knot = self.graph.constant(knot);
            let test = self.graph.binary(Binary::Less, call.arguments[k], knot);
            self.switch(test)
        };
        knots.into_iter().map(place).collect()
    }

    /// The derivatives along an axis, in a formula, of what steps along it.
    fn singular_terms(&self, formula: Id, axis: Axis) -> Vec<(Id, Id)> {
        let singular = |id: Id| match *self.graph.node(id) {
            Node::Derivative(own, of) if own == axis && !self.steps(of, axis).is_empty() => Some((id, of)),
            _ => None,
        };
        self.graph.within(&[formula]).into_iter().filter_map(singular).collect()
    }

    /// Whether a formula may hold an impulse, which no value at a point shows.
    pub(crate) fn holds_impulse(&self, formula: Id) -> bool {
        self.coordinates.iter().any(|own| !self.singular_terms(formula, own.axis).is_empty())
    }

    /// The breaks of the equations, without those that are known to lie outside the domain.
    pub(crate) fn find_breaks(&mut self) -> Result<Vec<Break>, Unsupported> {
        let (mut needed, mut helpful) = (Vec::new(), Vec::new());
        for Statement { residual, region, line } in self.statements.clone() {
            for index in
                (0..self.coordinates.len()).filter(|&index| !matches!(region, Region::Face(on, _) if on == index))
            {
                let axis = self.coordinates[index].axis;
                let singular = self.singular_terms(residual, axis);
                for step in self.steps(residual, axis) {
                    let is_needed = self.graph.uses(step).any(Uses::PARAMETER)
                        || singular.iter().any(|term| self.graph.within(&[term.1]).contains(&step));
                    let refuse = |what| Err(Unsupported { line: Some(line), what });
                    match (self.places(step, index), region, is_needed) {
                        (Some(places), Region::Interior, true) => {
                            needed.extend(places.into_iter().map(|own| (own, line)))
                        }
                        (Some(places), Region::Interior, false) => helpful.extend(places),
                        (None, Region::Interior, true) => {
                            return refuse("a jump that does not stand at one value of a coordinate");
                        }
                        (_, _, true) => {
                            return refuse(
                                "a point mass in a condition, or a jump there whose place or time is unknown",
                            );
                        }
                        _ => {}
                    }
                }
            }
        }
        let time = self.index_of(Axis::Time);
        needed.extend(self.jumps.iter().filter_map(|jump| Some(((time?, jump.time), jump.line))));
        let is_inside = |&(index, position): &Break| {
            let [low, high] = self.coordinates[index].range;
            self.graph.value(position).is_none_or(|at| at > low && at < high)
        };
        let mut breaks: Vec<Break> = Vec::new();
        for (own, line) in needed.into_iter().filter(|own| is_inside(&own.0)) {
            breaks.extend((!breaks.contains(&own)).then_some(own));
            if breaks.len() > MOST_BREAKS {
                return Err(Unsupported { line: Some(line), what: "more than 12 jumps, layers and point sources" });
            }
        }
        helpful.retain(|own| is_inside(own) && !breaks.contains(own));
        helpful.sort_unstable();
        helpful.dedup();
        if breaks.len() + helpful.len() <= FEW_BREAKS {
            breaks.extend(helpful);
        }
        Ok(breaks)
    }

    /// An equation without derivatives of steps: an impulse becomes a jump, and a flux with a step a state.
    pub(crate) fn without_singular_terms(&mut self, mut residual: Id, line: usize) -> Result<Id, Unsupported> {
        for index in 0..self.coordinates.len() {
            let axis = self.coordinates[index].axis;
            let terms = self.singular_terms(residual, axis);
            if !terms.is_empty() {
                let rewritten = if axis == Axis::Time {
                    self.as_jumps(residual, &terms, line)
                } else {
                    self.with_flux(residual, index, &terms, line)
                };
                residual = rewritten.ok_or(Unsupported {
                    line: Some(line),
                    what: "a point source whose place is unknown, or this derivative of a jump",
                })?;
            }
        }
        Ok(residual)
    }

    fn as_jumps(&mut self, residual: Id, impulses: &[(Id, Id)], line: usize) -> Option<Id> {
        let removed: Vec<(Id, Id)> = impulses.iter().map(|term| (term.0, Id::ZERO)).collect();
        let rest = self.graph.substitute(residual, &removed);
        let (expanded, index) = (self.graph.expand(rest), self.index_of(Axis::Time)?);
        let rates: Vec<_> = self.derivatives(&[expanded]).into_iter().filter(|leaf| leaf.2.contains(&index)).collect();
        let [(rate, state, ref axes)] = rates[..] else { return None };
        let (capacity, t) = (self.graph.partial(expanded, rate), self.graph.symbol(Symbol::Coordinate(Axis::Time)));
        for &(impulse, step) in impulses {
            let ((_, time), factor) = (self.switch(step)?, self.graph.partial(residual, impulse));
            let Node::Binary(_, below, above) = *self.graph.node(step) else { return None };
            let (rise, size) = (self.graph.subtract(below, above), self.graph.ratio(factor, capacity));
            let slope = self.graph.partial(rise, t);
            let change = self.graph.scale(self.graph.value(slope)?.signum(), size);
            if axes.len() > 1 || factor == Id::ZERO || self.graph.uses(change).any(Uses::STATE) {
                return None;
            }
            self.jumps.push(Jump { state: self.states[state], time, change, line });
        }
        Some(rest)
    }

    fn with_flux(&mut self, residual: Id, index: usize, singular: &[(Id, Id)], line: usize) -> Option<Id> {
        let axis = self.coordinates[index].axis;
        let is_slope = |id: Id| {
            matches!(self.graph.node(id), Node::Derivative(Axis::Space(_), _)) && self.graph.uses(id).any(Uses::STATE)
        };
        let diffusive = |id: Id| match *self.graph.node(id) {
            Node::Derivative(own, of) if own == axis && self.graph.pointwise(&[of]).into_iter().any(is_slope) => {
                Some((id, of))
            }
            _ => None,
        };
        let (lead, mut flux) = self.graph.pointwise(&[residual]).into_iter().find_map(diffusive)?;
        let (lead_factor, x) = (self.graph.partial(residual, lead), self.graph.symbol(Symbol::Coordinate(axis)));
        let mut replaced = Vec::new();
        for &(term, of) in singular.iter().filter(|term| term.0 != lead) {
            let factor = self.graph.partial(residual, term);
            let mut share = self.graph.ratio(factor, lead_factor);
            if let Some((_, position)) = self.switch(of) {
                // Training does not find the place of a point source.
                if self.graph.uses(position).any(Uses::PARAMETER) {
                    return None;
                }
                share = self.graph.substitute(share, &[(x, position)]);
            }
            if factor == Id::ZERO || self.graph.uses(share).any(Uses::STATE) || self.graph.reads(share, x) {
                return None;
            }
            let carried = self.graph.multiply(share, of);
            flux = self.graph.add(flux, carried);
            replaced.push((term, Id::ZERO));
        }
        let flux = self.replace_operators(flux, line).ok()?;
        let state = self.add_state(true, Some(flux));
        self.statements.push(Statement { residual: self.graph.subtract(state, flux), region: Region::Interior, line });
        if self.coordinates[index].centre {
            self.statements.push(Statement { residual: state, region: Region::Face(index, 0.0), line });
        }
        replaced.push((lead, self.graph.derivative(axis, state)));
        Some(self.graph.substitute(residual, &replaced))
    }

    /// Gives every state its terms past the breaks, and its jumps.
    pub(crate) fn enrich(&mut self, breaks: &[Break]) -> Result<(), Unsupported> {
        let leaves = self.derivatives(&self.residuals(Region::Interior));
        for (number, symbol) in self.states.clone().into_iter().enumerate() {
            let (is_field, own) = (matches!(symbol, Symbol::Field(_)), self.graph.symbol(symbol));
            let mut whole = own;
            let jumps: Vec<Jump> = self.jumps.iter().filter(|jump| jump.state == symbol).copied().collect();
            let (stated, implied): (Vec<Jump>, Vec<Jump>) =
                jumps.iter().partition(|jump| !self.graph.uses(jump.change).any(Uses::STATE));
            for Jump { time, change, .. } in stated {
                let t = self.graph.symbol(Symbol::Coordinate(Axis::Time));
                let (is_past, change) =
                    (self.graph.binary(Binary::Less, time, t), self.graph.substitute(change, &[(t, time)]));
                let step = self.graph.select(is_past, change, Id::ZERO);
                whole = self.graph.add(whole, step);
            }
            let is_break =
                |jump: &&Jump| breaks.iter().any(|own| own.1 == jump.time) && self.graph.value(jump.time).is_some();
            let end = self.index_of(Axis::Time).map(|time| self.coordinates[time].range[1]);
            if let Some(jump) = implied.iter().find(|jump| !is_break(jump) && self.graph.value(jump.time) < end) {
                let what = "a jump whose size depends on a state, unless it is at a known time after the start";
                return Err(Unsupported { line: Some(jump.line), what });
            }
            for &(index, position) in breaks {
                let coordinate = self.coordinates[index];
                if !is_field && coordinate.axis != Axis::Time {
                    continue;
                }
                let order = |leaf: &(Id, usize, Vec<usize>)| leaf.2.iter().filter(|&&axis| axis == index).count();
                let mut power = leaves.iter().filter(|leaf| leaf.1 == number).map(order).max().unwrap_or(0);
                let mut term = self.add_change(is_field, own);
                if let Some(jump) = implied.iter().find(|jump| coordinate.axis == Axis::Time && jump.time == position) {
                    // At the time itself a state has its old value, so this sets the new one.
                    let change = self.replace_operators(jump.change, jump.line)?;
                    let region = Region::Face(index, self.graph.value(position).unwrap_or(f64::NAN));
                    self.statements.push(Statement {
                        residual: self.graph.subtract(term, change),
                        region,
                        line: jump.line,
                    });
                    power = 0;
                }
                let along = self.graph.symbol(Symbol::Coordinate(coordinate.axis));
                let (distance, is_past) =
                    (self.graph.subtract(along, position), self.graph.binary(Binary::Less, position, along));
                let share = self.graph.scale(2.0 / coordinate.length(), distance);
                term = (0..power).fold(term, |term, _| self.graph.multiply(term, share));
                let step = self.graph.select(is_past, term, Id::ZERO);
                whole = self.graph.add(whole, step);
            }
            self.enriched.extend((whole != own).then_some((own, whole)));
        }
        Ok(())
    }

    /// A formula in which every point stays on the side of each break that it has at these values of the unknowns.
    /// Points that changed sides would make the loss jump, and stall the descent.
    pub(crate) fn with_sides_held(&mut self, formula: Id, numbers: &[f64]) -> Id {
        let mut roots = [formula];
        self.graph.rewrite(&mut roots, |graph, id| {
            let uses = graph.uses(id);
            if !(graph.node(id).is_step() && uses.any(Uses::SPACE | Uses::TIME)) || uses.any(Uses::STATE) {
                return id;
            }
            let held =
                |(symbol, leaf): (Symbol, Id)| if let Symbol::Parameter(j) = symbol { Some((leaf, j)) } else { None };
            let leaves: Vec<(Id, usize)> = graph.symbols(&[id]).into_iter().filter_map(held).collect();
            let pairs: Vec<(Id, Id)> = leaves.into_iter().map(|(leaf, j)| (leaf, graph.constant(numbers[j]))).collect();
            graph.substitute(id, &pairs)
        });
        roots[0]
    }

    /// A formula in terms of the networks' outputs. A state for which `is_given` holds stays as it is.
    pub(crate) fn in_outputs(&mut self, formula: Id, is_given: impl Fn(Symbol) -> bool) -> Id {
        if self.enriched.is_empty() {
            return formula;
        }
        let mut roots = [formula];
        self.graph.rewrite(&mut roots, |graph, id| match *graph.node(id) {
            Node::Symbol(symbol) if !is_given(symbol) => self.enriched.get(&id).copied().unwrap_or(id),
            _ => id,
        });
        self.graph.expand(roots[0])
    }
}

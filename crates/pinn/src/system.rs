//! The equations as networks take them: every formula pointwise in the states and their derivatives.
//!
//! Values at a point, integrals and conserved fluxes become further states, each with the statements that define it.

use crate::Domain;
use crate::breaks::Jump;
use formula::{Axis, Graph, Id, Node, Symbol, Unary, Uses};
use std::collections::HashMap;

/// A coordinate and its range.
#[derive(Clone, Copy, Debug)]
pub struct Coordinate {
    /// Which one.
    pub axis: Axis,
    /// Its ends.
    pub range: [f64; 2],
    /// Whether it wraps round.
    pub periodic: bool,
    /// Whether its lower end is the centre of a sphere or cylinder.
    pub centre: bool,
}

impl Coordinate {
    pub(crate) fn length(&self) -> f64 {
        self.range[1] - self.range[0]
    }

    /// The outward normal's component at a position: 0 inside.
    pub(crate) fn outward(&self, at: f64) -> f64 {
        f64::from(at == self.range[1]) - f64::from(at == self.range[0])
    }
}

/// Where a statement holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Region {
    /// Everywhere.
    Interior,
    /// Where the coordinate with this index has this value.
    Face(usize, f64),
    /// On this wall of the [`Domain`]. The first is the whole outer boundary.
    Wall(usize),
}

/// An equation or a condition.
#[derive(Clone, Copy, Debug)]
pub struct Statement {
    /// What must vanish.
    pub residual: Id,
    /// Where.
    pub region: Region,
    /// The caller's number for the line.
    pub line: usize,
}

/// Where formulas are wanted: a column for each coordinate and input, and for any state that is given outright.
#[derive(Clone, Debug, Default)]
pub struct Points {
    /// How many there are.
    pub rows: usize,
    /// The columns.
    pub columns: Vec<(Symbol, Vec<f64>)>,
}

impl Points {
    /// One column.
    pub fn column(&self, symbol: Symbol) -> Option<&[f64]> {
        self.columns.iter().find(|column| column.0 == symbol).map(|column| &column.1[..])
    }
}

/// How a steady conservation law dx(q) = 0 is imposed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Form {
    /// As q = constant, which needs one derivative less.
    #[default]
    Integral,
    /// As it is written.
    Differential,
}

/// What no network can be held to.
#[derive(Clone, Copy, Debug)]
pub struct Unsupported {
    /// The line, unless it is an observed formula.
    pub line: Option<usize>,
    /// What it is.
    pub what: &'static str,
}

/// What an added state stands for.
#[derive(Clone, Copy, Debug)]
pub struct Relation {
    /// The state.
    pub state: Symbol,
    /// The formula whose value it takes, if it takes one.
    pub copies: Option<Id>,
    /// Whether it is a change of that formula, and so lies about zero.
    pub is_change: bool,
}

/// Equations and conditions on a box, or on a mesh inside it.
#[derive(Clone, Debug, Default)]
pub struct System {
    /// The formulas.
    pub graph: Graph,
    /// The box.
    pub coordinates: Vec<Coordinate>,
    /// The mesh, if space is one.
    pub domain: Option<Domain>,
    /// The distinct settings of the inputs that the equations read: one row for each experiment.
    pub settings: Points,
    /// The states.
    pub states: Vec<Symbol>,
    /// The equations and conditions.
    pub statements: Vec<Statement>,
    /// The jumps of states.
    pub jumps: Vec<Jump>,
    /// The states that [`System::localise`] added.
    pub added: Vec<Relation>,
    /// The state that stands for each operator.
    pub stand_ins: HashMap<Id, Id>,
    /// Each state that is not smooth, in terms of the networks' outputs.
    pub enriched: HashMap<Id, Id>,
}

impl System {
    /// Makes the statements pointwise, and adds the states that [`System::local`] will need for `observed`.
    pub fn localise(mut self, observed: &[Id], form: Form) -> Result<System, Unsupported> {
        let joints = self.split_into_zones()?;
        let breaks = self.find_breaks()?;
        for index in 0..self.statements.len() {
            let Statement { mut residual, region, line } = self.statements[index];
            if let Some(flux) =
                self.conserved(residual).filter(|_| region == Region::Interior && form == Form::Integral)
            {
                let flux = self.replace_operators(flux, line)?;
                let constant = self.add_state(false, Some(flux));
                residual = self.graph.subtract(flux, constant);
            }
            if region == Region::Interior {
                residual = self.without_singular_terms(residual, line)?;
            }
            self.statements[index].residual = self.replace_operators(residual, line)?;
        }
        if let Some(jump) = self.jumps.first().filter(|_| !joints.is_empty()) {
            return Err(Unsupported {
                line: Some(jump.line),
                what: "a jump in time beside regions whose coefficients differ",
            });
        }
        self.statements.extend(joints);
        for &formula in observed {
            self.replace_operators(formula, usize::MAX).map_err(|fault| Unsupported { line: None, ..fault })?;
        }
        for index in 0..self.coordinates.len() {
            self.impose_symmetry(index);
        }
        for Jump { change, line, .. } in self.jumps.clone() {
            self.replace_operators(change, line)?;
        }
        self.enrich(&breaks)?;
        Ok(self)
    }

    /// An observed formula in terms of the states and their derivatives at one point.
    /// A state that `points` give outright stays as it is.
    pub fn local(&mut self, formula: Id, points: &Points) -> Id {
        let mut roots = [formula];
        self.graph.rewrite(&mut roots, |graph, id| match *graph.node(id) {
            Node::Symbol(symbol) if points.column(symbol).is_some() => id,
            _ => self.stand_ins.get(&id).copied().unwrap_or(id),
        });
        self.graph.expand(roots[0])
    }

    /// The index of a coordinate.
    pub(crate) fn index_of(&self, axis: Axis) -> Option<usize> {
        self.coordinates.iter().position(|coordinate| coordinate.axis == axis)
    }

    /// The state that a node is a derivative of, with the index of each coordinate along which.
    pub(crate) fn derivative(&self, id: Id) -> Option<(usize, Vec<usize>)> {
        let (base, axes) = self.graph.peel(id);
        let state = self.states.iter().position(|&state| *self.graph.node(base) == Node::Symbol(state))?;
        Some((state, axes.into_iter().filter_map(|axis| self.index_of(axis)).collect()))
    }

    /// The states and derivatives that formulas read, each with its node.
    pub(crate) fn derivatives(&self, formulas: &[Id]) -> Vec<(Id, usize, Vec<usize>)> {
        let found = |id| self.derivative(id).map(|(state, axes)| (id, state, axes));
        self.graph.pointwise(formulas).into_iter().filter_map(found).collect()
    }

    pub(crate) fn residuals(&self, region: Region) -> Vec<Id> {
        self.statements.iter().filter(|own| own.region == region).map(|own| own.residual).collect()
    }

    /// The distinct regions, in the order of their first statements.
    pub(crate) fn regions(&self) -> Vec<Region> {
        let mut regions = Vec::new();
        for statement in &self.statements {
            if !regions.contains(&statement.region) {
                regions.push(statement.region);
            }
        }
        regions
    }

    /// A coordinate along which there are fewer conditions than the equations have orders.
    pub fn gap(&self) -> Option<Axis> {
        let derivatives = self.derivatives(&self.residuals(Region::Interior));
        let orders = |index: usize| {
            let of = |state| {
                let own = derivatives.iter().filter(|leaf| leaf.1 == state);
                own.map(|leaf| leaf.2.iter().filter(|&&axis| axis == index).count()).max().unwrap_or(0)
            };
            let each: Vec<usize> = (0..self.states.len()).filter(|&state| !self.is_of_zone(state)).map(of).collect();
            // Beside states that diffuse, one of first order in space may be a pressure, which needs no condition.
            let diffuses = self.coordinates[index].axis != Axis::Time && each.iter().any(|&order| order > 1);
            each.into_iter().filter(|&order| order > 1 || !diffuses).sum::<usize>()
        };
        let conditions = |index: usize| match &self.domain {
            Some(domain) if self.coordinates[index].axis != Axis::Time => domain.conditions(&self.statements),
            _ => {
                let is_end = |at: &f64| self.coordinates[index].range.contains(at);
                self.statements
                    .iter()
                    .filter(|own| matches!(own.region, Region::Face(on, at) if on == index && is_end(&at)))
                    .count()
            }
        };
        let lacks = |&index: &usize| !self.coordinates[index].periodic && conditions(index) < orders(index);
        (0..self.coordinates.len()).find(lacks).map(|index| self.coordinates[index].axis)
    }

    /// The q of an equation dx(q) = 0 whose only coordinate is x.
    fn conserved(&self, residual: Id) -> Option<Id> {
        match *self.graph.node(residual) {
            Node::Unary(Unary::Negate, inner) => self.conserved(inner),
            Node::Derivative(Axis::Space(_), flux) if self.coordinates.len() == 1 => Some(flux),
            _ => None,
        }
    }

    pub(crate) fn add_state(&mut self, field: bool, copies: Option<Id>) -> Id {
        let number = self.states.len();
        let state = if field { Symbol::Field(number) } else { Symbol::Lumped(number) };
        self.states.push(state);
        self.added.push(Relation { state, copies, is_change: false });
        self.graph.symbol(state)
    }

    /// A new state that is added to another.
    pub(crate) fn add_change(&mut self, field: bool, of: Id) -> Id {
        let state = self.add_state(field, Some(of));
        self.added.last_mut().into_iter().for_each(|own| own.is_change = true);
        state
    }

    /// A new state that starts from zero at the lower end of a coordinate, and grows along it at this rate.
    fn add_antiderivative(&mut self, index: usize, rate: Id, line: usize) -> Id {
        let Coordinate { axis, range, .. } = self.coordinates[index];
        let state = self.add_state(self.graph.uses(rate).any(Uses::SPACE) || axis != Axis::Time, None);
        let slope = self.graph.derivative(axis, state);
        let residual = self.graph.subtract(slope, rate);
        self.statements.push(Statement { residual, region: Region::Interior, line });
        self.statements.push(Statement { residual: state, region: Region::Face(index, range[0]), line });
        state
    }

    /// A new lumped state that equals a formula where a coordinate has this value.
    fn add_trace(&mut self, index: usize, at: f64, formula: Id, line: usize) -> Id {
        let state = self.add_state(false, Some(formula));
        let residual = self.graph.subtract(formula, state);
        self.statements.push(Statement { residual, region: Region::Face(index, at), line });
        state
    }

    pub(crate) fn replace_operators(&mut self, formula: Id, line: usize) -> Result<Id, Unsupported> {
        let refuse = |what| Unsupported { line: Some(line), what };
        let mut rebuilt = HashMap::new();
        for id in self.graph.within(&[formula]) {
            let same = self.graph.build(&self.graph.node(id).clone(), |operand| rebuilt[&operand]);
            let space = self.index_of(Axis::Space(0)).ok_or(refuse("an operator of space without space"));
            let state = match *self.graph.node(same) {
                _ if let Some(&state) = self.stand_ins.get(&same) => state,
                Node::At(..) | Node::Integral(_) if self.index_of(Axis::Space(1)).is_some() => {
                    return Err(refuse("an integral or a value at a point in more than one dimension"));
                }
                Node::Accumulated(of) | Node::Integral(of) if self.holds_impulse(of) => {
                    return Err(refuse("an integral of the derivative of something that jumps"));
                }
                Node::Accumulated(rate) => {
                    let time = self.index_of(Axis::Time).ok_or(refuse("an integral over time without time"))?;
                    let rate = self.graph.expand(rate);
                    self.add_antiderivative(time, rate, line)
                }
                Node::Integral(_) if self.coordinates[space?].periodic => {
                    return Err(refuse("an integral over a periodic coordinate"));
                }
                Node::Integral(density) => {
                    let density = self.graph.expand(density);
                    let running = self.add_antiderivative(space?, density, line);
                    self.add_trace(space?, self.coordinates[space?].range[1], running, line)
                }
                Node::At(of, position) => {
                    let [low, high] = self.coordinates[space?].range;
                    let at = self.graph.value(position).filter(|at| (low..=high).contains(at));
                    let at = at.ok_or(refuse("a value at a point that is not a known place in the domain"))?;
                    let of = self.graph.expand(of);
                    self.add_trace(space?, at, of, line)
                }
                _ => same,
            };
            self.stand_ins.extend((state != same).then_some((same, state)));
            rebuilt.insert(id, state);
        }
        Ok(self.graph.expand(rebuilt[&formula]))
    }

    /// At a centre, every field that diffuses along the radius is level.
    fn impose_symmetry(&mut self, index: usize) {
        let Coordinate { axis, range, centre, .. } = self.coordinates[index];
        let region = match (&mut self.domain, axis) {
            (Some(domain), Axis::Space(axis)) if centre => domain.end(2 * usize::from(axis)),
            _ => Some(Region::Face(index, range[0])),
        };
        let Some(region) = region else { return };
        for statement in self.statements.clone().into_iter().filter(|own| centre && own.region == Region::Interior) {
            for (_, state, axes) in self.derivatives(&[statement.residual]) {
                let is_bound =
                    self.derivatives(&self.residuals(region)).iter().any(|leaf| leaf.1 == state && leaf.2 == [index]);
                if axes == [index, index] && !is_bound {
                    let state = self.graph.symbol(self.states[state]);
                    let residual = self.graph.derivative(axis, state);
                    self.statements.push(Statement { residual, region, line: statement.line });
                }
            }
        }
    }
}

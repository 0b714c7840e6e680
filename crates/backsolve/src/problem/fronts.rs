//! Coefficients that jump where a field passes a threshold, as a conductivity does on freezing.
//!
//! Such a front falls between the nodes, so the discrete problem would jump with it: it has no derivative in the
//! threshold, and often no solution. The jump is spread evenly over a narrow band of the field's values, which changes
//! the solution outside the band by the square of its width. A law that is continuous is left as it is.

use super::Problem;
use formula::{Binary, Graph, Id, Node, Symbol, Uses};
use pde::State;
use report::significant;

/// Half the band, as a share of the range that the conditions and the threshold give the field.
const HALF_WIDTH: f64 = 0.02;

impl Problem {
    /// A formula's value with some nodes replaced, the unknowns near their guesses, and the coordinates at a share of
    /// their ranges. All else is given an arbitrary value, but for a table of a state, which has none.
    fn sampled(&mut self, formula: Id, given: &[(Id, Id)], share: f64) -> Option<f64> {
        let graph = &mut self.scope.graph;
        let mut pairs = given.to_vec();
        for (k, id) in graph.pointwise(&[formula]).into_iter().enumerate() {
            let range = |axis| self.ranges.iter().find(|own| own.0 == axis).map(|own| own.1);
            let value = match *graph.node(id) {
                _ if given.iter().any(|pair| pair.0 == id) => continue,
                // Two guesses may be equal by chance.
                Node::Symbol(Symbol::Parameter(j)) => {
                    self.scope.parameters[j].guess * (1.0 + 1e-3 * (1.0 + j as f64).sin()) + 1e-12 * j as f64
                }
                Node::Symbol(Symbol::Coordinate(axis)) => {
                    range(axis).map(|[low, high]| low + share * (high - low)).filter(|at| at.is_finite())?
                }
                Node::Call(_) if graph.uses(id).any(Uses::STATE) => continue,
                ref node if node.is_operator() || matches!(node, Node::Symbol(_) | Node::Call(_)) => {
                    0.6 + 0.1 * (k as f64).sin()
                }
                _ => continue,
            };
            pairs.push((id, graph.constant(value)));
        }
        let value = graph.substitute(formula, &pairs);
        graph.value(value).filter(|value| value.is_finite())
    }

    /// The values that the conditions give a field, or draw it towards.
    fn stated_values(&mut self, field: Id) -> Vec<f64> {
        let mut values = Vec::new();
        for residual in self.equations.conditions.iter().map(|own| own.equation.residual).collect::<Vec<_>>() {
            let graph = &mut self.scope.graph;
            let slopes =
                graph.pointwise(&[residual]).into_iter().filter(|&id| matches!(graph.node(id), Node::Derivative(..)));
            let level = graph.substitute(residual, &slopes.map(|id| (id, Id::ZERO)).collect::<Vec<_>>());
            let is_known = |id: Id| matches!(graph.node(id), Node::Call(_) | Node::Symbol(Symbol::Input(_)));
            let is_known = !graph.pointwise(&[level]).into_iter().any(is_known);
            if let Some(value) =
                graph.root(level, field).filter(|&value| is_known && !graph.uses(value).any(Uses::STATE))
            {
                values.extend([0.0, 0.3, 0.55, 1.0].into_iter().filter_map(|share| self.sampled(value, &[], share)));
            }
        }
        values
    }

    /// If the equations jump with this comparison of a field: the field, half its band, and the ramp across that.
    fn ramp(&mut self, test: Id, terms: &[Id]) -> Option<(Id, f64, Id)> {
        let graph = &mut self.scope.graph;
        let Node::Binary(Binary::Less | Binary::LessOrEqual, a, b) = *graph.node(test) else { return None };
        let excess = graph.subtract(b, a);
        let field = State::within(graph, test).into_iter().find(|state| matches!(state, State::Field(_)))?.id(graph);
        let (threshold, slope) = (graph.root(excess, field)?, graph.partial(excess, field));
        let at = self.sampled(threshold, &[], 0.55)?;
        let stated = self.stated_values(field);
        let span = |values: &[f64]| {
            Some(fusion::extent(values.iter().chain([&at]))).map(|[low, high]| high - low).filter(|&span| span > 0.0)
        };
        let half = HALF_WIDTH * span(&stated).or(span(&[0.0]))?;
        let mut gap = |term: Id, value: f64| {
            let value = self.scope.graph.constant(value);
            let [on, off] = [Id::ONE, Id::ZERO].map(|side| self.sampled(term, &[(test, side), (field, value)], 0.55));
            Some((on? - off?).abs())
        };
        terms
            .iter()
            .find(|&&term| gap(term, at).zip(gap(term, at + half)).is_some_and(|(at, beside)| at > 0.01 * beside))?;
        let graph = &mut self.scope.graph;
        let steepness = graph.unary(formula::Unary::Abs, slope);
        let width = graph.scale(2.0 * half, steepness);
        let (across, middle, three) = (graph.divide(excess, width), graph.constant(0.5), graph.constant(3.0));
        let share = graph.add(across, middle);
        let share = [(Binary::Max, Id::ZERO), (Binary::Min, Id::ONE)]
            .into_iter()
            .fold(share, |share, (limit, end)| graph.binary(limit, share, end));
        let (square, twice) = (graph.multiply(share, share), graph.scale(2.0, share));
        let rest = graph.subtract(three, twice);
        Some((field, half, graph.multiply(square, rest)))
    }

    /// Spreads every jump that a field sets off in the equations.
    pub(super) fn soften_fronts(&mut self) {
        let mut residuals: Vec<Id> =
            self.equations.fields.iter().chain(&self.equations.lumped).map(|own| own.residual).collect();
        let graph = &self.scope.graph;
        let nodes = graph.within(&residuals);
        let is_front = |id: &&Id| {
            graph.node(**id).is_step() && graph.uses(**id).any(Uses::STATE) && graph.uses(**id).any(Uses::SPACE)
        };
        let tests: Vec<Id> = nodes.iter().filter(is_front).copied().collect();
        let operands =
            nodes.iter().filter(|&&id| graph.node(id).is_operator()).filter_map(|&id| graph.node(id).operands().next());
        let terms: Vec<Id> = operands.chain(residuals.iter().copied()).collect();
        let mut ramps = Vec::new();
        for test in tests {
            let Some((field, half, ramp)) = self.ramp(test, &terms) else { continue };
            let name = self.scope.variables.iter().find(|own| own.id == field).map_or("", |own| &own.name);
            self.remarks.push(format!(
                "A jump that `{name}` sets off is spread over ±{} about its threshold.",
                significant(half, 2)
            ));
            ramps.push((test, ramp));
        }
        if !ramps.is_empty() {
            self.remarks.dedup();
            self.scope.graph.rewrite(&mut residuals, |graph, id| softened(graph, id, &ramps));
            let equations = self.equations.fields.iter_mut().chain(&mut self.equations.lumped);
            equations.zip(residuals).for_each(|(equation, residual)| equation.residual = residual);
        }
    }
}

/// A node with a comparison replaced by its ramp, or a choice that rests on a ramp by a blend.
fn softened(graph: &mut Graph, id: Id, ramps: &[(Id, Id)]) -> Id {
    match *graph.node(id) {
        Node::Select(share, a, b) if ramps.iter().any(|own| graph.reads(share, own.1)) => {
            let (is_partly, change) = (graph.binary(Binary::Less, share, Id::ONE), graph.subtract(a, b));
            let part = graph.multiply(share, change);
            let blend = graph.add(b, part);
            // Outside the band the branch that is not taken may still be NaN.
            let begun = graph.select(is_partly, blend, a);
            graph.select(share, begun, b)
        }
        _ => ramps.iter().find(|own| own.0 == id).map_or(id, |own| own.1),
    }
}

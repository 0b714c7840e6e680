//! The built-in functions that are spelled out in simpler nodes: derivatives, values at a point, sources, integrals,
//! and the operators of one coordinate of space. Those of two and three are in `vectors`.

use super::lower::{Context, Lowering};
use crate::error::Error;
use formula::syntax::{Expr, Kind};
use formula::{Axis, Binary, Id, Node, Symbol, Unary, Uses};
use std::f64::consts::{LN_10, PI};

/// What a unit of radius stands for in a slab, a cylinder and a sphere.
pub const SOLID_ANGLES: [f64; 3] = [1.0, 2.0 * PI, 4.0 * PI];
const X: Axis = Axis::Space(0);
const HIGHEST_ORDER: usize = 4;

impl Lowering<'_> {
    pub(super) fn compound(&mut self, name: &str, values: &[Id], expr: &Expr, context: Context) -> Result<Id, Error> {
        let time = self.scope.coordinate(Axis::Time).map(|time| time.id);
        let has_vectors = self.scope.spaces().len() > 1;
        let graph = &mut self.scope.graph;
        Ok(match (name, values) {
            ("if", &[test, a, b]) => graph.select(test, a, b),
            ("min" | "max", [first, rest @ ..]) => rest
                .iter()
                .fold(*first, |a, &b| graph.binary(if name == "min" { Binary::Min } else { Binary::Max }, a, b)),
            ("mod", &[a, b]) => {
                let quotient = graph.divide(a, b);
                let whole = graph.unary(Unary::Floor, quotient);
                let multiple = graph.multiply(whole, b);
                graph.subtract(a, multiple)
            }
            ("log10", &[a]) => {
                let logarithm = graph.unary(Unary::Log, a);
                graph.scale(1.0 / LN_10, logarithm)
            }
            ("dot", &[a, b]) if !has_vectors => graph.multiply(a, b),
            ("integral", &[of, over]) if Some(over) == time => graph.build(&Node::Accumulated(of), |id| id),
            ("delta", &[argument])
                if !graph.uses(argument).any(Uses::SPACE)
                    && let Some(time) = time =>
            {
                self.delta(Axis::Time, time, argument, expr, context)?
            }
            ("delta", [_, _, ..]) if !has_vectors => {
                return Err(self.error(
                    expr,
                    context,
                    "`delta` takes one argument for each coordinate of space",
                    "write it as in delta(x - x0)",
                ));
            }
            _ if has_vectors => return self.in_several_spaces(name, values, expr, context),
            _ => return self.in_space(name, values, expr, context),
        })
    }

    pub(super) fn derivative(&mut self, axis: Axis, of: Id, expr: &Expr, context: Context) -> Result<Id, Error> {
        let graph = &mut self.scope.graph;
        let id = graph.derivative(axis, of);
        let mut orders = std::collections::HashMap::new();
        for node in graph.within(&[id]) {
            let inner = graph.node(node).operands().map(|operand| orders[&operand]).max().unwrap_or(0);
            orders.insert(node, inner + usize::from(matches!(graph.node(node), Node::Derivative(..))));
        }
        if orders[&id] > HIGHEST_ORDER {
            return Err(self.error(
                expr,
                context,
                format!("derivatives go up to order {HIGHEST_ORDER}"),
                "give a lower derivative a state of its own",
            ));
        }
        Ok(id)
    }

    pub(super) fn at_point(
        &mut self,
        name: &str,
        arguments: &[Expr],
        expr: &Expr,
        context: Context,
    ) -> Result<Id, Error> {
        let spaces: Vec<_> = self.scope.spaces().into_iter().cloned().collect();
        let example = spaces.iter().map(|space| format!("{} = 0", space.name)).collect::<Vec<_>>().join(", ");
        let remedy =
            format!("a value at a point is written as in c({})", if spaces.is_empty() { "x = 0" } else { &example });
        let mut pairs = Vec::new();
        for argument in arguments {
            let Kind::Binding(coordinate, position) = &argument.kind else { continue };
            let Some(space) = spaces.iter().find(|space| space.name == *coordinate) else {
                return Err(self.error(expr, context, format!("`{coordinate}` is not a coordinate of space"), remedy));
            };
            pairs.push((space.id, self.position(position, context)?));
        }
        pairs.sort_unstable();
        if arguments.len() != spaces.len() || !pairs.iter().map(|pair| pair.0).eq(spaces.iter().map(|space| space.id)) {
            return Err(self.error(expr, context, "a point needs each coordinate of space once", remedy));
        }
        let of = self.name(name, expr, context)?;
        let graph = &mut self.scope.graph;
        if graph.uses(of).any(Uses::STATE) {
            let site = pde::site(graph, &pairs.iter().map(|pair| pair.1).collect::<Vec<_>>());
            return Ok(graph.build(&Node::At(of, site), |id| id));
        }
        let expanded = graph.expand(of);
        Ok(graph.substitute(expanded, &pairs))
    }

    /// A unit impulse is the derivative of a step, which the solver keeps in conservation form.
    pub(super) fn delta(
        &mut self,
        axis: Axis,
        coordinate: Id,
        argument: Id,
        expr: &Expr,
        context: Context,
    ) -> Result<Id, Error> {
        let graph = &mut self.scope.graph;
        let other = Uses::STATE | if axis == Axis::Time { Uses::SPACE } else { Uses::TIME };
        let Some(position) = graph
            .root(argument, coordinate)
            .filter(|&at| !graph.uses(argument).any(other) && !graph.uses(at).any(Uses::SPACE))
        else {
            return Err(self.error(
                expr,
                context,
                "`delta` takes one coordinate less a position",
                "write it as in delta(x - x0)",
            ));
        };
        let name = self.scope.coordinate(axis).map_or(String::new(), |own| own.name.clone());
        let at_centre = position == Id::ZERO && self.spec.symmetry() > 0;
        if self.scope.spaces().len() == 1 && axis != Axis::Time && !at_centre && self.ends(&name)?.contains(&position) {
            return Err(self.error(
                expr,
                context,
                "a point source cannot stand at an end of the domain",
                "give it as the flux in that end's condition, or extend the domain past it",
            ));
        }
        let graph = &mut self.scope.graph;
        let (step, slope) = (graph.binary(Binary::Less, Id::ZERO, argument), graph.partial(argument, coordinate));
        let impulse = graph.derivative(axis, step);
        Ok(graph.divide(impulse, slope))
    }

    /// The operators of space, which a sphere or a cylinder weighs.
    fn in_space(&mut self, name: &str, values: &[Id], expr: &Expr, context: Context) -> Result<Id, Error> {
        let Some(x) = self.scope.coordinate(X).cloned().filter(|x| values.get(1).is_none_or(|&over| over == x.id))
        else {
            return Err(self.error(
                expr,
                context,
                format!("`{name}` needs a coordinate to act along"),
                "declare one under [domain]; an integral over time is integral(f, t)",
            ));
        };
        let symmetry = self.spec.symmetry();
        let graph = &mut self.scope.graph;
        let power = graph.constant(symmetry.into());
        let weight = graph.power(x.id, power);
        let angle = SOLID_ANGLES[symmetry as usize];
        let of = if matches!(name, "grad" | "lap" | "dn") {
            self.derivative(X, values[0], expr, context)?
        } else {
            values[0]
        };
        let weighted = self.scope.graph.multiply(weight, of);
        Ok(match name {
            "grad" => of,
            "dn" => {
                let normal = self.scope.graph.symbol(Symbol::Normal(0));
                self.scope.graph.multiply(normal, of)
            }
            "div" | "lap" => {
                let divergence = self.derivative(X, weighted, expr, context)?;
                self.scope.graph.divide(divergence, weight)
            }
            "delta" => {
                let (impulse, area) = (self.delta(X, x.id, of, expr, context)?, self.scope.graph.scale(angle, weight));
                self.scope.graph.divide(impulse, area)
            }
            "integral" => {
                let integral = self.scope.graph.build(&Node::Integral(weighted), |id| id);
                self.scope.graph.scale(angle, integral)
            }
            _ => {
                let ends = self.ends(&x.name)?;
                let graph = &mut self.scope.graph;
                let raised = graph.constant(f64::from(symmetry + 1));
                let [low, high] = ends.map(|end| graph.power(end, raised));
                let (integral, volume) = (graph.build(&Node::Integral(weighted), |id| id), graph.subtract(high, low));
                let scaled = graph.multiply(raised, integral);
                graph.divide(scaled, volume)
            }
        })
    }
}

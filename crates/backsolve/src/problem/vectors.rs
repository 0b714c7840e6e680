//! The vector operators in two and three coordinates of space.
//!
//! A vector v is held as the scalar n·v, with n the symbols of the outward normal. So `grad(u)` and `dn(u)` are one
//! formula, a vector in a boundary condition is its outward component, and one left over elsewhere is an error.

use super::lower::{Context, Lowering};
use super::operators::SOLID_ANGLES;
use crate::error::Error;
use formula::syntax::{Expr, Kind};
use formula::{Axis, Id, Node, Symbol, Uses};
use pde::Place;

impl Lowering<'_> {
    pub(super) fn in_several_spaces(
        &mut self,
        name: &str,
        values: &[Id],
        expr: &Expr,
        context: Context,
    ) -> Result<Id, Error> {
        if ["delta", "integral", "mean"].contains(&name) {
            return self.over_volume(name, values, expr, context);
        }
        let mut sum = Id::ZERO;
        for axis in 0..self.scope.spaces().len() as u8 {
            let term = match (name, values) {
                ("grad" | "dn", &[of]) => {
                    let slope = self.slope(axis, of, expr, context)?;
                    let normal = self.scope.graph.symbol(Symbol::Normal(axis));
                    self.scope.graph.multiply(normal, slope)
                }
                ("lap", &[of]) => {
                    let slope = self.slope(axis, of, expr, context)?;
                    self.divergence(axis, slope, expr, context)?
                }
                ("div", &[of]) => {
                    let component = self.component(axis, of, expr, context)?;
                    self.divergence(axis, component, expr, context)?
                }
                ("dot", &[a, b]) => {
                    let (a, b) = (self.component(axis, a, expr, context)?, self.component(axis, b, expr, context)?);
                    self.scope.graph.multiply(a, b)
                }
                _ => Id::ZERO,
            };
            sum = self.scope.graph.add(sum, term);
        }
        Ok(sum)
    }

    /// A source, an integral or a mean, in which a radius weighs each volume.
    fn over_volume(&mut self, name: &str, values: &[Id], expr: &Expr, context: Context) -> Result<Id, Error> {
        let (spaces, weights): (Vec<_>, _) = (self.scope.spaces().into_iter().cloned().collect(), self.weights());
        if name == "delta" {
            let mut product = Id::ONE;
            for &argument in values {
                let axis = spaces.iter().position(|space| self.scope.graph.reads(argument, space.id)).unwrap_or(0);
                if values.iter().filter(|&&other| self.scope.graph.reads(other, spaces[axis].id)).count() > 1 {
                    let message = format!("`delta` has `{}` in two of its arguments", spaces[axis].name);
                    return Err(self.error(expr, context, message, "write it as in delta(x - x0, y - y0)"));
                }
                let impulse = self.delta(Axis::Space(axis as u8), spaces[axis].id, argument, expr, context)?;
                let share = self.scope.graph.divide(impulse, weights[axis]);
                product = self.scope.graph.multiply(product, share);
            }
            return Ok(product);
        }
        let &[of] = values else {
            let remedy =
                "integral(f) runs over the whole domain, integral(f, x = 0) over a side, and integral(f, t) over time";
            return Err(self.error(expr, context, "an integral cannot run along one of several coordinates", remedy));
        };
        if self.scope.graph.uses(of).any(Uses::NORMAL) {
            let remedy = "write out the components, or name a boundary to integrate over, as in integral(dn(u), x = 0)";
            return Err(self.error(expr, context, "this takes a number, not a vector", remedy));
        }
        Ok(self.integral(name, of, Id::ONE))
    }

    /// What a unit of each coordinate stands for.
    fn weights(&mut self) -> Vec<Id> {
        let spaces: Vec<(Id, i32)> = self.scope.spaces().iter().map(|own| (own.id, self.symmetry(&own.name))).collect();
        let graph = &mut self.scope.graph;
        let weight = |(coordinate, symmetry): (Id, i32)| {
            let power = graph.constant(symmetry.into());
            let weight = graph.power(coordinate, power);
            graph.scale(SOLID_ANGLES[symmetry as usize], weight)
        };
        spaces.into_iter().map(weight).collect()
    }

    /// The integral or the mean of a formula, over where `within` is 1.
    fn integral(&mut self, name: &str, of: Id, within: Id) -> Id {
        let (weights, graph) = (self.weights(), &mut self.scope.graph);
        let weight = weights.into_iter().fold(within, |product, weight| graph.multiply(product, weight));
        let [integral, volume] =
            [graph.multiply(weight, of), weight].map(|of| graph.build(&Node::Integral(of), |id| id));
        if name == "mean" { graph.divide(integral, volume) } else { integral }
    }

    /// The part of the boundary that an argument names, if it names one: `x = 0`, `boundary`, or a group of the mesh.
    pub(super) fn border(&mut self, over: &Expr, context: Context) -> Result<Option<Place>, Error> {
        let found = match (&over.kind, &self.spec.mesh) {
            _ if self.scope.spaces().len() < 2 => return Ok(None),
            (Kind::Name(name), _) if self.scope.named(name).is_some() => return Ok(None),
            (Kind::Name(name), Some(meshed)) => meshed.places(name).map(|places| places[0]),
            (Kind::Name(name), None) if name == "boundary" => Ok(Place::Boundary),
            (Kind::Binding(name, position), _) if let Some(Axis::Space(axis)) = self.scope.axis(name) => {
                let (ends, at) = (self.ends(name)?, self.position(position, context)?);
                let end = ends.iter().position(|&end| end == at).map(|end| 2 * usize::from(axis) + end);
                let is_side = |end: &usize| {
                    self.spec
                        .mesh
                        .as_ref()
                        .is_none_or(|own| own.mesh.boundaries().iter().any(|side| side.end == Some(*end)))
                };
                end.filter(is_side)
                    .map(Place::End)
                    .ok_or(("this is not a side of the domain".into(), "name an end of the coordinate's range".into()))
            }
            _ => return Ok(None),
        };
        found.map(Some).map_err(|(message, remedy)| self.error(over, context, message, remedy))
    }

    pub(super) fn over_border(&mut self, name: &str, of: Id, place: Place) -> Id {
        let known = self.scope.borders.iter().find(|border| border.1 == place).map(|border| border.0);
        let leaf = known.unwrap_or_else(|| self.scope.graph.fresh(Uses::SPACE));
        self.scope.borders.extend(known.is_none().then_some((leaf, place)));
        self.integral(name, of, leaf)
    }

    fn symmetry(&self, coordinate: &str) -> i32 {
        self.spec.domain.iter().find(|known| known.name.name == coordinate).map_or(0, |known| known.symmetry)
    }

    fn slope(&mut self, axis: u8, of: Id, expr: &Expr, context: Context) -> Result<Id, Error> {
        if self.scope.graph.uses(of).any(Uses::NORMAL) {
            return Err(self.error(expr, context, "this takes a number, not a vector", "write out the components"));
        }
        self.derivative(Axis::Space(axis), of, expr, context)
    }

    /// One axis' share of a divergence, which a radius weighs.
    fn divergence(&mut self, axis: u8, component: Id, expr: &Expr, context: Context) -> Result<Id, Error> {
        let coordinate = self.scope.spaces()[usize::from(axis)].clone();
        let symmetry = self.symmetry(&coordinate.name);
        let graph = &mut self.scope.graph;
        let power = graph.constant(symmetry.into());
        let weight = graph.power(coordinate.id, power);
        let weighted = graph.multiply(weight, component);
        let slope = self.derivative(Axis::Space(axis), weighted, expr, context)?;
        Ok(self.scope.graph.divide(slope, weight))
    }

    fn component(&mut self, axis: u8, vector: Id, expr: &Expr, context: Context) -> Result<Id, Error> {
        let graph = &mut self.scope.graph;
        let normal = graph.symbol(Symbol::Normal(axis));
        let (component, mut rest) = (graph.partial(vector, normal), [vector]);
        graph.rewrite(
            &mut rest,
            |graph, id| {
                if matches!(graph.node(id), Node::Symbol(Symbol::Normal(_))) { Id::ZERO } else { id }
            },
        );
        let hides_normal = |&id: &Id| graph.node(id).is_operator() && graph.uses(id).any(Uses::NORMAL);
        if graph.uses(component).any(Uses::NORMAL)
            || rest != [Id::ZERO]
            || graph.within(&[vector]).iter().any(hides_normal)
        {
            let remedy = "a vector is a sum of gradients, each times a number; otherwise write dx(...) + dy(...)";
            return Err(self.error(expr, context, "this takes a vector", remedy));
        }
        Ok(component)
    }
}

//! The vector operators in two and three coordinates of space.
//!
//! A vector v is held as the scalar n·v, with n the symbols of the outward normal. So `grad(u)` and `dn(u)` are one
//! formula, a vector in a boundary condition is its outward component, and one left over elsewhere is an error.

use super::lower::{Context, Lowering, SOLID_ANGLES};
use crate::error::Error;
use formula::syntax::Expr;
use formula::{Axis, Id, Node, Symbol, Uses};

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
        let spaces: Vec<_> = self.scope.spaces().into_iter().cloned().collect();
        let weight = |space: &super::scope::Variable| {
            let symmetry = self.symmetry(&space.name);
            let power = self.scope.graph.constant(symmetry.into());
            let weight = self.scope.graph.power(space.id, power);
            self.scope.graph.scale(SOLID_ANGLES[symmetry as usize], weight)
        };
        let weights: Vec<Id> = spaces.iter().map(weight).collect();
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
            let remedy = "integral(f) runs over the whole domain, and integral(f, t) over time";
            return Err(self.error(expr, context, "an integral cannot run along one of several coordinates", remedy));
        };
        let graph = &mut self.scope.graph;
        if graph.uses(of).any(Uses::NORMAL) {
            return Err(self.error(expr, context, "this takes a number, not a vector", "write out the components"));
        }
        let weight = weights.into_iter().fold(Id::ONE, |product, weight| graph.multiply(product, weight));
        let [integral, volume] =
            [graph.multiply(weight, of), weight].map(|of| graph.build(&Node::Integral(of), |id| id));
        Ok(if name == "mean" { graph.divide(integral, volume) } else { integral })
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

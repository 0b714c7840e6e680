//! The vector operators in two and three coordinates of space.
//!
//! A vector v is held as the scalar n·v, with n the symbols of the outward normal. So `grad(u)` and `dn(u)` are one
//! formula, a vector in a boundary condition is its outward component, and one left over elsewhere is an error.

use super::lower::{Context, Lowering};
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
                _ => return Err(self.one_space_only(&format!("`{name}`"), expr, context)),
            };
            sum = self.scope.graph.add(sum, term);
        }
        Ok(sum)
    }

    pub(super) fn one_space_only(&self, what: &str, expr: &Expr, context: Context) -> Error {
        let remedy =
            "spread a point source as a narrow bell; give readings at a point their coordinates under [[data]]";
        self.error(expr, context, format!("{what} needs a domain with one coordinate of space"), remedy)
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
        let declared = self.spec.domain.iter().find(|known| known.name.name == coordinate.name);
        let graph = &mut self.scope.graph;
        let power = graph.constant(declared.map_or(0, |known| known.symmetry).into());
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

//! Checks that need the whole problem.

use super::Problem;
use crate::error::Error;
use formula::{Axis, Id, Node, Symbol};
use report::significant;

impl Problem {
    /// Refuses an override that sets a number which nothing reads, since it is surely misspelt.
    pub(super) fn check_overrides(&self) -> Result<(), Error> {
        let words =
            |text: &str| text.split(|c: char| !c.is_alphanumeric() && c != '_').map(String::from).collect::<Vec<_>>();
        for (index, set) in self.source.overrides.iter().enumerate() {
            let Some((name, value)) = set.trim().strip_prefix("define.").and_then(|rest| rest.split_once('=')) else {
                continue;
            };
            let others = self.source.overrides.iter().enumerate().filter(|other| other.0 != index).map(|other| other.1);
            let name = name.trim();
            if value.trim().parse::<f64>().is_ok()
                && !name.contains('.')
                && !others.chain([&self.source.text]).any(|text| words(text).iter().any(|word| word == name))
            {
                let known = self
                    .spec
                    .definitions
                    .iter()
                    .map(|definition| &definition.0.name[..])
                    .filter(|known| *known != name);
                return Err(Error::input(
                    format!("cannot set `{set}`: nothing reads `{name}`"),
                    crate::error::suggestion(name, known).unwrap_or_default(),
                ));
            }
        }
        Ok(())
    }

    /// An error for each unknown that stands in no formula.
    pub(crate) fn idle_unknowns(&self) -> Vec<Error> {
        if self.spec.model.is_some() {
            return Vec::new();
        }
        let formulas: Vec<Id> = self
            .equations
            .formulas()
            .into_iter()
            .chain(self.quantities.iter().map(|quantity| quantity.formula))
            .collect();
        let graph = &self.scope.graph;
        let used: Vec<&Node> = graph
            .within(&formulas)
            .into_iter()
            .map(|id| graph.node(id))
            .filter(|node| matches!(node, Node::Symbol(_)))
            .collect();
        let idle = self
            .scope
            .parameters
            .iter()
            .enumerate()
            .filter(|(index, _)| !used.contains(&&Node::Symbol(Symbol::Parameter(*index))));
        let error = |name: &super::spec::Name| {
            name.origin.error(
                &self.source,
                format!("the unknown `{}` has no effect on any equation or formula", name.name),
                "use it, or remove it",
            )
        };
        let own = |quantity: &&super::Quantity| self.scope.sought.iter().all(|sought| sought.name() != quantity.name);
        let defined = self
            .quantities
            .iter()
            .filter(own)
            .map(|quantity| quantity.formula)
            .chain(self.series.iter().map(|series| series.formula));
        let nodes = graph.within(&self.equations.formulas().into_iter().chain(defined).collect::<Vec<_>>());
        let is_called = |sought: &&super::Sought| {
            nodes.iter().any(|&id| matches!(graph.node(id), Node::Call(call) if call.function == sought.called()))
        };
        let uncalled = self.scope.sought.iter().filter(|sought| !is_called(sought)).map(|sought| &sought.declared.name);
        idle.filter_map(|(_, parameter)| parameter.declared.as_ref()).chain(uncalled).map(error).collect()
    }

    /// Refuses a table that the equations would read beyond its rows, in a run up to `last_time`.
    pub(crate) fn check_coverage(&self, last_time: f64) -> Result<(), Error> {
        let graph = &self.scope.graph;
        let at_start: Vec<Id> = self
            .equations
            .conditions
            .iter()
            .filter(|own| own.place == pde::Place::Start)
            .map(|own| own.equation.residual)
            .collect();
        let at_ends: Vec<Id> = self
            .equations
            .conditions
            .iter()
            .filter(|own| own.place != pde::Place::Start)
            .map(|own| own.equation.residual)
            .collect();
        for &(axis, [low, high]) in &self.ranges {
            let (exempt, high) = if axis == Axis::Time { (&at_start, last_time) } else { (&at_ends, high) };
            let formulas: Vec<Id> =
                self.equations.formulas().into_iter().filter(|formula| !exempt.contains(formula)).collect();
            // A table under an `if` may never be read where it has no rows.
            for id in graph.reachable(&formulas, |_, node| !matches!(node, Node::Select(..) | Node::At(..))) {
                let Node::Call(call) = graph.node(id) else { continue };
                let along = call
                    .arguments
                    .last()
                    .is_some_and(|&last| *graph.node(last) == Node::Symbol(Symbol::Coordinate(axis)));
                let Some(table) = self
                    .scope
                    .coverage
                    .iter()
                    .find(|table| along && table.function == call.function && (high - low).is_finite())
                else {
                    continue;
                };
                let slack = 1e-9 * (table.span[1] - table.span[0]).min(high - low);
                if call.arguments.len() == 1 && (low < table.span[0] - slack || high > table.span[1] + slack) {
                    let [from, to, low, high] =
                        [table.span[0], table.span[1], low, high].map(|value| significant(value, 6));
                    let message = format!(
                        "the table `{}` runs from {from} to {to}, but is needed from {low} to {high}",
                        table.name.name
                    );
                    return Err(table.name.origin.error(
                        &self.source,
                        message,
                        "extend the table, or add outside = \"hold\", \"zero\" or \"linear\"",
                    ));
                }
            }
        }
        Ok(())
    }
}

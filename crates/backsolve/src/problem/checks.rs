//! Checks that need the whole problem.

use super::Problem;
use super::spec::Name;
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
        let error = |name: &Name| {
            let message = format!("the unknown `{}` has no effect on any equation or formula", name.name);
            name.origin.error(&self.source, message, "use it, or remove it")
        };
        self.idle_numbers().chain(self.idle_functions()).map(error).collect()
    }

    /// Every node of the equations and of these other formulas.
    fn nodes_with(&self, others: impl Iterator<Item = Id>) -> Vec<&Node> {
        let formulas: Vec<Id> = self.equations.formulas().into_iter().chain(others).collect();
        self.scope.graph.within(&formulas).into_iter().map(|id| self.scope.graph.node(id)).collect()
    }

    fn idle_numbers(&self) -> impl Iterator<Item = &Name> {
        let mut used = self.nodes_with(self.quantities.iter().map(|quantity| quantity.formula));
        used.retain(|node| matches!(node, Node::Symbol(_)));
        let is_idle = move |&j: &usize| !used.contains(&&Node::Symbol(Symbol::Parameter(j)));
        (0..self.scope.parameters.len()).filter(is_idle).filter_map(|j| self.scope.parameters[j].declared.as_ref())
    }

    fn idle_functions(&self) -> impl Iterator<Item = &Name> {
        // A function is a quantity by itself, which counts as a use only if it has readings.
        let others =
            self.quantities.iter().filter(|own| self.scope.sought.iter().all(|sought| sought.name() != own.name));
        let used = self.nodes_with(others.map(|own| own.formula).chain(self.series.iter().map(|own| own.formula)));
        let is_called = move |function: usize| {
            used.iter().any(|node| matches!(node, Node::Call(call) if call.function == function))
        };
        self.scope.sought.iter().filter(move |own| !is_called(own.called())).map(|own| &own.declared.name)
    }

    /// Refuses a table that the equations would read beyond its rows, in a run up to `last_time`.
    pub(crate) fn check_coverage(&self, last_time: f64) -> Result<(), Error> {
        let graph = &self.scope.graph;
        for &(axis, [low, high]) in &self.ranges {
            let (is_time, conditions) = (axis == Axis::Time, self.equations.conditions.iter());
            let high = if is_time { last_time } else { high };
            // A condition at the start holds at one time only, and one at an end at one place.
            let exempt: Vec<Id> = conditions
                .filter(|own| (own.place == pde::Place::Start) == is_time)
                .map(|own| own.equation.residual)
                .collect();
            let formulas: Vec<Id> =
                self.equations.formulas().into_iter().filter(|formula| !exempt.contains(formula)).collect();
            // A table under an `if` may never be read where it has no rows.
            for id in graph.reachable(&formulas, |_, node| !matches!(node, Node::Select(..) | Node::At(..))) {
                let Node::Call(call) = graph.node(id) else { continue };
                let is_along =
                    matches!(call.arguments[..], [only] if *graph.node(only) == Node::Symbol(Symbol::Coordinate(axis)));
                let table = self.scope.coverage.iter().find(|table| table.function == call.function);
                let Some(table) = table.filter(|_| is_along && (high - low).is_finite()) else { continue };
                let slack = 1e-9 * (table.span[1] - table.span[0]).min(high - low);
                if low < table.span[0] - slack || high > table.span[1] + slack {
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

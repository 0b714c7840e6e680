//! Checks that need the whole problem, and the account that `backsolve check` prints.

use super::spec::Definition;
use super::{Problem, Role, Series, Sigma};
use crate::error::Error;
use crate::solution::summary::columns;
use formula::syntax::Holds;
use formula::{Axis, Id, Node, Symbol};
use report::{printable, significant};

impl Problem {
    /// An error at the definition of a series' quantity, or else at its table.
    pub(crate) fn at_definition(&self, series: &Series, message: String, remedy: &str) -> Error {
        match self.spec.definitions.iter().find(|definition| definition.0.name == series.quantity) {
            Some((_, Definition::Formula { body, .. })) => body.error(&self.source, message, remedy),
            _ => series.origin.error(&self.source, message, remedy),
        }
    }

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

    /// Checks all that can be checked short of a fit, and says what was understood.
    pub fn check(&self) -> Result<String, Error> {
        let reason = self.reason_for_network();
        let by_network = self.asks_for_network() || reason.is_some();
        let experiments = if by_network {
            self.rehearse_network(&crate::calibrate::readings::Readings::new(self))?.settings.rows
        } else if self.spec.model.is_some() || self.scope.parameters.is_empty() || self.series.is_empty() {
            (!self.spec.states.is_empty())
                .then(|| self.compile(&mut self.scope.graph.clone(), &mut []))
                .transpose()
                .map(|_| 0)?
        } else {
            self.rehearse()?
        };
        let kind = match (
            self.equations.fields.is_empty(),
            self.equations.lumped.is_empty(),
            self.equations.start.is_some(),
        ) {
            (true, true, _) => "Formulas, fitted directly",
            (true, _, true) => "Ordinary differential and algebraic equations",
            (true, _, false) => "Algebraic equations",
            (false, _, true) if self.scope.spaces().len() > 1 => "Equations in space and time",
            (false, _, false) if self.scope.spaces().len() > 1 => "Steady equations in space",
            (false, _, true) => "Equations in one dimension of space and in time",
            (false, _, false) => "Steady equations in one dimension of space",
        };
        let kind = self.spec.model.as_ref().map_or(kind.into(), super::Model::description);
        let mut sections = vec![format!(
            "{kind}{}.\n",
            if experiments > 1 { format!(", in {experiments} experiments") } else { String::new() }
        )];
        let because = reason.map_or(String::new(), |reason| format!(", because {reason}"));
        sections.extend(by_network.then(|| format!("The states will be a physics-informed network{because}.\n")));
        sections.extend(self.has_random_unknowns().then(|| self.describe_study()).transpose()?);
        sections.extend(self.describe_mesh());
        let mut add = |headings: &[&str], rows: Vec<Vec<String>>| {
            sections.extend((!rows.is_empty()).then(|| columns(headings, &rows)))
        };
        let mut states = self.spec.states.iter().map(|state| format!("equation of {}", state.0.name));
        let line = |(line, statement): (usize, &formula::syntax::Statement)| {
            let role = match self.equations.conditions.iter().find(|own| own.equation.line == line).map(|own| own.place)
            {
                _ if statement.holds == Holds::Everywhere => states.next().unwrap_or_default(),
                Some(pde::Place::Start) => "initial condition".into(),
                Some(_) => "boundary condition".into(),
                None => "jump".into(),
            };
            vec![
                role,
                self.spec.equations.text[statement.span.clone()].split_whitespace().collect::<Vec<_>>().join(" "),
            ]
        };
        add(&["line", ""], self.statements.iter().enumerate().map(line).collect());
        let unknown = |own: &super::Parameter| {
            vec![own.name.clone(), significant(own.guess, 6), own.range.map(|end| significant(end, 6)).join(" to ")]
        };
        let function = |own: &super::Sought| {
            let arguments: Vec<&str> = own.declared.of.iter().map(|of| &of.name[..]).collect();
            vec![
                format!("{}({})", own.name(), arguments.join(", ")),
                significant(own.declared.guess, 6),
                own.declared.range.map(|end| significant(end, 6)).join(" to "),
            ]
        };
        let numbers = self.scope.parameters.iter().filter(|own| own.function.is_none());
        add(
            &["unknown", "guess", "range"],
            numbers.map(unknown).chain(self.scope.sought.iter().map(function)).collect(),
        );
        add(
            &["table", "quantity", "readings", "where", "sigma"],
            self.series.iter().map(|series| self.describe_series(series)).collect(),
        );
        sections.extend(self.warnings.iter().chain(&self.notes()).map(|note| printable(note) + "\n"));
        Ok(sections.join("\n"))
    }

    fn describe_series(&self, series: &Series) -> Vec<String> {
        let span = |variable: &super::scope::Variable| {
            let column = series.points.column(variable.symbol)?;
            let ends = [f64::min, f64::max].map(|pick| column.iter().copied().fold(f64::NAN, pick));
            let [low, high] = ends.map(|end| {
                self.scope.labels.label(&variable.name, end).map_or_else(|| significant(end, 4), String::from)
            });
            Some(if low == high {
                format!("{} = {low}", variable.name)
            } else {
                format!("{} from {low} to {high}", variable.name)
            })
        };
        let sigma = match (series.role, &series.sigma) {
            (Role::Validate | Role::LowFidelity | Role::Outlying, _) => "(not fitted)",
            (_, Sigma::Unstated) => "to be estimated",
            _ => "stated",
        };
        let places = self.scope.variables.iter().filter_map(span).collect::<Vec<_>>().join(", ");
        vec![series.file.clone(), series.quantity.clone(), series.values.len().to_string(), places, sigma.into()]
    }
}

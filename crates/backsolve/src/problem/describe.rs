//! What was understood of a problem, as `backsolve check` prints it.

use super::{Problem, Role, Series, Sigma};
use crate::text::columns;
use formula::syntax::{Holds, Statement};
use report::{printable, significant};

impl Problem {
    /// The first sentence: what kind of model this is.
    pub(crate) fn describe_kind(&self, experiments: usize) -> String {
        let equations = &self.equations;
        let kind = match (equations.fields.is_empty(), equations.lumped.is_empty(), equations.start.is_some()) {
            (true, true, _) => "Formulas, fitted directly",
            (true, _, true) => "Ordinary differential and algebraic equations",
            (true, _, false) => "Algebraic equations",
            (false, _, true) if self.scope.spaces().len() > 1 => "Equations in space and time",
            (false, _, false) if self.scope.spaces().len() > 1 => "Steady equations in space",
            (false, _, true) => "Equations in one dimension of space and in time",
            (false, _, false) => "Steady equations in one dimension of space",
        };
        let kind = self.spec.model.as_ref().map_or(kind.into(), super::Model::description);
        let count = if experiments > 1 { format!(", in {experiments} experiments") } else { String::new() };
        format!("{kind}{count}.\n")
    }

    /// A section each on the mesh, the lines, the unknowns and the tables, and one for each note.
    pub(crate) fn describe_parts(&self) -> Vec<String> {
        let series = self.series.iter().map(|series| self.describe_series(series)).collect();
        let tables: [(&[&str], Vec<Vec<String>>); 3] = [
            (&["line", ""], self.describe_lines()),
            (&["unknown", "guess", "range"], self.describe_unknowns()),
            (&["table", "quantity", "readings", "where", "sigma"], series),
        ];
        let mut sections = self.describe_mesh();
        sections
            .extend(tables.iter().filter(|(_, rows)| !rows.is_empty()).map(|(headings, rows)| columns(headings, rows)));
        sections.extend(self.warnings.iter().chain(&self.notes()).map(|note| printable(note) + "\n"));
        sections
    }

    fn describe_lines(&self) -> Vec<Vec<String>> {
        let mut states = self.spec.states.iter().map(|state| format!("equation of {}", state.0.name));
        let row = |(line, statement): (usize, &Statement)| {
            let condition = self.equations.conditions.iter().find(|own| own.equation.line == line);
            let role = match condition.map(|own| own.place) {
                _ if statement.holds == Holds::Everywhere => states.next().unwrap_or_default(),
                Some(pde::Place::Start) => "initial condition".into(),
                Some(_) => "boundary condition".into(),
                None => "jump".into(),
            };
            let words: Vec<&str> = self.spec.equations.text[statement.span.clone()].split_whitespace().collect();
            vec![role, words.join(" ")]
        };
        self.statements.iter().enumerate().map(row).collect()
    }

    fn describe_unknowns(&self) -> Vec<Vec<String>> {
        let row = |name: String, guess: f64, range: [f64; 2]| {
            vec![name, significant(guess, 6), range.map(|end| significant(end, 6)).join(" to ")]
        };
        let numbers = self.scope.numbers();
        let functions = self.scope.sought.iter().map(|own| {
            let arguments: Vec<&str> = own.declared.of.iter().map(|of| &of.name[..]).collect();
            row(format!("{}({})", own.name(), arguments.join(", ")), own.declared.guess, own.declared.range)
        });
        numbers.map(|own| row(own.name.clone(), own.guess, own.range)).chain(functions).collect()
    }

    fn describe_series(&self, series: &Series) -> Vec<String> {
        let span = |variable: &super::scope::Variable| {
            let column = series.points.column(variable.symbol)?;
            let ends = [f64::min, f64::max].map(|pick| column.iter().copied().fold(f64::NAN, pick));
            let [low, high] = ends.map(|end| self.scope.labels.shown(&variable.name, end, 4));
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

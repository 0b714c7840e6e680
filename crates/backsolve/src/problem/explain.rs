//! The solver's complaints, put into the user's terms and placed in the problem's text.

use super::Problem;
use super::Series;
use super::spec::Definition;
use crate::error::{Error, Errors};
use formula::Axis;
use formula::syntax::Holds;
use pde::{Failure, Fault, Place};

impl Problem {
    /// An error at the definition of a series' quantity, or else at its table.
    pub(crate) fn at_definition(&self, series: &Series, message: String, remedy: &str) -> Error {
        match self.spec.definitions.iter().find(|definition| definition.0.name == series.quantity) {
            Some((_, Definition::Formula { body, .. })) => body.error(&self.source, message, remedy),
            _ => series.origin.error(&self.source, message, remedy),
        }
    }

    pub(crate) fn at_line(&self, line: usize, message: impl Into<String>, remedy: impl Into<String>) -> Error {
        match self.statements.get(line) {
            Some(statement) => self.spec.equations.error(&self.source, &statement.span, message, remedy),
            None => Error::input(message, remedy),
        }
    }

    /// The state whose equation stands on a line.
    fn owner(&self, line: usize) -> &str {
        let earlier =
            self.statements.iter().take(line).filter(|statement| statement.holds == Holds::Everywhere).count();
        self.spec.states.get(earlier).map_or("u", |state| &state.0.name)
    }

    /// An end of a coordinate as a condition names it: `at x = 0`.
    fn end_in_words(&self, axis: Axis, end: usize) -> String {
        let name = self.scope.coordinate(axis).map(|own| &own.name);
        let coordinate = self.spec.domain.iter().find(|own| Some(&own.name.name) == name);
        coordinate.map_or(String::new(), |own| {
            format!("at {} = {}", own.name.name, own.ends[end].text.text.trim_end_matches(".0"))
        })
    }

    pub(crate) fn explain_faults(&self, faults: Vec<Fault>) -> Error {
        let mut errors = Errors::default();
        for fault in faults {
            errors.add(match fault {
                Fault::Missing { line, place, rate } => {
                    let (message, remedy) = self.missing_condition(self.owner(line), place, rate);
                    let pinn = "; where conditions are unknown, set method = \"pinn\" under [options]";
                    self.at_line(line, message, remedy + pinn)
                }
                Fault::Surplus { line } => self.at_line(
                    line,
                    "no equation can take this condition",
                    "remove it: a state takes one initial condition for each order in time, one condition at each end \
                     or side if it diffuses, one at its inflow if it only drifts, and none if space is periodic",
                ),
                Fault::Unsupported { line, what } => self.at_line(
                    line,
                    format!("the solver cannot take {what}"),
                    "give the inner quantity a state and an equation of its own",
                ),
            });
        }
        errors.check().err().unwrap_or_else(|| Error::input("the equations cannot be solved", ""))
    }

    /// The message and the remedy for a state, or for its `rate`, that has no condition at a place.
    fn missing_condition(&self, state: &str, place: Place, rate: bool) -> (String, String) {
        let (lacking, remedy) = match (place, &self.spec.mesh) {
            (Place::Start, _) => {
                let subject = if rate { format!("dt({state})") } else { state.into() };
                let remedy = format!("add a line such as `{subject} = 0  {}`", self.end_in_words(Axis::Time, 0));
                return (format!("`{subject}` has no initial condition"), remedy);
            }
            (Place::End(end), _) => {
                let at = self.end_in_words(Axis::Space(end as u8 / 2), end % 2);
                let remedy = format!("add a value or a flux, such as `{state} = 0  {at}` or `dn({state}) = 0  {at}`");
                (at, remedy)
            }
            (Place::Group(group), Some(meshed)) => {
                let name = &meshed.mesh.groups()[group];
                let remedy = format!(
                    "add a value or a flux, such as `{state} = 0  on {name}`; \
                     `dn({state}) = 0  on boundary` closes all that no other line covers"
                );
                (format!("on `{name}`"), remedy)
            }
            (_, Some(_)) => (
                "on the part of the boundary that is in no group".into(),
                format!("add a line such as `dn({state}) = 0  on boundary`, which holds wherever no other line does"),
            ),
            (_, None) => (
                "at its inflow".into(),
                format!("add a line such as `{state} = 0  {}`", self.end_in_words(Axis::Space(0), 0)),
            ),
        };
        (format!("this equation has no condition {lacking}"), remedy)
    }

    /// Why the solver failed `when`, which names the values of the unknowns. What points at a mistake in the
    /// problem is an error of input, and the rest are errors of convergence.
    pub(crate) fn explain_failure(&self, failure: &Failure, when: &str) -> Error {
        let time = self.scope.coordinate(Axis::Time).map_or("t", |time| &time.name);
        let [start, end] = self.range(Axis::Time).unwrap_or_default();
        let moment = |at: f64| {
            format!("{time} = {}", report::significant(if at - start < 1e-12 * (end - start) { start } else { at }, 5))
        };
        match *failure {
            Failure::NotFinite { line, time } => {
                let tables = if self.scope.coverage.is_empty() {
                    ""
                } else {
                    ", and a table that is read outside its rows (see `outside`)"
                };
                let message = format!(
                    "this line is NaN or infinite {when}{}",
                    time.map_or(String::new(), |at| format!(", at {}", moment(at)))
                );
                self.at_line(line, message, format!("look for a division by zero, a logarithm or root of a negative number{tables}; or change the guess"))
            }
            Failure::Outflow(line) => self.at_line(
                line,
                format!("this condition stands where the flow leaves the domain {when}"),
                "a state that does not diffuse takes its condition where the flow enters",
            ),
            Failure::Inflow(line) => self.at_line(
                line,
                format!("this equation has no condition where its flow enters the domain {when}"),
                format!("add a line such as `{} = 0  on boundary`, which holds at the inflow only", self.owner(line)),
            ),
            Failure::TooLarge(bytes) => Error::input(
                format!(
                    "this run would need about {:.0} GB of memory, and the machine has {:.0}",
                    bytes / 1e9,
                    pde::memory() / 1e9
                ),
                "use a coarser mesh, fewer `cells` or a lower `order` under [options], or a smaller `size` for unknown functions",
            ),
            Failure::Backward(line) => self.at_line(
                line,
                format!("the diffusion in this equation is negative {when}"),
                "check the signs of its terms, and give coefficients range = [0, inf]",
            ),
            Failure::Outside if self.scope.spaces().len() > 1 => Error::input(
                format!("a point source, or a point at which a formula reads a state, lies outside the domain {when}"),
                "check the places in `delta(...)` and in values such as u(x = 0, y = 0), and the ranges of unknowns among them",
            ),
            Failure::Outside => Error::input(
                format!("a point lies outside the domain, or its ends are out of order, {when}"),
                "check the positions that depend on unknowns and inputs",
            ),
            Failure::Reported { ref message, remedy, is_fatal: true } => Error::input(message, remedy),
            Failure::Reported { ref message, remedy, .. } => Error::convergence(format!("{when}, {message}"), remedy),
            Failure::Singular => Error::convergence(
                format!("the equations do not fix the states {when}"),
                "look for a coefficient that is zero, an algebraic equation that lacks its state, or a steady state with fluxes alone on its boundary",
            ),
            Failure::Diverged => Error::convergence(
                format!("no steady or initial state was found {when}"),
                "change the guesses, or give a rough state with options.first_guess = { u = \"...\" }",
            ),
            Failure::Stuck(at) => Error::convergence(
                format!("the solution cannot be followed past {} {when}", moment(at)),
                "it may blow up there: check the signs of the terms, and the guesses",
            ),
            Failure::Chatters(at) => Error::convergence(
                format!("a switch flips back and forth without end at {} {when}", moment(at)),
                "give it two thresholds with `when`, or smooth it with tanh",
            ),
        }
    }
}

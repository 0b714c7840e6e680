//! The solver's complaints, put into the user's terms and placed in the problem's text.

use super::Problem;
use super::Series;
use super::spec::Definition;
use crate::error::{Error, ErrorKind, Errors};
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

    pub(crate) fn explain_faults(&self, faults: Vec<Fault>) -> Error {
        let place = |axis: Axis, end: usize| {
            let coordinate = self
                .spec
                .domain
                .iter()
                .find(|known| self.scope.coordinate(axis).is_some_and(|own| own.name == known.name.name));
            coordinate.map_or(String::new(), |known| {
                format!("at {} = {}", known.name.name, known.ends[end].text.text.trim_end_matches(".0"))
            })
        };
        let pinn = "; where conditions are unknown, set method = \"pinn\" under [options]";
        let explain = |fault: Fault| {
            match fault {
            Fault::Missing { line, place: Place::Start, rate } => {
                let subject = if rate { format!("dt({})", self.owner(line)) } else { self.owner(line).into() };
                self.at_line(line, format!("`{subject}` has no initial condition"), format!("add a line such as `{subject} = 0  {}`{pinn}", place(Axis::Time, 0)))
            }
            Fault::Missing { line, place: Place::End(end), .. } => {
                let (owner, at) = (self.owner(line), place(Axis::Space(end as u8 / 2), end % 2));
                self.at_line(line, format!("this equation has no condition {at}"), format!("add a value or a flux, such as `{owner} = 0  {at}` or `dn({owner}) = 0  {at}`{pinn}"))
            }
            Fault::Missing { line, place: Place::Group(group), .. } if let Some(meshed) = &self.spec.mesh => {
                let (owner, name) = (self.owner(line), &meshed.mesh.groups()[group]);
                self.at_line(line, format!("this equation has no condition on `{name}`"), format!("add a value or a flux, such as `{owner} = 0  on {name}`; `dn({owner}) = 0  on boundary` closes all that no other line covers{pinn}"))
            }
            Fault::Missing { line, .. } if self.spec.mesh.is_some() => self.at_line(line, "this equation has no condition on the part of the boundary that is in no group", format!("add a line such as `dn({}) = 0  on boundary`, which holds wherever no other line does{pinn}", self.owner(line))),
            Fault::Missing { line, .. } => self.at_line(line, "this equation has no condition at its inflow", format!("add a line such as `{} = 0  {}`{pinn}", self.owner(line), place(Axis::Space(0), 0))),
            Fault::Surplus { line } => self.at_line(line, "no equation can take this condition", "remove it: a state takes one initial condition for each order in time, one condition at each end or side if it diffuses, one at its inflow if it only drifts, and none if space is periodic"),
            Fault::Unsupported { line, what } => self.at_line(line, format!("the solver cannot take {what}"), "give the inner quantity a state and an equation of its own"),
        }
        };
        let mut errors = Errors::default();
        faults.into_iter().map(explain).for_each(|error| errors.add(error));
        errors.check().err().unwrap_or_else(|| Error::input("the equations cannot be solved", ""))
    }

    /// Why the solver failed `when`, which names the values of the unknowns.
    pub(crate) fn explain_failure(&self, failure: &Failure, when: &str) -> Error {
        let time = self.scope.coordinate(Axis::Time).map_or("t", |time| &time.name);
        let [start, end] = self.range(Axis::Time).unwrap_or_default();
        let moment = |at: f64| {
            format!("{time} = {}", report::significant(if at - start < 1e-12 * (end - start) { start } else { at }, 5))
        };
        let error = match *failure {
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
                return self.at_line(line, message, format!("look for a division by zero, a logarithm or root of a negative number{tables}; or change the guess"));
            }
            Failure::Outflow(line) => {
                return self.at_line(
                    line,
                    format!("this condition stands where the flow leaves the domain {when}"),
                    "a state that does not diffuse takes its condition where the flow enters",
                );
            }
            Failure::Inflow(line) => {
                return self.at_line(
                    line,
                    format!("this equation has no condition where its flow enters the domain {when}"),
                    format!(
                        "add a line such as `{} = 0  on boundary`, which holds at the inflow only",
                        self.owner(line)
                    ),
                );
            }
            Failure::TooLarge(bytes) => {
                return Error::input(
                    format!(
                        "this run would need about {:.0} GB of memory, and the machine has {:.0}",
                        bytes / 1e9,
                        pde::memory() / 1e9
                    ),
                    "use a coarser mesh, fewer `cells` or a lower `order` under [options], or a smaller `size` for unknown functions",
                );
            }
            Failure::Backward(line) => {
                return self.at_line(
                    line,
                    format!("the diffusion in this equation is negative {when}"),
                    "check the signs of its terms, and give coefficients range = [0, inf]",
                );
            }
            Failure::Outside if self.scope.spaces().len() > 1 => {
                return Error::input(
                    format!(
                        "a point source, or a point at which a formula reads a state, lies outside the domain {when}"
                    ),
                    "check the places in `delta(...)` and in values such as u(x = 0, y = 0), and the ranges of unknowns among them",
                );
            }
            Failure::Outside => {
                return Error::input(
                    format!("a point lies outside the domain, or its ends are out of order, {when}"),
                    "check the positions that depend on unknowns and inputs",
                );
            }
            Failure::Reported { ref message, remedy, is_fatal: true } => return Error::input(message, remedy),
            Failure::Reported { ref message, remedy, .. } => Error::input(format!("{when}, {message}"), remedy),
            Failure::Singular => Error::input(
                format!("the equations do not fix the states {when}"),
                "look for a coefficient that is zero, an algebraic equation that lacks its state, or a steady state with fluxes alone on its boundary",
            ),
            Failure::Diverged => Error::input(
                format!("no steady or initial state was found {when}"),
                "change the guesses, or give a rough state with options.first_guess = { u = \"...\" }",
            ),
            Failure::Stuck(at) => Error::input(
                format!("the solution cannot be followed past {} {when}", moment(at)),
                "it may blow up there: check the signs of the terms, and the guesses",
            ),
            Failure::Chatters(at) => Error::input(
                format!("a switch flips back and forth without end at {} {when}", moment(at)),
                "give it two thresholds with `when`, or smooth it with tanh",
            ),
        };
        Error { kind: ErrorKind::Convergence, ..error }
    }
}

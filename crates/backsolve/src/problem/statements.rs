//! The lines under `equations`, sorted into equations, conditions and jumps; and the solver's
//! complaints about them, put into the user's terms.

use super::lower::{Context, Lowering};
use super::spec::{MOST_ENTRIES, Spec};
use super::{Problem, Source};
use crate::error::{Error, ErrorKind, Errors, listed};
use formula::syntax::{self, Expr, Holds, Kind, Statement};
use formula::{Axis, Binary, Id, Node, Uses};
use pde::{Condition, Equation, Equations, Failure, Fault, Jump, Place, Space, State, Trigger};

const X: Axis = Axis::Space(0);

pub fn parse(source: &Source, spec: &Spec) -> Result<Vec<Statement>, Error> {
    let (statements, found) = syntax::statements(&spec.equations.text);
    let mut errors = Errors::default();
    for error in found.into_iter().take(20) {
        errors.add(spec.equations.error(source, &error.span, error.message, error.remedy));
    }
    if let Some(surplus) = statements.get(MOST_ENTRIES) {
        let message = format!("there may be {MOST_ENTRIES} equations and conditions, not {}", statements.len());
        errors.add(spec.equations.error(source, &surplus.span, message, "keep schedules in tables under [define]"));
    }
    errors.check().map(|()| statements)
}

/// Whether the only coordinate could be stepped through like time, as along a plug-flow reactor:
/// every condition stands at its start.
pub fn can_march(spec: &Spec, statements: &[Statement]) -> bool {
    let [coordinate] = &spec.domain[..] else { return false };
    let at_start = |statement: &Statement| match &statement.holds {
        Holds::Everywhere | Holds::When(_) => true,
        Holds::At(_, _, positions) => positions.iter().all(|position| position.kind == coordinate.ends[0].expr.kind),
        Holds::On(..) => false,
    };
    let plain = coordinate.name.name != "t" && !coordinate.periodic && coordinate.symmetry == 0;
    plain
        && spec.states.iter().all(|state| state.1.is_none())
        && statements.iter().all(at_start)
        && statements.len() > spec.states.len()
}

pub fn equations(lowering: &mut Lowering, statements: &[Statement]) -> Result<Equations, Error> {
    let (spec, source) = (lowering.spec, lowering.source);
    let mut errors = Errors::default();
    let mut equations = Equations {
        mesh: spec.mesh.as_ref().map(|meshed| meshed.mesh.clone()),
        regions: lowering.scope.regions.iter().map(|region| region.1).collect(),
        ..Equations::default()
    };
    for coordinate in &spec.domain {
        let ends = lowering.ends(&coordinate.name.name)?;
        let [low, high] = ends.map(|end| lowering.scope.graph.value(end));
        if low.zip(high).is_some_and(|(low, high)| !(high - low > 0.0 && (high - low).is_finite()))
            || (coordinate.symmetry > 0 && low < Some(0.0) && low.is_some())
        {
            return Err(coordinate.name.origin.error(
                source,
                format!("the range of `{}` is empty or impossible", coordinate.name.name),
                "give two finite ends, the lower first; a radius starts at 0 or above",
            ));
        }
        let axis = lowering.scope.axis(&coordinate.name.name);
        if let Some(Axis::Space(_)) = axis {
            equations.spaces.push(Space {
                ends,
                periodic: coordinate.periodic,
                centre: coordinate.symmetry > 0 && low == Some(0.0),
            });
        } else if axis == Some(Axis::Time) {
            equations.start = Some(ends[0]);
        }
    }
    let mut states = spec.states.iter().map(|state| &state.0);
    for (line, statement) in statements.iter().enumerate() {
        if errors.is_full() {
            break;
        }
        let mut reader = Reader { lowering, equations: &mut equations, statement, line };
        errors.keep(match &statement.holds {
            Holds::Everywhere => reader.equation(states.next().map(|state| &state.name[..])),
            Holds::On(names, span) if let Some(meshed) = &spec.mesh => match meshed.places(names) {
                Ok(places) => places.into_iter().try_for_each(|place| reader.condition(place)),
                Err((message, remedy)) => Err(spec.equations.error(source, span, message, remedy)),
            },
            Holds::On(name, _) if name == "boundary" && !reader.equations.spaces.is_empty() => {
                reader.condition(Place::Boundary)
            }
            Holds::On(name, span) => Err(spec.equations.error(
                source,
                span,
                format!("the domain has no `{name}`"),
                "a condition ends in `at x = 0`, `at t = 0` or, with a coordinate of space, `on boundary`",
            )),
            Holds::At(name, span, positions) => reader.at(name, span, positions),
            Holds::When(test) => reader.when(test),
        });
    }
    for state in states {
        errors.add(state.origin.error(
            source,
            format!("the state `{}` has no equation", state.name),
            "give one equation for each state, in the same order; lines with `at` or `on` are conditions",
        ));
    }
    for (name, formula) in &spec.options.first_guess {
        let state = lowering.scope.state(&name.name).ok_or_else(|| {
            name.origin.error(
                source,
                format!("`{}` is not a state", name.name),
                "guesses of unknowns go under [unknown]",
            )
        });
        equations.guesses.extend(errors.keep(state).zip(errors.keep(lowering.formula(formula, &[]))));
    }
    errors.check().map(|()| equations)
}

struct Reader<'a, 'b> {
    lowering: &'a mut Lowering<'b>,
    equations: &'a mut Equations,
    statement: &'a Statement,
    line: usize,
}

impl<'b> Reader<'_, 'b> {
    fn context(&self) -> Context<'b> {
        Context { text: &self.lowering.spec.equations, locals: &[] }
    }

    fn error(&self, message: impl Into<String>, remedy: impl Into<String>) -> Error {
        self.context().text.error(self.lowering.source, &self.statement.span, message, remedy)
    }

    fn residual(&mut self, on_boundary: bool) -> Result<Equation, Error> {
        let context = self.context();
        let (left, right) =
            (self.lowering.lower(&self.statement.left, context)?, self.lowering.lower(&self.statement.right, context)?);
        let graph = &mut self.lowering.scope.graph;
        let residual = graph.subtract(left, right);
        let uses = graph.uses(residual);
        if !uses.any(Uses::STATE) {
            return Err(
                self.error("this line involves no state", "known quantities and formulas belong under [define]")
            );
        }
        if uses.any(Uses::NORMAL) && !on_boundary {
            return Err(self.error(
                "`dn`, or a vector on its own, has a meaning only in a boundary condition",
                "use dx, `div` or `dot`, or end the line with `on boundary`",
            ));
        }
        Ok(Equation { residual, line: self.line })
    }

    fn equation(&mut self, state: Option<&str>) -> Result<(), Error> {
        let Some((name, state)) = state.and_then(|name| Some((name, self.lowering.scope.state(name)?))) else {
            if matches!(&self.statement.left.kind, Kind::Call(name, _) if self.lowering.scope.state(name).is_some()) {
                return Err(self
                    .error("a condition gives its place at the end of the line", "write it as in `C = 0  at t = 0`"));
            }
            let message = format!("there are more equations than states ({})", self.lowering.spec.states.len());
            return Err(self.error(
                message,
                "list its state under `states`; a condition ends in `at x = 0`, and a formula belongs under [define]",
            ));
        };
        let equation = self.residual(false)?;
        match (state, self.lowering.scope.graph.uses(equation.residual).any(Uses::SPACE)) {
            (State::Field(_), true) => self.equations.fields.push(equation),
            (State::Lumped(_), false) => self.equations.lumped.push(equation),
            (State::Field(_), _) => {
                return Err(self.error(
                    format!("this is the equation of the field `{name}`, but it does not vary in space"),
                    "keep the equations in the order of `states`",
                ));
            }
            _ => {
                return Err(self.error(
                    format!("this is the equation of the lumped state `{name}`, but it varies in space"),
                    "read fields at a point, as in c(x = 0), or through `mean` or `integral`",
                ));
            }
        }
        Ok(())
    }

    fn condition(&mut self, place: Place) -> Result<(), Error> {
        let equation = self.residual(place != Place::Start)?;
        self.equations.conditions.push(Condition { equation, place });
        Ok(())
    }

    fn at(&mut self, name: &str, span: &syntax::Span, positions: &[Expr]) -> Result<(), Error> {
        let context = self.context();
        let axis = self.lowering.scope.axis(name);
        let is_time = axis == Some(Axis::Time);
        let lower_face = if let Some(Axis::Space(axis)) = axis { 2 * usize::from(axis) } else { 0 };
        if axis.is_none() {
            let known = listed(self.lowering.spec.domain.iter().map(|coordinate| &coordinate.name.name));
            return Err(context.text.error(
                self.lowering.source,
                span,
                format!("`{name}` is not a coordinate"),
                format!("[domain] declares {}", if known.is_empty() { "none" } else { &known }),
            ));
        }
        let ends = self.lowering.ends(name)?;
        let ids: Vec<Id> =
            positions.iter().map(|position| self.lowering.position(position, context)).collect::<Result<_, _>>()?;
        let graph = &self.lowering.scope.graph;
        let same = |a: Id, b: Id| {
            a == b || graph.value(a).zip(graph.value(b)).is_some_and(|(a, b)| (a - b).abs() <= 1e-9 * b.abs())
        };
        let sides: Vec<Option<usize>> = ids.iter().map(|&id| (0..2).find(|&end| same(id, ends[end]))).collect();
        let shown = ends.map(|end| graph.value(end).map_or("its named end".into(), |value| value.to_string()));
        if is_time && sides == [Some(0)] && !self.reads_itself() {
            return self.condition(Place::Start);
        }
        if is_time {
            return self.jump(Trigger::Times(ids));
        }
        for (side, position) in sides.into_iter().zip(positions) {
            if let Some(meshed) = &self.lowering.spec.mesh
                && let Err((message, remedy)) = meshed.check_end(side.map(|side| lower_face + side), name, &shown)
            {
                return Err(self.lowering.error(position, context, message, remedy));
            }
            let remedy = format!(
                "`{name}` runs from {} to {}; a value inside is a measurement, and belongs under [[data]]",
                shown[0], shown[1]
            );
            self.condition(Place::End(
                lower_face
                    + side.ok_or_else(|| {
                        self.lowering.error(position, context, "a condition must stand at an end of the domain", remedy)
                    })?,
            ))?;
        }
        Ok(())
    }

    fn assigned_state(&self) -> Option<State> {
        if let Kind::Name(name) = &self.statement.left.kind { self.lowering.scope.state(name) } else { None }
    }

    /// Whether the line has the form `gut = gut + dose`.
    fn reads_itself(&mut self) -> bool {
        let right = self.lowering.lower(&self.statement.right, self.context());
        self.assigned_state()
            .zip(right.ok())
            .is_some_and(|(state, right)| State::within(&self.lowering.scope.graph, right).contains(&state))
    }

    fn when(&mut self, test: &Expr) -> Result<(), Error> {
        let id = self.lowering.lower(test, self.context())?;
        let graph = &mut self.lowering.scope.graph;
        match *graph.node(id) {
            Node::Binary(Binary::Less | Binary::LessOrEqual, a, b)
                if !graph.uses(id).any(Uses::SPACE) && self.equations.start.is_some() =>
            {
                let excess = graph.subtract(b, a);
                self.jump(Trigger::Rising(excess))
            }
            _ => Err(self.lowering.error(
                test,
                self.context(),
                "`when` takes one comparison that changes with time and not with space",
                "write it as in `when V > 4.2`, or `when c(x = 0) < 1`",
            )),
        }
    }

    fn jump(&mut self, trigger: Trigger) -> Result<(), Error> {
        let remedy = "initial conditions stand at the start of the range; a later line is a jump, as in `gut = gut + dose at t = 24`";
        let state =
            self.assigned_state().ok_or_else(|| self.error("a jump needs a state alone on its left", remedy))?;
        let value = self.lowering.lower(&self.statement.right, self.context())?;
        let graph = &self.lowering.scope.graph;
        let has_derivative =
            graph.pointwise(&[value]).into_iter().any(|id| matches!(graph.node(id), Node::Derivative(..)));
        if has_derivative || (matches!(state, State::Lumped(_)) && graph.uses(value).any(Uses::SPACE)) {
            return Err(self.error(
                "the new value holds a derivative, or varies in space where the state does not",
                "read fields at a point, as in c(x = 0)",
            ));
        }
        if self.equations.jumps.iter().any(|jump| jump.state == state && jump.trigger == trigger) {
            return Err(self.error("this state jumps twice at once", "join the two lines"));
        }
        self.equations.jumps.push(Jump { state, value, trigger, line: self.line });
        Ok(())
    }
}

impl Problem {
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
            Fault::Missing { line, .. } => self.at_line(line, "this equation has no condition at its inflow", format!("add a line such as `{} = 0  {}`{pinn}", self.owner(line), place(X, 0))),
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
        let [start, end] = self.ranges.iter().find(|range| range.0 == Axis::Time).map_or([0.0; 2], |range| range.1);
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

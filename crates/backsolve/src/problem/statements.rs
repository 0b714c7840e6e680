//! The lines under `equations`, sorted into equations, conditions and jumps.

use super::Source;
use super::lower::{Context, Lowering};
use super::spec::{MOST_ENTRIES, Name, Spec};
use crate::error::{Error, Errors, listed};
use formula::syntax::{self, Expr, Holds, Kind, Statement};
use formula::{Axis, Binary, Id, Node, Uses};
use pde::{Condition, Equation, Equations, Jump, Place, Space, State, Trigger};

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
    add_domain(lowering, &mut equations)?;
    let mut states = spec.states.iter().map(|state| &state.0);
    for (line, statement) in statements.iter().enumerate() {
        if errors.is_full() {
            break;
        }
        errors.keep(Reader { lowering, equations: &mut equations, statement, line }.read(&mut states));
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

fn add_domain(lowering: &mut Lowering, equations: &mut Equations) -> Result<(), Error> {
    let (spec, source) = (lowering.spec, lowering.source);
    for coordinate in &spec.domain {
        let ends = lowering.ends(&coordinate.name.name)?;
        let [low, high] = ends.map(|end| lowering.scope.graph.value(end));
        if low.zip(high).is_some_and(|(low, high)| !(high - low > 0.0 && (high - low).is_finite()))
            || (coordinate.symmetry > 0 && low.is_some_and(|low| low < 0.0))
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
    Ok(())
}

/// Adds one line to the equations.
struct Reader<'a, 'b> {
    lowering: &'a mut Lowering<'b>,
    equations: &'a mut Equations,
    statement: &'a Statement,
    line: usize,
}

impl<'b> Reader<'_, 'b> {
    /// `states` are those that have no equation yet.
    fn read(&mut self, states: &mut dyn Iterator<Item = &Name>) -> Result<(), Error> {
        let (spec, source) = (self.lowering.spec, self.lowering.source);
        match &self.statement.holds {
            Holds::Everywhere => self.equation(states.next().map(|state| &state.name[..])),
            Holds::On(names, span) if let Some(meshed) = &spec.mesh => match meshed.places(names) {
                Ok(places) => places.into_iter().try_for_each(|place| self.condition(place)),
                Err((message, remedy)) => Err(spec.equations.error(source, span, message, remedy)),
            },
            Holds::On(name, _) if name == "boundary" && !self.equations.spaces.is_empty() => {
                self.condition(Place::Boundary)
            }
            Holds::On(name, span) => {
                let remedy = "a condition ends in `at x = 0`, `at t = 0` or, with a coordinate of space, `on boundary`";
                Err(spec.equations.error(source, span, format!("the domain has no `{name}`"), remedy))
            }
            Holds::At(name, span, positions) => self.at(name, span, positions),
            Holds::When(test) => self.when(test),
        }
    }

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
            let Some(side) = side else {
                let [low, high] = &shown;
                let remedy = format!(
                    "`{name}` runs from {low} to {high}; a value inside is a measurement, and belongs under [[data]]"
                );
                return Err(self.lowering.error(
                    position,
                    context,
                    "a condition must stand at an end of the domain",
                    remedy,
                ));
            };
            self.condition(Place::End(lower_face + side))?;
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

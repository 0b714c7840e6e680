//! A problem's equations as a [`pinn::System`], or the reason why no network can take them.

use crate::error::Error;
use crate::problem::{Points, Problem};
use formula::{Axis, Id, Symbol};
use pde::{Condition, Place, State, Trigger};
use pinn::{Coordinate, Domain, Region, Statement, System};

/// With more experiments than this, one network over all of them cannot resolve each.
const MOST_EXPERIMENTS: usize = 64;
const USE_SOLVER: &str = "give all conditions and take method = \"solver\"";

pub(super) fn symbol(state: State) -> Symbol {
    match state {
        State::Field(field) => Symbol::Field(field),
        State::Lumped(lumped) => Symbol::Lumped(lumped),
    }
}

pub(super) fn points(points: &Points) -> pinn::Points {
    pinn::Points { rows: points.rows, columns: points.columns.clone() }
}

impl Problem {
    pub(super) fn network_system(&self) -> Result<System, Error> {
        let refuse = |line: Option<usize>, what: &str| {
            self.at_line(
                line.unwrap_or(usize::MAX),
                format!("a network cannot take {what}"),
                format!("smooth it, or {USE_SOLVER}"),
            )
        };
        let (mut graph, mut jumps) = (self.scope.graph.clone(), Vec::new());
        for pde::Jump { state, value, trigger, line } in &self.equations.jumps {
            let Trigger::Times(times) = trigger else { return Err(refuse(Some(*line), "a jump on an event")) };
            let own = state.id(&mut graph);
            let is_added = graph.partial(*value, own) == Id::ONE;
            let change =
                if is_added { graph.substitute(*value, &[(own, Id::ZERO)]) } else { graph.subtract(*value, own) };
            jumps.extend(times.iter().map(|&time| pinn::Jump { state: symbol(*state), time, change, line: *line }));
        }
        if let Some(sought) = self.scope.sought.iter().find(|sought| sought.declared.edges > Some(0)) {
            let remedy = format!("remove `edges`, or {USE_SOLVER}");
            return Err(sought.declared.name.origin.error(
                &self.source,
                "a network cannot take steps in a function",
                remedy,
            ));
        }
        let coordinates = self.network_coordinates()?;
        let mut domain = self.equations.mesh.clone().map(|mesh| Domain::new(mesh, self.equations.regions.clone()));
        let statements = self.network_statements(&coordinates, &mut domain)?;
        let states = self.spec.states.iter().filter_map(|state| self.scope.state(&state.0.name)).map(symbol).collect();
        let system = System {
            graph,
            coordinates,
            domain,
            settings: self.experiments()?,
            states,
            statements,
            jumps,
            ..System::default()
        };
        let observed: Vec<Id> = self.quantities.iter().map(|quantity| quantity.formula).collect();
        system.localise(&observed, self.spec.options.training.form).map_err(|fault| refuse(fault.line, fault.what))
    }

    /// The equations, and each condition on every region where it holds. A meshed `domain` gains the walls.
    fn network_statements(
        &self,
        coordinates: &[Coordinate],
        domain: &mut Option<Domain>,
    ) -> Result<Vec<Statement>, Error> {
        let equations = self.equations.fields.iter().chain(&self.equations.lumped);
        let mut statements: Vec<Statement> = equations
            .map(|own| Statement { residual: own.residual, region: Region::Interior, line: own.line })
            .collect();
        for condition @ Condition { equation, .. } in &self.equations.conditions {
            let regions = match domain.as_mut() {
                Some(domain) if condition.place != Place::Start => {
                    domain.wall(self.boundaries(condition)).into_iter().collect()
                }
                _ => self.regions(condition, coordinates),
            };
            if regions.is_empty() {
                return Err(self.at_line(
                    equation.line,
                    "no boundary is left for this condition",
                    "remove it; a periodic coordinate has no ends",
                ));
            }
            statements.extend(regions.into_iter().map(|region| Statement {
                residual: equation.residual,
                region,
                line: equation.line,
            }));
        }
        Ok(statements)
    }

    fn network_coordinates(&self) -> Result<Vec<Coordinate>, Error> {
        let mut coordinates = Vec::new();
        for (declared, &(axis, range)) in self.spec.domain.iter().zip(&self.ranges) {
            if !(range[1] - range[0]).is_finite() {
                let message = format!("a network needs numbers for the ends of `{}`", declared.name.name);
                return Err(declared.name.origin.error(
                    &self.source,
                    message,
                    format!("rescale the coordinate to [0, 1], or {USE_SOLVER}"),
                ));
            }
            coordinates.push(Coordinate {
                axis,
                range,
                periodic: declared.periodic,
                centre: declared.symmetry > 0 && range[0] == 0.0,
            });
        }
        Ok(coordinates)
    }

    /// The faces on which a condition holds. `on boundary` takes those where no line of their own binds its states.
    fn regions(&self, condition: &Condition, coordinates: &[Coordinate]) -> Vec<Region> {
        let face = |axis: Axis, side: usize| {
            let index = coordinates.iter().position(|own| own.axis == axis && !own.periodic)?;
            Some(Region::Face(index, coordinates[index].range[side]))
        };
        let end = |end: usize| face(Axis::Space(end as u8 / 2), end % 2);
        let is_open = |&open: &usize| {
            let covers = |other: &Condition| other.place == Place::End(open) && self.share_a_state(other, condition);
            let is_centre =
                open % 2 == 0 && coordinates.iter().any(|own| own.axis == Axis::Space(open as u8 / 2) && own.centre);
            !is_centre && !self.equations.conditions.iter().any(covers)
        };
        match condition.place {
            Place::Start => face(Axis::Time, 0).into_iter().collect(),
            Place::End(index) => end(index).into_iter().collect(),
            Place::Group(_) => Vec::new(),
            Place::Boundary => (0..2 * self.scope.spaces().len()).filter(is_open).filter_map(end).collect(),
        }
    }

    fn share_a_state(&self, a: &Condition, b: &Condition) -> bool {
        let [a, b] = [a, b].map(|condition| State::within(&self.scope.graph, condition.equation.residual));
        a.iter().any(|state| b.contains(state))
    }

    /// The same on a mesh: the entries of its boundaries.
    fn boundaries(&self, condition: &Condition) -> Vec<usize> {
        let names = |condition: &Condition, boundary: &mesh::Boundary| match condition.place {
            Place::End(end) => boundary.end == Some(end),
            Place::Group(group) => boundary.groups.contains(&group),
            Place::Start | Place::Boundary => false,
        };
        let has_centre = self.spec.domain[0].symmetry > 0 && self.ranges[0].1[0] == 0.0;
        let holds = |boundary: &mesh::Boundary| {
            let covers = |other: &Condition| names(other, boundary) && self.share_a_state(other, condition);
            let is_centre = has_centre && boundary.end == Some(0);
            names(condition, boundary)
                || (condition.place == Place::Boundary && !is_centre && !self.equations.conditions.iter().any(covers))
        };
        let boundaries = self.equations.mesh.iter().flat_map(|mesh| mesh.boundaries());
        boundaries.enumerate().filter(|own| holds(own.1)).map(|own| own.0).collect()
    }

    /// The distinct settings, among all readings, of the inputs that the equations read.
    fn experiments(&self) -> Result<pinn::Points, Error> {
        let mut rows: Vec<Vec<f64>> = Vec::new();
        for points in self.series.iter().map(|series| &series.points) {
            let setting = |row| {
                self.model_inputs.iter().map(|&input| Some(points.column(input)?[row])).collect::<Option<Vec<f64>>>()
            };
            for setting in (0..points.rows).filter_map(setting) {
                if rows.len() <= MOST_EXPERIMENTS && !rows.contains(&setting) {
                    rows.push(setting);
                }
            }
        }
        if rows.len() > MOST_EXPERIMENTS || (rows.is_empty() && !self.model_inputs.is_empty()) {
            let message = format!("a network takes from 1 to {MOST_EXPERIMENTS} settings of the inputs");
            return Err(Error::input(message, format!("fit fewer experiments at once, or {USE_SOLVER}")));
        }
        let column = |(k, &input): (usize, &Symbol)| (input, rows.iter().map(|row| row[k]).collect());
        Ok(pinn::Points { rows: rows.len(), columns: self.model_inputs.iter().enumerate().map(column).collect() })
    }
}

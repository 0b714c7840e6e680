//! A domain that a mesh fills. The cells only say where points lie; the states are still networks.
//!
//! Where a coefficient under a derivative jumps from one region to the next, the states have kinks, which no smooth
//! network follows. Each field then becomes one state for each zone, Σ 1_zone·u_zone, and on the sides between two
//! zones the values and the normal fluxes are made to agree.

use crate::system::{Region, Statement, System, Unsupported};
use formula::{Axis, Id, Node, Symbol};
use mesh::{Mesh, Point, Scatter};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Each zone adds a state for each field, and training costs the cube of the weights that they need.
const MOST_ZONES: usize = 8;

/// Sides of cells on which statements hold.
#[derive(Clone, Debug)]
struct Wall {
    /// Its entries of the mesh's boundaries; none for a wall between zones.
    boundaries: Vec<usize>,
    scatter: Arc<Scatter>,
}

/// A mesh, with the parts of it that statements name.
#[derive(Clone, Debug)]
pub struct Domain {
    mesh: Arc<Mesh>,
    /// For each region of the mesh, the function that is 1 inside it.
    indicators: Vec<usize>,
    interior: Arc<Scatter>,
    walls: Vec<Wall>,
}

impl Domain {
    /// `indicators` numbers, for each region of the mesh, the function of the coordinates that is 1 inside it.
    pub fn new(mesh: Arc<Mesh>, indicators: Vec<usize>) -> Domain {
        let mut domain = Domain { interior: Scatter::over_cells(&mesh).into(), mesh, indicators, walls: Vec::new() };
        domain.wall((0..domain.mesh.boundaries().len()).collect());
        domain
    }

    /// The region that these boundaries of the mesh make up; none if there are none.
    pub fn wall(&mut self, boundaries: Vec<usize>) -> Option<Region> {
        if let Some(known) = self.walls.iter().position(|wall| wall.boundaries == boundaries) {
            return Some(Region::Wall(known));
        }
        let facets = self.mesh.facets().iter().filter(|facet| boundaries.contains(&(facet.boundary as usize)));
        let scatter = Scatter::over_sides(&self.mesh, facets.map(|facet| (facet.cell as usize, facet.side.into())))?;
        self.walls.push(Wall { boundaries, scatter: scatter.into() });
        Some(Region::Wall(self.walls.len() - 1))
    }

    /// The flat side at one end of an axis, numbered 2 * axis + end.
    pub(crate) fn end(&mut self, end: usize) -> Option<Region> {
        let boundaries = self.mesh.boundaries().iter().enumerate().filter(|own| own.1.end == Some(end));
        self.wall(boundaries.map(|own| own.0).collect())
    }

    /// The position and the normal for shares along the free directions of a wall, or else of the interior.
    pub(crate) fn point(&self, wall: Option<usize>, shares: Point) -> (Point, Point) {
        wall.map_or(&self.interior, |wall| &self.walls[wall].scatter).point(&self.mesh, shares)
    }

    /// The fewest and the most statements that hold on any one boundary, added up as for the two ends of a line.
    pub(crate) fn conditions(&self, statements: &[Statement]) -> usize {
        let holds = |own: &Statement, boundary| matches!(own.region, Region::Wall(wall) if self.walls[wall].boundaries.contains(&boundary));
        let counts = (0..self.mesh.boundaries().len()).map(|k| statements.iter().filter(|own| holds(own, k)).count());
        counts.clone().min().unwrap_or(0) + counts.max().unwrap_or(0)
    }
}

/// Cells that agree in every region that stands under a derivative.
struct Zone {
    /// The indicator of each such region, with its value here.
    values: Vec<(Id, Id)>,
    /// Each field, with the state that gives it here.
    states: Vec<(Id, Id)>,
}

impl System {
    /// The calls of the regions' indicators within formulas, each with its region.
    fn indicators(&self, formulas: &[Id]) -> Vec<(Id, usize)> {
        let indicators = self.domain.as_ref().map_or(&[][..], |domain| &domain.indicators);
        let region = |id: Id| match self.graph.node(id) {
            Node::Call(call) => Some((id, indicators.iter().position(|&own| own == call.function)?)),
            _ => None,
        };
        self.graph.within(formulas).into_iter().filter_map(region).collect()
    }

    /// Whether a state was added to give a field in one zone.
    pub(crate) fn is_of_zone(&self, state: usize) -> bool {
        let state = self.states[state];
        let is_copy = |copies: Option<Id>| copies.is_some_and(|of| matches!(self.graph.node(of), Node::Symbol(_)));
        matches!(state, Symbol::Field(_)) && self.added.iter().any(|own| own.state == state && is_copy(own.copies))
    }

    /// The derivatives in space among some nodes, each with its axis and what it is taken of.
    fn slopes(&self, nodes: Vec<Id>) -> Vec<(Id, u8, Id)> {
        let slope = |id| match *self.graph.node(id) {
            Node::Derivative(Axis::Space(axis), of) => Some((id, axis, of)),
            _ => None,
        };
        nodes.into_iter().filter_map(slope).collect()
    }

    /// Gives each field a state for each zone, if coefficients jump, and returns the statements that join them.
    pub(crate) fn split_into_zones(&mut self) -> Result<Vec<Statement>, Unsupported> {
        let equations: Vec<Statement> =
            self.statements.iter().copied().filter(|own| own.region == Region::Interior).collect();
        let slopes = self.slopes(self.graph.within(&self.residuals(Region::Interior)));
        let jumping = self.indicators(&slopes.iter().map(|slope| slope.2).collect::<Vec<_>>());
        let Some(mesh) = self.domain.as_ref().filter(|_| !jumping.is_empty()).map(|domain| domain.mesh.clone()) else {
            return Ok(Vec::new());
        };
        let mut patterns: Vec<Vec<bool>> = Vec::new();
        let mut zone_of = Vec::new();
        for cell in 0..mesh.cells() {
            let pattern: Vec<bool> = jumping.iter().map(|own| mesh.in_region(cell, own.1)).collect();
            zone_of.push(patterns.iter().position(|known| *known == pattern).unwrap_or(patterns.len()));
            patterns.extend((zone_of[cell] == patterns.len()).then_some(pattern));
            if patterns.len() > MOST_ZONES {
                return Err(Unsupported { line: None, what: "coefficients that jump between more than 8 regions" });
            }
        }
        let zones = self.add_zones(&jumping, &patterns);
        let mut sides: BTreeMap<[usize; 2], Vec<(usize, usize)>> = BTreeMap::new();
        for (cell, side, other) in mesh.interfaces(|cell| zone_of[cell]) {
            sides.entry([zone_of[cell], zone_of[other]]).or_default().push((cell, side));
        }
        let mut joints = Vec::new();
        for (pair, sides) in sides {
            let (Some(domain), Some(scatter)) = (&mut self.domain, Scatter::over_sides(&mesh, sides)) else { continue };
            domain.walls.push(Wall { boundaries: Vec::new(), scatter: scatter.into() });
            let (region, pair) = (Region::Wall(domain.walls.len() - 1), pair.map(|zone| &zones[zone]));
            for (&Statement { residual, line, .. }, (&(field, a), &(_, b))) in
                equations.iter().zip(pair[0].states.iter().zip(&pair[1].states))
            {
                // A state that is only carried along jumps with its velocity, and only its flux is continuous.
                let diffuses = slopes.iter().any(|slope| slope.2 == field);
                let gap = if diffuses { self.graph.subtract(a, b) } else { Id::ZERO };
                let residuals = [gap, self.flux_jump(residual, pair)].into_iter().filter(|&own| own != Id::ZERO);
                joints.extend(residuals.map(|residual| Statement { residual, region, line }));
            }
        }
        Ok(joints)
    }

    /// The first zone keeps the fields' own states.
    fn add_zones(&mut self, jumping: &[(Id, usize)], patterns: &[Vec<bool>]) -> Vec<Zone> {
        let fields = self.states.clone().into_iter().filter(|state| matches!(state, Symbol::Field(_)));
        let fields: Vec<Id> = fields.map(|field| self.graph.symbol(field)).collect();
        let (mut zones, mut sums) = (Vec::<Zone>::new(), vec![Id::ZERO; fields.len()]);
        for pattern in patterns {
            let (mut inside, mut zone) = (Id::ONE, Zone { values: Vec::new(), states: Vec::new() });
            for (&(indicator, _), &holds) in jumping.iter().zip(pattern) {
                let factor = if holds { indicator } else { self.graph.subtract(Id::ONE, indicator) };
                inside = self.graph.multiply(inside, factor);
                zone.values.push((indicator, if holds { Id::ONE } else { Id::ZERO }));
            }
            for (&field, sum) in fields.iter().zip(&mut sums) {
                let state = if zones.is_empty() { field } else { self.add_state(true, Some(field)) };
                let term = self.graph.multiply(inside, state);
                *sum = self.graph.add(*sum, term);
                zone.states.push((field, state));
            }
            zones.push(zone);
        }
        self.stand_ins.extend(fields.into_iter().zip(sums));
        zones
    }

    /// How much more an equation's fluxes carry out of the first zone than into the second.
    fn flux_jump(&mut self, residual: Id, zones: [&Zone; 2]) -> Id {
        let mut jump = Id::ZERO;
        for (divergence, axis, flux) in self.slopes(self.graph.pointwise(&[residual])) {
            // The slope of a state by itself holds no impulse, since the state is continuous.
            if matches!(self.graph.node(flux), Node::Symbol(_)) {
                continue;
            }
            let factor = self.graph.partial(residual, divergence);
            let [factor, own, other] = [(factor, 0), (flux, 0), (flux, 1)].map(|(formula, side)| {
                let (Zone { values, states }, mut roots) = (zones[side], [formula]);
                let here = |id| values.iter().chain(states).find(|pair| pair.0 == id).map_or(id, |pair| pair.1);
                self.graph.rewrite(&mut roots, |_, id| here(id));
                self.graph.expand(roots[0])
            });
            let (normal, difference) = (self.graph.symbol(Symbol::Normal(axis)), self.graph.subtract(own, other));
            let outward = self.graph.multiply(normal, difference);
            let term = self.graph.multiply(factor, outward);
            jump = self.graph.add(jump, term);
        }
        jump
    }
}

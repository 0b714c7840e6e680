//! Corners at which a boundary condition contradicts the initial state, as when a tracer is switched on at an inlet.
//!
//! No smooth function of x and t fits there. But a state that diffuses is smooth in √t and ξ = x/(x + w√t), with x
//! the distance from the face, so the network is given those as inputs.

use crate::ansatz::fraction;
use crate::collocation::Lattice;
use crate::scales::Probe;
use crate::system::{Region, System};
use formula::{Axis, Id, Symbol, Unary, Uses};
use serde::{Deserialize, Serialize};

/// Keeps ξ defined in the corner itself, where it takes the boundary's value.
const EARLIEST: f64 = 1e-14;
/// A condition that the initial state misses by less than this share of its size is taken as met.
const AGREEMENT: f64 = 1e-3;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Corner {
    /// The index of the coordinate, and its end.
    pub coordinate: usize,
    pub side: usize,
    /// w: how far diffusion reaches in the whole time, as a share of the coordinate's range.
    pub reach: f64,
}

impl Corner {
    pub fn root_of_time(system: &mut System, share_of_time: Id) -> Id {
        let earliest = system.graph.constant(EARLIEST);
        let later = system.graph.add(share_of_time, earliest);
        system.graph.unary(Unary::Sqrt, later)
    }

    /// ξ.
    pub fn similarity(&self, system: &mut System, root_of_time: Id) -> Id {
        let own = system.coordinates[self.coordinate];
        let distance = fraction(system, Symbol::Coordinate(own.axis), [own.range[self.side], own.range[1 - self.side]]);
        let depth = system.graph.scale(self.reach, root_of_time);
        let sum = system.graph.add(distance, depth);
        system.graph.divide(distance, sum)
    }

    /// The corners of a system at these values of the unknowns.
    pub fn find(system: &mut System, scales: &[[f64; 2]], numbers: &[f64]) -> Vec<Corner> {
        let Some(time) = system.index_of(Axis::Time) else { return Vec::new() };
        let start = system.coordinates[time].range[0];
        let initial = initial_states(system, Region::Face(time, start));
        let mut corners: Vec<Corner> = Vec::new();
        for statement in system.statements.clone() {
            let Region::Face(coordinate, at) = statement.region else { continue };
            let side = system.coordinates[coordinate].range.iter().position(|&end| end == at);
            let Some(side) = side.filter(|_| coordinate != time) else { continue };
            let mut points = Lattice::even(system, statement.region, 8);
            points.columns[time].1.fill(start);
            let size = Probe::new(system, statement.residual, &points, scales, numbers).sensitivity(scales);
            let mut met = [statement.residual];
            system.graph.rewrite(&mut met, |_, id| initial.iter().find(|pair| pair.0 == id).map_or(id, |pair| pair.1));
            let met = system.graph.expand(met[0]);
            let conflicts = !system.graph.uses(met).any(Uses::STATE)
                && Probe::new(system, met, &points, scales, numbers).size > AGREEMENT * size;
            if conflicts && corners.iter().all(|own| (own.coordinate, own.side) != (coordinate, side)) {
                let reach = diffusion_reach(system, [coordinate, time], scales, numbers);
                corners.extend(reach.map(|reach| Corner { coordinate, side, reach }));
            }
        }
        corners
    }
}

/// Each state that a condition gives outright at the start, with its value there.
fn initial_states(system: &mut System, start: Region) -> Vec<(Id, Id)> {
    let residuals = system.residuals(start);
    let solved = |residual: Id| match &system.derivatives(&[residual])[..] {
        [(state, _, axes)] if axes.is_empty() => Some((*state, system.graph.root(residual, *state)?)),
        _ => None,
    };
    residuals.into_iter().filter_map(solved).collect()
}

/// 2√(DT)/L for the state that diffuses least, within the limits in which a network can make use of it.
fn diffusion_reach(
    system: &mut System,
    [space, time]: [usize; 2],
    scales: &[[f64; 2]],
    numbers: &[f64],
) -> Option<f64> {
    let points = Lattice::even(system, Region::Interior, 64);
    let mut reaches = Vec::new();
    for residual in system.residuals(Region::Interior) {
        let probe = Probe::new(system, residual, &points, scales, numbers);
        for (state, _, storage) in probe.slopes.iter().filter(|slope| slope.1 == [time]) {
            let spreading = probe.slopes.iter().find(|slope| slope.0 == *state && slope.1 == [space, space]);
            reaches.extend(spreading.map(|spreading| 2.0 * (0.5 * spreading.2 / storage).sqrt()));
        }
    }
    reaches.into_iter().filter(|reach| reach.is_finite()).reduce(f64::min).map(|reach| reach.clamp(0.05, 3.0))
}

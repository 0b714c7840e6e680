//! The points at which the equations are imposed: an even lattice, and points that follow the residual.

use crate::corner::Corner;
use crate::system::{Points, Region, System};
use formula::{Axis, Symbol};
use rand::Rng;

/// A point in the unit cube of the coordinates, and the experiment that it belongs to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Site {
    shares: [f64; 4],
    experiment: usize,
}

/// Roberts' additive sequence over a region, crowded into the corners. Every stretch of it is evenly spread.
#[derive(Clone, Debug)]
pub(crate) struct Lattice {
    pub region: Region,
    /// The coordinates that vary.
    free: Vec<usize>,
    steps: Vec<f64>,
    shift: [f64; 4],
    drawn: usize,
}

impl Lattice {
    pub fn new(system: &System, region: Region, shift: [f64; 4]) -> Lattice {
        let is_free = |&index: &usize| match region {
            Region::Interior => true,
            Region::Face(fixed, _) => fixed != index,
            Region::Wall(_) => system.coordinates[index].axis != Axis::Space(0),
        };
        let free: Vec<usize> = (0..system.coordinates.len()).filter(is_free).collect();
        // The root of x^(d+1) = x + 1, which is the golden ratio for d = 1.
        let ratio = (0..60).fold(2.0_f64, |x, _| (1.0 + x).powf(1.0 / (free.len() + 1) as f64));
        let steps = (1..=free.len()).map(|k| ratio.powi(-(k as i32))).collect();
        Lattice { region, free, steps, shift, drawn: 0 }
    }

    /// The same lattice at a stretch that no other `turn` reaches.
    pub fn ahead(&self, turn: usize) -> Lattice {
        Lattice { drawn: (turn + 1) << 20, ..self.clone() }
    }

    /// Points spread over a region, the same at every call.
    pub fn even(system: &System, region: Region, count: usize) -> Points {
        let mut lattice = Lattice::new(system, region, [0.5; 4]);
        let sites = lattice.draw(system, &[], count);
        lattice.points(system, &sites)
    }

    /// How many points this region needs beside an interior with so many.
    pub fn count(&self, system: &System, interior: usize) -> usize {
        let experiments = system.settings.rows.max(1);
        let power = self.free.len() as f64 / system.coordinates.len().max(1) as f64;
        match self.region {
            _ if self.free.is_empty() => experiments,
            Region::Interior => interior,
            Region::Face(..) | Region::Wall(_) => {
                let each = (interior as f64 / experiments as f64).powf(power);
                (((if self.free.len() == 1 { 2.0 } else { 1.0 }) * each) as usize * experiments).next_multiple_of(32)
            }
        }
    }

    pub fn draw(&mut self, system: &System, corners: &[Corner], count: usize) -> Vec<Site> {
        let experiments = system.settings.rows.max(1);
        let time = system.index_of(Axis::Time).filter(|time| self.free.contains(time) && !corners.is_empty());
        let site = |number: usize| {
            let (mut shares, step) = ([0.0; 4], number / experiments);
            for (k, &index) in self.free.iter().enumerate() {
                shares[index] = (self.shift[k] + step as f64 * self.steps[k]).fract();
            }
            if let Some(time) = time {
                // Even in √t; and every other point even in a corner's ξ.
                let (root, corner) = (shares[time], corners[step / 2 % corners.len()]);
                shares[time] = root * root;
                if step % 2 == 1 && self.free.contains(&corner.coordinate) {
                    let depth = corner.reach * root;
                    let similarity = shares[corner.coordinate] / (1.0 + depth);
                    let distance = depth * similarity / (1.0 - similarity);
                    shares[corner.coordinate] = if corner.side == 0 { distance } else { 1.0 - distance };
                }
            }
            Site { shares, experiment: number % experiments }
        };
        let sites = (self.drawn..self.drawn + count).map(site).collect();
        self.drawn += count;
        sites
    }

    /// The columns of the coordinates in their order, then those of the normal and the inputs.
    pub fn points(&self, system: &System, sites: &[Site]) -> Points {
        let (mut columns, mut normals) = (Vec::<(Symbol, Vec<f64>)>::new(), Vec::new());
        for (index, coordinate) in system.coordinates.iter().enumerate() {
            let fixed = if let Region::Face(on, at) = self.region { (on == index).then_some(at) } else { None };
            let at = |site: &Site| fixed.unwrap_or(coordinate.range[0] + site.shares[index] * coordinate.length());
            columns.push((Symbol::Coordinate(coordinate.axis), sites.iter().map(at).collect()));
            if let Axis::Space(axis) = coordinate.axis {
                normals.push((Symbol::Normal(axis), vec![fixed.map_or(0.0, |at| coordinate.outward(at)); sites.len()]));
            }
        }
        if let Some(domain) = &system.domain {
            let wall = if let Region::Wall(wall) = self.region { Some(wall) } else { None };
            let spaces: Vec<usize> = (0..3).filter_map(|axis| system.index_of(Axis::Space(axis))).collect();
            let free = &spaces[usize::from(wall.is_some())..];
            for (row, site) in sites.iter().enumerate() {
                let (position, normal) =
                    domain.point(wall, [0, 1, 2].map(|k| free.get(k).map_or(0.0, |&own| site.shares[own])));
                for (axis, &index) in spaces.iter().enumerate() {
                    (columns[index].1[row], normals[axis].1[row]) = (position[axis], normal[axis]);
                }
            }
        }
        let inputs = system.settings.columns.iter();
        let inputs =
            inputs.map(|(symbol, values)| (*symbol, sites.iter().map(|site| values[site.experiment]).collect()));
        Points { rows: sites.len(), columns: columns.into_iter().chain(normals).chain(inputs).collect() }
    }
}

/// The points of one region.
#[derive(Clone, Debug)]
pub(crate) struct Collocation {
    pub lattice: Lattice,
    even: Vec<Site>,
    /// Those that were placed where the residual was, oldest first.
    placed: Vec<Site>,
}

impl Collocation {
    pub fn new(system: &System, region: Region, random: &mut impl Rng) -> Collocation {
        Collocation { lattice: Lattice::new(system, region, random.random()), even: Vec::new(), placed: Vec::new() }
    }

    /// Makes up the number of points from the lattice, and returns them all.
    pub fn fill(&mut self, system: &System, corners: &[Corner], interior: usize) -> Points {
        let wanted = self.lattice.count(system, interior).saturating_sub(self.placed.len());
        let more = self.lattice.draw(system, corners, wanted.saturating_sub(self.even.len()));
        self.even.extend(more);
        self.lattice.points(system, &[&self.even[..wanted], &self.placed].concat())
    }

    /// Moves a share of the points to candidates, each with a chance in proportion to its squared residual.
    pub fn follow(&mut self, system: &System, interior: usize, candidates: &[Site], squares: &[f64]) {
        const MOVED: usize = 8;
        const MOST_PLACED: f64 = 0.5;
        let count = self.lattice.count(system, interior);
        let moved = if self.lattice.free.is_empty() { 0 } else { count / MOVED };
        // A few large residuals would take the whole allowance but can each be chosen once, so they are capped.
        let mut sorted = squares.to_vec();
        sorted.sort_by(|a, b| b.total_cmp(a));
        let mut rest: f64 = sorted.iter().sum();
        let mut threshold = f64::INFINITY;
        for (taken, &largest) in sorted.iter().enumerate().take(moved) {
            threshold = rest / (moved - taken) as f64;
            if largest <= threshold {
                break;
            }
            rest -= largest;
        }
        let mut credit = 0.5;
        for (site, square) in candidates.iter().zip(squares) {
            credit += (square / threshold).min(1.0);
            if credit >= 1.0 && threshold > 0.0 {
                credit -= 1.0;
                self.placed.push(*site);
            }
        }
        let surplus = self.placed.len().saturating_sub((MOST_PLACED * count as f64) as usize);
        self.placed.drain(..surplus);
    }
}

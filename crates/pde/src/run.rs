//! What one run of a model is asked for, and what it gives.

use crate::grid::Grid;
use crate::lanes::{Lanes, WIDTH};
use crate::mesh::Mesh;
use crate::probe::Probes;
use crate::sizes::Extent;
use crate::survey::Flow;
use crate::visited::Visited;
use std::ops::Range;
use std::sync::Arc;

/// What one run is asked for.
#[derive(Clone, Copy, Debug)]
pub struct Run<'a> {
    /// The values of the parameters.
    pub parameters: &'a [f64],
    /// The settings of the experiment.
    pub inputs: &'a [f64],
    /// What to read. Time runs as far as the last probe.
    pub probes: &'a Probes,
    /// Which derivatives to find.
    pub derivatives: Derivatives<'a>,
}

/// The derivatives of a run.
#[derive(Clone, Copy, Debug)]
pub enum Derivatives<'a> {
    /// None.
    None,
    /// Those in each parameter.
    All,
    /// Those along some directions, each of which has an entry for every parameter.
    Along(&'a [Vec<f64>]),
}

impl Derivatives<'_> {
    /// How many there are, with so many parameters.
    pub fn count(self, parameters: usize) -> usize {
        match self {
            Derivatives::None => 0,
            Derivatives::All => parameters,
            Derivatives::Along(directions) => directions.len(),
        }
    }
}

impl Run<'_> {
    pub(crate) fn width(&self) -> usize {
        self.derivatives.count(self.parameters.len())
    }

    pub(crate) fn groups(&self) -> usize {
        self.width().div_ceil(WIDTH)
    }

    /// The groups of derivatives that move any of these parameters.
    pub(crate) fn groups_moving(&self, parameters: Range<usize>) -> Range<usize> {
        match self.derivatives {
            Derivatives::All => parameters.start / WIDTH..parameters.end.div_ceil(WIDTH),
            _ => 0..self.groups(),
        }
    }

    /// How one group of derivatives moves one parameter.
    pub(crate) fn seed(&self, parameter: usize, group: usize) -> Lanes {
        Lanes(std::array::from_fn(|lane| match self.derivatives {
            Derivatives::Along(directions) => directions.get(group * WIDTH + lane).map_or(0.0, |own| own[parameter]),
            _ => f64::from(group * WIDTH + lane == parameter),
        }))
    }
}

/// Counts of the work done.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    /// Attempted steps in time.
    pub steps: usize,
    /// Evaluations of the residual.
    pub evaluations: usize,
    /// Factorisations of the Jacobian.
    pub factorisations: usize,
    /// A rough count of arithmetic operations, for budgets that must not depend on a clock.
    pub operations: f64,
}

impl std::ops::AddAssign for Work {
    fn add_assign(&mut self, other: Work) {
        self.steps += other.steps;
        self.evaluations += other.evaluations;
        self.factorisations += other.factorisations;
        self.operations += other.operations;
    }
}

/// The outcome of a run.
#[derive(Clone, Debug)]
pub struct Solved {
    /// The value of each probe.
    pub values: Vec<f64>,
    /// A row for each probe: the derivatives that were asked for.
    pub gradients: Vec<f64>,
    /// How far below zero the base of a fractional power went, as a share of its magnitude.
    pub undershoot: f64,
    /// Where the unknown functions were called.
    pub visited: Visited,
    /// What it took.
    pub work: Work,
    pub(crate) mesh: Arc<Mesh>,
    pub(crate) steps: Option<Grid>,
    pub(crate) start: Vec<f64>,
    pub(crate) extents: Vec<Extent>,
    /// For each axis of a line or a box, that of each interval. A mesh has one number.
    pub(crate) roughness: Vec<Vec<f64>>,
    pub(crate) flows: Vec<Flow>,
}

//! The readings of one cohort as a function of the unknowns' free variables, which their links map onto their ranges.
//!
//! With few unknowns the model is solved only at those nodes of an unbounded grid that draws come near, and is cubic
//! between them. Slopes are laid out by channel and then by unknown.

use super::study::Cohort;
use crate::calibrate::readings::compared;
use crate::draws::TOLERANCE;
use crate::error::Error;
use crate::forward::{Forward, Query};
use crate::problem::{Points, Problem};
use estimate::link::Link;
use std::cell::RefCell;
use std::collections::HashMap;

/// A cubic stencil has 4 nodes along each unknown; beyond this many, solving every draw is cheaper.
const MOST_AXES: usize = 3;

/// The values at each node that was asked for; none where the model fails.
type Nodes = HashMap<[i32; MOST_AXES], Option<Vec<f64>>>;

pub struct Response<'a> {
    problem: &'a Problem,
    pub cohort: &'a Cohort,
    forward: Forward,
    /// The grid's step along each unknown; empty to solve every draw.
    spacing: Vec<f64>,
    nodes: RefCell<Nodes>,
}

impl<'a> Response<'a> {
    pub fn new(problem: &'a Problem, cohort: &'a Cohort) -> Result<Self, Error> {
        let of_series = |channels: &[super::study::Channel]| {
            let series = &problem.series[channels[0].series];
            (series.formula, series.points.select(&channels.iter().map(|own| own.rows[0]).collect::<Vec<_>>()))
        };
        let wanted: Vec<(_, Points)> = cohort.channels.chunk_by(|a, b| a.series == b.series).map(of_series).collect();
        let queries: Vec<Query> = wanted.iter().map(|(formula, points)| Query { formula: *formula, points }).collect();
        let forward = Forward::new(problem, &queries)?;
        Ok(Response { problem, cohort, forward, spacing: Vec::new(), nodes: RefCell::default() })
    }

    pub fn interpolate(&mut self, spacing: &[f64]) {
        let pays = spacing.len() <= MOST_AXES && (self.forward.is_discretised() || spacing.len() < MOST_AXES);
        self.spacing = if pays { spacing.to_vec() } else { Vec::new() };
        self.nodes.get_mut().clear();
    }

    /// The values from the model itself, and the slopes if asked.
    pub fn solve(&self, free: &[f64], derivatives: bool) -> Option<[Vec<f64>; 2]> {
        let links = self.problem.scope.parameters.iter().zip(free).map(|(own, &free)| Link(own.range).value(free));
        let (x, slopes): (Vec<f64>, Vec<f64>) = links.map(|[value, slope, _]| (value, slope)).unzip();
        let resolutions = &mut self.forward.resolutions(TOLERANCE);
        let solved = x.iter().all(|x| x.is_finite()).then(|| self.forward.evaluate(resolutions, true, &x, derivatives));
        let (mut values, mut jacobian) = solved?.ok().map(|own| (own.values, own.jacobian))?;
        for (k, channel) in self.cohort.channels.iter().enumerate() {
            let series = &self.problem.series[channel.series];
            let [value, factor] = compared(series, values[k], series.values[channel.rows[0]]);
            values[k] = value;
            jacobian.iter_mut().skip(k * x.len()).zip(&slopes).for_each(|(entry, slope)| *entry *= factor * slope);
        }
        values.iter().chain(&jacobian).all(|own| own.is_finite()).then_some([values, jacobian])
    }

    /// Fills the values and the slopes; `None` where the model fails.
    pub fn at(&self, free: &[f64], values: &mut [f64], slopes: &mut [f64]) -> Option<()> {
        if !self.spacing.is_empty() && self.between_nodes(free, values, slopes).is_some() {
            return Some(());
        }
        let solved = self.solve(free, true)?;
        values.copy_from_slice(&solved[0]);
        slopes.copy_from_slice(&solved[1]);
        Some(())
    }

    fn between_nodes(&self, free: &[f64], values: &mut [f64], slopes: &mut [f64]) -> Option<()> {
        let (axes, mut nodes) = (free.len(), self.nodes.borrow_mut());
        let (mut first, mut cubics) = ([0; MOST_AXES], [[[0.0; 4]; 2]; MOST_AXES]);
        for axis in 0..axes {
            let place = Some(free[axis] / self.spacing[axis]).filter(|place| place.abs() < 1e9)?;
            (first[axis], cubics[axis]) = (place.floor() as i32 - 1, lagrange(place - place.floor()));
        }
        values.fill(0.0);
        slopes.fill(0.0);
        for corner in 0..1_usize << (2 * axes) {
            let offset = |axis: usize| (corner >> (2 * axis)) & 3;
            let key = std::array::from_fn(|axis| first[axis] + offset(axis) as i32);
            let node = nodes.entry(key).or_insert_with(|| {
                let point: Vec<f64> = self.spacing.iter().zip(key).map(|(step, k)| step * f64::from(k)).collect();
                self.solve(&point, false).map(|[values, _]| values)
            });
            let node = node.as_ref()?;
            let weight =
                |along: usize| (0..axes).map(|k| cubics[k][usize::from(k == along)][offset(k)]).product::<f64>();
            let plain = weight(axes);
            values.iter_mut().zip(node).for_each(|(sum, value)| *sum += plain * value);
            for axis in 0..axes {
                let factor = weight(axis) / self.spacing[axis];
                node.iter().enumerate().for_each(|(k, value)| slopes[k * axes + axis] += factor * value);
            }
        }
        Some(())
    }

    /// The largest error of the interpolation at a point, as a share of a channel's spread or of its distance from
    /// the first reading, since an error matters less far out in a tail.
    pub fn error_at(&self, free: &[f64]) -> Option<f64> {
        let channels = &self.cohort.channels;
        let mut values = vec![0.0; channels.len()];
        self.at(free, &mut values, &mut vec![0.0; channels.len() * free.len()])?;
        let [exact, _] = self.solve(free, false)?;
        let size = |k: usize| channels[k].spread.max(0.3 * (exact[k] - channels[k].values[0]).abs());
        Some((0..channels.len()).map(|k| (values[k] - exact[k]).abs() / size(k)).fold(0.0, f64::max))
    }
}

/// The weights of nodes at −1, 0, 1 and 2 for the value at `t`, and for the slope there.
fn lagrange(t: f64) -> [[f64; 4]; 2] {
    let (a, b, c, d) = (t + 1.0, t, t - 1.0, t - 2.0);
    let terms = [(b, c, d, -6.0), (a, c, d, 2.0), (a, b, d, -2.0), (a, b, c, 6.0)];
    [terms.map(|(p, q, r, by)| p * q * r / by), terms.map(|(p, q, r, by)| (p * q + q * r + r * p) / by)]
}

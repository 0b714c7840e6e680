//! The readings of one cohort as a function of the unknowns' free variables, which their links map onto their ranges.
//!
//! With few unknowns the model is solved only at those nodes of an unbounded grid that draws come near, and is cubic
//! between them. Fixed unknowns that the grid has no room for enter linearly, about a centre that follows the fit.
//! Slopes are laid out by point, then by channel, then by unknown.

use super::sampler::Sampler;
use super::study::{Channel, Cohort};
use crate::calibrate::readings::compared;
use crate::draws::TOLERANCE;
use crate::error::Error;
use crate::forward::{Evaluation, Forward, Query};
use crate::problem::{Points, Problem};
use estimate::link::Link;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::{PoisonError, RwLock};

/// A cubic stencil has 4 nodes along each unknown; beyond this many, solving every draw is cheaper.
const MOST_AXES: usize = 4;
/// A fixed unknown gets an axis only if there are no more unknowns than this in all.
const MOST_MIXED_AXES: usize = 3;
/// The centre follows a fixed unknown that has moved by this share of a step of the grid.
const DRIFT: f64 = 0.05;

type Key = [i32; MOST_AXES];

#[derive(Default)]
struct Grid {
    /// The free variables at which the unknowns without an axis are held.
    centre: Vec<f64>,
    /// For each node in turn: the values, then their slopes in each linear unknown.
    store: Vec<f64>,
    /// Where each node starts in the store; `None` where the model fails.
    nodes: FxHashMap<Key, Option<usize>>,
    /// The same for all the nodes of the stencil that starts at a key.
    stencils: FxHashMap<Key, Option<Vec<usize>>>,
}

/// Values and slopes at many points. The values are NaN where the model fails.
pub struct Batch {
    pub values: Vec<f64>,
    pub slopes: Vec<f64>,
}

pub struct Response<'a> {
    problem: &'a Problem,
    pub cohort: &'a Cohort,
    forward: Forward,
    links: Vec<Link>,
    /// The unknowns that are interpolated, with the step of each; empty to solve every draw.
    axes: Vec<(usize, f64)>,
    linear: Vec<(usize, f64)>,
    grid: RwLock<Grid>,
    /// A mesh and steps that serve for every draw, if they are not to be adapted to each.
    settled: Option<Vec<pde::Resolution>>,
}

impl<'a> Response<'a> {
    pub fn new(problem: &'a Problem, cohort: &'a Cohort) -> Result<Self, Error> {
        let of_series = |channels: &[Channel]| {
            let series = &problem.series[channels[0].series];
            (series.formula, series.points.select(&channels.iter().map(|own| own.rows[0]).collect::<Vec<_>>()))
        };
        let wanted: Vec<(_, Points)> = cohort.channels.chunk_by(|a, b| a.series == b.series).map(of_series).collect();
        let queries: Vec<Query> = wanted.iter().map(|(formula, points)| Query { formula: *formula, points }).collect();
        let (forward, links) = (Forward::new(problem, &queries)?, problem.links());
        let (axes, linear) = Default::default();
        Ok(Response { problem, cohort, forward, links, axes, linear, grid: RwLock::default(), settled: None })
    }

    /// Lays a grid with this `step`, in units of the unknowns of `start`, if it pays for so many `draws`.
    pub fn interpolate(&mut self, start: &Sampler, step: Option<f64>, draws: usize) {
        // On a logarithm, a step of one unit would be too long however wide the law is.
        let longest = |j: usize| if self.links[j].is_bounded() { 0.6 } else { f64::INFINITY };
        let moving = (0..self.links.len()).filter(|&j| start.units[j] > 0.0);
        let spaced: Vec<_> = moving.filter_map(|j| Some((j, step? * start.units[j].min(longest(j))))).collect();
        let has_axis = |own: &(usize, f64)| spaced.len() <= MOST_MIXED_AXES || start.random.contains(&own.0);
        (self.axes, self.linear) = spaced.iter().copied().partition(has_axis);
        let most = if self.forward.is_discretised() { MOST_AXES } else { 2 };
        if self.axes.len() > most || 7_usize.pow(self.axes.len() as u32) > draws {
            (self.axes, self.linear) = Default::default();
        }
        self.grid = RwLock::new(Grid { centre: start.origins[..self.links.len()].to_vec(), ..Grid::default() });
    }

    pub fn is_interpolated(&self) -> bool {
        !self.axes.is_empty()
    }

    /// Moves the centre to these free variables. False if it is near enough already.
    pub fn recentre(&self, free: &[f64]) -> bool {
        let mut grid = self.grid.write().unwrap_or_else(PoisonError::into_inner);
        let moved = self.linear.iter().any(|&(j, step)| (free[j] - grid.centre[j]).abs() > DRIFT * step);
        if moved {
            *grid = Grid { centre: free[..self.links.len()].to_vec(), ..Grid::default() };
        }
        moved
    }

    fn linked(&self, free: &[f64]) -> (Vec<f64>, Vec<f64>) {
        self.links.iter().zip(free).map(|(link, &free)| link.at(free)).map(|[value, slope, _]| (value, slope)).unzip()
    }

    /// Adapts the mesh and the steps to one draw, and keeps them for the others.
    pub fn settle(&mut self, free: &[f64], tolerance: f64) -> Option<Evaluation> {
        let mut resolutions = self.forward.resolutions(tolerance);
        let evaluation = self.forward.evaluate(&mut resolutions, true, &self.linked(free).0, false).ok()?;
        self.settled = Some(resolutions);
        Some(evaluation)
    }

    /// The values from the model itself, and the slopes if asked.
    pub fn solve(&self, free: &[f64], derivatives: bool) -> Option<[Vec<f64>; 2]> {
        let (x, slopes) = Some(self.linked(free)).filter(|own| own.0.iter().all(|x| x.is_finite()))?;
        let on = |mut resolutions: Vec<_>, adapt| self.forward.evaluate(&mut resolutions, adapt, &x, derivatives).ok();
        let solved = self.settled.clone().and_then(|settled| on(settled, false));
        let Evaluation { mut values, mut jacobian, .. } =
            solved.or_else(|| on(self.forward.resolutions(TOLERANCE), true))?;
        for (k, channel) in self.cohort.channels.iter().enumerate() {
            let series = &self.problem.series[channel.series];
            let [value, factor] = compared(series, values[k], series.values[channel.rows[0]]);
            values[k] = value;
            jacobian.iter_mut().skip(k * x.len()).zip(&slopes).for_each(|(entry, slope)| *entry *= factor * slope);
        }
        values.iter().chain(&jacobian).all(|own| own.is_finite()).then_some([values, jacobian])
    }

    /// The model at points that take `width` numbers each, of which the first are the free variables.
    pub fn at(&self, points: &[f64], width: usize, derivatives: bool) -> Batch {
        let (channels, count) = (self.cohort.channels.len(), points.len() / width);
        let each = if derivatives { channels * self.links.len() } else { 0 };
        let mut batch = Batch { values: vec![f64::NAN; count * channels], slopes: vec![0.0; count * each] };
        let mut left: Vec<usize> = (0..count).collect();
        if self.is_interpolated() {
            self.between_nodes(points, width, &mut left, &mut batch);
            if !left.is_empty() {
                self.extend_grid(left.iter().map(|point| &points[point * width..]));
                self.between_nodes(points, width, &mut left, &mut batch);
            }
        }
        if !left.is_empty() {
            let solved: Vec<_> =
                left.par_iter().map(|point| self.solve(&points[point * width..], derivatives)).collect();
            for (point, [values, slopes]) in left.into_iter().zip(solved).filter_map(|own| Some((own.0, own.1?))) {
                batch.values[point * channels..][..channels].copy_from_slice(&values);
                batch.slopes[point * each..][..each].copy_from_slice(&slopes);
            }
        }
        batch
    }

    /// The first node of a point's stencil, and where the point lies in its cell.
    #[inline(always)]
    fn locate(&self, free: &[f64]) -> Option<(Key, [f64; MOST_AXES])> {
        let (mut first, mut within) = ([0; MOST_AXES], [0.0; MOST_AXES]);
        for (axis, &(j, step)) in self.axes.iter().enumerate() {
            let place = Some(free[j] / step).filter(|place| place.abs() < 1e9)?;
            let cell = place as i32 - i32::from(place < 0.0);
            (first[axis], within[axis]) = (cell - 1, place - f64::from(cell));
        }
        Some((first, within))
    }

    /// Solves the nodes that some points lack. The grid is not locked meanwhile, since solving uses the threads.
    fn extend_grid<'p>(&self, points: impl Iterator<Item = &'p [f64]>) {
        let stencil = |first: Key| {
            let node = move |corner: i32| std::array::from_fn(|axis| first[axis] + ((corner >> (2 * axis)) & 3));
            (0..1 << (2 * self.axes.len())).map(node)
        };
        let mut firsts: FxHashSet<Key> = points.filter_map(|free| Some(self.locate(free)?.0)).collect();
        let (missing, centre) = {
            let grid = self.grid.read().unwrap_or_else(PoisonError::into_inner);
            firsts.retain(|first| !grid.stencils.contains_key(first));
            let keys = firsts.iter().flat_map(|&first| stencil(first)).filter(|key| !grid.nodes.contains_key(key));
            (Vec::from_iter(keys.collect::<FxHashSet<Key>>()), grid.centre.clone())
        };
        let solve = |key: &Key| {
            let mut free = centre.clone();
            self.axes.iter().zip(key).for_each(|(&(j, step), &k)| free[j] = step * f64::from(k));
            let [mut values, slopes] = self.solve(&free, !self.linear.is_empty())?;
            self.linear.iter().for_each(|&(j, _)| values.extend(slopes[j..].iter().step_by(free.len())));
            Some(values)
        };
        let solved: Vec<Option<Vec<f64>>> = missing.par_iter().map(solve).collect();
        let Grid { store, nodes, stencils, .. } = &mut *self.grid.write().unwrap_or_else(PoisonError::into_inner);
        for (key, node) in missing.into_iter().zip(solved) {
            nodes.insert(key, node.as_ref().map(|_| store.len()));
            store.extend(node.into_iter().flatten());
        }
        stencils.extend(firsts.into_iter().map(|first| (first, stencil(first).map(|key| nodes[&key]).collect())));
    }

    /// Fills the batch at those of the points `left` that have their nodes, and strikes them off.
    fn between_nodes(&self, points: &[f64], width: usize, left: &mut Vec<usize>, batch: &mut Batch) {
        let grid = self.grid.read().unwrap_or_else(PoisonError::into_inner);
        let (channels, unknowns, axes) = (self.cohort.channels.len(), self.links.len(), self.axes.len());
        let size = channels * (1 + self.linear.len());
        // The axes are summed over one by one. Each stage holds, for each remaining node, the value and the slope
        // along each axis that is done.
        let (mut stage, mut next) = (vec![0.0; (size << (2 * axes)) / 2], vec![0.0; (size << (2 * axes)) / 2]);
        let mut latest = None;
        left.retain(|&point| {
            let free = &points[point * width..];
            let Some((first, within)) = self.locate(free) else { return true };
            latest = latest.filter(|(key, _)| *key == first).or_else(|| Some((first, grid.stencils.get(&first)?)));
            let Some((_, Some(stencil))) = latest else { return true };
            let weights = |axis: usize| lagrange(within[axis], self.axes[axis].1);
            // One reading of one unknown is the commonest problem, and the bookkeeping below would triple its cost.
            if size == 1 && unknowns == 1 {
                let [value, slope] = weights(0).map(|own| (0..4).map(|k| own[k] * grid.store[stencil[k]]).sum());
                batch.values[point] = value;
                batch.slopes.get_mut(point).into_iter().for_each(|own| *own = slope);
                return false;
            }
            let first = weights(0);
            for (nodes, sums) in stencil.chunks_exact(4).zip(stage.chunks_exact_mut(2 * size)) {
                contract([0, 1, 2, 3].map(|k| &grid.store[nodes[k]..][..size]), first, size, sums);
            }
            for axis in 1..axes {
                let (each, own, groups) = ((axis + 1) * size, weights(axis), 1 << (2 * (axes - axis - 1)));
                for (nodes, sums) in stage.chunks_exact(4 * each).zip(next.chunks_exact_mut(each + size)).take(groups) {
                    contract([0, 1, 2, 3].map(|k| &nodes[k * each..][..each]), own, size, sums);
                }
                std::mem::swap(&mut stage, &mut next);
            }
            for k in 0..channels {
                let moved = |sums: &[f64]| {
                    let shift = |(l, &(j, _)): (usize, &(usize, f64))| {
                        (free[j] - grid.centre[j]) * sums[(l + 1) * channels + k]
                    };
                    sums[k] + self.linear.iter().enumerate().map(shift).sum::<f64>()
                };
                batch.values[point * channels + k] = moved(&stage);
                if let Some(row) =
                    batch.slopes.get_mut((point * channels + k) * unknowns..).filter(|own| !own.is_empty())
                {
                    self.axes
                        .iter()
                        .enumerate()
                        .for_each(|(axis, own)| row[own.0] = moved(&stage[(axis + 1) * size..]));
                    self.linear.iter().enumerate().for_each(|(l, own)| row[own.0] = stage[(l + 1) * channels + k]);
                }
            }
            false
        });
    }

    /// Whether the interpolation at a point errs by less than `allowed` gives for each channel and its value.
    pub fn is_accurate_at(&self, free: &[f64], allowed: impl Fn(&Channel, f64) -> f64) -> bool {
        let Some([exact, _]) = self.is_interpolated().then(|| self.solve(free, false)).flatten() else { return true };
        let values = self.at(free, free.len(), false).values;
        self.cohort.channels.iter().zip(values.iter().zip(exact)).all(|(own, (a, b))| (a - b).abs() < allowed(own, b))
    }
}

/// Sums four nodes with the weights of a value, and then their first `size` numbers with those of a slope.
#[inline(always)]
fn contract(nodes: [&[f64]; 4], [plain, sloped]: [[f64; 4]; 2], size: usize, sums: &mut [f64]) {
    let (values, slopes) = sums.split_at_mut(nodes[0].len());
    for (target, weights) in [(values, plain), (&mut slopes[..size], sloped)] {
        for (k, sum) in target.iter_mut().enumerate() {
            *sum = weights[0] * nodes[0][k]
                + weights[1] * nodes[1][k]
                + weights[2] * nodes[2][k]
                + weights[3] * nodes[3][k];
        }
    }
}

/// The weights of nodes at −1, 0, 1 and 2 steps for the value at `t` steps, and for the slope there.
#[inline(always)]
fn lagrange(t: f64, step: f64) -> [[f64; 4]; 2] {
    let (a, b, c, d, rate) = (t + 1.0, t, t - 1.0, t - 2.0, step.recip());
    let terms = [(b, c, d, -1.0 / 6.0), (a, c, d, 0.5), (a, b, d, -0.5), (a, b, c, 1.0 / 6.0)];
    [terms.map(|(p, q, r, by)| p * q * r * by), terms.map(|(p, q, r, by)| (p * q + q * r + r * p) * by * rate)]
}

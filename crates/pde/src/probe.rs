//! Reads states and their derivatives at fixed places and times, whatever the mesh and the steps do.

use crate::equations::State;
use crate::grid::Drift;
use crate::lanes::{Lanes, Linear, WIDTH};
use crate::mesh::{Mesh, Stencil};
use crate::newton::Point;
use crate::tableau::{self, STAGES};
use rayon::prelude::*;

/// So many probes are worth a thread of their own.
const RUN: usize = 256;

/// One number to read from the solution.
#[derive(Clone, Copy, Debug)]
pub struct Probe {
    /// The state.
    pub state: State,
    /// When; unused without time.
    pub time: f64,
    /// Where; unused for a lumped state.
    pub position: [f64; 3],
    /// The order of the derivative in time.
    pub time_order: usize,
    /// The order of the derivative along each axis of space.
    pub space_orders: [usize; 3],
}

/// Probes, with the order in which a run meets them.
#[derive(Clone, Debug, Default)]
pub struct Probes {
    probes: Vec<Probe>,
    by_time: Vec<usize>,
    /// The distinct times, rising.
    pub(crate) times: Vec<f64>,
}

impl Probes {
    /// Results come back in the order given here.
    pub fn new(probes: Vec<Probe>) -> Probes {
        let mut by_time: Vec<usize> = (0..probes.len()).collect();
        by_time.sort_by(|&a, &b| probes[a].time.total_cmp(&probes[b].time));
        let mut times: Vec<f64> = by_time.iter().map(|&index| probes[index].time).collect();
        times.dedup();
        Probes { probes, by_time, times }
    }

    /// The time of one probe.
    pub fn time(&self, probe: usize) -> f64 {
        self.probes[probe].time
    }

    /// The positions at which fields are read.
    pub(crate) fn positions(&self) -> impl Iterator<Item = [f64; 3]> {
        self.probes.iter().filter(|probe| probe.state.is_field()).map(|probe| probe.position)
    }

    pub(crate) fn has_lumped(&self) -> bool {
        self.probes.iter().any(|probe| !probe.state.is_field())
    }

    /// The transpose of reading a step: puts the weights of the probes that it reads on its stages, and says whether
    /// there were any. Those lie after a time; the first step also gives the rates at the start.
    pub(crate) fn spread_over_step<T: Linear>(
        &self,
        mesh: &Mesh,
        weights: &[T],
        (after, is_first): (f64, bool),
        times: [f64; 2],
        stages: &mut [Vec<T>; STAGES],
    ) -> bool {
        let [first, end] =
            [after, times[1]].map(|time| self.by_time.partition_point(|&index| self.probes[index].time <= time));
        let rates =
            self.by_time[..if is_first { first } else { 0 }].iter().filter(|&&index| self.probes[index].time_order > 0);
        let mut found = false;
        for &index in self.by_time[first..end].iter().chain(rates).filter(|&&index| weights[index] != T::default()) {
            let reading = Reading::new(mesh, self.probes[index]);
            for (vector, weight) in stages.iter_mut().zip(stage_weights(self.probes[index], times)) {
                reading.spread(weights[index] * weight, vector);
            }
            found = true;
        }
        found
    }

    /// The same for the steady or the initial state.
    pub(crate) fn spread_over_instant<T: Linear>(&self, mesh: &Mesh, weights: &[T], until: f64, vector: &mut [T]) {
        for (probe, &weight) in self.probes.iter().zip(weights) {
            if probe.time <= until && probe.time_order == 0 && weight != T::default() {
                Reading::new(mesh, *probe).spread(weight, vector);
            }
        }
    }

    pub(crate) fn highest_space_order(&self) -> usize {
        self.probes.iter().map(|probe| probe.space_orders.iter().sum()).max().unwrap_or(0)
    }
}

/// The states from which probes are read.
pub enum Source<'a> {
    /// A state that holds still, for the probes that need no derivative in time.
    Instant(&'a Point),
    /// A step, between two times.
    Step(&'a [Point; STAGES], [f64; 2], &'a [Drift]),
}

/// States, and the weight that a probe gives each.
type Weighted<'a> = (&'a [Point], [f64; STAGES]);

impl<'a> Source<'a> {
    fn weighted(&self, probe: Probe) -> Weighted<'a> {
        match *self {
            Source::Instant(point) => (std::slice::from_ref(point), [1.0; STAGES]),
            Source::Step(stages, times, _) => (stages, stage_weights(probe, times)),
        }
    }
}

fn stage_weights(probe: Probe, [start, end]: [f64; 2]) -> [f64; STAGES] {
    let scale = (end - start).powi(-(probe.time_order as i32));
    tableau::dense((probe.time - start) / (end - start), probe.time_order).map(|weight| weight * scale)
}

pub struct Recorder<'a> {
    probes: &'a Probes,
    mesh: &'a Mesh,
    /// The axes whose grids move with the parameters.
    moving: Vec<usize>,
    parameters: usize,
    next: usize,
    /// Scratch: a value and its gradient for each probe that is being read.
    rows: Vec<f64>,
    pub values: Vec<f64>,
    pub gradients: Vec<f64>,
}

impl<'a> Recorder<'a> {
    /// `parameters` is the length of each gradient; 0 for none.
    pub fn new(probes: &'a Probes, mesh: &'a Mesh, parameters: usize) -> Self {
        let count = probes.probes.len();
        let moving = (0..mesh.grids().len()).filter(|&axis| mesh.grids()[axis].moves()).collect();
        Recorder {
            probes,
            mesh,
            moving,
            parameters,
            next: 0,
            rows: Vec::new(),
            values: vec![0.0; count],
            gradients: vec![0.0; count * parameters],
        }
    }

    /// Reads the probes up to a time that are still unread, and says whether there were any.
    pub fn record(&mut self, until: f64, source: &Source) -> bool {
        let probes = self.probes;
        let due = probes.by_time[self.next..].iter().take_while(|&&index| probes.probes[index].time <= until).count();
        let is_step = matches!(source, Source::Step(..));
        self.read_all(&probes.by_time[self.next..][..due], |probe| is_step || probe.time_order == 0, source);
        self.next += due;
        due > 0
    }

    /// Reads the rates at the start of time, which only the first step can give.
    pub fn record_first_rates(&mut self, source: &Source) {
        self.read_all(&self.probes.by_time[..self.next], |probe| probe.time_order > 0, source);
    }

    fn read_all(&mut self, indices: &[usize], is_wanted: impl Fn(&Probe) -> bool + Sync, source: &Source) {
        let (probes, width) = (&self.probes.probes, self.parameters + 1);
        let mut rows = std::mem::take(&mut self.rows);
        for indices in indices.chunks(16 * RUN) {
            rows.resize(indices.len() * width, 0.0);
            let read_run = |(indices, rows): (&[usize], &mut [f64])| {
                let wanted = indices.iter().zip(rows.chunks_exact_mut(width)).filter(|own| is_wanted(&probes[*own.0]));
                wanted.for_each(|(&index, row)| row[0] = self.read(probes[index], source, &mut row[1..]));
            };
            match indices.len() {
                ..=RUN => read_run((indices, &mut rows)),
                _ => indices.par_chunks(RUN).zip(rows.par_chunks_mut(RUN * width)).for_each(read_run),
            }
            for (&index, row) in indices.iter().zip(rows.chunks_exact(width)).filter(|own| is_wanted(&probes[*own.0])) {
                self.values[index] = row[0];
                self.gradients[index * self.parameters..][..self.parameters].copy_from_slice(&row[1..]);
            }
        }
        self.rows = rows;
    }

    /// Returns the value, and fills its gradient.
    fn read(&self, probe: Probe, source: &Source, gradient: &mut [f64]) -> f64 {
        let (reading, states) = (Reading::new(self.mesh, probe), source.weighted(probe));
        let value = reading.value(&states);
        if gradient.is_empty() {
            return value;
        }
        // A probe stays put while the nodes and the steps move under it.
        let drifts = if let Source::Step(_, _, drifts) = source { *drifts } else { &[] };
        let raised = |raised: Probe| Reading::new(self.mesh, raised).value(&source.weighted(raised));
        let rate = if drifts.is_empty() { 0.0 } else { raised(Probe { time_order: probe.time_order + 1, ..probe }) };
        let slope = |&axis: &usize| {
            let space_orders = std::array::from_fn(|own| probe.space_orders[own] + usize::from(own == axis));
            (axis, self.mesh.grids()[axis].cell_at(probe.position[axis]), raised(Probe { space_orders, ..probe }))
        };
        let slopes: Vec<_> = self.moving.iter().filter(|_| probe.state.is_field()).map(slope).collect();
        for (group, entries) in gradient.chunks_mut(WIDTH).enumerate() {
            let mut change: Lanes = reading.combine(&states, |point| &point.d_unknowns[group * point.unknowns.len()..]);
            if let Some(drift) = drifts.get(group) {
                change = change - drift.at(probe.time) * rate - drift.strain * (probe.time_order as f64 * value);
            }
            for &(axis, cell, slope) in &slopes {
                let (grid, at) = (&self.mesh.grids()[axis], probe.position[axis]);
                let drift = grid.drift(cell, group);
                change = change - drift.at(at) * slope - drift.strain * (probe.space_orders[axis] as f64 * value);
            }
            entries.iter_mut().zip(change.0).for_each(|(entry, change)| *entry = change);
        }
        value
    }
}

/// A probe as weights on the unknowns of one state.
struct Reading<'a> {
    mesh: &'a Mesh,
    /// The field with its nodes' weights, or else the entry of a lumped state.
    read: (usize, Option<Stencil>),
}

impl<'a> Reading<'a> {
    fn new(mesh: &'a Mesh, probe: Probe) -> Self {
        let read = match probe.state {
            State::Field(field) => (field, Some(mesh.stencil(probe.position, probe.space_orders))),
            State::Lumped(lumped) => (mesh.nodal() + lumped, None),
        };
        Reading { mesh, read }
    }

    fn spread<T: Linear>(&self, weight: T, vector: &mut [T]) {
        match &self.read {
            (field, Some(stencil)) => self.mesh.spread(stencil, *field, weight, vector),
            (entry, None) => vector[*entry] += weight,
        }
    }

    fn value(&self, states: &Weighted) -> f64 {
        self.combine(states, |point| &point.unknowns)
    }

    fn combine<T: Linear>(&self, &(points, by_stage): &Weighted, vector: impl Fn(&Point) -> &[T]) -> T {
        let weighted = points.iter().zip(by_stage).filter(|pair| pair.1 != 0.0);
        weighted.fold(T::default(), |sum, (point, weight)| {
            let value = match &self.read {
                (field, Some(stencil)) => self.mesh.read(stencil, *field, vector(point)),
                (entry, None) => vector(point)[*entry],
            };
            sum + value * weight
        })
    }
}

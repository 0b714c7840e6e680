//! Reads states and their derivatives at fixed places and times, whatever the mesh and the steps do.

use crate::element::HIGHEST_DEGREE;
use crate::equations::State;
use crate::grid::Drift;
use crate::lanes::{Lanes, Linear, WIDTH};
use crate::mesh::Mesh;
use crate::newton::Point;
use crate::tableau::{self, STAGES};

/// One number to read from the solution.
#[derive(Clone, Copy, Debug)]
pub struct Probe {
    /// The state.
    pub state: State,
    /// When; unused without time.
    pub time: f64,
    /// Where; unused for a lumped state.
    pub position: f64,
    /// The order of the derivative in time.
    pub time_order: usize,
    /// The order of the derivative in space.
    pub space_order: usize,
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

    /// The least and the greatest position at which a field is read.
    pub(crate) fn span(&self) -> [f64; 2] {
        let positions = self.probes.iter().filter(|probe| probe.state.is_field()).map(|probe| probe.position);
        positions.fold([f64::INFINITY, f64::NEG_INFINITY], |[low, high], at| [low.min(at), high.max(at)])
    }

    /// The transpose of reading a step: puts the weights of the probes that it reads on its stages.
    /// Those lie after a time; the first step also gives the rates at the start.
    pub(crate) fn spread_over_step(
        &self,
        mesh: &Mesh,
        weights: &[f64],
        (after, is_first): (f64, bool),
        times: [f64; 2],
        stages: &mut [Vec<f64>; STAGES],
    ) {
        let [first, end] =
            [after, times[1]].map(|time| self.by_time.partition_point(|&index| self.probes[index].time <= time));
        let rates =
            self.by_time[..if is_first { first } else { 0 }].iter().filter(|&&index| self.probes[index].time_order > 0);
        for &index in self.by_time[first..end].iter().chain(rates) {
            let reading = Reading::new(mesh, self.probes[index], (&[], [0.0; STAGES]));
            for (vector, weight) in stages.iter_mut().zip(stage_weights(self.probes[index], times)) {
                reading.spread(weight * weights[index], vector);
            }
        }
    }

    /// The same for the steady or the initial state.
    pub(crate) fn spread_over_instant(&self, mesh: &Mesh, weights: &[f64], until: f64, vector: &mut [f64]) {
        for (probe, &weight) in
            self.probes.iter().zip(weights).filter(|pair| pair.0.time <= until && pair.0.time_order == 0)
        {
            Reading::new(mesh, *probe, (&[], [0.0; STAGES])).spread(weight, vector);
        }
    }

    pub(crate) fn highest_space_order(&self) -> usize {
        self.probes.iter().map(|probe| probe.space_order).max().unwrap_or(0)
    }
}

/// The states from which probes are read.
pub enum Source<'a> {
    /// A state that holds still, for the probes that need no derivative in time.
    Instant(&'a Point),
    /// A step, between two times.
    Step(&'a [Point; STAGES], [f64; 2], &'a [Drift]),
}

impl<'a> Source<'a> {
    /// The states, and the weight that a probe gives each.
    fn weighted(&self, probe: Probe) -> (&'a [Point], [f64; STAGES]) {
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
    mesh_moves: bool,
    parameters: usize,
    next: usize,
    pub values: Vec<f64>,
    pub gradients: Vec<f64>,
}

impl<'a> Recorder<'a> {
    /// `parameters` is the length of each gradient; 0 for none.
    pub fn new(probes: &'a Probes, mesh: &'a Mesh, parameters: usize) -> Self {
        let count = probes.probes.len();
        let mesh_moves = mesh.grid.as_ref().is_some_and(|grid| grid.moves());
        Recorder {
            probes,
            mesh,
            mesh_moves,
            parameters,
            next: 0,
            values: vec![0.0; count],
            gradients: vec![0.0; count * parameters],
        }
    }

    /// Reads the probes up to a time that are still unread, and says whether there were any.
    pub fn record(&mut self, until: f64, source: &Source) -> bool {
        let probes = self.probes;
        let due = probes.by_time[self.next..].iter().take_while(|&&index| probes.probes[index].time <= until).count();
        for &index in &probes.by_time[self.next..][..due] {
            if matches!(source, Source::Step(..)) || probes.probes[index].time_order == 0 {
                self.read(index, source);
            }
        }
        self.next += due;
        due > 0
    }

    /// Reads the rates at the start of time, which only the first step can give.
    pub fn record_first_rates(&mut self, source: &Source) {
        let probes = self.probes;
        for &index in probes.by_time[..self.next].iter().filter(|&&index| probes.probes[index].time_order > 0) {
            self.read(index, source);
        }
    }

    fn read(&mut self, index: usize, source: &Source) {
        let probe = self.probes.probes[index];
        let reading = Reading::new(self.mesh, probe, source.weighted(probe));
        let value = reading.value();
        self.values[index] = value;
        if self.parameters == 0 {
            return;
        }
        // A probe stays put while the nodes and the steps move under it.
        let drifts = if let Source::Step(_, _, drifts) = source { *drifts } else { &[] };
        let raised = |time_order, space_order| {
            let raised = Probe { time_order, space_order, ..probe };
            Reading::new(self.mesh, raised, source.weighted(raised)).value()
        };
        let rate = if drifts.is_empty() { 0.0 } else { raised(probe.time_order + 1, probe.space_order) };
        let grid = self.mesh.grid.as_ref().filter(|_| self.mesh_moves && probe.state.is_field());
        let slope = grid.map_or(0.0, |_| raised(probe.time_order, probe.space_order + 1));
        let gradient = &mut self.gradients[index * self.parameters..][..self.parameters];
        for (group, entries) in gradient.chunks_mut(WIDTH).enumerate() {
            let mut change: Lanes = reading.combine(|point| &point.d_unknowns[group * point.unknowns.len()..]);
            if let Some(drift) = drifts.get(group) {
                change = change - drift.at(probe.time) * rate - drift.strain * (probe.time_order as f64 * value);
            }
            if let Some(drift) = grid.map(|grid| grid.drift(reading.element, group)) {
                change = change - drift.at(probe.position) * slope - drift.strain * (probe.space_order as f64 * value);
            }
            entries.iter_mut().zip(change.0).for_each(|(entry, change)| *entry = change);
        }
    }
}

/// A probe as weights on the stages and on the nodes of one element.
struct Reading<'a> {
    mesh: &'a Mesh,
    state: State,
    points: &'a [Point],
    by_stage: [f64; STAGES],
    element: usize,
    by_node: [f64; HIGHEST_DEGREE + 1],
}

impl<'a> Reading<'a> {
    fn new(mesh: &'a Mesh, probe: Probe, (points, by_stage): (&'a [Point], [f64; STAGES])) -> Self {
        let mut by_node = [0.0; HIGHEST_DEGREE + 1];
        let weights = &mut by_node[..=mesh.element.degree];
        let element = if probe.state.is_field() { mesh.locate(probe.position, probe.space_order, weights) } else { 0 };
        Reading { mesh, state: probe.state, points, by_stage, element, by_node }
    }

    fn spread(&self, weight: f64, vector: &mut [f64]) {
        match self.state {
            State::Lumped(lumped) => vector[self.mesh.banded + lumped] += weight,
            State::Field(field) => (0..=self.mesh.element.degree)
                .for_each(|node| vector[self.mesh.index(self.element, node, field)] += weight * self.by_node[node]),
        }
    }

    fn value(&self) -> f64 {
        self.combine(|point| &point.unknowns)
    }

    fn combine<T: Linear + 'a>(&self, vector: impl Fn(&'a Point) -> &'a [T]) -> T {
        let weighted = self.points.iter().zip(self.by_stage).filter(|pair| pair.1 != 0.0);
        weighted.fold(T::default(), |sum, (point, weight)| {
            let value = match self.state {
                State::Lumped(lumped) => vector(point)[self.mesh.banded + lumped],
                State::Field(field) => {
                    self.mesh.combine(&self.by_node[..=self.mesh.element.degree], self.element, field, vector(point))
                }
            };
            sum + value * weight
        })
    }
}

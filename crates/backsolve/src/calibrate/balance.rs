//! The budget of each conservation law at the fit: what is stored, what crosses the ends, and what the sources add.

use crate::forward::{Forward, Query};
use crate::predict::Accuracy;
use crate::problem::{Law, Points, Problem, Role};
use crate::solution::summary::Balance;
use formula::{Axis, Graph, Id, Node, Symbol, Unary, Uses};
use indexmap::IndexMap;
use pde::Resolution;

const X: Axis = Axis::Space(0);
/// Where little flows, the error is measured against this share of the amount that is there.
const STILL: f64 = 0.01;
/// A network's terms are summed over so many midpoints of a line, and along each side of the plane of x and t.
const MIDPOINTS: [usize; 2] = [1024, 96];

/// How a formula is summed: over space or at an end of it, and over time or at an end of that.
#[derive(Clone, Copy)]
struct Sum {
    formula: Id,
    space: Option<usize>,
    time: Option<usize>,
}

impl Law {
    /// What is stored at each end of time, what crosses and is released at each end of space, the source, and the bulk.
    fn sums(&self, graph: &mut Graph, fluxes: [Id; 2]) -> [Sum; 9] {
        let sum = |formula: Id, space: Option<usize>, time: Option<usize>| Sum { formula, space, time };
        let flux = |end: usize| sum(fluxes[end], Some(end), None);
        let bulk = graph.unary(Unary::Abs, if self.stored == Id::ZERO { self.source } else { self.stored });
        let [first, last] = [0, 1].map(|end| sum(self.stored, None, Some(end)));
        let [before, past] = [0, 1].map(|end| sum(self.released, Some(end), None));
        let orientation = sum(self.orientation, None, Some(1));
        [
            first,
            last,
            flux(0),
            flux(1),
            before,
            past,
            sum(self.source, None, None),
            sum(bulk, None, Some(1)),
            orientation,
        ]
    }

    fn balance(&self, totals: &[f64]) -> Option<Balance> {
        let &[first, last, lower, upper, before, past, source, bulk, orientation] = totals else { return None };
        let sign = if orientation < 0.0 { -1.0 } else { 1.0 };
        let [stored, lower, upper, sources] =
            [last - first, lower, -upper, source + past - before].map(|own| sign * own + 0.0);
        let turnover = 0.5 * (stored.abs() + lower.abs() + upper.abs() + sources.abs());
        let error = stored - lower - upper - sources;
        let relative_error = error.abs() / turnover.max(STILL * bulk).max(f64::MIN_POSITIVE);
        relative_error.is_finite().then(|| Balance {
            state: self.state.clone(),
            stored,
            inflow: [lower, upper],
            sources,
            error,
            relative_error,
        })
    }
}

impl Problem {
    /// The balance of each law, in the experiment where it is worst. `resolutions` are those of the fit.
    pub(crate) fn balances(&self, x: &[f64], resolutions: &[Resolution]) -> Vec<Balance> {
        self.try_balances(x, resolutions).unwrap_or_default()
    }

    fn try_balances(&self, x: &[f64], resolutions: &[Resolution]) -> Option<Vec<Balance>> {
        let (space, mut problem) = (self.equations.line()?, self.clone());
        // A network reads formulas in a graph of its own, which extends the problem's.
        let graph = match &mut problem.network {
            Some(network) => &mut std::sync::Arc::make_mut(network).ansatz.system.graph,
            None => &mut problem.scope.graph,
        };
        let (laws, closed) = (self.laws(graph), [space.periodic || space.centre, space.periodic]);
        let sums_of = |law: &Law| {
            let flux = |end: usize| match self.network {
                _ if closed[end] => Id::ZERO,
                Some(_) => law.flux,
                None => self.flux_at_end(graph, law, space.ends, end),
            };
            let fluxes = [0, 1].map(flux);
            law.sums(graph, fluxes)
        };
        let sums: Vec<Sum> = laws.iter().flat_map(sums_of).collect();
        problem.scope.graph = graph.clone();
        let runs = self.runs();
        if sums.is_empty() || runs.is_empty() {
            return None;
        }
        let totals = if self.network.is_some() {
            problem.by_quadrature(&sums, &runs, x)
        } else {
            problem.by_operators(&sums, &runs, x, resolutions)
        }?;
        let worst = |(index, law): (usize, &Law)| {
            let each =
                totals.iter().filter_map(|totals| law.balance(totals.chunks(sums.len() / laws.len()).nth(index)?));
            each.max_by(|a, b| a.relative_error.total_cmp(&b.relative_error))
        };
        Some(laws.iter().enumerate().filter_map(worst).collect())
    }

    /// The settings of each experiment, in the order of the fit, with the time of its last reading.
    fn runs(&self) -> Vec<(Vec<f64>, f64)> {
        let is_solved = |own: &&crate::problem::Series| {
            own.role == Role::Fit
                && self.scope.graph.uses(own.formula).any(Uses::STATE)
                && !self.is_direct(own.formula, &own.points)
        };
        let mut runs: IndexMap<Vec<u64>, f64> = IndexMap::new();
        for points in self.series.iter().filter(is_solved).map(|series| &series.points) {
            for row in 0..points.rows {
                let at = |symbol: Symbol| points.column(symbol).map_or(0.0, |column| column[row] + 0.0);
                let last = runs
                    .entry(self.model_inputs.iter().map(|&input| at(input).to_bits()).collect())
                    .or_insert(f64::MIN);
                *last = last.max(at(Symbol::Coordinate(Axis::Time)));
            }
        }
        runs.into_iter().map(|(key, last)| (key.into_iter().map(f64::from_bits).collect(), last)).collect()
    }

    fn start_of_time(&self) -> Option<f64> {
        self.range(Axis::Time).map(|[start, _]| start)
    }

    /// Each sum in each run, from one more solve on the fit's own mesh and steps.
    fn by_operators(
        &mut self,
        sums: &[Sum],
        runs: &[(Vec<f64>, f64)],
        x: &[f64],
        resolutions: &[Resolution],
    ) -> Option<Vec<Vec<f64>>> {
        let (ends, start) = (self.equations.line()?.ends, self.start_of_time());
        let graph = &mut self.scope.graph;
        let position = graph.symbol(Symbol::Coordinate(X));
        let formula = |sum: &Sum| {
            let along = sum.space.map_or(Node::Integral(sum.formula), |end| Node::At(sum.formula, ends[end]));
            let along = match sum.space.filter(|_| !graph.uses(sum.formula).any(Uses::STATE)) {
                Some(end) => graph.substitute(sum.formula, &[(position, ends[end])]),
                None => graph.build(&along, |id| id),
            };
            if sum.time.is_none() && start.is_some() { graph.build(&Node::Accumulated(along), |id| id) } else { along }
        };
        let formulas: Vec<Id> = sums.iter().map(formula).collect();
        let points = [0, 1].map(|end| {
            let mut points = Points::new(runs.len());
            self.model_inputs
                .iter()
                .enumerate()
                .for_each(|(k, &input)| points.set(input, runs.iter().map(|run| run.0[k]).collect()));
            start.inspect(|&start| {
                points.set(Symbol::Coordinate(Axis::Time), runs.iter().map(|run| [start, run.1][end]).collect())
            });
            points
        });
        let queries: Vec<Query> = sums
            .iter()
            .zip(formulas)
            .map(|(sum, formula)| Query { formula, points: &points[sum.time.unwrap_or(1)] })
            .collect();
        let forward = Forward::new(self, &queries).ok().filter(|forward| forward.experiments() == resolutions.len())?;
        let mut resolutions: Vec<Resolution> = resolutions.iter().map(Resolution::for_other_states).collect();
        let values = forward.evaluate(&mut resolutions, false, x, false).ok()?.values;
        Some((0..runs.len()).map(|run| values.iter().skip(run).step_by(runs.len()).copied().collect()).collect())
    }

    /// The same from a network's values. Times crowd near the start, where a flux may be infinite.
    fn by_quadrature(&self, sums: &[Sum], runs: &[(Vec<f64>, f64)], x: &[f64]) -> Option<Vec<Vec<f64>>> {
        let (ends, start) = (self.range(X)?, self.start_of_time());
        let total = |sum: &Sum, (inputs, last): &(Vec<f64>, f64)| {
            let count = MIDPOINTS[usize::from(sum.space.is_none() && sum.time.is_none() && start.is_some())];
            let rule = |end: Option<usize>, [low, high]: [f64; 2], power: i32| -> Vec<[f64; 2]> {
                let at = |k: f64| low + (high - low) * (k / count as f64).powi(power);
                let cell = |k: usize| [at(k as f64 + 0.5), at(k as f64 + 1.0) - at(k as f64)];
                end.map_or_else(|| (0..count).map(cell).collect(), |end| vec![[[low, high][end], 1.0]])
            };
            let (places, times) =
                (rule(sum.space, ends, 1), start.map_or(vec![[0.0, 1.0]], |start| rule(sum.time, [start, *last], 2)));
            let pairs = || places.iter().flat_map(|place| times.iter().map(move |time| (place, time)));
            let mut points = Points::new(places.len() * times.len());
            points.set(Symbol::Coordinate(X), pairs().map(|pair| pair.0[0]).collect());
            start.inspect(|_| points.set(Symbol::Coordinate(Axis::Time), pairs().map(|pair| pair.1[0]).collect()));
            self.model_inputs
                .iter()
                .zip(inputs)
                .for_each(|(&input, &value)| points.set(input, vec![value; points.rows]));
            let found =
                self.predict(&[Query { formula: sum.formula, points: &points }], x, None, Accuracy::Plot).ok()?.0;
            Some(pairs().zip(&found[0].values).map(|((place, time), value)| place[1] * time[1] * value).sum())
        };
        let or_zero = |sum: &Sum, run| if sum.formula == Id::ZERO { Some(0.0) } else { total(sum, run) };
        runs.iter().map(|run| sums.iter().map(|sum| or_zero(sum, run)).collect()).collect()
    }
}

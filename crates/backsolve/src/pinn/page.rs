//! The network's part of the report: the states, the residual, the links between levels, and the course of training.

use super::predict::Surrogate;
use super::system::points;
use crate::forward::Query;
use crate::problem::{Points, Role};
use crate::solution::Solution;
use formula::{Axis, Symbol};
use pinn::Round;
use report::{Page, Plot, significant};

const CURVE_POINTS: usize = 160;
/// A state is drawn along one coordinate, at these shares of another's range and at the middle of the rest.
const CUTS: [f64; 4] = [0.1, 0.4, 0.7, 1.0];
const MOST_PLOTS: usize = 8;

/// Lines through the domain along one coordinate.
struct Cuts<'a> {
    name: &'a str,
    along: Vec<f64>,
    lines: Vec<(String, Points)>,
}

impl Solution {
    pub(crate) fn report_network(&self, page: &mut Page) {
        let (Some(surrogate), Some(network)) = (&self.problem.network, &self.summary.network) else { return };
        page.heading("States and residual");
        page.plots(self.cuts(surrogate).map_or(Vec::new(), |cuts| self.state_plots(surrogate, &cuts)));
        if !network.relations.is_empty() {
            page.heading("Levels of fidelity");
            page.plots(self.link_plots());
        }
        page.heading("Training");
        page.plots(self.training_plots(&network.training));
    }

    fn cuts(&self, surrogate: &Surrogate) -> Option<Cuts<'_>> {
        let (system, scope) = (&surrogate.ansatz.system, &self.problem.scope);
        let along = system.coordinates.iter().find(|own| own.axis == Axis::Space(0)).or(system.coordinates.first())?;
        let across = system.coordinates.iter().filter(|own| own.axis != along.axis).min_by_key(|own| own.axis);
        let at = |own: &pinn::Coordinate, share: f64| own.range[0] + share * (own.range[1] - own.range[0]);
        let name = |axis: Axis| scope.coordinate(axis).map_or("", |own| &own.name[..]);
        let positions: Vec<f64> =
            (0..CURVE_POINTS).map(|k| at(along, (k as f64 + 0.5) / CURVE_POINTS as f64)).collect();
        let line = |&share: &f64| {
            let mut points = Points::new(CURVE_POINTS);
            system
                .coordinates
                .iter()
                .for_each(|own| points.set(Symbol::Coordinate(own.axis), vec![at(own, 0.5); CURVE_POINTS]));
            system
                .settings
                .columns
                .iter()
                .for_each(|(input, values)| points.set(*input, vec![values[0]; CURVE_POINTS]));
            points.set(Symbol::Coordinate(along.axis), positions.clone());
            across.inspect(|own| points.set(Symbol::Coordinate(own.axis), vec![at(own, share); CURVE_POINTS]));
            (
                across.map_or(String::new(), |own| format!("{} = {}", name(own.axis), significant(at(own, share), 3))),
                points,
            )
        };
        let lines = CUTS[..if across.is_some() { CUTS.len() } else { 1 }].iter().map(line).collect();
        Some(Cuts { name: name(along.axis), along: positions, lines })
    }

    fn state_plots(&self, surrogate: &Surrogate, cuts: &Cuts) -> Vec<Plot> {
        let (problem, fitted, mut plots) = (&self.problem, &self.fitted, Vec::new());
        let inside = |line: &Points, values: Vec<f64>| -> Vec<f64> {
            values
                .into_iter()
                .zip(problem.in_mesh(line))
                .map(|(value, holds)| if holds { value } else { f64::NAN })
                .collect()
        };
        for state in problem.quantities.iter().filter(|own| problem.scope.state(&own.name).is_some()).take(MOST_PLOTS) {
            let queries: Vec<Query> =
                cuts.lines.iter().map(|line| Query { formula: state.formula, points: &line.1 }).collect();
            let curves =
                surrogate.predict(problem, &queries, &fitted.values, fitted.covariance.as_ref()).unwrap_or_default();
            let mut plot = Plot::new(&state.name, cuts.name, &state.name);
            for (index, (mut curve, (label, line))) in curves.into_iter().zip(&cuts.lines).enumerate() {
                curve.values = inside(line, curve.values);
                let edge = |side: f64| {
                    curve.values.iter().zip(&curve.sds).map(|(value, sd)| value + side * sd).collect::<Vec<_>>()
                };
                plot = plot.band(index, &cuts.along, &edge(-1.96), &edge(1.96)).line(
                    index,
                    label,
                    &cuts.along,
                    &curve.values,
                );
            }
            plots.push(plot);
        }
        let mut ansatz = surrogate.ansatz.clone();
        let mut plot = Plot::new("Residual of the equations", cuts.name, "share of their terms").log_y();
        for (index, (label, line)) in cuts.lines.iter().enumerate() {
            plot = plot.line(
                index,
                label,
                &cuts.along,
                &inside(line, surrogate.trained.residuals(&mut ansatz, &points(line), &fitted.values)),
            );
        }
        plots.push(plot);
        plots
    }

    /// The learned truth against each lower table, at that table's points.
    fn link_plots(&self) -> Vec<Plot> {
        let lower = self.problem.series.iter().zip(&self.fitted.series).filter(|own| own.0.role == Role::LowFidelity);
        let plot = |(series, truth): (&crate::problem::Series, &Vec<f64>)| {
            let name = &series.quantity;
            Plot::new(
                &format!("Learned {name} against {}", series.file),
                &format!("{name}, lower fidelity"),
                &format!("{name}, learned"),
            )
            .points(0, "", &series.values, truth)
        };
        lower.take(MOST_PLOTS).map(plot).collect()
    }

    fn training_plots(&self, rounds: &[Round]) -> Vec<Plot> {
        let course = |of: &dyn Fn(&Round) -> f64| rounds.iter().map(of).collect::<Vec<f64>>();
        let steps = course(&|round| round.steps as f64);
        let losses = Plot::new("Misfit and residual", "step", "relative size")
            .log_y()
            .line(0, "readings", &steps, &course(&|round| round.misfit))
            .line(1, "equations, collocation points", &steps, &course(&|round| round.residual))
            .line(2, "equations, fresh points", &steps, &course(&|round| round.fresh));
        let numbers = self
            .problem
            .scope
            .parameters
            .iter()
            .enumerate()
            .filter(|own| self.summary.unknowns.contains_key(&own.1.name));
        let of_number = |(j, number): (usize, &crate::problem::Parameter)| {
            let values = course(&|round| round.numbers.get(j).copied().unwrap_or(f64::NAN));
            Plot::new(&number.name, "step", &number.name).line(0, "", &steps, &values)
        };
        [losses].into_iter().chain(numbers.take(MOST_PLOTS).map(of_number)).collect()
    }
}

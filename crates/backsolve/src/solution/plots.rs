//! The report's plots of each series: the readings with the model's curves, and the residuals.

use super::Solution;
use crate::calibrate::readings::compared;
use crate::forward::Query;
use crate::predict::{Accuracy, Predicted};
use crate::problem::{Points, Role, Series, targets};
use formula::Symbol;
use report::Plot;

/// A series with more lines than this is shown as model against reading.
const MOST_LINES: usize = 8;
const CURVE_POINTS: usize = 120;
pub const MOST_PLOTTED_SERIES: usize = 24;

/// How one series is drawn: the column along its x axis, its lines, and the model's curves.
struct Layout {
    axis: Option<Symbol>,
    logarithmic: bool,
    lines: Vec<Vec<usize>>,
    curves: Points,
}

impl Solution {
    pub(super) fn fit_plots(&self) -> Vec<Plot> {
        let shown = self.problem.series.iter().take(MOST_PLOTTED_SERIES);
        let layouts: Vec<Layout> = shown.clone().map(|series| self.layout(series)).collect();
        let queries: Vec<Query> = shown
            .clone()
            .zip(&layouts)
            .map(|(series, layout)| Query { formula: series.formula, points: &layout.curves })
            .collect();
        // With a field in two or three dimensions, the sd at each point of a curve would take a solve of its own.
        let has_field = self.problem.scope.sought.iter().any(|sought| self.problem.is_spatial_field(sought));
        let covariance = self.fitted.covariance.as_ref().filter(|_| !has_field);
        // Where the model cannot be drawn between the readings, it is drawn through them.
        let predicted = self.problem.predict(&queries, &self.fitted.values, covariance, Accuracy::Plot);
        let curves = predicted.map(|found| found.0).unwrap_or_default();
        let plots = shown.zip(&layouts).enumerate().map(|(index, (series, layout))| {
            self.plots_of(series, &self.fitted.series[index], layout, curves.get(index))
        });
        plots.flatten().collect()
    }

    fn layout(&self, series: &Series) -> Layout {
        let labelled = |symbol: &Symbol| self.problem.scope.labels.of(self.name_of(*symbol)).is_some();
        let axis = series.points.main_axis().filter(|axis| !labelled(axis));
        let lines = series.points.lines_along(axis);
        let is_scattered = self.problem.scope.spaces().len() > 1 && series.values.len() < 3 * lines.len();
        let Some(column) =
            axis.and_then(|axis| series.points.column(axis)).filter(|_| lines.len() <= MOST_LINES && !is_scattered)
        else {
            return Layout {
                axis: None,
                logarithmic: false,
                lines: vec![(0..series.values.len()).collect()],
                curves: Points::new(0),
            };
        };
        let sorted = estimate::empirical::sorted(column.to_vec());
        let (mut low, middle, mut high) = (sorted[0], sorted[sorted.len() / 2], sorted[sorted.len() - 1]);
        let logarithmic = low > 0.0 && high > 100.0 * low && middle < 0.1 * high;
        if let Some((_, [start, end])) =
            self.problem.ranges.iter().find(|range| Some(Symbol::Coordinate(range.0)) == axis && !logarithmic)
        {
            low = if low - start < 0.5 * (high - low) || low == high { *start } else { low };
            high = if sorted[0] == high { *end } else { high };
        }
        // A long record is its own curve.
        let count =
            if column.len() > 3 * CURVE_POINTS * lines.len() || !(high - low).is_finite() { 0 } else { CURVE_POINTS };
        let mut curves = series.points.select(&lines.iter().flat_map(|line| vec![line[0]; count]).collect::<Vec<_>>());
        let along = |k: usize| {
            let fraction = (k % CURVE_POINTS) as f64 / (CURVE_POINTS - 1) as f64;
            if logarithmic { low * (high / low).powf(fraction) } else { low + fraction * (high - low) }.min(high)
        };
        axis.into_iter().for_each(|axis| curves.set(axis, (0..curves.rows).map(along).collect()));
        if self.problem.in_mesh(&curves).contains(&false) {
            curves = curves.select(&[]);
        }
        Layout { axis, logarithmic, lines, curves }
    }

    pub(crate) fn name_of(&self, symbol: Symbol) -> &str {
        self.problem
            .scope
            .variables
            .iter()
            .find(|variable| variable.symbol == symbol)
            .map_or("", |variable| &variable.name)
    }

    /// The settings that tell the line of a row from the others; all of them if it is the only line.
    fn line_label(&self, series: &Series, layout: &Layout, row: usize) -> String {
        let differs = |(symbol, values): &&(Symbol, Vec<f64>)| {
            Some(*symbol) != layout.axis && (layout.lines.len() == 1 || values.iter().any(|&value| value != values[0]))
        };
        let setting = |(symbol, values): &(Symbol, Vec<f64>)| {
            let name = self.name_of(*symbol);
            format!("{name} = {}", self.problem.scope.labels.shown(name, values[row], 4))
        };
        series.points.columns.iter().filter(differs).map(setting).collect::<Vec<_>>().join(", ")
    }

    fn plots_of(&self, series: &Series, model: &[f64], layout: &Layout, curves: Option<&Predicted>) -> [Plot; 2] {
        let (name, column) = (&series.quantity, layout.axis.and_then(|axis| series.points.column(axis)));
        let across = layout.axis.map_or(format!("{name}, model"), |axis| self.name_of(axis).into());
        let title = format!("{name} in {}{}", series.file, if series.role == Role::Fit { "" } else { " (not fitted)" });
        let mut plots = [
            Plot::new(&title, &across, name),
            Plot::new(
                &format!("Residuals of {name}"),
                &across,
                if series.log { "ln(reading / model)" } else { "reading − model" },
            )
            .level(0.0),
        ];
        if layout.logarithmic {
            plots = plots.map(Plot::log_x);
        }
        let [mut fit, mut residuals] = plots;
        fit = if series.log && column.is_some() { fit.log_y() } else { fit };
        let misses: Vec<f64> = targets(series)
            .zip(model)
            .zip(&series.values)
            .map(|((target, &value), &reading)| target - compared(series, value, reading)[0])
            .collect();
        for (index, line) in layout.lines.iter().enumerate() {
            let pick = |all: &[f64]| line.iter().map(|&row| all[row]).collect::<Vec<f64>>();
            let label = if column.is_some() { self.line_label(series, layout, line[0]) } else { String::new() };
            let x = pick(column.unwrap_or(model));
            let own = index * CURVE_POINTS..(index + 1) * CURVE_POINTS;
            let only = |all: &[f64], censored: bool| {
                line.iter()
                    .map(|&row| if (series.censoring[row] != 0) == censored { all[row] } else { f64::NAN })
                    .collect::<Vec<f64>>()
            };
            fit = fit.points(index, &label, &x, &only(&series.values, false));
            if line.iter().any(|&row| series.censoring[row] != 0) {
                fit = fit.points(layout.lines.len(), "limit only", &x, &only(&series.values, true));
            }
            fit = match (layout.axis.and_then(|axis| layout.curves.column(axis)?.get(own.clone())), curves) {
                (Some(along), Some(curves)) => {
                    let edge = |side: f64| {
                        own.clone().map(|k| curves.values[k] + side * 1.96 * curves.sds[k]).collect::<Vec<f64>>()
                    };
                    fit.band(index, along, &edge(-1.0), &edge(1.0)).line(
                        index,
                        &label,
                        along,
                        &curves.values[own.clone()],
                    )
                }
                _ if column.is_some() => {
                    fit.line(index + usize::from(layout.lines.len() == 1), &label, &x, &pick(model))
                }
                _ => fit.diagonal(),
            };
            residuals = residuals.points(index, &label, &x, &only(&misses, false));
        }
        [fit, residuals]
    }
}

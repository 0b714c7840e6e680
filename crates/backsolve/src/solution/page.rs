//! `report.html`: the verdict, the estimates, the equations, the fit over the data, and how to repeat the run.

use super::Solution;
use super::space::Spatial;
use super::summary::Summary;
use crate::calibrate::readings::{compared, targets};
use crate::error::Error;
use crate::forward::Query;
use crate::predict::{Accuracy, Predicted};
use crate::problem::{Points, Role, Series};
use formula::Symbol;
use report::{Page, Plot, Tone};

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
    /// The report, as one HTML page that needs no network.
    pub fn report(&self) -> String {
        self.report_with(self.spatial().as_ref())
    }

    pub(super) fn report_with(&self, spatial: Option<&Result<Spatial, Error>>) -> String {
        let (summary, source) = (&self.summary, &self.problem.source);
        // A line that begins `#:` names the schema for an editor.
        let first_line = source.text.lines().find(|line| !line.starts_with("#:"));
        let mut page = Page::new(first_line.and_then(|line| line.strip_prefix("# ")).unwrap_or(&source.name));

        match (summary.fits, summary.undetermined().is_empty()) {
            (false, _) => page.verdict(Tone::Bad, "The fit converged, but the model does not describe the data."),
            (_, false) => {
                page.verdict(Tone::Caution, "The fit converged, but the data do not determine every unknown.")
            }
            _ if !summary.warnings.is_empty() => {
                page.verdict(Tone::Caution, "The fit converged. Read these warnings before you use the estimates.")
            }
            _ => page.verdict(Tone::Good, "The fit converged, and the data determine every unknown."),
        };
        for warning in &summary.warnings {
            page.verdict(Tone::Caution, warning);
        }
        page.heading("Estimates");
        for (headings, rows) in summary.estimate_tables() {
            page.table(&headings, &rows);
        }
        if let Some(functions) = self.sampled_functions().ok().filter(|functions| !functions.is_empty()) {
            let unmapped =
                functions.iter().filter(|own| spatial.is_none() || !self.problem.is_spatial_field(own.sought));
            page.plots(unmapped.map(super::functions::Sampled::plot).collect());
        }
        match spatial {
            Some(Ok(spatial)) => spatial.report(&mut page),
            Some(Err(error)) => {
                page.paragraph(&format!("There are no maps or VTK files: {}.", error.diagnostics[0].message))
            }
            None => {}
        }
        self.problem.report_equations(&mut page);
        let is_random = self.fitted.recovered.is_some();
        if is_random {
            self.report_distributions(&mut page);
        } else {
            self.report_draws(&mut page, "Posterior");
        }
        page.heading("Fit");
        page.plots(
            self.fitted.recovered.as_ref().map_or_else(|| self.fit_plots(), |own| self.simulated_against_observed(own)),
        );
        page.table(&Summary::TABLE_HEADINGS, &summary.table_rows());
        for note in summary.remarks() {
            page.paragraph(&note);
        }
        let statistics = &summary.statistics;
        if !is_random {
            page.paragraph(&format!(
                "AIC {:.1}, BIC {:.1}, from {} readings. Starts made: {}.",
                statistics.aic, statistics.bic, statistics.readings, summary.starts
            ));
        }
        if !summary.balances.is_empty() {
            page.heading("Balance");
            page.table(&Summary::BALANCE_HEADINGS, &summary.balance_rows());
        }
        if (2..=12).contains(&summary.correlations.len()) {
            page.heading("Correlations");
            let headings: Vec<&str> = [""].into_iter().chain(summary.correlations.keys().map(String::as_str)).collect();
            let rows = summary.correlations.iter().map(|(name, row)| {
                [name.clone()].into_iter().chain(row.values().map(|value| format!("{value:.3}"))).collect()
            });
            page.table(&headings, &rows.collect::<Vec<_>>());
        }
        self.report_network(&mut page);
        self.report_repetition(&mut page);
        page.render()
    }

    fn report_repetition(&self, page: &mut Page) {
        let (source, version) = (&self.problem.source, env!("CARGO_PKG_VERSION"));
        page.heading("Repeating the run");
        if self.problem.spec.model.as_ref().is_some_and(|model| model.command.is_empty()) {
            page.paragraph(&format!("The model is code, which backsolve {version} ran with these settings:"));
        } else {
            page.paragraph(&format!("With backsolve {version}, and the problem below beside the files that it names:"));
            let overrides = source.overrides.iter().flat_map(|set| ["--set", set]);
            let words = ["backsolve", "solve", &source.name].into_iter().chain(overrides);
            page.command(&words.map(String::from).collect::<Vec<_>>());
        }
        page.code(source.text.trim());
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

    fn fit_plots(&self) -> Vec<Plot> {
        let shown = self.problem.series.iter().take(MOST_PLOTTED_SERIES);
        let layouts: Vec<Layout> = shown.clone().map(|series| self.layout(series)).collect();
        let queries: Vec<Query> = shown
            .clone()
            .zip(&layouts)
            .map(|(series, layout)| Query { formula: series.formula, points: &layout.curves })
            .collect();
        // With a field in two or three dimensions, the sd at each point of a curve would take a solve of its own.
        let has_field = self.problem.scope.sought.iter().any(|sought| self.problem.is_spatial_field(sought));
        // Where the model cannot be drawn between the readings, it is drawn through them.
        let curves = self
            .problem
            .predict(
                &queries,
                &self.fitted.values,
                self.fitted.covariance.as_ref().filter(|_| !has_field),
                Accuracy::Plot,
            )
            .map(|found| found.0)
            .unwrap_or_default();
        let plots = shown.zip(&layouts).enumerate().map(|(index, (series, layout))| {
            self.plots_of(series, &self.fitted.series[index], layout, curves.get(index))
        });
        plots.flatten().collect()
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
            let differs = |(symbol, values): &&(Symbol, Vec<f64>)| {
                column.is_some()
                    && Some(*symbol) != layout.axis
                    && (layout.lines.len() == 1 || values.iter().any(|&value| value != values[0]))
            };
            let setting = |(symbol, values): &(Symbol, Vec<f64>)| {
                let (name, value) = (self.name_of(*symbol), values[line[0]]);
                format!("{name} = {}", self.problem.scope.labels.shown(name, value, 4))
            };
            let label = series.points.columns.iter().filter(differs).map(setting).collect::<Vec<_>>().join(", ");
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

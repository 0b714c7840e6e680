//! The report's part on distributions: their figures, and simulated against observed readings.

use super::Recovered;
use super::field::{FieldGrid, RandomField};
use crate::draws::histogram;
use crate::problem::{Role, Series};
use crate::solution::{MOST_PLOTTED_SERIES, Solution};
use estimate::empirical::sorted;
use report::{Page, Plot, significant};

const PLOTTED_FIELDS: usize = 8;

const MOST_POINTS: usize = 600;

/// The field along its last argument, through the middle of the others: some draws, its sd, and its correlations.
fn field_plots(grid: &FieldGrid, field: &RandomField, draws: &[Vec<f64>]) -> [Plot; 3] {
    let (name, last) = (grid.sought.name(), grid.columns.len() - 1);
    let middle = &field.points[field.points.len() / 2];
    let line: Vec<usize> = (0..field.points.len()).filter(|&k| field.points[k][..last] == middle[..last]).collect();
    let of = |figure: &dyn Fn(usize) -> f64| line.iter().map(|&k| figure(k)).collect::<Vec<f64>>();
    let (axis, x) = (&grid.sought.declared.of[last].name, of(&|k| field.points[k][last]));
    let along: Vec<f64> = (0..=100).map(|k| x[0] + (x[x.len() - 1] - x[0]) * f64::from(k) / 100.0).collect();
    let columns = middle[..last].iter().map(|&own| vec![own; along.len()]).chain([along.clone()]).collect();
    // Neighbouring draws are each other's opposites.
    let shown: Vec<Vec<f64>> = draws.iter().step_by(2).take(PLOTTED_FIELDS).cloned().collect();
    let curves = crate::draws::columns(&FieldGrid { sought: grid.sought, columns }.values(&shown));
    let plot = Plot::new(&format!("Draws of {name}"), axis, name);
    let drawn = curves.iter().enumerate().fold(plot, |plot, (index, curve)| plot.line(index, "", &along, curve));
    let sd =
        |side: f64| of(&|k| field.laws[k].sd.value.unwrap_or(f64::NAN) + side * field.laws[k].sd.sd.unwrap_or(0.0));
    let spread = Plot::new(&format!("The sd of {name}, with its 95% band"), axis, "sd").level(0.0);
    let plot = Plot::new(&format!("Correlation of {name} with its value at one place"), axis, "correlation").level(0.0);
    let correlations = [0, line.len() / 2, line.len() - 1].into_iter().enumerate().fold(plot, |plot, (index, at)| {
        plot.line(index, &format!("{axis} = {}", significant(x[at], 3)), &x, &of(&|k| field.correlations[line[at]][k]))
    });
    [drawn, spread.band(0, &x, &sd(-1.96), &sd(1.96)).line(0, "", &x, &sd(0.0)), correlations]
}

impl Solution {
    pub(crate) fn report_distributions(&self, page: &mut Page) {
        for grid in FieldGrid::all(&self.problem) {
            if let Some(field) = self.summary.unknown(grid.sought.name()).and_then(|own| own.field.as_ref()) {
                page.heading(&format!("The random field {}", grid.sought.name()));
                page.plots(field_plots(&grid, field, &self.fitted.draws).into());
            }
        }
        self.report_draws(page, "Recovered laws");
        let laws = self.summary.unknowns.iter().filter_map(|(name, own)| Some((&name[..], own.distribution.as_ref()?)));
        let (names, laws): (Vec<&str>, Vec<_>) = laws.unzip();
        let Some(first) = laws.first() else { return };
        let mut rows: Vec<Vec<String>> = ["mean", "sd", "skewness"].map(|what| vec![what.into()]).into();
        rows.extend(first.quantiles.keys().map(|percent| vec![format!("{percent}% quantile")]));
        for law in laws {
            rows.iter_mut().zip(law.clone().figures()).for_each(|(row, figure)| row.push(figure.show()));
        }
        page.table(&[&[""], &names[..]].concat(), &rows);
    }

    /// Readings that differ in time or place are drawn along that; others as a histogram.
    fn overlay(&self, series: &Series, simulated: &[f64]) -> Plot {
        let (name, unused) = (&series.quantity, if series.role == Role::Fit { "" } else { " (not fitted)" });
        let title = format!("{name} in {}{unused}", series.file);
        let varies = |own: &&(_, Vec<f64>)| own.1.iter().any(|&value| value != own.1[0]);
        let distinct = |own: &&(_, Vec<f64>)| sorted(own.1.clone()).chunk_by(|a, b| a == b).count();
        let Some((symbol, column)) = series.points.columns.iter().filter(varies).max_by_key(distinct) else {
            let observed = histogram(Plot::new(&title, name, "density"), 0, "observed", &series.values);
            return histogram(observed, 1, "simulated", simulated);
        };
        // The simulated readings stand a little to the right, since they would otherwise hide the observed ones.
        let ends = sorted(column.clone());
        let beside: Vec<f64> = column.iter().map(|x| x + 0.012 * (ends[ends.len() - 1] - ends[0])).collect();
        let plot = Plot::new(&title, self.name_of(*symbol), name);
        let plot = if series.log { plot.log_y() } else { plot };
        plot.points(0, "observed", &thinned(column), &thinned(&series.values)).points(
            1,
            "simulated",
            &thinned(&beside),
            &thinned(simulated),
        )
    }

    pub(crate) fn simulated_against_observed(&self, recovered: &Recovered) -> Vec<Plot> {
        let mut plots = Vec::new();
        let all = self.problem.series.iter().zip(&recovered.simulated).zip(&self.fitted.series);
        for ((series, simulated), model) in all.take(MOST_PLOTTED_SERIES).filter(|own| own.0.1.len() == own.1.len()) {
            let against = |title: String, across: &str, x: &[f64], y: &[f64]| {
                let plot = Plot::new(&title, across, "observed").diagonal().points(0, "", &thinned(x), &thinned(y));
                if series.log { plot.log_x().log_y() } else { plot }
            };
            let (name, [x, y]) = (&series.quantity, [simulated, &series.values].map(|own| sorted(own.clone())));
            plots.extend([
                self.overlay(series, simulated),
                against(format!("Quantiles of {name}"), "simulated", &x, &y),
            ]);
            if recovered.own_fits && series.role == Role::Fit {
                plots.push(against(format!("{name}, each realisation fitted"), "model", model, &series.values));
            }
        }
        plots
    }
}

/// At most `MOST_POINTS` of the values, spread by the golden ratio, so that no pattern in the rows is picked out.
fn thinned(values: &[f64]) -> Vec<f64> {
    let kept = |k: usize| (k as f64 * 0.618_033_988_749_895).fract() * (values.len() as f64) < MOST_POINTS as f64;
    values.iter().enumerate().filter(|own| kept(own.0)).map(|own| *own.1).collect()
}

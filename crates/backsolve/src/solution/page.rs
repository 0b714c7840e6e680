//! `report.html`: the verdict, the estimates, the equations, the fit over the data, and how to repeat the run.

use super::Solution;
use super::space::Spatial;
use super::summary::Summary;
use crate::error::Error;
use report::{Page, Tone};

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
        report_verdicts(summary, &mut page);
        self.report_estimates(spatial, &mut page);
        self.problem.report_equations(&mut page);
        if self.fitted.recovered.is_some() {
            self.report_distributions(&mut page);
        } else {
            self.report_draws(&mut page, "Posterior");
        }
        self.report_fit(&mut page);
        report_correlations(summary, &mut page);
        self.report_network(&mut page);
        self.report_repetition(&mut page);
        page.render()
    }

    fn report_estimates(&self, spatial: Option<&Result<Spatial, Error>>, page: &mut Page) {
        page.heading("Estimates");
        for (headings, rows) in self.summary.estimate_tables() {
            page.table(&headings, &rows);
        }
        if let Some(functions) = self.sampled_functions().ok().filter(|functions| !functions.is_empty()) {
            let unmapped =
                functions.iter().filter(|own| spatial.is_none() || !self.problem.is_spatial_field(own.sought));
            page.plots(unmapped.map(super::functions::Sampled::plot).collect());
        }
        match spatial {
            Some(Ok(spatial)) => spatial.report(page),
            Some(Err(error)) => {
                page.paragraph(&format!("There are no maps or VTK files: {}.", error.diagnostics[0].message))
            }
            None => {}
        }
    }

    fn report_fit(&self, page: &mut Page) {
        let summary = &self.summary;
        page.heading("Fit");
        page.plots(
            self.fitted.recovered.as_ref().map_or_else(|| self.fit_plots(), |own| self.simulated_against_observed(own)),
        );
        page.table(&Summary::TABLE_HEADINGS, &summary.table_rows());
        for note in summary.remarks() {
            page.paragraph(&note);
        }
        let statistics = &summary.statistics;
        if self.fitted.recovered.is_none() {
            page.paragraph(&format!(
                "AIC {:.1}, BIC {:.1}, from {} readings. Starts made: {}.",
                statistics.aic, statistics.bic, statistics.readings, summary.starts
            ));
        }
        if !summary.balances.is_empty() {
            page.heading("Balance");
            page.table(&Summary::BALANCE_HEADINGS, &summary.balance_rows());
        }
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
}

fn report_verdicts(summary: &Summary, page: &mut Page) {
    match (summary.fits, summary.undetermined().is_empty()) {
        (false, _) => page.verdict(Tone::Bad, "The fit converged, but the model does not describe the data."),
        (_, false) => page.verdict(Tone::Caution, "The fit converged, but the data do not determine every unknown."),
        _ if !summary.warnings.is_empty() => {
            page.verdict(Tone::Caution, "The fit converged. Read these warnings before you use the estimates.")
        }
        _ => page.verdict(Tone::Good, "The fit converged, and the data determine every unknown."),
    };
    for warning in &summary.warnings {
        page.verdict(Tone::Caution, warning);
    }
}

fn report_correlations(summary: &Summary, page: &mut Page) {
    if (2..=12).contains(&summary.correlations.len()) {
        page.heading("Correlations");
        let headings: Vec<&str> = [""].into_iter().chain(summary.correlations.keys().map(String::as_str)).collect();
        let rows = summary.correlations.iter().map(|(name, row)| {
            [name.clone()].into_iter().chain(row.values().map(|value| format!("{value:.3}"))).collect()
        });
        page.table(&headings, &rows.collect::<Vec<_>>());
    }
}

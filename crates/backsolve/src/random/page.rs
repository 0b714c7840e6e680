//! The report's part on distributions: their figures, and simulated against observed readings.

use crate::draws::histogram;
use crate::solution::Solution;
use report::{Page, Plot};

impl Solution {
    pub(crate) fn report_distributions(&self, page: &mut Page) {
        self.report_draws(page, "Recovered laws");
        for (name, law) in
            self.summary.unknowns.iter().filter_map(|(name, own)| Some((name, own.distribution.as_ref()?)))
        {
            let moments = [("mean", law.mean), ("sd", law.sd), ("skewness", law.skewness)];
            let moments = moments.map(|(what, figure)| vec![what.into(), figure.show()]);
            let quantiles = law.quantiles.iter().map(|(percent, own)| vec![format!("{percent}% quantile"), own.show()]);
            page.table(&[name, "value ± sd"], &moments.into_iter().chain(quantiles).collect::<Vec<_>>());
        }
    }

    pub(crate) fn simulated_against_observed(&self) -> Vec<Plot> {
        let plots = self.problem.series.iter().zip(&self.fitted.series).flat_map(|(series, simulated)| {
            let (name, title) = (&series.quantity, format!("{} in {}", series.quantity, series.file));
            let densities = histogram(Plot::new(&title, name, "density"), 0, "observed", &series.values);
            let quantiles = Plot::new(&format!("Quantiles of {name}"), "simulated", "observed").diagonal();
            [histogram(densities, 1, "simulated", simulated), quantiles.points(0, "", simulated, &series.values)]
        });
        plots.collect()
    }
}

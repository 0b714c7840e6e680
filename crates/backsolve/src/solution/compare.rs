//! Several results side by side. Information criteria are compared only among fits to the same readings.

use super::Solution;
use super::summary::{Estimate, Role, Statistics, TableFit};
use crate::error::{Error, listed};
use crate::text::columns;
use indexmap::{IndexMap, IndexSet};
use report::{printable, significant};
use serde::Serialize;
use std::fmt;

/// A criterion that is lower by less than this does not tell two models apart.
const CLEAR_LEAD: f64 = 4.0;

/// The outcome of [`compare`].
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    /// The results, in the order given.
    pub results: Vec<Compared>,
    /// Which model the readings prefer, in sentences.
    pub findings: Vec<String>,
    /// What must be known before the figures are used.
    pub warnings: Vec<String>,
}

/// One result among others.
#[derive(Clone, Debug, Serialize)]
pub struct Compared {
    /// What it is called.
    pub name: String,
    /// Its route.
    pub method: String,
    /// False if the model cannot describe its data.
    pub fits: bool,
    /// Results that were fitted to the same readings share this number, counted from 1.
    pub data_set: usize,
    /// Its unknowns.
    pub unknowns: IndexMap<String, Estimate>,
    /// Its derived numbers.
    pub derived: IndexMap<String, Estimate>,
    /// Its fit to each table.
    pub tables: Vec<TableFit>,
    /// Its likelihood and criteria; none for random unknowns.
    pub statistics: Option<Statistics>,
    /// Its AIC less the lowest on the same readings; none if no other result has those.
    pub delta_aic: Option<f64>,
    /// The same for the BIC.
    pub delta_bic: Option<f64>,
    /// Akaike's weight: its share of the support among the results on the same readings.
    pub weight: Option<f64>,
}

impl Solution {
    /// The fitted readings, whatever their order and the names of their tables and columns.
    fn fingerprint(&self) -> Vec<(u64, i8)> {
        let fitted = self.problem.fitted_series();
        let readings = fitted.flat_map(|series| series.values.iter().zip(&series.censoring));
        let mut readings: Vec<_> = readings.map(|(value, &side)| ((value + 0.0).to_bits(), side)).collect();
        readings.sort_unstable();
        readings
    }

    /// Why its criteria should not be taken at face value.
    fn doubts(&self, name: &str) -> impl Iterator<Item = String> {
        let summary = &self.summary;
        let is_open = self.problem.network.as_ref().is_some_and(|own| own.ansatz.system.gap().is_some());
        let doubts = [
            (!summary.fits, "does not fit its data"),
            (
                summary.fits && summary.tables.iter().any(|table| table.correlation.is_some()),
                "has correlated residuals, so differences from its AIC and BIC are overstated",
            ),
            (is_open, "lacks conditions, and its AIC and BIC do not count the freedom that this gives the network"),
        ];
        doubts.into_iter().filter(|doubt| doubt.0).map(move |doubt| format!("`{name}` {}.", doubt.1))
    }
}

/// Sets named results side by side.
pub fn compare(results: &[(&str, &Solution)]) -> Result<Comparison, Error> {
    if results.len() < 2 {
        return Err(Error::input("there is nothing to compare", "give two results or more"));
    }
    let mut data_sets = IndexSet::new();
    let compared = |&(name, solution): &(&str, &Solution)| {
        let summary = solution.summary.clone();
        Compared {
            name: name.into(),
            method: summary.method,
            fits: summary.fits,
            data_set: data_sets.insert_full(solution.fingerprint()).0 + 1,
            unknowns: summary.unknowns,
            derived: summary.derived,
            tables: summary.tables,
            statistics: solution.fitted.recovered.is_none().then_some(summary.statistics),
            delta_aic: None,
            delta_bic: None,
            weight: None,
        }
    };
    let mut comparison = Comparison {
        results: results.iter().map(compared).collect(),
        findings: Vec::new(),
        warnings: results.iter().flat_map(|(name, solution)| solution.doubts(name)).collect(),
    };
    for data_set in 1..=data_sets.len() {
        let rivals = comparison.results.iter_mut().filter(|own| own.data_set == data_set);
        comparison.findings.extend(rank(rivals.filter(|own| own.statistics.is_some()).collect()));
    }
    if data_sets.len() > 1 {
        let warning = "The results were fitted to different readings. AIC and BIC compare only those of one data set.";
        comparison.warnings.push(warning.into());
    }
    Ok(comparison)
}

/// Fills in the differences among results on the same readings, and says which is best.
fn rank(mut rivals: Vec<&mut Compared>) -> Option<String> {
    if rivals.len() < 2 {
        return None;
    }
    let criteria: Vec<[f64; 2]> = rivals.iter().flat_map(|own| &own.statistics).map(|own| [own.aic, own.bic]).collect();
    let best = [0, 1].map(|k| (0..criteria.len()).min_by(|&a, &b| criteria[a][k].total_cmp(&criteria[b][k])));
    let best = [best[0]?, best[1]?];
    let rise = |rival: usize, k: usize| criteria[rival][k] - criteria[best[k]][k];
    let total: f64 = (0..rivals.len()).map(|rival| (-0.5 * rise(rival, 0)).exp()).sum();
    for (rival, own) in rivals.iter_mut().enumerate() {
        (own.delta_aic, own.delta_bic) = (Some(rise(rival, 0)), Some(rise(rival, 1)));
        own.weight = Some((-0.5 * rise(rival, 0)).exp() / total);
    }
    let close: Vec<&String> =
        (0..rivals.len()).filter(|&rival| rise(rival, 0) < CLEAR_LEAD).map(|rival| &rivals[rival].name).collect();
    let [by_aic, by_bic] = best.map(|rival| &rivals[rival].name);
    Some(match (close.len() > 1, best[0] == best[1]) {
        (true, _) => format!("The readings do not tell {} apart. The BIC is lowest for `{by_bic}`.", listed(close)),
        (_, true) => format!("The readings prefer `{by_aic}`."),
        _ => format!("The AIC prefers `{by_aic}`, and the BIC, which charges more for each unknown, `{by_bic}`."),
    })
}

impl Comparison {
    /// The comparison as JSON.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).unwrap_or_default()
    }

    fn row(&self, heading: &str, cell: impl Fn(&Compared) -> Option<String>) -> Option<Vec<String>> {
        let cells: Vec<Option<String>> = self.results.iter().map(cell).collect();
        let is_filled = cells.iter().any(Option::is_some);
        is_filled
            .then(|| [heading.into()].into_iter().chain(cells.into_iter().map(Option::unwrap_or_default)).collect())
    }

    fn rows(&self) -> Vec<Vec<String>> {
        let show = |own: &Estimate| {
            let value = own.function.as_ref().map_or_else(|| own.show(), |_| "a function".into());
            if own.determined { value } else { format!("{value} (not determined)") }
        };
        let names: IndexSet<&String> =
            self.results.iter().flat_map(|own| own.unknowns.keys().chain(own.derived.keys())).collect();
        let estimates = names
            .into_iter()
            .map(|name| self.row(name, |own| own.unknowns.get(name).or(own.derived.get(name)).map(show)));
        let label = |fit: &TableFit| {
            let role = if fit.role == Role::Fit { "" } else { " (not fitted)" };
            format!("rms of {}{} in {}{role}", if fit.log { "ln " } else { "" }, fit.quantity, fit.file)
        };
        let labels: IndexSet<String> = self.results.iter().flat_map(|own| &own.tables).map(label).collect();
        let tables = labels.iter().map(|heading| {
            self.row(heading, |own| Some(significant(own.tables.iter().find(|fit| label(fit) == *heading)?.rms, 3)))
        });
        let tenths = |value: f64| format!("{value:.1}");
        let differ = self.results.iter().any(|own| own.data_set > 1);
        let statistics = [
            self.row("data set", |own| differ.then(|| own.data_set.to_string())),
            self.row("readings", |own| Some(own.statistics.as_ref()?.readings.to_string())),
            self.row("fitted numbers", |own| Some(significant(own.statistics.as_ref()?.effective_unknowns, 3))),
            self.row("AIC above the best", |own| own.delta_aic.map(tenths)),
            self.row("BIC above the best", |own| own.delta_bic.map(tenths)),
            self.row("Akaike weight", |own| own.weight.map(|weight| format!("{weight:.3}"))),
        ];
        estimates.chain(tables).chain(statistics).flatten().collect()
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let headings: Vec<&str> = [""].into_iter().chain(self.results.iter().map(|own| &own.name[..])).collect();
        write!(out, "{}", columns(&headings, &self.rows()))?;
        self.findings.iter().chain(&self.warnings).try_for_each(|remark| write!(out, "\n{}", printable(remark)))
    }
}

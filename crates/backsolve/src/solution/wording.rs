//! A summary in words and rows, for the terminal and for the report.

use super::summary::{Argument, Balance, Bound, Discretisation, Estimate, FunctionFit, Role, Summary, TableFit};
use crate::text::columns;
use report::{printable, significant, with_error};
use std::fmt;

impl Bound {
    pub(crate) fn word(self) -> &'static str {
        if self == Bound::Lower { "lower" } else { "upper" }
    }
}

impl FunctionFit {
    fn sentence(&self, name: &str) -> String {
        let span = |own: &Argument| {
            // Map coordinates need digits for their offset as well.
            let [low, high] = own.visited;
            let digits = 4 + (high.abs() / (high - low)).log10().clamp(0.0, 8.0) as usize;
            format!("{} from {} to {}", own.name, significant(low, digits), significant(high, digits))
        };
        let mut sentence =
            format!("`{name}` is given for {}", self.of.iter().map(span).collect::<Vec<_>>().join(" and "));
        if let Some(resolved) = self.resolved {
            sentence += &format!(
                ", in {} form; the data fix {resolved:.0} of its {} coefficients",
                self.form, self.coefficients
            );
        }
        let edges: Vec<String> = self.edges.iter().map(|edge| with_error(edge.position, edge.sd)).collect();
        sentence + &if edges.is_empty() { ".".into() } else { format!(". It jumps at {}.", edges.join(" and ")) }
    }
}

impl Estimate {
    pub(crate) fn show(&self) -> String {
        if let Some(function) = &self.function {
            return format!("see {}", function.table);
        }
        match (self.value, self.sd) {
            (Some(value), Some(sd)) => with_error(value, sd),
            (value, _) => value.map_or(String::new(), |value| significant(value, 6)),
        }
    }

    /// The interval, with as many digits as tell its ends apart.
    pub(crate) fn show_interval(&self) -> String {
        match self.interval {
            Some([Some(low), Some(high)]) => {
                let digits = (low.abs().max(high.abs()) / (high - low)).log10().clamp(0.0, 12.0) as usize + 3;
                format!("{} to {}", significant(low, digits), significant(high, digits))
            }
            Some([Some(low), None]) => format!("anything above {}", significant(low, 3)),
            Some([None, Some(high)]) => format!("anything below {}", significant(high, 3)),
            Some([None, None]) => "any value".into(),
            None => String::new(),
        }
    }

    fn remark(&self) -> String {
        match self.at_bound {
            _ if !self.determined => "not determined".into(),
            Some(side) => format!("on its {} bound", side.word()),
            None => String::new(),
        }
    }
}

impl Summary {
    /// The headings and the rows of the unknowns, and of the derived numbers, where there are any.
    pub(crate) fn estimate_tables(&self) -> impl Iterator<Item = ([&str; 4], Vec<Vec<String>>)> {
        let row = |(name, own): (&String, &Estimate)| vec![name.clone(), own.show(), own.show_interval(), own.remark()];
        let filled =
            [("unknown", &self.unknowns), ("derived", &self.derived)].into_iter().filter(|own| !own.1.is_empty());
        filled.map(move |(title, estimates)| {
            ([title, "value ± sd", "95% interval", ""], estimates.iter().map(row).collect())
        })
    }

    pub(crate) const TABLE_HEADINGS: [&str; 6] = ["table", "quantity", "readings", "rms residual", "R²", "sigma"];

    pub(crate) fn table_rows(&self) -> Vec<Vec<String>> {
        let row = |fit: &TableFit| {
            let sigma = match (fit.role, fit.sigma.map(|sigma| significant(sigma, 3)), fit.sigma_stated) {
                (Role::Validate, ..) => "(validation, not fitted)".into(),
                (Role::Outlying, ..) => "(set aside)".into(),
                (Role::LowFidelity, ..) if self.network.is_some() => "(low fidelity)".into(),
                (Role::LowFidelity, ..) => "(low fidelity, not fitted)".into(),
                (_, Some(sigma), stated) => format!("{sigma} ({})", if stated { "stated" } else { "estimated" }),
                (_, None, stated) => if stated { "stated" } else { "unknown" }.into(),
            };
            let quantity = if fit.log { format!("ln {}", fit.quantity) } else { fit.quantity.clone() };
            vec![
                fit.file.clone(),
                quantity,
                fit.readings.to_string(),
                significant(fit.rms, 3),
                fit.r_squared.map_or(String::new(), |r| if r > -100.0 { format!("{r:.4}") } else { significant(r, 2) }),
                sigma,
            ]
        };
        self.tables.iter().map(row).collect()
    }

    pub(crate) const BALANCE_HEADINGS: [&str; 6] =
        ["equation of", "stored", "in at the lower end", "in at the upper end", "sources", "error"];

    pub(crate) fn balance_rows(&self) -> Vec<Vec<String>> {
        let row = |own: &Balance| {
            let terms = [own.stored, own.inflow[0], own.inflow[1], own.sources].map(|term| significant(term, 4));
            [own.state.clone()]
                .into_iter()
                .chain(terms)
                .chain([format!("{}%", significant(100.0 * own.relative_error, 2))])
                .collect()
        };
        self.balances.iter().map(row).collect()
    }

    /// The notes, with a sentence on each function and on the discretisation.
    pub(crate) fn remarks(&self) -> impl Iterator<Item = String> {
        let functions = self.unknowns.iter().filter_map(|(name, own)| Some(own.function.as_ref()?.sentence(name)));
        functions.chain(self.notes.iter().cloned()).chain(self.discretisation_sentence())
    }

    fn discretisation_sentence(&self) -> Option<String> {
        let Discretisation { elements, degree, steps, share_of_allowed } = self.discretisation.as_ref()?;
        let parts = [
            (*elements > 0).then(|| format!("{elements} elements of degree {degree}")),
            (*steps > 0).then(|| format!("{steps} time steps")),
        ];
        let grid = parts.into_iter().flatten().collect::<Vec<_>>().join(" and ");
        let moved = significant(100.0 * share_of_allowed, 2);
        (!grid.is_empty())
            .then(|| format!("Refining further than {grid} moved the fit by {moved}% of what is allowed."))
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let but = if self.fits { "" } else { ", but the model does not fit the data" };
        writeln!(out, "Converged in {} s{but}.\n", significant(self.seconds, 2))?;
        for (headings, rows) in self.estimate_tables() {
            writeln!(out, "{}", columns(&headings, &rows))?;
        }
        writeln!(out, "{}", columns(&Summary::TABLE_HEADINGS, &self.table_rows()))?;
        let mut remarks = self.warnings.iter().cloned().chain(self.remarks());
        remarks.try_for_each(|remark| writeln!(out, "{}", printable(&remark)))
    }
}

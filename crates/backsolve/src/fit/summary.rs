//! What a fit found, as data for `result.json` and as text for a person.

use std::fmt;

use fusion::{Account, Engine, Relation, spread};
use report::{printable, significant};
use serde::{Serialize, Serializer};

use super::columns::{Dataset, Target};
use super::trial::Trial;

/// With fewer accurate rows, a cross-validated error is mostly chance.
const FEW_ROWS: usize = 8;
/// An error above this share of the target's sd leaves half its variance unexplained.
const POOR_ERROR: f64 = 0.7;

/// The content of `result.json`.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    /// Always `converged`: a fit that fails is an error.
    pub status: &'static str,
    /// `gp` or `network` if that engine fitted every level, and otherwise `mixed`.
    pub method: &'static str,
    /// The time of the fit, without reading and writing files.
    pub seconds: f64,
    /// The columns that the surrogate reads.
    pub inputs: Vec<String>,
    /// What was found about each target.
    #[serde(serialize_with = "as_map")]
    pub targets: Vec<(String, TargetSummary)>,
    /// Empty, since a fit has no equations.
    pub unknowns: serde_json::Map<String, serde_json::Value>,
    /// What needs a second look.
    pub warnings: Vec<String>,
}

fn as_map<S: Serializer>(targets: &[(String, TargetSummary)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(targets.iter().map(|(name, target)| (name, target)))
}

/// What was found about one target.
#[derive(Clone, Debug, Serialize)]
pub struct TargetSummary {
    /// The tables that hold it, cheapest first.
    pub tables: Vec<String>,
    /// Its labels; empty for numbers.
    pub classes: Vec<String>,
    /// Whether it was fitted by its natural logarithm, which the figures below are then of.
    pub log: bool,
    /// The cross-validated error: a root mean square in the target's units, or the share of wrong labels.
    pub error: f64,
    /// That root mean square as a share of the target's sd.
    pub relative_error: Option<f64>,
    /// The same error of the best model of the accurate table alone; for labels, the mean over the classes of that
    /// of one class against the rest.
    pub error_alone: Option<f64>,
    /// By what factor the cheap tables cut the error.
    pub gain: Option<f64>,
    /// The share of the fitted target's variance that a straight line in the inputs and the cheap value explains.
    pub linearity: Option<f64>,
    /// The errors when each group was left out in turn.
    pub groups: Option<Trial>,
    /// The errors at the test table.
    pub test: Option<Trial>,
    /// Every level and candidate: one fit for numbers or two classes, and otherwise one for each class.
    pub fits: Vec<Account>,
}

impl TargetSummary {
    pub(super) fn new(target: &Target, fits: Vec<Account>, warnings: &mut Vec<String>) -> TargetSummary {
        let (name, is_labels, top) = (&target.name, !target.classes.is_empty(), fits[0].top());
        let over_fits = |each: &dyn Fn(&Account) -> Option<f64>| {
            Some(fits.iter().map(each).sum::<Option<f64>>()? / fits.len() as f64)
        };
        let own = |fit: &Account| {
            Some(if is_labels { fit.top().validation.mislabelled() } else { fit.top().validation.error() })
        };
        let like_alone = over_fits(&own).unwrap_or_default();
        let error = if fits.len() > 1 { mislabelled(&fits) } else { like_alone };
        let error_alone = over_fits(&|fit| fit.top().error_alone().filter(|_| fit.levels.len() > 1));
        let sd = spread(&target.levels[target.levels.len() - 1].values);
        let relative_error = (!is_labels && sd > 0.0).then(|| error / sd);
        if top.rows_used < FEW_ROWS {
            let rows = top.rows_used;
            warnings.push(format!("`{name}` has only {rows} accurate rows, so its cross-validated error is rough; go by the sd of each prediction."));
        } else if relative_error.is_some_and(|error| error > POOR_ERROR) {
            warnings.push(format!("`{name}` is predicted little better than by its mean. It is mostly noise, or needs more rows or other inputs."));
        }
        for (table, file) in target.tables.iter().enumerate() {
            let uses = |fit: &Account| fit.levels.iter().any(|level| level.table == table);
            warnings.extend(
                (!fits.iter().any(uses)).then(|| format!("{file} was left out, since `{name}` never changes in it.")),
            );
        }
        TargetSummary {
            tables: target.tables.clone(),
            classes: target.classes.clone(),
            error,
            relative_error,
            error_alone,
            gain: error_alone.map(|alone| alone / like_alone).filter(|gain| gain.is_finite()),
            linearity: fits[0].linearity.filter(|_| !is_labels),
            log: target.log,
            groups: None,
            test: None,
            fits,
        }
    }

    /// A warning if the test rows lie outside the band far more often than by chance.
    pub(super) fn overconfidence(&self, name: &str) -> Option<String> {
        let test = self.test.as_ref()?;
        let coverage = test.coverage.filter(|&share| share < 0.9 - 3.0 * (0.05 * 0.95 / test.rows as f64).sqrt())?;
        Some(format!(
            "Only {} of {} lies within the 95% band of `{name}`. Its rows may differ from the fitted ones in a way that no input shows.",
            percent(coverage),
            test.name
        ))
    }

    /// Values beside their predictions, for each way in which rows were left out.
    pub(super) fn comparisons(&self) -> Vec<(&'static str, Vec<[f64; 2]>)> {
        let validation = &self.fits[0].top().validation;
        let rows = validation.observed.iter().zip(&validation.predicted).map(|(&a, &b)| [a, b]).collect();
        let pairs = |trial: &Trial| trial.predictions.iter().map(|own| [own[0], own[1]]).collect();
        let trials = [("group", &self.groups), ("test table", &self.test)].into_iter();
        [("row", rows)]
            .into_iter()
            .chain(trials.filter_map(|(kind, trial)| Some((kind, pairs(trial.as_ref()?)))))
            .collect()
    }

    /// The findings, as a heading and a sentence each.
    pub(super) fn findings(&self) -> Vec<(&'static str, String)> {
        let (fit, mut lines) = (&self.fits[0], Vec::new());
        let top = fit.top();
        let shown = |error: f64| if self.classes.is_empty() { significant(error, 3) } else { percent(error) };
        let how = if top.validation.held_out { "on held-out rows" } else { "leaving out each accurate row in turn" };
        let missed = |error: f64, relative: Option<f64>| match relative {
            Some(share) => format!("{} ({} of its sd)", shown(error), percent(share)),
            None if self.classes.is_empty() => shown(error),
            None => format!("{} of the labels wrong", shown(error)),
        };
        lines.push(("error", format!("{}, {how}", missed(self.error, self.relative_error))));
        if let Some(trial) = &self.groups {
            let error = missed(trial.error, trial.relative_error);
            let widened = if trial.shortfall() > 0.0 { "; the band is widened to match" } else { "" };
            lines.push(("by groups", format!("{error}, leaving out each {} in turn{widened}", trial.name)));
        }
        if let Some(trial) = &self.test {
            let error = missed(trial.error, trial.relative_error);
            let within =
                trial.coverage.map_or(String::new(), |share| format!("; {} lie within the 95% band", percent(share)));
            lines.push(("test", format!("{error}, at the {} rows of {}{within}", trial.rows, trial.name)));
        }
        if let Some(alone) = self.error_alone {
            let verdict = match self.gain {
                Some(gain) if gain > 1.1 && self.weight_of(Relation::Alone) < 0.5 => {
                    format!("{} times less error", significant(gain, 2))
                }
                None if alone > 0.0 => "no error left".into(),
                _ => "no clear gain".into(),
            };
            lines.push(("cheap data", format!("{verdict}; the accurate table alone gives {}", shown(alone))));
        }
        if fit.levels.len() > 1 {
            lines.push(("relation", self.relation()));
        }
        for level in &fit.levels {
            let Some(best) = level.candidates.first() else { continue };
            let engine = if level.engine == Engine::Gp { "Gaussian process" } else { "network" };
            let noise = if self.classes.is_empty() {
                format!(", noise {}", significant(level.noise, 2))
            } else {
                String::new()
            };
            let (file, rows, tried) = (&self.tables[level.table], level.rows_used, level.candidates.len());
            let chosen = format!("{} ({} of the weight among {tried} tried)", best.description, percent(best.weight));
            lines.push(("model", format!("{file}, {rows} rows{noise}: {engine}, {chosen}")));
        }
        let ground =
            if top.validation.held_out { "" } else { " Candidates are weighted by how probable they make the data." };
        lines.push(("why", format!("{}{ground}", fit.reasons.join(" ")).trim().to_owned()));
        lines.retain(|(_, text)| !text.is_empty());
        lines
    }

    fn weight_of(&self, relation: Relation) -> f64 {
        let candidates = self.fits.iter().flat_map(|fit| &fit.top().candidates);
        candidates.filter(|c| c.relation == relation).map(|c| c.weight).sum::<f64>() / self.fits.len() as f64
    }

    fn relation(&self) -> String {
        use Relation::*;
        let kinds = [(Alone, "none found"), (Linear, "linear"), (Nonlinear, "nonlinear"), (Delayed, "shifted")];
        let (relation, word) =
            kinds.into_iter().max_by(|a, b| self.weight_of(a.0).total_cmp(&self.weight_of(b.0))).unwrap_or(kinds[0]);
        let (top, mut text) =
            (self.fits[0].top(), format!("{word} ({} of the weight)", percent(self.weight_of(relation))));
        if let Some(best) = top.candidates.iter().find(|candidate| relation == Delayed && candidate.relation == Delayed)
        {
            let spelled =
                |delay: &Vec<f64>| delay.iter().map(|tau| significant(*tau, 3)).collect::<Vec<_>>().join(", ");
            text += &format!(", by {}", best.delays.iter().map(spelled).collect::<Vec<_>>().join(" and "));
        }
        if let Some(linearity) = self.linearity.filter(|_| relation != Alone) {
            text += &format!("; a straight line in the inputs and the cheap value explains {}", percent(linearity));
        }
        if let (Some(alpha), Some(share)) = (top.alpha, top.nonlinear_branch_share) {
            text += &format!("; alpha is {alpha:.2}, and the nonlinear branch has {} of the variance", percent(share));
        }
        text
    }
}

/// The share of rows whose own class is not the likeliest, from the fits of each class against the rest.
fn mislabelled(fits: &[Account]) -> f64 {
    // The fits order their rows alike only if they took the same ones; otherwise each miss is seen by two of them.
    let validations: Vec<_> = fits.iter().map(|fit| &fit.top().validation).collect();
    let rows = validations[0].observed.len();
    if validations.iter().any(|v| v.observed.len() != rows)
        || (0..rows).any(|row| validations.iter().filter(|v| v.observed[row] > 0.0).count() != 1)
    {
        return (validations.iter().map(|validation| validation.mislabelled()).sum::<f64>() / 2.0).min(1.0);
    }
    let scores: Vec<&[f64]> = validations.iter().map(|validation| &validation.predicted[..]).collect();
    (0..rows).filter(|&row| validations[super::surrogate::likeliest(&scores, row)].observed[row] < 0.0).count() as f64
        / rows as f64
}

pub(super) fn percent(share: f64) -> String {
    format!("{}%", significant(100.0 * share, if share < 0.1 { 2 } else { 3 }))
}

impl Summary {
    pub(super) fn new(
        dataset: &Dataset,
        targets: Vec<(String, TargetSummary)>,
        seconds: f64,
        warnings: Vec<String>,
    ) -> Summary {
        let levels = || targets.iter().flat_map(|(_, target)| &target.fits).flat_map(|fit| &fit.levels);
        let method = match [Engine::Gp, Engine::Network].map(|engine| levels().any(|level| level.engine == engine)) {
            [true, true] => "mixed",
            [false, true] => "network",
            _ => "gp",
        };
        Summary {
            status: "converged",
            method,
            seconds,
            inputs: dataset.input_names(),
            targets,
            unknowns: Default::default(),
            warnings,
        }
    }

    /// The text of `result.json`.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("every key is a string")
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (name, target) in &self.targets {
            let scale = if target.log { "ln " } else { "" };
            writeln!(out, "{scale}{} from {}", printable(name), printable(&self.inputs.join(", ")))?;
            for (heading, text) in target.findings() {
                writeln!(out, "  {heading:<11} {}", printable(&text))?;
            }
        }
        self.warnings.iter().try_for_each(|warning| writeln!(out, "Warning: {}", printable(warning)))?;
        write!(out, "Fitted in {} s.", significant(self.seconds, 2))
    }
}

//! A fit on trial at rows that it has not seen: those of a test table, or of each group in turn.

use fusion::{Samples, Settings, spread};
use indexmap::IndexSet;
use rayon::prelude::*;
use serde::Serialize;

use super::columns::Target;
use super::surrogate::{Model, likeliest};
use crate::Error;

/// More groups than this are left out several at a time.
const MOST_FOLDS: usize = 10;

/// How well rows were predicted without them.
#[derive(Clone, Debug, Serialize)]
pub struct Trial {
    /// The test table, or the column that names the groups.
    pub name: String,
    /// How many rows were predicted.
    pub rows: usize,
    /// The root mean square miss, or the share of wrong labels.
    pub error: f64,
    /// That root mean square as a share of the rows' sd.
    pub relative_error: Option<f64>,
    /// The share of the rows within the 95% band of a new reading.
    pub coverage: Option<f64>,
    /// Each row's value, its prediction, and the sd of a new reading there; for labels, their places.
    #[serde(skip)]
    pub(super) predictions: Vec<[f64; 3]>,
}

fn predictions(model: &Model, rows: &Samples) -> Vec<[f64; 3]> {
    match model {
        Model::Numbers(numbers) => {
            let fusion::Prediction { mean, sd } = numbers.predict(&rows.points);
            let noise = |row: usize| rows.sd.get(row).map_or(numbers.noise, |sd| sd.max(numbers.noise));
            (0..rows.rows()).map(|row| [rows.values[row], mean[row], sd[row].hypot(noise(row))]).collect()
        }
        Model::Labels(_, classifier) => {
            let chances = classifier.predict(&rows.points);
            (0..rows.rows()).map(|row| [rows.values[row], likeliest(&chances, row) as f64, f64::NAN]).collect()
        }
    }
}

impl Trial {
    fn new(name: &str, predictions: Vec<[f64; 3]>, is_labels: bool) -> Trial {
        let mean = |of: fn(&[f64; 3]) -> f64| predictions.iter().map(of).sum::<f64>() / predictions.len() as f64;
        let error = if is_labels {
            mean(|own| f64::from(own[0] != own[1]))
        } else {
            mean(|own| (own[0] - own[1]).powi(2)).sqrt()
        };
        let sd = spread(&predictions.iter().map(|own| own[0]).collect::<Vec<_>>());
        Trial {
            name: name.into(),
            rows: predictions.len(),
            error,
            relative_error: (!is_labels && sd > 0.0).then(|| error / sd),
            coverage: (!is_labels).then(|| mean(|own| f64::from((own[0] - own[1]).abs() <= 1.96 * own[2]))),
            predictions,
        }
    }

    /// The trial at the rows of a test table.
    pub(super) fn of_table(name: &str, model: &Model, rows: &Samples) -> Trial {
        Trial::new(name, predictions(model, rows), matches!(model, Model::Labels(..)))
    }

    /// Fits anew without each group of the accurate table. A group leaves every table that names it.
    pub(super) fn of_groups(column: &str, target: &Target, settings: &Settings) -> Result<Trial, Error> {
        let top = target.levels.len() - 1;
        let groups: IndexSet<&String> = target.groups[top].iter().collect();
        if groups.len() < 2 {
            let message = format!("`{column}` has one group only in {}", target.tables[top]);
            return Err(Error::input(message, "name a column that parts the rows into two groups or more"));
        }
        let folds = groups.len().min(MOST_FOLDS);
        let without = |fold: usize| {
            let rows = |level: usize, is_held: bool| {
                let fold_of = |row: usize| Some(groups.get_index_of(target.groups[level].get(row)?)? % folds);
                let chosen = (0..target.levels[level].rows()).filter(|&row| (fold_of(row) == Some(fold)) == is_held);
                target.levels[level].select(&chosen.collect::<Vec<_>>())
            };
            let levels: Vec<Samples> = (0..=top).map(|level| rows(level, false)).collect();
            let (model, _) = super::fit_target(target, &levels, settings).map_err(|mut error| {
                error.diagnostics[0].message.insert_str(0, &format!("without the group `{}`, ", groups[fold]));
                error
            })?;
            Ok(predictions(&model, &rows(top, true)))
        };
        let outcomes: Vec<Result<_, Error>> = (0..folds).into_par_iter().map(without).collect();
        let predictions = outcomes.into_iter().collect::<Result<Vec<_>, _>>()?.concat();
        Ok(Trial::new(column, predictions, !target.classes.is_empty()))
    }

    /// The sd that must be added to each prediction's for the misses to be as large as the band says.
    pub(super) fn shortfall(&self) -> f64 {
        let surprise = |extra: f64| {
            let each =
                self.predictions.iter().map(|[value, mean, sd]| (value - mean).powi(2) / (sd * sd + extra * extra));
            each.sum::<f64>() / self.rows as f64
        };
        if self.coverage.is_none() || surprise(0.0) <= 1.0 || self.error == 0.0 {
            return 0.0;
        }
        let halve = |[low, high]: [f64; 2], _| match 0.5 * (low + high) {
            middle if surprise(middle) > 1.0 => [middle, high],
            middle => [low, middle],
        };
        (0..40).fold([0.0, self.error], halve)[1]
    }
}

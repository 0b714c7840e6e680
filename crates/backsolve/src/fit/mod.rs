//! Multi-fidelity regression and classification from tables, with no equations.
//!
//! ```
//! use backsolve::{Column, Table, fit};
//!
//! let table = |rows: usize, f: fn(f64) -> f64| {
//!     let x: Vec<f64> = (0..rows).map(|i| i as f64 / (rows - 1) as f64).collect();
//!     let y = x.iter().map(|&x| f(x)).collect();
//!     Table::from_columns("runs", vec![("x".into(), Column::Numbers(x)), ("y".into(), Column::Numbers(y))])
//! };
//! let tables = [table(25, |x| (9.0 * x).sin())?, table(5, |x| 2.0 * (9.0 * x).sin() + x)?];
//! let fit = fit::Fit::new(&tables, &fit::Options::default(), &|_| {})?;
//! let points = Table::from_columns("points", vec![("x".into(), Column::Numbers(vec![0.4]))])?;
//! let y = fit.surrogate().predict(&points)?.table.numbers(1)?[0];
//! assert!((y - (2.0 * 3.6f64.sin() + 0.4)).abs() < 1e-3);
//! # Ok::<(), backsolve::Error>(())
//! ```

mod columns;
mod page;
mod region;
mod summary;
mod surrogate;

use std::path::Path;
use std::time::Instant;

pub use fusion::{Activation, Candidate, Engine, Level, NetworkSettings, Optimizer, Relation, Settings};
pub use summary::{Summary, TargetSummary};
pub use surrogate::Surrogate;

use crate::{Column, Error, Progress, Table};
use columns::{Dataset, Target};
use fusion::Account;
use surrogate::Model;

/// The kind of a result folder that holds a fit.
pub const KIND: &str = "fit";
const MODEL_FILE: &str = "model.json";

/// What to fit, and how.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The columns to predict; if empty, the last column of the last table.
    pub targets: Vec<String>,
    /// The columns to predict from; if empty, all the other numeric ones.
    pub inputs: Vec<String>,
    /// The targets hold labels.
    pub classify: bool,
    /// The engine, the seed, and expert settings.
    pub settings: Settings,
}

/// A finished fit: the surrogate, what was found, and the data that its report shows.
#[derive(Debug)]
pub struct Fit {
    surrogate: Surrogate,
    summary: Summary,
    dataset: Dataset,
}

impl Fit {
    /// Fits the last of `tables` with the help of the others, which come cheapest first.
    pub fn new(tables: &[Table], options: &Options, progress: Progress) -> Result<Fit, Error> {
        let mut warnings = Vec::new();
        let dataset = Dataset::read(tables, options, &mut warnings)?;
        let started = Instant::now();
        let (mut models, mut targets) = (Vec::new(), Vec::new());
        for target in &dataset.targets {
            progress(&format!("fitting {}", target.name));
            let (model, accounts) = fit_target(target, &options.settings)?;
            targets.push((target.name.clone(), TargetSummary::new(target, accounts, &mut warnings)));
            models.push((target.name.clone(), model));
        }
        let surrogate = Surrogate::new(&dataset, models, &mut warnings);
        let summary = Summary::new(&dataset, targets, started.elapsed().as_secs_f64(), warnings);
        Ok(Fit { surrogate, summary, dataset })
    }

    /// The fitted model.
    pub fn surrogate(&self) -> &Surrogate {
        &self.surrogate
    }

    /// What was found; the content of `result.json`.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// The report, as one HTML file.
    pub fn report(&self) -> String {
        page::render(self)
    }

    /// Writes the result folder, which [`Surrogate::load`] reads.
    pub fn save(&self, folder: &Path) -> Result<(), Error> {
        Ok(store::save(folder, KIND, &self.files()?)?)
    }

    /// The files of the result folder.
    pub fn files(&self) -> Result<store::Files, Error> {
        let unwritable =
            |error: &dyn std::fmt::Display| Error::input(format!("the result cannot be written: {error}"), "");
        let mut files = vec![
            ("result.json".to_owned(), self.summary.to_json().into_bytes()),
            ("summary.txt".to_owned(), self.summary.to_string().into_bytes()),
            ("report.html".to_owned(), self.report().into_bytes()),
            (MODEL_FILE.to_owned(), serde_json::to_vec(&self.surrogate).map_err(|error| unwritable(&error))?),
        ];
        if let Some(table) = self.validation_table()? {
            let mut csv = Vec::new();
            table.write_csv(&mut csv).map_err(|error| unwritable(&error))?;
            files.push(("validation.csv".to_owned(), csv));
        }
        Ok(files)
    }

    /// Each accurate value beside its prediction from the others, for the targets that are numbers.
    fn validation_table(&self) -> Result<Option<Table>, Error> {
        let (mut names, mut observed, mut predicted) = (Vec::new(), Vec::new(), Vec::new());
        for (name, target) in self.summary.targets.iter().filter(|(_, target)| target.classes.is_empty()) {
            let validation = &target.fits[0].top().validation;
            names.extend(validation.observed.iter().map(|_| name.clone()));
            observed.extend(&validation.observed);
            predicted.extend(&validation.predicted);
        }
        let is_empty = names.is_empty();
        let columns = [
            ("target", Column::Text(names)),
            ("observed", Column::Numbers(observed)),
            ("predicted", Column::Numbers(predicted)),
        ];
        let table =
            || Table::from_columns("validation", columns.map(|(name, column)| (name.to_owned(), column)).into());
        Ok((!is_empty).then(table).transpose()?)
    }
}

fn fit_target(target: &Target, settings: &Settings) -> Result<(Model, Vec<Account>), Error> {
    let fitted = match target.classes.len() {
        0 => fusion::regress(&target.levels, settings).map(|(model, account)| {
            let stated = &target.levels[target.levels.len() - 1].sd;
            let variance =
                stated.iter().map(|sd| sd * sd / stated.len() as f64).sum::<f64>() + account.top().noise.powi(2);
            (Model::Numbers(Box::new(model), variance.sqrt()), vec![account])
        }),
        count => fusion::classify(&target.levels, count, settings)
            .map(|(model, accounts)| (Model::Labels(target.classes.clone(), model), accounts)),
    };
    fitted.map_err(|error| match error {
        fusion::Error::Data { level: Some(level), reason } => {
            Error::input(format!("{} cannot be used for `{}`: {reason}", target.tables[level], target.name), "")
        }
        fusion::Error::Failed => Error::convergence(format!("`{}`: {error}", target.name), ""),
        _ => Error::input(format!("`{}` cannot be fitted: {error}", target.name), ""),
    })
}

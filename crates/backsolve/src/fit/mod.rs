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
mod export;
mod inputs;
mod page;
mod region;
mod suggest;
mod summary;
mod surrogate;
mod trial;

use std::path::Path;
use std::time::Instant;

pub use fusion::{Activation, Candidate, Engine, Level, NetworkSettings, Optimizer, Relation, Settings};
pub use summary::{Summary, TargetSummary};
pub use surrogate::Surrogate;
pub use trial::Trial;

use crate::{Column, Error, Progress, Table};
use columns::{Dataset, Target};
use fusion::{Account, Samples};
use surrogate::{Fitted, Model, Numbers};

/// The kind of a result folder that holds a fit.
pub const KIND: &str = "fit";
const MODEL_FILE: &str = "model.json";

/// What to fit, and how.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// The columns to predict; if empty, the last column of the last table.
    pub targets: Vec<String>,
    /// The columns to predict from; if empty, all the others that hold numbers or recurring labels.
    pub inputs: Vec<String>,
    /// The targets hold labels.
    pub classify: bool,
    /// Inputs that are labels though they look like numbers.
    pub categorical: Vec<String>,
    /// Inputs and targets to fit by their logarithms.
    pub log: Vec<String>,
    /// Accurate rows to test the fit on.
    pub test: Option<Table>,
    /// The column that names groups of rows, such as batches, each of which is left out in turn.
    pub groups: Option<String>,
    /// Sets aside the rows that the others contradict.
    pub robust: bool,
    /// The engine, the seed, and expert settings.
    pub settings: Settings,
}

/// A finished fit: the surrogate, what was found, and the data that its report shows.
#[derive(Debug)]
pub struct Fit {
    surrogate: Surrogate,
    summary: Summary,
    dataset: Dataset,
    /// The command that repeats it.
    command: Vec<String>,
}

impl Fit {
    /// Fits the last of `tables` with the help of the others, which come cheapest first.
    pub fn new(tables: &[Table], options: &Options, progress: Progress) -> Result<Fit, Error> {
        let Settings { engine, network, .. } = &options.settings;
        if *engine != Some(Engine::Network) && *network != NetworkSettings::default() {
            let message = "settings of the network were given, but it may not be used";
            return Err(Error::input(message, "add --method network"));
        }
        let mut warnings = Vec::new();
        let mut dataset = Dataset::read(tables, options, &mut warnings)?;
        if options.robust && options.classify {
            return Err(Error::input(
                "--robust is for numbers, not labels",
                "leave it out: a classifier allows for wrong labels",
            ));
        }
        let (started, settings) = (Instant::now(), &options.settings);
        let (mut fitted, mut targets) = (Vec::new(), Vec::new());
        for target in &mut dataset.targets {
            if options.robust {
                progress(&format!("looking for wild values of {}", target.name));
                set_wild_rows_aside(target, settings, &mut warnings)?;
            }
            progress(&format!("fitting {}", target.name));
            let (mut model, accounts) = fit_target(target, &target.levels, settings)?;
            let notice = || fusion::notice_wild(&target.levels, settings, &accounts[0]);
            if let Some((level, rows)) = (!options.robust && !options.classify).then(notice).flatten() {
                warnings.push(format!(
                    "{} If that is a slip, correct it or add --robust.",
                    wild_sentence(target, level, &rows)
                ));
            }
            let levels = accounts[0]
                .levels
                .iter()
                .map(|own| (target.places[own.table], noise(&target.levels[own.table], own)))
                .collect();
            let mut summary = TargetSummary::new(target, accounts, &mut warnings);
            if let Some(column) = &options.groups {
                progress(&format!("fitting {} without each group", target.name));
                let trial = Trial::of_groups(column, target, settings)?;
                if let Model::Numbers(numbers) = &mut model {
                    numbers.between_groups = trial.shortfall();
                }
                summary.groups = Some(trial);
            }
            let test = options.test.as_ref().zip(target.test.as_ref());
            summary.test = test.map(|(table, rows)| Trial::of_table(table.name(), &model, rows));
            warnings.extend(summary.overconfidence(&target.name));
            targets.push((target.name.clone(), summary));
            fitted.push(Fitted { name: target.name.clone(), model, levels });
        }
        let names = tables.iter().map(|table| table.name().to_owned()).collect();
        let surrogate = Surrogate::new(&dataset, names, fitted, &mut warnings);
        let summary = Summary::new(&dataset, targets, started.elapsed().as_secs_f64(), warnings);
        Ok(Fit { surrogate, summary, dataset, command: page::command(tables, options) })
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

    /// Each accurate value beside its predictions without it, for the targets that are numbers.
    fn validation_table(&self) -> Result<Option<Table>, Error> {
        let (mut names, mut kinds, mut pairs) = (Vec::new(), Vec::new(), Vec::new());
        for (target, (_, summary)) in self.dataset.targets.iter().zip(&self.summary.targets) {
            for (kind, own) in summary.comparisons().into_iter().filter(|_| target.classes.is_empty()) {
                names.extend(own.iter().map(|_| target.name.clone()));
                kinds.extend(own.iter().map(|_| kind.to_owned()));
                pairs.extend(own.into_iter().map(|pair| if target.log { pair.map(f64::exp) } else { pair }));
            }
        }
        let [observed, predicted] = [0, 1].map(|k| Column::Numbers(pairs.iter().map(|pair| pair[k]).collect()));
        let columns = [
            ("target", Column::Text(names)),
            ("observed", observed),
            ("predicted", predicted),
            ("left out", Column::Text(kinds)),
        ];
        let table =
            || Table::from_columns("validation", columns.map(|(name, column)| (name.to_owned(), column)).into());
        Ok((!pairs.is_empty()).then(table).transpose()?)
    }
}

fn wild_sentence(target: &Target, level: usize, rows: &[usize]) -> String {
    let lines: Vec<String> = rows.iter().take(20).map(|&row| target.lines[level][row].to_string()).collect();
    let (file, more) = (&target.tables[level], if rows.len() > lines.len() { ", …" } else { "" });
    format!("{file}: the other rows contradict `{}` on line {}{more}.", target.name, lines.join(", "))
}

fn set_wild_rows_aside(target: &mut Target, settings: &Settings, warnings: &mut Vec<String>) -> Result<(), Error> {
    let found = fusion::find_wild(&target.levels, settings).map_err(|error| explain(error, target))?;
    for (level, wild) in found.into_iter().enumerate().filter(|own| !own.1.is_empty()) {
        warnings.push(format!("{} It was set aside there.", wild_sentence(target, level, &wild)));
        target.keep(level, &(0..target.levels[level].rows()).filter(|row| !wild.contains(row)).collect::<Vec<_>>());
    }
    Ok(())
}

/// The sd of a new value of a level: what was stated, and what was found beyond it.
fn noise(samples: &Samples, level: &Level) -> f64 {
    (samples.sd.iter().map(|sd| sd * sd / samples.sd.len() as f64).sum::<f64>() + level.noise.powi(2)).sqrt()
}

fn fit_target(target: &Target, levels: &[Samples], settings: &Settings) -> Result<(Model, Vec<Account>), Error> {
    let fitted = match target.classes.len() {
        0 => fusion::regress(levels, settings).map(|(regressor, account)| {
            let noise = noise(&levels[levels.len() - 1], account.top());
            (Model::Numbers(Numbers { regressor, noise, log: target.log, between_groups: 0.0 }.into()), vec![account])
        }),
        count => fusion::classify(levels, count, settings)
            .map(|(model, accounts)| (Model::Labels(target.classes.clone(), model), accounts)),
    };
    fitted.map_err(|error| explain(error, target))
}

fn explain(error: fusion::Error, target: &Target) -> Error {
    match error {
        fusion::Error::Data { level: Some(level), reason } => {
            Error::input(format!("{} cannot be used for `{}`: {reason}", target.tables[level], target.name), "")
        }
        fusion::Error::Failed => Error::convergence(format!("`{}`: {error}", target.name), ""),
        _ => Error::input(format!("`{}` cannot be fitted: {error}", target.name), ""),
    }
}

//! A fitted problem: its summary, and all that is needed to predict from it without the input files.

mod checkpoint;
mod compare;
mod functions;
mod page;
mod plots;
mod resume;
mod space;
pub mod summary;
mod wording;

pub(crate) use checkpoint::Checkpoint;
pub use compare::{Compared, Comparison, compare};
pub(crate) use plots::MOST_PLOTTED_SERIES;

use crate::error::Error;
use crate::problem::{Problem, Representation, Series, Source};
use estimate::covariance::Covariance;
use serde::{Deserialize, Serialize};
use std::path::Path;
use summary::Summary;
use table::{Column, Table};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Fitted {
    pub values: Vec<f64>,
    /// None where the errors are not known.
    pub covariance: Option<Covariance>,
    /// The model at the readings of each series.
    #[serde(deserialize_with = "with_nan")]
    pub series: Vec<Vec<f64>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network: Option<std::sync::Arc<::pinn::Trained>>,
    /// Draws of all the unknowns, over which predictions are averaged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub draws: Vec<Vec<f64>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recovered: Option<crate::random::Recovered>,
}

/// The model need not be finite at readings that it was not fitted to, and JSON has `null` there.
fn with_nan<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<Vec<f64>>, D::Error> {
    let filled = |own: Vec<Option<f64>>| own.into_iter().map(|value| value.unwrap_or(f64::NAN)).collect();
    Ok(Vec::deserialize(from)?.into_iter().map(filled).collect())
}

/// The content of `model.json`.
#[derive(Serialize, Deserialize)]
struct Saved {
    source: Source,
    fitted: Fitted,
}

impl Saved {
    fn read(opened: &store::Saved, kind: &str) -> Result<(Problem, Fitted), Error> {
        if opened.kind() != kind {
            return Err(damaged(opened, &format!("it was written by `{}`", opened.kind())));
        }
        let Saved { mut source, fitted } =
            serde_json::from_slice(&opened.read("model.json")?).map_err(|error| damaged(opened, &error))?;
        if !source.representations.iter().all(Representation::is_sound) {
            return Err(damaged(opened, &"its functions have impossible sizes"));
        }
        source.is_restored = true;
        let mut problem = Problem::new(source)?;
        if let Some(network) = &fitted.network {
            problem = problem
                .with_network(network.clone())
                .ok_or_else(|| damaged(opened, &"its network does not match its problem"))?;
        }
        let differs = |x: &Vec<f64>| x.len() != problem.scope.parameters.len();
        if differs(&fitted.values) || fitted.draws.iter().any(differs) {
            return Err(damaged(opened, &"its estimates do not match its problem"));
        }
        Ok((problem, fitted))
    }
}

fn damaged(opened: &store::Saved, why: &dyn std::fmt::Display) -> Error {
    Error::input(
        format!("{} is not a whole result of `solve`: {why}", opened.folder().display()),
        "solve the problem again",
    )
}

/// The outcome of [`Problem::solve`].
#[derive(Clone, Debug)]
pub struct Solution {
    pub(crate) problem: Problem,
    pub(crate) summary: Summary,
    pub(crate) fitted: Fitted,
}

fn unwritable(error: &dyn std::fmt::Display) -> Error {
    Error::input(format!("cannot write the result: {error}"), "")
}

impl Solution {
    /// The kind of result folder that [`Solution::save`] writes.
    pub const KIND: &str = "solve";

    /// The estimates and the verdicts.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// The problem that was solved, with its tables.
    pub fn source(&self) -> Source {
        self.problem.source.clone().with_representations(Vec::new())
    }

    /// Writes the result folder, whole or not at all. It replaces an earlier result and nothing else.
    pub fn save(&self, folder: &Path) -> Result<(), Error> {
        Ok(store::save(folder, Self::KIND, &self.files()?)?)
    }

    /// Those files of the result folder that [`Solution::open`] reads.
    pub fn essential_files(&self) -> Result<store::Files, Error> {
        let model = serde_json::to_vec(&Saved { source: self.problem.source.clone(), fitted: self.fitted.clone() })
            .map_err(|error| unwritable(&error))?;
        Ok(vec![("result.json".into(), self.summary.to_json().into_bytes()), ("model.json".into(), model)])
    }

    /// All the files of the result folder.
    pub fn files(&self) -> Result<store::Files, Error> {
        let csv = |table: Table| {
            let mut bytes = Vec::new();
            table.write_csv(&mut bytes).map(|()| bytes).map_err(|error| unwritable(&error))
        };
        let mut files = self.essential_files()?;
        let spatial = self.spatial();
        files.push(("report.html".into(), self.report_with(spatial.as_ref()).into_bytes()));
        files.extend(spatial.into_iter().flatten().flat_map(|spatial| spatial.vtk_files()));
        files.push(("readings.csv".into(), csv(self.readings()?)?));
        for function in self.sampled_functions()? {
            files.push((function.fit.table.clone(), csv(function.table()?)?));
        }
        Ok(files)
    }

    /// Opens a result folder.
    pub fn load(folder: &Path) -> Result<Solution, Error> {
        Solution::open(&store::Saved::open(folder)?)
    }

    /// Reads a result's files, from a folder or from memory.
    pub fn open(opened: &store::Saved) -> Result<Solution, Error> {
        let (problem, fitted) = Saved::read(opened, Self::KIND)?;
        let summary = serde_json::from_slice(&opened.read("result.json")?).map_err(|error| damaged(opened, &error))?;
        if !problem.series.iter().map(|series| series.values.len()).eq(fitted.series.iter().map(Vec::len)) {
            return Err(damaged(opened, &"its readings do not match its problem"));
        }
        Ok(Solution { problem, summary, fitted })
    }

    /// Every reading beside the model's value for it.
    pub fn readings(&self) -> Result<Table, Error> {
        let series = &self.problem.series;
        let text = |of: &dyn Fn(&Series) -> &String| {
            Column::Text(series.iter().flat_map(|own| vec![of(own).clone(); own.values.len()]).collect())
        };
        let numbers = |of: &dyn Fn(usize, usize) -> f64| {
            (0..series.len())
                .flat_map(|own| (0..series[own].values.len()).map(move |row| (own, row)))
                .map(|(own, row)| of(own, row))
                .collect()
        };
        let mut columns = vec![
            ("data file".into(), text(&|own| &own.file)),
            ("data line".into(), Column::Numbers(numbers(&|own, row| series[own].lines[row] as f64))),
        ];
        for variable in self.problem.scope.settings() {
            let values =
                numbers(&|own, row| series[own].points.column(variable.symbol).map_or(f64::NAN, |column| column[row]));
            columns.push((variable.name.clone(), self.problem.scope.labels.column(&variable.name, values)));
        }
        columns.push(("observed quantity".into(), text(&|own| &own.quantity)));
        columns.push(("observed value".into(), Column::Numbers(numbers(&|own, row| series[own].values[row]))));
        if series.iter().any(Series::is_censored) {
            let sides = series
                .iter()
                .flat_map(|own| &own.censoring)
                .map(|&side| ["above", "", "below"][(side + 1) as usize].into());
            columns.push(("censored".into(), Column::Text(sides.collect())));
        }
        if series.iter().any(|own| own.role == summary::Role::Outlying) {
            let mark = |own: &Series| if own.role == summary::Role::Outlying { "yes" } else { "" };
            let marks = series.iter().flat_map(|own| vec![mark(own).into(); own.values.len()]);
            columns.push(("set aside".into(), Column::Text(marks.collect())));
        }
        columns.push(("model value".into(), Column::Numbers(numbers(&|own, row| self.fitted.series[own][row]))));
        Ok(Table::from_columns("readings.csv", columns)?)
    }
}

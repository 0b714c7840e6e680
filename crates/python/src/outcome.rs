//! A result of `solve` or `fit`: fresh, from a folder, or from a pickle.

use crate::errors::Fallible;
use crate::run::Run;
use crate::source::{Overrides, Source, assignments};
use crate::tables::{self, Columns, Predicted, Table};
use backsolve::fit::{self, Fit, Surrogate};
use backsolve::suggest::Request;
use backsolve::{Error, Forecast, Precision, Solution};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use std::path::PathBuf;
use std::sync::OnceLock;
use store::{Files, Saved};

const REPORT: &str = "report.html";

enum Model {
    Solved(Box<Solution>),
    Fitted(Box<Fit>),
    /// A fit that was read back. It no longer has its data, so its files are kept.
    Restored(Box<Surrogate>),
}

#[pyclass(frozen, module = "backsolve._native")]
pub struct Outcome {
    model: Model,
    /// The files of the result folder. A report can cost more than the solve, so they wait until they are needed.
    files: OnceLock<Files>,
}

impl From<Solution> for Outcome {
    fn from(solution: Solution) -> Outcome {
        Outcome { model: Model::Solved(solution.into()), files: OnceLock::new() }
    }
}

impl From<Fit> for Outcome {
    fn from(fit: Fit) -> Outcome {
        Outcome { model: Model::Fitted(fit.into()), files: OnceLock::new() }
    }
}

impl Outcome {
    fn open(saved: &Saved) -> Result<Outcome, Error> {
        let model = match saved.kind() {
            fit::KIND => Model::Restored(Surrogate::open(saved)?.into()),
            _ => Model::Solved(Solution::open(saved)?.into()),
        };
        // An edited report is no reason to refuse a result. A solution then writes its files afresh.
        let files: Files = saved.names().filter_map(|name| Some((name.into(), saved.read(name).ok()?))).collect();
        let is_whole = files.len() == saved.names().count() && files.iter().any(|file| file.0 == REPORT);
        let is_kept = is_whole || matches!(model, Model::Restored(_));
        Ok(Outcome { model, files: if is_kept { files.into() } else { OnceLock::new() } })
    }

    fn files(&self, py: Python, run: &Run) -> Fallible<&Files> {
        if let Some(files) = self.files.get() {
            return Ok(files);
        }
        let files = run.compute(py, |_| match &self.model {
            Model::Solved(solution) => solution.files(),
            Model::Fitted(fit) => fit.files(),
            Model::Restored(_) => Ok(Files::new()),
        })?;
        Ok(self.files.get_or_init(|| files))
    }

    fn file(&self, py: Python, name: &str) -> Fallible<&[u8]> {
        let files = self.files(py, &Run::default())?;
        let missing = || {
            let names: Vec<&str> = files.iter().map(|file| &file.0[..]).collect();
            Error::input(format!("the result holds no intact {name}"), format!("it holds {}", names.join(", ")))
        };
        Ok(&files.iter().find(|file| file.0 == name).ok_or_else(missing)?.1)
    }

    fn text(&self, py: Python, name: &str) -> Fallible<String> {
        Ok(String::from_utf8_lossy(self.file(py, name)?).into())
    }

    fn surrogate(&self) -> Option<&Surrogate> {
        match &self.model {
            Model::Solved(_) => None,
            Model::Fitted(fit) => Some(fit.surrogate()),
            Model::Restored(surrogate) => Some(surrogate),
        }
    }

    pub fn solution(&self) -> Result<&Solution, Error> {
        match &self.model {
            Model::Solved(solution) => Ok(solution),
            _ => Err(Error::input("this needs a result of `solve`, not of `fit`", "")),
        }
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Asked {
    count: usize,
    ranges: Vec<(String, [f64; 2])>,
    observe: Vec<(String, Option<f64>)>,
    aims: Vec<String>,
    costs: Vec<f64>,
    seed: u64,
}

/// The comparison as JSON and as text.
#[pyfunction]
pub fn compare(results: Vec<(String, Bound<Outcome>)>) -> Fallible<(String, String)> {
    let named = results.iter().map(|(name, outcome)| Ok((&name[..], outcome.get().solution()?)));
    let comparison = backsolve::compare(&named.collect::<Result<Vec<_>, Error>>()?)?;
    Ok((comparison.to_json(), comparison.to_string()))
}

#[pymethods]
impl Outcome {
    /// Takes what pickling gave.
    #[new]
    fn new(py: Python, kind: &str, files: Vec<(String, PyBackedBytes)>) -> Fallible<Outcome> {
        let files = files.into_iter().map(|(name, bytes)| (name, bytes.to_vec())).collect();
        Run::default().compute(py, |_| Outcome::open(&Saved::in_memory(kind, files)?))
    }

    fn __getnewargs__(&self, py: Python) -> Fallible<(&'static str, Files)> {
        let files = match (&self.model, self.files.get()) {
            (Model::Solved(solution), None) => py.detach(|| solution.essential_files())?,
            _ => self.files(py, &Run::default())?.clone(),
        };
        Ok((self.kind(), files))
    }

    #[staticmethod]
    fn load(py: Python, folder: PathBuf) -> Fallible<Outcome> {
        Run::default().compute(py, |_| Outcome::open(&Saved::open(&folder)?))
    }

    fn kind(&self) -> &'static str {
        if matches!(self.model, Model::Solved(_)) { Solution::KIND } else { fit::KIND }
    }

    /// The content of `result.json`.
    fn json(&self, py: Python) -> Fallible<String> {
        match &self.model {
            Model::Solved(solution) => Ok(solution.summary().to_json()),
            Model::Fitted(fit) => Ok(fit.summary().to_json()),
            Model::Restored(_) => self.text(py, "result.json"),
        }
    }

    /// What the command prints.
    fn summary(&self, py: Python) -> Fallible<String> {
        match &self.model {
            Model::Solved(solution) => Ok(solution.summary().to_string()),
            Model::Fitted(fit) => Ok(fit.summary().to_string()),
            Model::Restored(_) => self.text(py, "summary.txt"),
        }
    }

    fn report(&self, py: Python) -> Fallible<String> {
        self.text(py, REPORT)
    }

    fn table(&self, py: Python, name: &str) -> Fallible<Table> {
        Ok(Table(backsolve::Table::parse(name, self.file(py, name)?).map_err(Error::from)?))
    }

    fn source(&self) -> Fallible<Source> {
        Ok(Source(self.solution()?.source()))
    }

    /// Makes the files now, so that a worker does it rather than whoever saves them.
    fn render(&self, py: Python, run: Run) -> Fallible<()> {
        self.files(py, &run).map(drop)
    }

    fn save(&self, py: Python, folder: PathBuf) -> Fallible<()> {
        let files = self.files(py, &Run::default())?;
        Ok(py.detach(|| store::save(&folder, self.kind(), files))?)
    }

    fn predict<'py>(
        &self,
        points: Bound<'py, Table>,
        overrides: Overrides,
        tables: Vec<Bound<Table>>,
        sd: bool,
        new_reading: bool,
        run: Run,
    ) -> Fallible<Predicted<'py>> {
        let (py, points) = (points.py(), points.get());
        let forecast = Forecast {
            overrides: assignments(overrides)?,
            tables: tables::unwrapped(&tables),
            without_sd: !sd,
            new_reading,
        };
        let prediction = run.compute(py, |_| match self.surrogate() {
            Some(surrogate) => surrogate.forecast(&points.0, &forecast),
            None => self.solution()?.forecast(&points.0, &forecast),
        })?;
        tables::predicted(py, prediction, Some(points))
    }

    /// The suggestion as JSON, as text and as a table.
    fn suggest<'py>(
        &self,
        py: Python<'py>,
        request: Asked,
        among: Option<Bound<Table>>,
        run: Run,
    ) -> Fallible<(String, String, Columns<'py>)> {
        let (Asked { count, ranges, observe, aims, costs, seed }, among) =
            (request, among.map(|own| own.get().0.clone()));
        let request = Request { count, among, ranges, observe, aims, costs, seed };
        let suggestion = run.compute(py, |_| match self.surrogate() {
            Some(surrogate) => surrogate.suggest(&request),
            None => self.solution()?.suggest(&request),
        })?;
        Ok((suggestion.to_json(), suggestion.to_string(), tables::columns(py, &suggestion.table, None)?))
    }

    fn export(&self, name: Option<&str>, single: bool, path: Option<PathBuf>) -> Fallible<Vec<u8>> {
        let precision = if single { Precision::Single } else { Precision::Double };
        let export = match self.surrogate() {
            Some(surrogate) => surrogate.export(name, precision),
            None => self.solution()?.export(name, precision),
        }?;
        path.map(|path| export.save(&path)).transpose()?;
        Ok(export.bytes)
    }

    fn sample<'py>(&self, py: Python<'py>, count: usize, seed: u64, run: Run) -> Fallible<Predicted<'py>> {
        tables::predicted(py, run.compute(py, |_| self.solution()?.sample(count, seed))?, None)
    }
}

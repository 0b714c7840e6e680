//! The fitted model of every target, which predicts from a table of points.

use fusion::{Classifier, Points, Regressor};
use serde::{Deserialize, Serialize};

use super::MODEL_FILE;
use super::columns::Dataset;
use super::inputs::{Input, spans};
use super::region::Region;
use crate::error::listed;
use crate::{Column, Error, Forecast, Prediction, Table};

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Numbers {
    pub regressor: Regressor,
    /// Whether the regressor gives logarithms.
    pub log: bool,
    /// The sd of the noise of an accurate reading.
    pub noise: f64,
    /// The sd that the misses in groups that were left out showed beyond the regressor's own.
    pub between_groups: f64,
}

impl Numbers {
    /// The prediction on the fitted scale.
    pub fn predict(&self, points: &Points) -> fusion::Prediction {
        let mut prediction = self.regressor.predict(points);
        prediction
            .sd
            .iter_mut()
            .filter(|_| self.between_groups > 0.0)
            .for_each(|sd| *sd = sd.hypot(self.between_groups));
        prediction
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Model {
    Numbers(Box<Numbers>),
    Labels(Vec<String>, Classifier),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Fitted {
    pub name: String,
    pub model: Model,
    /// For each level that was fitted, lowest first: its table, and the sd of its noise.
    pub levels: Vec<(usize, f64)>,
}

/// All that is needed to predict; it reads none of the tables again.
#[derive(Debug, Serialize, Deserialize)]
pub struct Surrogate {
    pub(super) inputs: Vec<Input>,
    pub(super) tables: Vec<String>,
    pub(super) region: Region,
    pub(super) targets: Vec<Fitted>,
}

impl Surrogate {
    pub(super) fn new(
        dataset: &Dataset,
        tables: Vec<String>,
        targets: Vec<Fitted>,
        warnings: &mut Vec<String>,
    ) -> Surrogate {
        let region = Region::new(&dataset.targets.iter().flat_map(|target| &target.levels).collect::<Vec<_>>());
        let constant: Vec<_> =
            spans(&dataset.inputs).filter(|(_, span)| !span.clone().any(|k| region.varies(k))).collect();
        if !constant.is_empty() {
            warnings.push(format!(
                "Inputs that never change were left out: {}.",
                listed(constant.into_iter().map(|(input, _)| &input.name))
            ));
        }
        Surrogate { inputs: dataset.inputs.clone(), tables, region, targets }
    }

    /// A table's inputs as the engines see them. One that never changed may be missing.
    pub(super) fn read_points(&self, points: &Table) -> Result<Points, Error> {
        let names: Vec<&str> =
            self.inputs.iter().map(|own| &own.name[..]).chain(self.targets.iter().map(|own| &own.name[..])).collect();
        let read = |(input, span): (&Input, std::ops::Range<usize>)| match points.find(&input.name, &names)? {
            None if !span.clone().any(|k| self.region.varies(k)) => {
                Ok(span.map(|k| vec![self.region.ranges[k][0]; points.rows()]).collect())
            }
            _ => input.read(points, points.require(&input.name, &names)?),
        };
        Ok(spans(&self.inputs).map(read).collect::<Result<Vec<Points>, Error>>()?.concat())
    }

    /// Reads the surrogate from a result folder that [`Fit::save`](super::Fit::save) wrote.
    pub fn load(folder: &std::path::Path) -> Result<Surrogate, Error> {
        Surrogate::open(&store::Saved::open(folder)?)
    }

    /// Reads the surrogate from a result's files, in a folder or in memory.
    pub fn open(saved: &store::Saved) -> Result<Surrogate, Error> {
        let (bytes, folder) = (saved.read(MODEL_FILE)?, saved.folder());
        serde_json::from_slice(&bytes).map_err(|error| {
            Error::input(format!("the model in {} cannot be read: {error}", folder.display()), "fit the tables again")
        })
    }

    /// The points with more columns: `NAME` and `NAME_sd` for a number; `NAME` and a `NAME_p_LABEL` for each label.
    /// They are empty in a row that lacks an input.
    pub fn predict(&self, points: &Table) -> Result<Prediction, Error> {
        self.forecast(points, &Forecast::default())
    }

    /// The same, with the noise of a new reading in the sd if the `forecast` asks for it.
    pub fn forecast(&self, points: &Table, forecast: &Forecast) -> Result<Prediction, Error> {
        if let Some(setting) = forecast.overrides.first() {
            return Err(Error::input(
                format!("`{setting}` cannot be set, since a fit has no problem file"),
                "leave it out",
            ));
        }
        let all = self.read_points(points)?;
        let rows: Vec<usize> =
            (0..points.rows()).filter(|&row| all.iter().all(|column| !column[row].is_nan())).collect();
        let whole: Points = all.iter().map(|column| rows.iter().map(|&row| column[row]).collect()).collect();
        let features: Vec<String> = self.inputs.iter().flat_map(Input::features).collect();
        let mut warnings = self.region.warnings(&features, &whole, points, &rows);
        if rows.len() < points.rows() {
            warnings.push(format!(
                "{}: rows that lack an input have no prediction: {}.",
                points.name(),
                points.rows() - rows.len()
            ));
        }
        let numbers = |values: Vec<f64>| {
            let finite = values.into_iter().map(|value| if value.is_finite() { value } else { f64::NAN });
            Column::Numbers(spread_out(finite, &rows, points.rows(), f64::NAN))
        };
        let mut columns = Vec::new();
        for Fitted { name, model, .. } in &self.targets {
            match model {
                Model::Numbers(model) if forecast.without_sd => {
                    let mut mean = model.regressor.mean(&whole);
                    mean.iter_mut().filter(|_| model.log).for_each(|mean| *mean = mean.exp());
                    columns.push((name.clone(), numbers(mean)));
                }
                Model::Numbers(model) => {
                    let fusion::Prediction { mut mean, mut sd } = model.predict(&whole);
                    if forecast.new_reading {
                        sd.iter_mut().for_each(|sd| *sd = sd.hypot(model.noise));
                    }
                    for (mean, sd) in mean.iter_mut().zip(&mut sd).filter(|_| model.log) {
                        (*mean, *sd) = (mean.exp(), mean.exp() * *sd);
                    }
                    columns.extend([(name.clone(), numbers(mean)), (format!("{name}_sd"), numbers(sd))]);
                }
                Model::Labels(classes, model) => {
                    let chances = model.predict(&whole);
                    let labels = (0..rows.len()).map(|row| classes[likeliest(&chances, row)].clone());
                    columns.push((name.clone(), Column::Text(spread_out(labels, &rows, points.rows(), String::new()))));
                    columns.extend(
                        classes
                            .iter()
                            .zip(chances)
                            .map(|(class, chances)| (format!("{name}_p_{class}"), numbers(chances))),
                    );
                }
            }
        }
        Ok(Prediction { table: points.with_columns(columns), warnings })
    }
}

/// The class with the greatest of `scores` at a row.
pub(super) fn likeliest(scores: &[impl AsRef<[f64]>], row: usize) -> usize {
    (0..scores.len()).max_by(|&a, &b| scores[a].as_ref()[row].total_cmp(&scores[b].as_ref()[row])).unwrap_or(0)
}

/// A column of this `length` with `values` at `rows`.
fn spread_out<T: Clone>(values: impl Iterator<Item = T>, rows: &[usize], length: usize, blank: T) -> Vec<T> {
    let mut column = vec![blank; length];
    rows.iter().zip(values).for_each(|(&row, value)| column[row] = value);
    column
}

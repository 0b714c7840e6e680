//! A series: the readings of one quantity in one table, with their errors and their use.

use super::Problem;
use super::entry::Origin;
use super::points::Points;
use formula::Id;
use table::Reading;

/// What the user said of a series' errors.
#[derive(Clone, Debug)]
pub enum Sigma {
    Unstated,
    /// One for each reading.
    Stated(Vec<f64>),
    /// A formula in the model's own value, which `value` stands for, and in these columns.
    Formula {
        formula: Id,
        value: Id,
        columns: Vec<(Id, Vec<f64>)>,
    },
}

/// What a series is used for.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The unknowns are fitted to it.
    Fit,
    /// It is only compared with the fit.
    Validate,
    /// It has a lower fidelity and no stated relation to the truth, so it may not pull on the answer.
    LowFidelity,
    /// A robust fit found it wild, and set it aside.
    Outlying,
}

#[derive(Clone, Debug)]
pub struct Series {
    pub file: String,
    pub origin: Origin,
    pub quantity: String,
    pub formula: Id,
    pub points: Points,
    /// The readings; for a censored one, its limit.
    pub values: Vec<f64>,
    /// 1 where the truth lies below the value, −1 where above, and 0 for a plain reading.
    pub censoring: Vec<i8>,
    pub lines: Vec<usize>,
    /// With random unknowns, a name for the realisation that each reading belongs to.
    pub realisations: Vec<String>,
    pub sigma: Sigma,
    pub log: bool,
    /// Whether large misses count by their logarithm, not their square.
    pub tolerant: bool,
    pub role: Role,
    /// Higher is better.
    pub fidelity: i64,
}

/// A cell's number or limit, with its side as in [`Series::censoring`].
pub fn value_and_side(reading: Reading) -> (f64, i8) {
    match reading {
        Reading::Below(limit) => (limit, 1),
        Reading::Above(limit) => (limit, -1),
        Reading::Value(value) => (value, 0),
        Reading::Missing => (f64::NAN, 0),
    }
}

fn pick<T: Copy>(all: &[T], rows: &[usize]) -> Vec<T> {
    rows.iter().map(|&row| all[row]).collect()
}

impl Sigma {
    pub fn select(&self, rows: &[usize]) -> Sigma {
        match self {
            Sigma::Unstated => Sigma::Unstated,
            Sigma::Stated(sigmas) => Sigma::Stated(pick(sigmas, rows)),
            Sigma::Formula { formula, value, columns } => {
                let columns = columns.iter().map(|(id, all)| (*id, pick(all, rows))).collect();
                Sigma::Formula { formula: *formula, value: *value, columns }
            }
        }
    }

    pub fn is_stated(&self) -> bool {
        !matches!(self, Sigma::Unstated)
    }
}

impl Series {
    /// Whether any reading is only a limit.
    pub fn is_censored(&self) -> bool {
        self.censoring.iter().any(|&side| side != 0)
    }

    /// Whether the readings are not all one number.
    pub fn varies(&self) -> bool {
        self.values.iter().any(|&value| value != self.values[0])
    }

    /// What messages call it.
    pub fn subject(&self) -> String {
        format!("`{}` in {}", self.quantity, self.file)
    }

    /// The same series with only these rows.
    pub fn select(&self, rows: &[usize]) -> Series {
        Series {
            points: self.points.select(rows),
            values: pick(&self.values, rows),
            censoring: pick(&self.censoring, rows),
            lines: pick(&self.lines, rows),
            sigma: self.sigma.select(rows),
            ..self.clone()
        }
    }
}

impl Problem {
    /// The stated error of each reading, when the quantity has these values.
    pub(crate) fn sigmas(&self, sigma: &Sigma, values: &[f64]) -> Option<Vec<f64>> {
        match sigma {
            Sigma::Unstated => None,
            Sigma::Stated(sigmas) => Some(sigmas.clone()),
            Sigma::Formula { formula, value, columns } => {
                let read = columns.iter().filter(|column| self.scope.graph.reads(*formula, column.0)).cloned();
                let columns: Vec<_> = read.chain([(*value, values.to_vec())]).collect();
                Some(super::points::evaluate(&self.scope.graph, *formula, &columns, values.len()))
            }
        }
    }
}

/// The readings of a series as they are compared.
pub fn targets(series: &Series) -> impl Iterator<Item = f64> + Clone {
    series.values.iter().map(|&value| if series.log { value.ln() } else { value })
}

/// The spread of some values, or their size if they have none.
pub fn spread(values: impl Iterator<Item = f64> + Clone) -> f64 {
    let count = values.clone().count() as f64;
    let mean = values.clone().sum::<f64>() / count;
    let spread = (values.map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt();
    [spread, mean.abs()].into_iter().find(|&size| size > 1e-9 * mean.abs()).unwrap_or(1.0)
}

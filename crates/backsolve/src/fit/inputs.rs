//! The inputs of a fit, and the numbers that the engines see for each: the value, its logarithm, or a 0 or 1 for
//! each label.

use fusion::Points;
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use crate::error::listed;
use crate::{Column, Error, Table};

/// The most labels of one input.
pub(super) const MOST_LABELS: usize = 50;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Scale {
    Plain,
    Logarithmic,
    Labels(Vec<String>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Input {
    pub name: String,
    pub scale: Scale,
}

/// A column's labels, empty where missing. Numbers are spelled one way, so that `1` and `1.0` agree.
pub(super) fn labels(table: &Table, column: usize) -> Vec<String> {
    match table.numbers(column) {
        Ok(numbers) => {
            numbers.iter().map(|number| if number.is_nan() { String::new() } else { number.to_string() }).collect()
        }
        Err(_) => (0..table.rows()).map(|row| table.text(row, column).into_owned()).collect(),
    }
}

/// The labels of a column in all the tables that have it, in the order in which they appear.
pub(super) fn distinct_labels(tables: &[Table], name: &str, names: &[&str]) -> Result<Vec<String>, Error> {
    let mut distinct = IndexSet::new();
    for table in tables {
        let column = table.find(name, names)?;
        distinct.extend(column.into_iter().flat_map(|column| labels(table, column)).filter(|label| !label.is_empty()));
    }
    Ok(distinct.into_iter().collect())
}

/// Whether a column of text is a category, not a name or a remark: it is filled in every table, and its labels recur.
pub(super) fn is_category(tables: &[Table], name: &str) -> bool {
    let is_filled = |table: &Table| {
        let column = table.find(name, &[]).ok().flatten();
        column.is_some_and(|own| {
            table.timestamps(own).is_err() && (0..table.rows()).all(|row| !table.text(row, own).is_empty())
        })
    };
    let most = MOST_LABELS.min(tables.iter().map(Table::rows).sum::<usize>() / 3);
    tables.iter().all(is_filled) && distinct_labels(tables, name, &[]).is_ok_and(|own| (2..=most).contains(&own.len()))
}

/// The logarithms of a column's values.
pub(super) fn logarithms(values: &[f64], table: &Table, name: &str) -> Result<Vec<f64>, Error> {
    match values.iter().position(|&value| value <= 0.0) {
        Some(row) => Err(Error::input(
            format!("{}, line {}: `{name}` is {}, which has no logarithm", table.name(), table.line(row), values[row]),
            "empty the cell, or fit that column without --log",
        )),
        None => Ok(values.iter().map(|value| value.ln()).collect()),
    }
}

impl Input {
    /// The labels that have a column of their own. Of two, the second is enough.
    pub fn marked(labels: &[String]) -> &[String] {
        &labels[usize::from(labels.len() == 2)..]
    }

    /// The names of the columns that the engines see.
    pub fn features(&self) -> Vec<String> {
        match &self.scale {
            Scale::Plain => vec![self.name.clone()],
            Scale::Logarithmic => vec![format!("ln {}", self.name)],
            Scale::Labels(labels) => Input::marked(labels).iter().map(|own| format!("{} = {own}", self.name)).collect(),
        }
    }

    /// Those columns for the places of labels, or for numbers that are already on their scale.
    pub fn encode(&self, values: Vec<f64>) -> Points {
        let Scale::Labels(labels) = &self.scale else { return vec![values] };
        let marks = |place: usize| {
            values.iter().map(|&own| if own.is_nan() { own } else { f64::from(own == place as f64) }).collect()
        };
        (labels.len() - Input::marked(labels).len()..labels.len()).map(marks).collect()
    }

    /// Those columns from a table's, with NaN where a cell is empty.
    pub fn read(&self, table: &Table, column: usize) -> Result<Points, Error> {
        Ok(self.encode(match &self.scale {
            Scale::Plain => table.numbers(column)?,
            Scale::Logarithmic => logarithms(&table.numbers(column)?, table, &self.name)?,
            Scale::Labels(known) => {
                let place = |(row, label): (usize, String)| match known.iter().position(|own| *own == label) {
                    None if !label.is_empty() => Err(Error::input(
                        format!(
                            "{}, line {}: the fit has no `{}` called `{label}`",
                            table.name(),
                            table.line(row),
                            self.name
                        ),
                        format!("it has {}", listed(known)),
                    )),
                    place => Ok(place.map_or(f64::NAN, |place| place as f64)),
                };
                labels(table, column).into_iter().enumerate().map(place).collect::<Result<_, _>>()?
            }
        }))
    }

    /// Some rows of those columns, as the user would write them.
    pub fn decode(&self, columns: &[Vec<f64>], rows: impl Iterator<Item = usize>) -> Column {
        match &self.scale {
            Scale::Plain => Column::Numbers(rows.map(|row| columns[0][row]).collect()),
            Scale::Logarithmic => {
                // The round trip through a logarithm leaves noise in the last digits.
                let value = |row: usize| format!("{:.11e}", columns[0][row].exp()).parse().unwrap_or(f64::NAN);
                Column::Numbers(rows.map(value).collect())
            }
            Scale::Labels(labels) => {
                let marked =
                    |row: usize| columns.iter().position(|own| own[row] == 1.0).map(|k| &Input::marked(labels)[k]);
                Column::Text(rows.map(|row| marked(row).unwrap_or(&labels[0]).clone()).collect())
            }
        }
    }
}

/// Each input with the range of its columns among all that the engines see.
pub(super) fn spans(inputs: &[Input]) -> impl Iterator<Item = (&Input, std::ops::Range<usize>)> {
    inputs.iter().scan(0, |first, input| {
        let start = std::mem::replace(first, *first + input.features().len());
        Some((input, start..*first))
    })
}

//! Suggested measurements, as data and as text for a person.

use crate::text::columns;
use indexmap::IndexMap;
use report::{printable, significant};
use serde::Serialize;
use serde_json::{Map, Value, json};
use std::fmt;
use table::Table;

/// The measurements to make next.
#[derive(Clone, Debug)]
pub struct Suggestion {
    /// A row for each, best first: where, what to measure or in which table, and in `sd falls by` the share that it
    /// takes off the aims' sd, as their geometric mean.
    pub table: Table,
    /// The uncertainty of each aim, now and with all of them.
    pub outlook: IndexMap<String, Outlook>,
    /// What was assumed.
    pub findings: Vec<String>,
    /// What must be known before they are followed.
    pub warnings: Vec<String>,
}

/// An sd that is `None` where the data do not determine the value. That of a function is a typical one.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Outlook {
    /// Now.
    pub sd: Option<f64>,
    /// As expected after the measurements.
    pub sd_after: Option<f64>,
}

impl Suggestion {
    /// The rows, with each cell that holds a number as one.
    fn rows<T>(&self, cell: impl Fn(&str, Option<f64>) -> T) -> Vec<Vec<T>> {
        let numbers: Vec<_> = (0..self.table.headings().len()).map(|column| self.table.numbers(column).ok()).collect();
        let row = |row: usize| {
            let number = |column: usize| numbers[column].as_ref().map(|own| own[row]).filter(|own| !own.is_nan());
            (0..numbers.len()).map(|column| cell(&self.table.text(row, column), number(column))).collect()
        };
        (0..self.table.rows()).map(row).collect()
    }

    /// The suggestion as JSON, with the table's rows under `measurements`.
    pub fn to_json(&self) -> String {
        let cell = |text: &str, number: Option<f64>| match number {
            Some(number) => json!(number),
            None => json!(Some(text).filter(|text| !text.is_empty())),
        };
        let named = |row: Vec<Value>| self.table.headings().iter().cloned().zip(row).collect::<Map<_, _>>();
        let measurements: Vec<_> = self.rows(cell).into_iter().map(named).collect();
        let (outlook, findings, warnings) = (&self.outlook, &self.findings, &self.warnings);
        format!(
            "{:#}",
            json!({ "measurements": measurements, "outlook": outlook, "findings": findings, "warnings": warnings })
        )
    }
}

impl fmt::Display for Suggestion {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let headings: Vec<&str> = self.table.headings().iter().map(String::as_str).collect();
        let mut rows = self.rows(|text, number| number.map_or(text.into(), |number| significant(number, 6)));
        let gains = self.table.numbers(headings.len() - 1).unwrap_or_default();
        for (row, gain) in rows.iter_mut().zip(gains) {
            row[headings.len() - 1] = format!("{}%", significant(100.0 * gain, 2));
        }
        let show = |sd: Option<f64>| sd.map_or("not determined".into(), |sd| significant(sd, 2));
        let outlook: Vec<Vec<String>> =
            self.outlook.iter().map(|(name, own)| vec![name.clone(), show(own.sd), show(own.sd_after)]).collect();
        write!(out, "{}\n{}", columns(&headings, &rows), columns(&["", "sd now", "sd with these"], &outlook))?;
        self.findings.iter().chain(&self.warnings).try_for_each(|remark| write!(out, "\n{}", printable(remark)))
    }
}

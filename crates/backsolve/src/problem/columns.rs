//! Finds the problem's names among a table's headings, and reads their cells as numbers:
//! timestamps become values of t, and labels become codes.

use super::Source;
use super::scope::Scope;
use super::spec::{Clock, File, Name, Spec};
use crate::error::{Error, listed, suggestion};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use table::{Column, Table};
use toml::Value;

/// The labels of each input that holds any. A label's code is its place in the list. The set holds the inputs and
/// labels that no reading is left with.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Labels(BTreeMap<String, Vec<String>>, BTreeSet<(String, String)>);

impl Labels {
    /// An input holds labels if its cells are text.
    pub fn gather(source: &mut Source, spec: &Spec, scope: &Scope) -> Result<Labels, Error> {
        let mut labels = Labels::default();
        for Name { name, .. } in &spec.inputs {
            let (mut found, mut any_text) = (Vec::new(), false);
            for data in &spec.data {
                let open = || Sheet::open(source, &data.file, Sheet::names(spec));
                let sheet = data.density.is_none().then(open).transpose()?;
                if let Some((_, value)) = data.at.iter().find(|at| at.0.name == *name) {
                    any_text |= value.is_str();
                    found.push(value.as_str().map_or(value.to_string(), String::from));
                } else if let Some(sheet) = sheet
                    && let Some(column) = sheet.find(name)?
                {
                    let is_text = !sheet.table.is_mostly_numeric(column);
                    any_text |= is_text;
                    if is_text || spec.data.len() > 1 {
                        found.extend((0..sheet.table.rows()).map(|row| sheet.table.text(row, column).into_owned()));
                    }
                }
            }
            if any_text && scope.named(name).is_some() {
                let mut seen = HashSet::new();
                found.retain(|label| !label.is_empty() && seen.insert(label.clone()));
                labels.0.insert(name.clone(), found);
            }
        }
        Ok(labels)
    }

    pub fn of(&self, input: &str) -> Option<&[String]> {
        self.0.get(input).map(Vec::as_slice)
    }

    /// Whether a label has readings, and so unknowns of its own.
    pub fn is_read(&self, input: &str, label: &str) -> bool {
        !self.1.contains(&(input.into(), label.into()))
    }

    /// The same labels with those marked that no series has, if there are any.
    pub fn with_unread(&self, scope: &Scope, series: &[super::Series]) -> Option<Labels> {
        let mut unread = BTreeSet::new();
        for (input, labels) in &self.0 {
            let symbol = scope.named(input)?.symbol;
            let codes = series.iter().filter_map(|own| own.points.column(symbol)).flatten();
            let read: HashSet<&str> = codes.filter_map(|&code| self.label(input, code)).collect();
            let missing = labels.iter().filter(|label| !read.is_empty() && !read.contains(&label[..]));
            unread.extend(missing.map(|label| (input.clone(), label.clone())));
        }
        (unread != self.1).then(|| Labels(self.0.clone(), unread))
    }

    /// The labels of every column of text, for a model that has no data yet.
    pub fn of_table(table: &Table) -> Labels {
        let labels = |column: usize| {
            let cells: BTreeSet<String> = (0..table.rows()).map(|row| table.text(row, column).into_owned()).collect();
            (table.headings()[column].clone(), cells.into_iter().collect())
        };
        Labels(
            (0..table.headings().len())
                .filter(|&column| !table.is_mostly_numeric(column) && table.timestamps(column).is_err())
                .map(labels)
                .collect(),
            BTreeSet::new(),
        )
    }

    /// The label with a code, if the input holds labels.
    pub fn label(&self, input: &str, code: f64) -> Option<&str> {
        self.of(input)?.get(code as usize).filter(|_| code >= 0.0).map(String::as_str)
    }

    /// Values of a coordinate or an input, as the user would write them.
    pub fn column(&self, name: &str, values: Vec<f64>) -> Column {
        match self.of(name) {
            Some(_) => {
                Column::Text(values.iter().map(|&code| self.label(name, code).unwrap_or_default().into()).collect())
            }
            None => Column::Numbers(values),
        }
    }

    /// One value of a coordinate or an input: its label, or the number to so many digits.
    pub fn shown(&self, name: &str, value: f64, digits: usize) -> String {
        self.label(name, value).map_or_else(|| report::significant(value, digits), String::from)
    }
}

/// A table, with the names that may be sought in it.
pub struct Sheet {
    pub table: Arc<Table>,
    renamed: Vec<(String, String)>,
    names: Vec<String>,
}

impl Sheet {
    /// Every name of a problem.
    pub fn names(spec: &Spec) -> Vec<String> {
        let settings = spec.domain.iter().map(|coordinate| &coordinate.name).chain(&spec.inputs);
        settings.chain(spec.quantity_names()).map(|name| name.name.clone()).collect()
    }

    /// A table of points to predict at. It may head a coordinate or an input as the data do.
    pub fn for_points(table: Arc<Table>, spec: &Spec) -> Sheet {
        let has = |heading: &str| table.headings().iter().any(|own| own == heading);
        let renamings = spec
            .data
            .iter()
            .flat_map(|data| &data.file.columns)
            .filter(|(name, heading)| !has(&name.name) && has(heading));
        let renamed = renamings.map(|(name, heading)| (name.name.clone(), heading.clone())).collect();
        Sheet { table, renamed, names: Sheet::names(spec) }
    }

    pub fn open(source: &mut Source, file: &File, names: Vec<String>) -> Result<Sheet, Error> {
        let table =
            source.table(&file.file, file.sheet.as_deref()).map_err(|error| file.origin.locate(source, error))?;
        for (Name { name, origin }, heading) in &file.columns {
            if !names.contains(name) && name != "sample" {
                let remedy = suggestion(name, names.iter().map(String::as_str));
                let remedy = remedy
                    .unwrap_or("put the problem's name first and the file's heading second: { t = \"Time\" }".into());
                return Err(origin.error(source, format!("`{name}` is not a name that this table can give"), remedy));
            }
            table.require(heading.trim(), &[]).map_err(|error| origin.locate(source, error.into()))?;
        }
        Ok(Sheet {
            table,
            renamed: file.columns.iter().map(|(name, heading)| (name.name.clone(), heading.trim().into())).collect(),
            names,
        })
    }

    /// The column of a name. A heading that `columns` gives to one name is free for no other.
    pub fn find(&self, name: &str) -> Result<Option<usize>, Error> {
        if let Some((_, heading)) = self.renamed.iter().find(|pair| pair.0 == name) {
            return Ok(self.table.find(heading, &[])?);
        }
        let names: Vec<&str> = self.names.iter().map(String::as_str).collect();
        let taken = |column: &usize| {
            self.renamed.iter().any(|(_, heading)| self.table.find(heading, &[]).ok().flatten() == Some(*column))
        };
        Ok(self.table.find(name, &names)?.filter(|column| !taken(column)))
    }

    pub fn require(&self, name: &str) -> Result<usize, Error> {
        self.find(name)?.ok_or_else(|| {
            let message = format!(
                "{} has no column `{name}`; its headings are {}",
                self.table.name(),
                listed(self.table.headings().iter().take(30))
            );
            Error::input(message, format!("name the heading with columns = {{ {name} = \"...\" }}"))
        })
    }

    pub fn row_error(&self, row: usize, message: String, remedy: impl Into<String>) -> Error {
        Error::input(format!("{}, line {}: {message}", self.table.name(), self.table.line(row)), remedy)
    }

    /// The cells of a name's column, NaN where they are empty.
    pub fn values(&self, scope: &Scope, name: &str, column: usize) -> Result<Vec<f64>, Error> {
        if let Some(labels) = scope.labels.of(name) {
            let codes: HashMap<&str, usize> =
                labels.iter().enumerate().map(|(code, label)| (&label[..], code)).collect();
            let code = |row: usize| match &self.table.text(row, column)[..] {
                "" => Ok(f64::NAN),
                label => codes.get(label).map(|&code| code as f64).ok_or_else(|| {
                    self.row_error(
                        row,
                        format!("the data have no `{name}` called `{label}`"),
                        format!("they have {}", listed(labels.iter().take(30))),
                    )
                }),
            };
            return (0..self.table.rows()).map(code).collect();
        }
        let numbers = self.table.numbers(column);
        match scope.clock.filter(|_| name == "t") {
            // A spreadsheet's dates are numbers, told from elapsed time by falling after the start.
            Some(clock)
                if !numbers.as_ref().is_ok_and(|numbers| {
                    numbers.iter().any(|&number| number < clock.start / 86400.0 + 25569.0 - 366.0)
                }) =>
            {
                Ok(self.table.timestamps(column)?.into_iter().map(|stamp| clock.elapsed(stamp)).collect())
            }
            None if name == "t" && numbers.is_err() && self.table.timestamps(column).is_ok() => {
                let remedy =
                    "write t = { range = [2024-01-01T00:00:00, 2024-02-01T00:00:00], unit = \"hours\" } under [domain]";
                Err(Error::input(
                    format!("{} has timestamps, but t has no start and no unit", self.table.name()),
                    remedy,
                ))
            }
            _ => Ok(numbers?),
        }
    }
}

impl Clock {
    fn elapsed(&self, timestamp: f64) -> f64 {
        (timestamp - self.start) / self.unit
    }
}

/// The number for a value that `at` gives to a name.
pub fn constant(scope: &Scope, name: &str, value: &Value) -> Option<f64> {
    let text = value.as_str().map_or(value.to_string(), String::from);
    match (scope.labels.of(name), value) {
        (Some(labels), _) => labels.iter().position(|label| *label == text).map(|code| code as f64),
        (_, Value::Integer(whole)) => Some(*whole as f64),
        (_, Value::Float(number)) => Some(*number).filter(|number| number.is_finite()),
        _ => Some(scope.clock.filter(|_| name == "t")?.elapsed(table::timestamp(&text)?)),
    }
}

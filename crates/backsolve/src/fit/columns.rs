//! Gives each column its role, by its heading, and turns the tables into samples.

use std::collections::{BTreeSet, HashSet};

use fusion::{MOST_CLASSES, MOST_INPUTS, MOST_LEVELS, Points, Samples};

use super::Options;
use crate::error::listed;
use crate::{Error, Table};

/// The tables as the engines take them.
#[derive(Debug)]
pub(super) struct Dataset {
    pub inputs: Vec<String>,
    pub targets: Vec<Target>,
}

#[derive(Debug)]
pub(super) struct Target {
    pub name: String,
    /// The names of the tables that hold it, and its rows in each.
    pub tables: Vec<String>,
    pub levels: Vec<Samples>,
    /// Its labels, whose places are the values; empty for numbers.
    pub classes: Vec<String>,
}

fn sd_heading(target: &str) -> String {
    format!("{target}_sd")
}

fn slope_heading(target: &str, input: &str) -> String {
    format!("d{target}/d{input}")
}

/// Whether a column is the noise or a slope of another.
fn is_attached(heading: &str, table: &Table) -> bool {
    let exists = |name: &str| table.headings().iter().any(|heading| heading == name);
    let slope = heading.strip_prefix('d').filter(|rest| rest.match_indices("/d").any(|(at, _)| exists(&rest[..at])));
    heading.strip_suffix("_sd").is_some_and(exists) || slope.is_some()
}

/// The inputs and the targets, as the last table spells them.
fn roles(tables: &[Table], options: &Options, warnings: &mut Vec<String>) -> Result<[Vec<String>; 2], Error> {
    let top = &tables[tables.len() - 1];
    let own = |table: &'_ Table| -> Vec<usize> {
        (0..table.headings().len()).filter(|&column| !is_attached(&table.headings()[column], table)).collect()
    };
    let named = |names: &[String]| names.iter().map(|name| top.require(name, &[])).collect::<Result<Vec<_>, _>>();
    let (mut inputs, mut targets) = (named(&options.inputs)?, named(&options.targets)?);
    if targets.is_empty() {
        targets.extend(own(top).into_iter().rfind(|column| !inputs.contains(column)));
        let last = |table: &Table| own(table).last().map(|&column| table.headings()[column].to_lowercase());
        if let (Some(&target), true) = (targets.first(), tables.iter().any(|table| last(table) != last(top))) {
            let (name, file) = (&top.headings()[target], top.name());
            warnings.push(format!(
                "The tables end in different columns. The target is `{name}`, from {file}; --target names another."
            ));
        }
    }
    if inputs.is_empty() {
        inputs =
            own(top).into_iter().filter(|column| !targets.contains(column) && top.is_mostly_numeric(*column)).collect();
    }
    let mut seen = HashSet::new();
    if let Some(&twice) = inputs.iter().chain(&targets).find(|&&column| !seen.insert(column)) {
        let message = format!("`{}` is named twice among the inputs and targets", top.headings()[twice]);
        return Err(Error::input(message, "give each column one role"));
    }
    if inputs.is_empty() || targets.is_empty() {
        let message = format!(
            "{} needs a numeric input and a target, but its columns are {}",
            top.name(),
            listed(top.headings())
        );
        return Err(Error::input(message, "give a column for each input, and the target last"));
    }
    if inputs.len() > MOST_INPUTS {
        let message = format!("{} has {} inputs, and the most is {MOST_INPUTS}", top.name(), inputs.len());
        return Err(Error::input(message, "choose some with --inputs"));
    }
    Ok([inputs, targets].map(|columns| columns.into_iter().map(|column| top.headings()[column].clone()).collect()))
}

/// Finds columns in one table, and remembers which it found.
struct Reader<'a> {
    table: &'a Table,
    names: &'a [&'a str],
    used: HashSet<usize>,
}

impl Reader<'_> {
    fn find(&mut self, name: &str) -> Result<Option<usize>, Error> {
        let column = self.table.find(name, self.names)?;
        self.used.extend(column);
        Ok(column)
    }

    fn numbers(&mut self, name: &str) -> Result<Option<Vec<f64>>, Error> {
        Ok(self.find(name)?.map(|column| self.table.numbers(column)).transpose()?)
    }

    fn points(&mut self, inputs: &[String]) -> Result<Points, Error> {
        let file = self.table.name();
        let lacking = |name: &str| {
            let remedy = "every table needs every input: add the column, or name the shared inputs with --inputs";
            Error::input(format!("{file} has no column `{name}`"), remedy)
        };
        inputs.iter().map(|name| self.numbers(name)?.ok_or_else(|| lacking(name))).collect()
    }

    /// The values of a target in this `column`, with their noise and slopes.
    fn measured(&mut self, name: &str, column: usize, inputs: &[String], points: Points) -> Result<Samples, Error> {
        let table = self.table;
        if !table.is_mostly_numeric(column) && (0..table.rows()).any(|row| !table.text(row, column).is_empty()) {
            let message = format!("the target `{name}` in {} holds text, not numbers", table.name());
            return Err(Error::input(
                message,
                "add --classify if these are labels, or name another column with --target",
            ));
        }
        let mut sd = self.numbers(&sd_heading(name))?.unwrap_or_default();
        if let Some(row) = sd.iter().position(|&sd| sd < 0.0) {
            let message = format!("{}, line {}: `{}` is {}", table.name(), table.line(row), sd_heading(name), sd[row]);
            return Err(Error::input(message, "a standard deviation cannot be negative"));
        }
        // A value whose noise is not given is trusted no more than any other.
        let largest = sd.iter().copied().fold(0.0, f64::max);
        sd.iter_mut().filter(|sd| sd.is_nan()).for_each(|sd| *sd = largest);
        let mut slopes = Vec::new();
        for (index, input) in inputs.iter().enumerate() {
            let given = |column: Vec<f64>| column.into_iter().map(|slope| (!slope.is_nan()).then_some(slope)).collect();
            slopes.extend(self.numbers(&slope_heading(name, input))?.map(|column| (index, given(column))));
        }
        Ok(Samples { points, values: table.numbers(column)?, sd, slopes })
    }
}

/// A column's labels, empty where missing. Numbers are spelled one way, so that `1` and `1.0` agree.
fn labels(table: &Table, column: usize) -> Vec<String> {
    match table.numbers(column) {
        Ok(numbers) => {
            numbers.iter().map(|number| if number.is_nan() { String::new() } else { number.to_string() }).collect()
        }
        Err(_) => (0..table.rows()).map(|row| table.text(row, column).into_owned()).collect(),
    }
}

fn classes(tables: &[Table], target: &str, names: &[&str]) -> Result<Vec<String>, Error> {
    let mut classes = BTreeSet::new();
    for table in tables {
        let column = table.find(target, names)?;
        classes.extend(column.into_iter().flat_map(|column| labels(table, column)).filter(|label| !label.is_empty()));
    }
    if !(2..=MOST_CLASSES).contains(&classes.len()) {
        let message =
            format!("`{target}` has {} different labels, and classification takes 2 to {MOST_CLASSES}", classes.len());
        return Err(Error::input(message, "check the target, or leave out --classify if it is a quantity"));
    }
    Ok(classes.into_iter().collect())
}

/// The rows that have every input and the value.
fn complete(samples: Samples, table: &Table, target: &str, warnings: &mut Vec<String>) -> Samples {
    let is_whole = |row: &usize| samples.points.iter().chain([&samples.values]).all(|column| !column[*row].is_nan());
    let (kept, dropped): (Vec<usize>, Vec<usize>) = (0..samples.rows()).partition(is_whole);
    let Some(&first) = dropped.first() else { return samples };
    let (file, count, line) = (table.name(), dropped.len(), table.line(first));
    warnings.push(format!(
        "{file}: rows that lack an input or `{target}` were left out: {count}, the first on line {line}."
    ));
    samples.select(&kept)
}

impl Dataset {
    pub fn read(tables: &[Table], options: &Options, warnings: &mut Vec<String>) -> Result<Dataset, Error> {
        if !(1..=MOST_LEVELS).contains(&tables.len()) {
            return Err(Error::input(
                format!("there are {} tables", tables.len()),
                format!("give 1 to {MOST_LEVELS}, cheapest first"),
            ));
        }
        let [inputs, names] = roles(tables, options, warnings)?;
        let all: Vec<&str> = inputs.iter().chain(&names).map(String::as_str).collect();
        let mut targets = Vec::new();
        for name in &names {
            let classes = if options.classify { classes(tables, name, &all)? } else { Vec::new() };
            targets.push(Target { name: name.clone(), tables: Vec::new(), levels: Vec::new(), classes });
        }
        for table in tables {
            let (mut reader, file) = (Reader { table, names: &all, used: HashSet::new() }, table.name());
            warnings.extend(table.notes().iter().map(|note| format!("{file}: {note}")));
            let (points, mut lacking) = (reader.points(&inputs)?, Vec::new());
            for Target { name, tables, levels, classes } in &mut targets {
                let Some(column) = reader.find(name)? else {
                    lacking.push(name.clone());
                    continue;
                };
                let samples = if options.classify {
                    let place = |label: String| classes.binary_search(&label).map_or(f64::NAN, |place| place as f64);
                    Samples::new(points.clone(), labels(table, column).into_iter().map(place).collect())
                } else {
                    reader.measured(name, column, &inputs, points.clone())?
                };
                levels.push(complete(samples, table, name, warnings));
                tables.push(file.to_owned());
            }
            if lacking.len() == targets.len() {
                let message =
                    format!("{file} has no column {}; its columns are {}", listed(&lacking), listed(table.headings()));
                return Err(Error::input(message, "a target has the same heading in every table"));
            }
            warnings.extend(
                (!lacking.is_empty())
                    .then(|| format!("{file} lacks {}, and helps only the other targets.", listed(&lacking))),
            );
            let unused: Vec<_> =
                table.headings().iter().enumerate().filter(|(column, _)| !reader.used.contains(column)).collect();
            if !unused.is_empty() {
                warnings.push(format!(
                    "{file}: columns not used: {}.",
                    listed(unused.into_iter().map(|(_, heading)| heading))
                ));
            }
        }
        if let [first, .., last] = tables
            && last.rows() > first.rows()
        {
            let (first, last) = (first.name(), last.name());
            warnings.push(format!(
                "{last} is taken as the accurate table, yet has more rows than {first}. The cheapest table comes first."
            ));
        }
        Ok(Dataset { inputs, targets })
    }
}

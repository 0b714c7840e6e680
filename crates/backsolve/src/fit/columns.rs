//! Gives each column its role, by its heading, and turns the tables into samples.

use std::collections::HashSet;

use fusion::{MOST_CLASSES, MOST_INPUTS, MOST_LEVELS, Points, Samples};

use super::Options;
use super::inputs::{Input, MOST_LABELS, Scale, distinct_labels, is_category, labels, logarithms, spans};
use crate::error::listed;
use crate::{Error, Table};

/// The tables as the engines take them.
#[derive(Debug)]
pub(super) struct Dataset {
    pub inputs: Vec<Input>,
    pub targets: Vec<Target>,
}

#[derive(Debug, Default)]
pub(super) struct Target {
    pub name: String,
    /// The names of the tables that hold it, and its rows in each.
    pub tables: Vec<String>,
    pub levels: Vec<Samples>,
    /// Its labels, whose places are the values; empty for numbers.
    pub classes: Vec<String>,
    /// Whether its values are logarithms.
    pub log: bool,
    /// For each level: its place among all the tables, the line of each row, and the groups if the table names them.
    pub places: Vec<usize>,
    pub lines: Vec<Vec<usize>>,
    pub groups: Vec<Vec<String>>,
    /// Its rows in the test table.
    pub test: Option<Samples>,
}

impl Target {
    /// The name of what is fitted.
    pub fn shown(&self) -> String {
        format!("{}{}", if self.log { "ln " } else { "" }, self.name)
    }

    /// Keeps only these rows of a level.
    pub fn keep(&mut self, level: usize, rows: &[usize]) {
        self.levels[level] = self.levels[level].select(rows);
        self.lines[level] = rows.iter().map(|&row| self.lines[level][row]).collect();
        self.groups[level] = rows.iter().filter_map(|&row| self.groups[level].get(row).cloned()).collect();
    }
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

/// The columns that are attached to no other.
fn own_columns(table: &Table) -> impl DoubleEndedIterator<Item = usize> {
    (0..table.headings().len()).filter(move |&column| !is_attached(&table.headings()[column], table))
}

/// Whether the tables' last columns differ, leaving aside the `group` columns of the last table.
fn end_differently(tables: &[Table], group: &[usize]) -> bool {
    let top = &tables[tables.len() - 1];
    let last = |table: &Table| {
        let mut headings = own_columns(table).map(|column| table.headings()[column].to_lowercase());
        headings.rfind(|heading| group.iter().all(|&own| top.headings()[own].to_lowercase() != *heading))
    };
    tables.iter().any(|table| last(table) != last(top))
}

/// Whether a column only tells the tables apart, as the name or the size of a mesh does. As an input it would put the
/// accurate rows where there are no cheap ones.
fn marks_tables(tables: &[Table], heading: &str) -> bool {
    let mark = |table: &Table| {
        let column = table.find(heading, &[]).ok()??;
        let mut cells = (0..table.rows()).map(|row| table.text(row, column));
        let first = cells.next()?;
        cells.all(|cell| cell == first).then(|| first.into_owned())
    };
    tables.iter().map(mark).collect::<Option<HashSet<String>>>().is_some_and(|marks| marks.len() > 1)
}

/// The inputs and the targets, as the last table spells them.
fn roles(tables: &[Table], options: &Options, warnings: &mut Vec<String>) -> Result<(Vec<Input>, Vec<Target>), Error> {
    let top = &tables[tables.len() - 1];
    let named = |names: &[String]| names.iter().map(|name| top.require(name, &[])).collect::<Result<Vec<_>, _>>();
    let (mut inputs, mut targets) = (named(&options.inputs)?, named(&options.targets)?);
    let (categorical, logged, group) =
        (named(&options.categorical)?, named(&options.log)?, named(options.groups.as_slice())?);
    if targets.is_empty() {
        let is_free = |column: &usize| ![&inputs, &categorical, &group].iter().any(|named| named.contains(column));
        targets.extend(own_columns(top).rfind(is_free));
        if let Some(&target) = targets.first().filter(|_| end_differently(tables, &group)) {
            let (name, file) = (&top.headings()[target], top.name());
            warnings.push(format!(
                "The tables end in different columns. The target is `{name}`, from {file}; --target names another."
            ));
        }
    }
    if inputs.is_empty() {
        let is_input = |&column: &usize| {
            let heading = &top.headings()[column];
            let is_usable =
                (top.is_mostly_numeric(column) || is_category(tables, heading)) && !marks_tables(tables, heading);
            !targets.contains(&column) && (categorical.contains(&column) || (is_usable && !group.contains(&column)))
        };
        inputs = own_columns(top).filter(is_input).collect();
    }
    let mut seen = HashSet::new();
    if let Some(&twice) = inputs.iter().chain(&targets).find(|&&column| !seen.insert(column)) {
        let message = format!("`{}` is named twice among the inputs and targets", top.headings()[twice]);
        return Err(Error::input(message, "give each column one role"));
    }
    if inputs.is_empty() || targets.is_empty() {
        let message =
            format!("{} needs an input and a target, but its columns are {}", top.name(), listed(top.headings()));
        return Err(Error::input(message, "give a column for each input, and the target last"));
    }
    let is_text = |column: usize| categorical.contains(&column) || !top.is_mostly_numeric(column);
    let has_numbers =
        |column: &usize| inputs.contains(column) && !is_text(*column) || targets.contains(column) && !options.classify;
    if let Some(&stray) =
        logged.iter().find(|own| !has_numbers(own)).or(categorical.iter().find(|own| !inputs.contains(own)))
    {
        let remedy = "--log takes inputs and targets that hold numbers, and --categorical takes inputs";
        return Err(Error::input(format!("`{}` cannot be read in that way", top.headings()[stray]), remedy));
    }
    let names: Vec<&str> = inputs.iter().chain(&targets).map(|&column| &top.headings()[column][..]).collect();
    let input = |&column: &usize| {
        let name = top.headings()[column].clone();
        let scale = match is_text(column) {
            true => Scale::Labels(some_labels(tables, &name, &names, 1..=MOST_LABELS, "leave it out with --inputs")?),
            false if logged.contains(&column) => Scale::Logarithmic,
            false => Scale::Plain,
        };
        Ok(Input { name, scale })
    };
    let target = |&column: &usize| {
        let (name, remedy) =
            (top.headings()[column].clone(), "check the target, or leave out --classify if it is a quantity");
        let mut classes =
            if options.classify { some_labels(tables, &name, &names, 2..=MOST_CLASSES, remedy)? } else { Vec::new() };
        classes.sort();
        Ok(Target { name, classes, log: logged.contains(&column), ..Target::default() })
    };
    let inputs: Vec<Input> = inputs.iter().map(input).collect::<Result<_, Error>>()?;
    let count: usize = inputs.iter().map(|input| input.features().len()).sum();
    if count > MOST_INPUTS {
        let message = format!("{} has {count} inputs, counting each label, and the most is {MOST_INPUTS}", top.name());
        return Err(Error::input(message, "choose some with --inputs"));
    }
    Ok((inputs, targets.iter().map(target).collect::<Result<_, Error>>()?))
}

fn some_labels(
    tables: &[Table],
    name: &str,
    names: &[&str],
    allowed: std::ops::RangeInclusive<usize>,
    remedy: &str,
) -> Result<Vec<String>, Error> {
    let labels = distinct_labels(tables, name, names)?;
    if !allowed.contains(&labels.len()) {
        let (count, least, most) = (labels.len(), allowed.start(), allowed.end());
        return Err(Error::input(
            format!("`{name}` has {count} different labels, and may have {least} to {most}"),
            remedy,
        ));
    }
    Ok(labels)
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

    /// The headings of the columns that were never asked for.
    fn unused(&self) -> Vec<&String> {
        let headings = self.table.headings().iter().enumerate();
        headings.filter(|(column, _)| !self.used.contains(column)).map(|(_, heading)| heading).collect()
    }

    fn numbers(&mut self, name: &str) -> Result<Option<Vec<f64>>, Error> {
        Ok(self.find(name)?.map(|column| self.table.numbers(column)).transpose()?)
    }

    fn points(&mut self, inputs: &[Input]) -> Result<Points, Error> {
        let file = self.table.name();
        let lacking = |name: &str| {
            let remedy = "every table needs every input: add the column, or name the shared inputs with --inputs";
            Error::input(format!("{file} has no column `{name}`"), remedy)
        };
        let table = self.table;
        let read = |input: &Input| input.read(table, self.find(&input.name)?.ok_or_else(|| lacking(&input.name))?);
        Ok(inputs.iter().map(read).collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// The values of a target in this `column`, with their noise and slopes.
    fn measured(&mut self, target: &Target, column: usize, inputs: &[Input], points: Points) -> Result<Samples, Error> {
        let (table, name) = (self.table, &target.name[..]);
        if !target.classes.is_empty() {
            let place = |label: String| match target.classes.binary_search(&label) {
                _ if label.is_empty() => f64::NAN,
                place => place.unwrap_or(target.classes.len()) as f64,
            };
            return Ok(Samples::new(points, labels(table, column).into_iter().map(place).collect()));
        }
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
        let values = table.numbers(column)?;
        let unit = |row: usize| if target.log { values[row] } else { 1.0 };
        sd.iter_mut().enumerate().for_each(|(row, sd)| *sd /= unit(row));
        // A value whose noise is not given is trusted no more than any other.
        let largest = sd.iter().copied().fold(0.0, f64::max);
        sd.iter_mut().filter(|sd| sd.is_nan()).for_each(|sd| *sd = largest);
        let mut slopes = Vec::new();
        for (input, span) in spans(inputs).filter(|own| !matches!(own.0.scale, Scale::Labels(_))) {
            let stretch = |row: usize| if input.scale == Scale::Plain { 1.0 } else { points[span.start][row].exp() };
            let given =
                |(row, slope): (usize, f64)| Some(slope * stretch(row) / unit(row)).filter(|slope| !slope.is_nan());
            let column = self.numbers(&slope_heading(name, &input.name))?;
            slopes.extend(column.map(|column| (span.start, column.into_iter().enumerate().map(given).collect())));
        }
        let values = if target.log { logarithms(&values, table, name)? } else { values };
        Ok(Samples { points, values, sd, slopes })
    }

    /// The group of each row, if the table names them.
    fn groups(&mut self, name: Option<&String>) -> Result<Vec<String>, Error> {
        let Some(name) = name else { return Ok(Vec::new()) };
        let Some(column) = self.find(name)? else { return Ok(Vec::new()) };
        let groups = labels(self.table, column);
        match groups.iter().position(String::is_empty) {
            Some(row) => Err(Error::input(
                format!("{}, line {}: `{name}` is empty", self.table.name(), self.table.line(row)),
                "give every row its group",
            )),
            None => Ok(groups),
        }
    }
}

/// The rows that have every input and the value.
fn complete(samples: &Samples, table: &Table, target: &str, warnings: &mut Vec<String>) -> Vec<usize> {
    let is_whole = |row: &usize| samples.points.iter().chain([&samples.values]).all(|column| !column[*row].is_nan());
    let (kept, dropped): (Vec<usize>, Vec<usize>) = (0..samples.rows()).partition(is_whole);
    warnings.extend(dropped.first().map(|&first| {
        let (file, count, line) = (table.name(), dropped.len(), table.line(first));
        format!("{file}: rows that lack an input or `{target}` were left out: {count}, the first on line {line}.")
    }));
    kept
}

impl Dataset {
    pub fn input_names(&self) -> Vec<String> {
        self.inputs.iter().map(|input| input.name.clone()).collect()
    }

    pub fn read(tables: &[Table], options: &Options, warnings: &mut Vec<String>) -> Result<Dataset, Error> {
        if !(1..=MOST_LEVELS).contains(&tables.len()) {
            return Err(Error::input(
                format!("there are {} tables", tables.len()),
                format!("give 1 to {MOST_LEVELS}, cheapest first"),
            ));
        }
        let (inputs, mut targets) = roles(tables, options, warnings)?;
        let names: Vec<String> =
            inputs.iter().map(|own| &own.name).chain(targets.iter().map(|own| &own.name)).cloned().collect();
        let all: Vec<&str> = names.iter().map(String::as_str).collect();
        for (place, table) in tables.iter().chain(&options.test).enumerate() {
            let (mut reader, file) = (Reader { table, names: &all, used: HashSet::new() }, table.name());
            warnings.extend(table.notes().iter().map(|note| format!("{file}: {note}")));
            let (points, mut lacking) = (reader.points(&inputs)?, Vec::new());
            let groups = reader.groups(options.groups.as_ref())?;
            for target in &mut targets {
                let Some(column) = reader.find(&target.name)? else {
                    lacking.push(target.name.clone());
                    continue;
                };
                let samples = reader.measured(target, column, &inputs, points.clone())?;
                let rows = complete(&samples, table, &target.name, warnings);
                if place == tables.len() {
                    target.test = (!rows.is_empty()).then(|| samples.select(&rows));
                    continue;
                }
                target.levels.push(samples);
                target.tables.push(file.to_owned());
                target.places.push(place);
                target.lines.push((0..table.rows()).map(|row| table.line(row)).collect());
                target.groups.push(groups.clone());
                target.keep(target.levels.len() - 1, &rows);
            }
            if lacking.len() == targets.len() {
                let message =
                    format!("{file} has no column {}; its columns are {}", listed(&lacking), listed(table.headings()));
                return Err(Error::input(message, "a target has the same heading in every table"));
            }
            if !lacking.is_empty() && place < tables.len() {
                warnings.push(format!("{file} lacks {}, and helps only the other targets.", listed(&lacking)));
            }
            let unused = reader.unused();
            if !unused.is_empty() {
                warnings.push(format!("{file}: columns not used: {}.", listed(unused)));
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

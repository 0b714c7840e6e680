//! What a problem is made from: its text, overrides, tables and mesh. A result keeps it whole.

use super::Representation;
use crate::error::{Error, Place, listed};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use table::Table;
use toml::Value;
use toml::de::{DeTable, DeValue};

/// The largest problem file. Numbers in bulk belong in tables.
const MOST_BYTES: u64 = 1 << 20;

/// A problem as the user wrote it, not yet checked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    pub(crate) name: String,
    pub(crate) text: String,
    pub(crate) overrides: Vec<String>,
    tables: BTreeMap<String, Arc<Table>>,
    /// The mesh, with the entry under [domain] that it was read for.
    pub(crate) mesh: Option<(String, Arc<mesh::Mesh>)>,
    /// How each unknown function is represented, once a fit has chosen.
    pub(crate) representations: Vec<Representation>,
    /// In a result with functions on lattices, what gives the sd of its predictions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) fields: Option<Arc<crate::calibrate::Kept>>,
    /// Whether the mesh that the options fix is put off.
    #[serde(skip)]
    pub(crate) is_draft: bool,
    /// The readings that a robust fit has set aside, in order: the number of the series, and the row there.
    pub(crate) set_aside: Vec<(usize, usize)>,
    /// Whether this is a robust fit's first pass.
    #[serde(skip)]
    pub(crate) tolerant: bool,
    /// The result that the unknowns start from.
    #[serde(skip)]
    pub(crate) earlier: Option<Arc<crate::Solution>>,
    /// Where the best point so far is kept.
    #[serde(skip)]
    pub(crate) checkpoint: Option<Arc<crate::solution::Checkpoint>>,
    /// What gives the outputs under [model], if that is code.
    #[serde(skip)]
    pub(crate) engine: Option<Arc<dyn crate::model::Engine>>,
    /// Whether it was read from a result. Its command is then not the user's own.
    #[serde(default)]
    pub(crate) is_restored: bool,
    #[serde(skip)]
    pub(crate) folder: PathBuf,
}

impl Source {
    /// The text of a problem file. Tables that it names are sought in the current folder.
    pub fn text(text: &str) -> Source {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        Source {
            name: "problem.toml".into(),
            text,
            overrides: Vec::new(),
            tables: BTreeMap::new(),
            mesh: None,
            representations: Vec::new(),
            fields: None,
            is_draft: false,
            set_aside: Vec::new(),
            tolerant: false,
            earlier: None,
            checkpoint: None,
            engine: None,
            is_restored: false,
            folder: PathBuf::new(),
        }
    }

    /// A problem file, or a folder that holds a `problem.toml`. Tables that it names are sought beside it.
    pub fn file(path: &Path) -> Result<Source, Error> {
        let path = &if path.is_dir() { path.join("problem.toml") } else { path.into() };
        let unreadable =
            |error| Error::input(format!("cannot read {}: {error}", path.display()), "give the path of a problem file");
        if std::fs::metadata(path).map_err(unreadable)?.len() > MOST_BYTES {
            return Err(Error::input(
                format!("{} is over 1 MiB, too large for a problem file", path.display()),
                "keep numbers in tables, named under [[data]] or [define]",
            ));
        }
        let bytes = std::fs::read(path).map_err(unreadable)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into();
        Ok(Source {
            name,
            folder: path.parent().unwrap_or(path).into(),
            ..Source::text(&encoding_rs::UTF_8.decode(&bytes).0)
        })
    }

    /// Overrides an entry by its dotted path, as in `unknown.k.guess=2`. Lists count from 0, and a
    /// value that is not TOML is taken as text.
    pub fn set(mut self, assignment: &str) -> Source {
        self.is_restored &= assignment.split('=').next().is_none_or(|path| path.trim() != "model.command");
        self.overrides.push(assignment.into());
        self
    }

    /// Supplies the table that the problem calls `file`.
    pub fn with_table(mut self, file: &str, table: Table) -> Source {
        self.tables.insert(file.into(), table.into());
        self
    }

    /// Supplies a table in place of the file of its name, whichever sheet is asked for. It is an error if the
    /// problem, with its overrides so far, names no such file.
    pub fn supplying(mut self, table: Table) -> Result<Source, Error> {
        let (document, table) = (self.document()?, Arc::new(table));
        let mut entries = Vec::new();
        entries_with_files(&document, &mut entries);
        if !entries.iter().any(|entry| entry.0 == table.name()) {
            let remedy = format!("it names {}", listed(entries.iter().map(|entry| entry.0)));
            return Err(Error::input(format!("the problem names no file `{}`", table.name()), remedy));
        }
        for (file, sheet) in entries.into_iter().filter(|entry| entry.0 == table.name()) {
            self.tables.insert(table_key(file, sheet), table.clone());
        }
        Ok(self)
    }

    /// The problem, checked, with every file that it names read in. Serialised, it can be solved on another machine.
    pub fn gathered(self) -> Result<Source, Error> {
        Ok(super::Problem::new(self)?.source.with_representations(Vec::new()))
    }

    /// Whether two gathered sources state the same problem, whatever a fit or a result folder has noted in them.
    pub fn is_same_problem(&self, other: &Source) -> bool {
        let stated =
            |own: &Source| serde_json::to_vec(&(&own.name, &own.text, &own.overrides, &own.tables, &own.mesh)).ok();
        stated(self).is_some_and(|own| Some(own) == stated(other))
    }

    pub(crate) fn named(self, name: &str) -> Source {
        Source { name: name.into(), ..self }
    }

    pub(crate) fn with_engine(self, engine: Arc<dyn crate::model::Engine>) -> Source {
        Source { engine: Some(engine), ..self }
    }

    pub(crate) fn with_representations(self, representations: Vec<Representation>) -> Source {
        Source { representations, fields: None, ..self }
    }

    /// Reads a table once, however often it is named.
    pub(crate) fn table(&mut self, file: &str, sheet: Option<&str>) -> Result<Arc<Table>, Error> {
        let key = table_key(file, sheet);
        if !self.tables.contains_key(&key) {
            self.tables.insert(key.clone(), Table::read(&self.folder.join(file), sheet)?.into());
        }
        Ok(self.tables[&key].clone())
    }

    /// What the readers of the tables skipped or assumed.
    pub(crate) fn notes(&self) -> Vec<String> {
        self.tables
            .iter()
            .flat_map(|(name, table)| table.notes().iter().map(move |note| format!("{name}: {note}")))
            .collect()
    }

    /// The parsed text, with the overrides applied.
    pub fn document(&self) -> Result<Value, Error> {
        let mut document = Value::Table(self.text.parse().map_err(|error| self.syntax_error(error))?);
        for assignment in &self.overrides {
            assign(&mut document, assignment)
                .map_err(|(message, remedy)| Error::input(format!("cannot set `{assignment}`: {message}"), remedy))?;
        }
        Ok(document)
    }

    fn syntax_error(&self, error: toml::de::Error) -> Error {
        let remedy = if error.message().contains("duplicate") {
            "give each name once"
        } else {
            "a problem file is TOML: formulas and names go in quotes, as in k1 = \"2*k0\", and decimals are written 0.5"
        };
        Error::input(error.message(), remedy).at(error.span().map(|span| Place::within(&self.name, &self.text, span)))
    }

    /// The bytes of the value and of the key of the deepest entry that the text has along a path, and whether that is
    /// the whole path. None if the text is not TOML.
    fn spans(&self, path: &[String]) -> Option<(Option<[Range<usize>; 2]>, bool)> {
        let root = DeValue::Table(DeTable::parse(&self.text).ok()?.into_inner());
        let (mut value, mut spans) = (&root, None);
        for step in path {
            let child = match value {
                DeValue::Table(table) => {
                    table.iter().find(|entry| entry.0.get_ref() == step).map(|(key, child)| (key.span(), child))
                }
                DeValue::Array(items) => {
                    step.parse().ok().and_then(|index: usize| items.get(index)).map(|child| (child.span(), child))
                }
                _ => None,
            };
            let Some((key_span, child)) = child else { return Some((spans, false)) };
            (value, spans) = (child.get_ref(), Some([child.span(), key_span]));
        }
        Some((spans, true))
    }

    /// Where the entry at a path stands. `inside` is its text and the bytes of it that are meant;
    /// without that, `key` chooses between the key and the value.
    pub(crate) fn place(&self, path: &[String], inside: Option<(&str, Range<usize>)>, key: bool) -> Option<Place> {
        let dotted = path.join(".");
        let covers = |assignment: &&String| {
            assignment
                .split('=')
                .next()
                .is_some_and(|set| format!("{dotted}.").starts_with(&format!("{}.", set.trim())))
        };
        let (spans, whole) = self.spans(path)?;
        let set = self
            .overrides
            .iter()
            .rfind(covers)
            .or_else(|| self.overrides.iter().rfind(|set| !whole && set.starts_with(&dotted)));
        let span = spans.filter(|_| set.is_none()).map(|spans| spans[usize::from(key || !whole)].clone());
        match (inside, span) {
            // Escapes make a string differ from its source; it is then shown by itself.
            (Some((text, meant)), span) => {
                Some(match span.and_then(|span| Some(span.start + self.text[span].find(text)?)) {
                    Some(start) => Place::within(&self.name, &self.text, start + meant.start..start + meant.end),
                    None => Place::within(&dotted, text, meant),
                })
            }
            (None, Some(span)) => Some(Place::within(&self.name, &self.text, span)),
            (None, None) => set.map(|set| Place::within("--set", set, 0..set.len())),
        }
    }
}

fn table_key(file: &str, sheet: Option<&str>) -> String {
    sheet.map_or(file.into(), |sheet| format!("{file}[{sheet}]"))
}

/// Collects the file and the sheet of every entry that names a table.
fn entries_with_files<'a>(value: &'a Value, found: &mut Vec<(&'a str, Option<&'a str>)>) {
    let text = |key: &str| value.get(key).and_then(Value::as_str);
    found.extend(text("file").map(|file| (file, text("sheet"))));
    let parts = value.as_table().into_iter().flat_map(|table| table.values());
    parts.chain(value.as_array().into_iter().flatten()).for_each(|part| entries_with_files(part, found));
}

fn assign(document: &mut Value, assignment: &str) -> Result<(), (String, &'static str)> {
    let (path, text) =
        assignment.split_once('=').ok_or(("it has no `=`".into(), "write KEY=VALUE, as in unknown.k.guess=2"))?;
    let steps: Vec<&str> = path.trim().split('.').collect();
    if steps.len() > 8 {
        return Err(("no entry lies that deep".into(), "write KEY=VALUE, as in unknown.k.guess=2"));
    }
    let mut entry = document;
    for (depth, &step) in steps.iter().enumerate() {
        // `k = 1` and `x = [0, 1]` are short for tables.
        let long_form = match (depth, steps[0], &*entry) {
            (2, "unknown", Value::Integer(_) | Value::Float(_)) => Some("guess"),
            (2, "domain", Value::Array(_)) if step.parse::<usize>().is_err() => Some("range"),
            _ => None,
        };
        if let Some(key) = long_form {
            *entry = Value::Table(toml::Table::from_iter([(key.to_string(), entry.clone())]));
        }
        entry = match entry {
            Value::Table(table) => table.entry(step).or_insert_with(|| {
                if depth == 0 && step == "data" { Value::Array(Vec::new()) } else { toml::Table::new().into() }
            }),
            Value::Array(items) => {
                let index = step.parse().ok().filter(|&index: &usize| index <= items.len());
                let index = index.ok_or((
                    format!("`{}` has {} entries", steps[..depth].join("."), items.len()),
                    "lists count from 0",
                ))?;
                items.resize(items.len().max(index + 1), toml::Table::new().into());
                &mut items[index]
            }
            _ => return Err((format!("`{}` has no parts", steps[..depth].join(".")), "set the entry as a whole")),
        };
    }
    *entry = text.trim().parse().unwrap_or_else(|_| Value::String(text.trim().into()));
    Ok(())
}

//! Tables of measurements, read as people save them.
//!
//! A [`Table`] keeps each cell's own spelling and reads it as a number, a date or a label on request, so a column
//! that nobody asks for cannot cause an error. Whatever is skipped on the way is listed in [`Table::notes`].

mod assemble;
mod cells;
mod dates;
mod delimited;
mod error;
mod layout;
mod lookup;
mod marks;
mod number;
mod spreadsheet;
mod units;
mod values;
mod write;

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::{Deserialize, Serialize};

use cells::Cells;
pub use dates::timestamp;
pub use error::TableError;
use number::DecimalMark;

/// The size of the largest file that is read: 1 GiB.
pub const MAX_BYTES: u64 = 1 << 30;

/// The most cells that a table may hold, empty ones included.
pub const MAX_CELLS: usize = 200_000_000;

/// The content of a column made by the program.
#[derive(Clone, Debug, PartialEq)]
pub enum Column {
    /// Numbers, with NaN for an empty cell.
    Numbers(Vec<f64>),
    /// Labels or other text.
    Text(Vec<String>),
}

/// What one cell says about a measured quantity.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    /// It was not measured.
    Missing,
    /// It has this value.
    Value(f64),
    /// It lies below this limit, as in `<0.005`.
    Below(f64),
    /// It lies above this limit, as in `>100`.
    Above(f64),
}

/// Named columns of equal length. Methods that take a row or a column expect one that exists, as slices do.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Table {
    name: String,
    headings: Vec<String>,
    columns: Vec<Cells>,
    lines: Vec<usize>,
    notes: Vec<String>,
}

/// A saved table, which may have been edited since.
#[derive(Deserialize)]
struct Unchecked {
    name: String,
    headings: Vec<String>,
    columns: Vec<Cells>,
    lines: Vec<usize>,
    notes: Vec<String>,
}

impl TryFrom<Unchecked> for Table {
    type Error = TableError;

    fn try_from(Unchecked { name, headings, columns, lines, notes }: Unchecked) -> Result<Table, TableError> {
        if headings.len() != columns.len() {
            return Err(TableError::new(&name, "the headings and the columns differ in number"));
        }
        if let Some((heading, cells)) = headings.iter().zip(&columns).find(|(_, cells)| cells.len() != lines.len()) {
            let (heading, found, rows) = (error::quote(heading), cells.len(), lines.len());
            let message = format!("column {heading} has {found} values, not {rows}; give all columns the same length");
            return Err(TableError::new(&name, message));
        }
        Ok(Table { name, headings, columns, lines, notes })
    }
}

impl Table {
    /// Reads delimited text or a spreadsheet. Without `sheet`, the first sheet that holds values is read.
    pub fn read(path: &Path, sheet: Option<&str>) -> Result<Table, TableError> {
        let name = path.display().to_string();
        let unreadable = |cause| TableError::new(&name, format!("cannot read the file: {cause}; check its path"));
        let file = File::open(path).map_err(unreadable)?;
        let size = file.metadata().map_err(unreadable)?.len();
        check_size(&name, size)?;
        let mut bytes = Vec::with_capacity(size as usize);
        // A pipe reports no size, so the limit applies to the reading too.
        file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)?;
        Table::parse_sheet(&name, &bytes, sheet)
    }

    /// Reads the content of a file; `name` stands for it in messages.
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Table, TableError> {
        Table::parse_sheet(name, bytes, None)
    }

    fn parse_sheet(name: &str, bytes: &[u8], sheet: Option<&str>) -> Result<Table, TableError> {
        check_size(name, bytes.len() as u64)?;
        if spreadsheet::is_spreadsheet(bytes) {
            spreadsheet::parse(name, bytes, sheet)
        } else if sheet.is_some() {
            Err(TableError::new(name, "this is a text file, which has no sheets; remove `sheet`"))
        } else {
            delimited::parse(name, bytes)
        }
    }

    /// Makes a table of columns of equal length. Its lines are numbered as in the CSV that it would write.
    pub fn from_columns(name: &str, columns: Vec<(String, Column)>) -> Result<Table, TableError> {
        let (headings, columns): (Vec<_>, Vec<_>) =
            columns.into_iter().map(|(heading, column)| (heading, Cells::from(column))).unzip();
        let lines = (2..).take(columns.first().map_or(0, Cells::len)).collect();
        Unchecked { name: name.to_owned(), headings, columns, lines, notes: Vec::new() }.try_into()
    }

    /// The table with its lines numbered from 0, as the rows of an array are.
    pub fn numbered_from_zero(self) -> Table {
        Table { lines: (0..self.rows()).collect(), ..self }
    }

    /// A copy with more columns. One whose heading exists takes that column's place; each is cut or padded with
    /// empty cells to this table's length.
    pub fn with_columns(&self, more: Vec<(String, Column)>) -> Table {
        let mut table = self.clone();
        for (heading, column) in more {
            let mut cells = Cells::from(column);
            cells.resize(self.rows());
            if let Some(place) = table.headings.iter().position(|known| *known == heading) {
                table.columns[place] = cells;
            } else {
                table.headings.push(heading);
                table.columns.push(cells);
            }
        }
        table
    }

    /// The name that stands for the table in messages.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The headings, trimmed. A column that has values but no heading is called `column N`.
    pub fn headings(&self) -> &[String] {
        &self.headings
    }

    /// The number of rows of data.
    pub fn rows(&self) -> usize {
        self.lines.len()
    }

    /// The line of the file on which a row starts, counted from 1.
    pub fn line(&self, row: usize) -> usize {
        self.lines[row]
    }

    /// A cell as written, trimmed; empty where a file marks it as missing. A program's `NA` is a label like any other.
    pub fn text(&self, row: usize, column: usize) -> Cow<'_, str> {
        let cell = self.columns[column].get(row);
        Cow::Borrowed(if !self.columns[column].verbatim && number::is_missing(cell) { "" } else { cell })
    }

    /// What was skipped or assumed in reading, one sentence each, without the table's name.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }
}

fn check_size(name: &str, size: u64) -> Result<(), TableError> {
    if size > MAX_BYTES {
        return Err(TableError::new(name, "the file is larger than the limit of 1 GiB; thin or average its rows"));
    }
    Ok(())
}

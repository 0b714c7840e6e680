//! The cells of one column, packed into one string.

use std::borrow::Cow;

use serde::{Deserialize, Serialize, Serializer};
use unicode_normalization::{UnicodeNormalization, is_nfc};

use crate::number::{fits_either, is_missing, write_shortest};
use crate::{Column, DecimalMark};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Cells {
    cells: Packed,
    pub mark: DecimalMark,
    /// Given as text by the program, so it is written back unchanged even where it looks like a number.
    pub verbatim: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Vec<String>")]
struct Packed {
    text: String,
    ends: Vec<u32>,
}

impl Packed {
    fn push(&mut self, cell: &str) {
        // A file of the largest size decodes to at most 3 GiB, so this holds for anything that was read.
        if let Ok(end) = u32::try_from(self.text.len() + cell.len()) {
            self.text.push_str(cell);
            self.ends.push(end);
        } else {
            self.ends.push(self.text.len() as u32);
        }
    }

    fn get(&self, row: usize) -> &str {
        let start = if row == 0 { 0 } else { self.ends[row - 1] };
        &self.text[start as usize..self.ends[row] as usize]
    }

    fn iter(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        (0..self.ends.len()).map(|row| self.get(row))
    }
}

impl From<Vec<String>> for Packed {
    fn from(cells: Vec<String>) -> Packed {
        let mut packed = Packed::default();
        cells.iter().for_each(|cell| packed.push(trim(cell)));
        packed
    }
}

impl Serialize for Packed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl Cells {
    pub fn push(&mut self, cell: &str) {
        self.cells.push(cell);
    }

    pub fn get(&self, row: usize) -> &str {
        self.cells.get(row)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.cells.iter()
    }

    pub fn len(&self) -> usize {
        self.cells.ends.len()
    }

    pub fn is_blank(&self) -> bool {
        self.cells.text.is_empty()
    }

    pub fn contains(&self, character: char) -> bool {
        self.cells.text.contains(character)
    }

    /// Judges by the first thousand filled cells.
    pub fn is_mostly_numeric(&self) -> bool {
        let filled = self.iter().filter(|cell| !is_missing(cell)).take(1000);
        2 * filled.clone().filter(|cell| fits_either(cell)).count() > filled.count()
    }

    /// Cuts the column, or pads it with empty cells.
    pub fn resize(&mut self, rows: usize) {
        let Packed { text, ends } = &mut self.cells;
        ends.resize(rows, text.len() as u32);
        text.truncate(ends.last().map_or(0, |&end| end as usize));
    }
}

impl From<Column> for Cells {
    fn from(column: Column) -> Cells {
        match column {
            Column::Text(cells) => Cells { cells: cells.into(), verbatim: true, ..Cells::default() },
            Column::Numbers(values) => {
                let (mut cells, mut spelling) = (Cells::default(), String::new());
                for value in values {
                    cells.push(write_shortest(value, &mut spelling));
                }
                cells
            }
        }
    }
}

/// Joins accents to their letters, so that text which looks the same compares equal.
pub(crate) fn composed(text: &str) -> Cow<'_, str> {
    if text.is_ascii() || is_nfc(text) { text.into() } else { text.nfc().collect() }
}

/// Strips spaces, and the invisible padding that fixed-width exports and web pages leave.
pub(crate) fn trim(cell: &str) -> &str {
    let bytes = cell.as_bytes();
    if bytes.first().is_some_and(u8::is_ascii_graphic) && bytes.last().is_some_and(u8::is_ascii_graphic) {
        return cell;
    }
    cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\0' | '\x1a' | '\u{200b}' | '\u{feff}'))
}

//! The cells of one column, packed into one string.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize, Serializer};
use unicode_normalization::{UnicodeNormalization, is_nfc};

use crate::number::{fits_either, is_missing, write_shortest};
use crate::{Column, DecimalMark};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Cells {
    cells: Content,
    pub mark: DecimalMark,
    /// Given as text by the program, so it is written back unchanged even where it looks like a number.
    pub verbatim: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Vec<String>")]
enum Content {
    Text(Packed),
    /// Numbers given by the program. Spelling them costs more than most uses, so it waits until it is needed.
    Numbers(Arc<Vec<f64>>, OnceLock<Packed>),
}

impl Default for Content {
    fn default() -> Content {
        Content::Text(Packed::default())
    }
}

impl Content {
    fn text(&self) -> &Packed {
        match self {
            Content::Text(text) => text,
            Content::Numbers(values, text) => text.get_or_init(|| {
                let (mut text, mut spelling) = (Packed::default(), String::new());
                values.iter().for_each(|&value| text.push(write_shortest(value, &mut spelling)));
                text
            }),
        }
    }
}

#[derive(Clone, Debug, Default)]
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

impl From<Vec<String>> for Content {
    fn from(cells: Vec<String>) -> Content {
        let mut packed = Packed::default();
        cells.iter().for_each(|cell| packed.push(trim(cell)));
        Content::Text(packed)
    }
}

impl Serialize for Content {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.text().iter())
    }
}

impl Cells {
    pub fn push(&mut self, cell: &str) {
        match &mut self.cells {
            Content::Text(text) => text.push(cell),
            Content::Numbers(..) => unreachable!("only the readers of files push cells"),
        }
    }

    pub fn given_numbers(&self) -> Option<&[f64]> {
        if let Content::Numbers(values, _) = &self.cells { Some(values) } else { None }
    }

    /// The given numbers, if they would read back from their spelling.
    pub fn readable_numbers(&self) -> Option<&[f64]> {
        self.given_numbers().filter(|values| !values.iter().any(|value| value.is_infinite()))
    }

    pub fn get(&self, row: usize) -> &str {
        self.cells.text().get(row)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.cells.text().iter()
    }

    pub fn len(&self) -> usize {
        self.given_numbers().map_or_else(|| self.cells.text().ends.len(), <[f64]>::len)
    }

    pub fn is_blank(&self) -> bool {
        self.cells.text().text.is_empty()
    }

    pub fn contains(&self, character: char) -> bool {
        self.cells.text().text.contains(character)
    }

    /// Judges by the first thousand filled cells.
    pub fn is_mostly_numeric(&self) -> bool {
        if let Some(values) = self.given_numbers() {
            return values.iter().any(|value| value.is_finite());
        }
        let filled = self.iter().filter(|cell| !is_missing(cell)).take(1000);
        2 * filled.clone().filter(|cell| fits_either(cell)).count() > filled.count()
    }

    /// Cuts the column, or pads it with empty cells.
    pub fn resize(&mut self, rows: usize) {
        match &mut self.cells {
            Content::Text(Packed { text, ends }) => {
                ends.resize(rows, text.len() as u32);
                text.truncate(ends.last().map_or(0, |&end| end as usize));
            }
            Content::Numbers(values, text) => {
                Arc::make_mut(values).resize(rows, f64::NAN);
                text.take();
            }
        }
    }
}

impl From<Column> for Cells {
    fn from(column: Column) -> Cells {
        match column {
            Column::Text(cells) => Cells { cells: cells.into(), verbatim: true, ..Cells::default() },
            Column::Numbers(values) => {
                Cells { cells: Content::Numbers(values.into(), OnceLock::new()), ..Cells::default() }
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

//! Writing a table as plain CSV.

use std::io;

use crate::number::{self, write_shortest};
use crate::{DecimalMark, Reading, Table};

impl Table {
    /// Writes UTF-8 with commas and decimal points. Text that a spreadsheet would run gets a leading apostrophe.
    pub fn write_csv(&self, out: impl io::Write) -> io::Result<()> {
        let mut writer = csv::Writer::from_writer(out);
        self.write_records(&mut writer).map_err(|error| match error.into_kind() {
            // Callers tell a closed pipe by its kind, which the library's own conversion hides.
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        })?;
        writer.flush()
    }

    fn write_records(&self, writer: &mut csv::Writer<impl io::Write>) -> csv::Result<()> {
        let numeric: Vec<bool> = (0..self.columns.len()).map(|column| self.holds_quantities(column)).collect();
        let mut buffer = String::new();
        for heading in &self.headings {
            writer.write_field(as_text(heading, &mut buffer))?;
        }
        writer.write_record(None::<&[u8]>)?;
        for row in 0..self.rows() {
            for (cells, &numeric) in self.columns.iter().zip(&numeric) {
                if let Some(values) = cells.given_numbers() {
                    writer.write_field(write_shortest(values[row], &mut buffer))?;
                    continue;
                }
                let cell = cells.get(row);
                writer.write_field(match numeric.then(|| number::reading(cell, cells.mark)).flatten() {
                    Some(reading) => as_number(reading, &mut buffer),
                    None => as_text(cell, &mut buffer),
                })?;
            }
            writer.write_record(None::<&[u8]>)?;
        }
        Ok(())
    }

    fn holds_quantities(&self, column: usize) -> bool {
        let cells = &self.columns[column];
        cells.given_numbers().is_some()
            || (!cells.verbatim && self.is_numeric(column) && !cells.iter().any(is_identifier))
    }
}

/// Digits that would change if they were respelled as a number: `007`, or more than a float holds.
fn is_identifier(cell: &str) -> bool {
    (cell.len() > 15 || (cell.len() > 1 && cell.starts_with('0'))) && cell.bytes().all(|byte| byte.is_ascii_digit())
}

fn as_number(reading: Reading, buffer: &mut String) -> &str {
    let (sign, value) = match reading {
        Reading::Missing => ("", f64::NAN),
        Reading::Value(value) => ("", value),
        Reading::Below(limit) => ("<", limit),
        Reading::Above(limit) => (">", limit),
    };
    write_shortest(value, buffer);
    buffer.insert_str(0, sign);
    buffer
}

fn as_text<'a>(cell: &'a str, buffer: &'a mut String) -> &'a str {
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@'])
        && !matches!(cell, "+" | "-" | "-inf")
        && !number::fits(cell, DecimalMark::Unsettled);
    // The CSV is often printed, and escape sequences would act on the terminal.
    let is_hazard = |c: char| c.is_control() && !matches!(c, '\n' | '\t');
    if !is_formula && !cell.contains(is_hazard) {
        return cell;
    }
    buffer.clear();
    buffer.extend(is_formula.then_some('\''));
    buffer.extend(cell.chars().map(|c| if is_hazard(c) { char::REPLACEMENT_CHARACTER } else { c }));
    buffer
}

//! Workbooks: xlsx, xlsb, xls and ods.

use std::io::Cursor;

use calamine::{Data, Range, Reader};

use crate::assemble::{Assembler, Source};
use crate::cells::{composed, trim};
use crate::error::{list, quote};
use crate::layout::{Row, TOP_ROWS, is_value};
use crate::number::write_shortest;
use crate::{Table, TableError};

/// Goes by the signature of a zip archive or an Office compound file, since extensions are often wrong.
pub(crate) fn is_spreadsheet(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0")
}

pub(crate) fn parse(name: &str, bytes: &[u8], sheet: Option<&str>) -> Result<Table, TableError> {
    let (range, notes) = read_sheet(name, bytes, sheet)?;
    let first_line = range.start().map_or(0, |(row, _)| row as usize) + 1;
    let rows = || (first_line..).zip(range.rows().map(|row| row.iter().map(spell).collect::<Vec<_>>()));
    let top: Vec<Row> = rows().filter_map(|(line, cells)| Row::new(line, cells)).take(TOP_ROWS).collect();
    let mut assembler = Assembler::new(name, &top, Source::Sheet, notes)?;
    for (line, cells) in rows() {
        assembler.push(line, cells.iter().map(String::as_str))?;
    }
    assembler.finish()
}

fn read_sheet(name: &str, bytes: &[u8], wanted: Option<&str>) -> Result<(Range<Data>, Vec<String>), TableError> {
    let unreadable = |cause: calamine::Error| {
        TableError::new(
            name,
            format!("cannot read the spreadsheet ({cause}); copy the table alone to a new xlsx or CSV file"),
        )
    };
    let mut workbook = calamine::open_workbook_auto_from_rs(Cursor::new(bytes)).map_err(unreadable)?;
    let sheets = workbook.sheet_names();
    let listed = list(sheets.iter().map(|sheet| quote(sheet)), 20);
    if let Some(wanted) = wanted {
        // Spreadsheets forbid names that differ in case alone.
        let Some(sheet) = sheets.iter().find(|sheet| sheet.trim().to_lowercase() == wanted.trim().to_lowercase())
        else {
            return Err(TableError::new(name, format!("no sheet is called {}; choose from {listed}", quote(wanted))));
        };
        return Ok((workbook.worksheet_range(sheet).map_err(unreadable)?, Vec::new()));
    }
    // A cover sheet holds a few words or a date, where a table has several values.
    let mut chosen = None;
    for sheet in &sheets {
        let range = workbook.worksheet_range(sheet).map_err(unreadable)?;
        let has_values = range.used_cells().filter(|(_, _, cell)| is_value(&spell(cell))).nth(1).is_some();
        if has_values || (chosen.is_none() && !range.is_empty()) {
            let note = format!("read sheet {} of {listed}; `sheet` picks another", quote(sheet));
            chosen = Some((range, Vec::from_iter((sheets.len() > 1).then_some(note))));
        }
        if has_values {
            break;
        }
    }
    Ok(chosen.unwrap_or_default())
}

fn spell(cell: &Data) -> String {
    let clock = |seconds: i64| format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    match cell {
        Data::Float(value) => write_shortest(*value, &mut String::new()).to_owned(),
        Data::DateTime(time) => {
            // Up to the year 9999. A count below one day is a time of day, which must not pass for a date.
            if time.is_datetime() && (1.0..2_958_466.0).contains(&time.as_f64()) {
                let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
                let fraction = if milli == 0 { String::new() } else { format!(".{milli:03}") };
                format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}{fraction}")
            } else {
                clock((time.as_f64() * 86_400.0).round() as i64)
            }
        }
        // OpenDocument's time of day, such as PT14H30M00S.
        Data::DurationIso(time) if let Ok(span) = time.parse::<jiff::SignedDuration>() => clock(span.as_secs()),
        other => composed(trim(&other.to_string())).into_owned(),
    }
}

//! Delimited text: decoding it, choosing the separator and splitting it into rows.

use std::borrow::Cow;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::Encoding;

use crate::assemble::{Assembler, Source, name_lines};
use crate::cells::{composed, trim};
use crate::layout::{Layout, Row, TOP_ROWS};
use crate::{Table, TableError};

/// A byte that text does not hold, so that each line is one cell.
const NO_SEPARATOR: u8 = 0x1f;

pub(crate) fn parse(name: &str, bytes: &[u8]) -> Result<Table, TableError> {
    let (mut text, encoding) = decode(bytes);
    if text.bytes().take(64).filter(|&byte| byte == 0).count() > 8 {
        let message = "this is neither a spreadsheet nor text in a known encoding; save it as CSV in UTF-8";
        return Err(TableError::new(name, message));
    }
    let mut notes = Vec::new();
    if encoding.output_encoding() != encoding_rs::UTF_8 {
        notes.push(format!("read the text as {}; save it as UTF-8 if letters come out wrong", encoding.name()));
    }
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").into();
    }
    if text.contains('\r') {
        text = text.replace('\r', "\n").into();
    }
    let text = composed(&text);
    let (text, declared) = declared_separator(&text);
    let (splitter, top) = choose_splitter(text, declared);
    let mut assembler = Assembler::new(name, &top, splitter.source(), notes)?;
    let text = splitter.prepare(text);
    let mut records = Records::new(&text, splitter.separator());
    let mut broken = Vec::new();
    while let Some((line, raw)) = records.advance() {
        if raw.contains('\n') {
            if raw.matches('"').count() % 2 == 1 {
                let message = "a quotation mark opens a cell and is not closed on its line; close or remove it";
                return Err(TableError::at_line(name, line, message));
            }
            broken.push(line);
        }
        assembler.push(line, records.cells())?;
    }
    let mut table = assembler.finish()?;
    if !broken.is_empty() {
        table.notes.push(format!("a cell in quotes runs over several lines, from {}", name_lines(&broken)));
    }
    Ok(table)
}

fn decode(bytes: &[u8]) -> (Cow<'_, str>, &'static Encoding) {
    // The detector is slow on anything but ASCII, and learns little after this much of it.
    let sample = &bytes[..bytes.len().min(Encoding::ascii_valid_up_to(bytes) + (1 << 16))];
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(sample, sample.len() == bytes.len());
    // A few signs such as µ and ³ say little, so a Western domain as the hint tips the balance to Windows-1252.
    let (text, encoding, _) = detector.guess(Some(b"de"), Utf8Detection::Allow).decode(bytes);
    (text, encoding)
}

/// Honours Excel's first line `sep=;`. The line's end stays, so that the others keep their numbers.
fn declared_separator(text: &str) -> (&str, Option<u8>) {
    match text.as_bytes() {
        [b's', b'e', b'p', b'=', separator, b'\n', ..] if *separator != b'\n' => (&text[5..], Some(*separator)),
        _ => (text, None),
    }
}

#[derive(Clone, Copy)]
enum Splitter {
    Separator(u8),
    /// Runs of at least this many spaces; two let cells hold single spaces.
    Spaces(usize),
}

impl Splitter {
    fn source(self) -> Source {
        match self {
            Splitter::Separator(separator) => Source::Separator(separator),
            Splitter::Spaces(_) => Source::Spaces,
        }
    }

    fn separator(self) -> u8 {
        match self {
            Splitter::Separator(separator) => separator,
            Splitter::Spaces(_) => b'\t',
        }
    }

    /// Turns runs of spaces into tabs, since the CSV reader knows only single separators.
    fn prepare(self, text: &str) -> Cow<'_, str> {
        let Splitter::Spaces(least) = self else { return text.into() };
        let mut tabbed = String::with_capacity(text.len());
        for line in text.lines().map(str::trim) {
            let (mut gap, mut enclosed) = (0, false);
            for c in line.chars() {
                if matches!(c, ' ' | '\t') && !enclosed {
                    gap += if c == '\t' { least } else { 1 };
                    continue;
                }
                // A unit in brackets belongs to the heading before it, unless the line holds units alone.
                let is_unit = gap == 1 && matches!(c, '(' | '[') && !line.starts_with(['(', '[', '#']);
                if gap > 0 {
                    tabbed.push(if gap >= least && !is_unit { '\t' } else { ' ' });
                }
                gap = 0;
                enclosed ^= c == '"';
                tabbed.push(c);
            }
            tabbed.push('\n');
        }
        tabbed.into()
    }

    fn top_rows(self, top: &str) -> Vec<Row> {
        let text = self.prepare(top);
        let mut records = Records::new(&text, self.separator());
        let mut rows = Vec::new();
        while let Some((line, _)) = records.advance() {
            rows.extend(Row::new(line, records.cells().map(str::to_owned).collect()));
        }
        rows
    }

    /// How well the rows form a table of several columns, if at all: whether the headings match the data in number,
    /// then the share of cells that are values.
    fn merit(self, rows: &[Row]) -> Option<(bool, f64)> {
        let layout = Layout::find(rows, self.source() == Source::Spaces)?;
        let data = || rows[layout.first_data_row..].iter().filter(|row| !(layout.has_comments && row.is_comment()));
        let width = layout.headings.len();
        let (values, filled) = rows.iter().fold((0, 0), |sum, row| (sum.0 + row.values, sum.1 + row.filled()));
        // Only separators can show that the last cells of a row are empty.
        let may_be_short = matches!(self, Splitter::Separator(_)) && !rows[layout.heading_row].is_comment();
        let fitting = data().filter(|row| row.cells.len() == width || (may_be_short && row.cells.len() < width));
        let splits = data().any(|row| row.cells.len() > 1 || (may_be_short && row.values > 0));
        (width > 1 && splits).then(|| (2 * fitting.count() > data().count(), values as f64 / filled as f64))
    }
}

/// Picks the separator that makes the best table of the top of the text, and returns those rows too.
fn choose_splitter(text: &str, declared: Option<u8>) -> (Splitter, Vec<Row>) {
    let top_lines = text.split_inclusive('\n').scan(0, |end, line| {
        *end += line.len();
        Some((*end, line))
    });
    let end = top_lines.filter(|(_, line)| !line.trim().is_empty()).nth(TOP_ROWS).map_or(text.len(), |(end, _)| end);
    let top = &text[..end];
    let best_of = |splitters: &[Splitter]| {
        let tried = splitters.iter().map(|&splitter| (splitter, splitter.top_rows(top)));
        let rated = tried.filter_map(|(splitter, rows)| Some((splitter.merit(&rows)?, splitter, rows)));
        rated.reduce(|best, next| if next.0 > best.0 { next } else { best })
    };
    let present = b"\t;,|".iter().filter(|separator| top.as_bytes().contains(separator));
    let separators: Vec<Splitter> = present.map(|&separator| Splitter::Separator(separator)).collect();
    let best = match (declared, best_of(&separators)) {
        (Some(_), _) => None,
        (None, Some(best @ ((true, _), ..))) => Some(best),
        (None, ragged) => match best_of(&[Splitter::Spaces(2), Splitter::Spaces(1)]) {
            // Tabs mark empty cells, which splitting at runs of spaces would lose.
            Some(best @ ((true, _), ..)) if !matches!(ragged, Some((_, Splitter::Separator(b'\t'), _))) => Some(best),
            aligned => ragged.or(aligned),
        },
    };
    best.map(|(_, splitter, rows)| (splitter, rows)).unwrap_or_else(|| {
        let splitter = Splitter::Separator(declared.unwrap_or(NO_SEPARATOR));
        (splitter, splitter.top_rows(top))
    })
}

/// The records of a text whose lines end in `\n`.
struct Records<'a> {
    text: &'a str,
    reader: csv::Reader<&'a [u8]>,
    record: csv::StringRecord,
}

impl<'a> Records<'a> {
    fn new(text: &'a str, separator: u8) -> Records<'a> {
        let mut builder = csv::ReaderBuilder::new();
        let reader = builder.delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
        Records { text, reader, record: csv::StringRecord::new() }
    }

    /// Moves to the next record, and returns its first line and its text.
    fn advance(&mut self) -> Option<(usize, &'a str)> {
        let start = self.reader.position().clone();
        // Reading valid text from memory, with any number of cells allowed, cannot fail.
        self.reader.read_record(&mut self.record).ok().filter(|&found| found)?;
        let passed = self.text.get(start.byte() as usize..self.reader.position().byte() as usize).unwrap_or("");
        let raw = passed.trim_start_matches('\n');
        Some((start.line() as usize + passed.len() - raw.len(), raw.trim_end_matches('\n')))
    }

    fn cells(&self) -> impl Iterator<Item = &str> + Clone {
        // The reader leaves the quotes on a cell that follows a space.
        self.record.iter().map(|cell| match cell.strip_prefix(" \"").and_then(|rest| rest.strip_suffix('"')) {
            Some(inner) => trim(inner),
            None => trim(cell),
        })
    }
}

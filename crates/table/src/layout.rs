//! Finding the headings among the titles, comments, export details and units at the top of a file.

use crate::dates;
use crate::number::{fits_either, is_missing};
use crate::units::are_units;

/// The headings must lie within this many filled rows of the top.
pub(crate) const TOP_ROWS: usize = 500;

/// One of the first rows of a file, not blank, without its trailing empty cells.
pub(crate) struct Row {
    pub line: usize,
    pub cells: Vec<String>,
    /// The number of cells that hold a number or a date.
    pub values: usize,
}

impl Row {
    pub fn new(line: usize, mut cells: Vec<String>) -> Option<Row> {
        cells.truncate(cells.iter().rposition(|cell| !cell.is_empty())? + 1);
        Some(Row { line, values: cells.iter().filter(|cell| is_value(cell)).count(), cells })
    }

    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    pub fn is_comment(&self) -> bool {
        starts_comment(&self.cells[0])
    }

    fn starts_with_value(&self) -> bool {
        is_value(&self.cells[0])
    }

    /// The cells as headings, without the sign that makes a comment of them.
    fn headings(&self, aligned: bool) -> Vec<String> {
        let mut headings = self.cells.clone();
        if self.is_comment() {
            let bare = self.cells[0].trim_start_matches(['#', '%', '/', ' ']);
            if !bare.is_empty() {
                headings[0] = bare.to_owned();
            } else if aligned && headings.len() > 1 {
                headings.remove(0);
            }
        }
        headings
    }
}

pub(crate) fn is_value(cell: &str) -> bool {
    fits_either(cell) || dates::is_date_or_time(cell)
}

pub(crate) fn starts_comment(cell: &str) -> bool {
    match cell.as_bytes() {
        // Spreadsheet errors such as #N/A and #DIV/0! are cells.
        [b'#', ..] => !(is_missing(cell) || (cell.ends_with(['!', '?']) && !cell.contains(char::is_lowercase))),
        [b'%', ..] | [b'/', b'/', ..] => true,
        _ => false,
    }
}

/// Where a table starts, as places among the top rows.
pub(crate) struct Layout {
    pub headings: Vec<String>,
    pub heading_row: usize,
    pub first_data_row: usize,
    /// False where every row of values starts like a comment, as labels such as `#1` do.
    pub has_comments: bool,
}

impl Layout {
    /// `aligned` says that spaces separate the cells. `None` means that no row can be the headings.
    pub fn find(rows: &[Row], aligned: bool) -> Option<Layout> {
        let labelled = |row: &&Row| row.values > 0 && row.is_comment() && !row.cells[0].contains(' ');
        let has_comments = rows.iter().any(|row| row.values > 0 && !row.is_comment())
            || !rows.last().is_some_and(|row| labelled(&row));
        let top = Top { rows, aligned, has_comments };
        let (heading_row, first_data_row) = match top.words_above_data() {
            Some((start, end)) if top.could_head(start, end) => top.choose_heading(start, end),
            words => top.numbered_heading().or_else(|| match words {
                Some((start, end)) => Some(top.choose_heading(start, end)),
                None => top.heading_of_text(),
            })?,
        };
        Some(Layout { headings: rows[heading_row].headings(aligned), heading_row, first_data_row, has_comments })
    }
}

struct Top<'a> {
    rows: &'a [Row],
    aligned: bool,
    has_comments: bool,
}

impl Top<'_> {
    fn is_comment(&self, row: &Row) -> bool {
        self.has_comments && row.is_comment()
    }

    fn is_data(&self, row: &Row) -> bool {
        !self.is_comment(row) && !is_rule(row) && (row.values > 0 || row.cells.iter().all(|cell| is_missing(cell)))
    }

    fn width(&self, row: usize) -> usize {
        self.rows[row].headings(self.aligned).len()
    }

    /// The run of rows without values that stands directly above the data. Export details such as `Rate, 5` look
    /// like data too, so a later run wins where all above it are such details and something marks a new start.
    fn words_above_data(&self) -> Option<(usize, usize)> {
        let rows = self.rows;
        let mut chosen: Option<(usize, usize)> = None;
        let mut start = 0;
        for end in (0..rows.len()).filter(|&row| self.is_data(&rows[row])) {
            if start < end {
                let above = || rows[..start].iter().filter(|row| self.is_data(row));
                let width = (start..end).map(|row| self.width(row)).max().unwrap_or(0);
                let details = above().all(|row| !row.starts_with_value() || row.cells.len() < width);
                let wider = rows[..start].iter().all(|row| row.cells.len() < width);
                let after_gap = start > 0 && rows[start].line > rows[start - 1].line + 1;
                let spans = width >= rows[end].cells.len();
                let only_comments = rows[start..end].iter().all(|row| self.is_comment(row));
                let headed = chosen.is_some_and(|(start, end)| self.could_head(start, end));
                let repeats = rows[..start].iter().any(|row| row.cells == rows[end - 1].cells);
                let is_table = repeats || above().any(Row::starts_with_value) || above().count() > rows.len() - end;
                let new_start = !headed || wider || (!is_table && (after_gap || rows[end].starts_with_value()));
                if start == 0 || (details && spans && new_start && !(only_comments && headed)) {
                    chosen = Some((start, end));
                }
            }
            start = end + 1;
        }
        chosen
    }

    fn could_head(&self, start: usize, end: usize) -> bool {
        (start..end).any(|row| self.width(row) >= self.rows[end].cells.len())
    }

    /// Picks the headings from a run of rows without values, and says where the data start.
    fn choose_heading(&self, start: usize, end: usize) -> (usize, usize) {
        let rows = self.rows;
        let data = rows[end..].iter().filter(|row| self.is_data(row));
        let needed = data.take(20).map(Row::filled).max().unwrap_or(1);
        let is_units = |row: usize| {
            row > start
                && rows[row].line == rows[row - 1].line + 1
                && (rows[row].is_comment() || !rows[row - 1].is_comment())
                && (start..row).any(|above| rows[above].filled() >= needed.max(rows[row].filled()))
                && (needed > 1 || rows[row].cells[0].starts_with(['(', '[']))
                && are_units(&rows[row].headings(self.aligned))
        };
        let rank = |&row: &usize| {
            let named = rows[row].headings(self.aligned).iter().filter(|cell| !cell.is_empty()).count();
            let fits_exactly = (self.aligned || rows[row].is_comment()) && self.width(row) == needed;
            let unnamed_index = usize::from(rows[row].cells[0].is_empty());
            (
                !is_units(row) && !is_rule(&rows[row]),
                (named + unnamed_index).min(needed),
                !rows[row].is_comment(),
                fits_exactly,
                row,
            )
        };
        let mut heading = (start..end).max_by_key(rank).unwrap_or(start);
        // Under a column of labels, a row such as `A, dry` is data with a slip, and must not become the headings.
        let labelled = !rows[end].starts_with_value() && !rows[end].cells[0].is_empty();
        while labelled && heading > start && self.is_twin_above(heading) {
            heading -= 1;
        }
        let below = (heading + 1..end).find(|&row| !is_units(row) && !self.is_comment(&rows[row]));
        (heading, below.filter(|&row| rows[row].filled() >= needed && !is_rule(&rows[row])).unwrap_or(end))
    }

    fn is_twin_above(&self, row: usize) -> bool {
        let (above, row) = (&self.rows[row - 1], &self.rows[row]);
        let distinct = above.cells.iter().collect::<std::collections::HashSet<_>>().len() == above.cells.len();
        above.line + 1 == row.line && !above.is_comment() && above.filled() == row.cells.len() && distinct
    }

    /// Headings of which some are numbers, as in `t, 10, 20`: the first has a name where the rows below have values.
    fn numbered_heading(&self) -> Option<(usize, usize)> {
        let first = self.rows.iter().position(|row| self.is_data(row))?;
        let (row, next) = (&self.rows[first], self.rows.get(first + 1)?);
        let named = !row.starts_with_value() && !is_missing(&row.cells[0]);
        (named && next.starts_with_value() && row.cells.len() >= next.cells.len()).then_some((first, first + 1))
    }

    /// In a table without values, the headings are the first of the widest rows.
    fn heading_of_text(&self) -> Option<(usize, usize)> {
        if self.rows.iter().any(|row| self.is_data(row)) {
            return None;
        }
        let rank = |&row: &usize| (!self.rows[row].is_comment(), self.rows[row].filled());
        (0..self.rows.len()).rev().max_by_key(rank).map(|row| (row, row + 1))
    }
}

/// A line drawn under the headings, or dashes for units.
fn is_rule(row: &Row) -> bool {
    row.cells.iter().all(|cell| cell.chars().all(|c| matches!(c, '-' | '=' | ':' | '_')))
}

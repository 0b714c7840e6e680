//! Collecting the rows below the headings into columns, with a note for whatever is left out or assumed.

use crate::error::{list, quote};
use crate::layout::{Layout, Row, is_value, starts_comment};
use crate::number::is_missing;
use crate::{Cells, MAX_CELLS, Table, TableError, marks};

/// How the cells were told apart, which bears on short rows and on decimal marks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Separator(u8),
    Spaces,
    Sheet,
}

pub(crate) struct Assembler {
    table: Table,
    source: Source,
    first_line: usize,
    has_comments: bool,
    comments: Vec<usize>,
    repeated_headings: Vec<usize>,
    short: Vec<usize>,
}

impl Assembler {
    /// Finds the headings among the top rows. All rows, these included, are then to be pushed.
    pub fn new(name: &str, top: &[Row], source: Source, mut notes: Vec<String>) -> Result<Assembler, TableError> {
        let Some(first) = top.first() else {
            return Err(TableError::new(name, "the table is empty; it needs a row of headings and rows of values"));
        };
        let Some(layout) = Layout::find(top, source == Source::Spaces) else {
            let message = "the table starts with values; add a row above them that names each column";
            return Err(TableError::at_line(name, first.line, message));
        };
        let (above, below) = (&top[..layout.heading_row], &top[layout.heading_row + 1..layout.first_data_row]);
        for (rows, place) in [(above, "above the headings"), (below, "between the headings and the values")] {
            if let Some(first) = rows.first() {
                let lines: Vec<usize> = rows.iter().map(|row| row.line).collect();
                notes.push(format!("skipped {} {place}: {}", name_lines(&lines), quote(&first.cells.join(" "))));
            }
        }
        let columns = vec![Cells::default(); layout.headings.len()];
        Ok(Assembler {
            table: Table { name: name.to_owned(), headings: layout.headings, columns, lines: Vec::new(), notes },
            source,
            first_line: top[layout.first_data_row - 1].line + 1,
            has_comments: layout.has_comments,
            comments: Vec::new(),
            repeated_headings: Vec::new(),
            short: Vec::new(),
        })
    }

    /// Takes the trimmed cells of the row that starts on `line`.
    pub fn push<'a>(&mut self, line: usize, cells: impl Iterator<Item = &'a str> + Clone) -> Result<(), TableError> {
        if line < self.first_line || cells.clone().all(str::is_empty) {
            return Ok(());
        }
        if self.has_comments && cells.clone().next().is_some_and(starts_comment) {
            self.comments.push(line);
            return Ok(());
        }
        let width = self.table.headings.len();
        if width > 1 && cells.clone().take(width).eq(&self.table.headings) {
            self.repeated_headings.push(line);
            return Ok(());
        }
        let mut count = 0;
        for cell in cells {
            if let Some(column) = self.table.columns.get_mut(count) {
                column.push(cell);
            } else if cell.starts_with("# ") {
                self.comments.push(line);
                break;
            } else if !cell.is_empty() {
                self.add_unnamed(line, count, cell)?;
            }
            count += 1;
        }
        self.table.columns.iter_mut().skip(count).for_each(|column| column.push(""));
        if count < width {
            self.short.push(line);
        }
        self.table.lines.push(line);
        if self.table.rows().saturating_mul(self.table.columns.len()) > MAX_CELLS {
            let message = format!("the table has more than the limit of {MAX_CELLS} cells; thin or average its rows");
            return Err(TableError::new(&self.table.name, message));
        }
        Ok(())
    }

    /// In a sheet, a cell beyond the headings is a remark at the side. In text it may have shifted the others.
    fn add_unnamed(&mut self, line: usize, place: usize, cell: &str) -> Result<(), TableError> {
        if self.source == Source::Sheet {
            let mut blank = Cells::default();
            blank.resize(self.table.rows() + 1);
            self.table.columns.resize(place + 1, blank);
            self.table.columns[place].resize(self.table.lines.len());
            self.table.columns[place].push(cell);
            return Ok(());
        }
        let remedy = match self.source {
            Source::Separator(b',') => "if commas also mark decimals or stand in text, separate cells with semicolons",
            Source::Spaces => "if some cells hold spaces, separate cells with commas or tabs",
            _ => "remove the cell, or give its column a heading",
        };
        let headings = list(self.table.headings.iter().map(|heading| quote(heading)), 8);
        let message = format!("{} lies beyond the last of the headings {headings}; {remedy}", quote(cell));
        Err(TableError::at_line(&self.table.name, line, message))
    }

    pub fn finish(mut self) -> Result<Table, TableError> {
        let footer = self.drop_footer();
        self.short.retain(|line| !footer.contains(line));
        let Assembler { mut table, source, .. } = self;
        if let (Source::Spaces, Some(&line)) = (source, self.short.first()) {
            let message =
                "the row has fewer cells than headings, and spaces do not show which is missing; write NA there";
            return Err(TableError::at_line(&table.name, line, message));
        }
        if table.lines.is_empty() {
            return Err(TableError::new(&table.name, "the table has headings but no rows; add the values below them"));
        }
        for (lines, before, after) in [
            (&self.comments, "skipped comments on", ""),
            (&self.repeated_headings, "skipped repeated headings on", ""),
            (&footer, "skipped totals or remarks below the values, on", ""),
            (&self.short, "found fewer cells than headings on", "; the rest count as empty"),
        ] {
            if !lines.is_empty() {
                table.notes.push(format!("{before} {}{after}", name_lines(lines)));
            }
        }
        name_columns(&mut table);
        marks::settle(&mut table, source);
        Ok(table)
    }

    /// Removes totals and remarks from the end, and returns their lines.
    fn drop_footer(&mut self) -> Vec<usize> {
        // More than this is hardly a footer, and is better refused where it is read.
        const LONGEST: usize = 20;
        let table = &mut self.table;
        let is_footer = |row: usize| {
            let mut filled = table.columns.iter().filter(|cells| !cells.get(row).is_empty());
            let Some(first) = filled.next() else { return false };
            let (label, among_values) = (first.get(row).trim_end_matches(':').to_lowercase(), is_value(first.get(0)));
            let is_remark = std::ptr::eq(first, &table.columns[0])
                && table.columns.len() > 1
                && filled.next().is_none()
                && !label.starts_with(|c: char| c.is_ascii_digit())
                && !is_value(first.get(row))
                && !is_missing(first.get(row));
            matches!(label.as_str(), "total" | "totals" | "grand total" | "sum" | "```")
                || (among_values && (is_remark || matches!(label.as_str(), "mean" | "average")))
        };
        let rows = table.rows() - (1..table.rows()).rev().take(LONGEST).take_while(|&row| is_footer(row)).count();
        table.columns.iter_mut().for_each(|cells| cells.resize(rows));
        table.lines.split_off(rows)
    }
}

/// Names the columns that lack a heading, and drops those that lack values too.
fn name_columns(table: &mut Table) {
    let mut headings = std::mem::take(&mut table.headings).into_iter();
    for (place, cells) in std::mem::take(&mut table.columns).into_iter().enumerate() {
        let heading = match headings.next().filter(|heading| !heading.is_empty()) {
            Some(heading) => heading.split_whitespace().collect::<Vec<_>>().join(" "),
            None if cells.is_blank() => continue,
            None => format!("column {}", place + 1),
        };
        table.headings.push(heading);
        table.columns.push(cells);
    }
}

pub(crate) fn name_lines(lines: &[usize]) -> String {
    format!("line{} {}", if lines.len() == 1 { "" } else { "s" }, list(lines.iter().map(usize::to_string), 6))
}

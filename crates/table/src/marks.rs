//! Deciding, column by column, what points and commas in numbers mean.

use crate::assemble::Source;
use crate::error::quote;
use crate::number::{evident_mark, fits};
use crate::{Cells, DecimalMark, Table};

/// Gives each column the decimal mark that its own cells show, or else the one that the rest of the file shows.
pub(crate) fn settle(table: &mut Table, source: Source) {
    // A sheet's numbers come with points whatever its language, so they say nothing about commas in its text.
    if source == Source::Sheet || !table.columns.iter().any(|cells| cells.contains(',')) {
        return;
    }
    let evident: Vec<_> = table.columns.iter().map(own_mark).collect();
    let (points, commas) = (evident.contains(&Some(DecimalMark::Point)), evident.contains(&Some(DecimalMark::Comma)));
    let grouped =
        |mark| table.columns.iter().zip(&evident).any(|(cells, own)| *own == Some(mark) && is_grouped(cells, mark));
    let (grouped_by_commas, grouped_by_points) = (grouped(DecimalMark::Point), grouped(DecimalMark::Comma));
    let (by_commas, by_semicolons) = (source == Source::Separator(b','), source == Source::Separator(b';'));
    for ((cells, heading), own) in table.columns.iter_mut().zip(&table.headings).zip(&evident) {
        // Where both 1.5 and 2,125 occur, the second may be a slip, so thousands need proof such as 2,125.5.
        cells.mark = match own {
            Some(DecimalMark::Point) if grouped_by_commas => DecimalMark::Point,
            Some(DecimalMark::Point) => DecimalMark::Unsettled,
            Some(_) if grouped_by_points => DecimalMark::Comma,
            Some(_) => DecimalMark::CommaAlone,
            None if points && !commas && (grouped_by_commas || (by_commas && !cells.contains('.'))) => {
                DecimalMark::Point
            }
            None if points => DecimalMark::Unsettled,
            None if grouped_by_points => DecimalMark::Comma,
            None if commas && !(by_commas && cells.contains('.')) => DecimalMark::CommaAlone,
            None if by_semicolons && cells.contains(',') => DecimalMark::CommaAlone,
            None => DecimalMark::Unsettled,
        };
        let (sign, meaning) = match cells.mark {
            DecimalMark::CommaAlone if !commas => (',', "decimals"),
            DecimalMark::Comma => ('.', "thousands"),
            DecimalMark::Point => (',', "thousands"),
            _ => continue,
        };
        if let Some(cell) = cells.iter().find(|cell| cell.contains(sign) && fits(cell, cells.mark)) {
            let (cell, heading) = (quote(cell), quote(heading));
            table.notes.push(format!("took \"{sign}\" to mark {meaning} in column {heading}, as in {cell}"));
        }
    }
}

/// The first evidence in a column, unless it is one of remarks, where `1,2` may be a list.
fn own_mark(cells: &Cells) -> Option<DecimalMark> {
    cells.is_mostly_numeric().then(|| cells.iter().find_map(evident_mark)).flatten()
}

/// Whether some number can only be read with a separator of thousands.
fn is_grouped(cells: &Cells, mark: DecimalMark) -> bool {
    cells.iter().any(|cell| cell.bytes().filter(|byte| matches!(byte, b'.' | b',')).count() > 1 && fits(cell, mark))
}

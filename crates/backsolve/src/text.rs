//! Tables for a terminal.

use report::printable;

/// Rows as aligned columns of text that is safe for a terminal.
pub fn columns(headings: &[&str], rows: &[Vec<String>]) -> String {
    let headings = headings.iter().map(|heading| heading.to_string()).collect();
    let lines: Vec<Vec<String>> =
        [&headings].into_iter().chain(rows).map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0).min(200);
    let widths: Vec<usize> = (0..lines[0].len()).map(width).collect();
    let show = |line: &Vec<String>| {
        line.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect::<Vec<_>>().join("   ")
    };
    lines.iter().map(|line| format!("  {}\n", show(line).trim_end())).collect()
}

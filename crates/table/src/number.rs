//! The spellings of numbers: decimal marks, thousands, limits and missing values.

use serde::{Deserialize, Serialize};

use crate::Reading;

/// What separates the whole part of a column's numbers from the fraction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DecimalMark {
    /// `1,234.5`
    Point,
    /// `1.234,5`
    Comma,
    /// `1234,5`; a point is refused.
    CommaAlone,
    /// Nothing says what a comma would mean: a point is decimal, and a comma is refused.
    #[default]
    Unsettled,
}

impl DecimalMark {
    pub fn is_comma(self) -> bool {
        matches!(self, DecimalMark::Comma | DecimalMark::CommaAlone)
    }
}

/// Whether a cell says that there is no value. `Na` is sodium, so case matters.
pub(crate) fn is_missing(cell: &str) -> bool {
    matches!(cell, "" | "NA" | "na" | "-" | "--" | "---" | "–" | "—" | ".")
        || ["nan", "-nan", "n/a", "n.a.", "#n/a", "<na>", "null"].iter().any(|word| cell.eq_ignore_ascii_case(word))
}

/// Reads a number, a limit or a missing value.
pub(crate) fn reading(cell: &str, mark: DecimalMark) -> Option<Reading> {
    if let Some(value) = number(cell, mark) {
        return Some(Reading::Value(value));
    }
    // These two can be labels, so they count as missing only among numbers.
    if is_missing(cell) || matches!(cell, "None" | "missing") {
        return Some(Reading::Missing);
    }
    let limit = |signs: [char; 2]| number(cell.strip_prefix(signs)?.trim_start_matches('=').trim_start(), mark);
    limit(['<', '≤']).map(Reading::Below).or_else(|| limit(['>', '≥']).map(Reading::Above))
}

/// Whether a cell holds a number or a limit under the given mark.
pub(crate) fn fits(cell: &str, mark: DecimalMark) -> bool {
    !matches!(reading(cell, mark), None | Some(Reading::Missing))
}

/// Whether a cell holds a number or a limit under either mark.
pub(crate) fn fits_either(cell: &str) -> bool {
    fits(cell, DecimalMark::Point) || fits(cell, DecimalMark::Comma)
}

/// The mark that a cell must have, if only one makes it a number.
pub(crate) fn evident_mark(cell: &str) -> Option<DecimalMark> {
    if !cell.contains(['.', ',']) {
        return None;
    }
    match (fits(cell, DecimalMark::Point), fits(cell, DecimalMark::Comma)) {
        (true, false) => Some(DecimalMark::Point),
        (false, true) => Some(DecimalMark::Comma),
        _ => None,
    }
}

/// Reads a finite number.
pub(crate) fn number(cell: &str, mark: DecimalMark) -> Option<f64> {
    let plain = if mark.is_comma() && cell.contains('.') { None } else { cell.parse().ok() };
    plain.or_else(|| respell(cell, mark)?.parse().ok()).filter(|value: &f64| value.is_finite())
}

/// Rewrites a number as the standard library reads it.
fn respell(cell: &str, mark: DecimalMark) -> Option<String> {
    let (decimal, thousands) = match mark {
        DecimalMark::Point => ('.', ','),
        DecimalMark::Comma => (',', '.'),
        DecimalMark::CommaAlone => (',', ' '),
        DecimalMark::Unsettled => ('.', ' '),
    };
    let mut plain = String::with_capacity(cell.len());
    for c in cell.chars() {
        plain.push(match to_ascii(c) {
            c if c == decimal => '.',
            c if c == thousands => '_',
            ' ' | '\'' => '_',
            'e' | 'E' | 'd' | 'D' => 'e',
            c @ ('0'..='9' | '+' | '-') => c,
            _ => return None,
        });
    }
    if plain.contains('_') {
        let (whole, rest) = plain.split_at(plain.find(['.', 'e']).unwrap_or(plain.len()));
        let mut groups = whole.trim_start_matches(['+', '-']).split('_');
        let leads = groups.next().is_some_and(|first| (1..=3).contains(&first.len()) && !first.starts_with('0'));
        if !leads || rest.contains('_') || groups.any(|group| group.len() != 3) {
            return None;
        }
        plain.retain(|c| c != '_');
    }
    Some(plain)
}

fn to_ascii(c: char) -> char {
    const FULL_WIDTH_OFFSET: u32 = 0xfee0;
    match c {
        '−' | '–' | '‐' | '‑' => '-',
        '\u{a0}' | '\u{2009}' | '\u{202f}' => ' ',
        '’' => '\'',
        '！'..='～' => char::from((c as u32 - FULL_WIDTH_OFFSET) as u8),
        _ => c,
    }
}

/// The shortest spelling that reads back as the same number, written into `buffer`; empty for NaN.
pub(crate) fn write_shortest(value: f64, buffer: &mut String) -> &str {
    buffer.clear();
    if !value.is_nan() {
        let mut digits = zmij::Buffer::new();
        let spelling = digits.format(value);
        buffer.extend(spelling.strip_suffix(".0").unwrap_or(spelling).split('+'));
    }
    buffer
}

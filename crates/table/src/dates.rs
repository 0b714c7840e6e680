//! The spellings of dates and times, read as seconds since 1970-01-01T00:00.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::temporal::Pieces;

/// The order of a date such as `01/02/2024`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    DayFirst,
    MonthFirst,
}

/// Seconds since 1970-01-01T00:00 of an ISO 8601 or TOML date or date-time, taken as UTC unless it has an offset.
pub fn timestamp(text: &str) -> Option<f64> {
    let pieces = Pieces::parse(text.trim()).ok()?;
    let offset = pieces.to_numeric_offset().map_or(0, |offset| offset.seconds());
    Some(seconds(pieces.date(), pieces.time().unwrap_or(Time::midnight())) - f64::from(offset))
}

/// Reads any usual spelling of a date, with or without a time of day.
pub(crate) fn spelled(cell: &str, order: Order) -> Option<f64> {
    let cell = cell.strip_suffix("UTC").or(cell.strip_suffix("GMT")).unwrap_or(cell).trim_end();
    timestamp(cell).or_else(|| {
        let (day, clock) = split_clock(cell);
        let date = date(day.trim_end_matches([' ', ',', 'T']), order)?;
        if clock.is_empty() {
            Some(seconds(date, Time::midnight()))
        } else if let Some(time) = time_of_day(clock) {
            Some(seconds(date, time))
        } else {
            timestamp(&format!("{date}T{}", clock.replace(' ', "")))
        }
    })
}

/// Reads a spreadsheet's count of days, within the years 1927 to 2119; other numbers are hardly dates.
pub(crate) fn serial(days: f64) -> Option<f64> {
    const DAYS_TO_1970: f64 = 25_569.0;
    // Spreadsheets resolve milliseconds; the rest is rounding error.
    (10_000.0..80_000.0).contains(&days).then(|| ((days - DAYS_TO_1970) * 86_400_000.0).round() / 1000.0)
}

/// Whether a cell is a date or a time of day.
pub(crate) fn is_date_or_time(cell: &str) -> bool {
    cell.bytes().filter(u8::is_ascii_digit).count() >= 3
        && (time_of_day(cell).is_some()
            || spelled(cell, Order::DayFirst).is_some()
            || spelled(cell, Order::MonthFirst).is_some())
}

fn seconds(date: Date, time: Time) -> f64 {
    date.to_datetime(time).duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0)).as_secs_f64()
}

fn split_clock(cell: &str) -> (&str, &str) {
    let Some(colon) = cell.find(':') else { return (cell, "") };
    cell.split_at(cell[..colon].trim_end_matches(|c: char| c.is_ascii_digit()).len())
}

fn time_of_day(clock: &str) -> Option<Time> {
    if !clock.contains(':') {
        return None;
    }
    let formats = ["%H:%M", "%H:%M:%S%.f", "%I:%M %p", "%I:%M:%S%.f %p"];
    formats.iter().find_map(|format| Time::strptime(format, clock).ok())
}

fn date(text: &str, order: Order) -> Option<Date> {
    let parts: Vec<&str> = text.split(['/', '.', '-', ' ', ',']).filter(|part| !part.is_empty()).collect();
    let [first, second, last] = parts[..] else { return None };
    let is_name = |part: &str| part.starts_with(char::is_alphabetic);
    let (year, month, day) = if first.len() == 4 && !is_name(first) {
        (first, second, last)
    // No country writes the month first with points.
    } else if is_name(first) || (order == Order::MonthFirst && !is_name(second) && !text.contains('.')) {
        (last, first, second)
    } else {
        (last, second, first)
    };
    let year_format = match year.len() {
        2 => "%y",
        4 => "%Y",
        _ => return None,
    };
    let month_format = match (is_name(month), month.len()) {
        (false, _) => "%m",
        (true, 3) => "%b",
        (true, _) => "%B",
    };
    Date::strptime(format!("{year_format}/{month_format}/%d"), format!("{year}/{month}/{day}")).ok()
}

//! Numbers and text as a person should see them.

/// Powers of ten that are written out in full: 0.00123 to 999999.
const PLAIN_EXPONENTS: std::ops::RangeInclusive<i32> = -3..=5;

/// The value rounded to so many significant digits, without trailing zeros: `1.577`, `1200`, `2.5e-5`.
pub fn significant(value: f64, digits: usize) -> String {
    if value == 0.0 {
        return "0".to_owned();
    }
    if !value.is_finite() {
        return value.to_string();
    }
    let digits = digits.clamp(1, 17);
    let (mantissa, exponent) = scientific(value, digits);
    if PLAIN_EXPONENTS.contains(&exponent) {
        rounded(value, digits).to_string()
    } else if mantissa.contains('.') {
        format!("{}e{exponent}", mantissa.trim_end_matches('0').trim_end_matches('.'))
    } else {
        format!("{mantissa}e{exponent}")
    }
}

/// A value with its error to two digits, both to the same place: `1.577 ± 0.012`, `(2.54 ± 0.24)e-5`.
///
/// The value stands alone if the error is zero, negative or NaN.
pub fn with_error(value: f64, sd: f64) -> String {
    if !value.is_finite() || sd.is_nan() || sd <= 0.0 {
        return significant(value, 6);
    }
    let apart = || format!("{} ± {}", significant(value, if sd < value.abs() { 10 } else { 3 }), significant(sd, 2));
    if sd.is_infinite() {
        return apart();
    }
    let last_place = scientific(sd, 2).1 - 1;
    let exponent = scientific(value, 17).1.max(last_place + 1);
    let exponent = if value == 0.0 { last_place + 1 } else { exponent };
    // A common place would give a long string of zeros, or round the value away.
    if exponent - last_place > 9 || exponent.abs() > 300 || (value != 0.0 && value.abs() < sd / 100.0) {
        return apart();
    }
    let show = |number: f64, unit: i32| {
        let (decimals, step) = ((unit - last_place).max(0) as usize, 10f64.powi(last_place));
        // Adding zero turns -0 into 0.
        format!("{:.decimals$}", (number / step).round() * 10f64.powi(last_place - unit) + 0.0)
    };
    if PLAIN_EXPONENTS.contains(&exponent) {
        format!("{} ± {}", show(value, 0), show(sd, 0))
    } else {
        format!("({} ± {})e{exponent}", show(value, exponent), show(sd, exponent))
    }
}

/// Printable text that can stand in an attribute of an XML file.
pub fn markup_free(text: &str) -> String {
    maud::html! { (printable(text)) }.into_string()
}

/// Text that cannot move a terminal's cursor, change its colours or reorder its line: such characters, line breaks
/// included, are spelled as escapes.
pub fn printable(text: &str) -> String {
    escape_controls(text, &[])
}

/// As [`printable`], but for a page, where line breaks and tabs are harmless.
pub(crate) fn visible(text: &str) -> String {
    escape_controls(text, &['\n', '\r', '\t'])
}

fn escape_controls(text: &str, allowed: &[char]) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if (c.is_control() || reorders) && !allowed.contains(&c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// The mantissa and the exponent of a finite value after rounding.
pub(crate) fn scientific(value: f64, digits: usize) -> (String, i32) {
    let spelled = format!("{value:.*e}", digits - 1);
    let (mantissa, exponent) = spelled.split_once('e').unwrap_or((&spelled, "0"));
    (mantissa.to_owned(), exponent.parse().unwrap_or(0))
}

fn rounded(value: f64, digits: usize) -> f64 {
    format!("{value:.*e}", digits - 1).parse().unwrap_or(value)
}

//! Splits text into tokens. A line break inside brackets, or after an operator, continues the line.

use crate::syntax::{Span, SyntaxError};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    Number(f64),
    Name(&'a str),
    Sign(&'static str),
    EndOfLine,
    End,
}

/// Each spelling with the sign that it stands for; longer spellings come first.
const SIGNS: &[(&str, &str)] = &[
    ("**", "^"),
    ("<=", "<="),
    (">=", ">="),
    ("==", "=="),
    ("!=", "!="),
    ("≤", "<="),
    ("≥", ">="),
    ("−", "-"),
    ("·", "*"),
    ("×", "*"),
    ("+", "+"),
    ("-", "-"),
    ("*", "*"),
    ("/", "/"),
    ("^", "^"),
    ("<", "<"),
    (">", ">"),
    ("=", "="),
    ("(", "("),
    (")", ")"),
    (",", ","),
];

pub fn starts_name(c: char) -> bool {
    c.is_alphabetic() || c == '_'
}

pub fn continues_name(c: char) -> bool {
    starts_name(c) || c.is_ascii_digit() || ('₀'..='₉').contains(&c)
}

pub fn tokens(text: &str) -> Result<Vec<(Token<'_>, Span)>, SyntaxError> {
    let mut tokens: Vec<(Token, Span)> = Vec::new();
    let mut open = Vec::new();
    let mut at = 0;
    while let Some(c) = text[at..].chars().next() {
        let rest = &text[at..];
        let (token, length) = if c == '#' {
            (None, rest.find('\n').unwrap_or(rest.len()))
        } else if c == '\n' {
            let dangling = matches!(tokens.last(), Some((Token::Sign(sign), _)) if *sign != ")");
            ((open.is_empty() && !dangling).then_some(Token::EndOfLine), 1)
        } else if c.is_whitespace() {
            (None, c.len_utf8())
        } else if matches!(tokens.last(), Some((Token::Name("on"), _))) {
            // A mesh's groups are named freely, so the rest of the line is one name.
            let name = rest[..rest.find(['#', '\n']).unwrap_or(rest.len())].trim_end();
            (Some(Token::Name(name)), name.len())
        } else if c.is_ascii_digit() || c == '.' {
            let length = number_length(rest);
            let value = rest[..length].parse().ok().filter(|value: &f64| value.is_finite()).ok_or_else(|| {
                let message = format!("`{}` is not a number", &rest[..length]);
                SyntaxError::new(at..at + length, message, "write numbers like 2, 0.5 or 1.5e-3")
            })?;
            (Some(Token::Number(value)), length)
        } else if starts_name(c) {
            let length = rest.find(|c| !continues_name(c)).unwrap_or(rest.len());
            (Some(Token::Name(&rest[..length])), length)
        } else if let Some((spelling, sign)) = SIGNS.iter().find(|(spelling, _)| rest.starts_with(spelling)) {
            match *sign {
                "(" => open.push(at),
                ")" if open.pop().is_none() => {
                    return Err(SyntaxError::new(at..at + 1, "this bracket closes nothing", "remove it, or add a `(`"));
                }
                _ => {}
            }
            (Some(Token::Sign(sign)), spelling.len())
        } else {
            return Err(SyntaxError::new(at..at + c.len_utf8(), format!("{c:?} has no meaning here"), remedy(c)));
        };
        tokens.extend(token.map(|token| (token, at..at + length)));
        at += length;
    }
    if let Some(&at) = open.first() {
        return Err(SyntaxError::new(at..at + 1, "this bracket is never closed", "add the `)`"));
    }
    tokens.push((Token::End, at..at));
    Ok(tokens)
}

fn number_length(text: &str) -> usize {
    let digits = |from: usize, point: bool| {
        from + text[from..].bytes().take_while(|&b| b.is_ascii_digit() || (point && b == b'.')).count()
    };
    let mantissa = digits(0, true);
    match text.as_bytes()[mantissa..] {
        [b'e' | b'E', b'0'..=b'9', ..] => digits(mantissa + 1, false),
        [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => digits(mantissa + 2, false),
        _ => mantissa,
    }
}

fn remedy(c: char) -> &'static str {
    match c {
        '[' | ']' | '{' | '}' => "use round brackets",
        '\'' | '′' | '∂' => "write derivatives as dt(u) or dx(u)",
        '²' | '³' => "write powers as x^2",
        '&' | '|' => "join tests with `and` or `or`, and write a magnitude as abs(x)",
        '%' => "write a remainder as mod(a, b)",
        ';' => "put each equation on a line of its own",
        _ => "formulas use names, numbers, round brackets and + - * / ^",
    }
}

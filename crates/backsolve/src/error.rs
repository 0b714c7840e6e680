//! Errors as plain data: each has its place, what is wrong, and the remedy.

use annotate_snippets::{Level, Renderer, Snippet};
use std::{fmt, ops::Range};

/// Whose the trouble is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The input is wrong, or a file cannot be read or written.
    Input,
    /// The computation did not converge.
    Convergence,
}

/// A stretch of one line of a text.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    /// The file, or the setting that overrides it.
    pub origin: String,
    /// The number of the line, from 1.
    pub line: usize,
    /// The line.
    pub text: String,
    /// The bytes of the line that are meant.
    pub span: Range<usize>,
}

impl Place {
    /// The place of some bytes of a text, cut to the line on which they begin.
    pub(crate) fn within(origin: &str, text: &str, span: Range<usize>) -> Place {
        let at = text.floor_char_boundary(span.start);
        let start = text[..at].rfind('\n').map_or(0, |newline| newline + 1);
        let end = text[at..].find('\n').map_or(text.len(), |newline| at + newline);
        let span = at - start..text.floor_char_boundary(span.end.clamp(at, end)) - start;
        Place {
            origin: origin.into(),
            line: text[..start].matches('\n').count() + 1,
            text: text[start..end].into(),
            span,
        }
    }
}

/// One thing that is wrong.
#[derive(Clone, Debug, PartialEq)]
pub struct Diagnostic {
    /// What is wrong.
    pub message: String,
    /// What to do about it; empty if the message says so itself.
    pub remedy: String,
    /// Where, if it lies in the problem's text.
    pub place: Option<Place>,
}

/// Everything that is known to be wrong.
#[derive(Clone, Debug, PartialEq)]
pub struct Error {
    /// Whose the trouble is.
    pub kind: ErrorKind,
    /// At least one diagnostic.
    pub diagnostics: Vec<Diagnostic>,
}

/// More diagnostics than this would bury the first.
const MOST_DIAGNOSTICS: usize = 12;

impl Error {
    /// Bad input.
    pub fn input(message: impl Into<String>, remedy: impl Into<String>) -> Error {
        Error {
            kind: ErrorKind::Input,
            diagnostics: vec![Diagnostic { message: message.into(), remedy: remedy.into(), place: None }],
        }
    }

    /// A computation that did not converge.
    pub fn convergence(message: impl Into<String>, remedy: impl Into<String>) -> Error {
        Error { kind: ErrorKind::Convergence, ..Error::input(message, remedy) }
    }

    /// Gives a place to the diagnostics that have none.
    pub(crate) fn at(mut self, place: Option<Place>) -> Error {
        self.diagnostics.iter_mut().for_each(|diagnostic| diagnostic.place = diagnostic.place.take().or(place.clone()));
        self
    }
}

/// Collects independent errors, so that one run reports them all.
#[derive(Default)]
pub(crate) struct Errors(Vec<Diagnostic>);

impl Errors {
    pub fn add(&mut self, error: Error) {
        for diagnostic in error.diagnostics {
            if !self.is_full() && !self.0.contains(&diagnostic) {
                self.0.push(diagnostic);
            }
        }
    }

    /// Whether more errors would be dropped. Placing one reads the whole file, so a loop stops here.
    pub fn is_full(&self) -> bool {
        self.0.len() >= MOST_DIAGNOSTICS
    }

    pub fn keep<T>(&mut self, outcome: Result<T, Error>) -> Option<T> {
        outcome.map_err(|error| self.add(error)).ok()
    }

    pub fn check(&mut self) -> Result<(), Error> {
        if self.0.is_empty() {
            Ok(())
        } else {
            Err(Error { kind: ErrorKind::Input, diagnostics: std::mem::take(&mut self.0) })
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (index, Diagnostic { message, remedy, place }) in self.diagnostics.iter().enumerate() {
            let [message, remedy] = [message, remedy].map(|text| report::printable(text));
            let mut shown = Level::Error.title(&message);
            // Control characters become blanks of the same length, which keeps the span in place.
            let blank = |c: char| if c.is_control() { " ".repeat(c.len_utf8()) } else { c.into() };
            let texts = place
                .as_ref()
                .map(|place| (report::printable(&place.origin), place.text.chars().map(blank).collect::<String>()));
            if let (Some(place), Some((origin, text))) = (place, &texts) {
                let marked = Level::Error.span(place.span.clone());
                shown = shown.snippet(Snippet::source(text).origin(origin).line_start(place.line).annotation(marked));
            }
            if !remedy.is_empty() {
                shown = shown.footer(Level::Help.title(&remedy));
            }
            write!(out, "{}{}", if index > 0 { "\n\n" } else { "" }, Renderer::plain().render(shown))?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

impl From<table::TableError> for Error {
    fn from(error: table::TableError) -> Error {
        Error::input(error.to_string(), "")
    }
}

impl From<store::StoreError> for Error {
    fn from(error: store::StoreError) -> Error {
        Error::input(error.to_string(), "")
    }
}

/// "did you mean …?", if one of `known` is close to `word`.
pub(crate) fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let distance = |name: &str| strsim::osa_distance(&name.to_lowercase(), &word.to_lowercase());
    let nearest =
        known.into_iter().filter(|name| name.len().abs_diff(word.len()) < 4).min_by_key(|name| distance(name))?;
    (distance(nearest) <= (word.chars().count() + 1) / 3).then(|| format!("did you mean `{nearest}`?"))
}

/// "`a`, `b` and `c`".
pub(crate) fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut quoted: Vec<String> = names.into_iter().map(|name| format!("`{}`", name.as_ref())).collect();
    match quoted.pop() {
        Some(last) if !quoted.is_empty() => format!("{} and {last}", quoted.join(", ")),
        last => last.unwrap_or_default(),
    }
}

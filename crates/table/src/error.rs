//! The error of this crate, and the quoting of users' text in messages.

/// A table that cannot be read as asked: the place, what is wrong and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {message}")]
pub struct TableError {
    place: String,
    message: String,
}

impl TableError {
    pub(crate) fn new(file: &str, message: impl Into<String>) -> TableError {
        TableError { place: file.to_owned(), message: message.into() }
    }

    pub(crate) fn at_line(file: &str, line: usize, message: impl Into<String>) -> TableError {
        TableError { place: format!("{file}, line {line}"), message: message.into() }
    }

    pub(crate) fn in_column(mut self, heading: &str) -> TableError {
        self.place = format!("{}, column {}", self.place, quote(heading));
        self
    }
}

/// Text in quotes, shortened and free of control characters.
pub(crate) fn quote(text: &str) -> String {
    const LONGEST: usize = 60;
    let mut characters = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    let shown: String = characters.by_ref().take(LONGEST).collect();
    format!("\"{shown}{}\"", if characters.next().is_some() { "…" } else { "" })
}

/// The first `most` items joined by commas, and a count of the rest.
pub(crate) fn list(items: impl ExactSizeIterator<Item = String>, most: usize) -> String {
    let rest = items.len().saturating_sub(most);
    let shown = items.take(most).collect::<Vec<_>>().join(", ");
    if rest == 0 { shown } else { format!("{shown} and {rest} more") }
}

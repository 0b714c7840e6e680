//! Typed access to the entries of a problem file. Each knows its path, and so its place.

use super::Source;
use crate::error::{Error, listed, suggestion};
use formula::syntax::{self, Expr, Span};
use toml::Value;

/// The path of an entry, kept so that a later stage can point at it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin(Vec<String>);

impl Origin {
    /// An error at the entry's key.
    pub fn error(&self, source: &Source, message: impl Into<String>, remedy: impl Into<String>) -> Error {
        self.locate(source, Error::input(message, remedy))
    }

    /// Places an error at the entry's key.
    pub fn locate(&self, source: &Source, error: Error) -> Error {
        error.at(source.place(&self.0, None, true))
    }
}

/// The text of formulas, with the entry that holds it.
#[derive(Clone, Debug, Default)]
pub struct Text {
    pub text: String,
    pub origin: Origin,
}

impl Text {
    pub fn error(&self, source: &Source, span: &Span, message: impl Into<String>, remedy: impl Into<String>) -> Error {
        Error::input(message, remedy).at(source.place(&self.origin.0, Some((&self.text, span.clone())), false))
    }
}

/// One formula, parsed.
#[derive(Clone, Debug)]
pub struct Formula {
    pub text: Text,
    pub expr: Expr,
    /// The labels that stand in quotes, each with the name that it has in `expr`.
    pub quoted: Vec<(String, String)>,
}

impl Formula {
    pub fn error(&self, source: &Source, message: impl Into<String>, remedy: impl Into<String>) -> Error {
        self.text.error(source, &self.expr.span, message, remedy)
    }
}

#[derive(Clone)]
pub struct Entry<'a> {
    pub value: &'a Value,
    pub origin: Origin,
    source: &'a Source,
}

impl<'a> Entry<'a> {
    pub fn root(source: &'a Source, value: &'a Value) -> Self {
        Entry { value, origin: Origin::default(), source }
    }

    fn child(&self, step: String, value: &'a Value) -> Self {
        Entry { value, origin: Origin([&self.origin.0[..], &[step]].concat()), source: self.source }
    }

    pub fn key(&self) -> &str {
        self.origin.0.last().map_or("", String::as_str)
    }

    pub fn error(&self, message: impl Into<String>, remedy: impl Into<String>) -> Error {
        Error::input(message, remedy).at(self.source.place(&self.origin.0, None, self.value.is_table()))
    }

    pub fn key_error(&self, message: impl Into<String>, remedy: impl Into<String>) -> Error {
        self.origin.error(self.source, message, remedy)
    }

    /// The error for a value of the wrong type.
    pub fn must_be(&self, wanted: &str) -> Error {
        self.error(format!("`{}` must be {wanted}", self.origin.0.join(".")), "")
    }

    pub fn get(&self, key: &str) -> Option<Entry<'a>> {
        Some(self.child(key.into(), self.value.as_table()?.get(key)?))
    }

    /// Reads a key, if it is there.
    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Entry<'a>) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        self.get(key).map(|entry| read(&entry)).transpose()
    }

    pub fn require(&self, key: &str, example: &str) -> Result<Entry<'a>, Error> {
        self.get(key)
            .ok_or_else(|| self.error(format!("`{}` needs `{key}`", self.origin.0.join(".")), format!("add {example}")))
    }

    pub fn entries(&self) -> Result<Vec<Entry<'a>>, Error> {
        let table = self.value.as_table().ok_or_else(|| self.must_be("a table of entries, as in { name = value }"))?;
        Ok(table.iter().map(|(key, value)| self.child(key.clone(), value)).collect())
    }

    /// The items of a list. A single value counts as a list of one.
    pub fn items(&self) -> Vec<Entry<'a>> {
        match self.value.as_array() {
            Some(items) => {
                items.iter().enumerate().map(|(index, value)| self.child(index.to_string(), value)).collect()
            }
            None => vec![self.clone()],
        }
    }

    /// Refuses any key but these.
    pub fn allow(&self, keys: &[&str]) -> Result<(), Error> {
        let Some(stray) = self.entries()?.into_iter().find(|entry| !keys.contains(&entry.key())) else { return Ok(()) };
        let remedy = match stray.key() {
            "states" | "inputs" | "equations" => "move it to the top of the file, above the first [section]".into(),
            key => {
                suggestion(key, keys.iter().copied()).unwrap_or_else(|| format!("the keys here are {}", listed(keys)))
            }
        };
        Err(stray.key_error(format!("unknown key `{}`", stray.key()), remedy))
    }

    /// A number, which may be infinite.
    pub fn bound(&self) -> Result<f64, Error> {
        let number = self.value.as_float().or(self.value.as_integer().map(|whole| whole as f64));
        number.filter(|number| !number.is_nan()).ok_or_else(|| self.must_be("a number, without quotes"))
    }

    pub fn number(&self) -> Result<f64, Error> {
        Some(self.bound()?).filter(|number| number.is_finite()).ok_or_else(|| {
            self.error(
                format!("`{}` must be finite", self.origin.0.join(".")),
                "for an endless domain, take an end too far away to matter",
            )
        })
    }

    pub fn positive(&self) -> Result<f64, Error> {
        Some(self.number()?).filter(|&number| number > 0.0).ok_or_else(|| self.must_be("greater than 0"))
    }

    pub fn whole(&self, least: usize, most: usize) -> Result<usize, Error> {
        let whole = self.value.as_integer().and_then(|whole| usize::try_from(whole).ok());
        whole
            .filter(|whole| (least..=most).contains(whole))
            .ok_or_else(|| self.must_be(&format!("a whole number from {least} to {most}")))
    }

    /// Whether a key is there and true.
    pub fn is_set(&self, key: &str) -> Result<bool, Error> {
        self.get(key).map_or(Ok(false), |flag| flag.value.as_bool().ok_or_else(|| flag.must_be("true or false")))
    }

    pub fn string(&self) -> Result<String, Error> {
        self.value.as_str().map(String::from).ok_or_else(|| self.must_be("text in quotes"))
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, Error> {
        let chosen = choices.iter().find(|choice| self.value.as_str() == Some(choice.0));
        chosen
            .map(|choice| choice.1)
            .ok_or_else(|| self.must_be(&format!("one of {}", listed(choices.iter().map(|choice| choice.0)))))
    }

    pub fn pair(&self) -> Result<[Entry<'a>; 2], Error> {
        self.items().try_into().map_err(|_| self.must_be("a pair, as in [0, 1]"))
    }

    /// A formula in quotes, or a number.
    pub fn formula(&self) -> Result<Formula, Error> {
        let text = match self.value {
            Value::String(text) => text.clone(),
            Value::Integer(_) | Value::Float(_) => format!("{:?}", self.number()?),
            _ => return Err(self.must_be("a number, or a formula in quotes")),
        };
        self.parse(text)
    }

    /// Text that belongs to this entry, as a formula.
    pub fn parse(&self, text: String) -> Result<Formula, Error> {
        self.parse_as(text.clone(), &text)
    }

    /// The formula of `plain`, whose spans hold for `text` too.
    fn parse_as(&self, text: String, plain: &str) -> Result<Formula, Error> {
        let text = Text { text, origin: self.origin.clone() };
        let expr = syntax::formula(plain)
            .map_err(|error| text.error(self.source, &error.span, error.message, error.remedy))?;
        Ok(Formula { text, expr, quoted: Vec::new() })
    }

    /// A formula in which labels may stand in quotes. Each is parsed as a name of its own length, which keeps the spans.
    pub fn filter(&self) -> Result<Formula, Error> {
        let Value::String(text) = self.value else { return self.formula() };
        let (mut plain, mut quoted) = (text.clone(), Vec::new());
        let mut letters = 'a'..='z';
        while let Some(open) = plain.find(['\'', '"']) {
            let Some((length, letter)) = plain[open + 1..].find(&plain[open..=open]).zip(letters.next()) else {
                return Err(self.error("a quote is never closed, or there are over 26 labels", "write well == 'north'"));
            };
            let name = format!("_{letter}{}", "_".repeat(length));
            plain.replace_range(open..open + length + 2, &name);
            quoted.push((name, text[open + 1..][..length].trim().into()));
        }
        self.parse_as(text.clone(), &plain).map(|formula| Formula { quoted, ..formula })
    }
}

//! Declaring a scheme's unknowns, with the keys of a problem file.

use super::{Array, Entry, Scheme, Tape};
use crate::error::Error;
use crate::problem::{Source, Spec};
use toml::Value;

/// What is known of an unknown before the data: the keys of an entry under `[unknown]`.
#[derive(Clone, Debug, Default)]
pub struct Unknown(pub toml::Table);

impl Unknown {
    /// An unknown with this first guess.
    pub fn guess(guess: f64) -> Unknown {
        Unknown::default().with("guess", guess)
    }

    /// The same with any key, such as `("form", "network")` or `("size", vec![20, 20])`.
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Unknown {
        self.0.insert(key.into(), value.into());
        self
    }

    /// The same, kept within a range.
    pub fn range(self, low: f64, high: f64) -> Unknown {
        self.with("range", vec![low, high])
    }

    /// The same, kept from falling below zero.
    pub fn positive(self) -> Unknown {
        self.range(0.0, f64::INFINITY)
    }

    /// The same with a normal prior.
    pub fn prior(self, mean: f64, sd: f64) -> Unknown {
        self.with("prior", toml::Table::from_iter([("mean".into(), mean.into()), ("sd".into(), sd.into())]))
    }

    /// The same as a distribution: each realisation has a value of its own.
    pub fn random(self) -> Unknown {
        self.with("random", true)
    }
}

/// An unknown function: a field where it is called at known points, and a law where it is called at the state.
#[derive(Clone, Debug)]
pub struct Function {
    tape: Tape,
    name: String,
    unknown: usize,
    orders: Vec<u8>,
}

impl Function {
    /// Its value at each entry of its one argument.
    #[track_caller]
    pub fn of(&self, argument: &Array) -> Array {
        self.at(&[argument])
    }

    /// Its value at each entry of its arguments.
    #[track_caller]
    pub fn at(&self, arguments: &[&Array]) -> Array {
        self.tape.call(&self.name, self.unknown, &self.orders, arguments)
    }

    /// Its derivative in one argument, counted from 0.
    #[track_caller]
    pub fn derivative(&self, argument: usize) -> Function {
        let mut derivative = self.clone();
        match derivative.orders.get_mut(argument) {
            Some(order) => *order = order.saturating_add(1),
            None => self.tape.refuse(&self.name, format!("it has no argument {argument}"), "arguments count from 0"),
        }
        derivative
    }
}

impl Entry {
    /// What the result calls its numbers.
    pub(super) fn names(&self) -> impl Iterator<Item = String> {
        (0..self.count.unwrap_or(1))
            .map(|k| if self.count.is_some() { format!("{}_{k}", self.name) } else { self.name.clone() })
    }

    pub(super) fn is_function(&self) -> bool {
        !self.declared.of.is_empty()
    }
}

impl Scheme {
    /// An unknown number, or a random one.
    pub fn number(&mut self, name: &str, unknown: Unknown) -> Result<Array, Error> {
        self.declare_numbers(name, unknown, None)
    }

    /// A vector of unknown numbers, which the result calls `name_0`, `name_1` and so on.
    pub fn numbers(&mut self, name: &str, count: usize, unknown: Unknown) -> Result<Array, Error> {
        self.declare_numbers(name, unknown, Some(count))
    }

    /// An unknown function. Its arguments have these names in the result.
    pub fn function(&mut self, name: &str, of: &[&str], unknown: Unknown) -> Result<Function, Error> {
        if unknown.0.contains_key("edges") || unknown.0.contains_key("random") {
            let remedy = "write a step with an unknown position, or a random field, as a formula of unknown numbers";
            return Err(Error::input(
                format!("`{name}`: a scheme's functions take neither `edges` nor `random`"),
                remedy,
            ));
        }
        let entry = self.entry(name, unknown.with("of", of.to_vec()), None)?;
        self.unknowns.push(entry);
        Ok(Function {
            tape: self.tape.clone(),
            name: name.into(),
            unknown: self.unknowns.len() - 1,
            orders: vec![0; of.len()],
        })
    }

    fn declare_numbers(&mut self, name: &str, unknown: Unknown, count: Option<usize>) -> Result<Array, Error> {
        let entry = self.entry(name, unknown, count)?;
        if entry.is_function() || count == Some(0) {
            return Err(Error::input(
                format!("`{name}` has `of`, or no entries"),
                "declare a function with `function`",
            ));
        }
        if entry.declared.fixed {
            return Ok(self.tape.number(entry.declared.guess).broadcast(count.as_slice()));
        }
        self.unknowns.push(entry);
        Ok(self.tape.unknown(self.unknowns.len() - 1, count.as_slice()))
    }

    fn entry(&self, name: &str, Unknown(keys): Unknown, count: Option<usize>) -> Result<Entry, Error> {
        self.check_name(name)?;
        let table = |key: &str, value: toml::Table| toml::Table::from_iter([(key.to_string(), value.into())]);
        let text = table("unknown", table(name, keys.clone())).to_string();
        let declared = Spec::read(&mut Source::text(&text).named("the scheme"))?.unknowns.remove(0);
        if declared.is_large() {
            return Err(Error::input(
                format!("`{name}` is too large for a scheme"),
                "give it at most 900 coefficients",
            ));
        }
        Ok(Entry { name: name.into(), keys, declared, count })
    }

    pub(super) fn check_name(&self, name: &str) -> Result<(), Error> {
        let mut taken = self.unknowns.iter().map(|own| &own.name).chain(self.observations.iter().map(|own| &own.name));
        match (formula::syntax::is_name(name), taken.any(|own| own == name)) {
            (false, _) => Err(Error::input(
                format!("`{name}` cannot be a name"),
                "use letters, digits and `_`, and begin with a letter",
            )),
            (_, true) => Err(Error::input(format!("the scheme already has a `{name}`"), "choose another name")),
            _ => Ok(()),
        }
    }
}

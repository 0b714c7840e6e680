//! Readings of a scheme's arrays, and the tables that they become.

use super::{Array, Scheme};
use crate::error::Error;
use ::scheme::Plan;
use std::collections::HashMap;
use table::{Column, Table};

/// The column that tells entries apart where their coordinates do not.
const ENTRY: &str = "entry";

/// Readings of an array, entry by entry. NaN is a value that was not measured.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// The readings. With random unknowns, those of one realisation after another.
    pub values: Vec<f64>,
    /// One error for all, or one for each entry or reading. Without any, the error is estimated from the residuals.
    pub sigmas: Vec<f64>,
    /// Whether natural logarithms are compared, as suits errors that are proportional to the value.
    pub log: bool,
    /// Coordinates of each entry. The report plots along them, and correlated errors are sought along them.
    pub at: Vec<(String, Vec<f64>)>,
}

impl Observed {
    /// These readings, with an error that is estimated.
    pub fn values(values: impl Into<Vec<f64>>) -> Observed {
        Observed { values: values.into(), ..Observed::default() }
    }

    /// The same, with one stated error.
    pub fn sigma(self, sigma: f64) -> Observed {
        Observed { sigmas: vec![sigma], ..self }
    }

    /// The same, with one more coordinate.
    pub fn at(mut self, name: &str, values: impl Into<Vec<f64>>) -> Observed {
        self.at.push((name.into(), values.into()));
        self
    }
}

#[derive(Clone, Debug)]
pub struct Observation {
    pub name: String,
    pub array: Array,
    /// Its coordinates tell every entry apart.
    pub observed: Observed,
    pub keys: Vec<String>,
}

impl Observation {
    fn new(name: &str, array: &Array, mut observed: Observed) -> Observation {
        let mut seen = HashMap::new();
        let mut earlier = |entry: usize| {
            let key: Vec<u64> = observed.at.iter().map(|own| (own.1[entry] + 0.0).to_bits()).collect();
            *seen.entry(key).and_modify(|count| *count += 1.0).or_insert(0.0)
        };
        let repeats: Vec<f64> = (0..array.size()).map(&mut earlier).collect();
        if observed.at.is_empty() || seen.len() < array.size() {
            observed.at.push((ENTRY.into(), repeats));
        }
        let keys = observed.at.iter().map(|own| own.0.clone()).collect();
        Observation { name: name.into(), array: array.reshape(&[array.size()]), observed, keys }
    }

    /// Its entry under `[[data]]`, and its table, in which it has this heading.
    pub fn data(&self, heading: &str) -> Result<(toml::Table, Table), Error> {
        let (Observed { values, sigmas, log, at }, size) = (&self.observed, self.array.size());
        let repeated = |own: &[f64]| Column::Numbers(own.iter().copied().cycle().take(values.len()).collect());
        let mut columns: Vec<(String, Column)> = at.iter().map(|(name, own)| (name.clone(), repeated(own))).collect();
        let mut entry =
            toml::Table::from_iter([("file".into(), self.name.clone().into()), ("log".into(), (*log).into())]);
        columns.push((heading.into(), repeated(values)));
        if let [sigma] = sigmas[..] {
            entry.insert("sigma".into(), sigma.into());
        } else if !sigmas.is_empty() {
            entry.insert("sigma".into(), format!("{heading}_sigma").into());
            columns.push((format!("{heading}_sigma"), repeated(sigmas)));
        }
        if values.len() > size {
            columns
                .push(("sample".into(), Column::Numbers((0..values.len()).map(|row| (row / size) as f64).collect())));
        }
        Ok((entry, Table::from_columns(&self.name, columns)?.numbered_from_zero()))
    }

    /// The misses of the measured entries, each in units of its error where that is stated.
    pub fn residuals(&self) -> Array {
        let Observed { values, sigmas, log, .. } = &self.observed;
        let rows: Vec<usize> = (0..values.len()).filter(|&row| !values[row].is_nan()).collect();
        let model = self.array.gather(&rows.iter().map(|row| row % self.array.size()).collect::<Vec<_>>());
        let readings: Vec<f64> = rows.iter().map(|&row| values[row]).collect();
        let misses = if *log { (model / readings).ln() } else { model - readings };
        if sigmas.is_empty() {
            misses
        } else {
            misses / rows.iter().map(|row| sigmas[row % sigmas.len()]).collect::<Vec<_>>()
        }
    }
}

impl Scheme {
    /// Compares an array with its readings. With random unknowns, their laws are compared.
    pub fn observe(&mut self, name: &str, array: &Array, observed: Observed) -> Result<(), Error> {
        self.check_name(name)?;
        let (size, count) = (array.size(), observed.values.len());
        let is_random = self.unknowns.iter().any(|own| own.declared.random);
        let stray = observed.at.iter().find(|own| own.1.len() != size || own.1.iter().any(|value| !value.is_finite()));
        let (trouble, remedy) = if size == 0 || count == 0 || if is_random { count % size != 0 } else { count != size }
        {
            (format!("there are {count} readings for an array of shape {:?}", array.shape()), "give one for each entry")
        } else if ![0, 1, size, count].contains(&observed.sigmas.len()) {
            (format!("there are {} sigmas for {count} readings", observed.sigmas.len()), "give one, or one for each")
        } else if let Some((coordinate, _)) = stray {
            (format!("`{coordinate}` does not have {size} finite values"), "give one for each entry")
        } else if !Plan::varies(array) && self.tape.fault().is_none() {
            ("the array depends on no unknown".into(), "give the scheme's array first, and then the readings")
        } else {
            self.observations.push(Observation::new(name, array, observed));
            return self.tape.fault().map_or(Ok(()), |fault| Err(fault.into()));
        };
        Err(self.tape.fault().map_or(Error::input(format!("`observe` of `{name}`: {trouble}"), remedy), Error::from))
    }

    /// Residuals as an array and its readings. If they were not written as a difference, they are taken in units of
    /// their size at the guess, which is what a fit's accuracy is then judged by.
    pub(super) fn as_readings(&self, residuals: &Array) -> Result<Observation, Error> {
        let name = (0..)
            .map(|k| format!("fitted{}", "_".repeat(k)))
            .find(|name| self.check_name(name).is_ok())
            .unwrap_or_default();
        if let Some([model, readings]) = residuals.model_and_readings() {
            return Ok(Observation::new(&name, &model, Observed::values(self.simulate(&readings)?)));
        }
        let size = self.simulate(&residuals.pow(2.0).mean())?[0].sqrt();
        let scaled = residuals / if size > 0.0 { size } else { 1.0 };
        Ok(Observation::new(&name, &scaled, Observed::values(vec![0.0; residuals.size()])))
    }
}

//! Problems that come with the program, ready to solve. Their readings are synthetic.

use crate::error::{Error, listed, suggestion};
use std::path::Path;

/// A problem file with its tables.
#[derive(Clone, Copy, Debug)]
pub struct Example {
    /// Its name.
    pub name: &'static str,
    /// Each file's name and text. The first is the problem.
    pub files: &'static [(&'static str, &'static str)],
}

macro_rules! examples {
    ($($name:literal: $($file:literal)*;)*) => {
        /// Every example.
        pub const ALL: &[Example] = &[$(examples!(@ $name: "problem.toml" $($file)*),)*];
    };
    (@ $name:literal: $($file:literal)*) => {
        Example { name: $name, files: &[$(($file, include_str!(concat!("../examples/", $name, "/", $file))),)*] }
    };
}

examples! {
    "pumping-test": "drawdown.csv";
    "poisson": "readings.csv";
    "unsaturated-flow": "tensiometers.csv";
    "reactive-transport": "samples.csv";
    "kinetics": "runs.csv";
    "slug-test": "level.csv";
    "battery": "open-circuit.csv" "voltage.csv";
    "layered-soil": "rain.csv" "tensiometers.csv";
    "fed-batch": "feed.csv" "samples.csv";
    "poisson-field": "readings.csv";
    "poisson-law": "readings.csv";
    "heat-flux": "thermocouples.csv";
    "soil-conductivity": "tensiometers.csv";
    "lagged-pipe": "pipe.msh" "thermocouples.csv";
    "island-aquifer": "island.msh" "wells.csv";
}

impl Example {
    /// The example with this name.
    pub fn named(name: &str) -> Result<Example, Error> {
        let names = ALL.iter().map(|example| example.name);
        let missing = || {
            Error::input(
                format!("there is no example `{name}`"),
                suggestion(name, names.clone()).unwrap_or(format!("the examples are {}", listed(names.clone()))),
            )
        };
        ALL.iter().find(|example| example.name == name).copied().ok_or_else(missing)
    }

    /// What it is about: the first line of its problem file.
    pub fn title(&self) -> &'static str {
        self.files[0].1.lines().next().unwrap_or_default().trim_start_matches("# ")
    }

    /// Writes its files into a folder. No file that differs from them is overwritten.
    pub fn write(&self, folder: &Path) -> Result<(), Error> {
        let changed = |(name, text): &&(&str, &str)| {
            folder.join(name).exists() && std::fs::read(folder.join(name)).ok().as_deref() != Some(text.as_bytes())
        };
        if let Some((name, _)) = self.files.iter().find(changed) {
            return Err(Error::input(
                format!("{} already exists", folder.join(name).display()),
                "choose another folder with -o",
            ));
        }
        let written = std::fs::create_dir_all(folder)
            .and_then(|()| self.files.iter().try_for_each(|(name, text)| std::fs::write(folder.join(name), text)));
        written.map_err(|error| {
            Error::input(format!("cannot write to {}: {error}", folder.display()), "choose another folder with -o")
        })
    }
}

//! The sections of a problem file as typed declarations. Names are not yet resolved.

use super::density::Density;
use super::entry::{Formula, Origin, Text};
use super::lookup::{Interpolation, Outside};
use super::meshed::Meshed;
use super::training::Training;
use crate::error::Error;
use estimate::distance::Distance;
use toml::Value;

/// The most definitions, tables or lines of equations. Some checks compare each with all the others.
pub const MOST_ENTRIES: usize = 5000;

#[derive(Clone, Debug)]
pub struct Name {
    pub name: String,
    pub origin: Origin,
}

/// What turns timestamps into values of t.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    /// The start of time, in seconds since 1970.
    pub start: f64,
    /// The seconds in one unit of t.
    pub unit: f64,
}

#[derive(Clone, Debug)]
pub struct Coordinate {
    pub name: Name,
    pub ends: [Formula; 2],
    pub periodic: bool,
    /// The power of the coordinate that weighs a volume: 1 for a cylinder, 2 for a sphere.
    pub symmetry: i32,
    pub clock: Option<Clock>,
}

/// Where a table is, and what its columns are called there.
#[derive(Clone, Debug)]
pub struct File {
    pub file: String,
    pub sheet: Option<String>,
    pub columns: Vec<(Name, String)>,
    pub origin: Origin,
}

#[derive(Clone, Debug)]
pub enum Definition {
    Formula { parameters: Vec<String>, body: Formula },
    Table { file: File, of: Vec<Name>, interpolation: Interpolation, outside: Option<Outside> },
}

#[derive(Clone, Copy, Debug)]
pub enum Prior {
    Normal { mean: f64, sd: f64 },
    LogNormal { median: f64, factor: f64 },
}

#[derive(Clone, Debug)]
pub struct Unknown {
    pub name: Name,
    pub guess: f64,
    pub range: [f64; 2],
    pub prior: Option<Prior>,
    pub fixed: bool,
    pub random: bool,
    pub of: Vec<Name>,
    pub form: Form,
    /// The coefficients along each argument, or the widths of a network; empty to have them chosen.
    pub size: Vec<usize>,
    /// The number of steps, if it is not left to the data.
    pub edges: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Spline,
    Linear,
    Nodal,
    Rbf,
    Chebyshev,
    Network,
}

impl Form {
    pub(super) const NAMED: [(&str, Form); 6] = [
        ("spline", Form::Spline),
        ("linear", Form::Linear),
        ("nodal", Form::Nodal),
        ("rbf", Form::Rbf),
        ("chebyshev", Form::Chebyshev),
        ("network", Form::Network),
    ];

    pub fn name(self) -> &'static str {
        Form::NAMED[self as usize].0
    }
}

/// One entry of `sigma`: a number, a heading or a formula.
#[derive(Clone, Debug)]
pub struct StatedSigma {
    /// None if it holds for all.
    pub quantity: Option<Name>,
    /// A heading need not parse as a formula, so that error waits until the table is known.
    pub formula: Result<Formula, Error>,
    /// Empty for a number.
    pub heading: String,
}

#[derive(Clone, Debug)]
pub struct Data {
    /// The formula of which `file` holds the quantiles.
    pub density: Option<Density>,
    pub file: File,
    pub at: Vec<(Name, Value)>,
    pub sigma: Vec<StatedSigma>,
    pub log: bool,
    pub filter: Option<Formula>,
    pub validate: bool,
    /// Higher is better; `i64::MAX` is the truth.
    pub fidelity: i64,
    pub linear_relation: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Uncertainty {
    #[default]
    Auto,
    Laplace,
    Profile,
    Mcmc,
    None,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub uncertainty: Uncertainty,
    /// None leaves the choice to the program.
    pub distance: Option<Distance>,
    pub robust: bool,
    pub seed: u64,
    pub starts: Option<usize>,
    pub cells: Option<usize>,
    pub order: Option<usize>,
    pub first_guess: Vec<(Name, Formula)>,
    pub training: Training,
}

#[derive(Clone, Debug, Default)]
pub struct Spec {
    /// Each state, and the coordinates it was declared with, if any.
    pub states: Vec<(Name, Option<Vec<String>>)>,
    pub inputs: Vec<Name>,
    pub equations: Text,
    pub domain: Vec<Coordinate>,
    pub mesh: Option<Meshed>,
    pub definitions: Vec<(Name, Definition)>,
    pub unknowns: Vec<Unknown>,
    pub data: Vec<Data>,
    pub options: Options,
    pub model: Option<super::Model>,
}

pub const DISTANCES: [(&str, Option<Distance>); 6] = [
    ("auto", None),
    ("wasserstein", Some(Distance::Wasserstein)),
    ("sinkhorn", Some(Distance::Sinkhorn)),
    ("kl", Some(Distance::KullbackLeibler)),
    ("js", Some(Distance::JensenShannon)),
    ("discriminator", Some(Distance::Discriminator)),
];

impl Spec {
    pub fn outputs(&self) -> impl Iterator<Item = &Name> {
        self.model.iter().flat_map(|model| &model.outputs).map(|output| &output.0)
    }

    /// The names of all that may be observed: states, outputs, definitions and unknowns.
    pub fn quantity_names(&self) -> impl Iterator<Item = &Name> {
        (self.states.iter().map(|state| &state.0))
            .chain(self.outputs())
            .chain(self.definitions.iter().map(|definition| &definition.0))
            .chain(self.unknowns.iter().map(|unknown| &unknown.name))
    }

    /// Whether [define] gives a name its value by a formula.
    pub fn has_formula(&self, name: &str) -> bool {
        self.definitions
            .iter()
            .any(|(own, definition)| own.name == name && matches!(definition, Definition::Formula { .. }))
    }

    /// The symmetry of a domain that has one coordinate of space.
    pub fn symmetry(&self) -> i32 {
        self.domain.iter().map(|coordinate| coordinate.symmetry).max().unwrap_or(0)
    }
}

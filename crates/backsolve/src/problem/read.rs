//! Reads each section of a problem file into its declarations, and refuses what is wrong by itself.

use super::Source;
use super::density::Density;
use super::entry::{Entry, Text};
use super::lattice::MOST_ON_LATTICE;
use super::lookup::{Interpolation, Outside};
use super::meshed::Meshed;
use super::spec::{
    Clock, Coordinate, DISTANCES, Data, Definition, File, Form, MOST_ENTRIES, Name, Options, Prior, Spec, StatedSigma,
    Uncertainty, Unknown,
};
use super::training::Training;
use crate::error::{Error, Errors};
use formula::syntax::{Expr, Kind};
use toml::Value;

impl Spec {
    pub fn read(source: &mut Source) -> Result<Spec, Error> {
        let document = source.document()?;
        let (mesh, spaces) = Meshed::read(source, &document)?.unzip();
        let root = Entry::root(source, &document);
        let mut errors = Errors::default();
        errors.keep(root.allow(&[
            "format",
            "states",
            "inputs",
            "equations",
            "domain",
            "define",
            "unknown",
            "data",
            "options",
            "model",
        ]));
        if let Some(format) = root.get("format").filter(|format| format.value.as_integer() != Some(1)) {
            return Err(format.error("this version of backsolve reads format 1 only", "upgrade backsolve"));
        }
        let mut section =
            |key: &str| root.get(key).and_then(|section| errors.keep(section.entries())).unwrap_or_default();
        let [domain, define, unknowns] = ["domain", "define", "unknown"].map(&mut section);
        let domain = domain.into_iter().filter(|entry| entry.key() != "mesh").collect();
        let list = |key: &str| root.get(key).map_or(Vec::new(), |list| list.items());
        let equations =
            root.optional("equations", |entry| Ok(Text { text: entry.string()?, origin: entry.origin.clone() }));
        let spec = Spec {
            states: each(&mut errors, list("states"), state),
            inputs: each(&mut errors, list("inputs"), name),
            equations: errors.keep(equations).flatten().unwrap_or_default(),
            domain: [spaces.unwrap_or_default(), each(&mut errors, domain, coordinate)].concat(),
            mesh,
            definitions: each(&mut errors, define, definition),
            unknowns: each(&mut errors, unknowns, unknown),
            data: each(&mut errors, list("data"), data),
            model: errors.keep(root.optional("model", |model| super::Model::read(&root, model))).flatten(),
            options: errors.keep(root.optional("options", options)).flatten().unwrap_or_default(),
        };
        errors.check().map(|()| spec)
    }
}

fn each<T>(errors: &mut Errors, entries: Vec<Entry>, read: fn(&Entry) -> Result<T, Error>) -> Vec<T> {
    if let Some(surplus) = entries.get(MOST_ENTRIES) {
        let message = format!("a section may have {MOST_ENTRIES} entries, and this has {}", entries.len());
        errors.add(surplus.key_error(message, "keep numbers in tables, and tell experiments apart by `inputs`"));
        return Vec::new();
    }
    entries.iter().map_while(|entry| (!errors.is_full()).then(|| errors.keep(read(entry)))).flatten().collect()
}

fn name(entry: &Entry) -> Result<Name, Error> {
    Ok(Name { name: entry.string()?.trim().into(), origin: entry.origin.clone() })
}

pub(super) fn names(entry: &Entry) -> Result<Vec<Name>, Error> {
    let names: Vec<Name> = entry.items().iter().map(name).collect::<Result<_, _>>()?;
    let repeats = (1..names.len()).any(|k| names[..k].iter().any(|earlier| earlier.name == names[k].name));
    if repeats || !(1..=formula::MOST_ARGUMENTS).contains(&names.len()) {
        return Err(entry.must_be(&format!("a list of 1 to {} different names", formula::MOST_ARGUMENTS)));
    }
    Ok(names)
}

fn key(entry: &Entry) -> Name {
    Name { name: entry.key().into(), origin: entry.origin.clone() }
}

/// `name` or `name(a, b)`.
pub(super) fn signature(entry: &Entry, text: String) -> Result<(Name, Option<Vec<String>>), Error> {
    let named = |name: &str| Name { name: name.trim().into(), origin: entry.origin.clone() };
    if let Some(name) = text.trim().strip_suffix("()") {
        return Ok((named(name), Some(Vec::new())));
    }
    if !text.contains('(') {
        return Ok((named(&text), None));
    }
    let plain = |argument: &Expr| if let Kind::Name(name) = &argument.kind { Some(name.clone()) } else { None };
    let parts = formula::syntax::formula(&text).ok().and_then(|expr| match &expr.kind {
        Kind::Call(name, arguments) => Some((named(name), Some(arguments.iter().map(plain).collect::<Option<_>>()?))),
        _ => None,
    });
    parts.ok_or_else(|| entry.key_error(format!("`{text}` is not a name with arguments"), "write it as in \"W(u)\""))
}

fn state(entry: &Entry) -> Result<(Name, Option<Vec<String>>), Error> {
    signature(entry, entry.string()?)
}

fn coordinate(entry: &Entry) -> Result<Coordinate, Error> {
    const UNITS: [(&str, f64); 6] = [
        ("seconds", 1.0),
        ("minutes", 60.0),
        ("hours", 3600.0),
        ("days", 86400.0),
        ("weeks", 604800.0),
        ("years", 31557600.0),
    ];
    let is_time = entry.key() == "t";
    let range = match entry.value {
        Value::Table(_) => {
            entry.allow(if is_time { &["range", "unit"] } else { &["range", "periodic", "symmetry"] })?;
            entry.require("range", "range = [0, 1]")?
        }
        _ => entry.clone(),
    };
    let [low, high] = range.pair()?;
    let timestamp = |end: &Entry| {
        end.value
            .as_datetime()
            .map(|stamp| stamp.to_string())
            .or(end.string().ok())
            .and_then(|text| table::timestamp(&text))
    };
    let unit = entry.optional("unit", |unit| unit.choice(&UNITS))?;
    let (ends, clock) = match (timestamp(&low).zip(timestamp(&high)).filter(|_| is_time), unit) {
        (Some((start, end)), Some(unit)) => {
            ([low.parse("0".into())?, high.parse(format!("{:?}", (end - start) / unit))?], Some(Clock { start, unit }))
        }
        (Some(_), None) => {
            return Err(range
                .error("a range of timestamps needs a unit for t", "write t = { range = [...], unit = \"hours\" }"));
        }
        _ => ([low.formula()?, high.formula()?], None),
    };
    let periodic = entry.is_set("periodic")?;
    let symmetry = entry
        .optional("symmetry", |symmetry| symmetry.choice(&[("slab", 0), ("cylinder", 1), ("sphere", 2)]))?
        .unwrap_or(0);
    if periodic && symmetry > 0 {
        return Err(entry.error("a radius cannot wrap round", "remove `periodic` or `symmetry`"));
    }
    Ok(Coordinate { name: key(entry), ends, periodic, symmetry, clock })
}

fn file(entry: &Entry) -> Result<File, Error> {
    let columns = entry.optional("columns", |columns| {
        columns.entries()?.iter().map(|column| Ok((key(column), column.string()?))).collect()
    })?;
    let file = entry.require("file", "file = \"readings.csv\"")?;
    Ok(File {
        file: file.string()?,
        sheet: entry.optional("sheet", Entry::string)?,
        columns: columns.unwrap_or_default(),
        origin: file.origin,
    })
}

fn definition(entry: &Entry) -> Result<(Name, Definition), Error> {
    let (name, parameters) = signature(entry, entry.key().into())?;
    if !entry.value.is_table() {
        return Ok((name, Definition::Formula { parameters: parameters.unwrap_or_default(), body: entry.formula()? }));
    }
    entry.allow(&["file", "sheet", "columns", "of", "step", "smooth", "outside"])?;
    let interpolation = match (entry.is_set("step")?, entry.is_set("smooth")?) {
        (true, true) => return Err(entry.error("a table cannot be both `step` and `smooth`", "remove one")),
        (true, _) => Interpolation::Step,
        (_, true) => Interpolation::Smooth,
        _ => Interpolation::Linear,
    };
    let outside = entry.optional("outside", |outside| {
        outside.choice(&[("hold", Outside::Hold), ("zero", Outside::Zero), ("linear", Outside::Linear)])
    })?;
    Ok((
        name,
        Definition::Table {
            file: file(entry)?,
            of: names(&entry.require("of", "of = [\"t\"]")?)?,
            interpolation,
            outside,
        },
    ))
}

fn unknown(entry: &Entry) -> Result<Unknown, Error> {
    let mut unknown = Unknown {
        name: key(entry),
        guess: 0.0,
        range: [f64::NEG_INFINITY, f64::INFINITY],
        prior: None,
        fixed: false,
        random: false,
        of: Vec::new(),
        form: Form::Spline,
        size: Vec::new(),
        edges: None,
    };
    if !entry.value.is_table() {
        return Ok(Unknown { guess: entry.number()?, ..unknown });
    }
    unknown.random = entry.is_set("random")?;
    let function_keys: &[&str] = if entry.get("of").is_some() { &["form", "size", "edges"] } else { &[] };
    entry.allow(&[&["guess", "range", "prior", "fixed", "random", "of"], function_keys].concat())?;
    if let Some(range) = entry.get("range") {
        let [low, high] = range.pair()?;
        unknown.range = [low.bound()?, high.bound()?];
        if unknown.range[0] >= unknown.range[1] {
            return Err(range.error(
                "the range is empty",
                "put the lower bound first; to hold an unknown still, write fixed = true",
            ));
        }
    }
    unknown.prior = entry.optional("prior", prior)?;
    unknown.fixed = entry.is_set("fixed")?;
    unknown.random &= !unknown.fixed;
    unknown.of = entry.optional("of", names)?.unwrap_or_default();
    unknown.form = entry.optional("form", |form| form.choice(&Form::NAMED))?.unwrap_or(Form::Spline);
    unknown.edges = entry.optional("edges", |edges| edges.whole(0, 20))?;
    if let Some(size) = entry.get("size") {
        unknown.size = size.items().iter().map(|count| count.whole(1, MOST_ON_LATTICE)).collect::<Result<_, _>>()?;
        if !has_allowed_size(&unknown) {
            return Err(size.error(
                "this size is too large",
                "give a count for each argument: up to 4,200,000 in all for a spline or nodal values, and 900 for other forms; or for a network up to 6 widths of at most 128",
            ));
        }
    }
    if matches!(unknown.prior, Some(Prior::LogNormal { .. })) {
        unknown.range[0] = unknown.range[0].max(0.0);
    }
    Ok(Unknown { guess: guess(entry, &unknown)?, ..unknown })
}

fn has_allowed_size(unknown: &Unknown) -> bool {
    let is_within = |most: usize| unknown.size.iter().all(|&count| count <= most);
    match unknown.form {
        Form::Network => unknown.size.len() <= 6 && is_within(128),
        _ if unknown.size.len() > unknown.of.len() => false,
        _ if unknown.is_large() => {
            unknown.suits_lattice()
                && !unknown.random
                && unknown.stated_coefficients() <= MOST_ON_LATTICE as f64
                && is_within(20_000)
        }
        _ => unknown.suits_lattice() || is_within(approx::shape::MOST_SIZE),
    }
}

/// The stated guess, or else the centre of the prior, or else the middle of a finite range.
fn guess(entry: &Entry, unknown: &Unknown) -> Result<f64, Error> {
    let [low, high] = unknown.range;
    let has_middle = (high - low).is_finite() && !unknown.fixed;
    let guess = match (entry.optional("guess", Entry::number)?, unknown.prior) {
        (Some(guess), _) => guess,
        (_, Some(Prior::Normal { mean: centre, .. } | Prior::LogNormal { median: centre, .. })) => {
            centre.max(low).min(high)
        }
        _ if has_middle && low > 0.0 => (low * high).sqrt(),
        _ if has_middle => 0.5 * (low + high),
        _ => entry.require("guess", "guess = 1")?.number()?,
    };
    if !(low..=high).contains(&guess) {
        let message = format!("the guess lies outside the range [{low}, {high}]");
        return Err(entry.get("guess").unwrap_or(entry.clone()).error(message, "move the guess, or widen the range"));
    }
    Ok(guess)
}

fn prior(entry: &Entry) -> Result<Prior, Error> {
    if entry.get("median").is_none() && entry.get("factor").is_none() {
        entry.allow(&["mean", "sd"])?;
        return Ok(Prior::Normal {
            mean: entry.require("mean", "mean = 2")?.number()?,
            sd: entry.require("sd", "sd = 0.5")?.positive()?,
        });
    }
    entry.allow(&["median", "factor"])?;
    let factor = entry.require("factor", "factor = 3")?;
    let spread =
        Some(factor.number()?).filter(|&factor| factor > 1.0).ok_or_else(|| factor.must_be("greater than 1"))?;
    Ok(Prior::LogNormal { median: entry.require("median", "median = 25")?.positive()?, factor: spread })
}

fn data(entry: &Entry) -> Result<Data, Error> {
    let (density, quantiles) = Density::read(entry)?.unzip();
    if density.is_none() {
        entry.allow(&["file", "sheet", "columns", "at", "sigma", "log", "where", "use", "fidelity", "relation"])?;
    }
    let at = entry.optional("at", Entry::entries)?.unwrap_or_default();
    let error_of = |quantity: Option<Name>, entry: &Entry| {
        let heading = entry.value.as_str().map_or_else(|| entry.positive().map(|_| ""), Ok)?;
        Ok::<_, Error>(StatedSigma { quantity, formula: entry.formula(), heading: heading.into() })
    };
    let sigma = entry.optional("sigma", |sigma| match sigma.value {
        Value::Table(_) => sigma.entries()?.iter().map(|own| error_of(Some(key(own)), own)).collect(),
        _ => Ok(vec![error_of(None, sigma)?]),
    })?;
    let level = |fidelity: &Entry| {
        fidelity.value.as_integer().map_or_else(|| fidelity.choice(&[("high", i64::MAX), ("low", i64::MIN)]), Ok)
    };
    Ok(Data {
        density,
        file: quantiles.map_or_else(|| file(entry), Ok)?,
        at: at.iter().map(|entry| (key(entry), entry.value.clone())).collect(),
        sigma: sigma.unwrap_or_default(),
        log: entry.is_set("log")?,
        filter: entry.optional("where", Entry::filter)?,
        validate: entry.optional("use", |role| role.choice(&[("fit", false), ("validate", true)]))?.unwrap_or(false),
        fidelity: entry.optional("fidelity", level)?.unwrap_or(i64::MAX),
        linear_relation: entry.optional("relation", |relation| relation.choice(&[("linear", true)]))?.unwrap_or(false),
    })
}

fn options(entry: &Entry) -> Result<Options, Error> {
    const UNCERTAINTIES: [(&str, Uncertainty); 5] = [
        ("auto", Uncertainty::Auto),
        ("laplace", Uncertainty::Laplace),
        ("profile", Uncertainty::Profile),
        ("mcmc", Uncertainty::Mcmc),
        ("none", Uncertainty::None),
    ];
    entry.allow(
        &[
            &["uncertainty", "distance", "robust", "seed", "starts", "cells", "order", "first_guess"],
            &Training::KEYS[..],
        ]
        .concat(),
    )?;
    let first_guess = entry.optional("first_guess", |states| {
        states.entries()?.iter().map(|state| Ok((key(state), state.formula()?))).collect()
    })?;
    Ok(Options {
        uncertainty: entry.optional("uncertainty", |choice| choice.choice(&UNCERTAINTIES))?.unwrap_or_default(),
        distance: entry.optional("distance", |choice| choice.choice(&DISTANCES))?.flatten(),
        robust: entry.is_set("robust")?,
        seed: entry.optional("seed", |seed| seed.whole(0, usize::MAX))?.unwrap_or(0) as u64,
        starts: entry.optional("starts", |starts| starts.whole(1, 10_000))?,
        cells: entry.optional("cells", |cells| cells.whole(1, 100_000))?,
        order: entry.optional("order", |order| order.whole(1, pde::Resolution::HIGHEST_DEGREE))?,
        first_guess: first_guess.unwrap_or_default(),
        training: Training::read(entry)?,
    })
}

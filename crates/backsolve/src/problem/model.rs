//! The `[model]` section: the outputs of a model that is run, and how to run it.

use super::Source;
use super::entry::{Entry, Origin};
use super::read::signature;
use super::scope::{Meaning, Scope, value_of};
use super::spec::Name;
use crate::error::Error;
use formula::{Function, Id, MOST_ARGUMENTS};
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub struct Model {
    /// Each output, and what it depends on if that is not every coordinate and input.
    pub outputs: Vec<(Name, Option<Vec<String>>)>,
    pub command: Vec<String>,
    pub files: Vec<String>,
    pub templates: Vec<String>,
    pub predictions: Option<String>,
    pub timeout: Option<Duration>,
    pub origin: Origin,
}

impl Model {
    pub fn read(root: &Entry, entry: &Entry) -> Result<Model, Error> {
        entry.allow(&["outputs", "command", "files", "templates", "predictions", "timeout"])?;
        if let Some(other) = ["states", "equations"].into_iter().find_map(|key| root.get(key)) {
            return Err(other.key_error(
                "a problem has equations or a [model], not both",
                "name the model's results under its `outputs`",
            ));
        }
        let texts = |key: &str| {
            entry.get(key).iter().flat_map(Entry::items).map(|own| own.string()).collect::<Result<Vec<_>, _>>()
        };
        let outputs = entry.require("outputs", "outputs = [\"y\"]")?.items();
        let within_run = |name: &Entry| {
            let is_plain = |text: &String| {
                std::path::Path::new(text).components().all(|part| matches!(part, std::path::Component::Normal(_)))
            };
            Some(name.string()?)
                .filter(is_plain)
                .ok_or_else(|| name.must_be("the name of a file in the folder that the program runs in"))
        };
        Ok(Model {
            outputs: outputs.iter().map(|output| signature(output, output.string()?)).collect::<Result<_, _>>()?,
            command: texts("command")?,
            files: texts("files")?,
            templates: texts("templates")?,
            predictions: entry.optional("predictions", within_run)?,
            timeout: entry
                .optional("timeout", Entry::positive)?
                .map(|seconds| Duration::from_secs_f64(seconds.min(1e9))),
            origin: entry.origin.clone(),
        })
    }

    /// What `check` says of it.
    pub fn description(&self) -> String {
        let by = if self.command.is_empty() { "code".into() } else { format!("the command {:?}", self.command) };
        report::printable(&format!("A model that is run as {by}, which this check has not done"))
    }
}

/// Stands for an output in formulas. It depends on the unknowns, and only an engine knows its value.
#[derive(Debug)]
struct Output;

impl Function for Output {
    fn evaluate(&self, _: &[u8], _: &[&[f64]], _: &[f64], values: &mut [f64]) {
        values.fill(f64::NAN);
    }

    fn parameters(&self) -> std::ops::Range<usize> {
        0..1
    }
}

impl Scope {
    pub(super) fn declare_outputs(&mut self, source: &Source, model: &Model) -> Result<(), Error> {
        for (name, of) in &model.outputs {
            let setting =
                |own: &String| self.settings().find(|variable| variable.name == *own).map(|variable| variable.id);
            let all = || Some(self.settings().map(|variable| variable.id).collect());
            let arguments: Option<Vec<Id>> = of.as_ref().map_or_else(all, |of| of.iter().map(setting).collect());
            let Some(arguments) = arguments.filter(|all| all.len() <= MOST_ARGUMENTS) else {
                let message =
                    format!("an output depends on coordinates and inputs only, and on at most {MOST_ARGUMENTS}");
                return Err(name.origin.error(source, message, "declare them under [domain] or `inputs`"));
            };
            let function = self.graph.register(Arc::new(Output));
            let id = value_of(&mut self.graph, function, arguments);
            self.meanings.insert(name.name.clone(), Meaning::Value(id));
            self.outputs.push(id);
        }
        Ok(())
    }
}

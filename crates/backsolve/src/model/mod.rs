//! Models that are run, where others are derived from equations: a user's scheme, a function, or a program.
//!
//! `[model]` names their outputs. Each is a leaf of the problem's formulas, and the forward map asks an [`Engine`] for
//! its values as it asks the solver for states. So search, estimator, error bars and report serve them unchanged.

mod black_box;
mod differences;
mod program;
mod rows;

pub use black_box::{Request, RunFailure};

use crate::error::{Error, listed};
use crate::problem::{Model, Points, Problem, Source};
use black_box::BlackBox;
use formula::{Graph, Id, Node};
use pde::{Failure, Visited};
use std::fmt::Debug;
use std::sync::Arc;
use table::Table;

/// One output at some points.
pub(crate) struct Wanted {
    pub output: usize,
    pub rows: usize,
    /// A column for each of its arguments.
    pub keys: Vec<Vec<f64>>,
}

/// The wanted values, one output after another, with a row of derivatives for each if those were asked for.
#[derive(Default)]
pub(crate) struct Ran {
    pub values: Vec<f64>,
    pub gradients: Vec<f64>,
    pub visited: Visited,
    pub work: f64,
}

pub(crate) trait Engine: Debug + Send + Sync {
    /// What the result calls the route.
    fn method(&self) -> &'static str;

    /// Gets ready to give these values. Nothing is run yet.
    fn prepare(&self, problem: &Problem, wanted: Vec<Wanted>) -> Result<Arc<dyn Prepared>, Error>;

    fn gives(&self, _wanted: &Wanted) -> bool {
        true
    }

    /// What a reader of the result should know of the runs.
    fn notes(&self) -> Vec<String> {
        Vec::new()
    }
}

pub(crate) trait Prepared: Send + Sync {
    fn run(&self, parameters: &[f64], derivatives: bool) -> Result<Ran, Failure>;

    /// The noise in its values as a share of their size, if its derivatives are differences.
    fn noise(&self) -> Option<f64> {
        None
    }
}

impl Wanted {
    /// What a node asks for at these points, if it is an output.
    pub fn of(problem: &Problem, graph: &Graph, id: Id, points: &Points) -> Option<Wanted> {
        let output = problem.scope.outputs.iter().position(|&own| own == id)?;
        let column = |argument: Id| match *graph.node(argument) {
            Node::Symbol(symbol) => points.column(symbol).map(<[f64]>::to_vec),
            _ => None,
        };
        Some(Wanted { output, rows: points.rows, keys: graph.node(id).operands().map(column).collect::<Option<_>>()? })
    }

    pub fn key(&self, row: usize) -> Vec<u64> {
        self.keys.iter().map(|column| (column[row] + 0.0).to_bits()).collect()
    }
}

impl Source {
    /// Supplies the function that gives the outputs named under `[model]`. It returns a table with a column for each
    /// and a row for each of the request's points. It may be called from several threads at once.
    pub fn with_model(
        self,
        function: impl Fn(&Request) -> Result<Table, RunFailure> + Send + Sync + 'static,
    ) -> Source {
        self.with_engine(Arc::new(BlackBox::new(Arc::new(function), true)))
    }
}

impl Problem {
    /// What runs the model. A command runs only if the user gave it: one that came with a saved result does not.
    pub(crate) fn engine_for(source: &Source, model: Option<&Model>) -> Result<Option<Arc<dyn Engine>>, Error> {
        match (&source.engine, model) {
            (Some(_), None) => {
                Err(Error::input("the problem does not name its model's outputs", "add [model] with outputs = [\"y\"]"))
            }
            (Some(engine), _) => Ok(Some(engine.clone())),
            (_, Some(model)) if !model.command.is_empty() && !source.is_restored => {
                let program = program::Program::new(source, model)?;
                let reads_points = program.reads_points();
                Ok(Some(Arc::new(BlackBox::new(Arc::new(move |request| program.run(request)), reads_points))))
            }
            _ => Ok(None),
        }
    }

    pub(crate) fn prepare_model(&self, wanted: Vec<Wanted>) -> Result<Option<Arc<dyn Prepared>>, Error> {
        let Some(model) = self.spec.model.as_ref().filter(|_| !wanted.is_empty()) else { return Ok(None) };
        if let Some(engine) = &self.engine {
            return engine.prepare(self, wanted).map(Some);
        }
        let outputs = listed(model.outputs.iter().map(|output| &output.0.name));
        Err(match (self.source.is_restored, model.command.is_empty()) {
            (true, false) => Error::input(
                format!(
                    "{outputs} would come from running {:?}, and a saved result never runs a command by itself",
                    model.command
                ),
                "if you trust it, give the command yourself, from the problem's folder: --set 'model.command=[\"...\"]'",
            ),
            (true, true) => Error::input(
                format!("{outputs} would come from code that a saved result does not hold"),
                "predict from the result that `solve` returned; readings.csv has the values at the readings",
            ),
            _ => Error::input(
                format!("nothing gives {outputs}"),
                "add command = [\"./simulate\", \"{unknowns}\"] under [model]",
            ),
        })
    }

    /// Whether a formula can be had at these points. A scheme has its outputs at their readings only, and once it is
    /// saved not even there, but its unknown functions everywhere.
    pub(crate) fn can_give(&self, formula: Id, points: &Points) -> bool {
        let graph = &self.scope.graph;
        let mut wanted = graph.pointwise(&[formula]).into_iter().filter_map(|id| Wanted::of(self, graph, id, points));
        wanted.all(|own| self.engine.as_ref().map_or(self.scope.sought.is_empty(), |engine| engine.gives(&own)))
    }
}

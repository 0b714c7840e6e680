//! The content of `result.json`.

pub use crate::pinn::{Network, Relation};
pub use crate::problem::Role;
pub use crate::random::{Distribution, Figure, RandomField};
use estimate::smoothness::Choice;
use indexmap::IndexMap;
pub use pinn::{Link, Round};
use serde::{Deserialize, Deserializer, Serialize};

/// JSON has only `null` for a number that is not finite.
fn or_nan<'de, D: Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or(f64::NAN))
}

/// An end of a range.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Bound {
    /// The lower end.
    Lower,
    /// The upper end.
    Upper,
}

/// What is known of one unknown, or of a formula of the unknowns.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Estimate {
    /// The best value.
    pub value: Option<f64>,
    /// The standard deviation to quote.
    pub sd: Option<f64>,
    /// The textbook standard error, which assumes independent errors of the stated size.
    pub classical_sd: Option<f64>,
    /// The 95% interval. An end is `None` where the data set no limit.
    pub interval: Option<[Option<f64>; 2]>,
    /// Whether the data tell this value apart from others.
    pub determined: bool,
    /// The bound on which the value lies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at_bound: Option<Bound>,
    /// How far the last refinement of the mesh and the steps moved the value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub discretisation: Option<f64>,
    /// What was found of an unknown function, which has no single value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub function: Option<FunctionFit>,
    /// The law of a random unknown. The figures above are then those of its median.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub distribution: Option<Distribution>,
    /// The law of a random field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<RandomField>,
    /// How well the chains mixed, where the posterior was sampled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mixing: Option<Mixing>,
}

/// The diagnostics of MCMC for one unknown.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Mixing {
    /// The spread over all chains, over that within one; near 1 once they agree.
    #[serde(deserialize_with = "or_nan")]
    pub r_hat: f64,
    /// How many independent draws the chains are worth.
    #[serde(deserialize_with = "or_nan")]
    pub effective_draws: f64,
}

/// How an unknown function was represented, and how much of it the data show.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FunctionFit {
    /// Its arguments.
    pub of: Vec<Argument>,
    /// Its form.
    pub form: String,
    /// How many coefficients it has.
    pub coefficients: usize,
    /// How many of them the data fix, rather than the prior.
    pub resolved: Option<f64>,
    /// The Matérn parameter of its prior; `None` for the infinitely smooth one.
    pub smoothness: Option<f64>,
    /// The sd of its prior: of the logarithm where the range has a bound.
    pub amplitude: f64,
    /// Its steps.
    pub edges: Vec<Edge>,
    /// Its table in the result folder.
    pub table: String,
}

/// An argument of an unknown function.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Argument {
    /// Its name.
    pub name: String,
    /// The least and the greatest value that it took in the fit.
    pub visited: [f64; 2],
    /// The correlation length of the prior along it.
    pub length: f64,
}

/// A step in an unknown function.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edge {
    /// Where it is.
    pub position: f64,
    /// The standard deviation of that.
    pub sd: f64,
}

impl FunctionFit {
    pub(crate) fn new(index: usize, sought: &crate::problem::Sought) -> FunctionFit {
        let arguments = sought.declared.of.iter().zip(&sought.representation.shape.intervals);
        FunctionFit {
            of: arguments
                .map(|(of, &visited)| Argument { name: of.name.clone(), visited, length: visited[1] - visited[0] })
                .collect(),
            form: sought.declared.form.name().into(),
            coefficients: sought.coefficients.len(),
            resolved: None,
            smoothness: None,
            amplitude: 1.0,
            edges: Vec::new(),
            table: format!("function-{}-{}.csv", index + 1, sought.name()),
        }
    }

    /// Notes the prior that was chosen, once. Its lengths are shares of the intervals.
    pub(crate) fn note_prior(&mut self, prior: &Choice) {
        self.amplitude = prior.amplitude;
        self.smoothness = Some(prior.kernel.smoothness()).filter(|smoothness| smoothness.is_finite());
        self.of.iter_mut().zip(prior.kernel.lengths()).for_each(|(argument, share)| argument.length *= share);
    }
}

/// How the model meets one quantity of one table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableFit {
    /// The table.
    pub file: String,
    /// The quantity.
    pub quantity: String,
    /// What the readings were used for.
    pub role: Role,
    /// How many there are.
    pub readings: usize,
    /// Whether the figures below are of natural logarithms.
    pub log: bool,
    /// The root mean square of model minus reading.
    #[serde(deserialize_with = "or_nan")]
    pub rms: f64,
    /// The mean of reading minus model.
    #[serde(deserialize_with = "or_nan")]
    pub bias: f64,
    /// The share of the readings' variance that the model explains.
    pub r_squared: Option<f64>,
    /// The error of one reading, where all have the same.
    pub sigma: Option<f64>,
    /// Whether the errors were stated, not estimated.
    pub sigma_stated: bool,
    /// The correlation of each residual with the next, where it is significant.
    pub correlation: Option<f64>,
}

/// Figures for comparing models that were fitted to the same readings.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Statistics {
    /// The number of fitted readings.
    pub readings: usize,
    /// How many combinations of the unknowns the data fix.
    pub rank: usize,
    /// How many numbers the readings fix, rather than priors; the criteria charge for these and for estimated errors.
    #[serde(deserialize_with = "or_nan")]
    pub effective_unknowns: f64,
    /// The greatest log-likelihood, for independent errors.
    #[serde(deserialize_with = "or_nan")]
    pub log_likelihood: f64,
    /// Akaike's information criterion; lower is better.
    #[serde(deserialize_with = "or_nan")]
    pub aic: f64,
    /// The Bayesian information criterion; lower is better.
    #[serde(deserialize_with = "or_nan")]
    pub bic: f64,
}

/// The last adapted discretisation, of the largest experiment. The estimates come from a finer one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Discretisation {
    /// The number of elements.
    pub elements: usize,
    /// Their degree.
    pub degree: usize,
    /// The number of steps in time.
    pub steps: usize,
    /// The largest move of an estimate under refinement, over 2% of its sd or 1e-4 of its value.
    #[serde(deserialize_with = "or_nan")]
    pub share_of_allowed: f64,
}

/// The budget of a conservation law, from the start to the last reading; of a steady one, per unit of time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Balance {
    /// The state that the equation belongs to.
    pub state: String,
    /// The growth of what is stored.
    pub stored: f64,
    /// What entered through the lower and the upper end.
    pub inflow: [f64; 2],
    /// What the other terms added.
    pub sources: f64,
    /// The first less the others.
    pub error: f64,
    /// Its size over half the sum of theirs, or over 1% of the amount present if that is more.
    #[serde(deserialize_with = "or_nan")]
    pub relative_error: f64,
}

/// Another minimum that fits about as well.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rival {
    /// The unknowns there.
    pub values: IndexMap<String, f64>,
    /// How much higher its chi-square is.
    #[serde(deserialize_with = "or_nan")]
    pub rise: f64,
}

/// The outcome of a fit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    /// Always `converged`: a run that does not converge gives an error, not a result.
    pub status: String,
    /// The route that was taken.
    pub method: String,
    /// The time taken, without reading and writing files.
    pub seconds: f64,
    /// False if the model cannot describe the data.
    pub fits: bool,
    /// The unknowns, by name.
    pub unknowns: IndexMap<String, Estimate>,
    /// The defined formulas that are numbers once the unknowns are known.
    pub derived: IndexMap<String, Estimate>,
    /// The correlations of the unknowns' errors.
    pub correlations: IndexMap<String, IndexMap<String, f64>>,
    /// The fit to each quantity of each table.
    pub tables: Vec<TableFit>,
    /// Figures for comparing models.
    pub statistics: Statistics,
    /// The budget of each conservation law.
    pub balances: Vec<Balance>,
    /// The mesh and the steps, if anything was solved numerically.
    pub discretisation: Option<Discretisation>,
    /// The network that gives the states, on the pinn route.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network: Option<Network>,
    /// How many starts the search made.
    pub starts: usize,
    /// Other minima that fit about as well.
    pub rivals: Vec<Rival>,
    /// What must be known before the estimates are used.
    pub warnings: Vec<String>,
    /// What is good to know.
    pub notes: Vec<String>,
}

impl Summary {
    pub(crate) fn converged(method: &str) -> Summary {
        Summary { status: "converged".into(), method: method.into(), fits: true, ..Summary::default() }
    }

    /// The estimate of an unknown.
    pub fn unknown(&self, name: &str) -> Option<&Estimate> {
        self.unknowns.get(name)
    }

    /// The text of `result.json`.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).unwrap_or_default()
    }

    /// The names of the unknowns that the data do not determine.
    pub(crate) fn undetermined(&self) -> Vec<&String> {
        self.unknowns.iter().filter(|own| !own.1.determined).map(|own| own.0).collect()
    }
}

//! Checks the levels, chooses the engine for each, and sums up what was learned.

use std::sync::Arc;

use approx::dense;
use serde::{Deserialize, Serialize};

use crate::account::{Engine, Level, Validation};
use crate::network;
use crate::process::{Effort, MOST_OBSERVATIONS, Task, fit_level};
use crate::samples::{Map, Points, Samples, extent, map_points, root_mean_square, spread};
use crate::surrogate::{Prediction, Surrogate};
use crate::{Error, Settings};

/// The most inputs that vary.
pub const MOST_INPUTS: usize = 200;
/// The most levels of fidelity.
pub const MOST_LEVELS: usize = 10;
/// Numbers beyond this, or ranges below its inverse, have variances that a double cannot hold.
const LARGEST_NUMBER: f64 = 1e100;

/// A fitted surrogate of the top level.
#[derive(Debug, Serialize, Deserialize)]
#[serde(try_from = "Saved")]
pub struct Regressor {
    /// The inputs that vary, which are the only ones that the surrogate reads.
    inputs: Vec<usize>,
    pub(crate) surrogate: Surrogate,
}

/// A regressor as it is stored, without its factorisations.
#[derive(Deserialize)]
struct Saved {
    inputs: Vec<usize>,
    surrogate: Surrogate,
}

impl TryFrom<Saved> for Regressor {
    type Error = &'static str;

    fn try_from(Saved { inputs, mut surrogate }: Saved) -> Result<Self, Self::Error> {
        surrogate.restore().ok_or("the model's covariance cannot be factorised")?;
        Ok(Self { inputs, surrogate })
    }
}

/// What a fit found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Account {
    /// The levels that were fitted, lowest first. One whose values are all equal is left out.
    pub levels: Vec<Level>,
    /// The share of the top level's variance that a straight line in the inputs and the level below explains.
    pub linearity: Option<f64>,
    /// Why each engine was chosen, in sentences.
    pub reasons: Vec<String>,
}

impl Account {
    /// The level that is predicted.
    pub fn top(&self) -> &Level {
        &self.levels[self.levels.len() - 1]
    }
}

impl Regressor {
    pub(crate) fn varying(&self, points: &Points) -> Points {
        self.inputs.iter().map(|&input| points[input].clone()).collect()
    }

    /// Predicts at `points`, which have a column for every input of the fit.
    pub fn predict(&self, points: &Points) -> Prediction {
        self.surrogate.predict(&self.varying(points))
    }

    /// The mean alone, which often costs much less.
    pub fn mean(&self, points: &Points) -> Vec<f64> {
        if points[0].is_empty() { Vec::new() } else { self.surrogate.mean(&self.varying(points)) }
    }

    /// The mean in an ONNX graph, if the top level is a network.
    pub fn export(&self, graph: &mut onnx::Graph, points: onnx::Value) -> Option<onnx::Value> {
        let Surrogate::Network(ensemble) = &self.surrogate else { return None };
        let varying = graph.columns(points, &self.inputs);
        Some(ensemble.export(graph, varying))
    }

    /// The fitted mean of the level below the top, if there is one.
    pub fn predict_below(&self, points: &Points) -> Option<Vec<f64>> {
        self.surrogate.mean_below(&self.varying(points))
    }
}

/// Fits the last of `levels` with the help of the others, which come cheapest first.
pub fn regress(levels: &[Samples], settings: &Settings) -> Result<(Regressor, Account), Error> {
    fit(levels, settings, false)
}

/// With `labels` the values are ±1, and a Gaussian process at the top models their probit.
pub(crate) fn fit(levels: &[Samples], settings: &Settings, labels: bool) -> Result<(Regressor, Account), Error> {
    settings.network.check()?;
    let (inputs, ranges) = check(levels)?;
    let top = levels.len() - 1;
    let tables: Vec<usize> = (0..=top).filter(|&table| table == top || spread(&levels[table].values) > 0.0).collect();
    let restricted = tables.iter().map(|&table| restrict(&levels[table], &inputs));
    let (data, orders): (Vec<Samples>, Vec<Vec<usize>>) =
        restricted.map(|own| own.distinct_shuffled(settings.seed)).unzip();
    if data[data.len() - 1].rows() < 2 {
        let reason = "it has fewer than two distinct rows; add at least one more".into();
        return Err(Error::Data { level: Some(top), reason });
    }
    let task = Task { ranges: &ranges, labels, effort: Effort::Support, seed: settings.seed };
    let mut reasons = Vec::new();
    let mut stack = match settings.engine {
        Some(Engine::Network) => Stack::of_networks(&data, &task, settings)?,
        Some(Engine::Gp) => Stack::default(),
        None => choose(&data, &task, settings, &mut reasons)?,
    };
    stack = stack.extended(&data, &task, Effort::Final)?;
    let (surrogate, mut levels) = (stack.surrogate.ok_or(Error::Failed)?, stack.levels);
    for (level, (table, order)) in levels.iter_mut().zip(tables.into_iter().zip(orders)) {
        level.table = table;
        level.surprises.iter_mut().for_each(|(row, _)| *row = order[*row]);
    }
    let linearity = linearity(&surrogate, &data, &ranges);
    Ok((Regressor { inputs, surrogate }, Account { levels, linearity, reasons }))
}

/// The inputs that vary, and their ranges.
fn check(levels: &[Samples]) -> Result<(Vec<usize>, Vec<[f64; 2]>), Error> {
    let refuse = |level: Option<usize>, reason: String| Err(Error::Data { level, reason });
    if !(1..=MOST_LEVELS).contains(&levels.len()) {
        return refuse(None, format!("there are {} tables; give 1 to {MOST_LEVELS}", levels.len()));
    }
    let columns = levels[0].points.len();
    for (level, Samples { points, values, sd, slopes }) in levels.iter().enumerate() {
        let mut lengths = points.iter().map(Vec::len).chain(slopes.iter().map(|(_, column)| column.len()));
        let fits = points.len() == columns && slopes.iter().all(|(input, _)| *input < columns);
        if !fits || lengths.any(|length| length != values.len()) || ![0, values.len()].contains(&sd.len()) {
            return refuse(Some(level), "its columns differ in length, or in number from the first table's".into());
        }
        if values.is_empty() {
            return refuse(Some(level), "it has no complete row; fill one in, or leave the table out".into());
        }
        let slopes = slopes.iter().flat_map(|(_, column)| column.iter().flatten());
        let mut numbers = points.iter().chain([values, sd]).flatten().chain(slopes);
        if let Some(number) = numbers.find(|number| number.is_nan() || number.abs() > LARGEST_NUMBER) {
            return refuse(
                Some(level),
                format!("it holds {number:e}; numbers must be finite and below {LARGEST_NUMBER:e}"),
            );
        }
        let [least, most] = extent(values);
        if least < most && most - least < LARGEST_NUMBER.recip() {
            return refuse(Some(level), format!("its values span only {:e}; use smaller units", most - least));
        }
    }
    let range = |input: usize| (input, extent(levels.iter().flat_map(|level| &level.points[input])));
    let varies = |(_, [least, most]): &(usize, [f64; 2])| most - least > 1e-12 * most.abs().max(LARGEST_NUMBER.recip());
    let (inputs, ranges): (Vec<_>, Vec<_>) = (0..columns).map(range).filter(varies).unzip();
    match inputs.len() {
        0 => refuse(None, "no input varies, so there is nothing to fit against; add rows at other inputs".into()),
        count if count > MOST_INPUTS => refuse(None, format!("{count} inputs vary; choose at most {MOST_INPUTS}")),
        _ => Ok((inputs, ranges)),
    }
}

fn restrict(samples: &Samples, inputs: &[usize]) -> Samples {
    let measured = samples.slopes.iter().filter(|(_, column)| column.iter().any(Option::is_some));
    let slopes = measured.filter_map(|(input, column)| Some((inputs.iter().position(|i| i == input)?, column.clone())));
    Samples {
        points: inputs.iter().map(|&input| samples.points[input].clone()).collect(),
        slopes: slopes.collect(),
        values: samples.values.clone(),
        sd: samples.sd.clone(),
    }
}

/// The surrogate of the lowest few levels.
#[derive(Default)]
struct Stack {
    surrogate: Option<Surrogate>,
    levels: Vec<Level>,
}

impl Stack {
    fn of_networks(data: &[Samples], task: &Task, settings: &Settings) -> Result<Self, Error> {
        let (ensemble, levels) = network::fit(data, task.ranges, &settings.network, task.labels, task.seed)?;
        Ok(Self { surrogate: Some(Surrogate::Network(ensemble)), levels })
    }

    /// Adds a Gaussian process for each level of `data` that is not yet there; the last gets this `effort`.
    fn extended(mut self, data: &[Samples], task: &Task, effort: Effort) -> Result<Self, Error> {
        for (level, samples) in data.iter().enumerate().skip(self.levels.len()) {
            let task = Task { effort: if level + 1 == data.len() { effort } else { task.effort }, ..*task };
            let (surrogate, account) = fit_level(samples, self.surrogate.map(Arc::new), &task).ok_or(Error::Failed)?;
            self.surrogate = Some(surrogate);
            self.levels.push(account);
        }
        Ok(self)
    }

    /// The relative error at rows that it has not seen.
    fn error(&self, held: &Samples, labels: bool) -> f64 {
        let predicted = self.surrogate.as_ref().map_or_else(Vec::new, |surrogate| surrogate.mean(&held.points));
        relative_error(&Validation { observed: held.values.clone(), predicted, held_out: true }, held, labels)
    }
}

/// The error of a validation as a share of the sd of the `held` rows; for labels, the share that is wrong.
fn relative_error(validation: &Validation, held: &Samples, labels: bool) -> f64 {
    if labels { validation.mislabelled() } else { validation.error() / Map::standardising(&held.values).scale }
}

/// Fits the levels up to the last that is too large for a Gaussian process, by whichever engine predicts held-out
/// rows better. A process sees only some of the rows, but with few inputs that is often enough.
fn choose(data: &[Samples], task: &Task, settings: &Settings, reasons: &mut Vec<String>) -> Result<Stack, Error> {
    /// In single precision a network does not get below this error.
    const BEYOND_NETWORKS: f64 = 5e-4;
    /// A network that beats the scout by this factor beats every form of process.
    const CLEAR_LEAD: f64 = 0.7;
    /// With more, the scout seldom spares the network's training, which so need not wait for it.
    const FEW_INPUTS: usize = 6;
    let is_large = |level: &usize| data[*level].observations() * 9 / 10 > MOST_OBSERVATIONS;
    let (Some(first), Some(last)) = ((0..data.len()).find(is_large), (0..data.len()).rfind(is_large)) else {
        reasons
            .push("Gaussian processes were used, since the tables are small enough for them to take exactly.".into());
        return Ok(Stack::default());
    };
    let (data, [_, held]) = (&data[..=last], network::split(&data[first]));
    let scout = || {
        Stack::default()
            .extended(&data[first..=first], task, Effort::Scout)
            .map(|stack| stack.error(&held, task.labels))
    };
    let train = || Stack::of_networks(data, task, settings);
    let (scouted, networks) =
        if task.ranges.len() > FEW_INPUTS { rayon::join(scout, || Some(train())) } else { (scout(), None) };
    let scouted = scouted?;
    let percent = |error: f64| format!("{:.3}%", 100.0 * error);
    if scouted < BEYOND_NETWORKS && first == last {
        reasons.push(format!(
            "Gaussian processes were used: part of the large table gave an error of {} on the rest.",
            percent(scouted)
        ));
        return Ok(Stack::default());
    }
    let networks = networks.unwrap_or_else(train)?;
    let learned = relative_error(&networks.levels[first].validation, &held, task.labels);
    let (errors, processes) = if learned < CLEAR_LEAD * scouted {
        ([learned, scouted], None)
    } else {
        let (processes, [_, held]) =
            (Stack::default().extended(data, task, Effort::Support)?, network::split(&data[last]));
        ([&networks, &processes].map(|stack| stack.error(&held, task.labels)), Some(processes))
    };
    let processes = processes.filter(|_| errors[1] < errors[0]);
    reasons.push(format!(
        "On held-out rows of a large table, a network had an error of {} and a Gaussian process {}, so {} used there.",
        percent(errors[0]),
        percent(errors[1]),
        if processes.is_some() { "processes were" } else { "networks were" }
    ));
    Ok(processes.unwrap_or(networks))
}

fn linearity(surrogate: &Surrogate, data: &[Samples], ranges: &[[f64; 2]]) -> Option<f64> {
    let points = data[data.len().checked_sub(2)?].head(300).points;
    let (below, top) = (surrogate.mean_below(&points)?, surrogate.mean(&points));
    let mut basis = map_points(&Map::frame(ranges), &points);
    basis.push(Map::standardising(&below).apply_all(&below));
    basis.push(vec![1.0; top.len()]);
    let scaled = Map::standardising(&top).apply_all(&top);
    (top.len() > 2 * basis.len()).then(|| 1.0 - root_mean_square(&dense::regress(&basis, &scaled).1).powi(2))
}

//! Where the next measurements would tell most.
//!
//! The model is made linear about the estimates, at many candidate measurements. They are chosen one at a time, each
//! to shrink most the product of the unknowns' variances given those before it. A function counts as one unknown,
//! with its mean variance. A combination that the data leave free starts with an sd of its own size.

mod candidates;
mod outcome;

pub use outcome::{Outlook, Suggestion};

use crate::error::{Error, listed, suggestion};
use crate::forward::{Forward, Query};
use crate::problem::{Points, Problem};
use crate::solution::Solution;
use candidates::Candidates;
use estimate::covariance::{Covariance, unit_vector};
use estimate::design::Design;
use faer::{Mat, MatRef};
use table::{Column, Table};

/// The most measurements that one call suggests.
const MOST_SUGGESTIONS: usize = 200;
/// A free unknown counts as determined once its sd is below this share of its size.
const DETERMINED: f64 = 0.25;

/// What to suggest. The defaults suit any result.
#[derive(Clone, Debug)]
pub struct Request {
    /// How many measurements.
    pub count: usize,
    /// The points to choose among; otherwise the whole domain, and the range of the inputs in the data.
    pub among: Option<Table>,
    /// Other ranges for coordinates and inputs. Equal ends hold one fixed.
    pub ranges: Vec<(String, [f64; 2])>,
    /// What can be measured, each with its error if that is not the data's; otherwise what the data observe.
    pub observe: Vec<(String, Option<f64>)>,
    /// The unknowns, derived numbers or targets that matter; otherwise all unknowns or targets.
    pub aims: Vec<String>,
    /// For `fit`, the cost of a row of each table, cheapest first; otherwise only accurate rows are suggested.
    pub costs: Vec<f64>,
    /// The seed of the candidate points.
    pub seed: u64,
}

impl Default for Request {
    fn default() -> Request {
        let (ranges, observe, aims, costs) = Default::default();
        Request { count: 5, among: None, ranges, observe, aims, costs, seed: 0 }
    }
}

impl Request {
    /// Refuses what no result could answer, and ranges of anything but `settings`.
    pub(crate) fn check(&self, settings: &[&str]) -> Result<(), Error> {
        if !(1..=MOST_SUGGESTIONS).contains(&self.count) {
            let message = format!("cannot suggest {} measurements", self.count);
            return Err(Error::input(message, format!("ask for 1 to {MOST_SUGGESTIONS}")));
        }
        if self.among.is_some() && !self.ranges.is_empty() {
            return Err(Error::input("both ranges and a table of points are given", "leave one out"));
        }
        for (name, [low, high]) in &self.ranges {
            if !settings.contains(&&name[..]) {
                return Err(unknown_name(name, "a coordinate or an input that holds numbers", settings));
            }
            if !(low <= high && (high - low).is_finite()) {
                return Err(Error::input(
                    format!("the range of `{name}` is empty"),
                    "give finite ends, the lower first",
                ));
            }
        }
        let is_bad = |value: f64| !(value > 0.0 && value.is_finite());
        match self.observe.iter().filter_map(|own| own.1).chain(self.costs.iter().copied()).find(|&own| is_bad(own)) {
            Some(bad) => Err(Error::input(format!("{bad} cannot be an error or a cost"), "give a number above 0")),
            None => Ok(()),
        }
    }

    pub(crate) fn range(&self, name: &str) -> Option<[f64; 2]> {
        self.ranges.iter().rfind(|own| own.0 == name).map(|own| own.1)
    }
}

pub(crate) fn unknown_name(name: &str, what: &str, known: &[&str]) -> Error {
    let choices =
        if known.is_empty() { "it has none".into() } else { format!("it has {}", listed(known.iter().take(30))) };
    let remedy = suggestion(name, known.iter().copied()).unwrap_or(choices);
    Error::input(format!("`{name}` is not {what} of this result"), remedy)
}

/// Values with a row of derivatives in the unknowns for each.
pub(crate) struct Linear {
    values: Vec<f64>,
    jacobian: Vec<f64>,
}

/// Something whose uncertainty matters.
struct Aim {
    name: String,
    /// A row for each of its values: derivatives in the unknowns.
    gradients: Vec<f64>,
    /// The size of a number that the data leave free.
    free_size: Option<f64>,
}

impl Problem {
    fn linear(&self, queries: &[Query], x: &[f64]) -> Result<Linear, Error> {
        if let Some(network) = &self.network {
            let (values, jacobian) = network.linearised(self, queries, x)?;
            return Ok(Linear { values, jacobian });
        }
        if let Some(kept) = &self.source.fields {
            return self.in_leading_modes(kept, queries, x).map(|(values, jacobian)| Linear { values, jacobian });
        }
        let forward = Forward::new(self, queries)?;
        let on = |forward: &Forward| forward.evaluate(&mut forward.resolutions(3e-4), true, x, true);
        let evaluation = on(&forward)
            .or_else(|failure| forward.with_linear_elements().and_then(|linear| on(&linear).ok()).ok_or(failure))
            .map_err(|failure| self.explain_failure(&failure, "at the points to choose among"))?;
        Ok(Linear { values: evaluation.values, jacobian: evaluation.jacobian })
    }
}

impl Solution {
    /// The measurements that would most shrink the uncertainty, or determine what the data leave free; best first.
    pub fn suggest(&self, request: &Request) -> Result<Suggestion, Error> {
        self.with_leading_modes()?.as_ref().unwrap_or(self).advise(request)
    }

    fn advise(&self, request: &Request) -> Result<Suggestion, Error> {
        let scope = &self.problem.scope;
        let numeric = scope.settings().map(|own| &own.name[..]).filter(|name| scope.labels.of(name).is_none());
        request.check(&numeric.collect::<Vec<_>>())?;
        if !request.costs.is_empty() {
            return Err(Error::input("costs are for the tables of `fit`", "leave them out"));
        }
        if self.fitted.recovered.is_some() {
            let message = "measurements cannot be suggested for random unknowns";
            return Err(Error::input(message, "their error bars shrink with the number of realisations"));
        }
        let Some(covariance) = &self.fitted.covariance else {
            let remedy = "state `sigma`, leave options.uncertainty out, and solve again";
            return Err(Error::input("the fit has no error bars to shrink", remedy));
        };
        let aims = self.aims(request, covariance)?;
        let advise = |request: &Request| self.choose(request, &Candidates::new(self, request)?, &aims, covariance);
        let stay_free = |own: &Suggestion| own.outlook.values().filter(|own| own.sd_after.is_none()).count();
        let mut advice = advise(request)?;
        if stay_free(&advice) > 0 && request.observe.is_empty() {
            let wider = advise(&Request { observe: self.measurable(), ..request.clone() }).ok();
            if let Some(wider) = wider.filter(|wider| stay_free(wider) < stay_free(&advice)) {
                advice = wider;
                advice.findings.insert(0, "More readings of what the data observe would leave unknowns free.".into());
            }
        }
        let free: Vec<&String> =
            advice.outlook.iter().filter(|own| own.1.sd_after.is_none()).map(|own| own.0).collect();
        advice.warnings.extend((!free.is_empty()).then(|| {
            format!("{} would still not be determined. Ask for more measurements, widen the ranges of the inputs, or give a prior.", listed(free))
        }));
        advice.warnings.extend((!self.summary.fits).then(|| "The model did not fit its data.".into()));
        advice.warnings.extend(self.summary.tables.iter().any(|table| table.correlation.is_some()).then(|| {
            "The residuals are correlated, so measurements that lie close together will tell less than is shown.".into()
        }));
        advice.warnings.extend((!self.summary.rivals.is_empty()).then(|| {
            "Another minimum fits about as well. These measurements sharpen this one, and may not rule that out.".into()
        }));
        Ok(advice)
    }

    /// The size that an unknown's change is measured against.
    fn size_of(&self, j: usize) -> f64 {
        let number = self.problem.scope.parameters.get(j).filter(|own| own.function.is_none());
        number
            .into_iter()
            .flat_map(|own| [self.fitted.values[j].abs(), own.guess.abs()])
            .find(|&size| size > 0.0)
            .unwrap_or(1.0)
    }

    fn aims(&self, request: &Request, covariance: &Covariance) -> Result<Vec<Aim>, Error> {
        let (scope, x, summary) = (&self.problem.scope, &self.fitted.values, &self.summary);
        let is_calibration = |name: &str| scope.parameters.iter().any(|own| own.name == name && own.declared.is_none());
        let unknowns = summary.unknowns.keys().filter(|name| !is_calibration(name));
        let names: Vec<&String> =
            if request.aims.is_empty() { unknowns.collect() } else { request.aims.iter().collect() };
        let aim = |name: &String| {
            let mut problem = self.problem.clone();
            let (gradients, size) = if let Some(j) = scope.parameters.iter().position(|own| own.name == *name) {
                (unit_vector(x.len(), j), self.size_of(j))
            } else if let Some(index) = scope.sought.iter().position(|own| own.name() == name) {
                let sought = &scope.sought[index];
                let (formula, points) =
                    problem.function_query(index, &self.within_mesh(sought, sought.typical_points()));
                let Linear { values, mut jacobian } = problem.linear(&[Query { formula, points: &points }], x)?;
                // A function that spans decades is judged by its logarithm.
                for (row, value) in jacobian.chunks_exact_mut(x.len()).zip(&values) {
                    let unit = sought.link().slope(*value).max(f64::MIN_POSITIVE) * (values.len() as f64).sqrt();
                    row.iter_mut().for_each(|entry| *entry /= unit);
                }
                return Ok(Aim { name: name.clone(), gradients: jacobian, free_size: None });
            } else if let Some(own) =
                problem.quantities.iter().find(|own| own.name == *name && summary.derived.contains_key(name))
            {
                let point = problem.series.first().map_or(Points::new(1), |series| series.points.select(&[0]));
                let linear = problem.linear(&[Query { formula: own.formula, points: &point }], x)?;
                (linear.jacobian, linear.values[0].abs())
            } else {
                let known: Vec<&str> =
                    summary.unknowns.keys().chain(summary.derived.keys()).map(String::as_str).collect();
                return Err(unknown_name(name, "an unknown or a derived number", &known));
            };
            Ok(Aim { name: name.clone(), free_size: (!covariance.determines(&gradients)).then_some(size), gradients })
        };
        names.into_iter().map(aim).collect()
    }

    fn choose(
        &self,
        request: &Request,
        candidates: &Candidates,
        aims: &[Aim],
        covariance: &Covariance,
    ) -> Result<Suggestion, Error> {
        let count = self.fitted.values.len();
        let free = covariance.free_changes(&(0..count).map(|j| self.size_of(j)).collect::<Vec<_>>());
        let factors: Vec<&Vec<f64>> = covariance.factors.iter().chain(&free).collect();
        let factors = Mat::from_fn(count, factors.len(), |j, k| factors[k][j]);
        let along = |rows: &[f64]| {
            let mut product = Mat::zeros(rows.len() / count, factors.ncols());
            let rows = MatRef::from_row_major_slice(rows, rows.len() / count, count);
            approx::dense::add_product(product.as_mut(), 1.0, rows, factors.as_ref());
            product
        };
        let mut design =
            Design::new(along(&candidates.gradients), aims.iter().map(|aim| along(&aim.gradients)).collect());
        let before = design.sds();
        let (chosen, gains): (Vec<usize>, Vec<f64>) =
            std::iter::from_fn(|| design.take_best(|a, b| candidates.are_alike(a, b))).take(request.count).unzip();
        let outlook = aims.iter().zip(before.into_iter().zip(design.sds())).map(|(aim, (now, after))| {
            // A function's sd is given at its median, since it is judged on the scale of its link.
            let slope = |sought: &crate::problem::Sought| Some(sought.link().slope(self.typical_value(&aim.name)?));
            let sought = self.problem.scope.sought.iter().find(|own| own.name() == aim.name);
            let unit = sought.and_then(slope).unwrap_or(1.0);
            let is_determined = aim.free_size.is_none_or(|size| after < DETERMINED * size);
            let (sd, sd_after) = (aim.free_size.is_none().then_some(unit * now), is_determined.then_some(unit * after));
            (aim.name.clone(), Outlook { sd, sd_after })
        });
        let mut columns = candidates.columns(&self.problem, &chosen);
        columns.push(("sd falls by".into(), Column::Numbers(gains)));
        Ok(Suggestion {
            table: Table::from_columns("suggestions", columns)?,
            outlook: outlook.collect(),
            findings: candidates.notes(&chosen),
            warnings: Vec::new(),
        })
    }
}

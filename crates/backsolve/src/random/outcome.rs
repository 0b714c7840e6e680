//! From a trained law to a solution: its estimates, warnings and notes.

use super::field::{FieldGrid, Functions, RandomField};
use super::figures::{Distribution, Figure};
use super::law::Law;
use super::response::Response;
use super::sampler::Sampler;
use super::study::Study;
use super::verdict::{Compared, compare, determined};
use super::{Recovered, Trained};
use crate::calibrate::table_fit;
use crate::draws::columns;
use crate::error::{Error, listed};
use crate::problem::{Problem, Role};
use crate::solution::summary::{Estimate, Summary};
use crate::solution::{Fitted, Solution};
use estimate::covariance::Covariance;
use estimate::empirical::{correlation, normal};
use rand::Rng;
use rand::seq::SliceRandom;
use report::significant;

const DRAWS: usize = 2000;
/// Predictions over a field take this many, whose mean and covariance are exact.
const FIELD_DRAWS: usize = 512;
/// The model does not fit if more than this share of a quantity's readings lie beyond its reach.
const UNREACHED: f64 = 0.05;

/// All that a solution is made from.
pub struct Outcome<'a> {
    pub problem: &'a Problem,
    pub study: &'a Study,
    pub responses: &'a [Response<'a>],
    pub start: &'a Sampler,
    pub trained: &'a Trained,
    /// The ordinary fit to the median readings, if the unknowns are all numbers; and else what was found of the functions.
    pub typical: Option<&'a Solution>,
    pub functions: Option<&'a Functions>,
}

impl Outcome<'_> {
    /// Whether another value of an unknown gives the median readings equally well.
    fn is_ambiguous(&self, j: usize) -> bool {
        let name = &self.problem.scope.parameters[j].name;
        self.typical.is_some_and(|typical| {
            let (best, mut equals) =
                (typical.fitted.values[j], typical.summary.rivals.iter().filter(|own| own.rise < 1e-2));
            equals.any(|rival| rival.values.get(name).is_none_or(|own| (own - best).abs() > 1e-2 * best.abs()))
        })
    }

    fn enter_numbers(&self, summary: &mut Summary, noise: &[Vec<f64>], determined: &[bool], random: &mut impl Rng) {
        let (problem, parameters) = (self.problem, &self.problem.scope.parameters);
        let numbers: Vec<usize> = (0..parameters.len()).filter(|&j| parameters[j].function.is_none()).collect();
        if numbers.is_empty() {
            return;
        }
        let draw = |law: &Law, noise: &[Vec<f64>]| {
            let outputs = law.outputs(noise);
            let column = |j: usize| outputs[j..].iter().step_by(outputs.len() / noise[0].len());
            numbers
                .iter()
                .map(|&j| column(j).map(|&free| self.study.links[j].value(free)).collect())
                .collect::<Vec<Vec<f64>>>()
        };
        let mut laws = Distribution::of(self.trained, |law| draw(law, noise));
        // A law that was refined with the functions held still has at least the errors that they gave it.
        if let Some(first) = self.functions.filter(|own| own.held).map(|own| &own.trained) {
            let noise = first.law.even_noise(DRAWS, random);
            for (law, mut other) in laws.iter_mut().zip(Distribution::of(first, |law| draw(law, &noise))) {
                law.figures()
                    .zip(other.figures())
                    .for_each(|(own, other)| own.sd = own.sd.map(|sd| sd.max(other.sd.unwrap_or(0.0))));
            }
        }
        for (&j, mut law) in numbers.iter().zip(laws) {
            let determined = determined[j] && !self.is_ambiguous(j);
            law.figures().for_each(|figure| figure.sd = figure.sd.filter(|_| determined));
            let (Figure { value, sd }, name, [low, high]) =
                (law.quantiles["50"], &parameters[j].name, parameters[j].range);
            let distribution = self.start.random.contains(&j).then_some(law);
            summary.notes.extend(distribution.iter().map(|law| {
                let [low, high] = ["5", "95"].map(|percent| law.quantiles[percent].show());
                format!(
                    "`{name}` is random, and its value is its median. Nine in ten draws lie between {low} and {high}."
                )
            }));
            let interval =
                value.zip(sd).map(|(value, sd)| [-1.96, 1.96].map(|by| Some((value + by * sd).clamp(low, high))));
            summary.unknowns.insert(
                name.clone(),
                Estimate { value, sd, interval, determined, distribution, ..Estimate::default() },
            );
        }
        let all = draw(&self.trained.law, noise);
        let varying = || numbers.iter().zip(&all).filter(|own| self.start.random.contains(own.0));
        for (&i, column) in varying() {
            let row =
                varying().map(|(&j, other)| (problem.scope.parameters[j].name.clone(), correlation(column, other)));
            summary.correlations.insert(parameters[i].name.clone(), row.collect());
        }
    }

    fn enter_functions(&self, summary: &mut Summary, noise: &[Vec<f64>], functions: &Functions) {
        let grids = FieldGrid::all(self.problem);
        for (index, sought) in self.problem.scope.sought.iter().enumerate() {
            let (name, determined) = (sought.name(), functions.determined[sought.coefficients.start]);
            let describe = |grid: &FieldGrid| {
                let draw = |law: &Law| grid.values(&law.draws(self.problem, noise));
                let (all, mut laws) = (draw(&self.trained.law), Distribution::of(self.trained, draw));
                laws.iter_mut().flat_map(Distribution::figures).for_each(|own| own.sd = own.sd.filter(|_| determined));
                let correlations =
                    all.iter().map(|own| all.iter().map(|other| correlation(own, other)).collect()).collect();
                let (lengths, points) = (functions.lengths[index].clone(), columns(&grid.columns));
                RandomField { stationary: functions.stationary, lengths, points, laws, correlations }
            };
            let field = grids.iter().find(|grid| grid.sought.name() == name).map(describe);
            summary.notes.extend(field.iter().map(|field| {
                let lengths = field.lengths.iter().zip(&sought.declared.of).map(|(own, of)| format!("{} in {}", own.show(), of.name));
                let middle = &field.laws[field.laws.len() / 2];
                format!(
                    "`{name}` is a random field, and its table gives its median and the band of 95% of its draws. In the middle its mean is {} and its sd {}. Its correlation length is {}.",
                    middle.mean.show(), middle.sd.show(), lengths.collect::<Vec<_>>().join(" and ")
                )
            }));
            let function = Some(functions.fits[index].clone());
            summary.unknowns.insert(name.into(), Estimate { determined, function, field, ..Estimate::default() });
        }
    }

    fn enter_tables(&self, summary: &mut Summary, compared: &[Compared]) {
        let middle = self.trained.law.middle();
        for (index, (series, own)) in self.problem.series.iter().zip(compared).enumerate() {
            let (mut fit, Compared { model, beyond, .. }) = (table_fit(series, &own.model), own);
            if let Some(channel) = self.study.channels().find(|own| own.series == index && own.error_output().is_some())
            {
                fit.sigma = Some(channel.error(0, 0.0, &middle)[0]);
            }
            summary.tables.push(fit);
            let percent = |count: usize| significant(100.0 * count as f64 / model.len() as f64, 2);
            let what = series.subject();
            summary.fits &= *beyond as f64 <= UNREACHED * model.len() as f64 || series.role != Role::Fit;
            // Chance puts one reading in 16,000 four errors out.
            let is_chance = !self.trained.own_fits.is_empty() && *beyond <= model.len() / 2000;
            let unreached = format!("{}% of {what} lies where the model cannot reach.", percent(*beyond));
            summary.warnings.extend((*beyond > 0 && !is_chance).then_some(unreached));
            let censored = series.censoring.iter().filter(|&&side| side != 0).count();
            let hidden =
                format!("{}% of {what} lies past a detection limit, where the law is extrapolated.", percent(censored));
            summary.notes.extend((censored > 0).then_some(hidden));
        }
        summary.statistics.readings = self.study.channels().map(|channel| channel.values.len()).sum();
    }

    /// The values and the covariance from which the functions' tables are made, and draws to predict over. A random
    /// field has its own spread in those, and a fixed function its error.
    fn of_functions(&self, functions: &Functions, random: &mut impl Rng) -> (Covariance, Vec<Vec<f64>>) {
        let (parameters, law) = (&self.problem.scope.parameters, &self.trained.law);
        let is_fixed = |j: usize| parameters[j].function.is_some() && !law.random().contains(&j);
        let of_fixed = |own: &Vec<f64>| own.iter().enumerate().map(|(j, by)| by * f64::from(is_fixed(j))).collect();
        let mut factors: Vec<Vec<f64>> = functions.factors.iter().map(of_fixed).collect();
        factors.retain(|own| own.iter().any(|&by| by != 0.0));
        let count = FIELD_DRAWS.max(4 * law.random().len());
        let mut draws = law.draws(self.problem, &law.even_noise(count, random));
        for pair in draws.chunks_mut(2) {
            for factor in &factors {
                let weight = normal(random);
                for (draw, side) in pair.iter_mut().zip([weight, -weight]) {
                    draw.iter_mut().zip(factor).for_each(|(own, by)| *own += side * by);
                }
            }
        }
        if let Law::Mixture(mixture) = &functions.trained.law {
            for column in mixture.factors() {
                let mut factor = vec![0.0; parameters.len()];
                mixture.random.iter().zip(column).for_each(|(&j, by)| factor[j] = by);
                factors.push(factor);
            }
        }
        (Covariance::from_factors(parameters.len(), factors), draws)
    }

    pub fn conclude(&self, random: &mut impl Rng) -> Result<Solution, Error> {
        let Outcome { problem, study, responses, start, trained, .. } = *self;
        let noise = trained.law.even_noise(DRAWS, random);
        let outputs = trained.law.outputs(&noise);
        let points: Vec<&[f64]> =
            outputs.chunks_exact(start.origins.len()).map(|own| &own[..study.links.len()]).collect();
        let mut summary = Summary {
            notes: problem.notes(),
            warnings: problem.warnings.clone(),
            starts: self.typical.map_or(1, |typical| typical.summary.starts),
            fits: trained.fits,
            ..Summary::converged("solver")
        };
        let determined =
            self.functions.map_or_else(|| determined(responses, study, start, &points), |own| own.determined.clone());
        self.enter_numbers(&mut summary, &noise, &determined, random);
        self.functions.into_iter().for_each(|functions| self.enter_functions(&mut summary, &noise, functions));
        let loose = summary.undetermined();
        if !loose.is_empty() {
            summary.warnings.push(format!(
                "The observations cannot determine {}: other laws reproduce them as well, and this is one of them. Read more quantities of each realisation, narrow the ranges, or fix an unknown.",
                listed(loose)
            ));
        }
        let misfit = "No law that was found reproduces the observations: check the model, the ranges and `sigma`.";
        summary.warnings.extend((!trained.fits).then(|| misfit.into()));
        let unfitted: Vec<Response> =
            study.unfitted.iter().map(|own| Response::new(problem, own)).collect::<Result<_, _>>()?;
        let all: Vec<&Response> = responses.iter().chain(&unfitted).collect();
        let compared = compare(problem, &all, (start, trained), &outputs, random);
        self.enter_tables(&mut summary, &compared);
        summary.notes.push(trained.account.clone());
        let middle = trained.law.middle();
        let value = |(j, own): (usize, &crate::problem::Parameter)| {
            summary.unknown(&own.name).and_then(|own| own.value).unwrap_or(study.links[j].value(middle[j]))
        };
        let values = problem.scope.parameters.iter().enumerate().map(value).collect();
        let (covariance, draws) = self.functions.map(|own| self.of_functions(own, random)).unzip();
        let draws = draws.unwrap_or_else(|| {
            // Any part of them must stand for the law, and show no lattice in a plot.
            let mut draws = trained.law.draws(problem, &noise);
            draws.shuffle(random);
            draws
        });
        let (series, simulated) = compared.into_iter().map(|own| (own.model, own.simulated)).unzip();
        let recovered = Recovered { law: trained.law.clone(), simulated, own_fits: !trained.own_fits.is_empty() };
        let fitted = Fitted { values, covariance, series, network: None, draws, recovered: Some(recovered) };
        Ok(Solution { problem: problem.clone(), summary, fitted })
    }
}

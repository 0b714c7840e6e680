//! Which way a study is fitted, or why it cannot be.

use super::descent::Recipe;
use super::study::{Channel, LEAST_COHORT, Noise, Study};
use crate::error::{Error, listed};
use crate::problem::{Form, Problem, Uncertainty};

/// Noisy studies of fewer realisations go to the marginal likelihood, which wastes none of their information.
const SMALL_STUDY: usize = 1000;
/// So do any number of single readings whose error is above this share of their spread, where matching would be free
/// to invent detail.
const HEAVY_NOISE: f64 = 0.1;
/// The cost of matching grows with the square of the readings of one realisation, and that of a field with the cube.
const MOST_CHANNELS: [usize; 2] = [24, 400];
/// With more random numbers the model cannot be interpolated, and the likelihood takes fewer solves than matching.
const MOST_MATCHED: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    Matching,
    Likelihood,
    Field,
}

impl Problem {
    pub(super) fn random_parameters(&self) -> Vec<usize> {
        let is_random = |own: &crate::problem::Parameter| match (own.function, &own.declared) {
            (Some(index), _) => self.scope.sought[index].declared.random,
            (_, Some(name)) => self.spec.unknowns.iter().any(|own| own.random && own.name.name == name.name),
            _ => false,
        };
        (0..self.scope.parameters.len()).filter(|&j| is_random(&self.scope.parameters[j])).collect()
    }

    fn check_random_options(&self) -> Result<(), Error> {
        let options = &self.spec.options;
        if self.takes_network() {
            let message = "random unknowns need the solver, and cannot take the pinn route";
            return Err(Error::input(message, "give all conditions, and leave options.method out"));
        }
        for own in &self.spec.unknowns {
            let refuse = |message: &str, remedy: &str| Err(own.name.origin.error(&self.source, message, remedy));
            if own.random && own.prior.is_some() {
                return refuse(
                    "a random unknown takes no prior: its law is what is sought",
                    "remove `prior`, or `random`",
                );
            }
            if own.form == Form::Network || own.edges > Some(0) {
                return refuse(
                    "with random unknowns, a function has neither steps nor the network form",
                    "remove `edges` and `form`",
                );
            }
        }
        if !matches!(options.uncertainty, Uncertainty::Auto | Uncertainty::None) {
            return Err(Error::input(
                "random unknowns get their error bars from a bootstrap",
                "remove options.uncertainty",
            ));
        }
        if options.training.settings.optimiser == pinn::Optimiser::Lbfgs {
            return Err(Error::input(
                "a sampler is trained by \"lm\" or \"adam\"",
                "change or remove options.optimizer",
            ));
        }
        Ok(())
    }

    /// The study and its route, once it is clear that it can be fitted.
    pub(super) fn study(&self) -> Result<(Study, Route), Error> {
        self.check_random_options()?;
        let has_field = self.scope.sought.iter().any(|sought| sought.declared.random);
        let random = if has_field { 1 } else { self.random_parameters().len() };
        let (study, has_recipe) = (Study::new(self, random)?, Recipe::of(self).is_some());
        let widest = study.cohorts.iter().map(|own| own.channels.len()).max().unwrap_or(0);
        if !self.scope.sought.is_empty() {
            if let Some(series) = self.series.iter().find(|own| own.is_censored()) {
                let message = "detection limits cannot be joined with both random unknowns and unknown functions";
                return Err(series.origin.error(
                    &self.source,
                    message,
                    "give values, or write the function as a formula of numbers",
                ));
            }
            if widest > MOST_CHANNELS[1] {
                let message =
                    format!("a realisation has {widest} readings, and with functions the most is {}", MOST_CHANNELS[1]);
                return Err(Error::input(message, "thin them out with `where`"));
            }
        }
        if has_field {
            let message = "a random field is fitted by the mean and the covariance of its readings";
            return match has_recipe {
                true => Err(Error::input(message, "remove options.distance and options.optimizer")),
                false => Ok((study, Route::Field)),
            };
        }
        let has_errors = study.channels().all(|channel| !matches!(channel.noise, Noise::Absent));
        let ragged = widest > MOST_CHANNELS[0] || study.cohorts.iter().any(|own| own.size < LEAST_COHORT);
        if !ragged {
            let is_blurred = |own: &Channel| {
                own.error_output().is_none() && own.error(0, own.values[0], &[])[0] > HEAVY_NOISE * own.spread
            };
            let pays = study.realisations() < SMALL_STUDY
                || random > MOST_MATCHED
                || (widest == 1 && study.channels().any(is_blurred));
            let by_likelihood = has_errors && pays && !has_recipe && !study.exact;
            return Ok((study, if by_likelihood { Route::Likelihood } else { Route::Matching }));
        }
        if has_recipe || study.exact || !(has_errors || study.cohorts.iter().all(|own| own.channels.len() >= random)) {
            return Err(Error::input(
                format!(
                    "comparing laws needs {LEAST_COHORT} or more realisations observed alike, with at most {} readings each",
                    MOST_CHANNELS[0]
                ),
                "other studies are fitted by their likelihood: state `sigma`, and leave options.distance and options.optimizer out. Rows of one realisation share a value in a `sample` column",
            ));
        }
        Ok((study, Route::Likelihood))
    }

    /// What `check` says of the random unknowns.
    pub(crate) fn describe_study(&self) -> Result<String, Error> {
        let (study, route) = self.study()?;
        let names = listed(self.spec.unknowns.iter().filter(|own| own.random).map(|own| &own.name.name));
        let route = match route {
            Route::Matching => "comparing simulated with observed laws",
            Route::Likelihood => "their marginal likelihood",
            Route::Field => "the mean and the covariance of their readings",
        };
        Ok(format!("The law of {names} will be found from {} realisations, by {route}.\n", study.realisations()))
    }
}

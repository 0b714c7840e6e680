//! Gauss-Newton in the space of the data, in turn with the choice of the priors, the errors and the mesh.
//!
//! While the misfit is far above the errors, they count as wider, so that no step trusts the linear model too far.

use super::layout::Layout;
use super::response::{Linearisation, MOST_PLAIN};
use crate::Progress;
use crate::calibrate::objective::misfits;
use crate::calibrate::readings::Readings;
use crate::error::Error;
use crate::forward::Forward;
use estimate::linear::{dot, orthonormal_rest};
use estimate::noise::{self, Level};
use estimate::smoothness::Selection;
use estimate::spectral::{Posterior, Response, Step};
use faer::{ColRef, Mat, MatRef};
use pde::{Failure, Resolution, Visited};

/// One step aims to shrink the residuals by at most this factor.
const STEEPEST: f64 = 12.0;
/// Unstated errors stop at this share of their readings' spread, since no field is known more closely.
const LEAST_NOISE: f64 = 3e-4;
const USUAL_NOISE: f64 = 0.03;
const MOST_ITERATIONS: usize = 60;
/// After so many steps the priors and the errors stand, lest they take turns for ever.
const LAST_CHOICE: usize = 25;
const MOST_CLIMBS: usize = 4;

/// What a fit carries from one representation to the next.
#[derive(Clone)]
pub struct Fit {
    pub numbers: Vec<f64>,
    pub weights: Vec<f64>,
    /// The prior of each piece.
    pub selections: Vec<Selection>,
    pub sigmas: Vec<f64>,
    /// The estimated error of each group whose error is not stated.
    pub levels: Vec<Option<Level>>,
    /// What a finer discretisation adds to each of the model's values.
    pub defects: Vec<f64>,
    /// A function's level that the readings leave free. It stands still, since where two unknowns share a scale the
    /// priors alone would draw them along that ridge for ever.
    pub held: Option<usize>,
}

/// The model at a fit, linearised.
pub struct Point {
    pub values: Vec<f64>,
    /// The readings' residuals.
    pub residuals: Vec<f64>,
    /// Those or their combinations, then the rows of the numbers' priors.
    pub response: Response,
    /// With many readings. The last column is whatever the others leave of the residuals.
    pub combinations: Option<Mat<f64>>,
}

pub struct Descent<'a> {
    pub readings: &'a Readings<'a>,
    pub forward: &'a Forward,
    pub layout: &'a Layout,
    pub resolutions: Vec<Resolution>,
    pub fit: Fit,
    pub visited: Visited,
}

impl Point {
    /// How many rows of the response are of readings.
    pub fn rows(&self) -> usize {
        self.combinations.as_ref().map_or(self.residuals.len(), Mat::ncols)
    }

    /// Sets the response's residuals from the readings'.
    pub fn combine(&mut self) {
        let own = self
            .combinations
            .as_ref()
            .map_or(self.residuals.clone(), |own| approx::dense::apply(own.transpose(), &self.residuals));
        self.response.residuals[..own.len()].copy_from_slice(&own);
    }

    fn widen_errors(&mut self, factor: f64) {
        self.response.scale(self.rows(), 1.0 / factor);
        self.residuals.iter_mut().for_each(|residual| *residual /= factor);
    }
}

impl<'a> Descent<'a> {
    pub fn new(
        readings: &'a Readings<'a>,
        forward: &'a Forward,
        layout: &'a Layout,
        resolutions: Vec<Resolution>,
        fit: Fit,
    ) -> Self {
        Descent { readings, forward, layout, resolutions, fit, visited: Visited::default() }
    }

    pub fn parameters(&self) -> Vec<f64> {
        self.layout.parameters(&self.fit.numbers, &self.fit.weights)
    }

    pub fn variances(&self) -> Vec<f64> {
        self.layout.variances(self.fit.selections.iter().map(|selection| &selection.choices[0].0))
    }

    pub fn failed(&self, failure: Failure) -> Error {
        self.readings.problem.explain_failure(&failure, "while fitting the fields")
    }

    /// Adapts the mesh and the steps to the present fit.
    pub fn adapt(&mut self) -> Result<(), Error> {
        let parameters = self.parameters();
        let evaluation =
            self.forward.evaluate(&mut self.resolutions, true, &parameters, false).map_err(|own| self.failed(own))?;
        self.visited = evaluation.visited;
        Ok(())
    }

    /// Each reading's residual, and that residual's slope in the model's value.
    pub fn misfits(&self, values: &[f64]) -> (Vec<f64>, Vec<f64>) {
        let corrected = |row: usize| values[row] + self.fit.defects[row];
        misfits(self.readings, corrected, &self.fit.sigmas).map(<(f64, f64)>::from).unzip()
    }

    /// The response at a solved point. Earlier `combinations` of the readings serve again if they are given.
    pub fn linearise(
        &self,
        at: Linearisation,
        numbers: &[f64],
        combinations: Option<MatRef<f64>>,
    ) -> Result<Point, Failure> {
        let ((residuals, factors), priors) = (self.misfits(&at.values), self.readings.priors(numbers));
        let found = match combinations {
            Some(own) => Some(own.subcols(0, own.ncols() - 1).to_owned()),
            None if residuals.len() > MOST_PLAIN => {
                // The prior may yet turn out rougher, so its high modes get a hearing.
                let mut variances = self.variances();
                for piece in &self.layout.pieces {
                    let own = &mut variances[piece.block.range.clone()];
                    let (total, count) = (own.iter().sum::<f64>(), own.len() as f64);
                    own.iter_mut().for_each(|variance| *variance += 1e-3 * total / count);
                }
                Some(at.combinations(&factors, &variances, self.readings.problem.spec.options.seed)?)
            }
            None => None,
        };
        // With the rest of the residuals among them, the gradient is exact and so is the minimum.
        let combinations = found.map(|own| {
            let mut rest = orthonormal_rest(own.as_ref(), ColRef::from_slice(&residuals).as_mat(), 1e-12);
            rest.resize_with(residuals.len(), 1, |_, _| 0.0);
            faer::concat![[own, rest]]
        });
        let mut slopes = at.slopes(&factors, combinations.as_ref().map(Mat::as_ref), priors.residuals.len())?;
        let rows = slopes.ncols() - priors.residuals.len();
        slopes.submatrix_mut(0, rows, numbers.len(), priors.residuals.len()).copy_from(priors.matrix().transpose());
        let response =
            Response { residuals: [vec![0.0; rows], priors.residuals].concat(), slopes, numbers: numbers.len() };
        let mut point = Point { values: at.values, residuals, response, combinations };
        point.combine();
        Ok(point)
    }

    pub fn here(&self, combinations: Option<MatRef<f64>>) -> Result<Point, Error> {
        let parameters = self.parameters();
        let at = Linearisation::new(self.forward, self.layout, &self.resolutions, &parameters);
        at.and_then(|at| self.linearise(at, &self.fit.numbers, combinations)).map_err(|failure| self.failed(failure))
    }

    pub fn posterior(&self, point: &Point, variances: Vec<f64>) -> Result<Posterior, Error> {
        Posterior::new(&point.response, variances).ok_or_else(|| {
            Error::convergence(
                "the model has no finite derivatives in its fields",
                "give the fields ranges that keep it solvable",
            )
        })
    }

    /// Descends to the minimum, or until `outgrown` says that the functions need another representation.
    pub fn settle(
        &mut self,
        outgrown: &mut dyn FnMut(&Self, &Point, &Posterior) -> bool,
        progress: Progress,
    ) -> Result<Option<Point>, Error> {
        let mut point = self.here(None)?;
        let (enough, mut climbs, mut gain) = (0.5 + 2e-3 * point.rows() as f64, 0, f64::INFINITY);
        let (mut is_kernel_settled, mut last_widening) = (false, f64::INFINITY);
        for iteration in 0..MOST_ITERATIONS {
            let rms = (dot(&point.residuals, &point.residuals) / point.residuals.len() as f64).sqrt();
            progress(&format!("fitting the fields: step {}, misfit {}", iteration + 1, report::significant(rms, 3)));
            let is_near = rms < STEEPEST && (climbs == 0 || gain < 0.3 * point.rows() as f64);
            let may_climb = climbs < MOST_CLIMBS && !is_kernel_settled && (is_near || iteration % 6 == 5);
            let (widening, change) = match iteration < LAST_CHOICE {
                true => self.choose_priors(&mut point, rms, may_climb),
                false => (self.temper(&mut point, rms), 0.0),
            };
            let posterior = self.posterior(&point, self.variances())?;
            if may_climb {
                (climbs, is_kernel_settled) = (climbs + 1, change < 0.3 || gain < 10.0 * enough);
                if outgrown(self, &point, &posterior) {
                    return Ok(None);
                }
            }
            if rms < STEEPEST && iteration > 0 && self.layout.numbers > 1 && self.fit.held.is_none() {
                self.fit.held = self.loose_level(&point, &posterior)?;
            }
            let step = self.step(&point, &posterior);
            let before =
                dot(&point.response.residuals, &point.response.residuals) + posterior.penalty(&self.fit.weights);
            gain = before - step.sum;
            let is_steady =
                (widening / std::mem::replace(&mut last_widening, widening) - 1.0).abs() < 0.05 || widening == 1.0;
            let has_new_errors = is_steady
                && gain < 30.0 * enough
                && iteration < LAST_CHOICE
                && self.estimate_errors(&point, &posterior, widening);
            if is_steady && gain < enough && !has_new_errors && (climbs > 0 || iteration >= LAST_CHOICE) {
                return Ok(Some(point));
            }
            let combinations = point.combinations.as_ref().filter(|_| !may_climb && widening == 1.0).map(Mat::as_ref);
            match (!has_new_errors).then(|| self.search(&step, (&posterior, widening), before, combinations)).flatten()
            {
                Some(next) => point = next,
                None if has_new_errors => point = self.here(combinations)?,
                None if gain < 0.1 * before => return Ok(Some(point)),
                None => break,
            }
        }
        match gain < 30.0 * enough {
            true => Ok(Some(point)),
            false => Err(Error::convergence(
                "the fit of the fields did not converge",
                "give them ranges that keep the model solvable, better guesses, or the errors of the readings",
            )),
        }
    }

    fn loose_level(&self, point: &Point, posterior: &Posterior) -> Result<Option<usize>, Error> {
        let loose = self.loose_numbers(point, &self.covariance(point, posterior))?;
        Ok(self.readings.problem.scope.sought.iter().map(|own| own.coefficients.start).find(|&level| loose[level]))
    }

    /// Widens the errors while the misfit is far above them, and returns the factor.
    fn temper(&self, point: &mut Point, rms: f64) -> f64 {
        let widening = (rms / STEEPEST).max(1.0);
        point.widen_errors(widening);
        widening
    }

    /// Chooses each prior given the others, with the common level of the errors if none is stated. Returns the factor by
    /// which the errors count as wider for this step, and how much any prior has changed.
    fn choose_priors(&mut self, point: &mut Point, rms: f64, may_climb: bool) -> (f64, f64) {
        let (groups, mut widening, mut change) = (&self.readings.groups, self.temper(point, rms), 0.0_f64);
        let is_unstated = groups.iter().all(|group| !group.series.sigma.is_stated());
        let least = groups
            .iter()
            .map(|group| LEAST_NOISE * group.scale / self.fit.sigmas[group.rows.start])
            .fold(rms / STEEPEST, f64::max);
        let likeliest = USUAL_NOISE * groups[0].scale / self.fit.sigmas[0];
        for (index, piece) in self.layout.pieces.iter().enumerate() {
            // The last combination is chosen by the data, so it cannot speak for the prior.
            let last = point.rows() - 1;
            let kept = point
                .combinations
                .is_some()
                .then(|| (point.response.slopes.col(last).to_owned(), point.response.residuals[last]));
            point.response.slopes.col_mut(last).iter_mut().filter(|_| kept.is_some()).for_each(|slope| *slope = 0.0);
            let readings = (point.residuals.len() + point.response.residuals.len() - point.rows()) as f64;
            let marginal = piece.block.marginal(&point.response, &self.fit.weights, &self.variances(), readings);
            kept.inspect(|kept| point.response.slopes.col_mut(last).copy_from(&kept.0));
            let Some(marginal) = marginal else { continue };
            let old = &self.fit.selections[index].choices[0].0;
            let noise =
                if is_unstated && index == 0 { [least / widening, likeliest / widening, 1e3] } else { [1.0; 3] };
            let selection = marginal.select(&old.kernel, noise, may_climb);
            change = change.max(selection.change_from(old));
            point.widen_errors(selection.typical_noise);
            widening *= selection.typical_noise;
            if may_climb || self.fit.selections[index].choices.len() <= 2 {
                self.fit.selections[index] = selection;
            } else {
                self.fit.selections[index].rescale(selection.choices[0].0.amplitude);
            }
        }
        if is_unstated {
            self.fit.sigmas.iter_mut().for_each(|sigma| *sigma *= widening);
            widening = 1.0;
        }
        (widening, change)
    }

    /// A number moves at most nine tenths of the way to a bound, and is held to about its own size.
    pub fn step(&self, point: &Point, posterior: &Posterior) -> Step {
        let each = self.readings.problem.scope.parameters.iter().zip(&self.fit.numbers);
        let inside = |(own, &x): (&crate::problem::Parameter, &f64)| {
            let size = if own.function.is_some() { 2.0 } else { x.abs().max(own.guess.abs()) };
            (
                own.range.map(|end| if end.is_finite() { end + 0.1 * (x - end) } else { end }),
                if size > 0.0 { size.powi(-2) } else { 0.0 },
            )
        };
        let (mut bounds, damping): (Vec<[f64; 2]>, Vec<f64>) = each.map(inside).unzip();
        self.fit.held.iter().for_each(|&j| bounds[j] = [self.fit.numbers[j]; 2]);
        posterior.step(&point.response, &self.fit.weights, &self.fit.numbers, &bounds, &damping)
    }

    /// The numbers and the weights after a share of a step.
    pub fn moved(&self, step: &Step, share: f64) -> (Vec<f64>, Vec<f64>) {
        let numbers = self.fit.numbers.iter().zip(&step.numbers).map(|(x, step)| x + share * step).collect();
        (numbers, self.fit.weights.iter().zip(&step.weights).map(|(old, new)| old + share * (new - old)).collect())
    }

    /// Halves a step until it lowers the sum of squares, and moves there.
    fn search(
        &mut self,
        step: &Step,
        (posterior, widening): (&Posterior, f64),
        before: f64,
        combinations: Option<MatRef<f64>>,
    ) -> Option<Point> {
        for share in (0..8).map(|halvings| 0.5_f64.powi(halvings)).take_while(|_| !halt::requested()) {
            let (numbers, weights) = self.moved(step, share);
            let parameters = self.layout.parameters(&numbers, &weights);
            let Ok(at) = Linearisation::new(self.forward, self.layout, &self.resolutions, &parameters) else {
                continue;
            };
            let residuals = self.misfits(&at.values).0;
            let sum =
                dot(&residuals, &residuals) / (widening * widening) + self.readings.priors(&numbers).sum_of_squares();
            if sum + posterior.penalty(&weights) < before - 0.1 * share * (before - step.sum)
                && let Ok(point) = self.linearise(at, &numbers, combinations)
            {
                (self.fit.numbers, self.fit.weights) = (numbers, weights);
                return Some(point);
            }
        }
        None
    }

    /// Sets each group's error by its residuals: an unstated one, and a stated one that they clearly exceed. True if
    /// any has changed by more than a fit should ignore.
    pub fn estimate_errors(&mut self, point: &Point, posterior: &Posterior, widening: f64) -> bool {
        let (size, rows, mut has_changed) = (point.response.residuals.len(), point.residuals.len(), false);
        let mut columns = Mat::identity(size, rows);
        point.combinations.iter().for_each(|own| columns.subrows_mut(0, own.ncols()).copy_from(own.transpose()));
        columns.subrows_mut(point.rows(), size - point.rows()).fill(0.0);
        let left = posterior.unexplained(columns.as_ref());
        let freedom = |row: usize| 1.0 - columns.col(row).squared_norm_l2() + left[row];
        let is_common = self.readings.groups.len() == 1;
        for (group, level) in self.readings.groups.iter().zip(&mut self.fit.levels) {
            let own = group.rows.clone();
            let freedom = (own.clone().map(freedom).sum::<f64>()
                - (self.layout.numbers * own.len()) as f64 / rows as f64)
                .max(0.5);
            let sum = dot(&point.residuals[own.clone()], &point.residuals[own.clone()]);
            let (implied, sigmas) = ((sum / freedom).sqrt() * widening, &mut self.fit.sigmas[own.clone()]);
            let wanted: Vec<f64> = match self.readings.problem.sigmas(&group.series.sigma, &point.values[own]) {
                None if is_common || freedom < 2.0 => sigmas.to_vec(),
                None => vec![(sigmas[0] * implied).max(LEAST_NOISE * group.scale); sigmas.len()],
                Some(stated) => {
                    let excess = implied * sigmas[0] / stated[0];
                    let is_doubted =
                        freedom > 2.0 && noise::chance_of_misfit(excess * excess * freedom, freedom) < 1e-3;
                    stated.iter().map(|sigma| sigma * if is_doubted { excess } else { 1.0 }).collect()
                }
            };
            if wanted.iter().zip(&*sigmas).any(|(new, old)| (new / old).ln().abs() > 0.15)
                && wanted.iter().all(|own| own.is_normal())
            {
                sigmas.copy_from_slice(&wanted);
                has_changed = true;
            }
            *level = (!group.series.sigma.is_stated()).then_some(Level { sigma: sigmas[0], freedom: freedom.max(2.0) });
        }
        has_changed
    }
}

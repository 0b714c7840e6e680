//! From the last fit to the result. The fields become known functions with an sd, and the numbers go through the
//! usual error bars and verdicts with the fields integrated out.

use super::Kept;
use super::descent::{Descent, Point};
use super::spread::Grid;
use crate::Progress;
use crate::calibrate::readings::Readings;
use crate::calibrate::{Evidence, conclude_from, verdict};
use crate::error::Error;
use crate::problem::{Kind, Uncertainty, spread};
use crate::solution::Solution;
use crate::solution::summary::{Estimate, Summary};
use estimate::covariance::Covariance;
use estimate::linear::{Linearised, triangle};
use estimate::spectral::Posterior;
use faer::Mat;

/// An unknown rests on a prior if its sd grows by most of this when that prior does.
const WIDENING: f64 = 10.0;

/// What a finer discretisation showed.
pub struct Checked {
    /// How far it moved the model, as a share of what is allowed. `None` if there is none, or it is too large to solve.
    pub defect: Option<f64>,
    /// The numbers before it was taken in.
    pub before: Vec<f64>,
}

impl Descent<'_> {
    pub fn conclude(mut self, mut point: Point, checked: Checked, progress: Progress) -> Result<Solution, Error> {
        progress("finding the uncertainty of the fields");
        let problem = self.readings.problem;
        let posterior = self.posterior(&point, self.variances())?;
        self.estimate_levels(&point, &posterior);
        let values = self.take_last_step(&mut point, &posterior)?;
        let (parameters, covariance) = (self.parameters(), self.covariance(&point, &posterior));
        let (mut representations, mut notes) = (Vec::new(), Vec::new());
        let mut variances: Vec<f64> = (0..self.layout.numbers).map(|j| covariance.entry(j, j)).collect();
        for (function, sought) in problem.scope.sought.iter().enumerate() {
            let (mut representation, grid) = (sought.representation.clone(), Grid::new(&self, function));
            if let Some(lattice) = &mut representation.lattice {
                lattice
                    .terms
                    .iter_mut()
                    .for_each(|term| term.known = Some(parameters[term.coefficients()].to_vec().into()));
                if problem.spec.options.uncertainty != Uncertainty::None {
                    let (sds, averaged) = self.averaged_spread(&point, &grid)?;
                    variances.iter_mut().zip(averaged).for_each(|(own, averaged)| *own = own.max(averaged));
                    lattice.sds = Some(sds);
                }
            }
            notes.extend(self.notes_on_maps(function, &grid));
            representations.push(representation);
        }
        let mut solved = problem.represented(representations)?;
        solved.source.fields = Some(Kept::new(&self).into());
        let narrowing: Vec<f64> = variances
            .iter()
            .enumerate()
            .map(|(j, own)| Some(covariance.entry(j, j) / own).filter(|share| *share > 0.0).map_or(1.0, f64::sqrt))
            .collect();
        let evidence = self.evidence(&point, &posterior, values, &narrowing, &checked);
        let mut solution = conclude_from(&Readings::new(&solved), evidence, None, progress)?;
        solution.summary.notes.extend(notes);
        self.judge(&point, &posterior, &self.loose_numbers(&point, &covariance)?, &mut solution.summary);
        verdict::judge_resolutions(&self.resolutions, checked.defect.unwrap_or(0.0), &mut solution.summary);
        Ok(solution)
    }

    /// Notes the levels of the errors, and leaves the errors themselves as the posterior has them.
    fn estimate_levels(&mut self, point: &Point, posterior: &Posterior) {
        let sigmas = self.fit.sigmas.clone();
        self.estimate_errors(point, posterior, 1.0);
        self.fit.sigmas = sigmas;
    }

    /// The last step is too short to need new derivatives. Returns the model's values after it.
    fn take_last_step(&mut self, point: &mut Point, posterior: &Posterior) -> Result<Vec<f64>, Error> {
        let (numbers, weights) = self.moved(&self.step(point, posterior), 1.0);
        let parameters = self.layout.parameters(&numbers, &weights);
        let sum = |values: &[f64], numbers: &[f64], weights: &[f64]| {
            let squares = self.misfits(values).0.iter().map(|residual| residual * residual).sum::<f64>();
            squares + self.readings.priors(numbers).sum_of_squares() + posterior.penalty(weights)
        };
        let after =
            self.forward.evaluate(&mut self.resolutions.clone(), false, &parameters, false).ok().map(|own| own.values);
        if let Some(values) = after
            .filter(|values| sum(values, &numbers, &weights) < sum(&point.values, &self.fit.numbers, &self.fit.weights))
        {
            let (priors, rows) = (self.readings.priors(&numbers).residuals, point.rows());
            point.response.residuals[rows..].copy_from_slice(&priors);
            (point.residuals, point.values) = (self.misfits(&values).0, values);
            (self.fit.numbers, self.fit.weights) = (numbers, weights);
            point.combine();
        }
        Ok(point.values.iter().zip(&self.fit.defects).map(|(value, defect)| value + defect).collect())
    }

    /// The problem in the numbers alone, in which the modes follow them. Each column shrinks by its `narrowing`, which
    /// gives its number the variance that it has over all priors.
    fn evidence(
        &self,
        point: &Point,
        posterior: &Posterior,
        values: Vec<f64>,
        narrowing: &[f64],
        checked: &Checked,
    ) -> Evidence {
        let (count, rows, [by_row, by_mode]) =
            (self.layout.numbers, point.rows(), posterior.following(&point.response));
        let by_reading = point
            .combinations
            .as_ref()
            .map_or_else(|| by_row.subrows(0, rows).to_owned(), |own| own * by_row.subrows(0, rows));
        let white = |mode: usize| self.fit.weights[mode] / posterior.variances()[mode].sqrt().max(1e-150);
        let modes =
            triangle(self.layout.modes, count + 1, |mode, j| if j < count { by_mode[(mode, j)] } else { white(mode) });
        let jacobian: Mat<f64> =
            faer::concat![[by_reading], [by_row.subrows(rows, by_row.nrows() - rows)], [modes.subcols(0, count)]];
        // The verdict weighs the residuals against the errors as stated, where the fit has had to widen them.
        let mut sigmas = self.fit.sigmas.clone();
        for group in self.readings.groups.iter().filter(|group| group.series.sigma.is_stated()) {
            let stated = self.readings.problem.sigmas(&group.series.sigma, &values[group.rows.clone()]);
            sigmas[group.rows.clone()]
                .iter_mut()
                .zip(stated.into_iter().flatten())
                .for_each(|(sigma, stated)| *sigma = stated);
        }
        let stated = point
            .residuals
            .iter()
            .zip(self.fit.sigmas.iter().zip(&sigmas))
            .map(|(residual, (used, stated))| residual * used / stated);
        let linearised = Linearised {
            residuals: stated
                .chain(point.response.residuals[rows..].iter().copied())
                .chain(modes.col(count).iter().copied())
                .collect(),
            jacobian: jacobian
                .row_iter()
                .flat_map(|row| row.iter().zip(narrowing).map(|(slope, share)| slope * share))
                .collect(),
        };
        Evidence {
            shifts: self
                .fit
                .numbers
                .iter()
                .zip(&checked.before)
                .map(|(now, before)| checked.defect.map_or(0.0, |_| now - before))
                .collect(),
            x: self.fit.numbers.clone(),
            levels: self.fit.levels.clone(),
            accuracy: self.resolutions.first().map_or(0.0, |own| 0.1 * own.tolerance()),
            starts: 1,
            visited: Vec::new(),
            linearised,
            values,
            sigmas,
        }
    }

    /// The covariance of the numbers with the priors of all levels widened, and those of the functions that `widen` picks.
    fn under_wider_priors(&self, point: &Point, widen: impl Fn(usize) -> bool) -> Result<Covariance, Error> {
        let mut variances = self.variances();
        for piece in self.layout.pieces.iter().filter(|piece| widen(piece.owner.0)) {
            variances[piece.block.range.clone()].iter_mut().for_each(|variance| *variance *= WIDENING * WIDENING);
        }
        let mut wider = self.posterior(point, variances)?.in_numbers(&point.response, &self.fit.weights);
        let with_priors = self.readings.problem.scope.parameters.iter().filter(|own| own.prior.is_some());
        for (row, own) in wider.jacobian.chunks_exact_mut(self.layout.numbers).skip(point.rows()).zip(with_priors) {
            row.iter_mut().filter(|_| own.function.is_some()).for_each(|slope| *slope /= WIDENING);
        }
        Ok(Covariance::new(&wider.triangle(), &vec![0.0; self.layout.numbers], 0.0))
    }

    /// Which numbers and levels rest on the priors of the functions alone.
    pub fn loose_numbers(&self, point: &Point, covariance: &Covariance) -> Result<Vec<bool>, Error> {
        let parameters = &self.readings.problem.scope.parameters;
        let has_numbers = parameters.iter().any(|own| own.function.is_none());
        let [levels, all] = [false, true]
            .map(|widen| (has_numbers || !widen).then(|| self.under_wider_priors(point, |_| widen)).transpose());
        let grows = |wider: &Covariance, j: usize, share: f64| {
            wider.entry(j, j) > (share * WIDENING).powi(2) * covariance.entry(j, j)
        };
        let (levels, all, mut loose, mut share_a_scale) = (levels?, all?, Vec::new(), false);
        for (j, own) in parameters.iter().enumerate() {
            let by_shapes = match own.function {
                None => all.iter().any(|all| grows(all, j, 0.8)),
                // A level is never told from its own function's longest waves, so those stay as they are.
                Some(function) if self.readings.problem.scope.sought.len() > 1 => {
                    grows(&self.under_wider_priors(point, |other| other != function)?, j, 0.5)
                }
                Some(_) => false,
            };
            share_a_scale |= by_shapes && own.function.is_some();
            loose.push(by_shapes || self.fit.held == Some(j) || levels.iter().any(|levels| grows(levels, j, 0.5)));
        }
        // A level that only the other functions' priors hold is their scale too.
        loose.iter_mut().zip(parameters).for_each(|(loose, own)| *loose |= share_a_scale && own.function.is_some());
        // What moves in step with a loose unknown is no better known.
        let follows =
            |j: usize, k: usize| covariance.entry(j, k).powi(2) > 0.8 * covariance.entry(j, j) * covariance.entry(k, k);
        Ok((0..loose.len()).map(|j| loose[j] || (0..loose.len()).any(|k| loose[k] && follows(j, k))).collect())
    }

    /// Describes each function, and marks what is loose.
    fn judge(&self, point: &Point, posterior: &Posterior, is_loose: &[bool], summary: &mut Summary) {
        let problem = self.readings.problem;
        let (scope, mut loose) = (&problem.scope, Vec::new());
        for (number, _) in scope.parameters.iter().zip(is_loose).filter(|own| own.0.function.is_none() && *own.1) {
            if let Some(own) = summary.unknowns.get_mut(&number.name) {
                *own = Estimate { value: own.value, ..Estimate::default() };
            }
            loose.push(number.name.clone());
        }
        for (function, sought) in scope.sought.iter().enumerate() {
            let pieces = || self.layout.pieces.iter().zip(&self.fit.selections).filter(|own| own.0.owner.0 == function);
            let resolved: f64 = pieces().map(|own| posterior.resolved(&point.response, &own.0.block).0).sum();
            let Some((Estimate { determined, function: Some(fit), .. }, (_, selection))) =
                summary.unknowns.get_mut(sought.name()).zip(pieces().next())
            else {
                continue;
            };
            *determined = !is_loose[sought.coefficients.start];
            loose.extend((!*determined).then(|| sought.name().into()));
            let term = &sought.terms()[0];
            fit.note_prior(&selection.choices[0].0);
            (fit.coefficients, fit.resolved) = (term.shape.size(), Some(resolved + 1.0));
            let visited = self.visited.of(term.first, fit.of.len());
            for (axis, argument) in fit.of.iter_mut().enumerate() {
                argument.visited = problem.coordinate_range(sought, axis).map_or(visited[axis], |range| range.1);
            }
            let statistics = &mut summary.statistics;
            statistics.rank += resolved.round() as usize;
            statistics.aic += 2.0 * resolved;
            statistics.bic += (statistics.readings as f64).ln() * resolved;
        }
        summary.warnings.extend(verdict::trade_off(&loose));
    }

    /// What each cheap map of a function turned out to be worth.
    fn notes_on_maps(&self, function: usize, grid: &Grid) -> Vec<String> {
        let (problem, sought) = (self.readings.problem, &self.readings.problem.scope.sought[function]);
        let relations = (0..sought.terms().len()).filter(|&term| matches!(sought.terms()[term].kind, Kind::Through(_)));
        let note = |(series, term): (&crate::problem::Series, usize)| {
            let [whole, rest] = [usize::MAX, term]
                .map(|without| spread(grid.values(&self.fit.weights, |own| own != without).into_iter()));
            let (share, name) = (100.0 * (1.0 - (rest / whole).powi(2)), sought.name());
            match share > 10.0 {
                true => format!(
                    "{} is a cheap map of `{name}`. Through a relation that the readings fix, it accounts for {share:.0}% of the variance of `{name}`.",
                    series.file
                ),
                false => format!(
                    "{} is given as a cheap map of `{name}`, but the readings show little relation between the two, so it has next to no effect.",
                    series.file
                ),
            }
        };
        problem.maps_of(sought).zip(relations).map(note).collect()
    }
}

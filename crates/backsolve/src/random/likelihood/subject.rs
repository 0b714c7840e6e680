//! One realisation's likelihood, ∫ p(readings | x) law(x) dx over the levels x of the random unknowns.
//!
//! The integral is taken at points about the realisation's own mode, spread by the curvature there. They stay where
//! they are while the law changes, and follow the mode while the fixed unknowns do, in which the model is then linear.

use super::normals::{Normal, size};
use crate::random::response::Response;
use crate::random::sampler::Sampler;
use crate::random::study::{Cohort, Noise};
use approx::dense::{Cholesky, Mat, dot};
use estimate::noise::censored_residual;
use rand::Rng;
use rand::seq::SliceRandom;
use std::collections::BTreeMap;

/// The points spread this much wider than the Laplace approximation, to cover skewed tails.
const WIDENING: f64 = 1.25;
/// A reading without an error is matched to this share of the spread.
const ABSENT_ERROR: f64 = 2e-3;
/// A cohort of this many shares its grid well enough to seek the modes on it.
const SHARED_GRID: usize = 8;
const LEAST_GROUPED: usize = 400;

/// Which of the start's outputs are which.
pub struct Roles<'a> {
    pub start: &'a Sampler,
    /// The fixed unknowns and then the errors, whose levels are the first weights.
    pub fixed: Vec<usize>,
    /// How many of those are unknowns.
    pub unknowns: usize,
}

impl Roles<'_> {
    /// The outputs at these weights, with the random ones at these levels.
    pub fn outputs(&self, weights: &[f64], levels: &[f64]) -> Vec<f64> {
        let mut outputs = self.start.origins.clone();
        for (&j, level) in self.fixed.iter().zip(weights).chain(self.start.random.iter().zip(levels)) {
            outputs[j] += self.start.units[j] * level;
        }
        outputs
    }
}

/// The model about some levels: its values, and for each a row of slopes in the random levels and then the fixed ones.
struct Tangent {
    values: Vec<f64>,
    slopes: Vec<f64>,
}

/// A step of the search for a mode: the noise `z` of the law, and the model and its residuals there.
struct Trial {
    z: Vec<f64>,
    tangent: Tangent,
    residuals: Vec<f64>,
    jacobian: Mat<f64>,
    sum: f64,
}

impl Trial {
    /// JᵀJ in the noise.
    fn curvature(&self) -> Option<Cholesky> {
        let entry = |i: usize, j: usize| dot(self.jacobian.col_as_slice(i), self.jacobian.col_as_slice(j));
        Cholesky::new(Mat::from_fn(self.z.len(), self.z.len(), entry))
    }

    /// −Jᵀ `along`, in the noise.
    fn pull(&self, along: &[f64]) -> Vec<f64> {
        (0..self.z.len()).map(|l| -dot(self.jacobian.col_as_slice(l), along)).collect()
    }
}

pub struct Subject<'a> {
    pub response: &'a Response<'a>,
    /// The realisations that it stands for, whose readings are all but the same, and the one whose readings it takes.
    pub alike: Vec<usize>,
    member: usize,
    /// The standard normal offsets of its points, one after another.
    offsets: Vec<f64>,
    tilt: f64,
    mode: Vec<f64>,
    /// The model at the mode, and the sum of its squared misfits.
    pub own_fit: Vec<f64>,
    pub squares: f64,
    /// The levels of the fixed unknowns when the points were placed, and how the mode moves with each.
    base: Vec<f64>,
    drifts: Vec<Vec<f64>>,
    /// For each point in turn: its levels, the logarithm of its weight, the model, and its slopes along the drifts.
    points: Vec<f64>,
    volumes: Vec<f64>,
    values: Vec<f64>,
    slopes: Vec<f64>,
    /// The log-likelihood of the readings at each point, for the fixed unknowns and errors that are being held.
    held: Vec<f64>,
}

/// The realisations of a cohort in groups that one subject can stand for, each with its fold. Only many single readings
/// are grouped: those within a quarter of an error of each other.
pub fn groups(cohort: &Cohort, folds: usize, random: &mut impl Rng) -> Vec<(usize, Vec<usize>)> {
    let (mut members, mut groups): (Vec<usize>, _) = ((0..cohort.size).collect(), BTreeMap::<_, Vec<usize>>::new());
    members.shuffle(random);
    let (own, first) = (&cohort.channels[0], random.random_range(0..folds));
    let pools = cohort.size > LEAST_GROUPED && cohort.channels.len() == 1;
    for (rank, member) in members.into_iter().enumerate() {
        let place = match own.noise {
            Noise::Stated(_) | Noise::Growing { .. } if pools => {
                let size = (10.0 * own.error(member, own.values[member], &[])[0].ln()).round();
                [size, (4.0 * own.values[member] / (0.1 * size).exp()).round(), own.sides[member].into()]
            }
            _ => [rank as f64; 3],
        };
        groups.entry(((first + rank) % folds, place.map(|own| own as i64))).or_default().push(member);
    }
    groups.into_iter().map(|((fold, _), alike)| (fold, alike)).collect()
}

/// The extra weight on the outer points with which they give a normal law its exact variance. Without it they miss the
/// far tails, and that small loss, summed over the realisations, would drive a weakly shown spread to zero.
fn tilt(offsets: &[f64], dimension: usize) -> f64 {
    let squares: Vec<f64> = offsets.chunks_exact(dimension).map(|own| dot(own, own)).collect();
    (0..3).fold(0.0, |tilt, _| {
        let weight = |square: f64| (0.5 * (1.0 + tilt - WIDENING * WIDENING) * square).exp();
        let [mass, first, second] =
            [0, 1, 2].map(|k| squares.iter().map(|&own| weight(own) * own.powi(k)).sum::<f64>());
        let (mean, variance) = (first / mass, second / mass - (first / mass).powi(2));
        tilt + 2.0 * (dimension as f64 / (WIDENING * WIDENING) - mean) / variance
    })
}

impl<'a> Subject<'a> {
    pub fn new(response: &'a Response<'a>, alike: Vec<usize>, noise: &[Vec<f64>]) -> Self {
        let offsets: Vec<f64> =
            (0..noise[0].len()).flat_map(|point| noise.iter().map(move |column| column[point])).collect();
        let [own_fit, base, points, volumes, values, slopes, held] = Default::default();
        let (mode, drifts) = (vec![0.0; noise.len()], Vec::new());
        Subject {
            response,
            member: alike[0],
            alike,
            tilt: tilt(&offsets, noise.len()),
            offsets,
            mode,
            own_fit,
            squares: 0.0,
            base,
            drifts,
            points,
            volumes,
            values,
            slopes,
            held,
        }
    }

    /// The error of a reading, with its slopes as in `Channel::error`.
    fn error(&self, k: usize, value: f64, outputs: &[f64]) -> [f64; 3] {
        let channel = &self.response.cohort.channels[k];
        match channel.noise {
            Noise::Absent => [ABSENT_ERROR * channel.spread, 0.0, 0.0],
            _ => channel.error(self.member, value, outputs),
        }
    }

    /// The residual of a reading, its slope in the model's value at this error, and 1 unless it is censored.
    fn residual(&self, k: usize, value: f64, sigma: f64) -> [f64; 3] {
        let channel = &self.response.cohort.channels[k];
        let (excess, side) = ((value - channel.values[self.member]) / sigma, f64::from(channel.sides[self.member]));
        if side == 0.0 {
            return [excess, sigma.recip(), 1.0];
        }
        let [residual, slope] = censored_residual(-side * excess);
        [residual, -side * slope / sigma, 0.0]
    }

    /// Slopes in the free variables as slopes in the random levels and then the fixed ones.
    fn in_levels(roles: &Roles, slopes: &[f64], rows: usize) -> Vec<f64> {
        let moving = || roles.start.random.iter().chain(&roles.fixed[..roles.unknowns]);
        let of = |row: &[f64]| moving().map(|&j| row[j] * roles.start.units[j]).collect::<Vec<_>>();
        slopes.chunks_exact(slopes.len() / rows).flat_map(of).collect()
    }

    fn tangent(&self, roles: &Roles, outputs: &[f64]) -> Option<Tangent> {
        let [values, slopes] = match self.response.cohort.size >= SHARED_GRID {
            true => Some(self.response.at(outputs, outputs.len(), true)).map(|own| [own.values, own.slopes])?,
            false => self.response.solve(outputs, true)?,
        };
        (!values[0].is_nan()).then(|| Tangent { slopes: Self::in_levels(roles, &slopes, values.len()), values })
    }

    /// The residuals of the readings and then the noise `z`, and their Jacobian in z and the fixed levels.
    fn linearise(&self, law: &Normal, z: &[f64], tangent: &Tangent, sigmas: &[f64]) -> (Vec<f64>, Mat<f64>) {
        let (count, width) = (sigmas.len(), tangent.slopes.len() / sigmas.len());
        let own: Vec<[f64; 3]> = (0..count).map(|k| self.residual(k, tangent.values[k], sigmas[k])).collect();
        let entry = |k: usize, l: usize| match tangent.slopes.get(k * width..(k + 1) * width) {
            None => f64::from(k - count == l),
            Some(row) if l >= z.len() => own[k][1] * row[l],
            Some(row) => own[k][1] * (l..z.len()).map(|i| row[i] * law.factor[i][l]).sum::<f64>(),
        };
        (own.iter().map(|own| own[0]).chain(z.iter().copied()).collect(), Mat::from_fn(count + z.len(), width, entry))
    }

    /// Finds the mode under a normal law by Gauss-Newton steps.
    fn find_mode(&self, roles: &Roles, weights: &[f64], law: &Normal) -> Option<Trial> {
        let (dimension, outputs) = (law.mean.len(), roles.outputs(weights, &law.mean));
        let channels = &self.response.cohort.channels;
        // An error that depends on the value is taken at the last fit, or at first at the reading.
        let near = |k: usize| self.own_fit.get(k).copied().unwrap_or(channels[k].values[self.member]);
        let sigmas: Vec<f64> = (0..channels.len()).map(|k| self.error(k, near(k), &outputs)[0]).collect();
        let at = |z: Vec<f64>| {
            let tangent = self.tangent(roles, &roles.outputs(weights, &law.levels(&z)))?;
            let (residuals, jacobian) = self.linearise(law, &z, &tangent, &sigmas);
            Some(Trial { sum: dot(&residuals, &residuals), z, tangent, residuals, jacobian })
        };
        let mut last: Vec<f64> = self.mode.iter().zip(&law.mean).map(|(mode, mean)| mode - mean).collect();
        law.whiten(&mut last);
        let mut best = at(last).or_else(|| at(vec![0.0; dimension]))?;
        for _ in 0..40 {
            let downhill = best.pull(&best.residuals);
            let step = best.curvature()?.solve(&downhill);
            let shares = (0..8).map(|halvings| 0.5_f64.powi(halvings) / (0.5 * dot(&step, &step).sqrt()).max(1.0));
            let lower = shares.take_while(|share| share * dot(&step, &downhill) > 2e-3).find_map(|share| {
                at(best.z.iter().zip(&step).map(|(z, step)| z + share * step).collect())
                    .filter(|own| own.sum < best.sum)
            });
            let Some(lower) = lower else { break };
            best = lower;
        }
        Some(best)
    }

    /// Places the points about the mode. Unless they are to be `exact`, the model at them is taken from its tangent.
    pub fn place(&mut self, roles: &Roles, weights: &[f64], law: &Normal, exact: bool) -> Option<()> {
        let (dimension, best) = (law.mean.len(), self.find_mode(roles, weights, law)?);
        let (factor, mut root) = (best.curvature()?, Mat::identity(dimension, dimension));
        factor.whiten(root.as_mut());
        let in_levels = |change: &[f64]| law.factor.iter().map(|row| dot(row, change)).collect::<Vec<f64>>();
        let drift = |l: usize| in_levels(&factor.solve(&best.pull(best.jacobian.col_as_slice(dimension + l))));
        (self.drifts, self.base) = ((0..roles.unknowns).map(drift).collect(), weights[..roles.unknowns].to_vec());
        (self.mode, self.squares) = (law.levels(&best.z), best.sum - dot(&best.z, &best.z));
        let axes: Vec<Vec<f64>> =
            (0..dimension).map(|l| in_levels(&root.row(l).iter().copied().collect::<Vec<_>>())).collect();
        let volume = law.log_volume() - 0.5 * factor.log_determinant();
        (self.points, self.volumes) = Default::default();
        for offset in self.offsets.chunks_exact(dimension) {
            let away = |k: usize| WIDENING * axes.iter().zip(offset).map(|(axis, by)| axis[k] * by).sum::<f64>();
            self.points.extend((0..dimension).map(|k| self.mode[k] + away(k)));
            self.volumes.push(volume + 0.5 * (1.0 + self.tilt) * dot(offset, offset));
        }
        self.solve_points(roles, weights, &best.tangent, exact);
        self.own_fit = best.tangent.values;
        Some(())
    }

    fn solve_points(&mut self, roles: &Roles, weights: &[f64], tangent: &Tangent, exact: bool) {
        let (dimension, count) = (self.mode.len(), self.volumes.len());
        let (width, points) = (dimension + roles.unknowns, self.points.chunks_exact(dimension));
        let along_drifts = |slopes: &[f64]| -> Vec<f64> {
            let of = |row: &[f64], l: usize| row[dimension + l] + dot(&self.drifts[l], row);
            slopes.chunks_exact(width).flat_map(|row| (0..roles.unknowns).map(move |l| of(row, l))).collect()
        };
        if exact {
            let outputs: Vec<f64> = points.flat_map(|levels| roles.outputs(weights, levels)).collect();
            let batch = self.response.at(&outputs, outputs.len() / count, roles.unknowns > 0);
            let slopes = (roles.unknowns > 0).then(|| Self::in_levels(roles, &batch.slopes, batch.values.len()));
            (self.slopes, self.values) = (along_drifts(&slopes.unwrap_or_default()), batch.values);
        } else {
            let moved =
                |levels: &[f64], row: &[f64]| (0..dimension).map(|k| row[k] * (levels[k] - self.mode[k])).sum::<f64>();
            let rows = || tangent.values.iter().zip(tangent.slopes.chunks_exact(width));
            let values = points.flat_map(|levels| rows().map(move |(value, row)| value + moved(levels, row)));
            (self.slopes, self.values) = (along_drifts(&tangent.slopes).repeat(count), values.collect());
        }
    }

    /// The log-likelihood of the readings at each point, and for each a row of its slopes in the fixed levels.
    fn of_readings(&self, roles: &Roles, weights: &[f64]) -> (Vec<f64>, Vec<f64>) {
        let (channels, outputs, fixed) =
            (&self.response.cohort.channels, roles.outputs(weights, &[]), roles.fixed.len());
        let moves: Vec<f64> = weights.iter().zip(&self.base).map(|(own, base)| own - base).collect();
        let (mut sums, mut gradients) = (self.volumes.clone(), vec![0.0; self.volumes.len() * fixed]);
        for (k, channel) in channels.iter().enumerate() {
            let place = channel.error_output().and_then(|output| roles.fixed.iter().position(|&j| j == output));
            let with_logarithm = |error: [f64; 3]| (error, error[0].ln());
            let usual = with_logarithm(self.error(k, 0.0, &outputs));
            for (point, sum) in sums.iter_mut().enumerate() {
                let row = point * channels.len() + k;
                let slopes = &self.slopes[row * moves.len()..][..moves.len()];
                let value = self.values[row] + dot(slopes, &moves);
                // Where the model fails, the readings have no likelihood.
                if value.is_nan() {
                    *sum = f64::NEG_INFINITY;
                    continue;
                }
                let grows = matches!(channel.noise, Noise::Growing { .. });
                let ([sigma, by_value, by_output], logarithm) =
                    if grows { with_logarithm(self.error(k, value, &outputs)) } else { usual };
                let [residual, slope, plain] = self.residual(k, value, sigma);
                let by_sigma = (residual * slope * (value - channel.values[self.member]) - plain) / sigma;
                *sum -= 0.5 * residual * residual + plain * logarithm;
                let (gradient, factor) = (&mut gradients[point * fixed..], by_sigma * by_value - residual * slope);
                gradient.iter_mut().zip(slopes).for_each(|(entry, own)| *entry += factor * own);
                place.into_iter().for_each(|place| gradient[place] += by_sigma * by_output);
            }
        }
        (sums, gradients)
    }

    /// Keeps the readings' part at these weights, for scores in which only the law changes.
    pub fn hold(&mut self, roles: &Roles, weights: &[f64]) {
        self.held = self.of_readings(roles, weights).0;
    }

    /// The log-likelihood, up to a constant, and its gradient in the weights, of which the last make the `law`. If the
    /// others are `held`, their gradient is left at zero.
    pub fn score(&self, roles: &Roles, weights: &[f64], law: &[Normal], held: bool) -> Option<(f64, Vec<f64>)> {
        let (dimension, fixed, count) = (self.mode.len(), roles.fixed.len(), self.volumes.len());
        let fresh = (!held).then(|| self.of_readings(roles, weights));
        let readings = fresh.as_ref().map_or(&self.held, |own| &own.0);
        let shift =
            |k: usize| (0..roles.unknowns).map(|l| self.drifts[l][k] * (weights[l] - self.base[l])).sum::<f64>();
        let (mut noises, mut terms) = (Vec::with_capacity(law.len() * count * dimension), readings.repeat(law.len()));
        for (own, terms) in law.iter().zip(terms.chunks_exact_mut(count)) {
            let (first, height) = (noises.len(), own.share.ln() - own.log_volume());
            for k in 0..dimension {
                let centre = own.mean[k] - shift(k);
                noises.extend(self.points.chunks_exact(dimension).map(|levels| levels[k] - centre));
            }
            own.whiten_columns(&mut noises[first..], count);
            for column in noises[first..].chunks_exact(count) {
                terms.iter_mut().zip(column).for_each(|(term, z)| *term += height / dimension as f64 - 0.5 * z * z);
            }
        }
        let top = terms.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        // Terms this far below the largest add nothing.
        terms.iter_mut().for_each(|term| *term = if *term - top < -14.0 { 0.0 } else { (*term - top).exp() });
        let (total, mut score) = (terms.iter().sum::<f64>(), vec![0.0; weights.len()]);
        let (of_fixed, of_law) = score.split_at_mut(fixed);
        let mut weighted = vec![0.0; count * dimension];
        for (index, (own, gradient)) in law.iter().zip(of_law.chunks_exact_mut(size(dimension))).enumerate() {
            let (terms, noises) = (&terms[index * count..][..count], &noises[index * count * dimension..]);
            for (weighted, column) in weighted.chunks_exact_mut(count).zip(noises.chunks_exact(count)) {
                weighted.iter_mut().zip(column.iter().zip(terms)).for_each(|(own, (z, term))| *own = z * term);
            }
            let moment = |k: usize, l: usize| {
                let other = if l < dimension { &weighted[l * count..][..count] } else { terms };
                faer::RowRef::from_slice(&noises[k * count..][..count]) * faer::ColRef::from_slice(other) / total
            };
            let mass = terms.iter().sum::<f64>() / total;
            gradient[0] = mass - own.share;
            own.add_gradient(mass, moment, gradient);
            for (slopes, term) in fresh.iter().flat_map(|own| own.1.chunks_exact(fixed.max(1)).zip(terms)) {
                of_fixed.iter_mut().zip(slopes).for_each(|(entry, own)| *entry += term / total * own);
            }
            for (entry, drift) in of_fixed.iter_mut().zip(&self.drifts).filter(|_| !held) {
                *entry -= dot(drift, &gradient[1..]);
            }
        }
        Some((top + total.ln(), score)).filter(|own| own.0.is_finite())
    }
}

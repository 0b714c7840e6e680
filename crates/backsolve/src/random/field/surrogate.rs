//! The readings' mean and covariance as functions of those of the unknowns, near the present law.
//!
//! Draws of the unknowns c go through the model, and the readings are written as y = μ + B (c − mean) + e. B is the
//! model's mean Jacobian, and e is what no line explains. Under a covariance C the readings then have S = B C Bᵀ +
//! cov(e) + noise. At the present law that is the simulated covariance, so the fit that it settles on has no bias from
//! the model's curvature. All slopes are in levels: free variables over their units.

use crate::random::response::Response;
use crate::random::sampler::Sampler;
use crate::random::study::{Cohort, Noise, Study};
use approx::dense::{Cholesky, Mat, MatRef, add_product, apply};
use estimate::linear::Linearised;
use rayon::prelude::*;

/// The Jacobian is averaged over this many draws.
const SLOPED_DRAWS: usize = 4;
/// The draws correct it along directions that have more than this share of the mean variance.
const RIDGE: f64 = 1e-2;

pub fn product(a: MatRef<f64>, b: MatRef<f64>) -> Mat<f64> {
    let mut product = Mat::zeros(a.nrows(), b.ncols());
    add_product(product.as_mut(), 1.0, a, b);
    product
}

/// a m aᵀ.
pub fn sandwich(a: MatRef<f64>, m: MatRef<f64>) -> Mat<f64> {
    product(product(a, m).as_ref(), a.transpose())
}

/// The inverse of the Cholesky factor of a matrix, and the logarithm of the matrix's determinant.
fn inverse_root(matrix: Mat<f64>) -> Option<(Mat<f64>, f64)> {
    let mut root = Mat::identity(matrix.nrows(), matrix.nrows());
    let factor = Cholesky::new(matrix)?;
    factor.whiten(root.as_mut());
    Some((root, factor.log_determinant()))
}

struct Group<'a> {
    cohort: &'a Cohort,
    /// B, in all unknowns and in the random ones.
    slopes: Mat<f64>,
    random: Mat<f64>,
    /// cov(e), with the errors that are not estimated.
    rest: Mat<f64>,
    /// The readings less their mean, a column a realisation.
    residuals: Mat<f64>,
    /// The share of each realisation that belongs to this law.
    shares: Vec<f64>,
}

pub struct Surrogate<'a> {
    groups: Vec<Group<'a>>,
    unknowns: usize,
    /// The readings of the merged cohort, a column a draw.
    pub simulated: Mat<f64>,
}

/// For each cohort, the sum of the residuals' outer products over some realisations, and their number.
pub type Scatter = Vec<(Mat<f64>, f64)>;

/// Minus the Gaussian log-likelihood, and its slopes in C and in the logarithm of each estimated error.
pub struct Misfit {
    pub value: f64,
    pub by_covariance: Mat<f64>,
    pub by_error: Vec<f64>,
}

impl<'a> Surrogate<'a> {
    /// `departures` has a column of levels for each draw, in opposite pairs; a single column of zeros gives the tangent.
    /// `places` says where each cohort's channels lie in the response's, and `shares` how much each realisation counts.
    pub fn new(
        (response, places): (&Response, &[Vec<usize>]),
        (study, shares): (&'a Study, &[f64]),
        start: &Sampler,
        mean: &[f64],
        departures: &Mat<f64>,
    ) -> Option<Self> {
        let (channels, unknowns) = (response.cohort.channels.len(), mean.len());
        let solve = |draw: usize| {
            let mut free = mean.to_vec();
            start.random.iter().enumerate().for_each(|(k, &j)| free[j] += start.units[j] * departures[(k, draw)]);
            response.solve(&free, draw < SLOPED_DRAWS)
        };
        let solved: Vec<[Vec<f64>; 2]> = (0..departures.ncols()).into_par_iter().map(solve).collect::<Option<_>>()?;
        let (count, sloped) = (solved.len() as f64, &solved[..solved.len().min(SLOPED_DRAWS)]);
        let mean_slope = |k: usize, j: usize| sloped.iter().map(|own| own[1][k * unknowns + j]).sum::<f64>();
        let mut slopes =
            Mat::from_fn(channels, unknowns, |k, j| mean_slope(k, j) * start.units[j] / sloped.len() as f64);
        let simulated = Mat::from_fn(channels, solved.len(), |k, draw| solved[draw][0][k]);
        let centre: Vec<f64> = simulated.row_iter().map(|row| row.sum() / count).collect();
        let mut random = Mat::from_fn(channels, start.random.len(), |k, l| slopes[(k, start.random[l])]);
        let mut rest = Mat::from_fn(channels, solved.len(), |k, draw| simulated[(k, draw)] - centre[k]);
        add_product(rest.as_mut(), -1.0, random.as_ref(), departures.as_ref());
        let mut gram = product(departures.as_ref(), departures.transpose());
        let ridge = RIDGE * gram.diagonal().column_vector().sum() / gram.nrows() as f64;
        (0..gram.nrows()).for_each(|k| gram[(k, k)] += ridge);
        if let Some((root, _)) = inverse_root(gram) {
            let inverse = product(root.transpose(), root.as_ref());
            let correction = product(product(rest.as_ref(), departures.transpose()).as_ref(), inverse.as_ref());
            add_product(rest.as_mut(), -1.0, correction.as_ref(), departures.as_ref());
            random += correction;
        }
        start.random.iter().enumerate().for_each(|(l, &j)| slopes.col_mut(j).copy_from(random.col(l)));
        let mut shares = shares.iter().copied();
        let group = |(cohort, places): (&'a Cohort, &Vec<usize>)| {
            let rows = |all: &Mat<f64>| Mat::from_fn(places.len(), all.ncols(), |k, j| all[(places[k], j)]);
            let own = rows(&rest);
            let mut rest = product(own.as_ref(), own.transpose()) / count;
            for (k, channel) in
                cohort.channels.iter().enumerate().filter(|own| !matches!(own.1.noise, Noise::Estimated(_)))
            {
                let squares =
                    channel.values.iter().enumerate().map(|(member, &y)| channel.error(member, y, &[])[0].powi(2));
                rest[(k, k)] += squares.sum::<f64>() / cohort.size as f64 + channel.least_error().powi(2);
            }
            let residuals =
                Mat::from_fn(places.len(), cohort.size, |k, i| cohort.channels[k].values[i] - centre[places[k]]);
            Group {
                cohort,
                slopes: rows(&slopes),
                random: rows(&random),
                rest,
                residuals,
                shares: shares.by_ref().take(cohort.size).collect(),
            }
        };
        Some(Surrogate { groups: study.cohorts.iter().zip(places).map(group).collect(), unknowns, simulated })
    }

    /// The scatter of the realisations, which are numbered through the cohorts, each counted `weight` times.
    pub fn scatter(&self, weight: impl Fn(usize) -> f64) -> Scatter {
        let mut first = 0;
        let of = |Group { residuals, shares, .. }: &Group| {
            let weights: Vec<f64> = (first..).zip(shares).map(|(own, share)| share * weight(own)).collect();
            first += weights.len();
            let weighted = Mat::from_fn(residuals.nrows(), weights.len(), |k, i| residuals[(k, i)] * weights[i]);
            (product(weighted.as_ref(), residuals.transpose()), weights.iter().sum())
        };
        self.groups.iter().map(of).collect()
    }

    /// The inverse root of a group's S, the logarithm of its determinant, and the slope of each diagonal entry.
    fn spread(&self, group: &Group, covariance: &Mat<f64>, errors: &[f64]) -> Option<(Mat<f64>, f64, Vec<f64>)> {
        let mut total = sandwich(group.random.as_ref(), covariance.as_ref()) + &group.rest;
        let (outputs, mut slopes) = ([&vec![0.0; self.unknowns], errors].concat(), vec![0.0; total.nrows()]);
        for (k, channel) in group.cohort.channels.iter().enumerate().filter(|own| own.1.error_output().is_some()) {
            let [sigma, _, slope] = channel.error(0, 0.0, &outputs);
            total[(k, k)] += sigma * sigma;
            slopes[k] = 2.0 * sigma * slope;
        }
        inverse_root(total).map(|(root, determinant)| (root, determinant, slopes))
    }

    pub fn misfit(&self, covariance: &Mat<f64>, errors: &[f64], scatter: &Scatter) -> Option<Misfit> {
        let by_covariance = Mat::zeros(covariance.nrows(), covariance.nrows());
        let mut all = Misfit { value: 0.0, by_covariance, by_error: vec![0.0; errors.len()] };
        for (group, (squares, count)) in self.groups.iter().zip(scatter).filter(|own| own.1.1 > 0.0) {
            let (root, determinant, slopes) = self.spread(group, covariance, errors)?;
            let white = sandwich(root.as_ref(), squares.as_ref());
            all.value += 0.5 * (count * determinant + white.diagonal().column_vector().sum());
            let excess =
                Mat::from_fn(white.nrows(), white.nrows(), |i, k| 0.5 * (count * f64::from(i == k) - white[(i, k)]));
            let by_total = sandwich(root.transpose(), excess.as_ref());
            let half = product(by_total.as_ref(), group.random.as_ref());
            add_product(all.by_covariance.as_mut(), 1.0, group.random.transpose(), half.as_ref());
            for (k, channel) in group.cohort.channels.iter().enumerate() {
                channel
                    .error_output()
                    .into_iter()
                    .for_each(|j| all.by_error[j - self.unknowns] += by_total[(k, k)] * slopes[k]);
            }
        }
        Some(all)
    }

    /// The mean residuals of the cohorts in units of their errors, as functions of the levels of the mean.
    pub fn linearised(&self, covariance: &Mat<f64>, errors: &[f64]) -> Option<Linearised> {
        let mut all = Linearised::default();
        for group in &self.groups {
            let (root, size) = (self.spread(group, covariance, errors)?.0, group.shares.iter().sum::<f64>());
            let sums = apply(group.residuals.as_ref(), &group.shares);
            let sums: Vec<f64> = sums.iter().map(|sum| -sum / size.sqrt().max(1e-100)).collect();
            all.residuals.extend(apply(root.as_ref(), &sums));
            let rows = product(root.as_ref(), group.slopes.as_ref());
            all.jacobian.extend(rows.row_iter().flat_map(|row| row.iter()).map(|entry| entry * size.sqrt()));
        }
        Some(all)
    }

    /// The Gaussian log-density of each realisation's readings, up to a constant.
    pub fn densities(&self, covariance: &Mat<f64>, errors: &[f64]) -> Option<Vec<f64>> {
        let mut all = Vec::new();
        for group in &self.groups {
            let (root, determinant, _) = self.spread(group, covariance, errors)?;
            let white = product(root.as_ref(), group.residuals.as_ref());
            all.extend(white.col_iter().map(|own| -0.5 * (own.squared_norm_l2() + determinant)));
        }
        Some(all)
    }

    /// Moves the mean by a step in the levels.
    pub fn advance(&mut self, step: &[f64]) {
        for Group { slopes, residuals, .. } in &mut self.groups {
            let moves = apply(slopes.as_ref(), step);
            residuals.col_iter_mut().for_each(|own| own.iter_mut().zip(&moves).for_each(|(own, by)| *own -= by));
        }
    }
}

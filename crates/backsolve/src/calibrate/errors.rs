//! The covariance to quote: the textbook one, widened where the residuals are correlated or larger
//! than the stated errors.

use super::functions::Priors;
use super::readings::Group;
use super::refine::{Refined, covariance, freedoms};
use crate::problem::Series;
use estimate::covariance::Covariance;
use estimate::linear::dot;
use estimate::local::Unknown;
use estimate::noise::Level;
use estimate::{noise, serial};
use faer::{Mat, MatRef};

/// Stated errors are doubted when residuals this large would arise by chance less often than this.
const DOUBT: f64 = 0.005;

/// What the residuals of one group show.
#[derive(Clone, Copy, Debug, Default)]
pub struct Finding {
    /// The correlation of each residual with the next, where it is significant.
    pub correlation: Option<f64>,
    /// The residuals over the stated errors, where they are significantly larger.
    pub excess: Option<f64>,
    /// Whether they grow with the value, though the errors were taken as equal.
    pub growing: bool,
}

pub struct ErrorBars {
    pub classical: Covariance,
    pub quoted: Covariance,
    /// The half-width of a 95% interval in sd, for each unknown; none where the errors are not known.
    pub reach: Vec<Option<f64>>,
    pub findings: Vec<Finding>,
}

impl ErrorBars {
    /// Whether the error of every unknown is stated or could be estimated.
    pub fn are_known(&self) -> bool {
        self.reach.iter().all(Option::is_some)
    }

    /// The reach to use for a formula of several unknowns.
    pub fn widest_reach(&self) -> f64 {
        self.reach.iter().flatten().copied().fold(0.0, f64::max)
    }
}

/// One group's share of the covariance, along the factors of the classical one.
struct Share {
    /// As the textbook has it, and as the residuals show it.
    plain: Mat<f64>,
    widened: Mat<f64>,
    /// The degrees of freedom of the latter.
    freedom: f64,
    finding: Finding,
}

impl Share {
    /// `influence` has a row for each of the group's readings, which leave so much `freedom`.
    fn of(refined: &Refined, group: &Group, influence: MatRef<f64>, level: Option<Level>, freedom: f64) -> Share {
        let (series, minimum) = (group.series, &refined.fine.minimum);
        let residuals = &minimum.linearised.residuals[group.rows.clone()];
        // Residuals that are the solver's own say nothing of the noise.
        let is_numerical = minimum.sum < 10.0 * refined.numerical_sum;
        let (sum, is_stated) = (dot(residuals, residuals), series.sigma.is_stated());
        let excess =
            (is_stated && noise::chance_of_misfit(sum, freedom) < DOUBT).then(|| (sum / freedom.max(1.0)).sqrt());
        // Where the readings are all one number, the values are the residuals themselves.
        let may_grow = !is_stated && series.varies() && !is_numerical && !series.log && !series.is_censored();
        let growing = may_grow
            .then(|| noise::growing_variances(residuals, &refined.values[group.rows.clone()], freedom))
            .flatten();
        // Correlation is sought among residuals of equal size, or a few large ones would decide.
        let size = |row: usize| growing.as_ref().map_or(1.0, |variances| variances[row].sqrt());
        let even: Vec<f64> = (0..residuals.len()).map(|row| residuals[row] / size(row)).collect();
        let scaled = Mat::from_fn(influence.nrows(), influence.ncols(), |row, k| influence[(row, k)] * size(row));
        let correlated =
            if is_numerical { None } else { serial::assess(&even, scaled.as_ref(), &uncensored_lines(series)) };
        let correlation = correlated.as_ref().map(|serial| serial.lag_one);
        let finding = Finding { growing: growing.is_some(), correlation, excess };
        let plain = influence.transpose() * influence;
        let (widened, freedom) = match (correlated, excess) {
            (Some(serial), _) => (serial.spread, serial.freedom),
            (_, Some(excess)) => (&plain * (excess * excess), freedom.max(1.0)),
            _ => (scaled.transpose() * &scaled, level.map_or(f64::INFINITY, |level| level.freedom)),
        };
        // Few readings carry the large errors, so their level is less sure.
        let effective = |variances: Vec<f64>| variances.iter().sum::<f64>().powi(2) / dot(&variances, &variances);
        let freedom = growing.map_or(freedom, |variances| freedom.min(4.0 * effective(variances)));
        Share { plain, widened, freedom, finding }
    }
}

/// The rows of each record or profile in order, without those that are only limits.
fn uncensored_lines(series: &Series) -> Vec<Vec<usize>> {
    let mut lines = series.points.lines_along(series.points.main_axis());
    lines.iter_mut().for_each(|line| line.retain(|&row| series.censoring[row] == 0));
    lines.retain(|line| !line.is_empty());
    lines
}

/// Satterthwaite's sums for one unknown, which give the degrees of freedom of its variance.
struct Sums {
    variance: f64,
    /// The square of each group's part of that, over the group's freedom.
    squares: f64,
    /// The part from groups whose error is neither stated nor estimated.
    unknowable: f64,
}

pub fn error_bars(refined: &Refined, unknowns: &[Unknown], priors: Option<&Priors>) -> ErrorBars {
    let (objective, minimum) = (&refined.objective, &refined.fine.minimum);
    let classical = covariance(objective, unknowns, minimum);
    let influence = classical.influence(&minimum.linearised);
    let rank = influence.ncols();
    let (mut spread, mut findings) = (Mat::<f64>::identity(rank, rank), Vec::new());
    let mut sums: Vec<Sums> =
        (0..unknowns.len()).map(|j| Sums { variance: classical.entry(j, j), squares: 0.0, unknowable: 0.0 }).collect();
    let groups = objective.readings.groups.iter().zip(&refined.fine.levels).zip(freedoms(objective, &influence));
    for ((group, &level), freedom) in groups {
        let own = influence.subrows(group.rows.start, group.rows.len());
        let Share { plain, widened, freedom, finding } = Share::of(refined, group, own, level, freedom);
        for (j, sums) in sums.iter_mut().enumerate() {
            let along = faer::Col::from_fn(rank, |k| classical.factors[k][j]);
            let [before, after]: [f64; 2] = [&plain, &widened].map(|matrix| along.transpose() * (matrix * &along));
            sums.variance = sums.variance + after - before;
            sums.squares += after * after / freedom;
            if !group.series.sigma.is_stated() && level.is_none() {
                sums.unknowable += after;
            }
        }
        spread += widened - plain;
        findings.push(finding);
    }
    // Groups that share a level share its freedom too, so all together have no more than the fit leaves.
    let left = (objective.readings.rows as f64 - rank as f64).max(1.0);
    let reach = |sums: &Sums| {
        let freedom = sums.variance.powi(2) / sums.squares;
        (sums.unknowable <= 1e-3 * sums.variance.max(0.0))
            .then(|| noise::coverage_factor(if freedom.is_finite() { freedom.min(left) } else { f64::INFINITY }))
    };
    if let Some(priors) = priors {
        spread += priors.added_spread(&minimum.linearised.triangle(), &classical);
    }
    let changed = priors.is_some()
        || findings.iter().any(|finding| finding.growing || finding.correlation.or(finding.excess).is_some());
    let quoted = if changed { classical.widened(&spread) } else { classical.clone() };
    ErrorBars { classical, quoted, reach: sums.iter().map(reach).collect(), findings }
}

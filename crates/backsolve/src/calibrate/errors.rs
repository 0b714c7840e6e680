//! The covariance to quote: the textbook one, widened where the residuals are correlated or larger
//! than the stated errors.

use super::functions::Priors;
use super::refine::{Refined, covariance, freedoms};
use estimate::covariance::Covariance;
use estimate::local::Unknown;
use estimate::{noise, serial};
use faer::Mat;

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

pub fn error_bars(refined: &Refined, unknowns: &[Unknown], priors: Option<&Priors>) -> ErrorBars {
    let (objective, minimum) = (&refined.objective, &refined.fine.minimum);
    let classical = covariance(objective, unknowns, minimum);
    let influence = classical.influence(&minimum.linearised);
    let residuals = &minimum.linearised.residuals;
    let rank = influence.ncols();
    let is_numerical = minimum.sum < 10.0 * refined.numerical_sum;
    let mut spread = Mat::<f64>::identity(rank, rank);
    // Satterthwaite's sums for each unknown: the variance, and its squares over their freedom.
    let mut sums: Vec<[f64; 2]> = (0..unknowns.len()).map(|j| [classical.entry(j, j), 0.0]).collect();
    let mut unknowable = vec![0.0; unknowns.len()];
    let mut findings = Vec::new();
    let groups = objective.readings.groups.iter().zip(&refined.fine.levels).zip(freedoms(objective, &influence));
    for ((group, level), freedom) in groups {
        let (own, residuals) = (influence.subrows(group.rows.start, group.rows.len()), &residuals[group.rows.clone()]);
        let plain = own.transpose() * own;
        let mut lines = group.series.points.lines_along(group.series.points.main_axis());
        lines.iter_mut().for_each(|line| line.retain(|&row| group.series.censoring[row] == 0));
        lines.retain(|line| !line.is_empty());
        let sum: f64 = residuals.iter().map(|r| r * r).sum();
        let stated = group.series.sigma.is_stated();
        let excess = (stated && noise::chance_of_misfit(sum, freedom) < DOUBT).then(|| (sum / freedom.max(1.0)).sqrt());
        // Where the readings are all one number, the values are the residuals themselves.
        let varies = group.series.varies();
        let is_plain = !stated && varies && !is_numerical && !group.series.log && !group.series.is_censored();
        let growing = is_plain
            .then(|| noise::growing_variances(residuals, &refined.values[group.rows.clone()], freedom))
            .flatten();
        // Correlation is sought among residuals of equal size, or a few large ones would decide.
        let size = |row: usize| growing.as_ref().map_or(1.0, |variances| variances[row].sqrt());
        let even: Vec<f64> = (0..residuals.len()).map(|row| residuals[row] / size(row)).collect();
        let scaled = Mat::from_fn(own.nrows(), rank, |row, k| own[(row, k)] * size(row));
        let correlated = if is_numerical { None } else { serial::assess(&even, scaled.as_ref(), &lines) };
        findings.push(Finding {
            growing: growing.is_some(),
            correlation: correlated.as_ref().map(|serial| serial.lag_one),
            excess,
        });
        let (widened, freedom) = match (correlated, excess) {
            (Some(serial), _) => (serial.spread, serial.freedom),
            (_, Some(excess)) => (&plain * (excess * excess), freedom.max(1.0)),
            _ => (scaled.transpose() * &scaled, level.map_or(f64::INFINITY, |level| level.freedom)),
        };
        // Few readings carry the large errors, so their level is less sure.
        let effective =
            |variances: Vec<f64>| variances.iter().sum::<f64>().powi(2) / variances.iter().map(|v| v * v).sum::<f64>();
        let freedom = growing.map_or(freedom, |variances| freedom.min(4.0 * effective(variances)));
        for (j, sums) in sums.iter_mut().enumerate() {
            let along = faer::Col::from_fn(rank, |k| classical.factors[k][j]);
            let [before, after]: [f64; 2] = [&plain, &widened].map(|matrix| along.transpose() * (matrix * &along));
            *sums = [sums[0] + after - before, sums[1] + after * after / freedom];
            unknowable[j] += if !stated && level.is_none() { after } else { 0.0 };
        }
        spread += widened - plain;
    }
    // Groups that share a level share its freedom too, so all together have no more than the fit leaves.
    let left = (objective.readings.rows as f64 - rank as f64).max(1.0);
    let reach = |j: usize| {
        let freedom = sums[j][0].powi(2) / sums[j][1];
        (unknowable[j] <= 1e-3 * sums[j][0].max(0.0))
            .then(|| noise::coverage_factor(if freedom.is_finite() { freedom.min(left) } else { f64::INFINITY }))
    };
    if let Some(priors) = priors {
        spread += priors.added_spread(&minimum.linearised.triangle(), &classical);
    }
    let changed = priors.is_some()
        || findings.iter().any(|finding| finding.growing || finding.correlation.or(finding.excess).is_some());
    ErrorBars {
        quoted: if changed { classical.widened(&spread) } else { classical.clone() },
        reach: (0..unknowns.len()).map(reach).collect(),
        classical,
        findings,
    }
}

//! Errors that are correlated from one reading to the next.
//!
//! Along each series the errors are modelled as a first-order autoregression plus white noise.
//! Restricted likelihood weighs a grid of such models; it allows for the part of the errors that the
//! fit has absorbed, which makes raw residuals look whiter than the errors are. The covariance of
//! the estimates is then the sandwich formula, averaged over the grid.

use crate::linear::triangle;
use faer::{Mat, MatRef};

const CORRELATIONS: [f64; 10] = [0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98, 0.993, 0.998];
/// The correlated part's share of the variance.
const SHARES: [f64; 4] = [1.0, 0.9, 0.6, 0.3];
/// Correlation is accepted once it explains the residuals this many times better than independence.
const LEAST_ODDS: f64 = 3.0;
/// Fewer neighbours than this show nothing.
const LEAST_PAIRS: usize = 8;

/// Correlated errors in one group of readings.
#[derive(Clone, Debug)]
pub struct Serial {
    /// The correlation of each residual with the next.
    pub lag_one: f64,
    /// The covariance of `influence`ᵀ·errors.
    pub spread: Mat<f64>,
    /// The degrees of freedom of that estimate.
    pub freedom: f64,
}

#[derive(Clone, Copy)]
struct Candidate {
    correlation: f64,
    share: f64,
}

/// Looks for correlation. Each series lists rows of `residuals` and `influence` in their order.
pub fn assess(residuals: &[f64], influence: MatRef<f64>, series: &[Vec<usize>]) -> Option<Serial> {
    let rows: Vec<usize> = series.concat();
    let pairs = rows.len() - series.len();
    let total: f64 = rows.iter().map(|&row| residuals[row].powi(2)).sum();
    let neighbours = series.iter().flat_map(|series| series.windows(2));
    let lag_one = neighbours.map(|pair| residuals[pair[0]] * residuals[pair[1]]).sum::<f64>() / total
        * rows.len() as f64
        / pairs as f64;
    let basis = absorbed(influence, &rows);
    let freedom = rows.len() as f64 - basis.ncols() as f64;
    let suspicious = lag_one + basis.ncols() as f64 / rows.len() as f64 > 1.0 / (pairs as f64).sqrt();
    if pairs < LEAST_PAIRS + basis.ncols() || !suspicious {
        return None;
    }
    let columns =
        Mat::from_fn(
            rows.len(),
            basis.ncols() + 1,
            |i, k| if k < basis.ncols() { basis[(i, k)] } else { residuals[rows[i]] },
        );
    let longest = series.iter().map(Vec::len).max().unwrap_or(0) as f64;
    let candidates = CORRELATIONS.iter().filter(|&&correlation| longest * (1.0 - correlation) > 1.0);
    let candidates = candidates.flat_map(|&correlation| SHARES.map(|share| Candidate { correlation, share }));
    let weighed: Vec<(Candidate, [f64; 2])> =
        candidates.map(|candidate| (candidate, candidate.weigh(&columns, series, freedom))).collect();
    let independent = Candidate { correlation: 0.0, share: 0.0 }.weigh(&columns, series, freedom)[0];
    let peak = weighed.iter().map(|entry| entry.1[0]).fold(f64::NEG_INFINITY, f64::max);
    let mass: f64 = weighed.iter().map(|entry| (entry.1[0] - peak).exp()).sum();
    if (peak - independent + (mass / weighed.len() as f64).ln())
        .partial_cmp(&LEAST_ODDS.ln())
        .is_none_or(|order| order.is_lt())
    {
        return None;
    }
    // A plain mean would be ruled by the rare candidates of very long memory, so sizes are averaged by their logarithms.
    let (mut spread, mut log_size) = (Mat::zeros(influence.ncols(), influence.ncols()), 0.0);
    for (candidate, [log_likelihood, variance]) in weighed {
        let weight = (log_likelihood - peak).exp() / mass;
        if weight > 1e-5 {
            let own = candidate.sandwich(influence, series);
            let size = own.norm_l2().max(f64::MIN_POSITIVE);
            spread += own * (weight / size);
            log_size += weight * (size * variance).ln();
        }
    }
    spread *= log_size.exp();
    let freedom = (2.0 * freedom * (1.0 - lag_one * lag_one) / (1.0 + lag_one * lag_one)).max(10.0).min(freedom);
    Some(Serial { lag_one: lag_one.min(1.0), spread, freedom })
}

/// An orthonormal basis of the patterns in these rows that the fit can absorb.
fn absorbed(influence: MatRef<f64>, rows: &[usize]) -> Mat<f64> {
    let size = influence.ncols();
    let upper = triangle(rows.len(), size, |i, k| influence[(rows[i], k)]);
    let Some(svd) = (size > 0).then(|| upper.svd().ok()).flatten() else { return Mat::zeros(rows.len(), 0) };
    // Other groups, or a prior, hold a pattern of which this group has only a small share.
    let kept = (0..size).filter(|&k| svd.S()[k].powi(2) > 0.1).count();
    Mat::from_fn(rows.len(), kept, |i, k| {
        (0..size).map(|l| influence[(rows[i], l)] * svd.V()[(l, k)]).sum::<f64>() / svd.S()[k]
    })
}

impl Candidate {
    /// The restricted log-likelihood and the variance of the errors, by a Kalman filter that whitens
    /// the basis and, in the last column, the residuals.
    fn weigh(self, columns: &Mat<f64>, series: &[Vec<usize>], freedom: f64) -> [f64; 2] {
        let mut filter = Vec::with_capacity(columns.nrows());
        let mut log_determinant = 0.0;
        for series in series {
            let mut uncertainty = self.share;
            for index in 0..series.len() {
                let innovation = uncertainty + 1.0 - self.share;
                let gain = uncertainty / innovation;
                filter.push((if index == 0 { 0.0 } else { self.correlation }, gain, innovation.sqrt().recip()));
                log_determinant += innovation.ln();
                uncertainty = self.share + self.correlation.powi(2) * (uncertainty * (1.0 - gain) - self.share);
            }
        }
        let mut white = columns.clone();
        for column in white.col_iter_mut() {
            let mut state = 0.0;
            for (value, (carried, gain, scale)) in column.iter_mut().zip(&filter) {
                let surprise = *value - carried * state;
                state = carried * state + gain * surprise;
                *value = surprise * scale;
            }
        }
        let last = white.ncols() - 1;
        let upper = triangle(white.nrows(), last + 1, |i, k| white[(i, k)]);
        let variance = upper[(last, last)].powi(2) / freedom;
        let absorbed: f64 = (0..last).map(|k| upper[(k, k)].abs().ln()).sum();
        [-0.5 * (log_determinant + freedom * variance.ln()) - absorbed, variance]
    }

    /// BᵀCB, with C this candidate's correlation matrix.
    fn sandwich(self, influence: MatRef<f64>, series: &[Vec<usize>]) -> Mat<f64> {
        let size = influence.ncols();
        let mut spread = Mat::zeros(size, size);
        for series in series {
            let mut earlier = vec![0.0; size];
            for &row in series {
                for (k, l) in (0..size).flat_map(|k| (0..size).map(move |l| (k, l))) {
                    let (a, b) = (influence[(row, k)], influence[(row, l)]);
                    spread[(k, l)] += a * b + self.share * (a * earlier[l] + earlier[k] * b);
                }
                (0..size).for_each(|k| earlier[k] = self.correlation * (earlier[k] + influence[(row, k)]));
            }
        }
        spread
    }
}

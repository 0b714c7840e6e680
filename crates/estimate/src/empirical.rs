//! Moments and quantiles of a sample.

use statrs::distribution::{ContinuousCDF, Normal};

/// The mean.
pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The unbiased covariance of two columns.
pub fn covariance(a: &[f64], b: &[f64]) -> f64 {
    let (mean_a, mean_b) = (mean(a), mean(b));
    a.iter().zip(b).map(|(a, b)| (a - mean_a) * (b - mean_b)).sum::<f64>() / (a.len() as f64 - 1.0)
}

/// The standard deviation.
pub fn sd(values: &[f64]) -> f64 {
    covariance(values, values).sqrt()
}

/// Pearson's correlation; 0 if a column is constant.
pub fn correlation(a: &[f64], b: &[f64]) -> f64 {
    Some(covariance(a, b) / (sd(a) * sd(b))).filter(|value| value.is_finite()).unwrap_or(0.0)
}

/// The values in ascending order.
pub fn sorted(mut values: Vec<f64>) -> Vec<f64> {
    values.sort_unstable_by(f64::total_cmp);
    values
}

/// The indices of the values in ascending order.
pub fn order(values: &[f64]) -> Vec<usize> {
    let mut pairs: Vec<(f64, usize)> = values.iter().copied().zip(0..).collect();
    pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
    pairs.into_iter().map(|pair| pair.1).collect()
}

/// The value below which this share of a sorted sample lies.
pub fn quantile(sorted: &[f64], share: f64) -> f64 {
    let place = (share * sorted.len() as f64 - 0.5).clamp(0.0, (sorted.len() - 1) as f64);
    let (below, above) = (sorted[place as usize], sorted[place.ceil() as usize]);
    below + place.fract() * (above - below)
}

/// The mean of the quantile function over each of `bins` equal shares of a sorted sample.
pub fn bin_means(sorted: &[f64], bins: usize) -> Vec<f64> {
    let width = sorted.len() as f64 / bins as f64;
    let of = |bin: usize| {
        let (from, to) = (bin as f64 * width, (bin + 1) as f64 * width);
        let overlap = |k: usize| to.min((k + 1) as f64) - from.max(k as f64);
        (from as usize..(to.ceil() as usize).min(sorted.len())).map(|k| sorted[k] * overlap(k)).sum::<f64>() / width
    };
    (0..bins).map(of).collect()
}

/// The standard normal value below which this share lies. The share must be strictly between 0 and 1.
pub fn normal_score(share: f64) -> f64 {
    Normal::standard().inverse_cdf(share)
}

/// A standard normal draw.
pub fn normal(random: &mut impl rand::Rng) -> f64 {
    normal_score(random.sample(rand::distr::Open01))
}

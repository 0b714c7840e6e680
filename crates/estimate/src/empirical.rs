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

/// Bits whose order as integers is that of the numbers, and back. Integers sort twice as fast.
fn ordinal(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

/// The values in ascending order.
pub fn sorted(values: Vec<f64>) -> Vec<f64> {
    let mut keys: Vec<i64> = values.into_iter().map(|value| ordinal(value.to_bits() as i64)).collect();
    keys.sort_unstable();
    keys.into_iter().map(|key| f64::from_bits(ordinal(key) as u64)).collect()
}

/// The indices of the values in ascending order. Each index takes the place of its value's last bits, so values
/// that differ only in those count as equal.
pub fn order(values: &[f64]) -> Vec<usize> {
    let mask = values.len().next_power_of_two() as i64 - 1;
    let mut keys: Vec<i64> =
        values.iter().zip(0..).map(|(value, index)| ordinal(value.to_bits() as i64) & !mask | index).collect();
    keys.sort_unstable();
    keys.into_iter().map(|key| (key & mask) as usize).collect()
}

/// The value below which this share of a sorted sample lies.
pub fn quantile(sorted: &[f64], share: f64) -> f64 {
    let place = (share * sorted.len() as f64 - 0.5).clamp(0.0, (sorted.len() - 1) as f64);
    let (below, above) = (sorted[place as usize], sorted[place.ceil() as usize]);
    below + place.fract() * (above - below)
}

/// The mean of the quantile function over each of `bins` equal shares of a sample. It is given in ascending order,
/// as values with weights that sum to `total`.
pub fn bin_means(sorted: impl Iterator<Item = (f64, f64)>, total: f64, bins: usize) -> Vec<f64> {
    let (width, mut means) = (total / bins as f64, Vec::with_capacity(bins + 1));
    let (mut sum, mut room) = (0.0, width);
    for (value, weight) in sorted {
        (sum, room) = (sum + value * weight, room - weight);
        while room < 0.0 {
            means.push((sum + value * room) / width);
            (sum, room) = (-value * room, room + width);
        }
    }
    means.push(sum / width);
    means.truncate(bins);
    means
}

/// The standard normal value below which this share lies. The share must be strictly between 0 and 1.
pub fn normal_score(share: f64) -> f64 {
    Normal::standard().inverse_cdf(share)
}

/// A standard normal draw.
pub fn normal(random: &mut impl rand::Rng) -> f64 {
    random.sample(rand_distr::StandardNormal)
}

//! The level of the errors in each group of readings, and how sure one can be of it.

use statrs::distribution::{ChiSquared, ContinuousCDF, StudentsT};

/// Until it is estimated, an unstated error is taken as this share of the readings' spread.
pub const FIRST_NOISE: f64 = 0.05;
/// A group with fewer degrees of freedom than this borrows the rest from the other groups.
const OWN_FREEDOM: f64 = 6.0;
/// No reading is taken to be better than this share of its group's scale: models stop at rounding.
const LEAST_NOISE: f64 = 1e-13;

/// What the residuals of one group add up to.
#[derive(Clone, Copy, Debug)]
pub struct Scatter {
    /// The sum of squared residuals, in the readings' own units.
    pub sum: f64,
    /// The number of readings less their leverage.
    pub freedom: f64,
    /// The size of the readings, which makes groups comparable.
    pub scale: f64,
}

/// An estimated level.
#[derive(Clone, Copy, Debug)]
pub struct Level {
    /// The standard deviation of one reading.
    pub sigma: f64,
    /// The degrees of freedom behind it.
    pub freedom: f64,
}

/// The level of each group, or `None` if the fit leaves no residuals to estimate it from.
pub fn levels(groups: &[Scatter]) -> Option<Vec<Level>> {
    let total: f64 = groups.iter().map(|group| group.freedom).sum();
    let common = groups.iter().map(|group| group.sum / group.scale.powi(2)).sum::<f64>() / total;
    let level = |group: &Scatter| {
        let borrowed = (OWN_FREEDOM.min(total) - group.freedom).max(0.0);
        // A group that borrows much leans on one common level, and then has that level's freedom.
        let weight = borrowed * (1.0 + borrowed);
        let variance = (group.sum + weight * common * group.scale.powi(2)) / (group.freedom + weight);
        Level { sigma: variance.sqrt().max(LEAST_NOISE * group.scale), freedom: group.freedom + borrowed }
    };
    (total > 0.5).then(|| groups.iter().map(level).collect())
}

/// The half-width of a 95% interval in standard deviations, when those have this much freedom.
pub fn coverage_factor(freedom: f64) -> f64 {
    const NORMAL: f64 = 1.959963984540054;
    // Fisher's expansion is right to 1e-5 from here on, and far quicker than inverting the distribution.
    if freedom > 15.0 {
        return NORMAL + (2.372271 + (2.822499 + 2.55585 / freedom) / freedom) / freedom;
    }
    StudentsT::new(0.0, 1.0, freedom.max(1.0)).map_or(NORMAL, |student| student.inverse_cdf(0.975))
}

/// The chance of so large a sum of squared standard normal residuals.
pub fn chance_of_misfit(sum: f64, freedom: f64) -> f64 {
    ChiSquared::new(freedom.max(1.0)).map_or(1.0, |chi| chi.sf(sum))
}

/// The residual whose square is −2 ln Φ(z), for a reading known only to lie below a limit that is
/// z standard deviations above the model; and its derivative in z.
pub fn censored_residual(z: f64) -> [f64; 2] {
    let log_density = -0.5 * z * z - 0.5 * std::f64::consts::TAU.ln();
    let tail = 0.5 * statrs::function::erf::erfc(z.abs() / std::f64::consts::SQRT_2);
    let log_chance = match z {
        // Mills' ratio, where the tail underflows.
        ..-30.0 => log_density - (-z).ln() + (-1.0 / (z * z) + 3.0 / z.powi(4)).ln_1p(),
        ..0.0 => tail.ln(),
        _ => (-tail).ln_1p(),
    };
    let residual = (-2.0 * log_chance).sqrt();
    [residual, if residual > 0.0 { -(log_density - log_chance).exp() / residual } else { 0.0 }]
}

/// The residual whose square is z² near zero and grows as a logarithm far out; and its derivative in z.
pub fn tolerant_residual(z: f64) -> [f64; 2] {
    const CORE: f64 = 2.0;
    if z.abs() <= CORE {
        return [z, 1.0];
    }
    let size = CORE * (1.0 + 2.0 * (z.abs() / CORE).ln()).sqrt();
    [size.copysign(z), CORE * CORE / (z.abs() * size)]
}

/// The miss, in sd with this much freedom, that any of so many sound readings exceeds once in a hundred fits.
pub fn outlying_limit(freedom: f64, readings: usize) -> f64 {
    let student = StudentsT::new(0.0, 1.0, freedom.clamp(1.0, 1e4));
    student.map_or(f64::INFINITY, |student| -student.inverse_cdf(0.005 / readings as f64))
}

/// The variance of each error, if the residuals clearly grow with the model's values. The errors are
/// taken as a floor plus a share of the value, and the floor that is likeliest decides.
pub fn growing_variances(residuals: &[f64], values: &[f64], freedom: f64) -> Option<Vec<f64>> {
    /// Twice the log of the likelihood ratio that equal errors exceed once in a hundred fits.
    const CLEAR: f64 = 5.5;
    let (count, largest) = (residuals.len() as f64, values.iter().fold(0.0, |most: f64, value| most.max(value.abs())));
    let shape = |floor: f64| values.iter().map(move |value| (value / largest).powi(2) + floor * floor);
    let level = |floor: f64| residuals.iter().zip(shape(floor)).map(|(r, shape)| r * r / shape).sum::<f64>();
    let deviance = |floor: f64| count * level(floor).ln() + shape(floor).map(f64::ln).sum::<f64>();
    let (least, floor) =
        [0.01, 0.03, 0.1, 0.3].map(|floor| (deviance(floor), floor)).into_iter().min_by(|a, b| a.0.total_cmp(&b.0))?;
    let scale = level(floor) / freedom;
    // Residuals that follow their neighbours are fewer witnesses than they seem.
    let even: Vec<f64> = residuals.iter().zip(shape(floor)).map(|(r, shape)| r / shape.sqrt()).collect();
    let memory = (even.windows(2).map(|pair| pair[0] * pair[1]).sum::<f64>() / level(floor)).max(0.0).powi(2);
    (freedom >= 5.0 && (deviance(1e3) - least) * (1.0 - memory) / (1.0 + memory) > CLEAR)
        .then(|| shape(floor).map(|shape| shape * scale).collect())
}

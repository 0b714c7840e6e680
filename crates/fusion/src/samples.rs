//! The data of one level, and the maps that bring numbers of any units to a common scale.

use std::collections::HashMap;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

/// Points, as one column for each input.
pub type Points = Vec<Vec<f64>>;

/// The rows of one level of fidelity, for one target. All columns have the same length.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Samples {
    /// Where the target was sampled.
    pub points: Points,
    /// The target.
    pub values: Vec<f64>,
    /// The known noise of each value, or empty. What the data show beyond it is estimated.
    pub sd: Vec<f64>,
    /// Derivatives of the target: the index of an input, and a column with `None` where it was not measured.
    pub slopes: Vec<(usize, Vec<Option<f64>>)>,
}

pub(crate) fn pick<T: Copy>(column: &[T], rows: &[usize]) -> Vec<T> {
    rows.iter().map(|&row| column[row]).collect()
}

pub(crate) fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len().max(1) as f64
}

pub(crate) fn root_mean_square(values: &[f64]) -> f64 {
    (values.iter().map(|v| v * v).sum::<f64>() / values.len().max(1) as f64).sqrt()
}

pub(crate) fn differences(a: &[f64], b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a - b).collect()
}

/// The standard deviation; exactly zero for equal values.
pub fn spread(values: &[f64]) -> f64 {
    let ([least, most], centre) = (extent(values), mean(values));
    if least >= most { 0.0 } else { root_mean_square(&values.iter().map(|v| v - centre).collect::<Vec<_>>()) }
}

/// The least and the greatest.
pub fn extent<'a>(values: impl IntoIterator<Item = &'a f64>) -> [f64; 2] {
    values.into_iter().fold([f64::INFINITY, f64::NEG_INFINITY], |[least, most], &v| [least.min(v), most.max(v)])
}

/// The share of a level's apparent noise, as a variance, that may be detail which its rows are too few to resolve.
pub(crate) fn unresolved(observations: usize, inputs: usize) -> f64 {
    const ROWS_PER_INPUT: f64 = 10.0;
    1.0 / (1.0 + (observations as f64 / (ROWS_PER_INPUT * inputs as f64)).powi(3))
}

/// An independent random stream for each purpose, so that parallel work does not depend on its order.
pub(crate) fn stream(seed: u64, purpose: usize) -> ChaCha8Rng {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    rng.set_stream(purpose as u64);
    rng
}

impl Samples {
    /// Values alone.
    pub fn new(points: Points, values: Vec<f64>) -> Self {
        Self { points, values, ..Self::default() }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.values.len()
    }

    /// The number of values and slopes.
    pub(crate) fn observations(&self) -> usize {
        self.rows() + self.slopes.iter().map(|(_, column)| column.iter().flatten().count()).sum::<usize>()
    }

    /// These rows only.
    pub fn select(&self, rows: &[usize]) -> Self {
        Self {
            points: self.points.iter().map(|column| pick(column, rows)).collect(),
            values: pick(&self.values, rows),
            sd: if self.sd.is_empty() { Vec::new() } else { pick(&self.sd, rows) },
            slopes: self.slopes.iter().map(|(input, column)| (*input, pick(column, rows))).collect(),
        }
    }

    /// The leading rows that hold about this many observations.
    pub(crate) fn head(&self, observations: usize) -> Self {
        let rows = (observations * self.rows() / self.observations()).max(2).min(self.rows());
        self.select(&(0..rows).collect::<Vec<_>>())
    }

    /// The rows in random order, so that any run of them is a fair sample. Copies of a row are dropped, since they would
    /// pass for proof that there is no noise, unless rows at one point differ somewhere and so are true repeats. Also
    /// returns where each row came from.
    pub(crate) fn distinct_shuffled(&self, seed: u64) -> (Self, Vec<usize>) {
        let key = |row: usize| -> Vec<u64> { self.points.iter().map(|column| (column[row] + 0.0).to_bits()).collect() };
        let (mut seen, mut rows) = (HashMap::new(), Vec::new());
        for row in 0..self.rows() {
            let first = *seen.entry(key(row)).or_insert(row);
            if first == row {
                rows.push(row);
            } else if self.values[first] != self.values[row] {
                rows = (0..self.rows()).collect();
                break;
            }
        }
        rows.shuffle(&mut stream(seed, 0));
        (self.select(&rows), rows)
    }
}

/// v ↦ (v − offset)/scale, of v itself or of its logarithm.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Map {
    /// With this the map takes logarithms, continued below it as a straight line so that every number has an image.
    floor: Option<f64>,
    offset: f64,
    pub scale: f64,
}

/// Over a smaller ratio of greatest to least, a logarithm is nearly a straight line.
const LEAST_RATIO_FOR_LOGARITHM: f64 = 5.0;

impl Map {
    pub const IDENTITY: Self = Self { floor: None, offset: 0.0, scale: 1.0 };

    /// Takes `range` to \[−1, 1\].
    pub fn spanning(range: [f64; 2]) -> Self {
        Self { floor: None, offset: range[0] / 2.0 + range[1] / 2.0, scale: range[1] / 2.0 - range[0] / 2.0 }
    }

    /// Takes the range of each input to \[−1, 1\].
    pub fn frame(ranges: &[[f64; 2]]) -> Vec<Self> {
        ranges.iter().map(|&range| Self::spanning(range)).collect()
    }

    /// [`Self::spanning`] through logarithms, for a positive range that is wide enough to matter.
    pub fn spanning_logarithms(range: [f64; 2]) -> Option<Self> {
        let floor = Some(range[0] / 10.0);
        (range[0] > 0.0 && range[1] > LEAST_RATIO_FOR_LOGARITHM * range[0])
            .then(|| Self { floor, ..Self::spanning(range.map(f64::ln)) })
    }

    /// Gives `values` zero mean and unit variance. Equal values are scaled by their size.
    pub fn standardising(values: &[f64]) -> Self {
        let offset = mean(values);
        let scale = [spread(values), offset.abs()].into_iter().find(|&scale| scale > 0.0).unwrap_or(1.0);
        Self { floor: None, offset, scale }
    }

    /// The same for a level that stands on the values `below`. Very few values may be close by chance, and then the
    /// spread below says more about the function's, unless the units differ.
    pub fn of_target(values: &[f64], below: &[f64]) -> Self {
        let own = Self::standardising(values);
        let borrowed = if values.len() <= 3 { spread(below).min(10.0 * own.scale) } else { 0.0 };
        Self { scale: own.scale.max(borrowed), ..own }
    }

    /// Standardises the logarithms of positive values.
    pub fn standardising_logarithms(values: &[f64]) -> Option<Self> {
        let least = extent(values)[0];
        let logarithms: Vec<f64> = values.iter().map(|v| v.ln()).collect();
        (least > 0.0).then(|| Self { floor: Some(least / 100.0), ..Self::standardising(&logarithms) })
    }

    pub fn is_logarithmic(&self) -> bool {
        self.floor.is_some()
    }

    pub fn apply(&self, v: f64) -> f64 {
        let warped = self.floor.map_or(v, |floor| if v > floor { v.ln() } else { floor.ln() + v / floor - 1.0 });
        (warped - self.offset) / self.scale
    }

    pub fn apply_all(&self, values: &[f64]) -> Vec<f64> {
        values.iter().map(|&v| self.apply(v)).collect()
    }

    /// The derivative of [`Self::apply`].
    pub fn slope(&self, v: f64) -> f64 {
        1.0 / (self.scale * self.floor.map_or(1.0, |floor| v.max(floor)))
    }

    pub fn invert(&self, image: f64) -> f64 {
        /// Keeps the variance of a wild extrapolation finite.
        const LARGEST_LOGARITHM: f64 = 300.0;
        let warped = image * self.scale + self.offset;
        match self.floor {
            Some(floor) if warped > floor.ln() => warped.min(LARGEST_LOGARITHM).exp(),
            Some(floor) => floor * (warped - floor.ln() + 1.0),
            None => warped,
        }
    }
}

pub(crate) fn map_points(maps: &[Map], points: &Points) -> Points {
    maps.iter().zip(points).map(|(map, column)| map.apply_all(column)).collect()
}

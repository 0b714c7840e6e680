//! Observations as linear combinations of the process at points.
//!
//! A slope is a difference over a short stencil, which serves every kernel, warp and level alike.

use approx::dense::{Mat, dot, mirrored};
use serde::{Deserialize, Serialize};

use crate::samples::{Map, Points, Samples};

/// Steps, as shares of half an input's range, with their weights. The steps balance truncation against the jitter.
const FOURTH_ORDER: [(f64, f64); 4] =
    [(-0.01, 1.0 / 0.06), (-0.005, -8.0 / 0.06), (0.005, 8.0 / 0.06), (0.01, -1.0 / 0.06)];
const SECOND_ORDER: [(f64, f64); 2] = [(-0.002, -250.0), (0.002, 250.0)];
/// Beyond this many slopes, the cheaper stencil is taken.
const FEW_SLOPES: usize = 150;

/// The values come first, one at each of the leading points; then the slopes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Design {
    pub points: Points,
    pub values: Vec<f64>,
    sd: Vec<f64>,
    /// Each slope, times half its input's range.
    slopes: Vec<f64>,
    /// The weights that a slope gives to its run of points.
    stencil: Vec<f64>,
}

impl Design {
    pub fn new(samples: &Samples, frame: &[Map]) -> Self {
        let few = samples.observations() - samples.rows() <= FEW_SLOPES;
        let stencil = if few { &FOURTH_ORDER[..] } else { &SECOND_ORDER[..] };
        let (mut points, mut slopes) = (samples.points.clone(), Vec::new());
        for (input, column) in &samples.slopes {
            let half = frame[*input].scale;
            for (row, slope) in column.iter().enumerate().filter_map(|(row, slope)| Some((row, (*slope)?))) {
                slopes.push(slope * half);
                for (k, column) in points.iter_mut().enumerate() {
                    let centre = column[row];
                    column.extend(stencil.iter().map(|(step, _)| centre + if k == *input { step * half } else { 0.0 }));
                }
            }
        }
        let stencil = stencil.iter().map(|(_, weight)| *weight).collect();
        Self { points, values: samples.values.clone(), sd: samples.sd.clone(), slopes, stencil }
    }

    pub fn size(&self) -> usize {
        self.points[0].len()
    }

    pub fn has_slopes(&self) -> bool {
        !self.slopes.is_empty()
    }

    /// The observations and their known variances, on the scale of `target`.
    pub fn scaled(&self, target: &Map) -> [Vec<f64>; 2] {
        let mut observed = target.apply_all(&self.values);
        observed.extend(self.slopes.iter().map(|slope| slope / target.scale));
        let mut known: Vec<f64> =
            self.sd.iter().zip(&self.values).map(|(sd, &y)| (sd * target.slope(y)).powi(2)).collect();
        known.resize(observed.len(), 0.0);
        [observed, known]
    }

    /// The logarithm of the factor that turns a density of the scaled observations into one of the originals.
    pub fn log_jacobian(&self, target: &Map) -> f64 {
        self.values.iter().map(|&y| target.slope(y).ln()).sum::<f64>() - self.slopes.len() as f64 * target.scale.ln()
    }

    /// A f, where f holds a function at the points.
    pub fn observe(&self, at_points: &[f64]) -> Vec<f64> {
        let (values, stencils) = at_points.split_at(self.values.len());
        let slopes = stencils.chunks(self.stencil.len()).map(|run| dot(run, &self.stencil));
        values.iter().copied().chain(slopes).collect()
    }

    /// Aᵀ w, where w has an entry for each observation.
    pub fn scatter(&self, weights: &[f64]) -> Vec<f64> {
        let (values, slopes) = weights.split_at(self.values.len());
        values.iter().copied().chain(slopes.iter().flat_map(|w| self.stencil.iter().map(move |s| w * s))).collect()
    }

    /// A M.
    pub fn observe_columns(&self, matrix: Mat<f64>) -> Mat<f64> {
        if self.has_slopes() { map_columns(&matrix, |column| self.observe(column)) } else { matrix }
    }

    /// A K Aᵀ from the lower triangle of K.
    pub fn observe_both(&self, lower: Mat<f64>) -> Mat<f64> {
        if self.has_slopes() { map_both(&lower, |column| self.observe(column)) } else { lower }
    }

    /// Aᵀ W A from the lower triangle of W.
    pub fn scatter_both(&self, lower: Mat<f64>) -> Mat<f64> {
        if self.has_slopes() { map_both(&lower, |column| self.scatter(column)) } else { lower }
    }
}

fn map_columns(matrix: &Mat<f64>, map: impl Fn(&[f64]) -> Vec<f64>) -> Mat<f64> {
    let columns: Vec<Vec<f64>> = (0..matrix.ncols()).map(|j| map(matrix.col_as_slice(j))).collect();
    Mat::from_fn(columns[0].len(), columns.len(), |i, j| columns[j][i])
}

fn map_both(lower: &Mat<f64>, map: impl Fn(&[f64]) -> Vec<f64>) -> Mat<f64> {
    map_columns(&map_columns(&mirrored(lower), &map).transpose().to_owned(), &map)
}

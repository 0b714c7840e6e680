//! Finds a jump: a division of the rows into two sides, each smooth, with a boundary of any shape.
//!
//! Adding a step h of free height to a process with covariance K raises twice the log-likelihood by
//! (hᵀK⁻¹y)²/(hᵀK⁻¹h). Half-spaces and balls are scanned for the best h, and single rows then change sides. A
//! classifier extends the sides to all points, and its doubt near the boundary becomes the width of the band there.

use approx::dense::{Mat, mirrored};
use approx::process::Gaussian;
use rand::Rng;
use rand_distr::StandardNormal;
use serde::{Deserialize, Serialize};

use super::labels::probability;
use crate::samples::Points;
use crate::surrogate::{Prediction, Surrogate};

/// A side with fewer rows is an outlier.
const LEAST_SIDE: usize = 3;
/// Random directions, and as many centres of balls, that are scanned for each input beyond the first.
const SCANS: usize = 12;

/// The probability of lying on the side marked 1.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Sides {
    /// Without one, only the rows themselves can be asked about.
    classifier: Option<Box<Surrogate>>,
    points: Points,
    sides: Vec<bool>,
    /// The relative variance of the overall size of the classifier's function, which cannot change its sign. A
    /// Gaussian posterior would count it as doubt, and leave every point a few percent unsure.
    size_variance: f64,
}

impl Sides {
    pub(super) fn new(classifier: Option<Surrogate>, points: &Points, sides: &[bool]) -> Self {
        let latent = classifier.as_ref().map(|classifier| classifier.predict(points)).unwrap_or_default();
        let least = latent.sd.iter().zip(&latent.mean).map(|(sd, mean)| (sd / mean).powi(2)).fold(1.0, f64::min);
        Self {
            classifier: classifier.map(Box::new),
            points: points.clone(),
            sides: sides.to_vec(),
            size_variance: least,
        }
    }

    /// The mean and the variance of the mark.
    pub fn moments(&self, points: &Points) -> (Vec<f64>, Vec<f64>) {
        let latent = self.classifier.as_ref().map(|classifier| classifier.predict(points));
        let chance = |at: usize| {
            let is_row = |row: &usize| self.points.iter().zip(points).all(|(known, asked)| known[*row] == asked[at]);
            match ((0..self.sides.len()).find(is_row), &latent) {
                (Some(row), _) => f64::from(self.sides[row]),
                (None, Some(Prediction { mean, sd })) => {
                    let doubt = (sd[at].powi(2) - self.size_variance * mean[at].powi(2)).max(0.0);
                    probability(mean[at] / (1.0 + doubt).sqrt())
                }
                (None, None) => 0.5,
            }
        };
        (0..points[0].len()).map(chance).map(|p| (p, p * (1.0 - p))).unzip()
    }

    pub fn restore(&mut self) -> Option<()> {
        self.classifier.as_mut().map_or(Some(()), |classifier| classifier.restore())
    }
}

/// A step h, with the sums that give its gain.
#[derive(Clone)]
struct Step<'a> {
    precision: &'a Mat<f64>,
    weights: &'a [f64],
    sides: Vec<bool>,
    /// K⁻¹h.
    pull: Vec<f64>,
    /// hᵀK⁻¹y and hᵀK⁻¹h.
    sums: [f64; 2],
}

fn gain([along, size]: [f64; 2]) -> f64 {
    along * along / size.max(f64::MIN_POSITIVE)
}

impl<'a> Step<'a> {
    fn new(precision: &'a Mat<f64>, weights: &'a [f64], raised: impl IntoIterator<Item = usize>) -> Self {
        let rows = weights.len();
        let mut step = Self { precision, weights, sides: vec![false; rows], pull: vec![0.0; rows], sums: [0.0; 2] };
        raised.into_iter().for_each(|row| step.flip(row));
        step
    }

    fn sign(&self, row: usize) -> f64 {
        if self.sides[row] { -1.0 } else { 1.0 }
    }

    fn sums_after(&self, row: usize) -> [f64; 2] {
        let sign = self.sign(row);
        [
            self.sums[0] + sign * self.weights[row],
            self.sums[1] + 2.0 * sign * self.pull[row] + self.precision[(row, row)],
        ]
    }

    fn flip(&mut self, row: usize) {
        let sign = self.sign(row);
        self.sums = self.sums_after(row);
        self.pull.iter_mut().zip(self.precision.col_as_slice(row)).for_each(|(pull, entry)| *pull += sign * entry);
        self.sides[row] ^= true;
    }

    /// Flips the row that gains most, while any does.
    fn polish(mut self) -> Self {
        for _ in 0..self.sides.len() {
            let gains = (0..self.sides.len()).map(|row| (gain(self.sums_after(row)), row));
            match gains.max_by(|a, b| a.0.total_cmp(&b.0)) {
                Some((better, row)) if better > gain(self.sums) => self.flip(row),
                _ => break,
            }
        }
        self
    }

    fn is_sound(&self) -> bool {
        let raised = self.sides.iter().filter(|&&side| side).count();
        raised.min(self.sides.len() - raised) >= LEAST_SIDE
    }
}

fn precision(gaussian: &Gaussian) -> Mat<f64> {
    mirrored(&gaussian.factor.inverse())
}

/// The most promising sides for rows at `points`, scaled to \[−1, 1\], given a fit without a jump. `None` unless the
/// step takes a large share of what that fit finds surprising.
pub(super) fn propose(points: &Points, gaussian: &Gaussian, rng: &mut impl Rng) -> Option<Vec<bool>> {
    /// Twice the gain in log-likelihood that the best of many steps reaches by chance.
    const CHANCE_GAIN: f64 = 12.0;
    let (precision, weights) = (precision(gaussian), &gaussian.weights[..]);
    let (rows, inputs) = (weights.len(), points.len());
    let sum = |term: &dyn Fn(usize, f64) -> f64| -> Vec<f64> {
        (0..rows).map(|row| (0..inputs).map(|k| term(k, points[k][row])).sum()).collect()
    };
    let mut keys = points.clone();
    for _ in 0..SCANS * (inputs - 1).min(3) {
        let direction: Vec<f64> = (0..inputs).map(|_| rng.sample(StandardNormal)).collect();
        let centre = rng.random_range(0..rows);
        keys.extend([sum(&|k, x| direction[k] * x), sum(&|k, x| (x - points[k][centre]).powi(2))]);
    }
    let scan = |key: &Vec<f64>| {
        let mut order: Vec<usize> = (0..rows).collect();
        order.sort_by(|&a, &b| key[a].total_cmp(&key[b]));
        let (mut step, mut best) = (Step::new(&precision, weights, []), (0.0, 0));
        for (count, &row) in (1..).zip(&order[..rows.saturating_sub(LEAST_SIDE)]) {
            step.flip(row);
            if count >= LEAST_SIDE && gain(step.sums) > best.0 {
                best = (gain(step.sums), count);
            }
        }
        Step::new(&precision, weights, order[..best.1].iter().copied()).polish()
    };
    let best = keys.iter().map(scan).filter(Step::is_sound).max_by(|a, b| gain(a.sums).total_cmp(&gain(b.sums)))?;
    (gain(best.sums) > CHANCE_GAIN).then_some(best.sides)
}

/// Better sides, if there are any, given a fit that has these. `heights` is the fitted jump at each row.
pub(super) fn correct(sides: &[bool], heights: &[f64], gaussian: &Gaussian) -> Option<Vec<bool>> {
    let (precision, mut weights, mut corrected) = (precision(gaussian), gaussian.weights.clone(), sides.to_vec());
    for _ in 0..sides.len() {
        // Changing sides is as if the row's value had moved by the height of the jump.
        let moved = |row: usize| if corrected[row] { heights[row] } else { -heights[row] };
        let loss = |row: usize| moved(row) * (2.0 * weights[row] + moved(row) * precision[(row, row)]);
        let Some(row) = (0..sides.len()).min_by(|&a, &b| loss(a).total_cmp(&loss(b))).filter(|&row| loss(row) < -1.0)
        else {
            break;
        };
        let moved = moved(row);
        weights.iter_mut().zip(precision.col_as_slice(row)).for_each(|(weight, entry)| *weight += moved * entry);
        corrected[row] ^= true;
    }
    (corrected != sides).then_some(corrected)
}

/// The rows that a classifier of these `sides` needs: those nearest the other side, and a few of the rest.
pub(super) fn telling_rows(points: &Points, sides: &[bool]) -> Vec<usize> {
    let rows = sides.len();
    let distance = |a: usize, b: usize| points.iter().map(|column| (column[a] - column[b]).powi(2)).sum::<f64>();
    let to_other_side =
        |a: usize| (0..rows).filter(|&b| sides[b] != sides[a]).map(|b| distance(a, b)).fold(f64::INFINITY, f64::min);
    let (gaps, mut order): (Vec<f64>, Vec<usize>) = (0..rows).map(|row| (to_other_side(row), row)).unzip();
    order.sort_by(|&a, &b| gaps[a].total_cmp(&gaps[b]));
    let (near, far) = order.split_at((rows / 4).clamp(60, 240).min(rows));
    near.iter().chain(far.iter().step_by(far.len().div_ceil(near.len() / 3).max(1))).copied().collect()
}

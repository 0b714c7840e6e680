//! A mixture of normal laws on the levels of the random unknowns, as a function of unconstrained weights.
//!
//! Each component takes the logit of its share, its mean, and the Cholesky factor L of its covariance by rows, with
//! logarithms on the diagonal.

use approx::dense::{Mat, dot, eigen};

#[derive(Clone)]
pub struct Normal {
    pub share: f64,
    pub mean: Vec<f64>,
    /// The rows of L, each as far as the diagonal.
    pub factor: Vec<Vec<f64>>,
}

/// The number of weights of one component.
pub fn size(dimension: usize) -> usize {
    1 + dimension + dimension * (dimension + 1) / 2
}

pub fn decode(weights: &[f64], dimension: usize) -> Vec<Normal> {
    let parts = || weights.chunks_exact(size(dimension));
    let total: f64 = parts().map(|own| own[0].exp()).sum();
    let component = |own: &[f64]| {
        let row = |k: usize| {
            let entries = &own[size(k) - k + dimension..];
            (0..=k).map(|l| if l == k { entries[l].exp() } else { entries[l] }).collect()
        };
        Normal {
            share: own[0].exp() / total,
            mean: own[1..=dimension].to_vec(),
            factor: (0..dimension).map(row).collect(),
        }
    };
    parts().map(component).collect()
}

pub fn encode(components: &[Normal]) -> Vec<f64> {
    let mut weights = Vec::new();
    for own in components {
        weights.extend([own.share.ln()].iter().chain(&own.mean));
        for (k, row) in own.factor.iter().enumerate() {
            weights.extend(row[..k].iter().chain([&row[k].ln()]));
        }
    }
    weights
}

impl Normal {
    /// The normal law with these moments. Its variances are kept from vanishing.
    fn with(share: f64, mean: Vec<f64>, covariance: impl Fn(usize, usize) -> f64) -> Normal {
        let mut factor: Vec<Vec<f64>> = Vec::new();
        for k in 0..mean.len() {
            let mut row = Vec::new();
            (0..k).for_each(|l| row.push((covariance(k, l) - dot(&row, &factor[l])) / factor[l][l]));
            row.push((covariance(k, k) - dot(&row, &row)).max(1e-12 * covariance(k, k)).sqrt());
            factor.push(row);
        }
        Normal { share, mean, factor }
    }

    /// The normal law that has a mixture's mean and covariance.
    pub fn pooled(components: &[Normal]) -> Normal {
        let average = |of: &dyn Fn(&Normal) -> f64| components.iter().map(|own| own.share * of(own)).sum::<f64>();
        let mean: Vec<f64> = (0..components[0].mean.len()).map(|k| average(&|own| own.mean[k])).collect();
        let covariance =
            |k, l| average(&|own| own.covariance(k, l) + (own.mean[k] - mean[k]) * (own.mean[l] - mean[l]));
        Normal::with(1.0, mean.clone(), covariance)
    }

    fn covariance(&self, k: usize, l: usize) -> f64 {
        dot(&self.factor[k], &self.factor[l])
    }

    pub fn log_volume(&self) -> f64 {
        self.factor.iter().enumerate().map(|(k, row)| row[k].ln()).sum()
    }

    /// The levels at this noise.
    pub fn levels(&self, z: &[f64]) -> Vec<f64> {
        self.mean.iter().zip(&self.factor).map(|(mean, row)| mean + dot(row, z)).collect()
    }

    /// Replaces a departure from the mean by the noise that gives it.
    pub fn whiten(&self, z: &mut [f64]) {
        for (k, row) in self.factor.iter().enumerate() {
            z[k] = (z[k] - dot(&z[..k], row)) / row[k];
        }
    }

    /// The same for many departures, given as a column of `count` for each unknown.
    pub fn whiten_columns(&self, columns: &mut [f64], count: usize) {
        for (k, row) in self.factor.iter().enumerate() {
            let (earlier, own) = columns.split_at_mut(k * count);
            for (column, entry) in earlier.chunks_exact(count).zip(row) {
                own.iter_mut().zip(column).for_each(|(own, z)| *own -= entry * z);
            }
            let rate = row[k].recip();
            own[..count].iter_mut().for_each(|own| *own *= rate);
        }
    }

    /// Adds to a component's `gradient` that of a weighted sum of its log-densities. The weights sum to `mass`, and
    /// `moment(k, l)` is the weighted sum of z_k z_l, with z the noise and then 1.
    pub fn add_gradient(&self, mass: f64, moment: impl Fn(usize, usize) -> f64, gradient: &mut [f64]) {
        let (dimension, mut pull) = (self.mean.len(), self.mean.clone());
        for l in 0..=dimension {
            for k in (if l < dimension { l } else { 0 }..dimension).rev() {
                let later: f64 = (k + 1..dimension).map(|i| self.factor[i][k] * pull[i]).sum();
                pull[k] = (moment(k, l) - later) / self.factor[k][k];
                let place = if l < dimension { size(k) - k + dimension + l } else { 1 + k };
                gradient[place] += if l == k { pull[k] * self.factor[k][k] - mass } else { pull[k] };
            }
        }
    }

    /// Ways to make two components of this one, with the same mean and covariance: apart along each unknown and along
    /// the main axis, evenly or with a small one to either side; or one within the other.
    pub fn splits(&self) -> Vec<[Normal; 2]> {
        let dimension = self.mean.len();
        let sd = |k: usize| self.covariance(k, k).sqrt();
        let mut directions: Vec<Vec<f64>> =
            (0..dimension).map(|l| (0..dimension).map(|k| self.covariance(k, l) / sd(l)).collect()).collect();
        let correlations = Mat::from_fn(dimension, dimension, |k, l| self.covariance(k, l) / (sd(k) * sd(l)));
        if let Some((values, vectors)) = eigen(correlations.as_ref()).filter(|_| dimension > 1) {
            let along = |k: usize| sd(k) * vectors[(k, dimension - 1)] * values[dimension - 1].sqrt();
            directions.push((0..dimension).map(along).collect());
        }
        let mut splits = Vec::new();
        for (direction, low) in directions.iter().flat_map(|own| [0.5, 0.15, 0.85_f64].map(|low| (own, low))) {
            // The gap between the two takes 64% of the variance along the direction.
            splits.push([(low, -0.8), (1.0 - low, 0.8)].map(|(share, side)| {
                let reach = side * ((1.0 - share) / share).sqrt();
                let mean = self.mean.iter().zip(direction).map(|(mean, by)| mean + reach * by).collect();
                Normal::with(share * self.share, mean, |k, l| {
                    self.covariance(k, l) - 0.64 * direction[k] * direction[l]
                })
            }));
        }
        let nested = [(0.8, 0.5), (0.2, 3.0)]
            .map(|(share, by)| Normal::with(share * self.share, self.mean.clone(), |k, l| by * self.covariance(k, l)));
        splits.push(nested);
        splits
    }
}

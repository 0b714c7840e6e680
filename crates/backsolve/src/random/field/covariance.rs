//! The covariance of the random levels, fitted to a surrogate.
//!
//! It starts stationary: each field has a Matérn kernel, with an amplitude and a length along each argument, and all
//! are independent. Its root R may then bend to R (I + Q Δ Qᵀ), with Q the modes that the readings see best and Δ
//! free under a penalty. That lets the variance and the correlation vary from place to place, and between unknowns.

use super::surrogate::{Scatter, Surrogate, product, sandwich};
use approx::dense::{Mat, eigen};
use estimate::lbfgs;
use estimate::smoothness::{Block, Kernel};
use std::ops::Range;

/// The centres and the sds of the wide priors on the logarithms of an amplitude and of a length, as a share of its
/// interval; and the sd of that on an error, about its start.
const AMPLITUDE: [f64; 2] = [-1.0, 2.5];
const LENGTH: [f64; 2] = [-1.2, 1.2];
const ERROR_SD: f64 = 4.0;
const MOST_MODES: usize = 24;
/// A fit ends when it gains less log-likelihood than this.
const SETTLED: f64 = 0.005;

/// A random number or field.
#[derive(Clone)]
pub struct Part {
    /// Its place among the random levels, and that of its amplitude and then its lengths among the logarithms.
    pub levels: Range<usize>,
    pub logarithms: Range<usize>,
    nodes: Vec<Vec<f64>>,
    /// From values at the nodes to coefficients.
    inverse: Mat<f64>,
}

#[derive(Clone)]
pub struct Family {
    pub parts: Vec<Part>,
    /// The centre and the sd of the prior of each logarithm. Those of the errors come last.
    pub priors: Vec<[f64; 2]>,
    errors: usize,
}

#[derive(Clone)]
pub struct Stationary {
    /// The Matérn parameter of every field.
    pub smoothness: f64,
    pub logarithms: Vec<f64>,
    /// Minus the log-posterior of the latest fit.
    pub value: f64,
}

/// A covariance of the random levels, and the logarithms of the estimated errors.
#[derive(Clone)]
pub struct Spread {
    pub covariance: Mat<f64>,
    pub errors: Vec<f64>,
}

impl Spread {
    /// The symmetric root, which changes as little as the covariance does.
    pub fn root(&self) -> Option<Mat<f64>> {
        let (values, vectors) = eigen(self.covariance.as_ref())?;
        let scaled = Mat::from_fn(values.len(), values.len(), |i, k| vectors[(i, k)] * values[k].max(0.0).sqrt());
        Some(product(scaled.as_ref(), vectors.transpose()))
    }
}

fn minimise(
    mut objective: impl FnMut(&[f64], &mut [f64]) -> Option<f64>,
    x: &mut [f64],
    first_step: f64,
) -> Option<f64> {
    let settings =
        lbfgs::Settings { evaluations: 120, patience: 5, absolute_gain: SETTLED, first_step, ..Default::default() };
    Some(lbfgs::minimise(&mut objective, x, &settings).value).filter(|value| value.is_finite())
}

impl Family {
    /// `random` are the random unknowns in order, `blocks` the functions, and `errors` the errors' first logarithms.
    pub fn new(random: &[usize], blocks: &[Block], errors: &[f64]) -> Family {
        let (mut parts, mut priors, mut first) = (Vec::new(), Vec::new(), 0);
        while let Some(j) = random.get(first) {
            let block = blocks.iter().find(|block| block.range.contains(j));
            let nodes = block.map_or(vec![Vec::new()], |block| block.nodes.clone());
            let identity = Mat::identity(nodes.len(), nodes.len());
            let inverse = block.map_or(identity.clone(), |block| block.coefficients(identity.as_ref()));
            let logarithms = priors.len()..priors.len() + 1 + nodes[0].len();
            priors.extend([AMPLITUDE].into_iter().chain(nodes[0].iter().map(|_| LENGTH)));
            parts.push(Part { levels: first..first + nodes.len(), logarithms, nodes, inverse });
            first += identity.nrows();
        }
        priors.extend(errors.iter().map(|&error| [error, ERROR_SD]));
        Family { parts, priors, errors: errors.len() }
    }

    pub fn centres(&self) -> Vec<f64> {
        self.priors.iter().map(|prior| prior[0]).collect()
    }

    /// The covariance between the nodes of a part, and its slope in the logarithm of each length.
    fn kernel(part: &Part, smoothness: f64, logarithms: &[f64]) -> Vec<Mat<f64>> {
        const STEP: f64 = 1e-6;
        let (size, own) = (part.nodes.len(), &logarithms[part.logarithms.clone()]);
        let (variance, rates): (f64, Vec<f64>) =
            ((2.0 * own[0]).exp(), own[1..].iter().map(|own| (-own).exp()).collect());
        let mut all = vec![Mat::zeros(size, size); own.len()];
        for (i, k) in (0..size).flat_map(|i| (0..=i).map(move |k| (i, k))) {
            let square = |axis: usize| ((part.nodes[i][axis] - part.nodes[k][axis]) * rates[axis]).powi(2);
            let total: f64 = (0..rates.len()).map(square).sum();
            let [here, nearer] =
                [1.0, 1.0 - STEP].map(|by| variance * Kernel::correlation(smoothness, by * total.sqrt()));
            for (index, matrix) in all.iter_mut().enumerate() {
                let entry =
                    if index == 0 { here } else { (nearer - here) / STEP * square(index - 1) / total.max(1e-300) };
                (matrix[(i, k)], matrix[(k, i)]) = (entry, entry);
            }
        }
        all
    }

    fn assemble(&self, kernels: &[Vec<Mat<f64>>], logarithms: &[f64]) -> Spread {
        let size = self.parts.last().map_or(0, |part| part.levels.end);
        let mut covariance = Mat::zeros(size, size);
        for (Part { levels, inverse, .. }, kernel) in self.parts.iter().zip(kernels) {
            let own = sandwich(inverse.as_ref(), kernel[0].as_ref());
            covariance.submatrix_mut(levels.start, levels.start, levels.len(), levels.len()).copy_from(&own);
        }
        Spread { covariance, errors: logarithms[logarithms.len() - self.errors..].to_vec() }
    }

    pub fn spread(&self, own: &Stationary) -> Spread {
        let kernels: Vec<_> =
            self.parts.iter().map(|part| Family::kernel(part, own.smoothness, &own.logarithms)).collect();
        self.assemble(&kernels, &own.logarithms)
    }

    /// Fits the logarithms, under priors with these centres.
    pub fn fit(&self, own: &mut Stationary, surrogate: &Surrogate, scatter: &Scatter, centres: &[f64]) -> Option<()> {
        let smoothness = own.smoothness;
        let objective = |logarithms: &[f64], gradient: &mut [f64]| {
            let kernels: Vec<_> = self.parts.iter().map(|part| Family::kernel(part, smoothness, logarithms)).collect();
            let spread = self.assemble(&kernels, logarithms);
            let mut misfit = surrogate.misfit(&spread.covariance, &spread.errors, scatter)?;
            for (Part { levels, logarithms, inverse, .. }, kernel) in self.parts.iter().zip(&kernels) {
                let own = misfit.by_covariance.submatrix(levels.start, levels.start, levels.len(), levels.len());
                let by_kernel = sandwich(inverse.transpose(), own);
                for (index, slope) in kernel.iter().enumerate() {
                    let inner: f64 = slope.col_iter().zip(by_kernel.col_iter()).map(|(a, b)| a.transpose() * b).sum();
                    gradient[logarithms.start + index] = if index == 0 { 2.0 * inner } else { inner };
                }
            }
            gradient[logarithms.len() - self.errors..].copy_from_slice(&misfit.by_error);
            for (k, [_, sd]) in self.priors.iter().enumerate() {
                misfit.value += 0.5 * ((logarithms[k] - centres[k]) / sd).powi(2);
                gradient[k] += (logarithms[k] - centres[k]) / (sd * sd);
            }
            Some(misfit.value)
        };
        own.value = minimise(objective, &mut own.logarithms, 0.1)?;
        Some(())
    }
}

/// Bends a stationary spread towards a scatter. The prior of each entry of Δ has this `stiffness`, one over its variance.
pub fn bent(plain: &Spread, surrogate: &Surrogate, scatter: &Scatter, stiffness: f64) -> Option<Spread> {
    let (root, count) = (plain.root()?, scatter.iter().map(|own| own.1).sum::<f64>());
    // Without any scatter, the slope in C is half of what the readings can tell of it.
    let none: Scatter = scatter.iter().map(|own| (Mat::zeros(own.0.nrows(), own.0.nrows()), own.1)).collect();
    let seen = surrogate.misfit(&plain.covariance, &plain.errors, &none)?.by_covariance;
    let (strengths, vectors) = eigen(sandwich(root.as_ref(), seen.as_ref()).as_ref())?;
    let size = strengths.iter().filter(|&&own| own > 1e-3 * count).count().clamp(1, MOST_MODES);
    let (strengths, modes) = (&strengths[strengths.len() - size..], vectors.subcols(strengths.len() - size, size));
    let modes = product(root.as_ref(), modes);
    // Each variable is scaled by its standard error.
    let scale = |i: usize, k: usize| (stiffness + 8.0 * strengths[i] * strengths[k] / count).sqrt().recip();
    let unpack = |x: &[f64]| {
        let bend = Mat::from_fn(size, size, |i, k| x[i * size + k] * scale(i, k));
        let change = product(bend.as_ref(), bend.transpose()) + &bend + bend.transpose();
        let errors = plain.errors.iter().zip(&x[size * size..]).map(|(own, by)| own + by / count.sqrt()).collect();
        (bend, Spread { covariance: sandwich(modes.as_ref(), change.as_ref()) + &plain.covariance, errors })
    };
    let objective = |x: &[f64], gradient: &mut [f64]| {
        let (bend, spread) = unpack(x);
        let misfit = surrogate.misfit(&spread.covariance, &spread.errors, scatter)?;
        let own = sandwich(modes.transpose(), misfit.by_covariance.as_ref());
        let slopes = product(own.as_ref(), bend.as_ref()) + &own;
        for (index, entry) in gradient.iter_mut().enumerate() {
            let (i, k) = (index / size, index % size);
            *entry = match index.checked_sub(size * size) {
                None => (2.0 * slopes[(i, k)] + stiffness * bend[(i, k)]) * scale(i, k),
                Some(error) => misfit.by_error[error] / count.sqrt(),
            };
        }
        Some(misfit.value + 0.5 * stiffness * bend.squared_norm_l2())
    };
    let mut x = vec![0.0; size * size + plain.errors.len()];
    minimise(objective, &mut x, 1.0)?;
    Some(unpack(&x).1)
}

//! The Kullback-Leibler and Jensen-Shannon divergences of two samples.
//!
//! Both samples are smoothed by the same Gaussian kernel, which keeps equal laws equal. The divergence is the mean of
//! f(q/p) over probes drawn from the smoothed observed density p, with f written to be least, and 0, at 1.

use super::Measure;
use super::kernel::{Cloud, Kernel};
use crate::empirical::normal;
use fearless_simd::Level;
use rand_chacha::ChaCha8Rng;

/// Added to both densities, in units of one kernel's peak, so that a lone probe cannot rule the mean.
const FLOOR: f64 = 0.01;

pub struct Divergence {
    dimension: usize,
    symmetric: bool,
    kernel: Kernel,
    /// Gives the offsets of the probes from the observed points, the same at every call.
    random: ChaCha8Rng,
}

impl Divergence {
    pub fn new(dimension: usize, symmetric: bool, random: ChaCha8Rng) -> Divergence {
        Divergence { dimension, symmetric, kernel: Kernel::new(Level::new()), random }
    }

    /// Builds the kernel from the probes to a sample, and returns the sample's density at each probe.
    fn densities(&mut self, probes: &Cloud, sample: &Cloud) -> Vec<f64> {
        let mut sums = vec![0.0; probes.count];
        self.kernel.build(probes, sample, &sample.filled(0.0, f32::NEG_INFINITY), 0.5);
        self.kernel.apply(&sample.filled(1.0, 0.0), &mut sums);
        sums.iter().zip(&self.kernel.tops).map(|(sum, top)| FLOOR + f64::from(sum * top.exp())).collect()
    }
}

impl Measure for Divergence {
    fn compare(&mut self, simulated: &[f64], observed: &[f64], gradient: &mut [f64]) -> Option<f64> {
        let (dimension, count, mut random) = (self.dimension, observed.len() / self.dimension, self.random.clone());
        // Half of Scott's rule, since the smoothing of the two samples cancels.
        let bandwidth = 0.5 * (count as f64).powf(-1.0 / (dimension as f64 + 4.0)) * (dimension as f64).sqrt();
        let probes: Vec<f64> = observed.iter().map(|value| value + bandwidth * normal(&mut random)).collect();
        let [probes, observed, simulated] =
            [&probes, observed, simulated].map(|own| Cloud::new(own, &vec![0.0; dimension], bandwidth));
        let (expected, found) = (self.densities(&probes, &observed), self.densities(&probes, &simulated));
        let (mut sum, mut slopes) = (0.0, vec![vec![0.0; count]; dimension]);
        for probe in 0..count {
            let ratio = found[probe] / expected[probe];
            let [value, slope] = match self.symmetric {
                false => [ratio - 1.0 - ratio.ln(), 1.0 - 1.0 / ratio],
                true => {
                    let mixed = 0.5 * (1.0 + ratio);
                    [0.5 * (ratio * (ratio / mixed).ln() - mixed.ln()), 0.5 * (ratio / mixed).ln()]
                }
            };
            sum += value;
            let factor = (slope / expected[probe]) as f32 * self.kernel.tops[probe].exp();
            for (axis, slopes) in slopes.iter_mut().enumerate() {
                let (place, pairs) = (probes.axes.row(0, axis)[probe], self.kernel.row(probe).iter());
                for (slope, (entry, point)) in slopes.iter_mut().zip(pairs.zip(simulated.axes.row(0, axis))) {
                    *slope += factor * entry * (place - point);
                }
            }
        }
        for (k, slope) in gradient.iter_mut().enumerate() {
            *slope = f64::from(slopes[k % dimension][k / dimension]) / (count as f64 * bandwidth);
        }
        Some(sum / count as f64)
    }
}

//! Entropic transport at squared cost, and the Sinkhorn divergence OT(x, y) − OT(x, x)/2 − OT(y, y)/2 (Feydy et al., 2019).
//!
//! The iterations scale a kernel, which is rebuilt from the potentials whenever the scalings spread far (Schmitzer,
//! 2019). A small regularisation is reached in stages. The scalings are over-relaxed, by a factor that follows from the
//! observed rate (Lehmann et al., 2022). Both samples are centred first, which changes the cost by the squared shift.

use super::Measure;
use super::kernel::{Cloud, Kernel, relax};
use fearless_simd::Level;

/// The tolerance of a divergence, which moves a gradient by less than a hundredth of the blur.
const TOLERANCE: f64 = 3e-3;
/// That of the stages before the last.
const STAGE_TOLERANCE: f32 = 0.03;
/// The first stage's regularisation is at least this share of the mean cost, and each next one's a quarter of the last.
const FIRST_STAGE: f64 = 0.01;
/// The rate is measured, and the scalings checked, after this many sweeps.
const WINDOW: usize = 4;
const MOST_SWEEPS: usize = 2000;
const MOST_OVERSHOOT: f32 = 0.9;
/// With scalings within this ratio, the entries that the kernel drops stay below a millionth of their row.
const WIDEST_SCALINGS: f32 = 1e5;

/// The outcome of a transport.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The mean squared distance plus the regularisation times the plan's relative entropy.
    pub cost: f64,
    /// For each point, the mean of where the plan sends it.
    pub images: Vec<f64>,
    /// The root mean square of the relative errors of the marginals.
    pub error: f64,
    /// The passes over the kernel.
    pub sweeps: usize,
}

/// Entropic transport between equally weighted points. Reusing one spares the kernel's allocation.
pub struct Transport {
    kernel: Kernel,
    dimension: usize,
    regularisation: f64,
    tolerance: f32,
}

fn centre(points: &[f64], dimension: usize) -> Vec<f64> {
    let count = (points.len() / dimension) as f64;
    (0..dimension).map(|axis| points[axis..].iter().step_by(dimension).sum::<f64>() / count).collect()
}

impl Transport {
    /// `regularisation` is in units of squared distance, and `tolerance` bounds [`Plan::error`].
    pub fn new(dimension: usize, regularisation: f64, tolerance: f64) -> Transport {
        Transport { kernel: Kernel::new(Level::new()), dimension, regularisation, tolerance: tolerance as f32 }
    }

    fn cloud(&self, points: &[f64]) -> (Cloud, Vec<f64>) {
        let centre = centre(points, self.dimension);
        (Cloud::new(points, &centre, self.regularisation.sqrt()), centre)
    }

    /// The plan from one sample to another.
    pub fn between(&mut self, from: &[f64], to: &[f64]) -> Plan {
        let ((rows, start), (columns, end)) = (self.cloud(from), self.cloud(to));
        let variance = |own: &Cloud| own.axes.all().iter().map(|x| f64::from(x * x)).sum::<f64>() / own.count as f64;
        let stages = (FIRST_STAGE * (variance(&rows) + variance(&columns))).log(4.0).ceil().clamp(0.0, 20.0) as i32;
        let (mut shifts, mut scalings) = (columns.filled(0.0, f32::NEG_INFINITY), columns.filled(1.0, 0.0));
        let (mut sweeps, mut error) = (0, f32::INFINITY);
        for stage in (0..=stages).rev() {
            let (tolerance, last) = (if stage == 0 { self.tolerance } else { STAGE_TOLERANCE }, sweeps + MOST_SWEEPS);
            let (mut overshoot, mut factor) = (0.0, 4.0);
            loop {
                for (shift, scaling) in shifts.iter_mut().zip(&mut scalings[..columns.count]) {
                    (*shift, *scaling) = (factor * (*shift + scaling.ln()), 1.0);
                }
                self.kernel.build(&rows, &columns, &shifts, 0.25_f32.powi(stage));
                error = self.scale([&rows, &columns], &mut scalings, &mut overshoot, tolerance, (&mut sweeps, last));
                factor = 1.0;
                if error < tolerance || error.is_nan() || sweeps >= last {
                    break;
                }
            }
        }
        let plan = self.finish(&columns, &end, &shifts, &scalings);
        let shift: f64 = start.iter().zip(&end).map(|(a, b)| (a - b) * (a - b)).sum();
        Plan { cost: plan.cost + shift, error: error.into(), sweeps, ..plan }
    }

    /// Sweeps until the error is below the tolerance or the kernel needs rebuilding, and returns the error.
    fn scale(
        &self,
        [rows, columns]: [&Cloud; 2],
        scalings: &mut [f32],
        overshoot: &mut f32,
        tolerance: f32,
        (sweeps, last): (&mut usize, usize),
    ) -> f32 {
        let (mut own, mut sums) = (rows.filled(1.0, 0.0), columns.filled(0.0, 0.0));
        let (mass, mut earlier) = (columns.count as f32 / rows.count as f32, f32::NAN);
        let mut errors = vec![0.0; columns.count];
        for done in 1.. {
            // The first sweep finds the rows' scalings, whose errors before it mean nothing.
            let by = if done == 1 { 0.0 } else { *overshoot };
            let of_rows = self.kernel.sweep(scalings, &mut own, by, &mut sums) * f32::from(done > 1);
            for ((scaling, sum), error) in scalings.iter_mut().zip(&sums).zip(&mut errors) {
                [*scaling, *error] = relax(*scaling, mass * sum, by);
            }
            let of_columns = faer::ColRef::from_slice(&errors).transpose() * faer::ColRef::from_slice(&errors);
            let error = (of_rows / rows.count as f32).max(of_columns / columns.count as f32).sqrt();
            *sweeps += 1;
            if error < tolerance || error.is_nan() || *sweeps >= last {
                return error;
            }
            if done % WINDOW == 0 || done == 1 {
                let extreme = |pick: fn(f32, f32) -> f32| scalings[..columns.count].iter().copied().fold(1.0, pick);
                if extreme(f32::max) > WIDEST_SCALINGS * extreme(f32::min) {
                    return error;
                }
            }
            if done % WINDOW == 0 {
                *overshoot = best_overshoot(*overshoot, (error / earlier).powf(1.0 / WINDOW as f32));
                earlier = error;
            }
        }
        f32::NAN
    }

    /// The plan from a sample to itself. Averaging the two scalings converges in a few sweeps at any regularisation.
    pub fn within(&mut self, points: &[f64]) -> Plan {
        let (cloud, centre) = self.cloud(points);
        let (shifts, mut scalings) = (cloud.filled(0.0, f32::NEG_INFINITY), cloud.filled(1.0, 0.0));
        self.kernel.build(&cloud, &cloud, &shifts, 1.0);
        let (mut sums, mut sweeps, mut error) = (vec![0.0; cloud.count], 0, f32::INFINITY);
        while error >= self.tolerance && sweeps < MOST_SWEEPS {
            self.kernel.apply(&scalings, &mut sums);
            let squares = scalings.iter().zip(&sums).map(|(own, sum)| (own * sum - 1.0).powi(2));
            (error, sweeps) = ((squares.sum::<f32>() / cloud.count as f32).sqrt(), sweeps + 1);
            scalings.iter_mut().zip(&sums).for_each(|(own, sum)| *own = (*own / sum).sqrt());
        }
        Plan { error: error.into(), sweeps, ..self.finish(&cloud, &centre, &shifts, &scalings) }
    }

    /// The dual cost and the images, with each row of the plan scaled to its exact mass.
    fn finish(&self, columns: &Cloud, centre: &[f64], shifts: &[f32], scalings: &[f32]) -> Plan {
        let (count, length) = (self.kernel.tops.len(), self.regularisation.sqrt());
        let (mut sums, mut moments, mut images) = (vec![0.0; count], vec![0.0; count], vec![0.0; count * centre.len()]);
        self.kernel.apply(scalings, &mut sums);
        for (axis, middle) in centre.iter().enumerate() {
            let weighted: Vec<f32> = scalings.iter().zip(columns.axes.row(0, axis)).map(|(own, y)| own * y).collect();
            self.kernel.apply(&weighted, &mut moments);
            for (image, (moment, sum)) in images[axis..].iter_mut().step_by(centre.len()).zip(moments.iter().zip(&sums))
            {
                *image = middle + length * f64::from(moment / sum);
            }
        }
        let potential = |logarithms: &[f32], factors: &[f32]| {
            logarithms.iter().zip(factors).map(|(a, b)| f64::from(*a) + f64::from(b.ln())).sum::<f64>()
                / factors.len() as f64
        };
        let cost = potential(shifts, &scalings[..columns.count]) - potential(&self.kernel.tops, &sums);
        Plan { cost: self.regularisation * (cost + (columns.count as f64).ln()), images, error: 0.0, sweeps: 0 }
    }
}

/// Young's optimal over-relaxation, from the rate at which the error falls under the present one.
fn best_overshoot(present: f32, rate: f32) -> f32 {
    match rate {
        1.1.. => 0.5 * present,
        _ if rate > present && rate < 1.0 => {
            let plain = ((rate + present) / (1.0 + present)).powi(2) / rate;
            (2.0 / (1.0 + (1.0 - plain).max(0.0).sqrt()) - 1.0).min(MOST_OVERSHOOT)
        }
        _ => present,
    }
}

/// The debiased divergence.
pub struct Sinkhorn(Transport);

impl Sinkhorn {
    pub fn new(dimension: usize, regularisation: f64) -> Sinkhorn {
        Sinkhorn(Transport::new(dimension, regularisation, TOLERANCE))
    }
}

impl Measure for Sinkhorn {
    fn compare(&mut self, simulated: &[f64], observed: &[f64], gradient: &mut [f64]) -> Option<f64> {
        let (across, own) = (self.0.between(simulated, observed), self.0.within(simulated));
        let factor = 2.0 * self.0.dimension as f64 / simulated.len() as f64;
        for (slope, (own, across)) in gradient.iter_mut().zip(own.images.iter().zip(&across.images)) {
            *slope = factor * (own - across);
        }
        Some(across.cost - 0.5 * (own.cost + self.0.within(observed).cost)).filter(|value| value.is_finite())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::distance::{costs, transport};
    use crate::empirical::normal;
    use rand::SeedableRng;

    fn points(count: usize, shift: f64, seed: u64) -> Vec<f64> {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
        (0..count).map(|_| shift + normal(&mut random) * (1.0 + shift)).collect()
    }

    /// Plain iterations on the logarithms, in double precision: the cost, and the images.
    fn reference(from: &[f64], to: &[f64], dimension: usize, blur: f64) -> (f64, Vec<f64>) {
        let (costs, n, m) = (costs(from, to, dimension), from.len() / dimension, to.len() / dimension);
        let soft_least = |gaps: Vec<f64>| {
            let least = gaps.iter().copied().fold(f64::INFINITY, f64::min);
            least - blur * (gaps.iter().map(|gap| ((least - gap) / blur).exp()).sum::<f64>() / gaps.len() as f64).ln()
        };
        let (mut f, mut g) = (vec![0.0; n], vec![0.0; m]);
        for _ in 0..600 {
            g = (0..m).map(|j| soft_least((0..n).map(|i| costs[i * m + j] - f[i]).collect())).collect();
            f = (0..n).map(|i| soft_least((0..m).map(|j| costs[i * m + j] - g[j]).collect())).collect();
        }
        let share = |i: usize, j: usize| ((f[i] + g[j] - costs[i * m + j]) / blur).exp() / m as f64;
        let image = |k: usize| (0..m).map(|j| share(k / dimension, j) * to[j * dimension + k % dimension]).sum();
        (f.iter().sum::<f64>() / n as f64 + g.iter().sum::<f64>() / m as f64, (0..from.len()).map(image).collect())
    }

    #[test]
    fn plans_agree_with_a_scalar_reference_at_ragged_sizes_and_each_level() {
        for (n, m, dimension) in [(1, 5, 1), (37, 37, 1), (30, 71, 3), (67, 33, 10)] {
            let (from, to, blur) =
                (points(n * dimension, 0.0, 1), points(m * dimension, 0.5, 2), 0.4 * dimension as f64);
            let expected = [reference(&from, &to, dimension, blur), reference(&to, &to, dimension, blur)];
            for level in [Level::new(), Level::baseline()] {
                let mut own = Transport { kernel: Kernel::new(level), ..Transport::new(dimension, blur, 1e-5) };
                for (plan, (cost, images)) in [own.between(&from, &to), own.within(&to)].iter().zip(&expected) {
                    assert!(plan.error < 1e-5 && (plan.cost / cost - 1.0).abs() < 1e-5, "{plan:?} against {cost}");
                    assert!(plan.images.iter().zip(images).all(|(a, b)| (a - b).abs() < 1e-3), "{n} by {m}");
                }
            }
        }
    }

    #[test]
    fn a_small_regularisation_gives_the_exact_cost() {
        for (dimension, blur) in [(1, 1e-3), (1, 1e-6), (2, 1e-3), (2, 1e-6), (8, 1e-4)] {
            let (from, to) = (points(90 * dimension, 0.0, 3), points(90 * dimension, 0.5, 4));
            let exact = transport(&from, &to, dimension, &mut vec![0.0; from.len()]).unwrap();
            let cost = Transport::new(dimension, blur, 1e-3).between(&from, &to).cost;
            // The entropy of a plan between 90 points is at most ln 90.
            assert!((cost - exact).abs() < 4.5 * blur + 1e-3 * exact, "{cost} against {exact} at {blur}");
        }
    }
}

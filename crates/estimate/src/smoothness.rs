//! Gaussian priors on the coefficients of a function, chosen by the data.
//!
//! A function's values at its nodes are a stationary process plus a broad constant. The process has a
//! Matérn kernel, a length along each argument, and an amplitude. They are chosen by the evidence of
//! the linearised model: one SVD for a kernel and its lengths gives it for every amplitude and noise.

use crate::linear::{Triangle, triangle};
use faer::linalg::solvers::Solve;
use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_upper_triangular_in_place};
use faer::{Mat, MatRef, Par, Side};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// The white share of a kernel's variance, which keeps the smoothest invertible.
const JITTER: f64 = 1e-10;
/// The sd of the constant, in the coefficients' units: a factor of 150 for a logarithm.
const CONSTANT_SD: f64 = 5.0;
/// Lengths are powers of this, as shares of the interval, up to about 4.
const LENGTH_STEP: f64 = 1.6;
const LONGEST: i32 = 3;
/// Amplitudes are sought on a grid of logarithms with this step, under a wide log-normal prior.
const AMPLITUDE_STEP: f64 = 0.25;
const AMPLITUDES: Range<i32> = -28..40;
const AMPLITUDE_SPREAD: f64 = 2.5;
/// How many times a function of each kernel can be differentiated.
const SMOOTHNESS: [f64; 4] = [0.5, 1.5, 2.5, f64::INFINITY];

/// A kernel with its lengths, as a point of a lattice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kernel {
    smoothness: usize,
    lengths: Vec<i32>,
}

/// A prior in full.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Choice {
    /// The kernel.
    pub kernel: Kernel,
    /// The sd of the process.
    pub amplitude: f64,
}

/// One function's coefficients among the unknowns.
#[derive(Clone, Debug)]
pub struct Block {
    /// Which unknowns they are.
    pub range: Range<usize>,
    /// The nodes, in the unit box.
    pub nodes: Vec<Vec<f64>>,
    /// The value of each basis function at each node.
    pub values: Mat<f64>,
    /// The shortest length that the basis can follow along each argument.
    pub shortest: Vec<f64>,
}

/// What a search for the prior found.
#[derive(Clone, Debug)]
pub struct Selection {
    /// The priors that it tried with their posterior weights, the best first.
    pub choices: Vec<(Choice, f64)>,
    /// The factor on the errors that goes with the best.
    pub noise: f64,
    /// Its root mean square over the priors. Few readings leave its likelihood flat towards zero, so that the best
    /// factor alone may call them exact.
    pub typical_noise: f64,
}

/// One kernel at its best amplitude.
pub(crate) struct Weighed {
    choice: Choice,
    /// The logarithm of the evidence, summed over the amplitudes, and their root mean square.
    evidence: f64,
    amplitude: f64,
    /// The factor on the errors at the best amplitude, and its mean square over the amplitudes.
    noise: f64,
    noise_square: f64,
}

impl Selection {
    /// How far the best prior is from an earlier one: about 1 for another kernel, or a factor of 3 in the amplitude.
    pub fn change_from(&self, old: &Choice) -> f64 {
        let new = &self.choices[0].0;
        // Kernels that the data cannot tell apart would take turns for ever.
        let rival = self.choices[1..]
            .iter()
            .find(|choice| choice.0.kernel == old.kernel)
            .map_or(0.0, |choice| choice.1 / self.choices[1].1);
        if new.kernel == old.kernel { (new.amplitude / old.amplitude).ln().abs() } else { 1.0 - rival }
    }

    /// Gives the best prior a new amplitude, and the others theirs in proportion.
    pub fn rescale(&mut self, amplitude: f64) {
        let factor = amplitude / self.choices[0].0.amplitude;
        self.choices.iter_mut().for_each(|choice| choice.0.amplitude *= factor);
    }
}

impl Kernel {
    /// Whether it is a kernel of so many arguments.
    pub fn is_of(&self, arguments: usize) -> bool {
        self.lengths.len() == arguments && self.smoothness < SMOOTHNESS.len()
    }

    /// A middling start for a function of this many arguments.
    pub fn first(arguments: usize) -> Kernel {
        Kernel { smoothness: 2, lengths: vec![-1; arguments] }
    }

    /// The kernel nearest to a Matérn parameter and to lengths that are shares of the intervals.
    pub fn nearest(smoothness: f64, lengths: impl Iterator<Item = f64>) -> Kernel {
        Kernel {
            smoothness: SMOOTHNESS.iter().position(|&own| own >= smoothness).unwrap_or(SMOOTHNESS.len() - 1),
            lengths: lengths.map(|length| (length.log(LENGTH_STEP).round() as i32).min(LONGEST)).collect(),
        }
    }

    /// The Matérn parameter; infinite for the Gaussian kernel.
    pub fn smoothness(&self) -> f64 {
        SMOOTHNESS[self.smoothness]
    }

    /// The length along each argument, as a share of its interval.
    pub fn lengths(&self) -> Vec<f64> {
        self.lengths.iter().map(|&power| LENGTH_STEP.powi(power)).collect()
    }

    /// The correlation at a distance of `r` lengths.
    pub fn correlation(smoothness: f64, r: f64) -> f64 {
        let z = (2.0 * smoothness).sqrt() * r;
        match smoothness {
            0.5 => (-z).exp(),
            1.5 => (1.0 + z) * (-z).exp(),
            2.5 => (1.0 + z + z * z / 3.0) * (-z).exp(),
            _ => (-0.5 * r * r).exp(),
        }
    }

    /// The next kernels on the lattice. A smoother one goes with shorter lengths.
    pub(crate) fn neighbours(&self, shortest: &[f64]) -> Vec<Kernel> {
        let mut found = Vec::new();
        for side in [-1, 1] {
            let scaled = Kernel { lengths: self.lengths.iter().map(|power| power + side).collect(), ..*self };
            found.extend((self.lengths.len() > 1).then_some(scaled));
            for axis in 0..self.lengths.len() {
                let mut lengths = self.lengths.clone();
                lengths[axis] += side;
                found.push(Kernel { lengths, ..*self });
            }
            if let Some(smoothness) =
                self.smoothness.checked_add_signed(side as isize).filter(|&index| index < SMOOTHNESS.len())
            {
                found.extend([0, 1, 2].map(|shift| Kernel {
                    smoothness,
                    lengths: self.lengths.iter().map(|power| power - side * shift).collect(),
                }));
            }
        }
        found.retain(|kernel| {
            kernel.lengths.iter().all(|&power| power <= LONGEST)
                && kernel.lengths().iter().zip(shortest).all(|(length, least)| *length >= least.min(0.5))
        });
        found
    }
}

impl Block {
    /// The Cholesky factor of the nodes' correlation matrix.
    fn root(&self, kernel: &Kernel) -> Mat<f64> {
        let (lengths, size) = (kernel.lengths(), self.nodes.len());
        let entry = |i: usize, j: usize| {
            let squares = self.nodes[i]
                .iter()
                .zip(&self.nodes[j])
                .zip(&lengths)
                .map(|((a, b), length)| ((a - b) / length).powi(2));
            if i < j {
                0.0
            } else {
                Kernel::correlation(kernel.smoothness(), squares.sum::<f64>().sqrt()) + JITTER * f64::from(i == j)
            }
        };
        Mat::from_fn(size, size, entry)
            .llt(Side::Lower)
            .map_or_else(|_| Mat::identity(size, size), |factor| factor.L().to_owned())
    }

    /// The coefficients that give these columns of values at the nodes.
    pub fn coefficients(&self, values: MatRef<f64>) -> Mat<f64> {
        self.values.partial_piv_lu().solve(values)
    }

    /// The matrix W for which W·coefficients is standard normal, with the prior `widening` times as wide.
    pub fn rows(&self, choice: &Choice, widening: f64) -> Mat<f64> {
        let size = self.nodes.len();
        let scale = 1.0 / (choice.amplitude * widening);
        let mut white = Mat::from_fn(size, size + 1, |i, k| scale * if k < size { self.values[(i, k)] } else { 1.0 });
        solve_lower_triangular_in_place(self.root(&choice.kernel).as_ref(), white.as_mut(), Par::Seq);
        // The constant enters as a change of rank one to the precision, which stays well conditioned.
        let (rows, constant) = (white.subcols(0, size), white.col(size));
        let square = constant.squared_norm_l2();
        let relief = (1.0 - 1.0 / (1.0 + (CONSTANT_SD * widening).powi(2) * square).sqrt()) / square;
        let along = constant.transpose() * rows;
        Mat::from_fn(size, size, |i, k| rows[(i, k)] - relief * constant[i] * along[k])
    }

    /// Climbs from a kernel to the prior with the greatest evidence. `rest` is the problem at `x`
    /// with every prior but this one; its `readings` have errors that are known up to a factor within `noise`.
    pub fn select(&self, rest: &Triangle, x: &[f64], readings: f64, noise: [f64; 2], start: &Kernel) -> Selection {
        let (seen, targets, unexplained) = self.marginal(rest, x);
        let weigh = |kernel: &Kernel| {
            let Ok(svd) = (&seen * self.root(kernel)).svd() else { return summed(kernel, vec![(1.0, f64::MIN, 1.0)]) };
            let along = svd.U().transpose() * &targets;
            let modes: Vec<[f64; 2]> = (0..targets.nrows()).map(|k| [svd.S()[k].powi(2), along[k].powi(2)]).collect();
            summed(kernel, by_amplitude(&modes, unexplained, readings, noise))
        };
        climb(start, |kernel| kernel.neighbours(&self.shortest), weigh)
    }

    /// With the other unknowns and the constant integrated out: the response to the values at the
    /// nodes, what it should match, and the sum of squares that nothing explains.
    fn marginal(&self, rest: &Triangle, x: &[f64]) -> (Mat<f64>, faer::Col<f64>, f64) {
        let (count, size) = (rest.unknowns(), self.range.len());
        let own = rest.0.subcols(self.range.start, size);
        let by_value = own * self.coefficients(Mat::identity(size, size).as_ref());
        let others: Vec<usize> = (0..count).filter(|j| !self.range.contains(j)).collect();
        let nuisance = others.len() + 1;
        let entry = |i: usize, k: usize| match k.checked_sub(nuisance) {
            _ if i > count => f64::from(k + 1 == nuisance) / CONSTANT_SD,
            None => others.get(k).map_or_else(|| by_value.row(i).sum(), |&j| rest.0[(i, j)]),
            Some(node) if node < size => by_value[(i, node)],
            Some(_) => self.range.clone().map(|j| rest.0[(i, j)] * x[j]).sum::<f64>() - rest.0[(i, count)],
        };
        let upper = triangle(count + 2, nuisance + size + 1, entry);
        let last = nuisance + size;
        (
            upper.submatrix(nuisance, nuisance, size, size).to_owned(),
            upper.col(last).subrows(nuisance, size).to_owned(),
            upper[(last, last)].powi(2),
        )
    }
}

/// Climbs from a kernel to the one with the greatest evidence.
pub(crate) fn climb(
    start: &Kernel,
    neighbours: impl Fn(&Kernel) -> Vec<Kernel>,
    weigh: impl Fn(&Kernel) -> Weighed + Sync,
) -> Selection {
    let mut tried = vec![weigh(start)];
    loop {
        let centre = tried[0].choice.kernel.clone();
        let mut fresh = neighbours(&centre);
        fresh.retain(|kernel| tried.iter().all(|known| known.choice.kernel != *kernel));
        tried.par_extend(fresh.par_iter().map(&weigh));
        tried.sort_by(|a, b| b.evidence.total_cmp(&a.evidence));
        if tried[0].choice.kernel == centre {
            break;
        }
    }
    let (best, noise) = (tried[0].evidence, tried[0].noise);
    let total: f64 = tried.iter().map(|own| (own.evidence - best).exp()).sum();
    let squares: f64 = tried.iter().map(|own| (own.evidence - best).exp() * own.noise_square).sum();
    // The band goes with the square of the amplitude, so the others carry its posterior mean.
    let mut choices = vec![(tried[0].choice.clone(), 0.0)];
    choices.extend(
        tried
            .into_iter()
            .map(|own| (Choice { amplitude: own.amplitude, ..own.choice }, (own.evidence - best).exp() / total)),
    );
    Selection { choices, noise, typical_noise: (squares / total).sqrt() }
}

/// The amplitudes that are tried.
pub(crate) fn amplitudes() -> impl Iterator<Item = f64> {
    AMPLITUDES.map(|step| (f64::from(step) * AMPLITUDE_STEP).exp())
}

/// A kernel's standing, from each amplitude with the logarithm of its evidence and its factor on the errors.
pub(crate) fn summed(kernel: &Kernel, mut weighed: Vec<(f64, f64, f64)>) -> Weighed {
    weighed.iter_mut().for_each(|own| own.1 -= 0.5 * ((own.0.ln() + 0.7) / AMPLITUDE_SPREAD).powi(2));
    let best = weighed.iter().copied().fold(weighed[0], |best, other| if other.1 > best.1 { other } else { best });
    let [mass, squares, noises] = weighed.iter().fold([0.0; 3], |[mass, squares, noises], own| {
        let weight = (own.1 - best.1).exp();
        [mass + weight, squares + weight * own.0 * own.0, noises + weight * own.2 * own.2]
    });
    let choice = Choice { kernel: kernel.clone(), amplitude: best.0 };
    Weighed {
        choice,
        evidence: best.1 + mass.ln(),
        amplitude: (squares / mass).sqrt(),
        noise: best.2,
        noise_square: noises / mass,
    }
}

/// Each amplitude with the logarithm of its evidence and its factor on the errors. Each mode is a squared singular
/// value and the squared data along it.
fn by_amplitude(modes: &[[f64; 2]], unexplained: f64, readings: f64, noise: [f64; 2]) -> Vec<(f64, f64, f64)> {
    let mut factor = noise[1].min(1.0).max(noise[0]);
    let weigh = |amplitude: f64| {
        let variance = amplitude * amplitude;
        // MacKay's update of the errors, carried over from the last amplitude.
        for _ in 0..if noise[0] < noise[1] { 3 } else { 0 } {
            let kept = |mode: &[f64; 2]| factor * factor / (factor * factor + variance * mode[0]);
            let (left, used) = modes.iter().fold((unexplained, 0.0), |(left, used), mode| {
                (left + mode[1] * kept(mode).powi(2), used + 1.0 - kept(mode))
            });
            factor = (left / (readings - used).max(0.5)).sqrt().clamp(noise[0], noise[1]);
        }
        let spread = |mode: &[f64; 2]| 1.0 + variance * mode[0] / (factor * factor);
        let misfit = modes.iter().fold(unexplained, |sum, mode| sum + mode[1] / spread(mode)) / (factor * factor);
        let volume: f64 = modes.chunks(4).map(|modes| modes.iter().map(spread).product::<f64>().ln()).sum();
        (amplitude, -0.5 * (misfit + volume) - readings * factor.ln(), factor)
    };
    amplitudes().map(weigh).collect()
}

/// The problem with priors added: each is a block's range and its [`Block::rows`].
pub fn with_priors(data: &Triangle, x: &[f64], priors: &[(Range<usize>, &Mat<f64>)]) -> Triangle {
    let count = data.unknowns();
    let rows: Vec<(&Range<usize>, faer::RowRef<f64>)> =
        priors.iter().flat_map(|(range, rows)| rows.row_iter().map(move |row| (range, row))).collect();
    let entry = |i: usize, j: usize| match i.checked_sub(count + 1).map(|own| rows[own]) {
        None => data.0[(i, j)],
        Some((range, row)) if j == count => range.clone().zip(row.iter()).map(|(j, weight)| weight * x[j]).sum(),
        Some((range, row)) => {
            if range.contains(&j) {
                row[j - range.start]
            } else {
                0.0
            }
        }
    };
    Triangle(triangle(count + 1 + rows.len(), count + 1, entry))
}

/// The step to the minimum of a problem of full rank, then columns whose outer products sum to its covariance.
pub fn posterior(problem: &Triangle) -> Mat<f64> {
    let count = problem.unknowns();
    let mut columns =
        Mat::from_fn(count, count + 1, |i, k| if k == 0 { -problem.0[(i, count)] } else { f64::from(i + 1 == k) });
    solve_upper_triangular_in_place(problem.0.submatrix(0, 0, count, count), columns.as_mut(), Par::Seq);
    columns
}

/// ln |det| of a square matrix.
pub fn log_determinant(matrix: MatRef<f64>) -> f64 {
    let upper = triangle(matrix.nrows(), matrix.ncols(), |i, j| matrix[(i, j)]);
    (0..upper.ncols()).map(|k| upper[(k, k)].abs().ln()).sum()
}

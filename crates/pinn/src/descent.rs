//! Lowers a loss over some of the weights and numbers.
//!
//! The optimisers see the weights as they are, and each number through a chart in which a step of 1 is a large one.

use crate::ansatz::Ansatz;
use crate::loss::{Loss, Residuals, Workspace, sum_of_squares};
use crate::task::Task;
use crate::term::At;
use approx::Real;
use approx::dense::{Cholesky, Mat, apply, dot};
use estimate::levenberg_marquardt::{self, LeastSquares, Scaling};
use estimate::linear::Linearised;
use estimate::local::{Chart, sizes};
use estimate::{adam, lbfgs};
use rand::Rng;

/// The share of a step over which the residuals' second derivative along it is measured.
const PROBE: f64 = 0.1;
/// A step whose acceleration is longer than this share of it has left the range of the quadratic model.
const MOST_BEND: f64 = 1.0;
/// Damping below this share of the largest curvature drowns in the rounding of JᵀJ.
pub(crate) const LEAST_DAMPING: f64 = 1e-15;
/// The longest step of a logarithm, and of a number as a share of its range.
const LONGEST_STEPS: [f64; 2] = [0.7, 0.2];
/// The batches in one step of Adam.
const MINIBATCH: usize = 16;

/// The weights and the numbers.
#[derive(Clone, Debug)]
pub(crate) struct Point {
    pub weights: Vec<f64>,
    pub numbers: Vec<f64>,
}

impl Point {
    /// For values without derivatives.
    pub fn at<'a>(&'a self, ansatz: &'a Ansatz) -> At<'a, f64> {
        At { ansatz, weights: &self.weights, numbers: &self.numbers, units: &self.numbers, lowest: 0 }
    }
}

/// What may move.
#[derive(Clone, Debug, Default)]
pub(crate) struct Freedom {
    /// The weights, ascending, and the lowest level among them.
    pub weights: Vec<usize>,
    pub lowest: usize,
    /// Whether the numbers do.
    pub numbers: bool,
}

impl Freedom {
    /// The column of the Jacobian that each weight and number has.
    pub fn slots(&self, point: &Point) -> Vec<Option<u32>> {
        let (first, count) = (point.weights.len(), point.numbers.len());
        let mut slots = vec![None; first + count];
        let free = self.weights.iter().copied().chain((first..first + count).filter(|_| self.numbers));
        free.enumerate().for_each(|(slot, index)| slots[index] = Some(slot as u32));
        slots
    }
}

/// A loss as a function of the free variables z.
pub(crate) struct Descent<'a> {
    task: &'a Task<'a>,
    pub ansatz: &'a Ansatz,
    pub loss: &'a Loss<'a>,
    pub freedom: &'a Freedom,
    pub point: Point,
    charts: Vec<Chart>,
    pub units: Vec<f64>,
    pub slots: Vec<Option<u32>>,
    workspace: Workspace<f64>,
    /// [J r]ᵀ[J r] at the latest linearisation, and the residuals there.
    pub gram: Mat<f64>,
    pub residuals: Residuals,
    /// The residuals of the latest trial.
    tried: Option<Residuals>,
    factor: Option<Cholesky>,
    held: Vec<usize>,
    /// The latest damping, as a share of the largest curvature.
    pub damping: f64,
    /// The multiplications so far.
    pub work: f64,
    pass: f64,
}

impl<'a> Descent<'a> {
    /// `signal` is the length of the weighted readings.
    pub fn new(
        task: &'a Task<'a>,
        (ansatz, loss): (&'a Ansatz, &'a Loss<'a>),
        freedom: &'a Freedom,
        point: Point,
        signal: f64,
    ) -> Self {
        let mut descent = Descent {
            task,
            ansatz,
            loss,
            freedom,
            charts: Vec::new(),
            units: vec![1.0; point.numbers.len()],
            slots: freedom.slots(&point),
            point,
            workspace: loss.workspace(),
            gram: Mat::new(),
            residuals: Vec::new(),
            tried: None,
            factor: None,
            held: Vec::new(),
            damping: 1e-3,
            work: 0.0,
            pass: loss.terms.iter().map(|term| term.cost(ansatz)).sum(),
        };
        if freedom.numbers {
            descent.charts = descent.choose_charts(signal);
        }
        descent
    }

    /// A number with neither a range nor a sign to go by is measured by its value and by its effect.
    fn choose_charts(&mut self, signal: f64) -> Vec<Chart> {
        let (numbers, unknowns) = (&self.point.numbers, &self.task.unknowns);
        let alone = Freedom { weights: Vec::new(), lowest: usize::MAX, numbers: true };
        let at = At { units: &self.units, lowest: alone.lowest, ..self.point.at(self.ansatz) };
        let gram = self.loss.gram(&at, &alone.slots(&self.point), &mut self.workspace);
        let lengths: Vec<f64> = (0..numbers.len()).map(|j| gram[(j, j)].sqrt()).collect();
        let sizes = sizes(numbers, &lengths, signal);
        let chart = |j: usize| match Chart::of(&unknowns[j], numbers[j]) {
            // A function's coefficients are scaled alike, whatever their values.
            _ if !unknowns[j].searched => Chart::Linear { unit: Some(1.0) },
            Chart::Linear { unit: None } => {
                let natural = Some(0.1 * signal / lengths[j]).filter(|size| size.is_finite()).unwrap_or(0.0);
                let cap = if unknowns[j].guess == 0.0 { natural } else { natural.min(unknowns[j].guess.abs()) };
                Chart::Linear { unit: Some(sizes[j].max(cap)).filter(|&unit| unit > 0.0) }
            }
            chart => chart,
        };
        (0..numbers.len()).map(chart).collect()
    }

    pub fn at(&self) -> At<'_, f64> {
        At { units: &self.units, lowest: self.freedom.lowest, ..self.point.at(self.ansatz) }
    }

    fn variables(&self) -> Vec<f64> {
        let numbers = self.charts.iter().zip(&self.point.numbers).map(|(chart, &number)| chart.to(number));
        self.freedom.weights.iter().map(|&index| self.point.weights[index]).chain(numbers).collect()
    }

    fn move_to(&mut self, z: &[f64]) {
        let (weights, numbers) = z.split_at(self.freedom.weights.len());
        self.freedom.weights.iter().zip(weights).for_each(|(&index, &weight)| self.point.weights[index] = weight);
        for (j, (chart, &z)) in self.charts.iter().zip(numbers).enumerate() {
            let [low, high] = self.task.unknowns[j].range;
            self.point.numbers[j] = chart.from(z).clamp(low, high);
            self.units[j] = chart.slope(self.point.numbers[j]);
        }
    }

    fn priors(&self) -> Linearised {
        if self.freedom.numbers { self.task.priors.rows(&self.point.numbers) } else { Linearised::default() }
    }

    fn priors_at(&mut self, z: &[f64]) -> Linearised {
        self.move_to(z);
        self.priors()
    }

    /// The entries of a gradient in all weights and numbers that belong to z.
    fn gather(&self, all: &[f64]) -> Vec<f64> {
        all.iter().zip(&self.slots).filter(|pair| pair.1.is_some()).map(|pair| *pair.0).collect()
    }

    fn evaluate(&mut self) -> Residuals {
        self.work += 3.0 * self.pass;
        let at = At { units: &self.units, lowest: self.freedom.lowest, ..self.point.at(self.ansatz) };
        self.loss.residuals(&at, &mut self.workspace)
    }

    /// Fills `gram` and `residuals` at the current point, and returns the sum of squares.
    pub fn refresh(&mut self) -> f64 {
        self.move_to(&self.variables());
        self.residuals = self.tried.take().unwrap_or_else(|| self.evaluate());
        let at = At { units: &self.units, lowest: self.freedom.lowest, ..self.point.at(self.ansatz) };
        self.gram = self.loss.gram(&at, &self.slots, &mut self.workspace);
        let (size, first, priors) = (self.gram.nrows(), self.freedom.weights.len(), self.priors());
        self.work += 12.0 * self.pass + 0.5 * (self.loss.rows() * size * size) as f64;
        for (residual, row) in priors.residuals.iter().zip(priors.jacobian.chunks_exact(self.units.len().max(1))) {
            let row: Vec<f64> =
                row.iter().zip(&self.units).map(|(slope, unit)| slope * unit).chain([*residual]).collect();
            for j in (0..row.len()).filter(|&j| row[j] != 0.0) {
                (j..row.len()).for_each(|i| self.gram[(first + i, first + j)] += row[i] * row[j]);
            }
        }
        for j in 0..size {
            (0..j).for_each(|i| self.gram[(i, j)] = self.gram[(j, i)]);
        }
        self.gram[(size - 1, size - 1)]
    }

    pub fn largest_curvature(&self) -> f64 {
        (0..self.gram.nrows() - 1).map(|k| self.gram[(k, k)]).fold(0.0, f64::max)
    }

    fn solve(&self, mut right: Vec<f64>) -> Vec<f64> {
        self.held.iter().for_each(|&k| right[k] = 0.0);
        self.factor.as_ref().map_or(right.clone(), |factor| factor.solve(&right))
    }

    fn curve(&self, step: &[f64]) -> Vec<f64> {
        apply(self.gram.submatrix(0, 0, step.len(), step.len()), step)
    }

    /// Takes up to so many steps of Levenberg-Marquardt, and ends linearised at the best point.
    pub fn levenberg_marquardt(&mut self, iterations: usize) -> levenberg_marquardt::Summary {
        let (mut z, weights) = (self.variables(), self.freedom.weights.len());
        let free = std::iter::repeat_n(([f64::NEG_INFINITY, f64::INFINITY], f64::INFINITY), weights);
        let limits = self.charts.iter().zip(&self.task.unknowns).map(|(chart, unknown)| {
            let [a, b] = unknown.range.map(|bound| chart.to(bound));
            let longest = match chart {
                Chart::Logarithmic { .. } => LONGEST_STEPS[0],
                Chart::Linear { .. } => LONGEST_STEPS[1] * (a - b).abs(),
            };
            ([a.min(b), a.max(b)], longest)
        });
        let (bounds, longest_step) = free.chain(limits).unzip();
        let settings = levenberg_marquardt::Settings {
            bounds,
            longest_step,
            scaling: Scaling::Uniform,
            damping: self.damping,
            relative_gain: 1e-9,
            absolute_gain: 0.0,
            iterations,
        };
        let summary = levenberg_marquardt::minimise(self, &mut z, &settings);
        self.move_to(&z);
        self.tried = None;
        summary
    }

    /// The sum of squares and its gradient in z. Each batch counts by its share, so that some can stand for all.
    fn value<T: Real>(
        &mut self,
        z: &[f64],
        gradient: &mut [f64],
        workspace: &mut Workspace<T>,
        shares: &[f64],
    ) -> Option<f64> {
        self.move_to(z);
        self.work += 6.0 * self.pass * shares.iter().filter(|&&share| share > 0.0).count() as f64 / shares.len() as f64;
        let weights: Vec<T> = self.point.weights.iter().map(|&weight| T::of(weight)).collect();
        let At { ansatz, numbers, units, lowest, .. } = self.at();
        let at = At { ansatz, weights: &weights, numbers, units, lowest };
        let (sum, mut all) = self.loss.pull(&at, workspace, |batch| shares[batch], |_, _, residual| 2.0 * residual);
        let priors = self.priors();
        for (residual, row) in priors.residuals.iter().zip(priors.jacobian.chunks_exact(units.len().max(1))) {
            (0..row.len()).for_each(|j| all[weights.len() + j] += 2.0 * residual * row[j] * units[j]);
        }
        gradient.copy_from_slice(&self.gather(&all));
        Some(sum + priors.sum_of_squares()).filter(|sum| (sum + gradient.iter().sum::<f64>()).is_finite())
    }

    /// Runs L-BFGS for up to so many evaluations, and returns how many it took.
    pub fn lbfgs(&mut self, evaluations: usize) -> usize {
        let (mut z, mut workspace) = (self.variables(), self.loss.workspace::<f64>());
        let shares = vec![1.0; self.loss.batches().len()];
        let mut objective = |z: &[f64], gradient: &mut [f64]| self.value(z, gradient, &mut workspace, &shares);
        let settings =
            lbfgs::Settings { evaluations, first_step: 0.01, memory: 50, patience: 100, ..Default::default() };
        let summary = lbfgs::minimise(&mut objective, &mut z, &settings);
        self.move_to(&z);
        summary.evaluations
    }

    /// Takes so many steps of Adam, preconditioned layer by layer, and keeps them if they lower the loss.
    pub fn adam(&mut self, steps: usize, rate: f64, random: &mut impl Rng) {
        let (start, mut workspace) = (self.variables(), self.loss.workspace::<f32>());
        let before = sum_of_squares(&self.evaluate()) + self.priors().sum_of_squares();
        let mut matrices = Vec::new();
        for (_, network, start) in self.ansatz.shape.branches() {
            for layer in network.layers() {
                let slots = &self.slots[start..][layer.range()];
                let first = slots.first().copied().flatten().filter(|_| slots.iter().all(Option::is_some));
                let (rows, columns) = (layer.inputs + 1, layer.outputs);
                matrices.extend(first.map(|first| adam::Matrix { start: first as usize, rows, columns }));
            }
        }
        // Only the long terms are thinned, by taking every so many of their batches; a few readings always count.
        let batches = self.loss.batches();
        let stride = (batches.len() / MINIBATCH).max(1);
        let is_long: Vec<bool> = batches.iter().map(|own| self.loss.terms[own.0].batches.len() >= stride).collect();
        let mut objective = |z: &[f64], gradient: &mut [f64]| {
            let phase = random.random_range(0..stride);
            let share =
                |index: usize| if is_long[index] { stride as f64 * f64::from(index % stride == phase) } else { 1.0 };
            let sum = self.value(z, gradient, &mut workspace, &(0..is_long.len()).map(share).collect::<Vec<_>>())?;
            // Adam keeps its moments in single precision, so the loss is brought near 1.
            gradient.iter_mut().for_each(|entry| *entry /= before);
            Some(sum / before)
        };
        let mut z = start.clone();
        let finished = adam::minimise(&mut objective, &mut z, &adam::Settings { steps, rate, matrices }).is_some();
        self.move_to(&z);
        if !(finished && sum_of_squares(&self.evaluate()) + self.priors().sum_of_squares() < before) {
            self.move_to(&start);
        }
    }
}

impl LeastSquares for Descent<'_> {
    fn trial(&mut self, z: &[f64]) -> Option<f64> {
        self.move_to(z);
        let residuals = self.evaluate();
        let sum = sum_of_squares(&residuals) + self.priors().sum_of_squares();
        self.tried = Some(residuals);
        sum.is_finite().then_some(sum)
    }

    fn linearise(&mut self, z: &[f64], gradient: &mut [f64], curvature: &mut [f64]) -> Option<f64> {
        self.move_to(z);
        let sum = self.refresh();
        for k in 0..z.len() {
            (gradient[k], curvature[k]) = (self.gram[(k, z.len())], self.gram[(k, k)]);
        }
        Some(sum)
    }

    fn damped_step(&mut self, damping: &[f64], step: &mut [f64]) -> bool {
        let (size, largest) = (step.len(), self.largest_curvature());
        let mut matrix = self.gram.submatrix(0, 0, size, size).to_owned();
        self.held = (0..size).filter(|&k| damping[k].is_infinite()).collect();
        (0..size).for_each(|k| matrix[(k, k)] += damping[k].max(LEAST_DAMPING * largest));
        for &k in &self.held {
            matrix.col_mut(k).fill(0.0);
            matrix.row_mut(k).fill(0.0);
            matrix[(k, k)] = 1.0;
        }
        self.damping = (damping.iter().copied().fold(f64::INFINITY, f64::min) / largest).clamp(LEAST_DAMPING, 1.0);
        self.work += (size * size * size) as f64 / 3.0;
        self.factor = Cholesky::new(matrix);
        step.copy_from_slice(&self.solve((0..size).map(|k| -self.gram[(k, size)]).collect()));
        self.factor.is_some()
    }

    fn curvature_along(&mut self, step: &[f64]) -> f64 {
        dot(step, &self.curve(step))
    }

    /// Geodesic acceleration (Transtrum and Sethna, 2012): half the damped solution for r″, the residuals' second
    /// derivative along the step. Jᵀr″ comes from one trial and one backward pass.
    fn accelerate(&mut self, z: &[f64], step: &mut [f64]) -> bool {
        let (priors, first) = (self.priors_at(z), self.freedom.weights.len());
        let probe: Vec<f64> = z.iter().zip(&*step).map(|(z, step)| z + PROBE * step).collect();
        let (probed_priors, probed) = (self.priors_at(&probe), self.evaluate());
        self.move_to(z);
        self.work += 6.0 * self.pass;
        let at = At { units: &self.units, lowest: self.freedom.lowest, ..self.point.at(self.ansatz) };
        let change = |batch: usize, k: usize, residual: f64| (probed[batch][k] - residual) / PROBE;
        let pulled = self.loss.pull(&at, &mut self.workspace, |_| 1.0, change).1;
        let mut pulled = self.gather(&pulled);
        for (k, row) in priors.jacobian.chunks_exact(self.units.len().max(1)).enumerate() {
            let change = (probed_priors.residuals[k] - priors.residuals[k]) / PROBE;
            (0..row.len()).for_each(|j| pulled[first + j] += change * row[j] * self.units[j]);
        }
        let bend =
            self.solve(pulled.iter().zip(self.curve(step)).map(|(moved, linear)| (linear - moved) / PROBE).collect());
        let is_mild = dot(&bend, &bend) <= MOST_BEND * MOST_BEND * dot(step, step);
        step.iter_mut().zip(bend).for_each(|(step, bend)| *step += bend);
        is_mild
    }
}

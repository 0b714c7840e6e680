//! Lowers a loss over some of the weights and numbers.
//!
//! The optimisers see the weights as they are, and each number through a chart in which a step of 1 is a large one.

mod damped;
mod first_order;

use crate::ansatz::Ansatz;
use crate::loss::{Loss, Residuals, Workspace};
use crate::task::Task;
use crate::term::At;
use approx::dense::Mat;
use estimate::linear::Linearised;
use estimate::local::{Chart, sizes};

/// Damping below this share of the largest curvature drowns in the rounding of JᵀJ.
pub(crate) const LEAST_DAMPING: f64 = 1e-15;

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

    /// Adds the priors' Jᵀc to the numbers' part of a gradient.
    fn pull_priors(&self, priors: &Linearised, coefficients: &[f64], of_numbers: &mut [f64]) {
        for (coefficient, row) in coefficients.iter().zip(priors.jacobian.chunks_exact(self.units.len().max(1))) {
            (0..row.len()).for_each(|j| of_numbers[j] += coefficient * row[j] * self.units[j]);
        }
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

    /// Fills `gram` and `residuals` at the current point.
    pub fn refresh(&mut self) {
        self.move_to(&self.variables());
        self.residuals = self.evaluate();
        self.form_gram();
    }

    /// Returns the sum of squares.
    fn form_gram(&mut self) -> f64 {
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
}

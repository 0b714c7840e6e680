//! Unknown functions in a result: their tables, their plots, and their band beyond the data.

use super::Solution;
use super::summary::FunctionFit;
use crate::error::Error;
use crate::forward::{Forward, Query};
use crate::predict::Predicted;
use crate::problem::{Points, Problem, Sought, even_points};
use estimate::smoothness::Kernel;
use formula::{Node, Uses};
use report::{Plot, significant};
use table::{Column, Table};

/// The intervals of a function's table along each argument, by the number of arguments.
const INTERVALS: [usize; 3] = [200, 40, 12];

/// A function on a grid.
pub struct Sampled<'a> {
    pub sought: &'a Sought,
    pub fit: &'a FunctionFit,
    columns: Vec<Vec<f64>>,
    predicted: Predicted,
}

impl Solution {
    fn functions(&self) -> impl Iterator<Item = (&Sought, &FunctionFit)> {
        self.problem
            .scope
            .sought
            .iter()
            .filter_map(|sought| Some((sought, self.summary.unknowns.get(sought.name())?.function.as_ref()?)))
    }

    /// Each unknown function on a grid over its intervals.
    pub(crate) fn sampled_functions<'a>(&'a self) -> Result<Vec<Sampled<'a>>, Error> {
        let mut problem = self.problem.clone();
        let sample = |(index, (sought, fit)): (usize, (&'a Sought, &'a FunctionFit))| {
            let (shape, arguments) = (&sought.representation.shape, sought.declared.of.len());
            let columns = self.within_mesh(sought, shape.columns(&even_points(arguments, INTERVALS[arguments - 1])));
            let predicted = self.function_at(&mut problem, index, &columns)?;
            Ok(Sampled { sought, fit, columns, predicted })
        };
        self.functions().enumerate().map(sample).collect()
    }

    /// One of the functions, at a column of values for each argument.
    pub(crate) fn function_values(&self, index: usize, columns: &[Vec<f64>]) -> Result<Vec<f64>, Error> {
        Ok(self.function_at(&mut self.problem.clone(), index, columns)?.values)
    }

    /// Leaves out the rows of a field's grid that lie outside the mesh.
    pub(crate) fn within_mesh(&self, sought: &Sought, columns: Vec<Vec<f64>>) -> Vec<Vec<f64>> {
        let mut points = Points::new(columns[0].len());
        for (of, column) in sought.declared.of.iter().zip(&columns) {
            self.problem.scope.named(&of.name).inspect(|variable| points.set(variable.symbol, column.clone()));
        }
        let inside = self.problem.in_mesh(&points);
        let kept = |column: Vec<f64>| column.into_iter().zip(&inside).filter(|own| *own.1).map(|own| own.0).collect();
        columns.into_iter().map(kept).collect()
    }

    fn function_at(&self, problem: &mut Problem, index: usize, columns: &[Vec<f64>]) -> Result<Predicted, Error> {
        let (formula, points) = problem.function_query(index, columns);
        let (mut predicted, _) = problem.predict(
            &[Query { formula, points: &points }],
            &self.fitted.values,
            self.fitted.covariance.as_ref(),
            crate::predict::Accuracy::Plot,
        )?;
        Ok(predicted.remove(0))
    }

    /// Widens a function's sd past its intervals, where the basis no longer follows the prior.
    pub(crate) fn widen_beyond_data(
        &self,
        name: &str,
        columns: impl Fn(&str) -> Option<Vec<f64>>,
        predicted: &mut Predicted,
    ) {
        let Some((sought, fit)) = self.functions().find(|pair| pair.0.name() == name) else { return };
        let arguments: Vec<Option<Vec<f64>>> = fit.of.iter().map(|argument| columns(&argument.name)).collect();
        for (row, (value, sd)) in predicted.values.iter().zip(&mut predicted.sds).enumerate() {
            let beyond = arguments.iter().zip(&fit.of).zip(&sought.representation.shape.intervals).filter_map(
                |((column, own), [low, high])| {
                    let x = column.as_ref()?[row];
                    Some(((low - x).max(x - high).max(0.0) / own.length).powi(2))
                },
            );
            let correlation = Kernel::correlation(fit.smoothness.unwrap_or(f64::INFINITY), beyond.sum::<f64>().sqrt());
            *sd = sd.hypot(sought.link().slope(*value) * fit.amplitude * (2.0 - 2.0 * correlation).sqrt());
        }
    }

    /// A warning for each function that a prediction used where no reading informs it.
    pub(crate) fn extrapolations(&self, problem: &Problem, queries: &[Query]) -> Vec<String> {
        let calls_function = |query: &&Query| {
            query.points.rows > 0
                && (problem.scope.graph.uses(query.formula).any(Uses::STATE)
                    || problem
                        .scope
                        .graph
                        .within(&[query.formula])
                        .iter()
                        .any(|&id| matches!(problem.scope.graph.node(id), Node::Call(_))))
        };
        let queries: Vec<Query> = queries.iter().filter(calls_function).copied().collect();
        let run =
            |forward: Forward| forward.evaluate(&mut forward.resolutions(1e-3), true, &self.fitted.values, false).ok();
        let Some(evaluation) = self.functions().next().and_then(|_| Forward::new(problem, &queries).ok()).and_then(run)
        else {
            return Vec::new();
        };
        let mut warnings = Vec::new();
        for (sought, fit) in self.functions() {
            for (argument, [low, high]) in
                fit.of.iter().zip(evaluation.visited.of(sought.coefficients.start, fit.of.len()))
            {
                let [from, to] = argument.visited;
                if low < from - 0.02 * (to - from) || high > to + 0.02 * (to - from) {
                    let [low, high, from, to] = [low, high, from, to].map(|value| significant(value, 4));
                    warnings.push(format!("`{}` is used for {} from {low} to {high}, but the data visited only {from} to {to}. Beyond that it is a guess.", sought.name(), argument.name));
                }
            }
        }
        warnings
    }
}

impl Sampled<'_> {
    /// The 95% band, which follows the link and so stays within the range.
    fn band(&self, side: f64) -> Vec<f64> {
        let link = self.sought.link();
        let edge = |(&value, &sd): (&f64, &f64)| {
            let ends = [-1.96, 1.96].map(|reach| link.value(link.sum_for(value) + reach * sd / link.slope(value)));
            ends[usize::from((side > 0.0) == (ends[1] > ends[0]))]
        };
        self.predicted.values.iter().zip(&self.predicted.sds).map(edge).collect()
    }

    pub fn table(&self) -> Result<Table, Error> {
        let arguments =
            self.fit.of.iter().zip(&self.columns).map(|(argument, column)| (argument.name.clone(), column.clone()));
        let own = [
            ("", self.predicted.values.clone()),
            ("_sd", self.predicted.sds.clone()),
            ("_low", self.band(-1.0)),
            ("_high", self.band(1.0)),
        ];
        let columns = arguments.chain(own.map(|(suffix, values)| (format!("{}{suffix}", self.sought.name()), values)));
        Ok(Table::from_columns(
            &self.fit.table,
            columns.map(|(name, values)| (name, Column::Numbers(values))).collect(),
        )?)
    }

    /// The function along its last argument, at a few values of the others.
    pub fn plot(&self) -> Plot {
        let (name, last) = (self.sought.name(), self.columns.len() - 1);
        // A mesh may have cut rows from the grid, so the lines differ in length.
        let rows: Vec<usize> = (0..self.columns[0].len()).collect();
        let lines: Vec<&[usize]> =
            rows.chunk_by(|&a, &b| self.columns[..last].iter().all(|own| own[a] == own[b])).collect();
        let [first, end] = fusion::extent(&self.columns[last]);
        let along = &self.fit.of[last];
        let mut plot = Plot::new(&format!("{name}, with its 95% band"), &along.name, name);
        let (values, low, high) = (&self.predicted.values, self.band(-1.0), self.band(1.0));
        let [least, most] = fusion::extent(low.iter().chain(&high).chain(values));
        plot = if least > 0.0 && most > 30.0 * least && self.sought.link().curve == crate::problem::Curve::Exponential {
            plot.log_y()
        } else {
            plot
        };
        for [from, to] in [[first, along.visited[0]], [along.visited[1], end]] {
            plot = if from < to { plot.span(from, to, "not visited") } else { plot };
        }
        for (series, line) in lines.iter().step_by((lines.len() / 4).max(1)).enumerate() {
            let rows = line[0]..line[0] + line.len();
            let label: Vec<String> = (0..last)
                .map(|k| format!("{} = {}", self.fit.of[k].name, significant(self.columns[k][rows.start], 3)))
                .collect();
            let x = &self.columns[last][rows.clone()];
            plot = plot.band(series, x, &low[rows.clone()], &high[rows.clone()]).line(
                series,
                &label.join(", "),
                x,
                &values[rows],
            );
        }
        plot
    }
}

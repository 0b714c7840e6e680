//! The model at new points: after a fit with its uncertainty, or at the guesses.

use crate::error::{Error, listed};
use crate::forward::{Evaluation, Forward, Query};
use crate::problem::{Labels, Points, Problem, Quantity, Role, Sheet, Sigma, Source, spread};
use crate::solution::Solution;
use estimate::covariance::Covariance;
use formula::{Axis, Symbol, Uses};
use std::sync::Arc;
use table::{Column, Table};

/// Predictions are refined until they move by less than this share of their spread, or 2% of their sd; by ten
/// times that share in two or three dimensions.
const ACCURACY: f64 = 2e-5;
/// Refinement stops once one solve has cost this many operations: about a second.
const MOST_WORK: f64 = 2e9;
/// Without a table of points, a larger mesh is simulated at an even share of its vertices.
const MOST_SIMULATED_VERTICES: usize = 20_000;

/// Points with the model's values beside them.
#[derive(Clone, Debug)]
pub struct Prediction {
    /// The points' own columns, then a column for each quantity and, after a fit, one for its sd.
    pub table: Table,
    /// What must be known before the values are used.
    pub warnings: Vec<String>,
}

/// What to predict under.
#[derive(Clone, Debug, Default)]
pub struct Forecast {
    /// Changes to the problem, as for [`Source::set`]: other forcing, or other known numbers.
    pub overrides: Vec<String>,
    /// Tables that those changes name, as for [`Source::supplying`].
    pub tables: Vec<Table>,
    /// Leaves out the sd, which for a fit can cost much more than the values.
    pub without_sd: bool,
    /// Whether each sd is that of a new reading, with its measurement error, rather than the model's.
    pub new_reading: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Accuracy {
    Plot,
    Full,
}

/// One query's values, and their sd: NaN where it is not known, and infinite where the data do not fix the value.
pub(crate) struct Predicted {
    pub values: Vec<f64>,
    pub sds: Vec<f64>,
}

/// Quantities with their values, and the warnings about them.
type Found<'a> = (Vec<(&'a Quantity, Predicted)>, Vec<String>);

/// The quantities whose prediction has a `fault`, as a list for a message, if there are any.
fn names_where(found: &[(&Quantity, Predicted)], fault: impl Fn(&Predicted) -> bool) -> Option<String> {
    let names: Vec<&String> = found.iter().filter(|pair| fault(&pair.1)).map(|pair| &pair.0.name).collect();
    (!names.is_empty()).then(|| listed(names))
}

/// Replaces the values by those of a finer discretisation, and widens each sd by the move. Returns the worst query's
/// root mean square move, in units of what `aim` allows.
fn adopt_finer(predicted: &mut [Predicted], finer: &[f64], aim: f64) -> f64 {
    let (mut finer, mut excess) = (finer.iter(), 0.0_f64);
    for Predicted { values, sds } in predicted {
        let finite = values.iter().copied().filter(|value| value.is_finite());
        let scale = spread(finite.clone()).max(1e-2 * finite.map(f64::abs).fold(0.0, f64::max));
        let mut squares = 0.0;
        for ((value, sd), &better) in values.iter_mut().zip(sds).zip(&mut finer) {
            let square = ((better - *value) / (aim * scale).max(0.02 * *sd)).powi(2);
            squares += if square.is_finite() { square } else { 0.0 };
            (*sd, *value) = (sd.hypot(better - *value), better);
        }
        excess = excess.max((squares / values.len() as f64).sqrt());
    }
    excess
}

impl Problem {
    /// The queries' values, and a warning if the discretisation did not reach its aim.
    pub(crate) fn predict(
        &self,
        queries: &[Query],
        x: &[f64],
        covariance: Option<&Covariance>,
        accuracy: Accuracy,
    ) -> Result<(Vec<Predicted>, Option<String>), Error> {
        if let Some(network) = &self.network {
            return Ok((network.predict(self, queries, x, covariance)?, None));
        }
        let forward = Forward::new(self, queries)?;
        let of_fields = self.source.fields.as_ref().filter(|_| covariance.is_some());
        let sds = of_fields.map(|kept| self.lattice_sds(kept, queries, x)).transpose()?;
        let covariance = covariance.filter(|_| sds.is_none());
        let on = |forward: &Forward| self.predict_on(forward, queries, x, (covariance, sds.as_deref()), accuracy);
        on(&forward).or_else(|error| forward.with_linear_elements().and_then(|linear| on(&linear).ok()).ok_or(error))
    }

    /// The sds come from a covariance, or are `given`.
    fn predict_on(
        &self,
        forward: &Forward,
        queries: &[Query],
        x: &[f64],
        (covariance, given): (Option<&Covariance>, Option<&[f64]>),
        accuracy: Accuracy,
    ) -> Result<(Vec<Predicted>, Option<String>), Error> {
        let split = |evaluation: &Evaluation| {
            let sd = |row: usize| {
                covariance.map_or(given.map_or(f64::NAN, |sds| sds[row]), |covariance| {
                    covariance.sd(&evaluation.jacobian[row * x.len()..][..x.len()]).unwrap_or(f64::INFINITY)
                })
            };
            let mut first = 0;
            let of = |query: &Query| {
                let rows = first..first + query.points.rows;
                first = rows.end;
                Predicted { values: evaluation.values[rows.clone()].to_vec(), sds: rows.map(sd).collect() }
            };
            queries.iter().map(of).collect::<Vec<_>>()
        };
        let failed = |failure| self.explain_failure(&failure, "at these values");
        let aim = forward.looseness() * if accuracy == Accuracy::Plot { 1e-3 } else { ACCURACY };
        let mut tolerance = aim * if forward.has_fields() { 0.3 } else { 0.01 };
        let (mut resolutions, mut last_excess) = (forward.resolutions(tolerance), f64::INFINITY);
        loop {
            let coarse = forward.evaluate(&mut resolutions, true, x, covariance.is_some()).map_err(failed)?;
            let mut predicted = split(&coarse);
            if accuracy == Accuracy::Plot || !forward.is_discretised() {
                return Ok((predicted, None));
            }
            let fine = forward
                .evaluate(&mut resolutions.iter().map(pde::Resolution::enriched).collect::<Vec<_>>(), false, x, false)
                .map_err(failed)?;
            let excess = adopt_finer(&mut predicted, &fine.values, aim);
            let most_work = MOST_WORK * if resolutions.iter().any(pde::Resolution::is_saturated) { 0.1 } else { 1.0 };
            if excess <= 1.0 || fine.work > most_work || tolerance < 1e-10 || self.spec.options.cells.is_some() {
                let warning = format!(
                    "A finer discretisation still moves some values by {:.1e} of their spread, as it does at a shock or a corner.",
                    excess * aim
                );
                return Ok((predicted, (excess > 25.0).then_some(warning)));
            }
            if excess > 0.5 * std::mem::replace(&mut last_excess, excess) {
                resolutions.iter_mut().for_each(pde::Resolution::halve);
            }
            tolerance /= (2.0 * excess).clamp(4.0, 30.0);
            resolutions.iter_mut().for_each(|resolution| resolution.aim_at(tolerance));
        }
    }

    /// The model at the readings that were not fitted.
    pub(crate) fn unfitted_values(&self, x: &[f64]) -> Result<Vec<Vec<f64>>, Error> {
        let unfitted = self.series.iter().filter(|series| series.role != Role::Fit);
        let queries: Vec<Query> =
            unfitted.map(|series| Query { formula: series.formula, points: &series.points }).collect();
        Ok(self.predict(&queries, x, None, Accuracy::Plot)?.0.into_iter().map(|predicted| predicted.values).collect())
    }

    /// Every quantity that a table's columns suffice for, with its values.
    fn predict_table(&self, table: &Table, x: &[f64], solution: Option<&Solution>) -> Result<Found<'_>, Error> {
        let covariance = solution.and_then(|solution| solution.fitted.covariance.as_ref());
        let sheet = Sheet::for_points(Arc::new(table.clone()), &self.spec);
        let given = self.read_settings(&sheet, &[], &mut Vec::new())?;
        let suffices = |quantity: &Quantity| {
            self.needs(quantity.formula).iter().all(|needed| given.column(needed.symbol).is_some())
        };
        let reads_states = !self.quantities.iter().all(suffices) || !self.scope.sought.is_empty();
        let mut with_states = given.clone();
        for state in self.scope.variables.iter().filter(|variable| self.scope.state(&variable.name).is_some()) {
            if let Some(column) = sheet.find(&state.name)?.filter(|_| reads_states) {
                with_states.set(state.symbol, sheet.values(&self.scope, &state.name, column)?);
            }
        }
        let points_for = |quantity: &Quantity| {
            let is_law = self.scope.sought.iter().any(|sought| sought.name() == quantity.name);
            let is_direct = || self.is_direct(quantity.formula, &with_states);
            // A law is wanted at the states in the table, even where the model could give its own.
            let points = if is_law && is_direct() {
                &with_states
            } else if suffices(quantity) {
                &given
            } else {
                (self.scope.named(&quantity.name).is_none() && is_direct()).then_some(&with_states)?
            };
            self.can_give(quantity.formula, points).then_some(points)
        };
        let wanted: Vec<(&Quantity, &Points)> =
            self.quantities.iter().filter_map(|quantity| Some((quantity, points_for(quantity)?))).collect();
        let varies = |quantity: &Quantity| {
            self.scope.graph.uses(quantity.formula).any(Uses::STATE | Uses::SPACE | Uses::TIME | Uses::INPUT)
        };
        if !wanted.iter().any(|pair| varies(pair.0)) && self.quantities.iter().any(varies) {
            let (file, columns) = (table.name(), listed(table.headings().iter().take(30)));
            let message = format!("the columns of {file} ({columns}) are not enough to predict anything");
            let settings = listed(self.scope.settings().map(|variable| &variable.name));
            return Err(Error::input(message, format!("give the columns {settings}")));
        }
        for (quantity, points) in &wanted {
            self.check_points(points, quantity.formula, false)
                .map_err(|(row, message, remedy)| sheet.row_error(row, message, remedy))?;
        }
        let queries: Vec<Query> =
            wanted.iter().map(|(quantity, points)| Query { formula: quantity.formula, points }).collect();
        let (predicted, warning) = match solution.map(|solution| &solution.fitted.draws[..]) {
            None | Some([]) => self.predict(&queries, x, covariance, Accuracy::Full)?,
            Some(draws) => self.predict_over(&queries, draws)?,
        };
        let mut warnings: Vec<String> =
            table.notes().iter().map(|note| format!("{}: {note}", table.name())).chain(warning).collect();
        warnings.extend(solution.into_iter().flat_map(|solution| solution.extrapolations(self, &queries)));
        let mut found: Vec<(&Quantity, Predicted)> = wanted.into_iter().map(|pair| pair.0).zip(predicted).collect();
        if let Some(solution) = solution {
            for (quantity, predicted) in &mut found {
                solution.widen_beyond_data(
                    &quantity.name,
                    |name| Some(with_states.column(self.scope.named(name)?.symbol)?.to_vec()),
                    predicted,
                );
            }
        }
        if let Some(undefined) = names_where(&found, |own| own.values.iter().any(|value| !value.is_finite())) {
            warnings.push(format!("At some points there is no finite value of {undefined}."));
        }
        Ok((found, warnings))
    }

    /// An even grid over the domain, or the vertices of its mesh, for each setting of the inputs in the data.
    fn default_points(&self) -> Result<Table, Error> {
        let inputs: Vec<Symbol> = (0..self.spec.inputs.len()).map(Symbol::Input).collect();
        let mut rows: Vec<Vec<f64>> = if inputs.is_empty() { vec![Vec::new()] } else { Vec::new() };
        let mut seen = std::collections::HashSet::new();
        for points in self.series.iter().map(|series| &series.points).filter(|_| !inputs.is_empty()) {
            let settings = (0..points.rows).filter_map(|row| {
                inputs.iter().map(|&input| Some(points.column(input)?[row])).collect::<Option<Vec<f64>>>()
            });
            rows.extend(
                settings.filter(|setting| seen.insert(setting.iter().map(|value| value.to_bits()).collect::<Vec<_>>())),
            );
        }
        if rows.is_empty()
            || self.scope.settings().count() == 0
            || self.ranges.iter().any(|(_, [low, high])| !(high - low).is_finite())
        {
            return Err(Error::input(
                "the problem does not say at which points to simulate",
                "give them in a table, with --at POINTS.csv",
            ));
        }
        let mesh = self.equations.mesh.as_ref();
        let intervals = match self.ranges.len() {
            ..=1 => 100,
            2 | 3 if mesh.is_none() => 20,
            _ => 10,
        };
        let mut symbols = inputs;
        let mut ranges = self.ranges.clone();
        ranges.retain(|range| mesh.is_none() || range.0 == Axis::Time);
        ranges.sort_by_key(|range| range.0);
        for (axis, [low, high]) in ranges {
            let along = move |k: usize| (low * (intervals - k) as f64 + high * k as f64) / intervals as f64;
            rows = rows.iter().flat_map(|row| (0..=intervals).map(move |k| [&row[..], &[along(k)]].concat())).collect();
            symbols.push(Symbol::Coordinate(axis));
        }
        if let Some(mesh) = mesh {
            let vertices = mesh.vertices().iter().step_by(mesh.vertices().len().div_ceil(MOST_SIMULATED_VERTICES));
            rows = rows
                .iter()
                .flat_map(|row| vertices.clone().map(|at| [row, &at[..mesh.dimension()]].concat()))
                .collect();
            symbols.extend(self.scope.spaces().iter().map(|space| space.symbol));
        }
        let column = |(k, symbol): (usize, &Symbol)| {
            let name = &self.scope.settings().find(|variable| variable.symbol == *symbol)?.name;
            Some((name.clone(), self.scope.labels.column(name, rows.iter().map(|row| row[k]).collect())))
        };
        Ok(Table::from_columns("the grid", symbols.iter().enumerate().filter_map(column).collect())?)
    }
}

/// Runs a model at its guesses, at the given points or on an even grid. Its data need not exist yet.
pub fn simulate(source: Source, points: Option<&Table>) -> Result<Prediction, Error> {
    let problem = Problem::new(source.clone())
        .or_else(|_| Problem::without_data(source, Some(points.map(Labels::of_table).unwrap_or_default())))?;
    let table = points.map_or_else(|| problem.default_points(), |points| Ok(points.clone()))?;
    let (found, warnings) = problem.predict_table(&table, &problem.guesses(), None)?;
    let columns =
        found.into_iter().map(|(quantity, predicted)| (quantity.name.clone(), Column::Numbers(predicted.values)));
    Ok(Prediction { table: table.with_columns(columns.collect()), warnings })
}

impl Solution {
    /// Every state and formula that the points' columns suffice for, with its sd. Time may run
    /// past the fitted range.
    pub fn predict(&self, points: &Table) -> Result<Prediction, Error> {
        self.forecast(points, &Forecast::default())
    }

    /// The same under other forcing or known numbers, or with the error of a new reading.
    pub fn forecast(&self, points: &Table, forecast: &Forecast) -> Result<Prediction, Error> {
        let changed = (!forecast.overrides.is_empty()).then(|| self.changed_problem(forecast)).transpose()?;
        let (found, mut warnings) =
            changed.as_ref().unwrap_or(&self.problem).predict_table(points, &self.fitted.values, Some(self))?;
        if let Some(loose) = names_where(&found, |own| own.sds.contains(&f64::INFINITY)) {
            warnings.push(format!("The data do not determine {loose} at some points; the sd there is infinite."));
        }
        let caveats = [
            (self.fitted.covariance.is_none() && self.fitted.draws.is_empty())
                .then_some("The fit has no error bars, so the sd columns are empty."),
            (!self.summary.rivals.is_empty()).then_some(
                "Another minimum fits about as well; these values and their sd describe the reported one only.",
            ),
            (!self.summary.fits).then_some("The model did not fit its data."),
        ];
        warnings.extend(caveats.into_iter().flatten().map(String::from));
        let mut columns = Vec::new();
        for (quantity, Predicted { values, mut sds }) in found {
            if forecast.new_reading {
                sds.iter_mut()
                    .zip(self.reading_errors(&quantity.name, &values))
                    .for_each(|(sd, error)| *sd = sd.hypot(error));
            }
            columns.push((quantity.name.clone(), Column::Numbers(values)));
            columns.extend((!forecast.without_sd).then(|| (format!("{}_sd", quantity.name), Column::Numbers(sds))));
        }
        Ok(Prediction { table: points.with_columns(columns), warnings })
    }

    fn changed_problem(&self, Forecast { overrides, tables, .. }: &Forecast) -> Result<Problem, Error> {
        let source = overrides.iter().fold(self.problem.source.clone(), |source, set| source.set(set));
        let source = tables.iter().cloned().try_fold(source, Source::supplying)?;
        let problem = Problem::without_data(source, Some(self.problem.scope.labels.clone()))?;
        let names = |problem: &Problem| {
            let declared = problem.scope.parameters.iter().filter(|own| own.declared.is_some());
            declared.map(|own| own.name.clone()).collect::<Vec<_>>()
        };
        if names(&problem) != names(&self.problem) || overrides.iter().any(|set| set.trim().starts_with("unknown")) {
            return Err(Error::input(
                "a forecast cannot change the unknowns",
                "set known numbers, tables or equations only",
            ));
        }
        Ok(problem)
    }

    /// The error of a new reading of a quantity at each value; none if it was never observed.
    pub(crate) fn reading_errors(&self, quantity: &str, values: &[f64]) -> Vec<f64> {
        let observed = self.problem.series.iter().zip(&self.summary.tables);
        let observed = observed.filter(|(series, _)| series.quantity == quantity && series.role == Role::Fit);
        let Some((series, fit)) = observed.rev().max_by_key(|(series, _)| series.fidelity) else {
            return Vec::new();
        };
        let by_formula = match &series.sigma {
            Sigma::Formula { formula, columns, .. } => {
                columns.iter().all(|column| !self.problem.scope.graph.reads(*formula, column.0))
            }
            _ => false,
        };
        let stated = if by_formula { self.problem.sigmas(&series.sigma, values) } else { None };
        // With random unknowns the scatter about the model is the spread, which the sd already holds.
        let scatter = if self.fitted.recovered.is_some() && fit.sigma.is_some() { 0.0 } else { fit.rms };
        let sigmas = stated.unwrap_or_else(|| vec![fit.sigma.unwrap_or(0.0).max(scatter); values.len()]);
        sigmas.iter().zip(values).map(|(sigma, value)| if series.log { sigma * value.abs() } else { *sigma }).collect()
    }
}

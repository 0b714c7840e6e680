//! The measurements that could be made: quantities at points of the domain, each with the error that it would have.

use super::{Linear, Request, unknown_name};
use crate::error::{Error, listed};
use crate::forward::Query;
use crate::problem::{Points, Problem, Quantity, Sheet, spread};
use crate::solution::Solution;
use estimate::design::{rounded, scattered};
use estimate::empirical::{quantile, sorted};
use formula::{Node, Symbol};
use report::significant;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use table::Column;

const POINTS: usize = 1500;
/// Each new setting of the inputs that the equations read costs a solve.
const NEW_EXPERIMENTS: usize = 32;
/// An input that never changes in the data is tried this share to either side.
const VARIATION: f64 = 0.1;
/// The error of a quantity that was never measured, as a share of its spread.
const ASSUMED_ERROR: f64 = 0.02;
/// Repeats share their errors more than the model allows, so points this close count as one.
const ALIKE: f64 = 0.05;
/// The most derivatives that are held: 400 MB.
const MOST_DERIVATIVES: usize = 50_000_000;

pub struct Candidates {
    /// Each quantity with its points, and what was assumed of its error.
    sets: Vec<(String, Points, Option<String>)>,
    values: Vec<f64>,
    sigmas: Vec<f64>,
    /// A row for each measurement: its derivatives in the unknowns, over its error.
    pub gradients: Vec<f64>,
    extents: HashMap<Symbol, [f64; 2]>,
    assumed: Vec<String>,
}

impl Solution {
    /// What the data observe, and every state.
    pub(super) fn measurable(&self) -> Vec<(String, Option<f64>)> {
        let observed = self.observed();
        let is_state = |own: &&Quantity| self.problem.scope.state(&own.name).is_some();
        let states = self.problem.quantities.iter().filter(is_state).map(|own| (own.name.clone(), None));
        let unseen: Vec<_> = states.filter(|own| !observed.contains(own)).collect();
        [observed, unseen].concat()
    }

    fn observed(&self) -> Vec<(String, Option<f64>)> {
        let fitted = self.problem.fitted_series();
        let names: indexmap::IndexSet<&String> = fitted.map(|series| &series.quantity).collect();
        names.into_iter().map(|name| (name.clone(), None)).collect()
    }
}

impl Problem {
    fn seen(&self, symbol: Symbol) -> Vec<f64> {
        let values = self.series.iter().filter_map(|series| series.points.column(symbol)).flatten();
        sorted(values.copied().filter(|value| value.is_finite()).collect())
    }

    /// Whether an input names an experiment, so that a value between two in the data would mean nothing.
    fn is_key(&self, name: &str, symbol: Symbol) -> bool {
        let graph = &self.scope.graph;
        let is_input = |id| *graph.node(id) == Node::Symbol(symbol);
        let formulas: Vec<_> = self.quantities.iter().map(|own| own.formula).chain(self.equations.formulas()).collect();
        let picks = |id| match graph.node(id) {
            Node::Binary(formula::Binary::Equal, a, b) => is_input(*a) || is_input(*b),
            Node::Call(call) if graph.function(call.function).parameters().is_empty() => {
                call.arguments.split_last().is_some_and(|(_, keys)| keys.iter().any(|&key| is_input(key)))
            }
            _ => false,
        };
        self.scope.labels.of(name).is_some()
            || (self.network.is_some() && self.model_inputs.contains(&symbol))
            || graph.within(&formulas).into_iter().any(picks)
    }

    /// Points over the domain and the inputs' ranges. Half are spread evenly and half as the data are, which may
    /// crowd near a well or a start. Without `new_experiments` the equations keep the data's settings.
    fn scattered_points(&self, request: &Request, new_experiments: bool, assumed: &mut Vec<String>) -> Points {
        let is_used = |symbol: Symbol| matches!(symbol, Symbol::Coordinate(_)) || !self.seen(symbol).is_empty();
        let variables: Vec<_> = self.scope.variables.iter().filter(|own| is_used(own.symbol)).collect();
        let rows: Vec<(&Points, usize)> =
            self.series.iter().flat_map(|own| (0..own.points.rows).map(|row| (&own.points, row))).collect();
        let shares = scattered(POINTS, variables.len() + 1, request.seed);
        let mut points = Points::new(POINTS);
        for (variable, own_shares) in variables.iter().zip(&shares[1..]) {
            let (name, symbol, mut seen) = (&variable.name, variable.symbol, self.seen(variable.symbol));
            let stated = request.range(name);
            let is_solved_for = self.model_inputs.contains(&symbol);
            if stated.is_none()
                && matches!(symbol, Symbol::Input(_))
                && (self.is_key(name, symbol) || (is_solved_for && !new_experiments))
            {
                let copied = |row: usize| {
                    let (from, row) = rows[(shares[0][row] * rows.len() as f64) as usize % rows.len()];
                    from.column(symbol).map_or(seen[0], |column| column[row])
                };
                let experiments = if new_experiments && is_solved_for && self.model_inputs.len() > 1 {
                    NEW_EXPERIMENTS
                } else {
                    POINTS
                };
                points.set(symbol, (0..POINTS).map(|row| copied(row % experiments)).collect());
                continue;
            }
            let ends = self.ranges.iter().find(|own| Symbol::Coordinate(own.0) == symbol).map(|own| own.1);
            let of_data = [seen.first(), seen.last()].map(|end| end.copied().unwrap_or(0.0));
            let mut range =
                [0, 1].map(|end| ends.map(|own| own[end]).filter(|own| own.is_finite()).unwrap_or(of_data[end]));
            if range[0] == range[1] && stated.is_none() && matches!(symbol, Symbol::Input(_)) {
                range = [-1.0, 1.0].map(|side| range[0] + side * VARIATION * range[0].abs());
                let [low, high] = range.map(|end| significant(end, 4));
                assumed.push(format!("`{name}` never changes in the data, and was tried from {low} to {high}."));
            }
            let [low, high] = stated.unwrap_or(range);
            seen.retain(|value| (low..=high).contains(value));
            let mut knots = [&[low], &seen[..], &[high]].concat();
            knots.dedup();
            let value = |row: usize| {
                let row = if is_solved_for { row % NEW_EXPERIMENTS } else { row };
                // The ends often tell most, so they get a share of their own.
                let share = (1.16 * own_shares[row] - 0.08).clamp(0.0, 1.0);
                let at = if row % 2 == 0 { low + share * (high - low) } else { quantile(&knots, share) };
                rounded(at, [low, high])
            };
            points.set(symbol, (0..POINTS).map(value).collect());
        }
        points
    }

    /// The distinct rows at which a quantity has a meaning, with only the columns that it needs.
    fn points_for(&self, quantity: &Quantity, all: &Points) -> Result<Points, Error> {
        let states = |points: &Points| {
            let symbols = points.columns.iter().map(|column| column.0);
            symbols.filter(|symbol| matches!(symbol, Symbol::Field(_) | Symbol::Lumped(_))).collect::<Vec<_>>()
        };
        let mut symbols: Vec<Symbol> = self.needs(quantity.formula).iter().map(|own| own.symbol).collect();
        // A law that was measured at given states is measured so again.
        if self.series.iter().any(|series| series.quantity == quantity.name && !states(&series.points).is_empty())
            && self.is_direct(quantity.formula, all)
        {
            symbols = self.scope.graph.symbols(&[quantity.formula]).into_iter().map(|leaf| leaf.0).collect();
        } else if let Some(lacking) = self.needs(quantity.formula).iter().find(|own| all.column(own.symbol).is_none()) {
            let message = format!("the points to choose among have no `{}`", lacking.name);
            return Err(Error::input(message, "give a table of points with that column"));
        }
        let columns = all.columns.iter().filter(|column| symbols.contains(&column.0)).cloned().collect();
        let (points, mut distinct) = (Points { rows: all.rows, columns }, HashSet::new());
        let is_new =
            |&row: &usize| distinct.insert(points.columns.iter().map(|own| own.1[row].to_bits()).collect::<Vec<_>>());
        Ok(points.select(&(0..points.rows).filter(is_new).collect::<Vec<_>>()))
    }
}

impl Candidates {
    pub fn new(solution: &Solution, request: &Request) -> Result<Candidates, Error> {
        let problem = &solution.problem;
        let Some(table) = &request.among else {
            let over = |new_experiments: bool| {
                let mut assumed = Vec::new();
                let points = problem.scattered_points(request, new_experiments, &mut assumed);
                Ok(Candidates { assumed, ..Candidates::at(solution, request, &points, None)? })
            };
            return over(true).or_else(|error: Error| over(false).map_err(|_: Error| error));
        };
        let sheet = Sheet::for_points(Arc::new(table.clone()), &problem.spec);
        Candidates::at(solution, request, &problem.read_settings(&sheet, &[], &mut Vec::new())?, Some(&sheet))
    }

    fn at(solution: &Solution, request: &Request, all: &Points, sheet: Option<&Sheet>) -> Result<Candidates, Error> {
        let (problem, x) = (&solution.problem, &solution.fitted.values);
        let observe = if request.observe.is_empty() { solution.observed() } else { request.observe.clone() };
        let known: Vec<&Quantity> = problem.observables().collect();
        let mut sets = Vec::new();
        for (name, _) in &observe {
            let names: Vec<&str> = known.iter().map(|own| &own.name[..]).collect();
            let quantity = known.iter().find(|own| own.name == *name);
            let quantity = quantity.ok_or_else(|| unknown_name(name, "a state, a formula or a function", &names))?;
            let mut points = problem.points_for(quantity, all)?;
            if let Some(sheet) = sheet {
                let checked = problem.check_points(all, quantity.formula, false);
                checked.map_err(|(row, message, remedy)| sheet.row_error(row, message, remedy))?;
            } else {
                let is_inside =
                    |&row: &usize| problem.check_points(&points.select(&[row]), quantity.formula, false).is_ok();
                points = points.select(&(0..points.rows).filter(is_inside).collect::<Vec<_>>());
            }
            sets.push((*quantity, points));
        }
        let rows: usize = sets.iter().map(|set| set.1.rows).sum();
        if rows == 0 || rows * x.len() > MOST_DERIVATIVES {
            let remedy = format!("give 1 to {} points within the domain", MOST_DERIVATIVES / x.len() / sets.len());
            return Err(Error::input(format!("there are {rows} measurements to choose among"), remedy));
        }
        let queries: Vec<Query> = sets.iter().map(|(own, points)| Query { formula: own.formula, points }).collect();
        let Linear { values, mut jacobian } = problem.linear(&queries, x)?;
        let (mut sigmas, mut described) = (Vec::new(), Vec::new());
        for ((quantity, points), (name, stated)) in sets.into_iter().zip(observe) {
            let own = &values[sigmas.len()..][..points.rows];
            let (errors, note) = match stated {
                Some(sigma) => (vec![sigma; own.len()], None),
                None => errors(solution, &quantity.name, own),
            };
            sigmas.extend(errors);
            described.push((name, points, note));
        }
        for (row, (sigma, value)) in jacobian.chunks_exact_mut(x.len()).zip(sigmas.iter().zip(&values)) {
            let is_usable = (value / sigma + row.iter().sum::<f64>()).is_finite();
            row.iter_mut().for_each(|entry| *entry = if is_usable { *entry / sigma } else { 0.0 });
        }
        let extents = all.columns.iter().map(|(symbol, column)| (*symbol, fusion::extent(column))).collect();
        Ok(Candidates { sets: described, values, sigmas, gradients: jacobian, extents, assumed: Vec::new() })
    }

    /// The set that a measurement belongs to, and its row there.
    fn locate(&self, mut index: usize) -> (&(String, Points, Option<String>), usize) {
        let mut set = 0;
        while index >= self.sets[set].1.rows {
            (index, set) = (index - self.sets[set].1.rows, set + 1);
        }
        (&self.sets[set], index)
    }

    /// Whether two measurements all but repeat each other. Near the lower end of a range, small gaps count for more.
    pub fn are_alike(&self, a: usize, b: usize) -> bool {
        let [(set, a), (other, b)] = [a, b].map(|index| self.locate(index));
        let is_near = |(symbol, column): &(Symbol, Vec<f64>)| {
            let [low, high] = self.extents[symbol];
            (column[a] - column[b]).abs() <= ALIKE * (column[a].max(column[b]) - low).max(1e-3 * (high - low))
        };
        std::ptr::eq(set, other) && set.1.columns.iter().all(is_near)
    }

    pub fn columns(&self, problem: &Problem, chosen: &[usize]) -> Vec<(String, Column)> {
        let located: Vec<_> = chosen.iter().map(|&index| self.locate(index)).collect();
        let mut columns = Vec::new();
        for variable in &problem.scope.variables {
            let cells =
                located.iter().map(|(set, row)| set.1.column(variable.symbol).map_or(f64::NAN, |own| own[*row]));
            let cells: Vec<f64> = cells.collect();
            if cells.iter().any(|cell| !cell.is_nan()) {
                columns.push((variable.name.clone(), problem.scope.labels.column(&variable.name, cells)));
            }
        }
        let picked = |all: &[f64], digits: usize| {
            Column::Numbers(
                chosen.iter().map(|&index| significant(all[index], digits).parse().unwrap_or(f64::NAN)).collect(),
            )
        };
        columns.extend([
            ("to measure".into(), Column::Text(located.iter().map(|(set, _)| set.0.clone()).collect())),
            ("expected value".into(), picked(&self.values, 5)),
            ("its error".into(), picked(&self.sigmas, 2)),
        ]);
        columns
    }

    pub fn notes(&self, chosen: &[usize]) -> Vec<String> {
        let of_errors: indexmap::IndexSet<&String> = chosen.iter().flat_map(|&index| &self.locate(index).0.2).collect();
        let names = self.sets.iter().map(|set| &set.0);
        let idle = chosen.is_empty().then(|| format!("No further reading of {} would tell anything.", listed(names)));
        self.assumed.iter().chain(of_errors).cloned().chain(idle).collect()
    }
}

/// The error that a reading would have at each value, and a note if it is assumed.
fn errors(solution: &Solution, quantity: &str, values: &[f64]) -> (Vec<f64>, Option<String>) {
    let readings = solution.problem.series.iter().filter(|series| series.quantity == quantity);
    let readings: Vec<f64> = readings.flat_map(|series| series.values.iter().copied()).collect();
    // Errors that follow the value do not go on shrinking below the smallest reading.
    let least = solution.reading_errors(quantity, &readings).into_iter().reduce(f64::min);
    if let Some(least) = least {
        return (solution.reading_errors(quantity, values).into_iter().map(|sigma| sigma.max(least)).collect(), None);
    }
    let sigma = ASSUMED_ERROR * spread(values.iter().copied().filter(|value| value.is_finite()));
    let note = format!("`{quantity}` has not been measured, so its error is taken as {}.", significant(sigma, 2));
    (vec![sigma; values.len()], Some(note))
}

//! Where formulas are wanted: columns of coordinates and inputs, and of states for a law.

use super::Problem;
use super::scope::Variable;
use formula::{Axis, Graph, Id, Input, Node, Program, Symbol, Uses};
use report::significant;

/// Points are evaluated this many at a time, which keeps a program's registers in cache.
pub const BATCH: usize = 256;

#[derive(Clone, Debug)]
pub struct Points {
    pub rows: usize,
    pub columns: Vec<(Symbol, Vec<f64>)>,
}

impl Points {
    pub fn new(rows: usize) -> Points {
        Points { rows, columns: Vec::new() }
    }

    pub fn column(&self, symbol: Symbol) -> Option<&[f64]> {
        self.columns.iter().find(|column| column.0 == symbol).map(|column| &column.1[..])
    }

    pub fn set(&mut self, symbol: Symbol, values: Vec<f64>) {
        self.columns.retain(|column| column.0 != symbol);
        self.columns.push((symbol, values));
    }

    pub fn select(&self, rows: &[usize]) -> Points {
        let columns =
            self.columns.iter().map(|(symbol, values)| (*symbol, rows.iter().map(|&row| values[row]).collect()));
        Points { rows: rows.len(), columns: columns.collect() }
    }

    /// The rows that agree in all columns but one, each group in order along that one.
    pub fn lines_along(&self, along: Option<Symbol>) -> Vec<Vec<usize>> {
        let others: Vec<&[f64]> =
            self.columns.iter().filter(|column| Some(column.0) != along).map(|column| &column.1[..]).collect();
        let compare = |columns: &[&[f64]], a: usize, b: usize| {
            columns.iter().map(|column| column[a].total_cmp(&column[b])).find(|order| order.is_ne())
        };
        let all: Vec<&[f64]> = others.iter().copied().chain(along.and_then(|along| self.column(along))).collect();
        let mut rows: Vec<usize> = (0..self.rows).collect();
        rows.sort_by(|&a, &b| compare(&all, a, b).unwrap_or(std::cmp::Ordering::Equal));
        rows.chunk_by(|&a, &b| compare(&others, a, b).is_none()).map(<[usize]>::to_vec).collect()
    }

    /// The column along which the rows form the fewest lines: time in a record, space in a profile.
    pub fn main_axis(&self) -> Option<Symbol> {
        let mut symbols: Vec<Symbol> = self.columns.iter().map(|column| column.0).collect();
        symbols.sort_by_key(|&symbol| symbol != Symbol::Coordinate(Axis::Time));
        if symbols.len() < 2 {
            symbols.pop()
        } else {
            symbols.into_iter().min_by_key(|&symbol| self.lines_along(Some(symbol)).len())
        }
    }
}

/// A formula at each row, given a column for each of its leaves.
pub fn evaluate(graph: &Graph, formula: Id, columns: &[(Id, Vec<f64>)], rows: usize) -> Vec<f64> {
    let inputs: Vec<Input> = columns.iter().map(|column| Input { id: column.0, varies: true, stage: 0 }).collect();
    let program = Program::compile(graph, &inputs, &[&[formula]]);
    let mut registers = program.registers(rows.min(BATCH));
    let mut values = Vec::with_capacity(rows);
    for first in (0..rows).step_by(BATCH) {
        let count = BATCH.min(rows - first);
        for (id, column) in columns {
            registers.get_mut(program.input(*id))[..count].copy_from_slice(&column[first..first + count]);
        }
        program.run_all(&mut registers, &[]);
        values.extend(registers.get(program.output(formula)).iter().cycle().take(count));
    }
    values
}

/// A row that cannot be used: its number, what is wrong, and the remedy.
pub type BadRow = (usize, String, String);

impl Problem {
    /// The coordinates and inputs that fix a formula's value.
    pub(crate) fn needs(&self, formula: Id) -> Vec<&Variable> {
        let graph = &self.scope.graph;
        let (uses, inside) = (graph.uses(formula), graph.within(&[formula]));
        let needed = |variable: &&Variable| match variable.symbol {
            Symbol::Coordinate(axis) => {
                uses.any(axis.into()) && (uses.any(Uses::STATE) || inside.contains(&variable.id))
            }
            symbol => inside.contains(&variable.id) || (uses.any(Uses::STATE) && self.model_inputs.contains(&symbol)),
        };
        self.scope.settings().filter(needed).collect()
    }

    /// Whether columns give every leaf of a formula, states included, so that nothing need be solved.
    pub(crate) fn is_direct(&self, formula: Id, points: &Points) -> bool {
        let graph = &self.scope.graph;
        graph.pointwise(&[formula]).into_iter().all(|id| match *graph.node(id) {
            Node::Symbol(symbol) => matches!(symbol, Symbol::Parameter(_)) || points.column(symbol).is_some(),
            ref node => !node.is_operator(),
        })
    }

    /// Refuses empty cells and points outside the domain. A forecast may pass the end of time.
    pub(crate) fn check_points(&self, points: &Points, formula: Id, bounded_in_time: bool) -> Result<(), BadRow> {
        let (needed, inside) = (self.needs(formula), self.scope.graph.within(&[formula]));
        let is_on_mesh = self.check_on_mesh(points, &needed)?;
        for variable in self
            .scope
            .variables
            .iter()
            .filter(|variable| inside.contains(&variable.id) || needed.iter().any(|own| own.id == variable.id))
        {
            let (name, Some(column)) = (&variable.name, points.column(variable.symbol)) else { continue };
            if let Some(row) = column.iter().position(|value| value.is_nan()) {
                return Err((row, format!("`{name}` is empty"), "fill the cell, or remove the row".into()));
            }
            let Some(&(axis, [low, high])) =
                self.ranges.iter().find(|range| Symbol::Coordinate(range.0) == variable.symbol)
            else {
                continue;
            };
            if is_on_mesh && axis != Axis::Time {
                continue;
            }
            let slack = 1e-9 * Some(high - low).filter(|span| span.is_finite()).unwrap_or(0.0);
            let high = if axis == Axis::Time && !bounded_in_time { f64::INFINITY } else { high };
            if let Some(row) = column.iter().position(|&value| value < low - slack || value > high + slack) {
                let [value, low, high] = [column[row], low, high].map(|value| significant(value, 7));
                let message = format!("{name} = {value} lies outside the domain, which runs from {low} to {high}");
                return Err((
                    row,
                    message,
                    "check the units, widen the range under [domain], or leave such rows out with `where`".into(),
                ));
            }
        }
        Ok(())
    }
}

//! Finds the wanted points in a model's table of predictions.
//!
//! A table with the points' columns is searched by them, and read between its rows along one of them. A table
//! without them must follow the points row by row.

use super::RunFailure;
use crate::error::listed;
use crate::problem::Labels;
use table::Table;

/// Keys that are printed to six digits still match.
const SAME: f64 = 6e-6;
/// Rows are too far apart where a cubic and a line between them differ by this share of the column's range.
const TOO_FAR: f64 = 0.02;

/// The rows and weights that give a point, by a cubic and by a line.
struct Stencil {
    cubic: Vec<(usize, f64)>,
    line: Vec<(usize, f64)>,
}

pub struct Given<'a> {
    table: &'a Table,
    known: Vec<&'a str>,
    names: &'a [String],
    points: &'a [Vec<f64>],
    /// None where the rows are the points.
    stencils: Option<Vec<Stencil>>,
}

fn unreadable(error: table::TableError) -> RunFailure {
    RunFailure::Here(format!("gave a table that cannot be read: {error}"))
}

fn shown(names: &[String], point: &[f64]) -> String {
    names.iter().zip(point).map(|(name, value)| format!(" {name} = {value}")).collect::<Vec<_>>().join(",")
}

impl<'a> Given<'a> {
    pub fn new(
        table: &'a Table,
        names: &'a [String],
        outputs: &'a [String],
        labels: &Labels,
        points: &'a [Vec<f64>],
        follows: bool,
    ) -> Result<Given<'a>, RunFailure> {
        let known: Vec<&str> = names.iter().chain(outputs).map(String::as_str).collect();
        let mut keys = Vec::new();
        for name in names {
            let code =
                |all: &[String], label: &str| all.iter().position(|own| own == label).map_or(-1.0, |code| code as f64);
            keys.push(match (table.find(name, &known).map_err(unreadable)?, labels.of(name)) {
                (Some(column), Some(all)) => {
                    Some((0..table.rows()).map(|row| code(all, &table.text(row, column))).collect())
                }
                (column, _) => column.map(|column| table.numbers(column)).transpose().map_err(unreadable)?,
            });
        }
        let given = Given { table, known, names, points, stencils: None };
        let agrees = |(k, column): (usize, &Option<Vec<f64>>)| {
            column.as_ref().map_or(follows, |column| {
                column.iter().zip(points).all(|(own, point)| (own - point[k]).abs() <= SAME * own.abs())
            })
        };
        if table.rows() == points.len() && keys.iter().enumerate().all(agrees) {
            return Ok(given);
        }
        let counts = format!("gave {} rows for {} point(s)", table.rows(), points.len());
        match keys.into_iter().collect::<Option<Vec<_>>>() {
            _ if names.is_empty() => Err(RunFailure::Anywhere(format!(
                "{counts}; list the columns that tell the readings apart under `inputs`"
            ))),
            Some(keys) => Ok(Given { stencils: Some(stencils(names, keys, points, labels)?), ..given }),
            None if follows => Err(RunFailure::Here(format!("{counts}, without the columns {}", listed(names)))),
            None => Err(RunFailure::Anywhere(format!(
                "gave a table without the columns {}; write them too, or read the points from {{points}}",
                listed(names)
            ))),
        }
    }

    /// An output at some of the points.
    pub fn values(&self, name: &str, places: &[usize]) -> Result<Vec<f64>, RunFailure> {
        let missing = || {
            RunFailure::Anywhere(format!(
                "gave no column `{name}`, only {}",
                listed(self.table.headings().iter().take(30))
            ))
        };
        let column = self.table.find(name, &self.known).map_err(unreadable)?.ok_or_else(missing)?;
        let column = self.table.numbers(column).map_err(unreadable)?;
        let range = column.iter().copied().fold(f64::NAN, f64::max) - column.iter().copied().fold(f64::NAN, f64::min);
        let weighted =
            |weights: &[(usize, f64)]| weights.iter().map(|&(row, weight)| weight * column[row]).sum::<f64>();
        let value = |&place: &usize| {
            let stencil = self.stencils.as_ref().map(|all| &all[place]);
            let [value, line] =
                stencil.map_or_else(|| [column[place]; 2], |own| [weighted(&own.cubic), weighted(&own.line)]);
            let trouble = match value {
                _ if !value.is_finite() => "no finite value",
                _ if (value - line).abs() > TOO_FAR * range => "rows too far apart to be read between",
                _ => return Ok(value),
            };
            let at = if self.names.is_empty() { "" } else { " at" };
            Err(RunFailure::Here(format!("gave {trouble} for `{name}`{at}{}", shown(self.names, &self.points[place]))))
        };
        places.iter().map(value).collect()
    }
}

fn stencils(
    names: &[String],
    mut keys: Vec<Vec<f64>>,
    points: &[Vec<f64>],
    labels: &Labels,
) -> Result<Vec<Stencil>, RunFailure> {
    let distinct = |values: &mut dyn Iterator<Item = f64>| {
        let mut values: Vec<f64> = values.filter(|value| value.is_finite()).map(|value| value + 0.0).collect();
        values.sort_by(f64::total_cmp);
        values.dedup();
        values
    };
    // Each wanted coordinate is moved to the table's own value, where the two differ only by printing.
    let (mut points, mut misses) = (points.to_vec(), Vec::new());
    for (k, column) in keys.iter_mut().enumerate() {
        column.iter_mut().for_each(|key| *key += 0.0);
        let levels = distinct(&mut column.iter().copied());
        let span = levels.last().zip(levels.first()).map_or(0.0, |(last, first)| last - first);
        let mut missed = 0;
        for point in &mut points {
            let next = levels.partition_point(|&level| level < point[k]);
            let near = &levels[next.saturating_sub(1)..levels.len().min(next + 1)];
            let reach = (SAME * point[k].abs() + 1e-12 * span).min(if let [low, high] = near {
                0.01 * (high - low)
            } else {
                f64::INFINITY
            });
            match near.iter().find(|&level| (level - point[k]).abs() <= reach) {
                Some(&level) => point[k] = level,
                None => missed += 1,
            }
        }
        misses.push((labels.of(&names[k]).is_none(), missed > 0, levels.len()));
    }
    let along = (0..names.len()).max_by_key(|&k| misses[k]).unwrap_or(0);
    let line_of = |key: &dyn Fn(usize) -> f64| {
        (0..names.len()).filter(|&k| k != along).map(|k| key(k).to_bits()).collect::<Vec<_>>()
    };
    let mut lines = std::collections::HashMap::<Vec<u64>, Vec<(f64, usize)>>::new();
    for (row, &key) in keys[along].iter().enumerate().filter(|own| own.1.is_finite()) {
        lines.entry(line_of(&|k| keys[k][row])).or_default().push((key, row));
    }
    for line in lines.values_mut() {
        line.sort_by(|a, b| a.0.total_cmp(&b.0));
        line.dedup_by_key(|own| own.0);
    }
    let stencil = |point: &Vec<f64>| {
        let (line, x) = (lines.get(&line_of(&|k| point[k]))?, point[along]);
        let next = line.partition_point(|own| own.0 < x);
        if line.get(next)?.0 == x {
            return Some(Stencil { cubic: vec![(line[next].1, 1.0)], line: vec![(line[next].1, 1.0)] });
        }
        (next > 0 && line.len() >= 4 && misses[along].0).then_some(())?;
        let through = |knots: &[(f64, usize)]| {
            let weight = |own: &(f64, usize)| {
                knots.iter().filter(|other| other.1 != own.1).map(|other| (x - other.0) / (own.0 - other.0)).product()
            };
            knots.iter().map(|own| (own.1, weight(own))).collect()
        };
        Some(Stencil {
            cubic: through(&line[next.saturating_sub(2).min(line.len() - 4)..][..4]),
            line: through(&line[next - 1..=next]),
        })
    };
    points
        .iter()
        .map(|point| {
            stencil(point).ok_or_else(|| RunFailure::Here(format!("gave no row at or round{}", shown(names, point))))
        })
        .collect()
}

//! Checks of the numerics against things that are independent of them: manufactured solutions,
//! differences, and repeated experiments.

mod coverage;
mod derivatives;
mod fields;
mod functions;
mod orders;
mod regions;

use crate::forward::{Forward, Query};
use crate::{Column, Problem, Source, Table};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

fn table(columns: &[(&str, Vec<f64>)]) -> Table {
    Table::from_columns(
        "d",
        columns.iter().map(|(name, values)| (name.to_string(), Column::Numbers(values.clone()))).collect(),
    )
    .unwrap()
}

/// A problem in brief: `;` ends a line, and the table is called `d`.
fn source(states: &str, equations: &str, rest: &str, columns: &[(&str, Vec<f64>)]) -> Source {
    let data = if rest.contains("data =") { "" } else { "data = [{ file = 'd' }]" };
    let states: Vec<&str> = states.split_whitespace().collect();
    let text = format!("states = {states:?};equations = ''';{equations};''';{rest};{data}").replace(';', "\n");
    Source::text(&text).with_table("d", table(columns))
}

fn problem(states: &str, equations: &str, rest: &str, columns: &[(&str, Vec<f64>)]) -> Problem {
    Problem::new(source(states, equations, rest, columns)).unwrap_or_else(|error| panic!("{error}"))
}

/// The map to a problem's first series.
fn forward(problem: &Problem) -> Forward {
    let query = Query { formula: problem.series[0].formula, points: &problem.series[0].points };
    Forward::new(problem, &[query]).unwrap_or_else(|error| panic!("{error}"))
}

fn even(low: f64, high: f64, count: usize) -> Vec<f64> {
    (0..count).map(|k| low + (high - low) * k as f64 / (count - 1) as f64).collect()
}

/// Standard normal errors with this correlation from each to the next.
fn errors(seed: u64, correlation: f64) -> impl Iterator<Item = f64> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let first = random.sample(StandardNormal);
    let fresh = (1.0 - correlation * correlation).sqrt();
    std::iter::successors(Some(first), move |last: &f64| {
        Some(correlation * last + fresh * random.sample::<f64, _>(StandardNormal))
    })
}

fn noisy(at: &[f64], truth: impl Fn(f64) -> f64, sigma: f64, seed: u64) -> Vec<f64> {
    at.iter().zip(errors(seed, 0.0)).map(|(&x, error)| truth(x) + sigma * error).collect()
}

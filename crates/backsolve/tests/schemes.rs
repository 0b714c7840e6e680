//! The examples of users' own schemes recover what they were made from, and a black box fits as its formula does.

#![allow(dead_code, reason = "each example has a `main`")]

#[path = "../../../examples/schemes/distribution.rs"]
mod distribution;
#[path = "../../../examples/schemes/field.rs"]
mod field;
#[path = "../../../examples/schemes/law.rs"]
mod law;
#[path = "../../../examples/schemes/parameter.rs"]
mod parameter;
#[path = "../../../examples/schemes/traffic.rs"]
mod traffic;

use backsolve::{Column, Problem, Request, RunFailure, Solution, Source, Table};
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;

fn table(columns: &[(&str, &[f64])]) -> Table {
    Table::from_columns("table", columns.iter().map(|own| (own.0.into(), Column::Numbers(own.1.into()))).collect())
        .unwrap()
}

fn column(table: &Table, name: &str) -> Vec<f64> {
    table.numbers(table.require(name, &[]).unwrap()).unwrap()
}

/// The relative L2 error of a function over an interval.
fn error(solution: &Solution, [name, of]: [&str; 2], [low, high]: [f64; 2], truth: fn(f64) -> f64) -> f64 {
    let points: Vec<f64> = (0..=100).map(|k| low + (high - low) * f64::from(k) / 100.0).collect();
    let found = column(&solution.predict(&table(&[(of, &points)])).unwrap().table, name);
    let squares = |of: &dyn Fn(f64, f64) -> f64| {
        points.iter().zip(&found).map(|(&x, &own)| of(truth(x), own).powi(2)).sum::<f64>()
    };
    (squares(&|truth, found| truth - found) / squares(&|truth, _| truth)).sqrt()
}

#[test]
fn the_number_the_field_and_the_laws_are_recovered() {
    assert!((parameter::solve().unwrap().summary().unknown("X").unwrap().value.unwrap() - 1.0).abs() < 1e-8);
    let errors = [
        error(&field::solve().unwrap(), ["X", "x"], [0.0, 1.0], |x| 1.0 / (1.0 + x * x)),
        error(&law::solve().unwrap(), ["X", "u"], [0.0, 0.25], |u| 1.0 + 1.0 / (1.0 + 100.0 * u * u)),
        error(&traffic::solve().unwrap(), ["V", "rho"], [0.15, 0.8], |rho| 1.0 - rho * rho),
    ];
    assert!(errors[0] < 1e-4 && errors[1] < 1e-4 && errors[2] < 1e-2, "{errors:?}");
}

#[test]
fn the_distribution_is_recovered() {
    let quantiles = |mut values: Vec<f64>| {
        values.sort_by(f64::total_cmp);
        (1..20).map(|k| values[k * values.len() / 20]).collect::<Vec<_>>()
    };
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(1);
    let readings = (0..400_000).map(|k| [0.25, 0.55][k % 2] + 0.1 * random.sample::<f64, _>(StandardNormal));
    let truth = quantiles(readings.filter(|&u| u > 0.0).map(|u| 0.25 / u).collect());
    let found = quantiles(column(&distribution::solve().unwrap().sample(20_000, 0).unwrap().table, "X"));
    let gap = truth.iter().zip(found).map(|(truth, found)| (truth - found).abs()).sum::<f64>() / 19.0;
    assert!(gap < 0.01 * (truth[18] - truth[0]), "{gap}");
}

/// The fits of one model as a formula, and as a black box that prints so many digits.
fn both(formula: &str, unknowns: &str, digits: usize, model: fn(&[f64], f64) -> f64, truth: &[f64]) -> [Solution; 2] {
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(2);
    let times: Vec<f64> = (1..=30).map(|k| 0.13 * f64::from(k)).collect();
    let readings: Vec<f64> =
        times.iter().map(|&t| model(truth, t) + 0.02 * random.sample::<f64, _>(StandardNormal)).collect();
    let source = |line: &str| {
        let text = format!("inputs = ['t']\n{line}\nunknown = {{ {unknowns} }}\ndata = [{{ file = 'data' }}]");
        Source::text(&text).with_table("data", table(&[("t", &times), ("y", &readings)]))
    };
    let run = move |request: &Request| {
        let x: Vec<f64> = request.unknowns.iter().map(|own| own.1).collect();
        // One run in seven fails, wherever it is made.
        if x.iter().map(|own| own.to_bits() % 1009).sum::<u64>() % 7 == 3 && digits < 17 && x[0] != 1.0 {
            return Err(RunFailure::Here("tripped".into()));
        }
        let printed = |&t: &f64| format!("{:.*e}", digits - 1, model(&x, t)).parse().unwrap();
        Ok(table(&[("y", &column(request.points, "t").iter().map(printed).collect::<Vec<f64>>())]))
    };
    [source(&format!("define.y = '{formula}'")), source("model.outputs = ['y']").with_model(run)]
        .map(|source| Problem::new(source).unwrap().solve().unwrap())
}

#[track_caller]
fn assert_alike(digits: usize, [formula, black_box]: &[Solution; 2]) {
    // Four digits blur the sum of squares by about 0.16, which hides a move of 0.4 sd.
    let allowed = if digits > 4 { 0.1 } else { 0.4 };
    for (name, right) in &formula.summary().unknowns {
        let found = black_box.summary().unknown(name).unwrap();
        assert_eq!(found.determined, right.determined, "{name}: {}", black_box.summary());
        if let Some(sd) = right.sd {
            let [moved, widened] = [(found.value.unwrap() - right.value.unwrap()) / sd, found.sd.unwrap() / sd - 1.0];
            assert!(
                moved.abs() < allowed && widened.abs() < 0.05,
                "{name}: {moved}, {widened}: {}",
                black_box.summary()
            );
        }
    }
}

#[test]
fn a_black_box_gives_the_estimates_and_verdicts_of_its_formula_however_it_prints() {
    for digits in [17, 8, 6, 4] {
        assert_alike(
            digits,
            &both(
                "a*exp(-k*t) + c",
                "a = 1, k = 1, c = 0",
                digits,
                |x, t| x[0] * (-x[1] * t).exp() + x[2],
                &[2.0, 0.7, 0.3],
            ),
        );
        // A place that lies far from zero needs a step that is a tiny share of it.
        let bell = |x: &[f64], t: f64| x[0] * (-(t + 2000.0 - x[1]).powi(2)).exp();
        assert_alike(digits, &both("a*exp(-(t + 2000 - m)^2)", "a = 1, m = 2001.7", digits, bell, &[2.0, 2002.0]));
        let tied = both(
            "a*exp(-b*sqrt(c)*t) + 1e-300*d",
            "a = 1, b = 0.5, c = 3, d = 1",
            digits,
            |x, t| x[0] * (-x[1] * x[2].sqrt() * t).exp(),
            &[2.0, 0.7, 1.0, 1.0],
        );
        assert_alike(digits, &tied);
        assert_eq!(
            tied[1].summary().unknowns.values().map(|own| own.determined).collect::<Vec<_>>(),
            [true, false, false, false]
        );
    }
}

#[test]
fn a_number_cannot_take_the_name_of_an_entry_of_a_vector() {
    use backsolve::scheme::{Observed, Scheme, Unknown};

    let mut scheme = Scheme::new("Clash");
    let vector = scheme.numbers("k", 2, Unknown::guess(1.0)).unwrap();
    let number = scheme.number("k_0", Unknown::guess(1.0)).unwrap();
    scheme.observe("y", &(vector + number), Observed::values([1.0, 2.0])).unwrap();
    assert!(scheme.solve().unwrap_err().to_string().contains("`k_0` names both"));
}

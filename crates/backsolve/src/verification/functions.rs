//! Unknown functions against known truths: accuracy, the coverage of bands, steps, and verdicts.

use super::{even, noisy, problem, table};
use crate::{Problem, Solution};
use rayon::prelude::*;

/// The relative error of `f` along an argument, and the share of the truth within its 95% band.
fn compare(solution: &Solution, argument: &str, at: &[f64], truth: impl Fn(f64) -> f64) -> [f64; 2] {
    let predicted = solution.predict(&table(&[(argument, at.to_vec())])).unwrap().table;
    let [values, sds] = ["f", "f_sd"].map(|name| predicted.numbers(predicted.require(name, &[]).unwrap()).unwrap());
    let misses: Vec<f64> = values.iter().zip(at).map(|(value, &x)| value - truth(x)).collect();
    let squares =
        misses.iter().map(|miss| miss * miss).sum::<f64>() / at.iter().map(|&x| truth(x).powi(2)).sum::<f64>();
    [
        squares.sqrt(),
        misses.iter().zip(&sds).filter(|(miss, sd)| miss.abs() <= 1.96 * **sd).count() as f64 / at.len() as f64,
    ]
}

/// A bar that carries a unit flux, so that its temperature is the integral of 1/f.
fn bar(temperature: impl Fn(f64) -> f64, sigma: f64, seed: u64, more: &str) -> Problem {
    let x = even(0.02, 0.98, 49);
    let rest = format!("domain.x = [0, 1];unknown.f.of = ['x'];unknown.f.guess = 30;unknown.f.range = [0, inf];{more}");
    problem(
        "u",
        "dx(f*dx(u)) = 0;u = 0 at x = 0;f*dx(u) = 1 at x = 1",
        &rest,
        &[("u", noisy(&x, temperature, sigma, seed)), ("x", x)],
    )
}

fn wavy_temperature(x: f64) -> f64 {
    x + 0.08 * (7.0 * x).sin()
}

fn wavy(x: f64) -> f64 {
    1.0 / (1.0 + 0.56 * (7.0 * x).cos())
}

fn assert_band_covers(
    argument: &str,
    at: &[f64],
    truth: fn(f64) -> f64,
    most_error: f64,
    repeat: impl Fn(u64) -> Problem + Sync,
) {
    let outcomes: Vec<[f64; 2]> =
        (0..30).into_par_iter().map(|seed| compare(&repeat(seed).solve().unwrap(), argument, at, truth)).collect();
    let [error, covered] = [0, 1].map(|k| outcomes.iter().map(|outcome| outcome[k]).sum::<f64>() / 30.0);
    println!("error {error:.4}, covered {covered:.3}");
    assert!(covered >= 0.85 && error < most_error, "the mean error is {error}, and the band covers {covered}");
}

#[test]
fn the_band_of_a_field_covers() {
    assert_band_covers("x", &even(0.0, 1.0, 51), wavy, 0.06, |seed| bar(wavy_temperature, 0.002, seed, ""));
}

#[test]
fn the_band_of_a_law_covers() {
    let t = even(0.1, 8.0, 40);
    let rest = "domain.t = [0, 8];unknown.f = { of = ['c'], guess = 1, range = [0, inf] }";
    assert_band_covers(
        "c",
        &even(1.6, 3.9, 30),
        |c| 0.05 * c * c,
        0.08,
        |seed| {
            problem(
                "c",
                "dt(c) = -f;c = 4 at t = 0",
                rest,
                &[("c", noisy(&t, |t| 4.0 / (1.0 + 0.2 * t), 0.01, seed)), ("t", t.clone())],
            )
        },
    );
}

#[test]
fn the_band_of_a_history_covers_with_few_readings() {
    let t = even(0.5, 6.0, 12);
    let rest = "domain.t = [0, 6];unknown.f = { of = ['t'], guess = 0 };data = [{ file = 'd', sigma = 2e7 }]";
    assert_band_covers(
        "t",
        &even(0.0, 6.0, 40),
        |t| 1e9 * (t.cos() + t.sin()),
        0.1,
        |seed| {
            problem(
                "c",
                "dt(c) = f - c;c = 0 at t = 0",
                rest,
                &[("c", noisy(&t, |t| 1e9 * t.sin(), 2e7, seed)), ("t", t.clone())],
            )
        },
    );
}

#[test]
fn exact_readings_give_the_field_in_every_form_and_with_every_optimiser() {
    let forms =
        ["spline", "chebyshev", "rbf", "network", "linear", "nodal"].map(|form| format!("unknown.f.form = '{form}'"));
    let optimisers = ["lbfgs", "adam"].map(|optimiser| format!("options.optimizer = '{optimiser}'"));
    for (setting, limit) in forms.iter().chain(&optimisers).zip([1e-4, 1e-4, 1e-3, 1e-3, 3e-3, 3e-3, 1e-4, 1e-4]) {
        let [error, _] =
            compare(&bar(wavy_temperature, 0.0, 0, setting).solve().unwrap(), "x", &even(0.02, 0.98, 77), wavy);
        assert!(error < limit, "{setting}: {error}");
    }
}

#[test]
fn a_layer_is_found_without_ringing() {
    let temperature = |x: f64| x + 4.0 * (x.clamp(0.335, 0.615) - 0.335);
    let solution = bar(temperature, 0.002, 1, "").solve().unwrap();
    let edges = &solution.summary().unknown("f").unwrap().function.as_ref().unwrap().edges;
    assert_eq!(edges.len(), 2);
    assert!(
        (edges[0].position - 0.335).abs() < 3.0 * edges[0].sd && (edges[1].position - 0.615).abs() < 3.0 * edges[1].sd
    );
    let [error, _] =
        compare(&solution, "x", &even(0.0, 1.0, 101), |x| if (0.335..0.615).contains(&x) { 0.2 } else { 1.0 });
    assert!(error < 0.02, "{error}");
}

#[test]
fn a_field_that_trades_off_against_a_number_is_not_determined() {
    let x = even(0.05, 0.95, 30);
    let rest = "domain.x = [0, 1];unknown.f = { of = ['x'], guess = 1, range = [0, inf] };unknown.q = 1";
    let columns = [("u", noisy(&x, |x| x * (1.0 - x), 1e-3, 0)), ("x", x)];
    let solution = problem("u", "-dx(f*dx(u)) = q;u = 0 on boundary", rest, &columns).solve().unwrap();
    assert!(solution.summary().unknowns.values().all(|estimate| !estimate.determined));
    assert!(bar(wavy_temperature, 0.002, 0, "").solve().unwrap().summary().unknown("f").unwrap().determined);
}

#[test]
fn a_law_warns_and_widens_beyond_the_states_that_were_visited() {
    let t = even(0.1, 8.0, 40);
    let rest = "domain.t = [0, 8];unknown.f = { of = ['c'], guess = 1, range = [0, inf] }";
    let columns = [("c", noisy(&t, |t| 4.0 / (1.0 + 0.2 * t), 0.01, 0)), ("t", t)];
    let folder = tempfile::tempdir().unwrap();
    problem("c", "dt(c) = -f;c = 4 at t = 0", rest, &columns).solve().unwrap().save(folder.path()).unwrap();
    let solution = Solution::load(folder.path()).unwrap();
    let [inside, outside] = [3.0, 9.0].map(|c| solution.predict(&table(&[("c", vec![c])])).unwrap());
    assert!(inside.warnings.is_empty() && outside.warnings[0].contains("the data visited only"));
    let [near, far] =
        [inside, outside].map(|own| own.table.numbers(own.table.require("f_sd", &[]).unwrap()).unwrap()[0]);
    assert!(far > 30.0 * near, "{near} and {far}");
}

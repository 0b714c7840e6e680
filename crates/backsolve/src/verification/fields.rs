//! Fields on lattices, against truths whose readings have a closed form: coverage, cheap maps, many readings, saving.

use super::regions::sampled;
use super::{errors, source, table};
use crate::{Problem, Solution, Source};
use std::f64::consts::PI;

const PROBLEM: &str = "domain.x = [0, 1];domain.y = [0, 1];unknown.f = { of = ['x', 'y'], guess = 0 }";

/// A random source on the unit square, as a sum of sines, for which −lap(u) = f has a closed form.
struct Truth(Vec<(f64, f64, f64)>);

impl Truth {
    fn new(seed: u64) -> Truth {
        let waves = (0..144).map(|k| (PI * f64::from(k / 12 + 1), PI * f64::from(k % 12 + 1)));
        Truth(
            waves
                .zip(errors(seed, 0.0))
                .map(|((i, j), weight)| (i, j, weight * (1.0 + (i * i + j * j) / 80.0).powf(-1.75)))
                .collect(),
        )
    }

    /// The source, or with a power of 1 the state.
    fn at(&self, power: i32, [x, y, _]: [f64; 3]) -> f64 {
        self.0.iter().map(|(i, j, weight)| weight * (i * x).sin() * (j * y).sin() / (i * i + j * j).powi(power)).sum()
    }

    fn source(&self, readings: usize, rest: &str) -> Source {
        let mut columns = sampled(2, readings, |at| self.at(1, at));
        columns[0].1.iter_mut().zip(errors(readings as u64, 0.0)).for_each(|(value, error)| *value += 1e-4 * error);
        source("u", "-lap(u) = f;u = 0 on boundary", &format!("{PROBLEM};{rest}"), &columns)
    }

    /// The relative error of the source or the state, and the share of the truth within its 95% band.
    fn judge(&self, solution: &Solution, power: i32) -> [f64; 2] {
        let mut points = sampled(2, 90, |[x, y, _]| self.at(power, [y, x, 0.0]));
        (points[1].0, points[2].0) = ("y", "x");
        let predicted = solution.predict(&table(&points[1..])).unwrap().table;
        let name = ["f", "u"][power as usize];
        let [values, sds] = [name.to_string(), format!("{name}_sd")]
            .map(|name| predicted.numbers(predicted.require(&name, &[]).unwrap()).unwrap());
        let misses: Vec<f64> = values.iter().zip(&points[0].1).map(|(value, truth)| value - truth).collect();
        let length = |values: &[f64]| estimate::linear::dot(values, values).sqrt();
        let covered = misses.iter().zip(sds).filter(|(miss, sd)| miss.abs() < 1.96 * sd).count();
        [length(&misses) / length(&points[0].1), covered as f64 / 90.0]
    }
}

fn solve(source: Source) -> Solution {
    Problem::new(source).and_then(|problem| problem.solve()).unwrap_or_else(|error| panic!("{error}"))
}

#[test]
fn bands_cover_the_field_and_the_state_with_stated_and_unstated_errors() {
    for data in ["data = [{ file = 'd', sigma = 1e-4 }]", "data = [{ file = 'd' }]"] {
        let mut covered = [0.0; 2];
        for truth in (0..8).map(Truth::new) {
            let solution = solve(truth.source(80, data));
            (0..2).for_each(|power| covered[power] += truth.judge(&solution, power as i32)[1] / 8.0);
        }
        assert!(covered.iter().all(|share| (0.89..0.995).contains(share)), "{data}: {covered:?}");
    }
}

#[test]
fn a_related_map_sharpens_the_field_and_an_unrelated_one_does_no_harm() {
    let (truth, other) = (Truth::new(1), Truth::new(2));
    let alone = truth.judge(&solve(truth.source(16, "data = [{ file = 'd', sigma = 1e-4 }]")), 0)[0];
    let with = |map: &dyn Fn([f64; 3]) -> f64| {
        let mut columns = sampled(2, 900, map);
        columns[0].0 = "f";
        let data = "data = [{ file = 'd', sigma = 1e-4 }, { file = 'map', fidelity = 'low' }]";
        truth.judge(&solve(truth.source(16, data).with_table("map", table(&columns))), 0)[0]
    };
    let [related, unrelated] = [with(&|at| 250.0 * (-1.5 * truth.at(0, at)).exp()), with(&|at| other.at(0, at))];
    assert!(related < 0.3 * alone && unrelated < 1.2 * alone, "{related} and {unrelated}, against {alone} alone");
}

#[test]
fn many_readings_are_combined_and_a_large_field_is_the_same_as_a_small_one() {
    let (truth, data) = (Truth::new(3), "data = [{ file = 'd', sigma = 1e-4 }]");
    let [few, many] = [100, 1500].map(|readings| truth.judge(&solve(truth.source(readings, data)), 0));
    assert!(many[0] < 0.7 * few[0] && many[1] > 0.85, "{many:?} against {few:?}");
    let sizes = ["options.cells=120", "options.order=1", "unknown.f.form=nodal", "unknown.f.size=121"];
    let large = solve(sizes.into_iter().fold(truth.source(100, data), Source::set));
    assert_eq!(large.summary().unknown("f").unwrap().function.as_ref().unwrap().coefficients, 121 * 121);
    assert!((truth.judge(&large, 0)[0] / few[0] - 1.0).abs() < 0.05);
}

#[test]
fn a_saved_field_predicts_the_same_and_gives_advice() {
    let (truth, folder) = (Truth::new(4), tempfile::tempdir().unwrap());
    let solution = solve(truth.source(30, "data = [{ file = 'd', sigma = 1e-4 }]"));
    solution.save(&folder.path().join("result")).unwrap();
    let loaded = Solution::load(&folder.path().join("result")).unwrap();
    assert_eq!(truth.judge(&loaded, 1), truth.judge(&solution, 1));
    let outlook = &loaded.suggest(&Default::default()).unwrap().outlook["f"];
    assert!(outlook.sd_after.unwrap() < 0.99 * outlook.sd.unwrap(), "{outlook:?}");
}

#[test]
fn a_field_and_a_law_that_share_a_scale_are_not_determined() {
    let rest = format!("{PROBLEM};unknown.R = {{ of = ['u'], guess = 0 }};data = [{{ file = 'd', sigma = 1e-3 }}]");
    // The Fourier series for f = 0 and R = 10u.
    let waves = || (0..400).map(|k| [k / 20, k % 20].map(|k| PI * f64::from(2 * k + 1)));
    let columns = sampled(2, 60, |[x, y, _]| {
        waves().map(|[i, j]| 160.0 * (i * x).sin() * (j * y).sin() / (i * j * (i * i + j * j + 10.0))).sum()
    });
    let solution = solve(source("u", "-div(exp(f)*grad(u)) = 10 - R;u = 0 on boundary", &rest, &columns));
    assert!(
        ["f", "R"].iter().all(|name| !solution.summary().unknown(name).unwrap().determined),
        "{}",
        solution.summary()
    );
}

#[test]
fn a_number_that_trades_off_with_a_field_is_not_determined() {
    let (truth, rest) = (
        Truth::new(5),
        format!("{PROBLEM};unknown.k = {{ guess = 2, range = [0, inf] }};data = [{{ file = 'd', sigma = 1e-4 }}]"),
    );
    let columns = sampled(2, 40, |at| truth.at(1, at));
    let solution = solve(source("u", "-lap(u) = 1 + k + f;u = 0 on boundary", &rest, &columns));
    assert!(["k", "f"].iter().all(|name| !solution.summary().unknown(name).unwrap().determined));
}

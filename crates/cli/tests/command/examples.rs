//! The built-in examples. Their readings come from closed forms or from SciPy, never from this solver.

use crate::{Folder, assert_close, figure};

/// Solves an example, and compares it with the true values in its comment. Each sd must be under
/// `precision` of its value, so that wide error bars cannot pass.
fn recovers(name: &str, precision: f64) {
    let folder = Folder::example(name);
    let (text, result) = (folder.read("problem.toml"), folder.solve(&[]));
    let truths: Vec<&str> = text.split_once("True values: ").unwrap().1.lines().next().unwrap().split(", ").collect();
    assert_eq!(truths.len(), result["unknowns"].as_object().unwrap().len());
    for (unknown, truth) in truths.iter().map(|pair| pair.split_once(" = ").unwrap()) {
        let (truth, [value, sd]) =
            (truth.parse::<f64>().unwrap(), ["value", "sd"].map(|key| figure(&result, unknown, key)));
        assert!((value - truth).abs() < 3.0 * sd && sd < precision * truth, "{unknown} = {value} ± {sd}, not {truth}");
        assert_eq!(result["unknowns"][unknown]["determined"], true);
    }
    assert_eq!(result["fits"], true);
    assert_eq!(result["warnings"], serde_json::json!([]));
}

macro_rules! recovered {
    ($($example:ident $precision:literal,)*) => {
        $(#[test]
        fn $example() {
            recovers(&stringify!($example).replace('_', "-"), $precision);
        })*
    };
}

recovered! {
    pumping_test 0.03,
    poisson 0.01,
    unsaturated_flow 0.01,
    reactive_transport 0.03,
    kinetics 0.02,
    slug_test 0.2,
    battery 0.02,
    layered_soil 0.02,
    fed_batch 0.05,
    lagged_pipe 0.01,
}

/// Solves an example, and compares its function with the truth between two ends. The rms error and the
/// rms sd must both be under `precision` of the function's rms, and the band must hold most of it.
fn recovers_function(
    name: &str,
    [function, argument]: [&str; 2],
    ends: [f64; 2],
    precision: f64,
    truth: fn(f64) -> f64,
) {
    let folder = Folder::example(name);
    let result = folder.solve(&[]);
    assert_eq!(result["unknowns"][function]["determined"], true);
    assert_eq!(result["fits"], true);
    assert_eq!(result["warnings"], serde_json::json!([]));

    let places: Vec<f64> = (0..=100).map(|k| ends[0] + (ends[1] - ends[0]) * f64::from(k) / 100.0).collect();
    let points = places.iter().fold(format!("{argument}\n"), |text, place| text + &format!("{place}\n"));
    let run = folder.predict(&points, &[]);
    let (values, sds) = (run.column(function), run.column(&format!("{function}_sd")));
    let errors: Vec<f64> = values.iter().zip(&places).map(|(value, &place)| value - truth(place)).collect();
    let norm = |column: &[f64]| column.iter().map(|entry| entry * entry).sum::<f64>().sqrt();
    let (error, sd) = (norm(&errors) / norm(&values), norm(&sds) / norm(&values));
    assert!(error < precision && sd < precision, "relative error {error}, relative sd {sd}");
    let covered = errors.iter().zip(&sds).filter(|&(error, sd)| error.abs() < 1.96 * sd).count();
    assert!(covered >= 70, "the band holds {covered} of 101 points");
}

#[test]
fn poisson_field() {
    recovers_function("poisson-field", ["X", "x"], [0.0, 1.0], 0.003, |x| 1.0 / (1.0 + x * x));
}

#[test]
fn poisson_law() {
    recovers_function("poisson-law", ["X", "u"], [0.0, 0.25], 0.008, |u| 1.0 + 1.0 / (1.0 + 100.0 * u * u));
}

#[test]
fn heat_flux() {
    recovers_function("heat-flux", ["q", "t"], [0.0, 80.0], 0.015, |t| {
        2e5 * (-((t - 25.0) / 8.0).powi(2)).exp() + 8e4 * (-((t - 52.0) / 10.0).powi(2)).exp()
    });
}

#[test]
fn soil_conductivity() {
    recovers_function("soil-conductivity", ["K", "h"], [-105.0, 0.0], 0.02, |h| {
        12.0 / (1.0 + (h.abs() / 25.0).powf(2.5))
    });
}

#[test]
fn island_aquifer() {
    let folder = Folder::example("island-aquifer");
    assert_eq!(folder.solve(&[])["fits"], true);
    let run = folder.predict(&folder.read("wells.csv").replace(",h", ",head"), &[]);
    let [x, y, values, sds] = ["x", "y", "T", "T_sd"].map(|name| run.column(name));
    let truth =
        |k: usize| 200.0 * (0.8 * (x[k] / 1100.0 + 0.5).sin() * (y[k] / 900.0).cos() + 0.4 * y[k] / 1500.0).exp();
    let rms = |of: &dyn Fn(usize) -> f64| ((0..90).map(|k| (of(k) / truth(k)).powi(2)).sum::<f64>() / 90.0).sqrt();
    let (error, sd) = (rms(&|k| values[k] - truth(k)), rms(&|k| sds[k]));
    assert!(error < 0.05 && sd < 0.05, "relative error {error}, relative sd {sd}");
    assert!((0..90).filter(|&k| (values[k] - truth(k)).abs() < 1.96 * sds[k]).count() >= 72);
}

#[test]
fn the_pumping_test_agrees_with_a_fit_of_theis() {
    let folder = Folder::example("pumping-test");
    let numerical = folder.solve(&[]);
    let theis = r#"
        inputs = ["r", "t"]
        define.s = "0.6/(4*pi*T)*expint(r^2*S/(4*T*t))"
        unknown = { T = { guess = 1, range = [0, inf] }, S = { guess = 0.01, range = [0, 1] } }
        data = [{ file = "drawdown.csv" }]
    "#;
    folder.write("problem.toml", theis);
    let exact = folder.solve(&[]);
    for name in ["T", "S"] {
        let sd = figure(&exact, name, "sd");
        assert!((figure(&numerical, name, "value") - figure(&exact, name, "value")).abs() < 0.02 * sd);
        assert_close(figure(&numerical, name, "sd"), sd, 0.01);
    }
}

#[test]
fn every_example_is_listed_with_its_title() {
    let list = Folder::new().run(&["example"]);
    for example in backsolve::examples::ALL {
        assert!(example.files[0].1.starts_with("# "), "{} has no title", example.name);
        assert!(list.out.lines().any(|line| line.starts_with(example.name) && line.ends_with(example.title())));
    }
    Folder::new().run(&["example", "poison"]).refused(&["did you mean `poisson`"]);
}

#[test]
fn an_edited_example_is_not_overwritten() {
    let folder = Folder::example("poisson");
    folder.write("problem.toml", "mine");
    folder.run(&["example", "poisson", "-o", "."]).refused(&["already exists"]);
    assert_eq!(folder.read("problem.toml"), "mine");
}

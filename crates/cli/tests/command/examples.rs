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

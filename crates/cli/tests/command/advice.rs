//! What follows a fit: comparing results, starting from one, robust fits, and suggested measurements.

use crate::{Folder, assert_close, figure, number, table};
use serde_json::Value;

const DECAY: &str = r#"
inputs = ["t"]
define.y = "a*exp(-k*t)"
unknown = { a = 1, k = { guess = 1, range = [0, inf] } }
data = [{ file = "y.csv" }]
"#;

/// Repeatable errors of unit variance.
fn errors(mut state: u64) -> impl FnMut() -> f64 {
    move || {
        let mut uniform = || {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 11) as f64 / (1_u64 << 53) as f64
        };
        (0..12).map(|_| uniform()).sum::<f64>() - 6.0
    }
}

fn decay(rows: usize, extra: impl Fn(f64) -> f64) -> String {
    let mut error = errors(1);
    table("t,y", (0..rows).map(|k| 4.0 * k as f64 / rows as f64), |t| {
        3.0 * (-0.7 * t).exp() + 0.02 * error() + extra(t)
    })
}

fn json(folder: &Folder, arguments: &str) -> Value {
    serde_json::from_str(&folder.run(&arguments.split(' ').chain(["--json"]).collect::<Vec<_>>()).succeeded().out)
        .unwrap()
}

#[test]
fn criteria_are_compared_only_on_the_same_readings() {
    let folder = Folder::with(&[("problem.toml", DECAY), ("y.csv", &decay(40, |_| 0.1))]);
    let plain = folder.solve(&["-o", "plain"]);
    let offset = folder.solve(&["-o", "offset", "--set", "define.y=a*exp(-k*t) + b", "--set", "unknown.b=0"]);
    folder.solve(&["-o", "early", "--set", "data.0.where=t < 2"]);
    let compared = json(&folder, "compare plain offset early");
    let [first, second, third] = [0, 1, 2].map(|k| &compared["results"][k]);
    let rms = |result: &Value| number(&result["tables"][0]["rms"]);
    assert_close(number(&first["delta_aic"]), 80.0 * (rms(&plain) / rms(&offset)).ln() - 2.0, 1e-6);
    assert_eq!(
        (number(&second["delta_aic"]), &third["delta_aic"], number(&third["data_set"])),
        (0.0, &Value::Null, 2.0)
    );
    let text = folder.run(&["compare", "plain", "offset", "early"]).out;
    assert!(text.contains("The readings prefer `offset`") && text.contains("different readings"), "{text}");
    folder.run(&["compare", "plain", "nowhere"]).refused(&["nowhere"]);
}

#[test]
fn a_run_starts_from_an_earlier_result() {
    let wave = "inputs = [\"t\"]\ndefine.y = \"sin(w*t)\"\nunknown.w = 9\ndata = [{ file = \"y.csv\", sigma = 0.1 }]\noptions.starts = 1";
    let folder = Folder::with(&[
        ("problem.toml", wave),
        ("y.csv", &table("t,y", (0..90).map(|k| k as f64 / 15.0), |t| (9.2 * t).sin())),
    ]);
    folder.solve(&["-o", "first"]);
    let poor = ["--set", "unknown.w=3"];
    assert!(folder.solve(&poor)["fits"] == false);
    assert_close(figure(&folder.solve(&[&poor[..], &["--from", "first"]].concat()), "w", "value"), 9.2, 1e-6);
    folder.write("other.toml", DECAY);
    folder.run(&["solve", "other.toml", "--from", "first"]).refused(&["none of this problem's unknowns", "`w`"]);
}

#[test]
fn a_function_starts_from_an_earlier_one_in_any_form() {
    let folder = Folder::example("poisson-field");
    folder.solve(&[]);
    let before = folder.predict("x\n0.3\n0.6\n", &[]).column("X");
    for form in ["spline", "chebyshev"] {
        // From this guess alone the model cannot be solved.
        let sets =
            ["--set", "unknown.X.guess=1e300", "--set", &format!("unknown.X.form={form}"), "--from", "problem.result"];
        folder.solve(&sets);
        let after = folder.predict("x\n0.3\n0.6\n", &[]).column("X");
        assert!(before.iter().zip(&after).all(|(a, b)| (a - b).abs() < 5e-3), "{before:?} against {after:?}");
    }
}

#[test]
fn a_robust_fit_is_the_plain_fit_of_the_sound_readings() {
    let wild = |t: f64| {
        [(0.0, 9999.0), (1.0, -0.5), (1.2, 0.9), (3.0, 40.0)].iter().find(|own| own.0 == t).map_or(0.0, |own| own.1)
    };
    let folder = Folder::with(&[("problem.toml", DECAY), ("y.csv", &decay(20, wild))]);
    let sound = folder.solve(&["--set", "data.0.where=t != 0 and t != 1 and t != 1.2 and t != 3"]);
    let robust = folder.solve(&["--set", "options.robust=true"]);
    for key in ["value", "sd"] {
        assert_close(figure(&robust, "k", key), figure(&sound, "k", key), 1e-5);
    }
    assert!(robust["warnings"][0].as_str().unwrap().contains("line 2, 7, 8, 17"), "{robust:#}");
    assert_close(folder.predict("t\n0\n", &[]).column("y")[0], figure(&sound, "a", "value"), 1e-5);
    folder.write("y.csv", &decay(20, |_| 0.0));
    assert_eq!(folder.solve(&["--set", "options.robust=true"])["tables"].as_array().unwrap().len(), 1);
}

#[test]
fn suggested_measurements_beat_random_ones_and_give_the_promised_sd() {
    let problem = r#"
        states = ["c"]
        equations = """
        dt(c) = D*dxx(c) - k*c
        c = sin(pi*x)  at t = 0
        c = 0          on boundary
        """
        domain = { x = [0, 1], t = [0, 6] }
        unknown = { D = { guess = 0.1, range = [0, inf] }, k = { guess = 0.5, fixed = true } }
        data = [{ file = "c.csv", sigma = 0.01 }]
        options = { starts = 1, uncertainty = "laplace" }
    "#;
    let exact =
        |x: f64, t: f64| (std::f64::consts::PI * x).sin() * (-(0.5 + 0.1 * std::f64::consts::PI.powi(2)) * t).exp();
    let folder = Folder::with(&[("problem.toml", problem)]);
    let sd_with = |points: &[[f64; 2]]| {
        let rows = [[0.1, 0.1], [0.9, 2.0]].iter().chain(points).map(|&[x, t]| format!("{x},{t},{}\n", exact(x, t)));
        folder.write("c.csv", &format!("x,t,c\n{}", rows.collect::<String>()));
        figure(&folder.solve(&[]), "D", "sd")
    };
    sd_with(&[]);
    let advice = json(&folder, "suggest problem.result -n 4");
    let chosen: Vec<[f64; 2]> =
        advice["measurements"].as_array().unwrap().iter().map(|row| ["x", "t"].map(|key| number(&row[key]))).collect();
    // The slope in D is greatest in the middle, after one decay time.
    assert!((chosen[0][0] - 0.5).abs() < 0.1 && (chosen[0][1] - 0.67).abs() < 0.2, "{chosen:?}");
    let suggested = sd_with(&chosen);
    assert_close(number(&advice["outlook"]["D"]["sd_after"]), suggested, 0.01);
    let mut error = errors(2);
    for _ in 0..10 {
        let mut uniform = || (100.0 * error()).rem_euclid(1.0);
        assert!(sd_with(&[(); 4].map(|()| [uniform(), 6.0 * uniform()])) > 1.2 * suggested);
    }
}

#[test]
fn a_suggestion_determines_what_the_data_leave_free() {
    let chain = r#"
        states = ["A", "B"]
        equations = """
        dt(A) = -(k1 + k2)*A
        dt(B) = k1*A
        A = 1  at t = 0
        B = 0  at t = 0
        """
        domain.t = [0, 5]
        unknown = { k1 = { guess = 1, range = [0, inf] }, k2 = { guess = 1, range = [0, inf] } }
        data = [{ file = "A.csv", sigma = 0.01 }]
    "#;
    let folder = Folder::with(&[("problem.toml", chain), ("A.csv", &table("t,A", [0.5, 1.0, 2.0], |t| (-t).exp()))]);
    assert!(folder.solve(&[])["unknowns"]["k1"]["determined"] == false);
    let advice = json(&folder, "suggest problem.result");
    assert_eq!(advice["measurements"][0]["to measure"], "B");
    assert!(
        advice["outlook"]["k1"]["sd"].is_null() && number(&advice["outlook"]["k1"]["sd_after"]) < 0.02,
        "{advice:#}"
    );
    let stuck = json(&folder, "suggest problem.result --observe A");
    assert!(
        stuck["outlook"]["k1"]["sd_after"].is_null() && stuck["warnings"][0].as_str().unwrap().contains("still not")
    );
    folder.write("points.csv", "t\n0.01\n4\n");
    assert_eq!(
        json(&folder, "suggest problem.result --among points.csv --observe B=0.01")["measurements"][0]["t"],
        4.0
    );
    folder.run(&["suggest", "problem.result", "--for", "k3"]).refused(&["`k3` is not an unknown"]);
    folder.run(&["suggest", "problem.result", "--range", "t=3,1"]).refused(&["empty"]);
}

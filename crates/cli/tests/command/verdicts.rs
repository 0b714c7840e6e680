//! What a result says about itself: error bars, and the warnings that come with doubtful fits.

use crate::{Folder, assert_close, figure, table};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::Value;

/// Fits the formula `y` of `t` to a table. `keys` go into the table's entry.
fn fit(y: &str, unknowns: &str, keys: &str, data: &str) -> Value {
    let problem =
        format!("inputs = ['t']\ndefine.y = '{y}'\n[unknown]\n{unknowns}\n[[data]]\nfile = 'data.csv'\n{keys}");
    Folder::with(&[("problem.toml", &problem), ("data.csv", data)]).solve(&[])
}

/// Forty readings up to t = 4, with even noise whose sd is 0.01.
fn readings(curve: impl Fn(f64) -> f64) -> String {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    table("t,y", (1..=40).map(|k| f64::from(k) / 10.0), |t| curve(t) + rng.random_range(-0.0173..0.0173))
}

#[track_caller]
fn assert_warns(result: &Value, words: &str) {
    assert!(result["warnings"].to_string().contains(words), "no `{words}` in {result:#}");
}

#[test]
fn a_mean_has_the_textbook_error_and_interval() {
    let result = fit("a", "a = 1", "", "t,y\n1,9\n2,12\n3,8\n4,11\n5,10\n");
    let sd = 0.5_f64.sqrt();
    assert_close(figure(&result, "a", "value"), 10.0, 1e-8);
    assert_close(figure(&result, "a", "sd"), sd, 1e-6);
    // Student's t with 4 degrees of freedom.
    assert_close(result["unknowns"]["a"]["interval"][1].as_f64().unwrap() - 10.0, 2.776445 * sd, 1e-3);
    let aic = 5.0 * ((std::f64::consts::TAU * 2.0).ln() + 1.0) + 4.0;
    assert_close(result["statistics"]["aic"].as_f64().unwrap(), aic, 1e-6);
}

#[test]
fn errors_weigh_readings_and_priors() {
    let cases = [
        ("a = 1", "sigma = 'error'", "t,y,error\n1,1,1\n2,3,2\n", 1.4, 0.8_f64.sqrt()),
        ("a = { prior = { mean = 3, sd = 2 } }", "sigma = 1", "t,y\n1,1\n", 1.4, 0.8_f64.sqrt()),
        ("a = 1", "sigma = 1\nlog = true", "t,y\n1,2\n2,8\n", 4.0, 4.0 * 0.5_f64.sqrt()),
        ("a = 1", "sigma = '0.5*y'", "t,y\n1,3\n2,5\n", 4.0, 2.0 * 0.5_f64.sqrt()),
        ("a = 1", "sigma = 1\nwhere = 't < 2'", "t,y\n1,3\n2,50\n", 3.0, 1.0),
    ];
    for (unknown, keys, data, value, sd) in cases {
        let result = fit("a", unknown, keys, data);
        assert_close(figure(&result, "a", "value"), value, 1e-4);
        assert_close(figure(&result, "a", "sd"), sd, 1e-3);
    }
    let result =
        fit("a", "a = { prior = { median = 2, factor = 2.718281828 } }", "sigma = 1\nlog = true", "t,y\n1,8\n");
    assert_close(figure(&result, "a", "value"), 4.0, 1e-4);
}

#[test]
fn a_lopsided_likelihood_gives_a_lopsided_interval() {
    let result = fit("1/a", "a = { guess = 2, range = [0, inf] }", "sigma = 0.3", "t,y\n1,1\n");
    for (end, y) in [1.0 + 1.96 * 0.3, 1.0 - 1.96 * 0.3].into_iter().enumerate() {
        assert_close(result["unknowns"]["a"]["interval"][end].as_f64().unwrap(), 1.0 / y, 0.01);
    }
}

#[test]
fn a_reading_below_a_limit_is_not_taken_for_the_limit() {
    let result = fit("a", "a = 3", "sigma = 0.1", "t,y\n1,1\n2,<5\n");
    assert_close(figure(&result, "a", "value"), 1.0, 1e-4);
}

#[test]
fn unknowns_that_act_together_are_not_determined_but_their_product_is() {
    let unknowns = "a = { guess = 1, range = [0, inf] }\nb = 2\nc = 1";
    let result = fit("c*exp(-a*b*t)", unknowns, "", &readings(|t| 2.0 * (-0.5 * t).exp()));
    for name in ["a", "b"] {
        assert_eq!(result["unknowns"][name]["determined"], false);
        assert_eq!(result["unknowns"][name]["sd"], Value::Null);
    }
    assert_warns(&result, "a*b = 0.");
    assert!((figure(&result, "c", "value") - 2.0).abs() < 3.0 * figure(&result, "c", "sd").min(0.01));
}

#[test]
fn an_estimate_on_a_bound_is_marked() {
    let result = fit("a*t", "a = { guess = 1, range = [0, 1.999] }", "", &readings(|t| 2.002 * t));
    assert_eq!(result["unknowns"]["a"]["at_bound"], "upper");
    assert_warns(&result, "upper bound");
}

#[test]
fn a_rival_minimum_is_reported() {
    let unknowns = "a = { guess = 1, range = [0, inf] }\nb = { guess = 2, range = [0, inf] }";
    let result = fit("exp(-a*t) + exp(-b*t)", unknowns, "", &readings(|t| (-0.3 * t).exp() + (-3.0 * t).exp()));
    assert_close(result["rivals"][0]["values"]["a"].as_f64().unwrap(), figure(&result, "b", "value"), 1e-3);
    assert_warns(&result, "Another minimum");
}

#[test]
fn a_wrong_model_is_called_wrong() {
    for keys in ["", "sigma = 0.01"] {
        let result = fit("a + b*t", "a = 1\nb = 1", keys, &readings(|t| (-2.0 * t).exp()));
        assert_eq!(result["fits"], false);
        assert_warns(&result, "does not fit");
    }
}

#[test]
fn drifting_errors_widen_the_error_bars() {
    let [plain, drifting] =
        [0.0, 0.04].map(|drift| fit("a*t", "a = 1", "", &readings(|t| t + drift * (3.0 * t).sin())));
    assert_close(figure(&plain, "a", "sd"), figure(&plain, "a", "classical_sd"), 1e-9);
    assert!(figure(&drifting, "a", "sd") > 2.0 * figure(&drifting, "a", "classical_sd"));
}

#[test]
fn each_label_gets_a_value_of_its_own() {
    let problem = r#"
        inputs = ["well", "t"]
        define.y = "offset + slope*t"
        unknown = { slope = 1, offset = { guess = 0, of = ["well"] } }
        data = [{ file = "data.csv", sigma = 0.1 }]
    "#;
    let data = "well,t,y\nnorth,0,1\nnorth,1,3\nsouth,1,7\n";
    let result = Folder::with(&[("problem.toml", problem), ("data.csv", data)]).solve(&[]);
    assert_close(figure(&result, "offset[north]", "value"), 1.0, 1e-6);
    assert_close(figure(&result, "offset[south]", "value"), 5.0, 1e-6);
}

#[test]
fn other_units_give_the_same_answer() {
    let original = Folder::example("pumping-test").solve(&[]);
    for (length, time) in [(1e-12, 1e12), (1e12, 1e-12)] {
        let folder = Folder::example("pumping-test");
        let data = folder.read("drawdown.csv");
        let scaled = data.lines().skip(1).map(|line| {
            let cells: Vec<f64> = line.split(',').map(|cell| cell.parse().unwrap()).collect();
            format!("{:e},{:e},{:e}\n", cells[0] * length, cells[1] * time, cells[2] * length)
        });
        folder.write("drawdown.csv", &format!("r,t,s\n{}", scaled.collect::<String>()));
        let conductance = length * length / time;
        let changes =
            [("0.1", 0.1 * length), ("10000", 1e4 * length), ("1000", 1e3 * time), ("0.6", 0.6 * conductance * length)];
        let text =
            changes.iter().fold(folder.read("problem.toml"), |text, (old, new)| text.replace(old, &format!("{new:e}")));
        folder.write("problem.toml", &text);
        let result = folder.solve(&["--set", &format!("unknown.T.guess={conductance:e}")]);
        for (name, unit) in [("T", conductance), ("S", 1.0)] {
            let sd = figure(&original, name, "sd");
            assert!((figure(&result, name, "value") / unit - figure(&original, name, "value")).abs() < 0.02 * sd);
            assert_close(figure(&result, name, "sd") / unit, sd, 0.01);
        }
    }
}

#[test]
fn guesses_may_be_wrong_by_decades() {
    let folder = Folder::example("pumping-test");
    let expected = figure(&folder.solve(&[]), "T", "value");
    for [t, s] in [["1e3", "1e-7"], ["1e-3", "1e-6"], ["1e3", "0.3"]] {
        let result =
            folder.solve(&["--set", &format!("unknown.T.guess={t}"), "--set", &format!("unknown.S.guess={s}")]);
        assert_close(figure(&result, "T", "value"), expected, 2e-4);
    }
}

#[test]
fn an_outlier_is_named_by_its_line() {
    assert_warns(&fit("a*t", "a = 1", "", &(readings(|t| t) + "2.05,-9999\n")), "line 42");
}

#[test]
fn a_product_of_negative_unknowns_is_still_a_product() {
    let result = fit("2*exp(-a*b*t)", "a = -0.5\nb = -1", "", &readings(|t| 2.0 * (-0.5 * t).exp()));
    assert_warns(&result, "a*b");
}

#[test]
fn sensors_that_share_a_file_each_report_their_own_gain() {
    let data = "t,sensor,y\n1,0,2\n2,0,4\n3,0,6\n1,1,7\n2,1,13\n3,1,19\n1,2,2\n2,2,3\n3,2,4\n";
    let sensor =
        |k: u8| format!("[[data]]\nfile = 'data.csv'\nsigma = 0.01\nwhere = 'sensor == {k}'\nrelation = 'linear'\n");
    let result = fit("a*t", "a = 1", &format!("sigma = 0.01\nwhere = 'sensor == 0'\n{}{}", sensor(1), sensor(2)), data);
    assert_close(figure(&result, "gain of y in data.csv", "value"), 3.0, 1e-4);
    assert_close(figure(&result, "gain of y in data.csv (2)", "value"), 0.5, 1e-4);
}

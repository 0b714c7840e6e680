//! `fit`, and `predict` on its results, as a user runs them.

use std::fs;
use std::process::Command;

use backsolve::Table;
use serde_json::Value;
use tempfile::TempDir;

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// Writes a table whose rows are `row(x, z)` at scattered points of the unit square.
    fn table(&self, name: &str, headings: &str, rows: usize, row: impl Fn(f64, f64) -> String) -> &Self {
        let line = |i: usize| row(((i + rows) as f64 * 0.754877666).fract(), ((i + rows) as f64 * 0.569840291).fract());
        self.file(name, &format!("{headings}\n{}\n", (0..rows).map(line).collect::<Vec<_>>().join("\n")))
    }

    fn file(&self, name: &str, text: &str) -> &Self {
        fs::write(self.0.path().join(name), text).unwrap();
        self
    }

    /// The standard output and error of a command that must exit with this status.
    #[track_caller]
    fn run(&self, arguments: &str, status: i32) -> [String; 2] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_backsolve"));
        let output = command.args(arguments.split(' ')).current_dir(self.0.path()).output().unwrap();
        let texts = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(status), "{arguments}: {texts:?}");
        texts
    }

    /// What `predict` prints for these points, and its warnings.
    fn predict(&self, points: &str, options: &str) -> (Table, String) {
        let [csv, warnings] =
            self.file("points.csv", points).run(&format!("predict high.result points.csv{options}"), 0);
        (Table::parse("output", csv.as_bytes()).unwrap(), warnings)
    }
}

fn column(table: &Table, name: &str) -> Vec<f64> {
    table.numbers(table.require(name, &[]).unwrap()).unwrap()
}

fn cheap(x: f64, z: f64) -> f64 {
    (5.0 * x).sin() * (1.0 + z)
}

#[test]
fn several_targets_from_untidy_tables() {
    let folder = Folder::new();
    folder
        .table("low.csv", "note,b,z,fixed,a,x", 50, |x, z| format!("run,{},{z},2,{},{x}", cheap(z, x), cheap(x, z)))
        .table("high.csv", "x,fixed,z,a,b", 9, |x, z| {
            let b = if x < 0.15 { String::new() } else { (cheap(z, x) - 3.0).to_string() };
            format!("{x},2,{z},{},{b}", 2.0 * cheap(x, z) + z)
        });
    let [json, warnings] = folder.run("fit low.csv high.csv --target a,b --json", 0);
    for expected in ["not used: `note`", "never change were left out: `fixed`", "lack an input or `b`"] {
        assert!(warnings.contains(expected), "{warnings}");
    }
    let summary: Value = serde_json::from_str(&json).unwrap();
    let a = &summary["targets"]["a"];
    assert!(a["gain"].as_f64().unwrap() > 20.0 && a["linearity"].as_f64().unwrap() > 0.999, "{a}");
    let report = fs::read_to_string(folder.0.path().join("high.result/report.html")).unwrap();
    assert!(["95% band", "against observed", "against the cheap one"].iter().all(|title| report.contains(title)));

    ["low.csv", "high.csv"].iter().for_each(|name| fs::remove_file(folder.0.path().join(name)).unwrap());
    let (table, warnings) = folder.predict("z,x\n0.3,0.6\n0.5,\n0.5,3\n", "");
    assert_eq!(table.headings(), ["z", "x", "a", "a_sd", "b", "b_sd"]);
    let [a, b, sd] = ["a", "b", "a_sd"].map(|name| column(&table, name));
    assert!((a[0] - 2.0 * cheap(0.6, 0.3) - 0.3).abs() < 1e-3 && (b[0] - cheap(0.3, 0.6) + 3.0).abs() < 1e-3);
    assert!(a[1].is_nan() && sd[0] < 1e-3 && sd[2] > 0.3, "{a:?} {sd:?}");
    assert!(
        warnings.contains("line 4, lie outside the data, where `x`") && warnings.contains("no prediction: 1"),
        "{warnings}"
    );
}

#[test]
fn columns_of_slopes_and_noise_are_recognised_by_either_engine() {
    let folder = Folder::new();
    folder.table("low.csv", "x,y,dy/dx", 6, |x, _| format!("{x},{},{}", (9.0 * x).sin(), 9.0 * (9.0 * x).cos())).table(
        "high.csv",
        "x,y,y_sd",
        6,
        |x, _| format!("{x},{},0.02", 2.0 * (9.0 * x).sin()),
    );
    for method in ["gp", "network"] {
        let summary: Value =
            serde_json::from_str(&folder.run(&format!("fit low.csv high.csv --method {method} --json"), 0)[0]).unwrap();
        assert_eq!((summary["method"].as_str(), summary["inputs"].as_array().unwrap().len()), (Some(method), 1));
        let [own, reading] = ["", " --new-reading"].map(|options| folder.predict("x\n0.4\n", options).0);
        assert!((column(&own, "y")[0] - 2.0 * 3.6f64.sin()).abs() < 0.02);
        assert!(column(&reading, "y_sd")[0].powi(2) - column(&own, "y_sd")[0].powi(2) > 0.019f64.powi(2));
    }
}

#[test]
fn a_point_in_a_hole_of_the_data_gets_a_warning() {
    let folder = Folder::new();
    folder
        .table("high.csv", "x,z,y", 40, |x, z| format!("{x},{},{}", x + 0.05 * z, cheap(x, z)))
        .run("fit high.csv", 0);
    let (_, warnings) = folder.predict("x,z\n0.5,0.52\n0.9,0.1\n", "");
    assert!(warnings.contains("1 of 2 points, the first on line 3, lie far from every row"), "{warnings}");
}

#[test]
fn labels_come_with_probabilities() {
    let folder = Folder::new();
    let label =
        |edge: f64| move |x: f64, z: f64| format!("{x},{z},{}", if x + z * z < edge { "safe" } else { "fails" });
    folder.table("low.csv", "x,z,state", 60, label(0.75)).table("high.csv", "x,z,state", 20, label(0.8));
    assert!(folder.run("fit low.csv high.csv", 2)[1].contains("--classify"));
    for method in ["auto", "network"] {
        assert!(
            folder.run(&format!("fit low.csv high.csv --classify --method {method}"), 0)[0]
                .contains("of the labels wrong")
        );
        let (table, _) = folder.predict("x,z\n0.1,0.2\n0.9,0.8\n", "");
        assert_eq!([table.text(0, 2), table.text(1, 2)], ["safe", "fails"]);
        let safe = column(&table, "state_p_safe");
        assert!(safe[0] > 0.85 && safe[1] < 0.15, "{method}: {safe:?}");
    }
}

#[test]
fn bad_input_is_named_with_its_remedy() {
    let folder = Folder::new();
    folder
        .table("high.csv", "x,z,y", 8, |x, z| format!("{x},{z},{}", x * z))
        .file("narrow.csv", "x,y\n1,2\n2,3\n")
        .file("renamed.csv", "x,z,w\n1,2,3\n2,3,5\n")
        .file("single.csv", "x,z,y\n1,2,3\n1,2,3\n")
        .file("slip.csv", "x,z,y\n1,2,3\n2,1,4\n3,1,4..5\n")
        .file("negative.csv", "x,y,y_sd\n1,2,0.1\n2,3,-1\n")
        .run("fit high.csv", 0);
    for (arguments, expected) in [
        ("fit narrow.csv high.csv", "narrow.csv has no column `z`"),
        ("fit renamed.csv high.csv", "renamed.csv has no column `y`"),
        ("fit high.csv single.csv", "fewer than two distinct rows"),
        ("fit slip.csv", "slip.csv, line 4"),
        ("fit negative.csv", "line 3: `y_sd` is -1"),
        ("fit high.csv --inputs x,y --target y", "`y` is named twice"),
        ("fit high.csv --target q", "no column is headed \"q\""),
        ("fit high.csv --delays 1", "--method network"),
        ("fit high.csv --method network --low-layers 0", "1 to 1024 neurons"),
        ("predict high.result narrow.csv", "no column is headed \"z\""),
        ("predict high.result high.csv --set a=1", "no problem file"),
    ] {
        let [output, message] = folder.run(arguments, 2);
        assert!(output.is_empty() && message.contains(expected), "{arguments}: {message}");
    }
}

fn json(folder: &Folder, arguments: &str) -> Value {
    serde_json::from_str(&folder.run(&format!("{arguments} --json"), 0)[0]).unwrap()
}

#[test]
fn labels_and_logarithms_with_a_test_table() {
    let row = |x: f64, z: f64| {
        let (metal, factor) = [("steel", 1.0), ("red brass", 5.0), ("iron", 0.3)][(z * 3.0) as usize];
        let load = 10f64.powf(4.0 * x - 2.0);
        format!("run {x},{metal},{load},{}", factor * load.powf(1.5) / (1.0 + load))
    };
    let folder = Folder::new();
    folder.table("high.csv", "name,metal,load,wear", 40, row).table("test.csv", "name,metal,load,wear", 25, row);
    let result = json(&folder, "fit high.csv --log load,wear --test test.csv");
    assert_eq!(result["inputs"], serde_json::json!(["metal", "load"]));
    let test = &result["targets"]["wear"]["test"];
    assert!(test["rows"] == 25 && test["error"].as_f64().unwrap() < 0.01, "{test}");
    let found = column(&folder.predict("load,metal\n4,red brass\n", "").0, "wear")[0];
    assert!((found / 8.0 - 1.0).abs() < 0.01, "{found}");
    folder.file("points.csv", "load,metal\n4,gold\n");
    assert!(folder.run("predict high.result points.csv", 2)[1].contains("no `metal` called `gold`"));
    folder.file("zero.csv", "x,y\n1,1\n2,0\n3,2\n");
    assert!(folder.run("fit zero.csv --log y", 2)[1].contains("line 3"));
}

#[test]
fn groups_show_the_error_that_single_rows_hide() {
    // Each batch has its own size and its own offset, which its other rows give away.
    let row = |x: f64, z: f64| {
        let batch = (z * 6.0) as usize;
        format!("{x},{},{},{batch}", batch as f64 / 6.0, x + [0.2, -0.3, 0.1, 0.3, -0.2, 0.0][batch])
    };
    let folder = Folder::new();
    let target =
        &json(folder.table("high.csv", "x,size,y,batch", 48, row), "fit high.csv --groups batch")["targets"]["y"];
    let [by_row, by_group] = [&target["error"], &target["groups"]["error"]].map(|error| error.as_f64().unwrap());
    assert!(by_row < 0.02 && by_group > 0.15, "{by_row} and {by_group}");
}

#[test]
fn a_wild_value_is_named_and_can_be_set_aside() {
    let rows: String = (0..12)
        .map(|k| format!("{},{}\n", k as f64 / 11.0, (k as f64 / 3.0).sin() + if k == 5 { 3.0 } else { 0.0 }))
        .collect();
    let folder = Folder::new();
    folder.file("high.csv", &format!("x,y\n{rows}"));
    assert!(folder.run("fit high.csv", 0)[0].contains("contradict `y` on line 7. If"));
    assert!(folder.run("fit high.csv --robust", 0)[0].contains("on line 7. It was set aside"));
    assert!((column(&folder.predict("x\n0.5\n", "").0, "y")[0] - (5.5f64 / 3.0).sin()).abs() < 1e-3);
}

#[test]
fn suggested_rows_beat_random_ones_and_follow_the_costs() {
    let folder = Folder::new();
    let accurate = |x: f64, z: f64| format!("{x},{z},{}", 2.0 * cheap(x, z) + z);
    folder.table("test.csv", "x,z,y", 200, accurate).table("high.csv", "x,z,y", 14, accurate);
    let first = fs::read_to_string(folder.0.path().join("high.csv")).unwrap();
    let error_with = |points: Vec<(f64, f64)>| {
        folder.file(
            "more.csv",
            &(first.clone() + &points.into_iter().map(|(x, z)| accurate(x, z) + "\n").collect::<String>()),
        );
        json(&folder, "fit more.csv --test test.csv")["targets"]["y"]["test"]["error"].as_f64().unwrap()
    };
    folder.run("fit high.csv", 0);
    let rows = Table::parse("output", folder.run("suggest high.result -n 8 --csv", 0)[0].as_bytes()).unwrap();
    let suggested = error_with(column(&rows, "x").into_iter().zip(column(&rows, "z")).collect());
    let uniform = |k: usize| (43758.5453 * (12.9898 * k as f64).sin()).rem_euclid(1.0);
    let random = (0..7)
        .map(|trial| error_with((1..=8).map(|k| (uniform(16 * trial + k), uniform(16 * trial + k + 8))).collect()));
    assert!(random.filter(|&error| error > suggested).count() >= 6);

    folder
        .table("low.csv", "x,z,y", 16, |x, z| format!("{x},{z},{}", cheap(x, z)))
        .table("high.csv", "x,z,y", 7, accurate);
    folder.run("fit low.csv high.csv", 0);
    let first_table = |costs: &str| {
        json(&folder, &format!("suggest high.result --costs {costs}"))["measurements"][0]["for table"].clone()
    };
    assert_eq!([first_table("1,100"), first_table("100,1")], ["low.csv", "high.csv"]);
    assert!(folder.run("suggest high.result --costs 1", 2)[1].contains("one for each"));
}

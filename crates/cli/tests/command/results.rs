//! Result folders, and predictions from them.

use crate::{Folder, assert_close, figure, table};

#[test]
fn the_folder_holds_what_was_printed_and_an_offline_report() {
    let folder = Folder::example("kinetics");
    let printed = folder.solve(&[]);
    assert_eq!(printed, folder.read("problem.result/result.json").parse::<serde_json::Value>().unwrap());
    assert_eq!(folder.read("problem.result/readings.csv").lines().count(), 1 + 54);
    let report = folder.read("problem.result/report.html");
    assert!(report.contains("<svg") && report.contains("half_life"));
    assert!(!report.contains("src=") && !report.contains("href=\"http"));
}

#[test]
fn a_result_replaces_an_earlier_result_and_nothing_else() {
    let folder = Folder::example("poisson");
    let first = figure(&folder.solve(&[]), "X", "value");
    folder.solve(&["--set", "define.source=8"]);
    let saved = folder.read("problem.result/result.json");
    assert_close(figure(&saved.parse().unwrap(), "X", "value"), 2.0 * first, 1e-4);

    folder.run(&["solve", "problem.toml", "--set", "define.source=typo"]).refused(&["`typo`"]);
    folder.write("thesis/chapter.txt", "mine");
    for destination in ["thesis", "thesis/chapter.txt", "."] {
        folder.run(&["solve", "problem.toml", "-o", destination]).refused(&["left alone"]);
    }
    assert_eq!(folder.read("problem.result/result.json"), saved);

    folder.write("problem.result/notes.txt", "mine");
    folder.solve(&[]);
    assert_eq!([folder.read("thesis/chapter.txt"), folder.read("problem.result/notes.txt")], ["mine", "mine"]);
}

#[test]
fn predict_needs_none_of_the_input_files() {
    let folder = Folder::example("battery");
    folder.solve(&[]);
    let elsewhere = Folder::new();
    std::fs::rename(folder.path("problem.result"), elsewhere.path("problem.result")).unwrap();
    let readings = folder.read("voltage.csv");
    drop(folder);
    let predicted = elsewhere.predict(&readings.replace("voltage", "read"), &[]);
    let (model, read) = (predicted.column("voltage"), predicted.column("read"));
    assert_eq!(model.len(), 50);
    // The readings have an error of 1 mV.
    assert!(model.iter().zip(read).all(|(model, read)| (model - read).abs() < 0.004));
}

#[test]
fn forecasts_follow_the_closed_form_with_its_uncertainty() {
    let problem = r#"
        states = ["y"]
        equations = "dt(y) = -k*y \n y = start at t = 0"
        domain.t = [0, 2]
        define.start = 1
        unknown.k = 1
        data = [{ file = "data.csv", sigma = 0.01 }]
    "#;
    let folder = Folder::with(&[("problem.toml", problem), ("data.csv", "t,y\n1,0.61\n2,0.36\n")]);
    let result = folder.solve(&[]);
    let [k, k_sd] = ["value", "sd"].map(|key| figure(&result, "k", key));
    let (y, sd) = ((-5.0 * k).exp(), 5.0 * (-5.0 * k).exp() * k_sd);
    let cases: [(&[&str], f64, f64); 3] =
        [(&[], y, sd), (&["--set", "define.start=3"], 3.0 * y, 3.0 * sd), (&["--new-reading"], y, sd.hypot(0.01))];
    for (arguments, y, sd) in cases {
        let run = folder.predict("t\n5\n", arguments);
        assert_close(run.column("y")[0], y, 1e-5);
        assert_close(run.column("y_sd")[0], sd, 1e-3);
    }
}

#[test]
fn predict_refuses_bad_points_and_damaged_results() {
    let folder = Folder::example("poisson");
    folder.predict("x\n0.5\n", &[]).refused(&["no result folder"]);
    folder.solve(&[]);
    folder.predict("x\n0.5\n2\n", &[]).refused(&["line 3", "outside the domain"]);
    folder.predict("depth\n0.5\n", &[]).refused(&["`depth`", "`x`"]);
    let model = folder.read("problem.result/model.json");
    folder.write("problem.result/model.json", &model.replace("source = 4", "source = 5"));
    folder.predict("x\n0.5\n", &[]).refused(&["model.json"]);
}

#[test]
fn the_number_of_threads_does_not_change_the_answer() {
    for name in ["fed-batch", "reactive-transport"] {
        let folder = Folder::example(name);
        let [one, two] = ["1", "2"].map(|threads| folder.solve(&["--threads", threads])["unknowns"].take());
        assert_eq!(one, two);
    }
}

#[test]
fn check_says_what_it_understood_and_writes_nothing() {
    let folder = Folder::example("fed-batch");
    let run = folder.run(&["check", "."]);
    for part in ["2 experiments", "equation of S", "initial condition", "mu_max", "t from 1 to 16"] {
        assert!(run.succeeded().out.contains(part), "{part} is not in {}", run.out);
    }
    assert!(!folder.path("problem.result").exists());
}

#[test]
fn simulate_runs_at_the_guesses_before_there_are_data() {
    let folder = Folder::example("poisson");
    std::fs::remove_file(folder.path("readings.csv")).unwrap();
    let run = folder.run(&["simulate", "problem.toml"]);
    let (x, u) = (run.column("x"), run.column("u"));
    assert_eq!(x.len(), 101);
    assert!(x.iter().zip(u).all(|(x, u)| (u - 0.1 * x * (1.0 - x)).abs() < 1e-9));
}

#[test]
fn a_result_opens_although_the_model_fails_at_a_validation_reading() {
    let problem = "inputs = ['x']\ndefine.y = 'a*log(x - b)'\nunknown = { a = 1, b = 0 }\n\
                   data = [{ file = 'a.csv' }, { file = 'v.csv', use = 'validate' }]";
    let fitted = table("x,y", (1..6).map(f64::from), |x| 2.0 * x.ln());
    let folder = Folder::with(&[("problem.toml", problem), ("a.csv", &fitted), ("v.csv", "x,y\n-1,0\n2,1.4\n")]);
    assert!(folder.solve(&[])["warnings"].to_string().contains("no finite value at 1 of the 2 readings"));
    assert_close(folder.predict("x\n7\n", &[]).column("y")[0], 2.0 * 7f64.ln(), 1e-6);
}

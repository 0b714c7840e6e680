//! Results that outlast their run: those of format 1 under tests/saved, damaged ones, and unfinished ones.

use crate::routes::{NAMES, Route};
use crate::{Folder, assert_close, figure};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/saved").join(name)
}

/// Saves a result's model and summary with checksums that hold.
fn copy(from: &Path, to: &Path, model: Option<&Value>) {
    let saved = store::Saved::open(from).unwrap();
    let model = model.map_or_else(|| saved.read("model.json").unwrap(), |model| model.to_string().into());
    let files = [("model.json".into(), model), ("result.json".into(), saved.read("result.json").unwrap())];
    _ = std::fs::remove_dir_all(to);
    store::save(to, saved.kind(), &files).unwrap();
}

#[test]
#[ignore = "writes the fixtures, which must stay as they are once their format is released"]
fn write_fixtures() {
    for route in NAMES.map(Route::named) {
        route.run("1");
        copy(&route.folder.path("problem.result"), &fixture(route.name), None);
        std::fs::remove_file(fixture(route.name).join(".backsolve-lock")).unwrap();
        let predicted = route.folder.predict(route.points, &[]);
        std::fs::write(fixture(route.name).join("predicted.csv"), &predicted.succeeded().out).unwrap();
    }
}

#[test]
fn results_of_format_1_predict_what_they_did() {
    for route in NAMES.map(Route::named) {
        copy(&fixture(route.name), &route.folder.path("problem.result"), None);
        let now = route.folder.predict(route.points, &[]);
        let out = std::fs::read_to_string(fixture(route.name).join("predicted.csv")).unwrap();
        let then = crate::Run { status: Some(0), out, err: String::new() };
        for heading in then.out.lines().next().unwrap().split(',') {
            let (now, then) = (now.column(heading), then.column(heading));
            assert_eq!(now.len(), then.len());
            let share = if heading.ends_with("_sd") { 1e-2 } else { 1e-4 };
            now.into_iter().zip(then).for_each(|(now, then)| assert_close(now, then, share));
        }
    }
}

#[test]
fn a_newer_result_is_refused_and_left_alone() {
    let Route { folder, points, .. } = Route::named("numbers");
    copy(&fixture("numbers"), &folder.path("problem.result"), None);
    let newer = folder.read("problem.result/manifest.json").replace("\"format\": 1", "\"format\": 2");
    folder.write("problem.result/manifest.json", &newer);
    folder.predict(points, &[]).refused(&["format 2", "upgrade"]);
    folder.run(&["solve", "problem.toml"]).refused(&["format 2"]);
    assert_eq!(folder.read("problem.result/manifest.json"), newer);
}

/// Changes one size, index, number or list, found by a random walk from the root.
fn mutate(value: &mut Value, rng: &mut ChaCha8Rng) {
    match value {
        Value::Object(entries) if !entries.is_empty() => {
            let at = rng.random_range(0..entries.len());
            mutate(entries.values_mut().nth(at).unwrap(), rng);
        }
        Value::Array(items) if !items.is_empty() => {
            let at = rng.random_range(0..items.len());
            match rng.random_range(0..10) {
                0 => items.clear(),
                1 => drop(items.remove(at)),
                2 => items.push(items[at].clone()),
                _ => mutate(&mut items[at], rng),
            }
        }
        Value::Number(number) => match number.as_u64() {
            Some(whole) => *value = json!([0, 1, whole.saturating_add(1), 1000, 1 << 40].choose(rng)),
            None => *value = json!([0.0, -1.0, 1e300, 1e-300].choose(rng)),
        },
        Value::Bool(flag) => *flag ^= true,
        _ => *value = Value::Null,
    }
}

#[test]
fn an_edited_model_with_true_checksums_ends_in_a_message() {
    let rounds = std::env::var("BACKSOLVE_MUTATIONS").map_or(25, |rounds| rounds.parse().unwrap());
    let (mut rng, mut refused) = (ChaCha8Rng::seed_from_u64(0), 0);
    for route in NAMES.map(Route::named) {
        let model = std::fs::read_to_string(fixture(route.name).join("model.json")).unwrap();
        let model: Value = model.parse().unwrap();
        for round in 0..rounds {
            let mut mutant = model.clone();
            mutate(&mut mutant, &mut rng);
            copy(&fixture(route.name), &route.folder.path("problem.result"), Some(&mutant));
            match route.folder.predict(route.points, &["--threads", "1"]) {
                run if run.status == Some(0) => {}
                run if matches!(run.status, Some(1 | 2)) && run.err.starts_with("error: ") => refused += 1,
                run => panic!("{run:?} in round {round} of {}", route.name),
            }
        }
    }
    assert!(refused > rounds);
}

/// Starts a run that would take minutes, and kills it once it has kept a point.
fn interrupt(folder: &Folder) {
    let arguments = ["solve", "problem.toml", "--checkpoint=0", "--threads=1", "--set=options.starts=10000"];
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_backsolve"));
    let mut run = command.args(arguments).current_dir(&folder.0).spawn().unwrap();
    while !folder.path("problem.result").join(store::UNFINISHED).join("manifest.json").exists() {
        assert!(run.try_wait().unwrap().is_none(), "it ended without keeping a point");
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    run.kill().unwrap();
    run.wait().unwrap();
}

#[test]
fn a_killed_run_spares_the_earlier_result_and_is_resumed() {
    let folder = Folder::example("pumping-test");
    let whole = folder.solve(&[]);
    folder.run(&["solve", "problem.toml", "--resume"]).refused(&["no unfinished run"]);
    let earlier = folder.read("problem.result/model.json");
    interrupt(&folder);
    assert_eq!(folder.read("problem.result/model.json"), earlier);
    folder.predict("r,t\n50,100\n", &[]).succeeded();

    // From these guesses alone, no reading responds to either unknown.
    let hopeless = ["--set=unknown.T.guess=1e-9", "--set=unknown.S.guess=0.9", "--set=options.starts=1"];
    let resumed = folder.solve(&[&["--resume"], &hopeless[..]].concat());
    for name in ["T", "S"] {
        assert_close(figure(&resumed, name, "value"), figure(&whole, name, "value"), 1e-3);
        assert_close(figure(&resumed, name, "sd"), figure(&whole, name, "sd"), 1e-2);
    }
    assert!(!folder.path("problem.result").join(store::UNFINISHED).exists());
}

#[test]
fn a_function_is_resumed_from_a_run_that_could_not_save() {
    let folder = Folder::example("poisson-field");
    let open = || backsolve::Problem::new(backsolve::Source::file(&folder.path("problem.toml")).unwrap()).unwrap();
    open().solve_resumably(&folder.path("problem.result"), std::time::Duration::ZERO, &|_| {}).unwrap();
    assert!(folder.solve(&["--resume"])["notes"].to_string().contains("`X` started from"));
    assert_close(folder.predict("x\n0.5\n", &[]).column("X")[0], 0.8, 0.01);
}

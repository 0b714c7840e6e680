//! The command as a user meets it: files in, and text, folders and an exit status out.

mod advice;
mod bad_input;
#[cfg(unix)]
mod black_box;
mod closed_forms;
mod distributions;
mod docs;
mod editors;
mod examples;
mod meshes;
mod models;
mod mutations;
mod posterior;
mod results;
mod routes;
mod saved;
mod verdicts;

use serde_json::Value;
use std::path::PathBuf;
use std::process::Command;

/// A scratch folder in which the command runs.
struct Folder(tempfile::TempDir);

#[derive(Debug)]
struct Run {
    /// None if a signal ended the command.
    status: Option<i32>,
    out: String,
    err: String,
}

impl Folder {
    fn new() -> Folder {
        Folder(tempfile::tempdir().unwrap())
    }

    fn with(files: &[(&str, &str)]) -> Folder {
        let folder = Folder::new();
        files.iter().for_each(|(name, text)| folder.write(name, text));
        folder
    }

    fn example(name: &str) -> Folder {
        let folder = Folder::new();
        folder.run(&["example", name, "-o", "."]).succeeded();
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    fn run(&self, arguments: &[&str]) -> Run {
        let output = Command::new(env!("CARGO_BIN_EXE_backsolve")).args(arguments).current_dir(&self.0).output();
        let output = output.unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Run { status: output.status.code(), out, err }
    }

    /// Solves problem.toml into problem.result, and returns result.json.
    fn solve(&self, arguments: &[&str]) -> Value {
        let run = self.run(&[&["solve", "problem.toml", "--json"], arguments].concat());
        serde_json::from_str(&run.succeeded().out).unwrap()
    }

    fn predict(&self, points: &str, arguments: &[&str]) -> Run {
        self.write("points.csv", points);
        self.run(&[&["predict", "problem.result", "points.csv"], arguments].concat())
    }
}

impl Run {
    #[track_caller]
    fn succeeded(&self) -> &Run {
        assert_eq!(self.status, Some(0), "{}", self.err);
        self
    }

    /// Checks that the input was refused, in a message that holds each of `parts`.
    #[track_caller]
    fn refused(&self, parts: &[&str]) {
        assert_eq!((self.status, &self.out[..]), (Some(2), ""), "expected {parts:?}, got {}", self.err);
        assert!(parts.iter().all(|part| self.err.contains(part)), "expected {parts:?}, got {}", self.err);
    }

    /// A column of the CSV that was printed.
    #[track_caller]
    fn column(&self, name: &str) -> Vec<f64> {
        let mut rows = self.succeeded().out.lines().map(|line| line.split(','));
        let place = rows.next().unwrap().position(|heading| heading == name).expect(name);
        rows.map(|mut row| row.nth(place).unwrap().parse().unwrap()).collect()
    }
}

/// A table of `value` at each of `places`, under two headings such as `t,y`.
fn table(headings: &str, places: impl IntoIterator<Item = f64>, mut value: impl FnMut(f64) -> f64) -> String {
    places.into_iter().fold(format!("{headings}\n"), |text, at| text + &format!("{at:e},{:e}\n", value(at)))
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

/// A figure of an unknown in result.json, such as its `value` or `sd`.
#[track_caller]
fn figure(result: &Value, unknown: &str, key: &str) -> f64 {
    result["unknowns"][unknown][key].as_f64().unwrap_or_else(|| panic!("no {key} of {unknown} in {result:#}"))
}

#[track_caller]
fn assert_close(found: f64, expected: f64, share: f64) {
    assert!((found - expected).abs() <= share * expected.abs(), "found {found}, expected {expected}");
}

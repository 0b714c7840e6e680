//! The schema of the problem file, and the shells' completions.

use crate::Folder;
use serde_json::Value;
use std::collections::BTreeSet;

/// Each table that the schema describes, and a problem that has such a table with more entries at `@`.
const TABLES: [(&str, &str); 13] = [
    ("", "@"),
    ("time", "domain.t = { range = [0, 1], @ }"),
    ("space", "domain.x = { range = [0, 1], @ }"),
    ("mesh", "domain.mesh = { file = 'ring.msh', @ }"),
    ("table", "define.a = { file = 'a.csv', of = 't', @ }"),
    ("normal", "unknown.k.prior = { mean = 1, sd = 1, @ }"),
    ("log_normal", "unknown.k.prior = { median = 1, factor = 2, @ }"),
    ("unknown", "unknown.k = { guess = 1, of = 't', @ }"),
    ("readings", "data = [{ file = 'a.csv', @ }]"),
    ("density", "data = [{ density = 'u', @ }]"),
    ("log_density", "data = [{ log_density = 'u', @ }]"),
    ("options", "options = { @ }"),
    ("model", "model = { outputs = 'y', @ }"),
];

#[test]
fn the_schema_has_the_keys_and_choices_that_the_reader_takes() {
    let folder = Folder::new();
    let mesh = concat!(env!("CARGO_MANIFEST_DIR"), "/../mesh/tests/data/ring-mixed-1-22.msh");
    std::fs::copy(mesh, folder.path("ring.msh")).unwrap();
    let schema: Value = folder.run(&["schema"]).succeeded().out.parse().unwrap();
    assert_eq!(schema["definitions"].as_object().unwrap().len(), TABLES.len() - 1);
    // The reader's complaint lists what it would have taken.
    let offered = |problem: String, after: &str| -> BTreeSet<String> {
        folder.write("problem.toml", &problem);
        let complaint = folder.run(&["check", "problem.toml"]).err;
        let list = complaint.split_once(after).unwrap_or_else(|| panic!("{complaint}")).1.lines().next().unwrap();
        list.split('`').skip(1).step_by(2).map(String::from).collect()
    };
    for (name, problem) in TABLES {
        let table = if name.is_empty() { &schema } else { &schema["definitions"][name] };
        let keys = table["properties"].as_object().unwrap();
        let taken = offered(problem.replace('@', "zzzzzzzz = 1"), "the keys here are");
        assert_eq!(taken, keys.keys().cloned().collect(), "the keys of {name}");
        for (key, entry) in keys {
            let Some(choices) = entry["enum"].as_array() else { continue };
            let taken = offered(problem.replace('@', &format!("{key} = '?'")), "must be one of");
            assert_eq!(taken, choices.iter().map(|own| own.as_str().unwrap().into()).collect(), "{name}.{key}");
        }
    }
}

#[test]
fn every_shell_completes_commands_and_options() {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let run = Folder::new().run(&["completions", shell]);
        assert!(["suggest", "new-reading"].iter().all(|word| run.succeeded().out.contains(word)), "{shell}");
    }
}

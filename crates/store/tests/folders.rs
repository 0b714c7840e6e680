//! Saving never costs the user a file, and opening trusts nothing.

use std::fs;
use std::path::Path;

use backsolve_store::{Saved, StoreError, check_destination, save};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tempfile::tempdir;

fn put(dir: &Path, names: &[&str], content: &str) -> Result<(), StoreError> {
    save(dir, content, &names.iter().map(|name| (name.to_string(), content.into())).collect::<Vec<_>>())
}

fn listing(dir: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn assert_holds(dir: &Path, names: &[&str], content: &str) {
    let saved = Saved::open(dir).unwrap();
    assert_eq!((saved.kind(), saved.names().collect::<Vec<_>>()), (content, names.to_vec()));
    names.iter().for_each(|name| assert_eq!(saved.read(name).unwrap(), content.as_bytes()));
}

#[test]
fn a_result_replaces_the_last_and_spares_the_users_files() {
    let root = tempdir().unwrap();
    let dir = root.path().join("new/deep");
    check_destination(&dir).unwrap();
    assert!(listing(root.path()).is_empty());
    put(&dir, &["a", "edited", "stale"], "old").unwrap();
    fs::write(dir.join("notes"), "mine").unwrap();
    fs::write(dir.join("edited"), "mine").unwrap();
    put(&dir, &["a", "b"], "new").unwrap();
    assert_eq!(listing(&dir), [".backsolve-lock", "a", "b", "edited", "manifest.json", "notes"]);
    assert!(matches!(put(&dir, &["a", "notes"], "newer"), Err(StoreError::Occupied(_))));
    assert_eq!(fs::read(dir.join("notes")).unwrap(), b"mine");
    assert_holds(&dir, &["a", "b"], "new");
}

#[test]
fn other_folders_and_files_are_left_alone() {
    let root = tempdir().unwrap();
    let file = root.path().join("thesis");
    fs::write(&file, "mine").unwrap();
    for place in [root.path(), &file, &file.join("below")] {
        assert!(matches!(check_destination(place), Err(StoreError::Occupied(_))));
        assert!(matches!(put(place, &["a"], "new"), Err(StoreError::Occupied(_))));
    }
    assert_eq!(listing(root.path()), ["thesis"]);
    for name in ["../a", "", "manifest.json"] {
        assert!(matches!(put(&root.path().join("out"), &[name], "new"), Err(StoreError::BadName(_))));
    }
}

#[test]
fn a_failed_write_leaves_the_earlier_result() {
    let root = tempdir().unwrap();
    put(root.path(), &["a"], "old").unwrap();
    assert!(put(root.path(), &["a", &"long".repeat(100)], "new").is_err());
    assert_holds(root.path(), &["a"], "old");
    assert_eq!(listing(root.path()), [".backsolve-lock", "a", "manifest.json"]);
}

#[test]
fn a_kill_at_any_step_leaves_one_whole_result() {
    let steps = [
        (".backsolve-partial", ".backsolve-committed"),
        (".backsolve-committed/a", "a"),
        (".backsolve-committed/b", "b"),
        (".backsolve-committed/manifest.json", "manifest.json"),
    ];
    for done in 0..=steps.len() {
        let root = tempdir().unwrap();
        let dir = root.path();
        put(dir, &["a"], "old").unwrap();
        put(&dir.join(".backsolve-partial"), &["a", "b"], "new").unwrap();
        steps[..done].iter().for_each(|(from, to)| fs::rename(dir.join(from), dir.join(to)).unwrap());
        if done == 0 {
            assert_holds(dir, &["a"], "old")
        } else {
            assert_holds(dir, &["a", "b"], "new")
        }
        put(dir, &["c"], "next").unwrap();
        assert_eq!(listing(dir), [".backsolve-lock", "c", "manifest.json"]);
    }
}

#[test]
fn simultaneous_saves_take_turns() {
    let root = tempdir().unwrap();
    std::thread::scope(|scope| {
        for content in ["one", "two", "three"] {
            scope.spawn(|| (0..5).for_each(|_| put(root.path(), &["a", "b"], content).unwrap()));
        }
    });
    assert_holds(root.path(), &["a", "b"], Saved::open(root.path()).unwrap().kind());
}

#[test]
fn missing_damaged_and_newer_folders_are_told_apart() {
    let root = tempdir().unwrap();
    let dir = root.path();
    assert!(matches!(Saved::open(&dir.join("absent")), Err(StoreError::Missing(_))));
    assert!(matches!(Saved::open(dir), Err(StoreError::NotAResult(_))));
    put(dir, &["lost", "model", "report"], "old").unwrap();
    fs::write(dir.join("report"), "odd").unwrap();
    fs::remove_file(dir.join("lost")).unwrap();
    let saved = Saved::open(dir).unwrap();
    assert_eq!(saved.read("model").unwrap(), b"old");
    assert!(saved.read("report").unwrap_err().to_string().contains("has changed"));
    assert!(saved.read("lost").unwrap_err().to_string().contains("is missing"));
    fs::write(dir.join("manifest.json"), r#"{"format": 2}"#).unwrap();
    assert!(matches!(Saved::open(dir), Err(StoreError::Newer { format: 2, .. })));
    assert!(matches!(put(dir, &["model"], "new"), Err(StoreError::Newer { .. })));
    let escaping = r#"{"format": 1, "kind": "", "files": {"../a": {"bytes": 0, "crc32": 0}}}"#;
    fs::write(dir.join("manifest.json"), escaping).unwrap();
    assert!(matches!(Saved::open(dir), Err(StoreError::Damaged { .. })));
}

#[test]
fn a_scrambled_manifest_never_yields_other_content() {
    let root = tempdir().unwrap();
    put(root.path(), &["a"], "old").unwrap();
    let path = root.path().join("manifest.json");
    let intact = fs::read(&path).unwrap();
    let mut rng = ChaCha8Rng::seed_from_u64(3);
    for _ in 0..300 {
        let mut bytes = intact.clone();
        bytes[rng.random_range(0..intact.len())] = rng.random();
        fs::write(&path, bytes).unwrap();
        if let Ok(content) = Saved::open(root.path()).and_then(|saved| saved.read("a")) {
            assert_eq!(content, b"old");
        }
    }
}

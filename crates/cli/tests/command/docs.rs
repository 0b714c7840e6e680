//! The manual's problems. A TOML block that opens with a `# title` is a whole problem, and must run.

use crate::Folder;
use std::path::Path;

fn page(name: impl AsRef<Path>) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(name)).unwrap()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[test]
fn every_whole_problem_runs() {
    let mut count = 0;
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").read_dir().unwrap() {
        let path = entry.unwrap().path();
        let text = if path.extension().is_some_and(|extension| extension == "md") { page(&path) } else { continue };
        for problem in blocks(&text, "toml").filter(|block| block.starts_with("# ")) {
            let example = backsolve::examples::ALL.iter().find(|example| problem.contains(example.title()));
            let folder = Folder::with(example.map_or(&[], |example| example.files));
            folder.write("problem.toml", problem);
            let run = folder.run(&["simulate", "problem.toml"]);
            assert_eq!((run.status, &run.err[..]), (Some(0), ""), "{}:\n{problem}", path.display());
            count += 1;
        }
    }
    assert!(count >= 4);
}

#[test]
fn the_tutorial_shows_the_example_and_its_estimates() {
    let (text, folder) = (page("numbers.md"), Folder::example("pumping-test"));
    assert_eq!(blocks(&text, "toml").next().unwrap(), folder.read("problem.toml"));
    let run = folder.run(&["solve", "problem.toml"]);
    let shown = blocks(&text, "text").next().unwrap();
    let estimates: Vec<&str> = shown
        .lines()
        .filter(|line| line.contains(" to "))
        .flat_map(|line| line.split("   "))
        .filter(|cell| cell.contains('±'))
        .collect();
    assert_eq!(estimates.len(), 2);
    assert!(estimates.iter().all(|estimate| run.out.contains(estimate.trim())), "{}", run.out);
}

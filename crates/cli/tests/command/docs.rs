//! The manual's problems, commands and links. A TOML block that opens with a `# title` is a whole problem, and must run.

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
    for name in pages() {
        let text = page(&name);
        for problem in blocks(&text, "toml").filter(|block| block.starts_with("# ")) {
            let example = backsolve::examples::ALL.iter().find(|example| problem.contains(example.title()));
            let folder = Folder::with(example.map_or(&[], |example| example.files));
            folder.write("problem.toml", problem);
            let run = folder.run(&["simulate", "problem.toml"]);
            assert_eq!((run.status, &run.err[..]), (Some(0), ""), "{name}:\n{problem}");
            count += 1;
        }
    }
    assert!(count >= 4);
}

#[test]
fn the_tutorial_shows_the_example_and_its_estimates() {
    let (text, folder) = (page("tutorial.md"), Folder::example("pumping-test"));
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

fn pages() -> Vec<String> {
    let entries = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").read_dir().unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.ends_with(".md")).collect()
}

#[test]
fn the_readme_shows_a_problem_and_its_answer() {
    let (text, folder) = (page("../README.md"), Folder::example("pumping-test"));
    folder.write("problem.toml", blocks(&text, "toml").next().unwrap());
    let run = folder.run(&["solve", "problem.toml"]);
    let mut cells = blocks(&text, "text").next().unwrap().lines().flat_map(|line| line.split("   "));
    assert!(cells.all(|cell| run.succeeded().out.contains(cell.trim())), "{}", run.out);
}

#[cfg(unix)]
#[test]
fn every_session_with_the_command_runs() {
    let program = Path::new(env!("CARGO_BIN_EXE_backsolve")).parent().unwrap().display();
    let mut count = 0;
    for name in pages() {
        let text = page(&name);
        let sessions =
            blocks(&text, "sh").filter(|block| block.starts_with("backsolve ") || block.starts_with("printf "));
        // These pages speak of the reader's own files.
        let folder = match &name[..] {
            "fit.md" => {
                let route = crate::routes::Route::named("fit");
                route.folder.write("points.csv", route.points);
                route.folder
            }
            "after-a-fit.md" => {
                let folder = Folder::example("pumping-test");
                let confined = folder.read("problem.toml");
                let leaky =
                    confined.replace("lap(s)", "lap(s) - leak*s").replace("[unknown]", "[unknown]\nleak = 1e-7");
                folder.write("confined.toml", &confined);
                folder.write("leaky.toml", &leaky);
                folder
            }
            // Its session needs the reader's own program; black_box.rs runs one like it.
            "black-box.md" => continue,
            _ => Folder::new(),
        };
        let script = sessions.inspect(|_| count += 1).collect::<String>().replace(" && ", "\n");
        let mut shell = std::process::Command::new("sh");
        shell.args(["-ec", &script]).env("PATH", format!("{program}:{}", std::env::var("PATH").unwrap()));
        let run = shell.current_dir(&folder.0).output().unwrap();
        assert!(run.status.success(), "{name}: {}", String::from_utf8_lossy(&run.stderr));
    }
    assert!(count >= 10);
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    for name in pages().into_iter().chain(["../README.md".into()]) {
        let text = page(&name);
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://") && (link.contains(".md") || link.starts_with('#'))) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { text.clone() } else { page(Path::new(&name).with_file_name(file)) };
            let spelled = |line: &str| {
                let words = line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
                words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
            };
            let mut headings = target.lines().filter(|line| line.starts_with('#'));
            assert!(anchor.is_empty() || headings.any(|line| spelled(line) == anchor), "{name}: {link}");
        }
    }
}

//! An external program as the model. The programs here are shell scripts round awk, which prints six digits.

use crate::{Folder, assert_close, figure, table};

/// Sets `a` and `k` from its arguments, and writes y at the times in a table of points.
const AT_POINTS: &str = r#"awk -v a="$1" -v k="$2" 'NR == 1 { print "y" } NR > 1 { print a * exp(-k * $1) }' "$3""#;

fn folder(model: &str, script: &str) -> Folder {
    let problem = format!(
        "options.starts = 1\ninputs = ['t']\nunknown = {{ a = 1, k = 1 }}\ndata = [{{ file = 'y.csv' }}]\n{model}"
    );
    let readings = table("t,y", (1..=20).rev().map(|k| 0.19 * f64::from(k)), |t| {
        2.0 * (-0.7 * t).exp() + 0.02 * (90.0 * t * t).sin()
    });
    Folder::with(&[("problem.toml", &problem), ("y.csv", &readings), ("my model.sh", script)])
}

fn program(command: &str, more: &str, script: &str) -> Folder {
    folder(&format!("[model]\noutputs = ['y']\ncommand = ['sh', 'my model.sh', {command}]\n{more}"), script)
}

#[track_caller]
fn assert_as_formula(result: &serde_json::Value) {
    let right = folder("define.y = 'a*exp(-k*t)'", "").solve(&[]);
    for name in ["a", "k"] {
        assert_close(figure(result, name, "value"), figure(&right, name, "value"), 2e-4);
        assert_close(figure(result, name, "sd"), figure(&right, name, "sd"), 0.01);
    }
}

#[test]
fn a_program_may_read_arguments_a_table_or_a_template() {
    assert_as_formula(&program("'{a}', '{k}', '{points}'", "", AT_POINTS).solve(&[]));
    let on_own_grid =
        r#"awk -F, 'NR == 2 { print "t y"; for (t = 0; t < 4; t += 0.07) print t, $1 * exp(-$2 * t) }' "$1" > "$2""#;
    assert_as_formula(&program("'{unknowns}', '{predictions}'", "", on_own_grid).solve(&[]));
    let more = "templates = ['deck']\nfiles = ['at points']\npredictions = 'out.csv'";
    let with_deck = program("'out.csv'", more, r#"sh "at points" $(cat deck) > "$1""#);
    [("deck", "{a} {k} {points}"), ("at points", AT_POINTS), ("out.csv", "old")]
        .iter()
        .for_each(|own| with_deck.write(own.0, own.1));
    assert_as_formula(&with_deck.solve(&[]));
    assert_eq!(with_deck.read("out.csv"), "old");
}

#[test]
fn runs_that_fail_or_hang_are_survived_and_leave_nothing_running() {
    let script = format!(
        r#"cd "$(dirname "$0")"; points="$OLDPWD/$3"
        case "$2" in 0.[0-8]*)
            mkdir failed 2>/dev/null && exit 7
            mkdir hung 2>/dev/null && {{ sh -c 'echo $$ > sleeper; exec sleep 1000'; exit; }}
        esac
        set -- "$1" "$2" "$points"
        {AT_POINTS}"#
    );
    let folder = program("'{a}', '{k}', '{points}'", "timeout = 2", &script);
    let result = folder.solve(&[]);
    assert_as_formula(&result);
    assert!(result["notes"].to_string().contains("2 failed and were left out"), "{result:#}");
    let state = std::fs::read_to_string(format!("/proc/{}/stat", folder.read("sleeper").trim())).unwrap_or_default();
    assert!(!state.contains("(sleep) S"), "{state}");
}

#[test]
fn only_the_users_own_problem_runs_a_command_and_never_through_a_shell() {
    let folder = program(
        "'{a}', '{k}', '{points}', '$(exit 1); *'",
        "",
        &format!(r#"[ "$4" = '$(exit 1); *' ] && touch "$0.ran" && {AT_POINTS}"#),
    );
    assert!(folder.run(&["check", "problem.toml"]).succeeded().out.contains("my model.sh"));
    assert!(!folder.path("my model.sh.ran").exists());
    folder.solve(&[]);
    std::fs::remove_file(folder.path("my model.sh.ran")).unwrap();
    folder.predict("t\n9\n", &[]).refused(&["never runs a command", "my model.sh"]);
    folder.predict("t\n9\n", &["--set", "model.timeout=5"]).refused(&["never runs a command"]);
    folder.run(&["sample", "problem.result", "-n", "3"]).succeeded();
    folder.run(&["suggest", "problem.result"]);
    folder.run(&["solve", "problem.result"]);
    assert!(!folder.path("my model.sh.ran").exists());
    let given = "model.command=['sh', 'my model.sh', '{a}', '{k}', '{points}', '$(exit 1); *']";
    assert_close(folder.predict("t\n1\n", &["--set", given]).column("y")[0], 2.0 * (-0.7_f64).exp(), 0.02);
}

#[test]
fn a_program_that_cannot_work_is_explained() {
    let solve = |folder: Folder| folder.run(&["solve", "problem.toml"]);
    solve(folder("model = { outputs = ['y'], command = 'python3 model.py' }", ""))
        .refused(&["cannot be started", "each argument"]);
    solve(folder("model.outputs = ['y']", "")).refused(&["nothing gives `y`"]);
    solve(program("'{a}'", "", "echo y; seq 20")).refused(&["without the columns `t`"]);
    solve(program("'{points}'", "", "echo z; seq 20")).refused(&["no column `y`"]);
    solve(program("'{a}'", "files = ['absent']", "")).refused(&["cannot read absent"]);
    solve(program("'{a}'", "predictions = '../out.csv'", "")).refused(&["folder that the program runs in"]);
    for (script, message) in [
        ("echo no licence >&2; exit 3", "no licence"),
        ("printf 't,y\\n0,1\\n1,2\\n2,3\\n3,4\\n'", "no row at or round t = 3.04"),
        ("printf 't,y\\n0,1\\n1,0\\n2,1\\n3,0\\n4,1\\n'", "too far apart"),
    ] {
        let run = solve(program("'{a}'", "", script));
        assert!(run.status == Some(1) && run.err.contains(message), "{run:?}");
    }
}

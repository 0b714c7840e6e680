//! Mistakes of a first day. Each exits with 2, names its place and a remedy, and leaves no result.

use crate::{Folder, Run};

const PROBLEM: &str = r#"states = ["C"]
equations = """
dt(C) + v*dx(C) = D*dxx(C) - decay*C
C = 0  at t = 0
C = 1  at x = 0
dx(C) = 0  at x = 2
"""
[domain]
x = [0, 2]
t = [0, 1]
[define]
v = 1
D = 0.1
[unknown]
decay = { guess = 1, range = [0, inf] }
[[data]]
file = "data.csv"
"#;
const DATA: &str = "x,t,C\n0.5,0.5,0.45\n0.5,1,0.72\n1,1,0.39\n1,0.5,0.06\n";

fn solve(problem: &str, data: &str, arguments: &[&str]) -> Run {
    let folder = Folder::with(&[("problem.toml", problem), ("data.csv", data)]);
    let run = folder.run(&[&["solve", "problem.toml"], arguments].concat());
    assert_eq!(folder.path("problem.result").exists(), run.status == Some(0));
    run
}

#[track_caller]
fn edited(old: &str, new: &str) -> Run {
    assert!(PROBLEM.contains(old));
    solve(&PROBLEM.replacen(old, new, 1), DATA, &[])
}

#[test]
fn the_problem_is_sound_before_it_is_edited() {
    solve(PROBLEM, DATA, &[]).succeeded();
}

#[test]
fn misspelt_names() {
    edited("decay*C", "decy*C").refused(&["problem.toml:3:30", "^^^^", "did you mean `decay`"]);
    edited("decay*C", "decay*sqr(C)").refused(&["problem.toml:3:36", "did you mean `sqrt`"]);
    edited("[unknown]", "[unknowns]").refused(&["problem.toml:14:", "did you mean `unknown`"]);
    edited("guess", "gues").refused(&["problem.toml:15:", "did you mean `guess`"]);
    edited("t = [0, 1]", "time = [0, 1]").refused(&["problem.toml:10:", "time is called `t`"]);
}

#[test]
fn notation_from_textbooks() {
    edited("decay*C", "2C").refused(&["problem.toml:3:31", "product with `*`"]);
    edited("dt(C)", "dC/dt").refused(&["problem.toml:3:1", "dt(u)"]);
    edited("D = 0.1", "D = v/10").refused(&["problem.toml:13:", "quotes"]);
    edited("D = 0.1", "D = \"0,1\"").refused(&["problem.toml:13:7", "decimals with a point"]);
}

#[test]
fn missing_and_surplus_conditions() {
    edited("C = 0  at t = 0\n", "").refused(&["problem.toml:3:", "`C` has no initial condition"]);
    edited("C = 1  at x = 0\n", "").refused(&["problem.toml:3:", "no condition at x = 0"]);
    edited("C = 1  at x = 0", "C = 1  at x = 0\ndx(C) = 0  at x = 0").refused(&["problem.toml:6:", "remove it"]);
    edited("C = 1  at x = 0", "C = 1  at t = 0").refused(&["problem.toml:5:", "remove it"]);
    edited("at x = 2", "at x = 3").refused(&["problem.toml:6:19", "from 0 to 2"]);
    edited("[\"C\"]", "[\"C\", \"B\"]").refused(&["problem.toml:1:", "`B` has no equation"]);
}

#[test]
fn definitions_that_clash() {
    edited("D = 0.1", "D = \"2*E\"\nE = \"D/2\"").refused(&["problem.toml:14:", "D → E → D"]);
    edited("D = 0.1", "D = 0.1\ndecay = 2").refused(&["`decay` is declared twice"]);
    edited("[unknown]", "[unknown]\nidle = 1").refused(&["problem.toml:15:", "`idle` has no effect"]);
}

#[test]
fn values_of_the_wrong_kind() {
    edited("D = 0.1", "D = true").refused(&["problem.toml:13:", "must be a number"]);
    edited("x = [0, 2]", "x = 2").refused(&["problem.toml:9:", "pair"]);
    edited("x = [0, 2]", "x = [2, 0]").refused(&["problem.toml:9:", "the lower first"]);
    edited("x = [0, 2]", "x = [0, inf]").refused(&["problem.toml:9:", "finite"]);
    edited("guess = 1", "guess = -1").refused(&["problem.toml:15:", "outside the range"]);
    edited("\"data.csv\"", "\"data.csv\"\nsigma = 0").refused(&["problem.toml:18:", "greater than 0"]);
    edited("states", "format = 2\nstates").refused(&["problem.toml:1:", "format 1"]);
}

#[test]
fn a_formula_without_a_value_at_the_guess() {
    edited("decay*C", "decay*log(C)").refused(&["problem.toml:3:", "NaN or infinite at the guess"]);
    edited("D = 0.1", "D = \"sqrt(-decay)\"").refused(&["NaN or infinite at the guess"]);
}

#[test]
fn formulas_that_would_exhaust_the_stack_or_the_memory() {
    let nested = format!("D = \"{}1{}\"", "(".repeat(50_000), ")".repeat(50_000));
    edited("D = 0.1", &nested).refused(&["problem.toml:13:", "nested more than"]);
    let doubling: String = (0..30).map(|k| format!("\"f{}(u)\" = \"f{k}(u + 1)*f{k}(2*u)\"\n", k + 1)).collect();
    edited("D = 0.1", &format!("D = \"f30(C)\"\n\"f0(u)\" = \"u\"\n{doubling}")).refused(&["200000 terms"]);
    let many: String = (0..5000).map(|k| format!("a{k} = \"slip{k}\"\n")).collect();
    edited("D = 0.1", &format!("D = 0.1\n{many}")).refused(&["5000 entries"]);
    edited("D = 0.1", "D = \"dx(dxxxx(C))\"").refused(&["up to order 4"]);
    edited("D = 0.1", &format!("D = 0.1 #{}", " ".repeat(1 << 20))).refused(&["over 1 MiB"]);
}

#[test]
fn tables_that_do_not_suit_the_problem() {
    edited("data.csv", "absent.csv").refused(&["absent.csv", "problem.toml:17:"]);
    solve(PROBLEM, "t,C\n1,1\n", &[]).refused(&["no column `x`", "at = { x"]);
    solve(PROBLEM, "x,t,conc\n1,1,1\n", &[]).refused(&["`conc`", "columns = { C"]);
    solve(PROBLEM, "x,t,C\n1,1,1\n3,1,1\n", &[]).refused(&["data.csv, line 3", "x = 3 lies outside"]);
    solve(PROBLEM, "x,t,C\n1,1,1\n1,,1\n", &[]).refused(&["data.csv, line 3", "`t` is empty"]);
    solve(PROBLEM, "x,t,C\n1,1,1\n1,1,high\n", &[]).refused(&["data.csv, line 3", "not a number"]);
    solve(PROBLEM, "x,t,C\n1,2024-01-01,1\n", &[]).refused(&["timestamps", "unit = "]);
    solve(PROBLEM, "x,t,C\n1,1,0\n", &["--set", "data.0.log=true"]).refused(&["line 2", "no logarithm"]);
}

#[test]
fn a_known_table_is_not_extrapolated() {
    let problem = PROBLEM.replace("v = 1", "v = { file = \"flow.csv\", of = [\"t\"] }");
    let folder = Folder::with(&[("problem.toml", &problem), ("data.csv", DATA), ("flow.csv", "t,v\n0,1\n0.6,1\n")]);
    folder.run(&["solve", "problem.toml"]).refused(&["from 0 to 0.6", "outside = "]);
    folder.solve(&["--set", "define.v.outside=hold"]);
}

#[test]
fn overrides_that_lead_nowhere() {
    solve(PROBLEM, DATA, &["--set", "decay"]).refused(&["KEY=VALUE"]);
    solve(PROBLEM, DATA, &["--set", "data.3.file=other.csv"]).refused(&["count from 0"]);
    solve(PROBLEM, DATA, &["--set", "unknown.decay.gues=2"]).refused(&["--set", "did you mean `guess`"]);
    solve(PROBLEM, DATA, &["--set", "unknown.decay.fixed=true"]).refused(&["nothing is unknown", "simulate"]);
}

#[test]
fn independent_mistakes_are_reported_together() {
    let problem = PROBLEM.replace("guess", "gues").replace("x = [0, 2]", "x = 2");
    solve(&problem, DATA, &[]).refused(&["problem.toml:9:", "problem.toml:15:"]);
}

#[test]
fn a_model_that_blows_up_exits_with_1_and_leaves_no_result() {
    let problem = r#"
        states = ["y"]
        equations = "dt(y) = k*y^2 \n y = 1 at t = 0"
        domain.t = [0, 2]
        unknown.k = { guess = 2, range = [1, 3] }
        data = [{ file = "data.csv" }]
    "#;
    let run = solve(problem, "t,y\n1.5,3\n2,4\n", &["--json"]);
    assert_eq!(run.status, Some(1), "{run:?}");
    let printed: serde_json::Value = serde_json::from_str(&run.out).unwrap();
    assert_eq!(printed["status"], "not_converged");
    assert!(printed.get("unknowns").is_none());
}

#[test]
fn mistakes_that_would_otherwise_give_an_answer() {
    edited("at x = 0", "at x = 0 and t < 1").refused(&["problem.toml:5:", "if(t < 1, 1, 0)"]);
    edited("D = 0.1", "D = -0.1").refused(&["problem.toml:3:", "negative"]);
    solve(PROBLEM, DATA, &["--set", "define.DD=1"]).refused(&["did you mean `D`"]);
}

#[test]
fn events_without_end_stop_the_run() {
    let problem = r#"
        states = ["y", "v"]
        equations = "dt(y) = v \n dt(v) = -2 \n y = 1 at t = 0 \n v = 0 at t = 0 \n v = -v/2 when y < 0"
        domain.t = [0, 4]
    "#;
    let run = Folder::with(&[("problem.toml", problem)]).run(&["simulate", "problem.toml"]);
    assert!(run.status == Some(1) && run.err.contains("without end"), "{run:?}");
}

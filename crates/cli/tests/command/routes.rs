//! One small problem for each kind of result.

use crate::{Folder, table};

pub struct Route {
    pub name: &'static str,
    pub folder: Folder,
    command: &'static [&'static str],
    /// Points at which its result can predict.
    pub points: &'static str,
}

pub const NAMES: [&str; 6] = ["numbers", "function", "field", "random", "pinn", "fit"];

const DECAY: &str = r#"
states = ["y"]
equations = "dt(y) = -k*y \n y = 1 at t = 0"
domain.t = [0, 2]
unknown.k = { guess = 1, range = [0, inf] }
data = [{ file = "data.csv", sigma = 0.01 }]
"#;

const PLATE: &str = r#"
states = ["u"]
equations = "-div(k*grad(u)) = 2*x*(1 - x) + 2*y*(1 - y) \n u = 0 on boundary"
domain = { x = [0, 1], y = [0, 1] }
unknown.k = { of = ["x", "y"], guess = 2, range = [0, inf], size = 6 }
data = [{ file = "data.csv", sigma = 0.001 }]
options = { cells = 4, order = 2 }
"#;

const SPECIMENS: &str = r#"
define.y = "2*X"
unknown.X = { random = true, guess = 1, range = [0, inf] }
data = [{ file = "data.csv" }]
"#;

/// Errors between -1 and 1 that follow no pattern that a model could take up.
fn scatter(at: f64) -> f64 {
    2.0 * (1e4 * (37.0 * at + 1.0).sin()).rem_euclid(1.0) - 1.0
}

fn steps(count: u32, end: f64) -> impl Iterator<Item = f64> + Clone {
    (1..=count).map(move |k| end * f64::from(k) / f64::from(count))
}

impl Route {
    pub fn named(name: &'static str) -> Route {
        let with = |problem: &str, data: String| Folder::with(&[("problem.toml", problem), ("data.csv", &data)]);
        let decay = table("t,y", steps(12, 2.0), |t| (-0.7 * t).exp() + 0.01 * scatter(t));
        let mut command = &["solve", "problem.toml"][..];
        let (folder, points) = match name {
            "numbers" => (with(DECAY, decay), "t\n0.5\n1.7\n"),
            "function" => (with(&DECAY.replace("guess", "of = ['t'], guess"), decay), "t\n0.5\n1.7\n"),
            "pinn" => (with(&format!("{DECAY}options.method = 'pinn'"), decay), "t\n0.5\n1.7\n"),
            "field" => {
                let row = |x: f64, y: f64| {
                    format!("{x},{y},{}\n", x * (1.0 - x) * y * (1.0 - y) + 1e-3 * scatter(x + 7.0 * y))
                };
                let rows = steps(4, 0.8).flat_map(|x| steps(4, 0.8).map(move |y| row(x, y)));
                (with(PLATE, format!("x,y,u\n{}", rows.collect::<String>())), "x,y\n0.3,0.5\n0.7,0.1\n")
            }
            "random" => {
                let rows = steps(60, 1.0).map(|at| format!("{}\n", (0.3 * (scatter(at) + scatter(at + 2.0))).exp()));
                (with(SPECIMENS, format!("y\n{}", rows.collect::<String>())), "row\n1\n")
            }
            _ => {
                let low = table("x,y", steps(20, 1.0), |x| (6.0 * x).sin());
                let high = table("x,y", steps(8, 0.97), |x| 2.0 * (6.0 * x).sin() + x + 0.01 * scatter(x));
                command = &["fit", "low.csv", "high.csv"];
                (Folder::with(&[("low.csv", &low), ("high.csv", &high)]), "x\n0.25\n0.6\n")
            }
        };
        Route { name, folder, command, points }
    }

    /// Writes problem.result.
    pub fn run(&self, threads: &str) {
        self.folder.run(&[self.command, &["-o", "problem.result", "--threads", threads]].concat()).succeeded();
    }
}

#[test]
fn one_thread_and_three_save_the_same_model() {
    for route in NAMES.map(Route::named) {
        let [one, three] = ["1", "3"].map(|threads| {
            route.run(threads);
            route.folder.read("problem.result/model.json")
        });
        assert!(one == three, "{} differs", route.name);
    }
}

#[test]
fn a_column_that_names_each_table_is_no_input_of_a_fit() {
    let route = Route::named("fit");
    route.run("1");
    let plain = route.folder.predict(route.points, &[]).column("y");
    for (file, mark) in [("low.csv", "coarse,0.1"), ("high.csv", "fine,0.01")] {
        let marked: String = route.folder.read(file).lines().map(|line| format!("{mark},{line}\n")).collect();
        route.folder.write(file, &marked.replacen(mark, "mesh,size", 1));
    }
    route.run("1");
    assert_eq!(route.folder.predict(route.points, &[]).column("y"), plain);
}

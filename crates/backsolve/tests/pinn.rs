//! The pinn route, on problems with closed-form solutions in real units, from poor guesses.

use backsolve::summary::{Link, Summary};
use backsolve::{Column, Error, ErrorKind, Problem, Solution, Source, Table};
use std::f64::consts::PI;

/// `count` rows: the coordinates spread evenly over their ranges, then the readings that `read` gives there.
fn table(ranges: &[(&str, f64, f64)], count: usize, name: &str, read: impl Fn(&[f64]) -> f64) -> Table {
    let row = |k: usize| -> Vec<f64> {
        let along = |(&(_, low, high), step): (&(&str, f64, f64), f64)| {
            low + (high - low) * ((k + 1) as f64 * step.sqrt()).fract()
        };
        ranges.iter().zip([2.0, 3.0, 5.0, 7.0]).map(along).collect()
    };
    let column = |name: &str, of: &dyn Fn(Vec<f64>) -> f64| {
        (name.into(), Column::Numbers((0..count).map(row).map(of).collect()))
    };
    let coordinates = ranges.iter().enumerate().map(|(axis, range)| column(range.0, &|row| row[axis]));
    Table::from_columns("readings", coordinates.chain([column(name, &|row| read(&row))]).collect()).unwrap()
}

/// An error of unit variance that depends on the point alone.
fn noise(at: &[f64]) -> f64 {
    let uniform = |salt: f64| ((at.iter().sum::<f64>() + salt).sin() * 43758.5453).rem_euclid(1.0) - 0.5;
    2.0 * (uniform(1.0) + uniform(2.0) + uniform(3.0))
}

/// The tables are called `high`, `low` and `lowest`.
fn solve(text: &str, tables: &[Table], sets: &[&str]) -> Result<Solution, Error> {
    let named = ["high", "low", "lowest"].into_iter().zip(tables);
    let source = named.fold(Source::text(text), |source, (name, table)| source.with_table(name, table.clone()));
    Problem::new(sets.iter().fold(source, |source, set| source.set(set)))?.solve()
}

fn columns<const N: usize>(table: &Table, names: [&str; N]) -> [Vec<f64>; N] {
    names.map(|name| table.numbers(table.find(name, &[]).unwrap().unwrap()).unwrap())
}

const PINN: &str = "options.method=pinn";

#[track_caller]
fn assert_finds(summary: &Summary, truths: &[(&str, f64)], tolerance: f64) {
    assert_eq!(summary.method, "pinn");
    for &(name, truth) in truths {
        let estimate = summary.unknown(name).unwrap();
        assert!(estimate.determined && (estimate.value.unwrap() / truth - 1.0).abs() < tolerance, "{name}: {summary}");
    }
}

const WALL: &str = r#"
    states = ["T"]
    equations = """
    2e6*dt(T) = k*dxx(T)
    T = 293      at t = 0
    T = 373      at x = 0
    dx(T) = 0    at x = 0.2
    """
    domain = { x = [0, 0.2], t = [0, 600] }
    unknown.k = { guess = 30, range = [0, inf] }
    data = [{ file = "high" }]
"#;

/// A wall that is heated from one side, far from its other.
fn wall(k: f64, count: usize, error: f64) -> Table {
    table(&[("x", 0.002, 0.04), ("t", 20.0, 600.0)], count, "T", |at| {
        293.0 + 80.0 * formula::Unary::Erfc.apply(at[0] / (4.0 * k / 2e6 * at[1]).sqrt()) + error * noise(at)
    })
}

#[test]
fn noisy_readings_give_the_solvers_estimate_and_error_bar() {
    let [network, solver] =
        [PINN, "options.method=solver"].map(|set| solve(WALL, &[wall(1.4, 25, 0.3)], &[set]).unwrap());
    let [network, solver] = [&network, &solver].map(|solution| solution.summary().unknown("k").unwrap());
    assert!((network.value.unwrap() - solver.value.unwrap()).abs() < 0.25 * solver.sd.unwrap());
    assert!((network.classical_sd.unwrap() / solver.classical_sd.unwrap() - 1.0).abs() < 0.15);
}

#[test]
fn a_wrong_simulation_does_not_pull_on_the_answer() {
    let low = r#"data=[{file="high"}, {file="low", fidelity="low"}]"#;
    let solution = solve(WALL, &[wall(1.4, 5, 0.0), wall(0.9, 300, 0.0)], &[PINN, low]).unwrap();
    assert_finds(solution.summary(), &[("k", 1.4)], 5e-4);
    assert_eq!(solution.summary().network.as_ref().unwrap().relations[0].link, Link::Free);
    let by_solver = solve(WALL, &[wall(1.4, 5, 0.0), wall(0.9, 300, 0.0)], &[low]).unwrap();
    assert!(by_solver.summary().notes.iter().any(|note| note.contains("only compared")));
}

const RINGING: &str = r#"
    states = ["y"]
    equations = "0.2*dtt(y) + c*dt(y) + k*y = 0"
    domain.t = [0, 0.03]
    unknown = { c = 1, k = { guess = 1000, range = [0, inf] } }
    data = [{ file = "high" }]
"#;

fn ringing(t: f64) -> f64 {
    1e-3 * (-15.0 * t).exp() * ((4e5_f64 - 225.0).sqrt() * t).cos()
}

#[test]
fn without_conditions_auto_trains_a_network_that_is_saved_and_predicts() {
    let readings = table(&[("t", 0.0, 0.03)], 80, "y", |at| ringing(at[0]) + 1e-5 * noise(&[1e3 * at[0]]));
    let solution = solve(RINGING, &[readings], &[]).unwrap();
    assert_finds(solution.summary(), &[("c", 6.0), ("k", 8e4)], 0.05);
    assert!(solution.summary().notes[0].contains("no conditions"));
    assert!(solution.report().contains("Residual of the equations"));
    let folder = tempfile::tempdir().unwrap();
    solution.save(&folder.path().join("result")).unwrap();
    let loaded = Solution::load(&folder.path().join("result")).unwrap();
    let predicted = loaded.predict(&table(&[("t", 0.0, 0.03)], 200, "truth", |at| ringing(at[0]))).unwrap().table;
    let [y, sd, truth] = columns(&predicted, ["y", "y_sd", "truth"]);
    // Four unknowns, fitted to 80 readings, leave a fifth of their error.
    let typical = (sd.iter().map(|sd| sd * sd).sum::<f64>() / 200.0).sqrt();
    assert!((1.5e-6..3.5e-6).contains(&typical), "{typical}");
    assert!((0..200).all(|k| (y[k] - truth[k]).abs() < 4.0 * sd[k]));
    let later = loaded.predict(&table(&[("t", 0.04, 0.05)], 2, "truth", |_| 0.0)).unwrap_err();
    assert!(later.to_string().contains("cannot forecast"));
}

#[test]
fn the_answer_does_not_depend_on_the_threads() {
    let [one, three] = [1, 3].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| {
            solve(WALL, &[wall(1.4, 600, 0.3)], &[PINN, "options.iterations=60"]).unwrap().summary().unknowns["k"].value
        })
    });
    assert_eq!(one, three);
}

#[test]
fn a_network_that_breaks_the_equations_is_no_result() {
    let readings = table(&[("t", 0.0, 0.03)], 80, "y", |at| ringing(at[0]));
    let error = solve(RINGING, &[readings], &["options.iterations=5"]).unwrap_err();
    assert!(error.kind == ErrorKind::Convergence && error.to_string().contains("does not satisfy"), "{error}");
}

#[test]
fn a_beam_takes_four_derivatives() {
    let text = r#"
        states = ["w"]
        equations = """
        8e-6*E*dxxxx(w) = 2000
        w = 0        at x = 0
        dx(w) = 0    at x = 0
        dxx(w) = 0   at x = 4
        dxxx(w) = 0  at x = 4
        """
        domain.x = [0, 4]
        unknown.E = { guess = 1e9, range = [0, inf] }
        data = [{ file = "high" }]
    "#;
    let sag = |at: &[f64]| 2000.0 * at[0].powi(2) * (96.0 - 16.0 * at[0] + at[0].powi(2)) / (24.0 * 2.1e11 * 8e-6);
    assert_finds(
        solve(text, &[table(&[("x", 1.0, 4.0)], 3, "w", sag)], &[PINN]).unwrap().summary(),
        &[("E", 2.1e11)],
        3e-4,
    );
}

#[test]
fn a_plate_takes_vectors_mixed_derivatives_and_conditions_on_faces() {
    let text = r#"
        states = ["u"]
        equations = """
        div(K*grad(u)) + b*dxy(u) = 3*exact*(1/900 - 1/400) - 0.8*exp(x/30)*sin(y/20)/600
        u = exact        at x = 0, 50
        dn(u) = dot(grad(exact), grad(y))  at y = 30
        dn(u) = 0        on boundary
        """
        domain = { x = [0, 50], y = [0, 30] }
        define.exact = "exp(x/30)*cos(y/20)"
        unknown = { K = { guess = 20, range = [0, inf] }, b = 0 }
        data = [{ file = "high" }]
    "#;
    let readings =
        [table(&[("x", 0.0, 50.0), ("y", 0.0, 30.0)], 30, "u", |at| (at[0] / 30.0).exp() * (at[1] / 20.0).cos())];
    assert_finds(solve(text, &readings, &[PINN]).unwrap().summary(), &[("K", 3.0), ("b", 0.8)], 5e-3);
    let gap =
        solve(&text.replace("u = exact   ", "# ").replace("dn(u) = 0 ", "# "), &readings, &[]).unwrap_err().to_string();
    assert!(gap.contains("no condition at x = 0") && gap.contains("method = \"pinn\""), "{gap}");
}

#[test]
fn three_coordinates_of_space_go_with_time() {
    let text = r#"
        states = ["u"]
        equations = "dt(u) = D*lap(u)"
        domain = { x = [0, 1], y = [0, 1], z = [0, 1], t = [0, 1] }
        unknown.D = { guess = 1, range = [0, inf] }
        data = [{ file = "high", sigma = 0.002 }]
    "#;
    let mode = |at: &[f64]| (2.0 * at[0]).sin() * at[1].cos() * (1.0 + at[2]).sin() * (-0.6 * at[3]).exp();
    let readings = table(&["x", "y", "z", "t"].map(|name| (name, 0.0, 1.0)), 200, "u", mode);
    assert_finds(solve(text, &[readings], &[]).unwrap().summary(), &[("D", 0.1)], 0.01);
}

#[test]
fn a_sphere_is_observed_in_bulk() {
    let text = r#"
        states = ["c"]
        equations = """
        dt(c) = D*lap(c)
        c = 5*sin(pi*r/1e-3 + 1e-9)/(pi*r/1e-3 + 1e-9)  at t = 0
        c = 0  on boundary
        """
        domain = { r = { range = [0, 1e-3], symmetry = "sphere" }, t = [0, 3600] }
        define.M = "mean(c)"
        unknown.D = { guess = 1e-9, range = [0, inf] }
        data = [{ file = "high", sigma = 0.005 }]
    "#;
    let readings = table(&[("t", 0.0, 3600.0)], 6, "M", |at| 15.0 / (PI * PI) * (-PI * PI * 4e-5 * at[0]).exp());
    assert_finds(solve(text, &[readings], &[PINN]).unwrap().summary(), &[("D", 4e-11)], 2e-3);
}

#[test]
fn a_known_flux_serves_in_both_forms() {
    let text = r#"
        states = ["h"]
        equations = """
        dx(q) = 0
        q = 0.01  at x = 0
        h = -80   at x = 200
        """
        domain.x = [0, 200]
        define.q = "-K*exp(a*h)*dx(h)"
        unknown = { K = { guess = 1, range = [0, inf] }, a = { guess = 0.01, range = [0, inf] } }
        data = [{ file = "high" }]
    "#;
    let head = |at: &[f64]| ((-80.0 * 0.03_f64).exp() + 0.01 * 0.03 / 0.2 * (200.0 - at[0])).ln() / 0.03;
    for form in ["options.conservation=integral", "options.conservation=differential"] {
        let solution = solve(text, &[table(&[("x", 0.0, 200.0)], 4, "h", head)], &[PINN, form]).unwrap();
        assert_finds(solution.summary(), &[("K", 0.2), ("a", 0.03)], 2e-3);
    }
}

#[test]
fn an_unknown_field_and_an_unknown_law_are_found_with_their_bands() {
    let text = r#"
        states = ["T"]
        equations = """
        dx(-k*dx(T)) = 0
        -k*dx(T) = 500  at x = 0
        T = 300         at x = 2
        """
        domain.x = [0, 2]
        data = [{ file = "high", sigma = 0.05 }]
    "#;
    // k = 0.02 T gives T² = 300² + 50000 (2 − x).
    let temperature = |x: f64| (9e4 + 5e4 * (2.0 - x)).sqrt();
    let readings = [table(&[("x", 0.0, 2.0)], 40, "T", |at| temperature(at[0]) + 0.05 * noise(at))];
    for of in ["x", "T"] {
        let unknown = format!("unknown.k={{of=[\"{of}\"], guess=1, range=[0, inf]}}");
        let solution = solve(text, &readings, &[PINN, &unknown]).unwrap();
        assert!(solution.summary().method == "pinn" && solution.summary().unknowns["k"].determined);
        let predicted =
            solution.predict(&table(&[("x", 0.1, 1.9)], 30, "truth", |at| 0.02 * temperature(at[0]))).unwrap().table;
        let [k, sd, truth] = columns(&predicted, ["k", "k_sd", "truth"]);
        assert!(
            (0..30).all(|row| (k[row] - truth[row]).abs() < 4.0 * sd[row] && sd[row] < 0.01 * k[row]),
            "{k:?} {sd:?}"
        );
    }
}

const DECAY: &str = r#"
    states = ["y"]
    equations = """
    dt(y) = -k*y
    y = 2  at t = 0
    """
    domain.t = [0, 900]
    unknown.k = { guess = 0.02, range = [0, inf] }
    data = [{ file = "high", sigma = 0.01 }]
    options.method = "pinn"
"#;

fn decay() -> [Table; 1] {
    [table(&[("t", 0.0, 900.0)], 12, "y", |at| 2.0 * (-2e-3 * at[0]).exp())]
}

#[test]
fn first_order_optimisers_train_too() {
    for optimiser in ["options.optimizer=lbfgs", "options.optimizer=adam"] {
        assert_finds(
            solve(DECAY, &decay(), &[optimiser, "options.iterations=100"]).unwrap().summary(),
            &[("k", 2e-3)],
            5e-3,
        );
    }
}

#[test]
fn what_the_readings_cannot_fix_is_not_determined() {
    let product = solve(&DECAY.replace("-k*y", "-k*m*y"), &decay(), &["unknown.m=3"]).unwrap();
    assert!(product.summary().unknowns.values().all(|estimate| !estimate.determined));
    assert!(product.summary().warnings[0].contains("k*m = 0.00"), "{}", product.summary());
    let text = r#"
        states = ["u"]
        equations = "dx(K*dx(u)) = 0\n u = 1  at x = 0\n u = s  at x = 1"
        domain.x = [0, 1]
        unknown = { K = { guess = 2, range = [0, inf] }, s = 1 }
        data = [{ file = "high" }]
    "#;
    for form in ["options.conservation=integral", "options.conservation=differential"] {
        let scale = solve(text, &[table(&[("x", 0.0, 1.0)], 9, "u", |at| 1.0 + 2.0 * at[0])], &[PINN, form]).unwrap();
        assert!(!scale.summary().unknowns["K"].determined, "{}", scale.summary());
        assert_finds(scale.summary(), &[("s", 3.0)], 1e-3);
    }
}

#[test]
fn what_a_network_cannot_take_is_refused() {
    for (from, to, complaint) in [
        ("y = 2  at t = 0", "y = 2  at t = 0\n y = y + 1  when y < 1", "a jump on an event"),
        ("y = 2  at t = 0", "y = 2  at t = 0\n y = y/2  at t = 1/k", "at a known time"),
        ("-k*y", "if(sin(k*t) < 0, -y, 0)", "one value of a coordinate"),
        ("\"pinn\"", "\"pinn\"\n options.network = []", "a list of 1 to"),
    ] {
        let error = solve(&DECAY.replace(from, to), &decay(), &[]).unwrap_err();
        assert!(error.kind == ErrorKind::Input && error.to_string().contains(complaint), "{error}");
    }
    let partial = solve(&WALL.replace("T = 293 ", "# "), &[wall(1.4, 5, 0.0)], &[]).unwrap_err().to_string();
    assert!(partial.contains("no initial condition") && partial.contains("method = \"pinn\""), "{partial}");
}

const PLUME: &str = r#"
    states = ["u"]
    equations = "dt(u) + v*dx(u) = D*dxx(u)"
    domain = { x = [0, 40], t = [0, 100] }
    define.slope = "dx(u)"
    unknown = { v = 1, D = { guess = 1, range = [0, inf] } }
    data = [{ file = "high" }, { file = "low", fidelity = "low" }]
"#;
const WINDOW: [(&str, f64, f64); 2] = [("x", 0.0, 40.0), ("t", 0.0, 100.0)];

/// A puff that drifts and spreads, and its slope.
fn plume(at: &[f64], v: f64, spreading: f64) -> [f64; 2] {
    let (offset, width) = (at[0] - 10.0 - v * at[1], 4.0 * spreading * (at[1] + 60.0));
    let value = (-offset * offset / width).exp() / width.sqrt();
    [value, -2.0 * offset / width * value]
}

#[test]
fn an_uncalibrated_image_stands_in_for_missing_conditions() {
    let samples = table(&WINDOW, 7, "u", |at| plume(at, 0.2, 0.3)[0]);
    let image = table(&WINDOW, 400, "u", |at| 200.0 - 900.0 * plume(at, 0.2, 0.3)[0] + at[0]);
    let solution = solve(PLUME, &[samples.clone(), image], &[]).unwrap();
    assert_finds(solution.summary(), &[("v", 0.2), ("D", 0.3)], 2e-3);
    let relation = &solution.summary().network.as_ref().unwrap().relations[0];
    assert_eq!((relation.link, relation.nonlinear_share), (Link::Linear, 0.0));
    let alone = solve(PLUME, &[samples], &[r#"data=[{file="high"}]"#, "options.iterations=60"]).unwrap();
    assert!(!alone.summary().unknowns["D"].determined, "{}", alone.summary());
}

#[test]
fn a_mildly_curved_response_is_learned() {
    let waves = |at: &[f64]| {
        let wave = |k: f64, phase: f64| (-0.3 * k * k * at[1]).exp() * (k * (at[0] - 0.2 * at[1]) + phase).sin();
        wave(0.08, 0.2) + 0.5 * wave(0.17, 1.0)
    };
    let image = table(&WINDOW, 400, "u", |at| 128.0 + 100.0 * (0.4 * waves(at)).tanh());
    let solution = solve(PLUME, &[table(&WINDOW, 14, "u", waves), image], &[]).unwrap();
    assert_finds(solution.summary(), &[("v", 0.2), ("D", 0.3)], 2e-3);
    assert_eq!(solution.summary().network.as_ref().unwrap().relations[0].link, Link::Curved);
}

#[test]
fn a_wrong_simulation_in_place_of_conditions_leaves_honest_error_bars() {
    let samples = table(&WINDOW, 10, "u", |at| plume(at, 0.2, 0.3)[0]);
    let simulation = table(&WINDOW, 400, "u", |at| plume(at, 0.195, 0.28)[0]);
    let solution = solve(PLUME, &[samples, simulation], &[]).unwrap();
    for (name, truth) in [("v", 0.2), ("D", 0.3)] {
        let estimate = solution.summary().unknown(name).unwrap();
        let covers = estimate.interval.is_some_and(|[low, high]| low <= Some(truth) && Some(truth) <= high);
        assert!(covers || !estimate.determined, "{}", solution.summary());
    }
}

#[test]
fn three_levels_and_gradients_are_used() {
    let samples = table(&WINDOW, 8, "u", |at| plume(at, 0.2, 0.3)[0]);
    let slopes = table(&WINDOW, 300, "slope", |at| 3.0 * plume(at, 0.2, 0.3)[1]);
    let coarse = table(&WINDOW, 200, "u", |at| plume(at, 0.25, 0.4)[0]);
    let middle = table(&WINDOW, 30, "u", |at| 3.0 * plume(at, 0.2, 0.3)[0] + 0.1);
    let levels =
        r#"data=[{file="high"}, {file="low", fidelity=2}, {file="slopes", fidelity=2}, {file="lowest", fidelity=1}]"#;
    let tables = [("high", samples), ("low", middle), ("slopes", slopes), ("lowest", coarse)];
    let source = tables.into_iter().fold(Source::text(PLUME), |source, (name, table)| source.with_table(name, table));
    let solution = Problem::new(source.set(levels)).unwrap().solve().unwrap();
    assert_finds(solution.summary(), &[("v", 0.2), ("D", 0.3)], 2e-3);
    assert_eq!(solution.summary().network.as_ref().unwrap().widths.len(), 3);
}

#[test]
fn jumps_impulses_and_a_switch_at_an_unknown_time() {
    let text = r#"
        states = ["y"]
        equations = """
        dt(y) = -y + 2*delta(t - 1) + if(t > onset, 3, 0)
        y = 1      at t = 0
        y = kept*y at t = 2
        """
        domain.t = [0, 5]
        unknown = { kept = 1, onset = { guess = 3.6, range = [2.5, 4.5] } }
        data = [{ file = "high", sigma = 0.001 }]
    "#;
    let exact = |at: &[f64]| {
        let (t, since) = (at[0], |start: f64| f64::from(at[0] > start) * (start - at[0]).exp());
        (since(0.0) + 2.0 * since(1.0)) * if t > 2.0 { 0.4 } else { 1.0 } + 3.0 * (f64::from(t > 3.2) - since(3.2))
    };
    let solution = solve(text, &[table(&[("t", 0.0, 5.0)], 25, "y", exact)], &[PINN]).unwrap();
    assert_finds(solution.summary(), &[("kept", 0.4), ("onset", 3.2)], 2e-3);
}

#[test]
fn a_point_source_beside_a_layer() {
    let text = r#"
        states = ["u"]
        equations = "dx(if(x < 0.4, 1, 4)*dx(u)) + q*delta(x - 0.7) = 0\n u = 0  on boundary"
        domain.x = [0, 1]
        unknown.q = 1
        data = [{ file = "high", sigma = 0.0001 }]
    "#;
    // Green's function, in the resistance from the left end.
    let resistance = |x: f64| x.min(0.4) + (x - 0.4).max(0.0) / 4.0;
    let exact = |at: &[f64]| 2.0 * resistance(at[0].min(0.7)) * (1.0 - resistance(at[0].max(0.7)) / resistance(1.0));
    let solution = solve(text, &[table(&[("x", 0.0, 1.0)], 15, "u", exact)], &[PINN]).unwrap();
    assert_finds(solution.summary(), &[("q", 2.0)], 2e-3);
    let balance = &solution.summary().balances[0];
    assert!((balance.sources - 2.0).abs() < 0.01 && balance.relative_error < 0.01, "{balance:?}");
}

//! Models as people write them, against closed forms: labels, balances, fronts and beams.

use crate::{Folder, assert_close, figure, number, table};

#[test]
fn rows_are_picked_by_any_label_and_idle_labels_get_no_unknown() {
    let problem = r#"
        inputs = ["well", "t"]
        define.y = "k*t"
        unknown.k = { of = ["well"], guess = 1 }
        data = [{ file = "y.csv", sigma = 0.1, where = "well != 'MW-2 (old)' and flag == ok" }]
    "#;
    let rows = "well,t,y,flag\nMW-1,1,2,ok\nMW-1,2,50,dry\nMW-2 (old),1,7,ok\nMW-3,2,6,ok\n";
    let folder = Folder::with(&[("problem.toml", problem), ("y.csv", rows)]);
    let result = folder.solve(&[]);
    assert_eq!(result["unknowns"].as_object().unwrap().keys().collect::<Vec<_>>(), ["k[MW-1]", "k[MW-3]"]);
    assert_close(figure(&result, "k[MW-1]", "value"), 2.0, 1e-6);
    assert_close(folder.predict("well,t\nMW-3,1\n", &[]).column("y")[0], 3.0, 1e-6);
}

#[test]
fn a_balance_gives_the_budget_of_a_closed_form() {
    // c = exp(-(π²D + k) t) sin(πr)/(πr), whose integral over the sphere is 4/π at the start.
    let problem = r#"
        states = ["c"]
        equations = """
        D*lap(c) - k*c = dt(c)
        c = if(r > 1e-9, sin(pi*r)/(pi*r), 1)  at t = 0
        c = 0                                  at r = 1
        """
        domain = { r = { range = [0, 1], symmetry = "sphere" }, t = [0, 1] }
        define.k = 0.5
        unknown.D = { guess = 0.2, range = [0, inf] }
        data = [{ file = "c.csv", at = { r = 0.5 } }]
    "#;
    let (pi, rate) = (std::f64::consts::PI, 0.5 + 0.1 * std::f64::consts::PI.powi(2));
    let readings = table("t,c", [0.25, 0.5, 1.0], |t| 2.0 / pi * (-rate * t).exp());
    let folder = Folder::with(&[("problem.toml", problem), ("c.csv", &readings)]);
    let balance = &folder.solve(&[])["balances"][0];
    let lost = 4.0 / pi * (-rate).exp_m1();
    assert_close(number(&balance["stored"]), lost, 1e-4);
    assert_close(number(&balance["sources"]), lost * 0.5 / rate, 1e-4);
    assert_close(number(&balance["inflow"][1]), lost * (1.0 - 0.5 / rate), 1e-4);
    assert!(number(&balance["relative_error"]) < 1e-4 && folder.read("problem.result/report.html").contains("Balance"));
}

#[test]
fn a_balance_closes_where_a_front_enters_an_empty_column() {
    let result = Folder::example("reactive-transport").solve(&["--set", "unknown.order.guess=2"]);
    let [used, made] = [0, 1].map(|state| &result["balances"][state]);
    assert_close(number(&made["sources"]), -0.5 * number(&used["sources"]), 1e-9);
    assert!(number(&used["inflow"][0]) > 1.0 && number(&used["relative_error"]) < 1e-6, "{used}");
}

#[test]
fn a_conductivity_that_jumps_at_a_threshold_is_found_with_the_threshold() {
    let problem = r#"
        states = ["T"]
        equations = """
        dx(if(T < melting, frozen, 1)*dx(T)) = 0
        T = -1  at x = 0
        T = 1   at x = 1
        """
        domain.x = [0, 1]
        unknown = { frozen = { guess = 1, range = [0, inf] }, melting = { guess = 0.4, range = [-0.9, 0.9] } }
        data = [{ file = "T.csv", sigma = 0.002 }]
    "#;
    // Kirchhoff's transform is linear in x: the flux is 3·1.1 + 0.9, and the front stands at 3.3/4.2.
    let exact = |x: f64| if 4.2 * x < 3.3 { 1.4 * x - 1.0 } else { 4.2 * x - 3.2 };
    let readings = table("x,T", [0.2, 0.4, 0.6, 0.85, 0.95], exact);
    let result = Folder::with(&[("problem.toml", problem), ("T.csv", &readings)]).solve(&[]);
    assert_close(figure(&result, "frozen", "value"), 3.0, 1e-3);
    assert_close(figure(&result, "melting", "value"), 0.1, 1e-2);
}

#[test]
fn a_cantilever_as_two_states() {
    let problem = r#"
        states = ["w", "M"]
        equations = """
        EI*dxx(w) = M
        dxx(M) = 1
        w = 0      at x = 0
        dx(w) = 0  at x = 0
        M = 0      at x = 2
        dx(M) = 0  at x = 2
        """
        domain.x = [0, 2]
        unknown.EI = { guess = 1, range = [0, inf] }
        data = [{ file = "w.csv", sigma = 0.001 }]
    "#;
    let readings = table("x,w", [0.5, 1.0, 2.0], |x| x * x * (24.0 - 8.0 * x + x * x) / (24.0 * 3.0));
    assert_close(
        figure(&Folder::with(&[("problem.toml", problem), ("w.csv", &readings)]).solve(&[]), "EI", "value"),
        3.0,
        1e-5,
    );
}

#[test]
fn the_flux_behind_a_steep_front_adds_up_to_what_is_stored() {
    let problem = r#"
        states = ["u"]
        equations = """
        dt(u) + dx(flux) = 0
        u = 0  at t = 0
        u = 1  at x = 0
        u = 0  at x = 1
        """
        domain = { x = [0, 1], t = [0, 1] }
        define = { flux = "-1e-4*exp(7*u)*dx(u)", taken = "integral(flux(x = 0), t)", held = "integral(u)" }
        options = { cells = 40, order = 1 }
    "#;
    let folder = Folder::with(&[("problem.toml", problem), ("points.csv", "t\n0.1\n1\n")]);
    let run = folder.run(&["simulate", "problem.toml", "--at", "points.csv"]);
    run.column("taken").into_iter().zip(run.column("held")).for_each(|(taken, held)| assert_close(taken, held, 1e-3));
}

#[test]
fn a_ridge_between_two_unknowns_leaves_the_interval_of_a_third_alone() {
    // Between two readings, a later impulse and a smaller one look alike.
    let problem = r#"
        states = ["c"]
        equations = """
        2*dt(c) = -Q*c + m*delta(t - t0)
        c = 0.2  at t = 0
        """
        domain.t = [0, 10]
        unknown = { Q = { guess = 1, range = [0, inf] }, m = { guess = 2, range = [0, inf] }, t0 = { guess = 3.05, range = [0, 10] } }
        data = [{ file = "c.csv", sigma = 0.01 }]
    "#;
    let exact = |t: f64| 0.2 * (-0.35 * t).exp() + f64::from(t > 3.1) * 1.5 * (-0.35 * (t - 3.1)).exp();
    let readings = table("t,c", (1..=40).map(|k| k as f64 / 4.0), |t| exact(t) + 0.01 * (37.0 * t).sin());
    let result = Folder::with(&[("problem.toml", problem), ("c.csv", &readings)]).solve(&[]);
    let [low, high] = [0, 1].map(|end| number(&result["unknowns"]["Q"]["interval"][end]));
    assert_close(high - low, 3.92 * figure(&result, "Q", "sd"), 0.05);
    assert!((3.0..=3.25).contains(&figure(&result, "t0", "value")), "{result}");
    assert_close(figure(&result, "t0", "sd"), 0.125, 0.1);
}

//! Each construct of the language, in a model whose solution is known.

use crate::{Folder, assert_close, figure, table};
use std::f64::consts::{E, PI};

/// Five times the accuracy that `simulate` aims at, as a share of the largest value.
const TOLERANCE: f64 = 1e-4;
const TIME: &str = "domain.t = [0, 3]\n";
const SPACE: &str = "domain.x = [0, 1]\n";
const BOTH: &str = "domain.x = [0, 1]\ndomain.t = [0, 3]\n";

struct Model(Folder);

/// A problem from its states, parted by spaces; its equations, parted by semicolons; and the rest as TOML.
fn model(states: &str, equations: &str, rest: &[&str]) -> Model {
    let states: Vec<&str> = states.split_whitespace().collect();
    let text = format!("states = {states:?}\nequations = '''{}'''\n{}", equations.replace(';', "\n"), rest.concat());
    Model(Folder::with(&[("problem.toml", &text)]))
}

impl Model {
    fn table(self, name: &str, text: &str) -> Model {
        self.0.write(name, text);
        self
    }

    /// Simulates at `points`, a table with spaces between its rows.
    #[track_caller]
    fn gives(&self, quantity: &str, points: &str, expected: &[f64]) -> &Model {
        self.0.write("points.csv", &points.replace(' ', "\n"));
        let found = self.0.run(&["simulate", "problem.toml", "--at", "points.csv"]).column(quantity);
        let size = expected.iter().fold(0.0, |size, value| value.abs().max(size));
        let close = found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() <= TOLERANCE * size);
        assert!(close && found.len() == expected.len(), "{quantity} is {found:?}, not {expected:?}");
        self
    }

    /// Fits exact readings, and compares the unknowns with their true values.
    #[track_caller]
    fn finds(&self, readings: &str, truths: &[(&str, f64)]) {
        self.0.write("data.csv", readings);
        let result = self.0.solve(&["--set", "data=[{ file = 'data.csv' }]"]);
        truths.iter().for_each(|&(name, truth)| assert_close(figure(&result, name, "value"), truth, 3e-4));
    }
}

fn tenths(count: u32) -> impl Iterator<Item = f64> {
    (1..=count).map(|k| f64::from(k) / 10.0)
}

#[test]
fn compound_functions() {
    let formulas = [
        ("min(a, 3, 1) + max(a, 3)", 4.0),
        ("mod(-7, a + 1)", 2.0),
        ("log10(500*a) + ln(exp(a)) + 4*arctan(1)", 5.0 + PI),
        ("if(a > 1 and a != 3, 1, sqrt(-a)) + (a < 1 or a >= 2) + (a == 5)", 2.0),
        ("f(a, 1) - f(1, a)", 6.0),
    ];
    for (formula, value) in formulas {
        let define = format!("inputs = ['a']\n[define]\ny = '{formula}'\n'f(u, v)' = 'u^2 - v^2'");
        model("", "", &[&define]).gives("y", "a 2", &[value]);
    }
}

#[test]
fn algebraic_equations() {
    model("f", "1/sqrt(f) = -2*log10(1e-4/3.7 + 2.51/(Re*sqrt(f)))", &["inputs = ['Re']"]).gives(
        "f",
        "Re 1e5",
        &[0.0185139],
    );
    model("a b", "dt(a) = -b; b = a^2; a = 1 at t = 0", &[TIME]).gives("b", "t 0 1 3", &[1.0, 0.25, 0.0625]);
}

#[test]
fn a_stiff_pair() {
    model("a b", "dt(a) = -a; dt(b) = 1e9*(a - b); a = 1 at t = 0; b = 0 at t = 0", &[TIME]).gives(
        "b",
        "t 1e-9 1",
        &[1.0 - 1.0 / E, 1.0 / E],
    );
}

#[test]
fn rates_and_amounts_over_time() {
    model("y", "dt(y) = -y; y = 1 at t = 0", &[TIME, "define = { rate = 'dt(y)', amount = 'integral(y, t)' }"])
        .gives("rate", "t 1", &[-1.0 / E])
        .gives("amount", "t 1", &[1.0 - 1.0 / E]);
    model("y", "dt(y) = -integral(y, t); y = 1 at t = 0", &[TIME]).gives("y", "t 3", &[3.0_f64.cos()]);
}

#[test]
fn doses_follow_the_reading_at_their_time() {
    model("y", "dt(y) = -y; y = 1 at t = 0; y = y + 1 at t = 1, 2", &[TIME]).gives(
        "y",
        "t 1 2",
        &[1.0 / E, (1.0 + 1.0 / E) / E],
    );
    model("y", "dt(y) = -y + 2*delta(t - 1); y = 0 at t = 0", &[TIME]).gives("y", "t 0.5 2", &[0.0, 2.0 / E]);
    model("u", "dt(u) = dxx(u); u = 0 at t = 0; dx(u) = 0 on boundary; u = u + (x < 0.3) at t = 1", &[BOTH]).gives(
        "u",
        "x,t 0.9,3",
        &[0.3],
    );
}

#[test]
fn events() {
    let ball = "dt(y) = v; dt(v) = -2; y = 1 at t = 0; v = 0 at t = 0; v = -v/2 when y < 0";
    model("y v", ball, &["domain.t = [0, 2.2]"]).gives("y", "t 0.5 1.5 2.2", &[0.75, 0.25, 0.06]);
    model("y", "dt(y) = 1; y = 5 at t = 0; y = 0 when y > 2", &[TIME]).gives("y", "t 1", &[6.0]);
}

#[test]
fn a_steady_start() {
    model("u", "dt(u) = dxx(u) + if(t > 0, 0, pi^2*sin(pi*x)); dt(u) = 0 at t = 0; u = 0 on boundary", &[BOTH]).gives(
        "u",
        "x,t 0.5,0 0.5,0.1",
        &[1.0, (-0.1 * PI * PI).exp()],
    );
}

#[test]
fn tables_of_known_values() {
    let collected = |keys: &str, rows: &str| {
        let define = format!("define.q = {{ file = 'q.csv', of = ['t'], {keys} }}");
        model("y", "dt(y) = q; y = 0 at t = 0", &[TIME, &define]).table("q.csv", &rows.replace(' ', "\n"))
    };
    collected("step = true", "t,q 0,1 1,3").gives("y", "t 1 3", &[1.0, 7.0]);
    collected("outside = 'hold'", "t,q 0,1 1,3").gives("y", "t 1 3", &[2.0, 8.0]);
    collected("outside = 'zero'", "t,q 0,1 1,3").gives("y", "t 1 3", &[2.0, 2.0]);
    collected("outside = 'linear'", "t,q 0,1 1,3").gives("y", "t 1 3", &[2.0, 12.0]);
    collected("step = false", "t,q 0,1 1,1 1,5 3,5").gives("y", "t 1 3", &[1.0, 11.0]);
    collected("step = false", "t,q 0,0 1.2,0 1.2001,1e4 1.2002,0 3,0").gives("y", "t 1 3", &[0.0, 1.0]);
}

#[test]
fn a_schedule_for_each_experiment() {
    let rest = "inputs = ['run']\ndefine.q = { file = 'q.csv', of = ['run', 't'], step = true }";
    model("y", "dt(y) = q; y = 0 at t = 0", &[TIME, rest])
        .table("q.csv", "run,t,q\nslow,0,1\nfast,0,5\nfast,1,0\n")
        .gives("y", "run,t fast,2 slow,2", &[5.0, 2.0]);
}

#[test]
fn timestamps() {
    let domain = "domain.t = { range = [2024-02-28T12:00:00, 2024-03-02T00:00:00], unit = 'hours' }";
    model("y", "dt(y) = 1; y = 0 at t = 0", &[domain]).gives("y", "t 2024-03-01T00:30:00", &[36.5]);
}

#[test]
fn conditions_of_every_kind() {
    model("u", "dxx(u) = 0; -dn(u) = 2*(u - 3) at x = 0; u = 0 at x = 1", &[SPACE]).gives("u", "x 0", &[2.0]);
    model("u", "dxx(u) = 0; u = 18 at x = 0; -dx(u) = u^4 at x = 1", &[SPACE]).gives("u", "x 1", &[2.0]);
    model("u", "dx(u) = -u; u = 1 + u(x = 1)/2 at x = 0", &[SPACE]).gives("u", "x 0", &[1.0 / (1.0 - 0.5 / E)]);
    model("hot cold", "dx(hot) = cold - hot; dx(cold) = cold - hot; cold = 0 at x = 1; hot = 1 at x = 0", &[SPACE])
        .gives("cold", "x 0 0.5", &[0.5, 0.25]);
}

#[test]
fn a_periodic_domain() {
    let domain = "domain.x = { range = [0, 1], periodic = true }";
    model("u", "dt(u) + dx(u) = dxx(u)/(2*pi)^2; u = sin(2*pi*x) at t = 0", &[TIME, domain]).gives(
        "u",
        "x,t 0.25,1",
        &[1.0 / E],
    );
}

#[test]
fn waves() {
    model("u", "dtt(u) = dxx(u); u = sin(pi*x) at t = 0; dt(u) = 0 at t = 0; u = 0 on boundary", &[BOTH]).gives(
        "u",
        "x,t 0.5,1 0.5,2.25",
        &[-1.0, 0.5_f64.sqrt()],
    );
}

#[test]
fn spheres_and_cylinders() {
    for (symmetry, dimensions, volume) in [("cylinder", 2.0, PI), ("sphere", 3.0, 4.0 * PI / 3.0)] {
        let domain = format!("domain.r = {{ range = [0, 1], symmetry = '{symmetry}' }}\n");
        let mean = 1.0 / (dimensions * (dimensions + 2.0));
        model("u", "-lap(u) = 1; u = 0 at r = 1", &[&domain, "define = { bulk = 'mean(u)', all = 'integral(u)' }"])
            .gives("u", "r 0", &[0.5 / dimensions])
            .gives("bulk", "r 0", &[mean])
            .gives("all", "r 0", &[mean * volume]);
    }
}

#[test]
fn thin_layers_and_point_sources() {
    model("u", "dx(if(abs(x - 0.4) < 1e-5, 1e-5, 1)*dx(u)) = 0; u = 0 at x = 0; u = 3 at x = 1", &[SPACE]).gives(
        "u",
        "x 0.25 0.5",
        &[0.25, 2.5],
    );
    model("u", "1e-6*dxx(u) = dx(u); u = 0 at x = 0; u = 1 at x = 1", &[SPACE]).gives(
        "u",
        "x 0.5 0.999999",
        &[0.0, 1.0 / E],
    );
    model("u", "-dxx(u) = delta(x - 0.3); u = 0 on boundary", &[SPACE]).gives("u", "x 0.3 0.8", &[0.21, 0.06]);
}

#[test]
fn a_tank_joined_to_a_column_keeps_its_mass() {
    let equations = "dt(c) = dxx(c); 3*dt(tank) = flux(x = 0); c = 0 at t = 0; tank = 1 at t = 0; \
                     c = tank at x = 0; dx(c) = 0 at x = 1";
    model("c tank(t)", equations, &[BOTH, "define = { flux = 'dx(c)', mass = '3*tank + integral(c)' }"])
        .gives("mass", "t 0.1 1", &[3.0, 3.0])
        .gives("tank", "t 3", &[0.75]);
}

#[test]
fn an_unknown_time_of_a_jump_or_lag_of_a_table() {
    let readings = table("t,y", tenths(30), |t| if t > 1.234 { (1.234 - t).exp() } else { 0.0 });
    model(
        "y",
        "dt(y) = -y; y = 0 at t = 0; y = y + 1 at t = lag",
        &[TIME, "unknown.lag = { guess = 0.5, range = [0, 3] }"],
    )
    .finds(&readings, &[("lag", 1.234)]);
    let rest = "define.q = { file = 'q.csv', of = ['t'], step = true, outside = 'zero' }\nunknown.lag = 0.1";
    model("y", "dt(y) = q(t - lag); y = 0 at t = 0", &[TIME, rest])
        .table("q.csv", "t,q\n0,1\n1,0\n")
        .finds(&table("t,y", tenths(30), |t| (t - 0.77).clamp(0.0, 1.0)), &[("lag", 0.77)]);
}

#[test]
fn an_unknown_threshold_of_an_event() {
    let readings = table("t,y", tenths(30), |t| t % 1.234);
    model(
        "y",
        "dt(y) = 1; y = 0 at t = 0; y = 0 when y > top",
        &[TIME, "unknown.top = { guess = 1.3, range = [1, 2] }"],
    )
    .finds(&readings, &[("top", 1.234)]);
}

#[test]
fn an_unknown_depth_of_a_layer_or_end_of_the_domain() {
    let unknowns = "unknown = { depth = { guess = 0.7, range = [0, 1] }, k = { guess = 2, range = [0, inf] } }";
    model("u", "dx(if(x < depth, 1, k)*dx(u)) = 0; u = 0 at x = 0; k*dx(u) = 1 at x = 1", &[SPACE, unknowns])
        .finds(&table("x,u", tenths(10), |x| x.min(0.43) + (x - 0.43).max(0.0) / 5.0), &[("depth", 0.43), ("k", 5.0)]);
    model(
        "u",
        "dxx(u) = u; u = 1 at x = 0; u = 0 at x = L",
        &["domain.x = [0, 'L']\nunknown.L = { guess = 3, range = [1, 5] }"],
    )
    .finds(&table("x,u", tenths(9), |x| (1.3 - x).sinh() / 1.3_f64.sinh()), &[("L", 1.3)]);
}

#[test]
fn states_that_span_many_decades() {
    model("y", "dt(y) = 20*y; y = 1e-20 at t = 0", &[TIME]).gives("y", "t 3", &[1e-20 * 60.0_f64.exp()]);
    model("y", "dt(y) = 30*(t - 1.5)*y; y = 1 at t = 0", &[TIME]).gives("y", "t 3", &[1.0]);
    // Green and Ampt's infiltration, whose rate is all but infinite at the start.
    model("F", "dt(F) = 1 + 1/F; F = 1e-9 at t = 0", &[TIME]).gives("F", "t 0.30685282", &[1.0]);
}

#[test]
fn robertsons_kinetics_with_an_algebraic_balance() {
    let equations = "dt(a) = 1e4*b*c - 0.04*a; dt(b) = 0.04*a - 1e4*b*c - 3e7*b^2; a + b + c = 1; \
                     a = 1 at t = 0; b = 0 at t = 0";
    model("a b c", equations, &["domain.t = [0, 1e5]"]).gives("b", "t 40", &[9.185535e-6]);
}

#[test]
fn fractional_powers_of_a_state_at_zero() {
    let left = (4.0_f64.powf(0.7) - 1.4).powf(1.0 / 0.7);
    model("c", "dt(c) = -2*c^0.3; c = 4 at t = 0", &[TIME]).gives("c", "t 1 3", &[left, 0.0]);
    let freundlich =
        "dt(c + c^0.6) + dx(c) = 0.01*dxx(c); c = 0 at t = 0; c - 0.01*dx(c) = 1 at x = 0; dx(c) = 0 at x = 1";
    model("c", freundlich, &[BOTH, "define.held = 'integral(c + c^0.6)'"]).gives("held", "t 0.5 1", &[0.5, 1.0]);
}

#[test]
fn narrow_features_are_not_stepped_over() {
    model("y", "dt(y) = q; y = 0 at t = 0", &[TIME, "define.q = { file = 'q.csv', of = ['t'], smooth = true }"])
        .table("q.csv", "t,q\n0,0\n1.2,0\n1.2001,1e4\n1.2002,0\n3,0\n")
        .gives("y", "t 1 3", &[0.0, 1.0]);
    model("u", "-dxx(u) = 1 + exp(-((x - 0.437)/0.001)^2)/(0.001*sqrt(pi)); u = 0 on boundary", &[SPACE]).gives(
        "u",
        "x 0.25 0.5",
        &[0.2345, 0.3435],
    );
}

#[test]
fn a_release_at_one_point() {
    model("c", "dt(c) = 0.01*dxx(c); c = delta(x - 0.4) at t = 0; c = 0 on boundary", &[BOTH]).gives(
        "c",
        "x,t 0.5,0.25",
        &[1.0 / (E * (0.01 * PI).sqrt())],
    );
}

#[test]
fn a_cantilever() {
    model("w", "dxxxx(w) = 1; w = 0 at x = 0; dx(w) = 0 at x = 0; dxx(w) = 0 at x = 1; dxxx(w) = 0 at x = 1", &[SPACE])
        .gives("w", "x 1", &[0.125]);
}

#[test]
fn a_first_guess_picks_among_roots() {
    for (guess, root) in [("-4", -3.0), ("0.9", 1.0), ("2.2", 2.0)] {
        model("y", "y^3 - 7*y + a = 0", &["inputs = ['a']\noptions.first_guess.y = ", guess]).gives(
            "y",
            "a 6",
            &[root],
        );
    }
}

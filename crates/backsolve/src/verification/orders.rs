//! Each discretisation converges at its order on a manufactured solution, within 0.15.

use super::{even, forward, problem};
use crate::Problem;
use pde::Resolution;

/// The error in the mean square. Each problem's first series holds the exact values.
pub fn error(problem: &Problem, resolutions: &mut [Resolution], adapt: bool) -> f64 {
    let series = &problem.series[0];
    let values = forward(problem).evaluate(resolutions, adapt, &[], false).unwrap().values;
    (values.iter().zip(&series.values).map(|(value, exact)| (value - exact).powi(2)).sum::<f64>() / values.len() as f64)
        .sqrt()
}

/// The resolution with so many equal elements of a degree.
pub fn fixed(problem: &Problem, tolerance: f64, cells: usize, degree: usize) -> Vec<Resolution> {
    let mut problem = problem.clone();
    (problem.spec.options.cells, problem.spec.options.order) = (Some(cells), Some(degree));
    forward(&problem).resolutions(tolerance)
}

pub fn assert_order(what: &str, errors: [f64; 2], order: f64) {
    let found = (errors[0] / errors[1]).log2();
    assert!((found - order).abs() < 0.15, "{what}: order {found:.2}, not {order}, from errors {errors:?}");
}

fn in_space(equations: &str, rest: &str, exact: impl Fn(f64) -> f64) {
    // Irregular points, so that none sits where the error happens to vanish.
    let x: Vec<f64> = (1..2000).map(|k| (f64::from(k) * 0.6180339887).fract()).collect();
    let columns = [("u", x.iter().map(|&x| exact(x)).collect()), ("t", vec![0.2; x.len()]), ("x", x)];
    let problem = problem("u", equations, rest, &columns);
    for (degree, cells) in [(1, 32), (2, 32), (3, 16), (4, 16), (6, 8)] {
        let errors = [cells, 2 * cells].map(|cells| error(&problem, &mut fixed(&problem, 1e-12, cells, degree), false));
        assert_order(&format!("degree {degree}"), errors, degree as f64 + 1.0);
    }
}

#[test]
fn elements_on_a_nonlinear_equation_with_a_robin_condition() {
    let rest = "domain.x = [0, 1];define.w = 'sin(5*x) + x';define.f = '-dx((1 + w^2)*dx(w)) + dx(w) + w^3'";
    in_space("-dx((1 + u^2)*dx(u)) + dx(u) + u^3 = f;u = 0 at x = 0;dx(u) + u = dx(w) + w at x = 1", rest, |x| {
        (5.0 * x).sin() + x
    });
}

#[test]
fn elements_in_a_sphere() {
    let rest = "domain.x = { range = [0, 1], symmetry = 'sphere' };define.w = 'cos(6*x)'";
    in_space("lap(u) - u = lap(w) - w;u = w at x = 1", rest, |x| (6.0 * x).cos());
}

#[test]
fn elements_on_a_periodic_domain_in_time() {
    let rest = "domain.x = { range = [0, 1], periodic = true };domain.t = [0, 1]";
    let exact =
        |x: f64| (2.0 * std::f64::consts::TAU * (x - 0.1)).sin() * (-0.08 * std::f64::consts::TAU.powi(2)).exp();
    in_space("dt(u) + 0.5*dx(u) = 0.1*dxx(u);u = sin(4*pi*x) at t = 0", rest, exact);
}

/// The readings are dense, so most fall inside steps: this checks the dense output too.
fn in_time(states: &str, equations: &str, rest: &str, exact: impl Fn(f64) -> f64) {
    let t = even(0.01, 2.0, 997);
    let problem = problem(
        states,
        equations,
        rest,
        &[("u", t.iter().map(|&t| exact(t)).collect()), ("x", vec![0.5; t.len()]), ("t", t)],
    );
    let mut resolutions = fixed(&problem, 1e-5, 1, 2);
    error(&problem, &mut resolutions, true);
    let mut halve = || {
        resolutions[0] = resolutions[0].enriched();
        error(&problem, &mut resolutions, false)
    };
    halve();
    assert_order(equations, [halve(), halve()], 4.0);
}

#[test]
fn steps_on_an_ode_with_nonlinear_storage() {
    let rest = "domain.t = [0, 2];define.w = 'sin(3*t)'";
    in_time("u", "dt(u + u^3) + u = dt(w + w^3) + w;u = 0 at t = 0", rest, |t| (3.0 * t).sin());
}

#[test]
fn steps_on_an_algebraic_state() {
    in_time(
        "y u",
        "dt(y) = -u;u^3 + u + y = w^3 + w + cos(3*t)/3;y = 1/3 at t = 0",
        "domain.t = [0, 2];define.w = 'sin(3*t)'",
        |t| (3.0 * t).sin(),
    );
}

#[test]
fn steps_of_second_order_in_time() {
    in_time("u", "dtt(u) = -9*u;u = 1 at t = 0;dt(u) = 0 at t = 0", "domain.t = [0, 2]", |t| (3.0 * t).cos());
}

#[test]
fn steps_on_a_field() {
    let rest = "domain.x = [0, 1];domain.t = [0, 2];define.w = 'x*(1 - x)*sin(3*t)'";
    in_time("u", "dt(u) - 0.01*dxx(u) = dt(w) - 0.01*dxx(w);u = 0 on boundary;u = 0 at t = 0", rest, |t| {
        0.25 * (3.0 * t).sin()
    });
}

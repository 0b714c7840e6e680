//! Every kind of unknown in every position: the Jacobian against central differences, and the
//! adjoint against the Jacobian and against Taylor's remainder.

use super::{errors, even, forward, problem};
use crate::Problem;
use estimate::linear::dot;

const SPACE_TIME: &str = "domain.x = [0, 1];domain.t = [0, 1]";

/// A problem that observes `y`, with each of `numbers` unknown and guessed near 0.6.
fn observed(states: &str, equations: &str, rest: &str, numbers: &str, y: &str) -> Problem {
    let unknowns: String = numbers
        .split_whitespace()
        .zip(1..)
        .map(|(name, k)| format!(";unknown.{name} = {}", 0.55 + 0.031 * f64::from(k)))
        .collect();
    // A rate at the very start comes from so short a step that differences of it are mostly rounding.
    let first = if y.contains("dt(") { 0.02 } else { 0.0 };
    let columns = [("x", even(0.03, 0.5, 9)), ("t", even(first, 0.97, 9)), ("y", even(0.0, 1.0, 9))];
    problem(states, equations, &format!("{rest}{unknowns};define.y = '{y}'"), &columns)
}

pub fn check(problem: &Problem, has_adjoint: bool) {
    let forward = forward(problem);
    let x: Vec<f64> = problem
        .guesses()
        .iter()
        .zip(errors(1, 0.0))
        .map(|(&guess, error)| if guess == 0.0 { 0.05 * error } else { guess })
        .collect();
    let mut resolutions = forward.resolutions(if forward.has_fields() { 1e-6 } else { 1e-10 });
    forward.evaluate(&mut resolutions, true, &x, false).unwrap();
    let at = |direction: &[f64], length: f64| {
        let moved: Vec<f64> = x.iter().zip(direction).map(|(x, step)| x + length * step).collect();
        forward.evaluate(&mut resolutions.clone(), false, &moved, true).unwrap()
    };
    let here = at(&x, 0.0);
    let rows: Vec<&[f64]> = here.jacobian.chunks(x.len()).collect();
    let random: Vec<f64> = errors(2, 0.0).take(x.len()).collect();
    let directions = [random.clone()];
    let along =
        forward.differentiate(&mut resolutions.clone(), false, &x, pde::Derivatives::Along(&directions)).unwrap();
    let largest = along.jacobian.iter().fold(0.0, |largest, slope| slope.abs().max(largest));
    assert!(rows.iter().zip(&along.jacobian).all(|(row, slope)| (dot(row, &random) - slope).abs() < 1e-7 * largest));
    let numbers = (0..x.len()).filter(|&j| problem.scope.parameters[j].function.is_none());
    for direction in numbers.map(|j| estimate::covariance::unit_vector(x.len(), j)).chain([random.clone()]) {
        let (ahead, behind) = (at(&direction, 1e-4).values, at(&direction, -1e-4).values);
        let largest = rows.iter().map(|row| dot(row, &direction).abs()).fold(0.0, f64::max);
        assert!(largest > 1e-4, "{direction:?} has no effect");
        for (row, gradient) in rows.iter().enumerate() {
            let (exact, difference) = (dot(gradient, &direction), (ahead[row] - behind[row]) / 2e-4);
            // Newton's method leaves the Jacobian as far from the solution as ten tolerances.
            assert!(
                (exact - difference).abs() < 5e-5 * largest,
                "row {row} along {direction:?}: {exact} against {difference}"
            );
        }
    }

    let weights: Vec<f64> = errors(3, 0.0).take(rows.len()).collect();
    let [whole, checkpointed] =
        [usize::MAX, 2000].map(|budget| forward.gradient(&resolutions, &x, budget, |_| weights.clone()));
    assert_eq!(whole.is_some(), has_adjoint);
    for gradient in whole.iter().chain(&checkpointed) {
        let transposed: Vec<f64> =
            (0..x.len()).map(|j| rows.iter().zip(&weights).map(|(row, weight)| row[j] * weight).sum()).collect();
        let miss: f64 = gradient.iter().zip(&transposed).map(|(a, b)| (a - b).powi(2)).sum();
        assert!(miss < 1e-10 * dot(gradient, gradient), "{gradient:?} against {transposed:?}");
        let remainder = |length: f64| {
            dot(&weights, &at(&random, length).values) - dot(&weights, &here.values) - length * dot(gradient, &random)
        };
        let order = (remainder(2e-3) / remainder(1e-3)).log2();
        assert!((order - 2.0).abs() < 0.15, "Taylor's remainder has order {order}");
    }
}

#[test]
fn formulas() {
    check(&observed("", "", "inputs = ['x', 't']", "a b c", "a*x^b + erfc(x/sqrt(c*t))"), true);
}

#[test]
fn an_ode_with_an_algebraic_state_and_an_observed_rate() {
    let equations = "dt(a*u + u^3) = -b*v;v^3 + v = c*u + sin(t);u = d at t = 0";
    check(&observed("u v", equations, "domain.t = [0, 1]", "a b c d e", "e*v + dt(u) + integral(u^2, t)"), true);
}

#[test]
fn a_steady_system_with_every_kind_of_condition() {
    let equations = "-dx((a + u^2)*dx(u)) = b*v;v*dxx(v) = u;u = c at x = 0;-(a + u^2)*dx(u) = d*u^4 at x = 1;dx(v) = e*u at x = 0;v = 2 at x = 1";
    check(&observed("u v", equations, "domain.x = [0, 1]", "a b c d e", "a*dx(u) + v + mean(u*v)"), true);
}

#[test]
fn transport_with_nonlinear_storage_and_a_state_that_does_not_diffuse() {
    let equations = "dt(u + a*u^b) + c*dx(u) = 0.1*dxx(u) - dt(s);dt(s) = d*(u - s);u = 1 + e*x at t = 0;s = 0 at t = 0;\
                     u - 0.1*dx(u) = if(t < 0.4, 2*e, 1) at x = 0;dx(u) = 0 at x = 1";
    check(&observed("u s", equations, SPACE_TIME, "a b c d e", "u + s"), true);
}

#[test]
fn a_wave_on_a_periodic_domain() {
    let rest = "domain.x = { range = [0, 1], periodic = true };domain.t = [0, 1]";
    check(
        &observed("u", "dtt(u) + a*dt(u) = b*dxx(u);u = sin(2*pi*x) at t = 0;dt(u) = c at t = 0", rest, "a b c", "u"),
        true,
    );
}

#[test]
fn a_steady_start_and_a_tank_joined_to_a_field() {
    let equations = "dt(u) = a*dxx(u) + b*(1 + t);dt(w) = -c*a*g(x = 1) - w;dt(u) = 0 at t = 0;w = d at t = 0;u = 0 at x = 0;u = w at x = 1";
    check(&observed("u w(t)", equations, &format!("{SPACE_TIME};define.g = 'dx(u)'"), "a b c d", "u + w"), true);
}

#[test]
fn marks_that_move() {
    let equations = "dt(u) = dx(if(x < a, 1, 0.3)*dx(u)) + if(t < b, 1, 0) + delta(x - c/2);u = 0 at t = 0;u = 0 at x = 0;dx(u) = 0 at x = 2*d";
    check(&observed("u", equations, "domain.x = [0, '2*d'];domain.t = [0, 1]", "a b c d", "u + 0.1*dx(u)"), false);
}

#[test]
fn jumps_and_events() {
    let equations =
        "dt(u) = if(u < 2*a, 3, 3*b) - u;u = 0 at t = 0;u = u*c + d at t = e;u = u - 0.5 when u > 1.21 + 0.1*b";
    check(&observed("u", equations, "domain.t = [0, 1]", "a b c d e", "u"), false);
}

#[test]
fn fields_in_the_equation_and_its_conditions() {
    let rest = format!(
        "{SPACE_TIME};unknown.k = {{ of = ['x'], guess = 1, range = [0, inf] }};unknown.q = {{ of = ['t'], guess = 1 }};unknown.g = {{ of = ['x'], guess = 1, range = [0, 3] }}"
    );
    check(
        &observed(
            "u",
            "a*dt(u) = dx(k*dx(u));u = g at t = 0;-k*dx(u) = q at x = 0;u = 1 at x = 1",
            &rest,
            "a",
            "u + k",
        ),
        true,
    );
}

#[test]
fn laws_in_every_smooth_basis() {
    for form in ["spline", "rbf", "chebyshev"] {
        let law = |name: &str, of: &str| {
            format!(";unknown.{name} = {{ of = {of}, guess = 1, range = [0, inf], form = '{form}', size = 6 }}")
        };
        let rest = format!("{SPACE_TIME}{}{}", law("k", "['u']"), law("s", "['x', 'u']"));
        check(&observed("u", "dt(s*u) = dx(k*dx(u)) + a;u = 0 at t = 0;u = 0 on boundary", &rest, "a", "k*u"), true);
    }
}

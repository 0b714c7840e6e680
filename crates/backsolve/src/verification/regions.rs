//! Two and three dimensions: the order of every element, exact solutions, and every kind of derivative.

use super::derivatives::check;
use super::orders::{error, fixed};
use super::{forward, problem, source};
use crate::Problem;
use mesh::{Mesh, Shape};
use std::f64::consts::{PI, TAU};

type Columns = Vec<(&'static str, Vec<f64>)>;

/// Points spread evenly but irregularly over the unit square or cube, with an exact solution there.
pub fn sampled(dimension: usize, count: usize, exact: impl Fn([f64; 3]) -> f64) -> Columns {
    let steps =
        if dimension == 2 { [0.7548776662, 0.5698402910, 0.0] } else { [0.8191725134, 0.6710436067, 0.5497004779] };
    let points: Vec<[f64; 3]> = (1..=count).map(|k| steps.map(|step| (k as f64 * step).fract())).collect();
    let coordinates = (0..dimension).map(|axis| (["x", "y", "z"][axis], points.iter().map(|at| at[axis]).collect()));
    [("u", points.iter().map(|&at| exact(at)).collect())].into_iter().chain(coordinates).collect()
}

/// The unit square or cube in cells of a shape, with its inner vertices moved so that no cell is regular.
pub fn warped(shape: Shape, cells: usize, curved: bool) -> Mesh {
    let bulge = |at: [f64; 3]| (0..shape.dimension()).map(|axis| (PI * at[axis]).sin()).product::<f64>();
    let inside = |axis: usize| f64::from(axis < shape.dimension());
    let moved =
        |at: [f64; 3]| std::array::from_fn(|axis| at[axis] + inside(axis) * [0.06, -0.04, 0.03][axis] * bulge(at));
    Mesh::regular(shape, [cells; 3], [[0.0, 1.0]; 3]).moved(curved, moved).unwrap()
}

pub fn on_mesh(mesh: Mesh, states: &str, equations: &str, rest: &str, columns: &[(&str, Vec<f64>)]) -> Problem {
    let mut source = source(states, equations, &format!("domain.mesh = 'm';{rest}"), columns);
    source.mesh = Some(("1 * m".into(), mesh.into()));
    Problem::new(source).unwrap_or_else(|error| panic!("{error}"))
}

const SQUARE: &str = "domain.x = [0, 1];domain.y = [0, 1]";
const CUBE: &str = "domain.x = [0, 1];domain.y = [0, 1];domain.z = [0, 1]";

/// Nonlinear, anisotropic and drifting, with a value, a flux and a Robin condition.
const MANUFACTURED: &str = "L(u) = L(w);u = w at x = 0;dn(u) + u = dn(w) + w at x = 1;dn(u) = dn(w) on boundary";

fn manufactured(dimension: usize) -> (String, Columns) {
    let along_z = if dimension == 3 { " + 0.7*z" } else { "" };
    let rest = format!(
        "define.'L(v)' = '-div((1 + v^2/4)*grad(v)) - dx(0.3*dy(v)) + dx(v) + v^3';define.w = 'sin(2*x + y{along_z}) + x*y';\
         options.first_guess.u = 'w'"
    );
    (rest, sampled(dimension, 1500, |[x, y, z]| (2.0 * x + y + 0.7 * z).sin() + x * y))
}

/// The errors are on two meshes whose cells differ by a ratio.
fn assert_order(what: &str, errors: [f64; 2], ratio: f64, order: usize) {
    let found = (errors[0] / errors[1]).ln() / ratio.ln();
    assert!((found - order as f64).abs() < 0.15, "{what}: order {found:.2}, not {order}, from errors {errors:?}");
}

#[test]
fn boxes_converge_at_their_order() {
    for (dimension, degree, cells) in
        [(2, 1, 16), (2, 2, 12), (2, 3, 8), (2, 4, 6), (2, 6, 3), (3, 1, 8), (3, 2, 4), (3, 4, 2)]
    {
        let (rest, columns) = manufactured(dimension);
        let problem = problem("u", MANUFACTURED, &format!("{};{rest}", [SQUARE, CUBE][dimension - 2]), &columns);
        let errors = [cells, 2 * cells].map(|cells| error(&problem, &mut fixed(&problem, 1e-12, cells, degree), false));
        assert_order(&format!("{dimension} dimensions, degree {degree}"), errors, 2.0, degree + 1);
    }
}

fn converges_on_meshes(shape: Shape, cases: &[(usize, [usize; 2])]) {
    for &(degree, cells) in cases {
        let (rest, columns) = manufactured(shape.dimension());
        let errors = cells.map(|cells| {
            let problem = on_mesh(warped(shape, cells, degree > 1), "u", MANUFACTURED, &rest, &columns);
            error(&problem, &mut fixed(&problem, 1e-12, 1, degree), false)
        });
        let ratio = cells[1] as f64 / cells[0] as f64;
        assert_order(&format!("{shape:?}, degree {degree}"), errors, ratio, degree + 1);
    }
}

#[test]
fn triangles_converge_at_their_order() {
    converges_on_meshes(Shape::Triangle, &[(1, [16, 32]), (2, [12, 24]), (3, [8, 16]), (4, [8, 16]), (5, [6, 12])]);
}

#[test]
fn quadrilaterals_converge_at_their_order() {
    converges_on_meshes(Shape::Quadrilateral, &[(1, [16, 32]), (2, [12, 24]), (3, [8, 16]), (5, [8, 16])]);
}

#[test]
fn tetrahedra_converge_at_their_order() {
    converges_on_meshes(Shape::Tetrahedron, &[(1, [10, 16]), (2, [5, 8]), (3, [4, 6])]);
}

#[test]
fn hexahedra_converge_at_their_order() {
    converges_on_meshes(Shape::Hexahedron, &[(1, [10, 16]), (2, [5, 8]), (3, [4, 6])]);
}

/// The error after adapting to a tolerance.
fn adapted_error(problem: &Problem, tolerance: f64) -> f64 {
    error(problem, &mut forward(problem).resolutions(tolerance), true)
}

#[test]
fn a_well_gives_its_logarithm_on_a_box_and_on_a_mesh() {
    let exact = |[x, y, _]: [f64; 3]| -(x - 0.43).hypot(y - 0.61).ln() / TAU;
    let mut columns = sampled(2, 40, exact);
    let far: Vec<usize> = (0..40).filter(|&row| columns[0].1[row] < 0.3).collect();
    columns.iter_mut().for_each(|column| column.1 = far.iter().map(|&row| column.1[row]).collect());
    let equations = "-lap(u) = delta(x - 0.43, y - 0.61);u = -log((x - 0.43)^2 + (y - 0.61)^2)/(4*pi) on boundary";
    for problem in [
        problem("u", equations, SQUARE, &columns),
        on_mesh(warped(Shape::Triangle, 16, false), "u", equations, "", &columns),
    ] {
        let error = adapted_error(&problem, 1e-5);
        assert!(error < 2e-5, "{error}");
    }
}

#[test]
fn integrals_over_sides_close_the_budget() {
    let equations = "-lap(u) = 6*x;u = 0 at x = 0;dn(u) = -u at x = 1;dn(u) = 0 on boundary";
    // u = 2x − x³, and what leaves through the two sides is the source's total, 3.
    let rest = |sides: [&str; 2]| {
        format!(
            "define.o = 'integral(grad(u), {}) + 10*mean(u, {}) + 100*integral(dn(u), boundary)'",
            sides[0], sides[1]
        )
    };
    let columns = [("o", vec![-2.0 + 10.0 - 300.0])];
    let on_box = problem("u", equations, &format!("{SQUARE};{}", rest(["x = 0", "x = 1"])), &columns);
    for problem in
        [on_box, on_mesh(warped(Shape::Triangle, 8, false), "u", equations, &rest(["left", "right"]), &columns)]
    {
        let error = error(&problem, &mut fixed(&problem, 1e-9, 2, 3), false);
        assert!(error < 1e-6, "{error}");
    }
}

#[test]
fn a_state_that_another_carries_keeps_its_own_conditions() {
    // The heads give a unit flow along x, and u = 1 + exp(2x) has no flux but that of the flow.
    let equations = "lap(h) = 0;div(u*grad(h)) + lap(u)/2 = 0;h = 1 at x = 0;h = 0 at x = 1;dn(h) = 0 on boundary;\
        u = 2 at x = 0;dn(u) = 2*exp(2)*dn(x) on boundary";
    let columns = sampled(2, 30, |[x, ..]| 1.0 + (2.0 * x).exp());
    assert!(adapted_error(&problem("h u", equations, SQUARE, &columns), 1e-6) < 1e-4);
}

#[test]
fn a_cylinder_and_a_periodic_strip_have_their_closed_forms() {
    let rest = "domain.x = { range = [0, 1], symmetry = 'cylinder' };domain.y = [0, 1];define.w = 'cos(3*x)*exp(y)'";
    let cylinder =
        problem("u", "lap(u) = lap(w);u = w on boundary", rest, &sampled(2, 50, |[x, y, _]| (3.0 * x).cos() * y.exp()));
    assert!(adapted_error(&cylinder, 1e-6) < 1e-5);
    let rest = "domain.x = { range = [0, 1], periodic = true };domain.y = [0, 1]";
    let exact = |[x, y, _]: [f64; 3]| (TAU * x + 1.0).sin() * (-TAU * y).exp();
    let strip = problem("u", "lap(u) = 0;u = sin(2*pi*x + 1)*exp(-2*pi*y) on boundary", rest, &sampled(2, 50, exact));
    assert!(adapted_error(&strip, 1e-6) < 1e-5);
}

#[test]
fn tractions_on_a_curved_hole_give_the_solution_of_lame() {
    // A quarter of a ring from radius 1 to 2, under a pressure of 1 inside, in plane stress with E = 1 and ν = 0.3.
    let bend =
        |[r, angle, _]: [f64; 3]| [(1.0 + r) * (0.5 * PI * angle).cos(), (1.0 + r) * (0.5 * PI * angle).sin(), 0.0];
    let ring = Mesh::regular(Shape::Triangle, [8, 12, 1], [[0.0, 1.0]; 3]).moved(true, bend).unwrap();
    let equations = "dx(sxx) + dy(sxy) = 0;dx(sxy) + dy(syy) = 0;v = 0 on bottom;sxy = 0 on bottom;u = 0 on top;sxy = 0 on top;\
        ty = -dn(y) on left;tx = -dn(x) on left;tx = 0 on right;ty = 0 on right";
    let rest = "define.sxx = '(dx(u) + 0.3*dy(v))/0.91';define.syy = '(dy(v) + 0.3*dx(u))/0.91';define.sxy = '(dy(u) + dx(v))/2.6';\
        define.tx = 'sxx*dn(x) + sxy*dn(y)';define.ty = 'sxy*dn(x) + syy*dn(y)'";
    let points: Vec<[f64; 3]> =
        (1..20).map(|k| bend([0.05 * f64::from(k), (0.618 * f64::from(k)).fract(), 0.0])).collect();
    let column = |of: &dyn Fn(&[f64; 3]) -> f64| points.iter().map(of).collect();
    let exact = |&[x, y, _]: &[f64; 3]| x * (0.7 + 1.3 * 4.0 / (x * x + y * y)) / 3.0;
    let columns = [("u", column(&exact)), ("x", column(&|at| at[0])), ("y", column(&|at| at[1]))];
    let error = adapted_error(&on_mesh(ring, "u v", equations, rest, &columns), 1e-5);
    assert!(error < 5e-5, "{error}");
}

#[test]
fn dominant_advection_keeps_its_layer_at_the_outflow() {
    // The layer is far thinner than any element, and the readings lie upstream of it.
    let mut columns = sampled(2, 60, |[x, y, _]| 0.7 * x * (PI * y).sin());
    columns[1].1.iter_mut().for_each(|x| *x *= 0.7);
    let equations = "dx(u) - 1e-7*lap(u) = sin(pi*y);u = 0 on boundary";
    for problem in [
        problem("u", equations, SQUARE, &columns),
        on_mesh(warped(Shape::Triangle, 12, false), "u", equations, "", &columns),
    ] {
        let error = adapted_error(&problem, 1e-4);
        assert!(error < 3e-3, "{error}");
    }
}

#[test]
fn a_pure_drift_takes_its_condition_at_the_inflow() {
    let mut columns = sampled(2, 60, |[x, y, _]| (3.0 * (x - 0.5) + 2.0 * (y + 0.25)).sin());
    columns.push(("t", vec![0.5; 60]));
    let rest = format!("{SQUARE};domain.t = [0, 1];define.w = 'sin(3*(x - t) + 2*(y + t/2))'");
    let drift = |conditions: &str| {
        problem("u", &format!("dt(u) + dx(u) - dy(u)/2 = 0;u = w at t = 0;{conditions}"), &rest, &columns)
    };
    assert!(adapted_error(&drift("u = w on boundary"), 1e-5) < 1e-4);
    let lacking = forward(&drift("u = w at x = 0"));
    assert_eq!(lacking.evaluate(&mut lacking.resolutions(1e-3), true, &[], false).err(), Some(pde::Failure::Inflow(0)));
}

#[test]
fn equations_that_the_elements_cannot_solve_stably_are_refused() {
    let stokes = "dx(p) = lap(u);dy(p) = lap(v);dx(u) + dy(v) = 0;u = y on boundary;v = 0 on boundary";
    let mixed = "dx(v) + dy(p) + u = 1;v = -dx(u);p = -dy(u);u = 0 on boundary";
    for (states, equations) in
        [("u v p", stokes), ("u v p", mixed), ("u", "lap(lap(u)) = 1;u = 0 on boundary;dn(u) = 0 on boundary")]
    {
        let reason = problem(states, equations, SQUARE, &sampled(2, 3, |_| 0.0)).reason_for_network();
        assert!(reason.is_some_and(|reason| reason.contains("more than one dimension")), "{equations}");
    }
    let wave = forward(&problem("u", "dxx(u) = 2*dyy(u) + 1;u = 0 on boundary", SQUARE, &sampled(2, 3, |_| 0.0)));
    assert_eq!(wave.evaluate(&mut wave.resolutions(1e-3), true, &[], false).err(), Some(pde::Failure::Backward(0)));
}

#[test]
fn a_run_too_large_for_the_memory_is_refused_before_it_starts() {
    let rest = format!("{CUBE};unknown.k = 1;options.cells = 5000");
    let error = problem("u", "-k*lap(u) = 1;u = 0 on boundary", &rest, &sampled(3, 3, |_| 0.1)).solve().unwrap_err();
    assert!(error.to_string().contains("GB of memory"), "{error}");
}

/// The definitions of a problem that observes `o` on a coarse fixed mesh, with unknown numbers near 0.6.
fn observing(rest: &str, numbers: &str, observed: &str) -> (String, Columns) {
    let unknown = |(name, k): (&str, u8)| format!(";unknown.{name} = {}", 0.55 + 0.031 * f64::from(k));
    let unknowns: String = numbers.split_whitespace().zip(1..).map(unknown).collect();
    let mut columns = sampled(3, 9, |_| 0.0);
    columns[0].0 = "o";
    columns.push(("t", super::even(0.1, 0.9, 9)));
    (format!("{rest};options.cells = 3;options.order = 3;define.o = '{observed}'{unknowns}"), columns)
}

#[test]
fn derivatives_in_numbers_fields_and_laws_are_exact() {
    let equations = "dt(u) + a*dx(u)*30 = div(exp(K)*grad(u)) - R + b*delta(x - c, y - 0.4)*tank;dt(tank) = mean(u) - u(x = 0.2, y = d);\
        u = e*x at t = 0;tank = 1 at t = 0;u = tank*f at x = 0;dn(u) = -g*u^2 on boundary";
    let functions = "domain.t = [0, 1];unknown.K = { of = ['x', 'y'], guess = 0, size = 4, form = 'chebyshev' };\
        unknown.R = { of = ['u'], guess = 0.3, size = 3, form = 'chebyshev' }";
    let (rest, columns) = observing(functions, "a b c d e f g", "u + K*dy(u) + tank");
    check(&problem("u tank(t)", equations, &format!("{SQUARE};{rest}"), &columns), true);
    check(&on_mesh(warped(Shape::Triangle, 3, true), "u tank(t)", equations, &rest, &columns), true);
}

#[test]
fn derivatives_in_what_moves_an_interface_are_exact() {
    let (rest, columns) = observing(CUBE, "a b c", "u + dz(u)/10");
    let layered = "-div(if(z < a, 1, 4)*grad(u)) = 9 + delta(x - b, y - 0.3, z - c/2);u = 0 on boundary";
    check(&problem("u", layered, &rest, &columns), false);
    let (rest, columns) = observing(SQUARE, "a b", "u");
    let inclusion = "-div(if((x - a)^2 + (y - 0.5)^2 < b^2/4, 3, 1)*grad(u)) = 9;u = 0 on boundary";
    check(&problem("u", inclusion, &rest, &columns), true);
}

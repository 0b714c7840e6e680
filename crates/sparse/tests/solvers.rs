//! The solvers against dense LU, on every kind of matrix that the elements make.

mod common;

use std::sync::Arc;

use backsolve_sparse::{Analysis, Matrix};
use common::Element::{Full, Lines, Simplices};
use common::{Mesh, Shape, random, shape};
use faer::Mat;
use faer::linalg::solvers::Solve;

fn shapes() -> Vec<Shape> {
    vec![
        shape([1, 1, 0], 1, Lines),
        shape([30, 0, 0], 3, Full),
        shape([19, 14, 0], 1, Lines),
        shape([7, 6, 5], 1, Lines),
        shape([3, 2, 0], 8, Lines),
        shape([2, 2, 2], 3, Full),
        shape([9, 8, 0], 2, Simplices),
        shape([3, 3, 3], 2, Simplices),
        Shape { periodic: true, ..shape([16, 12, 0], 1, Lines) },
        Shape { periodic: true, fields: 2, ..shape([4, 3, 0], 3, Full) },
        Shape { fields: 3, lumped: 2, ..shape([9, 9, 0], 1, Lines) },
    ]
}

fn direct(mesh: &Mesh) -> Matrix {
    Matrix::new(Arc::new(Analysis::new(mesh.pattern.clone(), &mesh.cells(), &mesh.fixed)))
}

fn iterative(mesh: &Mesh) -> Matrix {
    Matrix::new(Arc::new(Analysis::with_limit(mesh.pattern.clone(), &mesh.cells(), &mesh.fixed, 0.0)))
}

fn factor(matrix: &mut Matrix, values: &[f64], sizes: &[f64]) -> bool {
    matrix.values_mut().copy_from_slice(values);
    matrix.factor(sizes)
}

fn solve(matrix: &Matrix, mut x: Vec<f64>, width: usize, transposed: bool) -> Vec<f64> {
    if transposed {
        matrix.solve_transposed(&mut x, width)
    } else {
        matrix.solve(&mut x, width)
    }
    x
}

/// Gives the solver row i times `units(i)[0]` and unknown i times `units(i)[1]`, and compares it with dense LU.
fn check_in_units(mesh: &Mesh, mut matrix: Matrix, values: &[f64], units: impl Fn(usize) -> [f64; 2], tolerance: f64) {
    let n = mesh.fixed.len();
    let mut dense = Mat::zeros(n, n);
    mesh.entries().zip(values).for_each(|(at, &value)| dense[at] = value);
    let lu = dense.partial_piv_lu();
    let given: Vec<f64> = mesh.entries().zip(values).map(|((i, j), a)| units(i)[0] * a / units(j)[1]).collect();
    assert!(factor(&mut matrix, &given, &(0..n).map(|i| units(i)[1]).collect::<Vec<_>>()), "{:?}", mesh.shape);
    for (width, transposed) in [1, 4, 7, 19].into_iter().flat_map(|width| [(width, false), (width, true)]) {
        let mut side = random(n * width, 2);
        if width == 4 {
            side.iter_mut().enumerate().filter(|(at, _)| at % (n + 1) != n / 2).for_each(|(_, value)| *value = 0.0);
        }
        let b = Mat::from_fn(n, width, |i, c| side[i * width + c]);
        let exact = if transposed { lu.solve_transpose(&b) } else { lu.solve(&b) };
        let unit = |i| if transposed { [1.0 / units(i)[1], 1.0 / units(i)[0]] } else { units(i) };
        side.iter_mut().enumerate().for_each(|(at, value)| *value *= unit(at / width)[0]);
        let x = solve(&matrix, side, width, transposed);
        let error = (Mat::from_fn(n, width, |i, c| x[i * width + c] / unit(i)[1]) - &exact).norm_l2() / exact.norm_l2();
        assert!(error < tolerance, "{error:e} at width {width}, transposed {transposed}, {:?}", mesh.shape);
    }
}

fn check(mesh: &Mesh, values: &[f64], tolerance: f64) {
    check_in_units(mesh, direct(mesh), values, |_| [1.0; 2], tolerance);
}

#[test]
fn diffusion_and_advection_match_dense_solves() {
    for mesh in shapes().into_iter().map(Mesh::new) {
        for (peclet, mass) in [(0.0, 0.0), (0.0, 1e10), (1.0, 0.0), (200.0, 0.0), (100.0, 1e10)] {
            check(&mesh, &mesh.transport(peclet, mass), 1e-10);
        }
        check(&mesh, &mesh.network(|_, _| 0.0, -2.0), 1e-15);
    }
}

#[test]
fn signs_and_units_of_fields_do_not_matter() {
    for mesh in shapes().into_iter().map(Mesh::new) {
        let field = |i: usize| i % mesh.shape.fields;
        check_in_units(&mesh, direct(&mesh), &mesh.transport(0.0, 0.0), |i| [[-1.0, 1.0, -1.0][field(i)], 1.0], 1e-11);
        let units = |i| [[1e-14, 1e9], [-1e12, 1e-11], [1.0, 1e20]][field(i)];
        check_in_units(&mesh, direct(&mesh), &mesh.transport(3.0, 0.0), units, 1e-11);
    }
}

#[test]
fn a_tiny_one_way_coupling_to_a_huge_field_is_kept() {
    let mesh = Mesh::new(Shape { fields: 2, ..shape([8, 8, 0], 1, Lines) });
    let values = mesh.network(|i, j| if i % 2 <= j % 2 { 1.0 } else { 0.0 }, 0.0);
    check_in_units(&mesh, direct(&mesh), &values, |i| [[1.0; 2], [1e14; 2]][i % 2], 1e-12);
}

#[test]
fn indefinite_matrices_and_zero_diagonals_are_pivoted() {
    for shape in shapes() {
        let mesh = Mesh::new(shape);
        check(&mesh, &mesh.transport(0.0, -1.7), 1e-8);
        let mesh = Mesh::new(Shape { fields: 2, dirichlet: false, ..shape });
        check(&mesh, &with_zero_diagonal(&mesh), 1e-9);
    }
}

/// Two fields, each of which appears only in the other's equation.
fn with_zero_diagonal(mesh: &Mesh) -> Vec<f64> {
    let values = mesh.network(|i, j| if i % 2 == j % 2 { 0.0 } else { 1.0 }, 0.0);
    let value = |((i, j), value): ((usize, usize), f64)| match i ^ j {
        0 if i / 2 < mesh.points.len() => 0.0,
        1 => 300.0,
        _ => value,
    };
    mesh.entries().zip(values).map(value).collect()
}

#[test]
fn singular_subdomains_of_a_regular_matrix_are_solved() {
    // Helmholtz's equation at the resonance of a single node, and so of many subdomains, but not of the whole.
    let mesh = Mesh::new(shape([21, 16, 0], 1, Lines));
    check(&mesh, &mesh.network(|_, _| 1.0, -4.0), 1e-10);
}

#[test]
fn a_neumann_problem_is_singular_without_its_multiplier() {
    let large = [shape([150, 150, 0], 1, Lines), shape([4, 4, 4], 4, Full)];
    for shape in shapes().into_iter().chain(large) {
        let mesh = Mesh::new(Shape { dirichlet: false, lumped: 0, ..shape });
        let (sizes, mut matrix) = (vec![1.0; mesh.fixed.len()], direct(&mesh));
        for values in
            [mesh.network(|_, _| 0.1, 0.0), mesh.transport(0.0, 0.0), mesh.transport(0.5, 0.0), inclusion(&mesh)]
        {
            assert!(!factor(&mut matrix, &values, &sizes), "{shape:?}");
            assert!(sizes.len() > 1000 || !factor(&mut iterative(&mesh), &values, &sizes), "{shape:?}");
            assert!(solve(&matrix, sizes.clone(), 1, false)[0].is_nan());
        }
    }
    for shape in shapes() {
        let mesh = Mesh::new(Shape { dirichlet: false, lumped: 1, ..shape });
        check(&mesh, &with_multiplier(&mesh), 1e-10);
    }
}

fn with_multiplier(mesh: &Mesh) -> Vec<f64> {
    let last = mesh.fixed.len() - 1;
    let values = mesh.network(|i, j| if i.max(j) == last { 0.0 } else { 1.0 }, 0.0);
    mesh.entries().zip(values).map(|((i, j), value)| if (i == last) != (j == last) { 0.01 } else { value }).collect()
}

/// A conductor 1e8 times better than its surroundings, which touches no boundary.
fn inclusion(mesh: &Mesh) -> Vec<f64> {
    let near = |x: &[f64; 3]| (0..3).all(|a| mesh.shape.cells[a] == 0 || (0.1..0.45).contains(&x[a]));
    let inside = |i: usize| mesh.points.get(i / mesh.shape.fields).is_some_and(near);
    mesh.network(|i, j| if inside(i) && inside(j) { 1.1e8 } else { 1.1 }, 0.0)
}

#[test]
fn high_contrast_is_not_singular() {
    for mesh in shapes().into_iter().map(Mesh::new) {
        check(&mesh, &inclusion(&mesh), 1e-5);
        let uneven = |i: usize| [1.0 + (i % 3) as f64, 1.0];
        check_in_units(&mesh, direct(&mesh), &inclusion(&mesh), uneven, 1e-5);
    }
    let mesh = Mesh::new(shape([300, 300, 0], 1, Lines));
    assert!(factor(&mut direct(&mesh), &inclusion(&mesh), &vec![1.0; mesh.fixed.len()]));
}

#[test]
fn values_that_are_not_finite_fail_and_the_matrix_recovers() {
    let mesh = Mesh::new(shape([4, 4, 0], 1, Lines));
    let (values, sizes, mut matrix) = (mesh.transport(0.0, 0.0), vec![1.0; 25], direct(&mesh));
    for (at, _) in mesh.entries().enumerate().filter(|(_, (i, j))| i == j || !mesh.fixed[*i]) {
        for bad in [f64::NAN, f64::INFINITY] {
            let mut values = values.clone();
            values[at] = bad;
            assert!(!factor(&mut matrix, &values, &sizes), "{bad} at {at}");
        }
    }
    assert!(!factor(&mut matrix, &vec![0.0; values.len()], &sizes));
    check_in_units(&mesh, matrix, &values, |_| [1.0; 2], 1e-13);
}

#[test]
fn iteration_matches_dense_solves() {
    for shape in shapes() {
        let mesh = Mesh::new(shape);
        // The flow acts on every link, so a longer stencil has a higher Péclet number. Iteration has a limit there.
        let strong = if shape.degree > 3 { 2.0 } else { 20.0 };
        for (peclet, mass) in [(0.0, 0.0), (0.0, 1e10), (1.0, 0.0), (strong, 0.0), (0.0, -0.3)] {
            check_in_units(&mesh, iterative(&mesh), &mesh.transport(peclet, mass), |_| [1.0; 2], 1e-9);
        }
        let units = |i| [[1e-14, 1e9], [-1e12, 1e-11], [1.0, 1e20]][i % shape.fields];
        check_in_units(&mesh, iterative(&mesh), &mesh.transport(1.0, 0.0), units, 1e-10);
        check_in_units(&mesh, iterative(&mesh), &inclusion(&mesh), |_| [1.0; 2], 1e-4);
        let mesh = Mesh::new(Shape { dirichlet: false, lumped: 1, ..shape });
        check_in_units(&mesh, iterative(&mesh), &with_multiplier(&mesh), |_| [1.0; 2], 1e-10);
        let mesh = Mesh::new(Shape { fields: 2, dirichlet: false, ..shape });
        check_in_units(&mesh, iterative(&mesh), &with_zero_diagonal(&mesh), |_| [1.0; 2], 1e-9);
    }
}

#[test]
fn iteration_converges_through_several_levels() {
    for shape in [shape([120, 120, 0], 1, Lines), Shape { fields: 2, ..shape([16, 16, 16], 1, Simplices) }] {
        let mesh = Mesh::new(shape);
        let (n, mut matrix) = (mesh.fixed.len(), iterative(&mesh));
        for peclet in [0.0, 1.0, if shape.fields > 1 { 4.0 } else { 20.0 }] {
            let values = mesh.transport(peclet, 0.0);
            assert!(factor(&mut matrix, &values, &vec![1.0; n]), "{peclet} on {shape:?}");
            assert!(relative_residual(&mesh, &values, &solve(&matrix, random(n, 3), 1, false), &random(n, 3)) < 1e-11);
        }
        assert!(factor(&mut matrix, &inclusion(&mesh), &vec![1.0; n]), "{shape:?}");
    }
}

fn relative_residual(mesh: &Mesh, values: &[f64], x: &[f64], side: &[f64]) -> f64 {
    let mut left = side.to_vec();
    mesh.entries().zip(values).for_each(|((i, j), value)| left[i] -= value * x[j]);
    (left.iter().map(|r| r * r).sum::<f64>() / side.iter().map(|b| b * b).sum::<f64>()).sqrt()
}

#[test]
fn a_warped_mesh_costs_little_more_than_its_box() {
    let work = |element| {
        let mesh = Mesh::new(shape([10, 10, 10], 2, element));
        Analysis::new(mesh.pattern.clone(), &mesh.cells(), &mesh.fixed).factor_work()
    };
    assert!(work(Simplices) < 1.3 * work(Full), "{} against {}", work(Simplices), work(Full));
}

#[test]
fn large_fronts_give_the_same_bits_on_any_number_of_threads() {
    let mesh = Mesh::new(shape([15, 15, 15], 2, Simplices));
    let n = mesh.fixed.len();
    for peclet in [0.0, 30.0] {
        let values = mesh.transport(peclet, 0.0);
        let [one, three] = [1, 3].map(|threads| {
            rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| {
                let mut matrix = direct(&mesh);
                assert!(factor(&mut matrix, &values, &vec![1.0; n]));
                solve(&matrix, random(n, 3), 1, false)
            })
        });
        assert!(one == three);
        assert!(relative_residual(&mesh, &values, &one, &random(n, 3)) < 1e-11);
    }
}

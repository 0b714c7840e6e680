//! Kernels against their closed forms, and the Gaussian and least-squares algebra against refits.

use backsolve_approx::dense::{Cholesky, Mat, apply, dot};
use backsolve_approx::gauss_newton::Linearised;
use backsolve_approx::process::{Degree, Gaussian, Kernel, Pairs, Shape, Term};

fn scattered(count: usize, seed: usize) -> Vec<f64> {
    (0..count).map(|i| (((i + 1) * (i + seed + 7)) as f64).sin()).collect()
}

#[test]
fn kernels_match_their_formulas_for_every_layout_of_pairs() {
    let (a, b) = ([scattered(71, 0), scattered(71, 1)], [scattered(45, 2), scattered(45, 3)]);
    type Formula = fn(f64) -> f64;
    let shapes: [(Shape, Formula); 4] = [
        (Shape::Gaussian, |r| (-r * r / 2.0).exp()),
        (Shape::Cauchy, |r| 1.0 / (1.0 + r * r / 2.0)),
        (Shape::Matern52, |r| (1.0 + 5f64.sqrt() * r + 5.0 * r * r / 3.0) * (-(5f64.sqrt()) * r).exp()),
        (Shape::Matern32, |r| (1.0 + 3f64.sqrt() * r) * (-(3f64.sqrt()) * r).exp()),
    ];
    for (shape, formula) in shapes {
        let kernel = Kernel(vec![
            Term { polynomial: vec![1], degree: Degree::Quadratic, radial: vec![0, 1], shape },
            Term { polynomial: vec![0, 1], degree: Degree::Interactions, radial: Vec::new(), shape },
        ]);
        let parameters = [2.0, 0.3, 1.5, 0.5].map(f64::ln);
        for (pairs, b) in [(Pairs::Within(71), &a), (Pairs::Across(71, 45), &b), (Pairs::Same(71), &a)] {
            let found = pairs.matrix(&kernel.values(&parameters, pairs, &a, b));
            for (i, column) in (0..71).flat_map(|i| (0..found.ncols().min(i + 1)).map(move |column| (i, column))) {
                let j = if pairs == Pairs::Same(71) { i } else { column };
                let r = ((a[0][i] - b[0][j]) / 0.3).hypot((a[1][i] - b[1][j]) / 1.5);
                let [first, second] = [0, 1].map(|k| a[k][i] * b[k][j]);
                let expected = 4.0 * second * second * formula(r) + 0.5 * first * second;
                assert!((found[(i, column)] - expected).abs() < 1e-14, "{shape:?} {pairs:?} at {i}, {j}");
            }
        }
    }
}

#[test]
fn factors_of_any_number_of_panels_invert_a_markov_covariance() {
    // The covariance ρ^|i − j| has a tridiagonal inverse, and the determinant (1 − ρ²)ⁿ⁻¹.
    let rho = 0.97f64;
    for size in [2, 96, 97, 301, 831] {
        let covariance = |i: usize, j: usize| if i < j { f64::NAN } else { rho.powi((i - j) as i32) };
        let factor = Cholesky::new(Mat::from_fn(size, size, covariance)).unwrap();
        let (inverse, diagonal, rest) = (factor.inverse(), factor.inverse_diagonal(), 1.0 - rho * rho);
        assert!((factor.log_determinant() - (size - 1) as f64 * rest.ln()).abs() < 1e-9);
        for (i, j) in (0..size).flat_map(|i| (0..=i).map(move |j| (i, j))) {
            let expected = match i - j {
                0 => 1.0 + rho * rho * f64::from(i > 0 && i + 1 < size),
                1 => -rho,
                _ => 0.0,
            };
            assert!((rest * inverse[(i, j)] - expected).abs() < 1e-10, "{size}: {i}, {j}");
            assert!((diagonal[i] - inverse[(i, i)]).abs() < 1e-10);
        }
    }
}

#[test]
fn leaving_out_a_value_matches_conditioning_on_the_rest() {
    let (x, y) = (scattered(6, 0), scattered(6, 1));
    let covariance = |i: usize, j: usize| (-(x[i] - x[j]).abs()).exp();
    let whole = Gaussian::new(Mat::from_fn(6, 6, covariance), &y).unwrap();
    let rest = Gaussian::new(Mat::from_fn(5, 5, covariance), &y[..5]).unwrap();
    let cross: Vec<f64> = (0..5).map(|i| covariance(i, 5)).collect();
    let [miss, variance] = whole.left_out()[5];
    assert!((miss - y[5] + dot(&cross, &rest.weights)).abs() < 1e-12);
    assert!((variance - 1.0 + dot(&cross, &rest.factor.solve(&cross))).abs() < 1e-12);
    let conditional = -0.5 * (miss * miss / variance + (std::f64::consts::TAU * variance).ln());
    assert!((whole.log_density - rest.log_density - conditional).abs() < 1e-10);
}

#[test]
fn damped_steps_are_stationary_in_both_spaces_and_predict_refits() {
    for (rows, columns) in [(150, 70), (70, 150)] {
        let (entries, residuals, pull) = (scattered(rows * columns, 0), scattered(rows, 1), scattered(columns, 2));
        let solved = |rows: usize, pull: &[f64]| {
            let system = Linearised::new(Mat::from_fn(rows, columns, |i, j| entries[i * columns + j]));
            let damped = system.damp(0.3).unwrap();
            let step = system.step(&damped, &residuals[..rows], pull);
            let left: Vec<f64> = apply(system.jacobian(), &step).iter().zip(&residuals).map(|(a, b)| a + b).collect();
            (system, damped, step, left)
        };
        let (system, damped, step, left) = solved(rows, &pull);
        for (k, slope) in apply(system.jacobian().transpose(), &left).into_iter().enumerate() {
            assert!((slope + 0.3 * (step[k] + pull[k])).abs() < 1e-10);
        }
        let (fewer, damped_fewer, step_fewer, _) = solved(rows - 1, &pull);
        let last = &entries[(rows - 1) * columns..];
        let miss = residuals[rows - 1] + dot(last, &step_fewer);
        assert!((system.left_out(&damped, &left)[rows - 1] - miss).abs() < 1e-9);
        // One more row multiplies the determinant by its predictive variance over the noise's.
        let variance = fewer.variances(&damped_fewer, Mat::from_fn(1, columns, |_, j| last[j]).as_ref())[0];
        let gained = system.information(&damped) - fewer.information(&damped_fewer);
        assert!((gained - (1.0 + variance / 0.3).ln()).abs() < 1e-9);
    }
}

use super::*;

#[test]
fn arrangements_put_entries_where_numpy_does() {
    let of = |arrange: fn(&Array) -> Array| {
        values(|tape, _| arrange(&tape.vector([3.0, 1.0, 4.0, 1.5, 5.0, 9.0]).reshape(&[2, 3]))).unwrap()
    };
    assert_eq!(of(|u| u.pad(1, 0.0, u.take(1, [0]).reshape(&[2]))), [0.0, 3.0, 1.0, 4.0, 3.0, 0.0, 1.5, 5.0, 9.0, 1.5]);
    assert_eq!(of(|u| u.slice_along(1, -2..)), [1.0, 4.0, 5.0, 9.0]);
    assert_eq!(of(|u| u.sum_along(0)), [4.5, 6.0, 13.0]);
    assert_eq!(of(|u| u - u.sum_along(1).reshape(&[2, 1])), [-5.0, -7.0, -4.0, -14.0, -10.5, -6.5]);
    assert_eq!(of(|u| u.cumulative_sum()), [3.0, 4.0, 8.0, 9.5, 14.5, 23.5]);
    assert_eq!(of(|u| u.sort()), [1.0, 1.5, 3.0, 4.0, 5.0, 9.0]);
    assert_eq!(of(|u| u.interpolate(&[1.5, 3.5, 5.5], vec![0.0, 4.0, 0.0])), [3.0, 0.0, 3.0, 0.0, 1.0, 0.0]);
}

#[test]
fn a_solve_inverts_a_product_in_every_layout() {
    for (stride, diagonal) in [(1, 2.0), (7, 2.0), (1, 0.0), (5, 1e-14)] {
        let found = values(|tape, _| {
            let matrix = Matrix::diagonals(tape, 40, &[(0, &diagonal), (stride, &-1.1), (-stride, &0.9)]);
            matrix.solve(matrix.times(grid(tape, 40))) - grid(tape, 40)
        });
        assert_close(&found.unwrap(), &[0.0; 40], 1e-9);
    }
    for (side, diagonal, drift) in [(5, 4.0, 0.3), (30, 4.0, 0.0), (30, 4.0, 0.3), (30, 0.37, 0.0)] {
        let found = values(|tape, _| {
            let matrix = five_point(side, &tape.number(diagonal), &tape.number(drift));
            matrix.solve(matrix.times(grid(tape, side * side))) - grid(tape, side * side)
        });
        assert_close(&found.unwrap(), &vec![0.0; side * side], 1e-7);
    }
}

/// u″ + exp u = 0 with zero ends is −2 ln(cosh(θ(x − ½)/2) / cosh(θ/4)), where θ = √2 cosh(θ/4).
#[test]
fn bratus_problem_converges_at_second_order() {
    let theta = (0..60).fold(1.0_f64, |theta, _| 2f64.sqrt() * (theta / 4.0).cosh());
    let errors = [20, 40, 100_000].map(|cells| {
        let middle = values(|tape, _| {
            let u = (grid(tape, cells - 1) * 0.0)
                .root(|u| u.pad(0, 0.0, 0.0).diff(0).diff(0) * (cells * cells) as f64 + u.exp());
            u.at(cells / 2 - 1)
        });
        (middle.unwrap()[0] - 2.0 * (theta / 4.0).cosh().ln()).abs()
    });
    assert!(((errors[0] / errors[1]).log2() - 2.0).abs() < 0.01 && errors[2] < 1e-9, "{errors:?}");
}

#[test]
fn newton_is_damped_where_full_steps_diverge() {
    assert_close(
        &values(|tape, [a, ..]| tape.number(30.0).root(|u| (u - a).unary(Unary::Atan))).unwrap(),
        &X[..1],
        1e-12,
    );
    assert_close(&values(|tape, [a, ..]| tape.number(30.0).root(|u| u.ln() - a)).unwrap(), &[X[0].exp()], 1e-12);
}

#[test]
fn a_loop_stores_only_the_entries_that_are_used() {
    // All of its states would fill 4.8 GB.
    let decay = plan(|tape, [a, ..]| grid(tape, 30_000).march(20_000, |u, _| u * &a).take(0, [0, 20_000]).take(1, [5]));
    assert_eq!(decay.unwrap().rows(), 2);
    assert_close(
        &values(|_, [a, b, _]| a.march(3, |u, count| u * &b + count)).unwrap(),
        &[1.3, 0.91, 1.637, 3.1459],
        1e-14,
    );
}

#[test]
fn laws_are_visited_over_all_steps() {
    let plan = plan(|tape, _| tape.number(2.0).march(3, |u, _| u + 1e-30 * law(0, u) - 1.0)).unwrap();
    assert_eq!(plan.run(&X, false).unwrap().visited(), [(3, 0, [0.0, 2.0])]);
}

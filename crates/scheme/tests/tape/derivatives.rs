use super::*;

/// The Jacobian against differences, and both products against the Jacobian.
#[track_caller]
fn check(write: impl FnOnce(&Tape, [Array; 3]) -> Array) {
    let plan = plan(write).unwrap();
    let (rows, mut run) = (plan.rows(), plan.run(&X, false).unwrap());
    let jacobian = run.jacobian().unwrap();
    let column = |j: usize| {
        let [ahead, behind] = [1e-5, -1e-5].map(|step| {
            let moved: [f64; 6] = std::array::from_fn(|k| X[k] + step * f64::from(k == j));
            plan.run(&moved, false).unwrap().values()
        });
        ahead.iter().zip(behind).map(|(ahead, behind)| (ahead - behind) / 2e-5).collect::<Vec<_>>()
    };
    let columns: Vec<Vec<f64>> = (0..6).map(column).collect();
    assert!(jacobian.iter().any(|slope| slope.abs() > 1e-3));
    assert_close(&jacobian, &(0..rows * 6).map(|k| columns[k % 6][k / 6]).collect::<Vec<_>>(), 2e-7);
    let weights: Vec<f64> = (0..rows.max(6)).map(|k| (1.0 + 3.0 * k as f64).sin()).collect();
    let pulled: Vec<f64> = (0..6).map(|j| (0..rows).map(|row| weights[row] * jacobian[row * 6 + j]).sum()).collect();
    let pushed: Vec<f64> = jacobian.chunks(6).map(|row| band::lanes::dot(row, &weights)).collect();
    // The second round shows that a pass leaves nothing behind.
    for _ in 0..2 {
        assert_close(&run.pull_back(&weights[..rows]).unwrap(), &pulled, 1e-10);
        assert_close(&run.push_forward(&weights[..6]).unwrap(), &pushed, 1e-10);
    }
}

#[test]
fn of_formulas_at_ragged_lengths() {
    for size in [1, 7, 300, 777] {
        check(|tape, [a, b, c]| {
            let x = grid(tape, size);
            let shared = (&x * &a).sin() + law(0, &(&x * &b));
            x.less(0.3).select(shared.pow(&c), law(1, &shared) * law(0, &shared)) + shared.mean() * law(2, &c)
        });
    }
}

#[test]
fn of_long_unrolled_formulas() {
    check(|tape, [a, b, c]| (0..150).fold(grid(tape, 5), |u, _| &u + 0.01 * (&a - &b * &u * u.sin() + &c)));
}

#[test]
fn of_arrangements() {
    check(|tape, [a, b, c]| {
        let u = (grid(tape, 24) * 9.0 * &a).sin().reshape(&[4, 6]) * (grid(tape, 6) + &b);
        let parts = [
            u.pad(1, &c, 0.0).diff(1).sum_along(0),
            u.sort().slice(3..9),
            u.max() * u.min(),
            u.gather(&[3, 3, 20, 1]).scatter(&[0, 2, 2, 0], 3),
            u.cumulative_sum(),
            u.rows(&tape.vector([2.0, 0.0])),
            (grid(tape, 9) * &a).interpolate(&[0.2, 0.5, 0.6, 1.0], u.at(1).slice(..4)),
            tape.unknown(0, &[3]),
        ];
        tape.join(&parts.each_ref())
    });
}

#[test]
fn of_solves_in_every_layout() {
    // Seven systems interleaved; and a diagonal so weak that it needs pivots.
    for (stride, diagonal) in [(7, 2.0), (1, -0.7), (7, -0.7)] {
        check(|tape, [a, b, c]| {
            let diagonal = grid(tape, 28) * 0.01 + diagonal + b;
            Matrix::diagonals(tape, 28, &[(0, &diagonal), (stride, &-a), (-stride, &(c + 0.8))]).solve(grid(tape, 28))
        });
    }
    check(|tape, [a, b, c]| {
        let k = law(0, &grid(tape, 21));
        let matrix = Matrix::diagonals(
            tape,
            20,
            &[(0, &(k.slice(1..) + k.slice(..-1))), (1, &-k.slice(1..).slice(..-1)), (-1, &-&c)],
        );
        matrix.scale(&a).solve((grid(tape, 40) + b).reshape(&[2, 20]))
    });
    check(|tape, [a, b, c]| {
        let corners = Matrix::triplets([60, 60], &[0, 59], &[59, 0], &-c);
        second_difference(tape, 60).scale(a).plus(&corners).solve(grid(tape, 60) * b)
    });
    check(|tape, [a, b, _]| five_point(30, &(grid(tape, 900) * a + 4.0), &tape.number(0.0)).scale(-1.0).solve(b));
    check(|tape, [a, b, c]| five_point(30, &(grid(tape, 900) * a + 4.0), &c).solve(b));
    check(|tape, [a, b, c]| {
        let slope = Matrix::diagonals(tape, 9, &[(0, &a), (-1, &-1.0)]);
        let weighted = slope
            .transpose()
            .product(&Matrix::diagonals(tape, 9, &[(0, &law(0, &grid(tape, 9)))]))
            .product(&slope.scale(c));
        slope.times(weighted.solve(b))
    });
}

#[test]
fn of_roots() {
    check(|tape, [a, b, _]| {
        (grid(tape, 30) * 0.0).root(|u| {
            let (padded, h) = (u.pad(0, 0.0, &b), 1.0 / 31.0);
            law(1, u) * ((padded.slice(2..) - padded.slice(..-2)) / (2.0 * h)).pow(2.0)
                + law(0, u) * padded.diff(0).diff(0) / (h * h)
                + &a
        })
    });
    check(|tape, [a, b, c]| {
        let x = grid(tape, 40);
        let both = tape.roots(&[x.clone(), &x * 1e-9], |states| {
            let [u, v] = [&states[0], &states[1]];
            vec![second_difference(tape, 40).times(u) + u * &a - v * 1e9 * &c, (v * 1e9).exp() - u * 0.1 - &b - &x]
        });
        tape.join(&[&both[0], &(&both[1] * 1e9)])
    });
    check(|tape, [a, b, c]| {
        grid(tape, 20).root(|u| u * &a + u.mean().pow(3.0) - grid(tape, 20).root(|v| v.exp() + v * &c - u * 0.2 - &b))
    });
}

#[test]
fn of_a_loop_too_long_to_save_every_state() {
    let plan = plan(|tape, [a, b, _]| {
        (grid(tape, 4000) * a).march(2111, |u, _| u - 1e-3 * &b * u * u).take(1, [5, 3999]).sum()
    })
    .unwrap();
    let mut run = plan.run(&X, true).unwrap();
    assert_close(&run.pull_back(&[1.0]).unwrap()[1..2], &run.push_forward(&[0.0, 1.0]).unwrap(), 1e-11);
}

#[test]
fn of_loops() {
    for steps in [1, 5, 53] {
        check(|tape, [a, b, c]| {
            let forcing = grid(tape, steps) * &c;
            let histories = tape.march(&[grid(tape, 9) * &a, b.clone()], steps, |states, count| {
                let flux = law(0, &states[0]).pad(0, &states[1], forcing.rows(count));
                vec![&states[0] + 0.02 * flux.diff(0).diff(0), &states[1] - 0.01 * states[0].mean()]
            });
            tape.join(&[&histories[0].take(1, [2, 7]), &histories[0].at(steps), &histories[1]])
        });
    }
}

#[test]
fn of_implicit_steps_and_of_shooting() {
    check(|tape, [a, b, c]| {
        let matrix = second_difference(tape, 12).scale(a).plus(&Matrix::diagonals(tape, 12, &[(0, &1.0)]));
        let step =
            |old: &Array, count: &Array| matrix.solve(old.root(|u| u - old + 0.1 * &c * law(0, u) - 0.01 * count));
        (grid(tape, 12) * b).march(30, step)
    });
    check(|tape, [a, b, _]| tape.number(0.1).root(|first| first.march(8, |u, _| u + 0.1 * &a * u.sin()).at(8) - &b));
    check(|tape, [a, b, _]| {
        (grid(tape, 6) * a)
            .map(&[], |k| second_difference(tape, 5).plus(&Matrix::diagonals(tape, 5, &[(0, k)])).solve(&b).at(2))
    });
    check(|_, [a, b, _]| a.march(3, |u, _| u.march(4, |v, _| v * &b + u.sin()).at(4)));
}

#[test]
fn of_custom_operations_however_they_are_given() {
    for (is_elementwise, pushes) in [(true, false), (false, true), (false, false)] {
        check(|tape, [a, b, _]| {
            let (wave, x) = (Arc::new(Wave { is_elementwise, pushes, slip: 1.0 }), grid(tape, 6));
            x.root(|u| u * 3.0 + tape.custom(wave, &[&(&x * a), u], &[6]) - b)
        });
    }
}

#[test]
fn a_wrong_derivative_is_named() {
    let inputs: [&[f64]; 2] = [&[1.0, 2.0, 3e-3], &[0.3, 0.0, -2.0]];
    let check = |slip| {
        backsolve_scheme::check_operation(&Wave { is_elementwise: false, pushes: true, slip }, &inputs, 3).unwrap()
    };
    assert!(check(1.0).passes());
    assert!(!check(1.001).passes());
    assert_eq!(check(1.001).worst, "the gradient in input 1");
}

use super::*;

#[track_caller]
fn assert_names(operation: &str, trouble: &str, write: impl FnOnce(&Tape, [Array; 3]) -> Array) {
    let message = values(write).unwrap_err().message;
    assert!(message.starts_with(&format!("`{operation}` at {}:", file!())) && message.contains(trouble), "{message}");
}

#[test]
fn wrong_shapes() {
    assert_names("add", "[3] and [4]", |tape, _| (grid(tape, 3) + grid(tape, 4)).slice(1..).diff(0).sum());
    assert_names("slice", "no index 3", |tape, _| grid(tape, 3).at(3));
    assert_names("diagonals", "but 2 entries fit", |tape, _| {
        Matrix::diagonals(tape, 3, &[(1, &grid(tape, 3))]).solve(1.0)
    });
    assert_names("triplets", "(0, 2) lies outside", |_, [a, ..]| Matrix::triplets([2, 2], &[0], &[2], &a).solve(1.0));
    assert_names("solve", "right side [4]", |tape, _| second_difference(tape, 3).solve(grid(tape, 4)));
    assert_names("root", "[3] but returns [2]", |tape, _| grid(tape, 3).root(|u| u.diff(0)));
    assert_names("march", "[3] but returns []", |tape, _| grid(tape, 3).march(2, |u, _| u.sum()));
    assert_names("multiply", "more than", |tape, _| grid(tape, 30_000) * grid(tape, 30_000).reshape(&[30_000, 1]));
    assert_names("index", "no index 2", |tape, [a, ..]| a.march(3, |u, count| u + grid(tape, 2).rows(count)));
}

#[test]
fn arrays_out_of_their_place() {
    assert_names("add", "another scheme", |_, [a, ..]| a + Tape::default().number(1.0));
    assert_names("root", "does not depend", |_, [a, b, _]| a.root(|_| b));
    assert_names("add", "used outside", |_, [a, ..]| {
        let mut inner = a.clone();
        a.march(2, |u, _| std::mem::replace(&mut inner, u.sin()));
        a.march(2, |u, _| u + inner)
    });
}

#[test]
fn singular_matrices() {
    assert_names("solve", "singular", |_, [a, ..]| Matrix::triplets([2, 2], &[0], &[0], &a).solve(1.0));
    // Fluxes alone on the boundary: the last pivot is rounding, not zero.
    for side in [1, 30] {
        assert_names("solve", "singular", |tape, [a, ..]| {
            let links =
                (0..900).flat_map(|k| [[k, k + 1], [k, k + side]]).filter(|link| link[1] < 900).collect::<Vec<_>>();
            let rows: Vec<usize> = (0..2 * links.len()).map(|k| k / 2).collect();
            let signs = tape.vector([1.0, -1.0].repeat(links.len()));
            let slope = Matrix::triplets([links.len(), 900], &rows, &links.concat(), &signs);
            let conductance = Matrix::diagonals(tape, links.len(), &[(0, &(grid(tape, links.len()) + a))]);
            slope.transpose().product(&conductance).product(&slope).solve(1.0)
        });
    }
}

#[test]
fn computations_that_fail() {
    assert_names("root", "Newton's method", |tape, [a, ..]| tape.number(0.7).root(|u| u * u + a));
    assert_names("root", "NaN or infinite at the guess", |tape, [a, ..]| tape.number(-1.0).root(|u| u.ln() + a));
    assert_names("root", "in step 3 of 5", |_, [a, ..]| a.march(5, |old, count| old.root(|u| u * u - 1.5 + count)));
    assert_names("march", "after step", |_, [a, ..]| a.march(50, |u, _| u * u));
    assert_names("formula", "entry 0 is NaN", |tape, [a, ..]| (grid(tape, 4) - a).sqrt().sum());
    let wave = Arc::new(Wave { is_elementwise: true, pushes: false, slip: 1.0 });
    assert_names("wave", "too large", |tape, [a, b, _]| tape.custom(wave, &[&(a * 1e7), &b], &[]));
}

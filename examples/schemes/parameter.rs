//! An unknown number: X in −X u″ = 2, from u(0.5) = 0.25.

use backsolve::scheme::{Matrix, Observed, Scheme, Unknown};
use backsolve::{Error, Solution};

/// Records the scheme, and fits it.
pub fn solve() -> Result<Solution, Error> {
    let n = 100;
    let mut scheme = Scheme::new("Poisson's equation with an unknown number");
    let x = scheme.number("X", Unknown::guess(10.0))?;
    let stencil = Matrix::diagonals(scheme.tape(), n - 1, &[(-1, &-1.0), (0, &2.0), (1, &-1.0)]);
    let u = stencil.scale(x * (n * n) as f64).solve(2.0);
    scheme.observe("u", &u.at(49), Observed::values([0.25]))?;
    scheme.solve()
}

fn main() -> Result<(), Error> {
    solve().map(|solution| print!("{}", solution.summary()))
}

//! An unknown distribution: that of X in −X u″ = 2, from samples of u(0.5) with two modes.

use backsolve::scheme::{Matrix, Observed, Scheme, Unknown};
use backsolve::{Error, Solution};
use rand::{Rng, SeedableRng};

/// Records the scheme, and fits it.
pub fn solve() -> Result<Solution, Error> {
    let (n, mut random) = (100, rand_chacha::ChaCha8Rng::seed_from_u64(0));
    let mut draw =
        |_| 0.1 * random.sample::<f64, _>(rand_distr::StandardNormal) + if random.random() { 0.25 } else { 0.55 };
    let samples: Vec<f64> = (0..10_000).map(&mut draw).collect();
    let mut scheme = Scheme::new("Poisson's equation with a random coefficient");
    let x = scheme.number("X", Unknown::guess(1.0).positive().random())?;
    let stencil = Matrix::diagonals(scheme.tape(), n - 1, &[(-1, &-1.0), (0, &2.0), (1, &-1.0)]);
    let u = stencil.scale(x * (n * n) as f64).solve(2.0);
    scheme.observe("u", &u.at(49), Observed::values(samples))?;
    scheme.solve()
}

fn main() -> Result<(), Error> {
    solve().map(|solution| print!("{}", solution.summary()))
}

//! An unknown field: X(x) in −(X u′)′ = f, from u = x(1 − x). The answer is 1/(1 + x²).

use backsolve::scheme::{Matrix, Observed, Scheme, Unknown};
use backsolve::{Error, Solution};

/// Records the scheme, and fits it.
pub fn solve() -> Result<Solution, Error> {
    let (n, h) = (100, 0.01);
    let at_nodes = |formula: fn(f64) -> f64| (1..n).map(|k| formula(k as f64 * h)).collect::<Vec<_>>();
    let mut scheme = Scheme::new("Poisson's equation with an unknown field");
    let field = scheme.function("X", &["x"], Unknown::guess(1.0).positive().with("form", "network"))?;
    let middles = scheme.tape().vector((0..n).map(|k| (k as f64 + 0.5) * h).collect::<Vec<_>>());
    let faces = field.of(&middles) / (h * h);
    let (diagonal, beside) = (faces.slice(1..) + faces.slice(..-1), -faces.slice(1..).slice(..-1));
    let matrix = Matrix::diagonals(scheme.tape(), n - 1, &[(-1, &beside), (0, &diagonal), (1, &beside)]);
    let u = matrix.solve(at_nodes(|x| 2.0 * (1.0 + x - x * x) / (1.0 + x * x).powi(2)));
    scheme.observe("u", &u, Observed::values(at_nodes(|x| x * (1.0 - x))).at("x", at_nodes(|x| x)))?;
    scheme.solve()
}

fn main() -> Result<(), Error> {
    solve().map(|solution| print!("{}", solution.summary()))
}

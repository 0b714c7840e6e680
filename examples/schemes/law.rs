//! An unknown law: X(u) in (X u′)′ = f, from u = x(1 − x). The answer is 1 + 1/(1 + 100 u²).

use backsolve::scheme::{Observed, Scheme, Unknown};
use backsolve::{Error, Solution};

fn source(x: f64) -> f64 {
    let w = 1.0 + 100.0 * (x * (1.0 - x)).powi(2);
    -2.0 - 2.0 / w - 200.0 * x * (1.0 - x) * ((1.0 - 2.0 * x) / w).powi(2)
}

/// Records the scheme, and fits it.
pub fn solve() -> Result<Solution, Error> {
    let (n, h) = (100, 0.01);
    let at_nodes = |formula: fn(f64) -> f64| (1..n).map(|k| formula(k as f64 * h)).collect::<Vec<_>>();
    let mut scheme = Scheme::new("Poisson's equation with an unknown law");
    let law = scheme.function("X", &["u"], Unknown::guess(1.0).positive().with("form", "network"))?;
    let u = scheme.tape().vector(vec![0.0; n - 1]).root(|u| {
        let whole = u.pad(0, 0.0, 0.0);
        let (slope, bend) = ((whole.slice(2..) - whole.slice(..-2)) / (2.0 * h), whole.diff(0).diff(0) / (h * h));
        // Calling the law at the ends too makes it span u = 0.
        law.derivative(0).of(u) * slope.pow(2.0) + law.of(&whole).slice(1..).slice(..-1) * bend - at_nodes(source)
    });
    scheme.observe("state", &u, Observed::values(at_nodes(|x| x * (1.0 - x))).at("x", at_nodes(|x| x)))?;
    scheme.solve()
}

fn main() -> Result<(), Error> {
    solve().map(|solution| print!("{}", solution.summary()))
}

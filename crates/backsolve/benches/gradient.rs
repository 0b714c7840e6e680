//! The cost of a gradient by the adjoint, in forward solves, as the number of coefficients grows.

use backsolve::{Column, Problem, Source, Table};
use std::time::Instant;

const MODELS: [(&str, &str, &str); 4] = [
    ("steady field", "x", "-dx(k*dx(u)) = 1"),
    ("steady law", "u", "-dx(k*dx(u)) = 1"),
    ("transient field", "x", "dt(u) = dx(k*dx(u)) + 1\nu = 0 at t = 0"),
    ("transient law", "u", "dt(u) = dx(k*dx(u)) + 1\nu = 0 at t = 0"),
];

/// The least of many times, in microseconds.
fn time(mut work: impl FnMut()) -> f64 {
    let once = |_| {
        let start = Instant::now();
        work();
        start.elapsed().as_secs_f64() * 1e6
    };
    (0..60).map(once).fold(f64::INFINITY, f64::min)
}

fn main() -> Result<(), backsolve::Error> {
    println!("model, coefficients, value (µs), value and gradient (µs), ratio");
    for (name, of, equation) in MODELS {
        for size in [10, 100, 400] {
            let time_range = if equation.contains("dt") { "domain.t = [0, 1]" } else { "" };
            let text = format!(
                "states = ['u']\nequations = '''\n{equation}\nu = 0 on boundary\n'''\ndomain.x = [0, 1]\n{time_range}\n\
                 unknown.k = {{ of = ['{of}'], guess = 1, range = [0, inf], size = {size} }}\ndata = [{{ file = 'd' }}]"
            );
            let x: Vec<f64> = (1..50).map(|k| f64::from(k) / 50.0).collect();
            let columns = [("u", x.iter().map(|x| 0.6 * x * (1.0 - x)).collect()), ("t", x.clone()), ("x", x)];
            let table =
                Table::from_columns("d", columns.map(|(name, values)| (name.into(), Column::Numbers(values))).into())?;
            let problem = Problem::new(Source::text(&text).with_table("d", table))?;
            let (misfit, x) = (problem.misfit(1e-5)?, vec![0.05; size]);
            let value = time(|| assert!(misfit.value(&x).is_some()));
            let both = time(|| assert!(misfit.value_and_gradient(&x).is_some()));
            println!("{name}, {size}, {value:.0}, {both:.0}, {:.2}", both / value);
        }
    }
    Ok(())
}

//! The time of one loss and gradient for Burgers' equation with a 2-20-20-20-20-1 network, on one thread.
//! Each point has a reading and a residual. Run with `cargo bench -p backsolve-pinn`.

use approx::Real;
use backsolve_pinn::{Ansatz, Coordinate, Loss, Points, System, Term};
use formula::{Axis, Symbol};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use std::hint::black_box;
use std::time::Instant;

const X: Axis = Axis::Space(0);
const READING: Symbol = Symbol::Input(0);

/// The least time of many calls, which is the one that other processes disturbed least.
fn milliseconds<T: Real>(ansatz: &Ansatz, loss: &Loss, weights: &[f64]) -> f64 {
    let (weights, mut workspace) = (weights.iter().map(|&weight| T::of(weight)).collect::<Vec<T>>(), loss.workspace());
    let time = |_| {
        let started = Instant::now();
        black_box(loss.value_and_gradient(ansatz, (&weights, &[0.5, 0.0025]), &mut workspace));
        1e3 * started.elapsed().as_secs_f64()
    };
    (0..100).map(time).fold(f64::INFINITY, f64::min)
}

fn run() {
    let coordinate = |axis, range| Coordinate { axis, range, periodic: false, centre: false };
    let coordinates = vec![coordinate(X, [-1.0, 1.0]), coordinate(Axis::Time, [0.0, 1.0])];
    let mut system = System { coordinates, states: vec![Symbol::Field(0)], ..System::default() };
    let graph = &mut system.graph;
    let [u, c, nu, reading] =
        [Symbol::Field(0), Symbol::Parameter(0), Symbol::Parameter(1), READING].map(|own| graph.symbol(own));
    let (rate, slope) = (graph.derivative(Axis::Time, u), graph.derivative(X, u));
    let (curvature, speed) = (graph.derivative(X, slope), graph.multiply(c, u));
    let (drift, spreading) = (graph.multiply(speed, slope), graph.multiply(nu, curvature));
    let change = graph.add(rate, drift);
    let formulas = [graph.subtract(u, reading), graph.subtract(change, spreading)];
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let (mut ansatz, weights) = Ansatz::plain(system, &[20; 4], &mut random);
    for rows in [2_000, 10_000] {
        let symbols = [Symbol::Coordinate(X), Symbol::Coordinate(Axis::Time), READING];
        let columns = symbols.map(|symbol| (symbol, (0..rows).map(|_| random.random()).collect())).into();
        let loss = Loss { terms: vec![Term::new(&mut ansatz, &formulas, &Points { rows, columns }, 0)] };
        let [double, single] = [milliseconds::<f64>, milliseconds::<f32>].map(|time| time(&ansatz, &loss, &weights));
        for (bits, ms) in [(64, double), (32, single)] {
            println!(r#"{{"points": {rows}, "type": "float{bits}", "ms": {ms:.3}}}"#);
        }
    }
}

fn main() -> Result<(), rayon::ThreadPoolBuildError> {
    rayon::ThreadPoolBuilder::new().num_threads(1).build().map(|pool| pool.install(run))
}

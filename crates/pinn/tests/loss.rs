//! The loss and its gradient against finite differences.

use backsolve_pinn::{Ansatz, Coordinate, Loss, Points, System, Term};
use formula::{Axis, Id, Symbol, Unary};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

const X: Axis = Axis::Space(0);
const NUMBERS: [f64; 2] = [0.7, -1.3];

/// Two fields and a lumped state, on a box in awkward units that wraps round in x.
fn ansatz() -> (Ansatz, Vec<f64>) {
    let coordinate = |axis, range, periodic| Coordinate { axis, range, periodic, centre: false };
    let coordinates = vec![coordinate(X, [-3.0, 9.0], true), coordinate(Axis::Time, [0.0, 0.5], false)];
    let system = System {
        coordinates,
        states: vec![Symbol::Field(0), Symbol::Field(1), Symbol::Lumped(0)],
        ..System::default()
    };
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let (ansatz, weights) = Ansatz::plain(system, &[5, 4], &mut random);
    (ansatz, weights.iter().map(|_| random.random_range(-1.0..1.0)).collect())
}

fn derivative(ansatz: &mut Ansatz, state: Symbol, axes: &[Axis]) -> Id {
    let graph = &mut ansatz.system.graph;
    let state = graph.symbol(state);
    axes.iter().fold(state, |id, &axis| graph.derivative(axis, id))
}

fn points(x: Vec<f64>, t: Vec<f64>) -> Points {
    Points { rows: x.len(), columns: vec![(Symbol::Coordinate(X), x), (Symbol::Coordinate(Axis::Time), t)] }
}

#[test]
fn the_gradient_is_the_slope_of_the_loss() {
    let (mut ansatz, weights) = ansatz();
    let mixed = derivative(&mut ansatz, Symbol::Field(0), &[X, X, X, Axis::Time]);
    let curvature = derivative(&mut ansatz, Symbol::Field(1), &[X, X]);
    let rate = derivative(&mut ansatz, Symbol::Lumped(0), &[Axis::Time]);
    let graph = &mut ansatz.system.graph;
    let [a, b] = [0, 1].map(|index| graph.symbol(Symbol::Parameter(index)));
    let (first, second) = (graph.multiply(a, mixed), graph.multiply(b, curvature));
    let wave = graph.unary(Unary::Sin, second);
    let formulas = [graph.add(first, rate), graph.multiply(wave, rate)];
    // 70 points leave the last batch part empty.
    let at = points(
        (0..70).map(|k| -3.0 + 0.17 * k as f64).collect(),
        (0..70).map(|k| (0.31 * k as f64).fract() / 2.0).collect(),
    );
    let loss =
        Loss { terms: vec![Term::new(&mut ansatz, &formulas, &at, 0), Term::new(&mut ansatz, &[second], &at, 0)] };
    let evaluate = |all: &[f64]| loss.value_and_gradient(&ansatz, all.split_at(weights.len()), &mut loss.workspace());
    let all = [&weights[..], &NUMBERS].concat();
    let gradient = evaluate(&all).1;
    let largest = gradient.iter().fold(0.0, |largest: f64, slope| largest.max(slope.abs()));
    let single: Vec<f32> = weights.iter().map(|&weight| weight as f32).collect();
    let rough = loss.value_and_gradient(&ansatz, (&single, &NUMBERS), &mut loss.workspace()).1;
    for k in 0..all.len() {
        let [above, below] = [1e-5, -1e-5].map(|step| {
            let mut moved = all.clone();
            moved[k] += step;
            evaluate(&moved).0
        });
        assert!(((above - below) / 2e-5 - gradient[k]).abs() < 1e-7 * largest, "entry {k}");
        assert!((rough[k] - gradient[k]).abs() < 1e-4 * largest, "entry {k} in single precision");
    }
}

#[test]
fn derivatives_are_in_the_units_of_the_coordinates() {
    let (mut ansatz, weights) = ansatz();
    // The loss of (f + 100) at one point gives f with its sign.
    let mut value = |axes: &[Axis], x: f64, t: f64| {
        let (state, lift) = (derivative(&mut ansatz, Symbol::Field(1), axes), ansatz.system.graph.constant(100.0));
        let lifted = ansatz.system.graph.add(state, lift);
        let loss = Loss { terms: vec![Term::new(&mut ansatz, &[lifted], &points(vec![x], vec![t]), 0)] };
        loss.value_and_gradient(&ansatz, (&weights, &NUMBERS), &mut loss.workspace()).0.sqrt() - 100.0
    };
    let along_x = (value(&[X], 1.0001, 0.2) - value(&[X], 0.9999, 0.2)) / 2e-4;
    let along_t = (value(&[], 1.0, 0.2001) - value(&[], 1.0, 0.1999)) / 2e-4;
    assert!((value(&[X, X], 1.0, 0.2) / along_x - 1.0).abs() < 1e-5);
    assert!((value(&[Axis::Time], 1.0, 0.2) / along_t - 1.0).abs() < 1e-5);
    assert!((value(&[], -3.0, 0.2) - value(&[], 9.0, 0.2)).abs() < 1e-12);
}

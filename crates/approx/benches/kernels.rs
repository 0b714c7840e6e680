//! The time of a network's values and gradient on one thread: `cargo bench -p backsolve-approx`.

use std::hint::black_box;
use std::time::Instant;

use backsolve_approx::Real;
use backsolve_approx::network::{Activation, Block, Jet, Network, Sink, Tape, block_points};

const POINTS: usize = 9600;

fn measure<T: Real>(network: &Network, jet: &Jet) {
    let parameters: Vec<T> = (0..network.size()).map(|i| T::of(0.2 * (i as f64).sin())).collect();
    let rows: Vec<usize> = (0..POINTS).collect();
    let columns = vec![rows.iter().map(|&row| (row as f64).sin()).collect(); network.widths[0]];
    let (mut input, mut adjoint, mut tape) = (Block::default(), Block::default(), Tape::default());
    let mut gradient = vec![T::of(0.0); parameters.len()];
    let pass = |_| {
        let started = Instant::now();
        for rows in rows.chunks(block_points::<T>(jet.channels())) {
            jet.seed(&mut input, &columns, rows);
            network.forward(&parameters, jet, &input, &mut tape);
            adjoint.reset_like(tape.output());
            adjoint.add_neurons(0, T::of(1.0), tape.output(), 0, 1);
            let sink = &mut Sink::Gradient(black_box(&mut gradient));
            network.backward(&parameters, jet, &input, &mut tape, &adjoint, (sink, 0), false);
        }
        started.elapsed().as_secs_f64()
    };
    let seconds = (0..40).map(pass).fold(f64::INFINITY, f64::min);
    // Three products for each layer, but two for the first, whose input needs no adjoint.
    let products: usize = network.layers().map(|l| l.inputs * l.outputs * if l.start == 0 { 2 } else { 3 }).sum();
    let (flops, channels) = (2 * products * jet.channels() * POINTS, jet.channels());
    let widths = network.widths.iter().map(usize::to_string).collect::<Vec<_>>().join("-");
    let (name, bits) = (format!("{widths} with {} derivatives", channels - 1), 8 * size_of::<T>());
    println!(r#"{{"network": "{name}", "type": "float{bits}", "ms": {:.3}, "flops": {flops}}}"#, 1e3 * seconds);
}

fn main() {
    let second_order = Jet::new(&[vec![0, 0], vec![1]]).expect("below the highest order");
    for (network, jet) in [
        (Network::new(20, &[96, 48], 1, Activation::Silu), Jet::values()),
        (Network::new(20, &[128; 4], 1, Activation::Tanh), Jet::values()),
        (Network::new(2, &[20; 4], 1, Activation::Tanh), second_order),
    ] {
        measure::<f32>(&network, &jet);
        measure::<f64>(&network, &jet);
    }
}

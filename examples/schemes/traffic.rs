//! An unknown flux law, by finite volumes: how the speed on a ring road falls with the density of traffic.
//!
//! The flux is density times speed. Five detectors count the density, with noise. The answer is 1 − ρ².

use backsolve::scheme::{Array, Observed, Scheme, Tape, Unknown};
use backsolve::{Error, Solution};
use rand::{Rng, SeedableRng};

const CELLS: usize = 100;
const STEPS: usize = 400;

fn detectors(tape: &Tape, speed: impl Fn(&Array) -> Array) -> Array {
    let x = tape.vector((0..CELLS).map(|k| (k as f64 + 0.5) / CELLS as f64).collect::<Vec<_>>());
    let shifted = |array: &Array, by: usize| array.take(0, (0..CELLS).map(|k| (k + by) % CELLS));
    let densities = (0.1 + 0.8 * (-40.0 * (x - 0.4).pow(2.0)).exp()).march(STEPS, |rho, _| {
        let flux = rho * speed(rho);
        // Lax and Friedrichs's flux, for waves no faster than 2.
        let faces = (&flux + shifted(&flux, 1)) / 2.0 - (shifted(rho, 1) - rho);
        rho - CELLS as f64 / STEPS as f64 * (&faces - shifted(&faces, CELLS - 1))
    });
    densities.take(0, (10..=STEPS).step_by(10)).take(1, (0..CELLS).step_by(20))
}

/// Records the scheme, and fits it.
pub fn solve() -> Result<Solution, Error> {
    let (mut scheme, mut random) = (Scheme::new("Traffic on a ring road"), rand_chacha::ChaCha8Rng::seed_from_u64(0));
    let mut counts = scheme.simulate(&detectors(scheme.tape(), |rho| 1.0 - rho * rho))?;
    counts.iter_mut().for_each(|count| *count += 0.005 * random.sample::<f64, _>(rand_distr::StandardNormal));
    let speed = scheme.function("V", &["rho"], Unknown::guess(0.5))?;
    let [times, places]: [Vec<f64>; 2] = [
        (0..counts.len()).map(|k| (k / 5 + 1) as f64 / 40.0).collect(),
        (0..counts.len()).map(|k| (k % 5) as f64 / 5.0 + 0.005).collect(),
    ];
    let model = detectors(scheme.tape(), |rho| speed.of(rho));
    scheme.observe("density", &model, Observed::values(counts).at("t", times).at("x", places))?;
    scheme.solve()
}

fn main() -> Result<(), Error> {
    solve().map(|solution| print!("{}", solution.summary()))
}

//! Times entropic transport between n points of N(0, I) and n of N(0.5, I), at a twentieth of the mean cost.
//!
//! It prints a line of JSON for each size. The time is the least of several runs, and includes allocating and filling
//! the kernel, and the plan's cost and images. The marginals, which sum to 1, end within 1e-6 in Euclidean norm.

use backsolve_estimate::distance::Transport;
use backsolve_estimate::empirical::normal;
use rand::SeedableRng;
use std::time::Instant;

fn main() {
    for (count, dimension) in [64, 1024, 4096].into_iter().flat_map(|count| [(count, 1), (count, 10)]) {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(0);
        let [from, to]: [Vec<f64>; 2] =
            [0.0, 0.5].map(|shift| (0..count * dimension).map(|_| shift + normal(&mut random)).collect());
        let (regularisation, tolerance) = (0.05 * 2.25 * dimension as f64, 1e-6 * (count as f64).sqrt());
        let run = |_| {
            let start = Instant::now();
            let plan = Transport::new(dimension, regularisation, tolerance).between(&from, &to);
            assert!(plan.error < tolerance);
            (start.elapsed(), plan.sweeps)
        };
        let (time, sweeps) = (0..(20_000 / count)).map(run).min().unwrap_or_default();
        println!(r#"{{"n": {count}, "dim": {dimension}, "ms": {:.4}, "sweeps": {sweeps}}}"#, 1e3 * time.as_secs_f64());
    }
}

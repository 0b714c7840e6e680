//! 95% intervals cover the truth in 92% to 98% of 1,000 seeded noisy repeats.

use super::{errors, even, noisy, problem};
use crate::Problem;
use rayon::prelude::*;

/// In how many repeats each interval holds its truth.
fn coverage(truths: &[(&str, f64)], repeat: impl Fn(u64) -> Problem + Sync) -> Vec<usize> {
    let covers = |seed: u64| {
        let solution = repeat(seed).solve().unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        let inside = |&(name, truth): &(&str, f64)| {
            let [low, high] = solution.summary().unknown(name).and_then(|estimate| estimate.interval).unwrap();
            low.is_none_or(|low| low <= truth) && high.is_none_or(|high| truth <= high)
        };
        truths.iter().map(inside).collect::<Vec<bool>>()
    };
    let outcomes: Vec<Vec<bool>> = (0..1000).into_par_iter().map(covers).collect();
    (0..truths.len()).map(|index| outcomes.iter().filter(|outcome| outcome[index]).count()).collect()
}

fn assert_covers(truths: &[(&str, f64)], repeat: impl Fn(u64) -> Problem + Sync) {
    let covered = coverage(truths, repeat);
    println!("{truths:?}: {covered:?} of 1000");
    assert!(
        covered.iter().all(|count| (920..=980).contains(count)),
        "{truths:?} are covered {covered:?} times in 1000"
    );
}

const DECAY: &str = "inputs = ['t'];define.y = 'a*exp(-k*t)';unknown.a = 1;unknown.k = { guess = 1, range = [0, inf] };options.starts = 1";

fn decay(t: f64) -> f64 {
    2.0 * (-0.7 * t).exp()
}

#[test]
fn few_readings_of_unstated_error() {
    let t = even(0.2, 3.0, 6);
    assert_covers(&[("a", 2.0), ("k", 0.7)], |seed| {
        problem("", "", DECAY, &[("y", noisy(&t, decay, 0.08, seed)), ("t", t.clone())])
    });
}

#[test]
fn correlated_errors() {
    let t = even(0.0, 4.0, 120);
    assert_covers(&[("a", 2.0), ("k", 0.7)], |seed| {
        let y = t.iter().zip(errors(seed, 0.8)).map(|(&t, error)| decay(t) + 0.02 * error).collect();
        problem("", "", DECAY, &[("y", y), ("t", t.clone())])
    });
}

#[test]
fn proportional_errors_that_were_not_declared() {
    let t = even(0.0, 5.0, 30);
    let covered = coverage(&[("a", 2.0), ("k", 0.7)], |seed| {
        let y = t.iter().zip(errors(seed, 0.0)).map(|(&t, error)| decay(t) * (1.0 + 0.05 * error)).collect();
        problem("", "", DECAY, &[("y", y), ("t", t.clone())])
    });
    // Error bars never shrink below the textbook's, so along the quiet tail they are wider than need be.
    assert!(covered.iter().all(|&count| count >= 920), "{covered:?}");
}

#[test]
fn a_lopsided_likelihood() {
    let t = even(1.0, 6.0, 6);
    let rest = "domain.t = [0, 6];unknown.L = { guess = 5, range = [0, inf] };unknown.k = { guess = 1, range = [0, inf] };\
                options.starts = 1;data = [{ file = 'd', sigma = 0.6 }]";
    assert_covers(&[("L", 10.0), ("k", 0.3)], |seed| {
        let y = noisy(&t, |t| 10.0 * (1.0 - (-0.3 * t).exp()), 0.6, seed);
        problem("y", "dt(y) = k*(L - y);y = 0 at t = 0", rest, &[("y", y), ("t", t.clone())])
    });
}

#[test]
fn a_field_with_two_quantities_of_different_error() {
    let t = even(0.1, 2.0, 20);
    let rest = "domain.x = [0, 1];domain.t = [0, 2];define.m = 'mean(u)';unknown.D = { guess = 1, range = [0, inf] };unknown.a = 1;\
                options.starts = 1;data = [{ file = 'd', at = { x = 0.5 } }]";
    let peak = |t: f64| 3.0 * (-0.1 * std::f64::consts::PI.powi(2) * t).exp();
    assert_covers(&[("D", 0.1), ("a", 3.0)], |seed| {
        let mean = noisy(&t, |t| peak(t) * std::f64::consts::FRAC_2_PI, 0.02, seed + 5000);
        let columns = [("u", noisy(&t, peak, 0.06, seed)), ("m", mean), ("t", t.clone())];
        problem("u", "dt(u) = D*dxx(u);u = 0 on boundary;u = a*sin(pi*x) at t = 0", rest, &columns)
    });
}

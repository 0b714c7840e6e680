//! `sample`, and posteriors by MCMC, against closed forms.

use crate::{Folder, assert_close, figure, table};

const MCMC: [&str; 2] = ["--set", "options.uncertainty=mcmc"];

pub fn mean_and_sd(values: &[f64]) -> [f64; 2] {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    [mean, (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / values.len() as f64).sqrt()]
}

fn level(unknown: &str, formula: &str, sigma: &str, readings: &str) -> Folder {
    let problem = format!("define.y = \"{formula}\"\nunknown.a = {unknown}\n[[data]]\nfile = \"y.csv\"\n{sigma}");
    Folder::with(&[("problem.toml", &problem), ("y.csv", readings)])
}

#[test]
fn a_bound_gives_the_half_normal_on_any_number_of_threads() {
    let folder = level("{ guess = 1, range = [0, inf] }", "2*a", "sigma = 2", "y\n0\n");
    let result = folder.solve(&MCMC);
    let draws = folder.run(&["sample", "problem.result", "-n", "8000"]).column("a");
    let [mean, sd] = mean_and_sd(&draws);
    assert_close(mean, 0.7979, 0.04);
    assert_close(sd, 0.6028, 0.05);
    assert!(draws.iter().all(|&a| a >= 0.0));
    assert!(result["unknowns"]["a"]["mixing"]["r_hat"].as_f64().unwrap() < 1.01);
    assert_close(folder.predict("row\n1\n", &[]).column("y")[0], 2.0 * 0.7979, 0.06);
    assert_eq!(folder.solve(&[MCMC[0], MCMC[1], "--threads", "1"])["unknowns"], result["unknowns"]);
}

#[test]
fn an_unstated_error_gives_students_law() {
    let folder = level("1", "2*a", "", "y\n2\n8\n4\n10\n6\n0\n");
    let result = folder.solve(&MCMC);
    // The standard error is 0.7638, and t with 5 degrees of freedom reaches 2.571.
    let ends = [0, 1].map(|end| result["unknowns"]["a"]["interval"][end].as_f64().unwrap());
    assert_close(ends[1] - ends[0], 2.0 * 2.571 * 0.7638, 0.07);
}

#[test]
fn without_information_the_posterior_is_the_log_normal_prior() {
    let folder = level("{ prior = { median = 3, factor = 2 } }", "2*a", "sigma = 1e4", "y\n6\n");
    assert_close(figure(&folder.solve(&MCMC), "a", "value"), 3.0, 0.05);
}

#[test]
fn a_likelihood_that_does_not_decay_needs_a_range() {
    let folder = level("{ guess = 1, range = [0, inf] }", "1 - exp(-a)", "sigma = 0.1", "y\n0.9\n");
    folder.run(&["solve", "problem.toml", MCMC[0], MCMC[1]]).refused(&["does not decay", "finite `range`"]);
}

#[test]
fn a_plain_fit_is_sampled_from_its_covariance() {
    let folder = level("1", "2*a", "sigma = 1", &table("row,y", [1.0, 2.0, 3.0, 4.0], |row| 5.5 + 0.2 * row));
    folder.solve(&[]);
    let [mean, sd] = mean_and_sd(&folder.run(&["sample", "problem.result", "-n", "10000"]).column("a"));
    assert_close(mean, 3.0, 0.003);
    assert_close(sd, 0.25, 0.03);
    folder.run(&["sample", "problem.result", "-n", "0"]).refused(&["cannot make 0 draws"]);
}

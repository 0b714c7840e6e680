//! Random unknowns, recovered from observations that were drawn from known laws.

use crate::posterior::mean_and_sd;
use crate::{Folder, assert_close, figure};
use rand::{Rng, SeedableRng};
use serde_json::Value;

const POSITIVE: &str = "{ random = true, guess = 1, range = [0, inf] }";

/// Standard normal draws, by Box and Muller's rule.
fn normals(seed: u64) -> impl FnMut() -> f64 {
    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
    move || (-2.0 * (1.0 - rng.random::<f64>()).ln()).sqrt() * (std::f64::consts::TAU * rng.random::<f64>()).cos()
}

fn scalar(formula: &str, data: &str, readings: impl Iterator<Item = f64>) -> Folder {
    let problem = format!("define.y = \"{formula}\"\nunknown.X = {POSITIVE}\n[[data]]\n{data}");
    Folder::with(&[
        ("problem.toml", &problem),
        ("y.csv", &readings.fold("y\n".into(), |text, y| format!("{text}{y}\n"))),
    ])
}

fn log_draws(folder: &Folder, name: &str) -> Vec<f64> {
    folder.run(&["sample", "problem.result", "-n", "20000"]).column(name).into_iter().map(f64::ln).collect()
}

fn warns(result: &Value, words: &str) -> bool {
    result["warnings"].to_string().contains(words)
}

/// A decay whose rate and start vary together: ln k is −1 ± 0.3, ln a is 2 ± 0.2, and they correlate by −0.6.
fn decay(subjects: usize, error: f64, times: impl Fn(usize) -> Vec<f64>) -> Folder {
    let (mut normal, mut table) = (normals(5), String::from("sample,t,c\n"));
    for subject in 0..subjects {
        let [first, second] = [normal(), normal()];
        let (k, a) = ((0.3 * first - 1.0).exp(), (2.0 + 0.2 * (0.8 * second - 0.6 * first)).exp());
        for t in times(subject) {
            table += &format!("s{subject},{t},{}\n", a * (-k * t).exp() + error * normal());
        }
    }
    let model = "states = [\"c\"]\nequations = \"dt(c) = -k*c\\nc = a  at t = 0\"\ndomain.t = [0, 6]";
    let problem = format!("{model}\nunknown.k = {POSITIVE}\nunknown.a = {POSITIVE}\n[[data]]\nfile = \"c.csv\"");
    Folder::with(&[("problem.toml", &problem), ("c.csv", &table)])
}

#[test]
fn every_distance_recovers_two_modes() {
    let mut normal = normals(1);
    let readings = (0..4000).map(|k| 2.0 / (0.15 * normal() + f64::from(k % 4 == 0)).exp());
    let folder = scalar("2/X", "file = \"y.csv\"", readings);
    for distance in ["auto", "wasserstein", "sinkhorn", "kl", "js", "discriminator"] {
        let result = folder.solve(&["--set", &format!("options.distance={distance}")]);
        let (low, high): (Vec<f64>, Vec<f64>) = log_draws(&folder, "X").into_iter().partition(|&x| x < 0.5);
        assert_close(high.len() as f64, 5000.0, 0.06);
        assert_close(mean_and_sd(&high)[0], 1.0, 0.04);
        assert_close(mean_and_sd(&low)[1], 0.15, 0.12);
        assert_eq!(result["fits"], true, "{distance}");
    }
}

#[test]
fn adam_trains_a_deep_sampler_from_the_start() {
    let mut normal = normals(1);
    let readings = (0..4000).map(|k| 2.0 / (0.15 * normal() + f64::from(k % 4 == 0)).exp());
    let folder = scalar("2/X", "file = \"y.csv\"", readings);
    let result = folder.solve(&["--set", "options.optimizer=adam"]);
    let (low, high): (Vec<f64>, Vec<f64>) = log_draws(&folder, "X").into_iter().partition(|&x| x < 0.5);
    assert_close(high.len() as f64, 5000.0, 0.06);
    assert_close(mean_and_sd(&low)[1], 0.15, 0.12);
    assert!(result["fits"] == true && result["notes"].to_string().contains("Adam took"), "{result:#}");
}

#[test]
fn small_batches_of_joint_readings_do_not_narrow_the_law() {
    let folder = decay(2000, 0.0, |_| vec![0.5, 4.0]);
    for distance in ["wasserstein", "sinkhorn", "kl", "js", "discriminator"] {
        folder.solve(&["--set", &format!("options.distance={distance}"), "--set", "options.points=32"]);
        assert_close(mean_and_sd(&log_draws(&folder, "k"))[1], 0.3, 0.08);
    }
}

#[test]
fn a_ragged_study_shows_two_modes() {
    let (mut normal, mut table) = (normals(8), String::from("sample,t,c\n"));
    for subject in 0..60 {
        let k = (0.12 * normal() - f64::from(subject % 3 == 0)).exp();
        for t in (0..2 + subject % 3).map(|visit| 0.3 + f64::from(visit) + 0.01 * f64::from(subject)) {
            table += &format!("{subject},{t},{}\n", 5.0 * (-k * t).exp() + 0.1 * normal());
        }
    }
    let problem =
        format!("inputs = [\"t\"]\ndefine.c = \"5*exp(-k*t)\"\nunknown.k = {POSITIVE}\n[[data]]\nfile = \"c.csv\"");
    let folder = Folder::with(&[("problem.toml", &problem), ("c.csv", &table)]);
    folder.solve(&[]);
    let draws = log_draws(&folder, "k");
    let share = |from: f64, to: f64| draws.iter().filter(|x| (from..to).contains(*x)).count() as f64 / 20000.0;
    assert_close(share(-2.0, -0.5), 1.0 / 3.0, 0.1);
    // One normal law would put a fifth of its draws between the modes.
    assert!(share(-0.65, -0.35) < 0.02);
}

#[test]
fn a_spread_that_the_noise_hides_is_bounded_and_does_not_collapse() {
    let mut normal = normals(13);
    let folder = scalar("log(X)", "file = \"y.csv\"\nsigma = 0.1", (0..100).map(|_| 0.1 * normal()));
    let result = folder.solve(&[]);
    assert!((0.01..0.08).contains(&mean_and_sd(&log_draws(&folder, "X"))[1]), "{result:#}");
    // The mean of 100 readings errs by 0.01, and the median of a law that may bend by somewhat more.
    assert!((0.008..0.025).contains(&figure(&result, "X", "sd")), "{result:#}");
}

/// Conduction through rods whose ln K has the correlation exp(−d²/2ℓ²), with ℓ = 0.25, and is `raised` in every third.
fn rods(count: usize, sd: f64, raised: f64) -> Folder {
    let (mut normal, mut table) = (normals(9), String::from("sample,x,u\n"));
    for rod in 0..count {
        // White noise under a Gaussian kernel, with a source every 0.1.
        let sources: Vec<(f64, f64)> = (-7..=17).map(|k| (0.1 * f64::from(k), normal())).collect();
        let height = sd * (0.1 / 0.25 * (2.0 / std::f64::consts::PI).sqrt()).sqrt();
        let (mut sums, mut read) = ([0.0; 2], Vec::new());
        for cell in 0..200 {
            let x = (f64::from(cell) + 0.5) / 200.0;
            let field: f64 = sources.iter().map(|(at, size)| height * size * (-16.0 * (x - at).powi(2)).exp()).sum();
            let resistance = (-field - raised * f64::from(rod % 3 == 0)).exp() / 200.0;
            sums = [sums[0] + resistance, sums[1] + 2.0 * x * resistance];
            read.extend((cell % 20 == 9).then_some((x + 0.0025, sums)));
        }
        for (x, own) in read {
            table += &format!("{rod},{x:.2},{}\n", own[0] * sums[1] / sums[0] - own[1] + 3e-4 * normal());
        }
    }
    let model = "states = [\"u\"]\nequations = \"-dx(K*dx(u)) = 2\\nu = 0  on boundary\"\ndomain.x = [0, 1]";
    let field = "{ random = true, of = [\"x\"], guess = 3, range = [0, inf] }";
    let problem = format!("{model}\nunknown.K = {field}\n[[data]]\nfile = \"u.csv\"");
    Folder::with(&[("problem.toml", &problem), ("u.csv", &table)])
}

#[test]
fn a_random_field_has_its_covariance_recovered() {
    let folder = rods(400, 0.4, 0.0);
    let result = folder.solve(&[]);
    assert!(result["fits"] == true && result["unknowns"]["K"]["determined"] == true, "{result:#}");
    assert_close(result["tables"][0]["sigma"].as_f64().unwrap(), 3e-4, 0.15);
    let draws = folder.run(&["sample", "problem.result", "-n", "20000"]);
    let at = |x: f64| draws.column(&format!("K[x={x}]")).into_iter().map(f64::ln).collect::<Vec<f64>>();
    let first = at(0.2);
    for x in [0.2, 0.35, 0.5, 0.9] {
        let covariance = first.iter().zip(at(x)).map(|(a, b)| a * b).sum::<f64>() / 20000.0;
        // Four hundred rods fix a variance of 0.16 to about 0.008.
        assert!((covariance - 0.16 * (-8.0 * (x - 0.2).powi(2)).exp()).abs() < 0.024, "{covariance} at {x}");
    }
    let predicted = folder.predict("x\n0.3\n", &[]);
    assert_close(predicted.column("K")[0], 0.08_f64.exp(), 0.06);
    assert_close(predicted.column("K_sd")[0], 0.451, 0.15);
    assert!(folder.read("problem.result/report.html").contains("Correlation of K"));
    let lone = folder.solve(&["--set", "data.0.where=x == 0.45"]);
    assert_eq!(lone["unknowns"]["K"]["determined"], false);
}

#[test]
fn a_random_field_may_have_two_modes() {
    let folder = rods(600, 0.12, 1.0);
    assert_eq!(folder.solve(&[])["fits"], true);
    let draws = log_draws(&folder, "K[x=0.3]");
    let share = |from: f64, to: f64| draws.iter().filter(|x| (from..to).contains(*x)).count() as f64 / 20000.0;
    assert_close(share(0.5, 2.0), 1.0 / 3.0, 0.05);
    assert!(share(0.4, 0.6) < 0.01);
}

#[test]
fn an_unknown_function_is_found_beside_a_random_number() {
    let (mut normal, mut table) = (normals(10), String::from("sample,x,y\n"));
    for subject in 0..50 {
        let slope = (0.3 * normal()).exp();
        for x in (0..6).map(|k| (f64::from(k) + 0.02 * f64::from(subject)) / 6.0) {
            table += &format!("{subject},{x},{}\n", slope * (3.0 * x).sin() + slope * slope * x + 0.02 * normal());
        }
    }
    let model = "domain.x = [0, 1]\ndefine.y = \"X*f + X^2*x\"\nunknown.f = { of = [\"x\"], guess = 0.5 }";
    let problem = format!("{model}\nunknown.X = {POSITIVE}\n[[data]]\nfile = \"y.csv\"");
    let folder = Folder::with(&[("problem.toml", &problem), ("y.csv", &table)]);
    folder.solve(&[]);
    assert_close(mean_and_sd(&log_draws(&folder, "X"))[1], 0.3, 0.25);
    let predicted = folder.predict("x\n0.5\n", &[]);
    let (value, sd) = (predicted.column("f")[0], predicted.column("f_sd")[0]);
    assert!((value - 1.5_f64.sin()).abs() < 3.0 * sd && sd < 0.1, "{value} ± {sd}");
}

#[test]
fn detection_limits_and_growing_errors_do_not_bias_the_law() {
    for (count, sigma, error) in [(3000, "", 0.0), (3000, "sigma = \"0.2*y\"", 0.2), (300, "sigma = \"0.2*y\"", 0.2)] {
        let mut normal = normals(11);
        let cell = |y: f64| if y < 0.75 { "<0.75\n".into() } else { format!("{y}\n") };
        let cells: String = (0..count).map(|_| cell((0.4 * normal()).exp() * (1.0 + error * normal()))).collect();
        let folder = scalar("1*X", &format!("file = \"y.csv\"\n{sigma}"), [].into_iter());
        folder.write("y.csv", &format!("y\n{cells}"));
        folder.solve(&[]);
        let [mean, sd] = mean_and_sd(&log_draws(&folder, "X"));
        // Taken as values, the limits would give 0.06 and 0.32.
        let allowed = 1.6 / f64::from(count).sqrt();
        assert!(mean.abs() < allowed && (sd - 0.4).abs() < allowed, "{mean} and {sd} from {count}, {sigma}");
    }
}

#[test]
fn a_prior_fixes_what_the_readings_leave_open_and_a_validation_table_has_no_say() {
    for (count, sigma) in [(100, "sigma = 0.05"), (2000, "")] {
        let mut normal = normals(12);
        let data = format!("file = \"y.csv\"\n{sigma}\n[[data]]\nfile = \"other.csv\"\nuse = \"validate\"");
        let folder = scalar("b*X", &data, (0..count).map(|_| 6.0 * (0.2 * normal()).exp()));
        folder.write("other.csv", &format!("y\n{}", "60\n61\n".repeat(50)));
        let result = folder.solve(&["--set", "unknown.b={ prior = { mean = 2, sd = 0.2 } }"]);
        assert_close(figure(&result, "X", "value"), 3.0, 0.06);
        assert_close(figure(&result, "X", "sd"), 0.3, 0.3);
        assert!(result["fits"] == true && result["tables"][1]["rms"].as_f64().unwrap() > 50.0, "{result:#}");
    }
}

#[test]
fn stated_noise_is_taken_out_of_the_spread() {
    let mut normal = normals(2);
    let folder =
        scalar("3*log(X)", "file = \"y.csv\"\nsigma = 0.9", (0..5000).map(|_| 0.9 * normal() + 0.9 * normal()));
    folder.solve(&[]);
    // With the noise left in, it would be 0.42.
    assert_close(mean_and_sd(&log_draws(&folder, "X"))[1], 0.3, 0.06);
}

#[test]
fn the_bootstrap_gives_the_error_of_a_normal_median() {
    let mut normal = normals(3);
    let result = scalar("log(X)", "file = \"y.csv\"", (0..900).map(|_| 0.3 * normal())).solve(&[]);
    // The median of n normal readings errs by √(π/2n) of their sd.
    assert_close(figure(&result, "X", "sd"), 1.2533 * 0.3 / 30.0, 0.3);
    assert!((figure(&result, "X", "value") - 1.0).abs() < 0.03);
}

#[test]
fn a_density_and_its_logarithm_give_the_law_that_they_state() {
    for data in ["density = \"7*exp(-2*(y - 3)^2)\"", "log_density = \"900 - 2*(y - 3)^2\""] {
        let folder = scalar("2*log(X)", &format!("observe = \"y\"\n{data}"), [].into_iter());
        folder.solve(&[]);
        let [mean, sd] = mean_and_sd(&log_draws(&folder, "X"));
        assert_close(mean, 1.5, 0.005);
        assert_close(sd, 0.25, 0.02);
        let predicted = folder.predict("row\n1\n", &[]);
        assert_close(predicted.column("y_sd")[0], 0.5, 0.01);
    }
    let folder = scalar("X", "observe = \"y\"\ndensity = \"1 + y^2\"", [].into_iter());
    folder.run(&["solve", "problem.toml"]).refused(&["no finite, positive mass"]);
}

#[test]
fn two_unknowns_are_learned_with_their_dependence_on_any_number_of_threads() {
    let folder = decay(2000, 0.0, |_| vec![0.5, 4.0]);
    let result = folder.solve(&[]);
    assert_close(mean_and_sd(&log_draws(&folder, "k"))[1], 0.3, 0.06);
    assert_close(result["correlations"]["k"]["a"].as_f64().unwrap(), -0.58, 0.08);
    assert_eq!(folder.solve(&["--threads", "1"])["unknowns"], result["unknowns"]);
}

#[test]
fn a_ragged_study_gives_the_spread_and_the_unstated_noise() {
    let times = |subject: usize| (0..2 + subject % 5).map(|k| 0.2 + k as f64 + 0.013 * subject as f64).collect();
    let folder = decay(60, 0.2, times);
    let result = folder.solve(&[]);
    // Sixty subjects fix an sd to about 11%. With the noise they fix the mean of ln k to 0.045, and the median of a law
    // that may bend √(π/2) times less well.
    assert_close(result["tables"][0]["sigma"].as_f64().unwrap(), 0.2, 0.15);
    assert_close(mean_and_sd(&log_draws(&folder, "k"))[1], 0.3, 0.25);
    assert_close(mean_and_sd(&log_draws(&folder, "a"))[1], 0.2, 0.25);
    let (median, sd) = (figure(&result, "k", "value"), figure(&result, "k", "sd"));
    assert!((median - (-1.0_f64).exp()).abs() < 3.0 * sd);
    assert_close(sd / median, 1.2533 * 0.045, 0.3);
}

#[test]
fn a_fixed_unknown_is_found_beside_a_random_one() {
    for (subjects, allowed) in [(40, 0.03), (1000, 0.015)] {
        let (mut normal, mut table) = (normals(6), String::from("y,z\n"));
        for _ in 0..subjects {
            let x = (0.4 * normal()).exp();
            table += &format!("{},{}\n", x + 0.05 * normal(), 2.5 * x + 0.05 * normal());
        }
        let problem = format!(
            "define = {{ y = \"1*X\", z = \"b*X\" }}\nunknown = {{ X = {POSITIVE}, b = 1 }}\n[[data]]\nfile = \"y.csv\"\nsigma = 0.05"
        );
        let result = Folder::with(&[("problem.toml", &problem), ("y.csv", &table)]).solve(&[]);
        assert_close(figure(&result, "b", "value"), 2.5, allowed);
        assert_eq!(result["unknowns"]["b"]["determined"], true);
    }
}

#[test]
fn one_scalar_does_not_determine_two_laws() {
    let result = decay(300, 0.0, |_| vec![2.0]).solve(&[]);
    assert!(warns(&result, "cannot determine") && result["unknowns"]["k"]["determined"] == false, "{result:#}");
}

#[test]
fn a_square_does_not_determine_the_sign() {
    let mut normal = normals(7);
    let folder = scalar("X^2", "file = \"y.csv\"", (0..500).map(|_| (2.0 + 0.2 * normal()).powi(2)));
    assert_eq!(folder.solve(&[])["unknowns"]["X"]["determined"], true);
    assert_eq!(folder.solve(&["--set", "unknown.X.range=[-inf,inf]"])["unknowns"]["X"]["determined"], false);
}

#[test]
fn readings_beyond_the_model_are_named() {
    let mut normal = normals(4);
    let result = scalar("1/(1 + X)", "file = \"y.csv\"", (0..1000).map(|_| 0.8 + 0.2 * normal())).solve(&[]);
    assert!(warns(&result, "cannot reach") && result["fits"] == false, "{result:#}");
}

#[test]
fn what_cannot_be_done_is_refused() {
    let folder = scalar("2*X", "file = \"y.csv\"", (1..=12).map(f64::from));
    let solve = |set: &str| folder.run(&["solve", "problem.toml", "--set", set]);
    solve("options.distance=kl").refused(&["20 or more realisations", "leave options.distance"]);
    solve("unknown.X.prior={ mean = 1, sd = 1 }").refused(&["takes no prior"]);
    solve("options.uncertainty=mcmc").refused(&["bootstrap"]);
}

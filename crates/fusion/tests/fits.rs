//! Whole fits against known functions.

use backsolve_fusion::{
    Account, Activation, Engine, Error, NetworkSettings, Optimizer, Points, Regressor, Relation, Samples, Settings,
    classify, regress,
};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

type Function = fn(&[f64]) -> f64;

fn values(points: &Points, f: impl Fn(&[f64]) -> f64) -> Vec<f64> {
    (0..points[0].len()).map(|row| f(&points.iter().map(|column| column[row]).collect::<Vec<_>>())).collect()
}

fn scattered(rows: usize, inputs: usize, seed: u64, f: impl Fn(&[f64]) -> f64) -> Samples {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let points: Points = (0..inputs).map(|_| (0..rows).map(|_| rng.random()).collect()).collect();
    Samples::new(points.clone(), values(&points, f))
}

fn even(rows: usize, f: Function) -> Samples {
    let points = vec![(0..rows).map(|row| row as f64 / (rows - 1) as f64).collect()];
    Samples::new(points.clone(), values(&points, f))
}

fn noisy(mut samples: Samples, sd: f64, seed: u64) -> Samples {
    let mut rng = ChaCha8Rng::seed_from_u64(!seed);
    samples.values.iter_mut().for_each(|value| *value += sd * rng.sample::<f64, _>(StandardNormal));
    samples
}

/// The root mean square error at fresh points, and the share of them inside the 95% band.
fn score(model: &Regressor, inputs: usize, truth: impl Fn(&[f64]) -> f64) -> (f64, f64) {
    let test = scattered(400, inputs, 999, truth);
    let prediction = model.predict(&test.points);
    let misses = || prediction.mean.iter().zip(&test.values).map(|(a, b)| a - b);
    let inside = misses().zip(&prediction.sd).filter(|(miss, sd)| miss.abs() <= 1.96 * **sd).count();
    ((misses().map(|miss| miss * miss).sum::<f64>() / 400.0).sqrt(), inside as f64 / 400.0)
}

#[track_caller]
fn check(levels: &[Samples], settings: &Settings, truth: impl Fn(&[f64]) -> f64, limit: f64) -> Account {
    let (model, account) = regress(levels, settings).unwrap();
    let (error, coverage) = score(&model, levels[0].points.len(), truth);
    assert!(error < limit && coverage > 0.8, "error {error}, coverage {coverage}: {:?}", account.top().candidates[0]);
    account
}

fn networks(network: NetworkSettings) -> Settings {
    Settings { engine: Some(Engine::Network), network, seed: 0 }
}

fn wave(x: &[f64]) -> f64 {
    (11.0 * x[0]).sin() * (1.0 - 0.5 * x[0])
}

fn scaled_wave(x: &[f64]) -> f64 {
    3.0 * wave(x) + 2.0 * x[0] - 1.0
}

fn surface(x: &[f64]) -> f64 {
    (4.0 * x[0]).cos() * (3.0 * x[1] + 0.5).sin() + x[1]
}

#[test]
fn each_kind_of_relation_is_recognised() {
    let relations: [(Function, Relation); 3] = [
        (scaled_wave, Relation::Linear),
        (|x| (2.0 * wave(x)).exp() / 5.0 + x[0], Relation::Nonlinear),
        (|x| 2.0 * wave(&[x[0] - 0.04]), Relation::Delayed),
    ];
    for (truth, relation) in relations {
        for (settings, limit) in [(Settings::default(), 2e-3), (networks(NetworkSettings::default()), 2e-2)] {
            let account = check(&[even(30, wave), even(13, truth)], &settings, truth, limit);
            let best = &account.top().candidates[0];
            assert!(account.top().error_alone().unwrap() > 3.0 * account.top().validation.error());
            if settings.engine.is_none() {
                assert_eq!(best.relation, relation);
                assert!(best.delays.iter().all(|delay| (delay[0] - 0.04).abs() < 1e-3), "{best:?}");
            }
            assert_eq!(account.linearity.unwrap() > 0.999, relation == Relation::Linear);
        }
    }
}

#[test]
fn an_unrelated_table_does_no_harm() {
    let (junk, high) = (scattered(60, 2, 1, |x| (40.0 * x[0] * x[1]).sin()), scattered(35, 2, 2, surface));
    let alone = score(&regress(std::slice::from_ref(&high), &Settings::default()).unwrap().0, 2, surface).0;
    check(&[junk, high], &Settings::default(), surface, 1.5 * alone);
}

#[test]
fn three_levels_in_extreme_units() {
    let middle = |x: &[f64]| 1e-9 * (surface(x) + x[0] * x[0]);
    let top = |x: &[f64]| 1e12 * (5.0 + surface(x) + x[0] * x[0] - x[1]);
    let levels = [scattered(70, 2, 1, surface), scattered(16, 2, 2, middle), scattered(6, 2, 3, top)];
    check(&levels, &Settings::default(), top, 1e9);
}

#[test]
fn slopes_help_at_any_level() {
    let with_slopes = |mut samples: Samples, f: Function| {
        let slopes = values(&samples.points, |x| (f(&[x[0] + 1e-6]) - f(&[x[0] - 1e-6])) / 2e-6);
        samples.slopes.push((0, slopes.into_iter().enumerate().map(|(row, s)| (row != 1).then_some(s)).collect()));
        samples
    };
    for settings in [Settings::default(), networks(NetworkSettings::default())] {
        check(&[with_slopes(even(7, wave), wave), even(5, scaled_wave)], &settings, scaled_wave, 1e-2);
        check(&[even(25, wave), with_slopes(even(3, scaled_wave), scaled_wave)], &settings, scaled_wave, 1e-2);
    }
}

#[test]
fn a_jump_is_placed_without_ringing() {
    let low: Function = |x| (5.0 * x[0]).sin() + f64::from(x[0] > 0.42);
    let high = |x: &[f64]| 2.0 * low(x) + x[0] + f64::from(x[0] > 0.42);
    let (model, _) = regress(&[even(30, low), scattered(8, 1, 4, high)], &Settings::default()).unwrap();
    let points = vec![vec![0.1, 0.36, 0.43, 0.5, 0.9]];
    let (prediction, truth) = (model.predict(&points), values(&points, high));
    for row in [0, 1, 3, 4] {
        assert!((prediction.mean[row] - truth[row]).abs() < 0.02, "{prediction:?} against {truth:?}");
    }
    assert!(prediction.sd[2] > 0.5, "between the last rows of either side, the side is unknown: {prediction:?}");
}

#[test]
fn noise_is_estimated_for_each_level_and_bands_cover() {
    let truth = |x: &[f64]| 1.5 * surface(x) + 0.5 * x[0] * x[1];
    let (mut coverage, mut noises, mut claimed, mut actual) = (0.0, [0.0; 2], 0.0, 0.0);
    for seed in 0..12 {
        let levels = [
            noisy(scattered(70, 2, seed, surface), 0.1, seed),
            noisy(scattered(24, 2, seed + 50, truth), 0.03, seed + 50),
        ];
        let (model, account) = regress(&levels, &Settings::default()).unwrap();
        let (error, covered) = score(&model, 2, truth);
        (coverage, actual) = (coverage + covered / 12.0, actual + error * error);
        claimed += model.predict(&scattered(100, 2, 7, truth).points).sd.iter().map(|sd| sd * sd / 100.0).sum::<f64>();
        (0..2).for_each(|level| noises[level] += account.levels[level].noise / 12.0);
    }
    let width = f64::sqrt(claimed / actual);
    assert!(coverage > 0.92 && width < 1.5, "coverage {coverage}, with an sd of {width} times the error");
    assert!((noises[0] / 0.1 - 1.0).abs() < 0.15 && (noises[1] / 0.03 - 1.0).abs() < 0.4, "{noises:?}");
}

#[test]
fn a_value_with_a_large_stated_noise_is_discounted() {
    let mut table = even(25, wave);
    table.sd = vec![0.001; 25];
    (table.values[12], table.sd[12]) = (table.values[12] + 1.0, 1.0);
    for settings in [Settings::default(), networks(NetworkSettings::default())] {
        check(std::slice::from_ref(&table), &settings, wave, 0.01);
    }
}

#[test]
fn two_accurate_rows_repeats_and_constant_columns() {
    let padded = |samples: Samples| {
        let mut twice = samples.select(&(0..2 * samples.rows()).map(|row| row / 2).collect::<Vec<_>>());
        twice.points.push(vec![7.0; twice.rows()]);
        twice
    };
    let truth: Function = |x| 1.1 * wave(x) + 0.1;
    let levels = [even(9, |_| 3.0), even(25, wave), even(2, truth)].map(padded);
    let account = check(&levels, &Settings::default(), truth, 0.15);
    assert_eq!(
        account.levels.iter().map(|level| (level.table, level.rows_used)).collect::<Vec<_>>(),
        [(1, 25), (2, 2)]
    );
    check(&[even(5, |_| 3.0)], &Settings::default(), |_| 3.0, 1e-3);
}

#[test]
fn bad_data_and_settings_are_refused() {
    let level_at_fault = |levels: &[Samples]| match regress(levels, &Settings::default()) {
        Err(Error::Data { level, .. }) => level,
        other => panic!("{other:?}"),
    };
    assert_eq!(level_at_fault(&[]), None);
    assert_eq!(level_at_fault(&[even(9, wave), even(9, wave).select(&[3, 3])]), Some(1));
    assert_eq!(level_at_fault(&[even(9, |_| f64::NAN), even(9, wave)]), Some(0));
    assert_eq!(level_at_fault(&[even(9, wave), scattered(9, 2, 0, surface)]), Some(1));
    assert_eq!(level_at_fault(&[Samples::new(vec![vec![1.0; 3]], vec![1.0, 2.0, 3.0])]), None);
    let wide = networks(NetworkSettings { low_layers: Some(vec![1024; 3]), ..Default::default() });
    assert!(matches!(regress(&[even(50, wave)], &wide), Err(Error::Setting(_))));
}

#[test]
fn a_fixed_loss_trains_with_each_optimiser() {
    for optimizer in [Optimizer::LevenbergMarquardt, Optimizer::Lbfgs, Optimizer::Adam] {
        let settings = networks(NetworkSettings {
            low_layers: Some(vec![12, 12]),
            linear_layers: vec![4],
            activation: Some(Activation::Tanh),
            optimizer: Some(optimizer),
            decay: Some(1e-6),
            ..Default::default()
        });
        let account = check(&[even(40, wave), even(8, scaled_wave)], &settings, scaled_wave, 0.03);
        assert!(account.top().nonlinear_branch_share.unwrap() < 0.05, "{:?}", account.top());
    }
}

fn ridges(x: &[f64]) -> f64 {
    x.windows(2).map(|pair| (5.0 * pair[0] - 3.0 * pair[1]).sin()).sum()
}

#[test]
fn a_large_table_goes_to_the_engine_that_predicts_better() {
    let truth = |x: &[f64]| 2.0 * ridges(x) + x[0];
    let account =
        check(&[scattered(6000, 8, 1, ridges), scattered(30, 8, 2, truth)], &Settings::default(), truth, 0.15);
    assert_eq!([account.levels[0].engine, account.levels[1].engine], [Engine::Network, Engine::Gp]);
    let account = check(&[scattered(3000, 2, 1, surface)], &Settings::default(), surface, 1e-4);
    assert_eq!(account.top().engine, Engine::Gp);
}

#[test]
fn results_survive_saving_and_any_number_of_threads() {
    let large = NetworkSettings { steps: Some(60), delays: Some(2), ..Default::default() };
    for (rows, settings) in
        [(30, Settings::default()), (30, networks(NetworkSettings::default())), (1800, networks(large))]
    {
        let levels = [
            even(rows, |x| wave(x) + f64::from(x[0] > 0.6)),
            scattered(if rows > 30 { rows } else { 7 }, 1, 5, scaled_wave),
        ];
        let [one, three] = [1, 3].map(|threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| regress(&levels, &settings).unwrap().0)
        });
        let restored: Regressor = serde_json::from_str(&serde_json::to_string(&one).unwrap()).unwrap();
        let points = even(500, wave).points;
        assert_eq!(one.predict(&points), three.predict(&points));
        assert_eq!(one.predict(&points), restored.predict(&points));
    }
}

#[test]
fn three_classes_get_sound_probabilities_and_gain_from_cheap_labels() {
    let class = |offset: f64| {
        move |x: &[f64]| (1.5 + 1.2 * (x[0] + 0.3 * (6.0 * x[1]).sin() + offset - 0.5) * 2.0).floor().clamp(0.0, 2.0)
    };
    let (levels, test) =
        ([scattered(150, 2, 1, class(0.05)), scattered(30, 2, 2, class(0.0))], scattered(500, 2, 3, class(0.0)));
    let wrong = |levels: &[Samples], settings: &Settings| {
        let chances = classify(levels, 3, settings).unwrap().0.predict(&test.points);
        let (mut wrong, mut expected) = (0.0, 0.0);
        for (row, &truth) in test.values.iter().enumerate() {
            assert!(((0..3).map(|class| chances[class][row]).sum::<f64>() - 1.0).abs() < 1e-12);
            let best = (0..3).max_by(|&a, &b| chances[a][row].total_cmp(&chances[b][row])).unwrap();
            wrong += f64::from(best as f64 != truth) / 500.0;
            expected += (1.0 - chances[best][row]) / 500.0;
        }
        assert!(wrong < 2.0 * expected, "{wrong} were wrong where {expected} should be");
        wrong
    };
    let (both, alone) = (wrong(&levels, &Settings::default()), wrong(&levels[1..], &Settings::default()));
    assert!(both < 0.12 && both < 0.7 * alone, "{both} against {alone}");
}

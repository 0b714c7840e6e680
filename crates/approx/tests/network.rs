//! The network kernels against a scalar reference, and their derivatives against differences.

use backsolve_approx::Real;
use backsolve_approx::network::{Activation, Block, Composite, Jet, Network, Sink, Stage, Tape, Trace};
use fearless_simd::Level;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

const ACTIVATIONS: [Activation; 4] = [Activation::Tanh, Activation::Sine, Activation::Silu, Activation::Identity];

fn random(count: usize, size: f64, rng: &mut ChaCha8Rng) -> Vec<f64> {
    (0..count).map(|_| rng.random_range(-size..size)).collect()
}

/// Every instruction level that this processor has.
fn levels() -> Vec<Level> {
    let best = Level::new();
    let mut levels = vec![Level::baseline(), best];
    #[cfg(target_arch = "x86_64")]
    levels.extend(best.as_sse4_2().map(Level::Sse4_2).into_iter().chain(best.as_avx2().map(Level::Avx2)));
    levels.dedup_by_key(|level| std::mem::discriminant(level));
    levels
}

/// One point through the network, with the standard library's functions.
fn reference(network: &Network, parameters: &[f64], point: &[f64]) -> Vec<f64> {
    let mut values = point.to_vec();
    for (depth, layer) in network.layers().enumerate() {
        if depth > 0 {
            values.iter_mut().for_each(|z| match network.activation {
                Activation::Tanh => *z = z.tanh(),
                Activation::Sine => *z = z.sin(),
                Activation::Silu => *z /= 1.0 + (-*z).exp(),
                Activation::Identity => {}
            });
        }
        values.push(1.0);
        let weight = |i: usize, o: usize| parameters[layer.start + i * layer.outputs + o];
        values = (0..layer.outputs).map(|o| values.iter().enumerate().map(|(i, v)| v * weight(i, o)).sum()).collect();
    }
    values
}

/// The outputs, and the gradient of their sum.
fn run<T: Real>(level: Level, network: &Network, parameters: &[f64], columns: &[Vec<f64>]) -> [Vec<f64>; 2] {
    let (jet, rows) = (Jet::values(), (0..columns[0].len()).collect::<Vec<_>>());
    let parameters: Vec<T> = parameters.iter().map(|&value| T::of(value)).collect();
    let (mut input, mut adjoint, mut tape) = (Block::default(), Block::default(), Tape::at(level));
    jet.seed(&mut input, columns, &rows);
    network.forward(&parameters, &jet, &input, &mut tape);
    let outputs = 0..tape.output().width();
    let values = rows.iter().flat_map(|&p| outputs.clone().map(move |o| (o, p)));
    let values = values.map(|(o, p)| tape.output().row(0, o)[p].double()).collect();
    adjoint.reset_like(tape.output());
    outputs.for_each(|o| adjoint.row_mut(0, o)[..rows.len()].fill(T::of(1.0)));
    let mut gradient = vec![T::of(0.0); parameters.len()];
    network.backward(&parameters, &jet, &input, &mut tape, &adjoint, (&mut Sink::Gradient(&mut gradient), 0), false);
    [values, gradient.into_iter().map(T::double).collect()]
}

fn assert_close(found: &[f64], expected: &[f64], tolerance: f64, what: &str) {
    assert_eq!(found.len(), expected.len());
    let size = expected.iter().fold(1.0, |size: f64, value| size.max(value.abs()));
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= tolerance * size, "{what}, entry {index}: {found} against {expected}");
    }
}

#[test]
fn every_level_and_precision_matches_the_reference_at_ragged_sizes() {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    for activation in ACTIVATIONS {
        for (widths, points) in [(vec![1, 1, 1], 1), (vec![3, 13, 7, 2], 37), (vec![5, 1], 32), (vec![2, 23, 5], 101)] {
            let network = Network { widths, activation };
            let parameters = random(network.size(), 1.0, &mut rng);
            let columns: Vec<_> = (0..network.widths[0]).map(|_| random(points, 3.0, &mut rng)).collect();
            let all = |parameters: &[f64]| -> Vec<f64> {
                let point = |p: usize| columns.iter().map(|column| column[p]).collect::<Vec<_>>();
                (0..points).flat_map(|p| reference(&network, parameters, &point(p))).collect()
            };
            let gradient = differences(&parameters, |moved| all(moved).iter().sum());
            for level in levels() {
                let what = format!("{network:?} at {level:?}");
                let [double, single] = [run::<f64>, run::<f32>].map(|run| run(level, &network, &parameters, &columns));
                assert_close(&double[0], &all(&parameters), 1e-14, &what);
                assert_close(&single[0], &all(&parameters), 1e-5, &what);
                assert_close(&double[1], &gradient, 1e-7, &what);
                assert_close(&single[1], &gradient, 1e-4, &what);
            }
        }
    }
}

#[test]
fn activations_hold_far_from_zero() {
    let points = vec![vec![-1e4, -700.0, -30.0, -1e-9, 0.0, 1e-300, 19.0, 800.0]];
    for activation in ACTIVATIONS {
        let (network, parameters) = (Network::new(1, &[1], 1, activation), [1.0, 0.0, 1.0, 0.0]);
        for (found, &z) in run::<f64>(Level::new(), &network, &parameters, &points)[0].iter().zip(&points[0]) {
            let expected = reference(&network, &parameters, &[z])[0];
            assert!((found - expected).abs() <= 1e-15 * z.abs(), "{activation:?} at {z}: {found} against {expected}");
        }
    }
}

/// The gradient of `f` by central differences.
fn differences(at: &[f64], f: impl Fn(&[f64]) -> f64) -> Vec<f64> {
    const STEP: f64 = 1e-5;
    let moved = |k: usize, step: f64| f(&[&at[..k], &[at[k] + step], &at[k + 1..]].concat());
    (0..at.len()).map(|k| (moved(k, STEP) - moved(k, -STEP)) / (2.0 * STEP)).collect()
}

/// Three levels of two inputs and two outputs, with delays and every kind of stage.
fn composite(activation: Activation) -> Composite {
    let network = |inputs, hidden: &[usize], activation| Some(Network::new(inputs, hidden, 2, activation));
    let stages = vec![
        Stage { linear: None, nonlinear: network(2, &[5, 4], activation), delays: 0 },
        Stage { linear: network(8, &[3], Activation::Identity), nonlinear: network(8, &[3], activation), delays: 2 },
        Stage { linear: network(6, &[], Activation::Identity), nonlinear: network(6, &[2], activation), delays: 1 },
    ];
    Composite { inputs: 2, outputs: 2, stages }
}

fn traced(composite: &Composite, parameters: &[f64], jet: &Jet, columns: &[Vec<f64>]) -> Trace<f64> {
    let mut trace = Trace::default();
    jet.seed(&mut trace.input, columns, &(0..columns[0].len()).collect::<Vec<_>>());
    composite.forward(2, parameters, jet, &mut trace);
    trace
}

#[test]
fn each_derivative_of_a_jet_is_the_slope_of_a_lower_one() {
    let wanted = [vec![0], vec![1, 0], vec![1, 1], vec![0, 0, 1], vec![0, 0, 0, 0], vec![1, 0, 1, 0], vec![1, 1, 1, 0]];
    let (jet, mut rng) = (Jet::new(&wanted).unwrap(), ChaCha8Rng::seed_from_u64(2));
    assert!(Jet::new(&[vec![0; 5]]).is_none());
    for activation in ACTIVATIONS {
        let composite = composite(activation);
        let parameters = random(composite.size(), 1.0, &mut rng);
        let at = |point: &[f64], axes: &[usize]| {
            let trace = traced(&composite, &parameters, &jet, &[vec![point[0]], vec![point[1]]]);
            trace.output.row(jet.channel(axes).unwrap(), 1)[0]
        };
        for axes in wanted.iter().flat_map(|axes| (1..=axes.len()).map(|order| &axes[..order])) {
            let (&last, lower) = axes.split_last().unwrap();
            let expected = differences(&[0.3, -0.4], |point| at(point, lower))[last];
            assert_close(&[at(&[0.3, -0.4], axes)], &[expected], 1e-7, &format!("{activation:?} along {axes:?}"));
        }
    }
}

#[test]
fn gradients_and_jacobians_of_a_composite_match_differences() {
    let jets = [vec![vec![0, 0, 0, 1], vec![1, 1]], vec![vec![0, 0], vec![1]], vec![vec![0], vec![1, 1]]];
    let (jets, mut rng) = (jets.map(|wanted| Jet::new(&wanted).unwrap()), ChaCha8Rng::seed_from_u64(3));
    for (jet, activation) in jets.iter().flat_map(|jet| ACTIVATIONS.map(|activation| (jet.clone(), activation))) {
        let composite = composite(activation);
        let (size, columns) = (composite.size(), [random(3, 1.0, &mut rng), random(3, 1.0, &mut rng)]);
        let parameters = random(size, 0.8, &mut rng);
        let mut trace = traced(&composite, &parameters, &jet, &columns);
        trace.adjoint.reset_like(&trace.output);
        let points = trace.adjoint.points();
        trace.adjoint.all_mut().chunks_mut(points).for_each(|row| row[..3].copy_from_slice(&random(3, 1.0, &mut rng)));
        let adjoint = trace.adjoint.all().to_vec();
        let of_point = |point: usize| {
            differences(&parameters, |moved| {
                let output = traced(&composite, moved, &jet, &columns).output;
                output.all().iter().zip(&adjoint).skip(point).step_by(points).map(|(value, a)| value * a).sum()
            })
        };
        let expected = [0, 1, 2].map(of_point);

        let (mut block, slots) = (Block::default(), (0..size as u32).map(Some).collect::<Vec<_>>());
        block.reset(1, size, 3);
        composite.backward(
            0..3,
            &parameters,
            &jet,
            &mut trace,
            &mut Sink::Jacobian { block: &mut block, slots: &slots },
        );
        for (point, expected) in expected.iter().enumerate() {
            assert_close(&(0..size).map(|k| block.row(0, k)[point]).collect::<Vec<_>>(), expected, 1e-6, "Jacobian");
        }
        for first in 0..3 {
            let mut gradient = vec![0.0; size];
            composite.backward(first..3, &parameters, &jet, &mut trace, &mut Sink::Gradient(&mut gradient));
            let is_free = |k: usize| k >= composite.layout(first).all().start;
            let sums: Vec<f64> =
                (0..size).map(|k| if is_free(k) { expected.iter().map(|row| row[k]).sum() } else { 0.0 }).collect();
            assert_close(&gradient, &sums, 1e-6, &format!("{activation:?} from level {first}"));
        }
    }
}

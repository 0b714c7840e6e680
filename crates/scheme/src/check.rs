//! Compares derivatives with differences.

use crate::Operation;

/// Differences of fourth order are good to about 1e-12 of a smooth function; the rest allows for solvers' tolerances.
const AGREEMENT: f64 = 1e-6;
/// The steps that are tried, as shares of each entry. A kink spoils the long ones and rounding the short ones.
const STEPS: [f64; 4] = [1e-3, 1e-4, 1e-5, 1e-7];

/// The outcome of a check.
#[derive(Clone, Debug)]
pub struct Check {
    /// The relative error of the derivative that is worst.
    pub error: f64,
    /// Which one that is.
    pub worst: String,
}

impl Check {
    /// Whether the derivatives are right, as far as differences can tell.
    pub fn passes(&self) -> bool {
        self.error < AGREEMENT
    }
}

/// Numbers between −1 and 1 that follow no pattern of a stencil's.
fn scattered(count: usize, round: usize) -> Vec<f64> {
    (0..count).map(|k| (1e4 * (1.0 + 0.7 * round as f64 + 1.3 * k as f64).sin()).fract()).collect()
}

fn direction(x: &[f64], round: usize) -> Vec<f64> {
    let typical =
        Some(x.iter().map(|x| x.abs()).sum::<f64>() / x.len() as f64).filter(|&size| size > 0.0).unwrap_or(1.0);
    scattered(x.len(), round)
        .iter()
        .zip(x)
        .map(|(share, &x)| share * if x.abs() < 1e-12 * typical { typical } else { x.abs() })
        .collect()
}

/// How far a slope, whose terms are of this size, lies from the nearest difference along a direction.
fn error_along(
    function: &mut dyn FnMut(&[f64]) -> Option<f64>,
    x: &[f64],
    along: &[f64],
    [slope, size]: [f64; 2],
) -> f64 {
    let error = |step: f64| {
        let mut at =
            |times: f64| function(&x.iter().zip(along).map(|(x, own)| x + times * step * own).collect::<Vec<_>>());
        let difference = (8.0 * (at(1.0)? - at(-1.0)?) - (at(2.0)? - at(-2.0)?)) / (12.0 * step);
        Some((difference - slope).abs() / size.max(difference.abs()).max(f64::MIN_POSITIVE))
    };
    STEPS.into_iter().filter_map(error).fold(f64::INFINITY, f64::min)
}

fn product(a: &[f64], b: &[f64]) -> [f64; 2] {
    a.iter().zip(b).fold([0.0; 2], |[sum, size], (a, b)| [sum + a * b, size.hypot(a * b)])
}

/// Checks the gradient of a function at `x`, along a few directions.
pub fn check_gradient(mut function: impl FnMut(&[f64]) -> Option<f64>, x: &[f64], gradient: &[f64]) -> Check {
    let directions = (0..3).map(|round| direction(x, round));
    let errors = directions.map(|along| error_along(&mut function, x, &along, product(gradient, &along)));
    Check { error: errors.fold(0.0, f64::max), worst: "the gradient".into() }
}

/// Checks every derivative that an operation gives, at these inputs. Its result has `size` entries.
pub fn check_operation(operation: &dyn Operation, inputs: &[&[f64]], size: usize) -> Result<Check, String> {
    let (mut output, weights) = (vec![0.0; size], scattered(size, 7));
    let zeros: Vec<Vec<f64>> = inputs.iter().map(|input| vec![0.0; input.len()]).collect();
    let [mut gradients, mut slopes] = [zeros.clone(), zeros.clone()];
    operation.evaluate(inputs, &mut output)?;
    operation.pull_back(inputs, &output, &weights, &mut gradients)?;
    operation.pull_back(inputs, &output, &vec![1.0; size], &mut slopes)?;
    let mut checks = Vec::new();
    for (index, (&input, gradient)) in inputs.iter().zip(&gradients).enumerate() {
        let mut weighted = |moved: &[f64]| {
            let (mut inputs, mut output) = (inputs.to_vec(), vec![0.0; size]);
            inputs[index] = moved;
            operation.evaluate(&inputs, &mut output).ok().map(|()| product(&weights, &output)[0])
        };
        let error = check_gradient(&mut weighted, input, gradient).error;
        checks.push(Check { error, worst: format!("the gradient in input {index}") });
        let (mut directions, mut change) = (zeros.clone(), vec![0.0; size]);
        directions[index] = direction(input, 0);
        let along: Vec<&[f64]> = directions.iter().map(Vec::as_slice).collect();
        let what = if operation.is_elementwise() {
            change = slopes[index].iter().zip(along[index]).map(|(slope, along)| slope * along).collect();
            Some("elementwise derivative")
        } else {
            operation.push_forward(inputs, &output, &along, &mut change).transpose()?.map(|()| "directional derivative")
        };
        if let Some(what) = what {
            let error = error_along(&mut weighted, input, along[index], product(&weights, &change));
            checks.push(Check { error, worst: format!("the {what} in input {index}") });
        }
    }
    checks.into_iter().max_by(|a, b| a.error.total_cmp(&b.error)).ok_or("it has no inputs".into())
}

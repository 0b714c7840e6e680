//! What the curvature at the minimum of a loss says: which unknowns it fixes, and for a likelihood, their errors.

use super::loss::{Chart, Loss};
use crate::error::{Error, listed};
use crate::problem::{Problem, Uncertainty};
use crate::solution::summary::{Bound, Estimate, FunctionFit, Summary};
use crate::solution::{Fitted, Solution};
use estimate::covariance::Covariance;
use estimate::linear::Linearised;
use faer::{Mat, Side};
use rayon::prelude::*;

/// Steps for differences of the gradient, as shares of each unknown. A smooth loss gives the same with both.
const STEPS: [f64; 2] = [1e-6, 1e-4];
/// With a unit diagonal, a curvature below this is lost in the differences.
const FLAT: f64 = 1e-7;

/// The Hessian, by central differences where the range allows.
fn hessian(problem: &Problem, loss: &Loss, x: &[f64], sizes: &[f64], share: f64) -> Result<Mat<f64>, Error> {
    let column = |j: usize| {
        let [low, high] = problem.scope.parameters[j].range;
        let ends = [
            (x[j] - share * sizes[j]).max(low).max(x[j].min(low + share * sizes[j])),
            (x[j] + share * sizes[j]).min(high),
        ];
        let [behind, ahead] = ends.map(|end| loss.at(&[&x[..j], &[end], &x[j + 1..]].concat()));
        Ok(ahead?.1.iter().zip(behind?.1).map(|(ahead, behind)| (ahead - behind) / (ends[1] - ends[0])).collect())
    };
    let columns = (0..x.len())
        .into_par_iter()
        .map(column)
        .collect::<Vec<_>>()
        .into_iter()
        .collect::<Result<Vec<Vec<f64>>, Error>>()?;
    Ok(Mat::from_fn(x.len(), x.len(), |i, j| 0.5 * (columns[i][j] + columns[j][i])))
}

/// The inverse of a Hessian among the unknowns that are not `held`, with its flat directions left free.
fn inverse(hessian: &Mat<f64>, held: &[bool]) -> Covariance {
    let count = held.len();
    let units: Vec<f64> = (0..count).map(|j| hessian[(j, j)].abs().sqrt().max(1e-150)).collect();
    let scaled = Mat::from_fn(count, count, |i, j| {
        if held[i] || held[j] { f64::from(i == j) } else { hessian[(i, j)] / units[i] / units[j] }
    });
    let mut rows = Linearised { residuals: vec![0.0; count], jacobian: vec![0.0; count * count] };
    if let Ok(eigen) = scaled.self_adjoint_eigen(Side::Lower) {
        for k in (0..count).filter(|&k| eigen.S()[k].abs() > FLAT) {
            (0..count)
                .for_each(|j| rows.jacobian[k * count + j] = eigen.S()[k].abs().sqrt() * eigen.U()[(j, k)] * units[j]);
        }
    }
    Covariance::new(&rows.triangle(), &vec![1.0; count], 1e-140)
}

pub fn conclude(
    problem: &Problem,
    loss: &Loss,
    x: Vec<f64>,
    is_likelihood: bool,
    evaluations: usize,
) -> Result<Solution, Error> {
    let (parameters, (value, gradient)) = (&problem.scope.parameters, loss.at(&x)?);
    let size =
        |j: usize| x[j].abs().max(if parameters[j].guess == 0.0 { 1.0 } else { 1e-2 * parameters[j].guess.abs() });
    let sizes: Vec<f64> = (0..x.len()).map(size).collect();
    let bound = |j: usize| {
        let sides = [(Bound::Lower, 1.0), (Bound::Upper, -1.0)].into_iter().zip(parameters[j].range);
        sides
            .filter(|((_, sign), end)| (x[j] - end).abs() < 1e-4 * sizes[j] && sign * gradient[j] > 0.0)
            .map(|own| own.0.0)
            .next()
    };
    let held: Vec<bool> = (0..x.len()).map(|j| bound(j).is_some()).collect();
    let [near, wide] = STEPS.map(|share| hessian(problem, loss, &x, &sizes, share));
    let (near, wide) = (near?, wide?);
    let is_smooth = (0..x.len()).all(|j| held[j] || (near[(j, j)] - wide[(j, j)]).abs() <= 0.02 * wide[(j, j)]);
    let covariance = inverse(&near, &held);
    // Between the kinks of a loss there is no curvature, so a wider look may show some.
    let sds = covariance.sds();
    let across_kinks =
        if is_smooth { sds.clone() } else { inverse(&hessian(problem, loss, &x, &sizes, 1e-2)?, &held).sds() };
    let determined = |j: usize| held[j] || sds[j].is_some() || (across_kinks[j].is_some() && near[(j, j)] == 0.0);
    let has_errors = is_likelihood && is_smooth && problem.spec.options.uncertainty != Uncertainty::None;

    let mut summary = Summary { starts: 1, ..Summary::converged("scheme") };
    for (j, own) in parameters.iter().enumerate().filter(|own| own.1.function.is_none()) {
        let (sd, chart) = (sds[j].filter(|_| has_errors && !held[j]), Chart::new(own.range, 1.0));
        let free = chart.free(x[j], 0.0);
        let interval = sd.map(|sd| {
            [-1.96, 1.96].map(|reach| {
                Some(chart.value(free + reach * sd / chart.value(free)[1])[0]).filter(|end| end.is_finite())
            })
        });
        let estimate = Estimate {
            value: Some(x[j]),
            sd,
            classical_sd: sd,
            interval,
            determined: determined(j),
            at_bound: bound(j),
            ..Estimate::default()
        };
        summary.warnings.extend(
            bound(j)
                .map(|side| format!("`{}` lies on its {} bound, and is taken as held there.", own.name, side.word())),
        );
        summary.unknowns.insert(own.name.clone(), estimate);
    }
    for (index, sought) in problem.scope.sought.iter().enumerate() {
        let estimate = Estimate {
            determined: sought.parameters().all(determined),
            function: Some(FunctionFit::new(index, sought)),
            ..Estimate::default()
        };
        summary.unknowns.insert(sought.name().into(), estimate);
    }
    let loose = summary.undetermined();
    if !loose.is_empty() {
        let loose = listed(loose);
        summary.warnings.push(format!(
            "The loss is flat along some change of {loose}, so what is given rests in part on the guess."
        ));
    }
    summary.derived.insert("loss".into(), Estimate { value: Some(value), determined: true, ..Estimate::default() });
    let errors = match (is_likelihood, is_smooth) {
        (true, true) => "Error bars come from the curvature of the likelihood.",
        (true, false) => "The likelihood is not smooth there, so its curvature gives no error bars.",
        _ => "A loss has no scale of error, so there are no error bars; `observe` and a likelihood give them.",
    };
    summary.notes.push(format!("This is the minimum nearest the guess, after {evaluations} evaluations. {errors}"));
    let covariance = (has_errors && !held.contains(&true)).then_some(covariance);
    let fitted = Fitted { values: x, covariance, ..Fitted::default() };
    Ok(Solution { problem: problem.clone(), summary, fitted })
}

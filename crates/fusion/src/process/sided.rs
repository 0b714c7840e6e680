//! Fits a lowest level that has a jump, and weighs it against the fits without one.

use std::sync::Arc;

use approx::process::Shape;

use super::blend::Member;
use super::catalogue::Scales;
use super::jump::{self, Sides};
use super::labels;
use super::posterior::{Data, Posterior};
use super::select::{Effort, Task, fit_level};
use super::tune::{Fitted, best, fit_forms};
use crate::samples::{Map, Points, Samples, map_points, stream};
use crate::surrogate::Surrogate;

/// Replaces the fits of a lowest level by those with a jump, if the evidence favours one.
pub(super) fn with_jump(scales: &[Scales], task: &Task, plain: (Data, Vec<Fitted>)) -> (Data, Vec<Fitted>) {
    const ROUNDS: usize = 6;
    let design = &plain.0.design;
    let scales = Scales { lower: Map::spanning([0.0, 1.0]), ..scales[0].clone() };
    let on = |sides: Sides| Data::new(design.clone(), false, Some(&Arc::new(Surrogate::Sides(sides))));
    let attempt = || {
        let leader = best(&plain.1)?;
        let gaussian = Posterior::resume(&leader.member, &plain.0).at_mode()?;
        let mut sides =
            jump::propose(&map_points(&scales.frame, &design.points), &gaussian, &mut stream(task.seed, 1))?;
        let mut fit = None;
        for round in 0..ROUNDS {
            let data = on(Sides::new(None, &design.points, &sides));
            let fitted = fit.insert(fit_forms(vec![(scales.jumping(Shape::Gaussian), None)], &data).pop()?);
            let gaussian = Posterior::resume(&fitted.member, &data).at_mode()?;
            match jump::correct(&sides, &fitted.member.gains[0], &gaussian) {
                Some(corrected) if round + 1 < ROUNDS => sides = corrected,
                _ => break,
            }
        }
        let smooth = fit.filter(|fit| fit.log_evidence > leader.log_evidence)?;
        // The sides were chosen to fit, so their own probability is part of the evidence.
        let (classifier, price) = classify_sides(&design.points, &sides, task)?;
        let data = on(Sides::new(Some(classifier), &design.points, &sides));
        let mut fits = fit_forms(vec![(scales.jumping(Shape::Matern52), Some(&smooth))], &data);
        fits.push(smooth);
        fits.iter_mut().for_each(|fit| fit.log_evidence += price);
        (best(&fits)?.log_evidence > leader.log_evidence + 3.0).then_some((data, fits))
    };
    attempt().unwrap_or(plain)
}

/// A classifier of these sides, and the logarithm of their probability under it. It learns from the rows near the
/// boundary, and then again with those that it was least sure of.
fn classify_sides(points: &Points, sides: &[bool], task: &Task) -> Option<(Surrogate, f64)> {
    const SURE: f64 = 0.9;
    const MOST_ADDED: usize = 60;
    let marks = Samples::new(points.clone(), sides.iter().map(|&side| if side { 1.0 } else { -1.0 }).collect());
    let learn = |rows: &[usize]| {
        let known = marks.select(rows);
        let (classifier, _) = fit_level(&known, None, &Task { labels: true, effort: Effort::Support, ..*task })?;
        let Surrogate::Blend(blend) = &classifier else { return None };
        let ((member, gaussian), latent) = (blend.members().next()?, classifier.predict(points));
        let chance = |row: usize| labels::probability(marks.values[row] * latent.mean[row] / latent.sd[row].hypot(1.0));
        let rest: Vec<_> = (0..sides.len()).filter(|row| !rows.contains(row)).map(|row| (chance(row), row)).collect();
        let of_known = gaussian.log_density + labels::correction(&known.values, &member.observed, gaussian);
        let log_probability = of_known + rest.iter().map(|(chance, _)| chance.ln()).sum::<f64>();
        Some(((classifier, log_probability), rest))
    };
    let mut rows = jump::telling_rows(&map_points(&Map::frame(task.ranges), points), sides);
    let (first, mut unsure) = learn(&rows)?;
    unsure.retain(|(chance, _)| *chance < SURE);
    unsure.sort_by(|a, b| a.0.total_cmp(&b.0));
    rows.extend(unsure.iter().take(MOST_ADDED).map(|(_, row)| row));
    if unsure.is_empty() { Some(first) } else { Some(learn(&rows)?.0) }
}

/// Extends the sides of a jump from the rows of `data` to all of `samples`: each row takes the side whose fit by
/// `member` is nearer to its value.
pub(super) fn extend_sides(member: &Member, data: &Data, samples: &Samples, task: &Task) -> Option<Surrogate> {
    let Member { form, parameters, .. } = member;
    let features = |points: &Points, side: &[f64]| form.features(points, [side].into_iter(), &[]);
    let (known, weights) =
        (features(&data.design.points, &data.side), Posterior::resume(member, data).at_mode()?.weights);
    let [lowered, raised] = [0.0, 1.0]
        .map(|side| form.mean(parameters, &known, &weights, &features(&samples.points, &vec![side; samples.rows()])));
    let values = form.target.apply_all(&samples.values);
    let sides: Vec<bool> =
        (0..values.len()).map(|row| (values[row] - raised[row]).abs() < (values[row] - lowered[row]).abs()).collect();
    Some(Surrogate::Sides(Sides::new(Some(classify_sides(&samples.points, &sides, task)?.0), &samples.points, &sides)))
}

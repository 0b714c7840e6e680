//! Finds the best hyperparameters of forms, and their evidence.

use std::sync::Arc;

use approx::dense::regress;
use rand::Rng;
use rand_distr::StandardNormal;
use rayon::prelude::*;

use super::blend::Member;
use super::form::Form;
use super::posterior::{Curvature, Data, Posterior};
use crate::samples::{map_points, root_mean_square, stream};

/// Up to this many, hyperparameters are uncertain enough to be integrated over, and cheap enough too.
const FEW_OBSERVATIONS: usize = 64;
/// The most evaluations of a likelihood in a search, and in a heat that only ranks starts or forms.
const EVALUATIONS: usize = 80;
const HEAT: usize = 8;
/// The forms that go on from a heat.
const FINALISTS: usize = 6;

/// A form at its best hyperparameters.
#[derive(Clone)]
pub(super) struct Fitted {
    pub member: Member,
    pub log_evidence: f64,
    pub curvature: Option<Curvature>,
}

pub(super) fn best(fits: &[Fitted]) -> Option<&Fitted> {
    fits.iter().max_by(|a, b| a.log_evidence.total_cmp(&b.log_evidence))
}

/// Fits each form from several starts, or from the hyperparameters of a fit of the same layout. With many rows each
/// evaluation is dear, so only the starts and forms that lead after a heat are followed.
pub(super) fn fit_forms(forms: Vec<(Form, Option<&Fitted>)>, data: &Data) -> Vec<Fitted> {
    let few = data.design.values.len() <= FEW_OBSERVATIONS;
    let forms: Vec<_> = forms.into_iter().map(|(form, like)| (Arc::new(form), like)).collect();
    let first = |index: usize| {
        if halt::requested() {
            return None;
        }
        let (form, like) = &forms[index];
        let mut starts = starts(form, data);
        if let Some(like) = like {
            starts.truncate(usize::from(few));
            let mut start = like.member.parameters.clone();
            start[form.noise()] = start[form.noise()].max(-5.0);
            starts.push(start);
        }
        let climb = |start: &Vec<f64>| {
            let mut posterior = Posterior::new(form, data, start);
            let density = posterior.climb(if few { EVALUATIONS } else { HEAT })?;
            Some((density, posterior))
        };
        let climbed: Vec<_> = starts.par_iter().filter_map(climb).collect();
        let (density, mut posterior) = climbed.into_iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
        Some(Fitted::new(posterior.member(), density, if few { posterior.curvature() } else { None }))
    };
    let mut fits: Vec<Fitted> = (0..forms.len()).into_par_iter().filter_map(first).collect();
    fits.sort_by(|a, b| b.log_evidence.total_cmp(&a.log_evidence));
    fits.par_iter_mut().take(if few { 0 } else { FINALISTS }).for_each(|fit| {
        let member = fit.member.clone();
        let mut posterior = Posterior::resume(&member, data);
        if let Some(density) = posterior.climb(EVALUATIONS) {
            *fit = Fitted::new(posterior.member(), density, None);
        }
    });
    fits
}

impl Fitted {
    fn new(member: Member, density: f64, curvature: Option<Curvature>) -> Self {
        // Many rows pin each hyperparameter to about a fifth of its prior's width.
        let log_volume = curvature.as_ref().map_or(0.2f64.ln() * member.parameters.len() as f64, |c| c.log_volume);
        Self { log_evidence: density + log_volume + member.form.log_prior(), member, curvature }
    }
}

/// Long and short lengths; or, for a form with a shift, the most promising shifts. The noise starts high, since the
/// likelihood is flat where it is too small to matter.
fn starts(form: &Form, data: &Data) -> Vec<Vec<f64>> {
    let mut usual: Vec<f64> = form.priors.iter().map(|prior| prior.mean).collect();
    if !data.labels {
        usual[form.noise()..form.noise() + 2].fill(-3.0);
    }
    if form.shifted().is_some() {
        return shifts(form, data).into_iter().map(|shift| [&usual[..form.shift().start], &shift].concat()).collect();
    }
    let shortened = |by: f64| {
        let mut start = usual.clone();
        for (first, term) in form.kernel.placed() {
            start[first + 1..=first + term.radial.len()].iter_mut().for_each(|length| *length -= by);
        }
        start
    };
    let has_lengths = form.kernel.0.iter().any(|term| !term.radial.is_empty());
    let mut starts = vec![usual.clone()];
    starts.extend(has_lengths.then(|| shortened(1.2)));
    starts.extend((form.readings.is_empty() && form.inputs.len() <= 2).then(|| shortened(2.6)));
    // Many rows can resolve an oscillation that looks like noise from any of those.
    let finest = (data.design.values.len() as f64).ln() / form.inputs.len() as f64 - 1.3;
    starts.extend((form.readings.is_empty() && finest > 3.0).then(|| shortened(finest)));
    starts
}

/// Scans shifts for those under which a low-order polynomial of the shifted reading fits best.
fn shifts(form: &Form, data: &Data) -> Vec<Vec<f64>> {
    const SCANNED: usize = 24;
    let Some((lower, ..)) = &data.lower else { return Vec::new() };
    let (rows, inputs, mut rng) = (data.design.values.len(), form.inputs.len(), stream(0, 0));
    let points: Vec<Vec<f64>> = data.design.points.iter().map(|column| column[..rows].to_vec()).collect();
    let curved = form.kernel.0.iter().any(|term| term.radial.contains(&inputs));
    let values = form.target.apply_all(&data.design.values);
    let mut scanned: Vec<(f64, Vec<f64>)> = (0..SCANNED)
        .map(|index| {
            // Sizes rise from a hundredth of the half range to a half, since the cheap table's own scale is unknown.
            let size = 0.01 * 50f64.powf((index / 2) as f64 / (SCANNED / 2 - 1) as f64);
            let mut shift = vec![0.0; form.shift().len()];
            shift[..inputs].fill_with(|| match inputs {
                1 => size * if index % 2 == 0 { 1.0 } else { -1.0 },
                _ => size * rng.sample::<f64, _>(StandardNormal) / (inputs as f64).sqrt(),
            });
            let reading = form.lower.apply_all(&lower.mean(&form.move_points(&shift, &points)));
            let mut basis = vec![vec![1.0; rows]];
            basis.extend(curved.then(|| reading.iter().map(|value| value * value).collect()));
            basis.push(reading);
            basis.extend(map_points(&form.inputs, &points).into_iter().take(rows / 3));
            (root_mean_square(&regress(&basis, &values).1), shift)
        })
        .collect();
    scanned.sort_by(|a, b| a.0.total_cmp(&b.0));
    let slight = (0..form.shift().len()).map(|k| if k < inputs { 0.02 } else { 0.0 }).collect();
    vec![scanned.swap_remove(0).1, slight]
}

/// Carries a member over to more rows, and tunes it there for so many evaluations.
pub(super) fn extend(member: &Member, data: &Data, evaluations: usize) -> Option<Member> {
    let Member { form, parameters, .. } = member;
    if evaluations == 0 && form.readings.is_empty() && !data.labels {
        return Some(Member { observed: data.design.scaled(&form.target), ..member.clone() });
    }
    // Rows that lie closer together may need more noise to keep the covariance positive definite.
    [-30.0, -12.0, -8.0, -4.0].into_iter().filter(|_| !halt::requested()).find_map(|least: f64| {
        let mut start = parameters.clone();
        start[form.noise()] = start[form.noise()].max(least);
        let mut posterior = Posterior::new(form, data, &start);
        posterior.climb(evaluations).map(|_| posterior.member())
    })
}

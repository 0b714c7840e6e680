//! Classification: each class against the rest, at every level, with the probabilities then normalised.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::account::{Engine, Validation};
use crate::plan::Goal;
use crate::process::probability;
use crate::regress::{Account, Regressor, fit};
use crate::samples::{Points, Samples};
use crate::{Error, Settings};

/// The most classes.
pub const MOST_CLASSES: usize = 20;

/// A fitted classifier of the top level.
#[derive(Debug, Serialize, Deserialize)]
pub struct Classifier {
    /// For each class, a function that is positive where it holds, and the sd of the noise that blurs its sign.
    /// Two classes need only the second's.
    margins: Vec<(Regressor, f64)>,
}

impl Classifier {
    /// Its margins as goals, as for [`Regressor::goal`], and how many of their levels are open.
    pub fn goals(&self, tables: &[Option<(usize, f64)>]) -> (Vec<Goal<'_>>, usize) {
        let goals =
            self.margins.iter().map(|(margin, blur)| Goal { blur: Some(*blur), ..margin.goal(tables.to_vec()) });
        (goals.collect(), self.margins.iter().map(|own| own.0.open_levels()).min().unwrap_or(0))
    }

    /// For each class, its probability at each of `points`.
    pub fn predict(&self, points: &Points) -> Vec<Vec<f64>> {
        let chances = |(margin, blur): &(Regressor, f64)| {
            let prediction = margin.predict(points);
            prediction.mean.iter().zip(prediction.sd).map(|(mean, sd)| probability(mean / sd.hypot(*blur))).collect()
        };
        normalised(self.margins.iter().map(chances).collect())
    }
}

/// A network fits the signs themselves, so the scale of its doubt is found from its cross-validation (Platt, 1999).
fn likeliest_blur(Validation { observed, predicted, .. }: &Validation) -> f64 {
    // Few labels, all predicted, do not prove that the next one will be.
    let doubt = 0.5 / (observed.len() as f64 + 2.0);
    let log_likelihood = |blur: f64| -> f64 {
        let each = |margin: f64| {
            (1.0 - doubt) * probability(margin).max(1e-9).ln() + doubt * probability(-margin).max(1e-9).ln()
        };
        observed.iter().zip(predicted).map(|(label, mean)| each(label * mean / blur)).sum()
    };
    // The candidates were chosen on the same rows, so a very small blur is not believed.
    (0..24)
        .map(|step| 0.3 * 1.15f64.powi(step))
        .max_by(|&a, &b| log_likelihood(a).total_cmp(&log_likelihood(b)))
        .unwrap_or(1.0)
}

fn normalised(mut chances: Vec<Vec<f64>>) -> Vec<Vec<f64>> {
    /// Where every class is denied, this leaves them equally likely.
    const LEAST: f64 = 1e-12;
    if let [second] = &chances[..] {
        chances.insert(0, second.iter().map(|chance| 1.0 - chance).collect());
    }
    for row in 0..chances[0].len() {
        let total: f64 = chances.iter().map(|class| class[row] + LEAST).sum();
        chances.iter_mut().for_each(|class| class[row] = (class[row] + LEAST) / total);
    }
    chances
}

/// Fits labels: the values of `levels` are the numbers of classes, from 0 to below `classes`. Returns an account for
/// each class against the rest (with two classes, for the second only), whose errors are shares of wrong labels.
pub fn classify(levels: &[Samples], classes: usize, settings: &Settings) -> Result<(Classifier, Vec<Account>), Error> {
    if !(2..=MOST_CLASSES).contains(&classes) {
        let reason = format!("the number of different labels is {classes}; classification takes 2 to {MOST_CLASSES}");
        return Err(Error::Data { level: None, reason });
    }
    let against_rest = |class: usize| {
        let signs =
            |level: &Samples| level.values.iter().map(|&v| if v == class as f64 { 1.0 } else { -1.0 }).collect();
        let marked: Vec<Samples> =
            levels.iter().map(|level| Samples::new(level.points.clone(), signs(level))).collect();
        let (margin, account) = fit(&marked, settings, true)?;
        let blur = if account.top().engine == Engine::Gp { 1.0 } else { likeliest_blur(&account.top().validation) };
        Ok(((margin, blur), account))
    };
    let (margins, accounts) =
        (usize::from(classes == 2)..classes).into_par_iter().map(against_rest).collect::<Result<_, Error>>()?;
    Ok((Classifier { margins }, accounts))
}

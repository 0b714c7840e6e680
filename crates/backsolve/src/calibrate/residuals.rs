//! What the residuals of one series say: how well the model fits, and which readings stand out.

use super::errors::Finding;
use super::readings::{Group, compared};
use super::refine::Refined;
use crate::problem::{Series, Sigma, spread, targets};
use crate::solution::summary::{Summary, TableFit};
use estimate::empirical::sorted;

/// A fit that leaves more than this share of the readings' variance does not describe them.
const UNEXPLAINED: f64 = 0.5;
/// A residual of this many robust standard deviations is named.
const OUTLYING: f64 = 8.0;

pub fn table_fit(series: &Series, values: &[f64]) -> TableFit {
    let misses = values.iter().zip(&series.values).zip(targets(series)).zip(&series.censoring).map(
        |(((&value, &reading), target), &side)| {
            let miss = compared(series, value, reading)[0] - target;
            if side != 0 && miss * f64::from(side) < 0.0 { 0.0 } else { miss }
        },
    );
    let (count, sum) = (values.len() as f64, misses.clone().map(|miss| miss * miss).sum::<f64>());
    TableFit {
        file: series.file.clone(),
        quantity: series.quantity.clone(),
        role: series.role,
        readings: values.len(),
        log: series.log,
        rms: (sum / count).sqrt(),
        bias: -misses.sum::<f64>() / count,
        r_squared: series.varies().then(|| 1.0 - sum / count / spread(targets(series)).powi(2)),
        sigma: if let Sigma::Stated(sigmas) = &series.sigma {
            sigmas.iter().all(|&sigma| sigma == sigmas[0]).then(|| sigmas[0])
        } else {
            None
        },
        sigma_stated: series.sigma.is_stated(),
        correlation: None,
    }
}

pub fn judge_fit(series: &Series, fit: &TableFit, finding: &Finding, summary: &mut Summary) {
    let subject = series.subject();
    let unexplained = fit.r_squared.map_or(0.0, |explained| 1.0 - explained);
    if let Some(excess) = finding.excess {
        summary.fits &= excess < 2.0;
        let excess = report::significant(excess, 2);
        summary.warnings.push(format!("The residuals of {subject} are {excess} times its stated sigma: the model does not fit these readings, or their errors are larger. The error bars are widened to match."));
    } else if !fit.sigma_stated
        && fit.readings > 3
        && ((unexplained > UNEXPLAINED && (finding.correlation.is_some() || unexplained > 1.2))
            || (unexplained > 0.02 && finding.correlation > Some(0.6)))
    {
        let failed = unexplained > 0.5 * UNEXPLAINED;
        summary.fits &= !failed;
        let left = if unexplained < 1.0 {
            format!("it leaves {:.0}% of the variance unexplained", 100.0 * unexplained)
        } else {
            "a constant would do better".into()
        };
        let verb = if failed { "does not fit" } else { "misses a pattern in" };
        summary.warnings.push(format!(
            "The model {verb} {subject}: {left}. Look at the residuals in the report before using the estimates."
        ));
    }
    if unexplained > 0.9 && unexplained <= 1.2 && finding.correlation.or(finding.excess).is_none() && fit.readings > 3 {
        summary.notes.push(format!("The model explains little of {subject}: its readings vary no more than their noise, or in a way that the model cannot follow."));
    }
    if finding.growing {
        summary.notes.push(format!("The residuals of {subject} grow with its value, which widens the error bars. If the errors are proportional, `log = true` gives a sharper fit."));
    }
    if let Some(correlation) = finding.correlation {
        summary.notes.push(format!("The residuals of {subject} are correlated from one to the next ({correlation:.2}), which widens the error bars."));
    }
}

/// Names the readings that lie far beyond the scatter of the rest.
pub fn outliers(group: &Group, refined: &Refined) -> Option<String> {
    let residuals = &refined.fine.minimum.linearised.residuals[group.rows.clone()];
    let sizes = sorted(residuals.iter().map(|residual| residual.abs()).collect());
    // Three quarters of normal errors lie within 1.15 sd.
    let floor = if group.series.sigma.is_stated() { 1.0 } else { 0.0 };
    let scatter = (sizes[3 * sizes.len() / 4] / 1.15).max(floor).max(refined.numerical_sum.sqrt());
    let far = residuals.iter().zip(&group.series.lines).filter(|pair| pair.0.abs() > OUTLYING * scatter);
    let lines: Vec<String> = far.map(|pair| pair.1.to_string()).collect();
    let shown = lines[..lines.len().min(8)].join(", ") + if lines.len() > 8 { ", …" } else { "" };
    (!lines.is_empty()).then(|| format!("{} lies far beyond the scatter of the other readings on line {shown}. Check for a slip or a code for a missing value; options.robust = true sets such readings aside.", group.series.subject()))
}

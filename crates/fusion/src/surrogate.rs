//! A fitted level of either engine, as the level above sees it: a mean, and the covariance of its errors.

use approx::process::Pairs;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::network::Ensemble;
use crate::process::{Blend, BlendSite, Sides};
use crate::samples::Points;

/// Points are predicted in runs of this many, which bounds the memory and feeds the threads.
const RUN: usize = 384;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Surrogate {
    /// Gaussian processes, which may stand on another surrogate.
    Blend(Blend),
    /// Composite networks, which hold all the levels below them.
    Network(Ensemble),
    /// 0 on one side of a jump and 1 on the other.
    Sides(Sides),
}

/// A surrogate evaluated at some points, with what its covariance there needs.
#[derive(Debug)]
pub(crate) struct Site {
    pub mean: Vec<f64>,
    pub errors: Errors,
}

#[derive(Debug)]
pub(crate) enum Errors {
    Correlated(BlendSite),
    /// The points, and the variance at each.
    Independent(Points, Vec<f64>),
}

/// The mean and the standard deviation at each of some points.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prediction {
    /// The best estimate.
    pub mean: Vec<f64>,
    /// Its uncertainty, which leaves out the noise of a new measurement.
    pub sd: Vec<f64>,
}

fn in_runs<R: Send>(points: &Points, work: impl Fn(&Points) -> R + Sync) -> Vec<R> {
    let rows = points[0].len();
    let run = |first: usize| work(&points.iter().map(|c| c[first..rows.min(first + RUN)].to_vec()).collect());
    (0..rows).into_par_iter().step_by(RUN).map(run).collect()
}

impl Surrogate {
    pub fn site(&self, points: &Points) -> Site {
        let independent = |(mean, variance)| Site { mean, errors: Errors::Independent(points.clone(), variance) };
        match self {
            Self::Blend(blend) => blend.site(points),
            Self::Network(ensemble) => independent(ensemble.moments(points)),
            Self::Sides(sides) => independent(sides.moments(points)),
        }
    }

    /// The mean alone, which often costs much less than a site.
    pub fn mean(&self, points: &Points) -> Vec<f64> {
        let run = |points: &Points| match self {
            _ if halt::requested() => vec![0.0; points[0].len()],
            Self::Blend(blend) => blend.mean(points),
            Self::Network(ensemble) => ensemble.mean(points),
            Self::Sides(sides) => sides.moments(points).0,
        };
        if points[0].len() <= RUN { run(points) } else { in_runs(points, run).concat() }
    }

    /// The covariance of the errors at `pairs` of the points of two sites, as a flat array.
    pub fn covariance(&self, pairs: Pairs, a: &Site, b: &Site) -> Vec<f64> {
        match (self, &a.errors, &b.errors) {
            (Self::Blend(blend), Errors::Correlated(a), Errors::Correlated(b)) => blend.covariance(pairs, a, b),
            (_, Errors::Independent(at_a, variance), Errors::Independent(at_b, _)) => {
                let mut flat = pairs.tabulate(variance, &b.mean, |variance, _| variance);
                for (a, b) in at_a.iter().zip(at_b) {
                    let same = pairs.tabulate(a, b, |a, b| f64::from(a == b));
                    flat.iter_mut().zip(same).for_each(|(covariance, same)| *covariance *= same);
                }
                flat
            }
            _ => unreachable!("sites come from the surrogate that is asked about them"),
        }
    }

    pub fn predict(&self, points: &Points) -> Prediction {
        let runs = in_runs(points, |points| {
            if halt::requested() {
                return (vec![0.0; points[0].len()], vec![1.0; points[0].len()]);
            }
            let site = self.site(points);
            let variance = self.covariance(Pairs::Same(site.mean.len()), &site, &site);
            let sd: Vec<f64> = variance[..site.mean.len()].iter().map(|v| v.clamp(0.0, f64::INFINITY).sqrt()).collect();
            (site.mean, sd)
        });
        let (mean, sd): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
        Prediction { mean: mean.concat(), sd: sd.concat() }
    }

    /// The mean of the level just below, if there is one.
    pub fn mean_below(&self, points: &Points) -> Option<Vec<f64>> {
        match self {
            Self::Blend(blend) => {
                blend.lower().filter(|lower| !matches!(lower, Self::Sides(_))).map(|l| l.mean(points))
            }
            Self::Network(ensemble) => ensemble.mean_below(points),
            Self::Sides(_) => None,
        }
    }

    /// The chance of lying on the marked side of a jump, if this level or one below it has one.
    pub fn side(&self, points: &Points) -> Option<Vec<f64>> {
        match self {
            Self::Blend(blend) => blend.lower()?.side(points),
            Self::Network(_) => None,
            Self::Sides(_) => Some(self.mean(points)),
        }
    }

    /// The noise as a share of the sd of the values.
    pub fn relative_noise(&self) -> f64 {
        match self {
            Self::Blend(blend) => blend.relative_noise(),
            Self::Network(ensemble) => ensemble.relative_noise(),
            Self::Sides(_) => 0.0,
        }
    }

    /// Restores the factorisations that are not saved. `None` if one of them fails.
    pub fn restore(&mut self) -> Option<()> {
        match self {
            Self::Blend(blend) => blend.restore(),
            Self::Network(ensemble) => ensemble.restore(),
            Self::Sides(sides) => sides.restore(),
        }
    }
}

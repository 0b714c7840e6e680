//! The weights of the loss. Readings are weighed by their errors, so the loss is a chi-square.
//!
//! Each equation is divided, point by point, by its sensitivity to the states, which makes its residual comparable
//! to a relative error of the states. One number, the strength, then sets the equations against the readings.

use crate::scales::rms;
use crate::task::Task;
use crate::term::{At, Term};
use estimate::empirical::sorted;
use estimate::noise::{self, FIRST_NOISE, Level, Scatter};

/// Below this share, a misfit is as likely the network's as the readings', so it does not set one table above another.
const NUMERICAL_NOISE: f64 = 1e-3;
/// No point weighs more than this many times the median, however little its equation depends on the states there.
const MOST_EMPHASIS: f64 = 5.0;
/// The strength at which training proceeds, and the most that it is raised to.
pub(crate) const STRENGTHS: [f64; 2] = [0.3, 100.0];
/// The equations hold the network firmly enough once readings can pull it by no more than this share of their misfit.
const FIRM: f64 = 0.04;
/// The share of the readings' chi-square that the equations' residual may cost.
const SHARE_OF_MISFIT: f64 = 0.1;

/// Sets each weight of a term to one over the sensitivity there, for a root mean square.
pub(crate) fn normalise(term: &mut Term, at: &At<f64>) {
    let weights = |sizes: Vec<[f64; 2]>| {
        let usable = sorted(sizes.iter().map(|size| size[0]).filter(|&size| size > 0.0 && size.is_finite()).collect());
        let least = usable.get(usable.len() / 2).map_or(1.0, |median| median / MOST_EMPHASIS);
        sizes.iter().map(|size| 1.0 / (size[0].max(least) * (sizes.len() as f64).sqrt())).collect()
    };
    term.weights = term.sizes(at).into_iter().map(weights).collect();
}

/// How one table's readings met the fit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Agreement {
    /// The sum of their squared weighted residuals.
    pub sum: f64,
    /// What that would be, on average, if their errors were as weighed: Σ (1 − leverage)².
    pub freedom: f64,
    /// The mean leverage that they have on the weights alone.
    pub pull: f64,
}

#[derive(Clone, Debug)]
pub(crate) struct Weighing {
    /// The error of each reading of each table, as it is weighed.
    pub sigmas: Vec<Vec<f64>>,
    /// The estimates of those that are not stated.
    pub levels: Vec<Option<Level>>,
    pub strength: f64,
    /// The strength times the residual after the latest lowering. To go above it again would only swing to and fro.
    ceiling: f64,
}

impl Weighing {
    pub fn new(task: &Task) -> Weighing {
        let first =
            |own: &crate::Readings| own.sigmas.clone().unwrap_or(vec![FIRST_NOISE * own.scale; own.points.rows]);
        let sigmas = task.readings.iter().map(first).collect();
        Weighing { sigmas, levels: vec![None; task.readings.len()], strength: STRENGTHS[0], ceiling: f64::INFINITY }
    }

    /// The length of the weighted readings of these tables.
    pub fn signal(&self, task: &Task, tables: &[usize]) -> f64 {
        let of = |&table: &usize| {
            self.sigmas[table].iter().map(|sigma| (task.readings[table].scale / sigma).powi(2)).sum::<f64>()
        };
        tables.iter().map(of).sum::<f64>().sqrt()
    }

    /// The typical error of a table's readings, as a share of their spread.
    pub fn relative_error(&self, task: &Task, table: usize) -> f64 {
        1.0 / (task.readings[table].scale * rms(self.sigmas[table].iter().map(|sigma| 1.0 / sigma)))
    }

    /// Whether the error of every reading is stated or estimated.
    pub fn has_errors(&self, task: &Task, tables: &[usize]) -> bool {
        tables.iter().all(|&table| task.readings[table].sigmas.is_some() || self.levels[table].is_some())
    }

    /// Estimates the unstated errors anew.
    pub fn reweigh(&mut self, task: &Task, tables: &[usize], agreements: &[Agreement]) {
        let unstated: Vec<_> =
            tables.iter().zip(agreements).filter(|own| task.readings[*own.0].sigmas.is_none()).collect();
        let scatter = |&(&table, agreement): &(&usize, &Agreement)| Scatter {
            sum: agreement.sum * self.sigmas[table][0].powi(2),
            freedom: agreement.freedom,
            scale: task.readings[table].scale,
        };
        let scatters: Vec<Scatter> = unstated.iter().map(scatter).collect();
        let levels = noise::levels(&scatters).unwrap_or_default();
        let worst = levels.iter().zip(&scatters).map(|(level, own)| level.sigma / own.scale).fold(0.0, f64::max);
        let stated = tables.iter().filter(|&&table| task.readings[table].sigmas.is_some());
        let least = stated.map(|&table| self.relative_error(task, table)).fold(worst, f64::max).min(NUMERICAL_NOISE);
        for (k, &(&table, _)) in unstated.iter().enumerate() {
            self.levels[table] =
                levels.get(k).map(|level| Level { sigma: level.sigma.max(least * scatters[k].scale), ..*level });
            if let Some(level) = self.levels[table] {
                self.sigmas[table].fill(level.sigma);
            }
        }
    }

    /// Raises the strength while the readings can bend the network, until the equations' residual costs a few units
    /// of chi-square, or a small share of the readings'. Beyond that the unknowns would be drawn to values that the
    /// network finds easy. `softness` is the share of what is known of the unknowns that such bending takes away.
    pub fn stiffen(&mut self, task: &Task, tables: &[usize], agreements: &[Agreement], residual: f64, softness: f64) {
        let count = tables.iter().map(|&table| task.readings[table].points.rows).sum::<usize>() as f64;
        // What errors of the readings put into the residual by bending the network falls away as the strength rises.
        let bent =
            |(&table, own): (&usize, &Agreement)| task.readings[table].points.rows as f64 * own.pull * (1.0 - own.pull);
        let allowed =
            2.0 + count.sqrt() + SHARE_OF_MISFIT * count + 5.0 * tables.iter().zip(agreements).map(bent).sum::<f64>();
        let wanted = match self.has_errors(task, tables) {
            true => allowed.sqrt() / (self.signal(task, tables) * residual),
            false if count > task.unknowns.len() as f64 => STRENGTHS[1],
            false => 3.0 * STRENGTHS[0],
        };
        let wanted = wanted.min(self.ceiling / residual);
        let bends = softness > 6.0 * FIRM || agreements.iter().any(|agreement| agreement.pull > FIRM);
        let most = if bends { 3.0 * self.strength } else { self.strength };
        // Small changes would only keep the estimates from settling.
        if !(0.2..1.5).contains(&(wanted / self.strength)) && wanted.is_finite() {
            let next = wanted.clamp(self.strength / 3.0, most).clamp(STRENGTHS[0], STRENGTHS[1]);
            self.ceiling = if next < self.strength { next * residual } else { self.ceiling };
            self.strength = next;
        }
    }
}

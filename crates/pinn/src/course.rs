//! The course of one attempt: rounds until the estimates settle and the equations hold at fresh points, with a wider
//! network and more points whenever progress slows before that.

use crate::posterior::Posterior;
use crate::round::{AFFORDABLE_WEIGHTS, Findings, Plan, Round, Trainer};
use crate::system::Region;
use crate::task::{Optimiser, Settings};
use crate::train::{Failure, Outcome};
use crate::trained::Trained;
use crate::weighing::STRENGTHS;
use estimate::covariance::Covariance;
use estimate::linear::Linearised;
use estimate::local::{Chart, sizes};

const STEPS_IN_ROUND: usize = 8;
const MOST_ROUNDS: usize = 100;
const RESIDUALS_PER_WEIGHT: usize = 2;
/// The estimates have settled when a round moves each by less than this share of its size, or of its sd.
const SHARE_OF_VALUE: f64 = 7e-5;
const SHARE_OF_SD: f64 = 0.15;
/// A function's coefficients are of size 1, and trade among themselves, so they get more room.
const COEFFICIENT_CHANGE: f64 = 3e-4;
/// A number that moves the readings by less than this share of their spread need not settle.
const NEGLIGIBLE: f64 = 1e-7;
/// The residual at fresh points that training aims at, unless this share of the readings' error is more.
const AIM: f64 = 3e-4;
const SHARE_OF_NOISE: f64 = 0.2;
/// With a larger residual than this, the equations are not satisfied and there is no result.
pub(crate) const SATISFIED: f64 = 1e-2;
/// With a larger one than this, training does not settle.
const CLOSE: f64 = 0.3 * SATISFIED;
/// A round that leaves more than this share of the residual calls for a wider network.
const SLOW: f64 = 0.72;
/// Training ends when so many wider networks in a row have hardly lowered the residual.
const MOST_FUTILE: usize = 2;
/// Multiplications after which a result that will do is returned, and after which one that will not is given up.
pub(crate) const BUDGETS: [f64; 2] = [1.3e11, 5e11];

/// The hidden layers that a network starts with.
pub(crate) fn first_widths(trainer: &Trainer) -> Vec<usize> {
    let system = &trainer.ansatz.system;
    let dimensions = system.coordinates.len() + usize::from(system.settings.rows > 1);
    let extra = (system.states.len() - 1).min(5) * if dimensions <= 1 { 2 } else { 1 };
    let chosen = if dimensions <= 1 { vec![10 + extra; 2] } else { vec![3 + 2 * dimensions + extra; 5] };
    trainer.task.settings.widths.clone().unwrap_or(chosen)
}

pub(crate) fn widened(widths: &[usize]) -> Vec<usize> {
    widths.iter().map(|width| (width * 6).div_ceil(5)).collect()
}

/// The rounds of one attempt.
pub(crate) struct Course<'a, 'b> {
    trainer: &'b mut Trainer<'a>,
    widths: Vec<usize>,
    /// The work and the rounds that came before.
    spent: f64,
    first: usize,
    /// The work of the latest round.
    latest_work: f64,
    /// How many rounds in a row have left the estimates where they were.
    calm: usize,
    /// How many rounds the network has had at its present size.
    age: usize,
    /// Whether the strength has been raised on trial at this size.
    has_insisted: bool,
    /// The residual at the size before, and how many sizes in a row have hardly lowered it.
    narrower_residual: f64,
    futile: usize,
}

impl<'a, 'b> Course<'a, 'b> {
    pub fn run(trainer: &'b mut Trainer<'a>, progress: &dyn Fn(&Round)) -> Result<Outcome, Failure> {
        let widths = trainer.ansatz.shape.widths_at(trainer.shaping_level());
        let (spent, first, settings) = (trainer.work, trainer.rounds.len(), &trainer.task.settings);
        let mut course = Course {
            trainer,
            widths,
            spent,
            first,
            latest_work: 0.0,
            calm: 0,
            age: 0,
            has_insisted: false,
            narrower_residual: f64::INFINITY,
            futile: 0,
        };
        course.choose_points();
        course.trainer.weighing.strength = settings.weight.unwrap_or(STRENGTHS[0]);
        let mut settled = false;
        for round in 0..MOST_ROUNDS {
            let taken = course.trainer.rounds.last().map_or(0, |last| last.steps);
            let steps =
                settings.iterations.map_or(STEPS_IN_ROUND, |most| most.saturating_sub(taken).min(STEPS_IN_ROUND));
            if steps == 0 || course.is_over_budget() || (course.futile >= MOST_FUTILE && settings.iterations.is_none())
            {
                break;
            }
            // The numbers wait until the network resembles the readings, and the equations come in gently.
            let gentleness = [0.1, 0.3].get(round).copied().unwrap_or(1.0);
            let plan = Plan { steps, strength: gentleness * course.trainer.weighing.strength, numbers: round > 0 };
            let (work, findings) = (course.trainer.work, course.trainer.round(plan)?);
            course.latest_work = course.trainer.work - work;
            course.trainer.rounds.last().into_iter().for_each(progress);
            settled = round >= 2 && course.adapt(findings);
            if settled {
                break;
            }
        }
        course.conclude(settled)
    }

    fn last(&self) -> Round {
        self.trainer.rounds.last().cloned().unwrap_or_default()
    }

    fn budget(&self) -> f64 {
        let Settings { widths, points, optimiser, iterations, .. } = &self.trainer.task.settings;
        // Whoever sets a size or an optimiser has asked for its cost.
        let allowance = if widths.is_some() || points.is_some() || *optimiser != Optimiser::Auto { 4.0 } else { 1.0 };
        iterations.map_or(allowance * BUDGETS[usize::from(self.last().fresh > 0.5 * SATISFIED)], |_| f64::INFINITY)
    }

    fn is_over_budget(&self) -> bool {
        self.trainer.work - self.spent > self.budget() && self.trainer.rounds.len() > self.first + 3
    }

    /// Enough points to give the equations several residuals for each weight.
    fn choose_points(&mut self) {
        let Trainer { task, ansatz, .. } = &*self.trainer;
        let equations = ansatz.system.residuals(Region::Interior).len().max(1);
        let weights = self.trainer.freedom().weights.len().min(AFFORDABLE_WEIGHTS);
        let wanted = (RESIDUALS_PER_WEIGHT * weights / equations).max(64 * ansatz.system.settings.rows).max(192);
        self.trainer.points = task.settings.points.unwrap_or(wanted.max(self.trainer.points).next_multiple_of(32));
    }

    /// The rows of the readings, then those of the priors.
    fn evidence(&self, posterior: &Posterior) -> Linearised {
        let priors = self.trainer.task.priors.rows(&self.trainer.point.numbers);
        Linearised::stacked(posterior.tables.iter().chain([&priors]))
    }

    /// The sd of each number, and the size against which its changes are judged.
    fn precision(&self, posterior: &Posterior) -> (Vec<Option<f64>>, Vec<f64>) {
        let Trainer { task, point, weighing, .. } = &*self.trainer;
        let all = self.evidence(posterior);
        let (triangle, signal) = (all.triangle(), weighing.signal(task, &self.trainer.tables()));
        let mut sizes = sizes(&point.numbers, &triangle.lengths(), signal);
        sizes.iter_mut().zip(&task.unknowns).filter(|own| !own.1.searched).for_each(|own| *own.0 = own.0.max(1.0));
        (Covariance::new(&triangle, &sizes, NEGLIGIBLE * signal).sds(), sizes)
    }

    /// Prepares the next round, or returns true if none is needed.
    fn adapt(&mut self, findings: Findings) -> bool {
        let Some((_, posterior)) = &findings.posterior else { return false };
        let (last, earlier) = (self.last(), self.trainer.rounds[self.trainer.rounds.len() - 2].clone());
        let (sds, sizes) = self.precision(posterior);
        let rescaling = self.learn_priors_and_errors(posterior, &last.numbers);
        let noise = self.noise(&last, &earlier);
        self.stiffen(posterior, &sds, last.residual);

        let is_calm = |j: usize| {
            let allowed = |sd: f64| match self.trainer.task.unknowns[j].searched {
                true => (SHARE_OF_VALUE * sizes[j]).max(noise.map_or(0.0, |_| SHARE_OF_SD * sd * rescaling)),
                false => COEFFICIENT_CHANGE.max(2.0 * SHARE_OF_SD * sd),
            };
            sds[j].is_none_or(|sd| (last.numbers[j] - earlier.numbers[j]).abs() <= allowed(sd))
        };
        self.calm = if (0..sds.len()).all(is_calm) { self.calm + 1 } else { 0 };
        self.age += 1;

        let aim = AIM.max(SHARE_OF_NOISE * noise.unwrap_or(0.0)).min(CLOSE);
        let is_firm = self.trainer.weighing.strength <= last.strength;
        let calm_needed = if last.fresh <= aim { 2 } else { 4 };
        let is_settled = self.calm >= calm_needed && is_firm && last.fresh <= CLOSE;
        if !is_settled {
            self.escalate(&last, &earlier, aim, is_firm);
        }
        is_settled
    }

    /// Estimates the priors and the unstated errors anew. Returns the factor by which the errors grew.
    fn learn_priors_and_errors(&mut self, posterior: &Posterior, numbers: &[f64]) -> f64 {
        let (task, tables) = (self.trainer.task, self.trainer.tables());
        let readings = posterior.tables.iter().map(|table| table.residuals.len()).sum();
        task.priors.learn(numbers, &self.evidence(posterior), readings);
        let weighing = &mut self.trainer.weighing;
        let before = weighing.signal(task, &tables);
        weighing.reweigh(task, &tables, &posterior.agreements);
        before / weighing.signal(task, &tables)
    }

    /// The least relative error among the tables, once their errors can be believed.
    fn noise(&self, last: &Round, earlier: &Round) -> Option<f64> {
        let (task, tables, weighing) = (self.trainer.task, self.trainer.tables(), &self.trainer.weighing);
        let is_stated = tables.iter().all(|&table| task.readings[table].sigmas.is_some());
        // While the misfit still falls, or is below the residual, it is the network's and not the readings'.
        let has_levelled = last.misfit > last.residual.max(0.85 * earlier.misfit);
        (weighing.has_errors(task, &tables) && (is_stated || has_levelled))
            .then(|| tables.iter().map(|&table| weighing.relative_error(task, table)).fold(f64::INFINITY, f64::min))
    }

    /// Adjusts the strength of the equations, unless the user has set it.
    fn stiffen(&mut self, posterior: &Posterior, sds: &[Option<f64>], residual: f64) {
        let (task, tables) = (self.trainer.task, self.trainer.tables());
        if task.settings.weight.is_none() {
            let lost = |(sd, least): (&Option<f64>, &f64)| Some(1.0 - (least / (*sd)?).powi(2));
            let softness = sds.iter().zip(&posterior.least_sds).filter_map(lost).fold(0.0, f64::max);
            self.trainer.weighing.stiffen(task, &tables, &posterior.agreements, residual, softness);
        }
    }

    /// Applies the first remedy that is called for: more points, a higher strength, or a wider network.
    fn escalate(&mut self, last: &Round, earlier: &Round, aim: f64, is_firm: bool) {
        let fails_between_points = last.fresh > 3.0 * last.residual && last.fresh > 0.3 * aim;
        if fails_between_points && self.trainer.task.settings.points.is_none() {
            let most = self.trainer.points.max(8 * last.weights);
            self.trainer.points = (self.trainer.points * 5 / 4).next_multiple_of(32).min(most);
            return;
        }
        let is_slow = last.residual > SLOW * earlier.residual;
        let insists = last.residual > CLOSE && self.insist(is_slow, earlier);
        let patience = if last.fresh > aim { 2 } else { 6 + 4 * self.calm };
        if !insists && is_slow && is_firm && self.age >= patience {
            self.widen();
        }
    }

    /// A large residual may be the readings' doing and not the network's. So the strength is raised on trial, and
    /// further for as long as the residual gives way. Returns whether it was.
    fn insist(&mut self, is_slow: bool, earlier: &Round) -> bool {
        let last = self.last();
        let gave_way = last.strength > earlier.strength && last.residual < 0.6 * earlier.residual;
        let is_free = self.trainer.task.settings.weight.is_none() && last.strength < STRENGTHS[1];
        let raises = is_free && ((is_slow && !self.has_insisted) || (self.has_insisted && gave_way));
        if raises {
            (self.trainer.weighing.strength, self.has_insisted) = ((3.0 * last.strength).min(STRENGTHS[1]), true);
        }
        raises
    }

    fn widen(&mut self) {
        let (wider, residual) = (widened(&self.widths), self.last().residual);
        let weights: usize = wider.windows(2).map(|pair| pair[0] * pair[1]).sum();
        self.futile = if residual > 0.7 * self.narrower_residual { self.futile + 1 } else { 0 };
        self.narrower_residual = residual;
        (self.age, self.has_insisted) = (0, false);
        // A round then costs about three times as much, and a new size needs several to pay off.
        let is_affordable = self.trainer.work - self.spent + 12.0 * self.latest_work < self.budget();
        let is_open = self.trainer.task.settings.widths.is_none() && weights < AFFORDABLE_WEIGHTS / 2;
        if is_open && is_affordable && self.futile < MOST_FUTILE {
            self.trainer.resize(self.trainer.shaping_level(), Some(&wider));
            self.widths = wider;
            self.choose_points();
        }
    }

    fn conclude(self, settled: bool) -> Result<Outcome, Failure> {
        let strength = self.last().strength;
        let findings = self.trainer.round(Plan { steps: 0, strength, numbers: true })?;
        let (task, tables, last) = (self.trainer.task, self.trainer.tables(), self.last());
        let Some((freedom, mut posterior)) = findings.posterior.filter(|_| last.fresh <= SATISFIED) else {
            return Err(Failure::Unsatisfied { line: findings.worst_line, last });
        };
        let Trainer { ansatz, point, weighing, link, rounds, .. } = &*self.trainer;
        let (sds, sizes) = self.precision(&posterior);
        let is_best = |table: usize| task.readings[table].level == task.top();
        let best = tables.iter().zip(&posterior.agreements).filter(|own| is_best(*own.0));
        let [sum, freedom_left] = best.fold([0.0; 2], |[sum, freedom], (&table, own)| {
            [sum + own.sum * weighing.relative_error(task, table).powi(2), freedom + own.freedom]
        });
        let disagreement = if freedom_left > 0.5 { (sum / freedom_left).sqrt() } else { f64::INFINITY };
        // A lower level may depart from its link, all in the worst direction, by as much as the best readings do.
        let lower: Vec<usize> = tables.iter().copied().filter(|&table| !is_best(table)).collect();
        let doubt = if lower.is_empty() { 0.0 } else { disagreement * weighing.signal(task, &lower) };
        let error = |j: usize| {
            let recent = rounds[self.first..].iter().rev().take(4);
            let drift = recent.map(|round| (round.numbers[j] - point.numbers[j]).abs()).fold(0.0, f64::max);
            drift.hypot(doubt * sds[j].unwrap_or(0.0))
        };
        let judged = |j: usize| match Chart::of(&task.unknowns[j], point.numbers[j]) {
            _ if !task.unknowns[j].searched => 0.0,
            Chart::Logarithmic { .. } => sizes[j].min(point.numbers[j].abs()).max(f64::MIN_POSITIVE),
            Chart::Linear { .. } => sizes[j].max(task.unknowns[j].guess.abs()),
        };
        // Where conditions are missing and the weights alone could meet every reading, nothing tests the numbers.
        let is_untested = task.system.gap().is_some() && !weighing.has_errors(task, &tables);
        let floor = if is_untested { f64::INFINITY } else { 2.0 * last.fresh * weighing.signal(task, &tables) };
        posterior.discount(&(0..sizes.len()).map(judged).collect::<Vec<_>>(), floor);
        let mut evidence = vec![None; task.readings.len()];
        tables.iter().zip(&posterior.tables).for_each(|(&table, own)| evidence[table] = Some(own.clone()));
        Ok(Outcome {
            trained: Trained::new(ansatz, &point.weights, freedom, &posterior, findings.draws),
            numbers: point.numbers.clone(),
            evidence,
            sigmas: weighing.sigmas.clone(),
            levels: weighing.levels.clone(),
            errors: (0..sizes.len()).map(error).collect(),
            settled,
            link: *link,
            disagreement,
            rounds: rounds[self.first..].to_vec(),
            attempts: 1,
        })
    }
}

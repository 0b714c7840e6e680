//! One round of training: fix the points and the weights of the loss, descend, and judge the result at fresh points.

use crate::ansatz::Ansatz;
use crate::collocation::Collocation;
use crate::corner::Corner;
use crate::descent::{Descent, Freedom, Point};
use crate::fidelity::Link;
use crate::loss::{Loss, sum_of_squares};
use crate::posterior::Posterior;
use crate::scales;
use crate::system::{Points, Region};
use crate::task::{Optimiser, Task};
use crate::term::Term;
use crate::train::Failure;
use crate::weighing::{Weighing, normalise};
use estimate::levenberg_marquardt::Stop;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

/// With more free weights than this, Levenberg-Marquardt's matrix costs more than it gains.
pub(crate) const AFFORDABLE_WEIGHTS: usize = 2000;
/// The error bars of a larger network allow for this many of its last weights.
const WEIGHTS_IN_POSTERIOR: usize = 1200;
/// One step of Levenberg-Marquardt is counted as this many of a first-order method.
const FIRST_ORDER_STEPS: usize = 75;
/// Conditions weigh this much more than equations, since an error in them spreads undamped.
const CONDITION_EMPHASIS: f64 = 3.0;
/// The check draws this many fresh points for each collocation point.
const FRESH: usize = 3;
/// So many draws put the sd of a prediction within about 12%.
const DRAWS: usize = 32;

/// The state of training after a round.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Round {
    /// The steps so far.
    pub steps: usize,
    /// The root mean square of the readings' misfit, as a share of their spread.
    pub misfit: f64,
    /// That of the equations and conditions at the collocation points, as a share of their sensitivity to the states.
    pub residual: f64,
    /// The same at fresh points.
    pub fresh: f64,
    /// The weight of the equations.
    pub strength: f64,
    /// The number of weights that were trained.
    pub weights: usize,
    /// The number of collocation points inside the domain.
    pub points: usize,
    /// The unknown numbers.
    pub numbers: Vec<f64>,
}

/// What a round found.
pub(crate) struct Findings {
    /// The line with the largest residual at fresh points.
    pub worst_line: usize,
    /// The weights that the posterior covers, and the posterior; none while the numbers are held.
    pub posterior: Option<(Freedom, Posterior)>,
    pub draws: Vec<Vec<f64>>,
}

/// What a round does.
#[derive(Clone, Copy)]
pub(crate) struct Plan {
    pub steps: usize,
    pub strength: f64,
    pub numbers: bool,
}

#[derive(Clone)]
pub(crate) struct Trainer<'a> {
    pub task: &'a Task<'a>,
    pub ansatz: Ansatz,
    pub point: Point,
    pub weighing: Weighing,
    pub link: Link,
    pub collocations: Vec<Collocation>,
    pub points: usize,
    pub damping: f64,
    /// The multiplications so far. Budgets rest on them, never on a clock.
    pub work: f64,
    pub rounds: Vec<Round>,
    pub random: ChaCha8Rng,
}

impl<'a> Trainer<'a> {
    pub fn new(task: &'a Task<'a>, attempt: usize) -> Trainer<'a> {
        let mut random = ChaCha8Rng::seed_from_u64(task.settings.seed);
        random.set_stream(attempt as u64);
        let mut system = task.system.clone();
        let scales = scales::of_states(task, &mut system);
        let lower = (0..task.top()).map(|level| scales::of_level(task, &system, level, &scales)).collect();
        let corners = Corner::find(&mut system, &scales, &task.guesses());
        let collocations = system.regions().into_iter().map(|region| Collocation::new(&system, region, &mut random));
        let collocations = collocations.collect();
        let mut ansatz = Ansatz::bare(system, corners, scales);
        ansatz.shape.lower_scales = lower;
        Trainer {
            task,
            ansatz,
            point: Point { weights: Vec::new(), numbers: task.guesses() },
            weighing: Weighing::new(task),
            link: Link::Free,
            collocations,
            points: 0,
            damping: 1e-3,
            work: 0.0,
            rounds: Vec::new(),
            random,
        }
    }

    /// Gives a level's nonlinear branch these widths, and leaves the states as they are.
    pub fn resize(&mut self, level: usize, widths: Option<&[usize]>) {
        let old = self.ansatz.shape.clone();
        self.ansatz.shape.set_widths(level, widths);
        self.point.weights = self.ansatz.shape.grown_from(&old, &self.point.weights, &mut self.random);
    }

    pub fn table_term(&mut self, table: usize) -> Term<'a> {
        let readings = &self.task.readings[table];
        let formula = self.ansatz.system.local(readings.formula, &readings.points);
        let mut term = Term::new(&mut self.ansatz, &[formula], &readings.points, readings.level);
        term.weights = vec![self.weighing.sigmas[table].iter().map(|sigma| 1.0 / sigma).collect()];
        term.misfit = Some(&readings.misfit);
        term
    }

    /// The statements of a region at these points, weighed so that their squares add up to mean squares.
    fn region_term(&mut self, region: Region, points: &Points) -> Term<'a> {
        let (mut formulas, system) = (self.ansatz.system.residuals(region), &mut self.ansatz.system);
        for formula in &mut formulas {
            let whole = system.in_outputs(*formula, |_| false);
            *formula = system.with_sides_held(whole, &self.point.numbers);
        }
        let mut term = Term::of_outputs(&mut self.ansatz, &formulas, points, self.task.top());
        normalise(&mut term, &self.point.at(&self.ansatz));
        term
    }

    /// Moves the free weights and numbers downhill. Returns the steps taken, and the descent: linearised at its end,
    /// if the optimiser leaves it so.
    pub fn descend<'b>(
        &'b self,
        loss: &'b Loss<'b>,
        freedom: &'b Freedom,
        signal: f64,
        steps: usize,
    ) -> (Descent<'b>, usize) {
        let mut descent = Descent::new(self.task, (&self.ansatz, loss), freedom, self.point.clone(), signal);
        descent.damping = self.damping;
        let is_early = self.rounds.len() < 3;
        let optimiser = match self.task.settings.optimiser {
            _ if steps == 0 => return (descent, 0),
            Optimiser::Auto if freedom.weights.len() <= AFFORDABLE_WEIGHTS => Optimiser::LevenbergMarquardt,
            Optimiser::Auto if is_early => Optimiser::Adam,
            Optimiser::Auto => Optimiser::Lbfgs,
            chosen => chosen,
        };
        match optimiser {
            Optimiser::Adam => {
                let rate = 0.01 * 0.7f64.powi(self.rounds.len().saturating_sub(3) as i32);
                descent.adam(2 * FIRST_ORDER_STEPS * steps, rate, &mut self.random.clone());
            }
            Optimiser::Lbfgs => _ = descent.lbfgs(FIRST_ORDER_STEPS * steps),
            _ => {
                let summary = descent.levenberg_marquardt(steps);
                if matches!(summary.stop, Stop::Stalled { .. } | Stop::Failed) {
                    descent.damping = self.damping.max(1e-9);
                }
                return (descent, summary.iterations.max(1));
            }
        }
        (descent, steps)
    }

    /// Trains on the readings and the equations together. With no steps, it only draws from the posterior.
    pub fn round(&mut self, plan: Plan) -> Result<Findings, Failure> {
        let (tables, mut freedom) = (self.tables(), Freedom { numbers: plan.numbers, ..self.freedom() });
        let signal = self.weighing.signal(self.task, &tables);
        let mut loss = Loss { terms: tables.iter().map(|&table| self.table_term(table)).collect() };
        let mut factors = Vec::new();
        for index in 0..self.collocations.len() {
            let Ansatz { system, shape, .. } = &self.ansatz;
            let points = self.collocations[index].fill(system, &shape.corners, self.points);
            let region = self.collocations[index].lattice.region;
            let mut term = self.region_term(region, &points);
            let strength =
                if region == Region::Interior { plan.strength } else { (CONDITION_EMPHASIS * plan.strength).max(1.0) };
            term.weights.iter_mut().flatten().for_each(|weight| *weight *= strength * signal);
            factors.push(strength * signal);
            loss.terms.push(term);
        }
        self.check_finite(&loss, &tables)?;
        let trained = freedom.weights.len();
        let (descent, steps) = self.descend(&loss, &freedom, signal, plan.steps);
        if halt::requested() {
            return Err(Failure::NotFinite(0));
        }
        let (point, damping, mut work) = (descent.point.clone(), descent.damping, descent.work);
        let linearised = (descent.gram.nrows() > 0).then(|| {
            (descent.residuals.clone(), plan.numbers.then(|| Posterior::new(&descent, tables.len())).flatten())
        });
        drop(descent);
        let mut draws = Vec::new();
        let (residuals, posterior) = linearised.unwrap_or_else(|| {
            if trained > AFFORDABLE_WEIGHTS {
                freedom.weights.drain(..trained - WEIGHTS_IN_POSTERIOR);
            }
            let mut descent = Descent::new(self.task, (&self.ansatz, &loss), &freedom, point.clone(), signal);
            descent.refresh();
            work += descent.work;
            let posterior = plan.numbers.then(|| Posterior::new(&descent, tables.len())).flatten();
            let count = if plan.steps == 0 { DRAWS } else { 0 };
            draws = posterior.as_ref().map_or(Vec::new(), |own| own.draws(&descent, count, &mut self.random));
            (descent.residuals, posterior)
        });
        (self.point, self.damping, self.work) = (point, damping, self.work + work);
        let sums: Vec<f64> = loss.by_formula(&residuals).iter().map(sum_of_squares).collect();
        let (misfits, violations) = sums.split_at(tables.len());
        let (fresh, worst_line) = self.check_afresh(plan.steps > 0);
        self.rounds.push(Round {
            steps: self.rounds.last().map_or(0, |last| last.steps) + steps,
            misfit: misfits.iter().sum::<f64>().sqrt() / signal,
            residual: violations.iter().zip(factors).map(|(sum, factor)| sum / (factor * factor)).sum::<f64>().sqrt(),
            fresh,
            strength: plan.strength,
            weights: trained,
            points: self.points,
            numbers: self.point.numbers.clone(),
        });
        Ok(Findings { worst_line, posterior: posterior.map(|own| (freedom, own)), draws })
    }

    /// Names the table or line that has no value, if there is one.
    fn check_finite(&self, loss: &Loss, tables: &[usize]) -> Result<(), Failure> {
        let residuals = loss.residuals(&self.point.at(&self.ansatz), &mut loss.workspace());
        for (index, formulas) in loss.by_formula(&residuals).iter().enumerate() {
            if let Some(formula) = formulas.iter().position(|own| own.iter().any(|r| !(r * r).is_finite())) {
                return Err(match tables.get(index) {
                    Some(&table) => Failure::Readings(table),
                    None => {
                        Failure::NotFinite(self.line(self.collocations[index - tables.len()].lattice.region, formula))
                    }
                });
            }
        }
        Ok(())
    }

    fn line(&self, region: Region, formula: usize) -> usize {
        let mut statements = self.ansatz.system.statements.iter().filter(|own| own.region == region);
        statements.nth(formula).map_or(0, |statement| statement.line)
    }

    /// The residual at points that training has not seen, and the line that is met worst. If `follow`, some
    /// collocation points move to where it is large.
    fn check_afresh(&mut self, follow: bool) -> (f64, usize) {
        let (mut total, mut worst) = (0.0, (0.0, 0));
        for index in 0..self.collocations.len() {
            let (Ansatz { system, shape, .. }, lattice) = (&self.ansatz, &mut self.collocations[index].lattice);
            // A copy draws them far along the sequence, so that the lattice itself stays without gaps.
            let mut ahead = lattice.ahead(self.rounds.len());
            let sites = ahead.draw(system, &shape.corners, FRESH * lattice.count(system, self.points));
            let (region, points) = (lattice.region, lattice.points(system, &sites));
            let loss = Loss { terms: vec![self.region_term(region, &points)] };
            let residuals = loss.residuals(&self.point.at(&self.ansatz), &mut loss.workspace());
            self.work += 10.0 * loss.terms[0].cost(&self.ansatz);
            let mut squares = vec![0.0; sites.len()];
            for (formula, residuals) in loss.by_formula(&residuals)[0].iter().enumerate() {
                // A point at which a statement has no value counts as wholly wrong, and is no place to train.
                let square = |r: &f64| Some(r * r).filter(|square| square.is_finite());
                squares.iter_mut().zip(residuals).for_each(|(sum, r)| *sum += square(r).unwrap_or(0.0));
                let sum: f64 = residuals.iter().map(|r| square(r).unwrap_or(1.0 / sites.len() as f64)).sum();
                total += sum;
                worst = if sum > worst.0 { (sum, self.line(region, formula)) } else { worst };
            }
            if follow {
                self.collocations[index].follow(&self.ansatz.system, self.points, &sites, &squares);
            }
        }
        (total.sqrt(), worst.1)
    }
}

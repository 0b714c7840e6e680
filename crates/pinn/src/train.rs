//! Training as a whole: a few starts, each with the simplest link to the level below that the readings confirm.

use crate::course::{BUDGETS, Course, SATISFIED};
use crate::fidelity::Link;
use crate::round::{Round, Trainer};
use crate::task::Task;
use crate::trained::Trained;
use estimate::linear::Linearised;
use estimate::noise::Level;

/// A link to a lower level is believed if it leaves the better readings a smaller share of their spread than this.
const BELIEVED: f64 = 0.05;

/// Why training gave no result.
#[derive(Clone, Debug)]
pub enum Failure {
    /// This line has no finite value at some point.
    NotFinite(usize),
    /// Nor has this table's formula.
    Readings(usize),
    /// The network does not satisfy the equations.
    Unsatisfied {
        /// The line that it meets worst.
        line: usize,
        /// How far it came.
        last: Round,
    },
}

/// A trained network, with the evidence for its numbers.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// The network.
    pub trained: Trained,
    /// The unknown numbers.
    pub numbers: Vec<f64>,
    /// For each table that informs them, its weighted residuals with their derivatives in the numbers.
    pub evidence: Vec<Option<Linearised>>,
    /// The errors that those are weighed by.
    pub sigmas: Vec<Vec<f64>>,
    /// The estimate of each table's error, where it is not stated.
    pub levels: Vec<Option<Level>>,
    /// How far each number may be off through training and through the link, apart from the readings' errors.
    pub errors: Vec<f64>,
    /// Whether training reached its aim, and not its budget.
    pub settled: bool,
    /// The link to the level below.
    pub link: Link,
    /// By how much, as a share of their spread, the best readings miss the fit.
    pub disagreement: f64,
    /// The course of training.
    pub rounds: Vec<Round>,
    /// How many attempts there were.
    pub attempts: usize,
}

/// Finds the unknown numbers and the states. `progress` hears of every round.
pub fn train(task: &Task, progress: &dyn Fn(&Round)) -> Result<Outcome, Failure> {
    let (mut best, mut work) = (None::<Result<Outcome, Failure>>, 0.0);
    let starts = task.settings.starts.unwrap_or(3);
    for attempt in 0..starts {
        let mut trainer = Trainer::new(task, attempt);
        trainer.fit_lower_levels();
        let outcome = try_links(&mut trainer, progress).map(|outcome| Outcome { attempts: attempt + 1, ..outcome });
        work += trainer.work;
        let fault = |outcome: &Result<Outcome, Failure>| match outcome {
            Ok(Outcome { rounds, .. }) => rounds.last().map_or(f64::INFINITY, |last| last.misfit.hypot(last.fresh)),
            Err(Failure::Unsatisfied { last, .. }) => 1e6 * (1.0 + last.fresh),
            Err(_) => f64::INFINITY,
        };
        // A poor fit may be a false minimum, and is worth another start while that is cheap.
        let budget = BUDGETS[usize::from(outcome.is_err())];
        let is_done = fault(&outcome) < 2.0 * BELIEVED || work > 0.5 * budget;
        best = Some(match best {
            Some(earlier) if fault(&earlier) <= fault(&outcome) => {
                earlier.map(|own| Outcome { attempts: attempt + 1, ..own })
            }
            _ => outcome,
        });
        if (is_done && task.settings.starts.is_none()) || halt::requested() {
            break;
        }
    }
    best.unwrap_or(Err(Failure::NotFinite(0)))
}

/// Trains with the simplest link to the level below that the best readings confirm.
fn try_links(trainer: &mut Trainer, progress: &dyn Fn(&Round)) -> Result<Outcome, Failure> {
    if trainer.task.top() > 0 && trainer.task.system.gap().is_some() {
        let (mut joint, mut believed) = (trainer.clone(), None::<Outcome>);
        for (link, afresh) in [(Link::Linear, false), (Link::Curved, false), (Link::Curved, true)] {
            // A linear link that fails can leave the network far astray, so a curve also gets a start of its own.
            match afresh {
                true if believed.is_some() => break,
                true => joint = Trainer { work: joint.work, ..trainer.clone() },
                false => {}
            }
            joint.set_link(link);
            let Ok(outcome) = Course::run(&mut joint, progress) else { continue };
            let fault =
                |outcome: &Outcome| outcome.disagreement.hypot(outcome.rounds.last().map_or(0.0, |last| last.fresh));
            if outcome.disagreement < BELIEVED
                && believed.as_ref().is_none_or(|simpler| fault(&outcome) < 0.5 * fault(simpler))
            {
                believed = Some(outcome);
            }
            if believed.as_ref().is_some_and(|outcome| fault(outcome) < 0.1 * SATISFIED) {
                break;
            }
        }
        trainer.work = joint.work;
        if let Some(outcome) = believed {
            return Ok(outcome);
        }
    }
    trainer.set_link(Link::Free);
    Course::run(trainer, progress)
}

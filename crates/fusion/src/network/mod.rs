//! Fits composite networks, one level at a time and then jointly.
//!
//! Small tables go to Levenberg-Marquardt, with the decay, the scales of the first layer, the activation and the
//! delays chosen by the evidence (`search`). Large tables go to minibatch Adam, judged on held-out rows (`descent`).
//! A given decay or optimiser fixes the loss instead, as in the paper (`recipe`).

mod descent;
mod draft;
mod ensemble;
mod least_squares;
mod recipe;
mod search;

use approx::network::Activation;
use serde::{Deserialize, Serialize};

pub(crate) use descent::split;
pub(crate) use ensemble::Ensemble;

use crate::Error;
use crate::account::{Candidate, Engine, Level, Validation};
use crate::samples::{Map, Samples, map_points, root_mean_square};
use draft::Draft;

/// The most values and slopes of one level that Levenberg-Marquardt takes by default.
const MOST_SMALL_OBSERVATIONS: usize = 1500;
/// The most entries of a Jacobian, which then takes 160 MB.
const MOST_JACOBIAN_ENTRIES: usize = 20_000_000;

/// How the weights are found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Optimizer {
    /// Levenberg-Marquardt with geodesic acceleration.
    #[serde(rename = "lm")]
    LevenbergMarquardt,
    /// L-BFGS on all rows.
    Lbfgs,
    /// Adam on minibatches.
    Adam,
}

/// Expert settings of the composite network. Whatever is `None` is chosen from the data.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NetworkSettings {
    /// The hidden widths of the network of the lowest level.
    pub low_layers: Option<Vec<usize>>,
    /// The hidden widths of each nonlinear correlation network.
    pub nonlinear_layers: Option<Vec<usize>>,
    /// The hidden widths of each linear correlation network, which needs none.
    pub linear_layers: Vec<usize>,
    /// The activation of all but the linear networks.
    pub activation: Option<Activation>,
    /// How many learned delays each level reads.
    pub delays: Option<usize>,
    /// The optimiser.
    pub optimizer: Option<Optimizer>,
    /// The factor on the squared weights, beside each level's mean squared error on standardised data.
    pub decay: Option<f64>,
    /// The steps of Adam, or the most of another optimiser under a given decay.
    pub steps: Option<usize>,
}

impl NetworkSettings {
    /// The most neurons in a layer, layers in a network, and delays in a level.
    const LIMITS: [usize; 3] = [1024, 16, 8];

    pub(crate) fn check(&self) -> Result<(), Error> {
        let [width, depth, delays] = Self::LIMITS;
        let refuse = |why: String| Err(Error::Setting(why));
        for layers in [self.low_layers.as_ref(), self.nonlinear_layers.as_ref(), Some(&self.linear_layers)] {
            if layers.is_some_and(|layers| layers.len() > depth || layers.iter().any(|w| !(1..=width).contains(w))) {
                return refuse(format!("a network may have up to {depth} hidden layers, each of 1 to {width} neurons"));
            }
        }
        match (self.delays, self.decay, self.steps) {
            (Some(count), ..) if count > delays => refuse(format!("{count} delays are too many; the most is {delays}")),
            (_, Some(decay), _) if !(0.0..=1e6).contains(&decay) => {
                refuse(format!("the decay {decay} is not between 0 and 1e6"))
            }
            (.., Some(0)) => refuse("the number of steps must be at least 1".into()),
            _ => Ok(()),
        }
    }

    /// The hidden widths that were asked for at this level.
    fn layers(&self, level: usize) -> Option<&[usize]> {
        if level == 0 { self.low_layers.as_deref() } else { self.nonlinear_layers.as_deref() }
    }
}

/// What every way of training sees: the levels on a common scale, with their rows in random order.
struct Job<'a> {
    data: &'a [Samples],
    settings: &'a NetworkSettings,
    /// The values are labels of ±1, which no smooth function is meant to pass through.
    labels: bool,
    seed: u64,
}

/// The outcome of training up to one level.
struct Trained {
    /// Networks with their weights in the ensemble.
    members: Vec<(f64, Draft)>,
    candidates: Vec<Candidate>,
    validation: Validation,
}

fn scale(samples: &Samples, frame: &[Map], target: Map) -> Samples {
    let slopes = |(input, column): &(usize, Vec<Option<f64>>)| {
        (*input, column.iter().map(|slope| slope.map(|slope| slope * frame[*input].scale / target.scale)).collect())
    };
    Samples {
        points: map_points(frame, &samples.points),
        values: target.apply_all(&samples.values),
        sd: samples.sd.iter().map(|sd| sd / target.scale).collect(),
        slopes: samples.slopes.iter().map(slopes).collect(),
    }
}

/// Fits `levels`, whose rows are in random order, within these `ranges` of the inputs.
pub(crate) fn fit(
    levels: &[Samples],
    ranges: &[[f64; 2]],
    settings: &NetworkSettings,
    labels: bool,
    seed: u64,
) -> Result<(Ensemble, Vec<Level>), Error> {
    let frame = Map::frame(ranges);
    let targets: Vec<Map> = (0..levels.len())
        .map(|level| Map::of_target(&levels[level].values, &levels[level.saturating_sub(1)].values))
        .collect();
    let data: Vec<Samples> = levels.iter().zip(&targets).map(|(level, &target)| scale(level, &frame, target)).collect();
    let job = Job { data: &data, settings, labels, seed };
    let is_large = |level: usize| data[level].observations() > MOST_SMALL_OBSERVATIONS;
    let usual = |level: usize| if is_large(level) { Optimizer::Adam } else { Optimizer::LevenbergMarquardt };
    let fixed = settings.decay.is_some() || settings.optimizer.is_some_and(|optimizer| optimizer != usual(0));
    let (mut members, mut accounts) = (vec![(1.0, Draft::empty(frame.len()))], Vec::new());
    for (level, target) in targets.iter().enumerate() {
        let trained = match usual(level) {
            _ if fixed => recipe::train(&job, &members[0].1, settings.optimizer.unwrap_or(usual(0)))?,
            Optimizer::Adam => descent::train(&job, &members[0].1)?,
            _ => search::train(&job, &members)?,
        };
        accounts.push(account(&trained, &data[level], &frame, target));
        members = trained.members;
        members.iter_mut().filter(|_| labels).for_each(|(_, draft)| draft.levels[level].misfit = 0.0);
    }
    let validation = &accounts[accounts.len() - 1].validation;
    let ensemble = Ensemble::new(frame, targets, &data, members, validation).ok_or(Error::Failed)?;
    Ok((ensemble, accounts))
}

/// Restates a level's training in the units of the data.
fn account(trained: &Trained, samples: &Samples, frame: &[Map], target: &Map) -> Level {
    let draft = &trained.members[0].1;
    let mut candidates = trained.candidates.clone();
    for candidate in &mut candidates {
        candidate.error *= target.scale;
        candidate
            .delays
            .iter_mut()
            .flat_map(|delay| delay.iter_mut().zip(frame))
            .for_each(|(tau, map)| *tau *= map.scale);
    }
    let unscale = |values: &[f64]| values.iter().map(|&value| target.invert(value)).collect();
    let Validation { observed, predicted, held_out } = &trained.validation;
    let branches = draft.branch_shares(&samples.head(MOST_SMALL_OBSERVATIONS).points);
    let noise = draft.levels[draft.top()].noise.powi(2) - root_mean_square(&samples.sd).powi(2);
    Level {
        table: 0,
        engine: Engine::Network,
        rows_used: samples.rows() - if *held_out { observed.len() } else { 0 },
        noise: noise.max(0.0).sqrt() * target.scale,
        candidates,
        alpha: branches.map(|[alpha, _]| alpha),
        nonlinear_branch_share: branches.map(|[_, share]| share),
        surprises: Vec::new(),
        validation: Validation { observed: unscale(observed), predicted: unscale(predicted), held_out: *held_out },
    }
}

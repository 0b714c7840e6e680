//! Which rows to add next, and at which level.
//!
//! Rows are chosen one at a time, each for the greatest fall in the logarithm of the top level's variance, summed over
//! reference points, for its cost. A row of a lower level helps through the error that the top level inherits.

use approx::dense::{Mat, add_product, column};
use approx::process::Pairs;

use crate::regress::Regressor;
use crate::samples::{Points, extent};
use crate::surrogate::{Errors, Site, Surrogate};

/// A network's errors are taken as correlated over this share of the diagonal of the inputs' box.
const NETWORK_REACH: f64 = 0.1;

/// One fitted function whose uncertainty matters.
pub struct Goal<'a> {
    pub(crate) regressor: &'a Regressor,
    /// For each table that could be run: how many levels it lies below the top, and the sd of its noise.
    pub(crate) tables: Vec<Option<(usize, f64)>>,
    /// For a margin between classes, the sd of the noise that blurs its sign.
    pub(crate) blur: Option<f64>,
}

/// A row to add.
#[derive(Clone, Copy, Debug)]
pub struct Pick {
    /// Its table.
    pub table: usize,
    /// Its place among the candidates.
    pub point: usize,
    /// The share that it takes off the goals' sd, as their geometric mean.
    pub gain: f64,
}

impl Regressor {
    /// How many levels, counted from the top, can take a suggested row. A network hides those below it.
    pub fn open_levels(&self) -> usize {
        self.surrogate.levels().count()
    }

    /// This function as a goal. `tables` gives each table's depth below the top and its noise, if it was fitted.
    pub fn goal(&self, tables: Vec<Option<(usize, f64)>>) -> Goal<'_> {
        Goal { regressor: self, tables, blur: None }
    }
}

impl Surrogate {
    fn levels(&self) -> impl Iterator<Item = &Surrogate> {
        std::iter::successors(Some(self), |level| match level {
            Surrogate::Blend(blend) => blend.lower().filter(|lower| !matches!(lower, Surrogate::Sides(_))),
            _ => None,
        })
    }

    /// The covariance of this level's errors at `a` with those of the level `depth` below at `b`.
    pub(crate) fn with_level_below(&self, a: &Site, depth: usize, b: &Site, reach: &[f64]) -> Mat<f64> {
        let pairs = Pairs::Across(a.mean.len(), b.mean.len());
        match (self, &a.errors, &b.errors) {
            (Surrogate::Blend(blend), Errors::Correlated(a), _) if depth > 0 => {
                blend.with_level_below(a, depth, b, reach)
            }
            (_, Errors::Independent(at_a, of_a), Errors::Independent(at_b, of_b)) => {
                Mat::from_fn(of_a.len(), of_b.len(), |i, j| {
                    let square: f64 = (0..reach.len()).map(|k| ((at_a[k][i] - at_b[k][j]) / reach[k]).powi(2)).sum();
                    (of_a[i] * of_b[j]).sqrt() * (-0.5 * square).exp()
                })
            }
            _ => pairs.matrix(&self.covariance(pairs, a, b)),
        }
    }

    fn variances(&self, site: &Site) -> Vec<f64> {
        let all = self.covariance(Pairs::Same(site.mean.len()), site, site);
        all[..site.mean.len()].iter().map(|variance| variance.max(0.0)).collect()
    }
}

/// The candidates of one table, for one goal.
struct Offer {
    depth: usize,
    site: Site,
    variances: Vec<f64>,
    noise: Vec<f64>,
    /// The covariance of each reference point with each candidate.
    with_reference: Mat<f64>,
    /// For each row taken, the change of each candidate for one sd of its value.
    explained: Vec<Vec<f64>>,
}

/// A goal, given the rows taken so far.
struct Tracked<'a> {
    levels: Vec<&'a Surrogate>,
    candidates: Points,
    reach: Vec<f64>,
    /// The variance at each reference point, and how much that counts.
    variances: Vec<f64>,
    weights: Vec<f64>,
    offers: Vec<Option<Offer>>,
}

fn density(z: f64) -> f64 {
    (-0.5 * z * z).exp() / std::f64::consts::TAU.sqrt()
}

impl<'a> Tracked<'a> {
    fn new(goal: &Goal<'a>, reference: &Points, candidates: &Points) -> Tracked<'a> {
        let (reference, candidates) = (goal.regressor.varying(reference), goal.regressor.varying(candidates));
        let levels: Vec<&Surrogate> = goal.regressor.surrogate.levels().collect();
        let share = NETWORK_REACH * (reference.len() as f64).sqrt();
        let length = |own: &Vec<f64>| extent(own).into_iter().reduce(|low, high| high - low).unwrap_or(0.0);
        let reach: Vec<f64> = reference.iter().map(|own| (share * length(own)).max(f64::MIN_POSITIVE)).collect();
        let top = levels[0].site(&reference);
        let variances = levels[0].variances(&top);
        // A margin matters, and a label tells of it, where the class is in doubt.
        let scores = |site: &Site, variances: &[f64], blur: f64| -> Vec<(f64, f64)> {
            let score =
                |(mean, variance): (&f64, &f64)| (mean / (variance + blur * blur).sqrt(), variance + blur * blur);
            site.mean.iter().zip(variances).map(score).collect()
        };
        let weights = match goal.blur {
            Some(blur) => scores(&top, &variances, blur).iter().map(|&(z, total)| density(z).powi(2) / total).collect(),
            None => vec![1.0; variances.len()],
        };
        let offer = |table: &Option<(usize, f64)>| {
            let (depth, noise) = (*table)?;
            let site = levels.get(depth)?.site(&candidates);
            let variances = levels[depth].variances(&site);
            let of_label = |(&(z, total), variance): (&(f64, f64), &f64)| {
                let chance = crate::process::probability(z.abs().min(6.0));
                total * chance * (1.0 - chance) / density(z.abs().min(6.0)).powi(2) - variance
            };
            let noise = match goal.blur {
                Some(blur) => scores(&site, &variances, blur).iter().zip(&variances).map(of_label).collect(),
                None => vec![noise * noise; variances.len()],
            };
            let with_reference = levels[0].with_level_below(&top, depth, &site, &reach);
            Some(Offer { depth, site, variances, noise, with_reference, explained: Vec::new() })
        };
        let offers = goal.tables.iter().map(offer).collect();
        Tracked { levels, candidates, reach, variances, weights, offers }
    }

    fn total(&self) -> f64 {
        approx::dense::dot(&self.variances, &self.weights)
    }

    /// The change of each reference point for one sd of a candidate's value, and that sd.
    fn response(&self, offer: &Offer, point: usize) -> (impl Iterator<Item = f64>, f64) {
        let sd = (offer.variances[point] + offer.noise[point]).sqrt().max(f64::MIN_POSITIVE);
        // Rounding, and a mixture's approximations, must not explain more than there is.
        let limited =
            move |(covariance, variance): (&f64, &f64)| (covariance / sd).max(-variance.sqrt()).min(variance.sqrt());
        (offer.with_reference.col_as_slice(point).iter().zip(&self.variances).map(limited), sd)
    }

    /// The fall in the logarithm of the summed variance.
    fn gain(&self, table: usize, point: usize, total: f64) -> f64 {
        let Some(offer) = self.offers[table].as_ref().filter(|_| total > 0.0) else { return 0.0 };
        let fall: f64 = self.response(offer, point).0.zip(&self.weights).map(|(own, weight)| own * own * weight).sum();
        -(1.0 - fall / total).max(1e-6).ln()
    }

    fn take(&mut self, table: usize, point: usize) {
        let Some(taken) = &self.offers[table] else { return };
        let (moves, sd) = self.response(taken, point);
        let (moves, depth): (Vec<f64>, usize) = (moves.collect(), taken.depth);
        let earlier: Vec<f64> = taken.explained.iter().map(|explained| explained[point]).collect();
        let site = self.levels[depth].site(&self.candidates.iter().map(|own| vec![own[point]]).collect());
        for offer in self.offers.iter_mut().flatten() {
            let covariance = match offer.depth.checked_sub(depth) {
                Some(below) => {
                    self.levels[depth].with_level_below(&site, below, &offer.site, &self.reach).transpose().to_owned()
                }
                None => self.levels[offer.depth].with_level_below(&offer.site, depth - offer.depth, &site, &self.reach),
            };
            let explain = |(other, variance): (usize, &mut f64)| {
                let known: f64 = offer.explained.iter().zip(&earlier).map(|(own, earlier)| own[other] * earlier).sum();
                let change = ((covariance[(other, 0)] - known) / sd).max(-variance.sqrt()).min(variance.sqrt());
                *variance = (*variance - change * change).max(0.0);
                change
            };
            let changes: Vec<f64> = offer.variances.iter_mut().enumerate().map(explain).collect();
            add_product(offer.with_reference.as_mut(), -1.0, column(&moves), column(&changes).transpose());
            offer.explained.push(changes);
        }
        self.variances.iter_mut().zip(moves).for_each(|(variance, own)| *variance = (*variance - own * own).max(0.0));
    }
}

/// Chooses up to `count` rows among the `candidates`, from the tables that have a cost. Also returns the share of
/// each goal's sd over the `reference` points that they leave.
pub fn plan(
    goals: &[Goal],
    [reference, candidates]: [&Points; 2],
    costs: &[Option<f64>],
    count: usize,
) -> (Vec<Pick>, Vec<f64>) {
    let mut tracked: Vec<Tracked> = goals.iter().map(|goal| Tracked::new(goal, reference, candidates)).collect();
    let (before, mut picks): (Vec<f64>, Vec<Pick>) = (tracked.iter().map(Tracked::total).collect(), Vec::new());
    let priced = costs.iter().enumerate().filter_map(|(table, cost)| Some((table, (*cost)?)));
    while picks.len() < count {
        let totals: Vec<f64> = tracked.iter().map(Tracked::total).collect();
        let rows =
            priced.clone().flat_map(|(table, cost)| (0..candidates[0].len()).map(move |point| (table, point, cost)));
        let open =
            rows.filter(|&(table, point, _)| picks.iter().all(|pick| (pick.table, pick.point) != (table, point)));
        let valued = open.map(|(table, point, cost)| {
            let gain: f64 = tracked.iter().zip(&totals).map(|(own, &total)| own.gain(table, point, total)).sum();
            (gain / cost, Pick { table, point, gain: -(-0.5 * gain / goals.len() as f64).exp_m1() })
        });
        let Some((_, pick)) = valued.filter(|own| own.0 > 0.0).max_by(|a, b| a.0.total_cmp(&b.0)) else { break };
        tracked.iter_mut().for_each(|own| own.take(pick.table, pick.point));
        picks.push(pick);
    }
    let left = |(own, before): (&Tracked, f64)| if before > 0.0 { (own.total() / before).sqrt() } else { 1.0 };
    (picks, tracked.iter().zip(before).map(left).collect())
}

//! A weighted mixture of fitted Gaussian processes, and its predictions.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use approx::dense::{Mat, add_product, apply};
use approx::process::{Gaussian, Pairs};
use serde::{Deserialize, Serialize};

use super::design::Design;
use super::form::{Form, JITTER, Reading, add_inherited};
use crate::samples::{Map, Points, differences, mean};
use crate::surrogate::{Errors, Site, Surrogate};

/// A form at one setting of its hyperparameters.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Member {
    /// Its share of the posterior, which sets the spread.
    pub weight: f64,
    /// Its share of the mean. Draws of hyperparameters have none, since a few would make the mean noisy.
    pub say: f64,
    pub form: Arc<Form>,
    pub parameters: Vec<f64>,
    /// The slope along each reading, at each point of the design.
    pub gains: Vec<Vec<f64>>,
    /// The scaled observations and their known variances; for labels, their Gaussian stand-ins.
    pub observed: [Vec<f64>; 2],
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Blend {
    lower: Option<Arc<Surrogate>>,
    design: Design,
    members: Vec<Member>,
    /// Widens the bands where cross-validation found them too narrow; a factor on variances.
    pub(super) widening: f64,
    #[serde(skip)]
    below: Below,
    #[serde(skip)]
    conditioned: Vec<Conditioned>,
}

/// The level below, wherever some member reads it.
#[derive(Debug, Default)]
struct Below {
    sites: Vec<Site>,
    /// For each member, the site of each of its readings.
    places: Vec<Vec<usize>>,
    /// The side of a jump, if a member asks for it.
    side: Vec<f64>,
}

#[derive(Debug)]
struct Conditioned {
    features: Points,
    gaussian: Gaussian,
    /// The weight of each point of the design in the posterior mean.
    weights: Vec<f64>,
}

#[derive(Debug)]
pub(crate) struct BlendSite {
    below: Below,
    members: Vec<MemberSite>,
}

#[derive(Debug)]
struct MemberSite {
    features: Points,
    gains: Vec<Vec<f64>>,
    /// L⁻¹ times the covariance with the observations.
    whitened: Mat<f64>,
    /// The change of the target for a unit change of the scaled target.
    units: Vec<f64>,
    /// The member's mean less the blend's.
    offset: Vec<f64>,
}

/// The covariances of the level below between two sets of its sites. Members mostly ask for the same ones.
struct Inheritance<'a> {
    lower: Option<&'a Surrogate>,
    pairs: Pairs,
    below: [&'a Below; 2],
    known: HashMap<[usize; 2], Rc<[f64]>>,
}

impl Inheritance<'_> {
    fn add(&mut self, flat: &mut [f64], member: usize, gains: [&[Vec<f64>]; 2]) {
        let (Some(lower), pairs, [left, right]) = (self.lower, self.pairs, self.below) else { return };
        add_inherited(flat, pairs, gains, |a, b| {
            let [a, b] = [left.places[member][a], right.places[member][b]];
            let compute = || lower.covariance(pairs, &left.sites[a], &right.sites[b]).into();
            Rc::clone(self.known.entry([a, b]).or_insert_with(compute))
        });
    }
}

impl Below {
    fn features(&self, member: usize, form: &Form, points: &Points) -> Points {
        form.features(points, self.places[member].iter().map(|&place| &self.sites[place].mean[..]), &self.side)
    }
}

impl Blend {
    pub(super) fn new(lower: Option<Arc<Surrogate>>, design: Design, members: Vec<Member>) -> Option<Self> {
        if halt::requested() {
            return None;
        }
        let mut blend =
            Self { lower, design, members, widening: 1.0, below: Below::default(), conditioned: Vec::new() };
        blend.condition()?;
        Some(blend)
    }

    pub fn lower(&self) -> Option<&Surrogate> {
        self.lower.as_deref()
    }

    pub(super) fn members(&self) -> impl Iterator<Item = (&Member, &Gaussian)> {
        self.members.iter().zip(self.conditioned.iter().map(|conditioned| &conditioned.gaussian))
    }

    /// The estimated sd of the noise at a typical value.
    pub fn noise(&self) -> f64 {
        let typical = mean(&self.design.values);
        let own =
            |Member { form, parameters, .. }: &Member| parameters[form.noise()].exp() / form.target.slope(typical);
        self.members.iter().map(|member| member.weight * own(member)).sum()
    }

    /// The noise as a share of the sd of the values.
    pub fn relative_noise(&self) -> f64 {
        self.noise() / Map::standardising(&self.design.values).scale
    }

    pub fn restore(&mut self) -> Option<()> {
        if let Some(lower) = &mut self.lower {
            Arc::get_mut(lower)?.restore()?;
        }
        self.condition()
    }

    fn condition(&mut self) -> Option<()> {
        let (below, pairs) = (self.read_below(&self.design.points), Pairs::Within(self.design.size()));
        let mut inheritance = self.inheritance(pairs, [&below; 2]);
        let condition = |(index, member): (usize, &Member)| {
            let Member { form, parameters, gains, observed, .. } = member;
            let features = below.features(index, form, &self.design.points);
            let mut flat = form.kernel.values(parameters, pairs, &features, &features);
            inheritance.add(&mut flat, index, [gains; 2]);
            // More rows, or another processor's rounding, can tip a matrix that was barely positive definite.
            let gaussian = [0.0, 1e1, 1e2, 1e4, 1e6].into_iter().find_map(|more: f64| {
                pairs.scale_diagonal(&mut flat, 1.0 + more * JITTER);
                form.gaussian(parameters, &self.design, &features, flat.clone(), observed)
            })?;
            Some(Conditioned { features, weights: self.design.scatter(&gaussian.weights), gaussian })
        };
        self.conditioned = self.members.iter().enumerate().map(condition).collect::<Option<_>>()?;
        self.below = below;
        Some(())
    }

    fn inheritance<'a>(&'a self, pairs: Pairs, below: [&'a Below; 2]) -> Inheritance<'a> {
        Inheritance { lower: self.lower(), pairs, below, known: HashMap::new() }
    }

    fn read_below(&self, points: &Points) -> Below {
        let (mut sites, mut here) = (Vec::new(), None);
        let mut add = |points: &Points| {
            sites.extend(self.lower().map(|lower| lower.site(points)));
            sites.len() - 1
        };
        let mut places = |Member { form, parameters, .. }: &Member| {
            let place = |&reading: &Reading| match reading {
                Reading::Here => *here.get_or_insert_with(|| add(points)),
                _ => add(&form.move_points(&parameters[form.shift()], points)),
            };
            form.readings.iter().map(place).collect()
        };
        let places = self.members.iter().map(&mut places).collect();
        let asking = self.lower().filter(|_| self.members.iter().any(|member| member.form.sided));
        Below { sites, places, side: asking.and_then(|lower| lower.side(points)).unwrap_or_default() }
    }

    pub fn mean(&self, points: &Points) -> Vec<f64> {
        if self.members.iter().any(|member| !member.form.readings.is_empty()) {
            return self.site(points).mean;
        }
        let mut sum = vec![0.0; points[0].len()];
        for (Member { say, form, parameters, .. }, known) in self.members.iter().zip(&self.conditioned) {
            let scaled =
                form.mean(parameters, &known.features, &known.weights, &form.features(points, [].into_iter(), &[]));
            sum.iter_mut().zip(scaled).for_each(|(sum, scaled)| *sum += say * form.target.invert(scaled));
        }
        sum
    }

    pub fn site(&self, points: &Points) -> Site {
        let (below, pairs) = (self.read_below(points), Pairs::Across(self.design.size(), points[0].len()));
        let mut inheritance = self.inheritance(pairs, [&self.below, &below]);
        let (mut mean, mut members) = (vec![0.0; points[0].len()], Vec::new());
        for (index, (member, known)) in self.members.iter().zip(&self.conditioned).enumerate() {
            let Member { form, parameters, .. } = member;
            let features = below.features(index, form, points);
            let gains = form.gains(parameters, &known.features, &known.weights, &features);
            let mut flat = form.kernel.values(parameters, pairs, &known.features, &features);
            inheritance.add(&mut flat, index, [&member.gains, &gains]);
            let mut whitened = self.design.observe_columns(pairs.matrix(&flat));
            let mut own = apply(whitened.transpose(), &known.gaussian.weights);
            known.gaussian.factor.whiten(whitened.as_mut());
            form.add_prior_mean(&features, &mut own);
            own.iter_mut().for_each(|value| *value = form.target.invert(*value));
            mean.iter_mut().zip(&own).for_each(|(sum, value)| *sum += member.say * value);
            let units = own.iter().map(|&value| 1.0 / form.target.slope(value)).collect();
            members.push(MemberSite { features, gains, whitened, units, offset: own });
        }
        members.iter_mut().for_each(|member| member.offset = differences(&member.offset, &mean));
        Site { mean, errors: Errors::Correlated(BlendSite { below, members }) }
    }

    /// The covariance of the errors at `a` with those of the level `depth` below at `b`: what is inherited, less
    /// what this level's own rows explain.
    pub fn with_level_below(&self, a: &BlendSite, depth: usize, b: &Site, reach: &[f64]) -> Mat<f64> {
        let (rows, columns) = (a.members.first().map_or(0, |own| own.units.len()), b.mean.len());
        let mut sum = Mat::zeros(rows, columns);
        let Some(lower) = self.lower() else { return sum };
        let mut known = [HashMap::new(), HashMap::new()];
        for (index, (member, gaussian)) in self.members().enumerate().filter(|own| !own.1.0.gains.is_empty()) {
            let mut inherited = |side: usize, below: &Below, gains: &[Vec<f64>]| {
                let mut inherited = Mat::<f64>::zeros(gains[0].len(), columns);
                for (gains, &place) in gains.iter().zip(&below.places[index]) {
                    let compute = || lower.with_level_below(&below.sites[place], depth - 1, b, reach);
                    let covariance: &Mat<f64> = known[side].entry(place).or_insert_with(compute);
                    inherited += Mat::from_fn(gains.len(), columns, |i, j| gains[i] * covariance[(i, j)]);
                }
                inherited
            };
            let site = &a.members[index];
            let mut own = inherited(0, &a.below, &site.gains);
            let mut whitened = self.design.observe_columns(inherited(1, &self.below, &member.gains));
            gaussian.factor.whiten(whitened.as_mut());
            add_product(own.as_mut(), -1.0, site.whitened.transpose(), whitened.as_ref());
            sum +=
                Mat::from_fn(rows, columns, |i, j| member.weight * self.widening.sqrt() * site.units[i] * own[(i, j)]);
        }
        sum
    }

    /// The covariance of the mixture: that within each member, and that of their means.
    pub fn covariance(&self, pairs: Pairs, a: &BlendSite, b: &BlendSite) -> Vec<f64> {
        let mut inheritance = self.inheritance(pairs, [&a.below, &b.below]);
        let mut sum = vec![0.0; pairs.length()];
        for (index, member) in self.members.iter().enumerate() {
            let (left, right) = (&a.members[index], &b.members[index]);
            let mut prior = member.form.kernel.values(&member.parameters, pairs, &left.features, &right.features);
            inheritance.add(&mut prior, index, [&left.gains, &right.gains]);
            if std::ptr::eq(a, b) {
                let unresolved = member.form.unresolved * (2.0 * member.parameters[member.form.noise()]).exp();
                pairs.diagonal().for_each(|pair| prior[pair] += JITTER * prior[pair] + unresolved);
            }
            let explained = pairs.inner(&left.whitened, &right.whitened);
            let units = pairs.tabulate(&left.units, &right.units, |a, b| a * b);
            let between = pairs.tabulate(&left.offset, &right.offset, |a, b| a * b);
            for pair in 0..sum.len() {
                let within = self.widening * (prior[pair] - explained[pair]) * units[pair];
                sum[pair] += member.weight * (within + between[pair]);
            }
        }
        sum
    }
}

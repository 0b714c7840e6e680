//! A composite network with its weights and their normal prior, grown one level at a time.

use std::f64::consts::PI;
use std::ops::Range;

use approx::network::{Activation, Composite, Jet, Network, Stage, Sweep, Trace, block_points};
use rand::Rng;
use rand_distr::StandardNormal;
use serde::{Deserialize, Serialize};

use crate::account::{Candidate, Relation};
use crate::samples::{Points, spread};

/// The prior sd of a delay, as a share of half an input's range.
const DELAY_SD: f64 = 0.2;
/// The prior sd of a hidden weight about its start, as a share of the sd of such starts.
const HIDDEN_FREEDOM: f64 = 0.5;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Draft {
    pub composite: Composite,
    pub parameters: Vec<f64>,
    /// The mean of the prior. Hidden weights are drawn to their random start, not to zero: that keeps the network's
    /// features diverse, as a kernel's are.
    pub centre: Vec<f64>,
    /// The sd of the prior; zero holds a parameter still.
    pub prior_sd: Vec<f64>,
    pub levels: Vec<Scatter>,
}

/// How a level's values scatter about the network.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Scatter {
    /// The sd of the whole scatter.
    pub noise: f64,
    /// The part of it that may be the network's own fault, as an sd.
    pub misfit: f64,
}

/// How to start one level.
#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub relation: Relation,
    /// The hidden widths of the nonlinear branch, if there is one.
    pub hidden: Option<Vec<usize>>,
    pub activation: Activation,
    /// The sd of the first layer's weights on the inputs, and on the level below.
    pub scales: [f64; 2],
    /// The prior size of the nonlinear branch's output.
    pub size: f64,
    /// The first value of each delay.
    pub delays: Vec<Vec<f64>>,
}

impl Plan {
    pub fn describe(&self) -> String {
        let Some(hidden) = &self.hidden else { return "the linear network only".into() };
        let widths = hidden.iter().map(usize::to_string).collect::<Vec<_>>().join("-");
        let reads = match self.relation {
            Relation::Alone => "of the inputs",
            Relation::Linear => "of the inputs, beside the linear network",
            Relation::Nonlinear => "of the inputs and the cheap value",
            Relation::Delayed => "with delays",
        };
        let activation = format!("{:?}", self.activation).to_lowercase();
        format!("a {widths} {activation} network {reads}, at scales {:.2} and {:.2}", self.scales[0], self.scales[1])
    }
}

/// The rows of a table in blocks for the kernels.
pub(super) fn blocks(rows: usize, jet: &Jet) -> Vec<Vec<usize>> {
    let size = block_points::<f64>(jet.channels());
    (0..rows).step_by(size).map(|first| (first..rows.min(first + size)).collect()).collect()
}

impl Draft {
    pub fn empty(inputs: usize) -> Self {
        let composite = Composite { inputs, outputs: 1, stages: Vec::new() };
        Self { composite, parameters: Vec::new(), centre: Vec::new(), prior_sd: Vec::new(), levels: Vec::new() }
    }

    pub fn top(&self) -> usize {
        self.levels.len() - 1
    }

    /// The parameters of these levels.
    pub fn range(&self, levels: &Range<usize>) -> Range<usize> {
        self.composite.layout(levels.start).all().start..self.composite.layout(levels.end - 1).all().end
    }

    fn push(&mut self, value: f64, prior_sd: f64) {
        self.parameters.push(value);
        self.centre.push(value);
        self.prior_sd.push(prior_sd);
    }

    /// A copy with one more level, whose output starts at zero.
    pub fn grown(&self, plan: &Plan, linear_hidden: &[usize], rng: &mut impl Rng) -> Self {
        let (mut draft, level, inputs) = (self.clone(), self.levels.len(), self.composite.inputs);
        let features = self.composite.features(level, plan.delays.len());
        let per_feature = |[x, y]: [f64; 2]| (0..features).map(|k| if k < inputs { x } else { y }).collect::<Vec<_>>();
        let linear = (level > 0).then(|| Network::new(features, linear_hidden, 1, Activation::Identity));
        let nonlinear = plan.hidden.as_ref().map(|hidden| Network::new(features, hidden, 1, plan.activation));
        // Two branches start with half the weight each.
        let gain = if linear.is_some() && nonlinear.is_some() { 2.0 } else { 1.0 };
        if let Some(network) = &linear {
            draft.push_network(network, &per_feature([1.0, f64::from(plan.relation != Relation::Alone)]), gain, rng);
        }
        if let Some(network) = &nonlinear {
            draft.push_network(network, &per_feature(plan.scales), gain * plan.size, rng);
        }
        if gain > 1.0 {
            draft.push(0.0, 0.5);
        }
        for &delay in plan.delays.iter().flatten() {
            draft.push(0.0, DELAY_SD);
            *draft.parameters.last_mut().expect("just pushed") = delay;
        }
        draft.composite.stages.push(Stage { linear, nonlinear, delays: plan.delays.len() });
        draft.levels.push(Scatter::default());
        draft
    }

    fn push_network(&mut self, network: &Network, scales: &[f64], size: f64, rng: &mut impl Rng) {
        let last = network.layers().len() - 1;
        for (depth, layer) in network.layers().enumerate() {
            let scale = |input: usize| if depth == 0 { scales[input] } else { (layer.inputs as f64).sqrt().recip() };
            if depth == last {
                (0..layer.inputs).for_each(|input| self.push(0.0, size * scale(input)));
                self.push(0.0, size.max(1.0));
                continue;
            }
            let mut biases = vec![0.0; layer.outputs];
            for input in 0..layer.inputs {
                for bias in &mut biases {
                    let weight = scale(input) * rng.sample::<f64, _>(StandardNormal);
                    // Each neuron bends at a random point of the box that its inputs fill.
                    *bias -= weight * rng.random_range(-1.0..1.0);
                    self.push(weight, HIDDEN_FREEDOM * scale(input));
                }
            }
            for bias in biases {
                let phase = if network.activation == Activation::Sine { rng.random_range(-PI..PI) } else { 0.0 };
                self.push(bias + phase, HIDDEN_FREEDOM);
            }
        }
    }

    /// What `read` takes from the trace of each block of `points` after a forward pass.
    fn read<R: Send>(&self, level: usize, points: &Points, read: impl Fn(&Trace<f64>, usize) -> R + Sync) -> Vec<R> {
        let jet = Jet::values();
        let blocks = Sweep::map(blocks(points[0].len(), &jet), |rows, trace, _| {
            jet.seed(&mut trace.input, points, &rows);
            self.composite.forward(level, &self.parameters, &jet, trace);
            (0..rows.len()).map(|lane| read(trace, lane)).collect::<Vec<_>>()
        });
        blocks.into_iter().flatten().collect()
    }

    pub fn values(&self, level: usize, points: &Points) -> Vec<f64> {
        self.read(level, points, |trace, lane| trace.output.all()[lane])
    }

    /// α, and the nonlinear branch's share of the two branches' variance, for a top level that has a linear one.
    pub fn branch_shares(&self, points: &Points) -> Option<[f64; 2]> {
        let stage = &self.composite.stages[self.top()];
        stage.linear.as_ref()?;
        if stage.nonlinear.is_none() {
            return Some([1.0, 0.0]);
        }
        let shares = self.composite.layout(self.top()).shares(&self.parameters);
        let [linear, nonlinear] = [0, 1].map(|side| {
            spread(&self.read(self.top(), points, |trace, lane| shares[side] * trace.branches()[side].all()[lane]))
                .powi(2)
        });
        Some([shares[0], nonlinear / (linear + nonlinear).max(f64::MIN_POSITIVE)])
    }

    /// The entry of the top level, started from `plan`, in the list of what was tried.
    pub fn candidate(&self, plan: &Plan, weight: f64, error: f64, log_evidence: Option<f64>) -> Candidate {
        let (description, delays) = (plan.describe(), self.delays());
        Candidate { description, relation: plan.relation, weight, error, log_evidence, delays }
    }

    /// The delays of the top level.
    pub fn delays(&self) -> Vec<Vec<f64>> {
        let all = &self.parameters[self.composite.layout(self.top()).delays];
        all.chunks(self.composite.inputs).map(<[f64]>::to_vec).collect()
    }
}

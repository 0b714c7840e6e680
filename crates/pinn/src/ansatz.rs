//! The states as networks: state = offset + scale · network(features of the coordinates and inputs).
//!
//! The fields share one composite network and the lumped states another. The vector that is trained holds the
//! weights of each in turn, and then the unknown numbers.

use crate::corner::Corner;
use crate::system::System;
use approx::network::{Activation, Composite, Network, Stage};
use formula::{Axis, Id, Symbol, Unary};
use rand::Rng;
use rand_distr::StandardNormal;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// One network and the states that it gives.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Body {
    pub composite: Composite,
    pub states: Vec<usize>,
}

/// All that defines the states but the weights.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Shape {
    pub(crate) bodies: Vec<Body>,
    pub(crate) corners: Vec<Corner>,
    /// The offset and the scale of each state.
    pub(crate) scales: Vec<[f64; 2]>,
    /// The same on each lower level, which may be in other units.
    pub(crate) lower_scales: Vec<Vec<[f64; 2]>>,
}

impl Shape {
    /// The number of weights.
    pub fn size(&self) -> usize {
        self.bodies.iter().map(|body| body.composite.size()).sum()
    }

    /// The hidden layers of the first network on a level; none where that is linear.
    pub fn widths_at(&self, level: usize) -> Vec<usize> {
        let branch = self.branches().into_iter().find(|branch| branch.0[1..] == [level, 1]);
        branch.map_or(Vec::new(), |(_, network, _)| network.widths[1..network.widths.len() - 1].to_vec())
    }

    /// Whether the parts fit one another and the system.
    pub(crate) fn is_sound(&self, system: &System) -> bool {
        let is_sound = |Body { composite, states }: &Body| {
            let fits = |(level, stage): (usize, &Stage)| {
                let ends = (Some(&composite.features(level, 0)), Some(&states.len()));
                let joins = |own: &&Network| own.widths.len() > 1 && (own.widths.first(), own.widths.last()) == ends;
                stage.delays == 0 && stage.branches().iter().flatten().all(joins)
            };
            (composite.outputs, composite.stages.len()) == (states.len(), self.lower_scales.len() + 1)
                && states.last().is_some_and(|&last| last < system.states.len() && states.is_sorted())
                && composite.stages.iter().enumerate().all(fits)
        };
        self.bodies.iter().all(is_sound)
            && self.corners.iter().all(|corner| corner.side < 2 && corner.coordinate < system.coordinates.len())
    }

    /// Where a body's weights lie.
    pub(crate) fn range(&self, body: usize) -> Range<usize> {
        let start = self.bodies[..body].iter().map(|body| body.composite.size()).sum();
        start..start + self.bodies[body].composite.size()
    }

    /// Every branch, with its body, level and side, and the index of its first weight.
    pub(crate) fn branches(&self) -> Vec<([usize; 3], &Network, usize)> {
        let mut all = Vec::new();
        for (body, Body { composite, .. }) in self.bodies.iter().enumerate() {
            for (level, stage) in composite.stages.iter().enumerate() {
                for (side, network) in stage.branches().into_iter().enumerate() {
                    let start = self.range(body).start + composite.layout(level).branches[side].start;
                    all.extend(network.map(|network| ([body, level, side], network, start)));
                }
            }
        }
        all
    }

    /// The weights of the branches on these levels. The blend of the two branches stays even: either can absorb it.
    pub(crate) fn weights_of(&self, levels: Range<usize>) -> Vec<usize> {
        let branches = self.branches().into_iter().filter(|branch| levels.contains(&branch.0[1]));
        branches.flat_map(|(_, network, start)| start..start + network.size()).collect()
    }

    /// Gives one level a nonlinear branch with these hidden layers, or none.
    pub(crate) fn set_widths(&mut self, level: usize, widths: Option<&[usize]>) {
        let most_inputs = self.bodies.iter().map(|body| body.composite.inputs).max().unwrap_or(0);
        for Body { composite, .. } in &mut self.bodies {
            let (inputs, outputs) = (composite.features(level, 0), composite.outputs);
            // A function of fewer coordinates than the fields have needs less depth.
            let depth = if composite.inputs < most_inputs { 2 } else { usize::MAX };
            let widths = widths.filter(|_| composite.inputs > 0).map(|widths| &widths[..depth.min(widths.len())]);
            let nonlinear = widths.map(|widths| Network::new(inputs, widths, outputs, Activation::Tanh));
            let linear =
                (level > 0 || nonlinear.is_none()).then(|| Network::new(inputs, &[], outputs, Activation::Identity));
            match composite.stages.get_mut(level) {
                Some(stage) => *stage = Stage { linear, nonlinear, delays: 0 },
                None => composite.stages.push(Stage { linear, nonlinear, delays: 0 }),
            }
        }
    }

    /// Weights that give the same states as `weights` did in the smaller shape `old`. New neurons get random inputs
    /// and are not yet read, and a new level copies the one below.
    pub(crate) fn grown_from(&self, old: &Shape, weights: &[f64], random: &mut impl Rng) -> Vec<f64> {
        let mut grown = vec![0.0; self.size()];
        let earlier = old.branches();
        let share = |shape: &Shape, [body, level, _]: [usize; 3]| {
            1.0 / shape.bodies[body].composite.stages[level].branches().iter().flatten().count() as f64
        };
        for (key @ [body, level, side], network, start) in self.branches() {
            let before = earlier.iter().find(|branch| branch.0 == key);
            let coordinates = self.bodies[body].composite.inputs;
            for (depth, layer) in network.layers().enumerate() {
                let is_last = depth + 2 == network.widths.len();
                let spread = match depth {
                    _ if is_last => 0.1 * f64::from(level == 0 && side == 1) / (layer.inputs as f64).sqrt(),
                    0 if coordinates == 1 && level == 0 => 2.0,
                    0 => 0.8,
                    _ => (2.0 / (layer.inputs + layer.outputs) as f64).sqrt(),
                };
                let kept = before.map(|&(_, network, start)| (network.layer(depth), start));
                for (i, o) in (0..=layer.inputs).flat_map(|i| (0..layer.outputs).map(move |o| (i, o))) {
                    let is_bias = i == layer.inputs;
                    grown[start + layer.start + i * layer.outputs + o] = match kept {
                        Some((kept, start)) if o < kept.outputs && (is_bias || i < kept.inputs) => {
                            let row = if is_bias { kept.inputs } else { i };
                            let factor = if is_last { share(old, key) / share(self, key) } else { 1.0 };
                            factor * weights[start + kept.start + row * kept.outputs + o]
                        }
                        Some((kept, _)) if o < kept.outputs => 0.0,
                        _ if side == 0 => f64::from(level > 0 && i == coordinates + o) / share(self, key),
                        _ if is_bias && depth > 0 => {
                            0.3 * f64::from(!is_last) * random.sample::<f64, _>(StandardNormal)
                        }
                        _ => spread * if is_bias { 0.6 } else { 1.0 } * random.sample::<f64, _>(StandardNormal),
                    };
                }
            }
        }
        grown
    }
}

/// A system with the networks of its states.
#[derive(Clone, Debug, Default)]
pub struct Ansatz {
    /// The system.
    pub system: System,
    /// The networks.
    pub shape: Shape,
    /// The inputs of each body, as formulas that lie within about ±1.
    pub(crate) features: Vec<Vec<Id>>,
}

impl Ansatz {
    /// Plain networks with these hidden layers for states of size 1, and random weights for them.
    pub fn plain(system: System, widths: &[usize], random: &mut impl Rng) -> (Ansatz, Vec<f64>) {
        let scales = vec![[0.0, 1.0]; system.states.len()];
        let mut ansatz = Ansatz::bare(system, Vec::new(), scales);
        ansatz.shape.set_widths(0, Some(widths));
        let weights = ansatz.shape.grown_from(&Shape::default(), &[], random);
        (ansatz, weights)
    }

    /// Bodies with no level yet.
    pub(crate) fn bare(system: System, corners: Vec<Corner>, scales: Vec<[f64; 2]>) -> Ansatz {
        let body = |fields: bool| {
            let all = 0..system.states.len();
            let states: Vec<usize> = all.filter(|&k| matches!(system.states[k], Symbol::Field(_)) == fields).collect();
            let composite = Composite { inputs: 0, outputs: states.len(), stages: Vec::new() };
            (!states.is_empty()).then_some(Body { composite, states })
        };
        let bodies = [true, false].into_iter().filter_map(body).collect();
        let mut ansatz = Ansatz::new(system, Shape { bodies, corners, scales, lower_scales: Vec::new() });
        for (body, features) in ansatz.shape.bodies.iter_mut().zip(&ansatz.features) {
            body.composite.inputs = features.len();
        }
        ansatz
    }

    pub(crate) fn new(mut system: System, shape: Shape) -> Ansatz {
        let of = |body: &Body| {
            let is_field = matches!(system.states[body.states[0]], Symbol::Field(_));
            features(&mut system, is_field, &shape.corners)
        };
        let features = shape.bodies.iter().map(of).collect();
        Ansatz { system, shape, features }
    }
}

/// A coordinate's share of its range.
pub(crate) fn fraction(system: &mut System, symbol: Symbol, [from, to]: [f64; 2]) -> Id {
    let graph = &mut system.graph;
    let (value, origin) = (graph.symbol(symbol), graph.constant(from));
    let offset = graph.subtract(value, origin);
    graph.scale(1.0 / (to - from), offset)
}

fn features(system: &mut System, of_space: bool, corners: &[Corner]) -> Vec<Id> {
    let (mut fractions, mut waves) = (Vec::new(), Vec::new());
    for coordinate in system.coordinates.clone().into_iter().filter(|own| of_space || own.axis == Axis::Time) {
        let share = fraction(system, Symbol::Coordinate(coordinate.axis), coordinate.range);
        if coordinate.periodic {
            let angle = system.graph.scale(std::f64::consts::TAU, share);
            waves.extend([Unary::Cos, Unary::Sin].map(|wave| system.graph.unary(wave, angle)));
        } else if coordinate.axis == Axis::Time && !corners.is_empty() {
            let root = Corner::root_of_time(system, share);
            fractions.push(root);
            fractions.extend(corners.iter().filter(|_| of_space).map(|corner| corner.similarity(system, root)));
        } else {
            fractions.push(share);
        }
    }
    for (symbol, values) in system.settings.columns.clone() {
        let range = [f64::min, f64::max].map(|pick| values.iter().copied().reduce(pick).unwrap_or(0.0));
        fractions.extend((range[0] < range[1]).then(|| fraction(system, symbol, range)));
    }
    let centred = |share: Id| {
        let twice = system.graph.scale(2.0, share);
        system.graph.subtract(twice, Id::ONE)
    };
    fractions.into_iter().map(centred).chain(waves).collect()
}

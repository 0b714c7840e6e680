//! The composite network of Meng and Karniadakis (2020), over any number of levels.
//!
//! The lowest level is y₀ = N₀(x). Each level above reads z = (x, y(x), y(x − τ₁), …) from the level below, and is
//! α·linear(z) + (1 − α)·nonlinear(z), with α the logistic function of a parameter and each delay τ a learned vector.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Block, Jet, Network, Sink, Tape};
use crate::Real;

/// One level. With one branch only, that branch has the whole weight.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    /// The branch without activation.
    pub linear: Option<Network>,
    /// The branch with one.
    pub nonlinear: Option<Network>,
    /// How many shifted copies of the level below the branches read.
    pub delays: usize,
}

/// Where a stage lies among the parameters. What it lacks has an empty range.
#[derive(Clone, Debug)]
pub struct StageLayout {
    /// The linear and the nonlinear branch.
    pub branches: [Range<usize>; 2],
    /// The logit of α.
    pub logit: Range<usize>,
    /// The delays, one after another, each with an entry for every input.
    pub delays: Range<usize>,
}

impl StageLayout {
    /// All of the stage's parameters.
    pub fn all(&self) -> Range<usize> {
        self.branches[0].start..self.delays.end
    }

    /// The weights of the linear and the nonlinear branch: α and 1 − α, or ones for a lone branch.
    pub fn shares<T: Real>(&self, parameters: &[T]) -> [f64; 2] {
        parameters[self.logit.clone()].first().map_or([1.0; 2], |logit| {
            let alpha = 1.0 / (1.0 + (-logit.double()).exp());
            [alpha, 1.0 - alpha]
        })
    }
}

impl Stage {
    /// The linear and the nonlinear branch.
    pub fn branches(&self) -> [Option<&Network>; 2] {
        [self.linear.as_ref(), self.nonlinear.as_ref()]
    }
}

/// The shape of a composite network. A single stage is a plain network.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Composite {
    /// The number of inputs.
    pub inputs: usize,
    /// The number of outputs of every level.
    pub outputs: usize,
    /// The levels, lowest first.
    pub stages: Vec<Stage>,
}

/// What a composite's forward pass leaves for the backward pass. Reusing one avoids all allocation.
#[derive(Clone, Debug)]
pub struct Trace<T> {
    /// The caller fills this before a forward pass, with [`Jet::seed`].
    pub input: Block<T>,
    /// The result of the forward pass.
    pub output: Block<T>,
    /// The caller fills this, in the shape of the output, before a backward pass.
    pub adjoint: Block<T>,
    features: Block<T>,
    feature_adjoint: Block<T>,
    branch_adjoint: Block<T>,
    tapes: [Tape<T>; 2],
    /// The level below: at x, then at each delay.
    below: Vec<Trace<T>>,
}

impl<T: Real> Default for Trace<T> {
    fn default() -> Self {
        let [input, output, adjoint, features, feature_adjoint, branch_adjoint] = Default::default();
        let (tapes, below) = (Default::default(), Vec::new());
        Self { input, output, adjoint, features, feature_adjoint, branch_adjoint, tapes, below }
    }
}

impl<T: Real> Trace<T> {
    /// The outputs of the linear and the nonlinear branch, before they are weighted.
    pub fn branches(&self) -> [&Block<T>; 2] {
        [self.tapes[0].output(), self.tapes[1].output()]
    }
}

impl Composite {
    /// How many inputs the branches of a stage at this level have.
    pub fn features(&self, level: usize, delays: usize) -> usize {
        self.inputs + if level == 0 { 0 } else { self.outputs * (1 + delays) }
    }

    /// Where a level's parameters lie.
    pub fn layout(&self, level: usize) -> StageLayout {
        let mut end = if level == 0 { 0 } else { self.layout(level - 1).delays.end };
        let mut take = |count: usize| {
            end += count;
            end - count..end
        };
        let stage = &self.stages[level];
        StageLayout {
            branches: stage.branches().map(|branch| take(branch.map_or(0, Network::size))),
            logit: take(usize::from(stage.linear.is_some() && stage.nonlinear.is_some())),
            delays: take(stage.delays * self.inputs),
        }
    }

    /// The number of parameters.
    pub fn size(&self) -> usize {
        self.stages.len().checked_sub(1).map_or(0, |top| self.layout(top).delays.end)
    }

    /// Carries `trace.input` to `trace.output`, the prediction of this level.
    pub fn forward<T: Real>(&self, level: usize, parameters: &[T], jet: &Jet, trace: &mut Trace<T>) {
        let (stage, layout, one) = (&self.stages[level], self.layout(level), T::of(1.0));
        let Trace { input, output, features, tapes, below, .. } = trace;
        if level > 0 {
            below.resize_with(1 + stage.delays, Trace::default);
            features.reset(jet.channels(), self.features(level, stage.delays), input.points());
            features.add_neurons(0, one, input, 0, self.inputs);
            for (copy, lower) in below.iter_mut().enumerate() {
                lower.input.reset_like(input);
                lower.input.add_neurons(0, one, input, 0, self.inputs);
                for (axis, parameter) in self.delay(&layout, copy).enumerate() {
                    lower.input.row_mut(0, axis).iter_mut().for_each(|x| *x -= parameters[parameter]);
                }
                self.forward(level - 1, parameters, jet, lower);
                features.add_neurons(self.inputs + copy * self.outputs, one, &lower.output, 0, self.outputs);
            }
        }
        output.reset(jet.channels(), self.outputs, input.points());
        for (side, share) in layout.shares(parameters).into_iter().enumerate() {
            let Some(branch) = stage.branches()[side] else { continue };
            let source = if level == 0 { &*input } else { &*features };
            branch.forward(&parameters[layout.branches[side].clone()], jet, source, &mut tapes[side]);
            output.add_neurons(0, T::of(share), tapes[side].output(), 0, self.outputs);
        }
    }

    /// The parameters that shift this copy of the level below; the first copy has none.
    fn delay(&self, layout: &StageLayout, copy: usize) -> Range<usize> {
        let end = layout.delays.start + copy * self.inputs;
        if copy == 0 { end..end } else { end - self.inputs..end }
    }

    /// Pulls `trace.adjoint` back through the latest forward pass, which was of the level `levels.end - 1`, and adds
    /// to `sink` the derivatives for the parameters of `levels`. It may be called repeatedly.
    pub fn backward<T: Real>(
        &self,
        levels: Range<usize>,
        parameters: &[T],
        jet: &Jet,
        trace: &mut Trace<T>,
        sink: &mut Sink<T>,
    ) {
        self.pull(levels, parameters, jet, trace, sink, false);
    }

    /// With `to_input`, leaves the adjoint of x in the first neurons of `trace.feature_adjoint`.
    fn pull<T: Real>(
        &self,
        levels: Range<usize>,
        parameters: &[T],
        jet: &Jet,
        trace: &mut Trace<T>,
        sink: &mut Sink<T>,
        to_input: bool,
    ) {
        let (level, one) = (levels.end - 1, T::of(1.0));
        let (stage, layout) = (&self.stages[level], self.layout(level));
        let Trace { input, adjoint, features, feature_adjoint, branch_adjoint, tapes, below, .. } = trace;
        let source = if level == 0 { &*input } else { &*features };
        let sink = if levels.is_empty() { &mut Sink::None } else { sink };
        let shares = layout.shares(parameters);
        for logit in layout.logit.clone() {
            let [linear, nonlinear] = [0, 1].map(|side| tapes[side].output().all());
            let (adjoint, points) = (adjoint.all(), input.points());
            let at = |p: usize| (p..adjoint.len()).step_by(points).map(|k| adjoint[k] * (linear[k] - nonlinear[k]));
            sink.add(logit, (0..points).map(|p| T::of(shares[0] * shares[1]) * at(p).sum::<T>()));
        }
        let descends = to_input || levels.len() > 1;
        let to_features = descends || stage.delays > 0;
        if to_features {
            feature_adjoint.reset_like(source);
        }
        for side in 0..2 {
            let Some(branch) = stage.branches()[side] else { continue };
            let range = layout.branches[side].clone();
            branch_adjoint.reset_like(adjoint);
            branch_adjoint.add_neurons(0, T::of(shares[side]), adjoint, 0, self.outputs);
            let (target, tape) = ((&mut *sink, range.start), &mut tapes[side]);
            if let Some(pulled) =
                branch.backward(&parameters[range], jet, source, tape, branch_adjoint, target, to_features)
            {
                feature_adjoint.add_neurons(0, one, pulled, 0, source.width());
            }
        }
        let copies = if level == 0 { 0 } else { 1 + stage.delays };
        for (copy, lower) in below.iter_mut().enumerate().take(copies).skip(usize::from(!descends)) {
            lower.adjoint.reset_like(adjoint);
            lower.adjoint.add_neurons(0, one, feature_adjoint, self.inputs + copy * self.outputs, self.outputs);
            self.pull(levels.start..level, parameters, jet, lower, sink, to_input || copy > 0);
            for (axis, parameter) in self.delay(&layout, copy).enumerate() {
                sink.add(parameter, lower.feature_adjoint.row(0, axis).iter().map(|&pulled| -pulled));
            }
            if to_input {
                feature_adjoint.add_neurons(0, one, &lower.feature_adjoint, 0, self.inputs);
            }
        }
    }
}

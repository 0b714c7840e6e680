//! A composite network's misfit as a sum of squares, for Levenberg-Marquardt and for Laplace's approximation.
//!
//! The unknowns u are the free parameters in units of their prior, and the sum is ‖r‖² + ‖u‖², with each level's
//! residuals r divided by its noise. A level's residuals are its values, then each column of its slopes.

use std::ops::Range;

use approx::dense::{Mat, apply, dot};
use approx::gauss_newton::{Damped, Linearised};
use approx::network::{Jet, Sink, Sweep};
use estimate::levenberg_marquardt::{self, LeastSquares, Scaling};

use super::MOST_JACOBIAN_ENTRIES;
use super::draft::{Draft, blocks};
use crate::Error;
use crate::samples::{Points, Samples, root_mean_square};

/// One channel of a jet as data: what it should be at each row, and how much that counts.
pub(super) struct Channel {
    pub channel: usize,
    pub wanted: Vec<f64>,
    pub weights: Vec<f64>,
}

/// The values and slopes of a level.
pub(super) struct Targets<'a> {
    pub points: &'a Points,
    pub jet: Jet,
    pub channels: Vec<Channel>,
}

impl<'a> Targets<'a> {
    pub fn new(samples: &'a Samples) -> Self {
        let jet =
            Jet::new(&samples.slopes.iter().map(|(input, _)| vec![*input]).collect::<Vec<_>>()).expect("first order");
        let typical = root_mean_square(&samples.sd);
        // A value that claims no noise is still fitted only as well as the network can.
        let weight = |row: usize| if typical > 0.0 { (samples.sd[row] / typical).max(0.1).recip() } else { 1.0 };
        let mut channels = vec![Channel {
            channel: 0,
            wanted: samples.values.clone(),
            weights: (0..samples.rows()).map(weight).collect(),
        }];
        for (input, column) in &samples.slopes {
            let weight = root_mean_square(&column.iter().flatten().copied().collect::<Vec<_>>()).max(1.0).recip();
            channels.push(Channel {
                channel: jet.channel(&[*input]).expect("the jet was made for it"),
                wanted: column.iter().map(|slope| slope.unwrap_or(0.0)).collect(),
                weights: column.iter().map(|slope| if slope.is_some() { weight } else { 0.0 }).collect(),
            });
        }
        Self { points: &samples.points, jet, channels }
    }

    pub fn rows(&self) -> usize {
        self.points[0].len()
    }
}

/// The parameters that can move.
#[derive(Debug)]
pub(super) struct Free {
    levels: Range<usize>,
    pub indices: Vec<usize>,
    slots: Vec<Option<u32>>,
}

impl Free {
    pub fn new(draft: &Draft, levels: Range<usize>) -> Self {
        let indices: Vec<usize> = draft.range(&levels).filter(|&index| draft.prior_sd[index] > 0.0).collect();
        let mut slots = vec![None; draft.parameters.len()];
        (0..).zip(&indices).for_each(|(slot, &index)| slots[index] = Some(slot));
        Self { levels, indices, slots }
    }

    /// Writes, from the row `first` on, the weighted derivatives of a level's `targets` with respect to u.
    pub fn differentiate(
        &self,
        draft: &Draft,
        level: usize,
        targets: &Targets,
        factor: f64,
        (matrix, first): (&mut Mat<f64>, usize),
    ) {
        let Targets { points, jet, channels } = targets;
        let columns = self.indices.len();
        let parts = Sweep::map(blocks(targets.rows(), jet), |rows, trace, block| {
            jet.seed(&mut trace.input, points, &rows);
            draft.composite.forward(level, &draft.parameters, jet, trace);
            let mut part = Vec::with_capacity(channels.len() * columns * rows.len());
            for Channel { channel, weights, .. } in channels {
                trace.adjoint.reset_like(&trace.output);
                trace
                    .adjoint
                    .row_mut(*channel, 0)
                    .iter_mut()
                    .zip(&rows)
                    .for_each(|(a, &row)| *a = factor * weights[row]);
                block.reset(1, columns, rows.len());
                let sink = &mut Sink::Jacobian { block, slots: &self.slots };
                draft.composite.backward(self.levels.start..level + 1, &draft.parameters, jet, trace, sink);
                for (slot, &index) in self.indices.iter().enumerate() {
                    part.extend(block.row(0, slot)[..rows.len()].iter().map(|d| d * draft.prior_sd[index]));
                }
            }
            (rows, part)
        });
        for (rows, part) in parts {
            for (place, run) in part.chunks(rows.len()).enumerate() {
                let top = first + place / columns * targets.rows() + rows[0];
                matrix.col_as_slice_mut(place % columns)[top..top + run.len()].copy_from_slice(run);
            }
        }
    }
}

/// The misfit of some levels, as a function of their own parameters.
pub(super) struct Misfit<'a> {
    pub draft: Draft,
    pub free: Free,
    targets: Vec<Targets<'a>>,
    /// The latest linearisation: where, its residuals, and its system.
    at: Vec<f64>,
    residuals: Vec<f64>,
    system: Option<Linearised>,
    damped: Option<Damped>,
}

impl<'a> Misfit<'a> {
    /// `data` holds every level.
    pub fn new(draft: Draft, data: &'a [Samples], levels: Range<usize>) -> Result<Self, Error> {
        let targets: Vec<Targets> = data[levels.clone()].iter().map(Targets::new).collect();
        let free = Free::new(&draft, levels);
        let rows: usize = targets.iter().map(|targets| targets.rows() * targets.channels.len()).sum();
        if rows * free.indices.len() > MOST_JACOBIAN_ENTRIES {
            return Err(Error::Setting(format!(
                "{rows} observations and {} weights are too many for Levenberg-Marquardt; \
                 choose narrower layers, or the optimiser adam",
                free.indices.len()
            )));
        }
        let at = free.indices.iter().map(|&i| (draft.parameters[i] - draft.centre[i]) / draft.prior_sd[i]).collect();
        Ok(Self { draft, free, targets, at, residuals: Vec::new(), system: None, damped: None })
    }

    fn residuals_at(&mut self, unknowns: &[f64]) -> Vec<f64> {
        let draft = &mut self.draft;
        for (&index, unknown) in self.free.indices.iter().zip(unknowns) {
            draft.parameters[index] = draft.centre[index] + draft.prior_sd[index] * unknown;
        }
        let mut residuals = Vec::new();
        for (level, Targets { points, jet, channels }) in self.free.levels.clone().zip(&self.targets) {
            let outputs = Sweep::map(blocks(points[0].len(), jet), |rows, trace, _| {
                jet.seed(&mut trace.input, points, &rows);
                draft.composite.forward(level, &draft.parameters, jet, trace);
                channels.iter().map(|c| trace.output.row(c.channel, 0)[..rows.len()].to_vec()).collect::<Vec<_>>()
            });
            for (place, Channel { wanted, weights, .. }) in channels.iter().enumerate() {
                let found = outputs.iter().flat_map(|block| &block[place]).zip(wanted).zip(weights);
                residuals.extend(
                    found.map(|((found, wanted), weight)| (found - wanted) * weight / draft.levels[level].noise),
                );
            }
        }
        residuals
    }

    fn linearise_at(&mut self, unknowns: &[f64]) -> &Linearised {
        (self.at, self.residuals) = (unknowns.to_vec(), self.residuals_at(unknowns));
        let (mut jacobian, mut first) = (Mat::zeros(self.residuals.len(), unknowns.len()), 0);
        for (level, targets) in self.free.levels.clone().zip(&self.targets) {
            let factor = self.draft.levels[level].noise.recip();
            self.free.differentiate(&self.draft, level, targets, factor, (&mut jacobian, first));
            first += targets.rows() * targets.channels.len();
        }
        self.system.insert(Linearised::new(jacobian))
    }

    /// Takes at most so many steps, starting with this damping. Returns the sum of squares.
    pub fn descend(&mut self, iterations: usize, damping: f64, relative_gain: f64) -> Option<f64> {
        let scaling = Scaling::Uniform;
        let settings =
            levenberg_marquardt::Settings { scaling, damping, iterations, relative_gain, ..Default::default() };
        let mut unknowns = self.at.clone();
        let sum = levenberg_marquardt::minimise(self, &mut unknowns, &settings).sum_of_squares;
        // The last trial may have been a rejected one.
        self.residuals_at(&unknowns);
        sum.is_finite().then_some(sum)
    }

    /// Laplace's approximation at the latest linearisation.
    fn posterior(&self) -> Option<(&Linearised, Damped)> {
        let system = self.system.as_ref()?;
        Some((system, system.damp(1.0)?))
    }

    /// Laplace's approximation at the draft's parameters.
    pub fn into_posterior(mut self) -> Option<(Free, Linearised, Damped)> {
        let system = self.linearise_at(&self.at.clone());
        // Rounding in the Gram matrix of a nearly exact fit can exceed the prior's unit precision.
        let damped = [1.0, 1e2, 1e4, 1e6].into_iter().find_map(|damping| system.damp(damping))?;
        Some((self.free, self.system?, damped))
    }

    /// ln det of the posterior's precision, after [`Self::descend`].
    pub fn information(&self) -> Option<f64> {
        self.posterior().map(|(system, damped)| system.information(&damped))
    }

    /// By how much the prediction of each value of the top level would exceed it, if it were left out.
    pub fn left_out(&self) -> Option<Vec<f64>> {
        let (system, damped) = self.posterior()?;
        let (misses, top) = (system.left_out(&damped, &self.residuals), self.targets.last()?);
        let (first, noise) =
            (misses.len() - top.rows() * top.channels.len(), self.draft.levels[self.draft.top()].noise);
        Some(misses[first..].iter().zip(&top.channels[0].weights).map(|(miss, weight)| miss * noise / weight).collect())
    }
}

impl LeastSquares for Misfit<'_> {
    fn trial(&mut self, x: &[f64]) -> Option<f64> {
        let residuals = self.residuals_at(x);
        Some(dot(&residuals, &residuals) + dot(x, x)).filter(|sum| sum.is_finite())
    }

    fn linearise(&mut self, x: &[f64], gradient: &mut [f64], curvature: &mut [f64]) -> Option<f64> {
        self.linearise_at(x);
        let jacobian = self.system.as_ref()?.jacobian();
        for (k, pull) in apply(jacobian.transpose(), &self.residuals).into_iter().enumerate() {
            (gradient[k], curvature[k]) = (pull + x[k], jacobian.col(k).squared_norm_l2() + 1.0);
        }
        Some(dot(&self.residuals, &self.residuals) + dot(x, x))
    }

    fn damped_step(&mut self, damping: &[f64], step: &mut [f64]) -> bool {
        let (Some(system), total) = (&self.system, 1.0 + damping[0]) else { return false };
        self.damped = system.damp(total);
        let pull: Vec<f64> = self.at.iter().map(|unknown| unknown / total).collect();
        self.damped.as_ref().map(|damped| step.copy_from_slice(&system.step(damped, &self.residuals, &pull))).is_some()
    }

    fn curvature_along(&mut self, step: &[f64]) -> f64 {
        let moved = self.system.as_ref().map_or_else(Vec::new, |system| apply(system.jacobian(), step));
        dot(&moved, &moved) + dot(step, step)
    }

    /// Geodesic acceleration, with the step length and the bound of Transtrum and Sethna (2012).
    fn accelerate(&mut self, x: &[f64], step: &mut [f64], _promised: f64) -> bool {
        const PROBE: f64 = 0.1;
        const MOST_BENDING: f64 = 0.75;
        let probed = self.residuals_at(&x.iter().zip(&*step).map(|(x, step)| x + PROBE * step).collect::<Vec<_>>());
        let (Some(system), Some(damped)) = (&self.system, &self.damped) else { return false };
        let slopes = apply(system.jacobian(), step);
        let bend = |i: usize| ((probed[i] - self.residuals[i]) / PROBE - slopes[i]) / PROBE;
        let correction = system.step(damped, &(0..probed.len()).map(bend).collect::<Vec<_>>(), &vec![0.0; x.len()]);
        let is_tame = dot(&correction, &correction) <= MOST_BENDING * MOST_BENDING * dot(step, step);
        step.iter_mut().zip(correction).for_each(|(step, correction)| *step += correction);
        is_tame
    }
}

//! Lower levels of fidelity: the composite network y_H = linear(x, y_L) + nonlinear(x, y_L).
//!
//! Where the conditions are complete, a lower level can say nothing of the unknowns. It is fitted first and then
//! held, and the truth may be any function of it. Where conditions are missing it can stand in for them, but only
//! through a relation that is simple enough for the better readings to test. All levels then train together.

use crate::course::{first_widths, widened};
use crate::descent::Freedom;
use crate::loss::{Loss, sum_of_squares};
use crate::round::Trainer;
use serde::{Deserialize, Serialize};

/// How the truth depends on the level below.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Link {
    /// Linearly on it and on the coordinates.
    Linear,
    /// Linearly on the coordinates, and on it by any curve.
    Curved,
    /// In any way, so that it is a starting point and no more.
    #[default]
    Free,
}

/// The hidden layer of a curved link.
const CURVE: [usize; 1] = [4];
/// A lower level is fitted in up to so many spells of so many steps, until its misfit is this share of its spread.
const SPELLS: usize = 3;
const STEPS: usize = 15;
const CLOSE_ENOUGH: f64 = 2e-3;

impl Trainer<'_> {
    /// The tables that the loss holds: those of the truth first.
    pub fn tables(&self) -> Vec<usize> {
        let (readings, top) = (&self.task.readings, self.task.top());
        let lower = (0..readings.len()).filter(|&k| readings[k].level < top && self.link != Link::Free);
        (0..readings.len()).filter(|&k| readings[k].level == top).chain(lower).collect()
    }

    /// The level whose network gives the states their shape, and so grows when the residual asks for more.
    pub fn shaping_level(&self) -> usize {
        if self.link == Link::Free { self.task.top() } else { 0 }
    }

    pub fn freedom(&self) -> Freedom {
        let (lowest, held) = (self.shaping_level(), self.held_by_curve());
        let mut weights = self.ansatz.shape.weights_of(lowest..self.task.top() + 1);
        weights.retain(|weight| !held.contains(weight));
        Freedom { weights, lowest, numbers: true }
    }

    /// The weights by which a curved link's nonlinear branch would read the coordinates.
    fn held_by_curve(&self) -> Vec<usize> {
        let shape = &self.ansatz.shape;
        let is_curve = |key: [usize; 3]| self.link == Link::Curved && key[1..] == [self.task.top(), 1];
        let curves = shape.branches().into_iter().filter(|branch| is_curve(branch.0));
        curves
            .flat_map(|(key, network, start)| start..start + shape.bodies[key[0]].composite.inputs * network.widths[1])
            .collect()
    }

    /// Adds the level of the truth, or changes its link to a freer one.
    pub fn set_link(&mut self, link: Link) {
        self.link = link;
        let widths = match link {
            Link::Linear => None,
            Link::Curved => Some(CURVE.to_vec()),
            Link::Free => Some(first_widths(self)),
        };
        self.resize(self.task.top(), widths.as_deref());
        self.held_by_curve().into_iter().for_each(|weight| self.point.weights[weight] = 0.0);
        self.damping = 1e-3;
    }

    /// Fits each lower level in turn to its own readings.
    pub fn fit_lower_levels(&mut self) {
        for level in 0..self.task.top() {
            let tables: Vec<usize> =
                (0..self.task.readings.len()).filter(|&k| self.task.readings[k].level == level).collect();
            let signal = self.weighing.signal(self.task, &tables);
            let (mut widths, mut misfit) = (first_widths(self), f64::INFINITY);
            self.damping = 1e-3;
            for spell in 0..SPELLS {
                if spell + 1 == SPELLS && self.task.settings.widths.is_none() && misfit > 10.0 * CLOSE_ENOUGH {
                    widths = widened(&widths);
                }
                self.resize(level, Some(&widths));
                let loss = Loss { terms: tables.iter().map(|&table| self.table_term(table)).collect() };
                let freedom =
                    Freedom { weights: self.ansatz.shape.weights_of(level..level + 1), lowest: level, numbers: false };
                let descent = self.descend(&loss, &freedom, signal, STEPS).0;
                (self.point, self.damping, self.work) = (descent.point, descent.damping, self.work + descent.work);
                let reached = sum_of_squares(&loss.residuals(&self.point.at(&self.ansatz), &mut loss.workspace()))
                    .sqrt()
                    / signal;
                if reached < CLOSE_ENOUGH || reached > 0.8 * std::mem::replace(&mut misfit, reached) {
                    break;
                }
            }
        }
    }
}

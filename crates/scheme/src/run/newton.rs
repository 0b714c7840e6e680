//! Roots of R(u, p) = 0. With J = ∂R/∂u, the derivative is u′ = −J⁻¹ (∂R/∂p) p′, so no iterate is kept.
//!
//! A step is halved until the next correction, taken with the same factors, is shorter (Deuflhard's natural
//! monotonicity). That test does not depend on how the equations are scaled.

use super::memory::{Directions, Memory, Place, Seed};
use super::step::{self, NOT_FINITE, Step};
use crate::sparse::{Colouring, Factors, Trouble, largest};
use crate::tape::{Causes, Fault};
use std::sync::Arc;

/// The last correction, as a share of the state. What it leaves is about its square.
const TOLERANCE: f64 = 1e-8;
/// A correction this small that will not shrink is rounding, as on a very fine grid.
const ROUNDING: f64 = 1e-5;
/// An entry is measured against itself plus this share of its array's largest.
const FLOOR: f64 = 1e-3;
const MOST_ITERATIONS: usize = 100;
const MOST_HALVINGS: i32 = 24;
const REMEDY: &str = "start from a closer guess, take shorter time steps, or check that a root exists";

pub struct Root {
    pub colouring: Arc<Colouring>,
    pub parts: Vec<usize>,
    pub body: Vec<Step>,
}

/// Newton's state, its correction, the next one, the inverse of each entry's size, and the Jacobian's entries.
struct Vectors<'a> {
    state: &'a mut [f64],
    correction: &'a mut [f64],
    next: &'a mut [f64],
    weights: &'a mut [f64],
    entries: &'a mut [f64],
}

fn places(step: &Step) -> [Place; 3] {
    std::array::from_fn(|k| step.inputs[k])
}

impl Root {
    pub fn forward(&self, step: &Step, memory: &mut Memory) -> Result<(), Fault> {
        let (size, mut own) = (step.out.len, std::mem::take(&mut memory.states[step.state]));
        own.numbers.resize(4 * size + self.colouring.sparsity.places.len(), 0.0);
        let mut rest = &mut own.numbers[..];
        let [state, correction, next, weights] = [(); 4].map(|()| rest.split_off_mut(..size).unwrap_or_default());
        let vectors = Vectors { state, correction, next, weights, entries: rest };
        let outcome = self.iterate(step, memory, own.factors.get_or_insert_default(), vectors);
        memory.states[step.state] = own;
        outcome
    }

    fn iterate(&self, step: &Step, memory: &mut Memory, factors: &mut Factors, vectors: Vectors) -> Result<(), Fault> {
        let ([variable, guess, residual], sparsity) = (places(step), &self.colouring.sparsity);
        let Vectors { state, correction, next, weights, entries } = vectors;
        memory.values.copy_within(guess.range(), variable.start);
        step::forward(&self.body, memory, true)?;
        for iteration in 0..MOST_ITERATIONS {
            let failed = |trouble, what: &str| {
                let when = if iteration == 0 { "at the guess".into() } else { format!("after {iteration} steps") };
                match trouble {
                    Trouble::NotFinite => {
                        step.site.fault("root", format!("the {what} is NaN or infinite {when}"), NOT_FINITE)
                    }
                    Trouble::Singular => {
                        step.site.fault("root", format!("Newton's method met a singular Jacobian {when}"), REMEDY)
                    }
                }
            };
            state.copy_from_slice(&memory.values[variable.range()]);
            correction.copy_from_slice(&memory.values[residual.range()]);
            if largest(correction).is_nan() {
                return Err(failed(Trouble::NotFinite, "residual"));
            }
            self.jacobian(step, memory, entries)?;
            factors.factor(sparsity, entries).map_err(|trouble| failed(trouble, "Jacobian"))?;
            factors.solve(sparsity, false, correction).map_err(|trouble| failed(trouble, "residual"))?;
            memory.work += 3.0 * sparsity.work() as f64;
            self.weigh(&memory.values[guess.range()], state, correction, weights);
            let length =
                |vector: &[f64]| vector.iter().zip(&*weights).map(|(own, weight)| (own * weight).powi(2)).sum::<f64>();
            let most = correction.iter().zip(&*weights).fold(0.0, |most, (own, weight)| (own * weight).abs().max(most));
            let advance = |to: &mut [f64], share: f64| {
                to.iter_mut()
                    .zip(&*state)
                    .zip(&*correction)
                    .for_each(|((to, from), change)| *to = from - share * change);
            };
            if most <= TOLERANCE {
                advance(&mut memory.values[step.out.range()], 1.0);
                return Ok(());
            }
            for halvings in 0.. {
                let share = 0.5_f64.powi(halvings);
                advance(&mut memory.values[variable.range()], share);
                let is_shorter = step::forward(&self.body, memory, true).is_ok() && {
                    next.copy_from_slice(&memory.values[residual.range()]);
                    factors.solve_many(sparsity, next, 1, next.len());
                    length(next) < (1.0 - 0.25 * share).powi(2) * length(correction)
                };
                if is_shorter {
                    break;
                }
                if most < ROUNDING {
                    advance(&mut memory.values[variable.range()], 0.0);
                    memory.values.copy_within(variable.range(), step.out.start);
                    return step::forward(&self.body, memory, true);
                }
                if halvings == MOST_HALVINGS || halt::requested() {
                    let trouble =
                        format!("Newton's method diverges: after {iteration} steps, no further step brings it closer");
                    return Err(step.site.fault("root", trouble, REMEDY));
                }
            }
        }
        Err(step.site.fault("root", format!("Newton's method has not converged after {MOST_ITERATIONS} steps"), REMEDY))
    }

    /// Each array has its own scale, so that a small field beside a large one is solved as exactly.
    fn weigh(&self, guess: &[f64], state: &[f64], correction: &[f64], weights: &mut [f64]) {
        let (least, mut first) = (1e-6 * largest(state) * TOLERANCE + 1e-290, 0);
        for part in &self.parts {
            let rows = first..first + part;
            first = rows.end;
            let scale = [guess, state, correction].iter().map(|own| largest(&own[rows.clone()])).fold(0.0, f64::max);
            let floor = FLOOR * scale + least;
            weights[rows.clone()]
                .iter_mut()
                .zip(&state[rows])
                .for_each(|(weight, own)| *weight = 1.0 / (own.abs() + floor));
        }
    }

    fn jacobian(&self, step: &Step, memory: &mut Memory, entries: &mut [f64]) -> Result<(), Fault> {
        let ([variable, _, residual], Colouring { sparsity, colours, count }) = (places(step), &*self.colouring);
        let together = memory.directions_at_once();
        for first in (0..*count).step_by(together) {
            let count = together.min(count - first);
            for (tangent, colour) in memory.tangents(count).zip(first as u32..) {
                tangent[variable.range()]
                    .iter_mut()
                    .zip(colours)
                    .for_each(|(seed, &own)| *seed = f64::from(own == colour));
            }
            step::tangent(&self.body, memory, Directions { count, causes: variable.moves, seed: Seed::Any })?;
            for (entry, &[row, column]) in entries.iter_mut().zip(sparsity.places.iter()) {
                let direction = (colours[column as usize] as usize).wrapping_sub(first);
                if direction < count {
                    *entry = memory.tangents[direction * memory.stride + residual.start + row as usize];
                }
            }
        }
        Ok(())
    }

    pub fn tangent(&self, step: &Step, memory: &mut Memory, directions: Directions) -> Result<(), Fault> {
        step::tangent(&self.body, memory, directions)?;
        memory.copy_tangents(step.inputs[2], step.out, directions);
        memory.tangents(directions.count).flat_map(|own| &mut own[step.out.range()]).for_each(|own| *own = -*own);
        let (factors, rights) =
            (memory.states[step.state].factors.get_or_insert_default(), &mut memory.tangents[step.out.start..]);
        factors.solve_many(&self.colouring.sparsity, rights, directions.count, memory.stride);
        Ok(())
    }

    pub fn reverse(&self, step: &Step, memory: &mut Memory, causes: Causes) -> Result<(), Fault> {
        let factors = memory.states[step.state].factors.get_or_insert_default();
        (factors.solve(&self.colouring.sparsity, true, &mut memory.adjoints[step.out.range()]))
            .map_err(|_| step.site.fault("root", "its gradient is NaN or infinite", NOT_FINITE))?;
        step.out
            .range()
            .zip(step.inputs[2].range())
            .for_each(|(from, to)| memory.adjoints[to] -= memory.adjoints[from]);
        step::reverse(&self.body, memory, causes)
    }
}

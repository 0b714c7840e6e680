//! Loops. The body's memory holds one step, so the other passes run each step again: forwards from the start, and
//! backwards from saved states.

use super::memory::{Directions, Memory, Place, apart};
use super::step::{self, Step};
use crate::moves::Moves;
use crate::sparse::largest;
use crate::tape::{Causes, Fault};

/// Every state is saved while they fit in this many entries, 64 MB; beyond that, about √steps of them.
const SAVED_ENTRIES: usize = 8 << 20;

pub struct March {
    pub steps: usize,
    pub body: Vec<Step>,
    /// What is kept of the state after so many steps, in order. The targets are places in the loop's output,
    /// which holds all its histories.
    pub records: Vec<(usize, Moves)>,
}

/// The variable, the count, the first state and the next.
fn places(step: &Step) -> [Place; 4] {
    std::array::from_fn(|k| step.inputs[k])
}

impl March {
    fn record(&self, taken: usize) -> Option<&Moves> {
        Some(&self.records[self.records.binary_search_by_key(&taken, |record| record.0).ok()?].1)
    }

    /// Adds what is kept of the state to the histories, in the values or in one direction's tangents.
    fn keep(&self, step: &Step, taken: usize, all: &mut [f64]) {
        let (others, out) = apart(all, step.out);
        if taken == 0 {
            out.fill(0.0);
        }
        self.record(taken).into_iter().for_each(|moves| moves.add::<false>(others.get(step.inputs[0]), out));
    }

    fn steps_between_saves(&self, step: &Step) -> usize {
        if self.steps * step.inputs[0].len <= SAVED_ENTRIES { 1 } else { self.steps.isqrt() }
    }

    fn take(&self, step: &Step, memory: &mut Memory, taken: usize, linearise: bool) -> Result<(), Fault> {
        if halt::requested() {
            return Err(step.site.fault("march", "it was stopped", ""));
        }
        memory.values[step.inputs[1].start] = taken as f64;
        let placed = |fault: Fault| Fault {
            message: format!("{}, in step {} of {}", fault.message, taken + 1, self.steps),
            ..fault
        };
        step::forward(&self.body, memory, linearise).map_err(placed)
    }

    pub fn forward(&self, step: &Step, memory: &mut Memory, linearise: bool) -> Result<(), Fault> {
        let ([variable, _, first, next], between) = (places(step), self.steps_between_saves(step));
        memory.values.copy_within(first.range(), variable.start);
        memory.states[step.state].numbers.clear();
        for taken in 0..self.steps {
            self.keep(step, taken, &mut memory.values);
            if linearise && taken % between == 0 {
                memory.states[step.state].numbers.extend(&memory.values[variable.range()]);
            }
            self.take(step, memory, taken, false)?;
            if largest(&memory.values[next.range()]).is_nan() {
                let trouble = format!("the state is NaN or infinite after step {} of {}", taken + 1, self.steps);
                let remedy = "an explicit step may be too long to be stable; else look for a division by zero";
                return Err(step.site.fault("march", trouble, remedy));
            }
            step::note(&self.body, memory);
            memory.values.copy_within(next.range(), variable.start);
        }
        self.keep(step, self.steps, &mut memory.values);
        Ok(())
    }

    pub fn tangent(&self, step: &Step, memory: &mut Memory, directions: Directions) -> Result<(), Fault> {
        let [variable, _, first, next] = places(step);
        let inside = Directions { causes: directions.causes | variable.moves, ..directions };
        memory.values.copy_within(first.range(), variable.start);
        memory.copy_tangents(first, variable, directions);
        for taken in 0..self.steps {
            memory.tangents(inside.count).for_each(|tangent| self.keep(step, taken, tangent));
            self.take(step, memory, taken, true)?;
            step::tangent(&self.body, memory, inside)?;
            memory.values.copy_within(next.range(), variable.start);
            memory.copy_tangents(next, variable, inside);
        }
        memory.tangents(inside.count).for_each(|tangent| self.keep(step, self.steps, tangent));
        Ok(())
    }

    pub fn reverse(&self, step: &Step, memory: &mut Memory, causes: Causes) -> Result<(), Fault> {
        let ([variable, _, first, next], between) = (places(step), self.steps_between_saves(step));
        let (inside, size) = (causes | variable.moves, variable.len);
        let (mut carried, mut states) = (vec![0.0; size], Vec::new());
        // Moves the adjoint of the state after so many steps to the array that gave it.
        let mut pass_on = |adjoints: &mut [f64], taken: usize, to: Place| {
            carried
                .iter_mut()
                .zip(&mut adjoints[variable.range()])
                .for_each(|(carried, own)| *carried = std::mem::take(own));
            self.record(taken)
                .into_iter()
                .for_each(|moves| moves.add::<true>(&adjoints[step.out.range()], &mut carried));
            if to.follows(inside) {
                adjoints[to.range()].iter_mut().zip(&carried).for_each(|(sum, own)| *sum += own);
            }
        };
        for start in (0..self.steps).step_by(between).rev() {
            let stretch = start..self.steps.min(start + between);
            states.clear();
            states.extend(&memory.states[step.state].numbers[start / between * size..][..size]);
            for taken in start..stretch.end - 1 {
                memory.values[variable.range()].copy_from_slice(&states[states.len() - size..]);
                self.take(step, memory, taken, false)?;
                states.extend(&memory.values[next.range()]);
            }
            for (taken, state) in stretch.zip(states.chunks_exact(size)).rev() {
                memory.values[variable.range()].copy_from_slice(state);
                self.take(step, memory, taken, true)?;
                pass_on(&mut memory.adjoints, taken + 1, next);
                step::reverse(&self.body, memory, inside)?;
            }
        }
        pass_on(&mut memory.adjoints, 0, first);
        Ok(())
    }
}

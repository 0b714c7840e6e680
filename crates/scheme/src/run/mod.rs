//! Runs a tape: its values forwards, then directional derivatives forwards or a gradient backwards.
//!
//! All arrays lie in one vector, with the unknowns first and the constants last. Tangents and adjoints use the
//! same places, tangents once for each direction. A pass names its [`Causes`], and skips whatever has no derivative
//! in them. A step clears the adjoint that it has passed on, so all are zero between passes.

mod compile;
mod custom;
mod map;
mod march;
mod memory;
mod newton;
mod step;

use crate::sparse::largest;
use crate::tape::{Fault, UNKNOWNS};
use formula::{Graph, Id};
use memory::{Directions, Memory, Place, Seed};
use std::sync::{Mutex, PoisonError};
use step::Step;

/// What the unknowns of a tape stand for, in terms of one vector of parameters.
pub trait Binding {
    /// The length of that vector.
    fn parameters(&self) -> usize;

    /// The first of the parameters that are these unknown numbers.
    fn first(&self, unknown: usize) -> usize;

    /// The graph that holds the functions.
    fn graph(&mut self) -> &mut Graph;

    /// An unknown function at these arguments, as a formula in that graph.
    fn call(&mut self, unknown: usize, arguments: &[Id]) -> Id;
}

/// A compiled computation of some outputs. Any number of threads may run it at once.
pub struct Plan {
    /// The steps that no unknown reaches, and the rest.
    constants: Vec<Step>,
    steps: Vec<Step>,
    outputs: Vec<Place>,
    parameters: usize,
    /// The entries that can change, and all entries.
    extent: [usize; 2],
    states: usize,
    spare: Mutex<Vec<Memory>>,
}

/// A plan at one value of the parameters.
pub struct Run<'a> {
    plan: &'a Plan,
    memory: Memory,
    is_linearised: bool,
}

impl Plan {
    /// The number of entries of all the outputs.
    pub fn rows(&self) -> usize {
        self.outputs.iter().map(|output| output.len).sum()
    }

    /// Computes the outputs. If derivatives will follow, saying so here saves a pass.
    pub fn run(&self, parameters: &[f64], derivatives: bool) -> Result<Run<'_>, Fault> {
        if parameters.len() != self.parameters {
            let message = format!("there are {} parameters, not {}", self.parameters, parameters.len());
            return Err(Fault { message, remedy: "" });
        }
        let spare = self.spare.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let mut run = Run { plan: self, memory: spare.map_or_else(|| self.memory(), Ok)?, is_linearised: derivatives };
        run.memory.values[..parameters.len()].copy_from_slice(parameters);
        run.memory.work = 0.0;
        run.memory.visited.clear();
        step::forward(&self.steps, &mut run.memory, derivatives)?;
        if self.outputs.iter().any(|output| largest(&run.memory.values[output.range()]).is_nan()) {
            let first =
                [&self.steps, &self.constants].into_iter().find_map(|steps| step::not_finite(steps, &run.memory));
            return Err(first.unwrap_or(Fault { message: "an unknown is NaN or infinite".into(), remedy: "" }));
        }
        Ok(run)
    }

    fn memory(&self) -> Result<Memory, Fault> {
        let mut memory = Memory::new(self.parameters, self.extent, self.states);
        step::forward(&self.constants, &mut memory, false).map(|()| memory)
    }
}

impl Run<'_> {
    /// The outputs, one after another.
    pub fn values(&self) -> Vec<f64> {
        self.plan.outputs.iter().flat_map(|output| &self.memory.values[output.range()]).copied().collect()
    }

    /// A rough count of the operations so far.
    pub fn work(&self) -> f64 {
        self.memory.work
    }

    /// For unknown functions: the first parameter, the number of an argument, and the range that it took.
    pub fn visited(&mut self) -> &[(usize, usize, [f64; 2])] {
        step::note(&self.plan.steps, &mut self.memory);
        &self.memory.visited
    }

    fn linearise(&mut self) -> Result<(), Fault> {
        if std::mem::replace(&mut self.is_linearised, true) {
            Ok(())
        } else {
            step::forward(&self.plan.steps, &mut self.memory, true)
        }
    }

    /// The gradient of the outputs' sum with these weights, one for each row.
    pub fn pull_back(&mut self, weights: &[f64]) -> Result<Vec<f64>, Fault> {
        self.linearise()?;
        let (plan, memory, mut rest) = (self.plan, &mut self.memory, weights.iter().copied());
        memory.adjoints.resize(plan.extent[0], 0.0);
        for output in &plan.outputs {
            let own = rest.by_ref().take(output.len).enumerate();
            own.filter(|_| output.moves != 0).for_each(|(k, weight)| memory.adjoints[output.start + k] += weight);
        }
        step::reverse(&plan.steps, memory, UNKNOWNS).inspect_err(|_| memory.adjoints.clear())?;
        Ok(memory.adjoints[..plan.parameters].iter_mut().map(std::mem::take).collect())
    }

    /// The derivative of the outputs along a direction, which has an entry for each parameter.
    pub fn push_forward(&mut self, direction: &[f64]) -> Result<Vec<f64>, Fault> {
        let mut change = vec![0.0; self.plan.rows()];
        let seed = |_, own: &mut [f64]| own.iter_mut().zip(direction).for_each(|(own, given)| *own = *given);
        self.along(Directions { count: 1, causes: UNKNOWNS, seed: Seed::Any }, seed, |row, _, slope| {
            change[row] = slope
        })?;
        Ok(change)
    }

    /// The derivatives of the outputs in the parameters, row after row.
    pub fn jacobian(&mut self) -> Result<Vec<f64>, Fault> {
        let (rows, width) = (self.plan.rows(), self.plan.parameters);
        // A pass backwards costs about as much as four directions forwards.
        if 4 * rows < width {
            let unit = |row: usize| (0..rows).map(|own| f64::from(own == row)).collect::<Vec<_>>();
            return Ok((0..rows).map(|row| self.pull_back(&unit(row))).collect::<Result<Vec<_>, _>>()?.concat());
        }
        let (mut jacobian, together) = (vec![0.0; rows * width], self.memory.directions_at_once());
        for first in (0..width).step_by(together) {
            let directions =
                Directions { count: together.min(width - first), causes: UNKNOWNS, seed: Seed::Units(first) };
            self.along(
                directions,
                |k, own| own[first + k] = 1.0,
                |row, k, slope| jacobian[row * width + first + k] = slope,
            )?;
        }
        Ok(jacobian)
    }

    fn along(
        &mut self,
        directions: Directions,
        seed: impl Fn(usize, &mut [f64]),
        mut found: impl FnMut(usize, usize, f64),
    ) -> Result<(), Fault> {
        self.linearise()?;
        let (plan, memory) = (self.plan, &mut self.memory);
        for (k, tangent) in memory.tangents(directions.count).enumerate() {
            tangent[..plan.parameters].fill(0.0);
            seed(k, &mut tangent[..plan.parameters]);
        }
        step::tangent(&plan.steps, memory, directions)?;
        let places = plan.outputs.iter().flat_map(|output| output.range().map(|place| (place, output.moves != 0)));
        for (row, (place, _)) in places.enumerate().filter(|own| own.1.1) {
            (0..directions.count).for_each(|k| found(row, k, memory.tangents[k * memory.stride + place]));
        }
        Ok(())
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        self.plan.spare.lock().unwrap_or_else(PoisonError::into_inner).push(std::mem::take(&mut self.memory));
    }
}

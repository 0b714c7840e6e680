//! The steps of a plan, and the three passes over them.

use super::map::Map;
use super::march::March;
use super::memory::{Directions, Memory, Place, apart};
use super::newton::Root;
use crate::Operation;
use crate::moves::Moves;
use crate::sparse::{Sparsity, Trouble, largest};
use crate::tape::{Causes, Chooser, Fault, Site};
use std::sync::Arc;

pub const NOT_FINITE: &str =
    "look for a division by zero, or a logarithm or root of a negative number; or change the guess";
const SINGULAR: &str =
    "look for an empty row, a coefficient that is zero, or boundary conditions that give fluxes alone";

pub enum Kind {
    Constant(Arc<[f64]>),
    Map(Box<Map>),
    Route(Vec<Arc<Moves>>),
    Pick(Chooser),
    Factor(Arc<Sparsity>),
    /// With the state of the step that holds the factors.
    Solve(Arc<Sparsity>, usize),
    Root(Box<Root>),
    March(Box<March>),
    Custom(Arc<dyn Operation>),
}

pub struct Step {
    pub kind: Kind,
    /// As the node's operands; for a map, the leaves of its formula.
    pub inputs: Vec<Place>,
    pub out: Place,
    pub state: usize,
    pub work: f64,
    pub site: Site,
}

/// Computes values, and if `linearise` keeps what the other passes need.
pub fn forward(steps: &[Step], memory: &mut Memory, linearise: bool) -> Result<(), Fault> {
    for step in steps {
        memory.work += step.work;
        let (others, out) = apart(&mut memory.values, step.out);
        match &step.kind {
            Kind::Constant(values) => out.copy_from_slice(values),
            Kind::Map(map) => map.forward(step, memory, linearise),
            Kind::Route(moves) => {
                out.fill(0.0);
                moves.iter().zip(&step.inputs).for_each(|(moves, &input)| moves.add::<false>(others.get(input), out));
            }
            Kind::Pick(chooser) => {
                let (source, chosen) = (others.get(step.inputs[0]), &mut memory.states[step.state].chosen);
                step.choose(chooser, others.get(step.inputs[1]), chosen)?;
                out.iter_mut().zip(chosen).for_each(|(out, place)| *out = source[*place]);
            }
            Kind::Factor(sparsity) => {
                let factors = memory.states[step.state].factors.get_or_insert_default();
                factors
                    .factor(sparsity, others.get(step.inputs[0]))
                    .map_err(|trouble| step.unsolved(trouble, "the matrix"))?;
            }
            Kind::Solve(sparsity, state) => {
                out.copy_from_slice(others.get(step.inputs[2]));
                let factors = memory.states[*state].factors.get_or_insert_default();
                for right in out.chunks_exact_mut(sparsity.size) {
                    factors
                        .solve(sparsity, false, right)
                        .map_err(|trouble| step.unsolved(trouble, "the right side"))?;
                }
            }
            Kind::Root(root) => root.forward(step, memory)?,
            Kind::March(march) => march.forward(step, memory, linearise)?,
            Kind::Custom(operation) => super::custom::forward(&**operation, step, memory)?,
        }
    }
    Ok(())
}

/// Carries directional derivatives forwards.
pub fn tangent(steps: &[Step], memory: &mut Memory, directions: Directions) -> Result<(), Fault> {
    let Directions { count, causes, .. } = directions;
    for step in steps.iter().filter(|step| step.out.follows(causes)) {
        memory.work += 0.5 * step.work * count as f64;
        let tangents = memory.tangents.chunks_exact_mut(memory.stride).take(count).map(|own| apart(own, step.out));
        match &step.kind {
            Kind::Constant(_) | Kind::Factor(_) => {}
            Kind::Map(map) => map.tangent(step, memory, directions),
            Kind::Route(moves) => {
                for (others, out) in tangents {
                    out.fill(0.0);
                    let parts = moves.iter().zip(&step.inputs).filter(|part| part.1.follows(causes));
                    parts.for_each(|(moves, &input)| moves.add::<false>(others.get(input), out));
                }
            }
            Kind::Pick(_) => {
                for (others, out) in tangents {
                    let source = others.get(step.inputs[0]);
                    out.iter_mut()
                        .zip(&memory.states[step.state].chosen)
                        .for_each(|(out, &place)| *out = source[place]);
                }
            }
            // A x = b gives A x′ = b′ − A′ x.
            Kind::Solve(sparsity, state) => {
                let (entries, size) = (step.inputs[1], sparsity.size);
                memory.copy_tangents(step.inputs[2], step.out, directions);
                for tangent in
                    memory.tangents.chunks_exact_mut(memory.stride).take(count).filter(|_| entries.follows(causes))
                {
                    let (others, out) = apart(tangent, step.out);
                    for (right, x) in out.chunks_exact_mut(size).zip(memory.values[step.out.range()].chunks_exact(size))
                    {
                        let changes = sparsity.places.iter().zip(others.get(entries));
                        changes.for_each(|(&[row, column], change)| right[row as usize] -= change * x[column as usize]);
                    }
                }
                let factors = memory.states[*state].factors.get_or_insert_default();
                for first in step.out.range().step_by(size) {
                    factors.solve_many(sparsity, &mut memory.tangents[first..], count, memory.stride);
                }
            }
            Kind::Root(root) => root.tangent(step, memory, directions)?,
            Kind::March(march) => march.tangent(step, memory, directions)?,
            Kind::Custom(operation) => super::custom::tangent(&**operation, step, memory, directions)?,
        }
    }
    Ok(())
}

/// Carries adjoints backwards.
pub fn reverse(steps: &[Step], memory: &mut Memory, causes: Causes) -> Result<(), Fault> {
    for step in steps.iter().rev().filter(|step| step.out.follows(causes)) {
        memory.work += step.work;
        let (mut others, out) = apart(&mut memory.adjoints, step.out);
        match &step.kind {
            Kind::Constant(_) | Kind::Factor(_) => {}
            Kind::Map(map) => map.reverse(step, memory, causes),
            Kind::Route(moves) => {
                let parts = moves.iter().zip(&step.inputs).filter(|part| part.1.follows(causes));
                parts.for_each(|(moves, &input)| moves.add::<true>(out, others.get_mut(input)));
            }
            Kind::Pick(_) => {
                let source = others.get_mut(step.inputs[0]);
                out.iter().zip(&memory.states[step.state].chosen).for_each(|(weight, &place)| source[place] += weight);
            }
            Kind::Solve(sparsity, state) => {
                let (entries, right, size) = (step.inputs[1], step.inputs[2], sparsity.size);
                let factors = memory.states[*state].factors.get_or_insert_default();
                for (weights, x) in out.chunks_exact_mut(size).zip(memory.values[step.out.range()].chunks_exact(size)) {
                    factors.solve(sparsity, true, weights).map_err(|trouble| step.unsolved(trouble, "the gradient"))?;
                    if entries.follows(causes) {
                        let sums = sparsity.places.iter().zip(others.get_mut(entries));
                        sums.for_each(|(&[row, column], sum)| *sum -= weights[row as usize] * x[column as usize]);
                    }
                }
                if right.follows(causes) {
                    others.get_mut(right).iter_mut().zip(&*out).for_each(|(sum, weight)| *sum += weight);
                }
            }
            Kind::Root(root) => root.reverse(step, memory, causes)?,
            Kind::March(march) => march.reverse(step, memory, causes)?,
            Kind::Custom(operation) => super::custom::reverse(&**operation, step, memory, causes)?,
        }
        memory.adjoints[step.out.range()].fill(0.0);
    }
    Ok(())
}

/// Takes note of where unknown functions were last called. Loops do so themselves, at every step.
pub fn note(steps: &[Step], memory: &mut Memory) {
    for step in steps {
        match &step.kind {
            Kind::Map(map) => map.note(step, memory),
            Kind::Root(root) => note(&root.body, memory),
            _ => {}
        }
    }
}

/// The first step whose result is not finite.
pub fn not_finite(steps: &[Step], memory: &Memory) -> Option<Fault> {
    let step = steps.iter().find(|step| largest(&memory.values[step.out.range()]).is_nan())?;
    let (entry, value) = memory.values[step.out.range()].iter().enumerate().find(|own| !own.1.is_finite())?;
    let name = match &step.kind {
        Kind::Custom(operation) => operation.name(),
        Kind::Constant(_) => "constant",
        _ => "formula",
    };
    Some(step.site.fault(name, format!("entry {entry} is {value}"), NOT_FINITE))
}

impl Step {
    fn unsolved(&self, trouble: Trouble, what: &str) -> Fault {
        match trouble {
            Trouble::NotFinite => self.site.fault("solve", format!("{what} is NaN or infinite"), NOT_FINITE),
            Trouble::Singular => self.site.fault("solve", "the matrix is singular", SINGULAR),
        }
    }

    fn choose(&self, chooser: &Chooser, keys: &[f64], chosen: &mut Vec<usize>) -> Result<(), Fault> {
        chosen.clear();
        // NaN counts as the largest, so that it is passed on.
        let compare =
            |a: &usize, b: &usize| keys[*a].is_nan().cmp(&keys[*b].is_nan()).then(keys[*a].total_cmp(&keys[*b]));
        match *chooser {
            Chooser::Rows(width) => {
                let rows = self.inputs[0].len.checked_div(width).unwrap_or(usize::MAX);
                for &key in keys {
                    if key.fract() != 0.0 || !(0.0..rows as f64).contains(&key) {
                        let trouble = format!("an axis of {rows} has no index {key}");
                        return Err(self.site.fault("index", trouble, "indices are whole numbers from 0"));
                    }
                    chosen.extend(key as usize * width..(key as usize + 1) * width);
                }
            }
            Chooser::Interval(ref edges) => {
                chosen.extend(keys.iter().map(|key| edges.partition_point(|edge| edge <= key)))
            }
            Chooser::Largest => chosen.extend((0..keys.len()).max_by(compare)),
            Chooser::Sorted => {
                chosen.extend(0..keys.len());
                chosen.sort_by(compare);
            }
        }
        Ok(())
    }
}

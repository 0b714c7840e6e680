//! The offset and scale of each state, so that training never sees the user's units.
//!
//! Readings and fixed values give them where they can. Any other state gets the scale at which its terms balance
//! the rest of an equation, as a pressure does the inertia of a flow.

use crate::collocation::Lattice;
use crate::system::{Points, Region, System};
use crate::task::{Readings, Task};
use estimate::empirical::mean;
use formula::{Id, Input, Node, Program, Symbol, Uses};

/// The values of formulas whose leaves are coordinates, inputs, unknowns, and whatever `other` supplies.
pub(crate) fn evaluate(
    system: &System,
    formulas: &[Id],
    points: &Points,
    numbers: &[f64],
    other: impl Fn(Id, usize) -> f64,
) -> Vec<Vec<f64>> {
    let graph = &system.graph;
    let is_leaf = |&id: &Id| graph.node(id).is_operator() || matches!(graph.node(id), Node::Symbol(_));
    let leaves: Vec<Id> = graph.pointwise(formulas).into_iter().filter(is_leaf).collect();
    let inputs: Vec<Input> = leaves.iter().map(|&id| Input { id, varies: true, stage: 0 }).collect();
    let program = Program::compile(graph, &inputs, &[formulas]);
    let mut registers = program.registers(points.rows);
    for &id in &leaves {
        let register = registers.get_mut(program.input(id));
        match *graph.node(id) {
            Node::Symbol(Symbol::Parameter(index)) => register.fill(numbers[index]),
            Node::Symbol(symbol) if let Some(column) = points.column(symbol) => register.copy_from_slice(column),
            _ => register.iter_mut().enumerate().for_each(|(row, value)| *value = other(id, row)),
        }
    }
    program.run_all(&mut registers, numbers);
    let column = |&id: &Id| registers.get(program.output(id)).iter().copied().cycle().take(points.rows).collect();
    formulas.iter().map(column).collect()
}

/// The root mean square of the values that are finite.
pub(crate) fn rms(values: impl IntoIterator<Item = f64>) -> f64 {
    let finite = values.into_iter().filter(|value| value.is_finite());
    let (count, sum) = finite.fold((0.0, 0.0), |(count, sum), value| (count + 1.0, sum + value * value));
    (sum / f64::max(count, 1.0)).sqrt()
}

/// The size of a formula and of its slopes, for states that vary by their scales across the domain.
pub(crate) struct Probe {
    pub size: f64,
    /// For each state and derivative, the formula's slope in it per unit of the state.
    pub slopes: Vec<(usize, Vec<usize>, f64)>,
}

impl Probe {
    pub fn new(system: &mut System, formula: Id, points: &Points, scales: &[[f64; 2]], numbers: &[f64]) -> Probe {
        let leaves = system.derivatives(&[formula]);
        let partials = leaves.iter().map(|leaf| system.graph.partial(formula, leaf.0));
        let formulas: Vec<Id> = partials.chain([formula]).collect();
        let steepness = |axes: &[usize]| axes.iter().map(|&k| 2.0 / system.coordinates[k].length()).product::<f64>();
        let typical = |id: Id, row: usize| {
            let Some(k) = leaves.iter().position(|leaf| leaf.0 == id) else { return 1.0 };
            let ([offset, scale], axes) = (scales[leaves[k].1], &leaves[k].2);
            let wobble = (1.0 + row as f64 * (2.0 + k as f64).sqrt() + k as f64).sin();
            if axes.is_empty() { offset + 0.7 * scale * wobble } else { 0.7 * scale * wobble * steepness(axes) }
        };
        let sizes: Vec<f64> = evaluate(system, &formulas, points, numbers, typical).into_iter().map(rms).collect();
        let slopes = leaves.iter().zip(&sizes).map(|(leaf, size)| (leaf.1, leaf.2.clone(), size * steepness(&leaf.2)));
        Probe { size: sizes[leaves.len()], slopes: slopes.collect() }
    }

    /// How far the formula moves when every state moves by its scale.
    pub fn sensitivity(&self, scales: &[[f64; 2]]) -> f64 {
        self.slopes.iter().map(|slope| slope.2 * scales[slope.0][1]).sum()
    }
}

/// The middle and half the width of the range of some values.
fn span(values: &[f64]) -> Option<[f64; 2]> {
    let [low, high] = [f64::min, f64::max].map(|pick| values.iter().copied().filter(|v| v.is_finite()).reduce(pick));
    let (middle, half) = (0.5 * (low? + high?), 0.5 * (high? - low?));
    Some([middle, if half > 1e-9 * middle.abs() { half } else { 0.0 }])
}

/// The values that each state is seen to take: in readings, in conditions that fix it, and in hints.
fn seen_values(task: &Task, system: &mut System) -> Vec<Vec<f64>> {
    let (mut seen, numbers) = (vec![Vec::new(); system.states.len()], task.guesses());
    for readings in &task.readings {
        let is_best = |other: &Readings| other.formula != readings.formula || other.level <= readings.level;
        let better: usize = task.readings.iter().filter(|other| !is_best(other)).map(|other| other.values.len()).sum();
        // A lower level may be in other units, so it counts only where the truth is not seen to vary.
        if let Some((state, _)) = system.derivative(readings.formula).filter(|own| own.1.is_empty() && better < 2) {
            seen[state].extend(readings.values);
        }
    }
    let mut given: Vec<(usize, Id, Region)> = Vec::new();
    for statement in system.statements.clone() {
        if let [(leaf, state, ref axes)] = system.derivatives(&[statement.residual])[..]
            && let Some(value) = system.graph.root(statement.residual, leaf).filter(|_| axes.is_empty())
        {
            given.push((state, value, statement.region));
        }
    }
    let changes = system.jumps.iter().map(|jump| (jump.state, jump.change));
    for (symbol, hint) in
        task.hints.iter().copied().chain(changes).filter(|hint| !system.graph.uses(hint.1).any(Uses::STATE))
    {
        given.extend(system.states.iter().position(|&own| own == symbol).map(|state| (state, hint, Region::Interior)));
    }
    for (state, formula, region) in given {
        let points = Lattice::even(system, region, 64);
        seen[state].extend(evaluate(system, &[formula], &points, &numbers, |_, _| f64::NAN).remove(0));
    }
    seen
}

/// The offset and scale of each state.
pub(crate) fn of_states(task: &Task, system: &mut System) -> Vec<[f64; 2]> {
    let (seen, numbers) = (seen_values(task, system), task.guesses());
    let mut scales: Vec<[f64; 2]> = seen.iter().map(|values| span(values).unwrap_or([0.0; 2])).collect();
    while let Some(first) = scales.iter().position(|scale| scale[1] == 0.0) {
        let found = (first..scales.len()).filter(|&state| scales[state][1] == 0.0).find_map(|state| {
            let scale = copied(system, state, &scales, &numbers).or_else(|| {
                let scale =
                    observed(task, system, state, &scales).or_else(|| balanced(system, state, &scales, &numbers));
                Some([scales[state][0], scale?])
            });
            Some((state, scale?))
        });
        let size = if scales[first][0] == 0.0 { 1.0 } else { 0.5 * scales[first][0].abs() };
        let (state, scale) = found.unwrap_or((first, [scales[first][0], size]));
        scales[state] = scale;
    }
    scales
}

/// The same for a lower level: from its own readings where it has them.
pub(crate) fn of_level(task: &Task, system: &System, level: usize, scales: &[[f64; 2]]) -> Vec<[f64; 2]> {
    let of = |state: usize| {
        let is_direct =
            |own: &&Readings| own.level == level && system.derivative(own.formula) == Some((state, Vec::new()));
        let values: Vec<f64> = task.readings.iter().filter(is_direct).flat_map(|own| own.values).copied().collect();
        span(&values).filter(|span| span[1] > 0.0).unwrap_or(scales[state])
    };
    (0..scales.len()).map(of).collect()
}

fn usable(scale: f64) -> Option<f64> {
    (scale > 0.0 && scale.is_finite()).then_some(scale)
}

/// The scale of an added state, from the formula that it copies.
fn copied(system: &mut System, state: usize, scales: &[[f64; 2]], numbers: &[f64]) -> Option<[f64; 2]> {
    let relation = *system.added.iter().find(|own| own.state == system.states[state])?;
    let formula = relation.copies?;
    let points = Lattice::even(system, Region::Interior, 64);
    let probe = Probe::new(system, formula, &points, scales, numbers);
    let level = |id, _| system.derivative(id).filter(|own| own.1.is_empty()).map_or(0.0, |own| scales[own.0][0]);
    let offset = span(&evaluate(system, &[formula], &points, numbers, level)[0]).map_or(0.0, |span| span[0]);
    let known = probe.slopes.iter().all(|slope| scales[slope.0][1] > 0.0);
    Some([if relation.is_change { 0.0 } else { offset }, usable(probe.sensitivity(scales)).filter(|_| known)?])
}

/// The scale at which a state would account for the readings of a formula that holds it alone.
fn observed(task: &Task, system: &mut System, state: usize, scales: &[[f64; 2]]) -> Option<f64> {
    task.readings.iter().find_map(|readings| {
        let formula = system.local(readings.formula, &readings.points);
        let probe = Probe::new(system, formula, &readings.points, scales, &task.guesses());
        let slope: f64 = probe.slopes.iter().map(|slope| if slope.0 == state { slope.2 } else { f64::NAN }).sum();
        usable(span(readings.values)?[1] / slope)
    })
}

/// The geometric mean of the scales at which a state would balance the statements that hold it.
fn balanced(system: &mut System, state: usize, scales: &[[f64; 2]], numbers: &[f64]) -> Option<f64> {
    let mut logarithms = Vec::new();
    for statement in system.statements.clone() {
        let points = Lattice::even(system, statement.region, 64);
        let probe = Probe::new(system, statement.residual, &points, scales, numbers);
        let slope: f64 = probe.slopes.iter().filter(|slope| slope.0 == state).map(|slope| slope.2).sum();
        let scale = usable(probe.size / slope).filter(|&scale| scale > 1e-9 * scales[state][0].abs());
        logarithms.extend(scale.map(f64::ln));
    }
    usable(mean(&logarithms).exp())
}

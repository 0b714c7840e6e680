//! Sharp boundaries in a function of one coordinate.
//!
//! A smooth prior rings round a jump. So the steepest part of the fitted curve is replaced by a step
//! of unknown position and height, which stays if the evidence prefers it. The mesh and the time
//! steps follow the step, so its position is found as exactly as any number.

use super::WORTHWHILE;
use super::stage::{Stage, block, smooth_part, through};
use estimate::smoothness::{Choice, Kernel};

const MOST_EDGES: usize = 8;
const SAMPLES: usize = 400;

pub fn add_edges(mut stage: Stage, index: usize) -> Stage {
    let sought = &stage.problem.scope.sought[index];
    if sought.declared.of.len() > 1 || stage.problem.coordinate_range(sought, 0).is_none() {
        return stage;
    }
    let stated = sought.declared.edges;
    loop {
        let count = stage.problem.scope.sought[index].representation.edges.len();
        let is_smooth = stage.is_exact || stage.resolved[index] < 2.5;
        if count >= stated.unwrap_or(if is_smooth { 0 } else { MOST_EDGES }) {
            return stage;
        }
        let Some(mut one) = with_edge(&stage, index).and_then(|trial| trial.if_better_than(&stage, f64::NEG_INFINITY))
        else {
            return stage;
        };
        // The two sides of a layer may convince together where one alone does not.
        if stated.is_none() && one.evidence < stage.evidence + WORTHWHILE {
            let two = (one.evidence > stage.evidence - 4.0 * WORTHWHILE).then(|| with_edge(&one, index)).flatten();
            let Some(two) = two.and_then(|trial| trial.if_better_than(&stage, WORTHWHILE)) else { return stage };
            one = two;
        }
        stage = one;
    }
}

/// The stage with the function's largest steep rise turned into a step.
fn with_edge(stage: &Stage, index: usize) -> Option<Stage> {
    let sought = &stage.problem.scope.sought[index];
    let [low, high] = stage.visited[index][0];
    let grid = [(0..=SAMPLES).map(|k| low + (high - low) * k as f64 / SAMPLES as f64).collect::<Vec<f64>>()];
    let values = smooth_part(sought, &stage.x, &grid);
    let slopes: Vec<f64> = values.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let steepest =
        (SAMPLES / 40..SAMPLES - SAMPLES / 40).max_by(|&a, &b| slopes[a].abs().total_cmp(&slopes[b].abs()))?;
    let is_flank = |k: &usize| slopes[*k] / slopes[steepest] > 0.2;
    let (first, last) =
        ((0..=steepest).rev().take_while(is_flank).last()?, (steepest..SAMPLES).take_while(is_flank).last()? + 1);
    let (position, height) = (0.5 * (grid[0][steepest] + grid[0][steepest + 1]), values[last] - values[first]);
    let mut representations = stage.problem.representations();
    representations[index].edges.push(position);
    let mut trial = stage.represented(representations).ok()?;
    let new = &trial.problem.scope.sought[index];
    let (block, shape) = (block(new), &new.representation.shape);
    let nodes = shape.columns(&block.nodes);
    let flanks = [nodes[0].iter().map(|node| node.clamp(grid[0][first], grid[0][last])).collect()];
    let rest = smooth_part(sought, &stage.x, &nodes).into_iter().zip(smooth_part(sought, &stage.x, &flanks));
    let rest: Vec<f64> = rest.map(|(whole, rise)| whole - (rise - values[first]) + 0.5 * height).collect();
    trial.x[new.coefficients.clone()].copy_from_slice(&through(&block, &rest));
    trial.x[new.parameters().end - 1] = height;
    // A stiff start keeps the smooth part from taking the step's work back.
    trial.selections[index].choices[0].0 = Choice { kernel: Kernel::first(1), amplitude: 0.2 * height.abs() };
    Some(trial)
}

//! The three passes through a user's operation.

use super::memory::{Directions, Memory, add_products, apart};
use super::step::Step;
use crate::Operation;
use crate::tape::{Causes, Fault};

fn failed(operation: &dyn Operation, step: &Step) -> impl Fn(String) -> Fault {
    move |trouble| step.site.fault(operation.name(), trouble, "")
}

fn inputs<'a>(step: &Step, values: &'a [f64]) -> Vec<&'a [f64]> {
    step.inputs.iter().map(|input| &values[input.range()]).collect()
}

fn gradients(operation: &dyn Operation, step: &Step, values: &[f64], weights: &[f64]) -> Result<Vec<Vec<f64>>, Fault> {
    let mut gradients: Vec<Vec<f64>> = step.inputs.iter().map(|input| vec![0.0; input.len]).collect();
    let outcome = operation.pull_back(&inputs(step, values), &values[step.out.range()], weights, &mut gradients);
    outcome.map(|()| gradients).map_err(failed(operation, step))
}

pub fn forward(operation: &dyn Operation, step: &Step, memory: &mut Memory) -> Result<(), Fault> {
    let (others, out) = apart(&mut memory.values, step.out);
    let inputs: Vec<&[f64]> = step.inputs.iter().map(|&input| others.get(input)).collect();
    operation.evaluate(&inputs, out).map_err(failed(operation, step))
}

pub fn reverse(operation: &dyn Operation, step: &Step, memory: &mut Memory, causes: Causes) -> Result<(), Fault> {
    let gradients = gradients(operation, step, &memory.values, &memory.adjoints[step.out.range()])?;
    for (input, gradient) in step.inputs.iter().zip(gradients).filter(|own| own.0.follows(causes)) {
        memory.adjoints[input.range()].iter_mut().zip(gradient).for_each(|(sum, slope)| *sum += slope);
    }
    Ok(())
}

pub fn tangent(
    operation: &dyn Operation,
    step: &Step,
    memory: &mut Memory,
    directions: Directions,
) -> Result<(), Fault> {
    let (values, stride, len) = (&memory.values, memory.stride, step.out.len);
    let tangents = &mut memory.tangents[..directions.count * stride];
    let zeros = vec![0.0; step.inputs.iter().map(|input| input.len).max().unwrap_or(0)];
    let mut is_done = !operation.is_elementwise();
    for (others, out) in tangents.chunks_exact_mut(stride).map(|own| apart(own, step.out)) {
        out.fill(0.0);
        let along = step
            .inputs
            .iter()
            .map(|&own| if own.follows(directions.causes) { others.get(own) } else { &zeros[..own.len] });
        let pushed = is_done.then(|| {
            operation.push_forward(&inputs(step, values), &values[step.out.range()], &along.collect::<Vec<_>>(), out)
        });
        is_done = pushed.flatten().transpose().map_err(failed(operation, step))?.is_some();
    }
    let together = if operation.is_elementwise() { len.max(1) } else { 1 };
    for rows in (0..len).step_by(together).map(|first| first..first + together).filter(|_| !is_done) {
        let weights: Vec<f64> = (0..len).map(|row| f64::from(rows.contains(&row))).collect();
        let gradients = gradients(operation, step, values, &weights)?;
        for (others, out) in tangents.chunks_exact_mut(stride).map(|own| apart(own, step.out)) {
            for (&input, gradient) in step.inputs.iter().zip(&gradients).filter(|own| own.0.follows(directions.causes))
            {
                add_products(&mut out[rows.clone()], gradient, others.get(input));
            }
        }
    }
    Ok(())
}

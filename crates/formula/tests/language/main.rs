//! The formula language through the crate's public interface.

mod batches;
mod functions;
mod grammar;

use backsolve_formula::{Graph, Id, Input, Program, Symbol};

/// A graph with two leaves.
fn leaves() -> (Graph, Id, Id) {
    let mut graph = Graph::default();
    let [a, b] = [0, 1].map(|k| graph.symbol(Symbol::Parameter(k)));
    (graph, a, b)
}

/// The values of `root` in one batch. An input with a single value is uniform.
fn evaluate(graph: &Graph, root: Id, inputs: &[(Id, &[f64])]) -> Vec<f64> {
    let declared: Vec<Input> =
        inputs.iter().map(|&(id, values)| Input { id, varies: values.len() > 1, stage: 0 }).collect();
    let program = Program::compile(graph, &declared, &[&[root]]);
    let mut registers = program.registers(inputs.iter().map(|input| input.1.len()).max().unwrap());
    for &(id, values) in inputs {
        registers.get_mut(program.input(id)).copy_from_slice(values);
    }
    program.run_all(&mut registers, &[]);
    registers.get(program.output(root)).to_vec()
}

/// Whether two numbers agree to this share, or are the same infinity, or are both NaN.
fn agree(found: f64, expected: f64, share: f64) -> bool {
    found == expected
        || (found.is_nan() && expected.is_nan())
        || (expected.is_finite() && (found - expected).abs() <= share * expected.abs())
}

//! Every kind of step against closed forms, and its three derivatives against differences.

mod derivatives;
mod faults;
mod values;

use backsolve_scheme::{Array, Binding, Fault, Matrix, Operation, Plan, Tape};
use formula::{Call, Function, Graph, Id, Unary};
use std::ops::Range;
use std::sync::Arc;

/// Three unknown numbers, then the coefficients of one unknown function: exp(c₀ + c₁u + c₂u²).
const X: [f64; 6] = [1.3, 0.7, 0.4, 0.1, 0.5, -0.3];

#[derive(Debug)]
struct Parabola;

fn powers(order: u8, u: f64) -> [f64; 3] {
    [[1.0, u, u * u], [0.0, 1.0, 2.0 * u], [0.0, 0.0, 2.0], [0.0; 3]][usize::from(order)]
}

impl Function for Parabola {
    fn evaluate(&self, orders: &[u8], arguments: &[&[f64]], parameters: &[f64], values: &mut [f64]) {
        for (value, &u) in values.iter_mut().zip(arguments[0]) {
            *value = band::lanes::dot(&powers(orders[0], u), &parameters[3..]);
        }
    }

    fn parameters(&self) -> Range<usize> {
        3..6
    }

    fn gradients(&self, orders: &[u8], arguments: &[&[f64]], _: &[f64], rows: &mut [f64]) {
        rows.chunks_exact_mut(3).zip(arguments[0]).for_each(|(row, &u)| row.copy_from_slice(&powers(orders[0], u)));
    }

    fn pull_back(&self, orders: &[u8], arguments: &[&[f64]], _: &[f64], weights: &[f64], gradient: &mut [f64]) {
        for (&weight, &u) in weights.iter().zip(arguments[0]) {
            band::lanes::add_scaled(&mut gradient[3..], weight, &powers(orders[0], u));
        }
    }
}

struct Unknowns(Graph);

impl Binding for Unknowns {
    fn parameters(&self) -> usize {
        X.len()
    }

    fn first(&self, unknown: usize) -> usize {
        unknown
    }

    fn graph(&mut self) -> &mut Graph {
        &mut self.0
    }

    fn call(&mut self, _: usize, arguments: &[Id]) -> Id {
        let sum = self.0.call(Call { function: 0, orders: vec![0], arguments: arguments.to_vec() });
        self.0.unary(Unary::Exp, sum)
    }
}

fn plan(write: impl FnOnce(&Tape, [Array; 3]) -> Array) -> Result<Plan, Fault> {
    let (tape, mut graph) = (Tape::default(), Graph::default());
    graph.register(Arc::new(Parabola));
    let output = write(&tape, [0, 1, 2].map(|unknown| tape.unknown(unknown, &[])));
    Plan::new(&tape, &[&output], &mut Unknowns(graph))
}

fn values(write: impl FnOnce(&Tape, [Array; 3]) -> Array) -> Result<Vec<f64>, Fault> {
    Ok(plan(write)?.run(&X, false)?.values())
}

fn law(order: u8, u: &Array) -> Array {
    u.tape().call("law", 3, &[order], &[u])
}

fn grid(tape: &Tape, size: usize) -> Array {
    tape.vector((1..=size).map(|k| k as f64 / (size + 1) as f64).collect::<Vec<_>>())
}

fn second_difference(tape: &Tape, size: usize) -> Matrix {
    Matrix::diagonals(tape, size, &[(-1, &-1.0), (0, &2.0), (1, &-1.0)])
}

/// The five-point stencil on a square, with a drift that spoils its symmetry.
fn five_point(side: usize, diagonal: &Array, drift: &Array) -> Matrix {
    let along: Vec<f64> = (1..side * side).map(|k| f64::from(k % side != 0)).collect();
    let (up, down, far) = ((drift - 1.0) * &along, (-1.0 - drift) * &along, side as isize);
    Matrix::diagonals(
        diagonal.tape(),
        side * side,
        &[(0, diagonal), (1, &up), (-1, &down), (far, &-1.0), (-far, &-1.0)],
    )
}

/// a·sin b, entry by entry.
struct Wave {
    is_elementwise: bool,
    pushes: bool,
    /// A factor on the derivative in b, which is right at 1.
    slip: f64,
}

impl Operation for Wave {
    fn name(&self) -> &str {
        "wave"
    }

    fn evaluate(&self, inputs: &[&[f64]], output: &mut [f64]) -> Result<(), String> {
        (0..output.len()).for_each(|k| output[k] = inputs[0][k] * inputs[1][k].sin());
        inputs[0].iter().all(|&a| a < 1e6).then_some(()).ok_or("too large".into())
    }

    fn pull_back(
        &self,
        inputs: &[&[f64]],
        _: &[f64],
        weights: &[f64],
        gradients: &mut [Vec<f64>],
    ) -> Result<(), String> {
        for (k, weight) in weights.iter().enumerate() {
            gradients[0][k] = weight * inputs[1][k].sin();
            gradients[1][k] = weight * inputs[0][k] * inputs[1][k].cos() * self.slip;
        }
        Ok(())
    }

    fn push_forward(
        &self,
        inputs: &[&[f64]],
        _: &[f64],
        along: &[&[f64]],
        change: &mut [f64],
    ) -> Option<Result<(), String>> {
        self.pushes.then(|| {
            (0..change.len()).for_each(|k| {
                change[k] = along[0][k] * inputs[1][k].sin() + along[1][k] * inputs[0][k] * inputs[1][k].cos()
            });
            Ok(())
        })
    }

    fn is_elementwise(&self) -> bool {
        self.is_elementwise
    }
}

#[track_caller]
fn assert_close(found: &[f64], right: &[f64], tolerance: f64) {
    let size = right.iter().fold(1e-3, |most, value| value.abs().max(most));
    assert_eq!(found.len(), right.len());
    found
        .iter()
        .zip(right)
        .for_each(|(found, right)| assert!((found - right).abs() <= tolerance * size, "{found} for {right}"));
}

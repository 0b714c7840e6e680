//! Batched evaluation against the scalar definitions, at sizes that leave lanes spare.

use crate::{agree, evaluate, leaves};
use backsolve_formula::{Binary, Unary};

/// The batched exp and ln are good to a few units in the last place.
const ROUNDING: f64 = 4.0 * f64::EPSILON;
const SPECIAL: [f64; 14] = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    5e-324,
    1e-308,
    f64::MAX,
    f64::MIN,
    709.5,
    -740.0,
    1e3,
    f64::INFINITY,
    f64::NEG_INFINITY,
    f64::NAN,
];

/// Batches of ordinary numbers, and each again with one special value, whose lane moves.
fn batches() -> impl Iterator<Item = Vec<f64>> {
    [1, 2, 3, 4, 5, 7, 8, 9, 17, 67].into_iter().flat_map(|size: usize| {
        let ordinary: Vec<f64> = (0..size).map(|k| (3.0 * (1.7 * (k + size) as f64).sin()).exp()).collect();
        (0..=SPECIAL.len()).map(move |k| {
            let mut batch = ordinary.clone();
            batch[k % size] = SPECIAL.get(k).copied().unwrap_or(0.4);
            batch
        })
    })
}

#[test]
fn functions() {
    for &(_, function) in Unary::NAMED {
        let (mut graph, a, _) = leaves();
        let root = graph.unary(function, a);
        for batch in batches() {
            let found = evaluate(&graph, root, &[(a, &batch)]);
            assert_eq!(found.len(), batch.len());
            for (found, x) in found.into_iter().zip(batch) {
                assert!(agree(found, function.apply(x), ROUNDING), "{function:?}({x:e}) = {found:e}");
            }
        }
    }
}

#[test]
fn exp_and_log_over_their_whole_range() {
    let exponents: Vec<f64> = (-7000..=7000).map(|k| f64::from(k) * 0.1009).collect();
    let powers = exponents.iter().flat_map(|x| [x.exp(), 1.0 + x * 1e-9]).collect();
    for (function, batch) in [(Unary::Exp, exponents), (Unary::Log, powers)] {
        let (mut graph, a, _) = leaves();
        let root = graph.unary(function, a);
        for (found, &x) in evaluate(&graph, root, &[(a, &batch)]).into_iter().zip(&batch) {
            assert!(agree(found, function.apply(x), ROUNDING), "{function:?}({x:e}) = {found:e}");
        }
    }
}

#[test]
fn operators_with_varying_and_uniform_operands() {
    use Binary::{Add, Chain, Divide, Equal, Less, LessOrEqual, Max, Min, Multiply, Power, Subtract};
    for operator in [Add, Subtract, Multiply, Chain, Divide, Power, Min, Max, Less, LessOrEqual, Equal] {
        let (mut graph, a, b) = leaves();
        let root = graph.binary(operator, a, b);
        for batch in batches() {
            let reversed: Vec<f64> = batch.iter().rev().copied().collect();
            for (left, right) in [(&batch[..], &reversed[..]), (&batch, &batch[..1]), (&batch[..1], &batch)] {
                for (k, found) in evaluate(&graph, root, &[(a, left), (b, right)]).into_iter().enumerate() {
                    let (x, y) = (left[k % left.len()], right[k % right.len()]);
                    // A power may go through exp(y ln x), which magnifies rounding by up to 700.
                    let share = if operator == Power { 700.0 * ROUNDING } else { 0.0 };
                    assert!(agree(found, operator.apply(x, y), share), "{operator:?}({x:e}, {y:e}) = {found:e}");
                }
            }
        }
    }
}

#[test]
fn a_long_formula_keeps_its_shared_parts() {
    let (mut graph, a, b) = leaves();
    let operators = [Binary::Add, Binary::Multiply, Binary::Subtract, Binary::Max];
    let picks = |k: usize| (operators[k % 4], k + 1, (7 * k * k + 3) % (k + 2));
    let mut nodes = vec![a, b];
    for (operator, left, right) in (0..300).map(picks) {
        let joined = graph.binary(operator, nodes[left], nodes[right]);
        nodes.push(graph.unary(Unary::Sin, joined));
    }
    let total = nodes.iter().fold(a, |total, &node| graph.add(total, node));
    let batch = [0.3, -1.1, 2.0, 0.9, 5.0];
    for (found, x) in evaluate(&graph, total, &[(a, &batch), (b, &[0.6])]).into_iter().zip(batch) {
        let mut values = vec![x, 0.6];
        for (operator, left, right) in (0..300).map(picks) {
            values.push(operator.apply(values[left], values[right]).sin());
        }
        assert!(agree(found, x + values.iter().sum::<f64>(), 1e-12));
    }
}

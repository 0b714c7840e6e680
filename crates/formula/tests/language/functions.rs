//! Every function's value against SciPy's, and its derivatives against central differences.

use crate::{agree, evaluate, leaves};
use backsolve_formula::{Binary, Graph, Id, Symbol, Unary};

/// Arguments on both sides of each change of method, with the values of NumPy and SciPy.
const KNOWN: &[(&str, &[(f64, f64)])] = &[
    ("abs", &[(-0.7, 0.7), (2.5, 2.5)]),
    ("sign", &[(-0.7, -1.0), (2.5, 1.0)]),
    ("floor", &[(-0.7, -1.0), (2.5, 2.0)]),
    ("sqrt", &[(0.3, 0.5477225575051661), (7.0, 2.6457513110645907)]),
    ("exp", &[(-3.0, 0.049787068367863944), (0.3, 1.3498588075760032), (20.0, 485165195.4097903)]),
    ("log", &[(1e-09, -20.72326583694641), (0.3, -1.2039728043259361), (7.0, 1.9459101490553132)]),
    ("sin", &[(-0.7, -0.644217687237691), (2.5, 0.5984721441039565)]),
    ("cos", &[(-0.7, 0.7648421872844885), (2.5, -0.8011436155469337)]),
    ("tan", &[(-0.7, -0.8422883804630794), (2.5, -0.7470222972386603)]),
    ("asin", &[(-0.7, -0.775397496610753), (0.3, 0.3046926540153975)]),
    ("acos", &[(-0.7, 2.3461938234056494), (0.3, 1.2661036727794992)]),
    ("atan", &[(-0.7, -0.6107259643892086), (2.5, 1.1902899496825317)]),
    ("sinh", &[(-0.7, -0.7585837018395334), (2.5, 6.0502044810397875)]),
    ("cosh", &[(-0.7, 1.255169005630943), (2.5, 6.132289479663686)]),
    ("tanh", &[(-0.7, -0.6043677771171634), (2.5, 0.9866142981514303)]),
    ("asinh", &[(-0.7, -0.6526665660823557), (2.5, 1.6472311463710958)]),
    ("acosh", &[(1.2, 0.6223625037147786), (7.0, 2.6339157938496336)]),
    ("atanh", &[(-0.7, -0.8673005276940531), (0.3, 0.30951960420311175)]),
    ("erf", &[(-0.7, -0.6778011938374183), (1.5, 0.9661051464753108)]),
    ("erfc", &[(-0.7, 1.6778011938374182), (9.0, 4.137031746513811e-37)]),
    ("gamma", &[(-1.3, 3.32834700678861), (0.3, 2.991568987687591), (25.5, 3.086770540528698e+24)]),
    (
        "expint",
        &[
            (1e-09, 20.146050173044877),
            (0.99, 0.22309982579017706),
            (1.01, 0.21574162379449002),
            (40.0, 1.036773261451657e-19),
        ],
    ),
    ("besselk0", &[(1e-09, 20.839197352604817), (2.5, 0.062347553200366196), (40.0, 8.392861100099567e-19)]),
    ("besselk1", &[(1e-09, 999999999.9999999), (2.5, 0.07389081634774705), (40.0, 8.497131954861038e-19)]),
];

fn named() -> impl Iterator<Item = (Unary, &'static [(f64, f64)])> {
    let known = |name| KNOWN.iter().find(|known| known.0 == name).unwrap_or_else(|| panic!("no figures for {name}")).1;
    Unary::NAMED.iter().filter(|pair| !pair.0.is_empty()).map(move |&(name, function)| (function, known(name)))
}

/// Checks the first three derivatives of `root` in `by`, each against differences of the one before.
#[track_caller]
fn check_derivatives(graph: &mut Graph, mut root: Id, (by, x): (Id, f64), (other, y): (Id, f64)) {
    let step = 1e-5 * x.abs().min(1.0);
    for order in 1..=3 {
        let slope = graph.partial(root, by);
        let at = |id, x| evaluate(graph, id, &[(by, &[x]), (other, &[y])])[0];
        let (found, expected) = (at(slope, x), (at(root, x + step) - at(root, x - step)) / (2.0 * step));
        // The differences err by step² from truncation, and by rounding over the step.
        let tolerance = 1e-7 * expected.abs() + 1e-14 * at(root, x).abs() / step;
        assert!(
            (found - expected).abs() <= tolerance,
            "order {order} of {:?} at {x}: {found}, not {expected}",
            graph.node(root)
        );
        root = slope;
    }
}

#[test]
fn values() {
    for (function, known) in named() {
        for &(x, expected) in known {
            assert!(
                agree(function.apply(x), expected, 1e-14),
                "{function:?}({x}) = {}, not {expected}",
                function.apply(x)
            );
        }
    }
}

#[test]
fn special_functions_at_the_ends_of_their_domains() {
    for function in [Unary::Expint, Unary::BesselK0, Unary::BesselK1] {
        assert_eq!([0.0, 1e4, f64::INFINITY].map(|x| function.apply(x)), [f64::INFINITY, 0.0, 0.0]);
        assert!(function.apply(-1.0).is_nan() && function.apply(f64::NAN).is_nan());
    }
}

#[test]
fn derivatives_of_functions() {
    for (function, known) in named() {
        let (mut graph, a, b) = leaves();
        let product = graph.multiply(a, b);
        let root = graph.unary(function, product);
        known.iter().for_each(|&(x, _)| check_derivatives(&mut graph, root, (a, x / 2.0), (b, 2.0)));
    }
}

#[test]
fn derivatives_of_operators() {
    use Binary::{Add, Divide, Less, Max, Min, Multiply, Power, Subtract};
    for operator in [Add, Subtract, Multiply, Divide, Power, Min, Max, Less] {
        let (mut graph, a, b) = leaves();
        let (left, right) = (graph.unary(Unary::Exp, a), graph.multiply(a, b));
        let root = graph.binary(operator, left, right);
        for (x, y) in [(0.7, 1.3), (0.7, 4.1)] {
            check_derivatives(&mut graph, root, (a, x), (b, y));
            check_derivatives(&mut graph, root, (b, y), (a, x));
        }
    }
}

#[test]
fn constant_powers_keep_their_values_and_derivatives() {
    for exponent in [-3.0, -1.0, -0.5, 0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 7.0] {
        let (mut graph, a, b) = leaves();
        let constant = graph.constant(exponent);
        let root = graph.power(a, constant);
        let bases = [1.7, -1.7, 0.0];
        for (found, base) in evaluate(&graph, root, &[(a, &bases)]).into_iter().zip(bases) {
            assert!(agree(found, base.powf(exponent), 1e-14), "{base}^{exponent} = {found}");
        }
        check_derivatives(&mut graph, root, (a, 1.7), (b, 0.0));
    }
}

#[test]
fn a_fractional_power_of_a_state_is_odd_and_has_finite_slopes() {
    let (mut graph, a, _) = leaves();
    let state = graph.symbol(Symbol::Field(0));
    let root = graph.power(state, a);
    let inputs = [(state, &[-4.0, 0.0, 4.0][..]), (a, &[1.5])];
    assert!(
        evaluate(&graph, root, &inputs)
            .into_iter()
            .zip([-8.0, 0.0, 8.0])
            .all(|(found, expected)| agree(found, expected, 1e-14))
    );
    for by in [state, a] {
        let slope = graph.partial(root, by);
        assert!(evaluate(&graph, slope, &inputs).iter().all(|slope| slope.is_finite()));
    }
    check_derivatives(&mut graph, root, (state, -4.0), (a, 1.5));
    check_derivatives(&mut graph, root, (a, 1.5), (state, 4.0));
}

#[test]
fn a_branch_that_is_not_taken_spreads_no_nan() {
    let (mut graph, a, _) = leaves();
    let (positive, root_of, inverse) =
        (graph.binary(Binary::Less, Id::ZERO, a), graph.unary(Unary::Sqrt, a), graph.divide(Id::ONE, a));
    let taken = graph.add(root_of, inverse);
    let branch = graph.select(positive, taken, a);
    let root = graph.multiply(branch, a);
    let slope = graph.partial(root, a);
    let points = [-2.0, 0.0, 4.0];
    for (id, expected) in [(root, [4.0, 0.0, 9.0]), (slope, [-4.0, 0.0, 3.0])] {
        assert_eq!(evaluate(&graph, id, &[(a, &points)]), expected);
        assert_eq!(points.map(|x| evaluate(&graph, id, &[(a, &[x])])[0]), expected);
    }
}

//! Exact derivatives, as new formulas. They are built forwards, from the leaves up, so the branch of
//! an `if` that is not taken never reaches the result.

use crate::elementary::LEAST_MAGNITUDE;
use crate::{Axis, Binary, Call, Graph, Id, Node, Symbol, Unary};
use rustc_hash::FxHashMap;

impl Graph {
    /// The partial derivative of each root in the node `by`, with all other leaves and operators held.
    pub fn partials(&mut self, roots: &[Id], by: Id) -> Vec<Id> {
        let order = self.reachable(roots, |id, node| id > by && !node.is_operator());
        let mut slopes = FxHashMap::from_iter([(by, Id::ONE)]);
        for id in order.into_iter().filter(|&id| id > by) {
            self.chain_rule(id, &mut slopes);
        }
        roots.iter().map(|root| slopes.get(root).copied().unwrap_or(Id::ZERO)).collect()
    }

    /// The partial derivative of one formula.
    pub fn partial(&mut self, root: Id, by: Id) -> Id {
        self.partials(&[root], by)[0]
    }

    /// The derivative along a coordinate, by the chain rule down to the derivatives of states.
    pub fn total(&mut self, root: Id, axis: Axis) -> Id {
        let mut slopes = FxHashMap::default();
        for id in self.pointwise(&[root]) {
            let slope = match *self.node(id) {
                Node::Symbol(Symbol::Coordinate(own)) if own == axis => Id::ONE,
                Node::Symbol(Symbol::Coordinate(_)) => continue,
                Node::Accumulated(rate) if axis == Axis::Time => rate,
                ref node if node.is_operator() || matches!(node, Node::Symbol(_)) => self.derivative(axis, id),
                _ => {
                    self.chain_rule(id, &mut slopes);
                    continue;
                }
            };
            slopes.insert(id, slope);
        }
        slopes.get(&root).copied().unwrap_or(Id::ZERO)
    }

    /// `root` with every derivative pushed down to the states.
    pub fn expand(&mut self, root: Id) -> Id {
        let mut roots = [root];
        self.rewrite(&mut roots, |graph, id| match *graph.node(id) {
            Node::Derivative(axis, of) => graph.total(of, axis),
            _ => id,
        });
        roots[0]
    }

    /// What lies under a stack of derivatives, and their axes from the outside in.
    pub fn peel(&self, mut id: Id) -> (Id, Vec<Axis>) {
        let mut axes = Vec::new();
        while let Node::Derivative(axis, of) = *self.node(id) {
            axes.push(axis);
            id = of;
        }
        (id, axes)
    }

    /// The value of `by` at which `formula` vanishes, if `formula` is linear in it.
    pub fn root(&mut self, formula: Id, by: Id) -> Option<Id> {
        let slope = self.partial(formula, by);
        let rest = self.substitute(formula, &[(by, Id::ZERO)]);
        let steps = self.pointwise(&[formula]).into_iter().any(|id| {
            let steps = self.node(id).is_step() || matches!(self.node(id), Node::Select(..) | Node::Call(_));
            steps && self.reads(id, by)
        });
        (slope != Id::ZERO && !steps && !self.reads(slope, by)).then(|| {
            let negated = self.negate(rest);
            self.divide(negated, slope)
        })
    }

    /// Whether the value of `formula` at a point is computed from that of `node`.
    pub fn reads(&self, formula: Id, node: Id) -> bool {
        self.pointwise(&[formula]).binary_search(&node).is_ok()
    }

    /// `a / b` with common factors cancelled, so that it has a value where they vanish.
    pub fn ratio(&mut self, a: Id, b: Id) -> Id {
        let mut powers: Vec<(Id, i32)> = Vec::new();
        let mut number = 1.0;
        let mut pending = vec![(a, 1), (b, -1)];
        // Shared factors can double the work at each level; past this many they stay whole.
        let mut splits = 0..256;
        while let Some((id, power)) = pending.pop() {
            match *self.node(id) {
                Node::Constant(bits) => number *= f64::from_bits(bits).powi(power),
                Node::Unary(Unary::Negate, inner) => {
                    number = -number;
                    pending.push((inner, power));
                }
                Node::Binary(kind @ (Binary::Multiply | Binary::Chain | Binary::Divide), a, b)
                    if splits.next().is_some() =>
                {
                    pending.extend([(a, power), (b, if kind == Binary::Divide { -power } else { power })]);
                }
                _ => match powers.iter_mut().find(|(factor, _)| *factor == id) {
                    Some((_, total)) => *total += power,
                    None => powers.push((id, power)),
                },
            }
        }
        powers.sort_unstable();
        let mut sides = [self.constant(number), Id::ONE];
        for (factor, power) in powers {
            for _ in 0..power.abs() {
                sides[usize::from(power < 0)] = self.multiply(sides[usize::from(power < 0)], factor);
            }
        }
        self.divide(sides[0], sides[1])
    }

    /// Records the slope of `id`, given those of its operands; a slope that is absent is zero.
    fn chain_rule(&mut self, id: Id, slopes: &mut FxHashMap<Id, Id>) {
        let node = self.node(id);
        if node.is_operator() || !node.operands().any(|operand| slopes.contains_key(&operand)) {
            return;
        }
        let slope_of = |operand: Id| slopes.get(&operand).copied().unwrap_or(Id::ZERO);
        let slope = match node.clone() {
            Node::Unary(Unary::Negate, a) => self.negate(slope_of(a)),
            Node::Unary(function, a) => {
                let outer = self.unary_slope(function, a, id);
                self.binary(Binary::Chain, outer, slope_of(a))
            }
            Node::Binary(function, a, b) => self.binary_slope(function, [a, b], [slope_of(a), slope_of(b)], id),
            Node::Select(test, a, b) => self.select(test, slope_of(a), slope_of(b)),
            Node::Call(call) => (0..call.arguments.len()).fold(Id::ZERO, |sum, argument| {
                let inner = slope_of(call.arguments[argument]);
                let mut raised = Call::clone(&call);
                raised.orders[argument] += 1;
                let outer = self.call(raised);
                let term = self.multiply(outer, inner);
                self.add(sum, term)
            }),
            _ => Id::ZERO,
        };
        if slope != Id::ZERO {
            slopes.insert(id, slope);
        }
    }

    fn binary_slope(&mut self, function: Binary, [a, b]: [Id; 2], [da, db]: [Id; 2], value: Id) -> Id {
        match function {
            Binary::Add | Binary::Subtract => self.binary(function, da, db),
            Binary::Multiply | Binary::Chain => {
                let (first, second) = (self.binary(function, da, b), self.binary(function, a, db));
                self.add(first, second)
            }
            Binary::Divide => {
                let second = self.binary(Binary::Chain, value, db);
                let difference = self.subtract(da, second);
                self.divide(difference, b)
            }
            Binary::Power => {
                let lowered = self.subtract(b, Id::ONE);
                let power = self.binary(Binary::Power, a, lowered);
                let by_base = self.multiply(b, power);
                let logarithm = self.unary(Unary::Log, a);
                let by_exponent = self.binary(Binary::Chain, value, logarithm);
                let (first, second) = (self.binary(Binary::Chain, by_base, da), self.multiply(by_exponent, db));
                self.add(first, second)
            }
            Binary::Min | Binary::Max => {
                let is_first = self.binary(Binary::Equal, value, a);
                self.select(is_first, da, db)
            }
            Binary::Polygamma => {
                let order = self.add(a, Id::ONE);
                let raised = self.binary(Binary::Polygamma, order, b);
                self.multiply(raised, db)
            }
            Binary::Less | Binary::LessOrEqual | Binary::Equal => Id::ZERO,
        }
    }

    /// f′(x), given `value` = f(x).
    fn unary_slope(&mut self, function: Unary, x: Id, value: Id) -> Id {
        use Unary::*;
        match function {
            Negate => self.constant(-1.0),
            Sign | Floor => Id::ZERO,
            Abs => self.unary(Sign, x),
            Magnitude => {
                let least = self.constant(LEAST_MAGNITUDE);
                let (above, sign) = (self.binary(Binary::Less, least, value), self.unary(Sign, x));
                self.multiply(above, sign)
            }
            Sqrt => {
                let half = self.constant(0.5);
                self.divide(half, value)
            }
            Exp => value,
            Log => self.divide(Id::ONE, x),
            Sin => self.unary(Cos, x),
            Cos => self.negated(Sin, x),
            Tan => self.quadratic(1.0, 1.0, value, 1.0),
            Asin => self.quadratic(1.0, -1.0, x, -0.5),
            Acos => {
                let slope = self.unary_slope(Asin, x, value);
                self.negate(slope)
            }
            Atan => self.quadratic(1.0, 1.0, x, -1.0),
            Sinh => self.unary(Cosh, x),
            Cosh => self.unary(Sinh, x),
            Tanh => self.quadratic(1.0, -1.0, value, 1.0),
            Asinh => self.quadratic(1.0, 1.0, x, -0.5),
            Acosh => self.quadratic(-1.0, 1.0, x, -0.5),
            Atanh => self.quadratic(1.0, -1.0, x, -1.0),
            Erf | Erfc => {
                let exponent = self.quadratic(0.0, -1.0, x, 1.0);
                let bell = self.unary(Exp, exponent);
                self.scale(std::f64::consts::FRAC_2_SQRT_PI * if function == Erf { 1.0 } else { -1.0 }, bell)
            }
            Gamma => {
                let digamma = self.binary(Binary::Polygamma, Id::ZERO, x);
                self.multiply(value, digamma)
            }
            Expint => {
                let negative = self.negate(x);
                let decay = self.unary(Exp, negative);
                self.divide(decay, negative)
            }
            BesselK0 => self.negated(BesselK1, x),
            BesselK1 => {
                let (first, second) = (self.negated(BesselK0, x), self.divide(value, x));
                self.subtract(first, second)
            }
        }
    }

    fn negated(&mut self, function: Unary, x: Id) -> Id {
        let value = self.unary(function, x);
        self.negate(value)
    }

    /// (constant + factor·x²)^exponent.
    fn quadratic(&mut self, constant: f64, factor: f64, x: Id, exponent: f64) -> Id {
        let square = self.multiply(x, x);
        let (constant, term, exponent) = (self.constant(constant), self.scale(factor, square), self.constant(exponent));
        let sum = self.add(constant, term);
        self.binary(Binary::Power, sum, exponent)
    }
}

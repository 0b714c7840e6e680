//! All formulas of a problem as one graph in which equal subformulas are one node.
//!
//! A node's operands have smaller ids than the node, so every pass is a loop in order of id and
//! none recurses on the depth of a formula.

use crate::{Binary, Unary};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{fmt::Debug, ops::Range, sync::Arc};

/// A node of a [`Graph`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Id(u32);

impl Id {
    /// The constant 0.
    pub const ZERO: Id = Id(0);
    /// The constant 1.
    pub const ONE: Id = Id(1);
}

/// A coordinate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Axis {
    /// Time.
    Time,
    /// A coordinate of space, counted from 0.
    Space(u8),
}

/// A leaf.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Symbol {
    /// A coordinate.
    Coordinate(Axis),
    /// An entry of the vector of unknown numbers.
    Parameter(usize),
    /// A setting of the experiment.
    Input(usize),
    /// A state that varies in space.
    Field(usize),
    /// A state that does not vary in space.
    Lumped(usize),
    /// The outward normal's component along a coordinate of space.
    Normal(u8),
    /// A leaf made by [`Graph::fresh`].
    Fresh(u32, Uses),
}

/// The kinds of leaf that a formula depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Uses(u8);

#[allow(missing_docs)]
impl Uses {
    pub const NOTHING: Uses = Uses(0);
    pub const TIME: Uses = Uses(1);
    pub const SPACE: Uses = Uses(2);
    pub const PARAMETER: Uses = Uses(4);
    pub const INPUT: Uses = Uses(8);
    pub const STATE: Uses = Uses(16);
    pub const NORMAL: Uses = Uses(32);

    /// Whether the two sets share a kind.
    pub fn any(self, of: Uses) -> bool {
        self.0 & of.0 != 0
    }

    fn without(self, other: Uses) -> Uses {
        Uses(self.0 & !other.0)
    }
}

impl std::ops::BitOr for Uses {
    type Output = Uses;
    fn bitor(self, other: Uses) -> Uses {
        Uses(self.0 | other.0)
    }
}

impl From<Axis> for Uses {
    fn from(axis: Axis) -> Uses {
        if axis == Axis::Time { Uses::TIME } else { Uses::SPACE }
    }
}

/// An argument at which a [`Function`] is not smooth.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Break {
    /// The argument.
    pub at: f64,
    /// Whether the value jumps there; otherwise only a derivative does.
    pub jump: bool,
}

/// A function that formulas call but cannot see into: a table, or an unknown function.
pub trait Function: Debug + Send + Sync {
    /// Writes the derivative of the given order in each argument, at every point.
    fn evaluate(&self, orders: &[u8], arguments: &[&[f64]], parameters: &[f64], values: &mut [f64]);

    /// Whether that derivative is zero wherever it exists.
    fn vanishes(&self, _orders: &[u8]) -> bool {
        false
    }

    /// Where the function is not smooth in one argument, in rising order.
    fn breaks(&self, _argument: usize) -> &[Break] {
        &[]
    }

    /// The entries of the parameter vector that shape the function.
    fn parameters(&self) -> Range<usize> {
        0..0
    }

    /// Writes a row for each point: the derivatives of [`Function::evaluate`] in those parameters.
    fn gradients(&self, _orders: &[u8], _arguments: &[&[f64]], _parameters: &[f64], _rows: &mut [f64]) {}

    /// Adds the sum of those rows, each times its point's weight, to the gradient of all parameters. Several
    /// sums may lie side by side: each point then has that many weights, and each parameter that many entries.
    fn pull_back(
        &self,
        _orders: &[u8],
        _arguments: &[&[f64]],
        _parameters: &[f64],
        _weights: &[f64],
        _gradient: &mut [f64],
    ) {
    }

    /// [`Function::pull_back`] for several pairs of orders and weights at the same points.
    fn pull_back_together(
        &self,
        calls: &[(&[u8], &[f64])],
        arguments: &[&[f64]],
        parameters: &[f64],
        gradient: &mut [f64],
    ) {
        calls.iter().for_each(|(orders, weights)| self.pull_back(orders, arguments, parameters, weights, gradient));
    }
}

/// A call of a [`Function`], or of one of its derivatives.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    /// The number that [`Graph::register`] gave the function.
    pub function: usize,
    /// The order of the derivative in each argument.
    pub orders: Vec<u8>,
    /// The arguments.
    pub arguments: Vec<Id>,
}

/// What a node computes. The last four forms are operators: they are not functions of their
/// operand's value at a point, so partial derivatives and programs treat them as leaves.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    /// The bits of a number.
    Constant(u64),
    /// A leaf.
    Symbol(Symbol),
    /// A function of one number.
    Unary(Unary, Id),
    /// A function of two numbers.
    Binary(Binary, Id, Id),
    /// The second operand where the first is not zero, and the third elsewhere.
    Select(Id, Id, Id),
    /// A call.
    Call(Arc<Call>),
    /// A derivative along a coordinate, kept in conservation form.
    Derivative(Axis, Id),
    /// The first operand at the position in space that the second gives.
    At(Id, Id),
    /// The integral over space.
    Integral(Id),
    /// The integral over time, from the start.
    Accumulated(Id),
}

impl Node {
    /// Whether this is one of the four operators.
    pub fn is_operator(&self) -> bool {
        matches!(self, Node::Derivative(..) | Node::At(..) | Node::Integral(_) | Node::Accumulated(_))
    }

    /// Whether this is a step function, whose jumps no derivative shows.
    pub fn is_step(&self) -> bool {
        matches!(
            self,
            Node::Unary(Unary::Floor | Unary::Sign, _)
                | Node::Binary(Binary::Less | Binary::LessOrEqual | Binary::Equal, ..)
        )
    }

    /// The nodes that this one reads.
    pub fn operands(&self) -> impl Iterator<Item = Id> + '_ {
        let (fixed, listed): ([Option<Id>; 3], &[Id]) = match *self {
            Node::Constant(_) | Node::Symbol(_) => ([None; 3], &[]),
            Node::Unary(_, a) | Node::Derivative(_, a) | Node::Integral(a) | Node::Accumulated(a) => {
                ([Some(a), None, None], &[])
            }
            Node::Binary(_, a, b) | Node::At(a, b) => ([Some(a), Some(b), None], &[]),
            Node::Select(test, a, b) => ([Some(test), Some(a), Some(b)], &[]),
            Node::Call(ref call) => ([None; 3], &call.arguments),
        };
        fixed.into_iter().flatten().chain(listed.iter().copied())
    }
}

/// A set of formulas. Its constructors fold constants and drop terms that are zero.
#[derive(Clone, Debug)]
pub struct Graph {
    nodes: Vec<(Node, Uses)>,
    known: FxHashMap<Node, Id>,
    functions: Vec<Arc<dyn Function>>,
}

impl Default for Graph {
    fn default() -> Self {
        let mut graph = Self { nodes: Vec::new(), known: FxHashMap::default(), functions: Vec::new() };
        graph.constant(0.0);
        graph.constant(1.0);
        graph
    }
}

impl Graph {
    /// How many nodes there are.
    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    /// What `id` computes.
    pub fn node(&self, id: Id) -> &Node {
        &self.nodes[id.0 as usize].0
    }

    /// The kinds of leaf that `id` depends on.
    pub fn uses(&self, id: Id) -> Uses {
        self.nodes[id.0 as usize].1
    }

    /// The value of a constant.
    pub fn value(&self, id: Id) -> Option<f64> {
        if let Node::Constant(bits) = self.node(id) { Some(f64::from_bits(*bits)) } else { None }
    }

    /// Makes a function callable, and returns its number.
    pub fn register(&mut self, function: Arc<dyn Function>) -> usize {
        self.functions.push(function);
        self.functions.len() - 1
    }

    /// Puts another function of the same arguments in the place of one.
    pub fn replace(&mut self, number: usize, function: Arc<dyn Function>) {
        self.functions[number] = function;
    }

    /// The function with this number.
    pub fn function(&self, number: usize) -> &Arc<dyn Function> {
        &self.functions[number]
    }

    fn insert(&mut self, node: Node) -> Id {
        if let Some(&id) = self.known.get(&node) {
            return id;
        }
        let inherited = node.operands().fold(Uses::NOTHING, |uses, id| uses | self.uses(id));
        let uses = match node {
            Node::Symbol(Symbol::Coordinate(axis)) => axis.into(),
            Node::Symbol(Symbol::Parameter(_)) => Uses::PARAMETER,
            Node::Symbol(Symbol::Input(_)) => Uses::INPUT,
            Node::Symbol(Symbol::Field(_)) => Uses::STATE | Uses::SPACE | Uses::TIME,
            Node::Symbol(Symbol::Lumped(_)) => Uses::STATE | Uses::TIME,
            Node::Symbol(Symbol::Normal(_)) => Uses::NORMAL,
            Node::Symbol(Symbol::Fresh(_, uses)) => uses,
            Node::Call(ref call) if !self.functions[call.function].parameters().is_empty() => {
                inherited | Uses::PARAMETER
            }
            // The solver supplies these, as it does states.
            Node::At(..) | Node::Integral(_) | Node::Accumulated(_) => {
                inherited.without(Uses::SPACE | Uses::NORMAL) | Uses::STATE | Uses::TIME
            }
            _ => inherited,
        };
        let id = Id(self.nodes.len() as u32);
        self.nodes.push((node.clone(), uses));
        self.known.insert(node, id);
        id
    }

    /// A number.
    pub fn constant(&mut self, value: f64) -> Id {
        self.insert(Node::Constant((value + 0.0).to_bits()))
    }

    /// A leaf.
    pub fn symbol(&mut self, symbol: Symbol) -> Id {
        self.insert(Node::Symbol(symbol))
    }

    /// A leaf that no formula holds yet.
    pub fn fresh(&mut self, uses: Uses) -> Id {
        self.symbol(Symbol::Fresh(self.nodes.len() as u32, uses))
    }

    /// A function of one formula.
    pub fn unary(&mut self, function: Unary, a: Id) -> Id {
        match (function, self.node(a)) {
            (_, &Node::Constant(bits)) => self.constant(function.apply(f64::from_bits(bits))),
            (Unary::Negate, &Node::Unary(Unary::Negate, inner)) => inner,
            _ => self.insert(Node::Unary(function, a)),
        }
    }

    /// A function of two formulas.
    pub fn binary(&mut self, function: Binary, a: Id, b: Id) -> Id {
        use Binary::*;
        let (a, b) = if matches!(function, Add | Multiply | Chain) && b < a { (b, a) } else { (a, b) };
        match (function, self.value(a), self.value(b)) {
            (_, Some(a), Some(b)) => self.constant(function.apply(a, b)),
            (Add, Some(0.0), _) | (Multiply | Chain, Some(1.0), _) => b,
            (Subtract, _, Some(0.0)) | (Divide | Power, _, Some(1.0)) => a,
            (Multiply | Chain | Divide, Some(0.0), _) => Id::ZERO,
            (Subtract, ..) if a == b => Id::ZERO,
            (Subtract, Some(0.0), _) | (Multiply, Some(-1.0), _) => self.negate(b),
            (Multiply | Divide, _, Some(-1.0)) => self.negate(a),
            (Chain, Some(_), _) | (Chain, _, Some(_)) => self.multiply(a, b),
            (Power, _, Some(0.5)) => self.unary(Unary::Sqrt, a),
            (Power, _, Some(n)) if n.fract() == 0.0 && n.abs() <= 64.0 => self.whole_power(a, n as i32),
            _ => self.insert(Node::Binary(function, a, b)),
        }
    }

    fn whole_power(&mut self, base: Id, n: i32) -> Id {
        match n {
            0 => Id::ONE,
            ..0 => {
                let positive = self.whole_power(base, -n);
                self.divide(Id::ONE, positive)
            }
            _ => {
                let half = self.whole_power(base, n / 2);
                let even = self.multiply(half, half);
                if n % 2 == 0 { even } else { self.multiply(even, base) }
            }
        }
    }

    /// A power as users mean it. A fractional power of a state continues oddly through zero, so
    /// that an undershoot of the solver gives no NaN.
    pub fn power(&mut self, base: Id, exponent: Id) -> Id {
        if !self.uses(base).any(Uses::STATE) || self.value(exponent).is_some_and(|n| n.fract() == 0.0) {
            return self.binary(Binary::Power, base, exponent);
        }
        let magnitude = self.unary(Unary::Magnitude, base);
        if self.value(exponent) == Some(0.5) {
            let root = self.unary(Unary::Sqrt, magnitude);
            return self.divide(base, root);
        }
        let logarithm = self.unary(Unary::Log, magnitude);
        let lowered = self.subtract(exponent, Id::ONE);
        let product = self.multiply(lowered, logarithm);
        let rest = self.unary(Unary::Exp, product);
        self.multiply(base, rest)
    }

    /// `-a`.
    pub fn negate(&mut self, a: Id) -> Id {
        self.unary(Unary::Negate, a)
    }

    /// `a + b`.
    pub fn add(&mut self, a: Id, b: Id) -> Id {
        self.binary(Binary::Add, a, b)
    }

    /// `a - b`.
    pub fn subtract(&mut self, a: Id, b: Id) -> Id {
        self.binary(Binary::Subtract, a, b)
    }

    /// `a * b`.
    pub fn multiply(&mut self, a: Id, b: Id) -> Id {
        self.binary(Binary::Multiply, a, b)
    }

    /// `a / b`.
    pub fn divide(&mut self, a: Id, b: Id) -> Id {
        self.binary(Binary::Divide, a, b)
    }

    /// `factor * a`.
    pub fn scale(&mut self, factor: f64, a: Id) -> Id {
        let factor = self.constant(factor);
        self.multiply(factor, a)
    }

    /// `a` where `test` is not zero, and `b` elsewhere.
    pub fn select(&mut self, test: Id, a: Id, b: Id) -> Id {
        match self.value(test) {
            Some(0.0) => b,
            Some(_) => a,
            None if a == b => a,
            None => self.insert(Node::Select(test, a, b)),
        }
    }

    /// A call of a registered function.
    pub fn call(&mut self, call: Call) -> Id {
        if self.functions[call.function].vanishes(&call.orders) {
            Id::ZERO
        } else {
            self.insert(Node::Call(call.into()))
        }
    }

    /// The derivative along a coordinate, not expanded. Mixed derivatives put time innermost.
    pub fn derivative(&mut self, axis: Axis, a: Id) -> Id {
        match *self.node(a) {
            _ if !self.uses(a).any(axis.into()) => Id::ZERO,
            Node::Derivative(inner, of) if axis < inner => {
                let first = self.derivative(axis, of);
                self.derivative(inner, first)
            }
            _ => self.insert(Node::Derivative(axis, a)),
        }
    }

    /// The formula that `node` describes, with its operands replaced.
    pub fn build(&mut self, node: &Node, operand: impl Fn(Id) -> Id) -> Id {
        match *node {
            Node::Constant(_) | Node::Symbol(_) => self.insert(node.clone()),
            Node::Unary(function, a) => self.unary(function, operand(a)),
            Node::Binary(function, a, b) => self.binary(function, operand(a), operand(b)),
            Node::Select(test, a, b) => self.select(operand(test), operand(a), operand(b)),
            Node::Call(ref call) => {
                self.call(Call { arguments: call.arguments.iter().map(|&a| operand(a)).collect(), ..Call::clone(call) })
            }
            Node::Derivative(axis, a) => self.derivative(axis, operand(a)),
            Node::At(a, _) if !self.uses(operand(a)).any(Uses::SPACE) => operand(a),
            Node::Integral(a) | Node::Accumulated(a) if operand(a) == Id::ZERO => Id::ZERO,
            Node::At(a, position) => self.insert(Node::At(operand(a), operand(position))),
            Node::Integral(a) => self.insert(Node::Integral(operand(a))),
            Node::Accumulated(a) => self.insert(Node::Accumulated(operand(a))),
        }
    }

    /// The nodes under `roots` in order of id. The operands of a node are followed only if `enter` says so.
    pub fn reachable(&self, roots: &[Id], enter: impl Fn(Id, &Node) -> bool) -> Vec<Id> {
        let mut seen = FxHashSet::default();
        let mut pending = roots.to_vec();
        while let Some(id) = pending.pop() {
            if seen.insert(id) && enter(id, self.node(id)) {
                pending.extend(self.node(id).operands());
            }
        }
        let mut ids: Vec<Id> = seen.into_iter().collect();
        ids.sort_unstable();
        ids
    }

    /// Every node under `roots`, inside operators too.
    pub fn within(&self, roots: &[Id]) -> Vec<Id> {
        self.reachable(roots, |_, _| true)
    }

    /// The nodes whose values at a point give those of `roots`; operators count as leaves.
    pub fn pointwise(&self, roots: &[Id]) -> Vec<Id> {
        self.reachable(roots, |_, node| !node.is_operator())
    }

    /// The leaves of `roots` at a point, with their nodes.
    pub fn symbols(&self, roots: &[Id]) -> Vec<(Symbol, Id)> {
        let symbol = |id| if let Node::Symbol(symbol) = *self.node(id) { Some((symbol, id)) } else { None };
        self.pointwise(roots).into_iter().filter_map(symbol).collect()
    }

    /// Rebuilds `roots` from the leaves up, passing each rebuilt node through `change`.
    pub fn rewrite(&mut self, roots: &mut [Id], mut change: impl FnMut(&mut Graph, Id) -> Id) {
        let mut rebuilt = FxHashMap::default();
        for id in self.within(roots) {
            let same = self.build(&self.node(id).clone(), |operand| rebuilt[&operand]);
            rebuilt.insert(id, change(self, same));
        }
        roots.iter_mut().for_each(|root| *root = rebuilt[root]);
    }

    /// `root` with the first of each pair replaced by the second, outside operators.
    pub fn substitute(&mut self, root: Id, pairs: &[(Id, Id)]) -> Id {
        let mut rebuilt: FxHashMap<Id, Id> = pairs.iter().copied().collect();
        for id in self.reachable(&[root], |id, node| !node.is_operator() && !rebuilt.contains_key(&id)) {
            if !rebuilt.contains_key(&id) {
                let node = self.node(id).clone();
                let new = if node.is_operator() { id } else { self.build(&node, |operand| rebuilt[&operand]) };
                rebuilt.insert(id, new);
            }
        }
        rebuilt[&root]
    }
}

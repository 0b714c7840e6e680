//! A trained network as it is saved, and its predictions.

use crate::ansatz::{Ansatz, Shape};
use crate::collocation::Lattice;
use crate::descent::{Freedom, Point};
use crate::loss::Loss;
use crate::posterior::Posterior;
use crate::system::{Points, Region, System};
use crate::term::{At, Term};
use crate::weighing::normalise;
use approx::dense::{Mat, add_product, dot};
use approx::network::Block;
use formula::{Axis, Id, Node, Symbol};
use onnx::Value;
use serde::{Deserialize, Serialize};

/// The networks of the states, and how sure one can be of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trained {
    shape: Shape,
    weights: Vec<f64>,
    /// The weights whose uncertainty is known, and the lowest level among them.
    free: Vec<usize>,
    lowest: usize,
    /// How those follow each number.
    response: Vec<Vec<f64>>,
    /// Random changes of them that the fit allows while the numbers stay.
    draws: Vec<Vec<f64>>,
}

/// A formula at some points.
#[derive(Clone, Debug, Default)]
pub struct Predicted {
    /// Its values.
    pub values: Vec<f64>,
    /// A row for each point: its derivatives in the numbers, as the network follows them.
    pub jacobian: Vec<f64>,
    /// The variance that would remain if the numbers were known.
    pub variances: Vec<f64>,
}

impl Trained {
    pub(crate) fn new(
        ansatz: &Ansatz,
        weights: &[f64],
        freedom: Freedom,
        posterior: &Posterior,
        draws: Vec<Vec<f64>>,
    ) -> Trained {
        Trained {
            shape: ansatz.shape.clone(),
            weights: weights.to_vec(),
            free: freedom.weights,
            lowest: freedom.lowest,
            response: posterior.response.col_iter().map(|column| column.iter().copied().collect()).collect(),
            draws,
        }
    }

    /// The shape of the networks.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The level of the truth.
    pub fn top(&self) -> usize {
        self.shape.lower_scales.len()
    }

    /// The networks on the system that they were trained for; `None` if they do not fit it, as after damage.
    pub fn restore(&self, system: System, numbers: usize) -> Option<Ansatz> {
        let (shape, states) = (&self.shape, system.states.len());
        let is_whole = shape.is_sound(&system)
            && shape.lower_scales.iter().chain([&shape.scales]).all(|scales| scales.len() == states)
            && shape.size() == self.weights.len()
            && self.free.is_sorted_by(|a, b| a < b)
            && self.free.iter().all(|&weight| weight < self.weights.len())
            && self.response.len() == numbers
            && self.response.iter().chain(&self.draws).all(|change| change.len() == self.free.len());
        let ansatz = is_whole.then(|| Ansatz::new(system, shape.clone()))?;
        shape
            .bodies
            .iter()
            .zip(&ansatz.features)
            .all(|(body, own)| body.composite.inputs == own.len())
            .then_some(ansatz)
    }

    /// Each state in an ONNX graph whose input has these columns; `None` if ONNX cannot say it.
    pub fn export(&self, ansatz: &Ansatz, columns: &[Symbol], graph: &mut onnx::Graph) -> Option<Vec<(Symbol, Value)>> {
        let mut leaf = |graph: &mut onnx::Graph, node: &Node, _: &[Value]| {
            let place = columns.iter().position(|&symbol| *node == Node::Symbol(symbol))?;
            Some(graph.columns(Value::INPUTS, &[place]))
        };
        let mut states = Vec::new();
        for (index, (body, features)) in self.shape.bodies.iter().zip(&ansatz.features).enumerate() {
            let features = features.iter().map(|&feature| graph.formula(&ansatz.system.graph, feature, &mut leaf));
            let features: Vec<Value> = features.collect::<Option<_>>()?;
            let x = graph.beside(&features);
            let outputs = graph.composite(&body.composite, self.top(), &self.weights[self.shape.range(index)], x);
            for (output, &state) in body.states.iter().enumerate() {
                let ([offset, scale], column) = (self.shape.scales[state], graph.columns(outputs, &[output]));
                let scaled = graph.with_row("Mul", column, &[scale]);
                states.push((ansatz.system.states[state], graph.with_row("Add", scaled, &[offset])));
            }
        }
        Some(states)
    }

    fn point(&self, numbers: &[f64]) -> Point {
        Point { weights: self.weights.clone(), numbers: numbers.to_vec() }
    }

    /// A formula of the states at one level.
    pub fn values(&self, ansatz: &mut Ansatz, formula: Id, points: &Points, level: usize, numbers: &[f64]) -> Vec<f64> {
        let formula = ansatz.system.local(formula, points);
        let loss = Loss { terms: vec![Term::new(ansatz, &[formula], points, level)] };
        loss.residuals(&self.point(numbers).at(ansatz), &mut loss.workspace()).concat()
    }

    /// The least and the greatest value of a formula over a region.
    pub fn range(&self, ansatz: &mut Ansatz, formula: Id, region: Region, numbers: &[f64]) -> [f64; 2] {
        let coordinates = ansatz.system.coordinates.clone().into_iter().enumerate();
        let faces = coordinates.flat_map(|(index, own)| own.range.map(|end| (Region::Face(index, end), 64)));
        let is_meshed =
            |index: usize| ansatz.system.domain.is_some() && ansatz.system.coordinates[index].axis != Axis::Time;
        let faces = faces.map(|face| {
            if matches!(face.0, Region::Face(index, _) if is_meshed(index)) { (Region::Wall(0), 256) } else { face }
        });
        let (faces, mut values) = (faces.collect::<Vec<_>>(), Vec::new());
        for (region, count) in faces.into_iter().filter(|_| region == Region::Interior).chain([(region, 1000)]) {
            let points = Lattice::even(&ansatz.system, region, count);
            values.extend(self.values(ansatz, formula, &points, self.top(), numbers));
        }
        [f64::min, f64::max].map(|pick| values.iter().copied().fold(f64::NAN, pick))
    }

    /// The root of the sum of the equations' squared residuals at each point, relative to their sensitivities.
    pub fn residuals(&self, ansatz: &mut Ansatz, points: &Points, numbers: &[f64]) -> Vec<f64> {
        let (formulas, point) = (ansatz.system.residuals(Region::Interior), self.point(numbers));
        let mut term = Term::new(ansatz, &formulas, points, self.top());
        normalise(&mut term, &point.at(ansatz));
        let loss = Loss { terms: vec![term] };
        let each = loss.by_formula(&loss.residuals(&point.at(ansatz), &mut loss.workspace())).remove(0);
        let total = |row: usize| (points.rows as f64 * each.iter().map(|own| own[row].powi(2)).sum::<f64>()).sqrt();
        (0..points.rows).map(total).collect()
    }

    /// A formula of the true states, with what its uncertainty follows from.
    pub fn predict(&self, ansatz: &mut Ansatz, formula: Id, points: &Points, numbers: &[f64]) -> Predicted {
        let formula = ansatz.system.local(formula, points);
        let (term, point) = (Term::new(ansatz, &[formula], points, self.top()), self.point(numbers));
        let slots = Freedom { weights: self.free.clone(), lowest: self.lowest, numbers: true }.slots(&point);
        let at = At { units: &vec![1.0; numbers.len()], lowest: self.lowest, ..point.at(ansatz) };
        let changes: Vec<&Vec<f64>> = self.response.iter().chain(&self.draws).collect();
        let size = self.free.len() + numbers.len();
        let changes = Mat::from_fn(changes.len(), size, |j, k| {
            changes[j].get(k).copied().unwrap_or(f64::from(k == self.free.len() + j))
        });
        let (mut predicted, mut scratch, mut block) = (Predicted::default(), term.scratch(), Block::default());
        for batch in &term.batches {
            term.jacobian(&at, batch, &slots, &mut scratch, &mut block, |rows| {
                let mut moved = Mat::zeros(changes.nrows(), rows.nrows());
                add_product(moved.as_mut(), 1.0, changes.as_ref(), rows.subcols(0, size).transpose());
                predicted.values.extend(rows.col(size).iter());
                for (slopes, drawn) in (0..rows.nrows()).map(|row| moved.col_as_slice(row).split_at(numbers.len())) {
                    predicted.jacobian.extend(slopes);
                    predicted.variances.push(dot(drawn, drawn) / drawn.len().max(1) as f64);
                }
            });
        }
        predicted
    }

    /// The share of the states' variance at these points that the top level's nonlinear branch carries.
    pub fn nonlinear_share(&self, ansatz: &mut Ansatz, formula: Id, points: &Points, numbers: &[f64]) -> f64 {
        let without = |side: usize| {
            let mut rest = self.clone();
            for (_, network, start) in self.shape.branches().into_iter().filter(|own| own.0[1..] == [self.top(), side])
            {
                rest.weights[start..start + network.size()].fill(0.0);
            }
            let values = rest.values(ansatz, formula, points, self.top(), numbers);
            let mean = estimate::empirical::mean(&values);
            values.iter().map(|value| (value - mean).powi(2)).sum::<f64>()
        };
        let [nonlinear, linear] = [0, 1].map(without);
        if nonlinear > f64::EPSILON * linear { nonlinear / (nonlinear + linear) } else { 0.0 }
    }
}

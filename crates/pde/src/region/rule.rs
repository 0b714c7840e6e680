//! The points at which a reference element's terms are evaluated, and the sparse tables that read its nodes there.
//!
//! Squares and cubes are integrated at their own nodes, as in one dimension. That lumps the storage, and a
//! slope then reads one line of nodes only.

use super::reference::{Reference, lattice, monomial};
use crate::element::{Element, gauss, legendre};
use crate::lanes::{add_scaled, dot};
use crate::system::Port;
use ::mesh::Shape;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

/// Basis functions are of order one, so smaller entries are rounding.
const NEGLIGIBLE: f64 = 1e-11;

/// Where a rule's points lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Locus {
    Inside,
    /// The quadrature points of a side.
    Side(u8),
    /// The nodes of a side.
    SideNodes(u8),
}

/// For each point, the nodes that it reads with their weights.
pub type Table = Vec<Vec<(usize, f64)>>;

#[derive(Debug)]
pub struct Rule {
    pub reference: Arc<Reference>,
    pub points: Vec<[f64; 3]>,
    pub weights: Vec<f64>,
    /// On a side, its outward normal, as long as the side is large against the rule's own domain.
    pub normal: Option<[f64; 3]>,
    pub values: Table,
    pub slopes: Vec<Table>,
    /// The part of each slope that no element of lower degree could hold.
    pub modes: Vec<Table>,
}

impl Rule {
    pub fn of(shape: Shape, degree: usize, locus: Locus) -> Arc<Rule> {
        type Rules = HashMap<(Shape, usize, Locus), Arc<Rule>>;
        static RULES: LazyLock<Mutex<Rules>> = LazyLock::new(Mutex::default);
        let rules = || RULES.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = rules().get(&(shape, degree, locus)) {
            return known.clone();
        }
        let reference = match locus {
            Locus::Inside => Reference::new(shape, degree).into(),
            _ => Rule::of(shape, degree, Locus::Inside).reference.clone(),
        };
        let rule = Rule::new(reference, locus).into();
        rules().entry((shape, degree, locus)).or_insert(rule).clone()
    }

    fn new(reference: Arc<Reference>, locus: Locus) -> Rule {
        let (points, weights): (Vec<[f64; 3]>, Vec<f64>) = points(&reference, locus).into_iter().unzip();
        let rows = |orders| points.iter().map(|&point| reference.basis(point, orders)).collect::<Vec<_>>();
        let (mut slopes, mut modes) = (Vec::new(), Vec::new());
        for axis in 0..reference.shape.dimension() {
            let own = rows(std::array::from_fn(|k| usize::from(k == axis)));
            slopes.push(table(&own));
            modes.push(match (locus, reference.shape.is_simplex()) {
                (Locus::Inside, true) => table(&without_low_degrees(&reference, &points, &weights, own)),
                (Locus::Inside, false) => highest_mode(&reference, axis),
                _ => Table::new(),
            });
        }
        let normal = match locus {
            Locus::Inside => None,
            Locus::Side(side) | Locus::SideNodes(side) => Some(reference.shape.outward(side.into())),
        };
        Rule { values: table(&rows([0; 3])), reference, points, weights, normal, slopes, modes }
    }

    /// The table of a port that reads a field in a zone, and that field.
    #[inline(always)]
    pub fn table(&self, port: Port) -> Option<(&Table, usize)> {
        match port {
            Port::Value(field) => Some((&self.values, field)),
            Port::Slope(field, axis) => Some((&self.slopes[axis], field)),
            Port::Mode(field, axis) => Some((&self.modes[axis], field)),
            _ => None,
        }
    }
}

fn table(rows: &[Vec<f64>]) -> Table {
    rows.iter()
        .map(|row| row.iter().copied().enumerate().filter(|entry| entry.1.abs() > NEGLIGIBLE).collect())
        .collect()
}

fn points(reference: &Reference, locus: Locus) -> Vec<([f64; 3], f64)> {
    let (dimension, lobatto) = (reference.shape.dimension(), &Element::of_degree(reference.degree).weights);
    let on = |side: u8| (0..reference.nodes.len()).filter(move |&node| reference.is_on(node, side.into()));
    let nodal = |node: usize, across: usize| {
        let along = (0..dimension).filter(|&axis| axis != across);
        (reference.nodes[node], along.map(|axis| 0.5 * lobatto[reference.steps[node][axis]]).product())
    };
    match (locus, reference.shape.is_simplex()) {
        (Locus::SideNodes(side), _) => on(side).map(|node| (reference.nodes[node], 1.0)).collect(),
        (Locus::Inside, false) => (0..reference.nodes.len()).map(|node| nodal(node, 3)).collect(),
        (Locus::Side(side), false) => on(side).map(|node| nodal(node, usize::from(side / 2))).collect(),
        (Locus::Inside, true) => simplex_rule(dimension, reference.degree),
        (Locus::Side(side), true) => {
            let onto_side = |([a, b, _], weight): ([f64; 3], f64)| {
                let mut barycentric = [1.0 - a - b, a, b][..dimension].to_vec();
                barycentric.insert(side.into(), 0.0);
                (std::array::from_fn(|axis| barycentric.get(axis + 1).copied().unwrap_or(0.0)), weight)
            };
            simplex_rule(dimension - 1, reference.degree).into_iter().map(onto_side).collect()
        }
    }
}

/// Gauss points of a cube, collapsed onto the simplex. Linear elements take their corners, which lumps the storage.
fn simplex_rule(dimension: usize, degree: usize) -> Vec<([f64; 3], f64)> {
    if degree == 1 {
        let weight = 1.0 / (2..=dimension + 1).product::<usize>() as f64;
        return (0..=dimension).map(|corner| (std::array::from_fn(|k| f64::from(k + 1 == corner)), weight)).collect();
    }
    let line = gauss(degree + 1);
    let collapse = |at: [usize; 3]| {
        let (mut point, mut weight, mut left) = ([0.0; 3], 1.0, 1.0);
        for axis in 0..dimension {
            let (share, own) = line[at[axis]];
            (point[axis], weight, left) = (left * share, weight * left * own, left * (1.0 - share));
        }
        (point, weight)
    };
    lattice(dimension, [degree; 3]).map(collapse).collect()
}

/// The highest Legendre mode of the slope, on the line of nodes through each node.
fn highest_mode(reference: &Reference, axis: usize) -> Table {
    let (degree, element) = (reference.degree, Element::of_degree(reference.degree));
    let stride = (degree + 1).pow(axis as u32);
    let row = |(node, at): (usize, &[usize; 3])| {
        let shape = (4 * degree - 2) as f64 * legendre(degree, element.nodes[at[axis]])[1];
        (0..=degree).map(|step| (node + step * stride - at[axis] * stride, shape * element.modes[0][step])).collect()
    };
    reference.steps.iter().enumerate().map(row).collect()
}

/// Slopes at the points, less their projection on the polynomials of two degrees below the element's.
fn without_low_degrees(
    reference: &Reference,
    points: &[[f64; 3]],
    weights: &[f64],
    mut slopes: Vec<Vec<f64>>,
) -> Vec<Vec<f64>> {
    let weighted =
        |values: &[f64]| values.iter().zip(weights).map(|(value, weight)| value * weight).collect::<Vec<_>>();
    let mut orthonormal: Vec<Vec<f64>> = Vec::new();
    for &powers in reference.steps.iter().filter(|powers| powers.iter().sum::<usize>() + 2 <= reference.degree) {
        let mut values: Vec<f64> = points.iter().map(|&point| monomial(powers, point, [0; 3])).collect();
        for earlier in &orthonormal {
            let along = dot(&weighted(earlier), &values);
            add_scaled(&mut values, -along, earlier);
        }
        let length = dot(&weighted(&values), &values).sqrt();
        values.iter_mut().for_each(|value| *value /= length);
        let mut along = vec![0.0; reference.nodes.len()];
        slopes.iter().zip(weighted(&values)).for_each(|(row, weight)| add_scaled(&mut along, weight, row));
        slopes.iter_mut().zip(&values).for_each(|(row, value)| add_scaled(row, -value, &along));
        orthonormal.push(values);
    }
    slopes
}

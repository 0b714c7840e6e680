//! The last hidden layer of a trained network, as a basis.

use super::basis::extension;
use crate::dense::Mat;
use crate::network::{Activation, Block, Jet, Network, Tape};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::collections::HashMap;

/// A neuron that the others reproduce to this share adds nothing but rounding.
const INDEPENDENT: f64 = 1e-7;

/// A network with one output for each function of the basis. Each is 1 at its own node and 0 at the others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Features {
    network: Network,
    weights: Vec<f64>,
    pub(super) nodes: Vec<Vec<f64>>,
}

#[derive(Default)]
struct Scratch {
    jets: HashMap<Vec<usize>, Jet>,
    input: Block<f64>,
    tape: Tape<f64>,
}

thread_local!(static SCRATCH: RefCell<Scratch> = RefCell::default());

impl Features {
    /// The basis of a network of inputs in [−1, 1], with nodes chosen among `points` of the unit box.
    pub fn new(network: &Network, weights: &[f64], points: &[Vec<f64>]) -> Features {
        let last = network.layer(network.widths.len() - 2);
        let hidden = &network.widths[1..network.widths.len() - 1];
        let with_outputs = |mixing: &[Vec<f64>]| Features {
            network: Network::new(network.widths[0], hidden, mixing.len(), Activation::Tanh),
            weights: weights[..last.start]
                .iter()
                .copied()
                .chain((0..=last.inputs).flat_map(|neuron| mixing.iter().map(move |own| own[neuron])))
                .collect(),
            nodes: Vec::new(),
        };
        let count = last.inputs + 1;
        let mut mixing: Vec<Vec<f64>> =
            (0..count).map(|k| (0..count).map(|neuron| f64::from(neuron == k)).collect()).collect();
        let columns: Vec<Vec<f64>> =
            (0..network.widths[0]).map(|axis| points.iter().map(|point| point[axis]).collect()).collect();
        let mut rows = vec![0.0; points.len() * count];
        with_outputs(&mixing).rows(&vec![0; columns.len()], &columns, &mut rows);
        let mut values = Mat::from_fn(points.len(), count, |point, k| rows[point * count + k]);
        // Gauss-Jordan with complete pivoting picks the nodes and makes the functions cardinal there.
        let (mut chosen, mut nodes): (Vec<usize>, _) = (Vec::new(), Vec::new());
        loop {
            let open =
                (0..count).filter(|k| !chosen.contains(k)).flat_map(|k| (0..points.len()).map(move |point| (point, k)));
            let Some((point, pivot)) = open
                .max_by(|&a, &b| values[a].abs().total_cmp(&values[b].abs()))
                .filter(|&best| values[best].abs() > INDEPENDENT)
            else {
                break;
            };
            for k in (0..count).filter(|&k| k != pivot).chain([pivot]) {
                let factor = if k == pivot {
                    1.0 - 1.0 / values[(point, pivot)]
                } else {
                    values[(point, k)] / values[(point, pivot)]
                };
                (0..points.len()).for_each(|row| values[(row, k)] -= factor * values[(row, pivot)]);
                (0..count).for_each(|neuron| mixing[k][neuron] -= factor * mixing[pivot][neuron]);
            }
            chosen.push(pivot);
            nodes.push(points[point].clone());
        }
        Features { nodes, ..with_outputs(&chosen.iter().map(|&k| mixing[k].clone()).collect::<Vec<_>>()) }
    }

    /// The widths of the hidden layers.
    pub fn widths(&self) -> &[usize] {
        &self.network.widths[1..self.network.widths.len() - 1]
    }

    /// The network of inputs in [−1, 1] whose one output combines the functions, and its parameters.
    pub fn combined(&self, coefficients: &[f64]) -> (Network, Vec<f64>) {
        let last = self.network.layer(self.network.widths.len() - 2);
        let mixed =
            self.weights[last.range()].chunks_exact(last.outputs).map(|row| crate::dense::dot(row, coefficients));
        let network = Network::new(self.network.widths[0], self.widths(), 1, self.network.activation);
        (network, self.weights[..last.start].iter().copied().chain(mixed).collect())
    }

    /// Writes a row for each point of the unit box: one derivative of every function.
    pub(super) fn rows(&self, orders: &[u8], columns: &[Vec<f64>], rows: &mut [f64]) {
        let size = self.network.widths[self.network.widths.len() - 1];
        let inputs: Vec<Vec<f64>> =
            columns.iter().map(|column| column.iter().map(|s| 2.0 * s.clamp(0.0, 1.0) - 1.0).collect()).collect();
        let strays = |axis: usize| columns[axis].iter().any(|s| !(0.0..=1.0).contains(s));
        let wanted: Vec<usize> = (0..orders.len())
            .flat_map(|axis| vec![axis; usize::from(orders[axis].max(strays(axis).into()))])
            .take(Jet::MOST_ORDER)
            .collect();
        SCRATCH.with_borrow_mut(|Scratch { jets, input, tape }| {
            let jet = jets
                .entry(wanted)
                .or_insert_with_key(|wanted| Jet::new(std::slice::from_ref(wanted)).unwrap_or_else(Jet::values));
            jet.seed(input, &inputs, &(0..columns[0].len()).collect::<Vec<_>>());
            self.network.forward(&self.weights, jet, input, tape);
            let mut terms: Vec<(Vec<usize>, f64)> = Vec::new();
            for (point, row) in rows.chunks_exact_mut(size).enumerate() {
                terms.clear();
                terms.push((Vec::new(), 1.0));
                for (axis, &order) in orders.iter().enumerate() {
                    match extension(columns[axis][point], order).1 {
                        None => {
                            terms.iter_mut().for_each(|term| term.0.extend(std::iter::repeat_n(axis, order.into())))
                        }
                        Some([own, sloped]) => {
                            terms = terms
                                .iter()
                                .flat_map(|(axes, weight)| {
                                    [(axes.clone(), weight * own), ([&axes[..], &[axis]].concat(), weight * sloped)]
                                })
                                .collect();
                        }
                    }
                }
                row.fill(0.0);
                for (axes, weight) in &terms {
                    let Some(channel) = jet.channel(axes) else { continue };
                    let factor = weight * f64::from(1 << axes.len());
                    row.iter_mut()
                        .enumerate()
                        .for_each(|(k, entry)| *entry += factor * tape.output().row(channel, k)[point]);
                }
            }
        });
    }
}

//! Which derivatives travel through a network, and the chain rule among them.
//!
//! For a = σ(z), Faà di Bruno's formula gives each derivative of a as a sum over the partitions of its axes:
//! ∂a = Σ σ⁽ᵏ⁾(z) · Π ∂z, with k the number of parts and one factor for each part.

use super::Block;
use super::tanh::Direction;
use crate::Real;

/// A set of derivatives along the inputs, closed under taking fewer of them. Channel 0 is the value.
#[derive(Clone, Debug)]
pub struct Jet {
    /// The axes of each channel, ascending: `[0, 1, 1]` is ∂³/∂x∂y².
    channels: Vec<Vec<usize>>,
    pub(super) forward: Vec<Product>,
    pub(super) backward: Vec<Product>,
    /// A quicker form of the same rules for tanh, where there is one.
    pub(super) directions: Option<Vec<Direction>>,
}

/// Adds coefficient · σ^(order) · Π z\[factors\] to channel `target`, times an adjoint in a backward pass.
#[derive(Clone, Debug)]
pub(super) struct Product {
    pub target: usize,
    pub adjoint: usize,
    pub order: usize,
    pub factors: Vec<usize>,
    pub coefficient: f64,
}

impl Jet {
    /// The highest order of derivative.
    pub const MOST_ORDER: usize = 4;

    /// Values alone.
    pub fn values() -> Self {
        Self::closed(&[])
    }

    /// Values, then the first derivative along each input in turn.
    pub fn slopes(inputs: usize) -> Self {
        Self::closed(&(0..inputs).map(|axis| vec![axis]).collect::<Vec<_>>())
    }

    /// The derivatives `wanted`, each a list of axes, with all that they need. `None` above [`Self::MOST_ORDER`].
    pub fn new(wanted: &[Vec<usize>]) -> Option<Self> {
        wanted.iter().all(|axes| axes.len() <= Self::MOST_ORDER).then(|| Self::closed(wanted))
    }

    fn closed(wanted: &[Vec<usize>]) -> Self {
        let mut channels: Vec<Vec<usize>> = wanted.iter().flat_map(|axes| partitions(axes)).flatten().collect();
        channels.push(Vec::new());
        channels.iter_mut().for_each(|axes| axes.sort_unstable());
        channels.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        channels.dedup();
        let mut jet =
            Self { directions: Direction::all(&channels), channels, forward: Vec::new(), backward: Vec::new() };
        for target in 0..jet.channels.len() {
            for parts in partitions(&jet.channels[target]) {
                let mut factors: Vec<usize> = parts.iter().filter_map(|part| jet.channel(part)).collect();
                factors.sort_unstable();
                let order = factors.len();
                for (place, &factor) in factors.iter().enumerate() {
                    let others = [&factors[..place], &factors[place + 1..]].concat();
                    count(&mut jet.backward, factor, target, order, others);
                }
                count(&mut jet.backward, 0, target, order + 1, factors.clone());
                if target > 0 {
                    count(&mut jet.forward, target, 0, order, factors);
                }
            }
        }
        jet.backward.sort_by_key(|product| product.target);
        jet
    }

    /// The number of channels.
    pub fn channels(&self) -> usize {
        self.channels.len()
    }

    /// The channel of the derivative along these axes, in any order.
    pub fn channel(&self, axes: &[usize]) -> Option<usize> {
        let mut axes = axes.to_vec();
        axes.sort_unstable();
        self.channels.iter().position(|channel| *channel == axes)
    }

    /// The axes of a channel's derivative.
    pub fn axes(&self, channel: usize) -> &[usize] {
        &self.channels[channel]
    }

    /// The highest order among the channels.
    pub fn order(&self) -> usize {
        self.channels.last().map_or(0, Vec::len)
    }

    /// Makes `block` the input of a network at the points `rows` of a table given by its `columns`.
    pub fn seed<T: Real>(&self, block: &mut Block<T>, columns: &[Vec<f64>], rows: &[usize]) {
        block.reset(self.channels(), columns.len(), rows.len());
        for (axis, column) in columns.iter().enumerate() {
            block.row_mut(0, axis).iter_mut().zip(rows).for_each(|(value, &row)| *value = T::of(column[row]));
        }
        for (channel, axes) in self.channels.iter().enumerate() {
            if let [axis] = axes[..] {
                block.row_mut(channel, axis).fill(T::of(1.0));
            }
        }
    }
}

/// Counts one more of a product, merging it with its like.
fn count(products: &mut Vec<Product>, target: usize, adjoint: usize, order: usize, factors: Vec<usize>) {
    let alike = |p: &&mut Product| (p.target, p.adjoint, p.order, &p.factors) == (target, adjoint, order, &factors);
    match products.iter_mut().find(alike) {
        Some(product) => product.coefficient += 1.0,
        None => products.push(Product { target, adjoint, order, factors, coefficient: 1.0 }),
    }
}

/// Every way to divide the entries of `axes` into parts.
fn partitions(axes: &[usize]) -> Vec<Vec<Vec<usize>>> {
    let Some((&last, rest)) = axes.split_last() else { return vec![Vec::new()] };
    let mut all = Vec::new();
    for parts in partitions(rest) {
        for place in 0..=parts.len() {
            let mut grown = parts.clone();
            grown.resize(parts.len().max(place + 1), Vec::new());
            grown[place].push(last);
            all.push(grown);
        }
    }
    all
}

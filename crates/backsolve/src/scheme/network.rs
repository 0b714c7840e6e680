//! A network as a function of formulas, with every weight a parameter.
//!
//! A formula asks for the value and each derivative in turn, and later for their gradients. One pass with a jet
//! gives them all, so each thread keeps its latest pass.

use approx::network::{Activation, Block, Jet, Network, Sink, Tape};
use formula::Function;
use rand::Rng;
use std::cell::RefCell;
use std::ops::Range;

const USUAL_WIDTHS: [usize; 3] = [20, 20, 20];

#[derive(Debug)]
pub struct Weighted {
    pub network: Network,
    /// These map to inputs from −1 to 1.
    pub intervals: Vec<[f64; 2]>,
    weights: Range<usize>,
}

#[derive(Default)]
struct Pass {
    /// What the pass was made with.
    widths: Vec<usize>,
    intervals: Vec<[f64; 2]>,
    weights: Vec<f64>,
    arguments: Vec<Vec<f64>>,
    jet: Option<Jet>,
    /// The derivatives that were asked of it, which the next pass will want too.
    asked: Vec<Vec<usize>>,
    input: Block<f64>,
    tape: Tape<f64>,
    adjoint: Block<f64>,
}

thread_local!(static PASS: RefCell<Pass> = RefCell::default());

fn axes(orders: &[u8]) -> Vec<usize> {
    orders.iter().enumerate().flat_map(|(axis, &order)| std::iter::repeat_n(axis, order.into())).collect()
}

impl Weighted {
    pub fn new(widths: &[usize], intervals: Vec<[f64; 2]>, first: usize) -> Weighted {
        let network =
            Network::new(intervals.len(), if widths.is_empty() { &USUAL_WIDTHS } else { widths }, 1, Activation::Tanh);
        Weighted { weights: first..first + network.size(), network, intervals }
    }

    /// Glorot's weights, with a small last layer so that the function starts near its guess.
    pub fn first_weights(&self, random: &mut impl Rng) -> Vec<f64> {
        let mut weights = Vec::new();
        for layer in self.network.layers() {
            let share = if layer.range().end == self.weights.len() { 0.05 } else { 1.0 };
            let reach = share * (6.0 / (layer.inputs + layer.outputs) as f64).sqrt();
            weights.extend(layer.range().map(|_| random.random_range(-reach..reach)));
        }
        weights
    }

    fn scale(&self, orders: &[u8]) -> f64 {
        self.intervals.iter().zip(orders).map(|([low, high], &order)| (2.0 / (high - low)).powi(order.into())).product()
    }

    /// Calls `read` with a pass that has these derivatives, and with their channels.
    fn with_pass<T>(
        &self,
        wanted: &[Vec<usize>],
        arguments: &[&[f64]],
        parameters: &[f64],
        read: impl FnOnce(&mut Pass, &Jet, &[usize]) -> T,
    ) -> T {
        PASS.with_borrow_mut(|pass| {
            let weights = &parameters[self.weights.clone()];
            let is_own = pass.widths == self.network.widths && pass.intervals == self.intervals;
            let is_current = is_own && pass.weights == weights && pass.arguments.iter().eq(arguments);
            let mut asked = if is_current { pass.asked.clone() } else { Vec::new() };
            asked.extend(wanted.iter().filter(|own| !asked.contains(own)).cloned().collect::<Vec<_>>());
            let expected = [&asked[..], if is_own { &pass.asked } else { &[] }].concat();
            let holds = |jet: &Jet, all: &[Vec<usize>]| all.iter().all(|axes| jet.channel(axes).is_some());
            let highest = expected.iter().map(Vec::len).max().unwrap_or(0);
            let kept = pass.jet.take().filter(|jet| {
                is_own && holds(jet, wanted) && (is_current || (holds(jet, &expected) && jet.order() == highest))
            });
            let is_done = is_current && kept.is_some();
            let jet = kept.or_else(|| Jet::new(&expected)).unwrap_or_else(Jet::values);
            if !is_done {
                let scaled = |(own, [low, high]): (&&[f64], &[f64; 2])| {
                    own.iter().map(|x| (2.0 * x - low - high) / (high - low)).collect()
                };
                let columns: Vec<Vec<f64>> = arguments.iter().zip(&self.intervals).map(scaled).collect();
                jet.seed(&mut pass.input, &columns, &(0..arguments[0].len()).collect::<Vec<_>>());
                self.network.forward(weights, &jet, &pass.input, &mut pass.tape);
                pass.widths.clone_from(&self.network.widths);
                pass.intervals.clone_from(&self.intervals);
                weights.clone_into(&mut pass.weights);
                pass.arguments = arguments.iter().map(|own| own.to_vec()).collect();
            }
            let channels: Vec<usize> = wanted.iter().filter_map(|axes| jet.channel(axes)).collect();
            let outcome = read(pass, &jet, &channels);
            (pass.jet, pass.asked) = (Some(jet), asked);
            outcome
        })
    }

    fn backward(&self, calls: &[(&[u8], &[f64])], arguments: &[&[f64]], parameters: &[f64], sink: &mut Sink<f64>) {
        let wanted: Vec<Vec<usize>> = calls.iter().map(|call| axes(call.0)).collect();
        self.with_pass(&wanted, arguments, parameters, |pass, jet, channels| {
            // Newton's method needs one derivative more than the gradient does. If those wanted lead, the rest are left out.
            let is_longer = channels.iter().all(|&channel| channel + 1 < jet.channels());
            let is_longer = is_longer && matches!(sink, Sink::Gradient(_));
            let shorter = is_longer
                .then(|| Jet::new(&wanted))
                .flatten()
                .filter(|own| (0..own.channels()).all(|k| own.axes(k) == jet.axes(k)));
            let jet = shorter.as_ref().unwrap_or(jet);
            pass.adjoint.reset(jet.channels(), 1, arguments[0].len());
            for (&channel, (orders, weights)) in channels.iter().zip(calls) {
                let scale = self.scale(orders);
                pass.adjoint
                    .row_mut(channel, 0)
                    .iter_mut()
                    .zip(*weights)
                    .for_each(|(own, weight)| *own += scale * weight);
            }
            self.network.backward(&pass.weights, jet, &pass.input, &mut pass.tape, &pass.adjoint, (sink, 0), false);
        });
    }
}

impl Function for Weighted {
    fn evaluate(&self, orders: &[u8], arguments: &[&[f64]], parameters: &[f64], values: &mut [f64]) {
        let scale = self.scale(orders);
        self.with_pass(&[axes(orders)], arguments, parameters, |pass, _, channels| {
            values.iter_mut().zip(pass.tape.output().row(channels[0], 0)).for_each(|(value, own)| *value = scale * own);
        });
    }

    fn parameters(&self) -> Range<usize> {
        self.weights.clone()
    }

    fn gradients(&self, orders: &[u8], arguments: &[&[f64]], parameters: &[f64], rows: &mut [f64]) {
        let (size, points, mut block) = (self.weights.len(), arguments[0].len(), Block::default());
        let slots: Vec<Option<u32>> = (0..size as u32).map(Some).collect();
        block.reset(1, size, points);
        self.backward(
            &[(orders, &vec![1.0; points])],
            arguments,
            parameters,
            &mut Sink::Jacobian { block: &mut block, slots: &slots },
        );
        rows.iter_mut().enumerate().for_each(|(k, entry)| *entry = block.row(0, k % size)[k / size]);
    }

    fn pull_back(
        &self,
        orders: &[u8],
        arguments: &[&[f64]],
        parameters: &[f64],
        weights: &[f64],
        gradient: &mut [f64],
    ) {
        self.pull_back_together(&[(orders, weights)], arguments, parameters, gradient);
    }

    fn pull_back_together(
        &self,
        calls: &[(&[u8], &[f64])],
        arguments: &[&[f64]],
        parameters: &[f64],
        gradient: &mut [f64],
    ) {
        self.backward(calls, arguments, parameters, &mut Sink::Gradient(&mut gradient[self.weights.clone()]));
    }
}

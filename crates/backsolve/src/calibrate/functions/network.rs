//! The network form. Its layers are trained by Levenberg-Marquardt on the curve that a spline has
//! found, which needs no solves. Its output layer is then fitted through the equations like any
//! other basis, under the same prior, and carries the band.

use super::stage::{Stage, smooth_part};
use crate::error::Error;
use crate::problem::{Form, even_points, even_shares};
use approx::dense::{Mat, apply, dot};
use approx::gauss_newton::Linearised;
use approx::network::{Activation, Block, Jet, Network, Sink, Tape};
use approx::shape::{Features, Span, lattice};
use estimate::levenberg_marquardt::{LeastSquares, Scaling, Settings, minimise};
use rand::{Rng, SeedableRng};

const USUAL_WIDTHS: [usize; 3] = [20, 20, 20];
/// The output layer's own fit removes what is left below this share of the curve's spread.
const CLOSE_ENOUGH: f64 = 2e-3;

pub fn as_networks(stage: &Stage) -> Result<Stage, Error> {
    let mut representations = stage.problem.representations();
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(stage.problem.spec.options.seed);
    for (sought, representation) in
        stage.problem.scope.sought.iter().zip(&mut representations).filter(|pair| pair.0.declared.form == Form::Network)
    {
        let (shape, inputs) = (&sought.representation.shape, sought.declared.of.len());
        let network = Network::new(
            inputs,
            if sought.declared.size.is_empty() { &USUAL_WIDTHS } else { &sought.declared.size },
            1,
            Activation::Tanh,
        );
        let points = lattice(
            (0..inputs)
                .map(|argument| even_shares(if inputs == 1 { 2 * shape.cells(0) } else { shape.cells(argument) + 4 })),
        );
        let weights = train(&network, &points, smooth_part(sought, &stage.x, &shape.columns(&points)), &mut random);
        let candidates = if inputs == 1 { even_points(1, 200) } else { points };
        representation.shape.span = Span::Network(Features::new(&network, &weights, &candidates));
    }
    stage.represented(representations)
}

fn train(network: &Network, points: &[Vec<f64>], mut targets: Vec<f64>, random: &mut impl Rng) -> Vec<f64> {
    let (mean, spread) =
        (targets.iter().sum::<f64>() / targets.len() as f64, crate::problem::spread(targets.iter().copied()));
    targets.iter_mut().for_each(|target| *target = (*target - mean) / spread);
    let mut weights = Vec::new();
    for layer in network.layers() {
        // Wide first weights and scattered biases spread the neurons' bends over the box.
        let reach = if layer.start == 0 { 2.0 } else { (6.0 / (layer.inputs + layer.outputs) as f64).sqrt() };
        weights.extend(layer.range().map(|_| random.random_range(-reach..reach)));
    }
    let columns: Vec<Vec<f64>> =
        (0..network.widths[0]).map(|axis| points.iter().map(|point| 2.0 * point[axis] - 1.0).collect()).collect();
    let mut curve = Curve {
        network,
        targets,
        jet: Jet::values(),
        input: Block::default(),
        tape: Tape::default(),
        residuals: Vec::new(),
        latest: None,
    };
    curve.jet.seed(&mut curve.input, &columns, &(0..points.len()).collect::<Vec<_>>());
    minimise(&mut curve, &mut weights, &Settings { scaling: Scaling::Uniform, iterations: 300, ..Settings::default() });
    weights
}

/// A network's misfit to values at points.
struct Curve<'a> {
    network: &'a Network,
    targets: Vec<f64>,
    jet: Jet,
    input: Block<f64>,
    tape: Tape<f64>,
    residuals: Vec<f64>,
    latest: Option<Linearised>,
}

impl Curve<'_> {
    fn misses(&mut self, weights: &[f64]) -> Vec<f64> {
        self.network.forward(weights, &self.jet, &self.input, &mut self.tape);
        self.tape.output().row(0, 0).iter().zip(&self.targets).map(|(value, target)| value - target).collect()
    }
}

impl LeastSquares for Curve<'_> {
    fn trial(&mut self, weights: &[f64]) -> Option<f64> {
        Some(self.misses(weights).iter().map(|miss| miss * miss).sum())
    }

    fn linearise(&mut self, weights: &[f64], gradient: &mut [f64], curvature: &mut [f64]) -> Option<f64> {
        self.residuals = self.misses(weights);
        let (mut ones, mut block) = (Block::default(), Block::default());
        ones.reset_like(self.tape.output());
        ones.all_mut().fill(1.0);
        block.reset(1, weights.len(), self.targets.len());
        let slots: Vec<Option<u32>> = (0..weights.len() as u32).map(Some).collect();
        self.network.backward(
            weights,
            &self.jet,
            &self.input,
            &mut self.tape,
            &ones,
            (&mut Sink::Jacobian { block: &mut block, slots: &slots }, 0),
            false,
        );
        let jacobian = Mat::from_fn(self.targets.len(), weights.len(), |point, weight| block.row(0, weight)[point]);
        for weight in 0..weights.len() {
            let column = jacobian.col_as_slice(weight);
            (gradient[weight], curvature[weight]) = (dot(column, &self.residuals), dot(column, column));
        }
        self.latest = Some(Linearised::new(jacobian));
        Some(dot(&self.residuals, &self.residuals))
    }

    fn damped_step(&mut self, damping: &[f64], step: &mut [f64]) -> bool {
        let solved = self
            .latest
            .as_ref()
            .and_then(|latest| Some(latest.step(&latest.damp(damping[0])?, &self.residuals, &vec![0.0; step.len()])));
        solved.map(|solved| step.copy_from_slice(&solved)).is_some()
    }

    fn curvature_along(&mut self, step: &[f64]) -> f64 {
        self.latest
            .as_ref()
            .map_or(0.0, |latest| apply(latest.jacobian(), step).iter().map(|change| change * change).sum())
    }

    fn finished(&mut self, _: &[f64], sum: f64) -> bool {
        sum < CLOSE_ENOUGH * CLOSE_ENOUGH * self.targets.len() as f64
    }
}

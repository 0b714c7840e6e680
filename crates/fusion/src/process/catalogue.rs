//! The forms that are tried, and their priors.
//!
//! Inputs span \[−1, 1\] and targets have unit variance, so one set of priors serves all units. They are wide: the
//! size of a correction may lie anywhere between that of the target and a thousandth of it.

use approx::process::{Degree, Kernel, Shape, Term};

use super::form::{Form, Prior, Reading};
use crate::account::Relation;
use crate::samples::{Map, unresolved};

/// Logarithms of the size of a term: one that carries the signal, and one that corrects another.
const SIGNAL: Prior = Prior::normal(0.3, 1.3);
const CORRECTION: Prior = Prior::normal(-2.0, 2.0);
const CONSTANT: Prior = Prior::normal(0.0, 0.7);
/// From the rounding of a simulation's output to a noise as large as the signal.
const NOISE: Prior = Prior::normal(-8.0, 4.0);
/// The logarithm of a length, about its usual value. The long tail lets an input drop out.
const LENGTH: Prior = Prior { mean: 0.0, sd: 1.6, tail: 1.0 };
/// Shifts and stretches, as shares of half an input's range.
const SHIFT: Prior = Prior::normal(0.0, 0.2);
/// Noise below this in the level below says nothing about the noise of the level above.
const TELLING_NOISE: f64 = 0.005;
/// A sum over inputs costs a term for each, and has too many parameters beyond this.
const MOST_ADDITIVE_INPUTS: usize = 12;

/// How inputs and targets are scaled, which several forms share.
#[derive(Clone, Debug)]
pub(super) struct Scales {
    pub frame: Vec<Map>,
    pub inputs: Vec<Map>,
    pub lower: Map,
    pub target: Map,
    /// Labels are the sign of the process plus unit noise, so a clean boundary needs a larger process: this is the
    /// logarithm of the factor. Zero for regression.
    pub label_gain: f64,
    /// The noise of the level below, as a share of its sd.
    pub noise_below: f64,
    pub observations: usize,
}

struct Draft<'a> {
    scales: &'a Scales,
    form: Form,
}

impl Scales {
    fn draft(&self, description: &str, relation: Relation, readings: &[Reading]) -> Draft<'_> {
        let logarithms = match (self.inputs.iter().any(Map::is_logarithmic), self.target.is_logarithmic()) {
            (true, true) => ", in logarithms",
            (true, false) => ", in logarithms of the inputs",
            (false, true) => ", in the logarithm of the target",
            (false, false) => "",
        };
        let form = Form {
            description: format!("{description}{logarithms}"),
            relation,
            kernel: Kernel(Vec::new()),
            priors: Vec::new(),
            frame: self.frame.clone(),
            inputs: self.inputs.clone(),
            readings: readings.to_vec(),
            lower: self.lower,
            target: self.target,
            anchored: false,
            sided: false,
            // Noise in the level below speaks for real noise here.
            unresolved: unresolved(self.observations, self.inputs.len())
                * if self.noise_below < TELLING_NOISE { 1.0 } else { 0.3 },
        };
        Draft { scales: self, form }
    }

    fn x(&self) -> Vec<usize> {
        (0..self.inputs.len()).collect()
    }

    /// A function of the inputs alone, with a trend.
    pub fn alone(&self, shape: Shape) -> Form {
        let description = match shape {
            Shape::Gaussian => "a very smooth function",
            Shape::Cauchy => "a smooth function with several scales",
            Shape::Matern52 => "a twice differentiable function",
            Shape::Matern32 => "a rough function",
        };
        self.draft(description, Relation::Alone, &[]).trend().shaped(SIGNAL, &[], &self.x(), shape).done()
    }

    /// A plane, and a quadratic surface.
    pub fn polynomials(&self) -> [Form; 2] {
        let x = self.x();
        let plane =
            |description| self.draft(description, Relation::Alone, &[]).term(SIGNAL, &[], &[]).term(SIGNAL, &x, &[]);
        [plane("a plane").done(), plane("a quadratic").square(SIGNAL, &x, &[]).done()]
    }

    /// A sum of functions of one input each, with a joint correction.
    pub fn additive(&self) -> Option<Form> {
        let each = Prior::normal(-0.5, 1.5);
        let start = self.draft("a sum over the inputs, with interactions", Relation::Alone, &[]).trend();
        let draft = self.x().into_iter().fold(start, |draft, input| draft.term(each, &[], &[input]));
        (2..=MOST_ADDITIVE_INPUTS).contains(&self.inputs.len()).then(|| draft.term(CORRECTION, &[], &self.x()).done())
    }

    /// A function that changes by another where the level below, which marks the sides of a jump, does.
    pub fn jumping(&self, shape: Shape) -> Form {
        let (x, side) = (self.x(), [self.inputs.len()]);
        let draft = self
            .draft(
                if shape == Shape::Gaussian { "a smooth function with a jump" } else { "a rough function with a jump" },
                Relation::Alone,
                &[Reading::Here],
            )
            .trend();
        draft.shaped(SIGNAL, &[], &x, shape).term(SIGNAL, &side, &[]).shaped(CORRECTION, &side, &x, shape).done()
    }

    /// Every form that reads the level below, but those with too many shifts for the rows. `jumps` says
    /// that a lower level has a jump, which this one may have at another height.
    pub fn links(&self, jumps: bool) -> Vec<Form> {
        use {Reading::*, Relation::*};
        let (x, d) = (self.x(), self.inputs.len());
        let (y, all) = ([d], |readings: usize| (0..d + readings).collect::<Vec<_>>());
        let linear = |description, relation, reading| {
            self.draft(description, relation, &[reading]).trend().term(SIGNAL, &y, &[])
        };
        let corrected =
            |description, relation, reading| linear(description, relation, reading).term(CORRECTION, &[], &x);
        let mut forms = vec![
            linear("a gain and a linear correction", Linear, Here).done(),
            linear("a gain and a quadratic correction", Linear, Here)
                .square(CORRECTION, &x, &[])
                .term(Prior::normal(-4.0, 2.5), &[], &x)
                .done(),
            corrected("a gain and a smooth correction", Linear, Here).done(),
            linear("a gain and a rough correction", Linear, Here).shaped(CORRECTION, &[], &x, Shape::Matern52).done(),
            corrected("a gain that varies, and a smooth correction", Linear, Here).term(CORRECTION, &y, &x).done(),
            linear("a curve of the cheap value, and a trend", Nonlinear, Here).term(SIGNAL, &[], &y).done(),
            corrected("a curve of the cheap value, and a smooth correction", Nonlinear, Here)
                .term(SIGNAL, &[], &y)
                .done(),
            linear("a smooth function of the inputs and the cheap value", Nonlinear, Here)
                .term(SIGNAL, &[], &all(1))
                .done(),
            corrected("a parabola in the cheap value that varies", Nonlinear, Here)
                .term(CORRECTION, &y, &x)
                .square(CORRECTION, &y, &x)
                .done(),
            corrected("a parabola in the shifted cheap value", Delayed, Shifted).square(CORRECTION, &y, &[]).done(),
            corrected("a gain on the shifted cheap value", Delayed, Shifted).done(),
            corrected("a gain on the shifted and stretched cheap value", Delayed, Stretched).done(),
            corrected("a curve of the shifted cheap value", Delayed, Shifted).term(SIGNAL, &[], &y).done(),
            self.draft("a smooth function of the inputs, the cheap value and a delayed one", Delayed, &[Here, Shifted])
                .trend()
                .term(SIGNAL, &[d, d + 1], &[])
                .term(SIGNAL, &[], &all(2))
                .done(),
        ];
        if self.label_gain == 0.0 {
            let small =
                self.draft("the cheap value with small corrections", Linear, &[Here]).term(CORRECTION, &[], &[]);
            let form = small.term(CORRECTION, &x, &[]).term(CORRECTION, &y, &[]).term(CORRECTION, &[], &x).done();
            forms.push(Form { lower: self.target, anchored: true, ..form });
        }
        if (2..=MOST_ADDITIVE_INPUTS).contains(&d) {
            // A correction often depends on few of the inputs, and these forms can switch the others off.
            let each = Prior::normal(-3.5, 3.0);
            let start =
                |description| self.draft(description, Linear, &[Here]).term(CONSTANT, &[], &[]).term(SIGNAL, &y, &[]);
            let interacting =
                linear("a gain and a correction with interactions", Linear, Here).term(CORRECTION, &x, &[]);
            forms.push(interacting.raised(Degree::Interactions).done());
            let parabolas = start("a gain and a parabola in each input");
            let curves = start("a gain and a curve in each input");
            forms
                .push(x.iter().fold(parabolas, |draft, &k| draft.term(each, &[k], &[]).square(each, &[k], &[])).done());
            forms.push(x.iter().fold(curves, |draft, &k| draft.term(Prior { sd: 2.0, ..each }, &[], &[k])).done());
        }
        if jumps {
            let plain = linear("a gain, a linear correction and a jump of its own height", Linear, Here);
            let smooth = corrected("a gain, a smooth correction and a jump of its own height", Linear, Here);
            forms.extend(
                [plain, smooth].map(|draft| Form { sided: true, ..draft.term(CORRECTION, &[d + 1], &[]).done() }),
            );
        }
        forms.retain(|form| 2 * form.shift().len() <= self.observations);
        forms
    }
}

impl Draft<'_> {
    /// A constant, and a plane in the inputs.
    fn trend(self) -> Self {
        let x = self.scales.x();
        self.term(CONSTANT, &[], &[]).term(Prior::normal(-1.5, 2.0), &x, &[])
    }

    fn term(self, size: Prior, linear: &[usize], radial: &[usize]) -> Self {
        self.shaped(size, linear, radial, Shape::Gaussian)
    }

    /// Like [`Self::term`], but quadratic where that is linear.
    fn square(self, size: Prior, quadratic: &[usize], radial: &[usize]) -> Self {
        self.term(size, quadratic, radial).raised(Degree::Quadratic)
    }

    fn raised(mut self, degree: Degree) -> Self {
        self.form.kernel.0.last_mut().into_iter().for_each(|term| term.degree = degree);
        self
    }

    fn shaped(mut self, size: Prior, linear: &[usize], radial: &[usize], shape: Shape) -> Self {
        let Form { kernel, priors, inputs, readings, .. } = &mut self.form;
        kernel.0.push(Term { polynomial: linear.to_vec(), degree: Degree::Linear, radial: radial.to_vec(), shape });
        // A very smooth function is a short stretch of a process whose size and lengths are both great.
        let (widening, tail) = if radial.is_empty() { (1.0, 0.0) } else { (1.5, 0.5) };
        priors.push(Prior { mean: size.mean + self.scales.label_gain, sd: size.sd * widening, tail });
        // Distances grow as the root of the number of features. A relation is simpler than what it relates, and a
        // reading spans about twice the range of an input.
        let length = (radial.len() as f64).sqrt() * if readings.is_empty() { 1.0 } else { 2.0 };
        let prior = |&k: &usize| Prior { mean: (length * if k < inputs.len() { 1.0 } else { 1.5 }).ln(), ..LENGTH };
        priors.extend(radial.iter().map(prior));
        self
    }

    fn done(mut self) -> Form {
        let shifts = match self.form.readings.last() {
            Some(Reading::Shifted) => 1,
            Some(Reading::Stretched) => 2,
            _ => 0,
        };
        let noise = match *self.scales {
            Scales { label_gain: 1.0.., .. } => Prior { sd: 0.1, ..NOISE },
            // Where the cheap table is noisy, the accurate one is likely to be measured too.
            Scales { noise_below: below @ TELLING_NOISE.., .. } => Prior::normal(below.ln().max(-3.0) - 0.5, 1.5),
            _ => NOISE,
        };
        self.form.priors.extend([noise; 2]);
        self.form.priors.extend(vec![SHIFT; shifts * self.form.inputs.len()]);
        self.form
    }
}

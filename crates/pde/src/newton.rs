//! Solves one implicit system by Newton's method, and differentiates the solution by the implicit
//! function theorem with the same factors.

use crate::equations::Failure;
use crate::grid::Drift;
use crate::lanes::{Lanes, add_scaled};
use crate::mesh::Mesh;
use crate::operator::Operator;
use crate::run::{Run, Work};
use crate::sizes::Sizes;
use crate::system::{System, Variation, stage};
use rayon::prelude::*;
use std::sync::Arc;

/// Convergence is quadratic, so an update of this relative size leaves an error at rounding.
const SETTLED: f64 = 1e-7;
/// Below this, an update that no longer shrinks is the rounding of an ill-conditioned system.
const ROUNDING: f64 = 1e-4;
/// A damped step that fails even at this share of its length may be judged by a state that has no scale yet.
const SUSPECT_LENGTH: f64 = 2e-3;
const MOST_DAMPED_ITERATIONS: usize = 100;
/// A stage that needs more than this is cheaper to retry with a shorter step.
const MOST_STAGE_ITERATIONS: usize = 8;

/// The unknowns and the storages with their rates, and the derivatives of each, group after group.
#[derive(Clone, Debug, Default)]
pub struct Point {
    pub unknowns: Vec<f64>,
    pub storages: Vec<f64>,
    pub rates: Vec<f64>,
    pub d_unknowns: Vec<Lanes>,
    pub d_storages: Vec<Lanes>,
    pub d_rates: Vec<Lanes>,
}

impl Point {
    /// Copies without allocating.
    pub fn copy(&mut self, from: &Point) {
        self.unknowns.clone_from(&from.unknowns);
        self.storages.clone_from(&from.storages);
        self.rates.clone_from(&from.rates);
        self.d_unknowns.clone_from(&from.d_unknowns);
        self.d_storages.clone_from(&from.d_storages);
        self.d_rates.clone_from(&from.d_rates);
    }
}

pub struct Newton<'a> {
    pub operator: Operator<'a>,
    pub groups: usize,
    pub memory: Vec<f64>,
    pub d_memory: Vec<Lanes>,
    pub work: Work,
    /// Whether damped steps stop short of changing any sign. A pole at zero hides such a step's error.
    pub keeps_signs: bool,
    update: Vec<f64>,
    scratch: Vec<f64>,
    d_scratch: Vec<Lanes>,
    time: f64,
    shift: f64,
    /// The shift at which the matrix was factorised.
    factored: f64,
}

impl<'a> Newton<'a> {
    pub fn new(system: &'a System, mesh: &Arc<Mesh>, run: &Run<'a>) -> Self {
        let (operator, groups) = (Operator::new(system, mesh, run), run.groups());
        let (memories, points) = (operator.memories(), operator.most_points());
        Newton {
            memory: vec![0.0; memories],
            d_memory: vec![Lanes::default(); memories * groups],
            update: vec![0.0; operator.unknowns()],
            scratch: vec![0.0; points],
            d_scratch: vec![Lanes::default(); points],
            work: Work::default(),
            keeps_signs: false,
            time: 0.0,
            shift: 0.0,
            factored: f64::NAN,
            operator,
            groups,
        }
    }

    /// A point of this system's sizes, with the unknowns of `from`.
    pub fn point(&self, from: &Point) -> Point {
        let (values, derivatives) = (vec![0.0; self.memory.len()], vec![Lanes::default(); self.d_memory.len()]);
        let mut point = Point {
            storages: values.clone(),
            rates: values,
            d_storages: derivatives.clone(),
            d_rates: derivatives,
            ..from.clone()
        };
        point.d_unknowns.resize(self.update.len() * self.groups, Lanes::default());
        point
    }

    /// Sets the time and the shift, and takes up the memory as it stands.
    pub fn prepare(&mut self, time: f64, shift: f64, latches: &[bool], drifts: &[Drift]) {
        (self.time, self.shift) = (time, shift);
        self.operator.set_time(time, shift, latches, drifts);
        self.operator.set_memory(&self.memory);
    }

    fn is_linear(&self) -> bool {
        self.operator.system.variation != Variation::State
    }

    fn factor(&mut self, sizes: &Sizes) -> Result<(), Failure> {
        self.work.factorisations += 1;
        let regular = self.operator.factor(&sizes.by_unknown);
        self.factored = if regular { self.shift } else { f64::NAN };
        if regular { Ok(()) } else { Err(self.failure(Failure::Singular)) }
    }

    fn failure(&self, otherwise: Failure) -> Failure {
        let time = Some(self.time).filter(|time| time.is_finite());
        self.operator.broken_line().map_or(otherwise, |line| Failure::NotFinite { line, time })
    }

    /// Leaves in `update` minus the Newton update at `unknowns`.
    fn find_update(&mut self, unknowns: &[f64], refresh: bool, sizes: &Sizes) -> Result<(), Failure> {
        self.work.evaluations += 1;
        self.operator.residual(unknowns, &mut self.update);
        if refresh {
            self.factor(sizes)?;
        }
        self.operator.matrix.solve(&mut self.update);
        Ok(())
    }

    /// Finds what rounding makes of each state, when progress is slow enough to suspect it.
    pub fn find_noise(&mut self, sizes: &mut Sizes) {
        self.operator.rounding(&mut self.scratch, &mut self.update);
        sizes.set_noise(&self.update);
    }

    /// Takes the last update. The storages follow it linearly, which conserves them exactly.
    fn finish(&mut self, point: &mut Point) {
        self.update.iter_mut().for_each(|update| *update = -*update);
        add_scaled(&mut point.unknowns, 1.0, &self.update);
        self.operator.storages(&mut point.storages);
        self.operator.add_storage_change(&self.update, (), &mut self.scratch, &mut point.storages);
    }

    /// Solves a stage from a good prediction, to a share of the step's tolerance.
    pub fn correct(&mut self, point: &mut Point, sizes: &mut Sizes, tolerance: f64) -> Result<(), Failure> {
        let variation = self.operator.system.variation;
        let mut refresh =
            variation == Variation::Time || !self.is_factored(if self.is_linear() { 1e-11 } else { 1e-3 });
        let mut previous = f64::NAN;
        for _ in 0..MOST_STAGE_ITERATIONS {
            self.find_update(&point.unknowns, refresh, sizes)?;
            if self.is_linear() && self.update.iter().sum::<f64>().is_finite() {
                self.finish(point);
                return Ok(());
            }
            let size = sizes.largest(&self.update, &point.unknowns);
            let contraction = size / previous;
            if !size.is_finite() || (contraction > 2.0 && refresh && size > tolerance) {
                break;
            }
            let left = if contraction < 0.5 { size * contraction / (1.0 - contraction) } else { size };
            // Derivatives come from the Jacobian before the last update, so that must be small too.
            if left < 0.03 * tolerance && (self.groups == 0 || (refresh && size < 10.0 * tolerance)) {
                self.finish(point);
                return Ok(());
            }
            add_scaled(&mut point.unknowns, -1.0, &self.update);
            if contraction > 0.5 {
                self.find_noise(sizes);
            }
            refresh = self.groups > 0 || contraction > 0.1 || size > 0.03;
            previous = size;
        }
        Err(self.failure(Failure::Diverged))
    }

    /// Solves from a poor guess, to rounding or, with less patience, to a step's tolerance. The damping is
    /// Deuflhard's test of natural monotonicity, which no scaling of the equations can upset.
    pub fn settle(&mut self, point: &mut Point, sizes: &mut Sizes, tolerance: Option<f64>) -> Result<(), Failure> {
        let (mut direction, mut trial, mut first) = (Vec::new(), Vec::new(), Vec::new());
        let mut length: f64 = 1.0;
        let (settled, iterations, shortest) =
            tolerance.map_or((SETTLED, MOST_DAMPED_ITERATIONS, 1e-12), |tolerance| (0.1 * tolerance, 25, 1e-3));
        for _ in (0..iterations).take_while(|_| !halt::requested()) {
            sizes.weigh(&point.unknowns);
            let is_current = self.operator.system.variation == Variation::Shift && self.is_factored(1e-11);
            self.find_update(&point.unknowns, !is_current, sizes)?;
            if !self.update.iter().sum::<f64>().is_finite() {
                return Err(self.failure(Failure::Singular));
            }
            let size = sizes.largest(&self.update, &point.unknowns);
            // A solution that is zero has no size of its own, and is measured against the start.
            let vanishes = !first.is_empty() && sizes.largest(&self.update, &first) < 1e-30;
            if self.is_linear() || size < settled || vanishes {
                self.finish(point);
                return Ok(());
            }
            if first.is_empty() {
                first.clone_from(&point.unknowns);
            }
            direction.clone_from(&self.update);
            self.find_noise(sizes);
            length = (10.0 * length).min(1.0);
            let to_zero = point.unknowns.iter().zip(&direction).map(|(value, fall)| 0.99 * value / fall);
            length = to_zero.filter(|&share| self.keeps_signs && share > 0.0).fold(length, f64::min);
            let (mut weights, longest) = (sizes.weights_towards(&point.unknowns, &direction), length);
            loop {
                let norm =
                    |vector: &[f64]| vector.iter().zip(&weights).map(|(v, w)| (v * w).powi(2)).sum::<f64>().sqrt();
                trial.clone_from(&point.unknowns);
                add_scaled(&mut trial, -length, &direction);
                self.find_update(&trial, false, sizes)?;
                if norm(&self.update) <= (1.0 - 0.25 * length) * norm(&direction) {
                    break;
                }
                if size < ROUNDING && length < 0.1 {
                    self.find_update(&point.unknowns, false, sizes)?;
                    self.finish(point);
                    return Ok(());
                }
                length /= 3.0;
                if length < SUSPECT_LENGTH
                    && sizes.spare_unfed(&mut weights, &point.unknowns, [&direction, &self.update])
                {
                    length = longest;
                }
                if length < shortest {
                    return Err(Failure::Diverged);
                }
            }
            std::mem::swap(&mut point.unknowns, &mut trial);
        }
        Err(Failure::Diverged)
    }

    /// The derivatives of a solved point, given those of the memory.
    pub fn differentiate(&mut self, point: &mut Point) {
        if self.groups == 0 {
            return;
        }
        if self.is_linear() {
            self.operator.evaluate(&point.unknowns);
        }
        self.operator.prepare_derivatives();
        self.differentiate_groups(point, true);
    }

    /// For each group, the derivatives of the unknowns if `solve`, and those of the storages.
    fn differentiate_groups(&mut self, point: &mut Point, solve: bool) {
        let (operator, d_memory, memories) = (&self.operator, &self.d_memory, self.memory.len());
        let each = |scratch: &mut Vec<Lanes>, (group, change, storages): (usize, &mut [Lanes], &mut [Lanes])| {
            if solve {
                operator.respond(&d_memory[group * memories..][..memories], group, scratch, change);
            }
            storages.fill(Lanes::default());
            operator.add_storage_change(change, group, scratch, storages);
        };
        let mut storages = point.d_storages.chunks_exact_mut(memories.max(1));
        let groups = (point.d_unknowns.chunks_exact_mut(self.update.len()).enumerate())
            .map(|(group, change)| (group, change, storages.next().unwrap_or_default()));
        match operator.mesh.has_costly_factors() && self.groups > 1 {
            true => groups.collect::<Vec<_>>().into_par_iter().for_each_init(|| self.d_scratch.clone(), each),
            false => groups.for_each(|group| each(&mut self.d_scratch, group)),
        }
    }

    /// Readies the operator for transposed responses at solved unknowns. If they are those that it has `just_solved`
    /// for, its factors serve.
    pub fn linearise(&mut self, unknowns: &[f64], sizes: &mut Sizes, just_solved: bool) -> Result<(), Failure> {
        self.work.evaluations += 1;
        if !just_solved || self.is_linear() {
            self.operator.evaluate(unknowns);
        }
        if !just_solved && (self.operator.system.variation != Variation::Shift || !self.is_factored(1e-11)) {
            sizes.reach(unknowns);
            self.factor(sizes)?;
        }
        self.operator.run(stage::TANGENT);
        Ok(())
    }

    /// Whether the factors are of this shift. Equal steps differ by the rounding of their end times.
    fn is_factored(&self, slack: f64) -> bool {
        (self.factored / self.shift - 1.0).abs() < slack
    }

    /// Fills in the storages, and their derivatives, from unknowns that another system found.
    pub fn store(&mut self, point: &mut Point) {
        self.operator.evaluate(&point.unknowns);
        self.operator.storages(&mut point.storages);
        if self.groups > 0 {
            self.operator.run(stage::JACOBIAN);
            self.operator.prepare_derivatives();
            self.differentiate_groups(point, false);
        }
    }

    /// The change of the unknowns that the memory, read as an error in the storages, would cause.
    /// Stiff modes come out damped, as they will be by the next step.
    pub fn filter_error(&mut self) -> &mut [f64] {
        self.operator.respond(&self.memory, (), &mut self.scratch, &mut self.update);
        &mut self.update
    }
}

//! Fits a problem with fields of two or three coordinates, with very many coefficients, or with cheap maps.
//!
//! Every unknown function goes on a lattice, with a prior that is a sum of cosines. The work then grows with the
//! readings times the nodes, never with the square of the coefficients. A fit starts with few modes on a coarse
//! mesh, and gains detail while the data use it.

mod band;
mod descent;
mod layout;
mod outcome;
mod response;
mod spread;
mod survey;

pub(crate) use band::Kept;

use super::functions::Start;
use super::readings::Readings;
use super::sole_prior;
use crate::Progress;
use crate::error::Error;
use crate::problem::{Kind, Problem, Representation, Sought, Term, widened};
use crate::solution::Solution;
use descent::{Descent, Fit, Point};
use estimate::smoothness::{Choice, Kernel};
use estimate::spectral::{Posterior, modes_for};
use layout::Layout;
use outcome::Checked;
use pde::Resolution;
use response::MOST_COMBINATIONS;

/// By the number of arguments: the cells of detail along each at first, and at most where the user states no size,
/// in a steady model and in one that runs in time.
const FIRST_DETAIL: [usize; 3] = [24, 16, 8];
const MOST_DETAIL: [[usize; 3]; 2] = [[300, 125, 27], [300, 54, 12]];
/// The response of the readings to the modes has at most this many entries, 1 GB; forward sensitivities take fewer modes.
const MOST_SLOPES: usize = 1 << 27;
const MOST_FORWARD_MODES: usize = 1500;
/// A finer discretisation may move the model by this share of the errors, in the mean square, before it is taken.
const TOLERATED_DEFECT: f64 = 0.3;
/// The mesh is not refined once a solve on it, times the adjoints, takes this many operations: about a minute in all.
const MOST_WORK: f64 = 1e11;
const MOST_STAGES: usize = 16;

/// A representation of the functions, with the fit so far.
struct Stage {
    problem: Problem,
    fit: Fit,
    /// Whether the sizes and the mesh that the user states are put off, since they are large.
    is_draft: bool,
}

impl Problem {
    pub(crate) fn wants_lattices(&self) -> bool {
        let is_wide = |sought: &Sought| {
            let in_space =
                (0..sought.declared.of.len()).filter(|&argument| self.space_axis(sought, argument).is_some());
            in_space.count() > 1 || sought.declared.is_large() || self.maps_of(sought).next().is_some()
        };
        let sought = &self.scope.sought;
        self.engine.is_none() && sought.iter().any(is_wide) && sought.iter().all(|own| own.declared.suits_lattice())
    }

    pub(super) fn solve_for_fields(&self, progress: Progress) -> Result<Solution, Error> {
        let mut stage = Stage::first(self, progress)?;
        for count in 1.. {
            let problem = stage.problem.clone();
            let (readings, layout) = (Readings::new(&problem), Layout::new(&problem));
            let forward = problem.fitted_forward(&readings)?;
            let tolerance =
                (0.03 * (readings.rows as f64).sqrt() / readings.signal(&stage.fit.sigmas)).clamp(1e-6, 3e-3);
            let mut descent =
                Descent::new(&readings, &forward, &layout, forward.resolutions(tolerance), stage.fit.clone());
            let mut next = None;
            let settled = descent.refine(progress, &mut |descent, point, posterior| {
                next = stage.improved(descent, point, posterior).filter(|_| count < MOST_STAGES);
                next.is_some()
            })?;
            stage.fit = descent.fit.clone();
            match settled {
                Some((point, checked)) if !stage.is_draft => return descent.conclude(point, checked, progress),
                Some(_) => stage = stage.represented(stage.problem.representations(), false)?,
                None => stage = stage.represented(next.unwrap_or_default(), stage.is_draft)?,
            }
        }
        unreachable!("the stages are limited")
    }
}

impl Stage {
    fn first(problem: &Problem, progress: Progress) -> Result<Stage, Error> {
        let is_fine = problem.has_fine_mesh();
        if is_fine {
            problem.fitted_forward(&Readings::new(problem))?.check_size(problem)?;
        }
        progress("fitting constants");
        let start = Start::best(&problem.drafted(is_fine))?;
        let mut representations = Vec::new();
        for (sought, (intervals, link)) in problem.scope.sought.iter().zip(start.levels(false)) {
            let widen = |(argument, [low, high]): (usize, [f64; 2])| match problem.coordinate_range(sought, argument) {
                Some(_) => [low, high],
                None => [low - 0.1 * (high - low), high + 0.1 * (high - low)],
            };
            let intervals: Vec<[f64; 2]> = intervals.into_iter().enumerate().map(widen).collect();
            let detail = vec![FIRST_DETAIL[intervals.len() - 1]; intervals.len()];
            let mut terms = vec![Term::new(Kind::Own, intervals.clone(), detail, None)];
            terms.extend(problem.maps_of(sought).flat_map(|series| survey::terms(problem, sought, series, &intervals)));
            representations.push(Representation::on_lattice(intervals, link, terms));
        }
        let is_draft = is_fine || problem.scope.sought.iter().any(|sought| sought.declared.is_large());
        let problem = Stage::sized(&problem.drafted(is_fine), representations, is_draft)?;
        let (layout, readings) = (Layout::new(&problem), Readings::new(&problem));
        let first = |piece: &layout::Piece| {
            sole_prior(Choice { kernel: Kernel::nearest(2.5, piece.block.counts.iter().map(|_| 0.25)), amplitude: 0.5 })
        };
        let fit = Fit {
            numbers: start.numbers_for(&problem),
            weights: vec![0.0; layout.modes],
            selections: layout.pieces.iter().map(first).collect(),
            sigmas: readings.first_sigmas(),
            levels: vec![None; readings.groups.len()],
            defects: vec![0.0; readings.rows],
            held: None,
        };
        Ok(Stage { problem, fit, is_draft })
    }

    /// The problem with each function's own term in the form and the size that the user states, unless that is put off.
    fn sized(problem: &Problem, mut representations: Vec<Representation>, is_draft: bool) -> Result<Problem, Error> {
        for (sought, lattice) in
            problem.scope.sought.iter().zip(representations.iter_mut().flat_map(|own| &mut own.lattice))
        {
            for term in &mut lattice.terms {
                let stated = (matches!(term.kind, Kind::Own) && !(is_draft && sought.declared.is_large()))
                    .then_some(&sought.declared);
                *term = Term::new(term.kind.clone(), term.shape.intervals.clone(), term.detail.clone(), stated);
            }
        }
        problem.represented(representations)
    }

    /// The same fit, carried to other representations.
    fn represented(&self, representations: Vec<Representation>, is_draft: bool) -> Result<Stage, Error> {
        let base = self.problem.drafted(is_draft && self.problem.source.is_draft);
        let problem = Stage::sized(&base, representations, is_draft)?;
        let [old, new] = [&self.problem, &problem].map(Layout::new);
        let carry = |(old, new): (&layout::Piece, &layout::Piece)| {
            new.block.carry(&old.block.counts, &self.fit.weights[old.block.range.clone()])
        };
        let weights = old.pieces.iter().zip(&new.pieces).flat_map(carry).collect();
        let fit = Fit { weights, defects: vec![0.0; self.fit.defects.len()], ..self.fit.clone() };
        Ok(Stage { problem, fit, is_draft })
    }

    /// Representations with more detail where the data use the highest modes, or on the states that the solution
    /// now visits. `None` if these serve.
    fn improved(&self, descent: &Descent, point: &Point, posterior: &Posterior) -> Option<Vec<Representation>> {
        let (problem, mut representations) = (&self.problem, self.problem.representations());
        let (mut has_changed, mut modes) = (false, descent.layout.modes);
        let most_modes = match descent.forward.has_adjoint() {
            _ if point.rows() + 64 > MOST_COMBINATIONS => 0,
            true => MOST_SLOPES / point.rows(),
            false => MOST_FORWARD_MODES,
        };
        for piece in descent.layout.pieces.iter().filter(|piece| !piece.block.counts.is_empty()) {
            let sought = &problem.scope.sought[piece.owner.0];
            let Representation { shape, lattice, .. } = &mut representations[piece.owner.0];
            let term = &mut lattice.as_mut()?.terms[piece.owner.1];
            let (resolved, highest) = posterior.resolved(&point.response, &piece.block);
            let wanted = |(axis, &detail): (usize, &usize)| match highest[axis] > 0.25 + 0.02 * resolved {
                true => (detail * 3 / 2).min(self.most_detail(sought, term, axis)).max(detail),
                false => detail,
            };
            let detail: Vec<usize> = term.detail.iter().enumerate().map(wanted).collect();
            let more =
                modes + detail.iter().map(|&cells| modes_for(cells)).product::<usize>() - piece.block.range.len();
            if detail != term.detail && more <= most_modes {
                (term.detail, modes, has_changed) = (detail, more, true);
            }
            let visited = descent.visited.of(term.first, term.detail.len());
            for (argument, [low, high]) in
                visited.into_iter().map(widened).enumerate().filter(|_| matches!(term.kind, Kind::Own))
            {
                let ([from, to], margin) = (term.shape.intervals[argument], 0.1 * (high - low));
                if problem.coordinate_range(sought, argument).is_none()
                    && (low < from || high > to || to - from > 2.5 * (high - low))
                {
                    term.shape.intervals[argument] = [low - margin, high + margin];
                    (shape.intervals[argument], has_changed) = (term.shape.intervals[argument], true);
                }
            }
        }
        has_changed.then_some(representations)
    }

    /// Detail is of no use beyond a stated size, or beyond what a fixed mesh can see.
    fn most_detail(&self, sought: &Sought, term: &Term, axis: usize) -> usize {
        let problem = &self.problem;
        let is_transient = problem.equations.start.is_some() && problem.scope.spaces().len() > 1;
        let usual = MOST_DETAIL[usize::from(is_transient)][term.detail.len() - 1];
        let stated = sought.declared.size_along(axis).filter(|_| matches!(term.kind, Kind::Own));
        let seen = problem.fixed_nodes().filter(|_| problem.space_axis(sought, axis).is_some());
        let most = stated.map_or(usual, |size| if self.is_draft { usual.min(size) } else { size }.saturating_sub(3));
        most.min(seen.unwrap_or(usize::MAX))
    }
}

impl Descent<'_> {
    /// Settles on ever finer discretisations, until the next moves the model by little beside the errors. The fit then
    /// includes that move. `None` if the functions are `outgrown` on the way.
    fn refine(
        &mut self,
        progress: Progress,
        outgrown: &mut dyn FnMut(&Self, &Point, &Posterior) -> bool,
    ) -> Result<Option<(Point, Checked)>, Error> {
        let mut last = f64::INFINITY;
        loop {
            self.adapt()?;
            let Some(mut point) = self.settle(outgrown, progress)? else { return Ok(None) };
            let before = self.fit.numbers.clone();
            let is_checked = self.forward.is_discretised() && self.resolutions.iter().all(Resolution::can_be_enriched);
            if !is_checked {
                return Ok(Some((point, Checked { defect: None, before })));
            }
            let mut finer: Vec<Resolution> = self.resolutions.iter().map(Resolution::enriched).collect();
            let fine =
                self.forward.evaluate(&mut finer, false, &self.parameters(), false).map_err(|own| self.failed(own))?;
            let [coarse, residuals] = [&point.values, &fine.values].map(|values| self.misfits(values).0);
            let moves: Vec<f64> = coarse.iter().zip(&residuals).map(|(coarse, fine)| fine - coarse).collect();
            let defect = (estimate::linear::dot(&moves, &moves) / moves.len() as f64).sqrt();
            let can_refine =
                self.readings.problem.spec.options.cells.is_none() || self.readings.problem.source.is_draft;
            let tolerance = self.resolutions[0].tolerance();
            if defect > TOLERATED_DEFECT
                && can_refine
                && fine.work * (point.rows() as f64) < MOST_WORK
                && tolerance > 1e-7
            {
                for resolution in &mut self.resolutions {
                    resolution.aim_at(tolerance / (6.0 * defect).clamp(4.0, 30.0));
                    if defect > 0.5 * last {
                        resolution.halve();
                    }
                }
                last = defect;
                continue;
            }
            self.fit.defects = fine.values.iter().zip(&point.values).map(|(fine, coarse)| fine - coarse).collect();
            if defect > TOLERATED_DEFECT {
                // The finer discretisation has an error of its own, which counts as noise.
                let widen = |(sigma, moved): (&mut f64, &f64)| *sigma *= 1f64.hypot(0.3 * moved.abs().max(defect));
                self.fit.sigmas.iter_mut().zip(&moves).for_each(widen);
                point = self.settle(&mut |_, _, _| false, progress)?.unwrap_or(point);
            } else {
                point.residuals = residuals;
                point.combine();
            }
            return Ok(Some((point, Checked { defect: Some(defect / TOLERATED_DEFECT), before })));
        }
    }
}

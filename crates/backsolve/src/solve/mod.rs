//! Where a fit begins: the choice of a route for a problem, and `check`, which rehearses that route.

mod robust;

use crate::Progress;
use crate::calibrate::readings::Readings;
use crate::error::Error;
use crate::problem::{Problem, Uncertainty};
use crate::solution::Solution;

impl Problem {
    /// Finds the unknowns.
    pub fn solve(&self) -> Result<Solution, Error> {
        self.solve_with(&|_| {})
    }

    /// Finds the unknowns, and tells `progress` of each stage.
    pub fn solve_with(&self, progress: Progress) -> Result<Solution, Error> {
        let mut solution =
            if self.spec.options.robust { self.solve_robustly(progress) } else { self.solve_plainly(progress) }?;
        solution.summary.notes.extend(self.note_on_start());
        if let Some(engine) = &solution.problem.engine {
            solution.summary.method = engine.method().into();
            solution.summary.notes.extend(engine.notes());
        }
        Ok(solution)
    }

    /// One fit to all the readings that are not set aside.
    fn solve_plainly(&self, progress: Progress) -> Result<Solution, Error> {
        if self.has_random_unknowns() {
            return self.solve_for_distributions(progress);
        }
        self.check_route()?;
        if self.asks_for_network() {
            return self.solve_by_network(None, progress);
        }
        let started = std::time::Instant::now();
        let readings = Readings::new(self);
        let forward = match self.fitted_forward(&readings) {
            Err(_) if let Some(reason) = self.reason_for_network() => {
                return self.solve_by_network(Some(reason), progress);
            }
            outcome => outcome?,
        };
        let mut solution = self.solve_by_solver(&readings, &forward, progress)?;
        solution.summary.seconds = started.elapsed().as_secs_f64();
        Ok(solution)
    }

    /// Refuses options and sizes that the route cannot take, where no unknown is random.
    fn check_route(&self) -> Result<(), Error> {
        let options = &self.spec.options;
        if options.distance.is_some() {
            return Err(Error::input("options.distance needs a random unknown", "add random = true, or remove it"));
        }
        if options.uncertainty == Uncertainty::Mcmc && (!self.scope.sought.is_empty() || self.takes_network()) {
            let message = "uncertainty = \"mcmc\" takes unknown numbers only, and not the pinn route";
            return Err(Error::input(message, "remove it to get error bars from the Gaussian approximation"));
        }
        if let Some(large) = self.scope.sought.iter().find(|own| own.declared.is_large())
            && (self.takes_network() || !self.wants_lattices())
        {
            let message =
                "so many coefficients need the solver, and splines or nodal values for every unknown function";
            let remedy = "give it at most 900, or leave `size` out";
            return Err(large.declared.name.origin.error(&self.source, message, remedy));
        }
        Ok(())
    }

    /// Whether the states will be a network, by the user's choice or because the solver cannot take the problem.
    pub(crate) fn takes_network(&self) -> bool {
        self.asks_for_network() || self.reason_for_network().is_some()
    }

    /// Checks all that can be checked short of a fit, and says what was understood.
    pub fn check(&self) -> Result<String, Error> {
        let reason = self.reason_for_network();
        let by_network = self.asks_for_network() || reason.is_some();
        let experiments = if by_network {
            self.rehearse_network(&Readings::new(self))?.settings.rows
        } else if self.spec.model.is_some() || self.scope.parameters.is_empty() || self.series.is_empty() {
            if !self.spec.states.is_empty() {
                self.compile(&mut self.scope.graph.clone(), &mut [])?;
            }
            0
        } else {
            self.rehearse()?
        };
        let mut sections = vec![self.describe_kind(experiments)];
        let because = reason.map_or(String::new(), |reason| format!(", because {reason}"));
        sections.extend(by_network.then(|| format!("The states will be a physics-informed network{because}.\n")));
        sections.extend(self.has_random_unknowns().then(|| self.describe_study()).transpose()?);
        sections.extend(self.describe_parts());
        Ok(sections.join("\n"))
    }
}

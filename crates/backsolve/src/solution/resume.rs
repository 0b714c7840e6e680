//! Starting a run from an earlier result, whose unknowns are matched by name.

use super::Solution;
use crate::error::{Error, listed};
use crate::problem::{Problem, Sought};
use std::sync::Arc;

impl Problem {
    /// The same problem, with each unknown that an earlier result has by the same name starting from its estimate.
    /// That moves the start only: the earlier readings do not count again.
    pub fn starting_from(&self, earlier: &Solution) -> Result<Problem, Error> {
        let mut source = self.source.clone();
        source.representations.clear();
        source.earlier = Some(Arc::new(earlier.clone()));
        let problem = Problem::new(source)?;
        if problem.resumed_names().is_empty() {
            return Err(Error::input(
                "the earlier result has none of this problem's unknowns",
                format!(
                    "unknowns are matched by name, and it has {}",
                    listed(earlier.summary.unknowns.keys().take(12))
                ),
            ));
        }
        Ok(problem)
    }

    fn resumed_names(&self) -> Vec<&str> {
        let Some(earlier) = &self.source.earlier else { return Vec::new() };
        let numbers = self.scope.numbers().map(|own| &own.name[..]);
        let names = numbers.chain(self.scope.sought.iter().map(Sought::name));
        names.filter(|name| earlier.typical_value(name).is_some()).collect()
    }

    pub(crate) fn note_on_start(&self) -> Option<String> {
        let names = self.resumed_names();
        (!names.is_empty()).then(|| format!("{} started from an earlier result.", listed(names.iter().take(12))))
    }

    /// Replaces the guesses of the numbers by an earlier result's estimates.
    pub(crate) fn take_earlier_guesses(&mut self) {
        let Some(earlier) = &self.source.earlier else { return };
        for parameter in self.scope.parameters.iter_mut().filter(|own| own.function.is_none()) {
            // On a bound, an estimate says nothing of the unknown's size, and the model may not be solvable.
            let inside = |value: &f64| *value > parameter.range[0] && *value < parameter.range[1];
            parameter.guess = earlier.typical_value(&parameter.name).filter(inside).unwrap_or(parameter.guess);
        }
    }
}

impl Solution {
    /// The estimate of a number, or the median of a function. `k[north]` falls back on `k`.
    pub(crate) fn typical_value(&self, name: &str) -> Option<f64> {
        let number = |name: &str| self.summary.unknowns.get(name).or(self.summary.derived.get(name))?.value;
        let function = || {
            let index = self.problem.scope.sought.iter().position(|sought| sought.name() == name)?;
            let values = self.function_values(index, &self.problem.scope.sought[index].typical_points()).ok()?;
            Some(estimate::empirical::quantile(&estimate::empirical::sorted(values), 0.5))
        };
        number(name).or_else(function).or_else(|| number(name.split_once('[')?.0)).filter(|value| value.is_finite())
    }
}

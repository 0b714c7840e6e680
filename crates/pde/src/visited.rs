//! The values that the arguments of unknown functions have taken.

use crate::cache::entry;

/// For each function, known by its first parameter, the least and the greatest value of each argument.
#[derive(Clone, Debug, Default)]
pub struct Visited(Vec<((usize, usize), [f64; 2])>);

impl Visited {
    /// Takes in values of one argument.
    pub fn note(&mut self, function: usize, argument: usize, values: &[f64]) {
        let range = entry(&mut self.0, (function, argument), || [f64::NAN; 2]);
        *range = values.iter().fold(*range, |[low, high], &value| [low.min(value), high.max(value)]);
    }

    /// Takes in all that another has seen.
    pub fn merge(&mut self, other: &Visited) {
        other.0.iter().for_each(|&((function, argument), range)| self.note(function, argument, &range));
    }

    /// The range of each argument of a function; NaN if it was never called.
    pub fn of(&self, function: usize, arguments: usize) -> Vec<[f64; 2]> {
        let find = |argument: usize| self.0.iter().find(|known| known.0 == (function, argument));
        (0..arguments).map(|argument| find(argument).map_or([f64::NAN; 2], |known| known.1)).collect()
    }
}

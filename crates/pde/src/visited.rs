//! The values that the arguments of unknown functions have taken.

/// For each function, known by its first parameter, the least and the greatest value of each argument.
#[derive(Clone, Debug, Default)]
pub struct Visited(Vec<(usize, usize, [f64; 2])>);

impl Visited {
    /// Takes in values of one argument.
    pub fn note(&mut self, function: usize, argument: usize, values: &[f64]) {
        let index = self.0.iter().position(|known| (known.0, known.1) == (function, argument)).unwrap_or_else(|| {
            self.0.push((function, argument, [f64::NAN; 2]));
            self.0.len() - 1
        });
        self.0[index].2 = values.iter().fold(self.0[index].2, |[low, high], &value| [low.min(value), high.max(value)]);
    }

    /// Takes in all that another has seen.
    pub fn merge(&mut self, other: &Visited) {
        other.0.iter().for_each(|(function, argument, range)| self.note(*function, *argument, range));
    }

    /// The range of each argument of a function; NaN if it was never called.
    pub fn of(&self, function: usize, arguments: usize) -> Vec<[f64; 2]> {
        let range = |argument: usize| {
            self.0
                .iter()
                .find(|known| (known.0, known.1) == (function, argument))
                .map_or([f64::NAN; 2], |known| known.2)
        };
        (0..arguments).map(range).collect()
    }
}

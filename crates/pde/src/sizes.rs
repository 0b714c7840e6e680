//! The size of each state. Every error is measured against it, so that no result depends on units.

/// A state that barely varies is measured against this share of its magnitude.
const OFFSET_SHARE: f64 = 1e-2;

/// The least and the greatest value of a state.
#[derive(Clone, Copy, Debug)]
pub struct Extent([f64; 2]);

impl Extent {
    const EMPTY: Extent = Extent([f64::INFINITY, f64::NEG_INFINITY]);

    #[inline(always)]
    fn with(self, value: f64) -> Extent {
        let [low, high] = self.0;
        Extent([if value < low { value } else { low }, if value > high { value } else { high }])
    }

    fn magnitude(self) -> f64 {
        (-self.0[0]).max(self.0[1]).max(0.0)
    }

    pub fn size(self) -> f64 {
        (self.0[1] - self.0[0]).max(OFFSET_SHARE * self.magnitude())
    }
}

#[derive(Clone, Debug)]
pub struct Sizes {
    fields: usize,
    banded: usize,
    /// A lumped state is followed in relative terms down to this share of its size.
    floor: f64,
    /// Whether each state's error counts.
    controlled: Vec<bool>,
    /// What this run has reached so far, fields first.
    pub reached: Vec<Extent>,
    /// The size of each state, which also counts what an earlier run reached.
    by_state: Vec<f64>,
    /// What rounding makes of each state. It matters for one that is a difference of larger ones.
    noise: Vec<f64>,
    /// The magnitude of each unknown, for pivoting.
    pub by_unknown: Vec<f64>,
}

impl Sizes {
    pub fn new(
        fields: usize,
        banded: usize,
        lumped: usize,
        derived: &[usize],
        earlier: &[Extent],
        floor: f64,
    ) -> Sizes {
        let states = fields + lumped;
        Sizes {
            fields,
            floor,
            banded,
            controlled: (0..states).map(|state| state < fields || !derived.contains(&(state - fields))).collect(),
            reached: vec![Extent::EMPTY; states],
            by_state: (0..states).map(|state| earlier.get(state).map_or(0.0, |extent| extent.size())).collect(),
            noise: vec![0.0; states],
            by_unknown: vec![1.0; banded + lumped],
        }
    }

    /// Folds over one state's entries.
    #[inline(always)]
    fn fold<A>(&self, state: usize, vector: &[f64], start: A, step: impl Fn(A, f64) -> A) -> A {
        match self.fields {
            fields if state >= fields => step(start, vector[self.banded + state - fields]),
            1 => vector[..self.banded].iter().copied().fold(start, step),
            fields => vector[state..self.banded].iter().copied().step_by(fields).fold(start, step),
        }
    }

    #[inline(always)]
    fn peak(&self, state: usize, vector: &[f64]) -> f64 {
        // On the bits, the maximum is one integer operation and a NaN wins it.
        f64::from_bits(self.fold(state, vector, 0, |peak, value| peak.max(value.abs().to_bits())))
    }

    fn state_of(&self, unknown: usize) -> usize {
        if unknown < self.banded { unknown % self.fields } else { unknown - self.banded + self.fields }
    }

    pub fn of_lumped(&self, lumped: usize) -> f64 {
        self.by_state[self.fields + lumped]
    }

    pub fn set_noise(&mut self, rounding: &[f64]) {
        for state in 0..self.noise.len() {
            self.noise[state] = Some(self.peak(state, rounding)).filter(|noise| noise.is_finite()).unwrap_or(0.0);
        }
    }

    /// Takes in an accepted state.
    pub fn reach(&mut self, unknowns: &[f64]) {
        let mut grown = false;
        for state in 0..self.reached.len() {
            self.reached[state] = self.fold(state, unknowns, self.reached[state], Extent::with);
            self.by_state[state] = self.by_state[state].max(self.reached[state].size());
            let first = if state < self.fields { state } else { self.banded + state - self.fields };
            grown |= self.by_state[state] > 2.0 * self.by_unknown[first] || self.by_unknown[first] == 1.0;
        }
        if grown {
            self.weigh(unknowns);
        }
    }

    /// Sets the magnitudes for pivoting.
    pub fn weigh(&mut self, unknowns: &[f64]) {
        for state in 0..self.reached.len() {
            let size =
                Some(self.by_state[state].max(self.peak(state, unknowns))).filter(|&size| size > 0.0).unwrap_or(1.0);
            match state.checked_sub(self.fields) {
                Some(lumped) => self.by_unknown[self.banded + lumped] = size,
                None => {
                    self.by_unknown[state..self.banded].iter_mut().step_by(self.fields).for_each(|entry| *entry = size)
                }
            }
        }
    }

    /// What a state's errors are divided by, near `unknowns`.
    #[inline(always)]
    fn measure(&self, state: usize, unknowns: &[f64]) -> f64 {
        let (size, peak) = (self.by_state[state], self.peak(state, unknowns));
        // What a state that grows from a seed will reach is no excuse for missing its growth.
        let Extent([low, high]) = self.reached[state];
        let so_far = if low > 0.0 || high < 0.0 { self.reached[state].magnitude().min(size) } else { size };
        let local = if state < self.fields { size } else { size.min(peak + self.floor * so_far) };
        local.max(OFFSET_SHARE * peak).max(f64::MIN_POSITIVE)
    }

    /// The largest relative entry of a Newton update.
    pub fn largest(&self, update: &[f64], unknowns: &[f64]) -> f64 {
        let relative = |state: usize| {
            let peak = self.peak(state, update);
            if (self.controlled[state] && peak > 4.0 * self.noise[state]) || !peak.is_finite() {
                peak / self.measure(state, unknowns).max(peak)
            } else {
                0.0
            }
        };
        f64::from_bits((0..self.reached.len()).map(|state| relative(state).abs().to_bits()).max().unwrap_or(0))
    }

    /// The error of a step: the largest of the states' root mean squares.
    pub fn error(&self, error: &[f64], unknowns: &[f64]) -> f64 {
        let relative = |state: usize| {
            let reached = self.fold(state, unknowns, self.reached[state], Extent::with).size();
            let measure = if self.by_state[state] > 0.0 && reached < 2.0 * self.by_state[state] {
                self.measure(state, unknowns)
            } else {
                reached
            };
            let inverse = 1.0 / measure.max(f64::MIN_POSITIVE);
            let count = if state < self.fields { self.banded / self.fields } else { 1 };
            (self.fold(state, error, 0.0, |sum, value| sum + (value * inverse).powi(2)) / count as f64).sqrt()
                - 30.0 * self.noise[state] * inverse
        };
        (0..self.reached.len()).filter(|&state| self.controlled[state]).map(relative).fold(0.0, f64::max)
    }

    /// Weights for a norm that serves all along a damped Newton step.
    pub fn weights_towards(&self, unknowns: &[f64], update: &[f64]) -> Vec<f64> {
        let weight = |state: usize| {
            let size = self.by_state[state].max(self.peak(state, unknowns)).max(self.peak(state, update));
            if self.controlled[state] && size > 1e3 * self.noise[state] { 1.0 / size } else { 0.0 }
        };
        let weights: Vec<f64> = (0..self.reached.len()).map(weight).collect();
        (0..unknowns.len()).map(|unknown| weights[self.state_of(unknown)]).collect()
    }

    /// Takes the weight off each state that has never left zero and whose `next` update outgrows its first: the others
    /// only now begin to feed it, so its first update was no scale for it. False unless that leaves some others.
    pub fn spare_unfed(&self, weights: &mut [f64], unknowns: &[f64], [first, next]: [&[f64]; 2]) -> bool {
        let is_unfed = |state: usize| {
            self.by_state[state].max(self.peak(state, unknowns)) == 0.0
                && self.peak(state, next) > self.peak(state, first)
        };
        let unfed: Vec<bool> = (0..self.reached.len()).map(is_unfed).collect();
        let has_weight = |among: bool| (0..weights.len()).any(|k| weights[k] > 0.0 && unfed[self.state_of(k)] == among);
        let spares = has_weight(true) && has_weight(false);
        (0..weights.len()).filter(|&k| spares && unfed[self.state_of(k)]).for_each(|k| weights[k] = 0.0);
        spares
    }
}

//! Pairs conditions with the equations that take them, whatever the order of the lines.

/// A largest matching, grown one condition at a time along augmenting paths.
pub struct Matching {
    choices: Vec<Vec<usize>>,
    /// For each equation, the number of the offer that it took.
    pub taken: Vec<Option<usize>>,
}

impl Matching {
    pub fn new(equations: usize) -> Self {
        Self { choices: Vec::new(), taken: vec![None; equations] }
    }

    /// Offers the next condition to these equations, the likeliest first. False if none can take it.
    pub fn offer(&mut self, choices: Vec<usize>) -> bool {
        self.choices.push(choices);
        self.place(self.choices.len() - 1, &mut vec![false; self.taken.len()])
    }

    fn place(&mut self, offer: usize, visited: &mut [bool]) -> bool {
        let choices = self.choices[offer].clone();
        let free = choices.iter().copied().find(|&equation| self.taken[equation].is_none());
        let found = free.or_else(|| {
            choices.into_iter().find(|&equation| {
                !std::mem::replace(&mut visited[equation], true)
                    && self.taken[equation].is_some_and(|holder| self.place(holder, visited))
            })
        });
        found.inspect(|&equation| self.taken[equation] = Some(offer)).is_some()
    }
}

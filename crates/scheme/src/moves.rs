//! Which entry of one array is added to which of another. Slices, gathers, sums and scatters are all such maps.

/// Stretches shorter than this are quicker entry by entry.
const SHORTEST_STRETCH: usize = 6;

#[derive(Clone, Debug)]
pub enum Moves {
    /// The first source, the first target and the length of each stretch.
    Stretches(Vec<[u32; 3]>),
    Single(Vec<[u32; 2]>),
}

impl Moves {
    /// From pairs of a source and a target.
    pub fn new(pairs: impl IntoIterator<Item = [usize; 2]>) -> Moves {
        let (mut stretches, mut count) = (Vec::<[u32; 3]>::new(), 0);
        for [from, to] in pairs.into_iter().map(|pair| pair.map(|index| index as u32)) {
            match stretches.last_mut() {
                Some([source, target, length]) if (*source + *length, *target + *length) == (from, to) => *length += 1,
                _ => stretches.push([from, to, 1]),
            }
            count += 1;
        }
        let is_broken = stretches.len() * SHORTEST_STRETCH > count;
        let moves = Moves::Stretches(stretches);
        if is_broken { Moves::Single(moves.pairs().map(|pair| pair.map(|k| k as u32)).collect()) } else { moves }
    }

    pub fn pairs(&self) -> Box<dyn Iterator<Item = [usize; 2]> + '_> {
        match self {
            Moves::Stretches(all) => Box::new(
                all.iter()
                    .flat_map(|&[from, to, length]| (0..length).map(move |k| [(from + k) as usize, (to + k) as usize])),
            ),
            Moves::Single(all) => Box::new(all.iter().map(|pair| pair.map(|index| index as usize))),
        }
    }

    /// Adds each source to its target, or with `BACK` each target to its source. `added` is the array that is read.
    #[inline(always)]
    pub fn add<const BACK: bool>(&self, added: &[f64], sums: &mut [f64]) {
        let ends = |from: u32, to: u32| if BACK { (to as usize, from as usize) } else { (from as usize, to as usize) };
        match self {
            Moves::Stretches(all) => {
                for &[from, to, length] in all {
                    let (from, to) = ends(from, to);
                    sums[to..][..length as usize].iter_mut().zip(&added[from..]).for_each(|(sum, value)| *sum += value);
                }
            }
            Moves::Single(all) => {
                all.iter().map(|pair| ends(pair[0], pair[1])).for_each(|(from, to)| sums[to] += added[from])
            }
        }
    }
}

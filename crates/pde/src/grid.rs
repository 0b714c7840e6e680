//! A division of one coordinate into elements or steps, pinned to marks that may move.

use crate::lanes::Lanes;

/// A place at which a grid must have a vertex.
#[derive(Clone, Debug)]
pub struct Mark {
    pub at: f64,
    /// What makes the mark, so that it is known again at other parameters.
    pub key: (usize, i64),
    /// Whether something jumps there.
    pub jump: bool,
    /// The derivative of `at` in each parameter, or along each direction; empty if there is none.
    pub motion: Vec<f64>,
    /// The named positions that lie there.
    pub sources: Vec<usize>,
}

impl Mark {
    pub fn fixed(at: f64) -> Mark {
        Mark { at, key: (usize::MAX, 0), jump: false, motion: Vec::new(), sources: Vec::new() }
    }

    /// A distance beyond the rounding in `at`. Formulas are read that far to one side of a mark.
    pub fn margin(&self) -> f64 {
        16.0 * f64::EPSILON * self.at.abs()
    }

    /// The positions, just inside the stretch from here to a later mark, within which formulas are read.
    pub fn window(&self, to: &Mark) -> [f64; 2] {
        [self.at + self.margin(), to.at - to.margin()]
    }

    /// Adds to `marks` those of `more` that lie within their span. Marks that coincide become one.
    pub fn merge(marks: &mut Vec<Mark>, mut more: Vec<Mark>) {
        let ends = [marks[0].clone(), marks[marks.len() - 1].clone()];
        let close = |a: &Mark, b: &Mark| (a.at - b.at).abs() <= 64.0 * a.margin().max(b.margin());
        more.retain(|mark| (ends[0].at..ends[1].at).contains(&mark.at) || ends.iter().any(|end| close(end, mark)));
        marks.append(&mut more);
        marks.sort_by(|a, b| a.at.total_cmp(&b.at));
        marks.dedup_by(|later, kept| {
            let same = close(later, kept);
            if same {
                kept.jump |= later.jump;
                kept.sources.append(&mut later.sources);
                if kept.motion.is_empty() {
                    kept.motion = std::mem::take(&mut later.motion);
                }
            }
            same
        });
        if marks.len() == 1 {
            marks.push(ends[1].clone());
        }
        let last = marks.len() - 1;
        for (index, end) in [0, last].into_iter().zip(ends) {
            (marks[index].at, marks[index].key, marks[index].motion) = (end.at, end.key, end.motion);
        }
    }
}

/// How the stretch between two marks moves with one group of parameters.
#[derive(Clone, Copy, Debug, Default)]
pub struct Drift {
    pub origin: f64,
    pub at_origin: Lanes,
    /// The relative change of every length in the stretch.
    pub strain: Lanes,
}

impl Drift {
    pub fn between(from: &Mark, to: &Mark, group: usize) -> Drift {
        let at_origin = Lanes::of(&from.motion, group);
        Drift {
            origin: from.at,
            at_origin,
            strain: (Lanes::of(&to.motion, group) - at_origin) * (1.0 / (to.at - from.at)),
        }
    }

    /// A stretch that moves as a whole.
    pub fn rigid(origin: f64, at_origin: Lanes) -> Drift {
        Drift { origin, at_origin, strain: Lanes::default() }
    }

    pub fn at(&self, position: f64) -> Lanes {
        self.at_origin + self.strain * (position - self.origin)
    }
}

#[derive(Clone, Debug)]
pub struct Grid {
    pub marks: Vec<Mark>,
    /// In rising order, with every mark among them.
    pub vertices: Vec<f64>,
}

impl Grid {
    /// The grid with a vertex at each mark, and at each of `wanted` that does not crowd one.
    pub fn new(marks: Vec<Mark>, wanted: &[f64]) -> Grid {
        let mut vertices: Vec<f64> = marks.iter().map(|mark| mark.at).collect();
        for triple in wanted.windows(3) {
            let room = 0.1 * (triple[1] - triple[0]).min(triple[2] - triple[1]);
            let next = marks.partition_point(|mark| mark.at < triple[1] - room);
            if next > 0 && marks.get(next).is_some_and(|mark| mark.at > triple[1] + room) {
                vertices.push(triple[1]);
            }
        }
        vertices.sort_by(f64::total_cmp);
        Grid { marks, vertices }
    }

    pub fn cells(&self) -> usize {
        self.vertices.len() - 1
    }

    /// The same grid stretched to moved marks, if they are the same marks in the same order.
    pub fn follow(&self, marks: &[Mark]) -> Option<Grid> {
        if !self.marks.iter().map(|mark| mark.key).eq(marks.iter().map(|mark| mark.key)) {
            return None;
        }
        if self.marks.iter().zip(marks).all(|(old, new)| old.at == new.at) {
            return Some(Grid { marks: marks.to_vec(), vertices: self.vertices.clone() });
        }
        let carry = |&vertex: &f64| {
            let stretch = self.stretch_at(vertex);
            let (old, new) = (&self.marks[stretch..], &marks[stretch..]);
            let fraction = (vertex - old[0].at) / (old[1].at - old[0].at);
            if fraction == 1.0 { new[1].at } else { new[0].at + fraction * (new[1].at - new[0].at) }
        };
        let vertices: Vec<f64> = self.vertices.iter().map(carry).collect();
        vertices.is_sorted_by(|a, b| a < b).then(|| Grid { marks: marks.to_vec(), vertices })
    }

    /// The number of the mark that begins the stretch in which a position lies.
    pub fn stretch_at(&self, position: f64) -> usize {
        self.marks.partition_point(|mark| mark.at <= position).clamp(1, self.marks.len() - 1) - 1
    }

    pub fn cell_at(&self, position: f64) -> usize {
        self.vertices.partition_point(|&vertex| vertex <= position).clamp(1, self.cells()) - 1
    }

    pub fn drift(&self, cell: usize, group: usize) -> Drift {
        let stretch = self.stretch_at(self.vertices[cell]);
        Drift::between(&self.marks[stretch], &self.marks[stretch + 1], group)
    }

    pub fn moves(&self) -> bool {
        self.marks.iter().any(|mark| !mark.motion.is_empty())
    }

    pub fn halved(&self) -> Grid {
        let later = self.vertices.windows(2).flat_map(|cell| [0.5 * (cell[0] + cell[1]), cell[1]]);
        Grid { marks: self.marks.clone(), vertices: std::iter::once(self.vertices[0]).chain(later).collect() }
    }
}

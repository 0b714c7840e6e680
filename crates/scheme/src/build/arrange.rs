//! Operations that move entries about or add them up: slices, gathers, scatters, joins and reductions.

use super::{Array, Matrix, Operand, size_of};
use crate::moves::Moves;
use crate::tape::{Chooser, Kept, Op, Tape};
use std::ops::{Bound, RangeBounds};

const FROM_ZERO: &str = "entries count from 0";

impl Tape {
    /// The entries of all the parts as one vector.
    #[track_caller]
    pub fn join(&self, parts: &[&Array]) -> Array {
        if let [only] = parts
            && self.admits("join", parts, 0)
        {
            return only.reshape(&[only.size()]);
        }
        let (mut moves, mut total) = (Vec::new(), 0);
        for part in parts {
            moves.push(Moves::Stretches(vec![[0, total as u32, part.size() as u32]]).into());
            total += part.size();
        }
        self.push("join", Op::Route(moves), parts, &[total])
    }
}

impl Array {
    /// A vector of the entries at these places, counted through the whole array.
    #[track_caller]
    pub fn gather(&self, places: &[usize]) -> Array {
        let (tape, shape) = (&self.tape, [places.len()]);
        if let Some(place) = places.iter().find(|&&place| place >= self.size()) {
            return tape.refused("gather", format!("an array of {} has no entry {place}", self.size()), FROM_ZERO);
        }
        // Only the entries that are picked from a loop's states are ever stored.
        let record = tape.lock();
        let node = &record.nodes[self.node];
        if let Op::History(kept) = &node.op {
            let march = Array { node: node.operands[0], ..self.clone() };
            let width = record.nodes[record.nodes[march.node].operands[0]].len;
            let kept = Kept::Listed(places.iter().map(|&k| kept.place(k, width)).collect());
            drop(record);
            return tape.push("gather", Op::History(kept), &[&march], &shape);
        }
        drop(record);
        match places.windows(2).all(|pair| pair[0] + 1 == pair[1]) {
            true => tape.push("gather", Op::Slice(places.first().copied().unwrap_or(0)), &[self], &shape),
            false => self.route("gather", places.iter().enumerate().map(|(to, &from)| [from, to]), &shape),
        }
    }

    /// A vector of `size` zeros, to which each entry is added at its place.
    #[track_caller]
    pub fn scatter(&self, places: &[usize], size: usize) -> Array {
        if places.len() != self.size() {
            let trouble = format!("there are {} places for {} entries", places.len(), self.size());
            return self.tape.refused("scatter", trouble, "give a place for each entry");
        }
        if let Some(place) = places.iter().find(|&&place| place >= size) {
            return self.tape.refused("scatter", format!("a vector of {size} has no entry {place}"), FROM_ZERO);
        }
        self.route("scatter", places.iter().enumerate().map(|(from, &to)| [from, to]), &[size])
    }

    #[track_caller]
    fn route(&self, name: &str, pairs: impl Iterator<Item = [usize; 2]>, shape: &[usize]) -> Array {
        if !self.tape.admits(name, &[], self.size()) {
            return self.tape.number(f64::NAN);
        }
        self.tape.push(name, Op::Route(vec![Moves::new(pairs).into()]), &[self], shape)
    }

    /// The lengths before, along and after an axis.
    #[track_caller]
    fn around(&self, name: &str, axis: usize) -> [usize; 3] {
        let Some(&length) = self.shape.get(axis) else {
            self.tape.refuse(name, format!("shape {:?} has no axis {axis}", self.shape), "axes count from 0");
            return [0; 3];
        };
        [size_of(&self.shape[..axis]), length, size_of(&self.shape[axis + 1..])]
    }

    fn shape_with(&self, axis: usize, length: Option<usize>) -> Vec<usize> {
        let lengths = self.shape.iter().enumerate();
        lengths.filter_map(|(own, &kept)| if own == axis { length } else { Some(kept) }).collect()
    }

    /// The entries with these indices along an axis.
    #[track_caller]
    pub fn take(&self, axis: usize, indices: impl IntoIterator<Item = usize>) -> Array {
        let ([before, length, after], mut chosen) = (self.around("slice", axis), Vec::new());
        for index in indices {
            if index >= length {
                return self.tape.refused("slice", format!("an axis of {length} has no index {index}"), FROM_ZERO);
            }
            chosen.push(index);
        }
        if !self.tape.admits("slice", &[], size_of(&[before, chosen.len(), after])) {
            return self.tape.number(f64::NAN);
        }
        let starts = (0..before).flat_map(|outer| chosen.iter().map(move |index| (outer * length + index) * after));
        let places: Vec<usize> = starts.flat_map(|start| start..start + after).collect();
        self.gather(&places).reshape(&self.shape_with(axis, Some(chosen.len())))
    }

    /// A range of indices along an axis. A negative end counts from the back.
    #[track_caller]
    pub fn slice_along(&self, axis: usize, range: impl RangeBounds<isize>) -> Array {
        let length = self.around("slice", axis)[1];
        let place = |end: isize| if end < 0 { length.saturating_add_signed(end) } else { end as usize };
        let first = match range.start_bound() {
            Bound::Included(&first) => place(first),
            Bound::Excluded(&before) => place(before) + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => place(last) + 1,
            Bound::Excluded(&end) => place(end),
            Bound::Unbounded => length,
        };
        self.take(axis, first..end)
    }

    /// A range of indices along the first axis.
    #[track_caller]
    pub fn slice(&self, range: impl RangeBounds<isize>) -> Array {
        self.slice_along(0, range)
    }

    /// One index along the first axis, which the result then lacks.
    #[track_caller]
    pub fn at(&self, index: usize) -> Array {
        self.take(0, [index]).reshape(&self.shape_with(0, None))
    }

    /// The rows that another array numbers, such as a loop's count of steps.
    #[track_caller]
    pub fn rows(&self, numbers: &Array) -> Array {
        let shape = [&numbers.shape[..], &self.shape_with(0, None)].concat();
        self.tape.push("index", Op::Pick(Chooser::Rows(self.around("index", 0)[2])), &[self, numbers], &shape)
    }

    /// Each entry less the one before it along an axis.
    #[track_caller]
    pub fn diff(&self, axis: usize) -> Array {
        self.slice_along(axis, 1..) - self.slice_along(axis, ..-1)
    }

    /// The array with one more index at each end of an axis, which holds these values.
    #[track_caller]
    pub fn pad(&self, axis: usize, first: impl Operand, last: impl Operand) -> Array {
        let ([before, length, after], rim) = (self.around("pad", axis), self.shape_with(axis, None));
        let [first, last] = [first.on(&self.tape), last.on(&self.tape)].map(|end| end.broadcast(&rim));
        let moves = [(0, 1), (1, length), (length + 1, 1)].map(|(start, count)| {
            let place = |k: usize| [k, (k / (count * after) * (length + 2) + start) * after + k % (count * after)];
            Moves::new((0..before * count * after).map(place)).into()
        });
        self.tape.push("pad", Op::Route(moves.into()), &[&first, self, &last], &self.shape_with(axis, Some(length + 2)))
    }

    /// The array repeated along new leading axes, and along those of length 1.
    #[track_caller]
    pub fn broadcast(&self, shape: &[usize]) -> Array {
        let paired = || self.shape.iter().rev().zip(shape.iter().rev());
        if self.shape.len() > shape.len() || paired().any(|(&own, &wanted)| own != 1 && own != wanted) {
            return self.tape.refused("broadcast", format!("shape {:?} cannot be spread to {shape:?}", self.shape), "");
        }
        if self.size() == size_of(shape) || !self.tape.admits("broadcast", &[self], size_of(shape)) {
            return self.reshape(shape);
        }
        let source = |mut place: usize| {
            let (mut source, mut stride) = (0, 1);
            for (own, wanted) in paired() {
                (source, stride, place) = (source + place % wanted % own * stride, stride * own, place / wanted);
            }
            source
        };
        self.route("broadcast", (0..size_of(shape)).map(|to| [source(to), to]), shape)
    }

    /// The sum of all entries.
    #[track_caller]
    pub fn sum(&self) -> Array {
        self.route("sum", (0..self.size()).map(|from| [from, 0]), &[])
    }

    /// The sums along an axis.
    #[track_caller]
    pub fn sum_along(&self, axis: usize) -> Array {
        let [before, length, after] = self.around("sum", axis);
        let pairs = (0..before * length * after).map(|k| [k, k / (length * after) * after + k % after]);
        self.route("sum", pairs, &self.shape_with(axis, None))
    }

    /// The mean of all entries.
    #[track_caller]
    pub fn mean(&self) -> Array {
        self.sum() / self.size() as f64
    }

    /// The running sums of all entries.
    #[track_caller]
    pub fn cumulative_sum(&self) -> Array {
        let size = self.size();
        Matrix::diagonals(&self.tape, size, &[(0, &1.0), (-1, &-1.0)]).solve(self.reshape(&[size]))
    }

    /// The greatest entry.
    #[track_caller]
    pub fn max(&self) -> Array {
        if self.size() == 0 {
            return self.tape.refused("max", "the array is empty", "");
        }
        self.tape.push("max", Op::Pick(Chooser::Largest), &[self, self], &[])
    }

    /// The least entry.
    #[track_caller]
    pub fn min(&self) -> Array {
        -(-self).max()
    }

    /// All entries in rising order.
    #[track_caller]
    pub fn sort(&self) -> Array {
        self.tape.push("sort", Op::Pick(Chooser::Sorted), &[self, self], &[self.size()])
    }
}

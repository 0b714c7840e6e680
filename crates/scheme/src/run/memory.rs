//! What one run writes to, and the loops that every kind of step shares.

use crate::sparse::Factors;
use crate::tape::Causes;
use formula::{Binary, Registers};
use multiversion::multiversion;
use std::ops::Range;

/// Directions go together until their tangents fill this many entries, 64 MB.
const TANGENT_ENTRIES: usize = 8 << 20;

/// Where an array lies, and what it has derivatives in.
#[derive(Clone, Copy, Debug, Default)]
pub struct Place {
    pub start: usize,
    pub len: usize,
    pub moves: Causes,
}

impl Place {
    #[inline(always)]
    pub fn range(self) -> Range<usize> {
        self.start..self.start + self.len
    }

    #[inline(always)]
    pub fn follows(self, causes: Causes) -> bool {
        self.moves & causes != 0
    }
}

/// What is known of the directions of the parameters.
#[derive(Clone, Copy)]
pub enum Seed {
    Any,
    /// Each is one parameter, from this one on.
    Units(usize),
}

#[derive(Clone, Copy)]
pub struct Directions {
    pub count: usize,
    pub causes: Causes,
    pub seed: Seed,
}

/// What a step keeps from one pass to the next.
#[derive(Default)]
pub struct State {
    pub registers: Option<Registers>,
    /// A formula's partial derivatives, a loop's checkpoints, or Newton's vectors.
    pub numbers: Vec<f64>,
    pub chosen: Vec<usize>,
    pub factors: Option<Box<Factors>>,
}

#[derive(Default)]
pub struct Memory {
    pub parameters: usize,
    pub values: Vec<f64>,
    pub tangents: Vec<f64>,
    /// The length of one direction's tangents, and of the adjoints.
    pub stride: usize,
    pub adjoints: Vec<f64>,
    pub states: Vec<State>,
    /// For use within one step.
    pub scratch: Vec<f64>,
    pub visited: Vec<(usize, usize, [f64; 2])>,
    pub work: f64,
}

impl Memory {
    pub fn new(parameters: usize, [stride, all]: [usize; 2], states: usize) -> Memory {
        let states = (0..states).map(|_| State::default()).collect();
        Memory { parameters, values: vec![0.0; all], stride, states, ..Memory::default() }
    }

    pub fn directions_at_once(&self) -> usize {
        (TANGENT_ENTRIES / self.stride).max(4)
    }

    /// The tangents of each of so many directions, with room made for them.
    pub fn tangents(&mut self, count: usize) -> std::slice::ChunksExactMut<'_, f64> {
        self.tangents.resize(self.tangents.len().max(count * self.stride), 0.0);
        self.tangents[..count * self.stride].chunks_exact_mut(self.stride)
    }

    /// Copies an array's tangents to another place; they are zero if it has none.
    pub fn copy_tangents(&mut self, from: Place, to: Place, directions: Directions) {
        for tangent in self.tangents(directions.count) {
            match from.follows(directions.causes) {
                true => tangent.copy_within(from.range(), to.start),
                false => tangent[to.range()].fill(0.0),
            }
        }
    }
}

/// All arrays but one.
pub struct Others<'a> {
    before: &'a mut [f64],
    after: &'a mut [f64],
    end: usize,
}

#[inline(always)]
pub fn apart(all: &mut [f64], one: Place) -> (Others<'_>, &mut [f64]) {
    let (before, rest) = all.split_at_mut(one.start);
    let (own, after) = rest.split_at_mut(one.len);
    (Others { before, after, end: one.start + one.len }, own)
}

impl Others<'_> {
    #[inline(always)]
    pub fn get(&self, place: Place) -> &[f64] {
        self.before.get(place.range()).unwrap_or_else(|| &self.after[place.start - self.end..][..place.len])
    }

    #[inline(always)]
    pub fn get_mut(&mut self, place: Place) -> &mut [f64] {
        self.before.get_mut(place.range()).unwrap_or_else(|| &mut self.after[place.start - self.end..][..place.len])
    }
}

/// Adds the products of two arrays, in which zero beats infinity. Any of the three may have one entry for all.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2"))]
pub fn add_products(sums: &mut [f64], a: &[f64], b: &[f64]) {
    let times = |a: f64, b: f64| Binary::Chain.apply(a, b);
    match (sums, a, b) {
        ([sum], &[one], many) | ([sum], many, &[one]) => *sum += times(one, many.iter().sum()),
        ([sum], a, b) => *sum += a.iter().zip(b).map(|(&a, &b)| times(a, b)).sum::<f64>(),
        (sums, &[a], &[b]) => sums.iter_mut().for_each(|sum| *sum += times(a, b)),
        (sums, &[one], many) | (sums, many, &[one]) => {
            sums.iter_mut().zip(many).for_each(|(sum, &own)| *sum += times(one, own))
        }
        (sums, a, b) => sums.iter_mut().zip(a).zip(b).for_each(|((sum, &a), &b)| *sum += times(a, b)),
    }
}

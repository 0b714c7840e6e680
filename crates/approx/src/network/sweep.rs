//! Runs blocks of points on all threads, with results that do not depend on how many there are.

use rayon::prelude::*;

use super::{Block, LANES, Trace};
use crate::Real;

/// The points in a block, for a jet of this many channels: enough to amortise the sums across lanes, and no power of
/// two, lest rows compete for the same cache sets.
pub fn block_points<T: Real>(channels: usize) -> usize {
    LANES * if size_of::<T>() == size_of::<f32>() && channels <= 2 { 6 } else { 3 }
}

/// The scratch space of one run of consecutive blocks.
#[derive(Clone, Debug)]
struct Share<T> {
    trace: Trace<T>,
    gradient: Vec<T>,
    loss: f64,
}

/// Scratch space for sums over many blocks, kept between calls.
#[derive(Clone, Debug)]
pub struct Sweep<T> {
    shares: Vec<Share<T>>,
}

impl<T: Real> Sweep<T> {
    /// Divides the work into this many shares, which bounds the threads that can help.
    pub fn new(shares: usize) -> Self {
        Self { shares: vec![Share { trace: Trace::default(), gradient: Vec::new(), loss: 0.0 }; shares.max(1)] }
    }

    /// Calls `work` for every block with a gradient to add to. Sets `gradient` to the total, and returns the sum of
    /// what `work` returned.
    pub fn sum<B: Sync>(
        &mut self,
        blocks: &[B],
        gradient: &mut [T],
        work: impl Fn(&B, &mut Trace<T>, &mut [T]) -> f64 + Sync,
    ) -> f64 {
        let run = blocks.len().div_ceil(self.shares.len()).max(1);
        self.shares.par_iter_mut().zip(blocks.par_chunks(run)).for_each(|(share, blocks)| {
            share.gradient.clear();
            share.gradient.resize(gradient.len(), T::default());
            share.loss = blocks.iter().map(|block| work(block, &mut share.trace, &mut share.gradient)).sum();
        });
        gradient.fill(T::default());
        let used = &self.shares[..blocks.len().div_ceil(run)];
        for share in used {
            gradient.iter_mut().zip(&share.gradient).for_each(|(sum, &part)| *sum += part);
        }
        used.iter().map(|share| share.loss).sum()
    }

    /// What `work` returns for each block, in order. It gets a trace and a spare block as scratch space.
    pub fn map<B: Send, R: Send>(blocks: Vec<B>, work: impl Fn(B, &mut Trace<T>, &mut Block<T>) -> R + Sync) -> Vec<R> {
        let scratch = <(Trace<T>, Block<T>)>::default;
        blocks.into_par_iter().with_min_len(4).map_init(scratch, |(trace, spare), b| work(b, trace, spare)).collect()
    }
}

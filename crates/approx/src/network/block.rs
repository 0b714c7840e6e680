//! The array that the kernels read and write.

use crate::Real;

/// Two of the widest vectors in single precision. A block's points are a multiple of it, or in double of half of it.
pub const LANES: usize = 32;
const CACHE_LINE: usize = 64;

/// Numbers indexed by channel, then neuron, then point, starting on a cache line.
#[derive(Clone, Debug, Default)]
pub struct Block<T> {
    storage: Vec<T>,
    start: usize,
    channels: usize,
    width: usize,
    points: usize,
}

impl<T: Real> Block<T> {
    /// Takes this shape, with `points` rounded up to whole vectors. The content is left over from before.
    pub fn reshape(&mut self, channels: usize, width: usize, points: usize) {
        (self.channels, self.width, self.points) =
            (channels, width, points.next_multiple_of(LANES * size_of::<f32>() / size_of::<T>()));
        let needed = channels * width * self.points + CACHE_LINE;
        if self.storage.len() < needed {
            self.storage.resize(needed, T::default());
        }
        self.start = self.storage.as_ptr().align_offset(CACHE_LINE).min(CACHE_LINE);
    }

    /// Takes this shape, filled with zeros.
    pub fn reset(&mut self, channels: usize, width: usize, points: usize) {
        self.reshape(channels, width, points);
        self.all_mut().fill(T::default());
    }

    /// Takes the shape of `other`, filled with zeros.
    pub fn reset_like(&mut self, other: &Self) {
        self.reset(other.channels, other.width, other.points);
    }

    /// The number of channels.
    pub fn channels(&self) -> usize {
        self.channels
    }

    /// The number of neurons.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The number of points, padding included.
    pub fn points(&self) -> usize {
        self.points
    }

    /// Every number.
    #[inline(always)]
    pub fn all(&self) -> &[T] {
        &self.storage[self.start..][..self.channels * self.width * self.points]
    }

    /// Every number.
    #[inline(always)]
    pub fn all_mut(&mut self) -> &mut [T] {
        &mut self.storage[self.start..][..self.channels * self.width * self.points]
    }

    /// One channel of all neurons.
    #[inline(always)]
    pub fn channel(&self, channel: usize) -> &[T] {
        &self.all()[channel * self.width * self.points..][..self.width * self.points]
    }

    /// One channel of all neurons.
    #[inline(always)]
    pub fn channel_mut(&mut self, channel: usize) -> &mut [T] {
        let size = self.width * self.points;
        &mut self.all_mut()[channel * size..][..size]
    }

    /// One channel of one neuron, at every point.
    #[inline(always)]
    pub fn row(&self, channel: usize, neuron: usize) -> &[T] {
        &self.channel(channel)[neuron * self.points..][..self.points]
    }

    /// One channel of one neuron, at every point.
    #[inline(always)]
    pub fn row_mut(&mut self, channel: usize, neuron: usize) -> &mut [T] {
        let points = self.points;
        &mut self.channel_mut(channel)[neuron * points..][..points]
    }

    /// Adds `factor` times the neurons of `source` from `from` on to as many neurons from `to` on, in every channel.
    pub fn add_neurons(&mut self, to: usize, factor: T, source: &Self, from: usize, count: usize) {
        let points = self.points;
        for channel in 0..self.channels {
            let added = &source.channel(channel)[from * points..][..count * points];
            self.channel_mut(channel)[to * points..].iter_mut().zip(added).for_each(|(sum, &v)| *sum += factor * v);
        }
    }
}

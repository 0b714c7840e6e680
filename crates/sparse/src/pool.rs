//! Buffers that outlive a matrix, so that the next one pays for no page faults.

use std::sync::{Mutex, PoisonError};

/// Four rows of a column, or four right-hand sides of a row.
pub(crate) type Quad = [f64; 4];

/// Spare values of one kind, with stale contents.
#[derive(Debug, Default)]
pub(crate) struct Pool<T>(Mutex<Vec<T>>);

impl<T: Default> Pool<T> {
    pub fn take(&self) -> T {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).pop().unwrap_or_default()
    }

    pub fn give(&self, spare: T) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(spare);
    }
}

/// Quads that start on a cache line.
#[derive(Debug, Default)]
pub(crate) struct Buffer(Vec<f64>);

impl Buffer {
    /// The first `count` quads, with any contents.
    pub fn resized(&mut self, count: usize) -> &mut [Quad] {
        if self.0.len() < 4 * count + 8 {
            self.0 = vec![0.0; 4 * count + 8];
        }
        let start = self.start();
        &mut self.0[start..].as_chunks_mut().0[..count]
    }

    pub fn quads(&self) -> &[Quad] {
        self.0[self.start()..].as_chunks().0
    }

    fn start(&self) -> usize {
        (self.0.as_ptr().addr().wrapping_neg() % 64 / 8).min(self.0.len())
    }
}

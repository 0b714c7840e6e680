//! Values that are made on first use, and then found by a key.

use std::sync::{Arc, Mutex, PoisonError};

/// A fit goes back and forth between a mesh and its enrichment, in each of a few systems.
const KEPT: usize = 4;

/// The few latest of something that is costly to make and asked for again and again.
#[derive(Debug)]
pub struct Cache<K, V>(Mutex<Vec<(K, Arc<V>)>>);

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Cache(Mutex::default())
    }
}

impl<K: PartialEq, V> Cache<K, V> {
    pub fn get(&self, key: K, make: impl FnOnce() -> V) -> Arc<V> {
        let entries = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = entries().iter().find(|entry| entry.0 == key).map(|entry| entry.1.clone());
        // The lock is not held meanwhile, since `make` may wait for threads that ask too.
        let value = known.unwrap_or_else(|| make().into());
        let mut entries = entries();
        entries.retain(|entry| entry.0 != key);
        entries.insert(0, (key, value.clone()));
        entries.truncate(KEPT);
        value
    }
}

/// The value under a key in a short list, made on first use. The list keeps the order in which its keys came.
#[inline]
pub fn entry<K: PartialEq, V>(list: &mut Vec<(K, V)>, key: K, make: impl FnOnce() -> V) -> &mut V {
    let index = list.iter().position(|own| own.0 == key).unwrap_or_else(|| {
        list.push((key, make()));
        list.len() - 1
    });
    &mut list[index].1
}

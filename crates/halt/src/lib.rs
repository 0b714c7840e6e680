//! Lets long loops ask whether their run was told to stop.
//!
//! A run that can be stopped has threads of its own, which all obey one flag, so no token is passed down. A loop
//! that finds [`requested`] true leaves by its ordinary path of failure. Whoever raised the flag discards the
//! outcome, so it does not matter which failure that is.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

thread_local! {
    static FLAG: OnceCell<Arc<AtomicBool>> = const { OnceCell::new() };
}

/// Makes this thread obey `flag` for the rest of its life.
pub fn obey(flag: Arc<AtomicBool>) {
    FLAG.with(|own| _ = own.set(flag));
}

/// Whether the work on this thread should end now. It costs about a nanosecond.
pub fn requested() -> bool {
    FLAG.with(|own| own.get().is_some_and(|flag| flag.load(Ordering::Relaxed)))
}

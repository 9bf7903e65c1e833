//! Strings that take less memory than their bytes. Knows nothing of keys' tables, or of which
//! values are cold.
//!
//! A [`Packed`] string is compressed, or lies in the disk [`Tier`], or both. [`Families`] trains the
//! dictionaries for compression.
//!
//! Invariant: a packed string never changes, and owns all that is needed to read it. So a clone of
//! one stays readable, whatever happens to its key.

mod compression;
mod packed;
mod tier;

pub use compression::{Attempt, Compressor, Families, Method, Training};
pub use packed::{INLINE_HEADER, Packed, PackedRef, Unreadable};
pub use tier::{Tier, TierFigures};

use std::sync::{Mutex, MutexGuard};

/// For a lock under which nothing waits or reads the clock, so that the simulation has no choice to
/// make at it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}

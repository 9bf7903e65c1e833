//! Which keys hold a list, sorted set or stream from which a removal may be slow. Planners have no
//! shard to look in, so the writes tell them.
//!
//! Invariant: this is only a hint. A key stays listed after it has shrunk or gone, in every database,
//! until another takes its place.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

const PLACES: usize = 4096;

pub struct LargeKeys {
    /// The upper half of a key's hash, at the place that its lower half names.
    places: Box<[AtomicU32]>,
    has_any: AtomicBool,
}

impl Default for LargeKeys {
    fn default() -> Self {
        Self { places: (0..PLACES).map(|_| 0.into()).collect(), has_any: false.into() }
    }
}

impl LargeKeys {
    fn place(&self, hash: u64) -> (&AtomicU32, u32) {
        (&self.places[hash as usize % PLACES], (hash >> 32) as u32 | 1)
    }

    /// Lists the key of this hash if it has `threshold` members that a range removal could take.
    #[inline]
    pub fn note(&self, hash: u64, members: Option<usize>, threshold: usize) {
        let (place, tag) = self.place(hash);
        // A listed key writes nothing, so threads share these lines without contending.
        if members.is_some_and(|members| members >= threshold) && place.load(Relaxed) != tag {
            place.store(tag, Relaxed);
            self.has_any.store(true, Relaxed);
        }
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        self.has_any.load(Relaxed) && {
            let (place, tag) = self.place(ostraca_storage::hash(key));
            place.load(Relaxed) == tag
        }
    }
}

//! Brings the members that some commands will visit into the cache, all of them together.
//!
//! The way to a member of a large collection is about six loads, each of which needs the one before.
//! Here each visit goes one *level* further in turn, so that the waits of all overlap.
//!
//! Invariant: nothing is changed, and a wrong member costs only time.

use super::index::short_hash;
use super::{Hash, List, Set, SortedSet};
use crate::{Entry, Kind};

/// A collection that can be approached a level at a time.
pub(super) trait Warm {
    /// Prefetches what lies `level` loads away, if those before it have arrived. Returns whether
    /// there is a further level.
    fn warm(&self, hash: u32, level: u8) -> bool;
}

pub(super) fn prefetch<T: ?Sized>(target: &T) {
    crate::table::prefetch(std::ptr::from_ref(target).addr());
}

impl<T: Warm> Warm for triomphe::Arc<T> {
    #[inline]
    fn warm(&self, hash: u32, level: u8) -> bool {
        if level > 0 {
            return T::warm(self, hash, level - 1);
        }
        let start = std::ptr::from_ref::<T>(self).addr();
        [start, start + size_of::<T>() - 1].into_iter().for_each(crate::table::prefetch);
        true
    }
}

/// Takes entries, each with the member that will probably be looked for in it.
pub fn warm<const N: usize>(visits: [Option<(Entry<'_>, &[u8])>; N]) {
    let step = |entry: Entry<'_>, hash, level| match entry.kind() {
        Kind::Hash => entry.object().is_some_and(|it: &Hash| it.warm(hash, level)),
        Kind::Set => entry.object().is_some_and(|it: &Set| it.warm(hash, level)),
        Kind::SortedSet => entry.object().is_some_and(|it: &SortedSet| it.warm(hash, level)),
        Kind::List => entry.object().is_some_and(|it: &List| it.warm(hash, level)),
        Kind::String | Kind::Stream | Kind::Bloom => false,
    };
    // The first level needs no hash, and a small collection has no other.
    let mut unfinished = visits.map(|visit| {
        visit
            .filter(|(entry, _)| step(*entry, 0, 0))
            .map(|(entry, member)| (entry, short_hash(member)))
    });
    let mut level = 1;
    while unfinished.iter().any(Option::is_some) {
        for visit in &mut unfinished {
            visit.take_if(|(entry, hash)| !step(*entry, *hash, level));
        }
        level += 1;
    }
}

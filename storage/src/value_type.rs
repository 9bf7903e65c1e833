//! What a key table asks of every type of value.

/// A type of value. Each has a row in [`value_types!`](crate::value_types), which generates the
/// dispatch to these methods.
///
/// The value sits inside its entry, so it takes at most 16 bytes and keeps the rest on the heap.
/// COPY and snapshots use `Clone`: it must be cheap for a large value, and a clone must never see
/// a later write. `Default` is the value of a key that a command has just created.
pub trait ValueType: Default + Clone + Send + Sync {
    /// The reply to TYPE.
    const NAME: &str;

    /// The reply to OBJECT ENCODING.
    fn encoding(&self) -> &'static str;

    /// The memory held outside the entry. Eviction calls this often, so a large value estimates it
    /// from a few samples.
    fn heap_bytes(&self) -> usize;

    /// Moves a few unshared parts to fresh allocations. The first call passes 0, and each returns
    /// the cursor for the next, which is 0 after the last. `None` if nothing can move.
    fn defragment(&mut self, _cursor: u64) -> Option<u64> {
        None
    }

    /// Whether nothing is left, so that the key must be removed. An empty stream or string keeps
    /// its key.
    #[inline]
    fn is_empty_value(&self) -> bool {
        false
    }

    /// The number of members, if they are in an order, so that one command may remove a range of them.
    #[inline]
    fn ordered_len(&self) -> Option<usize> {
        None
    }

    /// When the next part of the value expires, in Unix milliseconds.
    #[inline]
    fn next_field_deadline(&self) -> Option<u64> {
        None
    }

    /// Prefetches what lies `level` loads along the way to the member with this hash, assuming that
    /// the earlier levels have arrived. Returns whether there is a further level.
    #[inline]
    fn prefetch_member(&self, _hash: u32, _level: u8) -> bool {
        false
    }
}

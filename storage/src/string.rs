//! Strings that are too long to sit inside their entry.

use crate::memory;
use crate::value_type::ValueType;
use std::sync::Arc;

/// Shared, so that COPY or a snapshot costs nothing until the next write.
pub type LongString = Arc<Vec<u8>>;

/// The allocation that holds the reference counts and the `Vec`.
const HEADER_BYTES: usize = 48;
/// A longer string has pages of its own, so moving it would fill no holes.
const LONGEST_MOVED: usize = 512 * 1024;

impl ValueType for LongString {
    const NAME: &str = "string";

    fn encoding(&self) -> &'static str {
        "raw"
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        memory::rounded(self.capacity()) + HEADER_BYTES
    }

    fn defragment(&mut self, _: u64) -> Option<u64> {
        if self.heap_bytes() > LONGEST_MOVED || Arc::strong_count(self) > 1 {
            return None;
        }
        *self = Arc::new(self.to_vec());
        Some(0)
    }
}

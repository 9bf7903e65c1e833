//! Strings that are too long to sit inside their entry, plain or packed.

use crate::memory;
use crate::value::Value;
use crate::value_type::ValueType;
use ostraca_buffers::Blob;
use ostraca_packing::Packed;
use std::sync::Arc;

/// Shared, so that COPY, a reply or a snapshot costs nothing until the next write.
pub type LongString = Arc<Blob>;

/// The allocation that holds the reference counts and the [`Blob`].
const HEADER_BYTES: usize = 48;
/// A longer string has pages of its own, so moving it would fill no holes.
const LONGEST_MOVED: usize = 512 * 1024;

/// What a long string with room for `capacity` bytes holds outside its entry.
#[inline]
pub(crate) fn heap_bytes_of(capacity: usize) -> usize {
    memory::rounded(capacity) + HEADER_BYTES
}

impl ValueType for LongString {
    const NAME: &str = "string";

    fn encoding(&self) -> &'static str {
        "raw"
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        heap_bytes_of(self.allocated())
    }

    fn defragment(&mut self, _: u64) -> Option<u64> {
        if self.heap_bytes() > LONGEST_MOVED || Arc::strong_count(self) > 1 {
            return None;
        }
        *self = Arc::new(self.to_vec().into());
        Some(0)
    }
}

impl ValueType for Packed {
    const NAME: &str = "string";

    fn encoding(&self) -> &'static str {
        "raw"
    }

    fn heap_bytes(&self) -> usize {
        self.heap_bytes()
    }
}

impl From<Vec<u8>> for Value {
    fn from(string: Vec<u8>) -> Self {
        Self::String(Arc::new(string.into()))
    }
}

/// The buffer of a request as the string `value`, if that lies in it and the buffer takes hardly more
/// memory than a copy would.
pub fn string_in_place(request: &Arc<Blob>, value: &[u8]) -> Option<LongString> {
    let copy = memory::rounded(value.len());
    let is_tight = memory::rounded(request.allocated()) <= copy + copy / 128;
    (is_tight && request.narrow_to(value)).then(|| Arc::clone(request))
}

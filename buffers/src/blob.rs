//! A long string that is shared instead of copied, and references into one.
//!
//! A blob may be the very buffer that a request was read into. Its value then lies between two
//! margins, which hold the rest of that request.

use crate::buffer::IN_TRANSIT;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// Set in `slices` while the blob is counted as in transit.
const ABANDONED: u32 = 1 << 31;

/// Dereferences to its value.
#[derive(Debug, Default)]
pub struct Blob {
    pub(crate) bytes: Vec<u8>,
    /// The bytes before the value in the upper half, and those after it in the lower.
    margins: AtomicU32,
    /// How many [`Slice`]s there are of it.
    slices: AtomicU32,
}

impl Blob {
    #[inline]
    pub fn as_slice(&self) -> &[u8] {
        &self.bytes[self.value()]
    }

    #[inline]
    fn value(&self) -> Range<usize> {
        let margins = self.margins.load(Relaxed) as usize;
        margins >> 16..self.bytes.len() - (margins & 0xffff)
    }

    /// The buffer, with its margins.
    #[inline(always)]
    pub fn whole(&self) -> &[u8] {
        &self.bytes
    }

    /// The buffer, to be filled anew. The margins are forgotten.
    #[inline]
    pub fn whole_mut(&mut self) -> &mut Vec<u8> {
        *self.margins.get_mut() = 0;
        &mut self.bytes
    }

    /// The size of the buffer's allocation.
    #[inline]
    pub fn allocated(&self) -> usize {
        self.bytes.capacity()
    }

    /// Where `part` lies in the buffer, if it is borrowed from there.
    fn locate(&self, part: &[u8]) -> Option<Range<usize>> {
        let start = part.as_ptr().addr().checked_sub(self.bytes.as_ptr().addr())?;
        (start + part.len() <= self.bytes.len()).then(|| start..start + part.len())
    }

    /// Makes `part` of a request's buffer the value. Returns false if it is not borrowed from the
    /// buffer, leaves a margin of 64 KiB or more, or another part is the value already.
    pub fn narrow_to(&self, part: &[u8]) -> bool {
        let Some(Range { start, end }) = self.locate(part) else { return false };
        let (Ok(before @ 1..), Ok(after)) =
            (u16::try_from(start), u16::try_from(self.bytes.len() - end))
        else {
            return false;
        };
        let margins = u32::from(before) << 16 | u32::from(after);
        let found = self.margins.compare_exchange(0, margins, Relaxed, Relaxed);
        found.is_ok() || found == Err(margins)
    }

    /// How long the value can grow without moving.
    pub fn capacity(&self) -> usize {
        self.bytes.capacity() - self.value().start
    }

    pub fn reserve_exact(&mut self, additional: usize) {
        self.drop_trailing_margin();
        self.bytes.reserve_exact(additional);
    }

    pub fn resize(&mut self, length: usize, filler: u8) {
        self.drop_trailing_margin();
        self.bytes.resize(self.value().start + length, filler);
    }

    fn drop_trailing_margin(&mut self) {
        self.bytes.truncate(self.value().end);
        *self.margins.get_mut() &= !0xffff;
    }

    /// Says that the blob is no longer data. If slices keep it alive, it counts as in transit until
    /// the last is dropped, and true is returned.
    pub fn abandon(&self) -> bool {
        if self.slices.load(Relaxed) == 0 {
            return false;
        }
        // The bytes are added first, so that the total never goes below zero.
        IN_TRANSIT.fetch_add(self.allocated(), Relaxed);
        let mark = |slices| (1..ABANDONED).contains(&slices).then_some(slices | ABANDONED);
        let result = self.slices.fetch_update(Relaxed, Relaxed, mark);
        if result.is_err() {
            IN_TRANSIT.fetch_sub(self.allocated(), Relaxed);
        }
        result != Err(0)
    }
}

impl From<Vec<u8>> for Blob {
    #[inline]
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }
}

impl Clone for Blob {
    /// Only a write to a shared blob clones it, and the clone then takes its place as data.
    fn clone(&self) -> Self {
        self.abandon();
        self.to_vec().into()
    }
}

impl Deref for Blob {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.as_slice()
    }
}

impl DerefMut for Blob {
    fn deref_mut(&mut self) -> &mut [u8] {
        let value = self.value();
        &mut self.bytes[value]
    }
}

/// Bytes of a blob, which stay as they are for as long as this lives.
#[derive(Debug)]
pub struct Slice {
    pub(crate) blob: Arc<Blob>,
    /// Reading trusts that these bytes are initialised: see `block.rs`.
    pub(crate) range: Range<usize>,
}

impl Slice {
    /// A reference to `part`, if that is borrowed from `blob`.
    pub fn of(blob: &Arc<Blob>, part: &[u8]) -> Option<Self> {
        Some(Self::new(blob, blob.locate(part)?))
    }

    pub(crate) fn new(blob: &Arc<Blob>, range: Range<usize>) -> Self {
        blob.slices.fetch_add(1, Relaxed);
        Self { blob: Arc::clone(blob), range }
    }

    /// Drops the first `count` bytes.
    pub fn advance(&mut self, count: usize) {
        assert!(count <= self.range.len());
        self.range.start += count;
    }

    /// A reference to some of its bytes.
    pub fn part(&self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.range.len());
        Self::new(&self.blob, self.range.start + range.start..self.range.start + range.end)
    }

    /// Grows to the end of `next`, if exactly `between` lies between the two in one blob.
    pub fn join(&mut self, between: &[u8], next: &Self) -> bool {
        if !Arc::ptr_eq(&self.blob, &next.blob)
            || self.range.end + between.len() != next.range.start
        {
            return false;
        }
        let (length, end) = (self.range.len(), self.range.end);
        self.range.end = next.range.end;
        let is_same = self[length..].starts_with(between);
        if !is_same {
            self.range.end = end;
        }
        is_same
    }

    /// The size of the allocation that it keeps alive.
    #[inline]
    pub fn allocated(&self) -> usize {
        self.blob.allocated()
    }

    /// For a slice of a request that has run. The request counts as in transit from now on, unless
    /// it has become a value.
    pub fn abandon_unless_stored(&self) {
        if self.blob.margins.load(Relaxed) == 0 {
            self.blob.abandon();
        }
    }
}

impl From<Vec<u8>> for Slice {
    /// For bytes that were never data, such as a message.
    fn from(bytes: Vec<u8>) -> Self {
        let range = 0..bytes.len();
        let slice = Self::new(&Arc::new(bytes.into()), range);
        slice.blob.abandon();
        slice
    }
}

impl Clone for Slice {
    fn clone(&self) -> Self {
        Self::new(&self.blob, self.range.clone())
    }
}

impl Drop for Slice {
    fn drop(&mut self) {
        let release = |slices| Some(if slices == ABANDONED | 1 { 0 } else { slices - 1 });
        if self.blob.slices.fetch_update(Relaxed, Relaxed, release) == Ok(ABANDONED | 1) {
            let bytes = self.blob.allocated();
            // The blob is freed before it stops being in transit, or it would count as data.
            if let Some(blob) = Arc::get_mut(&mut self.blob) {
                *blob = Blob::default();
            }
            IN_TRANSIT.fetch_sub(bytes, Relaxed);
        }
    }
}

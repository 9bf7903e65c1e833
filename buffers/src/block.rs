//! A buffer of fixed size that is appended to while its earlier bytes are shared.
//!
//! Invariant: a slice of a block covers only bytes that are written already, and no byte is written
//! twice. The bytes lie in the spare capacity of the blob's vector, which stays empty, so only
//! slices can reach them.

#![allow(unsafe_code)]

use crate::Slice;
use std::ptr::NonNull;

pub struct Block {
    /// Empty, and at the end of what is written. It keeps the blob alive, and in transit.
    end: Slice,
    start: NonNull<u8>,
}

// SAFETY: `start` points into the blob that `end` owns, and is used only through `&mut self`.
unsafe impl Send for Block {}

impl Block {
    pub fn new(capacity: usize) -> Self {
        let mut bytes = Vec::with_capacity(capacity);
        let start = NonNull::new(bytes.as_mut_ptr()).expect("a vector's pointer is not null");
        Self { end: Slice::from(bytes), start }
    }

    #[inline]
    pub fn room(&self) -> usize {
        self.end.allocated() - self.end.range.end
    }

    /// Copies as much of `bytes` as there is room for, and returns the copy.
    #[inline]
    pub fn append(&mut self, bytes: &[u8]) -> Slice {
        let (at, count) = (self.end.range.end, bytes.len().min(self.room()));
        // SAFETY: `at + count` is within the capacity, by `room`. The allocation has not moved,
        // since the blob is never borrowed mutably while `end` refers to it. No slice covers a
        // byte from `at` on, so nobody reads what is written, and `bytes` does not overlap it.
        unsafe { bytes.as_ptr().copy_to_nonoverlapping(self.start.as_ptr().add(at), count) };
        self.end.range = at + count..at + count;
        Slice::new(&self.end.blob, at..at + count)
    }
}

impl std::ops::Deref for Slice {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let start = self.blob.bytes.as_ptr();
        // SAFETY: a slice is made of initialised bytes of its blob, by `Blob::locate`, `From` or
        // `Block::append`, and then only shrinks or joins its neighbours. The `Arc` rules out a
        // mutable borrow of the blob, and a block writes only beyond all of its slices.
        unsafe { std::slice::from_raw_parts(start.add(self.range.start), self.range.len()) }
    }
}

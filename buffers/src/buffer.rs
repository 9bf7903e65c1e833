//! A growable buffer whose memory is counted as in transit.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// A recycled buffer is freed if it has grown past this.
const KEPT_BYTES: usize = 1 << 20;
const LEAST_CAPACITY: usize = 64;

/// Only growing and freeing write it, so steady traffic does not.
pub(crate) static IN_TRANSIT: AtomicUsize = AtomicUsize::new(0);

/// The bytes of all buffers, and of the values that only slices keep alive.
#[inline]
pub fn in_transit() -> usize {
    IN_TRANSIT.load(Relaxed)
}

#[derive(Debug, Default)]
pub struct Buffer(Vec<u8>);

impl Buffer {
    #[inline(always)]
    pub fn extend(&mut self, bytes: &[u8]) {
        if self.0.capacity() - self.0.len() < bytes.len() {
            return self.grow_and_extend(bytes);
        }
        self.0.extend_from_slice(bytes);
    }

    #[cold]
    #[inline(never)]
    fn grow_and_extend(&mut self, bytes: &[u8]) {
        self.grow(bytes.len());
        self.0.extend_from_slice(bytes);
    }

    #[inline]
    pub fn reserve(&mut self, additional: usize) {
        if self.0.capacity() - self.0.len() < additional {
            self.grow(additional);
        }
    }

    /// The new block is counted before it is allocated, or another thread might evict meanwhile.
    #[cold]
    fn grow(&mut self, additional: usize) {
        let (length, old) = (self.0.len(), self.0.capacity());
        let new = (length + additional).max(2 * old).max(LEAST_CAPACITY);
        IN_TRANSIT.fetch_add(new, Relaxed);
        self.0.reserve_exact(new - length);
        IN_TRANSIT.fetch_sub((old + new).wrapping_sub(self.0.capacity()), Relaxed);
    }

    #[inline]
    pub fn truncate(&mut self, length: usize) {
        self.0.truncate(length);
    }

    /// Empties the buffer, and frees it if one large use made it grow.
    #[inline]
    pub fn recycle(&mut self) {
        if self.0.capacity() > KEPT_BYTES { *self = Self::default() } else { self.0.clear() }
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.0.capacity()
    }

    /// Lends the bytes as a `Vec`. What `edit` allocates is counted only once it returns.
    #[inline]
    pub fn edit<T>(&mut self, edit: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let before = self.0.capacity();
        let result = edit(&mut self.0);
        if self.0.capacity() != before {
            IN_TRANSIT.fetch_add(self.0.capacity().wrapping_sub(before), Relaxed);
        }
        result
    }
}

impl From<Vec<u8>> for Buffer {
    fn from(bytes: Vec<u8>) -> Self {
        IN_TRANSIT.fetch_add(bytes.capacity(), Relaxed);
        Self(bytes)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        let capacity = self.0.capacity();
        if capacity > 0 {
            self.0 = Vec::new();
            IN_TRANSIT.fetch_sub(capacity, Relaxed);
        }
    }
}

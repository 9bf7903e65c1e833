//! The memory of what waits for replicas. `maxmemory` leaves it out, since evicting for it would
//! only make more of it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static TOTAL: AtomicUsize = AtomicUsize::new(0);

/// One buffer's share of the total, for as long as it lives.
#[derive(Default)]
pub struct Charge(usize);

impl Charge {
    #[inline]
    pub fn total() -> usize {
        TOTAL.load(Relaxed)
    }

    /// Adds to the buffer. It is charged before it grows, or another thread might evict meanwhile.
    pub fn extend(&mut self, buffer: &mut Vec<u8>, bytes: &[u8]) {
        if buffer.capacity() - buffer.len() < bytes.len() {
            self.set(3 * buffer.capacity() + bytes.len());
        }
        buffer.extend_from_slice(bytes);
        self.set(buffer.capacity());
    }

    pub fn set(&mut self, bytes: usize) {
        if bytes != self.0 {
            TOTAL.fetch_add(bytes.wrapping_sub(std::mem::replace(&mut self.0, bytes)), Relaxed);
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

//! The buffer that holds a round's requests.
//!
//! Invariant: it is written only while the round is planned, when nothing else refers to it.

use ostraca_buffers::Blob;
use std::ops::Deref;
use std::sync::Arc;

/// A recycled round gives up a buffer that has grown past this.
const KEPT_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Input {
    buffer: Arc<Blob>,
    /// The buffer came from a connection, with one large request in it.
    is_adopted: bool,
}

impl Input {
    pub fn adopting(request: Arc<Blob>) -> Self {
        Self { buffer: request, is_adopted: true }
    }

    /// The buffer, if the table and the AOF may keep references to it.
    #[inline]
    pub fn large_request(&self) -> Option<&Arc<Blob>> {
        self.is_adopted.then_some(&self.buffer)
    }

    /// The bytes from `start` to `end`, which are added if they are not there yet.
    #[inline]
    pub fn room(&mut self, start: usize, end: usize) -> &mut [u8] {
        let bytes = Arc::get_mut(&mut self.buffer).expect("the round has not run").whole_mut();
        if bytes.len() < end {
            bytes.resize(end, 0);
        }
        &mut bytes[start..end]
    }

    #[inline]
    pub fn recycle(&mut self) {
        if self.is_adopted || self.buffer.allocated() > KEPT_BYTES {
            *self = Self::default();
        }
    }
}

impl Deref for Input {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        self.buffer.whole()
    }
}

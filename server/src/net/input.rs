//! The bytes that a connection has sent and that no round has taken yet.
//!
//! Usually there are none: a read goes straight into the open round. What is kept here is the start
//! of a request, or the requests behind one that ended its batch.

use ostraca_engine::{ConnectionState, Planner};
use ostraca_protocol::{Progress, memcached};

/// The most that is read at once, and the most that a round takes beyond one whole request.
pub const WINDOW: usize = 64 * 1024;

#[derive(Default)]
pub struct Input {
    bytes: Vec<u8>,
    start: usize,
    progress: Progress,
}

impl Input {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    #[inline]
    pub fn append(&mut self, bytes: &[u8]) {
        if self.start > self.bytes.len() / 2 {
            self.bytes.drain(..std::mem::take(&mut self.start));
        }
        self.bytes.extend_from_slice(bytes);
    }

    pub fn consume(&mut self, length: usize) {
        self.start += length;
        if self.start == self.bytes.len() {
            *self = Self::default();
        }
    }

    /// How many bytes to give the planner, if they begin with a whole or a malformed request.
    pub fn plannable(
        &mut self,
        planning: &ConnectionState,
        planner: &mut Planner<'_>,
    ) -> Option<usize> {
        let bytes = &self.bytes[self.start..];
        let first = if !planning.client.peer.is_memcached {
            self.progress
                .request_length(bytes, planner.limits(planning))
                .unwrap_or(Some(bytes.len()))?
        } else if planning.skip > 0 {
            0
        } else {
            memcached::request_length(bytes, planner.state().config.memcached_max_item_size)?
        };
        Some(first.max(bytes.len().min(WINDOW)))
    }
}

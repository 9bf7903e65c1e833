//! The bytes that a connection has sent and that no round has taken yet.
//!
//! Usually there are none: a read goes straight into the open round. What is kept here is the start
//! of a request, or the requests behind one that ended its batch.
//!
//! A large request is read straight into a buffer of its own size, which a round then adopts and
//! the table can keep.

use ostraca_engine::{ConnectionState, Planner};
use ostraca_protocol::{Progress, memcached};

/// The most that is read at once, and the most that a round takes beyond one whole request.
pub const WINDOW: usize = 64 * 1024;

/// A request of this size gets a buffer and a round of its own.
const LARGE_REQUEST: usize = 64 * 1024;
/// After a large request, only this much of the next is read before its length is known.
const HEADER_WINDOW: usize = 1024;
/// The room for the arguments that follow a large one, such as the options of SET.
const TRAILER: usize = 256;
/// Such a buffer grows by this factor, up to the announced length. So a length that is only
/// announced reserves little, and the last step copies little.
const GROWTH: usize = 8;

/// What the buffered input begins with.
#[derive(Clone, Copy)]
pub enum Buffered {
    /// Less than a request.
    Partial,
    /// A whole or a malformed request. The planner should be given this many bytes.
    Plannable(usize),
    /// A large request of this length, and little else.
    Large(usize),
}

#[derive(Default)]
pub struct Input {
    bytes: Vec<u8>,
    start: usize,
    progress: Progress,
    memcached_progress: memcached::Progress,
    /// The length that the first request is known to reach, with room for its last arguments.
    expected: usize,
    /// The length of the last request, if that was a large one.
    last_large: usize,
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

    /// How much to read when nothing is buffered. What is read of a large request is copied twice.
    #[inline]
    pub fn window(&self) -> usize {
        if self.last_large > 0 { HEADER_WINDOW } else { WINDOW }
    }

    /// Notes that a read of [`Self::window`] held a whole request.
    #[inline]
    pub fn note_small(&mut self) {
        self.last_large = 0;
    }

    #[inline]
    pub fn append(&mut self, bytes: &[u8]) {
        if self.start > self.bytes.len() / 2 {
            self.bytes.drain(..std::mem::take(&mut self.start));
        }
        self.bytes.extend_from_slice(bytes);
    }

    /// Puts requests back before all else.
    #[cold]
    pub fn prepend(&mut self, requests: &[u8]) {
        *self = Self { bytes: [requests, self.bytes()].concat(), ..Self::default() };
    }

    pub fn consume(&mut self, length: usize) {
        self.start += length;
        if length > 0 {
            self.expected = 0;
            self.memcached_progress = memcached::Progress::default();
        }
        if self.start == self.bytes.len() {
            *self = Self::default();
        }
    }

    pub fn examine(&mut self, planning: &ConnectionState, planner: &mut Planner<'_>) -> Buffered {
        let bytes = &self.bytes[self.start..];
        let length = if !planning.client.peer.is_memcached {
            match self.progress.request_length(bytes, planner.limits(planning)) {
                Ok(Some(length)) => Ok(length),
                Ok(None) => Err(self
                    .progress
                    .awaited(bytes)
                    .map(|(end, is_last)| if is_last { end } else { end + TRAILER })),
                Err(_) => return Buffered::Plannable(bytes.len()),
            }
        } else if planning.skip > 0 {
            Ok(0)
        } else {
            self.memcached_progress.request_length(bytes, planner.limits(planning))
        };
        match length {
            Ok(length)
                if length >= LARGE_REQUEST && self.start == 0 && bytes.len() - length <= WINDOW =>
            {
                Buffered::Large(length)
            }
            Ok(length) => Buffered::Plannable(length.max(bytes.len().min(WINDOW))),
            Err(expected) => {
                let is_large = |end: &usize| *end >= bytes.len() + LARGE_REQUEST / 2;
                self.expected = expected.filter(is_large).unwrap_or(0).max(self.expected);
                Buffered::Partial
            }
        }
    }

    /// Whether the rest of a large request is awaited, for [`Self::read_in_place`].
    #[inline]
    pub fn awaits_large(&self) -> bool {
        self.expected > self.bytes().len()
    }

    /// Has `read` append to the buffer, within its capacity.
    pub fn read_in_place<T>(&mut self, read: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let length = self.bytes().len();
        if self.start > 0 || self.bytes.capacity() < self.expected.min(length + LARGE_REQUEST / 4) {
            let (mut capacity, received) = (self.expected, length.max(self.last_large));
            while capacity / GROWTH >= received + LARGE_REQUEST / 4 {
                capacity /= GROWTH;
            }
            if self.progress.checked() > LARGE_REQUEST {
                // One large argument after another must not copy all before it each time.
                capacity = capacity.max(length + length / 2);
            }
            let mut grown = Vec::with_capacity(capacity);
            grown.extend_from_slice(self.bytes());
            self.bytes = grown;
            self.start = 0;
        }
        read(&mut self.bytes)
    }

    /// Takes the buffer of a [`Buffered::Large`] request, and what follows that request.
    pub fn take_large(&mut self, length: usize) -> (Vec<u8>, Vec<u8>) {
        let mut request = std::mem::take(self).bytes;
        let rest = request.split_off(length);
        self.last_large = length;
        (request, rest)
    }
}

//! Turns a round's writes into the stream's bytes.
//!
//! Invariant: the writes of one request, however many shards or commands it has, lie between one
//! MULTI and its EXEC.

use ostraca_protocol::encode_command;

const MULTI: &[u8] = b"*1\r\n$5\r\nMULTI\r\n";
const EXEC: &[u8] = b"*1\r\n$4\r\nEXEC\r\n";
/// A buffer that one huge write grew beyond this is freed.
const MAX_IDLE_BUFFER: usize = 1 << 20;

#[derive(Default)]
pub struct Framer {
    bytes: Vec<u8>,
    /// The selected database. `None` forces a SELECT, which a new replica needs.
    pub selected: Option<u32>,
    /// The latest request: its number, where its writes begin, and how many there are.
    request: u32,
    start: usize,
    writes: usize,
}

impl Framer {
    #[inline]
    pub fn push(&mut self, request: u32, db: u32, command: &[u8]) {
        if request != self.request {
            self.end_request();
            self.request = request;
        }
        if self.writes == 0 {
            self.start = self.bytes.len();
        } else if self.writes == 1 {
            self.bytes.extend_from_slice(MULTI);
            self.bytes[self.start..].rotate_right(MULTI.len());
        }
        if self.selected.replace(db) != Some(db) {
            encode_command(&mut self.bytes, ["SELECT", itoa::Buffer::new().format(db)].iter());
        }
        self.writes += 1;
        self.bytes.extend_from_slice(command);
    }

    /// The bytes so far, if there are any. [`Self::recycle`] takes the buffer back.
    #[inline]
    pub fn take(&mut self) -> Option<Vec<u8>> {
        if self.bytes.is_empty() {
            return None;
        }
        self.end_request();
        Some(std::mem::take(&mut self.bytes))
    }

    #[inline]
    pub fn recycle(&mut self, mut buffer: Vec<u8>) {
        if buffer.capacity() <= MAX_IDLE_BUFFER {
            buffer.clear();
            self.bytes = buffer;
        }
    }

    #[inline]
    fn end_request(&mut self) {
        if std::mem::take(&mut self.writes) > 1 {
            self.bytes.extend_from_slice(EXEC);
        }
    }
}

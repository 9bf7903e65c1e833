//! Turns a round's writes into the stream's bytes.
//!
//! Invariant: the writes of one request, however many shards or commands it has, lie between one
//! MULTI and its EXEC.

use ostraca_buffers::{Chain, Part};
use ostraca_protocol::encode_command;

const MULTI: &[u8] = b"*1\r\n$5\r\nMULTI\r\n";
const EXEC: &[u8] = b"*1\r\n$4\r\nEXEC\r\n";

#[derive(Default)]
pub struct Framer {
    bytes: Chain,
    /// The selected database. `None` forces a SELECT, which a new replica needs.
    pub selected: Option<u32>,
    /// The latest request: its number, where its writes begin, and how many there are.
    request: u32,
    start: usize,
    writes: usize,
}

impl Framer {
    #[inline]
    pub fn push(&mut self, request: u32, db: u32, command: Part<'_>) {
        if request != self.request {
            self.end_request();
            self.request = request;
        }
        if self.writes == 0 {
            self.start = self.bytes.mark();
        } else if self.writes == 1 {
            self.bytes.extend(MULTI);
            self.bytes.move_tail(MULTI.len(), self.start);
        }
        if self.selected.replace(db) != Some(db) {
            encode_command(&mut self.bytes, ["SELECT", itoa::Buffer::new().format(db)].iter());
        }
        self.writes += 1;
        self.bytes.append(command);
    }

    /// The bytes so far, if there are any. [`Self::recycle`] must follow.
    #[inline]
    pub fn finish(&mut self) -> Option<Part<'_>> {
        self.end_request();
        (!self.bytes.is_empty()).then(|| self.bytes.whole())
    }

    #[inline]
    pub fn recycle(&mut self) {
        self.bytes.recycle();
    }

    #[inline]
    fn end_request(&mut self) {
        if std::mem::take(&mut self.writes) > 1 {
            self.bytes.extend(EXEC);
        }
    }
}

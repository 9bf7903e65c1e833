//! Finds one request of memcached's text, meta or binary protocol in a buffer.
//!
//! Invariant: a request takes the same bytes as it would in memcached, even a malformed one, so
//! that a client stays in step after an error. A declared length reserves nothing.

pub mod binary;
pub mod plain;

use crate::request::MAX_UNAUTHENTICATED_BULK;
use crate::{Args, Limits, Reply, Span};
use binary::{Opcode, Packet, Status};

/// The longest line of a `get`, and the most words in any line.
const MAX_LINE: usize = 16 << 20;
const MAX_WORDS: usize = 250_002;
/// The longest line of any other command.
const MAX_SHORT_LINE: usize = 2048;
pub const MAX_KEY: usize = 250;

pub const BAD_FORMAT: &str = "CLIENT_ERROR bad command line format\r\n";

const TOO_LONG: &[u8] = b"CLIENT_ERROR line is too long\r\n";

#[derive(Debug, PartialEq, Eq)]
pub enum Frame {
    /// The words were added to the spans, and after them a storage command's data.
    Request {
        end: usize,
    },
    /// Only the words were added. The data, which takes `skip` bytes after `end`, is too large.
    Oversized {
        end: usize,
        skip: usize,
    },
    Refused {
        end: usize,
        reply: &'static str,
    },
    /// The caller must send this, and close the connection.
    Fatal(&'static [u8]),
    /// `end` is where the request will end, if its first line has said so.
    Incomplete {
        end: Option<usize>,
    },
}

/// A decimal number, as memcached reads it.
#[inline]
pub fn number<T: std::str::FromStr + TryFrom<u32>>(word: &[u8]) -> Option<T> {
    // Most numbers are a few digits, which need no check for UTF-8 or overflow.
    if (1..=9).contains(&word.len()) && word.iter().all(u8::is_ascii_digit) {
        let number = word.iter().fold(0, |number, digit| number * 10 + u32::from(digit - b'0'));
        return T::try_from(number).ok();
    }
    std::str::from_utf8(word).ok()?.parse().ok()
}

/// Parses the request at `input[start..]`. The caller takes back the spans that it does not want.
/// `limits.max_bulk` is the largest item. Before a login, as little is buffered as for RESP.
#[inline]
pub fn parse(input: &[u8], start: usize, limits: Limits, spans: &mut Vec<Span>) -> Frame {
    let Limits { max_bulk, authenticated } = limits;
    let max_item = if authenticated { max_bulk } else { max_bulk.min(MAX_UNAUTHENTICATED_BULK) };
    let rest = &input[start..];
    if rest.first() == Some(&binary::MAGIC) {
        return binary::parse(input, start, max_item, spans);
    }
    let Some(length) = memchr::memchr(b'\n', rest) else {
        let reads = authenticated && (rest.starts_with(b"get") || rest.starts_with(b"gat"));
        let is_endless = rest.len() > if reads { MAX_LINE } else { MAX_SHORT_LINE };
        return if is_endless { Frame::Fatal(TOO_LONG) } else { Frame::Incomplete { end: None } };
    };
    if length > MAX_LINE {
        return Frame::Fatal(TOO_LONG);
    }
    let line = rest[..length].strip_suffix(b"\r").unwrap_or(&rest[..length]);
    let (first, end, mut at) = (spans.len(), start + length + 1, start);
    for word in line.split(|byte| *byte == b' ') {
        if !word.is_empty() {
            if spans.len() - first == MAX_WORDS {
                spans.truncate(first);
                return Frame::Refused { end, reply: "CLIENT_ERROR too many keys\r\n" };
            }
            spans.push(Span::new(at..at + word.len()));
        }
        at += word.len() + 1;
    }

    let words = Args::new(input, &spans[first..]);
    let length = match (words.get(0).unwrap_or_default(), words.len()) {
        (b"get", _) => return Frame::Request { end },
        (b"set" | b"add" | b"replace" | b"append" | b"prepend", 5 | 6) => storage_length(words),
        (b"cas", 6 | 7) => storage_length(words).filter(|_| number::<u64>(&words[5]).is_some()),
        (b"set" | b"add" | b"replace" | b"append" | b"prepend" | b"cas", _) => {
            return Frame::Refused { end, reply: "ERROR\r\n" };
        }
        // After a space, this must not pass for a binary header.
        ([binary::MAGIC, ..], _) => return Frame::Refused { end, reply: "ERROR\r\n" },
        (b"ms", _) => words.get(2).and_then(number::<i32>),
        // HTTP is refused, because a web page can make a browser send a request to any port.
        (_, count @ 1..) if words[count - 1].starts_with(b"HTTP/") => return Frame::Fatal(b""),
        _ => return Frame::Request { end },
    };
    let length = length
        .filter(|_| words[1].len() <= MAX_KEY)
        .and_then(|length| usize::try_from(length).ok());
    let Some(length) = length else { return Frame::Refused { end, reply: BAD_FORMAT } };
    if length > max_item {
        return Frame::Oversized { end, skip: length + 2 };
    }
    match input.get(end + length..end + length + 2) {
        None => Frame::Incomplete { end: Some(end + length + 2) },
        Some(b"\r\n") => {
            spans.push(Span::new(end..end + length));
            Frame::Request { end: end + length + 2 }
        }
        Some(_) => {
            Frame::Refused { end: end + length + 2, reply: "CLIENT_ERROR bad data chunk\r\n" }
        }
    }
}

fn storage_length(words: Args<'_>) -> Option<i32> {
    number::<u32>(&words[2]).and(number::<i64>(&words[3])).and(number(&words[4]))
}

/// The length of the request that `input` starts with, once there is something to act on. Until
/// then, the length that it will have, if that is known.
pub fn request_length(input: &[u8], limits: Limits) -> Result<usize, Option<usize>> {
    match parse(input, 0, limits, &mut Vec::new()) {
        Frame::Request { end } | Frame::Oversized { end, .. } | Frame::Refused { end, .. } => {
            Ok(end)
        }
        Frame::Fatal(_) => Ok(input.len()),
        Frame::Incomplete { end } => Err(end),
    }
}

/// How much of a long line is known to have no end, so that one which arrives in many pieces is
/// searched only once.
#[derive(Default)]
pub struct Progress {
    searched: usize,
}

impl Progress {
    /// [`request_length`] for an input that only grows until that succeeds.
    pub fn request_length(&mut self, input: &[u8], limits: Limits) -> Result<usize, Option<usize>> {
        let goes_on = self.searched > 0
            && input.len() <= MAX_LINE
            && memchr::memchr(b'\n', &input[self.searched..]).is_none();
        let length = if goes_on { Err(None) } else { request_length(input, limits) };
        let is_long = length == Err(None) && input.len() > MAX_SHORT_LINE;
        self.searched = if is_long { input.len() } else { 0 };
        length
    }
}

/// Whether a request is meant to replace its key's item. If it fails, the old item must go.
pub fn replaces_item(request: Args<'_>) -> bool {
    match (Packet::of(request), request.get(0)) {
        (Some(packet), _) => packet.opcode == Opcode::Set,
        (None, Some(b"ms")) => {
            // An oversized request comes without its data.
            let has_data = number(&request[2]) == Some(request[request.len() - 1].len());
            let mut flags = request.from(3).iter().rev().skip(has_data.into());
            // Mode E is `add`, and the item may be another client's lock.
            !flags.any(|flag| matches!(flag, b"ME" | b"Me"))
        }
        (None, name) => name == Some(b"set"),
    }
}

/// If the reply from `start` on is an error in RESP, rewrites it in the protocol of `request`.
#[inline]
pub fn recode_error(request: Args<'_>, start: usize, reply: &mut Reply) {
    if reply.bytes().get(start) != Some(&b'-') {
        return;
    }
    let line = reply.bytes()[start + 1..].to_vec();
    reply.truncate(start);
    let Some(packet) = Packet::of(request) else {
        return reply.raw(&[b"SERVER_ERROR ", line.as_slice()].concat());
    };
    let status = match line.split(|byte| *byte == b' ').next() {
        Some(b"OOM") => Status::OutOfMemory,
        Some(b"NOAUTH" | b"NOPERM") => Status::Denied,
        _ => Status::TemporaryFailure,
    };
    packet.respond(status, 0, line.trim_ascii_end(), reply);
}

#[cfg(test)]
mod tests {
    use super::*;

    pub fn items_of(max_bulk: usize) -> Limits {
        Limits { max_bulk, authenticated: true }
    }

    #[test]
    fn a_long_line_is_searched_once_and_still_ends_or_is_refused() {
        let mut line = [b"get".as_slice(), &b" k".repeat(MAX_LINE / 2)].concat();
        let progress = &mut Progress::default();
        for cut in [1, MAX_SHORT_LINE + 1, MAX_LINE] {
            assert_eq!(progress.request_length(&line[..cut], items_of(9)), Err(None));
        }
        assert_eq!(progress.searched, MAX_LINE);
        assert_eq!(progress.request_length(&line, items_of(9)), Ok(line.len()));
        line[5000] = b'\n';
        assert_eq!(progress.request_length(&line[..5000], items_of(9)), Err(None));
        assert_eq!(progress.request_length(&line[..6000], items_of(9)), Ok(5001));
    }

    #[test]
    fn a_request_is_incomplete_until_its_last_byte() {
        let request = b"set  key 1 2 4 noreply\r\na\r\nb\r\n";
        for cut in 0..request.len() {
            let announced = (cut >= 24).then_some(request.len());
            assert_eq!(request_length(&request[..cut], items_of(9)), Err(announced));
        }
        let mut spans = Vec::new();
        assert_eq!(
            parse(request, 0, items_of(9), &mut spans),
            Frame::Request { end: request.len() }
        );
        let words = crate::Args::new(request, &spans);
        assert_eq!((words.len(), &words[1], &words[6]), (7, &b"key"[..], &b"a\r\nb"[..]));
        assert_eq!(
            parse(request, 0, items_of(3), &mut spans),
            Frame::Oversized { end: 24, skip: 6 }
        );
    }
}

//! Finds one request of memcached's text and meta protocols in a buffer.
//!
//! Invariant: a request takes the same bytes as it would in memcached, even a malformed one, so
//! that a client stays in step after an error. A declared length reserves nothing.

use crate::Span;

/// The longest line. Only a `get` of thousands of keys comes near it.
const MAX_LINE: usize = 1 << 20;
/// The longest line of any other command.
const MAX_SHORT_LINE: usize = 2048;
pub const MAX_KEY: usize = 250;

pub const BAD_FORMAT: &str = "CLIENT_ERROR bad command line format\r\n";

/// In the binary protocol: a response with the status "not supported", and its reason.
const BINARY_REFUSAL: &[u8] = b"\x81\0\0\0\0\0\0\x83\0\0\0\x38\0\0\0\0\0\0\0\0\0\0\0\0\
    the binary protocol is not supported: use text or meta\r\n";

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
pub fn number<T: std::str::FromStr>(word: &[u8]) -> Option<T> {
    std::str::from_utf8(word).ok()?.parse().ok()
}

/// Parses the request at `input[start..]`. The caller takes back the spans that it does not want.
#[inline]
pub fn parse(input: &[u8], start: usize, max_item: usize, spans: &mut Vec<Span>) -> Frame {
    let rest = &input[start..];
    if rest.first() == Some(&0x80) {
        return Frame::Fatal(BINARY_REFUSAL);
    }
    let Some(length) = memchr::memchr(b'\n', rest) else {
        let reads = rest.starts_with(b"get") || rest.starts_with(b"gat");
        let is_endless = rest.len() > if reads { MAX_LINE } else { MAX_SHORT_LINE };
        return if is_endless {
            Frame::Fatal(b"CLIENT_ERROR line is too long\r\n")
        } else {
            Frame::Incomplete { end: None }
        };
    };
    let line = rest[..length].strip_suffix(b"\r").unwrap_or(&rest[..length]);
    let (first, end, mut at) = (spans.len(), start + length + 1, start);
    for word in line.split(|byte| *byte == b' ') {
        if !word.is_empty() {
            spans.push(Span::new(at..at + word.len()));
        }
        at += word.len() + 1;
    }

    let words = crate::Args::new(input, &spans[first..]);
    let length = match (words.get(0).unwrap_or_default(), words.len()) {
        (b"get", _) => return Frame::Request { end },
        (b"set" | b"add" | b"replace" | b"append" | b"prepend", 5 | 6) => storage_length(words),
        (b"cas", 6 | 7) => storage_length(words).filter(|_| number::<u64>(&words[5]).is_some()),
        (b"set" | b"add" | b"replace" | b"append" | b"prepend" | b"cas", _) => {
            return Frame::Refused { end, reply: "ERROR\r\n" };
        }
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

fn storage_length(words: crate::Args<'_>) -> Option<i32> {
    number::<u32>(&words[2]).and(number::<i64>(&words[3])).and(number(&words[4]))
}

/// The length of the request that `input` starts with, once there is something to act on. Until
/// then, the length that it will have, if that is known.
pub fn request_length(input: &[u8], max_item: usize) -> Result<usize, Option<usize>> {
    match parse(input, 0, max_item, &mut Vec::new()) {
        Frame::Request { end } | Frame::Oversized { end, .. } | Frame::Refused { end, .. } => {
            Ok(end)
        }
        Frame::Fatal(_) => Ok(input.len()),
        Frame::Incomplete { end } => Err(end),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_incomplete_until_its_last_byte() {
        let request = b"set  key 1 2 4 noreply\r\na\r\nb\r\n";
        for cut in 0..request.len() {
            let announced = (cut >= 24).then_some(request.len());
            assert_eq!(request_length(&request[..cut], 9), Err(announced));
        }
        let mut spans = Vec::new();
        assert_eq!(parse(request, 0, 9, &mut spans), Frame::Request { end: request.len() });
        let words = crate::Args::new(request, &spans);
        assert_eq!((words.len(), &words[1], &words[6]), (7, &b"key"[..], &b"a\r\nb"[..]));
        assert_eq!(parse(request, 0, 3, &mut spans), Frame::Oversized { end: 24, skip: 6 });
    }

    #[test]
    fn the_binary_refusal_states_its_own_length() {
        assert_eq!(usize::from(BINARY_REFUSAL[11]), BINARY_REFUSAL.len() - 24);
    }
}

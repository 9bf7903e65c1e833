//! Finds one RESP or inline request in a buffer.
//!
//! Invariant: a declared length reserves nothing, and a request that arrives in pieces is read in
//! linear time, because [`Progress`] remembers how much of it has been checked.
//!
//! The `inline(always)` here are on the path of GET and SET. With the others on that path, in this
//! crate and in storage, they save 3% of its instructions at pipeline 64.

use crate::Span;
use ostraca_text::{parse_i64, split_words};

/// The longest inline request or length line.
const MAX_LINE: usize = 64 * 1024;
const MAX_ARGUMENTS: i64 = i32::MAX as i64;
const MAX_UNAUTHENTICATED_ARGUMENTS: usize = 10;
pub(crate) const MAX_UNAUTHENTICATED_BULK: usize = 16 * 1024;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// At least 1,000.
    pub max_bulk: usize,
    pub authenticated: bool,
}

/// Displays as the text that follows `Protocol error: `.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("too big inline request")]
    LongInline,
    #[error("unbalanced quotes in request")]
    UnbalancedQuotes,
    #[error("too big mbulk count string")]
    LongCount,
    #[error("invalid multibulk length")]
    BadCount,
    #[error("unauthenticated multibulk length")]
    UnauthenticatedCount,
    #[error("too big bulk count string")]
    LongLength,
    #[error("invalid bulk length")]
    BadLength,
    #[error("unauthenticated bulk length")]
    UnauthenticatedLength,
    #[error("expected '$', got '{}'", char::from(*.0))]
    ExpectedBulk(u8),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Parsed {
    /// The request ends at `end`, and its arguments, if any, were added to the spans.
    Array {
        end: usize,
    },
    /// Unquoting changes the bytes, so these arguments are copies.
    Inline {
        end: usize,
        words: Vec<Vec<u8>>,
    },
    Incomplete,
}

/// Parses the request at `input[start..]`. Only [`Parsed::Array`] adds to `spans`.
#[inline]
pub fn parse(
    input: &[u8],
    start: usize,
    limits: Limits,
    spans: &mut Vec<Span>,
) -> Result<Parsed, ProtocolError> {
    if let Some(end) = parse_plain(input, start, spans) {
        return Ok(Parsed::Array { end });
    }
    parse_any(input, start, limits, spans)
}

/// The fast path, for a complete request with fewer than ten arguments of under a thousand bytes
/// each, which is within every limit. Returns the request's end.
#[inline]
fn parse_plain(input: &[u8], start: usize, spans: &mut Vec<Span>) -> Option<usize> {
    let &[b'*', count @ b'1'..=b'9', b'\r', _] = input.get(start..)?.first_chunk()? else {
        return None;
    };
    let first = spans.len();
    let end = parse_plain_arguments(input, start + 4, (count - b'0').into(), spans);
    if end.is_none() {
        spans.truncate(first);
    }
    end
}

/// Adds the `count` arguments from `at` on to `spans`, and returns their end, if they are whole and
/// of under a thousand bytes each. Otherwise it may have added some.
#[inline(always)]
pub fn parse_plain_arguments(
    input: &[u8],
    mut at: usize,
    count: usize,
    spans: &mut Vec<Span>,
) -> Option<usize> {
    for _ in 0..count {
        let span;
        (span, at) = parse_plain_argument(input, at)?;
        spans.push(span);
    }
    Some(at)
}

/// Parses one complete argument of under a thousand bytes. Returns it and its end.
#[inline(always)]
pub fn parse_plain_argument(input: &[u8], at: usize) -> Option<(Span, usize)> {
    let digit = |byte: u8| usize::from(byte - b'0');
    let (length, start) = match *input.get(at..at + 6)? {
        [b'$', a @ b'0'..=b'9', b'\r', ..] => (digit(a), at + 4),
        [b'$', a @ b'1'..=b'9', b @ b'0'..=b'9', b'\r', ..] => (digit(a) * 10 + digit(b), at + 5),
        [b'$', a @ b'1'..=b'9', b @ b'0'..=b'9', c @ b'0'..=b'9', b'\r', ..] => {
            (digit(a) * 100 + digit(b) * 10 + digit(c), at + 6)
        }
        _ => return None,
    };
    let end = start + length + 2;
    (end <= input.len()).then(|| (Span::new(start..start + length), end))
}

#[inline(never)]
fn parse_any(
    input: &[u8],
    start: usize,
    limits: Limits,
    spans: &mut Vec<Span>,
) -> Result<Parsed, ProtocolError> {
    match input.get(start) {
        None => return Ok(Parsed::Incomplete),
        Some(b'*') => {}
        Some(_) => return parse_inline(input, start),
    }
    let Some((count, mut at)) = array_header(input, start, limits)? else {
        return Ok(Parsed::Incomplete);
    };
    let first_span = spans.len();
    for _ in 0..count {
        match bulk(input, at, limits) {
            Ok(Some((start, end))) => {
                spans.push(Span::new(start..end));
                at = end + 2;
            }
            unfinished => {
                spans.truncate(first_span);
                return unfinished.map(|_| Parsed::Incomplete);
            }
        }
    }
    Ok(Parsed::Array { end: at })
}

/// How much of an unfinished request has been checked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    checked: usize,
    arguments_left: usize,
}

impl Progress {
    /// The bytes before the argument that is awaited.
    pub fn checked(&self) -> usize {
        self.checked
    }

    /// Where the argument that [`Self::request_length`] waits for will end, if its length is known,
    /// and whether it is the request's last.
    pub fn awaited(&self, input: &[u8]) -> Option<(usize, bool)> {
        let line = input.get(self.checked..).filter(|_| self.arguments_left > 0)?;
        let end = memchr::memchr(b'\r', line)?;
        let length = usize::try_from(parse_i64(line.get(1..end)?)?).ok()?;
        Some((self.checked + end + 2 + length + 2, self.arguments_left == 1))
    }

    /// The length of the request that `input` starts with, once all of it is there. Until then,
    /// each call must bring the same bytes and perhaps more.
    pub fn request_length(
        &mut self,
        input: &[u8],
        limits: Limits,
    ) -> Result<Option<usize>, ProtocolError> {
        if input.first() != Some(&b'*') {
            let end = inline_end(input, self.checked)?;
            self.checked = if end.is_some() { 0 } else { input.len() };
            return Ok(end);
        }
        if self.checked == 0 {
            let Some(header) = array_header(input, 0, limits)? else { return Ok(None) };
            (self.arguments_left, self.checked) = header;
        }
        while self.arguments_left > 0 {
            let Some((_, end)) = bulk(input, self.checked, limits)? else { return Ok(None) };
            self.checked = end + 2;
            self.arguments_left -= 1;
        }
        Ok(Some(std::mem::take(self).checked))
    }
}

/// The number of arguments, and where the first begins.
#[inline]
fn array_header(
    input: &[u8],
    start: usize,
    limits: Limits,
) -> Result<Option<(usize, usize)>, ProtocolError> {
    use ProtocolError::{BadCount, LongCount, UnauthenticatedCount};
    let Some((count, next)) = length_line(input, start, b'*', LongCount, BadCount)? else {
        return Ok(None);
    };
    if count > MAX_ARGUMENTS {
        return Err(BadCount);
    }
    let count = count.max(0) as usize;
    if !limits.authenticated && count > MAX_UNAUTHENTICATED_ARGUMENTS {
        return Err(UnauthenticatedCount);
    }
    Ok(Some((count, next)))
}

/// The start and end of the bulk string's contents. Like Redis, skips the two bytes after them.
#[inline]
fn bulk(input: &[u8], at: usize, limits: Limits) -> Result<Option<(usize, usize)>, ProtocolError> {
    use ProtocolError::{BadLength, LongLength, UnauthenticatedLength};
    let Some((length, start)) = length_line(input, at, b'$', LongLength, BadLength)? else {
        return Ok(None);
    };
    if length as u64 > limits.max_bulk as u64 {
        return Err(BadLength);
    }
    if !limits.authenticated && length as usize > MAX_UNAUTHENTICATED_BULK {
        return Err(UnauthenticatedLength);
    }
    let end = start + length as usize;
    Ok((end + 2 <= input.len()).then_some((start, end)))
}

/// The number on the line at `at`, and where the next line begins.
#[inline]
fn length_line(
    input: &[u8],
    at: usize,
    marker: u8,
    too_long: ProtocolError,
    not_a_number: ProtocolError,
) -> Result<Option<(i64, usize)>, ProtocolError> {
    let line = &input[at..];
    let Some(end) = memchr::memchr(b'\r', line) else {
        return if line.len() > MAX_LINE { Err(too_long) } else { Ok(None) };
    };
    if end + 2 > line.len() {
        return Ok(None);
    }
    if line[0] != marker {
        return Err(ProtocolError::ExpectedBulk(line[0]));
    }
    Ok(Some((parse_i64(&line[1..end]).ok_or(not_a_number)?, at + end + 2)))
}

/// Where the line ends, given that its first `checked` bytes hold no newline.
fn inline_end(line: &[u8], checked: usize) -> Result<Option<usize>, ProtocolError> {
    match memchr::memchr(b'\n', &line[checked..]) {
        None if line.len() > MAX_LINE => Err(ProtocolError::LongInline),
        newline => Ok(newline.map(|newline| checked + newline + 1)),
    }
}

#[inline(never)]
fn parse_inline(input: &[u8], start: usize) -> Result<Parsed, ProtocolError> {
    let Some(length) = inline_end(&input[start..], 0)? else { return Ok(Parsed::Incomplete) };
    let line = &input[start..start + length - 1];
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    let words = split_words(line).map_err(|_| ProtocolError::UnbalancedQuotes)?;
    Ok(Parsed::Inline { end: start + length, words })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Args;

    const LIMITS: Limits = Limits { max_bulk: 1000, authenticated: true };

    #[test]
    fn a_request_is_incomplete_until_its_last_byte() {
        let mut request = Vec::new();
        let words: [&[u8]; 4] = [b"SET", b"", b"a\r\nb and more", &[7; 300]];
        crate::encode_command(&mut request, words.into_iter());
        let (mut progress, mut spans) = (Progress::default(), Vec::new());
        for cut in 0..request.len() {
            assert_eq!(progress.request_length(&request[..cut], LIMITS), Ok(None));
            assert_eq!(parse(&request[..cut], 0, LIMITS, &mut spans), Ok(Parsed::Incomplete));
        }
        let end = request.len();
        assert_eq!(progress.request_length(&request, LIMITS), Ok(Some(end)));
        assert_eq!(parse(&request, 0, LIMITS, &mut spans), Ok(Parsed::Array { end }));
        assert!(Args::new(&request, &spans).iter().eq(words));
    }

    #[test]
    fn each_malformed_request_has_its_own_error() {
        let endless = |start: &str| format!("{start}{}", "1".repeat(MAX_LINE + 1));
        for (request, error) in [
            ("*x\r\n".into(), ProtocolError::BadCount),
            ("*3000000000\r\n".into(), ProtocolError::BadCount),
            ("*1\r\n$-1\r\n".into(), ProtocolError::BadLength),
            ("*1\r\n$01\r\n".into(), ProtocolError::BadLength),
            ("*1\r\n$1001\r\n".into(), ProtocolError::BadLength),
            ("*1\r\n:1\r\n".into(), ProtocolError::ExpectedBulk(b':')),
            ("get \"a\r\n".into(), ProtocolError::UnbalancedQuotes),
            (endless(""), ProtocolError::LongInline),
            (endless("*"), ProtocolError::LongCount),
            (endless("*1\r\n$"), ProtocolError::LongLength),
        ] {
            assert_eq!(parse(request.as_bytes(), 0, LIMITS, &mut Vec::new()), Err(error));
        }
    }
}

//! Recognises the commonest requests with little work: binary packets with a key, and `get key`.
//!
//! Invariant: a request that is recognised here gets the same spans and end from [`super::parse`].

use super::MAX_KEY;
use super::binary::{HEADER, MAGIC};
use crate::Span;

/// All that tells one plain request's command from another's: not its key, or its value's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub opcode: u8,
    extras: u8,
    has_value: bool,
    is_text: bool,
}

/// If a whole plain request is at `input[start..]`, adds its spans and returns its shape and end.
#[inline(always)]
pub fn parse(
    input: &[u8],
    start: usize,
    max_item: usize,
    spans: &mut Vec<Span>,
) -> Option<(Shape, usize)> {
    let rest = input.get(start..)?;
    if let Some(line) = rest.strip_prefix(b"get ") {
        let length = memchr::memchr3(b' ', b'\r', b'\n', line)?;
        if !(1..=MAX_KEY).contains(&length) || !line[length..].starts_with(b"\r\n") {
            return None;
        }
        let key = start + 4..start + 4 + length;
        spans.extend_from_slice(&[Span::new(start..start + 3), Span::new(key.clone())]);
        let shape = Shape { opcode: u8::MAX, extras: 0, has_value: false, is_text: true };
        return Some((shape, key.end + 2));
    }
    let header = rest.first_chunk::<HEADER>().filter(|header| header[0] == MAGIC)?;
    let key_length = usize::from(u16::from_be_bytes([header[2], header[3]]));
    let body = u32::from_be_bytes([header[8], header[9], header[10], header[11]]) as usize;
    let extras = start + HEADER;
    let key = extras + usize::from(header[4]);
    let (value, end) = (key + key_length, extras + body);
    let is_whole = (value..=input.len()).contains(&end);
    if !is_whole || !(1..=MAX_KEY).contains(&key_length) || end - value > max_item {
        return None;
    }
    spans.extend_from_slice(&[
        Span::new(start..extras),
        Span::new(key..value),
        Span::new(extras..key),
        Span::new(value..end),
    ]);
    let has_value = end > value;
    Some((Shape { opcode: header[1], extras: header[4], has_value, is_text: false }, end))
}

#[test]
fn a_plain_request_is_parsed_as_the_full_parser_would() {
    let packet = b"\x80\x01\0\x01\x08\0\0\0\0\0\0\x0bwhat\0\0\0\0\0\0\0\0EXTRAS..kvv.";
    for request in [&b"get key\r\nget\r\n"[..], packet] {
        assert!(parse(request, 0, 2, &mut Vec::new()).is_some());
        let changes = (0..request.len()).flat_map(|at| (0..=u8::MAX).map(move |byte| (at, byte)));
        for (at, byte) in changes {
            let mut input = [b"..", request].concat();
            input[2 + at] = byte;
            for input in [&input[..], &input[..2 + at]] {
                let (mut plain, mut full) = (Vec::new(), Vec::new());
                let Some((_, end)) = parse(input, 2, 2, &mut plain) else { continue };
                let frame = super::parse(input, 2, super::tests::items_of(2), &mut full);
                assert_eq!((frame, full), (super::Frame::Request { end }, plain));
            }
        }
    }
}

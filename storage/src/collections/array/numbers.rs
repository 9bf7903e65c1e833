//! The elements that Redis keeps as numbers. It saves those as numbers, and AROP reads such a float
//! with a double's precision. Here every element is text.

use crate::collections::member::as_integer;
use ostraca_text::{FloatBuffer, format_f64};

/// Redis takes the two lowest bits of a word for its tag.
const TAG_BITS: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Integer(i64),
    Float(f64),
}

impl Number {
    /// The number that Redis keeps in place of this text, which it prints as exactly that.
    pub fn of(text: &[u8]) -> Option<Self> {
        if let Some(integer) = as_integer(text) {
            return (integer << TAG_BITS >> TAG_BITS == integer).then_some(Self::Integer(integer));
        }
        let is_plain = |byte: &u8| matches!(byte, b'0'..=b'9' | b'.' | b'-');
        if text.len() > 32 || !text.iter().all(is_plain) {
            return None;
        }
        let float: f64 = str::from_utf8(text).ok()?.parse().ok()?;
        if float.to_bits().trailing_zeros() < TAG_BITS {
            return None;
        }
        let mut buffer = FloatBuffer::new();
        let (digits, suffix) = float_text(float, &mut buffer);
        (text.strip_prefix(digits) == Some(suffix)).then_some(Self::Float(float))
    }

    pub fn write(self, out: &mut Vec<u8>) {
        match self {
            Self::Integer(integer) => out.extend(itoa::Buffer::new().format(integer).as_bytes()),
            Self::Float(float) => {
                let mut buffer = FloatBuffer::new();
                let (digits, suffix) = float_text(float, &mut buffer);
                out.extend(digits);
                out.extend(suffix);
            }
        }
    }
}

/// A float is printed as a score is, and then ".0" if that would look like an integer.
fn float_text(float: f64, buffer: &mut FloatBuffer) -> (&[u8], &'static [u8]) {
    let digits = format_f64(float, buffer);
    let looks_whole = digits.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'-'));
    (digits, if looks_whole { b".0" } else { b"" })
}

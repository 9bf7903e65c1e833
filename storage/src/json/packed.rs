//! The bytes of a packed value: a tag, and what the tag calls for.
//!
//! | Tag | Value | Then |
//! | --- | --- | --- |
//! | `00..3f` | A plain string of that length | Its bytes |
//! | `40..bf` | An integer from 0 to 127 | |
//! | `c0..c7` | An integer | 1 to 8 bytes |
//! | `c8..cf` | A float of at most 15 digits | 1 to 8 bytes: 16 × its digits + its decimal places |
//! | `d0..d7` | `null`, a boolean, or a number of a fixed width | Its bytes |
//! | `f0..ff` | An array, an object or a string | The rest of a 10-bit length, and the body |
//!
//! A *plain* string has nothing to escape. The body of an array is its values, and that of an object
//! is a [name](super::names) before each value. No file holds these bytes.

use super::number::{Number, Precision};

pub const MAX_BODY: usize = 1023;
/// The most items in a packed container or a run, which bounds the search for one.
pub const MAX_ITEMS: usize = 128;

pub const SMALL: u8 = 0x40;
pub const INTEGER: u8 = 0xc0;
pub const DECIMAL: u8 = 0xc8;
pub const NULL: u8 = 0xd0;
pub const FALSE: u8 = 0xd1;
pub const TRUE: u8 = 0xd2;
pub const UNSIGNED: u8 = 0xd3;
pub const DOUBLE: u8 = 0xd4;
pub const SINGLE: u8 = 0xd5;
pub const HALF: u8 = 0xd6;
pub const BRAIN: u8 = 0xd7;
pub const ARRAY: u8 = 0xf0;
pub const OBJECT: u8 = 0xf4;
pub const PLAIN: u8 = 0xf8;
pub const ESCAPED: u8 = 0xfc;

pub const MAX_DECIMAL_DIGITS: usize = 15;
pub const POWERS_OF_TEN: [u64; 16] = {
    let (mut powers, mut index) = ([1; 16], 1);
    while index < powers.len() {
        powers[index] = powers[index - 1] * 10;
        index += 1;
    }
    powers
};

/// The size of a value by its tag, below [`ARRAY`].
const SIZES: [u8; 256] = {
    let (mut sizes, mut tag) = ([1; 256], 0);
    while tag < ARRAY {
        sizes[tag as usize] = match tag {
            ..SMALL => 1 + tag,
            INTEGER..NULL => 2 + tag % 8,
            UNSIGNED | DOUBLE => 9,
            SINGLE => 5,
            HALF | BRAIN => 3,
            _ => 1,
        };
        tag += 1;
    }
    sizes
};

/// The size of the value at the start of `bytes`.
#[inline]
pub fn size(bytes: &[u8]) -> usize {
    match bytes[0] {
        tag @ ..ARRAY => SIZES[usize::from(tag)].into(),
        tag => 2 + (usize::from(tag & 3) << 8 | usize::from(bytes[1])),
    }
}

#[inline]
pub fn header(tag: u8, body_length: usize) -> [u8; 2] {
    debug_assert!(body_length <= MAX_BODY);
    [tag | (body_length >> 8) as u8, body_length as u8]
}

/// Appends the first `length` bytes of `source`. A copy of a fixed size needs no call.
#[inline]
pub fn push_start(out: &mut Vec<u8>, source: &[u8], length: usize) {
    match source.first_chunk::<32>() {
        Some(chunk) if length <= chunk.len() => {
            let end = out.len() + length;
            out.extend_from_slice(chunk);
            out.truncate(end);
        }
        _ => out.extend_from_slice(&source[..length]),
    }
}

/// How many bytes precede the first quote, backslash or control character. Tests eight at a time.
#[inline]
pub fn plain_length(text: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 0xff;
    let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word;
    let (words, rest) = text.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let found =
            below(word, 0x20) | below(word ^ (ONES * 0x22), 1) | below(word ^ (ONES * 0x5c), 1);
        if found & (ONES << 7) != 0 {
            return index * 8 + (found & (ONES << 7)).trailing_zeros() as usize / 8;
        }
    }
    let is_plain = |byte: &&u8| !matches!(byte, ..0x20 | b'"' | b'\\');
    words.len() * 8 + rest.iter().take_while(is_plain).count()
}

pub fn is_plain(text: &[u8]) -> bool {
    plain_length(text) == text.len()
}

#[inline]
fn push_signed(out: &mut Vec<u8>, tag: u8, number: i64) {
    let bits = 65 - (number ^ (number >> 63)).leading_zeros();
    let length = bits.div_ceil(8) as usize;
    let mut bytes = [tag + length as u8 - 1; 9];
    bytes[1..].copy_from_slice(&number.to_le_bytes());
    let end = out.len() + 1 + length;
    out.extend_from_slice(&bytes);
    out.truncate(end);
}

/// The bytes after an [`INTEGER`] or [`DECIMAL`] tag, at the start of `bytes`.
#[inline]
pub fn signed(bytes: &[u8]) -> i64 {
    let length = usize::from(bytes[0] % 8) + 1;
    let word = match bytes[1..].first_chunk() {
        Some(word) => i64::from_le_bytes(*word),
        None => bytes[1..=length].iter().rfold(0, |word, byte| word << 8 | i64::from(*byte)),
    };
    let unused = 64 - 8 * length;
    word << unused >> unused
}

#[inline]
pub fn push_integer(out: &mut Vec<u8>, number: i64) {
    match number {
        0..128 => out.push(SMALL + number as u8),
        _ => push_signed(out, INTEGER, number),
    }
}

/// `digits / 10^places` must be how the float is printed, so that it needs no conversion either way.
#[inline]
pub fn push_decimal(out: &mut Vec<u8>, digits: i64, places: usize) {
    push_signed(out, DECIMAL, digits << 4 | places as i64);
}

#[inline]
pub fn decimal(bytes: &[u8]) -> (i64, usize) {
    let word = signed(bytes);
    (word >> 4, (word & 15) as usize)
}

fn push_fixed(out: &mut Vec<u8>, tag: u8, bytes: &[u8]) {
    out.push(tag);
    out.extend_from_slice(bytes);
}

pub fn push_number(out: &mut Vec<u8>, number: Number) {
    match number {
        Number::Integer(number) => push_integer(out, number),
        Number::Unsigned(number) => push_fixed(out, UNSIGNED, &number.to_le_bytes()),
        Number::Float(number) => push_fixed(out, DOUBLE, &number.to_le_bytes()),
    }
}

/// `number` must be finite, and one that the precision holds exactly.
pub fn push_float(out: &mut Vec<u8>, number: f64, precision: Precision) {
    let single = (number as f32).to_le_bytes();
    match precision {
        Precision::Half => push_fixed(out, HALF, &super::number::half_bits(number).to_le_bytes()),
        Precision::Brain => push_fixed(out, BRAIN, &single[2..]),
        Precision::Single => push_fixed(out, SINGLE, &single),
        Precision::Double => push_number(out, Number::Float(number)),
    }
}

/// The precision of the float with this tag, if it has a fixed width.
pub fn precision(tag: u8) -> Precision {
    match tag {
        HALF => Precision::Half,
        BRAIN => Precision::Brain,
        SINGLE => Precision::Single,
        _ => Precision::Double,
    }
}

/// The number at the start of `bytes`.
#[inline]
pub fn number(bytes: &[u8]) -> Number {
    let after_tag = || &bytes[1..size(bytes)];
    match bytes[0] {
        tag @ ..INTEGER => Number::Integer((tag - SMALL).into()),
        INTEGER..DECIMAL => Number::Integer(signed(bytes)),
        DECIMAL..NULL => {
            // Both are exact as floats, so the quotient is the nearest float.
            let (digits, places) = decimal(bytes);
            Number::Float(digits as f64 / POWERS_OF_TEN[places] as f64)
        }
        UNSIGNED => Number::Unsigned(u64::from_le_bytes(after_tag().try_into().expect("8 bytes"))),
        tag => Number::Float(precision(tag).read(after_tag())),
    }
}

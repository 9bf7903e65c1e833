//! Decimal integers.
//!
//! Invariant: `parse_i64` accepts only the text that printing the number gives back, so a string
//! that it accepts can be stored as an integer.

use crate::{skip_spaces, split_sign};

/// An optional minus and digits: no plus, no spaces, no leading zeros and no `-0`.
#[inline]
pub fn parse_i64(text: &[u8]) -> Option<i64> {
    match text {
        [b'0'] => Some(0),
        [b'-', digits @ ..] => 0i64.checked_sub_unsigned(magnitude(digits)?),
        digits => i64::try_from(magnitude(digits)?).ok(),
    }
}

/// Nineteen digits hold every `i64` and cannot overflow a `u64`.
#[inline]
fn magnitude(digits: &[u8]) -> Option<u64> {
    if digits.len() > 19 || *digits.first()? == b'0' {
        return None;
    }
    digits.iter().try_fold(0, |value, byte| {
        let digit = byte.wrapping_sub(b'0');
        (digit <= 9).then(|| value * 10 + u64::from(digit))
    })
}

/// An unsigned number as Redis reads the halves of a stream ID.
///
/// Text that is no strict integer goes to C's `strtoull`, so leading spaces, zeros and a plus are
/// accepted, and a negative number written that way wraps around.
pub fn parse_u64(text: &[u8]) -> Option<u64> {
    if let Some(value) = parse_i64(text) {
        return u64::try_from(value).ok();
    }
    let (negative, digits) = split_sign(skip_spaces(text));
    let value = parse_digits(digits)?;
    Some(if negative { value.wrapping_neg() } else { value })
}

/// One or more digits, and nothing else.
pub(crate) fn parse_digits(digits: &[u8]) -> Option<u64> {
    digits.first()?;
    digits.iter().try_fold(0u64, |value, &byte| {
        value.checked_mul(10)?.checked_add(char::from(byte).to_digit(10)?.into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_printed_form_is_a_signed_integer() {
        for value in [0, 7, -1, 1200, i64::MAX, i64::MIN] {
            assert_eq!(parse_i64(value.to_string().as_bytes()), Some(value));
        }
        let too_big = ["9223372036854775808", "-9223372036854775809", "18446744073709551617"];
        for text in ["", "-", "-0", "01", "+1", " 1", "1 ", "1.0"].iter().chain(&too_big) {
            assert_eq!(parse_i64(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn unsigned_integers_are_laxer() {
        assert_eq!(parse_u64(b"18446744073709551615"), Some(u64::MAX));
        assert_eq!(parse_u64(b" +007"), Some(7));
        for text in ["", "+", "-1", "1 ", "18446744073709551616"] {
            assert_eq!(parse_u64(text.as_bytes()), None, "{text}");
        }
    }
}

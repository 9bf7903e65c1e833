//! The numbers that C's `strtod` reads.
//!
//! Invariant: a `Literal` is well formed, so its conversion can only round, overflow or underflow.

use rustc_apfloat::Float;
use rustc_apfloat::ieee::Double;

use crate::{skip_spaces, split_sign, until_nul};

/// Redis's limit on the text of a long double. It also bounds the cost of exact conversion.
const MAX_EXACT_LENGTH: usize = 5 * 1024 - 1;

/// A score, a weight or a SORT key: decimal, hexadecimal or `inf`. Spaces, NaN, and numbers that
/// overflow or vanish are refused.
pub fn parse_f64(text: &[u8]) -> Option<f64> {
    let value = read_f64(text)?;
    if value == 0.0 || value.is_infinite() {
        return Literal::scan(text)?
            .survives_as(value == 0.0, value.is_infinite())
            .then_some(value);
    }
    Some(value)
}

/// An end of a score range. Unlike [`parse_f64`], it skips leading spaces, stops at a NUL, reads
/// the empty text as 0, and rounds what is out of range to infinity or zero.
pub fn parse_f64_lax(text: &[u8]) -> Option<f64> {
    match until_nul(text) {
        [] => Some(0.0),
        text => read_f64(skip_spaces(text)),
    }
}

fn read_f64(text: &[u8]) -> Option<f64> {
    // Rust reads the same decimal forms as C.
    match str::from_utf8(text).ok()?.parse::<f64>() {
        Ok(value) => (!value.is_nan()).then_some(value),
        Err(_) => Some(to_f64(Literal::scan(text)?.convert()?)),
    }
}

pub(super) fn to_f64(value: Double) -> f64 {
    f64::from_bits(value.to_bits() as u64)
}

pub(super) enum Literal<'a> {
    Infinity { negative: bool },
    Finite { negative: bool, hex: bool, whole: &'a [u8], fraction: &'a [u8], exponent: i32 },
}

impl<'a> Literal<'a> {
    pub fn scan(text: &'a [u8]) -> Option<Self> {
        let (negative, text) = split_sign(text);
        if text.eq_ignore_ascii_case(b"inf") || text.eq_ignore_ascii_case(b"infinity") {
            return Some(Self::Infinity { negative });
        }
        let (hex, text) = match text {
            [b'0', b'x' | b'X', rest @ ..] => (true, rest),
            _ => (false, text),
        };
        let is_digit = if hex { u8::is_ascii_hexdigit } else { u8::is_ascii_digit };
        let digits =
            |text: &'a [u8]| text.split_at(text.iter().take_while(|b| is_digit(b)).count());
        let (whole, text) = digits(text);
        let (fraction, text) = text.strip_prefix(b".").map_or((&[][..], text), digits);
        let exponent = match (hex, text) {
            (_, []) => 0,
            (true, [b'p' | b'P', rest @ ..]) | (false, [b'e' | b'E', rest @ ..]) => exponent(rest)?,
            _ => return None,
        };
        (whole.len() + fraction.len() > 0).then_some(Self::Finite {
            negative,
            hex,
            whole,
            fraction,
            exponent,
        })
    }

    /// Whether a result that is zero or infinite was written so, and not rounded to it.
    pub fn survives_as(&self, zero: bool, infinite: bool) -> bool {
        let Self::Finite { whole, fraction, .. } = self else { return true };
        !infinite && (!zero || whole.iter().chain(*fraction).all(|&digit| digit == b'0'))
    }

    /// The nearest `F`, or `None` for more digits than Redis reads.
    pub fn convert<F: Float>(&self) -> Option<F> {
        let (negative, magnitude) = match *self {
            Self::Infinity { negative } => (negative, F::INFINITY),
            Self::Finite { negative, hex, whole, fraction, exponent } => {
                (negative, magnitude(hex, whole, fraction, exponent)?)
            }
        };
        Some(if negative { -magnitude } else { magnitude })
    }
}

/// Saturates far beyond the range of any format.
fn exponent(text: &[u8]) -> Option<i32> {
    let (negative, digits) = split_sign(text);
    digits.first()?;
    let size = digits.iter().try_fold(0, |size, &digit| {
        Some((size * 10 + char::from(digit).to_digit(10)? as i32).min(1_000_000))
    })?;
    Some(if negative { -size } else { size })
}

fn magnitude<F: Float>(hex: bool, whole: &[u8], fraction: &[u8], exponent: i32) -> Option<F> {
    let digits = whole.len() + fraction.len();
    if digits + usize::from(!fraction.is_empty()) > MAX_EXACT_LENGTH {
        return None;
    }
    // The fast path for short decimals: the digits and the power of ten are exact, so one division
    // rounds right.
    if !hex && exponent == 0 && digits <= (1u128 << F::PRECISION).ilog10() as usize {
        let scaled = whole.iter().chain(fraction).fold(0, |n, d| n * 10 + u128::from(d - b'0'));
        let scale = F::from_u128(10u128.pow(fraction.len() as u32)).value;
        return Some((F::from_u128(scaled).value / scale).value);
    }
    let (whole, fraction) = (str::from_utf8(whole).ok()?, str::from_utf8(fraction).ok()?);
    let (prefix, mark) = if hex { ("0x", 'p') } else { ("", 'e') };
    format!("{prefix}0{whole}.{fraction}0{mark}{exponent}").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_and_range_ends_parse_as_in_redis() {
        const INF: Option<f64> = Some(f64::INFINITY);
        for (text, strict, lax) in [
            ("+.5", Some(0.5), Some(0.5)),
            ("5.", Some(5.0), Some(5.0)),
            ("-0x1.8", Some(-1.5), Some(-1.5)),
            ("0x.8p1", Some(1.0), Some(1.0)),
            ("4e-324", Some(5e-324), Some(5e-324)),
            ("0e99999999999", Some(0.0), Some(0.0)),
            ("+INFinity", INF, INF),
            ("", None, Some(0.0)),
            (" 1", None, Some(1.0)),
            ("1\0x", None, Some(1.0)),
            ("1e400", None, INF),
            ("0x1p99999999999", None, INF),
            ("1e-400", None, Some(0.0)),
        ] {
            assert_eq!(parse_f64(text.as_bytes()), strict, "{text}");
            assert_eq!(parse_f64_lax(text.as_bytes()), lax, "{text}");
        }
        for text in [" ", "1 ", "+-1", ".", "1e", "0x", "0x1p", "infin", "nan", "1_0"] {
            assert_eq!(parse_f64(text.as_bytes()).or(parse_f64_lax(text.as_bytes())), None);
        }
    }
}

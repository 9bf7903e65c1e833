//! C's `long double` as x86 has it: 64 bits of significand, in software.
//!
//! Invariant: results are those of Redis on x86-64, whatever processor this runs on.

use std::fmt;
use std::ops::{Add, Neg, Sub};

use rustc_apfloat::ieee::{Double, X87DoubleExtended as Extended};
use rustc_apfloat::{Float, FloatConvert};

use super::parse::{Literal, to_f64};

/// The number of INCRBYFLOAT, HINCRBYFLOAT and INCREX. It displays as they reply: rounded to 17
/// decimals, without trailing zeros, and never with an exponent.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct LongDouble(Extended);

impl LongDouble {
    pub const ZERO: Self = Self(Extended::ZERO);

    /// The largest finite value.
    pub fn largest() -> Self {
        Self(Extended::largest())
    }

    /// Takes the forms of [`parse_f64`](crate::parse_f64), over this type's wider range.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let literal = Literal::scan(text)?;
        let value: Extended = literal.convert()?;
        literal.survives_as(value.is_zero(), value.is_infinite()).then_some(Self(value))
    }

    /// False for the infinities, and for the NaN that their sum can be.
    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    pub fn to_f64(self) -> f64 {
        to_f64(self.0.convert(&mut false).value)
    }

    pub fn from_f64(value: f64) -> Self {
        Self(Double::from_bits(value.to_bits().into()).convert(&mut false).value)
    }

    /// Its whole part, if it lies within the range of an `i64`.
    pub fn truncated(self) -> Option<i64> {
        let fits = Self::from(i64::MIN) <= self && self <= Self::from(i64::MAX);
        fits.then(|| self.0.to_i128(64).value as i64)
    }

    /// C's `%.17Lg`, which is how AROP answers.
    pub fn to_17_digits(self) -> String {
        const DIGITS: usize = 17;
        let sign = if self.0.is_negative() { "-" } else { "" };
        if !self.is_finite() {
            return self.to_string();
        }
        if self.0.is_zero() {
            return format!("{sign}0");
        }
        let (significand, exponent) = self.parts();
        let exact = product(significand, if exponent < 0 { 5 } else { 2 }, exponent.unsigned_abs());
        let (head, tail) = exact.split_at(DIGITS.min(exact.len()));
        let place = exponent.min(0) + tail.len() as i32;
        let (kept, tail) = (head.parse().unwrap_or(0u64), tail.trim_end_matches('0'));
        let rounded = (kept + u64::from(tail > "5" || tail == "5" && kept % 2 == 1)).to_string();
        let exponent = place + rounded.len() as i32 - 1;
        let with_point = |whole: usize| match rounded.split_at(whole) {
            (whole, fraction) if fraction.bytes().all(|digit| digit == b'0') => whole.to_owned(),
            (whole, fraction) => format!("{whole}.{}", fraction.trim_end_matches('0')),
        };
        match exponent {
            0..17 => format!("{sign}{}", with_point(exponent as usize + 1)),
            -4..0 => {
                let zeros = "0".repeat((-1 - exponent) as usize);
                format!("{sign}0.{zeros}{}", rounded.trim_end_matches('0'))
            }
            _ => format!("{sign}{}e{exponent:+03}", with_point(1)),
        }
    }

    /// The size of a finite number, as a significand and a power of two.
    fn parts(self) -> (u64, i32) {
        let bits = self.0.to_bits();
        (bits as u64, ((bits >> 64 & 0x7fff) as i32).max(1) - 16383 - 63)
    }
}

impl From<i64> for LongDouble {
    fn from(value: i64) -> Self {
        Self(Extended::from_i128(value.into()).value)
    }
}

impl Add for LongDouble {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self((self.0 + other.0).value)
    }
}

impl Sub for LongDouble {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self((self.0 - other.0).value)
    }
}

impl Neg for LongDouble {
    type Output = Self;

    fn neg(self) -> Self {
        Self(-self.0)
    }
}

impl fmt::Display for LongDouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.0.is_negative() { "-" } else { "" };
        if self.0.is_nan() {
            return f.write_str("nan");
        }
        if self.0.is_infinite() {
            return write!(f, "{sign}inf");
        }
        let (significand, exponent) = self.parts();
        match exponent {
            0.. => write!(f, "{sign}{}", product(significand, 2, exponent.unsigned_abs())),
            -127..0 => write_fixed(f, sign, significand, exponent.unsigned_abs()),
            _ => f.write_str("0"),
        }
    }
}

/// Writes `significand / 2^shift`, rounded half to even.
fn write_fixed(
    f: &mut fmt::Formatter<'_>,
    sign: &str,
    significand: u64,
    shift: u32,
) -> fmt::Result {
    let mut decimals = 17;
    let scale = 10u128.pow(decimals as u32);
    let scaled = u128::from(significand) * scale;
    let rounded = (scaled + (1 << (shift - 1)) - 1 + (scaled >> shift & 1)) >> shift;
    let (whole, mut fraction) = ((rounded / scale) as u64, (rounded % scale) as u64);
    match (whole, fraction) {
        (0, 0) => f.write_str("0"),
        (_, 0) => write!(f, "{sign}{whole}"),
        _ => {
            while fraction % 10 == 0 {
                fraction /= 10;
                decimals -= 1;
            }
            write!(f, "{sign}{whole}.{fraction:0decimals$}")
        }
    }
}

/// The digits of `significand * factor^power`, of which there can be thousands.
fn product(significand: u64, factor: u64, mut power: u32) -> String {
    const BASE: u64 = 10u64.pow(18);
    // Groups of 18 digits, lowest first.
    let mut groups = vec![significand % BASE, significand / BASE];
    while power > 0 {
        let step = power.min(BASE.ilog(factor));
        let (multiplier, mut carry) = (u128::from(factor.pow(step)), 0);
        for group in &mut groups {
            let product = u128::from(*group) * multiplier + carry;
            (*group, carry) = ((product % u128::from(BASE)) as u64, product / u128::from(BASE));
        }
        groups.extend((carry > 0).then_some(carry as u64));
        power -= step;
    }
    let digits: String = groups.iter().rev().map(|group| format!("{group:018}")).collect();
    digits.trim_start_matches('0').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(text: &str) -> LongDouble {
        LongDouble::parse(text.as_bytes()).unwrap()
    }

    #[test]
    fn sums_print_as_in_redis() {
        for (left, right, sum) in [
            ("10.5", "0.1", "10.6"),
            ("0.1", "0.2", "0.3"),
            ("5.0e3", "2.0e2", "5200"),
            ("1000", "0.1", "1000.09999999999999998"),
            ("0", "-1e-30", "0"),
            ("0x10", "-16.25", "-0.25"),
            ("1e30", "0", "1000000000000000000024696061952"),
            ("inf", "-inf", "nan"),
        ] {
            assert_eq!((number(left) + number(right)).to_string(), sum);
        }
    }

    #[test]
    fn seventeen_digits_print_as_in_c() {
        let texts = "0 -0 -inf 0.1 -2.7 1000 0.0001 1e-05 1.25e-07 10000000000000000 1e+17 1e+4000 \
            1e-4000 9.2233720368547758e+18 3.6451995318824746e-4951";
        for text in texts.split(' ') {
            assert_eq!(number(text).to_17_digits(), text);
        }
        for (text, rounded) in [
            ("99999999999999999.9", "1e+17"),
            ("100000000000000005", "1e+17"),
            ("100000000000000015", "1.0000000000000002e+17"),
        ] {
            assert_eq!(number(text).to_17_digits(), rounded);
        }
    }

    #[test]
    fn the_range_is_wider_than_a_doubles() {
        assert!(number("1e400") > LongDouble::from(i64::MAX));
        assert_eq!(number("1e400").to_f64(), f64::INFINITY);
        assert!(!(-LongDouble::largest() - LongDouble::largest()).is_finite());
        for text in ["", " 1", "1\0", "nan", "1e5000", "1e-5000", &"0".repeat(5120)] {
            assert_eq!(LongDouble::parse(text.as_bytes()), None);
        }
    }
}

//! Numbers, and the narrow floats that arrays may be asked to hold.

use std::cmp::Ordering;

/// As in RedisJSON, `1` and `1.0` are different values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Integer(i64),
    /// Above the largest `i64`.
    Unsigned(u64),
    /// Always finite.
    Float(f64),
}

impl Number {
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Integer(number) => number as f64,
            Self::Unsigned(number) => number as f64,
            Self::Float(number) => number,
        }
    }

    /// Two integers compare exactly, and any other pair as floats.
    pub fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(left), Self::Integer(right)) => Some(left.cmp(&right)),
            _ => self.to_f64().partial_cmp(&other.to_f64()),
        }
    }
}

impl From<u64> for Number {
    fn from(number: u64) -> Self {
        i64::try_from(number).map_or(Self::Unsigned(number), Self::Integer)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    Half,
    /// bfloat16: the upper half of a single.
    Brain,
    Single,
    Double,
}

/// The distance between halves below the smallest normal one.
const HALF_STEP: f64 = 1.0 / (1 << 24) as f64;

impl Precision {
    pub fn name(self) -> &'static str {
        match self {
            Self::Half => "F16",
            Self::Brain => "BF16",
            Self::Single => "F32",
            Self::Double => "F64",
        }
    }

    pub(super) fn size(self) -> usize {
        match self {
            Self::Half | Self::Brain => 2,
            Self::Single => 4,
            Self::Double => 8,
        }
    }

    /// The white space that follows such a float in a snapshot's text. Other readers skip it.
    pub(super) fn mark(self) -> Option<u8> {
        match self {
            Self::Half => Some(b' '),
            Self::Brain => Some(b'\t'),
            Self::Single => Some(b'\r'),
            Self::Double => None,
        }
    }

    /// The nearest float of this precision, unless the number is out of its range.
    pub(super) fn round(self, number: f64) -> Option<f64> {
        let (fraction_bits, largest_exponent) = match self {
            Self::Half => (10, 15),
            Self::Brain => (7, 127),
            Self::Single => (23, 127),
            Self::Double => return Some(number),
        };
        let step = power_of_two(exponent(number).max(1 - largest_exponent) - fraction_bits);
        let rounded = (number / step).round_ties_even() * step;
        (exponent(rounded) <= largest_exponent).then_some(rounded)
    }

    /// Reads [`Self::size`] little-endian bytes. The result may be infinite or NaN.
    pub(super) fn read(self, bytes: &[u8]) -> f64 {
        let bits = bytes.iter().rfold(0, |bits, byte| bits << 8 | u64::from(*byte));
        match self {
            Self::Half => {
                let (exponent, fraction) = ((bits >> 10 & 31) as i32, (bits & 1023) as f64);
                let size = match exponent {
                    0 => fraction * HALF_STEP,
                    31 => f64::NAN,
                    _ => (1024.0 + fraction) * power_of_two(exponent - 25),
                };
                if bits >> 15 == 1 { -size } else { size }
            }
            Self::Brain => f32::from_bits((bits as u32) << 16).into(),
            Self::Single => f32::from_bits(bits as u32).into(),
            Self::Double => f64::from_bits(bits),
        }
    }

    /// What an array shows for a 16-bit float: a whole number as it is, and any other in the fewest
    /// digits that round to it.
    pub(super) fn shortest(self, number: f64) -> f64 {
        if number.fract() == 0.0 {
            return number;
        }
        let first_place = -number.abs().log10().floor() as i32;
        let mut candidates = (first_place..first_place + 5).map(|places| {
            let scale = 10_f64.powi(places);
            (number * scale).round() / scale
        });
        candidates.find(|candidate| self.round(*candidate) == Some(number)).unwrap_or(number)
    }
}

fn exponent(number: f64) -> i32 {
    (number.to_bits() >> 52 & 0x7ff) as i32 - 1023
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// The bits of a number that a half holds exactly.
pub(super) fn half_bits(number: f64) -> u16 {
    let size = match exponent(number) {
        ..-14 => (number.abs() / HALF_STEP) as u16,
        exponent => ((exponent + 15) as u16) << 10 | (number.to_bits() >> 42) as u16 & 1023,
    };
    u16::from(number.is_sign_negative()) << 15 | size
}

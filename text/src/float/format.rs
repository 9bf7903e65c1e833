//! Doubles as Redis prints scores.
//!
//! Invariant: the text reads back as the same double, and [`format_f64`] allocates nothing.

use super::grisu;

/// Room for any double that [`format_f64`] prints.
#[derive(Default)]
pub struct FloatBuffer {
    bytes: [u8; 32],
    length: usize,
}

impl FloatBuffer {
    pub fn new() -> Self {
        Self::default()
    }

    fn push(&mut self, parts: &[&str]) {
        for part in parts {
            self.bytes[self.length..][..part.len()].copy_from_slice(part.as_bytes());
            self.length += part.len();
        }
    }
}

/// The text of ZSCORE and of a RESP3 double.
pub fn format_f64(value: f64, buffer: &mut FloatBuffer) -> &[u8] {
    format(value, (1u64 << 62) as f64, buffer)
}

/// The text of a score in a digest, where a round integer has an exponent too.
pub fn format_f64_shortest(value: f64, buffer: &mut FloatBuffer) -> &[u8] {
    format(value, 0.0, buffer)
}

#[inline]
fn format(value: f64, largest_plain_integer: f64, buffer: &mut FloatBuffer) -> &[u8] {
    buffer.length = 0;
    if value.is_sign_negative() && !value.is_nan() {
        buffer.push(&["-"]);
    }
    match value.abs() {
        size if size.is_nan() => buffer.push(&["nan"]),
        f64::INFINITY => buffer.push(&["inf"]),
        size if size <= largest_plain_integer && size as i64 as f64 == size => {
            buffer.push(&[itoa::Buffer::new().format(size as i64)]);
        }
        size => {
            let (digits, place) = grisu::decimal(size);
            lay_out(itoa::Buffer::new().format(digits), place, buffer);
        }
    }
    &buffer.bytes[..buffer.length]
}

/// C's `%.17g`, which is how ZSCAN shows the scores of a large sorted set.
pub fn format_f64_17_digits(value: f64) -> String {
    fn trimmed(digits: &str) -> &str {
        if digits.contains('.') {
            digits.trim_end_matches('0').trim_end_matches('.')
        } else {
            digits
        }
    }
    let scientific = format!("{value:.16e}");
    let Some((digits, exponent)) = scientific.split_once('e') else { return scientific };
    match exponent.parse::<i32>().unwrap_or(0) {
        exponent @ -4..17 => trimmed(&format!("{value:.0$}", (16 - exponent) as usize)).to_owned(),
        exponent => format!("{}e{exponent:+03}", trimmed(digits)),
    }
}

/// Writes `digits * 10^place`, with an exponent only where it would take many zeros or decimals.
fn lay_out(digits: &str, place: i32, buffer: &mut FloatBuffer) {
    let zeros = |count: i32| &"0000000"[..count as usize];
    let whole_digits = digits.len() as i32 + place;
    let exponent = whole_digits - 1;
    if (0..8).contains(&place) {
        buffer.push(&[digits, zeros(place)]);
    } else if place >= 0 || (place <= -7 && exponent.abs() >= 4) {
        let (first, rest) = digits.split_at(1);
        let point = if rest.is_empty() { "" } else { "." };
        let mark = if exponent < 0 { "e-" } else { "e+" };
        buffer.push(&[first, point, rest, mark, itoa::Buffer::new().format(exponent.abs())]);
    } else if whole_digits <= 0 {
        buffer.push(&["0.", zeros(-whole_digits), digits]);
    } else {
        let (whole, fraction) = digits.split_at(whole_digits as usize);
        buffer.push(&[whole, ".", fraction]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(value: f64) -> String {
        String::from_utf8(format_f64(value, &mut FloatBuffer::new()).to_vec()).unwrap()
    }

    #[test]
    fn doubles_print_as_in_redis() {
        for text in [
            "0",
            "-0",
            "-inf",
            "nan",
            "-1.5",
            "0.30000000000000004",
            "0.000001",
            "1e-7",
            "1.23451234567e+4",
            "4611686018427387904",
            "9223372036854776000",
            "1e+19",
            "5e-324",
            "1.7976931348623157e+308",
        ] {
            assert_eq!(printed(text.parse().unwrap()), text);
        }
        assert_eq!(printed(1e23), "99999999999999990000000");
    }

    #[test]
    fn seventeen_digits_print_as_in_c() {
        let texts = "0 -0 -inf 100 0.0001 0.10000000000000001 1.0000000000000001e-05 \
            10000000000000000 1e+17 1.2345678901234568e+17";
        for text in texts.split(' ') {
            assert_eq!(format_f64_17_digits(text.parse().unwrap()), text);
        }
    }

    #[test]
    fn every_exponent_reads_back() {
        for exponent in 0..2047u64 {
            for fraction in
                [0, 1, (1 << 52) - 1, exponent.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 12]
            {
                let value = f64::from_bits(exponent << 52 | fraction);
                assert_eq!(printed(value).parse(), Ok(value));
            }
        }
    }
}

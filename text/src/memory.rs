//! Amounts of memory, as settings take them and INFO prints them.
//!
//! Invariant: an amount too large for a `u64` is refused, where Redis lets it wrap around.

use crate::integer::parse_digits;

/// Digits and a unit in either case: `k`, `m` and `g` count in thousands, `kb`, `mb` and `gb` in
/// 1024s.
pub fn parse_memory(text: &[u8]) -> Option<u64> {
    const UNITS: [(&str, u64); 8] = [
        ("", 1),
        ("b", 1),
        ("k", 1_000),
        ("kb", 1 << 10),
        ("m", 1_000_000),
        ("mb", 1 << 20),
        ("g", 1_000_000_000),
        ("gb", 1 << 30),
    ];
    let (digits, unit) = text.split_at(text.iter().take_while(|b| b.is_ascii_digit()).count());
    let (_, size) = UNITS.iter().find(|(name, _)| unit.eq_ignore_ascii_case(name.as_bytes()))?;
    parse_digits(digits)?.checked_mul(*size)
}

/// The form of INFO's `*_human` fields: `1023B`, `1.50K`, `1.00M`.
pub fn human_bytes(bytes: u64) -> String {
    match bytes.checked_ilog(1024) {
        Some(power @ 1..=5) => {
            let unit = ['K', 'M', 'G', 'T', 'P'][power as usize - 1];
            format!("{:.2}{unit}", bytes as f64 / 1024u64.pow(power) as f64)
        }
        _ => format!("{bytes}B"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_decimal_or_binary() {
        for (text, bytes) in [("0", 0), ("5B", 5), ("1k", 1000), ("1Kb", 1024), ("2GB", 2 << 30)] {
            assert_eq!(parse_memory(text.as_bytes()), Some(bytes));
        }
        for text in ["", "mb", "-1", "1.5gb", "1 gb", "1tb", "99999999999999gb"] {
            assert_eq!(parse_memory(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn amounts_print_with_two_decimals() {
        let printed = [0, 1023, 1536, 1 << 20, 1 << 60].map(human_bytes);
        assert_eq!(printed, ["0B", "1023B", "1.50K", "1.00M", "1152921504606846976B"]);
    }
}

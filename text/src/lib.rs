//! Numbers, patterns and quoting, read and written exactly as Redis does.
//!
//! Invariant: every function takes arbitrary bytes and never panics. Clients and configuration
//! files depend on Redis's quirks, so these are kept, and named where they occur.

mod collation;
mod float;
mod glob;
mod integer;
mod lines;
mod memory;
mod words;

pub use collation::{collation_key, is_locale, use_locale};
pub use float::{
    FloatBuffer, LongDouble, format_f64, format_f64_17_digits, format_f64_shortest, parse_f64,
    parse_f64_lax,
};
pub use glob::{glob_match, glob_match_ignoring_case};
pub use integer::{parse_i64, parse_u64};
pub use lines::lines;
pub use memory::{human_bytes, parse_memory};
pub use words::{UnbalancedQuotes, quote, split_words};

/// C's `isspace`, which unlike Rust's counts the vertical tab.
fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

fn skip_spaces(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|&&byte| is_space(byte)).count()..]
}

/// What C sees of `text`: the part before its first NUL.
fn until_nul(text: &[u8]) -> &[u8] {
    &text[..text.iter().position(|&byte| byte == 0).unwrap_or(text.len())]
}

/// Whether `text` opens with a minus, and what follows its sign, if it has one.
fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

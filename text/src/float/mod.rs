//! Floating-point numbers: doubles for scores, and C's `long double` for increments.
//!
//! Invariant: no parser here returns NaN.

mod format;
mod grisu;
mod long_double;
mod parse;

pub use format::{FloatBuffer, format_f64, format_f64_17_digits, format_f64_shortest};
pub use long_double::LongDouble;
pub use parse::{parse_f64, parse_f64_lax};

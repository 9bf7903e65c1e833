//! Strings as arrays of bits.
//!
//! Invariant: bit 0 is the highest bit of the first byte, and bits past the end read as zero.

mod field;
mod kernels;
#[cfg(test)]
mod tests;

pub use field::{Field, Overflow};
pub use kernels::{Operator, combine};

use std::ops::Range;

pub fn get(bytes: &[u8], offset: u64) -> bool {
    bytes.get((offset / 8) as usize).is_some_and(|byte| byte & mask(offset) != 0)
}

/// The bit must be within `bytes`.
pub fn set(bytes: &mut [u8], offset: u64, bit: bool) {
    let byte = &mut bytes[(offset / 8) as usize];
    *byte = if bit { *byte | mask(offset) } else { *byte & !mask(offset) };
}

fn mask(offset: u64) -> u8 {
    0x80 >> (offset % 8)
}

/// Divides a range into loose bits, whole bytes and loose bits.
fn divide(bytes: &[u8], bits: Range<u64>) -> (Range<u64>, &[u8], Range<u64>) {
    let head_end = bits.start.next_multiple_of(8).min(bits.end);
    let tail_start = (bits.end / 8 * 8).max(head_end);
    let whole = &bytes[(head_end / 8) as usize..(tail_start / 8) as usize];
    (bits.start..head_end, whole, tail_start..bits.end)
}

/// Counts the ones among `bits`, which must end within `bytes`.
pub fn count(bytes: &[u8], bits: Range<u64>) -> u64 {
    let (head, whole, tail) = divide(bytes, bits);
    kernels::count_ones(whole) + head.chain(tail).filter(|&at| get(bytes, at)).count() as u64
}

/// Finds the first `bit` among `bits`, which must end within `bytes`.
pub fn position(bytes: &[u8], bit: bool, bits: Range<u64>) -> Option<u64> {
    let (head, whole, tail) = divide(bytes, bits);
    let skipped = kernels::skip(if bit { 0 } else { 0xff }, whole) as u64;
    let rest = head.end + 8 * skipped..tail.end;
    head.chain(rest).find(|&at| get(bytes, at) == bit)
}

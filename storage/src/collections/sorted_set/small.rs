//! The form of a small sorted set.
//!
//! Invariant: the payload is records of a member and a score, in order. A score is its big-endian
//! bytes less the trailing zeros, which leaves two or three for a small whole number.

use super::order;
use crate::collections::packed::Packed;

#[inline]
pub fn decode(score: &[u8]) -> f64 {
    let bits = score.iter().fold(0_u64, |bits, &byte| bits << 8 | u64::from(byte));
    f64::from_bits(bits.unbounded_shl(64 - 8 * score.len() as u32))
}

pub fn entries(packed: &Packed) -> impl Iterator<Item = (&[u8], f64)> {
    packed.records().map(|(_, [member, score])| (member, decode(score)))
}

/// The payload offset of a rank, or of the end.
pub fn offset(packed: &Packed, rank: usize) -> usize {
    packed.records::<2>().nth(rank).map_or(packed.payload().len(), |(span, _)| span.start)
}

pub fn insert_at(packed: &mut Packed, offset: usize, member: &[u8], score: f64) {
    // Adding zero drops the sign of -0, as a listpack does.
    let bits = (score + 0.0).to_bits();
    packed.insert(offset, &[member, &bits.to_be_bytes()[..8 - bits.trailing_zeros() as usize / 8]]);
}

pub fn insert(packed: &mut Packed, member: &[u8], score: f64) {
    let later = |[other, bytes]: [&[u8]; 2]| order((other, decode(bytes)), (member, score)).is_gt();
    let next = packed.records().find(|(_, record)| later(*record)).map(|(span, _)| span.start);
    insert_at(packed, next.unwrap_or(packed.payload().len()), member, score);
}

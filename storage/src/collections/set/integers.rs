//! The form of a small set whose members are all integers.
//!
//! Invariant: the payload is the integers in ascending order, each in as many bytes as the widest
//! needs. The tag is that width, or 0 before the first insertion.

use crate::collections::packed::Packed;

#[inline]
pub fn get(packed: &Packed, position: usize) -> i64 {
    let width = packed.tag();
    let bytes = &packed.payload()[position * width..][..width];
    bytes[1..].iter().fold(i64::from(bytes[0] as i8), |number, &byte| number << 8 | i64::from(byte))
}

/// Where the number is, or where it belongs.
pub fn search(packed: &Packed, number: i64) -> Result<usize, usize> {
    let (mut low, mut high) = (0, packed.count());
    while low < high {
        let middle = low.midpoint(high);
        match get(packed, middle).cmp(&number) {
            std::cmp::Ordering::Less => low = middle + 1,
            std::cmp::Ordering::Equal => return Ok(middle),
            std::cmp::Ordering::Greater => high = middle,
        }
    }
    Err(low)
}

pub fn insert(packed: &mut Packed, position: usize, number: i64) {
    let count = packed.count();
    let needed = (65 - (number ^ (number >> 63)).leading_zeros() as usize).div_ceil(8);
    if needed > packed.tag() {
        let mut wider = Packed::with_capacity((count + 1) * needed);
        wider.label(0, needed);
        for position in 0..count {
            insert(&mut wider, position, get(packed, position));
        }
        *packed = wider;
    }
    let width = packed.tag();
    let at = position * width;
    packed.splice(at..at, width).copy_from_slice(&number.to_be_bytes()[8 - width..]);
    packed.set_count(count + 1);
}

pub fn remove(packed: &mut Packed, position: usize) {
    let width = packed.tag();
    packed.remove(position * width..(position + 1) * width, 1);
}

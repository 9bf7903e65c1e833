//! The records of a small hash without deadlines: a name and a value.
//!
//! Invariant: a record's first byte gives its form. A name and a value that are both very short,
//! as most are, share that byte for their lengths.
//!
//! ```text
//! below 128     that is the name's length | name | the value, as an element
//! SHORT and up  both lengths              | name | value
//! LONG_NAME     the name, as an element   | the value, as an element
//! ```

use crate::collections::packed::{Packed, length_size, read_element, write_element};
use std::ops::Range;

const SHORT: u8 = 128;
const LONG_NAME: u8 = u8::MAX;
/// Lengths below this are very short.
const RADIX: u8 = 11;

/// Each record, with the span it fills.
#[inline]
pub fn records(packed: &Packed) -> impl Iterator<Item = (Range<usize>, [&[u8]; 2])> {
    let (payload, mut at) = (packed.payload(), 0);
    std::iter::from_fn(move || {
        let (start, first) = (at, *payload.get(at)?);
        let pair = if (SHORT..LONG_NAME).contains(&first) {
            let [name, value] = [(first - SHORT) / RADIX, (first - SHORT) % RADIX].map(usize::from);
            at += 1 + name + value;
            payload[start + 1..at].split_at(name).into()
        } else {
            at += usize::from(first == LONG_NAME);
            [read_element(payload, &mut at), read_element(payload, &mut at)]
        };
        Some((start..at, pair))
    })
}

/// Writes a record over `span`.
pub fn write(packed: &mut Packed, span: Range<usize>, name: &[u8], value: &[u8]) {
    if name.len().max(value.len()) < RADIX.into() {
        let record = packed.splice(span, 1 + name.len() + value.len());
        record[0] = SHORT + name.len() as u8 * RADIX + value.len() as u8;
        record[1..][..name.len()].copy_from_slice(name);
        return record[1 + name.len()..].copy_from_slice(value);
    }
    let marker = usize::from(name.len() >= SHORT.into());
    let size = |bytes: &[u8]| length_size(bytes.len()) + bytes.len();
    let record = packed.splice(span, marker + size(name) + size(value));
    record[..marker].fill(LONG_NAME);
    write_element(write_element(&mut record[marker..], name), value);
}

#[test]
fn every_form_reads_back() {
    let lengths = [0, 1, 10, 11, 127, 128, 255, 300];
    let pairs =
        lengths.iter().flat_map(|name| lengths.map(|value| [vec![255; *name], vec![128; value]]));
    let (mut packed, pairs) = (Packed::default(), pairs.collect::<Vec<_>>());
    for [name, value] in &pairs {
        let end = packed.payload().len();
        write(&mut packed, end..end, name, value);
    }
    assert!(records(&packed).map(|(_, pair)| pair.map(<[u8]>::to_vec)).eq(pairs));
}

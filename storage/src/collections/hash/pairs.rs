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

use crate::collections::packed::{Packed, is_keyed, length_size, read_element, write_element};
use std::ops::Range;

const SHORT: u8 = 128;
const LONG_NAME: u8 = u8::MAX;
/// Lengths below this are very short.
const RADIX: u8 = 11;

type Record<'a> = (Range<usize>, [&'a [u8]; 2]);

/// The record at `start`, with the span it fills.
#[inline]
fn record(payload: &[u8], start: usize) -> Option<Record<'_>> {
    let (first, mut at) = (*payload.get(start)?, start);
    let pair = if (SHORT..LONG_NAME).contains(&first) {
        let [name, value] = [(first - SHORT) / RADIX, (first - SHORT) % RADIX].map(usize::from);
        at += 1 + name + value;
        payload[start + 1..at].split_at(name).into()
    } else {
        at += usize::from(first == LONG_NAME);
        [read_element(payload, &mut at), read_element(payload, &mut at)]
    };
    Some((start..at, pair))
}

#[inline]
pub fn records(packed: &Packed) -> impl Iterator<Item = Record<'_>> {
    let payload = packed.payload();
    std::iter::successors(record(payload, 0), |(span, _)| record(payload, span.end))
}

pub fn find<'a>(packed: &'a Packed, wanted: &[u8]) -> Option<Record<'a>> {
    let (payload, mut at) = (packed.payload(), 0);
    loop {
        let (span, pair @ [name, value]) = record(payload, at)?;
        if is_keyed(&pair, wanted) {
            return Some((span, pair));
        }
        // Neighbouring records often have the same lengths. Assuming so, and checking afterwards,
        // lets the processor read the next record without waiting for this one's length.
        let (size, first) = (span.len(), payload[at]);
        let second = if first < SHORT { 1 + name.len() } else { 0 };
        let lengths = (first, payload[at + second]);
        at = span.end;
        if first != LONG_NAME && value.len() < SHORT.into() {
            let last = wanted.last().filter(|_| name.len() == wanted.len());
            let is_passed = |other: &&[u8]| {
                (other[0], other[second]) == lengths
                    && (last != Some(&other[name.len()]) || other[1..][..name.len()] != *wanted)
            };
            while payload.get(at..at + size).filter(is_passed).is_some() {
                at += size;
            }
        }
    }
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
fn every_form_reads_back_and_is_found() {
    let lengths = [0, 1, 10, 11, 127, 128, 255, 300];
    for value_length in lengths {
        let names = lengths.iter().flat_map(|length| [255, 128, 1].map(|byte| vec![byte; *length]));
        let pairs: Vec<_> = names.skip(2).map(|name| [name, vec![128; value_length]]).collect();
        let mut packed = Packed::default();
        for [name, value] in &pairs {
            assert_eq!(find(&packed, name), None);
            let end = packed.payload().len();
            write(&mut packed, end..end, name, value);
        }
        assert!(records(&packed).map(|(_, pair)| pair.map(<[u8]>::to_vec)).eq(pairs));
        for record in records(&packed) {
            assert_eq!(find(&packed, record.1[0]), Some(record));
        }
    }
}

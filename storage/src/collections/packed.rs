//! The single allocation behind a small collection.
//!
//! Invariant: the buffer is either empty, or a header, the payload and spare room.
//!
//! ```text
//! | payload length: u32 | count: 28 bits, tag: 4 bits | payload ... | spare |
//! ```
//!
//! The count and the tag are the owner's to define. Most owners fill the payload with
//! *elements*: a length, seven bits to a byte, and then that many bytes.

use super::chunks::{LARGEST_MOVED, size_class};
use crate::prefetch::{PrefetchMember, prefetch};
use std::ops::Range;

pub const HEADER: usize = 8;
const COUNT_BITS: u32 = 28;
/// A hard limit, whatever the settings say. It also keeps the count within its 28 bits.
const LARGEST_PAYLOAD: usize = (1 << COUNT_BITS) - 1;

#[derive(Clone, Default)]
pub struct Packed(Box<[u8]>);

#[inline]
pub fn read_u32(bytes: &[u8], at: usize) -> usize {
    bytes
        .get(at..)
        .and_then(<[u8]>::first_chunk)
        .map_or(0, |word| u32::from_le_bytes(*word) as usize)
}

#[inline]
pub fn write_u32(bytes: &mut [u8], at: usize, value: usize) {
    bytes[at..at + 4].copy_from_slice(&(value as u32).to_le_bytes());
}

impl Packed {
    /// Empty, with room for at least this much payload.
    pub fn with_capacity(payload: usize) -> Self {
        let bytes = HEADER + payload;
        Self(vec![0; if bytes > LARGEST_MOVED { bytes } else { size_class(bytes) }].into())
    }

    #[inline]
    pub fn count(&self) -> usize {
        read_u32(&self.0, 4) & ((1 << COUNT_BITS) - 1)
    }

    #[inline]
    pub fn tag(&self) -> usize {
        read_u32(&self.0, 4) >> COUNT_BITS
    }

    #[inline]
    pub fn label(&mut self, count: usize, tag: usize) {
        if self.0.is_empty() {
            *self = Self::with_capacity(0);
        }
        write_u32(&mut self.0, 4, count | tag << COUNT_BITS);
    }

    #[inline]
    pub fn set_count(&mut self, count: usize) {
        self.label(count, self.tag());
    }

    #[inline]
    pub fn payload(&self) -> &[u8] {
        self.0.get(HEADER..HEADER + read_u32(&self.0, 0)).unwrap_or_default()
    }

    /// The payload and the spare room after it.
    #[inline]
    pub fn room(&mut self) -> &mut [u8] {
        self.0.get_mut(HEADER..).unwrap_or_default()
    }

    #[inline]
    pub fn set_payload_length(&mut self, length: usize) {
        write_u32(&mut self.0, 0, length);
    }

    /// Whether a record with this much content may be added.
    pub fn can_take(&self, bytes: usize) -> bool {
        self.payload().len() + bytes + 32 <= LARGEST_PAYLOAD
    }

    /// Replaces a part of the payload by `length` bytes, which the caller fills.
    pub fn splice(&mut self, old: Range<usize>, length: usize) -> &mut [u8] {
        let before = self.payload().len();
        let after = before - old.len() + length;
        if HEADER + after > self.0.len() {
            self.resize(after);
        }
        if old.len() != length {
            self.room().copy_within(old.end..before, old.start + length);
            self.set_payload_length(after);
            if after < before && size_class(HEADER + after) * 2 <= self.0.len() {
                self.resize(after);
            }
        }
        &mut self.room()[old.start..old.start + length]
    }

    fn resize(&mut self, payload: usize) {
        let size = size_class(HEADER + payload);
        let mut bytes = std::mem::take(&mut self.0).into_vec();
        bytes.reserve_exact(size.saturating_sub(bytes.len()));
        bytes.resize(size, 0);
        self.0 = bytes.into();
    }

    /// Replaces a part of the payload by elements.
    pub fn replace(&mut self, old: Range<usize>, elements: &[&[u8]]) {
        let length = elements.iter().map(|bytes| length_size(bytes.len()) + bytes.len()).sum();
        let mut gap = self.splice(old, length);
        for element in elements {
            gap = write_element(gap, element);
        }
    }

    /// Adds one counted record at a payload offset.
    pub fn insert(&mut self, at: usize, record: &[&[u8]]) {
        self.replace(at..at, record);
        self.set_count(self.count() + 1);
    }

    pub fn push(&mut self, record: &[&[u8]]) {
        self.insert(self.payload().len(), record);
    }

    /// Removes `count` records that fill `span`.
    pub fn remove(&mut self, span: Range<usize>, count: usize) {
        self.splice(span, 0);
        self.set_count(self.count() - count);
    }

    /// The payload as records of `N` elements, each with the span it fills.
    #[inline]
    pub fn records<const N: usize>(&self) -> impl Iterator<Item = (Range<usize>, [&[u8]; N])> {
        let payload = self.payload();
        let mut at = 0;
        std::iter::from_fn(move || {
            let start = at;
            (start < payload.len()).then(|| {
                let record = std::array::from_fn(|_| read_element(payload, &mut at));
                (start..at, record)
            })
        })
    }

    /// The record that begins with `key`.
    #[inline]
    pub fn find<const N: usize>(&self, key: &[u8]) -> Option<(Range<usize>, [&[u8]; N])> {
        self.records().find(|(_, record)| is_keyed(record, key))
    }

    #[inline]
    pub fn prefetch_header(&self) {
        prefetch(&*self.0);
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.len()
    }

    /// Moves to a fresh allocation, and returns the cursor that ends a defragmentation.
    pub fn defragment(&mut self) -> u64 {
        if self.0.len() <= LARGEST_MOVED {
            *self = self.clone();
        }
        0
    }
}

#[inline]
pub fn is_keyed(record: &[&[u8]], key: &[u8]) -> bool {
    // Keys tend to share their beginnings, so the last byte settles most comparisons.
    record[0].last() == key.last() && record[0] == key
}

/// How many bytes this length takes when encoded.
#[inline]
pub fn length_size(length: usize) -> usize {
    if length < 128 { 1 } else { length.ilog2() as usize / 7 + 1 }
}

#[inline]
pub fn write_length<'a>(target: impl Iterator<Item = &'a mut u8>, mut length: usize) {
    for byte in target {
        if length < 128 {
            *byte = length as u8;
            return;
        }
        *byte = length as u8 | 128;
        length >>= 7;
    }
}

#[inline]
pub fn read_length<'a>(source: impl Iterator<Item = &'a u8>) -> usize {
    let mut length = 0;
    for (place, &byte) in source.enumerate() {
        length |= usize::from(byte & 127) << (7 * place);
        if byte < 128 {
            break;
        }
    }
    length
}

/// Returns what is left of `target`.
#[inline]
pub fn write_element<'a>(target: &'a mut [u8], element: &[u8]) -> &'a mut [u8] {
    write_length(target.iter_mut(), element.len());
    let (body, rest) = target[length_size(element.len())..].split_at_mut(element.len());
    body.copy_from_slice(element);
    rest
}

/// Reads the element at `at`, and moves `at` past it.
#[inline]
pub fn read_element<'a>(source: &'a [u8], at: &mut usize) -> &'a [u8] {
    let first = usize::from(source[*at]);
    let length = if first < 128 { first } else { read_length(source[*at..].iter()) };
    let start = *at + length_size(length);
    *at = start + length;
    &source[start..*at]
}

impl PrefetchMember for Packed {
    #[inline]
    fn prefetch_member(&self, _: u32, _: u8) -> bool {
        for byte in self.0.iter().step_by(64).take(2) {
            prefetch(byte);
        }
        false
    }
}

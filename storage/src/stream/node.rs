//! A run of consecutive entries, packed.
//!
//! Invariant: a node has at least one record, and identifiers ascend. Deleting only marks a
//! record, so the first one always supplies the field names that later ones may share.
//!
//! ```text
//! record = flags, millis since the first record, sequence, [pair count], elements
//! ```
//!
//! Approximate trimming drops whole nodes, so users see where nodes end. A node therefore knows
//! the size of the listpack that Redis would use, and fills up exactly when that would.

use super::Id;
use crate::collections::cow::{Part, array_bytes};
use std::ops::Range;

const DELETED: u8 = 1;
const SHARES_NAMES: u8 = 2;

/// Redis's bound on a node, and so on an entry.
pub const LARGEST_ENTRY: usize = 1 << 30;

/// The settings `stream-node-max-bytes` and `stream-node-max-entries`. Zero is no limit.
#[derive(Clone, Copy, Debug)]
pub struct NodeLimits {
    pub bytes: usize,
    pub entries: usize,
}

impl Default for NodeLimits {
    fn default() -> Self {
        Self { bytes: 4096, entries: 100 }
    }
}

#[derive(Clone)]
pub struct Node {
    first_millis: u64,
    bytes: Vec<u8>,
    offsets: Vec<u32>,
    live: usize,
    /// Every record before this one is deleted.
    head: usize,
    /// The listpack's size without the two counters at its start, whose sizes change.
    listpack_bytes: usize,
}

/// An entry, or what a deleted one left behind.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub id: Id,
    flags: u8,
    body: &'a [u8],
    node: &'a Node,
}

impl<'a> Record<'a> {
    pub fn is_deleted(&self) -> bool {
        self.flags & DELETED != 0
    }

    /// Names and values.
    pub fn fields(&self) -> impl ExactSizeIterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        let mut own = self.body;
        let mut first = (self.flags & SHARES_NAMES != 0).then(|| self.node.record(0).body);
        let count = read_number(first.as_mut().unwrap_or(&mut own)) as usize;
        (0..count).map(move |_| {
            let name = read_element(first.as_mut().unwrap_or(&mut own));
            first.as_mut().map(read_element);
            (name, read_element(&mut own))
        })
    }
}

impl Node {
    pub(super) fn new<'a>(id: Id, fields: impl Fields<'a>) -> Self {
        let names: usize = fields.clone().map(|(name, _)| listpack_string(name)).sum();
        let mut node = Self {
            first_millis: id.millis,
            bytes: Vec::new(),
            offsets: Vec::new(),
            live: 0,
            head: 0,
            listpack_bytes: 7 + listpack_integer(fields.len() as i64) + names + 2,
        };
        node.push(id, fields);
        node
    }

    pub(super) fn has_room(&self, text_bytes: usize, limits: NodeLimits) -> bool {
        let counters = [self.live, self.offsets.len() - self.live];
        let counters: usize = counters.iter().map(|&count| listpack_integer(count as i64)).sum();
        let most = if limits.bytes == 0 { LARGEST_ENTRY } else { limits.bytes.min(LARGEST_ENTRY) };
        self.listpack_bytes + counters + text_bytes < most
            && (limits.entries == 0 || self.offsets.len() < limits.entries)
    }

    pub(super) fn push<'a>(&mut self, id: Id, fields: impl Fields<'a>) {
        let first = (!self.offsets.is_empty()).then(|| self.record(0));
        let same_names = first.is_none_or(|first| {
            first.fields().map(|field| field.0).eq(fields.clone().map(|field| field.0))
        });
        let shares_names = same_names && first.is_some();
        let sequence_step = first.map_or(0, |first| id.sequence.wrapping_sub(first.id.sequence));
        let millis_step = id.millis - self.first_millis;
        let count = fields.len() as i64;
        self.listpack_bytes += 2
            + listpack_integer(millis_step as i64)
            + listpack_integer(sequence_step as i64)
            + if same_names {
                listpack_integer(count + 3)
            } else {
                listpack_integer(count) + listpack_integer(2 * count + 4)
            };

        self.offsets.push(self.bytes.len() as u32);
        self.live += 1;
        self.bytes.push(if shares_names { SHARES_NAMES } else { 0 });
        write_number(&mut self.bytes, millis_step);
        write_number(&mut self.bytes, id.sequence);
        if !shares_names {
            write_number(&mut self.bytes, count as u64);
        }
        for (name, value) in fields {
            if !shares_names {
                write_element(&mut self.bytes, name);
            }
            write_element(&mut self.bytes, value);
            self.listpack_bytes += listpack_string(value);
            self.listpack_bytes += if same_names { 0 } else { listpack_string(name) };
        }
    }

    /// Gives back the room that no more records will use.
    pub(super) fn seal(&mut self) {
        self.bytes.shrink_to_fit();
        self.offsets.shrink_to_fit();
    }

    fn record_at(&self, offset: u32) -> Record<'_> {
        let flags = self.bytes[offset as usize];
        let mut body = &self.bytes[offset as usize + 1..];
        let id = Id::new(self.first_millis + read_number(&mut body), read_number(&mut body));
        Record { id, flags, body, node: self }
    }

    pub(super) fn record(&self, index: usize) -> Record<'_> {
        self.record_at(self.offsets[index])
    }

    /// Deleted ones too, in order.
    pub fn records(&self) -> impl ExactSizeIterator<Item = Record<'_>> {
        self.offsets.iter().map(|&offset| self.record_at(offset))
    }

    /// The number of records that are not deleted.
    pub fn live(&self) -> usize {
        self.live
    }

    pub(super) fn last_id(&self) -> Id {
        self.record(self.offsets.len() - 1).id
    }

    /// The indexes of the records from `start` to `end`, less some that are deleted.
    pub(super) fn span(&self, start: Id, end: Id) -> Range<usize> {
        let rest = &self.offsets[self.head..];
        let from = rest.partition_point(|&offset| self.record_at(offset).id < start);
        let to = rest.partition_point(|&offset| self.record_at(offset).id <= end);
        self.head + from..self.head + to
    }

    pub(super) fn undeleted_span(&self) -> Range<usize> {
        self.head..self.offsets.len()
    }

    /// Marks a live record.
    pub(super) fn delete(&mut self, index: usize) {
        self.bytes[self.offsets[index] as usize] |= DELETED;
        self.live -= 1;
        while self.head < self.offsets.len() && self.record(self.head).is_deleted() {
            self.head += 1;
        }
    }

    /// Drops the last record, which is deleted and follows a live one.
    pub(super) fn forget_last(&mut self) {
        if let Some(offset) = self.offsets.pop() {
            self.bytes.truncate(offset as usize);
        }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        size_of::<Self>() + 24 + self.bytes.capacity() + 4 * self.offsets.capacity()
    }
}

/// The names and values of a new entry.
pub trait Fields<'a>: ExactSizeIterator<Item = (&'a [u8], &'a [u8])> + Clone {}

impl<'a, T: ExactSizeIterator<Item = (&'a [u8], &'a [u8])> + Clone> Fields<'a> for T {}

fn write_number(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

fn read_number(bytes: &mut &[u8]) -> u64 {
    let (mut number, mut shift) = (0, 0);
    while let Some(byte) = bytes.split_off_first() {
        number |= u64::from(byte & 0x7f) << shift;
        if *byte < 0x80 {
            break;
        }
        shift += 7;
    }
    number
}

fn write_element(bytes: &mut Vec<u8>, element: &[u8]) {
    write_number(bytes, element.len() as u64);
    bytes.extend_from_slice(element);
}

fn read_element<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let length = read_number(bytes) as usize;
    let (element, rest) = bytes.split_at(length);
    *bytes = rest;
    element
}

fn listpack_integer(number: i64) -> usize {
    match number {
        0..128 => 2,
        -4096..4096 => 3,
        -0x8000..0x8000 => 4,
        -0x80_0000..0x80_0000 => 5,
        -0x8000_0000..0x8000_0000 => 6,
        _ => 10,
    }
}

fn listpack_string(text: &[u8]) -> usize {
    if let Some(number) = ostraca_text::parse_i64(text) {
        return listpack_integer(number);
    }
    let encoded = text.len()
        + match text.len() {
            0..64 => 1,
            64..4096 => 2,
            _ => 5,
        };
    encoded + (encoded.ilog2() / 7 + 1) as usize
}

impl Part for Node {
    fn own_bytes(&self) -> usize {
        array_bytes::<u8>(self.bytes.capacity()) + array_bytes::<u32>(self.offsets.capacity())
    }
}

//! The digests of DEBUG DIGEST and DIGEST-VALUE, which equal Redis's for the same data.
//!
//! Invariant: a digest depends on neither an encoding nor the order of a table. It tells whether a
//! key or a field has a deadline, but not which.

use crate::collections::array::Array;
use crate::{Unreadable, ValueRef};
use ostraca_text::{FloatBuffer, format_f64_shortest};
use sha1_smol::Sha1;
use std::collections::BTreeMap;
use std::fmt;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Digest([u8; 20]);

impl Digest {
    /// What DEBUG DIGEST-VALUE answers for a key that exists.
    pub fn of_value(value: ValueRef<'_>, has_deadline: bool) -> Result<Self, Unreadable> {
        let mut digest = Self::default();
        value.unpacked(|value| digest.append_value(value, has_deadline))?;
        Ok(digest)
    }

    fn of_sequence(parts: [&[u8]; 2]) -> Self {
        let mut digest = Self::default();
        for part in parts {
            digest.append(part);
        }
        digest
    }

    fn xor(&mut self, other: Self) {
        for (own, other) in self.0.iter_mut().zip(other.0) {
            *own ^= other;
        }
    }

    /// Adds a part whose place among the others does not matter.
    fn add(&mut self, part: &[u8]) {
        self.xor(Self(Sha1::from(part).digest().bytes()));
    }

    /// Adds a part whose place matters.
    fn append(&mut self, part: &[u8]) {
        self.add(part);
        self.0 = Sha1::from(self.0).digest().bytes();
    }

    /// Each type begins with the number that Redis has for it.
    fn append_value(&mut self, value: ValueRef<'_>, has_deadline: bool) {
        match value {
            ValueRef::String(string) => {
                self.append_number(0);
                self.append(string);
            }
            ValueRef::Packed(_) => unreachable!("the callers unpack it"),
            ValueRef::List(list) => {
                self.append_number(1);
                for item in list.iter() {
                    self.append(item);
                }
            }
            ValueRef::Set(set) => {
                self.append_number(2);
                for member in set.iter() {
                    self.add(&member);
                }
            }
            ValueRef::SortedSet(set) => {
                self.append_number(3);
                let mut buffer = FloatBuffer::new();
                for (member, score) in set.iter() {
                    let score = format_f64_shortest(score, &mut buffer);
                    self.add(&Self::of_sequence([member, score]).0);
                }
            }
            ValueRef::Hash(hash) => {
                self.append_number(4);
                for field in hash.iter() {
                    let mut pair = Self::of_sequence([field.name, field.value]);
                    if field.deadline.is_some() {
                        pair.add(b"!!hexpire!!");
                    }
                    self.add(&pair.0);
                }
            }
            // Of a module's value, Redis takes only what the module adds, and these add nothing.
            ValueRef::Bloom(_)
            | ValueRef::Cuckoo(_)
            | ValueRef::CountMin(_)
            | ValueRef::TopK(_)
            | ValueRef::TDigest(_)
            | ValueRef::Json(_) => self.append_number(5),
            ValueRef::Array(array) => {
                self.append_number(7);
                self.append_array(array);
            }
            ValueRef::Stream(stream) => {
                self.append_number(6);
                for record in stream.entries() {
                    self.append(format!("{}.{}", record.id.millis, record.id.sequence).as_bytes());
                    for (name, value) in record.fields() {
                        self.append(name);
                        self.append(value);
                    }
                }
            }
        }
        if has_deadline {
            self.add(b"!!expire!!");
        }
    }

    /// Redis adds a part for each empty index, which for a sparse array could take years. Such an
    /// array gets a digest of its own, of its indexes and elements.
    fn append_array(&mut self, array: &Array) {
        if array.end() <= (16 * array.count() as u64).max(1 << 14) {
            for slot in array.slots(0, array.end().saturating_sub(1)) {
                self.append(slot.unwrap_or(b"(null)"));
            }
            return;
        }
        for (index, value) in array.iter() {
            self.append(&index.to_be_bytes());
            self.append(value);
        }
    }

    fn append_number(&mut self, number: u32) {
        self.append(&number.to_be_bytes());
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(out, "{byte:02x}"))
    }
}

/// The digest of all keys, which may be added in any order.
#[derive(Default)]
pub struct DatasetDigest {
    databases: BTreeMap<u32, Digest>,
    failure: Option<Unreadable>,
}

impl DatasetDigest {
    pub fn add(&mut self, database: u32, key: &[u8], value: ValueRef<'_>, has_deadline: bool) {
        let mut digest = Digest::default();
        digest.append(key);
        if let Err(error) = value.unpacked(|value| digest.append_value(value, has_deadline)) {
            self.failure = Some(error);
        }
        self.databases.entry(database).or_default().add(&digest.0);
    }

    pub fn finish(self) -> Result<Digest, Unreadable> {
        let mut whole = Digest::default();
        for (number, keys) in &self.databases {
            whole.append_number(*number);
            whole.xor(*keys);
        }
        self.failure.map_or(Ok(whole), Err)
    }
}

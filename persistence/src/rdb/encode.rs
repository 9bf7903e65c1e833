//! Writes a value, a member at a time, in the oldest encoding that holds all of it.

use super::Target;
use super::format::kind;
use super::primitives::Output;
use ostraca_storage::bloom::Bloom;
use ostraca_storage::collections::{Hash, List, Set, SortedSet};
use ostraca_storage::stream::Stream;
use ostraca_storage::{Entry, Kind, Value};
use std::io::{self, Write};

/// A value, wherever it is kept.
#[derive(Clone, Copy)]
pub enum ValueRef<'a> {
    String(&'a [u8]),
    List(&'a List),
    Set(&'a Set),
    SortedSet(&'a SortedSet),
    Hash(&'a Hash),
    Stream(&'a Stream),
    Bloom(&'a Bloom),
}

impl<'a> From<Entry<'a>> for ValueRef<'a> {
    #[inline]
    fn from(entry: Entry<'a>) -> Self {
        match entry.kind() {
            Kind::String => entry.string().map(Self::String),
            Kind::List => entry.object().map(Self::List),
            Kind::Set => entry.object().map(Self::Set),
            Kind::SortedSet => entry.object().map(Self::SortedSet),
            Kind::Hash => entry.object().map(Self::Hash),
            Kind::Stream => entry.object().map(Self::Stream),
            Kind::Bloom => entry.object().map(Self::Bloom),
        }
        .expect("the kind is the entry's own")
    }
}

impl<'a> From<&'a Value> for ValueRef<'a> {
    fn from(value: &'a Value) -> Self {
        match value {
            Value::String(string) => Self::String(string),
            Value::List(list) => Self::List(list),
            Value::Set(set) => Self::Set(set),
            Value::SortedSet(sorted_set) => Self::SortedSet(sorted_set),
            Value::Hash(hash) => Self::Hash(hash),
            Value::Stream(stream) => Self::Stream(stream),
            Value::Bloom(bloom) => Self::Bloom(bloom),
        }
    }
}

impl ValueRef<'_> {
    /// The oldest version of the format that holds the value.
    pub fn version(self) -> u16 {
        self.version_for(Target::NEWEST)
    }

    /// The version of the encoding that `target` gets.
    pub fn version_for(self, target: Target) -> u16 {
        kind::version(self.kind(target))
    }

    /// About the bytes that encoding the value goes through.
    #[inline]
    pub fn weight(self) -> usize {
        match self {
            Self::String(string) => string.len(),
            Self::List(list) => list.heap_bytes(),
            Self::Set(set) => set.heap_bytes(),
            Self::SortedSet(sorted_set) => sorted_set.heap_bytes(),
            Self::Hash(hash) => hash.heap_bytes(),
            Self::Stream(stream) => stream.heap_bytes(),
            Self::Bloom(bloom) => bloom.heap_bytes(),
        }
    }

    #[inline]
    pub(super) fn kind(self, target: Target) -> u8 {
        match self {
            Self::String(_) => kind::STRING,
            Self::List(_) => kind::LIST,
            Self::Set(_) => kind::SET,
            Self::SortedSet(_) => kind::SORTED_SET,
            Self::Hash(hash) if hash.next_deadline().is_none() => kind::HASH,
            Self::Hash(_) if matches!(target, Target::Valkey(_)) => kind::VALKEY_TIMED_HASH,
            Self::Hash(_) => kind::TIMED_HASH,
            Self::Stream(stream) => super::stream::kind_of(stream, target),
            Self::Bloom(_) => kind::BLOOM,
        }
    }
}

impl<W: Write> Output<W> {
    #[inline]
    pub fn value(&mut self, value: ValueRef<'_>) -> io::Result<()> {
        match value {
            ValueRef::String(string) => self.string(string),
            ValueRef::List(list) => self.members(list.len(), list.iter()),
            ValueRef::Set(set) => self.members(set.len(), set.iter()),
            ValueRef::SortedSet(sorted_set) => self.sorted_set(sorted_set),
            ValueRef::Hash(hash) => self.hash(hash),
            ValueRef::Stream(stream) => self.stream(stream),
            ValueRef::Bloom(bloom) => self.bloom(&[], bloom),
        }
    }

    /// One string, of `prefix` and then the filter.
    pub fn bloom(&mut self, prefix: &[u8], bloom: &Bloom) -> io::Result<()> {
        let header = bloom.header();
        self.length((prefix.len() + header.len()) as u64 + bloom.bit_bytes())?;
        [prefix, &header].into_iter().chain(bloom.pages()).try_for_each(|piece| self.bytes(piece))
    }

    fn members(
        &mut self,
        count: usize,
        mut members: impl Iterator<Item: AsRef<[u8]>>,
    ) -> io::Result<()> {
        self.count(count)?;
        members.try_for_each(|member| self.string(member.as_ref()))
    }

    /// Highest first, which is the order that Redis loads quickest.
    fn sorted_set(&mut self, sorted_set: &SortedSet) -> io::Result<()> {
        self.count(sorted_set.len())?;
        sorted_set.iter().rev().try_for_each(|(member, score)| {
            self.string(member)?;
            self.bytes(&score.to_le_bytes())
        })
    }

    fn valkey_timed_hash(&mut self, hash: &Hash) -> io::Result<()> {
        self.count(hash.len())?;
        hash.iter().try_for_each(|field| {
            self.string(field.name)?;
            self.string(field.value)?;
            self.time(field.deadline.map_or(-1, |deadline| deadline as i64))
        })
    }

    fn hash(&mut self, hash: &Hash) -> io::Result<()> {
        let earliest = hash.next_deadline();
        if earliest.is_some() && matches!(self.target, Target::Valkey(_)) {
            return self.valkey_timed_hash(hash);
        }
        earliest.map_or(Ok(()), |earliest| self.time(earliest as i64))?;
        self.count(hash.len())?;
        hash.iter().try_for_each(|field| {
            if let Some(earliest) = earliest {
                self.length(field.deadline.map_or(0, |deadline| deadline - earliest + 1))?;
            }
            self.string(field.name)?;
            self.string(field.value)
        })
    }
}

//! Builds a value from any of its encodings.
//!
//! Invariant: a value is built through its type's own methods, so damaged bytes cannot break it.

use super::format::{VALKEY_VERSION, kind};
use super::packed::{Item, Packing};
use crate::error::ensure;
use crate::{Fault, Input};
use ostraca_storage::bloom::Bloom;
use ostraca_storage::collections::{Deadline, End, Hash, Limits, List, Set, SortedSet};
use ostraca_storage::{Content, Value};
use ostraca_text::parse_f64;
use std::sync::Arc;

/// A longer string keeps the buffer that it was read into.
const MAX_COPIED_STRING: usize = 64 * 1024;
/// The latest deadline that Redis lets a field have.
const MAX_FIELD_DEADLINE: u64 = (1 << 48) - 1;
/// The latest that its commands take.
const MAX_COMMAND_DEADLINE: u64 = (1 << 46) - 1;
const REPEATED: &str = "a collection repeats a member";
const UNEVEN: Fault = Fault::Corrupt("a packed collection has an item left over");
pub const BAD_BLOOM: Fault = Fault::Corrupt("a Bloom filter is damaged");
const BAD_SCORE: Fault = Fault::Corrupt("a score is not a number");

pub struct Decoder {
    version: u16,
    limits: Limits,
    first: Vec<u8>,
    second: Vec<u8>,
}

/// Members in one buffer, for the types that are best built from all of them at once.
#[derive(Default)]
struct Gathered {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Gathered {
    fn push(&mut self, member: &[u8]) {
        self.bytes.extend_from_slice(member);
        self.ends.push(self.bytes.len());
    }

    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        self.ends.iter().map(move |&end| &self.bytes[std::mem::replace(&mut start, end)..end])
    }
}

impl Decoder {
    pub fn new(version: u16, limits: Limits) -> Self {
        Self { version, limits, first: Vec::new(), second: Vec::new() }
    }

    /// `None` for an empty collection, which old versions of Redis could save.
    #[inline]
    pub fn content(
        &mut self,
        input: &mut Input<'_>,
        kind: u8,
    ) -> Result<Option<Content<'_>>, Fault> {
        if kind != kind::STRING {
            return Ok(self.object(input, kind)?.map(Content::Value));
        }
        self.first.clear();
        input.string(&mut self.first)?;
        if self.first.len() <= MAX_COPIED_STRING {
            return Ok(Some(Content::String(&self.first)));
        }
        self.first.shrink_to_fit();
        Ok(Some(Content::Value(Arc::new(std::mem::take(&mut self.first)).into())))
    }

    fn object(&mut self, input: &mut Input<'_>, kind: u8) -> Result<Option<Value>, Fault> {
        use Packing::*;
        let is_valkey = self.version == VALKEY_VERSION;
        let value: Value = match kind {
            kind::VALKEY_TIMED_HASH if is_valkey => self.hash(input, kind)?.into(),
            kind::VALKEY_TIMED_HASH.. if is_valkey => return Err(unknown(kind)),
            kind::LIST | kind::LIST_ZIPLIST | kind::LIST_OF_ZIPLISTS | kind::LIST_OF_LISTPACKS => {
                self.list(input, kind)?.into()
            }
            kind::SET => self.set(input)?.into(),
            kind::SET_INTEGERS => self.packed_set(input, Integers)?.into(),
            kind::SET_LISTPACK => self.packed_set(input, Listpack)?.into(),
            kind::SORTED_SET | kind::SORTED_SET_TEXT => self.sorted_set(input, kind)?.into(),
            kind::SORTED_SET_ZIPLIST => self.packed_sorted_set(input, Ziplist)?.into(),
            kind::SORTED_SET_LISTPACK => self.packed_sorted_set(input, Listpack)?.into(),
            kind::HASH_ZIPMAP => self.packed_hash::<2>(input, Zipmap)?.into(),
            kind::PRERELEASE_TIMED_HASH_LISTPACK => self.packed_hash::<3>(input, Listpack)?.into(),
            kind::HASH | kind::TIMED_HASH | kind::PRERELEASE_TIMED_HASH => {
                self.hash(input, kind)?.into()
            }
            kind::HASH_ZIPLIST => self.packed_hash::<2>(input, Ziplist)?.into(),
            kind::HASH_LISTPACK => self.packed_hash::<2>(input, Listpack)?.into(),
            kind::TIMED_HASH_LISTPACK => {
                input.time()?;
                self.packed_hash::<3>(input, Listpack)?.into()
            }
            kind::STREAM_1 | kind::STREAM_2 | kind::STREAM_3 | kind::STREAM_4 | kind::STREAM_5 => {
                input.stream(kind)?.into()
            }
            kind::BLOOM => {
                let mut bytes = Vec::new();
                input.string(&mut bytes)?;
                Bloom::from_bytes(&bytes).ok_or(BAD_BLOOM)?.into()
            }
            kind::MODULE | kind::PRERELEASE_MODULE => {
                let name = module_name(input.length()?);
                return Err(Fault::Unsupported(format!("a value of the module type {name}")));
            }
            kind::ARRAY => return Err(Fault::Unsupported("an array".into())),
            _ => return Err(unknown(kind)),
        };
        let is_empty = match &value {
            Value::List(list) => list.is_empty(),
            Value::Set(set) => set.is_empty(),
            Value::SortedSet(sorted_set) => sorted_set.is_empty(),
            Value::Hash(hash) => hash.is_empty(),
            _ => false,
        };
        Ok((!is_empty).then_some(value))
    }

    fn list(&mut self, input: &mut Input<'_>, kind: u8) -> Result<List, Fault> {
        let mut list = List::default();
        let nodes = if kind == kind::LIST_ZIPLIST { 1 } else { input.length()? };
        for _ in 0..nodes {
            let packing = match kind {
                kind::LIST => None,
                kind::LIST_OF_LISTPACKS => match input.length()? {
                    1 => None,
                    2 => Some(Packing::Listpack),
                    _ => return Err(Fault::Corrupt("a list's node has an unknown form")),
                },
                _ => Some(Packing::Ziplist),
            };
            let node = input.item(&mut self.first)?;
            let mut push = |item: &[u8]| list.push(End::Back, item, &self.limits);
            match packing {
                None => push(node),
                Some(packing) => packing.items(node)?.iter().for_each(|item| push(&item.text())),
            }
        }
        Ok(list)
    }

    fn set(&mut self, input: &mut Input<'_>) -> Result<Set, Fault> {
        let (mut set, count) = (Set::default(), input.length()?);
        for index in 0..count {
            let member = input.item(&mut self.first)?;
            if index == 0 {
                set.reserve(member, count as usize, &self.limits);
            }
            ensure(set.insert(member, &self.limits), REPEATED)?;
        }
        Ok(set)
    }

    fn packed_set(&mut self, input: &mut Input<'_>, packing: Packing) -> Result<Set, Fault> {
        let items = packing.items(input.item(&mut self.first)?)?;
        let members: Vec<_> = items.into_iter().map(Item::text).collect();
        let set = Set::from_members(&members, &self.limits);
        ensure(set.len() == members.len(), REPEATED).map(|()| set)
    }

    fn sorted_set(&mut self, input: &mut Input<'_>, kind: u8) -> Result<SortedSet, Fault> {
        let (mut members, mut scores) = (Gathered::default(), Vec::new());
        for _ in 0..input.length()? {
            members.push(input.item(&mut self.first)?);
            scores.push(match kind {
                kind::SORTED_SET => f64::from_le_bytes(input.array()?),
                _ => self.written_score(input)?,
            });
        }
        rank(&members, &scores, &self.limits)
    }

    fn written_score(&mut self, input: &mut Input<'_>) -> Result<f64, Fault> {
        match input.byte()? {
            253 => Err(BAD_SCORE),
            254 => Ok(f64::INFINITY),
            255 => Ok(f64::NEG_INFINITY),
            length => {
                self.second.clear();
                input.append_to(&mut self.second, length.into())?;
                parse_f64(&self.second).ok_or(BAD_SCORE)
            }
        }
    }

    fn packed_sorted_set(
        &mut self,
        input: &mut Input<'_>,
        packing: Packing,
    ) -> Result<SortedSet, Fault> {
        let items = packing.items(input.item(&mut self.first)?)?;
        let (pairs, []) = items.as_chunks() else { return Err(UNEVEN) };
        let (mut members, mut scores) = (Gathered::default(), Vec::new());
        for [member, score] in pairs {
            members.push(&member.text());
            scores.push(match *score {
                Item::Integer(score) => score as f64,
                Item::Text(score) => parse_f64(score).ok_or(BAD_SCORE)?,
            });
        }
        rank(&members, &scores, &self.limits)
    }

    fn hash(&mut self, input: &mut Input<'_>, kind: u8) -> Result<Hash, Fault> {
        let is_valkey = self.version == VALKEY_VERSION;
        // Deadlines count from the earliest, which is 1. A prerelease wrote them as they are.
        let earliest = match kind {
            kind::TIMED_HASH => Some(input.time()? as u64),
            kind::PRERELEASE_TIMED_HASH if !is_valkey => Some(1),
            _ => None,
        };
        let (mut hash, count) = (Hash::default(), input.length()?);
        hash.reserve(count as usize, &self.limits);
        for _ in 0..count {
            let mut deadline = None;
            if let Some(earliest) = earliest {
                deadline =
                    input.length()?.checked_sub(1).map(|later| earliest.saturating_add(later));
            }
            let (name, value) = (input.item(&mut self.first)?, input.item(&mut self.second)?);
            if kind == kind::VALKEY_TIMED_HASH && is_valkey {
                // Valkey allows later deadlines than Redis: past the year 10,000.
                deadline =
                    u64::try_from(input.time()?).ok().map(|time| time.min(MAX_COMMAND_DEADLINE));
            }
            add_field(&mut hash, name, value, deadline, &self.limits)?;
        }
        Ok(hash)
    }

    /// Each field is `N` items: a name, a value and perhaps a deadline.
    fn packed_hash<const N: usize>(
        &mut self,
        input: &mut Input<'_>,
        packing: Packing,
    ) -> Result<Hash, Fault> {
        let items = packing.items(input.item(&mut self.first)?)?;
        let (fields, []) = items.as_chunks::<N>() else { return Err(UNEVEN) };
        let mut hash = Hash::default();
        hash.reserve(fields.len(), &self.limits);
        for field in fields {
            let deadline = field.get(2).map(|time| time.integer().unwrap_or(-1) as u64);
            let deadline = deadline.filter(|&time| time != 0);
            add_field(&mut hash, &field[0].text(), &field[1].text(), deadline, &self.limits)?;
        }
        Ok(hash)
    }
}

fn rank(members: &Gathered, scores: &[f64], limits: &Limits) -> Result<SortedSet, Fault> {
    if scores.iter().any(|score| score.is_nan()) {
        return Err(BAD_SCORE);
    }
    let sorted_set = SortedSet::from_pairs(members.iter().zip(scores.iter().copied()), limits);
    ensure(sorted_set.len() == scores.len(), REPEATED).map(|()| sorted_set)
}

fn add_field(
    hash: &mut Hash,
    name: &[u8],
    value: &[u8],
    deadline: Option<u64>,
    limits: &Limits,
) -> Result<(), Fault> {
    ensure(deadline <= Some(MAX_FIELD_DEADLINE), "a field's deadline is out of range")?;
    ensure(
        hash.insert(name, value, deadline.map_or(Deadline::Keep, Deadline::At), limits),
        REPEATED,
    )
}

fn unknown(kind: u8) -> Fault {
    Fault::Unsupported(format!("a value of the unknown type {kind}"))
}

/// A module's type is nine letters of six bits each, then ten bits of version.
pub fn module_name(id: u64) -> String {
    const LETTERS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    (0..9).map(|index| char::from(LETTERS[(id >> (58 - 6 * index)) as usize & 63])).collect()
}

//! Sets: sorted integers, packed members in order of insertion, or a table.
//!
//! Invariant: the form changes when Redis's would, and never back to a smaller one.

mod algebra;
mod integers;
#[cfg(test)]
mod tests;

pub use algebra::Members;

use super::index::short_hash;
use super::member::{Hashed, as_integer};
use super::packed::Packed;
use super::table::Table;
use super::{Limits, Member, sample};
use crate::Random;
use crate::collections::cow::CowArc;
use crate::prefetch::PrefetchMember;
use crate::value_type::ValueType;
use either::Either;

/// The tag of packed text. Lower tags are widths of integers.
const TEXT: usize = 15;

#[derive(Clone)]
pub struct Set(Form);

#[derive(Clone)]
enum Form {
    Small(Packed),
    Large(CowArc<Table<1>>),
}

impl Default for Set {
    fn default() -> Self {
        Self(Form::Small(Packed::default()))
    }
}

fn packed_members(packed: &Packed) -> impl Iterator<Item = Member<'_>> {
    if packed.tag() == TEXT {
        Either::Right(packed.records().map(|(_, [member])| member.into()))
    } else {
        Either::Left((0..packed.count()).map(|position| integers::get(packed, position).into()))
    }
}

impl Set {
    /// Builds a set in the smallest form that holds `members`, which may repeat.
    pub fn from_members(members: &[impl AsRef<[u8]>], limits: &Limits) -> Self {
        let mut set = Self::sized_for(members.iter().map(AsRef::as_ref), limits);
        for member in members.iter() {
            set.insert(member.as_ref(), limits);
        }
        set
    }

    fn sized_for<'a>(
        mut members: impl ExactSizeIterator<Item = &'a [u8]>,
        limits: &Limits,
    ) -> Self {
        let count = members.len();
        if count <= limits.set_max_intset_entries && members.all(|m| as_integer(m).is_some()) {
            return Self::default();
        }
        if count > limits.set_max_listpack_entries {
            return Self(Form::Large(CowArc::new(Table::with_capacity(count))));
        }
        let mut set = Self::default();
        set.become_text();
        set
    }

    pub fn len(&self) -> usize {
        match &self.0 {
            Form::Small(packed) => packed.count(),
            Form::Large(table) => table.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn contains(&self, member: &[u8]) -> bool {
        self.contains_hashed(&mut Hashed::new(member.into(), None))
    }

    #[inline]
    pub(super) fn contains_hashed(&self, hashed: &mut Hashed<'_>) -> bool {
        let member = &*hashed.bytes;
        match &self.0 {
            Form::Small(packed) if packed.tag() == TEXT => packed.find::<1>(member).is_some(),
            Form::Small(packed) => {
                as_integer(member).is_some_and(|n| integers::search(packed, n).is_ok())
            }
            Form::Large(table) => table.get(hashed.hash(), &hashed.bytes).is_some(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Member<'_>> {
        self.hashed().map(|member| member.bytes)
    }

    pub(super) fn hashed(&self) -> impl Iterator<Item = Hashed<'_>> {
        match &self.0 {
            Form::Small(packed) => {
                Either::Left(packed_members(packed).map(|m| Hashed::new(m, None)))
            }
            Form::Large(table) => {
                Either::Right(table.iter().map(|(hash, [m])| Hashed::new(m.into(), Some(hash))))
            }
        }
    }

    /// Converts as Redis does before SADD adds `count` members, starting with `first`. Only the
    /// encoding depends on it.
    pub fn reserve(&mut self, first: &[u8], count: usize, limits: &Limits) {
        if self.is_empty() && (count > limits.set_max_intset_entries || as_integer(first).is_none())
        {
            self.become_text();
        }
        if let Form::Small(packed) = &self.0 {
            let text = packed.tag() == TEXT;
            if count
                > if text { limits.set_max_listpack_entries } else { limits.set_max_intset_entries }
            {
                self.become_table();
            }
        }
    }

    fn become_text(&mut self) {
        if let Form::Small(packed) = &mut self.0 {
            let mut text = Packed::default();
            for member in packed_members(packed) {
                text.push(&[&member]);
            }
            text.label(packed.count(), TEXT);
            *packed = text;
        }
    }

    fn become_table(&mut self) {
        let mut table = Table::with_capacity(self.len());
        for member in self.iter() {
            table.insert_new(short_hash(&member), [&member]);
        }
        self.0 = Form::Large(CowArc::new(table));
    }

    /// Returns whether the member is new.
    pub fn insert(&mut self, member: &[u8], limits: &Limits) -> bool {
        let packed = match &mut self.0 {
            Form::Large(table) => {
                return CowArc::make_mut(table).insert(short_hash(member), [member]);
            }
            Form::Small(packed) => packed,
        };
        let fits = |member: &[u8]| member.len() <= limits.set_max_listpack_value;
        let stays_packed = packed.count() < limits.set_max_listpack_entries
            && fits(member)
            && packed.can_take(member.len());
        if packed.tag() == TEXT {
            if packed.find::<1>(member).is_some() {
                return false;
            } else if stays_packed {
                packed.push(&[member]);
                return true;
            }
            self.become_table();
        } else if let Some(number) = as_integer(member) {
            let Err(position) = integers::search(packed, number) else { return false };
            if packed.count() < limits.set_max_intset_entries.min(1 << 23) {
                integers::insert(packed, position, number);
                return true;
            } else if packed.count() == 0 {
                self.become_text();
            } else {
                self.become_table();
            }
        } else if stays_packed && packed_members(packed).all(|other| fits(&other)) {
            self.become_text();
        } else {
            self.become_table();
        }
        self.insert(member, limits)
    }

    /// Returns whether the member was there.
    pub fn remove(&mut self, member: &[u8]) -> bool {
        match &mut self.0 {
            Form::Small(packed) if packed.tag() == TEXT => {
                let span = packed.find::<1>(member).map(|(span, _)| span);
                span.map(|span| packed.remove(span, 1)).is_some()
            }
            Form::Small(packed) => {
                let position = as_integer(member).and_then(|n| integers::search(packed, n).ok());
                position.map(|position| integers::remove(packed, position)).is_some()
            }
            Form::Large(table) => CowArc::make_mut(table).remove(short_hash(member), member),
        }
    }

    pub fn random(&self, random: &mut Random) -> Option<Member<'_>> {
        match &self.0 {
            _ if self.is_empty() => None,
            Form::Small(packed) if packed.tag() == TEXT => {
                sample::one(self.iter(), self.len(), random)
            }
            Form::Small(packed) => Some(integers::get(packed, random.usize(..self.len())).into()),
            Form::Large(table) => Some(table.random(random)[0].into()),
        }
    }

    /// Up to `count` distinct members.
    pub fn sample(&self, count: usize, random: &mut Random) -> Vec<Member<'_>> {
        match &self.0 {
            Form::Small(_) => sample::choose(self.iter(), count, random),
            Form::Large(table) => table.sample(count, random).iter().map(|&[m]| m.into()).collect(),
        }
    }

    /// An endless series of random members, which may repeat. Empty if the set is.
    pub fn picks(&self, random: &mut Random) -> impl Iterator<Item = Member<'_>> {
        match &self.0 {
            Form::Small(_) => Either::Left(sample::repeat(self.iter(), random)),
            Form::Large(_) => Either::Right(std::iter::from_fn(|| self.random(random))),
        }
    }

    /// Removes up to `count` random members, showing each to `visit`. Returns how many.
    pub fn pop(
        &mut self,
        count: usize,
        random: &mut Random,
        mut visit: impl FnMut(&[u8]),
    ) -> usize {
        let len = self.len();
        if count >= len {
            for member in std::mem::take(self).iter() {
                visit(&member);
            }
            return len;
        }
        let mut chosen = Vec::new();
        for _ in 0..count {
            chosen.clear();
            chosen.extend_from_slice(&self.random(random).expect("more members than picks"));
            self.remove(&chosen);
            visit(&chosen);
        }
        count
    }

    /// Visits about `count` members, or all of a small set. Returns the next cursor, or 0 at the
    /// end. A member that is present throughout a scan is visited once.
    pub fn scan<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(Member<'a>)) -> u64 {
        if let Form::Large(table) = &self.0 {
            return table.scan(cursor, count, |[member]| visit(member.into()));
        }
        for member in self.iter() {
            visit(member);
        }
        0
    }
}

impl ValueType for Set {
    const NAME: &str = "set";

    fn encoding(&self) -> &'static str {
        match &self.0 {
            Form::Small(packed) if packed.tag() == TEXT => "listpack",
            Form::Small(_) => "intset",
            Form::Large(_) => "hashtable",
        }
    }

    fn heap_bytes(&self) -> usize {
        match &self.0 {
            Form::Small(packed) => packed.heap_bytes(),
            Form::Large(table) => table.heap_bytes(),
        }
    }

    fn defragment(&mut self, cursor: u64) -> Option<u64> {
        Some(match &mut self.0 {
            Form::Small(packed) => packed.defragment(),
            Form::Large(table) => {
                CowArc::get_mut(table).map_or(0, |table| table.defragment(cursor))
            }
        })
    }

    #[inline]
    fn is_empty_value(&self) -> bool {
        self.is_empty()
    }

    #[inline]
    fn prefetch_member(&self, hash: u32, level: u8) -> bool {
        match &self.0 {
            Form::Small(packed) => packed.prefetch_member(hash, level),
            Form::Large(large) => large.prefetch_member(hash, level),
        }
    }
}

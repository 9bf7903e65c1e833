//! Hashes: packed pairs, or a table. Any field may have a deadline.
//!
//! Invariant: a field stays, and every read shows it, until it is removed; being past its deadline
//! changes nothing by itself. Deadlines are absolute milliseconds below 2^53.

mod large;
mod pairs;
mod small;
#[cfg(test)]
mod tests;

use super::index::short_hash;
use super::packed::Packed;
use super::table::Table;
use super::{End, Limits, SortedSet, sample};
use crate::Random;
use crate::collections::cow::CowArc;
use crate::prefetch::PrefetchMember;
use crate::value_type::ValueType;
use either::Either;
use large::Large;
use std::ops::Bound;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field<'a> {
    pub name: &'a [u8],
    pub value: &'a [u8],
    pub deadline: Option<u64>,
}

/// What writing a field does to its deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deadline {
    Keep,
    Clear,
    At(u64),
}

#[derive(Clone)]
pub struct Hash(Form);

#[derive(Clone)]
enum Form {
    Small(Packed),
    Large(CowArc<Large>),
}

impl Default for Hash {
    fn default() -> Self {
        Self(Form::Small(Packed::default()))
    }
}

impl Hash {
    pub fn len(&self) -> usize {
        match &self.0 {
            Form::Small(packed) => packed.count(),
            Form::Large(large) => large.table.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, name: &[u8]) -> Option<Field<'_>> {
        match &self.0 {
            Form::Small(packed) => small::find(packed, name).map(|(_, field)| field),
            Form::Large(large) => Some(large.field(large.table.get(short_hash(name), name)?)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Field<'_>> {
        match &self.0 {
            Form::Small(packed) => Either::Left(small::fields(packed).map(|(_, field)| field)),
            Form::Large(large) => {
                Either::Right(large.table.iter().map(|(_, pair)| large.field(pair)))
            }
        }
    }

    /// Converts as Redis does before HSET is given `count` pairs. Only the encoding depends on it.
    pub fn reserve(&mut self, count: usize, limits: &Limits) {
        if count > limits.hash_max_listpack_entries {
            self.large();
        }
    }

    /// Converts to the large form if need be, and returns it.
    #[inline]
    fn large(&mut self) -> &mut Large {
        if let Form::Small(_) = self.0 {
            let table = Table::with_capacity(self.len());
            let mut large = Large { table, deadlines: SortedSet::default() };
            for Field { name, value, deadline } in self.iter() {
                large.insert(name, value, deadline.map_or(Deadline::Keep, Deadline::At));
            }
            self.0 = Form::Large(CowArc::new(large));
        }
        let Form::Large(large) = &mut self.0 else { unreachable!("just converted") };
        CowArc::make_mut(large)
    }

    /// Adds or overwrites a field. Returns whether it is new.
    pub fn insert(
        &mut self,
        name: &[u8],
        value: &[u8],
        deadline: Deadline,
        limits: &Limits,
    ) -> bool {
        if let Form::Small(packed) = &mut self.0
            && name.len().max(value.len()) <= limits.hash_max_listpack_value
            && packed.can_take(name.len() + value.len())
        {
            let old = small::find(packed, name).map(|(span, field)| (span, field.deadline));
            let deadline = match deadline {
                Deadline::Keep => old.as_ref().and_then(|&(_, time)| time),
                Deadline::Clear => None,
                Deadline::At(time) => Some(time),
            };
            let (field, is_new) = (Field { name, value, deadline }, old.is_none());
            match old {
                Some((span, time)) if time == deadline => small::write(packed, span, field),
                Some((span, _)) => {
                    packed.remove(span, 1);
                    small::insert(packed, field);
                }
                None => small::insert(packed, field),
            }
            self.reserve(self.len(), limits);
            return is_new;
        }
        self.large().insert(name, value, deadline)
    }

    /// Returns whether the field was there.
    pub fn remove(&mut self, name: &[u8]) -> bool {
        if let Form::Small(packed) = &mut self.0 {
            let span = small::find(packed, name).map(|(span, _)| span);
            return span.map(|span| packed.remove(span, 1)).is_some();
        }
        let large = self.large();
        large.set_deadline(name, None);
        large.table.remove(short_hash(name), name)
    }

    /// Sets or clears a field's deadline. Returns whether the field exists.
    pub fn set_deadline(&mut self, name: &[u8], deadline: Option<u64>) -> bool {
        let Form::Small(packed) = &mut self.0 else {
            return self
                .get(name)
                .is_some()
                .then(|| self.large().set_deadline(name, deadline))
                .is_some();
        };
        let Some((span, old)) = small::find(packed, name) else { return false };
        if old.deadline.or(deadline).is_some() {
            let value = old.value.to_vec();
            packed.remove(span, 1);
            small::insert(packed, Field { name, value: &value, deadline });
        }
        true
    }

    /// The soonest deadline of any field.
    pub fn next_deadline(&self) -> Option<u64> {
        match &self.0 {
            Form::Small(packed) if packed.tag() != small::TIMED => None,
            Form::Small(packed) => small::fields(packed).next()?.1.deadline,
            Form::Large(large) => large.deadlines.get(0).map(|(_, time)| time as u64),
        }
    }

    /// How many fields have a deadline at or before `now`. `u64::MAX` counts all that have one.
    pub fn count_due(&self, now: u64) -> usize {
        match &self.0 {
            Form::Small(_) => {
                self.iter().take_while(|f| f.deadline.is_some_and(|time| time <= now)).count()
            }
            Form::Large(large) => {
                large.deadlines.score_range(Bound::Unbounded, Bound::Included(now as f64)).len()
            }
        }
    }

    /// Removes up to `most` fields whose deadline is at or before `now`, soonest first, showing
    /// each one's name to `visit`. Returns how many.
    pub fn remove_due(&mut self, now: u64, most: usize, mut visit: impl FnMut(&[u8])) -> usize {
        let count = self.count_due(now).min(most);
        match &mut self.0 {
            _ if count == 0 => {}
            Form::Small(packed) => {
                let mut end = 0;
                for (span, field) in small::fields(packed).take(count) {
                    visit(field.name);
                    end = span.end;
                }
                packed.remove(0..end, count);
            }
            Form::Large(large) => {
                let large = CowArc::make_mut(large);
                large.deadlines.pop(End::Front, count, |name, _| {
                    large.table.remove(short_hash(name), name);
                    visit(name);
                });
                large.forget_empty_deadlines();
            }
        }
        count
    }

    pub fn random(&self, random: &mut Random) -> Option<Field<'_>> {
        match &self.0 {
            Form::Large(large) if !self.is_empty() => Some(large.field(large.table.random(random))),
            _ => sample::one(self.iter(), self.len(), random),
        }
    }

    /// Up to `count` distinct fields.
    pub fn sample(&self, count: usize, random: &mut Random) -> Vec<Field<'_>> {
        let Form::Large(large) = &self.0 else { return sample::choose(self.iter(), count, random) };
        large.table.sample(count, random).into_iter().map(|pair| large.field(pair)).collect()
    }

    /// An endless series of random fields, which may repeat. Empty if the hash is.
    pub fn picks(&self, random: &mut Random) -> impl Iterator<Item = Field<'_>> {
        match &self.0 {
            Form::Small(_) => Either::Left(sample::repeat(self.iter(), random)),
            Form::Large(_) => Either::Right(std::iter::from_fn(|| self.random(random))),
        }
    }

    /// As [`Set::scan`](super::Set::scan).
    pub fn scan<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(Field<'a>)) -> u64 {
        if let Form::Large(large) = &self.0 {
            return large.table.scan(cursor, count, |pair| visit(large.field(pair)));
        }
        for field in self.iter() {
            visit(field);
        }
        0
    }
}

impl ValueType for Hash {
    const NAME: &str = "hash";

    fn encoding(&self) -> &'static str {
        match &self.0 {
            Form::Small(packed) if packed.tag() == small::TIMED => "listpackex",
            Form::Small(_) => "listpack",
            Form::Large(_) => "hashtable",
        }
    }

    fn heap_bytes(&self) -> usize {
        match &self.0 {
            Form::Small(packed) => packed.heap_bytes(),
            Form::Large(large) => large.table.heap_bytes() + large.deadlines.heap_bytes(),
        }
    }

    fn defragment(&mut self, cursor: u64) -> Option<u64> {
        Some(match &mut self.0 {
            Form::Small(packed) => packed.defragment(),
            Form::Large(large) => {
                CowArc::get_mut(large).map_or(0, |large| large.defragment(cursor))
            }
        })
    }

    #[inline]
    fn is_empty_value(&self) -> bool {
        self.is_empty()
    }

    #[inline]
    fn next_field_deadline(&self) -> Option<u64> {
        self.next_deadline()
    }

    #[inline]
    fn prefetch_member(&self, hash: u32, level: u8) -> bool {
        match &self.0 {
            Form::Small(packed) => packed.prefetch_member(hash, level),
            Form::Large(large) => large.prefetch_member(hash, level),
        }
    }
}

//! Intersection, union and difference of sets. A missing key is an empty set.
//!
//! Results borrow from their inputs, and no member of a table is hashed again. Tables also divide
//! the hash space alike, so walking one probes another a segment at a time, from the cache.

use super::{Form, Set};
use crate::collections::cow::CowArc;
use crate::collections::member::{Hashed, member_map, union_capacity};
use crate::collections::{Limits, Source, sorted_set};
use crate::value_type::ValueType;

/// The distinct members that an operation on sets found.
pub struct Members<'a>(Vec<Hashed<'a>>);

impl<'a> Members<'a> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.0.iter().map(|member| &*member.bytes)
    }

    /// Builds a set of them, in the smallest form that holds them.
    pub fn into_set(self, limits: &Limits) -> Set {
        let mut set = Set::sized_for(self.iter(), limits);
        if let Form::Large(table) = &mut set.0 {
            let table = CowArc::make_mut(table);
            for mut member in self.0 {
                table.insert_new(member.hash(), [&member.bytes]);
            }
        } else {
            for member in self.iter() {
                set.insert(member, limits);
            }
        }
        set
    }
}

fn common<'a>(sets: &[&'a Set]) -> impl Iterator<Item = Hashed<'a>> {
    let mut others = sets.to_vec();
    others.sort_by_key(|set| set.len());
    let smallest = (!others.is_empty()).then(|| others.remove(0));
    smallest.into_iter().flat_map(Set::hashed).filter_map(move |mut member| {
        others.iter().all(|set| set.contains_hashed(&mut member)).then_some(member)
    })
}

impl Set {
    /// The members of every set, in the order of the smallest.
    pub fn intersection<'a>(sets: &[&'a Set]) -> Members<'a> {
        Members(common(sets).collect())
    }

    /// The size of the intersection, counting no further than `limit`.
    pub fn intersection_len(sets: &[&Set], limit: usize) -> usize {
        common(sets).take(limit).count()
    }

    pub fn union<'a>(sets: &[&'a Set]) -> Members<'a> {
        let mut all = member_map(union_capacity(sets.iter().map(|set| set.len())));
        for set in sets {
            for member in set.hashed() {
                all.insert(member.with_hash(), ());
            }
        }
        let mut members: Vec<_> = all.into_keys().collect();
        // Redis gathers integers in an intset, so users see them ascending.
        if sets.iter().all(|set| set.encoding() == "intset") {
            members.sort_by_cached_key(|member| super::as_integer(&member.bytes));
        }
        Members(members)
    }

    /// The members of the first set that are in no other.
    pub fn difference<'a>(sets: &[&'a Set]) -> Members<'a> {
        let sources: Vec<_> = sets.iter().map(|set| Source::Set(set)).collect();
        Members(sorted_set::difference(&sources).map(|(member, _)| member).collect())
    }
}

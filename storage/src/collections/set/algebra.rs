//! Intersection, union and difference of sets. A missing key is an empty set.
//!
//! Results borrow from their inputs, and no member of a table is hashed again. Tables also divide
//! the hash space alike, so walking one probes another a segment at a time, from the cache.

use super::{Form, Set};
use crate::collections::index::Index;
use crate::collections::member::Hashed;
use crate::collections::{Limits, Member};
use std::sync::Arc;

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
            let table = Arc::make_mut(table);
            self.0
                .into_iter()
                .for_each(|mut member| table.insert_new(member.hash(), [&member.bytes]));
        } else {
            self.iter().for_each(|member| _ = set.insert(member, limits));
        }
        set
    }

    fn keep(
        members: impl Iterator<Item = Hashed<'a>>,
        mut test: impl FnMut(&mut Hashed<'a>) -> bool,
    ) -> Self {
        Self(members.filter_map(|mut member| test(&mut member).then_some(member)).collect())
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

/// Redis gathers a union or difference in a set, which sorts it if it is a few integers.
fn in_visible_order<'a>(mut members: Members<'a>, sets: &[&Set]) -> Members<'a> {
    if sets.iter().all(|set| set.encoding() == "intset") {
        members.0.sort_by_cached_key(|member| super::as_integer(&member.bytes));
    }
    members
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
        let largest = sets.iter().map(|set| set.len()).max().unwrap_or(0);
        let mut seen = Index::<()>::with_capacity(largest);
        let mut members: Vec<Hashed<'a>> = Vec::with_capacity(largest);
        for mut member in sets.iter().flat_map(|set| set.hashed()) {
            if seen.position_or_add(&mut member, members.len(), |at| &members[at].bytes).is_none() {
                members.push(member);
            }
        }
        in_visible_order(Members(members), sets)
    }

    /// The members of the first set that are in no other.
    pub fn difference<'a>(sets: &[&'a Set]) -> Members<'a> {
        let Some((first, others)) = sets.split_first() else { return Members(Vec::new()) };
        // Probing many small sets for each member would be quadratic, so join those first.
        let (small, mut probed): (Vec<&Set>, Vec<&Set>) =
            others.iter().partition(|set| others.len() > 4 && set.len() < first.len() / 4);
        let joined = Self::union(&small).into_set(&Limits::default());
        probed.extend((!joined.is_empty()).then_some(&joined));
        Members::keep(first.hashed(), |member| {
            !probed.iter().any(|set| set.contains_hashed(member))
        })
    }
}

impl Index<()> {
    /// For an index over a list of members: finds a member's position, or files it under `next`.
    #[inline]
    pub(in crate::collections) fn position_or_add<'a>(
        &mut self,
        member: &mut Hashed<'_>,
        next: usize,
        member_at: impl Fn(usize) -> &'a Member<'a>,
    ) -> Option<usize> {
        let hash = member.hash();
        let segment = self.segment(hash);
        let place = segment.find(hash, |at| **member_at(at as usize) == *member.bytes);
        let position = place.map(|place| segment.value(place) as usize);
        if position.is_none() {
            self.insert(hash, |()| next as u32);
        }
        position
    }
}

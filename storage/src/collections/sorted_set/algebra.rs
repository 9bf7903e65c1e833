//! Weighted union, intersection and difference of sets and sorted sets.
//!
//! Invariant: scores combine from the smallest input to the largest, as in Redis, because a sum of
//! floats depends on its order. No result is NaN. A missing key is an empty input.

use super::tree::Tree;
use super::{Form, SortedSet, order, small};
use crate::collections::cow::CowArc;
use crate::collections::member::{Hashed, member_map, union_capacity};
use crate::collections::packed::Packed;
use crate::collections::{Limits, Set};
use either::Either;
use indexmap::map::Entry;

/// An input. The members of a plain set score 1.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Set(&'a Set),
    Sorted(&'a SortedSet),
}

impl<'a> Source<'a> {
    #[expect(clippy::len_without_is_empty)]
    pub fn len(self) -> usize {
        match self {
            Self::Set(set) => set.len(),
            Self::Sorted(set) => set.len(),
        }
    }

    fn entries(self) -> impl Iterator<Item = (Hashed<'a>, f64)> {
        match self {
            Self::Set(set) => Either::Left(set.hashed().map(|member| (member, 1.0))),
            Self::Sorted(set) => Either::Right(set.hashed()),
        }
    }

    #[inline]
    fn score(self, member: &mut Hashed<'_>) -> Option<f64> {
        match self {
            Self::Set(set) => set.contains_hashed(member).then_some(1.0),
            Self::Sorted(set) => set.score_hashed(member),
        }
    }
}

/// How a member's weighted scores combine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Aggregate {
    #[default]
    Sum,
    Min,
    Max,
    /// The sum of the weights alone.
    Count,
}

fn or_zero(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

impl Aggregate {
    fn weigh(self, score: f64, weight: f64) -> f64 {
        if self == Self::Count { weight } else { score * weight }
    }

    fn combine(self, total: f64, score: f64) -> f64 {
        match self {
            Self::Sum | Self::Count => or_zero(total + score),
            Self::Min if score < total => score,
            Self::Max if score > total => score,
            Self::Min | Self::Max => total,
        }
    }
}

/// Distinct members and their scores, in order.
pub struct Ranking<'a>(Vec<(Hashed<'a>, f64)>);

impl<'a> Ranking<'a> {
    fn sort(mut entries: Vec<(Hashed<'a>, f64)>) -> Self {
        entries.sort_unstable_by(|(a, x), (b, y)| order((&a.bytes, *x), (&b.bytes, *y)));
        Self(entries)
    }

    pub(super) fn of_pairs(pairs: impl IntoIterator<Item = (&'a [u8], f64)>) -> Self {
        let pairs = pairs.into_iter();
        let mut distinct = member_map(pairs.size_hint().0);
        for (member, score) in pairs {
            distinct.entry(Hashed::new(member.into(), None).with_hash()).or_insert(score);
        }
        Self::sort(distinct.into_iter().collect())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[u8], f64)> {
        self.0.iter().map(|(member, score)| (&*member.bytes, *score))
    }

    /// Builds a sorted set of them, in the smallest form that holds them.
    pub fn into_sorted_set(mut self, limits: &Limits) -> SortedSet {
        let mut packed = Packed::default();
        let is_small = self.len() <= limits.zset_max_listpack_entries
            && self.iter().all(|(member, score)| {
                let fits =
                    member.len() <= limits.zset_max_listpack_value && packed.can_take(member.len());
                let end = packed.payload().len();
                fits.then(|| small::insert_at(&mut packed, end, member, score)).is_some()
            });
        SortedSet(if is_small {
            Form::Small(packed)
        } else {
            Form::Large(CowArc::new(Tree::build(&mut self.0)))
        })
    }
}

fn smallest_first<'a>(inputs: &[(Source<'a>, f64)]) -> Vec<(Source<'a>, f64)> {
    let mut inputs = inputs.to_vec();
    inputs.sort_by_key(|(source, _)| source.len());
    inputs
}

fn common<'a>(
    inputs: &[(Source<'a>, f64)],
    aggregate: Aggregate,
) -> impl Iterator<Item = (Hashed<'a>, f64)> + use<'a> {
    let inputs = smallest_first(inputs);
    let candidates = inputs.first().map(|(source, _)| source.entries());
    candidates.into_iter().flatten().filter_map(move |(mut member, score)| {
        let mut total = or_zero(aggregate.weigh(score, inputs[0].1));
        for &(source, weight) in &inputs[1..] {
            total = aggregate.combine(total, aggregate.weigh(source.score(&mut member)?, weight));
        }
        Some((member, total))
    })
}

impl SortedSet {
    /// Each input comes with its weight.
    pub fn union<'a>(inputs: &[(Source<'a>, f64)], aggregate: Aggregate) -> Ranking<'a> {
        let inputs = smallest_first(inputs);
        let mut all = member_map(union_capacity(inputs.iter().map(|(source, _)| source.len())));
        for (source, weight) in inputs {
            for (member, score) in source.entries() {
                let score = or_zero(aggregate.weigh(score, weight));
                match all.entry(member.with_hash()) {
                    Entry::Occupied(mut total) => {
                        *total.get_mut() = aggregate.combine(*total.get(), score)
                    }
                    Entry::Vacant(vacant) => {
                        vacant.insert(score);
                    }
                }
            }
        }
        Ranking::sort(all.into_iter().collect())
    }

    /// Each input comes with its weight.
    pub fn intersection<'a>(inputs: &[(Source<'a>, f64)], aggregate: Aggregate) -> Ranking<'a> {
        Ranking::sort(common(inputs, aggregate).collect())
    }

    /// The size of the intersection, counting no further than `limit`.
    pub fn intersection_len(sources: &[Source<'_>], limit: usize) -> usize {
        let inputs: Vec<_> = sources.iter().map(|&source| (source, 1.0)).collect();
        common(&inputs, Aggregate::Sum).take(limit).count()
    }

    /// The members of the first source that are in no other.
    pub fn difference<'a>(sources: &[Source<'a>]) -> Ranking<'a> {
        Ranking::sort(difference(sources).collect())
    }
}

/// In the order that the first source is walked.
pub fn difference<'a>(sources: &[Source<'a>]) -> impl Iterator<Item = (Hashed<'a>, f64)> + use<'a> {
    let (first, others) = (sources.first().copied(), sources.get(1..).unwrap_or_default());
    // Probing many small inputs for each member would be quadratic, so those are joined first.
    let (small, large): (Vec<Source>, Vec<Source>) =
        others.iter().partition(|other| others.len() > 4 && other.len() < sources[0].len() / 4);
    let mut joined = member_map(0);
    for (member, _) in small.into_iter().flat_map(Source::entries) {
        joined.insert(member.with_hash(), ());
    }
    first.into_iter().flat_map(Source::entries).filter_map(move |(mut member, score)| {
        if !joined.is_empty() {
            member = member.with_hash();
        }
        let elsewhere = joined.contains_key(&member)
            || large.iter().any(|other| other.score(&mut member).is_some());
        (!elsewhere).then_some((member, score))
    })
}

//! Sorted sets: packed pairs, or a counted B+ tree with a hash index.
//!
//! Invariant: members are distinct, and ordered by score and then by their bytes. Callers must pass
//! no NaN score. Ranks count from the lowest, from 0.

mod algebra;
mod branch;
mod leaf;
mod range;
mod small;
#[cfg(test)]
mod tests;
mod tree;

pub(super) use algebra::difference;
pub use algebra::{Aggregate, Ranking, Source};

use super::index::short_hash;
use super::member::Hashed;
use super::packed::Packed;
use super::{End, Limits, sample};
use crate::Random;
use crate::collections::cow::CowArc;
use crate::prefetch::PrefetchMember;
use crate::value_type::ValueType;
use either::Either;
use range::Entries;
use std::cmp::Ordering;
use std::ops::{Bound, Range};
use tree::Tree;

#[derive(Clone)]
pub struct SortedSet(Form);

#[derive(Clone)]
enum Form {
    Small(Packed),
    Large(CowArc<Tree>),
}

impl Default for SortedSet {
    fn default() -> Self {
        Self(Form::Small(Packed::default()))
    }
}

#[inline]
fn order(one: (&[u8], f64), other: (&[u8], f64)) -> Ordering {
    one.1.partial_cmp(&other.1).unwrap_or(Ordering::Equal).then_with(|| one.0.cmp(other.0))
}

/// How many of some sorted items come before a point, which may have a `score`.
#[inline]
fn partition<T>(
    items: &[T],
    score: Option<f64>,
    score_of: impl Fn(&T) -> f64,
    is_before: impl Fn(&T) -> bool,
) -> usize {
    let Some(score) = score else { return items.partition_point(is_before) };
    // Counting fetches all the cache lines at once, where a search would wait for each in turn.
    let lower = items.iter().filter(|item| score_of(item) < score).count();
    let ties = items[lower..].iter().take_while(|item| score_of(item) == score).count();
    lower + items[lower..lower + ties].partition_point(is_before)
}

/// A boundary between members: just before or just after those with a given score, name or both.
#[derive(Clone, Copy)]
struct Point<'a> {
    score: Option<f64>,
    member: Option<&'a [u8]>,
    after: bool,
}

impl<'a> Point<'a> {
    fn after(member: &'a [u8], score: f64) -> Self {
        Self { score: Some(score), member: Some(member), after: true }
    }

    /// Reads the member only if the scores tie.
    #[inline]
    fn follows<'m>(&self, score: f64, member: impl FnOnce() -> &'m [u8]) -> bool {
        match (self.score, self.member) {
            (Some(own), _) if own != score => own > score,
            (_, Some(own)) => own.cmp(member()).then(self.after.cmp(&false)).is_gt(),
            _ => self.after,
        }
    }
}

impl SortedSet {
    /// Builds the smallest form that holds `pairs`, in O(n) if they are in order. Of a member
    /// that repeats, the first score counts.
    pub fn from_pairs<'a>(
        pairs: impl IntoIterator<Item = (&'a [u8], f64)>,
        limits: &Limits,
    ) -> Self {
        Ranking::of_pairs(pairs).into_sorted_set(limits)
    }

    pub fn len(&self) -> usize {
        match &self.0 {
            Form::Small(packed) => packed.count(),
            Form::Large(tree) => tree.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn score(&self, member: &[u8]) -> Option<f64> {
        self.score_hashed(&mut Hashed::new(member.into(), None))
    }

    #[inline]
    fn score_hashed(&self, member: &mut Hashed<'_>) -> Option<f64> {
        match &self.0 {
            Form::Small(packed) => {
                packed.find(&member.bytes).map(|(_, [_, score])| small::decode(score))
            }
            Form::Large(tree) => tree.score(member.hash(), &member.bytes),
        }
    }

    /// A member's rank and score.
    pub fn rank(&self, member: &[u8]) -> Option<(usize, f64)> {
        match &self.0 {
            Form::Small(packed) => (0..)
                .zip(small::entries(packed))
                .find_map(|(rank, (other, score))| (other == member).then_some((rank, score))),
            Form::Large(tree) => tree.rank(short_hash(member), member),
        }
    }

    pub fn get(&self, rank: usize) -> Option<(&[u8], f64)> {
        self.range(rank..rank.saturating_add(1)).next()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&[u8], f64)> + ExactSizeIterator {
        self.range(0..usize::MAX)
    }

    /// The members and scores at those of `ranks` that exist. To skip some, narrow the ranks.
    pub fn range(
        &self,
        ranks: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = (&[u8], f64)> + ExactSizeIterator {
        Entries::new(&self.0, self.existing(ranks))
    }

    fn existing(&self, ranks: Range<usize>) -> Range<usize> {
        let end = ranks.end.min(self.len());
        ranks.start.min(end)..end
    }

    /// The ranks of the scores between two bounds.
    pub fn score_range(&self, min: Bound<f64>, max: Bound<f64>) -> Range<usize> {
        self.between(min, max, |score, after| Point { score: Some(score), member: None, after })
    }

    /// The ranks of the members between two bounds. It has meaning only if all scores are equal.
    pub fn lex_range(&self, min: Bound<&[u8]>, max: Bound<&[u8]>) -> Range<usize> {
        self.between(min, max, |member, after| Point { score: None, member: Some(member), after })
    }

    fn between<'a, T>(
        &self,
        min: Bound<T>,
        max: Bound<T>,
        point: impl Fn(T, bool) -> Point<'a>,
    ) -> Range<usize> {
        let rank = |bound, is_max| match bound {
            Bound::Included(value) => self.count_before(point(value, is_max)),
            Bound::Excluded(value) => self.count_before(point(value, !is_max)),
            Bound::Unbounded => usize::from(is_max) * self.len(),
        };
        self.existing(rank(min, false)..rank(max, true))
    }

    fn count_before(&self, point: Point<'_>) -> usize {
        match &self.0 {
            Form::Small(packed) => small::entries(packed)
                .take_while(|&(member, score)| point.follows(score, || member))
                .count(),
            Form::Large(tree) => tree.count_before(point),
        }
    }

    fn hashed(&self) -> impl Iterator<Item = (Hashed<'_>, f64)> {
        match &self.0 {
            Form::Small(packed) => Either::Left(
                small::entries(packed)
                    .map(|(member, score)| (Hashed::new(member.into(), None), score)),
            ),
            Form::Large(tree) => Either::Right(tree.hashed()),
        }
    }

    /// Converts as Redis does before ZADD is given `count` pairs. Only the encoding depends on it.
    pub fn reserve(&mut self, count: usize, limits: &Limits) {
        if count > limits.zset_max_listpack_entries {
            self.tree();
        }
    }

    /// Converts to the large form if need be, and returns it.
    fn tree(&mut self) -> &mut Tree {
        if let Form::Small(_) = self.0 {
            self.0 = Form::Large(CowArc::new(Tree::build(&mut self.hashed().collect::<Vec<_>>())));
        }
        let Form::Large(tree) = &mut self.0 else { unreachable!("just converted") };
        CowArc::make_mut(tree)
    }

    /// Adds a member or changes its score. Returns its old score.
    pub fn insert(&mut self, member: &[u8], score: f64, limits: &Limits) -> Option<f64> {
        self.update(member, limits, |_| Some(score))
    }

    /// As [`Self::insert`], but `decide` sees the old score first, and may give `None` to change
    /// nothing. One look-up serves ZINCRBY and every option of ZADD.
    pub fn update(
        &mut self,
        member: &[u8],
        limits: &Limits,
        decide: impl FnOnce(Option<f64>) -> Option<f64>,
    ) -> Option<f64> {
        let Form::Small(packed) = &mut self.0 else {
            return self.tree().update(short_hash(member), member, decide);
        };
        let found = packed.find(member).map(|(span, [_, score])| (span, small::decode(score)));
        let old = found.as_ref().map(|&(_, score)| score);
        let Some(score) = decide(old).filter(|&score| Some(score) != old) else { return old };
        if let Some((span, _)) = found {
            packed.remove(span, 1);
        } else if packed.count() >= limits.zset_max_listpack_entries
            || member.len() > limits.zset_max_listpack_value
            || !packed.can_take(member.len())
        {
            return self.tree().update(short_hash(member), member, |_| Some(score));
        }
        small::insert(packed, member, score);
        old
    }

    /// Returns the score that the member had.
    pub fn remove(&mut self, member: &[u8]) -> Option<f64> {
        let Form::Small(packed) = &mut self.0 else {
            return self.tree().remove(short_hash(member), member);
        };
        let (span, [_, score]) = packed.find(member)?;
        let score = small::decode(score);
        packed.remove(span, 1);
        Some(score)
    }

    /// Removes those of `ranks` that exist. Returns how many.
    pub fn remove_range(&mut self, ranks: Range<usize>) -> usize {
        /// If so many times more members go than stay, building a new tree is quicker.
        const REBUILT_FROM: usize = 4;
        let ranks = self.existing(ranks);
        let count = ranks.len();
        match &mut self.0 {
            _ if count == 0 => {}
            Form::Small(packed) => {
                packed.remove(
                    small::offset(packed, ranks.start)..small::offset(packed, ranks.end),
                    count,
                );
            }
            Form::Large(tree) if count < REBUILT_FROM * (tree.len() - count + 1) => {
                CowArc::make_mut(tree).remove_range(ranks)
            }
            Form::Large(_) => {
                let kept = self.range(0..ranks.start).chain(self.range(ranks.end..self.len()));
                let mut kept: Vec<_> =
                    kept.map(|(member, score)| (Hashed::new(member.into(), None), score)).collect();
                let form = if kept.is_empty() {
                    Self::default().0
                } else {
                    Form::Large(CowArc::new(Tree::build(&mut kept)))
                };
                self.0 = form;
            }
        }
        count
    }

    /// Removes up to `count` members from one end, showing each to `visit`. Returns how many.
    pub fn pop(&mut self, end: End, count: usize, mut visit: impl FnMut(&[u8], f64)) -> usize {
        let ranks = match end {
            End::Front => 0..count,
            End::Back => self.len().saturating_sub(count)..self.len(),
        };
        let mut entries = self.range(ranks.clone());
        for (member, score) in std::iter::from_fn(move || end.next(&mut entries)) {
            visit(member, score);
        }
        self.remove_range(ranks)
    }

    pub fn random(&self, random: &mut Random) -> Option<(&[u8], f64)> {
        self.get(random.usize(..self.len().max(1)))
    }

    /// Up to `count` distinct members.
    pub fn sample(&self, count: usize, random: &mut Random) -> Vec<(&[u8], f64)> {
        if matches!(self.0, Form::Small(_)) || sample::is_most(count, self.len()) {
            return sample::choose(self.iter(), count, random);
        }
        let ranks = sample::draw(count, || random.usize(..self.len()), |&rank| rank);
        ranks.into_iter().filter_map(|rank| self.get(rank)).collect()
    }

    /// An endless series of random members, which may repeat. Empty if the set is.
    pub fn picks(&self, random: &mut Random) -> impl Iterator<Item = (&[u8], f64)> {
        match &self.0 {
            Form::Small(packed) => Either::Left(sample::repeat(small::entries(packed), random)),
            Form::Large(_) => Either::Right(std::iter::from_fn(|| self.random(random))),
        }
    }

    /// As [`Set::scan`](super::Set::scan).
    pub fn scan<'a>(
        &'a self,
        cursor: u64,
        count: usize,
        mut visit: impl FnMut(&'a [u8], f64),
    ) -> u64 {
        if let Form::Large(tree) = &self.0 {
            return tree.scan(cursor, count, visit);
        }
        for (member, score) in self.iter() {
            visit(member, score);
        }
        0
    }
}

impl ValueType for SortedSet {
    const NAME: &str = "zset";

    #[inline]
    fn ordered_len(&self) -> Option<usize> {
        Some(self.len())
    }

    fn encoding(&self) -> &'static str {
        match &self.0 {
            Form::Small(_) => "listpack",
            Form::Large(_) => "skiplist",
        }
    }

    fn heap_bytes(&self) -> usize {
        match &self.0 {
            Form::Small(packed) => packed.heap_bytes(),
            Form::Large(tree) => tree.heap_bytes(),
        }
    }

    fn defragment(&mut self, cursor: u64) -> Option<u64> {
        Some(match &mut self.0 {
            Form::Small(packed) => packed.defragment(),
            Form::Large(tree) => CowArc::get_mut(tree).map_or(0, |tree| tree.defragment(cursor)),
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

use super::{Aggregate, Ranking, SortedSet, Source};
use crate::ValueType;
use crate::collections::testing::{follow, for_each_case};
use crate::collections::{End, Limits, Set};
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

/// The pairs in order, and the same pairs by member.
#[derive(Clone, Default)]
struct Model(Vec<(i32, Vec<u8>)>, BTreeMap<Vec<u8>, i32>);

impl Model {
    fn rank(&self, member: &[u8]) -> Option<(usize, f64)> {
        let score = *self.1.get(member)?;
        Some((self.0.partition_point(|(s, m)| (*s, &m[..]) < (score, member)), score.into()))
    }

    fn remove(&mut self, member: &[u8]) -> Option<f64> {
        let (rank, score) = self.rank(member)?;
        self.1.remove(&self.0.remove(rank).1);
        Some(score)
    }

    fn insert(&mut self, member: &[u8], score: i32) -> Option<f64> {
        let old = self.remove(member);
        self.1.insert(member.to_vec(), score);
        self.0.insert(self.rank(member).unwrap().0, (score, member.to_vec()));
        old
    }

    fn iter(&self) -> impl DoubleEndedIterator<Item = (&[u8], f64)> + ExactSizeIterator {
        self.0.iter().map(|(score, member)| (&member[..], f64::from(*score)))
    }
}

#[test]
fn behaves_like_a_sorted_vector() {
    // Equal scores, many ties, few ties, and ascending scores.
    let mut spreads = [0, 20, 100_000, -1].into_iter().cycle();
    for_each_case(|case| {
        let (mut set, mut model, mut clones) = (SortedSet::default(), Model::default(), Vec::new());
        let spread = spreads.next().unwrap();
        for step in 0..case.steps {
            let member = case.element();
            let score = if spread < 0 { step as i32 } else { case.random.i32(-spread..=spread) };
            let at = case.random.usize(..=model.0.len());
            assert_eq!(set.rank(&member), model.rank(&member));
            match (case.grows(step), case.random.u8(..100)) {
                (true, _) => assert_eq!(
                    set.insert(&member, score.into(), &case.limits),
                    model.insert(&member, score)
                ),
                (false, 0) => {
                    let doomed: Vec<_> = model.0.iter().skip(at).take(70).cloned().collect();
                    assert_eq!(set.remove_range(at..at + 70), doomed.len());
                    for (_, member) in doomed.iter() {
                        model.remove(member);
                    }
                }
                (false, 1..10) => {
                    let end = if case.random.bool() { End::Front } else { End::Back };
                    set.pop(end, 3, |member, score| {
                        assert_eq!(end.next(&mut model.iter()), Some((member, score)));
                        model.remove(member);
                    });
                }
                (false, _) => assert_eq!(set.remove(&member), model.remove(&member)),
            }
            let below = |limit| model.0.partition_point(|(score, _)| *score < limit);
            let ranks = set.score_range(Excluded(score.into()), Included(f64::from(score + 5)));
            assert_eq!(ranks, below(score + 1)..below(score + 6));
            if spread == 0 {
                let start = model.0.partition_point(|(_, other)| *other < member);
                assert_eq!(set.lex_range(Included(&member), Unbounded), start..model.0.len());
            }
            if case.is_checkpoint(step) {
                assert!(set.range(at..at + 99).rev().eq(model.iter().skip(at).take(99).rev()));
                follow(|cursor| set.defragment(cursor).unwrap());
                clones.push((set.clone(), model.clone()));
                if case.random.u8(..4) == 0 {
                    set =
                        SortedSet::from_pairs(model.iter().rev().chain(model.iter()), &case.limits);
                }
            }
        }
        for (set, model) in clones {
            assert!(set.iter().eq(model.iter()));
            let mut scanned = Vec::new();
            follow(|cursor| {
                set.scan(cursor, 100, |m, score| scanned.push((score as i32, m.to_vec())))
            });
            scanned.sort_unstable();
            assert_eq!(scanned, model.0);
        }
    });
}

#[test]
fn combines_scores_as_redis_does() {
    let text = |ranking: Ranking| {
        let pairs = ranking.iter().map(|(member, score)| format!("{}={score}", member[0] as char));
        pairs.collect::<Vec<_>>().join(" ")
    };
    for entries in [0, 128] {
        let limits = Limits { zset_max_listpack_entries: entries, ..Limits::default() };
        let a =
            SortedSet::from_pairs([(&b"x"[..], f64::INFINITY), (b"y", 2.0), (b"z", 3.0)], &limits);
        let b = SortedSet::from_pairs([(&b"x"[..], f64::NEG_INFINITY), (b"y", 5.0)], &limits);
        let set = Set::from_members(&["y"], &limits);
        let (a, b, set) = (Source::Sorted(&a), Source::Sorted(&b), Source::Set(&set));
        let inputs = [(a, 2.0), (b, 3.0)];
        assert_eq!(text(SortedSet::union(&inputs, Aggregate::Sum)), "x=0 z=6 y=19");
        assert_eq!(text(SortedSet::union(&inputs, Aggregate::Count)), "z=2 x=5 y=5");
        assert_eq!(text(SortedSet::union(&[(a, 0.0), (set, 4.0)], Aggregate::Max)), "x=0 z=0 y=4");
        assert_eq!(text(SortedSet::intersection(&inputs, Aggregate::Min)), "x=-inf y=4");
        assert_eq!(text(SortedSet::difference(&[a, set])), "z=3 x=inf");
        assert_eq!(SortedSet::intersection_len(&[a, b, set], usize::MAX), 1);
    }
}

//! What makes the shards evict as one server: a threshold of coldness, and a pace for their hands.
//!
//! ```text
//! shard 0  ───────────────▶            each shard's hand goes round its keys, and evicts those
//! shard 1  ─────────▶                  at or past the threshold
//! shard 2  ──────────────────▶ waits
//!                   pace     pace + LEAD
//! ```
//!
//! The *threshold* is the score that one in `maxmemory-samples` of all the server's keys reaches.
//! The *pace* is where the slowest hand stands. No hand runs far ahead of it, so a key's chance to
//! be evicted does not depend on its shard, or on that shard's traffic.
//!
//! Invariant: the slowest shard that has candidates may always move, so eviction cannot stall.

use crossbeam_utils::CachePadded;
use ostraca_order::ShardId;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

/// How cold a key is, on a scale that all shards share.
pub(crate) type Score = u64;

/// The progress of a hand that has been round all its keys once.
pub(crate) const LAP: u64 = 1 << 32;
/// Under even traffic the hands drift less than this, so each shard evicts for its own writes.
const LEAD: u64 = LAP / 4;

/// The share of the keys that is evicted in a lap, in the unit of [`BANDS`].
const SHARE: usize = 8;
/// A shard describes its keys, coldest first, by the middle score of each band. These are the
/// bands' ends, which lie closest around [`SHARE`].
const BANDS: [usize; 12] = [2, 4, 6, 7, 9, 12, 16, 24, 40, 80, 160, 512];

/// The start and end of each band, out of `SHARE * samples`.
fn bands(samples: usize) -> impl Iterator<Item = (usize, usize)> {
    let ends = BANDS.map(|end| end.min(SHARE * samples));
    std::iter::once(0).chain(ends).zip(ends)
}

/// What one shard publishes for the others.
#[derive(Default)]
struct Report {
    progress: AtomicU64,
    /// How many candidates `scores` stands for, or 0 if it has not been measured.
    candidates: AtomicUsize,
    scores: [AtomicU64; BANDS.len()],
}

pub(crate) struct Threshold {
    /// By shard: whether the policy may evict one of its keys, as of the end of its last batch.
    has_candidates: Box<[AtomicBool]>,
    reports: Box<[CachePadded<Report>]>,
    report_count: CachePadded<AtomicUsize>,
    score: CachePadded<AtomicU64>,
    pace: CachePadded<AtomicU64>,
}

impl Threshold {
    pub(crate) fn new(shards: usize) -> Self {
        Self {
            has_candidates: (0..shards).map(|_| AtomicBool::new(false)).collect(),
            reports: (0..shards).map(|_| CachePadded::default()).collect(),
            report_count: CachePadded::default(),
            score: CachePadded::default(),
            pace: CachePadded::default(),
        }
    }

    /// Keys of this score or more are evicted.
    pub(crate) fn score(&self) -> Score {
        self.score.load(Relaxed)
    }

    pub(crate) fn has_candidates(&self, shard: ShardId) -> bool {
        self.has_candidates[shard].load(Relaxed)
    }

    /// Stores only a change, so that the flags stay in every core's cache.
    #[inline]
    pub(crate) fn set_has_candidates(&self, shard: ShardId, has_candidates: bool) {
        if self.has_candidates(shard) != has_candidates {
            self.has_candidates[shard].store(has_candidates, Relaxed);
            self.forget(shard);
        }
    }

    pub(crate) fn shards_with_candidates(&self) -> impl Iterator<Item = ShardId> {
        (0..self.reports.len()).filter(|shard| self.has_candidates(*shard))
    }

    pub(crate) fn is_exhausted(&self) -> bool {
        self.shards_with_candidates().next().is_none()
    }

    pub(crate) fn is_measured(&self, shard: ShardId) -> bool {
        self.reports[shard].candidates.load(Relaxed) > 0
    }

    pub(crate) fn forget(&self, shard: ShardId) {
        self.reports[shard].candidates.store(0, Relaxed);
    }

    /// Publishes the scores of a sample of a shard's `candidates`, coldest first.
    pub(crate) fn report<T>(
        &self,
        shard: ShardId,
        candidates: usize,
        sample: &[T],
        score: impl Fn(&T) -> Score,
        samples: usize,
    ) {
        let Some(last) = sample.len().checked_sub(1) else { return };
        let report = &self.reports[shard];
        for (published, (start, end)) in report.scores.iter().zip(bands(samples)) {
            let middle = (start + end) * sample.len() / (2 * SHARE * samples);
            published.store(score(&sample[middle.min(last)]), Relaxed);
        }
        report.candidates.store(candidates, Relaxed);
        // An update reads every shard's report, so this keeps its cost for each report constant.
        if self.report_count.fetch_add(1, Relaxed).is_multiple_of(self.reports.len()) {
            self.update(samples);
        }
    }

    /// Computes the threshold from the reports.
    pub(crate) fn update(&self, samples: usize) {
        let mut weighted = Vec::with_capacity(self.reports.len() * BANDS.len());
        let mut wanted = 0;
        for report in &self.reports {
            let candidates = report.candidates.load(Relaxed);
            wanted += candidates * SHARE;
            for (score, (start, end)) in report.scores.iter().zip(bands(samples)) {
                if candidates > 0 && start < end {
                    weighted.push((score.load(Relaxed), candidates * (end - start)));
                }
            }
        }
        weighted.sort_unstable_by_key(|(score, _)| *score);
        let mut reached = 0;
        for (score, weight) in weighted.into_iter().rev() {
            reached += weight;
            if reached >= wanted {
                return self.score.store(score, Relaxed);
            }
        }
    }

    /// How far a shard's hand has come. One that had no candidates rejoins at the pace.
    pub(crate) fn progress(&self, shard: ShardId) -> u64 {
        self.reports[shard].progress.load(Relaxed).max(self.pace.load(Relaxed))
    }

    pub(crate) fn add_progress(&self, shard: ShardId, distance: u64) {
        self.reports[shard].progress.store(self.progress(shard) + distance, Relaxed);
    }

    fn update_pace(&self) {
        let slowest = self.shards_with_candidates().map(|shard| self.progress(shard)).min();
        if let Some(progress) = slowest.filter(|progress| *progress > self.pace.load(Relaxed)) {
            self.pace.fetch_max(progress, Relaxed);
        }
    }

    /// Whether a shard's hand must wait for the others.
    pub(crate) fn is_ahead(&self, shard: ShardId) -> bool {
        let leads = || self.progress(shard) > self.pace.load(Relaxed) + LEAD;
        if leads() {
            self.update_pace();
        }
        leads()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::ops::Range;

    /// The threshold among shards that each have so many keys, with scores spread over a range.
    fn threshold_of(shards: &[(usize, Range<Score>)], samples: usize) -> Score {
        let threshold = Threshold::new(shards.len());
        for (shard, (keys, scores)) in shards.iter().enumerate() {
            let sample = Vec::from_iter(scores.clone().rev());
            threshold.report(shard, *keys, &sample, |score| *score, samples);
        }
        threshold.update(samples);
        threshold.score()
    }

    #[test]
    fn the_threshold_weighs_each_shard_by_its_keys() {
        assert_eq!(threshold_of(&[(5000, 0..100)], 5), 79);
        assert_eq!(threshold_of(&[(5000, 0..128)], 64), 125);
        // One warm key does not lower it, and a few cold ones do not raise it.
        assert_eq!(threshold_of(&[(5000, 100..200), (1, 0..1)], 5), 179);
        assert_eq!(threshold_of(&[(5000, 100..200), (9, 900..909)], 5), 179);
        // A fifth of all keys is two fifths of the colder half.
        assert!((150..170).contains(&threshold_of(&[(5000, 100..200), (5000, 0..100)], 5)));
    }

    #[test]
    fn a_hand_waits_for_the_slowest_that_has_candidates() {
        let threshold = Threshold::new(3);
        threshold.set_has_candidates(0, true);
        threshold.set_has_candidates(1, true);
        threshold.add_progress(0, LAP);
        assert!(threshold.is_ahead(0) && !threshold.is_ahead(1));
        threshold.add_progress(1, LAP);
        assert!(!threshold.is_ahead(0));
        threshold.set_has_candidates(2, true);
        assert_eq!(threshold.progress(2), LAP);
    }
}

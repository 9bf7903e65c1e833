//! Picks the strings to pack next, as a clock hand that sweeps the hashes of all databases at once.
//!
//! Invariant: a pick is only a name. It is looked up again before it is packed.

use super::Goal;
use crate::Database;
use crate::usage::{self, Meter};
use crate::victims::Policy;
use ostraca_protocol::Names;
use ostraca_storage::{Entry, LEAST_COMPRESSED, LEAST_MOVED, Random};

pub(super) const BATCH: usize = 128;
/// A string is cold after so many seconds without use.
const COLD_SECONDS: i64 = 5;
/// Under pressure, a candidate is picked if it is in the coldest third of the last so many.
const RECENT: usize = 32;

pub(super) struct Hand {
    next_hash: u64,
    /// The picks that are left, the next one last.
    databases: Vec<u32>,
    keys: Names,
    recent: [(u64, u16); RECENT],
    seen: usize,
    random: Random,
}

impl Default for Hand {
    fn default() -> Self {
        Self {
            next_hash: 0,
            databases: Vec::new(),
            keys: Names::default(),
            recent: [(0, 0); RECENT],
            seen: 0,
            random: Random::with_seed(0),
        }
    }
}

pub(super) fn is_compressible(entry: Entry<'_>) -> bool {
    !entry.is_tried() && entry.string().is_some_and(|string| string.len() >= LEAST_COMPRESSED)
}

/// The bytes of a string in memory that would move to disk, if they are enough to be worth it.
pub(super) fn movable(entry: Entry<'_>) -> Option<usize> {
    let bytes = entry.string().or_else(|| entry.packed()?.frame());
    bytes.map(<[u8]>::len).filter(|length| *length >= LEAST_MOVED)
}

impl Hand {
    pub fn pop(&mut self) -> Option<(u32, &[u8])> {
        let db = self.databases.pop()?;
        Some((db, self.keys.at(self.databases.len())))
    }

    pub fn has_picks(&self) -> bool {
        !self.databases.is_empty()
    }

    pub fn is_at_start(&self) -> bool {
        self.next_hash == 0 && !self.has_picks()
    }

    /// Passes about a [`BATCH`] of keys.
    fn advance(
        &mut self,
        databases: &[Database],
        mut picks: impl FnMut(&mut Self, Entry<'_>) -> bool,
    ) {
        let keys: usize = databases.iter().map(|database| database.table.len()).sum();
        let rest = (1 << 64) - u128::from(self.next_hash);
        let width = rest.min(((BATCH as u128) << 64) / keys.max(BATCH) as u128);
        let mut batch = Vec::with_capacity(BATCH * 3 / 2);
        for (db, Database { table, .. }) in (0..).zip(databases) {
            table.fetch_range(self.next_hash, width, false, |entry| batch.push((db, entry)));
        }
        self.databases.clear();
        self.keys = Names::default();
        for (db, entry) in batch {
            if picks(self, entry) {
                self.databases.push(db);
                self.keys.push(entry.key());
            }
            // A packed value comes back if it is read twice before the hand returns.
            if entry.packed().is_some() && !entry.is_idle() {
                entry.set_idle(true);
            }
        }
        self.next_hash = self.next_hash.wrapping_add(width as u64);
    }

    /// Picks the cold strings that could be compressed. Where usage does not tell the time of the
    /// last use, a string is cold if it has not been used since the last lap.
    pub fn pick_cold(&mut self, databases: &[Database], meter: Meter, now: i64) {
        self.advance(databases, |_, entry| {
            if !is_compressible(entry) {
                return false;
            }
            if meter == Meter::Recency {
                return usage::idle_seconds(entry.usage(), now) >= COLD_SECONDS;
            }
            let was_idle = entry.is_idle();
            entry.set_idle(true);
            was_idle
        });
    }

    /// Picks the colder candidates, however hot they all are. A disk takes none of `too_long` bytes.
    pub fn pick_coldest(
        &mut self,
        databases: &[Database],
        goal: Goal,
        policy: &Policy<'_>,
        too_long: usize,
    ) {
        self.advance(databases, |hand, entry| {
            let is_candidate = match goal {
                Goal::Compress => is_compressible(entry),
                Goal::Move => movable(entry).is_some_and(|length| length < too_long),
            };
            is_candidate && hand.is_among_coldest(policy.disuse(entry))
        });
    }

    fn is_among_coldest(&mut self, rank: u64) -> bool {
        let score = (rank, self.random.u16(..));
        self.recent[self.seen % RECENT] = score;
        self.seen += 1;
        let known = &self.recent[..self.seen.min(RECENT)];
        3 * known.iter().filter(|other| **other > score).count() < known.len()
    }
}

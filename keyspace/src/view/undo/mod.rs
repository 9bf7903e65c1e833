//! Takes back a *tentative* run: that of a script which may turn out to need more shards.
//!
//! Invariant: after [`Keyspace::undo`], the keys, watches, effects and counts of the held shards are
//! as they were at [`Keyspace::begin_tentative`]. Only a purged key that the run removed stays removed,
//! since its purge would now spare it.
//!
//! The write hooks save a key before its first change. A small value is copied, and one that leaves
//! its key is kept by reference. A large value that is changed in place leaves [`steps`], so that the
//! cost follows the change and not the value.

mod array;
mod json;
mod steps;

use super::{Keyspace, OpenKey};
use crate::offload::{self, Detached};
use crate::stats::{Counter, Counters};
use crate::watches::Watch;
use crate::{Call, recycle};
use indexmap::IndexMap;
use indexmap::map::raw_entry_v1::{RawEntryApiV1, RawEntryMut};
use ostraca_storage::{Entry, Meta, ValueRef};
use smallvec::SmallVec;
use std::cell::Cell;
use steps::Step;

/// The journal of a run that changed more keys than this is not kept for the next.
const KEPT_KEYS: usize = 256;
const MOST_STEP_BYTES: usize = 1 << 20;

/// What a key was before the run.
struct Saved {
    /// `None` if it was missing.
    meta: Option<Meta>,
    watches: Option<Vec<Watch>>,
    /// The changes that were made in place, oldest first.
    steps: Vec<Step>,
    /// How many of them have been weighed, and their bytes.
    weighed: (usize, usize),
    /// The content after those steps. Once it is saved, later changes need no record.
    whole: Option<Option<Detached>>,
}

impl Saved {
    /// Whether further steps are better than a clone, which bounds the memory that they take.
    fn takes_steps(&mut self) -> bool {
        let (count, bytes) = self.weighed;
        let added: usize = self.steps[count..].iter().map(Step::weight).sum();
        self.weighed = (self.steps.len(), bytes + added);
        self.whole.is_none() && bytes + added < MOST_STEP_BYTES
    }
}

#[derive(Default)]
pub(crate) struct Journal {
    is_on: bool,
    has_missed: Cell<bool>,
    /// By database and name, under the hash that the table uses.
    keys: IndexMap<(u32, SmallVec<[u8; 48]>), Saved>,
    /// Each held shard's count of changes, and whether it had observers.
    shards: Vec<(u64, bool)>,
    /// The ids of the commands that the run has called.
    calls: Vec<usize>,
    /// The purged keys that the run has removed, with their databases.
    purged: Vec<(u32, Box<[u8]>)>,
    counts: [u64; 5],
    effect_items: usize,
    effect_bytes: usize,
    ready_keys: usize,
}

/// What an edit of a collection must record.
#[derive(Clone, Copy)]
pub(super) enum Recording {
    Nothing,
    /// A clone, before its first change. The number is the key's index in the journal.
    Whole(usize),
    Steps(usize),
}

fn restored_counters(counters: &Counters) -> [&Counter; 5] {
    let Counters { keyspace_hits, keyspace_misses, expired_keys, expired_subkeys, .. } = counters;
    [keyspace_hits, keyspace_misses, expired_keys, expired_subkeys, &counters.cache_purged_keys]
}

impl Call<'_> {
    #[inline]
    pub fn is_tentative(&self) -> bool {
        self.scratch.journal.is_on
    }

    /// Says that a tentative run needs what it does not hold, or cannot take back.
    pub fn miss(&self) {
        self.scratch.journal.has_missed.set(self.is_tentative());
    }

    /// Whether this run is tentative, and will be undone.
    #[inline]
    pub fn has_missed(&self) -> bool {
        self.scratch.journal.has_missed.get()
    }

    /// Tells a tentative run of a command that has been counted as a call.
    #[inline]
    pub fn note_counted(&mut self, command: usize) {
        /// A script that loops for long must not fill the memory with these.
        const MOST_CALLS: usize = 1 << 16;
        let Journal { is_on, calls, .. } = &mut self.scratch.journal;
        if *is_on && calls.len() < MOST_CALLS {
            calls.push(command);
        }
    }

    /// The keys that the tentative run may have made ready for waiters.
    pub fn newly_ready(&self) -> impl Iterator<Item = (u32, &[u8])> {
        let ready = self.scratch.ready.range(self.scratch.journal.ready_keys..);
        ready.map(|(db, key)| (*db, &**key))
    }
}

impl Keyspace<'_> {
    /// The run may call only commands on keys, and must end in [`Self::keep`] or [`Self::undo`].
    pub fn begin_tentative(&mut self) {
        let Call { scratch, effects, stats, .. } = &mut self.call;
        let journal = &mut scratch.journal;
        journal.is_on = true;
        journal.counts = restored_counters(&stats.counters).map(Counter::get);
        journal.effect_items = effects.items.len();
        journal.effect_bytes = effects.bytes.mark();
        journal.ready_keys = scratch.ready.len();
        for shard in &mut *self.shards {
            // The hooks test this flag anyway, so other writes pay nothing for the journal.
            let had_observers = std::mem::replace(&mut shard.has_observers, true);
            journal.shards.push((shard.changes, had_observers));
        }
    }

    /// Lets the changes of a tentative run stand.
    pub fn keep(&mut self) {
        let journal = &mut self.call.scratch.journal;
        for (shard, (_, had_observers)) in self.shards.iter_mut().zip(journal.shards.drain(..)) {
            shard.has_observers = had_observers;
        }
        for (_, saved) in journal.keys.drain(..) {
            // This may be the last reference to a huge value that the run removed.
            self.shared.lazyfree.discard_value(saved.whole.flatten().map(|it| it.value));
        }
        journal.keys.shrink_to(KEPT_KEYS);
        recycle(&mut journal.calls);
        journal.purged = Vec::new();
        journal.is_on = false;
        journal.has_missed.set(false);
    }

    #[cold]
    pub fn undo(&mut self) {
        let (caller, journal) = (self.caller, &mut self.call.scratch.journal);
        journal.is_on = false;
        for ((db, key), saved) in std::mem::take(&mut journal.keys) {
            self.call.caller.db = db;
            self.restore(&key, saved);
        }
        self.call.is_dirty = false;
        self.forget_misses();

        let Call { scratch, effects, stats, .. } = &mut self.call;
        let journal = &scratch.journal;
        effects.items.truncate(journal.effect_items);
        effects.bytes.truncate(journal.effect_bytes);
        scratch.ready.truncate(journal.ready_keys);
        for (shard, (changes, _)) in self.shards.iter_mut().zip(&journal.shards) {
            shard.changes = *changes;
        }
        for (counter, count) in restored_counters(&stats.counters).into_iter().zip(journal.counts) {
            counter.set(count);
        }
        for command in &journal.calls {
            let calls = &stats.commands[*command].calls;
            calls.set(calls.get().saturating_sub(1));
        }
        let purged = std::mem::take(&mut scratch.journal.purged);
        self.keep();
        for (db, key) in purged {
            self.call.caller.db = db;
            self.remove_purged(&key);
        }
        self.call.caller = caller;
    }

    fn restore(&mut self, key: &[u8], Saved { meta, watches, steps, whole, .. }: Saved) {
        if let Some(content) = whole {
            self.put(key, content);
        }
        steps::take_back(self.lookup_stored(key), steps);
        let mut open = self.lookup_stored(key);
        if let Some((slot, meta)) = open.slot.zip(meta) {
            let value = open.entry().map(ValueRef::from);
            open.set_field_deadline(value.and_then(ValueRef::next_field_deadline));
            open.database().table.set_meta(slot, &meta);
        }
        if let Some(watches) = watches {
            let shard = open.located.shard;
            self.shards[shard].watches.restore(self.call.caller.db, key, watches);
        }
    }
}

impl OpenKey<'_, '_> {
    /// Tells the slow commands and the journal that the key is about to change. If it `keeps_value`,
    /// the caller records any change to that.
    #[inline(never)]
    pub(super) fn note_change(&mut self, keeps_value: bool) {
        let (key, hash) = (self.key, self.located.hash);
        if self.db.is_tentative() && self.entry().is_some_and(|entry| self.db.is_purged(entry)) {
            self.db.call.scratch.journal.purged.push((self.db.call.caller.db, key.into()));
        }
        offload::note_change(self.database(), hash, key);
        if self.db.is_tentative() {
            let index = self.journal_index();
            if !keeps_value {
                self.save_whole(index);
            }
        }
    }

    /// Adds the key to the journal if it is not there yet.
    fn journal_index(&mut self) -> usize {
        let (db, key, hash) = (self.db.caller.db, self.key, self.located.hash);
        let meta = self.entry().map(Entry::meta);
        let watches = &self.db.shards[self.located.shard].watches;
        let keys = &mut self.db.call.scratch.journal.keys;
        let next = keys.len();
        match keys.raw_entry_mut_v1().from_hash(hash, |it| it.0 == db && *it.1 == *key) {
            RawEntryMut::Occupied(known) => known.index(),
            RawEntryMut::Vacant(vacant) => {
                let (watches, whole) = (watches.save(db, key), meta.is_none().then_some(None));
                let saved = Saved { meta, watches, steps: Vec::new(), weighed: (0, 0), whole };
                vacant.insert_hashed_nocheck(hash, (db, SmallVec::from_slice(key)), saved);
                next
            }
        }
    }

    fn saved(&mut self, index: usize) -> &mut Saved {
        &mut self.db.call.scratch.journal.keys[index]
    }

    fn save_whole(&mut self, index: usize) {
        if self.saved(index).whole.is_none() {
            self.saved(index).whole = Some(self.entry().map(Detached::of));
        }
    }

    /// What an edit of the key's collection must record. The collection must still be in its entry.
    #[inline]
    pub(super) fn recording(&mut self) -> Recording {
        if self.db.is_tentative() { self.choose_recording() } else { Recording::Nothing }
    }

    #[inline(never)]
    fn choose_recording(&mut self) -> Recording {
        let is_large = self.entry().map(ValueRef::from).is_some_and(steps::is_large);
        let index = self.journal_index();
        let saved = self.saved(index);
        if saved.whole.is_some() {
            Recording::Nothing
        } else if is_large && saved.takes_steps() {
            Recording::Steps(index)
        } else {
            Recording::Whole(index)
        }
    }
}

//! Overlaps the cache misses of a shard batch's ops with each other, and with the work before them.
//!
//! ```text
//! group of 8 ops:   n      n + 1                  n + 3
//!                   runs   prefetch its entries   hash its keys, then prefetch their buckets
//! ```
//!
//! A prefetch stalls the processor until its address is translated, so a group's prefetches are
//! issued together and their translations overlap. A core drops prefetches beyond about two dozen
//! outstanding misses. So groups are small, and buckets, the rest of long entries and members of
//! collections are fetched half a group after entries.
//!
//! Invariant: only a key's shard and hash must be right. Its [`PrefetchHint`] is checked before
//! use, since the ops in between may move the entry.

use crate::Round;
use ostraca_keyspace::{Located, Shard};
use ostraca_storage::{HASH_BATCH, Kind, PrefetchHint, Table, hash, hash_batch};

const GROUP: usize = HASH_BATCH;
const GROUPS: usize = 4;

#[derive(Default)]
pub(crate) struct Prefetcher {
    groups: [[Located; GROUP]; GROUPS],
    /// The last table that was looked at has strings outside their entries.
    has_long_strings: bool,
}

impl Prefetcher {
    /// Returns where the key of `ops[index]` is. Indexes must come in order, from 0.
    #[inline(always)]
    pub fn advance(
        &mut self,
        index: usize,
        round: &Round,
        ops: &[u32],
        shards: &[Box<Shard>],
    ) -> &Located {
        if index.is_multiple_of(GROUP / 2) || index == 1 {
            self.fetch_beyond(index, round, ops, shards);
        }
        if self.has_long_strings {
            self.fetch_string(index + 1, ops, shards);
        }
        &self.groups[index / GROUP % GROUPS][index % GROUP]
    }

    /// One string takes most of the prefetches that a core can have outstanding, so each is fetched
    /// during the op before its own.
    #[inline(never)]
    fn fetch_string(&self, index: usize, ops: &[u32], shards: &[Box<Shard>]) {
        let key = &self.groups[index / GROUP % GROUPS][index % GROUP];
        if (2..ops.len()).contains(&index)
            && let Some(table) = shards[key.shard].table(key.database)
        {
            table.prefetch_string(&key.hint);
        }
    }

    #[inline(never)]
    fn fetch_beyond(&mut self, index: usize, round: &Round, ops: &[u32], shards: &[Box<Shard>]) {
        let group = index / GROUP;
        if index == 0 {
            // No earlier group has prefetched for the first ones, so they are all started here.
            for group in 0..GROUPS - 1 {
                self.locate(group, round, ops, shards);
                fetch_buckets(self.keys(group, ops), shards);
            }
            self.locate(GROUPS - 1, round, ops, shards);
            fetch_entries(self.keys(0, ops), shards);
        } else if index % GROUP == GROUP / 2 {
            self.fetch_rest(group + 1, round, ops, shards);
            fetch_buckets(self.keys(group + GROUPS - 1, ops), shards);
        } else {
            if index == 1 {
                self.fetch_rest(0, round, ops, shards);
            }
            fetch_entries(self.keys(group + 1, ops), shards);
            if index > 1 {
                self.locate(group + GROUPS - 1, round, ops, shards);
            }
        }
    }

    #[inline(always)]
    fn keys(&mut self, group: usize, ops: &[u32]) -> &mut [Located] {
        &mut self.groups[group % GROUPS][..ops.len().saturating_sub(group * GROUP).min(GROUP)]
    }

    #[inline(always)]
    fn fetch_rest(&mut self, group: usize, round: &Round, ops: &[u32], shards: &[Box<Shard>]) {
        let Some(ops) = ops.chunks(GROUP).nth(group) else { return };
        let keys = &mut self.groups[group % GROUPS][..ops.len()];
        if round.visits_members {
            prefetch_members(keys, round, ops, shards);
        }
        let table = shards[keys[0].shard].table(keys[0].database);
        if let Some(table) = table.filter(|table| table.has_long_entries()) {
            for key in keys.iter() {
                table.prefetch_rest(&key.hint);
            }
        }
        self.has_long_strings = table.is_some_and(Table::has_long_strings);
        if let Some(table) = table.filter(|_| self.has_long_strings) {
            for key in keys.iter() {
                table.prefetch_string_header(&key.hint);
            }
        }
        for key in keys.iter_mut().filter(|key| key.hint.is_unfinished()) {
            fetch_entries(std::slice::from_mut(key), shards);
        }
    }

    #[inline(never)]
    fn locate(&mut self, group: usize, round: &Round, ops: &[u32], shards: &[Box<Shard>]) {
        let Some(ops) = ops.chunks(GROUP).nth(group) else { return };
        let (keys, mut names) = (&mut self.groups[group % GROUPS][..ops.len()], [&[][..]; GROUP]);
        for ((located, name), index) in keys.iter_mut().zip(&mut names).zip(ops) {
            let op = &round.ops[*index as usize];
            located.shard = match shards {
                [_] => 0,
                _ => shards.partition_point(|shard| shard.id < op.shard_id.into()),
            };
            (*name, located.database) = match op.key {
                Some(key) => (key.of(&round.input), op.caller.db),
                None => (&[][..], Located::NOWHERE),
            };
        }
        if keys.len() <= GROUP / 2 {
            for (key, name) in keys.iter_mut().zip(names) {
                key.hash = hash(name);
            }
            return;
        }
        let filler = names[0];
        names[keys.len()..].fill(filler);
        // The group's other keys are nearly always in the first key's table.
        let table = shards[keys[0].shard].table(keys[0].database);
        for (key, hash) in keys.iter_mut().zip(hash_batch(&names)) {
            key.hash = hash;
            if let Some(table) = table {
                table.prefetch_segment(hash);
            }
        }
    }
}

#[inline(always)]
pub(crate) fn fetch_buckets(keys: &mut [Located], shards: &[Box<Shard>]) {
    for_each_with_table(keys, shards, |key, table| {
        key.hint = table.map_or_else(PrefetchHint::default, |table| table.locate_bucket(key.hash));
    });
    for key in keys.iter() {
        key.hint.prefetch_bucket();
    }
}

#[inline(always)]
pub(crate) fn fetch_entries(keys: &mut [Located], shards: &[Box<Shard>]) {
    for_each_with_table(keys, shards, |key, table| {
        if let Some(table) = table {
            table.locate_slot(&mut key.hint);
        }
    });
    for key in keys.iter() {
        key.hint.prefetch_entry();
    }
}

/// Looks a table up once for a run of keys that share it.
#[inline(always)]
fn for_each_with_table(
    mut keys: &mut [Located],
    shards: &[Box<Shard>],
    visit: impl Fn(&mut Located, Option<&Table>),
) {
    while let Some(&Located { shard, database, .. }) = keys.first() {
        let table = shards[shard].table(database);
        while let Some(key) = keys.split_off_first_mut() {
            visit(key, table);
            if keys.first().is_none_or(|next| next.shard != shard || next.database != database) {
                break;
            }
        }
    }
}

#[inline(never)]
fn prefetch_members(keys: &[Located], round: &Round, ops: &[u32], shards: &[Box<Shard>]) {
    ostraca_storage::prefetch_members::<GROUP>(std::array::from_fn(|at| {
        let (key, op) = (keys.get(at)?, &round.ops[ops[at] as usize]);
        let args = Some(round.args(&op.spans)).filter(|_| op.visits_member)?;
        let entry = shards[key.shard].table(key.database)?.hinted_entry(&key.hint)?;
        // A score comes before its member, and a value after its field.
        let member = if entry.kind() == Kind::SortedSet { args.len() - 1 } else { 2 };
        Some((entry, args.get(member).unwrap_or_default()))
    }));
}
